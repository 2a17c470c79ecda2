import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from phylogenies import awkward_tree, ragged_tree, slow_covariance
from reference import morphometrics


def distances(covariance):
    variances = np.diag(covariance)
    return variances[:, None] + variances - 2 * np.asarray(covariance)


@pytest.mark.parametrize("tree", [awkward_tree(), ragged_tree(), pk.simulate_tree(70, "ladder")])
def test_covariance_and_precision(tree):
    expected = slow_covariance(tree)
    assert tuple(tree.covariance().index) == tuple(tree.precision().columns) == tree.tips
    assert_allclose(tree.covariance(), expected, rtol=1e-13)
    assert_allclose(tree.precision(), np.linalg.inv(expected), atol=1e-9)


def test_covariance_matches_the_reference():
    expected = pd.read_csv(morphometrics("PlethMorph_cov.csv"), index_col=0)
    covariance = pk.read_tree(morphometrics("PlethMorph.nwk")).covariance()
    assert_allclose(covariance.loc[expected.index, expected.index], expected, atol=1e-7)


@given(st.integers(0, 100), st.sets(st.integers(0, 29), min_size=2))
def test_pruning_keeps_distances(seed, chosen):
    tree = ragged_tree(30, seed)
    kept = [tree.tips[i] for i in sorted(chosen)]
    pruned = tree.prune(set(kept))
    assert pruned.tips == tuple(kept)
    assert 1 not in np.bincount(pruned.parents[1:])
    stem = pruned.root_edge - tree.root_edge
    assert_allclose(pruned.covariance() + stem, tree.covariance().loc[kept, kept], atol=1e-12)
    assert tree.drop([tip for tip in tree.tips if tip not in kept]).labels == pruned.labels


def test_clades():
    tree = awkward_tree()
    assert tree.clade(tree.common_ancestor(["g", "d"])) == ("d", "e", "f", "g")
    assert tree.common_ancestor(["a", "h"]) == 0


def test_matching_keeps_what_both_have():
    tree = pk.Tree.from_newick("((A_b:1,A_c:1):1,(d:1,e:1):1);")
    frame = pd.DataFrame({"x": [1, 2, 3, 4]}, ["d", "A c", "z", "A b"])
    with pytest.raises(pk.InputError, match=r"Only in the tree.*'e'.*'A c' ~ 'A_c'.*tree.prune"):
        tree.tip_of(frame.index)
    for data in (frame, frame["x"], pk.Dataset(dict(frame)), {"x": frame["x"]}):
        with pytest.warns(pk.DataWarning, match=r"1 tips \('e'\) and 1 rows \('z'\)"):
            matched, rows = tree.match(data)
        assert matched.to_newick() == "(('A b':1.0,'A c':1.0):1.0,d:2.0);"
        assert list(rows if isinstance(rows, pd.Series) else rows["x"]) == [1, 2, 4]


@pytest.mark.parametrize("tree", [ragged_tree(), awkward_tree(), pk.simulate_tree(20)])
def test_transforms_have_the_covariance_of_their_models(tree):
    shared = slow_covariance(tree)
    expected = {
        ("lambda", 0.3): 0.3 * shared + 0.7 * np.diag(np.diag(shared)),
        ("eb", -0.8): np.expm1(-0.8 * shared) / -0.8,
        ("ou", 0.6): np.exp(-0.6 * distances(shared)) * -np.expm1(-1.2 * shared) / 1.2,
        ("ou", 0): shared,
    }
    for transform, covariance in expected.items():
        assert_allclose(tree.covariance(transform), covariance, atol=1e-12)
        assert_allclose(tree.precision(transform) @ covariance, np.eye(len(tree)), atol=1e-8)
        if transform[0] != "ou" or tree.is_ultrametric:
            assert_allclose(tree.transform(*transform).covariance(), covariance, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "call", "message"),
    [
        ("(a,b);", pk.Tree.covariance, "no branch lengths"),
        ("((a:1,b:1),c:1);", pk.Tree.covariance, "ancestor of 'a', 'b' is missing"),
        ("(a:1,b:-1);", pk.Tree.covariance, "'b' is negative"),
        ("((a:0,(b:0,d:1):0):1,c:1);", pk.Tree.precision, "'a', 'b' at zero distance from each"),
        ("(a:0,b:1);", pk.Tree.precision, "'a' at zero distance from the root"),
        ("(a:1,b:2);", lambda tree: tree.transform("ou", 1), "different ages"),
        ("(a:1,b:2);", lambda tree: tree.transform("lambda", 1.1), "from 0 to 1"),
        ("(a:1,b:2);", lambda tree: tree.transform("eb", 1e4), "too extreme"),
        ("(a:1,b:2);", lambda tree: tree.prune(["a"]), "at least 2"),
        ("(a:1,b:2);", lambda tree: tree.rename({"a": "b"}), "repeated"),
        ("(a:1,b:2);", lambda tree: tree.simulate(rate=[[1, 2], [2, 1]]), "semidefinite"),
    ],
)
def test_refusals(text, call, message):
    tree = pk.Tree.from_newick(text)
    assert "tips" in repr(tree)
    with pytest.raises(pk.InputError, match=message):
        call(tree)


@pytest.mark.parametrize("shape", ["random", "balanced", "ladder"])
@pytest.mark.parametrize("n", [2, 13, 64])
def test_simulated_trees(shape, n):
    tree = pk.simulate_tree(n, shape, seed=3)
    assert len(tree.tips) == len(tree.ancestor_nodes) + 1 == n
    assert_allclose(tree.depths[tree.tip_nodes], 1)
    assert (tree.lengths[1:] > 0).all()


def test_tree_shapes_have_their_numbers_of_cherries():
    def cherries(shape):
        tree = pk.simulate_tree(4096, shape)
        return (np.bincount(tree.parents[tree.tip_nodes]) == 2).sum()

    assert (cherries("ladder"), cherries("balanced")) == (1, 2048)
    assert cherries("random") == pytest.approx(4096 / 3, abs=50)


@pytest.mark.parametrize("transform", [None, ("ou", 0.4)])
def test_simulated_traits_have_the_covariance_of_the_tree(transform):
    tree = awkward_tree()
    traits = tree.simulate(20_000, rate=2, root=5, transform=transform).to_numpy() - 5
    expected = 2 * tree.covariance(transform)
    assert_allclose(traits @ traits.T / 20_000, expected, atol=0.04 * expected.max().max())


def test_simulated_traits_have_the_rate_matrix():
    tree, rate = pk.simulate_tree(20_000).transform("lambda", 0), [[1, -1.5], [-1.5, 4]]
    assert_allclose(tree.simulate(rate=rate).cov(), rate, rtol=0.05)
    assert not tree.simulate(seed=1).equals(tree.simulate(seed=2))


def test_figure_puts_each_tip_at_its_depth():
    tree = awkward_tree().rename({"a": "$a_"})
    ax = tree.plot(color=pd.Series(np.resize(["p", "q"], 12), tree.tips))
    ax.figure.canvas.draw()
    assert [text.xy[0] for text in ax.texts] == tree.depths[tree.tip_nodes].tolist()
    assert len(pk.Tree.from_newick("((a,b),c);").plot().texts) == 3


def test_numbers_are_names_where_tips_are_numbered():
    assert pk.Tree.from_newick("((1:1,2:1):1,3:2);").prune([1, 2]).tips == ("1", "2")


def test_matching_finds_a_column_of_species():
    frame = pd.DataFrame({"taxon": ["a", "b", "a", "z"], "x": [1, 2, 3, 4]})
    with pytest.warns(pk.DataWarning, match="'z'"):
        tree, rows = awkward_tree().match(frame)
    assert (tree.tips, list(rows["x"])) == (("a", "b"), [1, 2, 3])
