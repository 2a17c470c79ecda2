"""How much each direction of a phenotype counts in a search along the tree."""

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.linalg import product

# Leading directions are scaled down until the effective number of variables reaches this.
ENOUGH = 60
MOST_AXES, ROUNDS = 24, 6
# No direction is scaled to less than this share of its variance.
FLOOR = 1e-3
LAGS, MOST_DIMENSIONS = 16, 200


def _squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)


def long_contrasts_first(branches: tuple[Indices, Floats], values: Floats) -> Floats:
    """Standardised contrasts, on a tree with a little added to every branch."""
    parents, lengths = branches
    padded = lengths + 0.05 * lengths[1:].mean()
    contrasts, variances, _ = _core.tree_contrasts(((parents, padded), values, [0] * len(parents)))
    contrasts = contrasts[np.argsort(-variances.astype(np.float32), kind="stable")]
    squares = _squares(contrasts)
    return contrasts[squares > 1e-20 * squares.max()]


def evened(contrasts: Floats, values: Floats, enough: float = ENOUGH) -> tuple[Floats, Floats]:
    """Both arrays, with the leading axes of evolution scaled down towards the others.

    Correlated variables repeat one another, and a few axes would decide everything. Whitening fully
    would magnify error, and with more variables than species make all contrasts alike. So variances
    are capped, as far as that raises the signal of a shift over its noise. The axes come from
    contrasts of unit length (Tyler 1987), so fast branches cannot hide by becoming axes.
    """
    count = min(contrasts.shape[1], len(contrasts) // 4, MOST_AXES)
    if count < 2:
        return contrasts, values
    axes, weights = linalg.qr(contrasts[:count].T)[0], np.ones(count)
    totals, scores = _squares(contrasts), product(contrasts, axes)
    for _ in range(ROUNDS):
        scales = (totals - product(scores**2, 1 - weights)) ** -0.5
        axes = linalg.qr(product(contrasts.T, scores * scales[:, None] ** 2))[0]
        scores = product(contrasts, axes)
        turn = linalg.eigh(product(scores.T, scores * scales[:, None] ** 2))[1]
        axes, scores = product(axes, turn), product(scores, turn)
        parts = np.column_stack([scores**2, (totals - _squares(scores)).clip(0)])
        weights = _capped(parts * scales[:, None] ** 2, enough)
    shrinking = axes.T * (1 - np.sqrt(weights))[:, None]
    return contrasts - product(scores, shrinking), values - product(values, axes, shrinking)


def _capped(parts: Floats, enough: float) -> Floats:
    """The axes' weights, from the contrasts' squares along each and, last, along all others."""
    variances, (long, short) = parts.mean(axis=0), np.array_split(parts, 2)
    # Error shows in the short contrasts, and evolution in all.
    evolved = variances * np.minimum(long.mean(axis=0) / short.mean(axis=0).clip(1e-300), 1)
    own, rest = variances[:-1].clip(1e-300), variances[-1]
    caps = np.geomspace(own.max(), max(own.min(), FLOOR * own.max()), 24)
    weights = np.minimum(caps[:, None] / own, 1)
    noise = ((weights * own) ** 2).sum(axis=1) + rest * min(rest, own.min())
    worth = ((weights * evolved[:-1]).sum(axis=1) + evolved[-1]) ** 2 / noise
    return weights[np.minimum(worth, enough).argmax()]


def effective_dimensions(contrasts: Floats) -> float:
    """(tr Σ)² / tr Σ², from products of different contrasts, which no rate can bias."""
    squares = _squares(contrasts)
    # A few long contrasts would otherwise decide it.
    weights = np.minimum(3 * np.median(squares) / squares, 1)
    plain = crossed = 1e-300
    for lag in range(1, min(LAGS, len(contrasts) - 1) + 1):
        both = weights[lag:] * weights[:-lag]
        plain += np.sum(both * squares[lag:] * squares[:-lag])
        crossed += np.sum(both * np.einsum("ij,ij->i", contrasts[lag:], contrasts[:-lag]) ** 2)
    return float(min(plain / max(crossed, plain / MOST_DIMENSIONS), contrasts.shape[1]))
