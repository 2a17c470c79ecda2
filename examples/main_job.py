"""From a landmark file to an ANOVA table and a figure, on simulated skulls.

Usage: python examples/main_job.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk

# The outline of a rodent's skull from the side, snout first.
SKULL = np.array(
    [
        [0, 1],
        [2, 2.2],
        [4.5, 3],
        [7, 3.4],
        [9, 2.8],
        [10, 1.4],
        [9, 0],
        [7, -0.3],
        [4.5, 0],
        [1.5, 0.2],
    ]
)


def write_example_files(folder: Path) -> None:
    """Three species, whose snouts lengthen as they grow, digitised at any angle and position."""
    rng = np.random.default_rng(2027)
    species = np.repeat(["alpina", "borealis", "campestris"], 20)
    size = rng.lognormal(0, 0.15, len(species))
    skulls = SKULL + rng.normal(0, 0.06, (len(species), *SKULL.shape))
    skulls[:, [0, 1, 9], 0] -= np.log(size)[:, None]
    skulls[species == "borealis", 2:5, 1] += 0.35
    skulls[species == "campestris", 6:9, 0] += 0.3
    turn = size * np.exp(1j * rng.normal(0, 0.3, len(species)))
    placed = (skulls @ [1, 1j]) * turn[:, None] + rng.uniform(20, 30, (len(species), 1)) * (1 + 1j)

    ids = [f"skull{number:02}" for number in range(1, len(species) + 1)]
    coords = np.stack([placed.real, placed.imag], axis=-1).round(4)
    pk.write_landmarks(pk.Landmarks(coords, ids), folder / "skulls.tps")
    specimens = pd.DataFrame({"id": ids, "species": species}).sample(frac=1, random_state=1)
    specimens.to_csv(folder / "specimens.csv", index=False)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_example_files(folder)

    landmarks = pk.read_landmarks(folder / "skulls.tps")
    aligned = pk.gpa(landmarks)
    data = aligned.join(pk.read_table(folder / "specimens.csv"), on="id")
    fit = pk.lm("shape ~ log(size) * species", data)
    print(fit.anova(type=2, permutations=9999))
    ax = pk.pca(aligned).plot(color=data["species"])

    ax.figure.savefig(folder / "morphospace.png", dpi=150)
    print(f"\nThe figure is in {folder / 'morphospace.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
