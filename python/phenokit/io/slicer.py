"""The markups of 3D Slicer: `.fcsv` and `.mrk.json`."""

import csv
import json
import re
from typing import Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.io.files import with_newlines
from phenokit.io.request import NotLandmarksError, Request, numbered_lines, point_at
from phenokit.shape.concatenation import concatenate
from phenokit.shape.landmarks import Landmarks
from phenokit.shape.records import Records

FCSV_SIGNATURE = re.compile(r'^"?#\s*(Markups fiducial|Fiducial List|columns\s*=)', re.I | re.M)
JSON_SIGNATURE = re.compile(r"\A\s*\{")

_FRAMES = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_CURVES = ("Curve", "ClosedCurve")
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)
_HALF_TURN = np.array([-1.0, -1.0, 1.0])


def _frame(stated: Any) -> str:
    if str(stated).upper() not in _FRAMES:
        raise InputError(f"the coordinate system is {stated!r}; save the markups as LPS or RAS")
    return _FRAMES[str(stated).upper()]


def in_ras(points: Floats, frame: str) -> Floats:
    """Points of the given frame, in RAS. The same half turn takes RAS to that frame."""
    return points * _HALF_TURN if frame == "LPS" else points


def read_fcsv(text: str, request: Request) -> Landmarks:
    lines = numbered_lines(with_newlines(re.sub(r"(?<!\r)\r++(?=,)", "", text)))
    comments = [line.strip('"#, ').replace('"', "") for _, line in lines if "#" in line[:2]]
    settings = {
        key.strip().lower(): v.strip() for key, _, v in (c.partition("=") for c in comments)
    }
    frame = _frame(settings.get("coordinatesystem", "RAS"))
    names = [name.strip().lower() for name in settings.get("columns", _COLUMNS).split(",")]
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"the columns {listing(names)} lack x, y and z; save the markups again")
    points, labels = [], []
    for number, line in lines:
        if "#" in line[:2] or not line.strip(","):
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
    if not points:
        raise InputError("the file holds no points; place the landmarks and save it again")
    coords = in_ras(request.blank(np.array(points)), frame)[None]
    table = {"stored_frame": [frame]}
    return Landmarks(coords, labels=labels if any(labels) else None, frame="RAS", table=table)


def _markup_points(markup: dict[str, Any], request: Request) -> Floats:
    controls = markup.get("controlPoints") or []
    points = np.full((len(controls), 3), np.nan)
    for row, control in enumerate(controls):
        position = control.get("position")
        if (
            str(control.get("positionStatus", "defined")).strip().lower() != "defined"
            or not position
        ):
            continue
        try:
            points[row] = np.array(position, dtype=np.float64).reshape(3)
        except (TypeError, ValueError, OverflowError):
            points[row] = np.inf
        if np.isinf(points[row]).any():
            raise InputError(f"control point {row + 1}: expected 3 coordinates, found {position!r}")
    return in_ras(request.blank(points), _frame(markup.get("coordinateSystem", "LPS")))


def _specimen(markups: list[dict[str, Any]], request: Request) -> Landmarks:
    lists = [markup for markup in markups if markup.get("type", "Fiducial") == "Fiducial"]
    curves = [markup for markup in markups if markup.get("type") in _CURVES]
    if not lists and not curves:
        lists = markups
    if skipped := len(markups) - len(lists) - len(curves):
        request.remarks.append(f"{skipped} lines, angles, planes or regions were left out")
    fixed = np.concatenate([np.empty((0, 3)), *(_markup_points(one, request) for one in lists)])
    records = Records.of([[fixed, *(_markup_points(curve, request) for curve in curves)]])
    if not len(records.points):
        raise InputError("the file holds no points; place the landmarks and save it again")
    labels = [point.get("label") or "" for one in lists for point in one.get("controlPoints") or []]
    names, first = [curve.get("name") for curve in curves], markups[0]
    table = {"stored_frame": [_frame(first.get("coordinateSystem", "LPS"))]}
    if "centroidSize" in first:
        table["centroid_size"] = [str(first["centroidSize"])]
    if units := first.get("coordinateUnits"):
        table["units"] = [str(units[0] if isinstance(units, list) else units)]
    return Landmarks(
        records,
        [first["specimen"]] if "specimen" in first else None,
        labels=labels if any(labels) else None,
        curve_names=names if names and all(names) else None,
        closed=[curve["type"] == "ClosedCurve" for curve in curves],
        frame="RAS",
        table=table,
    )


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


def json_text(landmarks: Landmarks) -> str:
    """Markups in LPS. Keys that Slicer ignores tell the specimens apart, and hold their sizes."""
    if landmarks.n_dims != 3:
        raise InputError("Slicer markups are 3D; write 2D landmarks as TPS or as a table")
    markups, sizes = [], landmarks._fields.get("centroid_size")
    units = landmarks._fields.get("units", [None] * len(landmarks))
    for row, (fixed, *curves) in enumerate(landmarks._as_stored().parts()):
        name = str(row + 1) if landmarks.ids is None else landmarks.ids[row]
        for part, points in enumerate([fixed, *curves]):
            labels = landmarks.labels or () if part == 0 else ()
            stored = points if landmarks.frame == "LPS" else in_ras(points, "LPS")
            controls = [
                {"id": str(i + 1), "label": labels[i] if i < len(labels) else str(i + 1)}
                | (
                    {"positionStatus": "missing"}
                    if np.isnan(point[0])
                    else {"position": point, "positionStatus": "defined"}
                )
                for i, point in enumerate(stored.tolist())
            ]
            kind = "Fiducial" if part == 0 else _CURVES[any(landmarks.closed[part - 1 : part])]
            names = (name, *(landmarks.curve_names or ()))
            markups.append(
                {"type": kind, "coordinateSystem": "LPS", "specimen": name, "specimenNumber": row}
                | ({"name": names[part]} if part < len(names) else {})
                | ({"coordinateUnits": units[row]} if units[row] in ("mm", "um") else {})
                | ({} if sizes is None else {"centroidSize": str(sizes[row])})
                | {"controlPoints": controls}
            )
    return json.dumps({"@schema": _SCHEMA, "markups": markups}, indent=1, ensure_ascii=False) + "\n"
