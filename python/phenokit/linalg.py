"""Dense linear algebra, always in the core.

So `options(threads=)` governs it, no thread count changes a bit, and Ctrl-C stops it. A small call
runs on the calling thread. Each function takes a matrix, or a stack of them in the last two axes.
Values that are not finite make `svd`, `eigh` and what is built on them raise `InputError`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.errors import SingularMatrixError

Floats = NDArray[np.float64]
EPSILON = 2.0**-52


def _floats(a: Any) -> Floats:
    array = np.asarray(a, np.float64)
    return array if array.flags.aligned else array.copy()


def _applied(operation: Callable[[Floats, Floats], Floats], a: Floats, b: Any) -> Floats:
    """`operation(a, b)`, where `b` may be one vector."""
    b = _floats(b)
    return operation(a, b) if b.ndim > 1 else operation(a, b[:, None])[..., 0]


def _times(a: Any, b: Floats) -> Floats:
    if not isinstance(a, np.ndarray):
        return a @ b
    if a.ndim == 1:
        return _applied(_core.matmul, _floats(a)[None], b).squeeze(-min(b.ndim, 2))
    return _applied(_core.matmul, _floats(a), b)


def product(first: Any, *others: Floats) -> Floats:
    """As `@`, from left to right. The first matrix may be sparse."""
    return reduce(_times, others, first)


def cholesky(a: Floats) -> Floats:
    """The lower triangular factor. Raises `NotPositiveDefiniteError` if there is none."""
    return _core.cholesky(_floats(a))


def solve(a: Floats, b: Floats) -> Floats:
    """a⁻¹b, by LU with row pivoting. Raises `SingularMatrixError` if `a` is singular."""
    solved = _applied(_core.solve, _floats(a), b)
    if not np.isfinite(solved).all() and np.isfinite(a).all() and np.isfinite(b).all():
        raise SingularMatrixError
    return solved


def inverse(a: Floats) -> Floats:
    return solve(a, np.eye(a.shape[-1]))


def log_determinant(a: Floats) -> Any:
    """The logarithm of the determinant's size, which is -inf for a singular matrix."""
    return _core.log_determinant(_floats(a))[1][()]


def determinant_sign(a: Floats) -> Any:
    return _core.log_determinant(_floats(a))[0][()]


def qr(a: Floats, *, complete: bool = False) -> tuple[Floats, Floats]:
    """Q, which is square if `complete`, and the rows of R that are not zero by construction.

    A column that depends on earlier ones gets no row of its own, so R is in echelon form.
    """
    return _core.qr(_floats(a), complete)


def svd(a: Floats) -> tuple[Floats, Floats, Floats]:
    """The thin U, s and V of U diag(s) Vᵀ, from the largest value on."""
    return _core.svd(_floats(a))


def eigh(a: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues from the smallest on, and a vector a column. The lower triangle is read."""
    values, vectors = _core.symmetric_eigen(_floats(a))
    return values[..., ::-1], vectors[..., ::-1]


def positive_root(a: Floats) -> Floats:
    """R with `R @ R.T` the positive part of a symmetric matrix, which may be singular."""
    values, axes = eigh(a)
    return axes * np.sqrt(values.clip(0))


def eigvalsh(a: Floats) -> Floats:
    """The eigenvalues of `eigh` alone."""
    return _core.symmetric_eigenvalues(_floats(a))[..., ::-1]


def _significant(a: Floats, values: Floats, rtol: float | None) -> NDArray[np.bool_]:
    return values > (EPSILON * max(a.shape[-2:]) if rtol is None else rtol) * values[..., :1]


def rank(a: Floats, rtol: float | None = None) -> Any:
    """The number of singular values above `rtol` times the largest; by default, above rounding."""
    return _significant(a, svd(a)[1], rtol).sum(axis=-1)


def pinv(a: Floats, rtol: float | None = None) -> Floats:
    """The Moore-Penrose inverse, from the singular values that `rank` counts."""
    left, values, right = svd(a)
    values = np.where(_significant(a, values, rtol), values, np.inf)
    return _core.matmul(right / values[..., None, :], left.mT)


def lstsq(a: Floats, b: Floats, rtol: float | None = None) -> Floats:
    """The shortest x that minimises |a x - b|."""
    return product(pinv(a, rtol), b)


def first_scores(deviations: Floats) -> Floats:
    """On the first principal component; zeros if nothing varies."""
    scores = _core.principal_axes(deviations)[0]
    return scores[:, 0] if scores.shape[1] else np.zeros(len(scores))
