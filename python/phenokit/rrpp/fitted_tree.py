"""What the default test allows for when the covariance of species is itself a fitted model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, canonical_order
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.structure import TipCovariance
from phenokit.tree import clade_contrasts

# The error of λ needs a matrix of all pairs of species. With more of them, λ is taken as known.
MOST_SPECIES = 1000
# Draws take these many quantiles of λ in turn.
QUANTILES = 32


@dataclass(frozen=True, eq=False)
class FittedTree:
    """A transformed tree that whitens one row a species."""

    covariance: TipCovariance
    order: Indices

    @classmethod
    def of(cls, problem: Problem) -> FittedTree | None:
        covariance = problem.whitening
        if type(covariance) is not TipCovariance or covariance.process.is_brownian:
            return None
        return cls(covariance, canonical_order(problem.ids, problem.n))

    def in_contrasts(self, solution: Solution) -> Solution:
        """The solution with its rows rotated to their mean and the contrasts between clades.

        A wrong model of evolution makes whitened species covary, which no test of single rows can
        allow for. It makes their contrasts differ in variance, which flips of sign can.
        """

        def rotated(rows: Floats) -> Floats:
            rows, tips = rows[self.order], self.covariance.tips[self.order]
            mean = rows.mean(axis=0)
            contrasts = clade_contrasts(self.covariance.tree, tips, rows - mean)
            return np.vstack([mean * np.sqrt(len(rows)), contrasts])

        basis = np.ascontiguousarray(rotated(solution.basis.T).T)
        return replace(solution, basis=basis, residuals=rotated(solution.residuals))

    @cached_property
    def _share(self) -> float | None:
        """An estimated λ or, for an estimated error at the tips, the λ that it amounts to."""
        process, fitted = self.covariance.process, self.covariance
        if process.model == "lambda" and process.estimates_transform:
            return process.parameters[0]
        if not process.estimates_error:
            return None
        depths = _core.tree_depths((fitted.parents, fitted.lengths))[fitted.nodes]
        total = float(np.mean(depths * fitted.scales**2))
        return max(1 - process.error / process.rate / total, 1e-12)

    @cached_property
    def _slope(self) -> Floats:
        """G, where the covariance of the whitened rows is I + (λ − its estimate) G."""
        fitted = self.covariance
        share, process = self._share, fitted.process
        assert share is not None
        if process.model == "lambda":
            whole = replace(process, transform=None, estimates_error=False, error=0.0)
            lengths = replace(whole, known_errors=None).branches()[0]
        else:
            lengths = fitted.lengths / share
        shared = _core.TreeCovariance(
            (fitted.parents, lengths), fitted.nodes, fitted.scales
        ).matrix()
        np.fill_diagonal(shared, 0)
        return fitted.apply(np.ascontiguousarray(fitted.apply(shared).T))

    def inflation(
        self, solution: Solution, effects: list[Floats], variables: float, draws: int
    ) -> Floats:
        """For each draw and effect, a factor for its squares that stands for the error of λ.

        The variance of an effect among deep clades rests on λ, of which few species say little.
        Each draw takes a λ from the normal approximation to its restricted likelihood, and the
        effect's variance under that λ, relative to the residuals'. Factors below 1 are not used:
        near λ = 1 they would make the test liberal.

        `effects` are rows in the solution's coordinates, and `variables` their effective number.
        """
        factors = np.ones((draws + 1, len(effects)))
        n, df = len(self.order), solution.df_residual
        if self._share is None or n > MOST_SPECIES:
            return factors
        slope = self._slope
        across = _core.matmul(solution.basis, slope)
        within = _core.matmul(across, solution.basis.T)
        of_residuals = (np.trace(slope) - np.trace(within)) / df
        squares = np.sum(slope**2) - 2 * np.sum(across**2) + np.sum(within**2)
        information = variables * (squares - df * of_residuals**2) / 2
        steps = _plausible_steps(self._share, max(information, 1e-6) ** -0.5)
        own = [
            np.sum(_core.matmul(rows, within) * rows) / (np.sum(rows**2) or 1) for rows in effects
        ]
        ratios = (1 + np.outer(steps, own)) / (1 + steps * of_residuals)[:, None]
        factors[1:] = np.maximum(ratios, 1)[np.arange(draws) % QUANTILES]
        return factors


def _plausible_steps(estimate: float, error: float) -> Floats:
    """Quantiles of λ less its estimate, in an order of which any stretch covers the range."""
    normal = NormalDist(0, error)
    low, high = normal.cdf(-estimate), normal.cdf(1 - estimate)
    shares = (np.arange(QUANTILES) * 13 % QUANTILES + 0.5) / QUANTILES
    return np.array([normal.inv_cdf(low + share * (high - low)) for share in shares])
