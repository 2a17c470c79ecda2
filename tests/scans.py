"""Simulated scans, on which every anatomical point is known.

A point is a direction from the centre. Each animal maps directions to its surface, so that meshes
of any resolution, with unrelated vertices, can be compared with the truth.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import phenokit as pk
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation


def directions(count):
    """Even points on the unit sphere, along Fibonacci's spiral."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.c_[np.sqrt(1 - height**2)[:, None] * np.c_[np.cos(angle), np.sin(angle)], height]


@cache
def sphere(count):
    points = directions(count)
    faces = ConvexHull(points).simplices.astype(np.int64)
    inwards = np.linalg.det(points[faces]) < 0
    return points, np.where(inwards[:, None], faces[:, ::-1], faces)


@dataclass(frozen=True)
class Animal:
    """An egg with the knobs and pits of its species, bent in its own way, about 4 long."""

    number: int
    bending: float = 0.04
    species: int = 0
    symmetric: bool = False
    posed: bool = True

    def at(self, points):
        rng = np.random.default_rng([0, self.species])
        centres = Rotation.random(24, rng).apply([1, 0, 0])
        heights, widths = rng.uniform(-0.25, 0.4, 24), rng.uniform(0.15, 0.3, 24)
        sides = [points, points * [1, -1, 1]] if self.symmetric else [points]
        knobs = sum(np.exp((side @ centres.T - 1) / widths**2) @ heights for side in sides)
        shape = points * np.exp(knobs / len(sides) ** 0.5)[:, None] * [1.8, 1.1, 0.8]
        rng = np.random.default_rng([1, self.number])
        waves = np.sin(shape @ rng.normal(0, 1, (3, 12)) + rng.uniform(0, 2 * np.pi, 12))
        shape = shape + waves @ rng.normal(0, self.bending / 6**0.5, (12, 3))
        if not self.posed:
            return shape
        return Rotation.random(None, rng).apply(shape) + rng.normal(0, 20, 3)

    def mesh(self, count=2000):
        points, faces = sphere(count)
        return pk.Mesh(self.at(Rotation.random(None, self.number).apply(points)), faces)


TEMPLATE = Animal(0, bending=0, posed=False)
POINTS = directions(40)


def without(mesh, lost):
    """The mesh without the faces that touch some vertices."""
    return pk.Mesh(mesh.vertices, mesh.faces[~lost[mesh.faces].any(axis=1)])


def joined(*meshes):
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)]
    return pk.Mesh(np.vstack([mesh.vertices for mesh in meshes]), np.vstack(faces))


def subdivided(mesh, times):
    """The same surface, with each face cut into four, some times over."""
    vertices, faces = mesh.vertices, mesh.faces
    for _ in range(times):
        ends = np.sort([faces, np.roll(faces, -1, axis=1)], axis=0)
        edges, middles = np.unique(ends[0] * len(vertices) + ends[1], return_inverse=True)
        (a, b, c), (ab, bc, ca) = faces.T, middles.reshape(-1, 3).T + len(vertices)
        vertices = np.vstack([vertices, vertices[np.array(divmod(edges, len(vertices)))].mean(0)])
        faces = np.c_[a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca].reshape(-1, 3)
    return pk.Mesh(vertices, faces)
