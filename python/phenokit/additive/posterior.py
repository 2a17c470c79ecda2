"""The covariance of the coefficients, with or without the smoothing parameters' uncertainty."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.matrix import Cross
from phenokit.data import Floats
from phenokit.model import Penalties

PRIOR_PRECISION = 0.1
"""Of each log λ. It bounds the second-order term where the criterion is flat."""
STEP = 0.02


@dataclass(frozen=True, eq=False)
class Posterior:
    """The covariance is `scale` times the inverse of the cross-products plus the penalty."""

    penalties: Penalties
    lambdas: Floats
    cross: Cross
    held: list[int]
    scale: float
    hessian: Floats
    """Of the criterion, in each log λ and then the family's parameters."""
    sensitivity: Floats
    estimated: Any
    """Whether each of those parameters is free, and inside its bounds."""
    joint: bool = False
    """Whether the coefficients' errors always include those that follow from the parameters'. An
    intercept and the share of extra zeros, for one, can each stand in for the other."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "inverse"}

    def rescaled(self, scale: float) -> Posterior:
        """A copy with another scale, and the same factorisation."""
        other = replace(self, scale=scale)
        vars(other).update(inverse=self.inverse, traces=self.traces)
        return other

    def given(self, factors: Floats) -> Posterior:
        """The posterior if the smoothing parameters were known, and `factors` times these."""
        known = np.zeros((0, 0)), self.sensitivity[:, :0], np.zeros(0, bool)
        lambdas = self.lambdas * factors
        return Posterior(self.penalties, lambdas, self.cross, self.held, self.scale, *known)

    def at(self, lambdas: Floats) -> _core.AdditivePosterior:
        return self.inverse.at(lambdas.tolist())

    @cached_property
    def inverse(self) -> _core.AdditivePosterior:
        return _core.AdditivePosterior(self.penalties, self.lambdas.tolist(), self.cross, self.held)

    @cached_property
    def traces(self) -> tuple[Floats, Floats, Floats]:
        """Each penalty's share of the rank; what it takes from the edf; and that for pairs."""
        return self.inverse.traces()

    def columns(self, positions: Any) -> Floats:
        """Some columns of the inverse."""
        unit = np.zeros((self.penalties.constraints.shape[1], len(positions)))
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
                (root.T * self.lambdas) @ self.penalties.diagonal,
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
    def moves(self) -> Floats:
        """How the coefficients move along each column of `parameter_root`."""
        return linalg.product(self.sensitivity, self.parameter_root)

    def _first_order(self) -> list[Floats]:
        moves = self.moves
        free, k = len(self.cross[0]), self.cross[2].shape[1]
        top, nodes = (
            moves[:free],
            moves[free:].reshape(len(self.penalties.parents), k, moves.shape[1]),
        )
        blocks = (nodes @ nodes.transpose(0, 2, 1)).reshape(self.cross[2].shape)
        first = [linalg.product(top, top.T), linalg.product(moves[free:], top.T), blocks]
        return [x + y for x, y in zip(self.conditional, first, strict=True)]

    @cached_property
    def unconditional(self) -> Cross:
        """After Wood, Pya and Säfken (2016), with the root of the covariance that moves least."""
        a, b, c = (x + y for x, y in zip(self._first_order(), self._second_order(), strict=True))
        return a, b, c

    @cached_property
    def usual(self) -> Cross:
        a, b, c = self._first_order() if self.joint else self.conditional
        return a, b, c

    def covariance(self, unconditional: bool) -> Cross:
        return self.unconditional if unconditional else self.usual

    def forms(self, functions: Floats) -> Floats:
        """The `usual` variances of some linear functions, one a column."""
        own = self.scale * np.maximum((functions * self.inverse.solve(functions)).sum(axis=0), 0)
        return (
            own + np.square(linalg.product(self.moves.T, functions)).sum(axis=0)
            if self.joint
            else own
        )

    def variances(self, unconditional: bool) -> Floats:
        """The variance of each coefficient."""
        free, _, blocks = self.covariance(unconditional)
        rows = np.arange(len(blocks))
        return np.append(free.diagonal(), blocks[rows, rows % max(blocks.shape[1], 1)])

    def errors(self, noise: Floats, seed: int, unconditional: bool) -> Floats:
        """Draws of the coefficients less their estimates, one a row, given standard normal `noise`
        with a row for each column of `moves`."""
        shifts = np.zeros((len(self.lambdas), noise.shape[1]))
        errors = self.inverse.draws(self._shift_root @ noise if unconditional else shifts, seed)
        errors *= self.scale**0.5
        if unconditional or self.joint:
            errors += linalg.product(self.moves, noise)
        return np.ascontiguousarray(errors.T)


@dataclass(frozen=True, eq=False)
class MixedPosterior(Posterior):
    """Beside random terms, which `cross` has absorbed. The solver gives the covariance as `root`,
    with the uncertainty of the variances and of the smoothing parameters."""

    root: Floats = field(kw_only=True)

    @cached_property
    def moves(self) -> Floats:
        return self.root

    @cached_property
    def usual(self) -> Cross:
        return linalg.product(self.root, self.root.T), self.cross[1], self.cross[2]

    @cached_property
    def unconditional(self) -> Cross:
        return self.usual

    def forms(self, functions: Floats) -> Floats:
        return np.square(linalg.product(self.root.T, functions)).sum(axis=0)

    def errors(self, noise: Floats, seed: int, unconditional: bool) -> Floats:
        return linalg.product(noise.T, self.root.T)
