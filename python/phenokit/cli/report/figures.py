"""The report's figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import phenokit as pk
from phenokit.cli.report.study import MAX_GROUPS, Study
from phenokit.cli.report.surface import Surface
from phenokit.data import Floats
from phenokit.shape import drawn_links, plot_differences

MAX_SHAPES = 12
# Differences are magnified until the largest is at most this Procrustes distance.
VISIBLE = 0.12
MAGNIFICATIONS = (1, 2, 3, 5, 10, 20)
# An alignment lies along its principal axes, so these need not be the anatomical views.
VIEWS = ["top", "bottom", "left"]


def _grid(count: int) -> tuple[int, int]:
    """The rows and columns for so many panels."""
    across = 2 if count == 4 else min(count, 3)
    return -(-count // across), across


def _panels(width: float, height: float, count: int = 1, dimensions: int = 2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    grid, projection = _grid(count), "3d" if dimensions == 3 else None
    panels = [figure.add_subplot(*grid, i + 1, projection=projection) for i in range(count)]
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _links(study: Study) -> Any:
    return study["links"] if study.given["links"] else drawn_links(study["aligned"])


def _height_for(shape: Floats, width: float) -> float:
    """Of a panel that shows a shape and a title."""
    across, up = np.ptp(shape, axis=0)[:2]
    ratio = 0.8 if shape.shape[1] == 3 else np.clip(up / max(across, 1e-9) + 0.1, 0.35, 1.1)
    return float(width * ratio + 0.4)


def result(value: Any, width: float = 6.5, height: float = 3.8) -> Figure:
    """A result's own plot."""
    figure, (ax,) = _panels(width, height)
    value.plot(ax)
    return figure


def alignment(study: Study) -> Figure:
    aligned = study["aligned"]
    figure, (ax,) = _panels(6.5, _height_for(aligned.mean, 6), 1, aligned.coords.shape[2])
    aligned.plot(ax, links=_links(study))
    return figure


def _view_panels(center: Floats, count: int) -> tuple[Figure, Any]:
    """Axes by view and shape. A shape's views lie side by side."""
    across = 1 if count <= MAX_SHAPES // 2 else 2
    down, width = -(-count // across), 8.5 / (across * len(VIEWS))
    height = down * _height_for(center[:, :2], width) + 0.3
    figure = Figure(figsize=(9.5, height), layout="constrained")
    panels = figure.subplots(down, across * len(VIEWS)).reshape(-1, len(VIEWS))
    for ax in panels.flat:
        ax.set_axis_off()
    return figure, panels[:count].T


def _without_view_names(figure: Figure) -> Figure:
    for text in [text for ax in figure.axes for text in ax.texts]:
        text.remove()
    return figure


def mean_surface(study: Study, surface: Surface) -> Figure:
    mean = study["aligned"].mean
    figure, panels = _view_panels(mean, 1)
    warped = pk.warp(surface.mesh, surface.landmarks, mean)
    pk.plot_shapes(mean, panels[:, 0], mesh=warped, view=VIEWS)
    return _without_view_names(figure)


def colouring(study: Study) -> Any:
    """The factor that colours the morphospace, if any is fit to."""
    factors = study["fit"].factors
    names = [name for name in [*study.tests, *factors] if name in factors]
    return next((factors[name] for name in names if factors[name].nunique() <= MAX_GROUPS), None)


def morphospace(study: Study) -> Figure:
    pca, color = study["pca"], colouring(study)
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    scores, scree = figure.subplots(1, 2, width_ratios=[2, 1])
    hulls = color is not None and len(pca.components) > 1
    pca.plot(scores, color=color, enclose="hull" if hulls else None)
    pca.plot_scree(scree, components=10)
    for ax in (scores, scree):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def phylomorphospace(study: Study) -> Figure:
    figure, (ax,) = _panels(7.5, 5.5)
    study["phylomorphospace"].plot(ax, labels=True)
    return figure


def differences(study: Study, shapes: Mapping[str, Floats]) -> tuple[Figure, int]:
    """Each of the shapes against the mean of the fitted specimens, and the magnification."""
    center = study["pca"].center
    largest = max(np.linalg.norm(shape - center) for shape in shapes.values())
    magnify = max(factor for factor in MAGNIFICATIONS if factor == 1 or factor * largest <= VISIBLE)
    if (surface := study.surface) is not None:
        figure, panels = _view_panels(center, len(shapes))
        on_mesh: dict[str, Any] = {"mesh": surface.mesh, "template": surface.landmarks}
        on_mesh |= {"magnify": magnify, "signed": True, "view": VIEWS}
        plot_differences(center, list(shapes.values()), list(shapes), panels, **on_mesh)
        return _without_view_names(figure), magnify
    down, across = _grid(len(shapes))
    width = min(9.5 / across, 4.2)
    size = (width * across, down * _height_for(center, width))
    figure, panels = _panels(*size, len(shapes), center.shape[1])
    style = {"magnify": magnify, "links": _links(study), "cells": 16}
    plot_differences(center, list(shapes.values()), list(shapes), panels, **style)
    return figure, magnify
