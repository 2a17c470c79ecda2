"""Correlation among a grouping's levels, and as latent effects; and all against the peers."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from correlated import correlation, field, gls, same, series, trial
from numpy.testing import assert_allclose
from reference import shared

XY, YEARS = ["east", "north"], pk.ar1("year", "site")


def laplace(y, mean, covariance):
    """The approximate Poisson log-likelihood, and the modes."""
    from scipy.stats import poisson

    modes = np.zeros(len(y))
    for _ in range(60):
        mu = np.exp(mean + modes)
        modes = covariance @ np.linalg.solve(covariance + np.diag(1 / mu), modes + (y - mu) / mu)
    volume = np.linalg.slogdet(np.eye(len(y)) + covariance * mu)[1]
    return poisson.logpmf(y, mu).sum() - (modes @ (y - mu) + volume) / 2, modes


def counted_plots():
    data = trial(3, kept=0.9)
    return data.assign(count=np.random.default_rng(0).poisson(np.exp(1.5 + data["y"] / 2)))


@pytest.mark.parametrize(
    ("data", "given"),
    [
        (series(0, kept=0.85), YEARS),
        (series(1, nugget=0.4), pk.ar1("day", "site", nugget=True)),
        (series(2), pk.ar1("year", "site", by="arm")),
        (counted_plots(), pk.ar1(["row", "column"], "place")),
        (field(0), pk.matern(XY)),
        (field(1, smoothness=1.5), pk.matern(XY, 2.5)),
        (field(2, 50), pk.matern(XY, 1.5, neighbours=49)),
    ],
)
def test_counts_get_laplaces_approximation_and_are_kriged(data, given, tmp_path):
    fit = pk.glmm("count ~ x", data, "poisson", residual=given)
    variance, *nugget = fit.variances["variance"]
    estimates = fit.correlation_parameters["estimate"].droplevel(0)
    y, (level, slope) = data["count"].to_numpy(), fit.coef["estimate"]
    mean, unit = level + slope * data["x"].to_numpy(), np.eye(len(y))
    whole = variance * correlation(given, estimates, data) + sum(nugget) * unit
    loglik, modes = laplace(y, mean, whole)
    assert_allclose(fit.loglik, loglik, atol=1e-4)
    for name in estimates.index:
        for step in (-1e-5, 1e-5) if "day" in name else (-2e-3, 2e-3):
            moved = estimates + step * (estimates.index == name)
            other = variance * correlation(given, moved, data) + sum(nugget) * unit
            assert laplace(y, mean, other)[0] < loglik + 1e-6
    new = data[:8].assign(x=0.0)
    new[given.axes[0]] += np.arange(8) * {"east": 0.02, "day": 150}.get(given.axes[0], 2)
    across = variance * correlation(given, estimates, new, data)
    found = fit.predict(new, se=True, scale="link")
    assert_allclose(found["fit"], level + across @ (y - np.exp(mean + modes)), atol=1e-3)
    noisy = whole + np.diag(np.exp(-mean - modes))
    left = variance - (np.linalg.solve(noisy, across.T).T * across).sum(axis=1)
    assert (found["se"] ** 2 > left - 1e-5).all()
    assert_allclose(found["se"] ** 2, left, rtol=0.5)
    assert_allclose(fit.predict(new, exclude="Residual", scale="link"), level)
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(
        pk.load(tmp_path / "fit").predict(new, se=True, scale="link"), found
    )


def test_a_shared_yearly_effect_is_the_dense_model(tmp_path):
    data = series(3, years=20)
    data["y"] += 2 * np.sin(data["year"] / 3) + np.cos(data["year"] ** 2)
    given = pk.ar1("year", nugget=True)
    fit = pk.lmm("y ~ x + (1 | site) + (1 | year)", data, cov={"year": given}, residual=YEARS)
    site, process, nugget, noise = fit.variances["variance"]
    estimates = fit.correlation_parameters["estimate"]
    assert list(estimates.index.get_level_values(0)) == ["year (ar1)", "Residual"]
    whole = process * correlation(pk.ar1("year"), estimates["year (ar1)"], data)
    whole += site * same(data["site"], data["site"]) + nugget * same(data["year"], data["year"])
    whole += noise * correlation(YEARS, estimates["Residual"], data)
    x = np.column_stack([np.ones(len(data)), data["x"]])
    assert_allclose(fit.loglik, gls(data["y"].to_numpy(), x, whole, True)[0], atol=1e-7)
    limits = fit.variance_intervals().loc["correlation(year) | year (ar1)"]
    assert limits["lower"] < limits["estimate"] < limits["upper"] <= 1
    fit.save(tmp_path / "fit")
    new = {"x": 0, "site": "s1", "year": [2020, 2030]}
    pd.testing.assert_frame_equal(
        pk.load(tmp_path / "fit").predict(new, True), fit.predict(new, True)
    )


def test_sites_with_replicates_are_placed_by_their_columns():
    sites = field(4, 40, nugget=0).assign(site=[f"p{i}" for i in range(40)])
    data = pd.concat([sites] * 3, ignore_index=True)
    data[["y", "z"]] = data[["y"]].to_numpy() + np.random.default_rng(0).normal(0, 0.5, (120, 2))
    among = pk.lmm("y ~ x + (1 | site)", data, cov=pk.matern(XY))
    direct = pk.lmm("y ~ x", data, residual=pk.matern(XY, nugget=True))
    assert_allclose(among.loglik, direct.loglik, atol=1e-5)
    new = {"site": "elsewhere", "east": 0.4, "north": 0.6, "x": 0}
    assert_allclose(*(x.predict(new, True)[["fit", "se"]] for x in (among, direct)), atol=1e-4)
    assert np.isfinite(among.predict({"site": "p3", "x": 0})).all()
    both = pk.lmm("y + z ~ x + (1 | site)", data, cov=pk.matern(XY))
    assert both.anova(permutations=99).table.loc["x", "p"] == 0.01


def test_smooths_and_other_families_take_latent_effects():
    data = series(5, sites=8, years=20)
    fit = pk.gam("count ~ s(x) + (1 | site)", data, "poisson", residual=YEARS)
    assert 0.3 < fit.correlation_parameters["estimate"].item() < 0.9
    assert fit.smooths["p"].item() < 1e-6
    future = data[:4].assign(year=2021)
    draws, found = fit.sample(2000, future, scale="link"), fit.predict(future, True, scale="link")
    assert_allclose(draws.std(axis=1), found["se"], rtol=0.1)
    amounts = pk.glmm("I(exp(y)) ~ x", data, "lognormal", residual=pk.ar1("year", "site"))
    assert amounts.random_tests().table["p"].item() < 1e-6
    limits = pk.glmm("count ~ x", data, "poisson", residual=YEARS).variance_intervals()
    assert (limits["lower"] < limits["estimate"]).all()
    assert (limits["estimate"] < limits["upper"]).all()


def reference(name):
    return json.loads(
        shared("reference", "extensions", f"structures_{name}.json").read_text("utf-8")
    )


TIME, NUGGET = pk.ar1("time", "subject"), pk.matern(XY, nugget=True)
PEERS = {
    "nlme_ar1": lambda d: pk.lmm("y ~ x", d, residual=TIME),
    "nlme_intercept_ar1": lambda d: pk.lmm("y ~ x + (1 | subject)", d, residual=TIME),
    "nlme_intercept_car1_by_arm": lambda d: pk.lmm(
        "y ~ x + (1 | subject)", d, residual=pk.ar1("day", "subject"), dispersion="~ arm"
    ),
    "nlme_exponential_nugget": lambda d: pk.lmm("y ~ x", d, residual=NUGGET),
    "nlme_gaussian_nugget": lambda d: pk.lmm("y ~ x", d, residual=pk.matern(XY, np.inf, True)),
    "glmmTMB_ar1_nugget": lambda d: pk.lmm("y ~ x", d, residual=pk.ar1("time", "subject", True)),
    "glmmTMB_poisson_ar1": lambda d: pk.glmm("count ~ x", d, "poisson", residual=TIME, like_r=True),
    "glmmTMB_exponential": lambda d: pk.glmm("y ~ x", d, residual=NUGGET, like_r=True),
    "glmmTMB_poisson_exponential": lambda d: pk.glmm(
        "count ~ x", d, "poisson", residual=pk.matern(XY), like_r=True
    ),
}


@pytest.mark.parametrize("name", PEERS)
def test_matches_nlme_and_glmmtmb(name):
    found = reference("correlation")
    case = found["cases"][name]
    fit = PEERS[name](pd.DataFrame(found["data"][case["data"]]))
    assert_allclose(fit.loglik, case["loglik"], atol=1e-5)
    assert_allclose(fit.coef[["estimate", "se"]].T, [case["coef"], case["se"]], rtol=2e-4)
    if expected := list(case.get("correlation", {}).values()):
        expected[0] /= np.sqrt(2) if "gaussian" in name else 1
        assert_allclose(fit.correlation_parameters["estimate"], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("exponential", NUGGET),
        ("matern_1_5", pk.matern(XY, 1.5, True)),
        ("matern_2_5", pk.matern(XY, 2.5, True)),
        ("vecchia", pk.matern(XY, 1.5, True, neighbours=10, order="given")),
    ],
)
def test_matches_gpboost(name, given):
    case = reference("gpboost")["cases"][f"gpboost_{name}"]
    data = pd.read_csv(shared("reference", "extensions", "field.csv"))
    fit = pk.lmm("y ~ x", data, False, residual=given)
    length, nugget = fit.correlation_parameters["estimate"]
    assert_allclose(fit.loglik, case["loglik"], atol=1e-5)
    found = [nugget * fit.sigma**2, (1 - nugget) * fit.sigma**2, length]
    assert_allclose(found, case["nugget_variance_range"], rtol=2e-3)
    if "new_sites" in case:
        kriged = fit.predict(pd.DataFrame(case["new_sites"], columns=XY).assign(x=0), se=True)
        assert_allclose(kriged["fit"], case["mean_at_x_0"], atol=5e-4)
        # GPBoost takes the coefficients as known.
        assert_allclose(kriged["se"] ** 2, case["field_variance"], atol=3e-3)


def test_matches_asreml_on_the_nebraska_nursery():
    case = reference("published")["stroup_nin"]
    data = pd.DataFrame(case["table"]).dropna(subset="yield")
    fit = pk.lmm("`yield` ~ gen", data, residual=pk.ar1(["col", "row"]))
    found = [fit.sigma**2, *fit.correlation_parameters["estimate"], fit.loglik]
    assert_allclose(found, list(case["dense"].values()), rtol=1e-5)
