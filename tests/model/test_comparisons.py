"""Adjusted limits, letters, nested factors and transformed responses, in every model."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.model.tukey import range_p, range_quantile
from scipy import stats

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "field": np.repeat(list("abcdefg"), 18),
        "year": np.tile(list("pqr"), 42),
        "block": np.tile(np.repeat(list("ABCDEF"), 3), 7),
        "x": RNG.normal(size=126),
        "care": np.repeat(["cut", "left", "sown"], [36, 54, 36]),
        "strip": np.repeat(list("uvuvwuv"), 18),
    }
)
DATA["y"] = np.exp(
    np.repeat([0, 0.1, 0.3, 0.45, 0.6, 0.7, 1], 18)
    + np.tile(np.repeat(RNG.normal(0, 0.3, 6), 3), 7)
    + RNG.normal(0, 0.4, 126)
)
MODELS = {"glm": "", "lmm": " + (1 | block)", "glmm": " + (1 | block)", "gam": " + s(x, k=4)"}
every_model = pytest.mark.parametrize("model", MODELS)


def fitted(model, formula, data=DATA):
    return getattr(pk, model)(formula + MODELS[model], data)


def test_tukeys_limits_are_scipys():
    table = pk.glm("y ~ field", DATA).contrasts("field", adjust="tukey", confidence=0.9).table
    q = stats.studentized_range.ppf(0.9, 7, 119)
    assert_allclose((table["upper"] - table["lower"]) / table["se"], q * 2**0.5, 1e-7)


@pytest.mark.parametrize("levels", [2, 3, 200])
def test_quantiles_of_the_range_hold_for_many_degrees_of_freedom(levels):
    df = np.append(np.geomspace(1, 1e4, 40), np.inf)
    assert_allclose(range_p(range_quantile(0.01, levels, df), levels, df), 0.01, 2e-4)


@every_model
def test_limits_and_letters_agree_with_p_under_every_adjustment(model):
    fit = fitted(model, "log(y) ~ field")
    for adjust in ("holm", "tukey", "bonferroni", "none"):
        p = fit.contrasts("field", adjust=adjust).table["p_adjusted"]
        for level in p[p.between(1e-3, 0.9)].to_numpy()[:3].repeat(2) * ([0.999, 1.001] * 3):
            found = fit.contrasts("field", adjust=adjust, confidence=1 - level)
            table, letters = found.table, found.letters
            differ = list(table["p_adjusted"] < level)
            assert list(table["lower"] * table["upper"] > 0) == differ
            assert [not set(letters[x[0]]) & set(letters[x[-1]]) for x in table.index] == differ


def test_letters_are_in_the_table_and_the_figure():
    fit = pk.glm("log(y) ~ field * year", DATA)
    letters = fit.contrasts("field", by="year", adjust="tukey").letters
    means = fit.marginal_means(["year", "field"], letters=True, adjust="tukey").table
    assert means["letters"].tolist() == letters.tolist()
    assert letters.nunique() > 2
    ax = fit.plot_effect("field", by="year", letters=True, adjust="tukey")
    assert [text.get_text() for text in ax.texts] == letters.tolist()
    with pytest.raises(pk.InputError, match="all pairs"):
        _ = fit.contrasts("field", reference="a").letters


def test_a_mean_that_is_not_determined_gets_no_letter():
    with pytest.warns(pk.DataWarning):
        fit = pk.glm("y ~ care * year", DATA[(DATA.care != "cut") | (DATA.year != "p")])
    with pytest.warns(pk.DataWarning, match="empty cell"):
        found = fit.contrasts("care", adjust="tukey")
    assert (found.letters == "").tolist() == [True, False, False]
    assert_allclose(found.table["p_adjusted"], found.table["p"])


@every_model
@pytest.mark.parametrize("terms", ["care/field", "care + field", "care * field", "care/strip"])
def test_a_nested_factor_is_averaged_within_its_parent_without_a_warning(model, terms):
    fit, plain = (fitted(model, f"y ~ {x} + year") for x in (terms, "field + year"))
    fields = plain.marginal_means("field").table["estimate"]
    cares = fields.groupby(DATA.groupby("field")["care"].first()).mean()
    assert_allclose(fit.marginal_means("care").table["estimate"], cares, 1e-4)
    assert_allclose(fit.marginal_means().table["estimate"], cares.mean(), 1e-4)
    inner = terms[-5:]
    assert_allclose(fit.marginal_means(["care", inner]).table["estimate"], fields, 1e-4)
    within = fit.contrasts(inner, by="care").table
    assert within.index.get_level_values(0).tolist() == ["cut", *["left"] * 3, "sown"]
    expected = plain.contrasts("field").table.loc["a - b", ["estimate", "se"]]
    assert_allclose(within.iloc[0][["estimate", "se"]], expected, 1e-3)


def test_a_nested_level_brings_its_parent():
    fit, means = pk.glm("y ~ care/field", DATA), DATA.groupby("field")["y"].mean()
    assert_allclose(fit.marginal_means("field").table["estimate"], means)
    chosen = fit.marginal_means("care", at={"field": ["a", "c", "d"]}).table["estimate"]
    assert chosen.to_dict() == pytest.approx({"cut": means["a"], "left": means["c":"d"].mean()})
    assert np.isfinite(fit.plot_effect("field", by="care").lines[1].get_ydata()).sum() == 3
    with pytest.raises(pk.InputError, match="field is nested in care"):
        fit.marginal_means(at={"field": "a", "care": "left"})
    with pytest.raises(pk.InputError, match="has not seen"):
        fit.marginal_means("care", at={"field": "z"})


@pytest.mark.parametrize("model", ["glm", "lmm", "gam"])
def test_aliasing_beyond_nesting_is_still_warned_of(model):
    with pytest.warns(pk.DataWarning):
        fitted(model, "y ~ care + slope + field", DATA.assign(slope=DATA.index // 18))


@every_model
def test_means_and_ratios_after_a_logarithm_are_geometric(model):
    fit = fitted(model, "log10(y) ~ care")
    logs, means = (fit.marginal_means("care", back_transform=x).table for x in (False, True))
    assert_allclose(means.drop(columns="se"), 10 ** logs.drop(columns="se"))
    assert_allclose(means["se"], np.log(10) * means["estimate"] * logs["se"])
    row = fit.contrasts("care").table.loc["cut - left"]
    assert row["ratio"] == pytest.approx(means["estimate"]["cut"] / means["estimate"]["left"])
    assert row["ratio_upper"] == pytest.approx(10 ** row["upper"])


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("log(y + 0.5)", lambda x: np.exp(x) - 0.5),
        ("log(y, base = 3)", lambda x: 3**x),
        ("log1p(y)", np.expm1),
        ("sqrt(y)", np.square),
        ("I(y^(1/3))", lambda x: x**3),
        ("I(1/y)", lambda x: 1 / x),
        ("asin(sqrt(y/100))", lambda x: 100 * np.sin(x) ** 2),
        ("logit(y/100)", lambda x: 100 / (1 + np.exp(-x))),
    ],
)
def test_each_transform_is_undone(response, inverse):
    fit = pk.glm(f"{response} ~ care", DATA)
    own, back = (fit.marginal_means("care", back_transform=x).table for x in (False, True))
    assert_allclose(back["estimate"], inverse(own["estimate"]))
    assert_allclose(back[["lower", "upper"]], np.sort(inverse(own[["lower", "upper"]])))
    slope = (inverse(own["estimate"] + 1e-6) - inverse(own["estimate"] - 1e-6)) / 2e-6
    assert_allclose(back["se"], abs(slope) * own["se"], 1e-5)


@pytest.mark.parametrize("response", ["y", "I(x^2)", "I(1/x)"])
def test_a_response_that_cannot_be_undone_is_refused(response):
    with pytest.raises(pk.InputError, match="back_transform"):
        pk.glm(f"{response} ~ care", DATA).marginal_means("care", back_transform=True)


def test_a_logarithmic_figure_keeps_its_zeros_and_puts_the_points_behind():
    data = DATA.assign(count=DATA.y.astype(int), size=np.exp(DATA.x))
    ax = pk.glm("count ~ log(size)", data, "poisson").plot_effect("size", log="xy")
    band, *points = ax.collections
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert np.ptp(np.diff(np.log(ax.lines[0].get_xdata()))) < 1e-9
    drawn = np.concatenate([x.get_offsets()[:, 1] for x in points])
    assert (drawn > ax.get_ylim()[0]).sum() == len(data)
    assert max(x.zorder for x in points) < band.zorder < ax.lines[0].zorder
    with pytest.raises(pk.InputError, match="positive numbers"):
        pk.glm("y ~ x", data).plot_effect(log="x")
