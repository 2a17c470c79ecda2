"""Regression splines with fixed knots, in the bases of R's `ns` and `bs`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class Splines:
    """Combinations of B-splines. `natural` ones go on as straight lines beyond the end knots."""

    knots: Floats
    degree: int
    combinations: Floats
    natural: bool

    @classmethod
    def of(
        cls, interior: Floats, ends: Floats, degree: int, *, intercept: bool, natural: bool
    ) -> Splines:
        from scipy.interpolate import BSpline

        knots = np.sort(np.concatenate([interior, np.repeat(ends, degree + 1)]))
        combinations = np.eye(len(knots) - degree - 1)[:, int(not intercept) :]
        if natural:
            curvatures = BSpline(knots, combinations, degree)(ends, nu=2)
            combinations = _without(curvatures, combinations)
        return cls(knots, degree, combinations, natural)

    def __call__(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline

        curves = BSpline(self.knots, self.combinations, self.degree)
        if not self.natural:
            return np.asarray(curves(x))
        inside = np.clip(x, self.knots[0], self.knots[-1])
        return np.asarray(curves(inside) + (x - inside)[:, None] * curves(inside, nu=1))


def _without(constraints: Floats, combinations: Floats) -> Floats:
    """The combinations that each row of `constraints` sends to zero.

    One Householder reflection for each, as in a QR factorisation, gives the basis that R has.
    """
    stack = np.vstack([constraints, combinations])
    for _ in constraints:
        mirror = stack[0].copy()
        mirror[0] += (-1 if mirror[0] < 0 else 1) * np.sqrt(np.sum(mirror**2))
        along = 2 * (stack * mirror).sum(axis=1) / np.sum(mirror**2)
        stack = (stack - np.outer(along, mirror))[1:, 1:]
    return stack


def place_knots(
    name: str, x: Floats, count: int, interior: Floats | None, ends: Floats | None
) -> tuple[Floats, Floats]:
    """The interior knots, by default `count` quantiles of `x`, and the two end knots."""
    x = x[np.isfinite(x)]
    ends = np.array([x.min(initial=np.inf), x.max(initial=-np.inf)]) if ends is None else ends
    x = x[(ends.min() <= x) & (x <= ends.max())]
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] == ends[1] or not len(x):
        raise InputError(f"{name} needs two different boundary knots, with values between them")
    ends = np.sort(ends)
    if interior is None:
        interior = np.quantile(x, np.arange(1, count + 1) / (count + 1))
    if not ((ends[0] < interior) & (interior < ends[1])).all():
        raise InputError(
            f"the knots of {name}, {listing(interior.tolist())}, must lie strictly between "
            f"{ends[0]:g} and {ends[1]:g}; lower df, or give knots = c(...)"
        )
    return interior, ends
