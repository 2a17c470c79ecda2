"""Mixed models in a saved fit.

A `generalised mixed model` is a regression with the `estimates` of `model/stored.py`. A
`linear mixed model` is a regression with these `estimates`, of which loading checks those marked †:

- `coefficients`†: design columns × variables, with zeros where aliased.
- `coordinates`: the same by variable, in the Gram-Schmidt basis of the weighted design. Weights are
  divided by their mean.
- `groupings`†, `modes`, `effect_covariances`†: as in `model/stored.py`. The modes are by variable,
  and the covariances by set, relative to the residual variance.
- `residual_variances`, `residual_lengths`†: of each variable. The length is the root of the
  weighted sum of squares.
- `ends`: the bounds of the sets of variables that share θ. With `axes`, the sets and the variances
  are those of the scores on these axes.
- `theta`, `relative_covariances`: for each set, θ and the covariance of the coordinates, relative
  to the residual variance.
- `sets`: each set's `deviances` by iteration, and whether it `converged`.
"""

from dataclasses import replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.mixed.estimators import ESTIMATORS
from phenokit.mixed.fit import MixedFit
from phenokit.mixed.generalized import GeneralizedMixedModel
from phenokit.mixed.many import MultivariateMixedModel
from phenokit.mixed.problem import Estimate, Problem
from phenokit.mixed.single import MixedModel
from phenokit.model import (
    AGREEMENT,
    ROUNDING,
    check_agrees,
    check_effect_covariances,
    check_groupings,
    checked_frame,
    count_effects,
    effect_covariances,
    reported_correlations,
    restore_estimation,
    restore_problem,
    store_estimation,
    store_groupings,
    store_problem,
    with_held_transforms,
)
from phenokit.result import Entries, Record, provenance


def store_generalized_mixed_model(fit: GeneralizedMixedModel) -> Entries:
    return {
        "kind": "generalised mixed model",
        **store_estimation(fit._estimation),
        **provenance(fit),
    }


def restore_generalized_mixed_model(record: Record) -> GeneralizedMixedModel:
    return GeneralizedMixedModel(restore_estimation(record, random=True), **record.provenance())


def _coefficients(fit: MixedFit) -> Floats:
    return _core.matmul(fit._problem.to_coefficients, fit._estimate.fixed.T)


def _residual_lengths(fit: MixedFit) -> Floats:
    problem = fit._problem
    weighted = fit._residuals() * problem.root_weights[:, None]
    return np.asarray(np.sqrt(problem.unit * np.einsum("ij,ij->j", weighted, weighted)))


def store_mixed_model(fit: MixedFit) -> Entries:
    problem, estimate = fit._problem, fit._estimate
    designs = [problem.design, *(x for g in problem.structure for x in g.designs)]
    residual = problem.structure.residual
    designs += [residual.design] if residual and residual.design else []
    sets = zip(estimate.traces, estimate.converged, strict=True)
    return {
        "kind": "linear mixed model",
        **store_problem(problem.specification, problem.data, problem.frame, designs),
        "names": problem.design.columns,
        "estimates": {
            "groupings": store_groupings(problem.structure),
            "coefficients": _coefficients(fit),
            "coordinates": estimate.fixed,
            "modes": estimate.random,
            "residual_variances": estimate.variances,
            "residual_lengths": _residual_lengths(fit),
            "axes": estimate.axes,
            "ends": np.array(estimate.ends),
            "theta": estimate.theta,
            "effect_covariances": effect_covariances(problem.structure, estimate.theta),
            "correlations": reported_correlations(problem.structure, estimate.theta[0]),
            "relative_covariances": estimate.covariances,
            "sets": [{"deviances": np.array(x), "converged": done} for x, done in sets],
        },
        **provenance(fit),
    }


def _restore_estimate(record: Record, problem: Problem) -> Estimate:
    variables, rank = len(problem.frame.response.columns), problem.solution.rank
    axes = record.maybe(record.floats, "axes", None, variables)
    count, sets = variables if axes is None else len(axes), record.parts("sets", "sets")
    ends = record.indices("ends", len(sets) + 1, below=count + 1)
    rising = ends[0] == 0 and ends[-1] == count and (np.diff(ends) > 0).all()
    record.require(rising, "ends", f"rise from 0 to {count}")
    traces = [x.floats("deviances", None, finite=False).tolist() for x in sets]
    record.require(all(traces), "sets", "have deviances")
    return Estimate(
        theta=record.floats("theta", "sets", len(problem.structure.start)),
        ends=ends.tolist(),
        traces=traces,
        converged=[x.flag("converged") for x in sets],
        covariances=record.floats("relative_covariances", "sets", rank, rank, finite=False),
        variances=record.floats("residual_variances", count),
        fixed=record.floats("coordinates", variables, rank),
        random=record.floats("modes", variables, count_effects(problem.structure)),
        axes=axes,
    )


def restore_mixed_model(record: Record) -> MixedFit:
    problem = restore_problem(record, Problem.of)
    given = record.provenance(method=("newton", "em"), estimator=tuple(ESTIMATORS))
    same = record.texts("names") == problem.design.columns
    record.require(same, "names", "be those that the formula and the data give, in their order")
    part, linear = record.part("estimates"), problem.linear
    groupings = part.parts("groupings", len(problem.structure.groupings))
    problem = replace(
        problem,
        linear=replace(linear, frame=checked_frame(record, problem.frame)),
        structure=with_held_transforms(groupings, problem.structure),
        weighted=with_held_transforms(groupings, problem.weighted),
    )
    vars(problem.linear)["solution"] = linear.solution
    if (variable := given["settings"].get("variable")) is not None:
        problem = problem.of_variable(problem.frame.response.columns.index(variable))
    estimate = _restore_estimate(part, problem)
    problem = problem.at(estimate.theta[0])
    check_groupings(groupings, problem.structure)
    check_effect_covariances(part, problem.structure, estimate.theta)
    kind = MixedModel if len(estimate.fixed) == 1 else MultivariateMixedModel
    fit = kind(problem, estimate, **given)
    _check_fit(part, fit)
    return fit


def _check_fit(record: Record, fit: MixedFit) -> None:
    """Coefficients are compared by their fitted values, which collinearity does not blur."""
    problem, found = fit._problem, _coefficients(fit)
    matrix = problem.design.matrix()
    sizes = (np.abs(matrix).max(axis=0)[:, None] * np.abs(found)).sum(axis=0)
    slack = AGREEMENT * np.ptp(problem.linear.response(), axis=0) + ROUNDING * sizes
    misses = _core.matmul(matrix, record.floats("coefficients", *found.shape) - found)
    check_agrees(record, "coefficients", misses, slack, 0.0)
    lengths = _residual_lengths(fit)
    check_agrees(record, "residual_lengths", lengths, slack * np.sqrt(problem.unit * problem.n))
