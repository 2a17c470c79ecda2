"""Models of continuous traits against phylolm, geiger, mvMORPH, OUwie and Rphylopars."""

import json
from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import shared


@cache
def reference():
    return json.loads(shared("reference", "extensions", "evolution.json").read_text("utf-8"))


def case(name):
    """A case, its tree, and its data by species."""
    expected = reference()["cases"][name]
    given = reference()["data"][expected["data"].split(",")[0]]
    tree = pk.Tree.from_newick(given["tree"])
    matrices = {k: np.array(v, float) for k, v in given.items() if k.startswith("Y")}
    columns = given.get("table", {}) | {
        k: x[k] for x in (given, expected) for k in ("group", "y") if k in x
    }
    if "edges" in given:
        nodes = np.append(tree.tip_nodes[tree.tip_of(given["tips"])], tree.ancestor_nodes)
        edges = pd.DataFrame(given["edges"]).explode(["state", "length"])
        parts = nodes[edges["child"]], edges["state"], edges["length"].to_numpy(float)
        tree = pk.PaintedTree.from_segments(tree, *parts)
        columns["y"] = matrices["Y"][:, 0]
    if "tips" not in given:
        return expected, tree, pd.DataFrame(columns)
    return expected, tree, pk.Dataset(columns | matrices, given["tips"])


def assert_as_likely(ours, theirs):
    assert theirs - 1e-4 < ours < theirs + 1e-3


ML = {"reml": False}
pytestmark = pytest.mark.filterwarnings("ignore:α cannot be told")


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lambda", "y ~ x", ML),
        ("lambda_reml", "y ~ x", {}),
        ("OUfixedRoot", "y ~ x", {"transform": "ou", **ML}),
        ("OUrandomRoot", "y ~ x", {"root": "stationary", **ML}),
        ("kappa", "y ~ x", {"transform": "kappa", **ML}),
        ("delta", "y ~ x", {"transform": "delta", **ML}),
        ("EB", "burst ~ 1", {"transform": "eb", **ML}),
        ("OU_error", "y ~ x", {"transform": "ou", "tip_error": True, **ML}),
        ("OU_error_noisy", "y ~ 1", {"transform": "ou", "tip_error": True, **ML}),
        ("OU_fossil", "y ~ x", {"transform": "ou", **ML}),
    ],
)
def test_phylolm(name, formula, options):
    expected, tree, data = case(f"phylolm_{name}")
    fit = pk.lm(formula, data, tree=tree, **options)
    model = fit.evolution()
    estimates = model.table["estimate"]
    assert_as_likely(model.loglik, expected["loglik"])
    assert_allclose(fit.coef.iloc[:, 0], expected["coef"], rtol=1e-3)
    assert_allclose(fit.transform[1], expected["parameter"], rtol=1e-3)
    assert_allclose(estimates["rate"], expected["sigma2"], rtol=1e-3)
    assert_allclose(estimates.get("tip error", 0), expected["sigma2_error"], 1e-3, 1e-6)
    if "se" in expected:
        assert_allclose(model.coefficients["se"], expected["se"], rtol=1e-3)
    if "aic" in expected and not fit.settings["reml"]:
        assert_allclose(fit.aic, expected["aic"], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "trait", "transform", "key"),
    [
        ("BM", "pulled", "brownian", None),
        ("OU", "pulled", "ou", "alpha"),
        ("lambda", "pulled", "lambda", "lambda"),
        ("EB", "burst", "eb", "a"),
    ],
)
def test_geiger(name, trait, transform, key):
    expected, tree, data = case(f"geiger_{name}_known_se")
    fit = pk.lm(f"{trait} ~ 1", data, tree=tree, transform=transform, tip_error="se", **ML)
    model = fit.evolution()
    assert_as_likely(model.loglik, expected["lnL"])
    assert_allclose([fit.loglik, fit.aic], [expected["lnL"], expected["aic"]], atol=1e-3)
    assert_allclose(model.table.loc["rate", "estimate"], expected["sigsq"], rtol=1e-3)
    assert_allclose(fit.coef.iloc[0, 0], expected["z0"], rtol=1e-3)
    assert fit.transform == (key and (transform, pytest.approx(expected[key], rel=1e-3)))


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("ML_BM", "Y ~ 1", {"transform": "brownian", **ML}),
        ("ML_OU", "Y ~ 1", {"transform": "ou", **ML}),
        ("ML_lambda", "Y ~ 1", ML),
        ("ML_EB", "Y ~ 1", {"transform": "eb", **ML}),
        ("REML_OU_error", "Y ~ 1", {"transform": "ou", "tip_error": True}),
        ("ML_lambda_fossil", "Y ~ 1", ML),
        ("PL_BM", "Y ~ 1", {"transform": "brownian", "penalised": True}),
        ("PL_lambda_group", "Y ~ group", {"penalised": True}),
        ("PL_OU", "Y_ou ~ 1", {"transform": "ou", "penalised": True}),
        ("PL_EB", "Y_eb ~ 1", {"transform": "eb", "penalised": True}),
        ("HL_lambda", "Y ~ 1", {"penalised": True}),
    ],
)
def test_mvgls(name, formula, options):
    expected, tree, data = case(f"mvgls_{name}")
    fit = pk.lm(formula, data, tree=tree, **options)
    model = fit.evolution()
    assert_as_likely(model.loglik, expected["criterion"])
    assert_allclose(fit.coef.iloc[:, :3], expected["coef"], 1e-3, 1e-5)
    assert_allclose(model.rate_matrix().iloc[:3, :3], expected["sigma_corner"], 1e-3, 1e-4)
    assert_allclose(np.trace(model.rate_matrix()), expected["sigma_trace"], rtol=1e-3)
    assert_allclose(fit.transform[1] if fit.transform else 0, expected["parameter"] or 0, 1e-3)
    assert_allclose(model.shrinkage or 0, expected["tuning"] or 0, rtol=1e-3)
    for statistic in {"pillai", "wilks"} & set(expected):
        table = fit.manova(statistic=statistic, permutations=0).table
        assert_allclose(table.loc["group", "statistic"], expected[statistic], rtol=1e-3)


def test_compare_models_has_the_criterion_of_mvgls():
    _, tree, data = case("mvgls_PL_BM")
    fits = [pk.lm("Y ~ 1", data, tree=tree, transform=name) for name in ("brownian", "lambda")]
    table = pk.compare_models(fits, permutations=0, equal_variance=True).table
    expected = [case(f"mvgls_{name}")[0]["criterion"] for name in ("PL_BM", "HL_lambda")]
    assert_allclose(table["loglik"], expected, atol=1e-4)


def test_mvgls_with_regimes():
    expected, tree, data = case("mvgls_ML_OUM")
    model = pk.lm("Y ~ 1", data, regimes=tree, transform="ou", **ML).evolution()
    assert_as_likely(model.loglik, expected["criterion"])
    assert_allclose(model.table.loc["alpha", "estimate"], expected["parameter"], rtol=1e-3)
    optima = model.optima["estimate"].unstack().loc[expected["coef_rows"]]
    # mvgls reports what a lineage that left the root's regime at once would reach by the present.
    reached = -np.expm1(-expected["parameter"] * tree.height)
    assert_allclose(optima * reached + optima.iloc[0] * (1 - reached), expected["coef"], 1e-3, 1e-4)
    assert_allclose(model.rate_matrix(), expected["sigma_corner"], 1e-3, 1e-4)

    expected = case("mvgls_ML_BMM")[0]
    fit = pk.lm("Y ~ 1", data, regimes=tree, transform="brownian", **ML)
    model = fit.evolution()
    assert_as_likely(model.loglik, expected["criterion"])
    rates = model.table.loc[[f"rate[{x}]" for x in expected["regimes"]], "estimate"]
    assert_allclose(rates, expected["parameter"], rtol=1e-3)
    assert_allclose(fit.coef, expected["coef"], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "transform", "by_regime"),
    [
        ("BMS", "brownian", "rates"),
        ("OU1", "ou", None),
        ("OUM", "ou", "optima"),
        ("OUMV", "ou", "both"),
    ],
)
def test_ouwie(name, transform, by_regime):
    expected, tree, data = case(f"ouwie_{name}")
    regimes = {"regimes": tree, "by_regime": by_regime} if by_regime else {}
    fit = pk.lm("y ~ 1", data, tree=tree, transform=transform, **regimes, **ML)
    model, states = fit.evolution(), expected["regimes"]
    estimates = model.table["estimate"]
    assert_as_likely(model.loglik, expected["loglik"])
    assert_allclose(fit.loglik, model.loglik)
    rates = [estimates.get(f"rate[{x}]", estimates.get("rate")) for x in states]
    assert_allclose(rates, expected["sigma2"], rtol=2e-3)
    if transform == "ou":
        assert_allclose(estimates["alpha"], expected["alpha"], rtol=2e-3)
    if model.optima is None:
        assert_allclose(fit.coef.iloc[0, 0], np.ravel(expected["theta"])[0], rtol=2e-3)
    else:
        assert_allclose(model.optima.loc[states, "estimate"], expected["theta"], 2e-3, 1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("missing", {}),
        ("missing_ML", ML),
        ("individuals", {}),
        ("individuals_diagonal", {"within": "diagonal"}),
    ],
)
def test_rphylopars(name, options):
    expected, tree, data = case(f"phylopars_{name}")
    x = pd.DataFrame(data["Y_missing"], data.ids) if "Y_missing" in data else data
    found = pk.phylo_impute(x, tree, transform="brownian", **options)
    assert_as_likely(found.loglik, expected["loglik"])
    assert_allclose(found.rate_matrix(), expected["rate"], atol=2e-3)
    assert_allclose(found.root, expected["root"], atol=1e-3)
    assert_allclose(found.means, expected["tips"], atol=1e-3)
    assert_allclose(found.se**2, expected["tip_variance"], 2e-3, 1e-6)
    if expected["within"] is not None:
        assert_allclose(found.within, expected["within"], atol=1e-4)
