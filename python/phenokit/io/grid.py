"""Finding the table in a text file or a workbook: its separator, its header and its rows."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from phenokit.errors import InputError, listing, unknown, warn
from phenokit.io.files import check_expansion, decode, with_newlines

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# What a spreadsheet would take for a formula, unless an apostrophe stands before it.
FORMULA = re.compile(r"'*[=+\-@\t\r]")

_SEPARATORS = "\t;,| "
_SAMPLE_ROWS = 50
_MAX_SHEET_CELLS = 50_000_000

# A line's number, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """Rows of text cells of equal number, without titles, notes and empty rows."""

    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str
    header_line: int = 1

    def headless(self) -> "Grid":
        """The same cells, with the header taken as a row."""
        lines = [self.header_line, *self.lines]
        return Grid([""] * len(self.header), [self.header, *self.rows], lines, self.separator)

    def transposed(self) -> "Grid":
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Grid(["id", *header[1:]], rows, [self.header_line] * len(rows), self.separator)

    def columns(self) -> list[tuple[str, ...]]:
        return list(zip(*self.rows, strict=True)) or [() for _ in self.header]


def is_workbook(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell.strip()) is not None


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _split(text: str, separator: str) -> Iterator[Row]:
    lines: Iterable[str] = io.StringIO(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if _extent(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; check for an unclosed quotation mark") from None


def _separator(text: str) -> str:
    """The separator that cuts most lines into the same number of cells."""

    def merit(separator: str) -> tuple[bool, float, int]:
        try:
            rows = [cells for _, cells in islice(_split(sample, separator), _SAMPLE_ROWS)]
        except InputError:
            return False, 0, 0
        widths = [len(cells) for cells in rows if not cells[0].startswith("#")] or [1]
        width, count = max(Counter(widths).items(), key=lambda item: item[::-1])
        # R leaves out the header of the row names.
        count += width > 2 and widths[0] == width - 1
        numeric = any(map(is_number, rows[-1])) if rows else False
        plausible = width > 1 and (separator != " " or (numeric and count == len(widths)))
        # Commas and spaces also occur inside cells, so the other separators outrank them.
        share = count / len(widths) + (0.5 if separator in "\t;" and 2 * count > len(widths) else 0)
        return plausible, share, -_SEPARATORS.index(separator)

    sample = "".join(islice(io.StringIO(text[:2_000_000]), 4 * _SAMPLE_ROWS))
    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] else ","


def _header_position(rows: list[Row]) -> int:
    """The first row that is neither a title nor a comment."""
    sample = [cells for _, cells in rows[:_SAMPLE_ROWS]]
    filled = [_filled(cells) for cells in sample]
    width = sorted(filled)[len(filled) * 3 // 4]
    for position, cells in enumerate(sample[:-1]):
        following = sample[position + 1]
        could_head = not any(map(is_number, following))
        if cells[0].lstrip().startswith("#") and (could_head or filled[position] < width):
            continue
        if filled[position] >= width:
            return position
        numbers_below = any(is_number(cell) for row in sample[position + 2 :] for cell in row)
        fuller = filled[position + 1] > filled[position]
        unnamed_first = not cells[0].strip() and filled[position] == width - 1
        title = not unnamed_first and (
            (could_head and fuller and (numbers_below or filled[position] == 1))
            or (2 * filled[position] <= width and (width > 2 or filled[position + 1] < width))
        )
        if not title:
            return position
    return len(sample) - 1


def _without_notes(rows: list[Row], width: int) -> list[Row]:
    """The rows above any remarks at the foot, which stand alone or below an empty line."""
    end = len(rows)
    while end > 1 and width > 1 and _filled(rows[end - 1][1]) == 1:
        end -= 1
        line, cells = rows[end]
        if line > rows[end - 1][0] + 1 and not is_number(cells[0]):
            return rows[:end]
    return rows


def _arrange(rows: list[Row], separator: str) -> Grid:
    if not rows:
        raise InputError("the table is empty; check that it was saved or copied in full")
    rows = rows[_header_position(rows) :]
    header_line, header = rows[0]
    width = _extent(header)
    repeat = None if all(map(is_number, header[1:])) else header
    body = [
        (line, cells)
        for line, cells in _without_notes(rows, width)[1:]
        if cells != repeat and not (cells[0].startswith("#") and _filled(cells) < max(width, 2) / 2)
    ]
    header = [cell.strip() for cell in header]
    longer = [cells for _, cells in body if len(cells) == len(header) + 1]
    if body and len(longer) == len(body) and any(cells[-1].strip() for cells in longer):
        if len({cells[0] for cells in longer}) < len(longer):
            raise InputError(
                f"line {header_line}: the header has {len(header)} cells, but the rows have "
                f"{len(header) + 1}; name every column, and quote cells that hold {separator!r}"
            )
        header, width = ["", *header], width + 1
    for line, cells in body:
        if len(cells) < width or (len(cells) > len(header) and _extent(cells) > len(header)):
            raise InputError(
                f"line {line}: expected {width} cells, as in the header on line {header_line}, but "
                f"found {len(cells)}; complete the row, and quote cells that hold {separator!r}"
            )
    padded = [cells + [""] * (len(header) - len(cells)) for _, cells in body]
    used = [i for i, name in enumerate(header) if name or any(row[i].strip() for row in padded)]
    if len(used) < len(header) or any(len(cells) > len(header) for cells in padded):
        header, padded = [header[i] for i in used], [[row[i] for i in used] for row in padded]
    return Grid(header, padded, [line for line, _ in body], separator, header_line)


def text_grid(text: str) -> Grid:
    """The table in delimited text."""
    text = with_newlines(text)
    if "\0" in text:
        raise InputError("it is not a text file; save the table as CSV (UTF-8) or XLSX")
    if declared := re.match(r'"?sep=(.)"?.*(?=\n)', text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _separator(text)
    rows = list(_split(text, separator))
    if rows and rows[-1][1][-1].count("\n") > 1 and not text.rstrip().endswith('"'):
        raise InputError(
            f"line {rows[-1][0]}: a quotation mark is never closed; close or remove it"
        )
    return _arrange(rows, separator)


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str) and value.startswith("'") and FORMULA.match(value):
        return f"'{value}"  # In a workbook the apostrophe is real, so it must outlast its removal.
    return "" if value is None else str(value)


def _sheet_rows(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # Some writers state them wrongly.
    rows, n_cells = [], 0
    for line, cells in enumerate(sheet.iter_rows(), 1):
        texts = [
            # A number that is shown as 007 is an id.
            str(cell.value).zfill(len(cell.number_format))
            if type(cell.value) is int and set(cell.number_format) == {"0"}
            else _cell_text(cell.value)
            for cell in cells
        ]
        if extent := _extent(texts):
            rows.append((line, texts[:extent]))
        n_cells += len(cells) + 1
        if n_cells > _MAX_SHEET_CELLS:
            break
    width = max((len(cells) for _, cells in rows), default=0)
    if max(n_cells, width * len(rows)) > _MAX_SHEET_CELLS:
        raise InputError(f"the sheet spans over {_MAX_SHEET_CELLS:,} cells; save it as CSV")
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _chosen_rows(sheets: dict[str, Any], sheet: str | int | None) -> list[Row]:
    if isinstance(sheet, int) and 0 <= sheet < len(sheets):
        sheet = list(sheets)[sheet]
    if sheet is not None:
        if sheet not in sheets:
            raise unknown("sheet", sheet, sheets)
        return _sheet_rows(sheets[str(sheet)])
    found = {
        name: rows
        for name, one in sheets.items()
        if one.sheet_state == "visible" and (rows := _sheet_rows(one))
    }
    tables = [name for name, rows in found.items() if sum(_filled(c) > 1 for _, c in rows) > 1]
    if len(tables) > 1:
        warn(f"of the sheets {listing(tables)}, the first was read; choose one with sheet=")
    return found[(tables or list(found))[0]] if found else []


def workbook_grid(content: bytes, sheet: str | int | None) -> Grid:
    """The table on a sheet of an XLSX workbook: by default the first that holds one."""
    import openpyxl

    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        check_expansion(len(content), sum(member.file_size for member in members))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it skips.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            rows = _chosen_rows({one.title: one for one in book.worksheets}, sheet)
    except (InputError, Warning):
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file.
        raise InputError(f"it is not a readable XLSX workbook ({error}); save it again") from None
    return _arrange(rows, "")


def read_grid(content: bytes, sheet: str | int | None = None) -> Grid:
    """The table in a file's content."""
    return workbook_grid(content, sheet) if is_workbook(content) else text_grid(decode(content))
