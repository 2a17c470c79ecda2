"""Adjusted means, each pair's own null, and terms that blocks hold."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose


def confounded():
    """Males exceed females by 1 at each site, but most come from the site that is lower by 2."""
    sex, site = np.repeat(["F", "M", "F", "M"], [30, 10, 10, 30]), np.repeat(["high", "low"], 40)
    y = (sex == "M") + 2.0 * (site == "high") + np.random.default_rng(8).normal(0, 0.1, 80)
    return pd.DataFrame({"y": y, "sex": sex, "site": site})


@pytest.mark.parametrize("formula", ["y ~ sex + site", "y ~ site * sex", "y ~ 0 + sex:site"])
@pytest.mark.parametrize("equal", [False, True])
def test_means_are_adjusted_for_the_other_factor(formula, equal):
    fit = pk.lm(formula, confounded())
    grid = pd.DataFrame({"sex": ["F", "F", "M", "M"], "site": ["high", "low"] * 2})
    pairs = fit.pairwise("sex", equal_variance=equal)
    assert_allclose(pairs.estimates["y"], fit.predict(grid).to_numpy().reshape(2, 2).mean(axis=1))
    assert pairs.table["statistic"].iloc[0] == pytest.approx(1, abs=0.1)
    assert pairs.table["p"].iloc[0] == 0.001


def test_like_r_averages_the_groups_own_rows():
    data = confounded()
    pairs = pk.lm("y ~ site + sex", data).pairwise("sex", None, pk.Permutations(9, like_r=True))
    assert_allclose(pairs.estimates["y"], data.groupby("sex")["y"].mean())
    assert "unadjusted means" in str(pairs)


@pytest.mark.parametrize("reused", [False, True], ids=["own labels", "labels reused"])
def test_a_nested_factor_is_averaged_within_each_group(reused):
    rng, family = np.random.default_rng(0), np.repeat(np.arange(7), [2, 9, 3, 4, 8, 2, 5])
    data = pd.DataFrame({"y": rng.normal(size=33), "diet": np.where(family < 3, "a", "b")})
    data["family"] = (np.where(family < 3, family, family - 3) if reused else family).astype(str)
    expected = data.groupby(["diet", "family"])["y"].mean().groupby("diet").mean()
    pairs = pk.lm("y ~ diet / family", data).pairwise("diet", permutations=0)
    assert_allclose(pairs.estimates["y"], expected)


def test_a_mean_over_an_empty_cell_is_refused():
    data = confounded().iloc[:50]
    with pytest.warns(pk.DataWarning):
        fit = pk.lm("y ~ sex * site", data)
    with pytest.raises(pk.InputError, match="do not determine the mean of 'M'"):
        fit.pairwise("sex")


def test_a_distant_group_changes_nothing_of_another_pair():
    rng, group = np.random.default_rng(0), np.repeat(list("abc"), 15)
    y = rng.normal(size=(45, 20)) + 0.6 * (group == "b")[:, None]
    near, far = (
        pk.lm("y ~ group", {"y": y + gap * (group == "c")[:, None], "group": group})
        .pairwise("group")
        .table.loc["a:b"]
        for gap in (0, 100)
    )
    assert_allclose(near.iloc[:4], far.iloc[:4], rtol=1e-6)
    assert far["p_adjusted"] < 0.01


def animals(shift=10.0):
    rng, animal = np.random.default_rng(1), np.repeat(np.arange(12), 3)
    y = 3 * rng.normal(size=(12, 2))[animal] + rng.normal(0, 0.3, (36, 2))
    time = np.arange(36) % 3
    y += (shift * (animal >= 6) + time)[:, None]
    labels = {"diet": animal // 6, "animal": animal, "time": time, "room": animal // 6}
    return {"y": y, **{name: codes.astype(str) for name, codes in labels.items()}}


QUESTIONS = {
    "anova": lambda fit, **how: fit.anova(**how),
    "manova": lambda fit, **how: fit.manova(**how),
    "coefficients": lambda fit, **how: fit.test_coefficients(**how),
    "pairwise": lambda fit, **how: fit.pairwise("diet", **how),
}


@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_a_term_that_is_constant_within_blocks_is_tested_among_them(ask, equal):
    how = {"permutations": pk.Permutations(199, blocks="animal"), "equal_variance": equal}
    real, absent = (ask(pk.lm("y ~ diet + time", animals(x)), **how) for x in (20, 0))
    assert real.table["p"].iloc[0] <= 0.02
    assert 0.05 < absent.table["p"].iloc[0] < 1
    assert "among whole blocks" in str(real)


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_blocks_that_are_the_term_itself_leave_no_test(ask):
    draws = pk.Permutations(19, blocks="room")
    with pytest.raises(pk.InputError, match="the blocks leave no test of"):
        ask(pk.lm("y ~ diet", animals()), permutations=draws)
    if ask is not QUESTIONS["pairwise"]:
        result = ask(pk.lm("y ~ diet + time", animals()), permutations=draws)
        assert result.table["p"].iloc[:2].isna().tolist() == [True, False]
        assert "diet is not tested" in str(result)


def test_the_blocks_own_effects_cost_no_power():
    fit = pk.lm("y ~ time", animals())
    assert fit.anova().table["p"].iloc[0] > 0.5
    assert fit.anova(1, pk.Permutations(199, blocks="animal")).table["p"].iloc[0] <= 0.01


def test_cells_are_compared_within_subjects_or_among_them():
    fit = pk.lm("y ~ diet * time", animals(0), subjects="animal")
    pairs = fit.pairwise(["diet", "time"])
    assert pairs.table.loc["0.0:0.2", "p"] <= 0.05
    assert 0.05 < pairs.table.loc["0.0:1.0", "p"] < 1
    far = pk.lm("y ~ diet * time", animals(20), subjects="animal").pairwise(["diet", "time"])
    assert far.table.loc["0.0:1.0", "p"] <= 0.02


def test_type_3_against_an_error_term_does_not_depend_on_the_reference_level():
    rng, family = np.random.default_rng(0), np.repeat(np.arange(24), 2)
    a, b = family % 2, family // 12
    data = {"y": rng.normal(size=(48, 6)) + np.outer((a - 0.5) * (b - 0.5), [9, 0, 0, 0, 0, 0])}
    data |= {"a": a.astype(str), "b": b.astype(str), "family": family.astype(str)}
    assert pk.lm("y ~ a * b", data, subjects="family").anova(3).table.loc["a", "p"] > 0.05


def test_the_heading_says_when_blocks_hold_part_of_a_term():
    data = animals()
    draws = pk.Permutations(19, blocks=data["time"] == "0")
    assert "only the 1 of its 2" in str(pk.lm("y ~ time", data).anova(1, draws))


def test_coefficients_that_the_subjects_hold_are_refused():
    with pytest.raises(pk.InputError, match="no test of 'time':"):
        pk.lm("y ~ 0 + time", animals(), subjects="animal").test_coefficients()


@pytest.mark.parametrize("equal", [False, True])
def test_no_other_test_gives_a_p_of_one_for_what_the_blocks_hold(equal):
    rng, animal = np.random.default_rng(1), np.arange(36) // 3
    y, diet = rng.normal(size=(36, 2)), np.repeat(["a", "b"], 18)
    fit, within = pk.lm("y ~ diet", {"y": y, "diet": diet}), pk.Permutations(99, blocks=animal)
    p = fit.manova(1, within, equal_variance=equal).table["p"]
    assert p["diet"] < 1
    assert np.isnan(p["Full model"])
    with pytest.raises(pk.InputError, match="no block holds two groups"):
        fit.disparity("diet", within, equal_variance=equal)
    with pytest.raises(pk.InputError, match="constant within the blocks"):
        pk.pls(y, rng.normal(size=(12, 2))[animal], permutations=within)
    tree = pk.simulate_tree(36, seed=1)
    with pytest.raises(pk.InputError, match="no block holds two groups"):
        pk.evolutionary_rates(pd.DataFrame(y, tree.tips), tree, diet, permutations=within)
