"""The draws behind an analysis of variance, by the classical test or by the default one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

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
)
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.rrpp.squares import AbsorbedSquares, SolvedSquares, Squares, permuted_squares
from phenokit.rrpp.strata import Stratum, among_rows, stratum_of
from phenokit.rrpp.studentised import FLIPPED, randomised, term_squares
from phenokit.runtime import with_progress


def _with_f(squares: Floats, df: list[int], df_residual: int) -> tuple[Floats, Floats]:
    ss, rss = np.moveaxis(squares, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return ss, (ss / df) / (rss / df_residual)


def permuted_f(
    solution: Solution, hypotheses: list[Hypothesis], schedule: _core.Schedule
) -> tuple[Floats, Floats]:
    """The sum of squares and the F of each hypothesis (column) in each draw (row)."""
    squares = permuted_squares(solution, hypotheses, schedule)
    return _with_f(squares, [test.df for test in hypotheses], solution.df_residual)


@dataclass(frozen=True, eq=False)
class Draws:
    """The sum of squares and F of some tests (columns) in each draw. An untested one has NaN."""

    ss: Floats
    f: Floats
    methods: list[str]

    @classmethod
    def untested(cls, permutations: Permutations, count: int) -> Draws:
        ss, f = np.full((2, permutations.n + 1, count), np.nan)
        return cls(ss, f, [""] * count)

    def put(self, chosen: Sequence[int], other: Draws) -> None:
        self.ss[:, chosen], self.f[:, chosen] = other.ss, other.f
        for i, method in zip(chosen, other.methods, strict=True):
            self.methods[i] = method


def studentised_draws(stratum: Stratum, tests: list[Hypothesis]) -> Draws:
    """The default test of hypotheses within a stratum's blocks. F is relative to the observed."""
    draws = Draws.untested(stratum.permutations, len(tests))

    def run(own: Stratum, chosen: dict[int, Hypothesis], variances: Floats | None = None) -> None:
        ss, methods = randomised(own, [*chosen.values()], term_squares, variances=variances)
        draws.put([*chosen], Draws(ss, _relative(ss), methods))

    solution, usual = stratum.solution, {i: test for i, test in enumerate(tests) if test.df}
    # Blocks that are columns of the model must stay in it.
    if not stratum.holds_blocks and has_high_leverage(solution):
        for i in list(usual):
            if found := beside_later_terms(solution, usual[i]):
                own, test, variances = found
                run(replace(stratum, solution=own), {i: test}, variances)
                del usual[i]
    if usual:
        run(stratum, usual)
    return draws


def _relative(ss: Floats) -> Floats:
    return ss / np.where(ss[0] == 0, 1, np.abs(ss[0]))


def tested_between(stratum: Stratum, models: list[tuple[Any, Any]], classical: bool) -> Draws:
    """The tests of some columns of the design after others, given as such pairs."""
    stratum = stratum if classical else stratum.within_blocks()
    tests = [stratum.hypothesis(*positions) for positions in models]
    if not classical:
        return studentised_draws(stratum, tests)
    return Draws(*permuted_f(stratum.solution, tests, stratum.schedule), [""] * len(tests))


def _with_levels_as_error(
    problem: Problem, design: Design, test: TermTest, permutations: Permutations
) -> Draws | None:
    """The default test of a term before an absorbed factor, if small levels hide the rows' noise
    and have little effect of their own."""
    if (fit := problem.absorbed) is None or (smaller := before_levels(fit, design, test)) is None:
        return None
    stratum = Stratum.of_rows(problem, smaller, permutations, None)
    if not pools_levels(fit, smaller, hypothesis := stratum.hypothesis(*test.positions(design))):
        return None
    ss, methods = randomised(stratum, [hypothesis], term_squares)
    return Draws(ss, _relative(ss), methods)


def _among_rows(
    problem: Problem,
    design: Design,
    tests: dict[int, TermTest],
    squares: Squares,
    permutations: Permutations,
) -> Draws:
    """The default test of terms that are drawn alike, each under its number in `squares`."""
    first = next(iter(tests.values()))
    blocks = problem.blocks(permutations, problem.subject_factor if first.within_subjects else None)
    models = [test.positions(design) for test in tests.values()]
    if blocks is None and isinstance(squares, SolvedSquares):
        stratum = among_rows(problem, permutations, False)
        return studentised_draws(stratum, [squares.hypotheses[i] for i in tests])
    if problem.absorbed is not None and isinstance(squares, AbsorbedSquares):
        levels = problem.absorbed.factor
        if blocks is None and problem.absorbed.is_within(first.reduced):
            blocks = levels
        if blocks is not None and blocks.determines(levels):
            inner, within = problem.absorbed.inner_in(design), replace(permutations, blocks=blocks)
            return tested_between(Stratum.of_rows(problem, inner, within, None), models, False)
        if blocks is None and all(map(squares.is_large, tests)):
            draws = Draws.untested(permutations, len(tests))
            for place, (i, test) in enumerate(tests.items()):
                own = _with_levels_as_error(problem, design, test, permutations)
                if own is None:
                    flips = permutations.schedule(problem.n, problem.ids, flips="rows")
                    ss = squares.flipped(i, flips)[:, None]
                    own = Draws(ss, _relative(ss), [FLIPPED])
                draws.put([place], own)
            return draws
    whole = stratum_of(problem, first, permutations, design)
    assert whole is not None
    return tested_between(whole, models, False)


def _stay_within(problem: Problem, squares: Squares) -> bool:
    """Whether absorbed subjects have residual means of zero, in every draw within them."""
    plain = problem.for_test(classical=True).absorbs_subjects
    return plain and isinstance(squares, AbsorbedSquares) and not squares.raw


def term_draws(
    problem: Problem,
    design: Design,
    tests: list[TermTest],
    squares: Squares,
    permutations: Permutations,
    classical: bool,
) -> Draws:
    """Every term's draws. Those that are drawn alike share one run."""
    absorbed = None if classical else problem.absorbed
    runs: dict[object, dict[int, TermTest]] = {}
    for i, test in enumerate(tests):
        if squares.df[i]:
            alike = (
                test.within_subjects,
                absorbed is not None and absorbed.is_within(test.reduced),
            )
            runs.setdefault(i if test.among_units else alike, {})[i] = test
    draws = Draws.untested(permutations, len(tests))
    for run in with_progress([*runs.values()]):
        chosen, test = list(run), next(iter(run.values()))
        if test.among_units:
            if units := stratum_of(problem, test, permutations, design):
                draws.put(chosen, tested_between(units, [test.positions(design)], classical))
        elif classical and test.within_subjects and _stay_within(problem, squares):
            inner = among_rows(problem, permutations, True, design)
            models = [test.positions(design) for test in run.values()]
            draws.put(chosen, tested_between(inner, models, True))
        elif classical:
            within = problem.subject_factor if test.within_subjects else None
            values = squares.permuted(chosen, problem.schedule(permutations, within=within))
            ss, f = _with_f(values, [squares.df[i] for i in chosen], problem.fit.df_residual)
            draws.put(chosen, Draws(ss, f, [""] * len(chosen)))
        else:
            draws.put(chosen, _among_rows(problem, design, run, squares, permutations))
    return draws
