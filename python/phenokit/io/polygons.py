"""The vertices and polygons of PLY, STL and legacy VTK files."""

import re
from dataclasses import dataclass, field

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_indices
from phenokit.errors import InputError

Scalar = tuple[str, int]
# The type of a list's length, or None for one number; the numbers' type; whether they are kept.
Property = tuple[Scalar | None, Scalar, bool]

_NAMES = {
    ("i", 1): "char int8 signed_char",
    ("u", 1): "uchar uint8 unsigned_char",
    ("i", 2): "short int16",
    ("u", 2): "ushort uint16 unsigned_short",
    ("i", 4): "int int32 vtkidtype",
    ("u", 4): "uint uint32 unsigned_int",
    ("i", 8): "long int64",
    ("u", 8): "ulong uint64 unsigned_long",
    ("f", 4): "float float32",
    ("f", 8): "double float64",
}
_TYPES = {name: scalar for scalar, names in _NAMES.items() for name in names.split()}
_PLY_END = re.compile(rb"(?i)[\r\n][ \t]*end_header[ \t]*(?:\r?\n|\r)")
_PLY_LAYOUTS = {"ascii": "lines", "binary_little_endian": "little", "binary_big_endian": "big"}
_LINE = re.compile(rb"\s*+([^\r\n]*+)(?:\r?\n|\r)?")
_ENDING = re.compile(rb"\r?\n|\r")
_VTK_HEAD = re.compile(rb"(?is)[^\r\n]*+[\r\n].*?(?<=[\r\n])[ \t]*(ascii|binary)\s+dataset\s+(\w+)")
_VTK_METADATA_END = re.compile(rb"(?:\r\n|\n|\r(?!\n))[ \t]*[\r\n]|\Z")
# The numbers of VTK's cells. Those below the first are points and lines.
_TRIANGLE, _STRIP, _POLYGON, _QUAD = 5, 6, 7, 9
STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def _scalar(name: str) -> Scalar:
    if (scalar := _TYPES.get(name.removeprefix("vtktype"), _TYPES.get(name))) is None:
        raise InputError(f"there is no type of number {name[:40]!r}; export the mesh again")
    return scalar


def _count(word: str, name: str, room: int) -> int:
    """A declared number of things, each of which takes at least one of `room` bytes."""
    if not re.fullmatch(r"[0-9]{1,40}", word):
        raise InputError(f"the count of {name!r} is {word[:40]!r}; export the mesh again")
    if int(word) > room:
        raise InputError(
            f"it declares {int(word):,} of {name!r}, more than the file can hold; restore the file"
        )
    return int(word)


def _triangles(corners: Floats, lengths: Indices, strips: bool = False) -> Floats:
    """Polygons cut into fans, or strips into their triangles. Points and lines give none."""
    if (lengths == 3).all():
        return corners.reshape(-1, 3)
    counts = np.maximum(lengths - 2, 0)
    firsts = np.repeat(np.cumsum(lengths) - lengths, counts)
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    at = firsts + steps
    odd = steps % 2
    rows = [at + odd, at + 1 - odd, at + 2] if strips else [firsts, at + 1, at + 2]
    return corners[np.column_stack(rows)]


def _mesh(vertices: Floats | None, parts: list[Floats]) -> tuple[Floats, Indices]:
    if vertices is None:
        raise InputError("the file has no vertices with x, y and z; export the mesh again")
    faces = parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, 3)), *parts])
    return vertices, as_indices(faces, "faces", 3, len(vertices), "vertex")


@dataclass
class _Element:
    name: str
    count: int
    types: dict[str, tuple[Scalar | None, Scalar]] = field(default_factory=dict)

    def properties(self, kept: list[str]) -> list[Property]:
        return [(*types, name in kept) for name, types in self.types.items()]


def _ply_header(header: bytes, room: int) -> tuple[str, list[_Element]]:
    layout, elements = None, list[_Element]()
    for number, line in enumerate(header.splitlines(), start=1):
        match line.decode("latin-1").lower().split():
            case ["format", name, *_] if name in _PLY_LAYOUTS:
                layout = _PLY_LAYOUTS[name]
            case ["element", name, count]:
                elements.append(_Element(name, _count(count, name, room)))
            case ["property", "list", length, scalar, name] if elements:
                elements[-1].types[name] = _scalar(length), _scalar(scalar)
            case ["property", scalar, name] if elements and name not in elements[-1].types:
                elements[-1].types[name] = None, _scalar(scalar)
            case ["format" | "element" | "property", *_]:
                raise InputError(f"line {number} of the header is malformed; export the mesh again")
    if layout is None:
        raise InputError("the PLY header states no format; export the mesh again")
    return layout, elements


def parse_ply(content: bytes) -> tuple[Floats, Indices]:
    if (end := _PLY_END.search(content)) is None:
        raise InputError("the PLY header has no end_header; restore the file")
    at, vertices, parts = end.end(), None, []
    layout, elements = _ply_header(content[: end.start()], len(content))
    for element in elements:
        lists = [name for name, (length, _) in element.types.items() if length]
        kept = [name for name in lists if name.startswith("vertex_ind")][:1]
        if element.name == "vertex":
            kept = [name for name in element.types if name in ("x", "y", "z") and name not in lists]
        properties = element.properties(kept)
        values, lengths, at = _core.parse_records(content, at, element.count, properties, layout)
        if element.name == "vertex" and len(kept) == 3:
            vertices = values.reshape(-1, 3)[:, np.argsort(kept)]
        elif element.name == "face":
            parts.append(_triangles(values, lengths))
        elif element.name == "tristrips":
            # A strip ends at -1, and with its list.
            ends = np.flatnonzero((ended := np.insert(values, np.cumsum(lengths), -1)) == -1)
            parts.append(_triangles(ended[ended != -1], np.diff(ends, prepend=-1) - 1, strips=True))
    if content[at:].strip(b" \t\r\n\0\x1a"):
        raise InputError("the file holds more than its header declares; export the mesh again")
    return _mesh(vertices, parts)


def is_binary_stl(content: bytes) -> bool:
    """Whether it has the size that it declares, but for a little padding."""
    spare = len(content) - 84 - STL_FACET.itemsize * int.from_bytes(content[80:84], "little")
    return 0 <= spare < STL_FACET.itemsize


def parse_stl(content: bytes) -> tuple[Floats, Indices]:
    declared = int.from_bytes(content[80:84], "little")
    if is_binary_stl(content):
        with np.errstate(invalid="ignore"):
            corners = np.frombuffer(content, STL_FACET, declared, 84)["corners"].astype(np.float64)
    elif b"\0" in content[80:400]:
        raise InputError(
            f"as a binary STL it declares {declared:,} triangles, but it holds "
            f"{(len(content) - 84) // STL_FACET.itemsize:,}; restore the file"
        )
    else:
        corners = _core.parse_stl(content)
    vertices, merged = _core.merge_vertices(corners.reshape(-1, 3))
    return vertices, merged.reshape(-1, 3)


class _Vtk:
    """A place in a legacy VTK file, whose lines of keywords alternate with arrays."""

    def __init__(self, content: bytes, at: int, layout: str) -> None:
        self.content, self.at, self.layout = content, at, layout

    def line(self) -> list[str]:
        """The next line's words, past any description of the last array."""
        while line := _LINE.match(self.content, self.at):
            self.at, words = line.end(), line[1][:200].decode("latin-1").lower().split()
            if words != ["metadata"]:
                break
            end = _VTK_METADATA_END.search(self.content, line.end(1))
            self.at = end.end() if end else self.at
        return words

    def count(self, word: str, name: str) -> int:
        return _count(word, name, len(self.content))

    def read(self, count: int, scalar: str, listed: bool = False) -> tuple[Floats, Indices]:
        own = (_scalar(scalar) if listed else None, _scalar(scalar), True)
        values, lengths, self.at = _core.parse_records(
            self.content, self.at, count, [own], self.layout
        )
        return values, lengths

    def cells(self, name: str, first: str, second: str) -> tuple[Floats, Indices]:
        """All corners, and the number in each cell."""
        count, size, start = self.count(first, name), self.count(second, name), self.at
        if (words := self.line())[:1] == ["offsets"]:  # As since version 5.
            lengths = np.diff(self.read(count, words[-1])[0])
            corners = self.read(size, ["", *self.line()][-1])[0]
            is_whole = lengths.sum() == size and (lengths == np.abs(np.floor(lengths))).all()
        else:
            self.at = start
            corners, counts = self.read(count, "int", listed=True)
            lengths = counts.astype(np.float64)
            is_whole = len(corners) + count == size
        if not is_whole:
            raise InputError(f"its {name} do not have the size declared; export the mesh again")
        return corners, lengths.astype(np.int64)

    def pass_field(self, arrays: str) -> None:
        for _ in range(self.count(arrays, "arrays")):
            match self.line():
                case [name, _, rows, "string"]:
                    self._pass_strings(self.count(rows, name))
                case [name, columns, rows, scalar]:
                    self.read(self.count(columns, name) * self.count(rows, name), scalar)
                case _:
                    raise InputError("its FIELD is malformed; export the mesh again")

    def _pass_strings(self, count: int) -> None:
        for _ in range(count):
            if self.layout == "words":
                end = _ENDING.search(self.content, self.at)
                self.at = end.end() if end else self.at
            elif head := self.content[self.at : self.at + 8]:
                # The first two bits give the width of the length, which fills the rest of it.
                width = 8 >> (head[0] >> 6)
                self.at += width + int.from_bytes(head[:width]) % 2 ** (8 * width - 2)
                self.at = min(self.at, len(self.content))


def _grid_faces(corners: Floats, lengths: Indices, kinds: Floats) -> list[Floats]:
    flat = np.isin(kinds, [_TRIANGLE, _POLYGON, _QUAD])
    if len(kinds) != len(lengths) or not (flat | (kinds <= _STRIP)).all():
        raise InputError("its cells are not all polygons; extract its surface, and export that")
    return [
        _triangles(corners[np.repeat(chosen, lengths)], lengths[chosen], strips)
        for chosen, strips in ((flat, False), (kinds == _STRIP, True))
    ]


def parse_vtk(content: bytes) -> tuple[Floats, Indices]:
    head = _VTK_HEAD.match(content[:2000])
    if head is None or head[2].lower() not in (b"polydata", b"unstructured_grid"):
        raise InputError("this VTK file holds no surface; export a model, as POLYDATA")
    file = _Vtk(content, head.end(), "words" if head[1].lower() == b"ascii" else "big")
    vertices, parts, cells = None, [], None
    while (words := file.line()) and words[0] not in ("point_data", "cell_data"):
        match words:
            case ["points", count, scalar]:
                vertices = file.read(3 * file.count(count, "points"), scalar)[0].reshape(-1, 3)
            case ["polygons" | "triangle_strips" as name, count, size]:
                parts.append(_triangles(*file.cells(name, count, size), name != "polygons"))
            case ["vertices" | "lines" | "cells" as name, count, size]:
                cells = file.cells(name, count, size)
            case ["cell_types", count] if cells:
                parts += _grid_faces(*cells, file.read(file.count(count, "cells"), "int")[0])
            case ["field", _, arrays]:
                file.pass_field(arrays)
            case _:
                raise InputError(
                    f"expected a section such as POINTS or POLYGONS; found {' '.join(words)[:40]!r}"
                    ". Export the mesh again"
                )
    return _mesh(vertices, parts)
