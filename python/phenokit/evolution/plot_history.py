"""Rates and disparity through time, convergence, and the disparity of groups."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from phenokit import _core
from phenokit.data import Indices
from phenokit.evolution.species import Species
from phenokit.plot import (
    ACCENT,
    MAIN,
    MUTED,
    Layer,
    Lines,
    Points,
    Scene,
    Text,
    axes,
    group_styles,
    line_style,
    literal,
)

if TYPE_CHECKING:
    import pandas as pd

PALE = "#D5D5D5"


def rate_through_time(table: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.fill_between(table.index, table["lower"], table["upper"], color=MAIN, alpha=0.2, lw=0)
    ax.plot(table.index, table["rate"], color=MAIN)
    ax.set(xlabel="Age", ylabel="Mean rate of the lineages", xlim=(table.index[0], 0))
    ax.set_ylim(0, 1.05 * min(table["upper"].max(), 3 * table["rate"].max()))
    return ax


def disparity_curve(table: pd.DataFrame, confidence: float, ax: Axes | None) -> Axes:
    ax, ages = axes(ax), table["age"]
    if table["expected"].notna().all():
        label = f"{confidence:.0%} global envelope"
        ax.fill_between(ages, table["lower"], table["upper"], color=PALE, lw=0, label=label)
        ax.plot(ages, table["expected"], color="#555555", ls="--", lw=1, label="Null median")
    ax.plot(ages, table["disparity"], color=MAIN, label="Observed")
    outside = table[(table["disparity"] < table["lower"]) | (table["disparity"] > table["upper"])]
    if len(outside):
        ax.plot(outside["age"], outside["disparity"], "o", color=ACCENT, ms=3, label="Outside")
    ax.set(xlabel="Age", ylabel="Relative disparity of clades", xlim=(ages[0], 0), ylim=(0, None))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, fontsize="small")
    return ax


def converging_lineages(species: Species, chosen: Indices, ax: Axes | None) -> Axes:
    """The first two principal components or, for one variable, that against time."""
    tree = species.tree
    scores, _, squares = _core.principal_axes(species.deviations, 2)
    names = [f"PC{i + 1} ({share:.1%})" for i, share in enumerate(squares[:2] / squares.sum())]
    places = np.empty((len(tree.parents), scores.shape[1]))
    places[tree.tip_nodes[species.tips]] = scores
    places[tree.ancestor_nodes] = species.covariance().core.ancestors(scores)[0]
    if scores.shape[1] == 1:
        names = ["Distance from the root", names[0]]
        if species.space.center.size == 1:
            places, names[1] = places + species.space.center.item(), species.space.columns[0]
        places = np.column_stack([tree.depths, places])
    nodes, tips = np.arange(1, len(places)), tree.tip_nodes[chosen]
    below = np.searchsorted(tips, tree._clade_ends[1:]) - np.searchsorted(tips, nodes)
    paths = np.stack([places[tree.parents[1:]], places[1:]], axis=1)
    layers: list[Layer] = [
        Lines(paths, PALE, 0.7),
        Points(places[tree.tip_nodes], MUTED, 3),
        Lines(paths[(below > 0) & (below < len(tips))], ACCENT, 1.2),
        Points(places[tips], ACCENT, 6),
        Text(places[tips], [tree.tips[tip] for tip in chosen], apart=True),
    ]
    drawn: Axes = Scene(layers, names, equal_scales=scores.shape[1] > 1).draw(ax)
    return drawn


def group_disparity(table: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    new, ax, rows = ax is None, axes(ax), np.arange(len(table))
    if new:
        ax.figure.set_figheight(min(1.4 + 0.35 * len(table), 12))  # type: ignore[union-attr]
    ax.hlines(rows, table["lower"], table["upper"], color=MAIN, lw=1.5)
    ax.plot(table["disparity"], rows, "o", color=MAIN, label="Whole group")
    if table["lower"].isna().all():
        ax.plot(table["rarefied"], rows, "D", color=ACCENT, ms=4, label="Rarefied")
        ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    ax.set_yticks(rows, [f"{literal(group)} ({n})" for group, n in table["n"].items()])
    ax.set(xlabel=name, xlim=(0, None), ylim=(len(table) - 0.4, -0.6))
    return ax


def rarefaction_curves(curves: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    ax, groups = axes(ax), curves.groupby(level="group", sort=False)
    for number, ((group, own), (color, _)) in enumerate(zip(groups, group_styles(), strict=False)):
        sizes = own.index.get_level_values("size")
        ax.fill_between(sizes, own["lower"], own["upper"], color=color, alpha=0.15, lw=0)
        ax.plot(sizes, own["mean"], color=color, ls=line_style(number), label=literal(group))
    ax.set(xlabel="Size of the subsample", ylabel=name, ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1.01, 1))
    return ax
