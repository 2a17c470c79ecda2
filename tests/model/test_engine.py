"""One model has one answer, whichever function it is written through; and the parts combine."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

TREE = pk.simulate_tree(24, seed=3)


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(4), 192
    tips, site, x = np.arange(rows) % 24, rng.integers(10, size=rows), rng.uniform(0, 5, rows)
    heritage = TREE.simulate(seed=5).iloc[:, 0][list(TREE.tips)].to_numpy()
    own = 0.5 * heritage / heritage.std() + rng.normal(0, 0.25, 24)
    mean = 1 + np.sin(x) + own[tips] + rng.normal(0, 0.4, 10)[site]
    columns = {
        "species": np.array(TREE.tips)[tips],
        "site": [f"s{i}" for i in site],
        "kind": rng.choice(list("abc"), rows),
        "x": x,
        "y": mean + rng.normal(0, 0.5, rows),
        "fan": mean + rng.normal(0, np.exp(0.3 * x - 1.5)),
        "count": rng.poisson(np.exp(mean)),
    }
    extra = rng.poisson(np.exp(mean + 1)) * (rng.random(rows) > 0.25)
    return pd.DataFrame(columns | {"extra": extra})


def dense_loglik(data, tree):
    """Of `y ~ x + (1 | species)`, from the rows' covariance."""
    among = tree.covariance().loc[data["species"], data["species"]].to_numpy()
    values, vectors = np.linalg.eigh(among / among[0, 0])
    x, y = vectors.T @ np.column_stack([np.ones(len(data)), data["x"]]), vectors.T @ data["y"]

    def deviance(log_ratio):
        sd = np.sqrt(1 + np.exp(log_ratio) * values.clip(0))
        left = y - x @ np.linalg.lstsq(x / sd[:, None], y / sd)[0]
        return -stats.norm.logpdf(left, 0, sd * np.sqrt(np.mean((left / sd) ** 2))).sum()

    return -optimize.minimize_scalar(deviance, bounds=(-8, 8), options={"xatol": 1e-8}).fun


@pytest.mark.parametrize("cov", [None, TREE, TREE.covariance()], ids=["none", "tree", "matrix"])
def test_a_gaussian_model_is_the_same_through_three_functions(data, cov):
    formula = "y ~ x + (1 | species)"
    fits = [
        pk.lmm(formula, data, reml=False, cov=cov),
        pk.glmm(formula, data, cov=cov),
        pk.gam(formula, data, method="ML", cov=cov),
    ]
    if cov is not None:
        assert fits[0].loglik == pytest.approx(dense_loglik(data, TREE), abs=1e-5)
    for fit in fits[1:]:
        assert (fit.loglik, fit.aic) == pytest.approx((fits[0].loglik, fits[0].aic), abs=1e-5)
        assert_allclose(fit.predict(data), fits[0].predict(data), atol=1e-4)
        assert_allclose(fit.variances["sd"].iloc[0], fits[0].variances["sd"].iloc[0], rtol=1e-4)


def test_the_restricted_likelihood_is_the_same_through_lmm_and_gam(data):
    mixed = pk.lmm("y ~ x + (1 | species) + (1 | site)", data)
    for terms in ("(1 | species) + (1 | site)", 's(species, bs="re") + s(site, bs="re")'):
        fit = pk.gam(f"y ~ x + {terms}", data)
        assert -fit.criterion == pytest.approx(mixed.loglik, abs=1e-5)
        assert_allclose(fit.fitted, mixed.fitted, atol=1e-4)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {}),
        ("count", {"family": "poisson"}),
        ("fan", {"dispersion": "~ x"}),
        ("extra", {"family": "poisson", "zero_inflation": "~ 1"}),
        ("extra", {"family": "poisson", "hurdle": "~ x"}),
    ],
)
def test_a_smooth_beside_a_random_term_is_the_same_on_both_solvers(data, response, options):
    sparse = pk.gam(f"{response} ~ s(x) + (1 | species)", data, **options)
    forest = pk.gam(f'{response} ~ s(x) + s(species, bs="re")', data, **options)
    assert sparse.criterion == pytest.approx(forest.criterion, abs=1e-4)
    assert_allclose(sparse.fitted, forest.fitted, rtol=2e-3, atol=2e-3)
    assert sparse.smooths["edf"].iloc[0] == pytest.approx(forest.smooths["edf"].iloc[0], abs=0.1)
    errors = [fit.predict(data, se=True, unconditional=True)["se"] for fit in (sparse, forest)]
    assert_allclose(*errors, rtol=0.1)
    assert pk.compare_models(sparse, forest).table["delta_aic"].max() < 1e-3


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("fan", {"dispersion": "~ x"}),
        ("extra", {"family": "negative_binomial", "zero_inflation": "~ x"}),
        ("I(exp(y))", {"family": "gamma"}),
    ],
)
def test_a_gam_without_smooths_has_the_likelihood_of_the_glm(data, response, options):
    linear = pk.glm(f"{response} ~ x + kind", data, **options)
    additive = pk.gam(f"{response} ~ x + kind", data, method="ML", **options)
    assert additive.loglik == pytest.approx(linear.loglik, abs=1e-5)
    assert pk.compare_models(linear, additive).table["delta_aic"].max() < 1e-3


def test_a_random_smooth_ties_with_the_same_glmm(data):
    mixed = pk.glmm("count ~ x + (1 | species)", data, "poisson")
    additive = pk.gam('count ~ x + s(species, bs="re")', data, "poisson")
    assert pk.compare_models(mixed, additive).table["delta_aic"].max() < 0.5


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("known", [TREE, TREE.covariance()], ids=["tree", "matrix"])
def test_a_field_on_a_tree_ties_with_the_same_glmm(data, known, method):
    mixed = pk.glmm("count ~ x + (1 | species)", data, "poisson", cov=known)
    options = {"penalties": {"species": known}, "method": method}
    additive = pk.gam('count ~ x + s(species, bs="mrf")', data, "poisson", **options)
    assert pk.compare_models(mixed, additive).table["delta_aic"].max() < 0.01


def test_fits_with_other_frequencies_are_not_compared(data):
    twice = pk.glm("count ~ x", data, "poisson", weights=np.full(len(data), 2))
    with pytest.raises(pk.InputError, match="same frequencies"):
        pk.compare_models(twice, pk.gam("count ~ s(x)", data, "poisson"))


def test_a_smooth_in_the_dispersion_is_refused_with_a_remedy_that_works(data):
    with pytest.raises(pk.InputError, match=r"use ns\(x, 4\)"):
        pk.gam("fan ~ s(x)", data, dispersion="~ s(x)")
    assert pk.gam("fan ~ s(x)", data, dispersion="~ ns(x, 4)").converged


def test_a_tree_in_glmm_is_its_covariance_matrix(data):
    formula, seen = "count ~ x + (1 | species)", data[data["species"] != "t1"]
    tree, matrix = (pk.glmm(formula, seen, "poisson", cov=x) for x in (TREE, TREE.covariance()))
    assert tree.loglik == pytest.approx(matrix.loglik, abs=1e-5)
    assert_allclose(tree.predict(data, se=True), matrix.predict(data, se=True), rtol=1e-3)
    assert abs(tree.random_effects["species"].loc["t1"].iloc[0]) > 0


@pytest.mark.parametrize("model", ["lambda", "ou", "eb", "kappa", "delta"])
def test_an_estimated_transform_is_the_maximum_of_the_dense_likelihood(data, model):
    fit = pk.lmm("y ~ x + (1 | species)", data, reml=False, tree=TREE, transform=model)
    name, value = fit.transform
    assert name == model
    assert fit.loglik == pytest.approx(dense_loglik(data, TREE.transform(model, value)), abs=1e-4)
    assert fit.loglik >= dense_loglik(data, TREE) - 1e-4
    assert fit.loglik >= dense_loglik(data, TREE.transform(model, 0.9 * value)) - 1e-4
    assert fit.n_parameters == 5


@pytest.mark.parametrize("model", ["lambda", "ou"])
def test_glmm_estimates_a_transform(data, model):
    def fitted(transform):
        return pk.glmm("count ~ x + (1 | species)", data, "poisson", tree=TREE, transform=transform)

    best = fitted(model)
    value = best.transform[1]
    assert fitted((model, value)).loglik == pytest.approx(best.loglik, abs=1e-5)
    assert max(fitted(None).loglik, fitted((model, 0.7 * value)).loglik) < best.loglik


def test_lambda_is_held_where_the_residual_is_each_tips_own(data):
    with pytest.warns(pk.DataWarning, match="cannot be told from the residual"):
        fit = pk.lmm("y ~ x + (1 | species)", data[:24], tree=TREE, transform="lambda")
    assert fit.loglik == pytest.approx(pk.lmm(fit.formula, data[:24], tree=TREE).loglik)


def test_gam_knows_a_covariance_from_a_precision(data):
    marked, formula = TREE.covariance(), 'y ~ x + s(species, bs="mrf")'
    bare = pd.DataFrame(marked.to_numpy(), marked.index, marked.columns)
    inverse = pd.DataFrame(np.linalg.inv(bare), bare.index, bare.columns)
    mixed = pk.lmm("y ~ x + (1 | species)", data, cov=bare)
    for penalty in (marked, pk.Covariance(bare), pk.Penalty(inverse)):
        fit = pk.gam(formula, data, penalties={"species": penalty})
        # A smooth is also held to a sum of zero.
        assert_allclose(fit.fitted, mixed.fitted, atol=0.02)
    assert pk.lmm(mixed.formula, data, cov=pk.Penalty(inverse)).loglik == pytest.approx(
        mixed.loglik
    )
    with pytest.raises(pk.InputError, match="Covariance"):
        pk.gam(formula, data, penalties={"species": bare})


FITS = {
    "glm": lambda d: pk.glm("count ~ x + kind", d, "negative_binomial"),
    "lmm": lambda d: pk.lmm("y ~ x + kind + (1 | species)", d, tree=TREE, transform="ou"),
    "glmm": lambda d: pk.glmm("count ~ x + kind + (1 | species)", d, "poisson", tree=TREE),
    "gam": lambda d: pk.gam("count ~ s(x) + kind", d, "negative_binomial"),
    "gam, random": lambda d: pk.gam("y ~ s(x) + kind + (1 | species)", d, tree=TREE),
    "gam, no smooth": lambda d: pk.gam("count ~ x + kind + (x | site)", d, "poisson"),
    "gam, dispersion": lambda d: pk.gam("fan ~ s(x) + kind", d, dispersion="~ x"),
    "gam, zeros": lambda d: pk.gam(
        "extra ~ s(x) + kind + (1 | species)", d, "poisson", zero_inflation="~ 1"
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_every_fit_answers_the_same_questions(data, name):
    fit = FITS[name](data)
    assert isinstance(fit, pk.Fitted)
    assert fit.converged
    assert fit.formula in repr(fit)
    assert_allclose(fit.predict(data), fit.fitted, rtol=1e-6)

    mean, new = fit.predict(data, se=True), fit.predict(data, interval="prediction")
    assert list(new) == ["fit", "lower", "upper", "se_mean", "se_response"]
    assert_allclose(new["se_mean"], mean["se"])
    assert 0.85 < fit.response.between(new["lower"], new["upper"]).mean() <= 1

    assert 0 < fit.anova(type=2).table.loc["kind", "p"] < 1
    means = fit.marginal_means("kind", scale="link").table["estimate"]
    gap = fit.contrasts("kind").table.loc["a - b", "estimate"]
    assert gap == pytest.approx(means["a"] - means["b"])

    simulated = fit.simulate(200, conditional=True).to_numpy()
    assert simulated.mean() == pytest.approx(fit.fitted.mean(), rel=0.03)
    assert fit.diagnose(simulations=299).table["p"].dropna().between(0, 1).all()
    inside, outside = fit.score(data).table, fit.cross_validate(folds=3).table
    assert inside["crps"].iloc[-1] < outside["crps"].iloc[-1] < 2 * inside["crps"].iloc[-1]


def test_terms_can_be_left_out_of_a_prediction(data):
    fit = pk.gam('y ~ s(x) + s(site, bs="re") + (1 | species)', data)
    terms, effects = fit.predict_terms(data), fit.random_effects["species"].iloc[:, 0]
    without_sites = fit.predict(data.drop(columns="site"), exclude="s(site)")
    assert_allclose(without_sites, fit.fitted - terms["s(site)"])
    typical = fit.predict(data[["x"]], random=False)
    assert_allclose(typical, without_sites - effects[data["species"]].to_numpy())
    with pytest.raises(pk.InputError, match=r"s\(site\)"):
        fit.predict(data, exclude="s(sites)")


def test_posterior_draws_beside_a_random_term_have_the_standard_errors(data):
    fit = pk.gam("y ~ s(x) + (1 | species)", data, tree=TREE)
    draws, bands = fit.sample(4000, data[:30]), fit.predict(data[:30], se=True)
    assert_allclose(draws.mean(axis=1), bands["fit"], atol=0.02)
    assert_allclose(draws.std(axis=1), bands["se"], rtol=0.06)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_large_random_intercepts_are_the_same_on_the_sparse_solver(family, monkeypatch):
    rng = np.random.default_rng(2)
    a, b, x = rng.integers(130, size=900), rng.integers(110, size=900), rng.random(900)
    mean = 1 + x + rng.normal(0, 0.5, 130)[a] + rng.normal(0, 0.3, 110)[b]
    y = rng.normal(mean) if family == "gaussian" else rng.poisson(np.exp(mean))
    table, formula = {"a": a, "b": b, "x": x, "y": y}, 'y ~ x + s(a, bs="re") + s(b, bs="re")'
    table["w"], table["f"] = rng.integers(3, size=900), rng.choice(list("uvw"), 900)
    formula += " + f"
    sparse = pk.gam(formula, table, family, weights="w")
    monkeypatch.setattr("phenokit.additive.search.DENSE_EFFECTS", 10**6)
    forest = pk.gam(formula, table, family, weights="w")
    assert not sparse._estimation.solution.bounded
    assert forest._estimation.solution.bounded
    assert sparse.criterion == pytest.approx(forest.criterion, abs=1e-4)
    for name in ("coef", "smooths", "smoothing_parameters", "aic", "leverage", "edf", "scale"):
        assert_allclose(getattr(sparse, name), getattr(forest, name), rtol=2e-3, atol=1e-6)
    assert_allclose(sparse.predict(se=True), forest.predict(se=True), rtol=2e-3)


def test_equal_weights_reuse_the_fits_factorisation_with_the_same_answers(data):
    fit = pk.glmm("y ~ x + (x | site) + (1 | species)", data, cov={"species": TREE.covariance()})
    given, columns = fit._estimation.conditional, data[["x", "y"]].to_numpy().copy()
    quick = given.apart(columns), given.predicted(columns)
    assert given._common_root
    vars(given)["_common_root"] = None
    for found, expected in zip(
        quick, (given.apart(columns), given.predicted(columns)), strict=True
    ):
        assert_allclose(found, expected, atol=1e-7)


def test_one_sided_differences_give_many_rows_the_same_errors(data):
    # Rows without weight change nothing but the count of rows.
    padded = pd.concat([data] * 27, ignore_index=True)
    padded["w"] = 1.0 * (padded.index < len(data))
    formula = "count ~ x + kind + (1 | species) + (1 | site)"
    many, few = (pk.glmm(formula, x, "poisson", weights="w") for x in (padded, padded[: len(data)]))
    assert_allclose(many.coef["se"], few.coef["se"], rtol=2e-4)


def test_few_rows_of_a_dispersion_by_maximum_likelihood_get_the_t_test(data):
    exact = pk.glm("y ~ x + kind", data[:20])
    fit = pk.glm("y ~ x + kind", data[:20], dispersion="~ 1")
    assert_allclose(fit.coef[exact.coef.columns], exact.coef, rtol=1e-4)
    assert_allclose(fit.anova(2).table["p"], exact.anova(2).table["p"], rtol=0.15)
    assert_allclose(fit.confint()[:4], exact.confint(), atol=1e-3)
    own, of_r = (pk.glm("count ~ x", data[:20], "nbinom1", like_r=x) for x in (False, True))
    assert_allclose(own.coef["se"], of_r.coef["se"] * np.sqrt(20 / 18))
