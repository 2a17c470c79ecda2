"""Correlated and unequal residuals of Gaussian models, against dense algebra."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from correlated import correlation, field, gls, same, series, trial
from numpy.testing import assert_allclose
from scipy.optimize import minimize

XY, PLOT = ["east", "north"], ["row", "column"]
YEARS, NOISY = pk.ar1("year", "site"), pk.ar1("year", "site", nugget=True)
CASES = {
    "gaps": (series(0, kept=0.8), [], YEARS, {}),
    "negative": (series(1, rho=-0.6, nugget=0.2), ["site"], NOISY, {}),
    "nugget": (series(2, rho=0.8, nugget=0.3, kept=0.9), ["site"], NOISY, {"reml": False}),
    "irregular": (series(3), ["site"], pk.ar1("day", "site"), {"weights": "w"}),
    "crossed": (series(4, kept=0.9), ["site", "observer"], YEARS, {"dispersion": "~ arm + x"}),
    "by": (series(5), ["observer"], pk.ar1("year", "site", by="arm"), {}),
    "unequal": (series(6), ["site", "observer"], None, {"dispersion": "~ 0 + arm"}),
    "grid": (trial(0), ["line"], pk.ar1("row") * pk.ar1("column", "place"), {}),
    "holes": (trial(1, kept=0.85), ["line"], pk.ar1(PLOT, by="place"), {"dispersion": "~ place"}),
    "units": (trial(2), ["line"], pk.ar1(PLOT, "place", nugget=True), {}),
    "exponential": (field(0), ["observer"], pk.matern(XY, nugget=True), {}),
    "smooth": (field(1, smoothness=1.5, nugget=0), [], pk.matern(XY, 1.5), {}),
    "gaussian": (field(2, smoothness=2.5), [], pk.matern(XY, np.inf, True), {"reml": False}),
    "all neighbours": (field(4, 60), ["observer"], pk.matern(XY, 2.5, True, neighbours=59), {}),
}


def formula(groups):
    return "y ~ x" + "".join(f" + (1 | {g})" for g in groups)


def design(data):
    return np.column_stack([np.ones(len(data)), data["x"]])


def spreads(fit, data, options):
    sd = (
        fit.predict(data, part="dispersion", random=False) if "dispersion" in options else fit.sigma
    )
    return np.asarray(sd) / np.sqrt(
        data["w"].to_numpy() if "weights" in options else np.ones(len(data))
    )


def covariance(fit, case, new=None, changes=None):
    """Among the fitted rows, or between new ones and those."""
    data, groups, given, options = CASES[case]
    rows, variances = data if new is None else new, fit.variances["variance"].droplevel(1)
    estimates = fit.correlation_parameters["estimate"].droplevel(0).to_dict()
    for name, factor in (changes or {}).items():
        (estimates if name in estimates else variances)[name] *= factor
    own = np.eye(len(rows), len(data)) * (new is None)
    if given:
        own = correlation(given, estimates, rows, None if new is None else data)
    own = own * np.outer(spreads(fit, rows, options), spreads(fit, data, options))
    return own + sum(variances[g] * same(rows[g], data[g]) for g in groups)


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    data, groups, given, options = CASES[request.param]
    return request.param, pk.lmm(formula(groups), data, residual=given, **options)


def test_the_fit_is_the_maximum_of_the_dense_likelihood(fitted):
    case, fit = fitted
    data, groups = CASES[case][:2]
    y, x = data["y"].to_numpy(), design(data)
    loglik, beta, errors = gls(y, x, covariance(fit, case), fit.reml)
    assert fit.converged
    assert_allclose(fit.loglik, loglik, atol=2e-4 if case == "smooth" else 1e-6)
    assert_allclose(fit.coef["estimate"], beta, atol=1e-6)
    assert_allclose(fit.vcov, errors, rtol=1e-5, atol=1e-9)
    for name in [*groups, *fit.correlation_parameters.index.get_level_values(1)]:
        for factor in (1 - 1e-5, 1 + 1e-5) if "day" in name else (0.998, 1.002):
            moved = covariance(fit, case, changes={name: factor})
            assert gls(y, x, moved, fit.reml)[0] <= loglik + 1e-8


def test_predictions_are_universal_kriging(fitted):
    case, fit = fitted
    data, groups, given, options = CASES[case]
    new = data.iloc[:14].assign(x=np.linspace(-1, 1, 14))
    for name in given.axes if given else ():
        new[name] += np.arange(-7, 7) * {"east": 0.02, "north": 0.02, "day": 200}.get(name, 1)
    for name in {"site", "line", "observer"} & set(new):
        new.loc[[0, 5], name] = "unseen"
    x, whole, across = design(data), covariance(fit, case), covariance(fit, case, new)
    _, beta, errors = gls(data["y"].to_numpy(), x, whole, True)
    weights = np.linalg.solve(whole, across.T).T
    left, noise = design(new) - weights @ x, spreads(fit, new, options) ** 2
    prior = noise + sum(fit.variances.loc[g, "variance"].item() for g in groups)
    variance = prior - (weights * across).sum(axis=1) + (left @ errors * left).sum(axis=1)
    found = fit.predict(new, interval="prediction")
    assert_allclose(found["fit"], design(new) @ beta + weights @ (data["y"] - x @ beta), atol=1e-5)
    assert_allclose(found["se_response"] ** 2, variance, atol=1e-6)
    assert_allclose(fit.predict(new, random=False), design(new) @ beta, atol=1e-6)


def test_effects_leverage_and_draws_follow_the_dense_model(fitted):
    case, fit = fitted
    data, groups = CASES[case][:2]
    x, whole = design(data), covariance(fit, case)
    inverse = np.linalg.inv(whole)
    projection = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    variances = fit.variances["variance"].droplevel(1)
    residual = whole - sum(variances[g] * same(data[g], data[g]) for g in groups)
    assert_allclose(fit.residuals, residual @ projection @ data["y"], atol=1e-5)
    assert_allclose(fit.predict(), fit.fitted)
    assert_allclose(fit.leverage, 1 - np.diag(residual @ projection), atol=1e-5)
    for g in groups:
        z = variances[g] * same(fit.random_effects[g].index, data[g])
        left = variances[g] - (z @ inverse * z).sum(axis=1)
        assert_allclose(fit.random_effects_sd[g].iloc[:, 0] ** 2, left, atol=1e-7)
    drawn = np.cov(fit.simulate(3000).to_numpy())
    assert np.abs(drawn - whole).max() < 0.15 * whole.max()


def test_every_way_in_gives_one_fit(fitted):
    case, fit = fitted
    data, groups, given, options = CASES[case]
    options = {name: x for name, x in options.items() if name != "reml"} | {"residual": given}
    shuffled = pk.lmm(formula(groups), data.sample(frac=1, random_state=1), fit.reml, **options)
    general = pk.glmm(formula(groups), data, **options)
    additive = pk.gam(formula(groups), data, method="REML" if fit.reml else "ML", **options)
    assert_allclose([shuffled.loglik, additive.loglik], fit.loglik, atol=1e-6)
    assert_allclose(general.loglik, fit.refit(reml=False).loglik, atol=1e-6)
    new = data.iloc[:5].assign(x=0.0)
    assert_allclose(additive.predict(new), fit.predict(new), atol=1e-3)
    assert_allclose(additive.leverage, fit.leverage, atol=1e-2)
    assert_allclose(general.coef["se"].iloc[1], fit.coef["se"].iloc[1], rtol=0.06)


def test_a_fit_saves_pickles_and_prints(fitted, tmp_path):
    case, fit = fitted
    data, groups, given, options = CASES[case]
    options = {name: x for name, x in options.items() if name != "reml"} | {"residual": given}
    others = (kind(formula(groups), data, **options) for kind in (pk.glmm, pk.gam))
    for own in (fit, *others):
        own.save(tmp_path / "fit")
        for again in (pk.load(tmp_path / "fit"), pickle.loads(pickle.dumps(own))):
            assert repr(again) == repr(own)
            pd.testing.assert_frame_equal(
                again.predict(data[:9], True), own.predict(data[:9], True)
            )
    assert ("nugget" in repr(fit)) == bool(given)
    assert ("approximated from 59 nearest" in repr(fit)) == (case == "all neighbours")


def test_limits_are_where_the_dense_profile_falls():
    data = series(0, kept=0.8)
    fit, y, x = pk.lmm("y ~ x", data, residual=YEARS), data["y"].to_numpy(), design(data)
    for rho in fit.variance_intervals().loc["correlation(year) | Residual", ["lower", "upper"]]:
        own = correlation(YEARS, {"correlation(year)": rho}, data)
        best = minimize(lambda v, own=own: -gls(y, x, own * np.exp(v), True)[0], [0.0])
        assert_allclose(2 * (fit.loglik + best.fun), 3.841459, atol=1e-3)
    general = pk.glmm("y ~ x", data, residual=YEARS).variance_intervals()
    assert_allclose(
        general[["lower", "upper"]], fit.variance_intervals()[["lower", "upper"]][1:], atol=0.01
    )


def test_a_model_of_the_dispersion_is_that_of_glmm():
    data = series(7)
    data["y"] += data["noise"] * np.exp(data["x"])
    fit = pk.lmm("y ~ x + (1 | site)", data, False, dispersion="~ x + arm")
    general = pk.glmm("y ~ x + (1 | site)", data, dispersion="~ x + arm", like_r=True)
    assert_allclose(fit.loglik, general.loglik, atol=1e-7)
    assert_allclose(
        fit.dispersion_coef[["estimate", "se"]],
        general.dispersion_coef[["estimate", "se"]],
        rtol=1e-3,
    )
    alone = pk.lmm("y ~ 0 + arm", data, dispersion="~ arm")
    groups = data.groupby("arm")["y"]
    assert_allclose(alone.coef["se"], groups.sem(), rtol=1e-5)
    assert_allclose(alone.coef["df"], groups.size() - 1, rtol=1e-3)


def test_correlated_slopes_and_smooths_are_fitted_beside_it():
    data = series(8, sites=16)
    data["y"] += np.sin(2 * data["x"]) + data["x"] * data["site"].str[1:].astype(int) / 8
    fit = pk.lmm("y ~ x + (x | site) + (1 + w | observer)", data, residual=YEARS)
    whole = fit.sigma**2 * correlation(
        YEARS, fit.correlation_parameters["estimate"].droplevel(0), data
    )
    for group, slope in (("site", "x"), ("observer", "w")):
        z = np.column_stack([np.ones(len(data)), data[slope]])
        whole += z @ fit.covariances[group].to_numpy() @ z.T * same(data[group], data[group])
    assert_allclose(fit.loglik, gls(data["y"].to_numpy(), design(data), whole, True)[0], atol=1e-7)
    for method in ("REML", "ML"):
        # The same model twice: with a latent effect, the noise is the nugget.
        model, data = (
            "y ~ s(x) + arm + (1 | site)",
            data.assign(y=data["y"] + np.cos(data.index**2)),
        )
        direct = pk.gam(model, data, residual=NOISY, method=method)
        latent = pk.gam(f"{model} + (1 | site:year)", data, cov={"site:year": YEARS}, method=method)
        assert_allclose(direct.loglik, latent.loglik, atol=1e-5)
        assert_allclose(direct.smooths["edf"], latent.smooths["edf"], atol=1e-2)
        assert_allclose(direct.coef[["estimate", "se"]], latent.coef[["estimate", "se"]], atol=1e-3)
        new = data[:6].assign(year=2012)
        assert_allclose(
            direct.predict(new, True)[["fit", "se"]],
            latent.predict(new, True)[["fit", "se"]],
            rtol=0.1,
        )


@pytest.mark.parametrize("kind", [pk.lmm, pk.glmm, pk.gam])
@pytest.mark.parametrize("terms", ["", " + (1 | site)"])
def test_a_fit_answers_all_that_others_do(kind, terms):
    data = series(12)
    fit = kind("y ~ x + arm" + terms, data, residual=YEARS)
    assert fit.anova().table.loc["x", "p"] < 1e-6
    assert (fit.confint().loc["x"] - 0.5).prod() < 0
    assert len(fit.marginal_means("arm").table) == 2
    assert fit.diagnose().ok
    plain = (kind if terms else pk.glm)("y ~ x + arm" + terms, data)
    assert pk.compare_models(plain, fit).table["delta_aic"].iloc[0] > 10
    forecasts = [x.cross_validate(time="year").crps for x in (fit, plain)]
    assert forecasts[0] < forecasts[1]
    if kind is not pk.gam:
        assert fit.random_tests().table.loc["Residual (ar1)", "p"] < 1e-4
        assert len(fit.repeatability()) == bool(terms)
        assert 0 < fit.r2["marginal"] <= fit.r2["conditional"] + 1e-12
    if kind is pk.lmm:
        assert fit.anova(statistic="lr").table.loc["x", "p"] < 1e-6
        assert fit.anova(permutations=99).table.loc["x", "p"] == 0.01
        assert len(fit.relative_cholesky) == bool(terms)
    assert fit.plot_effect("x").lines


def test_units_and_dates_change_only_the_parameters_units():
    data = series(10)
    fit = pk.lmm("y ~ x", data, residual=YEARS)
    rho = fit.correlation_parameters["estimate"].item()
    weeks = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * (data["year"] - 2000), "D")
    ranked = pd.Categorical(data["year"].astype(str), ordered=True)
    for times, step in ((weeks, 7), (weeks.astype(str), 7), (data["year"] / 10, 0.1), (ranked, 1)):
        other = pk.lmm("y ~ x", data.assign(year=times), residual=YEARS)
        assert_allclose(other.loglik, fit.loglik, atol=1e-8)
        assert_allclose(other.correlation_parameters["estimate"] ** step, rho, rtol=1e-6)
    data = field(4)
    plane = pk.lmm("y ~ x", data, residual=pk.matern(XY, nugget=True))
    degrees = data.assign(east=179.9 + data["east"] / 5, north=60 + data["north"] / 10)
    degrees["east"] = (degrees["east"] + 180) % 360 - 180
    globe = pk.lmm("y ~ x", degrees, residual=pk.matern(XY, nugget=True, geographic=True))
    ratio = globe.correlation_parameters / plane.correlation_parameters
    assert_allclose(ratio["estimate"], [11.12, 1], rtol=0.01)


def test_a_large_field_is_approximated_closely_and_says_so():
    data = field(5, 700, 0.1, 1.5)
    exact, near = (
        pk.lmm("y ~ x", data, residual=pk.matern(XY, 1.5, True, neighbours=m)) for m in (None, 20)
    )
    assert "approximated" in repr(near)
    assert "approximated" not in repr(exact)
    assert abs(exact.loglik - near.loglik) < 3
    assert_allclose(near.correlation_parameters, exact.correlation_parameters, rtol=0.05)
    shuffled = pk.lmm("y ~ x", data[::-1], residual=pk.matern(XY, 1.5, True, neighbours=20))
    assert_allclose(shuffled.loglik, near.loglik, atol=1e-7)
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.uniform(size=(2700, 2)), columns=XY)
    truth = np.sin(6 * wide["east"]) * np.cos(5 * wide["north"])
    wide["y"] = truth + rng.normal(0, 0.3, 2700)
    fit = pk.lmm("y ~ 1", wide[:2600], residual=pk.matern(XY, 2.5, True))
    found = fit.predict(wide[2600:], se=True)
    assert "from 20 nearest neighbours" in repr(fit)
    assert found["se"].mean() < 0.06
    assert truth[2600:].between(found["lower"], found["upper"]).mean() > 0.85


def test_a_long_series_is_forecast_from_its_end():
    data = series(11, sites=1, years=1500, rho=0.95, nugget=0.5)
    fit = pk.lmm("y ~ x", data, residual=pk.ar1("year", nugget=True))
    new = pd.DataFrame({"year": [1990, 2700, 3499, 3500, 3510, 9000], "x": 0.0})
    given, estimates = (
        pk.ar1("year", nugget=True),
        fit.correlation_parameters["estimate"].droplevel(0),
    )
    solved = np.linalg.solve(correlation(given, estimates, data), fit.residuals)
    expected = fit.coef["estimate"].iloc[0] + correlation(given, estimates, new, data) @ solved
    assert_allclose(fit.predict(new), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: pk.lmm("y ~ x", d, residual=pk.ar1("year")), "repeated at year 2000.*within="),
        (
            lambda d: pk.glmm("count ~ x", d, "poisson", residual=pk.ar1("year", "arm", True)),
            "arm a, year 2000",
        ),
        (lambda d: pk.lmm("y ~ x", d, residual=pk.matern(["year", "arm"])), "'arm'"),
        (
            lambda d: pk.lmm("y ~ x", d, residual=pk.matern("year")),
            "two rows lie at year 2000.*nugget=True",
        ),
        (lambda d: pk.lmm("y ~ x", d, residual=pk.ar1("yaer", "site")), "year"),
        (lambda d: pk.lmm("y ~ x", d, residual=pk.ar1("year", "x")), "no series has two"),
        (lambda d: pk.lmm("y ~ x", d, residual="year"), "must be pk.ar1"),
        (
            lambda d: pk.lmm("y ~ x", d[d.year < 2002], residual=NOISY),
            "correlation from the nugget",
        ),
        (
            lambda d: pk.lmm("y ~ (1 | site)", d[d.year < 2002], residual=YEARS),
            "among the levels of site",
        ),
        (lambda d: pk.lmm("y ~ x", d, dispersion="~ 0 + x"), "needs an intercept"),
        (lambda d: pk.lmm("y ~ x", d, dispersion="~ (1 | site)"), "only glmm"),
        (lambda d: pk.lmm("y ~ (1 | site)", d, cov=pk.ar1("year")), "varies within one"),
        (lambda d: pk.lmm("y ~ x", d, residual=YEARS).predict({"x": [0]}), "random=False"),
        (
            lambda d: pk.lmm("y ~ x + (1 | observer)", d, residual=YEARS).anova(permutations=9),
            "observer a fixed",
        ),
        (lambda d: pk.glmm("count ~ x", d, "poisson", residual=YEARS, quadrature=5), "quadrature"),
        (
            lambda d: pk.lmm(
                "y ~ x", d[(d.site != "s0") | (d.year == 2000)], residual=pk.ar1("year", by="site")
            ),
            "site 's0' has no two",
        ),
        (
            lambda d: pk.glmm("count ~ x", d[d.year < 2002], "poisson", residual=NOISY),
            "from the nugget",
        ),
        (lambda d: pk.lm("y ~ x", d, cov=YEARS), "use lmm with residual="),
        (lambda d: pk.matern(XY, 1), "smoothness"),
        (lambda d: pk.ar1("year", "year"), "both a coordinate and a group"),
        (lambda d: pk.ar1("row") * pk.matern(XY), "only ar1"),
        (lambda d: pk.matern(["lat", "lon"], geographic=True), "longitude first"),
    ],
)
def test_faults_are_named(call, message):
    with pytest.raises(pk.InputError, match=message):
        call(series(0))


def test_new_times_are_read_as_the_fitted_ones_were():
    data = series(2, rho=-0.7)
    visits = [f"v{year}" for year in range(2000, 2014)]
    labelled = data.assign(year=pd.Categorical("v" + data["year"].astype(str), visits, True))
    plain, ranked = (pk.lmm("y ~ 1", x, residual=YEARS) for x in (data, labelled))
    expected = plain.predict({"site": "s1", "year": [2011, 2013]})
    for times in (["v2011", "v2013"], pd.Categorical(["v2011", "v2013"], ordered=True)):
        assert_allclose(ranked.predict({"site": "s1", "year": times}), expected)
    dated = pk.lmm(
        "y ~ 1",
        data.assign(year=pd.to_datetime(data["year"].astype(str), format="%Y")),
        residual=YEARS,
    )
    for fit, time, message in (
        (ranked, "v9", "v9"),
        (dated, 2020, "held dates"),
        (plain, 2008.5, "negative"),
    ):
        with pytest.raises(pk.InputError, match=message):
            fit.predict({"site": "s1", "year": time})


def test_a_random_walk_is_announced_and_a_second_peak_is_found():
    with pytest.warns(pk.DataWarning, match="random walk"):
        fit = pk.lmm(
            "y ~ x + (1 | site) + (1 | year)", series(39, 8, 10, 0), cov={"year": pk.ar1("year")}
        )
    assert "random walk" in repr(fit)
    data = series(9, 5, 12, rho=0.9, nugget=0.6)
    given = NOISY, pk.matern("year", within="site", nugget=True)
    signed, positive = (pk.lmm("noise ~ x", data, residual=x).loglik for x in given)
    assert signed > positive - 1e-5


def test_many_responses_are_forecast_as_one_is(tmp_path):
    data = series(3, years=20).eval("y = y + 2 * sin(year / 3)").eval("z = 2 * y")
    new = {"x": 0, "site": "s1", "year": [2020, 2021], "w": [0.5, 2], "arm": "a"}
    for options in (
        {"cov": {"year": pk.ar1("year")}},
        {"residual": YEARS, "weights": "w", "dispersion": "~ arm"},
    ):
        one, both = (pk.lmm(f"{y} ~ x + (1 | year)", data, **options) for y in ("y", "y + z"))
        both.save(tmp_path / "fit")
        assert_allclose(pk.load(tmp_path / "fit").predict(new)["y"], one.predict(new), atol=1e-4)
        assert_allclose(both.correlation_parameters, one.correlation_parameters, atol=1e-4)


def test_rows_without_a_time_are_dropped_and_a_description_is_its_own_call():
    data = series(0)
    with pytest.warns(pk.DataWarning, match="1 row dropped"):
        fit = pk.lmm("y ~ x", data.assign(year=data["year"].where(data.index != 3)), residual=YEARS)
    assert_allclose(fit.loglik, pk.lmm("y ~ x", data.drop(3), residual=YEARS).loglik)
    for _, _, given, _ in CASES.values():
        assert eval(repr(given)) == given
