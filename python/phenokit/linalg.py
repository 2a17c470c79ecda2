"""Dense linear algebra on matrices that may be large enough to keep Ctrl-C waiting.

NumPy cannot be interrupted, so long steps go to the core. Short ones stay with NumPy, where they
cost no change of thread.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.errors import NotPositiveDefiniteError

Floats = NDArray[np.float64]

# Multiplications that take some milliseconds.
SHORT = 50_000_000


def _is_short(a: Floats, columns: int = 0) -> bool:
    return a.size * max(min(a.shape), columns) <= SHORT


def _times(a: Any, b: Floats) -> Floats:
    if not isinstance(a, np.ndarray) or a.size * b.shape[-1] <= SHORT:
        return a @ b
    return _core.matmul(a, b) if b.ndim == 2 else np.stack([_times(a, one) for one in b])


def product(first: Any, *others: Floats) -> Floats:
    """From left to right. The first matrix may be sparse, and the last a stack of matrices."""
    return reduce(_times, others, first)


def cholesky(a: Floats) -> Floats:
    """The lower triangular factor. Raises NumPy's `LinAlgError` if there is none."""
    try:
        return np.asarray(np.linalg.cholesky(a) if _is_short(a) else _core.cholesky(a), np.float64)
    except NotPositiveDefiniteError as error:
        raise np.linalg.LinAlgError(str(error)) from None


def solve(a: Floats, b: Floats) -> Floats:
    """For a matrix `b`. Raises NumPy's `LinAlgError` if `a` is singular."""
    if _is_short(a, b.shape[1]):
        return np.asarray(np.linalg.solve(a, b), np.float64)
    solved = _core.solve(a, b)
    if not np.isfinite(solved).all() and np.isfinite(a).all() and np.isfinite(b).all():
        raise np.linalg.LinAlgError("the matrix is singular")
    return solved


def inverse(a: Floats) -> Floats:
    return solve(a, np.eye(len(a)))


def qr(a: Floats, *, complete: bool = False) -> tuple[Floats, Floats]:
    """Q, which is square if `complete`, and the rows of R that are not zero by construction."""
    if not _is_short(a, len(a) * complete):
        return _core.qr(a, complete)
    factors: Any = np.linalg.qr(a, "complete" if complete else "reduced")
    return factors.Q, factors.R[: min(a.shape)]


def svd(a: Floats) -> tuple[Floats, Floats, Floats]:
    """The thin U, s and V of U diag(s) Vᵀ, from the largest value on."""
    if not _is_short(a):
        return _core.svd(a)
    factors: Any = np.linalg.svd(a, full_matrices=False)
    return factors.U, factors.S, factors.Vh.T


def eigh(a: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues from the smallest on, and a vector a column, of a matrix or a stack of them."""
    if a.size * a.shape[-1] <= SHORT or (a.ndim > 2 and len(a) > 1):
        factors: Any = np.linalg.eigh(a)
        return factors.eigenvalues, factors.eigenvectors
    values, vectors = _core.symmetric_eigen(a.reshape(a.shape[-2:]))
    return values[::-1].reshape(a.shape[:-1]), vectors[:, ::-1].reshape(a.shape)


def first_scores(deviations: Floats) -> Floats:
    """On the first principal component; zeros if nothing varies."""
    scores = _core.principal_axes(deviations)[0]
    return scores[:, 0] if scores.shape[1] else np.zeros(len(scores))
