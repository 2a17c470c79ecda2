"""Placing landmarks. `validation.mouse_skulls` times real scans beside rustcpd."""

import atexit
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs, Recorded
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


ABOUT = "n meshes of 4,000 faces"
METHODS = [
    Method("place_landmarks", ABOUT, (1, 3), scans, mean_error),
    Method("choose_templates", ABOUT, (2, 3), scans, lambda x: pk.choose_templates(x["meshes"], 1)),
    Method(
        "read_meshes",
        ABOUT,
        (1, 3),
        in_folder,
        lambda x: [len(mesh.faces) for mesh in pk.read_meshes(x["meshes"]).values()],
    ),
    Method(
        "spread_points",
        "n points",
        (30, 300),
        lambda n: scans(0) | {"n": n},
        lambda x: pk.spread_points(x["template"], x["n"]).coords,
    ),
]
METHODS += [
    large(
        "place-patch",
        partial(in_folder, 5, 40_962, FIXED + 500),
        mean_error,
        {"Morpho": Recorded("A2 patch", "Morpho")},
        {"Morpho": 15},
    ),
    large(
        "place-dense",
        partial(scans, 1, 10_242, 10_242),
        mean_error,
        {"MeshMonk": Recorded("A6", "meshmonk", "x 50")},
        {"MeshMonk": 10},
    ),
    large("place-huge", partial(huge), mean_error, about="five million faces"),
]
