"""The dimensions that a response really has, and the Gaussian likelihood in them."""

from dataclasses import dataclass

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, whole_number
from phenokit.rrpp.problem import Problem

# A component is rounding error when its standard deviation is below this share of the first's.
NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Components:
    """Independent combinations of some variables."""

    projection: Floats
    """One column a combination."""
    log_det: float
    """Of the cross-products, in the variables' own units."""
    log_scale: float
    """What the projection takes from the log determinant of any cross-products."""

    def __len__(self) -> int:
        return self.projection.shape[1]


def components(
    deviations: Floats, is_shape: bool, most: int, count: int | None = None
) -> Components:
    """The leading `count` principal components. By default all that are not null if there are at
    `most` so many, and otherwise half of `most`."""
    lengths = np.linalg.norm(deviations, axis=0)
    if count is None and not is_shape and len(lengths) <= most and lengths.min() > 0:
        # Traits have units of their own, in which none may pass for negligible beside another.
        _, axes, squares = _core.principal_axes(deviations / lengths)
        if len(squares) == len(lengths) and squares[-1] > NEGLIGIBLE**2 * squares[0]:
            log_scale = 2 * float(np.log(lengths).sum())
            return Components(axes / lengths[:, None], np.log(squares).sum() + log_scale, log_scale)
    _, axes, squares = _core.principal_axes(deviations)
    rank = int(np.sum(squares > NEGLIGIBLE**2 * squares[:1]))
    if rank == 0:
        raise InputError("the model fits exactly, so the residuals have no covariance")
    if count is not None:
        count = whole_number("components", count, 1, min(rank, most))
    count = count or (rank if rank <= most else max(most // 2, 1))
    return Components(np.ascontiguousarray(axes[:, :count]), np.log(squares[:count]).sum(), 0.0)


@dataclass(frozen=True)
class Likelihood:
    loglik: float
    parameters: int

    @property
    def aic(self) -> float:
        return 2 * (self.parameters - self.loglik)


def likelihood(problem: Problem, common: Components | None = None) -> Likelihood:
    """In the residuals' own dimensions, or in `common` ones, so that models can be compared."""
    residuals, n = problem.solution.residuals, problem.n
    if common is not None:
        residuals = _core.matmul(residuals, common.projection)
    own = components(residuals, common is None and problem.frame.response.is_shape, n)
    q = len(own)
    if common is not None and q < len(common):
        raise InputError(
            f"{problem.design.formula.text!r} fits some combination of the variables exactly, "
            "so its likelihood is unbounded; remove that variable"
        )
    log_det = own.log_det + (common.log_scale if common else 0) - q * np.log(n)
    loglik = -(n * q * (np.log(2 * np.pi) + 1) + q * problem.whitening.log_det + n * log_det) / 2
    covariances = q * (q + 1) // 2 + problem.whitening.estimated
    return Likelihood(float(loglik), q * problem.solution.rank + covariances)
