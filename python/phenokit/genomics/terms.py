"""The random terms of a formula, which are further to the kinship's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.family import MEAN
from phenokit.formula import INTERCEPT
from phenokit.genomics.parameters import PARTS
from phenokit.model import Grouping


@dataclass(frozen=True, eq=False)
class Term:
    """One effect for each of some independent levels, as the core reads a grouping."""

    codes: Indices
    nodes: int
    values: Floats
    sizes: list[int] = field(default_factory=lambda: [1])
    slot: int = MEAN
    structure: None = None
    loads: tuple[()] = ()

    def __getitem__(self, rows: Indices) -> Term:
        return Term(self.codes[rows], self.nodes, self.values[rows])


class Component(NamedTuple):
    """Some effects of a grouping that are correlated with each other, and count as one variance."""

    grouping: Grouping
    run: slice

    @property
    def effects(self) -> tuple[str, ...]:
        return self.grouping.effects[self.run]

    @property
    def name(self) -> str:
        group = self.grouping.name
        if self.grouping.loads and self.run == self.grouping.loaded:
            return f"{self.grouping.sources[self.run.start]}:{group}"
        return group if INTERCEPT in self.effects else f"{'+'.join(self.effects)}:{group}"

    @property
    def terms(self) -> list[Term]:
        own = self.grouping
        return [Term(own.codes, own.nodes, x[:, None]) for x in own.values[:, self.run].T]

    def is_of_lines(self, lines: Indices) -> bool:
        """Whether it gives each line an intercept."""
        factor = self.grouping.factor
        as_many = len(factor.levels) == len(np.unique(lines))
        is_plain = INTERCEPT in self.effects and self.grouping.known is None
        return is_plain and as_many and factor.determines(lines.astype(float))


def components_of(groupings: Iterable[Grouping]) -> list[Component]:
    """Effects that share factors count as correlated."""
    components = []
    for grouping in groupings:
        loaded = grouping.loaded
        for run in (x for x in grouping.runs if not loaded.start < x.start < loaded.stop):
            is_loaded = grouping.loads and run.start == loaded.start
            components.append(Component(grouping, loaded if is_loaded else run))
    return components


def check_component(component: Component, span: Floats) -> None:
    """`span` has orthonormal rows, which span the fixed effects."""
    own = component.grouping
    if own.factor.counts.max() == 1 and own.known is None:
        raise InputError(
            f"each level of {own.name!r} has one record, so its variance cannot be told from the "
            f"residual variance; remove {own.term}"
        )
    if component.name in (*PARTS, "heritability"):
        raise InputError(f"a fit has a {own.name} variance of its own; rename that column")
    # Test one generic combination of the levels: it is in the fixed span only if all are.
    probes = own.values[:, component.run] * np.cos(own.codes**2.0)[:, None]
    if np.square(_core.matmul(span, probes)).sum() > (1 - 1e-11) * np.square(probes).sum():
        raise InputError(
            f"the fixed effects already give each level of {own.name!r} its own effect, so no "
            f"variance is left for {own.term}; make it fixed or random, not both"
        )
