"""Step 2 of reading a table: telling titles, names, units and the first record apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest

import numpy as np

from phenokit._core import Cells
from phenokit.errors import InputError
from phenokit.io.reading import Reading
from phenokit.io.spellings import as_number, is_missing_number, is_number, is_numeric, readings

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 50, 40
_DIGITS = re.compile(r"\d+")
_UNIT = re.compile(r"(?!(na|nan|n/a|#.*|null|none|inf|[?.])$)[^\d\s]{1,10}[23]?", re.IGNORECASE)
_KNOWN_UNIT = re.compile(r"[kcmµμun]?[mglLs][23²³]?(/\w+)?|%|°C?|deg|px|ha|h|min|days?|years?|yr")
_USUAL_NAME = re.compile(
    r"#?\s?(?:(?:id|name|label|code|tag|species|genus|taxon|taxa|site|plot|station|specimen|sample|"
    r"individual|animal|sire|dam|father|mother|subject|sex|group|class|treatment|population|"
    r"locality|country|date|year|gene|otu|marker|line|landmark|variable|trait|from|to)"
    r"[\s._]?(?:s|id|name|no)?|.*[\s._]id)",
    re.IGNORECASE,
)

Row = list[str]


class _Role(Enum):
    """What a row is, to judge by the rows below it."""

    NAMES = auto()
    RECORD = auto()
    # Text above text is a header, by convention.
    WORDS = auto()
    # Numbers above numbers.
    EITHER = auto()


@dataclass(frozen=True)
class Heading:
    """The names of the columns, the rows that hold them, and the first row below these."""

    names: list[str]
    rows: list[int]
    start: int
    in_doubt: bool = False


def pattern_of(cell: str) -> str:
    """A cell with `#` for each run of digits, so that the ids of one series look alike."""
    return _DIGITS.sub("#", cell.replace("#", "§"))


def is_usual_name(cell: str) -> bool:
    return _USUAL_NAME.fullmatch(cell) is not None


def _column(rows: Sequence[Row], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and not is_missing_number(row[column])]


def _holds_numbers(cells: list[str]) -> bool:
    return 3 * sum(map(is_numeric, cells[:12])) > 2 * len(cells[:12])


def _value(cell: str) -> float:
    return min(readings(as_number(cell)).values(), key=abs, default=np.nan)


@np.errstate(all="ignore")
def _role_of_numbers(top: Row, columns: list[list[str]], labelled: bool) -> _Role:
    """Numbers are names if they run evenly, like years, or stand apart from their columns."""
    values = np.array([_value(cell) for cell in top])
    steps = np.diff(values)
    below = [np.array([_value(cell) for cell in cells if is_numeric(cell)]) for cells in columns]
    outside = [
        abs(x - np.median(own)) > 2 * np.ptp(own) for x, own in zip(values, below, strict=True)
    ]
    apart, whole = 2 * sum(outside) > len(top), not (values % 1).any()
    # A whole number above a column of fractions is a name, not a measurement.
    apart |= whole and len(top) > 1 and all((own % 1).all() for own in below)
    if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        return _Role.RECORD if not labelled else _Role.NAMES if whole else _Role.EITHER
    even = np.allclose(steps, steps[0]) and (len(steps) > 1 or steps[0] == 1)
    years = whole and ((values > 1800) & (values < 2100)).all()
    if labelled or (apart and years) or (even and (apart or len(top) > 3)):
        return _Role.NAMES
    return _Role.EITHER if even or (apart and whole) or len(top) > 5 else _Role.RECORD


def _role(top: Row, below: Sequence[Row]) -> _Role:
    below = [row for row in below if row != top]
    if not below or all(len(row) == len(top) + 1 for row in below):  # R's row names have no name.
        return _Role.NAMES
    numeric, textual = [], []
    for position, cell in enumerate(top):
        cells = _column(below, position)
        if not cells or is_missing_number(cell):
            continue
        if not _holds_numbers(cells):
            textual.append((cell, cells))
        elif is_numeric(cell):
            numeric.append((cell, cells))
        else:
            return _Role.NAMES
    labels = [row[0] for row in below]
    if not top[0] and all(labels):
        return _Role.NAMES
    if any(is_usual_name(cell) and cell not in cells for cell, cells in textual):
        return _Role.NAMES
    if len(top) > 2 and top[1:] == labels[: len(top) - 1]:  # A square matrix.
        return _Role.NAMES
    alike = sum(pattern_of(cell) in map(pattern_of, cells) for cell, cells in textual)
    if not numeric:
        unlike = any(
            all(map(_DIGITS.search, cells)) > bool(_DIGITS.search(x)) for x, cells in textual
        )
        # A column may be named after its state, but a record is not new to several sets of states.
        unlike |= (
            sum(x not in cells and 5 * len(set(cells)) <= len(cells) for x, cells in textual) > 1
        )
        return _Role.RECORD if 2 * alike >= len(textual) > 0 and not unlike else _Role.WORDS
    if alike:
        return _Role.RECORD
    labelled = any(
        len(x) > 1 and len(set(map(pattern_of, x))) == 1 < len(set(x)) for _, x in textual
    )
    return _role_of_numbers([x for x, _ in numeric], [x for _, x in numeric], labelled)


def _below_titles(rows: list[Row], filled: list[int]) -> int:
    """The first row that is full enough to be neither a title nor a comment."""
    width = sorted(filled)[len(filled) * 3 // 4]
    for row in range(len(filled) - 1):
        first = rows[row][0]
        could_head = not any(map(is_number, rows[row + 1]))
        if first.startswith("#") and (could_head or filled[row] < width):
            continue
        if filled[row] >= width or (not first and filled[row] == width - 1):
            return row
        below = (cell for later in rows[row + 2 :] for cell in later)
        heads = could_head and filled[row + 1] > filled[row]
        sparse = 2 * filled[row] <= width and (width > 2 or filled[row + 1] < width)
        if not (sparse or (heads and (filled[row] == 1 or any(map(is_number, below))))):
            return row
    return len(filled) - 1


def _first_row(rows: list[Row], filled: list[int]) -> tuple[int, _Role]:
    """The table's first row. A row that looks like a title is one only if names follow it."""
    top = _below_titles(rows, filled)
    role = _role(rows[top], rows[top + 1 :])
    while top and role is not _Role.NAMES:
        above, own = rows[top - 1], rows[top]
        hashed = above[0].startswith("#")
        prose = hashed and any(len(cell.split()) > 3 for cell in above)
        as_long = len(above) >= len(own) - 1 and not prose
        record = bool(_DIGITS.search(own[0])) and pattern_of(above[0]) == pattern_of(own[0])
        names = filled[top - 1] > 1 and (
            (any(map(is_usual_name, above)) and not prose)
            or (as_long and (role is not _Role.WORDS or (hashed and len(above) == len(own))))
        )
        if not (names or record or (len(own) == 1 and not hashed and role is _Role.RECORD)):
            break
        top -= 1
        role = _role(above, rows[top + 1 :])
        if not record:
            break
    return top, role


def _names_one_column(cells: Cells, rows: range, sample: list[Row]) -> bool:
    """Whether the rows are as R writes one column: its name, and then pairs of id and value."""
    top, *below = sample
    single = len(top) == 1 and not top[0].startswith("#")
    single = single and (" " not in top[0] or cells.source(rows[0]).startswith('"'))
    return (
        single and {len(row) for row in below} == {2} and len({x[0] for x in below}) == len(below)
    )


def _holds_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row gives the units of the numbers below it."""
    stated = {position: cell for position, cell in enumerate(row) if cell not in ("", "-", "–")}
    if not stated:  # In a narrow table, dashes may be a missing point.
        return len(row) > 3
    if any(map(is_numeric, stated.values())):
        return False
    units = [
        x for i, x in stated.items() if _UNIT.fullmatch(x) and _holds_numbers(_column(below, i))
    ]
    bracketed = [cell for cell in stated.values() if cell[0] + cell[-1] in ("()", "[]")]
    # A row that is full of bare words may be a specimen.
    marked = bool(bracketed) or len(stated) < len(row) or all(map(_KNOWN_UNIT.fullmatch, units))
    return marked and bool(units) and all(x in units or x in bracketed for x in stated.values())


def _holds_names(top: Row, row: Row, below: Sequence[Row]) -> bool:
    """Whether a second row of names follows the first: words above all the numbers."""
    if any(map(is_numeric, row)) or row == top:
        return False
    words = [cell for i, cell in enumerate(row) if _holds_numbers(_column(below, i))]
    if not words or any(map(is_missing_number, words)):
        return False
    if row[0] == top[0] or any(map(is_usual_name, row)):
        return True
    return len(set(words)) > 1 and (len(words) == len(row) or not row[0] or not top[0])


def _united(upper: Row, lower: Row) -> Row:
    """One name for each column from two rows: of one row if they suffice, else of both."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    complete = all(a for a, _ in pairs) and len(set(upper)) == len(upper)
    if complete and (
        upper[0].casefold() in ("id", lower[0].casefold()) or not any(map(is_usual_name, lower))
    ):
        return upper
    names = [b or a for a, b in pairs]
    if len(set(filter(None, names))) == sum(map(bool, names)):
        return names
    groups = [a for a, _ in pairs]
    for i in range(1, len(groups)):
        groups[i] = groups[i] or groups[i - 1]
    return [
        f"{group}_{b}" if group and b and group != b else b or a
        for group, (a, b) in zip(groups, pairs, strict=True)
    ]


def find_heading(cells: Cells, rows: range, reading: Reading) -> Heading:
    """The heading of the table that lies within `rows`."""

    def whole(row: int) -> Row:
        return list(map(str.strip, cells.row(rows[row])))

    chosen = list(rows[:_SAMPLE_ROWS])
    sample = [list(map(str.strip, cells.row(row, _SAMPLE_COLUMNS))) for row in chosen]
    filled = cells.filled(chosen)
    top, role = _first_row(sample, filled)
    count = 0 if reading.names is not None else reading.header
    if (
        top == 1
        and count != 0
        and role is not _Role.NAMES
        and _names_one_column(cells, rows, sample)
    ):
        if role is _Role.WORDS and count is None and not cells.source(rows[1]).startswith('"'):
            raise InputError(
                f"{sample[0][0]!r} may be a title, or the name of one column beside the names of "
                "the rows; say which with skip=1 or header=1"
            )
        top, role = 0, _Role.NAMES
    if count == 0 or (count is None and role is _Role.RECORD):
        return Heading([""] * len(cells.row(rows[top])), [], rows[top])
    names, below = whole(top), sample[top + 1 :]
    units = count != 1 and len(below) > 1 and _holds_units(below[0], below[1:])
    named = count is None and len(below) > 1 and _holds_names(sample[top], below[0], below[1:])
    # Names of groups of columns leave gaps, and so pass for a title.
    groups = top and len(sample[top - 1]) >= len(sample[top]) - 1 and sample[top - 1][0][:1] != "#"
    lacking = groups and (len(set(names)) < len(names) or not all(names))
    used = [top]
    if units:
        used.append(top + 1)
    elif named or (count == 2 and below and not (groups and any(map(is_numeric, below[0])))):
        used.append(top + 1)
        names = _united(names, whole(top + 1))
        if len(below) > 2 and _holds_units(below[1], below[2:]):
            used.append(top + 2)
    elif groups and count != 1 and (count == 2 or (lacking and filled[top - 1] > 1)):
        names = _united(whole(top - 1), names)
    in_doubt = count is None and role is _Role.EITHER
    return Heading(names, [rows[row] for row in used], rows[used[-1]] + 1, in_doubt)
