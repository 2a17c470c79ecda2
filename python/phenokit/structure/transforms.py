"""The likelihood's choice of a transform's parameter."""

from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, dimensions
from phenokit.errors import InputError
from phenokit.tree import Transform, Tree, as_transform, is_default


def fit_transform(
    spec: Any,
    tree: Tree,
    tips: Indices,
    response: Floats,
    design: Floats | None = None,
    *,
    restricted: bool = True,
) -> Transform | None:
    """The transform that the user named. A parameter that is not given maximises the likelihood
    of a linear model, by default that of the mean alone, and by REML if `restricted`.

    The variables may covary freely while they span at most half of the residual degrees of
    freedom. Beyond that such a likelihood knows ever less of the tree, and in the end nothing. They
    then count as independent with one variance, under REML, whose equation holds in expectation
    whatever their true covariance.
    """
    transform = as_transform(spec)
    if transform is None or transform.value is not None:
        return transform
    tree.check_rooted()
    tree.check_lengths()
    order = np.argsort(tips)
    design = np.ones((len(tips), 1)) if design is None else design
    basis, response = _core.span(design[order].T)[0].T, response[order]
    residuals = response - _core.matmul(basis, _core.matmul(basis.T, response))
    spread, freedom = np.abs(residuals).max(axis=0), len(basis) - basis.shape[1]
    varying = spread > 1e-12 * np.abs(response).max(axis=0)
    if freedom < 2 or not varying.any():
        if is_default(spec):
            return None
        raise InputError("too little is left unexplained to estimate the transform; fix its value")
    # Rounding has no phylogenetic signal, and as a dimension would count as much as a real one.
    real = dimensions(response, residuals)
    covarying = 0 < len(real) <= freedom / 2
    if covarying:
        residuals = real.scores / np.sqrt(real.squares)
    else:
        residuals = residuals / spread.max()
        if residuals.shape[1] > len(residuals):
            residuals = _core.principal_axes(residuals)[0]
    likelihood = covarying, restricted or not covarying
    value = _core.estimate_transform(tree._branches, transform.model, basis, residuals, likelihood)
    return Transform(transform.model, value, estimated=True)
