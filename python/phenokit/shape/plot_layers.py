"""The parts of a figure of shapes: wireframes, grids, arrows and meshes."""

from dataclasses import replace
from typing import Any

import numpy as np

from phenokit.data import Floats, Indices, as_indices
from phenokit.plot import ACCENT, MAIN, MUTED, Arrows, Layer, Lines, Points
from phenokit.shape.harmonics import is_fourier, outline_path, outline_points
from phenokit.shape.spline import warp

GRID = "#B0B0B0"
# A line of a grid is bent at this many points in each cell.
BENDS = 5
# The points on an outline that carry a grid, or arrows.
ON_OUTLINE = 48


def as_links(links: Any, landmarks: int) -> Indices | None:
    """Pairs of landmarks, checked."""
    if links is None or len(links) == 0:
        return None
    return as_indices(links, "links", 2, landmarks)


def dot_size(landmarks: int) -> float:
    """Smaller marks for more landmarks."""
    return float(np.clip(6 * (20 / landmarks) ** 0.3, 2, 6))


def wireframe(
    shape: Floats, links: Indices | None, color: str, label: str | None = None, scale: float = 1
) -> list[Layer]:
    """Landmarks and the links between them, or the outline of Fourier coefficients."""
    if is_fourier(shape):
        return [Lines(outline_path(shape)[np.newaxis], color, 1.6 * scale, label)]
    points = Points(
        shape, color, scale * dot_size(len(shape)), label=label, names=range(len(shape))
    )
    return [points] if links is None else [Lines(shape[links], color, 1.3 * scale), points]


def grid(reference: Floats, target: Floats, cells: int, plane: str = "xy") -> list[Layer]:
    """A grid of square cells over `reference`, carried to `target` by the thin-plate spline.

    In 3D it lies in a plane through the centroid.
    """
    within = ["xyz".index(axis) for axis in plane]
    low, high = reference[:, within].min(axis=0), reference[:, within].max(axis=0)
    side = 1.15 * (high - low).max() / cells
    counts = np.ceil((high - low + 0.14 * (high - low).max()) / side).astype(int)
    start = (low + high - counts * side) / 2
    layers: list[Layer] = []
    for along, across in ((0, 1), (1, 0)):
        steps = np.linspace(0, counts[along], BENDS * counts[along] + 1)
        lines = np.tile(reference.mean(axis=0), (counts[across] + 1, len(steps), 1))
        lines[..., within[along]] = start[along] + side * steps
        lines[..., within[across]] = start[across] + side * np.arange(len(lines))[:, np.newaxis]
        bent = warp(lines.reshape(-1, lines.shape[2]), reference, target)
        layers.append(Lines(bent.reshape(lines.shape), GRID, 0.6))
    return layers


def difference_layers(
    reference: Floats,
    target: Floats,
    kind: str,
    links: Indices | None,
    cells: int,
    color: str | None = None,
    plane: str = "xy",
    names: tuple[str, str] | tuple[None, None] = (None, None),
) -> list[Layer]:
    """The change from one shape to another, as a grid, as vectors or as two wireframes."""
    ends = [outline_points(x, ON_OUTLINE) if is_fourier(x) else x for x in (reference, target)]
    if kind == "grid":
        return grid(ends[0], ends[1], cells, plane) + wireframe(target, links, color or MAIN)
    if kind == "vectors":
        arrows = Arrows(np.stack(ends, axis=1), color or ACCENT)
        return [*wireframe(reference, links, GRID, scale=0.6), arrows]
    behind = wireframe(reference, links, MUTED, names[0])
    return behind + wireframe(target, links, color or MAIN, names[1])


def shrunk(layers: list[Layer], scale: float, place: Floats) -> list[Layer]:
    """A small, flat copy of a drawing, around `place`."""
    moved: list[Layer] = []
    for layer in layers:
        coords = place + scale * layer.coords[..., :2]
        if isinstance(layer, Points):
            moved.append(replace(layer, coords=coords, size=0.4 * layer.size, label=None))
        elif isinstance(layer, Lines | Arrows):
            moved.append(replace(layer, coords=coords, width=0.55 * layer.width))
    return moved
