"""From digitised curves to semilandmarks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_indices, positions
from phenokit.errors import InputError
from phenokit.shape.connections import WIDTHS, check_sliders, renumbered
from phenokit.shape.records import Records

if TYPE_CHECKING:
    from phenokit.shape.landmarks import Landmarks

MAX_POINTS = 1_000_000
_NO_CURVES = "these landmarks have no curves; name their points with .replace(curves=[[...], ...])"


def each_curve(setting: Any, n: int, name: str) -> list[Any]:
    """One value for each of `n` curves, from a list or from one value for all."""
    values = [setting] * n if np.ndim(setting) == 0 else list(setting)
    if len(values) != n:
        raise InputError(f"{name} has {len(values)} values for {n} curves; give one, or one each")
    return values


def curve_positions(curve: Any, labels: Sequence[str] | None) -> Any:
    """A curve's points, with any labels among them replaced by positions."""
    if not (isinstance(curve, list | tuple) and any(isinstance(x, str) for x in curve)):
        return curve
    count = len(labels or ())
    return [positions(x, count, labels, "landmark")[0] if isinstance(x, str) else x for x in curve]


def sliders_along(points: Any, closed: bool = False) -> Indices:
    """The sliders of one curve, from the positions of its points in order.

    The ends of an open curve stay fixed. On a closed curve every point slides.

    Examples
    --------
    >>> sliders_along([0, 5, 6, 1])
    array([[0, 5, 6],
           [5, 6, 1]])
    """
    path = as_indices(points, "the curve", None, np.iinfo(np.int64).max)
    if closed and len(path) > 1 and path[0] == path[-1]:
        path = path[:-1]
    sliders = np.column_stack([np.roll(path, 1), path, np.roll(path, -1)])
    sliders = sliders if closed else sliders[1:-1]
    check_sliders(sliders)
    return sliders


def with_curves(landmarks: Landmarks) -> tuple[Records, Indices]:
    """Specimens that have the same fixed landmarks and curves, and the positions of the former."""
    records, fixed = landmarks._split()
    n_curves = {len(layout) - 1 for layout in records.layouts}
    if n_curves == {0}:
        raise InputError(_NO_CURVES)
    if len(n_curves) > 1 or len(set(records.fixed_counts.tolist())) > 1:
        raise InputError(records.irregularity(landmarks.ids))
    return records, fixed


def resampled(landmarks: Landmarks, counts: Any, closed: Any) -> Landmarks:
    """See `Landmarks.resample_curves`."""
    records, fixed = with_curves(landmarks)
    n = len(records.layouts[0]) - 1
    counts = each_curve(counts, n, "n")
    closed = each_curve(landmarks.closed or False if closed is None else closed, n, "closed")
    for count, loop in zip(counts, closed, strict=True):
        if not isinstance(count, int | np.integer) or not 2 + loop <= count <= MAX_POINTS:
            raise InputError(
                f"n must be a whole number from {2 + loop} to {MAX_POINTS:,}; got {count!r}"
            )
    starts, lengths = records.spans().transpose(2, 0, 1)
    spaced = _core.resample_polylines(
        records.points,
        list(
            zip(
                starts[:, 1:].ravel().tolist(),
                lengths[:, 1:].ravel().tolist(),
                counts * len(records),
                list(map(bool, closed)) * len(records),
                strict=True,
            )
        ),
    ).reshape(len(records), sum(counts), -1)
    coords = np.hstack([records.points[starts[:, :1] + np.arange(len(fixed))], spaced])
    connections = {name: getattr(landmarks, name) for name in WIDTHS}
    labels = landmarks.labels
    return landmarks.replace(
        coords=Records(
            coords.reshape(-1, coords.shape[2]),
            [(len(fixed), *counts)],
            np.zeros(len(coords), np.int64),
        ),
        labels=None if labels is None else [labels[point] for point in fixed],
        closed=closed,
        **renumbered(connections, fixed, int(landmarks.counts.max())),
    )


def _twin(coords: Floats, point: int, candidates: Sequence[int]) -> int:
    """The first candidate that lies on `point` in every specimen that has it, or `point` itself."""
    present = ~np.isnan(coords[:, point, 0])
    if not present.any() or not len(candidates):
        return point
    gaps = np.abs(coords[:, candidates] - coords[:, [point]]).max(axis=2)[present]
    extent = np.nanmax(np.abs(coords - coords[:, [point]])[present], axis=(1, 2))
    same = (gaps <= 1e-9 * extent[:, None]).any(axis=0) & ~(gaps > 1e-9 * extent[:, None]).any(
        axis=0
    )
    return candidates[int(np.argmax(same))] if same.any() else point


def _repeated_surface_points(landmarks: Landmarks) -> list[int]:
    """Those that lie on a point of another kind, or on an earlier one, in every specimen."""
    coords, surfaces = landmarks.coords, landmarks.surfaces
    if surfaces is None:
        return []
    order = np.append(np.delete(np.arange(coords.shape[1]), surfaces), surfaces)
    fullest = coords[np.isnan(coords).sum(axis=(1, 2)).argmin()]
    _, first, group = np.unique(fullest[order], axis=0, return_index=True, return_inverse=True)
    pairs = list(zip(order.tolist(), order[first[group]].tolist(), strict=True))
    later = pairs[len(order) - len(surfaces) :]
    return [
        point for point, twin in later if twin != point and _twin(coords, point, [twin]) == twin
    ]


def with_sliders(landmarks: Landmarks, closed: Any) -> Landmarks:
    """See `Landmarks.with_sliders`."""
    coords, curves = landmarks.coords, landmarks.curves
    if not curves and landmarks.surfaces is None:
        raise InputError(_NO_CURVES)
    closed = each_curve(landmarks.closed if closed is None else closed, len(curves), "closed")
    everything = np.arange(coords.shape[1])
    on_surfaces = () if landmarks.surfaces is None else landmarks.surfaces
    anchors = np.delete(everything, [j for own in (*curves, on_surfaces) for j in own]).tolist()
    rows, repeats, shared = [], _repeated_surface_points(landmarks), set()
    for curve, loop in zip(curves, closed, strict=True):
        path = curve.tolist()
        for end in (0, -1)[: len(path)]:
            twin = _twin(coords, path[end], [point for point in anchors if point != path[end]])
            if twin == path[end]:
                anchors.append(twin)
                continue
            repeats.append(path[end])
            if not (end and twin == path[0]):
                shared.add(twin)
            path[end] = twin
        rows += sliders_along(path, bool(loop) and len(path) > 2).tolist()
    earlier = [] if landmarks.sliders is None else landmarks.sliders.tolist()
    sliders = {row[1]: row for row in [*rows, *earlier] if row[1] not in shared}
    changes = {"sliders": list(sliders.values()), "closed": closed}
    # Points of a curve may have been tagged as semilandmarks, which files do not tell apart.
    along = {point for curve in curves for point in curve.tolist()}
    changes["surfaces"] = [point for point in on_surfaces if point not in along]
    return landmarks.replace(**changes).drop(landmarks=repeats)


def curve_labels(names: Iterable[str] | None, curves: Sequence[Indices]) -> list[str]:
    """Labels for the points of curves, such as `jaw.1`."""
    names = names or [f"curve{number + 1}" for number in range(len(curves))]
    return [
        f"{name}.{i + 1}"
        for name, curve in zip(names, curves, strict=True)
        for i in range(len(curve))
    ]
