"""Tests of a term against an error term, by permuting that term's units whole.

Families within treatments, or subjects within groups, are what the design replicates. Each unit is
reduced to its mean, and those means are tested as a small model of their own.
"""

from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError
from phenokit.formula import Term
from phenokit.formula.terms import contains, term_label
from phenokit.resample import Permutations
from phenokit.rrpp.hypotheses import Hypothesis, TermTest
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.tree.individuals import Individuals
from phenokit.whiten import IDENTITY, Covariance, Weights, Whitening


def _units(problem: Problem, term: Term, error: Term) -> Factor:
    """The cells of `error`, once it is known that they can test `term`."""
    name, error_name = term_label(term), term_label(error)
    units = problem.design.grouping(error)
    if units is None or not set(error) <= set(problem.design.factors):
        raise InputError(
            f"the error term {error_name} must consist of factors, whose cells are units"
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


def _unit_means(problem: Problem, term: Term, units: Factor) -> tuple[Floats, Floats]:
    """Each unit's mean, adjusted for what varies within units, and the means' sampling covariance
    for a residual variance of 1."""
    design, count = problem.design, len(units.levels)
    nuisance = [
        other
        for other in design.terms
        if problem.varies_within(other, units)
        and not contains(other, term)
        and not _is_finer(problem, other, units)
    ]
    within = design.matrix()[:, design.positions(nuisance, intercept=False)]
    response = problem.response()
    mean = response.mean(axis=0)
    matrix = np.hstack([np.eye(count)[units.codes], within - within.mean(axis=0)])
    solution = Solution.of(matrix, response - mean, problem.whitening, intercept=False)
    means = solution.combinations(np.eye(count, matrix.shape[1]))
    return solution.coefficients[:count] + mean, _core.matmul(means, means.T)


def _whitening(means: Floats, sampling: Floats, matrix: Floats, intercept: bool) -> Whitening:
    """Units of unequal size differ in precision, unless the variance among them is large."""
    plain = Solution.of(matrix, means, intercept=intercept)
    expected = np.trace(sampling) - np.sum(_core.matmul(plain.basis, sampling) * plain.basis)
    among = max(plain.rss - expected, 0.0) / plain.df_residual
    covariance = among * np.eye(len(means)) + sampling
    variances = np.diag(covariance)
    if np.abs(covariance - np.diag(variances)).max() <= 1e-12 * variances.max():
        return Weights(1 / variances)
    return Covariance.checked(covariance, None)


@dataclass(frozen=True, eq=False)
class Stratum:
    """What is permuted, be it rows or units: a solution, and where it lies in the whole design."""

    solution: Solution
    schedule: _core.Schedule
    blocks: Factor
    rows: Indices
    columns: Indices

    def hypothesis(self, reduced: Indices, added: Indices) -> Hypothesis:
        """The test of some columns of the whole design after others, as far as it has them."""
        own = [np.flatnonzero(np.isin(self.columns, chosen)) for chosen in (reduced, added)]
        return Hypothesis.of(self.solution.columns, *own)

    def test_of(self, problem: Problem, test: TermTest) -> Hypothesis:
        if test.error is None:
            return test.hypothesis
        added = problem.design.positions([test.term], intercept=False)
        return self.hypothesis(problem.design.positions(test.reduced), added)


def among_rows(problem: Problem, permutations: Permutations, within_subjects: bool) -> Stratum:
    """The fit itself."""
    within = problem.subject_factor if within_subjects else None
    blocks = problem.blocks(permutations, within) or Factor.single(problem.n)
    rows, columns = np.arange(problem.n), np.arange(len(problem.solution.columns))
    return Stratum(
        problem.solution, problem.schedule(permutations, within=within), blocks, rows, columns
    )


def among_units(problem: Problem, term: Term, error: Term, permutations: Permutations) -> Stratum:
    """The model of the means of the units of `error`, in which `term` is to be tested."""
    design, units = problem.design, _units(problem, term, error)
    between = [
        other
        for other in design.terms
        if not problem.varies_within(other, units) and not _is_finer(problem, other, units)
    ]
    rows, columns = units.first_rows, design.positions(between)
    matrix = design.matrix()[np.ix_(rows, columns)]
    if term not in between or len(_core.span(matrix.T)[1]) >= len(rows):
        raise InputError(
            f"{term_label(error)} leaves no degrees of freedom to test {term_label(term)}: "
            "it needs several units in a level"
        )
    individuals = problem.whitening if error == problem.subjects else None
    if isinstance(individuals, Individuals):
        # The tree concerns the species' means alone, and is weighed against their error below.
        problem = Problem.of(problem.frame, problem.response(), IDENTITY, problem.subjects)
    means, sampling = _unit_means(problem, term, units)
    sampling *= problem.solution.rss / problem.solution.df_residual
    if isinstance(individuals, Individuals):
        whitening = individuals.of_means(rows, means, sampling, matrix)
    else:
        whitening = _whitening(means, sampling, matrix, design.intercept)
    groupings = design.groupings()[:, rows]
    solution = Solution.of(matrix, means, whitening, groupings, intercept=design.intercept)
    blocks = problem.blocks(permutations)
    if blocks is not None and not units.determines(blocks):
        raise InputError(f"blocks must hold whole units of the error term {term_label(error)}")
    blocks = Factor.single(len(rows)) if blocks is None else blocks[rows]
    schedule = replace(permutations, blocks=blocks).schedule(len(rows))
    return Stratum(solution, schedule, blocks, rows, columns)


def stratum_of(problem: Problem, test: TermTest, permutations: Permutations) -> Stratum:
    if test.error is None:
        return among_rows(problem, permutations, test.within_subjects)
    return among_units(problem, test.term, test.error, permutations)
