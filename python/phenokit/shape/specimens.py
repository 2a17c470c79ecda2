"""What can be done with any set of specimens, aligned or not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phenokit import _core
from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Ids,
    Indices,
    as_column,
    as_factor,
    column_labels,
    estimates_in,
    marked,
    positions,
)
from phenokit.errors import InputError
from phenokit.shape.joining import join_specimens, with_fields
from phenokit.shape.mirrored import Mirrored, check_mirrored

if TYPE_CHECKING:
    import pandas as pd


class SpecimenTable(ABC):
    """Specimens with ids and a table, however their shapes are described."""

    if TYPE_CHECKING:

        @property
        def ids(self) -> Ids | None: ...
        def __len__(self) -> int: ...
        def __getitem__(self, key: Any) -> Any: ...
        def _variables(self) -> Dataset: ...
        @property
        def _fields(self) -> Mapping[str, Any]: ...

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    @property
    def table(self) -> pd.DataFrame:
        """What the file says of each specimen besides its coordinates, indexed by id."""
        return Dataset(self._fields, self.ids or range(len(self))).to_frame()

    def to_dataset(self) -> Dataset:
        """`coords`, or an alignment's `shape` and `size`, and the columns of `table`."""
        return with_fields(self._variables(), self._fields)

    def join(self, table: Any, on: str | None = None) -> Dataset:
        """The variables of `to_dataset` with a table's columns, matching its rows by id.

        The specimens keep their order, and each needs exactly one row. Where the ids are a mere
        counter and the table names the images, those are matched.

        Parameters
        ----------
        table : pandas or polars frame, dict or Dataset
        on : str, optional
            The table's column of ids. By default its index, or its column called `id`.
        """
        return join_specimens(self._variables(), self._fields, table, on)

    @abstractmethod
    def _averaged(self, groups: Factor, columns: dict[str, Any], mirrored: Mirrored) -> Self:
        """One specimen for each group."""

    def _frame(self, values: Floats, columns: Any) -> pd.DataFrame:
        import pandas as pd

        index = None if self.ids is None else pd.Index(self.ids, name="id")
        return pd.DataFrame(values, index=index, columns=list(columns), copy=False)

    def average(self, by: Any, *, mirrored: Mirrored = "refuse") -> Self:
        """One mean specimen for each group, such as replicates or species, named after it.

        Aligned specimens are averaged as they lie. Unaligned ones are first superimposed within
        each group, and their mean shape is given their mean centroid size. Classifiers that are
        constant within the groups are kept.

        Parameters
        ----------
        by : str or array_like
            A classifier's name, or each specimen's group. A series is matched by id.
        mirrored : {"refuse", "flip", "keep"}
            What to do with unaligned specimens that are clearly mirror images of others in their
            group, and would flatten its mean. For an alignment, `gpa` has settled that.
        """
        check_mirrored(mirrored)
        data = self.to_dataset()
        if isinstance(by, str) and by == "id" and by not in data and self.ids is not None:
            by = as_column(self.ids)
        factor = as_factor(data.variable(by, "by"), "by").complete("the group", self.ids)
        columns = {
            name: values[factor.first_rows]
            for name, values in self._fields.items()
            if name != "stored_id"
            and values.ndim == 1
            and factor.determines(as_factor(values, name))
        }
        return self._averaged(factor, columns, mirrored)


class Specimens(SpecimenTable):
    """The methods that `Landmarks` and `Alignment` share."""

    if TYPE_CHECKING:

        @property
        def coords(self) -> Floats: ...
        @property
        def labels(self) -> tuple[str, ...] | None: ...
        @property
        def links(self) -> Indices | None: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.coords, dtype=dtype, copy=copy)

    def _shapes(self) -> Floats:
        """The coordinates in a frame in which they can be compared."""
        return self.coords

    def _measurable(self) -> Floats:
        """The coordinates, if their lengths are in the same unit for all specimens."""
        return self.coords

    def _marked_means(self, means: Floats, groups: Factor) -> Any:
        """A mean landmark counts as an estimate where half or more of its members are."""
        estimated = estimates_in(self.coords)
        return (
            means
            if estimated is None
            else marked(means, groups.means(estimated.astype(float)) >= 0.5)
        )

    def drop(self, specimens: Any = None, landmarks: Any = None) -> Self:
        """Without some specimens or landmarks, chosen as in `[specimens, landmarks]`."""
        kept = self
        if specimens is not None:
            dropped = positions(specimens, len(self), self.ids, "specimen")
            kept = self[np.delete(np.arange(len(self)), dropped)]
        if landmarks is not None:
            n = kept.coords.shape[1]
            dropped = positions(landmarks, n, kept.labels, "landmark")
            kept = kept[:, np.delete(np.arange(n), dropped)]
        return kept

    def to_frame(self) -> pd.DataFrame:
        """One row a specimen, indexed by id, with the columns `x0, y0, ...` or `label_x, ...`."""
        n, p, k = self.coords.shape
        columns = column_labels((p, k))
        if self.labels is not None and len(set(self.labels)) == p:
            columns = tuple(f"{label}_{axis}" for label in self.labels for axis in "xyz"[:k])
        return self._frame(self.coords.reshape(n, -1).copy(), columns)

    def distances(self, pairs: Any = None) -> pd.DataFrame:
        """The distances between landmarks, in the unit of `coords`, with one row a specimen.

        Parameters
        ----------
        pairs : list of pairs, or dict of name to pair, optional
            Landmarks by position or label. By default the links, or else every pair.
        """
        coords = self._measurable()
        n = coords.shape[1]
        if pairs is None:
            ends = np.column_stack(np.triu_indices(n, 1)) if self.links is None else self.links
        else:
            given = np.array(list(pairs.values()) if isinstance(pairs, Mapping) else pairs, object)
            if given.ndim not in (1, 2) or given.shape[-1] != 2:
                raise InputError("pairs must be pairs of landmarks, such as [(0, 1), (0, 4)]")
            ends = positions(given.ravel().tolist(), n, self.labels, "landmark").reshape(-1, 2)
        names = self.labels or [str(landmark) for landmark in range(n)]
        columns = [f"{names[a]}-{names[b]}" for a, b in ends.tolist()]
        distances = _core.landmark_distances(coords, ends.ravel())
        return self._frame(distances, pairs if isinstance(pairs, Mapping) else columns)

    def nearest_mean(self) -> Any:
        """The id, or else the position, of the specimen whose shape is closest to the mean."""
        shapes = self._shapes()
        row = int(np.argmin(((shapes - shapes.mean(axis=0)) ** 2).sum(axis=(1, 2))))
        return row if self.ids is None else self.ids[row]
