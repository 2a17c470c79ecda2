"""λ by default, and the other models of evolution, in every method that a tree whitens."""

from functools import partial

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.tree.contrasts import clade_contrasts
from phylogenies import ragged_tree, slow_covariance

TREE = pk.simulate_tree(40, seed=3)
MODULES = np.arange(6) < 3
TRAITS = TREE.simulate(6, transform=("lambda", 0.7), seed=1)
TESTS = {
    "pls": lambda **given: pk.pls(TRAITS.loc[:, MODULES], TRAITS.loc[:, ~MODULES], **given),
    "integration": lambda **given: pk.integration(TRAITS, MODULES, **given),
    "modularity": lambda **given: pk.modularity(TRAITS, MODULES, **given),
    "rates": lambda **given: pk.evolutionary_rates(TRAITS, modules=MODULES, **given),
}


def test_kappa_and_delta_follow_their_definitions():
    tree = ragged_tree()
    powers = tree.with_lengths(np.where(tree.lengths > 0, tree.lengths**0.3, 0))
    assert_allclose(tree.covariance(("kappa", 0.3)), slow_covariance(powers))
    shared = slow_covariance(tree) / tree.height
    assert_allclose(tree.transform("delta", 2.5).covariance(), tree.height * shared**2.5)


@pytest.mark.parametrize("truth", [("kappa", 0.4), ("delta", 2.0)])
def test_kappa_and_delta_are_recovered(truth):
    fit = pk.lm("y ~ 1", {"y": TREE.simulate(300, transform=truth)}, tree=TREE, transform=truth[0])
    assert fit.transform[1] == pytest.approx(truth[1], rel=0.1)


@pytest.mark.filterwarnings("ignore:the estimate of 3 is the end of the range")
@pytest.mark.parametrize("model", [None, "ou", "eb", "kappa", "delta"])
@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
def test_a_statistic_is_the_classical_one_on_the_tree_that_lm_estimates(test, model):
    chosen = {} if model is None else {"transform": model}
    name, value = pk.lm("y ~ 1", {"y": TRAITS}, tree=TREE, **chosen).transform

    result = test(tree=TREE, permutations=19, **chosen)

    assert result.transform == (model or "lambda", pytest.approx(value, abs=1e-4))
    assert result.settings["transform"] == result.transform
    assert "estimated" in repr(result)
    classical = test(
        tree=TREE.transform(name, result.transform[1]), transform="brownian", permutations=19
    )
    assert result.statistic == pytest.approx(classical.statistic)
    assert (classical.transform, classical.settings["transform"]) == (None, "brownian")
    assert "Brownian motion" in repr(classical)


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
def test_reproducing_r_says_what_else_it_needs(test):
    like_r, note = pk.Permutations(9, like_r=True), 'transform="brownian"'
    assert note in repr(test(tree=TREE, permutations=like_r))
    assert note not in repr(test(tree=TREE, permutations=like_r, transform="brownian"))
    assert note not in repr(test(tree=TREE, permutations=9))


def test_contrasts_keep_cross_products_whatever_the_rotation_of_nodes():
    rows = np.random.default_rng(0).normal(size=(30, 4))
    rows -= rows.mean(axis=0)
    names = [f"s{i}" for i in range(30)]
    trees = [ragged_tree(rotation=turn) for turn in (0, 1)]
    first, second = (clade_contrasts(tree, tree.tip_of(names), rows) for tree in trees)
    assert first.shape == (29, 4)
    assert_allclose(first.T @ first, rows.T @ rows)
    assert_allclose(first, second, atol=1e-12)
    cherry = clade_contrasts(pk.Tree.from_newick("(((a,b)),c);"), np.arange(3), np.eye(3) - 1 / 3)
    assert_allclose(
        cherry, [np.array([-1, 1, 0]) / 2**0.5, np.array([-1, -1, 2]) / 6**0.5], atol=1e-12
    )


def test_a_wrong_model_does_not_pass_for_covariation():
    traits = (TREE.simulate(60, transform=("ou", 3), seed=seed) for seed in range(30))
    given = {"tree": TREE, "transform": ("lambda", 1), "permutations": 39}
    results = [pk.integration(y, np.arange(60) < 30, **given) for y in traits]
    assert np.mean([result.p <= 0.05 for result in results]) < 0.2
    assert "signs of the tree's contrasts" in repr(results[0])


def test_rates_of_groups_take_the_larger_p_of_two_models():
    groups = np.isin(TREE.tips, TREE.clade(1)) + 2 * (np.arange(40) % 3 == 0)
    for seed in range(4):
        y = TREE.simulate(5, transform=("ou", 2), seed=seed)
        rates = partial(pk.evolutionary_rates, y, TREE, groups, permutations=99)
        default = rates()
        each = [rates(transform=model) for model in (default.transform, "ou")]
        assert default.statistic == each[0].statistic
        assert default.p == max(x.p for x in each)
        assert_allclose(default.pairwise["p"], np.maximum(*(x.pairwise["p"] for x in each)))


def test_error_at_the_tips_does_not_pass_for_covariation():
    rng, p = np.random.default_rng(0), []
    for seed in range(40):
        y = TREE.simulate(8, seed=seed) + rng.normal(0, 0.3, (40, 8))
        given = {"tree": TREE, "permutations": 39}
        blocks = y.iloc[:, :4], y.iloc[:, 4:]
        p.append([pk.pls(*blocks, **given).p, pk.pls(*blocks, **given, transform="brownian").p])
    estimated, brownian = np.mean(np.array(p) <= 0.05, axis=0)
    assert estimated < 0.15 < 0.4 < brownian


def test_the_units_of_a_block_and_the_rounding_of_shapes_leave_lambda_alone():
    x, y = TREE.simulate(30, seed=1), TREE.simulate(30, transform=("lambda", 0.3), seed=2)
    found = [pk.pls(x * unit, y, tree=TREE, permutations=0).transform[1] for unit in (1, 1e9)]
    assert found[0] == pytest.approx(found[1], abs=1e-5)
    mean = np.random.default_rng(0).normal(size=(5, 2))
    coords = mean + 0.05 * TREE.simulate(10).to_numpy().reshape(40, 5, 2)
    shapes = pk.gpa(pk.Landmarks(coords, TREE.tips)).to_frame()
    exact, stored = (pk.lm("y ~ 1", {"y": y}, tree=TREE) for y in (shapes, shapes.round(6)))
    assert stored.transform[1] == pytest.approx(exact.transform[1], abs=1e-3)


def test_the_default_is_brownian_where_the_data_cannot_say():
    three = pk.Tree.from_newick("((a:1,b:1):2,c:3);")
    data = pd.DataFrame({"y": [1.0, 3, 2], "x": [1.0, 2, 4]}, list("abc"))
    assert "Brownian motion" in repr(pk.lm("y ~ x", data, tree=three))
    with pytest.raises(pk.InputError, match="too little"):
        pk.lm("y ~ x", data, tree=three, transform="lambda")
    star = TREE.transform("lambda", 0)
    assert pk.lm("y ~ 1", {"y": TRAITS}, tree=star).transform == ("lambda", 1)


@pytest.mark.filterwarnings("ignore:α cannot be told")
@pytest.mark.parametrize("model", ["lambda", "ou"])
def test_nested_fits_are_tested_under_the_estimate_of_the_larger(model):
    data = {"y": TRAITS, "diet": np.resize(["leaf", "seed"], 40)}
    small, large = (pk.lm(f, data, tree=TREE, transform=model) for f in ("y ~ 1", "y ~ diet"))
    nested = pk.compare_models(small, large, permutations=99).nested
    columns = ["df", "ss", "f", "z", "p"]
    expected = large.anova(permutations=99).table.loc["diet", columns]
    assert_allclose(nested[columns].iloc[1], expected, rtol=1e-6)
    assert nested["rss"].iloc[0] == pytest.approx(nested["rss"].iloc[1] + expected["ss"])
    for other in [
        {"tree": pk.simulate_tree(40), "transform": model},
        {"tree": TREE, "transform": None},
    ]:
        with pytest.raises(pk.InputError, match="differ in their"):
            pk.compare_models(pk.lm("y ~ 1", data, **other), large, permutations=9).nested  # noqa: B018


def test_the_standard_error_of_a_signal_is_the_spread_of_its_z():
    signals = [pk.phylo_signal(TREE.simulate(3, seed=s), TREE, permutations=99) for s in range(60)]
    spread = np.std([signal.z for signal in signals])
    assert np.mean([signal.se for signal in signals[:6]]) == pytest.approx(max(spread, 1), rel=0.3)
    for pair in (signals[:2], [signal.effect_size() for signal in signals[:2]]):
        found = pk.compare_effects(pair).table["z"].item()
        assert found == pytest.approx(abs(pair[0].z - pair[1].z) / np.hypot(pair[0].se, pair[1].se))


def test_a_marked_covariance_is_matched_by_name_and_a_precision_is_refused():
    cov, data = TREE.covariance(), TRAITS[::-1]
    fits = [pk.lm("trait1 ~ 1", data, cov=x) for x in (cov, pk.Covariance(cov))]
    assert fits[1].loglik == fits[0].loglik
    with pytest.raises(pk.InputError, match="precision"):
        pk.lm("trait1 ~ 1", data, cov=pk.Penalty(TREE.precision()))


def test_a_labelled_covariance_needs_ids():
    cov, y = TREE.covariance(), TRAITS["trait1"].to_numpy()
    for data in ({"y": y}, pd.DataFrame({"y": y})):
        with pytest.raises(pk.InputError, match="cov has labels"):
            pk.lm("y ~ 1", data, cov=cov)
        with pytest.raises(pk.InputError, match="cov has labels"):
            pk.lm("y ~ 1", data, cov=pk.Covariance(cov))
        assert pk.lm("y ~ 1", data, cov=cov.to_numpy()).n_observations == 40
        assert pk.lm("y ~ 1", data, cov=pd.DataFrame(cov.to_numpy())).n_observations == 40
