import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.family import Responses, Rows, as_family
from phenokit.formula import columns
from regression_cases import counts, quietly
from scipy import optimize, stats


@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "lognormal",
        "gamma",
        "negative_binomial",
        "nbinom1",
        "com_poisson",
        "beta_binomial",
        "beta",
        "ordered_beta",
        "tweedie",
    ],
)
def test_recovers_the_mean_and_the_dispersion(name):
    x, family = np.random.default_rng(1).normal(size=1200), as_family(name)
    size = np.full(len(x), 12.0 if name == "beta_binomial" else 1.0)
    rows = Rows.of(family, 0.7 + 0.4 * x, 0.3 - 0.5 * x, 0, -1, 2, responses=Responses(x, size))
    fit = pk.glm(
        "y ~ x", {"y": rows.simulate(1, 1)[0], "x": x}, name, dispersion="~ x", weights=size
    )
    table = fit.table
    assert fit.converged
    assert (np.abs(table["estimate"] - [0.7, 0.4, 0.3, -0.5]) < 3.5 * table["se"]).all()


def test_a_variance_that_is_linear_in_a_predictor():
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 10, 300)
    y = rng.normal(2 + x, np.sqrt(1 + 2 * x))
    fit = pk.glm("y ~ x", {"x": x, "y": y}, dispersion="~ x", dispersion_link="identity")

    def loss(p):
        return -stats.norm.logpdf(y, p[0] + p[1] * x, np.sqrt(p[2] + p[3] * x)).sum()

    slow = optimize.minimize(
        loss,
        [2, 1, 1, 2],
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-12, "maxfev": 5000},
    )
    assert_allclose(fit.table["estimate"], slow.x, 1e-5)
    assert fit.loglik == pytest.approx(-slow.fun)


def test_a_quasi_likelihood_takes_a_dispersion_formula():
    data = counts(theta=2)
    plain, constant = (pk.glm("y ~ g", data, "quasipoisson", dispersion=x) for x in (None, "~ 1"))
    assert_allclose(constant.coef, plain.coef, 1e-7)
    assert constant.parameters.loc["phi", "estimate"] == pytest.approx(plain.dispersion)
    by_group = pk.glm("y ~ g", data, "quasipoisson", dispersion="~ g")
    expected = data.groupby("g")["y"].agg(lambda y: y.var(ddof=0) / y.mean()) * 200 / 197
    assert_allclose(by_group.predict({"g": list("abc")}, part="dispersion"), expected, 1e-6)
    assert np.isnan([plain.aic, plain.loglik]).all()


def test_the_lognormal_is_least_squares_on_logs_and_predicts_the_mean():
    data = counts().assign(y=lambda d: d.y + 0.5)
    fit, logged = pk.glm("y ~ x", data, "lognormal"), pk.glm("log(y) ~ x", data)
    assert_allclose(fit.coef, logged.coef, 1e-8)
    assert fit.loglik == pytest.approx(logged.loglik - np.log(data.y).sum())
    assert_allclose(fit.predict(data), np.exp(logged.fitted + logged.deviance / 400), 1e-9)


def test_a_hurdle_is_its_two_parts():
    data = counts(theta=1)
    both = pk.glm("y ~ x", data, "gamma", hurdle="~ x")
    zeros = pk.glm("I(y == 0) ~ x", data, "binomial")
    amounts = pk.glm("y ~ x", data[data.y > 0], "gamma", dispersion="~ 1")
    assert_allclose(both.zero_coef, zeros.coef, 1e-6)
    assert_allclose(both.coef, amounts.coef, 1e-6)
    assert_allclose(both.predict(data), (1 - zeros.fitted) * amounts.predict(data), 1e-7)
    assert_allclose(both.predict(data, part="conditional"), amounts.predict(data), 1e-7)


def test_every_form_of_a_binomial_response_agrees():
    data = counts().assign(dead=lambda d: d.y > 4, fate=lambda d: np.where(d.y > 4, "yes", "no"))
    grouped = data.groupby("g").agg(k=("dead", "sum"), n=("dead", "size")).reset_index()
    expected = pk.glm("dead ~ g", data, "binomial").coef
    assert_allclose(pk.glm("fate ~ g", data, "binomial").coef, expected, 1e-6)
    assert_allclose(pk.glm("k / n ~ g", grouped, "binomial", weights="n").coef, expected, 1e-6)
    counted = pk.glm("cbind(k, n - k) ~ g", grouped, "binomial")
    assert_allclose(counted.coef, expected, 1e-6)
    assert_allclose(counted.simulate(500).mean(axis=1), grouped.k, 0.05)


@pytest.mark.parametrize("terms", ["x + I(2 * x)", "I(x + 2000) + I((x + 2000)^2)"])
@pytest.mark.parametrize(("model", "more"), [(pk.glm, ""), (pk.glmm, " + (1 | g)")])
@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_rows_without_weight_are_fitted_beside_collinear_columns(terms, model, more):
    rows = np.arange(30)
    data = {"x": rows / 3, "y": rows // 4 + rows % 5 * 3, "g": rows % 5}
    fit = model(f"y ~ {terms}{more}", data, "poisson", weights=rows % 3)
    np.testing.assert_allclose(fit.fitted, fit.predict(data), 1e-7)


def test_a_scaled_response_is_scored_in_the_units_of_the_fit():
    data = pd.DataFrame({"x": np.arange(12.0), "y": np.arange(12.0) ** 2})
    scores = pk.glm("scale(y) ~ x", data).score(data[:4]).rows
    np.testing.assert_allclose(scores["observed"], ((data.y - data.y.mean()) / data.y.std())[:4])


def test_weights_are_frequencies_and_zero_weights_drop_rows():
    data = counts(theta=2).assign(w=np.arange(200) % 3)
    weighted = pk.glm("y ~ x", data, "nbinom1", weights="w")
    repeated = pk.glm("y ~ x", data.loc[data.index.repeat(data.w)].reset_index(), "nbinom1")
    assert_allclose(weighted.coef, repeated.coef, 1e-6)
    assert weighted.n_observations == (data.w > 0).sum()


def test_offsets_in_the_formula_or_beside_it():
    data = counts().assign(effort=lambda d: np.exp(d.z))
    inside = pk.glm("y ~ x + offset(log(effort))", data, "poisson")
    named, given = (pk.glm("y ~ x", data, "poisson", offset=x) for x in ("z", data.z.to_numpy()))
    assert_allclose(named.predict(data[:5]), inside.fitted[:5])
    assert_allclose(given.predict(data[:5], offset=data.z[:5]), inside.fitted[:5])
    with pytest.raises(pk.InputError, match="give offset="):
        given.predict(data[:5])


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gaussian"])
def test_units_origins_and_near_collinearity_change_nothing(family):
    data = counts(theta=3)
    plain = pk.glm("y ~ x + z", data, family)
    awkward = data.assign(x=1e9 + 1e3 * data.x, z=1e-12 * (data.x + 1e-4 * data.z))
    fit = pk.glm("y ~ x + z", awkward, family)
    assert_allclose(fit.predict(se=True), plain.predict(se=True), 1e-4, 1e-4)
    assert fit.coef.loc["z", "statistic"] == pytest.approx(plain.coef.loc["z", "statistic"], 1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize(
    "options",
    [
        {"link": "log"},
        {"dispersion": "~ x"},
        {"family": "quasipoisson"},
        {"family": "tweedie"},
        {"family": "gamma", "link": "inverse"},
    ],
)
def test_the_units_of_the_response_change_no_test(scale, options):
    data = counts().assign(y=lambda d: d.y * np.exp(d.z / 3) + (options.get("family") != "tweedie"))
    plain, scaled = (pk.glm("y ~ g", x, **options) for x in (data, data.assign(y=data.y * scale)))
    assert_allclose(scaled.coef["statistic"][1:], plain.coef["statistic"][1:], 1e-6)


def test_coded_factors_give_what_dense_ones_do(monkeypatch):
    rng = np.random.default_rng(3)
    data = counts(n=1500, theta=4).assign(
        site=rng.integers(40, size=1500), year=rng.integers(20, size=1500)
    )
    data["height"] = np.sin(data.site)
    formula = "y ~ height + C(site) + C(year) + g + x:C(site)"

    def results():
        fit = quietly(pk.glm, formula, data, "nbinom2", dispersion="~ C(year)")
        return fit, [
            fit.table,
            fit.predict(data[:9], se=True),
            fit.leverage,
            fit.contrasts("g").table,
            fit.anova().table,
        ]

    dense, expected = results()
    monkeypatch.setattr(columns, "SMALL_WORK", 0)
    sparse, found = results()
    assert len(sparse._estimation.likelihood.columns[0].blocks) == 3
    assert sparse.aliased == dense.aliased == ("C(site)39",)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 1e-5, 1e-7)


def test_a_long_column_is_copied_and_checked():
    x = np.tile([0.0, 1.0], 300_000)
    data = {"y": 2 + 2 * x, "x": x}
    fit = pk.glm("y ~ x", data, "poisson")
    x[-1] = np.inf
    assert_allclose(fit.ratios(method="wald")["ratio"], 2)
    assert fit.leverage.sum() == pytest.approx(2)
    with pytest.raises(pk.InputError, match="599999 is infinite"):
        pk.glm("y ~ x", data, "poisson")


def test_twenty_thousand_levels():
    site = np.arange(60_000) // 3
    y = 1 + np.random.default_rng(4).poisson(4, len(site))
    fit = pk.glm("y ~ 0 + C(site)", {"y": y, "site": site}, "poisson")
    totals = np.bincount(site, y)
    assert_allclose(fit.coef[["estimate", "se"]].T, [np.log(totals / 3), totals**-0.5], 1e-6, 1e-9)


def test_two_large_factors_with_aliased_levels_match_least_squares():
    rng = np.random.default_rng(5)
    # Three islands of levels that never meet alias two columns.
    island = np.arange(3000) % 3
    a, b = (rng.integers(count, size=3000) + count * island for count in (90, 80))
    y = rng.normal(size=3000)
    with pytest.warns(pk.DataWarning, match="aliased"):
        fit = pk.glm("y ~ C(a) + C(b)", {"y": y, "a": a, "b": b})
    table = fit.coef.dropna()
    x = np.hstack([np.ones((3000, 1)), np.eye(270)[a, 1:], np.eye(240)[b, 1:]])
    x = x[:, fit.coef["estimate"].notna()]
    inverse = np.linalg.inv(x.T @ x)
    assert fit.aliased == ("C(b)159", "C(b)239")
    assert_allclose(table["estimate"], inverse @ x.T @ y, atol=1e-9)
    assert_allclose(table["se"] ** 2, fit.dispersion * np.diag(inverse), 1e-8)


@pytest.mark.parametrize("scale", ["response", "link"])
@pytest.mark.parametrize("part", ["mean", "conditional"])
@pytest.mark.parametrize("model", [pk.glm, pk.glmm])
def test_predictions_are_the_same_without_their_errors(model, part, scale):
    data = counts().assign(y=lambda data: data.y * (data.z > -1))
    formula = "y ~ x + g" if model is pk.glm else "y ~ x + (1 | g)"
    fit, options = model(formula, data, "poisson", hurdle="~ x"), {"part": part, "scale": scale}
    assert_allclose(fit.predict(data, **options), fit.predict(data, True, **options)["fit"], 1e-12)


@pytest.mark.parametrize("name", ["gaussian", "lognormal", "gamma", "poisson", "binomial"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_vectorised_densities_are_the_general_ones(name, weighted):
    data = counts().assign(w=np.arange(200) % 4)
    responses = {"binomial": data.y > 2, "poisson": data.y}
    data["y"] = responses.get(name, data.y + 0.5)
    fit = pk.glm("y ~ x + g", data, name, weights="w" if weighted else None)
    likelihood, solution = fit._estimation.likelihood, fit._estimation.solution
    rows, x = likelihood.at(solution), likelihood.columns[0].matrix()
    assert solution.loglik == pytest.approx(rows.loglik(), rel=1e-12)
    assert_allclose(x.T @ (rows.score()[0] * rows.responses.weight), 0, atol=1e-9)
    information = x.T @ (rows.working_weight()[:, None] * x)
    assert_allclose(solution.root @ solution.root.T @ information, np.eye(4), atol=1e-6)


def test_an_exact_lognormal_fit_is_reported():
    x = np.arange(8.0)
    with pytest.warns(pk.DataWarning, match="fits every row exactly"):
        pk.glm("y ~ x", {"x": x, "y": np.exp(1 + x / 3)}, "lognormal")


def test_threads_row_order_and_pickling_change_nothing():
    data = counts(n=70_000, theta=2)
    fits = []
    for threads in (1, 3):
        with pk.options(threads=threads):
            fits.append(pk.glm("y ~ x + g", data, "negative_binomial"))
    assert fits[0].coef.equals(fits[1].coef)
    assert_allclose(
        pk.glm("y ~ x + g", data.sort_values("g", ignore_index=True), "nbinom2").coef,
        fits[0].coef,
        1e-7,
    )
    small = data[:80].set_index(pd.Index([f"p{i}" for i in range(80)]))
    fit, shuffled = (pk.glm("y ~ x", rows, "poisson") for rows in (small, small[::-1]))
    assert_allclose(shuffled.diagnose().table, fit.diagnose().table, 1e-7)
    assert shuffled.simulate(3).loc[small.index].equals(fit.simulate(3))
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)


def test_tests_and_intervals_of_a_gaussian_are_those_of_least_squares():
    data = counts()
    fit, linear = pk.glm("y ~ x * g", data), pk.lm("y ~ x * g", data)
    for type in (1, 2, 3):
        assert_allclose(fit.anova(type).table["f"], linear.anova(type, 0).table["f"][:3], 1e-8)
    line = stats.linregress(data.x, data.y)
    expected = line.slope + line.stderr * stats.t(198).ppf([0.05, 0.95])
    assert_allclose(pk.glm("y ~ x", data).confint(0.9).loc["x"], expected, 1e-7)


def test_profiles_surfaces_and_ratios():
    data = counts()
    fit = pk.glm("y ~ x + z", data, "poisson")
    at = fit.profile("x", points=5).table.iloc[1]
    assert at["loglik"] == pytest.approx(
        pk.glm("y ~ z", data, "poisson", offset=at["x"] * data.x).loglik
    )
    surface = fit.surface("x", "z", points=5)
    at = surface.table.iloc[7]
    assert at["loglik"] == pytest.approx(
        pk.glm("y ~ 1", data, "poisson", offset=at["x"] * data.x + at["z"] * data.z).loglik
    )
    assert (surface.plot().get_xlabel(), fit.profile("z").plot().get_xlabel()) == ("x", "z")
    assert_allclose(np.log(fit.ratios()[["lower", "upper"]]), fit.confint())


def test_compare_models():
    data = counts(theta=2)
    fits = [pk.glm("y ~ x + g", data, family) for family in ("poisson", "negative_binomial")]
    assert pk.compare_models(*fits, pk.lm("y ~ x", data)).best == "y ~ x + g, negative_binomial"
    with pytest.raises(pk.InputError, match="quasi-likelihood, which has no AIC"):
        pk.compare_models(fits[0], pk.glm("y ~ x", data, "quasipoisson"))
    with pytest.raises(pk.InputError, match="differ in their response"):
        pk.compare_models(fits[0], pk.lm("log1p(y) ~ x", data))
