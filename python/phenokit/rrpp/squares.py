"""The sums of squares of a fit's terms, observed and permuted, with or without a matrix."""

from dataclasses import replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.resample import resampled
from phenokit.rrpp.absorbed import Absorbed, Comparison
from phenokit.rrpp.hypotheses import Hypothesis, TermTest, hypotheses
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.rrpp.studentised import squares_in_products


def permuted_squares(
    solution: Solution, tests: list[Hypothesis], schedule: _core.Schedule
) -> Floats:
    """For each draw and test, the term's sum of squares and the residual one."""
    real, *imaginary = (resampled(_core.anova, x, tests, schedule) for x in solution.parts())
    squares = real - imaginary[0] if imaginary else real
    if solution.products is not None:
        subspaces = [*(test.term for test in tests), np.eye(solution.rank)]
        along = squares_in_products(solution, subspaces, schedule)
        squares[..., 0] += along[:, :-1]
        squares[..., 1] += solution.products.trace() - along[:, -1:]
    return squares


class SolvedSquares:
    """From a solution in all of the design's columns."""

    def __init__(self, problem: Problem, tests: list[TermTest], type: int, raw: bool) -> None:
        self._solution = problem.solution
        self.hypotheses = hypotheses(problem, tests, type, raw=raw)
        self.df = [test.df for test in self.hypotheses]

    def observed(self, test: int) -> float:
        return self._solution.squares(
            _core.matmul(self.hypotheses[test].term, self._solution.effects)
        )

    def permuted(self, chosen: list[int], schedule: _core.Schedule) -> Floats:
        return permuted_squares(self._solution, [self.hypotheses[i] for i in chosen], schedule)


class AbsorbedSquares:
    """The same, beside an absorbed factor."""

    def __init__(self, fit: Absorbed, tests: list[TermTest], type: int, raw: bool) -> None:
        self._deviations, self._rss, self.raw = fit.deviations(), fit.rss, raw
        coded = replace(fit, design=fit.design.with_sum_coding()) if type == 3 else fit
        self.comparisons = [coded.comparison([test.term], test.reduced, raw) for test in tests]
        self.df = [test.df for test in self.comparisons]

    def observed(self, test: int) -> float:
        return self.comparisons[test].observed(self._deviations)

    def permuted(self, chosen: list[int], schedule: _core.Schedule) -> Floats:
        tests = [self.comparisons[i] for i in chosen]
        return resampled(_each_permuted, tests, self._deviations, self._rss, schedule)

    def is_large(self, test: int) -> bool:
        """Whether enough rows inform a test for `flipped` to serve it."""
        return self.comparisons[test].is_large

    def flipped(self, test: int, schedule: _core.Schedule) -> Floats:
        return resampled(Comparison.flipped, self.comparisons[test], self._deviations, schedule)


def _each_permuted(
    tests: list[Comparison], deviations: Floats, rss: float, schedule: _core.Schedule
) -> Floats:
    return np.stack([test.permuted(deviations, rss, schedule) for test in tests], axis=1)


Squares = SolvedSquares | AbsorbedSquares


def squares_of(problem: Problem, tests: list[TermTest], type: int, *, raw: bool = False) -> Squares:
    if problem.absorbed is None or not problem.absorbed.serves(type):
        return SolvedSquares(problem, tests, type, raw)
    return AbsorbedSquares(problem.absorbed, tests, type, raw)
