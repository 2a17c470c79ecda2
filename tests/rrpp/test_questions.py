"""The questions that follow an ANOVA, by their definitions."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_models import hat, inverse_root, permuted_data, random_covariance, simulated, slow_f
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from phenokit.resample import letter_display
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist
from scipy.stats import multivariate_normal

N = 48
DRAWS = pk.Permutations(15, seed=2)
ROWS = DRAWS.draws(N)
WEIGHTS = np.linspace(0.3, 3, N)
ERRORS = {
    "plain": ({}, np.eye(N)),
    "weights": ({"weights": WEIGHTS}, np.diag(WEIGHTS**0.5)),
    "cov": ({"cov": random_covariance(N)}, inverse_root(random_covariance(N))),
}
under_any_errors = pytest.mark.parametrize(("errors", "whiten"), ERRORS.values(), ids=ERRORS)


def matrix(right, data):
    return pk.lm(f"y ~ {right}", data).design_matrix.to_numpy()


def refitted(data, right, null, whiten):
    """The coefficients in each draw."""
    y, fit = whiten @ data["y"], hat(whiten @ matrix(null, data))
    leaving = np.eye(N) - fit
    scale = np.sqrt((N - 1) / np.trace(leaving @ (np.eye(N) - 1 / N)))
    samples = [y, *(fit @ y + scale * leaving @ (leaving @ y)[rows] for rows in ROWS[1:])]
    return [np.linalg.lstsq(whiten @ matrix(right, data), sample)[0] for sample in samples]


def compare(vectors, statistic):
    return {
        "distance": pdist(vectors),
        "angle": np.arccos(1 - pdist(vectors, "cosine")),
        "length": pdist(np.linalg.norm(vectors, axis=1)[:, None]),
    }[statistic]


@under_any_errors
@pytest.mark.parametrize("statistic", ["distance", "angle", "length"])
def test_pairwise_means_and_slopes(statistic, errors, whiten):
    data = simulated(N, 70)
    fit, at = pk.lm("y ~ x * a", data, **errors), np.array([[0, 0], [1, 0], [0, 1]])
    slopes = np.column_stack([[0] * 3, [1] * 3, 0 * at, at])
    means = np.column_stack([[1] * 3, [0] * 3, at, 0 * at]) + data["x"].mean() * slopes
    for rows, null, options in [
        (means, "x", {}),
        (slopes, "x + a", {"slopes": "x"}),
        (means, "1", {"null": "1"}),
    ]:
        result = fit.pairwise(
            "a", permutations=DRAWS, statistic=statistic, equal_variance=True, **options
        )
        expected = [
            compare(rows @ coef, statistic) for coef in refitted(data, "x * a", null, whiten)
        ]
        assert_allclose(result.null, expected, rtol=1e-7)
        assert_allclose(result.table["upper"], np.quantile(expected, 0.95, axis=0), rtol=1e-7)
        assert (result.table["p_adjusted"] >= result.table["p"]).all()


def test_pairwise_holds_its_level_with_many_variables_and_a_large_null():
    def p(seed):
        rng = np.random.default_rng(seed)
        data = {
            "y": rng.normal(size=(30, 300)),
            "z": rng.normal(size=(30, 6)),
            "g": list("ab") * 15,
        }
        return pk.lm("y ~ z + g", data).pairwise("g", None, 39).table["p"].iloc[0]

    assert sum(p(seed) <= 0.05 for seed in range(60)) <= 7


def test_the_classical_null_drops_the_groups_wherever_they_stand():
    result = pk.lm("y ~ a + b + x", simulated(N)).pairwise("a", equal_variance=True)
    assert result.settings["null"] == "b + x"
    assert result.letters.tolist() == ["a", "b", "c"]


def test_pairwise_among_units_equals_that_of_their_means():
    data, family = simulated(N), np.repeat(np.arange(12), 4)
    data |= {"f": np.array([f"f{i:02}" for i in family]), "a": np.array(list("abc"))[family // 4]}
    means = {"y": data["y"].reshape(12, 4, -1).mean(axis=1), "a": data["a"][::4]}
    expected = pk.lm("y ~ a", means).pairwise("a").table
    assert_frame_equal(pk.lm("y ~ a/f", data).pairwise("a", error="a:f").table, expected)
    assert_frame_equal(pk.lm("y ~ a", data, subjects="f").pairwise("a").table, expected)


@given(st.integers(2, 9), st.randoms())
def test_groups_share_a_letter_exactly_when_alike(count, random):
    pairs = list(combinations(range(count), 2))
    alike = [random.random() < 0.6 for _ in pairs]
    letters = letter_display(count, alike)
    assert [bool(set(letters[a]) & set(letters[b])) for a, b in pairs] == alike
    assert all(letters)


@under_any_errors
def test_disparity(errors, whiten):
    data = simulated(N)
    fit, x = pk.lm("y ~ x", data, **errors), whiten @ matrix("x", data)
    member = np.array([data["a"] == level for level in np.unique(data["a"])]) / 16
    result = fit.disparity("a", DRAWS, equal_variance=True)
    assert_allclose(result.variance, member @ np.sum(fit.residuals.to_numpy() ** 2, axis=1))
    left = 1 - np.diag(hat(x))
    corrected = np.sum((whiten @ fit.residuals.to_numpy()) ** 2, axis=1) / left * left.mean()
    correlations = (np.eye(N) - hat(x)) / np.sqrt(np.outer(left, left))
    unsteadiness = np.sqrt(16 * np.diag(member @ correlations**2 @ member.T))
    permuted = (corrected[ROWS] @ member.T - corrected.mean()) * unsteadiness
    expected = [pdist(means[:, None]) for means in [member @ corrected, *permuted[1:]]]
    assert_allclose(result.null, expected, atol=1e-10)
    assert_frame_equal(
        fit.pairwise("a", None, DRAWS, statistic="variance").table, fit.disparity("a", DRAWS).table
    )


def test_partial_disparities_add_up_to_the_total_variance():
    data = simulated(50)
    parts = pk.lm("y ~ 1", data).disparity("a", partial=True).variance
    assert_allclose(parts.sum(), data["y"].var(axis=0, ddof=1).sum())


def test_a_small_group_does_not_pass_for_less_variable():
    groups, rng = np.repeat(["few", "many"], [4, 40]), np.random.default_rng(0)
    fits = (pk.lm("y ~ g", {"y": rng.normal(size=(44, 200)), "g": groups}) for _ in range(60))
    assert sum(fit.disparity("g", 39).table["p"].iloc[0] <= 0.05 for fit in fits) <= 7


def slow_trajectories(paths):
    centred = paths - paths.mean(axis=1, keepdims=True)
    unit = centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True)
    axes = np.array([np.linalg.svd(path)[2][0] for path in unit])
    axes *= -np.sign(np.sum(axes * unit[:, 0], axis=1))[:, None]
    turned = [path @ orthogonal_procrustes(path, unit.mean(axis=0))[0] for path in unit]
    sizes = np.linalg.norm(np.diff(paths, axis=1), axis=2).sum(axis=1)
    return np.r_[
        pdist(sizes[:, None]), compare(axes, "angle"), pdist(np.reshape(turned, (len(paths), -1)))
    ]


@under_any_errors
def test_factorial_trajectories(errors, whiten):
    data = simulated(N, 6) | {"a": np.repeat(list("pqr"), 16), "t": np.tile(list("1234"), 12)}
    cells = matrix("a * t", data)[[16 * group + time for group in range(3) for time in range(4)]]
    expected = [
        slow_trajectories((cells @ coef).reshape(3, 4, 6))
        for coef in refitted(data, "a * t", "a + t", whiten)
    ]
    result = pk.lm("y ~ a * t", data, **errors).trajectories(
        "a", "t", permutations=DRAWS, equal_variance=True
    )
    assert_allclose(result.null, expected, rtol=1e-7)


def test_given_paths_of_one_shape_differ_in_size_and_direction_alone():
    path, turn = np.array([[0, 0], [1, 0.5], [2, 0.4], [4, 0]]), np.array([[0.8, 0.6], [-0.6, 0.8]])
    noise = np.random.default_rng(0).normal(0, 0.05, (5, 4, 2))
    paths = np.concatenate(
        [shape + sign * noise for shape in (path, 2 * path @ turn) for sign in (1, -1)]
    )
    result = pk.lm("y ~ g", {"y": paths, "g": np.repeat(["a", "b"], 10)}).trajectories("g")
    length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    assert_allclose(result.table["statistic"], [length, np.arccos(0.8), 0], atol=1e-9)


@under_any_errors
def test_allometry(errors, whiten):
    data = simulated(N, 8)
    data |= {"size": np.exp(data["x"]), "shape": data["y"].reshape(N, 4, 2)}
    fit = pk.lm("shape ~ log(size) * a", data, **errors)
    result, y = fit.allometry(permutations=DRAWS, equal_variance=True), whiten @ data["y"]
    groups, common, separate = (whiten @ matrix(right, data) for right in ("a", "x + a", "x * a"))
    assert_allclose(result.null["common slope"], slow_f(y, groups, common, separate, ROWS)[1])
    assert_allclose(result.null["separate slopes"], slow_f(y, common, separate, separate, ROWS)[1])
    assert_allclose(result.slopes.loc["common"], np.linalg.lstsq(common, y)[0][1])
    assert_allclose(result.slopes.loc["g01"], fit.coef.loc[["log(size)", "log(size):ag01"]].sum())
    assert_allclose(result.shape_at([2, 5], "g02"), fit.predict({"size": [2, 5], "a": "g02"}))
    assert result.shape_at(2).shape == (4, 2)
    corrected = pk.lm("shape ~ x + a", data | {"shape": result.corrected}, **errors)
    assert_allclose(corrected.coef.loc["x"], 0, atol=1e-10)


def test_allometric_scores_recover_a_noiseless_trend():
    size = np.linspace(1, 3, 20)
    y = np.outer(size, [3, 0, 4]) + np.random.default_rng(0).normal(0, 1e-7, (20, 3))
    scores = pk.lm("y ~ size", {"y": y, "size": size}).allometry().scores
    for name in ("regression_score", "predicted_line", "cac"):
        assert_allclose(scores[name], 5 * (size - 2), atol=1e-5)


@under_any_errors
@pytest.mark.parametrize("p", [2, 9])
def test_manova(p, errors, whiten):
    data, fit = simulated(N, p), pk.lm("y ~ x + a + b", simulated(N, p), **errors)
    reduced, complete = whiten @ matrix("x + b", data), whiten @ matrix("x + a + b", data)
    roots = np.array(
        [
            np.linalg.eigvals(
                np.linalg.solve(
                    y.T @ (y - hat(complete) @ y), y.T @ (hat(complete) - hat(reduced)) @ y
                )
            ).real
            for y in permuted_data(whiten @ data["y"], reduced, ROWS)
        ]
    )
    expected = {
        "pillai": np.sum(roots / (1 + roots), axis=1),
        "wilks": np.prod(1 / (1 + roots), axis=1),
        "roy": roots.max(axis=1),
        "hotelling-lawley": roots.sum(axis=1),
    }
    for statistic, values in expected.items():
        result = fit.manova(2, DRAWS, statistic=statistic, equal_variance=True)
        assert_allclose(result.null["a"], values, rtol=1e-8)
        assert result.table.loc["a", "p"] == 1 / 16


def test_manova_ignores_the_units_of_each_variable_and_copes_with_wide_data():
    data = simulated(N, 3)
    tables = [
        pk.lm("y ~ a", data | {"y": data["y"] * units}).manova().table
        for units in (1, [1e-9, 1, 1e4])
    ]
    assert_frame_equal(*tables, rtol=1e-6)
    assert pk.lm("y ~ a", simulated(N, 200)).manova().table["components"].tolist() == [22, 22]


@under_any_errors
def test_a_coefficient_test_is_the_anova_of_the_response_less_its_value(errors, whiten):
    data = simulated(N)
    fit, value = pk.lm("y ~ x + a", data, **errors), np.arange(5) / 4
    shifted = pk.lm("y ~ x + a", data | {"y": data["y"] - np.outer(data["x"], value)}, **errors)
    gap, residuals = fit.coef.loc["x"] - value, whiten @ fit.residuals.to_numpy()
    distance, mahalanobis = (
        fit.test_coefficients("x", value, statistic=s) for s in ("distance", "mahalanobis")
    )
    assert_allclose(distance.table["statistic"], np.linalg.norm(gap))
    assert_allclose(
        mahalanobis.table["statistic"] ** 2,
        gap @ np.linalg.solve(residuals.T @ residuals / 44, gap),
    )
    assert_allclose((distance.null["x"] ** 2).rank(), shifted.anova(2).null["x"].rank())
    assert list(fit.test_coefficients().table.index) == ["x", "ag01", "ag02"]


@under_any_errors
def test_prediction_intervals_approach_the_normal_ones(errors, whiten):
    data = simulated(N, 6)
    data["y"] = np.linalg.solve(whiten, np.random.default_rng(1).normal(size=(N, 6))).reshape(
        N, 3, 2
    )
    fit, row = pk.lm("y ~ x + a", data, **errors), np.array([1, 2, 0, 1])
    result, x = (
        fit.predict({"x": 2, "a": "g02"}, confidence=0.95, permutations=4999),
        whiten @ matrix("x + a", data),
    )
    se = np.sqrt(
        row
        @ np.linalg.solve(x.T @ x, row)
        * np.sum((whiten @ fit.residuals.to_numpy()) ** 2, axis=0)
        / 44
    )
    assert result.fit.shape == result.lower.shape == (1, 3, 2)
    assert_allclose(result.fit.ravel(), row @ fit.coef)
    assert_allclose((result.upper - result.lower).ravel(), 2 * 1.96 * se, rtol=0.07)
    assert_allclose(fit.predict().reshape(N, -1), fit.fitted)


@under_any_errors
def test_the_likelihood_is_the_matrix_normal_density(errors, whiten):
    fit = pk.lm("y ~ x + a", simulated(N, 3), **errors)
    residuals = fit.residuals.to_numpy()
    cov = np.kron(np.linalg.inv(whiten @ whiten), residuals.T @ whiten @ whiten @ residuals / N)
    assert_allclose(fit.loglik, multivariate_normal(cov=cov).logpdf(residuals.ravel()))
    assert_allclose(fit.aic, -2 * fit.loglik + 2 * (3 * 4 + 6))


@pytest.mark.parametrize("p", [1, 4, 150])
def test_model_z_is_free_of_units_and_zero_for_the_mean(p):
    data = simulated(N, p)

    def compared(scale):
        return pk.compare_models(
            [pk.lm(f"y ~ {x}", data | {"y": data["y"] * scale}) for x in ("1", "z", "x + a")]
        )

    table = compared(1).table
    assert_allclose(compared(1e-4).table["z"], table["z"], atol=1e-6)
    assert_allclose(table["lr"], 2 * (table["loglik"] - table["loglik"].iloc[0]), atol=1e-7)
    assert table["z"].iloc[0] == 0
    assert table["z"].idxmax() == "y ~ x + a"
    assert compared(1).pairwise.loc["y ~ z:y ~ x + a", "z"] > 1


@under_any_errors
def test_nested_models(errors, whiten):
    data = simulated(N)
    small, large = (whiten @ matrix(right, data) for right in ("x", "x * a"))
    fits = [pk.lm(f"y ~ {right}", data, **errors) for right in ("x", "x * a")]
    f = slow_f(whiten @ data["y"], small, large, large, ROWS)[1]
    assert_allclose(
        pk.compare_models(fits, permutations=DRAWS).nested.iloc[1][["f", "p"]],
        [f[0], np.mean(f >= f[0])],
    )


def answers(data):
    fit = pk.lm("y ~ x + a * b", data)
    return [
        fit.pairwise("a:b"),
        fit.disparity("a"),
        fit.trajectories("a", "b"),
        fit.allometry(),
        fit.manova(),
        fit.test_coefficients(),
        fit.predict({"x": 0.5, "a": ["g00", "g01"], "b": "F"}, confidence=0.9),
        pk.compare_models(pk.lm("y ~ x", data), fit),
    ]


@pytest.mark.parametrize("p", [1, 5])
def test_every_answer_prints_plots_pickles_and_ignores_order_and_threads(p):
    data = pk.Dataset(simulated(N, p), [f"s{i}" for i in range(N)])
    with pk.options(threads=1):
        reordered = answers(data[::-1])
    for result, other in zip(answers(data), reordered, strict=True):
        assert_frame_equal(pickle.loads(pickle.dumps(result)).table, other.table, rtol=1e-6)
        assert all(column in str(result) for column in result.table)
        assert result.plot().has_data()


def single(data):
    return data | {"a": np.where(np.arange(N) == 0, "alone", data["a"])}


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda d: pk.lm("y ~ x + a", d).pairwise("a", "z"), "null model 'z' is not nested"),
        (lambda d: pk.lm("y ~ x + a", d).pairwise("a", "a + x"), "as large as the fit"),
        (lambda d: pk.lm("y ~ x + a", d).pairwise("b"), "no term for the groups' means"),
        (
            lambda d: pk.lm("y ~ x + a", d).pairwise("a", slopes="x"),
            "no term for the groups' slopes",
        ),
        (
            lambda d: pk.lm("y ~ x * a", single(d)).pairwise("a", slopes="x"),
            "determine the slope of 'alone'",
        ),
        (lambda d: pk.lm("y ~ a", single(d)).disparity("a"), "specimen of 'alone' exactly"),
        (
            lambda d: pk.lm("y ~ a * b", single(d)).trajectories("a", "b"),
            "cells 'alone:.' are empty",
        ),
        (
            lambda d: pk.lm("y ~ a * b", single(d)).predict({"a": "alone", "b": ["F", "M"]}),
            "determine the prediction",
        ),
        (lambda d: pk.lm("y ~ a", d).trajectories("a", 2), "5 variables do not divide"),
        (lambda d: pk.lm("y ~ a", d).allometry(), "must name one numeric variable"),
        (lambda d: pk.lm("y ~ a", d).manova(components=6), "components must be"),
        (
            lambda d: pk.compare_models(pk.lm("y ~ a", d), pk.lm("z ~ a", d)),
            "differ in their response",
        ),
        (
            lambda d: pk.compare_models(pk.lm("y ~ a", d), pk.lm("y ~ b", d)).nested,
            "'y ~ a', is not nested",
        ),
    ],
)
def test_questions_without_an_answer_are_explained(ask, message):
    with pytest.raises(pk.InputError, match=message):
        ask(simulated(N))


def test_a_group_of_one_has_a_mean_to_compare():
    data = single(simulated(N))
    assert_allclose(pk.lm("y ~ a", data).pairwise("a").estimates.loc["alone"], data["y"][0])


def test_a_coefficients_value_is_matched_by_name():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["u", "v", "x"])
    fit = pk.lm("u + v ~ x", data)
    expected = fit.test_coefficients("x", [0, 5], 19).table
    for value in (pd.Series({"v": 5, "u": 0}), {"v": 5, "u": 0}, pd.Series([0, 5])):
        assert fit.test_coefficients("x", value, 19).table.equals(expected)
    with pytest.raises(pk.InputError, match="Only in value: 'w'"):
        fit.test_coefficients("x", {"u": 0, "w": 5})


def test_an_unpickled_fit_draws_as_it_did_before():
    fit, draws = pk.lm("y ~ x + a", simulated()), pk.Permutations(19, like_r=True)
    again = pickle.loads(pickle.dumps(fit))
    assert again.disparity("a", draws).null.equals(fit.disparity("a", draws).null)


def test_a_null_that_does_not_vary_is_drawn_and_untested_groups_get_no_letters():
    fit = pk.lm("y ~ a", simulated())
    alike = pk.lm("y ~ a", {"y": [1.0, 0, 0, 0], "a": list("ppqq")}).anova(equal_variance=True)
    assert alike.table.loc["a", ["z", "p"]].tolist() == [0, 1]
    assert alike.plot().patches
    labels = fit.pairwise("a", permutations=0).plot().get_yticklabels()
    assert [label.get_text() for label in labels] == ["g01", "g02"]
