import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.family import Responses, Rows, as_family
from regression_cases import close, reference, table
from scipy import optimize, stats

SITES = "count ~ spp + mined + (1 | site)"
CASES = {
    "salamanders_poisson": (SITES, "poisson", {}),
    "salamanders_nbinom2": (SITES, "negative_binomial", {}),
    "salamanders_nbinom1": (SITES, "nbinom1", {}),
    "salamanders_zip": ("count ~ mined + (1 | site)", "poisson", {"zero_inflation": "~ mined"}),
    "cbpp_binomial": ("cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial", {}),
}


def grouped(name="poisson", groups=30, each=10, sd=0.6, slope_sd=0.0, seed=0):
    rng = np.random.default_rng(seed)
    site, x = np.arange(groups * each) // each, rng.normal(size=groups * each)
    eta = 0.5 + rng.normal(0, sd, groups)[site] + (0.4 + rng.normal(0, slope_sd, groups)[site]) * x
    n = np.full(len(x), 10.0 if "binomial" in name and "negative" not in name else 1.0)
    spread = -0.7 if name in ("gaussian", "lognormal", "com_poisson") else 1.0
    rows = Rows.of(as_family(name), eta, spread, 0, -1, 2, responses=Responses(x, n))
    return pd.DataFrame(
        {
            "y": rows.simulate(1, seed)[0],
            "x": x,
            "site": site,
            "n": n,
            "year": rng.integers(6, size=len(x)),
        }
    )


@pytest.mark.parametrize("name", CASES)
def test_matches_glmmtmb(name):
    (formula, family, options), case = CASES[name], reference("glmm")[name]
    fit = pk.glmm(formula, table(case["data"]), family, like_r=True, **options)
    expected = case["results"]
    for part, ours in (("coef", fit.coef), ("disp", fit.dispersion_coef), ("zi", fit.zero_coef)):
        theirs = expected.get(part, {"estimate": [], "se_exact": []})
        close(ours[["estimate", "se"]].T, [theirs["estimate"], theirs["se_exact"]], 1e-5)
    close([fit.loglik, fit.aic, fit.bic], [expected[x] for x in ("loglik", "aic", "bic")], 1e-7)
    close(fit.fitted[:10], expected["first_rows"]["fitted"], 1e-5)
    for group, modes in expected["ranef"].items():
        close(fit.random_effects[group].loc[modes["levels"]], modes["mode"], 1e-5)
        close(fit.covariances[group], expected["random_cov"][group]["cov"], 1e-5)


@pytest.mark.parametrize("name", ["salamanders_poisson", "cbpp_binomial"])
def test_matches_lme4(name):
    (formula, family, options), case = CASES[name], reference("glmm")[f"{name}_lme4"]
    fit = pk.glmm(formula, table(case["data"]), family, like_r=True, **options)
    expected = case["results"]
    close(fit.coef["estimate"], expected["coef"]["estimate"], 1e-5)
    close(fit.coef["se"], expected["coef"]["se"], 1e-4)
    close(fit.loglik, expected["loglik"], 1e-7)


def test_the_likelihood_and_its_profile_are_the_laplace_approximations():
    data = grouped(groups=8)
    fit, z = pk.glmm("y ~ x + (1 | site)", data, "poisson", like_r=True), np.eye(8)[data.site]

    def laplace(a, b, sd):
        u = np.zeros(8)
        for _ in range(15):
            mean = np.exp(a + b * data.x.to_numpy() + sd * z @ u)
            information = 1 + sd**2 * mean @ z
            u += (sd * (data.y.to_numpy() - mean) @ z - u) / information
        return stats.poisson.logpmf(data.y, mean).sum() - (u @ u + np.log(information).sum()) / 2

    estimates = [*fit.coef["estimate"], fit.variances["sd"].item()]
    assert fit.loglik == pytest.approx(laplace(*estimates), abs=1e-9)
    assert_allclose(optimize.approx_fprime(estimates, lambda p: laplace(*p), 1e-7), 0, atol=1e-3)
    upper = fit.variance_intervals()["upper"].item()
    held = optimize.minimize(lambda p: -laplace(*p, upper), estimates[:2]).fun
    assert 2 * (fit.loglik + held) == pytest.approx(3.841459, abs=1e-4)
    lower = fit.confint().loc["x", "lower"]
    held = optimize.minimize(lambda p: -laplace(p[0], lower, p[1]), estimates[::2]).fun
    assert 2 * (fit.loglik + held) == pytest.approx(3.841459, abs=1e-4)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_gaussian_is_lmm_by_maximum_likelihood(scale):
    data = grouped("gaussian", slope_sd=0.4).assign(
        y=lambda d: scale * (d.y + np.sin(d.year)), x=lambda d: d.x + 50
    )
    formula = "y ~ x + (x | site) + (1 | year)"
    fit, linear = pk.glmm(formula, data), pk.lmm(formula, data, reml=False)
    assert fit.loglik == pytest.approx(linear.loglik, abs=1e-7)
    assert_allclose(fit.variances, linear.variances[:-1], 1e-4)
    assert_allclose(fit.random_effects_sd["site"], linear.random_effects_sd["site"], 1e-4)
    assert_allclose(fit.random_tests().table, linear.random_tests().table, 1e-4)
    new = pd.DataFrame({"x": [50, 51], "site": [3, 999], "year": [1, 1]})
    assert_allclose(
        fit.predict(new, se=True).iloc[:, :2], linear.predict(new, se=True).iloc[:, :2], 0.03
    )
    assert_allclose(fit.predict(new, random=False), linear.predict(new, random=False), 1e-5)
    limits = fit.variance_intervals()
    assert ((limits.lower < limits.estimate) & (limits.estimate < limits.upper)).all()


@pytest.mark.parametrize(
    "name",
    [
        "lognormal",
        "gamma",
        "nbinom1",
        "com_poisson",
        "binomial",
        "beta_binomial",
        "beta",
        "ordered_beta",
        "tweedie",
    ],
)
def test_recovers_the_truth_and_passes_its_checks(name):
    fit = pk.glmm("y ~ x + (1 | site)", grouped(name, seed=1), name, weights="n")
    assert fit.converged
    assert (np.abs(fit.coef["estimate"] - [0.5, 0.4]) < 3 * fit.coef["se"]).all()
    assert 0.3 < fit.variances["sd"].item() < 0.9
    assert fit.diagnose(simulations=299).table["p_adjusted"].min() > 0.05 / 9  # Nine families.


def test_no_variance_is_singular_and_equals_glm():
    one = grouped(groups=1, each=40, sd=0)
    data = pd.concat([one.assign(site=site) for site in range(6)], ignore_index=True)
    fit = pk.glmm("y ~ x + (1 | site)", data, "poisson")
    assert (fit.singular, fit.converged) == (True, True)
    columns = ["estimate", "se"]
    assert_allclose(fit.coef[columns], pk.glm("y ~ x", data, "poisson").coef[columns], 1e-5)
    assert fit.variance_intervals()["lower"].item() == 0


def test_tests_simulation_diagnosis_and_pickling():
    data = grouped("negative_binomial", groups=40)
    fit = pk.glmm("y ~ x + (1 | site)", data, "poisson")
    simpler = pk.glmm("y ~ (1 | site)", data, "poisson")
    assert fit.anova().table.loc["x", "deviance"] == pytest.approx(
        2 * (fit.loglik - simpler.loglik)
    )
    assert "overdispersed" in fit.diagnose().verdict
    marginal = fit.predict(random=False) * np.exp(fit.variances["variance"].item() / 2)
    assert_allclose(fit.simulate(3000).mean(axis=1), marginal, 0.2)
    assert_allclose(fit.simulate(3000, conditional=True).mean(axis=1), fit.fitted, 0.2)
    assert_allclose(fit.predict(data), fit.fitted)
    assert pickle.loads(pickle.dumps(fit)).predict(data, se=True).equals(fit.predict(data, se=True))
    assert fit.plot_random_effects().get_ylabel() == "site (40 levels)"


def test_a_tweedie_without_zeros_may_be_a_gamma():
    data = grouped("gamma", groups=15, each=4, seed=2)
    with pytest.warns(pk.DataWarning, match="limit of 2"):
        fit = pk.glmm("y ~ 0 + (1 | site)", data, "tweedie")
    assert fit.converged
    assert_allclose(fit.variances, pk.glmm(fit.formula, data, "gamma").variances, 1e-2)


def test_limits_are_explained():
    data = grouped("binomial").assign(y=lambda d: np.rint(10 * d.y), g=lambda d: d.year > 0)
    with pytest.warns(pk.DataWarning, match="theta is infinite"):
        fit = pk.glmm("y ~ x + (1 | site)", data, "negative_binomial", like_r=True)
    assert_allclose(fit.coef, pk.glmm(fit.formula, data, "poisson", like_r=True).coef, 1e-4)
    with pytest.warns(pk.ConvergenceWarning, match="all-zero group"):
        pk.glmm("I(y * g) ~ g + (1 | site)", data, "poisson")


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x", "poisson", "no random effect"),
        ("y ~ x + (1 | site)", "quasipoisson", "need a likelihood"),
        ("I(y > 1) ~ (1 | x)", "binomial", "one row a level"),
    ],
)
def test_bad_input(formula, family, message):
    with pytest.raises(pk.InputError, match=message):
        pk.glmm(formula, grouped(), family)
