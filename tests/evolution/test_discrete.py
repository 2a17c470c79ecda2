"""Discrete characters."""

from itertools import product

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from numpy.testing import assert_allclose
from phylogenies import awkward_tree, extension_cases, shuffled
from scipy.linalg import expm
from scipy.optimize import minimize_scalar

NAMES = list("abc")
# An ordered character, whose rate matrix has no full set of eigenvectors.
DEFECTIVE = pd.DataFrame([[-0.7, 0.7, 0], [0, -0.7, 0.7], [0, 0, 0]], NAMES, NAMES)
GENERAL = pd.DataFrame([[-1.2, 0.8, 0.4], [0.3, -0.9, 0.6], [0.5, 1, -1.5]], NAMES, NAMES)


def character(tree, seed=0):
    values = tree.simulate(seed=seed)["trait1"]
    return pd.qcut(values, 3, NAMES).astype(str)


@pytest.mark.parametrize("rates", [DEFECTIVE, GENERAL, 40 * GENERAL], ids=["defective", "", "fast"])
def test_likelihood_and_ancestors_sum_over_all_histories(rates):
    tree = awkward_tree()
    states = pd.Series([*"abcb?cbabcac"], tree.tips)
    chances = expm(rates.to_numpy() * np.nan_to_num(tree.lengths)[:, None, None])
    free = [*tree.ancestor_nodes, tree.tip_nodes[4]]
    nodes = np.zeros((3 ** len(free), len(tree.parents)), int)
    nodes[:, tree.tip_nodes] = ["abc?".index(state) for state in states]
    nodes[:, free] = list(product(range(3), repeat=len(free)))
    branches = np.arange(1, len(tree.parents))
    weights = chances[branches, nodes[:, tree.parents[1:]], nodes[:, 1:]].prod(axis=1) / 3
    marginal = np.einsum("h,hns->ns", weights / weights.sum(), np.eye(3)[nodes])

    fit = pk.fit_discrete(shuffled(states), tree, rates=rates.iloc[::-1, [1, 0, 2]])

    assert_allclose(fit.loglik, np.log(weights.sum()), rtol=1e-10)
    assert_allclose(fit.ancestors, marginal[tree.ancestor_nodes], atol=1e-10)
    assert_allclose(fit.tips, marginal[tree.tip_nodes], atol=1e-10)
    assert_allclose(fit.times.sum(), tree.lengths[1:].sum())


def test_maps_average_to_the_exact_expectations():
    tree = awkward_tree()
    states = character(tree)
    fit = pk.fit_discrete(states, tree, rates=GENERAL)
    maps = fit.maps(1000, seed=3)
    assert all(own.tip_states.equals(states.rename("state")) for own in maps[:20])
    assert_allclose(maps[0].times.sum(axis=1)[1:], tree.lengths[1:])
    assert_allclose(np.mean([own.changes for own in maps], axis=0), fit.changes, atol=0.2)
    assert_allclose(np.mean([own.times.sum(axis=0) for own in maps], axis=0), fit.times, atol=0.25)
    shares = np.eye(3)[[own.node_states for own in maps]].mean(axis=0)
    assert_allclose(shares[tree.ancestor_nodes], fit.ancestors, atol=0.06)
    assert fit.maps(3, seed=3)[2].to_newick() == maps[2].to_newick()


@pytest.mark.parametrize("root", ["equal", "fitzjohn"])
def test_limits_are_where_the_profile_falls(root):
    tree = pk.simulate_tree(80, seed=2)
    states = character(tree).replace("c", "b")
    fit = pk.fit_discrete(states, tree, "ard", root=root)

    def deviance(forward, back):
        rates = pd.DataFrame([[0, forward], [back, 0]], NAMES[:2], NAMES[:2])
        return 2 * (fit.loglik - pk.fit_discrete(states, tree, root=root, rates=rates).loglik)

    for rate, expected in zip(fit.table.loc["a -> b"], [0, 3.841, 3.841], strict=True):
        least = minimize_scalar(lambda x, rate=rate: deviance(rate, x), bounds=(0, 20)).fun
        assert least == pytest.approx(expected, abs=0.02)


def test_a_frame_sets_which_changes_share_a_rate():
    tree = pk.simulate_tree(60, seed=2)
    ordered = pd.DataFrame([[0, 1, 0], [1, 0, 2], [0, 2, 0]], NAMES, NAMES)
    fit = pk.fit_discrete(character(tree), tree, ordered, root={"b": 1})
    assert fit.table.index.tolist() == ["a <-> b", "b <-> c"]
    assert fit.rates.loc["a", "c"] == fit.changes.loc["c", "a"] == 0
    assert fit.ancestors.iloc[0].tolist() == [0, 1, 0]
    indicators = pd.get_dummies(character(tree))
    assert pk.fit_discrete(indicators, tree, ordered, root={"b": 1}).loglik == fit.loglik


@pytest.mark.parametrize("column", ["id", "species"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_table_may_name_its_species_in_a_column(frame, column):
    tree = pk.simulate_tree(20, seed=2)
    states = shuffled(character(tree))
    table = frame({column: states.index.tolist(), "diet": states.tolist()})
    assert pk.fit_discrete(table, tree).loglik == pk.fit_discrete(states, tree).loglik


def test_a_deep_tree_does_not_underflow():
    tree = pk.simulate_tree(3000, "ladder")
    states = pd.Series(np.resize(NAMES, 3000), tree.tips)
    fit = pk.fit_discrete(states, tree, rates=30 * GENERAL)
    assert -3000 * np.log(4) < fit.loglik < -3000
    assert_allclose(fit.ancestors.sum(axis=1), 1)


def test_mistakes_are_named():
    tree = pk.simulate_tree(30, seed=1)
    diet = character(tree).map({"a": "herbivore", "b": "carnivore", "c": "omnivore"})

    def with_first(state):
        return pd.Series([state, *diet[1:]], diet.index)

    for state in ("Herbivore", "herbivore "):
        with pytest.raises(pk.InputError, match=f"{state!r} .of 't1'. looks like a misspelling"):
            pk.fit_discrete(with_first(state), tree)
    with pytest.warns(pk.DataWarning, match="'herbivoer' .* misspelling of 'herbivore'"):
        pk.fit_discrete(with_first("herbivoer"), tree)
    assert len(pk.fit_discrete(with_first("Herbivore").astype("category"), tree).states) == 4
    with pytest.raises(pk.InputError, match="did you mean 'omnivore'"):
        pk.fit_discrete(diet, tree, root={"omnivor": 1})
    with pytest.raises(pk.InputError, match="at least 2 states"):
        pk.fit_discrete(diet.where(diet == "omnivore"), tree)
    with pytest.raises(pk.InputError, match="use ancestral_states"):
        pk.fit_discrete(tree.simulate(), tree)
    with pytest.raises(pk.InputError, match="'a', 'b' differ in state"):
        pk.fit_discrete({"a": 0, "b": 1, "c": 0}, pk.Tree.from_newick("((a:0,b:0):1,c:1);"))
    with pytest.warns(pk.DataWarning, match="the tree says little"):
        fit = pk.fit_discrete(
            pd.Series(np.arange(32) % 2, [f"t{i + 1}" for i in range(32)]),
            pk.simulate_tree(32, "balanced"),
        )
    assert fit.table["upper"].item() == np.inf


@pytest.mark.parametrize("model", ["ER", "SYM", "ARD", "fitzjohn"])
def test_fits_match_phytools_and_castor(model):
    data, cases = extension_cases()
    tree = pk.Tree.from_newick(data["regimes"]["tree"])
    states = pd.Series(data["regimes"]["state"], data["regimes"]["tips"])
    fit = pk.fit_discrete(states, tree, **{"root" if model == "fitzjohn" else "model": model})
    case = cases[f"phytools_Mk_{model}"]
    assert_allclose(fit.loglik, case["loglik"], atol=1e-8)
    assert_allclose(fit.rates, case["Q"], atol=1e-4)
    if model != "fitzjohn":
        assert_allclose(fit.ancestors, case["marginal"], atol=1e-5)
        assert_allclose(fit.loglik, cases[f"castor_Mk_{model}"]["loglik"], atol=3e-3)


def test_expected_histories_match_the_reference():
    data, cases = extension_cases()
    tree, case = pk.Tree.from_newick(data["regimes"]["tree"]), cases["phytools_simmap"]
    states = pd.Series(data["regimes"]["state"], data["regimes"]["tips"])
    fit = pk.fit_discrete(states, tree, rates=pd.DataFrame(case["Q"], NAMES, NAMES))
    assert_allclose(fit.loglik, case["loglik"])
    assert_allclose(fit.changes, case["dense"]["expected_changes"], rtol=1e-9)
    assert_allclose(fit.times, case["dense"]["expected_time"], rtol=1e-9)
    changes = np.mean([own.changes.to_numpy().sum() for own in fit.maps(300)])
    assert abs(changes - case["mean_changes"]) < 4 * case["se_changes"]


def test_models_of_one_character_are_compared_and_others_refused():
    tree = pk.simulate_tree(60, seed=2)
    sides = (tree.simulate(2, seed=3) > 0).map({True: "sea", False: "land"}.get)
    equal, free = (pk.fit_discrete(sides["trait1"], tree, model) for model in ("er", "ard"))
    compared = pk.compare_models(equal, free)
    assert compared.table["aic"].to_dict() == {"er": equal.aic, "ard": free.aic}
    assert compared.nested.loc["ard", "statistic"] == pytest.approx(
        2 * (free.loglik - equal.loglik)
    )
    turned = pk.fit_discrete(sides["trait1"], tree.ladderize())
    assert_allclose(pk.compare_models(equal, turned).table["delta_aic"], 0, atol=1e-6)
    linear = pk.lm("trait1 ~ 1", tree.simulate())
    for other in (pk.fit_discrete(sides["trait2"], tree), linear):
        with pytest.raises(pk.InputError, match="same character"):
            pk.compare_models(equal, other)
