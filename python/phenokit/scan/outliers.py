"""What keeps a rare allele from inheriting an outlier: shrunken residuals, and their moments."""

from __future__ import annotations

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.scan.spectrum import Spectrum

MAX_PASSES, SETTLED, FACTORS = 12, 0.02, (1e-4, 10)
OUTER = 0.2
"""The share of a normal sample, at either end, whose quantiles limit the distances."""
MARGIN = 1.3
"""Among few dimensions, a squared distance may exceed its limit so much."""
UNEQUAL = 0.01
"""The P below which the individuals' variances are taken to differ."""
LEAST_VARIANCE = 0.3
PAIRS_AT_ONCE = 1 << 21


def _envelope(n: int, traits: int, df: int) -> tuple[Floats, Floats, float]:
    """A normal sample's least and greatest squared distance for each rank, and its median."""
    from scipy.special import betaincinv

    leverages = betaincinv(traits / 2, max(df - traits, 1) / 2, (np.arange(n) + 0.5) / n)
    distances, outer = leverages / (1 - leverages).clip(1e-12), int(OUTER * n)
    least, greatest = distances.clip(None, distances[outer]), distances.clip(distances[-outer - 1])
    return least, greatest, distances[n // 2]


def _genetic_variances(free: Floats, spectrum: Spectrum | None) -> Floats:
    """Of each individual's residual, over the median one's."""
    if spectrum is None:
        return np.ones(len(free))
    d, vectors = spectrum.values[spectrum.leading :], spectrum.vectors[spectrum.leading :]
    genetic = (np.einsum("k,ki,ki->i", d, vectors, vectors) / free.clip(1e-6)).clip(1e-6)
    return genetic / np.median(genetic)


def shrunken(
    scores: Floats, groups: Floats, spectrum: Spectrum | None, dimensions: int, many: bool
) -> Floats:
    """The scores, with outliers moved towards their fit by the columns of `groups`.

    An outlier's Mahalanobis distance from the others is too great for its rank in a normal sample,
    whatever the heritability. Among `many` dimensions a distance can also be too small, and the
    residual is then lengthened. Components beyond `dimensions` count by a ridge.
    """
    (n, rank), free = scores.shape, 1 - np.sum(groups**2, axis=1)
    units = np.sqrt(np.sum(scores**2, axis=0)) if rank == dimensions else np.ones(rank)
    values, moved, is_free = scores / units, np.ones(n), free > 1e-6
    least, greatest, middle = _envelope(n, dimensions, n - groups.shape[1])
    if rank > dimensions:
        # Which components lead turns on slight differences of length, so none is left.
        least = greatest = np.full(n, middle)
    genetic, margin = _genetic_variances(free, spectrum), 1 if many else MARGIN
    for _ in range(MAX_PASSES):
        residuals = values - linalg.product(groups, linalg.product(groups.T, values))
        among = linalg.product(residuals.T, residuals)
        ridge = linalg.eigvalsh(among)[-dimensions - 1] if rank > dimensions else 0
        among[np.diag_indices(rank)] += max(ridge, 0) + 1e-12 * np.trace(among)
        whitened = _core.solve_lower(linalg.cholesky(among), residuals.T)
        leverages = (np.sum(whitened**2, axis=0) / free.clip(1e-6)).clip(1e-12, 1 - 1e-12)
        distances = leverages / (1 - leverages)
        if rank > dimensions:
            distances *= middle / np.median(distances[is_free])
        long, short = distances / np.maximum(genetic, 1), distances / np.minimum(genetic, 1)
        factors = np.minimum(margin * greatest[_ranks(long)] / long, 1)
        if many:
            factors *= np.maximum(least[_ranks(short)] / short, 1)
        factors = np.where(is_free, (moved * np.sqrt(factors)).clip(*FACTORS) / moved, 1)
        if np.abs(factors - 1).max() < SETTLED:
            break
        values, moved = values + residuals * (factors - 1)[:, None], moved * factors
    return values * units


def _ranks(values: Floats) -> Indices:
    """Ties share the middle one."""
    ordered = np.sort(values)
    return (
        ordered.searchsorted(values * (1 - 1e-9)) + ordered.searchsorted(values * (1 + 1e-9)) - 1
    ) // 2


def expected_variances(squares: Floats, groups: Floats, spectrum: Spectrum | None) -> Floats:
    """The residuals' mean `squares`, as far as covariates, populations and families foretell them.

    An allele that is confined to a variable group has a variable score.
    """
    from scipy.special import chdtrc

    deviations, df = squares - squares.mean(), groups.shape[1] - 1
    fitted = linalg.product(groups, linalg.product(groups.T, deviations))
    noise = np.sum((deviations - fitted) ** 2) / max(len(squares) - df - 1, 1)
    expected = np.full(len(squares), squares.mean())
    if not noise > 1e-12:
        return np.maximum(squares, LEAST_VARIANCE)
    if df and chdtrc(df, np.sum(fitted**2) / noise) < UNEQUAL:
        expected += fitted
    if spectrum is not None:
        d, vectors = spectrum.values[spectrum.leading :], spectrum.vectors[spectrum.leading :]
        contrasts = linalg.product(vectors, deviations)
        share, ratio = _core.genetic_share(contrasts**2, d, 0.99)
        if chdtrc(1, max(ratio, 0)) / 2 < UNEQUAL:
            expected += linalg.product(vectors.T, contrasts * share * d / (share * d + 1 - share))
    return expected.clip(LEAST_VARIANCE)


def _cubed_products(rows: Floats) -> float:
    """The sum of `(rows @ rows.T) ** 3`, by the cheaper of two routes."""
    n, size = rows.shape
    if size**2 < n:
        return sum(float(np.sum(linalg.product(rows.T * own, rows) ** 2)) for own in rows.T)
    parts = (linalg.product(x, rows.T) for x in np.array_split(rows, n * n // PAIRS_AT_ONCE + 1))
    return sum(float(np.sum(x * x * x)) for x in parts)


def tail_moments(residuals: Floats) -> list[float]:
    """Those that the core's `Tail` takes, of standardised residuals with one row an individual."""
    lengths = np.sum(residuals**2, axis=1)
    centred, pairs = lengths - lengths.mean(), len(lengths) * (len(lengths) - 1)
    mean = (np.sum(residuals.sum(axis=0) ** 2) - lengths.sum()) / pairs
    square = (np.sum(linalg.product(residuals.T, residuals) ** 2) - np.sum(lengths**2)) / pairs
    cube = (_cubed_products(residuals) - np.sum(lengths**3)) / pairs
    along = np.sum(linalg.product(residuals.T, centred) ** 2) - np.sum(
        centred**2 * (lengths - mean)
    )
    skewness = 4 * (cube - 3 * mean * square + 2 * mean**3) + 6 * along / pairs
    return [float(np.mean(centred**2)), float(np.mean(centred**3)), float(skewness)]
