"""Genetic correlations, heritabilities and breeding values."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from phenokit.plot import ACCENT, DIVERGING, MAIN, MUTED, axes, group_styles, literal, two_decimals

MAX_WRITTEN_TRAITS = 12
MAX_NAMED_LINES = 40


def plot_correlations(tables: Sequence[pd.DataFrame], confidence: float, ax: Axes | None) -> Axes:
    """The lower triangle of the estimates, with their lower and upper limits."""
    ax, names = axes(ax), [literal(name) for name in tables[0]]
    estimate, lower, upper = (table.to_numpy()[1:, :-1] for table in tables)
    below, size = np.tri(len(estimate), dtype=bool), len(estimate)
    edges = np.arange(size + 1) - 0.5
    shown = np.ma.masked_where(~below, estimate)
    mesh = ax.pcolormesh(edges, edges, shown, cmap=DIVERGING, vmin=-1, vmax=1, ec="white", lw=1.5)
    cell = min(ax.get_window_extent().size) * 72 / ax.figure.dpi / size
    for row, column in product(range(size), repeat=2):
        if below[row, column] and size < MAX_WRITTEN_TRAITS:
            value, low, high = (own[row, column] for own in (estimate, lower, upper))
            style: dict[str, Any] = {
                "ha": "center",
                "color": "white" if abs(value) > 0.6 else "black",
            }
            weight = "bold" if low * high > 0 else "normal"
            ax.text(
                column, row, two_decimals(value), size=min(12, cell / 4.2), weight=weight, **style
            )
            limits = f"{two_decimals(low)}, {two_decimals(high)}"
            ax.text(column, row + 0.1, limits, size=min(9, cell / 7.5), va="top", **style)
    ax.set_xticks(range(size), names[:-1])
    ax.set_yticks(range(size), names[1:])
    if max(map(len, names)) * 6 > cell:
        ax.tick_params(axis="x", rotation=90)
    ax.set(aspect="equal", ylim=(size - 0.5, -0.5))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if size < MAX_WRITTEN_TRAITS:
        ax.set_xlabel(f"With {confidence:.0%} intervals; bold where they exclude 0", size="small")
    ax.figure.colorbar(mesh, ax=ax, label="Genetic correlation", shrink=0.7)
    return ax


def plot_heritabilities(table: pd.DataFrame, confidence: float, ax: Axes | None) -> Axes:
    ax, heights = axes(ax), np.arange(len(table))
    ax.hlines(heights, table["lower"], table["upper"], color=MAIN)
    ax.plot(table["heritability"], heights, "o", color=MAIN, clip_on=False)
    ax.set_yticks(heights, [literal(name) for name in table.index])
    label = f"Heritability, with {confidence:.0%} interval"
    ax.set(xlabel=label, xlim=(0, 1), ylim=(len(table) - 0.5, -0.5))
    return ax


def plot_ranking(table: pd.DataFrame, trait: str, confidence: float, ax: Axes | None) -> Axes:
    ax, ranks = axes(ax), np.arange(1, len(table) + 1)
    ax.axhline(0, color=MUTED, linewidth=0.8)
    few, recorded = len(table) <= MAX_NAMED_LINES, (table["records"] > 0).to_numpy()
    for label, color, chosen in (("with records", MAIN, recorded), ("without", ACCENT, ~recorded)):
        if chosen.any():
            own = table[chosen]
            ax.vlines(
                ranks[chosen], own["lower"], own["upper"], color, lw=1 if few else 0.6, alpha=0.4
            )
            ax.plot(
                ranks[chosen], own["estimate"], "o", color=color, ms=5 if few else 2, label=label
            )
    if few:
        ax.set_xticks(ranks, [literal(name) for name in table.index], rotation=90)
    if not recorded.all():
        ax.legend(frameon=False, markerscale=1 if few else 2.5)
    label = f"Breeding value for {literal(trait)}, with {confidence:.0%} interval"
    ax.set(xlabel="Line" if few else "Rank", ylabel=label)
    return ax


def plot_cross_validation(
    predicted: pd.DataFrame, observed: pd.DataFrame, abilities: pd.Series, ax: Axes | None
) -> Axes:
    ax, several = axes(ax), len(abilities) > 1
    for (trait, ability), (color, marker) in zip(abilities.items(), group_styles(), strict=False):
        x, y = (
            table[trait] / (observed[trait].std() if several else 1)
            for table in (predicted, observed)
        )
        label = f"{literal(trait)}, r = {two_decimals(ability)}"
        ax.scatter(x, y, 12, color=color, marker=marker, alpha=0.6, linewidths=0, label=label)
    ax.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
    unit = " (standard deviations)" if several else ""
    ax.set(
        xlabel=f"Prediction without the line's records{unit}",
        ylabel=f"Record less fixed effects{unit}",
    )
    ax.legend(frameon=False, markerscale=1.5)
    return ax
