import numpy as np
import phenokit as pk
import pytest
from digitising import read, sample, scattered
from numpy.testing import assert_allclose, assert_array_equal
from reference import cases

PAIRS = [(0, 4), (1, 5), (2, 6), (3, 7)]


def without(coords, gaps):
    coords = np.array(coords)
    for specimen, landmarks in gaps.items():
        coords[specimen, landmarks] = np.nan
    return coords


def symmetric(k):
    rng = np.random.default_rng(0)
    side, midline = rng.uniform(0.5, 2, (5, 4, k)), rng.normal(size=(5, 3, k))
    midline[..., 0] = 0
    return scattered(np.concatenate([side, side * [-1, 1, 1][:k], midline], axis=1))


@pytest.mark.parametrize(
    ("name", "gaps"), [("plethodon", {1: 2, 10: [0, 7], 29: 11}), ("scallops", {3: [6, 19]})]
)
def test_the_spline_matches_geomorph(name, gaps):
    raw = read(name)
    filled = pk.estimate_missing(raw.with_coords(without(raw, gaps)))
    for specimen, expected in cases("missing")[f"{name}_tps"].items():
        assert_allclose(filled[specimen].coords.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("method", ["spline", "regression"])
def test_a_specimen_like_the_others_is_restored_and_nothing_else_moves(method, k):
    truth = sample(k=k, noise=0)
    broken = without(truth, {0: [1, 2], 5: 9, 6: 9})
    filled = pk.estimate_missing(broken, method)
    assert_allclose(filled, truth, atol=1e-8)
    assert_array_equal(filled[~np.isnan(broken)], broken[~np.isnan(broken)])


def test_the_spline_needs_no_complete_specimen():
    truth = sample(5, noise=0)
    assert_allclose(pk.estimate_missing(without(truth, {i: i for i in range(5)})), truth)


def test_regression_learns_what_the_spline_cannot():
    rng = np.random.default_rng(0)
    mean, trend = rng.normal(size=(2, 10, 2))
    truth = mean + rng.normal(0, 0.1, (60, 1, 1)) * trend + rng.normal(0, 0.002, (60, 10, 2))
    broken = without(truth, dict.fromkeys(range(10), 3))
    spline, regression = (pk.estimate_missing(broken, m) - truth for m in ("spline", "regression"))
    assert np.linalg.norm(regression) < 0.2 * np.linalg.norm(spline)


def test_regression_does_not_fit_noise():
    truth = sample(32, 12)
    broken = without(truth, {i: i for i in range(12)})
    errors = (pk.estimate_missing(broken, "regression") - truth) / pk.gpa(truth).size[:, None, None]
    assert np.sum(errors**2) / 12 < 2 * pk.gpa(truth).coords.var(axis=0).mean() * 2


@pytest.mark.parametrize("k", [2, 3])
def test_mirroring_restores_even_a_whole_side(k):
    truth = symmetric(k)
    broken = pk.Landmarks(without(truth, {0: [0, 5], 2: [4, 5, 6, 7]}), pairs=PAIRS)
    assert_allclose(pk.estimate_missing(broken, "mirror").coords, truth)


def test_what_has_no_partner_needs_a_second_method():
    broken = without(symmetric(3), {1: [0, 9]})
    with pytest.raises(pk.InputError, match=r"specimen 1, landmark 9.*'spline'"):
        pk.estimate_missing(broken, "mirror", pairs=PAIRS)
    filled = pk.estimate_missing(broken, ["mirror", "spline"], pairs=PAIRS)
    assert_allclose(filled[1, 0], symmetric(3)[1, 0])
    assert np.isfinite(filled).all()


def test_wrong_pairs_are_noticed():
    with pytest.warns(pk.DataWarning, match="far from symmetric"):
        pk.estimate_missing(without(symmetric(3), {1: 1}), "mirror", pairs=np.add(PAIRS, 1) % 9)


@pytest.mark.parametrize(
    ("gaps", "method", "message"),
    [
        ({1: slice(2, None)}, "spline", "'b'.*2 usable landmarks"),
        (dict.fromkeys(range(4), 6), "spline", "landmark 6 is missing in every"),
        ({0: 1}, "regression", "at least 4 complete"),
        ({0: 1}, "mirror", "needs pairs"),
        ({0: 1}, "mean", "method must be"),
    ],
)
def test_impossible_estimates_are_refused(gaps, method, message):
    with pytest.raises(pk.InputError, match=message):
        pk.estimate_missing(pk.Landmarks(without(sample(4), gaps), list("abcd")), method)


@pytest.mark.parametrize("k", [2, 3])
def test_dense_specimens_that_share_one_matrix_each_get_their_own_spline(k):
    truth, rng = sample(9, 150, k), np.random.default_rng(1)
    gaps = {i: rng.choice(150, size, replace=False) for i, size in enumerate([1, 7, 30, 70, 100])}
    broken = without(truth, gaps)
    filled = pk.estimate_missing(broken)
    for i in gaps:
        assert_allclose(filled[i], pk.estimate_missing(broken[[i, 5, 6, 7, 8]])[0], atol=1e-7)
