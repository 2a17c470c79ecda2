"""The markers' effects that breeding values imply (Strandén and Garrick 2009)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, match_ids
from phenokit.errors import InputError
from phenokit.genomics.kinship import Kinship
from phenokit.genomics.markers import Markers
from phenokit.genomics.relationship import BLOCK, Options

ROUNDING = 2e-3
"""The share of its largest entry by which a kinship that was written as text may be off."""


def _centred(source: Markers, options: Options) -> Iterator[Floats]:
    """Blocks of the centred counts, with zeros for missing calls and for markers left out."""
    ploidy, _, min_maf, max_missing = options
    for start in range(0, len(source.names), BLOCK):
        counts = source.read(slice(start, start + BLOCK)).astype(float)
        called = (~np.isnan(counts)).sum(axis=0)
        totals, copies = np.nansum(counts, axis=0), np.maximum(called, 1) * ploidy
        kept = np.minimum(totals, copies - totals) / copies >= min_maf
        kept &= (source.lines - called) / source.lines <= max_missing
        yield np.nan_to_num(counts - ploidy * totals / copies) * kept


def marker_effects(kinship: Kinship, values: Floats, source: Markers, options: Options) -> Floats:
    """W′(WW′)⁺û, for the centred counts W and the breeding values û of the kinship's lines."""
    other = InputError(
        "the fit's kinship is not genomic_relationship of these markers by method 1; give the "
        "same markers of the same lines, and the same min_maf, max_missing and ploidy"
    )
    if kinship.ids is not None and source.ids is not None and not kinship.pedigree:
        rows = match_ids(kinship.ids, source.ids, ("kinship", "markers"))
    elif source.lines == len(kinship) and not kinship.pedigree:
        rows = np.argsort(kinship.shown)
    else:
        raise other
    products = np.zeros((len(rows), len(rows)))
    for block in _centred(source, options):
        products += linalg.product(block[rows], block[rows].T)
    given = kinship.matrix
    scaled = products * (np.trace(given) / (np.trace(products) or 1))
    if np.abs(scaled - given).max() > ROUNDING * given.max():
        raise other
    roots, axes = linalg.eigh(products)
    axes, roots = axes[:, roots > 1e-10 * roots.max()], roots[roots > 1e-10 * roots.max()]
    weights = linalg.product(axes, linalg.product(axes.T, values) / roots[:, None])
    effects = [linalg.product(block[rows].T, weights) for block in _centred(source, options)]
    return np.vstack(effects)
