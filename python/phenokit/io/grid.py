"""Step 2 of reading a table: finding it among the cells, apart from titles, notes and totals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit._core import Cells, Workbook
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.io.delimited import cells_of, text_cells
from phenokit.io.heading import Heading, find_heading, is_usual_name, pattern_of
from phenokit.io.reading import Reading
from phenokit.io.spellings import MISSING_NUMBER, MISSING_TEXT, WORD, is_missing_number, is_number
from phenokit.io.summaries import SUMMARY_WORDS, summary_rows
from phenokit.io.texts import TextColumn

_MAX_PADDING = 100
_WATCHED = ["true", "false", Workbook.UNCALCULATED, *MISSING_TEXT, *SUMMARY_WORDS]
_REMARK = re.compile(r"(?i)(notes?|source|n\.?b\.?):|[*†] ?[a-z]+ |(\S+ ){6}")
_HASHED_ID = re.compile(r"#\s?\d\S*|#\w*\d\w*")


@dataclass(frozen=True, eq=False)
class Grid:
    """Which rows and columns of `cells` are data, as opposed to titles, notes and margins."""

    cells: Cells
    header: list[str]
    rows: Indices
    columns: list[int]
    lines: Indices
    separator: str
    header_row: int | None = 0
    header_line: int = 1
    reading: Reading = field(default_factory=Reading)
    header_in_doubt: bool = False
    """The header is of numbers, and may as well be the first record."""

    @classmethod
    def of(cls, header: list[str], rows: Sequence[Sequence[str]], line: int) -> Grid:
        # A last cell keeps a row of empty ones from being left out.
        cells = cells_of([*row, "."] for row in rows)
        lines = np.full(len(rows), line)
        return cls(cells, header, np.arange(len(rows)), [*range(len(header))], lines, "")

    def column(self, column: int, limit: int | None = None) -> list[str]:
        return self.cells.column(self.rows[:limit], self.columns[column])

    def stored(self, column: int) -> Floats:
        """The numbers that a workbook stores in a column, and NaN for its other cells."""
        return self.cells.stored(self.rows, self.columns[column])

    @cached_property
    def numbers(self) -> tuple[Floats, list[int]]:
        """The cells as plain numbers, one row a column, and what was seen in each column."""
        return self.cells.numbers(self.rows, self.columns, [*MISSING_NUMBER])

    @cached_property
    def words(self) -> dict[int, TextColumn]:
        """The columns that are not plain numbers."""
        columns = [column for column, seen in enumerate(self.numbers[1]) if seen & WORD]
        return dict(zip(columns, self.texts(columns), strict=True))

    def texts(self, columns: list[int]) -> list[TextColumn]:
        positions, watched = [self.columns[i] for i in columns], [*_WATCHED, *self.reading.codes]
        return TextColumn.among(self.cells, self.rows, positions, watched) if columns else []

    def without(self, rows: list[int]) -> Grid:
        if not rows:
            return self
        return replace(self, rows=np.delete(self.rows, rows), lines=np.delete(self.lines, rows))

    def headless(self) -> Grid:
        """The same cells, with any header taken as a row."""
        if self.header_row is None:
            return self
        rows, lines = np.append(self.header_row, self.rows), np.append(self.header_line, self.lines)
        return replace(
            self, header=[""] * len(self.header), rows=rows, lines=lines, header_row=None
        )

    def transposed(self) -> Grid:
        rows = [[name, *self.column(i)] for i, name in enumerate(self.header)]
        turned = Grid.of(["id", *rows[0][1:]], rows[1:], self.header_line)
        return replace(turned, separator=self.separator, reading=self.reading)


def _end_of_data(cells: Cells, lines: Any, start: int, width: int) -> int:
    """The row at which remarks at the foot begin: single cells of prose, or below a gap."""
    end = len(lines)
    for row in range(len(lines) - 1, start, -1):
        if width == 1 or cells.filled([row]) != [1]:
            break
        first, above = cells.row(row, 1)[0], np.arange(max(start, row - 50), row)
        # A specimen may have nothing but its id.
        if is_number(first) or (
            len(first.split()) == 1
            and pattern_of(first) != first
            and pattern_of(first) in map(pattern_of, cells.column(above, 0))
        ):
            break
        if lines[row] > lines[row - 1] + 1 or _REMARK.match(first):
            end = row
    return end


def _comments(cells: Cells, hashed: list[int], rows: range, width: int) -> list[int]:
    """Those of the rows that open with `#` which are no records."""

    def is_comment(row: int) -> bool:
        first, *others = own = cells.row(row)
        if _HASHED_ID.fullmatch(first) or any(map(is_number, others)) or is_missing_number(first):
            return False
        prose = len(first.split()) > 1 or first.startswith("##") or first == "#"
        if not prose and 2 * len(hashed) > len(rows):
            return False
        if not any(others):
            return prose or width > 1
        return prose and (len(own) != width or any(map(is_number, model)))

    others = set(hashed)
    model = next((cells.row(row) for row in rows if row not in others), [])
    return list(filter(is_comment, hashed))


def _records(cells: Cells, lines: Any, heading: Heading) -> Indices:
    """The rows below the heading, less comments, remarks and repeats of the heading."""
    width = len(heading.names) - heading.names.count("") or len(heading.names)
    span = range(heading.start, _end_of_data(cells, lines, heading.start, width))
    rows, asides = np.arange(span.start, span.stop), []
    for position, row in enumerate(heading.rows or [heading.start]):
        repeats, hashed = cells.asides(row)
        if position == 0 and hashed:
            asides += _comments(cells, hashed, span, len(heading.names))
        if repeats and heading.rows and not all(map(is_number, cells.row(row)[1:] or ["name"])):
            asides += repeats
    return rows[~np.isin(rows, asides)] if asides else rows


def _with_row_names(grid: Grid, advice: str) -> list[str]:
    """R's header, which is one short as it has no name for the rows' names."""
    names = grid.cells.column(grid.rows, 0)
    # Under `id,mass`, the row `a,1,5` has a decimal comma instead.
    has_id = grid.header[0].casefold() == "id" or (
        len(grid.header) > 1 and is_usual_name(grid.header[0])
    )
    split_number = (
        grid.separator == ","
        and has_id
        and '"' not in grid.cells.source(grid.rows[0])
        and not all(map(str.isdecimal, names))
        and all(map(is_number, grid.cells.row(grid.rows[0])[1:3]))
    )
    if len(set(names)) < len(names) or split_number:
        raise InputError(
            f"line {grid.header_line}: the header has {len(grid.header)} cells, but the rows have "
            f"{len(grid.header) + 1}; name every column, and {advice}"
        )
    return ["", *grid.header]


def _check_formulas(grid: Grid) -> None:
    if Workbook.UNCALCULATED in grid.reading.codes:
        return
    for column, words in grid.words.items():
        if (found := words.notable.get(Workbook.UNCALCULATED)) is not None:
            raise InputError(
                f"line {grid.lines[found[0]]}, column {grid.header[column] or column + 1!r}: the "
                "formula was never calculated; open the workbook in a spreadsheet and save it, or "
                f"take such cells as missing with missing=['{Workbook.UNCALCULATED}']"
            )


def find_table(cells: Cells, separator: str, reading: Reading) -> Grid:
    """The header and the records among `cells`."""
    lines, lengths, extents = cells.outline()
    span = range(
        int(np.searchsorted(lines, reading.skip, "right")) if reading.skip else 0, len(lines)
    )
    if not span:
        raise InputError("the table is empty; check that it was saved or copied in full")
    heading = find_heading(cells, span, reading)
    top, rows = (heading.rows or [heading.start])[0], _records(cells, lines, heading)
    # A slice spares copies of the outline where no row is left out.
    chosen = slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] < len(rows) else rows
    header = heading.names
    if separator == " " and header[0] == "#" and (lengths[chosen] == len(header) - 1).all():
        header = header[1:]  # As NumPy's `savetxt` writes it.
    width = next((i for i in range(len(header), 0, -1) if header[i - 1]), int(extents[top]))
    reach = max(width, int(extents[chosen].max(initial=0)))
    if reach * len(rows) > _MAX_PADDING * (int(lengths[chosen].sum()) + reach):
        raise InputError(
            f"line {lines[rows[np.argmax(extents[rows])]]} is far longer than the others"
        )
    header_row = top if heading.rows else None
    grid = Grid(
        cells, header, rows, [], lines[chosen], separator, header_row, int(lines[top]), reading
    )
    advice = f"quote cells that hold {separator!r}, or give the right separator="
    longer = reach == len(header) + 1 and 2 * np.count_nonzero(lengths[chosen] == reach) > len(rows)
    if heading.rows and longer and lengths[rows[0]] == reach and len(header) not in lengths[chosen]:
        header, width = _with_row_names(grid, advice), width + 1
    used = [
        i
        for i in range(min(reach, len(header)))
        if header[i] or any(cells.column(rows[:1], i)) or any(cells.column(rows, i))
    ]
    names = [header[i] for i in used]
    grid = replace(grid, header=names, columns=used, header_in_doubt=heading.in_doubt)
    if used and (summaries := summary_rows(grid)):
        grid = grid.without(summaries)
        chosen = grid.rows
    if (odd := np.flatnonzero((lengths[chosen] < width) | (extents[chosen] > len(header)))).size:
        raise InputError(
            f"line {grid.lines[odd[0]]}: expected {width} cells, as on line {lines[top]}, "
            f"but found {lengths[grid.rows[odd[0]]]}; complete the row, {advice}"
        )
    if not separator:
        _check_formulas(grid)
    return grid


def text_grid(text: bytes, reading: Reading) -> Grid:
    """The table in delimited UTF-8 text."""
    return find_table(*text_cells(text, reading), reading)
