"""The names of tips in NEXUS, read and written."""

import dendropy
import phenokit as pk
import pytest
from numpy.testing import assert_array_equal

HOSTS = "begin taxa; title 'The hosts'; dimensions ntax=3; taxlabels Gopher Vole Mouse; end;"
LICE = "begin taxa; title lice; dimensions ntax=3; taxlabels Louse Flea Tick; end;"


def data(format, rows, block="data", more=""):
    return (
        f"begin {block}; dimensions {more} ntax=3 nchar=4; format {format}; matrix\n{rows}\n; end;"
    )


def tips(before, commands="", newick="((1:1,2:1):1,3:2)"):
    text = f"#NEXUS\n{before}\nbegin trees; {commands} tree t = {newick}; end;"
    return pk.Tree.from_newick(text, which=text.count("tree t") - 1).tips


@pytest.mark.parametrize(
    "parts",
    [
        (HOSTS + LICE, "link taxa = the_HOSTS;"),
        (LICE + HOSTS, "LINK characters = x TAXA = 'The hosts';"),
        (LICE + "begin trees; tree t = (1,2,3); end;" + HOSTS,),
        (HOSTS + LICE, "translate 1 Gopher, 2 Vole, 3 Mouse;"),
        ("begin taxa; taxlabels a b; end;" + HOSTS,),
        (data("datatype=dna", "Gopher ACGT\nVole AC\nGT\n'Mouse' A{CG} [x]GT"),),
        (data('symbols="0 1"', "Gopher 0 1 0 1 Vole (0 1)101 Mouse 1111"),),
        (data("interleave", "Gopher AC\nVole AC\nMouse AC\n\nGopher GT\nVole GT\nMouse GT"),),
        (data("datatype=continuous", "Gopher 1.5 2 3 4\nVole 1 2 3 4.25\nMouse 1 2 3 4"),),
        (data("", "Gopher ACGT\nVole ACGT\nMouse ACGT", "characters", "newtaxa"),),
        (HOSTS + data("", "Mouse ACGT\nVole ACGT\nGopher ACGT", "characters"),),
        ("", "translate T1 Gopher, t2 Vole, T_3 Mouse;", "((t1,T2),'t 3')"),
        (HOSTS, "", "((gopher,VOLE),3)"),
        (HOSTS, "translate a GOPHER, b 2, c mouse;", "((a,b),c)"),
        (HOSTS, "translate 1 Gopher;"),
    ],
)
def test_tips_get_their_names(parts):
    assert tips(*parts) == ("Gopher", "Vole", "Mouse")


def test_exact_spellings_come_first():
    assert tips("", "translate a x, A y, b z;", "((A,a),b)") == ("y", "x", "z")
    assert tips("begin taxa; taxlabels 3 1 2; end;") == ("1", "2", "3")
    assert tips("begin taxa; taxlabels 'a b' c; end;", "", "(a_b,c)") == ("a_b", "c")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ((HOSTS + LICE,), "LINK TAXA"),
        ((HOSTS.replace("Vole", "Bank vole"),), "quote names"),
        ((data("", "Gopher ACG\nVole ACG\nMouse ACG"),), "NTAX and NCHAR"),
        ((HOSTS, "translate 1 Vole, 2 Louse;"), "tip 3 has no name"),
        ((HOSTS, "link taxa = lice;"), "tip 1 has no name"),
    ],
)
def test_names_are_not_guessed(parts, message):
    with pytest.raises(pk.InputError, match=message):
        tips(*parts)


@pytest.mark.parametrize("name", ["a.nex", "a.NEXUS"])
def test_written_nexus_is_read_alike_here_and_by_dendropy(tmp_path, name):
    tree = pk.Tree.from_newick("(('O''Hara x':1e-9,Mus_m:0.1)95:2,(2:1,'a-b/c':1,1:0.3):1);")
    pk.write_tree(tree, tmp_path / name)
    back = pk.read_tree(tmp_path / name)
    assert back.labels == tree.labels
    assert_array_equal(back.lengths, tree.lengths)
    theirs = dendropy.Tree.get(path=tmp_path / name, schema="nexus")
    assert theirs.is_rooted
    assert tuple(leaf.taxon.label for leaf in theirs.leaf_nodes()) == tree.tips


def test_the_format_can_be_named(tmp_path):
    tree = pk.Tree.from_newick("(a:1,A:1);")
    pk.write_tree(tree, tmp_path / "a.nex", "newick")
    assert (tmp_path / "a.nex").read_text("utf-8") == "(a:1.0,A:1.0);\n"
    with pytest.raises(pk.InputError, match="cannot tell 'a', 'A' apart"):
        pk.write_tree(tree, tmp_path / "a.tre", "nexus")
