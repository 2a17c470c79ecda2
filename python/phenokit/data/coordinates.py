"""Which landmark and axis each column of a table of coordinates holds, from its name."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.data.arrays import Indices
from phenokit.data.ids import match_ids
from phenokit.errors import InputError

# As in x0, X.1 and x_nose; or nose_x, 1.X and LM1x.
_SPELLINGS = (
    re.compile(r"(?P<axis>[xyz])(?:[ ._-]+|(?=\d))(?P<point>.+)", re.IGNORECASE),
    re.compile(r"(?P<point>.+?)(?:[ ._-]+|(?<=\d))(?P<axis>[xyz])", re.IGNORECASE),
)
_NUMBERED = re.compile(r"(\D*)(\d+)")


def named_coordinates(names: Sequence[Any] | None) -> tuple[list[str], Indices] | None:
    """The landmarks' names, and a row of column positions for each, if all names are coordinates.

    Numbered landmarks come in the order of their numbers, and others as they first appear.
    """
    for spelling in _SPELLINGS if names else ():
        columns: dict[str, dict[str, int]] = {}
        for position, name in enumerate(names or ()):
            if (found := spelling.fullmatch(str(name))) is None:
                break
            columns.setdefault(found["point"], {})[found["axis"].lower()] = position
        else:
            axes = "".join(sorted({axis for own in columns.values() for axis in own}))
            if axes not in ("xy", "xyz") or len(axes) * len(columns) != len(names or ()):
                continue
            if any(len(own) != len(axes) for own in columns.values()):
                continue
            points, numbered = list(columns), [_NUMBERED.fullmatch(x) for x in columns]
            if all(numbered) and len({x[1] for x in numbered if x}) == 1:
                points = [x[0] for x in sorted(filter(None, numbered), key=lambda x: int(x[2]))]
            return points, np.array([[columns[x][axis] for axis in axes] for x in points])
    return None


def landmark_order(own: Sequence[str] | None, labels: Sequence[str] | None) -> Indices | None:
    """The positions among `own` of the landmarks called `labels`; None if they go by position."""
    if not own or not labels or len(set(labels)) < len(labels) or tuple(own) == tuple(labels):
        return None
    places = {label: j for j, label in enumerate(labels)}
    if len(own) == len(labels) and all(places.get(x, j) == j for j, x in enumerate(own)):
        return None
    # Numbers that count from 0 and from 1 name the same landmarks.
    counters = [list(map(str, range(first, first + len(labels)))) for first in (0, 1)]
    if list(own) in counters and list(labels) in counters:
        return None
    sides = ("the fitted landmarks", "the new ones")
    return match_ids(labels, own, sides, remedy="Name them alike, or pass a plain array.")


def fourier_columns(harmonics: int) -> tuple[str, ...]:
    """a1, b1, c1, d1, a2, ...: the names of elliptic Fourier coefficients."""
    return tuple(f"{letter}{k + 1}" for k in range(harmonics) for letter in "abcd")


def coordinate_columns(
    names: Sequence[Any] | None, shape: tuple[int, ...], labels: Sequence[str] | None
) -> Indices | None:
    """The columns that hold x0, y0, x1, ... of landmarks with this `shape` and these `labels`.

    None if the names say nothing of coordinates, as V1, V2, ... do.
    """
    if names is None or len(shape) != 2:
        return None
    if shape[1] == 4:
        own = [str(name).casefold() for name in names]
        sides = ("the fitted coefficients", "the new columns")
        return match_ids(fourier_columns(shape[0]), own, sides, remedy="") if "a1" in own else None
    if (found := named_coordinates(names)) is None:
        alike = sum(any(x.fullmatch(str(name)) for x in _SPELLINGS) for name in names)
        if 2 * alike <= len(names):
            return None
        raise InputError(
            f"the new columns look like coordinates, but are not {' and '.join('xyz'[: shape[1]])} "
            "of each landmark; correct their names and drop any others, or pass a plain array"
        )
    points, columns = found
    if (order := landmark_order(points, labels)) is not None:
        columns = columns[order]
    if columns.shape != shape:
        raise InputError(
            f"the new columns name {len(columns)} landmarks in {columns.shape[1]} dimensions, but "
            f"the fitted specimens have {shape[0]} in {shape[1]}"
        )
    return columns.ravel()


def columns_of_landmarks(names: Sequence[Any] | None, x: Any) -> Indices | None:
    """Where the fitted columns with these `names` lie among the flat coordinates of `x`."""
    coords = getattr(x, "coords", x)
    if getattr(coords, "ndim", 0) != 3 or (found := named_coordinates(names)) is None:
        return None
    points, columns = found
    flat = np.arange(coords[0].size).reshape(coords.shape[1:])
    if (order := landmark_order(getattr(x, "labels", None), points)) is not None:
        flat = flat[order]
    if flat.shape != columns.shape:
        raise InputError(f"each new specimen must have shape {columns.shape}; got {flat.shape}")
    return flat.ravel()[np.argsort(columns.ravel())]
