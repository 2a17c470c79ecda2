"""An additive model in a saved fit.

A basis comes from eigenvectors and knots that another release, or another processor, may choose
otherwise. So each is stored whole, and none is built again.

An `additive model` is a regression with the `estimates` of `model/stored.py`, its `smooths`, the
`centers` that are subtracted from the parametric columns, and any `forest`. Unless `averaged` is
true, its tests and bands are those of `like_r`. Loading checks the entries marked †.

Each smooth has `margins`. A margin's columns are its `basis` times any `combinations`. Its
`penalty` is a matrix, a diagonal, or absent for a tree's precision, and `unpenalised` counts the
directions that it leaves free. `rotated` has the same three entries with the penalty made diagonal.
A basis has its `variables`, and is of one `kind`:

- `spline`: B-splines, with `knots`, `degree` and `cyclic`.
- `radial`: at (x − `center`) / `unit`, the `kernel` of that `power` about each of the `knots`,
  times `weights`; and then the monomials of `exponents`, divided by `sizes`.
- `levels` or `groups`: indicators of the `levels`. Groups have one more, for any unseen level.
- `field`: indicators of the levels of the penalty of this `name`. Tips at zero distance share one.

A smooth also has:

- `order`: its columns are the row-wise Kronecker product of the rotated margins in this order.
- `centring`: let R be the `flat` columns times `rotation`. The columns become the `penalised` ones
  less R's first column times `shift`, and then R's other columns.
- `by_levels`, `baseline`, `names`†: it is repeated for each level of a factor `by`, except the
  first if that is the baseline.
- `strengths`, `branch_strengths`: each penalty on each coefficient's square, and on its change
  along a branch.
- `constraints`: rows whose products with its coefficients are zero.
- `storage`: `dense`, `sparse` or `forest`. In a forest the last margin is the levels, and the
  coefficients come after all others, by node. `forest`† gives each level's place in `nodes`, each
  node's in `parents`, and optionally each branch's `stiffness`.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from phenokit.additive.estimation import Estimation
from phenokit.additive.fit import AdditiveModel
from phenokit.additive.layout import arranged
from phenokit.additive.margins import (
    Basis,
    Field,
    Groups,
    Levels,
    Margin,
    Radial,
    Splines,
    distinct_tips,
)
from phenokit.additive.search import with_smooths
from phenokit.additive.smooths import Centring, Smooth, SmoothSpec, sparse_transform
from phenokit.additive.terms import MarginSpec, SmoothTerm, read_term, smooth_variables
from phenokit.family import MEAN
from phenokit.formula import Evaluator
from phenokit.model import (
    AGREEMENT,
    check_agrees,
    restore_model,
    restore_solution,
    store_model,
    store_solution,
)
from phenokit.result import Entries, Record, provenance
from phenokit.tree import Tree

KERNELS = ("thin plate", "spherical", "power exponential", "matern")
MAX_DEGREE = 20


def _store_basis(basis: Basis, penalties: Mapping[str, Any]) -> Entries:
    match basis:
        case Splines(label, knots, degree, cyclic):
            own = {"knots": np.array(knots), "degree": degree, "cyclic": cyclic}
            return {"kind": "spline", "variables": [label], **own}
        case Radial(labels, _, (center, unit, knots, (kernel, power), weights, exponents, sizes)):
            own = {"center": center, "unit": unit, "knots": knots, "kernel": kernel, "power": power}
            own |= {"weights": weights, "exponents": np.array(exponents), "sizes": sizes}
            return {"kind": "radial", "variables": labels, **own}
        case Levels(label, levels):
            return {"kind": "levels", "variables": [label], "levels": levels}
        case Groups(labels, levels):
            return {"kind": "groups", "variables": labels, "levels": levels}
    assert isinstance(basis, Field)
    name = next(name for name, x in penalties.items() if x is basis.source)
    return {"kind": "field", "variables": [basis.label], "name": name}


def _restore_radial(record: Record, labels: tuple[str, ...]) -> Radial:
    knots = record.floats("knots", None, len(labels))
    weights = record.floats("weights", len(knots), None)
    exponents = record.indices("exponents", None, len(labels), below=MAX_DEGREE)
    kernel = record.kind(KERNELS, "kernel"), record.number("power", 0)
    record.require(kernel[1] < MAX_DEGREE, "power", f"be below {MAX_DEGREE}")
    record.require(record.number("unit") > 0, "unit", "be positive")
    center, sizes = record.floats("center", len(labels)), record.floats("sizes", len(exponents))
    parts = center, record.number("unit"), knots, kernel, weights, exponents.tolist(), sizes
    return Radial(labels, weights.shape[1] + len(exponents), parts)


def _restore_basis(record: Record, spec: MarginSpec, penalties: Mapping[str, Any]) -> Basis:
    kind = record.kind(("spline", "radial", "levels", "groups", "field"))
    labels = record.texts("variables")
    same = labels == spec.labels and spec.discrete == (kind not in ("spline", "radial"))
    record.require(same, "variables", "be those of the formula's smooth")
    if kind == "radial":
        return _restore_radial(record, labels)
    if kind == "groups":
        return Groups(labels, record.texts("levels"))
    if kind == "levels":
        return Levels(labels[0], record.texts("levels"))
    if kind == "field":
        return Field(labels[0], penalties[record.text("name")])
    knots, degree = record.floats("knots", None), record.whole("degree", 1, MAX_DEGREE)
    rising = len(knots) > 2 * degree + 1 and (np.diff(knots) >= 0).all()
    record.require(rising and knots[degree] < knots[-degree - 1], "knots", "rise, and be enough")
    return Splines(labels[0], knots.tolist(), degree, record.flag("cyclic"))


def _store_margin(margin: Margin) -> Entries:
    penalty = None if isinstance(margin.penalty, Tree) else margin.penalty
    return {"combinations": margin.transform, "penalty": penalty, "unpenalised": margin.null}


def _restore_margin(record: Record, basis: Basis) -> Margin:
    transform = record.maybe(record.floats, "combinations", basis.width, None)
    size = basis.width if transform is None else transform.shape[1]
    null = record.whole("unpenalised", 0, size)
    if "penalty" not in record and isinstance(basis, Field) and isinstance(basis.source, Tree):
        return Margin(basis, transform, distinct_tips(basis.source, basis.shared), null)
    axes = 1 if np.ndim(record.value("penalty")) == 1 else 2
    return Margin(basis, transform, record.floats("penalty", *[size] * axes), null)


def _store_smooth(smooth: Smooth, penalties: Mapping[str, Any]) -> Entries:
    spec, centring = smooth.spec, smooth.centring
    bases = [id(margin.basis) for margin in spec.margins]
    order = [bases.index(id(margin.basis)) for margin in smooth.margins]
    margins = [
        {
            "basis": _store_basis(margin.basis, penalties),
            **_store_margin(margin),
            "rotated": _store_margin(smooth.margins[order.index(i)]),
        }
        for i, margin in enumerate(spec.margins)
    ]
    return {
        "names": spec.names,
        "by_levels": spec.by_levels,
        "baseline": spec.baseline,
        "margins": margins,
        "order": np.array(order),
        "storage": smooth.storage,
        "centring": centring
        and {
            "penalised": centring.penalised,
            "flat": centring.flat,
            "rotation": centring.rotation,
            "shift": centring.shift,
        },
        "strengths": smooth.strengths,
        "branch_strengths": smooth.branch,
        "constraints": smooth.constraints,
    }


def _restore_centring(record: Record, size: int) -> Centring:
    penalised = record.indices("penalised", None, below=size, unique=True)
    flat = record.indices("flat", size - len(penalised), below=size, unique=True)
    rotation = record.floats("rotation", len(flat), None)
    return Centring(penalised, flat, rotation, record.floats("shift", len(penalised)))


def _restore_smooth(record: Record, term: SmoothTerm, penalties: Mapping[str, Any]) -> Smooth:
    given, rotated = [], []
    for part, own in zip(record.parts("margins", len(term.margins)), term.margins, strict=True):
        basis = _restore_basis(part.part("basis"), own, penalties)
        given.append(_restore_margin(part, basis))
        rotated.append(_restore_margin(part.part("rotated"), basis))
    spec = SmoothSpec(term, tuple(given), record.texts("by_levels"), record.flag("baseline"))
    record.require(list(record.texts("names")) == spec.names, "names", "be the formula's")
    order = record.indices("order", len(given), below=len(given), unique=True)
    margins = tuple(rotated[i] for i in order)
    storage: Any = record.kind(("dense", "sparse", "forest"), "storage")
    record.require(storage != "forest" or spec.levels, "storage", "suit the smooth")
    levels = margins[-1].size if storage == "forest" else 1
    width = size = prod(margin.size for margin in margins) // levels
    transform = sparse_transform(margins) if storage == "sparse" else None
    if centring := record.optional("centring", lambda part: _restore_centring(part, size)):
        width = len(centring.penalised) + centring.rotation.shape[1] - 1
        if storage == "sparse":
            transform = centring(np.eye(size) if transform is None else transform)
    strengths = record.floats("strengths", None, width)
    branch = record.floats("branch_strengths", *strengths.shape)
    record.require((strengths >= 0).all() and (branch >= 0).all(), "strengths", "not be negative")
    constraints = record.floats("constraints", None, width * levels)
    return Smooth(spec, storage, margins, strengths, branch, constraints, centring, transform)


def store_additive_model(fit: AdditiveModel) -> Entries:
    estimation = fit._estimation
    layout, penalties = estimation.layout, estimation.model.specification.penalties
    forest: Entries = {"nodes": layout.nodes, "parents": layout.penalties.parents}
    forest |= {"stiffness": layout.penalties.stiffness}
    return {
        "kind": "additive model",
        **store_model(estimation.model),
        "averaged": not estimation.model.specification.like_r,
        "centers": layout.centres,
        "smooths": [_store_smooth(smooth, penalties) for smooth in layout.smooths],
        "forest": forest if len(layout.nodes) else None,
        "estimates": store_solution(estimation.likelihood, estimation.curved),
        **provenance(fit),
    }


def restore_additive_model(record: Record) -> AdditiveModel:
    model = restore_model(record, smooths=True)
    if not ("averaged" in record and record.flag("averaged")):
        model = replace(model, specification=replace(model.specification, like_r=True))
    design, rows, penalties = model.frame.design, model.frame.data, model.specification.penalties
    evaluate, columns = Evaluator(rows, design.learnt), model.likelihood.columns[MEAN]
    terms = [read_term(call, evaluate, penalties) for call in design.formula.smooths]
    parts = zip(record.parts("smooths", len(terms)), terms, strict=True)
    smooths = tuple(_restore_smooth(part, term, penalties) for part, term in parts)
    layout = arranged(smooths, record.floats("centers", columns.width))
    if len(layout.nodes):
        forest = record.part("forest")
        for name, own in (("nodes", layout.nodes), ("parents", layout.penalties.parents)):
            same = np.array_equal(forest.array(name, "iu", None), own)
            forest.require(same, name, "be those that the penalty gives")
        if "stiffness" in forest:
            stiffness = layout.penalties.stiffness
            check_agrees(forest, "stiffness", stiffness, AGREEMENT * stiffness)
    variables = smooth_variables(terms, rows, design.learnt)
    likelihood = with_smooths(model, layout, layout.matrix(columns, variables))
    part = record.part("estimates")
    solution = restore_solution(part, likelihood, model.structure)
    free, k = layout.penalties.diagonal.shape[1], layout.penalties.ridge.shape[1]
    shapes = [(free, free), (layout.width - free, free), (layout.width - free, k)]
    same = [x.shape for x in solution.cross] in ([], shapes)
    part.require(same, "cross_products", "have the sizes of the smooths")
    estimation = Estimation(model, layout, variables, likelihood, solution)
    return AdditiveModel(estimation, **record.provenance(method=("REML", "ML")))
