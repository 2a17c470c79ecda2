"""A table of traits, with its missing cells and its correlations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import SINGULAR, Floats, Ids
from phenokit.errors import (
    ConvergenceWarning,
    InputError,
    NotPositiveDefiniteError,
    check_choice,
    listing,
    warn,
)
from phenokit.latent.columns import read_columns

if TYPE_CHECKING:
    import pandas as pd

SUSPECT = 1e-5
"""An eigenvalue of the correlations below this may be an exact dependence."""
MISSING = ("fiml", "pairwise", "listwise")


@dataclass(frozen=True, eq=False)
class Traits:
    """Numbers with one row an individual, and NaN where one is missing."""

    values: Floats
    names: tuple[str, ...]
    index: pd.Index
    dropped: Ids = ()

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
    def counts(self) -> Any:
        """The number of each trait's observed values."""
        return self.seen.sum(axis=0) if self.has_gaps else np.full(len(self.names), self.n)

    @cached_property
    def _standardized(self) -> tuple[Floats, Floats, Floats]:
        if (few := self.counts < 3).any():
            raise InputError(f"the traits {self.where(few)} have fewer than 3 values; drop them")

        def filled(values: Floats) -> Floats:
            return np.where(self.seen, values, 0) if self.has_gaps else values

        with np.errstate(over="ignore", invalid="ignore"):
            mean = filled(self.values).sum(axis=0) / self.counts
            known = filled(centred := self.values - mean)
            sd = np.sqrt(np.einsum("ij,ij->j", known, known) / self.counts)
        if (vast := ~np.isfinite(sd)).any():
            raise InputError(f"the values of {self.where(vast)} are too large; change their units")
        if (constant := sd <= 1e-13 * abs(mean)).any():
            raise InputError(f"the traits {self.where(constant)} are constant; drop them")
        return mean, sd, np.divide(centred, sd, out=centred)

    @property
    def units(self) -> tuple[Floats, Floats]:
        """Each trait's mean and standard deviation, with divisor n, over its observed values."""
        return self._standardized[:2]

    @property
    def standard(self) -> Floats:
        """The values in standard units, in which all fitting is done."""
        return self._standardized[2]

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
            raise InputError(
                f"the correlation matrix is singular: {p} traits need at least {p + 1} rows, but "
                f"there are {self.n}; use fewer traits"
            )
        mean, covariance, deviance, converged = self.sample.saturated()
        correlation = as_correlation(covariance)
        is_sound = is_regular(correlation, SUSPECT)
        if not is_sound:
            self.refuse_dependence(correlation)
        if not (np.isfinite(deviance) and (is_sound or is_regular(correlation))):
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
        if is_regular(correlation, SUSPECT):
            return
        values, vectors = _core.symmetric_eigen(np.nan_to_num(correlation))
        suspects = np.flatnonzero((abs(vectors[:, abs(values) < SUSPECT]) > 1e-5).any(axis=1))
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
            emptiest = [self.names[j] for j in np.argsort(self.counts, kind="stable")[:3]]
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
    table, listwise = Traits(*read_columns(data, names, key)), missing == "listwise"
    if not table.has_gaps:
        return table
    kept = table.seen.all(axis=1) if listwise else table.seen.any(axis=1)
    if listwise and kept.sum() < 3 <= table.n:
        raise InputError(f"only {kept.sum()} rows are complete; use missing='fiml'")
    return table.without(~kept)


def as_correlation(covariance: Floats) -> Floats:
    variances = covariance.diagonal()
    return covariance / np.sqrt(variances * variances[:, None])


def is_regular(matrix: Floats, least: float = SINGULAR) -> bool:
    """Whether every eigenvalue of a symmetric matrix is above `least`."""
    try:
        return bool(np.isfinite(linalg.cholesky(matrix - least * np.eye(len(matrix)))).all())
    except NotPositiveDefiniteError:
        return False
