"""What slides, on what, and by which criterion."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.data import Floats, Indices, as_floats, as_indices, match_ids
from phenokit.errors import InputError
from phenokit.geometry import as_mesh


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
        values = dict(values.items())
        entries = list(values.values())
        return [entries[row] for row in match_ids(x.ids, list(values), ("the specimens", name))]
    entries = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if len(entries) != len(x.coords):
        raise InputError(
            f"{name} needs one entry for each of the {len(x.coords)} specimens; got {len(entries)}"
        )
    return entries


def _polylines(entry: Any, dimensions: int) -> list[Floats]:
    if entry is None:
        return []
    several = isinstance(entry, list | tuple | np.ndarray) and len(entry) and np.ndim(entry[0]) == 2
    lines = [as_floats(line, "an outline") for line in (entry if several else [entry])]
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


def carriers(x: Any, outlines: Any, meshes: Any) -> list[Any]:
    """Each specimen's polylines and mesh, as the core takes them."""
    k = x.coords.shape[2]
    both = zip(_one_each(x, outlines, "outlines"), _one_each(x, meshes, "meshes"), strict=True)
    return [(_polylines(lines, k), _triangles(mesh, k)) for lines, mesh in both]
