"""Digitised points, before superimposition."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Indices,
    as_column,
    as_floats,
    columns_of,
    estimates_in,
    id_text,
    in_order_of,
    is_frame,
    marked_like,
    positions,
)
from phenokit.errors import InputError, check_choice, listing, unknown
from phenokit.geometry import MILLIMETRES
from phenokit.result import Result, read_only
from phenokit.shape.anchoring import anchored
from phenokit.shape.connections import CONNECTIONS, WIDTHS, checked, renumbered
from phenokit.shape.curves import curve_labels, curve_positions, each_curve, resampled, with_sliders
from phenokit.shape.joining import image_stem
from phenokit.shape.matching import with_matched_loops
from phenokit.shape.mirrored import Mirrored, mean_specimens
from phenokit.shape.records import Records
from phenokit.shape.sizes import centroid_sizes, size_problem
from phenokit.shape.specimens import Specimens

_OTHER_FRAME = {"RAS": "LPS", "LPS": "RAS", "image": "upright", "upright": "image"}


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
class Landmarks(Specimens, Result):
    """The coordinates of specimens, with their ids and what connects their landmarks.

    `landmarks[specimens]` and `landmarks[specimens, landmarks]` select and reorder, by positions,
    slices, names or boolean masks. All positions count from 0. If a slider's neighbour is dropped,
    it takes the next point along its curve, or becomes fixed if there is none.

    If specimens differ in their numbers of points, `ragged` is true. Select specimens, or use
    `drop_empty`, `without_curves` or `resample_curves`, to get one array.

    Parameters
    ----------
    coords : array_like of shape (n_specimens, n_landmarks, 2 or 3)
        NaN marks a missing landmark.
    ids, labels : sequence of str, optional
        The names of the specimens, and of the landmarks.
    curves : sequence of sequences, or dict of them by name, optional
        The points along each curve, by position or label.
    curve_names : sequence of str, optional
    closed : bool or sequence of bool
        Whether each curve is a loop.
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
    frame : {"RAS", "LPS", "image", "upright"}, optional
        The anatomical frame of 3D coordinates; in 2D, whether y points down (`image`) or up.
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
    curve_names: tuple[str, ...] | None
    closed: tuple[bool, ...]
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
        curve_names: Iterable[Any] | None = None,
        closed: Any = False,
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
            if labels is not None:
                labels = [*labels, *curve_labels(curve_names, curves)]
        if isinstance(curves, Mapping):
            curve_names, curves = list(curves), list(curves.values())
        curves = tuple(curves)
        points: Floats | Records
        if isinstance(coords, Records):
            points = Records(_blanked(coords.points), coords.layouts, coords.layout_of)
            n_landmarks, n_curves = coords.usual_layout[0], len(coords.usual_layout) - 1
        else:
            points = as_floats(coords, "coords")
            if points.ndim != 3 or points.shape[2] not in (2, 3):
                raise InputError(
                    f"coords must have shape (specimens, landmarks, 2 or 3); got {points.shape}"
                )
            n_landmarks, n_curves = points.shape[1], len(curves)
            points = marked_like(_blanked(points), coords)
        check_choice("frame", frame, [None, *_OTHER_FRAME])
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
        labels = _names(labels, n_landmarks, "labels", "landmarks")
        curves = [curve_positions(curve, labels) for curve in curves]
        connections = (curves, sliders, surfaces, links, polygons, pairs)
        self.__setstate__(
            checked(dict(zip(CONNECTIONS, connections, strict=True)), n_landmarks)
            | {
                "_points": points,
                "_fields": {str(k): per_specimen(v, repr(k)) for k, v in (table or {}).items()},
                "_size_problem": size_problem,
                "ids": ids,
                "labels": labels,
                "curve_names": _names(curve_names, n_curves, "curve names", "curves"),
                "closed": tuple(map(bool, each_curve(closed, n_curves, "closed"))),
                "size": positive(size, "size"),
                "scale": positive(scale, "scale"),
                "frame": frame,
                "settings": {},
                "version": Result.version,
            }
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"curves": tuple(map(read_only, state["curves"]))})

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
        return size_problem(self)

    def replace(self, **changes: Any) -> Landmarks:
        """A copy with some of the constructor's arguments changed, such as `links=`."""
        names = ("ids", "labels", *CONNECTIONS, "curve_names", "closed", "size", "scale", "frame")
        arguments = {name: getattr(self, name) for name in names}
        arguments |= {"coords": self._points, "table": self._fields}
        arguments["size_problem"] = self._size_problem
        if "curves" in changes:
            arguments |= {"curve_names": None, "closed": False}
        if isinstance(changes.get("coords"), Records) and not self.ragged and self.labels:
            arguments["labels"] = self.labels[: self._as_stored().layouts[0][0]]
        for name in changes.keys() - arguments.keys():
            raise unknown("part of landmarks called", name, arguments)
        return Landmarks(**arguments | changes)

    def with_coords(self, coords: Any) -> Landmarks:
        """The same specimens and landmarks at other coordinates."""
        original = self.coords if estimates_in(coords) is None else coords
        coords = as_floats(coords, "coords")
        if coords.shape[:2] != self.coords.shape[:2]:
            raise InputError(f"coords must have shape {self.coords.shape}; got {coords.shape}")
        return self.replace(coords=marked_like(coords, original))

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
        taken = points.take(rows) if isinstance(points, Records) else points[rows]
        chosen = self.replace(
            coords=taken,
            **self._described_for(taken),
            ids=None if self.ids is None else [self.ids[row] for row in rows],
            size=None if self.size is None else self.size[rows],
            scale=None if self.scale is None else self.scale[rows],
            table={name: values[rows] for name, values in self._fields.items()},
        )
        everything = landmarks is None or (
            isinstance(landmarks, slice) and landmarks == slice(None)
        )
        return chosen if everything else chosen._take_landmarks(landmarks)

    def _described_for(self, taken: Floats | Records) -> dict[str, Any]:
        """What to forget for a choice of odd specimens, which the usual labels do not describe."""
        if not isinstance(taken, Records) or not isinstance(self._points, Records):
            return {}
        new, old = taken.usual_layout, self._points.usual_layout
        landmarks = {} if new[0] == old[0] else dict.fromkeys(["labels", *WIDTHS])
        return landmarks | ({} if len(new) == len(old) else {"curves": ()})

    def _take_landmarks(self, selection: Any) -> Landmarks:
        n = self.coords.shape[1]
        chosen = positions(selection, n, self.labels, "landmark")
        connections = renumbered({name: getattr(self, name) for name in CONNECTIONS}, chosen, n)
        curves = connections.pop("curves")
        left = [i for i, curve in enumerate(curves) if len(curve)]
        coords, size = self.coords[:, chosen], self.size
        if size is not None and (part := centroid_sizes(coords)).all():
            size = size * part / centroid_sizes(self.coords)
        return self.replace(
            coords=coords,
            size=size,
            curves=[curves[i] for i in left],
            curve_names=[self.curve_names[i] for i in left] if self.curve_names and left else None,
            closed=[self.closed[i] for i in left],
            labels=None if self.labels is None else [self.labels[point] for point in chosen],
            **connections,
        )

    def drop_empty(self) -> Landmarks:
        """Without the records that have not been digitised."""
        return self[self.counts > 0]

    def _split(self) -> tuple[Records, Indices]:
        """The specimens as fixed landmarks and curves, and the positions of the former."""
        if isinstance(self._points, Records):
            return self._points, np.arange(self._points.usual_layout[0])
        n, p, k = self._points.shape
        fixed = np.delete(np.arange(p), [point for curve in self.curves for point in curve])
        points = self._points[:, np.concatenate([fixed, *self.curves])].reshape(-1, k)
        return Records(points, [(len(fixed), *map(len, self.curves))], np.zeros(n, np.int64)), fixed

    def _as_stored(self) -> Records:
        """The points in their own order, with curves only if these follow the fixed landmarks."""
        records, fixed = self._split()
        p = int(self.counts[0])
        if self.ragged or np.array_equal(np.concatenate([fixed, *self.curves]), np.arange(p)):
            return records
        return Records(self.coords.reshape(-1, self.n_dims), [(p,)], records.layout_of)

    def polylines(self) -> list[list[Floats]]:
        """The points of each curve of each specimen, also where their numbers differ."""
        return [[curve.copy() for curve in parts[1:]] for parts in self._split()[0].parts()]

    def without_curves(self) -> Landmarks:
        """The fixed landmarks alone."""
        records, fixed = self._split()
        if not self.ragged:
            return self[:, fixed]
        return self.replace(coords=Records.of([parts[:1] for parts in records.parts()]), curves=())

    def anchor_curves(self, anchors: Any) -> Landmarks:
        """Make curves run from one fixed landmark to another, before `resample_curves`.

        In each specimen, a curve is reversed if it was digitised backwards, cut where it passes
        its landmarks, and extended where it stops short. A closed curve starts at its one
        landmark. One that lies far from a landmark is refused.

        Parameters
        ----------
        anchors : dict or list
            Each curve's two landmarks, by label or position, as in `{"jaw": ("chin", "gonion")}`.
            A list has an entry for every curve, or None to leave it as it is.
        """
        return anchored(self, anchors)

    def resample_curves(self, n: Any, *, closed: Any = None) -> Landmarks:
        """Replace each curve by points at equal steps along its length.

        An open curve keeps its ends, and a closed one its first point. A curve that is absent or
        lacks a point becomes missing. Sliders and links on the former points are left out.

        Parameters
        ----------
        n : int or sequence of int
            The number of points, ends included, for all curves or for each.
        closed : bool or sequence of bool, optional
            Whether the curves are loops. By default, as the file says.
        """
        return resampled(self, n, closed)

    def with_sliders(self, *, closed: Any = None) -> Landmarks:
        """Make the points of the curves semilandmarks, which `gpa` can slide.

        The ends of an open curve stay fixed. An end that repeats a landmark or another end in all
        specimens is dropped in its favour, since coincident points cannot be slid. So is a
        surface point that repeats another point, as at the edge of a patch.

        Parameters
        ----------
        closed : bool or sequence of bool, optional
            Whether the curves are loops, whose points all slide unless the first is a fixed
            landmark. By default, TPS outlines and Slicer's closed curves are.
        """
        return with_sliders(self, closed)

    def _multiplied(self, factors: Floats) -> Floats | Records:
        """The points times a factor for each specimen and axis."""
        points = self._points
        if not isinstance(points, Records):
            return marked_like(points * factors[:, None], points)
        scaled = points.points * np.repeat(factors, points.counts, axis=0)
        return Records(scaled, points.layouts, points.layout_of)

    def in_frame(self, frame: str) -> Landmarks:
        """The landmarks in Slicer's other frame, `"RAS"` or `"LPS"`: a half turn, not a mirror."""
        if self.frame is None:
            raise InputError("these landmarks state no frame; give it with .replace(frame=...)")
        check_choice("frame", frame, [self.frame, _OTHER_FRAME[self.frame]])
        if frame == self.frame:
            return self
        signs = [-1.0 if frame in ("RAS", "LPS") else 1.0, -1.0, 1.0][: self.n_dims]
        return self.replace(coords=self._multiplied(np.tile(signs, (len(self), 1))), frame=frame)

    def in_units(self, units: str) -> Landmarks:
        """The landmarks in another unit of length, from the `units` that their files state."""
        check_choice("units", units, MILLIMETRES)
        stated = list(self._fields.get("units", [None] * len(self)))
        if strange := {unit for unit in stated if unit not in MILLIMETRES}:
            raise InputError(f"some specimens are in the unit {listing(strange)}; drop them first")
        factors = np.array([MILLIMETRES[unit] / MILLIMETRES[units] for unit in stated])
        return self.replace(
            coords=self._multiplied(factors[:, None]),
            size=None if self.size is None else self.size * factors,
            scale=None if self.scale is None else self.scale * factors,
            table={**self._fields, "units": [units] * len(self)},
        )

    def _shapes(self) -> Floats:
        from phenokit.shape.procrustes import gpa

        return gpa(Landmarks(with_matched_loops(self, "flip"), self.ids), mirrored="flip").coords

    def _measurable(self) -> Floats:
        if self.size_problem is not None:
            raise InputError(self.size_problem)
        if self.size is None:
            return self.coords
        return self.coords * (self.size / centroid_sizes(self.coords))[:, None, None]

    def _averaged(self, groups: Factor, columns: dict[str, Any], mirrored: Mirrored) -> Landmarks:
        matched = with_matched_loops(self, mirrored)
        coords = self._marked_means(mean_specimens(matched, self.ids, groups, mirrored), groups)
        return self.replace(
            coords=coords,
            ids=groups.labels,
            size=None if self.size is None else groups.means(self.size[:, None])[:, 0],
            scale=None,
            size_problem=self.size_problem,
            table=columns,
        )

    def _variables(self) -> Dataset:
        sizes = {} if self.size is None else {"size": self.size}
        return Dataset({"coords": self.coords} | sizes, self.ids)

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw all specimens as digitised, with their mean. `style` goes to `plot_shapes`.

        Traced outlines and ragged specimens go side by side, if `style` has only `color=`.
        """
        from phenokit.shape.plot import plot_shapes
        from phenokit.shape.plot_curves import plot_curves

        traced = self.curves and "touches_border" in self._fields
        if (self.ragged or traced) and style.keys() <= {"color"}:
            return plot_curves(self, ax, **style)
        return plot_shapes(self, ax, **style)

    def _heading(self) -> str:
        specimens = f"Landmarks: {len(self)} specimen{'s' * (len(self) != 1)} in {self.n_dims}D"
        if self.ragged:
            return f"{specimens}, with {self.counts.min()} to {self.counts.max()} points each"
        counted = {
            "points each": self.coords.shape[1],
            "curve" if len(self.curves) == 1 else "curves": len(self.curves),
            "sliders": 0 if self.sliders is None else len(self.sliders),
            "on surfaces": 0 if self.surfaces is None else len(self.surfaces),
            "missing": int(np.isnan(self.coords[..., 0]).sum()),
        }
        return ", ".join([specimens, *(f"{n} {what}" for what, n in counted.items() if n)])
