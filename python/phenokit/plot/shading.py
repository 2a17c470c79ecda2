"""Surfaces in matplotlib's figures, drawn by the core's depth buffer at the figure's resolution."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import Collection
from matplotlib.colors import Normalize, to_rgb, to_rgba_array
from mpl_toolkits.mplot3d.proj3d import proj_transform
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats
from phenokit.plot.scene import Layer, Lines, Points, Scale, Surface
from phenokit.plot.views import unhidden


def picture(surface: Surface, pixels: Floats, size: Any) -> NDArray[np.uint8]:
    """RGBA from the bottom row up, given each vertex's place and nearness in pixels."""
    color = surface.color
    if isinstance(color, Scale):
        values = np.asarray(Normalize(*color.limits)(color.values), np.float64)
        palette = colormaps[color.colormap](np.linspace(0, 1, 256))[:, :3]
    else:
        values, palette = np.zeros(len(pixels)), np.array([to_rgb(color)])
    return _core.rasterise((pixels, surface.faces), values, palette, [int(x) for x in size])


class Shaded(Collection):
    """A surface that follows its axes as they turn, and hides the marks behind it."""

    def __init__(self, surface: Surface) -> None:
        super().__init__(zorder=1)
        self.set_in_layout(False)
        self.surface = surface
        # In space, the other layers and their artists.
        self.marks: list[tuple[Layer, list[Any]]] = []
        self._seen_from: Floats | None = None

    def _on_screen(self, points: Floats) -> Floats:
        ax: Any = self.axes
        if points.shape[1] == 3:
            points = np.column_stack(proj_transform(*points.T, ax.M)[:2])
        return ax.transData.transform(points)

    def _steps(self) -> Floats:
        """How far a unit along each axis moves a point on the screen."""
        coords = self.surface.coords
        step = np.ptp(coords[:: len(coords) // 100 + 1]) or 1
        start, *ends = self._on_screen(coords[0] + step * np.eye(coords.shape[1] + 1)[:, 1:])
        return (np.array(ends) - start) / step

    def _towards(self) -> Floats:
        """The direction of the viewer, as long as one unit is on the screen."""
        right, up = self._steps().T
        return np.cross(right, up) / np.linalg.norm(right)

    def do_3d_projection(self) -> float:
        """Matplotlib calls this before it projects the later layers."""
        towards = self._towards() / np.linalg.norm(self._towards())
        if self._seen_from is None or not np.allclose(towards, self._seen_from):
            self._seen_from, layers = towards, [layer for layer, _ in self.marks]
            seen = unhidden(self.surface, layers, towards)
            for (layer, artists), shown in zip(self.marks, seen, strict=True):
                _show(layer, artists, shown)
        return 0.0

    def draw(self, renderer: Any) -> None:
        if not self.get_visible():
            return
        coords, depth = self.surface.coords, self.surface.depth
        if depth is None:
            depth = (coords - coords[0]) @ self._towards()
        else:
            depth = (depth - depth[0]) * np.linalg.norm(self._steps()[0])
        zoom = renderer.get_image_magnification()
        pixels = zoom * np.column_stack([self._on_screen(coords), depth])
        canvas = zoom * self.figure.figure.bbox.size
        low = np.floor(np.maximum([x.min() for x in pixels.T[:2]], 0))
        size = np.ceil(np.minimum([x.max() for x in pixels.T[:2]], canvas)) - low
        if (size > 0).all():
            image = picture(self.surface, pixels - np.append(low, 0), size)
            context = renderer.new_gc()
            if self.get_clip_on():
                context.set_clip_rectangle(self.get_clip_box())
            renderer.draw_image(context, *(low / zoom), image)
            context.restore()
        self.stale = False


def _show(layer: Layer, artists: list[Any], shown: NDArray[np.bool_]) -> None:
    if isinstance(layer, Points):
        artists[0].set_sizes(layer.size**2 * shown)
    elif isinstance(layer, Lines):
        for lines in artists:
            lines.set_color(np.where(shown[:, None], to_rgba_array(layer.color), 0))
    else:
        for text, is_shown in zip(artists, shown, strict=True):
            text.set_visible(is_shown)
