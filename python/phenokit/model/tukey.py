"""The studentised range, for thousands of contrasts at once.

Both of its integrals are of smooth bells, on which the trapezium rule is exact to rounding.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats

WIDEST = 52.0
"""A range of normal values whose tail is near the smallest number."""
KNOTS, NODES, BLOCK = 200, 200, 4096
DEGREE = 16


def _ln_normal_tail(ranges: Floats, levels: int) -> Floats:
    """The log probability that so many standard normal values span more than each of `ranges`."""
    from scipy.special import ndtr

    offsets, step = np.linspace(-7, 8, 101, retstep=True)
    largest = ranges[:, None] / 2 + offsets
    below = ndtr(largest)
    with np.errstate(divide="ignore"):
        some_lower = -np.expm1(
            (levels - 1) * np.log1p(-ndtr(offsets - ranges[:, None] / 2) / below)
        )
    density = levels * below ** (levels - 1) * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi)
    return np.log(step * (density * some_lower).sum(axis=1))


@lru_cache(32)
def _ln_tail(levels: int) -> Any:
    """`_ln_normal_tail`, as a spline in ln(1 + range)."""
    from scipy.interpolate import BSpline

    grid = np.linspace(0, np.log1p(WIDEST), KNOTS)
    knots = np.concatenate([[0] * 8, grid[4:-4], [grid[-1]] * 8])  # Degree 7, not-a-knot ends.
    basis = BSpline.design_matrix(grid, knots, 7).toarray()
    return BSpline(knots, linalg.solve(basis, _ln_normal_tail(np.expm1(grid), levels)), 7)


def range_p(ranges: Floats, levels: int, df: Floats | float) -> Floats:
    """The upper tail of the range of `levels` means, over an SD with `df` degrees of freedom."""
    ln_tail = _ln_tail(levels)
    found, every_df = np.empty(len(ranges)), np.broadcast_to(np.minimum(df, 1e14), len(ranges))
    for start in range(0, len(ranges), BLOCK):
        block = slice(start, start + BLOCK)
        q, own = np.minimum(ranges[block, None], 1e100), every_df[block, None]
        low, high = -30 / own - 6 / own**0.5, np.log1p(84 / own + 13 / own**0.5) / 2
        ln_sd = low + (high - low) * np.linspace(0, 1, NODES)
        # A wide range is most likely to come from a small SD.
        shifted = ln_sd - np.log1p(q**2 / (2 * own)) / 2
        whole, weights = (own * (x - np.expm1(2 * x) / 2) for x in (ln_sd, shifted))
        weights += ln_tail(np.log1p(np.minimum(q * np.exp(shifted), WIDEST)))
        found[block] = np.exp(weights).sum(axis=1) / np.exp(whole).sum(axis=1)
    return np.minimum(found, 1)


def _ln_quantile(tail: float, levels: int, df: Floats) -> Floats:
    """It lies between the quantile of one pair and Bonferroni's."""
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    def gap(ln_range: float, own: float) -> float:
        return float(np.log(range_p(np.exp([ln_range]), levels, own)[0] / tail))

    low, high = (np.log(-(2**0.5) * stdtrit(df, tail / x)) for x in (2, levels * (levels - 1)))
    brackets = zip(low - 0.01, high + 0.01, df, strict=True)
    return np.array([brentq(gap, a, b, (own,), xtol=1e-11) for a, b, own in brackets])


def range_quantile(tail: float, levels: int, df: Floats) -> Floats:
    """The range that has this upper tail, for each of some degrees of freedom."""
    spread, which = np.unique(np.minimum(df, 1e14) ** -0.5, return_inverse=True)
    if len(spread) <= DEGREE:
        return np.exp(_ln_quantile(tail, levels, spread**-2))[which]
    # Its log is so smooth in 1 / √df that a polynomial gives it to five digits.
    curve = np.polynomial.Chebyshev.interpolate(
        lambda x: _ln_quantile(tail, levels, x**-2), DEGREE, [spread[0], 1.01 * spread[-1]]
    )
    return np.asarray(np.exp(curve(spread))[which])
