"""Whitening: what makes rows with a known covariance independent and alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Floats,
    Indices,
    as_floats,
    canonical_order,
    check_symmetric,
    square_in_order_of,
)
from phenokit.errors import InputError, NotPositiveDefiniteError

# Above this, the symmetric root's eigendecomposition would take longer than the test itself.
LARGEST_SYMMETRIC_ROOT = 1000
ROWS_AT_ONCE = 128


class Whitening:
    """For a covariance C among the rows, a square W with WᵀW = C⁻¹. This base is the identity.

    Matrices go in and come out with one row a specimen, in the data's order.
    """

    method = "ordinary least squares"
    keeps_cells = True
    """Whether each whitened row depends on its own row alone."""
    estimated = 0
    """How many parameters of C were estimated from the data."""

    def apply(self, x: Floats) -> Floats:
        """W x. The result may be `x` itself."""
        return x

    def symmetric(self, x: Floats) -> Floats:
        """C^(-1/2) x, for methods that are defined by that root."""
        return self.apply(x)

    def like_r(self) -> Whitening:
        """The root that R's RRPP uses, whose residuals it permutes."""
        return self

    @property
    def log_det(self) -> float:
        """log |C|."""
        return 0.0


class _Identity(Whitening):
    def __reduce__(self) -> str:
        # Unpickled, it must still be the one object that `is IDENTITY` knows.
        return "IDENTITY"


IDENTITY: Whitening = _Identity()


@dataclass(frozen=True, eq=False)
class Weights(Whitening):
    """C = diag(1 / weights)."""

    weights: Floats
    method = "weighted least squares"

    @classmethod
    def checked(cls, values: Any, ids: Sequence[Any] | None) -> Weights:
        weights = as_floats(values, "weights").copy()
        if weights.ndim != 1:
            raise InputError(f"weights must be one number a row; got shape {weights.shape}")
        bad = np.flatnonzero(~(np.isfinite(weights) & (weights > 0)))
        if bad.size:
            who = bad[0] if ids is None else repr(ids[bad[0]])
            raise InputError(
                f"weights must be positive and finite, but specimen {who} has {weights[bad[0]]}; "
                "correct it or drop the row"
            )
        return cls(weights)

    def apply(self, x: Floats) -> Floats:
        return x * np.sqrt(self.weights)[:, None]

    @property
    def log_det(self) -> float:
        return -float(np.log(self.weights).sum())


@dataclass(frozen=True, eq=False)
class DenseWhitening(Whitening):
    """Any positive definite C.

    W is the symmetric root, which does not depend on the rows' order or names. For large C, and
    where `triangular`, it is the inverse Cholesky factor of the rows taken in `order`.
    """

    matrix: Floats
    order: Indices
    triangular: bool = False
    method = "generalised least squares"
    keeps_cells = False

    @classmethod
    def checked(
        cls, matrix: Floats, ids: Sequence[Any] | None, name: str = "cov"
    ) -> DenseWhitening:
        """The whitening of a matrix that is already in the order of `ids`."""
        check_symmetric(matrix, ids, name)
        n = len(matrix)
        covariance = cls(matrix, canonical_order(ids, n), n > LARGEST_SYMMETRIC_ROOT)
        try:
            covariance._lower  # noqa: B018
        except NotPositiveDefiniteError as error:
            row = covariance.order[error.args[0]]
            who = row if ids is None else repr(ids[row])
            raise InputError(
                f"{name} is not positive definite: specimen {who} "
                "has no variance left beside the others. Look for repeated rows, a variance of "
                "zero or less, or a distance matrix given in place of a covariance"
            ) from None
        return covariance

    @classmethod
    def matched(cls, cov: Any, ids: Sequence[Any] | None, n: int) -> DenseWhitening:
        """The whitening of a user's matrix, matched to `n` rows by name if it has labels."""
        return cls.checked(square_in_order_of(ids, n, cov, "cov"), ids)

    @cached_property
    def _lower(self) -> Floats:
        return _core.covariance_root(self.matrix[np.ix_(self.order, self.order)], False)

    @cached_property
    def _inverse_root(self) -> Floats:
        return _core.covariance_root(self.matrix, True)

    def apply(self, x: Floats) -> Floats:
        if not self.triangular:
            return self.symmetric(x)
        whitened = np.empty(x.shape)
        whitened[self.order] = _core.solve_lower(self._lower, x[self.order])
        return whitened

    def symmetric(self, x: Floats) -> Floats:
        return _core.matmul(self._inverse_root, x)

    def like_r(self) -> Whitening:
        return DenseWhitening(self.matrix, np.arange(len(self.matrix)), triangular=True)

    @property
    def log_det(self) -> float:
        return 2 * float(np.log(np.diag(self._lower)).sum())


@dataclass(frozen=True, eq=False)
class _LowRank(Whitening):
    """C = diag(variances) + loadings loadingsᵀ, with the W of a large `DenseWhitening`."""

    variances: Floats
    loadings: Floats
    keeps_cells = False

    def apply(self, x: Floats) -> Floats:
        # Given the earlier rows, the shared factors have this mean and covariance.
        factors = self.loadings.shape[1]
        mean, spread = np.zeros((factors, x.shape[1])), np.eye(factors)
        whitened = np.empty(x.shape)
        for first in range(0, len(x), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            own = self.loadings[rows]
            shared = _core.matmul(own, spread)
            covariance = np.diag(self.variances[rows]) + _core.matmul(shared, own.T)
            lower = _core.covariance_root(covariance, False)
            whitened[rows] = _core.solve_lower(lower, x[rows] - _core.matmul(own, mean))
            gain = _core.solve_lower(lower, shared)
            mean += _core.matmul(gain.T, whitened[rows])
            spread -= _core.matmul(gain.T, gain)
        return whitened


def with_shared_part(variances: Floats, loadings: Floats) -> Whitening:
    """The whitening of diag(variances) + loadings loadingsᵀ."""
    if np.sum(loadings**2, axis=1).max() <= 1e-12 * variances.max():
        return Weights(1 / variances)
    if len(variances) > max(LARGEST_SYMMETRIC_ROOT, 4 * loadings.shape[1]):
        return _LowRank(variances, loadings)
    return DenseWhitening.checked(np.diag(variances) + _core.matmul(loadings, loadings.T), None)
