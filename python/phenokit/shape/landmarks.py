"""Digitised points, before superimposition."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Dataset, Floats, Indices, as_floats, in_order_of
from phenokit.data.frames import as_column, columns_of, is_frame
from phenokit.data.ids import id_text
from phenokit.data.selection import positions
from phenokit.errors import InputError, listing, unknown
from phenokit.result import Result
from phenokit.shape.connections import CONNECTIONS, checked, renumbered
from phenokit.shape.joining import image_stem, join_specimens, with_fields
from phenokit.shape.records import Records

if TYPE_CHECKING:
    import pandas as pd


def _blanked(points: Floats) -> Floats:
    """A copy in which a point that lacks one coordinate lacks all."""
    points = points.copy()
    if (missing := np.isnan(points)).any():
        points[missing.any(axis=-1)] = np.nan
    return points


def _names(values: Iterable[Any] | None, n: int, name: str, kind: str) -> tuple[str, ...] | None:
    if values is None:
        return None
    names = tuple(map(id_text, [values] if isinstance(values, str) else values))
    if len(names) != n:
        raise InputError(f"there are {len(names)} {name} for {n} {kind}; give one for each")
    return names


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Landmarks(Result):
    """The coordinates of specimens, with their ids and what connects their landmarks.

    `landmarks[specimens]` and `landmarks[specimens, landmarks]` select and reorder, by positions,
    slices, names or boolean masks. All positions count from 0.

    Parameters
    ----------
    coords : array_like of shape (n_specimens, n_landmarks, 2 or 3)
        NaN marks a missing landmark.
    ids, labels : sequence of str, optional
        The names of the specimens, and of the landmarks.
    curves : sequence of sequences of int, optional
        The points along each curve.
    sliders : array_like of shape (n, 3), optional
        Semilandmarks on curves: the point before, the point that slides, and the point after.
    surfaces : array_like of int, optional
        Semilandmarks on surfaces.
    links, polygons : array_like of shape (n, 2) and (n, 3), optional
        The lines and triangles of a wireframe.
    pairs : array_like of shape (n, 2), optional
        Landmarks that mirror each other.
    size : array_like, optional
        Centroid sizes, for coordinates that have lost their own.
    scale : array_like, optional
        The units per pixel that `coords` were multiplied by; NaN for a specimen still in pixels.
    size_problem : str, optional
        Why the sizes cannot be compared.
    frame : {"RAS", "LPS"}, optional
        The anatomical frame of the coordinates.
    table : frame or dict, optional
        More about each specimen, such as its image or classifiers.

    Examples
    --------
    >>> triangles = Landmarks(np.arange(12).reshape(2, 3, 2), ["a", "b"], links=[(0, 2), (0, 1)])
    >>> triangles["b", [2, 0]].links
    array([[1, 0]])
    """

    _points: Floats | Records
    _fields: Mapping[str, Any]
    _size_problem: str | None
    ids: tuple[str, ...] | None
    labels: tuple[str, ...] | None
    curves: tuple[Indices, ...]
    sliders: Indices | None
    surfaces: Indices | None
    links: Indices | None
    polygons: Indices | None
    pairs: Indices | None
    size: Floats | None
    scale: Floats | None
    frame: str | None

    def __init__(
        self,
        coords: Any,
        ids: Iterable[Any] | None = None,
        *,
        labels: Iterable[Any] | None = None,
        curves: Iterable[Any] = (),
        sliders: Any = None,
        surfaces: Any = None,
        links: Any = None,
        polygons: Any = None,
        pairs: Any = None,
        size: Any = None,
        scale: Any = None,
        size_problem: str | None = None,
        frame: str | None = None,
        table: Any = None,
    ) -> None:
        if isinstance(coords, Records) and (regular := coords.regular()) is not None:
            coords, curves = regular
        points: Floats | Records
        if isinstance(coords, Records):
            points = Records(_blanked(coords.points), coords.layouts, coords.layout_of)
            counts = coords.counts
            n_landmarks = int(coords.fixed_counts[counts > 0].min())
        else:
            points = as_floats(coords, "coords")
            if points.ndim != 3 or points.shape[2] not in (2, 3):
                raise InputError(
                    f"coords must have shape (specimens, landmarks, 2 or 3); got {points.shape}"
                )
            points, n_landmarks = _blanked(points), points.shape[1]
        n = len(points)
        ids = _names(ids, n, "ids", "specimens")

        def per_specimen(values: Any, name: str) -> Any:
            return in_order_of(ids, n, values, name).copy()

        def positive(values: Any, name: str) -> Floats | None:
            if values is None:
                return None
            numbers = as_floats(per_specimen(values, name), name)
            if numbers.ndim != 1 or (numbers <= 0).any() or np.isinf(numbers).any():
                raise InputError(f"{name} must be one positive number for each specimen")
            return numbers

        if is_frame(table):
            table = {name: table[name] for name in table.columns} if columns_of(table) else {}
        connections = (curves, sliders, surfaces, links, polygons, pairs)
        self.__setstate__(
            checked(dict(zip(CONNECTIONS, connections, strict=True)), n_landmarks)
            | {
                "_points": points,
                "_fields": {str(k): per_specimen(v, repr(k)) for k, v in (table or {}).items()},
                "_size_problem": size_problem,
                "ids": ids,
                "labels": _names(labels, n_landmarks, "labels", "landmarks"),
                "size": positive(size, "size"),
                "scale": positive(scale, "scale"),
                "frame": frame,
                "settings": {},
                "version": Result.version,
            }
        )

    def __len__(self) -> int:
        return len(self._points)

    @property
    def coords(self) -> Floats:
        """Fixed landmarks and then curve points, as (specimens, landmarks, dimensions).

        Raises `InputError`, naming the odd specimens, if the numbers of points differ.
        """
        if isinstance(self._points, Records):
            raise InputError(self._points.irregularity(self.ids))
        return self._points

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.coords, dtype=dtype, copy=copy)

    @property
    def ragged(self) -> bool:
        """Whether the specimens differ in their numbers of points, and so have no `coords`."""
        return isinstance(self._points, Records)

    @property
    def n_dims(self) -> int:
        """2 or 3."""
        points = self._points.points if isinstance(self._points, Records) else self._points
        return points.shape[-1]

    @property
    def counts(self) -> Indices:
        """Each specimen's number of points, those of its curves included."""
        if isinstance(self._points, Records):
            return self._points.counts
        return np.full(len(self), self._points.shape[1])

    @property
    def size_problem(self) -> str | None:
        """Why an analysis of size must refuse these specimens, or None."""
        if self._size_problem is not None or self.scale is None:
            return self._size_problem
        digitised = self.counts > 0
        lacking = np.flatnonzero(np.isnan(self.scale) & digitised)
        if len(lacking) in (0, digitised.sum()):
            return None
        names = lacking.tolist() if self.ids is None else [self.ids[row] for row in lacking]
        images = self._fields.get("image")
        shown = "" if images is None else f" (images {listing(images[lacking], 3)})"
        return (
            f"{len(lacking)} of {digitised.sum()} specimens have no SCALE, so sizes mix pixels "
            f"with units: {listing(names)}{shown}. Shape is unaffected. To analyse size, drop "
            "them, or read the file with scale=<their units per pixel>, or with scale=False "
            "for pixels in all"
        )

    @property
    def table(self) -> pd.DataFrame:
        """What the file says of each specimen besides its coordinates, indexed by id."""
        return Dataset(self._fields, self.ids or range(len(self))).to_frame()

    def replace(self, **changes: Any) -> Landmarks:
        """A copy with some of the constructor's arguments changed, such as `links=`."""
        names = ("ids", "labels", *CONNECTIONS, "size", "scale", "frame")
        arguments = {name: getattr(self, name) for name in names}
        arguments |= {"coords": self._points, "table": self._fields}
        arguments["size_problem"] = self._size_problem
        for name in changes.keys() - arguments.keys():
            raise unknown("part of landmarks called", name, arguments)
        return Landmarks(**arguments | changes)

    def with_coords(self, coords: Any) -> Landmarks:
        """The same specimens and landmarks at other coordinates."""
        coords = as_floats(coords, "coords")
        if coords.shape[:2] != self.coords.shape[:2]:
            raise InputError(f"coords must have shape {self.coords.shape}; got {coords.shape}")
        return self.replace(coords=coords)

    def with_ids(self, ids: Any) -> Landmarks:
        """The same specimens under other names: a list, or a column of `table`.

        `"image"` takes the images' names, without folder or extension. The former ids are kept in
        `table` as `stored_id`.
        """
        if isinstance(ids, str):
            column = {name.casefold(): name for name in self._fields}.get(ids.casefold())
            if column is not None:
                import pandas as pd

                values = self._fields[column]
                if (lacking := np.flatnonzero(pd.isna(values))).size:
                    raise InputError(
                        f"the specimens at positions {listing(lacking.tolist())} have no "
                        f"{column!r} to be named by; fill it in, or drop them"
                    )
                ids = map(image_stem, values) if column == "image" else values
            elif ids.casefold() == "id":
                ids = self.ids
            else:
                raise unknown("field", ids, ["id", *self._fields])
        stored = {} if self.ids is None else {"stored_id": as_column(self.ids)}
        return self.replace(ids=ids, table=stored | dict(self._fields))

    def __getitem__(self, key: Any) -> Landmarks:
        if isinstance(key, tuple) and len(key) != 2:
            raise InputError(
                "select with [specimens] or [specimens, landmarks]; put names in lists"
            )
        specimens, landmarks = key if isinstance(key, tuple) else (key, None)
        rows = positions(specimens, len(self), self.ids, "specimen")
        if not len(rows):
            raise InputError("the selection leaves no specimens")
        points = self._points
        chosen = self.replace(
            coords=points.take(rows) if isinstance(points, Records) else points[rows],
            ids=None if self.ids is None else [self.ids[row] for row in rows],
            labels=None if self.ragged else self.labels,
            size=None if self.size is None else self.size[rows],
            scale=None if self.scale is None else self.scale[rows],
            table={name: values[rows] for name, values in self._fields.items()},
        )
        everything = landmarks is None or (
            isinstance(landmarks, slice) and landmarks == slice(None)
        )
        return chosen if everything else chosen._take_landmarks(landmarks)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def _take_landmarks(self, selection: Any) -> Landmarks:
        n = self.coords.shape[1]
        chosen = positions(selection, n, self.labels, "landmark")
        return self.replace(
            coords=self.coords[:, chosen],
            labels=None if self.labels is None else [self.labels[point] for point in chosen],
            **renumbered({name: getattr(self, name) for name in CONNECTIONS}, chosen, n),
        )

    def drop(self, specimens: Any = None, landmarks: Any = None) -> Landmarks:
        """Without some specimens or landmarks, chosen as in `[specimens, landmarks]`."""
        kept = self
        if specimens is not None:
            dropped = positions(specimens, len(self), self.ids, "specimen")
            kept = self[np.delete(np.arange(len(self)), dropped)]
        if landmarks is not None:
            n = kept.coords.shape[1]
            kept = kept[
                :, np.delete(np.arange(n), positions(landmarks, n, kept.labels, "landmark"))
            ]
        return kept

    def drop_empty(self) -> Landmarks:
        """Without the records that have not been digitised."""
        return self[self.counts > 0]

    def _variables(self) -> Dataset:
        sizes = {} if self.size is None else {"size": self.size}
        return Dataset({"coords": self.coords} | sizes, self.ids)

    def to_dataset(self) -> Dataset:
        """The variable `coords`, and the columns of `table`."""
        return with_fields(self._variables(), self._fields)

    def join(self, table: Any, on: str | None = None) -> Dataset:
        """Add a table's columns, matching its rows to the specimens by id.

        Where the ids are a mere counter and the table names the images, those are matched.

        Parameters
        ----------
        table : pandas or polars frame, dict or Dataset
        on : str, optional
            The table's column of ids. By default its index, or its column called `id`.
        """
        return join_specimens(self._variables(), self._fields, table, on)

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw all specimens as digitised, with their mean. `style` goes to `plot_shapes`."""
        from phenokit.plot.shapes import plot_shapes

        return plot_shapes(self, ax, **style)

    def _heading(self) -> str:
        specimens = f"Landmarks: {len(self)} specimen{'s' * (len(self) != 1)} in {self.n_dims}D"
        if self.ragged:
            return f"{specimens}, with {self.counts.min()} to {self.counts.max()} points each"
        counted = {
            "points each": self.coords.shape[1],
            "curves": len(self.curves),
            "sliders": 0 if self.sliders is None else len(self.sliders),
            "on surfaces": 0 if self.surfaces is None else len(self.surfaces),
            "missing": int(np.isnan(self.coords[..., 0]).sum()),
        }
        return ", ".join([specimens, *(f"{n} {what}" for what, n in counted.items() if n)])
