"""Shifts of rate and of optimum."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phylogenies import (
    clade_of,
    extension_cases,
    ragged_tree,
    shuffled,
    slow_covariance,
    tree_and_traits,
)
from scipy.optimize import minimize

TREE = pk.simulate_tree(100, seed=3)
NODE = clade_of(TREE, 15)
CLADE = frozenset(TREE.clade(NODE))
INSIDE = np.isin(np.arange(len(TREE.parents)), range(NODE, NODE + 2 * len(CLADE) - 1))


def evolved(rates, count=20, error=0.02, seed=0, tree=TREE):
    y = tree.with_lengths(tree.lengths * rates).simulate(rate=0.5 + 0.5 * np.eye(count), seed=seed)
    return y + np.random.default_rng(seed).normal(0, error**0.5, y.shape)


@pytest.mark.parametrize(("ratio", "count"), [(4, 20), (0.2, 20), (4, 400)])
def test_a_clades_rate_is_recovered(ratio, count):
    rates = np.where(INSIDE, ratio, 1)
    found = pk.branch_rates(shuffled(evolved(rates, count)), TREE)
    assert found.clades == (CLADE,)
    shift = found.shifts.iloc[0]
    assert shift["lower"] < ratio < shift["upper"] < 2.5 * shift["lower"]
    assert_allclose(found.rates, rates, rtol=0.6)
    assert found.tip_error == pytest.approx(0.02, rel=0.5)
    assert set(found.painted().tip_states.loc[lambda x: x != "root"].index) == CLADE


def test_a_constant_rate_has_few_shifts_despite_error():
    found = [pk.branch_rates(evolved(1, 8, 0.1, i), TREE, permutations=99) for i in range(60)]
    assert sum(len(x.shifts) > 0 for x in found) <= 7
    assert np.mean([x.overall for x in found]) == pytest.approx(1, abs=0.08)
    assert np.mean([x.tip_error for x in found]) == pytest.approx(0.1, rel=0.1)


def test_one_fast_branch_is_no_shift_of_its_clade():
    rates = np.ones(len(TREE.parents))
    rates[NODE] = 5 / TREE.lengths[NODE]
    found = pk.branch_rates(evolved(rates, 40), TREE)
    assert not found.clades
    assert found.rates.argmax() == NODE
    assert found.table.loc[NODE, "lower"] > 5 * np.median(found.rates)
    assert np.median(found.rates) == pytest.approx(1, abs=0.25)


def test_the_ratio_is_that_of_dense_reml_on_a_ragged_tree():
    tree = ragged_tree(60, seed=4)
    node = clade_of(tree, 20)
    inside = np.isin(np.arange(len(tree.parents)), range(node, tree._clade_ends[node]))
    y = evolved(np.where(inside, 60, 1), 1, 0.2, tree=tree)
    found = pk.branch_rates(y, tree, max_shifts=2)
    regimes, basis = found.painted().node_states, np.linalg.svd(np.ones((60, 1)))[0][:, 1:]
    parts = [slow_covariance(tree.with_lengths(tree.lengths * (regimes == k))) for k in (0, 1)]

    def deviance(x):
        covariance = basis.T @ np.tensordot(np.exp(x), [*parts, np.eye(60)], 1) @ basis
        z = basis.T @ y["trait1"].to_numpy()
        swamped = np.log1p(
            0.05 * np.exp(x[2] - x[:2]) * len(tree.parents) / tree.lengths[1:].sum()
        ).sum()
        return np.linalg.slogdet(covariance)[1] + z @ np.linalg.solve(covariance, z) + swamped

    x = minimize(deviance, [0, 3, -1]).x
    assert found.shifts["ratio"].item() == pytest.approx(np.exp(x[1] - x[0]), rel=2e-3)


def test_units_of_time_and_of_traits_change_only_the_scale():
    y = evolved(np.where(INSIDE, 4, 1), 6)
    plain = pk.branch_rates(y, TREE)
    scaled = pk.branch_rates(y * 10.0 ** np.arange(6) + 5, TREE.with_lengths(50 * TREE.lengths))
    assert_allclose(scaled.rates / scaled.overall, plain.rates / plain.overall, rtol=1e-4)
    assert_allclose(50 * scaled.by_variable, plain.by_variable * 100.0 ** np.arange(6), rtol=1e-4)


def test_rates_by_landmark_and_through_time():
    speeds = np.repeat([1e-5, 9e-5], [6, 4])
    burst = TREE.with_lengths(TREE.lengths * np.exp(-4 * TREE.depths))
    steps = burst.simulate(rate=np.repeat(speeds, 2)).to_numpy().reshape(-1, 10, 2)
    ring = np.column_stack([np.cos(np.arange(10) * 0.6), np.sin(np.arange(10) * 0.6)])
    found = pk.branch_rates(pk.Landmarks(ring + steps, TREE.tips), TREE, unaligned="keep")
    assert_allclose(found.by_landmark / found.overall, speeds / speeds.mean(), rtol=0.4)
    curve = found.through_time(10)
    alive = (TREE.depths[TREE.parents] <= 0.55) & (TREE.depths > 0.55)
    assert_allclose(curve.iloc[5][["lineages", "rate"]], [alive.sum(), found.rates[alive].mean()])
    assert curve["lower"].iloc[1] > curve["upper"].iloc[-1]
    for ax in (found.plot(layout="fan"), found.plot_through_time(), found.plot_landmarks()):
        ax.figure.draw_without_rendering()


def test_a_clade_that_varies_less_than_the_error_keeps_a_rate():
    y = evolved(1, error=0.1)
    y.loc[list(CLADE)] *= 0.1
    assert 1e-3 < pk.branch_rates(y, TREE).shifts["ratio"].min() < 0.2


def test_old_fossils_do_not_make_a_strong_pull_likely():
    lengths = TREE.lengths.copy()
    lengths[TREE.tip_nodes[::5]] *= 0.05
    tree = TREE.with_lengths(lengths)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), tree.tips)
    with pytest.warns(pk.DataWarning, match="α cannot"):
        found = pk.optimum_shifts(noise, tree, n_shifts=0, tip_error=False)
    assert_allclose(found.loglik, dense_optima(tree, noise, [], found.alpha, 0)[0])


def test_known_errors_spare_the_badly_measured():
    errors = pd.Series(np.where(np.isin(TREE.tips, list(CLADE)), 1, 0.01), TREE.tips)
    y = (
        evolved(1, error=0)
        + np.random.default_rng(1).normal(size=(100, 20)) * errors.to_numpy()[:, None]
    )
    assert pk.branch_rates(y, TREE).clades
    assert not pk.branch_rates(y, TREE, tip_error=shuffled(errors)).clades


@pytest.mark.parametrize("method", [pk.branch_rates, pk.optimum_shifts])
def test_bad_input_is_named(method):
    y = evolved(1, 3)
    with pytest.raises(pk.InputError, match="does not vary"):
        method(0 * y, TREE)
    with pytest.raises(pk.InputError, match="one standard error a species"):
        method(y, TREE, tip_error=-y["trait1"].abs())
    with pytest.raises(pk.InputError, match="t1"):
        method(y[1:], TREE)
    twins = pk.Tree.from_newick("(((a:0,b:0):1,(c:1,d:1):1):1,((e:1,f:1):1,(g:1,h:1):1):1);")
    with pytest.raises(pk.InputError, match="'a', 'b' at zero distance"):
        method(pd.Series(np.arange(8.0) ** 2, twins.tips), twins, tip_error=False)


def dense_optima(tree, y, nodes, alpha, error):
    """The log likelihood and the shifts, from the definition."""
    depths, n = tree.depths[tree.tip_nodes], len(tree)
    design = [np.ones(n)] + [
        np.isin(tree.tips, tree.clade(node))
        * -np.expm1(alpha * (tree.depths[tree.parents[node]] - depths))
        for node in nodes
    ]
    shared = slow_covariance(tree)
    covariance = np.exp(-alpha * (depths[:, None] + depths - 2 * shared)) * -np.expm1(
        -2 * alpha * shared
    )
    lower = np.linalg.cholesky(covariance / (2 * alpha) + error * np.eye(n))
    x, z = np.linalg.solve(lower, np.transpose(design)), np.linalg.solve(lower, y)
    shifts = np.linalg.lstsq(x, z)[0]
    scatter = np.linalg.slogdet((z - x @ shifts).T @ (z - x @ shifts) / n)[1]
    tree_part = 2 * np.log(lower.diagonal()).sum() + n * (1 + np.log(2 * np.pi))
    return -(y.shape[1] * tree_part + n * scatter) / 2, shifts


def test_the_best_shift_on_a_fossil_tree_is_that_of_a_dense_search():
    tree = ragged_tree(40, seed=2)
    y = tree.simulate(2, transform=("ou", 0.4), seed=1)
    y += np.random.default_rng(0).normal(0, 0.1, y.shape)
    y.loc[list(tree.clade(clade_of(tree, 8)))] += [3, -2]
    found = pk.optimum_shifts(shuffled(y), tree, n_shifts=1)
    error = (found.variances["tip_error"] / found.variances["rate"]).iloc[0]
    node = found.table["node"].item()
    loglik, shifts = dense_optima(tree, y, [node], found.alpha, error)
    assert_allclose(found.loglik, loglik, rtol=1e-8)
    assert_allclose(found.optima, shifts.cumsum(axis=0), rtol=1e-6)
    others = [
        dense_optima(tree, y, [x], found.alpha, error)[0] for x in range(1, len(tree.parents))
    ]
    assert max(others) == pytest.approx(loglik)
    for alpha in found.alpha_limits:
        best = minimize(lambda x, a=alpha: -dense_optima(tree, y, [node], a, x[0] ** 2)[0], [0.3])
        assert 2 * (loglik + best.fun) == pytest.approx(3.84, abs=0.05)


@pytest.mark.parametrize("count", [1, 4, 200])
def test_shifted_optima_are_found_and_none_invented(count):
    y = TREE.simulate(count, transform=("ou", 3), seed=2)
    assert not pk.optimum_shifts(y, TREE).clades
    y.loc[list(CLADE)] += 3
    found = pk.optimum_shifts(y, TREE)
    assert found.clades == (CLADE,)
    assert found.alpha_limits[0] < 3.3
    assert found.alpha_limits[1] > 2.7
    assert set(found.groups.index[found.groups == "shift 1"]) == CLADE


@pytest.mark.filterwarnings("ignore:α cannot")
def test_traits_that_are_noise_do_not_make_shifts_of_brownian_ones():
    counts = []
    for seed in range(8):
        y = TREE.simulate(6, seed=seed)
        y.iloc[:, 1:] = np.random.default_rng(seed).normal(size=(100, 5))
        counts.append(len(pk.optimum_shifts(y, TREE).clades))
    assert np.count_nonzero(counts) <= 1


def test_a_pull_that_cannot_be_told_from_the_rate_is_named():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), TREE.tips)
    with pytest.warns(pk.DataWarning, match="α cannot be told from the rate"):
        assert pk.optimum_shifts(noise, TREE).alpha_limits[1] == np.inf


def test_a_sample_of_trees_is_pooled_by_species():
    y = evolved(np.where(INSIDE, 4, 1))
    trees = [TREE, TREE.transform("delta", 1.2)]
    table = pk.branch_rates(y, trees, permutations=99).table
    assert set(table.index[table["shifted"] == 1]) == CLADE
    each = [pk.branch_rates(y, tree, permutations=99).rates[tree.tip_nodes[0]] for tree in trees]
    assert table.loc[TREE.tips[0], "estimate"] == pytest.approx(np.mean(each))
    y = TREE.simulate(2, transform=("ou", 3)).add(4 * np.isin(TREE.tips, list(CLADE)), axis=0)
    assert pk.optimum_shifts(y, trees).table["shifted"].sum() == len(CLADE)
    assert pk.fit_discrete(y["trait1"] > 2, trees).table["among_sd"].item() > 0
    assert 0 < pk.convergence(y, trees, TREE.tips[::30]).table.loc["C1", "p"] <= 1
    assert pk.disparity_through_time(y, trees).table.loc["MDI", "statistic"] < 0


def test_shifts_match_phylogenetic_em():
    data, cases = extension_cases("evolution_shifts")
    tree, y = tree_and_traits(data)
    expected = {frozenset(clade) for clade in cases["phyloem"]["selected"]["clades"]}
    assert (
        set(pk.optimum_shifts(y, tree).clades)
        == expected
        == set(map(frozenset, data["true_clades"]))
    )
    for count, case in enumerate(cases["phyloem"]["by_number_of_shifts"]):
        found = pk.optimum_shifts(y, tree, n_shifts=count, tip_error=False)
        nodes = [tree.common_ancestor(clade) for clade in case["clades"]]
        assert_allclose(dense_optima(tree, y, nodes, 3, 0)[0], case["dense_loglik"], atol=1e-6)
        # The peer holds α at 3.
        assert found.loglik > case["dense_loglik"]


def test_one_trait_fits_at_least_as_well_as_oushifts():
    data, cases = extension_cases("evolution_shifts")
    (tree, y), case = tree_and_traits(data), cases["oushifts"]
    nodes = [tree.common_ancestor(clade) for clade in case["clades"]]
    found = pk.optimum_shifts(y[0], tree, n_shifts=1, tip_error=False)
    assert found.loglik > dense_optima(tree, y[[0]], nodes, case["alpha"], 0)[0] - 1e-6
    assert set(found.clades) == set(map(frozenset, case["clades"]))
    assert_allclose(found.alpha, case["alpha"], rtol=1e-3)


def falling_variances(seed, count=30):
    """As the principal components of shapes: error, alike in all, fills the minor ones."""
    y = TREE.simulate(count, seed=seed) * 0.75 ** np.arange(count)
    return y + np.random.default_rng(seed).normal(0, 0.03, y.shape)


@pytest.mark.filterwarnings("ignore:α cannot be told")
def test_error_in_the_minor_axes_adds_no_shifts_of_the_optimum():
    moved = 2 * np.isin(TREE.tips, list(CLADE))[:, None] * 0.75 ** np.arange(30)
    found = [pk.optimum_shifts(falling_variances(seed) + moved, TREE).clades for seed in range(6)]
    assert all(CLADE in clades for clades in found)
    assert sum(map(len, found)) <= 8


def test_canonical_scores_separate_evolution_from_error():
    tree = pk.simulate_tree(600, seed=1)
    parts = np.c_[tree.simulate(1), np.random.default_rng(1).normal(size=600)]
    tips = (tree.parents, tree.lengths / tree.height), parts @ [[1, 2], [3, -1]], []
    correlations = np.corrcoef(pk._core.canonical_scores(tips), parts, rowvar=False)[:2, 2:]
    assert np.abs(correlations.diagonal()).min() > 0.98
