"""Triangulated surfaces."""

from dataclasses import dataclass

import numpy as np

from phenokit.data import Floats, Indices, as_floats
from phenokit.errors import InputError
from phenokit.result import Result
from phenokit.shape.connections import as_indices


@dataclass(frozen=True, eq=False, repr=False)
class Mesh(Result):
    """A surface made of triangles.

    Attributes
    ----------
    vertices : array of shape (n_vertices, 3)
    faces : array of shape (n_faces, 3)
        The corners of each triangle, as positions among the vertices.
    """

    vertices: Floats
    faces: Indices

    def __post_init__(self) -> None:
        vertices = as_floats(self.vertices, "vertices").copy()
        if vertices.ndim != 2 or vertices.shape[1] != 3:
            raise InputError(f"vertices must have shape (vertices, 3); got {vertices.shape}")
        if not np.isfinite(vertices).all():
            vertex = np.argmin(np.isfinite(vertices).all(axis=1))
            raise InputError(f"vertex {vertex} of the mesh is not finite; repair the mesh")
        faces = as_indices(self.faces, "faces", 3, len(vertices), "vertex")
        self.__setstate__({"vertices": vertices, "faces": faces})

    def _heading(self) -> str:
        return f"Mesh of {len(self.vertices)} vertices and {len(self.faces)} triangles"
