"""How a generalised mixed model divides its variance, on the scale of the link.

After Nakagawa, Johnson and Schielzeth (2017), Journal of the Royal Society Interface 14: 20170213.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phenokit.data import Floats
from phenokit.family import MEAN, SLOTS
from phenokit.model import Estimates, MixedLikelihood, critical_value, latent_noise, mean_variances

STEP = 1e-3


@dataclass(frozen=True, eq=False)
class LatentScale:
    likelihood: MixedLikelihood
    estimates: Estimates
    """Of all the parameters."""

    @cached_property
    def groupings(self) -> list[int]:
        return [g for g, own in enumerate(self.likelihood.structure) if own.slot == MEAN]

    @cached_property
    def _matrices(self) -> list[Floats]:
        return [columns.matrix() for columns in self.likelihood.columns]

    def _predictor(self, slot: int, values: Floats) -> Floats:
        return np.asarray(self._matrices[slot] @ values[self.likelihood.spans[slot]])

    @property
    def fixed(self) -> float:
        return float(self._predictor(MEAN, self.estimates.values).var(ddof=1))

    def variances(self, values: Floats) -> Floats:
        """What each grouping adds to an average row, and then the family's own noise."""
        likelihood = self.likelihood
        theta = values[likelihood.fixed.width :]
        random = mean_variances(likelihood.structure, theta)[self.groupings]
        predictors = [
            self._predictor(x, values) + likelihood.columns[x].offset for x in range(SLOTS)
        ]
        return np.append(random, latent_noise(likelihood, predictors, random.sum()))

    def _odds(self, values: Floats, which: int) -> float:
        variances = self.variances(values)
        return float(variances[which] / np.delete(variances, which).sum())

    def share_limits(
        self, which: int, position: int | None, ends: Floats, confidence: float
    ) -> Floats:
        """Of one grouping's share. A lone SD is at `position`, with the limits `ends`; what the
        other parameters add to those, on the log odds, is by the delta method."""
        values, root = self.estimates.values.copy(), self.estimates.root
        odds, reached = self._odds(values, which), np.zeros(2)
        if position is not None:
            own, axis = root[position], np.eye(len(values))[position]
            path = root @ own / (own @ own) if odds > 1e-6 and own.any() else axis
            moved = [values + path * (min(end, 1e3) - values[position]) for end in ends]
            reached, root = (
                np.array([self._odds(x, which) for x in moved]),
                root - np.outer(path, own),
            )
        if odds <= 1e-6:
            return reached / (1 + reached) if position is not None else np.array([0.0, 1.0])
        slopes = [np.log(self._odds(values + STEP * x, which) / odds) / STEP for x in root.T]
        margin = critical_value(np.inf, confidence) * np.linalg.norm(slopes)
        with np.errstate(divide="ignore", over="ignore"):
            own_margins = np.log(reached / odds) if position is not None else 0.0
            return 1 / (1 + np.exp(np.hypot(own_margins, margin) * np.array([1, -1])) / odds)
