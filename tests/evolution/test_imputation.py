"""Missing cells and individuals on a tree, against the dense normal distribution."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phylogenies import ragged_tree, shuffled

TREE = ragged_tree(25)
RATE = np.array([[1, 0.7, 0], [0.7, 1, -0.3], [0, -0.3, 2]])


def records(each, transform=None):
    """Some individuals of all but the first two species, with a fifth of the cells missing."""
    rng = np.random.default_rng(each)
    means = TREE.simulate(rate=RATE, root=[10, 0, -5], transform=transform).iloc[2:]
    rows = means.loc[means.index.repeat(rng.integers(1, each + 1, 23))]
    rows = rows + rng.normal(0, 0.3 * (each > 1), rows.shape)
    return rows.mask(rng.random(rows.shape) < 0.2)


def dense(found, x):
    """The restricted log likelihood, and the tips' means and standard errors."""
    among = np.kron(TREE.covariance(found.transform), found.rate_matrix())
    seen = x.notna().to_numpy().ravel()
    cells = (3 * TREE.tip_of(x.index, allow_spare=True)[:, None] + np.arange(3)).ravel()
    within = 0 if found.within is None else np.kron(np.eye(len(x)), found.within)
    covariance = (among[np.ix_(cells, cells)] + within)[np.ix_(seen, seen)]
    across, ones, y = among[:, cells[seen]], np.tile(np.eye(3), (25, 1)), x.to_numpy().ravel()[seen]
    design, precision = ones[cells[seen]], np.linalg.inv(covariance)
    information = design.T @ precision @ design
    root = np.linalg.solve(information, design.T @ precision @ y)
    left, gain = y - design @ root, across @ precision
    volume = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
    loglik = -(volume + left @ precision @ left + (len(y) - 3) * np.log(2 * np.pi)) / 2
    free = ones - gain @ design
    errors = among - gain @ across.T + free @ np.linalg.solve(information, free.T)
    return loglik, (ones @ root + gain @ left).reshape(25, 3), np.diag(errors).reshape(25, 3)


@pytest.mark.parametrize("each", [1, 4])
@pytest.mark.parametrize("transform", ["brownian", "lambda", "ou"])
def test_estimates_are_those_of_the_dense_normal(each, transform):
    x = records(each, {"lambda": ("lambda", 0.6), "ou": ("ou", 0.7)}.get(transform))
    found = pk.phylo_impute(shuffled(x), TREE, transform=transform)
    loglik, means, variances = dense(found, x)
    assert_allclose(found.loglik, loglik)
    assert_allclose(found.means, means, atol=1e-8)
    assert_allclose(found.se**2, variances, atol=1e-8)
    table = found.parameters()
    assert ((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"])).all()
    if found.transform:
        limit = table.iloc[0]["lower"]
        fall = loglik - pk.phylo_impute(x, TREE, transform=(transform, limit)).loglik
        assert fall == pytest.approx(1.9207, abs=2e-3) or (limit == 0 and 0 <= fall < 1.92)


def test_draws_keep_the_known_cells_and_scatter_as_the_errors_say():
    x = records(1, ("ou", 0.7))
    found = pk.phylo_impute(x, TREE, transform=("ou", 0.7))
    draws, gaps = np.array(found.draws(1500)), x.isna().to_numpy()
    assert (draws[:, ~gaps] == x.to_numpy()[~gaps]).all()
    errors = found.se.loc[x.index].to_numpy()[gaps]
    assert (np.abs(draws.mean(axis=0) - found.completed).to_numpy()[gaps] < 0.1 * errors).all()
    assert_allclose(draws.std(axis=0)[gaps], errors, rtol=0.08)
    assert_allclose(found.draws(3)[2], draws[2])


def test_lm_pools_imputations_to_about_the_likelihood_s_slope():
    rng = np.random.default_rng(0)
    table = TREE.simulate(rate=np.array([[1, 0.97], [0.97, 1]])).assign(x=rng.normal(size=25))
    table["trait1"] += 2 * table["x"]
    gappy = table.assign(trait1=table["trait1"].mask(np.arange(25) % 3 == 0))
    fit = pk.lm("trait1 + trait2 ~ x", shuffled(gappy), tree=TREE, missing="impute")
    whole = pk.lm("trait1 + trait2 ~ x", table, tree=TREE).evolution().coefficients
    pooled = fit.coefficients().table
    assert (len(fit), fit.variant(0).n_observations) == (20, 25)
    assert (np.abs(pooled["estimate"] - whole["estimate"]) < 0.6 * whole["se"]).all()
    assert pooled.loc[("x", "trait1"), "among_sd"] > 0
    again = pk.lm("trait1 + trait2 ~ x", gappy, tree=TREE, missing="impute")
    assert_allclose(again.coef, fit.coef, rtol=1e-5)


def test_lm_imputes_the_cells_of_individuals():
    x = records(4).dropna(how="all")
    data = {"y": x.to_numpy(), "species": x.index.to_numpy(), "sex": np.resize(["f", "m"], len(x))}
    tree = TREE.prune(set(x.index))
    fit = pk.lm("y ~ sex", data, tree=tree, subjects="species", missing="impute")
    assert fit.variant(3).n_observations == len(x)
    assert fit.anova(permutations=19).table.loc["sex", "p"] > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign(trait2=1.0), "'trait2' is constant"),
        (lambda x: x.assign(trait2=np.nan), "'trait2' is constant, or known in too few"),
        (lambda x: x.assign(trait3=x["trait1"] + x["trait2"]), "singular|sum of others"),
        (lambda x: x.rename({"s3": "s3x"}), "s3x"),
        (lambda x: pd.concat([x] * 5, axis=1, ignore_index=True), "up to 1. variables"),
    ],
)
def test_records_that_cannot_be_fitted_are_named(change, message):
    with pytest.raises(pk.InputError, match=message):
        pk.phylo_impute(change(records(1)), TREE)
