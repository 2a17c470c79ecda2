"""Networks, and the effects of intervening in them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.bezier import split_path_inout
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice
from phenokit.model import critical_value
from phenokit.network.layout import layered
from phenokit.plot import ACCENT, MAIN, MUTED, axes, literal, two_decimals

MAX_EDGES = 400
FONT_SIZE = 11
UNIT_LETTERS = 8
"""A unit of the layout is as wide as this many letters."""
LETTER_WIDTH, LAYER_HEIGHT, LABEL_HEIGHT = 0.62, 4.2, 1.2
"""In font sizes."""
DASHES = (0, (3, 2))


def _curve(start: Any, bends: Floats, end: Any) -> Floats:
    """The start, then the control point and the end of each quadratic piece of a smooth line."""
    controls = bends if len(bends) else np.mean([[start], [end]], axis=0)
    joints = [*(controls[1:] + controls[:-1]) / 2, end]
    return np.vstack([start, np.hstack([controls, joints]).reshape(-1, 2)])


def _holds(box: Bbox, point: Any) -> bool:
    return box.contains(*point)


def _route(ax: Axes, bends: Floats, ends: tuple[Text, Text], *points: Any, **_: Any) -> Path:
    """A line from one label's edge to the other's, in pixels, whatever the figure's size."""
    vertices = _curve(points[0], ax.transData.transform(bends), points[1])
    path = Path(vertices, [Path.MOVETO] + [Path.CURVE3] * (len(vertices) - 1))
    for label, outside in zip(ends, (1, 0), strict=True):
        margin = 0.6 * float(label.get_fontsize()) * ax.figure.dpi / 72
        box = label.get_window_extent().padded(margin)
        if box.count_contains(np.asarray(path.vertices)[[0, -1]]) == 1:
            path = split_path_inout(path, partial(_holds, box))[outside]
    return path


def _places(
    names: Sequence[str], arcs: Sequence[tuple[int, int]]
) -> tuple[Floats, list[Floats], Floats]:
    """The layout, with the traits that have no edge in rows of their own at the bottom."""
    widths = np.array([max(len(name) + 5, 8) / UNIT_LETTERS for name in names])
    joined = sorted({node for arc in arcs for node in arc})
    points, bends = np.zeros((len(names), 2)), list[Floats]()
    if joined:
        own = [(joined.index(a), joined.index(b)) for a, b in arcs]
        points[joined], bends = layered(list(widths[joined]), own)
    alone = np.setdiff1d(np.arange(len(names)), joined)
    left, right, depth = points[:, 0].min(), points[:, 0].max(), points[:, 1].max() + 0.2
    rows = np.cumsum(widths[alone]) // max(right - left + 1, 5, np.sqrt(widths[alone].sum()))
    for row in np.unique(rows):
        nodes = alone[rows == row]
        packed = np.cumsum(widths[nodes]) - widths[nodes] / 2 - widths[nodes].sum() / 2
        points[nodes, 0], points[nodes, 1] = (left + right) / 2 + packed, depth + 0.6 * (row + 1)
    return points, bends, widths


def _frame(
    ax: Axes | None, points: Floats, widths: Floats, bends: list[Floats], layer: float
) -> tuple[Axes, float]:
    """Axes that hold the layout, and the font size at which its labels fit."""
    x = np.concatenate(
        [points[:, 0] - widths / 2, points[:, 0] + widths / 2, *(b[:, 0] for b in bends)]
    )
    depth = points[:, 1].max()
    needed = np.array([np.ptp(x) * UNIT_LETTERS * LETTER_WIDTH, (depth + 0.8) * layer])
    own_figure, ax = ax is None, axes(ax)
    if own_figure:
        inches = np.clip(needed * FONT_SIZE / 72 * 1.25, (5.2, 3.6), 16)
        ax.figure.figure.set_size_inches(*inches)
    ax.set(xlim=(x.min(), x.max()), ylim=(depth + 0.4, -0.4))
    ax.set_axis_off()
    room = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    return ax, min(FONT_SIZE, 1.1 * (room / needed).min())


def plot_network(
    names: Sequence[str], edges: pd.DataFrame, weights: Any, labels: str | None, ax: Axes | None
) -> Axes:
    if labels is not None:
        check_choice("labels", labels, list(edges.select_dtypes("float")))
    if len(edges) > MAX_EDGES:
        raise InputError(
            f"{len(edges)} edges are too many to draw, the limit being {MAX_EDGES}; "
            "choose a part of to_networkx()"
        )
    arcs = [
        (names.index(a), names.index(b)) for a, b in zip(edges["from"], edges["to"], strict=True)
    ]
    points, bends, widths = _places(names, arcs)
    ax, size = _frame(ax, points, widths, bends, LAYER_HEIGHT + LABEL_HEIGHT * bool(labels))
    box = {"boxstyle": "round,pad=0.4,rounding_size=0.6", "fc": "#F4F4F4", "ec": "#444444"}
    centred: dict[str, Any] = {"ha": "center", "va": "center", "zorder": 3}
    texts = [
        ax.text(x, y, literal(name), size=size, bbox=box | {"lw": size / 12}, **centred)
        for name, (x, y) in zip(names, points, strict=True)
    ]
    for (a, b), via, weight, edge in zip(
        arcs, bends, weights, edges.to_dict("records"), strict=True
    ):
        arrow = FancyArrowPatch(
            tuple(points[a]),
            tuple(points[b]),
            arrowstyle="-|>" if edge["directed"] else "-",
            connectionstyle=partial(_route, ax, via, (texts[a], texts[b])),  # type: ignore[arg-type]
            mutation_scale=1.3 * size,
            linewidth=(0.6 + 1.8 * min(weight, 1)) * size / FONT_SIZE,
            linestyle="solid" if edge["directed"] else DASHES,
            color=MAIN if edge["coefficient"] > 0 else ACCENT,
            joinstyle="miter",
            capstyle="butt",
        )
        ax.add_artist(arrow).set_in_layout(False)
        if labels is not None:
            middle = 2 * (len(via) // 2)
            x, y = np.array([0.25, 0.5, 0.25]) @ _curve(points[a], via, points[b])[middle:][:3]
            backing = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none"}
            ax.text(x, y, two_decimals(edge[labels]), size=0.8 * size, bbox=backing, **centred)
    keys = [
        ("positive", MAIN, "solid", (edges["coefficient"] > 0).any()),
        ("negative", ACCENT, "solid", (edges["coefficient"] <= 0).any()),
        ("direction undetermined", "#444444", DASHES, not edges["directed"].all()),
    ]
    handles = [Line2D([], [], label=k, color=c, ls=dashes) for k, c, dashes, used in keys if used]
    if handles:
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 3}
        ax.legend(handles=handles, frameon=False, fontsize="small", **place)
    return ax


def plot_intervention(
    table: pd.DataFrame, targets: Sequence[str], confidence: float, ax: Axes | None
) -> Axes:
    ax, heights = axes(ax), np.arange(len(table))
    margins = critical_value(np.inf, confidence) * table["se"]
    acted, open_ = table.index.isin(targets), table["change"].isna().to_numpy()
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.plot(table["change"][acted], heights[acted], "D", color="black", label="acted on")
    if (rest := ~acted & ~open_).any():
        label = f"response, with {confidence:.0%} interval"
        changes = table["change"][rest]
        ax.errorbar(changes, heights[rest], xerr=margins[rest], fmt="o", color=MAIN, label=label)
    if open_.any():
        low, high = table["lowest"][open_], table["highest"][open_]
        label = "undetermined: range over directions"
        ax.barh(heights[open_], high - low, 0.3, low, color=ACCENT, alpha=0.6, label=label)
    ax.use_sticky_edges = False
    ax.set_yticks(heights, [literal(name) for name in table.index])
    ax.set(xlabel="Change of the mean (standard deviations)", ylim=(len(table) - 0.5, -0.5))
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
