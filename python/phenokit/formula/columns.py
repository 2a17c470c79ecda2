"""A design matrix as the core reads it: borrowed columns, with large factors left as codes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.formula.design import MAX_ENTRIES, Design, Variables
from phenokit.formula.terms import Term, term_label

MAX_LEVELS = 1_000_000
MAX_OTHER_COLUMNS = 10_000
MAX_PRODUCTS = 200_000_000
# Narrow terms and small problems stay dense, which lets them be orthogonalised if need be.
WIDEST_DENSE = 16
SMALL_WORK = 20_000_000


class Strip(NamedTuple):
    """Neighbouring entries in each row. `starts` is empty if they begin in the first column."""

    starts: Indices
    values: Floats

    @classmethod
    def dense(cls, values: Floats) -> Strip:
        return cls(np.zeros(0, np.int64), np.ascontiguousarray(values))

    @property
    def firsts(self) -> Indices:
        return self.starts if len(self.starts) else np.zeros(len(self.values), np.int64)

    def sparse(self, width: int) -> Any:
        from scipy.sparse import csr_array

        rows, own = self.values.shape
        columns = (self.firsts[:, None] + np.arange(own)).ravel()
        return csr_array((self.values.ravel(), columns, np.arange(rows + 1) * own), (rows, width))

    def times(self, width: int, transform: Floats | None) -> Floats:
        """As a dense array, after a transform of its `width` columns."""
        if not len(self.starts):
            return self.values if transform is None else _core.matmul(self.values, transform)
        if transform is not None and (own := self.values.shape[1]) == 1:
            return transform[self.starts] * self.values
        rows, own = self.values.shape
        if transform is not None and rows * width > 100_000:
            return self.sparse(width) @ transform
        full = np.zeros((rows, width))
        full[np.arange(rows)[:, None], self.starts[:, None] + np.arange(own)] = self.values
        return Strip.dense(full).times(width, transform)


class Block(NamedTuple):
    """The sum of some strips over `raw` columns, times a transform."""

    strips: list[Strip]
    raw: int
    transform: Floats | None

    @property
    def width(self) -> int:
        return self.raw if self.transform is None else self.transform.shape[1]

    @classmethod
    def coded(cls, width: int, codes: Indices, values: Floats) -> Block:
        """A factor's columns, from each row's column or -1."""
        return cls([Strip(np.maximum(codes, 0), (values * (codes >= 0))[:, None])], width, None)

    def masked(self, kept: Floats) -> Block:
        """With each column multiplied by its entry of `kept`."""
        if self.transform is not None:
            return self._replace(transform=self.transform * kept)
        strips = [
            Strip(x.starts, x.values * kept[x.firsts[:, None] + np.arange(x.values.shape[1])])
            for x in self.strips
        ]
        return self._replace(strips=strips)


@dataclass(frozen=True, eq=False)
class Columns:
    """`dense` holds (position, values), and `blocks` holds (first position, block).

    The offset is one number a row, or a single one for all.
    """

    rows: int
    width: int
    dense: list[tuple[int, Floats]]
    blocks: list[tuple[int, Block]]
    offset: Floats

    @classmethod
    def constant(cls, rows: int, value: float = 0.0) -> Columns:
        return cls(rows, 0, [], [], np.array([value], np.float64))

    @classmethod
    def of(
        cls, design: Design, offset: Floats, variables: Variables | None = None, rows: int = 0
    ) -> Columns:
        """The columns of a design's own variables, or of `rows` rows of others."""
        if variables is None:
            variables, rows = design.variables, design.rows
        blocks = {
            term: block
            for term in design.terms
            if (width := len(design.span(term))) > WIDEST_DENSE
            and design.rows * width**2 > SMALL_WORK
            and (block := design.coded(term, variables)) is not None
        }
        _check_size(design, list(blocks), rows)
        dense = [(0, np.ones(rows))] if design.intercept else []
        for term in (term for term in design.terms if term not in blocks):
            block_rows = np.ascontiguousarray(design.block(term, variables))
            dense += zip(design.span(term), block_rows, strict=True)
        spans = {term: design.span(term) for term in blocks}
        coded = [(x.start, Block.coded(len(x), *blocks[term])) for term, x in spans.items()]
        return cls(rows, len(dense) + sum(map(len, spans.values())), dense, coded, offset)

    def _dense(self) -> Floats:
        return np.array([values for _, values in self.dense]).reshape(len(self.dense), self.rows).T

    def matrix(self) -> Any:
        """An array, or a SciPy sparse array if there are blocks."""
        return self.combined(None) if self.blocks else self._dense()

    def combined(self, weights: Any) -> Any:
        """Any sparse `weights` times the matrix, as a sparse array."""
        from scipy import sparse

        def weighted(part: Any) -> Any:
            return part if weights is None else weights @ part

        parts, positions = [weighted(self._dense())], [position for position, _ in self.dense]
        for first, block in self.blocks:
            total = reduce(add, (weighted(strip.sparse(block.raw)) for strip in block.strips))
            parts.append(total if block.transform is None else total @ block.transform)
            positions += range(first, first + block.width)
        joined = sparse.hstack([sparse.csr_array(part) for part in parts], "csr")
        columns = np.array(positions, np.int64)[joined.indices]
        return sparse.csr_array(
            (joined.data, columns, joined.indptr), (joined.shape[0], self.width)
        )


def _check_size(design: Design, coded: list[Term], rows: int) -> None:
    widths = {term: len(design.span(term)) for term in design.terms}
    levels = max((widths[term] for term in coded), default=0)
    others = sum(widths.values()) - levels
    dense = sum(width for term, width in widths.items() if term not in coded)
    if (
        levels > MAX_LEVELS
        or others > MAX_OTHER_COLUMNS
        or levels * others > MAX_PRODUCTS
        or dense * rows > MAX_ENTRIES
    ):
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"the design would have {levels + others:,} columns, {widths[widest]:,} of them for "
            f"{term_label(widest)}; the limits are {MAX_LEVELS:,} for one factor, "
            f"{MAX_OTHER_COLUMNS:,} for all other terms, {MAX_PRODUCTS:,} for the product of "
            f"those two, and {MAX_ENTRIES:,} entries. Is a factor there an id, or a number held "
            "as text?"
        )
