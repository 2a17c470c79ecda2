import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phylogenies import (
    awkward_tree,
    gls_residuals,
    inverse_root,
    ragged_tree,
    shuffled,
    slow_covariance,
)
from reference import cases, morphometrics
from specimens import aligned_reference, assert_equal_up_to_sign, two_species


def salamanders():
    return aligned_reference("plethspecies"), pk.read_tree(morphometrics("plethspecies.nwk"))


@pytest.mark.parametrize("tree", [awkward_tree(), ragged_tree()])
def test_ancestors_are_the_conditional_means_and_errors(tree):
    traits = tree.simulate(3, root=100, seed=1)
    every = slow_covariance(tree, range(len(tree.parents)))
    tips, ancestors = tree.tip_nodes, tree.ancestor_nodes
    among, across = every[np.ix_(tips, tips)], every[np.ix_(ancestors, tips)]
    precision, y = np.linalg.inv(among), traits.to_numpy()
    residuals, weights = gls_residuals(among, y), across @ precision
    errors = np.diag(every)[ancestors] - (weights * across).sum(axis=1)
    errors += (1 - weights.sum(axis=1)) ** 2 / precision.sum()
    rates = np.diag(residuals.T @ precision @ residuals) / (len(y) - 1)

    result = pk.ancestral_states(shuffled(traits), tree)

    assert_allclose(result.states, (y - residuals)[0] + weights @ residuals)
    assert_allclose(result.se**2, np.outer(errors, rates), atol=1e-12)
    assert_allclose(result.of(tree.tips), result.root)
    assert "ancestors" in repr(pickle.loads(pickle.dumps(result)))


def test_ancestral_shapes_match_the_reference():
    aligned, tree = salamanders()
    expected = cases("pca")["phylomorphospace"]
    ancestors = pk.ancestral_states(aligned, tree)
    nodes = [tree.common_ancestor(tips) for tips in expected["ancestor_tips"]]
    assert ancestors.coords.shape == (8, 11, 2)
    assert_allclose(ancestors.states.loc[nodes], expected["ancestors"], atol=1e-8)
    scores = pk.pca(aligned, tree=tree).ancestor_scores.loc[nodes].iloc[:, :3]
    assert_equal_up_to_sign(scores, expected["ancestor_scores"])


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("phylomorphospace", {}),
        ("gls", {"gls": True}),
        ("gls_transformed", {"gls": True, "root": "cholesky"}),
        ("aligned_to_phylogeny", {"align": True}),
        ("aligned_to_phylogeny_gls", {"align": True, "gls": True, "root": "cholesky"}),
    ],
)
def test_components_match_the_reference(case, options):
    aligned, tree = salamanders()
    expected, result = cases("pca")[case], pk.pca(aligned, tree=tree, **options)
    scores = result.whitened_scores if case == "gls_transformed" else result.scores
    assert_allclose(result.variance, expected["eigenvalues"], rtol=1e-6)
    assert_allclose(result.center.ravel(), expected["center"], atol=1e-8)
    assert_equal_up_to_sign(result.loadings.iloc[:, :3], np.transpose(expected["vectors"]))
    assert_equal_up_to_sign(scores.iloc[:, :3], expected["scores"])
    if "RV" in expected:
        assert_allclose(result.rv, expected["RV"], rtol=1e-6)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("p", [4, 50])
def test_gls_components_follow_their_definition_in_any_row_order(align, p):
    tree = ragged_tree()
    traits, covariance = tree.simulate(p, root=3), slow_covariance(tree)
    whitened = inverse_root(covariance) @ gls_residuals(covariance, traits.to_numpy())
    axes = np.linalg.svd(covariance @ whitened if align else whitened)[2][:3].T

    result = pk.pca(shuffled(traits), tree=tree, gls=True, align=align)

    assert_equal_up_to_sign(result.loadings.iloc[:, :3], axes)
    assert_allclose(result.variance.sum(), np.sum(whitened**2) / 29)
    assert_allclose(result.transform(traits), result.scores.loc[traits.index], atol=1e-10)
    scores = result.whitened_scores.loc[traits.index].iloc[:, :3]
    assert_equal_up_to_sign(scores, whitened @ axes)


def test_scaled_gls_components_ignore_units():
    tree = ragged_tree()
    traits = tree.simulate(3)
    first, second = (pk.pca(x, tree, gls=True, scale=True) for x in (traits, traits * [1, 9, 400]))
    assert_allclose(first.scores, second.scores, atol=1e-10)
    assert first.total_variance == pytest.approx(3)


def test_rows_are_never_matched_by_position():
    tree = ragged_tree()
    traits = tree.simulate(2)
    with pytest.raises(pk.InputError, match="no ids"):
        pk.pca(traits.to_numpy(), tree=tree)
    with pytest.raises(pk.InputError, match="Only in the tree"):
        pk.ancestral_states(traits.iloc[1:], tree)
    with pytest.raises(pk.InputError, match="repeated"):
        pk.ancestral_states(pd.concat([traits, traits.iloc[:1]]), tree)
    with pytest.raises(pk.InputError, match="need a tree"):
        pk.pca(traits, gls=True)


def test_figures_show_every_branch_and_tip():
    tree, aligned = ragged_tree(12), two_species(n=12)[1]
    lines = pk.pca(aligned, tree=tree).plot().collections[0]
    assert len(lines.get_segments()) == len(tree.parents) - 1
    ancestors = pk.ancestral_states(aligned, tree)
    for ax in (ancestors.plot(magnify=2), ancestors.plot(variable="y2")):
        assert tuple(text.get_text() for text in ax.texts) == tree.tips


def test_a_named_trait_colours_the_branches():
    tree = pk.Tree.from_newick("(a:1,b:3);")
    ancestors = pk.ancestral_states(pd.Series({"a": 0.0, "b": 8.0}, name="mass"), tree)
    assert list(ancestors.states) == ["mass"]
    bar = ancestors.plot(layout="fan").figure.axes[-1]
    assert bar.get_ylabel() == "mass"
    assert_allclose(bar.get_ylim(), [1, 5])
