"""Surface meshes: PLY, STL and OBJ."""

import io
import re
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_indices
from phenokit.errors import InputError, check_choice, warn
from phenokit.geometry import Mesh
from phenokit.io.files import PathLike, as_path, naming_file, read_bytes
from phenokit.io.slicer import in_ras
from phenokit.io.units import unit_name
from phenokit.shape import MILLIMETRES

_HEAD = 10_000
_PLY_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(?:\r?\n|\r)")
# As Mimics and 3-matic write it, and Slicer reads it.
_OBJ_UNIT = re.compile(rb"(?im)^#.*\b1 unit *= *([-+.,\de]+) *([^\s.]*)")


def _kind(content: bytes) -> str:
    if content[:3].lower() == b"ply":
        return "ply"
    triangles = int.from_bytes(content[80:84], "little")
    if len(content) == 84 + 50 * triangles or content.lstrip()[:5].lower() == b"solid":
        return "stl"
    if re.search(rb"(?:\A|[\r\n])[ \t]*v[ \t]", content):
        return "obj"
    raise InputError("it is not a whole PLY, STL or OBJ mesh; export it as one of these")


def _loaded(content: bytes, kind: str) -> tuple[Floats, Indices]:
    try:
        import trimesh
    except ImportError:
        raise InputError("PLY and STL need trimesh: pip install 'phenokit[3d]'") from None
    try:
        options = {"process": False, "fix_texture": False, "skip_materials": True}
        loaded: Any = trimesh.load(io.BytesIO(content), kind, **options)  # type: ignore[arg-type]
        parts = list(loaded.geometry.values()) if hasattr(loaded, "geometry") else [loaded]
        loaded = parts[0] if len(parts) == 1 else trimesh.util.concatenate(parts)
        return np.asarray(loaded.vertices), np.asarray(getattr(loaded, "faces", []))
    except Exception as error:  # trimesh has no error class of its own for a damaged file.
        raise InputError(f"the {kind.upper()} mesh is damaged ({error}); export it again") from None


def _ply(content: bytes) -> tuple[Floats, Indices]:
    if (end := _PLY_END.search(content)) is None:
        raise InputError("the PLY header has no end_header; restore the file")
    # Comments are free text, in any encoding.
    lines = [line.strip() for line in content[: end.start()].splitlines()]
    header = b"\n".join(x for x in lines if x and not x.startswith((b"comment", b"obj_info")))
    declared = {name: int(n) for name, n in re.findall(rb"element\s+(\w+)\s+(\d{1,30})", header)}
    if sum(declared.values()) > len(content):
        raise InputError(
            f"the header declares {sum(declared.values())} vertices and faces, more than the file "
            "can hold; restore the file"
        )
    body = content[end.end() :]
    if b"ascii" in header:
        body = b"\n".join(line for line in body.splitlines() if line.strip())
    vertices, faces = _loaded(header + b"\nend_header\n" + body, "ply")
    if len(vertices) < declared.get(b"vertex", 0) or len(faces) < declared.get(b"face", 0):
        raise InputError("the mesh has fewer vertices or faces than it declares; restore it")
    return vertices, faces


def _stl(content: bytes) -> tuple[Floats, Indices]:
    is_binary = len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    corners, faces = _loaded(content if is_binary else content.replace(b"\r", b"\n"), "stl")
    if not len(faces):
        return corners, faces
    vertices, merged = _core.merge_vertices(corners)
    return vertices, merged[faces]


def _millimetres_per_unit(head: bytes) -> float:
    if (stated := _OBJ_UNIT.search(head.replace(b"\r", b"\n"))) is None:
        return 1.0
    size, unit = (part.decode(errors="replace") for part in stated.groups())
    factor = (_core.parse_fields([size]) or [0])[0] * MILLIMETRES.get(unit_name(unit), 0)
    if not factor > 0:
        raise InputError(
            f"its unit, {size} {unit}, is no known length; correct that comment, or give "
            "scale=False to keep the numbers as they are"
        )
    return factor


def _defined(vertices: Floats, faces: Indices, name: str) -> Mesh:
    """The mesh without its undefined vertices, and without the faces that touch them."""
    kept = np.isfinite(vertices).all(axis=1)
    if kept.all():
        return Mesh(vertices, faces)
    faces = as_indices(faces, "faces", 3, len(vertices), "vertex")
    whole = kept[faces].all(axis=1)
    if not whole.any():
        raise InputError("every triangle has a vertex that is not a number; export the mesh again")
    warn(
        f"{name}: dropped {(~kept).sum()} of {len(kept)} vertices, which are not finite, and the "
        f"{(~whole).sum()} triangles at them; the vertices after number {kept.argmin()} move up",
    )
    return Mesh(vertices[kept], (np.cumsum(kept) - 1)[faces[whole]])


def read_mesh(path: PathLike, *, frame: str = "RAS", scale: bool = True) -> Mesh:
    """Read a PLY, STL or OBJ mesh. The first two need the `3d` extra, but no display.

    The vertices of PLY and OBJ keep their order. STL repeats them for each triangle, so there the
    identical ones are merged.

    Parameters
    ----------
    path : path
    frame : {"RAS", "LPS"}
        The frame for a mesh that states its own, as those saved by Slicer do. Markups are in RAS
        by default too, so that they stay on their model.
    scale : bool
        Whether an OBJ that states its unit comes in millimetres, as it does in Slicer.
    """
    check_choice("frame", frame, ["RAS", "LPS"])
    check_choice("scale", scale, [True, False])
    with naming_file(as_path(path)):
        content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
        kind = _kind(content)
        vertices, faces = {"ply": _ply, "stl": _stl, "obj": _core.parse_obj}[kind](content)
        if not len(faces):
            raise InputError("the file has no triangles; export a surface, not a point cloud")
        if kind == "obj" and scale:
            vertices = vertices * _millimetres_per_unit(content[:_HEAD])
        stated = re.search(rb"SPACE=(RAS|LPS)", content[:_HEAD])
        if stated and stated[1].decode() != frame:
            vertices = in_ras(vertices, "LPS")
        return _defined(vertices, faces, as_path(path).name)
