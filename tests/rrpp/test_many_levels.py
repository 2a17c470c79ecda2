"""Designs with so many levels or rows that the tests take another route."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from linear_models import simulated
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from phenokit.rrpp import absorbed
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
    }


def both_ways(monkeypatch, formula, data, **options):
    quick = pk.lm(formula, data, **options)
    monkeypatch.setattr(absorbed, "FEWEST_LEVELS", 10**6)
    plain = pk.lm(formula, data, **options)
    assert quick._problem.absorbed is not None
    assert plain._problem.absorbed is None
    return quick, plain


SUBJECTS = {"subjects": "subject"}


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


def test_the_other_questions_of_an_absorbed_fit_are_answered_too(monkeypatch):
    quick, plain = both_ways(monkeypatch, "y ~ group + time", visits(), **SUBJECTS)
    quick = pickle.loads(pickle.dumps(quick))
    for question in (
        lambda fit: fit.coef,
        lambda fit: fit.residuals,
        lambda fit: fit.manova(permutations=19).table,
        lambda fit: fit.pairwise("group", permutations=19).table,
    ):
        assert_frame_equal(question(quick), question(plain), rtol=1e-6)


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
