"""`lmm`: from a formula and data to a mixed model."""

from typing import Any, Literal

from phenokit.errors import InputError, check_choice, warn, whole_number
from phenokit.formula import dot_columns, parse_formula
from phenokit.mixed.estimators import ESTIMATORS, estimate_many
from phenokit.mixed.many import MultivariateMixedModel
from phenokit.mixed.problem import Problem, check_estimate
from phenokit.mixed.single import MixedModel
from phenokit.model import Specification, known_covariances
from phenokit.rrpp import design_faults
from phenokit.shape import Unaligned, with_superimposed
from phenokit.structure import Correlation
from phenokit.tree import TransformSpec, Tree


def lmm(
    formula: str,
    data: Any,
    reml: bool = True,
    *,
    weights: Any = None,
    cov: Any = None,
    tree: Tree | None = None,
    transform: TransformSpec = None,
    residual: Correlation | None = None,
    dispersion: str | None = None,
    estimator: Literal["pooled", "components", "separate", "surrogate"] = "pooled",
    components: int | None = None,
    method: Literal["newton", "em"] = "newton",
    unaligned: Unaligned = "refuse",
    like_r: bool = False,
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
        labelled matrix, matched by name; or an `ar1` or a `matern`, whose parameters are estimated.
        With one grouping, it may be given by itself.
    tree : Tree, optional
        Another name for `cov`.
    transform : str or pair, optional
        The model of evolution on the tree: Brownian motion by default; "lambda", "ou", "eb",
        "kappa" or "delta" to estimate that parameter; or a pair such as `("ou", 0.5)` to fix it.
    residual : Correlation, optional
        Correlation among the residuals in time or space, from `ar1` or `matern`. With this or
        `dispersion`, the formula needs no random term.
    dispersion : str, optional
        A formula for the log of the residual SD, such as `"~ sex"` or `"~ log(size)"`.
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
    like_r : bool
        Keep lmerTest's errors and tests beside a term such as `(0 + env | line)`, where Kenward and
        Roger's correction is the default.

    Returns
    -------
    MixedModel or MultivariateMixedModel

    Examples
    --------
    >>> data = {"mass": [1.0, 3.0, 5.0, 7.0, 9.0, 11.0], "nest": list("aabbcc")}
    >>> lmm("mass ~ 1 + (1 | nest)", data).variances["variance"].round(6).tolist()
    [15.0, 2.0]
    """
    check_choice("like_r", like_r, (True, False))
    check_choice("reml", reml, (True, False))
    check_choice("estimator", estimator, ESTIMATORS)
    check_choice("method", method, ("newton", "em"))
    if components is not None:
        components = whole_number("components", components, 1, 10**9)
    specification, rows = Specification(
        formula,
        cov=known_covariances(cov, tree),
        transform=transform,
        restricted=bool(reml),
        like_r=bool(like_r),
        residual=residual,
        dispersion=dispersion or None,
    ).on(data, weights)
    columns = parse_formula(formula, dot_columns(rows), random=True).columns
    problem = Problem.of(specification, with_superimposed(rows, data, columns, unaligned))
    if faults := design_faults(problem.linear):
        warn(". ".join(faults))
    settings = problem.settings | {"method": method}
    if len(problem.frame.response.columns) == 1:
        return MixedModel._of(problem, settings | {"estimator": estimator})
    if problem.structure.residual or problem.structure.correlated:
        if estimator != "pooled":
            raise InputError(
                'all variables share any ar1, matern or dispersion=; use estimator="pooled"'
            )
    elif problem.structure.has_parameters:
        # All variables share the tree's transform, whatever else they share.
        problem = problem.fitted()[0].fixed()
    estimate = estimate_many(problem, estimator, components, method)
    check_estimate(problem, estimate)
    settings |= {"estimator": estimator, "components": components}
    return MultivariateMixedModel(problem.at(estimate.theta[0]), estimate, settings=settings)
