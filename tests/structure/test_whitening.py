import numpy as np
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.structure.individuals import Individuals
from phenokit.structure.tips import TipCovariance
from phylogenies import awkward_tree, inverse_root, ragged_tree, slow_covariance


def assert_whitens(whitening, covariance):
    identity = np.eye(len(covariance))
    root = whitening.apply(identity)
    assert_allclose(root @ covariance @ root.T, identity, atol=1e-10)
    assert_allclose(root.sum(axis=1), root.sum(axis=1).mean(), rtol=1e-9)
    assert_allclose(whitening.symmetric(identity), inverse_root(covariance), atol=1e-9)
    assert whitening.log_det == pytest.approx(np.linalg.slogdet(covariance)[1])


@given(st.integers(2, 45), st.integers(0, 1000), st.sampled_from([None, ("ou", 0.7)]))
def test_both_roots_whiten_rows_in_any_order(n, seed, transform):
    tree, tips = ragged_tree(n, seed), np.random.default_rng(seed).permutation(n)
    covariance = tree.covariance(transform).to_numpy()[np.ix_(tips, tips)]
    assert_whitens(TipCovariance.of(tree, tips, transform), covariance)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e9])
def test_awkward_branches_in_any_unit(unit):
    tree = awkward_tree().with_lengths(awkward_tree().lengths * unit)
    whitening, wide = TipCovariance.of(tree, np.arange(12)), tree.simulate(70).to_numpy()
    assert_whitens(whitening, slow_covariance(tree))
    assert_allclose(
        whitening.symmetric(wide), inverse_root(slow_covariance(tree)) @ wide, atol=1e-9
    )


def test_individuals():
    tree, tips = awkward_tree(), np.r_[np.arange(12), 0, 0, 3, 7, 7, 7, 7]
    decay = np.exp(-0.001 * np.sqrt(np.bincount(tips)))[tips]
    among = slow_covariance(tree)[np.ix_(tips, tips)]
    covariance = np.where(np.eye(len(tips)), among, among * np.outer(decay, decay))
    assert_whitens(Individuals.of(tree, tips), covariance)


def test_the_root_depends_on_the_covariance_alone():
    def root(tree, ids):
        return TipCovariance.of(tree, tree.tip_of(ids)).apply(np.eye(len(ids)))

    ids = ragged_tree().tips
    assert_allclose(root(ragged_tree(rotation=4), ids), root(ragged_tree(), ids), atol=1e-13)
    texts = "((a:1,b:2,c:3):2,d:1);", "(d:1,(((c:3,a:1):0,b:2):1.5):0.5);"
    assert_allclose(*(root(pk.Tree.from_newick(text), "abcd") for text in texts), atol=1e-14)


@pytest.mark.parametrize("shape", ["ladder", "random"])
def test_the_symmetric_root_of_a_large_tree(shape):
    tree = pk.simulate_tree(20_000, shape)
    whitening, y = TipCovariance.of(tree, np.arange(len(tree))), tree.simulate(2).to_numpy()
    once = whitening.symmetric(y)
    assert_allclose(once.T @ once, whitening.apply(y).T @ whitening.apply(y), rtol=1e-9)
    assert_allclose(whitening.core.multiply(whitening.symmetric(once)), y, atol=1e-4)


def test_threads_change_no_bit():
    tree = ragged_tree(100)
    whitening, y = TipCovariance.of(tree, np.arange(100)), tree.simulate(150).to_numpy()
    for root in (whitening.apply, whitening.symmetric):
        with pk.options(threads=1):
            alone = root(y)
        with pk.options(threads=3):
            assert_array_equal(root(y), alone)
