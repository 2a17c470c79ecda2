"""Reading meshes: their format, frame and units."""

import re

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_indices
from phenokit.errors import InputError, check_choice, warn
from phenokit.geometry import MILLIMETRES, Mesh
from phenokit.io.digitisers import MODEL_FRAME
from phenokit.io.files import PathLike, as_path, as_utf8, naming_file, read_bytes
from phenokit.io.polygons import is_binary_stl, parse_ply, parse_stl, parse_vtk
from phenokit.io.slicer import in_ras
from phenokit.io.units import unit_name

MESH_SUFFIXES = (".ply", ".stl", ".obj", ".vtk")

_HEAD = 10_000
# As Mimics and 3-matic write it, and Slicer reads it in an OBJ.
_UNIT = re.compile(rb"(?i)\b1 unit *= *([-+.,\de]+) *([^\s.;\0]*)")
_PARSERS = {"ply": parse_ply, "stl": parse_stl, "obj": _core.parse_obj, "vtk": parse_vtk}


def _kind(content: bytes, suffix: str) -> str:
    start = content[:_HEAD].lstrip().lower()
    if is_binary_stl(content) and b"end_header" not in start and b"dataset" not in start:
        return "stl"
    if start.startswith(b"ply"):
        return "ply"
    if re.match(rb"#\s*vtk\s+datafile", start):
        return "vtk"
    if start.startswith(b"solid") or (suffix == ".stl" and b"\0" in content[80:400]):
        return "stl"
    if b"<vtkfile" in start:
        raise InputError("it is in VTK's XML format; save it as a legacy .vtk or as PLY")
    if re.search(rb"(?:\A|[\r\n])[ \t]*v[ \t]", content):
        return "obj"
    raise InputError("it is not a whole PLY, STL, OBJ or VTK mesh; export it as one of these")


def _stated_unit(head: bytes, is_needed: bool) -> tuple[float, str | None]:
    """The length of one unit of the coordinates, if that is stated and known."""
    if (stated := _UNIT.search(head)) is None:
        return 1.0, None
    size, unit = (part.decode(errors="replace") for part in stated.groups())
    number = (_core.parse_fields([size]) or [0])[0]
    if number > 0 and unit_name(unit) in MILLIMETRES:
        return number, unit_name(unit)
    if is_needed:
        raise InputError(
            f"its unit, {size} {unit}, is no known length; correct that comment, or give "
            "scale=False to keep the numbers as they are"
        )
    return 1.0, None


def _defined(vertices: Floats, faces: Indices, name: str) -> tuple[Floats, Indices]:
    """The mesh without its undefined vertices, and without the faces that touch them."""
    if np.isfinite(vertices).all():
        return vertices, faces
    kept = np.isfinite(vertices).min(axis=1)
    faces = as_indices(faces, "faces", 3, len(vertices), "vertex")
    whole = kept[faces].all(axis=1)
    if not whole.any():
        raise InputError("every triangle has a vertex that is not a number; export the mesh again")
    warn(
        f"{name}: dropped {(~kept).sum()} of {len(kept)} vertices, which are not finite, and the "
        f"{(~whole).sum()} triangles at them; vertices from {kept.argmin()} on are renumbered"
    )
    return vertices[kept], (np.cumsum(kept) - 1)[faces[whole]]


def read_mesh(path: PathLike, *, frame: str = "RAS", scale: bool = True) -> Mesh:
    """Read a PLY, STL, OBJ or legacy VTK mesh, in text or binary. Polygons become triangles.

    Vertices keep their order, except that STL repeats them for each triangle, so there identical
    ones are merged. Any that are not finite are dropped with their triangles, with a warning.

    Parameters
    ----------
    path : path
    frame : {"RAS", "LPS"}
        The frame for a mesh that states its own, as those saved by Slicer do. Markups are in RAS
        by default too, so that they stay on their model. Any other mesh keeps its numbers.
    scale : bool
        Whether an OBJ that states its unit comes in millimetres, as it does in Slicer. The other
        formats keep their numbers, and any stated unit is in `.units`.
    """
    check_choice("frame", frame, ["RAS", "LPS"])
    check_choice("scale", scale, [True, False])
    with naming_file(path := as_path(path)):
        content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
        if content.startswith((b"\xff\xfe", b"\xfe\xff")) and not is_binary_stl(content):
            content = as_utf8(content, remedy="export the mesh again")
        kind = _kind(content, path.suffix.lower())
        vertices, faces = _PARSERS[kind](content)
        if not len(faces):
            raise InputError("the file has no triangles; export a surface, not a point cloud")
        head = content[: 80 if kind == "stl" and is_binary_stl(content) else _HEAD]
        head = head.replace("\N{NO-BREAK SPACE}".encode(), b" ")
        size, units = _stated_unit(head, is_scaled := kind == "obj" and scale)
        if units and is_scaled:
            vertices, size, units = vertices * (size * MILLIMETRES[units]), 1, "mm"
        stated = re.search(rb"(?i)\bSPACE *= *(RAS|LPS)", head)
        if stated and stated[1].decode().upper() != frame:
            vertices = in_ras(vertices, "LPS")
        return Mesh(
            *_defined(vertices, faces, path.name),
            frame=frame if stated else None,
            units=units if size == 1 else None,
            settings={} if stated else {"stored_frame": MODEL_FRAME},
        )
