"""Figures of mixed models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter

from phenokit import _core
from phenokit.plot import (
    CONTINUOUS,
    MAIN,
    MUTED,
    axes,
    color_groups,
    line_style,
    literal,
    variable_name,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.mixed.trajectories import SubjectTrajectories


def plot_shares(shares: pd.Series, ax: Axes | None) -> Axes:
    ax, rows = axes(ax), np.arange(len(shares))[::-1]
    bars = ax.barh(rows, shares, 0.6, color=[MAIN] * (len(shares) - 1) + [MUTED])
    ax.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3)
    ax.set_yticks(rows, [literal(name) for name in shares.index])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xlabel("Share of variance")
    ax.margins(x=0.15)
    return ax


def plot_trajectories(
    paths: SubjectTrajectories, group: str, x: str, response: str, color: Any, ax: Axes | None
) -> Axes:
    ax, count = axes(ax), len(paths.subjects)
    values = paths.values.reshape(count, len(paths.points), -1)
    mean = paths.population.reshape(values.shape).mean(axis=0, keepdims=True)
    both = np.concatenate([values, mean])
    if values.shape[2] == 1:
        numeric = paths.points.dtype.kind in "iuf"
        along = paths.points if numeric else np.arange(len(paths.points))
        lines = np.stack(np.broadcast_arrays(along, both[..., 0]), axis=-1)
        if not numeric:
            ax.set_xticks(along, [literal(point) for point in paths.points])
        ax.set(xlabel=literal(x), ylabel=literal(response))
    else:
        centre, centred = _core.center(values.reshape(-1, values.shape[2]))
        _, directions, squares = _core.principal_axes(centred)
        lines = (both - centre) @ np.pad(directions, [(0, 0), (0, 2)])[:, :2]
        first, second = np.append(squares / squares.sum(), [0, 0])[:2]
        ax.set(xlabel=f"PC1 of the predictions ({first:.0%})", ylabel=f"PC2 ({second:.0%})")
        ax.set_aspect("equal", "datalim")
        if len(paths.points) > 1:
            arrow = {"arrowstyle": "-|>", "color": "black", "mutation_scale": 18, "shrinkB": 0}
            ax.annotate("", lines[-1, -1], lines[-1, -2], arrowprops=arrow)
    alpha = float(np.clip(5 / np.sqrt(count), 0.15, 0.8))
    for number, own in enumerate(color_groups(color, paths.subjects, count)):
        drawn = LineCollection(
            list(lines[own.rows]), linewidths=1, linestyles=line_style(number), alpha=alpha
        )
        if isinstance(own.color, str):
            drawn.set(color=own.color, label=literal(own.label or f"Each {group}"))
        else:
            drawn.set(array=own.color.values, cmap=CONTINUOUS)
            ax.figure.colorbar(drawn, ax=ax, label=literal(variable_name(color) or ""))
        ax.add_collection(drawn)
    label = "Fixed effects" + ("" if values.shape[2] == 1 else f", as {literal(x)} rises")
    ax.plot(*lines[-1].T, color="black", linewidth=2.2, label=label)
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    return ax
