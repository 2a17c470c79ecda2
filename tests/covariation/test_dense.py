"""Shapes with enough landmarks for the composite likelihood and the sparse factor."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.covariation.nulls import Simulation
from scipy.spatial.distance import cdist


def dome(landmarks):
    steps = np.arange(landmarks) + 0.5
    u, v = np.sqrt(steps / landmarks) * [2 * np.cos(2.4 * steps), np.sin(2.4 * steps)]
    return np.column_stack([u, v, -0.15 * u**2 - 0.4 * v**2])


SHAPE = dome(90)
APART, HALVES = cdist(SHAPE, SHAPE) / 4, SHAPE[:, 0] > 0
KERNELS = {
    "smooth": np.exp(-((APART / 0.3) ** 2)) + 0.05 * np.eye(90),
    "faint": 0.2 * np.exp(-APART / 0.4) + np.eye(90),
}


def digitised(kernel, n, seed=0, factors=()):
    rng = np.random.default_rng(seed)
    moves = np.linalg.cholesky(KERNELS[kernel]) @ rng.normal(size=(n, *SHAPE.shape))
    for moved in factors:
        moves += rng.normal(0, 0.6, (n, 1, 1)) * rng.normal(size=SHAPE.shape) * moved[:, None]
    return SHAPE + 0.01 * moves


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_composite_fit_recovers_the_covariance(kernel):
    aligned = pk.gpa(digitised(kernel, 200), principal_axes=False)
    projection = pk.geometric_null(aligned).projection.to_numpy()
    truth = projection @ np.kron(KERNELS[kernel], np.eye(3)) @ projection
    truth *= (0.01 / aligned.size.mean()) ** 2

    null = pk.spatial_null(aligned)

    assert null.converged
    assert np.linalg.norm(null.expected - truth) < 0.4 * np.linalg.norm(null.observed - truth)


def test_a_short_decay_gains_no_long_reach_from_overfitting():
    """A wide field lets the landmarks' own scatters fit chance, and `integration` turns liberal."""
    shape = dome(160)
    apart = cdist(shape, shape) / 4
    moves = np.linalg.cholesky(np.exp(-apart / 0.05)) @ np.random.default_rng(0).normal(
        size=(30, *shape.shape)
    )
    aligned = pk.gpa(shape + 0.01 * moves, principal_axes=False)
    projection = pk.geometric_null(aligned).projection.to_numpy()
    truth = projection @ np.kron(np.exp(-apart / 0.05), np.eye(3)) @ projection

    expected = pk.spatial_null(aligned).expected.to_numpy()

    truth *= np.trace(expected) / np.trace(truth)
    assert np.linalg.norm(expected - truth) < 0.3 * np.linalg.norm(truth)


def test_the_tests_are_centred_under_the_null():
    z = []
    for seed, kernel in enumerate(list(KERNELS) * 6):
        aligned = pk.gpa(digitised(kernel, 40, seed))
        given = {"null": pk.spatial_null(aligned), "permutations": pk.Permutations(39, seed=seed)}
        z.append([test(aligned, HALVES, **given).z for test in (pk.modularity, pk.integration)])
    assert_allclose(np.mean(z, axis=0), 0, atol=0.75)
    assert np.std(z) < 1.4


def test_a_quiet_landmark_gives_the_draws_no_heavy_tails():
    """Superimposition moves it far beyond its own scatter, which is not a specimen's magnitude.

    Heavy tails inflate chance covariances in the draws, and so make `modularity` liberal.
    """
    n, scales = 49, np.append(np.ones(89), 1e-3)[:, np.newaxis]
    coords = np.random.default_rng(0).normal(SHAPE, 0.001 * scales, (n, *SHAPE.shape))
    aligned = pk.gpa(coords, principal_axes=False)
    null, spread = pk.geometric_null(aligned), 0.001 / aligned.size.mean()
    # A field that reaches no neighbour, and noise, each with half of the variance.
    decay, half = 1.0 * (np.arange(516) < 8), scales[..., np.newaxis] * np.eye(3) / np.sqrt(2)
    truth = replace(null._model, decay=decay, spread=spread, field=half, noise=half)
    null = replace(null, model="spatial", _model=truth)

    draws = Simulation.of(null, np.arange(90) // 3, pk.Permutations(49), shown=[np.eye(1, 9)] * 30)

    squares = draws.measured("correlations")[1:] ** 2
    assert squares.mean() == pytest.approx(1 / (n - 1), rel=0.06)


@pytest.mark.parametrize("sliding", [{}, {"surfaces": np.arange(80)}])
def test_modules_and_integration_are_found(sliding):
    for test, factors in ((pk.modularity, [HALVES, ~HALVES]), (pk.integration, [HALVES | True])):
        aligned = pk.gpa(digitised("faint", 60, factors=factors), **sliding)
        assert test(aligned, HALVES, permutations=49).p == 0.02


@pytest.mark.parametrize("test", [pk.modularity, pk.integration])
def test_threads_and_pickling_change_nothing(test):
    aligned = pk.gpa(digitised("smooth", 20))
    with pk.options(threads=1):
        null = pk.spatial_null(aligned)
        expected = test(aligned, HALVES, null=null, permutations=9).null
    with pk.options(threads=3):
        for own in (None, pickle.loads(pickle.dumps(null))):
            assert_array_equal(test(aligned, HALVES, null=own, permutations=9).null, expected)


def test_thousands_of_coordinates_need_no_square_matrix():
    shape = dome(1400)
    aligned = pk.gpa(np.random.default_rng(0).normal(shape, 0.01, (12, *shape.shape)))
    tracemalloc.start()
    result = pk.modularity(aligned, shape[:, 0] > 0, permutations=19)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.settings["null"] == "spatial"
    assert abs(result.z) < 4
    assert peak < 8 * len(shape) ** 2


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_eigenanalysis_of_wide_data_is_that_of_the_matrices(kernel):
    aligned, modules = pk.gpa(digitised(kernel, 25)), np.arange(90) % 3
    total, codes = np.cov(aligned.coords.reshape(25, -1).T), np.repeat(modules, 3)
    same, alone = codes[:, None] == codes, np.eye(270, dtype=bool)

    result = pk.module_eigenanalysis(aligned, modules)

    leading = np.linalg.eigh(total)[1][:, ::-1][:, : result.relevant]
    for name, kept in {"within": same, "between": ~same | alone, "independent": alone}.items():
        values, axes = np.linalg.eigh(total * kept)
        overlaps = leading.T @ axes[:, ::-1][:, : result.relevant]
        assert_allclose(result.eigenvalues[name], values[::-1], atol=1e-12 * values[-1])
        assert_allclose(result.leading(5)[name], values[::-1][:5])
        assert_allclose(result.cosines[name], np.abs(overlaps.diagonal()), atol=1e-7)
        assert result.table.loc[name, "krzanowski"] == pytest.approx(np.mean(sum(overlaps**2)))
