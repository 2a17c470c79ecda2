"""Random effects beside, and within, the models of the zeros and the dispersion."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import main
from scipy import optimize, special, stats

from validation import awkward

ZEROS = {"family": "negative_binomial", "zero_inflation": "~ t + (1 | g)"}


def nests():
    rng, g = np.random.default_rng(0), np.arange(240) // 20
    x, u = rng.normal(size=240), rng.normal(size=(3, 12))[:, g]
    counts = rng.poisson(rng.gamma(4, np.exp(1.7 + 0.3 * x + 0.5 * u[0]) / 4))
    y = counts * (rng.logistic(u[1] - 0.7) < 0)
    z = rng.normal(x + 0.7 * u[0], np.exp(0.5 * u[2]))
    return pd.DataFrame({"y": y, "z": z, "x": x, "t": np.array(["a", "b"])[g % 2], "g": g})


def test_random_zeros_match_glmmtmb():
    fit = pk.glmm("y ~ x + t + (1 | g)", nests(), **ZEROS, like_r=True)
    assert fit.loglik == pytest.approx(-547.43026, abs=1e-5)
    assert_allclose(fit.table["estimate"], [1.9945, 0.2985, -0.4382, -1.1041, 0.5745], atol=1e-4)
    assert_allclose(fit.table["se"], [0.1698, 0.0562, 0.2466, 0.4657, 0.6487], atol=1e-4)
    assert_allclose(np.log(fit.variances["sd"]), [-0.9714, -0.0451], atol=1e-4)
    assert "zero: g (12 levels): SD of (Intercept) 0.9559" in repr(fit)
    for part, expected in (("mean", [4.500559, 1.309983]), ("zero", [0.528754, 0.108116])):
        found = fit.predict({"x": [0], "t": ["a"], "g": [0]}, se=True, part=part)
        assert_allclose(found.iloc[0, :2], expected, atol=1e-5)


def test_a_random_dispersion_matches_glmmtmb():
    fit = pk.glmm("z ~ x + t", nests(), dispersion="~ (1 | g)", like_r=True)
    assert fit.loglik == pytest.approx(-389.832339, abs=1e-5)
    assert_allclose(fit.table["se"], [0.1196, 0.0613, 0.177, 0.1632], atol=1e-4)
    assert np.log(fit.variances["sd"].item()) == pytest.approx(-0.6132, abs=1e-4)


def test_a_hurdle_is_a_binomial_model_of_the_zeros_with_its_count_of_groups():
    data = nests().assign(none=lambda d: d["y"] == 0)
    fit = pk.glmm("y ~ x + (1 | g)", data, "poisson", hurdle="~ t + (1 | g)")
    alone = pk.glmm("none ~ t + (1 | g)", data, "binomial")
    assert_allclose(fit.zero_coef, alone.coef, rtol=1e-4)
    assert fit.zero_coef["df"]["tb"] == pytest.approx(10, abs=0.1)
    for method in ("profile", "wald"):
        limits = (fit.confint(terms="zero: tb", method=method), alone.confint(method=method)[1:])
        assert_allclose(*limits, rtol=1e-3)
    limits = (x.variance_intervals()[["lower", "upper"]].iloc[-1] for x in (fit, alone))
    assert_allclose(*limits, rtol=0.03)
    assert_allclose(fit.predict(se=True, part="zero"), alone.predict(se=True), rtol=1e-3)


def test_they_are_simulated_predicted_and_saved(tmp_path):
    data = nests()
    fit = pk.glmm("y ~ x + t + (1 | g)", data, **ZEROS)
    kept = fit.simulate(400, conditional=True)
    assert_allclose(kept.mean(axis=1), fit.fitted, rtol=0.4)

    def spread(draws):
        return (draws == 0).groupby(data["g"]).mean().std(axis=1).mean()

    assert spread(fit.simulate(400)) > 1.5 * spread(kept)
    new = {"x": [0.0, 0.0], "t": ["a", "a"], "g": [0, 99]}
    zeros = fit.predict(new, se=True, part="zero", scale="link")
    assert zeros["fit"][1] == pytest.approx(fit.zero_coef["estimate"].iloc[0])
    assert zeros["se"][1] > fit.variances["sd"].iloc[1] > zeros["se"][0]
    assert list(fit.random_tests().table["p"] < 0.01) == [True, True]
    fit.save(tmp_path / "fit.zip")
    loaded = pk.load(tmp_path / "fit.zip")
    assert repr(loaded) == repr(fit)
    assert_allclose(loaded.predict(new, se=True), fit.predict(new, se=True))


def test_quadrature_integrates_over_both_predictors():
    data = nests()[::2]
    fit = pk.glmm("y ~ x + (1 | g)", data, "poisson", zero_inflation="~ (1 | g)", quadrature=15)
    axis, step = np.linspace(-6, 6, 81, retstep=True)
    y, x = (data[name].to_numpy()[:, None, None] for name in "yx")

    def exact(p):
        counts = stats.poisson.pmf(y, np.exp(p[0] + p[1] * x + p[3] * axis[:, None]))
        extra, prior = special.expit(p[2] + p[4] * axis), stats.norm.pdf(axis) * step
        levels = (extra * (y == 0) + (1 - extra) * counts).reshape(12, -1, 81, 81).prod(axis=1)
        return np.log(levels @ prior @ prior).sum()

    found = [*fit.table["estimate"], *fit.variances["sd"]]
    assert fit.loglik == pytest.approx(exact(found), abs=1e-3)
    assert_allclose(optimize.approx_fprime(found, exact, 1e-6), 0, atol=0.02)


@pytest.mark.parametrize("number", [148, 164, 199, 295, 311, 415, 629, 653, 911, 997])
def test_the_highest_of_several_peaks_is_found(number):
    fit = awkward.case(number).fit()
    assert fit.loglik > awkward.stored()["loglik"][number] - 1e-3


@pytest.mark.parametrize("number", [271])
def test_quadrature_stands_in_where_the_approximation_has_no_maximum(number, tmp_path):
    case = awkward.case(number)
    fit = case.fit()
    assert fit.converged
    assert "quadrature with 15 nodes" in repr(fit)
    assert fit.loglik == pytest.approx(case.fit(quadrature=40).loglik, abs=0.02)
    fit.save(tmp_path / "fit.zip")
    assert repr(pk.load(tmp_path / "fit.zip")) == repr(fit)


@pytest.mark.parametrize(
    ("formula", "hurdle"),
    [
        ("y ~ factor(g) + (1 | g)", None),
        ("y ~ x * factor(g) + (0 + x | g)", None),
        ("y ~ x", "~ factor(g) + (1 | g)"),
    ],
)
def test_a_grouping_that_the_fixed_effects_saturate_is_refused(formula, hurdle):
    with pytest.raises(pk.InputError, match="fixed or random, not both"):
        pk.glmm(formula, nests(), "poisson", hurdle=hurdle)


def test_the_command_takes_quadrature_and_the_tests_of_r(tmp_path, capsys):
    def run(formula, *options):
        words = ["glm", str(path), "-f", formula, "--family", "poisson", "--no-diagnose"]
        with pytest.raises(SystemExit) as exit:
            main([*words, "--format", "json", *options])
        return exit.value.code, *capsys.readouterr()

    nests().to_csv(path := tmp_path / "nests.csv", index=False)
    fit = pk.glmm(formula := "y ~ t + (1 | g)", nests(), "poisson", quadrature=9, like_r=True)
    rows = json.loads(run(formula, "--quadrature", "9", "--like-r")[1])["table"]
    assert_allclose([row["p"] for row in rows], fit.coef["p"])
    assert "leave it out" in run("y ~ t", "--quadrature", "9")[2]
    assert "--quadrature 21" in run("y ~ (x + I(x^2) | g)", "--quadrature", "30")[2]
