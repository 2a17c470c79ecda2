"""Genetic axes, responses to selection, evolvabilities and comparisons of matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from phenokit.data import Floats
from phenokit.genomics.variables import Variables
from phenokit.plot import MAIN, MUTED, PALETTE, axes, literal, set_log
from phenokit.shape import plot_difference, plot_differences

MAX_NAMED = 40


def _words(name: Any) -> str:
    return str(name).replace("_", " ").capitalize().replace("Pca", "PCA")


def plot_changes(
    variables: Variables,
    mean: Floats,
    changes: Mapping[str, Floats],
    ax: Any,
    style: dict[str, Any],
) -> Any:
    """Each as a change of the mean shape, or else all as profiles over the traits."""
    if variables.is_shape:
        shapes = [mean + x.reshape(mean.shape) for x in changes.values()]
        if len(shapes) == 1 and not style.get("interactive"):
            ax = plot_difference(mean, shapes[0], ax, **style)
            ax.set_title(*map(literal, changes))
            return ax
        return plot_differences(mean, shapes, list(changes), ax, **style)
    ax, named = axes(ax), len(variables.names) <= MAX_NAMED
    ax.axhline(0, color=MUTED, lw=0.8)
    for (title, change), color in zip(changes.items(), PALETTE, strict=False):
        ax.plot(change, "o" if named else "-", color=color, label=literal(title))
    if named:
        ax.set_xticks(range(len(variables.names)), list(map(literal, variables.names)), rotation=90)
    ax.set(xlabel="Trait", ylabel="Change")
    ax.legend()
    return ax


def _intervals(
    ax: Axes, table: pd.DataFrame, heights: Any, color: str, label: str | None = None
) -> None:
    ax.hlines(heights, table["lower"], table["upper"], color=color)
    ax.plot(table["estimate"], heights, "o", color=color, label=label, clip_on=False)


def _with_limits(label: str, table: pd.DataFrame, confidence: float) -> str:
    return label + f", with {100 * confidence:g}% limits" * bool(table["lower"].notna().any())


def plot_evolvability(
    table: pd.DataFrame, eigenvalues: Floats, confidence: float, ax: Axes | None
) -> Axes:
    ax, count = axes(ax), len(table) // 4
    for k, color in zip((1, 0, 2), PALETTE, strict=False):
        if (own := table.iloc[k::4])["estimate"].notna().any():
            heights = np.arange(count) + 0.18 * ((1, 0, 2).index(k) - 1)
            _intervals(ax, own, heights, color, _words(own.index[0][1]))
    ax.axvline(eigenvalues[0], color=MUTED, ls="--", lw=1, label="Greatest evolvability")
    names = [
        "All directions",
        *(literal(x) if isinstance(x, str) else f"Gradient {x}" for x, _ in table.index[4::4]),
    ]
    ax.set_yticks(range(count), names)
    ax.set(xlabel=_with_limits("Response to a unit gradient", table, confidence), xlim=(0, None))
    ax.set_ylim(count - 0.5, -0.5)
    ax.ticklabel_format(axis="x", scilimits=(-2, 4))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _with_adjusted(ax: Axes, table: pd.DataFrame, labels: Sequence[str]) -> None:
    heights = np.arange(len(table))
    _intervals(ax, table, heights, MAIN, "Estimate")
    if table["adjusted"].notna().any():
        style: dict[str, Any] = {"color": MAIN, "mfc": "white", "clip_on": False, "zorder": 1.9}
        ax.plot(table["adjusted"], heights, "D", label="Adjusted for noise", **style)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    ax.set_yticks(heights, labels)
    ax.set_ylim(len(table) - 0.5, -0.5)


def plot_similarities(table: pd.DataFrame, confidence: float, ax: Axes | None) -> Axes:
    ax = axes(ax)
    labels = [
        literal(f"{x[0]}, {x[1]}: ") + _words(x[2]) if isinstance(x, tuple) else _words(x)
        for x in table.index
    ]
    _with_adjusted(ax, table, labels)
    least = min(0, np.nanmin(table[["estimate", "lower"]]) - 0.02)
    ax.set(xlabel=_with_limits("Similarity", table, confidence), xlim=(least, 1))
    return ax


def plot_subspace(table: pd.DataFrame, count: int, confidence: float, ax: Axes | None) -> Axes:
    ax = axes(ax)
    _with_adjusted(ax, table, list(table.index))
    ax.set(xlabel=_with_limits("Matrices that share the axis", table, confidence), xlim=(0, count))
    return ax


def plot_relative(
    table: pd.DataFrame, names: Sequence[Any], confidence: float, ax: Axes | None
) -> Axes:
    ax, heights = axes(ax), np.arange(len(table))
    values = table[["estimate", "lower", "upper"]]
    finite = np.append(1, values.to_numpy()[np.isfinite(values) & (values > 0)])
    ends = finite.min() / 1.5, finite.max() * 1.5
    ax.axvline(1, color=MUTED, lw=1)
    _intervals(ax, values.clip(*ends), heights, MAIN)
    labels = [
        literal(f"{x[0]} / {x[1]}: {x[2]}") if isinstance(x, tuple) else x for x in table.index
    ]
    ax.set_yticks(heights, labels)
    set_log(ax, "x")
    label = f"Variance in {literal(str(names[0]))} over that in {literal(str(names[1]))}"
    label = label if len(names) == 2 else "Ratio of variances"
    ax.set(xlabel=_with_limits(label, table, confidence), xlim=ends, ylim=(len(table) - 0.5, -0.5))
    return ax
