"""Evolvability, and comparisons of covariance matrices."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import GENETIC, population
from numpy.testing import assert_allclose
from reference import shared
from scipy.stats import chi2

LIMITS = ["lower", "upper"]
LABELLED = pd.DataFrame(GENETIC, [*"abc"], [*"abc"])


@pytest.fixture(scope="module")
def reference():
    found = json.loads(
        shared("reference", "extensions", "structures_kernels.json").read_text("utf-8")
    )
    return np.array(found["data"]["G"]["matrices"]), found["data"]["G"]["beta"], found["cases"]


@pytest.fixture(scope="module")
def fits():
    return [pk.gblup("a + b + c ~ 1", *population(seed=seed)[:2]) for seed in (2, 3)]


def test_evolvability_matches_the_package_of_that_name(reference):
    (matrix, *_), gradients, cases = reference
    found, means = pk.evolvability(matrix, gradients), cases["evolvability_means"]
    along = found.table["estimate"].to_numpy().reshape(-1, 4)[1:]
    assert_allclose(along.T, [cases["evolvability_directions"][x] for x in "erca"], rtol=1e-9)
    exact = [means[x] for x in ("e_mean", "r_sampled", "c_integral", "a_sampled")]
    assert_allclose(found.means["estimate"], exact, rtol=1e-3)
    assert found.means["estimate"].iloc[2] == pytest.approx(means["c_integral"], rel=1e-7)
    assert_allclose(found.eigenvalues[[0, -1]], [means["e_max"], means["e_min"]])
    assert_allclose(
        pk.evolvability(matrix, like_r=True).means["estimate"], [means[f"{x}_mean"] for x in "erca"]
    )
    assert_allclose(
        pk.evolvability(matrix, given=[4, 5]).covariance, cases["evolvability_conditional"]["G"]
    )


def test_comparisons_match_evolqg(reference):
    matrices, _, cases = reference
    found = pk.compare_covariances(*matrices[:2], dimensions=2, skewers=200_000)
    pair, skewers, estimates = (
        cases["evolqg_pair"],
        cases["evolqg_skewers"],
        found.table["estimate"],
    )
    names = "krzanowski", "pca_similarity", "matrix_correlation", "riemann"
    assert_allclose(estimates.iloc[1:], [pair[x] for x in names], rtol=1e-8)
    expected = [skewers[x] for x in ("correlation", "correlation_sd", "probability")]
    assert_allclose([estimates.iloc[0], *found.skewers.iloc[0]], expected, atol=2e-3)
    assert_allclose(found.relative_eigenvalues["estimate"], cases["evolqg_relative"]["eigenvalues"])
    three = pk.compare_covariances(*matrices, dimensions=2)
    assert_allclose(three.subspace["estimate"], cases["evolqg_subspace"]["eigenvalues"])


@pytest.mark.parametrize("least", [1, 0.3, 1e-3, 1e-6])
def test_means_in_a_plane_are_those_round_a_circle(least):
    angles = (np.arange(200_000) + 0.5) * np.pi / 400_000
    weights, values = np.array([np.cos(angles), np.sin(angles)]).T ** 2, np.array([1, least]) * 1e-8
    along, conditional = weights @ values, 1 / (weights @ (1 / values))
    expected = np.mean(
        [along, np.sqrt(weights @ values**2), conditional, conditional / along], axis=1
    )
    assert_allclose(pk.evolvability(np.diag(values)).means["estimate"], expected, rtol=1e-5)


def test_means_in_many_dimensions():
    assert_allclose(pk.evolvability(3 * np.eye(300)).means["estimate"], [3, 3, 3, 1], rtol=1e-5)


def test_a_singular_matrix_has_conditional_evolvability_only_within_its_span():
    matrix = np.diag([2.0, 1, 0])
    found = pk.evolvability(matrix, [[1, 0, 0], [1, 0, 1]]).table["estimate"]
    assert_allclose(found[:, "conditional_evolvability"], [0, 2, 0])
    within = pk.evolvability(matrix, components=2).means
    assert_allclose(within, pk.evolvability(matrix[:2, :2]).means)


def test_a_sample_covariance_has_its_exact_limits():
    table = pk.evolvability(GENETIC, [1, 0, 0], df=20).table.loc[0]
    for name, df in [("evolvability", 20), ("conditional_evolvability", 18)]:
        exact = 20 * table.loc[name, "estimate"] / chi2.ppf([0.975, 0.025], df)
        assert_allclose(table.loc[name, LIMITS], exact)
    independent = pk.evolvability(np.eye(3), [1, 0, 0], df=20).table
    assert_allclose(independent.xs("autonomy", level=1)["upper"], 1)


def test_gradients_and_means_are_matched_by_name():
    expected = pk.evolvability(GENETIC / np.outer([2, 4, 5], [2, 4, 5]), [3, 0, -1]).table
    means = pd.Series({"c": 5, "a": 2, "b": 4})
    for gradient in {"c": -1, "a": 3}, pd.DataFrame({"c": [-1], "b": [0], "a": [3]}):
        assert_allclose(pk.evolvability(LABELLED, gradient, means=means).table, expected)


def test_a_fit_gives_its_matrix_and_its_draws(fits):
    fit = fits[0]
    found = pk.evolvability(fit, {"a": 1}).table
    plain = pk.evolvability(fit.genetic_covariance, {"a": 1}).table
    assert_allclose(found["estimate"], plain["estimate"])
    assert ((found["lower"] <= found["estimate"]) & (found["estimate"] <= found["upper"])).all()
    assert_allclose(
        found.loc[(0, "evolvability"), LIMITS],
        fit.derive("var(a | genetic)").iloc[0, 2:],
        atol=0.1,
    )


def wide(seed, strong):
    """Among 40 traits, the genetic variance is in two."""
    rng, line = np.random.default_rng(seed), np.arange(120) // 4
    genetic = np.zeros((30, 40))
    genetic[:, :2] = rng.normal(0, strong, (30, 2))
    return pk.gblup("y ~ 1", {"y": rng.normal(genetic[line], 0.3), "line": line}, id="line")


def test_wide_fits_need_components_for_conditional_evolvability():
    fit = wide(1, [2, 1])
    whole, within = pk.evolvability(fit).means, pk.evolvability(fit, components=2).means
    assert whole["lower"].iloc[0] < 5 / 40 < whole["upper"].iloc[0]
    assert whole.iloc[2:].isna().all(axis=None)
    truth = pk.evolvability(np.diag([4, 1])).means["estimate"]
    assert ((within["lower"] < truth) & (truth < within["upper"])).all()


def test_wide_fits_are_compared_along_common_axes():
    first = wide(1, [2, 0.7])
    alike, unlike = (
        pk.compare_covariances(first, wide(2, x), draws=99) for x in ([2, 0.7], [0.7, 2])
    )
    assert (alike.table["p"] > 0.05).all()
    assert (unlike.table["p"] <= 0.05).all()
    assert abs(unlike.relative_axes["R1"].iloc[0]) > 0.9


def test_equal_matrices_look_unlike_but_are_not_called_so():
    rng, found = np.random.default_rng(1), []
    for seed in range(25):
        pair = (np.cov(rng.multivariate_normal(np.zeros(3), GENETIC, n).T) for n in (16, 41))
        found.append(
            pk.compare_covariances(*pair, df=[15, 40], draws=99, skewers=200, seed=seed).table
        )
    table = pd.concat(found).drop("riemann_distance")
    assert 1 - table["adjusted"].mean() < 0.7 * (1 - table["estimate"].mean())
    assert (table["upper"] > 1 - 1e-9).mean() > 0.9
    assert (table["p"] <= 0.05).mean() < 0.12


def test_proportional_matrices_are_alike_but_not_equal():
    found = pk.compare_covariances(4 * GENETIC, GENETIC, df=200, draws=99)
    assert_allclose(found.table["p"], [1, 1, 1, 1, 0.01])
    assert_allclose(found.relative_eigenvalues["estimate"], 4)
    assert (found.relative_eigenvalues["lower"] > 2).all()


def test_relative_axes_have_those_ratios_whatever_the_order_of_traits():
    other = pd.DataFrame(np.diag([3.0, 1, 2]), [*"cab"], [*"cab"])
    found = pk.compare_covariances({"north": LABELLED, "south": other})
    axes = found.relative_axes.to_numpy()
    ratios = np.diag(axes.T @ GENETIC @ axes) / np.diag(axes.T * [1, 2, 3] @ axes)
    assert_allclose(found.relative_eigenvalues["estimate"], ratios)


def test_fits_draws_and_samples_mix(fits):
    given = {"fit": fits[0], "draws": fits[1]._genetic_draws(), "sample": LABELLED}
    found = pk.compare_covariances(given, df={"sample": 50}, draws=99)
    assert found.table.index.droplevel(2).unique().tolist() == [
        ("fit", "draws"),
        ("fit", "sample"),
        ("draws", "sample"),
    ]
    assert (found.table["p"] > 0.05).all()
    for kind in ("similarity", "relative", "subspace"):
        assert found.plot(kind=kind).has_data()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.evolvability([[1, 2], [2, 1]]), "not positive semidefinite"),
        (lambda: pk.evolvability([[1, 0.2], [0.5, 1]]), "not symmetric"),
        (lambda: pk.evolvability(np.ones((5, 3))), "square"),
        (lambda: pk.evolvability(np.diag([1e-6, 1e6])), "so unequal"),
        (lambda: pk.evolvability(GENETIC, [1, 0]), "shape"),
        (lambda: pk.evolvability(GENETIC, [0, 0, 0]), "no direction"),
        (lambda: pk.evolvability(LABELLED, {"d": 1}), "'d'"),
        (lambda: pk.evolvability(LABELLED, means={"a": 1}), "each trait"),
        (lambda: pk.evolvability(LABELLED, given=[*"abc"]), "leave one free"),
        (lambda: pk.evolvability(np.array([GENETIC] * 3)), "too few"),
        (lambda: pk.compare_covariances(GENETIC), "two or more"),
        (lambda: pk.compare_covariances(GENETIC, np.eye(4)), "same ones"),
        (
            lambda: pk.compare_covariances(LABELLED, pd.DataFrame(GENETIC, [*"abd"], [*"abd"])),
            "'d'",
        ),
        (lambda: pk.compare_covariances(GENETIC, GENETIC, df=[10, None]), "no df"),
        (lambda: pk.compare_covariances(GENETIC, GENETIC, dimensions=3), "dimensions"),
    ],
)
def test_refuses_bad_input(call, message):
    with pytest.raises(pk.InputError, match=message):
        call()
