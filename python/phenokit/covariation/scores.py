"""Blocks that are principal component scores of parts of a shape."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.covariation.geometry import orthonormal_rows
from phenokit.covariation.sample import Sample
from phenokit.data import Floats, Indices, is_pandas
from phenokit.ordination import ScoredPart, observe, specimen_index

# Columns are combinations of others if these leave less than this share of their sum of squares.
EXACT = 1e-8
COMPONENT = re.compile(r"P?C\d+")


@dataclass(frozen=True, eq=False)
class Scored:
    """The coordinates behind a block, and the axis of each of its columns.

    If the block is no longer just scores of these specimens, there are no axes, and the
    coordinates are all those of the ordination.
    """

    coordinates: Any
    axes: Floats | None

    @classmethod
    def of(cls, block: Any, sample: Sample) -> Scored | None:
        """The source of the user's `block`, with its rows in the order of that block's `sample`."""
        if (part := ScoredPart.behind(block)) is None:
            return None
        source: Any = part.coordinates
        data = observe(source)
        index: Any = specimen_index(data.ids or tuple(range(len(data))))
        # An index that has been reset or replaced leaves the rows' order to go by.
        orders = [index.get_indexer(list(sample.ids or block.index))] if index.is_unique else []
        names = [block.name] if block.ndim == 1 else block.columns
        holds_scores = any(COMPONENT.fullmatch(str(name)) for name in names)
        for rows in [*orders, np.arange(len(data))]:
            if part.axes is None or len(rows) != len(sample) or rows.min() < 0:
                continue
            same = _proportional(sample.deviations, _core.matmul(data.matrix[rows], part.axes))
            if same.any(axis=1).all():
                chosen = source.iloc[rows] if is_pandas(source) else source[rows]
                return cls(chosen, part.axes[:, same.argmax(axis=1)])
            holds_scores |= bool(same.any())
        return cls(source, None) if holds_scores else None


def _proportional(a: Floats, b: Floats) -> Any:
    """Whether each column of `a` is each one of `b`, which may have been shifted or rescaled."""
    a, b = _core.center(a)[1], _core.center(b)[1]
    lengths = np.outer(np.sum(a**2, axis=0), np.sum(b**2, axis=0))
    return _core.matmul(a.T, b) ** 2 > (1 - EXACT) * lengths


def shown_axes(blocks: list[Scored | None], whole: Sample, codes: Indices) -> list[Floats | None]:
    """For each block of scores that show only some of its landmarks' movements, orthonormal rows
    for those."""
    found: list[Floats | None] = [None] * len(blocks)
    for place, block in enumerate(blocks):
        if block is None or block.axes is None:
            continue
        columns = whole.columns(np.flatnonzero(codes == place))
        shown, values = orthonormal_rows(block.axes.T), whole.deviations[:, columns]
        if np.sum(_core.matmul(values, shown.T) ** 2) < (1 - EXACT) * np.sum(values**2):
            found[place] = shown
    return found
