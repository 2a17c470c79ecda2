"""`lmm`: from a formula and data to a mixed model."""

from typing import Any, Literal

from phenokit.data import as_dataset
from phenokit.errors import ConvergenceWarning, InputError, check_choice, warn, whole_number
from phenokit.formula import dot_columns, model_frame, parse_formula
from phenokit.mixed.estimators import ESTIMATORS, estimate_many
from phenokit.mixed.many import MultivariateMixedModel
from phenokit.mixed.problem import Estimate, Problem
from phenokit.mixed.single import MixedModel
from phenokit.model import RandomStructure, mean_variances
from phenokit.rrpp import design_faults
from phenokit.shape import Unaligned, with_superimposed
from phenokit.structure import Weights
from phenokit.tree import Tree

# The core stops a level's variance at ten times this multiple of what its residuals add.
NO_RESIDUALS = 1e11


def _check_estimate(problem: Problem, estimate: Estimate) -> None:
    ratios = mean_variances(problem.structure, estimate.theta)
    for grouping, ratio in zip(problem.structure, ratios.T, strict=True):
        exact = ratio * problem.n / grouping.nodes > NO_RESIDUALS
        if exact.any() and grouping.known is None:
            fault = f"the effects of {grouping.name!r} leave no residual variance"
            if len(exact) == 1:
                raise InputError(
                    f"{fault}: the response does not vary within its levels, beyond what the "
                    "model fits exactly. Use one row for each level, and lm"
                )
            warn(f"in {exact.sum()} of the fits, {fault}; see .structures")
    if failed := estimate.converged.count(False):
        sets = len(estimate.converged)
        warn(
            ("the fit" if sets == 1 else f"{failed} of the {sets} fits")
            + " did not converge; the random effects may leave almost no residual variance, or "
            "be more than the data can determine",
            ConvergenceWarning,
        )


def lmm(
    formula: str,
    data: Any,
    reml: bool = True,
    *,
    weights: Any = None,
    cov: Any = None,
    tree: Tree | None = None,
    estimator: Literal["pooled", "components", "separate", "surrogate"] = "pooled",
    components: int | None = None,
    method: Literal["newton", "em"] = "newton",
    unaligned: Unaligned = "refuse",
) -> MixedModel | MultivariateMixedModel:
    """Fit a linear mixed model to one response, or to many.

    Parameters
    ----------
    formula : str
        As in R's lme4: `(1 | g)` is a random intercept, `(x | g)` adds a correlated slope,
        `(x || g)` an independent one, and `(1 | a/b)` nests `b` in `a`. The response may be a
        column, columns joined by `+`, a matrix or coordinates.
    data : Dataset, Alignment, pandas or polars frame, or dict of arrays
        Rows that lack a value are dropped, with a warning.
    reml : bool
        Whether to maximise the restricted likelihood, or else the full one.
    weights : str or array, optional
        The precision of each row's residual: a column's name, or the values.
    cov : mapping, optional
        A known covariance among a grouping's levels, as `{"animal": kinship}`: a tree or a
        labelled matrix, matched by name. With one grouping, it may be given by itself.
    tree : Tree, optional
        Another name for `cov`.
    estimator : {"pooled", "components", "separate", "surrogate"}
        For many responses, what shares one ratio of random to residual variation: all variables;
        each leading principal component, and then the rest; no two variables; or all, as estimated
        from the one direction in which the fixed effects explain most. Only "separate" depends on
        how the responses are rotated.
    components : int, optional
        How many leading components get their own structure; 10 by default.
    method : {"newton", "em"}
        A few steps of EM and then Newton's, or accelerated EM alone. Both reach the same optimum.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    MixedModel or MultivariateMixedModel

    Examples
    --------
    >>> data = {"mass": [1.0, 3.0, 5.0, 7.0, 9.0, 11.0], "nest": list("aabbcc")}
    >>> lmm("mass ~ 1 + (1 | nest)", data).variances["variance"].round(6).tolist()
    [15.0, 2.0]
    """
    given = data
    check_choice("reml", reml, (True, False))
    check_choice("estimator", estimator, ESTIMATORS)
    check_choice("method", method, ("newton", "em"))
    if components is not None:
        components = whole_number("components", components, 1, 10**9)
    if cov is not None and tree is not None:
        raise InputError(
            "give cov or tree, not both; cov can map one grouping to a tree and another to a matrix"
        )
    data = as_dataset(data)
    parsed = parse_formula(formula, dot_columns(data), random=True)
    weights = None if weights is None else data.variable(weights, "weights")
    data = with_superimposed(data, given, parsed.columns, unaligned)
    frame, response = model_frame(parsed, data, [] if weights is None else [weights])
    response = frame.less_offset(response)
    structure = RandomStructure.of(frame, cov if tree is None else tree)
    if weights is not None:
        weights = Weights.checked(weights[frame.kept], frame.data.ids)
    problem = Problem.of(frame, response, structure, weights, bool(reml))
    problem.check_identifiable()
    if faults := design_faults(problem.linear):
        warn(". ".join(faults))
    settings = {"formula": formula, "reml": bool(reml), "method": method}
    if response.shape[1] == 1:
        estimate = problem.completed(problem.estimate(method=method))
        _check_estimate(problem, estimate)
        return MixedModel(problem, estimate, settings=settings | {"estimator": estimator})
    estimate = estimate_many(problem, estimator, components, method)
    _check_estimate(problem, estimate)
    settings |= {"estimator": estimator, "components": components}
    return MultivariateMixedModel(problem, estimate, settings=settings)
