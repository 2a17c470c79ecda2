"""The dimensions that a response really has, and the Gaussian likelihood in them."""

from dataclasses import dataclass

import numpy as np

from phenokit import _core
from phenokit.data import Dimensions, Floats, dimensions
from phenokit.errors import InputError, whole_number
from phenokit.rrpp.problem import Problem
from phenokit.structure import IDENTITY, TipCovariance, effective_variables


def leading(found: Dimensions, most: int, count: int | None = None) -> Dimensions:
    """The first `count` components. By default all if there are at `most` so many, and otherwise
    half of `most`."""
    if not len(found):
        raise InputError("the model fits exactly, so the residuals have no covariance")
    if count is not None:
        count = whole_number("components", count, 1, min(len(found), most))
    return found[: count or (len(found) if len(found) <= most else max(most // 2, 1))]


def components(
    problem: Problem,
    deviations: Floats,
    most: int,
    count: int | None = None,
    *,
    analysed: Floats | None = None,
    classical: bool = False,
) -> Dimensions:
    """The `leading` components of the response's `deviations`, in its own units.

    They are turned to those of the rows that are `analysed`, if these are others: whitened, or a
    stratum's. Where some must be left out, the `classical` choice does not standardise traits.
    """
    response = problem.frame.response
    values = problem.response().reshape(-1, *response.shape)

    def found(one_unit: bool) -> Dimensions:
        real = dimensions(values, deviations, response.labels, one_unit=one_unit)
        return real if analysed is None else real.spanned_by(analysed)

    every = found(False)
    chosen = leading(every, most, count)
    if classical and len(chosen) < len(every) and (every.scales != 1).any():
        return leading(found(True), most, count)
    return chosen


@dataclass(frozen=True)
class Likelihood:
    loglik: float
    parameters: int

    @property
    def aic(self) -> float:
        return 2 * (self.parameters - self.loglik)


def likelihood(problem: Problem, common: Dimensions | None = None) -> Likelihood:
    """In the residuals' own dimensions, or in `common` ones, so that models can be compared."""
    residuals, n = problem.fit.residuals, problem.n
    if common is None:
        whitened = None if problem.whitening is IDENTITY else residuals
        own = components(problem, problem.residuals(), n, analysed=whitened)
    else:
        values = problem.whitening.apply(_core.matmul(problem.response(), common.projection))
        own = dimensions(values, _core.matmul(residuals, common.projection))
    q = len(own)
    if common is not None and q < len(common):
        raise InputError(
            f"{problem.design.formula.text!r} fits some combination of the variables exactly, "
            "so its likelihood is unbounded; remove that variable"
        )
    log_det = np.log(own.squares / n).sum() + own.log_scale + (common.log_scale if common else 0)
    loglik = -(n * q * (np.log(2 * np.pi) + 1) + q * problem.whitening.log_det + n * log_det) / 2
    covariance = problem.whitening
    if isinstance(covariance, TipCovariance) and covariance.process.known_errors is not None:
        # Known errors cannot grow with the rate, so the overall scale is not free to fit.
        excess = problem.fit.rss / residuals.size / covariance.process.rate
        loglik -= n * effective_variables(residuals) * (excess - 1 - np.log(excess)) / 2
    covariances = q * (q + 1) // 2 + problem.whitening.estimated
    return Likelihood(float(loglik), q * problem.fit.rank + covariances)
