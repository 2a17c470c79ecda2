"""A covariance that is estimated as the difference of two mean squares, and limits from those.

`between` has the expectation G + N, and `within` N. Each is taken for a Wishart matrix. A sample
covariance is the case without N.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats

FOLDS, MOST_AXES = 25, 300
"""Of cross-validation, and the most dimensions that it is done in."""


def nearest_semidefinite(matrices: Floats) -> Floats:
    """With the same trace. Dropping the negative eigenvalues alone would keep the positive part of
    the noise, which among many variables can outweigh the signal."""
    values, axes = linalg.eigh(matrices)
    falling = values[..., ::-1]
    excess = falling.cumsum(axis=-1) - values.sum(axis=-1, keepdims=True).clip(0)
    lowered = (excess / np.arange(1, values.shape[-1] + 1)).max(axis=-1, keepdims=True)
    return linalg.product(axes * (values - lowered).clip(0)[..., None, :], axes.mT)


def wishart(df: float, size: int, count: int, rng: np.random.Generator) -> Floats:
    """Sample covariances of independent standard normal variables, by Bartlett's decomposition."""
    if df <= size - 1:
        roots = rng.standard_normal((count, size, max(round(df), 1)))
        return linalg.product(roots, roots.mT) / roots.shape[-1]
    roots = np.tril(rng.standard_normal((count, size, size)), -1)
    own = np.arange(size)
    roots[:, own, own] = np.sqrt(rng.chisquare(df - own, (count, size)))
    return linalg.product(roots, roots.mT) / df


def quantiles(draws: Floats, shares: Any, axis: int = 0) -> Floats:
    """One more draw falls below each with just that chance, however few they are."""
    return np.quantile(draws, shares, axis=axis, method="weibull")


def inverted(grid: Floats, simulated: Floats, observed: float, confidence: float) -> Floats:
    """The least, the median and the greatest point of a path that the observed statistic allows.

    `simulated` has its draws at each point of `grid`, along which it rises. Infinity lies beyond.
    """
    shares = [(1 + confidence) / 2, 0.5, (1 - confidence) / 2]
    curves = np.maximum.accumulate(quantiles(simulated, shares, 1), axis=1)
    return np.array([np.interp(observed, curve, grid, right=np.inf) for curve in curves])


def _margins(means: Floats, dfs: Floats, confidence: float) -> Floats:
    """Below and above the difference of two mean squares, by the modified large-sample method
    (Ting and others 1990)."""
    from scipy.special import chdtri, fdtri

    tails = np.array([(1 - confidence) / 2, (1 + confidence) / 2])
    first, second = (
        df / chdtri(df, own) - 1 for df, own in zip(dfs, (tails, tails[::-1]), strict=True)
    )
    f = fdtri(dfs[0], dfs[1], tails[::-1])
    cross = ((f - 1) ** 2 - (first * f) ** 2 - second**2) / f
    squares = (first * means[0]) ** 2 + (second * means[1]) ** 2 + cross * means.prod()
    return np.sqrt(squares.clip(0)) * [-1, 1]


def _unbiased_square(trace: float, square: float, df: float) -> float:
    """tr Σ², from tr S and tr S² of a Wishart matrix; but no less than its rank makes likely."""
    df = max(df, 1.5)
    return max(df**2 / ((df - 1) * (df + 2)) * (square - trace**2 / df), square / df**2)


@dataclass(frozen=True, eq=False)
class Moments:
    between: Floats
    within: Floats
    df: tuple[float, float]

    @classmethod
    def of_sample(cls, covariance: Floats, df: float) -> Moments:
        return cls(covariance, np.zeros_like(covariance), (df, df))

    def mapped(self, weights: Floats) -> Moments:
        """Of the combinations of the variables in its columns."""
        between, within = (linalg.product(weights.T, x, weights) for x in self._both)
        return Moments(between, within, self.df)

    @property
    def _both(self) -> tuple[Floats, Floats]:
        return self.between, self.within

    @cached_property
    def estimate(self) -> Floats:
        return nearest_semidefinite(self.between - self.within)

    @cached_property
    def _typical(self) -> Floats:
        """The estimate, with some variance in every direction that could have any."""
        return self.estimate + self.between * 0.2 / self.df[0] ** 0.5

    def _linear(self, weights: Floats, confidence: float) -> tuple[float, float, Floats]:
        """tr(`weights` G) without bias, its SE and its margins, for semidefinite `weights`."""
        means, dfs = np.zeros(2), np.array(self.df, float)
        for k, own in enumerate(linalg.product(weights, x) for x in self._both):
            if (trace := float(np.trace(own))) > 0:
                square = _unbiased_square(trace, float(np.sum(own * own.T)), dfs[k])
                means[k], dfs[k] = trace, dfs[k] * np.clip(trace**2 / square, 1, len(own))
        se = float(np.sqrt(2 * np.sum(means**2 / dfs)))
        return means[0] - means[1], se, _margins(means, dfs, confidence)

    def trace(self, confidence: float) -> list[float]:
        """`se lower upper`, as are the next three."""
        value, se, margins = self._linear(np.eye(len(self.between)), confidence)
        # A very negative estimate is sampling error, and does not prove a variance of zero.
        return [se, max(value + margins[0], 0), max(value, 0) + margins[1]]

    def variance(self, direction: Floats, confidence: float) -> list[float]:
        return self.mapped(direction[:, None]).trace(confidence)

    def _length(self, square: float, margins: Floats, spread: float, confidence: float) -> Floats:
        """Limits from an unbiased `square`. It errs by a linear term, with these `margins` on the
        scale of the length, and by the square of the noise, with this `spread`."""
        from scipy.special import ndtri

        centre = max(square, 0) ** 0.5
        moved = np.square((centre + margins).clip(0)) - centre**2
        reach = np.hypot(moved, ndtri((1 + confidence) / 2) * spread)
        return np.sqrt((centre**2 + reach * [-1, 1]).clip(0))

    def norm(self, confidence: float) -> list[float]:
        """Frobenius's."""
        _, se, margins = self._linear(self._typical / np.linalg.norm(self._typical), confidence)
        pairs = zip(self._both, self.df, strict=True)
        first, second = (_unbiased_square(np.trace(x), np.sum(x * x), df) for x, df in pairs)
        cross = float(np.sum(self.between * self.within))
        terms = [first / self.df[0], second / self.df[1], cross * (2 / np.prod(self.df)) ** 0.5]
        spread = 2 * float(np.linalg.norm(terms))
        return [se, *self._length(first + second - 2 * cross, margins, spread, confidence)]

    def response(self, direction: Floats, confidence: float) -> list[float]:
        """The length of G times a direction."""
        if not (along := self._typical @ direction).any():
            return [0.0, 0.0, 0.0]
        along, dfs = along / np.linalg.norm(along), np.array(self.df).clip(1.5)
        columns = [x @ direction for x in self._both]
        square, errors = -2 * columns[0] @ columns[1], np.zeros((2, len(along), len(along)))
        for k, (own, column, df) in enumerate(zip(self._both, columns, dfs, strict=True)):
            variance = column @ direction
            square += (
                df**2 / ((df - 1) * (df + 2)) * (column @ column - variance * np.trace(own) / df)
            )
            errors[k] = (variance * own + np.outer(column, column)) / df
        variances = errors @ along @ along
        # Match the skewness of a difference of two mean squares with these variances.
        margins = _margins(np.sqrt(variances * dfs / 2), dfs, confidence)
        spread = 2**0.5 * float(np.linalg.norm(errors.sum(axis=0)))
        limits = self._length(float(square), margins, spread, confidence)
        return [
            variances.sum() ** 0.5,
            *np.maximum(limits, self.variance(direction, confidence)[1:]),
        ]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Independent rows z, for which Σ weight z zᵀ estimates G."""

    rows: Floats
    weights: Floats

    @classmethod
    def of_sample(cls, covariance: Floats, df: float, rng: np.random.Generator) -> Contrasts:
        """Given their covariance, normal rows are as likely in any rotation."""
        root, count = linalg.positive_root(covariance), round(df)
        root = root[:, -min(count, len(root)) :]
        turn = linalg.qr(rng.standard_normal((count, root.shape[1])))[0]
        return cls(linalg.product(turn, root.T), np.ones(count))

    @cached_property
    def moments(self) -> Moments:
        """The positive and the negative part, with Satterthwaite's degrees of freedom."""
        sides = [self.weights.clip(0), (-self.weights).clip(0)]
        between, within = (linalg.product(self.rows.T * x, self.rows) for x in sides)
        first, second = (float(x.sum() ** 2 / (x @ x)) if x.any() else len(x) for x in sides)
        return Moments(between, within, (first, second))


def cross_scored(
    sets: Sequence[Contrasts], sizes: Sequence[Floats], count: int
) -> tuple[Floats, list[Moments]]:
    """The leading axes of Σ size z zᵀ over all the sets' rows, and each set's moments along them.

    Rows vary more along axes that they have helped to choose, so each is scored on those that the
    other folds give.
    """
    rows, size = np.vstack([x.rows for x in sets]), np.concatenate(sizes)
    span = linalg.svd(rows * np.sqrt(np.abs(size))[:, None])[2][:, : max(MOST_AXES, count)]
    rows = linalg.product(rows, span)
    total = linalg.product(rows.T * size, rows)
    axes, scores = linalg.eigh(total)[1][:, ::-1][:, :count], np.zeros((len(rows), count))
    for fold in (slice(first, None, FOLDS) for first in range(min(FOLDS, len(rows)))):
        own = rows[fold]
        others = linalg.eigh(total - linalg.product(own.T * size[fold], own))[1][:, -count:]
        left, _, right = linalg.svd(linalg.product(others.T, axes))
        scores[fold] = linalg.product(own, others, left, right.T)
    parts = np.split(scores, np.cumsum([len(x) for x in sizes])[:-1])
    moments = [Contrasts(own, x.weights).moments for own, x in zip(parts, sets, strict=True)]
    return linalg.product(span, axes), moments
