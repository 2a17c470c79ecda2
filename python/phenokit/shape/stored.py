"""Alignments and superimpositions in a saved fit.

All records here share the sizes `landmarks` and `dimensions`.

An `alignment` has:

- `coords` (a variable), `ids`, `labels`, `size`, `size_problem`, and `table` (named variables).
- `sliders`, `surfaces`, `links`, `polygons`, `pairs` and `curves`.
- `converged`, `iterations`, `objective`, `slid`, `slid_coords` and a `superimposition`.
- After sliding, `digitised`. It has the original `coords`, their `sliding`, the `landmarks` that
  were kept, and the `selections` made since: `rows` that were taken, or a factor that was averaged
  over.

A superimposition is of one of these kinds:

- `procrustes`: `reference`, `labels`, `settings`, `sliding` and `sliding_reference`. Any `loops`
  that are matched have their `landmarks`, and whether they are `cyclic`; the setting `starts` then
  says what was found of them, `shared` or `arbitrary`.
  After sliding on meshes, `sides` has the direction in which the surface faces at each landmark.
- `bookstein`: `baseline` and `labels`.
- `weighted` or `resistant`: a Procrustes `start`, `reference`, `constraints`, the factors of the
  `covariance`, `isotropic` and `settings`.

A sliding has `sliders`, `surfaces`, `criterion`, `max_iterations` and `tolerance`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from phenokit.data import (
    Factor,
    Floats,
    Indices,
    restore_factor,
    restore_variable,
    store_factor,
    store_variable,
)
from phenokit.result import Entries, Record, provenance
from phenokit.shape.alignment import Alignment
from phenokit.shape.connections import CONNECTIONS, WIDTHS, check_sliders, checked
from phenokit.shape.origin import Origin
from phenokit.shape.procrustes import _Superimposition
from phenokit.shape.registration import _register
from phenokit.shape.sliding import Sliding
from phenokit.shape.weighted import WeightedAlignment, _Refit, _resistant_fit, _weighted_fit
from phenokit.shape.weighting import Covariance, Weighting

SHAPE = ("landmarks", "dimensions")
CRITERIA = ("bending_energy", "procrustes")


def _store_specimens(x: Alignment) -> Entries:
    return {
        "coords": store_variable(x.coords),
        **{name: getattr(x, name) for name in ("ids", "labels", "size", *CONNECTIONS)},
        "table": [{"name": name, **store_variable(values)} for name, values in x._fields.items()],
    }


def _restore_specimens(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that describe the specimens, and their table."""
    coords = restore_variable(record.part("coords"), "specimens")
    record.check_shape("coords", coords.shape, ("specimens", *SHAPE))
    record.require(coords.dtype == np.float64 and coords.shape[2] in (2, 3), "coords", "be points")
    connections = {name: record.maybe(record.value, name) for name in WIDTHS}
    shared = checked(connections | {"curves": record.value("curves", tuple)}, coords.shape[1]) | {
        "coords": coords,
        "ids": record.maybe(record.labels, "ids", "specimens"),
        "labels": record.maybe(record.texts, "labels", "landmarks"),
        "size": record.maybe(record.floats, "size", "specimens", finite=False, positive=True),
        "size_problem": record.maybe(record.text, "size_problem"),
    }
    return shared, {x.text("name"): restore_variable(x, "specimens") for x in record.parts("table")}


def _store_sliding(sliding: Sliding) -> Entries:
    limits = {"max_iterations": sliding.max_iterations, "tolerance": sliding.tolerance}
    points = {"sliders": sliding.curves, "surfaces": sliding.surfaces}
    return points | {"criterion": sliding.criterion} | limits


def _restore_sliding(record: Record, landmarks: int | str = "landmarks") -> Sliding:
    sliders = record.indices("sliders", None, 3, below=landmarks)
    check_sliders(sliders)
    surfaces = record.indices("surfaces", None, below=landmarks)
    limits = record.whole("max_iterations", 1, 10**6), record.number("tolerance", 0)
    return Sliding(sliders, surfaces, record.kind(CRITERIA, "criterion"), *limits)


def store_superimposition(align: Any) -> Entries | None:
    """What aligns new specimens."""
    if align is None:
        return None
    if isinstance(align, _Superimposition):
        return {
            "kind": "procrustes",
            "labels": align.labels,
            "reference": align.reference,
            "sliding": align.sliding and _store_sliding(align.sliding),
            "sliding_reference": align.slid_against,
            "loops": [{"landmarks": np.array(x), "cyclic": y} for x, y in align.loops] or None,
            "sides": align.sides,
            "settings": align.settings,
        }
    if not isinstance(align, _Refit):
        baseline, _, labels = align.args
        return {"kind": "bookstein", "labels": labels, "baseline": np.array(baseline)}
    fit: Any = align.fit
    resistant, covariance = fit.func is _resistant_fit, align.details["_covariance"]
    return {
        "kind": "resistant" if resistant else "weighted",
        "start": store_superimposition(align.ordinary),
        "reference": fit.args[0] if resistant else fit.args[0][0],
        "isotropic": None if resistant else fit.args[0][2],
        "constraints": align.details["_weighting"].constraints,
        "covariance": covariance if isinstance(covariance, tuple) else (covariance,),
        "settings": align.details["settings"],
    }


def _restore_procrustes(record: Record) -> _Superimposition:
    switches = dict.fromkeys(("principal_axes", "project", "like_r"), bool)
    settings = record.settings(**switches, mirrored=("refuse", "flip", "keep"))
    sliding = record.optional("sliding", _restore_sliding)
    same = sliding is None or settings.get("criterion") == sliding.criterion
    record.require(same, "settings", "name the criterion of sliding")
    # geomorph's way of sliding has a reference for each pass.
    passes: list[str] = ["passes"] if sliding and settings["like_r"] else []
    against = record.floats("sliding_reference", *passes, *SHAPE)
    record.require(len(against) >= 2, "sliding_reference", "have two rows or more")
    labels, reference = record.maybe(record.texts, "labels", "landmarks"), _reference(record)
    sides = record.maybe(record.floats, "sides", *SHAPE)
    loops = tuple(
        (x.indices("landmarks", None, below="landmarks", unique=True).tolist(), x.flag("cyclic"))
        for x in record.maybe(record.parts, "loops") or ()
    )
    if loops:
        record.settings(starts=("shared", "arbitrary"))
        record.require(not passes, "loops", "not go with like_r")
    return _Superimposition(settings, sliding, labels, reference, against, loops, sides)


def _reference(record: Record) -> Floats:
    reference = record.floats("reference", *SHAPE)
    record.require(0.1 < np.linalg.norm(reference) < 10, "reference", "have about unit size")
    return reference


def _restore_covariance(record: Record, p: int, k: int) -> Covariance:
    factors = record.value("covariance", tuple)
    forms = [[(p,)], [(p, k, k)], [(p * k, p * k)], [(p, p), (k, k)]]
    record.require([x.shape for x in factors] in forms, "covariance", "suit the landmarks")
    finite = all(x.dtype == np.float64 and np.isfinite(x).all() for x in factors)
    record.require(finite, "covariance", "be finite")
    covariance: Covariance = factors[0] if len(factors) == 1 else factors
    return covariance


def restore_superimposition(record: Record) -> Callable[..., Alignment]:
    kind = record.kind(("procrustes", "bookstein", "weighted", "resistant"))
    p, k = (record.sizes[name] for name in SHAPE)
    if kind == "procrustes":
        return _restore_procrustes(record)
    if kind == "bookstein":
        baseline = tuple(record.indices("baseline", k, below=p, unique=True).tolist())
        return partial(_register, baseline, (p, k), record.maybe(record.texts, "labels", p))
    start, reference = record.part("start"), _reference(record)
    start.kind(("procrustes",))
    # One constraint for each translation and rotation, and one for size.
    constraints = record.floats("constraints", k * (k + 1) // 2 + 1, p * k)
    readings = constraints.reshape(-1, p, k).mT.reshape(-1, p * k)
    fit = partial(_resistant_fit, reference)
    if kind == "weighted":
        fit = partial(_weighted_fit, (reference, readings, record.flag("isotropic")))
    covariance = _restore_covariance(record, p, k)
    details = {"_covariance": covariance, "_weighting": Weighting.of(readings, covariance, p, k)}
    return _Refit(_restore_procrustes(start), fit, details | {"settings": record.settings()})


def _store_origin(origin: Origin) -> Entries:
    steps = [store_factor(x) if isinstance(x, Factor) else {"rows": x} for x in origin.steps]
    whole = {"coords": origin.digitised.coords, "sliding": _store_sliding(origin.digitised.sliding)}
    return whole | {"landmarks": origin.landmarks, "selections": steps}


def _restore_origin(record: Record) -> Origin:
    coords = record.floats("coords", "digitised specimens", "digitised landmarks", "dimensions")
    n, p, _ = coords.shape
    origin = Origin.of(coords, _restore_sliding(record.part("sliding"), p))
    origin = origin.keeping(record.indices("landmarks", "landmarks", below=p))
    for x in record.parts("selections"):
        step: Indices | Factor
        step = x.indices("rows", None, below=n) if "rows" in x else restore_factor(x, n)
        origin, n = origin.after(step), len(step.levels if isinstance(step, Factor) else step)
    record.check_shape("selections", (n,), ("specimens",))
    return origin


def store_alignment(x: Alignment) -> Entries:
    own = ("size_problem", "converged", "iterations", "slid", "slid_coords", "objective")
    return {
        "kind": "alignment",
        **_store_specimens(x),
        **{name: getattr(x, name) for name in own},
        "superimposition": store_superimposition(x._align),
        "digitised": x._origin and _store_origin(x._origin),
        **provenance(x),
    }


def restore_alignment(record: Record) -> Alignment:
    shared, table = _restore_specimens(record)
    record.require(np.isfinite(shared["coords"]).all(), "coords", "be finite")
    record.require("size" in record, "size", "be present")
    align = record.optional("superimposition", restore_superimposition)
    members: dict[str, Any] = shared | {
        "converged": record.flag("converged"),
        "iterations": record.whole("iterations"),
        "slid": record.maybe(record.floats, "slid", "specimens", "landmarks"),
        "slid_coords": record.maybe(record.floats, "slid_coords", "specimens", *SHAPE),
        "objective": record.maybe(record.floats, "objective", None),
        "_fields": table,
        "_align": align,
        "_origin": record.optional("digitised", _restore_origin),
        **record.provenance(**{"criterion": CRITERIA} if "slid" in record else {}),
    }
    if isinstance(align, _Refit):
        return WeightedAlignment(**align.details | members)
    return Alignment(**members)
