import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

BASE = np.array([[0, 0], [1, 0.2], [2, 0.3], [3, 0.2], [4, 0], [2, -2]])
COORDS = BASE + np.random.default_rng(1).normal(0, 0.03, (4, 6, 2))
FISH = pk.Landmarks(
    COORDS,
    list("abcd"),
    labels=list("pqrstu"),
    curves=[range(5)],
    sliders=pk.sliders_along(range(5)),
    links=[(0, 5), (2, 5)],
    pairs=[(1, 3), (0, 4)],
    table={"site": ["x", "x", "y", "y"], "mass": [1, 2, 3, 4]},
)


@pytest.fixture(params=["raw", "aligned"])
def fish(request):
    return FISH if request.param == "raw" else pk.gpa(FISH.replace(sliders=None))


def test_nothing_can_be_changed_even_after_pickling():
    source = COORDS.copy()
    made = pk.Landmarks(source)
    source[:] = 0
    assert_array_equal(made.coords, COORDS)
    copy = pickle.loads(pickle.dumps(FISH))
    for array in (copy.coords, copy.links, copy.curves[0]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(AttributeError):
        copy.ids = None


@given(st.permutations(range(6)))
def test_connections_follow_their_landmarks(order):
    moved = FISH[["c", "a"], order]
    assert moved.table["mass"].tolist() == [3, 1]
    for name in ("sliders", "links", "pairs"):
        assert_array_equal(moved.coords[0, getattr(moved, name)], COORDS[2, getattr(FISH, name)])


def test_sliders_reach_past_a_dropped_neighbour_and_stop_at_a_dropped_end():
    assert FISH.drop(landmarks="r").sliders.tolist() == [[0, 1, 2], [1, 2, 3]]
    rest = FISH.drop("b", [0])
    assert (rest.ids, rest.sliders.tolist()) == (("a", "c", "d"), [[0, 1, 2], [1, 2, 3]])
    assert (rest.links.tolist(), rest.pairs.tolist()) == ([[1, 4]], [[0, 2]])


def test_flat_table_and_distances(fish):
    assert fish.to_frame().loc["b", "r_y"] == fish.coords[1, 2, 1]
    expected = np.linalg.norm(fish.coords[:, 0] - fish.coords[:, 5], axis=1)
    assert_allclose(fish.distances({"depth": ("p", "u")})["depth"], expected)
    assert list(fish.drop("a").distances()) == ["p-u", "r-u"]


def test_averages_are_matched_by_id_and_keep_constant_classifiers(fish):
    means = fish.average(pd.Series(["y", "x", "y", "x"], index=list("dacb")))
    assert (means.ids, list(means.table)) == (("x", "y"), ["site"])
    assert_allclose(means.coords[0], fish.coords[:2].mean(axis=0), atol=0.01)


def test_raw_replicates_are_superimposed_before_they_are_averaged():
    turned = 3 * BASE @ [[0, 1], [-1, 0]] + 50
    mean = pk.Landmarks([BASE, turned, -BASE]).average(["a"] * 3)
    assert_allclose(mean.distances(), pk.Landmarks([BASE * 5 / 3]).distances())


def test_nearest_the_mean_goes_by_shape():
    coords = np.concatenate([COORDS, [9 - 5 * COORDS.mean(axis=0)]])
    assert pk.Landmarks(coords, list("abcde")).nearest_mean() == "e"
    assert pk.gpa(coords).nearest_mean() == 4


def test_concatenation_restores_a_split():
    whole = pk.concatenate([FISH[:1], FISH[1:]])
    assert_array_equal(whole.coords, COORDS)
    assert_array_equal(whole.sliders, FISH.sliders)
    assert whole.table.equals(FISH.table)
    with pytest.warns(pk.DataWarning, match="matched by label"):
        mixed = pk.concatenate([FISH[:2], FISH[2:, ::-1]])
    assert_array_equal(mixed.coords, COORDS)
    assert_array_equal(mixed.links, FISH.links)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pk.Landmarks(COORDS[0]), "shape"),
        (lambda: pk.Landmarks(COORDS, ["a"]), "1 ids for 4"),
        (lambda: FISH.replace(sliders=[(0, 1, 6)]), "landmark 6 is out of range"),
        (lambda: FISH.replace(sliders=[(0, 1, 2), (3, 1, 4)]), "1 slides twice"),
        (lambda: FISH[:, [0, 0]], "twice"),
        (lambda: FISH["z"], "'z'"),
        (lambda: FISH.resample_curves(10**9), "whole number"),
        (lambda: FISH.without_curves().with_sliders(), "no curves"),
    ],
)
def test_faults(make, message):
    with pytest.raises(pk.InputError, match=message):
        make()


class TestCurves:
    @given(st.integers(2, 30), st.integers(2, 30), st.booleans())
    def test_resampling_follows_arc_length(self, length, n, closed):
        curve = np.random.default_rng(length).normal(size=(length, 3))
        curve, n = np.vstack([curve[:1], curve]), n + closed
        path = np.vstack([curve, curve[:1]]) if closed else curve
        along = np.append(0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1)))
        steps = np.linspace(0, along[-1], n, endpoint=not closed)
        found = pk.Landmarks([curve], curves=[range(len(curve))]).resample_curves(n, closed=closed)
        expected = [np.interp(steps, along, axis) for axis in path.T]
        assert_allclose(found.coords[0].T, expected, atol=1e-12)

    def test_ragged_curves_become_one_array(self):
        lines = [[[9, 9], [0, 0], [4, 0]], [[8, 8], [0, 0], [3, 0], [4, 0]]]
        sets = [pk.Landmarks([line], curves=[range(1, len(line))]) for line in lines]
        coords = pk.concatenate(sets).resample_curves(3).coords
        assert coords[..., 0].tolist() == [[9, 0, 2, 4], [8, 0, 2, 4]]

    def test_ends_that_repeat_a_landmark_give_way_to_it(self):
        twice = pk.Landmarks(COORDS[:, [0, 0, 1, 2, 2, 3, 4]], curves=[[1, 2, 3], [4, 5, 6]])
        merged = twice.with_sliders()
        assert_array_equal(merged.coords, COORDS[:, :5])
        assert merged.sliders.tolist() == [[0, 1, 2], [2, 3, 4]]
        assert_array_equal(merged.with_sliders().sliders, merged.sliders)

    @pytest.mark.parametrize("points", [[0, 2, 5], [0, 2, 5, 0]])
    def test_every_point_of_a_closed_curve_slides(self, points):
        loop = pk.Landmarks(COORDS[:, points], curves=[range(len(points))], closed=True)
        assert loop.with_sliders().sliders.tolist() == [[2, 0, 1], [0, 1, 2], [1, 2, 0]]

    def test_a_loop_that_starts_at_a_landmark_is_anchored_there(self):
        loop = pk.Landmarks(COORDS[:, [0, 0, 2, 5]], curves=[[1, 2, 3]], closed=True)
        assert loop.with_sliders().sliders.tolist() == [[0, 1, 2], [1, 2, 0]]


def test_stated_sizes_restore_lengths_also_in_a_selection():
    aligned = pk.gpa(COORDS, project=False)
    exported = pk.Landmarks(aligned.coords, size=aligned.size)[:, :3]
    raw = pk.Landmarks(COORDS[:, :3])
    assert_allclose(exported.distances(), raw.distances())
    assert_allclose(pk.gpa(exported).size, pk.gpa(raw).size)


def test_averaging_names_a_mirrored_or_incomplete_replicate():
    rng = np.random.default_rng(5)
    coords = rng.normal(size=(7, 2)) + rng.normal(0, 0.02, (6, 7, 2))
    coords[4, :, 0] *= -1
    with pytest.raises(pk.InputError, match=r"look mirrored.*: 'e'"):
        pk.Landmarks(coords, list("abcdef")).average(list("xyxyxy"))
    coords[3, 2] = np.nan
    with pytest.raises(pk.InputError, match=r"'d'.*landmark 2 is missing"):
        pk.Landmarks(coords, list("abcdef")).average(list("xyxyxy"))
