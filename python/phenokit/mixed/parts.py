"""The random terms that a test can leave out, or treat as fixed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.formula import INTERCEPT
from phenokit.model import RandomStructure

# Effects with this many times the residual variance in a level are as good as fixed.
AS_IF_FIXED = 1e8


@dataclass(frozen=True)
class Part:
    """The intercept, or the slopes of one term, in one grouping."""

    grouping: int
    source: str
    columns: tuple[int, ...]
    label: str

    @property
    def is_intercept(self) -> bool:
        return self.source == INTERCEPT


def parts_of(structure: RandomStructure) -> list[Part]:
    return [
        Part(
            g,
            source,
            tuple(i for i, own in enumerate(grouping.sources) if own == source),
            grouping.name if source == INTERCEPT else f"{source}:{grouping.name}",
        )
        for g, grouping in enumerate(structure)
        for source in dict.fromkeys(grouping.sources)
    ]


def is_nested(structure: RandomStructure, inner: Part, outer: Part) -> bool:
    """Whether the levels of one part subdivide those of another."""
    fine, coarse = (structure.groupings[part.grouping].factor for part in (inner, outer))
    return len(fine.levels) > len(coarse.levels) and fine.determines(coarse)


def _columns(parts: Collection[Part], grouping: int) -> list[int]:
    return [i for part in parts if part.grouping == grouping for i in part.columns]


def as_fixed(
    structure: RandomStructure, parts: Collection[Part], theta: Floats | None = None
) -> Floats:
    """The `theta` at which `parts` are not shrunk, and the others are as in `theta`, or absent."""
    factors = structure.factors(0 * structure.start if theta is None else theta)
    for g, grouping in enumerate(structure):
        if columns := _columns(parts, g):
            directions = linalg.qr(grouping.inverse_transform[:, columns])[0]
            size = np.sqrt(AS_IF_FIXED * len(grouping.factor.levels) / structure.rows)
            factors[g] = np.hstack([factors[g], size * directions])
    return structure.theta(factors)


def without(structure: RandomStructure, parts: Collection[Part], theta: Floats) -> Floats:
    """The `theta` at which `parts` have no variance."""
    factors = structure.factors(theta)
    for g, grouping in enumerate(structure):
        raw = grouping.transform @ factors[g]
        raw[_columns(parts, g)] = 0
        factors[g] = grouping.inverse_transform @ raw
    return structure.theta(factors)
