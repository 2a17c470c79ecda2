"""gam against definitions, against its own other routes, and against known truths."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from additive_models import PHYLO, as_in_r, curves, restricted_fit, trends
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from phenokit import _core
from phenokit.additive import layout, significance, smooths
from scipy import interpolate, linalg, optimize, stats

DATA = curves()


def assert_same(a, b, new=None, tolerance=1e-6):
    assert a.converged
    assert b.converged
    assert_allclose(a.criterion, b.criterion, rtol=1e-9)
    assert_allclose(a.smooths, b.smooths, rtol=1e-4, atol=tolerance)
    # The nodes for an infinite λ lie where each route ends its range.
    assert_allclose(a.predict(new, True)["se"], b.predict(new, True)["se"], rtol=0.02)
    a, b = as_in_r(a), as_in_r(b)
    # A forest takes the correction's second-order term by differences.
    for unconditional, allowed in ((False, tolerance), (True, 1e-4)):
        ours, theirs = (fit.predict(new, True, unconditional=unconditional) for fit in (a, b))
        assert_allclose(ours, theirs, rtol=allowed, atol=allowed)
    assert_allclose(a.smooths, b.smooths, rtol=1e-4, atol=tolerance)
    assert_allclose(a.predict_terms(new, True), b.predict_terms(new, True), atol=tolerance)
    assert_allclose(a.aic, b.aic, atol=1e-3)


def test_a_tensor_on_a_tree_is_the_penalised_regression_that_defines_it():
    data, penalties = trends(7, 10)
    again = data.assign(y=data["y"] + np.random.default_rng(0).normal(0, 0.3, 70))
    data = pd.concat([data, again], ignore_index=True)
    fit = pk.gam(
        'y ~ te(step, species, bs="mrf", k="full")', data, penalties=penalties, like_r=True
    )

    tree, seen = penalties["species"], data["y"].notna().to_numpy()
    cells = np.eye(70)[(data["step"] - 1) * 7 + data["species"].map(tree.tips.index)]
    z = linalg.null_space(cells[seen].sum(axis=0)[None])
    x = np.column_stack([np.ones(140), cells @ z])
    walk = np.diff(np.eye(10), axis=0)
    parts = [np.kron(walk.T @ walk, np.eye(7)), np.kron(np.eye(10), tree.precision())]
    parts = [linalg.block_diag(0, z.T @ part @ z) for part in parts]

    def slow(logs):
        return restricted_fit(x[seen], data["y"][seen], parts, np.exp(logs))

    best = optimize.minimize(lambda logs: slow(logs)[0], [0, 0], method="Nelder-Mead", tol=1e-7)
    criterion, beta, covariance = slow(best.x)
    ours = fit.predict(se=True)
    assert_allclose(fit.criterion, criterion, rtol=1e-10)
    assert_allclose(ours["fit"], x @ beta, atol=1e-5)
    assert_allclose(ours["se"], np.sqrt(np.diag(x @ covariance @ x.T)), rtol=1e-5)


ON_TREES = [
    (PHYLO, {}),
    (PHYLO, {"method": "ML"}),
    (PHYLO.replace("y ~", "count ~"), {"family": "poisson"}),
    (PHYLO.replace("y ~", "I(exp(y)) ~"), {"family": "gamma", "method": "ML"}),
    ('y ~ s(step, bs="mrf") + s(species) + ti(time, species, k=[4, "full"])', {}),
    (PHYLO + ' + s(time, species, bs="re")', {}),
]


@pytest.mark.parametrize(("formula", "options"), ON_TREES)
def test_elimination_along_the_tree_equals_dense_algebra(formula, options, monkeypatch):
    newick = "(((a:1,b:0):0,(c:0.5,d:0.5,e:2):1):1,(f:1e-4,(g:1,h:1):0.3):2,(i:1):1);"
    data, penalties = trends(tree=pk.Tree.from_newick(newick))
    monkeypatch.setattr(layout, "LEAST_FOREST", 1)
    forest = pk.gam(formula, data, penalties=penalties, **options)
    monkeypatch.setattr(layout, "LEAST_FOREST", np.inf)
    dense = pk.gam(formula, data, penalties=penalties, **options)
    assert forest._estimation.layout.nodes.size > dense._estimation.layout.nodes.size
    assert_same(forest, dense)


@pytest.mark.parametrize(
    "formula",
    [
        'y ~ s(x, bs="cr") + s(z, bs="ps", by=h) + h + s(g, bs="re") + s(z, g, bs="re")',
        'y ~ te(x, z, bs=["cc", "ps"], k=[8, 7]) + s(h, bs="re")',
        'y ~ s(x, g, bs="fs", k=5) + te(z, h, bs=["cr", "re"]) + s(z, bs="cc", by=w)',
    ],
)
def test_strips_and_forests_of_groups_equal_dense_columns(formula, monkeypatch):
    new = curves(40, 1).assign(x=np.linspace(-0.2, 1.2, 40)).replace({"g03": "unseen"})
    monkeypatch.setattr(layout, "LEAST_FOREST", np.inf)
    dense = pk.gam(formula, DATA)
    monkeypatch.setattr(smooths, "SMALL_MATRIX", 0)
    assert_same(sparse := pk.gam(formula, DATA), dense, new)
    assert any(smooth.storage == "sparse" for smooth in sparse._estimation.layout.smooths)
    monkeypatch.setattr(layout, "LEAST_FOREST", 1)
    assert_same(pk.gam(formula, DATA), dense, new)


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_many_rows_give_the_same_by_every_route_and_thread_count(family, monkeypatch):
    data, formula = curves(9000), 'count ~ s(x, bs="cr") + s(z, bs="ps") + h + s(g, bs="re")'
    with pk.options(threads=1):
        one = pk.gam(formula, data, family)
    with pk.options(threads=3):
        assert_array_equal(pk.gam(formula, data, family).predict(se=True), one.predict(se=True))
    monkeypatch.setattr(smooths, "SMALL_MATRIX", np.inf)
    assert_same(one, pk.gam(formula, data, family), data[:50])


@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "gaussian"), ("count", "negative_binomial"), ("amount", "gamma"), ("count", "tweedie")],
)
def test_the_hessian_is_the_curvature_of_the_criterion(response, family):
    formula = response + ' ~ s(x, bs="cr", sp={}) + s(z, g, bs="re", sp={})'
    fit = pk.gam(formula.format(-1, -1), DATA, family)
    best, step = fit.smoothing_parameters.to_numpy(), np.array([0.01, -0.02])
    beside = [pk.gam(formula.format(*best * np.exp(x)), DATA, family) for x in (step, -step)]
    rises = [other.criterion - fit.criterion for other in beside]
    profiled = np.linalg.inv(np.linalg.inv(fit._estimation.solution.hessian)[:2, :2])
    assert_allclose(sum(rises), step @ profiled @ step, rtol=1e-3)
    assert_allclose(rises[0], rises[1], rtol=0.03)


def test_unconditional_errors_add_the_effect_of_the_uncertain_smoothness():
    formula, data = 'y ~ s(x, bs="cr", sp={})', curves(60)
    fit = pk.gam(formula.format(-1), data, like_r=True)
    (best,), ((curvature,),) = fit.smoothing_parameters, fit._estimation.solution.hessian
    below, here, above = (pk.gam(formula.format(best * x), data) for x in (0.99, 1, 1.01))
    slope = (above.predict() - below.predict()) / 0.02
    variances = [x.predict(se=True)["se"] ** 2 * here.scale / x.scale for x in (below, here, above)]
    bend = (variances[0] - 2 * variances[1] + variances[2]) / 1e-4
    expected = variances[1] + slope**2 / curvature + bend / 8 / (curvature + 0.1)
    assert_allclose(fit.predict(se=True, unconditional=True)["se"] ** 2, expected, rtol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "quasibinomial"])
def test_without_a_penalty_it_is_a_glm(family):
    response = "binary" if "binomial" in family else "count"
    data = DATA.assign(year=2000 + 20 * DATA["x"])
    formula = f"{response} ~ year + I(year^2) + h + offset(z)"
    ours, theirs = (
        pk.gam(formula, data, family, weights="w"),
        pk.glm(formula, data, family, weights="w"),
    )
    assert_allclose(ours.coef["estimate"], theirs.coef["estimate"], rtol=1e-6)
    assert_allclose(
        ours.coef["se"] / ours.scale**0.5, theirs.coef["se"] / theirs.dispersion**0.5, rtol=1e-6
    )
    assert_allclose(
        [ours.deviance, ours.null_deviance, ours.aic],
        [theirs.deviance, theirs.null_deviance, theirs.aic],
    )


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_a_random_effect_is_a_mixed_model(method):
    ours = pk.gam('y ~ x + s(g, bs="re")', DATA, method=method)
    theirs = pk.lmm("y ~ x + (1 | g)", DATA, reml=method == "REML")
    assert_allclose(-ours.criterion, theirs.loglik, rtol=1e-9)
    assert_allclose(ours.coef["estimate"], theirs.coef["estimate"], rtol=1e-5)


@pytest.mark.parametrize(("basis", "ends"), [("cr", "natural"), ("cc", "periodic")])
def test_a_cubic_basis_holds_the_spline_through_its_knots(basis, ends):
    knots, x = np.array([0, 0.1, 0.45, 0.6, 1]), np.linspace(0, 1, 200)
    spline = interpolate.CubicSpline(knots, [1, -1, 2, 0.5, 1], bc_type=ends)
    data = {"x": x, "y": spline(x) + 1e-9 * np.cos(1e4 * x)}
    fit = pk.gam(f'y ~ s(x, bs="{basis}", fx=True)', data, knots={"x": knots})
    beyond = spline(0.3) if basis == "cc" else spline(1) + 0.3 * spline(1, 1)
    assert_allclose(fit.predict({"x": [0.333, 1.3]}), [spline(0.333), beyond], atol=1e-7)


def test_a_full_thin_plate_basis_is_the_smoothing_spline():
    data = curves(30).sort_values("x")
    fit = pk.gam('y ~ s(x, k="full")', data)

    def spline(log_lambda):
        return interpolate.make_smoothing_spline(data["x"], data["y"], lam=np.exp(log_lambda))(
            data["x"]
        )

    log_lambda = optimize.brentq(
        lambda x: np.square(spline(x) - data["y"]).sum() - fit.deviance, -15, 5
    )
    assert_allclose(fit.fitted, spline(log_lambda), atol=1e-6)


def test_a_regular_grid_with_repeated_eigenvalues_treats_both_axes_alike():
    x, z = np.indices((14, 14)).reshape(2, -1) / 13
    y = np.sin(4 * x) * z + np.random.default_rng(0).normal(0, 0.1, len(x))
    fits = [pk.gam(f"y ~ s({a}, k=28)", {"x": x, "z": z, "y": y}) for a in ("x, z", "z, x")]
    assert_allclose(fits[0].fitted, fits[1].fitted, atol=1e-6)


def _responses(family, eta, rng):
    mean, share = np.exp(eta + 1), 1 / (1 + np.exp(-eta))
    return {
        "lognormal": lambda: (np.exp(rng.normal(eta, 0.4)), {"sigma": 0.4}),
        "gamma": lambda: (rng.gamma(5, mean / 5), {"shape": 5}),
        "nbinom1": lambda: (rng.poisson(rng.gamma(mean / 2, 2)), {"alpha": 2}),
        "negative_binomial": lambda: (rng.poisson(rng.gamma(3, mean / 3)), {"theta": 3}),
        "quasipoisson": lambda: (2 * rng.poisson(mean / 2), {"phi": 2}),
        "com_poisson": lambda: (rng.poisson(mean), {"phi": 1}),
        "truncated_poisson": lambda: (
            stats.poisson.isf(rng.random(len(eta)) * -np.expm1(-mean), mean),
            {},
        ),
        "beta": lambda: (rng.beta(9 * share, 9 - 9 * share), {"phi": 9}),
        "ordered_beta": lambda: (
            rng.beta(9 * share, 9 - 9 * share) * (rng.logistic(eta) > -2),
            {"phi": 9, "lower cut": -2},
        ),
        "beta_binomial": lambda: (
            rng.binomial(20, rng.beta(6 * share, 6 - 6 * share)) / 20,
            {"phi": 6},
        ),
        "tweedie": lambda: (
            rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2),
            {"phi": 1, "power": 1.5},
        ),
    }[family]()


@pytest.mark.parametrize(
    "family",
    [
        "lognormal",
        "gamma",
        "nbinom1",
        "negative_binomial",
        "quasipoisson",
        "com_poisson",
        "truncated_poisson",
        "beta",
        "ordered_beta",
        "beta_binomial",
        "tweedie",
    ],
)
def test_each_family_recovers_its_curve_and_its_parameters(family):
    rng, x = np.random.default_rng(2), np.linspace(0, 1, 800)
    y, truth = _responses(family, np.sin(6 * x), rng)
    weights = np.full(800, 20) if family == "beta_binomial" else None
    fit = pk.gam("y ~ s(x)", {"x": x, "y": y}, family, weights=weights)
    terms = fit.predict_terms(se=True)
    assert fit.converged
    assert (np.abs(terms["fit", "s(x)"] - np.sin(6 * x)) < 3.5 * terms["se", "s(x)"]).all()
    assert terms["se", "s(x)"].mean() < 0.12
    assert fit.parameters["estimate"].to_dict() == pytest.approx(truth, rel=0.2)
    assert_allclose(fit.predict(), fit.fitted)
    assert fit.diagnose(simulations=299).table["p_adjusted"].min() > 0.005
    assert "s(x)" in repr(fit)


def test_counts_that_are_not_overdispersed_give_the_poisson_fit():
    data = DATA.assign(even=np.round(np.exp(DATA["eta"] + 1)))
    fits = [
        pk.gam('even ~ s(x) + s(z) + s(g, bs="re")', data, x)
        for x in ("negative_binomial", "poisson")
    ]
    assert fits[0].converged
    assert fits[0].theta > 1e6
    assert_allclose(fits[0].predict(se=True), fits[1].predict(se=True), rtol=1e-4)


def test_a_start_outside_the_range_of_an_identity_link_is_pulled_inside():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 300)
    fit = pk.gam(
        "y ~ s(x)", {"x": x, "y": rng.gamma(3, (0.02 + 5 * x**4) / 3)}, "gamma", "identity"
    )
    assert fit.converged
    assert_allclose(fit.fitted, 0.02 + 5 * x**4, rtol=0.5)


def test_selection_removes_a_smooth_without_effect():
    data = DATA.assign(noise=np.random.default_rng(5).random(len(DATA)))
    edf = pk.gam("y ~ s(x) + s(z) + s(noise)", data, select=True).smooths["edf"]
    assert edf["s(noise)"] < 0.5 < 2 < edf["s(z)"]


def test_an_ordered_by_smooths_the_differences_from_its_first_level():
    data = DATA.assign(h=pd.Categorical(DATA["h"], ["b", "a", "c"], ordered=True))
    fit = pk.gam("y ~ h + s(x) + s(x, by=h)", data)
    assert list(fit.smooths.index) == ["s(x)", "s(x):ha", "s(x):hc"]
    assert (fit.predict_terms()["s(x):ha"][data["h"] != "a"] == 0).all()


@pytest.mark.parametrize("formula", ["y ~ s(x) + te(x, z)", "y ~ x + s(x) + s(z, x, k=12)"])
def test_overlapping_smooths_do_not_depend_on_the_order_of_the_rows(formula):
    shuffled = DATA.sample(frac=1, random_state=1)
    assert_same(pk.gam(formula, DATA), pk.gam(formula, shuffled), DATA, 1e-5)


def test_nothing_depends_on_order_on_kinds_of_label_or_on_units():
    data, penalties = trends()
    fit, tree = pk.gam(PHYLO, data, penalties=penalties), penalties["species"]
    shuffled = pl.DataFrame(
        data.sample(frac=1, random_state=0).astype({"step": float}).to_dict("list")
    )
    matrix = tree.precision().iloc[::-1, np.roll(np.arange(10), 3)] * 7
    walk = pk.random_walk([str(i) for i in range(20, 0, -1)])
    other = pk.gam(PHYLO, shuffled, penalties={"species": matrix, "step": walk})
    assert_same(fit, other, data)
    assert_allclose(fit.smoothing_parameters, other.smoothing_parameters, rtol=1e-5)
    assert_allclose(
        fit.check_basis().table.astype(float), other.check_basis().table.astype(float), rtol=1e-5
    )
    rescaled = data.assign(y=1e-6 * data["y"] + 1, time=1e7 * data["time"] + 1e9)
    moved = pk.gam(PHYLO, rescaled, penalties={"step": penalties["step"]}, tree=tree)
    assert_allclose(1e6 * (moved.predict() - 1), fit.predict(), atol=1e-5)


def test_a_fit_pickles_and_is_safe_from_changes_to_the_data():
    data, penalties = trends()
    columns = {name: data[name].to_numpy().copy() for name in data}
    fit = pk.gam(PHYLO, columns, penalties=penalties)
    text, before = repr(fit), fit.predict(se=True)
    columns["time"][:] = columns["y"][:] = 3
    again = pickle.loads(pickle.dumps(fit))
    assert repr(again) == text
    assert_array_equal(again.predict(se=True), before)
    assert_array_equal(again.sample(3), fit.sample(3))


def test_models_compare_by_aic():
    fits = {"line": pk.glm("y ~ x", DATA), "curve": pk.gam("y ~ s(x)", DATA)}
    assert pk.compare_models(fits).best == "curve"


@given(st.integers(1, 900), st.sampled_from([1, 4, 30, 2000, 1e6, np.inf]), st.floats(-30, -0.001))
def test_the_tail_of_equal_weights_is_that_of_f(count, df, log_p):
    law = stats.chi2(count, scale=1 / count) if np.isinf(df) else stats.f(count, df)
    x = optimize.brentq(lambda x: max(law.logsf(np.exp(x)), -700) - log_p, -40, 100)
    ours = _core.weighted_tail(np.exp(x), [1 / count], count, df)
    assert ours == pytest.approx(np.exp(log_p), rel=1e-6)


def test_the_tail_of_two_weights_is_that_of_two_exponentials():
    for x in (0.01, 3, 400):
        exact = (3 * np.exp(-x / 6) - 0.5 * np.exp(-x)) / 2.5
        assert _core.weighted_tail(x, [3, 0.5], 2, np.inf) == pytest.approx(exact)


@pytest.mark.parametrize("least", [1, np.inf])
def test_a_large_smooth_has_the_same_statistic_by_its_moments(least, monkeypatch):
    data, penalties = trends(30)
    weak = 0.12 * data["truth"] + (data["y"] - data["truth"])
    monkeypatch.setattr(layout, "LEAST_FOREST", least)
    exact = pk.gam(PHYLO, data.assign(y=weak), penalties=penalties, like_r=True).smooths.iloc[1]
    monkeypatch.setattr(significance, "MAX_EXACT", 0)
    near = pk.gam(PHYLO, data.assign(y=weak), penalties=penalties, like_r=True).smooths.iloc[1]
    assert_allclose(near[:3], exact[:3], rtol=1e-6)
    assert_allclose(stats.norm.isf(near["p"]), stats.norm.isf(exact["p"]), rtol=0.2)


def test_five_hundred_species_are_fitted_and_the_hidden_ones_predicted():
    tree = pk.simulate_tree(500, seed=3)
    data = pk.simulate_trends(tree, 20, unobserved=tree.tips[::10], seed=3)
    fit = pk.gam(PHYLO, data, penalties={"step": pk.random_walk(range(1, 21))}, tree=tree)
    scores = fit.score(data[data["y"].isna()], truth="truth")
    assert fit.converged
    assert fit.smooths["p"].iloc[1] < 1e-100
    assert scores.coverage > 0.92
    assert scores.rmse < 0.5
