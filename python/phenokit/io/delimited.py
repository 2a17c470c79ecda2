"""Step 1 of reading a table: the cells of delimited text, once its dialect is known."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from phenokit._core import Cells
from phenokit.errors import InputError
from phenokit.io.reading import Reading
from phenokit.io.spellings import is_missing_number, is_number

_SEPARATORS = "\t;,| "
_SAMPLE_ROWS = 50
# For a wide table, a few rows are enough to detect the separator.
_WIDE_SAMPLE_ROWS, _WIDE_SAMPLE_BYTES = 10, 1 << 20
_DECLARED = re.compile(rb'"?sep=([^\r\n][\x80-\xbf]*)"?[^\r\n]*+(?=[\r\n])')
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)?")
_AFTER_QUOTED = re.compile(rb'(?m)^"[^"\n]*+"(?:([\t;,|])|( )(?=[^\s;,|]))')
_ONE_NAME = re.compile(rb'"[^"]*+"|[^\t;,|]*+')
_WITH_COMMA = re.compile(r"[-+]?[\d.]*+(,[\d.]++)?([eE][-+]?\d+)?")


def cells_of(rows: Iterable[Sequence[str]]) -> Cells:
    """Rows that are already split, one a line."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    return Cells(text.getvalue().encode(), ",")


def _sample(text: bytes) -> list[bytes]:
    """The first lines that hold anything."""
    lines: list[bytes] = []
    size = 0
    for line in io.BytesIO(text):
        lines += filter(None, line.splitlines())
        size += len(line)
        if len(lines) >= (2 * _SAMPLE_ROWS if size < _WIDE_SAMPLE_BYTES else _WIDE_SAMPLE_ROWS):
            break
    return lines[: 2 * _SAMPLE_ROWS]


def _with_doubled_quotes(text: bytes) -> bytes:
    r"""R's `write.table` escapes a quotation mark as `\"`, where RFC 4180 doubles it."""
    if b'"' not in text[:_WIDE_SAMPLE_BYTES] or b"\\" not in text or b'\\"' not in text:
        return text

    def fits(inside: bytes) -> bool:
        cell = rb'(?m)(?<![^\t;,| \r\n])"(?:%s)*+"(?![^\t;,| \r\n])' % inside
        return b'"' not in re.sub(cell, b"", text)

    escaped = not fits(rb'[^"]++|""') and fits(rb'[^"\\]++|\\"?')
    return text.replace(b'\\"', b'""') if escaped else text


def _is_one_column(lines: list[bytes], decimal: str | None) -> bool:
    """Whether the only commas are decimal marks, as when `write.csv2` saves one column."""
    if any(line.count(b",") > 1 for line in lines[:2]) or decimal == ".":
        return False
    top, *below = (line.decode().strip() for line in lines)
    below = [line for line in below if not is_missing_number(line)]
    if not any("," in line for line in below) or not all(map(_WITH_COMMA.fullmatch, below)):
        return False
    if "," in top:
        return decimal == "," and _WITH_COMMA.fullmatch(top) is not None
    # With `sep=","`, `write.table` puts rising row numbers before the values. It quotes them, too,
    # if it quotes the header.
    parts = [line.partition(",") for line in below]
    if decimal or top.startswith('"') or not all(a.isdecimal() and b for a, _, b in parts):
        return True
    if any(int(a[0][:18]) >= int(b[0][:18]) for a, b in pairwise(parts)):
        return True
    if any("." in line for line in below):
        return False
    raise InputError(
        f"{below[0]!r} may be one number, or a row number and a value; "
        "say which with decimal=',' or separator=','"
    )


def _is_spaced(cells: Cells, rows: list[int], widths: list[int], quoted: bool) -> bool:
    """Whether spaces part the cells, and not the words of a single column."""
    width = max(Counter(widths).items(), key=lambda item: item[::-1])[0]
    full = [row for row, own in zip(rows, widths, strict=True) if own == width]
    short = widths[0] == width - 1
    if quoted or 5 * (len(full) + short) < 4 * len(rows):
        return quoted
    if short and width == 2:  # R's row names and one column, or cells such as `plot 1`.
        names, values = (cells.column(np.array(full), column) for column in (0, 1))
        numbered = all(map(is_number, names)) or any(map(is_number, values))
        return numbered and len(set(names)) == len(names)
    regular = width > 2 and len(full) + short == len(rows) > 1
    return regular or any(is_number(cell) for row in full[-3:] for cell in cells.row(row, 100))


def _separator(text: bytes, decimal: str | None) -> str:
    """The separator that cuts most lines into the same number of cells."""

    def merit(separator: str) -> tuple[bool, float, int]:
        own = sample.replace(b"\t", b" ") if separator == " " else sample
        try:
            cells = Cells(own, separator)
        except InputError:  # The sample may end inside a quoted cell.
            cells = Cells(own.replace(b'"', b"'"), separator)
        lengths = cells.outline()[1, :_SAMPLE_ROWS].tolist()
        firsts = cells.column(np.arange(len(lengths)), 0)
        rows = [row for row, first in enumerate(firsts) if first[:1] != "#"]
        rows = rows or list(range(len(lengths)))
        widths = [lengths[row] for row in rows] or [1]
        width, count = max(Counter(widths).items(), key=lambda item: item[::-1])
        # R leaves out the header of the row names.
        count += widths[0] == width - 1 and (width > 2 or _ONE_NAME.fullmatch(lines[0]) is not None)
        quoted = after_quoted == {separator}
        plausible = width > 1 and (separator != " " or _is_spaced(cells, rows, widths, quoted))
        # Commas and spaces also occur inside cells, so the other separators outrank them.
        share = count / len(widths)
        share += 0.5 * (separator in "\t;" and share > 0.5) + 0.25 * quoted
        return plausible, share, -_SEPARATORS.index(separator)

    lines = _sample(text)
    if not lines or _is_one_column(lines, decimal):
        return ";"
    sample = b"\n".join(lines)
    marks = [mark for mark in _SEPARATORS if mark.encode() in sample]
    if marks in ([], [","]):
        return ","
    matches = map(_AFTER_QUOTED.match, lines)
    after_quoted = {(match[1] or match[2]).decode() for match in matches if match}
    merits = {mark: merit(mark) for mark in marks}
    if b"," in lines[0] and merits[","][0] and merits[","][1] >= 1:
        # Commas split every line alike, so a mark that the first line lacks is just text.
        marks = [mark for mark in marks if mark.encode() in lines[0]]
    best = max(marks, key=merits.__getitem__)
    return best if merits[best][0] else ","


def _swallows_rows(cells: Cells, row: int, separator: str, model: list[str]) -> bool:
    """Whether the lines of a quoted cell are rows like `model`, between two stray marks."""
    edges = separator + "\n"
    if any(
        "\n" in x and separator in x and x[0] in edges and x[-1] in edges for x in cells.row(row)
    ):
        return True  # Both marks stand alone, as ditto marks do.
    lines = cells.source(row).splitlines()
    first, last = (
        line.split(None if separator == " " else separator) for line in (lines[0], lines[-1])
    )
    if min(len(first), len(last)) < max(len(model), 2):
        return False
    numeric = [
        cell.strip('" ')
        for line in (first, last)
        for cell, usual in zip(line, model, strict=False)
        if is_number(usual)
    ]
    if numeric:
        return all(is_number(cell) or is_missing_number(cell) for cell in numeric)
    return any(cell.startswith('"') and cell.count('"') == 1 for cell in last)


def _check_quotations(cells: Cells, separator: str) -> None:
    if not (spanning := cells.spanning()):
        return
    lines = cells.outline()[0]
    single = np.setdiff1d(np.arange(len(lines)), spanning)
    model = cells.row(single[len(single) // 2] if len(single) else 0)
    for row in spanning:
        if _swallows_rows(cells, row, separator, model):
            raise InputError(
                f"line {lines[row]}: a quotation mark makes one cell of lines that look like rows; "
                "remove it, take all such marks as text with quotes=False, or keep the cell with "
                "quotes=True"
            )


def text_cells(text: bytes, reading: Reading) -> tuple[Cells, str]:
    """The cells of UTF-8 text, and their separator."""
    if b"\0" in text:
        raise InputError(
            "it is not a text file; save the table as CSV (UTF-8) or XLSX, or give its encoding="
        )
    separator, start, skipped = reading.separator, 0, 0
    if declared := _DECLARED.match(text):
        separator, start = separator or declared[1].decode(), declared.end()
    while skipped < reading.skip and start < len(text) and (line := _LINE.match(text, start)):
        start, skipped = line.end(), skipped + 1
    if start:
        text = b"\n" * skipped + text[start:]
    if reading.quotes is False:
        separator = separator or _separator(text.replace(b'"', b"'"), reading.decimal)
        split = None if separator == " " else separator
        return cells_of(line.decode().split(split) for line in text.splitlines()), separator
    text = _with_doubled_quotes(text)
    separator = separator or _separator(text, reading.decimal)
    cells = Cells(text.replace(b"\t", b" ") if separator == " " else text, separator)
    if reading.quotes is None:
        _check_quotations(cells, separator)
    return cells, separator
