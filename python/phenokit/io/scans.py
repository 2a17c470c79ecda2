"""Folders of meshes, and the methods that work through one."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from phenokit.data import check_unique, id_text
from phenokit.errors import InputError, check_choice
from phenokit.geometry import Mesh
from phenokit.io.folders import specimen_files
from phenokit.io.landmarks import read_landmarks
from phenokit.io.meshes import MESH_SUFFIXES, read_mesh
from phenokit.runtime import PathLike, as_path
from phenokit.surface import Placement, place, representatives


class MeshFiles(Mapping[Any, Mesh]):
    """Meshes by id. Each is read when it is asked for, and none is kept."""

    def __init__(self, sources: Mapping[Any, Any], frame: Any = "RAS") -> None:
        self.sources, self._frame = dict(sources), frame

    def __getitem__(self, key: Any) -> Mesh:
        source = self.sources[key]
        return read_mesh(source, frame=self._frame) if _is_path(source) else source

    def __contains__(self, key: object) -> bool:
        return key in self.sources

    def __iter__(self) -> Iterator[Any]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"{len(self)} meshes, each read when it is needed"


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"there is no folder or file {path}; check the path")
    found = sorted(file for suffix in MESH_SUFFIXES for file in specimen_files(path, suffix))
    if not found:
        raise InputError(f"{path} holds no {', '.join(MESH_SUFFIXES)} files; name their folder")
    return found


def read_meshes(
    source: PathLike | list[PathLike], *, frame: Literal["RAS", "LPS"] = "RAS"
) -> Mapping[str, Mesh]:
    """The meshes of a folder by id, which is the file's name without its extension.

    Each mesh is read when it is used, and is not kept, so the folder may be larger than memory.

    Parameters
    ----------
    source : path, or list of paths
        A folder of PLY, STL, OBJ or VTK files, or the files themselves.
    frame : {"RAS", "LPS"}
        As in `read_mesh`.
    """
    check_choice("frame", frame, ["RAS", "LPS"])
    paths = source if isinstance(source, list | tuple) else [source]
    files = [file for path in paths for file in _files(as_path(path))]
    ids = [id_text(Path(file.name.removesuffix(".gz")).stem) for file in files]
    check_unique(ids, "the names of the mesh files")
    return MeshFiles(dict(zip(ids, files, strict=True)), frame)


def _opened(meshes: Any) -> Any:
    is_list = isinstance(meshes, list | tuple) and len(meshes) > 0
    if _is_path(meshes) or (is_list and all(map(_is_path, meshes))):
        return read_meshes(meshes)
    return MeshFiles(meshes) if isinstance(meshes, dict) else meshes


def _points(given: Any) -> Any:
    """Landmarks, with any paths read."""
    if isinstance(given, list | tuple) and all(map(_is_path, given)):
        return [read_landmarks(path) for path in given]
    return read_landmarks(given) if _is_path(given) else given


def place_landmarks(
    meshes: Any,
    template: Any,
    landmarks: Any,
    known: Any = None,
    *,
    mirrored: Literal["refuse", "keep"] = "refuse",
) -> Placement:
    """Carry a template's landmarks to each mesh, whatever its pose, size and units.

    The template is laid on the mesh and deformed smoothly to fit it. Its points go along, be they
    landmarks, curves, patches or all its vertices, and end on the same side of a thin bone. A
    point that is well off the template's surface stays off the mesh's. With several templates, each
    point is a weighted median of theirs.

    Where a mesh is broken, the landmarks of the lost part are missing. A mesh that cannot be read
    or fitted gets no landmarks, and is named in a warning and in `.failed`.

    Parameters
    ----------
    meshes : path, or dict of meshes by id
        A folder is read a few meshes at a time. A list of meshes is numbered from 0.
    template : Mesh or path, or a list or dict of them
    landmarks : Landmarks, path or array_like of shape (n_landmarks, 3), or a list of them
        The points on each template. A dict of templates is matched to them by id. Labels, curves,
        sliders, surfaces, links and pairs pass to the result.
    known : Landmarks, path, or dict of points by id, optional
        Landmarks that some or all specimens have already, with NaN for any that they lack. They
        stay as they are, and guide the rest. They are matched to the template's by label. Without
        labels, they are its points that are on no curve or surface, or else its first ones.
    mirrored : {"refuse", "keep"}
        What to do with a mesh that only the template's mirror image fits, such as a left bone for
        a right one. Kept points lie on their mesh, ready for `gpa(..., mirrored="flip")`. The
        mirror image of a nearly symmetric skull is a plausible skull, and is noticed only if
        some `known` landmarks tell left from right.

    Returns
    -------
    Placement
        `Landmarks`, with each point's `.doubt` and each specimen's `.quality`.

    See Also
    --------
    choose_templates, spread_points
    """
    if _is_path(template) and as_path(template).is_file():
        template = read_mesh(template)
    elif isinstance(template, list | tuple):
        template = [read_mesh(source) if _is_path(source) else source for source in template]
    known = read_landmarks(known) if _is_path(known) else known
    return place(_opened(meshes), _opened(template), _points(landmarks), known, mirrored)


def choose_templates(meshes: Any, n: int = 5) -> list[Any]:
    """The ids of the `n` specimens to digitise as templates, chosen before any has landmarks.

    Even points are carried from one mesh to all. The chosen specimens minimise the sum of all
    specimens' Procrustes distances to their nearest one (k-medoids), and come in the order of how
    many they stand for. Broken, mirrored and unlike meshes are passed over, with a warning.

    Parameters
    ----------
    meshes : path, or dict of meshes by id
    n : int
    """
    return representatives(_opened(meshes), n)
