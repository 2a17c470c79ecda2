"""Landmarks placed on simulated scans. `validation.mouse_skulls` times real ones beside rustcpd."""

import atexit
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk

from benches.harness import Workload
from benches.timing import Inputs
from tests.scans import TEMPLATE, Animal, directions, subdivided

FIXED = 20


def scans(n: int, vertices: int = 2000, points: int = 50) -> Inputs:
    animals = [Animal(i + 1) for i in range(n)]
    places = np.vstack([directions(FIXED), directions(points - FIXED)])
    return {
        "meshes": [animal.mesh(vertices) for animal in animals],
        "template": TEMPLATE.mesh(vertices),
        "landmarks": TEMPLATE.at(places),
        "truth": np.array([animal.at(places) for animal in animals]),
    }


def in_folder(n: int, vertices: int = 2000, points: int = 50) -> Inputs:
    inputs, folder = scans(n, vertices, points), tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    for number, mesh in enumerate(inputs["meshes"]):
        pk.write_mesh(mesh, Path(folder, f"{number:04}.ply"))
    ids = pk.read_meshes(folder)
    return inputs | {"meshes": folder, "known": pk.Landmarks(inputs["truth"][:, :FIXED], ids)}


def huge() -> Inputs:
    """One scan of five million faces."""
    inputs = scans(1)
    return inputs | {"meshes": [subdivided(Animal(1).mesh(9800), 4)]}


def mean_error(inputs: Inputs) -> Any:
    arguments = (inputs[name] for name in ("meshes", "template", "landmarks"))
    placed = pk.place_landmarks(*arguments, inputs.get("known"))
    return np.linalg.norm(placed.coords - inputs["truth"], axis=2)[placed.doubt > 0].mean()


WORKLOADS = [
    Workload("place-patch", partial(in_folder, 5, 40_962, FIXED + 500), mean_error),
    Workload("place-dense", partial(scans, 1, 10_242, 10_242), mean_error),
    Workload("place-huge", huge, mean_error),
]
