"""`offset()` and `ns()` in each kind of model."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose

rng = np.random.default_rng(3)
DATA = pd.DataFrame(
    {"x": rng.uniform(0, 3, 60), "z": rng.normal(size=60), "g": list("abcdef") * 10}
)
DATA["net"] = np.sin(DATA.x) + np.tile(rng.normal(size=6), 10) + rng.normal(0, 0.5, 60)
DATA["y"], DATA["w"] = DATA.net + 2 * DATA.z, rng.normal(size=60)
DATA["h"] = ["u"] * 30 + ["v"] * 30
NEW = {"x": [0.5, 4], "z": [10, -3], "g": ["a", "b"], "h": ["u", "v"]}
KINSHIP = pd.DataFrame(np.eye(6), list("abcdef"), list("abcdef"))
MODELS = {
    "lm": lambda formula: pk.lm(formula, DATA),
    "weighted": lambda formula: pk.lm(formula, DATA, weights=DATA.x.to_numpy() + 1),
    "glm": lambda formula: pk.glm(formula, DATA),
    "lmm": lambda formula: pk.lmm(formula + " + (1 | g)", DATA),
    "glmm": lambda formula: pk.glmm(formula + " + (1 | g)", DATA),
    "gam": lambda formula: pk.gam(formula + ' + s(g, bs="re")', DATA),
}


def flat(values):
    return np.ravel(values)


@pytest.mark.parametrize("model", MODELS)
def test_an_offset_leaves_the_fit_and_joins_the_predictions(model):
    fit, net = MODELS[model]("y ~ x + offset(2 * z)"), MODELS[model]("net ~ x")
    assert fit.loglik == pytest.approx(net.loglik, abs=1e-5)
    assert_allclose(flat(fit.fitted), flat(net.fitted) + 2 * DATA.z, atol=1e-5)
    assert_allclose(flat(fit.predict(NEW)), flat(net.predict(NEW)) + np.array([20, -6]), atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_natural_spline_keeps_its_knots_for_new_data(model):
    fit = MODELS[model]("net ~ ns(x, 3)")
    assert_allclose(flat(fit.predict(DATA[:2])), flat(fit.fitted)[:2], atol=1e-9)
    beyond = flat(fit.predict({"x": [4, 5, 6], "g": ["a"] * 3}))
    assert beyond[1] == pytest.approx((beyond[0] + beyond[2]) / 2)


def test_gblup_takes_both():
    fit, net = (
        pk.gblup(f"{left} ns(x, 3)", DATA, KINSHIP, id="g", permanent=False)
        for left in ("y ~ offset(2 * z) +", "net ~")
    )
    assert_allclose(fit.breeding_values, net.breeding_values, atol=1e-7)
    mixed = pk.lmm("y ~ offset(2 * z) + ns(x, 3) + (1 | g)", DATA)
    assert fit.heritability == pytest.approx(
        mixed.variances["variance"].iloc[0] / mixed.variances["variance"].sum(), abs=1e-4
    )


def test_all_that_follows_from_a_linear_model():
    fit, net = pk.lm("y + w ~ x + h + offset(2 * z)", DATA), pk.lm("net + I(w - 2*z) ~ x + h", DATA)
    assert_allclose(fit.anova().table, net.anova().table)
    assert_allclose(fit.residuals, net.residuals, atol=1e-12)
    limits = [one.predict(NEW, confidence=0.9, permutations=19).lower for one in (fit, net)]
    assert_allclose(limits[0], limits[1] + np.array([[20], [-6]]))
    assert_allclose(
        fit.pairwise("h", null="~ x + offset(2 * z)").table, net.pairwise("h", null="~ x").table
    )
    with pytest.raises(pk.InputError, match="another offset"):
        fit.pairwise("h", null="~ offset(z)")
    with pytest.raises(pk.InputError, match="without an offset"):
        fit.allometry("x")


def test_all_that_follows_from_a_mixed_model():
    fit, net = MODELS["lmm"]("y ~ h + offset(2 * z)"), MODELS["lmm"]("net ~ h")
    assert_allclose(fit.residuals, net.residuals, atol=1e-6)
    assert_allclose(flat(fit.simulate()), flat(net.simulate()) + 2 * DATA.z, atol=1e-6)
    means = [one.marginal_means("h").table.iloc[:, 0] for one in (fit, net)]
    assert_allclose(means[0], means[1] + 2 * DATA.z.mean(), atol=1e-6)
    both = MODELS["lmm"]("y + w ~ h + offset(2 * z)")
    assert_allclose(both.fitted + both.residuals, DATA[["y", "w"]])
    assert_allclose(both.variable("y").fitted, fit.fitted, atol=1e-6)


def test_a_slope_is_tested_against_an_offset():
    fixed, free = pk.lm("y ~ offset(2 * z)", DATA), pk.lm("y ~ z", DATA)
    f = pk.compare_models(fixed, free, permutations=19).nested["f"].iloc[1]
    assert f == pytest.approx(pk.lm("net ~ z", DATA).anova().table.loc["z", "f"])
    with pytest.raises(pk.InputError, match="not nested"):
        _ = pk.compare_models(fixed, pk.lm("y ~ x", DATA), permutations=19).nested
