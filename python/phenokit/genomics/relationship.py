"""Relationship matrices, from markers and from a pedigree."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids, as_dataset, check_unique
from phenokit.data.ids import as_ids, id_text
from phenokit.errors import InputError, check_choice, listing, number_from, warn, whole_number
from phenokit.genomics.markers import as_markers

if TYPE_CHECKING:
    import pandas as pd

MAX_LINES = 40_000
BLOCK = 2048
METHODS = {1: False, 2: True, "vanraden1": False, "vanraden2": True}
UNKNOWN_PARENT = {"", "0", "na", "nan", "<na>", "none", "null", ".", "-", "?", "unknown"}
PEDIGREE_COLUMNS = {
    "id": ("id", "line", "animal", "individual", "progeny", "offspring"),
    "sire": ("sire", "father", "parent1", "male"),
    "dam": ("dam", "mother", "parent2", "female"),
}


def _check_lines(count: int, name: str) -> None:
    if not 2 <= count <= MAX_LINES:
        raise InputError(
            f"{name} must have 2 to {MAX_LINES:,} lines, one a row, but there are {count:,}"
            + ("; transpose it if its rows are markers" if count > 2 and name == "markers" else "")
        )


def _labelled(matrix: Floats, ids: Ids | None) -> pd.DataFrame:
    import pandas as pd

    labels = None if ids is None else pd.Index(ids, name="id", tupleize_cols=False)
    return pd.DataFrame(matrix, labels, None if labels is None else labels.rename(None), copy=False)


def genomic_relationship(
    markers: Any,
    method: int | str = 1,
    *,
    min_maf: float = 0.0,
    max_missing: float = 1.0,
    ploidy: int = 2,
    ids: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """The genomic relationship matrix G of VanRaden (2008).

    Parameters
    ----------
    markers : array, frame or path
        Allele counts or dosages from 0 to `ploidy`, one row a line, with NaN for a missing call;
        or the path of a PLINK `.bed` file. A missing call counts as the marker's mean.
    method : {1, 2}
        1 divides the centred counts' products by their summed variances. 2 scales each marker by
        its own variance, which gives rare alleles more weight.
    min_maf, max_missing : float
        Markers are left out if their minor allele is rarer, or their share of missing calls
        greater. Markers with one allele never count.
    ploidy : int
    ids : sequence, optional
        Names for the rows of an array.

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
    source = as_markers(markers, ids)
    lines, count = source.lines, len(source.names)
    _check_lines(lines, "markers")
    sums, buffer = np.zeros((lines, lines)), np.empty(lines * min(BLOCK, count))
    used, divisor, greatest, called = 0, 0.0, 0.0, np.zeros(lines, bool)
    for start in range(0, count, BLOCK):
        block = buffer[: lines * min(BLOCK, count - start)].reshape(lines, -1)
        greatest = np.fmax(greatest, source.read_into(block, start, ploidy))
        if not called.all():
            called |= ~np.isnan(block).all(axis=1)
        more, share = _core.add_markers(sums, block, options)
        used, divisor = used + more, divisor + share
    if not used:
        raise InputError(
            f"none of the {count:,} markers has two alleles and passes min_maf and max_missing"
        )
    if not called.all():
        blank = [(source.ids or range(lines))[row] for row in np.flatnonzero(~called).tolist()]
        raise InputError(f"the lines {listing(blank)} have no marker calls at all; drop them")
    if greatest <= 1 < ploidy:
        warn(
            "no allele count is above 1, so each 1 is taken for a heterozygote; if these are "
            f"inbred lines scored 0 and 1, multiply the markers by {ploidy}"
        )
    _core.mirror_relationship(sums, divisor)
    frame = _labelled(sums, source.ids)
    frame.attrs["markers"] = used
    return frame


def _pedigree_columns(pedigree: Any, given: dict[str, str | None]) -> list[Ids]:
    data = as_dataset(pedigree)
    columns = {name: data.array(name) for name in data}
    names = {
        role: given[role] or next((c for a in usual for c in columns if c.casefold() == a), None)
        for role, usual in PEDIGREE_COLUMNS.items()
    }
    spare = [name for name in columns if name not in names.values()]
    roles = [role for role, name in names.items() if name is None]
    if "id" in roles and data.own_ids is not None:
        roles.remove("id")
    if roles and len(spare) != len(roles):
        raise InputError(
            f"the pedigree's columns are {listing(columns)}; say which to use with "
            + ", ".join(f"{role}=" for role in roles)
        )
    names |= dict(zip(roles, spare, strict=False))
    return [as_ids(data.own_ids or () if n is None else data.array(n)) for n in names.values()]


def pedigree_relationship(
    pedigree: Any, *, id: str | None = None, sire: str | None = None, dam: str | None = None
) -> pd.DataFrame:
    """The additive relationship matrix A, whose diagonal is 1 plus the inbreeding coefficient.

    Parameters
    ----------
    pedigree : frame or dict
        One row a line, in any order, with its two parents. An unknown parent is missing or 0. A
        parent without a row of its own is a founder, and comes last in the result.
    id, sire, dam : str, optional
        The columns, if they have no usual name and are not the only three.

    Examples
    --------
    >>> family = {"id": ["c", "d"], "sire": ["a", "a"], "dam": ["b", "b"]}
    >>> pedigree_relationship(family).loc["c"].to_dict()
    {'c': 1.0, 'd': 0.5, 'a': 0.5, 'b': 0.5}
    """
    own, *sides = _pedigree_columns(pedigree, {"id": id, "sire": sire, "dam": dam})
    if blank := [
        i for i, x in enumerate(own) if id_text(x).casefold() in ("", "nan", "none", "<na>")
    ]:
        raise InputError(f"rows {listing(blank)} of the pedigree have no id; fill in or drop them")
    check_unique(own, "the pedigree")
    labels, position = list(own), {id_text(label): row for row, label in enumerate(own)}
    if "0" in position and any(id_text(side[position["0"]]) == "0" for side in sides):
        raise InputError("0 is both a line and an unknown parent; leave unknown parents empty")

    def loosely(text: str) -> str:
        return text.casefold().lstrip("0")

    listed = {loosely(text): text for text in position}

    def find(parent: Any) -> int | None:
        text = id_text(parent)
        if text not in position and text.casefold() not in UNKNOWN_PARENT:
            if loosely(text) in listed:
                raise InputError(
                    f"the parent {text!r} has no row, but {listed[loosely(text)]!r} has; spell "
                    "them alike, or give the parent its own row"
                )
            position[text] = len(labels)
            labels.append(int(parent) if isinstance(parent, float) and parent % 1 == 0 else parent)
        return position.get(text)

    parents = [[find(parent) for parent in pair] for pair in zip(*sides, strict=True)]
    parents += [[None, None]] * (len(labels) - len(own))
    _check_lines(len(labels), "a pedigree")
    known = {
        row: [parent for parent in pair if parent is not None] for row, pair in enumerate(parents)
    }
    try:
        order = list(TopologicalSorter(known).static_order())
    except CycleError as error:
        loop = [labels[row] for row in error.args[1][:-1]]
        raise InputError(
            f"the lines {listing(loop)} are their own ancestors; correct them"
        ) from None
    return _labelled(_core.pedigree_relationship(parents, order), tuple(labels))
