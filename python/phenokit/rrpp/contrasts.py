"""Groups' means and slopes, refitted under a null model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats
from phenokit.errors import InputError, listing
from phenokit.formula import Design, Formula, Term, parse_formula
from phenokit.formula.terms import contains
from phenokit.resample import Permutations, resampled
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import sum_of_squares
from phenokit.rrpp.strata import Stratum, among_rows, among_units


def terms_telling_apart(problem: Problem, groups: Factor) -> list[Term]:
    """The terms with a factor that the groups are made of, or that is nested in them."""
    factors = problem.design.factors.items()
    own = {label for label, x in factors if groups.determines(x) or x.determines(groups)}
    return [term for term in problem.design.terms if own.intersection(term)]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Vectors, one for each group, and the null model under which they are refitted."""

    stratum: Stratum
    combinations: Floats
    null: Floats
    null_name: str
    like_r: bool

    @property
    def observed(self) -> Floats:
        return _core.matmul(self.combinations, self.stratum.solution.effects)

    def permuted(self, measure: str | tuple[int, int]) -> Floats:
        """The measure in every draw."""
        solution, schedule = self.stratum.solution, self.stratum.schedule
        if self.like_r:
            return resampled(_core.refit, solution, self.null, self.combinations, measure, schedule)
        values = resampled(
            _core.refit,
            solution,
            self.null,
            self.combinations,
            measure,
            schedule,
            self._calibrated(),
        )
        observed = Permutations(0).schedule(len(solution.residuals))
        values[:1] = resampled(
            _core.refit, solution, self.null, self.combinations, measure, observed
        )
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
    design, name = Design.of(formula, problem.frame.data), formula.text.partition("~")[2].strip()
    if stratum.solution is not problem.solution:
        return _null_of(problem, stratum, [problem.design.term(":".join(t)) for t in design.terms])
    columns = problem.coordinates(design.matrix(), f"The null model {null!r}")
    if problem.subjects is not None:
        subjects = problem.solution.columns[problem.design.positions([problem.subjects])]
        columns = np.vstack([columns, subjects])
    return _core.span(columns)[0], name


def _null_of(problem: Problem, stratum: Stratum, terms: list[Term]) -> tuple[Floats, str]:
    chosen = np.isin(stratum.columns, problem.design.positions(terms))
    return _core.span(stratum.solution.columns[chosen])[0], problem.describe_terms(terms)


def contrasts(
    problem: Problem,
    groups: Factor,
    design_rows: Callable[[], Floats],
    what: str,
    differing: list[Term],
    null: str | Formula | None,
    error: str | None,
    permutations: Permutations,
) -> Contrasts:
    """Each group's average of the `design_rows`, which are made only for as long as that takes.

    `differing` are the terms that let these vectors differ. Without them, the model is the default
    null, except that R's is the model without its last term.
    """
    design, subjects = problem.design, problem.subject_factor
    if len(groups.levels) < 2:
        raise InputError(
            f"there is only one group, {listing(groups.labels)}, so no pair to compare"
        )
    if not differing:
        raise InputError(
            f"{design.formula.text!r} has no term for the groups' {what}s to differ by; add one"
        )
    units = None if error is None else design.term(error)
    if units is None and subjects is not None and not problem.varies_within(differing[0], subjects):
        tested = [term for term in differing if term != problem.subjects]
        units = problem.subjects if tested and subjects.determines(groups) else None
    if units is None:
        stratum = among_rows(problem, permutations, True)
        differing = [term for term in differing if term != problem.subjects]
    else:
        stratum = among_units(
            problem, next((t for t in differing if t != units), units), units, permutations
        )
        if not (cells := design.grouping(units)) or not cells.determines(groups):
            raise InputError(f"each unit of the error term {error} must lie within one group")
    own = np.s_[:] if units is None else np.ix_(stratum.rows, stratum.columns)
    vectors = groups[stratum.rows].means(design_rows()[own])
    combinations = stratum.solution.checked_combinations(vectors, groups.labels, f"the {what} of")

    if null is not None:
        basis, name = _given_null(problem, stratum, null)
    else:
        dropped = (
            design.terms[-1:] if permutations.like_r and not units and not subjects else differing
        )
        kept = [term for term in design.terms if not any(contains(term, x) for x in dropped)]
        basis, name = _null_of(problem, stratum, kept)
    if len(basis) == stratum.solution.rank:
        raise InputError(
            f"the null model (~ {name}) is as large as the fit, so there is nothing to test; "
            "give a null without the groups' effects"
        )
    return Contrasts(stratum, combinations, basis, name, permutations.like_r)
