import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from factor_models import LOADINGS, MODEL, TEXT, simulate
from numpy.testing import assert_allclose
from phenokit.latent.adjustment import normal_moments
from phenokit.latent.traits import Traits
from scipy.stats import multivariate_normal

RICH = "f =~ a + k*b + c + k*d + 0.2*z; g =~ w + x + y + z; a ~~ x; c ~~ 0.6*c"


def moments(fit, values):
    """The mean and covariance for one value a row of `fit.parameters`."""
    traits, factors = (list(axis) for axis in fit.loadings.axes)
    names = traits + factors
    paths, spread = np.zeros((2, len(names), len(names)))
    mean = fit.intercepts.to_numpy().copy()
    for (left, op, right), value in zip(
        fit.parameters[["lhs", "op", "rhs"]].to_numpy(), values, strict=True
    ):
        if op == "~1":
            mean[names.index(left)] = value
        elif op == "=~":
            paths[names.index(right), names.index(left)] = value
        else:
            i, j = names.index(left), names.index(right)
            spread[i, j] = spread[j, i] = value
    effects = (np.eye(len(names)) + paths)[: len(traits)]
    return mean, effects @ spread @ effects.T


def slow_loglik(fit, data, values):
    (mean, covariance), rows = moments(fit, values), data[fit.loadings.index].to_numpy()
    seen, total = ~np.isnan(rows), 0
    for own in np.unique(seen, axis=0):
        normal = multivariate_normal(mean[own], covariance[np.ix_(own, own)])
        total += np.sum(normal.logpdf(rows[(seen == own).all(axis=1)][:, own]))
    return total


def directions(fit):
    """One column a parameter, with ones in the rows that it fills."""
    free = fit.parameters.index[fit.parameters["se"] > 0].drop("f=~d")
    matrix = pd.DataFrame(np.eye(len(fit.parameters)), *[fit.parameters.index] * 2)
    matrix.loc["f=~d", "f=~b"] = 1
    return matrix[free].to_numpy()


@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_estimates_maximise_the_likelihood_and_errors_follow_its_curvature(has_gaps):
    data = simulate() * np.linspace(1, 1.5, 8) + np.arange(8)
    if has_gaps:
        data.iloc[:60, [0, 5]] = data.iloc[40:90, 2] = np.nan
    fit = pk.cfa(RICH, data)
    at, steps = fit.parameters["estimate"].to_numpy(), directions(fit).T * 1e-4
    assert fit.loadings.loc["b", "f"] == pytest.approx(fit.loadings.loc["d", "f"])
    assert (fit.loadings.loc["z", "f"], fit.residual_covariance.loc["c", "c"]) == (0.2, 0.6)
    assert fit.loglik == pytest.approx(slow_loglik(fit, data, at))
    up, down = (
        np.array([slow_loglik(fit, data, at + s * step) for step in steps]) for s in (1, -1)
    )
    assert_allclose((up - down) / 2e-4, 0, atol=1e-3)
    if has_gaps:
        information = np.zeros((len(steps),) * 2)
        for i, j in zip(*np.triu_indices(len(steps)), strict=True):
            both = slow_loglik(fit, data, at + steps[i] + steps[j])
            information[i, j] = information[j, i] = (up[i] + up[j] - both - fit.loglik) / 1e-8
    else:
        covariance = moments(fit, at)[1]
        slopes = [
            np.linalg.solve(covariance, moments(fit, at + s)[1] - covariance) / 1e-4 for s in steps
        ]
        information = len(data) / 2 * np.einsum("aij,bji->ab", slopes, slopes)
    expected = directions(fit) @ np.sqrt(np.diag(np.linalg.inv(information)))
    assert_allclose(fit.parameters["se"], expected, rtol=5e-3)


def test_the_truth_is_found_when_cells_are_missing_at_random():
    data = simulate(20_000)
    data.loc[data["a"] > 0, ["b", "w"]] = np.nan
    fit = pk.cfa(MODEL, data)
    assert_allclose(fit.standardized_loadings, LOADINGS, atol=0.02)
    assert_allclose(fit.intercepts, 0, atol=0.03)
    assert fit.fit_indices["p"] > 0.01
    assert fit.admissible


def test_the_corrected_chi_square_follows_its_definition():
    data = simulate(80) * np.random.default_rng(0).lognormal(0, 0.4, (80, 1))
    fit, plain = pk.cfa(RICH, data), pk.cfa(RICH, data, like_r=True).fit_indices
    at, df = fit.parameters["estimate"].to_numpy(), int(plain["df"])
    implied = moments(fit, at)[1]
    root = np.linalg.inv(np.linalg.cholesky(implied))
    moves = [root @ (moments(fit, at + 1e-6 * s)[1] - implied) @ root.T for s in directions(fit).T]
    z = (data - data.mean())[fit.loadings.index].to_numpy() @ root.T
    z /= np.sqrt((z**2).mean())
    products = np.einsum("ij,ik->ijk", z, z).reshape(80, -1)
    tangent = np.linalg.qr(np.reshape(moves, (len(moves), -1)).T)[0]
    factor = (products - products @ tangent @ tangent.T).var(axis=0, ddof=1).sum() / 2 / df
    mean, variance = normal_moments(Traits(data.to_numpy(), tuple(data), data.index), df)
    expected = df + (plain["chisq"] / factor - mean) * np.sqrt(2 * df / variance)
    assert factor > 1.2
    assert fit.fit_indices["chisq"] == pytest.approx(expected, rel=1e-5)
    assert pickle.loads(pickle.dumps(pk.cfa(RICH, data))).fit_indices.equals(fit.fit_indices)


def test_the_moments_of_the_ratio_are_exact_for_independent_traits():
    rows = np.random.default_rng(0).normal(size=(20_000, 12, 6))
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    ratios = -12 * np.linalg.slogdet(rows.transpose(0, 2, 1) @ rows)[1]
    found = normal_moments(Traits(rows[0], tuple("abcdef"), pd.RangeIndex(12)), 15)
    assert_allclose(found, [ratios.mean(), ratios.var()], rtol=0.03)


@pytest.mark.filterwarnings("ignore:improper")
@pytest.mark.parametrize(("gaps", "tails"), [(0, 0), (0.1, 0.35)])
def test_true_models_are_kept_in_few_rows_and_with_heavy_tails(gaps, tails):
    rng, found = np.random.default_rng(0), []
    for seed in range(150):
        data = simulate(50 if gaps else 25, gaps=gaps, seed=seed)
        data *= rng.lognormal(0, tails, (len(data), 1))
        found.append([pk.cfa(MODEL, data, like_r=x).fit_indices["p"] for x in (False, True)])
    corrected, plain = np.mean(np.array(found) <= 0.05, axis=0)
    assert corrected <= 0.08 < 0.13 < plain


@pytest.mark.filterwarnings("ignore:improper")
def test_nested_tests_allow_for_skewed_traits(tmp_path):
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        values = rng.normal(size=(200, 1)) + rng.exponential(size=(200, 4))
        data = pd.DataFrame(values, columns=list("abcd"))
        fits = [pk.cfa(f"f =~ a + b + c + d{x}", data) for x in ("; a ~~ v*a; b ~~ v*b", "")]
        test = pk.compare_models(fits).nested.iloc[1]
        found.append([test["statistic"], 2 * (fits[1].loglik - fits[0].loglik)])
    corrected, plain = np.mean(found, axis=0)
    assert 0.6 < corrected < 1.4 < 1.7 < plain
    fits[0].save(tmp_path / "fit.zip")
    assert pk.compare_models(pk.load(tmp_path / "fit.zip"), fits[1]).nested.iloc[1].equals(test)


def test_a_test_against_a_saturated_model_is_scaled_as_the_test_of_fit():
    small, large = (pk.cfa(f"f =~ a + b + c{x}", simulate()) for x in ("; c ~~ 0.6*c", ""))
    scale = small.fit_indices[["kurtosis_factor", "bartlett_factor"]].prod()
    found = pk.compare_models(small, large).nested["statistic"].iloc[1]
    assert found == pytest.approx(2 * (large.loglik - small.loglik) / scale)


def test_variances_fixed_in_the_wrong_units_do_not_pass_for_heavy_tails():
    fixed = "; ".join(f"{x} ~~ 1*{x}" for x in "abcdwxyz")
    assert pk.cfa(f"{TEXT}; {fixed}", 1000 * simulate()).fit_indices["p"] < 1e-100


def test_identification_units_and_order_change_no_standardised_value():
    data = simulate(gaps=0.1)
    fit = pk.cfa(MODEL, data)
    rescaled = (data * np.logspace(-6, 6, 8)).iloc[::-1, ::-1].reset_index(names="id")
    for other in (
        pk.cfa(TEXT, data, identify="variance"),
        pk.cfa(TEXT, pl.DataFrame(rescaled.to_dict("list"))),
    ):
        for column in ("standardized", "standardized_se"):
            assert_allclose(other.parameters[column], fit.parameters[column], atol=1e-5)
        assert other.fit_indices["chisq"] == pytest.approx(fit.fit_indices["chisq"])
        assert_allclose(other.scores.corrwith(fit.scores), 1)
    with pk.options(threads=1):
        assert pk.cfa(MODEL, data).parameters.equals(fit.parameters)


def test_a_weak_or_reversed_marker_does_not_spoil_the_fit():
    loadings = LOADINGS.copy()
    loadings[0, 0] = -0.03
    data = simulate(loadings=loadings)
    weak, strong = pk.cfa(MODEL, data), pk.cfa("f =~ b + a + c + d; g =~ w + x + y + z", data)
    assert weak.loglik == pytest.approx(strong.loglik, abs=1e-8)


def test_scores_use_each_rows_observed_traits():
    data = simulate(gaps=0.1)
    data.loc["line3", MODEL["g"]] = np.nan
    fit = pk.cfa(MODEL, data.assign(site="north"))
    mean, covariance = moments(fit, fit.parameters["estimate"])
    for name, row in data[:10].iterrows():
        seen = row.notna().to_numpy()
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - mean)[seen])
        assert_allclose(fit.scores.loc[name], pull @ (fit.loadings @ fit.factor_covariance)[seen])
    bartlett = pickle.loads(pickle.dumps(fit)).predict(data, scores="bartlett")
    assert bartlett.loc["line3"].isna().tolist() == [False, True]
    assert fit.scores.index.equals(data.index)
    assert fit.scores.index.name == "id"


@pytest.mark.parametrize("ids", [np.arange(300) + 101, pd.Categorical(np.arange(300).astype(str))])
def test_scores_carry_a_column_of_ids(ids):
    fit = pk.cfa(MODEL, simulate().reset_index(drop=True).assign(ID=ids))
    assert list(fit.scores.index) == list(ids)


def test_traits_never_seen_together_cost_a_degree_of_freedom():
    data = simulate(600)
    data.iloc[:300, 1] = data.iloc[300:, 6] = np.nan
    fit = pk.cfa(MODEL, data)
    assert fit.fit_indices["df"] == 18
    assert np.isnan(fit.residuals.loc["b", "y"])
    assert np.isfinite(fit.fit_indices).all()


def test_a_lone_trait_is_its_own_factor():
    data = simulate()
    fit = pk.cfa("f =~ a + b + c; g =~ w", data)
    assert_allclose(fit.scores["g"], data["w"] - data["w"].mean(), atol=1e-9)


def test_a_negative_variance_is_never_a_proper_solution():
    correlation = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    values = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlation, 500)
    data = pd.DataFrame(values, columns=list("abc"))
    with pytest.warns(pk.DataWarning, match="'a' would be negative, and is held at 0"):
        held = pk.cfa("f =~ a + b + c", data)
    with pytest.warns(pk.DataWarning, match="'a' is negative"):
        free = pk.cfa("f =~ a + b + c", data, bounded=False)
    assert held.uniquenesses["a"] == 0 > free.uniquenesses["a"]
    assert np.isnan(held.parameters.loc["a~~a", "se"])
    for fit in held, free:
        assert (fit.heywood, fit.admissible) == (("a",), False)
        assert "IMPROPER" in repr(fit)


def test_a_correlation_above_one_is_not_a_proper_solution():
    with pytest.warns(pk.DataWarning, match="factors of 'f', 'g' have impossible correlations"):
        assert not pk.cfa("f =~ a + w; g =~ b + x", simulate()).admissible


def test_nested_models_are_compared():
    data = simulate()
    small, large = (pk.cfa(MODEL, data, orthogonal=x, like_r=True) for x in (True, False))
    test = pk.compare_models({"orthogonal": small, "oblique": large}).nested.loc["oblique"]
    assert test["df"] == 1
    assert test["statistic"] == pytest.approx(
        small.fit_indices["chisq"] - large.fit_indices["chisq"]
    )
    for other in pk.cfa(MODEL, simulate(seed=1)), pk.cfa("f =~ a + b + c + d", data):
        with pytest.raises(pk.InputError, match="same"):
            pk.compare_models(large, other)


def test_the_path_diagram_shows_residual_correlations():
    fit = pk.cfa(TEXT + "; a ~~ x", simulate())
    assert len(fit.plot(kind="path").texts) == 8 + 2 + 8 + 1 + 1


@pytest.mark.parametrize("fitter", [pk.cfa, pk.bayesian_cfa])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("f =~ a + b", "not identified.*Factor 'f' has too few traits"),
        ("f =~ a + b + c; g =~ w + x; f ~~ 0*g", "not identified.*'g=~x'.*Factor 'g'"),
        ("f =~ a + b + c; a ~~ b", "not identified.*'a~~b'"),
        ("f =~ a + b + c + w + x + y; g =~ w + x + y + a + b + c", "not identified"),
        ("f =~ a + bb + c", "no trait 'bb'; did you mean 'b'"),
        ("f =~ a + b + flat", "'flat' are constant"),
        ("f =~ a + b + c + total", "singular: 'a', 'b', 'total'"),
        ("f =~ a + b + site", "'site' are not"),
    ],
)
def test_bad_models_and_traits_are_named(fitter, model, message):
    data = simulate()
    with pytest.raises(pk.InputError, match=message):
        fitter(model, data.assign(flat=3, total=data["a"] + data["b"], site="north"))
