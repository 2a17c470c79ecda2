"""Numeric input, as the core needs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit.errors import InputError, listing

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


def as_floats(values: Any, name: str) -> Floats:
    """A C-ordered array of doubles, copied only if need be. Masked entries become NaN."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"they are of type {array.dtype}")
        return np.require(array, np.float64, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a regular array of real numbers: {error}") from None


def check_finite(values: Floats, name: str, ids: Sequence[Any] | None = None) -> None:
    """Refuse NaN and infinity, naming the first specimen and landmark or column with one."""
    finite = np.isfinite(values)
    if finite.all():
        return
    where = np.unravel_index(np.argmin(finite), values.shape)
    row = int(where[0])
    place = f"specimen {row}" if ids is None else f"specimen {ids[row]!r} (position {row})"
    remedy = "correct the value or drop the specimen"
    if values.ndim == 3:
        place += f", landmark {where[1]}"
        remedy = "estimate it with estimate_missing, or drop the specimen or the landmark"
    elif values.ndim == 2 and values.shape[1] > 1:
        place += f", column {where[1]}"
    problem = "missing (NaN)" if np.isnan(values[where]) else "infinite"
    raise InputError(f"{name}: {place} is {problem}; {remedy}")


def as_indices(
    values: Any, name: str, width: int | None, n: int, kind: str = "landmark"
) -> Indices:
    """Positions among `n` items, as a flat list or in rows of `width`."""
    whole = type(values) is np.ndarray and values.dtype.kind in "iu"
    numbers = values if whole else as_floats(values, name)
    row = () if width is None else (width,)
    if numbers.size == 0:
        numbers = numbers.reshape(0, *row)
    if numbers.ndim == 0 or numbers.shape[1:] != row:
        form = {None: "a flat list", 2: "pairs"}.get(width, f"rows of {width}")
        raise InputError(f"{name} must be {form} of {kind} positions; got shape {numbers.shape}")
    wrong = (numbers < 0) | (numbers >= n)
    if not whole:
        wrong |= numbers != np.floor(numbers)
    if wrong.any():
        found = [int(x) if x % 1 == 0 else x for x in np.unique(numbers[wrong]).tolist()]
        hint = ", so subtract 1 from any that count from 1" if found == [n] else ""
        raise InputError(
            f"{name}: {kind} {listing(found)} is out of range; "
            f"positions are whole numbers from 0 to {n - 1}{hint}"
        )
    return numbers.astype(np.int64, order="C")
