"""Satterthwaite's degrees of freedom, beside random effects of few groups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from phenokit import linalg
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field, Groups
from phenokit.additive.matrix import Matrix
from phenokit.additive.posterior import Posterior
from phenokit.data import Floats
from phenokit.model import FEW_LEVELS, FewGroups

if TYPE_CHECKING:
    from phenokit.additive.estimation import Estimation

LEAST_EDF = 1e-3
"""Below this a variance counts as zero, and its information is rounding."""
MOST_DF = 1e9
STEP = 1e-4
"""In log λ, for the share that a part has in a variance."""


def _has_few_groups(part: Part) -> bool:
    sizes = [x.size for x in part.smooth.margins if isinstance(x.basis, Groups | Field)]
    estimated = all(value < 0 for value in part.smooth.spec.term.given)
    return bool(sizes) and max(sizes) <= FEW_LEVELS and estimated


def _variances_root(estimation: Estimation, member: Floats) -> Floats:
    """Of half the covariance of the parts' log variances, and then of any scale, which multiplies
    all the other variances. `member` marks each part's penalties."""
    ranks, lost, pairs = estimation.posterior.traces
    edf = member @ (ranks - lost)
    information = np.diag(member @ (ranks - 2 * lost)) + linalg.product(member, pairs, member.T)
    if estimation.likelihood.scale_power:
        across = edf - information.sum(axis=1)
        own = estimation.n - len(estimation.layout.flat) - edf.sum() - across.sum()
        information = np.block([[information, across[:, None]], [across, own]])
    units = np.sqrt(information.diagonal().clip(1e-300))[:, None]
    return linalg.positive_root(linalg.pinv(information / units / units.T, 1e-9)) / units


@dataclass(frozen=True, eq=False)
class DegreesOfFreedom:
    """Of linear functions of the coefficients. Each smooth of few levels has one variance."""

    posteriors: list[Posterior]
    """At the estimates, and then with each of those variances a `STEP` larger."""
    root: Floats
    terms: FewGroups | None
    """For terms such as `(1 | g)`."""
    most: float

    @classmethod
    def of(cls, estimation: Estimation) -> DegreesOfFreedom | None:
        """None without such random effects."""
        parts, width = filter(_has_few_groups, estimation.layout.parts), estimation.layout.width
        posteriors, root, terms = [], np.zeros((0, 0)), None
        if not width:
            return None
        if penalties := [x.penalties for x in parts]:
            posterior = estimation.posterior
            ranks, lost, _ = posterior.traces
            member = np.array([np.isin(np.arange(len(ranks)), x) for x in penalties], float)
            if len(member := member[member @ (ranks - lost) > LEAST_EDF]):
                root = _variances_root(estimation, member)
                posteriors = [posterior.given(np.exp(-STEP * x)) for x in [0 * member[0], *member]]
        if estimation.conditional:
            known = linalg.positive_root(estimation.posterior.conditional[0])
            columns = estimation.matrix.times(np.eye(width)).T
            terms = FewGroups.of(estimation.likelihood, estimation.solution, columns, root=known)
        # The random terms count the residual variance among their own.
        most = np.inf if terms else estimation.df
        return cls(posteriors, root, terms, most) if posteriors or terms else None

    def _combined(
        self, variances: Callable[[Posterior], Floats], times: Callable[[Floats], Floats]
    ) -> Floats:
        inverse: Floats = np.zeros(1)
        if self.posteriors:
            at, *moved = (np.log(variances(x).clip(1e-300)) for x in self.posteriors)
            shares = (np.array(moved) - at) / STEP
            shares = np.vstack([shares, 1 - shares.sum(axis=0)])[: len(self.root)]
            inverse = np.square(linalg.product(self.root.T, shares)).sum(axis=0)
        if self.terms:
            inverse = inverse + 1 / self.terms.satterthwaite.df(times(self.terms.root))
        return np.clip(1 / inverse.clip(1 / MOST_DF), 1, max(self.most, 1))

    def of_functions(self, rows: Floats) -> Floats:
        """One a row."""
        columns = np.ascontiguousarray(rows.T)
        return self._combined(lambda x: x.forms(columns), lambda x: linalg.product(rows, x))

    def of_rows(self, matrix: Matrix) -> Floats:
        return self._combined(
            lambda x: matrix.variances(x.conditional),
            lambda x: matrix.times(np.ascontiguousarray(x.T)).T,
        )


@dataclass(frozen=True, eq=False)
class ParametricDegrees:
    """For functions of the first coefficients, as they are before their columns are centred."""

    degrees: DegreesOfFreedom
    centres: Floats
    width: int

    def __call__(self, rows: Floats) -> Floats:
        return self.degrees.of_functions(
            np.pad(rows - rows[:, :1] * self.centres, ((0, 0), (0, self.width - len(self.centres))))
        )
