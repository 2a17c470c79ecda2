"""A fit in which a factor of many levels, such as the subjects, is absorbed by its means.

Its columns are never made, so the fit and its tests take time in proportion to the rows. The factor
may be the cells of an interaction, as the families of `treatment / family` are.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.formula import Design, Term, contains
from phenokit.rrpp.explained import ROUNDING, varying_within, within
from phenokit.rrpp.solution import Solution, sum_of_squares
from phenokit.structure import IDENTITY, Individuals, Whitening

FEWEST_LEVELS = 30
FEWEST_CELLS = 200
"""An interaction, or any factor in a default MANOVA, keeps its columns up to this many levels. With
them, each flip of signs has its exact scale."""
LARGE = 60
"""From this many effective rows on, flips of sign need no help from permutations."""
# A floor on the rows' variances would bias their sum.
NO_FLOOR = -1e6


def columns_of(design: Design, terms: Iterable[Term], *, intercept: bool = False) -> Floats:
    """The columns of some terms, without the cost of the others'."""
    blocks = (design.block(term, design.variables) for term in terms)
    return np.vstack([np.ones((int(intercept), design.rows)), *blocks]).T


def _with_intercept(columns: Floats) -> tuple[Floats, list[int]]:
    return _core.span(np.vstack([np.ones(len(columns)), columns.T]))


@dataclass(frozen=True, eq=False)
class Parts:
    """A factor and unit vectors. A model is a weight for each, on its projection of centred data.

    The first `inner` vectors vary within the levels, and make the complete model with the factor.
    """

    factor: Factor
    vectors: Floats
    inner: int
    hints: NDArray[np.uint32]
    """The other terms' groupings, within which the vectors may be alike."""

    @property
    def codes(self) -> NDArray[np.uint32]:
        return self.factor.codes.astype(np.uint32)

    def fitted(self, weights: Floats, values: Floats) -> Floats:
        along = weights[1:, None] * _core.matmul(self.vectors, values)
        fitted = _core.matmul(self.vectors.T, along)
        if weights[0]:
            fitted += self.factor.means(values)[self.factor.codes]
        return fitted


@dataclass(frozen=True, eq=False)
class Comparison:
    """A term's test: the weights of its effect, and of the model whose residuals are permuted."""

    parts: Parts
    effect: Floats
    null: Floats

    @property
    def df(self) -> int:
        return int(self.effect[0] * (len(self.parts.factor.levels) - 1) + self.effect[1:].sum())

    def observed(self, deviations: Floats) -> float:
        return sum_of_squares(self.parts.fitted(self.effect, deviations))

    def permuted(self, deviations: Floats, rss: float, schedule: _core.Schedule) -> Floats:
        """In each draw, the term's sum of squares and the complete model's residual one."""
        parts = self.parts
        residuals = deviations - parts.fitted(self.null, deviations)
        codes, total = parts.codes[None], sum_of_squares(residuals)
        sums = _core.explained(residuals, codes, parts.vectors, parts.hints, schedule)
        ss, left = (sums * self.effect).sum(axis=1), total - sums[:, : 1 + parts.inner].sum(axis=1)
        ss, left = np.where(ss > ROUNDING * total, ss, 0), np.maximum(left, ROUNDING * total)
        if schedule.start == 0:
            # The observed values need no subtraction, and so stay exact for a near-perfect fit.
            ss[0], left[0] = ss[0] and self.observed(deviations), rss
        return np.column_stack([ss, left])

    def with_constant(self) -> tuple[Parts, Floats, Floats]:
        """The parts with a constant vector, and the weights of the effect and of all else."""
        factor, vectors, inner = self.parts.factor, self.parts.vectors, self.parts.inner
        constant = np.full((1, len(factor)), len(factor) ** -0.5)
        effect = np.append(self.effect, -self.effect[0])
        complete = np.arange(len(effect)) <= inner
        return (
            replace(self.parts, vectors=np.vstack([vectors, constant])),
            effect,
            complete - effect,
        )

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's weight in the term's sum of squares."""
        parts, effect, _ = self.with_constant()
        along = np.einsum("k,ki,ki->i", effect[1:], parts.vectors, parts.vectors)
        return along + effect[0] / parts.factor.counts[parts.factor.codes]

    @property
    def is_large(self) -> bool:
        """Whether enough rows inform the test for its flips to share their mean scale."""
        return bool(self.row_weights.sum() ** 2 >= LARGE * np.sum(self.row_weights**2))

    def scale_ratio(self, deviations: Floats) -> float:
        """The expected sum of squares of the data, over its mean in flips of the null residuals."""
        (parts, effect, null), weights = self.with_constant(), self.row_weights
        # Beside the factor, a level of one row tells nothing of its variance under the null either.
        model = null + effect if null[0] else null
        residuals, used = deviations - parts.fitted(model, deviations), model[1:] != 0
        squares, levels = np.einsum("ij,ij->i", residuals, residuals), parts.codes
        variances = _core.row_variances(
            parts.vectors[used], model[1:][used], levels if model[0] else None, squares, NO_FLOOR
        )
        expected = np.sum(weights * variances)
        of_term = expected * np.sum(weights**2) / weights.sum() if null[0] else 0
        return float(expected / (np.sum(weights * squares) + of_term or 1))

    def flipped(self, deviations: Floats, schedule: _core.Schedule) -> Floats:
        """In each flip of signs, the term's sum of squares at the observed scale.

        The flips share their mean scale, as those of any large design do.
        """
        parts, effect, null = self.with_constant()
        residuals = deviations - parts.fitted(null, deviations)
        sums = _core.explained(residuals, parts.codes[None], parts.vectors, parts.hints, schedule)
        ss = (sums * effect).sum(axis=1).clip(0) * self.scale_ratio(deviations)
        if schedule.start == 0:
            ss[0] = self.observed(deviations)
        return ss


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The whitening must keep the ones constant, and the factor's means within their own span."""

    design: Design
    term: Term
    response: Floats
    whitening: Whitening

    @classmethod
    def where_quicker(
        cls, design: Design, response: Floats, whitening: Whitening, subjects: Term | None
    ) -> Absorbed | None:
        """With the widest term absorbed, if that is possible and beats a matrix of all columns."""
        if not design.intercept or not design.terms:
            return None
        term = max(design.terms, key=lambda term: len(design.span(term)))
        others = [other for other in design.terms if other != term]
        if not set(term) <= set(design.factors) or any(contains(x, term) for x in others):
            return None
        fewest = FEWEST_LEVELS if len(term) == 1 else FEWEST_CELLS
        fewest = max(fewest, 4 * sum(len(design.span(other)) for other in others))
        fewest = max(fewest, 10 * response.shape[1] ** 0.5)
        of_species = isinstance(whitening, Individuals) and whitening.dense_root is None
        if whitening is not IDENTITY and not (of_species and term == subjects):
            return None
        if len(design.span(term)) + 1 < fewest or design.coded(term, design.variables) is None:
            return None
        fit = cls(design, term, response.copy(), whitening)
        return fit if len(fit.factor.levels) >= fewest and fit._spans_cells() else None

    @cached_property
    def factor(self) -> Factor:
        cells = self.design.grouping(self.term)
        assert cells is not None
        return cells

    @cached_property
    def cell_columns(self) -> Indices:
        """For each level, the position of its column among the term's, or -1 if it has none."""
        coded = self.design.coded(self.term, self.design.variables)
        assert coded is not None
        return coded[0][self.factor.first_rows]

    @property
    def _margins(self) -> list[Term]:
        return [x for x in self.design.terms if x != self.term and contains(self.term, x)]

    @cached_property
    def _hints(self) -> NDArray[np.uint32]:
        codes = [x.codes for x in self.design.factors.values() if len(x.levels) < FEWEST_LEVELS]
        return np.array(codes, np.uint32).reshape(-1, self.design.rows)

    def _spans_cells(self) -> bool:
        """Whether the term's margins give a mean to each level that has no column."""
        rows = self.factor.first_rows[self.cell_columns < 0]
        margins = columns_of(self.design, self._margins, intercept=True)[rows]
        return len(_core.span(margins)[1]) == len(rows)

    def serves(self, type: int) -> bool:
        """Whether each model that these sums of squares compare has all the means, or none."""
        return type != 3 or not self._margins

    def deviations(self) -> Floats:
        """The whitened response, less its mean."""
        whitened = self.whitening.apply(self.response - self.response.mean(axis=0))
        return whitened - whitened.mean(axis=0)

    def _columns(self, terms: Iterable[Term]) -> Floats:
        return columns_of(self.design, (term for term in terms if term != self.term))

    def _inner(self, columns: Floats) -> tuple[Floats, list[int]]:
        return _core.span(varying_within(columns, self.factor).T)

    def comparison(self, terms: list[Term], reduced: list[Term], raw: bool) -> Comparison:
        """`terms` tested after the `reduced` ones, whose residuals are permuted if not `raw`."""
        rest = [other for other in self.design.terms if other not in (*terms, *reduced)]
        blocks = [self._columns(own) for own in (reduced, terms, rest)]
        # Each vector's stage: 0 in the reduced model, 1 in the term, and 2 in neither.
        stages = np.repeat([0, 1, 2], [block.shape[1] for block in blocks])
        columns = self.whitening.apply(np.hstack(blocks))
        vectors, kept = self._inner(columns)
        inner = np.append(0 if self.term in reduced else 1, stages[kept])
        if self.term in reduced:
            null, full = inner == 0, inner <= 1
        else:
            pooled, kept = _with_intercept(columns[:, stages <= 1])
            outer = np.append(0, stages)[kept[1:]]
            vectors, absent = np.vstack([vectors, pooled[1:]]), np.zeros(len(inner), bool)
            null = np.append(absent, outer == 0)
            full = np.append(absent, outer <= 1)
            if self.term in terms:
                full = np.append(inner <= 1, np.zeros(len(outer), bool))
        parts = Parts(self.factor, vectors, len(inner) - 1, self._hints)
        return Comparison(parts, full - null.astype(float), null * float(not raw))

    def solved_within(self, columns: Floats) -> Solution:
        """The solution in some columns, once the levels' means are taken out of them."""
        matrix = varying_within(self.whitening.apply(columns), self.factor)
        solution = Solution.of(matrix, within(self.deviations(), self.factor), intercept=False)
        return replace(solution, absorbed=len(self.factor.levels))

    def _within(self, design: Design) -> Solution:
        terms = [term for term in design.terms if term != self.term]
        positions = design.positions(terms, intercept=False)
        solution = self.solved_within(columns_of(design, terms))
        return solution.among_columns(positions, design.span(design.terms[-1]).stop)

    @cached_property
    def inner(self) -> Solution:
        """The fit within the levels. It has the complete model's residuals."""
        return self._within(self.design)

    def inner_in(self, coded: Design) -> Solution:
        """The same, in the design's own coding or in another."""
        return self.inner if coded is self.design else self._within(coded)

    @property
    def rank(self) -> int:
        return len(self.factor.levels) + self.inner.rank

    @property
    def df_residual(self) -> int:
        return self.inner.df_residual

    @property
    def residuals(self) -> Floats:
        return self.inner.residuals

    @property
    def rss(self) -> float:
        return self.inner.rss

    @cached_property
    def total(self) -> float:
        return sum_of_squares(self.deviations())

    @property
    def leverage(self) -> Floats:
        return self.inner.leverage + 1 / self.factor.counts[self.factor.codes]

    def row_squares(self, residuals: Floats) -> Floats:
        return self.inner.row_squares(residuals)

    def fitted(self) -> Floats:
        """In the response's own units."""
        others = [term for term in self.design.terms if term != self.term]
        used = np.isin(self.design.positions(others, intercept=False), self.inner.kept)
        columns, mean = self._columns(others)[:, used], self.response.mean(axis=0)
        slopes = _core.matmul(within(columns, self.factor), self.inner.coefficients)
        return slopes + self.factor.means(self.response - mean)[self.factor.codes] + mean

    @cached_property
    def kept(self) -> Indices:
        """The design's columns that earlier ones do not determine."""
        design, kept = self.design, self.inner.kept
        earlier, start = design.terms[: design.terms.index(self.term)], design.span(self.term).start
        pooled, before = _with_intercept(self._columns(earlier))
        # Each combination of earlier columns that is constant within levels takes a level's place.
        varying = _core.matmul(self._inner(self._columns(earlier))[0], pooled.T)
        constant = _core.span(np.vstack([varying, np.eye(len(pooled))]))[0][len(varying) :]
        by_level = _core.matmul(constant, pooled[:, self.factor.first_rows]).T
        columns = self.cell_columns
        last_first = np.lexsort([-columns, columns >= 0])
        own = np.sort(np.delete(columns, last_first[_core.span(by_level[last_first])[1]]))
        return np.concatenate([design.positions(earlier)[before], start + own, kept[kept > start]])
