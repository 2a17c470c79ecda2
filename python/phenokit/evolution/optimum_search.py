"""Which shifts of the optimum the data support."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices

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
        """The shifts that forward selection keeps when each direction has its own α and error.

        With one α and error for all, directions that are mostly error make close relatives, and
        clades that evolve slowly, look like shifts. Each shift is tested at the parameters fitted
        without it. Refitting would let a shift between sister species, who alone show a small
        error, gain by setting that error to 0.
        """
        fit = self.fit(scores, nodes, start)
        evidence = np.square(fit.coefficients[1:]).sum(axis=1) / fit.unscaled.diagonal()[1:]
        waiting = np.array(nodes)[np.argsort(-evidence, kind="stable")].tolist()
        columns = _core.canonical_scores((self.branches, scores, self.noise))
        tips, kept, failures = (self.branches, columns, self.noise), list[int](), 0
        # One that fails is tried again after any other has passed, as shifts can hide each other.
        while failures < len(waiting):
            node = waiting.pop(0)
            passes = _core.shift_gain(tips, kept, node, start) > prices[len(kept)]
            (kept if passes else waiting).append(node)
            failures = 0 if passes else failures + 1
        return sorted(kept)
