"""The dimensions that data really have, whatever their units and however they were stored."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.data.arrays import Floats
from phenokit.errors import InputError, NotPositiveDefiniteError, listing

SINGULAR = 1e-10
# A component is lost in the arithmetic when its SD is below this share of the first one's.
NEGLIGIBLE = 1e-7
# The error of single and of double precision, as a share of a value.
SINGLE, DOUBLE = 2.0**-24, 1e-14
# Data may have been stored in single precision without any sign of it, so that much rounding error
# is always assumed, up to this share of their SD.
UNSEEN = 1e-4
# Steps are rounding when below one of these shares of the SD and of the values' size. Coarser ones
# are the data themselves, as in counts and scores.
FINE_BESIDE_SPREAD, FINE_BESIDE_SIZE = 0.02, 2e-6
# A dimension must exceed by this factor the largest that rounding errors alone would make.
MARGIN = 1.5
ROWS_EXAMINED = 32
COMPONENT_NAME = re.compile(r"(PC|PCo|bgPC|Comp|RW)[ ._]?\d+", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Dimensions:
    """The principal components of variables that were divided by `scales`."""

    scores: Floats
    axes: Floats
    """Orthonormal columns."""
    squares: Floats
    scales: Floats

    def __len__(self) -> int:
        return len(self.squares)

    def __getitem__(self, kept: slice | np.ndarray) -> Dimensions:
        scores, axes = (np.ascontiguousarray(x[:, kept]) for x in (self.scores, self.axes))
        return Dimensions(scores, axes, self.squares[kept], self.scales)

    @property
    def projection(self) -> Floats:
        """Deviations times these columns are the scores."""
        return self.axes / self.scales[:, np.newaxis]

    @property
    def patterns(self) -> Floats:
        """Scores times the transpose of these columns are deviations."""
        return self.axes * self.scales[:, np.newaxis]

    @property
    def log_scale(self) -> float:
        """What the projection takes from the log determinant of any cross-products."""
        if len(self) == len(self.scales) or (self.scales == 1).all():
            return 2 * float(np.log(self.scales).sum())
        # With sorted rows and pivoting, Householder's QR is accurate however the rows are scaled.
        diagonal = _core.pivot_diagonal(self.patterns[np.argsort(-self.scales)])
        return 2 * float(np.log(np.abs(diagonal)).sum())

    def spanned_by(self, deviations: Floats) -> Dimensions:
        """The components of other rows, such as whitened ones, within these dimensions."""
        if not len(self):
            return self
        scores, turn, squares = _core.principal_axes(_core.matmul(deviations, self.projection))
        found = Dimensions(scores, _core.matmul(self.axes, turn), squares, self.scales)
        return found[squares > NEGLIGIBLE**2 * squares[:1]]


def _column_rms(values: Floats) -> Floats:
    peaks = np.maximum(values.max(axis=0), -values.min(axis=0))
    if ((peaks == 0) | ((peaks > 1e-140) & (peaks < 1e140))).all():
        return np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    return peaks * np.sqrt(np.mean((values / np.where(peaks > 0, peaks, 1)) ** 2, axis=0))


def _grid_steps(values: Floats) -> Floats:
    """Each column's greatest common divisor of differences, by Euclid's algorithm. It finds
    rounding that a change of units or of origin has hidden."""
    tolerance = 1e-8 * np.ptp(values, axis=0) + DOUBLE * np.abs(values).max(axis=0)
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    gaps = np.sort(np.where(gaps > tolerance, gaps, np.inf), axis=0)[:8]
    steps = np.zeros(values.shape[1])
    for gap in np.where(np.isinf(gaps), 0, gaps):
        steps, rest = np.maximum(gap, steps), np.minimum(gap, steps)
        while (left := np.flatnonzero(rest > tolerance)).size:
            a, b = steps[left], rest[left]
            steps[left], rest[left] = b, np.abs(a - b * np.rint(a / b))
        # Recompute the step from one gap, since Euclid's algorithm accumulates rounding error.
        known = gap > 0
        steps[known] = gap[known] / np.rint(gap[known] / steps[known])
    return steps


def _digit_steps(values: Floats) -> Floats:
    """The last place of each column's largest value, if none has over seven significant digits."""
    sizes = np.abs(values)
    decades = 10 ** np.floor(np.log10(np.where(sizes > 1e-300, sizes, 1e-300)))
    mantissas, steps = sizes / decades, np.zeros(values.shape[1])
    for places in range(6, -1, -1):
        errors = np.abs(mantissas - mantissas.round(places))
        fits = (errors <= SINGLE * mantissas).all(axis=0)
        steps[fits] = decades.max(axis=0)[fits] / 10**places
    return steps


def rounding_error(values: Floats, spreads: Floats | None = None) -> Floats:
    """The SD of the error with which each column was stored.

    What counts as rounding is judged beside `spreads`, by default the columns' sizes.
    """
    sizes = _column_rms(values)
    spreads = sizes if spreads is None else spreads
    sample = values[:: -(-len(values) // ROWS_EXAMINED)]
    steps = np.maximum(_grid_steps(sample), _digit_steps(sample))
    whole = (np.abs(sample - np.rint(sample)) <= DOUBLE * sizes).all(axis=0)
    fine = (steps <= FINE_BESIDE_SPREAD * spreads) | ((steps <= FINE_BESIDE_SIZE * sizes) & ~whole)
    unseen = np.clip(SINGLE * sizes, None, UNSEEN * spreads) + DOUBLE * sizes
    return np.maximum(np.where(fine, steps, 0) / np.sqrt(12), unseen)


def _are_centred_coordinates(values: Floats) -> bool:
    """Whether each row is a flattened configuration about the origin, in either order."""
    rows = values[:ROWS_EXAMINED]
    tolerance = 1e-3 * np.linalg.norm(rows, axis=1, keepdims=True)
    return any(
        (np.abs(sums) < tolerance).all()
        for k in (2, 3)
        if rows.shape[1] % k == 0 and rows.shape[1] >= 3 * k
        for sums in (rows.reshape(len(rows), -1, k).sum(1), rows.reshape(len(rows), k, -1).sum(2))
    )


def _exceed_rounding(
    matrix: Floats, axes: Floats, squares: Floats, spreads: Floats, factors: Floats | float
) -> np.ndarray:
    """Which components of the columns times `factors` are more than their rounding would make."""
    # The largest singular value of n by p independent errors is about √n + √p of their SD.
    reach = MARGIN * np.sqrt(matrix.shape).sum() * factors
    most = np.maximum(FINE_BESIDE_SPREAD * spreads, FINE_BESIDE_SIZE * _column_rms(matrix))
    if not (np.sqrt(squares) < np.max(reach * most)).any():
        return np.ones(len(squares), bool)
    errors = reach * rounding_error(matrix, spreads)
    return np.asarray(squares > np.einsum("jk,jk,j->k", axes, axes, errors**2))


def real_components(values: Floats, deviations: Floats, scores: Floats, axes: Floats) -> int:
    """How many leading components to keep: all of traits, but of coordinates none of those that
    rounding puts back into the dimensions that superimposition removed."""
    matrix = values.reshape(len(values), -1)
    if values.ndim != 3 and not _are_centred_coordinates(matrix):
        return scores.shape[1]
    squares = np.einsum("ij,ij->j", scores, scores)
    if squares.min() > FINE_BESIDE_SPREAD**2 * squares.max():
        return len(squares)
    spreads = np.full(len(axes), np.sqrt(np.mean(_column_rms(deviations) ** 2)))
    real = np.flatnonzero(_exceed_rounding(matrix, axes, squares, spreads, 1.0))
    return int(real.max(initial=0)) + 1


def dimensions(
    values: Floats,
    deviations: Floats | None = None,
    names: Sequence[str] | None = None,
    *,
    one_unit: bool = False,
) -> Dimensions:
    """The principal components of `deviations` that exceed the rounding error of `values`.

    Traits are standardised first, so that no unit decides which components exist or which lead.
    Coordinates and the scores of an ordination share one unit, and are taken as they are.

    Parameters
    ----------
    values
        The data as they were given, one row a specimen: traits or coordinates.
    deviations
        A matrix of their residuals, not whitened. By default, those from the mean.
    names
        Those of the columns.
    one_unit
        Take the variables as they are in any case.
    """
    matrix = values.reshape(len(values), -1)
    if deviations is None:
        deviations = _core.center(matrix)[1]
    p, sizes, spreads = deviations.shape[1], _column_rms(matrix), _column_rms(deviations)
    one_unit = (
        one_unit
        or values.ndim == 3
        or (names is not None and all(map(COMPONENT_NAME.fullmatch, names)))
        or _are_centred_coordinates(matrix)
    )
    if one_unit:
        spreads, varies = np.full(p, np.sqrt(np.mean(spreads**2))), np.ones(p, bool)
        scales = np.ones(p)
    else:
        # Standardising a constant column would inflate its rounding error into a trait.
        varies = spreads > 10 * FINE_BESIDE_SIZE * sizes
        if (doubted := np.flatnonzero(~varies)).size:
            errors = rounding_error(matrix[:, doubted], spreads[doubted])
            varies[doubted] = spreads[doubted] > 3 * MARGIN * errors
        scales = np.where(varies, spreads, 1)
    scaled = deviations if one_unit else deviations * (varies / scales)
    found = Dimensions(*_core.principal_axes(scaled), scales)
    lengths = np.sqrt(found.squares)
    kept = lengths > NEGLIGIBLE * lengths[:1]
    kept &= _exceed_rounding(matrix, found.axes, found.squares, spreads, varies / scales)
    if not one_unit and kept.sum() == p > 1 and lengths[0] < (1 + UNSEEN) * lengths[-1]:
        # Uncorrelated columns are principal components already, which their variances put in order.
        own = dimensions(values, deviations, one_unit=True)
        return own if len(own) == p else found
    return found if kept.all() else found[kept]


def check_not_singular(products: Floats, names: Sequence[str]) -> None:
    """Refuse centred cross-products, or covariances, in which a trait is a sum of others."""
    lengths = np.sqrt(np.diag(products))
    correlations = products / lengths / lengths[:, None]
    try:
        if np.diag(linalg.cholesky(correlations)).min() ** 2 > SINGULAR:
            return
    except NotPositiveDefiniteError:
        pass
    weights = np.abs(_core.symmetric_eigen(correlations)[1][:, -1])
    involved = sorted(names[i] for i in np.flatnonzero(weights > 1e-3 * weights.max()).tolist())
    raise InputError(
        f"the correlation matrix is singular: one of {listing(involved, 12)} is a linear "
        "combination of the rest; drop one of them"
    )
