"""Trees, with the root on the left."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from phenokit import _core
from phenokit.data import Floats
from phenokit.plot import literal
from phenokit.tree.tree import Tree

BRANCH = "#333333"


def node_places(tree: Tree, dated: bool) -> Floats:
    """Each node's depth, or else its number of ancestors with the tips in line; and its row."""
    x = (tree if dated else tree.with_lengths(1)).depths.copy()
    if not dated:
        x[tree.tip_nodes] = x.max()
    return np.column_stack([x, _core.tree_layout(tree._branches)])


def elbows(tree: Tree, places: Floats) -> Floats:
    """Each branch as a path of three points."""
    starts, ends = places[tree.parents[1:]], places[1:]
    return np.stack([starts, np.column_stack([starts[:, 0], ends[:, 1]]), ends], axis=1)


def name_tips(ax: Axes, names: tuple[str, ...], places: Floats, size: float) -> None:
    """Write the names, and widen the axes until they fit inside, clear of any legend."""
    points_per_pixel = 72 / ax.figure.dpi
    style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "style": "italic"}
    texts = [
        ax.annotate(literal(name), place, (5, 0), size=size, **style)
        for name, place in zip(names, places, strict=True)
    ]
    widest = max(text.get_window_extent().width for text in texts) + 8 / points_per_pixel
    height = places[:, 0].max() or 1
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= height * 1.001]
    ax.set(xticks=ticks, xlim=(-0.02 * height, height / (1 - min(widest / ax.bbox.width, 0.7))))
    ax.spines["bottom"].set_bounds(0, height)
