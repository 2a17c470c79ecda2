"""Evolution, on the inputs of recorded peers. They are in the `shared` folder."""

import gzip
import json
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method, large
from benches.timing import RECORDS, Inputs, Recorded


def recorded_input(name: str) -> Inputs:
    newick = gzip.decompress((RECORDS / "timed" / f"{name}.nwk.gz").read_bytes()).decode()
    table = pd.read_csv(RECORDS / "timed" / f"{name}.csv.gz", dtype={"tip": str, "g": str})
    given = {"tree": (tree := pk.Tree.from_newick(newick)), "y": table.set_index(table.columns[0])}
    if name == "B5":
        edges = pd.DataFrame(json.loads((RECORDS / "timed" / "B5.edges.json").read_text("utf-8")))
        edges = edges.explode(["state", "length"])
        nodes = np.append(tree.tip_nodes[tree.tip_of(given["y"].index)], tree.ancestor_nodes)
        segments = nodes[edges["child"]], edges["state"], edges["length"].to_numpy(float)
        given["tree"] = pk.PaintedTree.from_segments(tree, *segments)
    if name == "B7":
        given["fit"] = pk.fit_discrete(given["y"], tree, "ard")
    return given


def penalised_manova(given: Inputs) -> Any:
    data = {"y": given["y"].drop(columns="g"), "g": given["y"]["g"]}
    fit = pk.lm("y ~ g", data, tree=given["tree"], transform="brownian", penalised=True)
    return fit.manova(permutations=49).table.loc["g", "statistic"]


def with_error(given: Inputs) -> Any:
    options = {"tree": given["tree"], "transform": "ou", "tip_error": True, "reml": False}
    return pk.lm("y ~ x", given["y"], **options).loglik


def convergence(given: Inputs) -> Any:
    focal = list(given["y"].index[::50])
    return pk.convergence(given["y"], given["tree"], focal, permutations=5).table["statistic"]


def beside(name: str, about: str, ours: Any, peer: Recorded, target: float) -> Method:
    inputs, title = partial(recorded_input, peer.workload[:2]), f"{peer.peer} {peer.call}".strip()
    return large(name, inputs, ours, {title: peer}, {title: target}, about=about)


METHODS = [
    beside(
        "penalised-lambda",
        "100 tips × 300 traits",
        lambda x: pk.lm("y ~ 1", {"y": x["y"]}, tree=x["tree"], penalised=True).transform[1],
        Recorded("B1", "mvMORPH", "H&L"),
        50,
    ),
    beside(
        "penalised-manova",
        "60 tips × 100 traits, 49 permutations",
        penalised_manova,
        Recorded("B2", "mvMORPH"),
        200,
    ),
    beside(
        "models-of-each-trait",
        "four models, 500 tips × 100 traits",
        lambda x: pk.trait_models(x["y"], x["tree"], reml=False).table["loglik"],
        Recorded("B3 BM", "phylolm"),
        500,
    ),
    beside("ou-with-error", "10,000 tips", with_error, Recorded("B4", "phylolm"), 30),
    beside(
        "ou-three-optima",
        "200 tips",
        lambda x: pk.lm("y ~ 1", x["y"], regimes=x["tree"], transform="ou", reml=False).loglik,
        Recorded("B5", "OUwie"),
        1000,
    ),
    beside(
        "imputation",
        "300 species × 3 individuals × 4 traits, a fifth missing",
        lambda x: pk.phylo_impute(x["y"], x["tree"], transform="brownian").loglik,
        Recorded("B6", "Rphylopars"),
        50,
    ),
    beside(
        "all-rates-different",
        "four states, 1,000 tips",
        lambda x: pk.fit_discrete(x["y"], x["tree"], "ard").loglik,
        Recorded("B7 Mk", "castor"),
        10,
    ),
    beside(
        "stochastic-maps",
        "20 maps, 1,000 tips",
        lambda x: len(x["fit"].maps(20)),
        Recorded("B7 20", "phytools"),
        1000,
    ),
    beside(
        "disparity-curves",
        "200 tips × 10 traits, 100 simulations",
        lambda x: pk.disparity_through_time(x["y"], x["tree"], permutations=100).p,
        Recorded("B8 disparity", "geiger"),
        100,
    ),
    beside(
        "convergence-four-tips",
        "200 tips × 10 traits, 5 simulations",
        convergence,
        Recorded("B8 convergence", "convevol"),
        1000,
    ),
    beside(
        "optimum-shifts",
        "128 tips × 3 traits",
        lambda x: pk.optimum_shifts(x["y"], x["tree"], max_shifts=6).loglik,
        Recorded("B9", "PhylogeneticEM"),
        300,
    ),
]
