"""Genome scans."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import large
from benches.timing import Inputs, Recorded

LINES, LANDMARKS, CHROMOSOMES, FAMILY = 1000, 50, 20, 10


def families(rng: np.random.Generator, n: int, markers: int) -> Any:
    """Allele counts of full siblings."""
    frequencies = rng.uniform(0.05, 0.5, markers)
    parents = (rng.random((2, 2, -(-n // FAMILY), markers), np.float32) < frequencies).view(np.int8)
    strands = parents[:, :, np.arange(n) // FAMILY]
    return np.where(rng.integers(0, 2, (2, n, markers), bool), *strands).sum(axis=0, dtype=np.int8)


def inputs(n: int, markers: int = 5000, traits: int = 5) -> Inputs:
    """Half the variance is polygenic, and the first marker has an effect."""
    rng = np.random.default_rng(1)
    counts = families(rng, n, markers)
    genes = counts[:, :2000] @ rng.normal(size=(min(markers, 2000), traits))
    y = genes / genes.std(axis=0) + rng.normal(size=(n, traits)) + 0.5 * counts[:, :1]
    return {"y": y, "counts": counts, "kinship": pk.genomic_relationship(counts).to_numpy()}


def scan(given: Inputs, **options: Any) -> Any:
    found = pk.genome_scan("y ~ 1", {"y": given["y"]}, given["counts"], given["kinship"], **options)
    return found.table["p"]


def write_genome(stem: Path, markers: int) -> Any:
    """PLINK files, and the coordinates of shapes that their first markers affect."""
    rng, ids = np.random.default_rng(1), range(LINES)
    with stem.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, markers, 5000):
            counts = families(rng, LINES, min(5000, markers - start))
            codes = np.array([3, 2, 0], np.uint8)[counts]
            bed.write(sum(codes[k::4] << 2 * k for k in range(4)).T.tobytes())
            if not start:
                genes = counts @ rng.normal(size=(counts.shape[1], 3 * LANDMARKS))
    stem.with_suffix(".fam").write_text("".join(f"f {i} 0 0 0 -9\n" for i in ids))
    rows = (f"{i * CHROMOSOMES // markers + 1} rs{i} 0 {i + 1} A G\n" for i in range(markers))
    stem.with_suffix(".bim").write_text("".join(rows))
    changes = genes / genes.std(axis=0) / 3 + rng.normal(size=genes.shape)
    changes -= changes.mean(axis=0)
    return rng.normal(size=(LANDMARKS, 3)) + 0.01 * changes.reshape(LINES, LANDMARKS, 3)


def genome(markers: int) -> Inputs:
    folder = tempfile.TemporaryDirectory()
    stem = Path(folder.name, "genome")
    return {"folder": folder, "stem": stem, "shape": write_genome(stem, markers)}


def scan_files(given: Inputs, **options: Any) -> Any:
    found = pk.genome_scan("shape ~ 1", {"shape": given["shape"]}, given["stem"], **options)
    return found.table["p"]


SHAPES = f"{LINES:,} individuals × {3 * LANDMARKS} coordinates, from PLINK files of"
METHODS = [
    *(
        large(
            f"scan-{test}-{size[2]}",
            partial(inputs, *size),
            partial(scan, statistic=test),
            {"GEMMA": Recorded(workload, "GEMMA")},
            {"GEMMA": target},
        )
        for workload, size, test, target in [
            ("D1", (2000, 20_000, 1), "wald", 15),
            ("D2", (2000, 20_000, 5), "score", 8),
            ("D3", (1000, 4000, 6), "wald", 100),
        ]
    ),
    large("scan-default-5", partial(inputs, 2000, 20_000, 5), scan),
    *(
        large(f"scan-shape-{n}", partial(genome, n), scan_files, about=f"{SHAPES} {n:,} markers")
        for n in (50_000, 500_000)
    ),
    large(
        "scan-999-permutations",
        partial(inputs, LINES, 4096, 3 * LANDMARKS),
        partial(scan, permutations=999),
    ),
]
