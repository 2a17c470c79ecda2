"""Landmarks that reach an analysis without having been superimposed."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from phenokit import _core
from phenokit.data import (
    Dataset,
    Floats,
    as_observations,
    column_names,
    is_frame,
    named_coordinates,
)
from phenokit.errors import InputError, check_choice
from phenokit.shape.alignment import Alignment
from phenokit.shape.landmarks import Landmarks
from phenokit.shape.procrustes import gpa

Unaligned = Literal["refuse", "align", "keep"]
SPECIMENS_EXAMINED = 64
# Position and orientation may vary so many times as much as shape, for each of their dimensions,
# and by this share of all that shape does.
TIMES_SHAPE, SHARE_OF_SHAPE = 4, 0.25
# An array may hold paths or other numbers, so it needs stronger evidence. So do coordinates within
# the unit sphere, since a part of an alignment moves about in the whole.
ARRAY, PART = 4, 25
# The spread of `Landmarks`' centroids, and the least movement of an array, as shares of size.
ADRIFT, STILL = 0.05, 0.1
# A path ends at least these shares of its greatest distance, and of its length, from its start.
ONWARD, DIRECT = 0.8, 1 / 3


def is_unaligned(coords: Floats, *, digitised: bool) -> bool:
    """Whether specimens differ far more in position and orientation than in shape.

    Up to 64 evenly spaced specimens are compared, by the thresholds above. Size does not count, so
    coordinates of form pass, as do those with a fixed baseline. `digitised` says that these are
    known to be landmarks.
    """
    n, p, k = coords.shape
    if n < 2 or k not in (2, 3) or p <= k:
        return False
    rows = np.linspace(0, n - 1, min(n, SPECIMENS_EXAMINED)).astype(int)
    coords = np.ascontiguousarray(coords[rows], np.float64)
    # Two landmarks that never move are a baseline.
    if not np.isfinite(coords).all() or np.sum(~np.ptp(coords, axis=0).any(axis=1)) >= 2:
        return False
    try:
        shapes, sizes = _core.gpa(coords, False, False, False, 3)[:2]
    except InputError:
        return False

    def variance(x: Floats) -> float:
        return float(x.var(axis=0).sum())

    size = float(sizes.mean())
    shape = variance(shapes) * size**2
    pose = variance(coords) - variance(shapes * sizes[:, None, None])
    moves = k * (k + 1) // 2
    usual = shape * max(SHARE_OF_SHAPE, TIMES_SHAPE * moves / (p * k - moves - 1))
    if pose < 1e-10 * size**2:
        return False
    if np.mean(np.sum(coords**2, axis=(1, 2))) < 1.1:
        return pose > PART * usual and pose > (STILL * size) ** 2
    if digitised:
        return bool(pose > usual or coords.mean(axis=1).std(axis=0).max() > ADRIFT * size)
    return pose > ARRAY * usual and pose > (STILL * size) ** 2


def _settled(coords: Any, digitised: bool, unaligned: Unaligned, name: str) -> bool:
    """Whether to take these coordinates as they are."""
    if unaligned == "keep" or not is_unaligned(np.asarray(coords), digitised=digitised):
        return True
    if unaligned == "refuse":
        raise InputError(
            f"the specimens of {name} are not superimposed, so their positions and orientations "
            "would count as variation; align them with gpa or unaligned='align', or analyse them "
            "as they are with unaligned='keep'"
        )
    return False


def superimposed(x: Any, unaligned: Unaligned, name: str = "x") -> Any:
    """`x`, unless it holds unaligned landmarks: these are refused, aligned or kept."""
    check_choice("unaligned", unaligned, ("refuse", "align", "keep"))
    if isinstance(x, Landmarks):
        return x if _settled(x.coords, True, unaligned, name) else gpa(x)
    if isinstance(x, np.ndarray) and x.ndim == 3 and x.dtype.kind in "iuf":
        return x if _settled(x, False, unaligned, name) else gpa(x)
    if not is_frame(x):
        return x
    if found := named_coordinates([c for c in column_names(x) if c.casefold() != "id"]):
        data = as_observations(x, name)
        if not _settled(coords := data.values[:, found[1]], False, unaligned, name):
            return gpa(Landmarks(coords, data.ids))
    return x


def _could_be_paths(coords: Floats) -> bool:
    """Whether the rows' points mostly end about as far from their start as they ever get,
    and do not criss-cross on the way."""
    rows = np.asarray(coords[:SPECIMENS_EXAMINED])
    reach = np.linalg.norm(rows - rows[:, :1], axis=2)
    length = np.linalg.norm(np.diff(rows, axis=1), axis=2).sum(axis=1)
    least = np.maximum(ONWARD * reach.max(axis=1), DIRECT * length)
    return bool(np.median(reach[:, -1] - least) >= 0)


def with_superimposed(
    data: Dataset, given: Any, names: Iterable[str], unaligned: Unaligned
) -> Dataset:
    """The same for some variables of the dataset that was made of `given`.

    A model of trajectories takes paths as they are, so what is not known to be shapes may be those.
    """
    check_choice("unaligned", unaligned, ("refuse", "align", "keep"))
    for name in (name for name in names if name in data):
        coords = data.array(name)
        if found := named_coordinates(data.column_names(name)):
            coords = coords[:, found[1]]
        if coords.ndim != 3 or coords.dtype.kind not in "iuf":
            continue
        source = given.get(name) if isinstance(given, Mapping) else None
        digitised = name == "coords" or isinstance(source, Landmarks)
        doubtful = not digitised and name != "shape" and unaligned == "refuse"
        if isinstance(source, Alignment) or (doubtful and _could_be_paths(coords)):
            continue
        if not _settled(coords, digitised, unaligned, repr(name)):
            data = data.assign(**{name: gpa(Landmarks(coords, data.ids)).coords})
    return data
