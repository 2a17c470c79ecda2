"""Giving a table's columns their types, without losing text or guessing at numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, warn
from phenokit.io.grid import FORMULA, Grid, is_number

_MISSING_TEXT = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "<NA>"}
_MISSING_NUMBER = {"", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "?", ".", "-", "–", "—"}
_MISSING_NUMBER |= {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_SPACES = r"[ \u00a0\u202f\u2009'’]"
_INVISIBLE = " \t\n\u00a0\u202f\u200b\ufeff"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}(({grouping}|{_SPACES})\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
_INTEGERS, _TEXT = 0, 2
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")


def _text(cell: str) -> str:
    cell = cell.strip(_INVISIBLE)
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\u00a0", " ")
    if cell.startswith("'") and FORMULA.match(cell):
        return cell[1:]
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _marks(cells: Collection[str]) -> set[str]:
    """The decimal marks under which all `cells` are numbers."""
    return {mark for mark, number in _SPELLINGS.items() if all(map(number.fullmatch, cells))}


def is_missing_number(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING_NUMBER


def _present(cells: Sequence[str]) -> set[str]:
    texts = (_text(cell).replace("−", "-") for cell in set(cells))
    return {text for text in texts if text.casefold() not in _MISSING_NUMBER}


def _without(texts: list[str], missing: Collection[str]) -> Any:
    """An array of text, with None for each of `missing`."""
    values = np.fromiter(texts, object, len(texts))
    for code in missing:
        values[values == code] = None
    return values


class Columns:
    """The columns of a grid, as numbers where they are numbers."""

    def __init__(
        self, grid: Grid, decimal: str | None = None, missing: Collection[Any] | None = None
    ) -> None:
        check_choice("decimal", decimal, [None, ".", ","])
        self.names = [_text(name) for name in grid.header]
        self.lines, self._grid = grid.lines, grid
        self._separator, self._decimal = grid.separator, decimal
        self._missing_text = _MISSING_TEXT if missing is None else {""}
        self._codes = {str(code) for code in missing or ()}
        self._plain, self._kinds = grid.cells.numbers(grid.rows, grid.columns, False)
        for code in filter(is_number, self._codes):
            self._plain[self._plain == float(code.replace(",", ".").replace("−", "-"))] = np.nan

    def cells(self, column: int, limit: int | None = None) -> list[str]:
        """A column as it stands, without the caller's codes for missing values."""
        cells = self._grid.column(column, limit)
        return ["" if cell in self._codes else cell for cell in cells] if self._codes else cells

    @cached_property
    def _evident_marks(self) -> set[str]:
        """The decimal marks of the columns that can be read in only one way."""
        columns = range(min(len(self.names), 500))
        found = (_marks(_present(self.cells(column, 200))) for column in columns)
        return {mark for marks in found if len(marks) == 1 for mark in marks}

    @cached_property
    def _points_in_doubt(self) -> bool:
        """Whether 1.234 may be in thousands, because other columns have decimal commas."""
        if self._decimal is not None or self._separator not in (";", "\t"):
            return self._decimal == ","
        others = (i for i, kind in enumerate(self._kinds) if kind == _TEXT)
        return (
            any("," in "".join(self.cells(i, 200)) for i in others) and "," in self._evident_marks
        )

    def _mark(self, column: int, present: set[str]) -> str | None:
        """The decimal mark of a column; None if it does not hold numbers."""
        marks = _marks(present)
        if self._decimal is not None:
            return self._decimal if self._decimal in marks else None
        if len(marks) < 2:
            return next(iter(marks), None)
        doubtful = next((cell for cell in sorted(present) if "," in cell or "." in cell), None)
        evident = self._evident_marks
        if doubtful is None or evident == {"."} or ("." in doubtful and not evident):
            return "."
        if "," in doubtful and (evident == {","} or (not evident and self._separator == ";")):
            return ","
        raise InputError(
            f"{self.place(column, doubtful)}: {doubtful!r} may be a decimal or in thousands; "
            "say which mark is the decimal one, with decimal='.' or decimal=','"
        )

    def place(self, column: int, cell: str) -> str:
        """Where a cell first occurs in a column."""
        texts = [_text(text).replace("−", "-") for text in self.cells(column)]
        line = self.lines[texts.index(cell.replace("−", "-"))]
        return f"line {line}, column {self.names[column] or column + 1!r}"

    def numbers(self, column: int, *, padded: bool = False) -> Any:
        """Integers or floats; None if a cell is neither or, unless `padded`, is like `007`."""
        kind, plain = self._kinds[column], self._plain[:, column]
        if kind == _INTEGERS and not np.isnan(plain).any():
            return plain.astype(np.int64)
        if kind != _TEXT and not self._points_in_doubt:
            return plain
        marks = _marks(_present(self.cells(column, 20)))
        if marks == {","} and self._decimal != "." and not self._codes:
            grid = self._grid
            values, kinds = grid.cells.numbers(grid.rows, [grid.columns[column]], True)
            if kinds != [_TEXT]:
                return values[:, 0]
        if not marks:
            return None
        cells = self.cells(column)
        present = _present(cells)
        if not present or (not padded and any(map(_IDENTIFIER.fullmatch, present))):
            return None
        if (mark := self._mark(column, present)) is None:
            return None
        grouping = re.compile(f"{_SPACES}|[{',' if mark == '.' else '.'}]")
        value = {cell: float(grouping.sub("", cell).replace(",", ".")) for cell in present}
        values = np.array([value.get(_text(cell).replace("−", "-"), np.nan) for cell in cells])
        whole = not np.isnan(values).any() and not re.search(f"[{mark}eE]", "".join(present))
        return values.astype(np.int64) if whole and np.abs(values).max() < 2**53 else values

    def coordinates(self, columns: Iterable[int]) -> Floats:
        """Columns that must hold finite numbers, or NaN where they are empty, side by side."""
        columns = list(columns)
        if not self._points_in_doubt and all(self._kinds[column] != _TEXT for column in columns):
            values = self._plain.take(columns, axis=1)
            if not np.isinf(values).any():
                return values
        return np.column_stack([self._finite(column) for column in columns])

    def _finite(self, column: int) -> Floats:
        values = self.numbers(column, padded=True)
        if values is None and not _present(self.cells(column)):
            return np.full(len(self.lines), np.nan)
        if values is None or np.isinf(values).any():
            cell = self.stray(column) or _text(self.cells(column)[np.argmax(np.isinf(values))])
            raise InputError(
                f"{self.place(column, cell)}: expected a finite number, found {cell!r}; "
                "correct it, or write NA"
            )
        return values.astype(np.float64)

    def stray(self, column: int) -> str:
        """The first cell that keeps a column from being numbers."""
        present = _present(self.cells(column))
        fits = {mark: set(filter(number.fullmatch, present)) for mark, number in _SPELLINGS.items()}
        odd = present - fits[self._decimal or max(fits, key=lambda mark: len(fits[mark]))]
        texts = (_text(cell).replace("−", "-") for cell in self.cells(column))
        return next((text for text in texts if text in odd), "")

    def texts(self, column: int) -> list[str]:
        """Each cell's text, with whole numbers that were all saved as `1.0` spelt as `1`."""
        cells = self.cells(column)
        if all(cell.endswith(".0") and cell[:-2].isdecimal() for cell in cells):
            return [cell[:-2] for cell in cells]
        joined = "".join(cells)
        if joined.isascii() and not any(mark in joined for mark in " \t\n'="):
            return cells
        text_of = {cell: _text(cell) for cell in set(cells)}
        return [text_of[cell] for cell in cells]

    def required(self, column: int) -> list[str]:
        """The text of a column in which no cell may be empty."""
        texts = self.texts(column)
        if "" in texts:
            raise InputError(f"{self.place(column, '')} is empty; fill it in or drop the row")
        return texts

    def ids(self, column: int) -> Any:
        """Text, or integers where they spell the same."""
        texts = self.texts(column)
        if all(map(_INTEGER.fullmatch, texts)):
            return np.array(texts).astype(np.int64)
        return _without(texts, {""})

    def values(self, column: int) -> Any:
        """Numbers, booleans, or text with None where it is missing."""
        if (numbers := self.numbers(column)) is not None:
            return numbers
        texts, name = self.texts(column), self.names[column]
        counts, missing = Counter(texts), self._missing_text
        levels = set(counts)
        if {level.casefold() for level in levels} <= {"true", "false"}:
            return np.array([text.casefold() == "true" for text in texts])
        codes = levels - {"", "NA"}
        if "NA" in levels & missing and all(re.fullmatch("[A-Z]{2}", code) for code in codes):
            missing = missing - {"NA"}
            warn(
                f"column {name!r} holds two-letter codes, so its NA was kept as one; "
                "read the table with missing=['NA'] or missing=[] to say what is meant"
            )
        self._check_text(column, Counter({k: n for k, n in counts.items() if k not in missing}))
        return _without(texts, missing & levels)

    def _check_text(self, column: int, counts: Counter[str]) -> None:
        """Point out what would silently make a factor of numbers, or two levels of one."""
        fractions = sum(n for text, n in counts.items() if _FRACTION.fullmatch(text))
        wholes, total = sum(n for text, n in counts.items() if text.isdecimal()), counts.total()
        numeric = 2 * fractions > total or 4 * (fractions + wholes) >= 3 * total
        if numeric and not any(map(_IDENTIFIER.fullmatch, counts)) and (odd := self.stray(column)):
            warn(
                f"{self.place(column, odd)}: {odd!r} is not a number like the others, so the "
                "column was read as text; correct it, or name it in missing="
            )
        # Genotypes such as Aa and AA differ by case on purpose.
        if len(counts) == total or all(len(text) == 2 for text in counts):
            return
        spellings: dict[str, str] = {}
        for text, _ in counts.most_common():
            loose = " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".").split())
            if spellings.setdefault(loose, text) != text:
                return warn(
                    f"{self.place(column, text)}: {text!r} and {spellings[loose]!r} count as "
                    "different values; spell them alike if they are the same"
                )
