"""Telling from a table's header which columns are coordinates."""

import re
from collections.abc import Collection, Sequence

from phenokit.errors import InputError, listing
from phenokit.geometry import MILLIMETRES
from phenokit.io.units import unit_name

# Each landmark's label, and the positions of its x, y and perhaps z.
Layout = dict[str, list[int]]

SPECIMEN = ("specimen", "spec", "individual", "indiv", "ind", "sample", "image", "file", "subject")
LANDMARK = ("landmark", "lm", "lmk", "ldk", "point", "pt", "marker")

_GAP = r"[\s._:-]"
_UNIT = re.compile(r"(?<!\s)\s*+[(\[]\w{1,6}[)\]]$")
# The spellings of one coordinate, and whether a matching column needs the other axes too.
_SPELLINGS = [
    (re.compile(pattern, re.IGNORECASE | re.DOTALL), strict)
    for pattern, strict in (
        (rf"(?:coord\w*?{_GAP}?)?(?P<axis>[xyz]){_GAP}?(?P<label>\d+)", True),
        (rf"(?P<label>.*\d){_GAP}?(?P<axis>[xyz])", True),
        (rf"(?P<label>.+){_GAP}(?P<axis>[xyz])", True),
        (rf"(?P<axis>[xyz]){_GAP}(?P<label>.+)", True),
        (r"(?P<label>.+)(?P<axis>[xyz])", False),
        (r"(?P<axis>[xyz])(?P<label>.+)", False),
    )
]
# Geographic coordinates: a coordinate system anywhere in a name, or one of these words alone.
_PLACE = re.compile(
    r"(.*[\W_])?(utm|gps|gis|wgs|epsg|etrs|osgb|bng|lambert|mercator|lonlat|latlong?)"
    r"(\d.*|[\W_].*)?"
    r"|(geo|map|grid|site|plot|location|locality|station|trap|nest|capture|collection)"
    r"([\W_]*(coord\w*|pos\w*))?|coord(inate)?s?",
    re.IGNORECASE,
)
_AXIS = re.compile(
    rf"(?:(?:coord|pos)[a-z]{{0,20}}?{_GAP}?)?([xyz])(?:{_GAP}?(?:coord[a-z]*|pos[a-z]*|pts|mm|px))?",
    re.I,
)


def in_numeric_order(labels: Sequence[str]) -> list[str]:
    """Labels sorted by number if they are numbers after one prefix, and else as they come."""
    stems = {label.rstrip("0123456789").casefold() for label in labels}
    if len(stems) > 1 or not all(label[-1:].isdecimal() for label in labels):
        return list(labels)
    return sorted(labels, key=lambda label: float(label[len(label.rstrip("0123456789")) :]))


def wide_layout(names: Sequence[str], chosen: Collection[str] | None = None) -> Layout:
    """The landmarks in columns such as `x1`, `LM1x` or `nasion_x`, in whatever order they come.

    They are those `chosen`, or else all but the coordinates of a place, such as `utm_x`.
    """
    best: tuple[int, dict[str, dict[str, list[int]]], bool] = (0, {}, False)
    names = [_UNIT.sub("", name) if name.endswith((")", "]")) else name for name in names]
    most = sum("y" in name or "Y" in name for name in names)
    for spelling, strict in _SPELLINGS:
        if best[0] == most:
            break
        found: dict[str, dict[str, list[int]]] = {}
        for column, name in enumerate(names):
            if (match := spelling.fullmatch(name)) and (
                not _PLACE.fullmatch(match["label"].strip(" ._:-"))
                if chosen is None
                else match["label"] in chosen
            ):
                axes = found.setdefault(match["label"], {})
                axes.setdefault(match["axis"].lower(), []).append(column)
        complete = sum("x" in axes and "y" in axes for axes in found.values())
        if complete > best[0]:
            best = complete, found, strict
    n_complete, found, strict = best
    if absent := [label for label in chosen or () if label not in found]:
        raise InputError(f"labels= names {listing(absent)}, which no columns of x and y have")
    if not n_complete:
        return {}
    if not strict:
        found = {label: axes for label, axes in found.items() if len(axes) > 1}
    wanted = "xyz" if any("z" in axes for axes in found.values()) else "xy"
    for label, axes in found.items():
        if sorted(axes) != list(wanted) or any(len(columns) > 1 for columns in axes.values()):
            raise InputError(
                f"landmark {label} has the columns "
                f"{listing([names[i] for columns in axes.values() for i in columns])}, "
                f"but needs one for each of {', '.join(wanted)}; correct the header, or list "
                "the landmarks as labels=[...]"
            )
    return {label: [found[label][a][0] for a in wanted] for label in in_numeric_order(list(found))}


def across_layout(names: Sequence[str]) -> Layout:
    """The specimens in columns such as `X1.toad, X2.toad`, as R saves an array's unnamed axes."""
    matches = [re.fullmatch(r"[XV]?([123])\.(.+)", name) for name in names]
    found: Layout = {}
    for column, match in enumerate(matches):
        if match is None and column > 0:
            return {}
        if match is not None:
            found.setdefault(match[2], []).append(column)
    axes = {"".join(match[1] for i in own if (match := matches[i])) for own in found.values()}
    return found if axes in ({"12"}, {"123"}) else {}


def header_unit(names: Sequence[str]) -> str | None:
    """The unit of length in names such as `x1 (mm)`."""
    spelt = {found[0].strip(" ([])") for name in names if (found := _UNIT.search(name))}
    units = sorted({unit_name(unit) for unit in spelt} & MILLIMETRES.keys())
    if len(units) > 1:
        raise InputError(f"the coordinates are in {listing(units)}; convert them to one unit")
    return next(iter(units), None)


def axis_columns(names: Sequence[str]) -> list[int]:
    """The columns `x`, `y` and perhaps `z` of a table with one row a landmark."""
    found: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        if match := _AXIS.fullmatch(_UNIT.sub("", name)):
            found.setdefault(match[1].lower(), []).append(column)
    if "x" not in found or "y" not in found:
        return []
    if len(found["y"]) > 1:
        raise InputError("several columns are named y; number them as x1, y1, x2, y2, ...")
    # R calls a first column of row numbers X.
    return [found[axis][-1] for axis in "xyz" if axis in found]


def numbered_columns(names: Sequence[str], prefix: str) -> list[int]:
    """The columns `prefix1`, `prefix2`, ... in that order."""
    pattern = re.compile(rf"(?:{prefix}){_GAP}?(\d{{1,9}})", re.IGNORECASE)
    found = sorted((int(m[1]), i) for i, name in enumerate(names) if (m := pattern.fullmatch(name)))
    for expected, (number, column) in enumerate(found, found[0][0] if found else 0):
        if number != expected:
            raise InputError(f"a column before {names[column]!r} is absent or repeated; restore it")
    return [column for _, column in found]


def named_column(names: Sequence[str], kinds: Sequence[str]) -> int | None:
    """The first column named after the earliest of `kinds`, as in `specimen` or `specimen.no`."""
    suffix = rf"s?({_GAP}*(id|no|nr|num|number|name|label|code|index|#))?\.?"
    for kind in kinds:
        for column, name in enumerate(names):
            if re.fullmatch(kind + suffix, name, re.IGNORECASE):
                return column
    return None
