"""The mesh on which a report draws its shapes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import phenokit as pk
from phenokit.cli.messages import naming_options
from phenokit.cli.script import Script
from phenokit.data import Floats, id_text
from phenokit.errors import InputError, listing
from phenokit.geometry import Mesh, check_placement


@dataclass(frozen=True, eq=False)
class Surface:
    """One specimen's mesh, and its landmarks as they were digitised on it."""

    specimen: str
    mesh: Mesh
    landmarks: Floats

    @classmethod
    def of(cls, script: Script, given: dict[str, Any]) -> Surface:
        points = script["completed" if given["estimate_missing"] else "landmarks"]
        if points.n_dims != 3:
            raise InputError("--mesh is for landmarks in 3D; leave it out")
        path = given["mesh"]
        name = id_text(given["mesh_of"] or path.with_name(path.name.removesuffix(".gz")).stem)
        if name not in (ids := points.ids or ()):
            raise InputError(
                f"{name!r} is not among the analysed specimens, {listing(ids)}; say whose mesh "
                f"{path.name} is with --mesh-of"
            )
        mesh = pk.read_mesh(path, frame=points.frame or "RAS")
        landmarks = points.coords[ids.index(name)]
        remedy = "give the landmarks as they were digitised, and the mesh's specimen with --mesh-of"
        with naming_options({"frame": "--frame"}):
            check_placement(mesh, landmarks, remedy)
        return cls(name, mesh, landmarks)
