"""The model without a marker, as the matrices that each marker is multiplied by."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.scan.outliers import expected_variances, shrunken, tail_moments
from phenokit.scan.relatives import Relatives
from phenokit.scan.sample import Sample
from phenokit.scan.spectrum import Spectrum

FEW, MOST_FOR_REML = 8, 30
"""Up to so many traits get free covariance matrices: in the robust test, and in the others."""
GREATEST_SHARE, GEMMAS_SHARE = 0.99, 1 - 1e-5
"""Nearer to 1, a few contrasts between near twins would outweigh all others."""

Tail = tuple[int, int, list[float] | None]


def singles(x: Any) -> Any:
    return np.ascontiguousarray(x, np.float32)


def _weights(shares: Any, d: Floats) -> Floats:
    own = np.reshape(shares, (-1, 1))
    return 1 / (own * d + 1 - own)


def _whitening(rows: Floats, dimensions: int) -> Floats:
    """The combinations of the rows that give their leading components, with mean squares of 1."""
    if dimensions < len(rows):
        first = linalg.eigh(linalg.product(rows, rows.T))[1][:, -dimensions:].T
    else:
        first = np.diag(1 / np.sqrt(np.sum(rows**2, axis=1)))
    own = linalg.product(first, rows)
    among = linalg.product(own, own.T)
    among[np.diag_indices(dimensions)] *= 1 + 1e-12
    return _core.solve_lower(linalg.cholesky(among / rows.shape[1]), first)


def _with_one_share(values: Floats, d: Floats, dimensions: int) -> tuple[Floats, Floats]:
    """The leading components, and the one genetic share that suits them best."""
    share = 0.3
    for _ in range(2):
        transform = _whitening(values * np.sqrt(_weights(share, d)), dimensions)
        squares = np.mean(linalg.product(transform, values) ** 2, axis=0)
        share = _core.genetic_share(squares, d, GREATEST_SHARE)[0]
    return _whitening(values * np.sqrt(_weights(share, d)), dimensions), np.array([share])


def _uncorrelated(residuals: Floats, d: Floats) -> Floats:
    """Combinations whose scores are uncorrelated for any marker, however heritable it is."""
    white = linalg.product(_whitening(residuals, len(residuals)), residuals)
    return linalg.product(linalg.eigh(linalg.product(white * d, white.T))[1].T, white)


@dataclass(frozen=True, eq=False)
class Matrices:
    """As the core's `Projection` has them."""

    fixed: Any
    leading: int
    spreads: Any
    rotation: Any
    residuals: Any
    """Those of the test, and then those of the traits as they were, for the effects."""
    weights: Any
    """Those of the test; if it is pooled, the squared residuals; those that pick the squares along
    the leading eigenvectors; with pairs, those that go with `excess`; and those for the effects."""
    pairs: Any = field(default_factory=lambda: np.zeros((0, 2), np.uint32))
    excess: Any = field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(frozen=True, eq=False)
class Null:
    matrices: Matrices
    dimensions: int
    is_pooled: bool
    """Whether the scores' variances take one more factor, that makes the statistic's mean exact."""
    tail: Tail
    exchanged: Any
    """The residuals that a permutation acts on: contrasts, or else individuals."""
    transform: Floats | None
    """The combinations of the components whose effects are found, if not those themselves."""
    error: float
    """For one trait, the residual standard deviation of that combination."""
    contrasts: tuple[Floats, Floats] | None
    """The components' and their eigenvalues, for fitting them again."""
    discount: float = 0
    """How much of what close relatives' products add to a statistic is taken from it."""
    usual_variance: float = 0.0
    """That of the scores, for each unit of the sum of squares of a marker like the kinship's."""

    @property
    def is_related(self) -> bool:
        return len(self.matrices.rotation) > 0

    @property
    def groups(self) -> Floats:
        """The fixed effects and the populations, as orthonormal rows."""
        own = self.matrices
        return np.vstack([own.fixed, own.rotation[: own.leading]]).astype(float)

    def screening(self, exact: int, rest: Floats) -> Null:
        """With so many eigenvectors, and one weight for all the others."""
        own = self.matrices
        weights = singles(np.column_stack([own.weights[:, :exact], rest]))
        return replace(self, matrices=replace(own, rotation=own.rotation[:exact], weights=weights))


def _individuals(
    residuals: Floats,
    expected: Floats,
    groups: Floats,
    spectrum: Spectrum | None,
    many: bool,
    white: Floats | None = None,
) -> tuple[Floats, Floats, list[float]]:
    """Each individual's relative spread, its standardised residuals, and their moments.

    `expected` has the mean square of each column of `residuals` under the model. Unequal variances
    are looked for in the same residuals made independent, `white`, unless they are so already.
    """
    is_free = expected > 1e-6 * expected.mean()
    standard = residuals.T / np.sqrt(np.where(is_free, expected, np.inf))[:, None]
    standard /= np.sqrt(np.mean(standard[is_free] ** 2, axis=0))
    squares = np.where(is_free, np.mean(standard**2, axis=1), 1)
    if white is not None:
        free = 1 - np.sum(groups**2, axis=1)
        squares = np.where(free > 1e-6, np.mean(white**2, axis=0) / free.clip(1e-6), 1)
    variances = squares.clip(0.01) if many else expected_variances(squares, groups, spectrum)
    spreads = np.sqrt(variances / variances.mean())
    standard /= spreads[:, None]
    standard /= np.sqrt(np.mean(standard[is_free] ** 2, axis=0))
    return spreads, standard, tail_moments(standard[is_free])


def _unrelated(sample: Sample, scores: Floats, dimensions: int, robust: bool, many: bool) -> Null:
    fixed, raw, df = sample.fixed, sample.scores.T, sample.contrasts
    residuals = linalg.product(_whitening(scores.T, dimensions), scores.T)
    n, spreads, moments = len(fixed), np.ones(len(fixed)), None
    exchanged = residuals.T
    if robust:
        free = 1 - np.sum(fixed**2, axis=1)
        spreads, exchanged, moments = _individuals(residuals, free, fixed, None, many)
    weights = np.append(np.full(dimensions, n / df), 1)[:, None]
    given = spreads, np.empty((0, n)), np.vstack([residuals, raw]), weights
    # A permutation spreads the residuals over all n - 1 contrasts.
    exchanged = (exchanged - exchanged.mean(axis=0)) * np.sqrt((n - 1) / df)
    return Null(
        Matrices(singles(fixed.T), 0, *map(singles, given)),
        dimensions,
        False,
        (dimensions, df, moments),
        singles(exchanged.T),
        None,
        float(np.sqrt(np.sum(raw**2) / df)),
        None,
    )


def fit_null(sample: Sample, spectrum: Spectrum | None, dimensions: int, robust: bool) -> Null:
    """For a test of so many dimensions. Unless `robust`, the classical one."""
    fixed, df, rank = sample.fixed, sample.contrasts, sample.scores.shape[1]
    leading = spectrum.leading if spectrum else 0
    groups = np.hstack([fixed, spectrum.vectors[:leading].T]) if spectrum else fixed
    many = dimensions > (max(min(FEW, df // 10), 1) if robust else MOST_FOR_REML)
    scores = sample.scores if many else sample.scores[:, :dimensions]
    if robust:
        scores = shrunken(scores, groups, spectrum, dimensions, many)
    if spectrum is None:
        scores = scores - linalg.product(fixed, linalg.product(fixed.T, scores))
        return _unrelated(sample, scores, dimensions, robust, many)

    d, vectors = spectrum.values, spectrum.vectors
    values, raw = (linalg.product(x.T, vectors.T) for x in (scores, sample.scores))
    if many:
        transform, shares = _with_one_share(values, d, dimensions)
    else:
        greatest = GREATEST_SHARE if robust else GEMMAS_SHARE
        transform, shares = _core.canonical_variances(values, d, greatest)
    weights = _weights(shares, d)
    residuals = linalg.product(transform, values) * weights
    variances = np.broadcast_to(weights, residuals.shape)
    if robust:
        residuals = _uncorrelated(residuals, d) if many else residuals
        # A contrast between populations is one observation, and so is its own variance.
        squares, rest = residuals**2, np.s_[:, leading:]
        smooth = _core.smooth_squares(squares[rest], variances[rest], d[leading:])
        variances = np.hstack([squares[:, :leading], smooth])

    is_canonical = not many and dimensions == rank
    own, for_effects = linalg.product(transform, raw) if is_canonical else raw, weights
    if not is_canonical:
        for_effects = _weights(shares.mean(), d)
    rows = linalg.product(np.vstack([residuals, own * for_effects]), vectors)
    spreads, moments, discount, paired = np.ones(len(fixed)), None, 0.0, []
    of_pairs: tuple[Any, ...] = ()
    usual_variance = 0.0
    if robust:
        each, white = squares, None
        if not many:
            each = variances
            white = linalg.product(residuals[rest] / np.sqrt(smooth), vectors[leading:])
        profile = np.mean(each / each.sum(axis=1, keepdims=True), axis=0)
        expected = np.einsum("k,ki,ki->i", profile, vectors, vectors)
        found = _individuals(rows[:dimensions], expected, groups, spectrum, many, white)
        spreads, _, moments = found
        if relatives := Relatives.of(spectrum, groups):
            total, shortfall = each.sum(axis=0), relatives.shortfall(residuals, each, many)
            usual_variance = np.sum(total * d) / np.sum(d)
            excess, along = (x * np.sum(total * d) for x in shortfall)
            if many:
                more, discount = relatives.excess(rows[:dimensions], squares, spreads)
                excess += more
            paired, of_pairs = [total + along], (relatives.pairs.astype(np.uint32), singles(excess))
    pooled = [residuals**2] * (robust and many)
    stacked = np.vstack([variances, *pooled, np.eye(leading, df), *paired, for_effects])
    given = spreads, vectors, rows, np.pad(stacked, [(0, 0), (0, 1)])
    return Null(
        Matrices(singles(fixed.T), leading, *map(singles, given), *of_pairs),
        dimensions,
        robust and many,
        (dimensions, df, moments),
        singles(residuals),
        transform if is_canonical else None,
        float(np.sqrt(np.mean(own**2 * for_effects))),
        (raw, d),
        discount,
        usual_variance,
    )
