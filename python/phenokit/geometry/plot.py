"""Pictures of a mesh."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, as_floats
from phenokit.errors import InputError, whole_number
from phenokit.geometry.mesh import Mesh, as_mesh
from phenokit.plot import ACCENT, Layer, Points, Scale, Scene, Surface, angles_of, camera, unhidden

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BONE = "#E8E2D6"


def surface_layer(mesh: Any, color: str | Scale = BONE) -> Surface:
    mesh = as_mesh(mesh, "mesh")
    if not len(mesh.faces):
        raise InputError("the mesh has no triangles; give a surface, not a cloud of points")
    return Surface(mesh.vertices, mesh.faces, color)


def mesh_scene(mesh: Mesh, values: Any, label: str) -> Scene:
    """The scene of `Mesh.plot`."""
    if values is None:
        return Scene([surface_layer(mesh)])
    values = as_floats(values, "values")
    if values.shape != (len(mesh.vertices),) or not np.isfinite(values).all():
        raise InputError(
            f"values needs one finite number for each of the {len(mesh.vertices)} vertices"
        )
    return Scene([surface_layer(mesh, Scale(values, label, values.min() < 0 < values.max()))])


def draw_mesh(
    ax: Axes,
    mesh: Mesh,
    points: Floats | None = None,
    *,
    view: Any = "top",
    frame: Floats | None = None,
    colors: Any = None,
    pixels: int = 400,
) -> Axes:
    """Put a small picture of a mesh, and of the points that it does not hide, on flat axes.

    The axes keep only the picture, so a sheet of many specimens holds none of their meshes.

    Parameters
    ----------
    view : str or (elevation, azimuth)
    frame : array of shape (3, 3), optional
        A rotation whose rows are the x, y and z of the views.
    colors : one colour, or one for each point
    pixels : int
        Along the picture's longer side.
    """
    from matplotlib.colors import to_rgba_array

    from phenokit.plot import picture

    surface = surface_layer(mesh)
    turn = camera(angles_of(view)) @ (np.eye(3) if frame is None else frame)
    turned = turn @ surface.coords.T
    low, extent = turned.min(axis=1), np.ptp(turned, axis=1)
    zoom = whole_number("pixels", pixels, 1, 10_000) / (extent[:2].max() or 1)
    size = np.maximum(np.ceil(zoom * extent[:2] - 1e-9), 1)
    (left, bottom), (right, top) = low[:2], low[:2] + size / zoom
    image = picture(surface, zoom * (turned.T - low), size)
    ax.imshow(image, origin="lower", extent=(left, right, bottom, top))
    if points is not None:
        marks: list[Layer] = [Points(points)]
        (seen,) = unhidden(surface, marks, turn[2])
        paint = to_rgba_array(ACCENT if colors is None else colors)
        paint = np.broadcast_to(paint, (len(points), 4))[seen]
        area = float(np.clip(12 * (50 / max(len(points), 1)) ** 0.6, 1, 12))
        x, y = turn[:2] @ points[seen].T
        ax.scatter(x, y, area, paint, linewidths=0, clip_on=False)
    ax.set_axis_off()
    return ax
