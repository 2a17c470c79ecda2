"""What the residuals of close relatives add to a score's variance, beyond what the kinship does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.scan.spectrum import CLOSE, Spectrum

FULL_EXCESS = 0.1
"""With so much more variance than chance gives, close relatives' products do not count at all."""
TWINS = 0.9
"""The genetic correlation of individuals that carry the same alleles."""
SLIGHT_REST = 3
"""Where the eigenvectors leave less of the relationships' squares, a marker's share of that rest is
mostly chance, and too little is at stake."""


def _products(rows: Floats, weights: Floats, pairs: Indices) -> Floats:
    parts = np.array_split(pairs, len(pairs) // 256 + 1)
    return np.concatenate([np.einsum("ij,ij,j->i", *rows[own.T], weights) for own in parts])


@dataclass(frozen=True, eq=False)
class Relatives:
    spectrum: Spectrum
    groups: Floats
    """The fixed effects and the leading eigenvectors, as orthonormal columns."""
    pairs: Indices
    related: Floats
    """Each pair's relationship, apart from `groups`."""
    correlations: Floats

    @classmethod
    def of(cls, spectrum: Spectrum, groups: Floats) -> Relatives | None:
        if not len(pairs := spectrum.close_pairs(groups)):
            return None
        d, vectors = spectrum.values[spectrum.leading :], spectrum.vectors[spectrum.leading :].T
        related, own = _products(vectors, d, pairs), np.einsum("k,ik,ik->i", d, vectors, vectors)
        return cls(spectrum, groups, pairs, related, related / np.sqrt(own[pairs].prod(axis=1)))

    def shortfall(self, residuals: Floats, variances: Floats, many: bool) -> tuple[Floats, Floats]:
        """Weights for a marker's products in the pairs, and for its squares along the contrasts.
        Their sum is the share by which its score's variance is too small.

        A kinship from a few thousand markers relates strangers by chance. The residuals adapt to
        that noise and keep some of their families' resemblance, which other markers share. So each
        marker is regressed on the close relationships, apart from what its variance allows for
        already: every contrast's own square among `many` dimensions, and else their trend.

        `residuals` are the weighted contrasts, one row a dimension, and `variances` their own.
        """
        from scipy.sparse import coo_array

        leading, n = self.spectrum.leading, len(self.groups)
        d, vectors = self.spectrum.values[leading:], self.spectrum.vectors[leading:].T
        related = np.where(self.correlations > TWINS, 0, self.related)
        half = coo_array((related, self.pairs.T), (n, n))
        close, rows = (half + half.T).tocsr(), linalg.product(vectors, residuals[:, leading:].T)
        along, grouped = np.einsum("ik,ik->k", vectors, close @ vectors), close @ self.groups
        missed = np.einsum("ij,ij->j", rows, close @ rows)
        missed -= linalg.product(variances[:, leading:], along)
        if not many:
            trend = _core.span(np.vstack([np.ones(len(d)), d]))[0]
            along = linalg.product(trend.T, linalg.product(trend, along))
        rest = 2 * np.sum(related**2) - 2 * np.sum(grouped**2) - np.sum(along**2)
        rest += np.sum(linalg.product(self.groups.T, grouped) ** 2)
        share = np.mean(missed / linalg.product(variances, self.spectrum.values))
        share *= rest / (rest**2 + SLIGHT_REST**2)
        return share * related, np.pad(-share * along, (leading, 0))

    def excess(self, residuals: Floats, squares: Floats, spreads: Floats) -> tuple[Floats, float]:
        """What a marker's variance gains from the products of the pairs' `residuals`, where those
        exceed what the contrasts' `squares` foretell; and the share that counts.

        In many dimensions, a family that resembles itself a little more than others do would give a
        small P to each allele that is confined to it. Where such products vary more than chance
        allows, only the resemblance of carriers from different families counts.
        """
        rows, vectors = residuals.T.copy(), self.spectrum.vectors.T
        are_twins, are_close = self.correlations > TWINS, self.correlations > CLOSE

        def unforeseen(weights: Floats, pairs: Indices) -> Floats:
            expected = _products(vectors, linalg.product(squares.T, weights), pairs)
            return _products(rows, weights, pairs) - expected * spreads[pairs].prod(axis=1)

        def centred(values: Floats, related: Floats) -> Floats:
            """The mean over all markers is left to `shortfall`."""
            return values - related * np.sum(related * values) / np.sum(related**2)

        shares = are_twins.astype(float)
        if (others := are_close & ~are_twins).any():
            pairs, chance = self.pairs[others], 1 / len(residuals) - 1 / squares.shape[1]
            plain = centred(unforeseen(np.ones(len(residuals)), pairs), self.related[others])
            variances = chance * np.sum(rows**2, axis=1)[pairs].prod(axis=1)
            ratio = np.mean(plain**2 / variances.clip(1e-12))
            shares[others] = np.clip((ratio - 1) / FULL_EXCESS, 0, 1)
        if not shares.any():
            return shares, 0.0
        # Each dimension counts as it does in the statistic.
        usual = linalg.product(squares, self.spectrum.values)
        weights, selves = usual.mean() / usual, np.column_stack([np.arange(len(rows))] * 2)
        # The spreads of twins are mostly their differences, which no marker sees. Their product is
        # a marker's square, so it can put that right.
        twins = np.bincount(self.pairs[are_twins].ravel(), minlength=len(rows)).clip(1)
        own = (unforeseen(weights, selves) / twins)[self.pairs].mean(axis=1)
        excess = shares * (unforeseen(weights, self.pairs) + are_twins * own)
        discount = float(np.average(shares, weights=self.related**2))
        return centred(excess, shares * self.related), discount
