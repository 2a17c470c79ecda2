"""What lets a table of scores show that it describes a part of some shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, Observations, is_pandas, named_coordinates
from phenokit.ordination.space import share_a_frame, specimen_index
from phenokit.shape import Alignment, Landmarks

if TYPE_CHECKING:
    import pandas as pd

KEY = "phenokit"
# The centroid of whole shapes moves by less than this share of their landmarks' movement.
STILL = 1e-3
# Procrustes coordinates have a centroid size of 1, and a little more once they are projected.
LARGEST_SIZE = 1.05


def may_be_coordinates(mean: Floats) -> bool:
    """Whether unnamed columns with these means could be Procrustes coordinates."""
    fits = any(mean.size % width == 0 and mean.size > width for width in (2, 3))
    return fits and bool(np.linalg.norm(mean) <= LARGEST_SIZE)


class ScoredPart(str):
    """The coordinates behind some scores, and the axes of those scores: one row a coordinate.

    It travels in a frame's `attrs`. pandas copies those at every step and writes them as JSON,
    which is why this is a string that shares its data among copies.
    """

    coordinates: Alignment | Landmarks | pd.DataFrame
    # None if the coordinates are only an approximation.
    axes: Floats | None

    def __deepcopy__(self, memo: Any) -> ScoredPart:
        return self

    @classmethod
    def of(
        cls, x: Any, data: Observations, center: Floats, axes: Floats | None
    ) -> ScoredPart | None:
        """The source of an ordination of `x`, if that may be landmarks but is no whole shape."""
        part, coords = cls("scores of a part of a shape"), data.values
        if found := named_coordinates(data.names):
            coords, axes = coords[:, found[1]], None if axes is None else axes[found[1].ravel()]
        if coords.ndim == 3 and coords.shape[2] in (2, 3):
            centroids = np.einsum("ijk->ik", coords) / coords.shape[1]
            if np.ptp(centroids, axis=0).max() <= STILL * np.ptp(coords[:, 0], axis=0).max():
                return None
            known = isinstance(x, Alignment | Landmarks)
            part.coordinates = x if known else Landmarks(coords, data.ids)
        elif may_be_coordinates(center) and share_a_frame(center, data.matrix - center):
            import pandas as pd

            part.coordinates = pd.DataFrame(data.matrix, specimen_index(data.ids), copy=True)
        else:
            return None
        part.axes = axes
        return part

    @classmethod
    def behind(cls, table: Any) -> ScoredPart | None:
        """The part that a frame or a series came from, whatever has been done to it since."""
        part = table.attrs.get(KEY) if is_pandas(table) else None
        return part if isinstance(part, cls) else None
