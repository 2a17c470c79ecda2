"""Step 3 of reading a table: each column's type, without losing text or guessing at numbers."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.data import DATES, Floats, Indices, is_date, read_dates
from phenokit.errors import InputError, warn
from phenokit.io.grid import Grid
from phenokit.io.spellings import (
    COMMA,
    DECIMAL,
    LONG,
    MARK,
    MEASURED,
    MISSING_TEXT,
    NOT_WHOLE,
    NUMBER,
    PLAIN_DIGITS,
    POINT,
    STORED,
    TRAILING_ZERO,
    WORD,
    AmbiguousNumberError,
    are_codes,
    as_number,
    doubt,
    is_missing_number,
    is_number,
    is_numeric,
    read_numbers,
    readings,
)
from phenokit.io.texts import TextColumn, all_cleaned, cleaned

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")
_DITTO = {'"', "''", "〃", "″", "”", "“", "„", '-"-'}


def _without_zeros(cells: list[str]) -> list[str] | None:
    """Whole numbers that were all saved as `1.0`, spelt as `1`."""
    whole = all(cell.endswith(".0") and cell[:-2].isdecimal() for cell in cells)
    return [cell[:-2] for cell in cells] if whole else None


def _texts(cells: list[str]) -> list[str]:
    return _without_zeros(cells) or all_cleaned(cells)


def _present(cells: Iterable[str]) -> set[str]:
    return {text for text in map(as_number, set(cells)) if not is_missing_number(text)}


def _as_slice(positions: list[int]) -> slice | list[int]:
    """Consecutive positions as a slice, which selects without a copy."""
    start = positions[0] if positions else 0
    stop = start + len(positions)
    return slice(start, stop) if positions == list(range(start, stop)) else positions


class Columns:
    """The columns of a grid, as numbers where they are numbers."""

    def __init__(self, grid: Grid) -> None:
        self.names = all_cleaned(grid.header)
        self.lines, self._grid = grid.lines, grid
        self._decimal, self._codes = grid.reading.decimal, grid.reading.codes
        self._missing_text = MISSING_TEXT if grid.reading.missing is None else {"", *self._codes}
        # One row a column.
        self._plain, self._seen = grid.numbers[0], list(grid.numbers[1])
        self._stored = dict(grid.words)
        self._coded = [
            float(as_number(code).replace(",", ".")) for code in filter(is_number, self._codes)
        ]
        if self._coded:
            coded = np.isin(self._plain, self._coded)
            self._plain = np.where(coded, np.nan, self._plain)
            for column in np.flatnonzero(coded.any(axis=1)).tolist():
                self._seen[column] |= NOT_WHOLE
        self._filled_in: dict[int, list[str]] = {}
        for column, words in grid.words.items():
            is_id = self.names[column].casefold() in ("id", "specimen")
            if not is_id and (marks := _DITTO & words.notable.keys()):
                self._fill_in(column, min(words.notable[mark][0] for mark in marks))

    def _fill_in(self, column: int, first: int) -> None:
        """Give ditto marks the value above them. In a first row, the mark stands for inches."""
        if first:
            cells = self._grid.column(column)
            for row in range(first, len(cells)):
                cells[row] = cells[row - 1] if cells[row] in _DITTO else cells[row]
            self._filled_in[column], self._stored[column] = cells, TextColumn.of(cells)
            warn(
                f"line {self.lines[first]}, column {self.names[column] or column + 1!r}: "
                "ditto marks were read as the value above them"
            )

    def cells(self, column: int, limit: int | None = None) -> list[str]:
        """A column as it stands, without the caller's codes for missing values."""
        filled_in = self._filled_in.get(column)
        cells = filled_in[:limit] if filled_in else self._grid.column(column, limit)
        return ["" if cell in self._codes else cell for cell in cells] if self._codes else cells

    def place(self, column: int, cell: str) -> str:
        """Where a cell first occurs in a column."""
        texts = [as_number(text) for text in self.cells(column)]
        line = self.lines[texts.index(cell.translate(PLAIN_DIGITS))]
        return f"line {line}, column {self.names[column] or column + 1!r}"

    def _starts_with_numbers(self, column: int) -> bool:
        sample = map(as_number, self.cells(column, 20))
        return all(
            is_numeric(x) or is_missing_number(x) or x.lower().endswith("inf") for x in sample
        )

    @cached_property
    def _evident_marks(self) -> set[str]:
        """The decimal marks of the columns that can be read in only one way."""
        kinds = {seen & (WORD | POINT | COMMA | DECIMAL) for seen in self._seen}
        marks = {mark for mark, bit in ((".", POINT), (",", COMMA)) if bit | DECIMAL in kinds}
        for column in filter(self._starts_with_numbers, list(self._grid.words)[:500]):
            fitting = {".", ","}.intersection(*map(readings, _present(self.cells(column, 200))))
            marks |= fitting if len(fitting) == 1 else set()
        return marks

    def _usual_mark(self, cell: str) -> str | None:
        """The decimal mark by which the rest of the file reads a cell such as `1,234`, if any."""
        evident, separator = self._evident_marks, self._grid.separator
        if "." in cell:
            return None if "," in evident and (separator != "," or "." not in evident) else "."
        if len(evident) == 1:
            return next(iter(evident))
        return "," if not evident and separator == ";" else None

    @cached_property
    def _settled(self) -> set[int]:
        """What is seen in most columns of a wide table, and needs no closer look."""
        measured = NUMBER | NOT_WHOLE | POINT | DECIMAL | MEASURED
        points = () if self._decimal == "," else (measured, measured | TRAILING_ZERO)
        return {NUMBER, NUMBER | NOT_WHOLE, *points}

    def _is_plain(self, column: int) -> bool:
        """Whether the core's numbers stand: one decimal mark, which is no thousands mark."""
        seen = self._seen[column]
        marks = seen & (POINT | COMMA)
        if seen & WORD or seen & (MARK | NUMBER) == MARK or (seen & LONG and not marks):
            return False
        if not marks:
            return True
        if marks == POINT | COMMA or (seen & STORED and not seen & DECIMAL):
            return False
        mark = "." if marks == POINT else ","
        if self._decimal or seen & DECIMAL:
            return self._decimal in (None, mark)
        if self._usual_mark(mark) != mark:
            return False
        if mark not in self._evident_marks and self._grid.separator != ",":
            self._check_against_whole_numbers(column, mark)
        return True

    def _check_against_whole_numbers(self, column: int, mark: str) -> None:
        """Beside 987 and 650, the cell `1.234` is more likely in thousands."""
        values = np.abs(self._plain[column])
        whole, fractions = values[values % 1 == 0], values[values % 1 > 0]
        if len(whole) and len(fractions) and np.median(whole) > 30 * np.median(fractions):
            cell = next(cell for cell in map(as_number, self.cells(column)) if mark in cell)
            raise self._located(column, doubt(cell))

    def _located(self, column: int, error: AmbiguousNumberError) -> InputError:
        cell, remedy = error.args
        return InputError(
            f"{self.place(column, cell)}: {cell!r} may be a decimal or in thousands; {remedy}"
        )

    def _holds_codes(self, column: int) -> bool:
        """Whether numbers would merge or respell cells such as `1.1` and `1.10`."""
        if self._seen[column] & (TRAILING_ZERO | MEASURED) != TRAILING_ZERO:
            return False
        return are_codes(_present(self.cells(column)), len(self.lines), self.names[column])

    def blocks(self, columns: Iterable[int]) -> list[tuple[list[int], Any]]:
        """Those of `columns` that are plain numbers, by type, with one row a column."""
        chosen: dict[bool, list[int]] = {False: [], True: []}
        for column in columns:
            seen = self._seen[column]
            if seen in self._settled or (self._is_plain(column) and not self._holds_codes(column)):
                chosen[not seen & NOT_WHOLE].append(column)
        blocks = []
        for whole, own in chosen.items():
            if own:
                values = self._plain[_as_slice(own)]
                blocks.append((own, values.astype(np.int64) if whole else values))
        return blocks

    def numbers(self, column: int, *, padded: bool = False) -> Any:
        """Integers or floats; None if a cell is neither or, unless `padded`, a code like `007`."""
        if not padded and self._holds_codes(column):
            return None
        if self._is_plain(column):
            plain = self._plain[column]
            return plain if self._seen[column] & NOT_WHOLE else plain.astype(np.int64)
        return self._spelt_numbers(column, padded) if self._starts_with_numbers(column) else None

    def _spelt_numbers(self, column: int, padded: bool) -> Any:
        """Numbers with thousands marks, per cent signs or differing decimal marks."""
        stored, cells = self._grid.stored(column), self.cells(column)
        is_text = np.isnan(stored)
        text_of = {cell: as_number(cell) for cell in set(np.array(cells, object)[is_text])}
        present = _present(text_of.values())
        if (not present and is_text.all()) or (
            not padded and any(map(_IDENTIFIER.fullmatch, present))
        ):
            return None
        others = stored[~is_text & ~np.isin(stored, self._coded)]
        infinite = {x: float(x) for x in present if x.lower() in ("inf", "-inf", "+inf")}
        try:
            value = read_numbers(present - infinite.keys(), others, self._decimal, self._usual_mark)
        except AmbiguousNumberError as error:
            raise self._located(column, error) from None
        if value is None:
            return None
        value |= infinite
        values = np.where(is_text, [value.get(text_of.get(x, ""), np.nan) for x in cells], stored)
        values[np.isin(values, self._coded)] = np.nan
        whole = (np.abs(values) < 2**53).all() and not (values % 1).any()
        whole = whole and not any(re.search(r"[eE%]|[.,](\d{0,2}|\d{4,})$", x) for x in present)
        return values.astype(np.int64) if whole else values

    def coordinates(self, columns: Iterable[int]) -> Floats:
        """Columns that must hold finite numbers, or NaN where they are empty, side by side."""
        columns = list(columns)
        if all(self._seen[i] in self._settled or self._is_plain(i) for i in columns):
            values = self._plain[_as_slice(columns)].T.copy()
            if not np.isinf(values).any():
                return values
        return np.column_stack([self._finite(column) for column in columns])

    def _finite(self, column: int) -> Floats:
        values = self.numbers(column, padded=True)
        if values is None and not _present(self.cells(column)):
            return np.full(len(self.lines), np.nan)
        if values is None or np.isinf(values).any():
            row = 0 if values is None else int(np.argmax(np.isinf(values)))
            cell = self.stray(column) or cleaned(self.cells(column)[row])
            raise InputError(
                f"{self.place(column, cell)}: expected a finite number, found {cell!r}; "
                "correct it, or write NA"
            )
        return values.astype(np.float64)

    def stray(self, column: int) -> str:
        """The first cell that keeps a column from being numbers."""
        found = {cell: readings(cell) for cell in _present(self.cells(column))}
        odd = {cell for cell, own in found.items() if not own}
        odd = odd or {cell for cell, own in found.items() if self._decimal not in (None, *own)}
        odd = odd or {cell for cell in found if cell.endswith("%")}
        return next((text for text in map(as_number, self.cells(column)) if text in odd), "")

    def texts(self, column: int) -> list[str]:
        """Each cell's text, with whole numbers that were all saved as `1.0` spelt as `1`."""
        return _texts(self.cells(column))

    def stored(self, column: int) -> TextColumn:
        """Which cells of a column are the same as they stand."""
        if column not in self._stored:
            (self._stored[column],) = self._grid.texts([column])
        return self._stored[column]

    def _words(self, column: int) -> TextColumn:
        """`texts`, which are taken as they stand if cleaning would change none."""
        stored = self.stored(column)
        if stored.is_clean and not _without_zeros(self._grid.column(column, 1)):
            return stored
        return TextColumn.of(self.texts(column))

    def levels(self, column: int) -> tuple[list[str], Indices]:
        """The values of `required` as they first occur, and each row's position among them."""
        stored, known = self.stored(column), dict[str, int]()
        rows, cells = stored.first_cells()
        positions = np.empty(len(self.lines), np.int64)
        positions[rows] = [known.setdefault(text, len(known)) for text in _texts(cells)]
        if "" in known:
            raise self._empty(column)
        return list(known), positions[stored.firsts]

    def _empty(self, column: int) -> InputError:
        return InputError(f"{self.place(column, '')} is empty; fill it in or drop the row")

    def required(self, column: int) -> list[str]:
        """The text of a column in which no cell may be empty."""
        texts = self.texts(column)
        if "" in texts:
            raise self._empty(column)
        return texts

    def integer_ids(self, column: int) -> Indices | None:
        """A column as integers, if they spell the same as its text."""
        plain = self._plain[column]
        if self._seen[column] & ~STORED == NUMBER and not np.signbit(plain[plain == 0]).any():
            return plain.astype(np.int64)
        if not all(map(_INTEGER.fullmatch, _texts(self.cells(column, 20)))):
            return None
        texts = self.texts(column)
        return np.array(texts).astype(np.int64) if all(map(_INTEGER.fullmatch, texts)) else None

    def ids(self, column: int, *, required: bool) -> Any:
        """For pandas: text, or integers where they spell the same."""
        if (integers := self.integer_ids(column)) is not None:
            return integers
        words, missing = self._words(column), {"", *self._codes}
        if required and missing & words.notable.keys():
            raise self._empty(column)
        return words.for_pandas(missing)

    def as_text(self, column: int) -> Any:
        """For pandas: text, whatever it spells."""
        return self._words(column).for_pandas(self._missing_text)

    def dates(self, column: int) -> Any:
        """Dates, with NaT where they are missing; None unless they can be read in just one way."""
        sample = (cell for cell in self.cells(column, 20) if not is_missing_number(cell))
        if not is_date(cleaned(next(sample, "2000-01-01"))):
            return None
        words = self._words(column)
        rows, texts = words.first_cells()
        if gaps := {x for x in words.notable if is_missing_number(x) or x in self._codes}:
            rows = rows[[text not in gaps for text in texts]]
            texts = [text for text in texts if text not in gaps]
        if (found := read_dates(texts, self._grid.reading.dates)) is None:
            return None
        dates = np.full(len(self.lines), "NaT", DATES)
        dates[rows] = found
        return dates[words.firsts]

    def values(self, column: int, *, for_pandas: bool = False) -> Any:
        """Numbers, booleans, or text with None where it is missing; `for_pandas`, also dates."""
        if (numbers := self.numbers(column)) is not None:
            return numbers
        if for_pandas and (dates := self.dates(column)) is not None:
            return dates
        words, missing = self._words(column), self._missing_text
        levels = words.notable.keys()
        if words.all_notable and all(
            level.casefold() in ("true", "false") and level not in missing for level in levels
        ):
            return words.holds([level for level in levels if level.casefold() == "true"])
        coded = words.all_notable and "NA" in levels & (missing - self._codes)
        if coded and all(re.fullmatch("[A-Z]{2}|", level) for level in levels):
            missing = missing - {"NA"}
            warn(
                f"column {self.names[column]!r} holds two-letter codes, so its NA was kept as one; "
                "read the table with missing=['NA'] or missing=[] to say what is meant"
            )
        self._check_text(column, words, missing)
        return words.for_pandas(missing) if for_pandas else words.objects(missing)

    def _check_text(self, column: int, words: TextColumn, missing: set[str]) -> None:
        """Point out what would silently make a factor of numbers, or two levels of one."""
        counts = Counter({text: count for text, (_, count) in words.notable.items()})
        absent = [counts.pop(text) for text in counts.keys() & missing]
        total = len(self.lines) - sum(absent)
        fractions = sum(counts[text] for text in filter(_FRACTION.fullmatch, counts))
        wholes = sum(counts[text] for text in filter(str.isdecimal, counts))
        numeric = 2 * fractions > total or 4 * (fractions + wholes) >= 3 * total
        if numeric and not any(map(_IDENTIFIER.fullmatch, counts)) and (odd := self.stray(column)):
            warn(
                f"{self.place(column, odd)}: {odd!r} is not a number like the others, so the "
                "column was read as text; correct it, or name it in missing="
            )
        # Genotypes such as Aa and AA differ by case on purpose.
        genotypes = words.all_notable and all(len(text) == 2 for text in counts)
        if words.distinct - len(absent) == total or genotypes:
            return
        spellings: dict[str, str] = {}
        for text, _ in counts.most_common():
            if (usual := spellings.setdefault(words.loose[text], text)) != text:
                return warn(
                    f"{self.place(column, text)}: {text!r} and {usual!r} count as "
                    "different values; spell them alike if they are the same"
                )
