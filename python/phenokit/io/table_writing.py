"""Writing tables: CSV, TSV and XLSX."""

from __future__ import annotations

import re
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.errors import InputError
from phenokit.io.files import PathLike, as_path
from phenokit.io.texts import FORMULA
from phenokit.runtime import atomic_write

if TYPE_CHECKING:
    import pandas as pd

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_FORMULA_IN_LINES = re.compile(f"\n{FORMULA.pattern}")


def _exact_type(dtype: Any) -> Any:
    """The type of the core's that holds each value of a column exactly, or else `object`."""
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        wide = np.float64 if dtype.kind == "f" else np.int64
        return wide if np.can_cast(dtype, wide) else object
    return object


def _columns(table: pd.DataFrame) -> tuple[list[str], list[pd.DataFrame]]:
    """The header and the runs of columns of one type, with the index unless it merely counts."""
    import pandas as pd

    header, frames, index = [str(name) for name in table.columns.tolist()], [table], table.index
    if index.name is not None or not index.equals(pd.RangeIndex(len(index))):
        header[:0] = ["" if name is None else str(name) for name in index.names]
        frames.insert(0, index.set_names([None] * index.nlevels).to_frame(index=False))
    runs = []
    for frame in frames:
        dtypes, end = frame.dtypes.tolist(), 0
        for _, run in groupby(dtypes):
            start, end = end, end + len(list(run))
            runs.append(frame.iloc[:, start:end])
    return header, runs


def _objects(run: pd.DataFrame) -> Any:
    """Python's own values, with None where they are missing."""
    dates = run.dtypes.iloc[0].kind == "M"  # As text, they leave out a time that is always 0:00.
    values = (run.apply(lambda x: x.astype(str)) if dates else run).to_numpy(object, copy=True)
    values[run.isna().to_numpy()] = None
    return values


def _cells(values: list[Any]) -> list[str]:
    """Values as text that is no formula to a spreadsheet."""
    plain = set(map(type, values)) <= {str}
    cells = values if plain else ["" if value is None else str(value) for value in values]
    if not _FORMULA_IN_LINES.search("\n".join(["", *cells])):
        return cells
    return [
        f"'{cell}" if isinstance(value, str) and FORMULA.match(cell) else cell
        for value, cell in zip(values, cells, strict=True)
    ]


def _as_records(runs: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """With NA in each row that would read as a comment: `#`, and then only empty cells."""
    if len(runs) < 2 or runs[0].shape[1] > 1 or _exact_type(runs[0].dtypes.iloc[0]) is not object:
        return runs
    bare = runs[0].iloc[:, 0].astype(str).str.startswith("#", na=False).to_numpy(bool)
    for run in runs[1:] if bare.any() else ():
        bare = bare & run.isna().to_numpy().all(axis=1)
    if not bare.any():
        return runs
    marked = runs[1].astype(object)
    marked.iloc[np.flatnonzero(bare).tolist(), 0] = "NA"
    return [runs[0], marked, *runs[2:]]


def _text_parts(table: pd.DataFrame, separator: str) -> list[bytes]:
    header, runs = _columns(table)
    columns: list[Any] = []
    for run in _as_records(runs):
        if (exact := _exact_type(run.dtypes.iloc[0])) is object:
            columns += map(_cells, _objects(run).T.tolist())
        else:
            columns.append(np.require(run.to_numpy(), exact, "A"))
    return _core.format_table(_cells(header), columns, separator)


def table_text(table: pd.DataFrame, separator: str = ",") -> str:
    """A table as delimited text, in which no cell is a formula to a spreadsheet."""
    return b"".join(_text_parts(table, separator)).decode()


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

    header, runs = _columns(table)
    if len(table) >= _SHEET_ROWS or len(header) > _SHEET_COLUMNS:
        raise InputError(f"a table of shape {table.shape} does not fit on a sheet; write CSV")
    with atomic_write(path) as temporary, temporary.open("wb") as stream:
        book = Workbook(write_only=True)
        sheet = book.create_sheet("Sheet1")
        for row in [header, *np.hstack([np.empty((len(table), 0)), *map(_objects, runs)]).tolist()]:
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
        parts = _text_parts(table, separators[suffix])
        with atomic_write(path) as temporary, temporary.open("wb") as stream:
            stream.writelines(parts)
    else:
        raise InputError(f"cannot tell the format of {path}; end it in .csv, .tsv, .txt or .xlsx")
