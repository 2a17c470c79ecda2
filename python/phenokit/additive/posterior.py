"""The covariance of the coefficients, with or without the smoothing parameters' uncertainty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.layout import Strengths
from phenokit.additive.matrix import Cross
from phenokit.data import Floats

PRIOR_PRECISION = 0.1
"""Of each log λ. It bounds the second-order term where the criterion is flat."""
STEP = 0.02


@dataclass(frozen=True, eq=False)
class Posterior:
    """The covariance is `scale` times the inverse of the cross-products plus the penalty."""

    strengths: Strengths
    lambdas: Floats
    cross: Cross
    held: list[int]
    scale: float
    hessian: Floats
    """Of the criterion, in each log λ and then the family's parameters."""
    sensitivity: Floats
    estimated: Any
    """Whether each of those parameters is free, and inside its bounds."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "inverse"}

    def rescaled(self, scale: float) -> Posterior:
        """With another scale, and the same factorisation."""
        other = replace(self, scale=scale)
        vars(other).update(inverse=self.inverse, traces=self.traces)
        return other

    def at(self, lambdas: Floats) -> _core.AdditivePosterior:
        return self.inverse.at(lambdas.tolist())

    @cached_property
    def inverse(self) -> _core.AdditivePosterior:
        return _core.AdditivePosterior(self.strengths, self.lambdas.tolist(), self.cross, self.held)

    @cached_property
    def traces(self) -> tuple[Floats, Floats, Floats]:
        """Each penalty's share of the rank; what it takes from the edf; and that for pairs."""
        return self.inverse.traces()

    def columns(self, positions: Any) -> Floats:
        """Some columns of the inverse."""
        unit = np.zeros((self.strengths.constraints.shape[1], len(positions)))
        unit[positions, np.arange(len(positions))] = 1
        return self.inverse.solve(unit)

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """The criterion's principal directions, one a column, and its curvature along them."""
        curvatures, own = linalg.eigh(self.hessian[np.ix_(self.estimated, self.estimated)])
        axes = np.zeros((len(self.hessian), len(curvatures)))
        axes[self.estimated] = own
        return axes, np.where(curvatures > 1e-9, curvatures, 0)

    @property
    def parameter_root(self) -> Floats:
        """A root of the covariance of the parameters."""
        axes, curvatures = self._axes
        return axes / np.sqrt(np.where(curvatures > 0, curvatures, np.inf))

    @property
    def _shift_root(self) -> Floats:
        axes, curvatures = self._axes
        return axes[: len(self.lambdas)] / np.sqrt(curvatures + PRIOR_PRECISION)

    @cached_property
    def conditional(self) -> Cross:
        parts = self.inverse.selected()
        for part in parts:
            part *= self.scale
        return parts

    def _second_order(self) -> list[Floats]:
        """¼ Σ P D P D P, over the changes D of the penalty along the root's columns."""
        given, root = self.conditional, self._shift_root
        if not len(given[2]):
            changes, inverse = (
                (root.T * self.lambdas) @ self.strengths.diagonal,
                given[0] / self.scale,
            )
            middle = inverse * _core.matmul(changes.T, changes)
            return [_core.matmul(given[0], _core.matmul(middle, inverse)) / 4, *given[1:]]
        # P D P D P is half the second derivative of P along D, which a forest gives in linear time.
        total = [np.zeros_like(part) for part in given]
        for change in (x for x in root.T if np.abs(x).max(initial=0) > 1e-6):
            step = STEP / np.abs(change).max()
            for side in (step, -step):
                moved = self.at(self.lambdas * (1 + side * change)).selected()
                for part, here, there in zip(total, given, moved, strict=True):
                    there *= self.scale
                    there -= here
                    there /= 8 * step**2
                    part += there
        return total

    @cached_property
    def unconditional(self) -> Cross:
        """After Wood, Pya and Säfken (2016), with the root of the covariance that moves least."""
        moves = self.sensitivity @ self.parameter_root
        free, k = len(self.cross[0]), self.cross[2].shape[1]
        top, nodes = (
            moves[:free],
            moves[free:].reshape(len(self.strengths.parents), k, moves.shape[1]),
        )
        blocks = (nodes @ nodes.transpose(0, 2, 1)).reshape(self.cross[2].shape)
        first = [top @ top.T, moves[free:] @ top.T, blocks]
        a, b, c = map(sum, zip(self.conditional, first, self._second_order(), strict=True))
        return np.asarray(a), np.asarray(b), np.asarray(c)

    def covariance(self, unconditional: bool) -> Cross:
        return self.unconditional if unconditional else self.conditional

    def variances(self, unconditional: bool) -> Floats:
        """Of each coefficient."""
        free, _, blocks = self.covariance(unconditional)
        rows = np.arange(len(blocks))
        return np.append(free.diagonal(), blocks[rows, rows % max(blocks.shape[1], 1)])

    def errors(self, n: int, seed: int, unconditional: bool) -> Floats:
        """Draws of the coefficients less their estimates, one a row."""
        noise = np.random.default_rng([seed, 1]).standard_normal((n, len(self._axes[1]))).T
        noise *= unconditional
        errors = self.inverse.draws(self._shift_root @ noise, seed) * self.scale**0.5
        return np.ascontiguousarray((errors + self.sensitivity @ (self.parameter_root @ noise)).T)
