"""A null model's covariance, held by its parameters so that its size grows with the landmarks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phenokit import _core
from phenokit.covariation.sample import turned
from phenokit.data import Floats, Indices

# Rows of the covariance that are computed at once.
BAND = 256


@dataclass(frozen=True, eq=False)
class LandmarkModel:
    """Landmark j deviates by `spread * (field[j] @ f[j] + noise[j] @ e[j])`, and is superimposed.

    The noise e is independent, and each dimension of f has the covariance `decay` among landmarks.
    If `radial`, that is a table over distance on `shape`, and otherwise a matrix; see `as_table`.
    `fixed`, `movements` and `readings` are those of a `Registration`.
    """

    shape: Floats
    radial: bool
    decay: Floats
    spread: float
    field: Floats
    noise: Floats
    fixed: Floats
    movements: Floats
    readings: Floats

    @cached_property
    def core(self) -> _core.LandmarkCovariance:
        """The covariance in units of `spread` squared."""
        blocks, removal = (self.field, self.noise, self.fixed), (self.movements, self.readings)
        return _core.LandmarkCovariance((self.shape, self.radial), self.decay, blocks, removal)

    def arranged(self, order: Indices, angle: float) -> LandmarkModel:
        """With the landmarks in this order, and turned clockwise in their first two dimensions."""
        count, width = self.shape.shape
        decay = self.decay
        if not self.radial:
            decay = as_table(decay[1:-2].reshape(count, count)[np.ix_(order, order)])
        turn = turned(np.eye(width), width, angle)
        movements, readings = (
            turned(rows.reshape(-1, count, width)[:, order], width, angle).reshape(rows.shape)
            for rows in (self.movements, self.readings)
        )
        return replace(
            self,
            shape=self.shape[order],
            decay=decay,
            field=turn.T @ self.field[order],
            noise=turn.T @ self.noise[order],
            fixed=turn.T @ self.fixed[order] @ turn,
            movements=movements,
            readings=readings,
        )

    def among(self, coordinates: Indices) -> Floats:
        """The covariance among these coordinates."""
        matrix = np.empty((len(coordinates), len(coordinates)))
        for start in range(0, len(coordinates), BAND):
            band = coordinates[start : start + BAND]
            chosen = self.spread**2 * (band[:, np.newaxis] == np.arange(self.shape.size))
            matrix[start : start + BAND] = self.core.times(chosen)[:, coordinates]
        return matrix


def as_table(matrices: Floats) -> Floats:
    """Matrices among landmarks, flattened and padded as the core reads them."""
    flat = matrices.reshape(*matrices.shape[:-2], -1)
    return np.pad(flat, [(0, 0)] * (flat.ndim - 1) + [(1, 2)])
