"""Analysis of variance of a mixed model, by permuting the units that replicate each term."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from operator import add
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.formula import TYPE_NAMES, Term, adjusted_for, contains, term_label
from phenokit.mixed.flips import flipped_scores, flips_series
from phenokit.mixed.parts import Part, as_fixed, is_nested, parts_of, without
from phenokit.mixed.problem import Estimate, Problem
from phenokit.mixed.smoother import smoother_sums
from phenokit.mixed.strata import MAX_UNITS, Sums, Units, information_shares, level_slopes
from phenokit.resample import Permutations, describe_permutations, effect_sizes, resampled
from phenokit.rrpp import Anova, Hypothesis, anova_table, f_p_values, sum_of_squares


@dataclass(frozen=True, eq=False)
class Submodel:
    """A least-squares model: orthonormal coordinates of fixed effects, and parts taken as fixed."""

    fixed: Floats
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True, eq=False)
class Line:
    """A row of the table, with its test if it has one, and the part whose levels were permuted."""

    label: str
    df: int
    ss: float
    sums: Sums | None
    among: Part | None = None


class Analysis:
    def __init__(
        self, problem: Problem, estimate: Estimate, type: int, permutations: Permutations
    ) -> None:
        residual = problem.structure.residual
        self.correlated = problem if residual and residual.points else None
        problem = problem.whitened()
        self.problem, self.estimate, self.type = problem, estimate, type
        self.permutations, self.y = permutations, problem.centred()
        self.structure, self.columns = problem.weighted, problem.columns(type)
        self.parts = parts_of(self.structure)
        shared = len(estimate.theta) == 1
        self.theta = estimate.theta[0] if shared else problem.estimate().theta[0]
        # With one row a level, only its known covariance tells a part from the residuals.
        replicated = (part for part in self.parts if self.levels(part) < problem.n)
        self.whole = Submodel(np.eye(problem.solution.rank), tuple(replicated))
        plain = tuple(replace(g, known=None) for g in self.structure)
        known = any(g.known for g in self.structure)
        self.unshrunk = replace(self.structure, groupings=plain) if known else self.structure
        self.fitted = lru_cache(4)(self._fitted)
        self.unshrunk_theta = cache(lambda parts: as_fixed(self.unshrunk, parts).tolist())
        terms = problem.design.terms
        tests = {x: self.hypothesis(adjusted_for(terms, x, type), [x]) for x in terms}
        self.strata = {term: self._stratum(test) for term, test in tests.items() if test.df}

    def factor(self, part: Part) -> Factor:
        return self.structure.groupings[part.grouping].factor

    def levels(self, part: Part) -> int:
        return len(self.factor(part).levels)

    def basis(self, coordinates: Floats) -> Floats:
        return _core.matmul(coordinates, self.problem.solution.basis)

    def hypothesis(self, reduced: Sequence[Term], terms: Sequence[Term]) -> Hypothesis:
        positions = self.problem.design.positions
        return Hypothesis.of(self.columns, positions(reduced), positions(terms, intercept=False))

    def _fitted(self, model: Submodel) -> tuple[Floats, int]:
        """A submodel's residuals and rank."""
        basis, core = self.basis(model.fixed), self.unshrunk.core
        theta = self.unshrunk_theta(model.parts)
        # A second pass removes the trace of shrinkage that the first leaves.
        residuals = core.residuals(basis, theta, core.residuals(basis, theta, self.y))
        if not model.parts:
            return residuals, len(basis)
        beyond = linalg.eigh(_core.matmul(basis, core.residuals(basis[:0], theta, basis.T)))[0]
        return residuals, round(core.conditional_variances(theta)[1].sum()) + int(
            (beyond > 1e-6).sum()
        )

    def gain(self, reduced: Submodel, full: Submodel) -> tuple[int, float]:
        (before, low), (after, high) = self.fitted(reduced), self.fitted(full)
        return high - low, sum_of_squares(before - after) if high > low else 0.0

    def _stratum(self, test: Hypothesis) -> Part | None:
        """The coarsest part among whose levels lies most of the information on a term, if any."""
        *shares, within = information_shares(
            self.problem, self.theta, self.parts, test.full[: test.reduced], test.term
        )
        if within >= 0.5:
            return None
        ranked = [
            (share < 0.5, self.levels(part) * (share >= 0.5), -round(share, 6))
            for part, share in zip(self.parts, shares, strict=True)
        ]
        return self.parts[ranked.index(min(ranked))]

    def _permuted(
        self, core: Any, residuals: Floats, smoothers: list[Any], within: Factor | None
    ) -> Floats:
        """The smoothers' sums of squares in each draw of the rows."""
        basis = self.problem.solution.basis
        schedule = self.problem.linear.schedule(self.permutations, within=within)
        return resampled(core.permuted, basis, residuals, None, smoothers, schedule, False)

    def permute_rows(
        self, reduced: Submodel, full: Submodel, error: Submodel, within: Factor | None
    ) -> Sums | None:
        (residuals, low), high, top = (
            self.fitted(reduced),
            self.fitted(full)[1],
            self.fitted(error)[1],
        )
        if high == low or top == self.problem.n:
            return None
        models = dict.fromkeys([reduced, full, error])
        smoothers = [(x.fixed, self.unshrunk_theta(x.parts)) for x in models]
        sums = self._permuted(self.unshrunk.core, residuals, smoothers, within)
        return Sums(
            sums[:, 3] - sums[:, 1], sums[:, 0] - sums[:, -2], high - low, self.problem.n - top
        )

    def finest(self, parts: Sequence[Part]) -> Factor | None:
        return self.factor(max(parts, key=self.levels)) if parts else None

    def fixed_line(self, term: Term) -> Line:
        terms, stratum = self.problem.design.terms, self.strata.get(term)
        reduced = adjusted_for(terms, term, self.type)
        others = [other for other in self.strata if other != term and other not in reduced]
        if stratum is not None:
            reduced += [x for x in others if self.strata[x] != stratum and not contains(x, term)]
        test = self.hypothesis(reduced, [term])
        parts = self.whole.parts if stratum is None else ()
        small, large = Submodel(test.full[: test.reduced], parts), Submodel(test.full, parts)
        if stratum is None:
            large = self.whole if len(test.full) == len(self.whole.fixed) else large
            if self.correlated:
                return self.flipped_line(term, reduced, *self.gain(small, large))
            sums = self.permute_rows(small, large, self.whole, self.finest(parts))
            return Line(term_label(term), *self.gain(small, large), sums)
        if test.df == 0:
            return Line(term_label(term), 0, 0.0, None)
        same = [other for other in others if self.strata[other] == stratum]
        later = self.hypothesis([*reduced, term], same).term
        own = self.columns[self.problem.design.positions([term], intercept=False)]
        matrix = self.basis(np.vstack([own if test.df > 1 else own[:0], test.term, later])).T
        units = Units(
            self.problem,
            stratum,
            level_slopes(self.problem, stratum, matrix),
            len(self.columns),
            self.permutations,
        )
        arguments = self.basis(small.fixed), self.basis(test.term), self.basis(later)
        each = [units.test(theta, *arguments, y) for theta, y in self.sets(small.fixed)]
        sums = reduce(add, [x for x in each if x]) if all(each) else None
        return Line(term_label(term), *self.gain(small, large), sums, stratum)

    def flipped_line(self, term: Term, reduced: Sequence[Term], df: int, ss: float) -> Line:
        """Its draws are scaled to start at the observed F."""
        assert self.correlated
        (residuals, rank), positions = self.fitted(self.whole), self.problem.design.positions
        if not df or rank == self.problem.n:
            return Line(term_label(term), df, ss, None)
        columns = self.correlated.columns(self.type)
        test = Hypothesis.of(columns, positions(reduced), positions([term], intercept=False))
        draws = flipped_scores(self.correlated, test, self.permutations)
        error = np.full(len(draws), sum_of_squares(residuals))
        sums = Sums(ss * draws / max(draws[0], 1e-300), error, df, self.problem.n - rank)
        return Line(term_label(term), df, ss, sums)

    def sets(self, null: Floats) -> list[tuple[Floats, Floats]]:
        """Each set of variables that shares a `theta`, with that `theta`.

        Where there are several, they weight the variables. They must then come from the null
        model, or they would favour the observed arrangement.
        """
        ends = self.estimate.ends
        if len(ends) == 2:
            return [(self.theta, self.y)]
        basis, residuals = self.problem.submodel(null)
        if self.estimate.axes is not None:
            residuals = _core.principal_axes(residuals)[0]
            ends = [*(end for end in ends[:-1] if end < residuals.shape[1]), residuals.shape[1]]
        thetas = self.problem.estimate(residuals, ends, basis=basis).theta
        return [
            (theta, residuals[:, a:b]) for theta, a, b in zip(thetas, ends, ends[1:], strict=False)
        ]

    def random_line(self, part: Part) -> Line:
        factor, whole = self.factor(part), self.whole
        finer = [x for x in self.parts if is_nested(self.structure, x, part)]
        slopes = [x for x in self.parts if x.grouping == part.grouping and part.is_intercept]
        kept = tuple(x for x in whole.parts if x != part and x not in finer + slopes)
        small, large = Submodel(whole.fixed, kept), Submodel(whole.fixed, (*kept, part))
        if part not in whole.parts:
            return self.unreplicated_line(part)
        large = whole if len(large.parts) == len(whole.parts) else large
        df, ss = self.gain(small, large)
        if self.correlated:
            return Line(part.label, df, ss, None)
        if nested := [x for x in finer if x.source == part.source]:
            stratum, columns = min(nested, key=self.levels), self.levels(part) * len(part.columns)
            if min(3 * columns, self.levels(stratum)) > MAX_UNITS:
                return Line(part.label, df, ss, None)
            like = factor.codes[self.factor(stratum).first_rows, None].astype(float)
            units = Units(self.problem, stratum, like, columns, self.permutations)
            basis, theta = self.problem.solution.basis, without(self.structure, [part], self.theta)
            return Line(
                part.label, df, ss, units.test(theta, basis, part, basis[:0], self.y), stratum
            )
        return Line(part.label, df, ss, self.permute_rows(small, large, large, self.finest(kept)))

    def unreplicated_line(self, part: Part) -> Line:
        """A part with a known covariance and one row a level, tested by what a set amount of it
        explains. Its variation stays in the residuals of the table."""
        others, rank = self.whole.parts, self.fitted(self.whole)[1]
        unit = without(self.structure, [x for x in self.parts if x != part], self.structure.start)
        smoothers = [
            (self.whole.fixed, as_fixed(self.structure, others, at).tolist()) for at in (None, unit)
        ]
        residuals = self.fitted(self.whole)[0]
        sums = self._permuted(self.problem.core, residuals, smoothers, self.finest(others))
        df = self.problem.n - rank
        return Line(
            part.label, 0, np.nan, Sums(sums[:, 3] - sums[:, 1], sums[:, 0] - sums[:, 3], df, df)
        )


def _describe(line: Line, sums: Sums, among: Part, problem: Problem) -> str:
    units = problem.structure.groupings[among.grouping].name
    error = f"{among.label} ({sums.df_error} df)"
    return f"{line.label} is tested against {error}, permuting the levels of {units}"


def permutation_anova(
    problem: Problem,
    estimate: Estimate,
    fit_settings: Mapping[str, Any],
    heading: str,
    type: int,
    permutations: Permutations,
    ss: str | None,
) -> Anova:
    ss = ss or ("smoother" if fit_settings["estimator"] == "surrogate" else "strata")
    check_choice("ss", ss, ("strata", "smoother"))
    if ss == "smoother" and len(estimate.theta) > 1:
        raise InputError(
            'ss="smoother" needs one Λ for all variables: the pooled or the surrogate estimator'
        )
    problem = problem.fixed()
    if ss == "smoother" and problem.structure.residual:
        raise InputError('ss="smoother" is for residuals that are independent and alike')
    estimate = replace(estimate, theta=estimate.theta[:, : problem.structure.entries])
    as_in_r = ss == "smoother" and permutations.like_r
    analysis = Analysis(problem, estimate, type, Permutations(0) if as_in_r else permutations)
    problem = analysis.problem
    lines = [
        *map(analysis.fixed_line, problem.design.terms),
        *map(analysis.random_line, analysis.parts),
    ]
    residuals, rank = analysis.fitted(analysis.whole)
    df, squares = (
        [*(x.df for x in lines), problem.n - rank],
        [*(x.ss for x in lines), sum_of_squares(residuals)],
    )
    tests, shown = [x.sums for x in lines], [x.sums for x in lines]
    notes = [_describe(x, x.sums, x.among, problem) for x in lines if x.sums and x.among]
    tested = lines[: len(problem.design.terms)] if analysis.correlated else lines
    if analysis.correlated and (flipped := [x.label for x in tested if x.sums and not x.among]):
        units = (
            "whole series or fields" if flips_series(analysis.correlated) else "whitened stretches"
        )
        notes.append(f"Tested by flipping the signs of {units}: {', '.join(flipped)}")
    if ss == "smoother":
        draws = permutations if as_in_r else Permutations(0)
        smoothed = smoother_sums(problem, analysis.theta, type, draws, df)
        shown, squares = list(smoothed), [*(x.term[0] for x in smoothed), smoothed[-1].error[0]]
        if as_in_r:
            tests, notes = shown, []
            if liberal := [x.label for x in lines if x.among]:
                warn(
                    "RRPP's null, which like_r asks for, permutes single rows; for "
                    f"{listing(liberal)} the replicates are "
                    "whole levels of a grouping, so its P cannot be trusted"
                )
    if untested := [line.label for line, test in zip(tested, tests, strict=False) if not test]:
        warn(
            f"{listing(untested)} cannot be tested: other terms already hold its effects, "
            "or its units are too few or too many"
        )
    blank = np.full(permutations.n + 1, np.nan)
    null = np.column_stack([x.f if x else blank for x in tests])
    null_ss = np.column_stack([x.term if x else blank for x in tests])
    # The sums of squares among units are whitened; their observed one is shown in the data's units.
    null_ss = (
        null_ss
        * problem.unit
        * np.divide(squares[:-1], null_ss[0], out=np.ones(len(lines)), where=null_ss[0] > 0)
    )
    observed = np.array([x.f[0] if x else np.nan for x in shown])
    table = anova_table(
        [*(line.label for line in lines), "Residuals"],
        df,
        np.multiply(squares, problem.unit),
        {"f": observed, "z": effect_sizes(null).z, "p": f_p_values(null)},
        (problem.n - problem.design.intercept, problem.linear.total * problem.unit),
    )
    settings = {**fit_settings, "type": type, "ss": ss, **permutations.settings}
    kind = "sums of squares" + (" of the smoother" if ss == "smoother" else "")
    method = f"Type {TYPE_NAMES[type]} {kind}; {describe_permutations(settings)} of the residuals"
    return Anova(table, null, "F", "\n".join([heading, method, *notes]), null_ss, settings=settings)
