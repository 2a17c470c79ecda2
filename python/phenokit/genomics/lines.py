"""Which line of the kinship each row of a table belongs to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.data import (
    Dataset,
    Factor,
    Ids,
    Indices,
    as_dataset,
    as_ids,
    canonical_order,
    id_column,
    id_text,
)
from phenokit.errors import InputError, listing, warn
from phenokit.formula import is_missing
from phenokit.genomics.kinship import Kinship
from phenokit.model import group_positions
from phenokit.runtime import check_memory


def _column_of_lines(data: Dataset, known: set[str], used: list[str]) -> str | None:
    """The column that names these lines, or that seems meant to."""
    most, remedy = min(len(known), len(data)), "choose the column with id="
    arrays = ((name, data.array(name)) for name in data if name not in used)
    columns = {name: as_ids(x) for name, x in arrays if x.ndim == 1}
    columns = {name: x for name, x in columns.items() if 4 * len(set(x)) ** 2 > most}
    if (name := id_column(columns, known, "lines", remedy, sole=True)) is None:
        # Names that the kinship spells otherwise must fail to match.
        return next((k for k, x in columns.items() if _is_text(x) and 2 * len(set(x)) > most), None)
    if not _is_text(columns[name]):
        raise InputError(f"the lines could be named in {name!r}; {remedy}")
    return name


def _is_text(labels: Ids) -> bool:
    return any(isinstance(label, str) for label in labels)


def _line_ids(
    data: Dataset, column: str | None, kinship: Kinship, used: list[str]
) -> tuple[Ids | None, str | None, Kinship]:
    """Whatever names each row's line. A column of ids must never be passed over for positions."""
    insist = column is not None
    if column is None and data.own_ids is None:
        column = next((name for name in data if name.casefold() == "id"), None)
        if column is None and kinship.ids is not None:
            column = _column_of_lines(data, set(map(id_text, kinship.ids)), used)
    ids = data.own_ids if column is None else as_ids(data.array(column))
    if ids is not None:
        return ids, column, kinship.numbered_for(ids, insist=insist)
    if data.ids is not None:
        kinship.check_row_numbers(data.ids, "data")
    return data.ids, None, kinship


def _lines(kinship: Kinship, ids: Ids | None, recorded: Any) -> Indices:
    if ids is None or kinship.ids is None or recorded.all():
        return kinship.lines_of(ids, len(recorded), "data")
    rows = np.flatnonzero(recorded | np.logical_not(is_missing(np.fromiter(ids, object))))
    lines = np.full(len(ids), -1)
    lines[rows] = kinship.lines_of(tuple(ids[row] for row in rows.tolist()), len(rows), "data")
    return lines


def unrelated_lines(table: Any, column: str | None) -> tuple[Any, str | None]:
    """The kinship of lines that have no relatives, and any column that names them."""
    import pandas as pd

    data = as_dataset(table)
    column = column or next((name for name in data if name.casefold() == "id"), None)
    ids = np.fromiter(
        (data.own_ids or ()) if column is None else as_ids(data.array(column)), object
    )
    named = ids[~np.broadcast_to(is_missing(ids), len(ids))]
    lines = tuple(dict.fromkeys(named))
    index = pd.Index(
        [lines[i] for i in canonical_order(lines, len(lines))], name="id", tupleize_cols=False
    )
    if len(index) == len(named):
        raise InputError(
            "without a kinship, lines need several records each; name their column in id=, or "
            "pass a kinship or a Pedigree"
        )
    check_memory("the lines' relationships", 4, len(index), len(index), remedy="use lmm")
    return pd.DataFrame(np.eye(len(index)), index, index), column


@dataclass(frozen=True, eq=False)
class Matching:
    kinship: Kinship
    lines: Indices
    """Each row's line, or -1 for a sheet's empty row, which has neither an id nor a record."""
    labels: Ids | None
    """The id of each line of `kinship`."""
    column: str | None
    """The one that names the lines, unless the index or the order does."""
    has_ids: bool
    """Whether the rows had any."""

    @classmethod
    def of(
        cls,
        table: Any,
        data: Dataset,
        kinship: Kinship,
        column: str | None,
        used: list[str],
        recorded: Any,
    ) -> Matching:
        """`data` is the user's `table`, whose `used` columns cannot name the lines."""
        ids, column, kinship = _line_ids(data, column, kinship, used)
        kinship.refuse_lost_ids(table, ids, "data")
        lines = _lines(kinship, ids, recorded)
        return cls(kinship, lines, kinship.ids or ids, column, ids is not None)

    @property
    def by_position(self) -> bool:
        """Whether just one side had ids, so that they could not be used."""
        return self.has_ids == (self.kinship.ids is None)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The labels as text, or else the lines' numbers."""
        return tuple(map(id_text, self.labels or range(len(self.kinship))))

    def named(self, lines: Indices) -> Any:
        """The names of some lines, with None for -1."""
        return np.array([*self.names, None], object)[lines]

    def names_in(self, table: Any, data: Dataset, used: list[str]) -> Any:
        """The name of each new row's line, which is found as that of a record was."""
        column = self.column if self.column in data else None
        ids = _line_ids(data, column, self.kinship, used)[0]
        if ids is None:
            self.kinship.refuse_lost_ids(table, ids, "new")
            if self.has_ids or len(data) != len(self.names):
                place = f"the column {self.column!r}" if self.column else "a column 'id'"
                raise InputError(
                    f"the new rows do not name their lines; add {place}, or pass random=False"
                )
            return self.named(self.kinship.shown)
        gaps = np.broadcast_to(is_missing(np.fromiter(ids, object)), len(ids))
        names = [None if gap else id_text(x) for x, gap in zip(ids, gaps, strict=True)]
        given = [name for name in dict.fromkeys(names) if name is not None]
        known = dict(enumerate(self.names))
        places = group_positions(Factor(np.arange(len(given)), tuple(given)), self.names)
        found = dict(zip(given, places, strict=True))
        if strangers := [name for name in given if found[name] not in known]:
            warn(
                f"the kinship lacks {listing(strangers)}, so each is predicted as an unrelated line"
            )
        return np.array([name and known.get(found[name], name) for name in names], object)
