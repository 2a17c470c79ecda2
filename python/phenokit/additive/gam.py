"""`gam`: from a formula, data and penalties to a fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from phenokit.additive.fields import as_field, level_positions
from phenokit.additive.fit import AdditiveModel
from phenokit.additive.recipe import field_levels, tip_variable
from phenokit.errors import InputError, check_choice
from phenokit.formula import parse_formula
from phenokit.model import Specification, known_covariances
from phenokit.runtime import one_job
from phenokit.structure import Correlation
from phenokit.tree import TransformSpec, Tree, check_tree


@one_job
def gam(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    penalties: Mapping[str, Any] | None = None,
    tree: Tree | None = None,
    knots: Mapping[str, Any] | None = None,
    method: str = "REML",
    select: bool = False,
    dispersion: str | None = None,
    dispersion_link: Literal["log", "identity"] = "log",
    zero_inflation: str | bool | None = None,
    hurdle: str | bool | None = None,
    weights: Any = None,
    offset: Any = None,
    cov: Any = None,
    transform: TransformSpec = None,
    residual: Correlation | None = None,
    like_r: bool = False,
) -> AdditiveModel:
    """Fit a generalised additive model, whose smooths can follow a phylogeny.

    Parameters
    ----------
    formula : str
        With smooths as in mgcv: `s(x, k=10, bs="cr", by=group)`, `te(x, z, k=[5, 8])`, `ti()` and
        `t2()`. The bases are `tp`, `ts`, `cr`, `cc`, `ps`, `cp`, `gp`, `re`, `fs`, `sz` and `mrf`.
        Random terms such as `(x | site)` are as in `lmm`.
    data : Dataset, pandas or polars frame, or dict of arrays
        Rows that lack only the response are not fitted, but are predicted.
    family, link : str
        As in `glm`. A family's other parameters, such as θ, are estimated.
    penalties : dict, optional
        For each variable with `bs="mrf"`: a tree, `trait_dendrogram`, `random_walk`,
        `neighbour_graph`, a kinship, or a labelled matrix marked by `Covariance` or `Penalty`.
        Levels are matched by label, and those that only the penalty knows can be predicted.
    tree : Tree, optional
        The penalty of the `mrf` variable that names its tips; without one, as in `lmm`.
    knots : dict, optional
        For a `cr`, `cc`, `ps` or `cp` variable, its two ends or all its knots; for `ts` or `gp`,
        points.
    method : {"REML", "ML"}
        The marginal likelihood that chooses the smoothness.
    select : bool
        Also penalise each smooth's straight part, so that a whole term can vanish.
    dispersion, dispersion_link, zero_inflation, hurdle, weights, offset
        As in `glm`.
    cov, transform
        As in `lmm`, for terms such as `(1 | species)`.
    residual : Correlation, optional
        As in `glmm`.
    like_r : bool
        Give mgcv's tests and bands, which take the smoothness as known. The estimates are the same.

    Notes
    -----
    **Bases**, with their default `k`:

    - `tp` (the default; 10, or 30 for two variables): a thin-plate regression spline. Several
      variables must share their units. `ts` penalises its straight part too, so the term can
      vanish.
    - `cr` (10): a natural cubic spline, with knots at quantiles of the distinct values. `ps` (10):
      B-splines with a penalty on differences. `cc` and `cp` are their cyclic forms, which join the
      smallest value to the largest unless `knots` gives the ends.
    - `gp` (12, or 33 for two variables): a Gaussian process, beside a linear trend.
    - `re` (all levels): random intercepts, or with `s(x, site, bs="re")` random slopes.
    - `fs` (10): a curve for each level, with a common smoothness.
    - `sz` (10): each level's departure from `s(x)`, with its own smoothness. The departures sum to
      zero at every x, and include the factor's main effect.
    - `mrf` (all levels): a Markov random field. With a smaller `k`, it keeps its smoothest
      patterns.

    `te` is a tensor product with a smoothness for each margin, and `ti` the same without main
    effects. `t2` has a smoothness for each product of the margins' curved and straight parts. Their
    margins are `cr` with `k=5` by default.

    **Options of a smooth:**

    - `k`: the size of the basis, or `"full"` for all levels or distinct values.
    - `by`: a number multiplies the smooth. A factor gives a smooth for each level, and should be a
      term too. The first level of an ordered factor gets none.
    - `m`: the order of a `tp` or `ts` penalty. For `ps` and `cp`, the degree less one and the order
      of differences. For `gp`, `[correlation, range, power]`, where the correlation is 1
      (spherical), 2 (power exponential), or 3, 4 or 5 (Matérn with κ of 1.5, 2.5 or 3.5), and
      negative for no trend. The default is 3, with the largest distance in the data as its range,
      which is not estimated.
    - `sp`: fixed smoothing parameters, with -1 for those to estimate. `fx=True`: no penalty.
    - `d`: the number of variables in each margin of a tensor.
    - `xt`: the basis of the curves of `fs` or `sz`, such as `"cr"`.

    In `re`, `fs` and `sz`, the groups are the variables that are not numbers or dates, or else the
    last variable. Groups and levels of `by` that are blank, or differ only in the spaces round
    them, are refused, and so is a column of fractions with some text in it. `C(x)` makes a factor
    of any column as it is.

    Each smooth sums to zero over the fitted rows, except `re`, `fs`, `sz`, a tensor with an `re`
    margin, and a smooth with a numeric `by`. Where terms overlap, as in `s(x) + te(x, z)`, the
    earlier keeps the straight part that they share. Splines continue as straight lines beyond the
    data.

    **Penalties.** An `mrf` takes its variable as a factor. A column of text that has a penalty, or
    that names the tips of `tree`, needs no `bs`. Fractions match their levels up to rounding,
    including that of 32-bit floats. A level that the penalty lacks is an error. If the tips have
    underscores where the data have spaces, use `tree.rename`, because `tree.match` would also drop
    the tips that have no rows. A tree means Brownian motion; for other models, use
    `tree.transform`. Tips at zero distance share one effect, and a tip at the root has none. A
    matrix must be symmetric and positive semidefinite.

    **The search.** Newton's method, with exact first and second derivatives, minimises the Laplace
    approximation to the negative log marginal likelihood. Where the data barely tell a curve from a
    straight line, each can be a local optimum. So each smoothing parameter in turn is then moved
    over its range, and the search restarts from any dip. That finds most lower optima, but cannot
    prove one global. On 1,008 simulated models of 60 to 400 rows in six families, the criterion was
    never 0.01 above mgcv's, and was that much below it in 65.

    **Size.** The levels of one tree at full rank, or of one `re` or `fs` factor, cost time and
    memory in proportion to their number, for all the terms on that factor. Pass the tree itself to
    get this: as a matrix, at reduced rank or with `by`, its coefficients join the others, whose
    cost grows with the cube of their number. There may be 12,000 of those others, and their number
    times the first factor's coefficients may be 200 million. A model whose only smooths are random
    intercepts is fitted as a mixed model, and pays the cubic cost only for its errors and tests.
    Terms such as `(1 | g)` are sparse, so any number of them can be large, beside at most 1,000
    other coefficients. A thin-plate spline has at most 2,000 knots: evenly spaced quantiles in one
    dimension, and a fixed sample in more.

    **Differences from R.** Besides the tests and bands that `like_r=True` restores, these differ
    from mgcv:

    - A kinship is taken as a covariance, not a precision. A penalty must have labels, and levels
      that only it knows are kept and predicted.
    - A numeric group of `re` is a factor, not a slope. For an unseen group of `re` or `fs`, errors
      include the variance among groups. `predict` uses an offset that was given as an argument.
    - `t2` with `cr` margins or `select=True`, `fs`, and the correction to AIC and to unconditional
      errors do not depend on an arbitrary basis or on units, so they differ slightly.
    - `sz` curves with a numeric `by` sum to zero. Of overlapping smooths, the earlier keeps what
      they share, so predictions agree but each term's P may not.
    - Beyond 2,000 values, one-dimensional thin-plate knots are quantiles, not a random sample. `sp`
      of `tp` and `fs` has another scale, so a fixed value copied from mgcv gives another fit.
    - Small P values stay accurate below 1e-8. A smooth's statistic takes the larger sign of its
      cross term, and P averages both, as in mgcv.
    - Tweedie weights, the beta deviance and the Gamma log-likelihood are defined as in `glm`.
    - REML is also searched from any dip along each smoothing parameter, and sometimes ends lower.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 6, 80)
    >>> y = np.sin(x) + np.random.default_rng(1).normal(0, 0.1, 80)
    >>> gam("y ~ s(x)", {"x": x, "y": y}).predict({"x": [1.57, 4.71]}).round(1).tolist()
    [1.0, -1.0]
    """
    check_choice("method", str(method).upper(), ("REML", "ML"))
    for name, given in (("penalties", penalties), ("knots", knots)):
        if not isinstance(given, Mapping | None):
            raise InputError(f'{name} must be a dict by variable, as in {name}={{"x": ...}}')
    specification, data = Specification(
        formula,
        family,
        link,
        dispersion,
        dispersion_link,
        zero_inflation,
        hurdle,
        cov=cov,
        residual=residual,
    ).on(data, weights, offset)
    parsed = parse_formula(formula, data.keys(), random=True, smooths=True)
    used = {
        *parsed.columns,
        specification.weights,
        specification.offset,
        *specification.correlated_columns,
    }
    data = data.snapshot(sparing=set(data) - used)
    fields = {str(name): as_field(given, str(name)) for name, given in (penalties or {}).items()}
    if tree is not None:
        open_levels = {
            k: x for k, x in field_levels(parsed, data, list(fields)).items() if k not in fields
        }
        if parsed.random and not open_levels:
            cov = known_covariances(cov, tree)
        else:
            name = tip_variable(open_levels, check_tree(tree))
            fields[name] = as_field(tree, name)
    specification = replace(
        specification,
        cov=cov,
        transform=transform,
        restricted=str(method).upper() == "REML",
        penalties=fields,
        knots=dict(knots or {}),
        select=bool(select),
        like_r=bool(like_r),
    )
    fit = AdditiveModel._fit(specification, data)
    if fit.dropped and fields:
        for name, levels in field_levels(parsed, data, list(fields)).items():
            level_positions(levels, fields[name], name)
    return fit._announced()
