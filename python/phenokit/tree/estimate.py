"""The likelihood's choice of a transform's parameter."""

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.tree.transforms import Transform
from phenokit.tree.tree import Tree


def estimate_transform(
    model: str, tree: Tree, tips: Indices, design: Floats, response: Floats, restricted: bool
) -> Transform:
    """The transform that maximises the likelihood of a linear model, by REML if `restricted`.

    The variables may covary freely while they span at most half of the residual degrees of
    freedom. Beyond that such a likelihood knows ever less of the tree, and in the end nothing. They
    then count as independent with one variance, under REML, whose equation holds in expectation
    whatever their true covariance.
    """
    tree.check_lengths()
    order = np.argsort(tips)
    basis, response = _core.span(design[order].T)[0].T, response[order]
    residuals = response - _core.matmul(basis, _core.matmul(basis.T, response))
    spread, freedom = np.abs(residuals).max(axis=0), len(basis) - basis.shape[1]
    varying = spread > 1e-12 * np.abs(response).max(axis=0)
    if freedom < 2 or not varying.any():
        raise InputError("too little is left unexplained to estimate the transform; fix its value")
    scores, _, squares = _core.principal_axes(residuals[:, varying] / spread[varying])
    covarying = len(squares) <= freedom / 2
    if covarying:
        residuals = scores / np.sqrt(squares)
    elif residuals.shape[1] > len(residuals):
        residuals = _core.principal_axes(residuals)[0]
    likelihood = covarying, restricted or not covarying
    value = _core.estimate_transform(tree._branches, model, basis, residuals, likelihood)
    return Transform(model, value)
