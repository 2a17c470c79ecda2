"""python -m benches.scans [peers] [large] [permutations] times genome scans on one thread.

The peers are not run. Their CPU times are those in the `shared` folder beside the repository, for
simulated data of the same size.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk

from benches.evolution_regimes import FOLDER, seconds
from benches.timing import Inputs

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


def beside_peers() -> bool:
    peers = list(map(json.loads, (FOLDER / "timings.jsonl").read_text("utf-8").splitlines()))
    workloads = {
        "D1": ((2000, 20_000, 1), "wald", 15),
        "D2": ((2000, 20_000, 5), "score", 8),
        "D3": ((1000, 4000, 6), "wald", 100),
    }
    passed = True
    for name, (size, test, target) in workloads.items():
        peer, given = next(x for x in peers if x["workload"].startswith(name)), inputs(*size)
        ours, default = (seconds(partial(scan, given, statistic=x), 2) for x in (test, "robust"))
        ratio = peer["cpu_seconds"] / ours
        print(f"{peer['workload']}\n  {ours:.2f} s, {ratio:.0f}× {peer['peer']} (target {target}×)")
        print(f"  the default test: {default:.2f} s", flush=True)
        passed &= ratio >= target
    return passed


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


def _measured(stem: Path, coords: Any, options: dict[str, Any]) -> tuple[float, float]:
    import resource

    call = partial(pk.genome_scan, "shape ~ 1", {"shape": coords}, stem)
    with pk.options(threads=1, progress=False):
        start = time.process_time()
        call(**options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)


def from_files(markers: int, **options: Any) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of a process of its own."""
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as process:
        coords = write_genome(stem := Path(folder, "genome"), markers)
        taken, peak = process.submit(_measured, stem, coords, options).result()
    print(
        f"{LINES:,} × {markers:,} markers × {3 * LANDMARKS}: {taken:.1f} s, {peak:.0f} MB",
        flush=True,
    )
    return taken, peak


def large() -> bool:
    (small, _), (whole, peak) = from_files(100_000), from_files(500_000)
    return peak < 1000 and whole < 6 * small


def permutations() -> bool:
    """Their cost is the same for each block of markers, so one is timed, and scaled."""
    given = inputs(LINES, 4096, 3 * LANDMARKS)
    taken = seconds(partial(scan, given, permutations=999), 1) - seconds(partial(scan, given), 1)
    print(
        f"999 permutations of 4,096 markers: {taken:.1f} s; of 500,000: {taken * 122 / 60:.0f} min"
    )
    return True


if __name__ == "__main__":
    parts = {"peers": beside_peers, "large": large, "permutations": permutations}
    with pk.options(threads=1, progress=False):
        results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(results))
