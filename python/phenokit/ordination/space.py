"""The variables behind a set of axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import (
    Dataset,
    Floats,
    Ids,
    Indices,
    Observations,
    as_observations,
    column_labels,
    columns_of_landmarks,
    coordinate_columns,
    dimensions,
    is_pandas,
    match_ids,
    refuse_row_numbers,
)
from phenokit.errors import InputError
from phenokit.outline import EllipticFourier, Normalization
from phenokit.shape import Alignment, Landmarks, drawn_links, in_label_order, is_fourier

if TYPE_CHECKING:
    import pandas as pd

# The largest turn, shift or change of size, relative to the centre, within one superimposition.
SAME_FRAME = 0.02
# The largest distance from the centre, relative to its size, of an aligned shape with gaps.
SAME_FRAME_WITH_GAPS = 0.5


def specimen_index(ids: Ids | None) -> pd.Index | None:
    """The index of a table with one row a specimen."""
    import pandas as pd

    return None if ids is None else pd.Index(ids, name="id", tupleize_cols=False)


def observe(x: Any, name: str = "x") -> Observations:
    """The numbers of `x`, which must all be variables."""
    if isinstance(x, Dataset):
        raise InputError(f"{name} is a whole dataset; pass the alignment, or one of its variables")
    data = as_observations(x, name)
    if data.names is not None:
        refuse_row_numbers(data.values, data.names)
    return data


def share_a_frame(mean: Floats, deviations: Floats) -> bool:
    """Whether the specimens lie near their mean shape, as superimposed ones do."""
    scatter = np.einsum("ij,ij->", deviations, deviations) / deviations.size
    return bool(scatter < 0.5 * mean.var(axis=0).mean())


@dataclass(frozen=True, eq=False)
class Space:
    """What the columns of a data matrix stand for, and where its origin lies.

    `center` has the shape of one specimen: `(landmarks, dimensions)`, `(harmonics, 4)` or
    `(variables,)`.
    """

    center: Floats
    names: tuple[str, ...] | None = None
    links: Indices | None = None
    align: Callable[[Any], Any] | None = None
    labels: tuple[str, ...] | None = None
    fourier: Normalization | None = None

    @classmethod
    def of(cls, x: Any, data: Observations, center: Floats) -> Space:
        """The space of the user's `x`, whose numbers are `data`."""
        align = x._align if isinstance(x, Alignment) else None
        labels = x.labels if isinstance(x, Alignment | Landmarks) else None
        center = center.reshape(data.values.shape[1:] or -1)
        fourier = x._normalization if isinstance(x, EllipticFourier) else None
        return cls(center, data.names, drawn_links(x), align, labels, fourier)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names or column_labels(self.center.shape)

    @property
    def has_landmarks(self) -> bool:
        return self.center.ndim == 2 and self.center.shape[1] in (2, 3)

    @property
    def has_shapes(self) -> bool:
        """Whether a point of this space can be drawn: as landmarks, or as an outline."""
        return self.has_landmarks or is_fourier(self.center)

    def described(self, new: Any) -> Any:
        """New outlines as Fourier coefficients like the fitted ones; anything else as it is."""
        return new if self.fourier is None else self.fourier.described(new)

    def at(self, deviations: Floats) -> Floats:
        """The specimens that lie these flat deviations from the centre."""
        return self.center + deviations.reshape(*deviations.shape[:-1], *self.center.shape)

    def rank(self, deviations: Floats) -> int:
        """How many dimensions the specimens at these deviations have, beyond their rounding."""
        return max(len(dimensions(self.at(deviations), names=self.names)), 1)

    def deviations(self, new: Any) -> tuple[Floats, Ids | None]:
        """The flat deviations of new specimens, or of one, and their ids."""
        size, new = self.center.size, self.described(new)
        if is_pandas(new) and new.shape == (size,) and size > 1:
            new = new.to_frame().T
        elif getattr(new, "shape", None) == self.center.shape and size > 1:
            new = np.asarray(new)[np.newaxis]
        new = in_label_order(new, self.labels)
        data = as_observations(new, "the new data")
        if self.names is not None and data.names is not None:
            sides = ("the fitted columns", "the new columns")
            columns: Indices | None = match_ids(self.names, data.names, sides, remedy="")
        elif self.names is not None:
            columns = columns_of_landmarks(self.names, new)
        else:
            columns = coordinate_columns(data.names, self.center.shape, self.labels)
        matrix = data.matrix if columns is None else data.matrix[:, columns]
        other_landmarks = data.values.ndim == 3 and self.center.ndim == 2
        if matrix.shape[1] != self.center.size or (
            other_landmarks and data.values.shape[1:] != self.center.shape
        ):
            raise InputError(
                f"each new specimen must have shape {self.center.shape}, as the fitted ones do; "
                f"got {data.values.shape[1:]}"
            )
        return self.superimposed(matrix, new) - self.center.ravel(), data.ids

    def superimposed(self, matrix: Floats, new: Any) -> Floats:
        """The flat coordinates of the user's `new` specimens, in the frame of the alignment."""
        if self.align is None:
            return matrix
        shapes = matrix.reshape(-1, *self.center.shape)
        foreign = isinstance(new, Alignment) and new._has_another_reference(self.align)
        if foreign or isinstance(new, Landmarks) or not self._frames(shapes):
            aligned, center = self.align(shapes).coords.reshape(matrix.shape), self.center.ravel()
            # Coordinates that were written from this tangent space shrink by their norm when they
            # are projected again.
            undone = center + (aligned - center) * np.linalg.norm(matrix, axis=1, keepdims=True)
            return matrix if np.allclose(undone, matrix, 0, 1e-5) else aligned
        return matrix

    def _frames(self, shapes: Floats) -> bool:
        """Whether all shapes already have the centre's place, orientation and rough size."""
        size = np.linalg.norm(self.center)
        if np.isnan(shapes).any():
            # Gaps shift the centroid, so this only tells aligned coordinates from digitised ones.
            squares = np.nansum((shapes - self.center) ** 2, axis=(1, 2))
            return bool(np.sqrt(squares.max()) < SAME_FRAME_WITH_GAPS * size)
        products = self.center.T @ shapes / size**2
        turned = np.abs(products - products.mT).max()
        moved = np.abs(shapes.mean(axis=1) - self.center.mean(axis=0)).max() / size
        resized = np.abs(np.trace(products, axis1=1, axis2=2) - 1).max()
        return bool(max(turned, moved, resized) < SAME_FRAME)
