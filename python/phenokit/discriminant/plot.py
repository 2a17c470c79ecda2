"""Figures of the classifiers."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from phenokit.data import Floats
from phenokit.discriminant.ranking import Evidence
from phenokit.plot import PALETTE, axes, literal


def plot_feature(
    ax: Axes | None, evidence: Evidence, row: int, name: object, strips: list[Floats], equal: bool
) -> Axes:
    """The figure of `MultiDA.plot`. `strips` holds each class's values, or none."""
    ax = axes(ax)
    scale, counts, blocks = evidence.scale[row], evidence.counts, evidence.blocks(row)
    means = evidence.center[row] + scale * evidence.means[row]
    spreads = scale * np.sqrt(evidence.squares[row] / np.maximum(counts - 1, 1))
    sizes = np.array([counts[group].sum() for _, group in blocks])
    about_group = [
        evidence.squares[row] + counts * (evidence.means[row] - m) ** 2 for m, _ in blocks
    ]
    squares = np.array([x[group].sum() for x, (_, group) in zip(about_group, blocks, strict=True)])
    variances = np.full(len(blocks), squares.sum() / sizes.sum()) if equal else squares / sizes
    widths = scale * np.sqrt(np.maximum(variances, 1e-4))
    peak = 1 / (widths.min() * np.sqrt(2 * np.pi))
    step = peak * min(0.14, 1.2 / len(counts))
    ticks: dict[float, str] = {}
    for (mean, group), width, color in zip(blocks, widths, cycle(PALETTE)):
        z = np.linspace(-3.5, 3.5, 141)
        x = evidence.center[row] + scale * mean + width * z
        density = np.exp(-(z**2) / 2) / (width * np.sqrt(2 * np.pi))
        ax.fill_between(x, density, color=color, alpha=0.22, linewidth=0)
        ax.plot(x, density, color=color)
        for k in group:
            height = -step * (len(ticks) + 1)
            ticks[height] = literal(evidence.labels[k])
            ax.plot(strips[k], np.full(len(strips[k]), height), "|", color=color, ms=8, alpha=0.7)
            ax.errorbar(means[k], height, xerr=spreads[k], fmt="o", color=color, ms=5, lw=1.2)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(min(ticks) - 0.8 * step, 1.08 * peak)
    ax.set_ylabel("Fitted density", y=1 - 0.54 * peak / np.ptp(ax.get_ylim()))
    ax.set_xlabel(literal(name if isinstance(name, str) else f"Feature {name}"))
    ax.set_title(f"Weight of this grouping: {evidence.weights[row]:.4f}", fontsize="medium")
    return ax
