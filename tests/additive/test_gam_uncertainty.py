"""The default tests and bands, against their definitions and against known truths."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from additive_models import PHYLO, curves, restricted_fit, trends
from numpy.testing import assert_allclose
from scipy import stats

DATA = curves(150).assign(noise=np.random.default_rng(3).random(150))
TRENDS, PENALTIES = trends(7, 20)


@pytest.mark.parametrize(
    ("rest", "term", "options"),
    [
        ("y ~ s(x)", 'te(z, g, bs=["cr", "re"])', {}),
        ("count ~ s(x) + (1 | h)", 's(z, g, bs="fs", k=4)', {"family": "poisson"}),
        ("count ~ s(x)", "s(z)", {"family": "negative_binomial", "select": True}),
    ],
)
def test_a_smooth_with_several_penalties_is_tested_by_leaving_it_out(rest, term, options):
    fit = pk.gam(f"{rest} + {term}", DATA, **options)
    row, ratio = fit.smooths.iloc[-1], 2 * (pk.gam(rest, DATA, **options).criterion - fit.criterion)
    positive = np.arange(1, row["ref_df"] + 1)
    mixture = stats.binom.pmf(positive, row["ref_df"], 0.5) @ stats.chi2.sf(ratio, positive)
    assert_allclose(row[["statistic", "p"]], [ratio, mixture], rtol=1e-4)
    assert row.name in repr(fit).partition("likelihood ratio")[2].splitlines()[0]
    estimation = fit._estimation
    zeroed = estimation.without(estimation.layout.parts[-1]).solution.loglik
    assert 2 * (-fit.criterion - zeroed) == pytest.approx(ratio, abs=1e-3)


def test_the_unpenalised_part_of_an_interaction_adds_its_own_test():
    data = DATA.assign(y=DATA["y"] + 2 * DATA["x"] * DATA["noise"])
    formula = 'y ~ s(x) + s(z) + s(g, bs="re") + s(noise) + '
    fit, line = (pk.gam(formula + x, data) for x in ("ti(x, noise)", "I(x * noise)"))
    wald = stats.chi2.isf(line.coef["p"].iloc[-1], 1)
    assert fit.smooths["ref_df"].iloc[-1] == 3
    assert wald - 1e-3 < fit.smooths["statistic"].iloc[-1] < wald + 3


def test_curves_for_groups_that_do_not_differ_are_seldom_significant():
    rng, p = np.random.default_rng(0), []
    for _ in range(100):
        data = DATA.assign(y=rng.normal(DATA["x"]))
        p.append(pk.gam('y ~ x + s(x, g, bs="fs", k=4, xt="cr")', data).smooths["p"].iloc[0])
    assert np.mean(np.less(p, 0.05)) <= 0.08


@pytest.mark.parametrize(("spread", "seed"), [(0, 0), (0, 1), (0, 4), (0.25, 4)])
def test_errors_are_those_of_the_posterior_over_the_smoothing_parameter(spread, seed):
    rng, g = np.random.default_rng(seed), np.arange(80) % 10
    y = rng.normal(spread * rng.normal(size=10)[g])
    fit = pk.gam('y ~ s(g, bs="re")', {"g": g, "y": y})
    x, logs = np.column_stack([np.ones(80), np.eye(10)[g]]), np.linspace(-8, 16, 200)
    each = [restricted_fit(x, y, [np.diag([0.0] + [1] * 10)], [np.exp(at)]) for at in logs]
    kept = 8 / (8 + np.exp(logs))
    weights = np.exp(-np.array([value for value, *_ in each])) * np.sqrt(kept * (1 - kept))
    shifts = np.average([(x @ b - fit.predict()) ** 2 for _, b, _ in each], 0, weights)
    variances = np.average([np.diag(x @ v @ x.T) for *_, v in each], 0, weights)
    # Averaging never narrows the band.
    least = pk.gam(fit.formula, {"g": g, "y": y}, like_r=True).predict(se=True)["se"] ** 2
    expected = np.sqrt(shifts + np.maximum(variances, least))
    assert_allclose(fit.predict(se=True)["se"], expected, rtol=0.03)


def test_a_forecast_at_reduced_rank_has_nearly_the_steps_of_the_whole_walk():
    rng, time = np.random.default_rng(0), np.arange(60)
    data = {"time": time, "y": np.where(time < 45, rng.normal(size=60).cumsum(), np.nan)}
    data["y"] += rng.normal(0, 3, 60)
    whole, cut, classical = (
        pk.gam(
            f'y ~ s(time, bs="mrf", k={k})',
            data,
            penalties={"time": pk.random_walk(time)},
            like_r=like_r,
        )
        .contrasts("time", weights={"change": {59: 1, 55: -1}}, at={"time": [55, 59]})
        .table["se"]
        .item()
        for k, like_r in ((60, False), (8, False), (8, True))
    )
    assert cut == pytest.approx(whole, rel=0.2)
    assert classical < 0.6 * whole


@pytest.mark.parametrize("basis", ["tp", "ts", "cr", "ps"])
def test_past_its_end_a_spline_has_the_errors_of_one_with_knots_there(basis):
    data, new = (
        DATA.assign(y=DATA["y"] - DATA["eta"] + np.sin(6 * DATA["x"])),
        {"x": [-0.5, 1.3, 2]},
    )
    knots = {"x": np.linspace(-1, 2, 61)}
    whole = pk.gam('y ~ s(x, bs="cr")', data, knots=knots).predict(new, True)
    cut = pk.gam(f'y ~ s(x, bs="{basis}", k=20)', data).predict(new, True)
    assert_allclose(cut["se"], whole["se"], rtol=0.15)


def test_forecasts_and_unobserved_species_are_covered():
    rng, covered = np.random.default_rng(0), []
    for seed in rng.integers(2**31, size=25).tolist():
        tree = pk.simulate_tree(7, seed=seed)
        data = pk.simulate_trends(tree, unobserved=["t3", "t7"], forecast=5, seed=seed)
        fit = pk.gam(PHYLO, data, penalties={"step": pk.random_walk(range(1, 51)), "species": tree})
        unseen = data["species"].isin(["t3", "t7"])
        rows = data[unseen], data[~unseen & (data["time"] > 45)]
        covered.append([fit.score(x, truth="truth").coverage for x in rows])
    assert_allclose(np.mean(covered, axis=0), 0.955, atol=0.04)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (PHYLO, {}),
        (PHYLO + " + (1 | site)", {}),
        (PHYLO.replace("y ~", "count ~"), {"family": "poisson", "zero_inflation": True}),
        ('y ~ s(step, bs="mrf", k=5) + s(species, k=4) + s(time, by=site, k=4)', {}),
        ('y ~ s(step, bs="mrf") + t2(time, species, k=[4, "full"])', {}),
    ],
)
def test_every_route_gives_the_same_errors_beyond_the_data(formula, options):
    data = TRENDS.assign(site=np.random.default_rng(0).choice(list("abcd"), len(TRENDS)))
    data["y"] += data["site"] == "a"
    fit = pk.gam(formula, data, penalties=PENALTIES, **options)
    at = {"time": 20} | ({"site": "a"} if "by=site" in formula else {})
    new = data[data["time"] == 20].assign(site="a")
    bands = fit.predict(new, True, scale="link")
    assert_allclose(fit.sample(6000, new, scale="link").std(axis=1), bands["se"], rtol=0.04)
    typical = fit.predict(new, True, random=False).set_index(new["species"])
    means = fit.marginal_means("species", at=at | {"species": list(new["species"])}).table
    assert_allclose(means, typical.loc[means.index], rtol=1e-6)
    classical = pk.gam(formula, data, penalties=PENALTIES, like_r=True, **options)
    assert_allclose(classical.predict(new), fit.predict(new))
    assert (classical.predict(new, True, scale="link")["se"] < bands["se"]).all()
    if not options:
        assert fit.score(new, truth="truth").crps == pytest.approx(
            pk.crps(new["truth"], bands["fit"], bands["se"]).mean()
        )
    assert_allclose(
        pd.concat([fit.predict(new[i : i + 1], True, scale="link") for i in (0, 2)]),
        bands.iloc[[0, 2]],
    )


@pytest.mark.parametrize("term", ['s(g, bs="re")', "(1 | g)"])
def test_a_treatment_of_whole_groups_has_the_t_test_of_their_means(term):
    rng, g = np.random.default_rng(1), np.arange(72) % 6
    data = pd.DataFrame({"g": g, "t": np.array(["a", "b"])[g % 2], "x": np.arange(72) // 6})
    data["y"] = rng.normal(size=6)[g] + np.sin(data["x"] / 2) + rng.normal(0, 0.5, 72)
    means = data.groupby("g")["y"].mean()
    exact = stats.ttest_ind(means[1::2], means[::2])
    fit = pk.gam(f"y ~ t + s(x, k=6) + {term}", data)
    found = [
        fit.coef["p"].iloc[1],
        fit.anova().table["p"].iloc[0],
        fit.contrasts("t").table.p.iloc[0],
    ]
    assert_allclose(found[:2], exact.pvalue, rtol=0.02)
    assert exact.pvalue * 0.98 < found[2] < 1.3 * exact.pvalue
    assert_allclose(fit.confint().iloc[1], exact.confidence_interval(), rtol=0.02)
    of_r = pk.gam(f"y ~ t + s(x, k=6) + {term}", data, like_r=True)
    assert of_r.coef["p"].iloc[1] < 0.95 * exact.pvalue
