"""StereoMorph's shape files, which look like XML but are not."""

import re
from dataclasses import dataclass, field

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.io.files import with_newlines
from phenokit.io.request import Request, check_count, count_at, numbered_lines, point_at
from phenokit.io.units import unit_name
from phenokit.shape import Landmarks, Records

SIGNATURE = re.compile(r"\A\s*<shapes\b")

_OPENING = re.compile(r"<(?P<name>[^<>]{1,200}?) (?P<attributes>type=[^<>]{0,1000}+)>(?P<rest>.*)")


@dataclass
class Block:
    line: int
    attributes: dict[str, str]
    rows: list[tuple[int, str]] = field(default_factory=list)
    children: dict[str, "Block"] = field(default_factory=dict)

    def value(self, name: str) -> str:
        child = self.children.get(name)
        return child.rows[0][1] if child and child.rows else "NA"

    def matrix(self) -> tuple[list[str], Floats]:
        """The names of the rows, and their coordinates."""
        rows = self.rows[self.attributes.get("colnames") == "TRUE" :]
        if "nrow" in self.attributes:
            declared = count_at(self.line, self.attributes["nrow"], "rows")
            check_count(self.line, declared, len(rows), "rows")
        named = self.attributes.get("rownames") == "TRUE"
        cells = [(line, row.split("\t" if "\t" in row else None)) for line, row in rows]
        stated = self.attributes.get("ncol")
        dims = 3 if stated == "3" or (not stated and cells and len(cells[0][1]) > 2 + named) else 2
        points = [point_at(line, row[max(named, len(row) - dims) :], dims) for line, row in cells]
        names = [" ".join(row[:-dims]) for _, row in cells] if named else []
        return names, np.array(points).reshape(-1, dims)


def _parse(text: str) -> Block:
    root = Block(0, {})
    nesting = [root]
    for number, line in numbered_lines(with_newlines(text)):
        if line.startswith("</") and len(nesting) > 1:
            nesting.pop()
        elif opening := _OPENING.match(line):
            block = Block(number, dict(re.findall(r"([\w.]+)=(\S+)", opening["attributes"])))
            nesting[-1].children[opening["name"]] = block
            value, closing, _ = opening["rest"].partition("</")
            block.rows += [(number, value.strip())] if value.strip() else []
            nesting += [] if closing else [block]
        else:
            nesting[-1].rows.append((number, line))
    if len(nesting) > 1 or "shapes" not in root.children:
        raise InputError(f"line {nesting[-1].line}: this block never closes; restore the file")
    return root.children["shapes"]


def read_stereomorph(text: str, request: Request) -> Landmarks:
    shapes = _parse(text)

    def read(suffix: str) -> tuple[list[str], dict[str, Floats], list[Floats]]:
        block, curves = (shapes.children.get(name + suffix) for name in ("landmarks", "curves"))
        labels, fixed = block.matrix() if block and block.rows else ([], None)
        named = {name: one.matrix()[1] for name, one in curves.children.items()} if curves else {}
        parts = [part for part in (fixed, *named.values()) if part is not None and len(part)]
        if len({part.shape[1] for part in parts}) > 1:
            raise InputError("the landmarks and curves differ in dimension; save the file again")
        if not any(np.isfinite(part).any() for part in parts):
            return [], {}, []
        named = {name: curve for name, curve in named.items() if len(curve)}
        return labels, named, [parts[0][:0] if fixed is None else fixed, *named.values()]

    # Reconstructions in 3D have blocks without a suffix.
    for suffix in (".pixel", "") if request.scale is False else ("", ".scaled", ".pixel"):
        labels, curves, parts = read(suffix)
        if parts:
            break
    else:
        raise InputError("the file holds no landmarks or curves; digitise the image first")
    records = Records.of([parts])
    request.blank(records.points)
    scale, table = np.nan, {}
    if suffix != ".pixel":
        stated = point_at(shapes.line, [shapes.value("scaling")], 1)[0]
        scale = stated if stated > 0 else 1.0
        units = shapes.value("scaling.units")
        table = {} if units == "NA" else {"units": [unit_name(units)]}
    elif not isinstance(request.scale, bool):
        scale = request.scale
        records.points[:] *= scale
    return Landmarks(
        records,
        labels=labels if len(labels) == len(parts[0]) else None,
        curve_names=list(curves) or None,
        scale=[scale],
        frame={".pixel": "image", ".scaled": "upright"}.get(suffix),
        table=table,
    )
