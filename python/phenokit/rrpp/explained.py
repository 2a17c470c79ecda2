"""Sums of squares for factors with too many levels to be made a matrix, such as subjects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, Indices
from phenokit.resample import Permutations, resampled

# A sum of squares below this share of the total is rounding error.
ROUNDING = 1e-13
# A column is constant within levels when no more than this share of its length is not.
CONSTANT = 1e-9
REWEIGHTINGS = 3
# From this many variables a row on, tests are quicker in the space that the rows span.
WIDE = 2


def within(values: Floats, *factors: Factor) -> Floats:
    """The residuals from the means of one factor, or of several that are balanced."""
    for factor in factors:
        values = values - factor.means(values)[factor.codes]
    return values


def varying_within(columns: Floats, factor: Factor, means: Floats | None = None) -> Floats:
    """The columns less their levels' means, with exact zeros where rounding alone is left."""
    means = factor.means(columns) if means is None else means
    return without_rounding(columns - means[factor.codes], columns)


def without_rounding(left: Floats, columns: Floats) -> Floats:
    """What a projection has left of some columns, with exact zeros where that is rounding alone."""
    return left * (np.linalg.norm(left, axis=0) > CONSTANT * np.linalg.norm(columns, axis=0))


def narrowed(values: Floats) -> tuple[Floats, Floats | None]:
    """Rows with the same inner products in fewer columns, where that is much fewer; and the
    orthonormal rows that take them back to the variables."""
    if values.shape[1] <= WIDE * len(values):
        return values, None
    axes, triangle = linalg.qr(values.T)
    return np.ascontiguousarray(triangle.T), axes.T


def explained(
    residuals: Floats,
    parts: Sequence[Factor | Floats],
    schedule: _core.Schedule,
    hints: Sequence[Factor] = (),
) -> list[Floats]:
    """In each draw, the sum of squares that each part explains: a factor, or orthonormal rows.

    The rows may be alike within the cells of the `hints`, which affect speed alone.
    """
    n = len(residuals)
    factors = [part for part in parts if isinstance(part, Factor)]
    bases = [part for part in parts if not isinstance(part, Factor)]
    codes, cells = (
        np.array([x.codes for x in own], np.uint32).reshape(-1, n) for own in (factors, hints)
    )
    vectors = np.concatenate([np.empty((0, n)), *bases])
    sums = resampled(_core.explained, residuals, codes, vectors, cells, schedule)
    ends = np.cumsum([1] * len(factors) + [len(basis) for basis in bases])
    totals = [block.sum(axis=1) for block in np.split(sums, ends[:-1], axis=1)]
    of_factors, of_bases = iter(totals), iter(totals[len(factors) :])
    return [next(of_factors if isinstance(part, Factor) else of_bases) for part in parts]


def explained_after_flips(
    residuals: Floats,
    parts: Sequence[Factor | Floats],
    draws: Permutations,
    order: Indices,
    hints: Sequence[Factor] = (),
) -> list[Floats]:
    """As `explained`, where each draw flips the signs of rows, which keeps their variances."""
    # A row changes sign by changing places with its negative, in a second copy of the rows.
    n = len(residuals)
    pairs = Factor(np.tile(np.argsort(order), 2), tuple(range(n)))
    return explained(residuals, parts, replace(draws, blocks=pairs).schedule(2 * n), hints)


def reweighted(residuals: Floats, basis: Floats, units: Factor) -> Floats:
    """The residuals once the effects in `basis` are refitted with less weight on noisy units.

    Least squares passes a noisy unit's error on to all the others, where it looks like an effect.
    """
    found = residuals
    for _ in range(REWEIGHTINGS if len(basis) else 0):
        variances = units.means(np.einsum("ij,ij->i", found, found)[:, None])[:, 0]
        if not (typical := np.median(variances)) > ROUNDING * variances.max():
            break
        weighted = basis / np.maximum(variances / typical, 1)[units.codes]
        effects = linalg.solve(_core.matmul(weighted, basis.T), _core.matmul(weighted, found))
        found = found - _core.matmul(basis.T, effects)
    return found


def over_residual(ss: Floats, modelled: Floats, total: float) -> Floats:
    """A term's sum of squares, over what the whole model leaves of the total."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(ss > ROUNDING * total, ss, 0) / np.maximum(
            total - modelled, ROUNDING * total
        )
