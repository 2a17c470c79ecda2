"""Discrete characters, shifts, convergence and disparity."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method, large
from benches.subjects.phylo import pgls, species
from benches.timing import Inputs, R


def with_states(n: int) -> Inputs:
    inputs = species(n, 24)
    states = pd.qcut(inputs["frame"].iloc[:, 0], 3, labels=False) + 1
    return {**inputs, "states": states, "codes": states[list(inputs["tree"].tips)].to_numpy()}


def with_shifts(n: int, p: int, shifts: int) -> Inputs:
    """So many clades of about 20 evolve four times as fast, and the tips have error."""
    inputs, factors = species(n, 1), np.ones(2 * n - 1)
    tree = inputs["tree"]
    clades = [node for node in tree.ancestor_nodes if 15 <= len(tree.clade(node)) <= 25]
    for node in clades[:: max(len(clades) // shifts, 1)][:shifts]:
        factors[node : node + 2 * len(tree.clade(node)) - 1] = 4
    y = tree.with_lengths(tree.lengths * factors).simulate(p, seed=1)
    return {**inputs, "frame": y + np.random.default_rng(1).normal(0, 0.1, y.shape)}


def branch_rates(inputs: Inputs) -> Any:
    return pk.branch_rates(inputs["frame"], inputs["tree"]).overall


def method(name: str, ours: Any, **peers: R) -> Method:
    return Method(name, "n tips × 24", (60, 500), with_states, ours, peers, 1e-3)


METHODS = [
    method(
        "fit_discrete",
        lambda x: pk.fit_discrete(x["states"], x["tree"]).loglik,
        castor=R(
            "fit_mk(phy, 3, c(codes), rate_model = 'ER', root_prior = 'flat')$loglikelihood",
            "phy <- ape::read.tree(text = newick)",
            ("castor",),
        ),
    ),
    method("branch_rates", branch_rates),
    method("optimum_shifts", lambda x: pk.optimum_shifts(x["frame"], x["tree"]).loglik),
    method(
        "convergence",
        lambda x: pk.convergence(x["frame"], x["tree"], x["tips"][:4]).table["statistic"],
    ),
    method("disparity_through_time", lambda x: pk.disparity_through_time(x["frame"], x["tree"]).p),
    method("disparity", lambda x: pk.disparity(x["frame"], x["diet"]).table["disparity"]),
    large(
        "branch-rates-wide",
        partial(with_shifts, 500, 3000, 5),
        branch_rates,
        {"one PGLS test": partial(pgls, transform="lambda")},
        {"one PGLS test": 0.1},
        None,
    ),
]
