import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from mixed_models import by_definition, grouped
from numpy.testing import assert_allclose
from scipy import optimize, stats

RANDOM = [
    "(1 | subject)",
    "(x | subject)",
    "(x || subject) + (1 | item)",
    "(1 | site) + (1 | subject) + (1 | item)",
    "(x | subject) + (x | item)",
    "(x + w | subject) + (1 | site)",
    "(0 + x | item)",
]


def fixed_design(data):
    return np.column_stack([np.ones(len(data)), data["x"]])


def assert_is_the_definition(fit, data, **model):
    x = fixed_design(data)
    exact = by_definition(fit, data, x, **model)
    assert fit.converged
    assert_allclose(fit.loglik, exact.loglik, rtol=1e-7)
    assert_allclose(fit.coef["estimate"], exact.beta, rtol=1e-5)
    assert_allclose(fit.vcov, exact.vcov, rtol=1e-5, atol=1e-7)
    assert_allclose(
        np.concatenate([np.ravel(b) for b in fit.random_effects.values()]), exact.blups, atol=1e-5
    )
    spread = np.concatenate([np.ravel(sd) for sd in fit.random_effects_sd.values()])
    assert_allclose(spread**2, np.diag(exact.conditional), atol=1e-5)
    rng = np.random.default_rng(0)
    for _ in range(6):
        nudged = {}
        for group, covariance in fit.covariances.items():
            turn = np.diag(1 + 0.01 * rng.normal(size=len(covariance)))
            nudged[group] = (
                covariance * 0 + turn @ covariance.to_numpy() @ turn + 1e-4 * np.eye(len(turn))
            )
        assert by_definition(fit, data, x, covariances=nudged, **model).loglik < fit.loglik + 1e-7


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("random", RANDOM)
def test_fit_is_the_maximum_of_the_dense_likelihood(random, reml):
    data = grouped(1)
    assert_is_the_definition(
        pk.lmm(f"y ~ x + {random}", data, reml, weights="w"), data, weights=data["w"]
    )


@pytest.mark.parametrize("random", [RANDOM[2], RANDOM[3], RANDOM[4]])
@pytest.mark.parametrize(("subjects", "items", "keep"), [(30, 14, 0.9), (90, 40, 0.04)])
def test_many_crossed_levels_that_meet_often_or_seldom(random, subjects, items, keep):
    data = grouped(2, subjects, items, keep)
    fit = pk.lmm(f"y ~ x + {random}", data)
    assert_is_the_definition(fit, data)
    assert fit.loglik == pytest.approx(pk.lmm(fit.formula, data, method="em").loglik, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("random", RANDOM)
def test_em_never_lowers_the_likelihood_and_reaches_newtons_optimum(random, seed):
    data = grouped(seed, keep=0.5)
    newton, em = (pk.lmm(f"y ~ x + {random}", data, method=x) for x in ("newton", "em"))

    assert np.diff(em.trace).min() > -1e-9
    assert np.diff(newton.trace).min() > -1e-8
    assert em.trace[0] < em.loglik == pytest.approx(newton.loglik, abs=1e-7)
    assert_allclose(em.variances["variance"], newton.variances["variance"], atol=1e-5)
    assert em.singular == newton.singular


def among_subjects(data, kind):
    levels = [*sorted(set(data["subject"])), "unmeasured"]
    if kind == "kinship":
        markers = np.random.default_rng(0).normal(size=(len(levels), 40))
        markers -= markers.mean(axis=0)
        matrix = pd.DataFrame(markers @ markers.T / 10, levels, levels).iloc[::-1]
        return matrix, matrix
    tree = pk.simulate_tree(len(levels), seed=3)
    tree = tree.rename(dict(zip(tree.tips, levels, strict=True)))
    lengths = tree.lengths * 30
    lengths[np.setdiff1d(np.arange(len(lengths)), tree.tip_nodes)[3]] = 0
    tree = tree.with_lengths(lengths)
    return tree, tree.covariance()


@pytest.mark.parametrize("kind", ["tree", "kinship"])
@pytest.mark.parametrize(
    "random", ["(1 | subject)", "(x | subject) + (1 | item)", "(1 | subject) + (1 | copy)"]
)
def test_a_known_covariance_is_matched_by_name(random, kind):
    data = grouped(3).assign(copy=lambda data: data["subject"])
    given, matrix = among_subjects(data, kind)
    fit = pk.lmm(f"y ~ x + {random}", data, cov={"subject": given})

    assert_is_the_definition(fit, data, known={"subject": matrix})
    assert "unmeasured" in fit.random_effects["subject"].index


@pytest.mark.parametrize("noise", [0.5, 0.0])
def test_one_row_a_tip_is_pagels_lambda(noise):
    tree = pk.simulate_tree(60, seed=2)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"y": tree.simulate(seed=4)["trait1"], "species": tree.tips, "x": rng.normal(size=60)}
    )
    data["y"] += noise * data["y"].std() * rng.normal(size=60)
    fit = pk.lmm("y ~ x + (1 | species)", data, False, tree=tree)

    def loglik(share):
        among = share * tree.covariance() / tree.height + (1 - share) * pd.DataFrame(
            np.eye(60), tree.tips, tree.tips
        )
        return pk.lm("y ~ x", data, cov=among).loglik

    best = optimize.minimize_scalar(
        lambda share: -loglik(share), bounds=(0, 1), options={"xatol": 1e-9}
    )
    assert fit.converged
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-4)
    assert fit.repeatability().loc["species", "estimate"] == pytest.approx(best.x, abs=1e-4)


def test_a_boundary_is_reported_as_singular():
    data = {"y": [1.0, 2, 3, 2, 3, 1, 3, 1, 2.1], "g": list("aaabbbccc")}
    fit = pk.lmm("y ~ (1 | g)", data)

    assert fit.singular
    assert fit.converged
    assert "singular" in repr(fit)
    assert fit.variances["variance"].tolist() == [0, pytest.approx(np.var(data["y"], ddof=1))]
    assert fit.coef["df"].iloc[0] == pytest.approx(8)
    assert fit.random_tests().table["p"].iloc[0] == 1
    assert fit.variance_intervals().iloc[0, 1] == 0 < fit.variance_intervals().iloc[0, 2]


def test_units_origins_and_row_order_change_nothing():
    data = grouped(4)
    fit = pk.lmm("y ~ x + (x | subject) + (1 | item)", data)
    moved = data.assign(x=data["x"] * 1e-3 + 2000, y=data["y"] * 1e-6 + 5).sample(
        frac=1, random_state=0
    )
    other = pk.lmm(fit.formula, moved)

    assert_allclose((other.fitted[data.index] - 5) * 1e6, fit.fitted, atol=1e-6)
    assert_allclose(
        other.coef.loc["x", ["statistic", "df"]], fit.coef.loc["x", ["statistic", "df"]], rtol=1e-5
    )
    assert other.singular == fit.singular


@pytest.mark.parametrize("ratio", [1e2, 1e3, 1e4])
def test_residuals_may_be_tiny_beside_the_random_effects(ratio):
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(30), 4)
    y = ratio * rng.normal(size=30)[groups] + rng.normal(size=120)
    fit, within = (
        pk.lmm("y ~ (1 | g)", {"y": y, "g": groups}),
        y.reshape(30, 4).var(axis=1, ddof=1).mean(),
    )

    assert fit.converged
    assert_allclose(
        fit.variances["variance"],
        [y.reshape(30, 4).mean(axis=1).var(ddof=1) - within / 4, within],
        rtol=1e-4,
    )


def test_balanced_tests_are_those_of_the_split_plot():
    data = grouped(5, keep=1)
    fit = pk.lmm("y ~ arm * item + (1 | subject)", data)
    means = data.groupby(["subject", "arm"], as_index=False)["y"].mean()
    exact = stats.ttest_ind(*(own["y"] for _, own in means.groupby("arm")))
    within = pk.lm("y ~ subject + item + arm:item", data)
    with np.errstate(all="ignore"):
        expected = within.anova(permutations=0).table["f"]

    for kind in (1, 2, 3):
        table = fit.anova(kind).table
        assert_allclose(table["df_error"], [10, 100, 100], rtol=1e-5)
        assert_allclose(
            table["f"], [exact.statistic**2, expected["item"], expected["item:arm"]], rtol=1e-5
        )
    assert_allclose(table.loc["arm", "p"], exact.pvalue, rtol=1e-5)
    assert_allclose(fit.contrasts("arm").table.iloc[0][["p", "df"]], [exact.pvalue, 10], rtol=1e-5)
    assert_allclose(fit.marginal_means("arm").table["estimate"], means.groupby("arm")["y"].mean())


def test_likelihood_ratios_are_differences_of_fits():
    data = grouped(6)
    fit = pk.lmm("y ~ arm + x + (1 | subject) + (1 | item)", data)
    without_x = pk.lmm("y ~ arm + (1 | subject) + (1 | item)", data)
    gain = 2 * (fit.refit(reml=False).loglik - without_x.refit(reml=False).loglik)

    assert fit.anova(statistic="lr").table.loc["x", "statistic"] == pytest.approx(gain)
    assert pk.compare_models(without_x, fit).nested["statistic"].iloc[-1] == pytest.approx(gain)
    item = fit.random_tests().table.loc["item"]
    assert item["loglik"] == pytest.approx(pk.lmm("y ~ arm + x + (1 | subject)", data).loglik)
    assert item["p"] == pytest.approx(stats.chi2.sf(item["statistic"], 1) / 2)
    alone = pk.lmm("y ~ x + (1 | item)", data, reml=False).random_tests().table
    assert alone["loglik"].iloc[0] == pytest.approx(pk.lm("y ~ x", data).loglik)


def test_profile_limits_are_where_the_likelihood_has_fallen():
    data = grouped(7, subjects=18, items=3)
    fit = pk.lmm("y ~ x + (x | subject)", data)
    table, template = fit.variance_intervals(0.9), fit.covariances["subject"]

    def deviance(values):
        first, second, sigma, correlation = values
        across = np.clip(correlation, -1, 1) * first * second
        covariance = template * 0 + np.array([[first**2, across], [across, second**2]])
        return (
            -2
            * by_definition(
                fit, data, fixed_design(data), covariances={"subject": covariance}, sigma=sigma
            ).loglik
        )

    for i, side in [(0, "lower"), (1, "upper"), (2, "upper"), (3, "lower")]:
        start, held = np.delete(table["estimate"].to_numpy(), i), table[side].iloc[i]
        best = optimize.minimize(
            lambda x, i=i, held=held: deviance(np.insert(x, i, held)), start, tol=1e-4
        )
        assert best.fun + 2 * fit.loglik == pytest.approx(stats.chi2.ppf(0.9, 1), abs=1e-3)
    assert list(fit.confint().index) == ["(Intercept)", "x", *table.index]


def test_repeatability_and_r2():
    data = grouped(8)
    fit = pk.lmm("y ~ x + (1 | subject)", data)
    among, residual = fit.variances["variance"]
    fixed = fit.predict(random=False).var()
    estimate, lower, upper = fit.repeatability().loc["subject"]

    assert lower < estimate == pytest.approx(among / (among + residual))
    assert estimate < upper < 1
    assert_allclose(fit.r2, np.array([fixed, fixed + among]) / (fixed + among + residual))


def test_prediction_errors_cover_fixed_random_and_unseen_effects():
    data = grouped(9, keep=0.3)
    fit = pk.lmm("y ~ x + (x | subject) + (1 | item)", data)
    x = fixed_design(data)
    exact = by_definition(fit, data, x)
    lever = x - exact.z @ exact.gain @ x
    variances = np.diag(exact.z @ exact.conditional @ exact.z.T + lever @ exact.vcov @ lever.T)

    assert_allclose(fit.predict(data, se=True)["se"] ** 2, variances, rtol=1e-6)
    assert_allclose(fit.leverage, variances / fit.sigma**2, rtol=1e-6)
    assert_allclose(
        fit.predict(interval="prediction")["se_response"] ** 2, variances + fit.sigma**2, rtol=1e-6
    )
    new = pd.DataFrame({"x": [2.0, np.nan], "subject": "new", "item": "new"})
    at = np.array([1, 2.0])
    expected = (
        at @ (fit.vcov + fit.covariances["subject"]) @ at + fit.covariances["item"].iloc[0, 0]
    )
    assert_allclose(fit.predict(new, se=True)["se"] ** 2, [expected, np.nan])
    assert_allclose(
        fit.predict(random="item") - fit.predict(random=False),
        fit.random_effects["item"].loc[data["item"]].iloc[:, 0],
    )
    with pytest.raises(pk.InputError, match="random=False"):
        fit.predict({"x": [1.0]})


@pytest.mark.parametrize("kind", [None, "tree", "kinship"])
def test_simulations_have_the_models_covariance(kind):
    data = grouped(10, subjects=9, items=2)
    given, matrix = among_subjects(data, kind) if kind else (None, None)
    fit = pk.lmm("y ~ x + (x | subject)", data, weights="w", cov=given)
    z, levels = by_definition(fit, data, fixed_design(data)).z, fit.random_effects["subject"].index
    among = matrix.loc[levels, levels] if kind else np.eye(len(levels))
    expected = z @ np.kron(among, fit.covariances["subject"]) @ z.T + np.diag(
        fit.sigma**2 / data["w"]
    )
    draws = fit.simulate(20_000, seed=1)

    assert_allclose(np.cov(draws), expected, atol=0.05 * expected.max())
    assert_allclose(fit.simulate(5000, conditional=True).mean(axis=1), fit.fitted, atol=0.15)


def test_aliased_columns_missing_rows_and_pickling():
    data = grouped(11).assign(twice=lambda data: 2 * data["x"])
    data.loc[data.index[0], "subject"] = None
    with pytest.warns(pk.DataWarning) as caught:
        fit = pk.lmm("y ~ x + twice + (1 | subject)", data)
    plain = pk.lmm("y ~ x + (1 | subject)", data.iloc[1:])

    assert len(caught) == 2
    assert fit.dropped == (data.index[0],)
    assert np.isnan(fit.coef.loc["twice", "estimate"])
    assert_allclose(pickle.loads(pickle.dumps(fit)).coef[:2], plain.coef)
    assert_allclose(
        pickle.loads(pickle.dumps(fit)).predict(data[1:], se=True), plain.predict(se=True)
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "no random effect"),
        ("y ~ x + (1 | lab)", "'lab' has only one level"),
        ("y ~ x + (dose | subject)", "dose never varies, "),
        ("y ~ x + (arm | subject)", "armb never varies within a level of subject"),
        ("y ~ x + (1 | row)", "each level of 'row' has one row"),
        ("y ~ x + (x | subject:item)", "more rows than its 2 random effects"),
        ("y ~ subject + (1 | subject)", "each level of 'subject' its own"),
        ("y ~ x + (1 | subject) + (x | subject)", "appears twice"),
        ("y ~ x + (1 | subject) + (1 | site:subject)", "divide the rows in the same way"),
        ("y ~ x + (1 | subjct)", "did you mean 'subject'"),
        ("dose ~ x + (1 | subject)", "response is constant"),
        ("code ~ x + (1 | subject)", "no residual variance"),
    ],
)
def test_an_unidentifiable_term_is_named(formula, message):
    data = grouped().assign(lab="one", dose=3.0, row=lambda data: data.index)
    data["code"] = data["subject"].str[-2:].astype(float)
    with pytest.raises(pk.InputError, match=message):
        pk.lmm(formula, data)


def test_faulty_covariances_are_explained():
    data, formula = grouped(), "y ~ x + (1 | subject) + (1 | item)"
    matrix = among_subjects(data, "kinship")[0]
    for cov, message in [
        (matrix, "say which"),
        ({"subjet": matrix}, "did you mean 'subject'"),
        ({"subject": matrix.to_numpy()}, "by name"),
        ({"subject": matrix.drop(index="subject03", columns="subject03")}, "subject03"),
        ({"subject": -matrix}, "not a covariance"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.lmm(formula, data, cov=cov)


def test_plots_show_the_fit():
    data = grouped()
    fit = pk.lmm("y ~ x + (x | subject)", data)

    points = fit.plot(kind="caterpillar", effect="x").collections[-1].get_offsets()
    assert_allclose(points[:, 0], np.sort(fit.random_effects["subject"]["x"]))
    assert_allclose(fit.plot().collections[0].get_offsets()[:, 0], fit.fitted)
    paths = fit.trajectories("x", values=[0, 1])
    assert_allclose(
        np.diff(paths.values[..., 0])[:, 0],
        fit.coef.loc["x", "estimate"] + fit.random_effects["subject"]["x"],
    )
    assert len(paths.plot().collections[0].get_segments()) == 12
    assert fit.plot_effect("x").get_xlabel() == "x"


def test_diagnosis_passes_a_right_model_and_finds_an_outlier():
    data = grouped(3, subjects=60)
    formula = "y ~ x + (x | subject) + (1 | item)"
    right = pk.lmm(formula, data).diagnose()
    data.loc[data.index[5], "y"] += 12

    assert right.ok
    assert right.residuals["normal"].std() == pytest.approx(1, abs=0.05)
    assert data.index[5] in pk.lmm(formula, data).diagnose().verdict


def sites():
    rng, codes = np.random.default_rng(2), np.arange(120) % 12
    x, effects = rng.normal(size=120), rng.normal(size=(2, 12))[:, codes]
    y = effects[0] + effects[1] * x + rng.normal(size=120)
    return pd.DataFrame({"x": x, "y": y, "site": [f"s{code}" for code in codes]})


def test_a_new_response_varies_with_the_groupings_that_are_left_out():
    fit, new = pk.lmm("y ~ 1 + (x | site)", sites()), {"x": [0, 3]}
    unseen = fit.predict(new | {"site": "other"}, interval="prediction")
    population = fit.predict(new, random=False, interval="prediction")
    assert_allclose(population.drop(columns="se_mean"), unseen.drop(columns="se_mean"))
    assert_allclose(population["se_mean"], fit.predict(new, se=True, random=False)["se"])
    each = fit.predict(random=False, interval="prediction")["se_response"]
    without_slope = fit.predict({"z": [0]}, random=False, interval="prediction")["se_response"]
    assert_allclose(without_slope**2, np.mean(each**2))


@pytest.mark.parametrize(("label", "message"), [("s0 ", "differ in spaces"), ("", "blank")])
def test_a_stray_label_does_not_become_a_level(label, message):
    data = sites()
    fit = pk.lmm("y ~ (1 | site)", data)
    assert_allclose(fit.predict({"site": "s0 "}), fit.predict({"site": "s0"}))
    data.loc[0, "site"] = label
    with pytest.raises(pk.InputError, match=message):
        pk.lmm("y ~ (1 | site)", data)
    assert len(pk.lmm("y ~ (1 | C(site))", data).random_effects.popitem()[1]) == 13


@pytest.mark.parametrize("reml", [True, False])
def test_many_fixed_columns_follow_the_definition(reml):
    rng = np.random.default_rng(0)
    herd, sire, dam = np.arange(300) % 27, rng.integers(20, size=300), rng.integers(50, size=300)
    y = rng.normal(rng.normal(size=20)[sire] + rng.normal(size=50)[dam] + herd / 9)
    data = {"y": y, "herd": herd, "sire": sire, "dam": dam}
    fit = pk.lmm("y ~ 0 + C(herd) + (1 | sire) + (1 | dam)", data, reml=reml)

    x, v = np.eye(27)[herd], fit.sigma**2 * np.eye(300)
    for name, variance in fit.covariances.items():
        v += variance.to_numpy() * np.equal.outer(data[name], data[name])
    covariance = np.linalg.inv(x.T @ np.linalg.solve(v, x))
    left = y - x @ (fixed := covariance @ x.T @ np.linalg.solve(v, y))
    volume = np.linalg.slogdet(v)[1] - reml * np.linalg.slogdet(covariance)[1]
    deviance = (300 - 27 * reml) * np.log(2 * np.pi) + volume + left @ np.linalg.solve(v, left)
    assert_allclose(fit.loglik, -deviance / 2)
    assert_allclose(fit.coef["estimate"], fixed)
    assert_allclose(fit.coef["se"], np.sqrt(covariance.diagonal()))
