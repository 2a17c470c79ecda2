"""The relationship matrix of markers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, listing, number_from, warn, whole_number
from phenokit.genomics.markers import Markers, as_markers
from phenokit.structure import MAX_LINES, relationship_frame

if TYPE_CHECKING:
    import pandas as pd

BLOCK = 2048
KINDS = ("additive", "dominance", "epistatic")
METHODS = {1: False, 2: True, "vanraden1": False, "vanraden2": True}


Options = tuple[int, bool, float, float]
"""The ploidy, whether each marker is standardised, `min_maf` and `max_missing`."""


def marker_options(ploidy: int, standardise: bool, min_maf: float, max_missing: float) -> Options:
    return (
        whole_number("ploidy", ploidy, 1, 64),
        standardise,
        number_from("min_maf", min_maf, 0, 0.5),
        number_from("max_missing", max_missing, 0, 1),
    )


def _check_lines(count: int) -> None:
    if not 2 <= count <= MAX_LINES:
        raise InputError(
            f"markers must have 2 to {MAX_LINES:,} lines, one a row, but there are {count:,}"
            + "; transpose it if its rows are markers" * (count > 2)
        )


class Products(NamedTuple):
    """Of the lines' centred counts. `_core.mirror_relationship` turns them into relationships."""

    sums: Floats
    divisor: float
    used: int
    above_one: bool
    called: Any
    """Whether each line has any call."""


def marker_products(source: Markers, markers: Indices, options: Options) -> Products:
    lines, count = source.lines, len(markers)
    # Rows that lie a power of two apart would compete for the same places in the cache.
    sums, work = np.zeros((lines, lines)), np.empty((lines, min(BLOCK, count) + 8))
    used, divisor, above_one, called = 0, 0.0, False, np.zeros(lines, bool)
    for start in range(0, count, BLOCK):
        block = source.read(columns := markers[start : start + BLOCK])
        added = _core.add_markers(sums, block, work[:, : block.shape[1]], options)
        more, share, has_more_than_one, is_out_of_range = added
        if is_out_of_range:
            raise source.out_of_range(columns, options[0])
        # Nearly always, the first few markers show that each line has calls.
        for own in (block[:, :8], block):
            called[~called] = ~np.isnan(own[~called]).all(axis=1)
        used, divisor, above_one = used + more, divisor + share, above_one or has_more_than_one
    return Products(sums, divisor, used, above_one, called)


def _additive(source: Markers, options: Options) -> tuple[Floats, int]:
    """The matrix, and how many markers it rests on."""
    lines, count, ploidy = source.lines, len(source.names), options[0]
    sums, divisor, used, above_one, called = marker_products(source, np.arange(count), options)
    if not used:
        raise InputError(
            f"none of the {count:,} markers has two alleles and passes min_maf and max_missing"
        )
    if not called.all():
        blank = [(source.ids or range(lines))[row] for row in np.flatnonzero(~called).tolist()]
        raise InputError(f"the lines {listing(blank)} have no marker calls at all; drop them")
    if ploidy > 1 and not above_one:
        warn(
            "no allele count is above 1, so each 1 is taken for a heterozygote; if these are "
            f"inbred lines scored 0 and 1, multiply the markers by {ploidy}"
        )
    _core.mirror_relationship(sums, divisor)
    return sums, used


def _dominance(source: Markers, options: Options) -> tuple[Floats, int]:
    """The same for dominance, before it is scaled."""
    _, standardise, min_maf, max_missing = options
    sums, used = np.zeros((source.lines, source.lines)), 0
    for start in range(0, len(source.names), BLOCK):
        counts = source.read(columns := slice(start, start + BLOCK)).astype(float)
        called = ~np.isnan(counts)
        if (counts < 0).any() or (counts > 2).any():
            raise source.out_of_range(columns, 2)
        if (counts[called] % 1).any():
            raise InputError("a dominance kinship needs calls of 0, 1 or 2; round the dosages")
        tallies = np.array([(counts == genotype).sum(axis=0) for genotype in range(3)])
        p0, p1, p2 = tallies / np.maximum(called.sum(axis=0), 1)
        frequency = p1 / 2 + p2
        kept = (tallies > 0).all(axis=0) & (1 - called.mean(axis=0) <= max_missing)
        kept &= np.minimum(frequency, 1 - frequency) >= min_maf
        # Each genotype's heterozygosity, less its regression on the count.
        codes = np.array([-p1 * p2, 2 * p0 * p2, -p0 * p1])[:, kept]
        codes *= 2 / (p0 + p2 - (p0 - p2) ** 2)[kept]
        if standardise:
            codes /= np.sqrt((np.array([p0, p1, p2])[:, kept] * codes**2).sum(axis=0))
        genotypes = np.nan_to_num(counts[:, kept]).astype(np.int64)
        values = np.take_along_axis(codes, genotypes, axis=0) * called[:, kept]
        sums += linalg.product(values, values.T)
        used += int(kept.sum())
    if not used:
        raise InputError(
            "no marker has all three genotypes and passes min_maf and max_missing, so dominance "
            "cannot be told from additive effects; inbred lines show none"
        )
    return (sums + sums.T) / 2, used


def genomic_relationship(
    markers: Any,
    method: int | str = 1,
    *,
    kind: str = "additive",
    min_maf: float = 0.0,
    max_missing: float = 1.0,
    ploidy: int = 2,
    ids: Sequence[Any] | None = None,
    chromosomes: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """The genomic relationship matrix G of VanRaden (2008).

    Parameters
    ----------
    markers : array, frame or path
        Allele counts or dosages from 0 to `ploidy`, one row a line, with NaN for a missing call;
        calls in letters, such as `AT` or `A/T`; or the path of a VCF or a PLINK `.bed` file. A
        missing call counts as the marker's mean.
    method : {1, 2}
        Method 1 is WW′ / Σ2f(1 − f), where W is the counts less twice the allele frequency f.
        Method 2 scales each marker by its own variance, which gives rare alleles more weight.
    kind : {"additive", "dominance", "epistatic"}
        Dominance is heterozygosity less its regression on the count, marker by marker (Vitezica et
        al. 2017). Epistasis is additive × additive: G squared, entry by entry. Both have a mean
        diagonal of 1.
    min_maf, max_missing : float
        Markers are left out if their minor allele is rarer, or their share of missing calls
        greater. Markers with one allele never count.
    ploidy : int
        The greatest count, or the number of letters in a call.
    ids : sequence, optional
        Names for the rows of an array.
    chromosomes : sequence, optional
        Those of a file that count. By default all but the sex chromosomes and MT.

    Returns
    -------
    DataFrame
        Labelled by id on both sides. `.attrs["markers"]` is the number of markers used.

    Notes
    -----
    Codes such as −1 or 9 for a missing call are errors. If inbred lines are coded 0/1, multiply the
    codes by 2. Calls in letters may be `AT`, `A/T`, `A|T`, `A T` or Illumina's `AB`, with two
    alleles a marker. `NN`, `--`, `00`, `./.` and half calls such as `A-` are missing.

    There may be 40,000 lines. Markers are read in blocks, so memory is little more than G itself.
    Method 1 is fastest for calls of 0, 1 and 2 with at most an eighth missing, which it multiplies
    by counting bits.

    **VCF files** may be gzipped, and are held in memory at a byte a call. The count is of the
    alleles in `GT` other than the reference, and a half call is missing. `FILTER` is not applied.
    A marker without an `ID` is named as `3:51000`. Chromosomes called X, Y, MT, Z or W are left
    out; leave out any that are numbered with `chromosomes=`.

    **PLINK files.** A `.bed` needs its `.bim` and `.fam`, and `pip install 'phenokit[plink]'`.
    Lines are named by individual id, or as `family_id` if those repeat. As in PLINK, markers on X,
    Y and MT are left out, as are those with a negative position, while XY and unplaced markers
    count. Z and W are left out too.

    PLINK also writes X, Y and MT as numbers, such as 23, 24 and 26 for humans, without saying so.
    The first of these rules that applies decides which numbered chromosomes are left out:

    - If a chromosome is called X or Z: none.
    - If the `.fam` has sexes, and there are enough calls: those of the last four numbers on which
      one sex lacks heterozygotes.
    - If the numbers go up to 22, to exactly 29 (cattle) or 38 (dog), or beyond 99, or if a
      chromosome is called Y or MT: none.
    - If they go up to 26 but lack 22: 23, 24 and 26.
    - Otherwise it is an error, until you give the autosomes, as in `chromosomes=range(1, 23)`.

    **Differences from R.** rrBLUP's `A.mat` takes the codes −1, 0 and 1, and drops markers with a
    frequency under 1/(2n). We keep every marker that has two alleles.

    Examples
    --------
    >>> genomic_relationship([[0, 2], [2, 0], [1, 1]], ids=["a", "b", "c"]).loc["a"].tolist()
    [2.0, -2.0, 0.0]
    """
    check_choice("method", method, METHODS)
    check_choice("kind", kind, KINDS)
    if kind == "dominance" and ploidy != 2:
        raise InputError("a dominance kinship is for diploids; got ploidy=" + repr(ploidy))
    options = marker_options(ploidy, METHODS[method], min_maf, max_missing)
    source = as_markers(markers, ids, options[0], chromosomes)
    _check_lines(source.lines)
    matrix, used = (_dominance if kind == "dominance" else _additive)(source, options)
    if kind == "epistatic":
        matrix *= matrix
    if kind != "additive":
        matrix /= matrix.diagonal().mean()
    frame = relationship_frame(matrix, source.ids)
    frame.attrs["markers"] = used
    return frame
