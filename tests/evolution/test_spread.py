"""Convergence, disparity and its course in time, and canonical variates on a tree."""

from itertools import combinations

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phylogenies import (
    extension_cases,
    ragged_tree,
    shuffled,
    slow_covariance,
    tree_and_traits,
)
from scipy.linalg import eigh
from scipy.spatial.distance import cdist, pdist

TREE = pk.simulate_tree(60, seed=5)


def slow_measures(tree, y, first, second):
    states = pk.ancestral_states(y, tree)._at_nodes()
    top = tree.common_ancestor([first, second])
    paths = [[tree.common_ancestor([tip])] for tip in (first, second)]
    for path in paths:
        while path[0] != top:
            path.insert(0, tree.parents[path[0]])
    steps = np.linalg.norm(states - states[tree.parents], axis=1)
    distances, timed = cdist(states[paths[0]], states[paths[1]]), []
    for own, other in (paths, paths[::-1]):
        for node in own[1:-1]:
            if tree.depths[top] < tree.depths[node] <= tree.depths[other[-1]]:
                at = [np.interp(tree.depths[node], tree.depths[other], x) for x in states[other].T]
                timed.append(np.linalg.norm(states[node] - at))
    wholes = [
        steps[paths[0][1:] + paths[1][1:]].sum(),
        steps[top + 1 : tree._clade_ends[top]].sum(),
    ]
    most = distances.max(), max(timed, default=np.nan)
    return [(x - distances[-1, -1]) / whole for x in most for whole in (x, 1, *wholes)]


@pytest.mark.parametrize("count", [1, 3, 80])
def test_convergence_follows_its_definition_among_fossils(count):
    tree = ragged_tree(30, seed=1)
    y, tips = tree.simulate(count, seed=2), tree.tips[::4]
    found = pk.convergence(shuffled(y), tree, tips, permutations=9)
    expected = [slow_measures(tree, y, *pair) for pair in combinations(tips, 2)]
    assert_allclose(found.pairs.iloc[:, :8], expected, rtol=1e-5, atol=1e-7)
    assert_allclose(found.table["statistic"], np.nanmean(expected, axis=0), rtol=1e-5)
    found.plot().figure.draw_without_rendering()


def test_origins_count_alike_and_their_own_pairs_not_at_all():
    y, (a, b, c, d) = TREE.simulate(3), TREE.tips[::15]
    found = pk.convergence(y, TREE, [[a, b], c, [d]], permutations=0)
    c1 = found.pairs["C1"]
    assert (a, b) not in c1.index
    means = [(c1[a, c] + c1[b, c]) / 2, (c1[a, d] + c1[b, d]) / 2, c1[c, d]]
    assert found.table.loc["C1", "statistic"] == pytest.approx(np.mean(means))
    mask = shuffled(pd.Series(np.isin(TREE.tips, [a, c]), TREE.tips))
    assert pk.convergence(y, TREE, mask, permutations=0).pairs.index.tolist() == [(a, c)]
    for tips, message in (([a], "at least 2"), ([a, c, a], "twice"), ([a, "t1000"], "t1000")):
        with pytest.raises(pk.InputError, match=message):
            pk.convergence(y, TREE, tips)


def test_nulls_hold_their_level_under_error_and_find_effects():
    rng, tips, p = np.random.default_rng(0), list(TREE.tips[::15]), []
    for seed in range(80):
        y = TREE.simulate(rate=0.6 + 0.4 * np.eye(8), seed=seed) + rng.normal(0, 0.3, (60, 8))
        test = {"permutations": pk.Permutations(99, seed=seed)}
        curve = pk.disparity_through_time(y, TREE, **test)
        p.append([curve.p, *pk.convergence(y, TREE, tips, **test).table["p"][["C1", "Ct1"]]])
        table = curve.table
        is_outside = (
            (table["disparity"] < table["lower"]) | (table["disparity"] > table["upper"])
        ).any()
        assert curve.p <= 0.05 or not is_outside
    assert (np.sum(np.array(p) <= 0.05, axis=0) <= 9).all()
    y.loc[tips] = 1 + 0.1 * y.loc[tips]
    assert (pk.convergence(y, TREE, tips).table["p"] < 0.01).all()
    burst = pk.disparity_through_time(TREE.simulate(8, transform=("eb", -5)), TREE)
    assert max(burst.p, burst.mdi_p) < 0.05
    assert burst.mdi < 0


@pytest.mark.parametrize("tree", [ragged_tree(30, seed=3), pk.simulate_tree(16, "balanced")])
@pytest.mark.parametrize("transform", ["lambda", ("ou", 0.5)])
def test_the_curve_averages_the_clades_alive(tree, transform):
    y = tree.simulate(3, seed=1)
    found = pk.disparity_through_time(shuffled(y), tree, transform=transform, permutations=19).table
    spreads = np.array([y.loc[list(tree.clade(x))].var().sum() for x in range(len(tree.parents))])
    expected = [1.0]
    for time in found["time"][1:] * tree.height + 1e-9:
        alive = (tree.depths[tree.parents] <= time) & (tree.depths > time) & (spreads > 0)
        expected.append(spreads[alive].mean() / spreads[0] if alive.any() else 0)
    assert_allclose(found["disparity"], expected, atol=1e-12)


def test_results_match_geiger_and_convevol():
    data, cases = extension_cases()
    tree, y = tree_and_traits(data["four"])
    curve = pk.disparity_through_time(y, tree, permutations=0).table
    assert_allclose(curve["time"], cases["geiger_dtt"]["times"], atol=1e-10)
    assert_allclose(curve["disparity"], cases["geiger_dtt"]["dtt"], atol=1e-10)
    for case in (cases["convevol_2_tips"], cases["convevol_4_tips"]):
        found = pk.convergence(y, tree, case["focal"], permutations=pk.Permutations(0, like_r=True))
        expected = [case[name] for name in ("C1", "C2", "C3", "C4")]
        assert_allclose(found.table["statistic"][:4], expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("count", [2, 60])
def test_disparity_and_its_rarefaction_follow_their_definitions(count):
    y = np.random.default_rng(1).normal(100, 1, (20, count))
    groups, axes = np.repeat(["few", "many"], [8, 12]), pk.pca(y).loadings.to_numpy()
    metrics = {
        "variance": lambda x: x.var(axis=0, ddof=1).sum(),
        "distance": lambda x: pdist(x).mean(),
        "range": lambda x: np.ptp(x @ axes, axis=0).sum(),
    }
    for metric, measure in metrics.items():
        found = pk.disparity(y, groups, metric=metric)
        assert_allclose(found.table["disparity"], [measure(y[:8]), measure(y[8:])])
        rarefied = np.mean([measure(y[list(rows)]) for rows in combinations(range(8, 20), 8)])
        assert_allclose(found.table["rarefied"], [measure(y[:8]), rarefied], rtol=0.02)
        assert found.table["lower"].isna().all() == (metric == "range")
        found.plot_rarefaction().figure.draw_without_rendering()


@pytest.mark.parametrize("variances", [np.ones(1), np.ones(100), 0.7 ** np.arange(30)])
def test_bootstrap_limits_cover_with_few_or_many_variables(variances):
    y = np.random.default_rng(2).normal(size=(3000, len(variances))) * np.sqrt(variances)
    table = pk.disparity(y, np.arange(3000) // 20, permutations=199).table
    assert np.mean((table["lower"] < variances.sum()) & (variances.sum() < table["upper"])) > 0.88


def test_canonical_variates_on_a_tree_are_those_of_dense_gls():
    tree = ragged_tree(40, seed=5)
    groups = pd.Series(np.resize(list("abc"), 40), tree.tips)
    design = pd.get_dummies(groups).to_numpy(float)
    y = tree.simulate(4, seed=1) + design @ np.random.default_rng(0).normal(size=(3, 4))
    covariance = slow_covariance(tree) / slow_covariance(tree).diagonal().mean()

    def gls(rows, columns):
        inverse, x, z = (
            np.linalg.inv(covariance[np.ix_(rows, rows)]),
            columns[rows],
            y.to_numpy()[rows],
        )
        means = np.linalg.solve(x.T @ inverse @ x, x.T @ inverse @ z)
        return means, (z - x @ means).T @ inverse @ (z - x @ means)

    found = pk.cva(shuffled(y), groups, tree=tree, transform="brownian")
    (means, within), (root, total) = (gls(np.arange(40), x) for x in (design, np.ones((40, 1))))
    values, axes = eigh(total - within, within / 37)
    assert_allclose(found.variance * 39, values[:1:-1])
    assert_allclose(np.abs(found.loadings), np.abs(axes[:, :1:-1]))
    assert_allclose(found.center, root[0])
    assert_allclose(found.means, (means - root) @ found.loadings)
    for row in range(0, 40, 7):
        means, within = gls(np.delete(np.arange(40), row), design)
        distances = cdist(y.iloc[[row]], means, "mahalanobis", VI=np.linalg.inv(within / 36))
        assert_allclose(found._cv_distances[found.ids.index(tree.tips[row])], distances[0] ** 2)
    assert np.corrcoef(found.cv_scores["CV1"], found.fitted_scores["CV1"])[0, 1] > 0.97


def test_a_star_tree_gives_ordinary_canonical_variates(tmp_path):
    star = pk.Tree.from_newick(f"({','.join(f's{i}:2' for i in range(30))});")
    y, groups = star.simulate(3), np.resize(list("abc"), 30)
    found, plain = pk.cva(y, groups, tree=star), pk.cva(y, groups)
    assert_allclose(found.fitted_scores, plain.fitted_scores, atol=1e-9)
    assert_allclose(found.cv_scores * 30 / 29, plain.cv_scores, atol=1e-9)
    assert_allclose(found.shape_at(1, 2), plain.shape_at(1, 2))
    found.save(tmp_path / "cva.zip")
    assert repr(pk.load(tmp_path / "cva.zip")) == repr(found)
