"""The order of nodes that puts smaller clades before their larger sisters."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices

if TYPE_CHECKING:
    from phenokit.tree.tree import Tree


def ladder_places(tree: Tree) -> Indices:
    """Each node's number in that order. Sisters with equally many tips keep theirs."""
    nodes, ends = np.arange(1, len(tree.parents)), tree._clade_ends[1:]
    tips = np.searchsorted(tree.tip_nodes, ends) - np.searchsorted(tree.tip_nodes, nodes)
    order = np.lexsort((tips, tree.parents[1:]))
    parents, sizes = tree.parents[1:][order], (ends - nodes)[order]
    before = np.cumsum(sizes) - sizes
    # A node follows its parent by one, and by the clades of its earlier sisters.
    steps = np.zeros(len(tree.parents))
    steps[nodes[order]] = 1 + before - before[np.searchsorted(parents, parents)]
    return _core.tree_depths((tree.parents, steps)).astype(np.int64)


def ladderized(tree: Tree) -> tuple[tuple[Indices, Floats], tuple[str, ...]]:
    """The branches and labels in that order."""
    places = ladder_places(tree)
    order = np.argsort(places)
    return (places[tree.parents[order]], tree.lengths[order]), tuple(tree._labels[order].tolist())
