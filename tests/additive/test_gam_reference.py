"""gam against mgcv's stored fits."""

import json
from functools import cache, partial

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import shared

gam = partial(pk.gam, like_r=True)
PHYLO = 'y ~ s(time, k=10) + te(time_factor, species, bs=["mrf", "mrf"], k=[8, 12])'
FS = 'y ~ s(time, k=10) + s(time, species, bs="fs", k=8)'
CASES = {
    "mcycle_tp": ("accel ~ s(times)", {}),
    "mcycle_tp_k20": ("accel ~ s(times, k=20)", {}),
    "mcycle_cr": ('accel ~ s(times, bs="cr", k=15)', {}),
    "mcycle_ps": ('accel ~ s(times, bs="ps", k=15)', {}),
    "sim_cc": ('y ~ s(day, bs="cc", k=8)', {"knots": {"day": [0, 365]}}),
    "sleepstudy_re": ('Reaction ~ Days + s(Subject, bs="re") + s(Days, Subject, bs="re")', {}),
    "sim_additive": ('y ~ s(x1) + s(x2, bs="cr") + s(day, bs="cc") + s(plot, bs="re")', {}),
    "sim_null_smooth": ("y ~ s(x1) + s(x2) + s(effort)", {}),
    "sim_linear_boundary": ("y ~ s(x1) + s(x2) + s(x3)", {}),
    "sim_weights": ('y ~ s(x1, bs="cr") + s(x2, bs="cr")', {"weights": "w"}),
    "sim_by_factor": ("y_by ~ habitat + s(x1, by=habitat)", {}),
    "sim_by_numeric": ("y_by ~ habitat + s(x2, by=x3)", {}),
    "sim_te": ("y_surface ~ te(x1, x2, k=c(6, 6))", {}),
    "sim_tp_2d": ("y_surface ~ s(x1, x2)", {}),
    "sim_poisson": ("y_pois ~ s(x1) + s(x2) + offset(log(effort))", {"family": "poisson"}),
    "sim_nb": ("y_nb ~ s(x1) + s(x2)", {"family": "negative_binomial"}),
    "sim_binomial": ('y_bin ~ s(x1, bs="cr") + s(x2, bs="cr")', {"family": "binomial"}),
    "phylo_te_mrf": (PHYLO, {}),
    "phylo_mrf_alone": ('y ~ s(time, k=10) + s(species, bs="mrf")', {}),
}


@cache
def stored(name):
    return json.loads(shared("reference", "regression", f"{name}.json").read_text("utf-8"))


def table(name):
    data = pd.read_csv(shared("data", "regression", name))
    return data.assign(time_factor=data["time"]) if "species" in data else data


@cache
def fitted(case):
    formula, options = CASES[case]
    if case.startswith("phylo"):
        options = {
            "penalties": {"species": pk.read_tree(shared("data", "regression", "phylo_trends.nwk"))}
        }
        if "time_factor" in formula:
            options["penalties"]["time_factor"] = pk.random_walk(range(1, 51))
    return gam(formula, table(stored("gam")[case]["data"]), **options), stored("gam")[case][
        "results"
    ]


def close(ours, theirs, tolerance=1e-5):
    assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def check_predictions(fit, new, theirs):
    for scale in ("link", "response"):
        ours = fit.predict(new, se=True, scale=scale)
        close(ours["fit"], theirs[scale])
        close(ours["se"], theirs[f"{scale}_se"])


@pytest.mark.parametrize("case", CASES)
def test_fit_and_predictions(case):
    fit, theirs = fitted(case)
    assert fit.converged
    close(fit.criterion, theirs["reml"], 1e-7)
    check_predictions(fit, None, theirs["all_rows"])
    if "new_rows" in theirs:
        check_predictions(fit, theirs["new_rows"]["data"], theirs["new_rows"])
    names = {"edf": "edf_total", "r2_adjusted": "r2_adj", "n_observations": "n"}
    same = ("scale", "df_residual", "deviance", "null_deviance", "deviance_explained")
    for name, key in (names | dict(zip(same, same, strict=True))).items():
        close(getattr(fit, name), theirs[key])
    close(fit.loglik, theirs["loglik"], 1e-7)
    if "theta" in theirs:
        close(fit.theta, theirs["theta"])
    assert list(fit.coef.index) == theirs["parametric"]["names"]
    for column in fit.coef:
        close(fit.coef[column], theirs["parametric"][column])


@pytest.mark.parametrize("case", CASES)
def test_smooth_table(case):
    fit, theirs = fitted(case)
    ours, theirs = fit.smooths, theirs["smooths"]
    assert list(ours.index) == theirs["names"]
    close(ours["edf"], theirs["edf"])
    close(ours["ref_df"], theirs["ref_df"])
    assert_allclose(ours["p"], theirs["p"], atol=2e-5)
    whole = ours["ref_df"].to_numpy() % 1 == 0
    assert_allclose(ours["statistic"], theirs["statistic"], rtol=0.07)
    close(ours["statistic"][whole], np.array(theirs["statistic"])[whole], 1e-4)
    assert list(fit.check_basis(0).table["size"]) == theirs["n_coef"]


@pytest.mark.parametrize("case", CASES)
def test_aic_is_near_though_its_correction_depends_on_no_basis(case):
    fit, theirs = fitted(case)
    assert fit.n_parameters == pytest.approx(theirs["loglik_df"], abs=0.3)


@pytest.mark.parametrize(
    "case",
    [
        "mcycle_cr",
        "mcycle_ps",
        "sim_cc",
        "sleepstudy_re",
        "sim_weights",
        "sim_te",
        "sim_binomial",
        "phylo_te_mrf",
        "phylo_mrf_alone",
    ],
)
def test_smoothing_parameters(case):
    fit, theirs = fitted(case)
    kept = np.array(theirs["sp"]["names"]) != ("s(time)" if "phylo" in case else "")
    assert list(fit.smoothing_parameters.index) == theirs["sp"]["names"]
    close(fit.smoothing_parameters[kept], np.array(theirs["sp"]["value"])[kept], 1e-4)


def test_term_contributions_and_scores_of_the_unobserved_species():
    fit, theirs = fitted("phylo_te_mrf")
    terms = fit.predict_terms(se=True)
    close(terms["fit"].T, theirs["terms"]["value"])
    close(terms["se"].T, theirs["terms"]["se"])
    hidden = table("phylo_trends.csv").query("species in ['sp_3', 'sp_7']")
    truth, theirs = fit.score(hidden, truth="truth"), theirs["unobserved"]
    close([truth.crps, truth.rmse], [theirs["crps_truth"], theirs["rmse_truth"]])
    close(truth.coverage, theirs["coverage95_truth"], 0.01)
    close(fit.score(hidden.assign(y=hidden["y_all"])).crps, theirs["crps_y_all"])


def test_factor_smooths_match_the_fit_at_angle_zero():
    fit, theirs = gam(FS, table("phylo_trends.csv")), stored("gam")["phylo_fs"]["results"]
    ours, upright = fit.predict(se=True), theirs["angle_zero"]
    close(ours["fit"], upright["link"])
    close(ours["se"], upright["link_se"])
    close(fit.criterion, upright["reml"], 1e-7)
    assert fit.smooths["ref_df"].iloc[1] == 78


def test_the_tree_predicts_unobserved_species_better_in_24_of_30_data_sets():
    data, ratios = table("phylo_trends_30.csv"), []
    trees = pk.read_trees(shared("data", "regression", "phylo_trends_30.nwk"))
    for tree, theirs in zip(trees, stored("phylo_30")["results"]["per_seed"], strict=True):
        rows = data[data["seed"] == theirs["seed"]]
        penalties = {"species": tree, "time_factor": pk.random_walk(range(1, 51))}
        fits = {
            "phylo": gam(PHYLO, rows, penalties=penalties),
            "fs_angle_zero": gam(FS, rows),
        }
        hidden, scores = rows.query("species in ['sp_3', 'sp_7']"), []
        for name, fit in fits.items():
            scores.append(fit.score(hidden, truth="truth").crps)
            assert fit.converged
            if gain := {(23, "phylo"): 3, (28, "phylo"): 0.1}.get((theirs["seed"], name)):
                # mgcv stops at a worse local optimum.
                assert fit.criterion < theirs[name]["reml"] - gain
                continue
            close(fit.criterion, theirs[name]["reml"], 1e-7)
            close(scores[-1], theirs[name]["crps_truth"], 1e-3)
        ratios.append(scores[0] / scores[1])
    assert np.median(ratios) == pytest.approx(0.74, abs=0.01)
    assert np.sum(np.less(ratios, 1)) == 24
