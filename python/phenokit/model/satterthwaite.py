"""Degrees of freedom that allow for the uncertainty of the variance components."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit import linalg
from phenokit.data import Floats


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """For linear functions of the coordinates of a response's fixed effects.

    `of` and `df` also take a stack of responses.
    """

    covariance: Floats
    slopes: Floats
    """Of the covariance, along uncorrelated combinations of `theta` that have a variance of 2."""
    divisor: float
    """The degrees of freedom of a scale that multiplies the covariance; infinite without one."""

    @staticmethod
    def directions(hessian: Floats) -> Floats:
        """Those combinations, one a column."""
        spread = np.sqrt(np.abs(np.diagonal(hessian, axis1=-2, axis2=-1)).clip(1e-300))
        values, axes = linalg.eigh(hessian / spread[..., None, :] / spread[..., None])
        # On the boundary, some directions of theta change nothing.
        lengths = np.where(values > 1e-6, values, np.inf) ** -0.5
        return np.asarray(axes * lengths[..., None, :] / spread[..., None])

    @classmethod
    def of(cls, covariance: Floats, hessian: Floats, slopes: Floats, divisor: int) -> Satterthwaite:
        slopes = np.einsum("...ab,...aij->b...ij", cls.directions(hessian), slopes)
        return cls(covariance, slopes, divisor)

    def df(self, rows: Floats) -> Floats:
        variances, slopes = (
            np.einsum("...ij,ij->...i", linalg.product(rows, x), rows)
            for x in (self.covariance, self.slopes)
        )
        relative = slopes / np.where(variances > 0, variances, 1)
        inverse = np.square(relative).sum(axis=0) + 1 / self.divisor
        return np.divide(1, inverse, out=np.full_like(inverse, np.inf), where=inverse > 1e-9)

    def f_test(self, rows: Floats, coordinates: Floats) -> tuple[float, float]:
        """F for several functions at once, and its denominator's df (Fai and Cornelius 1996)."""
        variances, axes = linalg.eigh(linalg.product(rows, self.covariance, rows.T))
        independent = linalg.product(axes.T, rows)
        f, each = np.mean((independent @ coordinates) ** 2 / variances), self.df(independent)
        if each.min() <= 2:
            return float(f), float(each.min())
        expected = np.mean(each / (each - 2))
        return float(f), float(2 * expected / (expected - 1))
