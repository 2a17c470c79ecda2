"""Writing meshes as PLY, STL, OBJ and legacy VTK."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, listing
from phenokit.geometry import as_mesh
from phenokit.io.digitisers import MODEL_FRAME
from phenokit.io.files import PathLike, as_path
from phenokit.io.polygons import STL_FACET
from phenokit.io.slicer import in_ras
from phenokit.runtime import atomic_write

# The rows that are held as text or as records at a time.
BLOCK = 10_000
_FACET = (
    "facet normal {}\nouter loop\nvertex {}\nvertex {}\nvertex {}\nendloop\nendfacet\n"
).format


def _blocks(rows: Any) -> Iterator[Any]:
    return (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK))


def _text(rows: Any) -> str:
    (text,) = _core.format_blocks(rows.astype(np.float64), [len(rows)], "nan")
    return text.replace(".0", "") if rows.dtype.kind == "i" else text


def _lines(rows: Any, prefix: str = "") -> Iterator[bytes]:
    for block in _blocks(rows):
        yield (prefix + _text(block).replace("\n", "\n" + prefix) + "\n").encode()


def _numbers(
    vertices: Floats, faces: Indices, binary: bool, order: str, length: str
) -> tuple[str, Iterator[bytes], Iterator[bytes]]:
    """The name of the least type that loses nothing, the vertices, and the faces as lists."""
    if not binary:
        return "double", _lines(vertices), _lines(faces, "3 ")
    with np.errstate(over="ignore"):
        is_single = (vertices.astype(np.float32) == vertices).all()

    def listed(block: Indices) -> bytes:
        records = np.empty(len(block), [("length", length), ("corners", f"{order}i4", 3)])
        records["length"], records["corners"] = 3, block
        return records.tobytes()

    scalar = order + ("f4" if is_single else "f8")
    points = (block.astype(scalar).tobytes() for block in _blocks(vertices))
    return "float" if is_single else "double", points, map(listed, _blocks(faces))


def _ply(vertices: Floats, faces: Indices, notes: list[str], binary: bool) -> Iterator[bytes]:
    scalar, points, polygons = _numbers(vertices, faces, binary, "<", "u1")
    header = [
        "ply",
        f"format {'binary_little_endian' if binary else 'ascii'} 1.0",
        *(f"comment {note}" for note in notes),
        f"element vertex {len(vertices)}",
        *(f"property {scalar} {axis}" for axis in "xyz"),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    yield "\n".join(header).encode()
    yield from points
    yield from polygons


def _vtk(vertices: Floats, faces: Indices, notes: list[str], binary: bool) -> Iterator[bytes]:
    scalar, points, polygons = _numbers(vertices, faces, binary, ">", ">i4")
    yield (
        f"# vtk DataFile Version 4.2\n{'; '.join(notes)}\n{'BINARY' if binary else 'ASCII'}\n"
        f"DATASET POLYDATA\nPOINTS {len(vertices)} {scalar}\n"
    ).encode()
    yield from points
    yield f"\nPOLYGONS {len(faces)} {4 * len(faces)}\n".encode()
    yield from polygons
    yield b"\n"


def _obj(vertices: Floats, faces: Indices, notes: list[str], _: bool) -> Iterator[bytes]:
    yield "".join(f"# {note}\n" for note in notes).encode()
    yield from _lines(vertices, "v ")
    yield from _lines(faces + 1, "f ")


def _stl(vertices: Floats, faces: Indices, notes: list[str], binary: bool) -> Iterator[bytes]:
    if np.abs(vertices).max() > np.finfo(np.float32).max:
        raise InputError("the coordinates are too large for STL; write a PLY")
    title = "; ".join(notes).encode()
    yield title.ljust(80) + len(faces).to_bytes(4, "little") if binary else b"solid %b\n" % title
    axes, stored = np.ascontiguousarray(vertices.T), vertices.astype("<f4" if binary else "f8")
    for block in _blocks(faces):
        first, second, third = (axes.take(column, axis=1) for column in block.T)
        (a, b, c), (x, y, z) = second - first, third - first
        across = np.array([b * z - c * y, c * x - a * z, a * y - b * x])
        normals = (across / np.sqrt(np.square(across).sum(axis=0)).clip(np.finfo(float).tiny)).T
        corners = stored.take(block, axis=0)
        if binary:
            facets = np.zeros(len(block), STL_FACET)
            facets["normal"], facets["corners"] = normals, corners
            yield facets.tobytes()
        else:
            columns = (_text(rows).split("\n") for rows in (normals, *corners.swapaxes(0, 1)))
            yield "".join(map(_FACET, *columns)).encode()
    yield b"" if binary else b"endsolid\n"


_WRITERS: dict[str, Callable[..., Iterator[bytes]]] = {
    ".ply": _ply,
    ".stl": _stl,
    ".obj": _obj,
    ".vtk": _vtk,
}


def write_mesh(mesh: Any, path: PathLike, *, frame: str | None = None, binary: bool = True) -> None:
    """Write a mesh as PLY, STL, OBJ or VTK, by the extension. A failure leaves any old file whole.

    The file states the mesh's frame and units, so that Slicer shows it under the markups that
    `write_landmarks` writes. A mesh in RAS is written in LPS, as they are. One without a frame
    keeps its numbers. Only STL loses anything: it has single precision, and no order of vertices.

    Parameters
    ----------
    mesh : Mesh
    path : path
    frame : {"RAS", "LPS"}, optional
        The frame that the mesh is in, if it does not know.
    binary : bool
        False writes text. OBJ is always text.
    """
    check_choice("frame", frame, [None, "RAS", "LPS"])
    check_choice("binary", binary, [True, False])
    mesh, suffix = as_mesh(mesh, "the first argument"), as_path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(
            f"cannot write {as_path(path)}: end its name in one of {listing(_WRITERS)}"
        )
    if not len(mesh.faces):
        raise InputError("the mesh has no triangles; write bare points with write_landmarks")
    if frame and mesh.frame and frame != mesh.frame:
        raise InputError(f"the mesh is in {mesh.frame}, not {frame}; leave out frame=")
    frame, vertices, notes = frame or mesh.frame, mesh.vertices, ["Written by phenokit"]
    if frame == "RAS":
        vertices = in_ras(vertices, "LPS")
    # Landmarks without a frame count as RAS, unless they lie on a mesh that stated none.
    if frame or mesh.settings.get("stored_frame") != MODEL_FRAME:
        notes.append(f"SPACE={'LPS' if frame else 'RAS'}")
    if mesh.units:
        notes.append(f"1 unit = 1 {mesh.units.replace('µ', 'u')}")
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.writelines(_WRITERS[suffix](vertices, mesh.faces, notes, binary))
