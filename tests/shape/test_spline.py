import numpy as np
import phenokit as pk
import pytest
from digitising import ellipsoid_mesh, read, sample, spline_inverse, spline_kernel, total_ss
from numpy.testing import assert_allclose, assert_array_equal
from reference import cases

either_dimension = pytest.mark.parametrize("k", [2, 3])


@either_dimension
def test_warp_and_energy_follow_their_definitions(k):
    reference, target, points = sample(3, k=k, noise=0.3)
    inverse = spline_inverse(reference)
    basis = np.column_stack([spline_kernel(points, reference), np.ones(10), points])
    expected = basis @ inverse[:, :10] @ target
    assert_allclose(pk.warp(points, reference, target), expected)
    assert_allclose(pk.warp(points + 1e6, reference + 1e6, target), expected, atol=1e-6)
    energy = np.trace(target.T @ inverse[:10, :10] @ target)
    assert energy > 0
    assert_allclose(pk.bending_energy(reference, target), energy)
    sheared = reference @ np.triu(np.ones((k, k)))
    assert_allclose(pk.bending_energy(reference, [target, sheared]), [energy, 0], atol=1e-10)


def test_outlines_and_meshes_keep_their_form():
    mesh = ellipsoid_mesh(50)
    reference = mesh.vertices[::5]
    warped = pk.warp(mesh, reference, 2 * reference)
    assert_allclose(warped.vertices, 2 * mesh.vertices, atol=1e-10)
    assert_array_equal(warped.faces, mesh.faces)
    broken = np.array([[0, 0, 1], [np.nan] * 3])
    short, long = pk.warp([broken, mesh.vertices], reference, 2 * reference)
    assert_allclose(short, 2 * broken, atol=1e-10)
    assert long.shape == (50, 3)


def test_points_off_a_flat_reference_are_not_flattened():
    flat = np.pad(sample(1)[0], ((0, 0), (0, 1)))
    assert_allclose(pk.warp([0, 0, 1], flat, 3 * flat), [0, 0, 3], atol=1e-10)


def test_impossible_warps_are_refused():
    shape = sample(1)[0]
    with pytest.raises(pk.InputError, match="landmarks 1 and 3 coincide"):
        pk.warp(shape, shape[[0, 1, 2, 1]], shape[:4])
    with pytest.raises(pk.InputError, match="same landmarks"):
        pk.warp(shape, shape, shape[:4])
    with pytest.raises(pk.InputError, match="2 coordinates"):
        pk.warp(np.ones((2, 3)), shape, shape)


@either_dimension
def test_partial_warps_and_the_uniform_part_hold_all_variation(k):
    aligned = pk.gpa(sample(k=k))
    warps = pk.partial_warps(aligned)
    assert warps.scores.shape == (20, 9 - k, k)
    assert_allclose(np.sum(warps.scores**2) + np.sum(warps.uniform**2), total_ss(aligned))
    assert_allclose(warps.bending_energy, pk.bending_energy(aligned.mean, aligned))
    assert warps.table["energy"].is_monotonic_increasing


def test_partial_warps_give_the_published_slope_of_integration():
    table = np.log(pk.partial_warps(read("ratland")).table)
    slope = np.polyfit(table["energy"], table["variance"], 1)[0]
    assert_allclose(slope, cases("covariation")["global_integration"]["slope"], rtol=1e-5)


def test_partial_warps_draw_their_table():
    warps = pk.partial_warps(np.random.default_rng(0).normal(10 * np.eye(6, 2), 0.1, (9, 6, 2)))
    assert_allclose(warps.plot().lines[0].get_xydata(), warps.table)
