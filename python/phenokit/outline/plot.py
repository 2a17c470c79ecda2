"""Figures that help to choose the number of harmonics."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from phenokit.data import Floats
from phenokit.plot import ACCENT, MAIN, MUTED, Layer, Lines, Scene, axes
from phenokit.shape import outline_path

COLUMNS = 4


def plot_errors(power: pd.DataFrame, chosen: int, ax: Axes | None) -> Axes:
    """The distance from the true outlines, against the number of harmonics."""
    ax, errors = axes(ax), power[["worst_error", "error"]].clip(lower=1e-8)
    ax.plot(errors["worst_error"], "o-", color=ACCENT, ms=3, lw=1.2, label="Worst outline")
    ax.plot(errors["error"], "o-", color=MAIN, ms=3, lw=1.2, label="Median outline")
    ax.axvline(chosen, color=MUTED, linestyle="--", linewidth=1, zorder=0, label=f"{chosen} kept")
    ax.set(xlabel="Harmonics", ylabel="Distance from the outline, over its radius", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.legend(frameon=False)
    return ax


def plot_series(series: Floats, chosen: int, ax: Axes | None) -> Axes:
    """One outline with more and more harmonics, each over the fullest that is known."""
    others = [count for count in (1, 2, 4, 8, 16, 32, 6, 12, 3) if count != chosen]
    counts = sorted([chosen, *[x for x in others if x <= len(series)][: 2 * COLUMNS - 1]])
    full = outline_path(series)
    low, high = full.min(axis=0), full.max(axis=0)
    cell = high - low + np.array([0.2, 0.4]) * (high - low).max()
    places = [cell * [i % COLUMNS, -(i // COLUMNS)] for i in range(len(counts))]
    layers: list[Layer] = [Lines(np.array([full + place for place in places]), "#BBBBBB", 2.2)]
    for count, place in zip(counts, places, strict=True):
        color = ACCENT if count == chosen else MAIN
        layers.append(Lines((outline_path(series[:count]) + place)[None], color, 1.1))
    drawn: Axes = Scene(layers).draw(ax)
    for count, (x, y) in zip(counts, places, strict=True):
        words = f"{count} (kept)" if count == chosen else str(count)
        below = y + low[1] - 0.07 * cell[1]
        drawn.text(x + (low[0] + high[0]) / 2, below, words, ha="center", va="top")
    return drawn
