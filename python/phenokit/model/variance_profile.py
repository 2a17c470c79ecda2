"""Profile-likelihood limits for any smooth function of a fit's variance parameters.

A quadratic penalty pulls the function towards a target, so it needs no parameterisation of its own.
Wherever the pull ends is a point of the profile, and the force there is the profile's slope.
Newton's method on the root of the deviance then gives the next target.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, InputError, warn
from phenokit.model.likelihood import Mask

TINY = 1e-3
"""An entry of a Cholesky factor below this is on the boundary, or as good as."""
NUDGE, STEP = 0.03, 1e-4
FLAT = 1e-5
"""A curvature of the deviance below this is none."""
STIFFNESS = 3.0
"""The penalty's scale is the profile's own over this."""
MAX_PULLS, MAX_STEPS, TOLERANCE = 40, 60, 1e-6

Smooth = Callable[[Floats], tuple[float, Floats]]
"""A value with its gradient."""


@dataclass(frozen=True, eq=False)
class Surface:
    """The restricted deviance in the variance parameters, each of which has a scale near one."""

    start: Floats
    """At or near the minimum."""
    bounds: Floats
    """One row a parameter."""
    entries: Mask
    """Those that are entries of a Cholesky factor, whose slopes vanish where they do."""
    deviance: Smooth
    endless: Sequence[int] = ()
    """The parameters whose bounds stand in for infinity."""

    def clipped(self, x: Floats) -> Floats:
        return np.clip(x, *self.bounds.T)

    def tiny(self, x: Floats) -> Mask:
        return self.entries & (np.abs(x) < TINY)

    def curvature(self, x: Floats) -> Floats:
        def slopes(step: Floats) -> Floats:
            ends = self.clipped(x - step), self.clipped(x + step)
            below, above = (self.deviance(end)[1] for end in ends)
            return (above - below) / (ends[1] - ends[0]).sum()

        rows = np.array([slopes(step) for step in STEP * np.eye(len(x))])
        return (rows + rows.T) / 2

    @cached_property
    def minimum(self) -> tuple[Floats, float, Floats]:
        """The place of the minimum, the deviance there, and its second derivatives."""
        start = self.clipped(self.start)
        search = _Pull(self, hessian := self.curvature(start))
        x = search.run(start)
        return (
            x,
            search.deviance(x)[0],
            hessian if np.allclose(x, start, 0, 1e-3) else self.curvature(x),
        )

    @cached_property
    def axes(self) -> tuple[Floats, Floats]:
        """The principal directions of the parameters that no bound holds, and their SEs."""
        x, _, hessian = self.minimum
        free = (self.bounds[:, 0] < x) & (x < self.bounds[:, 1])
        curvatures, own = linalg.eigh(hessian[np.ix_(free, free)] + 1e-30 * np.eye(free.sum()))
        axes = np.zeros((len(curvatures), len(x)))
        axes[:, free] = own.T
        return axes, np.where(curvatures > FLAT, np.sqrt(2 / curvatures.clip(FLAT)), np.inf)


class _Pull:
    """The deviance plus ((quantity − target) / scale)², as the core's search takes it.

    `hessian` lacks the penalty's outer product, and learns from each step (SR1).
    """

    def __init__(self, surface: Surface, hessian: Floats, quantity: Smooth | None = None) -> None:
        self.surface, self.hessian, self.target, self.scale = surface, hessian.copy(), 0.0, 1.0
        self.quantity = quantity or (lambda x: (0.0, np.zeros(len(x))))
        self._known: dict[bytes, tuple[float, Floats]] = {}
        self._last: tuple[Floats, Floats, Floats, float]
        self._before: tuple[Floats, Floats, Floats, float] | None = None

    def deviance(self, x: Floats) -> tuple[float, Floats]:
        if (key := x.tobytes()) not in self._known:
            self._known[key] = self.surface.deviance(x)
        return self._known[key]

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        (deviance, slopes), (value, gradient) = self.deviance(x), self.quantity(x)
        miss = (value - self.target) / self.scale
        force = 2 * miss / self.scale
        self._last = x, slopes, gradient, force
        return deviance + miss * miss, slopes + force * gradient

    def curvature(self) -> Floats:
        x, slopes, gradient, force = self._last
        if self._before is not None:
            step = x - self._before[0]
            change = slopes - self._before[1] + force * (gradient - self._before[2])
            error = change - self.hessian @ step
            if abs(error @ step) > 1e-3 * np.linalg.norm(error) * np.linalg.norm(step) > 0:
                self.hessian += np.outer(error, error) / (error @ step)
        self._before = self._last
        # Secant updates miss negative curvature at a variance of zero, so probe for it.
        for i in np.flatnonzero(self.surface.tiny(x)):
            beside = x.copy()
            beside[i] += (length := STEP * max(abs(x[i]), TINY))
            change = self.deviance(beside)[1] - slopes
            change += force * (self.quantity(beside)[1] - gradient)
            self.hessian[i] = self.hessian[:, i] = np.nan_to_num(
                change / length, posinf=0, neginf=0
            )
        return self.hessian + 2 * np.outer(gradient, gradient) / self.scale**2

    def run(self, start: Floats) -> Floats:
        bounds, self._before = list(map(tuple, self.surface.bounds)), None
        with np.errstate(all="ignore"):
            return np.array(_core.minimize(self, start.tolist(), bounds, TOLERANCE, MAX_STEPS)[0])


class _Point(NamedTuple):
    x: Floats
    value: float
    root: float
    """Of the deviance's rise."""


@dataclass(frozen=True, eq=False)
class Derived:
    """One function of the parameters. `values` takes a stack of them."""

    surface: Surface
    name: str
    values: Callable[[Floats], Floats]
    smooth: Smooth

    @property
    def se(self) -> float:
        """By the delta method; NaN on the edge of the range, or where the data say nothing."""
        x, (axes, errors) = self.surface.minimum[0], self.surface.axes
        along, flat = axes @ self.smooth(self._snapped(x))[1], np.isinf(errors)
        se = float(np.linalg.norm(along[~flat] * errors[~flat]))
        return se if se > 1e-6 * self._width and (abs(along[flat]) < 0.01 * se).all() else np.nan

    def _snapped(self, x: Floats) -> Floats:
        return np.where(self.surface.tiny(x), 0, x)

    @cached_property
    def _origin(self) -> Floats:
        """The minimum, or else a point beside it where the function and its slopes are finite."""
        x = self.surface.minimum[0]
        is_usable = np.isfinite(self.values(self._snapped(x)[None])[0])
        return x if is_usable else np.where(self.surface.tiny(x), NUDGE, x)

    @cached_property
    def _width(self) -> float:
        """About how far the function moves as the deviance rises by one."""
        x, (axes, errors) = self._origin, self.surface.axes
        held = np.eye(len(x))[~axes.any(axis=0)]
        steps = np.vstack([axes * np.minimum(errors, 0.5)[:, None], 0.1 * held]) / 2
        values = self.values(self.surface.clipped(x + np.vstack([0 * x, steps, -steps])))
        changes = np.nan_to_num(np.abs(values[1:] - values[0]), posinf=0).reshape(2, -1)
        least = changes.min(axis=0)
        return 2 * float(np.linalg.norm(np.where(least > 0, least, changes.max(axis=0))))

    def _edge(self, x: Floats, side: int, critical: float) -> float:
        """With what has all but reached an end put there, if the data allow that; and else NaN."""
        surface, snapped = self.surface, self._snapped(x)
        ends = snapped.copy()
        for i in surface.endless:
            low, high = surface.bounds[i]
            ends[i] = -np.inf if x[i] < low + TINY else np.inf if x[i] > high - TINY else x[i]
        if np.isfinite(ends).all() and not surface.tiny(x).any():
            return np.nan
        rise = surface.deviance(surface.clipped(snapped))[0] - surface.minimum[1]
        return side * float(self.values(ends[None])[0]) if rise < critical**2 else np.nan

    def limit(self, side: int, critical: float) -> float:
        """Where the root of the deviance's rise reaches `critical`, or else the range ends."""

        def signed(x: Floats) -> tuple[float, Floats]:
            value, gradient = self.smooth(x)
            return side * value, side * gradient

        (best, least, hessian), width = self.surface.minimum, self._width
        inside = latest = first = _Point(self._origin, signed(self._origin)[0], 0.0)
        if self._edge(best, side, critical) == np.inf:
            return side * np.inf
        if not (np.isfinite(first.value) and width > 1e-12 * abs(first.value)):
            return side * first.value
        pull, outside, stalled = _Pull(self.surface, hessian, signed), None, False
        aim = first.value + critical * width
        for _ in range(MAX_PULLS):
            pull.scale = min(width, outside.value - inside.value if outside else width) / STIFFNESS
            pull.target = aim + pull.scale**2 * critical / width
            try:
                x = pull.run((latest if abs(latest.root - critical) < 0.5 else inside).x)
            except InputError:
                break
            latest = _Point(x, signed(x)[0], max(pull.deviance(x)[0] - least, 1e-12) ** 0.5)
            slope = (pull.target - latest.value) / pull.scale**2 / latest.root
            gap = (critical - latest.root) / slope if slope > 0 else np.inf
            if abs(latest.root - critical) < 3e-3 and abs(gap) < 0.01 * width:
                return side * (latest.value + gap)
            if latest.root > critical:
                outside = latest
            elif (edge := self._edge(x, side, critical)) == np.inf:
                return side * edge
            elif latest.value - inside.value < 1e-5 * self._width and not outside:
                if stalled:
                    return side * float(np.fmax(edge, max(latest.value, inside.value)))
                stalled, aim, width = True, inside.value + critical * self._width, self._width / 5
                continue
            else:
                inside, stalled = latest, False
            reach = 4 * (latest.value - first.value) + self._width
            aim, width = (
                latest.value + min(gap, reach),
                min(1 / slope, reach) if slope > 0 else reach,
            )
            if outside and outside.value - inside.value < 1e-5 * self._width:
                return side * outside.value
            if outside and not inside.value < aim < outside.value:
                aim = (inside.value + outside.value) / 2
            if aim - first.value > 1e9 * self._width:
                return side * np.inf
        if outside:
            return side * outside.value
        warn(f"the profile of {self.name} could not be followed to a limit", ConvergenceWarning)
        return np.nan
