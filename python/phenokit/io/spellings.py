"""How cells spell numbers: decimal and thousands marks, percentages, gaps and codes."""

import re
from collections.abc import Callable, Collection

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.io.texts import cleaned

# What the core has seen in a column, as bits. `io/columns.rs` defines them.
WORD, NUMBER, NOT_WHOLE, MARK, POINT, COMMA = (1 << bit for bit in range(6))
DECIMAL, TRAILING_ZERO, MEASURED, LONG, STORED = (1 << bit for bit in range(6, 11))

# A spreadsheet's errors, as its English, German, French and Spanish editions export them.
_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"}
_ERRORS |= {"#NV", "#WERT!", "#ZAHL!", "#BEZUG!", "#VALEUR!", "#NOMBRE!", "#N/D", "#¡DIV/0!"}
MISSING_TEXT = {"", "NA", "N/A", "n/a", "NaN", "<NA>", *_ERRORS}
MISSING_NUMBER = {"n.a.", "null", "none", "?", ".", "-", "–", "—", *map(str.lower, MISSING_TEXT)}

# A typographic minus, and what East Asian keyboards type.
PLAIN_DIGITS = str.maketrans("−－．，％０１２３４５６７８９", "--.,%0123456789")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_SPACES = r"[ \u00a0\u202f\u2009'’]"
_PERCENT = re.compile(r"\s?%$")
_CODE = re.compile(r"(\d+)(?:[.,](0|[1-9]\d{0,8}))?")
_CODE_NAME = re.compile(
    r"(?:^|[\W_])(?:id|code|no|nr|number|tag|label|plot|subplot|site|station|transect|block|"
    r"quadrat|specimen|individual|sample|subject|line|family|clone|group|nest|cage)$",
    re.IGNORECASE,
)
# The geometric middle of 1 and 1,000: beyond it, a value is nearer to the other reading.
_MIDWAY = 30


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}(({grouping}|{_SPACES})\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
_GROUPING = {".": re.compile(f"{_SPACES}|,"), ",": re.compile(rf"{_SPACES}|\.")}


class AmbiguousNumberError(InputError):
    """The arguments are a cell with two readings, and what the user can do about it."""


def is_number(cell: str) -> bool:
    """Whether a cell is a number without thousands marks."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_missing_number(cell: str) -> bool:
    return cell.strip().casefold() in MISSING_NUMBER


def as_number(cell: str) -> str:
    return cleaned(cell).translate(PLAIN_DIGITS)


def readings(cell: str) -> dict[str, float]:
    """The value of `as_number(cell)` under each decimal mark that makes it a number."""
    bare = _PERCENT.sub("", cell)
    shift = "e-2" if bare != cell else ""
    if shift and "e" in bare.lower():
        return {}
    return {
        mark: float(_GROUPING[mark].sub("", bare).replace(",", ".") + shift)
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(bare)
    }


def is_numeric(cell: str) -> bool:
    """Whether a cell is a number in any spelling."""
    return is_number(cell) or (any(map(str.isdigit, cell[:2])) and bool(readings(as_number(cell))))


def doubt(cell: str) -> AmbiguousNumberError:
    return AmbiguousNumberError(
        cell, "correct it, or say which mark is the decimal one with decimal='.' or decimal=','"
    )


def read_numbers(
    cells: Collection[str], stored: Floats, decimal: str | None, usual: Callable[[str], str | None]
) -> dict[str, float] | None:
    """The value of each of a column's distinct cells; None unless all are numbers.

    `stored` are the column's other values, which a workbook holds as numbers. A cell such as
    `1,204` is read by the marks that its column proves, else by `decimal`, else by the `usual`
    mark of the file for such a cell.
    """
    found = {cell: readings(cell) for cell in cells}
    if not all(found.values()):
        return None
    plain = [own for cell, own in found.items() if not cell.endswith("%")]
    if len(plain) < len(found) and (any(any(x.values()) for x in plain) or (stored > 1).any()):
        return None  # Beside 12%, 15 may be 15% or 1500%.
    doubtful = sorted(cell for cell, own in found.items() if len(set(own.values())) > 1)
    proofs = {cell: next(iter(own)) for cell, own in found.items() if len(own) == 1}
    marks = set(proofs.values())
    if decimal and marks and decimal not in marks and not any(decimal in x for x in doubtful):
        return None
    marks |= {decimal} if decimal else set()
    values = {cell: next(iter(own.values())) for cell, own in found.items()}
    if not doubtful:
        return values
    grouped = any({".": ",", ",": "."}[mark] in cell for cell, mark in proofs.items())
    if len(marks) == 2:
        if grouped:
            raise AmbiguousNumberError(doubtful[0], "use one decimal mark in the column")
        if decimal is None:
            raise doubt(doubtful[0])
        return values | {cell: found[cell]["." if "." in cell else ","] for cell in doubtful}
    if (mark := marks.pop() if marks else usual(doubtful[0])) is None:
        raise doubt(doubtful[0])
    values |= {cell: found[cell][mark] for cell in doubtful}
    thousands = {cell for cell in doubtful if mark not in cell}
    others = np.abs(np.append(stored, [x for cell, x in values.items() if cell not in thousands]))
    if thousands and others.any():
        cell = min(thousands, key=lambda cell: (abs(values[cell]), cell))
        _check_thousands(cell, abs(values[cell]), others, given=bool(decimal), grouped=grouped)
    return values


def _check_thousands(
    cell: str, value: float, others: Floats, *, given: bool, grouped: bool
) -> None:
    """Refuse to read a cell as thousands where it may be a fraction with the wrong mark."""
    fractions = bool((others % 1).any())
    if given:
        if fractions and value > 100 * others.max():
            raise AmbiguousNumberError(
                cell, "write it with the decimal mark of the others, or none"
            )
    elif value > _MIDWAY * others.max() or (
        fractions and not grouped and value / 1000 > others.min() / 10
    ):
        raise doubt(cell)


def are_codes(cells: Collection[str], rows: int, name: str) -> bool:
    """Whether distinct cells such as `1.1` and `1.10` are codes, and not equal measurements.

    The part after a code's point counts, so it has no sign and no leading zero.
    """
    matches = [_CODE.fullmatch(cell) for cell in cells]
    parts = {(match[1], int(match[2])) for match in matches if match and match[2]}
    if not all(matches) or not (tens := {(a, b) for a, b in parts if b and b % 10 == 0}):
        return False
    if _CODE_NAME.search(name):
        return True
    twins = {(a, b) for a, b in tens if {(a, b // 10), (a, b // 100 or -1)} & parts}
    if any({(a, b - 1), (a, b + 1)} & parts for a, b in twins):
        return True
    # Doses such as 0.5 and 0.50 repeat too, but counting starts at 1.
    if not twins or any(a == "0" or b == 0 for a, b in parts):
        return False
    return 2 * len(cells) <= rows or min(b for _, b in twins) <= 20
