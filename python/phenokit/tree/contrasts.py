"""Orthonormal contrasts between the clades of a tree: its Haar wavelets."""

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.tree.tree import Tree


def clade_contrasts(tree: Tree, tips: Indices, rows: Floats) -> Floats:
    """n − 1 rows with the cross-products of these centred ones, where row i is tip `tips[i]`.

    Each compares a clade's mean with that of its earlier sisters. Covariances that depend on shared
    time are nearly diagonal in this basis, whichever model of evolution gave them. Clades are
    ordered by their first row, so the rotation of nodes does not matter.
    """
    row_of = np.argsort(tips)
    nodes = np.arange(1, len(tree.parents))
    spans = np.searchsorted(tree.tip_nodes, np.column_stack([nodes, tree._clade_ends[1:]]))
    leaders = np.minimum.reduceat(np.append(row_of, 0), spans.ravel())[::2]
    order = np.lexsort([leaders, tree.parents[1:]])
    parents, spans, leaders = tree.parents[1:][order], spans[order], leaders[order]

    # The first column counts the tips.
    running = np.cumsum(np.column_stack([np.ones(len(rows)), rows[row_of]]), axis=0)
    running = np.vstack([np.zeros(running.shape[1]), running])
    own = running[spans[:, 1]] - running[spans[:, 0]]
    before = np.cumsum(own, axis=0) - own
    eldest = np.searchsorted(parents, parents)
    younger = np.flatnonzero(eldest != np.arange(len(parents)))
    younger = younger[np.argsort(leaders[younger])]
    own, sisters = own[younger], before[younger] - before[eldest[younger]]
    a, b = own[:, :1], sisters[:, :1]
    return (own[:, 1:] / a - sisters[:, 1:] / b) * np.sqrt(a * b / (a + b))
