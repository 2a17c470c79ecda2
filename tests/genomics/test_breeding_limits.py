import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import dense, population
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import norm

LIMITS = ["lower", "upper"]


def margins(fit, trait="a"):
    table = fit.ranking(trait).loc[fit.breeding_values.index]
    assert_allclose(table["upper"] + table["lower"], 2 * table["estimate"], atol=1e-12)
    assert_allclose(table["se"], pd.DataFrame(fit.breeding_value_se)[trait])
    return (table["upper"] - table["estimate"]) / norm.ppf(0.975)


def test_one_trait_matches_a_grid_over_both_variances():
    data, kinship, _ = population(24, 30, seed=1)
    lines = np.r_[2:24, 5:9]
    data = data.iloc[lines].assign(a=lambda d: d.a + np.cos(np.arange(26)))
    fit = pk.gblup("a ~ x", data, kinship, permanent=False)
    given = (data[["a"]].to_numpy(), np.column_stack([np.ones(26), data.x]), kinship.values, lines)
    unit, one = np.diag(kinship)[lines].mean(), np.ones((1, 1))
    shares = 1 / (1 + np.exp(np.linspace(-9, 9, 46)))
    totals = data.a.var() * np.exp(np.linspace(-3, 3, 25))
    grid = [
        dense(*given, one * total * share / unit, one * total * (1 - share))[:3]
        for share in shares
        for total in totals
    ]
    loglik, means, errors = map(np.array, zip(*grid, strict=True))
    squares = (errors**2 + (means - fit.breeding_values.to_numpy()[:, None]) ** 2)[..., 0]
    weights = np.exp(loglik - loglik.max()) * (shares * (1 - shares)).repeat(len(totals)) ** 3
    expected = np.sqrt(np.average(squares, 0, weights))
    assert_allclose(margins(fit), expected, rtol=2e-3)


@pytest.mark.parametrize("traits", ["a", "a + b"])
def test_limits_cover_the_truth_in_a_small_trial(traits):
    covered, covered_if_known = [], []
    for seed in range(40):
        data, kinship, truth = population(30, 200, seed)
        table = pk.gblup(f"{traits} ~ x + site", data, kinship).ranking("a").loc[truth.index]
        covered.append(truth.a.between(table["lower"], table["upper"]).mean())
        table = pk.gblup(f"{traits} ~ x + site", data, kinship, like_r=True).ranking("a")
        covered_if_known.append(truth.a.between(*table.loc[truth.index, LIMITS].T.values).mean())
    assert np.mean(covered_if_known) < 0.8
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize("traits", ["a", "a + b"])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_many_records_leave_the_limits_at_the_standard_errors(traits, noise):
    _, kinship, truth = population(150, 200, seed=2)
    data = pd.concat([truth] * 3) + noise * np.random.default_rng(0).normal(size=(450, 3))
    fit = pk.gblup(f"{traits} ~ 1", data, kinship, permanent=False)
    ratios = margins(fit) / margins(pk.gblup(f"{traits} ~ 1", data, kinship, like_r=True))
    assert ratios.between(0.97, 1.1).all()
    assert ratios.mean() < 1.03


def test_limits_do_not_depend_on_the_order_of_rows_or_on_threads():
    data, kinship, _ = population(40, 30, seed=3, gaps=0.1)
    expected = pk.gblup("a + b ~ x", data, kinship).ranking("b")
    with pk.options(threads=1):
        found = pk.gblup("a + b ~ x", data[::-1], kinship).ranking("b")
    assert_frame_equal(found, expected, check_exact=True)


def test_limits_of_well_separated_residuals_are_those_of_a_sample():
    """On the logarithm for a variance, and Fisher's for a correlation."""
    _, kinship, truth = population(20, 30, seed=1)
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 40)
    data = pd.concat([12 * truth[["a", "b"]]] * 2) + noise
    table = pk.gblup("a + b ~ 1", data, kinship, permanent=False).parameters
    signs = norm.ppf([0.025, 0.975])
    x, se, *limits = table.loc["residual_covariance[a,a]"]
    assert_allclose(limits, x * np.exp(signs * se / x), rtol=0.01)
    r, se, *limits = table.loc["residual_correlation[a,b]"]
    assert_allclose(limits, np.tanh(np.arctanh(r) + signs * se / (1 - r**2)), atol=0.01)
