"""Painted trees, and SIMMAP."""

import pickle

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose

BACKWARDS = "((a:{sea,1},b:{land,0.25:sea,0.75}):{sea,0.5:land,1.5},c:{land,3});"
FORWARDS = "((a:{sea,1},b:{sea,0.75:land,0.25}):{land,1.5:sea,0.5},c:{land,3});"
COMMENTS = (
    "((a:[&map={sea}]1,b[&map={land,0.25,sea}]:1):2[&map={sea,0.5,land}],c:[&MAP = {land}]3);"
)
SEGMENTS = [
    [1, "land", 1.5],
    [1, "sea", 0.5],
    [2, "sea", 1],
    [3, "sea", 0.75],
    [3, "land", 0.25],
    [4, "land", 3],
]


@pytest.mark.parametrize(
    "text",
    [
        BACKWARDS,
        FORWARDS,
        COMMENTS,
        BACKWARDS.replace(",", " , ").replace(";", ":{land,0};"),
        f"#NEXUS\nBEGIN SMPTREES;\nTREE * UNTITLED = [&R] {BACKWARDS}\nEND;",
    ],
)
def test_every_spelling_gives_the_same_history(text):
    tree = pk.Tree.from_newick(text)
    assert tree.segments.to_numpy().tolist() == SEGMENTS
    assert tree.lengths[1:].tolist() == [2, 1, 1, 3]
    assert tree.tip_states.tolist() == ["sea", "land", "land"]
    assert tree.changes.to_numpy().tolist() == [[0, 1], [1, 0]]
    assert tree.times.sum(axis=0).tolist() == [4.75, 2.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a:{x,1},b:1);", r"node 2 \('b'\) cover 0"),
        ("(a:{x,0,5},b:{x,1});", "decimal point"),
        ("(a:{x,-1},b:{x,1});", "time in this state"),
        ("(a:{,1},b:{x,1});", "name of a state"),
        ("(a:[&map={x,2,y}]1,b:[&map={y}]1);", "holds the times"),
    ],
)
def test_a_broken_map_is_located(text, message):
    with pytest.raises(pk.InputError, match=message):
        pk.Tree.from_newick(text)


def random_paint(tree, seed):
    """States that jump at nodes too, so that continuity cannot tell the order."""
    rng, nodes = np.random.default_rng(seed), np.repeat(np.arange(1, len(tree.parents)), 3)
    shares = rng.dirichlet(np.ones(3), len(tree.parents) - 1).ravel()
    states = rng.choice(["a b", "it's", "c"], len(nodes))
    return pk.PaintedTree.from_segments(tree, nodes, states, shares * tree.lengths[nodes])


@pytest.mark.parametrize("name", ["maps.tre", "maps.nex"])
def test_maps_read_back(tmp_path, name):
    maps = [random_paint(pk.simulate_tree(6, seed=1), seed) for seed in range(5)]
    pk.write_tree(maps, tmp_path / name)
    for read, written in zip(pk.read_trees(tmp_path / name), maps, strict=True):
        assert read.tips == written.tips
        assert read.node_states.tolist() == written.node_states.tolist()
        assert read.segment_states.tolist() == written.segment_states.tolist()
        assert_allclose(read.segment_lengths, written.segment_lengths, rtol=1e-14)
    assert pickle.loads(pickle.dumps(maps[0])).to_newick() == maps[0].to_newick()


def history(tree, tip, top):
    """The time in each state between a tip and the node `top`."""
    node, total = tree.common_ancestor([tip]), 0
    while node != top:
        node, total = tree.parents[node], total + tree.times[node]
    return total


@pytest.mark.parametrize("keep", [[0, 5, 6, 19], [1, 2, 4], [17, 19]])
def test_pruning_keeps_each_lineages_history(keep):
    tree = random_paint(pk.simulate_tree(20, seed=2), 0)
    pruned, top = tree.prune(keep), tree.common_ancestor(keep)
    assert pruned.node_states[0] == tree.node_states[top]
    assert pruned.tip_states.equals(tree.tip_states.iloc[keep])
    for tip in pruned.tips:
        assert_allclose(history(pruned, tip, 0), history(tree, tip, top))


def test_clades_are_painted_inner_over_outer():
    tree = pk.Tree.from_newick("(((a:1,b:1):1,c:2):1,(d:1,e:1):2);")
    painted = tree.paint({"inner": [["a", "b"], ["e"]], "outer": ["a", "c"]})
    assert painted.tip_states.tolist() == ["inner", "inner", "outer", "other", "inner"]
    assert painted.states[painted.node_states[0]] == "other"
    assert painted.times.sum(axis=0).tolist() == [3, 4, 3]
    assert tree.paint({"x": ["a", "b"]}, stem=False).times.sum(axis=0).tolist() == [8, 2]
    with pytest.raises(pk.InputError, match="the same clade"):
        tree.paint({"x": ["a", "d"], "y": ["b", "e"]})


def test_a_painted_tree_prints():
    assert "Painted with 2 states and 2 changes" in str(pk.Tree.from_newick(BACKWARDS))


def test_ladderizing_moves_clades_with_their_paint_and_lengths():
    plain = pk.Tree.from_newick("(((a:1,b:2)x:3,c:4)y:5,(d:6,e:7):8,f:9);").root_as_written()
    expected = pk.Tree.from_newick("(f:9,(d:6,e:7):8,(c:4,(a:1,b:2)x:3)y:5);")
    assert plain.ladderize().to_newick() == expected.to_newick()
    assert plain.clade(["a", "c"]) == ("a", "b", "c")
    tree = pk.Tree.from_newick(BACKWARDS)
    turned = tree.ladderize()
    assert turned.tips == ("c", "a", "b")
    assert turned.tip_states.to_dict() == tree.tip_states.to_dict()
    moved = [[1, "land", 3], *([node + 1, *rest] for node, *rest in SEGMENTS[:-1])]
    assert turned.segments.to_numpy().tolist() == moved
