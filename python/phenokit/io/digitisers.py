"""The small formats of 3D digitisers: Landmark Editor, Checkpoint, MeshLab and Amira."""

import re
from xml.parsers import expat

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.io.files import with_newlines
from phenokit.io.request import Request, check_count, count_at, numbered_lines, point_at
from phenokit.io.units import unit_name
from phenokit.shape import Landmarks

PTS_SIGNATURE = re.compile(r"\A\s*Version[ \t]+1\.0\s+\d+\s", re.IGNORECASE)
CHECKPOINT_SIGNATURE = re.compile(r"\A\s*+Version.*+\s++Stratovan|\[Landmarks\]\s+NumberOfPoints")
MESHLAB_SIGNATURE = re.compile(r"<(!DOCTYPE )?PickedPoints")
AMIRA_SIGNATURE = re.compile(r"\A\s*#\s*(AmiraMesh|Avizo|HyperMesh)")

_NO_POINTS = "the file holds no points; place the landmarks and save it again"
# The `stored_frame` of points in the coordinates of their mesh or scan, which has no named frame.
MODEL_FRAME = "model"
_ON_MODEL = {"stored_frame": [MODEL_FRAME]}
_MISSING = np.full(3, np.nan)


def read_pts(text: str, request: Request) -> Landmarks:
    lines = numbered_lines(with_newlines(text))
    if len(lines) < 3:
        raise InputError(_NO_POINTS)
    (line, count), rows = lines[1], [(number, row.split()) for number, row in lines[2:]]
    check_count(line, count_at(line, count, "points"), len(rows), "points")
    labelled = len(rows[0][1]) > 3
    points = np.array([point_at(n, row[max(labelled, len(row) - 3) :]) for n, row in rows])
    labels = [" ".join(row[:-3]) for _, row in rows]
    curves: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        if on_curve := re.fullmatch(r"(C\.?\d+)[-.]\d+", label):
            curves.setdefault(on_curve[1], []).append(position)
    patches = [j for j, label in enumerate(labels) if re.fullmatch(r"P\.?\d+(?:[-.]\d+)+", label)]
    return Landmarks(
        request.blank(points, 9999)[None],
        labels=labels if labelled else None,
        curves=curves.values(),
        curve_names=list(curves) or None,
        surfaces=patches or None,
        table=_ON_MODEL,
    )


def read_checkpoint(text: str, request: Request) -> Landmarks:
    section, declared, table = "", None, dict(_ON_MODEL)
    found: dict[int, tuple[Floats, str]] = {}
    lines = numbered_lines(with_newlines(text))
    for number, line in lines:
        key, _, value = line.partition(":")
        if line.startswith("["):
            section = line.lower()
        elif section != "[landmarks]":
            continue
        elif key == "NumberOfPoints":
            declared = number, count_at(number, value, "points")
        elif key == "Units" and value.strip():
            table["units"] = [unit_name(value)]
        elif key.isdecimal():
            numbers, _, label = value.partition('"')
            fields, slot = numbers.split(), count_at(number, key, "the point")
            flags = next((i for i, word in enumerate(fields) if word.startswith("0x")), 2)
            point = _MISSING if "M" in fields[:flags] else point_at(number, fields[flags + 1 :])
            if slot in found:
                raise InputError(f"line {number}: point {slot} occurs twice; remove one")
            found[slot] = point, label.rpartition('"')[0]
    if declared is None or not (declared[1] or found):
        raise InputError(_NO_POINTS)
    n = declared[1]
    # The rows are numbered, so one that was deleted from a whole file leaves a known gap.
    gaps = len(found) < n <= len(lines) and max(found, default=n) < n and section != "[landmarks]"
    if gaps:
        absent = [slot for slot in range(n) if slot not in found]
        request.remarks.append(f"points {listing(absent)} have no row, and were read as missing")
    else:
        check_count(*declared, len(found), "points")
    slots = range(n) if gaps else found
    points, labels = zip(*(found.get(slot, (_MISSING, "")) for slot in slots), strict=True)
    coords = request.blank(np.array(points))[None]
    return Landmarks(coords, labels=labels if any(labels) else None, table=table)


def read_meshlab(text: str, request: Request) -> Landmarks:
    points: list[Floats] = []
    labels: list[str] = []

    def element(name: str, attributes: dict[str, str]) -> None:
        if name == "point":
            fields = [attributes[axis] for axis in "xyz" if axis in attributes]
            active = attributes.get("active", "1").lower() not in ("0", "false")
            points.append(point_at(parser.CurrentLineNumber, fields) if active else _MISSING)
            labels.append(attributes.get("name", ""))

    def entity(*_: object) -> None:
        raise InputError("the file declares XML entities, which MeshLab never does; remove them")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EntityDeclHandler = element, entity
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise InputError(f"line {error.lineno}: {problem} in the XML; restore the file") from None
    if not points:
        raise InputError(_NO_POINTS)
    coords = request.blank(np.array(points))[None]
    return Landmarks(coords, labels=labels if any(labels) else None, table=_ON_MODEL)


def read_amira(text: str, request: Request) -> Landmarks:
    text = with_newlines(text)
    if "BINARY" in text.lstrip().partition("\n")[0]:
        raise InputError("the Amira file is binary; save the landmarks as ASCII")
    declared = re.search(r"(?:define\s+|n)Markers\s+(\d{1,18})\b", text)
    if declared is None:
        raise InputError("the Amira file has no 'define Markers'; save a landmark set")
    line = text.count("\n", 0, declared.start()) + 1
    wanted = re.findall(r"Markers\s*\{\s*\w+\[3\]\s*Coordinates\d*\s*\}\s*=?\s*@(\d+)", text)
    head, *pieces = re.split(r"^[ \t]*@(\d+)[ \t]*(?:#.*)?$", text, flags=re.MULTILINE)
    sets, first_line = [], head.count("\n") + 1
    for number, body in zip(pieces[::2], pieces[1::2], strict=True):
        if number in (wanted or ["1"]):
            values = _core.parse_stream(re.sub("#.*", "", body), first_line)[0]
            check_count(line, 3 * int(declared[1]), len(values), "coordinates of markers")
            sets.append(values.reshape(-1, 3))
        first_line += body.count("\n")
    n_sets = re.search(r"NumSets\s+(\d{1,18})", text)
    check_count(line, int(n_sets[1]) if n_sets else len(wanted) or 1, len(sets), "sets of markers")
    if not int(declared[1]) or not sets:
        raise InputError(_NO_POINTS)
    table = {"stored_frame": [MODEL_FRAME] * len(sets)}
    if unit := re.search(r'\bUnits\s*\{[^{}]{0,1000}?\bCoordinates\s+"?([^\s",}][^\n",}]*)', head):
        table["units"] = [unit_name(unit[1])] * len(sets)
    return Landmarks(request.blank(np.array(sets)), table=table)
