"""Null distributions beside their observed values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from phenokit.data import Floats
from phenokit.errors import InputError, unknown
from phenokit.plot import ACCENT, MUTED, axes, literal

FITTING_ROWS, INCHES_PER_ROW = 4, 0.8
MOST_ROWS = 25


def plot_nulls(
    null: pd.DataFrame,
    p: Mapping[Any, float] | pd.Series,
    label: str,
    ax: Axes | None,
    *,
    only: str | None = None,
) -> Axes:
    """One histogram for each column of `null`, whose row 0 is observed, stacked on one axis."""
    if only is not None and only not in null:
        raise unknown("term", only, list(null))
    null = (null if only is None else null[[only]]).replace(np.inf, np.nan).dropna(axis="columns")
    if len(null) < 2 or null.empty:
        raise InputError("there is no null distribution to draw; run the test with permutations")
    new, ax = ax is None, axes(ax)
    if new and null.shape[1] > FITTING_ROWS:
        ax.figure.set_figheight(min(0.8 + INCHES_PER_ROW * null.shape[1], 200))  # type: ignore[union-attr]
    values = null.to_numpy()
    # A value far beyond some null would otherwise squeeze that histogram to a line.
    logarithmic = values.min() > 0 and values.max() > 5 * values[1:].max(axis=0).min()
    scaled = np.log(values) if logarithmic else values
    least_width = 1e-3 * max(np.ptp(scaled), 1e-3 * np.abs(scaled).max())
    for height, (name, column) in zip(range(null.shape[1] - 1, -1, -1), null.items(), strict=True):
        observed, random = column.iloc[0], column.to_numpy()[1:]
        random = np.log(random) if logarithmic else random
        # Draws that differ by rounding alone have no room for bins.
        spare = max(least_width - np.ptp(random), 0) / 2
        counts, edges = np.histogram(random, 40, (random.min() - spare, random.max() + spare))
        tops = height + 0.8 * counts / counts.max()
        ax.stairs(
            tops, np.exp(edges) if logarithmic else edges, baseline=height, fill=True, color=MUTED
        )
        ax.vlines(observed, height, height + 0.8, color=ACCENT, linewidth=2)
        note = f"P = {p[str(name)]:.3g}"
        ax.annotate(note, (observed, height + 0.8), (0, 2), textcoords="offset points", ha="center")
    if logarithmic:
        ax.set_xscale("log")
    ax.set_yticks(np.arange(null.shape[1])[::-1] + 0.4, [literal(name) for name in null])
    ax.tick_params(axis="y", length=0)
    ax.margins(x=0.12)
    ax.set(xlabel=f"{label} (grey: null; line: observed)", ylim=(0, null.shape[1]))
    return ax


def plot_variants(pooled: pd.Series, values: Floats, ax: Axes | None) -> Axes:
    """Each row's value in every variant, and pooled. Only the first rows are drawn."""
    shown = np.flatnonzero(pooled.notna())[:MOST_ROWS]
    ax, rows = axes(ax), np.arange(len(shown))
    heights = rows + np.linspace(-0.25, 0.25, len(values))[:, None]
    ax.plot(values[:, shown].ravel(), heights.ravel(), ".", color=MUTED, label="Each")
    ax.plot(pooled.iloc[shown], rows, "o", color=ACCENT, label="Pooled")
    names = [", ".join(map(str, x)) if isinstance(x, tuple) else x for x in pooled.index[shown]]
    ax.set_yticks(rows, [literal(name) for name in names])
    ax.set(xlabel=literal(pooled.name), ylim=(len(rows) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax
