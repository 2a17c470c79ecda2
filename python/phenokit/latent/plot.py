"""Figures of factor analysis: correlations, eigenvalues, loadings and paths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.plot import ACCENT, DIVERGING, MAIN, MUTED, axes, group_styles, literal, two_decimals

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_LABELS = 120
FACTOR_LETTERS = 12
FACTOR_X, BEND_X = -1.0, -0.3


def _sized(ax: Axes | None, width: float, height: float) -> Axes:
    frame = axes(ax)
    if ax is None:
        frame.figure.set_size_inches(width, height)  # type: ignore[union-attr]
    return frame


def _font_size(rows: int) -> float:
    return 10 if rows <= 20 else 8 if rows <= 60 else 6


def _heat_map(ax: Axes, table: pd.DataFrame, label: str, aspect: Any) -> None:
    image = ax.imshow(table.to_numpy(), DIVERGING, vmin=-1, vmax=1, aspect=aspect)
    for axis, names in ((ax.yaxis, table.index), (ax.xaxis, table.columns)):
        shown = list(names) if len(names) <= MAX_LABELS else []
        axis.set_ticks(range(len(shown)), map(literal, shown), fontsize=_font_size(len(names)))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(image, ax=ax, label=label, shrink=0.6, ticks=np.linspace(-1, 1, 5))
    bar.outline.set_visible(False)


def plot_correlations(correlation: pd.DataFrame, linkage: Any, ax: Axes | None) -> Axes:
    """A heat map whose traits are in the order of the dendrogram's leaves."""
    from matplotlib.collections import LineCollection
    from scipy.cluster.hierarchy import leaves_list

    p = len(correlation)
    side = min(3.5 + 0.12 * p, 14)
    ax = _sized(ax, side + 1, side + 0.5)
    _heat_map(ax, correlation, "Correlation", "equal")
    ax.tick_params(axis="x", labelrotation=90)
    nodes = [(float(place), -0.5) for place in np.argsort(leaves_list(linkage.copy()))]
    room, forks = 0.15 * p, []
    for first, second, distance, _ in linkage:
        a, b, top = nodes[int(first)], nodes[int(second)], -0.5 - room * distance
        forks.append([a, (a[0], top), (b[0], top), b])
        nodes.append(((a[0] + b[0]) / 2, top))
    ax.add_collection(LineCollection(forks, colors="0.25", linewidths=0.8))
    ax.set(xlim=(-0.5, p - 0.5), ylim=(p - 0.5, -0.5 - 1.03 * room))
    return ax


def plot_adequacy(measures: pd.Series[float], overall: float, ax: Axes | None) -> Axes:
    """One dot a trait, the least adequate at the bottom."""
    measures, p = measures.sort_values(), len(measures)
    ax = _sized(ax, 5, min(1.6 + 0.16 * p, 20))
    ax.plot(measures.to_numpy(), range(p), "o", color=MAIN, markersize=4)
    ax.axvline(overall, color=MAIN, linewidth=1, label=f"Overall, {overall:.2f}")
    ax.axvline(0.5, color=MUTED, linestyle="--", linewidth=1, label="Least acceptable")
    shown = list(measures.index) if p <= MAX_LABELS else []
    ax.set_yticks(range(len(shown)), map(literal, shown), fontsize=_font_size(p))
    ax.grid(axis="y", color="0.92")
    ax.set(xlim=(0, 1), ylim=(-0.7, p - 0.3), xlabel="Kaiser-Meyer-Olkin measure")
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_screes(
    kinds: Mapping[str, tuple[pd.DataFrame, int]], confidence: float, ax: Axes | None
) -> Axes:
    """Each kind's eigenvalues and thresholds. The markers of those counted are filled."""
    from matplotlib.ticker import MaxNLocator

    ax = axes(ax)
    shown = max(12, 2 * max(count for _, count in kinds.values()))
    for (name, (table, count)), (color, marker) in zip(kinds.items(), group_styles(), strict=False):
        values, threshold = table["eigenvalue"].head(shown), table["threshold"].head(shown)
        style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 5}
        ax.plot(values, markerfacecolor="white", linewidth=1, **style)
        ax.plot(values.head(count), linewidth=1, label=f"{name}: {count} kept", **style)
        label = f"{name} of independent traits, {100 * confidence:g}% quantile"
        ax.plot(threshold, color=color, linestyle="--", linewidth=1, label=label)
    ax.axhline(0, color=MUTED, linewidth=0.5, zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Rank", ylabel="Eigenvalue")
    ax.legend(frameon=False)
    return ax


def _by_factor(loadings: pd.DataFrame) -> pd.DataFrame:
    """The traits grouped by the factor that they load on most, the strongest first."""
    sizes = abs(loadings.to_numpy())
    return loadings.iloc[np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))]


def _is_shown(loadings: pd.DataFrame, cutoff: float) -> Any:
    sizes = abs(loadings.to_numpy())
    return (sizes >= cutoff) & (sizes > 0)


def plot_loadings(loadings: pd.DataFrame, cutoff: float, ax: Axes | None) -> Axes:
    """A heat map, with the numbers that reach the cut-off."""
    loadings = _by_factor(loadings)
    p, q = loadings.shape
    ax = _sized(ax, min(2.6 + 0.6 * q, 16), min(1.8 + 0.18 * p, 20))
    _heat_map(ax, loadings.where(loadings != 0), "Standardised loading", "auto")
    ax.xaxis.tick_top()
    ax.tick_params(axis="x", length=0, labelrotation=90 * (max(map(len, loadings.columns)) > 7))
    for j, k in np.argwhere(_is_shown(loadings, cutoff)) if p <= MAX_LABELS else []:
        value = loadings.to_numpy()[j, k]
        color = "white" if abs(value) > 0.6 else "black"
        size = _font_size(p) - 1
        ax.text(k, j, two_decimals(value), ha="center", va="center", color=color, fontsize=size)
    return ax


def _line_style(value: float) -> dict[str, Any]:
    color, dashes = (MAIN, "-") if value >= 0 else (ACCENT, "--")
    return {"color": color, "linestyle": dashes, "linewidth": 0.4 + 1.6 * min(abs(value), 1)}


def _label(ax: Axes, x: float, y: float, value: float, size: float) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    ax.text(x, y, two_decimals(value), ha="center", va="center", fontsize=size, bbox=box, zorder=4)


def _arc(
    ax: Axes, x: float, ends: Sequence[float], reach: float, value: float, size: float
) -> None:
    """A correlation, as half an ellipse between two heights."""
    angles, middle = np.linspace(0, np.pi, 60), (ends[0] + ends[1]) / 2
    heights = middle + (ends[1] - middle) * np.cos(angles)
    ax.plot(x + reach * np.sin(angles), heights, zorder=1, **_line_style(value))
    _label(ax, x + reach, middle, value, size)


def _arrows(ax: Axes, values: Any, shown: Any, heights: Any, size: float) -> None:
    """Each arrow ends in a level stretch, where the number of a trait's main loading stands."""
    rows, factors = np.nonzero(shown)
    along = np.linspace(0.35, 0.9, 12)
    taken = heights[factors] + np.outer(along, rows - heights[factors])
    placed: list[tuple[float, float]] = []
    for i, (j, k) in enumerate(zip(rows.tolist(), factors.tolist(), strict=True)):
        line = _line_style(values[j, k])
        ax.plot([FACTOR_X, BEND_X], [heights[k], j], zorder=1, **line)
        if k == abs(values[j]).argmax():
            ax.plot([BEND_X, -0.04], [j, j], zorder=1, **line)
            ax.plot(-0.025, j, marker=">", markersize=4, color=line["color"])
            _label(ax, -0.17, j, values[j, k], size)
            continue
        # Other numbers go where their line is farthest from the other lines and numbers.
        room = abs(np.delete(taken, i, axis=1) - taken[:, [i]]).min(axis=1)
        for x, y in placed:
            room[(abs(along - x) < 0.25) & (abs(taken[:, i] - y) < 0.8)] -= 1
        best = room.argmax()
        placed.append((along[best], taken[best, i]))
        _label(ax, FACTOR_X + along[best] * (BEND_X - FACTOR_X), taken[best, i], values[j, k], size)


def plot_paths(
    loadings: pd.DataFrame,
    correlation: pd.DataFrame,
    residuals: Sequence[tuple[str, str, float]],
    cutoff: float,
    ax: Axes | None,
) -> Axes:
    """Factors in ellipses, with arrows to their traits in boxes, and arcs for correlations."""
    loadings = _by_factor(loadings)
    (p, q), values = loadings.shape, loadings.to_numpy()
    ax = _sized(ax, 6.5, min(1.2 + 0.24 * p, 30))
    size, home = _font_size(p), abs(values).argmax(axis=1)
    heights = np.array(
        [np.mean(np.flatnonzero(home == k)) if k in home else np.nan for k in range(q)]
    )
    if np.isnan(heights).any() or (np.diff(heights) < 2).any():
        heights = (np.arange(q) + 0.5) * p / q - 0.5
    outline = {"facecolor": "white", "edgecolor": "0.2", "linewidth": 0.8}
    style: dict[str, Any] = {"va": "center", "zorder": 3}
    box, ellipse = (
        outline | {"boxstyle": "square,pad=0.2"},
        outline | {"boxstyle": "ellipse,pad=0.45"},
    )
    for j, name in enumerate(loadings.index):
        ax.text(0.015, j, literal(name), ha="left", fontsize=size, bbox=box, **style)
    for height, name in zip(heights, loadings.columns, strict=True):
        # A wide ellipse would cover the arrows that pass it.
        text = literal(fill(name, FACTOR_LETTERS, break_long_words=False))
        ax.text(FACTOR_X, height, text, ha="center", fontsize=10, bbox=ellipse, **style)
    _arrows(ax, values, _is_shown(loadings, cutoff), heights, size - 1)
    between = correlation.to_numpy()
    for k, m in combinations(range(q), 2):
        if abs(between[k, m]) >= max(cutoff, 1e-12):
            reach = -0.2 - 0.6 * (m - k) / q
            _arc(ax, FACTOR_X, heights[[k, m]].tolist(), reach, between[k, m], size - 1)
    beyond = max(0.3, 0.0034 * size * max(map(len, loadings.index)))
    for first, second, value in residuals:
        ends = loadings.index.get_indexer(loadings.index.intersection([first, second])).tolist()
        _arc(ax, 0.05, ends, beyond + 0.25 * abs(ends[1] - ends[0]) / p, value, size - 1)
    ax.set(xlim=(FACTOR_X - 0.85, beyond + 0.3), ylim=(p - 0.3, -0.7))
    ax.set_axis_off()
    return ax
