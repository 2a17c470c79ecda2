"""Several scenes, or several views of them, at one scale and with one colour bar."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from phenokit.errors import InputError
from phenokit.plot.scene import Scale, Scene
from phenokit.plot.style import literal
from phenokit.plot.views import angles_of, flattened, is_several, title_of

# In inches: the width of a panel, and that of a figure beyond which its panels shrink.
PANEL, WIDEST = 4.5, 18


def _scale_of(layer: Any) -> Scale | None:
    color = getattr(layer, "color", None)
    return color if isinstance(color, Scale) else None


def _with_one_scale(scenes: Sequence[Scene]) -> tuple[list[Scene], Scale | None]:
    """The scenes with the same colours for the same numbers and no bars, and the scale for one."""
    scales = [scale for scene in scenes for x in scene.layers if (scale := _scale_of(x))]
    reach = tuple(end for scale in scales for end in scale.limits)

    def shared(layer: Any) -> Any:
        scale = _scale_of(layer)
        return replace(layer, color=replace(scale, reach=reach, bar=False)) if scale else layer

    scenes = [replace(scene, layers=list(map(shared, scene.layers))) for scene in scenes]
    return scenes, replace(scales[0], reach=reach) if scales else None


def _new_axes(rows: list[list[Scene]], is_viewed: bool) -> Any:
    """A grid. Views of one thing get room in proportion, so that they have one scale."""
    import matplotlib.pyplot as plt

    count = len(rows[0])
    width = min(PANEL, WIDEST / count) if count * len(rows) > 1 else 1.3 * PANEL
    size, ratios = (width * count, 3.8 * len(rows)), None
    if is_viewed:
        extents = np.array([np.ptp(_bounds(row), axis=0) for row in rows])
        ratios = extents[:, 1] / extents.max()
        size = (width * count * extents[:, 0].max() / extents.max() + 1, width * sum(ratios) + 0.6)
    figure = plt.figure(figsize=size, layout="constrained")
    projection = {"projection": "3d" if rows[0][0].dimensions == 3 else None}
    return figure.subplots(
        len(rows), count, squeeze=False, subplot_kw=projection, height_ratios=ratios
    )


def _bounds(scenes: Sequence[Scene]) -> Any:
    """The box around all scenes, which is never flat."""
    corners = np.concatenate([scene.bounds() for scene in scenes])
    low, high = corners.min(axis=0), corners.max(axis=0)
    lacking = np.maximum((0.1 * (high - low).max() or 1) - (high - low), 0)
    return np.array([low - lacking / 2, high + lacking / 2])


def draw_panels(
    scenes: Sequence[Scene],
    titles: Sequence[str] | None,
    given: Any = None,
    view: Any = None,
    interactive: bool = False,
    frame: str | None = None,
) -> Any:
    """Draw scenes in a row, with a row for each view. Without `titles` there is just one scene.

    The axes, given or returned, have a dimension for a list of views and one for the titles.
    """
    views = list(view) if is_several(view) else [] if view is None else [view]
    angles = [angles_of(one, frame) for one in views]
    if views and scenes[0].dimensions != 3:
        raise InputError("view= is for shapes in 3D; leave it out")
    if titles is None and not views:
        return scenes[0].draw(given, interactive)
    scenes, scale = _with_one_scale(scenes)
    if interactive:
        if given is not None or len(views) > 1:
            raise InputError("an interactive figure takes no ax, and opens on a single view")
        from phenokit.plot.interactive import figure

        return figure(scenes, titles or (), *angles)

    from phenokit.plot.static import color_bar, draw

    shape = (len(views),) * is_several(view) + (() if titles is None else (len(scenes),))
    if given is not None and np.shape(given) != shape:
        wanted = f"hold axes in the shape {shape}" if shape else "be one matplotlib axes"
        raise InputError(f"this figure has {np.prod(shape, dtype=int)} panels, so ax must {wanted}")
    is_flat = bool(views) and getattr(np.ravel(given)[0], "name", None) != "3d"
    rows = [[flattened(x, one) for x in scenes] for one in angles] if is_flat else [scenes]
    rows *= 1 if is_flat else max(len(views), 1)
    grid = _new_axes(rows, is_flat) if given is None else np.reshape(given, (len(rows), -1))
    boxes = [_bounds(row) for row in rows]
    half = max(np.ptp(box[:, 0]) for box in boxes) / 2
    for number, (row, axes, box) in enumerate(zip(rows, grid, boxes, strict=True)):
        if is_flat:
            box[:, 0] = box[:, 0].mean() + np.array([-half, half])
        for scene, ax, title in zip(row, axes, titles or [""], strict=True):
            draw(scene, ax, box)
            if views and not is_flat:
                ax.view_init(*angles[number])
            if title != "" and number == 0:
                ax.set_title(literal(title))
        if is_several(view):
            place: dict[str, Any] = {"xycoords": "axes fraction", "ha": "right", "va": "center"}
            axes[0].annotate(title_of(views[number]), (0, 0.5), rotation=90, **place)
    if scale is not None:
        color_bar(scale, list(grid.ravel()))
    return grid.reshape(shape)[()] if given is None else given
