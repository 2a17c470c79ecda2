"""Maxima at the edge of the mean's range, and estimates that run off to infinity."""

import warnings

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

LINKS = {
    ("binomial", "log"): (np.exp, -np.inf, 0),
    ("binomial", "identity"): (lambda eta: eta, 0, 1),
    ("poisson", "identity"): (lambda eta: eta, 0, np.inf),
    ("poisson", "sqrt"): (np.square, 0, np.inf),
    ("negative_binomial", "identity"): (lambda eta: eta, 0, np.inf),
}
"""The inverse link, and the ends of the predictor's range."""


def doses(family, seed=0, sd=0.0):
    """With a mean that stays at the edge of its range for the extreme doses."""
    rng, g = np.random.default_rng(seed), np.arange(48) % 8
    x = rng.uniform(size=48)
    line = (1.8 * x - 0.6 + rng.normal(0, sd, 8)[g]).clip(0, 1)
    if family == "binomial":
        return pd.DataFrame({"x": x, "g": g, "y": rng.binomial(5, line) / 5, "n": 5})
    clumps = rng.gamma(1.5, 1 / 1.5, 48) if family == "negative_binomial" else 1
    return pd.DataFrame({"x": x, "g": g, "y": rng.poisson(8 * line * clumps), "n": 1})


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_a_bounded_link_reaches_the_constrained_maximum(family, link):
    data, (inverse, low, high) = doses(family), LINKS[family, link]
    with pytest.warns(pk.DataWarning, match="on a boundary"):
        fit = pk.glm("y ~ x", data, family, link, weights="n")
    x, y = data["x"].to_numpy(), data["y"].to_numpy()

    def loss(p):
        """In the predictor at the two extreme doses, which bounds it at all."""
        mean, theta = inverse(np.interp(x, [x.min(), x.max()], p[:2])), np.exp(p[2])
        if family == "binomial":
            return -stats.binom.logpmf(np.rint(5 * y), 5, mean).sum()
        if family == "poisson":
            return -stats.poisson.logpmf(y, mean).sum()
        return -stats.nbinom.logpmf(y, theta, theta / (theta + mean)).sum()

    bounds = [(low + 1e-9, high - 1e-9)] * 2 + [(-3, 5)]
    best = optimize.minimize(loss, np.array([0.3, 0.6, 0]) - (link == "log"), bounds=bounds)
    assert fit.converged
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-4)
    assert np.isfinite(fit.coef["se"]).all()
    assert np.isfinite(fit.cooks_distance).all()
    limits = fit.predict(se=True)
    assert limits["lower"].min() >= 0
    assert family != "binomial" or limits["upper"].max() <= 1


@pytest.mark.filterwarnings("ignore:The maximum is on a boundary")
def test_a_likelihood_that_is_convex_off_the_edge_has_standard_errors():
    for seed in range(10):
        fit = pk.glm("y ~ x", doses("negative_binomial", seed), "negative_binomial", "identity")
        assert np.isfinite(fit.coef["se"]).all()


@pytest.mark.filterwarnings("ignore:The maximum is on a boundary")
@pytest.mark.parametrize(("family", "link"), LINKS)
def test_random_effects_and_smooths_stay_in_range(family, link, tmp_path):
    data, options = doses(family, sd=0.1), {"family": family, "link": link, "weights": "n"}
    line = pk.glm("y ~ x", data, **options)
    for fit in (
        pk.glmm("y ~ x + (1 | g)", data, **options),
        pk.gam("y ~ s(x, k=5)", data, **options),
    ):
        assert fit.converged
        assert fit.loglik > line.loglik - 1e-3
        assert fit.fitted.between(0, 1 if family == "binomial" else np.inf).all()
        fit.save(tmp_path / "fit.zip")
        assert_allclose(pk.load(tmp_path / "fit.zip").fitted, fit.fitted)


@pytest.mark.filterwarnings("ignore:The maximum is on a boundary")
def test_zeros_at_the_edge_give_the_approximation_no_spike():
    data = doses("negative_binomial", sd=0.1)
    fit = pk.glmm("y ~ x + (1 | g)", data, "negative_binomial", "identity")
    assert fit.random_effects_sd["g"].max(axis=None) <= 1.001 * fit.variances["sd"].item()
    assert (np.diff(fit.profile("x", points=5).table["deviance"], 2) > 0).all()


def ponds():
    rng, pond = np.random.default_rng(0), np.array(list("abc"))[np.arange(60) % 3]
    x, z = rng.normal(size=(2, 60))
    columns = {"x": x, "z": z, "pond": pond, "g": np.arange(60) // 6, "count": rng.poisson(4, 60)}
    return pd.DataFrame(columns | {"mass": rng.gamma(2, 1, 60) * (rng.random(60) > 0.2)})


def infinite(fit):
    return list(fit.coef.index[np.isinf(fit.coef["estimate"])])


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("family", ["tweedie", "quasipoisson", "poisson"])
def test_separation_does_not_depend_on_units(family, unit):
    data = ponds().assign(y=lambda d: d["count"] if family == "poisson" else d["mass"] * unit)
    weights = np.full(60, unit if family == "poisson" else 1.0)
    assert pk.glm("y ~ x + pond", data, family, weights=weights).converged
    data["y"] *= data["pond"] != "b"
    with pytest.warns(pk.ConvergenceWarning, match="pond is 'b'"):
        assert infinite(pk.glm("y ~ x + pond", data, family, weights=weights)) == ["pondb"]


@pytest.mark.parametrize("random", ["", " + (1 | g)"])
def test_separation_blames_the_predictor_that_causes_it(random):
    data = ponds().assign(y=lambda d: 1 * (d["x"] > 0.5), x=lambda d: d["x"] * 1e-8)
    with pytest.warns(pk.ConvergenceWarning, match="No row is left to estimate 'z'"):
        fit = (pk.glmm if random else pk.glm)(f"y ~ z + x + pond{random}", data, "binomial")
    assert infinite(fit) == ["(Intercept)", "x"]


@pytest.mark.parametrize(
    ("empty", "blamed"), [("b", ["pondb"]), ("a", ["(Intercept)", "pondb", "pondc"])]
)
def test_the_slope_of_an_all_zero_group_is_unknown_and_not_infinite(empty, blamed):
    data = ponds().assign(y=lambda d: d["count"] * (d["pond"] != empty))
    with pytest.warns(pk.ConvergenceWarning, match=f"pond is '{empty}'"):
        fit = pk.glm("y ~ pond * x", data, "poisson")
    assert infinite(fit) == blamed
    assert np.isnan(fit.coef["estimate"]["pondb:x"])


def test_a_group_that_never_crosses_a_hurdle_is_named():
    data = ponds().assign(y=lambda d: d["count"] * (d["pond"] != "b") * (d["z"] > -1))
    with pytest.warns(pk.ConvergenceWarning, match="Where pond is 'b'"):
        fit = pk.glm("y ~ x + pond", data, "poisson", hurdle="~ 1")
    assert np.isnan(fit.coef["estimate"]["pondb"])


@pytest.mark.parametrize("family", ["truncated_negative_binomial", "truncated_nbinom1"])
@pytest.mark.parametrize("random", ["", " + (1 | g)"])
def test_a_truncated_theta_of_zero_is_a_logarithmic_series(family, random):
    y = np.repeat([1, 2, 3, 4, 6, 10, 25, 90], [40, 14, 8, 5, 4, 3, 2, 1])
    data = {"y": np.tile(y, 3), "g": np.repeat(list("abc"), len(y))}
    with pytest.warns(pk.ConvergenceWarning, match="logarithmic series"):
        fit = (pk.glmm if random else pk.glm)(f"y ~ 1{random}", data, family)
    best = optimize.minimize_scalar(lambda p: -stats.logser.logpmf(y, p).sum(), bounds=(0.5, 1))
    assert fit.coef["estimate"].item() == -np.inf
    assert fit.loglik == pytest.approx(-3 * best.fun, abs=1e-3)
    assert_allclose(fit.fitted, y.mean(), rtol=1e-3)


@pytest.mark.parametrize("family", ["nbinom1", "truncated_nbinom1", "tweedie", "gamma", "beta"])
@pytest.mark.parametrize("random", ["", " + (1 | g)"])
def test_an_outlier_keeps_its_leverage(family, random):
    data = ponds().assign(y=lambda d: 1.0 + d["count"] * (d.index % 4 > 0))
    data.loc[5, "y"] = 150
    data["y"] /= 151 if family == "beta" else 1
    with warnings.catch_warnings(action="ignore"):
        fit = (pk.glmm if random else pk.glm)(f"y ~ x{random}", data, family)
    assert fit.cooks_distance.idxmax() == 5
    assert fit.leverage[5] > 0.5 / len(data)
    if not random:
        slopes = np.column_stack([np.ones(60), data["x"]])
        roots = np.sqrt(fit._estimation.rows.working_weight())[:, None]
        assert_allclose(fit.leverage, np.square(np.linalg.qr(slopes * roots)[0]).sum(axis=1))
