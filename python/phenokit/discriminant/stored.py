"""Classifiers in a saved fit.

Every classifier has its constructor's `parameters`; `features` (`shape`, `names`, `labels`, and an
ordination's space as `frame`); `classes` (a factor with its `name` and printed `order`); and
`log_priors`.

In a `multida`, class k's log density is `class_constants`ₖ − ½‖`class_precision_roots`ₖ ∘ (x −
`class_centers`ₖ)‖². It also has:

- For the `varying` features: `center`, `scale`, the standardised class `means` and
  `sums_of_squares`, the best `partitions`, `weights` and `null_weights`.
- `penalty` and `equal_variance`. With moderated variances, the rows of `class_noise` are each
  class's variance ratio, the weight of the pooled variance, and the weight of its own squares.
- The `candidates` by kind, or `listed`; the `leading` features, and their `leading_values`.

A `genda` has:

- `requested_families`, `families`, `n_latent`, `bound`, `ids`, `scores` and `row_effects`.
- For the `modelled` features: `center`, `scale`, `lowest` and `highest`.
- `components`, which predict: one model for all classes or one for each, in standardised units.
  Each has `means` (with the class's `own_mean`), `loadings`, `dispersions` on their link scale,
  `row_effect_loadings`, `log_row_sd`, `standard_errors`, `tight_bound`, `iterations` and
  `converged`.
- `reported`, if another fit gives the estimates and scores: the same for that fit, with
  `quadrature` and each feature's `observed_rows`.
- `correlations`, if that fit's loadings do not give them: the standardised `loadings` that do.

If `refit` is absent from the `parameters`, it is false.
"""

import math
from typing import TypeVar

import numpy as np

from phenokit.data import Indices
from phenokit.discriminant.classifier import Classifier
from phenokit.discriminant.encoding import Encoding
from phenokit.discriminant.families import CONTINUOUS, FAMILIES
from phenokit.discriminant.genda import GenDA
from phenokit.discriminant.inputs import Classes, Columns, Features
from phenokit.discriminant.multida import MultiDA
from phenokit.discriminant.partitions import LIMITS, PartitionSet
from phenokit.discriminant.ranking import Evidence
from phenokit.discriminant.solution import Component
from phenokit.discriminant.training import Report, Reported
from phenokit.discriminant.variational import MAX_LATENT, Estimates, Model
from phenokit.ordination import restore_space, store_space
from phenokit.result import Entries, Record, UnknownEntryError

C = TypeVar("C", bound=Classifier)


def _store_shared(model: Classifier) -> Entries:
    columns, classes = model._columns, model._classes if hasattr(model, "classes_") else None
    return {
        "features": {
            "shape": np.array(columns.shape),
            "names": columns.names,
            "labels": columns.landmarks,
            "frame": columns.space and store_space(columns.space),
        },
        "classes": classes
        and {name: getattr(classes, name) for name in ("name", "levels", "codes", "order")},
        "log_priors": model._log_priors,
    }


def _restore_classes(record: Record) -> Classes:
    levels = record.array("levels", "biufUSOMm", "classes")
    codes = record.indices("codes", "rows", below="classes")
    record.require(len(np.unique(codes)) == len(levels), "codes", "use every level")
    order = record.indices("order", "classes", below="classes", unique=True)
    return Classes(codes, levels, order, record.text("name"))


def _restore_shared(record: Record, kind: type[C], **if_absent: object) -> C:
    """A model that knows its parameters, features and classes."""
    parameters = if_absent | record.value("parameters", dict)
    for name in parameters.keys() - kind().get_params().keys():
        raise UnknownEntryError(f"the parameter {name!r}")
    model, features = kind(**parameters), record.part("features")
    shape = tuple(features.indices("shape", "axes", below=2**31, least=1).tolist())
    record.sizes["features"] = count = math.prod(shape)
    names = features.maybe(features.labels, "names", count)
    space = features.optional("frame", restore_space)
    features.require(space is None or space.center.shape == shape, "frame", "have their shape")
    columns = Columns(shape, names, features.maybe(features.texts, "labels"), space)
    classes = record.optional("classes", _restore_classes)
    model._log_priors = record.floats("log_priors", "classes" if classes else 1, finite=False)
    record.require(np.isclose(np.exp(model._log_priors).sum(), 1), "log_priors", "be of shares")
    model._remember(Features(np.empty((0, count)), columns, None), classes)
    return model


def store_multida(model: MultiDA) -> Entries:
    evidence = model._evidence
    return {
        "kind": "multida",
        "parameters": model.get_params(),
        **_store_shared(model),
        "penalty": model.penalty_,
        "equal_variance": model._equal,
        "class_noise": model._noise and np.array(model._noise),
        "candidates": {"kind": model._candidates.kind, "listed": model._candidates.given},
        "class_centers": model._centers,
        "class_precision_roots": model._roots,
        "class_constants": model._constants,
        "varying": evidence.columns,
        "center": evidence.center,
        "scale": evidence.scale,
        "means": evidence.means,
        "sums_of_squares": evidence.squares,
        "partitions": evidence.groups,
        "weights": evidence.weights,
        "null_weights": evidence.null_weights,
        "leading": model._kept,
        "leading_values": model._kept_values,
    }


def _restore_candidates(record: Record, k: int) -> PartitionSet:
    kind = record.kind((*LIMITS, "one_vs_rest", "given"))
    if kind in LIMITS:
        record.require(k <= LIMITS[kind], "kind", f"suit {k} classes")
        return PartitionSet(kind, k)
    return PartitionSet(kind, k, record.indices("listed", "listed", k, below=k).astype(np.uint16))


def restore_multida(record: Record) -> MultiDA:
    record.require("classes" in record, "classes", "be present")
    model = _restore_shared(record, MultiDA)
    classes, k = model._classes, record.sizes["classes"]
    model._centers = record.floats("class_centers", k, "features")
    model._roots = record.floats("class_precision_roots", k, "features")
    model._constants = record.floats("class_constants", k)
    columns = record.indices("varying", None, below="features", unique=True)
    p = len(columns)
    model._evidence = Evidence(
        [classes.labels[code] for code in classes.order],
        classes.counts[classes.order].astype(float),
        columns,
        record.floats("center", p),
        record.floats("scale", p, positive=True),
        record.floats("means", p, k),
        record.floats("sums_of_squares", p, k),
        record.indices("partitions", p, k, below=k).astype(np.uint16),
        record.floats("weights", p),
        record.floats("null_weights", p),
    )
    model._candidates = _restore_candidates(record.part("candidates"), k)
    model._equal, model.penalty_ = record.flag("equal_variance"), record.number("penalty", 0)
    noise = record.maybe(record.floats, "class_noise", 3, k)
    is_sound = noise is None or ((noise[:2] > 0).all() and (noise[2] >= 0).all())
    record.require(is_sound, "class_noise", "be positive")
    model._noise = None if noise is None else noise.tolist()
    model.n_significant_ = len(model._evidence.significant)
    model._kept = record.indices("leading", None, below=p, unique=True)
    model._kept_values = record.floats("leading_values", "rows", len(model._kept))
    return model


def _store_encoding(encoding: Encoding) -> Entries:
    return {
        "requested_families": encoding.named.tolist(),
        "families": encoding.families.tolist(),
        "modelled": encoding.columns,
        **{name: getattr(encoding, name) for name in ("center", "scale", "lowest", "highest")},
    }


def _restore_encoding(record: Record) -> Encoding:
    named = np.array(record.texts("requested_families", "features", (*FAMILIES, "auto")), object)
    families = np.array(record.texts("families", "features", (*FAMILIES, "constant")), object)
    columns = record.indices("modelled", "modelled", below="features")
    continuous = np.isin(families, CONTINUOUS)
    due = np.r_[np.flatnonzero(continuous), np.flatnonzero((families != "constant") & ~continuous)]
    record.require(np.array_equal(columns, due), "modelled", "list the continuous features first")
    center, scale = (
        record.floats("center", len(due)),
        record.floats("scale", len(due), positive=True),
    )
    lowest, highest = (record.floats(x, len(due), finite=False) for x in ("lowest", "highest"))
    record.require((lowest <= highest).all(), "lowest", "not exceed the highest")
    logged = families[columns] == "lognormal"
    return Encoding(named, families, columns, logged, center, scale, lowest, highest)


def _store_component(component: Component) -> Entries:
    estimates, model = component.estimates, component.estimates.model
    return {
        "means": estimates.table[:, : model.classes],
        "loadings": estimates.loadings,
        "dispersions": estimates.table[:, -1],
        "row_effect_loadings": model.row_effect and np.array(model.row_effect),
        "log_row_sd": estimates.ln_row_sd,
        "tight_bound": model.tight,
        "quadrature": model.quadrature or None,
        "standard_errors": component.errors,
        "observed_rows": component.rows,
        "own_mean": component.own,
        "iterations": estimates.cycles,
        "converged": estimates.converged,
    }


def _restore_component(record: Record, encoding: Encoding, q: int) -> Component:
    means, loadings = (
        record.floats("means", "modelled", None),
        record.floats("loadings", "modelled", q),
    )
    table = np.column_stack([means, loadings, record.floats("dispersions", "modelled")])
    k, effects = means.shape[1], record.maybe(record.floats, "row_effect_loadings", "modelled")
    own = record.maybe(record.whole, "own_mean", 0, k - 1)
    options = None if effects is None else effects.tolist(), record.flag("tight_bound")
    quadrature = bool(record.maybe(record.flag, "quadrature"))
    model = Model(encoding.continuous, encoding.discrete, k, q, *options, quadrature)
    ending = record.whole("iterations"), record.flag("converged")
    estimates = Estimates(model, np.ascontiguousarray(table), record.number("log_row_sd"), *ending)
    width = table.shape[1] + k
    errors = record.maybe(record.floats, "standard_errors", "modelled", width, finite=False)
    rows = record.maybe(record.floats, "observed_rows", "modelled")
    record.require(rows is None or (rows >= 0).all(), "observed_rows", "not be negative")
    return Component(encoding, estimates, errors, own, rows)


def _restore_components(record: Record, name: str, model: GenDA, q: int) -> list[Component]:
    components = [_restore_component(x, model._encoding, q) for x in record.parts(name)]
    k, owners = len(model._log_priors), [x.own for x in components]
    shared = owners == [None] and components[0].estimates.model.classes == k
    separate = k > 1 and len(owners) == k and None not in owners
    record.require(shared or separate, name, "be one for all classes, or one for each")
    return components


def store_genda(model: GenDA) -> Entries:
    report, roots = model._report, model._source.correlation_roots
    is_refitted = report.components is not model._components
    implied = (x.standardised_loadings for x in report.components)
    is_enlarged = not all(map(np.array_equal, roots, implied))
    return {
        "kind": "genda",
        "parameters": model._settings | {"n_latent": model.n_latent},
        **_store_shared(model),
        **_store_encoding(model._encoding),
        "n_latent": model.n_latent_,
        "components": [_store_component(component) for component in model._components],
        "reported": [_store_component(x) for x in report.components] if is_refitted else None,
        "correlations": [{"loadings": root} for root in roots] if is_enlarged else None,
        "bound": model.bound_,
        "ids": model._ids,
        "scores": report.scores,
        "row_effects": report.row_effects,
    }


def restore_genda(record: Record) -> GenDA:
    model, q = _restore_shared(record, GenDA, refit=False), record.whole("n_latent", 0, MAX_LATENT)
    model._encoding = _restore_encoding(record)
    model._components = reported = _restore_components(record, "components", model, q)
    if "reported" in record:
        reported = _restore_components(record, "reported", model, q)
        record.require(len(reported) == len(model._components), "reported", "match the components")
    if "correlations" in record:
        parts = record.parts("correlations", len(reported))
        roots = [x.floats("loadings", "features", None) for x in parts]
    else:
        roots = [x.standardised_loadings for x in reported]
    model._settings = model.get_params() | {"n_latent": q}
    scores = record.floats("scores", "rows", q, finite=False)
    codes: Indices = model._classes.codes if "classes" in record else np.zeros(len(scores), int)
    model._codes, model._ids = codes, record.maybe(record.labels, "ids", "rows")
    effects = record.maybe(record.floats, "row_effects", "rows")
    model._source = Reported(Report(reported, scores, effects), roots)
    model._describe()
    model.bound_ = record.value("bound", float)
    return model
