import contextlib
import json
import pickle

import dendropy
import numpy as np
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from phylogenies import AWKWARD, random_newick
from reference import shared

FILES = [
    "salamander_quoted.nwk",
    "salamander_handwritten.tre",
    "kangaroo_mesquite.tre",
    "rodents_beast.tre",
    "dolphins_mesquite.txt",
]
CLEAN = "((a:1.0,b:1.0):2.0,c:3.0);"


def assert_same_as_dendropy(tree, **source):
    oracle = dendropy.Tree.get(preserve_underscores=True, **source)
    nodes = list(oracle.preorder_node_iter())
    assert tree.tips == tuple(node.taxon.label for node in nodes if node.is_leaf())
    assert_allclose(tree.lengths, np.array([node.edge.length for node in nodes], float))
    assert tree.parents[1:].tolist() == [nodes.index(node.parent_node) for node in nodes[1:]]


@pytest.mark.parametrize("name", FILES)
def test_collected_files(name):
    listed = json.loads(shared("data", "files", "expected.json").read_text("utf-8"))["files"]
    case = next(case for case in listed if case["file"] == name)
    path = shared("data", "files", name)
    if "warning" in case:
        with pytest.warns(pk.DataWarning, match="semicolon"):
            tree = pk.read_tree(path)
    else:
        tree = pk.read_tree(path)
        # DendroPy refuses a link to a block that the file lacks.
        text = path.read_text("utf-8").replace("LINK Taxa = Taxa;", "")
        assert_same_as_dendropy(tree, data=text, schema=case["format"])
    children = np.bincount(tree.parents[1:])
    assert case["expected"] == pytest.approx(
        {
            "n_tips": len(tree.tips),
            "first_tip": tree.tips[0],
            "last_tip": tree.tips[-1],
            "n_internal_nodes": len(tree.ancestor_nodes),
            "total_branch_length": tree.lengths[1:].sum() if tree.has_lengths else None,
            "root_edge": tree.root_edge,
            "n_zero_length_branches": (tree.lengths[1:] == 0).sum(),
            "n_nodes_with_over_2_children": (children > 2).sum(),
            "n_single_child_nodes": (children == 1).sum(),
        }
    )


@given(st.integers(2, 40), st.integers(0, 1000))
def test_reading_and_writing_agree_with_dendropy(n, seed):
    text = random_newick(n, seed)
    tree = pk.Tree.from_newick(text)
    assert_same_as_dendropy(tree, data=text, schema="newick")
    assert_same_as_dendropy(tree, data=tree.to_newick(), schema="newick")


@pytest.mark.parametrize(
    "text",
    [
        "( ( a : 1 , b : 1E0 ) : 2 ,\r\n\t c : +3. ) ;\r\n\r\n",
        "[&R] ((a[&x={1,2},y='it's;']:1,b:[one [nested (p,q);]]1):2,'c':3)[last];",
        'My tree (2020), dated\n\n((a:1,"b":1):2,c:3);\nSource: Smith (2020)',
        "dated = ((a:1,b:1):2,c:3);",
        "#nexus\nbegin trees; tree * t = [&R] ((a:1,b:1):2,c:3); end;",
        "A title\n#NEXUS\nBEGIN TREES;TRANSLATE 3 c,2 'b',1 a,;TREE t=((1:1,2:1):2,3:3);END;",
        "#NEXUS\rbegin taxa; taxlabels c a b; end;\rbegin trees; utree t=((2:1,3:1):2,1:3); end;",
        "#NEXUS\nbegin notes; text x='tree q=(y,z);'; end; begin trees; tree t=((a:1,b:1):2,c:3);",
    ],
)
def test_other_spellings_give_the_same_tree(text):
    assert pk.Tree.from_newick(text).to_newick() == CLEAN


def test_labels_survive_a_file(tmp_path):
    names = ["O'Hara's frog", "a_b", "x (y): [z];", "Müller, é", "01", '"q"']
    tree = pk.Tree.from_newick(AWKWARD).rename(dict(zip("abcdef", names, strict=True)))
    pk.write_tree(tree, tmp_path / "tree")
    back = pk.read_tree(tmp_path / "tree")
    assert back.labels == tree.labels
    assert back.tips[:6] == tuple(names)
    assert_array_equal(back.lengths, tree.lengths)


def test_support_values_are_neither_tips_nor_translated():
    tree = pk.Tree.from_newick("#NEXUS\nbegin trees;translate 1 a,2 b,3 c;tree t=((1,2)3,3)1;end;")
    assert tree.to_newick() == "((a,b)3,c)1;"


def test_one_of_several_trees_must_be_chosen(tmp_path):
    path = tmp_path / "sample.trees"
    path.write_text("#NEXUS\nbegin trees;\ntree one = (a:1,b:1);\ntree 'no 2' = (c:1,d:1);\nend;")
    with pytest.raises(pk.InputError, match=r"sample.trees: there are 2 trees \('one', 'no 2'\)"):
        pk.read_tree(path)
    with pytest.raises(pk.InputError, match="0 match which=2"):
        pk.read_tree(path, 2)
    assert pk.read_tree(path, 1).tips == pk.read_tree(path, "no 2").tips == ("c", "d")
    assert [tree.name for tree in pk.read_trees(path)] == ["one", "no 2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((a,b),c;", r"1 '\(' not closed"),
        ("((a:1,b:1):1,", "not closed"),
        ("(a,b)),c;", "expected ';'"),
        ("(a,b)\n(c,d)", "line 2, column 1.*expected ';'"),
        ("(a,b);\nsecond (c,d);", "2 trees"),
        ("(a:1,\nb:x);", "line 2, column 3.*branch length"),
        ("(a:1,b:inf);", "branch length"),
        ("(a:1,5,b:2,25);", "decimal commas"),
        ("(a,,b);", "no name"),
        ("(a\nb,c);", "expected ','"),
        ("(a,b,a);", "repeated.*'a'"),
        ("('a,b);", "quotation"),
        ("(a,b)[x;", "comment"),
        ("id,x\na,1", "no tree"),
        ("#NEXUS\nbegin trees; translate 1 a, 2 b; tree t=(1,2,3); end;", "tip 3 has no name"),
        ("#NEXUS\nbegin trees; translate 1 a, 1 b; tree t=(1,2); end;", "twice"),
    ],
)
def test_malformed_text_is_located(text, message):
    with pytest.raises(pk.InputError, match=message):
        pk.Tree.from_newick(text)


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_damaged_text_is_refused_or_read_as_a_tree_that_can_be_written():
    rng = np.random.default_rng(0)
    nexus = (
        "#NEXUS\nbegin taxa;taxlabels a b;end;begin trees;translate 1 é,2 'b';tree t=(1:1,2);end;"
    )
    for source in [AWKWARD, nexus] * 1500:
        text = list(source)
        for place in rng.integers(len(text), size=3):
            text[place] = rng.choice([*"()[],:;'\"=* \né1", ""])
        with contextlib.suppress(pk.InputError):
            tree = pk.Tree.from_newick("".join(text))
            assert pk.Tree.from_newick(tree.to_newick()).labels == tree.labels


def test_a_deep_ladder_reads_prints_and_pickles():
    n = 100_000
    text = "(" * (n - 1) + "t0:1.0" + "".join(f",t{i}:1.0):1.0" for i in range(1, n)) + ";"
    tree = pickle.loads(pickle.dumps(pk.Tree.from_newick(text)))
    assert "100000 tips" in repr(tree)
    assert tree.to_newick() == text
    assert tree.prune(["t0", "t99999"]).to_newick() == "(t0:99999.0,t99999:1.0):1.0;"
