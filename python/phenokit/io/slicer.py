"""The markups of 3D Slicer: `.fcsv` and `.mrk.json`."""

import csv
import json
import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.geometry import MILLIMETRES
from phenokit.io.digitisers import MODEL_FRAME
from phenokit.io.files import with_newlines
from phenokit.io.request import NotLandmarksError, Request, numbered_lines, point_at
from phenokit.io.units import unit_name
from phenokit.shape import LOST_SIZE, Landmarks, Records, concatenate

FCSV_SIGNATURE = re.compile(r'^"?#\s*(Markups fiducial|Fiducial List|columns\s*=)', re.I | re.M)
JSON_SIGNATURE = re.compile(r"\A\s*\{")

_FRAMES = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_COLUMNS_OF_SLICER_3 = "label,x,y,z,sel,vis"
_FIRST_IN_LPS = (4, 11)
_STATUSES = ("defined", "undefined", "preview", "missing")
_CURVES = ("Curve", "ClosedCurve")
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)
# How SlicerMorph describes a semilandmark, and how people type that.
_SEMI = re.compile(r"semi(?:[ _-]?(?:landmark|lm)s?)?", re.IGNORECASE)
_HALF_TURN = np.array([-1.0, -1.0, 1.0])


def _frame(stated: Any) -> str:
    if str(stated).upper() not in _FRAMES:
        raise InputError(f"the coordinate system is {stated!r}; save the markups as LPS or RAS")
    return _FRAMES[str(stated).upper()]


def in_ras(points: Floats, frame: str) -> Floats:
    """Points of the given frame, in RAS. The same half turn takes RAS to that frame."""
    return points * _HALF_TURN if frame == "LPS" else points


def _semilandmarks(descriptions: Iterable[Any]) -> list[int] | None:
    return [j for j, text in enumerate(descriptions) if _SEMI.fullmatch(str(text).strip())] or None


def _is_comment(line: str, first_column: str) -> bool:
    """A line that opens with `#` is one, unless it is a point whose label opens so."""
    if not line.lstrip('"').startswith("#"):
        return False
    return not (first_column == "label" and _is_point(line))


def _is_point(line: str) -> bool:
    cells = line.split(",")[1:4]
    return len(cells) == 3 and all(cells) and _core.parse_fields(cells) is not None


def read_fcsv(text: str, request: Request) -> Landmarks:
    lines = numbered_lines(with_newlines(re.sub(r"(?<!\r)\r++(?=,)", "", text)))
    comments = [line.strip('"#, ').replace('"', "") for _, line in lines if _is_comment(line, "")]
    settings = {
        key.strip().lower(): v.strip() for key, _, v in (c.partition("=") for c in comments)
    }
    version = re.findall(r"\d{1,9}", settings.get("markups fiducial file version", ""))
    usual = "LPS" if tuple(map(int, version)) >= _FIRST_IN_LPS else "RAS"
    frame = _frame(settings.get("coordinatesystem", usual))
    listed = any(comment.lower().startswith("fiducial list") for comment in comments)
    columns = settings.get("columns", _COLUMNS_OF_SLICER_3 if listed else _COLUMNS)
    names = [name.strip().lower() for name in columns.split(",")]
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"the columns {listing(names)} lack x, y and z; save the markups again")
    points, labels, descriptions = [], [], []
    for number, line in lines:
        if _is_comment(line, names[0]) or not line.strip(","):
            if _is_point(line):
                request.remarks.append(f"the point on line {number} is a comment, as in Slicer")
            continue
        try:
            cells = next(csv.reader([line]))
        except csv.Error as error:
            raise InputError(f"line {number}: {error}") from None
        row = dict(zip(names, map(str.strip, cells), strict=False))
        if len(cells) < min(len(names), 5) or not row.keys() >= set("xyz"):
            raise InputError(f"line {number}: the row is cut short; restore the file")
        unheaded = [cell.strip() for cell in cells[len(names) :]]
        # An unquoted comma in a description shifts the status, so it is counted from the end.
        status = row.get("status") or (unheaded[-2] if len(unheaded) > 1 else "".join(unheaded))
        placed = status not in ("0", "1", "3")
        points.append(point_at(number, [row[a] for a in "xyz"]) if placed else np.full(3, np.nan))
        labels.append(row.get("label", ""))
        descriptions.append(row.get("desc", row.get("description")))
    if not points:
        raise InputError("the file holds no points; place the landmarks and save it again")
    coords = in_ras(request.blank(np.array(points)), frame)[None]
    table = {"stored_frame": [frame], "units": ["mm"]}
    named, surfaces = labels if any(labels) else None, _semilandmarks(descriptions)
    return Landmarks(coords, labels=named, surfaces=surfaces, frame="RAS", table=table)


def _unit(markup: dict[str, Any]) -> str:
    """A name, or a code of UCUM that comes first in a list. The schema's default is mm."""
    stated = markup.get("coordinateUnits") or "mm"
    return unit_name(str(stated[0] if isinstance(stated, list) else stated))


def _markup_points(markup: dict[str, Any], unit: str, request: Request) -> Floats:
    """In RAS, and in that unit."""
    controls = markup.get("controlPoints") or []
    points = np.full((len(controls), 3), np.nan)
    for row, control in enumerate(controls):
        position = control.get("position")
        status = str(control.get("positionStatus", "defined")).strip().lower()
        check_choice(f"control point {row + 1}: positionStatus", status, _STATUSES)
        if status != "defined" or not position:
            continue
        try:
            points[row] = np.array(position, dtype=np.float64).reshape(3)
        except (TypeError, ValueError, OverflowError):
            points[row] = np.inf
        if np.isinf(points[row]).any():
            raise InputError(f"control point {row + 1}: expected 3 coordinates, found {position!r}")
    request.blank(points)
    if (own := _unit(markup)) != unit and len(points):
        if not {own, unit} <= MILLIMETRES.keys():
            raise InputError(f"the markups are in {own!r} and {unit!r}; save them in one unit")
        points *= MILLIMETRES[own] / MILLIMETRES[unit]
    return in_ras(points, _frame(markup.get("coordinateSystem", "LPS")))


def _specimen(markups: list[dict[str, Any]], request: Request) -> Landmarks:
    lists = [markup for markup in markups if markup.get("type", "Fiducial") == "Fiducial"]
    curves = [markup for markup in markups if markup.get("type") in _CURVES]
    if not lists and not curves:
        lists = markups
    if skipped := len(markups) - len(lists) - len(curves):
        request.remarks.append(f"{skipped} lines, angles, planes or regions were left out")
    first = [*lists, *curves][0]
    points = [_markup_points(markup, _unit(first), request) for markup in [*lists, *curves]]
    fixed = np.concatenate([np.empty((0, 3)), *points[: len(lists)]])
    records = Records.of([[fixed, *points[len(lists) :]]])
    if not len(records.points):
        raise InputError("the file holds no points; place the landmarks and save it again")
    controls = [point for one in lists for point in one.get("controlPoints") or []]
    labels = [point.get("label") or "" for point in controls]
    names = [curve.get("name") for curve in curves]
    table = {
        "stored_frame": [_frame(first.get("coordinateSystem", "LPS"))],
        "units": [_unit(first)],
    }
    if "centroidSize" in first:
        table["centroid_size"] = [str(first["centroidSize"])]
    landmarks = Landmarks(
        records,
        [first["specimen"]] if "specimen" in first else None,
        labels=labels if any(labels) else None,
        curve_names=names if names and all(names) else None,
        closed=[curve["type"] == "ClosedCurve" for curve in curves],
        surfaces=_semilandmarks(point.get("description") for point in controls),
        frame="RAS",
        table=table,
    )
    if first.get("storedFrame") == MODEL_FRAME and request.frame is None:
        on_model = table | {"stored_frame": [MODEL_FRAME]}
        return landmarks.in_frame("LPS").replace(frame=None, table=on_model)
    return landmarks


def read_json(text: str, request: Request) -> Landmarks:
    try:
        markups = json.loads(text).get("markups")
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: {error.msg}; restore the JSON file") from None
    except (RecursionError, ValueError, AttributeError):
        markups = None
    if not isinstance(markups, list) or not markups:
        raise NotLandmarksError("the JSON holds no Slicer markups")
    specimens: dict[Any, list[dict[str, Any]]] = {}
    for markup in markups:
        controls = markup.get("controlPoints") or [] if isinstance(markup, dict) else None
        if not isinstance(controls, list) or not all(isinstance(one, dict) for one in controls):
            raise InputError("each markup must have a list of controlPoints; save the file again")
        specimens.setdefault(str(markup.get("specimenNumber")), []).append(markup)
    return concatenate([_specimen(one, request) for one in specimens.values()])


def _controls(
    points: Floats, labels: Sequence[str] = (), surfaces: Container[int] = ()
) -> list[dict[str, Any]]:
    return [
        {"id": str(i + 1), "label": labels[i] if i < len(labels) else str(i + 1)}
        | ({"description": "Semi" if i in surfaces else "Fixed"} if surfaces else {})
        | (
            {"positionStatus": "undefined"}
            if np.isnan(point[0])
            else {"position": point, "positionStatus": "defined"}
        )
        for i, point in enumerate(points.tolist())
    ]


def json_text(landmarks: Landmarks) -> str:
    """Markups in LPS. Keys that Slicer ignores tell the specimens apart, and hold their sizes."""
    if landmarks.n_dims != 3:
        raise InputError("Slicer markups are 3D; write 2D landmarks as TPS or as a table")
    fields, absent = landmarks._fields, [None] * len(landmarks)
    units = [unit_name(x) if isinstance(x, str) else None for x in fields.get("units", absent)]
    if strange := set(units) - {None, *MILLIMETRES}:
        warn(f"Slicer has no unit {listing(strange)}, and will take the numbers for millimetres")
    surfaces = set(() if landmarks.surfaces is None else landmarks.surfaces.tolist())
    described = landmarks.labels or (), surfaces
    markups = []
    for row, (fixed, *curves) in enumerate(landmarks._as_stored().parts()):
        name = str(row + 1) if landmarks.ids is None else landmarks.ids[row]
        shared = {"coordinateSystem": "LPS", "specimen": name, "specimenNumber": row}
        # The schema names mm and um alone.
        factor = 1.0 if units[row] == "um" else MILLIMETRES.get(str(units[row]), 1.0)
        if units[row] in MILLIMETRES:
            shared["coordinateUnits"] = "um" if units[row] == "um" else "mm"
        if "centroid_size" in fields:
            size = fields["centroid_size"][row]
            shared["centroidSize"] = str(size * factor if isinstance(size, float) else size)
        # Slicer takes a mesh without a frame to be in LPS, so points on one keep their numbers.
        frame = landmarks.frame or "RAS"
        if landmarks.frame is None and fields.get("stored_frame", absent)[row] == MODEL_FRAME:
            frame, shared["storedFrame"] = "LPS", MODEL_FRAME
        names = (name, *(landmarks.curve_names or ()))
        for part, points in enumerate([fixed, *curves]):
            stored = points if frame == "LPS" else in_ras(points, "LPS")
            stored = stored if landmarks._size_problem == LOST_SIZE else stored * factor
            kind = "Fiducial" if part == 0 else _CURVES[any(landmarks.closed[part - 1 : part])]
            markups.append(
                {"type": kind}
                | ({"name": names[part]} if part < len(names) else {})
                | shared
                | {"controlPoints": _controls(stored) if part else _controls(stored, *described)}
            )
    return json.dumps({"@schema": _SCHEMA, "markups": markups}, indent=1, ensure_ascii=False) + "\n"
