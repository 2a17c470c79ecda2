"""Inputs that could be paired with the wrong row or column without a word."""

from decimal import Decimal

import numpy as np
import pandas as pd
import phenokit as pk
import pytest


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(12, 3)), columns=["y", "a", "b"])
    return frame.assign(id=range(1, 13), group=list("uuuuvvvvwwww"))


def test_row_numbers_are_not_taken_for_the_ids_of_a_file(table):
    specimens = pk.Dataset({"mass": np.arange(9.0)}, [str(i) for i in range(1, 10)])
    backwards = table[::-1]
    with pytest.raises(pk.InputError, match="ids or row numbers"):
        specimens.assign(group=backwards["group"])
    joined = specimens.assign(group=backwards.set_index("id")["group"], y=backwards[["id", "y"]])
    assert joined["group"].tolist() == table["group"][:9].tolist()


@pytest.mark.parametrize("columns", [["a", "b"], ["id", "a", "b"]])
def test_groups_follow_the_row_numbers_of_their_frame(table, columns):
    shuffled = table.sample(frac=1, random_state=0)
    expected = pk.cva(table[columns], table["group"]).variance
    for x, groups in [(shuffled, table), (table, shuffled), (shuffled, shuffled)]:
        np.testing.assert_allclose(pk.cva(x[columns], groups["group"]).variance, expected)


def test_groups_of_species_follow_the_row_numbers_of_their_frame(table):
    tree = pk.simulate_tree(12, seed=1)
    table["id"] = tree.tips
    ordered, shuffled = (
        pk.evolutionary_rates(x[["id", "y"]], tree, groups=table["group"], permutations=0).rates
        for x in (table, table[::-1])
    )
    np.testing.assert_allclose(shuffled, ordered)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ scale(x)"])
def test_new_columns_of_a_matrix_are_matched_by_name(table, formula):
    fit = pk.lm(formula, {"y": table["y"], "x": table[["a", "b"]]})
    np.testing.assert_allclose(fit.predict({"x": table[["b", "a"]]}), fit.fitted)
    with pytest.raises(pk.InputError, match="fitted columns of 'x'"):
        fit.predict({"x": table[["a", "y"]]})


def test_a_misspelt_name_does_not_make_a_covariance_positional(table):
    tree = pk.simulate_tree(12, seed=1)
    data = table.drop(columns="id").assign(species=["typo", *tree.tips[:0:-1]])
    with pytest.raises(pk.InputError, match="'typo'"):
        pk.lm("y ~ a", data, cov=tree.covariance())


def test_a_dot_in_a_null_model_is_not_lost(table):
    fit = pk.lm("y ~ .", table)
    spelt = fit.pairwise("group", "a + b", 99).table
    dotted = fit.pairwise("group", pk.lm("y ~ . - group", table), 99).table
    pd.testing.assert_frame_equal(dotted, spelt)
    with pytest.raises(pk.InputError, match="dot"):
        fit.pairwise("group", ". - group")


def test_a_covariate_has_no_means_to_compare(table):
    data = table.assign(family=np.arange(12) // 2)
    with pytest.raises(pk.InputError, match=r"C\(family\)"):
        pk.lm("y ~ group + family", data).pairwise("family")
    assert len(pk.lm("y ~ C(family)", data).pairwise("family", permutations=9).table) == 15


@pytest.mark.parametrize("response", ["sqrt(d)", "d + y"])
def test_distances_are_never_taken_for_variables(table, response):
    a = table["a"].to_numpy()
    data = {"d": np.abs(a - a[:, None]), "y": table["y"], "group": table["group"]}
    with pytest.raises(pk.InputError, match="whole response"):
        pk.lm(f"{response} ~ group", data)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["10", "12", "n/a", "15"], "looks numeric"),
        (["a", "a ", "b", "b"], "several forms"),
        ([1, "1", 2, 2], "several forms"),
        (["a", "b", "", "b"], "blank"),
    ],
)
def test_slips_in_a_column_do_not_become_levels(table, values, message):
    data = table.assign(x=values * 3)
    with pytest.raises(pk.InputError, match=message):
        pk.lm("y ~ x", data)
    assert pk.lm("y ~ C(x)", data).rank == len(set(values))


@pytest.mark.parametrize("term", ["cbind(a, 1)", "I(x == a)"])
def test_variables_of_other_shapes_are_refused(table, term):
    with pytest.raises(pk.InputError):
        pk.lm(f"y ~ {term}", {"y": table["y"], "a": table["a"], "x": table[["a", "b"]]})


def test_selections_and_whole_datasets():
    data = pk.Dataset({"mass": [1.0, 2.0, 4.0]}, ["a", "b", "c"])
    assert data[{"c", "a"}].ids == ("a", "c")
    with pytest.raises(pk.InputError, match="takes positions"):
        data["a":"b"]
    with pytest.raises(pk.InputError, match="whole dataset"):
        pk.pca(data)


@pytest.mark.parametrize("kind", [np.int64, np.float32, Decimal])
def test_numbers_held_as_objects_are_numbers(table, kind):
    x = np.array([kind(i % 3) for i in range(12)], object)
    assert pk.lm("y ~ x", {"y": table["y"], "x": x}).rank == 2


def test_a_fit_outlives_changes_to_its_data(table):
    data = {name: table[name].to_numpy(copy=True) for name in ("y", "a", "group")}
    fit = pk.lm("y ~ a + group", data)
    before = fit.pairwise("group", permutations=9).table
    data["a"][:], data["group"][:] = 0, list("uvw" * 4)
    pd.testing.assert_frame_equal(fit.pairwise("group", permutations=9).table, before)
    np.testing.assert_allclose(fit.predict(), fit.fitted)


def test_a_square_does_not_move_slopes_to_a_size_of_zero(table):
    data = table.assign(size=10 + table["a"])
    curved, straight = (pk.lm(f"y ~ size * group{x}", data) for x in (" + I(size^2)", ""))
    slopes = [fit.allometry(permutations=0).slopes for fit in (curved, straight)]
    np.testing.assert_allclose(*slopes)
    with pytest.raises(pk.InputError, match="change along it"):
        curved.pairwise("group", slopes="size")


def test_row_numbers_are_not_taken_for_numbered_tips(table):
    tree = pk.simulate_tree(12, seed=1)
    tree = tree.rename({tip: str(i) for i, tip in enumerate(tree.tips)})
    data = table.drop(columns="id").assign(species=tree.tips[::-1])
    ordered, shuffled = (pk.lm("y ~ a", x, tree=tree).coef for x in (data, data.sort_values("b")))
    np.testing.assert_allclose(shuffled, ordered)


def test_an_array_is_no_count():
    with pytest.raises(pk.InputError, match="whole number"):
        pk.Permutations(np.eye(3))
