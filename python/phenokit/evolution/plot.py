"""Ancestors, signal and rates."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from phenokit.data import Floats
from phenokit.plot import ACCENT, MAIN, MUTED, Layer, Lines, Points, Scene, axes, literal
from phenokit.shape import as_links, drawn_points, is_fourier, shrunk, wireframe
from phenokit.tree import BRANCH, Tree, elbows, name_tips, node_places

MAX_SHAPES = 40
PALE = "#C8C8C8"


def shapes_on_tree(tree: Tree, shapes: Floats, links: Any, ax: Axes | None) -> Axes:
    """A shape at each node, over the root's. Nodes are evenly spaced, so that none overlap."""
    links = as_links(links, shapes.shape[1])
    flat = drawn_points(shapes)[..., :2]
    low, high = flat.min(axis=(0, 1)), flat.max(axis=(0, 1))
    flat = shapes if is_fourier(shapes) else flat - (low + high) / 2
    cell = 1.25 * np.maximum(high - low, 0.3 * (high - low).max())
    places = node_places(tree, dated=False) * cell * [1.15, -1]
    paths = elbows(tree, places)
    # Branches stop short of the shapes.
    paths[:, 2, 0] -= cell[0] / 2
    paths[:, 0, 0] += cell[0] / 2
    paths[:, 1, 0] += cell[0] / 2
    layers: list[Layer] = [Lines(paths, BRANCH, 0.8)]
    for node, (shape, place) in enumerate(zip(flat, places, strict=True)):
        color = MAIN if node in tree.tip_nodes else ACCENT
        drawing = wireframe(flat[0], links, PALE) + wireframe(shape, links, color)
        layers += shrunk(drawing, 1, place)
    scene = Scene(layers)
    drawn: Axes = scene.draw(ax)
    if ax is None:
        extent = np.ptp(scene.bounds(), axis=0) * min(1 / cell.max(), 9 / np.ptp(places[:, 0]))
        drawn.figure.set_size_inches(extent[0] + 1.5, extent[1] + 0.2)  # type: ignore[union-attr]
    for name, (x, y) in zip(tree.tips, places[tree.tip_nodes], strict=True):
        drawn.text(x + cell[0] / 2, y, literal(name), size=9, style="italic", va="center")
    return drawn


def phenogram(tree: Tree, values: Floats, errors: Floats, name: str, ax: Axes | None) -> Axes:
    """One variable against time, with the ancestors' 95% intervals."""
    from scipy.special import stdtrit

    places = np.column_stack([tree.depths, values])
    ancestors, tips = places[tree.ancestor_nodes], places[tree.tip_nodes]
    reach = np.outer(stdtrit(len(tree) - 1, 0.975) * errors, [0, 1])
    few = len(tree) <= MAX_SHAPES
    layers: list[Layer] = [
        Lines(np.stack([ancestors - reach, ancestors + reach], axis=1), "#F2CDB0", 3 if few else 1),
        Lines(
            np.stack([places[tree.parents[1:]], places[1:]], axis=1), BRANCH, 0.9 if few else 0.4
        ),
        Points(ancestors, ACCENT, 4 if few else 2),
        Points(tips, MAIN, 5 if few else 2),
    ]
    if few:
        names = _spread(tips, np.ptp(Scene(layers).bounds()[:, 1]) / MAX_SHAPES)
        names[:, 0] = 1.1 * tree.height
        layers.insert(0, Lines(np.stack([tips, names], axis=1), PALE, 0.5))
    drawn: Axes = Scene(layers, ["Distance from the root", name], equal_scales=False).draw(ax)
    if few:
        name_tips(drawn, tree.tips, names, 7)
    return drawn


def _spread(places: Floats, gap: float) -> Floats:
    """The nearest places, in the same order, whose heights differ by at least `gap`."""
    from scipy.optimize import isotonic_regression

    order, steps = np.argsort(places[:, 1]), gap * np.arange(len(places))
    spread = places.copy()
    spread[order, 1] = isotonic_regression(places[order, 1] - steps).x + steps
    return spread


def by_component(
    values: Floats, xlabel: str, ylabel: str, line: float | None, ax: Axes | None
) -> Axes:
    """One value for each component, and perhaps a line to compare them with."""
    ax = axes(ax)
    size = 5 if len(values) <= 40 else 2
    ax.plot(np.arange(1, len(values) + 1), values, "o-", color=MAIN, ms=size, lw=1.2)
    if line is not None:
        ax.axhline(line, color=MUTED, ls="--", lw=1, label="K = 1")
        ax.legend(frameon=False)
    ax.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 1.08 * max(values.max(), line or 0)))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def rates(values: Floats, names: tuple[str, ...], ax: Axes | None) -> Axes:
    """The observed rates, in row 0, over the middle 95% of each column."""
    new, ax = ax is None, axes(ax)
    rows = np.arange(len(names))
    if new:
        ax.figure.set_figheight(min(1.4 + 0.35 * len(names), 12))  # type: ignore[union-attr]
    if len(values) > 1:
        low, high = np.quantile(values, [0.025, 0.975], axis=0)
        ax.hlines(rows, low, high, color=PALE, lw=7, label="Equal rates (95%)")
    ax.plot(values[0], rows, "o", color=ACCENT, label="Observed")
    ax.set_yticks(rows, [literal(name) for name in names])
    ax.set(xlabel="Rate of evolution (σ²)", xlim=(0, None), ylim=(len(names) - 0.4, -0.6))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
