"""The covariance of a tree's tips as a matrix, and whether it has an inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from phenokit.tree.tree import Tree

MAX_DENSE_TIPS = 20_000


def check_invertible(tree: Tree, lengths: Floats) -> None:
    """Name the tips that make the covariance singular, given these branch lengths."""
    anchors = _core.tree_anchors((tree.parents, lengths))[tree.tip_nodes]
    counts = np.bincount(anchors)
    if counts[0] == 0 and counts.max() == 1:
        return
    anchor = 0 if counts[0] else counts.argmax()
    tips = [tree.tips[i] for i in np.flatnonzero(anchors == anchor)]
    others = np.count_nonzero(counts[anchors] > 1) - len(tips)
    raise InputError(
        f"the tree has {listing(tips)} at zero distance from "
        f"{'the root' if anchor == 0 else 'each other'}"
        f"{f' (and {others} more such tips)' if others > 0 else ''}, so its covariance is "
        "singular; drop such tips with tree.drop, or correct their branch lengths"
    )


def dense(tree: Tree, transform: Any, inverse: bool) -> pd.DataFrame:
    import pandas as pd

    if len(tree) > MAX_DENSE_TIPS:
        raise InputError(
            f"a matrix is made for up to {MAX_DENSE_TIPS:,} tips, not {len(tree):,}; "
            "pass the tree itself to the analysis, which needs none"
        )
    lengths, scales = tree.transformed_lengths(transform)
    operator = _core.TreeCovariance((tree.parents, lengths), tree.tip_nodes, scales)
    if inverse:
        check_invertible(tree, lengths)
    matrix = operator.precision() if inverse else operator.matrix()
    frame = pd.DataFrame(matrix, tree._index.view(), tree._index.view(), copy=False)
    frame.attrs["matrix"] = "precision" if inverse else "covariance"
    return frame
