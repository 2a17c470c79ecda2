import json
from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from networks import arcs_of, skeleton
from numpy.testing import assert_allclose
from reference import shared

SEARCHES = ["hc", "tabu", "mmhc", "rsmax2"]


@cache
def table(name):
    if name == "rice":
        return pd.read_csv(shared("reference", "latent", "rice_adjusted.csv"), index_col=0)
    files = {"gauss": "gaussian_test.csv.gz", "hs": "holzinger.csv"}
    data = pd.read_csv(shared("data", "latent", files.get(name, f"{name}.csv")))
    return data.filter(regex=r"^(x\d|[A-Z]+\d?)$").dropna()


@cache
def case(name, kind):
    cases = json.loads(
        shared("reference", "latent", "rice.json" if name == "rice" else "bn.json").read_text(
            "utf-8"
        )
    )
    key = f"{name}_{kind}" if name != "rice" else kind if kind in cases else f"bn_{kind}"
    return cases[key]["results"]


@pytest.mark.parametrize("name", ["gauss", "marks"])
def test_scores_and_fit_of_a_given_dag(name):
    expected = case(name, "fixed_dag")
    for key, score, prior in [
        ("loglik_by_node", "loglik", None),
        ("bic_by_node", "bic", None),
        ("bge_by_node", "bge", None),
        ("bge_by_node_iss_mu5_iss_w20", "bge", {"mean_weight": 5, "df": 20}),
    ]:
        network = pk.fit_network(expected["arcs"], table(name), score=score, prior=prior)
        assert network.node_table["score"].to_dict() == pytest.approx(expected[key], rel=1e-9)
    aic = pk.fit_network(expected["arcs"], table(name), score="aic").score
    assert_allclose(aic, expected["aic"], rtol=1e-9)
    for a, b, slope in network.edges[["from", "to", "coefficient"]].to_numpy():
        assert_allclose(slope, expected["fitted"][b]["coefficients"][a], rtol=1e-8)
        assert_allclose(network.node_table.loc[b, "sd"], expected["fitted"][b]["sd"], rtol=1e-8)


@pytest.mark.parametrize("algorithm", SEARCHES)
@pytest.mark.parametrize("name", ["gauss", "marks", "hs", "bfi", "rice"])
def test_searches_score_at_least_as_well(name, algorithm):
    expected = case(name, algorithm)
    assert pk.learn_network(table(name), algorithm).score >= expected["bic"] - 1e-4
    edges = pk.fit_network(expected["arcs"], table(name)).edges
    assert arcs_of(edges[edges["directed"]]) == set(map(tuple, expected["cpdag_directed"]))


@pytest.mark.parametrize("name", ["gauss", "marks", "hs", "rice"])
def test_pc_stable(name):
    expected, network = case(name, "pc.stable"), pk.learn_network(table(name), "pc.stable")
    assert skeleton(arcs_of(network.edges)) == skeleton(expected["arcs"])
    if name == "rice":  # Two colliders conflict, and the peer keeps the one with less evidence.
        assert network.score > expected["bic"]
    elif expected["distinct_cpdags_in_20_column_orders"] == 1:
        assert arcs_of(network.cpdag) == set(map(tuple, expected["arcs"]))


@pytest.mark.parametrize("name", ["gauss", "marks", "rice"])
def test_the_optimum(name):
    for algorithm in ("exact", "hc", "tabu"):
        score = pk.learn_network(table(name), algorithm).score
        assert_allclose(score, case(name, "best_bic")["bic"], rtol=1e-9)


def test_bge_and_constraints():
    marks = table("marks")
    assert pk.learn_network(marks, "hc", score="bge").score >= case("marks", "hc_bge")["bge"] - 1e-5
    forbidden = [("ALG", "ANL"), ("ANL", "ALG")]
    network = pk.learn_network(
        marks, "hc", required=[("STAT", "MECH")], forbidden=forbidden, max_parents=2
    )
    assert network.score >= case("marks", "hc_constrained")["bic"] - 1e-5


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("marks", "hc"),
        ("marks", "tabu"),
        ("hs", "hc"),
        ("gauss", "hc"),
        *(("rice", a) for a in SEARCHES),
    ],
)
def test_bootstrap_strengths(name, algorithm):
    expected = case(name, f"boot_{algorithm}")
    found = pk.bootstrap_network(table(name), algorithm, replicates=2000).strengths
    both = found.merge(pd.DataFrame(expected["strengths"]), on=["from", "to"], validate="1:1")
    mean = (both["strength_x"] + both["strength_y"]) / 2
    error = np.sqrt(mean * (1 - mean) * (1 / 2000 + 1 / expected["replicates"]))
    assert len(both) == len(found)
    assert (abs(both["strength_x"] - both["strength_y"]) <= 4 * error).all()
    assert (abs(both["direction_x"] - both["direction_y"])[mean > 0.5] < 0.1).all()


def test_rice_consensus():
    found = pk.consensus_network(table("rice"), threshold=0.85)
    expected = [edge.split("--") for edge in case("rice", "consensus")["edges"]]
    assert skeleton(arcs_of(found.edges)) == skeleton(expected)
