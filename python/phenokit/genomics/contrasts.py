"""The one decomposition of a fit: contrasts of the records that are independent of each other.

Each is free of the fixed effects, and an eigenvector of the relationships that those leave.
Differences among one line's records have no genetic variance, so only the lines are decomposed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.genomics.kinship import Kinship, has_factor
from phenokit.genomics.records import Records

ROUNDING = 1e-12


def _split_by_line(counts: Indices, x: Floats) -> tuple[Floats, Floats]:
    """Rows in orthonormal coordinates: each line's scaled sum, and differences within lines."""
    firsts, roots = np.cumsum(counts) - counts, np.sqrt(counts)[:, None]
    sums = np.add.reduceat(x, firsts) / roots
    shifts = (x[firsts] + sums) / (roots + 1)
    return sums, np.delete(x, firsts, axis=0) - shifts.repeat(counts - 1, axis=0)


def _span(x: Floats) -> Floats:
    """An orthonormal basis that spans `x`, and whose top square is positive semidefinite."""
    basis = linalg.qr(x)[0]
    left, _, right = linalg.svd(basis[: basis.shape[1]])
    return linalg.product(basis, linalg.product(right, left.T))


def _turned(counts: Indices, span: Floats, x: Floats) -> Floats:
    """Rows as the lines' sums, then differences along `span`, then all other differences."""
    if len(counts) == len(x):
        return x
    (sums, within), size = _split_by_line(counts, x), span.shape[1]
    along = linalg.product(span.T, within)
    # One block reflection takes the span to the first axes.
    pull = linalg.solve(np.eye(size) + span[:size], within[:size] + along)
    return np.vstack([sums, along, within[size:] - linalg.product(span[size:], pull)])


@dataclass(frozen=True, eq=False)
class Contrasts:
    """In the basis `[vectors, fixed]`, the turned records' relationships divided by `unit` are
    `[[diag(values), border], [border', corner]]`. Any further turned records have none."""

    kinship: Kinship
    recorded: Indices
    counts: Indices
    """The number of records of each `recorded` line."""
    span: Floats
    """Of the fixed effects' differences within lines."""
    unit: float
    fixed: Floats
    triangle: Floats
    """The turned design is `fixed` times this."""
    values: Floats
    vectors: Floats
    border: Floats
    corner: Floats

    @classmethod
    def of(cls, records: Records) -> Contrasts:
        kinship, design = records.kinship, records.design
        recorded, counts = np.unique(records.lines, return_counts=True)
        unit = float(np.diag(kinship.matrix)[records.lines].mean()) or 1.0
        related, span = kinship.among(recorded), np.empty((0, 0))
        if len(recorded) < len(design):
            span, roots = _span(_split_by_line(counts, design)[1]), np.sqrt(counts)
            related = np.pad(related * roots * roots[:, None], (0, span.shape[1]))
        fixed, triangle = linalg.qr(_turned(counts, span, design)[: len(related)])
        product = _core.matmul(related, fixed)
        corner = linalg.product(fixed.T, product)
        # The fixed effects get a negative eigenvalue, which sets them apart from all else.
        half = product - linalg.product(fixed, corner - unit * np.eye(len(corner))) / 2
        projected = _core.matmul(np.hstack([half, fixed]), np.hstack([fixed, half]).T)
        values, vectors = _core.symmetric_eigen(np.subtract(related, projected, out=projected))
        count = len(values) - len(corner)
        values, vectors = values[:count] / unit, vectors[:, :count]
        border = _core.matmul(vectors.T, product) / unit
        parts = (fixed, triangle, values, vectors, border, corner / unit)
        return cls(kinship, recorded, counts, span, unit, *parts)

    @property
    def spectrum(self) -> Floats:
        """The genetic variance of each contrast."""
        spectrum = np.zeros(self.counts.sum() - len(self.corner))
        spectrum[: len(self.values)] = np.maximum(self.values, 0)
        return spectrum

    def apply(self, x: Floats) -> tuple[Floats, Floats]:
        """For each column of `x`, a row of its contrasts and a row of its parts along `fixed`."""
        top, rest = np.split(_turned(self.counts, self.span, x), [len(self.fixed)])
        return np.hstack([_core.matmul(top.T, self.vectors), rest.T]), linalg.product(
            top.T, self.fixed
        )

    def weights_of(self, rows: Indices) -> tuple[Floats, Floats]:
        """The same for columns that are 1 in one of these records."""
        if len(self.counts) == (total := self.counts.sum()):
            return self.vectors[rows], self.fixed[rows]
        return self.apply(1.0 * (np.arange(total)[:, None] == rows))

    def cross(self, lines: Indices) -> Floats:
        """The genetic covariances with `vectors` of these lines, then of the fixed effects."""
        places = np.searchsorted(self.recorded, lines).clip(max=len(self.recorded) - 1)
        cross = self.vectors[np.append(places, np.zeros(len(self.corner), int))]
        own, roots = cross[: len(lines)], np.sqrt(self.counts)
        # For a line with records, the decomposition already holds the product.
        own *= np.maximum(self.values, 0)
        own += _core.matmul(self.fixed[places], self.border.T)
        if roots.max() > 1:
            own /= roots[places, None]
        if (others := self.recorded[places] != lines).any():
            related = self.kinship.matrix[np.ix_(lines[others], self.recorded)]
            own[others] = _core.matmul(related * (roots / self.unit), self.vectors[: len(roots)])
        cross[len(lines) :] = -linalg.solve(self.triangle, self.border.T)
        return cross

    def check_semidefinite(self, cross: Floats) -> None:
        """Refuse an indefinite kinship. `cross` is for all its lines."""
        self.kinship.check_semidefinite(lambda added: self._is_definite(cross, added / self.unit))

    def _is_definite(self, cross: Floats, added: float) -> bool:
        """By Schur complements: for the lines with records, and for those with any one other."""
        if (values := self.values + added).min(initial=1) <= 0:
            return False
        pull = self.border / values[:, None]
        left = self.corner + added * np.eye(len(self.corner)) - linalg.product(self.border.T, pull)
        if not has_factor(left, 0):
            return False
        matrix, size = self.kinship.matrix, len(self.recorded)
        if not len(others := np.delete(np.arange(len(matrix)), self.recorded)):
            return True
        weights = np.zeros((len(matrix), len(left)))
        weights[self.recorded] = self.fixed[:size] * np.sqrt(self.counts)[:, None] / self.unit
        own = cross[others]
        along = _core.matmul(matrix, weights)[others] - linalg.product(own, pull)
        known = np.einsum("ij,ij,j->i", own, own, 1 / values)
        known += (along * linalg.solve(left, along.T).T).sum(axis=1)
        return bool((np.diag(matrix)[others] / self.unit + added > known).all())

    def eigen(self) -> tuple[Floats, Floats] | None:
        """That of the recorded lines' relationships, if it follows from this decomposition.

        It does if each has one record and the fixed effects span eigenvectors, as the mean does
        where the markers were centred on just these lines.
        """
        if self.counts.max() > 1 or np.abs(self.border).max(initial=0) > ROUNDING * self.values[0]:
            return None
        values, turn = linalg.eigh(self.corner)
        vectors = np.hstack([self.vectors, self.fixed @ turn])
        return np.append(self.values, values) * self.unit, vectors
