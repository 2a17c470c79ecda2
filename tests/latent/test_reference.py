import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from factor_models import HOLZINGER, real, reference, rice
from numpy.testing import assert_allclose
from reference import shared

FACTORS = {"hs": 3, "bfi": 5}
BFI = {name: [f"{name}{i}" for i in range(1, 6)] for name in "ACENO"}


@pytest.mark.parametrize("rotation", ["none", "varimax", "promax", "oblimin"])
@pytest.mark.parametrize("method", ["ml", "minres"])
@pytest.mark.parametrize("name", FACTORS)
def test_efa_matches_psych(name, method, rotation):
    expected, data = reference("efa", f"{name}_{method}_{rotation}"), real(name)
    fit = pk.efa(data, FACTORS[name], method, rotation)
    assert_allclose(fit.loadings, expected["converged"]["loadings"], atol=1e-5)
    assert_allclose(fit.factor_correlation, expected["converged"]["phi"], atol=1e-5)
    assert_allclose(fit.uniquenesses, expected["converged"]["uniquenesses"], atol=1e-5)
    assert_allclose(fit.variance["ss"], expected["ss_loadings"], atol=5e-3)
    peers = [expected[key] for key in ("statistic", "df", "bic")]
    assert_allclose(fit.fit_indices[["chisq", "df", "bic"]], peers, rtol=1e-3)
    assert_allclose(
        fit.fit_indices[["tli", "rmsea"]], [expected["tli"], expected["rmsea"]], atol=1e-3
    )
    for kind in ("regression", "bartlett", "tenberge"):
        assert_allclose(
            fit.predict(data[:5], scores=kind), expected[f"scores_{kind}_first5"], atol=5e-3
        )


def test_efa_with_missing_cells_matches_psych():
    expected = reference("efa", "bfi_pairwise_minres_oblimin")["loadings"]
    assert_allclose(pk.efa(real("bfi_na"), 5, missing="pairwise").loadings, expected, atol=2e-3)
    # One factor's loadings sum to nearly zero, so its sign may differ.
    assert_allclose(pk.efa(real("bfi_na"), 5).loadings.abs(), np.abs(expected), atol=0.01)


@pytest.mark.parametrize("name", FACTORS)
def test_kmo_and_parallel_analysis_match_psych(name):
    adequacy, expected = pk.kmo(real(name)), reference("efa", f"{name}_adequacy")
    assert_allclose(
        [adequacy.overall, adequacy.statistic], [expected["kmo"], expected["bartlett_chisq"]]
    )
    assert_allclose(adequacy.table.T, [expected["kmo_by_variable"], expected["smc"]])
    found = pk.parallel_analysis(real(name), 500, method="ml")
    expected = reference("efa", f"{name}_parallel")
    assert (found.n_factors, found.n_components) == (
        expected["n_factors"],
        expected["n_components"],
    )
    assert_allclose(found.components["eigenvalue"], expected["component_eigenvalues"])
    assert_allclose(found.factors["eigenvalue"], expected["factor_eigenvalues"], atol=1e-4)
    assert_allclose(found.components["null_mean"], expected["null_component_mean_2000"], atol=0.01)
    assert_allclose(found.components["threshold"], expected["null_component_q95_2000"], atol=0.02)


CFA_CASES = {
    "hs_marker": (HOLZINGER, "hs", {}),
    "hs_unit_variance": (HOLZINGER, "hs", {"identify": "variance"}),
    "hs_orthogonal": (HOLZINGER, "hs", {"orthogonal": True}),
    "hs_cross_loading_residual_cov": (HOLZINGER + "; visual =~ x9; x2 ~~ x7", "hs", {}),
    "hs_fiml": (HOLZINGER, "hs_na", {}),
    "bfi_listwise": (BFI, "bfi_na", {"identify": "variance", "missing": "listwise"}),
    "bfi_fiml": (BFI, "bfi_na", {"identify": "variance"}),
}
INDICES = {
    "npar": "n_parameters",
    "pvalue": "p",
    "logl": "loglik",
    "unrestricted.logl": "saturated_loglik",
}


@pytest.mark.parametrize("case", CFA_CASES)
def test_cfa_matches_lavaan(case):
    (model, name, options), expected = CFA_CASES[case], reference("cfa", case)
    fit = pk.cfa(model, real(name), like_r=True, **options)
    table = pd.DataFrame(expected["parameters"]).query("est != 0")
    table.index = table["lhs"] + table["op"] + table["rhs"]
    assert set(fit.parameters.index) == set(table.index)
    ours = fit.parameters.loc[table.index, ["estimate", "se", "standardized", "standardized_se"]]
    assert_allclose(ours, table[["est", "se", "std", "std_se"]], atol=1e-4)
    for key, value in expected["fit"].items():
        own = INDICES.get(key, key.replace(".ci", "").replace(".", "_"))
        assert fit.fit_indices[own] == pytest.approx(value, rel=1e-6, abs=1e-5), key
    rows = real(name).loc[fit.scores.index[:12]]
    assert_allclose(fit.scores[:12], expected["scores_regression_first12"], atol=1e-4)
    assert_allclose(
        fit.predict(rows, scores="bartlett"), expected["scores_bartlett_first12"], atol=1e-4
    )


def assert_same_posterior(posterior, parameters):
    expected = pd.DataFrame(parameters).set_index("name").dropna()
    table = posterior.table.loc[expected.index]
    errors = (table["mean"] - expected["mean"]) / np.hypot(table["mcse"], expected["mcse"])
    assert errors.abs().max() < 4
    precise = expected["ess"] > 1000
    assert_allclose(table["sd"][precise], expected["sd"][precise], rtol=0.1)


@pytest.mark.parametrize("name", ["hs", "hs_na"])
def test_bayesian_cfa_matches_jags_and_a_long_gibbs_run(name):
    fit = pk.bayesian_cfa(HOLZINGER, real(name))
    for run in ("jags", "long"):
        expected = reference("bcfa", f"{name}_{run}")
        assert_same_posterior(fit.posterior, expected["parameters"])
        assert_allclose(fit.scores[:12], expected["score_mean_first12"], atol=0.03)
        assert_allclose(fit.score_sd[:12], expected["score_sd_first12"], rtol=0.05)


def test_rice_eigenvalues():
    complete, expected = rice()[1].dropna(), reference("rice", "parallel")
    found = pk.parallel_analysis(complete)
    assert (found.n_factors, found.n_components) == (
        expected["n_factors"],
        expected["n_components"],
    )
    assert_allclose(found.factors["eigenvalue"], expected["factor_eigenvalues"], atol=1e-4)
    assert pk.kmo(complete).overall == pytest.approx(expected["kmo"])


def test_rice_negative_variances_are_reported_and_never_returned():
    model, data, _ = rice()
    with pytest.warns(pk.DataWarning, match="'Fla'.*would be negative"):
        fit = pk.cfa(model, data, identify="variance")
    assert fit.converged
    assert not fit.admissible
    assert fit.uniquenesses.min() == 0
    assert fit.standardized_loadings.abs().max().max() <= 1 + 1e-12


def test_rice_from_the_published_signs_gives_the_published_loadings():
    model, data, published = rice()
    fit = pk.bayesian_cfa(model, data, start=np.sign(published))
    assert_allclose(fit.standardized_loadings.sum(axis=1), published, atol=0.02)
    assert_same_posterior(fit.posterior, reference("rice", "bcfa")["parameters"])
    scores = pd.read_csv(shared("reference", "latent", "rice_scores.csv"), index_col="id")
    assert fit.scores.index.equals(scores.index)
    assert_allclose(fit.scores / scores.std(), scores / scores.std(), atol=0.1)


def test_rice_by_default_finds_a_likelier_mode_and_scattered_chains_disagree():
    model, data, _ = rice()
    fit = pk.bayesian_cfa(model, data)
    assert fit.standardized_loadings.loc["Pnu", "Yid"] > 0.35
    assert fit.standardized_loadings.loc["Ppn", "Yid"] < -0.8
    with pytest.warns(pk.DataWarning) as caught:
        scattered = pk.bayesian_cfa(model, data, start="random", draws=100, warmup=100, thin=1)
    assert not scattered.converged
    assert "the chains disagree" in str(caught.pop(pk.ConvergenceWarning).message)
