"""Curves that run from one fixed landmark to another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import positions
from phenokit.errors import InputError, SpecimenError, listing
from phenokit.shape.connections import WIDTHS, renumbered
from phenokit.shape.curves import each_curve, with_curves
from phenokit.shape.records import Records

if TYPE_CHECKING:
    from phenokit.shape.landmarks import Landmarks


def _ends(x: Landmarks, anchors: Any, count: int) -> dict[int, list[int]]:
    """The positions of each anchored curve's first and last landmark."""
    if not isinstance(anchors, Mapping):
        if not isinstance(anchors, list | tuple | np.ndarray):
            raise InputError("anchors must name each curve's ends, as in {'jaw': ('chin', 'ear')}")
        anchors = dict(enumerate(each_curve(np.fromiter(anchors, object), count, "anchors")))
    landmarks, ends = (
        x._points.usual_layout[0] if isinstance(x._points, Records) else x.counts[0],
        {},
    )
    for key, given in anchors.items():
        if given is None:
            continue
        (curve,) = positions([key], count, x.curve_names, "curve").tolist()
        each = given if isinstance(given, list | tuple | np.ndarray) else [given]
        own = [int(positions([one], int(landmarks), x.labels, "landmark")[0]) for one in each]
        if len(own) not in (1, 2) or (x.closed[curve] and own[0] != own[-1]):
            raise InputError(
                f"curve {key!r} needs the two landmarks at its ends or, if it is closed, the one "
                f"where it starts; got {listing(each)}"
            )
        ends[curve] = [own[0], own[-1]]
    return ends


def anchored(x: Landmarks, anchors: Any) -> Landmarks:
    """See `Landmarks.anchor_curves`."""
    records, fixed = with_curves(x)
    ends = _ends(x, anchors, len(records.layouts[0]) - 1)
    wanted = np.array(list(ends.values()), np.int64).ravel()
    spans = records.spans()
    # An anchor that was listed among a curve's own points becomes a fixed landmark.
    sources = np.concatenate([fixed, *x.curves])
    fixed = np.union1d(fixed, wanted)
    row_of = {int(point): row for row, point in reversed(list(enumerate(sources)))}
    rows = [[start + np.arange(length) for start, length in own] for own in spans.tolist()]
    fixed_rows = spans[:, 0, :1] + [row_of[point] for point in fixed.tolist()]
    for curve, pair in ends.items():
        own = np.hstack([spans[:, curve + 1], spans[:, 0, :1] + [row_of[j] for j in pair]])
        try:
            found = _core.anchor_polylines(records.points, own.tolist())
        except SpecimenError as error:
            specimen = error.args[0] if x.ids is None else x.ids[error.args[0]]
            names = listing([x.labels[j] if x.labels else j for j in dict.fromkeys(pair)])
            raise InputError(
                f"in specimen {specimen!r}, curve {(x.curve_names or range(curve + 1))[curve]!r} "
                f"does not pass by {names}; check the anchors, and that its curves were digitised "
                "in the same order as the others'"
            ) from None
        for parts, path in zip(rows, found, strict=True):
            parts[curve + 1] = path
    specimens = [
        [records.points[part] for part in (own, *parts[1:])]
        for own, parts in zip(fixed_rows, rows, strict=True)
    ]
    loops = {curve for curve, pair in ends.items() if pair[0] == pair[1]}
    return x.replace(
        coords=Records.of(specimens),
        curves=(),
        curve_names=x.curve_names,
        closed=[closed or curve in loops for curve, closed in enumerate(x.closed)],
        labels=None if x.labels is None else [x.labels[point] for point in fixed],
        **renumbered({name: getattr(x, name) for name in WIDTHS}, fixed, int(x.counts.max())),
    )
