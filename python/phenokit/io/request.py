"""What the caller says about a landmark file, and the steps that its readers share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, check_choice
from phenokit.io.codes import blank_codes
from phenokit.io.reading import Reading


class NotLandmarksError(InputError):
    """The file is in none of the landmark formats, as opposed to being a faulty one."""


@dataclass(frozen=True)
class Request:
    """The options of `read_landmarks`, and the remarks that a reader has for the caller."""

    n_dims: int | None = None
    missing: float | bool | None = None
    scale: float | bool = True
    id_column: str | None = None
    landmark_column: str | None = None
    reading: Reading = field(default_factory=Reading)
    remarks: list[str] = field(default_factory=list)
    frame: str | None = field(default=None, kw_only=True)
    labels: Sequence[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("n_dims", self.n_dims, [None, 2, 3])
        check_choice("frame", self.frame, [None, "RAS", "LPS"])
        number = int | float | np.number
        if self.missing is True or not isinstance(self.missing, number | None):
            raise InputError(f"missing must be a number or False; got {self.missing!r}")
        if self.scale is not False and not (
            isinstance(self.scale, number) and 0 < float(self.scale) < np.inf
        ):
            raise InputError(f"scale must be True, False or a positive number; got {self.scale!r}")

    def blank(self, points: Floats, usual: float | None = None) -> Floats:
        """Make NaN the points at the caller's code for missing, or else at a usual one.

        `points` are one specimen's, or have the specimens on a first axis.
        """
        code = usual if self.missing is None else self.missing
        if code is not None and code is not False:
            points[(points == code).all(axis=-1)] = np.nan
        if self.missing is None and points.size:
            blank_codes(points if points.ndim == 3 else points[None], self.remarks)
        return points

    def dimensions(self, n_columns: int, stated: int | None = None) -> int:
        """How many of a row's interleaved values make one landmark."""
        possible = [k for k in (2, 3) if n_columns % k == 0]
        k = stated or self.n_dims
        if k is None and (len(possible) > 1 or n_columns in possible):
            raise InputError(
                f"the file does not state the number of dimensions (DIM=) of its {n_columns} "
                "columns; give n_dims=2 or n_dims=3"
            )
        if not possible or (k is not None and k not in possible):
            raise InputError(
                f"{n_columns} columns do not divide into landmarks in {k or '2 or 3'} dimensions; "
                "check that the file holds coordinates and nothing else"
            )
        return k or possible[0]


def point_at(line: int, fields: list[str], dims: int = 3) -> Floats:
    """The coordinates in the first `dims` fields of a line."""
    values = _core.parse_fields(fields[:dims])
    if values is None or len(values) != dims:
        raise InputError(
            f"line {line}: expected {dims} coordinates, found {' '.join(fields)[:60]!r}; "
            "correct the line, or restore the file if it was cut short"
        )
    return np.array(values)


def count_at(line: int, text: str, what: str) -> int:
    """A count that a file declares."""
    text = text.strip(" \t,;")
    if not (text.isdecimal() and len(text) < 19):
        raise InputError(f"line {line}: expected the number of {what}, found {text[:40]!r}")
    return int(text)


def check_count(line: int, declared: int, found: int, what: str) -> None:
    """Refuse a file that does not hold what it declares."""
    if declared != found:
        raise InputError(
            f"line {line}: the file declares {declared} {what} but holds {found}; "
            "correct the count, or restore the file if it was cut short"
        )


def check_values(line: int, rows: int, width: int, found: int, ids: list[str] | None) -> None:
    """Refuse a stream of another length than `rows` specimens of `width` values."""
    if found == rows * width:
        return
    where = ""
    if found < rows * width:
        row = found // width
        name = f" ({ids[row]})" if ids and row < len(ids) else ""
        where = f": specimen {row + 1}{name} has only {found % width}"
    raise InputError(
        f"line {line}: the header promises {rows} x {width} = {rows * width} values but {found} "
        f"are present{where}; correct the header, or restore the file if it was cut short"
    )


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that hold anything, trimmed, with their numbers."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return [(number, line) for number, line in lines if line and line != "\x1a"]
