"""The records as the core's spectral solver takes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.genomics.records import Records
from phenokit.posterior import Sampling


class InverseWishart(NamedTuple):
    df: float
    scale: Floats


class Draws(NamedTuple):
    entries: Floats
    """The covariances' lower triangles, by chain and draw."""
    means: Floats
    """One row a line of the kinship, and then one a fixed effect; one column a trait."""
    variances: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    kinship: Floats
    lines: Indices
    design: Floats
    values: Floats
    traits: tuple[str, ...]
    permanent: bool

    @classmethod
    def of(cls, records: Records) -> Problem:
        given = (records.lines, records.design, records.values, records.traits, records.permanent)
        problem = cls(records.kinship.matrix, *given)
        records.kinship.check_semidefinite(lambda added: problem.basis.is_definite(problem, added))
        return problem

    @cached_property
    def basis(self) -> _core.SpectralBasis:
        return _core.SpectralBasis(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "basis"}

    def with_values(self, values: Floats) -> Problem:
        """Other values of the same records, which need no new decomposition."""
        problem = replace(self, values=values)
        vars(problem)["basis"] = self.basis
        return problem

    def sample(self, priors: Sequence[InverseWishart] | None, sampling: Sampling) -> Draws:
        """Without `priors`, under those that are free of units."""
        traits = len(self.traits)
        entries = (2 + self.permanent) * traits * (traits + 1) // 2
        draws, totals = sampling.run(_chains, entries, self, priors)
        means, variances = totals.reshape(len(totals), 2, -1, traits).swapaxes(0, 1)
        return Draws(draws, means.mean(axis=0), variances.mean(axis=0) + np.var(means, axis=0))


def _chains(
    problem: Problem, priors: Sequence[InverseWishart] | None, chains: tuple[int, ...]
) -> Floats:
    return problem.basis.sample(problem, priors, chains)
