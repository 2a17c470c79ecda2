"""Sliding must not invent differences, and screening must find planted errors."""

from functools import partial

import numpy as np
import phenokit as pk

from validation.harness import Section, Study, markdown_table, replicate

SLIDERS = np.arange(13)[:, None] + np.arange(3)
SETS = 200


def arches(
    rng: np.random.Generator, effect: bool, permutations: pk.Permutations
) -> dict[str, float]:
    group = np.repeat([0, 1], 15)
    places = np.tile(np.linspace(0, 1, 15), (30, 1))
    places[:, 1:-1] += rng.uniform(-0.02, 0.02, (30, 13))
    height = rng.normal(0.4, 0.03, 30) + 0.03 * effect * group
    coords = np.stack([places, height[:, None] * np.sin(np.pi * places)], axis=2)
    coords += rng.normal(0, 0.003, coords.shape)

    def p(criterion: str) -> float:
        data = pk.gpa(coords, SLIDERS, criterion=criterion).to_dataset().assign(group=group)
        return pk.lm("shape ~ group", data).anova(permutations=permutations).table["p"].iloc[0]

    return {f"anova after sliding ({name})": p(name) for name in ("bending_energy", "procrustes")}


def screened(cause: str, rng: np.random.Generator) -> tuple[float, float]:
    coords = rng.normal(size=(12, 2)) + rng.normal(0, 0.05, (30, 12, 2))
    landmarks = {"mirrored": (), "swapped": (0, 1), "astray": (0,)}[cause]
    if cause == "mirrored":
        coords[0, :, 0] *= -1
    elif cause == "swapped":
        coords[0, [0, 1]] = coords[0, [1, 0]]
    else:
        coords[0, 0, 0] += 0.5
    found = pk.outliers(coords)
    named = (found.causes[0], found.landmarks[0]) == (cause, landmarks)
    return named, np.mean([bool(other) for other in found.causes[1:]])


def screening() -> str:
    rows = []
    for cause in ("mirrored", "swapped", "astray"):
        named, wrongly = np.mean(replicate(partial(screened, cause), cause, SETS), axis=0)
        rows.append([cause, f"{named:.0%}", f"{wrongly:.2%}"])
    return (
        f"`outliers`, on {SETS} sets of 30 specimens and 12 landmarks with one planted error. "
        "The landmark astray is moved by ten standard deviations.\n\n"
        + markdown_table(
            ["Error", "Named, with its landmarks", "Sound specimens given a cause"], rows
        )
    )


SECTION = Section(
    "Superimposition",
    "Two groups of 15 arches, each with 13 unevenly spaced sliders.",
    [Study("uneven spacing", arches)],
    screening,
)
