"""Taking meshes through the core, a few at a time."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, id_text
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.geometry import Mesh, as_mesh
from phenokit.runtime import Job, check_memory, options
from phenokit.shape import Landmarks
from phenokit.surface.inputs import Known, Templates, as_meshes, landmark_name, prepare
from phenokit.surface.placement import Placement

# A batch has a mesh for each thread, but no further one once it has this many faces.
FACES_AT_ONCE = 4_000_000
_WITH_KNOWN = "give four or more of its landmarks with known="
PROBLEMS = {
    "mirrored": "it is a mirror image of the template; to place it anyway, use mirrored='keep'",
    "astray": "its known landmarks are not on its mesh; check that both have the same units and "
    "the same frame, RAS or LPS",
    "misplaced": "its known {} is not where the others and the template put it; digitise it again, "
    "and check the order of the landmarks",
    "ambiguous": f"the template fits it in more than one way; {_WITH_KNOWN}",
    "disagreement": "the templates disagree about it; check that their landmarks are in one "
    f"order, or {_WITH_KNOWN}",
    "unlike": f"it is too unlike the template; add a template that resembles it, or {_WITH_KNOWN}",
    "empty": "its mesh has no triangles; export a surface",
}


@dataclass(frozen=True)
class Outcome:
    """What is kept of one mesh."""

    found: _core.PlacedPoints | None
    problem: str | None
    frame: str | None = None
    units: str | None = None
    stored_frame: str | None = None
    known: int = 0


def _batches(meshes: Mapping[Any, Any], threads: int) -> Iterator[dict[int, Mesh | str]]:
    """Meshes by row. For a file that cannot be read, the reason."""
    batch: dict[int, Mesh | str] = {}
    for row, key in enumerate(meshes):
        try:
            batch[row] = meshes[key]
        except InputError as error:
            batch[row] = str(error)
        else:
            batch[row] = as_mesh(batch[row], f"meshes[{key!r}]")
        faces = sum(len(mesh.faces) for mesh in batch.values() if isinstance(mesh, Mesh))
        if len(batch) == threads or faces > FACES_AT_ONCE or row == len(meshes) - 1:
            yield batch
            batch.clear()


def _outcome(found: _core.PlacedPoints, mesh: Mesh, known: Floats, template: Landmarks) -> Outcome:
    culprit = None if found.culprit is None else landmark_name(template, found.culprit)
    problem = None if found.problem is None else PROBLEMS[found.problem].format(culprit)
    stored, count = mesh.settings.get("stored_frame"), int(np.isfinite(known[:, 0]).sum())
    return Outcome(found, problem, mesh.frame, mesh.units, stored, count)


def _place_batch(
    batch: Mapping[int, Mesh | str], templates: Templates, known: Known, mirrored: str
) -> list[Outcome]:
    outcomes = {row: Outcome(None, text) for row, text in batch.items() if isinstance(text, str)}
    if meshes := {row: mesh for row, mesh in batch.items() if isinstance(mesh, Mesh)}:
        anchors = np.array([known.of(row, mesh) for row, mesh in meshes.items()])
        arrays = [(mesh.vertices, mesh.faces) for mesh in meshes.values()]
        found = _core.place_points(templates.prepared, arrays, anchors, mirrored)
        for (row, mesh), points, own in zip(meshes.items(), found, anchors, strict=True):
            outcomes[row] = _outcome(points, mesh, own, templates.landmarks)
    return [outcomes[row] for row in batch]


def _result(
    outcomes: list[Outcome], ids: list[Any], templates: Templates, mirrored: str
) -> Placement:
    template = templates.landmarks
    shape = (len(ids), template.coords.shape[1])
    attempts, doubt = np.full((*shape, 3), np.nan), np.full(shape, np.nan)
    measures = np.full((len(ids), 5), np.nan)
    for row, outcome in enumerate(outcomes):
        if (found := outcome.found) is not None:
            attempts[row] = found.points
            doubt[row] = np.where(found.present & (found.problem is None), found.doubt, np.nan)
            measures[row] = *found.covered, found.strain, found.templates, found.mirrored
    read = [outcome for outcome in outcomes if outcome.found is not None]
    frames = {outcome.frame for outcome in read}
    columns = {name: [getattr(x, name) for x in outcomes] for name in ("units", "stored_frame")}
    landmarks = template.replace(
        coords=np.where(np.isnan(doubt)[..., None], np.nan, attempts),
        ids=ids,
        size=None,
        scale=None,
        size_problem=None,
        frame=frames.pop() if len(frames) == 1 else None,
        table={name: values for name, values in columns.items() if any(values)},
    )
    quality = {
        "known": np.array([outcome.known for outcome in outcomes]),
        "templates": np.nan_to_num(measures[:, 3]).astype(np.int64),
        "mirrored": measures[:, 4] == 1,
        "covered": measures[:, 0],
        "used": measures[:, 1],
        "deformation": measures[:, 2],
    }
    failed = {id_text(key): x.problem for key, x in zip(ids, outcomes, strict=True) if x.problem}
    settings = {"templates": len(templates.prepared), "mirrored": mirrored}
    return Placement(landmarks, doubt, attempts, quality, failed, settings)


def place_quietly(
    meshes: Any, template: Any, landmarks: Any, known: Any, mirrored: str
) -> Placement:
    meshes, templates = as_meshes(meshes), prepare(template, landmarks)
    ids, count = list(meshes), templates.landmarks.coords.shape[1]
    what = f"{count:,} points on each of {len(ids):,} meshes"
    check_memory(what, len(ids), 16 * count, remedy="place fewer points, or fewer meshes at a time")
    anchors, outcomes = Known(known, ids, templates.landmarks), []
    with closing(Job()) as job, options(progress=False):
        for batch in _batches(meshes, job.threads or os.cpu_count() or 1):
            outcomes += _place_batch(batch, templates, anchors, mirrored)
            job.update(len(outcomes), len(ids))
    return _result(outcomes, ids, templates, mirrored)


def _by_reason(reasons: Mapping[str, str]) -> str:
    distinct = list(dict.fromkeys(reasons.values()))[: len(PROBLEMS)]
    return " ".join(
        f"{listing([name for name, own in reasons.items() if own == reason])}: {reason}."
        for reason in distinct
    )


def _warn_of(placed: Placement) -> None:
    if failed := placed.failed:
        warn(
            f"{len(failed)} of {len(placed)} specimens got no landmarks; `.failed` lists them, and "
            f"`.drop_failed()` leaves them out. {_by_reason(failed)}"
        )
    if notes := placed.notes:
        warn(f"check these specimens, as with `.plot_sheet(meshes)`. {_by_reason(notes)}")


def place(meshes: Any, template: Any, landmarks: Any, known: Any, mirrored: str) -> Placement:
    """`place_landmarks`, once any paths have become meshes."""
    check_choice("mirrored", mirrored, ("refuse", "keep"))
    placed = place_quietly(meshes, template, landmarks, known, mirrored)
    _warn_of(placed)
    return placed
