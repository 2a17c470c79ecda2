"""A relationship matrix at the door, and the matching of rows to its lines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Floats,
    Ids,
    Indices,
    canonical_order,
    check_unique,
    id_text,
    is_frame,
    is_pandas,
    match_ids,
)
from phenokit.errors import InputError, listing
from phenokit.structure import MAX_LINES, Pedigree, as_covariance, check_semidefinite, read_square

DENSE_LINES = 1000
"""A pedigree of up to this many lines is treated as a dense matrix."""


@dataclass(frozen=True, eq=False)
class Kinship:
    """A symmetric matrix, with its lines in an order set by their ids alone."""

    matrix: Floats
    ids: Ids | None
    shown: Indices
    """The position here of each of the user's rows."""
    is_frame: bool
    """A frame without ids still shows the labels 0, 1, 2 and so on."""
    pedigree: Pedigree | None = None
    """In the same order. It stands in for the matrix, which is then empty."""
    name: str = "kinship"

    @classmethod
    def of_markers(cls, ids: Ids | None, lines: int) -> Kinship:
        """No relationships, but lines that rows can be matched to."""
        return cls(np.empty((0, 0)), ids, np.arange(lines), False, None, "markers")

    @classmethod
    def of(cls, kinship: Any, *, sparse: bool = False) -> Kinship:
        if sparse and isinstance(kinship, Pedigree) and len(kinship) > DENSE_LINES:
            own = kinship._ordered(order := canonical_order(kinship.ids, len(kinship)))
            return cls(np.empty((0, 0)), own.ids, np.argsort(order), True, own)
        kinship = as_covariance(kinship, "kinship")
        matrix, ids, shown = read_square(kinship, "kinship")
        if not (np.diag(matrix) > 0).any():
            raise InputError("kinship has no positive diagonal; pass relationships, not distances")
        return cls(matrix, ids, shown, is_frame(kinship))

    def __len__(self) -> int:
        return len(self.shown)

    @property
    def diagonal(self) -> Floats:
        return 1 + self.pedigree._inbreeding if self.pedigree else np.diag(self.matrix)

    def among(self, lines: Indices) -> Floats:
        """The relationships of these lines; not a copy if they are all the lines in order."""
        if self.pedigree:
            if len(lines) > MAX_LINES:
                raise InputError(
                    f"this needs the pedigree as a matrix, which is limited to {MAX_LINES:,} lines"
                )
            return self.pedigree._among(lines)
        if np.array_equal(lines, np.arange(len(self))):
            return self.matrix
        chosen = np.empty((len(lines), len(lines)))
        _core.select_lines(self.matrix, lines.tolist(), chosen)
        return chosen

    def check_semidefinite(self, proof: Callable[[float], Any]) -> None:
        if not self.pedigree:
            check_semidefinite(self.matrix, self.ids, "kinship", proof)

    def numbered_for(self, ids: Ids | None, *, insist: bool = False) -> Kinship:
        """With 0, 1, 2, ... as its ids, if it has none and `ids` are among those or must be."""
        if self.ids is not None or ids is None:
            return self
        numbers = tuple(range(len(self)))
        is_among = set(map(id_text, ids)) <= set(map(str, numbers))
        if insist and not is_among:
            call = "genomic_relationship" if self.name == "kinship" else "genome_scan"
            raise InputError(
                f"id= names the lines {listing(ids, 3)}, but {self.name} only numbers its lines "
                f"from 0 to {numbers[-1]}; label it, as with {call}(markers, ids=...)"
            )
        return replace(self, ids=numbers) if insist or (is_among and self.is_frame) else self

    def check_row_numbers(self, numbers: Ids, name: str) -> None:
        """Refuse an unnamed index of integers that pandas may have left after a sort or filter."""
        if self.ids is None:
            return
        own, known = set(map(id_text, numbers)), set(map(id_text, self.ids))
        # Accept the index as ids if it names every line, if the lines are numbered from 0, or if
        # every value exceeds the possible row numbers.
        if own == known or (own <= known and "0" in known) or min(numbers) >= len(known):
            return
        raise InputError(
            f"the index of {name} ({listing(numbers, 3)}) has no name, and may only hold row "
            f"numbers, whereas the lines of {self.name} are {listing(self.ids, 3)}. Index {name} "
            "by line; for factor scores, give id= to the factor model. If these numbers are the "
            "lines, say so with .rename_axis('id')"
        )

    def refuse_lost_ids(self, table: Any, ids: Ids | None, name: str) -> None:
        """A frame that has lost its ids is seldom still in the order of a labelled kinship."""
        parts = table.values() if isinstance(table, Mapping) else [table]
        if ids is None and self.ids is not None and any(is_frame(x) or is_pandas(x) for x in parts):
            raise InputError(
                f"{name} has no ids to match with the lines of {self.name} "
                f"({listing([self.ids[line] for line in self.shown[:3]])}, ...). Index it by line; "
                "for factor scores, give id= to the factor model. If its rows are those lines in "
                f"order, say so with .set_axis({self.name}.index), or pass plain arrays"
            )

    def lines_of(self, ids: Ids | None, rows: int, name: str) -> Indices:
        """The line of each row: by id if both sides have ids, and else by position."""
        if ids is not None and self.ids is not None:
            remedy = f"Correct the ids, or drop the lines that are missing from {self.name}."
            remedy += " If another column names the lines, give it as id=." * (name == "data")
            return match_ids(ids, self.ids, (name, self.name), remedy=remedy)
        if rows != len(self):
            raise InputError(
                f"{name} has {rows} rows, but {self.name} has {len(self)}; "
                "label both by id, so that they can be matched"
            )
        check_unique(ids or (), f"{name}, whose {self.name} has no labels")
        return self.shown
