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
from phenokit.runtime import one_job
from phenokit.shape import Unaligned, with_superimposed
from phenokit.structure import Correlation
from phenokit.tree import TransformSpec, Tree


@one_job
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
        A known covariance among a grouping's levels, as `{"animal": kinship}`. It is a tree, a
        `Pedigree` or a labelled matrix, matched by name; or an `ar1` or a `matern`, whose
        parameters are estimated. With one grouping, it may be given by itself. A dict of several,
        as in `{"animal": {"additive": A, "own": None}}`, gives each its own variance and effects,
        under a name such as `animal (additive)`. None stands for independent levels.
    tree : Tree, optional
        Another name for `cov`.
    transform : str or pair, optional
        The model of evolution on the tree: Brownian motion by default; "lambda", "ou", "eb",
        "kappa" or "delta" to estimate that parameter; or a pair such as `("ou", 0.5)` to fix it.
    residual : Correlation, optional
        Correlation among the residuals in time or space, from `ar1` or `matern`. With this or
        `dispersion`, the formula needs no random term.
    dispersion : str, optional
        A formula for the log of the residual SD, such as `"~ sex"` or `"~ log(size)"`. The
        residuals then have the covariance D R D, for their SDs D and any correlation R.
        `predict(part="dispersion")` gives the SDs, and `sigma` their geometric mean.
    estimator : {"pooled", "components", "separate", "surrogate"}
        For many responses, which variables share Λ, the size of the random effects relative to the
        residuals. With "pooled", all do. With "components", each leading principal component of the
        least-squares residuals has its own, and the rest share one. With "separate", each variable
        has its own, as if fitted alone. "surrogate" is RRPP's `lmm.rrpp`: one Λ, from the direction
        in which the fixed effects explain most. Only "separate" depends on how the responses are
        rotated.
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

    Notes
    -----
    **Random terms.** Numbers in a grouping are labels. Blank labels, and labels that differ only in
    spaces, are refused unless the grouping is written `C(g)`. `(0 + x | g)` is a slope without an
    intercept. `diag(0 + env | g)`, `fa(0 + env | g, k)` and `us(0 + env | g)` give each level an
    effect in each environment; `factor_loadings` describes `fa`.

    **Terms that cannot be estimated** are errors that name them: a grouping with one level, or with
    one row a level and no `cov`; a slope that never varies within a level; a factor that is both
    fixed and random; or two groupings that divide the rows alike. More generally, a model is
    refused if different values of its variances give the same distribution once the fixed effects
    are removed. Examples are a kernel that is a sum of others, and the covariance of two
    environments that share no line. A tree is assumed to differ from every other covariance.

    **Trees and matrices.** The reported variance multiplies the matrix as given; for a tree it is
    the rate per unit of branch length. Levels without rows get predicted effects too. A tree is
    never turned into a matrix. A singular matrix has its eigenvalues raised to 1e-7 of the mean
    variance. A frame is a covariance unless `Penalty` marks it as a precision, which must be
    invertible.

    With `transform`, the limits of the tree's SD are those at the estimated parameter. Pagel's λ
    describes each tip's own share of the variance, so it is held at 1 if another term does that
    already: the residual of a Gaussian model with one row a tip, or an independent effect of the
    same species.

    **Kenward and Roger's correction.** A term with a factor of three or more levels, such as
    `(0 + env | line)`, has many parameters, whose errors matter with a few dozen lines. F tests are
    then Kenward and Roger's, and the standard errors of coefficients and predictions include the
    error from estimating the variances. The first use of either costs three more evaluations of the
    likelihood for each parameter.

    **Choosing an estimator.** In simulation, all four held their level. Pooling had the least
    error, or nearly, of those that do not depend on rotation, and far more power between subjects
    than "components" when the variables shared one Λ. "components" and "separate" have more power
    when Λ differs greatly and the effect lies partly in directions where subjects vary little.

    **The search.** Cross-products are formed once, and each step factorises them. Nested designs
    stay sparse, and crossed levels that mostly meet are treated as dense blocks. A few steps of
    parameter-expanded EM are followed by Newton steps on the average information; `method="em"`
    uses EM alone, accelerated by squared extrapolation. No step lowers the likelihood. Slopes are
    standardised internally, so their units and origin do not affect the search.

    **Size.** A grouping can have 30 correlated effects a level, or 50 in `fa` and `diag`. Outside
    the largest grouping, 15,000 effects can be crossed with each other. Time grows with the cube of
    that number, and of the size of a kinship matrix.

    **Differences from R.** These differ from lme4 and RRPP's `lmm.rrpp`:

    - In `(1 | a/b)` the inner grouping is `a:b`, and groupings keep the formula's order.
    - In `(f || g)`, the columns of a factor `f` are independent; lme4 leaves them correlated.
    - Singularity is judged on standardised slopes, and reported. Variances that cannot be
      separated, as of a factor that is both fixed and random, are an error; lme4 gives arbitrary
      values.
    - Profile intervals are of the fit's own likelihood, where lme4 refits by maximum likelihood.
    - With many responses, Λ comes from the pooled likelihood; `estimator="surrogate"` gives RRPP's.
      Terms are permuted among the units that replicate them, where RRPP always permutes within
      subjects.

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
                'ar1, matern and dispersion= need one fit for all variables; use estimator="pooled"'
            )
    elif problem.structure.has_parameters:
        # All variables share the tree's transform, whatever else they share.
        problem = problem.fitted()[0].fixed()
    estimate = estimate_many(problem, estimator, components, method)
    check_estimate(problem, estimate)
    settings |= {"estimator": estimator, "components": components}
    return MultivariateMixedModel(problem.at(estimate.theta[0]), estimate, settings=settings)
