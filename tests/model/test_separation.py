"""Means, contrasts and predictions that involve a group of zeros."""

import warnings

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.formula import columns

RNG = np.random.default_rng(2)
DATA = pd.DataFrame(
    {
        "y": [0] * 8 + [1, 0, 2, 0, 1, 0, 3, 0] + [8, 19, 7, 0, 6, 8, 19, 3],
        "pond": np.repeat(list("abc"), 8),
        "day": np.tile(np.arange(8), 3),
        "x": RNG.normal(size=24),
    }
)


def fitted(model, formula, *arguments, data=DATA, **options):
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        return model(formula, data, *arguments, **options)


@pytest.mark.parametrize("order", ["abc", "cab"])
def test_poisson_tests_and_limits_are_exact_mid_p(order):
    data = DATA.assign(pond=pd.Categorical(DATA.pond, list(order)))
    fit = fitted(pk.glm, "y ~ pond", "poisson", data=data)
    row = fit.contrasts("pond", reference="b", adjust="none").table.loc["a - b"]
    # Given the total, each of the 7 counts falls in b with the probability 1 / (1 + ratio).
    assert row[["estimate", "lower", "ratio"]].tolist() == [-np.inf, -np.inf, 0]
    assert_allclose(row[["p", "ratio_upper"]], [0.5**7, 20 ** (1 / 7) - 1], 1e-5)
    expected = [0, np.nan, 0, np.log(20) / 8]
    assert_allclose(fit.marginal_means("pond").table.loc["a"], expected, 1e-5)
    assert_allclose(fit.predict(se=True).iloc[0], expected, 1e-5)
    assert fit.predict(scale="link").iloc[0] == -np.inf


def test_a_group_of_successes_has_a_lower_limit():
    data = DATA.assign(y=1 * (DATA.y == 0))
    for link in ("logit", "probit"):
        means = fitted(pk.glm, "y ~ pond", "binomial", link, data=data).marginal_means("pond")
        assert_allclose(means.table.loc["a"], [1, np.nan, 0.05 ** (1 / 8), 1], 1e-5)


@pytest.mark.parametrize(
    ("model", "terms", "options"),
    [
        (pk.glm, "x", {"family": "quasipoisson"}),
        (pk.glm, "x", {"family": "negative_binomial"}),
        (pk.glm, "x", {"family": "poisson", "zero_inflation": "~ 1"}),
        (pk.glmm, "(1 | day)", {"family": "poisson"}),
        (pk.gam, "s(x, k=4)", {"family": "poisson"}),
        (pk.gam, 's(day, bs="re")', {"family": "poisson"}),
        (pk.gam, "s(x, k=4) + (1 | day)", {"family": "poisson", "method": "ML"}),
        (pk.gam, "s(x, k=4) + (1 | day)", {"family": "poisson"}),
        (pk.gam, "x + (1 | day)", {"family": "poisson"}),
    ],
)
def test_every_model_gives_an_infinite_contrast_whose_limit_agrees_with_p(model, terms, options):
    fit = fitted(model, f"y ~ pond + {terms}", **options)
    table = fit.contrasts("pond", adjust="tukey").table
    assert table["estimate"].iloc[:2].tolist() == [-np.inf] * 2
    assert table.loc["a - c", "p_adjusted"] < 0.05
    level = table.loc["a - b", "p_adjusted"]
    again = fit.contrasts("pond", adjust="tukey", confidence=1 - level).table
    assert again.loc["a - b", "upper"] == pytest.approx(0, abs=1e-3)
    for row in (fit.marginal_means("pond").table.iloc[0], fit.predict(DATA[:1], se=True).iloc[0]):
        assert row.iloc[0] == row["lower"] == 0
        assert 0.2 < row["upper"] < 8
    rest = fitted(model, f"y ~ pond + {terms}", data=DATA[8:], **options).contrasts("pond").table
    assert_allclose(table.iloc[2, :2], rest.iloc[0, :2], 0.05 if model is pk.gam else 0.25)


def test_two_groups_of_zeros_cannot_be_compared():
    fit = fitted(pk.glm, "y ~ pond", "poisson", data=DATA.assign(y=DATA.y * (DATA.pond == "c")))
    with pytest.warns(pk.DataWarning, match="1 of the estimates are NaN"):
        found = fit.contrasts("pond")
    assert_allclose(found.table["estimate"], [np.nan, -np.inf, -np.inf])
    assert found.letters.tolist() == ["a", "a", "b"]


def test_a_separating_number_determines_predictions_only_outside_the_gap():
    fit = fitted(pk.glm, "y ~ x", "binomial", data={"x": np.arange(10.0), "y": np.arange(10) // 5})
    with pytest.warns(pk.DataWarning, match="1 of the estimates are NaN"):
        found = fit.predict({"x": [0, 4, 4.5, 9]}, se=True)
    assert_allclose(found["fit"], [0, 0, np.nan, 1])
    assert 0 < found["upper"][0] < found["upper"][1] < 1
    assert found["lower"][3] == pytest.approx(1 - found["upper"][0])


def test_a_hurdle_that_is_never_crossed_has_a_mean_of_zero():
    for terms, most in (("1", 8), ("pond", np.inf)):
        fit = fitted(pk.glm, f"y ~ {terms}", "poisson", hurdle="~ pond")
        row = fit.marginal_means("pond").table.loc["a"]
        assert row["estimate"] == row["lower"] == fit.predict().iloc[0] == 0
        assert most / 8 <= row["upper"] <= most
    zero = fit.predict(DATA[:1], se=True, part="zero").iloc[0]
    assert_allclose(zero, [1, np.nan, 0.05 ** (1 / 8), 1], 1e-4)


def test_a_coded_factor_gives_the_same_as_its_columns(monkeypatch):
    data = DATA.assign(pond=pd.Categorical(DATA.pond, list("bac")))

    def tables():
        fit = fitted(pk.glm, "y ~ pond + x", "poisson", data=data)
        return pd.concat([fit.contrasts("pond").table, fit.marginal_means("pond").table])

    dense = tables()
    monkeypatch.setattr(columns, "WIDEST_DENSE", 1)
    monkeypatch.setattr(columns, "SMALL_WORK", 1)
    assert_allclose(tables(), dense, 1e-4)


def test_a_figure_shows_the_limit_of_a_group_of_zeros():
    ax = fitted(pk.glm, "y ~ pond + x", "poisson").plot_effect("x", by="pond")
    assert not ax.lines[0].get_ydata().any()
    assert 0.3 < ax.collections[0].get_paths()[0].vertices[:, 1].max() < 2


def test_a_gam_survives_a_group_whose_weights_are_lost_in_rounding():
    y = np.bincount([18, 18, 32, 33, 36, 36, 36, 36, 40, 43, 46], minlength=48)
    x = np.random.default_rng([1308216081, 571]).uniform(-1, 1, 48)
    with pytest.warns(pk.ConvergenceWarning):
        fit = pk.gam("y ~ g + s(x, k=5)", {"y": y, "x": x, "g": np.repeat([*"abc"], 16)}, "poisson")
    assert fit.contrasts("g").table.loc["a - c", "estimate"] == -np.inf
