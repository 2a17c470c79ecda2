"""Which markers owe their small P to the same locus."""

from __future__ import annotations

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, Indices
from phenokit.genomics import Markers
from phenokit.scan.scanner import OF_INTEREST

GREATEST_LEAD = 1e-3
"""The greatest P of a marker that heads a peak."""
LINKED = 0.1
"""The squared correlation at which a marker belongs to a better one."""
BLOCK = 256


def _standardised(source: Markers, markers: Indices, groups: Floats) -> Floats:
    """Without the covariates and populations, which would link distant markers."""
    counts = source.read(markers).astype(float)
    counts = np.nan_to_num(counts - np.nanmean(counts, axis=0))
    counts -= linalg.product(groups.T, linalg.product(groups, counts))
    return counts / np.sqrt(np.sum(counts**2, axis=0)).clip(1e-12)


def clump(source: Markers, markers: Indices, p: Floats, groups: Floats, leads: Indices) -> None:
    """Set `leads` to the best marker of each one's peak, for the markers of one chromosome.

    From the least P on, a marker joins a peak if it is linked to the best marker, or if that
    marker's effect would give it a third of its normal deviate. Otherwise it heads a new one.
    """
    from scipy.special import ndtri

    markers = markers[p[markers] < OF_INTEREST]
    if not (p[markers] <= GREATEST_LEAD).any():
        return
    markers = markers[np.argsort(p[markers], kind="stable")]
    heads, genotypes = markers[:0], np.empty((source.lines, 0))
    for own in (markers[start : start + BLOCK] for start in range(0, len(markers), BLOCK)):
        rivals, first = np.append(heads, own), len(heads)
        genotypes = np.hstack([genotypes, _standardised(source, own, groups)])
        r = np.abs(linalg.product(genotypes[:, first:].T, genotypes))
        deviates = -ndtri(p[rivals] / 2)
        owed = r * deviates
        owed[(r**2 < LINKED) & (owed < deviates[first:, None] / 3)] = 0
        is_head = np.arange(len(rivals)) < first
        for i, marker in enumerate(own):
            if (claims := owed[i] * is_head).any():
                leads[marker] = rivals[claims.argmax()]
            elif p[marker] <= GREATEST_LEAD:
                leads[marker], is_head[first + i] = marker, True
        heads, genotypes = rivals[is_head], genotypes[:, is_head]


def interval(linked: Floats, positions: Floats) -> tuple[float, float]:
    """From the marker before the `linked` positions to the one after, among the sorted others."""
    before = np.searchsorted(positions, linked.min()) - 1
    after = np.searchsorted(positions, linked.max(), "right")
    return positions[max(before, 0)], positions[min(after, len(positions) - 1)]
