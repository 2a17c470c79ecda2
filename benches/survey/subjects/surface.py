"""Placing landmarks."""

import phenokit as pk

from benches.placing import in_folder, mean_error, scans
from benches.survey.method import Method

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
