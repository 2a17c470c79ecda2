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
from phenokit.structure import Correlation
from phenokit.tree import TransformSpec, Tree, check_tree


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
