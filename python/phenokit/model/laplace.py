"""A likelihood with random effects, by Laplace's approximation, and predictions from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.family import MEAN
from phenokit.model.estimates import Linear
from phenokit.model.likelihood import Likelihood, Mask, Solution
from phenokit.model.limits import FAR
from phenokit.model.points import NewData, Points
from phenokit.model.prediction import FamilyPredictor
from phenokit.model.terms import Combinations, RandomStructure

MAX_COEFFICIENTS = 1000
LEAST_WEIGHT = 1e-10


@dataclass(frozen=True, eq=False)
class MixedSolution(Solution):
    """The mean's predictor includes the random effects."""

    modes: Floats
    sensitivity: Floats
    """How the modes move with each column of `root`."""
    weights: Floats
    """Each row's observed information on the mean's predictor."""


@dataclass(frozen=True, eq=False)
class MixedLikelihood(Likelihood):
    """The entries of the random effects' Cholesky factors follow the coefficients."""

    structure: RandomStructure
    unit: float
    """A typical size of a random effect."""

    @staticmethod
    def around(fixed: Likelihood, structure: RandomStructure) -> MixedLikelihood:
        if fixed.width > MAX_COEFFICIENTS:
            raise InputError(
                f"the model has {fixed.width:,} fixed coefficients, and the limit with random "
                f"effects is {MAX_COEFFICIENTS:,}; make a factor of many levels a random effect"
            )
        unit = 1.0
        if fixed.family.link in ("identity", "sqrt", "inverse"):
            weights = fixed.at(fixed.maximise()).working_weight()
            unit = (
                float(np.nan_to_num(np.median(weights[fixed.responses.used]), nan=1) or 1) ** -0.5
            )
        return MixedLikelihood(
            fixed.family, fixed.rows, fixed.responses, fixed.columns, structure, unit
        )

    @cached_property
    def fixed(self) -> Likelihood:
        return Likelihood(self.family, self.rows, self.responses, self.columns)

    @cached_property
    def spans(self) -> list[range]:
        return [
            *self.fixed.spans,
            range(self.fixed.width, self.fixed.width + len(self.structure.start)),
        ]

    @property
    def other_names(self) -> list[str]:
        return [
            f"cholesky({g.name})[{i}, {j}]"
            for g in self.structure
            for i, j in zip(*g.free, strict=True)
        ]

    def climb(
        self, start: Floats, free: Mask, *, restart: bool = False, expected: bool = False
    ) -> Solution:
        """Without a covariance, which would take as long again."""
        if restart:
            count = self.fixed.width
            fixed = self.fixed.climb(start[:count], free[:count], restart=True)
            start = np.append(fixed.coefficients, start[count:])
        try:
            return self._climb(start, free, False)
        except InputError:
            # No mode was found there, which a profile takes for an impossible point.
            nothing = np.zeros(0)
            return Solution(start, np.nan, nothing, nothing, [], [], 0, False)

    def _climb(self, start: Floats, free: Mask, covariance: bool) -> Solution:
        start, count = start.copy(), self.fixed.width
        # A variance of zero is a stationary point, which a search should not start from.
        stuck = (
            free[count:] & (self.structure.start > 0) & (np.abs(start[count:]) < 0.02 * self.unit)
        )
        start[count:][stuck] = 0.02 * self.unit
        fit, *random = _core.fit_mixed_regression(
            self, self.structure.core, start, free, self.unit, covariance
        )
        return MixedSolution(**fit, modes=random[0], sensitivity=random[1], weights=random[2])

    def maximise(self, held: dict[int, float] | None = None, *, expected: bool = False) -> Solution:
        held, count = held or {}, self.fixed.width
        without = self.fixed.maximise({i: value for i, value in held.items() if i < count})
        if np.isnan(without.loglik):
            return without
        start = np.append(without.coefficients, 0.5 * self.unit * self.structure.start)
        free = np.ones(self.width, bool)
        start[list(held)], free[list(held)] = list(held.values()), False
        climb = self.climb if held else partial(self._climb, covariance=True)
        if self.family.name != "tweedie" or not free[power := count - 1]:
            return climb(start, free)
        # Variation among levels can drive the power to a limit that it no longer seeks.
        start[power] = np.clip(start[power], -2, 2)
        solution = climb(start, free)
        if abs(solution.coefficients[power]) <= FAR:
            return solution
        start[power], free[power] = np.copysign(FAR + 2, solution.coefficients[power]), False
        return climb(start, free)


@dataclass(frozen=True, eq=False)
class Conditional:
    """The random effects given the data, as the Gaussian that the approximation takes them for."""

    structure: RandomStructure
    solution: MixedSolution

    @property
    def theta(self) -> Floats:
        return self.solution.coefficients[-len(self.structure.start) :]

    @cached_property
    def weights(self) -> Floats:
        weights = self.solution.weights
        return np.maximum(weights, LEAST_WEIGHT * weights.max())

    @cached_property
    def weighted(self) -> RandomStructure:
        return self.structure.weighted(np.sqrt(self.weights))

    @property
    def _no_columns(self) -> Floats:
        return np.zeros((0, self.structure.rows))

    def variances(self, z: Combinations) -> Floats:
        x = np.zeros((len(z.starts) - 1, 0))
        return self.weighted.core.prediction_variances(self._no_columns, self.theta.tolist(), x, z)

    def draw(self, order: Any, rng: np.random.Generator) -> Floats:
        """The mean's predictor at one draw of the effects.

        The error in predicting simulated effects has the distribution wanted (Matheron's rule).
        """
        noise = np.empty((self.structure.rows, 1))
        noise[order] = rng.standard_normal(noise.shape)
        simulated = self.weighted.draw(self.theta, 1, rng) + noise
        left = self.weighted.core.residuals(self._no_columns, self.theta.tolist(), simulated)
        return self.solution.predictors[MEAN] + (left - noise)[:, 0] / np.sqrt(self.weights)


@dataclass(frozen=True, eq=False)
class MixedPredictor(FamilyPredictor):
    """With the random effects of the groupings `used`."""

    conditional: Conditional = field(kw_only=True)
    used: list[int] = field(kw_only=True)

    def new_data(self, new: Any) -> NewData:
        if new is None:
            return super().new_data(None)
        return self.conditional.structure.new_data(new, self.columns, self.used)

    def _random(self, points: Points) -> tuple[Combinations, Floats]:
        assert isinstance(points, NewData)
        data = None if points.data is self.frame.data else points.data
        return self.conditional.structure.on(data, self.conditional.theta, self.used)

    def location(self, points: Points) -> Floats:
        random = self._random(points)[0].apply(self.conditional.solution.modes[None])[:, 0]
        return super().location(points) + random

    def linear(self, points: Points) -> Linear:
        location, (rooted, variance) = self.location(points), self._errors(points)
        se = np.sqrt(variance + np.einsum("ij,ij->i", rooted, rooted))
        return Linear(location, np.where(np.isnan(location), np.nan, se), np.inf)

    def _errors(self, points: Points) -> tuple[Floats, Floats]:
        (rooted, variance), (z, unseen) = super()._errors(points), self._random(points)
        rooted = rooted + z.apply(self.conditional.solution.sensitivity.T)
        return rooted, variance + unseen + self.conditional.variances(z)
