"""Choosing templates, and spreading points over one."""

from itertools import combinations

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.surface.choosing import medoids
from scans import POINTS, TEMPLATE, Animal, joined, sphere
from scipy.spatial import KDTree, distance_matrix

MESH = TEMPLATE.mesh()


def test_points_are_even_and_keep_clear_of_the_landmarks():
    marks = pk.Landmarks(TEMPLATE.at(POINTS)[None], labels=["surface2", *range(39)])
    spread = pk.spread_points(MESH, 300, marks)
    points, step = spread.coords[0], np.sqrt(MESH.area / 340)
    assert_array_equal(points[:40], marks.coords[0])
    assert list(spread.surfaces) == list(range(40, 340))
    assert len(set(spread.labels)) == 340
    assert MESH.closest_points(points[40:]).distance.max() < 1e-9
    nearest = KDTree(points).query(points[40:], 2)[0][:, 1]
    assert nearest.min() > 0.5 * step
    assert nearest.std() < 0.15 * nearest.mean()
    assert KDTree(points).query(MESH.vertices)[0].max() < step


def test_inner_surfaces_get_points_only_on_request():
    points, faces = sphere(500)
    hollow = joined(pk.Mesh(points, faces), pk.Mesh(0.95 * points, faces[:, ::-1]))
    outer, both = (pk.spread_points(hollow, 200, outer=x).coords[0] for x in (True, False))
    assert np.linalg.norm(outer, axis=1).min() > 0.98
    assert 0.4 < (np.linalg.norm(both, axis=1) < 0.96).mean() < 0.55


@pytest.mark.parametrize("with_landmarks", [False, True])
def test_symmetric_points_are_each_others_counterparts(with_landmarks):
    animal = Animal(4, bending=0.02, symmetric=True)
    left = POINTS[POINTS[:, 1] > 0.3][::3]
    pairs = np.arange(2 * len(left)).reshape(2, -1).T
    marks = pk.Landmarks(animal.at(np.vstack([left, left * [1, -1, 1]]))[None], pairs=pairs)
    spread = pk.spread_points(animal.mesh(), 60, marks if with_landmarks else None, symmetric=True)
    first, second = spread.coords[0, spread.pairs[-30:].T]
    directions = sphere(20_000)[0]
    sources = directions[KDTree(animal.at(directions)).query(first)[1]]
    assert np.linalg.norm(animal.at(sources * [1, -1, 1]) - second, axis=1).mean() < 0.035
    assert len(set(np.sign(sources[:, 1]))) == 1
    assert sources[0, 1] > 0 or not with_landmarks


def test_symmetry_that_is_not_there_is_refused():
    with pytest.raises(pk.InputError, match="no single plane of symmetry"):
        pk.spread_points(MESH, 20, symmetric=True)
    with pytest.raises(pk.InputError, match="must be even"):
        pk.spread_points(MESH, 21, symmetric=True)
    with pytest.raises(pk.InputError, match="pairs="):
        pk.spread_points(MESH, 20, TEMPLATE.at(POINTS), symmetric=True)


def test_medoids_match_a_full_search():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(15, 2)) + 6 * np.repeat([[0, 0], [1, 0], [0, 1]], [3, 7, 5], axis=0)
    distances = distance_matrix(points, points)
    best = min(distances[list(x)].min(axis=0).sum() for x in combinations(range(15), 3))
    chosen = medoids(distances, 3)
    assert_allclose(distances[chosen].min(axis=0).sum(), best)
    assert list(np.digitize(chosen, [3, 10])) == [1, 2, 0]


def test_each_kind_of_specimen_gets_a_template_and_an_empty_mesh_none():
    def scan(number, stretch):
        mesh = Animal(number, bending=0.005, posed=False).mesh(800)
        return pk.Mesh(mesh.vertices * [stretch, 1, 1], mesh.faces)

    meshes = {f"long{i}": scan(i, 1.15) for i in range(2)} | {
        f"short{i}": scan(i, 1) for i in range(3)
    }
    with pytest.warns(pk.DataWarning, match="'a' are broken"):
        chosen = pk.choose_templates(meshes | {"a": pk.Mesh(MESH.vertices, [[0, 0, 1]])}, 2)
    assert [name[:-1] for name in chosen] == ["short", "long"]
