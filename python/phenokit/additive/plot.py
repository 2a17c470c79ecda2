"""The smooths of an additive model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phenokit.additive.estimation import Estimation
from phenokit.additive.evaluated import Evaluated
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field
from phenokit.additive.terms import factor, levels_of, numbers
from phenokit.data import Factor, Floats, id_text
from phenokit.errors import InputError, unknown, whole_number
from phenokit.family import MEAN, invert_link
from phenokit.model import Linear
from phenokit.plot import ABOVE, ACCENT, MAIN, MUTED, PALETTE, axes, literal, scatter

CURVE_POINTS, SURFACE_POINTS = 200, 60
MAX_TICKS, MAX_CURVES, MAX_RUG, MAX_PANELS = 40, 300, 2000, 60
NO_EFFECT = 0.05
"""A smooth with fewer degrees of freedom is drawn on the scale of the residuals."""
TOO_FAR = 0.1
"""A surface is blank further than this share of its sides from any row."""


class _Axis:
    """One variable of a smooth, as points to evaluate it at."""

    def __init__(
        self, estimation: Estimation, label: str, field: Field | None, discrete: bool, count: int
    ) -> None:
        self.label, self.levels = label, None
        if not discrete:
            self.seen = numbers(estimation.variables, label)
            self.places = np.linspace(self.seen.min(), self.seen.max(), count)
            return
        own = factor(estimation.variables, label)
        self.levels = field.levels if field else own.levels
        codes = field.positions(estimation.variables) if field else own.codes
        self.ordered = bool(field) and all(isinstance(x, int | float) for x in self.levels)
        self.places = np.array(self.levels if self.ordered else range(len(self.levels)), float)
        self.seen = self.places[codes]

    @property
    def continuous(self) -> bool:
        return self.levels is None or self.ordered

    def at(self, positions: Any) -> dict[str, Any]:
        if self.levels is None:
            return {self.label: self.places[positions]}
        return {levels_of(self.label): Factor(positions, self.levels)}


def _axes_of(estimation: Estimation, part: Part) -> list[_Axis]:
    """Those that are continuous come first."""
    spec = part.smooth.spec
    count = sum(len(x.labels) for x in spec.term.margins if not x.discrete)
    found = [
        _Axis(
            estimation,
            label,
            margin.basis if isinstance(margin.basis, Field) else None,
            margin_spec.discrete,
            CURVE_POINTS if count == 1 else SURFACE_POINTS,
        )
        for margin_spec, margin in zip(spec.term.margins, spec.margins, strict=True)
        for label in margin_spec.labels
    ]
    return sorted(found, key=lambda axis: not axis.continuous)


def _evaluate(
    estimation: Estimation, part: Part, given: dict[str, Any], unconditional: bool
) -> Linear:
    """With its slopes and a numeric `by` at 1."""
    spec, rows = part.smooth.spec, len(next(iter(given.values())))
    given = {label: np.ones(rows) for label in spec.term.multipliers} | given
    if spec.by_levels:
        level = factor(estimation.variables, str(spec.term.by)).levels[part.copy + spec.baseline]
        given[levels_of(str(spec.term.by))] = Factor(np.zeros(rows, np.int64), (level,))
    return Evaluated.varying(estimation, given, rows).contribution(part, unconditional)


def _own_rows(estimation: Estimation, part: Part) -> Any:
    spec, used = part.smooth.spec, estimation.responses.used
    if not spec.by_levels:
        return used
    return used & (
        factor(estimation.variables, str(spec.term.by)).codes == part.copy + spec.baseline
    )


def _partial_residuals(estimation: Estimation, part: Part) -> Floats:
    if part.smooth.spec.term.multipliers:
        raise InputError(f"{part.name} is multiplied by a variable, so it has no partial residuals")
    solution, own = estimation.solution, np.zeros(estimation.layout.width)
    own[part.columns] = solution.coefficients[part.columns]
    mean, slope = invert_link(estimation.family.link, solution.predictors[MEAN])
    return estimation.matrix.times(own) + (estimation.responses.y - mean) / slope


def _curve(ax: Axes, axis: _Axis, linear: Linear, confidence: float, seen: Floats) -> None:
    order, (lower, upper) = np.argsort(axis.places), linear.limits(confidence)
    x = axis.places[order]
    ax.axhline(0, color=MUTED, linewidth=0.6)
    ax.fill_between(x, lower[order], upper[order], color=MAIN, alpha=0.18, linewidth=0)
    ax.plot(x, linear.estimate[order], color=MAIN, linewidth=2)
    marks = np.unique(seen)
    marks = marks[:: -(-len(marks) // MAX_RUG)]
    ax.vlines(marks, 0, 0.025, "#333333", linewidth=0.5, transform=ax.get_xaxis_transform())


def _levels(ax: Axes, names: Any, linear: Linear, confidence: float, seen: Any, sort: bool) -> None:
    order, (lower, upper) = (
        np.argsort(linear.estimate) if sort else np.arange(len(names)),
        linear.limits(confidence),
    )
    places, few = np.argsort(order), len(names) <= MAX_TICKS
    ax.axhline(0, color=MUTED, linewidth=0.6)
    for own, color, label in ((seen, MAIN, "observed"), (~seen, ACCENT, "not observed")):
        ax.vlines(
            places[own], lower[own], upper[own], color, linewidth=1.2 if few else 0.4, alpha=0.6
        )
        ax.plot(
            places[own],
            linear.estimate[own],
            "o",
            color=color,
            markersize=4 if few else 1.5,
            label=label,
        )
    if not seen.all():
        ax.legend(**ABOVE)
    ticks = [literal(names[i]) for i in order] if few else []
    ax.set_xticks(range(len(ticks)), ticks, rotation=90 * (sum(map(len, ticks)) > 30), size="small")


def _curves(ax: Axes, along: _Axis, among: _Axis, values: Floats) -> None:
    assert among.levels is not None
    order, seen = np.argsort(along.places), np.isin(among.places, among.seen)
    few, shown = len(seen) <= 2 * len(PALETTE), range(0, len(seen), -(-len(seen) // MAX_CURVES))
    colors = [
        *PALETTE[:7],
        "#882255",
        "#44AA99",
        "#332288",
        "#999933",
        "#AA4499",
        "#777777",
        "#117733",
        "#CC6677",
        "#88CCEE",
    ]
    for i in shown:
        style: dict[str, Any] = (
            {"color": colors[i], "label": literal(among.levels[i])}
            if few
            else {"color": MAIN if seen[i] else ACCENT, "alpha": 0.35}
        )
        ax.plot(
            along.places[order],
            values[order, i],
            "-" if seen[i] else "--",
            linewidth=1.3 if few else 0.6,
            **style,
        )
    if few:
        title = literal(among.label) + "\n(dashed: unobserved)" * (not seen.all())
        ax.legend(
            title=title,
            frameon=False,
            fontsize="x-small",
            title_fontsize="x-small",
            loc="center left",
            bbox_to_anchor=(1, 0.5),
        )


def _surface(ax: Axes, first: _Axis, second: _Axis, values: Floats, rows: Any, label: str) -> None:
    from scipy.spatial import KDTree

    orders = [np.argsort(axis.places) for axis in (first, second)]
    x, y = np.meshgrid(first.places[orders[0]], second.places[orders[1]], indexing="ij")
    spans, seen = [np.ptp(x), np.ptp(y)], np.column_stack([first.seen[rows], second.seen[rows]])
    far = KDTree(seen / spans).query(np.stack([x, y], axis=-1) / spans)[0] > TOO_FAR
    shown = np.ma.masked_array(
        values[np.ix_(*orders)], far & (first.levels is None and second.levels is None)
    )
    reach = max(float(np.abs(shown).max()), 1e-12)
    filled = ax.contourf(x, y, shown, 14, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.contour(x, y, shown, filled.levels, colors="#333333", linewidths=0.3)
    ax.plot(*seen[:: -(-len(seen) // MAX_RUG)].T, ".", color="black", markersize=1.5, alpha=0.5)
    ax.figure.colorbar(filled, ax=ax, label=label)
    ax.set_ylabel(literal(second.label))


def _choose(estimation: Estimation, term: str | int) -> int:
    names = [part.name.replace(" ", "") for part in estimation.layout.parts]
    if not names:
        raise InputError("the model has no smooth to draw; use plot_effect")
    if not isinstance(term, str):
        return whole_number("term", term, 0, len(names) - 1)
    if term.replace(" ", "") not in names:
        raise unknown("smooth", term, names)
    return names.index(term.replace(" ", ""))


def plot_smooth(
    estimation: Estimation,
    term: str | int,
    ax: Axes | None,
    confidence: float,
    unconditional: bool,
    residuals: bool,
) -> Axes:
    """The figure of `AdditiveModel.plot`."""
    number = _choose(estimation, term)
    part, ax = estimation.layout.parts[number], axes(ax)
    (first, *others), rows = _axes_of(estimation, part), _own_rows(estimation, part)
    label = literal(f"{part.name}, edf {estimation.freedoms[number, 0]:.1f}")
    ax.set(xlabel=literal(first.label), ylabel=label)
    if not first.continuous:
        labels = [axis.label for axis in (first, *others)]
        if others:
            cells = factor(estimation.variables, *labels)
            given = {
                levels_of(x): factor(estimation.variables, x)[cells.first_rows] for x in labels
            }
            names, seen = cells.labels, np.ones(len(cells.levels), bool)
        else:
            given, seen = first.at(np.arange(len(first.places))), np.isin(first.places, first.seen)
            names = tuple(map(id_text, first.levels or ()))
        linear = _evaluate(estimation, part, given, unconditional)
        _levels(ax, names, linear, confidence, seen, part.smooth.spec.term.kind == "re")
        ax.set_xlabel(literal(", ".join(labels)))
    elif not others:
        linear = _evaluate(estimation, part, first.at(np.arange(len(first.places))), unconditional)
        if residuals:
            scatter(ax, first.seen[rows], _partial_residuals(estimation, part)[rows], "#555555")
        _curve(ax, first, linear, confidence, first.seen[rows])
    else:
        second, *held = others
        shape = (len(first.places), len(second.places))
        across, down = np.indices(shape).reshape(2, -1)
        given, notes = first.at(across) | second.at(down), []
        for axis in held:
            middle = int(np.abs(axis.places - np.median(axis.seen)).argmin())
            given |= axis.at(np.full(len(across), middle))
            shown = f"{axis.places[middle]:.3g}" if axis.levels is None else axis.levels[middle]
            notes.append(f"{axis.label} = {shown}")
        values = _evaluate(estimation, part, given, False).estimate.reshape(shape)
        if second.continuous:
            _surface(ax, first, second, values, rows, label)
        else:
            _curves(ax, first, second, values)
        ax.set_title(literal(", ".join(notes)), size="medium")
    surface = first.continuous and others and others[0].continuous
    if estimation.freedoms[number, 0] < NO_EFFECT and not (
        surface or part.smooth.spec.term.multipliers
    ):
        # Widen the axis, or a smooth that has shrunk to nothing would look like an effect.
        reach = float(np.median(np.abs(_partial_residuals(estimation, part)[rows])))
        low, high = ax.get_ylim()
        ax.set_ylim(min(low, -reach), max(high, reach))
    return ax


def plot_smooths(fit: Any, count: int, options: dict[str, Any]) -> Figure:
    """The figure of `AdditiveModel.figure`."""
    import matplotlib.pyplot as plt

    if not 0 < count <= MAX_PANELS:
        raise InputError(
            f"a figure holds 1 to {MAX_PANELS} smooths, not {count}; use plot(term=...)"
        )
    columns = min(count, 3 if count != 4 else 2)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(4.8 * columns, 3.6 * rows), layout="constrained")
    for term in range(count):
        ax = fit.plot(figure.add_subplot(rows, columns, term + 1), term=term, **options)
        ax.spines[["top", "right"]].set_visible(False)
    return figure
