"""The minimum of a negated log-likelihood that is a Python function, which is costly to call.

A smooth function takes a few of the core's L-BFGS steps. Any other is left to SciPy's
optimisers. Parameters are scaled to unit curvature.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.model import Mask

ROUNDS = 8
WALL = 1e10
"""What an impossible point costs above the start; gradient methods cannot use infinity."""


class Minimum(NamedTuple):
    x: Floats
    covariance: Floats
    """The inverse Hessian."""
    at_edge: Mask
    """Which parameters are at the edge of their range."""
    settled: bool
    """Whether it is a minimum indeed."""


@dataclass(frozen=True, eq=False)
class Search:
    objective: Callable[[Floats], float]
    bounds: Floats
    """One row a parameter."""

    def __call__(self, x: Floats) -> float:
        inside = ((self.bounds[:, 0] <= x) & (x <= self.bounds[:, 1])).all()
        return self.objective(x) if inside else np.inf

    def _units(self, x: Floats, guess: Floats | None = None) -> Floats:
        """For each parameter, a step that changes the objective by about one half."""
        here, units = self(x), np.where(x != 0, 0.1 * np.abs(x), 0.1) if guess is None else guess
        for i, axis in enumerate(np.eye(len(x))):
            for _ in range(60):
                changes = [abs(self(x + side * units[i] * axis) - here) for side in (-1, 1)]
                change = max((c for c in changes if c < np.inf), default=np.inf)
                if 0.1 < change < 2.5:
                    break
                # Near a minimum, the change grows with the square of the step.
                units[i] *= np.clip((0.5 / change) ** 0.5, 0.05, 4) if change else 4
        return units

    def anneal(self, x: Floats, seed: int) -> Floats:
        from scipy.optimize import dual_annealing

        wall = self(x) + WALL
        return dual_annealing(lambda y: min(self(y), wall), self.bounds, x0=x, seed=seed).x

    def _round(self, x: Floats, simplex: bool) -> Floats:
        from scipy.optimize import minimize

        units, here = self._units(x), self(x)
        bounds = (self.bounds - x[:, None]) / units[:, None]

        def moved(z: Floats) -> Floats:
            return np.clip(x + units * z, *self.bounds.T)

        corners = np.vstack([np.zeros(len(x)), np.diag(np.where(bounds[:, 1] >= 1, 1.0, -1.0))])
        if simplex:
            options = {
                "initial_simplex": corners,
                "xatol": 1e-7,
                "fatol": 1e-12,
                "adaptive": len(x) > 3,
            }
            settings = {"method": "Nelder-Mead", "bounds": bounds, "options": options}
        elif np.isfinite(bounds).any():
            options = {"ftol": 1e-13, "gtol": 1e-7}
            settings = {
                "method": "L-BFGS-B",
                "bounds": bounds,
                "jac": "3-point",
                "options": options,
            }
        else:
            settings = {"method": "BFGS", "jac": "3-point", "options": {"gtol": 1e-6}}
        with np.errstate(all="ignore"):
            found = minimize(lambda z: min(self(moved(z)) - here, WALL), corners[0], **settings)
        return moved(found.x) if found.fun < 0 else x

    def _descend(self, x: Floats, simplex: bool = False) -> Floats:
        """A local minimum. Each round starts afresh, in the units of where the last one ended."""
        for _ in range(ROUNDS):
            before, x = self(x), self._round(x, simplex)
            if before - self(x) < 1e-9:
                break
        return x

    def minimum(self, x: Floats, simplex: bool) -> Minimum:
        """The minimum, for which no point is evaluated twice."""
        known = cache(lambda point: self.objective(np.array(point)))
        return Search(lambda y: known(tuple(y)), self.bounds)._minimum(x, simplex)

    def _minimum(self, x: Floats, simplex: bool) -> Minimum:
        """On a smooth surface, a rough descent leaves only a step or two for Newton's method."""
        if not simplex:
            units = self._units(x)
            with np.errstate(all="ignore"):
                near = _core.approach_minimum(lambda z: self(x + units * z), len(x), 1e-4)
                found = self._finish(x + units * near, 1e-10, units)
            if found.settled and not found.at_edge.any():
                return found
        return self._finish(self._descend(x, simplex), 1e-6)

    def _least_nearby(self, x: Floats, axes: Floats) -> float | None:
        """The minimum along axes in which the Hessian is nearly the identity, if it is."""
        here = self(x)
        for _ in range(ROUNDS):
            up, down = (np.array([self(x + h * a) for a in axes.T]) for h in (0.003, -0.003))
            if not np.isfinite([here, *up, *down]).all():
                break
            slopes, curvatures = (up - down) / 0.006, (up + down - 2 * here) / 0.003**2
            if not ((curvatures > 0.3) & (curvatures < 3)).all():
                break
            if (gain := slopes**2 @ (0.5 / curvatures)) < 1e-7:
                return float(here - gain)
            x = x - axes @ (slopes / curvatures)
            predicted, here = here - gain, self(x)
            # A short step that gains just what was predicted shows that the surface is quadratic.
            if gain < 1e-3 and abs(here - predicted) < 1e-7:
                return here
        return None

    def least_holding(self, x: Floats, root: Floats, held: dict[int, float]) -> float:
        """The minimum over the other parameters, given the whole one and its covariance's root."""
        free, values = np.ones(len(x), bool), np.array(list(held.values()))
        free[list(held)] = False
        if free.any() and np.isfinite(root).all():
            # To first order, the others follow their regression on those that are held.
            turn, triangle = linalg.qr(root[list(held)].T, complete=True)
            along, others = np.hsplit(root @ turn, [len(held)])
            near = x + along @ linalg.solve(triangle.T, values - x[list(held)])
            near[list(held)], others[list(held)] = values, 0
            if (least := self._least_nearby(near, others)) is not None:
                return least
        x = x.copy()
        x[list(held)] = values
        if not free.any() or self(x) == np.inf:
            return self(x)

        def reduced(others: Floats) -> float:
            x[free] = others
            return self(x)

        search = Search(reduced, self.bounds[free])
        return reduced(search._descend(x[free]))

    def _derivatives(self, x: Floats, axes: Floats) -> tuple[Floats, Floats]:
        """The gradient and Hessian along some axes, by extrapolated central differences."""

        def at_step(h: float) -> tuple[Floats, Floats]:
            here, steps = self(x), h * axes.T
            up, down = (
                np.array([self(x + side * step) - here for step in steps]) for side in (1, -1)
            )
            hessian = np.diag(up + down)
            for i, j in combinations(range(len(steps)), 2):
                both = self(x + steps[i] + steps[j]) + self(x - steps[i] - steps[j]) - 2 * here
                hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
            return (up - down) / (2 * h), hessian / h**2

        with np.errstate(invalid="ignore"):
            gradient, hessian = (
                (4 * a - b) / 3 for a, b in zip(at_step(0.01), at_step(0.02), strict=True)
            )
        return gradient, hessian

    def _finish(self, x: Floats, tolerance: float, units: Floats | None = None) -> Minimum:
        """Newton's steps from near a minimum, until one's squared length is within `tolerance`."""
        axes = np.diag(self._units(x, units))
        at_edge = np.array([max(self(x + 0.04 * a), self(x - 0.04 * a)) == np.inf for a in axes])
        axes = axes[:, ~at_edge]
        for attempt in range(ROUNDS):
            gradient, hessian = self._derivatives(x, axes)
            if not np.isfinite(hessian).all():
                break
            curvatures, directions = linalg.eigh(hessian)
            if curvatures.min(initial=1) < 1e-9:
                break
            # In these axes the Hessian is the identity, so that its differences lose no digits.
            turn = directions / np.sqrt(curvatures)
            axes, step = axes @ turn, -gradient @ turn
            if self(x + axes @ step) <= self(x):
                x = x + axes @ step
            if attempt and step @ step < tolerance and np.allclose(curvatures, 1, atol=0.05):
                return Minimum(x, axes @ axes.T, at_edge, True)
        return Minimum(x, np.full((len(x), len(x)), np.nan), at_edge, False)
