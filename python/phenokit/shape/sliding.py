"""What slides, on what, and by which criterion."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_floats, as_indices, estimates_in, match_ids
from phenokit.errors import InputError
from phenokit.geometry import as_mesh

# The steps between two points of a curve that is made from those points.
STEPS = 16


@dataclass(frozen=True, eq=False)
class Sliding:
    """The semilandmarks, and the rule by which they slide."""

    curves: Indices
    surfaces: Indices
    criterion: str
    max_iterations: int
    tolerance: float

    @property
    def for_core(self) -> tuple[list[list[int]], list[int], bool, int, float]:
        bending, limits = self.criterion == "bending_energy", (self.max_iterations, self.tolerance)
        return self.curves.tolist(), self.surfaces.tolist(), bending, *limits

    @property
    def connections(self) -> dict[str, Any]:
        """The `sliders` and `surfaces` of the result."""
        both = {"sliders": self.curves, "surfaces": self.surfaces}
        return {name: rows if len(rows) else None for name, rows in both.items()}


def semilandmarks(x: Any, curves: Any, surfaces: Any) -> tuple[Indices, Indices]:
    """The given rows of sliders and surface points, or else the landmarks' own."""
    count = x.coords.shape[1]
    curves = next(rows for rows in (curves, x.sliders, ()) if rows is not None)
    surfaces = next(rows for rows in (surfaces, x.surfaces, ()) if rows is not None)
    points = as_floats(surfaces, "surfaces").ravel()
    if np.asarray(surfaces).dtype == bool:
        if len(points) != count:
            raise InputError(
                f"the mask of surfaces has {len(points)} entries for {count} landmarks"
            )
        points = np.flatnonzero(points).astype(np.float64)
    return as_indices(curves, "curves", 3, count), as_indices(points, "surfaces", None, count)


def _one_each(x: Any, values: Any, name: str) -> list[Any]:
    """An entry for each specimen: by id from a mapping, and otherwise in order."""
    if values is None:
        return [None] * len(x.coords)
    if hasattr(values, "items"):
        if x.ids is None:
            raise InputError(f"the specimens have no ids to match {name} by; give a list")
        # Of a folder's meshes, only the specimens' own are read.
        values = values if isinstance(values, Mapping) else dict(values.items())
        keys = list(values)
        return [values[keys[row]] for row in match_ids(x.ids, keys, ("the specimens", name))]
    if name == "meshes" and isinstance(values, str | os.PathLike):
        raise InputError(f"meshes is a path; give pk.read_meshes({os.fspath(values)!r})")
    entries = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if len(entries) != len(x.coords):
        raise InputError(
            f"{name} needs one entry for each of the {len(x.coords)} specimens; got {len(entries)}"
        )
    return entries


def _polylines(entry: Any, dimensions: int) -> list[Floats]:
    if entry is None:
        return []
    listed = isinstance(entry, list | tuple | np.ndarray) and len(entry)
    several = listed and (np.ndim(entry[0]) != 1 or not len(entry[0]))
    given = (line for line in (entry if several else [entry]) if line is not None)
    lines = [as_floats(line, "an outline") for line in given if np.size(line)]
    for line in lines:
        if line.ndim != 2 or line.shape[1] != dimensions:
            raise InputError(f"an outline must have shape (points, {dimensions}); got {line.shape}")
    return lines


def _triangles(entry: Any, dimensions: int) -> tuple[Floats, Indices] | None:
    if entry is None:
        return None
    if dimensions != 3:
        raise InputError("meshes need 3D landmarks; in 2D, give outlines")
    mesh = as_mesh(entry, "each of meshes")
    return mesh.vertices, mesh.faces


def _through(points: Floats, closed: bool) -> Floats:
    """A smooth line through the points of a curve."""
    from scipy.interpolate import CubicSpline

    places = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    if not (np.diff(places) > 0).all():
        return points
    steps = np.arange(STEPS * (len(places) - 1) + 1) / STEPS
    spline = CubicSpline(places, points, bc_type="periodic" if closed else "natural")
    return spline(np.interp(steps, np.arange(len(places)), places))[: -1 if closed else None]


def _is_covered(points: Floats, lines: list[Floats]) -> bool:
    """Whether points lie on one of the lines, to within a tenth of their own spacing."""
    reach = np.linalg.norm(np.diff(points, axis=0), axis=1).mean() / 10
    for line in lines:
        sides, offsets = np.diff(line, axis=0, append=line[:1]), points[1:-1, None] - line
        shares = np.sum(offsets * sides, axis=2) / np.sum(sides**2, axis=1).clip(1e-300)
        gaps = np.linalg.norm(offsets - shares.clip(0, 1)[..., None] * sides, axis=2)
        if np.median(gaps.min(axis=1)) < reach:
            return True
    return False


def _with_missing_curves(x: Any, sliding: Sliding, given: list[list[Floats]]) -> list[list[Floats]]:
    """Each specimen's polylines. Where one is missing, a curve follows its estimated points."""
    outlines = [[line for line in own if not np.isnan(line).any()] for own in given]
    usual, estimated = max(map(len, given)), estimates_in(x.coords)
    for row, lines in enumerate(outlines):
        if not 0 < len(lines) < usual:
            continue
        for chain, closed in _core.slider_curves(sliding.curves.tolist(), x.coords.shape[1]):
            points = np.asarray(x.coords[row, chain])
            made_up = estimated is not None and estimated[row, chain[1:-1]].all()
            if made_up or not _is_covered(points, lines):
                lines.append(_through(points, closed))
    return outlines


def carriers(x: Any, sliding: Sliding, outlines: Any, meshes: Any) -> list[Any]:
    """Each specimen's polylines and mesh, as the core takes them."""
    k = x.coords.shape[2]
    if hasattr(outlines, "polylines"):
        by_id = x.ids is not None and outlines.ids not in (None, x.ids)
        outlines = (outlines[list(x.ids)] if by_id else outlines).polylines()
    lines = [_polylines(entry, k) for entry in _one_each(x, outlines, "outlines")]
    both = zip(_with_missing_curves(x, sliding, lines), _one_each(x, meshes, "meshes"), strict=True)
    return [(own, _triangles(mesh, k)) for own, mesh in both]
