"""Genotypes spelt as their alleles, such as `AT`, `A/T` or `AB`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.errors import InputError, listing

# The bases, Illumina's A and B, and deletion and insertion.
ALLELES = "ACGTBDI"
_BETWEEN = re.compile(r"[\s/|:_]")
_NO_CALL = re.compile(r"[-N0.?]*|NA|NOCALL|NAN|NULL|#NA")


def copies(call: Any, ploidy: int) -> list[int] | None:
    """How often a call has each of `ALLELES`: never if it is missing. None if it is no call."""
    text = _BETWEEN.sub("", call).upper() if isinstance(call, str) else "number"
    counts = [text.count(allele) for allele in ALLELES]
    gaps = sum(map(text.count, "-N0.?"))
    if _NO_CALL.fullmatch(text) or (gaps and gaps + sum(counts) == len(text) == ploidy):
        return [0] * len(ALLELES)
    return counts if sum(counts) == len(text) == ploidy else None


def is_marker(values: Any, ploidy: int) -> bool:
    """Whether a column could be one marker's calls, and so is not the lines' ids."""
    try:
        allele_counts(np.asarray(values, object)[:, None], [""], ploidy)
    except InputError:
        return False
    return True


def allele_counts(calls: Any, names: Sequence[Any], ploidy: int) -> Any:
    """The copies of each marker's first allele, or NaN. Which allele that is does not change G."""
    import pandas as pd

    codes, distinct = pd.factorize(calls.ravel())
    codes, parsed = codes.reshape(calls.shape), [copies(call, ploidy) for call in distinct]
    if None in parsed:
        row, column = np.argwhere(codes == parsed.index(None))[0]
        raise InputError(
            f"marker {listing([names[column]])} has {listing([calls[row, column]])} in row {row}, "
            f"which is not {ploidy} of the alleles {ALLELES}; drop columns that are not markers, "
            "recode the calls as counts, or set ploidy="
        )
    table = np.array([*parsed, [0] * len(ALLELES)], np.float32)
    bits = ((table > 0) << np.arange(len(ALLELES))).sum(axis=1).astype(np.uint8)
    seen = np.bitwise_or.reduce(bits[codes], axis=0)
    present = np.unpackbits(seen[:, None], axis=1, bitorder="little")
    for column in np.flatnonzero(present.sum(axis=1) > 2)[:1]:
        alleles = [ALLELES[allele] for allele in np.flatnonzero(present[column])]
        raise InputError(
            f"marker {listing([names[column]])} has the alleles {listing(alleles)}, but a marker "
            "can have only two; drop it, or bring its calls to one strand"
        )
    table[bits == 0] = np.nan
    return table[codes, present.argmax(axis=1)]
