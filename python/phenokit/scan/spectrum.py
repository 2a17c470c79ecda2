"""The kinship that each marker is tested with, as independent contrasts among the individuals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.genomics import marker_products
from phenokit.runtime import check_memory
from phenokit.scan.genome import Genome
from phenokit.scan.sample import Sample

MOST_LEADING = 10
CLOSE, MOST_RELATIVES = 0.18, 32
"""The genetic correlation of close relatives, which takes in half siblings."""
DISTANT, STANDING_OUT = 0.02, 4
"""A lesser correlation, down to the first, counts if it is so many standard deviations."""
MOST_KINSHIPS = 40
"""Further scaffolds share a kinship, which leaves them all out."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: Floats
    """From the greatest on, with a mean of 1."""
    vectors: Floats
    """One a row. All are orthogonal to the fixed effects."""
    among: Floats
    """The relationships that they make up, but for the fixed effects' own eigenvalue."""

    @classmethod
    def of(cls, kinship: Floats, fixed: Floats) -> tuple[Spectrum | None, float]:
        """None if the contrasts are all equally related; and their least eigenvalue as it was."""
        # The fixed effects get an eigenvalue below any other, however indefinite the matrix is.
        shift = 2 * np.sqrt(np.einsum("ij,ij->", kinship, kinship))
        half = linalg.product(kinship, fixed)
        inner = linalg.product(fixed.T, half) - shift * np.eye(fixed.shape[1])
        half -= linalg.product(fixed, inner) / 2
        among = linalg.product(np.hstack([fixed, half]), np.hstack([half, fixed]).T)
        values, vectors = _core.symmetric_eigen(np.subtract(kinship, among, out=among))
        count = len(values) - fixed.shape[1]
        values, least = values[:count].clip(0), float(values[count - 1])
        if values[0] - values[-1] <= 1e-6 * values[0] + 1e-12 * shift:
            return None, least
        return cls(values / values.mean(), vectors[:, :count].T, among), least

    @property
    def leading(self) -> int:
        """How many eigenvalues stand apart from the rest, as those between populations do."""
        most = min(MOST_LEADING, len(self.values) // 20)
        return int(np.sum(self.values[:most] > 2 * max(self.values[most], 1)))

    def close_pairs(self, groups: Floats) -> Indices:
        """Each individual's nearest relatives apart from the columns of `groups`, a pair a row.

        They are close, or else stand out from the chance relationships of strangers.
        """
        n, along = len(groups), linalg.product(groups.T, self.among)
        spreads = np.sqrt((np.diag(self.among) - np.sum(groups * along.T, axis=1)).clip(1e-300))

        def correlations(rows: Indices) -> Floats:
            own = self.among[rows] - linalg.product(groups[rows], along)
            return own / spreads[rows, None] / spreads

        lower, middle = np.quantile(correlations(np.arange(0, n, n // 64 + 1)), [0.16, 0.5])
        least = np.clip(middle + STANDING_OUT * (middle - lower), DISTANT, CLOSE)
        found, most = [], min(MOST_RELATIVES + 1, n // 4)
        for rows in np.array_split(np.arange(n), n // 256 + 1):
            own = correlations(rows)
            others, each = np.argpartition(-own, most)[:, :most], rows[:, None]
            is_close = (np.take_along_axis(own, others, 1) > least) & (others != each)
            found.append((np.minimum(each, others) * n + np.maximum(each, others))[is_close])
        return np.column_stack(np.divmod(np.unique(np.concatenate(found)), n))


def _left_out(genome: Genome) -> list[Indices]:
    """The markers of each chromosome, or of some scaffolds together."""
    groups = genome.on_each_chromosome(np.arange(len(genome.names)))
    if len(groups) <= MOST_KINSHIPS:
        return groups
    starts = np.cumsum([0, *map(len, groups[:-1])])
    shares = np.repeat(starts * MOST_KINSHIPS // len(genome.names), [*map(len, groups)])
    return np.split(np.concatenate(groups), np.flatnonzero(np.diff(shares)) + 1)


def spectra(
    sample: Sample,
    genome: Genome,
    tested: Indices,
    leave_out: bool,
    options: tuple[int, float, float],
) -> Iterator[tuple[Indices, Spectrum | None]]:
    """Markers, and their spectrum. `options` are the ploidy, `min_maf` and `max_missing`."""
    n, remedy = len(sample.rows), "scan fewer individuals at a time"
    if sample.kinship is None and not leave_out:
        yield tested, None
        return
    check_memory("the kinship and its eigenvectors", 7, n, n, remedy=remedy)
    if sample.kinship is not None:
        spectrum, least = Spectrum.of(sample.kinship.among(sample.lines), sample.fixed)
        sample.kinship.check_semidefinite(lambda added: least + added > 0)
        yield tested, spectrum
        return
    counting = (options[0], False, *options[1:])
    total = marker_products(sample.markers, np.arange(len(genome.names)), counting)
    if total.used and not total.called.all():
        blank = [
            (sample.markers.ids or sample.rows.tolist())[i] for i in np.flatnonzero(~total.called)
        ]
        raise InputError(f"the lines {listing(blank)} have no marker calls at all; drop them")
    for group in _left_out(genome):
        if not (own := np.intersect1d(group, tested, assume_unique=True)).size:
            continue
        left_out = marker_products(sample.markers, group, counting)
        if left_out.used == total.used:
            raise InputError(
                "the kinship is built from the other chromosomes, but they have no markers that "
                "vary; add them, pass a kinship, or pass kinship=False for unrelated individuals"
            )
        kinship = np.subtract(total.sums, left_out.sums, out=left_out.sums)
        _core.mirror_relationship(kinship, total.divisor - left_out.divisor)
        yield own, Spectrum.of(kinship, sample.fixed)[0]
