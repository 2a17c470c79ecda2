"""The traits that a network is learnt from, reduced to their means and cross-products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    LEFTOVER_NAME,
    SINGULAR,
    Dataset,
    Floats,
    Ids,
    Indices,
    as_column,
    as_dataset,
    as_floats,
    as_ids,
    canonical_order,
    check_not_singular,
    columns_of,
    has_row_numbers,
    is_frame,
    is_leftover,
    is_pandas,
    refuse_correlations,
    refuse_numbering,
    refuse_stray_text,
    split_ids,
)
from phenokit.errors import InputError, listing, unknown, warn
from phenokit.formula import describe_dropped
from phenokit.network.uncertainty import Uncertainty, genetic_draws

MAX_TRAITS = 2000
MIN_ROWS = 4
MAX_LENGTH = 1e60


@dataclass(frozen=True, eq=False)
class Sample:
    """Traits in an order of their own, which their names, units and given order do not change."""

    names: tuple[str, ...]
    shown: Indices
    """The position in `names` of each column of the user's data."""
    rows: int
    means: Floats
    scatter: Floats
    dropped: Ids
    caution: str
    """What the source of the table says about its rows."""
    uncertainty: Uncertainty | None
    """For breeding values, whose `scatter` is the genetic covariance as if from `rows` rows."""

    def position(self, trait: Any) -> int:
        if str(trait) not in self.names:
            raise unknown("trait", trait, self.names)
        return self.names.index(str(trait))

    @property
    def spreads(self) -> Floats:
        return np.sqrt(self.scatter.diagonal() / (self.rows - 1))

    def check_predictors(self, count: int) -> None:
        if count > self.rows - 2:
            raise InputError(
                f"{self.rows} rows are too few to regress a trait on {count} others; "
                "keep fewer edges, or select on fewer traits"
            )

    def check_rank(self) -> None:
        """Refuse a trait that others determine. With few rows, only copies of one trait count."""
        if self.rows > len(self.names):
            return check_not_singular(self.scatter, self.names)
        lengths = np.sqrt(np.diag(self.scatter))
        correlations = self.scatter / lengths / lengths[:, None]
        for pair in np.argwhere(np.tril(1 - correlations**2 < SINGULAR, -1)):
            check_not_singular(correlations[np.ix_(pair, pair)], [self.names[i] for i in pair])


def _warn_of_repeats(ids: Ids, place: str) -> bool:
    if len(set(ids)) == len(ids):
        return False
    repeated = [label for label, count in Counter(ids).items() if count > 1]
    warn(
        f"the ids {listing(repeated, 5)} repeat in {place}, but a network's rows must be "
        "independent; average each individual's rows first"
    )
    return True


def _without_repeated_ids(frame: Any) -> Any:
    """A column `id` is never a trait, even if it fails to tell the rows apart."""
    for key in [name for name in frame.columns if str(name).casefold() == "id"]:
        if _warn_of_repeats(as_ids(as_column(frame[key])), f"the column {key!r}"):
            frame = frame[[name for name in frame.columns if name != key]]
    return frame


def _without_leftovers(frame: Any) -> Any:
    suspects = [name for name in frame.columns if LEFTOVER_NAME.fullmatch(str(name))]
    spare = [name for name in suspects if is_leftover(str(name), as_column(frame[name]))]
    return frame[[name for name in frame.columns if name not in spare]] if spare else frame


def _table(data: Any) -> tuple[Floats, Ids | None, list[str]]:
    if isinstance(data, Mapping | Dataset):
        dataset = as_dataset(data)
        if wide := [name for name in dataset if dataset.array(name).ndim > 1]:
            raise InputError(f"each trait must be one column, but {listing(wide)} are not")
        data = dataset.to_frame()
    if is_frame(data):
        data = _without_leftovers(_without_repeated_ids(data))
    try:
        values, ids = split_ids(data, "data")
    except InputError:
        for name, column in columns_of(data).items() if is_frame(data) else ():
            if name.casefold() != "id":
                refuse_stray_text(name, column)
        raise
    if ids is not None and not has_row_numbers(data):
        _warn_of_repeats(ids, "the index")
    values = as_floats(values, "data")
    if values.ndim != 2 or not 2 <= values.shape[1] <= MAX_TRAITS:
        raise InputError(
            f"data must be a table of 2 to {MAX_TRAITS:,} traits, one a column; "
            f"got shape {values.shape}"
        )
    names = [str(name) for name in (data.columns if is_frame(data) else range(values.shape[1]))]
    if len(names) > values.shape[1]:
        names = [name for name in names if name.casefold() != "id"]
    return values, ids, names


def _complete_rows(values: Floats, ids: Ids | None, names: list[str]) -> tuple[Floats, Ids]:
    labels = range(len(values)) if ids is None else ids
    dropped: Ids = ()
    if not np.isfinite(values).all():
        if len(infinite := np.argwhere(np.isinf(values))):
            row, column = infinite[0]
            raise InputError(f"{names[column]!r} is infinite in row {labels[row]!r}; correct it")
        gaps = np.isnan(values)
        if empty := [names[i] for i in np.flatnonzero(gaps.all(axis=0))]:
            raise InputError(f"the traits {listing(empty)} have no values; drop them")
        dropped = tuple(labels[row] for row in np.flatnonzero(gaps.any(axis=1)).tolist())
        values = values[~gaps.any(axis=1)]
    if len(values) < MIN_ROWS:
        raise InputError(
            f"a network needs at least {MIN_ROWS} complete rows, and there are {len(values)}; "
            "add rows, or drop the traits with most gaps"
        )
    if dropped:
        warn(describe_dropped(dropped))
    return values, dropped


def read_sample(data: Any) -> tuple[Sample, Floats]:
    """The sample, and its rows, with the columns as given."""
    values, ids, names = _table(data)
    refuse_correlations(values, names, ())
    values, dropped = _complete_rows(values, ids, names)
    refuse_numbering(values, names)
    by_name = canonical_order(names, len(names))
    means, scatter = _core.network_moments(values, by_name.tolist())
    lengths = np.sqrt(scatter.diagonal())
    # The scores square the cross-products.
    in_range = (lengths == 0) | ((lengths > 1 / MAX_LENGTH) & (lengths < MAX_LENGTH))
    if extreme := [names[i] for i in by_name[~in_range]]:
        raise InputError(f"the values of {listing(extreme)} are too extreme; rescale them")
    is_constant = lengths <= 1e-14 * np.sqrt(len(values)) * np.abs(means)
    if constant := [names[i] for i in by_name[is_constant]]:
        raise InputError(f"the traits {listing(constant)} are constant; drop them")
    if (draws := genetic_draws(data, values, names)) is not None:
        scatter = draws.mean(axis=0)[by_name[:, None], by_name]
        lengths = np.sqrt(scatter.diagonal())
    # Searches break ties by position, so positions come from the data: the most connected first.
    connection = ((scatter / lengths / lengths[:, None]) ** 2).sum(axis=0)
    order = np.argsort(-connection.round(8), kind="stable")
    columns = by_name[order]
    rows, scatter, uncertainty = len(values), scatter[order[:, None], order], None
    if draws is not None:
        uncertainty = Uncertainty.of(draws[:, columns[:, None], columns], rows)
        rows, scatter = uncertainty.rows, uncertainty.draws.mean(axis=0)
    sample = Sample(
        tuple(names[i] for i in columns.tolist()),
        np.argsort(columns),
        rows,
        means[order],
        scatter,
        dropped,
        str(data.attrs.get("caution", "")) if is_pandas(data) else "",
        uncertainty,
    )
    sample.check_rank()
    return sample, values
