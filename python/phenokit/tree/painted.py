"""A tree whose branches are painted with states."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats, Indices, as_factor, as_floats, id_text
from phenokit.errors import InputError, listing
from phenokit.tree.ladder import ladder_places
from phenokit.tree.rooting import rooting_mark
from phenokit.tree.tree import Tree, check_tree

if TYPE_CHECKING:
    import pandas as pd

# Rounded segments may miss their branch's length by this share of it, beside that of the height.
ROUNDING = 1e-3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True, init=False)
class PaintedTree(Tree):
    """A tree with a history of states, such as regimes of selection or a stochastic map.

    It comes from `Tree.paint`, `fit_discrete`, `from_segments` or a SIMMAP file, and serves
    wherever a tree does. Pruning, matching and renaming keep the paint; new lengths or a new root
    give a plain tree.

    Attributes
    ----------
    states : tuple of str
    segment_nodes, segment_states, segment_lengths : ndarray
        For each stretch of one state: the node that its branch leads to, its position in `states`,
        and its length. Nodes ascend, and a branch's segments run from the parent to the child.
    node_states : ndarray
        The position in `states` of each node's own state.

    References
    ----------
    Bollback, J. P. (2006). SIMMAP: stochastic character mapping of discrete traits on phylogenies.
    BMC Bioinformatics 7, 88.

    Examples
    --------
    >>> tree = Tree.from_newick("(a:{sea,1:land,2},b:{land,3});")
    >>> tree.tip_states.to_dict()
    {'a': 'sea', 'b': 'land'}
    """

    states: tuple[str, ...]
    segment_nodes: Indices
    segment_states: Indices
    segment_lengths: Floats
    node_states: Indices

    def __init__(self, *_: Any, **__: Any) -> None:
        raise InputError("make a painted tree with tree.paint or PaintedTree.from_segments")

    @staticmethod
    def from_segments(tree: Tree, nodes: Any, states: Any, lengths: Any) -> PaintedTree:
        """Paint a tree from a list of segments, which must cover every branch.

        Parameters
        ----------
        tree : Tree
        nodes, states, lengths : one value a segment
            Branches may come in any order, but each one's segments run from the parent to the
            child. The root has the state in which its first branch starts.
        """
        check_tree(tree).check_lengths()
        nodes, lengths = np.asarray(nodes), as_floats(lengths, "lengths")
        factor = as_factor(np.asarray(states, object), "states")
        count = len(tree.parents)
        if nodes.dtype.kind not in "iu" or not nodes.shape == lengths.shape == (len(factor),):
            raise InputError("each segment needs a node's number, a state and a length")
        usable = (nodes > 0) & (nodes < count) & (lengths >= 0) & (factor.codes >= 0)
        if not usable.all():
            raise InputError(
                f"segment {usable.argmin()} needs a node from 1 to {count - 1}, a state, and a "
                "length that is not negative"
            )
        nodes = nodes.astype(np.int64)
        totals = np.bincount(nodes, lengths, count)
        slack = ROUNDING * (tree.lengths + ROUNDING * tree.height)
        wrong = (np.bincount(nodes, minlength=count) == 0) | (np.abs(totals - tree.lengths) > slack)
        if wrong[1:].any():
            node = 1 + int(wrong[1:].argmax())
            raise InputError(
                f"the states on the branch to node {node} ({listing(tree.clade(node), 3)}) cover "
                f"{totals[node]:.6g} of its length of {tree.lengths[node]:.6g}; paint all of "
                "every branch"
            )
        scales = np.divide(tree.lengths, totals, out=np.ones(count), where=totals > 0)
        order = np.argsort(nodes, kind="stable")
        nodes, codes, lengths = nodes[order], factor.codes[order], lengths[order]
        segments = _merged(nodes, codes, lengths * scales[nodes])
        return PaintedTree._over(tree, factor.labels, codes[0], *segments)

    @classmethod
    def _over(
        cls,
        tree: Tree,
        states: tuple[str, ...],
        root: int,
        nodes: Indices,
        codes: Indices,
        lengths: Floats,
    ) -> PaintedTree:
        """From segments that are known to be sound and in order."""
        ends = np.append(root, codes[_is_last(nodes)])
        paint = {"segment_nodes": nodes, "segment_states": codes, "segment_lengths": lengths}
        rest = {"name": tree.name, "is_rooted": tree.is_rooted, "states": states}
        painted = cls._of(tree._branches, tree.labels, node_states=ends, **rest, **paint)
        assert isinstance(painted, PaintedTree)
        return painted

    @classmethod
    def _by_branch(cls, tree: Tree, states: tuple[str, ...], codes: Indices) -> PaintedTree:
        """Each whole branch takes the state of the node that it leads to."""
        nodes = np.arange(1, len(codes))
        return cls._over(tree, states, codes[0], nodes, codes[1:], tree.lengths[1:])

    @property
    def _segments(self) -> tuple[Indices, Indices, Floats]:
        return self.segment_nodes, self.segment_states, self.segment_lengths

    @property
    def segments(self) -> pd.DataFrame:
        """One row a segment: `node state length`."""
        import pandas as pd

        names = np.array(self.states, object)[self.segment_states]
        columns = {"node": self.segment_nodes, "state": names, "length": self.segment_lengths}
        return pd.DataFrame(columns, copy=True)

    @property
    def tip_states(self) -> pd.Series:
        """Each tip's state."""
        import pandas as pd

        names = np.array(self.states, object)[self.node_states[self.tip_nodes]]
        return pd.Series(names, self._index.rename("id"), name="state")

    @cached_property
    def times(self) -> Floats:
        """The time that each node's branch spends in each state, as `(nodes, states)`."""
        shape = len(self.parents), len(self.states)
        cells = self.segment_nodes * shape[1] + self.segment_states
        times = np.bincount(cells, self.segment_lengths, shape[0] * shape[1])
        return times.reshape(shape).astype(np.float64, copy=False)

    @property
    def changes(self) -> pd.DataFrame:
        """The number of changes from each row's state to each column's."""
        import pandas as pd

        counts = np.zeros((len(self.states),) * 2, np.int64)
        np.add.at(counts, (self._earlier_states(), self.segment_states), 1)
        np.fill_diagonal(counts, 0)
        return pd.DataFrame(
            counts, pd.Index(self.states, name="from"), pd.Index(self.states, name="to")
        )

    def _earlier_states(self) -> Indices:
        """The state just before each segment."""
        inherited = self.node_states[self.parents[self.segment_nodes]]
        is_first = np.roll(_is_last(self.segment_nodes), 1)
        return np.where(is_first, inherited, np.roll(self.segment_states, 1))

    def to_newick(self) -> str:
        """SIMMAP 1.0 text, as phytools reads it."""
        nodes, codes, lengths = self._segments
        earlier = self._earlier_states()
        # A change at a node gets a segment of no length, so that the text proves its own order.
        jumps = np.flatnonzero(np.roll(_is_last(nodes), 1) & (earlier != codes))
        nodes = np.insert(nodes, jumps, nodes[jumps])
        codes, lengths = np.insert(codes, jumps, earlier[jumps]), np.insert(lengths, jumps, 0)
        segments = nodes, [self.states[code] for code in codes.tolist()], lengths
        return rooting_mark(self) + _core.write_newick(self._branches, self.labels, segments)

    def rename(self, names: Mapping[str, str] | Callable[[str], str]) -> PaintedTree:
        return self._over(super().rename(names), self.states, self.node_states[0], *self._segments)

    def root_as_written(self) -> PaintedTree:
        tree = super().root_as_written()
        return self._over(tree, self.states, self.node_states[0], *self._segments)

    def ladderize(self) -> PaintedTree:
        nodes, codes, lengths = self._segments
        nodes = ladder_places(self)[nodes]
        order = np.argsort(nodes, kind="stable")
        segments = nodes[order], codes[order], lengths[order]
        return self._over(super().ladderize(), self.states, self.node_states[0], *segments)

    def _joining(self, chosen: NDArray[np.bool_]) -> PaintedTree:
        tree = super()._joining(chosen)
        kept = _core.prune_tree(self._branches, self.tip_nodes[chosen])[1]
        nodes, codes, lengths = self._segments
        # A node that is passed over gives its branch to the first kept node of its clade.
        heirs = np.searchsorted(kept, nodes)
        alive = (heirs > 0) & (np.append(kept, len(self.parents))[heirs] < self._clade_ends[nodes])
        segments = _merged(heirs[alive], codes[alive], lengths[alive])
        return self._over(tree, self.states, self.node_states[kept[0]], *segments)

    def _heading(self) -> str:
        count = int(self.changes.to_numpy().sum())
        return (
            f"{super()._heading()}\n"
            f"Painted with {len(self.states)} states and {count} change{'s' * (count != 1)}"
        )

    def _summary(self) -> pd.DataFrame:
        import pandas as pd

        tips = np.bincount(self.node_states[self.tip_nodes], minlength=len(self.states))
        columns = {"tips": tips, "time": self.times.sum(axis=0)}
        return pd.DataFrame(columns, pd.Index(self.states, name="state"))


def _is_last(nodes: Indices) -> NDArray[np.bool_]:
    return np.append(nodes[1:] != nodes[:-1], True)


def _merged(nodes: Indices, codes: Indices, lengths: Floats) -> tuple[Indices, Indices, Floats]:
    """Join neighbours of one state. A segment of no length stays only where it ends a branch."""
    kept = (lengths > 0) | _is_last(nodes)
    nodes, codes, lengths = nodes[kept], codes[kept], lengths[kept]
    firsts = np.flatnonzero(np.roll(_is_last(nodes), 1) | (codes != np.roll(codes, 1)))
    return nodes[firsts], codes[firsts], np.add.reduceat(lengths, firsts)


def paint_clades(tree: Tree, clades: Mapping[Any, Any], background: str, stem: bool) -> PaintedTree:
    """The work of `Tree.paint`."""
    tree.check_lengths()
    if not isinstance(clades, Mapping) or not clades:
        raise InputError("give the tips of each state's clade, as in {'whales': [tip, tip]}")
    states = tuple(dict.fromkeys(map(id_text, [background, *clades])))
    owners: dict[int, int] = {}
    for state, given in clades.items():
        code, parts = states.index(id_text(state)), [given] if isinstance(given, str) else given
        nested = isinstance(parts, list | tuple) and any(
            np.iterable(part) and not isinstance(part, str) for part in parts
        )
        for tips in parts if nested else [parts]:
            node = tree.common_ancestor([tips] if isinstance(tips, str) else tips)
            if owners.setdefault(node, code) != code:
                raise InputError(
                    f"{states[owners[node]]!r} and {states[code]!r} are the same clade, that of "
                    f"{listing(tree.clade(node), 3)}; a state of several clades needs a list of "
                    "lists"
                )
    codes = np.zeros(len(tree.parents), np.int64)
    for node, code in sorted(owners.items()):
        end = tree._clade_ends[node]
        codes[node + (not stem and end > node + 1) : end] = code
    used, codes = np.unique(codes, return_inverse=True)
    if lost := [states[code] for code in sorted(set(owners.values()) - set(used.tolist()))]:
        raise InputError(f"other clades cover all of {listing(lost)}; leave it out")
    return PaintedTree._by_branch(tree, tuple(states[code] for code in used), codes)
