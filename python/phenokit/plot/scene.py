"""A figure in two or three dimensions, described apart from the library that draws it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.plot.style import CONTINUOUS, MAIN

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Scale:
    """Colours for numbers. A signed scale diverges from zero."""

    values: Floats
    label: str = ""
    signed: bool = False
    # Further values that the scale must cover.
    reach: tuple[float, ...] = ()
    # False where several panels share one bar.
    bar: bool = True

    @property
    def colormap(self) -> str:
        return "RdBu_r" if self.signed else CONTINUOUS

    @property
    def limits(self) -> tuple[float, float]:
        covered = np.append(self.values, self.reach)
        low, high = float(covered.min()), float(covered.max())
        return (-max(high, -low), max(high, -low)) if self.signed else (low, high)


@dataclass(frozen=True, eq=False)
class Points:
    """Markers, `size` points across. `names` show when the pointer rests on them."""

    coords: Floats
    color: str | Scale = MAIN
    size: float = 6
    alpha: float = 1
    marker: str = "o"
    label: str | None = None
    names: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class Lines:
    """Paths, as `(paths, points, dimensions)`."""

    coords: Floats
    color: str = MAIN
    width: float = 1
    label: str | None = None


@dataclass(frozen=True, eq=False)
class Arrows:
    """Tails and heads, as `(arrows, 2, dimensions)`."""

    coords: Floats
    color: str = MAIN
    width: float = 1.5


@dataclass(frozen=True, eq=False)
class Region:
    """A tinted polygon in the plane."""

    coords: Floats
    color: str = MAIN


@dataclass(frozen=True, eq=False)
class Surface:
    """A mesh of triangles; a scale has one value a vertex. It is a scene's first layer."""

    coords: Floats
    faces: Indices
    color: str | Scale
    # In the plane, how near each vertex is to the viewer.
    depth: Floats | None = None


@dataclass(frozen=True, eq=False)
class Text:
    """Users' words beside points. In a flat, static figure they can be kept `apart`."""

    coords: Floats
    words: Sequence[Any]
    apart: bool = False


Layer = Points | Lines | Arrows | Region | Surface | Text


@dataclass(frozen=True, eq=False)
class Scene:
    """Layers from back to front. Without `axis_labels` the axes are hidden, as suits a shape."""

    layers: list[Layer]
    axis_labels: Sequence[str] = ()
    legend_title: str | None = None
    equal_scales: bool = True
    # Names for the positions 0, 1, ... of the vertical axis.
    rows: Sequence[str] | None = None

    @property
    def dimensions(self) -> int:
        return self.layers[0].coords.shape[-1]

    def bounds(self) -> Floats:
        """The lowest and the highest corner of all that is drawn."""
        points = np.concatenate([x.coords.reshape(-1, self.dimensions) for x in self.layers])
        return np.array([[np.nanmin(axis), np.nanmax(axis)] for axis in points.T]).T

    def draw(self, ax: Axes | None = None, interactive: bool = False) -> Any:
        """Matplotlib axes, or a plotly figure."""
        if not interactive:
            from phenokit.plot.static import draw

            return draw(self, ax)
        if ax is not None:
            raise InputError("an interactive figure is not drawn on matplotlib axes; leave out ax")
        from phenokit.plot.interactive import figure

        return figure([self])
