"""Meshes."""

import io
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import large
from benches.timing import Inputs, Recorded

FIXED = 20


def blob(subdivisions: int) -> tuple[Any, Any]:
    """A bumpy ellipsoid of 20 × 4ⁿ faces."""
    import trimesh

    ball = trimesh.creation.icosphere(subdivisions)
    x = np.array(ball.vertices)
    bumps = 1 + 0.15 * np.sin(3 * x[:, :1]) * np.cos(4 * x[:, 1:2])
    return x * bumps * [2, 1, 0.7], np.array(ball.faces)


def queries(subdivisions: int) -> Inputs:
    (vertices, faces), rng = blob(subdivisions), np.random.default_rng(1)
    points = rng.choice(vertices, 100_000) + rng.normal(0, 0.02, (100_000, 3))
    return {"vertices": vertices, "faces": faces, "points": points}


def closest(inputs: Inputs) -> Any:
    mesh = pk.Mesh(inputs["vertices"], inputs["faces"])
    return mesh.closest_points(inputs["points"]).distance.mean()


def with_libigl(inputs: Inputs) -> Any:
    import igl  # type: ignore[import-not-found]

    found = igl.point_mesh_squared_distance(inputs["points"], inputs["vertices"], inputs["faces"])
    return np.sqrt(found[0]).mean()


def patches(subdivisions: int, sliding: int) -> Inputs:
    """Five bent blobs, whose patches start a little aside of their true places."""
    (vertices, faces), rng = blob(subdivisions), np.random.default_rng(2)
    # The first vertices of a subdivided icosahedron are evenly spread.
    chosen = rng.choice(642, FIXED + sliding, replace=False)
    bent = vertices + 0.05 * np.sin(vertices @ rng.normal(size=(5, 3, 3)))
    start = bent[:, chosen]
    for own, points in zip(bent, start, strict=True):
        aside = points[FIXED:] + rng.normal(0, 0.01, (sliding, 3))
        points[FIXED:] = pk.Mesh(own, faces).closest_points(aside).points
    return {"vertices": bent, "faces": faces, "coords": start}


def slide(inputs: Inputs) -> Any:
    """To convergence, where Morpho makes three passes."""
    coords, meshes = inputs["coords"], [pk.Mesh(x, inputs["faces"]) for x in inputs["vertices"]]
    return pk.gpa(coords, surfaces=range(FIXED, coords.shape[1]), meshes=meshes).size.mean()


def heat_map(inputs: Inputs) -> Any:
    import matplotlib.pyplot as plt

    mesh = pk.Mesh(inputs["vertices"][0], inputs["faces"])
    figure = pk.plot_difference(*inputs["coords"][:2], mesh=mesh, signed=True).figure
    figure.savefig(io.BytesIO(), format="png", dpi=200)
    plt.close(figure)
    return 0


MORPHO = Recorded("A2 sliding", "Morpho")
METHODS = [
    large("mesh-closest", partial(queries, 6), closest, {"libigl": with_libigl}, {"libigl": 4}),
    large("mesh-closest-large", partial(queries, 9), closest),
    large("mesh-slide", partial(patches, 6, 500), slide, {"Morpho": MORPHO}, {"Morpho": 25}),
    large("mesh-heat-map", partial(patches, 7, 30), heat_map),
]
