"""Each species' predicted trend in a panel of its own, beside the tree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from phenokit.additive.margins import Field, Groups
from phenokit.additive.predictor import AdditivePredictor
from phenokit.data import Dataset, Factor, Floats, as_factor, as_floats, id_text, match_ids
from phenokit.errors import InputError, check_choice
from phenokit.formula import Evaluator, columns_used, is_missing
from phenokit.model import NewData
from phenokit.plot import ACCENT, MAIN, MUTED, literal, set_log
from phenokit.tree import BRANCH, Tree, check_tree, elbows, node_places

MAX_SPECIES, MAX_TIMES, MAX_ROWS = 60, 300, 15
MANY_POINTS = 100
"""Above this many in a panel, the points are paler than the curve that must be read over them."""


def _defaults(
    predictor: AdditivePredictor, x: str | None, by: str | None
) -> tuple[str, str, Sequence[Any] | None, Any]:
    """The time and the species; and the species' levels and source in any penalty or covariance."""
    specs = [smooth.spec for smooth in predictor.estimation.layout.smooths]
    roles = [(x.term.column(label), discrete) for x in specs for label, discrete in x.term.roles]
    groupings = [g for g in predictor.estimation.model.structure if len(g.term.by) == 1]
    known: dict[str, tuple[Sequence[Any], Any]] = {
        spec.term.column(margin.basis.label): (margin.basis.levels, margin.basis.source)
        for spec in specs
        for margin in spec.margins
        if isinstance(margin.basis, Field)
    }
    for g in groupings:
        if g.known:
            known.setdefault(g.columns[0], (g.labels, g.known.source))
    data = predictor.frame.data
    trees = [name for name, (_, source) in known.items() if isinstance(source, Tree)]
    factors = sorted(
        [*(x for x, discrete in roles if discrete), *(g.columns[0] for g in groupings)],
        key=lambda x: data.array(x).dtype.kind in "iuf",
    )
    by = by or next(iter(trees + factors), None)
    numeric = (
        name
        for name, _ in sorted(roles, key=lambda role: role[1])
        if name != by and data.quantity(name).dtype.kind in "iuf"
    )
    x = x or next(numeric, None)
    if x is None or by is None:
        raise InputError(
            "the smooths lack a time or a species to draw by; add a smooth of both, or in Python "
            "name the columns of the time and of the species, as x= and by="
        )
    levels, source = known.get(by, (None, None))
    return x, by, levels, source


def _follows(times: Factor, values: Factor | Floats) -> bool:
    """Whether a column is a function of the time. Times that seldom recur determine any column,
    so it must then be the time under another name."""
    if not times.determines(values):
        return False
    if 2 * len(times.levels) <= len(times):
        return True
    if isinstance(values, Factor):
        return len(values.levels) == len(times.levels)
    steps = np.diff(values[times.first_rows], axis=0)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _following(
    predictor: AdditivePredictor, data: Dataset, x: str, by: str, levels: Sequence[Any]
) -> tuple[Floats, dict[str, Any]]:
    """The times; and for every species at every time, the columns that follow from either."""
    columns = [name for name in predictor.frame.design.formula.predictor_columns if name in data]
    data = NewData.of(data, [x, by, *columns]).data
    times = as_factor(as_floats(data.quantity(x), repr(x)), x)
    groups = as_factor(data.array(by), repr(by))
    shown = np.unique(np.linspace(0, len(times.levels) - 1, MAX_TIMES).round().astype(int))
    firsts = dict(zip(groups.labels, groups.first_rows, strict=True))
    grid = {by: np.repeat(np.array(levels, object), len(shown))}
    for name in (name for name in columns if name != by):
        values = _values(predictor, data, name)
        own = values if values.dtype.kind in "iuf" else as_factor(values, repr(name))
        if _follows(times, own):
            grid[name] = values[np.tile(times.first_rows[shown], len(levels))]
        elif groups.determines(own) and all(id_text(level) in firsts for level in levels):
            grid[name] = values[np.repeat([firsts[id_text(level)] for level in levels], len(shown))]
    return np.array(times.levels)[shown], grid


def _is_factor(predictor: AdditivePredictor, name: str) -> bool:
    groupings = (node for g in predictor.estimation.model.structure for node in g.term.by)
    nodes = [one.formula.variables[label] for one in predictor.designs for label in one.factors]
    return any(name in columns_used(node) for node in (*nodes, *groupings))


def _values(predictor: AdditivePredictor, data: Dataset, name: str) -> Any:
    return data.array(name) if _is_factor(predictor, name) else data.quantity(name)


def _typical(predictor: AdditivePredictor, known: set[str]) -> AdditivePredictor:
    """Without the random effects of factors other than the `known` columns."""

    def is_known(nodes: Any) -> bool:
        return all(name in known for node in nodes for name in columns_used(node))

    estimation, excluded = predictor.estimation, []
    for part in estimation.layout.parts:
        term, margins = part.smooth.spec.term, part.smooth.spec.margins
        # A tensor on a field can hold the trend that its levels share.
        random = Groups | Field if len(margins) == 1 else Groups
        specs = (
            x for x, own in zip(term.margins, margins, strict=True) if isinstance(own.basis, random)
        )
        if not is_known(term.nodes[label] for spec in specs for label in spec.labels):
            excluded.append(part)
    used = [i for i, g in enumerate(estimation.model.structure) if is_known(g.term.by)]
    return replace(predictor, used=used, excluded=tuple(excluded))


def _held(predictor: AdditivePredictor, data: Dataset, known: set[str]) -> dict[str, Any]:
    """One row of the other columns, at their mean or their commonest level."""
    structure, held = predictor.estimation.model.structure, {}
    needed = [
        *predictor.columns,
        *(x for g in predictor.used for x in structure.groupings[g].columns),
    ]
    data = NewData.of(data, needed).data
    for name in (name for name in needed if name not in known):
        values = _values(predictor, data, name)
        if _is_factor(predictor, name) or values.dtype.kind not in "iuf":
            own = as_factor(values, repr(name))
            held[name] = values[own.first_rows[[own.counts.argmax()]]]
        else:
            held[name] = values.mean(axis=0, keepdims=True)
    return held


def _note(predictor: AdditivePredictor, held: dict[str, Any]) -> str:
    """What the curves are of, beside the species and the time."""
    structure = predictor.estimation.model.structure
    typical = [g.name for i, g in enumerate(structure) if i not in predictor.used]
    typical += [x.grouping or next(iter(x.smooth.spec.term.nodes)) for x in predictor.excluded]
    notes = [f"a typical {name}" for name in dict.fromkeys(typical)]
    for name, (value,) in ((name, x) for name, x in held.items() if x.ndim == 1):
        shown = f"{value:.3g}" if isinstance(value, float) else id_text(value)
        notes.append(f"{name.strip('()')} = {shown}")
    return f"For {', '.join(notes)}" * bool(notes)


def _observed(predictor: AdditivePredictor, data: Dataset) -> Floats:
    formula = predictor.frame.design.formula
    if not set(formula.columns) <= set(data):
        return np.full(len(data), np.nan)
    with np.errstate(all="ignore"):
        values = np.column_stack([Evaluator(data, {}).numbers(node) for node in formula.responses])
        return values[:, 0] / (values.sum(axis=1) if values.shape[1] == 2 else 1)


def _draw_tree(ax: Axes, tree: Tree, seen: Sequence[bool], tips: range, reach: float) -> None:
    """The part of the tree beside some `tips`, whose rows extend `reach` beyond the outer ones."""
    places = node_places(tree, True)
    ax.add_collection(LineCollection(list(elbows(tree, places)), colors=BRANCH, linewidths=1))
    for i in tips:
        depth, row = places[tree.tip_nodes[i]]
        ax.plot([depth, 1.1 * tree.height], [row, row], ":", color=MUTED, linewidth=0.8)
        ax.plot(depth, row, "o", color=MAIN if seen[i] else ACCENT, markersize=4)
    ax.set(xlim=(-0.02 * tree.height, 1.1 * tree.height), ylim=(tips[-1] + reach, tips[0] - reach))
    ax.set_axis_off()


def _panels(tree: Tree | None, seen: Sequence[bool], shared: bool) -> tuple[Figure, list[Axes]]:
    """In columns, each with its stretch of the tree; without a tree, in rows."""
    import matplotlib.pyplot as plt

    count = len(seen)
    columns = -(-count // MAX_ROWS) if tree else int(np.ceil((count * 0.75) ** 0.5))
    rows, wide = -(-count // columns), 4.4 if columns == 1 else 2.6 if tree else 2.1
    # In inches. A layout engine would move the panels off their tips.
    high, gap, beside = (0.7 if tree and rows > 6 else 1.35), 0.3, 1.3 * bool(tree)
    pitch, left, top = beside + wide + 0.55, 0.15 if tree else 0.9, 0.85
    size = np.array([left + columns * pitch + 0.3 * bool(tree), top + rows * (high + gap) + 0.3])
    figure, panels = plt.figure(figsize=tuple(size)), list[Axes]()

    def add(x: float, row: int, width: float, height: float, **share: Any) -> Axes:
        y = size[1] - top - row * (high + gap) - height
        return figure.add_axes(tuple(np.array([x, y, width, height]) / np.tile(size, 2)), **share)

    for first in range(0, count, rows) if tree else ():
        assert tree
        tips = range(first, min(first + rows, count))
        ax = add(left + first // rows * pitch, 0, beside, len(tips) * (high + gap) - gap)
        _draw_tree(ax, tree, seen, tips, high / (high + gap) / 2)
    for i in range(count):
        column, row = divmod(i, rows) if tree else divmod(i, columns)[::-1]
        share = {"sharex": panels[0], "sharey": panels[0] if shared else None} if panels else {}
        panels.append(ax := add(left + column * pitch + beside, row, wide, high, **share))
        lowest = row == rows - 1 or i + (1 if tree else columns) >= count
        ax.spines[["top", "left" if tree else "right"]].set_visible(False)
        ax.yaxis.set_ticks_position("right" if tree else "left")
        ax.tick_params(which="both", labelsize=8, labelbottom=lowest)
    return figure, panels


def _draw_points(ax: Axes, x: Floats, y: Floats, foot: float | None) -> None:
    """On a logarithmic axis, zeros are triangles at its `foot`."""
    many = len(x) > MANY_POINTS
    # A tint stays pale however many points overlap, which transparency alone does not.
    style: dict[str, Any] = {"color": "#BBBBBB" if many else "#555555", "alpha": 0.7, "zorder": 1}
    style |= {"markersize": 1.5 if many else 2.5, "markeredgewidth": 0, "rasterized": len(x) > 1000}
    zero = (y == 0) & (foot is not None)
    ax.plot(x[~zero], y[~zero], "o", **style)
    if foot and zero.any():
        style["markersize"] = 3.5
        ax.plot(x[zero], np.full(zero.sum(), foot), "v", **style)


def _foot(label: str, y: Floats, fit: Floats) -> float:
    """Where a logarithmic axis ends."""
    if (y < 0).any() or not (fit > 0).any():
        raise InputError(
            f"a logarithmic axis cannot show the negative values of {label}; leave y out of log="
        )
    # A limit near zero would otherwise squeeze the data into a corner.
    least = y[y > 0].min(initial=np.nanmax(fit))
    return float(np.clip(fit[fit > 0].min(), least / 100, least)) / 2


def plot_species(
    predictor: AdditivePredictor,
    data: Dataset,
    x: str | None,
    by: str | None,
    species: Sequence[Any] | None,
    tree: Any,
    truth: str | None,
    confidence: float,
    log: str | None,
) -> Figure:
    """The figure of `AdditiveModel.plot_species`."""
    check_choice("log", log, (None, "x", "y", "xy"))
    log = log or ""
    x, by, known, source = _defaults(predictor, x, by)
    tree = source if tree is None and isinstance(source, Tree) else tree
    groups = as_factor(data.array(by), repr(by))
    levels = list(groups.levels if known is None else known)
    if species is not None:
        wanted = [species] if isinstance(species, str) else list(species)
        levels = [
            levels[i]
            for i in np.unique(match_ids(wanted, levels, ("species", "the fit"), remedy=""))
        ]
    if not 0 < len(levels) <= MAX_SPECIES:
        raise InputError(
            f"a figure holds 1 to {MAX_SPECIES} species, not {len(levels)}; choose with species="
        )
    if tree is not None and len(levels) > 1:
        tips = check_tree(tree).tip_of(levels, allow_spare=True)
        levels, tree = (
            [levels[i] for i in np.argsort(tips)],
            tree.prune([tree.tips[i] for i in tips]),
        )
    times, grid = _following(predictor, data, x, by, levels)
    if "x" in log and times.min() <= 0:
        raise InputError(f"a logarithmic axis needs a positive {x!r}; leave x out of log=")
    predictor = _typical(predictor, set(grid))
    held = _held(predictor, data, set(grid))
    grid |= {name: np.repeat(values, len(grid[by]), axis=0) for name, values in held.items()}
    bands = predictor.evaluate(NewData.of(Dataset(grid), []), "response", confidence)
    fit, lower, upper = (bands[key].reshape(len(levels), -1) for key in ("fit", "lower", "upper"))
    drawn = np.array([*map(id_text, groups.levels), None], object)[groups.codes]
    fitted = set(map(id_text, as_factor(predictor.frame.data.array(by), by).levels))
    y, along, seen = (
        _observed(predictor, data),
        as_floats(data.quantity(x), repr(x)),
        [id_text(x) in fitted for x in levels],
    )

    foot = _foot(predictor.label, y, fit) if "y" in log else None
    if foot:
        fit, lower, upper = np.maximum([fit, lower, upper], foot)
    tree = tree if len(levels) > 1 else None
    figure, panels = _panels(tree, seen, predictor.link == "identity" or "y" in log)
    for i, (ax, level) in enumerate(zip(panels, levels, strict=True)):
        for axis in log:
            set_log(ax, axis, short=axis == "y")
        color = MAIN if seen[i] else ACCENT
        own = np.flatnonzero((drawn == id_text(level)) & ~np.asarray(is_missing(along)))
        own = own[np.argsort(along[own])]
        _draw_points(ax, along[own], y[own], foot)
        edge: dict[str, Any] = {"edgecolor": (color, 0.7), "linewidth": 0.5, "zorder": 2}
        ax.fill_between(times, lower[i], upper[i], facecolor=(color, 0.22), **edge)
        ax.plot(times, fit[i], color=color, linewidth=1.6, zorder=3)
        if truth is not None:
            true = as_floats(data.array(truth), repr(truth))[own]
            ax.plot(along[own], true, "k--", linewidth=0.9, zorder=4)
        name = literal(id_text(level))
        ax.set_title(name, size=9, style="italic", color="black" if seen[i] else ACCENT, pad=2)
    width, height = figure.get_size_inches()
    zeros = " (\N{BLACK DOWN-POINTING TRIANGLE} zero)" * bool(foot and (y == 0).any())
    middle = np.mean([panels[0].get_position().x0, max(x.get_position().x1 for x in panels)])
    figure.supxlabel(literal(x), size=10, x=middle, y=0.1 / height)
    figure.supylabel(
        literal(predictor.label + zeros), size=10, x=1 - 0.25 / width if tree else 0.1 / width
    )
    note = literal(_note(predictor, held))
    figure.text(1 - 0.15 / width, 1 - 0.5 / height, note, ha="right", size=9)
    keys = [Line2D([], [], color=MAIN, label=f"fit, with {100 * confidence:g}% band")]
    keys += [Line2D([], [], color=ACCENT, label="never observed")] * (not all(seen))
    keys += [Line2D([], [], color="black", linestyle="--", linewidth=0.9, label="truth")] * (
        truth is not None
    )
    figure.legend(handles=keys, loc="upper right", ncols=len(keys), frameon=False, fontsize=9)
    return figure
