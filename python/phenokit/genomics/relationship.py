"""The relationship matrix of markers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids
from phenokit.errors import InputError, check_choice, listing, number_from, warn, whole_number
from phenokit.genomics.markers import as_markers

if TYPE_CHECKING:
    import pandas as pd

MAX_LINES = 40_000
BLOCK = 2048
METHODS = {1: False, 2: True, "vanraden1": False, "vanraden2": True}


def check_lines(count: int, name: str) -> None:
    if not 2 <= count <= MAX_LINES:
        raise InputError(
            f"{name} must have 2 to {MAX_LINES:,} lines, one a row, but there are {count:,}"
            + ("; transpose it if its rows are markers" if count > 2 and name == "markers" else "")
        )


def labelled(matrix: Floats, ids: Ids | None) -> pd.DataFrame:
    import pandas as pd

    labels = None if ids is None else pd.Index(ids, name="id", tupleize_cols=False)
    frame = pd.DataFrame(
        matrix, labels, None if labels is None else labels.rename(None), copy=False
    )
    frame.attrs["matrix"] = "covariance"
    return frame


def genomic_relationship(
    markers: Any,
    method: int | str = 1,
    *,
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
        calls in letters, such as `AT` or `A/T`; or the path of a PLINK `.bed` file. A missing call
        counts as the marker's mean.
    method : {1, 2}
        1 divides the centred counts' products by their summed variances. 2 scales each marker by
        its own variance, which gives rare alleles more weight.
    min_maf, max_missing : float
        Markers are left out if their minor allele is rarer, or their share of missing calls
        greater. Markers with one allele never count.
    ploidy : int
    ids : sequence, optional
        Names for the rows of an array.
    chromosomes : sequence, optional
        Those of a PLINK file that count. By default all but the sex chromosomes and MT.

    Returns
    -------
    DataFrame
        Labelled by id on both sides. `.attrs["markers"]` is the number of markers used.

    Examples
    --------
    >>> genomic_relationship([[0, 2], [2, 0], [1, 1]], ids=["a", "b", "c"]).loc["a"].tolist()
    [2.0, -2.0, 0.0]
    """
    check_choice("method", method, METHODS)
    options = (
        whole_number("ploidy", ploidy, 1, 64),
        METHODS[method],
        number_from("min_maf", min_maf, 0, 0.5),
        number_from("max_missing", max_missing, 0, 1),
    )
    source = as_markers(markers, ids, options[0], chromosomes)
    lines, count = source.lines, len(source.names)
    check_lines(lines, "markers")
    # Rows that lie a power of two apart would compete for the same places in the cache.
    sums, work = np.zeros((lines, lines)), np.empty((lines, min(BLOCK, count) + 8))
    used, divisor, above_one, called = 0, 0.0, False, np.zeros(lines, bool)
    for start in range(0, count, BLOCK):
        block = source.read(columns := slice(start, start + BLOCK))
        added = _core.add_markers(sums, block, work[:, : block.shape[1]], options)
        more, share, has_more_than_one, is_out_of_range = added
        if is_out_of_range:
            raise source.out_of_range(columns, ploidy)
        # Nearly always, the first few markers show that each line has calls.
        for own in (block[:, :8], block):
            called[~called] = ~np.isnan(own[~called]).all(axis=1)
        used, divisor, above_one = used + more, divisor + share, above_one or has_more_than_one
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
    frame = labelled(sums, source.ids)
    frame.attrs["markers"] = used
    return frame
