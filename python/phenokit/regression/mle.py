"""Maximum likelihood for a log-likelihood that the user writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Floats, as_floats
from phenokit.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    check_choice,
    listing,
    unknown,
    warn,
    whole_number,
)
from phenokit.model import Estimates, Profiler, Profiles
from phenokit.regression.search import Search
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METHODS = ("bfgs", "nelder-mead", "annealing")


@dataclass(frozen=True, eq=False)
class _Objective:
    """The negated log-likelihood, which is infinite where the user's is not a number."""

    function: Callable[..., Any] | None
    names: tuple[str, ...]

    def terms(self, values: Floats) -> Floats:
        if self.function is None:
            raise InputError(
                "this fit was pickled without its log-likelihood, which is not a function of a "
                "module; call mle again to profile it"
            )
        result = self.function(**dict(zip(self.names, map(np.float64, values), strict=True)))
        return as_floats(result, "the log-likelihood")

    def __call__(self, values: Floats) -> float:
        try:
            with np.errstate(all="ignore"):
                total = float(self.terms(values).sum())
        except InputError:
            raise
        except (ArithmeticError, ValueError):  # Such as math.log of a negative number.
            return np.inf
        return -total if np.isfinite(total) else np.inf

    def __reduce__(self) -> tuple[Any, ...]:
        importable = "<" not in getattr(self.function, "__qualname__", "")
        return _Objective, (self.function if importable else None, self.names)


@dataclass(frozen=True, eq=False, repr=False)
class MaximumLikelihood(Profiles, Result):
    """The maximum of a log-likelihood, from `mle`.

    Attributes
    ----------
    loglik : float
    converged : bool
    n_observations : int or None
        The number of terms that the function returned, unless it returned their sum.

    References
    ----------
    Venables, W. N. and Ripley, B. D. (2002). Modern Applied Statistics with S. Springer.
    """

    loglik: float
    converged: bool
    n_observations: int | None
    _estimates: Estimates
    _search: Search
    _notes: list[str] = field(default_factory=list)

    @property
    def formula(self) -> str:
        return f"loglik({', '.join(self._estimates.names)})"

    @property
    def n_parameters(self) -> int:
        return len(self._estimates.names)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def coef(self) -> pd.DataFrame:
        """`estimate se statistic p`, with standard errors from the observed information."""
        return self._estimates.table()

    @property
    def vcov(self) -> pd.DataFrame:
        import pandas as pd

        index = self._estimates.index()
        return pd.DataFrame(self._estimates.covariance, index, index)

    @property
    def _profiler(self) -> Profiler:
        def excess(held: dict[int, float]) -> float:
            least = self._search.least_holding(self._estimates.values, self._estimates.root, held)
            return 2 * (self.loglik + least)

        return Profiler(self._estimates, excess, self.loglik)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the surface of the first two parameters, or the profile of a single one."""
        first, *others = self._estimates.names
        return (self.surface(first, others[0]) if others else self.profile(first)).plot(ax)

    def _heading(self) -> str:
        measures = f"log-likelihood {self.loglik:.2f}; AIC {self.aic:.2f}"
        return "\n".join(
            [f"Maximum likelihood, by {self.settings['method']}", *self._notes, measures]
        )

    def _summary(self) -> pd.DataFrame:
        return self.coef


def _bounds(
    names: tuple[str, ...], start: Floats, given: Mapping[str, Any], finite: bool
) -> Floats:
    bounds = np.tile([-np.inf, np.inf], (len(names), 1))
    for name, pair in given.items():
        if name not in names:
            raise unknown("parameter", name, names)
        ends = as_floats(pair, f"the bounds of {name!r}")
        if ends.shape != (2,):
            raise InputError(f"the bounds of {name!r} must be a pair, as (0, None); got {pair!r}")
        at = names.index(name)
        bounds[at] = np.where(np.isnan(ends), bounds[at], ends)
        if not bounds[at, 0] <= start[at] <= bounds[at, 1] or bounds[at, 0] == bounds[at, 1]:
            raise InputError(
                f"the bounds of {name!r}, {pair!r}, must be a range that holds its start"
            )
    if finite and (
        lacking := [x for x, ends in zip(names, bounds, strict=True) if np.isinf(ends).any()]
    ):
        raise InputError(f"annealing searches within bounds; give both ends for {listing(lacking)}")
    return bounds


def mle(
    loglik: Callable[..., Any],
    start: Mapping[str, float],
    *,
    method: Literal["bfgs", "nelder-mead", "annealing"] = "bfgs",
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    seed: int = 0,
) -> MaximumLikelihood:
    """Maximise a log-likelihood of your own.

    Parameters
    ----------
    loglik : callable
        Takes the parameters by name. Returns the log-likelihood, or one term an observation.
    start : mapping
        A first value for each parameter.
    method : {"bfgs", "nelder-mead", "annealing"}
        Use "bfgs" for a smooth surface, "nelder-mead" for a rough one, and "annealing" for one with
        several peaks. Annealing needs `bounds` for every parameter.
    bounds : mapping, optional
        The range of any parameter, as `{"sd": (0, None)}`.
    seed : int
        For annealing.

    Notes
    -----
    Standard errors come from numerical second derivatives. The result has `confint`, `profile` and
    `surface`, which refit the other parameters. After pickling, those work only if `loglik` is a
    function of a module.

    Examples
    --------
    >>> import numpy as np
    >>> counts = np.array([8, 10, 12])
    >>> fit = mle(lambda rate: counts * np.log(rate) - rate, {"rate": 1})
    >>> fit.coef.loc["rate", ["estimate", "se"]].round(4).tolist()
    [10.0, 1.8257]
    """
    method = str(method).lower().replace("_", "-")  # type: ignore[assignment]
    check_choice("method", method, METHODS)
    if not isinstance(start, Mapping) or not start or not all(map(np.isscalar, start.values())):
        raise InputError('start must give one number for each parameter, as {"mean": 0, "sd": 1}')
    try:
        inspect.signature(loglik).bind(**start)
    except TypeError as error:
        raise InputError(f"loglik must be a function of {listing(start)}: {error}") from None
    objective, values = _Objective(loglik, tuple(start)), as_floats(list(start.values()), "start")
    search = Search(
        objective, _bounds(objective.names, values, bounds or {}, method == "annealing")
    )
    with np.errstate(all="ignore"):
        terms = objective.terms(values)
    if not np.isfinite(terms).all():
        raise InputError(
            f"the log-likelihood is not finite at the start, {dict(start)}; choose another"
        )
    if method == "annealing":
        values = search.anneal(values, whole_number("seed", seed, 0, 2**32 - 1))
    values, covariance, at_bound, settled = search.minimum(values, method == "nelder-mead")
    notes = []
    if at_bound.any():
        names = listing(np.array(objective.names)[at_bound].tolist())
        notes.append(f"At the edge of the range, and so without a standard error: {names}")
    if not settled:
        notes.append(
            "No clear maximum was found. Check that the function is the log-likelihood and not its "
            "negative, and that the data determine every parameter; or try another start or method"
        )
    if notes:
        warn(". ".join(notes), DataWarning if settled else ConvergenceWarning)
    estimates = Estimates.of(objective.names, values, covariance)
    estimates.root[at_bound] = np.nan
    count = terms.size if terms.ndim else None
    settings = {"method": method, "seed": seed}
    return MaximumLikelihood(
        -objective(values), settled, count, estimates, search, notes, settings=settings
    )
