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
from phenokit.genomics.terms import Term
from phenokit.posterior import Sampling

MAX_ENTRIES = 200_000_000
UNIFORM = 1.0
BANDED_LINES = 1000
"""With fewer, an eigendecomposition is as good as instant."""


class InverseWishart(NamedTuple):
    df: float
    scale: Floats


class Draws(NamedTuple):
    entries: Floats
    """The covariances' lower triangles, by chain and draw."""
    means: Floats
    """One column a trait, and one row a target: the lines, the fixed effects and further levels."""
    variances: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    kinship: Floats
    lines: Indices
    design: Floats
    values: Floats
    traits: tuple[str, ...]
    permanent: bool
    terms: Sequence[Term]

    @classmethod
    def of(cls, records: Records) -> Problem:
        given = (records.lines, records.design, records.values, records.traits, records.permanent)
        return cls(records.kinship.matrix, *given, records.terms)

    def checked(self, records: Records, *, for_reml: bool = True) -> Problem:
        """Once its kinship has been decomposed and found semidefinite."""
        solver = self.solver if for_reml else self.basis
        records.kinship.check_semidefinite(lambda added: solver.is_definite(self, added))
        return self

    @property
    def levels(self) -> int:
        return sum(term.nodes for term in self.terms)

    @property
    def unknowns(self) -> int:
        """The cells that REML absorbs: missing ones, lacking replicates, and further levels."""
        counts = np.bincount(self.lines)
        short = int(((counts > 0) & (counts < counts.max())).sum()) * self.permanent
        return int(np.isnan(self.values).sum()) + len(self.traits) * (short + self.levels)

    @property
    def is_too_large(self) -> bool:
        """For REML."""
        contrasts = len(self.traits) * (len(np.unique(self.lines)) + self.unknowns)
        return (
            self.unknowns * min(self.values.size, contrasts) > MAX_ENTRIES
            or self.has_too_many_levels
        )

    @property
    def has_too_many_levels(self) -> bool:
        return self.levels * len(self.lines) > MAX_ENTRIES // 4

    @cached_property
    def basis(self) -> _core.SpectralBasis:
        return _core.SpectralBasis(self)

    @cached_property
    def solver(self) -> _core.SpectralBasis | _core.BandedBasis:
        """For REML. One trait of many lines needs no eigenvectors, if each has one record."""
        lines, fixed = self.design.shape
        is_plain = len(self.traits) == 1 and not (self.terms or np.isnan(self.values).any())
        is_large = lines >= max(BANDED_LINES, 10 * fixed)
        suits = is_plain and is_large and (np.diff(self.lines) > 0).all()
        return (_core.BandedBasis.of(self) if suits else None) or self.basis

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("basis", "solver")}

    def with_values(self, values: Floats) -> Problem:
        """Other values of the same records, which need no new decomposition."""
        problem = replace(self, values=values)
        vars(problem)["basis"] = self.basis
        return problem

    def sample(self, priors: Sequence[InverseWishart] | float, sampling: Sampling) -> Draws:
        """A number is the concentration of the shares of variance, in priors free of units."""
        traits = len(self.traits)
        entries = (2 + self.permanent + len(self.terms)) * traits * (traits + 1) // 2
        draws, totals = sampling.run(_chains, entries, self, priors)
        means, variances = totals.reshape(len(totals), 2, -1, traits).swapaxes(0, 1)
        return Draws(draws, means.mean(axis=0), variances.mean(axis=0) + np.var(means, axis=0))


def _chains(
    problem: Problem, priors: Sequence[InverseWishart] | float, chains: tuple[int, ...]
) -> Floats:
    return problem.basis.sample(problem, priors, chains)
