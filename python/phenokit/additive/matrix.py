"""Products with an additive model's design, which the core takes without forming it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.formula import Block, Columns

Cross = tuple[Floats, Floats, Floats]
"""A symmetric matrix: among the free coefficients, the forest's against those, and each node's."""


class Matrix(NamedTuple):
    """The coefficients from `free` on are those of each node of a forest."""

    columns: Columns
    free: int

    @classmethod
    def of(cls, block: Block) -> Matrix:
        rows = len(block.strips[0].values)
        return cls(Columns(rows, block.width, [], [(0, block)], np.zeros(1)), block.width)

    @property
    def rows(self) -> int:
        return self.columns.rows

    def times(self, coefficients: Floats) -> Floats:
        """The predictor for a vector of coefficients, or for each row of a matrix of them."""
        values = _core.design_times(self, np.atleast_2d(coefficients))
        return values[0] if coefficients.ndim == 1 else values

    def column_sums(self) -> Floats:
        return _core.design_transposed(self, np.ones(self.rows))

    def cross(self, weights: Floats) -> Cross:
        return _core.design_cross(self, np.ascontiguousarray(weights))

    def variances(self, covariance: Cross) -> Floats:
        return np.maximum(_core.design_forms(self, covariance), 0)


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
