"""Against GEMMA, and on the rice panel."""

import json
from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import shared

CASES = {"gemma_one_trait": 1, "gemma_two_traits": 2, "gemma_three_traits": 3}


@cache
def reference():
    found = json.loads(shared("reference", "extensions", "scans.json").read_text("utf-8"))
    counts = np.array([list(row) for row in found["data"]["genotypes"]], float)
    centred = counts - counts.mean(axis=0)
    kinship = (centred @ centred.T / counts.shape[1]).round(8)
    return found["cases"], np.array(found["data"]["Y"]), counts[:, :40], kinship


def scan(name, **options):
    cases, y, counts, kinship = reference()
    own = pk.genome_scan("y ~ 1", {"y": y[:, : CASES[name]]}, counts, kinship, **options)
    return own, cases[name], pd.DataFrame(cases[name]["markers"])


@pytest.mark.parametrize("name", CASES)
def test_the_score_test_is_the_dense_one(name):
    own, case, gemma = scan(name, statistic="score")
    assert_allclose(own.table["statistic"], case["dense_score_at_reml"], rtol=1e-3, atol=1e-4)
    assert_allclose(np.log10(own.table["p"]), np.log10(gemma["p_score"]), rtol=0.04, atol=0.01)


@pytest.mark.parametrize("name", CASES)
def test_walds_test_is_gemmas(name):
    own, _, gemma = scan(name, statistic="wald", exact=True)
    # Of several traits, GEMMA refits fully only the markers with a P below 0.001.
    effects, loose = [own.effect(marker) for marker in range(40)], CASES[name] > 1
    assert_allclose(effects, gemma.filter(like="beta"), atol=0.02 if loose else 1e-4)
    assert_allclose(own.table["p"], gemma["p_wald"], rtol=0.12 if loose else 1e-3)
    refitted = gemma["p_wald"].to_numpy() < 1e-3
    assert_allclose(own.table["p"][refitted], gemma["p_wald"][refitted], rtol=1e-3)
    if not loose:
        assert_allclose(own.table["se"], gemma["se"], rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_the_default_is_near_the_score_test_for_normal_traits(name):
    own, case, gemma = scan(name)
    assert_allclose(own.table["statistic"], case["dense_score_at_reml"], rtol=0.1, atol=0.1)
    assert_allclose(np.log10(own.table["p"]), np.log10(gemma["p_score"]), atol=0.1)


def test_the_grain_of_rice_maps_to_gs3_and_gw5():
    def read(name):
        return pd.read_csv(shared("data", "latent", name))

    markers, places = read("rice_snps.csv.gz"), read("rice_snp_map.csv.gz")
    traits = read("rice_pheno.csv").dropna(subset=["Sl", "Sw"])
    found = pk.genome_scan("Sl + Sw ~ 1", traits, markers, map=places)
    best = found.peaks().groupby("chromosome", observed=True)["position"].first()
    assert abs(best["3"] - 16.7e6) < 5e5
    assert abs(best["5"] - 5.36e6) < 5e5
    ignorant = pk.genome_scan("Sl + Sw ~ 1", traits, markers)
    assert found.inflation < 2 < 10 < ignorant.inflation
    assert "Are they related" in repr(ignorant)
