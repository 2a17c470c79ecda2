"""Outlines at the door: from landmarks, arrays, lists or dicts to one list of points."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from phenokit.data import Floats, Ids, Indices, as_floats, as_ids, positions
from phenokit.errors import InputError
from phenokit.shape import Alignment, Landmarks


@dataclass(frozen=True, eq=False)
class Polygons:
    """Each outline's first row among `points` and its number of rows, and what is known of it."""

    points: Floats
    spans: Indices
    ids: Ids | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    size_problem: str | None = None

    @classmethod
    def of(cls, x: Any, curve: Any = None) -> "Polygons":
        if isinstance(x, Alignment):
            raise InputError("give the outlines as they were digitised, without gpa")
        if isinstance(x, Landmarks):
            return _of_landmarks(x, curve)
        if curve is not None:
            raise InputError("curve= chooses among the curves of Landmarks; leave it out")
        if isinstance(x, Mapping):
            return replace(_of_list(list(x.values())), ids=as_ids(x.keys()))
        if isinstance(x, np.ndarray) and x.ndim == 3 and x.shape[2] == 2 and len(x):
            n, p, _ = x.shape
            spans = np.column_stack([p * np.arange(n), np.full(n, p)])
            return cls(as_floats(x, "outlines").reshape(-1, 2), spans)
        if isinstance(x, str) or not isinstance(x, Iterable):
            raise InputError(
                f"outlines must be points; got {type(x).__name__}. Trace images with "
                "read_outlines, or read digitised outlines with read_landmarks"
            )
        outlines: list[Any] = [x] if getattr(x, "ndim", 0) == 2 else list(x)
        is_one = outlines and as_floats(outlines[0], "outline 0").ndim == 1
        return _of_list([outlines] if is_one else outlines)


def _of_list(outlines: list[Any]) -> Polygons:
    if not outlines:
        raise InputError("there are no outlines")
    arrays = [
        x if type(x) is np.ndarray and x.dtype == np.float64 else as_floats(x, f"outline {row}")
        for row, x in enumerate(outlines)
    ]
    for row, points in enumerate(arrays):
        if points.shape[1:] != (2,):
            raise InputError(
                f"outline {row} must have shape (points, 2); got {points.shape}. If it is an "
                "image, trace it with read_outlines"
            )
    counts = np.array([len(points) for points in arrays])
    spans = np.column_stack([counts.cumsum() - counts, counts])
    return Polygons(np.ascontiguousarray(np.concatenate(arrays)), spans)


def _of_landmarks(x: Landmarks, curve: Any) -> Polygons:
    if x.n_dims != 2:
        raise InputError("elliptic Fourier analysis needs 2D outlines; in 3D, slide a closed curve")
    records = x._split()[0]
    if len({len(layout) for layout in records.layouts}) > 1:
        raise InputError(records.irregularity(x.ids))
    spans = records.spans()
    count = spans.shape[1] - 1
    if curve is not None:
        chosen = positions(curve, count, x.curve_names, "curve").tolist()
    else:
        # Without curves, the landmarks themselves go round the outline.
        chosen = np.flatnonzero(x.closed).tolist() if count > 1 else [count - 1]
    if len(chosen) != 1:
        raise InputError(f"there are {count} curves; name the one outline with curve=")
    own = np.ascontiguousarray(spans[:, chosen[0] + 1])
    problem = x.size_problem
    if x.size is not None:
        problem = "these coordinates have lost their size; take the sizes from the landmarks"
    return Polygons(np.ascontiguousarray(records.points), own, x.ids, x._fields, problem)
