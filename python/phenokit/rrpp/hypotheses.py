"""Which models each term is tested between."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.formula import Design, Term, adjusted_for, coded_for
from phenokit.resample import Permutations
from phenokit.rrpp.problem import Problem


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """Three nested models, as leading rows of one orthonormal basis in a fit's coordinates."""

    full: Floats
    reduced: int
    null: int
    """The rank of the model whose residuals are permuted."""

    @classmethod
    def of(cls, columns: Floats, reduced: Indices, added: Indices) -> Hypothesis:
        """The test of the `added` rows of `columns` after the `reduced` ones."""
        full, kept = _core.span(columns[np.concatenate([reduced, added])])
        rank = int(np.searchsorted(kept, len(reduced)))
        return cls(full, rank, rank)

    @property
    def df(self) -> int:
        return len(self.full) - self.reduced

    @property
    def term(self) -> Floats:
        return self.full[self.reduced :]


@dataclass(frozen=True, eq=False)
class TermTest:
    """How one term is tested."""

    term: Term
    reduced: list[Term]
    error: Term | None
    """The term whose units are permuted, if not the rows."""
    within_subjects: bool
    among_blocks: bool = False
    """Whether the term is constant within the blocks, so that only whole blocks can test it."""

    @property
    def among_units(self) -> bool:
        return self.among_blocks or self.error is not None

    def positions(self, design: Design) -> tuple[Indices, Indices]:
        """The columns of the reduced model, and the term's."""
        return design.positions(self.reduced), design.positions([self.term], intercept=False)


def _named_errors(problem: Problem, error: Mapping[str, str] | None) -> dict[Term, Term]:
    if error is not None and not isinstance(error, Mapping):
        raise InputError(f'error must map terms to error terms, as {{"a": "a:b"}}; got {error!r}')
    find = problem.design.term
    named = (error or {}).items()
    return {find(term): find(name) for term, name in named if str(name).lower() != "residuals"}


def term_tests(
    problem: Problem, type: int, permutations: Permutations, error: Mapping[str, str] | None = None
) -> list[TermTest]:
    """The reduced model and the permutation scheme of each term."""
    design, subjects, errors = problem.design, problem.subject_factor, _named_errors(problem, error)
    between = [t for t in design.terms if subjects and not problem.varies_within(t, subjects)]
    blocks, tests = problem.blocks(permutations), []
    for term in design.terms:
        reduced, units = adjusted_for(design.terms, term, type), errors.get(term)
        if term == problem.subjects:
            reduced = [other for other in design.terms if other not in between]
        elif term in between:
            reduced = [other for other in reduced if other != problem.subjects]
            units = units or problem.subjects
        elif problem.subjects and problem.subjects not in reduced:
            reduced = [problem.subjects, *reduced]
        constant = blocks is not None and not problem.varies_within(term, blocks)
        within = bool(subjects) and term not in between
        tests.append(TermTest(term, reduced, units, within, constant))
    return tests


def hypotheses(
    problem: Problem, tests: list[TermTest], type: int, *, raw: bool = False
) -> list[Hypothesis]:
    """The tests in the coordinates of the fit. If `raw`, the response itself is permuted."""
    design = coded_for(problem.design, type)
    columns = problem.columns_of(design)
    found = [Hypothesis.of(columns, *test.positions(design)) for test in tests]
    return [replace(test, null=int(design.intercept)) for test in found] if raw else found
