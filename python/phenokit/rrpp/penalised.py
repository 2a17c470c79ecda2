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
from phenokit.rrpp.absorbed import Absorbed, Comparison
from phenokit.rrpp.explained import explained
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
    absorbed: Floats | None = None
    """The leverage of the levels that the fit has absorbed."""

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
        absorbed = None if problem.absorbed is None else problem.absorbed.means.leverage
        return cls(
            *real_variables(problem, classical or shrinkage is not None), shrinkage, absorbed
        )

    def held(self, solution: Solution) -> Floats:
        """The leverage that a solution has no vectors for."""
        if solution.absorbed and self.absorbed is not None:
            return self.absorbed
        return np.zeros(len(solution.residuals))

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


def _observed_roots(
    effects: Floats, residuals: Floats, leverage: Floats, penalty: Penalty
) -> Floats:
    """The roots of the effects' cross-products, relative to the shrunk ones of the residuals."""
    scales = penalty.scales(residuals)
    scores, axes, squares = _core.principal_axes(residuals / scales)
    gamma, ridge = penalty.ridge(scores, leverage, penalty.shrinkage)
    effects = effects / scales
    inside = _core.matmul(effects, axes)
    outside = effects - _core.matmul(inside, axes.T)
    white = np.hstack([inside / np.sqrt(squares + ridge), outside / np.sqrt(ridge)])
    white = white if len(white) <= white.shape[1] else white.T
    return _core.symmetric_eigen(_core.matmul(white, white.T))[0].clip(0) / (1 - gamma)


def _shrunk(rows: Floats, leverage: Floats, penalty: Penalty) -> Floats:
    """A null model's residuals, whitened by their own shrunk covariance."""
    scores, _, squares = _core.principal_axes(rows / penalty.scales(rows))
    return np.asarray(scores / np.sqrt(squares + penalty.ridge(scores, leverage)[1]))


def _anchored(typical: Floats, observed: Floats, statistic: str, count: int) -> Floats:
    """The statistic, from each draw's typical root and the `count` largest observed ones."""
    part, root_of = PARTS[statistic]
    typical = anchored(typical, root_of(np.array([np.sum(part(observed[:count])) / count])))
    return count * part(typical[:, 0])


def beside_levels(
    penalty: Penalty,
    fit: Absorbed,
    test: Comparison,
    statistic: str,
    draws: Callable[[Floats], Floats],
) -> Floats:
    """The statistic of a test in an absorbed fit, given its `draws` from whitened residuals."""
    count = 1 if statistic == "roy" else min(test.df, penalty.variables)
    residuals = penalty.select(fit.residuals)
    effects = test.parts.fitted(test.effect, penalty.select(fit.deviations()))
    leverage = np.clip(fit.leverage - test.row_weights, 0, 1)
    values = draws(np.ascontiguousarray(_shrunk(residuals + effects, leverage, penalty)))
    observed = _observed_roots(effects, residuals, fit.leverage, penalty)
    return _anchored(PARTS[statistic][1](values[:, None] / count), observed, statistic, count)


def _null_draws(
    solution: Solution,
    test: Hypothesis,
    penalty: Penalty,
    held: Floats,
    permuted: bool,
    schedule: _core.Schedule,
) -> tuple[Floats, Floats, Floats]:
    """All four statistics in each draw, with a ridge that the null model's residuals choose; and
    each row's weight in the term, and its precision.

    With more variables than rows, those residuals lack the null model's directions altogether, and
    a draw that moved such a gap into the term would be far too tame. So the rows' precision is
    rearranged instead, with the gap filled by what it is expected to hold. `held` is any leverage
    of blocks that were taken out of the rows.
    """
    n, term = len(solution.residuals), _core.matmul(test.term, solution.basis)
    others = _core.span(np.vstack([test.term, np.eye(solution.rank)]))[0][test.df :]
    null = _core.matmul(others, solution.basis).T
    rows = solution.residuals + _core.matmul(term.T, _core.matmul(test.term, solution.effects))
    leverage = np.minimum(np.sum(null**2, axis=1) + held, 1)
    white = _shrunk(rows, leverage, penalty)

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
    return resampled(_core.penalised_manova, *arguments), np.mean(term**2, axis=0), diagonal


def _expected_roots(
    solution: Solution, weights: Floats, precisions: Floats, schedule: _core.Schedule
) -> Floats:
    """In each permutation, the root that the rows which land in the term would give by chance."""
    # A group of one has no dispersion of its own.
    own = np.where(solution.leverage > 1 - FITTED_EXACTLY, 0, weights)
    moved = np.sqrt(explained(precisions[:, None], [own[None]], schedule)[0])
    return np.asarray(1 / (moved + np.sum(weights - own) * precisions.mean()) - 1).clip(1e-12)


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
    whole = stratum.solution
    effects, leverage = _core.matmul(test.term, whole.effects), whole.leverage + penalty.held(whole)
    observed = _observed_roots(effects, whole.residuals, leverage, penalty)
    inner = stratum if classical else stratum.within_blocks()
    if not draws.n or not (test := inner.hypothesis(*model)).df:
        return np.append(np.sum(part(observed[:count])), np.full(draws.n, np.nan)), ""
    if not classical:
        scales = penalty.scales(inner.solution.residuals)
        inner, test, _ = allowing_for_later_terms(inner, test, scales)
    blocks, held = inner.permutations.blocks, penalty.held(inner.solution)
    if blocks is not None and not (classical or inner.holds_blocks):
        held = 1 / blocks.counts[blocks.codes]

    def typical_root(
        solution: Solution, tests: list[Hypothesis], _: Floats, schedule: _core.Schedule
    ) -> Floats:
        # A solution that has grown has the blocks in its own basis.
        own = held * (solution.rank == inner.solution.rank)
        permuted = schedule is inner.schedule
        values, weights, precisions = _null_draws(
            solution, tests[0], penalty, own, permuted, schedule
        )
        roots = root_of(values[:, [list(PARTS).index(statistic)]] / count)
        if permuted and not classical:
            expected = _expected_roots(solution, weights, precisions, schedule)
            roots = roots * expected[0] / expected[:, None]
        return np.asarray(roots)

    if classical:
        roots, methods = typical_root(inner.solution, [test], held, inner.schedule), [""]
    else:
        roots, methods = randomised(inner, [test], typical_root)
    return _anchored(roots, observed, statistic, count), methods[0]
