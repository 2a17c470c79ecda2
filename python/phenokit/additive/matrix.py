"""A design matrix as the core reads it: dense columns, strips, and the rows of a forest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices

Cross = tuple[Floats, Floats, Floats]
"""A symmetric matrix: among the free coefficients, the forest's against those, and each node's."""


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


@dataclass(frozen=True, eq=False)
class Matrix:
    """Coefficients are those of `dense`, of each block, and of each node of the forest."""

    dense: Strip
    blocks: list[Block]
    grouped: Strip
    in_forest: int

    @classmethod
    def of(cls, block: Block) -> Matrix:
        nothing = Strip.dense(np.zeros((len(block.strips[0].values), 0)))
        return cls(nothing, [block], nothing, 0)

    @property
    def rows(self) -> int:
        return len(self.dense.values)

    def times(self, coefficients: Floats) -> Floats:
        """The predictor for a vector of coefficients, or for each row of a matrix of them."""
        values = _core.additive_times(self, np.atleast_2d(coefficients))
        return values[0] if coefficients.ndim == 1 else values

    def column_sums(self) -> Floats:
        return _core.additive_transposed(self, np.ones(self.rows))

    def cross(self, weights: Floats) -> Cross:
        return _core.additive_cross(self, np.ascontiguousarray(weights))

    def variances(self, covariance: Cross) -> Floats:
        return np.maximum(_core.additive_forms(self, covariance), 0)

    def combined(self, weights: Any) -> Any:
        """Sparse `weights` times the matrix, as a sparse array."""
        from scipy import sparse

        parts = [weights @ self.dense.values]
        for strips, raw, transform in self.blocks:
            total = sum(weights @ strip.sparse(raw) for strip in strips)
            parts.append(total if transform is None else total @ transform)
        parts += [weights @ self.grouped.sparse(self.in_forest)] if self.in_forest else []
        return sparse.hstack([sparse.csr_array(part) for part in parts], "csr")


def row_products(parts: list[Floats], rows: int) -> Floats:
    """The Kronecker product of each row, with the last part varying fastest."""
    product = parts[0] if parts else np.ones((rows, 1))
    for part in parts[1:]:
        product = (product[:, :, None] * part[:, None]).reshape(rows, -1)
    return product


def cross_trace(a: Cross, b: Cross) -> float:
    """The trace of their product."""
    return float(
        sum(weight * np.einsum("ij,ij", x, y) for weight, x, y in zip((1, 2, 1), a, b, strict=True))
    )
