import re

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from classification import (
    all_partitions,
    grouped,
    labelled,
    multida_by_definition,
    references,
    table,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

CASES = [
    f"srbct_{penalty}_{variance}_{partitions}"
    for penalty in ("ebic", "bic")
    for variance in ("equal", "unequal")
    for partitions in ("exhaustive", "onevsrest")
] + ["srbct_ebic_equal_ordinal", "urban_ebic_equal_onevsrest"]


def check_definition(x, y, partitions, listed, penalty, equal):
    fit = pk.MultiDA(penalty, equal, partitions).fit(x, y)
    new = x[:4] * 0.7
    weights, probabilities = multida_by_definition(x, y, new, listed, fit.penalty_, equal)
    assert_array_equal(fit.groups_, np.array(listed)[weights.argmax(0)])
    assert_allclose(fit.weights_, weights.max(0), rtol=1e-9)
    assert_allclose(fit.feature_importances_, 1 - weights[0], atol=1e-10)
    assert_allclose(fit.predict_proba(new), probabilities, rtol=1e-8, atol=1e-200)
    return fit, weights


@pytest.mark.parametrize("equal", [True, False])
@pytest.mark.parametrize("classes", range(2, 9))
def test_exhaustive_search_equals_enumeration(classes, equal):
    x, y = grouped(classes, 60, 6, seed=classes)
    fit, weights = check_definition(x, y, "exhaustive", all_partitions(classes), "bic", equal)
    assert_allclose(fit.partition_weights(range(6)), weights, atol=1e-11)


@pytest.mark.parametrize("equal", ["auto", True, False])
@pytest.mark.parametrize(
    ("rows", "effect", "penalty"), [(0, 1, 0), (0, 300, 3), (5000, 0.2, "ebic"), (900, 3, 400)]
)
def test_recursion_holds_for_extreme_sizes_effects_and_penalties(rows, effect, penalty, equal):
    x, y = grouped(8, rows, 12, effect=effect)
    fast = pk.MultiDA(penalty, equal).fit(x, y)
    slow = pk.MultiDA(penalty, equal, all_partitions(8)).fit(x, y)
    assert_array_equal(fast.groups_, slow.groups_)
    assert_allclose(fast.weights_, slow.weights_, rtol=1e-9)
    assert_allclose(fast.predict_log_proba(x[:9]), slow.predict_log_proba(x[:9]), 1e-8, 1e-9)


@pytest.mark.parametrize("equal", [True, False])
@pytest.mark.parametrize("classes", [4, 11])
def test_ordinal_search_equals_enumeration(classes, equal):
    cuts = (np.arange(2 ** (classes - 1))[:, None] * 2 >> np.arange(classes)) & 1
    check_definition(*grouped(classes, 80, 5), "ordinal", cuts.cumsum(1).tolist(), "bic", equal)


@pytest.mark.parametrize("equal", ["auto", True, False])
def test_fifteen_classes_find_their_groups(equal):
    rng = np.random.default_rng(0)
    y, groups = np.arange(300) % 15, np.array([0, 1, 2, 1, 0, 0, 2, 1, 1, 0, 2, 2, 0, 1, 0])
    x = rng.normal(size=(300, 2)) + np.outer(groups[y], [6, 0])
    fit = pk.MultiDA(20, equal).fit(x, y)
    assert_array_equal(fit.groups_, [groups, 0 * groups])
    assert 0.5 < fit.weights_[0] <= 1


def test_too_many_classes_are_refused_with_alternatives():
    x, y = grouped(17, 50, 3)
    with pytest.raises(pk.InputError, match=r"16 classes.*one_vs_rest.*ordinal"):
        pk.MultiDA().fit(x, y)
    assert pk.MultiDA(partitions="one-vs-rest").fit(x, y).groups_.max() <= 1


def test_two_classes_have_one_split():
    x, y = grouped(2, 30, 8)
    check_definition(x, y, "one_vs_rest", [[0, 0], [0, 1]], "ebic", True)


def test_given_partitions_in_each_spelling():
    x, y = grouped(3, 30, 8)
    fit, _ = check_definition(x, y, [[5, 5, 2], [1, 1, 2]], [[0, 0, 0], [0, 0, 1]], 3.0, True)
    names = np.array(["a", "b", "c"])[y]
    for partition in ([["c"], ["b", "a"]], {"c": "x", "a": "y", "b": "y"}, [["a", "b"], "c"]):
        assert_allclose(pk.MultiDA(3.0, True, [partition]).fit(x, names).weights_, fit.weights_)
    for bad, message in [([[["a"], ["b"]]], "lacks.*'c'"), ([[1, 2]], "2 entries"), ([], "none")]:
        with pytest.raises(pk.InputError, match=message):
            pk.MultiDA(partitions=bad).fit(x, names)


def test_ordinal_classes_follow_a_categorical():
    x, y = grouped(3, 60, 20)
    levels = ["low", "middle", "high"]
    named = pd.Series(pd.Categorical.from_codes(y, [*levels, "unused"], ordered=True))
    fit, plain = (pk.MultiDA(partitions="ordinal").fit(x, labels) for labels in (named, y))
    assert_allclose(fit.predict_proba(x), plain.predict_proba(x)[:, [2, 0, 1]])
    assert_array_equal(fit.groups_[:, 1] == fit.groups_[:, 2], plain.groups_[:, 1] == 0)
    assert "low, middle, high" in str(fit)


@pytest.mark.parametrize(("sd", "share"), [(1.5, 1), (3, 1), (2.5, 0.2)])
def test_a_small_noisy_class_brings_no_false_features(sd, share):
    rng, y, found = np.random.default_rng(0), np.repeat(np.arange(4), [8, 24, 24, 24]), []
    for _ in range(20):
        x = rng.normal(size=(80, 2000))
        x[y == 0, : int(2000 * share)] *= sd
        x[y == 1, -20:] += 2.5
        selected = [pk.MultiDA(equal_variance=it).fit(x, y).get_support() for it in ("auto", True)]
        found.append([selected[0][:-20].sum(), selected[1][:-20].sum(), selected[0][-20:].mean()])
    false, pooled, power = np.mean(found, axis=0)
    assert false <= 0.5
    assert pooled >= 1.5
    assert power >= 0.98


def test_weights_follow_their_definition_with_class_variances():
    x, y = grouped(4, 60, 300)
    x[y == 0] *= np.random.default_rng(0).lognormal(0.4, 0.4, 300)
    fit, n = pk.MultiDA("bic").fit(x, y), np.bincount(y)[:, None]
    ratios, shared, own = np.array(fit._noise)[:, :, None]
    means, squares = (np.array([f(x[y == k], axis=0) for k in range(4)]) for f in (np.mean, np.var))
    within = (n * squares / ratios).sum(axis=0)
    weights, scores = n / (shared + own * n * squares * (len(y) - 4) / within), []
    for groups in map(np.array, all_partitions(4)):
        together = groups[:, None] == groups
        between = weights * (means - together @ (weights * means) / (together @ weights)) ** 2
        scores.append(-(len(y) * np.log(within + between.sum(0)) + fit.penalty_ * groups.max()) / 2)
    assert own[0] > 0
    assert_allclose(fit.partition_weights(range(300)), softmax(scores, axis=0), atol=1e-10)


def test_the_variance_ratios_are_found_whatever_the_features_scales():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(4), [4, 10, 30, 1])
    x = rng.normal(size=(45, 5000)) * np.array([2, 1, 0.5, 1])[y, None] * rng.lognormal(size=5000)
    ratios = np.array(pk.MultiDA().fit(x, y)._noise[0])
    assert_allclose(ratios[:3] / ratios[1], [4, 1, 0.25], rtol=0.05)


def test_noise_gives_the_class_priors():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 500)), np.repeat([0, 1, 2], [60, 36, 4])
    fit = pk.MultiDA().fit(x, y)
    assert fit.n_significant_ == 0
    assert_allclose(fit.predict_proba(x).mean(0), [0.6, 0.36, 0.04], atol=0.02)
    given = pk.MultiDA(priors={2: 2, 0: 1, 1: 1}).fit(x, y)
    reweighted = fit.predict_proba(x) / fit.priors_ * [1, 1, 2]
    assert_allclose(given.predict_proba(x), reweighted / reweighted.sum(1)[:, None])
    assert "0 significant features" in str(fit)


@pytest.mark.parametrize("equal", ["auto", True, False])
def test_units_change_nothing(equal):
    x, y = grouped(4, 40, 30)
    other = (x + 1000) * 10.0 ** np.linspace(-200, 200, 30)
    fit, scaled = (pk.MultiDA(equal_variance=equal).fit(data, y) for data in (x, other))
    pd.testing.assert_frame_equal(fit.table, scaled.table)
    assert_allclose(fit.predict_proba(x), scaled.predict_proba(other), atol=1e-8)


@pytest.mark.parametrize("equal", ["auto", True, False])
def test_constants_count_for_nothing_and_a_perfect_marker_is_kept(equal):
    rng = np.random.default_rng(1)
    y = np.repeat(["a", "b", "rare"], [30, 30, 3])
    x = pd.DataFrame({"flat": 0.1, "marker": y == "rare", "noise": rng.normal(size=63)})
    fit = pk.MultiDA(equal_variance=equal).fit(x, y)
    assert fit.table["grouping"].to_dict() == {"marker": "a = b < rare"}
    assert_array_equal(fit.predict(x) == "rare", y == "rare")
    without = pk.MultiDA(equal_variance=equal).fit(x.drop(columns="flat"), y)
    assert_allclose(fit.predict_proba(x.assign(flat=9)), without.predict_proba(x))


def test_it_selects_features_in_a_pipeline():
    x, y = grouped(3, 60, 30)
    frame = pd.DataFrame(x).add_prefix("gene")
    steps = make_pipeline(pk.MultiDA(), LogisticRegression()).set_output(transform="pandas")
    selected = steps.fit(frame, y)[0].transform(frame.iloc[:, ::-1])
    pd.testing.assert_frame_equal(selected, frame.loc[:, frame.columns.isin(steps[0].table.index)])
    assert steps.score(frame, y) > 0.95


def test_ranking_by_separation():
    from scipy.stats import f_oneway

    x, y = grouped(3, 60, 30)
    ranked = pk.MultiDA().fit(x, y).summary("f", significant=False).table
    expected = f_oneway(*(x[y == k] for k in range(3))).statistic
    assert_allclose(ranked["f"], expected[ranked.index])
    assert len(ranked) == 30
    assert ranked.index[0] == expected.argmax()


def test_layout_and_threads_change_no_bit():
    x, y = grouped(5, 40, 2500)
    expected = pk.MultiDA().fit(x, y).predict_log_proba(x)
    with pk.options(threads=1):
        other = np.asfortranarray(x)
        assert_array_equal(pk.MultiDA().fit(other, y).predict_log_proba(other), expected)


def test_the_plot_has_a_density_for_each_group():
    def densities(ax):
        return sum(len(line.get_xdata()) > 100 for line in ax.lines)

    x, y = grouped(4, 60, 10)
    fit = pk.MultiDA().fit(pd.DataFrame(x).add_prefix("$g"), y)
    ax = fit.plot(rank=2)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == re.split(" [<=] ", fit.table["grouping"].iloc[1])
    assert densities(ax) == fit.table["groups"].iloc[1]
    assert ax.get_xlabel() == "\\" + fit.table.index[1]
    assert densities(fit.plot(rank=10)) == 1
    with pytest.raises(pk.InputError, match="did you mean"):
        fit.plot(feature="g3")


@pytest.mark.parametrize(
    "settings", [{"penalty": "aic"}, {"penalty": -1}, {"partitions": "all"}, {"priors": [1, 0]}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(pk.InputError, match=next(iter(settings))):
        pk.MultiDA(**settings).fit(*grouped(2, 10, 2))


def test_the_printout_on_srbct():
    text = str(pk.MultiDA(equal_variance=True).fit(*labelled("srbct.csv.gz")))
    assert "215 significant features" in text
    assert text.splitlines()[6].split()[:3] == ["V1172", "1", "0.9997741"]


@pytest.mark.parametrize("name", CASES)
def test_matches_the_r_package(name):
    options, expected = (references("multida")[name][key] for key in ("options", "results"))
    x, y = labelled("srbct.csv.gz" if options["data"] == "srbct" else "urban_train.csv")
    folds = table(f"{options['data']}_folds.csv")["rep1"]

    def fitted(rows):
        penalty = "ebic" if options["penalty"] == "EBIC" else 2 * np.log(rows.sum())
        model = pk.MultiDA(penalty, options["equal_variance"], options["partitions"])
        return model.fit(x[rows], y[rows])

    fit = fitted(folds > 0)
    assert fit.n_significant_ == expected["n_significant"]
    assert_allclose(fit.weights_, expected["best_weight"], atol=1e-9)
    best = np.array(expected["partitions"])[np.array(expected["best_partition"]) - 1]
    assert_array_equal(fit.groups_, [pd.factorize(groups)[0] for groups in best])
    top = [row["weight"] for row in expected["top10"]]
    assert_allclose(fit.table["weight"][:10], top, atol=1e-9)
    held = fitted(folds != 1)
    # The package's prior term is π log π.
    theirs = expected["held_out"]["probabilities"] * held.priors_ ** (1 - held.priors_)
    assert_allclose(held.predict_proba(x[folds == 1]), theirs / theirs.sum(1)[:, None], 0, 1e-9)
