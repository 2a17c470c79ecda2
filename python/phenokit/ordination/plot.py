"""Morphospaces and scree plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from phenokit import linalg
from phenokit.data import Floats, in_order_of
from phenokit.errors import InputError, check_choice
from phenokit.ordination.principal import component_count
from phenokit.ordination.result import Ordination
from phenokit.plot import (
    ACCENT,
    MAIN,
    MUTED,
    Group,
    Layer,
    Lines,
    Region,
    Scale,
    Scene,
    Text,
    axes,
    color_groups,
    variable_name,
)
from phenokit.shape import (
    around_origin,
    as_links,
    difference_layers,
    drawn_points,
    plot_differences,
    shrunk,
    wireframe,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from phenokit.ordination.space import Space

COVERAGE = 0.95
BACKDROP_COLUMNS = 6
# The most that a shape at the end of an axis takes of the range of the scores.
END_SHARE = 0.2


def morphospace(
    ordination: Ordination,
    color: Any,
    components: Sequence[int | str] | None,
    enclose: str | None,
    shapes: str | None,
    links: Any,
    labels: Any,
) -> Scene:
    """The scene of `Ordination.plot`."""
    check_choice("enclose", enclose, (None, "hull", "ellipse"))
    check_choice("shapes", shapes, (None, "grid", "wireframe", "vectors", "backdrop"))
    leading = ordination.components[:2]
    chosen = ordination._chosen(leading if components is None else components)
    if not 1 <= len(chosen) <= 3:
        raise InputError(f"choose one, two or three components; got {len(chosen)}")
    if (enclose or shapes) and len(chosen) != 2:
        raise InputError("enclose= and shapes= need two components; for one, see plot_axis")
    scores, ids = ordination._shown_scores()[:, chosen], ordination.ids
    color = ordination._default_color() if color is None else color
    groups = color_groups(color, ids, len(scores))
    names = [ordination._axis_label(component) for component in chosen]
    layers: list[Layer] = []
    frame: dict[str, Any] = {"axis_labels": names, "legend_title": variable_name(color)}
    if len(chosen) == 1:
        scores = _strips(scores[:, 0], groups)
        rows = [group.label or "" for group in groups]
        frame = {"axis_labels": [*names, ""], "equal_scales": False, "rows": rows}
    elif (branches := ordination._branches()) is not None:
        layers.append(Lines(branches[..., chosen], MUTED, 0.8))
    if enclose:
        outline = _hull if enclose == "hull" else _ellipse
        layers += [
            Region(outline(scores[g.rows]), MUTED if isinstance(g.color, Scale) else g.color)
            for g in groups
            if len(g.rows) > 2
        ]
    layers += [group.points(scores, ids) for group in groups]
    if shapes:
        layers = _shapes(ordination, chosen, shapes, links, Scene(layers).bounds()) + layers
    if labels is True:
        layers.append(Text(scores, ids or range(len(scores)), apart=True))
    elif labels is not False and labels is not None:
        layers.append(Text(scores, in_order_of(ids, len(scores), labels, "labels"), apart=True))
    return Scene(layers, **frame)


def _strips(scores: Floats, groups: list[Group]) -> Floats:
    """One row a group, with neighbouring scores spread evenly across it."""
    heights = np.zeros(len(scores))
    for row, group in enumerate(groups):
        ranks = np.argsort(np.argsort(scores[group.rows]))
        heights[group.rows] = row + 0.5 * ((0.5 + ranks * (np.sqrt(5) - 1) / 2) % 1 - 0.5)
    return np.column_stack([scores, heights])


def _hull(points: Floats) -> Floats:
    from scipy.spatial import ConvexHull

    # Joggling lets points that lie on a line have a hull too.
    return points[ConvexHull(points, qhull_options="QJ").vertices]


def _ellipse(points: Floats) -> Floats:
    variances, directions = linalg.eigh(np.cov(points.T))
    radii = np.sqrt(np.maximum(variances, 0) * -2 * np.log(1 - COVERAGE))
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return points.mean(axis=0) + (circle * radii) @ directions.T


def _shapes(
    ordination: Ordination, chosen: list[int], kind: str, links: Any, bounds: Floats
) -> list[Layer]:
    """Small shapes in the coordinates of the scores. 3D shapes show their first two dimensions."""
    space = ordination._space
    if not space.has_shapes:
        raise InputError("shapes= needs an ordination of landmarks or of outlines")
    links = as_links(space.links if links is None else links, len(space.center))
    center = around_origin(space.center, space.center)
    extent = np.ptp(drawn_points(center)[:, :2], axis=0)
    span = np.ptp(bounds, axis=0)
    layers: list[Layer] = []
    if kind == "backdrop":
        cell = span.max() / (BACKDROP_COLUMNS - 1)
        steps = [np.arange(count) - (count - 1) / 2 for count in np.round(span / cell) + 1]
        places = bounds.mean(axis=0) + cell * np.stack(np.meshgrid(*steps), -1).reshape(-1, 2)
        for place in places:
            shape = ordination.shape_at(dict(zip(chosen, place, strict=True)))
            drawn = wireframe(around_origin(shape, space.center), links, "#BBBBBB")
            layers += shrunk(drawn, 0.75 * cell / extent.max(), place)
        return layers
    drawings = [
        difference_layers(center, around_origin(shape, space.center), kind, links, 12, "#333333")
        for component in chosen
        for shape in ordination.extremes(component)
    ]
    low, high = Scene([layer for drawing in drawings for layer in drawing]).bounds()[:, :2]
    scale = (END_SHARE * np.maximum(span, 0.6 * span[::-1]) / (high - low).clip(1e-300)).min()
    half = scale * (high - low) / 2
    # The shapes lie in a strip along each axis, which takes half the room of one at every side.
    for number, drawing in enumerate(drawings):
        axis, end = divmod(number, 2)
        place = bounds[0] - half - 0.02 * span.max()
        inset = min(half[axis], max(span[axis] / 2 - 1.05 * half[axis], 0))
        place[axis] = bounds[end, axis] + (-inset if end else inset)
        layers += shrunk(drawing, scale, place - scale * (low + high) / 2)
    return layers


def scree(ordination: Ordination, ax: Axes | None, components: int) -> Axes:
    """The figure of `Ordination.plot_scree`."""
    table = ordination.table.head(component_count(components, len(ordination.components)))
    numbers = np.arange(1, len(table) + 1)
    ax = axes(ax)
    ax.bar(numbers, table["proportion"], color=MAIN, label="Each")
    ax.plot(numbers, table["cumulative"], "o-", color=ACCENT, ms=4, lw=1.2, label="Cumulative")
    ax.set(xlabel="Component", ylabel="Variance explained", xlim=(0.4, len(table) + 0.6))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(frameon=False, loc="center right")
    return ax


def plot_ends(space: Space, ends: Floats, name: str, ax: Any, **style: Any) -> Any:
    """Draw the shapes at both ends of the axis `name`, against the centre of their space."""
    if not space.has_shapes:
        raise InputError("only landmarks and outlines can be drawn; for traits, read the loadings")
    titles = [f"{name} minimum", f"{name} maximum"]
    style.setdefault("links", space.links)
    return plot_differences(space.center, ends, titles, ax, **style)
