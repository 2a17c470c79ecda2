"""A MANOVA of all the variables, whose error covariance is shrunk so that it can be inverted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, dimensions
from phenokit.errors import InputError
from phenokit.resample import resampled
from phenokit.rrpp.hypotheses import Hypothesis
from phenokit.rrpp.later_terms import allowing_for_later_terms
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.rrpp.strata import Stratum
from phenokit.rrpp.studentised import anchored, randomised
from phenokit.structure import TipCovariance

# In the order of the core's columns. Each is a root's part of a statistic, and its inverse.
PARTS: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "pillai": (lambda root: root / (1 + root), lambda x: x / (1 - np.minimum(x, 1 - 1e-13))),
    "wilks": (np.log1p, np.expm1),
    "roy": (np.asarray, np.asarray),
    "hotelling-lawley": (np.asarray, np.asarray),
}
FITTED_EXACTLY = 1e-6


@dataclass(frozen=True, eq=False)
class Penalty:
    """How the error covariance is shrunk, towards a multiple of the identity."""

    kept: Any
    """The response's columns that are used, or the axes of its real dimensions."""
    variables: int
    standardised: bool
    """Whether each variable is first divided by its SD, so that only correlations shrink."""
    shrinkage: float | None = None
    """γ, if a fit has already chosen it."""

    @classmethod
    def of(cls, problem: Problem, classical: bool) -> Penalty:
        """Traits are standardised unless the test is `classical`, or the fit has a penalty."""
        if problem.fit.df_residual < 2:
            raise InputError(
                "a penalty needs at least 2 residual degrees of freedom; remove a term"
            )
        shrinkage, covariance = None, problem.whitening
        if type(covariance) is TipCovariance and covariance.process.penalised:
            shrinkage = covariance.process.shrinkage
        return cls(*real_variables(problem, classical or shrinkage is not None), shrinkage)

    def select(self, rows: Floats) -> Floats:
        """Rows of the response, in the variables that are used."""
        kept = self.kept
        return np.ascontiguousarray(rows[:, kept]) if kept.ndim == 1 else _core.matmul(rows, kept)

    def reduced(self, solution: Solution) -> Solution:
        effects, residuals = self.select(solution.effects), self.select(solution.residuals)
        return replace(solution, effects=effects, residuals=residuals)

    def scales(self, residuals: Floats) -> Floats | float:
        return np.linalg.norm(residuals, axis=0).clip(1e-300) if self.standardised else 1.0

    def ridge(
        self, scores: Floats, leverage: Floats, gamma: float | None = None
    ) -> tuple[float, float]:
        """γ, by leave-one-out unless given, and the κ that makes the error (1 − γ)(E + κI)."""
        gamma = gamma or _core.best_shrinkage(scores, leverage, self.variables)
        return gamma, gamma / (1 - gamma) * float(np.sum(scores**2)) / self.variables


def real_variables(problem: Problem, one_unit: bool) -> tuple[Any, int, bool]:
    """What selects or rotates the variables so that none is a sum of others, how many those count
    as, and whether they are traits that should be standardised."""
    response, values = problem.frame.response, problem.response()
    deviations = _core.center(values)[1]
    given = values.reshape(-1, *response.shape)
    real = dimensions(given, deviations, response.labels, one_unit=one_unit)
    varying = np.flatnonzero(np.abs(deviations).max(axis=0) > 1e-10 * np.abs(values).max(axis=0))
    count = len(real) if len(real) < problem.n - 1 else len(varying)
    if (real.scales == 1).all():
        return real.axes, count, False
    if count < len(varying):
        varying = np.array(_core.pivot_columns(np.ascontiguousarray(real.axes.T))[:count])
    return varying, count, True


def _observed_roots(solution: Solution, test: Hypothesis, penalty: Penalty) -> Floats:
    """The roots of the term's cross-products, relative to the shrunk ones of the residuals."""
    scales = penalty.scales(solution.residuals)
    scores, axes, squares = _core.principal_axes(solution.residuals / scales)
    gamma, ridge = penalty.ridge(scores, solution.leverage, penalty.shrinkage)
    effects = _core.matmul(test.term, solution.effects) / scales
    inside = _core.matmul(effects, axes)
    outside = effects - _core.matmul(inside, axes.T)
    white = np.hstack([inside / np.sqrt(squares + ridge), outside / np.sqrt(ridge)])
    return _core.symmetric_eigen(_core.matmul(white, white.T))[0].clip(0) / (1 - gamma)


def _null_draws(
    solution: Solution,
    test: Hypothesis,
    penalty: Penalty,
    held: Floats,
    permuted: bool,
    schedule: _core.Schedule,
) -> Floats:
    """All four statistics in each draw, with a ridge that the null model's residuals choose.

    With more variables than rows, those residuals lack the null model's directions altogether, and
    a draw that moved such a gap into the term would be far too tame. So the rows' precision is
    rearranged instead, with the gap filled by what it is expected to hold. `held` is any leverage
    of blocks that were taken out of the rows.
    """
    n, term = len(solution.residuals), _core.matmul(test.term, solution.basis)
    others = _core.span(np.vstack([test.term, np.eye(solution.rank)]))[0][test.df :]
    null = _core.matmul(others, solution.basis).T
    rows = solution.residuals + _core.matmul(term.T, _core.matmul(test.term, solution.effects))
    scores, _, squares = _core.principal_axes(rows / penalty.scales(rows))
    leverage = np.minimum(np.sum(null**2, axis=1) + held, 1)
    white = scores / np.sqrt(squares + penalty.ridge(scores, leverage)[1])

    free = leverage < 1 - FITTED_EXACTLY
    diagonal = np.empty(n)
    diagonal[free] = 1 - np.sum(white[free] ** 2, axis=1) / (1 - leverage[free])
    diagonal[~free] = np.median(diagonal[free])
    diagonal = diagonal.clip(1e-12)
    filling = weighted = null * diagonal[:, None]
    if len(others):
        lower = linalg.cholesky(_core.matmul(null.T, weighted))
        filling = _core.solve_lower(lower, weighted.T).T
        # The term, made orthogonal to the null model under these weights, does not see the filling.
        term = term - _core.matmul(_core.matmul(term, filling), _core.solve_lower(lower, null.T))
    # A draw spreads over all rows the noise that the data have in the residual ones alone.
    # Permutations, unlike flips, leave the mean where it is.
    spread = n - max(held.sum(), min(len(others), permuted))
    stretch = spread / (n - leverage.sum())
    factors = np.hstack([white, null, filling])
    arguments = (term, factors, len(others), diagonal, stretch, solution.groupings, schedule)
    return resampled(_core.penalised_manova, *arguments)


def penalised_draws(
    penalty: Penalty,
    stratum: Stratum,
    model: tuple[Indices, Indices],
    statistic: str,
    classical: bool,
) -> tuple[Floats, str]:
    """As `multivariate_draws`, for a penalised statistic."""
    part, root_of = PARTS[statistic]
    test, draws = stratum.hypothesis(*model), stratum.permutations
    count = 1 if statistic == "roy" else min(test.df, penalty.variables)
    observed = np.sum(part(_observed_roots(stratum.solution, test, penalty)[:count]))
    inner = stratum if classical else stratum.within_blocks()
    if not draws.n or not (test := inner.hypothesis(*model)).df:
        return np.append(observed, np.full(draws.n, np.nan)), ""
    if not classical:
        scales = penalty.scales(inner.solution.residuals)
        inner, test, _ = allowing_for_later_terms(inner, test, scales)
    blocks, held = inner.permutations.blocks, np.zeros(len(inner.rows))
    if blocks is not None and not (classical or inner.holds_blocks):
        held = 1 / blocks.counts[blocks.codes]

    def typical_root(
        solution: Solution, tests: list[Hypothesis], _: Floats, schedule: _core.Schedule
    ) -> Floats:
        # A solution that has grown has the blocks in its own basis.
        own = held * (solution.rank == inner.solution.rank)
        values = _null_draws(solution, tests[0], penalty, own, schedule is inner.schedule, schedule)
        return np.asarray(root_of(values[:, [list(PARTS).index(statistic)]] / count))

    if classical:
        roots, methods = typical_root(inner.solution, [test], held, inner.schedule), [""]
    else:
        roots, methods = randomised(inner, [test], typical_root)
    return count * part(anchored(roots, root_of(np.array([observed / count])))[:, 0]), methods[0]
