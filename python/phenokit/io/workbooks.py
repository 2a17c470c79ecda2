"""Step 1 of reading a table: the cells of a sheet in an XLSX, XLS or ODS workbook."""

import io
import re
import zipfile
import zlib
from xml.etree import ElementTree

from phenokit._core import Cells, Workbook
from phenokit.errors import InputError, listing, unknown, warn
from phenokit.io.files import check_expansion
from phenokit.io.grid import Grid, find_table
from phenokit.io.reading import Reading

_PREVIEW_ROWS = 50
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_SPANS = re.compile(rb"""-spanned=["'](?!1["'])""")

# The first and the last cell, each as a row and a column.
Range = tuple[tuple[int, int], tuple[int, int]]


def is_workbook(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def _merged_in_ods(xml: bytes) -> dict[str, list[Range]]:
    """The merged ranges of each sheet, which calamine tells only for XLSX and XLS."""

    def count(element: ElementTree.Element, what: str) -> int:
        return min(max(int(element.get(f"{_TABLE}number-{what}", 1)), 1), 2**20)

    merged: dict[str, list[Range]] = {}
    for sheet in ElementTree.fromstring(xml).iter(f"{_TABLE}table") if _SPANS.search(xml) else ():
        ranges, row = merged.setdefault(sheet.get(f"{_TABLE}name", ""), []), 0
        for cells in sheet.iter(f"{_TABLE}table-row"):
            column = 0
            for cell in cells:
                height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if height * width > 1 and max(row, column) < 2**20:
                    ranges.append(((row, column), (row + height - 1, column + width - 1)))
                column += count(cell, "columns-repeated")
            row += count(cells, "rows-repeated")
    return merged


def _inspect_archive(content: bytes) -> dict[str, list[Range]]:
    """Refuse an archive that expands out of proportion, and find the merged ranges of ODS."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        check_expansion(len(content), sum(member.file_size for member in archive.infolist()))
        is_ods = "content.xml" in archive.namelist()
        return _merged_in_ods(archive.read("content.xml")) if is_ods else {}
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        SyntaxError,
        ValueError,
        RuntimeError,
        EOFError,
    ) as error:
        raise InputError(
            f"it is not a readable XLSX or ODS workbook ({error}); save it again"
        ) from None


def _chosen_sheet(book: Workbook, sheet: str | int | None) -> str:
    """By default, the first visible sheet that holds a table."""
    visible = dict(book.sheets())
    if isinstance(sheet, str) and sheet not in visible and sheet.isdecimal() and len(sheet) < 4:
        sheet = int(sheet)  # As a command line gives a position.
    if isinstance(sheet, int) and 0 <= sheet < len(visible):
        return list(visible)[sheet]
    if sheet is not None:
        if sheet not in visible:
            raise unknown("sheet", sheet, visible)
        return str(sheet)
    if not (shown := [name for name in visible if visible[name]]):
        raise InputError("the workbook shows no sheet of cells; choose one with sheet=")
    if len(shown) == 1:
        return shown[0]
    rows = list(range(_PREVIEW_ROWS))
    filled = {name: book.preview(name, _PREVIEW_ROWS).filled(rows) for name in shown}
    tables = [name for name in shown if sum(count > 1 for count in filled[name]) > 1]
    if len(tables) > 1:
        warn(f"of the sheets {listing(tables)}, the first was read; choose one with sheet=")
    return (tables or [name for name in shown if any(filled[name])] or shown)[0]


def workbook_cells(content: bytes, sheet: str | int | None) -> Cells:
    """The cells of a sheet. Its numbers stay numbers, and its dates are spelt as ISO 8601."""
    merged = _inspect_archive(content) if content.startswith(b"PK") else {}
    book = Workbook(content)
    name = _chosen_sheet(book, sheet)
    return book.cells(name, merged.get(name, []))


def workbook_grid(content: bytes, reading: Reading) -> Grid:
    """The table on a sheet."""
    return find_table(workbook_cells(content, reading.sheet), "", reading)
