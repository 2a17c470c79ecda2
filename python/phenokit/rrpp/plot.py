"""Figures of the questions that follow an ANOVA."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Ellipse

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import check_choice
from phenokit.plot import (
    ACCENT,
    CONTINUOUS,
    MAIN,
    MUTED,
    axes,
    group_styles,
    literal,
    plot_residuals,
)
from phenokit.rrpp.problem import Problem

MOST_ANNOTATED = 12
SCORES = {
    "regression_score": "Regression score",
    "predicted_line": "Predicted values, first principal component",
    "cac": "Common allometric component",
}
CRITERIA = {"z": "Z", "loglik": "Log-likelihood", "aic": "AIC", "aicc": "AICc", "bic": "BIC"}
CRITERIA |= {f"delta_{x}": f"{CRITERIA[x]} above the best" for x in ("aic", "aicc", "bic")}


def _legend(ax: Axes, title: str | None = None) -> None:
    ax.legend(title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _note(ax: Axes, text: object, at: Any) -> None:
    ax.annotate(literal(text), tuple(at), (5, 5), textcoords="offset points", fontsize=8)


def _principal_plane(ax: Axes, deviations: Floats, of: str) -> Floats:
    """Label the axes, and give the projection onto them; with one dimension, the second is zero."""
    _, directions, squares = _core.principal_axes(deviations)
    shares = np.append(squares, [0, 0]) / (squares.sum() or 1)
    ax.set(xlabel=f"PC1 of {of} ({shares[0]:.1%})", ylabel=f"PC2 of {of} ({shares[1]:.1%})")
    ax.set_aspect("equal", adjustable="datalim")
    ax.locator_params(nbins=5)
    return np.hstack([directions, np.zeros((len(directions), 2))])[:, :2]


def plot_pairs(
    table: pd.DataFrame, letters: pd.Series, label: str, level: float, ax: Axes | None
) -> Axes:
    ax, count = axes(ax), len(letters)
    columns, rows = np.triu_indices(count, 1)
    matrix = np.full((count - 1, count - 1), np.nan)
    matrix[rows - 1, columns] = values = table["statistic"].to_numpy()
    image = ax.imshow(matrix, cmap=CONTINUOUS, vmin=0)
    ax.figure.colorbar(image, ax=ax, label=literal(label), shrink=0.8)
    stars = np.where(table["p_adjusted"] <= level + 1e-12, "*", "")
    size = 9 if count <= 5 else 7
    for row, column, value, star in zip(
        (rows - 1).tolist(), columns.tolist(), values, stars, strict=True
    ):
        text = (
            f"{value:.{3 if count <= 5 else 2}g}{star}"
            if count <= MOST_ANNOTATED // 2 + 2
            else star
        )
        shade = "black" if value > 0.6 * values.max() else "white"
        ax.text(column, row, text, ha="center", va="center", color=shade, fontsize=size)
    names = [literal(f"{group} ({marks})" if marks else group) for group, marks in letters.items()]
    ax.set_xticks(range(count - 1), names[:-1], rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(count - 1), names[1:])
    if table["p_adjusted"].notna().any():
        ax.set_title(f"* adjusted P ≤ {level:.2g}", loc="right", fontsize=9)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def plot_disparity(
    squares: Floats, codes: Indices, variance: pd.Series, letters: pd.Series, ax: Axes | None
) -> Axes:
    ax, positions = axes(ax), np.arange(len(variance))
    jitter = (np.arange(len(codes)) * 0.618034 % 1 - 0.5) * 0.4
    ax.scatter(codes + jitter, squares, s=14, color=MAIN, alpha=0.6, linewidths=0)
    ax.hlines(variance, positions - 0.35, positions + 0.35, color=ACCENT, linewidth=2.5)
    for position, marks in enumerate(letters if len(letters) > 1 else ()):
        ax.text(position, 1, marks, transform=ax.get_xaxis_transform(), ha="center", va="bottom")
    crowded = len(variance) * max(map(len, variance.index)) > 36
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(
        positions,
        [literal(name) for name in variance.index],
        **(slanted if crowded else {}),
    )
    ax.set(
        ylabel="Squared residual length (line: variance)",
        ylim=(0, None),
        xlim=(-0.6, len(positions) - 0.4),
    )
    return ax


def plot_trajectories(
    paths: Floats,
    specimens: Floats,
    codes: Indices,
    groups: Sequence[str],
    points: Sequence[str],
    ax: Axes | None,
) -> Axes:
    ax, centre = axes(ax), paths.mean(axis=(0, 1))
    plane = _principal_plane(ax, (paths - centre).reshape(-1, len(centre)), "the paths")
    scores = (specimens - centre) @ plane
    for code, (name, (color, marker)) in enumerate(zip(groups, group_styles(), strict=False)):
        path = (paths[code] - centre) @ plane
        ax.scatter(
            scores[codes == code, 0],
            scores[codes == code, 1],
            s=12,
            color=color,
            marker=marker,
            alpha=0.25,
            linewidths=0,
        )
        ax.plot(*path.T, color=color, marker=marker, linewidth=2, label=literal(name))
        arrow = {"arrowstyle": "-|>", "color": color, "linewidth": 0, "mutation_scale": 20}
        ax.annotate("", tuple(path[-2:].mean(axis=0)), tuple(path[-2]), arrowprops=arrow)
    if len(points) <= MOST_ANNOTATED:
        # All paths have the same points, so they are named once, where they lie furthest apart.
        drawn = (paths - centre) @ plane
        roomiest = np.linalg.norm(np.diff(drawn, axis=1), axis=2).min(axis=1).argmax()
        for point, at in zip(points, drawn[roomiest], strict=True):
            _note(ax, point, at)
    _legend(ax)
    return ax


def plot_allometry(scores: pd.DataFrame, kind: str, size: str, ax: Axes | None) -> Axes:
    check_choice("kind", kind, (*SCORES, "null"))
    ax, groups = axes(ax), scores.groupby("group", observed=True)
    for (name, rows), (color, marker) in zip(groups, group_styles(), strict=False):
        x, y = rows["size"].to_numpy(), rows[kind].to_numpy()
        ax.scatter(x, y, s=22, color=color, marker=marker, linewidths=0, label=literal(name))
        if np.ptp(x) > 0:
            centred, ends = x - x.mean(), np.array([x.min(), x.max()])
            line = y.mean() + (ends - x.mean()) * (centred @ y) / (centred @ centred)
            ax.plot(ends, line, color=color, linewidth=1)
    ax.set(xlabel=literal(size), ylabel=SCORES[kind])
    if len(groups) > 1:
        _legend(ax)
    return ax


def plot_intervals(values: Floats, names: Sequence[str], variable: str, ax: Axes | None) -> Axes:
    ax, (fit, _, lower, upper) = axes(ax), values
    ax.hlines(np.arange(len(fit)), lower, upper, color=MAIN)
    ax.plot(fit, np.arange(len(fit)), "o", color=MAIN)
    if len(names) <= 3 * MOST_ANNOTATED:
        ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set(xlabel=literal(variable), ylim=(len(fit) - 0.5, -0.5))
    return ax


def plot_regions(
    scores: Floats, covariances: Floats, confidence: float, names: Sequence[str], ax: Axes | None
) -> Axes:
    ax, radius = axes(ax), np.sqrt(-2 * np.log1p(-confidence))
    for centre, covariance, name, (color, marker) in zip(
        scores, covariances, names, group_styles(), strict=False
    ):
        variances, directions = linalg.eigh(covariance)
        width, height = 2 * radius * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        ax.add_patch(Ellipse(tuple(centre), width, height, angle=angle, color=color, alpha=0.2))
        ax.plot(*centre, marker, color=color, label=literal(name))
    ax.set(xlabel="PC1 of the predictions", ylabel="PC2 of the predictions")
    ax.set_aspect("equal", adjustable="datalim")
    ax.locator_params(nbins=5)
    if len(names) <= MOST_ANNOTATED:
        _legend(ax, f"{100 * confidence:g}% regions")
    return ax


def plot_replicates(
    deviations: Floats, subjects: Factor, replicates: Factor, ax: Axes | None
) -> Axes:
    ax = axes(ax)
    scores = deviations @ _principal_plane(ax, deviations, "all measurements")
    spokes = np.stack([scores, subjects.means(scores)[subjects.codes]], axis=1)
    ax.add_collection(LineCollection(list(spokes), colors=MUTED, linewidths=1, zorder=0))
    for code, (name, (color, marker)) in enumerate(
        zip(replicates.labels, group_styles(), strict=False)
    ):
        chosen = scores[replicates.codes == code]
        ax.scatter(
            chosen[:, 0],
            chosen[:, 1],
            s=18,
            color=color,
            marker=marker,
            linewidths=0,
            label=literal(name),
        )
    _legend(ax, "Replicate")
    return ax


def plot_criterion(table: pd.DataFrame, column: str, ax: Axes | None) -> Axes:
    check_choice("by", column, list(table))
    ax, rows = axes(ax), np.arange(len(table))
    ax.plot(table[column], rows, "o", color=MAIN)
    ax.set_yticks(rows, [literal(name) for name in table.index])
    ax.grid(axis="y", color=MUTED, alpha=0.3)
    ax.set(xlabel=CRITERIA.get(column, column), ylim=(len(rows) - 0.5, -0.5))
    return ax


def plot_diagnostics(problem: Problem, kind: str, ax: Axes | None) -> Axes:
    solution, names = problem.fit, problem.frame.index()
    fitted = problem.fitted() + problem.frame.offset
    return plot_residuals(solution.residuals, fitted, solution.leverage, names, kind, ax)


def plot_limits(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Estimates with their intervals. One without a limit runs to the edge."""
    ax, rows = axes(ax), np.arange(len(table))
    limits = table[["estimate", "lower", "upper"]].to_numpy()
    edge = 1.1 * limits[np.isfinite(limits)].max()
    ax.hlines(rows, limits[:, 1], limits[:, 2].clip(max=edge), color=MAIN)
    ax.plot(limits[:, 0], rows, "o", color=MAIN)
    ax.set_yticks(rows, [literal(name) for name in table.index])
    ax.set(xlabel="Variance", xlim=(0, edge), ylim=(len(rows) - 0.5, -0.5))
    return ax


def plot_profile(values: Floats, falls: Floats, limit: float, name: str, ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.plot(values, falls, color=MAIN)
    ax.plot(values[falls.argmax()], falls.max(), "o", color=ACCENT)
    ax.axhline(limit, color=MUTED, linestyle="--")
    ax.set(xlabel=name, ylabel="Profile log likelihood, less its greatest")
    ax.set_ylim(3 * limit, -0.15 * limit)
    return ax
