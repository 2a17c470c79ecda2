"""Landmarks in tables: wide, long, transposed, and as MorphoJ exports them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.io.codes import strays
from phenokit.io.columns import Columns
from phenokit.io.grid import Grid
from phenokit.io.headers import (
    LANDMARK,
    SPECIMEN,
    Layout,
    across_layout,
    axis_columns,
    header_unit,
    in_numeric_order,
    named_column,
    numbered_columns,
    wide_layout,
)
from phenokit.io.long_tables import read_long, read_slicer_table
from phenokit.io.request import NotLandmarksError, Request
from phenokit.io.spellings import is_missing_number, is_number
from phenokit.io.tables import find_column, name_columns
from phenokit.shape import LOST_SIZE, Landmarks, centroid_sizes

if TYPE_CHECKING:
    import pandas as pd


def _id_column(columns: Columns, others: list[int]) -> int | None:
    """The column called id, or else one that tells the rows apart and looks like their names."""
    if (key := named_column(columns.names, ["id"])) is not None:
        return key
    distinct = [i for i in others if columns.stored(i).distinct == len(columns.lines)]
    named = named_column([columns.names[i] for i in distinct], (*SPECIMEN, "name", "label"))
    if named is not None:
        return distinct[named]
    return next((i for i in distinct[:2] if columns.numbers(i) is None), None)


def _wide(
    columns: Columns, used: Sequence[int], coords: Floats, request: Request, **more: Any
) -> Landmarks:
    """Specimens in rows, of which the columns that are not `used` say more."""
    name_columns(columns)
    names, taken = columns.names, set(used)
    others = [column for column in range(len(names)) if column not in taken]
    wanted = request.id_column
    key = _id_column(columns, others) if wanted is None else find_column(names, wanted)
    table = {names[i]: columns.values(i) for i in others if i != key}
    ids = None if key is None else columns.required(key)
    if unit := header_unit([names[column] for column in used]):
        table = {"units": [unit] * len(coords)} | table
    return Landmarks(request.blank(coords), ids, table=table, **more)


def _centred_dims(values: Floats) -> int | None:
    """The one number of dimensions in which Procrustes coordinates are centred."""
    fits = [
        k
        for k in (2, 3)
        if values.shape[1] % k == 0
        and np.abs(values.reshape(len(values), -1, k).mean(axis=1)).max() < 1e-5
    ]
    return fits[0] if len(fits) == 1 else None


def _interleaved(columns: Columns, request: Request) -> Landmarks | None:
    """MorphoJ's columns, or merely numbered ones once the caller has said what they are."""
    raw, aligned = (
        numbered_columns(columns.names, f"{kind}[ _]?Coord") for kind in ("Raw", "Proc")
    )
    used = raw or aligned or numbered_columns(columns.names, "Coord|Symm?Comp")
    if not used and len(used := numbered_columns(columns.names, "V|X|")) > 3:
        _demand_dims(request)
    if len(used) < 4 and not (raw or aligned):
        return None
    values = columns.coordinates(used)
    evident = None if raw or not aligned else _centred_dims(values)
    coords = values.reshape(len(values), -1, request.dimensions(len(used), evident))
    problem = LOST_SIZE if aligned and not raw else None
    return _wide(columns, used + aligned, coords, request, size_problem=problem)


def _demand_dims(request: Request) -> None:
    if request.n_dims is None:
        raise NotLandmarksError(
            "no header says which columns are x, y and z; name them x1, y1, ..., or, if they run "
            "x, y, x, y, give the number of dimensions as n_dims=2 or n_dims=3"
        )


def _headless(grid: Grid, request: Request) -> Landmarks:
    """Bare numbers, perhaps after a name: one specimen if the rows are short enough."""
    columns = Columns(grid.headless())
    first, width = columns.texts(0), len(columns.names)
    counts = first == [str(row + 1) for row in range(len(first))] and len(first) > 2
    odd_one = request.n_dims is not None and width % request.n_dims == 1
    named = odd_one or (width > 2 and (counts or columns.numbers(0) is None))
    values = columns.coordinates(range(named, width))
    names = first if named else None
    if values.shape[1] <= 3:
        return Landmarks(request.blank(values)[None], labels=names)
    _demand_dims(request)
    coords = values.reshape(len(values), -1, request.dimensions(values.shape[1]))
    return Landmarks(request.blank(coords), names)


def _without_strays(layout: Layout, coords: Floats, request: Request) -> Layout:
    """The named pairs of columns that are landmarks, as opposed to places where specimens were."""
    labels = list(layout)
    # One of a numbered series is a landmark, however it behaves.
    far, loose = (
        [labels[i] for i in found if not labels[i][-1].isdecimal()] for found in strays(coords)
    )
    if loose:
        raise InputError(
            f"the coordinates of {listing(loose)} do not move with the other landmarks, and may "
            "be places on a map; say which are landmarks with labels=[...]"
        )
    if far:
        request.remarks.append(
            f"{listing(far)} lie far from the specimens, and were read as columns of the table; "
            "labels=[...] says which are landmarks"
        )
    return {label: axes for label, axes in layout.items() if label not in far}


def _coordinates(columns: Columns, layout: Layout) -> tuple[list[int], Floats]:
    used = [column for axes in layout.values() for column in axes]
    return used, columns.coordinates(used).reshape(len(columns.lines), len(layout), -1)


def _across(columns: Columns, layout: Layout, request: Request) -> Landmarks:
    used, coords = _coordinates(columns, layout)
    labels = columns.texts(0) if 0 not in used else None
    return Landmarks(request.blank(coords.transpose(1, 0, 2)), layout, labels=labels)


def _headed(grid: Grid, request: Request) -> Landmarks | None:
    columns = Columns(grid)
    layout = wide_layout(columns.names, request.labels)
    if len(layout) < 2 and (axes := axis_columns(columns.names)):
        return read_long(columns, axes, request)
    if len(layout) == 1 and (request.landmark_column or named_column(columns.names, LANDMARK)):
        return read_long(columns, next(iter(layout.values())), request)
    if not layout and (specimens := across_layout(columns.names)):
        return _across(columns, specimens, request)
    if not layout:
        return _interleaved(columns, request) or read_slicer_table(columns, request)
    used, coords = _coordinates(columns, layout)
    counting = list(layout) in ([str(i + base) for i in range(len(layout))] for base in (0, 1))
    if _specimens_run_across(columns, used, coords, named=not counting):
        request.remarks.append("the table was read with specimens across and landmarks down")
        return _across(columns, layout, request)
    if not counting and request.labels is None and len(layout) > 3:
        # Codes for missing points must not make a landmark seem far off.
        measured = replace(request, remarks=[]).blank(coords.copy())
        layout = _without_strays(layout, measured, request)
        used, coords = _coordinates(columns, layout)
    return _wide(columns, used, coords, request, labels=None if counting else layout)


def _scatter(coords: Floats) -> float:
    """The mean squared Procrustes distance from the first specimen, reflection allowed."""
    centred = coords - coords.mean(axis=1, keepdims=True)
    shapes = centred / np.maximum(centroid_sizes(coords), 1e-300)[:, None, None]
    fit = linalg.svd(shapes[1:].mT @ shapes[0])[1].sum(axis=1)
    return float(np.mean(1 - fit**2))


def _specimens_run_across(columns: Columns, used: list[int], coords: Floats, named: bool) -> bool:
    """Whether columns such as `X.name` belong to specimens, as when R saves an array as a table.

    Only the shapes can tell: rows that are not specimens do not resemble each other.
    """
    if len(columns.names) > len(used) + 1 or min(coords.shape[:2]) < 3:
        return False
    if 0 not in used and named_column(columns.names[:1], LANDMARK) is not None:
        return True
    if not (named or "." in columns.names[used[0]]) or columns.names[0].casefold() == "id":
        return False
    sample = coords[:50, :50]
    sample = sample[:, ~np.isnan(sample).any(axis=(0, 2))]
    if sample.shape[1] < 3 or np.abs(sample).max() > 1e100:
        return False
    down = _scatter(sample)
    return down > 0.2 and _scatter(sample.transpose(1, 0, 2)) < down / 4


def _runs_down(grid: Grid) -> bool:
    """Whether the names of the coordinates stand in the first column."""
    first = grid.column(0, 10_000)
    return len(wide_layout(first)) > 1 or bool(numbered_columns(first, "(?:Raw|Proc)Coord"))


def _lacks_header(grid: Grid) -> bool:
    """Whether the first row holds coordinates, rather than names or the numbers of the columns."""

    def is_numeric(cell: str) -> bool:
        return is_number(cell) or is_missing_number(cell)

    first, rest = "".join(grid.header[:1]), grid.header[1:]
    if len(rest) < (1 if is_numeric(first) else 2) or not all(map(is_numeric, rest)):
        return False
    counts = rest == [str(column + 1) for column in range(len(rest))]
    return (bool(first) and is_numeric(first)) or not counts


def read_grid_landmarks(grid: Grid, request: Request) -> Landmarks:
    if _lacks_header(grid) and not _runs_down(grid):
        return _headless(grid, request)
    if not len(grid.rows):
        raise NotLandmarksError("the file has no rows of coordinates")
    landmarks = _headed(grid, request)
    if landmarks is None and _runs_down(grid):
        landmarks = _headed(grid.transposed(), request)
    if landmarks is None:
        raise NotLandmarksError(
            "it is in no known landmark format, and as a table its columns "
            f"{listing(grid.header, 4)} are not coordinates; name them x1, y1, ..., "
            "or x, y, specimen and landmark"
        )
    return landmarks


def coordinate_table(landmarks: Landmarks, format: str) -> pd.DataFrame:
    """The landmarks as a `wide`, `long` or `morphoj` table, numbered from 1."""
    import pandas as pd

    coords, labels = landmarks.coords, landmarks.labels
    n, p, k = coords.shape
    axes, ids = "xyz"[:k], landmarks.ids or [str(row + 1) for row in range(n)]
    # Labels are used only if reading them back would keep their order.
    if (
        labels is None
        or not all(labels)
        or in_numeric_order(list(dict.fromkeys(labels))) != list(labels)
        or format == "morphoj"
    ):
        labels = None
    if format == "long":
        values = pd.DataFrame(coords.reshape(-1, k), columns=list(axes))
        points = np.arange(1, p + 1) if labels is None else np.array(labels, object)
        values.insert(0, "landmark", np.tile(points, n))
    elif format == "morphoj" and landmarks.size_problem == LOST_SIZE:
        names = [f"ProcCoord{i + 1}" for i in range(p * k)]
        values = pd.DataFrame(coords.reshape(n, -1), columns=names)
    else:
        names = [f"{labels[j]}_{a}" if labels else f"{a}{j + 1}" for j in range(p) for a in axes]
        values = pd.DataFrame(coords.reshape(n, -1), columns=names)
    key = {"morphoj": "Id", "long": "specimen"}.get(format, "id")
    fields = {name: column for name, column in landmarks._fields.items() if name != key}
    described = pd.DataFrame({key: ids} | fields).iloc[np.repeat(np.arange(n), len(values) // n)]
    return pd.concat([described.reset_index(drop=True), values], axis=1)
