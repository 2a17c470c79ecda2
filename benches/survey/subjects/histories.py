"""Discrete characters, shifts, convergence and disparity. Tests have 999 draws."""

from typing import Any

import pandas as pd
import phenokit as pk

from benches.phylo import species
from benches.survey.method import Method
from benches.timing import Inputs, R


def with_states(n: int) -> Inputs:
    inputs = species(n, 24)
    states = pd.qcut(inputs["frame"].iloc[:, 0], 3, labels=False) + 1
    return {**inputs, "states": states, "codes": states[list(inputs["tree"].tips)].to_numpy()}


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
    method("branch_rates", lambda x: pk.branch_rates(x["frame"], x["tree"]).overall),
    method("optimum_shifts", lambda x: pk.optimum_shifts(x["frame"], x["tree"]).loglik),
    method(
        "convergence",
        lambda x: pk.convergence(x["frame"], x["tree"], x["tips"][:4]).table["statistic"],
    ),
    method("disparity_through_time", lambda x: pk.disparity_through_time(x["frame"], x["tree"]).p),
    method("disparity", lambda x: pk.disparity(x["frame"], x["diet"]).table["disparity"]),
]
