"""A fit in which a factor of many levels, such as the subjects, is absorbed by its means.

Its columns are never made, so the fit and its ANOVA take time in proportion to the rows.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.formula import Design, Term
from phenokit.rrpp.explained import ROUNDING, varying_within
from phenokit.rrpp.solution import sum_of_squares
from phenokit.structure import IDENTITY, Individuals, Whitening

FEWEST_LEVELS = 30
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
        sums = _core.explained(residuals, codes, parts.vectors, schedule)
        ss, left = (sums * self.effect).sum(axis=1), total - sums[:, : 1 + parts.inner].sum(axis=1)
        ss, left = np.where(ss > ROUNDING * total, ss, 0), np.maximum(left, ROUNDING * total)
        if schedule.start == 0:
            # The observed values need no subtraction, and so stay exact for a near-perfect fit.
            ss[0], left[0] = ss[0] and self.observed(deviations), rss
        return np.column_stack([ss, left])

    def _with_constant(self) -> tuple[Parts, Floats, Floats]:
        """The parts with a constant vector, and the weights of the effect and of all else."""
        factor, vectors, inner = self.parts.factor, self.parts.vectors, self.parts.inner
        constant = np.full((1, len(factor)), len(factor) ** -0.5)
        effect = np.append(self.effect, -self.effect[0])
        complete = np.arange(len(effect)) <= inner
        return Parts(factor, np.vstack([vectors, constant]), inner), effect, complete - effect

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's weight in the term's sum of squares."""
        parts, effect, _ = self._with_constant()
        along = np.einsum("k,ki,ki->i", effect[1:], parts.vectors, parts.vectors)
        return along + effect[0] / parts.factor.counts[parts.factor.codes]

    def _scale_ratio(self, deviations: Floats) -> float:
        """The expected sum of squares of the data, over its mean in flips of the null residuals."""
        (parts, effect, null), weights = self._with_constant(), self.row_weights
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
        parts, effect, null = self._with_constant()
        residuals = deviations - parts.fitted(null, deviations)
        sums = _core.explained(residuals, parts.codes[None], parts.vectors, schedule)
        ss = (sums * effect).sum(axis=1).clip(0) * self._scale_ratio(deviations)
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
        levels = len(design.span(term)) + 1
        others = sum(len(design.span(other)) for other in design.terms if other != term)
        if levels < max(FEWEST_LEVELS, 4 * others, 10 * np.sqrt(response.shape[1])):
            return None
        if [other for other in design.terms if term[0] in other] != [term[:1]]:
            return None
        if term[0] not in design.factors or design.codings[term[0]].name != "treatment":
            return None
        of_species = isinstance(whitening, Individuals) and whitening.dense_root is None
        if whitening is IDENTITY or (of_species and term == subjects):
            return cls(design, term, response.copy(), whitening)
        return None

    @property
    def factor(self) -> Factor:
        return self.design.factors[self.term[0]]

    def deviations(self) -> Floats:
        """The whitened response, less its mean."""
        whitened = self.whitening.apply(self.response - self.response.mean(axis=0))
        return whitened - whitened.mean(axis=0)

    def _columns(self, terms: Iterable[Term]) -> Floats:
        return columns_of(self.design, (term for term in terms if term != self.term))

    def _inner(self, columns: Floats) -> tuple[Floats, list[int]]:
        return _core.span(varying_within(columns, self.factor).T)

    def comparison(self, term: Term, reduced: list[Term], raw: bool) -> Comparison:
        """`term` tested after the `reduced` ones, whose residuals are permuted if not `raw`."""
        rest = [other for other in self.design.terms if other != term and other not in reduced]
        blocks = [self._columns(terms) for terms in (reduced, [term], rest)]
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
            if term == self.term:
                full = np.append(inner <= 1, np.zeros(len(outer), bool))
        parts = Parts(self.factor, vectors, len(inner) - 1)
        return Comparison(parts, full - null.astype(float), null * float(not raw))

    @cached_property
    def _fit(self) -> tuple[int, float, float]:
        deviations = self.deviations()
        vectors = self._inner(self.whitening.apply(self._columns(self.design.terms)))[0]
        fitted = Parts(self.factor, vectors, len(vectors)).fitted(
            np.ones(1 + len(vectors)), deviations
        )
        rank = len(self.factor.levels) + len(vectors)
        return rank, sum_of_squares(deviations - fitted), sum_of_squares(deviations)

    @property
    def rank(self) -> int:
        return self._fit[0]

    @property
    def df_residual(self) -> int:
        return self.design.rows - self.rank

    @property
    def rss(self) -> float:
        return self._fit[1]

    @property
    def total(self) -> float:
        return self._fit[2]

    @cached_property
    def kept(self) -> Indices:
        """The design's columns that earlier ones do not determine."""
        design, at = self.design, self.design.terms.index(self.term)
        earlier, others = design.terms[:at], [term for term in design.terms if term != self.term]
        pooled, before = _with_intercept(self._columns(earlier))
        inner, within = self._inner(self._columns(others))
        after = design.positions(others, intercept=False)[within]
        own = np.array(design.span(self.term))
        # Each combination of earlier columns that is constant within levels takes a level's place.
        varying = _core.matmul(inner[after < own[0]], pooled.T)
        constant = _core.span(np.vstack([varying, np.eye(len(pooled))]))[0][len(varying) :]
        by_level = _core.matmul(constant, pooled[:, self.factor.first_rows]).T
        reference = design.codings[self.term[0]].reference(self.factor.labels)
        last_first = np.append(reference, np.delete(np.arange(len(by_level)), reference)[::-1])
        taken = len(own) - np.array(_core.span(by_level[last_first])[1][1:], np.int64)
        kept = design.positions(earlier)[before], np.delete(own, taken), after[after > own[0]]
        return np.concatenate(kept)
