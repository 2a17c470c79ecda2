"""Files of landmark numbers: sliders, links and pairs."""

import re

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.io import nts
from phenokit.io.columns import Columns
from phenokit.io.files import PathLike, as_path, decode, naming_file, read_bytes, with_newlines
from phenokit.io.grid import text_grid
from phenokit.io.reading import Reading
from phenokit.io.spellings import is_number
from phenokit.io.workbooks import is_workbook, workbook_grid
from phenokit.shape import check_sliders

_ROLES = ("before", "slid", "after")


def _numbers(content: bytes) -> Floats:
    if is_workbook(content):
        grid = workbook_grid(content, Reading())
    elif nts.SIGNATURE.match(text := with_newlines(decode(content))):
        return nts.read_matrix(text).values
    else:  # An NTS comment may have outlived the header that the user replaced.
        grid = text_grid(re.sub(r'(?m)^"[^"\n]*$', "", text).encode(), Reading())
    columns = Columns(grid.headless() if all(map(is_number, grid.header)) else grid)
    names = [name.casefold() for name in columns.names]
    # R writes the rows' numbers in a first column that has no name.
    used = list(range(int(any(names) and not names[0]), len(names)))
    by_role = [[i for i in used if role in names[i]] for role in _ROLES]
    if all(len(found) == 1 for found in by_role):
        used = [found[0] for found in by_role]
    if not len(columns.lines):
        raise InputError("the table has no rows; check that it was saved in full")
    return columns.coordinates(used)


def _read_indices(path: PathLike, widths: tuple[int, ...], n_landmarks: int | None) -> Indices:
    with naming_file(as_path(path)):
        numbers = _numbers(read_bytes(path))
        if numbers.shape[1] not in widths:
            raise InputError(
                f"expected {widths[0]} columns of landmark numbers, found {numbers.shape[1]}; "
                "remove the others"
            )
        right = (numbers >= 1) & (numbers <= (n_landmarks or 2**31)) & (numbers == numbers.round())
        if not right.all():
            row, column = np.argwhere(~right)[0]
            limit = "" if n_landmarks is None else f" to {n_landmarks}"
            raise InputError(
                f"row {row + 1}: {numbers[row, column]:g} is out of range; "
                f"the file must number landmarks from 1{limit}"
            )
        indices = numbers.astype(np.int64) - 1
        if indices.shape[1] == 3:
            check_sliders(indices, base=1)
        return indices[:, 0] if indices.shape[1] == 1 else indices


def read_sliders(path: PathLike, n_landmarks: int | None = None) -> Indices:
    """Read the numbers of semilandmarks, from tpsUtil's NTS or from a table.

    The file counts from 1, and the result from 0.

    Parameters
    ----------
    path : path
    n_landmarks : int, optional
        The highest number that may occur.

    Returns
    -------
    ndarray of int
        Rows of before, slider and after from three columns; a flat list of surface points from
        one column; pairs from two.
    """
    return _read_indices(path, (3, 2, 1), n_landmarks)


def read_links(path: PathLike, n_landmarks: int | None = None) -> Indices:
    """Read pairs of landmarks, such as a wireframe or left and right. See `read_sliders`."""
    return _read_indices(path, (2,), n_landmarks)
