"""Sliding on thin bones, and warping meshes."""

import numpy as np
import phenokit as pk
import pytest
from digitising import chain, ellipsoid, even_directions, outward_ellipsoid, scattered
from numpy.testing import assert_allclose, assert_array_equal

THICKNESS = 0.2
FIXED = [[-4, -4], [4, -4], [4, 4], [-4, 4], [0, 4.5], [4.5, 0]]
PATCH = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 5)] * 2), axis=-1).reshape(-1, 2)
SLIDING = range(6, 31)


def on_dome(plan):
    return np.concatenate([plan, 2 - 0.05 * np.square(plan).sum(axis=-1, keepdims=True)], axis=-1)


def depth(points):
    """Below the outer surface, in thicknesses."""
    return (on_dome(points[..., :2]) - points)[..., 2] / THICKNESS


def vault(side=25):
    """A thin bone: an outer and an inner sheet, joined at the rim."""
    plan = np.stack(np.meshgrid(*[np.linspace(-5, 5, side)] * 2, indexing="ij"), -1).reshape(-1, 2)
    cell = (np.arange(side - 1)[:, None] * side + np.arange(side - 1)).ravel()[:, None]
    outer = np.vstack([cell + np.array([0, side, 1]), cell + np.array([1, side, side + 1])])
    inner = np.where((np.abs(plan) == 5).any(axis=1), 0, side**2) + np.arange(side**2)
    vertices = np.vstack([on_dome(plan), on_dome(plan) - [0, 0, THICKNESS]])
    return pk.Mesh(vertices, np.vstack([outer, inner[outer[:, ::-1]]]))


def specimens(patch=PATCH, n=8):
    plan = np.vstack([FIXED, patch])
    return on_dome(plan + np.random.default_rng(1).normal(0, 0.05, (n, len(plan), 2)))


@pytest.mark.parametrize("criterion", ["bending_energy", "procrustes"])
@pytest.mark.parametrize("sunk", [0.7, 1, 1.5], ids=["within", "on the inner side", "beyond"])
@pytest.mark.parametrize(
    "where",
    [np.s_[0, 6:18], np.s_[:2, 6:], np.s_[:6, 17:19]],
    ids=["part of one", "all of two", "two points of most"],
)
def test_points_that_start_too_deep_end_on_the_outer_surface(where, sunk, criterion):
    coords = specimens()
    coords[*where, 2] -= sunk * THICKNESS
    aligned = pk.gpa(coords, surfaces=SLIDING, criterion=criterion, meshes=[vault()] * 8)
    assert aligned.converged
    assert np.abs(depth(aligned.slid_coords)).max() < 0.1


def test_neither_pose_nor_the_winding_of_faces_matters():
    coords, mesh = specimens(), vault()
    coords[:3, 6:18, 2] -= 0.8 * THICKNESS
    expected = pk.gpa(coords, surfaces=SLIDING, meshes=[mesh] * 8)
    posed = scattered(np.concatenate([coords, np.tile(mesh.vertices, (8, 1, 1))], axis=1))
    turned = np.random.default_rng(2).random((8, len(mesh.faces), 1))
    turned = turned < np.array([1, 0.5, 0, 1, 0, 0.1, 0.9, 1])[:, None, None]
    meshes = list(map(pk.Mesh, posed[:, 31:], np.where(turned, mesh.faces[:, ::-1], mesh.faces)))
    found = pk.gpa(posed[:, :31], surfaces=SLIDING, meshes=meshes)
    assert_allclose(np.abs(found.coords), np.abs(expected.coords), atol=2e-4)


def test_patches_on_both_sides_each_keep_their_own():
    coords = specimens(np.vstack([PATCH, PATCH + 0.6]))
    coords[:, 31:, 2] -= THICKNESS
    coords[0, 6:18, 2] -= 0.7 * THICKNESS
    coords[1, 31:40, 2] += 0.7 * THICKNESS
    slid = pk.gpa(coords, surfaces=range(6, 56), meshes=[vault()] * 8).slid_coords
    assert_allclose(depth(slid), np.tile(np.arange(56) >= 31, (8, 1)), atol=0.1)


def test_a_flap_within_the_bone_does_not_pass_for_its_surface():
    coords, mesh = specimens(), vault()
    coords[0, 18, 2] -= 0.9 * THICKNESS
    flap = coords[0, 18] + np.array([[-0.3, -0.3, 0], [0.3, -0.3, 0], [0, 0.3, 0]])
    faces = len(mesh.vertices) + np.array([[0, 1, 2]])
    flawed = pk.Mesh(np.vstack([mesh.vertices, flap]), np.vstack([mesh.faces, faces]))
    aligned = pk.gpa(coords, surfaces=SLIDING, meshes=[flawed] + [mesh] * 7, criterion="procrustes")
    assert np.abs(depth(aligned.slid_coords)).max() < 0.1


def test_a_curve_keeps_to_its_side():
    coords = specimens(np.linspace([-3, 0], [3, 0], 9))
    coords[0, 8:12, 2] -= 0.8 * THICKNESS
    aligned = pk.gpa(coords, chain(range(6, 15)), meshes=[vault()] * 8)
    assert np.abs(depth(aligned.slid_coords)).max() < 0.1


def test_a_new_specimen_takes_the_sides_of_the_sample_even_after_saving(tmp_path):
    coords = specimens()
    pk.gpa(coords[1:], surfaces=SLIDING, meshes=[vault()] * 7).save(tmp_path / "fit.phenokit")
    coords[0, 6:, 2] -= THICKNESS
    new = pk.load(tmp_path / "fit.phenokit").transform(coords[:1], meshes=[vault()])
    assert np.abs(depth(new.slid_coords)).max() < 0.1


EGG = outward_ellipsoid(600)
EGG = pk.Mesh(EGG.vertices * (1 + 0.1 * EGG.vertices[:, :1]), EGG.faces)
MARKS = EGG.vertices[::25]


@pytest.mark.parametrize("signs", [[1, 1, 1], [-1, 1, 1], [-1, -1, 1], [-1, -1, -1]])
def test_a_warped_mesh_faces_outwards(signs):
    warped = pk.warp(EGG, MARKS, 2 * MARKS * signs + 7)
    assert_allclose(warped.volume, 8 * EGG.volume)
    assert_allclose(warped.normals, EGG.normals * signs, atol=1e-9)


def test_a_flat_sheet_faces_the_mirrored_way_too():
    sheet = pk.Mesh([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
    marks = np.array([[0, 0, 0], [4, 0, 0], [0, 4, 0], [1, 1, 0], [1, 1, 3]])
    assert_allclose(pk.warp(sheet, marks, marks * [1, 1, -1]).normals[:, 2], -1)


@pytest.mark.parametrize(
    ("vertices", "message"),
    [
        (EGG.vertices * [-1, -1, 1], "half a turn.*LPS"),
        (EGG.vertices * 1000, "1000 times their size"),
        (EGG.vertices / 10, "0.1 times their size"),
        (EGG.vertices + np.array([0, 0.7, 0]), "a quarter of them"),
        (EGG.vertices[:, [2, 0, 1]], "a quarter of them"),
        (EGG.vertices + 500, "a quarter of them"),
    ],
)
def test_a_mesh_that_is_not_at_its_landmarks_is_refused(vertices, message):
    mesh = pk.Mesh(vertices, EGG.faces)
    with pytest.raises(pk.InputError, match=message):
        pk.warp(mesh, MARKS, 2 * MARKS)
    with pytest.raises(pk.InputError, match=message) as refusal:
        pk.plot_difference(MARKS, 2 * MARKS, mesh=mesh, template=MARKS)
    assert "template=" not in str(refusal.value)
    assert "LPS" in str(refusal.value) or "unit" in str(refusal.value)
    assert_allclose(pk.warp(mesh.vertices, MARKS, 2 * MARKS), 2 * vertices, rtol=1e-6, atol=1e-6)


def test_noise_a_few_inner_landmarks_and_a_single_bone_are_accepted():
    noisy = MARKS + np.random.default_rng(3).normal(0, 0.03, MARKS.shape)
    noisy[:3] *= 0.3
    assert_allclose(pk.warp(EGG, noisy, 2 * noisy).vertices, 2 * EGG.vertices, atol=1e-9)
    skeleton = np.vstack([MARKS, ellipsoid(even_directions(60)) + np.array([4, 0, 0])])
    assert_array_equal(pk.warp(EGG, skeleton, 2 * skeleton).faces, EGG.faces)


def test_a_warped_mesh_has_the_frame_and_units_of_its_target():
    target = pk.Landmarks(2 * MARKS[None], frame="LPS", table={"units": ["mm"]})
    warped = pk.warp(pk.Mesh(EGG.vertices, EGG.faces, "RAS", "cm"), MARKS, target)
    assert (warped.frame, warped.units) == ("LPS", "mm")
    assert pk.warp(warped, target, MARKS).frame is None
