"""A family applied to many rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.family.definition import MEAN, SLOTS, Family
from phenokit.family.responses import Responses


@dataclass(frozen=True, eq=False)
class Rows:
    """The distribution of each of `count` rows, beside its response.

    Each of the five predictors holds one value a row, or a single one for all.
    """

    family: Family
    count: int
    responses: Responses
    predictors: tuple[Floats, ...]

    @classmethod
    def of(
        cls, family: Family, *predictors: Floats | float, responses: Responses | None = None
    ) -> Rows:
        """From the leading predictors; the rest are zero."""
        padded = [*predictors, *[0.0] * (SLOTS - len(predictors))]
        arrays = tuple(np.ascontiguousarray(values, np.float64) for values in padded)
        responses = responses or Responses(np.zeros(1))
        return cls(family, np.broadcast(responses.y, *arrays).size, responses, arrays)

    def with_predictor(self, slot: int, values: Floats | float) -> Rows:
        given = np.ascontiguousarray(values, np.float64)
        return replace(
            self, predictors=(*self.predictors[:slot], given, *self.predictors[slot + 1 :])
        )

    def within_range(self) -> Rows:
        """With each mean that its link has taken out of range put just inside."""
        low, high = self.family.predictor_range
        return self.with_predictor(MEAN, self.predictors[MEAN].clip(low + 1e-100, high - 1e-15))

    def with_response(self, y: Floats | float) -> Rows:
        return replace(
            self, responses=replace(self.responses, y=np.ascontiguousarray(y, np.float64))
        )

    def take(self, rows: Indices) -> Rows:
        def chosen(values: Floats) -> Floats:
            return values if len(values) == 1 else values[rows]

        given = self.responses
        responses = Responses(*map(chosen, (given.y, given.size, given.weight)))
        predictors = tuple(map(chosen, self.predictors))
        return replace(self, count=len(rows), responses=responses, predictors=predictors)

    @cached_property
    def _moments(self) -> Floats:
        return _core.family_values(self, "moments")

    @property
    def mean(self) -> Floats:
        """The expected response, zeros included."""
        return self._moments[0]

    @property
    def variance(self) -> Floats:
        return self._moments[1]

    def mean_slopes(self) -> Floats:
        """The derivative of the mean in each predictor, one a row."""
        return _core.family_values(self, "mean_slopes")

    def log_density(self) -> Floats:
        return _core.family_values(self, "log_density")[0]

    def score(self) -> Floats:
        """The derivative of the log density in each predictor, one a row."""
        return _core.family_values(self, "score")

    def loglik(self) -> float:
        return self.total(self.log_density())

    def deviance(self) -> Floats:
        """Each row's, unweighted, and at unit dispersion where that only scales the variance."""
        return _core.family_values(self, "deviance")[0]

    def dispersion(self) -> Floats:
        """The dispersion parameter itself."""
        return _core.family_values(self, "dispersion")[0]

    def working_weight(self) -> Floats:
        return self.responses.weight * _core.family_values(self, "working_weight")[0]

    def pearson(self) -> Floats:
        """Residuals over their standard deviations; zero where a mean is at its limit."""
        spread = np.sqrt(self.variance)
        residuals = self.responses.y - self.mean
        return np.divide(residuals, spread, out=np.zeros(self.count), where=spread > 0)

    def cdf(self) -> Floats:
        """P(Y < y) and P(Y ≤ y)."""
        return _core.family_values(self, "cdf")

    def simulate(self, count: int, seed: int) -> Floats:
        """New responses, one simulation a row."""
        return _core.family_simulate(self, count, seed)

    def total(self, values: Floats) -> float:
        """The weighted sum of one value a row."""
        weight = self.responses.weight
        return float((np.where(weight > 0, values, 0) * weight).sum())


def apply_link(link: str, mean: Floats | float) -> Floats:
    responses = Responses(np.ascontiguousarray(mean, np.float64))
    return _core.family_values(Rows.of(Family("gaussian", link), responses=responses), "link")[0]


def invert_link(link: str, predictor: Floats) -> Floats:
    """The means, and their derivatives in the predictor."""
    return _core.family_values(Rows.of(Family("gaussian", link), predictor), "inverse_link")
