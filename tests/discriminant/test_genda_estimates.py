"""What GenDA reports is not shrunk by the priors with which it predicts."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from classification import labelled, mixed_columns
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize


def chain(rng, rows, columns):
    """Neighbouring columns correlate by 0.85 within three classes."""
    truth, y = 0.85 ** abs(np.arange(columns)[:, None] - np.arange(columns)), np.arange(rows) % 3
    x = rng.normal(0, 0.5, (3, columns))[y] + rng.multivariate_normal(0 * truth[0], truth, rows)
    return x, y, truth


@pytest.mark.parametrize(("rows", "columns", "most"), [(60, 30, 0.135), (30, 100, 0.2)])
def test_correlations_are_not_shrunk(rows, columns, most):
    rng, found = np.random.default_rng(2027), []
    for _ in range(6):
        x, y, truth = chain(rng, rows, columns)
        r = pk.GenDA().fit(x, y).correlations().to_numpy()
        found.append([np.diag(r, 1).mean(), np.sqrt(((r - truth) ** 2).mean())])
    neighbours, error = np.mean(found, axis=0)
    assert neighbours == pytest.approx(0.85, abs=0.04)
    assert error <= most


def test_correlations_outgrow_the_loadings_only_if_these_are_automatic_and_contradicted(tmp_path):
    x = chain(np.random.default_rng(0), 100, 30)[0]
    given, automatic = pk.GenDA(n_latent=2).fit(x), pk.GenDA().fit(x)
    assert_allclose(automatic.correlations(), np.corrcoef(x.T), atol=0.02)
    assert abs(given.correlations() - np.corrcoef(x.T)).max(axis=None) > 0.3
    automatic.save(tmp_path / "fit.zip")
    assert pk.load(tmp_path / "fit.zip").correlations().equals(automatic.correlations())
    x = mixed_columns(["gaussian"] * 20, 100, 1, 2)[0]
    assert pk.GenDA().fit(x).correlations().equals(pk.GenDA(n_latent=2).fit(x).correlations())


def test_limits_cover_a_mild_overdispersion():
    rng, y, found = np.random.default_rng(2027), np.arange(100) % 2, []
    for _ in range(12):
        loadings = rng.choice([-1, 1], (2, 12)) * rng.uniform(0.3, 0.8, (2, 12))
        mean = np.exp(rng.normal(2, 0.3, (2, 12))[y] + rng.normal(size=(100, 2)) @ loadings)
        x = rng.poisson(rng.gamma(10, mean / 10))
        table = pk.GenDA("negative_binomial", standard_errors=True).fit(x, y).coefficients()
        found.append(table.xs("dispersion", level="term"))
    r = pd.concat(found)
    assert ((r["lower"] < 10) & (r["upper"] > 10)).mean() >= 0.93
    assert r["lower"].median() >= 2


def test_without_latent_variables_a_class_effect_has_the_limits_of_a_t_test():
    x, y = np.random.default_rng(0).normal(size=(12, 1)), np.arange(12) % 2
    table = pk.GenDA("gaussian", 0, standard_errors=True).fit(x, y).coefficients()
    expected = stats.ttest_ind(x[y == 1, 0], x[y == 0, 0]).confidence_interval()
    assert_allclose(table.loc[(0, "class1"), ["lower", "upper"]], expected, atol=0.01)
    pooled = np.sqrt(np.mean([x[y == k].var(ddof=1) for k in (0, 1)]))
    assert table.loc[(0, "dispersion"), "estimate"] == pytest.approx(pooled, rel=0.01)


@pytest.mark.parametrize(("latent", "common", "error"), [(2, True, 0.05), (14, False, 0.25)])
def test_few_rows_do_not_inflate_communalities(latent, common, error):
    rng, y = np.random.default_rng(0), np.arange(36) % 2
    loadings = rng.normal(size=(2, 300))
    shared = rng.normal(size=(36, 2)) @ (loadings / np.linalg.norm(loadings, axis=0))
    fit = pk.GenDA("gaussian", latent, common).fit(shared + rng.normal(size=(36, 300)), y)
    table = fit.summary().table
    assert (table["dispersion"] ** 2).mean() == pytest.approx(1, abs=error)
    assert table["communality"].mean() == pytest.approx(0.5, abs=0.12)


def test_each_class_reports_its_own_correlations_unless_it_has_too_few_rows(tmp_path):
    rng, y = np.random.default_rng(0), np.repeat(list("abcd"), [1, 5, 12, 60])
    x = rng.normal(size=(78, 6)) + 2 * rng.normal(size=(78, 1)) * (y != "d")[:, None]
    fit = pk.GenDA("gaussian", 3, False, standard_errors=True).fit(x, y)
    for group in "bc":
        assert_allclose(fit.correlations(group), np.corrcoef(x[y == group].T), atol=0.12)
    assert fit.dispersions_["a"].min() > 0.7
    assert (fit.loadings_["b", "LV3"] == 0).all()
    fit.save(tmp_path / "fit.zip")
    assert pk.load(tmp_path / "fit.zip").correlations("b").equals(fit.correlations("b"))


def test_binary_loadings_are_near_those_of_exact_maximum_likelihood():
    x = mixed_columns(["bernoulli"] * 10, 500, 1, loading=1.5)[0].astype(float)
    nodes, weights = np.polynomial.hermite_e.hermegauss(25)

    def loss(at):
        eta = at[:10, None] + at[10:, None] * nodes
        return -np.log(np.exp(x.to_numpy() @ eta - np.logaddexp(0, eta).sum(0)) @ weights).sum()

    fit, shrunk = (pk.GenDA(n_latent=1, refit=it).fit(x) for it in (True, False))
    exact = minimize(loss, np.r_[fit.means_["mean"], fit.loadings_["LV1"]], tol=1e-2).x[10:]
    assert_allclose(fit.loadings_["LV1"], exact, rtol=0.04)
    assert (shrunk.loadings_["LV1"] / exact).mean() < 0.9


def test_the_second_fit_changes_no_prediction_and_keeps_its_own_data():
    x, y, _ = chain(np.random.default_rng(0), 60, 8)
    expected, fit = pk.GenDA().fit(x, y).coefficients(), pk.GenDA().fit(spoilt := x.copy(), y)
    spoilt[:] = 0
    fit.set_params(max_iter=1, refit=False)
    assert pickle.loads(pickle.dumps(fit)).coefficients().equals(expected)
    assert fit.coefficients().equals(expected)
    assert_array_equal(fit.predict_proba(x), pk.GenDA(refit=False).fit(x, y).predict_proba(x))


def test_urban_correlations_are_those_within_its_classes():
    x, y = labelled("urban_train.csv")
    pair = x[["Bright", "Mean_G"]]
    expected = (pair - pair.groupby(np.asarray(y)).transform("mean")).corr()
    assert_allclose(pk.GenDA().fit(x, y).correlations(features=list(pair)), expected, atol=0.03)
