"""Predictions, draws, scores, checks and figures of additive models."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from additive_models import PHYLO, curves, trends
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.cli import main
from scipy import integrate, stats

DATA = curves()
TRENDS, PENALTIES = trends()
FIT = pk.gam(PHYLO, TRENDS, penalties=PENALTIES)


def test_rows_without_a_response_and_levels_that_only_the_penalty_knows_are_predicted():
    everything = FIT.predict(se=True)
    assert len(FIT.fitted) == 9 * 18 == len(everything) - len(FIT.dropped)
    complete = pk.gam(PHYLO, TRENDS.dropna(), penalties=PENALTIES)
    assert_allclose(complete.predict(TRENDS, True), everything)
    hidden = TRENDS["species"] == PENALTIES["species"].tips[2]
    assert everything["se"][hidden].min() > everything["se"][TRENDS["y"].notna()].median()


def test_a_missing_predictor_warns_and_gives_nan():
    with pytest.warns(pk.DataWarning, match="1 row dropped for missing values: 4"):
        fit = pk.gam(
            "y ~ s(x)",
            DATA.assign(x=DATA["x"].mask(DATA.index == 4), y=DATA["y"].mask(DATA.index == 9)),
        )
    assert fit.dropped == (4, 9)
    assert fit.predict().index[fit.predict().isna()].tolist() == [4]


def test_an_unseen_group_has_the_variance_among_groups():
    fit = pk.gam('y ~ s(g, bs="re")', DATA, like_r=True)
    among = fit.scale / fit.smoothing_parameters.iloc[0]
    intercept, new = fit.coef.iloc[0], {"g": ["new", "other", "new", "g01"]}
    expected = [intercept["estimate"], np.sqrt(intercept["se"] ** 2 + among)]
    assert_allclose(fit.predict(new, True).iloc[0, :2], expected)
    draws = fit.sample(4000, new).to_numpy()
    assert_array_equal(draws[0], draws[2])
    assert np.var(draws[0] - draws[1]) == pytest.approx(2 * among, rel=0.1)


@pytest.mark.parametrize(("like_r", "unconditional"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(
    "formula", [PHYLO, 'y ~ s(step, bs="mrf") + s(time, species, bs="fs", k=6)']
)
def test_posterior_draws_have_the_predicted_means_and_errors(formula, like_r, unconditional):
    penalties = PENALTIES if formula == PHYLO else {"step": PENALTIES["step"]}
    fit = pk.gam(formula, TRENDS, penalties=penalties, like_r=like_r)
    predicted = fit.predict(se=True, unconditional=unconditional)
    draws = fit.sample(30_000, unconditional=unconditional, seed=1)
    assert (np.abs(draws.mean(axis=1) - predicted["fit"]) < 0.03 * predicted["se"]).all()
    assert_allclose(draws.std(axis=1), predicted["se"], rtol=0.03)


def test_terms_add_up_and_offsets_follow_new_data():
    fit = pk.gam("count ~ h + w + s(x) + s(z, by=h)", DATA, "poisson", offset=np.log(DATA["w"]))
    total = fit.predict_terms(DATA).sum(axis=1) + fit.coef["estimate"].iloc[0] + np.log(DATA["w"])
    assert_allclose(total, fit.predict(scale="link"), atol=1e-10)
    assert_allclose(fit.predict(DATA[:5], offset=np.log(DATA["w"][:5])), fit.fitted[:5])
    with pytest.raises(pk.InputError, match="give offset="):
        fit.predict(DATA)


def test_marginal_means_and_contrasts_include_the_smooths():
    fit = pk.gam("y ~ h + s(x, by=h)", DATA)
    rows = fit.predict({"h": list("abc"), "x": [0.3] * 3}, True)
    assert_allclose(fit.marginal_means("h", at={"x": 0.3}).table, rows)
    fit = pk.gam(fit.formula, DATA, like_r=True)
    rows = fit.predict({"h": list("abc"), "x": [0.3] * 3}, True)
    pair = fit.contrasts("h", at={"x": 0.3}).table.loc["a - b"]
    assert_allclose(
        pair[["estimate", "se"]],
        [rows["fit"][0] - rows["fit"][1], np.hypot(*rows["se"][:2])],
        rtol=1e-6,
    )
    overall = FIT.marginal_means(at={"time": 5, "step": 5}).table
    draws = FIT.sample(4000, TRENDS[TRENDS["time"] == 5].dropna()).mean()
    assert_allclose(overall[["estimate", "se"]].iloc[0], [draws.mean(), draws.std()], rtol=0.04)


def test_a_copy_moves_with_its_column():
    seen = TRENDS[TRENDS["species"].isin(TRENDS.dropna()["species"])]
    rows = seen.assign(fit=FIT.predict(seen)).pivot(index="time", columns="species", values="fit")
    for at in ({"time": 2}, {"step": 2}, {"time": 20}):
        means = FIT.marginal_means("species", at=at).table["estimate"]
        assert_allclose(means, rows.loc[next(iter(at.values()))])
    pair = FIT.contrasts("species", at={"time": 2}).table["estimate"]["t1 - t2"]
    assert pair == pytest.approx(rows.loc[2, "t1"] - rows.loc[2, "t2"])
    assert_allclose(FIT.marginal_means("species").table["estimate"], rows[:18].mean())
    assert_allclose(FIT.marginal_means("time").table["estimate"], rows[:18].mean(axis=1))
    lines = FIT.plot_effect("time", by="species").lines
    assert_allclose(np.transpose([line.get_ydata() for line in lines]), rows[:18])
    with pytest.raises(pk.InputError, match=r"'step' moves with 'time'.*time = '2\.5'"):
        FIT.marginal_means(at={"time": 2.5})
    apart = FIT.marginal_means(at={"time": 2.5, "step": 3, "species": "t1"}).table["estimate"]
    assert_allclose(apart, FIT.predict({"time": 2.5, "step": 3, "species": "t1"}))


@pytest.mark.parametrize("recode", [lambda t: t / 10, lambda t: f"week {t}"])
def test_a_recoded_column_moves_with_its_column(recode):
    walk = pk.random_walk([recode(t) for t in range(1, 21)])
    data = TRENDS.assign(step=TRENDS["time"].map(recode))
    fit = pk.gam(PHYLO, data, penalties=PENALTIES | {"step": walk})
    ours, copied = (x.marginal_means("species", at={"time": [3, 19]}).table for x in (fit, FIT))
    assert_allclose(ours, copied, atol=1e-5)
    with pytest.raises(pk.InputError, match="'step' moves with 'time'"):
        fit.marginal_means(at={"time": 21})


def test_a_trait_of_the_groups_keeps_its_own_effect():
    data = DATA.assign(mass=DATA.groupby("g")["z"].transform("first"))
    fit = pk.gam('y ~ mass + s(g, bs="re")', data)
    step = fit.contrasts("mass", at={"mass": [1, 0]}).table["estimate"]
    assert_allclose(step, fit.coef["estimate"]["mass"])


@pytest.mark.parametrize(
    ("response", "weights"),
    [("p", "n"), ("cbind(dead, n - dead)", None), ("cbind(dead, alive)", None)],
)
@pytest.mark.parametrize("equal", [True, False])
def test_prediction_intervals_use_the_trials_of_each_row(response, weights, equal):
    n = np.full(len(DATA), 8) if equal else DATA["w"] + 5
    dead = np.random.default_rng(0).binomial(n, 0.3 + 0.4 * DATA["x"])
    data = DATA.assign(n=n, dead=dead, alive=n - dead, p=dead / n)
    fit = pk.gam(f"{response} ~ s(x)", data, "binomial", weights=weights)
    trials = [1, 1000, np.nan]
    new = {"dead": [0] * 3, "alive": trials} if "alive" in response else {"n": trials}
    rows = fit.predict(new | {"x": [0.5] * 3}, interval="prediction")
    limits, (mean, se) = rows[["lower", "upper"]], rows.loc[0, ["fit", "se_mean"]]
    many = stats.norm.interval(0.95, mean, np.sqrt(se**2 + mean * (1 - mean) / 1000))
    assert_allclose(limits[:2], [[0, 1], many], atol=0.008)
    assert limits.iloc[2].notna().all() == equal
    counts = fit.predict(interval="prediction")["upper"] * n
    assert_allclose(counts, counts.round())
    if not equal:
        with pytest.raises(pk.InputError, match="each new row's trials"):
            fit.predict({"x": 0.5}, interval="prediction")


def test_prediction_intervals_use_new_weights_where_the_fitted_are_equal():
    fit = pk.gam("y ~ s(x)", DATA.assign(w=2), weights="w")
    rows = fit.predict({"x": [0.5, 0.5], "w": [1, 50]}, interval="prediction")
    spread = np.sqrt(rows["se_mean"] ** 2 + fit.scale / np.array([1, 50]))
    assert_allclose(rows["upper"] - rows["fit"], stats.t.ppf(0.975, fit.df_residual) * spread)


def test_crps_is_the_integral_that_defines_it():
    exact = integrate.quad(
        lambda x: (stats.norm.cdf(x, 1, 2) - (x >= 2.5)) ** 2, -30, 30, points=[2.5]
    )
    assert pk.crps(2.5, 1, 2) == pytest.approx(exact[0])


def test_gaussian_scores_use_each_rows_weight():
    fit, new = pk.gam("y ~ s(x)", DATA, weights="w"), curves(50, 1)
    mean, scores = fit.predict(new, True), fit.score(new, by="h")
    sd = np.sqrt(mean["se"] ** 2 + fit.scale / new["w"])
    assert_allclose(scores.rows["log_score"], -stats.norm.logpdf(new["y"], mean["fit"], sd))
    assert_allclose(
        scores.table.loc["b", "crps"], pk.crps(new["y"], mean["fit"], sd)[new["h"] == "b"].mean()
    )
    assert_allclose(fit.predict(new, interval="prediction")["upper"], scores.rows["upper"])


@pytest.mark.parametrize("level", [0, 5])
def test_scores_of_counts_are_those_of_the_mixture_over_the_posterior(level):
    rng = np.random.default_rng(0)
    data = DATA.assign(count=rng.poisson(np.exp(DATA["eta"] + level)))
    fit, new = (
        pk.gam('count ~ s(x) + s(z) + s(g, bs="re")', data, "poisson"),
        data[:6].assign(g="new"),
    )
    link, rows = fit.predict(new, True, scale="link"), fit.score(new).rows
    means = np.exp(stats.norm.ppf((np.arange(1500)[:, None] + 0.5) / 1500, link["fit"], link["se"]))
    assert_allclose(
        rows["log_score"], -np.log(stats.poisson.pmf(new["count"], means).mean(axis=0)), atol=0.01
    )
    grid = np.arange(30 + 1.5 * max(means.max(), new["count"].max()))[:, None]
    below = stats.poisson.cdf(grid[:, None], means[7::15]).mean(axis=1)
    exact = np.square(below - (grid >= new["count"].to_numpy())).sum(axis=0)
    assert_allclose(rows["crps"], exact, rtol=0.1)


def test_true_means_of_counts_and_labelled_outcomes_can_be_scored():
    data = DATA.assign(mean=np.exp(DATA["eta"] + 1), fate=np.where(DATA["binary"], "lived", "died"))
    fit = pk.gam('count ~ s(x) + s(z) + s(g, bs="re")', data, "negative_binomial")
    scores = fit.score(data, truth="mean")
    assert scores.coverage > 0.85
    assert np.isfinite(scores.table).all().all()
    lived = data[data["binary"]][:20]
    by_label, by_number = (pk.gam(f"{y} ~ s(x)", data, "binomial") for y in ("fate", "binary"))
    assert_allclose(by_label.score(lived).table, by_number.score(lived).table)


def sites():
    """Twelve along a transect, in two treatments."""
    rng, site = np.random.default_rng(0), np.arange(96) // 8
    data = pd.DataFrame({"site": site, "height": site**2.0, "x": rng.uniform(0, 6, 96)})
    data = data.assign(t=np.where(site % 2, "a", "b"), h=rng.choice(["dry", "wet"], 96))
    return data.assign(y=rng.normal(size=12)[site] + np.sin(data["x"]) + rng.normal(0, 0.5, 96))


@pytest.mark.parametrize(
    "random",
    ['s(site, bs="re")', 's(x, site, bs="fs", k=4)', 's(site, bs="re") + s(h, C(site), bs="re")'],
)
def test_marginal_means_are_for_a_typical_group_unless_it_is_named(random):
    fit = pk.gam(f"y ~ t + h + height + s(x, k=6) + {random}", sites())
    at = {"x": 2, "h": "dry", "height": 10}
    new = at | {"t": ["a", "b"]}
    assert_allclose(fit.marginal_means("t", at=at).table, fit.predict(new, True, random=False))
    named = fit.marginal_means("t", at=at | {"site": 3}).table
    assert_allclose(named, fit.predict(new | {"site": 3}, True))


def test_a_random_smooth_and_a_random_term_have_the_same_marginal_means():
    smooth, term = (
        pk.gam(f"y ~ t + height + s(x, k=6) + {x}", sites()).marginal_means("t")
        for x in ('s(site, bs="re")', "(1 | site)")
    )
    assert smooth.heading == term.heading
    assert_allclose(smooth.table, term.table, atol=0.01)


def test_curves_without_a_shared_trend_are_averaged():
    fit = pk.gam('y ~ s(x, site, bs="fs", k=4)', sites())
    each = fit.predict({"x": 2, "site": np.arange(12)})
    assert_allclose(fit.marginal_means(at={"x": 2}).table["estimate"], each.mean())


def test_a_row_without_its_slope_changes_no_other_prediction_interval():
    fit, new = pk.gam("y ~ t + (x | site)", sites()), pd.DataFrame({"t": "a", "x": [0, 30, np.nan]})
    some, whole = (fit.predict(x, random=False, interval="prediction") for x in (new[:2], new))
    assert_allclose(whole[:2], some)


def test_cross_validation_refits_without_each_species_or_without_later_times():
    name, seen = PENALTIES["species"].tips[4], TRENDS.dropna()
    scores = FIT.cross_validate("species")
    without = pk.gam(PHYLO, seen[seen["species"] != name], penalties=PENALTIES)
    assert_allclose(
        scores.table.loc[name], without.score(seen[seen["species"] == name]).table.iloc[0]
    )
    assert sorted(scores.rows.index) == list(seen.index)
    assert len(FIT.cross_validate("species", folds=3, truth="truth").rows) == len(seen)
    forward = FIT.cross_validate(time="time", horizon=3, folds=2)
    earlier = pk.gam(PHYLO, seen[seen["time"] <= 15], penalties=PENALTIES)
    assert list(forward.table.index) == ["after 12", "after 15", "all"]
    assert_allclose(forward.table.iloc[1], earlier.score(seen[seen["time"] > 15]).table.iloc[0])


def test_a_basis_that_is_too_small_is_found():
    rng = np.random.default_rng(0)
    data = DATA.assign(
        y=np.sin(6 * DATA["x"]) + np.sin(30 * DATA["x"]) / 2 + rng.normal(0, 0.2, 300)
    )
    small, large = (pk.gam(f"y ~ s(x, k={k}) + s(z)", data) for k in (6, 30))
    assert small.check_basis().table["raise_k"].tolist() == [True, False]
    assert "along s(x): try doubling k" in small.diagnose().verdict
    assert not large.check_basis().table["raise_k"].any()
    assert large.diagnose().ok
    assert large.leverage.sum() == pytest.approx(large.edf)
    assert large.simulate(200).sub(large.fitted, axis=0).to_numpy().var() == pytest.approx(
        large.scale, rel=0.03
    )


def test_simulated_trends_are_more_alike_in_close_relatives():
    tree = pk.Tree.from_newick("((a:0.01,b:0.01):1,(c:0.5,d:0.5):0.51);")
    data = pk.simulate_trends(tree, 400, noise=0.2, seed=4)
    wide = data.pivot(index="time", columns="species", values="truth")
    assert_allclose([wide.mean(), wide.std()], [[0] * 4, [1] * 4], atol=1e-12)
    assert wide.corr().loc["a", "b"] > 0.9 > wide.corr().loc["a", "c"]
    assert (data["y"] - data["truth"]).std() == pytest.approx(0.2, rel=0.1)


def test_each_kind_of_smooth_is_drawn():
    formula = 'y ~ h + s(x, by=h) + ti(x, z) + s(g, bs="re") + s(h, g, bs="re")'
    formula += ' + s(z, g, bs="fs", k=4) + ti(x, z, w, k=3)'
    fit = pk.gam(formula, DATA)
    assert sum(ax.get_label() != "<colorbar>" for ax in fit.figure().axes) == 8
    x, y = fit.plot(term="s(x):hb", residuals=True).lines[-1].get_data()
    new = DATA.iloc[[0] * len(x)].assign(x=x, h="b")
    assert_allclose(y, fit.predict_terms(new)["s(x):hb"], atol=1e-10)
    assert len(FIT.plot(term=1).lines) == 10
    assert len(pk.gam("y ~ h + s(x, by=h)", DATA).plot_effect("x", by="h").lines) == 3


def test_species_panels_show_the_predictions_in_the_order_of_the_tree():
    _, *panels = (
        pk.gam(PHYLO, TRENDS.dropna()[::-1], penalties=PENALTIES).plot_species(truth="truth").axes
    )
    tips = PENALTIES["species"].tips
    assert tuple(ax.get_title() for ax in panels) == tips
    assert_allclose(
        panels[2].lines[1].get_ydata(), FIT.predict()[TRENDS["species"] == tips[2]][:18], atol=1e-6
    )


@pytest.mark.parametrize("count", [4, 17])
def test_each_tip_is_level_with_its_panel(count):
    data, penalties = trends(count, 12)
    figure = pk.gam(PHYLO, data, penalties=penalties).plot_species()
    trees, panels = figure.axes[:-count], figure.axes[-count:]
    dots = [(ax, x) for ax in trees for x in ax.lines if x.get_marker() == "o"]
    tips = [ax.transData.transform(dot.get_xydata()[0])[1] for ax, dot in dots]
    assert_allclose(tips, [ax.bbox.intervaly.mean() for ax in panels])


@pytest.mark.parametrize(
    "site",
    ['s(site, bs="re")', "(1 | site)", "(1 | site) + (1 | species)", 's(time, site, bs="fs", k=4)'],
)
def test_species_panels_show_the_typical_site_and_name_what_they_hold(site):
    rng, shifts = np.random.default_rng(0), {"ridge": 3, "marsh": -1, "dune": -1, "heath": -1}
    data = pd.concat(
        [
            TRENDS.assign(site=name, y=rng.normal(TRENDS["y"] + x, 0.2))
            for name, x in shifts.items()
        ],
        ignore_index=True,
    ).assign(gear=lambda rows: np.where(rows.index % 3, "net", "trap"))
    fit = pk.gam(f'y ~ gear + s(time) + s(time, species, bs="fs", k=4) + {site}', data)
    figure, new = fit.plot_species(), TRENDS[TRENDS["species"] == "t1"].assign(gear="net")
    assert_allclose(figure.axes[0].lines[1].get_ydata(), fit.predict(new, exclude="site"))
    assert "For a typical site, gear = net" in [text.get_text() for text in figure.texts]


def test_species_panels_hold_other_predictors_where_no_time_recurs():
    rng, tree = np.random.default_rng(0), PENALTIES["species"]
    data = TRENDS.dropna().assign(
        time=lambda rows: rows["time"] + rng.random(len(rows)),
        depth=lambda rows: rng.normal(size=len(rows)),
        gear=lambda rows: np.where(rows.index % 3, "net", "trap"),
    )
    fit = pk.gam("y ~ gear + depth + s(time) + (1 | species)", data, tree=tree)
    _, *panels = fit.plot_species().axes
    assert tuple(ax.get_title() for ax in panels) == tree.tips
    times, curve = panels[2].lines[1].get_data()
    new = {"time": times, "species": tree.tips[2], "gear": "net", "depth": data["depth"].mean()}
    assert_allclose(curve, fit.predict(new))


def test_species_panels_on_logarithmic_axes_keep_their_zeros():
    data = TRENDS.assign(y=np.floor(np.exp(TRENDS["y"])))
    fit = pk.gam(PHYLO, data, "poisson", penalties=PENALTIES)
    panels = fit.plot_species(log="xy").axes[1:]
    assert {(ax.get_xscale(), ax.get_yscale()) for ax in panels} == {("log", "log")}
    zeros = sum(len(x.get_xdata()) for ax in panels for x in ax.lines if x.get_marker() == "v")
    assert zeros == (data["y"] == 0).sum() > 0
    with pytest.raises(pk.InputError, match="leave y out"):
        FIT.plot_species(log="y")
    with pytest.raises(pk.InputError, match="leave x out"):
        FIT.plot_species(new=TRENDS.assign(time=TRENDS["time"] - 1), log="x")


def test_the_command_fits_predicts_and_draws(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRENDS.to_csv("trends.csv", index=False)
    pk.write_tree(PENALTIES["species"], "tree.nwk")
    PENALTIES["species"].precision().to_csv("precision.csv")

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["gam", "trends.csv", "-f", PHYLO, *arguments])
        return stopped.value.code, *capsys.readouterr()

    status, out, _ = run(
        "--tree",
        "tree.nwk",
        "--predictions",
        "fit.csv",
        "--figure",
        "a.png",
        "--species-figure",
        "b.pdf",
    )
    assert status == 0
    assert "a random walk over 20 levels" in out
    assert_allclose(pd.read_csv("fit.csv")[["fit", "se", "lower", "upper"]], FIT.predict(se=True))
    assert (tmp_path / "a.png").stat().st_size * (tmp_path / "b.pdf").stat().st_size
    assert (
        run("--penalty", "species=precision.csv", "--forecast", "time", "-o", "scores.csv")[0] == 0
    )
    assert_allclose(
        pd.read_csv("scores.csv")["crps"], FIT.cross_validate(time="time").table["crps"], rtol=1e-5
    )
    assert run()[::2] == (
        1,
        "error: 'species' needs a penalty; give --tree, --neighbours or --penalty\n",
    )
