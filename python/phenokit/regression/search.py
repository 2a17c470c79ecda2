"""SciPy's optimisers on a negated log-likelihood, in units in which its valley is round."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from phenokit.data import Floats
from phenokit.regression.likelihood import Mask

ROUNDS = 8
WALL = 1e10
"""What an impossible point costs above the start; gradient methods cannot use infinity."""


@dataclass(frozen=True, eq=False)
class Search:
    objective: Callable[[Floats], float]
    bounds: Floats
    """One row a parameter."""

    def __call__(self, x: Floats) -> float:
        inside = ((self.bounds[:, 0] <= x) & (x <= self.bounds[:, 1])).all()
        return self.objective(x) if inside else np.inf

    def _units(self, x: Floats) -> Floats:
        """For each parameter, a step that changes the objective by about one half."""
        here, units = self(x), np.where(x != 0, 0.1 * np.abs(x), 0.1)
        for i, axis in enumerate(np.eye(len(x))):
            for _ in range(60):
                changes = [abs(self(x + side * units[i] * axis) - here) for side in (-1, 1)]
                change = max((c for c in changes if c < np.inf), default=np.inf)
                if 0.1 < change < 2.5:
                    break
                units[i] *= 2 if change <= 0.1 else 0.3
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
            settings = {
                "method": "L-BFGS-B",
                "bounds": bounds,
                "jac": "3-point",
                "options": {"ftol": 1e-13, "gtol": 1e-7},
            }
        else:
            settings = {"method": "BFGS", "jac": "3-point", "options": {"gtol": 1e-6}}
        with np.errstate(all="ignore"):
            found = minimize(lambda z: min(self(moved(z)) - here, WALL), corners[0], **settings)
        return moved(found.x) if found.fun < 0 else x

    def descend(self, x: Floats, simplex: bool = False) -> Floats:
        """A local minimum. Each round starts afresh, in the units of where the last one ended."""
        for _ in range(ROUNDS):
            before, x = self(x), self._round(x, simplex)
            if before - self(x) < 1e-9:
                break
        return x

    def least_holding(self, x: Floats, held: dict[int, float]) -> float:
        """The minimum over the other parameters."""
        x, free = x.copy(), np.ones(len(x), bool)
        x[list(held)], free[list(held)] = list(held.values()), False
        if not free.any() or self(x) == np.inf:
            return self(x)

        def reduced(others: Floats) -> float:
            x[free] = others
            return self(x)

        search = Search(reduced, self.bounds[free])
        return reduced(search.descend(x[free]))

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

    def finish(self, x: Floats) -> tuple[Floats, Floats, Mask, bool]:
        """Newton's steps from near a minimum: the point, the inverse Hessian, which parameters are
        at the edge of their range, and whether it is a minimum indeed."""
        axes = np.diag(self._units(x))
        at_edge = np.array([max(self(x + 0.04 * a), self(x - 0.04 * a)) == np.inf for a in axes])
        axes = axes[:, ~at_edge]
        for attempt in range(ROUNDS):
            gradient, hessian = self._derivatives(x, axes)
            if not np.isfinite(hessian).all():
                break
            curvatures, directions = np.linalg.eigh(hessian)
            if curvatures.min(initial=1) < 1e-9:
                break
            # In these axes the Hessian is the identity, so that its differences lose no digits.
            turn = directions / np.sqrt(curvatures)
            axes, step = axes @ turn, -gradient @ turn
            if self(x + axes @ step) <= self(x):
                x = x + axes @ step
            if attempt and step @ step < 1e-6 and np.allclose(curvatures, 1, atol=0.05):
                return x, axes @ axes.T, at_edge, True
        return x, np.full((len(x), len(x)), np.nan), at_edge, False
