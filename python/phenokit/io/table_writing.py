"""Writing tables: CSV, TSV and XLSX."""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.errors import InputError
from phenokit.io.files import PathLike, as_path
from phenokit.runtime import atomic_write

if TYPE_CHECKING:
    import pandas as pd

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384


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


def _kind(value: Any) -> str:
    """The core's letter for text, a boolean, a finite number or anything else."""
    if isinstance(value, str):
        return "t"
    if isinstance(value, bool | np.bool_):
        return "b"
    if isinstance(value, float | np.floating):
        return "n" if math.isfinite(value) else "o"
    # A duration is a kind of integer to NumPy, and the members of an enumeration print as names.
    whole = isinstance(value, int | np.integer) and str(value).lstrip("-").isdecimal()
    return "n" if whole else "o"


def _cells(values: list[Any]) -> tuple[list[str], str]:
    """Values as text, and the kind of each unless all are text."""
    types = set(map(type, values))
    cells = values if types <= {str} else ["" if x is None else str(x) for x in values]
    return cells, "" if types <= {str, type(None)} else "".join(map(_kind, values))


def _arrow_buffers(column: pd.Series) -> tuple[Any, Any]:
    """The offsets and bytes of text that pandas keeps in Arrow, without an object for each cell."""
    import pyarrow as pa

    text = pa.chunked_array(column).cast(pa.large_string()).fill_null("").combine_chunks()
    _, offsets, content = text.buffers()
    ends = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    return ends - ends[0], np.frombuffer(content or b"", np.uint8)[ends[0] : ends[-1]]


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


def _for_core(runs: list[pd.DataFrame]) -> list[Any]:
    import pandas as pd

    columns: list[Any] = []
    for run in runs:
        dtype = run.dtypes.iloc[0]
        if (exact := _exact_type(dtype)) is not object:
            columns.append(np.require(run.to_numpy(), exact, "A"))
        elif isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow" and len(run):
            columns += (_arrow_buffers(column) for _, column in run.items())
        else:
            columns += map(_cells, _objects(run).T.tolist())
    return columns


def _text_parts(table: pd.DataFrame, separator: str) -> list[Any]:
    header, runs = _columns(table)
    return _core.format_table(header, _for_core(_as_records(runs)), separator)


def table_text(table: pd.DataFrame, separator: str = ",") -> str:
    """A table as delimited text, in which no cell is a formula to a spreadsheet."""
    return b"".join(_text_parts(table, separator)).decode()


def _workbook_parts(table: pd.DataFrame) -> list[Any]:
    header, runs = _columns(table)
    if len(table) >= _SHEET_ROWS or len(header) > _SHEET_COLUMNS:
        raise InputError(f"a table of shape {table.shape} does not fit on a sheet; write CSV")
    return _core.format_table(header, _for_core(runs), None)


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as CSV, TSV or XLSX, as the name's extension says.

    The index is written unless it merely counts the rows. Text stays text in a spreadsheet: in CSV
    and TSV, an apostrophe goes before a cell that opens with `=`, `+`, `-` or `@`, and `read_table`
    takes it off again. In XLSX, an integer too long for a spreadsheet's numbers is written as text.
    """
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise InputError(f"write_table takes a pandas frame and then a path; got {type(table)}")
    separators = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
    suffix = as_path(path).suffix.lower()
    if suffix not in (".xlsx", *separators):
        raise InputError(f"cannot tell the format of {path}; end it in .csv, .tsv, .txt or .xlsx")
    parts = _workbook_parts(table) if suffix == ".xlsx" else _text_parts(table, separators[suffix])
    with atomic_write(path) as temporary, temporary.open("wb") as stream:
        stream.writelines(parts)
