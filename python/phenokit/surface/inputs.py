"""Meshes, templates and known landmarks, checked and matched by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_floats, check_unique, id_text, match_ids
from phenokit.errors import InputError
from phenokit.geometry import Mesh, as_mesh, check_placement
from phenokit.shape import Landmarks, in_label_order


def as_meshes(meshes: Any) -> Mapping[Any, Any]:
    """Meshes by id. Those of a list are numbered from 0. None of them is read yet."""
    if hasattr(meshes, "faces"):
        meshes = [meshes]
    if isinstance(meshes, list | tuple):
        meshes = dict(enumerate(meshes))
    if not isinstance(meshes, Mapping):
        raise InputError(
            f"meshes must be a folder, or a dict of meshes by id; got {type(meshes).__name__}"
        )
    if not meshes:
        raise InputError("there are no meshes; give at least one")
    check_unique(meshes, "the meshes")
    return meshes


def as_configurations(given: Any, name: str) -> Landmarks:
    """Specimens' landmarks in three dimensions. One array of points is one specimen."""
    if not isinstance(given, Landmarks):
        coords = as_floats(given, name)
        if coords.ndim not in (2, 3):
            raise InputError(f"{name} must have shape (points, 3); got {coords.shape}")
        given = Landmarks(coords[None] if coords.ndim == 2 else coords)
    if given.n_dims != 3 or not given.coords.size:
        raise InputError(f"{name} must be points in 3D; got shape {given.coords.shape[1:]}")
    return given


def on_mesh(points: Floats, frame: str | None, mesh: Mesh) -> Floats:
    """Points in their mesh's frame, if both frames are stated."""
    return points * [-1, -1, 1] if {frame, mesh.frame} == {"RAS", "LPS"} else points


@dataclass(frozen=True)
class Templates:
    """Templates as the core takes them, and the first one's landmarks, with their labels."""

    prepared: list[_core.SurfaceTemplate]
    landmarks: Landmarks


def _paired(template: Any, landmarks: Any) -> tuple[Mapping[Any, Any], list[Landmarks]]:
    """The templates' meshes by name, and the landmarks of each."""
    meshes = as_meshes(template)
    is_list = isinstance(landmarks, list | tuple) and len(landmarks) > 0
    if isinstance(landmarks, Mapping):
        names, given = list(landmarks), list(landmarks.values())
    elif is_list and (isinstance(landmarks[0], Landmarks) or np.ndim(landmarks[0]) > 1):
        names, given = None, list(landmarks)
    else:
        together = as_configurations(landmarks, "landmarks")
        names, given = list(together.ids or ()), list(together)
    if isinstance(template, Mapping) and names:
        rows = match_ids(list(meshes), names, ("the templates", "their landmarks"))
        given = [given[row] for row in rows]
    each = [as_configurations(points, "landmarks") for points in given]
    if (count := sum(map(len, each))) != len(meshes) or len(each) != count:
        raise InputError(
            f"there are landmarks of {count} specimens for {len(meshes)} template"
            f"{'s' * (len(meshes) != 1)}; select each template's, as in landmarks['its id'], "
            "or give the templates in a dict by id"
        )
    return meshes, each


def _in_order_of(points: Landmarks, first: Landmarks, name: str) -> Landmarks:
    if (own := points.coords.shape[1]) != (wanted := first.coords.shape[1]):
        raise InputError(
            f"{name} has {own} landmarks, and the first has {wanted}; give all the same ones"
        )
    ordered: Landmarks = in_label_order(points, first.labels)
    return ordered


def prepare(template: Any, landmarks: Any) -> Templates:
    meshes, each = _paired(template, landmarks)
    prepared = []
    for key, given in zip(meshes, each, strict=True):
        name = "the template" if len(meshes) == 1 else f"template {key!r}"
        mesh, points = as_mesh(meshes[key], name), _in_order_of(given, each[0], name)
        if (lacking := ~np.isfinite(points.coords[0]).all(axis=1)).any():
            raise InputError(
                f"{name} lacks {landmark_name(points, int(lacking.argmax()))}; choose a complete "
                "specimen, or leave that landmark out"
            )
        coords = on_mesh(points.coords[0], points.frame, mesh)
        try:
            # On a rounded specimen, landmarks in the wrong frame may still be near the surface.
            check_placement(mesh, coords, None)
            prepared.append(_core.SurfaceTemplate((mesh.vertices, mesh.faces), coords))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return Templates(prepared, each[0])


def landmark_name(landmarks: Landmarks, position: int) -> str:
    return f"landmark {position if landmarks.labels is None else landmarks.labels[position]!r}"


def _columns(known: Landmarks, template: Landmarks) -> Indices:
    """Which of the template's points the known ones are."""
    count, total = known.coords.shape[1], template.coords.shape[1]
    if known.labels and template.labels and count != total:
        remedy = "Correct the labels, or remove them if the known landmarks come first."
        sides = ("the known landmarks", "the template's")
        check_unique(known.labels, sides[0])
        return match_ids(known.labels, template.labels, sides, remedy=remedy)
    if count > total:
        raise InputError(
            f"known has {count} landmarks, and the template only {total}; the template's must "
            "include the known ones"
        )
    sliding = [*template.curves, () if template.surfaces is None else template.surfaces]
    fixed = np.setdiff1d(np.arange(total), np.concatenate([[], *sliding]))
    return fixed if len(fixed) == count else np.arange(count)


class Known:
    """The landmarks that some specimens have already."""

    def __init__(self, known: Any, ids: Sequence[Any], template: Landmarks) -> None:
        self._total = template.coords.shape[1]
        self._specimens: dict[int, tuple[Indices, Floats, str | None]] = {}
        if known is None:
            return
        if isinstance(known, Mapping):
            names = list(known)
            sets = [as_configurations(x, f"known[{key!r}]") for key, x in known.items()]
        else:
            sets = [as_configurations(known, "known")]
            names = list(sets[0].ids or ids)
        if (count := sum(map(len, sets))) != len(names):
            raise InputError(
                f"known has {count} specimens where {len(names)} are expected; give it as "
                "Landmarks with ids, or as a dict of points by id"
            )
        if list(ids) == list(range(len(ids))) and count == len(ids):
            # A list of meshes has no names to match.
            names = names if set(map(id_text, names)) == set(map(str, ids)) else list(ids)
        rows = iter(match_ids(names, ids, ("the known landmarks", "the meshes")))
        check_unique(names, "the known landmarks")
        for points in sets:
            points = in_label_order(points, template.labels)
            columns = _columns(points, template)
            for coords in points.coords:
                self._specimens[int(next(rows))] = (columns, coords, points.frame)

    def of(self, row: int, mesh: Mesh) -> Floats:
        """All of the template's points, with NaN for those that are not known."""
        points = np.full((self._total, 3), np.nan)
        if row in self._specimens:
            columns, coords, frame = self._specimens[row]
            points[columns] = on_mesh(coords, frame, mesh)
        return points
