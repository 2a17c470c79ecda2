"""A design matrix as the core reads it: borrowed columns, with large factors left as codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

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


@dataclass(frozen=True, eq=False)
class Columns:
    """`dense` holds (position, values), and `coded` holds (first position, width, codes, values).

    The offset, and the values of a coded block, are one number a row or a single one for all.
    """

    rows: int
    width: int
    dense: list[tuple[int, Floats]]
    coded: list[tuple[int, int, Indices, Floats]]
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
        coded = [(design.span(t).start, len(design.span(t)), *x) for t, x in blocks.items()]
        return cls(rows, len(dense) + sum(block[1] for block in coded), dense, coded, offset)

    def matrix(self) -> Any:
        """An array, or a SciPy sparse array if any block is coded."""
        if not self.coded:
            return np.array([values for _, values in self.dense]).reshape(self.width, self.rows).T
        from scipy.sparse import csr_array

        entries = [(np.arange(self.rows), np.full(self.rows, at), x) for at, x in self.dense]
        for first, _, codes, values in self.coded:
            used = np.flatnonzero(codes >= 0)
            entries.append((used, first + codes[used], np.broadcast_to(values, self.rows)[used]))
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return csr_array((values, (rows, columns)), shape=(self.rows, self.width))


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
