"""Tables with one row a landmark."""

import numpy as np

from phenokit.data import Factor, Floats
from phenokit.errors import InputError, listing
from phenokit.io.columns import Columns
from phenokit.io.headers import LANDMARK, SPECIMEN, header_unit, in_numeric_order, named_column
from phenokit.io.request import Request
from phenokit.io.slicer import in_ras
from phenokit.io.tables import find_column
from phenokit.shape import Landmarks

_MAX_POINTS_PER_ROW = 10


def _key_columns(columns: Columns, request: Request) -> tuple[int | None, int | None]:
    """The columns that name the specimens and the landmarks."""
    names = columns.names
    specimen, landmark = (
        named_column(names, kinds) if wanted is None else find_column(names, wanted)
        for wanted, kinds in ((request.id_column, SPECIMEN), (request.landmark_column, LANDMARK))
    )
    # These may name either, but a specimen's name must repeat.
    for column in (named_column(names, [kind]) for kind in ("id", "name", "label")):
        if column is None or column in (specimen, landmark):
            continue
        repeats = columns.stored(column).distinct < len(columns.lines)
        if repeats and specimen is None:
            specimen = column
        elif landmark is None and (repeats or specimen is None):
            landmark = column
    return specimen, landmark


def _one_specimen(points: Floats, labels: list[str] | None) -> Landmarks:
    if labels is None or len(set(labels)) < len(labels):
        return Landmarks(points[None], labels=labels)
    row_of = {label: row for row, label in enumerate(labels)}
    order = in_numeric_order(labels)
    return Landmarks(points[None, [row_of[label] for label in order]], labels=order)


def read_long(columns: Columns, axes: list[int], request: Request) -> Landmarks:
    names, points = columns.names, columns.coordinates(axes)
    specimen, landmark = _key_columns(columns, request)
    others = [i for i in range(len(names)) if i not in (*axes, specimen, landmark)]
    if specimen is None and landmark is not None:
        labels = columns.required(landmark)
        if len(set(labels)) == len(labels):
            return _one_specimen(request.blank(points), labels)
    grouped = any(1 < columns.stored(i).distinct <= len(points) / 3 for i in others)
    if specimen is None and landmark is None and not grouped:
        named = others and columns.numbers(others[0]) is None
        return _one_specimen(request.blank(points), columns.texts(others[0]) if named else None)
    if specimen is None or landmark is None:
        raise InputError(
            "a long table needs a column of specimens and one of landmarks; choose among "
            f"{listing([name for i, name in enumerate(names) if i not in axes])} "
            "with id_column= and landmark_column="
        )
    (labels, places), (ids, rows) = columns.levels(landmark), columns.levels(specimen)
    slots = {name: slot for slot, name in enumerate(in_numeric_order(labels))}
    n, p = len(ids), len(slots)
    if n * p > _MAX_POINTS_PER_ROW * len(points):
        raise InputError(
            f"{len(points)} rows cannot fill {n} specimens of {p} landmarks; "
            "check id_column= and landmark_column="
        )
    cells = rows * p + np.array([slots[name] for name in labels])[places]
    uses = np.bincount(cells, minlength=n * p)
    if uses.max() > 1:
        one, other = np.flatnonzero(cells == cells[np.argmax(uses[cells] > 1)])[:2]
        raise InputError(
            f"line {columns.lines[other]}: landmark {labels[places[one]]} of specimen "
            f"{ids[rows[one]]!r} is repeated from line {columns.lines[one]}; remove one, or give "
            "replicates their own ids"
        )
    if gaps := [ids[row] for row in np.flatnonzero(~uses.reshape(n, p).all(axis=1))]:
        request.remarks.append(f"specimens {listing(gaps)} lack rows for some landmarks")
    coords = points
    if gaps or (cells[1:] < cells[:-1]).any():
        coords = np.full((n * p, len(axes)), np.nan)
        coords[cells] = points
    specimens = Factor(rows, tuple(ids))
    constant = [i for i in others if names[i] and specimens.determines(columns.stored(i).firsts)]
    table = {names[i]: columns.values(i)[specimens.first_rows] for i in constant}
    if unit := header_unit([names[axis] for axis in axes]):
        table = {"units": [unit] * n} | table
    counting = list(slots) == [str(slot + 1) for slot in range(p)]
    coords = request.blank(coords.reshape(n, p, -1))
    return Landmarks(coords, ids, labels=None if counting else slots, table=table)


def read_slicer_table(columns: Columns, request: Request) -> Landmarks | None:
    """The control points that Slicer exports, with the columns `l, p, s` or `r, a, s`."""
    names = [name.lower() for name in columns.names]
    frame = next((f for f in ("LPS", "RAS") if {"label", *f.lower()} <= set(names)), None)
    if frame is None:
        return None
    points = request.blank(columns.coordinates([names.index(axis) for axis in frame.lower()]))
    if "defined" in names:
        points[np.array(columns.texts(names.index("defined"))) == "0"] = np.nan
    labels, table = columns.texts(names.index("label")), {"stored_frame": [frame], "units": ["mm"]}
    return Landmarks(in_ras(points, frame)[None], labels=labels, frame="RAS", table=table)
