"""The null models of superimposed landmarks, on simulations with a known truth."""

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ANGLES = (np.arange(12) + 0.5) * np.pi / 6
RING = np.column_stack([2 * np.cos(ANGLES), np.sin(ANGLES), 0.5 * np.sin(2 * ANGLES)]) / 5.6
ENDS = RING[:, 0] > 0
APART = np.linalg.norm(RING[:, None] - RING, axis=2)
CURVES = [(j - 1, j, j + 1) for j in (1, 2, 4, 5, 7, 8, 10)]
NOISES = {
    "isotropic": np.eye(12),
    "unequal": np.diag(np.geomspace(0.3, 2, 12)),
    "decay": np.linalg.cholesky(np.exp(-APART / 0.2)),
    "scaled": np.geomspace(0.5, 2, 12)[:, None] * np.linalg.cholesky(np.exp(-APART / 0.2)),
}


def sample(noise, n=40, seed=0, dimensions=2, factors=None):
    rng = np.random.default_rng(seed)
    deviations = NOISES[noise] @ rng.normal(size=(n, 12, dimensions))
    for moved in [] if factors is None else factors:
        loadings = rng.choice([-1.3, 1.3], (12, dimensions)) * moved[:, None]
        deviations += rng.normal(size=(n, 1, 1)) * loadings
    return RING[:, :dimensions] + 0.004 * deviations


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("dimensions", "removed"), [(2, 4), (3, 7)])
def test_the_geometric_null_recovers_isotropic_noise(dimensions, removed):
    aligned = pk.gpa(sample("isotropic", 4000, dimensions=dimensions))

    null = pk.geometric_null(aligned)

    projection = null.projection.to_numpy()
    assert_allclose(projection @ projection, projection, atol=1e-12)
    assert np.trace(projection) == pytest.approx(12 * dimensions - removed)
    assert null.scale == pytest.approx((0.004 / aligned.size.mean()) ** 2, rel=0.02)
    assert np.trace(null.residual) == pytest.approx(0, abs=1e-15)
    assert relative_error(null.expected, null.observed) < 0.12


@pytest.mark.parametrize(
    "register",
    [
        lambda x: pk.gpa(x, CURVES),
        lambda x: pk.gpa(x, CURVES, criterion="procrustes"),
        lambda x: pk.bookstein(x, (0, 6)),
    ],
)
def test_the_geometric_null_follows_the_registration(register):
    aligned = register(sample("isotropic", 1500))
    null = pk.geometric_null(aligned)
    assert relative_error(null.expected, null.observed) < 0.15


def test_the_geometric_tests_measure_the_residual():
    aligned = pk.gpa(sample("decay"))
    null, right = pk.geometric_null(aligned), np.repeat(ENDS, 2)
    e, s = null.residual.to_numpy(copy=True), null.observed.to_numpy()
    np.fill_diagonal(e, 0)
    between, first, second = e[right][:, ~right], e[right][:, right], e[~right][:, ~right]
    left, values, other = np.linalg.svd(between)
    variances = (
        left[:, 0] @ s[right][:, right] @ left[:, 0],
        other[0] @ s[~right][:, ~right] @ other[0],
    )

    ratio = pk.modularity(aligned, ENDS, null="geometric", rotate=False, permutations=0)
    correlation = pk.integration(aligned, ENDS, null="geometric", permutations=0)

    norms = [np.linalg.norm(block) for block in (between, first, second)]
    assert ratio.statistic == pytest.approx(norms[0] / np.sqrt(norms[1] * norms[2]))
    assert correlation.statistic == pytest.approx(values[0] / np.sqrt(np.prod(variances)))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("noise", NOISES)
def test_the_spatial_fit_recovers_the_covariance(noise, dimensions):
    truth = pk.gpa(sample(noise, 3000, dimensions=dimensions))

    null = pk.spatial_null(truth[:300])

    expected = np.cov(truth.coords.reshape(3000, -1).T)
    assert null.converged
    assert relative_error(null.expected, expected) < 0.7 * relative_error(null.observed, expected)


def test_the_default_holds_its_level_where_the_shuffle_does_not():
    p = []
    for seed, noise in enumerate(list(NOISES) * 40):
        aligned, draws = pk.gpa(sample(noise, 60, seed)), pk.Permutations(39, seed=seed)
        null = pk.spatial_null(aligned)
        tests = [(t, n) for n in (null, "permutation") for t in (pk.modularity, pk.integration)]
        p.append([test(aligned, ENDS, null=own, permutations=draws).p for test, own in tests])

    rejected = np.mean(np.array(p) <= 0.05, axis=0)
    assert rejected[:2].max() < 0.1
    assert_allclose(np.mean(p, axis=0)[:2], 0.5, atol=0.07)
    assert rejected[2:].max() > 0.3


@pytest.mark.parametrize("null", [None, "geometric", "self_similar", "contiguous"])
def test_true_modules_are_found(null):
    aligned = pk.gpa(sample("isotropic", 100, factors=[ENDS, ~ENDS]))
    result = pk.modularity(aligned, ENDS, null=null, permutations=99)
    # One random cut in six is the hypothesis itself.
    assert result.p <= (0.3 if null == "contiguous" else 0.01)
    assert result.z < 0
    assert f"Null: {null or 'spatial'}" in repr(result)


def test_true_integration_is_found_and_the_statistic_is_that_of_the_data():
    aligned = pk.gpa(sample("decay", 80, factors=[np.ones(12)]), CURVES[:2])
    assert pk.integration(aligned, ENDS, permutations=99).p == 0.01
    for test in (pk.integration, pk.modularity):
        shuffled = test(aligned, ENDS, null="permutation", permutations=9)
        assert test(aligned, ENDS, permutations=9).statistic == pytest.approx(shuffled.statistic)
        assert "not a valid test" in repr(shuffled)


def test_the_search_finds_scattered_modules_and_allows_for_itself():
    scattered = np.arange(12) % 2 == 0
    result = pk.k_modules(
        pk.gpa(sample("isotropic", 100, factors=[scattered, ~scattered])), 2, permutations=39
    )
    assert_array_equal(result.modules, ~scattered)
    assert result.p == 0.025
    noise = [pk.k_modules(pk.gpa(sample("decay", seed=s)), 2, permutations=19) for s in range(12)]
    assert np.mean([found.p for found in noise]) > 0.35


def test_separate_alignment_ignores_a_joint():
    coords = sample("isotropic")
    moved = coords.copy()
    moved[:, ENDS] += np.random.default_rng(1).normal(0, 0.01, (40, 1, 2))
    style = {"null": "permutation", "permutations": 0}

    still, jointed = (
        pk.integration(pk.gpa(x), ENDS, separate=True, **style) for x in (coords, moved)
    )

    alone = pk.pls(pk.gpa(coords[:, ENDS]), pk.gpa(coords[:, ~ENDS]), permutations=0)
    assert_allclose([still.statistic, jointed.statistic], alone.statistic, atol=0.02)
    assert pk.integration(pk.gpa(moved), ENDS, **style).statistic > alone.statistic + 0.1


def test_a_tree_is_allowed_for():
    tree = pk.simulate_tree(40, "ladder")
    root = np.linalg.cholesky(tree.covariance())
    z = []
    for seed in range(30):
        coords = RING[:, :2] + np.tensordot(root, sample("decay", seed=seed) - RING[:, :2], 1)
        aligned = pk.gpa(pk.Landmarks(coords, tree.tips))
        z.append(pk.integration(aligned, ENDS, tree=tree, permutations=39).z)
    assert abs(np.mean(z)) < 0.5


def test_landmarks_may_coincide():
    aligned = pk.gpa(np.tile(sample("decay", 10), (1, 8, 1)))
    for test in (pk.modularity, pk.integration):
        assert np.isfinite(test(aligned, np.tile(ENDS, 8), permutations=9).null).all()


def test_misuse_is_explained():
    aligned = pk.gpa(sample("decay"))
    with pytest.raises(pk.InputError, match="other data"):
        pk.modularity(aligned[:20], ENDS, null=pk.spatial_null(aligned))
    with pytest.raises(pk.InputError, match="at least 3"):
        pk.modularity(aligned, np.arange(12) < 2, separate=True)
    with pytest.warns(pk.DataWarning, match="run gpa"):
        pk.modularity(
            aligned.coords + np.linspace(0, 0.05, 40)[:, None, None], ENDS, permutations=0
        )
