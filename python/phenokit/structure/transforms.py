"""The likelihood's choice of a transform's parameter, and of the rest of a process."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, dimensions
from phenokit.errors import InputError
from phenokit.structure.process import Process
from phenokit.tree import Transform, Tree, as_transform, is_default

# The 95% point of χ² on one degree of freedom.
SIGNIFICANT = 3.841


def effective_variables(residuals: Floats) -> float:
    """tr(S)² / tr(S²): how many independent variables would tell as much of their mean variance."""
    narrow = residuals if residuals.shape[1] <= len(residuals) else residuals.T
    products = _core.matmul(narrow.T, narrow)
    return float(1 / np.sum((products / np.trace(products)) ** 2))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A linear model as the core reads it, with one row a tip, in the tree's order."""

    design: Floats
    """Orthonormal columns."""
    response: Floats
    """The variables, or a rotation of them."""
    scatter: str
    """What is assumed of their covariance: "covarying", "pooled", "penalised" or "standardised"."""
    restriction: str
    """What the likelihood is free of: "design", "mean" or "none"."""
    variables: int
    scale_weight: float
    """How many of the variables inform their mean variance."""
    metric: Floats | None = None
    log_volume: float = 0.0
    """What each row's deviance loses because `response` is not in the variables' own units."""

    @classmethod
    def of(
        cls,
        response: Floats,
        design: Floats,
        *,
        reml: bool = True,
        penalised: bool = False,
        pooled: bool = False,
        optima: int = 0,
    ) -> Likelihood | None:
        """None if the design, with so many further `optima`, leaves too little unexplained.

        The variables may covary freely while they span at most half of the residual degrees of
        freedom. Beyond that such a likelihood knows ever less of the tree, and in the end nothing.
        Unless their covariance is `penalised`, they then count as independent with one variance,
        whose REML equation holds in expectation whatever their true covariance. They always do if
        `pooled`.
        """
        basis = _core.span(design.T)[0].T
        residuals = response - _core.matmul(basis, _core.matmul(basis.T, response))
        spread, freedom = np.abs(residuals).max(axis=0), len(basis) - basis.shape[1]
        varying = spread > 1e-12 * np.abs(response).max(axis=0)
        if freedom - optima < 2 or not varying.any():
            return None
        if not 1e-150 < spread.max() < 1e150:
            raise InputError("the response's squares overflow or vanish; change its units")
        # Rounding has no phylogenetic signal, and as a dimension would count as much as a real one.
        real, count = dimensions(response, residuals), response.shape[1]
        restriction, rank = "design" if reml else "none", len(real)
        if 0 < rank <= (freedom - optima) / 2 and not (penalised or pooled):
            white = real.scores / np.sqrt(real.squares)
            back = _core.matmul(white.T, residuals)
            metric = _core.matmul(back, back.T) * rank / count
            volume = float(np.log(real.squares).sum()) + real.log_scale
            weight = effective_variables(back)
            return cls(basis, white, "covarying", restriction, rank, weight, metric, volume)
        kept = rank if penalised and 0 < rank < min(count, freedom) else count
        if kept < count or count > len(residuals):
            # The mean variance stays that of a variable, however few dimensions they span.
            residuals = _core.principal_axes(residuals)[0][:, :kept] * np.sqrt(kept / count)
        scatter, volume = "penalised" if penalised else "pooled", kept * np.log(count / kept)
        return cls(basis, residuals, scatter, restriction, kept, kept, None, volume)


class Maximum(NamedTuple):
    """The greatest likelihood of a process."""

    process: Process
    loglik: float
    """Under REML, as if the design were orthonormal."""
    dispersion: float
    """How many times more a difference of deviances varies than χ² would."""
    converged: bool


def maximise(process: Process, likelihood: Likelihood) -> Maximum:
    """Estimate whatever the process leaves open."""
    process.tree.check_rooted()
    process.tree.check_lengths()
    try:
        (value, error, rates), score, converged, rise = _core.fit_process(process.core, likelihood)
    except InputError:
        process.tree.check_invertible(process.tree.lengths)
        raise
    deviance, counted, dispersion, shrinkage = score
    transform = process.transform
    if transform is not None and process.estimates_transform:
        transform = Transform(transform.model, value, estimated=True)
    fitted = replace(
        process,
        transform=transform,
        error=error,
        rates=tuple(rates),
        shrinkage=None if np.isnan(shrinkage) else shrinkage,
        pull_is_confounded=rise < SIGNIFICANT * dispersion,
    )
    loglik = -(deviance + counted * likelihood.log_volume) / 2
    return Maximum(fitted, loglik, dispersion, converged)


def too_little_left() -> InputError:
    return InputError(
        "too little is left unexplained to estimate the model of evolution; fix the transform's "
        "value, or use fewer terms"
    )


def fit_transform(
    spec: Any,
    tree: Tree,
    tips: Indices,
    response: Floats,
    design: Floats | None = None,
    *,
    restricted: bool = True,
) -> Transform | None:
    """The transform that the user named. A parameter that is not given maximises the `Likelihood`
    of a linear model, by default that of the mean alone. That is REML if `restricted`, and always
    for variables too many to covary freely."""
    transform = as_transform(spec)
    if transform is None or transform.value is not None:
        return transform
    order = np.argsort(tips)
    design = np.ones((len(tips), 1)) if design is None else design
    unit = 2.0 ** np.frexp(np.abs(response).max())[1]
    response = response[order] if 1e-100 < unit < 1e100 else response[order] / unit
    likelihood = Likelihood.of(response, design[order], reml=restricted)
    if likelihood is None:
        if is_default(spec):
            return None
        raise too_little_left()
    if likelihood.scatter == "pooled":
        likelihood = replace(likelihood, restriction="design")
    return maximise(Process(tree, transform), likelihood).process.transform
