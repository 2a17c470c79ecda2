"""Automatic landmarks on simulated scans: their errors, their failures, and tests on them."""

import warnings
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import phenokit as pk

from tests.scans import POINTS, TEMPLATE, Animal, joined, sphere, without
from validation.harness import Section, Study, markdown_table, replicate

SETS, POOL, GROUP = 50, 40, 10
# As shares of the length, which is about 4.
LENGTH, WRONG = 4, 0.03
CONDITIONS = [
    "Whole",
    "Three times as deformed",
    "Three times as deformed, with 10 known landmarks",
    "Noisy and coarse",
    "Holes and loose parts",
    "Faces wound inwards",
    "A tenth broken off",
    "Half broken off",
    "Mirror image",
    "Another species",
]


def rough(mesh: pk.Mesh, rng: np.random.Generator) -> pk.Mesh:
    return pk.Mesh(rng.normal(mesh.vertices, 0.005), mesh.faces)


@cache
def pool(scanner: str, stretch: float) -> Any:
    """The landmarks of the same animals, by either scanner."""
    meshes, rng = [], np.random.default_rng(0)
    for number in range(1, POOL + 1):
        animal = Animal(number, posed=False)
        mesh = animal.mesh(4000) if scanner == "fine" else rough(animal.mesh(1000), rng)
        meshes.append(pk.Mesh(mesh.vertices * [stretch, 1, 1], mesh.faces))
    return pk.place_landmarks(meshes, TEMPLATE.mesh(4000), TEMPLATE.at(POINTS)).coords


def two_groups(
    scanner: str, rng: np.random.Generator, effect: bool, permutations: pk.Permutations
) -> dict[str, float]:
    first, second = rng.permutation(POOL)[: 2 * GROUP].reshape(2, GROUP)
    coords = np.vstack([pool("fine", 1)[first], pool(scanner, 1.1 if effect else 1)[second]])
    data = {"shape": pk.gpa(coords).coords, "group": np.repeat(["a", "b"], GROUP)}
    table = pk.lm("shape ~ group", data).anova(permutations=permutations).table
    return {"ANOVA of placed landmarks": table.loc["group", "p"]}


def scanned(condition: str, animal: Animal, rng: np.random.Generator) -> tuple[pk.Mesh, Any]:
    """A mesh, and the true places of its landmarks."""
    mesh, truth = animal.mesh(), animal.at(POINTS)
    if condition == "Noisy and coarse":
        mesh = rough(animal.mesh(1000), rng)
    elif condition == "Holes and loose parts":
        points, faces = sphere(100)
        centres = truth.mean(axis=0) + rng.normal(0, 3, (3, 3))
        specks = [pk.Mesh(0.2 * points + centre, faces) for centre in centres]
        mesh = joined(without(mesh, rng.random(len(mesh.vertices)) < 0.02), *specks)
    elif condition == "Faces wound inwards":
        mesh = pk.Mesh(mesh.vertices, mesh.faces[:, ::-1])
    elif condition.endswith("broken off"):
        heights = mesh.vertices @ rng.normal(size=3)
        mesh = without(mesh, heights < np.quantile(heights, 0.1 if "tenth" in condition else 0.5))
    elif condition == "Mirror image":
        mesh, truth = pk.Mesh(mesh.vertices * [-1, 1, 1], mesh.faces), truth * [-1, 1, 1]
    return mesh, truth


def outcome(condition: str, rng: np.random.Generator) -> tuple[float, float, float]:
    """The mean error, the mean doubt and the share of missing points. NaN for a failure."""
    number, species, other = (int(x) for x in rng.integers(100, 10**6, 3))
    template = Animal(0, 0, species, posed=False)
    animal = Animal(number, 0.12 if "deformed" in condition else 0.04, species)
    animal = replace(animal, species=other) if condition == "Another species" else animal
    mesh, truth = scanned(condition, animal, rng)
    known = np.where(np.arange(40)[:, None] % 4, np.nan, truth) if "known" in condition else None
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        placed = pk.place_landmarks([mesh], template.mesh(), template.at(POINTS), known)
    if placed.failed:
        return np.nan, np.nan, np.nan
    found, errors = placed.doubt[0] > 0, np.linalg.norm(placed.coords[0] - truth, axis=1)
    return errors[found].mean(), placed.doubt[0, found].mean(), np.isnan(errors).mean()


def outcomes() -> str:
    rows = []
    for condition in CONDITIONS:
        found = np.array(replicate(partial(outcome, condition), condition, SETS))
        error, doubt, missing = found[~np.isnan(found[:, 0])].T
        rows.append([condition, str(SETS - len(error)), str((error > WRONG * LENGTH).sum())])
        rows[-1] += (
            [
                f"{error.mean() / LENGTH:.2%}",
                f"{error.mean() / doubt.mean():.1f}",
                f"{missing.mean():.0%}",
            ]
            if len(error)
            else [""] * 3
        )
    header = ["Scan", "Named as failed", "Wrong, and not named", "Mean error", "Error over doubt"]
    return (
        f"Each row has {SETS} species, with one template and one scan in a random pose. Errors are "
        f"shares of the length, and a specimen is wrong if its mean error exceeds {WRONG:.0%}. A "
        "mirror image and another species should fail. See also the "
        "[errors on real skulls](#mouse-skulls).\n\n"
        + markdown_table([*header, "Missing points"], rows)
    )


SECTION = Section(
    "Placing landmarks",
    f"Smooth simulated animals have {len(POINTS)} landmarks, placed from one template. Two groups "
    f"of {GROUP} are drawn from {POOL} animals. The second scanner has a quarter of the vertices, "
    "and noise.",
    [
        Study("one scanner", partial(two_groups, "fine")),
        Study("a scanner for each group", partial(two_groups, "rough")),
    ],
    outcomes,
)
