"""Ordered categories, cut from a latent scale by thresholds: P(Y ≤ k) = F(τₖ − η).

The first threshold is zero, and the mean's intercept stands in for it. The core sees only the two
thresholds round each row's category. They take turns in its two shapes, so each belongs to one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.family.definition import MEAN, SHAPE, SLOTS, ZERO
from phenokit.family.random import generator
from phenokit.family.rows import Rows, invert_link

BEYOND = 1e6
"""The threshold on the open side of an end category."""


@dataclass(frozen=True)
class Categories:
    labels: tuple[str, ...]
    scores: tuple[float, ...]
    """What each counts as in a mean: its own number, or else its rank from 1."""
    labelled: bool

    def ranks(self, y: Floats) -> Indices:
        return np.searchsorted(self.scores, y).clip(max=len(self.scores) - 1)

    @property
    def threshold_names(self) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(self.labels)]

    @property
    def estimated(self) -> list[int]:
        """The thresholds that are coefficients, in their order as such."""
        return [*range(2, len(self.labels) - 1, 2), *range(1, len(self.labels) - 1, 2)]

    def thresholds(self, coefficients: Floats) -> Floats:
        """All of them, from one row for each that is estimated."""
        every = np.zeros((len(self.labels) - 1, *coefficients.shape[1:]))
        every[self.estimated] = coefficients
        return every

    def neighbours(self, y: Floats) -> dict[int, Indices]:
        """For each shape, the number of each row's threshold there; -1 is below them all."""
        ranks = self.ranks(y)
        return {SHAPE: ranks - (odd := ranks & 1), SHAPE + 1: ranks - 1 + odd}

    def predictors(self, y: Floats, thresholds: Floats) -> dict[int, Floats]:
        """What the core needs beside the mean's predictor."""
        padded = np.append(thresholds, [BEYOND, -BEYOND])
        numbers = self.neighbours(y)
        placed = {slot: padded[own] for slot, own in numbers.items()}
        return placed | {ZERO: np.where(numbers[SHAPE + 1] > numbers[SHAPE], 0.5, -0.5)}


@dataclass(frozen=True, eq=False)
class OrdinalRows(Rows):
    thresholds: Floats

    @property
    def _categories(self) -> Categories:
        assert self.family.categories
        return self.family.categories

    def _beside(self, sign: int) -> Floats:
        """F and its density at each threshold, or with `sign` -1 their mirror images."""
        eta = np.broadcast_to(self.predictors[MEAN], self.count)
        gaps = sign * (self.thresholds - eta[:, None])
        return invert_link(self.family.link, gaps.ravel()).reshape(2, *gaps.shape)

    @cached_property
    def cumulative(self) -> Floats:
        """P(Y ≤ k), one row a row, from 0 to 1."""
        return np.pad(self._beside(1)[0], ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))

    @cached_property
    def probabilities(self) -> Floats:
        above = np.pad(self._beside(-1)[0], ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
        # From the tail in which the difference keeps its digits.
        return np.where(above[:, :-1] < 0.5, -np.diff(above), np.diff(self.cumulative))

    @property
    def densities(self) -> Floats:
        """The density of the latent noise at each threshold."""
        return self._beside(1)[1]

    @cached_property
    def _moments(self) -> Floats:
        scores = np.array(self._categories.scores)
        mean = (self.probabilities * scores).sum(axis=1)
        return np.array([mean, (self.probabilities * (scores - mean[:, None]) ** 2).sum(axis=1)])

    def mean_slopes(self) -> Floats:
        slopes = np.zeros((SLOTS, self.count))
        slopes[MEAN] = (self.densities * np.diff(self._categories.scores)).sum(axis=1)
        return slopes

    def _for_core(self) -> Rows:
        rows = Rows(self.family, self.count, self.responses, self.predictors)
        for slot, values in self._categories.predictors(self.responses.y, self.thresholds).items():
            rows = rows.with_predictor(slot, values)
        return rows

    def log_density(self) -> Floats:
        known = np.isin(self.responses.y, self._categories.scores)
        return np.where(known, self._for_core().log_density(), -np.inf)

    def score(self) -> Floats:
        return self._for_core().score()

    def deviance(self) -> Floats:
        return -2 * self.log_density()

    def working_weight(self) -> Floats:
        slopes, chances = np.diff(np.pad(self.densities, ((0, 0), (1, 1)))), self.probabilities
        return self.responses.weight * (slopes**2 / np.maximum(chances, 1e-300)).sum(axis=1)

    def cdf(self) -> Floats:
        ranks = self._categories.ranks(self.responses.y)
        return self.cumulative[np.arange(self.count), [ranks, ranks + 1]]

    def simulate(self, count: int, seed: int) -> Floats:
        chances = generator(seed, "categories").random((count, self.count))
        ranks = sum((chances > x for x in self.cumulative.T[1:-1]), np.zeros(chances.shape, int))
        return np.array(self._categories.scores)[ranks]
