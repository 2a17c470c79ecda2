"""What every regression keeps in a saved fit: its specification, its rows and its estimates.

Loading builds the designs from the rows again, and searches for nothing. Whatever the estimates
take for granted of that building (names, orders, scales) is stored too, and checked.

`docs/saved-format.md` lists the specification. † marks what loading checks. `estimates` has:

- `coefficients`: those of the mean, the dispersion, the zeros and the family's shapes in turn, and
  then θ. A smooth's follow the mean's parametric ones.
- `covariance_root`, `covariance_diagonal`: their covariance is root × rootᵀ + diagonal. Beside
  smooths alone, it follows from `information` and the penalties.
- `aliased`: the undetermined directions, as `positions` and `values`, the aliased coefficient last.
- `predictors`†: the `values` of each of those five predictors, for each row or once for all.
- `log_density`†: its sum over the rows, at the predictors. `loglik`: the criterion maximised.
- `information`: each row's, on the mean's predictor. If the zeros or the dispersion have random
  effects, that on each further pair of those predictors follows, by rows of the lower triangle.
- `edge`: the positions, among the fitted rows, of any whose mean is at the edge of its range.
- `groupings`†, `modes`, `mode_slopes`: the random terms, their effects, and how those move with
  each column of the root.
- `correlations`†: with a correlation, or a linear mixed model's `dispersion`, whose parameters end
  θ. It has each correlation's reported parameters, then each row's residual SD over their geometric
  mean.
- `effect_covariances`†, optional: the `values` of each grouping's covariance matrix that θ gives.
- `smoothing`: each penalty's λ. `curvature`, `coefficient_slopes`, `bounded`: the criterion's
  Hessian, the coefficients' derivatives, and whether each parameter is held or at a bound; all in
  each log λ and then the family's parameters.
- `cross_products`: for least squares, the `values` of three blocks of XᵀWX: outside the forest,
  across, and within each node.
- `iterations` and `converged`.

A grouping has a `name`, the `predictor` that it adds to, `levels`, `effects`, and the `sizes` of
the runs of correlated effects. `modes` holds each grouping's `nodes` in turn, each with all its
effects; the nodes are the levels, and then a tree's ancestors. `standardising` × a level's modes
gives the reported effects. θ holds each run's Cholesky factor by column, in the units of the modes,
and then the parameter of each tree's `transform` unless that is `held`. A tree or matrix is divided
by `scale`, and `relatedness` is the mean of each row of such a matrix.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, fields, replace
from math import comb
from typing import Any, TypeVar, get_type_hints

import numpy as np

from phenokit import linalg
from phenokit.data import (
    Dataset,
    Floats,
    as_floats,
    restore_dataset,
    restore_gower,
    store_dataset,
    store_gower,
    store_variable,
)
from phenokit.errors import DataWarning, InputError
from phenokit.family import DISPERSION, SLOTS, as_family
from phenokit.formula import Columns, Design, ModelFrame, restore_learnt, store_learnt
from phenokit.model.estimates import Estimates, NullVector
from phenokit.model.estimation import Estimation
from phenokit.model.laplace import Conditional
from phenokit.model.likelihood import Likelihood, Solution
from phenokit.model.limits import find_limits
from phenokit.model.specification import Model, Specification, specify
from phenokit.model.terms import RandomStructure
from phenokit.result import Entries, Record, UnknownEntryError
from phenokit.structure import Structure, restore_known, store_known
from phenokit.tree import (
    MODELS,
    Transform,
    Tree,
    as_transform,
    restore_transform,
    store_transform,
)

T = TypeVar("T")

AGREEMENT = 1e-6
"""The share by which what is computed again may differ, on another processor or release."""
ROUNDING = 1e-10


def check_agrees(
    record: Record, name: str, found: Any, slack: Any = None, stored: Any = None
) -> None:
    """Refuse a file whose entry is not what this release makes of the others."""
    found = np.asarray(found, np.float64)
    if stored is None and found.ndim:
        stored = record.floats(name, *found.shape, finite=False)
    elif stored is None:
        stored = record.value(name, int | float, "be a number")
    if slack is None:
        slack = AGREEMENT * np.abs(found[np.isfinite(found)]).max(initial=0)
    with np.errstate(invalid="ignore"):
        same = (np.abs(found - stored) <= slack) | (found == stored)
    same |= np.isnan(found) & np.isnan(stored)
    record.require(same.all(), name, "agree with the data, the specification and the estimates")


def _check_names(record: Record, name: str, found: Iterable[str]) -> None:
    rule = "be those that the formula and the data give, in their order"
    record.require(record.texts(name) == tuple(found), name, rule)


def _store_evolution(given: Any) -> Entries | None:
    own = as_transform(given)
    return {"kind": own.model, "value": own.value} if own else None


def _restore_evolution(record: Record) -> Any:
    model = record.kind(MODELS)
    return (model, record.number("value")) if "value" in record else model


def _store_knots(knots: Mapping[str, Any]) -> Entries:
    given = {name: x for name, x in knots.items() if x is not None}
    values = [np.array(as_floats(x, "the knots")).ravel() for x in given.values()]
    return {"variables": list(given), "values": values}


def _restore_knots(record: Record) -> dict[str, Any]:
    names = record.texts("variables")
    values = record.value("values", tuple, "be a list")
    return {name: as_floats(x, "the knots") for name, x in zip(names, values, strict=True)}


STRUCTURED: dict[str, tuple[Callable[[Any], Entries | None], Callable[[Record], Any]]] = {
    "cov": (store_known, restore_known),
    "residual": (store_known, restore_known),
    "penalties": (store_known, restore_known),
    "transform": (_store_evolution, _restore_evolution),
    "knots": (_store_knots, _restore_knots),
}
"""The fields of `Specification` that are more than a text, a number or a flag. Every other field
is stored under its own name, unless it has its default. A default must therefore never change."""


def store_specification(specification: Specification) -> Entries:
    entries = {}
    for field in fields(specification):
        value = getattr(specification, field.name)
        if field.name in STRUCTURED:
            unused = value is None or (isinstance(value, Mapping) and not value)
            value = None if unused else STRUCTURED[field.name][0](value)
        elif field.default is not MISSING and value == field.default:
            value = None
        if value is not None:
            entries[field.name] = value
    return entries


def restore_specification(record: Record) -> Specification:
    given: dict[str, Any] = {"formula": record.text("formula")}
    for name, kind in get_type_hints(Specification).items():
        if name in STRUCTURED and name in record:
            given[name] = STRUCTURED[name][1](record.part(name))
        elif name in record:
            given[name] = record.value(name, kind)
    specification = Specification(**given)
    try:
        as_family(specification.family, specification.link)
    except InputError:
        link = f" with the link {specification.link!r}" if specification.link else ""
        raise UnknownEntryError(f"the family {specification.family!r}{link}") from None
    return specification


def store_problem(
    specification: Specification, data: Dataset, frame: ModelFrame, designs: Iterable[Design]
) -> Entries:
    """The specification, and all the given rows in the columns that the designs use."""
    names, learnt = (
        {specification.weights or "", *specification.correlated_columns},
        dict[str, Any](),
    )
    for design in designs:
        names.update(design.formula.columns)
        learnt |= design.learnt
    rows, axes = store_dataset(data, names), frame.response.distances
    if axes is not None:
        # Axes are not unique where eigenvalues tie, so they are kept in place of the distances.
        name = frame.design.formula.columns[0]
        points = np.full_like(axes.real, np.nan, shape=(len(data), axes.real.shape[1]))
        points[frame.kept] = axes.real
        own = {"name": name, "columns": frame.response.columns, **store_variable(points)}
        rows["variables"] = [own if x["name"] == name else x for x in rows["variables"]]
    return {
        "specification": store_specification(specification),
        "data": rows,
        "learnt": store_learnt(dict(sorted(learnt.items()))),
        "principal_coordinates": axes and store_gower(axes),
        "positions": frame.kept,
    }


def restore_problem(
    record: Record, build: Callable[[Specification, Dataset, dict[str, Any]], T]
) -> T:
    """What `build` makes of the specification, the rows and what the formulas learnt."""
    specification = record.part("specification").restored(restore_specification)
    data, learnt = restore_dataset(record.part("data")), restore_learnt(record.parts("learnt"))
    # The fit warned of its data when it was made, and prints what its reader must know.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return build(specification, data, learnt)


def checked_frame(record: Record, frame: ModelFrame) -> ModelFrame:
    """The frame that `restore_problem` led to, with the axes of any distances."""
    same = np.array_equal(record.indices("positions", None, below="rows"), frame.kept)
    record.require(same, "positions", "be those of the complete rows")
    axes = record.optional("principal_coordinates", lambda x: restore_gower(x, len(frame.kept)))
    return replace(frame, response=replace(frame.response, distances=axes))


def store_groupings(structure: RandomStructure) -> list[Entries]:
    """What gives `theta` and a vector of effects their meaning."""
    return [
        {
            "name": g.name,
            "predictor": g.slot,
            "levels": g.labels,
            "nodes": g.nodes,
            "effects": g.effects,
            "sizes": g.sizes,
            "standardising": g.transform,
            "scale": g.scale,
            "relatedness": g.known and g.known.relatedness,
            "transform": g.known and store_transform(g.known.transform),
            "held": bool(g.known and g.known.transform and not g.known.core.start) or None,
        }
        for g in structure
    ]


def with_held_transforms(records: list[Record], structure: RandomStructure) -> RandomStructure:
    """With the transforms of trees that were held at an earlier estimate."""
    groupings = []
    for record, g in zip(records, structure, strict=True):
        if "held" in record and g.known and g.known.core.start and isinstance(g.known.source, Tree):
            transform = restore_transform(record.part("transform"))
            g = replace(g, known=Structure.of_tree(g.known.source, g.known.observed, transform))
        groupings.append(g)
    return replace(structure, groupings=tuple(groupings))


def _check_transform(record: Record, found: Transform | None) -> None:
    stored = record.optional("transform", restore_transform)
    same = (stored and stored.model) == (found and found.model)
    record.require(same, "transform", "be that of the specification")
    if stored and found:
        check_agrees(record, "transform", found.value, stored=stored.value)


def check_groupings(records: list[Record], structure: RandomStructure) -> None:
    """`structure` has its parameters at their estimates."""
    for record, g, own in zip(records, structure, store_groupings(structure), strict=True):
        for name in ("name", "predictor", "nodes", "held"):
            same = record.maybe(record.value, name) == own[name]
            record.require(same, name, f"be {own[name]!r}, as the formula and the data give")
        _check_names(record, "levels", g.labels)
        _check_names(record, "effects", g.effects)
        record.require(list(record.labels("sizes")) == g.sizes, "sizes", "be the formula's")
        rows = AGREEMENT * np.abs(g.transform).max(axis=1, keepdims=True)
        check_agrees(record, "standardising", g.transform, rows)
        check_agrees(record, "scale", g.scale)
        if own["relatedness"] is not None:
            check_agrees(record, "relatedness", own["relatedness"], AGREEMENT)
        _check_transform(record, g.known.transform if g.known else None)


def effect_covariances(structure: RandomStructure, theta: Floats) -> list[Entries]:
    return [{"values": x} for x in structure.covariances(theta)]


def reported_correlations(structure: RandomStructure, theta: Floats) -> Floats | None:
    """The parameters of any correlations, and then each row's relative residual SD."""
    own = [
        x.reported(i, theta[at])
        for _, x, places in structure.correlated
        for i, at in enumerate(places)
    ]
    residual = structure.residual
    found = np.append(own, residual.scales if residual and residual.design else [])
    return found if len(found) else None


def check_effect_covariances(record: Record, structure: RandomStructure, theta: Floats) -> None:
    """Check that `theta` still gives the variances that were saved."""
    if (found := reported_correlations(structure, theta.ravel())) is not None:
        check_agrees(record, "correlations", found, AGREEMENT * np.abs(found))
    if "effect_covariances" in record:
        parts = record.parts("effect_covariances", len(structure.groupings))
        for part, found in zip(parts, structure.covariances(theta), strict=True):
            check_agrees(part, "values", found)


def count_effects(structure: RandomStructure) -> int:
    return sum(g.nodes * g.width for g in structure)


def _store_null(null: Iterable[NullVector]) -> list[Entries]:
    return [{"positions": [i for i, _ in x], "values": [value for _, value in x]} for x in null]


def _restore_null(record: Record, width: int) -> list[NullVector]:
    vectors: list[NullVector] = []
    for part in record.parts("aliased"):
        positions = part.labels("positions")
        inside = positions and all(type(i) is int and 0 <= i < width for i in positions)
        part.require(inside, "positions", f"lie from 0 to {width - 1}")
        values = map(float, part.labels("values", len(positions)))
        vectors.append(list(zip(positions, values, strict=True)))
    return vectors


def _times(columns: Columns, coefficients: Floats) -> tuple[Floats, float]:
    """The predictor, and the size of the terms whose rounding it has."""
    total = np.zeros(columns.rows) + columns.offset
    size = float(np.abs(total).max())
    for position, values in columns.dense:
        total += (term := values * coefficients[position])
        size += np.abs(term).max()
    for first, block in columns.blocks:
        own = coefficients[first : first + block.width]
        raw = (
            own if block.transform is None else linalg.product(block.transform, own[:, None])[:, 0]
        )
        for strip in block.strips:
            terms = strip.values * raw[strip.firsts[:, None] + np.arange(strip.values.shape[1])]
            total += terms.sum(axis=1)
            size += np.abs(terms).sum(axis=1).max()
    return total, size


def _log_density(likelihood: Likelihood, solution: Solution) -> float:
    return float(likelihood.at(solution).loglik())


def store_solution(likelihood: Likelihood, solution: Solution) -> Entries:
    given = Conditional.of(likelihood, solution)
    entries = {
        "coefficients": solution.coefficients,
        "covariance_root": solution.root,
        "covariance_diagonal": solution.diagonal,
        "aliased": _store_null(solution.null),
        "loglik": solution.loglik,
        "iterations": solution.iterations,
        "converged": solution.converged,
        "predictors": [{"values": x} for x in solution.predictors],
        "log_density": _log_density(likelihood, solution),
        "edge": np.array(solution.edge, np.int64) if solution.edge else None,
        "groupings": given and store_groupings(given.structure),
        "effect_covariances": given and effect_covariances(given.structure, given.theta),
        "correlations": given and reported_correlations(given.structure, given.theta),
    }
    return (
        entries
        | {
            name: values if (values := np.asarray(getattr(solution, field))).size else None
            for field, name in OPTIONAL_ARRAYS.items()
        }
        | {"cross_products": [{"values": x} for x in solution.cross] or None}
    )


OPTIONAL_ARRAYS = {
    "modes": "modes",
    "sensitivity": "mode_slopes",
    "weights": "information",
    "lambdas": "smoothing",
    "hessian": "curvature",
    "following": "coefficient_slopes",
    "bounded": "bounded",
}


def restore_solution(
    record: Record, likelihood: Likelihood, structure: RandomStructure
) -> Solution:
    """The estimates, which must give the stored predictors on this likelihood's columns."""
    width, rows, penalties = likelihood.width, likelihood.rows, likelihood.penalties
    mixed, count = (
        bool(structure.groupings or structure.residual),
        len(penalties.diagonal) if penalties else 0,
    )
    by_forest = penalties is not None and not mixed

    def array(name: str, *shape: int | None, needed: bool = True, finite: bool = True) -> Floats:
        if name in record or (needed and 0 not in shape):
            return record.floats(name, *shape, finite=finite)
        return np.zeros([size or 0 if needed else 0 for size in shape])

    root = record.floats("covariance_root", None if by_forest else width, None, finite=False)
    bounded = record.array("bounded", "b", None).tolist() if "bounded" in record else []
    record.require(not by_forest or len(bounded) >= count, "bounded", "cover every penalty")
    predictors = [x.floats("values", None, finite=False) for x in record.parts("predictors", SLOTS)]
    record.require({len(x) for x in predictors} <= {1, rows}, "predictors", "cover every row")
    cross = record.parts("cross_products", 3) if "cross_products" in record else []
    effects, pairs = count_effects(structure), comb(len(structure.slots) + 1, 2)
    solution = Solution(
        coefficients=record.floats("coefficients", width),
        loglik=float(record.value("loglik", int | float, "be a number")),
        diagonal=record.floats("covariance_diagonal", len(root), finite=False),
        root=root,
        null=_restore_null(record, width),
        predictors=predictors,
        iterations=record.whole("iterations"),
        converged=record.flag("converged"),
        modes=array("modes", effects),
        sensitivity=array("mode_slopes", effects, root.shape[1], needed=mixed, finite=False),
        weights=array("information", pairs * rows, needed=mixed or by_forest),
        edge=record.indices("edge", None, below=rows).tolist() if "edge" in record else [],
        lambdas=array("smoothing", count),
        hessian=array("curvature", len(bounded), len(bounded), finite=False),
        following=array("coefficient_slopes", width, len(bounded), needed=by_forest, finite=False),
        bounded=bounded,
        cross=[x.floats("values", None, None) for x in cross],
    )
    record.require((solution.lambdas > 0).all(), "smoothing", "be positive")
    if given := Conditional.of(likelihood, solution):
        check_groupings(record.parts("groupings", len(structure.groupings)), given.structure)
        check_effect_covariances(record, given.structure, given.theta)
    for slot, (columns, span) in enumerate(zip(likelihood.columns, likelihood.spans, strict=False)):
        found, size = _times(columns, solution.coefficients[span.start : span.stop])
        if given and (used := [i for i, g in enumerate(structure) if g.slot == slot]):
            random = given.structure.on(None, given.theta, used)[0].apply(solution.modes[None])
            found, size = found + random[:, 0], size + np.abs(random).max()
        allowed = AGREEMENT * np.ptp(found) + ROUNDING * size
        slack = np.where(likelihood.responses.used, allowed, np.inf)
        check_agrees(record, f"predictors/{slot}", found, slack, predictors[slot])
    density = _log_density(likelihood, solution)
    check_agrees(record, "log_density", density, AGREEMENT * (abs(density) + rows))
    return solution


def store_model(model: Model) -> Entries:
    """A specification on its rows, with the names of its coefficients."""
    designs = [*model.designs.values(), *(x for g in model.structure for x in g.designs)]
    specification = replace(model.specification, link=model.family.link)
    return store_problem(specification, model.data, model.frame, designs) | {"names": model.names}


def restore_model(record: Record, **options: bool) -> Model:
    """`options` are those of `specify`."""
    model = restore_problem(record, lambda x, data, y: specify(x, data, learnt=y, **options))
    _check_names(record, "names", model.names)
    return replace(model, frame=checked_frame(record, model.frame))


def store_estimation(estimation: Estimation) -> Entries:
    """All of a `glm` or a `glmm`."""
    side, likelihood = estimation.quasi_dispersion, estimation.likelihood
    dispersion = side and {
        "names": side.names,
        "coefficients": side.values,
        "covariance_root": side.root,
        "covariance_diagonal": side.diagonal,
        "aliased": _store_null(side.null),
        "weights": likelihood.responses.weight,
    }
    estimates = store_solution(likelihood, estimation.solution)
    return store_model(estimation.model) | {"estimates": estimates, "quasi_dispersion": dispersion}


def restore_estimation(record: Record, *, random: bool) -> Estimation:
    model, side = restore_model(record, random=random), None
    if model.family.quasi and DISPERSION in model.designs:
        part, names = record.part("quasi_dispersion"), model.designs[DISPERSION].columns
        _check_names(part, "names", names)
        side = Estimates(
            names,
            part.floats("coefficients", len(names)),
            part.floats("covariance_root", len(names), None, finite=False),
            diagonal=part.floats("covariance_diagonal", len(names), finite=False),
            null=_restore_null(part, len(names)),
        )
        likelihood = model.likelihood
        responses = replace(likelihood.responses, weight=part.floats("weights", likelihood.rows))
        model = replace(model, likelihood=replace(likelihood, responses=responses))
    solution = restore_solution(record.part("estimates"), model.likelihood, model.structure)
    return Estimation(model, solution, find_limits(model, solution), side)
