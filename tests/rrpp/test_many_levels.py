"""Designs with so many levels or rows that the tests take another route."""

import importlib
import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from linear_models import simulated
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from phenokit.rrpp import absorbed, studentised
from phenokit.structure import individuals
from phenokit.structure.whitening import DenseWhitening, with_shared_part

pytestmark = pytest.mark.filterwarnings("ignore::phenokit.DataWarning")


def visits(count=45, seed=0):
    """Subjects with 1 to 4 rows, and variables that differ within them or only between them."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 5, count)))
    time = rng.uniform(0, 3, len(who))
    return {
        "y": 100 + rng.normal(size=(count, 3))[who] + rng.normal(size=(len(who), 3)),
        "subject": np.array([f"t{i + 1}" for i in who]),
        "group": np.array(list("abc"))[rng.integers(3, size=count)[who]],
        "site": np.array(list("uv"))[who % 2],
        "birth": (birth := rng.normal(size=count)[who]),
        "time": time,
        "age": time - birth,
        "side": np.array(list("LR"))[rng.integers(2, size=len(who))],
        "weight": rng.lognormal(0, 0.7, len(who)),
    }


def both_ways(monkeypatch, formula, data, **options):
    quick = pk.lm(formula, data, **options)
    with monkeypatch.context() as patch:
        patch.setattr(absorbed.Absorbed, "where_quicker", lambda *_: None)
        plain = pk.lm(formula, data, **options)
    assert quick._problem.absorbed is not None
    assert plain._problem.absorbed is None
    return quick, plain


SUBJECTS = {"subjects": "subject"}
WEIGHTED = SUBJECTS | {"weights": "weight"}


@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize(
    ("formula", "options", "test"),
    [
        ("y ~ group * side + time", SUBJECTS, {}),
        ("y ~ time + age + birth + group", SUBJECTS, {}),
        ("y ~ group * side", SUBJECTS, {"permutations": pk.Permutations(49, blocks="site")}),
        ("y ~ group + time", SUBJECTS, {"permutations": pk.Permutations(49, like_r=True)}),
        ("y ~ birth + time + side", SUBJECTS | {"tree": pk.simulate_tree(45)}, {}),
        ("y ~ group + subject + time", {}, {"error": {"group": "subject"}}),
        ("y ~ time + age + group + subject + site + side", {}, {}),
        ("y ~ group + C(subject, treatment('t7'))", {}, {"randomize": "raw"}),
        ("y ~ subject + side * time", {}, {"statistic": "cohen_f"}),
    ],
)
def test_absorbing_a_factor_changes_no_number(monkeypatch, formula, options, test, type):
    quick, plain = both_ways(monkeypatch, formula, visits(), **options)
    test = {"permutations": 49, "equal_variance": True} | test
    if type > 1 and "error" in test:
        test["error"] = None
    ours, expected = quick.anova(type, **test), plain.anova(type, **test)

    assert "solution" not in vars(quick._problem)
    assert_allclose(ours.null, expected.null, rtol=1e-9)
    assert_frame_equal(ours.table, expected.table, rtol=1e-6)
    assert (quick.rank, quick.aliased) == (plain.rank, plain.aliased)
    assert quick._title("") == plain._title("")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ group * side + time", SUBJECTS),
        ("y ~ birth + time + side", SUBJECTS | {"tree": pk.simulate_tree(120)}),
        ("y ~ time + group + subject + side", {}),
    ],
)
def test_the_default_test_of_an_absorbed_fit_is_nearly_the_same(monkeypatch, formula, options):
    data = visits(120)
    data["y"] = np.random.default_rng(1).normal(size=(len(data["y"]), 12))
    quick, plain = both_ways(monkeypatch, formula, data, **options)
    ours, expected = quick.anova(1).table, plain.anova(1).table
    assert "solution" not in vars(quick._problem)
    assert_frame_equal(ours.iloc[:, :5], expected.iloc[:, :5])
    assert_allclose(ours["p"], expected["p"], atol=0.06)


def twice(count=45):
    """Visits of subjects that have at least two."""
    data = visits(count)
    several = pd.Series(data["subject"]).duplicated(keep=False).to_numpy()
    return {name: x[several] for name, x in data.items()}


def estimates(fit):
    new = fit._problem.frame.data[:7]
    found = [fit.coef, fit.fitted, fit.residuals, fit.leverage.to_frame(), fit.predict(new)]
    return [*found, fit.predict(new, confidence=0.9, permutations=19).table, np.array(fit.aic)]


@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize("blocks", [None, "site"])
def test_no_question_of_a_fit_with_subjects_needs_their_columns(monkeypatch, equal, blocks):
    data, draws = twice(60), pk.Permutations(19, blocks=blocks)
    fits = both_ways(monkeypatch, "y ~ group * side + time", data, **SUBJECTS)
    smaller = both_ways(monkeypatch, "y ~ group + side", data, **SUBJECTS)
    options = {"permutations": draws, "equal_variance": equal}

    def answers(fit, null):
        allometry = fit.allometry("time", "group", **options)
        tests = [
            fit.pairwise("side", **options),
            fit.pairwise("group", **options),
            fit.pairwise(["group", "side"], **options),
            fit.pairwise(["group", "side"], "~ group + side", **options),
            fit.pairwise("side", statistic="angle", **options),
            fit.trajectories("group", "side", **options),
            fit.test_coefficients(value=0.1, **options),
            fit.test_coefficients("time", statistic="mahalanobis", **options),
            fit.disparity("side", **options),
            allometry,
            *[fit.manova(type, **options) for type in (1, 3) if equal],
        ]
        found = [x.null for x in tests] + [x.table for x in tests] + [tests[0].estimates]
        found += [allometry.scores.iloc[:, 2:], allometry.shape_at([1, 2], "a")]
        if equal:
            comparison = pk.compare_models(null, fit, **options)
            found += [comparison.table, comparison.nested]
        return found + estimates(fit)

    quick = pickle.loads(pickle.dumps(fits[0]))
    for ours, expected in zip(
        answers(quick, smaller[0]), answers(fits[1], smaller[1]), strict=True
    ):
        assert_allclose(np.array(ours, float), np.array(expected, float), rtol=1e-5, atol=1e-9)
    assert not {"solution", "unabsorbed"} & set(vars(quick._problem))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ time + age + birth + group + side", SUBJECTS),
        ("y ~ time + side", SUBJECTS | {"tree": pk.simulate_tree(45)}),
        ("y ~ time + age + group + subject + site + side", {}),
    ],
)
def test_aliased_and_whitened_absorbed_fits_have_the_same_estimates(monkeypatch, formula, options):
    def answers(fit):
        tests = [fit.manova(permutations=9), fit.test_coefficients("sideR", permutations=9)]
        tests += [fit.pairwise("side", permutations=9)] if "tree" in options else []
        return [*estimates(fit), *(test.null for test in tests)]

    data = visits()
    for ours, expected in zip(
        *map(answers, both_ways(monkeypatch, formula, data, **options)), strict=True
    ):
        assert_allclose(ours, expected, rtol=1e-6, atol=1e-9)


def families(count, labels):
    data = visits(count)
    number = np.array([int(name[1:]) for name in data["subject"]])
    own = number if labels == "unique" else number // 3
    return data | {"t": np.array(list("abc"))[number % 3], "f": np.array([f"f{i}" for i in own])}


@pytest.mark.parametrize("labels", ["unique", "repeated"])
def test_nested_families_are_absorbed_and_change_no_number(monkeypatch, labels, tmp_path):
    monkeypatch.setattr(absorbed, "FEWEST_CELLS", 30)
    data = families(45, labels)
    data = {name: x[data["subject"] != "t45"] for name, x in data.items()}
    quick, plain = both_ways(monkeypatch, "y ~ time + t / f", data)
    options = {"permutations": 19, "equal_variance": True}

    def answers(fit):
        tests = [fit.anova(type, error={"t": "t:f"}, **options) for type in (1, 2)]
        tests += [
            fit.manova(error={"t": "t:f"}, **options),
            fit.pairwise("t", None, 19, error="t:f"),
        ]
        return [*estimates(fit), *(test.table for test in tests)]

    for ours, expected in zip(answers(quick), answers(plain), strict=True):
        assert_allclose(ours, expected, rtol=1e-5, atol=1e-9)
    assert quick.aliased == plain.aliased
    quick.save(tmp_path / "fit.zip")
    assert_frame_equal(pk.load(tmp_path / "fit.zip").coef, quick.coef)
    assert "solution" not in vars(quick._problem)
    lacking = {"time": 1.0, "t": "a", "f": "f1" if labels == "unique" else "f0"}
    for fit in (quick, plain):
        with pytest.raises(pk.InputError, match="do not determine"):
            fit.predict(lacking)


@pytest.mark.parametrize(
    ("count", "labels", "options"),
    [(45, "repeated", {}), (47, "repeated", {"weights": "weight"}), (45, "unique", {})],
)
def test_type_3_of_nested_families_needs_no_columns(monkeypatch, count, labels, options):
    monkeypatch.setattr(absorbed, "FEWEST_CELLS", 30)
    data = families(count, labels)
    data = {name: x[~np.isin(data["subject"], ["t1", "t2"])] for name, x in data.items()}
    data = {name: x[data["subject"] != "t45"] for name, x in data.items()}
    quick, plain = both_ways(monkeypatch, "y ~ time + t / f", data, **options)

    def answers(fit):
        tests = [fit.anova(3, 19, equal_variance=True), fit.anova(3, 19, randomize="raw")]
        tests += [fit.anova(3, 19, error={"t": "t:f"}, equal_variance=True)]
        tests += [] if options else [fit.manova(3, 19, equal_variance=True)]
        return [test.table for test in tests]

    for ours, expected in zip(answers(quick), answers(plain), strict=True):
        assert_allclose(ours, expected, rtol=1e-5, atol=1e-9)
    assert "solution" not in vars(quick._problem)
    assert_allclose(*(fit.anova(3, 99).table.loc["t", "p"] for fit in (quick, plain)), atol=0.06)


def test_weighted_subjects_are_absorbed(monkeypatch):
    monkeypatch.setattr(absorbed, "FEWEST_CELLS", 30)
    monkeypatch.setattr(studentised, "MOST_BLOCKS", 30)
    data = twice(90)
    quick, plain = both_ways(monkeypatch, "y ~ group * side + time", data, **WEIGHTED)

    def answers(fit):
        exact = [fit.anova(type, 19, equal_variance=True) for type in (1, 2, 3)]
        exact += [fit.pairwise("group", permutations=19), fit.disparity("side", 19)]
        near = [fit.anova(2, 99), fit.test_coefficients(permutations=99)]
        near += [fit.pairwise(x, None, 99) for x in ("side", ["group", "side"])]
        near += [fit.pairwise("side", None, 99, statistic="angle")]
        near += [fit.allometry("time", "group", 99)]
        values = [fit.coef, fit.fitted, fit.leverage, np.array(fit.aic), near[2].estimates]
        values += [test.table for test in exact] + [test.null.iloc[0] for test in near]
        return values, np.concatenate([test.table["p"] for test in near])

    (ours, p), (expected, expected_p) = answers(quick), answers(plain)
    assert "solution" not in vars(quick._problem)
    assert "solution" not in vars(quick._problem.unabsorbed)
    for value, other in zip(ours, expected, strict=True):
        assert_allclose(value, other, rtol=1e-5, atol=1e-9)
    assert_allclose(p, expected_p, atol=0.06)
    classical = (x.test_coefficients(permutations=9, equal_variance=True) for x in (quick, plain))
    assert_allclose(*(test.null for test in classical))


@pytest.mark.parametrize(
    ("formula", "options", "test"),
    [
        ("y ~ group + time", SUBJECTS, {}),
        ("y ~ time + subject + side", {}, {}),
        ("y ~ group + time", WEIGHTED, {}),
        ("y ~ group + time", SUBJECTS, {"penalised": True}),
        ("y ~ group + time", WEIGHTED, {"penalised": True, "statistic": "wilks"}),
    ],
)
def test_the_default_manova_of_many_levels_is_nearly_the_same(monkeypatch, formula, options, test):
    monkeypatch.setattr(absorbed, "FEWEST_CELLS", 30)
    monkeypatch.setattr(importlib.import_module("phenokit.rrpp.manova"), "FEWEST_CELLS", 30)
    data = visits(80)
    data["y"] = np.random.default_rng(1).normal(size=(len(data["y"]), 4))
    data["y"] /= np.sqrt(data["weight"])[:, None] if "weights" in options else 1
    quick, plain = both_ways(monkeypatch, formula, data, **options)
    ours, expected = (fit.manova(1, 99, **test).table for fit in (quick, plain))
    assert "solution" not in vars(quick._problem)
    assert_frame_equal(ours.iloc[:, :3], expected.iloc[:, :3])
    # The two penalised tests differ in their draws, and agree only in the long run.
    assert_allclose(ours["p"], expected["p"], atol=0.2 if test else 0.06)


def test_small_absorbed_levels_without_an_effect_count_as_error_for_earlier_terms(monkeypatch):
    data = visits(120)
    data["y"] = np.random.default_rng(1).normal(size=(len(data["y"]), 12))
    quick, plain = both_ways(monkeypatch, "y ~ time + subject", data)
    assert_allclose(*(fit.anova(1, 19).null["time"] for fit in (quick, plain)), rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"statistic": "roy"}, {"penalised": True}])
def test_such_levels_count_as_error_in_a_manova_too(monkeypatch, options):
    data = visits(60)
    noise = np.random.default_rng(1).normal(size=(len(data["y"]), 6))
    data["y"] = noise * (1 + data["time"][:, None])
    fits = [*both_ways(monkeypatch, "y ~ time + subject", data), pk.lm("y ~ time", data)]
    *ours, expected = (fit.manova(1, 39, **options).null["time"].rank() for fit in fits)
    assert_array_equal(ours, [expected, expected])


def test_a_later_effect_on_one_variable_does_not_hide_an_earlier_one(monkeypatch):
    data, rng = visits(60), np.random.default_rng(1)
    who = np.unique(data["subject"], return_inverse=True)[1]
    data["time"] -= (np.bincount(who, data["time"]) / np.bincount(who))[who]
    data["y"] = rng.normal(size=(len(who), 10))
    data["y"][:, 0] += 20 * rng.normal(size=60)[who] + data["time"]
    for fit in both_ways(monkeypatch, "y ~ time + subject", data):
        assert fit.manova(1, 99).table.loc["time", "p"] == 0.01


def test_a_checkpoint_gives_an_absorbed_fit_the_same_bits(tmp_path):
    fit = pk.lm("y ~ group + time", visits(), **SUBJECTS)
    with pk.options(checkpoint=tmp_path / "run.npz"):
        in_pieces = fit.anova(permutations=99).null
    assert_array_equal(in_pieces, fit.anova(permutations=99).null)


def test_a_near_perfect_absorbed_fit_keeps_its_digits(monkeypatch):
    data = visits()
    data["y"] = 1e-7 * data["y"] + data["time"][:, None] + data["birth"][:, None]
    quick, plain = both_ways(monkeypatch, "y ~ time", data, **SUBJECTS)
    assert_allclose(quick.anova(2, 0).table["f"], plain.anova(2, 0).table["f"], rtol=1e-6)


def test_many_unit_means_are_whitened_as_by_their_whole_covariance():
    rng = np.random.default_rng(0)
    variances, loadings, x = rng.uniform(1, 2, 1100), *rng.normal(size=(2, 1100, 3))
    whole = DenseWhitening.checked(np.diag(variances) + loadings @ loadings.T, None)
    assert_allclose(with_shared_part(variances, loadings).apply(x), whole.apply(x), atol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ group", "y ~ group + time + side"])
def test_many_species_means_have_the_same_covariance_without_its_matrix(monkeypatch, formula):
    fit = pk.lm(formula, visits(), tree=pk.simulate_tree(45), **SUBJECTS)
    expected = fit.pairwise("group", permutations=0).estimates
    monkeypatch.setattr(individuals, "LARGEST_SYMMETRIC_ROOT", 10)
    monkeypatch.setattr(individuals, "DenseWhitening", None)
    assert_allclose(fit.pairwise("group", permutations=0).estimates, expected, rtol=1e-10)


def test_disparity_exchanges_subjects_within_their_blocks():
    data = visits()
    data["y"] = np.where((data["site"] == "u")[:, None], 30 * data["y"], data["y"])
    several = pd.Series(data["subject"]).duplicated(keep=False).to_numpy()
    fit = pk.lm("y ~ time", {name: x[several] for name, x in data.items()}, **SUBJECTS)

    assert fit.disparity("site", 99).table["p"].item() == 0.01
    with pytest.raises(pk.InputError, match="no block holds two groups"):
        fit.disparity("site", pk.Permutations(99, blocks="site"))
    with pytest.raises(pk.InputError, match="whole units of the subjects"):
        fit.disparity("site", pk.Permutations(99, blocks="side"))


def test_tall_data_are_refitted_where_they_lie():
    data, draws = simulated(100_000, 11), pk.Permutations(3, like_r=True)
    null = pk.lm("y ~ x + a", data).pairwise("a", permutations=draws).null
    halves = [{**data, "y": y} for y in (data["y"][:, :6], data["y"][:, 6:])]
    packed = [pk.lm("y ~ x + a", half).pairwise("a", permutations=draws).null for half in halves]
    assert_allclose(null, np.hypot(*packed), rtol=1e-9)


@pytest.mark.parametrize("dimensions", [1, 3, 12])
def test_wide_data_of_low_rank_give_the_numbers_of_their_few_dimensions(dimensions):
    data = simulated(40, dimensions)
    spread = np.linalg.qr(np.random.default_rng(1).normal(size=(700, dimensions))).Q.T
    wide, narrow = (pk.lm("y ~ x * a", {**data, "y": y}) for y in (data["y"] @ spread, data["y"]))
    assert_allclose(wide.anova(permutations=49).null, narrow.anova(permutations=49).null, 1e-9)
