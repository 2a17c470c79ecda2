"""The likelihood's choice of a transform's parameter."""

from collections.abc import Callable

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.tree.covariance import TipCovariance
from phenokit.tree.transforms import Transform
from phenokit.tree.tree import Tree

# Where the search starts. Those of α and of the rate are for a tree of height 1.
GRIDS = {
    "lambda": (0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1),
    "ou": (0, 0.25, 1, 2, 4, 8, 16, 40, 100, 250),
    "eb": (-12, -8, -5, -3, -2, -1, -0.4, 0),
}


def _residuals(design: Floats, response: Floats) -> tuple[Floats, float]:
    """The residuals from a design of full rank, and the log determinant of its cross-products."""
    basis, triangle = np.linalg.qr(design)
    fitted = _core.matmul(basis, _core.matmul(basis.T, response))
    return response - fitted, 2 * np.linalg.slogdet(triangle)[1]


def estimate_transform(
    model: str,
    tree: Tree,
    tips: Indices,
    design: Floats,
    response: Floats,
    restricted: bool,
) -> Transform:
    """The transform that maximises the likelihood of a linear model, by REML if `restricted`.

    The variables may covary freely while they span at most half of the residual degrees of
    freedom. Beyond that such a likelihood knows ever less of the tree, and in the end nothing. They
    then count as independent with one variance, under REML, whose equation holds in expectation
    whatever their true covariance.
    """
    design = np.ascontiguousarray(_core.span(design.T)[0].T)
    n, rank = design.shape
    residuals = _residuals(design, response)[0]
    spread, size = np.abs(residuals).max(axis=0), np.abs(response).max(axis=0)
    varying = spread > 1e-12 * size
    if n - rank < 2 or not varying.any():
        raise InputError("too little is left unexplained to estimate the transform; fix its value")
    scores, _, squares = _core.principal_axes(residuals[:, varying] / spread[varying])
    free = len(squares) <= (n - rank) / 2
    if free:
        residuals = scores / np.sqrt(squares)
    elif residuals.shape[1] > n:
        residuals = _core.principal_axes(residuals)[0]
    restricted = restricted or not free
    both, unit = np.hstack([design, residuals]), 1 if model == "lambda" else tree.height

    def deviance(value: float) -> float:
        """Minus twice the log likelihood for each variable, but for a constant."""
        try:
            covariance = TipCovariance.of(tree, tips, Transform(model, value / unit)).core
        except InputError:  # Tips at zero distance are singular for some values alone.
            return np.inf
        whitened = covariance.whiten(both)
        left, information = _residuals(whitened[:, :rank], whitened[:, rank:])
        if free:
            scatter = np.linalg.slogdet(_core.matmul(left.T, left))[1] / left.shape[1]
        else:
            scatter = np.log(np.einsum("ij,ij->", left, left))
        return float(
            covariance.log_determinant() + n * scatter + restricted * (information - rank * scatter)
        )

    return Transform(model, minimum(deviance, GRIDS[model]) / unit)


def minimum(f: Callable[[float], float], grid: tuple[float, ...]) -> float:
    """Refines the best point of the grid, since there may be several minima, or one at an end."""
    from scipy.optimize import minimize_scalar

    values = np.array([f(x) for x in grid])
    best = int(np.argmin(values))
    if np.isfinite(values[best]):
        bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        found = minimize_scalar(
            lambda x: min(f(x), 1e100), bounds=bounds, method="bounded", options={"xatol": 1e-7}
        )
        if found.fun < values[best] - 1e-9:
            return float(found.x)
    return float(grid[best])
