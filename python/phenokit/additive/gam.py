"""`gam`: from a formula, data and penalties to a fit."""

from collections.abc import Mapping
from typing import Any

from phenokit.additive.fields import as_field, level_positions
from phenokit.additive.fit import AdditiveModel
from phenokit.additive.recipe import Recipe, field_levels, tip_variable
from phenokit.data import as_dataset
from phenokit.errors import ConvergenceWarning, DataWarning, InputError, check_choice, warn
from phenokit.formula import parse_formula
from phenokit.model import GIVEN_OFFSET
from phenokit.tree import Tree, check_tree

GIVEN_WEIGHTS = "(weights)"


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
    weights: Any = None,
    offset: Any = None,
) -> AdditiveModel:
    """Fit a generalised additive model, whose smooths can follow a phylogeny.

    Parameters
    ----------
    formula : str
        With smooths as in mgcv: `s(x, k=10, bs="cr", by=group)`, `te(x, z, k=[5, 8])` and `ti()`.
        The bases are `tp`, `cr`, `cc`, `ps`, `re`, `fs` and `mrf`.
    data : Dataset, pandas or polars frame, or dict of arrays
        Rows that lack only the response are not fitted, but are predicted.
    family, link : str
        As in `glm`. A family's other parameters, such as θ, are estimated.
    penalties : dict, optional
        For each variable with `bs="mrf"`: a tree, `trait_dendrogram`, `random_walk`,
        `neighbour_graph`, or a labelled precision matrix. Levels are matched by label, and those
        that only the penalty knows can be predicted.
    tree : Tree, optional
        The penalty of the `mrf` variable that names its tips.
    knots : dict, optional
        For a `cr`, `cc` or `ps` variable, its two ends or all its knots.
    method : {"REML", "ML"}
        The marginal likelihood that chooses the smoothness.
    select : bool
        Also penalise each smooth's straight part, so that a whole term can vanish.
    weights, offset : str or array, optional
        As in `glm`.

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
    data = as_dataset(data)
    if not isinstance(weights, str | None):
        data, weights = (
            data.assign(**{GIVEN_WEIGHTS: data.variable(weights, "weights")}),
            GIVEN_WEIGHTS,
        )
    if not isinstance(offset, str | None):
        data, offset = data.assign(**{GIVEN_OFFSET: data.variable(offset, "offset")}), GIVEN_OFFSET
    parsed = parse_formula(formula, data.keys(), smooths=True)
    data = data.snapshot(sparing=set(data) - {*parsed.columns, weights, offset})
    fields = {str(name): as_field(given, str(name)) for name, given in (penalties or {}).items()}
    if tree is not None:
        open_levels = {
            k: x for k, x in field_levels(parsed, data, list(fields)).items() if k not in fields
        }
        name = tip_variable(open_levels, check_tree(tree))
        fields[name] = as_field(tree, name)
    restricted = str(method).upper() == "REML"
    recipe = Recipe(
        formula, family, link, fields, dict(knots or {}), restricted, bool(select), weights, offset
    )
    estimation = recipe.fit(data)
    if estimation.model.frame.dropped and fields:
        for name, levels in field_levels(parsed, data, list(fields)).items():
            level_positions(levels, fields[name], name)
    settings: dict[str, Any] = {
        "formula": formula,
        "family": estimation.family.name,
        "link": estimation.family.link,
    }
    settings |= {"method": "REML" if restricted else "ML", "select": bool(select)}
    fit = AdditiveModel(estimation, recipe, data, settings=settings)
    if fit.notes:
        warn(". ".join(fit.notes), DataWarning if fit.converged else ConvergenceWarning)
    return fit
