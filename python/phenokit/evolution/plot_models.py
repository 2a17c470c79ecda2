"""Figures of fitted models of traits."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import StepPatch

from phenokit.data import Floats, Indices
from phenokit.plot import ACCENT, MAIN, MUTED, PALETTE, axes, literal
from phenokit.tree import Tree

MOST_LABELS = 40


def _name_columns(ax: Axes, names: list[str], noun: str) -> None:
    if len(names) <= MOST_LABELS:
        ax.set_xticks(range(len(names)), map(literal, names), rotation=90, fontsize="small")
    else:
        ax.set_xlabel(noun)


def plot_weights(weights: pd.DataFrame, ax: Axes | None) -> Axes:
    ax, edges = axes(ax), np.arange(len(weights) + 1) - 0.5
    tops = weights.cumsum(axis=1)
    for i, model in enumerate(weights):
        style: dict[str, Any] = {"color": PALETTE[i % len(PALETTE)], "label": model, "linewidth": 0}
        # `ax.stairs` would search each step for the limits, which are known.
        style["baseline"] = (tops[model] - weights[model]).to_numpy()
        ax.add_artist(StepPatch(tops[model], edges, fill=True, **style))
    _name_columns(ax, list(weights.index), "Variable")
    ax.set(ylabel="Akaike weight", ylim=(0, 1), xlim=edges[[0, -1]])
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax


def plot_imputed(
    tree: Tree,
    means: Floats,
    errors: Floats,
    known: tuple[Indices, Floats],
    name: str,
    ax: Axes | None,
) -> Axes:
    ax, places = axes(ax), np.arange(len(tree))
    seen = np.isin(places, known[0][~np.isnan(known[1])])
    ax.plot(*known, ".", color=MUTED, markersize=3)
    for chosen, color, label in ((seen, MAIN, "Measured"), (~seen, ACCENT, "Imputed")):
        if chosen.any():
            style: dict[str, Any] = {
                "fmt": "o",
                "color": color,
                "markersize": 3,
                "linewidth": 0.8,
                "label": label,
            }
            ax.errorbar(places[chosen], means[chosen], 1.96 * errors[chosen], **style)
    _name_columns(ax, list(tree.tips), "Species, in the tree's order")
    ax.set_ylabel(literal(name))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax
