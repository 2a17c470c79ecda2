import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from mixed_models import grouped, repeated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

FORMULA = "Y ~ arm * time + (1 | subject)"
ESTIMATORS = ["pooled", "components", "separate", "surrogate"]


def unbalanced(data, seed=0):
    kept = np.random.default_rng(seed).random(len(data["time"])) < 0.8
    return {name: values[kept] for name, values in data.items()}


def test_pooling_is_one_long_model_in_which_each_variable_has_its_own_effects():
    data = unbalanced(repeated(variables=3, slope_sd=0.5))
    fit = pk.lmm("Y ~ time + (time | subject)", data)
    long = {name: np.tile(data[name], 3) for name in ("time", "subject")}
    long |= {"y": data["Y"].T.ravel(), "variable": np.repeat(list("abc"), len(data["time"]))}
    stacked = pk.lmm("y ~ variable * time + (time | variable:subject)", long)

    assert_allclose(fit.relative_cholesky.iloc[0], stacked.relative_cholesky, rtol=1e-5)
    assert_allclose(fit.variances["variance"], 3 * stacked.variances["variance"], rtol=1e-5)
    assert_allclose(fit.fitted.T.to_numpy().ravel(), stacked.fitted, atol=1e-6)


def test_separate_fits_are_those_of_each_variable_alone():
    data = unbalanced(repeated(variables=9, slope_sd=0.5))
    data["Y"][:, 4] = 2.0
    fit = pk.lmm("Y ~ arm + time + (time | subject)", data, estimator="separate")
    tests = fit.variable_tests()

    for column in (0, 8):
        alone, name = (
            pk.lmm(fit.formula, data | {"Y": data["Y"][:, column]}),
            fit.coef.columns[column],
        )
        assert_allclose(tests.loc[name], alone.coef, rtol=1e-5)
        assert_allclose(fit.variable(name).coef, alone.coef, rtol=1e-5)
        assert_allclose(
            fit.structures.loc[name][:3].astype(float), alone.variances["variance"], atol=1e-6
        )
        assert_allclose(
            fit.random_effects["subject"][name],
            np.ravel(alone.random_effects["subject"]),
            atol=1e-6,
        )
    assert_allclose(fit.coef.iloc[:, 4], [2, 0, 0], atol=1e-12)


def test_components_are_separate_fits_of_the_scores():
    data = unbalanced(repeated())
    axes = np.linalg.svd(pk.lm("Y ~ arm * time", data).residuals)[2]
    scores = data["Y"] @ axes.T
    fit = pk.lmm(FORMULA, data, estimator="components", components=2)
    leading = pk.lmm(FORMULA, data | {"Y": scores[:, :2]}, estimator="separate")
    rest = pk.lmm(FORMULA, data | {"Y": scores[:, 2:]}, estimator="pooled")

    assert list(fit.structures.index) == ["PC1", "PC2", "PC3 to PC6"]
    assert_allclose(fit.fitted, np.hstack([leading.fitted, rest.fitted]) @ axes, atol=1e-6)
    assert_allclose(
        fit.variances["variance"],
        leading.variances["variance"] + rest.variances["variance"],
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    "options", [{}, *({"estimator": x} for x in ESTIMATORS if x != "separate")]
)
def test_rotating_the_responses_changes_nothing(options):
    data, rotation = unbalanced(repeated()), stats.ortho_group.rvs(6, random_state=1)
    fit, turned = (
        pk.lmm(FORMULA, data | {"Y": y}, **options) for y in (data["Y"], data["Y"] @ rotation)
    )

    assert_allclose(turned.fitted, fit.fitted @ rotation, atol=1e-6)
    assert_allclose(turned.variance_explained, fit.variance_explained, rtol=1e-6)
    assert_allclose(
        turned.anova(permutations=49).table, fit.anova(permutations=49).table, rtol=1e-3
    )


def test_coefficients_predictions_and_paths_come_as_shapes():
    data = repeated(variables=8)
    fit = pk.lmm(FORMULA, data | {"Y": data["Y"].reshape(-1, 4, 2)})
    shapes, paths = fit.coef_shapes, fit.trajectories("time", values=[0, 1, 2, 3])

    assert_allclose(paths.values.reshape(-1, 8), fit.fitted)
    assert_allclose(
        paths.values[1, 2], shapes["(Intercept)"] + 2 * shapes["time"] + fit.random_shapes()["1"]
    )
    assert_allclose(
        fit.predict_shapes({"arm": "a", "time": 2.0, "subject": 1})[0], paths.values[1, 2]
    )
    assert_allclose(
        fit.predict_shapes({"arm": "a", "time": 2.0}, random=False)[0], paths.population[1, 2]
    )
    assert "PC1" in paths.plot().get_xlabel()
    assert_allclose(
        [bar.get_width() for bar in fit.plot(kind="variances").patches],
        fit.variance_explained["share"],
    )
    assert len(fit.plot().collections[0].get_offsets()) == 80


def test_a_balanced_anova_is_the_split_plot():
    data = repeated()
    table = pk.lmm(FORMULA, data, estimator="pooled").anova(permutations=19).table
    y = data["Y"].reshape(20, 4, 6)
    among = (
        pk.lm("Y ~ arm", {"Y": 2 * y.mean(axis=1), "arm": data["arm"][::4]})
        .anova(permutations=19)
        .table
    )
    within = pk.lm("Y ~ C(subject) + time + time:arm", data).anova(permutations=0).table

    assert list(table.index) == ["arm", "time", "arm:time", "subject", "Residuals", "Total"]
    assert_allclose(
        table.loc["arm", ["df", "ss", "f", "p"]],
        among.loc["arm", ["df", "ss", "f", "p"]],
        rtol=1e-6,
    )
    assert_allclose(
        table.iloc[[1, 2, 4]][["df", "ss", "f"]], within.iloc[1:4][["df", "ss", "f"]], rtol=1e-6
    )
    assert_allclose(
        table.loc["subject", ["df", "ss"]], among.loc["Residuals", ["df", "ss"]], rtol=1e-6
    )


def test_a_term_with_a_random_slope_is_tested_among_the_subjects_slopes():
    data = repeated(variables=1, slope_sd=1.0)
    anova = pk.lmm("Y ~ time + (time | subject)", data).anova(permutations=1999)
    exact = stats.ttest_1samp(np.polyfit(np.arange(4), data["Y"].reshape(20, 4).T, 1)[0], 0)

    assert "time is tested against time:subject (19 df)" in repr(anova)
    assert anova.table.loc["time", "f"] == pytest.approx(exact.statistic**2, rel=1e-5)
    assert anova.table.loc["time", "p"] == pytest.approx(exact.pvalue, abs=0.04)


def test_nested_and_crossed_terms_find_their_units():
    data = grouped(3, subjects=24, keep=1).assign(
        region=lambda data: data["site"] < "site04", kind=lambda data: data["item"] < "item02"
    )
    fit = pk.lmm("y ~ region + kind + arm + x + (1 | site/subject) + (1 | item)", data)
    text = repr(fit.anova(permutations=9))

    for claim in [
        "region is tested against site (6",
        "kind is tested against item (3",
        "arm is tested against site:subject",
        "site is tested against site:subject",
    ]:
        assert claim in text
    assert "x is tested" not in text


def test_many_subjects_are_binned_without_losing_the_effect():
    data = repeated(subjects=900, times=2, variables=1)
    data["Y"] += 0.3 * (data["arm"] == "a")[:, None]
    fit = pk.lmm("Y ~ arm + (1 | subject)", data)

    assert fit.anova(permutations=9).table.loc["arm", "f"] == pytest.approx(
        fit.anova().table.loc["arm", "f"], rel=0.15
    )


def test_a_tree_with_one_row_a_tip_can_be_tested():
    tree = pk.simulate_tree(50, seed=1)
    traits, noise = (
        tree.simulate(5, seed=1).to_numpy(),
        np.random.default_rng(0).normal(size=(50, 4)),
    )
    data = {
        "Y": traits[:, :4] + traits[:, 4:] + 0.2 * traits.std() * noise,
        "x": traits[:, 4],
        "tip": tree.tips,
    }
    table = pk.lmm("Y ~ x + (1 | tip)", data, tree=tree).anova(permutations=99).table

    assert table["p"][:2].tolist() == [0.01, 0.01]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_between_subject_p_values_are_uniform(estimator):
    p = [
        pk.lmm(
            "Y ~ arm + (1 | subject)",
            unbalanced(repeated(seed, 12, 3, 4), seed),
            estimator=estimator,
        )
        .anova(permutations=pk.Permutations(19, seed=seed))
        .table.loc["arm", "p"]
        for seed in range(40)
    ]
    assert 0.38 < np.mean(p) < 0.67


def test_threads_and_row_order_change_no_p_value():
    table = grouped(2).assign(z=lambda data: np.sin(data["y"] * 40))
    formula = "y + z + w ~ arm + x + (x | subject) + (1 | item)"
    with pk.options(threads=1):
        one = pk.lmm(formula, table).anova(permutations=49)
    with pk.options(threads=3):
        assert_array_equal(pk.lmm(formula, table).anova(permutations=49).null, one.null)
    shuffled = pk.lmm(formula, table.sample(frac=1, random_state=1)).anova(permutations=49)
    pd.testing.assert_series_equal(shuffled.table["p"], one.table["p"])


def test_blocks_must_hold_whole_subjects_for_a_test_among_them():
    fit = pk.lmm(FORMULA, repeated())
    with pytest.raises(pk.InputError, match="whole levels of subject"):
        fit.anova(permutations=pk.Permutations(9, blocks=np.arange(80) % 2))


def test_a_repeated_factor_is_tested_against_its_interaction_with_the_subjects():
    data = repeated(times=6, slope_sd=0.3)
    data["stage"] = np.array(list("abc"))[data["time"].astype(int) // 2]
    anova = pk.lmm("Y ~ stage + (1 | subject/stage)", data).anova(permutations=9)
    cells = {name: data[name][::2] for name in ("subject", "stage")}
    cells["Y"] = data["Y"].reshape(-1, 2, 6).mean(axis=1)
    exact = pk.lm("Y ~ C(subject) + stage", cells).anova(permutations=0).table["f"]

    assert "stage is tested against subject:stage (38 df)" in repr(anova)
    assert_allclose(
        anova.table["f"][["stage", "subject"]], exact[["stage", "C(subject)"]], rtol=1e-6
    )
