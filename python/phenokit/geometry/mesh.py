"""Triangulated surfaces."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_floats, as_indices
from phenokit.errors import InputError, check_choice
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "µm": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "in": 25.4}


@dataclass(frozen=True, eq=False, repr=False)
class SurfacePoints(Result):
    """Points found on a mesh, one for each query. A query that finds none has NaN.

    Attributes
    ----------
    points : ndarray of shape (..., 3)
    distance : ndarray
        From each query to its point.
    faces : ndarray
        The triangle that holds each point, or -1.
    normals : ndarray of shape (..., 3)
        That triangle's unit normal.
    """

    points: Floats
    distance: Floats
    faces: Indices
    normals: Floats

    @property
    def table(self) -> pd.DataFrame:
        """One row a query: `x`, `y`, `z`, `distance` and `face`."""
        import pandas as pd

        table = pd.DataFrame(self.points.reshape(-1, 3), columns=["x", "y", "z"], copy=True)
        return table.assign(distance=self.distance.ravel(), face=self.faces.ravel())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a histogram of the distances."""
        from phenokit.plot import MAIN, axes

        ax = axes(ax)
        ax.hist(self.distance[self.faces >= 0], bins=30, color=MAIN)
        ax.set(xlabel="Distance to the surface", ylabel="Points")
        return ax

    def _heading(self) -> str:
        return f"{(self.faces >= 0).sum()} points on a mesh, for {self.faces.size} queries"

    def _summary(self) -> pd.DataFrame:
        return self.table


def _rows(given: Any, name: str) -> Floats:
    values = as_floats(getattr(given, "coords", given), name)
    if values.shape[-1:] != (3,):
        raise InputError(f"{name} must have 3 coordinates each; got shape {values.shape}")
    return values


def _with_directions(points: Floats, given: Any, name: str) -> tuple[Floats, Floats]:
    """Points and directions in one shape. A single one of either serves all of the other."""
    directions = _rows(given, name)
    if points.shape != directions.shape and 3 not in (points.size, directions.size):
        raise InputError(
            f"give one of {name} for all points, or one for each; got shape {directions.shape} "
            f"for points of shape {points.shape}"
        )
    if not directions.any(axis=-1).all():
        raise InputError(f"one of {name} is zero, and so points nowhere; leave that point out")
    shape = np.broadcast_shapes(points.shape, directions.shape)
    return np.broadcast_to(points, shape), np.broadcast_to(directions, shape)


def _found(hits: tuple[Floats, Floats, Indices, Floats], shape: tuple[int, ...]) -> SurfacePoints:
    points, distance, faces, normals = hits
    each = shape[:-1]
    return SurfacePoints(
        points.reshape(shape), distance.reshape(each), faces.reshape(each), normals.reshape(shape)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Mesh(Result):
    """A surface made of triangles.

    Attributes
    ----------
    vertices : array of shape (n_vertices, 3)
    faces : array of shape (n_faces, 3)
        The corners of each triangle, as positions among the vertices. Seen from outside, they
        run anticlockwise.
    frame : {"RAS", "LPS"}, optional
        Slicer's frame that the vertices are in, if that is known.
    units : {"nm", "um", "mm", "cm", "m", "in"}, optional
    """

    vertices: Floats
    faces: Indices
    frame: str | None = None
    units: str | None = None

    def __post_init__(self) -> None:
        check_choice("frame", self.frame, [None, "RAS", "LPS"])
        check_choice("units", self.units, [None, *MILLIMETRES])
        vertices = as_floats(self.vertices, "vertices").copy()
        if vertices.ndim != 2 or vertices.shape[1] != 3:
            raise InputError(f"vertices must have shape (vertices, 3); got {vertices.shape}")
        if not np.isfinite(vertices).all():
            vertex = np.argmin(np.isfinite(vertices).all(axis=1))
            raise InputError(f"vertex {vertex} of the mesh is not finite; repair the mesh")
        faces = as_indices(self.faces, "faces", 3, len(vertices), "vertex")
        self.__setstate__({"vertices": vertices, "faces": faces})

    @property
    def normals(self) -> Floats:
        """The unit normal at each vertex: the mean of its triangles', weighted by their areas."""
        return _core.vertex_normals((self.vertices, self.faces))

    @property
    def area(self) -> float:
        """The sum of the triangles' areas."""
        return _core.area_and_volume((self.vertices, self.faces))[0]

    @property
    def volume(self) -> float:
        """What a closed mesh encloses. It is negative if the triangles face inwards."""
        return _core.area_and_volume((self.vertices, self.faces))[1]

    def closest_points(self, points: Any, normals: Any = None) -> SurfacePoints:
        """Find the point of the surface that is closest to each of `points`.

        Parameters
        ----------
        points : array_like of shape (..., 3)
            A row of NaN, such as a missing landmark, stays NaN.
        normals : array_like of shape (3,) or (..., 3), optional
            Only triangles that face within 90° of a point's normal count. That keeps a point on
            its own side of a thin bone.

        Examples
        --------
        >>> floor = Mesh([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        >>> floor.closest_points([[1, 1, 2], [-3, 0, 4]]).distance
        array([2., 5.])
        """
        points = _rows(points, "points")
        if normals is not None:
            points, normals = _with_directions(points, normals, "normals")
            normals = normals.reshape(-1, 3)
        hits = _core.closest_points((self.vertices, self.faces), points.reshape(-1, 3), normals)
        return _found(hits, points.shape)

    def cast_rays(self, origins: Any, directions: Any) -> SurfacePoints:
        """Find where each ray first meets the surface, from either side.

        Parameters
        ----------
        origins, directions : array_like of shape (3,) or (..., 3)
            Directions may have any length; distances are in the mesh's units.
        """
        origins, directions = _with_directions(_rows(origins, "origins"), directions, "directions")
        rays = origins.reshape(-1, 3), directions.reshape(-1, 3)
        return _found(_core.cast_rays((self.vertices, self.faces), *rays), origins.shape)

    def plot(
        self,
        ax: Any = None,
        *,
        values: Any = None,
        label: str = "",
        view: Any = None,
        interactive: bool = False,
    ) -> Any:
        """Draw the surface. To draw landmarks on it, use `plot_shapes(landmarks, mesh=mesh)`.

        Parameters
        ----------
        ax, view, interactive
            As in `plot_shapes`.
        values : one number a vertex, optional
            Makes a heat map. If they have both signs, its colours diverge from zero.
        label : str
            For the colour bar.
        """
        from phenokit.geometry.plot import mesh_scene
        from phenokit.plot import draw_panels

        scene = mesh_scene(self, values, label)
        return draw_panels([scene], None, ax, view, interactive, self.frame)

    def _heading(self) -> str:
        stated = "".join(f", in {name}" for name in (self.frame, self.units) if name)
        return f"Mesh of {len(self.vertices)} vertices and {len(self.faces)} triangles{stated}"


def as_mesh(given: Any, name: str) -> Mesh:
    """A `Mesh`, from one or from anything with `vertices` and `faces`, such as trimesh's."""
    if isinstance(given, Mesh):
        return given
    if not (hasattr(given, "vertices") and hasattr(given, "faces")):
        raise InputError(f"{name} must be a mesh, as from read_mesh; got {type(given).__name__}")
    return Mesh(given.vertices, given.faces)
