"""Columns of text: their values, and the arrays that hold them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit._core import Cells
from phenokit.data import Indices

# What a spreadsheet would take for a formula, unless an apostrophe stands before it.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_INVISIBLE = " \t\r\n\u00a0\u202f\u200b\ufeff"


def cleaned(cell: str) -> str:
    """A cell without what nobody sees, and without what keeps a spreadsheet from changing it."""
    cell = cell.strip(_INVISIBLE)
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\u00a0", " ")
    if cell.startswith("'") and FORMULA.match(cell):
        return cell[1:]
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def all_cleaned(cells: list[str]) -> list[str]:
    """Many cells `cleaned`, without a call for each where none would change."""
    joined = "".join(cells)
    if joined.isascii() and not any(mark in joined for mark in " \t\r\n'="):
        return list(cells)
    text_of = {cell: cleaned(cell) for cell in set(cells)}
    return [text_of[cell] for cell in cells]


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Which rows hold the same text.

    Attributes
    ----------
    firsts : ndarray
        For each row, the first with the same text.
    distinct : int
        The number of values.
    notable : dict
        The first row and the count of some values, in the order of the rows. The others are plain
        ASCII words of three letters or more, are not watched for, and resemble no other value.
    """

    firsts: Any
    distinct: int
    notable: dict[str, tuple[int, int]]
    _at: Callable[[Indices], list[str]]
    # Arrow's offsets and bytes.
    _buffers: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, texts: list[str]) -> TextColumn:
        rows: dict[str, int] = {}
        firsts = np.array([rows.setdefault(text, row) for row, text in enumerate(texts)], np.int64)
        notable = {text: (rows[text], count) for text, count in Counter(texts).items()}
        return cls(firsts, len(rows), notable, lambda rows: [texts[row] for row in rows.tolist()])

    @classmethod
    def among(
        cls, cells: Cells, rows: Indices, columns: list[int], watched: list[str]
    ) -> list[TextColumn]:
        """Some columns as they stand in a file, without an object for each cell."""

        def column(position: int, found: Any) -> TextColumn:
            content, offsets, firsts, distinct, notable = found
            return cls(
                firsts,
                distinct,
                {text: (row, count) for text, row, count in notable},
                lambda chosen: cells.column(rows[chosen], position),
                (offsets, content),
            )

        return list(map(column, columns, cells.texts(rows, columns, watched)))

    @property
    def all_notable(self) -> bool:
        return len(self.notable) == self.distinct

    @cached_property
    def loose(self) -> dict[str, str]:
        """Each notable value, apart from letter case, spacing and a closing full stop."""
        return {
            text: " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".").split())
            for text in self.notable
        }

    @property
    def is_clean(self) -> bool:
        """Whether cleaning changes no cell, and no value may resemble one that is not notable."""
        return all(cleaned(text) == text for text in self.notable) and (
            self.all_notable
            or all(text.isascii() or not loose.isascii() for text, loose in self.loose.items())
        )

    def holds(self, values: Collection[str]) -> Any:
        """A mask of the rows that hold one of some notable values."""
        mask = np.zeros(len(self.firsts), bool)
        for value in self.notable.keys() & values:
            mask |= self.firsts == self.notable[value][0]
        return mask

    def first_cells(self) -> tuple[Indices, list[str]]:
        """The first row of each value, and the values."""
        rows = np.flatnonzero(self.firsts == np.arange(len(self.firsts)))
        return rows, self._at(rows)

    def objects(self, missing: Collection[str]) -> Any:
        """An array of the text, with None for each of `missing`."""
        values = np.empty(len(self.firsts), object)
        rows, texts = self.first_cells()
        values[rows] = np.fromiter(texts, object, len(texts))
        values[[self.notable[value][0] for value in self.notable.keys() & missing]] = None
        return values[self.firsts]

    def for_pandas(self, missing: Collection[str]) -> Any:
        """As `objects`, but already in Arrow's form if pandas would turn them into that."""
        import pandas as pd

        dtype, absent = pd.api.types.pandas_dtype("str"), self.notable.keys() & missing
        in_arrow = getattr(dtype, "storage", None) == "pyarrow"
        if self._buffers is None or not in_arrow or len(absent) == self.distinct:
            return self.objects(missing)
        import pyarrow as pa

        present = np.packbits(~self.holds(absent), bitorder="little") if absent else None
        buffers = [None if one is None else pa.py_buffer(one) for one in (present, *self._buffers)]
        return pd.array(pa.Array.from_buffers(pa.large_string(), len(self.firsts), buffers), dtype)
