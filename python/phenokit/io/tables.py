"""Tables of specimens and of results: CSV, TSV and XLSX."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.errors import InputError, listing, unknown
from phenokit.io.columns import Columns
from phenokit.io.files import (
    PathLike,
    as_path,
    atomic_write,
    decode,
    naming_file,
    read_bytes,
    write_text,
)
from phenokit.io.grid import FORMULA, Grid, text_grid
from phenokit.io.workbooks import is_workbook, workbook_grid

if TYPE_CHECKING:
    import pandas as pd

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384


def read_grid(content: bytes, sheet: str | int | None = None) -> Grid:
    """The table in a file's content."""
    return workbook_grid(content, sheet) if is_workbook(content) else text_grid(decode(content))


def find_column(names: list[str], wanted: str | int) -> int:
    """A column's position, from its name in any letter case or from the position itself."""
    if isinstance(wanted, int):
        if not 0 <= wanted < len(names):
            raise InputError(f"there is no column {wanted}: positions end at {len(names) - 1}")
        return wanted
    if wanted in names:
        return names.index(wanted)
    alike = [i for i, name in enumerate(names) if name.casefold() == str(wanted).strip().casefold()]
    if len(alike) != 1:
        raise unknown("column", wanted, names)
    return alike[0]


def name_columns(columns: Columns) -> None:
    """Name the unnamed columns. The first holds the ids, unless it counts rows that have others."""
    names = columns.names
    if not names[0]:
        first, n = columns.texts(0), len(columns.lines)
        counts = any(first == [str(row + base) for row in range(n)] for base in (0, 1))
        named_otherwise = counts and any(
            columns.numbers(i) is None and len(set(columns.cells(i))) == n
            for i in range(1, len(names))
        )
        taken = any(name.casefold() == "id" for name in names)
        names[0] = "row" if taken or named_otherwise else "id"
    names[:] = [name or f"column{position + 1}" for position, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"several columns are named {listing(repeated)}; rename them")


def read_table(
    path: PathLike,
    id: str | int | None = None,
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    missing: Collection[Any] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV or XLSX table as people save it.

    The separator, the encoding and the decimal mark are recognised. Titles, empty rows and spaces
    around cells are left out. Ids keep their text, so that `01` and `1` stay different.

    Parameters
    ----------
    path : path
    id : str or int, optional
        The column that becomes the index. An unnamed first column is called `id`.
    sheet : str or int, optional
        The sheet of a workbook; by default the first that holds a table.
    decimal : {".", ","}, optional
        The decimal mark, needed only where numbers such as `1,234` leave it open.
    missing : list, optional
        The codes for a missing value, besides an empty cell. By default `NA` and its like.

    Returns
    -------
    pandas.DataFrame
    """
    import pandas as pd

    if isinstance(missing, str | int | float):
        missing = [missing]
    with naming_file(as_path(path)):
        grid = read_grid(read_bytes(path), sheet)
        if not grid.rows:
            raise InputError("the table has a header but no rows; check that it was saved in full")
        columns = Columns(grid, decimal, missing)
        name_columns(columns)
        key = None if id is None else find_column(columns.names, id)
        variables = {
            name: columns.ids(i) if name.casefold() == "id" else columns.values(i)
            for i, name in enumerate(columns.names)
            if i != key
        }
        if key is None:
            return pd.DataFrame(variables)
        columns.required(key)
        return pd.DataFrame(variables, index=pd.Index(columns.ids(key), name=columns.names[key]))


def _rows(table: pd.DataFrame) -> list[list[Any]]:
    """The header and the rows, with the index unless it merely counts, and None where missing."""
    import pandas as pd

    rows = table.to_numpy(object, copy=True)
    rows[table.isna().to_numpy()] = None
    header, index = [str(name) for name in table.columns], table.index
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return [header, *rows.tolist()]
    names = ["" if name is None else str(name) for name in index.names]
    labels = [index.get_level_values(level).to_numpy(object) for level in range(index.nlevels)]
    return [names + header, *np.column_stack([*labels, rows]).tolist()]


def table_text(table: pd.DataFrame, separator: str = ",") -> str:
    """A table as delimited text, in which no cell is a formula to a spreadsheet."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
        for row in _rows(table)
    )
    return text.getvalue()


def _write_workbook(table: pd.DataFrame, path: PathLike) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def as_cell(value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        # Given as text, a number keeps the seventeenth digit that openpyxl would round away.
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        numeric = isinstance(value, int | float | np.number) and np.isfinite(float(value))
        cell.data_type = "n" if numeric else "s"
        return cell

    rows = _rows(table)
    if len(rows) > _SHEET_ROWS or len(rows[0]) > _SHEET_COLUMNS:
        raise InputError(f"a table of shape {table.shape} does not fit on a sheet; write CSV")
    with atomic_write(path) as temporary, temporary.open("wb") as stream:
        book = Workbook(write_only=True)
        sheet = book.create_sheet("Sheet1")
        for row in rows:
            sheet.append([as_cell(value) for value in row])
        book.save(stream)


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as CSV, TSV or XLSX, as the name's extension says.

    The index is written unless it merely counts the rows. Text stays text in a spreadsheet: in CSV
    and TSV, an apostrophe goes before a cell that opens with `=`, `+`, `-` or `@`, and `read_table`
    takes it off again.
    """
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise InputError(f"write_table takes a pandas frame and then a path; got {type(table)}")
    separators = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
    suffix = as_path(path).suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(table, path)
    elif suffix in separators:
        write_text(path, table_text(table, separators[suffix]))
    else:
        raise InputError(f"cannot tell the format of {path}; end it in .csv, .tsv, .txt or .xlsx")
