import pickle
import signal
import threading
import warnings

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import dense, population
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import invwishart


@pytest.mark.parametrize("traits", [["a"], ["a", "b"]])
def test_posterior_matches_importance_sampling_from_the_prior(traits):
    data, kinship, _ = population(14, 10, seed=1, gaps=0.2)
    data, size = data[2:].assign(b=2 * data.b), len(traits)
    scales = 5 * np.array([[[1, 0.3], [0.3, 2]], [[1, -0.4], [-0.4, 3]]])[:, :size, :size]
    priors = {
        "genetic_scale": scales[0],
        "residual_scale": scales[1],
        "genetic_df": 8,
        "residual_df": 7,
    }
    fit = pk.bayesian_gblup(f"{' + '.join(traits)} ~ x", data, kinship, priors=priors, chains=12)

    rng, design = np.random.default_rng(0), np.column_stack([np.ones(12), data.x])
    draws = [
        invwishart(df, scale).rvs(4000, rng).reshape(-1, size, size)
        for df, scale in zip((8, 7), scales, strict=True)
    ]
    given = (data[traits].to_numpy(), design, kinship.to_numpy(), np.arange(2, 14))
    loglik, *parts = map(
        np.array, zip(*(dense(*given, *own) for own in zip(*draws, strict=True)), strict=True)
    )
    weights = np.exp(loglik - loglik.max())

    def mean(values):
        return np.average(values, 0, weights)

    assert_allclose(fit.genetic_covariance, mean(draws[0]), rtol=0.06, atol=0.04)
    assert_allclose(fit.residual_covariance, mean(draws[1]), rtol=0.06, atol=0.04)
    found = [(fit.breeding_values, fit.breeding_value_se), fit.coef.T.values]
    for (estimate, error), (centres, spreads) in zip(found, (parts[:2], parts[2:]), strict=True):
        assert_allclose(np.squeeze(estimate), mean(centres).squeeze(), atol=0.05)
        spread = np.sqrt(mean(spreads**2 + centres**2) - mean(centres) ** 2)
        assert_allclose(np.squeeze(error), spread.squeeze(), rtol=0.04)


def test_many_records_agree_with_reml_and_mix_well():
    data, kinship, _ = population(300, 100, seed=2, gaps=0.1)
    fit, reml = (f("a + b + c ~ x + site", data, kinship) for f in (pk.bayesian_gblup, pk.gblup))
    assert fit.converged
    assert fit.posterior.ess_bulk.min() > 1000
    assert (abs(fit.parameters - reml.parameters)["estimate"] < 0.6 * reml.parameters["se"]).all()
    assert_allclose(fit.breeding_values, reml.breeding_values, atol=0.15)
    assert_allclose(fit.heritability["b"], fit.posterior["heritability[b]"].mean())
    assert "R-hat" in repr(pickle.loads(pickle.dumps(fit)))


def test_only_the_seed_changes_the_draws():
    data, kinship, _ = population(50, 30, seed=3, gaps=0.1)
    options = {"chains": 2, "draws": 800}
    expected = pk.bayesian_gblup("a + b ~ x", data, kinship, **options)
    with pk.options(threads=1):
        found = pk.bayesian_gblup("a + b ~ x", data[::-1], kinship.iloc[::-1], **options)
    assert_array_equal(found.posterior.draws, expected.posterior.draws)
    assert_array_equal(found.breeding_values[::-1], expected.breeding_values)
    other = pk.bayesian_gblup("a + b ~ x", data, kinship, seed=1, **options)
    assert (other.posterior.draws != expected.posterior.draws).all()
    assert len(expected.cross_validate(2).by_fold) == 2


def test_default_priors_are_free_of_units():
    data, kinship, _ = population(80, 30, seed=4)
    expected = pk.bayesian_gblup("a + b ~ x", data, kinship).parameters["estimate"]
    fit = pk.bayesian_gblup("a + b ~ x", data.assign(a=data.a * 0.3, b=data.b / 1e4), kinship * 8)
    free = expected.index.str.contains("share|correlation")
    assert_allclose(fit.parameters["estimate"][free], expected[free], atol=0.02)


@pytest.mark.parametrize(("traits", "permanent"), [(1, True), (2, False)])
def test_default_posterior_matches_importance_sampling_from_the_prior(traits, permanent):
    data, kinship, _ = population(12, 10, seed=1)
    rng, lines, names = np.random.default_rng(0), np.r_[:12, : 8 * permanent], ["a", "b"][:traits]
    values = data[names].iloc[lines] + rng.normal(size=(len(lines), traits))
    fit = pk.bayesian_gblup(f"{' + '.join(names)} ~ 1", values, kinship, draws=2000)
    given = (values.to_numpy(), np.ones((len(lines), 1)), kinship.to_numpy(), lines)
    units = np.array([np.diag(kinship)[lines].mean(), 1, 1])[: 2 + permanent]
    logliks, drawn = [], []
    for _ in range(3000):
        shares = rng.dirichlet(np.ones(len(units)), traits).T
        spreads = np.sqrt(shares * values.var().values * np.exp(rng.uniform(-1.6, 1.6, traits)))
        correlations = rng.uniform(-1, 1, len(units))
        parts = [
            np.outer(own, own) * np.where(np.eye(traits), 1, r) / unit
            for own, r, unit in zip(spreads, correlations, units, strict=True)
        ]
        logliks.append(dense(*given, *parts)[0])
        drawn.append([shares[0, 0], correlations[0]])
    expected = np.average(drawn, 0, np.exp(logliks - np.max(logliks)))
    found = fit.parameters["estimate"].filter(regex=r"genetic_share\[a|genetic_correlation")
    assert_allclose(found, expected[:traits], atol=0.03)


def test_several_correlated_traits_are_not_pulled_to_one_factor():
    (_, kinship, _), rng = population(100, 40, seed=2), np.random.default_rng(0)
    spectrum, vectors = np.linalg.eigh(kinship)
    root, covered = vectors * np.sqrt(spectrum.clip(0)), []
    for seed in range(8):
        truth = root @ rng.multivariate_normal(np.zeros(5), 0.3 * (0.6 + 0.4 * np.eye(5)), 100)
        data, run = {"y": truth + rng.normal(size=(100, 5))}, {"draws": 200, "warmup": 80}
        with warnings.catch_warnings(action="ignore", category=pk.ConvergenceWarning):
            fit = pk.bayesian_gblup("y ~ 1", data, kinship.to_numpy(), chains=1, seed=seed, **run)
        found = fit.parameters.filter(like="genetic_correlation", axis=0)
        covered.append((found.lower < 0.6) & (found.upper > 0.6))
    assert np.mean(covered) > 0.87


def test_inverse_wishart_priors_follow_unusual_units():
    data, kinship, _ = population(80, 30, seed=4)
    expected = pk.bayesian_gblup("a + b ~ x", data, kinship, priors={}, standardize=True)
    data = data.assign(a=data.a * 1e4, b=data.b / 1e4)
    fit = pk.bayesian_gblup("a + b ~ x", data, kinship, priors={})
    assert "standardised" in repr(fit)
    assert_allclose(
        fit.parameters["estimate"][-4:], expected.parameters["estimate"][-4:], atol=0.02
    )


def test_labelled_scales_short_runs_and_bad_priors():
    data, kinship, _ = population(40, 30, seed=5)
    scale = pd.DataFrame([[2e4, 0], [0, 1e4]], ["b", "a"], ["b", "a"])
    with pytest.warns(pk.ConvergenceWarning):
        fit = pk.bayesian_gblup(
            "a + b ~ 1", data, kinship, draws=20, priors={"genetic_scale": scale, "genetic_df": 1e4}
        )
    assert not fit.converged
    assert_allclose(fit.variances["genetic"], [1, 2], rtol=0.02)
    for priors, message in [
        ({"genetic_df": 1}, "above 1"),
        ({"df": 4}, "genetic_scale"),
        ({"residual_scale": [[1, 2], [2, 1]]}, "positive definite"),
        ({"residual_scale": np.eye(3)}, "each of the 2 traits"),
        ({"residual_scale": -1}, "above 0"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.bayesian_gblup("a + b ~ 1", data, kinship, priors=priors)


def test_ctrl_c_stops_the_chains():
    data, kinship, _ = population(40, 30)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        pk.bayesian_gblup("a ~ 1", data, kinship, warmup=10**9)


def test_chains_cross_between_a_genetic_and_a_residual_mode():
    data, kinship, _ = population(25, 300, seed=6)
    # A prior of far too small a scale, and lines that are hardly related, leave the two modes.
    fit = pk.bayesian_gblup("I(100 * a) ~ 1", data, kinship, standardize=False, draws=2000)
    shares = fit.posterior[fit.posterior.names[-1]]
    assert (np.minimum(shares, 1 - shares) < 0.1).mean() > 0.8
    assert (abs((shares > 0.5).mean(axis=1) - (shares > 0.5).mean()) < 0.1).all()
    assert 0.05 < (shares > 0.5).mean() < 0.95
