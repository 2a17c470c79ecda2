"""Known covariances among the levels of a grouping: a tree, or a labelled matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Floats,
    Indices,
    canonical_order,
    check_symmetric,
    id_text,
    match_ids,
    split_square,
)
from phenokit.errors import InputError, NotPositiveDefiniteError, listing, unknown
from phenokit.structure.whitening import Covariance
from phenokit.tree import Tree

# Eigenvalues and branches below this share of the mean variance are raised to it, which lets a
# singular matrix be inverted.
FLOOR = 1e-7
# Rounding a singular matrix to a few digits leaves eigenvalues no more negative than this.
ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Precision:
    """One triangle of an inverse covariance. Repeated entries add up."""

    rows: Indices
    columns: Indices
    values: Floats
    log_det: float


@dataclass(frozen=True, eq=False)
class Known:
    """A covariance divided by `scale`, its mean variance among the observed levels.

    Its nodes are the `labels` and, for a tree, their ancestors, which keep the inverse sparse.
    """

    labels: tuple[str, ...]
    nodes: Indices
    """The node of each label."""
    count: int
    precision: Precision
    scale: float
    source: Tree | Floats

    def draw(self, rng: np.random.Generator, columns: int) -> Floats:
        """Normal values with this covariance, one row a label."""
        if isinstance(self.source, Tree):
            values = self.source.simulate(columns, seed=int(rng.integers(2**31))).to_numpy()
            return values / np.sqrt(self.scale)
        root = _core.covariance_root(self.source, False)
        return _core.matmul(root, rng.standard_normal((self.count, columns)))


def by_grouping(cov: Any, names: Sequence[str]) -> dict[str, Any]:
    """The user's covariances by name of grouping. With one grouping, the name is optional."""
    if cov is None:
        return {}
    if not isinstance(cov, Mapping):
        if len(names) > 1:
            raise InputError(
                f"say which of {listing(names)} has the known covariance, "
                f"as in cov={{{names[0]!r}: matrix_or_tree}}"
            )
        return {names[0]: cov}
    for name in cov:
        if name not in names:
            raise unknown("grouping", name, names)
    return dict(cov)


def known_covariance(source: Any, levels: Sequence[Any], name: str) -> tuple[Known, Indices]:
    """The covariance, and the position of each of the data's `levels` among its labels."""
    if isinstance(source, Tree):
        source.check_rooted()
        tips = source.tip_of(levels, allow_spare=True)
        return _of_tree(source, tips), tips
    what = f"the covariance of {name}"
    matrix, labels = split_square(source, what)
    if labels is None:
        raise InputError(f"{what} is matched to the levels by name; give it as a labelled frame")
    check_symmetric(matrix, labels, what)
    order = canonical_order(labels, len(labels))
    labels, matrix = tuple(labels[i] for i in order), matrix[np.ix_(order, order)]
    rows = match_ids(levels, labels, (f"the levels of {name}", what))
    scale = float(np.diag(matrix)[rows].mean())
    matrix = _invertible((matrix + matrix.T) / 2, scale, what) / scale
    nodes = np.arange(len(matrix))
    whitening = Covariance(matrix, nodes, triangular=True)
    root, lower = whitening.apply(np.eye(len(matrix))), np.tril_indices(len(matrix))
    precision = Precision(*lower, _core.matmul(root.T, root)[lower], -whitening.log_det)
    return Known(tuple(map(id_text, labels)), nodes, len(nodes), precision, scale, matrix), rows


def _invertible(matrix: Floats, scale: float, what: str) -> Floats:
    if scale > 0:
        try:
            _core.covariance_root(matrix - FLOOR * scale * np.eye(len(matrix)), False)
        except NotPositiveDefiniteError:
            values, vectors = _core.symmetric_eigen(matrix)
            if values[-1] > -ROUNDING * scale:
                return _core.matmul(vectors * np.maximum(values, FLOOR * scale), vectors.T)
        else:
            return matrix
    raise InputError(
        f"{what} is not a covariance: it gives some combination of levels a negative variance. "
        "Is it a matrix of distances, or was it estimated pair by pair?"
    )


def _of_tree(tree: Tree, observed: Indices) -> Known:
    """Each node is its parent plus an independent step; the root is zero."""
    scale = float(tree.depths[tree.tip_nodes[observed]].mean())
    if not scale > 0:
        raise InputError("the tree's branches have no length, so it gives no covariance")
    lengths = tree.lengths / scale
    lengths[lengths < FLOOR] = lengths[0] = 0
    lengths[tree.tip_nodes] = np.maximum(lengths[tree.tip_nodes], FLOOR)
    # Children come before their parents, so that the factorisation fills in nothing.
    kept = np.flatnonzero(lengths)[::-1]
    number = np.full(len(lengths), -1)
    number[kept] = own = np.arange(len(kept))
    parents = number[_core.tree_anchors((tree.parents, lengths))[tree.parents[kept]]]
    weights, inner = 1 / lengths[kept], parents >= 0
    precision = Precision(
        np.concatenate([own, parents[inner], parents[inner]]),
        np.concatenate([own, parents[inner], own[inner]]),
        np.concatenate([weights, weights[inner], -weights[inner]]),
        float(np.log(weights).sum()),
    )
    return Known(tree.tips, number[tree.tip_nodes], len(kept), precision, scale, tree)
