"""The tree itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, KeysView, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import (
    Floats,
    Indices,
    as_floats,
    as_ids,
    id_text,
    id_texts,
    match_ids,
    positions,
)
from phenokit.errors import InputError, listing, whole_number
from phenokit.result import Result
from phenokit.tree.covariance import check_invertible, dense
from phenokit.tree.ladder import ladderized
from phenokit.tree.matching import match_species, required_ids
from phenokit.tree.rooting import UNROOTED, rooted, rooting_mark
from phenokit.tree.traits import brownian
from phenokit.tree.transforms import TransformSpec, as_transform

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.tree.painted import PaintedTree

# Files round their branch lengths, so the tips of a dated tree differ by about this share.
ULTRAMETRIC = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Result):
    """A phylogeny, from `read_tree`, `Tree.from_newick` or `simulate_tree`.

    Attributes
    ----------
    parents : ndarray
        Each node's parent. Nodes are numbered in the order in which the Newick text opens them
        (preorder), so the root is node 0.
    lengths : ndarray
        The length of the branch to each node, or NaN if it has none.
    labels : tuple of str
        Each node's label. Those of tips are unique; those of ancestors may be empty.
    name : str
        What its file calls the tree.
    is_rooted : bool
        Whether node 0 is the true root. Analyses refuse a tree until it is.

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
    is_rooted: bool = True

    def __post_init__(self) -> None:
        parents, lengths = np.array(self.parents), as_floats(self.lengths, "lengths").copy()
        labels = tuple(id_texts(self.labels))
        if parents.dtype.kind not in "iu" or not parents.shape == lengths.shape == (len(labels),):
            raise InputError("a tree needs a parent's number, a length and a label for each node")
        parents = parents.astype(np.int64)
        parents[:1] = 0
        if (_core.tree_preorder((parents, lengths)) != np.arange(len(parents))).any():
            raise InputError("list the nodes so that each clade directly follows its own root")
        vars(self).update(parents=parents, lengths=lengths, labels=labels)
        super().__post_init__()
        self._check_names()

    @classmethod
    def _of(cls, branches: tuple[Indices, Floats], labels: tuple[str, ...], **rest: Any) -> Tree:
        """From parts that are known to be sound, as those of another tree are."""
        tree = object.__new__(cls)
        parts = {"parents": branches[0], "lengths": branches[1], "labels": labels, **rest}
        tree.__setstate__({**parts, "settings": {}, "version": _core.__version__})
        return tree

    def _with(self, branches: tuple[Indices, Floats], labels: tuple[str, ...]) -> Tree:
        return Tree._of(branches, labels, name=self.name, is_rooted=self.is_rooted)

    def _check_names(self) -> None:
        names = set(self.tips)
        if "" in names:
            raise InputError(f"tip {self.tips.index('')} has no name; name every tip")
        if len(names) < len(self.tips):
            repeated = [tip for tip, count in Counter(self.tips).items() if count > 1]
            raise InputError(f"tips are repeated (duplicates): {listing(repeated)}; rename them")

    @staticmethod
    def from_newick(text: str, which: int | str | None = None) -> Tree:
        """The tree in a Newick or NEXUS text; `which` is as in `read_tree`."""
        from phenokit.tree.parsing import parse_trees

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
        """Newick text that reads back to exactly these branches and labels."""
        return rooting_mark(self) + _core.write_newick(self._branches, self.labels)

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
        return tuple(self._labels[self.tip_nodes].tolist())

    @cached_property
    def _labels(self) -> NDArray[np.object_]:
        return np.fromiter(self.labels, object, len(self.labels))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.tips, range(len(self)), strict=True))

    def _found(self, names: Sequence[Any]) -> Indices:
        """The position among the tips of each name that is spelt just as there, or else -1."""
        return np.fromiter(map(self._positions.get, names, repeat(-1)), np.int64, len(names))

    def __len__(self) -> int:
        return len(self.tip_nodes)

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

    def clade(self, node: Any) -> tuple[str, ...]:
        """The tips that descend from a node, or from the common ancestor of a list of tips."""
        node = self.common_ancestor(node) if np.iterable(node) else node
        node = whole_number("node", node, 0, len(self.parents) - 1)
        first, last = np.searchsorted(self.tip_nodes, [node, self._clade_ends[node]])
        return self.tips[first:last]

    @cached_property
    def _clade_ends(self) -> Indices:
        """For each node, the first one after its clade."""
        return np.arange(len(self.parents)) + _core.clade_sizes(self._branches)

    def common_ancestor(self, tips: Any) -> int:
        """The node of the most recent common ancestor of some tips."""
        nodes = self.tip_nodes[self._choose(tips)]
        if not len(nodes):
            raise InputError("name at least one tip")
        reaching = self._clade_ends[nodes.min() :: -1] > nodes.max()
        return len(reaching) - 1 - int(reaching.argmax())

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

    def check_rooted(self) -> None:
        """Refuse a tree whose root is arbitrary."""
        if not self.is_rooted:
            raise InputError(UNROOTED)

    def root_by_outgroup(self, tips: Any) -> Tree:
        """The tree rooted halfway along the branch that separates some tips from the rest.

        Distances between tips stay as they are. An ancestor whose clade changes loses its label.
        """
        return Tree._of(*rooted(self, np.flatnonzero(self._mask(tips))), name=self.name)

    def root_at_midpoint(self) -> Tree:
        """The tree rooted halfway along the longest path between two tips."""
        return Tree._of(*rooted(self, None), name=self.name)

    def root_as_written(self) -> Tree:
        """The same tree, with node 0 accepted as its true root."""
        return Tree._of(self._branches, self.labels, name=self.name)

    def ladderize(self) -> Tree:
        """The same tree with smaller clades before their larger sisters, which renumbers nodes."""
        return self._with(*ladderized(self))

    def with_lengths(self, lengths: Any) -> Tree:
        """The same tree with new branch lengths: one for each node, or one number for all."""
        new = as_floats(lengths, "lengths")
        if new.ndim == 0:
            new = np.append(np.nan, np.full(len(self.parents) - 1, new))
        if new.shape != self.lengths.shape:
            raise InputError(
                f"give one length, or one for each of {len(self.lengths)} nodes; got {new.shape}"
            )
        return self._with((self.parents, new.copy()), self.labels)

    def rename(self, names: Mapping[str, str] | Callable[[str], str]) -> Tree:
        """The same tree with its tips renamed by a function, or some of them by a mapping."""
        if callable(names):
            changes = {tip: names(tip) for tip in self.tips}
        else:
            changes = {id_text(old): new for old, new in dict(names).items()}
            match_ids(list(changes), self.tips, ("the old names", "the tree"), remedy="")
        labels = self._labels.copy()
        labels[self.tip_nodes] = id_texts(map(changes.get, self.tips, self.tips))
        return Tree(self.parents, self.lengths, tuple(labels.tolist()), self.name, self.is_rooted)

    def paint(
        self, clades: Mapping[Any, Any], *, background: str = "other", stem: bool = True
    ) -> PaintedTree:
        """The tree with each clade in a state, as in `{"whales": tips, "seals": [tips, tips]}`.

        A clade is all that descends from its tips' common ancestor, with the branch to that
        ancestor if `stem`. An inner clade is painted over an outer one.
        """
        from phenokit.tree.painted import paint_clades

        return paint_clades(self, clades, background, stem)

    def prune(self, keep: Any) -> Tree:
        """The tree of the tips to `keep`, given as names, positions or a mask.

        Distances between tips stay as they are, and their common ancestor becomes the root. Where
        tips are named by numbers, a number is a name.
        """
        return self._joining(self._mask(keep))

    def drop(self, tips: Any) -> Tree:
        """The tree without some tips."""
        return self._joining(~self._mask(tips))

    def _joining(self, chosen: NDArray[np.bool_]) -> Tree:
        nodes = self.tip_nodes[chosen]
        if len(nodes) < 2:
            raise InputError(f"a tree needs at least 2 tips; this would leave {len(nodes)}")
        branches, kept = _core.prune_tree(self._branches, nodes)
        return self._with(branches, tuple(self._labels[kept].tolist()))

    def _mask(self, tips: Any) -> NDArray[np.bool_]:
        chosen = np.zeros(len(self), bool)
        chosen[self._choose(tips)] = True
        return chosen

    def _choose(self, tips: Any) -> Indices:
        listed = list(tips) if isinstance(tips, (set, frozenset, KeysView)) else tips
        if isinstance(listed, (list, tuple)) or getattr(listed, "ndim", 0) == 1:
            with suppress(TypeError):  # An item that cannot be hashed is no name.
                if (found := self._found(as_ids(listed))).min(initial=0) >= 0:
                    return found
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
        return match_species(self, data)

    def tip_of(self, ids: Sequence[Any] | None, *, allow_spare: bool = False) -> Indices:
        """The position among `tips` of each id. Unless `allow_spare`, every tip must have one."""
        labels = as_ids(required_ids(ids))
        found = self._found(labels)
        if (found >= 0).all() and (allow_spare or np.bincount(found, minlength=len(self)).all()):
            return found
        return match_ids(
            labels,
            self.tips,
            ("the data", "the tree"),
            allow_spare=allow_spare,
            remedy="Prune the tree with tree.prune(ids), or keep what both have with "
            "`tree, data = tree.match(data)`, which also matches underscores to spaces.",
        )

    def transform(self, model: str, value: float) -> Tree:
        """Rescale the branches, so that Brownian motion has the covariance of another model.

        Parameters
        ----------
        model : {"lambda", "ou", "eb", "kappa", "delta"}
        value : float
            The model's parameter. For two tips that share the time s and are a distance d apart,
            on a tree of height T:

            - Pagel's λ, from 0 to 1: their covariance is λs, and variances do not change.
            - Ornstein-Uhlenbeck α ≥ 0, from a fixed root: exp(−αd)(1 − exp(−2αs))/2α. If tips
              differ in age, no tree has this covariance: pass `transform=("ou", α)` to a test,
              `covariance` or `simulate`, which are exact on any tree.
            - Early burst r, which is negative for a rate that slows: (exp(rs) − 1)/r.
            - Pagel's κ, from 0 to 10: branch lengths are raised to the power κ, but 0 stays 0.
            - Pagel's δ, from 0.001 to 100: T(s/T)^δ.

            Brownian motion is α = r = 0, and λ = κ = δ = 1.
        """
        transform = as_transform((model, value))
        if transform is not None and transform.model == "ou" and not self.is_ultrametric:
            raise InputError(
                "no tree has the Ornstein-Uhlenbeck covariance of tips of different ages; pass "
                f"transform=('ou', {value}) to lm, tree.covariance or tree.simulate instead"
            )
        return self.with_lengths(self.transformed_lengths(transform)[0])

    def transformed_lengths(self, transform: Any) -> tuple[Floats, Floats]:
        """Branch lengths under a transform or None, and a factor for each tip's deviations."""
        self.check_rooted()
        depths = self.depths
        if (transform := as_transform(transform)) is None:
            return self.lengths, np.ones(len(self))
        return transform.apply(self._branches, depths[self.tip_nodes])

    def check_invertible(self, lengths: Floats) -> None:
        """Name the tips that make the covariance singular, given these branch lengths."""
        check_invertible(self, lengths)

    @cached_property
    def _index(self) -> pd.Index:
        import pandas as pd

        return pd.Index(self.tips)

    def covariance(self, transform: TransformSpec = None) -> pd.DataFrame:
        """The distance from the root to each pair's common ancestor, labelled by tip.

        With a `transform` such as `("ou", 0.2)`, the covariance of that model at rate 1. The tree
        may have up to 20,000 tips.
        """
        return dense(self, transform, inverse=False)

    def precision(self, transform: TransformSpec = None) -> pd.DataFrame:
        """The inverse of `covariance`."""
        return dense(self, transform, inverse=True)

    def simulate(
        self,
        n_traits: int | None = None,
        *,
        rate: Any = 1.0,
        root: Any = 0.0,
        transform: TransformSpec = None,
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

        lengths, scales = self.transformed_lengths(transform)
        values = brownian((self.parents, lengths), scales, n_traits, rate, root, seed)
        names = [f"trait{i + 1}" for i in range(values.shape[1])]
        return pd.DataFrame(values, self._index.rename("id"), names, copy=False)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        color: Any = None,
        labels: bool | None = None,
        layout: str = "rectangle",
        ages: bool | None = None,
        branches: Any = None,
        log: bool = False,
        pies: Any = None,
        marks: Mapping[int, str] | None = None,
    ) -> Axes:
        """Draw the tree. A painted one shows its states, unless `branches=False`.

        Parameters
        ----------
        color : series or dict, optional
            A group or a number for each tip, by name.
        labels : bool, optional
            Whether to name the tips. By default, if there are at most 120, or 300 in a fan.
        layout : {"rectangle", "fan"}
        ages : bool, optional
            Whether the axis counts back from the latest tip. By default, if it is ultrametric.
        branches, log : one number a node, and bool
            Colour the branches by these, perhaps on a logarithmic scale.
        pies, marks : frame and dict, by node
            Shares to draw as pies, one column a state; and short texts.
        """
        from phenokit.tree.drawing import plot_tree

        return plot_tree(self, ax, color, labels, layout, ages, branches, log, pies, marks)

    def _heading(self) -> str:
        if (self.lengths[1:] >= 0).all() and np.isfinite(self.lengths[1:]).all():
            kind = f"height {self.height:.5g}, {'' if self.is_ultrametric else 'not '}ultrametric"
        elif np.isnan(self.lengths[1:]).all():
            kind = "no branch lengths"
        else:
            kind = "some branch lengths missing or negative"
        return (
            f"{'Tree' if self.is_rooted else 'Unrooted tree'} of {len(self)} tips and "
            f"{len(self.ancestor_nodes)} ancestors; {kind}\n"
            f"Tips: {listing(self.tips, 5)}"
        )


def check_tree(tree: object) -> Tree:
    """Refuse what is not a tree."""
    if not isinstance(tree, Tree):
        remedy = ". For a sample of trees, see over_trees" * isinstance(tree, list | tuple)
        raise InputError(
            f"tree must be a Tree, as read_tree gives; got {type(tree).__name__}{remedy}"
        )
    return tree
