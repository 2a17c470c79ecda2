"""A least-squares solution, in the form that the core permutes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.structure import IDENTITY, Whitening

# A direction is outside a span when more than this share of its length is.
OUTSIDE = 1e-7


@dataclass(frozen=True, eq=False)
class Solution:
    """Whitened data in an orthonormal basis Q of the whitened design."""

    basis: Floats
    """Qᵀ."""
    kept: Indices
    """The design's columns that are not aliased."""
    columns: Floats
    """Each column of the design, as a row of coordinates in Q."""
    effects: Floats
    """QᵀY."""
    residuals: Floats
    groupings: NDArray[np.uint32]
    """Hints at the design's sparsity, which affect speed alone."""
    imaginary: int = 0
    """So many last variables are imaginary axes of distances, whose squares are negative."""
    absorbed: int = 0
    """So many levels of a factor had their means taken out, and have no vectors in `basis`."""
    products: Floats | None = None
    """Inner products that the residuals have beyond those of their variables; see `with_products`.
    Only the ANOVA reads them."""

    @classmethod
    def of(
        cls,
        design: Floats,
        response: Floats,
        whitening: Whitening = IDENTITY,
        groupings: NDArray[np.uint32] | None = None,
        *,
        intercept: bool = True,
        imaginary: int = 0,
    ) -> Solution:
        """Fit `response`. With `intercept`, the design's first column must be ones."""
        # Centring first spares the residuals the rounding error of a large mean.
        mean = response.mean(axis=0) if intercept else np.zeros(response.shape[1])
        residuals = np.ascontiguousarray(whitening.apply(response - mean))
        basis, kept, columns, effects = _core.least_squares(whitening.apply(design), residuals)
        if intercept:
            effects[0] += columns[0, 0] * mean
        if groupings is None or not whitening.keeps_cells:
            groupings = np.zeros((0, len(design)), np.uint32)
        kept_columns = np.array(kept, np.int64)
        return cls(basis, kept_columns, columns, effects, residuals, groupings, imaginary)

    def with_products(self, products: Floats) -> Solution:
        """The solution if the rows' inner products were larger by `products`, G.

        G is split as MGM + QU + UᵀQᵀ, where M = I − QQᵀ. The first part is all residual. The rest
        is a difference of two squares, and so gives a few real and imaginary variables.
        """
        basis, along = self.basis, _core.matmul(self.basis, products)
        along -= _core.matmul(_core.matmul(along, basis.T), basis) / 2
        left = _core.matmul(-np.vstack([basis, along]).T, np.vstack([along, basis]))
        left += products
        scales = np.sqrt(np.linalg.norm(along, axis=1, keepdims=True))
        along /= np.where(scales > 0, scales, 1)
        added = np.vstack([along + scales * basis, along - scales * basis]).T / np.sqrt(2)
        fitted, at = _core.matmul(basis, added), self.effects.shape[1] - self.imaginary
        effects, residuals = (
            np.ascontiguousarray(np.hstack([own[:, :at], new, own[:, at:]]))
            for own, new in (
                (self.effects, fitted),
                (self.residuals, added - _core.matmul(basis.T, fitted)),
            )
        )
        imaginary = self.imaginary + self.rank
        return replace(
            self, effects=effects, residuals=residuals, imaginary=imaginary, products=left
        )

    def among_columns(self, positions: Indices, count: int) -> Solution:
        """The same, for a design of `count` columns that are zero but at these `positions`."""
        columns = np.zeros((count, self.rank))
        columns[positions] = self.columns
        return replace(self, columns=columns, kept=positions[self.kept])

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def df_residual(self) -> int:
        return len(self.residuals) - self.rank - self.absorbed

    @cached_property
    def rss(self) -> float:
        beyond = 0.0 if self.products is None else float(self.products.trace())
        return self.squares(self.residuals) + beyond

    def row_squares(self, residuals: Floats) -> Floats:
        """The squared length of each row of some model's residuals, or 0 if that is negative."""
        parts = np.split(residuals, [residuals.shape[1] - self.imaginary], axis=1)
        real, imaginary = (np.einsum("ij,ij->i", part, part) for part in parts)
        beyond = 0 if self.products is None else self.products.diagonal()
        return np.maximum(real - imaginary + beyond, 0)

    def squares(self, values: Floats) -> float:
        """The sum of squares of rows of the response's variables."""
        real = values.shape[1] - self.imaginary
        return sum_of_squares(values[:, :real]) - sum_of_squares(values[:, real:])

    def parts(self) -> list[Solution]:
        """The solution of the real variables and, if there are any, of the imaginary ones."""
        if not self.imaginary:
            return [self]
        return [
            replace(
                self,
                effects=self.effects[:, part].copy(),
                residuals=self.residuals[:, part].copy(),
                imaginary=0,
                products=None,
            )
            for part in (np.s_[: -self.imaginary], np.s_[-self.imaginary :])
        ]

    @cached_property
    def _inverse(self) -> Floats:
        """R⁻¹, for the kept columns X = QR."""
        return _core.solve_lower(self.columns[self.kept], np.eye(self.rank)).T

    @cached_property
    def coefficients(self) -> Floats:
        """One row for each kept column."""
        return _core.matmul(self._inverse, self.effects)

    @property
    def leverage(self) -> Floats:
        return np.einsum("ki,ki->i", self.basis, self.basis)

    def null_residuals(self, rank: int) -> Floats:
        """The residuals of the model of the first `rank` basis vectors."""
        return self.residuals + _core.matmul(self.basis[rank:].T, self.effects[rank:])

    def in_variables(self, projection: Floats) -> Solution:
        """The solution for the response times `projection`."""
        effects, residuals = (_core.matmul(x, projection) for x in (self.effects, self.residuals))
        return replace(self, effects=effects, residuals=residuals, imaginary=0)

    def combinations(self, rows: Floats) -> Floats:
        """For rows of a design matrix, what multiplies `effects` to give their fitted values."""
        return _core.matmul(rows[:, self.kept], self._inverse)

    def estimable(self, rows: Floats) -> NDArray[np.bool_]:
        """Whether each row's fitted value is the same whichever aliased columns are dropped."""
        combinations = self.combinations(rows)
        implied = _core.matmul(combinations, self.columns.T)
        scale = np.outer(np.linalg.norm(combinations, axis=1), np.linalg.norm(self.columns, axis=1))
        return np.asarray((np.abs(implied - rows) <= OUTSIDE * scale).all(axis=1))

    def checked_combinations(self, rows: Floats, names: Iterable[Any], what: str) -> Floats:
        """`combinations`, refusing by name any that are not estimable."""
        check_estimable(self.estimable(rows), names, what)
        return self.combinations(rows)


def check_estimable(estimable: NDArray[np.bool_], names: Iterable[Any], what: str) -> None:
    if not estimable.all():
        lacking = [name for name, ok in zip(names, estimable, strict=True) if not ok]
        raise InputError(
            f"the data do not determine {what} {listing(lacking)}: a cell of the design is "
            "empty, or has too few rows for its own slope. Drop those rows, or a term"
        )


def sum_of_squares(values: Floats) -> float:
    # Not a BLAS call, whose threads would keep spinning beside the core's.
    return float(np.einsum("ij,ij->", values, values))
