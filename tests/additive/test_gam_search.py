"""The search for smoothing parameters, and large forests, against slower routes."""

import numpy as np
import phenokit as pk
import pytest
from additive_models import as_in_r, curves
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.additive import layout

FORMULA = 'y ~ s(x, bs="cr", k=20, sp={})'


def ambiguous(family, seed):
    """A faint, fast wave on a slope, which is either followed or taken for noise."""
    rng = np.random.default_rng(seed)
    x = rng.random(80)
    eta = x + 0.4 * np.sin(30 * x)
    share = 1 / (1 + np.exp(-eta))
    y = {
        "gaussian": rng.normal(eta, 0.5),
        "poisson": rng.poisson(np.exp(eta + 0.7)),
        "beta": rng.beta(18 * share, 18 - 18 * share),
    }
    return {"x": x, "y": y[family]}


@pytest.mark.parametrize("family", ["gaussian", "poisson", "beta"])
def test_the_lower_of_two_optima_is_found(family):
    twice = 0
    for seed in range(8):
        data = ambiguous(family, seed)
        grid = np.array(
            [pk.gam(FORMULA.format(4**i), data, family).criterion for i in range(-1, 13)]
        )
        twice += (np.diff(np.sign(np.diff(grid))) < 0).any()
        assert pk.gam(FORMULA.format(-1), data, family).criterion < grid.min() + 1e-3
    assert twice >= 2


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_tree_crossed_with_many_sites_equals_dense_algebra(family, monkeypatch):
    rng, tree = np.random.default_rng(0), pk.simulate_tree(100, seed=1)
    x, tip, site = rng.random(600), np.arange(600) % 100, rng.integers(270, size=600)
    eta = np.sin(4 * x) + rng.normal(0, 0.4, 270)[site] + 0.5 * tree.simulate(1).to_numpy()[tip, 0]
    data = {"y": rng.poisson(np.exp(eta + 1)), "x": x, "site": site}
    data["species"] = np.array(tree.tips)[tip]
    formula = 'y ~ s(x, bs="cr") + s(species) + ti(x, species, k=[3, "full"]) + s(site, bs="re")'
    with pk.options(threads=3):
        forest = pk.gam(formula, data, family, tree=tree)
    with pk.options(threads=1):
        assert_array_equal(pk.gam(formula, data, family, tree=tree).fitted, forest.fitted)
    monkeypatch.setattr(layout, "LEAST_FOREST", np.inf)
    dense = pk.gam(formula, data, family, tree=tree)
    assert forest._estimation.layout.width > forest._estimation.matrix.free + 500
    assert_allclose(forest.criterion, dense.criterion, rtol=1e-9)
    assert_allclose(forest.aic, dense.aic, atol=1e-2)
    bands = (as_in_r(fit).predict(se=True) for fit in (forest, dense))
    assert_allclose(*bands, rtol=1e-5, atol=1e-6)
    assert_allclose(forest.predict(se=True)["se"], dense.predict(se=True)["se"], rtol=0.02)
    assert_allclose(forest.smooths["edf"], dense.smooths["edf"], atol=1e-4)


def test_prediction_intervals_include_the_uncertain_smoothness_without_se():
    fit, options = pk.gam("y ~ s(x)", curves(40), like_r=True), {"interval": "prediction"}
    wide = fit.predict(unconditional=True, **options)
    assert_array_equal(wide, fit.predict(se=True, unconditional=True, **options))
    assert (wide["upper"] > fit.predict(**options)["upper"]).all()


def test_crps_matches_series_by_their_index_and_refuses_other_shapes():
    data = curves(20)
    y, eta = data["y"], data["eta"]
    assert_array_equal(pk.crps(y, eta[::-1], 1), pk.crps(y.to_numpy(), eta.to_numpy(), 1))
    with pytest.raises(pk.InputError, match="do not match"):
        pk.crps(y[:10], eta[10:], 1)
    for mean in (data[["eta"]], [1, 2]):
        with pytest.raises(pk.InputError, match="one shape"):
            pk.crps(y, mean, 1)
