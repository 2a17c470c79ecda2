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
from phenokit.rrpp.explained import ROUNDING, varying_within, without_rounding
from phenokit.rrpp.level_means import LevelMeans
from phenokit.rrpp.solution import Solution, sum_of_squares
from phenokit.structure import IDENTITY, Individuals, Weights, Whitening

FEWEST_LEVELS = 30
FEWEST_CELLS = 200
"""An interaction, or any factor in a weighted fit or a default MANOVA, keeps its columns up to this
many levels. With them, each flip of signs has its exact scale."""
LARGE = 60
"""From this many effective rows on, flips of sign need no help from permutations."""
# A floor on the rows' variances would bias their sum.
NO_FLOOR = -1e6


def columns_of(design: Design, terms: Iterable[Term], *, intercept: bool = False) -> Floats:
    """The columns of some terms, without the cost of the others'."""
    blocks = (design.block(term, design.variables) for term in terms)
    return np.vstack([np.ones((int(intercept), design.rows)), *blocks]).T


@dataclass(frozen=True, eq=False)
class Parts:
    """A factor and unit vectors. A model is a weight for each, on its projection of centred data.

    The first `inner` vectors vary within the levels, and make the complete model with the factor.
    """

    means: LevelMeans
    vectors: Floats
    inner: int
    hints: NDArray[np.uint32]
    """The other terms' groupings, within which the vectors may be alike."""

    def explained(self, values: Floats, schedule: _core.Schedule) -> Floats:
        """In each draw, the sum of squares of the levels' means and along each vector."""
        codes, weighting = self.means.codes[None], self.means.weighting
        return _core.explained(values, codes, self.vectors, self.hints, schedule, **weighting)

    def fitted(self, weights: Floats, values: Floats) -> Floats:
        along = weights[1:, None] * _core.matmul(self.vectors, values)
        fitted = _core.matmul(self.vectors.T, along)
        if weights[0]:
            fitted += self.means.fitted(values)
        return fitted


@dataclass(frozen=True, eq=False)
class Comparison:
    """A term's test: the weights of its effect, and of the model whose residuals are permuted."""

    parts: Parts
    effect: Floats
    null: Floats

    @property
    def df(self) -> int:
        levels = len(self.parts.means.factor.levels)
        return int(self.effect[0] * (levels - 1) + self.effect[1:].sum())

    def observed(self, deviations: Floats) -> float:
        return sum_of_squares(self.parts.fitted(self.effect, deviations))

    def permuted(self, deviations: Floats, rss: float, schedule: _core.Schedule) -> Floats:
        """In each draw, the term's sum of squares and the complete model's residual one."""
        parts = self.parts
        residuals = deviations - parts.fitted(self.null, deviations)
        # Weighted residuals do not stay centred when they move.
        parts, effect = self.with_constant()[:2] if parts.means.weighting else (parts, self.effect)
        sums, total = parts.explained(residuals, schedule), sum_of_squares(residuals)
        ss, left = (sums * effect).sum(axis=1), total - sums[:, : 1 + parts.inner].sum(axis=1)
        ss, left = np.where(ss > ROUNDING * total, ss, 0), np.maximum(left, ROUNDING * total)
        if schedule.start == 0:
            # The observed values need no subtraction, and so stay exact for a near-perfect fit.
            ss[0], left[0] = ss[0] and self.observed(deviations), rss
        return np.column_stack([ss, left])

    def with_constant(self) -> tuple[Parts, Floats, Floats]:
        """The parts with a constant vector, and the weights of the effect and of all else."""
        constant, vectors, inner = self.parts.means.constant, self.parts.vectors, self.parts.inner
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
        return along + effect[0] * parts.means.leverage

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
        squares, means = np.einsum("ij,ij->i", residuals, residuals), parts.means
        projection = parts.vectors[used], model[1:][used], means.codes if model[0] else None
        variances = _core.row_variances(*projection, squares, NO_FLOOR, **means.weighting)
        expected = np.sum(weights * variances)
        of_term = expected * np.sum(weights**2) / weights.sum() if null[0] else 0
        return float(expected / (np.sum(weights * squares) + of_term or 1))

    def flipped(self, deviations: Floats, schedule: _core.Schedule) -> Floats:
        """In each flip of signs, the term's sum of squares at the observed scale.

        The flips share their mean scale, as those of any large design do.
        """
        parts, effect, null = self.with_constant()
        residuals = deviations - parts.fitted(null, deviations)
        sums = parts.explained(residuals, schedule)
        ss = (sums * effect).sum(axis=1).clip(0) * self.scale_ratio(deviations)
        if schedule.start == 0:
            ss[0] = self.observed(deviations)
        return ss


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The whitening must be by weights, or else keep the ones constant and the factor's means
    within their own span."""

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
        weighted = isinstance(whitening, Weights)
        fewest = FEWEST_CELLS + 1 if weighted else FEWEST_LEVELS if len(term) == 1 else FEWEST_CELLS
        fewest = max(fewest, 4 * sum(len(design.span(other)) for other in others))
        fewest = max(fewest, 10 * response.shape[1] ** 0.5)
        of_species = isinstance(whitening, Individuals) and whitening.dense_root is None
        if not (whitening is IDENTITY or weighted or (of_species and term == subjects)):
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

    @property
    def is_weighted(self) -> bool:
        return isinstance(self.whitening, Weights)

    @cached_property
    def means(self) -> LevelMeans:
        if isinstance(self.whitening, Weights):
            return LevelMeans(self.factor, np.sqrt(self.whitening.weights))
        return LevelMeans(self.factor)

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

    @property
    def _nested(self) -> str | None:
        """The one factor that the term codes by contrasts, if type 3 gives it sum coding."""
        margins = [set(margin) for margin in self._margins]
        nested = [label for label in self.term if set(self.term) - {label} in margins]
        return nested[0] if len(nested) == 1 and not self.design.codings[nested[0]].named else None

    def serves(self, type: int) -> bool:
        """Whether `comparison` knows the models that these sums of squares compare."""
        return type != 3 or not self._margins or self._nested is not None

    def is_within(self, terms: list[Term]) -> bool:
        """Whether a model of these terms has a mean for every level."""
        return all(term in terms for term in (self.term, *self._margins))

    def deviations(self) -> Floats:
        """The whitened response, less its mean."""
        whitened = self.whitening.apply(self.response - self.response.mean(axis=0))
        constant = self.means.constant
        return whitened - constant.T * _core.matmul(constant, whitened)

    def _columns(self, terms: Iterable[Term]) -> Floats:
        return columns_of(self.design, (term for term in terms if term != self.term))

    def _beyond_contrasts(self) -> Floats:
        """What the nested factor's sum contrasts leave of the levels' means, as orthonormal rows.

        That is the plain average of the levels in each cell that they are nested in. Where a cell
        lacks some level, the contrasts leave nothing.
        """
        cells = self.design.grouping(tuple(x for x in self.term if x != self._nested))
        assert cells is not None
        assert self._nested is not None
        counts = np.bincount(cells.codes[self.factor.first_rows])
        complete = np.flatnonzero(counts == len(self.design.factors[self._nested].levels))
        rows = (cells.codes == complete[:, None]) * (self.means.ones / self.means.totals)
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    def _of_margin(self, inner: Floats, columns: Floats, stages: Indices, raw: bool) -> Comparison:
        """A margin's test after the term's sum contrasts. `columns` begin with the intercept."""
        beyond = self._beyond_contrasts()
        left = self.means.varying(columns) + _core.matmul(beyond.T, _core.matmul(beyond, columns))
        outer, kept = _core.span(without_rounding(left, columns).T)
        parts = Parts(self.means, np.vstack([inner, beyond, outer]), len(inner), self._hints)
        contrasts = np.repeat([1.0, 0, -1], [1, len(inner), len(beyond)])
        effect = np.append(np.zeros(len(contrasts)), stages[kept] == 1)
        return Comparison(parts, effect, np.append(contrasts, stages[kept] == 0) * float(not raw))

    def comparison(self, terms: list[Term], reduced: list[Term], raw: bool) -> Comparison:
        """`terms` tested after the `reduced` ones, whose residuals are permuted if not `raw`."""
        rest = [other for other in self.design.terms if other not in (*terms, *reduced)]
        blocks = [self._columns(own) for own in (reduced, terms, rest)]
        # Each vector's stage: 0 in the reduced model, 1 in the term, and 2 in neither.
        stages = np.repeat([0, 1, 2], [block.shape[1] for block in blocks])
        columns = self.whitening.apply(np.hstack(blocks))
        vectors, kept = _core.span(self.means.varying(columns).T)
        inner = np.append(0 if self.term in reduced else 1, stages[kept])
        tested = np.column_stack([self.means.ones, columns[:, stages <= 1]])
        if self.is_within(reduced):
            null, full = inner == 0, inner <= 1
        elif self.term in reduced:
            return self._of_margin(vectors, tested, np.append(0, stages), raw)
        else:
            pooled, kept = _core.span(tested.T)
            outer = np.append(0, stages)[kept[1:]]
            vectors, absent = np.vstack([vectors, pooled[1:]]), np.zeros(len(inner), bool)
            null = np.append(absent, outer == 0)
            full = np.append(absent, outer <= 1)
            if self.term in terms:
                full = np.append(inner <= 1, np.zeros(len(outer), bool))
        parts = Parts(self.means, vectors, len(inner) - 1, self._hints)
        return Comparison(parts, full - null.astype(float), null * float(not raw))

    def solved_within(self, columns: Floats) -> Solution:
        """The solution in some columns, once the levels' means are taken out of them."""
        matrix, response = self.means.varying(self.whitening.apply(columns)), self.deviations()
        solution = Solution.of(matrix, response - self.means.fitted(response), intercept=False)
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
        return self.inner.leverage + self.means.leverage

    def row_squares(self, residuals: Floats) -> Floats:
        return self.inner.row_squares(residuals)

    def fitted(self) -> Floats:
        """In the response's own units."""
        others = [term for term in self.design.terms if term != self.term]
        used = np.isin(self.design.positions(others, intercept=False), self.inner.kept)
        columns, mean = self._columns(others)[:, used], self.response.mean(axis=0)
        slopes = _core.matmul(columns - self.means.of(columns), self.inner.coefficients)
        return slopes + self.means.of(self.response - mean) + mean

    @cached_property
    def kept(self) -> Indices:
        """The design's columns that earlier ones do not determine."""
        design, kept = self.design, self.inner.kept
        earlier, start = design.terms[: design.terms.index(self.term)], design.span(self.term).start
        pooled, before = _core.span(columns_of(design, earlier, intercept=True).T)
        # Each combination of earlier columns that is constant within levels takes a level's place.
        inner = _core.span(varying_within(self._columns(earlier), self.factor).T)[0]
        varying = _core.matmul(inner, pooled.T)
        constant = _core.span(np.vstack([varying, np.eye(len(pooled))]))[0][len(varying) :]
        by_level = _core.matmul(constant, pooled[:, self.factor.first_rows]).T
        columns = self.cell_columns
        last_first = np.lexsort([-columns, columns >= 0])
        own = np.sort(np.delete(columns, last_first[_core.span(by_level[last_first])[1]]))
        return np.concatenate([design.positions(earlier)[before], start + own, kept[kept > start]])
