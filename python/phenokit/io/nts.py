"""NTSYS matrices, and the DTA files of Landmark Editor."""

import re
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.io.files import with_newlines
from phenokit.io.names import ONE_WORD, fitted
from phenokit.io.request import Request, check_count, check_values
from phenokit.shape import Landmarks

SIGNATURE = re.compile(
    r"""\A(?:[ \t]*+(?:["'][^\r\n]*+)?[\r\n])*+[ \t]*
    (?P<header>1[ \t]+(?P<rows>\d{1,18})(?P<row_labels>[LBE]?)
    [ \t]+(?P<columns>\d{1,18})(?P<column_labels>L?)
    (?:[ \t]+(?:0|(?P<flag>[1-9])(?:[ \t]+(?P<code>[-+.,\dE]+|NA))?)|(?=[ \t]+DIM))
    (?:[ \t]+[-+.\d]+)?(?:[ \t,]+DIM[ \t]*=[ \t]*(?P<dims>\d))?)
    [ \t]*(?:["'][^\r\n]*)?(?=[\r\n]|\Z)""",
    re.IGNORECASE | re.VERBOSE,
)
_SIZE = '" CentroidSize='
_LABEL = re.compile(r"""^[ \t]*["'].*|([^\s,]+)(?:[ \t]*,)*""", re.MULTILINE)
_WORD = re.compile(r"""^[ \t]*["'].*|(\S+)""", re.MULTILINE)
_ONE_LABEL = re.compile(rf",|{ONE_WORD.pattern}")
_LINE = re.compile(r"""^[ \t]*([^"'\s].*)""", re.MULTILINE)


@dataclass(frozen=True)
class Matrix:
    values: Floats
    labels: list[str] | None
    dims: int | None


def _take(pattern: re.Pattern[str], text: str, start: int, n: int) -> tuple[list[str], int]:
    """The next `n` labels, and where they end."""
    found = list(islice((match for match in pattern.finditer(text, start) if match[1]), n))
    return [match[1].strip() for match in found], found[-1].end() if found else start


def read_matrix(text: str) -> Matrix:
    """A rectangular matrix, with NaN for its code of missing values."""
    text = with_newlines(text)
    header = SIGNATURE.match(text)
    if header is None:
        raise InputError("expected an NTS header such as '1 20L 24 0 DIM=2' after the comments")
    line, kind = text.count("\n", 0, header.start("header")) + 1, header["row_labels"].upper()
    rows, columns = int(header["rows"]), int(header["columns"])
    if not rows or not columns:
        raise InputError(f"line {line}: the matrix is empty")

    def body(pattern: re.Pattern[str], commas_part_values: bool) -> tuple[Floats, list[str]]:
        labels, end = _take(pattern, text, header.end(), rows if kind == "L" else 0)
        check_count(line, rows if kind == "L" else 0, len(labels), "labels")
        end = _take(
            _LABEL if pattern is _LABEL else _WORD,
            text,
            end,
            columns if header["column_labels"] else 0,
        )[1]
        before, after = (columns if kind == letter else None for letter in "BE")
        rest = text[end:].replace(",", " ") if commas_part_values else text[end:]
        values, within = _core.parse_stream(rest, text.count("\n", 0, end) + 1, before, after)
        check_values(line, rows, columns, len(values), labels or within)
        check_count(line, rows if kind else 0, len(labels or within), "labels")
        return values, labels or within

    # Blanks or commas split the labels; but some hold commas, and those of Landmark Editor, which
    # have a line each, hold spaces. The declared counts leave one reading.
    errors = []
    for commas_part_values, pattern in product((False, True), (_LABEL, _WORD, _LINE)):
        try:
            values, labels = body(pattern, commas_part_values)
            break
        except InputError as error:
            errors.append(error)
    else:
        raise errors[0]
    if header["code"]:
        values[values == _core.parse_stream(header["code"], line)[0][0]] = np.nan
    return Matrix(values.reshape(rows, columns), labels or None, int(header["dims"] or 0) or None)


def read_nts(text: str, request: Request) -> Landmarks:
    matrix = read_matrix(text)
    rows, columns = matrix.values.shape
    dims = request.dimensions(columns, matrix.dims)
    if columns == dims:
        return Landmarks(request.blank(matrix.values)[None], labels=matrix.labels)
    sizes = re.findall(rf"{_SIZE}(\S+)", text)
    table = {"centroid_size": sizes} if len(sizes) == rows else {}
    coords = request.blank(matrix.values.reshape(rows, -1, dims))
    return Landmarks(coords, matrix.labels, table=table)


def nts_text(landmarks: Landmarks) -> str:
    coords = landmarks.coords
    n, p, k = coords.shape
    if p == 1:
        raise InputError("NTS cannot hold specimens of a single landmark; write TPS")
    code = 9999
    while (coords == code).any():
        code = 10 * code + 9
    flag = f"1 {code}" if np.isnan(coords).any() else "0"
    labels = [] if landmarks.ids is None else fitted(landmarks.ids, _ONE_LABEL, "NTS")
    rows = _core.format_blocks(coords.reshape(n, -1), [1] * n, str(code))
    header = f"1 {n}{'L' if labels else ''} {p * k} {flag} DIM={k}"
    sizes = [f"{_SIZE}{size}" for size in landmarks._fields.get("centroid_size", ())]
    return "\n".join([*sizes, header, *labels, *rows, ""])
