import numpy as np
import phenokit as pk
import pytest
from digitising import sample, scattered, total_ss
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

JAW = [4, 5, 6]
HEAD = np.array(
    [[0, 0, 0], [0, 0, 2], [4, 0, 0], [1, 3, 1], [4, 0, 0], [2, -0.5, 1], [1, -1, -1], [-2, 2, 0.0]]
)


def heads(degrees, k):
    """One head, with its jaw open by each angle about the z axis."""
    coords = np.array([HEAD] * len(degrees))
    turns = Rotation.from_rotvec(np.outer(degrees, [0, 0, 1]), degrees=True).as_matrix()
    coords[:, JAW] = coords[:, JAW] @ turns
    return coords[..., :k]


def test_bookstein_coordinates_are_a_ratio_of_complex_numbers():
    coords = sample()
    z = coords @ [1, 1j]
    registered = pk.bookstein(coords, [3, 7])
    assert_allclose(registered.coords @ [1, 1j], (z - z[:, [3]]) / (z[:, [7]] - z[:, [3]]))
    assert_allclose(registered.size, pk.gpa(coords).size)
    assert_allclose(registered.transform(scattered(coords)), registered, atol=1e-12)


def test_a_third_landmark_fixes_the_plane_without_reflecting():
    registered = pk.bookstein(scattered(np.array([HEAD] * 4)), [0, 2, 7])
    assert_allclose(registered.coords, [HEAD / 4] * 4, atol=1e-12)
    with pytest.raises(pk.InputError, match="specimens 0, landmarks 2 and 4 coincide"):
        pk.bookstein([HEAD], [2, 4, 7])
    with pytest.raises(pk.InputError, match="needs 3 different"):
        pk.bookstein([HEAD], [0, 2])


@pytest.mark.parametrize(("k", "joint"), [(2, 0), (3, 0), (3, [0, 1]), (3, [1, 0])])
def test_jaws_are_brought_to_one_angle(k, joint):
    coords = scattered(heads([5, 10, 45], k))
    for angle, expected in [(None, 20), (30, 30), (0, 0)]:
        fixed = pk.fix_angle(coords, joint, (2, 4), JAW, angle)
        assert_allclose(fixed, scattered(heads([expected] * 3, k)), atol=1e-10)
        assert_array_equal(fixed[:, :4], coords[:, :4])


@pytest.mark.parametrize("degrees", [[-5, 0, 11], [170, 180, 196]])
def test_angles_may_straddle_zero_or_a_half_turn(degrees):
    fixed = pk.fix_angle(pk.Landmarks(heads(degrees, 2)), 0, ([2], [4]), JAW)
    assert_allclose(fixed.coords, heads([np.mean(degrees)] * 3, 2), atol=1e-10)
    assert total_ss(pk.gpa(fixed)) < 1e-20


def test_a_joint_that_cannot_be_measured_is_refused():
    coords = heads([5, 10, 15], 2)
    with pytest.raises(pk.InputError, match="lies on the joint"):
        pk.fix_angle(coords, 0, (1, 4), JAW)
    with pytest.raises(pk.InputError, match="landmarks that stay"):
        pk.fix_angle(coords, 0, (5, 4), JAW)
    with pytest.raises(pk.InputError, match="specimens 2 look mirrored"):
        pk.fix_angle(pk.flip_mirrored(coords, [2]), 0, (2, 4), JAW)
