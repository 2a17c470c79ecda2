"""The tree itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, KeysView, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats, Indices, as_dataset, as_floats, match_ids
from phenokit.data.frames import is_frame
from phenokit.data.ids import as_ids, id_text
from phenokit.data.selection import positions
from phenokit.data.variables import split_ids
from phenokit.errors import InputError, listing, warn, whole_number
from phenokit.result import Result
from phenokit.tree.names import species_column
from phenokit.tree.transforms import as_transform

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_SEED = 2**64 - 1
MAX_DENSE_TIPS = 20_000
# Files round their branch lengths, so the tips of a dated tree differ by about this share.
ULTRAMETRIC = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Result):
    """A rooted phylogeny, from `read_tree`, `Tree.from_newick` or `simulate_tree`.

    Attributes
    ----------
    parents : ndarray
        Each node's parent. The root is node 0, and each clade follows its own root.
    lengths : ndarray
        The length of the branch to each node, or NaN if it has none.
    labels : tuple of str
        Each node's label. Those of tips are unique; those of ancestors may be empty.
    name : str
        What its file calls the tree.

    Examples
    --------
    >>> tree = Tree.from_newick("((a:1,b:1):2,c:3);")
    >>> tree.covariance()
         a    b    c
    a  3.0  2.0  0.0
    b  2.0  3.0  0.0
    c  0.0  0.0  3.0
    """

    parents: Indices
    lengths: Floats
    labels: tuple[str, ...]
    name: str = ""

    def __post_init__(self) -> None:
        parents, lengths = np.array(self.parents), as_floats(self.lengths, "lengths").copy()
        labels = tuple(map(id_text, self.labels))
        if parents.dtype.kind not in "iu" or not parents.shape == lengths.shape == (len(labels),):
            raise InputError("a tree needs a parent's number, a length and a label for each node")
        parents = parents.astype(np.int64)
        parents[:1] = 0
        if (_core.tree_preorder((parents, lengths)) != np.arange(len(parents))).any():
            raise InputError("list the nodes so that each clade directly follows its own root")
        vars(self).update(parents=parents, lengths=lengths, labels=labels)
        super().__post_init__()
        if "" in self.tips:
            raise InputError(f"tip {self.tips.index('')} has no name; name every tip")
        if len(set(self.tips)) < len(self.tips):
            repeated = [tip for tip, count in Counter(self.tips).items() if count > 1]
            raise InputError(f"tips are repeated (duplicates): {listing(repeated)}; rename them")

    @staticmethod
    def from_newick(text: str, which: int | str | None = None) -> Tree:
        """The tree in a Newick or NEXUS text; `which` is as in `read_tree`."""
        if isinstance(which, str):
            position, name = None, which
        else:
            position, name = whole_number("which", 0 if which is None else which, 0, 2**62), None
        names, trees = parse_trees(text, position, name)
        if len(trees) == 1 and (which is not None or len(names) == 1):
            return trees[0]
        named = f" ({listing(names)})" if any(names) else ""
        problem = "" if which is None else f", of which {len(trees)} match which={which!r}"
        raise InputError(
            f"there are {len(names)} trees{named}{problem}; choose one by position or name, as in "
            "which=0, or read all with read_trees"
        )

    def to_newick(self) -> str:
        """Newick text that reads back to exactly this tree."""
        return _core.write_newick(self._branches, self.labels)

    @property
    def _branches(self) -> tuple[Indices, Floats]:
        return self.parents, self.lengths

    @cached_property
    def _child_counts(self) -> Indices:
        return np.bincount(self.parents[1:], minlength=len(self.parents))

    @cached_property
    def tip_nodes(self) -> Indices:
        """The node of each tip."""
        return np.flatnonzero(self._child_counts == 0)

    @cached_property
    def ancestor_nodes(self) -> Indices:
        """The nodes that have children, root first."""
        return np.flatnonzero(self._child_counts)

    @cached_property
    def tips(self) -> tuple[str, ...]:
        """The names of the tips, in the order of the Newick text."""
        labels = self.labels
        return tuple(labels[node] for node in self.tip_nodes.tolist())

    def __len__(self) -> int:
        return len(self.tips)

    @property
    def root_edge(self) -> float | None:
        """The branch above the root, if there is one. It is no part of the covariance."""
        return None if np.isnan(self.lengths[0]) else float(self.lengths[0])

    @property
    def has_lengths(self) -> bool:
        """Whether every branch has a length."""
        return not np.isnan(self.lengths[1:]).any()

    @cached_property
    def depths(self) -> Floats:
        """Each node's distance from the root."""
        self.check_lengths()
        return _core.tree_depths(self._branches)

    @property
    def height(self) -> float:
        """The greatest distance from the root to a tip."""
        return float(self.depths.max())

    @property
    def is_ultrametric(self) -> bool:
        """Whether all tips are equally far from the root, to within rounding."""
        return bool(np.ptp(self.depths[self.tip_nodes]) <= ULTRAMETRIC * self.height)

    def clade(self, node: int) -> tuple[str, ...]:
        """The tips that descend from a node."""
        node = whole_number("node", node, 0, len(self.parents) - 1)
        first, last = np.searchsorted(self.tip_nodes, [node, node + self._clade_sizes[node]])
        return self.tips[first:last]

    @cached_property
    def _clade_sizes(self) -> Indices:
        return _core.clade_sizes(self._branches)

    def common_ancestor(self, tips: Any) -> int:
        """The node of the most recent common ancestor of some tips."""
        nodes = self.tip_nodes[self._choose(tips)]
        if not len(nodes):
            raise InputError("name at least one tip")
        earlier = np.arange(nodes.min() + 1)
        return int(earlier[earlier + self._clade_sizes[earlier] > nodes.max()][-1])

    def check_lengths(self) -> None:
        """Refuse branch lengths that are missing or negative."""
        lengths = self.lengths[1:]
        if np.isnan(lengths).all():
            raise InputError(
                "the tree has no branch lengths, which this needs; use a tree with lengths, or "
                "choose some with tree.with_lengths(...)"
            )
        bad = np.flatnonzero(~np.isfinite(lengths) | (lengths < 0)) + 1
        if len(bad):
            tips, length = self.clade(int(bad[0])), self.lengths[bad[0]]
            place = listing(tips, 3) if len(tips) == 1 else f"the ancestor of {listing(tips, 3)}"
            problem = "negative" if length < 0 else "missing" if np.isnan(length) else "infinite"
            raise InputError(
                f"the length of the branch to {place} is {problem} ({len(bad)} branch lengths are "
                "unusable); correct the tree, or give it others with tree.with_lengths(...)"
            )

    def with_lengths(self, lengths: Any) -> Tree:
        """The same tree with new branch lengths: one for each node, or one number for all."""
        new = as_floats(lengths, "lengths")
        if new.ndim == 0:
            new = np.append(np.nan, np.full(len(self.parents) - 1, new))
        return Tree(self.parents, new, self.labels, self.name)

    def rename(self, names: Mapping[str, str] | Callable[[str], str]) -> Tree:
        """The same tree with its tips renamed by a function, or some of them by a mapping."""
        if callable(names):
            changes = {tip: names(tip) for tip in self.tips}
        else:
            changes = {id_text(old): new for old, new in dict(names).items()}
            match_ids(list(changes), self.tips, ("the old names", "the tree"), remedy="")
        labels = list(self.labels)
        for node, tip in zip(self.tip_nodes.tolist(), self.tips, strict=True):
            labels[node] = changes.get(tip, tip)
        return Tree(self.parents, self.lengths, tuple(labels), self.name)

    def prune(self, keep: Any) -> Tree:
        """The tree of the tips to `keep`, given as names, positions or a mask.

        Distances between tips stay as they are, and their common ancestor becomes the root. Where
        tips are named by numbers, a number is a name.
        """
        return self._joining(np.unique(self._choose(keep)))

    def drop(self, tips: Any) -> Tree:
        """The tree without some tips."""
        return self._joining(np.setdiff1d(np.arange(len(self)), self._choose(tips)))

    def _joining(self, chosen: Indices) -> Tree:
        if len(chosen) < 2:
            raise InputError(f"a tree needs at least 2 tips; this would leave {len(chosen)}")
        (parents, lengths), kept = _core.prune_tree(self._branches, self.tip_nodes[chosen])
        labels = self.labels
        return Tree(parents, lengths, tuple(labels[node] for node in kept.tolist()), self.name)

    def _choose(self, tips: Any) -> Indices:
        listed = list(tips) if isinstance(tips, set | frozenset | KeysView) else tips
        if np.asarray(listed).dtype.kind in "iu" and any(map(str.isdecimal, self.tips)):
            return match_ids(as_ids(np.ravel(listed)), self.tips, ("the selection", "the tree"))
        return positions(listed, len(self), self.tips, "tip")

    def match(self, data: Any) -> tuple[Tree, Any]:
        """The tree and the data, cut down to the species that both have, with a warning if any go.

        Tips that differ from a name only by underscores for spaces take the data's spelling.

        Parameters
        ----------
        data : frame, series, Dataset, Landmarks or Alignment
            The species are the rows' ids, or a column. They may repeat.
        """
        if isinstance(data, Mapping | Dataset) or is_frame(data):
            table = as_dataset(data)
            column = species_column(table, self.tips)
            ids = table.ids if column is None else as_ids(table.array(column))
        else:
            ids = split_ids(data, "the data")[1]
        texts = [id_text(label) for label in _required(ids)]
        known, tips = set(texts), set(self.tips)
        spelling = {text.replace("_", " "): text for text in texts if text not in tips}
        tree = self.rename(lambda t: t if t in known else spelling.get(t.replace("_", " "), t))
        tips = set(tree.tips)
        rows = [row for row, text in enumerate(texts) if text in tips]
        if len(rows) < 2:
            self.tip_of(ids)
        lost = {
            "tips": [tip for tip in tree.tips if tip not in known],
            "rows": [text for text in texts if text not in tips],
        }
        if notes := [f"{len(v)} {kind} ({listing(v)})" for kind, v in lost.items() if v]:
            warn(f"left out for want of a match: {' and '.join(notes)}")
        source = as_dataset(data) if isinstance(data, Mapping) else data
        return tree.prune([texts[row] for row in rows]), getattr(source, "iloc", source)[rows]

    def tip_of(self, ids: Sequence[Any] | None, *, allow_spare: bool = False) -> Indices:
        """The position among `tips` of each id. Unless `allow_spare`, every tip must have one."""
        return match_ids(
            as_ids(_required(ids)),
            self.tips,
            ("the data", "the tree"),
            allow_spare=allow_spare,
            remedy="Prune the tree with tree.prune(ids), or keep what both have with "
            "`tree, data = tree.match(data)`, which also matches underscores to spaces.",
        )

    def transform(self, model: str, value: float) -> Tree:
        """The tree on which Brownian motion has the covariance of another model.

        Parameters
        ----------
        model : {"lambda", "ou", "eb"}
            Pagel's λ multiplies the covariances between tips. Ornstein-Uhlenbeck pulls traits
            towards the root's state with strength α. Under an early burst, the rate at time t is
            exp(value × t), so a burst has a negative value.
        value : float
        """
        transform = as_transform((model, value))
        if transform.model == "ou" and not self.is_ultrametric:
            raise InputError(
                "no tree has the Ornstein-Uhlenbeck covariance of tips of different ages; pass "
                f"transform=('ou', {value}) to lm, tree.covariance or tree.simulate instead"
            )
        return self.with_lengths(self.transformed_lengths(transform)[0])

    def transformed_lengths(self, transform: Any) -> tuple[Floats, Floats]:
        """Branch lengths under a transform or None, and a factor for each tip's deviations."""
        depths = self.depths
        if transform is None:
            return self.lengths, np.ones(len(self))
        return as_transform(transform).apply(self._branches, depths[self.tip_nodes])

    def check_invertible(self, lengths: Floats) -> None:
        """Name the tips that make the covariance singular, given these branch lengths."""
        anchors = _core.tree_anchors((self.parents, lengths))[self.tip_nodes]
        counts = np.bincount(anchors)
        if counts[0] == 0 and counts.max() == 1:
            return
        anchor = 0 if counts[0] else counts.argmax()
        tips = [self.tips[i] for i in np.flatnonzero(anchors == anchor)]
        others = np.count_nonzero(counts[anchors] > 1) - len(tips)
        raise InputError(
            f"the tree has {listing(tips)} at zero distance from "
            f"{'the root' if anchor == 0 else 'each other'}"
            f"{f' (and {others} more such tips)' if others > 0 else ''}, so its covariance is "
            "singular; drop such tips with tree.drop, or correct their branch lengths"
        )

    def _dense(self, transform: Any, inverse: bool) -> pd.DataFrame:
        import pandas as pd

        if len(self) > MAX_DENSE_TIPS:
            raise InputError(
                f"a matrix is made for up to {MAX_DENSE_TIPS:,} tips, not {len(self):,}; "
                "pass the tree itself to the analysis, which needs none"
            )
        lengths, scales = self.transformed_lengths(transform)
        operator = _core.TreeCovariance((self.parents, lengths), self.tip_nodes, scales)
        if inverse:
            self.check_invertible(lengths)
        matrix = operator.precision() if inverse else operator.multiply(np.eye(len(self)))
        return pd.DataFrame(matrix, list(self.tips), list(self.tips), copy=False)

    def covariance(self, transform: tuple[str, float] | None = None) -> pd.DataFrame:
        """The distance from the root to each pair's common ancestor, labelled by tip.

        With a `transform` such as `("ou", 0.2)`, the covariance of that model at rate 1.
        """
        return self._dense(transform, inverse=False)

    def precision(self, transform: tuple[str, float] | None = None) -> pd.DataFrame:
        """The inverse of `covariance`."""
        return self._dense(transform, inverse=True)

    def simulate(
        self,
        n_traits: int | None = None,
        *,
        rate: Any = 1.0,
        root: Any = 0.0,
        transform: tuple[str, float] | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Traits that have evolved by Brownian motion, with one row a tip.

        Parameters
        ----------
        n_traits : int, optional
            By default, as many as `rate` or `root` have.
        rate : float, vector or matrix
            The variance, or the covariance among traits, that one unit of branch length adds.
        root : float or vector
            The state at the root.
        transform : (str, float), optional
            Another model, as in `Tree.transform`.
        seed : int
        """
        import pandas as pd

        rates, start = as_floats(rate, "rate"), as_floats(root, "root")
        implied = next((len(x) for x in (rates, start) if x.ndim), 1)
        p = whole_number(
            "n_traits", implied if n_traits is None else n_traits, 1, 10**9 // len(self)
        )
        if rates.shape not in ((), (p,), (p, p)) or start.shape not in ((), (p,)):
            raise InputError(f"rate and root must fit {p} traits; got {rates.shape}, {start.shape}")
        if not (np.isfinite(rates).all() and np.isfinite(start).all()):
            raise InputError("rate and root must be finite")
        lengths, scales = self.transformed_lengths(transform)
        seed = whole_number("seed", seed, 0, MAX_SEED)
        unit = _core.simulate_brownian((self.parents, lengths), p, seed) * scales[:, None]
        names = [f"trait{i + 1}" for i in range(p)]
        return pd.DataFrame(start + _at_rate(unit, rates), pd.Index(self.tips, name="id"), names)

    def plot(
        self, ax: Axes | None = None, *, color: Any = None, labels: bool | None = None
    ) -> Axes:
        """Draw the tree.

        Parameters
        ----------
        color : series or dict, optional
            A group or a number for each tip, by name.
        labels : bool, optional
            Whether to name the tips. By default, if there are at most 120.
        """
        from phenokit.plot.tree import plot_tree

        return plot_tree(self, ax, color, labels)

    def _heading(self) -> str:
        if (self.lengths[1:] >= 0).all() and np.isfinite(self.lengths[1:]).all():
            kind = f"height {self.height:.5g}, {'' if self.is_ultrametric else 'not '}ultrametric"
        elif np.isnan(self.lengths[1:]).all():
            kind = "no branch lengths"
        else:
            kind = "some branch lengths missing or negative"
        return (
            f"Tree of {len(self)} tips and {len(self.ancestor_nodes)} ancestors; {kind}\n"
            f"Tips: {listing(self.tips, 5)}"
        )


def _required(ids: Sequence[Any] | None) -> Sequence[Any]:
    if ids is None:
        raise InputError(
            "rows are matched to the tree's tips by name, but the data have no ids; index them by "
            "species, as in frame.set_index('species') or pd.DataFrame(array, index=names)"
        )
    return ids


def _at_rate(unit: Floats, rate: Floats) -> Floats:
    variances, axes = _core.symmetric_eigen(rate) if rate.ndim == 2 else (rate, None)
    rounding = 1e-10 * np.abs(rate).max()
    if variances.min() < -rounding or np.abs(rate - rate.T).max() > rounding:
        raise InputError("rate must be a variance, or a symmetric positive semidefinite matrix")
    spreads = np.sqrt(np.maximum(variances, 0))
    return unit * spreads if axes is None else _core.matmul(unit, (axes * spreads) @ axes.T)


def parse_trees(text: str, position: int | None, name: str | None) -> tuple[list[str], list[Tree]]:
    """The names of all trees in a text, and the trees with that position or name, or else all."""
    if not isinstance(text, str):
        raise InputError(f"expected Newick or NEXUS text; got {type(text).__name__}")
    entries = _core.read_trees(text, position, name)
    if not entries:
        raise InputError("no tree was found; expected Newick, as in (a:1,b:1);, or NEXUS")
    found = [(called, parsed) for called, parsed in entries if parsed is not None]
    if not all(terminated for _, (_, _, terminated) in found):
        warn("the tree lacks its final semicolon; check that the file is complete")
    trees = [Tree(*branches, tuple(labels), called) for called, (branches, labels, _) in found]
    return [called for called, _ in entries], trees


def check_tree(tree: object) -> Tree:
    """Refuse what is not a tree."""
    if not isinstance(tree, Tree):
        raise InputError(f"tree must be a Tree, as read_tree gives; got {type(tree).__name__}")
    return tree
