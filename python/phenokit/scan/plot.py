"""Manhattan and QQ plots. Of points that would cover each other, one is drawn."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from phenokit.data import Floats, Indices
from phenokit.errors import whole_number
from phenokit.plot import ACCENT, MAIN, MUTED, PALETTE, axes, literal

COLUMNS, ROWS = 1200, 300
"""The cells, each of which shows one point."""
GAP = 0.2
"""Between chromosomes, as a share of their mean length."""
HEIGHT = r"$-\log_{10} P$"


def _thinned(x: Floats, y: Floats) -> Indices:
    """The highest point of each cell."""
    cells = np.zeros(len(x), np.int64)
    for own, count in ((x, COLUMNS), (y, ROWS)) if len(x) else ():
        cells = cells * (count + 1) + ((own - own.min()) / (np.ptp(own) or 1) * count).astype(int)
    highest = np.full((COLUMNS + 1) * (ROWS + 1), -np.inf)
    np.maximum.at(highest, cells, y)
    rows = np.flatnonzero(y == highest[cells])
    return rows[np.unique(cells[rows], return_index=True)[1]]


def _points(ax: Axes, x: Floats, y: Floats, color: str, size: float) -> None:
    ax.plot(x, y, "o", color=color, ms=size, mew=0, rasterized=len(x) > 2000)


def _along_genome(table: pd.DataFrame, ax: Axes) -> tuple[Floats, Indices]:
    """Each marker's place on the axis, which this labels, and the number of its chromosome."""
    if "position" not in table:
        ax.set_xlabel("Marker")
        return np.arange(len(table), dtype=float), np.zeros(len(table), np.int64)
    chromosomes = table["chromosome"].cat.remove_unused_categories()
    codes, names = chromosomes.cat.codes.to_numpy().astype(np.int64), chromosomes.cat.categories
    positions = table["position"].fillna(0)
    if not positions.any():
        positions = positions.groupby(codes).cumcount()
    if len(names) == 1:
        ax.set_xlabel(f"Position on chromosome {literal(names[0])}")
        return positions.to_numpy(float), codes
    first, last = positions.groupby(codes).agg(["min", "max"]).to_numpy(float).T
    lengths = last - first
    widths = lengths + GAP * (lengths.mean() or 1)
    starts = widths.cumsum() - widths
    ticks, reach = [], -np.inf
    for middle, name in zip(starts + lengths / 2, names, strict=True):
        half = widths.sum() * (len(name) + 0.5) / 200
        if middle - half > reach:
            ticks.append((middle, literal(name)))
            reach = middle + half
    ax.set_xticks(*zip(*ticks, strict=True), fontsize="small")
    ax.set_xlabel("Chromosome")
    return positions.to_numpy(float) + (starts - first)[codes], codes


def plot_manhattan(
    table: pd.DataFrame, peaks: pd.DataFrame, threshold: float, rule: str, label: int, ax: Any
) -> Axes:
    label, is_new = whole_number("label", label, 0, 100), ax is None
    ax = axes(ax)
    if is_new:
        ax.figure.set_size_inches(9, 3.6)
    (x, codes), y = _along_genome(table, ax), -np.log10(table["p"].to_numpy())
    rows = np.flatnonzero(~np.isnan(y))
    rows, size = rows[_thinned(x[rows], y[rows])], 3.5 if len(rows) < 20_000 else 2.5
    for parity, color in enumerate((MAIN, PALETTE[5])):
        own = rows[codes[rows] % 2 == parity]
        _points(ax, x[own], y[own], color, size)
    best, line = table.index.get_indexer(peaks.index), -np.log10(threshold)
    _points(ax, x[best], y[best], ACCENT, 5)
    ax.axhline(line, color=ACCENT, ls="--", lw=0.8, label=f"5% genome-wide, by {rule}")
    top, width = 1.12 * y[rows].max(initial=max(line, 1)), np.ptp(x) or 1
    named: list[int] = []
    for row in best[:label]:
        if all(abs(x[row] - x[i]) > width / 9 or abs(y[row] - y[i]) > top / 14 for i in named):
            named.append(row)
            side = ("left", "center", "right")[
                np.digitize((x[row] - x.min()) / width, [0.04, 0.96])
            ]
            place: dict[str, Any] = {"textcoords": "offset points", "ha": side, "fontsize": 8}
            ax.annotate(literal(table.index[row]), (x[row], y[row]), (0, 5), **place)
    ax.set(ylabel=HEIGHT, ylim=(0, top))
    ax.margins(x=0.01)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def plot_qq(p: Floats, inflation: float, ax: Any) -> Axes:
    from scipy.special import betaincinv

    ax, y = axes(ax), -np.log10(np.sort(p[~np.isnan(p)]))
    count = max(len(y), 1)
    x = -np.log10((np.arange(len(y)) + 0.5) / count)
    ranks = np.unique(np.geomspace(1, count, 200).round())
    middle = -np.log10((ranks - 0.5) / count)
    band = -np.log10(betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
    ax.fill_between(middle, *band, color=MUTED, alpha=0.3, lw=0, label="95% for unlinked markers")
    ax.plot(middle, middle, color=MUTED, lw=0.8)
    rows = _thinned(x, y)
    _points(ax, x[rows], y[rows], MAIN, 3.5)
    ax.set(xlabel=f"Expected {HEIGHT}", ylabel=f"Observed {HEIGHT}", xlim=(0, None), ylim=(0, None))
    ax.legend(title=f"λ = {inflation:.3f}", loc="upper left", frameon=False, alignment="left")
    return ax
