"""Matrices with a row and a column for each specimen: covariances and distances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.data.arrays import Floats, as_floats, check_finite
from phenokit.data.frames import as_column, column_names, index_ids, is_frame, is_pandas
from phenokit.data.ids import Ids, as_ids, id_text, match_ids
from phenokit.errors import InputError

# Wide enough for a matrix that was computed in single precision.
SYMMETRY_TOLERANCE = 1e-6
FEWEST_FOR_TRIANGLE = 5


def split_square(matrix: Any, name: str) -> tuple[Floats, Ids | None]:
    """A square matrix with its columns in the order of its rows, and their ids if it has any."""
    ids = labels = None
    if is_frame(matrix):
        ids, labels = index_ids(matrix), column_names(matrix)
        if len(labels) == len(matrix) + 1:
            first, *others = matrix.columns
            ids, labels, matrix = as_ids(as_column(matrix[first])), labels[1:], matrix[others]
        frame, matrix = matrix, matrix.to_numpy()
        if matrix.dtype == object and is_pandas(frame):
            matrix = frame.to_numpy(object, na_value=np.nan)
        if labels in (
            [str(i) for i in range(len(labels))],
            [f"column_{i}" for i in range(len(labels))],
        ):
            labels = labels if ids is not None and set(map(id_text, ids)) == set(labels) else None
    values = as_floats(matrix, name)
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise InputError(f"{name} must be a square matrix; got shape {values.shape}")
    if ids is not None and labels is not None:
        sides = (f"the rows of {name}", "its columns")
        values = values[:, match_ids(ids, labels, sides, remedy="Label both alike.")]
    return values, ids or (None if labels is None else tuple(labels))


def square_in_order_of(ids: Sequence[Any] | None, n: int, matrix: Any, name: str) -> Floats:
    """A copy of `matrix` for `n` specimens: by id if both have ids, else by position."""
    values, own_ids = split_square(matrix, name)
    if ids is not None and own_ids is not None:
        rows = match_ids(ids, own_ids, ("the specimens", name))
        return values[np.ix_(rows, rows)]
    if len(values) != n:
        raise InputError(f"{name} has {len(values)} rows, but there are {n} specimens")
    return values.copy()


def check_symmetric(matrix: Floats, ids: Sequence[Any] | None, name: str) -> None:
    """Refuse a matrix that is not finite and symmetric."""
    check_finite(matrix, name, ids)
    gaps = np.abs(matrix - matrix.T)
    if gaps.max() > SYMMETRY_TOLERANCE * np.abs(matrix).max():
        i, j = map(int, np.unravel_index(gaps.argmax(), gaps.shape))
        first, second = (i, j) if ids is None else (repr(ids[i]), repr(ids[j]))
        raise InputError(
            f"{name} is not symmetric: it has {matrix[i, j]:g} for specimens {first} and {second}, "
            f"but {matrix[j, i]:g} the other way round; fill in both triangles alike"
        )


@dataclass(frozen=True, eq=False)
class Distances:
    """Distances among specimens. Choosing rows chooses the same columns."""

    values: Floats
    ids: Ids | None = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Distances:
        return Distances(self.values[rows][:, rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype)


def _is_triangle(values: Floats) -> bool:
    """Whether one side of the diagonal is blank or zero, and the other could be distances.

    The diagonal may be left out, and so may the empty last column or first row.
    """
    n, p = values.shape
    if min(n, p) < 3 or abs(n - p) > 1:
        return False
    for matrix in (values, values.T):
        if np.nan_to_num(matrix[0, 1:]).any():
            continue
        matrix = np.nan_to_num(matrix)
        if np.triu(matrix, 1).any() or matrix.min() < 0:
            continue
        filled = np.mean(matrix[np.tril_indices(len(matrix), -1, matrix.shape[1])] > 0)
        # A few sparse traits could take this form by chance.
        if min(n, p) >= FEWEST_FOR_TRIANGLE:
            return bool(filled >= 1 / 3)
        return bool(n == p and filled > 0.6 and not np.diag(matrix).any())
    return False


def refuse_triangle(values: Floats, name: str) -> None:
    """Refuse one triangle of a distance matrix."""
    if _is_triangle(values):
        raise InputError(
            f"the distance matrix {name} is not symmetric, as it has only one triangle; fill in "
            "both alike, with zeros on the diagonal, as d.fillna(0) + d.fillna(0).T does"
        )


def _numbers(value: Any) -> Floats:
    """The cells of a table, with blanks as NaN, and without a first column of labels."""
    cells = np.asarray(value.to_numpy() if is_frame(value) else value)
    if cells.dtype.kind not in "OU":
        return as_floats(cells, "")
    import pandas as pd

    blank = pd.isna(cells := cells.astype(object))
    blank[~blank] = np.isin(np.char.strip(cells[~blank].astype(str)), ["", "-"])
    cells[blank] = np.nan
    try:
        return as_floats(cells, "")
    except InputError:
        return as_floats(cells[:, 1:], "")


def recognise_distances(value: Any, name: str) -> Any:
    """`value` as `Distances` if it is a square matrix with a zero diagonal; else as it is.

    One triangle is refused. Sparse traits can have a zero diagonal by chance, so any other matrix
    that is not symmetric is taken for faulty distances only if it is nearly full.
    """
    if isinstance(value, Distances):
        return value
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if isinstance(value, list) and value and isinstance(value[0], list):
        shape = (len(value), len(value[0]))
    if len(shape) != 2 or shape[0] < 3 or not -1 <= shape[1] - shape[0] <= 2:
        return value
    try:
        values, ids = split_square(value, name)
    except InputError:
        # If row and column labels differ, as when R renames 1 to X1, match them by position.
        try:
            values, ids = _numbers(value), index_ids(value)
        except (InputError, ValueError):
            return value
        refuse_triangle(values, name)
        if values.shape != (len(values),) * 2 or not _is_hollow_and_symmetric(values):
            return value
        if shape[1] > shape[0]:
            ids = as_ids(as_column(value[value.columns[0]])) if is_frame(value) else None
    if _is_flawless(values):
        return Distances(values.copy(), ids)
    refuse_triangle(values, name)
    if not _is_hollow_and_symmetric(values):
        below = np.tril_indices(len(values), -1)
        sides = np.mean(values[below] > 0), np.mean(values.T[below] > 0)
        nearly_full = len(values) >= FEWEST_FOR_TRIANGLE and min(sides) >= 0.9
        if not (_is_hollow(values) and (max(sides) == 1 or nearly_full)):
            return value
    values = np.where(np.eye(len(values), dtype=bool), 0, values)
    check_symmetric(values, ids, f"the distance matrix {name}")
    if values.min() < 0:
        raise InputError(f"the distance matrix {name} has negative entries; correct them")
    return Distances((values + values.T) / 2, ids)


def _is_flawless(values: Floats) -> bool:
    """Whether these are distances to the last bit, which takes few passes to see."""
    if np.diag(values).any() or values.min() < 0 or not 0 < values.max() < np.inf:
        return False
    bands = range(0, len(values), 64)
    return all((values[i:, i : i + 64] == values[i : i + 64, i:].T).all() for i in bands)


def _is_hollow(values: Floats) -> bool:
    if not (diagonal := np.abs(np.nan_to_num(np.diag(values)))).any():
        return True
    return bool(diagonal.max() <= SYMMETRY_TOLERANCE * np.abs(np.nan_to_num(values)).max())


def _is_hollow_and_symmetric(values: Floats) -> bool:
    if not _is_hollow(values) or not (peak := np.abs(np.nan_to_num(values)).max()):
        return False
    return np.allclose(values, values.T, atol=1e-8 * peak, equal_nan=True)


def refuse_distances(value: Any, name: str) -> None:
    """Refuse distances, whole or one triangle, where variables are needed."""
    if isinstance(recognise_distances(value, name), Distances):
        raise InputError(
            f"{name} is a symmetric matrix of distances, but must have one column a variable; pass "
            "the variables, or their principal coordinates, pca(distances).scores"
        )
