"""Ways to estimate the random-effect structure of many responses."""

from dataclasses import replace

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.mixed.problem import Estimate, Problem

ESTIMATORS = {
    "pooled": "one random-effect structure, from the pooled likelihood",
    "components": "a random-effect structure for each leading principal component",
    "separate": "a random-effect structure for each variable",
    "surrogate": "one random-effect structure, from a surrogate variable",
}
COMPONENTS = 10


def surrogate_axis(problem: Problem) -> Floats:
    """The direction of most variation in the fixed effects or, without any, the residuals."""
    solution = problem.solution
    explained = solution.effects[int(problem.design.intercept) :]
    return _core.principal_axes(explained if explained.any() else solution.residuals)[1][:, 0]


def _by_component(problem: Problem, components: int, method: str) -> Estimate:
    """Components are those of the least-squares residuals."""
    scores, columns, _ = _core.principal_axes(problem.solution.residuals)
    axes = columns.T
    ends = sorted({*range(min(components, len(axes)) + 1), len(axes)})
    estimate = problem.estimate(scores, ends, method=method)
    fixed, random = (_core.matmul(axes.T, x) for x in (estimate.fixed, estimate.random))
    return replace(estimate, fixed=fixed, random=random, axes=axes)


def estimate_many(
    problem: Problem, estimator: str, components: int | None, method: str
) -> Estimate:
    if components is not None and estimator != "components":
        raise InputError('components= applies to estimator="components" alone')
    residuals = problem.solution.residuals
    if estimator == "components":
        estimate = _by_component(problem, components or COMPONENTS, method)
    elif estimator == "separate":
        estimate = problem.estimate(ends=range(residuals.shape[1] + 1), method=method)
    elif estimator == "surrogate":
        one = problem.estimate(
            _core.matmul(residuals, surrogate_axis(problem)[:, None]), method=method
        )
        estimate = problem.estimate(start=one.theta[0], method="fixed")
        estimate = replace(estimate, converged=one.converged, traces=one.traces)
    else:
        estimate = problem.estimate(method=method)
    return problem.completed(estimate)
