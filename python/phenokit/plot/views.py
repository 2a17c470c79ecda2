"""Standard views: a scene in space, as it looks from one side."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.plot.scene import Layer, Lines, Points, Scale, Scene, Surface, Text

# Elevation and azimuth, in degrees, of an animal that faces along x with z upwards.
VIEWS = {
    "top": (90, -90),
    "bottom": (-90, -90),
    "left": (0, 90),
    "right": (0, -90),
    "front": (0, 0),
    "back": (0, 180),
}
# In Slicer's frames it faces along y, or against it.
HEADINGS = {"RAS": 90, "LPS": -90}

Angles = tuple[float, float]


def _is_pair(view: Any) -> bool:
    return (
        isinstance(view, tuple | list)
        and len(view) == 2
        and all(isinstance(x, Real) and np.isfinite(float(x)) for x in view)
    )


def is_several(view: Any) -> bool:
    return isinstance(view, tuple | list) and len(view) > 0 and not _is_pair(view)


def angles_of(view: Any, frame: str | None = None) -> Angles:
    if isinstance(view, str) and view in VIEWS:
        return VIEWS[view][0], VIEWS[view][1] + HEADINGS.get(frame or "", 0)
    if not _is_pair(view):
        raise InputError(
            f"view must be one of {listing(VIEWS)}, or (elevation, azimuth) in degrees; "
            f"got {view!r}"
        )
    return float(view[0]), float(view[1])


def title_of(view: Any) -> str:
    return view.capitalize() if isinstance(view, str) else "{:g}°, {:g}°".format(*view)


def camera(angles: Angles) -> Floats:
    """Rows for rightwards, upwards and towards the viewer."""
    elevation, azimuth = np.radians(angles)
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    towards = np.append(np.cos(elevation) * np.array([right[1], -right[0]]), np.sin(elevation))
    return np.array([right, np.cross(towards, right), towards])


def unhidden(surface: Surface, layers: list[Layer], towards: Floats) -> list[NDArray[np.bool_]]:
    """For each layer, which marks the surface leaves in sight. A line shows if its ends do."""
    ends = [x.coords[:, [0, -1]] if x.coords.ndim == 3 else x.coords[:, None] for x in layers]
    if not ends:
        return []
    points = np.concatenate([x.reshape(-1, 3) for x in ends])
    seen = _core.visible((surface.coords, surface.faces), points, towards.tolist())
    parts = np.split(seen, np.cumsum([x.size // 3 for x in ends])[:-1])
    return [part.reshape(x.shape[:2]).min(axis=1) for part, x in zip(parts, ends, strict=True)]


def _only(layer: Layer, rows: Any) -> Layer:
    match layer:
        case Points(coords, color, names=names):
            if isinstance(color, Scale):
                color = replace(color, values=color.values[rows], reach=color.limits)
            names = None if names is None else [names[row] for row in rows]
            return replace(layer, coords=coords[rows], color=color, names=names)
        case Text(coords, words):
            return replace(layer, coords=coords[rows], words=[words[row] for row in rows])
        case Lines(coords):
            return replace(layer, coords=coords[rows])
    return layer


def flattened(scene: Scene, angles: Angles) -> Scene:
    """The scene in the plane, without what its surface hides. The surface comes first."""
    turn, (first, *others), layers = camera(angles), scene.layers, scene.layers
    if isinstance(first, Surface):
        seen = map(np.flatnonzero, unhidden(first, others, turn[2]))
        layers = [replace(first, depth=first.coords @ turn[2]), *map(_only, others, seen)]
    return replace(scene, layers=[replace(x, coords=x.coords @ turn[:2].T) for x in layers])
