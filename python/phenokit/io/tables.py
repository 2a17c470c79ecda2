"""Reading tables of specimens, in three steps.

1. The cells, by libraries: `delimited` and `workbooks`.
2. The table among them: `grid`, with `heading` and `summaries`.
3. Each column's type: `columns`, with `spellings` and `texts`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit._core import Cells
from phenokit.errors import InputError, listing, unknown
from phenokit.io.columns import Columns
from phenokit.io.delimited import text_cells
from phenokit.io.files import PathLike, as_path, as_utf8, naming_file, read_bytes
from phenokit.io.grid import Grid, find_table
from phenokit.io.reading import Reading
from phenokit.io.workbooks import is_workbook, workbook_cells

if TYPE_CHECKING:
    import pandas as pd

# Beyond this, pandas takes whole blocks of numbers faster than single columns.
_FEW_COLUMNS = 64


def read_cells(content: bytes, reading: Reading) -> tuple[Cells, str]:
    """The cells of a file's content, and their separator, of which a workbook has none."""
    if is_workbook(content):
        return workbook_cells(content, reading.sheet), ""
    return text_cells(as_utf8(content, reading.encoding), reading)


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
        first, n = columns.integer_ids(0), len(columns.lines)
        counts = first is not None and any(
            np.array_equal(first, np.arange(base, n + base)) for base in (0, 1)
        )
        named_otherwise = counts and any(
            columns.numbers(i) is None and columns.stored(i).distinct == n
            for i in range(1, len(names))
        )
        taken = any(name.casefold() == "id" for name in names)
        names[0] = "row" if taken or named_otherwise else "id"
    names[:] = [name or f"column{position + 1}" for position, name in enumerate(names)]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"several columns are named {listing(repeated)}; rename them")


def _named_columns(grid: Grid) -> Columns:
    if not len(grid.rows):
        raise InputError("the table has a header but no rows; check that it was saved in full")
    if grid.header_in_doubt:
        raise InputError(
            f"line {grid.header_line}: {listing(grid.header, 4)} may be the names of the columns "
            "or the first record; say which with header=1 or header=0"
        )
    columns, given = Columns(grid), grid.reading.names
    if given is not None and len(given) != len(columns.names):
        raise InputError(
            f"header= gives {len(given)} names, but the table has {len(columns.names)} columns"
        )
    if grid.header_row is None:
        columns.names[:] = given or [f"column{i + 1}" for i in range(len(columns.names))]
    name_columns(columns)
    return columns


def _frame(columns: Columns, key: int | None, texts: set[int]) -> pd.DataFrame:
    """The columns in their order, with `key` as the index."""
    import pandas as pd

    names = columns.names
    wanted = [i for i in range(len(names)) if i != key]
    ids = {i for i in wanted if names[i].casefold() == "id"}
    plain = (i for i in wanted if i not in ids and i not in texts)
    blocks = columns.blocks(plain) if len(names) > _FEW_COLUMNS else []
    in_blocks = {i for chosen, _ in blocks for i in chosen}

    def single(i: int) -> Any:
        if i in texts:
            return columns.as_text(i)
        return columns.ids(i, required=False) if i in ids else columns.values(i, for_pandas=True)

    singles = {i: single(i) for i in wanted if i not in in_blocks}
    rows = pd.RangeIndex(len(columns.lines))
    frame = pd.DataFrame({names[i]: values for i, values in singles.items()}, rows, copy=False)
    if blocks:
        parts = [pd.DataFrame(values.T, copy=False) for _, values in blocks]
        order = np.argsort([*singles, *(i for chosen, _ in blocks for i in chosen)])
        frame = pd.concat([frame, *parts], axis=1, ignore_index=True).take(order, axis=1)
        frame.columns = pd.Index([names[i] for i in wanted])
    if key is not None:
        labels = columns.required(key) if key in texts else columns.ids(key, required=True)
        frame.index = pd.Index(labels, name=names[key], copy=False)
    return frame


def read_table(
    path: PathLike,
    id: str | int | None = None,
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    missing: Collection[Any] | None = None,
    header: int | Sequence[str] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    skip: int = 0,
    quotes: bool | None = None,
    summaries: str | None = None,
    dates: str | None = None,
    text: Collection[str | int] = (),
) -> pd.DataFrame:
    """Read a table as people save it: delimited text, or an XLSX, XLS or ODS workbook.

    The separator, the encoding, the decimal mark and the header are recognised. Titles, comments
    and rows of totals or means are left out. Ids keep their text, so that `01` and `1` stay
    different. Where a file can be read in two ways, the error names the option that settles it.

    Parameters
    ----------
    path : path
    id : str or int, optional
        The column that becomes the index. An unnamed first column is called `id`.
    sheet : str or int, optional
        The sheet of a workbook; by default the first visible one that holds a table, with a warning
        if there are more.
    decimal : {".", ","}, optional
        The decimal mark, needed only where numbers such as `1,234` are ambiguous.
    missing : list, optional
        The codes for a missing value, besides an empty cell. By default `NA` and its like.
    header : {0, 1, 2} or list of str, optional
        The number of rows of names, or the names for a table that has none. Without names, the
        columns are `column1`, `column2` and so on.
    encoding : str, optional
        Of text that is not in UTF-8, UTF-16 or Windows-1252; such as `"cp1250"` or `"shift_jis"`.
        Other code pages can be mistaken for Windows-1252, so name them.
    separator : str, optional
        The character between cells. A space stands for any run of blanks. By default, a comma,
        semicolon, tab, bar or run of spaces.
    skip : int
        The number of lines above the table, if they do not look like titles.
    quotes : bool, optional
        False takes quotation marks as text. True accepts a quoted cell whose lines look like rows.
    summaries : {"drop", "keep"}, optional
        "drop" also leaves out rows such as `Total` whose numbers do not fit the other rows.
        "keep" takes every row as a record.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year, where dates such as `01/02/2024` are ambiguous. Years of
        two digits are then read as 1969 to 2068.
    text : list, optional
        Columns to keep as text, even if they look like numbers or dates.

    Returns
    -------
    pandas.DataFrame

    Notes
    -----
    **Rows.** Titles, comments, empty rows, a row of units, a repeated header and footnotes are left
    out. A comment has words after its `#` and no cell that is a number, so a header or an id that
    starts with `#` is kept. A row with too few or too many cells is an error, as are stray
    quotation marks that would join rows. A mark inside a cell, as in `5" long`, is text.

    **Headers.** Of two header rows, one is used if it tells the columns apart; otherwise both are
    joined, as in `Skull_length`. A first row of numbers is a header if they run like years or
    wavelengths, a record if they resemble the rows below, and otherwise an error. An unnamed first
    column, as R writes it, is called `id`, or `row` if it counts rows that have other names.

    **Summary rows** are totals, means, standard deviations and errors, variances, CVs, medians,
    minima, maxima and counts, at the foot, between blocks or above their rows. They are left out,
    with a warning, if their numbers are that statistic of a block, a group or the whole table:

    - A row labelled `Total`, `Sum`, `Mean`, `Summe`, `Moyenne` or the like is an error if its
      numbers do not fit.
    - A row labelled `North total`, `SD`, `n` or `Max` may be a specimen. It is kept if its numbers
      do not fit, or if so few digits agree that it may be chance. Among numbered ids, the last
      three labels count as `Total` does.
    - An unlabelled row among labelled ones is left out if it is the sum or the mean, or a summary
      that follows those.
    - One of the last rows with any other label is left out if it is the sum or the mean to about
      five digits. Otherwise it is kept, but below a summary it is an error.
    - A table with a column `df` keeps its total, as does one whose rows are all statistics.

    **Numbers** may have decimal commas, and commas, points, spaces or apostrophes between
    thousands. `2,5` among `1.5` and `3.5` is 2.5. `1,204` among `0.512` and `1.498` is an error:
    `decimal=","` reads it as 1.204, and nothing reads it as 1204. `12%` is 0.12.

    **Codes stay text**: `007`, numbers of over 15 digits, and in the `id` column `1.10` and `1E5`.
    So does a column that has both `1.1` and `1.10` as counting or repeated values, or that has
    `1.10` and a name such as `plot`, `tag` or `specimen`. A column with `1.05` or `-1.1` holds
    measurements. A word among numbers, or `F` beside `f`, gives text and a warning with the line.

    **Dates** such as `2021-03-25`, `25/03/2021`, `25.3.2021` and `25 Mar 2021` may have a time, and
    times with a zone are converted to UTC. If no day exceeds 12, or years have two digits, the
    column stays text until you give `dates`, and a formula refuses it.

    **Missing values** are `NA`, `#DIV/0!` and their like. `NA` is kept as an id and, with a
    warning, among two-letter codes. A ditto mark takes the value above, with a warning.

    **Workbooks.** A stored number is that number, whatever `decimal` says, and an error is missing.
    A whole number formatted as `007` is that text in XLSX; in XLS and ODS it is 7, which still
    matches the id `007`. A merged range gives its value to every cell, except across a title or
    heading. A formula gives its stored result. In XLSX, one that was never calculated is an error,
    unless `missing=["#UNCALCULATED"]`. A compressed file may expand 200 times, and a sheet may span
    50 million cells.
    """
    missing = [missing] if isinstance(missing, str | int | float) else missing
    text = [text] if isinstance(text, str | int) else text
    reading = Reading(
        sheet, decimal, missing, header, encoding, separator, skip, quotes, summaries, dates
    )
    with naming_file(as_path(path)):
        cells, separator = read_cells(read_bytes(path), reading)
        grid = find_table(cells, separator, reading)
        columns = _named_columns(grid)
        key = None if id is None else find_column(columns.names, id)
        return _frame(columns, key, {find_column(columns.names, name) for name in text})
