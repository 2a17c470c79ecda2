"""Trees from text."""

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, id_texts
from phenokit.errors import InputError, warn
from phenokit.tree.painted import PaintedTree
from phenokit.tree.rooting import looks_unrooted
from phenokit.tree.tree import Tree


def parse_trees(text: str, position: int | None, name: str | None) -> tuple[list[str], list[Tree]]:
    """The names of all trees in a text, and the trees with that position or name, or else all."""
    if not isinstance(text, str):
        raise InputError(f"expected Newick or NEXUS text; got {type(text).__name__}")
    entries = _core.read_trees(text, position, name)
    if not entries:
        raise InputError("no tree was found; expected Newick, as in (a:1,b:1);, or NEXUS")
    found = [(called, parsed) for called, parsed in entries if parsed is not None]
    if not all(parsed[2] for _, parsed in found):
        warn("the tree lacks its final semicolon; check that the file is complete")
    trees = []
    for called, (branches, labels, _, marked, segments) in found:
        tree = Tree._of(branches, tuple(id_texts(labels)), name=called)
        tree._check_names()
        vars(tree)["is_rooted"] = not looks_unrooted(tree) if marked is None else marked
        trees.append(_painted(tree, *segments) if len(segments[0]) else tree)
    return [called for called, _ in entries], trees


def _painted(tree: Tree, nodes: Indices, states: list[str], lengths: Floats) -> PaintedTree:
    """SIMMAP lists a branch from the child back, but some programs write it the other way. The
    order shows in whether each branch starts in the state in which its parent's ends."""
    names = np.array(states, object)
    written, backwards = np.arange(len(nodes)), np.arange(len(nodes))[::-1]
    # This also refuses a map that leaves out a branch.
    usual = PaintedTree.from_segments(tree, nodes[backwards], names[backwards], lengths[backwards])
    jumps, other = (_jumps(tree, nodes[order], names[order]) for order in (backwards, written))
    if jumps and not other:
        return PaintedTree.from_segments(tree, nodes, names, lengths)
    if other < jumps:
        warn(
            f"the map's states jump at {jumps} nodes when each branch is read from the child back, "
            f"as SIMMAP lists it, and at {other} the other way; check the file's order"
        )
    return usual


def _jumps(tree: Tree, nodes: Indices, states: np.ndarray) -> int:
    """How many branches start in another state than their parent's, or than their first sister's
    at the root."""
    order = np.argsort(nodes, kind="stable")
    bounds = np.searchsorted(nodes[order], np.arange(1, len(tree.parents) + 1))
    starts, ends = states[order][bounds[:-1]], states[order][bounds[1:] - 1]
    return int((starts != np.append(starts[:1], ends)[tree.parents[1:]]).sum())
