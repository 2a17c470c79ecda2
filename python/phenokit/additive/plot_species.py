"""Each species' predicted trend in a panel of its own, beside the tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from phenokit.additive.margins import Field
from phenokit.additive.predictor import AdditivePredictor
from phenokit.data import Dataset, Floats, as_factor, as_floats, id_text, match_ids
from phenokit.errors import InputError
from phenokit.formula import Evaluator, is_missing
from phenokit.model import NewData
from phenokit.plot import ACCENT, MAIN, literal
from phenokit.tree import BRANCH, Tree, check_tree, elbows, node_places

MAX_SPECIES, MAX_TIMES = 60, 300


def _defaults(
    predictor: AdditivePredictor, x: str | None, by: str | None
) -> tuple[str, str, Field | None]:
    """The time, the species, and the species' penalty if they have one."""
    specs = [smooth.spec for smooth in predictor.estimation.layout.smooths]
    roles = [(x.term.column(label), discrete) for x in specs for label, discrete in x.term.roles]
    fields = {
        spec.term.column(margin.basis.label): margin.basis
        for spec in specs
        for margin in spec.margins
        if isinstance(margin.basis, Field)
    }
    data = predictor.frame.data
    trees = [name for name, field in fields.items() if isinstance(field.source, Tree)]
    factors = sorted(
        (x for x, discrete in roles if discrete), key=lambda x: data.array(x).dtype.kind in "iuf"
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
    return x, by, fields.get(by)


def _grid(
    predictor: AdditivePredictor, data: Dataset, x: str, by: str, levels: Sequence[Any]
) -> tuple[Floats, Dataset]:
    """Every species at every time. A column that follows from either keeps doing so; the others
    are at their mean, or their commonest level."""
    columns = [name for name in predictor.frame.design.formula.predictor_columns if name != by]
    data = NewData.of(data, [x, by, *columns]).data
    times, groups = (
        as_factor(as_floats(data.quantity(x), repr(x)), x),
        as_factor(data.array(by), repr(by)),
    )
    shown = np.unique(np.linspace(0, len(times.levels) - 1, MAX_TIMES).round().astype(int))
    rows, firsts = (
        np.tile(times.first_rows[shown], len(levels)),
        dict(zip(groups.labels, groups.first_rows, strict=True)),
    )
    grid = {by: np.repeat(np.array(levels, object), len(shown))}
    for name in columns:
        discrete = any(name in label for one in predictor.designs for label in one.factors)
        values = data.array(name) if discrete else data.quantity(name)
        own = values if values.dtype.kind in "iuf" else as_factor(values, repr(name))
        if times.determines(own):
            grid[name] = values[rows]
        elif groups.determines(own) and all(id_text(level) in firsts for level in levels):
            grid[name] = values[np.repeat([firsts[id_text(level)] for level in levels], len(shown))]
        elif (
            isinstance(own, np.ndarray)
            and name not in predictor.designs[1].formula.predictor_columns
            and not any(name in label for label in predictor.frame.design.factors)
        ):
            grid[name] = np.repeat(own.mean(axis=0, keepdims=True), len(rows), axis=0)
        else:
            commonest = as_factor(values, repr(name))
            grid[name] = values[np.full(len(rows), commonest.first_rows[commonest.counts.argmax()])]
    return np.array(times.levels)[shown], Dataset(grid)


def _observed(predictor: AdditivePredictor, data: Dataset) -> Floats:
    formula = predictor.frame.design.formula
    if not set(formula.columns) <= set(data):
        return np.full(len(data), np.nan)
    with np.errstate(all="ignore"):
        values = np.column_stack([Evaluator(data, {}).numbers(node) for node in formula.responses])
        return values[:, 0] / (values.sum(axis=1) if values.shape[1] == 2 else 1)


def _draw_tree(ax: Any, tree: Tree, seen: Sequence[bool]) -> None:
    places = node_places(tree, True)
    ax.add_collection(LineCollection(list(elbows(tree, places)), colors=BRANCH, linewidths=1))
    for name, place, observed in zip(tree.tips, places[tree.tip_nodes], seen, strict=True):
        color, size = "black" if observed else ACCENT, 9 if len(tree) <= 30 else 7
        ax.annotate(
            literal(name),
            place,
            (4, 0),
            textcoords="offset points",
            va="center",
            color=color,
            size=size,
            style="italic",
            annotation_clip=False,
        )
    ax.set(xlim=(-0.02 * tree.height, tree.height), ylim=(len(tree) - 0.5, -0.5))
    ax.set_axis_off()


def plot_species(
    predictor: AdditivePredictor,
    data: Dataset,
    x: str | None,
    by: str | None,
    species: Sequence[Any] | None,
    tree: Any,
    truth: str | None,
    confidence: float,
) -> Figure:
    """The figure of `AdditiveModel.plot_species`."""
    import matplotlib.pyplot as plt

    x, by, field = _defaults(predictor, x, by)
    tree = field.source if tree is None and field and isinstance(field.source, Tree) else tree
    groups = as_factor(data.array(by), repr(by))
    levels = list(field.levels if field else groups.levels)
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
    times, grid = _grid(predictor, data, x, by, levels)
    bands = predictor.evaluate(NewData.of(grid, []), "response", confidence)
    fit, lower, upper = (bands[key].reshape(len(levels), -1) for key in ("fit", "lower", "upper"))
    drawn = np.array([*map(id_text, groups.levels), None], object)[groups.codes]
    fitted = set(map(id_text, as_factor(predictor.frame.data.array(by), by).levels))
    y, along, seen = (
        _observed(predictor, data),
        as_floats(data.quantity(x), repr(x)),
        [id_text(x) in fitted for x in levels],
    )

    columns = int(np.ceil((len(levels) * 0.75) ** 0.5))
    rows, beside = -(-len(levels) // columns), tree is not None and len(levels) > 1
    figure = plt.figure(
        figsize=(2.5 * columns + 2.4 * beside + 0.6, 1.75 * rows + 0.9), layout="constrained"
    )
    parts = figure.subfigures(
        1, 1 + beside, squeeze=False, width_ratios=[2.4] * beside + [2.5 * columns]
    )[0]
    if beside:
        _draw_tree(parts[0].subplots(), tree, seen)
    panels = (
        parts[-1]
        .subplots(rows, columns, sharex=True, sharey=predictor.link == "identity", squeeze=False)
        .ravel()
    )
    for i, (ax, level) in enumerate(zip(panels, levels, strict=False)):
        color, own = (
            MAIN if seen[i] else ACCENT,
            np.flatnonzero((drawn == id_text(level)) & ~np.asarray(is_missing(along))),
        )
        own = own[np.argsort(along[own])]
        ax.fill_between(times, lower[i], upper[i], color=color, alpha=0.22, linewidth=0)
        ax.plot(
            along[own], y[own], "o", color="#444444", markersize=2, markeredgewidth=0, alpha=0.7
        )
        ax.plot(times, fit[i], color=color, linewidth=1.6)
        if truth is not None:
            ax.plot(
                along[own], as_floats(data.array(truth), repr(truth))[own], "k--", linewidth=0.9
            )
        ax.set_title(
            literal(id_text(level)),
            size=9,
            style="italic",
            color="black" if seen[i] else ACCENT,
            pad=2,
        )
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8, labelbottom=i + columns >= len(levels))
    for ax in panels[len(levels) :]:
        ax.remove()
    parts[-1].supxlabel(literal(x), size=10)
    parts[-1].supylabel(literal(predictor.label), size=10)
    keys = [Line2D([], [], color=MAIN, label=f"fit, with {100 * confidence:g}% band")]
    keys += [Line2D([], [], color=ACCENT, label="never observed")] * (not all(seen))
    keys += [Line2D([], [], color="black", linestyle="--", linewidth=0.9, label="truth")] * (
        truth is not None
    )
    figure.legend(
        handles=keys, loc="outside upper right", ncols=len(keys), frameon=False, fontsize=9
    )
    return figure
