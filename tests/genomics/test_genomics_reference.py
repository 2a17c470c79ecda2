import json
import re
from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from networks import arcs_of, skeleton
from numpy.testing import assert_allclose
from reference import shared

WHEAT = "env1 + env2 + env4 + env5 ~ 1"
KINDS = {"Su": "genetic_covariance", "Se": "residual_covariance", "h2": "heritability"}
KINDS |= {"rg": "genetic_correlation", "re": "residual_correlation"}


@cache
def table(name, folder="data"):
    return pd.read_csv(shared(folder, "latent", name), index_col=0)


@cache
def case(file, name):
    return json.loads(shared("reference", "latent", f"{file}.json").read_text("utf-8"))[name][
        "results"
    ]


def markers(crop):
    return 2 * table("wheat_markers.csv.gz") if crop == "wheat" else table("rice_snps.csv.gz")


@cache
def wheat():
    return table("wheat_pheno.csv"), pk.genomic_relationship(markers("wheat"))


@pytest.mark.parametrize("method", [1, 2])
@pytest.mark.parametrize("crop", ["wheat", "rice"])
def test_relationships(crop, method):
    found = pk.genomic_relationship(markers(crop), method).to_numpy()
    expected = case("gblup", f"{crop}_G_vanraden{method}")
    assert_allclose(found[:5, :5], expected["corner_5x5"], atol=1e-8)
    assert_allclose(np.linalg.norm(found), expected["frobenius_norm"], rtol=1e-8)


@pytest.mark.parametrize("name", ["wheat_reml_env1", "wheat_reml_env2", "rice_reml_height_subpop"])
def test_reml(name):
    if "wheat" in name:
        fit = pk.gblup(f"{name[-4:]} ~ 1", *wheat(), like_r=True)
        counts = [fit.n]
    else:
        data = table("rice_pheno.csv")
        fit = pk.gblup("Plh ~ subpop", data, table("rice_G.csv.gz"), like_r=True)
        counts = data.groupby("subpop")["Plh"].count()
    expected = case("gblup", name)
    assert fit.n == expected["n_observed"]
    assert_allclose(fit.variances.iloc[0, :2], list(expected["converged"].values()), rtol=1e-6)
    assert_allclose(fit.heritability, expected["h2"], rtol=1e-4)
    # rrBLUP's constant exceeds lme4's by ½ log |XᵀX|.
    assert_allclose(fit.loglik + np.log(counts).sum() / 2, expected["loglik"], atol=1e-3)
    found = fit.coef[["estimate", "se"]].T
    assert_allclose(found, [expected["beta"], expected["beta_se"]], rtol=1e-4, atol=1e-10)
    assert_allclose(fit.breeding_values, expected["u"], atol=1e-4 * np.std(expected["u"]))
    assert_allclose(fit.breeding_value_se[:12], expected["u_se_first12"], rtol=1e-4)


def check_posterior(fit, expected):
    ours = fit.posterior.table
    for row in expected["parameters"]:
        kind, traits = re.split(":", row["name"], maxsplit=1)
        if kind == "b":
            term, trait = traits.split(",")
            found = fit.coef.loc[trait, term.replace("intercept", "(Intercept)")]
            assert abs(found["estimate"] - row["mean"]) < 4 * row["mcse"] + 0.01 * row["sd"]
            assert_allclose(found["se"], row["sd"], rtol=0.1)
            continue
        found = ours.loc[f"{KINDS[kind]}[{traits}]"]
        assert abs(found["mean"] - row["mean"]) < 4 * np.hypot(found["mcse"], row["mcse"])
        assert row["ess"] < 1000 or abs(found["sd"] / row["sd"] - 1) < 0.1


@pytest.mark.parametrize(("name", "df"), [("long_df4", 4), ("long_df8", 8), ("bglr_missing", 8)])
def test_wheat_posterior(name, df):
    data, kinship = wheat()
    if "missing" in name:
        rows, columns = np.indices(data.shape) + 1
        data = data.mask((rows + 3 * columns) % 11 == 0)
    fit = pk.bayesian_gblup(
        WHEAT,
        data,
        kinship,
        priors={"genetic_df": df},
        draws=400 if "missing" in name else 1000,
    )
    expected = case("gblup", f"wheat_mt_{name}")
    check_posterior(fit, expected)
    assert_allclose(
        fit.breeding_values[:12], expected["u_first12"], atol=0.05 if "bglr" in name else 0.01
    )


def test_rice_from_the_factor_scores_to_the_consensus():
    scores, kinship = table("rice_scores.csv", "reference"), table("rice_G.csv.gz")
    data = scores.join(table("rice_pheno.csv")["subpop"])
    fit = pk.bayesian_gblup(f"{' + '.join(scores)} ~ subpop", data, kinship, priors={})
    check_posterior(fit, case("rice", "gblup"))
    values = table("rice_breeding_values.csv", "reference")
    gaps = (fit.breeding_values - values).abs() / fit.breeding_value_se
    assert gaps.max().max() < 4 / np.sqrt(4000)

    adjusted = pk.decorrelate(values, kinship, root="cholesky")
    assert_allclose(adjusted, table("rice_adjusted.csv", "reference"), atol=1e-6)
    best = case("rice", "bn_best_bic")
    assert_allclose(pk.learn_network(adjusted).score, best["bic"], rtol=1e-6)

    expected = skeleton(edge.split("--") for edge in case("rice", "consensus")["edges"])
    for root in ("cholesky", "symmetric"):
        independent = fit.decorrelated(root=root, like_r=True)
        found = pk.consensus_network(independent, threshold=0.85, replicates=300)
        assert skeleton(arcs_of(found.edges)) == expected
