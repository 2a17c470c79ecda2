"""A model's marginal means, drawn over the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from phenokit.data import Floats, id_text
from phenokit.errors import InputError, listing, unknown
from phenokit.family import generator
from phenokit.formula import Call, columns_used
from phenokit.model.points import Grid
from phenokit.model.predictor import Predictor
from phenokit.plot import MAIN, MUTED, axes, group_styles, line_style, literal, scatter

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


CURVE_POINTS = 120
MAX_STEPS = 1000
MAX_CURVES = 56
MAX_TICKS = 60
LEGEND_ROWS = 19
INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda x: 10**x,
    "log1p": np.expm1,
    "sqrt": lambda x: np.maximum(x, 0) ** 2,
}


def _grid(
    predictor: Predictor, x: str | None, by: str | None, at: Mapping[str, Any] | None
) -> Grid:
    data = predictor.frame.data
    plain = predictor.grid([], at)
    if not plain.values:
        raise InputError("the model has no predictor to draw")
    names = [plain.column(name) for name in ([by] if by else []) + [x or next(iter(plain.values))]]
    spread = {}
    for name in (name for name in names if name not in plain.factors):
        values = data.quantity(name)
        if values.ndim > 1:
            raise InputError(f"{name!r} is a matrix; draw against a single column")
        around = np.clip(
            values.mean() + values.std() * np.array([-1, 0, 1]), values.min(), values.max()
        )
        along = np.linspace(values.min(), values.max(), CURVE_POINTS)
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


def _inverse(predictor: Predictor) -> tuple[Callable[[Floats], Floats], str]:
    """What undoes the response's transform, and the name of the result."""
    match predictor.frame.design.formula.responses:
        case (Call(function, (inner,), ()),) if function in INVERSES:
            return INVERSES[function], str(inner)
    raise InputError(
        f"back_transform undoes {listing(INVERSES)}; the response is {predictor.label}"
    )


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


def plot_effect(
    predictor: Predictor,
    x: str | None,
    ax: Axes | None,
    by: str | None,
    at: Mapping[str, Any] | None,
    confidence: float,
    points: bool,
    back_transform: bool,
    label: str | None,
    color: str | None,
) -> Axes:
    grid = _grid(predictor, x, by, at)
    x, count = grid.by[-1], grid.shape[0] if by else 1
    means = predictor.evaluate(grid, "response", confidence)
    curves = np.array([means[key] for key in ("fit", "lower", "upper")]).reshape(3, count, -1)
    (y, held), y_label = _at_common_offset(predictor, grid), predictor.label
    if back_transform:
        inverse, y_label = _inverse(predictor)
        curves, y = inverse(curves), inverse(y)
    groups = _places(predictor, grid, grid.by[0]) if by else np.zeros(len(predictor.y))
    observed = (
        _places(predictor, grid, x) if x in grid.factors else predictor.frame.data.quantity(x)
    )
    ax, jitter = axes(ax), generator(0, "jitter")
    for group, (shade, marker) in zip(range(count), group_styles(), strict=False):
        (fit, lower, upper), rows = curves[:, group], groups == group
        name, shade, across = label, shade if by else color or MAIN, observed[rows]
        if by:
            level = grid.values[grid.by[0]][group]
            name = id_text(level) if grid.by[0] in grid.factors else f"{level:.3g}"
        name = name and literal(name)
        if x in grid.factors:
            shift = 0.8 * ((group + 0.5) / count - 0.5)
            across = across + shift + jitter.uniform(-0.2, 0.2, len(across)) / count
            places = np.arange(len(fit)) + shift
            ax.vlines(places, lower, upper, color="black", linewidth=1.5, zorder=3)
            ax.plot(places, fit, marker, color=shade, markeredgecolor="black", zorder=4, label=name)
        else:
            ax.fill_between(grid.values[x], lower, upper, color=shade, alpha=0.18, linewidth=0)
            ax.plot(
                grid.values[x],
                fit,
                color=shade,
                linewidth=2,
                linestyle=line_style(group),
                label=name,
            )
        if points:
            scatter(ax, across, y[rows], shade if by else "#555555", marker=marker)
    if x in grid.factors and grid.shape[-1] <= MAX_TICKS:
        ticks = [literal(id_text(level)) for level in grid.values[x]]
        ax.set_xticks(range(len(ticks)), ticks, rotation=90 * (sum(map(len, ticks)) > 50))
    if x not in grid.factors and predictor.frame.data.array(x).dtype.kind == "M":
        ax.xaxis_date()  # Matplotlib, too, counts days from 1970.
        days = ax.xaxis.get_major_locator()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(days))  # type: ignore[no-untyped-call]
    ax.set(xlabel=literal(x), ylabel=literal(y_label + held))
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


NAMED_LEVELS = 32


NORMAL_95 = 1.959964
