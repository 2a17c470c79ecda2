"""python -m benches.evolution_regimes times discrete characters, shifts and convergence.

The peers are not run. Their inputs and CPU times, for one thread, are those in the `shared` folder
beside the repository.
"""

import gzip
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.phylo import pgls, species

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "reference" / "extensions"


def inputs(name: str) -> tuple[pd.DataFrame, pk.Tree]:
    newick = gzip.decompress((FOLDER / "timed" / f"{name}.nwk.gz").read_bytes()).decode()
    return pd.read_csv(FOLDER / "timed" / f"{name}.csv.gz", index_col=0), pk.Tree.from_newick(
        newick
    )


def seconds(call: Callable[[], Any], repeats: int = 5) -> float:
    """The least CPU time."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def beside_peers() -> bool:
    states, curves, shifts = inputs("B7"), inputs("B8"), inputs("B9")
    fit, focal = pk.fit_discrete(*states, "ard"), list(curves[0].index[::50])
    workloads: dict[str, tuple[Callable[[], Any], int]] = {
        "B7 Mk": (lambda: pk.fit_discrete(*states, "ard"), 10),
        "B7 20": (lambda: fit.maps(20), 1000),
        "B8 disparity": (lambda: pk.disparity_through_time(*curves, permutations=100), 100),
        "B8 convergence": (lambda: pk.convergence(*curves, focal, permutations=5), 1000),
        "B9": (lambda: pk.optimum_shifts(*shifts, max_shifts=6), 300),
    }
    peers = list(map(json.loads, (FOLDER / "timings.jsonl").read_text("utf-8").splitlines()))
    passed = True
    for name, (call, target) in workloads.items():
        peer, ours = next(x for x in peers if x["workload"].startswith(name)), seconds(call)
        ratio = peer["cpu_seconds"] / ours
        print(f"{peer['workload']}\n  {ours:.4f} s, {ratio:.0f}× {peer['peer']} (target {target}×)")
        passed &= ratio >= target
    return passed


def rates(n: int, p: int, shifts: int) -> float:
    """With so many clades of about 20 that evolve four times as fast, and error at the tips."""
    tree, factors = pk.simulate_tree(n, seed=1), np.ones(2 * n - 1)
    clades = [node for node in tree.ancestor_nodes if 15 <= len(tree.clade(node)) <= 25]
    for node in clades[:: max(len(clades) // max(shifts, 1), 1)][:shifts]:
        factors[node : node + 2 * len(tree.clade(node)) - 1] = 4
    y = tree.with_lengths(tree.lengths * factors).simulate(p, seed=1)
    y += np.random.default_rng(1).normal(0, 0.1, y.shape)
    taken = seconds(lambda: pk.branch_rates(y, tree), 2)
    print(
        f"branch_rates, {n:,} × {p:,}, {len(pk.branch_rates(y, tree).shifts)} shifts: {taken:.3f} s"
    )
    return taken


def main() -> int:
    with pk.options(threads=1, progress=False):
        passed, wide = beside_peers(), species(500, 3000)
        one_test = seconds(lambda: pgls(wide, "lambda"), 2)
        for shifts in (0, 5):
            ratio = rates(500, 3000, shifts) / one_test
            print(f"  {ratio:.1f} PGLS tests of {one_test:.3f} s (at most 10)")
            passed &= ratio <= 10
        small, large = (rates(n, 60, 1) for n in (1000, 8000))
        print(f"  8 times the tips take {large / small:.1f} times as long")
    return 0 if passed and large < 12 * small else 1


if __name__ == "__main__":
    sys.exit(main())
