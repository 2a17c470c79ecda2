"""The cells of XLSX workbooks, as text."""

import datetime
import io
import warnings
import zipfile
from typing import Any

from phenokit.errors import InputError, listing, unknown, warn
from phenokit.io.files import check_expansion
from phenokit.io.grid import FORMULA, Grid, arranged, cells_of, filled_count

_MAX_SHEET_CELLS = 50_000_000

# A row's number, and its cells.
Row = tuple[int, list[str]]


def is_workbook(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str) and value.startswith(("'", '="')) and FORMULA.match(value):
        return f"'{value}"  # In a workbook these marks are text, and must outlast their removal.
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
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            rows.append((line, texts))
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
    tables = [name for name, rows in found.items() if sum(filled_count(c) > 1 for _, c in rows) > 1]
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
    return arranged(cells_of(cells for _, cells in rows), "", [line for line, _ in rows])
