import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from digitising import read, rotated_onto, sample, scattered, standardized, total_ss
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import cases

BARE = {"project": False, "principal_axes": False, "like_r": True}


@pytest.mark.parametrize(
    ("case", "options", "tolerance"),
    [
        ("plethodon_default", {}, 1e-5),
        ("plethodon_tight", {}, 1e-10),
        ("plethodon_no_projection", {"project": False}, 1e-5),
        ("plethodon_tight_no_projection_no_axes", BARE, 1e-10),
        ("ratland_tight", {}, 1e-10),
        ("scallops_default", {}, 1e-5),
        ("scallops_tight", {}, 1e-10),
    ],
)
def test_matches_geomorph(case, options, tolerance):
    expected, aligned = cases("gpa")[case], pk.gpa(read(case.split("_")[0]), **options)
    rows = aligned.coords.reshape(len(aligned), -1)[: len(expected["coords"])]
    assert_allclose(rows, expected["coords"], atol=tolerance)
    assert_allclose(standardized(aligned.mean), expected["consensus"], atol=tolerance)
    assert_allclose(aligned.size, expected["Csize"], rtol=1e-12)
    assert_allclose(total_ss(aligned), expected["total_SS"], rtol=1e-7)


@given(st.integers(0, 999), st.integers(5, 30), st.sampled_from([2, 3]))
def test_each_specimen_is_its_own_best_rotation_onto_the_mean(seed, p, k):
    coords = sample(8, p, k, seed=seed)
    aligned = pk.gpa(coords, project=False)
    assert aligned.converged
    assert_allclose(aligned.coords, rotated_onto(standardized(coords), aligned.mean), atol=1e-10)
    scatter = aligned.mean.T @ aligned.mean
    assert_allclose(scatter, np.diag(np.sort(scatter.diagonal())[::-1]), atol=1e-12)

    pole = standardized(aligned.mean)
    along = np.sum(aligned.coords * pole, axis=(1, 2), keepdims=True)
    assert_allclose(pk.gpa(coords).coords, aligned.coords + (1 - along) * pole, atol=1e-12)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("principal_axes", [True, False])
def test_order_and_threads_change_no_bit(k, principal_axes):
    coords, order = sample(900, 30, k), np.random.default_rng(1).permutation(900)
    with pk.options(threads=1):
        expected = pk.gpa(coords, principal_axes=principal_axes).coords
    with pk.options(threads=3):
        actual = pk.gpa(coords[order], principal_axes=principal_axes).coords
    assert_array_equal(actual, expected[order])


def test_without_axes_the_specimens_keep_their_average_orientation():
    shape = standardized(sample(1)[0])
    turn = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    assert_allclose(pk.gpa([shape @ turn, shape @ turn.T], principal_axes=False).mean, shape)


@pytest.mark.parametrize(
    "shape",
    [
        [[0, 0], [1, 0]],
        [[0, 0], [1, 0], [1, 1], [0, 1]],
        [[0, 0, 0], [1, 1, 1], [3, 3, 3]],
        [[0, 0, 0], [2, 0, 0], [0, 1, 0], [3, 3, 0]],
        [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]],
    ],
)
def test_flat_and_regular_shapes_coincide(shape):
    aligned = pk.gpa(scattered(np.array([shape] * 6, float)))
    assert total_ss(aligned) < 1e-24
    assert_allclose(np.linalg.norm(aligned.mean), 1)


def test_the_storage_of_the_array_does_not_matter():
    whole = np.round(sample(k=3) * 100)
    expected = pk.gpa(whole).coords
    strided = np.repeat(whole, 2, axis=1)[:, ::2]
    for same in (np.asfortranarray(whole), strided, whole.astype("f4"), whole.astype(int)):
        assert_array_equal(pk.gpa(same).coords, expected)
    assert_allclose(pk.gpa(whole + 1e12).coords, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (np.s_[2, 4, 1], np.nan, "'c'.*landmark 4 is missing.*estimate_missing"),
        (np.s_[1, 0, 0], np.inf, "'b'.*landmark 0 is infinite"),
        (np.s_[3], 0.1, "'d'.*zero size"),
        (np.s_[3, 1], 1e200, "'d'.*too large"),
    ],
)
def test_a_bad_specimen_is_named(place, value, message):
    coords = sample(4)
    coords[place] = value
    with pytest.raises(pk.InputError, match=message):
        pk.gpa(pk.Landmarks(coords, list("abcd")))


@pytest.mark.parametrize(
    "x", [np.ones((3, 4)), np.ones((3, 4, 4)), np.ones((0, 4, 2)), np.ones((3, 1, 2)), "a.tps"]
)
def test_other_shapes_of_input_are_refused(x):
    with pytest.raises(pk.InputError):
        pk.gpa(x)


def test_stopping_early_is_reported():
    with pytest.warns(pk.ConvergenceWarning):
        assert not pk.gpa(sample(noise=0.2), max_iterations=1).converged


@pytest.fixture
def landmarks():
    ids, labels = [f"s{i}" for i in range(20)], list("ABCDEFGHIJ")
    table = {"site": np.resize(["x", "y"], 20)}
    return pk.Landmarks(sample(), ids, labels=labels, links=[(0, 1), (2, 3)], table=table)


def test_new_specimens_are_aligned_as_the_old_ones_were(landmarks):
    aligned = pickle.loads(pickle.dumps(pk.gpa(landmarks)))
    assert_allclose(aligned.transform(scattered(landmarks.coords, 5)), aligned, atol=1e-11)
    assert_allclose(aligned.transform(landmarks.coords[3]), aligned[3], atol=1e-11)
    assert_allclose(aligned[:2].transform(landmarks[:, ::-1]), aligned, atol=1e-11)
    with pytest.raises(pk.InputError, match="10 landmarks in 2"):
        aligned.transform(landmarks[:, :5])


def test_selection_carries_everything_along(landmarks):
    aligned = pk.gpa(landmarks)
    part = aligned[["s3", "s0"], ["D", "C", "A"]]
    assert_array_equal(part.coords, aligned.coords[[3, 0]][:, [3, 2, 0]])
    assert_array_equal(part.size, aligned.size[[3, 0]])
    assert part.links.tolist() == [[1, 0]]
    assert part["site"].to_dict() == {"s3": "y", "s0": "x"}
    with pytest.raises(pk.InputError, match="not aligned on its own"):
        part.transform(landmarks)


def test_a_table_joins_by_id(landmarks):
    table = pd.DataFrame({"id": landmarks.ids, "mass": range(20)}).iloc[::-1]
    data = pk.gpa(landmarks).join(table, on="id")
    assert data["mass"].tolist() == list(range(20))
    assert {"shape", "size", "site"} <= set(data)


def test_sizes_that_the_landmarks_carry_or_doubt(landmarks):
    assert pk.gpa(landmarks.replace(size=np.arange(1, 21)))["size"].tolist() == list(range(1, 21))
    doubted = pk.gpa(landmarks.replace(size_problem="some lack a scale"))
    assert "some lack a scale" in repr(doubted)
    with pytest.raises(pk.InputError, match="some lack a scale"):
        doubted.join(pd.DataFrame({"id": landmarks.ids}))["size"]
