"""A table of traits at the door, with its missing cells and its correlations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats, Ids, as_dataset, as_floats
from phenokit.data.frames import has_row_numbers, is_frame, is_pandas
from phenokit.data.ids import as_ids
from phenokit.errors import ConvergenceWarning, InputError, check_choice, listing, unknown, warn

if TYPE_CHECKING:
    import pandas as pd

MAX_TRAITS = 2000
SINGULAR = 1e-10
MISSING = ("fiml", "pairwise", "listwise")


def _has_names(data: Any) -> bool:
    return is_frame(data) or isinstance(data, Mapping | Dataset) or hasattr(data, "to_dataset")


def _naming_column(columns: dict[str, Any]) -> str | None:
    """The one column whose text tells all rows apart, such as `line`."""
    found = [
        name
        for name, values in columns.items()
        if all(isinstance(value, str) for value in values) and len(set(values)) == len(values)
    ]
    return found[0] if len(found) == 1 else None


def _columns(
    data: Any, wanted: list[str] | None, key: str | None
) -> tuple[dict[str, Any], pd.Index]:
    """The columns by name, and the label of each row: from the column `key`, if there is one."""
    import pandas as pd

    if not _has_names(data):
        values = as_floats(data, "data")
        if values.ndim != 2:
            raise InputError(f"data must be a table, one column a trait; got shape {values.shape}")
        data = pd.DataFrame(values)
    if is_pandas(data) and data.ndim == 2:
        names = list(map(str, data.columns.tolist()))
        if wanted is not None and set(wanted) < set(names) and key in (None, *names):
            used = {*wanted, key}
            # Any column of text may name the rows.
            kinds = zip(names, data.dtypes, strict=True)
            data = data.loc[
                :, [n in used or n.casefold() == "id" or x.kind == "O" for n, x in kinds]
            ]
            names = list(map(str, data.columns.tolist()))
        is_plain = len(set(names)) == len(names) and "id" not in map(str.casefold, names)
        if is_plain and key not in names and set(data.dtypes) == {np.dtype(np.float64)}:
            # Taking the frame apart by columns would cost more than the analysis.
            index = data.index if has_row_numbers(data) else data.index.to_flat_index().rename("id")
            return dict(zip(names, data.to_numpy().T, strict=True)), index
    dataset = as_dataset(data)
    columns: dict[str, Any] = {}
    for name in dataset:
        values = dataset.array(name)
        if values.ndim == 2:
            labels = dataset.column_names(name) or [f"{name}{j}" for j in range(values.shape[1])]
            columns |= dict(zip(labels, values.T, strict=True)) | {
                label: dataset.array(label) for label in labels if label in dataset
            }
        else:
            columns[name] = values
    if key not in columns:
        named = [name for name in columns if name.casefold() == "id"]
        key = None
        if dataset.own_ids is None:
            key = named[0] if named else _naming_column(columns)
    if key is not None:
        return columns, pd.Index(as_ids(columns[key]), name="id", tupleize_cols=False)
    if dataset.ids is None:
        return columns, pd.RangeIndex(len(dataset))
    title = None if dataset.own_ids is None else "id"
    return columns, pd.Index(dataset.ids, name=title, tupleize_cols=False)


def _numbers(values: Any) -> Floats | None:
    if values.ndim != 1 or hasattr(values, "categories") or values.dtype.kind not in "biufO":
        return None
    if values.dtype.kind == "O":
        import pandas as pd

        if any(isinstance(value, str) for value in values):
            return None
        values = np.where(pd.isna(values), np.nan, values)
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        return None


@dataclass(frozen=True, eq=False)
class Traits:
    """Numbers with one row an individual, and NaN where one is missing."""

    values: Floats
    names: tuple[str, ...]
    index: pd.Index
    dropped: Ids

    @classmethod
    def read(
        cls, data: Any, names: Iterable[Any] | None, key: str | None, *, is_new: bool = False
    ) -> Traits:
        """Every row of the named columns, or of all but the ids. New rows may lack `key`."""
        wanted = None if names is None else list(map(str, [names] if type(names) is str else names))
        columns, index = _columns(data, wanted, key)
        is_index = is_pandas(data) and data.index.name == key
        if not (key is None or key in columns or is_index or is_new):
            raise InputError(f"{unknown('column', key, columns)} (id= names the rows' ids)")
        others = [name for name in columns if name.casefold() != "id" and name != key]
        chosen = others if wanted is None else wanted
        if not 2 <= len(chosen) <= MAX_TRAITS:
            raise InputError(f"factor analysis takes 2 to {MAX_TRAITS:,} traits; got {len(chosen)}")
        if repeated := [name for name, count in Counter(chosen).items() if count > 1]:
            raise InputError(f"the traits {listing(repeated)} are named more than once")
        if absent := [name for name in chosen if name not in columns]:
            if not _has_names(data):
                raise InputError(
                    f"data is an array without column names, so the traits {listing(absent)} "
                    "cannot be found in it; pass a frame or a dict with those names"
                )
            more = f" (nor {listing(absent[1:])})" if absent[1:] else ""
            raise InputError(f"{unknown('trait', absent[0], columns)}{more}")
        numbers = {name: _numbers(columns[name]) for name in chosen}
        if text := [name for name, column in numbers.items() if column is None]:
            remedy = "name the traits with traits=[...]" if wanted is None else "convert them"
            raise InputError(
                f"traits must be numeric columns, but {listing(text)} are not; {remedy}"
            )
        values = np.array(list(numbers.values())).T
        if (infinite := np.isinf(values)).any():
            row, column = np.argwhere(infinite)[0]
            raise InputError(
                f"trait {chosen[column]!r} is infinite in row {listing(index[[row]])}; "
                "correct the value, or make it missing (NaN)"
            )
        return cls(values, tuple(chosen), index, ())

    def without(self, lost: Any) -> Traits:
        """The rows outside a mask, with the others as `dropped`."""
        if not lost.any():
            return self
        dropped = tuple(self.index[lost].tolist())
        return Traits(self.values[~lost], self.names, self.index[~lost], dropped)

    @property
    def n(self) -> int:
        return len(self.values)

    @cached_property
    def seen(self) -> Any:
        return ~np.isnan(self.values)

    @cached_property
    def has_gaps(self) -> bool:
        return not self.seen.all()

    def where(self, mask: Any) -> str:
        """The names of the traits in a mask, for a message."""
        return listing([name for name, chosen in zip(self.names, mask, strict=True) if chosen])

    @cached_property
    def units(self) -> tuple[Floats, Floats]:
        """Each trait's mean and standard deviation, with divisor n, over its observed values."""
        if (few := self.seen.sum(axis=0) < 3).any():
            raise InputError(f"the traits {self.where(few)} have fewer than 3 values; drop them")
        mean_of, sd_of = (np.nanmean, np.nanstd) if self.has_gaps else (np.mean, np.std)
        with np.errstate(over="ignore", invalid="ignore"):
            mean, sd = mean_of(self.values, axis=0), sd_of(self.values, axis=0)
        if (vast := ~np.isfinite(sd)).any():
            raise InputError(f"the values of {self.where(vast)} are too large; change their units")
        if (constant := sd <= 1e-13 * abs(mean)).any():
            raise InputError(f"the traits {self.where(constant)} are constant; drop them")
        return mean, sd

    @cached_property
    def standard(self) -> Floats:
        """The values in standard units, in which all fitting is done."""
        mean, sd = self.units
        return (self.values - mean) / sd

    @cached_property
    def sample(self) -> _core.TraitSample:
        return _core.TraitSample(self.standard)

    @cached_property
    def overlap(self) -> Floats:
        """For each pair of traits, the number of rows that have both."""
        if not self.has_gaps:
            return np.full((len(self.names),) * 2, float(self.n))
        seen = self.seen.astype(np.float64)
        return _core.matmul(seen.T, seen)

    @cached_property
    def pairwise(self) -> Floats:
        """Each pair's correlation over the rows that have both; NaN if there is none."""
        if not self.has_gaps:
            return as_correlation(_core.matmul(self.standard.T, self.standard))
        return np.where(self.overlap < 3, np.nan, _core.pairwise_correlations(self.standard))

    @cached_property
    def saturated(self) -> tuple[Floats, Floats, float]:
        """The likeliest mean and covariance in standard units, and their deviance.

        The deviance is NaN if the gaps leave too little to estimate them.
        """
        p = len(self.names)
        if self.n <= p:
            is_matrix = self.n == p and np.allclose(self.values, self.values.T)
            raise InputError(
                f"the correlation matrix is singular: {p} traits need at least {p + 1} rows, but "
                f"there are {self.n}; "
                + ("pass the rows, not their correlations" if is_matrix else "use fewer traits")
            )
        mean, covariance, deviance, converged = self.sample.saturated()
        correlation = as_correlation(covariance)
        self.refuse_dependence(correlation)
        if not (np.isfinite(deviance) and is_regular(correlation)):
            return mean, covariance, np.nan
        if not converged:
            warn(
                "the correlations of the incomplete data did not converge, as so many cells are "
                "missing; drop the emptiest traits",
                ConvergenceWarning,
            )
        return mean, covariance, deviance

    def refuse_dependence(self, correlation: Floats) -> None:
        """Name the traits that are exact sums of others, if `correlation` points to any."""
        if is_regular(correlation, 1e-5):
            return
        values, vectors = _core.symmetric_eigen(np.nan_to_num(correlation))
        suspects = np.flatnonzero((abs(vectors[:, abs(values) < 1e-5]) > 1e-5).any(axis=1))
        rows = self.standard[:, suspects]
        rows = rows[~np.isnan(rows).any(axis=1)]
        if not 0 < len(suspects) < len(rows):
            return
        rows = rows - rows.mean(axis=0)
        values, vectors = _core.symmetric_eigen(_core.matmul(rows.T, rows) / len(rows))
        involved = suspects[(abs(vectors[:, values < SINGULAR]) > 1e-3).any(axis=1)]
        names = listing([self.names[j] for j in involved], 20)
        if len(involved) > 1:
            raise InputError(
                f"the correlation matrix is singular: {names} are linearly dependent, as copies, "
                "totals and shares are; drop one of each such set"
            )

    def refuse_dependence_of_rows(self) -> None:
        """The same without a correlation matrix at hand, and for any number of rows."""
        self.refuse_dependence(self.pairwise)
        if not self.has_gaps or self.n <= len(self.names):
            return
        # Pairwise correlations come from different rows, which hides an exact sum.
        complete = self.standard[self.seen.all(axis=1)]
        if len(complete) > len(self.names):
            complete = complete - complete.mean(axis=0)
            self.refuse_dependence(_core.matmul(complete.T, complete) / len(complete))
        else:
            self.refuse_dependence(as_correlation(self.sample.saturated()[1]))

    def refuse_unpaired(self) -> None:
        """Name a pair of traits whose correlation the data do not give."""
        if self.has_gaps and np.isnan(self.pairwise).any():
            i, j = np.argwhere(np.isnan(self.pairwise))[0]
            raise InputError(
                f"{self.names[i]!r} and {self.names[j]!r} have no correlation, as they do not both "
                f"vary over 3 shared rows (they share {self.overlap[i, j]:.0f}); drop one of them"
            )

    def moments(self, missing: str) -> tuple[Floats, Floats]:
        """The mean and the positive definite covariance, in standard units."""
        self.refuse_unpaired()
        if missing == "pairwise" and self.has_gaps:
            self.refuse_dependence(self.pairwise)
            if not is_regular(self.pairwise):
                raise InputError(
                    "the pairwise correlations contradict each other (their matrix is not positive "
                    "definite); use missing='fiml'"
                )
            return np.zeros(len(self.names)), self.pairwise
        mean, covariance, deviance = self.saturated
        if np.isnan(deviance):
            emptiest = [self.names[j] for j in np.argsort(self.seen.sum(axis=0), kind="stable")[:3]]
            raise InputError(
                f"the correlation matrix is singular: {self.n} rows with these gaps are too few "
                f"for {len(self.names)} traits; drop the emptiest, such as {listing(emptiest)}"
            )
        return mean, covariance

    def describe(self) -> str:
        """The size of the data, with what is missing and what was dropped."""
        text = f"{self.n:,} rows, {len(self.names)} traits"
        if self.has_gaps:
            text += f", {1 - self.seen.mean():.1%} of cells missing"
        if self.dropped:
            text += f"; {len(self.dropped)} dropped for missing values: {listing(self.dropped, 5)}"
        return text


def read_traits(
    data: Any, names: Iterable[Any] | None, missing: str, key: str | None = None
) -> Traits:
    """The traits, without their empty rows, or all incomplete ones if `missing` says so."""
    check_choice("missing", missing, MISSING)
    table, listwise = Traits.read(data, names, key), missing == "listwise"
    kept = table.seen.all(axis=1) if listwise else table.seen.any(axis=1)
    if listwise and kept.sum() < 3 <= table.n:
        raise InputError(f"only {kept.sum()} rows are complete; use missing='fiml'")
    return table.without(~kept)


def as_correlation(covariance: Floats) -> Floats:
    variances = np.diag(covariance)
    return covariance / np.sqrt(np.outer(variances, variances))


def is_regular(matrix: Floats, least: float = SINGULAR) -> bool:
    """Whether every eigenvalue of a symmetric matrix is above `least`."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix - least * np.eye(len(matrix)))).all())
    except np.linalg.LinAlgError:
        return False
