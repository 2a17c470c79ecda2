"""The rows' variances, and what to do where high leverage hides them.

Slopes rest on the rows of extreme size, and small groups with slopes of their own nearly fit those
rows. Their residuals then say so little that a test is liberal if they are the noisy ones, and weak
if they are not. So such a test takes its variances from a smaller model: its own null model, or
the one without the terms that it is not adjusted for.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.formula import Design
from phenokit.rrpp.absorbed import Absorbed, columns_of
from phenokit.rrpp.hypotheses import Hypothesis, TermTest
from phenokit.rrpp.solution import Solution

# These limits were chosen by simulation.
VARIANCE_FLOOR = 1.0
"""The unbiased variance of a row of high leverage is so noisy that a low one would mislead."""
HIGH_LEVERAGE = 0.5
"""Above this, a residual is mostly other rows' errors, and hides a large one of its own."""
HIGH_SHARE = 0.1
"""A test is crowded if such rows have more than this share of its weight,"""
LOST_SHARE = 0.2
"""and its own or later terms take more than this share of the residuals that inform it."""
LEAST_POOLED = 0.05
"""Later terms that take more than this share count as error,"""
MOST_POOLED = 2.0
"""while their sum of squares is under this multiple of its expectation."""


def row_variances(solution: Solution, effect: Floats | None = None) -> Floats:
    """Each row's variance, in the model that lacks the orthonormal rows of coordinates `effect`."""
    vectors, residuals = solution.basis, solution.residuals
    if effect is not None:
        lacking = _core.matmul(effect, vectors)
        residuals = residuals + _core.matmul(lacking.T, _core.matmul(effect, solution.effects))
        vectors = np.vstack([vectors, lacking])
    signs = np.where(np.arange(len(vectors)) < solution.rank, 1.0, -1.0)
    squares = solution.row_squares(residuals)
    return _core.row_variances(vectors, signs, None, squares, VARIANCE_FLOOR)


def _leverage(solution: Solution, rows: Floats) -> Floats:
    """That of the model with these rows of coordinates for its orthonormal basis."""
    basis = _core.matmul(rows, solution.basis)
    return np.einsum("ki,ki->i", basis, basis)


def has_high_leverage(solution: Solution | Absorbed) -> bool:
    """Whether any row has. One that is fitted exactly, as a group of one, has a pooled variance."""
    # A balanced design can lie exactly on a limit.
    leverage = solution.leverage.round(6)
    return bool(np.any((leverage > HIGH_LEVERAGE) & (leverage < 1)))


def _is_crowded(complete: Floats, weights: Floats, taken: Floats) -> bool:
    """Whether a test with these weights lacks the residuals that some terms have `taken`."""
    lost = np.sum(weights * (taken - LOST_SHARE * (1 - complete + taken)))
    high = np.sum(weights * ((complete.round(6) > HIGH_LEVERAGE) - HIGH_SHARE))
    return bool(min(lost, high).round(6) > 0)


def crowded_by_itself(solution: Solution, effect: Floats) -> bool:
    """Whether the tested effect leaves too little of the residuals that inform it."""
    complete, weights = solution.leverage, _leverage(solution, effect)
    return _is_crowded(complete, np.where(complete.round(6) < 1, weights, 0), weights)


def _take_much(complete: Floats, weights: Floats, taken: Floats) -> bool:
    """Whether later terms have `taken` enough of a test's residuals to be worth pooling."""
    return bool(np.sum(weights * (taken - LEAST_POOLED * (1 - complete + taken))).round(6) > 0)


def before_levels(fit: Absorbed, design: Design, test: TermTest) -> Solution | None:
    """The model up to a term that precedes an absorbed factor, if that has small levels."""
    terms = [*test.reduced, test.term]
    if fit.term in terms or not has_high_leverage(fit):
        return None
    smaller = Solution.of(columns_of(design, terms, intercept=True), fit.response, fit.whitening)
    positions = np.concatenate(test.positions(design))
    return smaller.among_columns(positions, design.span(design.terms[-1]).stop)


def pools_levels(fit: Absorbed, smaller: Solution, test: Hypothesis) -> bool:
    """As in `beside_later_terms`, whether those count as error if the absorbed factor is one.

    `smaller` is the model without them, in which the `test` lies.
    """
    complete, inner = fit.leverage, fit.inner
    taken = complete - smaller.leverage
    if fit.rss <= 0 or not _take_much(complete, _leverage(smaller, test.term), taken):
        return False
    projection = inner.basis, np.ones(inner.rank), fit.means.codes
    squares = inner.row_squares(inner.residuals)
    variances = _core.row_variances(*projection, squares, VARIANCE_FLOOR, **fit.means.weighting)
    return bool(smaller.rss - fit.rss < MOST_POOLED * np.sum(taken * variances))


def without_later_terms(solution: Solution, test: Hypothesis) -> tuple[Solution, Hypothesis]:
    """The solution of a test's own model, and the test in that."""
    effects = _core.matmul(test.full, solution.effects)
    later = solution.effects - _core.matmul(test.full.T, effects)
    smaller = replace(
        solution,
        basis=_core.matmul(test.full, solution.basis),
        columns=_core.matmul(solution.columns, test.full.T),
        effects=effects,
        residuals=solution.residuals + _core.matmul(solution.basis.T, later),
    )
    return smaller, replace(test, full=np.eye(smaller.rank))


def beside_later_terms(
    solution: Solution, test: Hypothesis
) -> tuple[Solution, Hypothesis, Floats | None] | None:
    """The solution, hypothesis and any variances for a test, if later terms call for others."""
    complete, weights = solution.leverage, _leverage(solution, test.term)
    taken = complete - _leverage(solution, test.full)
    if not _take_much(complete, weights, taken):
        return None
    smaller, own = without_later_terms(solution, test)
    later = solution.effects - _core.matmul(test.full.T, smaller.effects)
    expected = np.sum(taken * row_variances(solution)) if solution.rss > 0 else 0
    if solution.squares(later) < MOST_POOLED * expected:
        return smaller, own, None
    crowded = _is_crowded(complete, weights, taken)
    return (solution, test, row_variances(smaller)) if crowded else None
