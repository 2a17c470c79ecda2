"""`diagnose` finds correlation in time and space, and its advice runs."""

import re

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from correlated import autoregression, field, series, trial
from numpy.testing import assert_allclose
from phenokit.mixed.flips import _stretches


def advised(checks):
    return eval(re.search(r"residual=(pk\.\w+\(.*?\))", checks.verdict)[1])


def shapes(seed, rho):
    data = series(seed, sites=8).sort_values(["site", "year"])
    noise = autoregression(np.random.default_rng(seed), (8, 12, 6), rho).reshape(96, 6)
    return {name: data[name].to_numpy() for name in ("site", "year", "arm")} | {"shape": noise}


@pytest.mark.parametrize(
    ("first", "second", "formula", "options"),
    [
        (pk.lmm, pk.lmm, "y ~ x + year + (1 | site)", {}),
        (pk.lmm, pk.lmm, "y ~ x + (1 | year) + (1 | site)", {}),
        (pk.glm, pk.glmm, "y ~ x + year + site", {}),
        (pk.gam, pk.gam, "y ~ x + s(year) + s(site, bs='re')", {}),
        (pk.glmm, pk.glmm, "count ~ x + year + (1 | site)", {"family": "poisson"}),
    ],
)
def test_serial_correlation_is_found_and_the_advice_removes_it(first, second, formula, options):
    data = series(1, years=25, rho=0.8)
    data["count"] = np.random.default_rng(0).poisson(np.exp(3 + data["y"] / 2))
    checks = first(formula, data, **options).diagnose()
    assert "autocorrelation" in checks.problems
    assert "serial correlation along year within site" in checks.verdict
    assert ("glmm with residual=" in checks.verdict) == (first is pk.glm)
    assert advised(checks) == pk.ar1("year", "site")
    again = second(formula, data, residual=advised(checks), **options).diagnose()
    assert "autocorrelation" not in again.problems


def test_replicates_get_a_structure_that_takes_them():
    data = pd.concat([series(2, years=20, rho=0.8)] * 2, ignore_index=True)
    data["y"] += np.random.default_rng(0).normal(0, 0.5, len(data))
    given = advised(pk.lmm("y ~ x + year + (1 | site)", data).diagnose())
    assert given == pk.matern("year", nugget=True, within="site")
    assert pk.lmm("y ~ x + year + (1 | site)", data, residual=given).diagnose().ok


def test_a_field_is_found_by_its_names_or_where_the_user_looks():
    data = field(0, 200)
    assert (
        "spatial correlation over east and north"
        in pk.glm("y ~ x + east + north", data).diagnose().verdict
    )
    fit = pk.glm("y ~ x", data)
    assert "autocorrelation" not in fit.diagnose().problems
    checks = fit.diagnose(along=["east", "north"])
    assert pk.lmm("y ~ x", data, residual=advised(checks)).diagnose().ok
    table = checks.variogram()
    assert table["semivariance"].iloc[0] < 0.6 < table["semivariance"].iloc[-1]
    assert_allclose(checks.plot(kind="variogram").lines[-1].get_ydata(), table["semivariance"])
    assert len(checks.figure().axes) == 5
    with pytest.raises(pk.InputError, match="along="):
        checks.autocorrelation()
    with pytest.raises(pk.InputError, match="within= needs"):
        fit.diagnose(within="observer")


def test_each_field_of_a_trial_and_a_categorical_year_are_looked_along():
    data = trial(0, 14, 12)
    for along in (None, ["column", "row"]):
        checks = pk.lmm("y ~ place + x + row + column + (1 | line)", data).diagnose(along=along)
        assert advised(checks) == pk.ar1(["column", "row"], "place", nugget=True)
    data = series(1, years=25, rho=0.8).astype({"year": "category"})
    assert advised(pk.lmm("y ~ x + year + (1 | site)", data).diagnose()) == pk.ar1("year", "site")


def test_the_autocorrelation_is_that_of_the_residuals():
    data = series(3, sites=1, years=400, rho=0.7).sort_values("year")
    checks = pk.glm("y ~ x", data).diagnose(along="year")
    scores = checks.residuals["normal"].to_numpy()
    scores = (scores - scores.mean()) / scores.std()
    expected = [np.mean(scores[lag:] * scores[:-lag]) for lag in range(1, 21)]
    assert_allclose(checks.autocorrelation()["correlation"], expected, atol=1e-10)
    assert_allclose(checks.plot(kind="autocorrelation").lines[-1].get_ydata(), expected, atol=1e-10)


def test_independent_residuals_seldom_fail_even_if_unequal():
    def p(seed):
        data = series(seed, sites=6, years=10, rho=0)
        data["y"] += data["noise"] * (data["year"] - 2000) / 3
        return (
            pk.lmm("y ~ x + year + (1 | site)", data).diagnose().table.loc["autocorrelation", "p"]
        )

    assert np.mean([p(seed) <= 0.05 for seed in range(60)]) < 0.1


def test_few_series_are_cut_into_stretches_that_stay_within_them():
    assert list(_stretches(np.array([12, 24, 36, 48]))) == list(range(0, 48, 6))
    assert list(_stretches(np.array([1, 4]))) == [0, 1, 2, 3]
    assert len(_stretches(np.array([10_000]))) == 100


def test_many_responses_are_checked_together_and_tested_after_whitening():
    formula, data = "shape ~ year + arm + (1 | site)", shapes(0, 0.8)
    checks = pk.lmm(formula, data).diagnose()
    assert checks.problems == ("autocorrelation",)
    assert len(checks.figure().axes) == 1
    assert pk.lmm(formula, shapes(0, 0)).diagnose().ok
    assert "lmm with residual=" in pk.lm("shape ~ year + site", data).diagnose().verdict
    assert pk.lm("shape ~ year + site", shapes(0, 0)).diagnose().ok
    fit = pk.lmm(formula, data, residual=advised(checks))
    assert fit.diagnose().ok
    assert_allclose(fit.correlation_parameters["estimate"], 0.8, atol=0.1)
    last = (data["site"] == "s0") & (data["year"] == 2011)
    assert_allclose(fit.predict({"site": "s0", "arm": "a", "year": 2011}), data["shape"][last])

    def p(seed, **options):
        return (
            pk.lmm(formula, shapes(seed, 0.8), **options).anova(permutations=39).table["p"]["year"]
        )

    assert np.mean([p(seed) <= 0.05 for seed in range(12)]) > 0.7
    assert np.mean([p(seed, residual=advised(checks)) <= 0.05 for seed in range(30)]) < 0.15
