"""Likelihood profiles and surfaces, and the intervals that they give."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, unknown, warn, whole_number
from phenokit.model.estimates import Estimates, Linear, critical_value
from phenokit.model.few_groups import FewGroups
from phenokit.result import Result
from phenokit.runtime import one_job, with_progress

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_DOUBLINGS, MAX_INTERPOLATIONS = 14, 6
MAX_POINTS = 1000


def _nearly_linear_root(rising: Callable[[float], float], guess: float) -> float | None:
    """By inverse interpolation from zero and a good guess; None unless that converges at once.

    With many rows it takes two refits, where bracketing the root takes six.
    """
    places, values, x = [0.0], [rising(0.0)], guess
    for _ in range(MAX_INTERPOLATIONS):
        value = rising(x)
        if not abs(value) < abs(values[-1]) / 2:
            return x if abs(value) < 1e-9 else None
        # Neville's scheme: the root of the polynomial through each run of the latest points.
        places, values = [*places, x], [*values, value]
        for i in reversed(range(len(places) - 1)):
            places[i] = (value * places[i] - values[i] * places[i + 1]) / (value - values[i])
        x = places[0]
        if abs(value) < 1e-3 and abs(x - places[1]) < 1e-8 * guess:
            return x
        if not guess / 2 < x < 2 * guess:
            break
    return None


@dataclass(frozen=True, eq=False)
class Profiler:
    """`excess(held)` is twice the log-likelihood lost by holding some coefficients at some values
    and refitting the others; NaN where those are impossible."""

    estimates: Estimates
    excess: Callable[[dict[int, float]], float]
    loglik: float
    df: float = np.inf
    """Of the quantile that sets the limits."""
    few_groups: Sequence[FewGroups] = ()

    def cutoff(self, positions: Sequence[int], confidence: float) -> float:
        """The `excess` that bounds the confidence region of one coefficient, or of two."""
        critical, tail = float(critical_value(self.df, confidence)), np.log1p(-confidence)
        if self.few_groups:
            return max(few.cutoff(np.array(positions), confidence) for few in self.few_groups)
        if len(positions) == 1:
            return critical**2
        # Twice the quantile of F with 2 and df degrees of freedom.
        return float(-2 * tail if np.isinf(self.df) else self.df * np.expm1(-2 * tail / self.df))

    def limits(self, positions: Sequence[int], cutoffs: Iterable[float]) -> Floats:
        each, pairs = self.estimates.each(), zip(positions, cutoffs, strict=True)
        wanted = [(i, side, x**0.5) for i, x in pairs for side in (-1, 1)]
        ends = [self.limit(each, *end) for end in with_progress(wanted)]
        return np.reshape(ends, (-1, 2))

    def position(self, name: str) -> int:
        if name not in self.estimates.names:
            raise unknown("coefficient", name, self.estimates.names)
        return self.estimates.names.index(name)

    def limit(self, each: Linear, position: int, side: int, critical: float) -> float:
        """Where the profile's signed root reaches `critical`, on one side of the estimate."""
        from scipy.optimize import brentq

        centre, step = self.estimates.values[position], 1.05 * critical * each.se[position]
        if np.isnan(each.estimate[position]) or each.estimate[position] == side * np.inf:
            return each.estimate[position]
        if step < 1e-13 * abs(centre):
            return centre + side * step / 1.05
        step = step if step > 0 else max(abs(centre), 1) / 4

        @cache
        def beyond(distance: float) -> float:
            excess = self.excess({position: centre + side * distance}) if distance else 0.0
            if excess < -1e-3:
                warn(
                    f"the profile of {self.estimates.names[position]!r} found a better "
                    "fit, so the estimates are not the maximum"
                )
            return 10 * critical if not excess < np.inf else max(excess, 0) ** 0.5 - critical

        if (near := _nearly_linear_root(beyond, step / 1.05)) is not None:
            return centre + side * near
        for doubling in range(MAX_DOUBLINGS):
            if beyond(far := step * 2**doubling) > 0:
                return centre + side * brentq(
                    beyond, far / 2 if doubling else 0, far, xtol=1e-8 * step
                )
        return side * np.inf

    def span(self, name: str, critical: float, points: int) -> Floats:
        """Values of a coefficient that reach beyond its limits."""
        position, each = self.position(name), self.estimates.each()
        if np.isnan(each.estimate[position]):
            raise InputError(f"{name!r} has no estimate, so it has no profile")
        ends = np.array([self.limit(each, position, side, critical) for side in (-1, 1)])
        centre = self.estimates.values[position]
        reach = 2 * critical * np.nan_to_num(each.se[position])
        ends = np.where(np.isfinite(ends), ends, centre + reach * np.array([-1, 1]))
        return np.linspace(ends[0], ends[1], whole_number("points", points, 3, MAX_POINTS))


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """The likelihood along one coefficient, or over two, with the others refitted.

    Attributes
    ----------
    table : DataFrame
        The coefficients' values, `loglik`, and `deviance`: twice the loss against the maximum.
    estimate : Series
        Where the maximum is.
    cutoff : float
        The deviance that bounds the confidence interval or region.

    References
    ----------
    Venables, W. N. and Ripley, B. D. (2002). Modern Applied Statistics with S. Springer.
    """

    table: pd.DataFrame
    estimate: pd.Series
    cutoff: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve with its interval, or the surface with its confidence region."""
        from phenokit.model.plot_profiles import plot_profile, plot_surface

        return (plot_profile if len(self.estimate) == 1 else plot_surface)(self, ax)

    def _heading(self) -> str:
        return (
            f"Likelihood profile of {' and '.join(self.estimate.index)}\n"
            f"{100 * self.settings['confidence']:g}% limits are at a deviance of {self.cutoff:.4g}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table


class Profiles(ABC):
    """Intervals, profiles and surfaces, for a result that has a `_profiler`."""

    @property
    @abstractmethod
    def _profiler(self) -> Profiler:
        """What refits the model with parameters held."""

    @property
    def _main_terms(self) -> range:
        return range(len(self._profiler.estimates.names))

    def confint(
        self,
        confidence: float = 0.95,
        *,
        method: Literal["profile", "wald"] = "profile",
        terms: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals, `lower` and `upper`.

        Parameters
        ----------
        confidence : float
        method : {"profile", "wald"}
            Profile limits are the exact points at which the likelihood, with the other
            coefficients refitted, has fallen far enough. Wald limits use the standard errors.
        terms : str or list of str, optional
            By default, the rows of `.coef`.
        """
        check_choice("method", method, ("profile", "wald"))
        profiler, positions = self._profiler, self._positions(terms)
        if method == "profile":
            cutoffs = [profiler.cutoff([i], confidence) for i in positions]
            return self._limits(positions, profiler.limits(positions, cutoffs))
        each = profiler.estimates.each()
        each = each if profiler.few_groups else replace(each, df=profiler.df)
        return self._limits(positions, np.column_stack(each.limits(confidence))[positions])

    def _positions(self, terms: str | Sequence[str] | None) -> list[int]:
        if terms is None:
            return list(self._main_terms)
        return list(map(self._profiler.position, [terms] if isinstance(terms, str) else terms))

    def _limits(self, positions: list[int], limits: Floats) -> pd.DataFrame:
        import pandas as pd

        index = self._profiler.estimates.index(np.array(positions, np.int64))
        return pd.DataFrame(limits, index, ["lower", "upper"])

    def profile(self, term: str, *, points: int = 41, confidence: float = 0.95) -> Profile:
        """The likelihood along one coefficient, with the others refitted at each point."""
        return self._profile([term], points, confidence)

    def surface(
        self, first: str, second: str, *, points: int = 25, confidence: float = 0.95
    ) -> Profile:
        """The likelihood over a grid of two coefficients, with the others refitted."""
        if first == second:
            raise InputError(f"a surface needs two different coefficients; got {first!r} twice")
        return self._profile([first, second], points, confidence)

    @one_job
    def _profile(self, names: list[str], points: int, confidence: float) -> Profile:
        import pandas as pd

        profiler = self._profiler
        positions = [profiler.position(name) for name in names]
        cutoff = profiler.cutoff(positions, confidence)
        spans = [profiler.span(name, 1.35 * cutoff**0.5, points) for name in names]
        grid = np.array([axis.ravel() for axis in np.meshgrid(*spans, indexing="ij")]).T
        held = [dict(zip(positions, at, strict=True)) for at in grid]
        excess = np.array([profiler.excess(at) for at in with_progress(held)])
        values = np.column_stack([grid, profiler.loglik - excess / 2, excess])
        table = pd.DataFrame(values, columns=[*names, "loglik", "deviance"])
        estimate = pd.Series(profiler.estimates.each().estimate[positions], names)
        return Profile(table, estimate, cutoff, settings={"confidence": confidence})


def bounded_limits(
    excess: Callable[[float], float],
    estimate: float,
    se: float,
    bounds: tuple[float, float],
    confidence: float,
) -> Floats:
    """Profile limits of a parameter whose scale is near one, which may be its `bounds`."""
    from scipy.optimize import brentq

    critical, limits = float(critical_value(np.inf, confidence)), np.array(bounds)

    @cache
    def beyond(x: float) -> float:
        loss = 0.0 if x == estimate else np.nan_to_num(excess(x), nan=1e6, posinf=1e6)
        return float(np.sqrt(max(loss, 0)) - critical)

    for side, bound in enumerate(bounds):
        inside, step = estimate, critical * (min(se, 0.5) if se > 0 else 0.05)
        while inside != bound:
            outside = float(np.clip(estimate + (2 * side - 1) * step, *bounds))
            if beyond(outside) > 0:
                limits[side] = brentq(beyond, inside, outside, xtol=1e-4 * step)
                break
            inside, step = outside, 2 * step
    return limits
