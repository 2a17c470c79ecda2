"""python -m benches.evolution_models [B1 ...] times models of evolution on the peers' inputs.

The peers are not run. Their CPU times and results are those in the `shared` folder beside the
repository, for one thread.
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

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "reference" / "extensions"
REPEATS = 7


def inputs(name: str) -> tuple[pk.Tree, pd.DataFrame]:
    newick = gzip.decompress((FOLDER / "timed" / f"{name}.nwk.gz").read_bytes()).decode()
    table = pd.read_csv(FOLDER / "timed" / f"{name}.csv.gz", dtype={"tip": str, "g": str})
    return pk.Tree.from_newick(newick), table.set_index(table.columns[0])


def penalised_lambda(tree: pk.Tree, table: pd.DataFrame) -> Callable[[], Any]:
    return lambda: pk.lm("y ~ 1", {"y": table}, tree=tree, penalised=True).transform


def penalised_manova(tree: pk.Tree, table: pd.DataFrame) -> Callable[[], Any]:
    data = {"y": table.drop(columns="g"), "g": table["g"]}

    def run() -> Any:
        fit = pk.lm("y ~ g", data, tree=tree, transform="brownian", penalised=True)
        return fit.manova(permutations=49).table.loc["g", "statistic"]

    return run


def each_trait(tree: pk.Tree, table: pd.DataFrame) -> Callable[[], Any]:
    def run() -> Any:
        loglik = pk.trait_models(table, tree, reml=False).table["loglik"]
        return loglik.groupby("model").sum().round(4).to_dict()

    return run


def with_error(tree: pk.Tree, table: pd.DataFrame) -> Callable[[], Any]:
    def run() -> Any:
        fit = pk.lm("y ~ x", table, tree=tree, transform="ou", tip_error=True, reml=False)
        return fit.transform, fit.loglik

    return run


def optima(tree: pk.Tree, table: pd.DataFrame) -> Callable[[], Any]:
    edges = pd.DataFrame(json.loads((FOLDER / "timed" / "B5.edges.json").read_text("utf-8")))
    edges = edges.explode(["state", "length"])
    nodes = np.append(tree.tip_nodes[tree.tip_of(table.index)], tree.ancestor_nodes)
    segments = nodes[edges["child"]], edges["state"], edges["length"].to_numpy(float)
    painted = pk.PaintedTree.from_segments(tree, *segments)

    def run() -> Any:
        fit = pk.lm("y ~ 1", table, regimes=painted, transform="ou", reml=False)
        return fit.transform, fit.loglik

    return run


def gaps(tree: pk.Tree, table: pd.DataFrame) -> Callable[[], Any]:
    return lambda: pk.phylo_impute(table, tree, transform="brownian").loglik


CALLS = {
    "B1": penalised_lambda,
    "B2": penalised_manova,
    "B3": each_trait,
    "B4": with_error,
    "B5": optima,
    "B6": gaps,
}


def main(names: list[str]) -> None:
    lines = (FOLDER / "timings.jsonl").read_text("utf-8").splitlines()
    peers = [x for x in map(json.loads, lines) if "prototype" not in x["peer"]]
    for name in names or CALLS:
        call, times = CALLS[name](*inputs(name)), []
        with pk.options(threads=1, progress=False):
            for _ in range(REPEATS):
                start = time.process_time()
                found = call()
                times.append(time.process_time() - start)
        seconds = float(np.median(times))
        print(f"{name}: {1000 * seconds:.1f} ms of CPU; {found}")
        for peer in peers:
            if peer["workload"].startswith(f"{name} ") and "only" not in peer["workload"]:
                ratio = peer["cpu_seconds"] / seconds
                print(f"  {ratio:,.0f}× {peer['peer']}, {peer['call']}; {peer['result']}")


if __name__ == "__main__":
    main(sys.argv[1:])
