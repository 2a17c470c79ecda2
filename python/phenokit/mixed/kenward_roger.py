"""Inference beside a covariance among a factor's levels, which has many estimated parameters.

Satterthwaite's F rejected 12% of true interactions of 30 lines with six environments, and limits
for untested cells covered 87%. Kenward and Roger (1997) allow for the estimates' errors.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.mixed.problem import Problem
from phenokit.model import Satterthwaite
from phenokit.runtime import with_progress

LEAST_LEVELS = 3
STEP = 1e-4


def needs_correction(problem: Problem) -> bool:
    designs = (design for g in problem.structure for design in g.designs)
    is_wide = any(x.factors and len(x.columns) >= LEAST_LEVELS for x in designs)
    return is_wide and not problem.specification.like_r


def added_errors(problem: Problem, theta: Floats, hessian: Floats) -> tuple[Floats, Floats]:
    """Roots of what estimating `theta` adds to the errors of the coordinates and of the effects.

    That is their variance along with `theta`, and as much again, which the plug-in errors lack.
    """
    steps = np.sqrt(2) * Satterthwaite.directions(hessian).T
    steps, limit = steps[steps.any(axis=1)], 1 + np.abs(theta).max()
    # Cap the steps: where the likelihood is nearly flat, a linear approximation fails.
    steps *= np.minimum(1, limit / np.abs(steps).max(axis=1, keepdims=True))
    changes = np.pad(np.sqrt(2) * _changes(problem, theta, steps), ((1, 0), (0, 0)))
    fixed, random = np.split(changes.T, [problem.solution.rank])
    return fixed, random


def _changes(problem: Problem, theta: Floats, steps: Floats) -> Floats:
    """The derivatives of the coordinates and the effects along some steps, one a row."""
    arrays = problem.solution.basis, problem.solution.residuals
    if (slopes := problem.core.estimate_slopes(*arrays, problem.reml, theta.tolist())) is not None:
        return linalg.product(steps, slopes)
    places = with_progress([theta, *(theta + STEP * steps)])
    fits = (problem.estimate(start=place, method="fixed") for place in places)
    values = np.array([np.append(fit.fixed, fit.random) for fit in fits])
    return np.asarray((values[1:] - values[0]) / STEP)


@dataclass(frozen=True, eq=False)
class KenwardRoger(Satterthwaite):
    added: Floats
    """A root of what the covariance lacks."""

    def f_test(self, rows: Floats, coordinates: Floats) -> tuple[float, float]:
        """Scaled, so that its first two moments are those of F."""
        lower = linalg.cholesky(linalg.product(rows, self.covariance, rows.T))
        whitened, q = linalg.solve(lower, rows), len(rows)
        values, added = whitened @ coordinates, linalg.product(whitened, self.added)
        f = float(values @ linalg.solve(np.eye(q) + added @ added.T, values)) / q
        slopes = whitened @ self.slopes @ whitened.T
        a1 = 2 * (np.square(np.einsum("kii->k", slopes)).sum() + q * q / self.divisor)
        a2 = 2 * (np.square(slopes).sum() + q / self.divisor)
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) * b / (3 * q + 2 * (1 - g))
        if q == 1 or max(a2 / q, c2, c3) >= 1:
            # With so few levels, the moments that Kenward and Roger match do not exist.
            return f, float(min(self.df(whitened).min(), 4 if q > 1 else np.inf))
        mean = 1 / (1 - a2 / q)
        excess = (1 + c1) / ((1 - c2) ** 2 * (1 - c3) * mean**2) - 1
        df = 4 + (q + 2) / max(excess, 1e-12)
        return f * df / (mean * (df - 2)), float(df)
