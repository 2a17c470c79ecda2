import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from phenokit.cli.anova import anova as anova_command
from phylogenies import awkward_tree, ragged_tree, slow_covariance

ESTIMATED = (
    "(a:0.1234,(b:0.0311,c:0.2057)95:0.0412,((d:0.0876,e:0.1109)70:0.0523,f:0.3141)88:0.0917)"
)
ROUND = "((a:1,b:1):1,(c:1,d:1):1,(e:1,f:3):1);"
TRAITS = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 4)), list("abcdef"), list("pqrs"))


def nexus(*commands):
    return f"#NEXUS\nbegin trees; {' '.join(commands)} end;"


def distances(tree):
    shared = (
        pd.DataFrame(slow_covariance(tree), tree.tips, tree.tips).sort_index().sort_index(axis=1)
    )
    return np.add.outer(np.diag(shared), np.diag(shared)) - 2 * shared.to_numpy()


@pytest.mark.parametrize(
    ("text", "rooted"),
    [
        (ROUND, True),
        (f"[&U] {ROUND}", False),
        (f"[&u][&W 1/2]\n{ROUND}", False),
        (f"best = [&U] {ROUND}", False),
        (nexus(f"tree t = [&U] {ROUND}"), False),
        (nexus(f"tree t [&lnP=-3] = [&U] {ROUND}"), False),
        (nexus(f"utree t = {ROUND}"), False),
        ("[&U] ((a:1,b:1):1,c:3);", False),
        (f"{ESTIMATED};", False),
        (f"{ESTIMATED}:0.0;", False),
        (f"{ESTIMATED}:0.5;", True),
        (f"[&R] {ESTIMATED};", True),
        ("((a:0.1234,b:0.1234):0.2,c:0.3234,d:0.3234);", True),
    ],
)
def test_a_file_says_whether_its_tree_is_rooted(text, rooted):
    tree = pk.Tree.from_newick(text)
    assert tree.is_rooted is rooted
    assert ("Unrooted" in repr(tree)) is not rooted
    changed = [tree.drop("a"), tree.rename(str.upper), tree.with_lengths(1)]
    for same in [*changed, pickle.loads(pickle.dumps(tree))]:
        assert same.is_rooted is rooted
    assert pk.Tree.from_newick(tree.to_newick()).is_rooted is rooted


def test_a_mark_belongs_to_one_tree():
    for text in (f"[&U] {ROUND} {ROUND}", nexus(f"tree a = [&U] {ROUND}", f"tree b = {ROUND}")):
        assert [pk.Tree.from_newick(text, i).is_rooted for i in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    "analysis",
    [
        lambda tree: pk.lm("p ~ q", TRAITS, tree=tree),
        lambda tree: pk.lm("p ~ q", TRAITS, tree=tree, transform="brownian"),
        lambda tree: pk.pls(TRAITS[["p", "q"]], TRAITS[["r", "s"]], tree=tree, permutations=0),
        lambda tree: pk.modularity(TRAITS, [0, 0, 1, 1], tree=tree, permutations=0),
        lambda tree: pk.evolutionary_rates(TRAITS, tree, list("xxxyyy"), permutations=0),
        lambda tree: pk.phylo_signal(TRAITS, tree, permutations=0),
        lambda tree: pk.ancestral_states(TRAITS, tree),
        lambda tree: pk.pca(TRAITS, tree),
        lambda tree: tree.covariance(),
        lambda tree: tree.simulate(),
    ],
)
def test_analyses_need_a_root(analysis):
    tree = pk.Tree.from_newick(f"{ESTIMATED};")
    with pytest.raises(pk.InputError, match=r"unrooted.*root_by_outgroup"):
        analysis(tree)
    analysis(tree.root_as_written())


def test_random_effects_and_smooths_need_a_root():
    tree = pk.Tree.from_newick(f"[&U] {ROUND}")
    data = {"y": TRAITS.to_numpy().ravel(), "species": np.repeat(tree.tips, 4)}
    with pytest.raises(pk.InputError, match="unrooted"):
        pk.lmm("y ~ 1 + (1 | species)", data, tree=tree)
    with pytest.raises(pk.InputError, match="unrooted"):
        pk.gam('y ~ s(species, bs="mrf")', data, tree=tree)


@pytest.mark.parametrize(
    "tree",
    [
        awkward_tree(),
        ragged_tree(15),
        pk.simulate_tree(9),
        pk.Tree.from_newick("(((a:1,b:5):2):1);"),
    ],
)
def test_rooting_keeps_distances_and_parts_the_outgroup(tree):
    expected = distances(tree)
    middle = tree.root_at_midpoint()
    assert_allclose(distances(middle), expected, atol=1e-12)
    assert middle.height == pytest.approx(expected.max() / 2)
    for node in range(1, len(tree.parents)):
        clade = set(tree.clade(node))
        for outgroup in (clade, set(tree.tips) - clade) if len(clade) < len(tree) else ():
            rooted = tree.root_by_outgroup(outgroup)
            pk.Tree(rooted.parents, rooted.lengths, rooted.labels)
            assert_allclose(distances(rooted), expected, atol=1e-12)
            sides = [set(rooted.clade(child)) for child in np.flatnonzero(rooted.parents == 0)[1:]]
            assert len(sides) == 2
            assert outgroup in sides


def test_the_root_halves_its_branch_and_labels_stay_with_their_clades():
    tree = pk.Tree.from_newick("[&U] (((a:1,b:1)ab:2,c:1)abc:1,(d:1,e:1)de:3);")
    assert (
        tree.root_by_outgroup("a").to_newick()
        == "(a:0.5,(b:1.0,(c:1.0,(d:1.0,e:1.0)de:4.0):2.0):0.5);"
    )
    assert tree.root_by_outgroup(["d", "e"]).covariance().loc["d", "e"] == 2
    assert tree.root_by_outgroup(["a", "b", "c"]).covariance().loc["d", "e"] == 2


def test_the_midpoint_of_a_dated_tree_is_its_root():
    tree = pk.simulate_tree(30)
    back = tree.root_by_outgroup(tree.tips[7]).root_at_midpoint().covariance()
    assert_allclose(back.loc[list(tree.tips), list(tree.tips)], tree.covariance(), atol=1e-12)


def test_bad_outgroups_are_explained():
    tree = pk.Tree.from_newick(ROUND)
    for tips, message in [
        (["a", "c"], "no branch separates"),
        (tree.tips, "leave"),
        (["A"], "'A'"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            tree.root_by_outgroup(tips)
    bare = pk.Tree.from_newick("((a,b),c,d);")
    assert bare.root_by_outgroup("a").to_newick() == "(a,(b,(c,d)));"
    with pytest.raises(pk.InputError, match="no branch lengths"):
        bare.root_at_midpoint()


def test_the_command_line_roots_a_tree(tmp_path):
    (tmp_path / "tree.nwk").write_text(f"{ESTIMATED};", "utf-8")
    TRAITS.rename_axis("species").to_csv(tmp_path / "traits.csv")
    tree, out = pk.read_tree(tmp_path / "tree.nwk"), tmp_path / "anova.csv"
    given = [
        "-d",
        tmp_path / "traits.csv",
        "--tree",
        tmp_path / "tree.nwk",
        "-f",
        "p ~ q",
        "-o",
        out,
    ]
    given = [*map(str, given), "--transform", "lambda=0.8"]
    assert "--outgroup" in str(CliRunner().invoke(anova_command, given).exception)
    for options, rooted in [
        (["--outgroup", "b", "--outgroup", "c"], tree.root_by_outgroup(["b", "c"])),
        (["--root", "midpoint"], tree.root_at_midpoint()),
        (["--root", "as-written"], tree.root_as_written()),
    ]:
        assert CliRunner().invoke(anova_command, given + options).exit_code == 0
        fit = pk.lm("p ~ q", TRAITS, tree=rooted, transform=("lambda", 0.8))
        assert_allclose(pd.read_csv(out)["ss"], fit.anova().table["ss"], rtol=1e-6)
