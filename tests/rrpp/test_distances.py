"""Distances that are not Euclidean, partitioned by Gower's matrix."""

import numpy as np
import phenokit as pk
import pytest
from linear_models import hat
from numpy.testing import assert_allclose
from phenokit.formula import frame
from scipy.spatial.distance import pdist, squareform

DRAWS = pk.Permutations(19, seed=1)
CENTRE = np.eye(40) - 1 / 40


@pytest.fixture(scope="module")
def plots():
    """Counts of species that replace each other along a gradient."""
    rng, gradient = np.random.default_rng(0), np.linspace(0, 10, 40)
    mean = 20 * np.exp(-((gradient[:, None] - rng.uniform(0, 10, 20)) ** 2) / 6) + 0.2
    counts = rng.poisson(mean * rng.lognormal(0, 0.8, (40, 1)))
    soil = np.array(list("abc"))[np.arange(40) % 3]
    return {"d": squareform(pdist(counts, "braycurtis")), "gradient": gradient, "soil": soil}


def gower(distances):
    return -0.5 * CENTRE @ distances**2 @ CENTRE


def test_the_table_and_every_permutation_are_those_of_gowers_matrix(plots):
    fit, products = pk.lm("d ~ gradient + soil", plots), gower(plots["d"])
    matrix = fit.design_matrix.to_numpy()
    left, effect = np.eye(40) - hat(matrix[:, :2]), hat(matrix) - hat(matrix[:, :2])
    moved = [(left @ products @ left)[np.ix_(rows, rows)] for rows in DRAWS.draws(40)]
    f = [np.sum(effect * x) / 2 / (np.sum((left - effect) * x) / 36) for x in moved]
    # The permuted residuals' part within the reduced model is no part of either sum of squares.
    assert_allclose(fit.anova(1, DRAWS, equal_variance=True).null["soil"], f)
    table = fit.anova(1, DRAWS).table
    assert_allclose(
        table.loc[["soil", "Total"], "ss"], [np.sum(effect * products), products.trace()]
    )
    assert table.loc["soil", "f"] == pytest.approx(f[0])
    assert fit.r2 == pytest.approx(np.sum(hat(matrix) * products) / products.trace())
    assert "negative eigenvalues" in str(fit)


@pytest.mark.parametrize("equal", [False, True])
def test_distances_between_centroids_are_gowers(plots, equal):
    contrast = np.subtract(*((plots["soil"] == x) / np.sum(plots["soil"] == x) for x in "ab"))
    fit, expected = pk.lm("d ~ soil", plots), np.sqrt(contrast @ gower(plots["d"]) @ contrast)
    pairs = fit.pairwise("soil", None, DRAWS, equal_variance=equal)
    assert pairs.table.loc["a:b", "statistic"] == pytest.approx(expected)
    tests = fit.test_coefficients(None, 0, DRAWS, equal_variance=equal)
    assert tests.table.loc["soilb", "statistic"] == pytest.approx(expected)


def test_other_questions_agree_with_the_table(plots):
    fit = pk.lm("d ~ soil + gradient", plots)
    row = fit.anova(1, DRAWS).table.loc["gradient"]
    common = pk.lm("d ~ soil * gradient", plots).allometry(permutations=DRAWS).table.iloc[0]
    assert_allclose(common[["ss", "r2"]], row[["ss", "r2"]])
    nested = pk.compare_models(pk.lm("d ~ soil", plots), fit, permutations=DRAWS).nested.iloc[1]
    assert_allclose(nested[["ss", "f", "p"]], row[["ss", "f", "p"]])
    whole = pk.lm("d ~ 1", plots).disparity(permutations=0).variance
    assert np.sum(whole) == pytest.approx(gower(plots["d"]).trace() / 40)


@pytest.mark.parametrize("correction", ["cailliez", "lingoes"])
def test_a_correction_is_on_request(plots, correction):
    fit = pk.lm("d ~ gradient", plots, correction=correction)
    assert "plus" in str(fit)
    assert fit.r2 < 0.8 * pk.lm("d ~ gradient", plots).r2
    with pytest.raises(pk.InputError, match="distance matrix"):
        pk.lm("gradient ~ soil", plots, correction=correction)


@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize("formula", ["d ~ gradient * soil", "d ~ soil + rare", "d ~ 0 + gradient"])
@pytest.mark.parametrize("blocks", [None, np.arange(700) % 4])
def test_many_distances_are_tested_without_their_axes(monkeypatch, formula, equal, blocks):
    rng, rows = np.random.default_rng(0), np.arange(700 if equal and blocks is None else 150)
    data = {"d": squareform(pdist(rng.poisson(2, (len(rows), 9)) + 0.1, "braycurtis"))}
    data |= {"gradient": rng.normal(size=len(rows)), "soil": rng.choice(list("abc"), len(rows))}
    data["rare"] = np.where(rows < 9, "yes", "no")
    draws = pk.Permutations(9, blocks=None if blocks is None else blocks[rows])
    plain = pk.lm(formula, data)
    monkeypatch.setattr(frame, "MOST_FOR_AXES", 100)
    quick = pk.lm(formula, data)

    ours, expected = (fit.anova(3, draws, equal_variance=equal) for fit in (quick, plain))
    assert_allclose(ours.null, expected.null, rtol=1e-7)
    assert_allclose(ours.table, expected.table, rtol=1e-5)
    assert f"R² {plain.r2:.4g}" in str(quick)
    assert "distances" not in vars(quick._problem.frame.response)
    if len(rows) < 700:
        assert_allclose(quick.coef, plain.coef)
