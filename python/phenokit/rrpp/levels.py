"""The coefficients and predictions of a fit whose widest factor is absorbed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.rrpp.absorbed import Absorbed, columns_of
from phenokit.rrpp.solution import OUTSIDE, Solution


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of a design matrix: `values` in the columns `positions`, and perhaps a further 1."""

    values: Floats
    positions: Indices
    ones: Indices | None = None
    """For each row, the column of that 1, or -1 if it has none."""

    @classmethod
    def whole(cls, matrix: Floats) -> Rows:
        return cls(matrix, np.arange(matrix.shape[1]))

    def __getitem__(self, chosen: slice) -> Rows:
        ones = None if self.ones is None else self.ones[chosen]
        return Rows(self.values[chosen], self.positions, ones)

    def __abs__(self) -> Rows:
        return replace(self, values=np.abs(self.values))

    def __matmul__(self, table: Floats) -> Floats:
        product = _core.matmul(self.values, table[self.positions])
        if self.ones is not None:
            product += table[self.ones] * (self.ones >= 0)[:, None]
        return product


@dataclass(frozen=True, eq=False)
class Levels:
    """Nearly every level has a kept column, which fits its mean. Only the rest need solving."""

    fit: Absorbed

    @cached_property
    def rows(self) -> Rows:
        """The design matrix."""
        design, fit = self.fit.design, self.fit
        terms = [term for term in design.terms if term != fit.term]
        matrix = columns_of(design, terms, intercept=True)
        return Rows(matrix, design.positions(terms), self._columns[fit.factor.codes])

    @cached_property
    def _columns(self) -> Indices:
        own = self.fit.cell_columns
        return np.where(own < 0, -1, own + self.fit.design.span(self.fit.term).start)

    @cached_property
    def _is_kept(self) -> NDArray[np.bool_]:
        """Whether each level has a column that is not aliased."""
        return np.isin(self._columns, self.fit.kept)

    @property
    def _count(self) -> int:
        return self.fit.design.span(self.fit.design.terms[-1]).stop

    def _less_means(self, values: Floats) -> tuple[Floats, Floats]:
        """What the levels' own columns leave of some values, and the means that they take."""
        means = self.fit.factor.means(values) * self._is_kept[:, None]
        return values - means[self.fit.factor.codes], means[self._is_kept]

    def solve(self, values: Floats) -> Floats:
        """The ordinary least-squares coefficients of any values, with zeros for aliased ones."""
        used = np.isin(self.rows.positions, self.fit.kept)
        (x, x_means), (y, y_means) = map(self._less_means, (self.rows.values[:, used], values))
        rest = Solution.of(x, y, intercept=False)
        found = np.zeros((self._count, values.shape[1]))
        found[self.rows.positions[used][rest.kept]] = rest.coefficients
        taken = _core.matmul(x_means[:, rest.kept], rest.coefficients)
        found[self._columns[self._is_kept]] = y_means - taken
        return found

    @cached_property
    def coefficients(self) -> Floats:
        """One row for each column of the design."""
        # The fitted values lie in the model, so their coefficients do not depend on the whitening.
        fitted = self.fit.fitted()
        found = self.solve(fitted - (mean := fitted.mean(axis=0)))
        found[0] += mean
        return found

    def estimable(self, rows: Rows) -> NDArray[np.bool_]:
        """As `Solution.estimable`."""
        aliased, own = ~np.isin(self.rows.positions, self.fit.kept), self._columns
        lost = np.flatnonzero((own >= 0) & ~self._is_kept)
        columns = np.hstack([self.rows.values[:, aliased], self.fit.factor.codes[:, None] == lost])
        positions = np.append(self.rows.positions[aliased], own[lost])
        # Each of these combinations of the design's columns is zero, as is each empty column.
        zero = self.solve(columns)
        zero[positions, np.arange(len(positions))] = -1
        empty = ~np.isin(np.arange(self._count), np.append(self.rows.positions, own))
        scale = abs(rows) @ np.abs(zero) + np.abs(columns).max(axis=0)
        in_empty = (abs(rows) @ empty[:, None].astype(float))[:, 0]
        return np.asarray((np.abs(rows @ zero) <= OUTSIDE * scale).all(axis=1) & (in_empty == 0))

    def inner_combinations(self, rows: Rows) -> Floats:
        """What multiplies the `effects` within the levels, in the fitted values of some rows."""
        inner = self.fit.inner
        columns = self.rows.values[:, np.isin(self.rows.positions, inner.kept)]
        adjusted = np.zeros((len(rows.values), self._count))
        adjusted[:, inner.kept] = rows @ self.solve(columns - self.fit.means.of(columns))
        return inner.combinations(adjusted)

    def spanning(self, rows: Rows) -> tuple[Floats, Floats, NDArray[np.uint32]]:
        """For an unweighted fit, some rows' fitted values as combinations of a few vectors times
        the response: the combinations, the vectors, and groups within which most are zero."""
        assert rows.ones is not None
        factor, used = self.fit.factor, np.isin(self.rows.positions, self.fit.kept)
        x, x_means = self._less_means(self.rows.values[:, used])
        rest = Solution.of(x, x[:, :1], intercept=False)
        table = np.zeros((self._count, x.shape[1]))
        table[self.rows.positions[used]] = np.eye(x.shape[1])
        table[self._columns[self._is_kept]] = -x_means
        met = np.flatnonzero(np.isin(self._columns, rows.ones) & self._is_kept)
        members = factor.codes == met[:, None]
        own = rows.ones[:, None] == self._columns[met]
        vectors = np.vstack([rest.basis, members / factor.counts[met, None]])
        groups = np.where(members.any(axis=0), factor.codes + 1, 0).astype(np.uint32)
        return np.hstack([rest.combinations(rows @ table), own]), vectors, groups[None]
