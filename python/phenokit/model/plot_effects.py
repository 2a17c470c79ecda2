"""A model's marginal means, drawn over the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import ConciseDateFormatter
from matplotlib.patheffects import withStroke

from phenokit.data import Floats, id_text
from phenokit.errors import InputError, check_choice, unknown
from phenokit.family import generator
from phenokit.formula import columns_used
from phenokit.model.back_transform import BackTransform
from phenokit.model.contrasts import RATIOS, Adjust, Comparisons
from phenokit.model.points import Grid
from phenokit.model.predictor import Predictor
from phenokit.plot import MAIN, MUTED, axes, group_styles, line_style, literal, scatter, set_log

if TYPE_CHECKING:
    import pandas as pd

CURVE_POINTS = 120
MAX_STEPS = 1000
MAX_CURVES = 56
MAX_TICKS = 60
LEGEND_ROWS = 19
NAMED_LEVELS = 32
NORMAL_95 = 1.959964
MANY_POINTS = 300
"""Above this many, the points are paler than the curves that must be read over them."""


def _grid(
    predictor: Predictor, x: str | None, by: str | None, at: Mapping[str, Any] | None, log_x: bool
) -> Grid:
    data = predictor.frame.data
    plain = predictor.grid([], at)
    if not plain.values:
        raise InputError("the model has no predictor to draw")
    names = [plain.column(name) for name in ([by] if by else []) + [x or next(iter(plain.values))]]
    spread = {}
    if log_x and (
        names[-1] in plain.factors
        or data.array(names[-1]).dtype.kind == "M"
        or data.quantity(names[-1]).min() <= 0
    ):
        raise InputError(
            f"a logarithmic axis needs positive numbers, which {names[-1]!r} does not hold; "
            'use log="y", or leave it out'
        )
    for name in (name for name in names if name not in plain.factors):
        values = data.quantity(name)
        if values.ndim > 1:
            raise InputError(f"{name!r} is a matrix; draw against a single column")
        around = np.clip(
            values.mean() + values.std() * np.array([-1, 0, 1]), values.min(), values.max()
        )
        spaced: Any = np.geomspace if log_x and name == names[-1] else np.linspace
        along = spaced(values.min(), values.max(), CURVE_POINTS)
        if (steps := plain.steps.get(name)) is not None:
            around = np.unique(steps[np.abs(steps - around[:, None]).argmin(axis=1)])
            along = steps[np.unique(np.linspace(0, len(steps) - 1, MAX_STEPS).round().astype(int))]
        spread[name] = along if name == names[-1] else around
    grid = predictor.grid(names, spread | dict(at or {}))
    if by and grid.shape[0] > MAX_CURVES:
        raise InputError(f"{by!r} has more than {MAX_CURVES} levels; choose some with at=")
    return grid


def _places(predictor: Predictor, grid: Grid, name: str) -> Floats:
    """Each row's position among the grid's levels, or the nearest of its numbers."""
    if name not in grid.factors:
        return np.abs(predictor.frame.data.quantity(name)[:, None] - grid.values[name]).argmin(
            axis=1
        )
    shown = {id_text(level): float(i) for i, level in enumerate(grid.values[name])}
    factor = grid.factors[name]
    return np.array([shown.get(level, np.nan) for level in factor.labels])[factor.codes]


def _at_common_offset(predictor: Predictor, grid: Grid) -> tuple[Floats, str]:
    """The responses, moved to the one offset of the curves, and a note for the axis.

    Counts from unequal efforts would otherwise contradict a curve that is for equal ones.
    """
    design = predictor.frame.design
    if not design.formula.offsets or predictor.link not in ("log", "identity"):
        return predictor.y, ""
    shown, own = grid.offset(design), design.offset(predictor.frame.data)
    names = dict.fromkeys(name for node in design.formula.offsets for name in columns_used(node))
    if any(grid.values[name].shape != (1,) or name in grid.factors for name in names):
        return predictor.y, ""
    gap = shown[0] - own
    y = predictor.y * np.exp(gap) if predictor.link == "log" else predictor.y + gap
    held = ", ".join(f"{name} = {grid.values[name][0]:.4g}" for name in names)
    return y, f" at {held}" * bool(names)


@dataclass(frozen=True, eq=False)
class Curves:
    """What an effect figure shows. The grid's last column runs across it."""

    grid: Grid
    means: Floats
    """The fit and its two limits, for each group and each value across."""
    letters: Any
    """For each group and each level across, if they were asked for."""
    groups: Floats
    across: Floats
    y: Floats
    y_label: str
    y_ticks: dict[float, str]
    dated: bool
    log: str

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        x: str | None,
        by: str | None,
        at: Mapping[str, Any] | None,
        confidence: float,
        back_transform: bool,
        log: str | None,
        adjust: Adjust | None,
    ) -> Curves:
        check_choice("log", log, (None, "x", "y", "xy"))
        grid, data = _grid(predictor, x, by, at, "x" in (log := log or "")), predictor.frame.data
        x = grid.by[-1]
        letters: Any = None
        if adjust and x not in grid.factors:
            raise InputError(f"letters are for a factor, and {x!r} is a number; leave them out")
        found = predictor.evaluate(grid, "response", confidence)
        (y, held), y_label = _at_common_offset(predictor, grid), predictor.label
        if back_transform:
            back = BackTransform.of(predictor.frame, predictor.y)
            found, y, y_label = back.columns(found), back.values(y), back.label
        if "y" in log and y.min() < 0:
            raise InputError(
                f"a logarithmic axis cannot show the negative values of {y_label}; leave y out of "
                "log=, or for a response such as log(y) add back_transform=True"
            )
        means = np.full((3, len(grid.present)), np.nan)
        means[:, grid.present] = [found[key] for key in ("fit", "lower", "upper")]
        if adjust:
            letters = np.full(len(grid.present), "", object)
            letters[grid.present] = Comparisons.of(predictor, grid, adjust, confidence).letters()
            letters = letters.reshape(-1, grid.shape[-1])
        groups = _places(predictor, grid, grid.by[0]) if by else np.zeros(len(y))
        across = _places(predictor, grid, x) if x in grid.factors else data.quantity(x)
        dated = x not in grid.factors and data.array(x).dtype.kind == "M"
        by_group = means.reshape(3, -1, grid.shape[-1])
        ticks = {} if back_transform else predictor.response_ticks
        return cls(grid, by_group, letters, groups, across, y, y_label + held, ticks, dated, log)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """Where to draw what the axis cannot show: a zero on a log scale, or an infinite limit."""
        values = np.append(self.means, self.y)
        if "y" not in self.log:
            values = values[np.isfinite(values)]
            return values.min() - 0.04 * np.ptp(values), values.max() + 0.04 * np.ptp(values)
        values = values[np.isfinite(values) & (values > 0)]
        # A limit near zero would otherwise squeeze the data into a corner.
        low = max(values.min(), self.y[self.y > 0].min(initial=values.max()) / 1000)
        margin = max((values.max() / low) ** 0.06, 1.05)
        return low / margin, values.max() * margin


def _draw_points(ax: Axes, x: Floats, y: Floats, color: str, marker: str, curves: Curves) -> None:
    many = len(curves.y) > MANY_POINTS
    # A tint stays pale however many points overlap, which transparency alone does not.
    shade = tuple(1 - (1 - np.array(to_rgb(color))) * (0.45 if many else 1))
    zero = (y <= 0) & ("y" in curves.log)
    style = {"zorder": 1, "alpha": 0.8 if many else 0.6}
    scatter(ax, x[~zero], y[~zero], [shade], marker=marker, **style)
    if zero.any():
        scatter(ax, x[zero], np.full(zero.sum(), curves.bounds[0]), [shade], marker="v", **style)


def _draw_levels(
    ax: Axes, curves: Curves, group: int, shade: str, marker: str, title: str | None
) -> Floats:
    """One group's mean at each level of a factor. Returns where its rows go across."""
    present = curves.grid.present.reshape(-1, curves.grid.shape[-1])
    sharing = np.maximum(present.sum(axis=0), 1)
    shifts = 0.8 * ((present[:group].sum(axis=0) + 0.5) / sharing - 0.5)
    places = np.arange(len(shifts)) + shifts
    fit, lower, upper = np.clip(curves.means[:, group], *curves.bounds)
    halo = [withStroke(linewidth=3.5, foreground="white")]
    ax.vlines(places, lower, upper, color="black", linewidth=1.5, zorder=3, path_effects=halo)
    # Caps show an interval that is shorter than its marker.
    caps = np.append(places, places), np.append(lower, upper)
    ax.scatter(*caps, 200 / len(present) ** 0.5, "black", marker="_", linewidths=1.2, zorder=3)
    ax.plot(places, fit, marker, color=shade, markeredgecolor="black", zorder=4, label=title)
    if curves.letters is not None:
        _write_letters(ax, places, curves.letters[group], shade if len(present) > 1 else "black")
    across = curves.across[curves.groups == group]
    own = np.nan_to_num(across).astype(int)
    jitter = generator(group, "jitter").uniform(-0.25, 0.25, len(own))
    return np.asarray(across + shifts[own] + jitter / sharing[own])


def _draw_curve(ax: Axes, curves: Curves, group: int, shade: str, title: str | None) -> None:
    along = curves.grid.values[curves.grid.by[-1]]
    fit, lower, upper = np.clip(curves.means[:, group], *curves.bounds)
    colors = {"facecolor": (*to_rgb(shade), 0.22), "edgecolor": (*to_rgb(shade), 0.7)}
    ax.fill_between(along, lower, upper, linewidth=0.5, zorder=2, **colors)  # type: ignore[arg-type]
    ax.plot(
        along, fit, color=shade, linewidth=2, linestyle=line_style(group), label=title, zorder=3
    )


def plot_effect(
    curves: Curves, ax: Axes | None, points: bool, label: str | None, color: str | None
) -> Axes:
    grid, count, ax = curves.grid, curves.means.shape[1], axes(ax)
    x, by = grid.by[-1], grid.by[0] if len(grid.by) > 1 else None
    for name in curves.log:
        set_log(ax, name)
    for group, (shade, marker) in zip(range(count), group_styles(), strict=False):
        title, shade, rows = label, shade if by else color or MAIN, curves.groups == group
        if by:
            level = grid.values[by][group]
            title = id_text(level) if by in grid.factors else f"{level:.3g}"
        title, across = title and literal(title), curves.across[rows]
        if x in grid.factors:
            across = _draw_levels(ax, curves, group, shade, marker, title)
        else:
            _draw_curve(ax, curves, group, shade, title)
        if points:
            _draw_points(ax, across, curves.y[rows], shade if by else "#555555", marker, curves)
    if x in grid.factors and grid.shape[-1] <= MAX_TICKS:
        ticks = [literal(id_text(level)) for level in grid.values[x]]
        ax.set_xticks(range(len(ticks)), ticks, rotation=90 * (sum(map(len, ticks)) > 50))
    if 0 < len(curves.y_ticks) <= NAMED_LEVELS:
        ax.set_yticks(list(curves.y_ticks), list(map(literal, curves.y_ticks.values())))
    if curves.letters is not None:
        ax.autoscale_view()
        ax.set_ylim(top=(ax.transAxes - ax.transData).transform((0, 1.08))[1])
    if curves.dated:
        ax.xaxis_date()  # Matplotlib, too, counts days from 1970.
        days = ax.xaxis.get_major_locator()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(days))  # type: ignore[no-untyped-call]
    zeros = bool(points and "y" in curves.log and curves.y.min() == 0)
    within = f" (letters compare within {by})" * bool(by and curves.letters is not None)
    ax.set_xlabel(literal(x + within))
    ax.set_ylabel(literal(curves.y_label) + " (zeros at the foot)" * zeros)
    if by:
        beside: dict[str, Any] = {
            "loc": "upper left",
            "bbox_to_anchor": (1, 1),
            "alignment": "left",
        }
        ax.legend(title=literal(by), frameon=False, ncols=-(-count // LEGEND_ROWS), **beside)
    elif label:
        ax.legend(frameon=False)
    return ax


def _write_letters(ax: Axes, places: Floats, letters: Any, color: str) -> None:
    """Write the letters in a row above the data, where no point can hide them."""
    upright = len(letters) * max(map(len, letters)) > 60
    style: dict[str, Any] = {"ha": "center", "va": "top", "rotation": 90 * upright}
    for place, marks in zip(places.tolist(), letters, strict=True):
        if marks:
            ax.text(place, 0.99, marks, color=color, transform=ax.get_xaxis_transform(), **style)


def plot_contrasts(table: pd.DataFrame, confidence: float, ax: Axes | None) -> Axes:
    ratio = next((name for name in RATIOS.values() if name in table), None)
    names = [ratio, f"{ratio}_lower", f"{ratio}_upper"] if ratio else ["estimate", "lower", "upper"]
    values, null, ax = table[names].to_numpy().T, float(bool(ratio)), axes(ax)
    seen = np.append(values[np.isfinite(values) & ((values > 0) | (not ratio))], null)
    margin = 0.1 * np.ptp(np.log(seen) if ratio else seen) or 1
    low, high = seen.min() - margin, seen.max() + margin
    if ratio:
        low, high = seen.min() / np.exp(margin), seen.max() * np.exp(margin)
        set_log(ax, "x")
    (estimate, lower, upper), rank = np.clip(values, low, high), np.arange(len(table))
    colors = np.where(table["p_adjusted"] < 1 - confidence, MAIN, MUTED)
    few = len(table) <= MAX_TICKS
    ax.axvline(null, color="black", linewidth=0.8)
    ax.hlines(rank, lower, upper, list(colors), linewidth=1.5 if few else 0.5)
    markers = np.select([estimate == low, estimate == high], ["<", ">"], "o")
    for marker in np.unique(markers).tolist():
        own = markers == marker
        ax.scatter(estimate[own], rank[own], 24 if few else 4, colors[own], marker=marker, zorder=3)
    labels = (", ".join(map(id_text, x)) if isinstance(x, tuple) else x for x in table.index)
    ax.set_yticks(rank if few else [], list(map(literal, labels)) if few else [])
    if len(table) > NAMED_LEVELS * 2 // 3:
        ax.tick_params("y", labelsize="xx-small")
    ax.set_ylim(len(table) - 0.5, -0.5)
    what = (ratio or "difference").replace("_", " ").capitalize()
    ax.set_xlabel(f"{what}, with {100 * confidence:g}% limits")
    return ax


def plot_caterpillar(
    effects: pd.DataFrame, spread: pd.DataFrame, effect: str | None, ax: Axes | None
) -> Axes:
    effect = effects.columns[0] if effect is None else effect
    if effect not in effects.columns:
        raise unknown("random effect", effect, list(effects.columns))
    values = effects[effect].sort_values(kind="stable")
    margin, rank = NORMAL_95 * spread[effect][values.index], np.arange(len(values))
    few, ax = len(values) <= NAMED_LEVELS, axes(ax)
    ax.axvline(0, color=MUTED, linewidth=1)
    ax.hlines(
        rank,
        values - margin,
        values + margin,
        MAIN,
        linewidth=1.2 if few else 0.5,
        alpha=1 if few else 0.4,
    )
    ax.scatter(values, rank, s=22 if few else 5, color=MAIN, linewidths=0, zorder=3)
    ax.set_yticks(rank if few else [], [literal(level) for level in values.index] if few else [])
    ax.set_ylabel(literal(effects.index.name) + ("" if few else f" ({len(values):,} levels)"))
    ax.set_xlabel(f"Random effect on {literal(effect)}, with 95% interval")
    return ax
