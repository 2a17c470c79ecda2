"""A GBLUP by the regression engine, for the models that one eigendecomposition cannot serve."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Dataset, Floats
from phenokit.errors import ConvergenceWarning, warn
from phenokit.genomics.parameters import below, lower_triangles
from phenokit.genomics.specification import LEAST_RESIDUAL
from phenokit.genomics.stacked import Stacked
from phenokit.mixed import Estimate, check_estimate
from phenokit.model import SINGULAR, Combinations

FLAT, STEP = 1e-11, 1e-5
PAIRS = 8
"""The most pairs of plausible covariances at which the breeding values are predicted again."""
WELL_KNOWN = 0.1
"""A genetic variance with so small a relative error adds about 1% to a prediction's variance."""


@dataclass(frozen=True, eq=False)
class Solved:
    """The effects at one `theta`. It has the members by which the spectral solver reports a fit."""

    stacked: Stacked
    found: Estimate

    @classmethod
    def of(cls, stacked: Stacked, theta: Floats | None = None) -> Solved:
        """Fit by REML, or else evaluate at `theta`."""
        start, method = (stacked.start, "newton") if theta is None else (theta, "fixed")
        arrays = stacked.basis, stacked.residuals
        core = stacked.structure.core
        found = Estimate.of(core.fit(*arrays, True, [0, 1], start.tolist(), method), [0, 1])
        if theta is None and stacked.count == 1:
            check_estimate(stacked.single, found)
        elif not found.converged[0]:
            warn("REML did not converge; fit fewer traits or terms at once", ConvergenceWarning)
        return cls(stacked, found)

    @property
    def theta(self) -> Floats:
        return np.asarray(self.found.theta[0])

    @property
    def converged(self) -> bool:
        return bool(self.found.converged[0])

    @property
    def variance(self) -> float:
        return float(self.found.variances[0])

    @property
    def loglik(self) -> float:
        return self.stacked.loglik(self.found.traces[0][-1], self.variance)

    @cached_property
    def _parts(self) -> list[tuple[int | None, slice, float]]:
        """Each part's grouping, effects and divisor. One trait's residual has no grouping."""
        stacked = self.stacked
        genetic, *others = stacked.model.parts(stacked.single.structure)
        residual = len(stacked.single.structure.groupings) if stacked.count > 1 else None
        return [genetic, (residual, slice(1), 1.0), *others]

    def reported(self, matrices: list[Floats], residual: Any) -> Floats:
        """Each part's covariance among the traits, from stacks of those of the engine's groupings
        and of its residual variance."""
        count, units, parts = self.stacked.count, self.stacked.units * self.stacked.multiplier, []
        for g, run, scale in self._parts:
            own = np.asarray(residual)[..., None, None] if g is None else matrices[g]
            effects = own.shape[-1] // count
            own = own.reshape(*own.shape[:-2], effects, count, effects, count)
            parts.append(np.einsum("...eaeb->...ab", own[..., run, :, run, :]) / scale)
        return np.stack(parts, axis=-3) * units * units[:, None]

    @cached_property
    def _factors(self) -> list[Floats]:
        return [x * self.variance**0.5 for x in self.stacked.structure.factors(self.theta)]

    @cached_property
    def covariances(self) -> Floats:
        matrices = [x @ x.T for x in self._factors]
        if self.stacked.count > 1:
            # The floor belongs to the residual covariance, unless it alone keeps that regular.
            values, axes = linalg.eigh(matrices[-1])
            floor = self.variance / self.stacked.multiplier**2 * (values > SINGULAR**2)
            matrices[-1] = axes * (values.clip(0) + floor) @ axes.T
        return self.reported(matrices, self.variance)

    @cached_property
    def _directions(self) -> list[tuple[Floats, Floats]]:
        structure = self.stacked.structure
        pairs = zip(structure, structure.factors(self.theta), strict=True)
        return [g.directions(factor) for g, factor in pairs]

    def _steps(self, steps: Floats) -> list[Floats]:
        """Each grouping's share of some steps along all the directions, and then the residual's."""
        return np.split(steps, np.cumsum([a.shape[1] for a, _ in self._directions]), axis=-1)

    def _apart(self, columns: Floats) -> Floats:
        """P times some columns, for a residual variance of one."""
        stacked = self.stacked
        return stacked.structure.core.residuals(stacked.basis, self.theta.tolist(), columns)

    @cached_property
    def _left(self) -> Floats:
        return self._apart(self.stacked.residuals)[:, 0]

    def _noise_times(self, vector: Floats, step: Floats | float = 0.0) -> Floats:
        """The residuals' relative covariance, after a step of its parameters, times a vector."""
        if not (own := self.stacked.structure.at(self.theta).residual):
            return vector
        return own.at(self._within_bounds(own.values + step)).times(vector[:, None])[:, 0]

    def _within_bounds(self, last: Floats) -> Floats:
        """For the parameters that end `theta`."""
        bounds = np.array(self.stacked.structure.core.bounds())
        return np.clip(last, *bounds[len(bounds) - len(last) :].T)

    def _of_noise(self, vector: Floats) -> list[Floats]:
        """That covariance's derivatives in σ² and in σ² times each parameter, times a vector."""
        steps = STEP * np.eye(len(self.theta) - self.stacked.structure.entries)
        changes = (self._noise_times(vector, x) - self._noise_times(vector, -x) for x in steps)
        return [self._noise_times(vector), *(x / (2 * STEP) for x in changes)]

    @cached_property
    def _working(self) -> list[tuple[Floats, Floats]]:
        """The covariance's changes times Py, and P times those: along the directions, and then in
        each trait's parts. They share one factorisation."""
        stacked, left = self.stacked, self._left
        pairs = zip(stacked.structure, self._directions, strict=True)
        along = [g.covariance_times(left, x) for g, x in pairs]
        along += self._of_noise(left) if stacked.count == 1 else []
        parts = [
            self._times(k, a, left) for a in range(stacked.count) for k in range(len(self._parts))
        ]
        columns = np.column_stack(along + parts)
        halves = (np.split(x, [-len(parts)], axis=1) for x in (columns, self._apart(columns)))
        return list(zip(*halves, strict=True))

    @cached_property
    def _information(self) -> tuple[Floats, Floats]:
        """The average information along those directions, and what they move of the parts."""
        columns, apart = self._working[0]
        products = linalg.product(columns.T, apart)
        *steps, others = self._steps(np.eye(len(products)))
        halves = (a * x[:, None] @ b.T for (a, b), x in zip(self._directions, steps, strict=True))
        moved = self.reported([x + x.mT for x in halves], others[:, :1].sum(axis=1))
        slopes = np.column_stack([lower_triangles(x) for x in moved])
        return (products + products.T) / (4 * self.variance**3), slopes

    @cached_property
    def information(self) -> Floats:
        """Of the parts' lower triangles, where all else is estimated too."""
        whole, slopes = self._information
        lengths = np.linalg.norm(slopes, axis=1).clip(1e-300)
        inverse = linalg.pinv(slopes / lengths[:, None])
        values, axes = linalg.eigh(inverse @ inverse.T)
        others = axes[:, values < FLAT * values[-1]]
        if others.size:
            across = whole @ others
            whole = whole - across @ linalg.pinv(others.T @ across, FLAT) @ across.T
        return (inverse / lengths).T @ whole @ (inverse / lengths)

    @cached_property
    def _root(self) -> Floats:
        """Of the estimates' covariance along the directions."""
        whole = self._information[0]
        sizes = np.sqrt(np.diag(whole).clip(FLAT**2 * whole.max()))
        values, axes = linalg.eigh(whole / sizes / sizes[:, None])
        return np.asarray(axes[:, values > FLAT] / np.sqrt(values[values > FLAT]) / sizes[:, None])

    @cached_property
    def _targets(self) -> Combinations:
        """Each line's breeding value in each trait: its genetic effect on an average record."""
        stacked, g = self.stacked, self._parts[0][0]
        assert g is not None
        own = stacked.single.structure.groupings[g]
        position = {name: i for i, name in enumerate(own.labels)}
        nodes = np.array([position[name] for name in stacked.model.records.matching.names])
        effects = stacked.structure.numbers(g, nodes).reshape(len(nodes), -1, stacked.count).mT
        weights = np.broadcast_to(own.values.mean(axis=0) * stacked.multiplier, effects.shape)
        starts = np.arange(0, effects.size + 1, effects.shape[-1])
        return Combinations(starts, effects.ravel(), weights.ravel())

    @property
    def breeding_values(self) -> Floats:
        return (
            self._targets.apply(self.found.random).reshape(-1, self.stacked.count)
            * self.stacked.units
        )

    @property
    def target_variances(self) -> Floats:
        """The variance of each trait's breeding values, as a multiple of the kinship."""
        (g, _, scale), stacked = self._parts[0], self.stacked
        assert g is not None
        weights = stacked.single.structure.groupings[g].values.mean(axis=0)
        factor = np.tensordot(weights, self._factors[g].reshape(len(weights), stacked.count, -1), 1)
        return np.square(factor).sum(axis=1) * (stacked.units * stacked.multiplier) ** 2 / scale

    def _errors(self, variance: float) -> Floats:
        """The variances of the breeding values' errors, for a residual variance."""
        stacked, z = self.stacked, self._targets
        none = np.zeros((len(z.starts) - 1, len(stacked.basis)))
        own = stacked.structure.core.prediction_variances(
            stacked.basis, self.theta.tolist(), none, z
        )
        return own.reshape(-1, stacked.count) * stacked.units**2 * variance

    def _by_trait(self) -> Iterator[tuple[Floats, Floats, slice]]:
        """What turns coordinates into coefficients, which of those are estimable, and where."""
        end = 0
        for own, unit in zip(self.stacked.fixed, self.stacked.units, strict=True):
            yield own.solver * unit, own.estimable, slice(end, end := end + len(own.basis))

    @property
    def means(self) -> Floats:
        """One column a trait, and one row a line or a fixed effect."""
        coordinates = self.stacked.along + self.found.fixed[0]
        fixed = [solver @ coordinates[own] for solver, _, own in self._by_trait()]
        return np.vstack([self.breeding_values, np.transpose(fixed)])

    @property
    def line_variances(self) -> Floats:
        return self._errors(self.variance)

    @property
    def variances(self) -> Floats:
        """Those of `means`. With further kernels the lines' are NaN, until they are used."""
        covariance = self.found.covariances[0] * self.variance
        fixed = [
            np.where(estimable, (solver @ covariance[own, own] * solver).sum(axis=1), np.nan)
            for solver, estimable, own in self._by_trait()
        ]
        records = self.stacked.model.records
        waits = records.kernels.of_lines and not records.kinship.pedigree
        lines = np.full(self.breeding_values.shape, np.nan) if waits else self.line_variances
        return np.vstack([lines, np.transpose(fixed)])

    def random_part(self, data: Dataset, names: Collection[str]) -> Floats:
        """What some groupings add to each trait of some rows."""
        stacked = self.stacked
        total = np.zeros((len(data), stacked.count))
        for g, own in enumerate(stacked.single.structure):
            if own.name in names:
                nodes = own.locate(data)
                effects = self.found.random[0, stacked.structure.numbers(g, nodes.clip(0))]
                values = own.values_of(data) * (nodes >= 0)[:, None]
                total += np.einsum("re,rea->ra", values, effects.reshape(*values.shape, -1))
        return total * stacked.units * stacked.multiplier

    def _moved(self, step: Floats) -> tuple[Floats, float]:
        """`theta` and the residual variance after a step, reflected at a variance of zero."""
        structure, (*steps, others), factors = self.stacked.structure, self._steps(step), []
        for g, factor, (a, b), x in zip(
            structure, self._factors, self._directions, steps, strict=True
        ):
            (rows, columns), size, moved = np.array(g.free), len(factor), factor.copy()
            half, loads = a * (x * (columns < size)) @ b.T, columns >= size
            own = factor[:, :size]
            values, axes = linalg.eigh(own @ own.T + half + half.T)
            moved[:, :size] = axes * np.sqrt(np.abs(values))
            moved[rows[loads], columns[loads]] += x[loads] / np.sqrt(self.variance)
            factors.append(moved)
        least = LEAST_RESIDUAL * sum(np.square(x).sum() for x in factors)
        variance = max(abs(self.variance + others[:1].sum()), least)
        entries = structure.theta(factors) / np.sqrt(variance)
        return np.append(
            entries, self._within_bounds(self.theta[len(entries) :] + others[1:] / self.variance)
        ), variance

    def prediction_errors(self, known: Floats) -> Floats:
        """The breeding values' root mean squared errors, from those at known variances.

        Estimating the variances adds the variance of the prediction, and hides as much again from
        the plug-in error (Prasad and Rao 1990). Both are averaged over points that have the
        estimates' covariance.
        """
        root, genetic = self._root, np.flatnonzero(np.equal(*below(self.stacked.count)))
        spreads = np.linalg.norm(self._information[1][genetic] @ root, axis=1)
        if (spreads < WELL_KNOWN * np.diag(self.covariances[0])).all():
            return known
        count = root.shape[1]
        points = np.sqrt(count) * np.eye(count)
        if count > PAIRS:
            points = np.random.default_rng(0).choice([-1.0, 1.0], (PAIRS, count))
        errors, changes, own = np.zeros(known.shape), np.zeros(known.shape), self.breeding_values
        for point in (*points, *-points):
            theta, variance = self._moved(root @ point)
            other = Solved.of(self.stacked, theta)
            errors += other._errors(variance) / (2 * len(points))
            changes += (other.breeding_values - own) ** 2 / (2 * len(points))
        return np.sqrt(np.maximum(known**2, errors) + 2 * changes)

    def genetic_draws(self, count: int) -> Floats:
        """From the estimate's normal distribution, with any negative eigenvalue reflected."""
        (rows, columns), size = below(self.stacked.count), self.stacked.count
        noise = np.random.default_rng(0).standard_normal((self._root.shape[1], count))
        draws = np.empty((count, size, size))
        steps = linalg.product(self._information[1][: len(rows)], self._root, noise).T
        draws[:, rows, columns] = draws[:, columns, rows] = steps
        units = np.outer(self.stacked.units, self.stacked.units)
        values, axes = linalg.eigh((self.covariances[0] + draws) / units)
        return np.asarray(axes * np.abs(values)[:, None] @ axes.mT * units)

    def _times(self, part: int, trait: int, vector: Floats) -> Floats:
        """The cells' covariance, where one part adds 1 to a record's variance, times a vector."""
        (g, run, _), stacked = self._parts[part], self.stacked
        if g is None:
            return self._noise_times(vector)
        own = stacked.structure.groupings[g]
        effects = np.eye(len(own.effects))[:, trait :: stacked.count][:, run]
        size = 2 * effects.shape[1] * (stacked.units[trait] * stacked.multiplier) ** 2
        return np.asarray(own.covariance_times(vector, (effects, effects)).sum(axis=1) / size)

    def strata(self) -> Iterator[list[tuple[float, list[float]]]]:
        """For each trait, those of a balanced design whose likelihood has the same second and third
        derivatives in the variances: their degrees of freedom, and each part's weight in them."""
        traits, parts = range(self.stacked.count), range(len(self._parts))
        scales = np.array([scale for *_, scale in self._parts])
        pairs = (np.split(x, len(traits), axis=1) for x in self._working[1])
        for a, (columns, apart) in enumerate(zip(*pairs, strict=True)):
            variances = self.covariances[:, a, a] * scales
            # Any mixture of the parts serves, if its share differs among the strata.
            mixed = [sum(self._times(k, a, x) / (k - 0.5) for k in parts) for x in apart.T]
            second = linalg.product(columns.T, apart) * (variances.sum() / self.variance) ** 2
            values, axes = linalg.eigh(second / (2 * self.variance))
            values, axes = values[values > FLAT * values[-1]], axes[:, values > FLAT * values[-1]]
            third = linalg.product(np.array(mixed), apart)
            turn = linalg.eigh((axes / values**0.5).T @ third @ (axes / values**0.5))[1]
            weights = (axes * values**0.5 @ turn).T
            weights = (weights * np.sign(weights @ variances)[:, None]).clip(0)
            totals = (weights @ variances / variances.sum()).clip(1e-3 * weights.max(axis=1) + FLAT)
            counts, weights = 2 * totals**2, weights * scales / totals[:, None]
            yield list(zip(counts.tolist(), weights.tolist(), strict=True))
