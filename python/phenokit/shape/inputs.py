"""Specimens at the door of the methods that take landmarks, alignments or bare arrays."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from phenokit.data import (
    Floats,
    as_floats,
    as_observations,
    coordinate_columns,
    estimates_in,
    is_frame,
    landmark_order,
    marked_like,
)
from phenokit.errors import InputError, listing
from phenokit.shape.alignment import Alignment
from phenokit.shape.landmarks import Landmarks


class _Bare:
    """An array as landmarks that carry nothing else, without the copy that `Landmarks` makes."""

    ids = labels = sliders = surfaces = links = polygons = pairs = size = size_problem = None
    curves = ()

    def __init__(self, coords: Floats) -> None:
        self.coords, self._fields = coords, dict[str, Any]()


_Specimens = Landmarks | Alignment | _Bare


def as_specimens(x: Any) -> Any:
    """Something with the coordinates, ids and connections of `Landmarks`."""
    if isinstance(x, _Specimens):
        return x
    coords = as_floats(x, "x")
    if coords.ndim != 3 or coords.shape[2] not in (2, 3) or coords.size == 0:
        raise InputError(
            f"x must have shape (specimens, landmarks, 2 or 3); got shape {coords.shape}"
        )
    return _Bare(marked_like(coords, x))


def at_coords(x: Any, coords: Floats) -> Any:
    """Specimens of any kind at other coordinates."""
    if isinstance(x, Alignment):
        return replace(x, coords=coords)
    return x.with_coords(coords) if isinstance(x, Landmarks) else _Bare(coords)


def in_form_of(x: Any, coords: Floats) -> Any:
    """Edited coordinates as `Landmarks` if `x` has more than coordinates, and else bare."""
    if isinstance(x, Alignment):
        raise InputError("edit the landmarks as digitised, and then run gpa again")
    if estimates_in(coords) is None:
        coords = marked_like(coords, x.coords)
    return x.with_coords(coords) if isinstance(x, Landmarks) else coords


def named(x: Any, rows: Iterable[int]) -> str:
    """Some specimens by id, or else by position."""
    return listing([int(row) if x.ids is None else x.ids[row] for row in rows], 20)


def matching(x: Any, shape: tuple[int, ...], labels: tuple[str, ...] | None) -> Any:
    """New specimens, or a single one, with their landmarks in the order of earlier ones."""
    if is_frame(x) and x.shape != shape:
        table = as_observations(x)
        if (columns := coordinate_columns(table.names, shape, labels)) is not None:
            x = Landmarks(table.values[:, columns].reshape(-1, *shape), table.ids, labels=labels)
    if not isinstance(x, _Specimens) and as_floats(x, "x").ndim == 2:
        x = as_floats(x, "x")[None]
    x = as_specimens(x)
    if x.coords.shape[1:] != shape:
        raise InputError(
            f"the new specimens must have {shape[0]} landmarks in {shape[1]} dimensions, like the "
            f"aligned ones; got {x.coords.shape[1]} in {x.coords.shape[2]}"
        )
    return in_label_order(x, labels)


def in_label_order(x: Any, labels: tuple[str, ...] | None) -> Any:
    """Specimens with their landmarks in the order of `labels`, if they carry names."""
    own = x.labels if isinstance(x, Landmarks | Alignment) else None
    order = landmark_order(own, labels) if own and labels and len(own) == len(labels) else None
    return x if order is None else x[:, order]
