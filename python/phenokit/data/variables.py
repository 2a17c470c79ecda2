"""Single variables passed beside other data, and matched to its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.data.arrays import Floats, as_floats, check_finite
from phenokit.data.coordinates import fourier_columns
from phenokit.data.estimated import Estimated
from phenokit.data.frames import (
    as_column,
    columns_of,
    has_row_numbers,
    id_column,
    index_ids,
    is_frame,
    is_pandas,
)
from phenokit.data.ids import Ids, as_ids, id_text, match_ids
from phenokit.data.square import Distances, refuse_distances
from phenokit.errors import InputError, listing


def split_ids(values: Any, name: str) -> tuple[Any, Ids | None]:
    """A variable's values, and the ids of its rows if it carries any."""
    if isinstance(values, Distances):
        return values, values.ids
    if isinstance(values, Estimated):
        return values, None
    if hasattr(values, "coords") and hasattr(values, "ids"):
        return values.coords, values.ids
    if hasattr(values, "harmonics") and hasattr(type(values), "coefficients"):
        return values.coefficients, values.ids
    if isinstance(values, Mapping):
        return as_column(list(values.values())), as_ids(values.keys())
    if is_frame(values):
        return _split_frame(values, name)[:2]
    try:
        return as_column(values), index_ids(values)
    except ValueError as error:
        raise InputError(f"{name} must be a regular array: {error}") from None


def _split_frame(frame: Any, name: str) -> tuple[Floats, Ids | None, tuple[str, ...]]:
    if is_pandas(frame) and set(frame.dtypes) == {np.dtype(np.float64)}:
        # Taking a wide frame apart by columns would cost more than most analyses of it.
        names = tuple(map(str, frame.columns.tolist()))
        if len(set(names)) == len(names) and "id" not in map(str.casefold, names):
            return np.array(frame.to_numpy(), order="C"), index_ids(frame), names
    columns, ids = columns_of(frame), index_ids(frame)
    if (key := id_column(columns)) is not None:
        labels = as_ids(columns.pop(key))
        ids = labels if ids is None or has_row_numbers(frame) else ids
    text = [label for label, values in columns.items() if values.dtype.kind not in "biuf"]
    if text or not columns:
        found = f"but {listing(text)} are not" if text else "and has none"
        raise InputError(f"{name} must have numeric columns only, {found}; select those to use")
    return np.column_stack(list(columns.values())).astype(np.float64), ids, tuple(columns)


def in_order_of(ids: Sequence[Any] | None, n: int, values: Any, name: str) -> Any:
    """`values` with one row for each of `n` specimens: by id if both have ids, else by position."""
    plain, own_ids = split_ids(values, name)
    if plain.ndim == 0:
        raise InputError(f"{name} needs one value for each of the {n} rows; got {values!r}")
    if ids is not None and own_ids is not None and tuple(ids) != tuple(own_ids):
        remedy = "Correct the ids, or pass a plain array in the specimens' order."
        if has_row_numbers(values) and not set(map(id_text, ids)) <= set(map(id_text, own_ids)):
            remedy = f"Index {name} by id, or pass a plain array in the specimens' order."
        rows = match_ids(ids, own_ids, ("the specimens", name), remedy=remedy)
        # Matched to row numbers that count from 0, the ids 1, 2, 3 would each get the wrong row.
        numbered = has_row_numbers(values) and own_ids == index_ids(values)
        if numbered and len(set(rows)) < len(plain) and any(isinstance(x, str) for x in ids):
            raise InputError(
                f"the unnamed index of {name} could hold ids or row numbers; index it by id, as in "
                "table.set_index('id'), or pass a plain array in the specimens' order"
            )
        return plain[rows]
    if len(plain) != n:
        raise InputError(f"{name} has {len(plain)} rows, but there are {n} specimens")
    return plain


@dataclass(frozen=True, eq=False)
class Observations:
    """Finite numbers with one row a specimen: a vector, a matrix or coordinates."""

    values: Floats
    ids: Ids | None = None
    names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def matrix(self) -> Floats:
        """One row a specimen, with coordinates in the order x0, y0, x1, y1, ..."""
        return self.values.reshape(len(self.values), -1)

    @property
    def columns(self) -> tuple[str, ...]:
        """A label for each column of `matrix`."""
        return self.names or column_labels(self.values.shape[1:])


def column_labels(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Labels for the flattened columns of one specimen's values."""
    if len(shape) == 2 and shape[1] <= 3:
        return tuple(f"{axis}{point}" for point in range(shape[0]) for axis in "xyz"[: shape[1]])
    if shape[1:] == (4,):
        return fourier_columns(shape[0])
    return tuple(map(str, range(int(np.prod(shape)))))


def as_observations(x: Any, name: str = "x", *, distances: bool = False) -> Observations:
    """Accept an alignment, landmarks, a frame, a series or an array; but not a matrix of
    `distances`, unless that is what is wanted."""
    if not distances:
        refuse_distances(x, name)
    names = None
    if is_frame(x):
        values, ids, names = _split_frame(x, name)
    else:
        values, ids = split_ids(x, name)
    values = as_floats(values, name)
    if not 1 <= values.ndim <= 3 or values.size == 0:
        raise InputError(
            f"{name} must be (specimens, variables) or (specimens, landmarks, dimensions); "
            f"got shape {values.shape}"
        )
    check_finite(values, name, ids)
    return Observations(values, None if ids is None else as_ids(ids), names)
