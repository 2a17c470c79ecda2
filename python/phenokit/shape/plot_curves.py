"""Figures of digitised curves, and of the outlines that Fourier coefficients describe."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, Ids, as_floats, coordinate_columns, is_pandas
from phenokit.errors import InputError
from phenokit.plot import (
    MAIN,
    MUTED,
    Layer,
    Lines,
    Points,
    Scale,
    Scene,
    color_groups,
    literal,
    variable_name,
)
from phenokit.shape.harmonics import is_fourier, outline_path

if TYPE_CHECKING:
    from phenokit.shape.landmarks import Landmarks

MAX_SIDE_BY_SIDE = 100


def outlines_scene(coefficients: Floats, ids: Ids | None, color: Any) -> Scene:
    """All outlines with a dot at each start, under their mean."""
    n, paths = len(coefficients), outline_path(coefficients)
    groups = color_groups(MUTED if color is None and n > 1 else color, ids, n)
    layers: list[Layer] = []
    for group in groups:
        if isinstance(group.color, Scale):
            from matplotlib import colormaps, colors

            shares = colors.Normalize(*group.color.limits)(group.color.values)
            paints = map(colors.to_hex, colormaps[group.color.colormap](shares))
            own = zip(paths[group.rows], paints, strict=True)
            layers += [Lines(path[np.newaxis], paint, 0.5) for path, paint in own]
        else:
            layers.append(Lines(paths[group.rows], group.color, 0.5 if n > 1 else 1.6))
    if n > 1:
        layers += [group.points(paths[:, 0], ids) for group in groups]
        layers.append(Lines(paths.mean(axis=0, keepdims=True), "#222222", 1.8))
    return Scene(layers, legend_title=variable_name(color))


def outline_change(reference: Any, target: Any, magnify: float) -> tuple[Floats, Floats] | None:
    """Two sets of coefficients with their difference magnified; None if they are landmarks."""
    start, end = (
        x.mean if hasattr(x, "harmonics") else x if hasattr(x, "coords") else np.asarray(x, object)
        for x in (reference, target)
    )
    if getattr(start, "ndim", 0) < 2 or not is_fourier(start):
        return None
    start, end = as_floats(start, "reference"), as_floats(end, "target")
    shape = start.shape[-2:]
    if is_pandas(target):
        names = target.index if target.ndim == 1 else target.columns
        order = coordinate_columns(list(names), shape, None)
        end = end if order is None else end[..., order]
    if not start.size == end.size == math.prod(shape) or end.shape[-1] not in (4, end.size):
        raise InputError(
            f"give one outline each, with the same harmonics; got {start.shape} and {end.shape}"
        )
    start, end = start.reshape(shape), end.reshape(shape)
    return start, start + magnify * (end - start)


def plot_curves(x: Landmarks, ax: Any = None, *, color: Any = None) -> Any:
    """The specimens side by side at one scale, with a dot where each curve starts."""
    if len(x) > MAX_SIDE_BY_SIDE:
        raise InputError(
            f"{len(x)} specimens are too many to check on one sheet; draw "
            f"{MAX_SIDE_BY_SIDE} at a time, as in landmarks[:{MAX_SIDE_BY_SIDE}].plot()"
        )
    up = [1, -1 if x.frame == "image" else 1]
    specimens = [[part[:, :2] * up for part in parts] for parts in x._split()[0].parts()]
    boxes = np.zeros((len(x), 2, 2))
    for box, parts in zip(boxes, specimens, strict=True):
        if np.isfinite(points := np.concatenate(parts)).any():
            box[:] = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    extent = np.ptp(boxes, axis=1).max(axis=0)
    cell = extent + np.array([0.15, 0.3]) * (extent.max() or 1)
    columns = min(len(x), math.ceil(math.sqrt(1.4 * len(x) * cell[1] / cell[0])))
    places = cell * [[row % columns, -(row // columns)] for row in range(len(x))]
    layers: list[Layer] = []
    for group in color_groups(color, x.ids, len(x)):
        if not isinstance(group.color, str):
            raise InputError("specimens side by side are coloured by groups, not by numbers")
        dots = []
        for row in group.rows:
            shift = places[row] - boxes[row].mean(axis=0)
            fixed, *curves = (part + shift for part in specimens[row])
            for i, curve in enumerate(curves):
                path = np.vstack([curve, curve[: any(x.closed[i : i + 1])]])
                layers += [Lines(path[np.newaxis], group.color or MAIN)] * (len(path) > 1)
            dots += [fixed, *(curve[:1] for curve in curves)]
        layers.append(Points(np.concatenate(dots), group.color, 3, label=group.label))
    drawn = Scene(layers, legend_title=variable_name(color)).draw(ax)
    for name, (across, height) in zip(x.ids or range(len(x)), places, strict=True):
        below, size = height - 0.54 * extent[1], min(9, 50 / columns)
        drawn.text(across, below, literal(name), ha="center", va="top", size=size)
    return drawn
