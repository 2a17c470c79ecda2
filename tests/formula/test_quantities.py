"""Dates and percentages are covariates, and no amount becomes a factor unasked."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose

STEPS = np.arange(72) % 24
DATES = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(STEPS, "D"))
DAYS = 18687.0 + STEPS
BASE = pd.DataFrame({"g": np.repeat(list("abcdef"), 12)})
BASE["y"] = np.random.default_rng(0).normal(0.1 * STEPS + np.repeat([0, 2, 1, 4, 3, 1], 12))
FORMS = {
    "datetime": (DATES, DAYS),
    "zoned": (DATES.dt.tz_localize("UTC"), DAYS),
    "date": (DATES.dt.date, DAYS),
    "period": (DATES.dt.to_period("D"), DAYS),
    "iso": (DATES.dt.strftime("%Y-%m-%d"), DAYS),
    "day first": (DATES.dt.strftime("%d/%m/%Y"), DAYS),
    "duration": (DATES - DATES[0], STEPS * 1.0),
    "percent": ([f"{step}%" for step in STEPS], STEPS / 100),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("term", ["x", "poly(x, 2)"])
def test_a_quantity_fits_as_its_number(form, term):
    found, expected = (pk.lm(f"y ~ {term}", BASE.assign(x=x)).coef for x in FORMS[form])
    assert_allclose(found, expected)


@pytest.mark.parametrize("form", ["datetime", "iso", "percent"])
@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (lambda *given: pk.glm(*given, "gaussian"), "y ~ x + g"),
        (pk.lmm, "y ~ x + (1 | g)"),
        (pk.gam, "y ~ s(x, k=5) + g"),
        (pk.gam, 'y ~ s(x, g, bs="fs", k=4)'),
    ],
)
def test_every_model_predicts_and_averages_over_a_quantity(form, model, formula):
    data, numeric = (BASE.assign(x=x) for x in FORMS[form])
    fit, plain = model(formula, data), model(formula, numeric)
    assert_allclose(fit.predict(data[:5]), plain.predict(numeric[:5]))
    at, at_number = ({"x": frame["x"][3]} for frame in (data, numeric))
    assert_allclose(
        fit.marginal_means("x", at=at).table, plain.marginal_means("x", at=at_number).table
    )


def test_an_effect_of_dates_is_drawn_against_dates():
    ax = pk.glm("y ~ x", BASE.assign(x=DATES), "gaussian").plot_effect("x")
    assert_allclose(ax.lines[0].get_xdata()[[0, -1]], DAYS[[0, 23]])
    ax.figure.draw_without_rendering()
    assert "2021" in ax.xaxis.get_offset_text().get_text()


def test_a_date_is_a_factor_when_asked_and_compares_with_text():
    data = BASE.assign(x=DATES)
    fit = pk.glm("y ~ C(x)", data, "gaussian")
    assert (fit.coef.index[1], len(fit.marginal_means("x").table)) == ("C(x)2021-03-02", 24)
    assert_allclose(fit.predict({"x": ["2021-03-02"]}), fit.predict(data[1:2]))
    found = pk.lm('y ~ I(x > "2021-03-10")', data).coef
    assert_allclose(found, pk.lm("y ~ late", BASE.assign(late=STEPS > 9)).coef)


@pytest.mark.parametrize(
    "spell",
    [
        "{:02d}".format,
        "{:02d}:30".format,
        "{},500".format,
        "1,{:03d},000".format,
        "{} mm".format,
        "{:02d}/03/21".format,
        lambda step: f"2021-{step % 12 + 1:02d}",
        lambda step: f"0{step % 9 + 1}/03/2021",
        lambda step: f"2021-03-{step:02d}" if step > 1 else "unknown",
        lambda step: f"{step}%" if step > 1 else "trace",
        lambda step: f"{step}%" if step % 2 else str(step),
    ],
)
def test_amounts_held_as_text_are_no_factor_unasked(spell):
    data = BASE.assign(x=[spell(step + 1) for step in STEPS])
    with pytest.raises(pk.InputError, match=r"C\("):
        pk.lm("y ~ x", data)
    assert len(pk.lm("y ~ C(x)", data).coef) == data["x"].nunique()


def test_padded_amounts_become_numbers_as_the_error_says():
    found = pk.lm("y ~ I(+x)", BASE.assign(x=[f"{step:02d}" for step in STEPS])).coef
    assert_allclose(found, pk.lm("y ~ x", BASE.assign(x=STEPS)).coef)


@pytest.mark.parametrize(
    "levels",
    [
        ["control", "10%", "50%"],
        ["1", "2", "3"],
        ["5 mg", "10 mg", "20 mg"],
        ["1:1", "1:10", "1:50"],
    ],
)
def test_treatments_stay_factors(levels):
    fit = pk.glm("y ~ x", BASE.assign(x=levels * 24), "gaussian")
    assert_allclose(fit.predict({"x": levels[1:2]}), BASE["y"][1::3].mean())
