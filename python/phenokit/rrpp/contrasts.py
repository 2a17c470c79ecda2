"""Groups' means and slopes, refitted under a null model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.formula import Design, Formula, Term, contains, parse_formula, term_label
from phenokit.resample import Permutations, resampled
from phenokit.rrpp.absorbed import columns_of
from phenokit.rrpp.levels import Rows
from phenokit.rrpp.means import adjusted_rows, averaged_rows
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import sum_of_squares
from phenokit.rrpp.strata import Stratum, among_blocks, among_rows, among_units, blocks_refusal

Measure = str | tuple[int, int]
"""The name of a measure of two vectors, or the numbers of paths and of points on each."""


def terms_telling_apart(problem: Problem, groups: Factor) -> list[Term]:
    """The terms with a factor that the groups are made of, or that is nested in them."""
    factors = problem.design.factors.items()
    own = {label for label, x in factors if groups.determines(x) or x.determines(groups)}
    return [term for term in problem.design.terms if own.intersection(term)]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Vectors, one for each group, and the null model under which they are refitted."""

    problem: Problem
    permutations: Permutations
    groups: Factor
    term: Term
    """The first that tells the groups apart."""
    stratum: Stratum
    rows: Floats
    """Each vector as a row of the design matrix."""
    combinations: Floats
    given_null: str | Formula | None
    null: Floats
    null_name: str
    of_slopes: bool
    observed: Floats
    """The vectors. Beside absorbed subjects, `combinations` give only their part within those."""

    def null_in(self, stratum: Stratum) -> Floats:
        """The user's null model, in the coordinates of any stratum."""
        assert self.given_null is not None
        return _given_null(self.problem, stratum, self.given_null)[0]

    def _refitted(self, measure: Measure, schedule: _core.Schedule, *noise: Floats) -> Floats:
        solution, null, rows = self.stratum.solution, self.null, [self.combinations, *noise]
        if solution.absorbed:
            # The subjects' means are the same in every draw, so they enter as effects of the null
            # model whose vectors are zero.
            count, constant = len(self.rows), _core.matmul(self.combinations, solution.effects)
            solution = replace(
                solution,
                basis=np.pad(solution.basis, [(0, count), (0, 0)]),
                effects=np.vstack([solution.effects, self.observed - constant]),
            )
            null = np.vstack([np.pad(null, [(0, 0), (0, count)]), np.eye(solution.rank)[-count:]])
            rows = [np.hstack([x, np.eye(count)]) for x in rows]
        real, *imaginary = (
            resampled(_core.refit, part, null, rows[0], measure, schedule, *rows[1:])
            for part in solution.parts()[: 2 if measure == "distance" else 1]
        )
        return np.sqrt(np.maximum(real**2 - imaginary[0] ** 2, 0)) if imaginary else real

    def measured(self, measure: Measure) -> Floats:
        """The measure of the observed vectors."""
        return self._refitted(measure, Permutations(0).schedule(len(self.stratum.rows)))[0]

    def permuted(self, measure: Measure) -> Floats:
        """The measure in every draw of the classical test, in which all pairs share one null."""
        if self.permutations.like_r:
            return self._refitted(measure, self.stratum.schedule)
        values = self._refitted(measure, self.stratum.schedule, self._calibrated())
        values[0] = self.measured(measure)
        return values

    def _calibrated(self) -> Floats:
        """The combinations of permuted residuals that scatter as the observed vectors do.

        Distances and angles are not ratios like F, so two biases would remain, and grow with the
        number of variables. The null model's residuals are smaller than its errors, so they are
        scaled up. Its fitted values hold noise already, so the permuted data add no more to them.
        """
        solution, blocks = self.stratum.solution, self.stratum.blocks
        beyond = np.eye(solution.rank) - _core.matmul(self.null.T, self.null)
        null_basis = _core.matmul(self.null, solution.basis)
        among_blocks = sum_of_squares(blocks.means(null_basis.T) * np.sqrt(blocks.counts)[:, None])
        exchanged = len(blocks) - len(blocks.levels)
        scale = np.sqrt(exchanged / max(exchanged - len(self.null) + among_blocks, 1))
        return scale * _core.matmul(self.combinations, beyond)


def _parsed_null(problem: Problem, null: str) -> Formula:
    if not isinstance(null, str):
        raise InputError(f"null must be a fit or a formula; got {type(null).__name__}")
    text = null if "~" in null else f"~ {null}"
    formula = parse_formula(text, data=problem.frame.data)
    if formula.terms != parse_formula(text, problem.design.formula.predictor_columns).terms:
        raise InputError(f"the dot in the null model {null!r} is ambiguous; spell its terms out")
    return formula


def _given_null(problem: Problem, stratum: Stratum, null: str | Formula) -> tuple[Floats, str]:
    formula = null if isinstance(null, Formula) else _parsed_null(problem, null)
    null = null.text if isinstance(null, Formula) else null
    responses = [list(map(str, x.responses)) for x in (formula, problem.design.formula)]
    if responses[0] and responses[0] != responses[1]:
        raise InputError(f"the null model {null!r} has another response; use the same one")
    if formula.offsets and set(formula.offsets) != set(problem.design.formula.offsets):
        raise InputError(f"the null model {null!r} has another offset; use the same one")
    formula = replace(formula, learnt=problem.design.learnt)
    design = Design.of(formula, problem.frame.data, sparse=True)
    name, what = formula.text.partition("~")[2].strip(), f"The null model {null!r}"
    if stratum.of_units:
        return _null_of(problem, stratum, [problem.design.term(":".join(t)) for t in design.terms])
    if stratum.solution.absorbed:
        varying = columns_of(design, problem.within_subjects(design))
        return _core.span(problem.coordinates(varying, what, inner=True))[0], name
    design.check_size()
    columns = problem.coordinates(design.matrix(), what)
    if problem.subjects is not None:
        subjects = problem.solution.columns[problem.design.positions([problem.subjects])]
        columns = np.vstack([columns, subjects])
    return _core.span(columns)[0], name


def _null_of(problem: Problem, stratum: Stratum, terms: list[Term]) -> tuple[Floats, str]:
    chosen = np.isin(stratum.columns, problem.design.positions(terms))
    chosen &= stratum.solution.columns.any(axis=1)
    return _core.span(stratum.solution.columns[chosen])[0], problem.describe_terms(terms)


def _group_rows(
    problem: Problem, groups: Factor, slopes: str | None, rows: Indices | None
) -> Floats:
    """Each group's mean or slope, as a row of the design matrix.

    They are adjusted for the other factors, unless they are to be the plain averages of `rows`.
    """

    def at(held: Mapping[str, float]) -> Floats:
        if rows is None:
            return adjusted_rows(problem.design, groups, held)
        return averaged_rows(problem.design, groups[rows], rows, held)

    return at({}) if slopes is None else at({slopes: 1.0}) - at({slopes: 0.0})


def _stratum(
    problem: Problem, groups: Factor, term: Term, error: Term | None, permutations: Permutations
) -> tuple[Stratum, bool]:
    """Where the groups are compared, and whether that is among the rows themselves."""
    blocks, subjects = problem.blocks(permutations), problem.subject_factor
    if blocks and blocks.determines(groups) and not problem.varies_within(term, blocks):
        if (stratum := among_blocks(problem, term, blocks, permutations)) is None:
            raise blocks_refusal(term_label(term))
        return stratum, False
    if error is None and subjects and term != problem.subjects and subjects.determines(groups):
        error = None if problem.varies_within(term, subjects) else problem.subjects
    if error is None:
        return among_rows(problem, permutations, True), True
    stratum = among_units(problem, term, error, permutations)
    if not (cells := problem.design.grouping(error)) or not cells.determines(groups):
        raise InputError(
            f"each unit of the error term {term_label(error)} must lie within one group"
        )
    return stratum, False


def contrasts(
    problem: Problem,
    groups: Factor,
    slopes: str | None,
    what: str,
    differing: list[Term],
    null: str | Formula | None,
    error: str | None,
    permutations: Permutations,
) -> Contrasts:
    """Each group's least-squares mean, or its slope on the covariate `slopes`.

    `differing` are the terms that let these vectors differ. Without them, the model is the
    classical test's null, except that R's is the model without its last term.
    """
    design = problem.design
    if len(groups.levels) < 2:
        raise InputError(
            f"there is only one group, {listing(groups.labels)}, so no pair to compare"
        )
    if not differing:
        raise InputError(
            f"{design.formula.text!r} has no term for the groups' {what}s to differ by; add one"
        )
    units = None if error is None else design.term(error)
    term = next((x for x in differing if x not in (units, problem.subjects)), differing[0])
    stratum, of_rows = _stratum(problem, groups, term, units, permutations)
    if of_rows:
        differing = [term for term in differing if term != problem.subjects]
    rows = _group_rows(problem, groups, slopes, stratum.rows if permutations.like_r else None)
    solution, named = stratum.solution, (groups.labels, f"the {what} of")
    if solution.absorbed and problem.levels is not None:
        observed = problem.estimates(Rows.whole(rows), *named)
        combinations = problem.levels.inner_combinations(Rows.whole(rows))
    else:
        combinations = solution.checked_combinations(rows[:, stratum.columns], *named)
        observed = _core.matmul(combinations, solution.effects)

    if null is not None:
        basis, name = _given_null(problem, stratum, null)
    else:
        as_r = permutations.like_r and of_rows and problem.subjects is None
        dropped = design.terms[-1:] if as_r else differing
        kept = [term for term in design.terms if not any(contains(term, x) for x in dropped)]
        basis, name = _null_of(problem, stratum, kept)
    if len(basis) == stratum.solution.rank:
        raise InputError(
            f"the null model (~ {name}) is as large as the fit, so there is nothing to test; "
            "give a null without the groups' effects"
        )
    return Contrasts(
        problem,
        permutations,
        groups,
        term,
        stratum,
        rows,
        combinations,
        null,
        basis,
        name,
        bool(slopes),
        observed,
    )
