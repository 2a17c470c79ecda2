"""Figures of a latent-variable model: its ordination, loadings and correlations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats, Ids
from phenokit.errors import InputError
from phenokit.plot import (
    DIVERGING,
    MUTED,
    Arrows,
    Layer,
    Scene,
    axes,
    color_groups,
    draw,
    literal,
    variable_name,
)

MOST_LABELS = 30
LETTER_WIDTH = 0.07
"""Roughly, as a share of the longest arrow."""
LABEL_COLOR = "#555555"


def biplot(
    scores: Floats,
    ids: Ids | None,
    shown: NDArray[np.bool_],
    loadings: pd.DataFrame,
    color: Any,
    arrows: int,
    ax: Axes | None,
) -> Axes:
    """The `shown` rows of the scores, with arrows for the longest loadings."""
    tips, rotation, _ = _core.principal_axes(loadings.to_numpy())
    if not rotation.size:
        raise InputError("all loadings are zero, so there is no ordination to draw")
    points, tips = (scores @ rotation)[:, :2], tips[:, :2]
    labels = ["Latent axis 1", "Latent axis 2"]
    if flat := points.shape[1] == 1:
        points, labels[1] = np.column_stack([points, np.arange(len(points))]), "Row"
    groups = color_groups(color, ids, len(points))
    layers: list[Layer] = []
    for group in groups:
        keep, paint = shown[group.rows], group.color
        paint = paint if isinstance(paint, str) else replace(paint, values=paint.values[keep])
        if keep.any():
            layers.append(replace(group, rows=group.rows[keep], color=paint).points(points, ids))
    lengths = np.linalg.norm(tips, axis=1)
    longest = [] if flat else _spread_out(tips, arrows)
    reach = np.quantile(np.linalg.norm(points[shown], axis=1), 0.95)
    tips = tips[longest] * reach / lengths.max()
    if len(tips):
        layers.insert(0, Arrows(np.stack([0 * tips, tips], axis=1), MUTED, 1))
    ax = draw(Scene(layers, labels, variable_name(color), not flat), ax)
    if len(tips):
        _name_arrows(ax, tips, loadings.index[longest], reach)
    return ax


def _spread_out(tips: Floats, count: int) -> list[int]:
    """The longest arrows, passing over those that a longer one would hide unless all fit."""
    order = np.argsort(-np.linalg.norm(tips, axis=1), kind="stable")
    if len(order) <= count:
        return order.tolist()
    sectors = np.floor(np.arctan2(tips[order, 1], tips[order, 0]) / np.pi * count)
    repeated = pd.Index(sectors).duplicated()
    return order[np.argsort(repeated, kind="stable")[:count]].tolist()


def _name_arrows(ax: Axes, tips: Floats, names: pd.Index, reach: float) -> None:
    """Names beside the tips, moved apart where they would overlap and tied back by a line."""
    places = 1.05 * tips
    for side in (tips[:, 0] < 0, tips[:, 0] >= 0):
        order = np.flatnonzero(side)[np.argsort(tips[side, 1])]
        steps = 0.1 * reach * np.arange(len(order))
        rising = np.maximum.accumulate(places[order, 1] - steps)
        falling = np.minimum.accumulate((places[order, 1] - steps)[::-1])[::-1]
        places[order, 1] = (rising + falling) / 2 + steps
    moved = np.abs(places[:, 1] - 1.05 * tips[:, 1]) > 0.02 * reach
    places[moved, 0] += np.copysign(0.2 * reach, tips[moved, 0])
    ax.add_collection(
        LineCollection(list(np.stack([tips, places], 1)[moved]), colors=MUTED, lw=0.6, ls=":")
    )
    for name, (x, y) in zip(names, places, strict=True):
        align = "left" if x >= 0 else "right"
        text = ax.text(x, y, literal(name), ha=align, va="center", size=8, color=LABEL_COLOR)
        text.set_path_effects([withStroke(linewidth=2, foreground="white")])
    widths = LETTER_WIDTH * reach * np.array([min(len(str(name)), 30) for name in names])
    ax.update_datalim(
        np.column_stack([places[:, 0] + np.copysign(widths, places[:, 0]), 1.05 * places[:, 1]])
    )
    ax.autoscale_view()


def _heat_map(table: pd.DataFrame, ax: Axes, aspect: Any, labelled: bool = True) -> AxesImage:
    image = ax.imshow(table, DIVERGING, vmin=-1, vmax=1, aspect=aspect, interpolation="nearest")
    for axis, names in [(ax.xaxis, table.columns), (ax.yaxis, table.index)]:
        places = range(0, len(names) if labelled else 0, -(-len(names) // MOST_LABELS))
        axis.set_ticks(places, [literal(names[place]) for place in places], size=8)
    ax.tick_params(length=0)
    ax.tick_params(axis="x", rotation=90 if table.shape[1] > 8 else 0)
    ax.spines[:].set(visible=True, color=MUTED)
    return image


def loading_map(loadings: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = axes(ax)
    label = "Correlation with the latent variable"
    ax.figure.colorbar(_heat_map(loadings, ax, "auto"), ax=ax, shrink=0.8, label=label)
    return ax


def grid_of_maps(figure: Figure, count: int) -> Any:
    """Size an empty figure for `count` maps, and give their axes."""
    across = int(np.ceil(np.sqrt(count))) if count > 3 else count
    down = -(-count // across)
    figure.set_size_inches(3.2 * across + 1, 3.3 * down)
    return np.array([figure.add_subplot(down, across, i + 1) for i in range(count)])


def correlation_maps(tables: Mapping[Any, pd.DataFrame], given: Any) -> Any:
    """One map for each class, on one scale. A single map comes back as plain axes."""
    if len(tables) == 1:
        panels = np.array([axes(given)])
    elif given is None:
        import matplotlib.pyplot as plt

        panels = grid_of_maps(plt.figure(layout="constrained"), len(tables))
    elif (panels := np.ravel(given)).size != len(tables):
        raise InputError(f"ax must hold {len(tables)} axes, one a class; or choose one with group=")
    for ax, (name, table) in zip(panels, tables.items(), strict=True):
        image = _heat_map(table, ax, "equal", len(tables) == 1 or len(table) <= 16)
        if name is not None:
            ax.set_title(literal(name), fontsize="medium")
    panels[0].figure.colorbar(
        image, ax=list(panels), shrink=0.8 if len(panels) < 4 else 0.4, label="Residual correlation"
    )
    return panels[0] if len(tables) == 1 else panels
