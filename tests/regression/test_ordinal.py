import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

FIXED, MIXED = "y ~ x + kind", "y ~ x + kind + (1 | site)"
NAMES = np.array(["none", "few", "some", "many", "all"])


def scores(seed=0, rows=240, cuts=(-1.5, 0, 0.8, 2.2)):
    rng, site = np.random.default_rng(seed), np.arange(rows) % 20
    x, kind = rng.normal(size=rows), rng.choice(list("abc"), rows)
    latent = 0.8 * x + 0.7 * (kind == "b") + rng.normal(0, 0.8, 20)[site] + rng.logistic(size=rows)
    return pd.DataFrame({"y": np.digitize(latent, cuts), "x": x, "kind": kind, "site": site})


# From clm and clmm of R's ordinal: the log-likelihood; and x, kindb, kindc and the first and last
# thresholds, with their standard errors.
PEER = {
    "logit": (
        -352.179171,
        [0.885746, 0.295733, 0.1562, -1.811483, 2.017964],
        [0.127453, 0.287635, 0.280588, 0.247033, 0.251811],
    ),
    "probit": (
        -352.860437,
        [0.515061, 0.178481, 0.091411, -1.053859, 1.19354],
        [0.073607, 0.168361, 0.167314, 0.14092, 0.143332],
    ),
    1: (
        -346.217701,
        [0.873166, 0.428247, 0.095469, -1.971708, 2.209927],
        [0.131419, 0.300004, 0.296006, 0.307109, 0.311324],
    ),
    10: (
        -346.154894,
        [0.872919, 0.428847, 0.094996, -1.972213, 2.210437],
        [0.131419, 0.300017, 0.29604, 0.307621, 0.311815],
    ),
}


@pytest.mark.parametrize("case", PEER)
def test_matches_clm_and_clmm(case):
    if isinstance(case, str):
        fit = pk.glm(FIXED, scores(), "ordinal", case)
    else:
        fit = pk.glmm(MIXED, scores(), "ordinal", quadrature=case, like_r=True)
    loglik, *expected = PEER[case]
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)
    assert list(fit.coef.index) == list(fit.vcov) == ["x", "kindb", "kindc"]
    assert list(fit.thresholds.index) == ["0|1", "1|2", "2|3", "3|4"]
    assert_allclose(fit.table[["estimate", "se"]].iloc[[0, 1, 2, 3, 6]].T, expected, atol=2e-4)


def test_probabilities_match_clm():
    fit, new = pk.glm(FIXED, scores(), "ordinal"), {"x": [1.0], "kind": ["b"]}
    found = fit.predict(new, se=True, part="probabilities").iloc[0]
    assert_allclose(found["fit"], [0.047745, 0.152185, 0.147611, 0.350183, 0.302275], atol=1e-5)
    assert_allclose(found["se"], [0.014172, 0.031546, 0.02624, 0.038493, 0.054226], atol=1e-5)
    assert_allclose(found["lower"], [0.026496, 0.100042, 0.103195, 0.278928, 0.207442], atol=1e-5)
    assert_allclose(fit.predict(new, part="probabilities").iloc[0], found["fit"])
    assert fit.predict(new, se=True)["fit"].item() == pytest.approx(found["fit"] @ np.arange(5))


@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_it_is_the_maximum_of_the_definition(count):
    data = scores(1, cuts=np.linspace(-2, 2, count + 1)[1:-1]).assign(w=lambda d: d.index % 3)
    fit = pk.glm("y ~ x + offset(site / 20)", data, "ordinal", weights="w")

    def loglik(p):
        eta, cuts = p[0] * data["x"] + data["site"] / 20, np.array([-np.inf, *p[1:], np.inf])
        below, through = (special.expit(cuts[data["y"] + i] - eta) for i in (0, 1))
        return data["w"] @ np.log(through - below)

    best = fit.table["estimate"].to_numpy()
    assert (fit.loglik, fit.n_parameters) == pytest.approx((loglik(best), count))
    assert_allclose(optimize.approx_fprime(best, loglik, 1e-7), 0, atol=1e-3)
    upper = fit.confint()["upper"].item()
    held = optimize.minimize(lambda p: -loglik([upper, *p]), best[1:]).fun
    assert 2 * (fit.loglik + held) == pytest.approx(3.841459, abs=1e-4)
    assert fit.anova().table["deviance"].item() == pytest.approx(fit.null_deviance - fit.deviance)


def test_labels_need_an_order_and_then_give_the_same_fit():
    numbers = scores()
    data, plain = numbers.assign(y=NAMES[numbers["y"]]), pk.glm(FIXED, numbers, "ordinal")
    with pytest.raises(pk.InputError, match=r"ordered\(y, levels = c\("):
        pk.glm(FIXED, data, "ordinal")
    listed = 'ordered(y, levels = c("none", "few", "some", "many", "all")) ~ x + kind'
    categorical = data.assign(y=pd.Categorical(data["y"], NAMES, ordered=True))
    for formula, given in ((listed, data), (FIXED, categorical)):
        fit = pk.glm(formula, given, "ordinal")
        assert "none < few < some < many < all" in repr(fit)
        assert_allclose(fit.table, plain.table)
        assert_allclose(fit.fitted, plain.fitted + 1)
        assert fit.score(data).log_score == pytest.approx(plain.score(numbers).log_score)
        assert fit.cross_validate(folds=3).crps == pytest.approx(plain.cross_validate(folds=3).crps)


def test_uneven_scores_change_the_mean_alone():
    data, values = scores(), np.array([-3, 0.5, 1, 10, 50])
    plain, uneven = (pk.glm(FIXED, x, "ordinal") for x in (data, data.assign(y=values[data["y"]])))
    assert_allclose(uneven.table, plain.table)
    assert_allclose(uneven.fitted, plain.predict(part="probabilities") @ values)


@pytest.mark.parametrize("formula", [FIXED, MIXED])
def test_it_answers_as_every_regression_does(formula, tmp_path):
    data = scores()
    fit = (pk.glmm if "|" in formula else pk.glm)(formula, data, "ordinal")
    chances = fit.predict(part="probabilities")
    simulated = fit.simulate(400, conditional=True).to_numpy().ravel().astype(int)
    assert_allclose(np.bincount(simulated) / len(simulated), chances.mean(), atol=0.006)
    assert fit.diagnose().ok
    limits = fit.predict(interval="prediction")
    assert data["y"].between(limits["lower"], limits["upper"]).mean() > 0.94
    own = -np.log(chances.to_numpy()[data.index, data["y"]]).mean()
    assert fit.score(data).log_score == pytest.approx(own, rel=0.03)
    means = fit.marginal_means("kind").table
    assert (means["lower"] < means["estimate"]).all()
    gap = fit.contrasts("kind").table.loc["a - b", "estimate"]
    assert gap == pytest.approx(-fit.coef["estimate"]["kindb"])
    assert fit.ratios()["ratio"]["x"] == pytest.approx(np.exp(fit.coef["estimate"]["x"]))
    assert 0 < fit.cooks_distance.max() < 1
    assert fit.plot_effect("x").get_xlabel() == "x"
    fit.save(tmp_path / "fit.zip")
    for other in (pk.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(other.predict(data, se=True), fit.predict(data, se=True))


def test_a_mixed_model_has_a_latent_repeatability_and_a_bootstrap():
    fit = pk.glmm(MIXED, scores(), "ordinal")
    among = fit.variances["variance"].item()
    assert fit.repeatability()["estimate"].item() == pytest.approx(among / (among + np.pi**2 / 3))
    draws = fit.bootstrap(40)[fit.table.index]
    assert (np.abs(draws.mean() - fit.table["estimate"]) < 0.7 * fit.table["se"]).all()
    assert_allclose(draws.std(), fit.table["se"], rtol=0.4)


@pytest.mark.parametrize("moved", [lambda y: 4, lambda y: 5 + y % 2], ids=["top", "apart"])
def test_separation_is_named(moved):
    data = scores().assign(y=lambda d: np.where(d["kind"] == "c", moved(d["y"]), d["y"]))
    with pytest.warns(pk.ConvergenceWarning, match="Separation.*kindc"):
        fit = pk.glm(FIXED, data, "ordinal")
    assert fit.coef["estimate"]["kindc"] == np.inf
    assert np.isfinite(fit.table.loc[["x", "kindb", "threshold: 0|1"]]).all(axis=None)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 0 + kind", {}, "its intercepts"),
        ("x ~ kind", {}, "at most 100"),
        ("I(0 * y) ~ x", {}, "one category"),
        (FIXED, {"dispersion": "~ x"}, "no model of its dispersion"),
    ],
)
def test_bad_models_are_refused(formula, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.glm(formula, scores(), "ordinal", **options)
