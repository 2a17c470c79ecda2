"""A sample of trees, or of maps, in the place of one."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phylogenies import ragged_tree

TREES = [ragged_tree(20, seed) for seed in range(4)]
TRAITS = TREES[0].simulate(4)
DATA = {"y": TRAITS, "x": TREES[0].simulate(seed=1).iloc[:, 0]}
FEW = {"permutations": 19}


def test_coefficients_follow_rubin_s_rules():
    pooled = pk.lm("y ~ x", DATA, tree=TREES)
    fits = [pk.lm("y ~ x", DATA, tree=tree) for tree in TREES]
    each = np.array([fit.evolution().coefficients for fit in fits])
    table = pooled.coefficients().table
    assert_allclose(pooled.coef, np.mean([fit.coef for fit in fits], axis=0))
    total = np.mean(each[..., 1] ** 2, axis=0) + 1.25 * np.var(each[..., 0], axis=0, ddof=1)
    assert_allclose(table[["estimate", "se"]].T, [each[..., 0].mean(axis=0), np.sqrt(total)])
    assert (table["upper"] - table["lower"] >= np.mean(each[..., 3] - each[..., 2], axis=0)).all()
    for test in ("anova", "manova", "test_coefficients"):
        found, p = getattr(pooled, test)(**FEW), [getattr(x, test)(**FEW).table["p"] for x in fits]
        assert_allclose(found.each.loc[2, "p"], p[2])
    limits = pooled.evolution().table.loc["lambda"]
    assert 0 <= limits["lower"] < limits["estimate"] < limits["upper"] <= 1


def test_copies_of_one_tree_add_no_uncertainty():
    single = pk.lm("y ~ x", DATA, tree=TREES[0]).evolution().table
    pooled = pk.lm("y ~ x", DATA, tree=TREES[:1] * 3).evolution().table
    assert_allclose(pooled[single.columns], single)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.anova(3, **FEW),
        lambda fit: fit.manova(statistic="wilks", **FEW),
        lambda fit: fit.manova(penalised=True, **FEW),
        lambda fit: fit.test_coefficients(**FEW),
        lambda fit: fit.pairwise("g", **FEW),
        lambda fit: fit.pairwise("g", statistic="variance", **FEW),
    ],
)
def test_copies_of_one_tree_have_its_p(ask):
    data = DATA | {"g": np.resize(list("abc"), 20)}
    single, pooled = (ask(pk.lm("y ~ x + g", data, tree=x)) for x in (TREES[0], TREES[:1] * 2))
    assert_allclose(pooled.table["p"], single.table["p"])


def test_what_wrong_trees_add_to_many_variables_is_no_effect():
    truth, rng, p = pk.simulate_tree(30), np.random.default_rng(0), []
    for seed in range(12):
        orders = [np.argsort(np.arange(30) + rng.normal(0, 1.5, 30)) for _ in range(7)]
        own, *trees = (
            truth.rename(dict(zip(truth.tips, np.array(truth.tips)[x], strict=True)))
            for x in orders
        )
        data = {"y": own.simulate(60, seed=seed), "x": own.simulate(seed=99 + seed).iloc[:, 0]}
        found = pk.lm("y ~ x", data, tree=trees).anova(permutations=99)
        p.append([found.table.loc["x", "p"], found.each["p"].mean()])
    pooled, mean = np.mean(p, axis=0)
    assert mean < 0.3 < pooled


@pytest.mark.parametrize(
    "method",
    [
        lambda tree: pk.phylo_signal(TRAITS, tree, **FEW),
        lambda tree: pk.evolutionary_rates(TRAITS, tree, np.arange(20) < 8, **FEW),
        lambda tree: pk.pls(TRAITS.iloc[:, :2], TRAITS.iloc[:, 2:], tree=tree, **FEW),
        lambda tree: pk.integration(TRAITS, [0, 0, 1, 1], tree=tree, **FEW),
        lambda tree: pk.modularity(TRAITS, [0, 0, 1, 1], tree=tree, **FEW),
    ],
)
def test_other_tests_pool_alike_under_any_executor(method):
    pooled, each = method(TREES), [method(tree) for tree in TREES]
    statistic, p = np.mean([[x.statistic, x.p] for x in each], axis=0)
    assert_allclose(pooled.table["statistic"].iloc[0], statistic)
    assert pooled.table["p"].iloc[0] >= p - 1e-12
    assert_allclose(method(TREES[:1] * 2).table["p"].iloc[0], each[0].p)
    with ThreadPoolExecutor(2) as executor, pk.options(executor=executor):
        pd.testing.assert_frame_equal(method(TREES).table, pooled.table)


def test_an_ancestor_is_that_of_the_same_tips_in_every_tree():
    trees = [*TREES, ragged_tree(20, rotation=1)]
    pooled, each = (
        pk.ancestral_states(TRAITS, trees),
        [pk.ancestral_states(TRAITS, x) for x in trees],
    )
    for node in trees[0].ancestor_nodes:
        tips = trees[0].clade(node)
        states = np.array([x.of(tips) for x in each])
        errors = np.array([x.se.loc[x.tree.common_ancestor(tips)] for x in each])
        assert_allclose(pooled.of(tips), states.mean(axis=0))
        total = np.mean(errors**2, axis=0) + 1.2 * states.var(axis=0, ddof=1)
        assert_allclose(pooled.se.loc[node] ** 2, total)
        shares = [set(x.clade(x.common_ancestor(tips))) == set(tips) for x in trees]
        assert pooled.support[node] == pytest.approx(np.mean(shares))


def test_maps_are_averaged_by_the_names_of_their_regimes():
    tree = TREES[0]
    clade = next(x for x in map(tree.clade, tree.ancestor_nodes) if 5 <= len(x) <= 12)
    maps = [tree.paint({"in": clade}, background="out", stem=stem) for stem in (True, False)]
    maps[1] = pk.Tree.from_newick(maps[1].to_newick())
    options = {"transform": ("ou", 1), "by_regime": "both"}
    pooled = pk.lm("y ~ 1", DATA, regimes=maps, **options)
    each = [pk.lm("y ~ 1", DATA, regimes=x, **options).evolution() for x in maps]
    optima = pooled.optima().table["estimate"]
    assert_allclose(pooled.coef, [optima["in"], optima["out"] - optima["in"]])
    for found, name in ((pooled.evolution(), "table"), (pooled.optima(), "optima")):
        mean = sum(getattr(x, name)["estimate"] for x in each) / 2
        assert_allclose(found.table["estimate"], mean[found.table.index])


def test_a_warning_comes_once_and_an_error_names_its_tree():
    data = DATA | {"x": DATA["x"].mask(np.arange(20) == 3)}
    with warnings.catch_warnings(record=True, action="always") as caught:
        pk.lm("y ~ x", data, tree=TREES).anova(**FEW)
    assert len(caught) == 1
    with pytest.raises(pk.InputError, match=r"tree 2: .*no branch lengths"):
        pk.phylo_signal(TRAITS, [*TREES[:2], TREES[2].with_lengths(np.nan)], **FEW)
    with pytest.raises(pk.InputError, match="tree 1 lacks 's1' and adds 'z'"):
        pk.ancestral_states(TRAITS, [TREES[0], TREES[1].rename({"s1": "z"})])
    with pytest.raises(pk.InputError, match="over_trees"):
        pk.pca(TRAITS, tree=TREES)
