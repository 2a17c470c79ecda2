"""Diagnostic plots of a linear model."""

from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import check_choice
from phenokit.plot.style import MAIN, MUTED, axes, literal
from phenokit.rrpp.problem import Problem

NAMED = 3


def _first_component(centred: Floats) -> Floats:
    scores = _core.principal_axes(centred)[0]
    return scores[:, 0] if scores.shape[1] else np.zeros(len(centred))


def plot_diagnostics(problem: Problem, kind: str, ax: Axes | None) -> Axes:
    solution, names = problem.solution, problem.frame.index()
    return plot_residuals(solution.residuals, problem.fitted(), solution.leverage, names, kind, ax)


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
        ranks = np.argsort(np.argsort(y))
        x = np.array([NormalDist().inv_cdf((rank + 0.5) / len(y)) for rank in ranks])
        ax.axline((0, y.mean()), slope=y.std(), color=MUTED, linewidth=1)
        ax.set_xlabel("Normal quantile")
    else:
        ax.axhline(0 if single else 1, color=MUTED, linewidth=1)
        if kind == "leverage":
            x, unusual = leverage, y**2 * leverage / np.maximum(1 - leverage, 1e-12)
            ax.set_xlabel("Leverage")
        else:
            x = fitted[:, 0] if single else _first_component(fitted - fitted.mean(axis=0))
            ax.set_xlabel("Fitted value" if single else "Fitted values, first principal component")
    ax.scatter(x, y, s=18, color=MAIN, linewidths=0)
    ax.set_ylabel("Standardised residual" + ("" if single else " length"))
    for row in np.argsort(unusual)[-NAMED:]:
        ax.annotate(
            literal(names[row]), (x[row], y[row]), (4, 2), textcoords="offset points", fontsize=8
        )
    return ax
