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

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def df_residual(self) -> int:
        return len(self.residuals) - self.rank

    @cached_property
    def rss(self) -> float:
        return self.squares(self.residuals)

    def row_squares(self, values: Floats) -> Floats:
        """The squared length of each row of the response's variables, or 0 if that is negative."""
        parts = np.split(values, [values.shape[1] - self.imaginary], axis=1)
        real, imaginary = (np.einsum("ij,ij->i", part, part) for part in parts)
        return np.maximum(real - imaginary, 0)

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
        lacking = [name for name, ok in zip(names, self.estimable(rows), strict=True) if not ok]
        if lacking:
            raise InputError(
                f"the data do not determine {what} {listing(lacking)}: a cell of the design is "
                "empty, or has too few rows for its own slope. Drop those rows, or a term"
            )
        return self.combinations(rows)


def sum_of_squares(values: Floats) -> float:
    # Not a BLAS call, whose threads would keep spinning beside the core's.
    return float(np.einsum("ij,ij->", values, values))
