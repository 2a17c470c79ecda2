import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from digitising import chain, rotated_onto, sample, scattered, standardized
from numpy.testing import assert_allclose, assert_array_equal
from weighted_fits import (
    as_full,
    projection,
    repeated_median_fit,
    restricted_deviance,
    share_error,
    weighted_fit,
)

STRUCTURES = ("variances", "directions", "landmarks", "separable", "full")
P = 10
NOSE = np.r_[100.0, np.ones(P - 1)]
both_dimensions = pytest.mark.parametrize("k", [2, 3])


def superimpose(x, how):
    return pk.resistant_gpa(x) if how == "resistant" else pk.weighted_gpa(x, how)


def template(k, p=P):
    shape = np.random.default_rng(3).normal(size=(p, k)) * [2, 1.4, 1][:k]
    return pk.gpa(shape[None]).mean


def drawn(covariance, k, n=60, seed=0, noise=0.003):
    root = np.linalg.cholesky(as_full(covariance, P, k))
    deviations = np.random.default_rng(seed).normal(0, noise, (n, P * k)) @ root.T
    return template(k) + deviations.reshape(n, P, k)


def given(structure, k):
    rng = np.random.default_rng(1)

    def matrix(size):
        root = rng.normal(size=(size, size + 2))
        return root @ root.T / size

    return {
        "variances": rng.lognormal(size=P),
        "directions": np.array([matrix(k) for _ in range(P)]),
        "landmarks": matrix(P),
        "separable": (matrix(P), matrix(k)),
        "full": matrix(P * k),
    }[structure]


@both_dimensions
@pytest.mark.parametrize("axes", [True, False])
def test_the_identity_gives_gpa(k, axes):
    x = sample(k=k, noise=0.3)
    expected = pk.gpa(x, principal_axes=axes)
    blocks, pair = np.tile(np.eye(k), (P, 1, 1)), (np.eye(P), 3 * np.eye(k))
    for identity in (np.ones(P), 1e-9 * np.eye(P), blocks, pair, np.eye(P * k)):
        found = pk.weighted_gpa(x, identity, principal_axes=axes)
        assert_allclose(found.coords, expected.coords, atol=1e-11, rtol=0)
        assert_array_equal(found.size, expected.size)


@both_dimensions
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_given_covariance_matches_the_definition(k, structure):
    x, covariance = sample(6, k=k, noise=0.2), given(structure, k)

    aligned = pk.weighted_gpa(x, covariance)

    expected = [weighted_fit(shape, aligned.mean, as_full(covariance, P, k)) for shape in x]
    assert_allclose(aligned.coords, expected, atol=1e-8)
    assert_allclose(
        aligned.mean, rotated_onto(standardized(aligned.mean), pk.gpa(x).mean), atol=1e-9
    )
    assert_allclose(as_full(aligned.covariance, P, k), as_full(covariance, P, k))


@both_dimensions
def test_the_variances_maximise_the_penalised_restricted_likelihood(k):
    aligned = pk.weighted_gpa(drawn(NOSE, k, 30))
    variances, prior = aligned.variances, k * (2 + 29 / 100)
    typical = 1 / np.mean(1 / variances)

    def objective(v):
        return restricted_deviance(v, aligned) + prior * np.sum(np.log(v) + typical / v)

    for step in 1e-4 * np.eye(P):
        up, down = objective(variances * np.exp(step)), objective(variances * np.exp(-step))
        assert abs(up - down) < 1e-8
        assert up > objective(variances)


@both_dimensions
@pytest.mark.parametrize("structure", STRUCTURES)
def test_an_estimate_explains_the_shapes_and_reproduces_the_fit(k, structure):
    truth = given(structure, k)
    x = drawn(truth, k, 1500)

    aligned = pk.weighted_gpa(x, structure, principal_axes=False)

    ordinary = projection(aligned.mean, np.eye(P * k))
    found, expected = (ordinary @ as_full(c, P, k) @ ordinary for c in (aligned.covariance, truth))
    assert np.linalg.norm(found / 0.003**2 - expected) < 0.15 * np.linalg.norm(expected)
    again = pk.weighted_gpa(x, aligned.covariance, principal_axes=False)
    assert_allclose(again.coords, aligned.coords, atol=1e-7)


@both_dimensions
@pytest.mark.parametrize("how", [*STRUCTURES, "resistant"])
def test_pinocchios_variation_stays_in_his_nose(k, how):
    x = scattered(drawn(NOSE, k, 100))
    fits = superimpose(x, how), pk.weighted_gpa(x, NOSE), pk.gpa(x)

    found, knowing, ordinary = (share_error(fit.coords.var(axis=0).sum(1), NOSE) for fit in fits)

    assert share_error(fits[0].variances, NOSE) < 0.25 * ordinary
    assert found < 1.2 * knowing < 0.5 * ordinary


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("n", "p", "k"), [(3, 4, 2), (5, 30, 3), (200, 3, 2), (40, 4, 3)])
def test_no_variance_collapses(structure, n, p, k):
    aligned = pk.weighted_gpa(sample(n, p, k), structure)
    assert aligned.converged
    assert aligned.variances.min() > 0.1 * aligned.variances.mean()


@pytest.mark.parametrize("how", [*STRUCTURES, "resistant"])
@pytest.mark.parametrize("n", [1, 4])
def test_specimens_that_do_not_vary_coincide(how, n):
    x = scattered(np.tile(template(3), (n, 1, 1)))
    assert_allclose(superimpose(x, how).coords, pk.gpa(x).coords, atol=1e-10)


def test_singular_covariances_are_taken():
    x = sample(60)
    ordinary = pk.gpa(x)
    own = pk.weighted_gpa(x, np.cov(ordinary.coords.reshape(60, -1).T))
    pinned = pk.weighted_gpa(x, np.r_[0, 0, np.ones(P - 2)])

    assert_allclose(own.coords, ordinary.coords, atol=1e-6)
    assert np.ptp(pinned.coords[:, :2], axis=0).max() < 1e-5


@both_dimensions
def test_the_resistant_fit_ignores_a_different_minority_in_each_specimen(k):
    x = np.tile(template(k, 12), (12, 1, 1))
    moved = np.eye(12, dtype=bool) | np.roll(np.eye(12, dtype=bool), 5, axis=1)
    x[moved] += np.random.default_rng(0).normal(0, 0.1, (24, k))

    aligned = pk.resistant_gpa(scattered(x))

    gaps = np.linalg.norm(aligned.coords - np.median(aligned.coords, axis=0), axis=2)
    assert gaps[~moved].max() < 1e-9
    assert_allclose(gaps, np.linalg.norm(x - template(k, 12), axis=2), atol=1e-9)


def test_the_resistant_fit_matches_the_definition():
    x = standardized(sample(noise=0.2))
    single = pk.resistant_gpa(x[:1])

    fitted = single.transform(x)

    expected = [repeated_median_fit(shape, single.mean) for shape in rotated_onto(x, single.mean)]
    assert_allclose(fitted.coords, expected, atol=1e-12)


@both_dimensions
@pytest.mark.parametrize("how", [*STRUCTURES, "resistant"])
def test_order_threads_pickling_and_transform_change_nothing(k, how):
    x = scattered(drawn(NOSE, k, 25))
    aligned = pickle.loads(pickle.dumps(superimpose(x, how)))
    with pk.options(threads=1):
        assert_array_equal(
            superimpose(np.asfortranarray(x[::-1]), how).coords[::-1], aligned.coords
        )
    assert_allclose(aligned.transform(scattered(x[:3], 5)).coords, aligned.coords[:3], atol=1e-9)
    assert_allclose(aligned.transform(x[4]).size, aligned.size[4:5])


def test_semilandmarks_slide_first():
    angles = np.linspace(0, 3, P)
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    x, curves = arc + np.random.default_rng(0).normal(0, 0.01, (15, P, 2)), chain(range(P))

    aligned = pk.weighted_gpa(x, np.ones(P), curves=curves)

    assert_allclose(aligned.coords, pk.gpa(x, curves).coords, atol=1e-11)
    assert_allclose(aligned.transform(x[:2]).coords, aligned.coords[:2], atol=1e-8)
    assert "Weighted by a given covariance\nSlid by" in repr(aligned)


def test_named_covariances_are_matched():
    names = list("abcdefghij")
    x, matrix = pk.Landmarks(sample(), labels=names), given("landmarks", 2)
    frame = pd.DataFrame(matrix, names, names).iloc[::-1, np.roll(np.arange(P), 3)]
    series = pd.Series(NOSE, names)[::-1]

    for named, plain in ((frame, matrix), (series, NOSE), (series.to_dict(), NOSE)):
        assert_array_equal(pk.weighted_gpa(x, named).coords, pk.weighted_gpa(x, plain).coords)
    with pytest.raises(pk.InputError, match="nose"):
        pk.weighted_gpa(x, series.rename({"a": "nose"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "diagonal"}, "one of"),
        ({"covariance": np.ones(3)}, r"shape \(10,\)"),
        ({"covariance": 2.0}, r"shape \(10,\)"),
        ({"covariance": -NOSE}, "negative"),
        ({"covariance": NOSE * 0}, "all zero"),
        ({"covariance": NOSE * np.nan}, "missing"),
        ({"covariance": np.tri(P)}, "symmetric"),
        ({"covariance": 2 - np.eye(P)}, "negative eigenvalue"),
        ({"covariance": (np.eye(P), np.eye(3))}, "2 × 2"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"like_r": True}, "unknown argument"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.weighted_gpa(sample(), **options)


def test_unusable_data_and_early_stops_are_reported():
    with pytest.raises(pk.InputError, match="one line"):
        pk.weighted_gpa(scattered(np.tile(np.arange(5.0)[:, None], (4, 1, 3))))
    with pytest.raises(pk.InputError, match="limit is 4000"):
        pk.weighted_gpa(sample(3, 2001), "full")
    with pytest.warns(pk.ConvergenceWarning, match="weighted_gpa"):
        assert not pk.weighted_gpa(drawn(NOSE, 2), max_iterations=1).converged


@pytest.mark.parametrize("how", ["variances", "resistant"])
def test_other_methods_take_the_result(how):
    tree = pk.simulate_tree(30, seed=1)
    aligned = superimpose(pk.Landmarks(drawn(NOSE, 2, 30), tree.tips), how)
    data = aligned.join(pd.DataFrame({"id": tree.tips, "group": [*"ab"] * 15}), on="id")
    modules = np.arange(P) % 2

    table = pk.lm("shape ~ group", data).anova(permutations=9).table

    assert table["ss"].iloc[-1] == pytest.approx(np.sum((aligned.coords - aligned.mean) ** 2))
    assert pk.pca(aligned).scores.shape[0] == 30
    assert 0 < pk.phylo_signal(aligned, tree, permutations=9).p <= 1
    assert 0 < pk.modularity(aligned, modules, tree=tree, permutations=9).p <= 1
    assert 0 < pk.integration(aligned[:20], modules, permutations=9).p <= 1
    assert_array_equal(aligned[:5].variances, aligned.variances)
    assert type(aligned[:, :4]) is pk.Alignment


@both_dimensions
@pytest.mark.parametrize("structure", ["variances", "directions"])
def test_the_nulls_use_the_weights(k, structure):
    truth = NOSE if structure == "variances" else NOSE[:, None, None] * given(structure, k)
    aligned = pk.weighted_gpa(drawn(truth, k, 2000), truth, principal_axes=False)
    full = as_full(truth, P, k)
    fit = projection(aligned.mean, full)

    geometric, spatial = pk.geometric_null(aligned), pk.spatial_null(aligned)

    assert_allclose(geometric.projection, fit @ full @ fit.T / full.diagonal().mean(), atol=1e-7)
    scale = np.sqrt(np.diag(geometric.observed))
    for null in (geometric, spatial):
        assert_allclose(fit @ null.expected.to_numpy(), null.expected, atol=1e-10)
        assert np.abs(null.residual / np.outer(scale, scale)).to_numpy().max() < 0.15


@pytest.mark.parametrize("criterion", ["bending_energy", "procrustes"])
def test_the_nulls_follow_weights_after_sliding(criterion):
    angles = np.linspace(0, 5, P)
    arc = np.column_stack([2 * np.cos(angles), np.sin(angles)])
    x = arc + np.random.default_rng(0).normal(0, 0.002, (1000, P, 2)) * np.sqrt(NOSE)[:, None]
    aligned = pk.weighted_gpa(x, NOSE, curves=chain(range(3, 9)), criterion=criterion)

    null = pk.geometric_null(aligned)

    assert np.linalg.norm(null.residual) < 0.15 * np.linalg.norm(null.observed)
