"""Which shifts of the optimum the data support."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.evolution.metric import long_contrasts_first

# log α on a tree of height 1, and the error's parameter.
START = [0.5, 1.0]


class OptimumFit(NamedTuple):
    parameters: list[float]
    alpha: list[float]
    """With its limits."""
    error: float
    deviance: float
    coefficients: Floats
    unscaled: Floats
    squares: Floats


@dataclass(frozen=True, eq=False)
class OptimumSearch:
    """A tree of height 1, and each node's share of the error."""

    branches: tuple[Indices, Floats]
    noise: list[float]

    def fit(
        self,
        values: Floats,
        nodes: list[int],
        start: list[float],
        rise: float = 0,
        *,
        covarying: bool = True,
    ) -> OptimumFit:
        """With given shifts. α's limits are where the deviance rises by `rise`."""
        tips = self.branches, values, self.noise
        return OptimumFit(*_core.fit_optima(tips, covarying, nodes, start, rise))

    def shifts(
        self, scores: Floats, most: int, min_tips: int, confidence: float | None
    ) -> tuple[list[int], list[float]]:
        """The nodes that shift, and the parameters. Without `confidence`, the best `most`."""
        n, p = scores.shape
        scores = linalg.qr(scores)[0]
        steps = np.full(most, -1e6) if confidence is None else self._prices(n, p, most, confidence)
        penalties = np.append(0, steps.cumsum()).tolist()
        nodes, start = _core.optimum_shifts(
            (self.branches, scores, self.noise), penalties, min_tips
        )
        if confidence is not None and nodes and p > 1:
            nodes = self._confirmed(scores, nodes, start, steps)
        return nodes, start

    def _prices(self, n: int, p: int, most: int, confidence: float) -> Floats:
        """The deviance that each further shift must gain: Wilks' test, with Bonferroni's level."""
        from scipy.special import betaincinv

        level = (1 - confidence) / (len(self.noise) - 1)
        # α and the error cost a degree of freedom each, and more as a shift lets them move.
        freedom = np.maximum(n - p - np.arange(1, most + 1) - 2, 1)
        return -n * np.log(betaincinv(freedom / 2, p / 2, level))

    def _confirmed(
        self, scores: Floats, nodes: list[int], start: list[float], prices: Floats
    ) -> list[int]:
        """The shifts that remain when each direction has its own α and error.

        With one α for all, directions that are mostly error make the clades of those that evolve
        slowly look like shifts. The axes here are uncorrelated among both tips and contrasts.
        """
        contrasts = long_contrasts_first(self.branches, scores)
        axes = linalg.eigh(linalg.product(contrasts.T, contrasts))[1]
        columns = linalg.product(scores, axes).T[..., None]

        fits = [self.fit(column, nodes, start) for column in columns]
        evidence = sum(
            x.coefficients[1:, 0] ** 2 / x.unscaled.diagonal()[1:] / x.squares for x in fits
        )
        ranked = np.array(nodes)[np.argsort(-evidence, kind="stable")].tolist()

        @cache
        def criterion(count: int) -> float:
            kept = sorted(ranked[:count])
            own = fits if kept == nodes else [self.fit(x, kept, start) for x in columns]
            return sum(fit.deviance for fit in own) + float(prices[:count].sum())

        count = min([0, len(nodes)], key=criterion)
        step = max(len(nodes) // 2, 1)
        while step:
            near = [x for x in (count, count - step, count + step) if 0 <= x <= len(nodes)]
            best = min(near, key=criterion)
            count, step = best, step // 2 if best == count else step
        return sorted(ranked[:count])
