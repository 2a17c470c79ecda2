"""Diagnostic plots of a linear model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from phenokit.data import Floats
from phenokit.errors import check_choice
from phenokit.linalg import first_scores
from phenokit.plot.style import MAIN, MUTED, axes, literal

# From left to right, so that the names of neighbours do not collide.
NAME_PLACES = (((-4, 2), "right"), ((0, 5), "center"), ((4, -7), "left"))


def name_most_unusual(ax: Axes, x: Floats, y: Floats, unusual: Floats, names: Any) -> None:
    rows = sorted(np.argsort(unusual)[-len(NAME_PLACES) :], key=x.__getitem__)
    for row, (offset, side) in zip(rows, NAME_PLACES, strict=False):
        style: dict[str, Any] = {"textcoords": "offset points", "ha": side, "fontsize": 8}
        ax.annotate(literal(names[row]), (x[row], y[row]), offset, **style)


def plot_residuals(
    residuals: Floats, fitted: Floats, leverage: Floats, names: Any, kind: str, ax: Axes | None
) -> Axes:
    """`residuals` are whitened, and `names` label their rows."""
    check_choice("kind", kind, ("residuals", "leverage", "qq"))
    single = residuals.shape[1] == 1
    variance = np.square(residuals).sum() / (1 - leverage).sum()
    typical = np.sqrt(variance * np.maximum(1 - leverage, 1e-12))
    size = residuals[:, 0] if single else np.linalg.norm(residuals, axis=1)
    y = np.divide(size, typical, out=np.zeros_like(size), where=typical > 0)
    unusual = np.abs(y)
    ax = axes(ax)
    if kind == "qq":
        x = ndtri((np.argsort(np.argsort(y)) + 0.5) / len(y))
        ax.axline((0, y.mean()), slope=y.std(), color=MUTED, linewidth=1)
        ax.set_xlabel("Normal quantile")
    else:
        ax.axhline(0 if single else 1, color=MUTED, linewidth=1)
        if kind == "leverage":
            x, unusual = leverage, y**2 * leverage / np.maximum(1 - leverage, 1e-12)
            ax.set_xlabel("Leverage")
        else:
            x = fitted[:, 0] if single else first_scores(fitted - fitted.mean(axis=0))
            ax.set_xlabel("Fitted value" if single else "Fitted values, first principal component")
    ax.scatter(x, y, s=18, color=MAIN, linewidths=0)
    ax.set_ylabel("Standardised residual" + ("" if single else " length"))
    name_most_unusual(ax, x, y, unusual, names)
    return ax
