"""`place_landmarks` against the manual landmarks of real skulls."""

import os
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from validation.harness import Section, markdown_table

TUNING = 31
HEADER = [
    "Templates",
    "Mean error, mm",
    "Worst skull, mm",
    "Failed; missing points",
    "Error over doubt",
    "Rank correlation of doubt and error",
    "Error in the least and most doubtful fifth, mm",
    "Shape variance kept",
    "Correlation of distances among strains",
    "Correlation of PC1, PC2, PC3",
    "CPU s a skull",
]


def variation(automatic: Any, manual: Any) -> list[str]:
    """How the strains differ by either set of points, along the manual ones' components."""
    shapes = pk.gpa(np.vstack([automatic, manual])).coords.reshape(2, len(manual), -1)
    ours, theirs = shapes - shapes.mean(axis=1, keepdims=True)
    axes = np.linalg.svd(theirs, full_matrices=False)[2][:3]
    return [
        f"{np.square(ours).sum() / np.square(theirs).sum():.0%}",
        f"{np.corrcoef(pdist(ours), pdist(theirs))[0, 1]:.2f}",
        ", ".join(f"{np.corrcoef(ours @ axis, theirs @ axis)[0, 1]:.2f}" for axis in axes),
    ]


def row(meshes: Any, templates: Any, manual: pk.Landmarks) -> list[str]:
    start = time.process_time()
    placed = pk.place_landmarks(meshes, templates, manual)
    seconds = (time.process_time() - start) / len(meshes)
    truth = manual[list(meshes)].coords
    errors = np.linalg.norm(placed.coords - truth, axis=2)
    present = ~np.isnan(errors)
    error, doubt, whole = errors[present], placed.doubt[present], present.all(axis=1)
    fifths = np.array_split(error[np.argsort(doubt)], 5)
    return [
        ", ".join(templates),
        f"{error.mean():.3f}",
        f"{np.nanmax(errors.mean(axis=1)):.3f}",
        f"{len(placed.failed)}; {(~present).sum()}",
        f"{error.mean() / doubt.mean():.2f}",
        f"{spearmanr(doubt, error)[0]:.2f}",
        f"{fifths[0].mean():.2f}, {fifths[-1].mean():.2f}",
        *variation(placed.coords[whole], truth[whole]),
        f"{seconds:.3f}",
    ]


def rustcpd_seconds(meshes: Any, template: pk.Mesh) -> float:
    """Its quickest non-rigid step alone, on ALPACA's voxels. The skulls lie alike already."""
    import rustcpd

    def voxels(mesh: pk.Mesh) -> Any:
        points = mesh.vertices - mesh.vertices.mean(axis=0)
        points = points * 25 / np.linalg.norm(np.ptp(points, axis=0))
        cells = np.unique(points // (25 / 55) @ [1, 1e3, 1e6], return_inverse=True)[1]
        return np.array([np.bincount(cells, x) / np.bincount(cells) for x in points.T]).T.copy()

    source, targets = voxels(template), list(map(voxels, meshes.values()))
    start = time.process_time()
    for target in targets:
        rustcpd.register_deformable(
            target, source, low_rank=100, low_rank_method="pivoted_cholesky", k=10, parallel=False
        )
    return (time.process_time() - start) / len(targets)


def held_out_errors() -> str:
    folder = Path(os.environ["MOUSE_MODELS"])
    warnings.filterwarnings("ignore", ".*vertices", pk.DataWarning)
    meshes, manual = pk.read_meshes(folder / "Models"), pk.read_landmarks(folder / "LMs")
    names = sorted(meshes)
    tuning, held_out = ({x: meshes[x] for x in part} for part in (names[:TUNING], names[TUNING:]))
    with pk.options(threads=1):
        sets = [pk.choose_templates(tuning, n) for n in (1, 5)]
        rows = [row(held_out, {x: tuning[x] for x in chosen}, manual) for chosen in sets]
    first, *others = zip(HEADER, *rows, strict=True)
    table = markdown_table(first, others)
    if not find_spec("rustcpd"):
        return table
    seconds = rustcpd_seconds(held_out, tuning[sets[0][0]])
    return f"{table}\n\nrustcpd's quickest non-rigid step alone takes {seconds:.3f} CPU s a skull."


SECTION = Section(
    "Mouse skulls",
    "The repository SlicerMorph/Mouse_Models (Zhang et al. 2022) has 62 skulls, one for each "
    "strain, each about 23 mm long and with 51 manual landmarks. `place_landmarks` was tuned on "
    "the first 31 by name, among which `choose_templates` also picks the templates. The figures "
    "are for the other 31. The manual points' variance includes their digitising error, and the "
    "components are theirs. To repeat this, set `MOUSE_MODELS` to a copy of the repository.",
    [],
    held_out_errors,
    needs="MOUSE_MODELS",
)
