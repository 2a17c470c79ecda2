"""Tests and limits of a GLMM that count the groups, and its bootstrap and quadrature."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

FORMULA = "y ~ t + x + (1 | g)"


def plots(seed=0, groups=6, each=10, sd=0.7, effect=0.0):
    """`t` varies among the groups, and `x` within them."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), each)
    x = np.tile(np.linspace(-1, 1, each), groups)
    eta = 1.5 + rng.normal(0, sd, groups)[g] + effect * (g % 2) + 0.3 * x
    columns = {"y": rng.poisson(np.exp(eta)), "z": rng.normal(eta, 0.5), "t": g % 2, "x": x, "g": g}
    return pd.DataFrame(columns | {"yes": rng.binomial(1, special.expit(eta - 1.5))})


@pytest.mark.parametrize("seed", range(3))
def test_a_balanced_gaussian_model_gets_the_exact_tests_of_lmm(seed):
    data, formula = plots(seed), "z ~ t + x + (1 | g)"
    ours, exact = pk.glmm(formula, data), pk.lmm(formula, data)
    assert_allclose(ours.coef, exact.coef, rtol=1e-4, atol=1e-9)
    columns = ["df_error", "f", "p"]
    assert_allclose(ours.anova(2).table[columns], exact.anova(2).table[columns], rtol=1e-4)
    for method in ("profile", "wald"):
        assert_allclose(ours.confint(method=method), exact.confint(variances=False), rtol=1e-4)
    limits = ours.variance_intervals()[["lower", "upper"]]
    assert_allclose(limits, exact.variance_intervals()[["lower", "upper"]][:1], rtol=1e-3)
    assert_allclose(ours.contrasts("t", at={"t": [0, 1]}).table["p"], exact.coef["p"]["t"], 1e-4)


def test_a_term_among_six_groups_has_four_degrees_of_freedom():
    data = plots()
    fit, peer = (pk.glmm(FORMULA, data, "poisson", like_r=x) for x in (False, True))
    assert list(peer.coef) == ["estimate", "se", "statistic", "p"]
    assert list(peer.anova().table) == ["df", "deviance", "p"]
    assert_allclose(fit.coef["estimate"], peer.coef["estimate"])
    assert fit.coef["df"]["t"] == pytest.approx(4, abs=0.05)
    assert fit.coef["df"]["x"] > 1000
    assert_allclose((fit.coef["se"] / peer.coef["se"])[["t", "x"]], [1.5**0.5, 1], rtol=0.01)


def test_six_groups_hold_the_level():
    fits = [pk.glmm("y ~ t + (1 | g)", plots(seed), "poisson") for seed in range(60)]
    assert sum(fit.coef["p"]["t"] < 0.05 for fit in fits) <= 6


def test_a_random_slope_and_a_nested_grouping_count_their_own_levels():
    data = plots(groups=24).assign(block=lambda d: d["g"] // 4, wet=lambda d: d["g"] // 4 % 2)
    data["z"] += np.array([3, -2, 0, 1, -1, 2])[data["block"]] * (1 + data["x"] ** 2)
    nested = pk.glmm("z ~ wet + t + (1 | block/g)", data).coef["df"]
    assert_allclose(nested[["wet", "t"]], [4, 17], rtol=0.03)
    data["z"] += np.array([1, -1, 0, 2, 0, -2])[data["block"]] * data["x"]
    assert pk.glmm("z ~ x + (x | block)", data).coef["df"]["x"] == pytest.approx(5, rel=0.01)


def test_a_tree_has_the_degrees_of_freedom_of_its_dense_covariance():
    tree, data = pk.simulate_tree(12, seed=1), plots(groups=9, sd=1)
    data["g"] = np.array(tree.tips[3:])[data["g"]]
    fits = [pk.glmm(FORMULA, data, "poisson", cov=x) for x in (tree, tree.covariance())]
    assert_allclose(fits[0].coef[:2], fits[1].coef[:2], rtol=1e-3)
    assert fits[0].coef["df"]["t"] < 9


def test_many_groups_are_counted():
    fit = pk.glmm(FORMULA, plots(groups=150, sd=1.5), "poisson")
    assert fit.coef["df"]["t"] == pytest.approx(148, rel=0.25)


def test_the_bootstrap_agrees_with_the_exact_test_and_limits():
    fit = pk.glmm("z ~ t + (1 | g)", plots(effect=0.8))
    exact, simulated = fit.anova().table, fit.anova(bootstrap=399)
    assert "bootstrap of 399" in repr(simulated)
    assert simulated.table["p"]["t"] == pytest.approx(exact["p"]["t"], abs=0.06)
    widths = [np.ptp(fit.confint(terms="t", bootstrap=x).to_numpy()) for x in (None, 399)]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_the_bootstrap_tests_a_variance():
    def p(sd):
        fit = pk.glmm(FORMULA, plots(1, sd=sd), "poisson")
        return fit.random_tests(bootstrap=39).table["p"].item()

    assert p(0.7) == 1 / 40
    assert p(0) > 0.1


def test_a_replicate_depends_on_the_seed_and_its_number_alone():
    fit = pk.glmm(FORMULA, plots(groups=30), "poisson")
    draws = fit.bootstrap(100, seed=3)
    assert list(draws) == ["(Intercept)", "t", "x", "sd((Intercept) | g)"]
    assert_allclose(draws.std()[:3], fit.coef["se"], rtol=0.25)
    with ThreadPoolExecutor(2) as pool, pk.options(executor=pool):
        pd.testing.assert_frame_equal(fit.bootstrap(20, seed=3), draws[:20])
    with pytest.raises(pk.InputError, match="frequencies"):
        pk.glmm(FORMULA, plots().assign(w=2), "poisson", weights="w").bootstrap()


def integrated(data, coefficients, factor):
    """The likelihood of `yes ~ x + (1 | g)`, or of `(x | g)`, on a fine grid."""
    axis, step = np.linspace(-7, 7, 81, retstep=True)
    grid = np.stack(np.meshgrid(*[axis] * len(factor)), -1).reshape(-1, len(factor))
    x = np.column_stack([np.ones(len(data)), data["x"]])
    eta = (x @ coefficients)[:, None] + x[:, : len(factor)] @ factor @ grid.T
    rows = special.log_expit((2 * data["yes"].to_numpy()[:, None] - 1) * eta)
    levels = rows.reshape(data["g"].nunique(), -1, len(grid)).sum(axis=1)
    return special.logsumexp(levels + (stats.norm.logpdf(grid) + np.log(step)).sum(1), 1).sum()


def test_quadrature_reaches_the_maximum_of_the_exact_likelihood():
    data = plots(groups=60, each=3, sd=2)
    rough, fit = (pk.glmm("yes ~ x + (1 | g)", data, "binomial", quadrature=x) for x in (1, 40))
    found = [*fit.coef["estimate"], fit.variances["sd"].item()]

    def exact(p):
        return integrated(data, p[:2], np.array([[p[2]]]))

    assert fit.loglik == pytest.approx(exact(found), abs=1e-6)
    assert_allclose(optimize.approx_fprime(found, exact, 1e-6), 0, atol=1e-3)
    assert rough.variances["sd"].item() < 0.95 * found[2]
    assert "quadrature with 40 nodes" in repr(fit)


def test_quadrature_takes_a_slope():
    data = plots(groups=40, each=8, sd=1.5)
    data["yes"] = np.where(data["g"] % 3 == 0, data["x"] > -0.3, data["yes"])
    fit = pk.glmm("yes ~ x + (x | g)", data, "binomial", quadrature=17)
    values, axes = np.linalg.eigh(fit.covariances["g"])
    exact = integrated(data, fit.coef["estimate"], axes * np.sqrt(values.clip(0)))
    assert fit.converged
    assert fit.loglik == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ t + x + (x | g)"])
def test_a_coarse_rule_is_maximised_exactly(formula, nodes):
    data = plots(2, groups=25, each=6, sd=1)
    data["y"] = np.random.default_rng(0).poisson(
        data["y"] / 5 * np.exp(data["x"] * (data["g"] % 3))
    )
    fit = pk.glmm(formula, data, "negative_binomial", quadrature=nodes)
    likelihood, best = fit._likelihood, fit._estimation.solution.coefficients
    slopes = [
        np.subtract(
            *(likelihood.solve(best + x, step < 0, covariance=False).loglik for x in (step, -step))
        )
        for step in 1e-4 * np.eye(len(best))
    ]
    assert_allclose(np.array(slopes) / 2e-4, 0, atol=1e-3)


def test_quadrature_is_refused_where_it_does_not_apply():
    data = plots().assign(year=lambda d: d.index % 5)
    with pytest.raises(pk.InputError, match="one grouping"):
        pk.glmm(f"{FORMULA} + (1 | year)", data, "poisson", quadrature=5)
    with pytest.raises(pk.InputError, match="quadrature=21"):
        pk.glmm("y ~ (x + I(x^2) | g)", data, "poisson", quadrature=30)


def test_r2_and_repeatability_follow_their_definitions():
    data = plots(groups=20, effect=0.5)
    x = np.column_stack([np.ones(len(data)), data["t"], data["x"]])
    for response, family in (("y", "poisson"), ("y", "negative_binomial"), ("yes", "binomial")):
        if family == "negative_binomial":
            data["y"] = np.random.default_rng(0).poisson(data["y"])
        fit = pk.glmm(f"{response} ~ t + x + (1 | g)", data, family)
        eta, among = x @ fit.coef["estimate"], fit.variances["variance"].item()
        extra = 1 / fit.theta if family == "negative_binomial" else 0
        noise = np.log1p(np.exp(-eta.mean() - among / 2) + extra)
        noise = np.pi**2 / 3 if family == "binomial" else noise
        fixed = eta.var(ddof=1)
        assert_allclose(fit.r2, np.array([fixed, fixed + among]) / (fixed + among + noise))
        estimate, lower, upper = fit.repeatability().loc["g"]
        assert estimate == pytest.approx(among / (among + noise))
        assert 0 <= lower <= estimate < upper < 1


def test_a_gaussian_glmm_divides_its_variance_as_lmm_does():
    data, formula = plots(groups=20), "z ~ t + x + (1 | g)"
    fit = pk.glmm(formula, data)
    exact = pk.lmm(formula, data, reml=False).variance_explained
    pd.testing.assert_frame_equal(fit.variance_explained, exact, rtol=1e-4)
    limits = [x.repeatability()[["lower", "upper"]] for x in (fit, pk.lmm(formula, data))]
    assert_allclose(*limits, atol=0.01)
