import runpy
import sys
from pathlib import Path

import pandas as pd
from networks import arcs_of, skeleton
from reference import shared

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    return runpy.run_path(str(EXAMPLES / name))


def test_simulated_panel(monkeypatch):
    found = run("rice_pipeline.py", monkeypatch)
    assert skeleton([("Flt", "Yid"), ("Grm", "Yid")]) <= skeleton(arcs_of(found["network"].edges))
    assert found["gap"] < 0.1
    assert "allowing for its uncertainty" in repr(found["network"])


def test_rice_from_the_markers_and_traits(monkeypatch):
    found = run("rice_pipeline.py", monkeypatch, shared("data", "latent"))
    scores = pd.read_csv(shared("reference", "latent", "rice_scores.csv"), index_col=0)
    assert found["gap"] < 0.02
    assert found["factors"].scores.corrwith(scores).min() > 0.999
    # The published 0.53 rests on BGLR's priors, under which the reference tests reproduce it.
    assert 0.5 < found["genetics"].genetic_correlation.loc["Flt", "Yid"] < 0.65
    # So do its edge from Grm and its directions, which the covariance's uncertainty leaves open.
    assert skeleton([("Flt", "Yid")]) <= skeleton(arcs_of(found["network"].edges))
    assert skeleton([("Flt", "Yid")]) <= skeleton(arcs_of(found["consensus"].edges))


def test_simulated_factors_are_found_and_linked(monkeypatch):
    found = run("factors_to_network.py", monkeypatch)
    names = {factor: traits[0][:-1] for factor, traits in found["model"].items()}
    assert sorted(names.values()) == ["leaf", "mineral", "rust", "spike"]
    edges = skeleton((names[a], names[b]) for a, b in arcs_of(found["network"].edges))
    assert edges == skeleton(("spike", other) for other in ("leaf", "rust", "mineral"))
