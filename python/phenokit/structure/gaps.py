"""Traits on a tree with missing cells, and perhaps several individuals a species."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, check_not_singular
from phenokit.errors import InputError, NotPositiveDefiniteError, listing, warn
from phenokit.structure.process import CoreProcess, Process
from phenokit.tree import Transform

# The time grows as the cube of the variables, and the parameters as their square.
MOST_VARIABLES = 30
FEWEST_SPECIES = 3


class Records(NamedTuple):
    """The data as the core reads them: standardised, and in an order of their own."""

    process: CoreProcess
    tips: Indices
    values: Floats
    design: Floats
    within: str | None
    reml: bool


def _check_informative(values: Floats, tips: Indices, names: Sequence[str], rank: int) -> None:
    count, species = values.shape[1], len(np.unique(tips[~np.isnan(values).all(axis=1)]))
    if count > (most := min(MOST_VARIABLES, max((species - rank) // 2, 1))):
        raise InputError(
            f"{species} species can estimate the covariances of up to {most} variables with gaps, "
            f"not {count}; choose fewer, or for landmarks use estimate_missing"
        )
    for name, column in zip(names, values.T, strict=True):
        if np.isinf(column).any():
            raise InputError(f"{name!r} has an infinite value; correct it, or make it missing")
        seen = ~np.isnan(column)
        if len(np.unique(tips[seen])) < rank + FEWEST_SPECIES - 1 or not np.ptp(column[seen]):
            raise InputError(f"{name!r} is constant, or known in too few species; leave it out")


@dataclass(frozen=True, eq=False)
class GappedFit:
    """The covariances among and within species that fit some records best."""

    process: Process
    records: Records
    estimates: tuple[float, list[Floats], float]
    """The transform's value, the factors of the two covariances, and the deviance."""
    order: Indices
    """The position among the data's rows of each record."""
    center: Floats
    spreads: Floats

    @classmethod
    def of(
        cls,
        process: Process,
        tips: Indices,
        values: Floats,
        names: Sequence[str],
        within: str | None,
        design: Floats | None = None,
    ) -> GappedFit:
        """Fit rows of these tips. Without a covariance `within` species, none may be repeated."""
        process.tree.check_rooted()
        process.tree.check_lengths()
        design = np.ones((len(tips), 1)) if design is None else design
        _check_informative(values, tips, names, design.shape[1])
        if within is None and process.model != "lambda":
            seen = process.tree.prune(np.isin(np.arange(len(process.tree)), tips))
            seen.check_invertible(seen.lengths)
        order = np.lexsort([*design.T, *values.T, tips])
        values, design = values[order], design[order]
        constant = (design == 1).all(axis=0).any()
        center, spreads = np.nanmean(values, axis=0) * constant, np.nanstd(values, axis=0)
        standard = (values - center) / spreads
        records = Records(process.core, tips[order], standard, design, within, process.reml)
        try:
            value, roots, deviance, converged = _core.fit_gaps(records)
            if not converged:
                both = np.hstack(roots[: 1 + (within is not None)])
                check_not_singular(_core.matmul(both, both.T), names)
        except NotPositiveDefiniteError:
            raise InputError(
                f"the known cells do not determine the model of {listing(names)}: a variable is a "
                "sum of others, or is missing in all of some group. Leave it, or that term, out"
            ) from None
        if not converged:
            warn("the covariances did not converge; a variable may be a sum of others")
        if process.transform is not None and process.estimates_transform:
            process = replace(process, transform=Transform(process.transform.model, value, True))
        return cls(process, records, (value, roots, deviance), order, center, spreads)

    @property
    def loglik(self) -> float:
        cells = np.sum(~np.isnan(self.records.values), axis=0)
        cells -= self.records.reml * self.records.design.shape[1]
        return float(-self.estimates[2] / 2 - cells @ np.log(self.spreads))

    def roots(self) -> list[Floats]:
        """Lower triangular factors of the rate matrix, and of any covariance within species."""
        count = 1 if self.records.within is None else 2
        return [root * self.spreads[:, None] for root in self.estimates[1][:count]]

    def predictions(self) -> list[tuple[Floats, Floats]]:
        """The estimates and standard errors of the coefficients, the data's rows and the tips."""
        found = _core.predict_gaps(self.records, self.estimates)
        found[1] = [x[np.argsort(self.order)] for x in found[1]]
        return [(self.center + x * self.spreads, np.sqrt(v) * self.spreads) for x, v in found]

    def draws(self, count: int, seed: int) -> Floats:
        """The data's rows so many times, with the missing cells drawn given all the others."""
        found = _core.draw_gaps(self.records, self.estimates, seed, count)
        found = found.reshape(count, *self.records.values.shape)[:, np.argsort(self.order)]
        return self.center + found * self.spreads
