"""Weighted and resistant superimposition by their slow, obvious definitions."""

from itertools import combinations

import numpy as np
from digitising import rotated_onto, standardized
from scipy.linalg import block_diag, expm
from scipy.optimize import root


def generators(k):
    axes = np.eye(k)
    return np.array([np.outer(a, b) - np.outer(b, a) for a, b in combinations(axes, 2)])


def movements(mean):
    """N: the translations, the mean and its small rotations, one a column."""
    p, k = mean.shape
    turns = (mean @ generators(k)).reshape(-1, p * k)
    return np.vstack([np.tile(np.eye(k), p), mean.ravel(), turns]).T


def projection(mean, covariance):
    n = movements(mean)
    weighted = np.linalg.solve(covariance, n).T
    return np.eye(mean.size) - n @ np.linalg.solve(weighted @ n, weighted)


def as_full(covariance, p, k):
    if isinstance(covariance, tuple):
        return np.kron(*covariance)
    if covariance.ndim == 3:
        return block_diag(*covariance)
    matrix = np.diag(covariance) if covariance.ndim == 1 else covariance
    return np.kron(matrix, np.eye(k)) if len(matrix) == p else matrix


def weighted_fit(shape, mean, covariance):
    """The similarity that leaves NᵀW(y − m) = 0, with the deviation shortened to its sine."""
    k, start = mean.shape[1], rotated_onto(standardized(shape), mean)
    constraints = np.linalg.solve(covariance, movements(mean)).T
    constraints /= np.abs(constraints).max()

    def deviation(x):
        turn = expm(np.tensordot(x[k + 1 :], generators(k), 1))
        return np.exp(x[k]) * start @ turn + x[:k] - mean

    found = root(
        lambda x: constraints @ deviation(x).ravel(), np.zeros(len(constraints)), tol=1e-13
    )
    return mean + deviation(found.x) / np.sqrt(1 + np.sum(deviation(found.x) ** 2))


def restricted_deviance(variances, aligned):
    """Minus twice the log-likelihood of the shapes, which no choice of fit changes."""
    n, p, k = aligned.coords.shape
    rigid = movements(aligned.mean)
    basis = np.linalg.svd(rigid).U[:, rigid.shape[1] :]
    scores = (aligned.coords - aligned.mean).reshape(n, -1) @ basis
    model = basis.T @ as_full(variances, p, k) @ basis
    return (n - 1) * np.linalg.slogdet(model)[1] + np.sum(
        scores.T * np.linalg.solve(model, scores.T)
    )


def repeated_median_fit(shape, target):
    """Siegel and Benson's, in the plane."""
    x, m = shape @ [1, 1j], target @ [1, 1j]
    ratios = np.array([np.delete(m - m[j], j) / np.delete(x - x[j], j) for j in range(len(x))])
    scale, angle = (np.median(np.median(f(ratios), axis=1)) for f in (np.abs, np.angle))
    moved = x * scale * np.exp(1j * angle)
    moved = np.column_stack([moved.real, moved.imag])
    return moved + np.median(target - moved, axis=0)


def share_error(found, variances):
    """The mean over landmarks of |log(share of the total variance / true share)|."""
    return np.abs(np.log(found / found.sum() / (variances / variances.sum()))).mean()
