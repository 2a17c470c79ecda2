import re
from pathlib import Path

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit import _core, linalg
from phenokit.errors import NotPositiveDefiniteError, SingularMatrixError


def symmetric(kind, n):
    x = np.random.default_rng(n).normal(size=(n, n))
    grades = np.logspace(0, -12, n)
    chain, axes = np.eye(n, k=1) + np.eye(n, k=-1), np.linalg.qr(x)[0]
    return {
        "indefinite": x + x.T,
        "low rank": x[:, :5] @ x[:, :5].T,
        "ones": np.ones((n, n)),
        "zeros": np.zeros((n, n)),
        "diagonal": np.diag(x[0]),
        "families": np.equal.outer(np.arange(n) // 7, np.arange(n) // 7) + np.eye(n),
        "graded": (x + x.T) * np.outer(grades, grades),
        "pairs": np.diag(abs(np.arange(n) % 21 - 10.0)) + chain,
        "chain": chain,
        "clusters": (axes * (np.arange(n) % 3 + 1e-14 * x[0])) @ axes.T,
    }[kind]


KINDS = ["indefinite", "low rank", "ones", "zeros", "diagonal", "families", "graded"]
KINDS += ["pairs", "chain", "clusters"]


@pytest.mark.parametrize("n", [9, 41, 67, 258])
@pytest.mark.parametrize("kind", KINDS)
def test_eigenvectors_are_orthonormal_and_give_the_matrix_back(kind, n):
    matrix = symmetric(kind, n)
    values, vectors = _core.symmetric_eigen(np.tril(matrix))
    rounding = 1e-13 * np.abs(values).max()
    assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1], rtol=0, atol=rounding)
    assert_allclose(vectors.T @ vectors, np.eye(n), atol=1e-13)
    assert_allclose(vectors * values @ vectors.T, matrix, rtol=0, atol=rounding)


@pytest.mark.parametrize("unit", [1e-300, 1e-14, 1e12, 1e300])
def test_the_units_of_a_large_matrix_do_not_matter(unit):
    matrix = symmetric("indefinite", 230)
    values = _core.symmetric_eigen(matrix * unit)[0]
    assert_allclose(values / unit, np.linalg.eigvalsh(matrix)[::-1], rtol=0, atol=1e-12)


def test_a_large_decomposition_has_the_same_bits_on_any_number_of_threads():
    matrix, found = symmetric("indefinite", 1003), []
    for threads in (1, 3):
        with pk.options(threads=threads):
            found.append(_core.symmetric_eigen(matrix))
    values, vectors = found[0]
    assert_allclose(vectors * values @ vectors.T, matrix, atol=1e-11)
    assert_array_equal(values, found[1][0])
    assert_array_equal(vectors, found[1][1])


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_large_matrix_that_is_not_finite_is_refused(value):
    matrix = symmetric("indefinite", 210)
    matrix[150, 3] = value
    with pytest.raises(pk.InputError, match="extreme values"):
        _core.symmetric_eigen(matrix)


def test_factorisations_meet_their_definitions():
    x = np.random.default_rng(0).normal(size=(70, 50))
    a, close = x.T @ x, {"atol": 1e-10}
    assert_allclose(linalg.product(x, a, np.stack([a, -a]))[1], -x @ a @ a, atol=1e-8)
    assert_allclose(linalg.cholesky(a), np.linalg.cholesky(a), **close)
    assert_allclose(x[:50] @ linalg.inverse(x[:50]), np.eye(50), **close)
    deficient = np.column_stack([0 * x[:, 0], x[:, :3], x[:, :5]])
    for matrix in (x, x.T, deficient, 1e-170 * x):
        for complete in (False, True):
            q, r = linalg.qr(matrix, complete=complete)
            assert q.shape[1] == (len(matrix) if complete else min(matrix.shape))
            assert_allclose(q.T @ q, np.eye(q.shape[1]), **close)
            assert_allclose(q[:, : len(r)] @ np.triu(r), matrix, atol=1e-12 * np.abs(matrix).max())
    left, values, right = linalg.svd(x)
    assert_allclose(left * values @ right.T, x, **close)
    squares, axes = linalg.eigh(a[None])
    assert_allclose(squares[0], values[::-1] ** 2)
    assert_allclose(a @ axes[0], axes[0] * squares, **close)
    with pytest.raises(NotPositiveDefiniteError):
        linalg.cholesky(-a)
    with pytest.raises(SingularMatrixError):
        linalg.inverse(0 * a)
    assert (linalg.determinant_sign(0 * a), linalg.log_determinant(0 * a)) == (0, -np.inf)
    assert linalg.rank(deficient) == 5
    assert_allclose(
        linalg.lstsq(deficient, x[:, 9]), np.linalg.lstsq(deficient, x[:, 9])[0], **close
    )


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (0, 3, 3), (2, 3, 4, 4), (2, 110, 110)])
def test_stacks_and_empty_matrices_agree_with_numpy(shape):
    rng, close = np.random.default_rng(1), {"atol": 1e-8, "strict": True}
    x, vector = rng.normal(size=shape).mT, rng.normal(size=shape[-1])
    a, tall = x @ x.mT + np.eye(shape[-1]), np.concatenate([x, x], axis=-2)
    assert_allclose(linalg.product(vector, x, vector), vector @ x @ vector, **close)
    assert_allclose(linalg.product(tall, a), tall @ a, **close)
    assert_allclose(linalg.cholesky(a), np.linalg.cholesky(a), **close)
    assert_allclose(linalg.solve(x, vector), np.linalg.solve(x, vector), **close)
    assert_allclose(linalg.inverse(x), np.linalg.inv(x), **close)
    assert_allclose(linalg.pinv(tall), np.linalg.pinv(tall), **close)
    assert_allclose(linalg.eigvalsh(a), np.linalg.eigvalsh(a), **close)
    assert_allclose(linalg.eigh(a)[0], np.linalg.eigvalsh(a), **close)
    assert_allclose(linalg.product(*linalg.qr(tall)), tall, **close)
    assert_allclose((linalg.determinant_sign(x), linalg.log_determinant(x)), np.linalg.slogdet(x))


def test_no_factorisation_goes_through_numpy_or_scipy():
    foreign = re.compile(
        r"\b(np|numpy|scipy|sparse)(\.| import .*)linalg(?!\.norm\b)"
        r"|polyfit|\.polynomial\b(?!\.Chebyshev\.interpolate)|multivariate_normal|np\.roots|make_(interp|lsq|smoothing)_spline"
    )
    sources = Path(pk.__file__).parent.rglob("*.py")
    assert [path for path in sources if foreign.search(path.read_text("utf-8"))] == []


def test_pivoting_takes_the_columns_that_lapack_takes():
    from scipy.linalg import qr

    x = np.random.default_rng(0).normal(size=(30, 50))
    assert _core.pivot_columns(x)[:30] == qr(x, mode="r", pivoting=True)[1][:30].tolist()


def test_steps_that_are_cut_up_for_ctrl_c_give_the_whole():
    rng = np.random.default_rng(0)
    a, b = rng.random((150, 1)), rng.random(150)
    # Broadcasting makes the work long without making the arrays large.
    long = np.broadcast_to(a, (150, 200_000)), np.broadcast_to(b, (200_000, 150))
    assert_allclose(_core.matmul(*long), 200_000 * a * b, 1e-10)
    # Only the lower triangle is read, so this matrix sums each column down to a row.
    x = rng.normal(size=(6000, 128))
    ones = np.broadcast_to(np.ones(1), (6000, 6000))
    assert_allclose(_core.solve_lower(ones, x.cumsum(axis=0)), x, atol=1e-8)
