"""Centroid sizes, and why sizes may not be comparable."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats
from phenokit.errors import listing

if TYPE_CHECKING:
    from phenokit.shape.landmarks import Landmarks


@np.errstate(over="ignore", invalid="ignore")
def centroid_sizes(coords: Floats) -> Floats:
    """Each specimen's centroid size, over the landmarks that it has."""
    present = np.maximum((~np.isnan(coords)).sum(axis=1, keepdims=True), 1)
    centred = coords - np.nansum(coords, axis=1, keepdims=True) / present
    return np.sqrt(np.nansum(centred**2, axis=(1, 2)))


def size_problem(x: Landmarks) -> str | None:
    """See `Landmarks.size_problem`."""
    units = {unit for unit in x._fields.get("units", ()) if isinstance(unit, str)}
    if len(units) > 1:
        return (
            f"the specimens were measured in different units, {listing(sorted(units))}. Shape "
            "is unaffected. To analyse size, bring them to one unit with .in_units('mm')"
        )
    if x._size_problem is not None or x.scale is None:
        return x._size_problem
    digitised = x.counts > 0
    lacking = np.flatnonzero(np.isnan(x.scale) & digitised)
    if len(lacking) in (0, digitised.sum()):
        return None
    names = lacking.tolist() if x.ids is None else [x.ids[row] for row in lacking]
    images = x._fields["image"][lacking] if "image" in x._fields else [None]
    shown = f" (images {listing(images, 3)})" if all(images) else ""
    return (
        f"{len(lacking)} of {digitised.sum()} specimens have no SCALE, so sizes mix pixels "
        f"with units: {listing(names)}{shown}. Shape is unaffected. To analyse size, drop "
        "them, or read the file with scale=<their units per pixel>, or with scale=False "
        "for pixels in all"
    )
