"""Whether a tree's root means anything, and how to give it one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing

if TYPE_CHECKING:
    from phenokit.tree.tree import Tree

UNROOTED = (
    "the tree is unrooted (marked so in its file, or written from a three-way split), and the "
    "results depend on the root; use tree.root_by_outgroup(tips) or tree.root_at_midpoint(), or "
    "tree.root_as_written() if that root is the true one. On the command line, give --outgroup "
    "or --root"
)
# Tips whose depths agree to this share of the height were dated from the root that is written.
CLOCKLIKE = 0.01


def looks_unrooted(tree: Tree) -> bool:
    """Whether a tree has the form in which RAxML, IQ-TREE, PhyML and ape write an unrooted one:
    three branches at the base, no other polytomy, no branch above the base, and lengths that were
    estimated without a clock. Round lengths were typed by someone, who also chose the root."""
    counts = tree._child_counts
    if counts[0] != 3 or counts[1:].max() != 2 or tree.root_edge:
        return False
    if not (np.abs(tree.lengths[1:] - tree.lengths[1:].round(2)) > 1e-9).any():
        return False
    return not _is_dated(tree)


def _is_dated(tree: Tree) -> bool:
    depths = _core.tree_depths(tree._branches)[tree.tip_nodes]
    return bool(np.ptp(depths) <= CLOCKLIKE * depths.max())


def rooting_mark(tree: Tree) -> str:
    """What Newick text needs for a reader to know whether its root is real. A dated tree with two
    branches at its base needs nothing, since its lengths place the root there."""
    if tree.is_rooted:
        return "[&R] " * looks_unrooted(tree)
    return "" if tree._child_counts[0] == 2 and _is_dated(tree) else "[&U] "


def rooted(tree: Tree, outgroup: Indices | None) -> tuple[tuple[Indices, Floats], tuple[str, ...]]:
    """The branches and labels with the root on the branch of some tips, or else at the midpoint."""
    if outgroup is None or not np.isnan(tree.lengths[1:]).all():
        tree.check_lengths()
    if outgroup is not None and not 0 < len(outgroup) < len(tree):
        raise InputError("an outgroup needs at least one tip, and must leave at least one")
    if len(tree) < 2:
        raise InputError("a tree needs at least 2 tips to be rooted")
    found = _core.root_tree(tree._branches, None if outgroup is None else tree.tip_nodes[outgroup])
    if found is None:
        names = listing(np.array(tree.tips)[outgroup].tolist())
        raise InputError(
            f"no branch separates the outgroup ({names}) from all other tips; name all tips on one "
            "side of a branch, or a single one"
        )
    branches, same = found
    return branches, tuple(np.where(same < 0, "", tree._labels[same]).tolist())
