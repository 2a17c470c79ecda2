"""Criteria, collinearity, rootograms and inverse prediction, against their definitions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from scipy import stats


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, w = rng.uniform(0, 6, (2, 150))
    frame = pd.DataFrame({"x": x, "w": w, "z": x + rng.normal(0, 1, 150)})
    return frame.assign(
        site=np.resize(list("abcde"), 150),
        y=np.sin(x) + 0.2 * w + rng.normal(0, 0.3, 150) + np.resize([0, 1, -1, 0.5, 0], 150),
        count=rng.poisson(np.exp(0.3 * x)),
        dead=rng.binomial(1, 1 / (1 + np.exp(3 - x))),
    )


@pytest.mark.parametrize("model", [pk.glm, pk.lm])
def test_aicc_and_bic(data, model):
    fits = [model(f"y ~ {terms}", data[:20]) for terms in ("1", "x", "x + w + site")]
    plain = pk.compare_models(fits).table
    k, deviance = plain["parameters"], -2 * plain["loglik"]
    for name, expected in {
        "aicc": deviance + 2 * k * 20 / (19 - k),
        "bic": deviance + np.log(20) * k,
    }.items():
        found, support = pk.compare_models(fits, criterion=name), np.exp(-expected / 2)
        assert_allclose(found.table[name], expected)
        assert_allclose(found.table["weight"], support / support.sum())
        assert found.best == expected.idxmin()
        assert found.plot().get_xlabel().lower() == f"{name} above the best"
        plt.close()


def test_aicc_needs_one_response_and_spare_rows(data):
    with pytest.raises(pk.InputError, match="one response"):
        pk.compare_models([pk.lm(f"y + z ~ {x}", data) for x in "1x"], criterion="aicc")
    fits = [pk.glm(f"y ~ {terms}", data[:5]) for terms in ("1", "x + w + z")]
    assert pk.compare_models(fits, criterion="aicc").table["weight"].tolist() == [1, 0]


def test_variance_inflation(data):
    found = pk.glm("y ~ x + z + site", data).vif()
    columns = pd.get_dummies(data[["x", "z", "site"]], drop_first=True, dtype=float).corr()
    assert_allclose(found["vif"][:2], np.diag(np.linalg.inv(columns))[:2])
    whole, numbers, levels = (
        np.linalg.det(columns.iloc[own, own]) for own in (np.s_[:], np.s_[:2], np.s_[2:])
    )
    ratio = numbers * levels / whole
    assert_allclose(found.loc["site"], [4, ratio, ratio ** (1 / 8)])
    assert pk.glm("y ~ 1", data).vif().empty
    with pytest.warns(pk.DataWarning, match="aliased"):
        aliased = pk.glm("y ~ x + I(2 * x)", data).vif()
    assert_allclose(aliased[["df", "vif"]], [[1, 1], [0, np.nan]])
    for fit in (pk.lmm("y ~ x + z + (1 | site)", data), pk.gam("y ~ x + z + s(w)", data)):
        assert_allclose(fit.vif()["vif"], found["vif"][:2], rtol=0.1)


def test_concurvity_is_a_regression_on_the_other_terms(data):
    fit = pk.gam('y ~ s(x) + z + s(site, bs="re")', data)
    found, curve = fit.concurvity(), fit.predict_terms()["s(x)"]
    residuals = pk.glm("curve ~ z + site", data.assign(curve=curve)).residuals["response"]
    assert_allclose(found.loc["s(x)", "observed"], 1 - residuals.var() / curve.var())
    assert (found["observed"] <= found["worst"]).all()
    assert found.loc["s(site)", "worst"] < 0.3
    copied = pk.gam("y ~ s(x) + s(u)", data.assign(u=np.sqrt(data["x"] + 1)))
    assert (copied.concurvity()["worst"] > 0.999).all()
    assert_allclose(pk.gam("y ~ s(x)", data).concurvity(), 0)


def test_inverse_prediction_is_fiellers(data):
    fit = pk.glm("dead ~ x", data, "binomial")
    (a, b), v, z = fit.coef["estimate"], fit.vcov.to_numpy(), stats.norm.ppf(0.975)
    for share, row in fit.inverse_predict([0.5, 0.75], "x").iterrows():
        c = a - np.log(share / (1 - share))
        slopes = np.array([1, -c / b]) / b
        quadratic = np.array([b * b, 2 * b * c, c * c]) - z**2 * v.ravel()[[3, 1, 0]] * [1, 2, 1]
        expected = [-c / b, np.sqrt(slopes @ v @ slopes), *np.sort(np.roots(quadratic))]
        assert_allclose(row, expected, rtol=2e-3)
    with pytest.raises(pk.InputError, match=r"never reaches 0\.999;"):
        fit.inverse_predict(0.999, "x")
    wider = fit.inverse_predict(0.999, "x", at={"x": [0, 10]}).iloc[0]
    assert_allclose(wider["estimate"], (np.log(999) - a) / b, rtol=1e-4)
    assert wider["upper"] == np.inf


def test_inverse_prediction_of_a_curve(data):
    fit, held = pk.gam("y ~ s(x) + w + (1 | site)", data), {"w": 1}
    with pytest.raises(pk.InputError, match="choose one"):
        fit.inverse_predict(0.8, "x", at=held)
    place = fit.inverse_predict(0.8, "x", at=held | {"x": [1.5, 4]})["estimate"].item()
    assert_allclose(fit.predict(held | {"x": [place]}, random=False), 0.8, rtol=1e-5)
    with pytest.raises(pk.InputError, match="numeric column"):
        pk.glm("y ~ site", data).inverse_predict(0, "site")


def test_a_rootogram_hangs_the_observed_from_the_expected(data):
    fit = pk.glm("count ~ x", data, "poisson")
    ax, observed = fit.diagnose().plot(kind="rootogram"), np.bincount(data["count"])
    expected = [stats.poisson.pmf(k, fit.fitted).sum() for k in range(len(observed))]
    assert_allclose([bar.get_height() ** 2 for bar in ax.patches], observed, atol=1e-9)
    assert_allclose([(bar.get_y() + bar.get_height()) ** 2 for bar in ax.patches], expected)
    plt.close()
    with pytest.raises(pk.InputError, match="family of counts"):
        pk.glm("y ~ x", data).diagnose().plot(kind="rootogram")


def test_an_empty_column_is_named(data):
    with pytest.raises(pk.InputError, match="'z' is missing throughout"):
        pk.glm("y ~ x + z", data.assign(z=np.nan))
