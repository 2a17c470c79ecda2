"""Awkward trees, and slow definitions to hold the tree algorithms to."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
from numpy.testing import assert_allclose
from reference import morphometrics, shared

# Fossils, polytomies, a single-child node, a sampled ancestor, zero-length branches, a root edge.
AWKWARD = "((a:1,b:0.5,(c:2)x:1):1,((d:0,e:1.5):0.7,(f:1,g:0.2):0):2,h:0.3,(i:1,j:1,k:1,l:3):1):5;"


def awkward_tree():
    return pk.Tree.from_newick(AWKWARD)


def random_newick(n, seed, rotation=0):
    """A tree with fossils and polytomies; `rotation` only reorders the children of its nodes."""
    rng, shuffler = np.random.default_rng(seed), np.random.default_rng(rotation)
    clades = [f"s{i}:{rng.uniform(0.05, 1)}" for i in range(n)]
    while len(clades) > 1:
        count = min(len(clades), rng.choice([2, 2, 2, 3, 4]))
        children = [clades.pop(rng.integers(len(clades))) for _ in range(count)]
        length = rng.uniform(0, 1) * (rng.random() > 0.1)
        clades.append(f"({','.join(shuffler.permutation(children))}):{length}")
    return clades[0] + ";"


def ragged_tree(n=30, seed=0, rotation=0):
    return pk.Tree.from_newick(random_newick(n, seed, rotation))


def slow_covariance(tree, nodes=None):
    """The total length of the branches that each pair of nodes has in common."""
    nodes = tree.tip_nodes if nodes is None else nodes
    paths = np.zeros((len(nodes), len(tree.parents)))
    for row, node in enumerate(nodes):
        while node:
            paths[row, node], node = 1, tree.parents[node]
    return (paths * np.nan_to_num(tree.lengths)) @ paths.T


def inverse_root(covariance):
    values, vectors = np.linalg.eigh(covariance)
    return (vectors / np.sqrt(values)) @ vectors.T


def gls_residuals(covariance, y):
    weights = np.linalg.inv(covariance).sum(axis=0)
    return y - weights @ y / weights.sum()


def shuffled(frame, seed=0):
    return frame.iloc[np.random.default_rng(seed).permutation(len(frame))]


def plethodon_traits():
    """The reference tree, its table, and the logs of five traits."""
    table = pd.read_csv(morphometrics("PlethMorph.csv"), index_col=0)
    traits = np.log(table[["TailLength", "HeadLength", "Snout.eye", "BodyWidth", "Forelimb"]])
    return pk.read_tree(morphometrics("PlethMorph.nwk")), table, traits


def assert_same_test(result, expected, rtol=1e-7):
    assert_allclose(result.null[:6], [expected["observed"], *expected["random"]], rtol)
    assert_allclose(result.z, expected["Z"], atol=1e-3)
    assert_allclose(result.p, expected["P"])


def extension_cases(name="evolution"):
    """The data and the peers' results of the shared models of evolution."""
    both = json.loads(shared("reference", "extensions", f"{name}.json").read_text("utf-8"))
    return both["data"], both["cases"]


def tree_and_traits(entry):
    return pk.Tree.from_newick(entry["tree"]), pd.DataFrame(entry["Y"], entry["tips"])


def clade_of(tree, size):
    """The first node whose clade is nearest to this size."""
    return int(min(tree.ancestor_nodes, key=lambda node: abs(len(tree.clade(node)) - size)))
