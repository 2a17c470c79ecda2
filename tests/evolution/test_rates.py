import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit import _core
from phylogenies import (
    gls_residuals,
    inverse_root,
    plethodon_traits,
    ragged_tree,
    shuffled,
    slow_covariance,
)
from reference import cases, morphometrics
from scipy.stats import ks_2samp
from specimens import aligned_reference

LIKE_R = pk.Permutations(like_r=True)
NULLS = ["permutation", "simulation"]


def labelled(tree, labels):
    return pd.Series(np.resize(list(labels), len(tree)), tree.tips)


def assert_matches(result, expected):
    assert_allclose(result.rates, expected["rates"], rtol=1e-6)
    assert list(result.rates.index) == expected["groups"]
    assert result.statistic == pytest.approx(expected["observed"], rel=1e-6)
    assert result.p == pytest.approx(expected["P"], abs=0.05)
    assert result.z == pytest.approx(expected["Z"], abs=0.2)


@pytest.mark.parametrize("null", NULLS)
def test_groups_match_the_reference(null):
    tree, table, traits = plethodon_traits()
    result = pk.evolutionary_rates(
        traits, tree, table["group"], null=null, permutations=LIKE_R, transform="brownian"
    )
    expected = cases("phylo")[f"rates_{null}"]
    assert_matches(result, expected)
    assert result.overall == pytest.approx(expected["overall"])
    if null == "permutation":
        assert_allclose(result.null[1:5], expected["random"][1:])


def test_modules_match_the_reference():
    tree, x = pk.read_tree(morphometrics("plethspecies.nwk")), aligned_reference("plethspecies")
    result = pk.evolutionary_rates(
        x, tree, modules=list("AAAAABBBBBB"), permutations=LIKE_R, transform="brownian"
    )
    assert_matches(result, cases("phylo")["rates_among_modules"])


@pytest.mark.parametrize("null", NULLS)
@pytest.mark.parametrize("p", [6, 90])
def test_rates_follow_their_definition_in_any_order(null, p):
    tree = ragged_tree()
    traits, groups, modules = tree.simulate(p), labelled(tree, "abcb"), np.resize([2, 0, 0], p)
    covariance = slow_covariance(tree)
    squares = (inverse_root(covariance) @ gls_residuals(covariance, traits.to_numpy())) ** 2
    for labels, expected in [
        ({"groups": shuffled(groups, 1)}, [squares[groups == name].mean() for name in "abc"]),
        ({"modules": modules}, [squares[:, modules == name].mean() for name in (0, 2)]),
    ]:
        first = pk.evolutionary_rates(traits, tree, **labels, null=null, transform="brownian")
        other = pk.evolutionary_rates(
            shuffled(traits), ragged_tree(rotation=1), **labels, null=null, transform="brownian"
        )
        assert_allclose(first.rates, expected)
        assert first.statistic == pytest.approx(first.pairwise["statistic"].max())
        assert_allclose(other.null, first.null)


@pytest.mark.parametrize("p", [4, 30])
def test_the_simulated_nulls_are_those_of_brownian_motion_on_the_tree(p):
    tree, rng = ragged_tree(10), np.random.default_rng(0)
    covariance, groups, first = slow_covariance(tree), labelled(tree, "abb"), np.arange(p) < 2
    operator = inverse_root(covariance) @ gls_residuals(covariance, np.eye(10))
    traits = tree.simulate(p, rate=0.3 * np.eye(p) + 0.7)
    whitened = operator @ traits.to_numpy()
    traits.loc[:, first] *= np.sqrt(
        np.mean(whitened[:, ~first] ** 2) / np.mean(whitened[:, first] ** 2)
    )
    evolved = np.linalg.cholesky(covariance) @ rng.normal(size=(4000, 10, 10))
    squares = (operator @ evolved @ operator @ traits.to_numpy()) ** 2
    for labels, a, b in [
        ({"groups": groups}, squares[:, groups == "a"], squares[:, groups == "b"]),
        ({"modules": first}, squares[..., first], squares[..., ~first]),
    ]:
        ratios = a.mean(axis=(1, 2)) / b.mean(axis=(1, 2))
        result = pk.evolutionary_rates(
            traits, tree, **labels, null="simulation", permutations=4000, transform="brownian"
        )
        assert ks_2samp(result.null, np.maximum(ratios, 1 / ratios)).pvalue > 0.01


@pytest.mark.parametrize("null", NULLS)
def test_a_fast_module_is_found(null):
    tree = pk.simulate_tree(400)
    traits = tree.simulate(rate=[1, 1, 1, 1, 3, 3])
    result = pk.evolutionary_rates(traits, tree, modules=list("aabbcc"), null=null)
    assert_allclose(result.rates, [1, 1, 3], rtol=0.15)
    assert (result.pairwise["p_adjusted"] < 0.05).to_dict() == {"a:b": 0, "a:c": 1, "b:c": 1}
    assert "3 modules" in repr(pickle.loads(pickle.dumps(result)))
    assert_allclose(result.plot_rates().lines[0].get_xdata(), result.rates)
    assert result.plot().has_data()


def test_refusals():
    tree = ragged_tree()
    traits = tree.simulate(3)
    for x, options, message in [
        (traits, {}, "either"),
        (traits, {"groups": labelled(tree, "a")}, "at least 2 groups"),
        (traits, {"groups": labelled(tree, "ab")[1:]}, "do not match"),
        (traits, {"modules": [0, 1]}, "each of the 3"),
        (
            traits.assign(trait1=2.0),
            {"modules": list("abb")},
            "'a' need at least 1",
        ),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.evolutionary_rates(x, tree, **options)


def test_a_wide_module_s_simulated_sum_is_that_of_its_variables():
    factor, labels = np.random.default_rng(0).normal(size=(60, 150)), np.arange(150) // 50
    schedule = pk.Permutations(9).schedule(1)
    each = _core.simulated_module_rates(factor, np.arange(150), 119, schedule)
    together = _core.simulated_module_rates(factor, labels, 119, schedule)
    assert_allclose(together, each @ np.eye(3)[labels], rtol=1e-10)
