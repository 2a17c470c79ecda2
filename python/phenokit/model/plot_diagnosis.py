"""Quantile residuals, and the variance against the mean."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv, ndtri

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice
from phenokit.family import Rows
from phenokit.model.dependence import Dependence
from phenokit.plot import ACCENT, MAIN, MUTED, PALETTE, axes, name_most_unusual, scatter

QUARTILES = (0.25, 0.5, 0.75)
MOST_BARS = 100


def _bins(x: np.ndarray, each: int) -> list[np.ndarray]:
    """Rows in order of `x`, in groups of about `each`, or larger ones if there would be many."""
    return np.array_split(np.argsort(x, kind="stable"), int(np.clip(len(x) // each, 1, 15)))


def _points(ax: Axes, x: np.ndarray, y: Floats, residuals: pd.DataFrame) -> None:
    outlier = residuals["outlier"].to_numpy()
    scatter(ax, x[~outlier], y[~outlier])
    if outlier.any():
        ax.plot(x[outlier], y[outlier], "*", color=ACCENT, markersize=8, label="Outlier")


def _qq(residuals: pd.DataFrame, ax: Axes) -> None:
    n, observed = len(residuals), residuals["quantile"].to_numpy()
    ranks = np.linspace(1, n, min(n, 200))
    band = betaincinv(ranks, n + 1 - ranks, [[0.025], [0.975]])
    ax.fill_between(
        ranks / (n + 1), *band, color=MUTED, alpha=0.25, linewidth=0, label="95% pointwise"
    )
    ax.axline((0, 0), slope=1, color=MUTED, linewidth=1)
    _points(ax, (np.argsort(np.argsort(observed)) + 1) / (n + 1), observed, residuals)
    ax.set(xlabel="Uniform quantile", ylabel="Quantile residual")


def _against_fit(residuals: pd.DataFrame, ax: Axes) -> None:
    x, y = residuals["fitted"].rank(pct=True).to_numpy(np.float64), residuals["quantile"].to_numpy()
    _points(ax, x, y, residuals)
    for level in QUARTILES:
        ax.axhline(level, color=MUTED, linewidth=1, linestyle="--")
    bins = _bins(x, 25)
    lines = ax.plot(
        [x[rows].mean() for rows in bins],
        [np.quantile(y[rows], QUARTILES) for rows in bins],
        color="black",
        linewidth=1.3,
    )
    lines[0].set_label("Quartiles")
    ax.set(xlabel="Rank of the fitted value", ylabel="Quantile residual")


def _against_leverage(residuals: pd.DataFrame, ax: Axes) -> None:
    x, y = residuals["leverage"].to_numpy(), residuals["normal"].to_numpy()
    ax.axhline(0, color=MUTED, linewidth=1)
    ax.axhspan(*ndtri([0.025, 0.975]), color=MUTED, alpha=0.15, linewidth=0)
    _points(ax, x, y, residuals)
    name_most_unusual(ax, x, y, y**2 * x / np.maximum(1 - x, 1e-6) ** 2, residuals.index)
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="Leverage", ylabel="Normal score of the residual")


def _variance(rows: Rows, ax: Axes) -> None:
    mean, squares = rows.mean, (rows.responses.y - rows.mean) ** 2
    bins = _bins(mean, 12)
    x, observed, modelled = (
        np.array([v[group].mean() for group in bins]) for v in (mean, squares, rows.variance)
    )
    error = np.array([squares[group].std() / len(group) ** 0.5 for group in bins])
    ax.errorbar(
        x, observed, error, fmt="o", color=MAIN, linewidth=1, label="Observed ± SE", zorder=3
    )
    ax.plot(x, modelled, color="black", linewidth=1.5, label="This model")
    if rows.family.traits.support == "count":
        # Weighted moment estimates, as Ver Hoef and Boveng (2007) compare them.
        along, safe = np.linspace(0, x.max(), 100), np.maximum(mean, 1e-9)
        phi, clumping = (squares / safe).mean(), max((squares / safe - 1).sum() / safe.sum(), 0)
        ax.plot(along, phi * along, "--", color=ACCENT, label="Quasi-Poisson: linear")
        ax.plot(
            along,
            along + clumping * along**2,
            "-.",
            color=PALETTE[2],
            label="Negative binomial: quadratic",
        )
    ax.set(xlabel="Fitted mean", ylabel="Mean squared residual", ylim=(0, None))


def _rootogram(rows: Rows, ax: Axes) -> None:
    y = rows.responses.y
    counts = np.arange(min(max(y.max(), 2), MOST_BARS) + 1)[int(rows.family.zeros == "truncated") :]
    expected = np.sqrt([np.exp(rows.with_response(x).log_density()).sum() for x in counts.tolist()])
    observed = np.sqrt([np.sum(y == x) for x in counts])
    ax.bar(counts, observed, bottom=expected - observed, color=MAIN, alpha=0.6, label="Observed")
    ax.plot(counts, expected, "o-", color="black", markersize=3, linewidth=1.3, label="Expected")
    ax.axhline(0, color=MUTED, linewidth=1)
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", integer=True)
    beyond = int(np.sum(y > counts[-1]))
    ax.set(xlabel="Count" + f" ({beyond:,} higher)" * bool(beyond), ylabel="√ frequency")


def plot_dependence(found: Dependence, ax: Axes | None) -> Axes:
    ax, table, along = axes(ax), found.table, found.along
    where = ", ".join(along.axes) + f", within {':'.join(along.blocks)}" * bool(along.blocks)
    if found.is_serial:
        # Where there is correlation, it inflates the products' spread at short lags.
        band = 1.96 * (table["se"] * np.sqrt(table["pairs"])).min() / np.sqrt(table["pairs"])
        edges = np.append(table.index - 0.5, len(table) + 0.5)
        ax.stairs(
            band,
            edges,
            baseline=-band,
            fill=True,
            color=MUTED,
            alpha=0.25,
            label="95% if independent",
        )
        ax.axhline(0, color=MUTED, linewidth=1)
        ax.vlines(table.index, 0, table["correlation"], color=MAIN)
        ax.plot(table.index, table["correlation"], "o", color=MAIN)
        ax.locator_params(axis="x", integer=True)
        labels = f"Lag, in steps along {where}", "Autocorrelation of the residuals"
    else:
        ax.axhline(1, color=MUTED, linewidth=1, linestyle="--", label="If independent")
        ax.plot(table.index, table["semivariance"], "o-", color=MAIN)
        ax.set(xlim=(0, None), ylim=(0, 1.1 * max(table["semivariance"].max(), 1)))
        labels = f"Distance in {where}", "Semivariance / variance of the residuals"
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set_ylabel(labels[1])
    ax.legend(
        frameon=False, fontsize="small", loc="upper right" if found.is_serial else "lower right"
    )
    return ax


def plot_diagnosis(residuals: pd.DataFrame, rows: Rows, kind: str, ax: Axes | None) -> Axes:
    plots = {"qq": _qq, "residuals": _against_fit, "leverage": _against_leverage}
    check_choice("kind", kind, (*plots, "variance", "rootogram", "autocorrelation", "variogram"))
    if kind == "rootogram" and rows.family.traits.support != "count":
        raise InputError('a rootogram is for a family of counts; use kind="qq"')
    ax = axes(ax)
    if kind == "variance":
        _variance(rows, ax)
    elif kind == "rootogram":
        _rootogram(rows, ax)
    else:
        plots[kind](residuals, ax)
    if ax.get_legend_handles_labels()[0]:
        above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2}
        place: dict[str, Any] = {"loc": "upper left"} if kind == "variance" else above
        ax.legend(frameon=False, fontsize="small", **place)
    return ax
