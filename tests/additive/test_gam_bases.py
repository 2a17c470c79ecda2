"""The bases ts, cp, gp, sz and t2, and `exclude=`, against mgcv on simulated data."""

from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parent / "mgcv"
DATA = pd.read_csv(FOLDER / "data.csv")
NEW = DATA[:6].assign(x=[-0.2, 3.2, *DATA["x"][2:6]])
CASES = list(pd.read_csv(FOLDER / "fits.csv", dtype=str, keep_default_na=False).itertuples())
# Here mgcv's fit depends on an arbitrary basis of the unpenalised functions.
ARBITRARY = {("y ~ t2(x, z)", "FALSE"), ('y ~ t2(x, z, bs="tp")', "TRUE")}


def numbers(text):
    return np.array(text.split(), float)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.formula)
def test_mgcvs_fit(case):
    given = (x.split(" ", 1) for x in case.knots.split(";") if x)
    options = {"knots": {name: numbers(x) for name, x in given}, "select": case.select == "TRUE"}
    fit = pk.gam(case.formula, DATA, case.family, like_r=True, **options)
    tolerance = 0.04 if (case.formula, case.select) in ARBITRARY else 1e-4
    whole, without = (fit.predict(NEW, True, scale="link", exclude=x) for x in ([], case.excluded))
    assert fit.converged
    assert_allclose(fit.smooths["edf"], numbers(case.edf), atol=5 * tolerance)
    if (case.formula, case.select) not in ARBITRARY:
        assert_allclose(fit.smooths["p"], numbers(case.p), atol=tolerance)
    for ours, theirs in (
        (whole["fit"], case.fit),
        (whole["se"], case.se),
        (without["fit"], case.fit_without),
        (without["se"], case.se_without),
        (fit.predict_terms(NEW).iloc[:, -1], case.term),
    ):
        assert_allclose(ours, numbers(theirs), atol=tolerance)


def test_a_t2_does_not_depend_on_the_direction_of_its_variables():
    fits = [pk.gam("y ~ t2(x, z)", data) for data in (DATA, DATA.assign(x=5 - 7 * DATA["x"]))]
    assert_allclose(fits[0].fitted, fits[1].fitted, atol=1e-5)


def test_sz_converges_where_its_levels_have_no_curves():
    rng, formula = np.random.default_rng(0), 'y ~ s(x, bs="cr") + s(x, f, bs="sz", k=5, xt="cr")'
    fits = [pk.gam(formula, DATA.assign(y=rng.normal(DATA["x"]))) for _ in range(25)]
    assert all(fit.converged for fit in fits)


@pytest.mark.parametrize("by", ["", ", by=z"])
def test_the_curves_of_sz_sum_to_zero(by):
    fit = pk.gam(f'y ~ s(x) + s(f, x, bs="sz", k=6{by})', DATA)
    curves = [fit.predict_terms(NEW.assign(f=level)).iloc[:, -1] for level in "abc"]
    assert np.abs(curves).max() > 0.1
    assert_allclose(sum(curves), 0, atol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        'y ~ s(time, k=5) + s(species, bs="mrf")',
        'y ~ s(time, k=5) + s(species, bs="mrf", k=4)',
        'y ~ s(time, k=5) + te(time, species, k=[4, "full"])',
        'y ~ s(time, k=5) + te(time, species, k=[12, "full"])',
        'y ~ s(time, k=5) + s(species) + ti(time, species, k=[4, "full"])',
        "y ~ s(species) + te(time, species, k=[4, 4]) + (1 | site)",
    ],
)
def test_tips_at_zero_distance_are_one_tip(formula):
    twins = pk.Tree.from_newick(
        "(((a:0,b:0,u:0):1,c:1):1,((d:1,(e:0,v:0):1):0.5,(f:1,g:1):0.5):0.5);"
    )
    merged = pk.Tree.from_newick("((a:1,c:1):1,((d:1,e:1):0.5,(f:1,g:1):0.5):0.5);")
    data = pk.simulate_trends(twins, 15, unobserved=["u", "v", "g"], forecast=2, seed=1)
    data["site"] = np.arange(len(data)) % 4
    fit = pk.gam(formula, data, tree=twins)
    renamed = data.assign(species=data["species"].replace({"b": "a", "u": "a", "v": "e"}))
    other = pk.gam(formula, renamed, tree=merged)
    assert_allclose(fit.predict(se=True), other.predict(se=True), atol=1e-6)
    assert_allclose(fit.smooths, other.smooths, atol=1e-6)
    draws = fit.sample(3, {"species": ["a", "b", "u"], "time": [15] * 3, "site": [0] * 3})
    assert_allclose(draws, np.tile(draws.iloc[0], (3, 1)))
