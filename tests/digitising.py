"""Simulated specimens, and the slow, obvious definitions that superimposition is checked by."""

import numpy as np
import phenokit as pk
from phenokit.geometry import Mesh
from reference import morphometrics
from scipy.spatial import ConvexHull
from scipy.stats import special_ortho_group


def scattered(shapes, seed=0):
    """Each shape at a position, size and orientation of its own."""
    rng = np.random.default_rng(seed)
    n, _, k = np.shape(shapes)
    turns = special_ortho_group.rvs(k, n, random_state=rng).reshape(n, k, k)
    return shapes @ turns * rng.uniform(1, 5, (n, 1, 1)) + rng.normal(0, 9, (n, 1, k))


def sample(n=20, p=10, k=2, noise=0.03, seed=0):
    rng = np.random.default_rng(seed)
    mean = rng.normal(size=(p, k)) * [2, 1.4, 1][:k]
    return scattered(mean + rng.normal(0, noise, (n, p, k)), seed)


def standardized(shapes):
    centred = shapes - shapes.mean(axis=-2, keepdims=True)
    return centred / np.linalg.norm(centred, axis=(-2, -1), keepdims=True)


def rotated_onto(shapes, target):
    left, _, right = np.linalg.svd(np.swapaxes(shapes, -1, -2) @ target)
    left[..., -1] *= np.linalg.det(left @ right)[..., None]
    return shapes @ left @ right


def total_ss(aligned):
    return np.sum((aligned.coords - aligned.mean) ** 2)


def spline_kernel(a, b):
    r = np.linalg.norm(a[:, None] - b, axis=2)
    return r**2 * np.log(r + (r == 0)) if a.shape[1] == 2 else -r


def spline_inverse(shape):
    affine = np.column_stack([np.ones(len(shape)), shape])
    corner = np.zeros((affine.shape[1],) * 2)
    return np.linalg.inv(np.block([[spline_kernel(shape, shape), affine], [affine.T, corner]]))


def chain(points):
    return np.lib.stride_tricks.sliding_window_view(np.asarray(points), 3)


def ellipsoid(directions):
    return directions / np.linalg.norm(directions, axis=-1, keepdims=True) * [1.5, 1.2, 1]


def even_directions(count):
    height, angle = np.linspace(-1, 1, count + 2)[1:-1], np.arange(count) * np.pi * (3 - 5**0.5)
    radius = np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])


def ellipsoid_mesh(count=3000):
    vertices = ellipsoid(even_directions(count))
    return Mesh(vertices, ConvexHull(vertices).simplices)


def outward_ellipsoid(count):
    """Unlike those of a convex hull, its faces are all wound one way."""
    mesh = ellipsoid_mesh(count)
    inward = np.linalg.det(mesh.vertices[mesh.faces])[:, None] < 0
    return Mesh(mesh.vertices, np.where(inward, mesh.faces[:, ::-1], mesh.faces))


def read(name):
    return pk.read_landmarks(morphometrics(f"{name}.tps"))


def indices(name):
    return np.loadtxt(morphometrics(f"{name}.csv"), int, delimiter=",", skiprows=1) - 1


def semilandmarks(name):
    surfaces = indices("scallops_surface") if name == "scallops" else None
    return {"curves": indices(f"{name}_sliders"), "surfaces": surfaces}
