"""Completing half a skull, and midlines that cannot fix its plane."""

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.data import estimates_in
from scipy.spatial.transform import Rotation

PAIRS = np.c_[6:16, 16:26]


def skulls(arch, n=12, noise=0.3, seed=0):
    """Six points on a midline 100 long and this high, and ten on each side, lying anyhow."""
    rng = np.random.default_rng(seed)
    midline = np.c_[np.linspace(0, 100, 6), np.zeros(6), arch * np.array([0, 0.6, 1, 1, 0.6, 0])]
    right = rng.uniform([10, 15, -30], [90, 30, -5], (10, 3))
    coords = np.vstack([midline, right, right * [1, -1, 1]]) + rng.normal(0, noise, (n, 26, 3))
    return coords @ Rotation.random(n, seed).as_matrix() + rng.normal(0, 99, (n, 1, 3))


def halved(coords, rows=slice(None)):
    coords = coords.copy()
    coords[rows, 16:] = np.nan
    return coords


def test_one_call_mirrors_landmarks_with_all_that_connects_them():
    truth, labels = skulls(40, noise=0), [f"p{j}" for j in range(16)]
    curves = {"vault": [1, 2, 3, 4], "arch": [0, 6, 7, 8, 5]}
    half = pk.Landmarks(truth[:, :16], labels=labels, curves=curves, surfaces=[14, 15])
    half = half.replace(links=[[0, 1], [0, 9]], polygons=[[0, 9, 10]]).with_sliders()
    whole = pk.mirror_half(half, ["p0", "vault", "p5"])
    assert_allclose(whole.coords, truth, atol=1e-9)
    assert_array_equal(whole.pairs, PAIRS)
    assert (whole.labels[16], whole.curve_names[2]) == ("p6_mirrored", "arch_mirrored")
    assert whole.sliders[-3:].tolist() == [[0, 16, 17], [16, 17, 18], [17, 18, 5]]
    assert whole.surfaces.tolist() == [14, 15, 24, 25]
    assert (whole.links[2:].tolist(), whole.polygons[1].tolist()) == ([[19, 0]], [20, 19, 0])
    assert estimates_in(whole.coords).sum(axis=0).tolist() == [0] * 16 + [12] * 10


@pytest.mark.parametrize("n", [1, 12])
def test_whatever_is_not_refused_is_near_the_truth(n):
    refused, errors = [], []
    for arch in (0, 0.5, 2, 5, 10, 20, 40):
        for seed in range(20):
            truth = skulls(arch, n, seed=seed)
            try:
                whole = pk.mirror_half(truth[:, :16], range(6))
            except pk.InputError:
                refused.append(arch)
            else:
                errors.append(np.linalg.norm(whole.coords - truth, axis=2)[:, 16:].mean())
    assert max(errors) < 5
    assert (refused.count(0.5), refused.count(2), max(refused)) == (20, 20, 10)


def test_a_straight_midline_is_refused_left_to_the_spline_or_fixed_by_one_pair():
    truth = skulls(0.5)
    with pytest.raises(pk.InputError, match=r"specimens 3 is too straight.*palate"):
        pk.estimate_missing(halved(truth, 3), "mirror", pairs=PAIRS)
    with pytest.warns(pk.DataWarning, match="left to the next method"):
        filled = pk.estimate_missing(halved(truth, 3), ["mirror", "spline"], pairs=PAIRS)
    assert_array_equal(filled, pk.estimate_missing(halved(truth, 3)))
    whole = pk.mirror_half(truth[:, :17], range(6), pairs=PAIRS[:1])
    assert np.linalg.norm(whole.coords - truth, axis=2).max() < 3


def test_the_amplification_is_that_of_a_simulation():
    exact, pairs, midline = skulls(15, 1, 0)[0], PAIRS.tolist(), list(range(6))
    for known in (16, 17):
        coords = np.tile(exact, (2000, 1, 1))
        coords[:, [*midline, *[6, 16] * (known - 16)]] += np.random.default_rng(1).normal(
            0, 0.01, (2000, 6 + 2 * (known - 16), 3)
        )
        coords[:, known:] = np.nan
        filled, planes = pk._core.estimate_by_mirroring(coords, pairs, midline)
        error = np.sqrt(np.sum((filled - exact)[:, known:] ** 2, axis=2).mean())
        assert error == pytest.approx(0.01 * planes[0][3], rel=0.1)


def test_bad_midlines_are_remarked():
    with pytest.raises(pk.InputError, match="too few points"):
        pk.mirror_half(skulls(40)[:, :16], [0, 5])
    with pytest.raises(pk.InputError, match="too short"):
        pk.mirror_half([[[0, 0], [0, 0.1], [3, 5], [2, -4]]], [0, 1])
    with pytest.warns(pk.DataWarning, match="landmarks 3 lie on the plane"):
        pk.mirror_half(skulls(40, noise=0.05)[:, :16], [0, 1, 2, 4, 5])
    with pytest.warns(pk.DataWarning, match="far from symmetric"):
        pk.mirror_half(skulls(40)[:, :16], range(12))
