"""Closest points, rays and normals, against a search of every face and against the peers."""

import json

import numpy as np
import phenokit as pk
import pytest
from digitising import ellipsoid_mesh
from numpy.testing import assert_allclose, assert_array_equal
from reference import shared

FLOOR = pk.Mesh([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])


def soup(count, seed=0):
    """Unconnected triangles of very different sizes."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.normal(-2.5, 1, (count, 1, 1)))
    corners = rng.normal(size=(count, 1, 3)) + sizes * rng.normal(size=(count, 3, 3))
    return pk.Mesh(corners.reshape(-1, 3), np.arange(3 * count).reshape(-1, 3))


def face_normals(mesh):
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    normals = np.cross(b - a, c - a)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def distances_to_faces(mesh, point):
    corners, normals = mesh.vertices[mesh.faces] - point, face_normals(mesh)
    edges = np.roll(corners, -1, axis=1) - corners
    shares = np.clip(-np.vecdot(corners, edges) / np.vecdot(edges, edges), 0, 1)
    to_edges = np.linalg.norm(corners + shares[..., None] * edges, axis=2).min(axis=1)
    above = (np.vecdot(np.cross(corners, edges), normals[:, None]) >= 0).all(axis=1)
    return np.where(above, np.abs(np.vecdot(corners[:, 0], normals)), to_edges)


@pytest.mark.parametrize("count", [1, 8, 9, 70, 1500])
def test_the_closest_point_is_the_least_over_all_faces(count):
    mesh, (points, sides) = soup(count), np.random.default_rng(1).normal(size=(2, 60, 3))
    distances = np.array([distances_to_faces(mesh, point) for point in points])

    found, sided = mesh.closest_points(points), mesh.closest_points(points, sides)

    assert_allclose(found.distance, distances.min(axis=1), rtol=1e-10)
    assert_array_equal(found.faces, distances.argmin(axis=1))
    assert_allclose(np.linalg.norm(found.points - points, axis=1), found.distance, rtol=1e-10)
    assert_allclose(found.normals, face_normals(mesh)[found.faces], atol=1e-12)
    least = np.where(sides @ face_normals(mesh).T >= 0, distances, np.inf).min(axis=1)
    assert_allclose(sided.distance, np.where(np.isinf(least), np.nan, least), rtol=1e-10)


def test_a_ray_stops_at_the_first_of_all_faces():
    mesh, (origins, directions) = soup(1500), np.random.default_rng(2).normal(size=(2, 90, 3))
    directions[:30] = np.tile([[1, 0, 0], [0, -1, 0], [-0.0, 0, 1]], (10, 1))
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)

    def first(origin, direction):
        back = np.broadcast_to(-direction / np.linalg.norm(direction), a.shape)
        system = np.stack([b - a, c - a, back], axis=2)
        v, w, t = np.linalg.solve(system, (origin - a)[..., None])[..., 0].T
        return min(t[(v >= 0) & (w >= 0) & (v + w <= 1) & (t >= 0)], default=np.nan)

    expected = np.array(list(map(first, origins, directions)))
    found = mesh.cast_rays(origins, directions)

    assert 10 < np.isnan(expected).sum() < 80
    assert_allclose(found.distance, expected, rtol=1e-9)
    assert_array_equal(found.faces < 0, np.isnan(expected))


def test_no_ray_slips_through_a_vertex_or_an_edge():
    mesh = ellipsoid_mesh(500)
    aims = np.vstack([mesh.vertices, mesh.vertices[mesh.faces[:, :2]].mean(axis=1)])
    assert_allclose(mesh.cast_rays([0, 0, 0], aims).points, aims, atol=1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e7)])
def test_units_and_origin_change_nothing(scale, shift):
    mesh, (points, directions) = soup(300), np.random.default_rng(3).normal(size=(2, 200, 3))
    moved, queries = pk.Mesh(mesh.vertices * scale + shift, mesh.faces), points * scale + shift
    assert_array_equal(moved.closest_points(queries).faces, mesh.closest_points(points).faces)
    assert_array_equal(
        moved.cast_rays(queries, directions).faces, mesh.cast_rays(points, directions).faces
    )


def test_stray_repeated_and_flat_faces_change_nothing():
    mesh, points = soup(300), np.random.default_rng(4).normal(size=(200, 3))
    stray = 1e30 * (1 + np.eye(3))
    extra = [[900, 901, 902], [5, 5, 17], [40, 40, 40], *[mesh.faces[0]] * 40]
    spoilt = pk.Mesh(np.vstack([mesh.vertices, stray]), np.vstack([mesh.faces, extra]))
    assert_array_equal(spoilt.closest_points(points).distance, mesh.closest_points(points).distance)


def test_results_have_the_shape_of_the_queries_and_missing_points_stay_missing():
    points = np.ones((2, 5, 3))
    points[1, 2] = np.nan
    found = FLOOR.closest_points(pk.Landmarks(points))
    assert_array_equal(found.points, points * [1, 1, 0])
    assert found.faces.shape == (2, 5)
    assert found.faces[1, 2] == -1
    assert found.table.shape == (10, 5)
    assert "9 points on a mesh" in repr(found)
    assert sum(bar.get_height() for bar in found.plot().patches) == 9
    assert FLOOR.closest_points(np.empty((0, 3))).distance.shape == (0,)


def test_normals_area_and_volume():
    corners = np.vstack([np.eye(3), -np.eye(3)])
    faces = [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]]
    octahedron = pk.Mesh(corners + 1e4, faces)
    assert_allclose(octahedron.normals, corners, atol=1e-12)
    assert_allclose([octahedron.area, octahedron.volume], [4 * 3**0.5, 4 / 3])
    assert_allclose(pk.Mesh(corners, np.fliplr(faces)).volume, -4 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FLOOR.closest_points([[1, 2]]), "3 coordinates"),
        (lambda: FLOOR.cast_rays(np.ones((4, 3)), np.ones((5, 3))), "one for each"),
        (lambda: FLOOR.cast_rays([0, 0, 1], [0, 0, 0]), "is zero"),
        (lambda: pk.Mesh(np.eye(3), []).closest_points([0, 0, 0]), "no triangles"),
    ],
)
def test_bad_queries_are_refused(call, message):
    with pytest.raises(pk.InputError, match=message):
        call()


def test_closest_points_and_rays_are_those_of_libigl_and_rvcg():
    reference = json.loads(shared("reference", "extensions", "surfaces.json").read_text("utf-8"))
    data, cases = reference["data"]["meshes"], reference["cases"]
    mesh = pk.Mesh(data["specimens"][0], data["faces"])

    found, hits = (
        mesh.closest_points(data["queries"]),
        mesh.cast_rays(data["queries"], data["rays"]),
    )

    assert_allclose(found.distance, cases["libigl_closest"]["distance"], atol=1e-10)
    assert_allclose(found.points, cases["libigl_closest"]["points"], atol=1e-10)
    assert_allclose(found.distance, np.abs(cases["rvcg_closest"]["signed_distance"]), atol=1e-6)
    assert_array_equal(hits.faces >= 0, cases["rvcg_rays"]["hit"])
    assert_allclose(hits.distance, np.array(cases["rvcg_rays"]["distance"], float), atol=1e-5)
