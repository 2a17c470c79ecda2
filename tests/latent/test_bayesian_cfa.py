import pickle
import signal
import threading

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from factor_models import LOADINGS, MODEL, TEXT, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import invwishart

SHORT = {"draws": 500, "warmup": 200, "thin": 4}
SCALE = np.array([[6.0, 2.0], [2.0, 4.0]])
PRIORS = pk.FactorPriors(
    loading_mean=0.7,
    loading_variance=0.05,
    intercept_mean={"a": 0.5},
    intercept_variance=0.1,
    residual_shape=6,
    residual_rate=5,
    factor_scale=SCALE,
    factor_df=9,
)


def prior_draws(identify, size, rng):
    pattern = np.array([[1, 0], [1, 0], [1, 1], [0, 1], [0, 1], [0, 1]])
    loadings = rng.normal(0.7, 0.05**0.5, (size, 6, 2)) * pattern
    factor = invwishart(9, SCALE).rvs(size, rng)
    if identify == "marker":
        loadings[:, 0, 0] = loadings[:, 3, 1] = 1
    else:
        sd = np.sqrt(np.einsum("sii->si", factor))
        factor /= sd[:, :, None] * sd[:, None, :]
    residual = 5 / rng.gamma(6, size=(size, 6, 1)) * np.eye(6)
    residual[:, 1::3, 1::3] = invwishart(13, 10 * np.eye(2)).rvs(size, rng)
    return [loadings, factor, residual, rng.normal([0.5, 0, 0, 0, 0, 0], 0.1**0.5, (size, 6))]


def loglik(rows, loadings, factor, residual, mean):
    covariance, total = loadings @ factor @ loadings.transpose(0, 2, 1) + residual, 0
    for seen in np.unique(~np.isnan(rows), axis=0):
        own = rows[(~np.isnan(rows) == seen).all(axis=1)][:, seen].T - mean[:, seen, None]
        block = covariance[:, seen][:, :, seen]
        total -= (own * (np.linalg.inv(block) @ own)).sum((1, 2))
        total -= own.shape[2] * np.linalg.slogdet(block)[1]
    return total / 2


def slow_posterior(rows, identify, size=200):
    """Many Metropolis chains on the marginal likelihood, with proposals from the prior."""
    rng = np.random.default_rng(0)
    state, kept = prior_draws(identify, size, rng), []
    current = loglik(rows, *state)
    for _ in range(220):
        for i, part in enumerate(prior_draws(identify, size, rng)):
            # The priors of different traits are independent, but for the two that covary.
            renewed = (rng.random((size, 5)) < 0.4)[:, [0, 1, 2, 3, 1, 4]]
            if i != 1:
                part = np.where(renewed.T, part.T, state[i].T).T
            proposed = loglik(rows, *state[:i], part, *state[i + 1 :])
            taken = np.log(rng.random(size)) < proposed - current
            state[i][taken], current[taken] = part[taken], proposed[taken]
        loadings, factor, residual, mean = state
        draws = {"f=~b": loadings[:, 1, 0], "f=~c": loadings[:, 2, 0], "g=~c": loadings[:, 2, 1]}
        draws |= {"f~~g": factor[:, 0, 1], "g~~g": factor[:, 1, 1], "a~1": mean[:, 0]}
        draws |= {"a~~a": residual[:, 0, 0], "w~~w": residual[:, 3, 3], "b~~x": residual[:, 1, 4]}
        kept.append(pd.DataFrame(draws))
    return pd.concat(kept[70:])


@pytest.mark.parametrize("identify", ["marker", "variance"])
def test_the_chains_sample_the_posterior_of_the_definition(identify):
    data = simulate(10)[list("abcwxy")] * 1.2 + [0.8, 0.3, -0.6, 0, 0, 0]
    data.iloc[:2, 2:] = np.nan
    model = "f =~ a + b + c; g =~ w + x + y + c; b ~~ x"
    options = {"priors": PRIORS, "standardize": False, "draws": 5000, "thin": 2}
    draws = slow_posterior(data.to_numpy(), identify)
    table = pk.bayesian_cfa(model, data, identify=identify, **options).posterior.table.loc[
        draws.columns
    ]
    assert (abs(table["mean"] - draws.mean()) <= 0.1 * draws.std() + 1e-9).all()
    assert_allclose(table["sd"], draws.std(), rtol=0.08, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (TEXT, {"identify": "variance"}),
        (TEXT, {"orthogonal": True}),
        (TEXT + "; a ~~ x; f =~ 0.1*y + z; c ~~ 0.6*c", {}),
        ("f =~ NA*a + b + c + d; g =~ -2*w + x + y + z; f ~~ 4*f", {}),
    ],
)
def test_many_rows_give_the_maximum_likelihood_fit(model, options):
    data = simulate(5000, 0.003)
    fit, likeliest = (
        pk.bayesian_cfa(model, data, **SHORT, **options),
        pk.cfa(model, data, **options),
    )
    ours, expected = fit.parameters, likeliest.parameters
    assert (abs(ours["estimate"] - expected["estimate"]) <= 0.4 * expected["se"] + 1e-12).all()
    assert_allclose(ours["sd"], expected["se"], rtol=0.12)
    assert_allclose(fit.scores, likeliest.scores, atol=0.05)


def test_a_reversed_marker_is_followed():
    fit = pk.bayesian_cfa("f =~ c + a + b + d; g =~ w + x + y + z", simulate(1000), **SHORT)
    assert_allclose(fit.standardized_loadings.loc[list("abcd"), "f"], -LOADINGS[:4, 0], atol=0.06)


def test_signs_are_aligned():
    data = simulate()
    fit = pk.bayesian_cfa(MODEL, data, identify="variance", start="random", chains=8, **SHORT)
    assert_allclose(fit.standardized_loadings, LOADINGS, atol=0.12)
    assert fit.scores["f"].corr(data["a"]) > 0.8
    rest = np.column_stack([np.ones(300), data.iloc[:, 1:]])
    data["a"] -= rest @ np.linalg.lstsq(rest, data["a"])[0]
    with pytest.warns(pk.DataWarning, match="'f' is too weak to set its sign"):
        unsettled = pk.bayesian_cfa(MODEL, data, draws=500, thin=40)
    assert (unsettled.standardized_loadings.loc[list("bcd"), "f"].abs() > 0.45).all()


def two_clusters():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(400, 2)), 3, axis=1) + rng.normal(size=(400, 6)) * (
        [0.5] * 3 + [0.3] * 3
    )
    return pd.DataFrame(values, columns=list("abcxyz"))


def test_the_likelier_cluster_is_found_unless_a_start_says_otherwise():
    model, options = "f =~ a + b + c + x + y + z", {"identify": "variance", **SHORT}
    assert pk.cfa(model, two_clusters()).uniquenesses["x"] < 0.2
    assert pk.bayesian_cfa(model, two_clusters(), **options).uniquenesses["x"] < 0.2
    start = dict(zip("abcxyz", [1, 1, 1, 0, 0, 0], strict=True))
    assert pk.bayesian_cfa(model, two_clusters(), start=start, **options).uniquenesses["x"] > 0.9
    with pytest.warns(pk.ConvergenceWarning, match="chains disagree.*different clusters"):
        scattered = pk.bayesian_cfa(model, two_clusters(), start="random", chains=8, **options)
    assert not scattered.converged


def test_draws_depend_on_the_seed_and_the_chain_alone():
    data = simulate(gaps=0.05)
    fit = pk.bayesian_cfa(MODEL, data, **SHORT)
    with pk.options(threads=1):
        other = pk.bayesian_cfa(MODEL, data.sample(frac=1, random_state=0), chains=2, **SHORT)
    assert_array_equal(other.posterior.draws, fit.posterior.draws[:2])
    assert_allclose(other.scores.loc[data.index], fit.scores, atol=0.03)
    assert not pk.bayesian_cfa(MODEL, data, seed=1, **SHORT).loadings.equals(fit.loadings)
    assert pickle.loads(pickle.dumps(fit)).predict(data).equals(fit.scores)
    assert "std:f=~b" in fit.posterior
    assert "R-hat" in repr(fit)


def test_default_priors_do_not_distort_other_units():
    data = simulate()
    data = (data - data.mean()) / data.std()
    units = np.logspace(-4, 4, 8)
    fit, other = (pk.bayesian_cfa(MODEL, it, **SHORT) for it in (data, data * units + 1000))
    assert (fit.settings["standardize"], other.settings["standardize"]) == (False, True)
    assert_allclose(other.standardized_loadings, fit.standardized_loadings, atol=0.01)
    assert_allclose(other.loadings["f"] * units[0] / units, fit.loadings["f"], atol=0.02)
    assert_allclose(other.scores / units[[0, 4]], fit.scores, atol=0.06)
    with pytest.raises(pk.InputError, match="standardize=True"):
        pk.bayesian_cfa(MODEL, data * units, priors={"loading_variance": 1})


def test_more_traits_than_rows():
    with pytest.warns(pk.DataWarning):
        fit = pk.bayesian_cfa(MODEL, simulate(6), standardize=False, draws=20)
    assert np.isfinite(fit.scores).all().all()


def test_ctrl_c_stops_the_chains():
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        pk.bayesian_cfa(MODEL, simulate(), warmup=10**9)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (TEXT, {"priors": {"loading_varience": 1}}, "did you mean 'loading_variance'"),
        (TEXT, {"priors": {"residual_rate": 0}}, "residual_rate must be a positive number"),
        (TEXT, {"priors": {"loading_mean": {"q": 1}}}, "no trait 'q'"),
        (TEXT, {"priors": {"factor_df": 1}}, "above 1"),
        (TEXT, {"priors": {"factor_scale": np.ones((2, 2))}}, "positive definite"),
        (TEXT, {"start": {"q": 1}}, "no trait in the model 'q'"),
        (TEXT, {"draws": 0}, "draws must be a whole number"),
        (TEXT + "; a ~~ x + y", {}, "free x ~~ y"),
        (TEXT + "; f ~~ 0.3*g", {}, "only at 0"),
        (TEXT + "; f ~~ 1*f", {}, "both a fixed variance and a fixed loading"),
        ("f =~ a + k*b + k*c", {}, "cannot hold 'f=~b', 'f=~c' equal"),
        ("f =~ a + b + c; g =~ w", {}, "'w' has no residual variance"),
    ],
)
def test_bad_settings_are_named(model, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.bayesian_cfa(model, simulate(), **options)
