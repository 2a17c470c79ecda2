"""The default test against its definition, written with n × n matrices."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_models import hat, simulated
from numpy.testing import assert_allclose
from phenokit import _core
from phenokit.resample.draws import min_p_adjusted
from phenokit.rrpp.hypotheses import Hypothesis
from phenokit.rrpp.solution import Solution

DRAWS = pk.Permutations(39, seed=3)


def variances_of(y, projection):
    """Hartley, Rao and Kiefer's estimates, with a slight ridge, and no less than HC2's."""
    left = np.eye(len(y)) - projection
    squares, kept = np.sum((left @ y) ** 2, axis=1), np.diag(left)
    start = squares / kept
    step = np.linalg.solve(left**2 + 1e-3 * np.diag(kept**2), squares - left**2 @ start)
    return np.maximum(start + step, start)


def flips(n, draws=DRAWS, of="rows"):
    return [np.diag(signs) for signs in draws.schedule(n, flips=of).draws()]


def permutations(n):
    return [np.eye(n)[rows] for rows in DRAWS.draws(n)]


def effects_by_definition(y, complete, effect, moves, variances=None):
    """The projection on the effect in each draw, at the observed scale."""
    left = np.eye(len(y)) - complete + effect
    variances = variances_of(y, complete) if variances is None else variances
    covariance, residuals, weights = left @ np.diag(variances) @ left, left @ y, np.diag(effect)
    scales = [
        weights
        @ np.sum((move @ residuals) ** 2, axis=1)
        * np.sum(effect * (move @ covariance @ move.T))
        / (weights @ np.diag(move @ covariance @ move.T))
        for move in moves
    ]
    pairs = zip(moves, scales, strict=True)
    return np.array([effect @ move @ residuals * np.sqrt(scales[0] / x) for move, x in pairs])


def squares_by_definition(*arguments):
    return np.sum(effects_by_definition(*arguments) ** 2, axis=(1, 2))


def sequential(fit):
    """The complete model's projection, and each term's in a type I table."""
    matrix, df = fit.design_matrix.to_numpy(), fit.anova(1, 0).table["df"].iloc[:-2]
    hats = [hat(matrix[:, :end]) for end in np.cumsum([1, *df])]
    return hats[-1], dict(zip(df.index, np.diff(hats, axis=0), strict=True))


def two_groups(sizes, p, seed=0):
    group = np.repeat(["a", "b"], sizes)
    y = np.random.default_rng(seed).normal(size=(len(group), p)) * (1 + (group == "a"))[:, None]
    return y, pk.lm("y ~ group", {"y": y, "group": group})


@pytest.mark.parametrize(
    ("n", "p", "levels"),
    [(40, 45, 2), (49, 400, 3), (150, 70, 12), (400, 40, 2), (400, 5, 2)],
    ids=["small", "wide", "many groups", "by products", "tall"],
)
def test_flips_equal_their_definition(n, p, levels):
    data = simulated(n, p, levels)
    fit = pk.lm("y ~ x * a + b", data)
    result, (complete, effects) = fit.anova(1, DRAWS), sequential(fit)
    assert "sign flips, 39 draws" in str(result)
    y, full = data["y"], hat(np.ones((n, 1)))
    for term, effect in effects.items():
        full = full + effect
        # Twelve slopes, which do not differ, leave too little of some rows' residuals.
        crowded = {"x": (complete, full), "x:a": (complete, complete - effect)}
        model, source = crowded.get(term, (full, full)) if levels == 12 else (complete, complete)
        expected = squares_by_definition(y, model, effect, flips(n), variances_of(y, source))
        # In a large design the flips share their mean scale.
        assert_allclose(result.null_ss[term], expected, rtol=0.1 if n == 400 else 1e-4)
    classical = fit.anova(1, DRAWS, equal_variance=True).table
    assert_allclose(result.table.iloc[:, :5], classical.iloc[:, :5], rtol=1e-10)
    assert_allclose(result.null.iloc[0], classical["f"].iloc[:-2])


def small_groups(seed, slope=0.0, own=0.0, groups=8, each=6, variables=30):
    """Noise in proportion to size, with a common slope and one of each group's own."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), each)
    size = rng.lognormal(0, 0.5, len(group))
    slopes = slope + own * rng.normal(size=(groups, variables))[group]
    y = (rng.normal(size=slopes.shape) + slopes) * size[:, None]
    return {"y": y, "size": size, "group": group.astype(str)}


def test_slopes_of_small_groups_count_as_error_unless_they_differ():
    data = small_groups(1)
    fit, common = (pk.lm(f"y ~ group {sign} size", data) for sign in "*+")
    found, expected = fit.anova(1, DRAWS), common.anova(1, DRAWS)
    assert_allclose(found.null_ss["size"], expected.null_ss["size"], rtol=1e-6)
    alone = pk.lm("y ~ group", data).anova(1, DRAWS)
    assert_allclose(found.null_ss["group"], alone.null_ss["group"], rtol=1e-6)
    classical = fit.anova(1, DRAWS, equal_variance=True).table
    assert_allclose(found.table.iloc[:, :5], classical.iloc[:, :5], rtol=1e-10)

    y = (data := small_groups(1, own=3))["y"]
    fit = pk.lm("y ~ group * size", data)
    complete, effects = sequential(fit)
    common = complete - effects["group:size"]
    for term in ("size", "group:size"):
        raised, plain = (
            squares_by_definition(y, complete, effects[term], flips(48), variances_of(y, model))
            for model in (common, complete)
        )
        assert_allclose(fit.anova(1, DRAWS).null_ss[term], raised, rtol=1e-3)
        assert not np.allclose(raised, plain, rtol=1e-2)


def test_pairs_of_slopes_in_small_groups_are_drawn_as_if_alone():
    data = small_groups(2, own=1, groups=4, each=4)
    steep = data["y"] + 50 * (data["size"] * (data["group"] == "3"))[:, None]
    near, far = (
        pk.lm("y ~ group * size", data | {"y": y}).pairwise("group", None, DRAWS, slopes="size")
        for y in (data["y"], steep)
    )
    assert_allclose(near.table["z"].iloc[[0, 1, 3]], far.table["z"].iloc[[0, 1, 3]], atol=0.3)


def test_separate_slopes_of_small_groups_hold_their_level_in_many_variables():
    def rejections(seed, own):
        fit = pk.lm("y ~ group * size", small_groups(seed, 0, own, 10, 4, variables=120))
        pairs = fit.pairwise("group", None, DRAWS, slopes="size").table["p"]
        return [*(fit.anova(1, DRAWS).table["p"].iloc[:3] <= 0.05), np.mean(pairs <= 0.05)]

    assert np.mean([rejections(seed, 0) for seed in range(60)], axis=0).max() <= 0.12
    assert np.mean([rejections(seed, 3)[2] for seed in range(10)]) >= 0.8


def test_a_common_slope_of_many_small_groups_holds_its_level():
    def rate(sets, slope):
        fits = (pk.lm("y ~ group + size", small_groups(i, slope, 0, 10, 4)) for i in range(sets))
        return np.mean(
            [fit.allometry(permutations=DRAWS).table["p"].iloc[0] <= 0.05 for fit in fits]
        )

    assert rate(200, 0) <= 0.09
    assert rate(20, 0.8) >= 0.7


def test_a_group_of_three_is_permuted():
    y, fit = two_groups((3, 30), 30)
    result, (complete, effects) = fit.anova(1, DRAWS), sequential(fit)
    expected = squares_by_definition(y, complete, effects["group"], permutations(33))
    assert_allclose(result.null_ss["group"], expected, rtol=1e-4)
    assert "dispersions: permutations" in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_one_variable_gets_the_larger_p_of_both(seed):
    y, fit = two_groups((10, 30), 1, seed)
    complete, effects = sequential(fit)
    both = [(flips(40), None), (permutations(40), np.ones(40))]
    squares = [squares_by_definition(y, complete, effects["group"], *how) for how in both]
    assert fit.anova(1, DRAWS).table["p"].iloc[0] == max(np.mean(x >= x[0]) for x in squares)


def test_subjects_are_flipped_whole():
    rng, subject, time = np.random.default_rng(0), np.repeat(np.arange(14), 3), np.arange(42) % 3
    y = rng.normal(size=(42, 30)) + 5 * rng.normal(size=(14, 30))[subject]
    data = {"y": y, "time": time.astype(str), "subject": subject}
    result = pk.lm("y ~ time", data, subjects="subject").anova(permutations=DRAWS)
    within = np.eye(42) - hat(np.eye(14)[subject])
    effect = hat(within @ np.eye(3)[time])
    moves = flips(42, pk.Permutations(39, seed=3, blocks=subject), "blocks")
    assert all(np.ptp(np.diag(move).reshape(14, 3), axis=1).max() == 0 for move in moves)
    expected = squares_by_definition(within @ y, effect, effect, moves)
    assert_allclose(result.null_ss["time"], expected, rtol=1e-4)


def test_pairs_and_coefficients_equal_their_definition():
    data = simulated(45, 30)
    fit = pk.lm("y ~ x + a", data)
    matrix = fit.design_matrix.to_numpy()
    contrast = np.linalg.pinv(matrix)[[2]].T
    squares = squares_by_definition(data["y"], hat(matrix), hat(contrast), flips(45))
    expected = np.sqrt(squares) * np.linalg.norm(contrast)
    assert_allclose(fit.pairwise("a", None, DRAWS).null["g00:g01"], expected, rtol=1e-4)
    assert_allclose(fit.test_coefficients(None, 0, DRAWS).null["ag01"], expected, rtol=1e-4)
    assert_allclose(fit.pairwise("a", "x", DRAWS).null["g00:g01"].iloc[0], expected[0])


def test_a_difference_in_length_is_shared_out_by_the_groups_variances():
    y, _ = two_groups((12, 30), 25)
    group = np.repeat(["a", "b"], (12, 30))
    fit = pk.lm("y ~ group", {"y": y + 1, "group": group})
    rows = np.array([(group == name) / np.sum(group == name) for name in "ab"])
    complete, contrast = hat(rows.T), rows[0] - rows[1]
    variances = variances_of(y, complete)
    shares = rows @ (variances * contrast) / (variances @ contrast**2)
    gaps = contrast @ effects_by_definition(y, complete, hat(contrast[:, None]), flips(42))
    means = rows @ (y + 1) + shares[:, None] * (gaps - gaps[0])[:, None]
    expected = np.abs(np.diff(np.linalg.norm(means, axis=2)))[:, 0]
    found = fit.pairwise("group", None, DRAWS, statistic="length").null["a:b"]
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("p", "covariates"), [(8, 1), (5, 7)])
def test_pillai_and_its_scales_are_whitened_afresh_in_each_draw(p, covariates):
    rng, data = np.random.default_rng(1), simulated(45, 8)
    data["y"] = rng.normal(size=(45, p)) * np.arange(1, p + 1)
    data["x"] = rng.normal(size=(45, covariates))
    fit = pk.lm("y ~ x + a", data)
    complete, effects = sequential(fit)
    left, effect = np.eye(45) - complete + effects["a"], effects["a"]
    white, weights = np.linalg.qr(left @ data["y"])[0], np.diag(effect) / np.diag(left)
    drawn = [left @ move @ white for move in flips(45)]
    pillai = np.array([np.sum(effect * hat(x)) for x in drawn])
    own = np.array([weights @ np.diag(hat(x)) for x in drawn])
    growth = own / [weights @ np.sum(x**2, axis=1) for x in drawn]
    plain = [np.sum((effect @ x) ** 2) for x in drawn]
    ratios = squares_by_definition(white, complete, effect, flips(45)) / plain
    both = (pillai * ratios / growth, pillai * own[0] / own)
    expected = max(both, key=lambda x: np.sum(x[1:] >= x[0]))
    assert_allclose(fit.manova(1, DRAWS).null["a"], expected, rtol=1e-4)


@pytest.mark.parametrize(("p", "rank"), [(8, 2), (3, 6)])
def test_the_dispersion_of_permuted_rows_equals_its_definition(p, rank):
    rng = np.random.default_rng(2)
    design, y = rng.normal(size=(30, rank + 1)), rng.normal(size=(30, p))
    solution = Solution.of(design, y, intercept=False)
    test = Hypothesis(np.eye(rank + 1), rank, rank)
    left = np.eye(30) - hat(design[:, :rank])
    white = np.linalg.qr(left @ y)[0]
    weights = np.diag(hat(design) - hat(design[:, :rank])) / np.diag(left)
    drawn = [left @ move @ white for move in permutations(30)]
    expected = [[weights @ np.sum(x**2, axis=1), weights @ np.diag(hat(x))] for x in drawn]
    assert_allclose(_core.studentised_manova(solution, test, DRAWS.schedule(30))[:, 4:], expected)


def test_covariates_cost_manova_no_more_power_than_the_classical_test():
    rng, group = np.random.default_rng(3), np.repeat(["a", "b"], (10, 40))
    found = []
    for _ in range(20):
        y = rng.normal(size=(50, 20)) + 0.7 * (group == "a")[:, None]
        fit = pk.lm("y ~ x + g", {"y": y, "x": rng.normal(size=(50, 12)), "g": group})
        found.append([fit.manova(1, DRAWS, equal_variance=x).table.p["g"] for x in (True, False)])
    classical, default = np.sum(np.array(found) <= 0.05, axis=0)
    assert default >= classical - 3 >= 10


@given(st.integers(0, 10**6), st.booleans())
def test_row_variances_solve_their_equations(seed, absorbed):
    rng, levels = np.random.default_rng(seed), np.arange(40) % 8
    x, y = rng.normal(size=(40, 3)), rng.normal(size=(40, 5)) * rng.lognormal(0, 0.5, (40, 1))
    means = hat(np.eye(8)[levels]) * absorbed
    vectors = np.linalg.qr(x - means @ x)[0].T
    projection = means + vectors.T @ vectors
    squares, codes = np.sum((y - projection @ y) ** 2, axis=1), levels.astype(np.uint32)
    found = _core.row_variances(vectors, np.ones(3), codes if absorbed else None, squares, 1.0)
    assert_allclose(found, variances_of(y, projection), rtol=1e-3, atol=1e-3)


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 30]), st.floats(1e-6, 1e6))
def test_units_other_effects_and_the_rows_order_change_no_p(seed, p, unit):
    data, order = simulated(24, p, seed=seed), np.random.default_rng(seed).permutation(24)
    ids = np.array([f"s{i}" for i in range(24)])
    changed = data | {"y": unit * (data["y"] + 50 * data["x"][:, None] + 7)}
    shuffled = pk.Dataset({k: x[order] for k, x in changed.items()}, ids=ids[order].tolist())
    fits = [pk.lm("y ~ x + b + a", x) for x in (pk.Dataset(data, ids=ids.tolist()), shuffled)]
    first, second = (fit.anova(2, DRAWS).table.loc[["a", "b"], "p"] for fit in fits)
    pd.testing.assert_series_equal(first, second)


@pytest.mark.parametrize("p", [1, 20])
@pytest.mark.parametrize("count", [1, 3])
def test_a_tiny_group_far_away_is_found(count, p):
    y, _ = two_groups((count, 60), p)
    group = np.repeat(["a", "b"], (count, 60))
    y[:count] += 100
    fit = pk.lm("y ~ group", {"y": y, "group": group})
    assert fit.anova().table["p"].iloc[0] <= 0.05
    assert fit.pairwise("group").table["p"].iloc[0] <= 0.05


def test_a_small_noisy_group_is_rejected_at_the_nominal_rate():
    def rejected(seed):
        fit, draws = two_groups((10, 40), 60, seed)[1], pk.Permutations(99, seed=seed)
        tables = (fit.anova(1, draws, equal_variance=equal).table for equal in (False, True))
        return [table["p"].iloc[0] <= 0.05 for table in tables]

    default, classical = np.mean([rejected(seed) for seed in range(120)], axis=0)
    assert default <= 0.1
    assert classical > 0.9


def test_the_heading_and_the_settings_name_the_test():
    fit = pk.lm("y ~ x * a + b", simulated())
    questions = [
        lambda **how: fit.anova(**how),
        lambda **how: fit.manova(**how),
        lambda **how: fit.test_coefficients(**how),
        lambda **how: fit.pairwise("a", **how),
        lambda **how: fit.allometry(**how),
        lambda **how: pk.lm("y ~ a * b", simulated()).trajectories("a", "b", **how),
    ]
    for ask in questions:
        assert "Studentised test" in str(ask(permutations=9))
        as_r = ask(permutations=pk.Permutations(9, like_r=True))
        for classical in (ask(permutations=9, equal_variance=True), as_r):
            assert "Classical RRPP" in str(classical)
            assert classical.settings["equal_variance"]


@pytest.mark.parametrize("p", [1, 20])
@pytest.mark.parametrize("size", [3, 5])
def test_many_small_groups_far_apart_all_differ(size, p):
    group = np.repeat(np.arange(8), size)
    y = np.random.default_rng(0).normal(size=(len(group), p)) + 100 * group[:, None]
    pairs = pk.lm("y ~ group", {"y": y, "group": group.astype(str)}).pairwise("group")
    assert pairs.letters.tolist() == list("abcdefgh")


def test_a_line_through_six_points_is_found():
    x = np.arange(6.0)
    y = x + np.random.default_rng(0).normal(0, 0.05, 6)
    assert pk.lm("y ~ x", {"y": y, "x": x}).anova().table.loc["x", "p"] < 0.05


def test_adjusted_p_values_compare_each_draws_least_p():
    values = np.random.default_rng(0).gamma([0.5, 2, 30], size=(400, 3))
    values[0] = np.quantile(values, [0.99, 0.9, 0.5], axis=0).diagonal()
    p = (values[:, None] <= values).mean(axis=1)
    expected = (p.min(axis=1)[:, None] <= p[0]).mean(axis=0)
    assert_allclose(min_p_adjusted(values), expected, atol=2.5 / 400)


@pytest.mark.parametrize("errors", ["weights", "cov"])
@pytest.mark.parametrize("count", [6, 20])
def test_subjects_are_tested_within_under_any_errors(count, errors):
    rng, n = np.random.default_rng(0), 2 * count
    subject, time, weights = np.arange(n) // 2, np.arange(n) % 2, rng.uniform(0.5, 2, n)
    y = rng.normal(size=(n, 3)) + 9 * rng.normal(size=(count, 3))[subject] + 5 * time[:, None]
    data = {"y": y, "subject": subject, "time": time.astype(str)}
    given = weights if errors == "weights" else np.diag(1 / weights) + 0.1
    fit = pk.lm("y ~ time", data, subjects="subject", **{errors: given})
    for result in (fit.anova(), fit.manova(), fit.test_coefficients(), fit.pairwise("time")):
        assert result.table["p"].iloc[0] < 0.1


def test_an_effect_that_explains_nearly_everything_exceeds_its_draws():
    y, _ = two_groups((6, 6), 8)
    y[:6] += 30
    fit = pk.lm("y ~ group", {"y": y, "group": np.repeat(["a", "b"], 6)})
    assert fit.test_coefficients(statistic="mahalanobis").table["p"].iloc[0] <= 0.05


def test_rounding_errors_beside_a_perfect_fit_are_no_effect():
    data = simulated()
    table = pk.lm("y ~ x + a", data | {"y": 3 * data["x"] + 1}).anova().table
    assert table["p"].iloc[:2].tolist() == [0.001, 1]


@pytest.mark.parametrize("sd", [1, 3])
def test_a_small_cell_is_permuted_too_only_if_it_is_noisy(sd):
    cell = np.repeat(np.arange(4), [4, 12, 20, 8])
    y = np.random.default_rng(0).normal(size=(44, 20)) * np.where(cell, 1, sd)[:, None]
    heading = repr(pk.lm("y ~ a * b", {"y": y, "a": cell > 1, "b": cell % 2}).anova(3, 99))
    assert ("the larger P" in heading) == (sd > 1)


def test_a_penalised_manova_tells_a_small_noisy_group_from_a_shifted_one():
    rng, small = np.random.default_rng(0), np.arange(33) < 3

    def p(spread, shift):
        y = rng.normal(size=(33, 60)) * np.where(small, spread, 1)[:, None] + shift * small[:, None]
        fit = pk.lm("y ~ small", {"y": y, "small": small})
        return fit.manova(permutations=99, penalised=True).table.loc["small", "p"]

    assert 0.3 < np.mean([p(2, 0) for _ in range(20)]) < 0.7
    assert p(1, 1.5) <= 0.05
