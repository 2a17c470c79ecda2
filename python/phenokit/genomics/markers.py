"""Allele counts from an array, a table, a VCF or PLINK files, a block of markers at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from phenokit.data import (
    Ids,
    Indices,
    as_column,
    as_floats,
    as_ids,
    check_unique,
    index_ids,
    is_frame,
    is_pandas,
)
from phenokit.errors import InputError, listing
from phenokit.genomics.letters import allele_counts, copies, is_marker
from phenokit.genomics.plink import MarkerFile, Plink
from phenokit.genomics.vcf import Vcf, is_vcf

CORE_TYPES = (np.int8, np.float32, np.float64)
_VCF_CALL = re.compile(r"(0[/|]1|1[/|][01])(:|$)")


@dataclass(frozen=True, eq=False)
class Markers:
    """`block(columns)` gives those markers' counts, one row a line, in any numeric type."""

    lines: int
    ids: Ids | None
    names: Sequence[Any]
    block: Callable[[slice | Indices], Any]
    file: tuple[MarkerFile, Indices] | None = None
    """Their files, and the markers' places in those."""

    def of_lines(self, rows: Indices) -> Markers:
        if np.array_equal(rows, np.arange(self.lines)):
            return self
        ids = self.ids and tuple(self.ids[row] for row in rows.tolist())
        return replace(self, lines=len(rows), ids=ids, block=lambda own: self.block(own)[rows])

    def read(self, columns: slice | Indices) -> Any:
        """Those markers' counts, as the core takes them: by rows, in one of `CORE_TYPES`."""
        if not isinstance(columns, slice) and len(columns) and (np.diff(columns) == 1).all():
            columns = slice(columns[0], columns[-1] + 1)
        block = self.block(columns)
        if isinstance(block, np.ma.MaskedArray) or block.dtype.kind not in "biuf":
            return as_floats(block, "markers")
        if block.dtype not in CORE_TYPES:
            return np.ascontiguousarray(
                block, np.float64 if block.dtype.kind == "f" else np.float32
            )
        has_rows = block.strides[1] == block.itemsize and block.flags.aligned
        return block if has_rows else np.array(block, order="C")

    def out_of_range(self, columns: slice | Indices, ploidy: int) -> InputError:
        """The error for the first of those markers' values that is no allele count."""
        block = self.read(columns)
        row, column = np.argwhere((block < 0) | (block > ploidy))[0].tolist()
        line = row if self.ids is None else self.ids[row]
        remedy = (
            "add 1 to codes of -1, 0 and 1, and make missing calls NaN"
            if block[row, column] < 0
            else "make missing calls NaN, drop columns that are not markers, or set ploidy="
        )
        marker = np.arange(len(self.names))[columns][column]
        return InputError(
            f"marker {listing([self.names[marker]])} of line {line!r} is "
            f"{block[row, column]:g}, but allele counts run from 0 to {ploidy}; {remedy}"
        )


def _from_frame(frame: Any, ploidy: int) -> Markers:
    import narwhals as nw

    names, ids = list(frame.columns), index_ids(frame)
    if is_pandas(frame):
        is_text = [dtype.kind not in "biuf" for dtype in frame.dtypes]
    else:
        frame = nw.from_native(frame, eager_only=True)
        is_text = [not (kind.is_numeric() or kind == nw.Boolean) for kind in frame.schema.dtypes()]

    def values(columns: list[int], kind: type) -> Any:
        if is_pandas(frame):
            return frame.iloc[:, columns].to_numpy(kind, na_value=np.nan)
        return frame[:, columns].to_numpy()

    if is_text[-1:] == [True]:
        last = values([len(names) - 1], object)[:100, 0]
        if any(isinstance(call, str) and _VCF_CALL.match(call) for call in last):
            raise InputError(
                "calls such as 0/1 are those of a VCF; pass its path, or recode them as counts"
            )
    keys = [i for i, name in enumerate(names) if str(name).casefold() == "id"][:1]
    if not keys and is_text[:1] == [True] and (ids is None or frame.index.name is None):
        keys = [] if any(is_text[1:]) and is_marker(values([0], object)[:, 0], ploidy) else [0]
    for key in keys:
        ids = as_ids(
            frame.iloc[:, key] if is_pandas(frame) else as_column(frame[:, key].to_numpy())
        )
    kept = [i for i in range(len(names)) if i not in keys]
    own = [names[i] for i in kept]
    text, numeric = ([i for i in kept if is_text[i] == kind] for kind in (True, False))
    places = np.array(kept, np.int64)
    if not text:
        return Markers(len(frame), ids, own, lambda x: values(places[x].tolist(), np.float64))
    if len(numeric) > len(text) and not np.isnan(values(numeric[:100], np.float64)).all():
        raise InputError(
            f"the markers are allele counts, but the columns {listing([names[i] for i in text])} "
            "are not numeric; drop them, or recode them as counts with NaN for a missing call"
        )

    def block(columns: slice | Indices) -> Any:
        chosen = places[columns].tolist()
        return allele_counts(values(chosen, object), [names[i] for i in chosen], ploidy)

    return Markers(len(frame), ids, own, block)


def _from_array(given: Any, ploidy: int) -> Markers:
    array = given if isinstance(given, np.ndarray) else np.array(given, object)
    if array.ndim != 2:
        raise InputError(f"markers must be (lines, markers); got shape {array.shape}")
    names = range(array.shape[1])
    sample = array.flat[:10_000] if array.dtype.kind in "OU" else ()
    if any(isinstance(call, str) and any(copies(call, ploidy) or ()) for call in sample):
        numbers = np.array(names)
        return Markers(
            len(array),
            None,
            names,
            lambda x: allele_counts(array[:, x], numbers[x].tolist(), ploidy),
        )
    return Markers(len(array), None, names, lambda own: array[:, own])


def _from_file(path: Path, ploidy: int, chromosomes: Sequence[Any] | None) -> Markers:
    files = Vcf.open(path, ploidy) if is_vcf(path) else Plink.open(path)
    kept = files.markers_on(chromosomes)
    names = [files.names[marker] for marker in kept.tolist()]
    return Markers(len(files.ids), files.ids, names, lambda x: files.counts(kept[x]), (files, kept))


def as_markers(
    markers: Any, ids: Sequence[Any] | None, ploidy: int, chromosomes: Sequence[Any] | None
) -> Markers:
    if isinstance(markers, str | os.PathLike):
        found = _from_file(Path(markers).expanduser(), ploidy, chromosomes)
    elif chromosomes is not None:
        raise InputError(
            "only VCF and PLINK files have chromosomes; choose the columns of a table yourself"
        )
    else:
        found = _from_frame(markers, ploidy) if is_frame(markers) else _from_array(markers, ploidy)
    if ids is not None:
        if found.ids is not None:
            raise InputError("the markers have ids of their own; drop ids=")
        if len(ids) != found.lines:
            raise InputError(f"there are {len(ids)} ids, but {found.lines} rows of markers")
        found = replace(found, ids=as_ids(ids))
    if found.ids is not None:
        check_unique(found.ids, "the markers' rows")
    return found
