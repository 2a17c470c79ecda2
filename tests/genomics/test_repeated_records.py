import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import dense, population
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def trial():
    """Sixty lines in three sites, with permanent effects and some plots lost."""
    _, kinship, truth = population(60, 40, seed=1)
    rng = np.random.default_rng(1)
    data = pd.concat([truth + rng.normal(size=(60, 3))] * 3) + rng.normal(size=(180, 3))
    data = data.assign(site=np.repeat(["east", "north", "west"], 60)).reset_index(names="line")
    return data[rng.random(180) > 0.1], kinship


@pytest.mark.parametrize("fit", [pk.gblup, pk.bayesian_gblup])
def test_repeatability_is_not_taken_for_heritability(fit):
    rng, ids, family = np.random.default_rng(0), np.arange(1, 201), np.arange(200) // 10
    kinship = pk.pedigree_relationship({"id": ids, "sire": family + 300, "dam": family + 400})
    data = {"animal": ids.repeat(4), "y": rng.normal(size=200).repeat(4) + rng.normal(size=800)}
    found = fit("y ~ 1", data, kinship, id="animal")
    assert (
        found.heritability
        < 0.2
        < 0.4
        < fit("y ~ 1", data, kinship, id="animal", permanent=False).heritability
    )
    assert found.parameters.loc["repeatability[y]", "estimate"] == pytest.approx(0.5, abs=0.07)
    assert "permanent effect" in repr(found)


@pytest.mark.parametrize("permanent", [False, True])
def test_likelihood_and_estimates_are_those_of_lmm(trial, permanent):
    data, kinship = trial
    fit = pk.gblup("a ~ site + b", data, kinship, id="line", permanent=permanent)
    formula = "a ~ site + b + (1 | line)" + " + (1 | own)" * permanent
    mixed = pk.lmm(formula, data.assign(own=data.line), cov={"line": kinship})
    assert fit.loglik == pytest.approx(mixed.loglik, abs=1e-5)
    assert_allclose(fit.coef[["estimate", "se"]], mixed.coef[["estimate", "se"]], rtol=1e-3)


def test_genetic_share_allows_for_the_diagonal(trial):
    data, kinship = trial
    kinship = kinship / np.diag(kinship.loc[data.line, data.line]).mean()
    outbred, inbred = (pk.gblup("a ~ site", data, kinship * k, id="line") for k in (1, 2))
    parts = inbred.variances.iloc[0][["genetic", "residual", "permanent"]]
    assert inbred.heritability == pytest.approx(parts["genetic"] / parts.sum())
    assert inbred.genetic_share == pytest.approx(outbred.heritability)
    assert "genetic_share" in repr(inbred)
    assert "genetic_share" not in repr(outbred)


@pytest.mark.parametrize("absent", ["east", "west"])
def test_a_trait_may_be_absent_from_a_site(trial, absent):
    data, kinship = trial
    data = data.assign(b=data.b.mask(data.site == absent))
    fit = pk.gblup("a + b ~ site", data, kinship, id="line")
    sampled = pk.bayesian_gblup("a + b ~ site", data, kinship, id="line")
    lines = kinship.index.get_indexer(data.line)
    design = pd.get_dummies(data.site, dtype=float).to_numpy()
    parts = [fit.genetic_covariance, fit.residual_covariance, fit.permanent_covariance]
    expected = dense(data[["a", "b"]].values, design, kinship.values, lines, *map(np.array, parts))
    assert_allclose(fit.loglik, expected[0])
    assert_allclose(fit.breeding_values, expected[1], atol=1e-8)
    gaps = (sampled.breeding_values - fit.breeding_values) / sampled.breeding_value_se
    assert (gaps**2).mean().max() < 0.5
    assert fit.converged
    # Without the reference level, no effect of a site is determined.
    unknown = [True] * 3 if absent == "east" else [False, False, True]
    for found in (fit, sampled):
        assert found.coef.loc["b", "estimate"].isna().tolist() == unknown
        assert found.coef.loc["a", ["estimate", "se"]].notna().all(axis=None)
    assert np.isfinite(fit.cross_validate(3).table["predictive_ability"]).all()


def test_permanent_effects_need_replicates(trial):
    data, kinship = trial
    single = data[data.site == "east"]
    with pytest.raises(pk.InputError, match="drop permanent="):
        pk.gblup("a ~ 1", single, kinship, id="line", permanent=True)
    with pytest.raises(pk.InputError, match="copies and not replicates"):
        pk.gblup("a ~ 1", pd.concat([single] * 2), kinship, id="line")
