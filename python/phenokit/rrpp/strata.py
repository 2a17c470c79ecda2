"""Tests of a term against an error term, by permuting that term's units whole.

Families within treatments, or subjects within groups, are what the design replicates. Each unit is
reduced to its mean, and those means are tested as a small model of their own.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Ids, Indices
from phenokit.errors import InputError
from phenokit.formula import Design, Term, contains, term_label
from phenokit.resample import Permutations
from phenokit.rrpp.absorbed import columns_of
from phenokit.rrpp.explained import varying_within, within
from phenokit.rrpp.fitted_tree import FittedTree
from phenokit.rrpp.hypotheses import Hypothesis, TermTest
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution, sum_of_squares
from phenokit.structure import IDENTITY, Individuals, Whitening, with_shared_part


def _units(problem: Problem, term: Term, error: Term) -> Factor:
    """The cells of `error`, once it is known that they can test `term`."""
    name, error_name = term_label(term), term_label(error)
    units = problem.design.grouping(error)
    numbers = [variable for variable in error if variable not in problem.design.factors]
    if units is None or numbers:
        remedy = "".join(
            f"; {x} is a number, so write C({x}) in the formula and the error term" for x in numbers
        )
        raise InputError(
            f"the error term {error_name} must consist of factors, whose cells are units{remedy}"
        )
    if term == error or problem.varies_within(term, units):
        raise InputError(
            f"{error_name} cannot be the error term of {name}: each of its cells must lie within "
            f"one level of {name}. Name a term that is nested in it"
        )
    return units


def _is_finer(problem: Problem, term: Term, units: Factor) -> bool:
    """Whether a term's factors tell all units apart, and perhaps divide them further."""
    cells = problem.design.grouping(term)
    return cells is not None and cells.determines(units)


@dataclass(frozen=True, eq=False)
class _UnitMeans:
    """The means have the sampling covariance diag(own) + shared sharedᵀ, summed over variables."""

    values: Floats
    own: Floats
    shared: Floats

    def whitening(self, problem: Problem, matrix: Floats) -> Whitening:
        """Units of unequal size differ in precision, unless the variance among them is large."""
        plain = problem.solve(matrix, self.values, IDENTITY)
        absorbed = sum_of_squares(_core.matmul(plain.basis, self.shared))
        expected = np.sum(self.own * (1 - plain.leverage)) + sum_of_squares(self.shared) - absorbed
        among = max(plain.rss - expected, 0.0) / plain.df_residual
        return with_shared_part(among + self.own, self.shared)


def _unit_means(problem: Problem, term: Term, units: Factor) -> _UnitMeans:
    """Each unit's mean, adjusted for what varies within units."""
    design, count, whitening = problem.design, len(units.levels), problem.whitening
    nuisance = [
        other
        for other in design.terms
        if problem.varies_within(other, units)
        and not contains(other, term)
        and not _is_finer(problem, other, units)
    ]
    x, y = columns_of(design, nuisance), problem.response()
    mean, variance = y.mean(axis=0), problem.fit.rss / problem.fit.df_residual
    x, y = x - x.mean(axis=0), y - mean
    if whitening.keeps_cells:
        weights = whitening.apply(np.ones((problem.n, 1))) ** 2
        typical = units.means(weights)
        x_means, y_means = (units.means(weights * values) / typical for values in (x, y))
        x, y = varying_within(x, units, x_means), y - y_means[units.codes]
        slopes = Solution.of(x, y, whitening, intercept=False)
        shared, own = slopes.combinations(x_means), 1 / (typical[:, 0] * units.counts)
        means = y_means - _core.matmul(shared, slopes.effects)
    else:
        matrix = np.hstack([np.eye(count)[units.codes], x])
        solution = Solution.of(matrix, y, whitening, intercept=False)
        shared, own = solution.combinations(np.eye(count, matrix.shape[1])), np.zeros(count)
        means = solution.coefficients[:count]
    return _UnitMeans(means + mean, own * variance, shared * np.sqrt(variance))


def unit_blocks(problem: Problem, units: Factor, name: str, permutations: Permutations) -> Factor:
    """The block of each unit, within which units may be exchanged."""
    blocks = problem.blocks(permutations)
    if blocks is None:
        return Factor.single(len(units.levels))
    if not units.determines(blocks):
        raise InputError(
            f"blocks must hold whole units of {name}, since each is permuted as one; "
            "use wider blocks, or none"
        )
    return blocks[units.first_rows]


@dataclass(frozen=True, eq=False)
class Stratum:
    """What is permuted, be it rows or units: a solution, and where it lies in the whole design."""

    solution: Solution
    permutations: Permutations
    """Their blocks are a factor of the solution's rows, or None."""
    ids: Ids | None
    rows: Indices
    columns: Indices
    tree: FittedTree | None = None
    holds_blocks: bool = False
    """Whether the blocks are whitened columns of the model, which plain means cannot take out."""
    of_units: bool = False

    @classmethod
    def of_rows(
        cls, problem: Problem, solution: Solution, permutations: Permutations, within: Factor | None
    ) -> Stratum:
        """A solution of the problem's rows, drawn within the user's blocks and `within` those."""
        draws = replace(permutations, blocks=problem.blocks(permutations, within))
        rows, columns = np.arange(problem.n), np.arange(len(solution.columns))
        holds = (
            draws.blocks is not None
            and problem.whitening is not IDENTITY
            and not isinstance(problem.whitening, Individuals)
            and any(_is_finer(problem, term, draws.blocks) for term in problem.design.terms)
        )
        return cls(solution, draws, problem.ids, rows, columns, FittedTree.of(problem), holds)

    @property
    def blocks(self) -> Factor:
        return self.permutations.blocks or Factor.single(len(self.rows))

    @cached_property
    def schedule(self) -> _core.Schedule:
        return self.permutations.schedule(len(self.rows), self.ids)

    def flips(self, of: str) -> _core.Schedule:
        return self.permutations.schedule(len(self.rows), self.ids, flips=of)

    def hypothesis(self, reduced: Indices, added: Indices) -> Hypothesis:
        """The test of some columns of the whole design after others, as far as it has them."""
        used = self.solution.columns.any(axis=1)
        own = [np.flatnonzero(np.isin(self.columns, x) & used) for x in (reduced, added)]
        return Hypothesis.of(self.solution.columns, *own)

    def within_blocks(self) -> Stratum:
        """The same without the blocks' means, which a flip of signs would turn into noise."""
        solution, blocks = self.solution, self.permutations.blocks
        if blocks is None or len(blocks.levels) == 1:
            return replace(self, permutations=replace(self.permutations, blocks=None))
        if self.holds_blocks:
            return self
        basis = varying_within(solution.basis.T, blocks)
        response = within(solution.residuals, blocks) + _core.matmul(basis, solution.effects)
        used = np.flatnonzero(solution.columns.any(axis=1))
        matrix = varying_within(_core.matmul(solution.columns[used], solution.basis).T, blocks)
        inner = Solution.of(matrix, response, intercept=False, imaginary=solution.imaginary)
        if solution.products is not None:
            inner = inner.with_products(within(within(solution.products, blocks).T, blocks))
        return replace(self, solution=inner.among_columns(used, len(solution.columns)))


def among_rows(
    problem: Problem,
    permutations: Permutations,
    within_subjects: bool,
    design: Design | None = None,
) -> Stratum:
    """The fit itself, in the coding of `design`. Draws within subjects leave them absorbed."""
    design, subjects = design or problem.design, problem.subject_factor if within_subjects else None
    if within_subjects and problem.absorbs_subjects and problem.absorbed is not None:
        solution = problem.absorbed.inner_in(design)
    elif design is problem.design:
        solution = problem.solution
    else:
        solution = replace(problem.solution, columns=problem.columns_of(design))
    return Stratum.of_rows(problem, solution, permutations, subjects)


def _of_means(
    problem: Problem,
    design: Design,
    term: Term,
    units: Factor,
    random: Factor,
    permutations: Permutations,
) -> Stratum | None:
    """The model of the units' means without the `random` factor, if it leaves anything to test."""
    between = [
        other
        for other in design.terms
        if not problem.varies_within(other, units) and not _is_finer(problem, other, random)
    ]
    rows, columns = units.first_rows, design.positions(between)
    matrix = columns_of(design, between, intercept=design.intercept)[rows]
    if term not in between or len(_core.span(matrix.T)[1]) >= len(rows):
        return None
    subjects = problem.subject_factor
    of_subjects = subjects and subjects.determines(units) and units.determines(subjects)
    individuals = problem.whitening if of_subjects else None
    if isinstance(individuals, Individuals):
        # The tree concerns the species' means alone, and is weighed against their error below.
        problem = problem.under(IDENTITY)
    means = _unit_means(problem, term, units)
    if isinstance(individuals, Individuals):
        whitening = individuals.of_means(rows, means.values, means.own, means.shared, matrix)
    else:
        whitening = means.whitening(problem, matrix)
    solution = problem.solve(matrix, means.values, whitening, design.groupings()[:, rows])
    return Stratum(solution, permutations, None, rows, columns, of_units=True)


def among_units(
    problem: Problem,
    term: Term,
    error: Term,
    permutations: Permutations,
    design: Design | None = None,
) -> Stratum:
    """The model of the means of the units of `error`, in which `term` is to be tested."""
    units = _units(problem, term, error)
    stratum = _of_means(problem, design or problem.design, term, units, units, permutations)
    if stratum is None:
        raise InputError(
            f"{term_label(error)} leaves no degrees of freedom to test {term_label(term)}: "
            "it needs several units in a level"
        )
    blocks = unit_blocks(problem, units, f"the error term {term_label(error)}", permutations)
    return replace(stratum, permutations=replace(permutations, blocks=blocks))


def among_blocks(
    problem: Problem,
    term: Term,
    blocks: Factor,
    permutations: Permutations,
    design: Design | None = None,
    groups: Factor | None = None,
) -> Stratum | None:
    """The model of the blocks' means, or of each group's in each block, if it can test `term`."""
    problem.schedule(permutations)  # Refuses blocks of one row each.
    units = blocks if groups is None else blocks.cross(groups)
    free = replace(permutations, blocks=None)
    return _of_means(problem, design or problem.design, term, units, blocks, free)


def stratum_of(
    problem: Problem, test: TermTest, permutations: Permutations, design: Design | None = None
) -> Stratum | None:
    """Where a term is tested. It is None if the blocks leave it no test."""
    if test.among_blocks and (blocks := problem.blocks(permutations)):
        return among_blocks(problem, test.term, blocks, permutations, design)
    if test.error is not None:
        return among_units(problem, test.term, test.error, permutations, design)
    return among_rows(problem, permutations, test.within_subjects, design)


def describe_strata(tests: Sequence[TermTest], untested: Collection[Term]) -> list[str]:
    """A line of a heading for each term that is not tested among the rows."""

    def line(test: TermTest) -> str:
        name = term_label(test.term)
        if test.term in untested:
            return f"{name} is not tested: the blocks hold all of its effect"
        if test.error is None or test.among_blocks:
            return f"{name} is constant within blocks, and is tested among whole blocks"
        return f"{name} is tested against {term_label(test.error)}, among its units"

    return list(dict.fromkeys(line(x) for x in tests if x.among_units or x.term in untested))


def describe_partly_held(
    problem: Problem, tests: Sequence[TermTest], permutations: Permutations, design: Design
) -> list[str]:
    """A line of a heading for each term of which the user's blocks hold a part."""
    lines = []
    for test in tests if permutations.blocks is not None and problem.absorbed is None else ():
        stratum = None if test.among_blocks else stratum_of(problem, test, permutations, design)
        if stratum is not None:
            model = test.positions(design)
            whole, left = (x.hypothesis(*model).df for x in (stratum, stratum.within_blocks()))
            if 0 < left < whole:
                lines.append(
                    f"P of {term_label(test.term)} tests only the {left} of its {whole} degrees of "
                    "freedom that lie within blocks"
                )
    return lines


def blocks_refusal(what: str) -> InputError:
    return InputError(
        f"the blocks leave no test of {what}: it does not vary within the blocks or subjects, and "
        "cannot be tested among them. Use blocks that each contain several of its levels, or none"
    )
