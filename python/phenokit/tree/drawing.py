"""The figure of `Tree.plot`: a rectangle or a fan, with painted branches and pies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import IdentityTransform

from phenokit.data import Floats, as_floats, is_pandas
from phenokit.errors import InputError, check_choice
from phenokit.plot import (
    CONTINUOUS,
    MANY,
    PALETTE,
    Layer,
    Points,
    Scene,
    color_groups,
    literal,
    variable_name,
)
from phenokit.tree.painted import PaintedTree
from phenokit.tree.plot import BRANCH, name_tips, node_places
from phenokit.tree.tree import Tree

MAX_LABELS = {"rectangle": 120, "fan": 300}
INCHES_PER_TIP, FAN_INCHES, LEGEND_INCHES = 0.15, 8.5, 1.5
# The angle that a fan leaves free for its axis, and the points along each of its arcs.
GAP, ARC = np.radians(14), 24
MORE_COLORS = (
    "#882255",
    "#999933",
    "#332288",
    "#44AA99",
    "#AA4499",
    "#88CCEE",
    "#661100",
    "#888888",
)
# A scale of rates spans at least this ratio, so that noise does not fill it.
LEAST_RATIO = 4


@dataclass(frozen=True, eq=False)
class Canvas:
    """Where a depth and a row lie."""

    tree: Tree
    places: Floats
    is_fan: bool

    def angles(self, rows: Floats) -> Floats:
        return GAP / 2 + (2 * np.pi - GAP) * (rows + 0.5) / len(self.tree)

    def at(self, points: Floats) -> Floats:
        if not self.is_fan:
            return points
        angles = self.angles(points[..., 1])
        return points[..., :1] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)

    def paths(self, starts: Floats, ends: Floats, bends: int = 2) -> Floats:
        return self.at(np.linspace(starts, ends, bends if self.is_fan else 2, axis=1))


def state_colors(count: int) -> Floats:
    return to_rgba_array(np.resize([*PALETTE, *MORE_COLORS], count))


def plot_tree(
    tree: Tree,
    ax: Axes | None,
    color: Any,
    labels: bool | None,
    layout: str,
    ages: bool | None,
    branches: Any,
    log: bool,
    pies: Any,
    marks: Mapping[int, str] | None,
) -> Axes:
    """The figure of `Tree.plot`."""
    check_choice("layout", layout, MAX_LABELS)
    dated = bool((tree.lengths[1:] >= 0).all())
    canvas = Canvas(tree, node_places(tree, dated), layout == "fan")
    labels = len(tree) <= MAX_LABELS[layout] if labels is None else labels
    tips = canvas.at(canvas.places[tree.tip_nodes])
    layers: list[Layer] = [Points(canvas.at(canvas.places), size=0)]
    if color is not None:
        groups = color_groups(color, tree.tips, len(tree))
        layers += [replace(group.points(tips, tree.tips), alpha=1) for group in groups]
    drawn: Axes = Scene(layers, ["", ""], variable_name(color), equal_scales=False).draw(ax)
    figure: Any = drawn.figure
    if ax is None and canvas.is_fan:
        figure.set_size_inches(FAN_INCHES + 1.2, FAN_INCHES)
    elif ax is None and labels:
        figure.set_figheight(min(max(3, 0.8 + INCHES_PER_TIP * len(tree)), 200))
    # The points that each tip has to itself.
    room = drawn.bbox.height * 72 / figure.dpi / len(tree) * (1.9 if canvas.is_fan else 1)
    states = _draw_branches(drawn, canvas, branches, log, room)
    if pies is not None:
        states = _draw_pies(drawn, canvas, pies, states, room)
    _add_legend(drawn, states)
    if ax is None and states:
        figure.set_figwidth(figure.get_figwidth() + LEGEND_INCHES)
    drawn.set(yticks=[])
    drawn.spines[["left", "top", "right"]].set_visible(False)
    size = float(np.clip(0.9 * room, 3, 9))
    if canvas.is_fan:
        _frame_fan(drawn, canvas, size if labels else None)
    else:
        drawn.set(ylim=(len(tree) - 0.3, -0.7))
        if labels:
            name_tips(drawn, tree.tips, tips, size)
    if dated and tree.height:
        _draw_axis(drawn, canvas, tree.is_ultrametric if ages is None else ages)
    else:
        drawn.set_xticks([])
        drawn.spines["bottom"].set_visible(False)
    ring = {"boxstyle": "circle,pad=0.15", "fc": "white", "ec": BRANCH, "lw": 0.8}
    for node, text in (marks or {}).items():
        tree.clade(node)
        x, y = canvas.at(canvas.places[node])
        drawn.text(x, y, literal(text), size=8, ha="center", va="center", bbox=ring, zorder=5)
    return drawn


def _draw_branches(
    ax: Axes, canvas: Canvas, values: Any, log: bool, room: float
) -> tuple[str, ...]:
    """Gives the states that need a legend."""
    tree, places = canvas.tree, canvas.places
    starts, ends = places[1:].copy(), places[1:]
    starts[:, 0] = places[tree.parents[1:], 0]
    joints = canvas.paths(places[tree.parents[1:]], starts, ARC)
    style: dict[str, Any] = {"zorder": 1.5, "rasterized": len(places) > MANY}
    states: tuple[str, ...] = ()
    along = across = to_rgba_array(BRANCH)
    width = float(np.clip(0.45 * room, 0.4, 2.5))
    if values is None and isinstance(tree, PaintedTree):
        states, nodes, lengths = tree.states, tree.segment_nodes, tree.segment_lengths
        before = np.cumsum(lengths) - lengths
        starts = starts[nodes - 1]
        starts[:, 0] += before - before[np.searchsorted(nodes, nodes)]
        ends, palette = starts + np.outer(lengths, [1, 0]), state_colors(len(states))
        along, across = palette[tree.segment_states], palette[tree.node_states[tree.parents[1:]]]
    elif values is None or values is False:
        width = min(width, 1)
    else:
        along = across = _scale(ax, _by_node(values, tree), variable_name(values) or "", log)
    for paths, colors in ((joints, across), (canvas.paths(starts, ends), along)):
        cap = "projecting" if paths is joints else "butt"
        ax.add_collection(LineCollection(paths, colors=colors, lw=width, capstyle=cap, **style))  # type: ignore[arg-type]
    return states


def _by_node(values: Any, tree: Tree) -> Floats:
    """The number of each branch, the root's left out."""
    count = len(tree.parents)
    numbers = as_floats(values.reindex(range(count)) if is_pandas(values) else values, "branches")
    if numbers.shape != (count,) or not np.isfinite(numbers[1:]).all():
        raise InputError(f"branches needs a number for each of the {count} nodes, as tree.lengths")
    return numbers[1:]


def _scale(ax: Axes, values: Floats, name: str, log: bool) -> Floats:
    """The values' colours. Their bar is drawn too."""
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap

    norm = Normalize(values.min(), values.max())
    if log:
        if values.min() <= 0:
            raise InputError("a logarithmic scale needs positive numbers; leave out log=")
        slack = np.sqrt(max(LEAST_RATIO * values.min() / values.max(), 1))
        norm = LogNorm(values.min() / slack, values.max() * slack)
    # Thin lines in the palest yellow would vanish.
    mapping = ScalarMappable(norm, ListedColormap(colormaps[CONTINUOUS](np.linspace(0, 0.93, 256))))
    inches = ax.bbox.height / ax.figure.dpi
    place: dict[str, Any] = {"shrink": min(3 / inches, 0.6), "anchor": (0, 0), "pad": 0.02}
    bar = ax.figure.colorbar(mapping, ax=ax, label=literal(name), **place)
    if log:
        decades = np.log10(values.max() / values.min())
        bar.ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.3g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return np.asarray(mapping.to_rgba(values))


def _draw_pies(
    ax: Axes, canvas: Canvas, pies: Any, states: tuple[str, ...], room: float
) -> tuple[str, ...]:
    """Gives the branches' states, and then any others that the pies have."""
    nodes = np.asarray(pies.index) if is_pandas(pies) and pies.ndim == 2 else np.array([-1])
    if nodes.dtype.kind not in "iu" or not np.isin(nodes, range(len(canvas.places))).all():
        raise InputError("pies must be a frame indexed by node, such as fit_discrete's .ancestors")
    shares, names = as_floats(pies.to_numpy(), "pies"), list(map(str, pies.columns))
    if not ((shares >= 0).all() and np.isfinite(shares).all() and shares.any(axis=1).all()):
        raise InputError("pies needs shares that are not negative, and in no row all zero")
    states = tuple(dict.fromkeys([*states, *names]))
    shares = shares / shares.sum(axis=1, keepdims=True)
    rows, columns = np.nonzero(shares > 0.005)
    ends = 90 + 360 * shares.cumsum(axis=1)[rows, columns]
    wedges = [
        Path.wedge(end - 360 * share, end) if share < 0.995 else Path.unit_circle()
        for end, share in zip(ends, shares[rows, columns], strict=True)
    ]
    # In a crowded tree, ancestors' pies may overlap rather than shrink to dots.
    room, is_tip = min(room, 11), np.isin(nodes[rows], canvas.tree.tip_nodes)
    radius = np.where(is_tip, max(0.4 * room, 1.2), max(0.55 * room, 2.5))
    collection = PathCollection(
        wedges,
        sizes=radius**2,
        offsets=canvas.at(canvas.places[nodes[rows]]),
        offset_transform=ax.transData,
        transform=IdentityTransform(),
        facecolors=state_colors(len(states))[[states.index(names[j]) for j in columns]],
        linewidths=0,
        zorder=3,
        clip_on=False,
        in_layout=False,
    )
    ax.add_collection(collection, autolim=False)
    return states


def _add_legend(ax: Axes, states: tuple[str, ...]) -> None:
    """The states join whatever legend the tips have."""
    if not states:
        return
    colors, old = state_colors(len(states)), ax.get_legend()
    handles: list[Any] = [Patch(color=color) for color in colors.tolist()]
    names = list(map(literal, states))
    if old is not None:
        handles += [Patch(alpha=0), *ax.get_legend_handles_labels()[0]]
        names += [old.get_title().get_text(), *(text.get_text() for text in old.get_texts())]
    ax.legend(handles, names, frameon=False, loc="upper left", bbox_to_anchor=(1.01, 1))


def _frame_fan(ax: Axes, canvas: Canvas, size: float | None) -> None:
    """Write the names outwards, and widen the axes until they fit."""
    tree, share = canvas.tree, 0.03
    if size is not None:
        tips, widest = canvas.places[tree.tip_nodes], 0.0
        for name, place, angle in zip(
            tree.tips, canvas.at(tips), canvas.angles(tips[:, 1]), strict=True
        ):
            direction = np.cos(angle), np.sin(angle)
            style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": size}
            offset = 5 * direction[0], 5 * direction[1]
            text = ax.annotate(literal(name), place, offset, style="italic", **style)
            widest = max(widest, text.get_window_extent().width)
            is_left = direction[0] < 0
            text.set(rotation=np.degrees(angle) + 180 * is_left, rotation_mode="anchor")
            text.set(ha="right" if is_left else "left", in_layout=False)
        share = min(2 * widest / min(ax.bbox.width, ax.bbox.height), 0.6)
    reach = (canvas.places[:, 0].max() or 1) / (1 - share)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[])
    ax.spines["bottom"].set_visible(False)


def _draw_axis(ax: Axes, canvas: Canvas, ages: bool) -> None:
    """Ages count back from the latest tip."""
    height, name = canvas.tree.height, "Age" if ages else "Distance from the root"
    ticks = np.array(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, height))
    ticks = ticks[(ticks >= 0) & (ticks <= height * 1.001)]
    depths, texts = height - ticks if ages else ticks, [f"{tick:.6g}" for tick in ticks]
    if not canvas.is_fan:
        ax.set_xticks(depths, texts)
        ax.spines["bottom"].set_bounds(0, height)
        ax.set_xlabel(name, x=(height / 2 - ax.get_xlim()[0]) / np.ptp(ax.get_xlim()))
        return
    angles = np.linspace(0, 2 * np.pi, 181)
    rings = depths[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    ax.add_collection(
        LineCollection(list(rings), colors="#E0E0E0", lw=0.6, zorder=0), autolim=False
    )
    style: dict[str, Any] = {"size": 8, "va": "center", "color": "#555555", "zorder": 1}
    for depth, text in zip(depths, texts, strict=True):
        if depth > 0.15 * height:
            ax.text(depth, 0, text, ha="center", bbox={"fc": "white", "lw": 0, "pad": 1}, **style)
    ax.annotate(name.split()[0], (depths.max(), 0), (12, 0), textcoords="offset points", **style)
