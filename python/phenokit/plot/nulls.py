"""Null distributions beside their observed values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from phenokit.errors import InputError, unknown
from phenokit.plot.style import ACCENT, MUTED, axes, literal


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
    ax = axes(ax)
    values = null.to_numpy()
    # An observed value far beyond its null would otherwise squeeze the histograms to a line.
    logarithmic = values.min() > 0 and values.max() > 5 * values[1:].max()
    for height, (name, column) in zip(range(null.shape[1] - 1, -1, -1), null.items(), strict=True):
        observed, random = column.iloc[0], column.to_numpy()[1:]
        counts, edges = np.histogram(np.log(random) if logarithmic else random, bins=40)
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
