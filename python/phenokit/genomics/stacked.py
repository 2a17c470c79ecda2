"""Any number of traits as one response of the regression engine, with a row for each recorded cell.

Each random effect becomes one for each trait. The residual covariance of several traits is that of
one more term, with a level for each record. The engine's own noise is then a negligible floor,
which one extra row without any effects holds in place.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError
from phenokit.genomics.records import Records
from phenokit.genomics.specification import AnimalModel
from phenokit.mixed import Problem as MixedProblem
from phenokit.model import Grouping, RandomStructure

SPREAD = 100.0
"""Of each of several traits, in units of the engine's noise."""


class Fixed(NamedTuple):
    """One trait's fixed effects, on the rows that have it."""

    rows: Indices
    basis: Floats
    """Orthonormal rows."""
    solver: Floats
    """From coordinates to coefficients, with zeros for those that are aliased."""
    estimable: Floats
    log_volume: float

    @classmethod
    def of(cls, design: Floats, values: Floats) -> Fixed:
        rows = np.flatnonzero(~np.isnan(values))
        basis, kept = _core.span(design[rows].T)
        columns, solver = (
            linalg.product(basis, design[rows]),
            np.zeros((design.shape[1], len(kept))),
        )
        solver[kept] = linalg.inverse(columns[:, kept])
        lengths = np.linalg.norm(design, axis=0).clip(1e-300)
        null = np.abs(np.eye(len(solver)) - solver @ columns) * lengths[:, None] / lengths
        volume = float(np.log(np.abs(np.diag(columns[:, kept]))).sum())
        return cls(rows, basis, solver, null.max(axis=1, initial=0) < 1e-7, volume)


def _for_each_trait(grouping: Grouping, rows: Indices, traits: Floats) -> Grouping:
    """`traits` has the indicators of each cell's. Within each effect, the traits are in order."""
    count, own = traits.shape[1], grouping
    values = (own.values[rows][:, :, None] * traits[:, None]).reshape(len(rows), -1)
    sizes: list[int] = []
    for run, size in zip(own.runs, own.sizes, strict=True):
        sizes += [1] * count if own.loaded.start <= run.start < own.loaded.stop else [size * count]
    first, last = own.loaded.start * count, own.loaded.stop * count
    return replace(
        own,
        factor=own.factor[rows],
        designs=(),
        effects=tuple(x for x in own.effects for _ in range(count)),
        sources=tuple(x for x in own.sources for _ in range(count)),
        sizes=sizes,
        transform=np.eye(values.shape[1]),
        values=values,
        loads=tuple((first + j, last) for j in range(len(own.loads))),
    )


@dataclass(frozen=True, eq=False)
class Stacked:
    """The engine's response is each trait divided by its `unit`."""

    model: AnimalModel
    single: MixedProblem
    """The model of one trait on the same records."""
    values: Floats
    """One row for each of its rows, and one column a trait."""

    @classmethod
    def of(cls, records: Records, kept: Indices | None = None) -> Stacked:
        """For all the records, or those `kept`."""
        kept = np.arange(len(records.rows)) if kept is None else kept
        kept, model = kept[np.argsort(records.rows[kept])], AnimalModel(records)
        return cls(model, model.problem(records.rows[kept]), records.values[kept])

    @property
    def count(self) -> int:
        return self.values.shape[1]

    @cached_property
    def fixed(self) -> list[Fixed]:
        design = self.single.design.matrix()
        return [Fixed.of(design, x) for x in self.values.T]

    @cached_property
    def _least_squares(self) -> list[tuple[Floats, Floats, float]]:
        """Each trait's coordinates and residuals, in its unit; and that unit."""
        fits = []
        for name, own, values in zip(
            self.model.records.traits, self.fixed, self.values.T, strict=True
        ):
            y, df = values[own.rows], len(own.rows) - len(own.basis)
            along = linalg.product(own.basis, y)
            left = y - linalg.product(own.basis.T, along)
            if df < 2 or np.abs(left).max() <= 1e-12 * np.abs(y).max():
                fault = "has too few records" if df < 2 else "is constant, or fitted exactly"
                raise InputError(f"the trait {name!r} {fault}; drop it, or simplify the formula")
            unit = float(np.sqrt(np.square(left).sum() / df)) / SPREAD if self.count > 1 else 1.0
            fits.append((along / unit, left / unit, unit))
        return fits

    @property
    def along(self) -> Floats:
        return np.concatenate([x for x, *_ in self._least_squares])

    @cached_property
    def residuals(self) -> Floats:
        extra = [np.ones(int(self.count > 1))]
        return np.concatenate([x for _, x, _ in self._least_squares] + extra)[:, None]

    @property
    def units(self) -> Floats:
        return np.array([unit for *_, unit in self._least_squares])

    @cached_property
    def basis(self) -> Floats:
        if self.count == 1:
            return self.fixed[0].basis
        basis, row, column = np.zeros((len(self.along), len(self.residuals))), 0, 0
        for own in self.fixed:
            basis[row : row + len(own.basis), column : column + len(own.rows)] = own.basis
            row, column = row + len(own.basis), column + len(own.rows)
        return basis

    @property
    def multiplier(self) -> float:
        """The factor that scales every effect, so that `theta` is near one."""
        return SPREAD if self.count > 1 else 1.0

    @cached_property
    def structure(self) -> RandomStructure:
        own, size = self.single.weighted, self.single.n
        if self.count == 1:
            return own
        rows = np.concatenate([*(x.rows for x in self.fixed), [0]])
        cells = np.repeat(np.arange(self.count + 1), [*(len(x.rows) for x in self.fixed), 1])
        traits = SPREAD * np.eye(self.count + 1, self.count)[cells]
        each = Factor(np.arange(size), tuple(range(size)))
        groupings = [*own, Grouping.of_intercepts(own.groupings[0].term, each)]
        return RandomStructure(
            len(rows), tuple(_for_each_trait(g, rows, traits) for g in groupings)
        )

    @property
    def start(self) -> Floats:
        """Starting values at which the effects together vary as much as the traits do."""
        if self.count == 1:
            return self.structure.start
        return self.structure.start / np.sqrt(1 + sum(len(g.effects) for g in self.single.weighted))

    def loglik(self, deviance: float, variance: float) -> float:
        """The traits' restricted log-likelihood, from the engine's deviance and variance."""
        extra = np.log(2 * np.pi * variance) + 1 / variance if self.count > 1 else 0
        freedom = [len(x.rows) - len(x.basis) for x in self.fixed]
        volume = sum(x.log_volume for x in self.fixed) + np.log(self.units) @ freedom
        return float((extra - deviance) / 2 - volume)
