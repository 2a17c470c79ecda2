"""Later terms as error in a MANOVA, by the rules of `leverage`, in variables that are whitened.

A row that later terms nearly fit gives its whole error to the tested effect, and little of it to
the residuals that whiten the variables. Flips of those residuals would then be too tame.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.formula import Design
from phenokit.resample import Permutations
from phenokit.rrpp.hypotheses import Hypothesis, TermTest
from phenokit.rrpp.leverage import (
    before_levels,
    beside_later_terms,
    has_high_leverage,
    pools_levels,
    without_later_terms,
)
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.rrpp.strata import Stratum

STRONG = 1.5
"""A root of the later terms is an effect if it is this many times the largest that chance gives,"""
SPREAD = 8
"""and rests on this many effective rows. On fewer it may be their noise."""


def _metric(smaller: Solution, test: Hypothesis, most: int) -> Floats:
    """What makes the residuals of a test's reduced model orthonormal. Of more than `most`
    variables, it takes half so many components."""
    rows = np.vstack([smaller.residuals, _core.matmul(test.term, smaller.effects)])
    rows = rows / (scales := np.linalg.norm(rows, axis=0).clip(1e-300))
    _, axes, squares = _core.principal_axes(rows)
    count = len(squares) if len(squares) <= most else max(most // 2, 1)
    return np.asarray(axes[:, :count] / np.sqrt(squares[:count]) / scales[:, None])


def _without_strong_roots(
    smaller: Solution, residuals: Floats, df_residual: int, metric: Floats
) -> Solution:
    """With the later terms' strong effects in single directions cut to the size of noise.

    They hardly show in a sum over many variables, but would hide any effect that lies along them.
    `residuals` are the complete model's.
    """
    later = smaller.residuals - residuals
    scores, _, shares = _core.principal_axes(_core.matmul(later, metric))
    a, b = metric.shape[1] / smaller.df_residual, 1 - df_residual / smaller.df_residual
    # The largest share of a variable that chance gives the later terms (Wachter 1980).
    edge = (np.sqrt(a * (1 - b)) + np.sqrt(b * (1 - a))) ** 2
    strong = shares * (1 - edge) > STRONG * edge * (1 - shares)
    strong &= shares**2 >= SPREAD * np.sum(scores**4, axis=0)
    rows, shares = scores[:, strong] / np.sqrt(shares[strong]), shares[strong]
    kept = np.sqrt(b / (1 - b) * (1 - shares).clip(0) / shares)
    effects = _core.matmul(rows * (1 - kept), _core.matmul(rows.T, later))
    return replace(smaller, residuals=smaller.residuals - effects)


def allowing_for_later_terms(
    stratum: Stratum, test: Hypothesis, scales: Floats | float | None = None
) -> tuple[Stratum, Hypothesis, Floats | None]:
    """The stratum, hypothesis and any variances for a test, as in `beside_later_terms`.

    That judges the whitened variables, or else the variables over their `scales`.
    """
    solution = stratum.solution
    if stratum.holds_blocks or len(test.full) == solution.rank or not has_high_leverage(solution):
        return stratum, test, None
    smaller, own = without_later_terms(solution, test)
    metric = _metric(smaller, own, solution.df_residual)
    if scales is None:
        judged = solution.in_variables(metric)
    else:
        effects, residuals = solution.effects / scales, solution.residuals / scales
        judged = replace(solution, effects=effects, residuals=residuals)
    if (found := beside_later_terms(judged, test)) is None:
        return stratum, test, None
    if (variances := found[2]) is not None:
        return stratum, test, variances
    smaller = _without_strong_roots(smaller, solution.residuals, solution.df_residual, metric)
    return replace(stratum, solution=smaller), own, None


def with_levels_as_error(
    problem: Problem, design: Design, test: TermTest, projection: Floats, permutations: Permutations
) -> Stratum | None:
    """The stratum of a term before an absorbed factor, if that counts as error."""
    if (fit := problem.absorbed) is None or (smaller := before_levels(fit, design, test)) is None:
        return None
    stratum = Stratum.of_rows(problem, smaller.in_variables(projection), permutations, None)
    smaller, own = stratum.solution, stratum.hypothesis(*test.positions(design))
    metric = _metric(smaller, own, fit.df_residual)
    scores = _core.matmul(_core.center(fit.response)[1], _core.matmul(projection, metric))
    if not own.df or not pools_levels(
        replace(fit, response=scores), smaller.in_variables(metric), own
    ):
        return None
    residuals = _core.matmul(fit.residuals, projection)
    smaller = _without_strong_roots(smaller, residuals, fit.df_residual, metric)
    return replace(stratum, solution=smaller)
