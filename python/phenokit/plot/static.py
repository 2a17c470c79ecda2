"""Scenes, drawn by matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import Normalize, to_rgba
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.plot.labels import FEW, write_apart
from phenokit.plot.scene import Arrows, Layer, Lines, Points, Region, Scale, Scene, Surface, Text
from phenokit.plot.shading import Shaded
from phenokit.plot.style import axes, literal

# More marks than this are stored as an image, to keep a PDF small.
MANY = 5000
LEGEND_ROWS, LEGEND_COLUMNS = 18, 3


def draw(scene: Scene, ax: Axes | None, bounds: Floats | None = None) -> Axes:
    """Draw a scene, showing at least the box between the corners `bounds`."""
    spatial = scene.dimensions == 3
    if ax is not None and (not isinstance(ax, Axes) or (ax.name == "3d") != spatial):
        wanted = "axes made with projection='3d'" if spatial else "flat matplotlib axes"
        raise InputError(f"this figure has {scene.dimensions} dimensions, so ax must be {wanted}")
    crowded = any(isinstance(x, Text) and x.apart and len(x.words) > FEW for x in scene.layers)
    is_new, ax = ax is None, axes(ax, projection="3d" if spatial else None)
    if is_new and crowded:
        ax.figure.set_size_inches(11, 8)  # type: ignore[union-attr]
    if spatial:
        # Depth is sorted by whole layers, which would hide landmarks behind their mesh at random.
        ax.computed_zorder = False  # type: ignore[attr-defined]
    surface = None
    for layer in scene.layers:
        if isinstance(layer, Surface):
            surface = Shaded(layer)
            ax.add_collection(surface, autolim=False)
            if isinstance(layer.color, Scale) and layer.color.bar:
                color_bar(layer.color, [ax])
            continue
        collections, texts = len(ax.collections), len(ax.texts)
        _draw_layer(layer, ax, spatial)
        if surface is not None and spatial:
            surface.marks.append((layer, [*ax.collections[collections:], *ax.texts[texts:]]))
    (_frame_space if spatial else _frame_plane)(scene, ax, bounds)
    for name, label in zip("xyz", scene.axis_labels, strict=False):
        getattr(ax, f"set_{name}label")(literal(label))
    if not scene.axis_labels:
        ax.set_axis_off()
        # The frame is unseen, and would cut the outermost marks of a long shape.
        for collection in ax.collections:
            collection.set_clip_on(False)
            # Unclipped arrows report a vast extent, which breaks the layout and a tight save.
            collection.set_in_layout(False)
    _legend(scene, ax)
    for layer in scene.layers:
        if isinstance(layer, Text) and layer.apart and not spatial:
            points = [x.coords for x in scene.layers if isinstance(x, Points)]
            write_apart(layer, np.concatenate(points), ax)
    return ax


def _frame_plane(scene: Scene, ax: Axes, bounds: Floats | None) -> None:
    ax.update_datalim(scene.bounds() if bounds is None else bounds)
    ax.autoscale_view()
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    if scene.equal_scales:
        ax.set_aspect("equal", adjustable="datalim" if scene.axis_labels else "box")
    if scene.rows is not None:
        ax.set_yticks(range(len(scene.rows)), [literal(row) for row in scene.rows])
        ax.set_ylim(len(scene.rows) - 0.4, -0.6)


def _frame_space(scene: Scene, ax: Any, bounds: Floats | None) -> None:
    low, high = scene.bounds() if bounds is None else bounds
    half = np.maximum(high - low, 0.1 * (high - low).max() or 1) * 0.52
    limits = np.column_stack([(low + high) / 2 - half, (low + high) / 2 + half])
    ax.set(xlim=limits[0], ylim=limits[1], zlim=limits[2])
    ax.set_box_aspect(half, zoom=0.78 if scene.axis_labels else 1.1)
    ax.set_proj_type("ortho")
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_tick_params(labelsize="small")
        axis.labelpad = 12


def _legend(scene: Scene, ax: Axes) -> None:
    count = sum(getattr(layer, "label", None) is not None for layer in scene.layers)
    if scene.rows is not None or not 0 < count <= LEGEND_ROWS * LEGEND_COLUMNS:
        return
    title = None if scene.legend_title is None else literal(scene.legend_title)
    if scene.axis_labels and scene.dimensions == 2:
        place: dict[str, Any] = {
            "loc": "upper left",
            "bbox_to_anchor": (1.01, 1),
            "alignment": "left",
        }
        legend = ax.legend(title=title, ncols=-(-count // LEGEND_ROWS), frameon=False, **place)
    else:
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": min(count, 4)}
        legend = ax.legend(title=title if scene.axis_labels else None, frameon=False, **place)
    # The specimens' own marks may be too small and pale to show their colour.
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set(sizes=[36], alpha=1)


def _mapping(scale: Scale) -> ScalarMappable:
    return ScalarMappable(Normalize(*scale.limits), scale.colormap)


def color_bar(scale: Scale, beside: list[Any]) -> None:
    """One bar for some axes."""
    # In 3D, the label of the upright axis reaches beyond the frame.
    pad = (0.1 if beside[0].name == "3d" else 0.05) / len(beside)
    label = literal(scale.label)
    beside[0].figure.colorbar(_mapping(scale), ax=beside, shrink=0.7, pad=pad, label=label)


def _colors(color: str | Scale, ax: Axes) -> Any:
    """A plain colour, or those of a scale, whose bar is drawn too."""
    if not isinstance(color, Scale):
        return to_rgba(color)
    if color.bar:
        color_bar(color, [ax])
    return _mapping(color).to_rgba(color.values)


def _draw_layer(layer: Layer, ax: Any, spatial: bool) -> None:
    label = getattr(layer, "label", None)
    common: dict[str, Any] = {"zorder": 2, "label": None if label is None else literal(label)}
    match layer:
        case Points(coords, color, size, alpha, marker):
            edge = 0.4 if size >= 5 and len(coords) < MANY else 0
            # Shading gives each mark its own colour, which is far slower to draw.
            unshaded = spatial and (isinstance(color, Scale) or len(coords) > 10 * MANY)
            ax.scatter(
                *coords.T,
                s=size**2,
                color=_colors(color, ax),
                alpha=alpha,
                marker=marker,
                edgecolors="white",
                linewidths=edge,
                rasterized=len(coords) > MANY,
                **common,
                **({"depthshade": False} if unshaded else {}),
            )
        case Lines(coords, color, width) if len(coords):
            kind: Any = Line3DCollection if spatial else LineCollection
            lines = kind(coords, colors=color, linewidths=width, capstyle="round", **common)
            (ax.add_collection3d if spatial else ax.add_collection)(lines)
        case Arrows(coords, color, width):
            style: dict[str, Any] = {"linewidths": width, "arrow_length_ratio": 0.25}
            if not spatial:
                style = {"angles": "xy", "scale_units": "xy", "scale": 1, "minlength": 0}
                style |= {"units": "inches", "width": width / 72, "headwidth": 3.5}
            tails, heads = coords[:, 0], coords[:, 1]
            ax.quiver(*tails.T, *(heads - tails).T, color=color, **style, **common)
        case Region(coords, color):
            ax.add_patch(Polygon(coords, facecolor=to_rgba(color, 0.13), edgecolor=color, lw=0.8))
        case Text(coords, words, apart) if spatial or not apart:
            style = {"size": 8, "path_effects": [withStroke(linewidth=1.8, foreground="white")]}
            for point, word in zip(coords, words, strict=True):
                if spatial:
                    ax.text(*point, f" {literal(word)}", va="bottom", zorder=3, **style)
                else:
                    ax.annotate(literal(word), point, (3, 3), textcoords="offset points", **style)
