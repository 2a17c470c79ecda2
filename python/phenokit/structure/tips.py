"""A tree's covariance among the rows of some data, without the matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.structure.process import Process
from phenokit.structure.whitening import DenseWhitening, Whitening
from phenokit.tree import (
    MAX_DENSE_TIPS,
    Transform,
    Tree,
    as_transform,
    check_tree,
)


def one_row_a_tip(tree: Tree, ids: Sequence[Any] | None) -> Indices:
    """The position among the tips of each id, where ids and tips must be the same."""
    tips = check_tree(tree).tip_of(ids)
    if len(tips) > len(tree):
        repeated = [tree.tips[tip] for tip in np.flatnonzero(np.bincount(tips) > 1)]
        raise InputError(
            f"species are repeated (duplicates) in the data: {listing(repeated)}; give one row a "
            "species, such as its mean, or use lm(..., tree=, subjects=)"
        )
    return tips


@dataclass(frozen=True, eq=False)
class TipCovariance(Whitening):
    """The covariance when row `i` is node `nodes[i]`, with its spread times `scales[i]`."""

    process: Process
    tips: Indices
    """Each row's species."""
    parents: Indices
    lengths: Floats
    nodes: Indices
    scales: Floats
    keeps_cells = False

    @classmethod
    def of(cls, tree: Tree, tips: Indices, transform: Any = None) -> TipCovariance:
        """The covariance of rows that are these tips, once each."""
        return cls.of_process(Process(tree, as_transform(transform)), tips)

    @classmethod
    def of_process(cls, process: Process, tips: Indices) -> TipCovariance:
        """The same for a whole model of evolution, at a mean rate of 1."""
        tree = process.tree
        parents, nodes = tree.parents, tree.tip_nodes[tips]
        lengths, scales = tree.transformed_lengths(process.transform)
        if not process.is_plain:
            lengths, scales = process.branches()
        tree.check_invertible(lengths)
        if process.stationary:
            # The root's own variance is a branch from a new root.
            parents, lengths = np.append([0, 0], parents[1:] + 1), np.append(np.nan, lengths)
            nodes = nodes + 1
        return TipCovariance(process, tips, parents, lengths, nodes, scales[tips])

    @property
    def tree(self) -> Tree:
        """The tree as it was before the transform."""
        return self.process.tree

    @property
    def transform(self) -> Transform | None:
        return self.process.transform

    @property
    def estimated(self) -> int:  # type: ignore[override]
        return self.process.estimated

    @property
    def method(self) -> str:  # type: ignore[override]
        return f"phylogenetic least squares ({self.process.describe()})"

    @property
    def core(self) -> _core.TreeCovariance:
        return _core.TreeCovariance((self.parents, self.lengths), self.nodes, self.scales)

    def apply(self, x: Floats) -> Floats:
        return self.core.whiten(x)

    def symmetric(self, x: Floats) -> Floats:
        return self.core.whiten_symmetric(x)

    def matrix(self) -> Floats:
        n = len(self.nodes)
        if n > MAX_DENSE_TIPS:
            raise InputError(
                f"this needs the covariance as a matrix, for up to {MAX_DENSE_TIPS:,} rows and not "
                f"{n:,}; leave out like_r=True or root='cholesky'"
            )
        return self.core.matrix()

    def like_r(self) -> Whitening:
        return DenseWhitening(self.matrix(), np.arange(len(self.nodes)), triangular=True)

    @property
    def log_det(self) -> float:
        return self.core.log_determinant()
