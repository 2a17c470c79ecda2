"""Penalties on levels, and what gam refuses."""

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from additive_models import PHYLO, curves, trends
from numpy.testing import assert_allclose

DATA = curves(120)
TRENDS, PENALTIES = trends(6, 12)
TREE = PENALTIES["species"]
PRECISION = TREE.precision()


def test_an_uneven_random_walk_is_brownian_motion_seen_at_those_times():
    times = np.array([0.5, 2, 2.25, 7])
    walk = pk.random_walk([7, 2, 0, 0.5, 2.25, 2])
    assert_allclose(np.linalg.inv(walk.values[1:, 1:]), np.minimum.outer(times, times))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta([0, *times], "D")
    assert_allclose(pk.random_walk(pd.Series(dates)), walk)
    assert pk.random_walk(["spring", "summer", "autumn"]).levels == ("spring", "summer", "autumn")


@pytest.mark.parametrize("spell", [lambda day: f"2020-01-{day:02}", str])
@pytest.mark.parametrize("column", [list, pd.Series, pd.Categorical, pl.Series])
def test_dates_and_numbers_held_as_text_are_placed_by_value(spell, column):
    walk = pk.random_walk(column([spell(day) for day in (20, 3, 10, 3)]))
    assert walk.levels == tuple(map(spell, (3, 10, 20)))
    assert_allclose(walk, pk.random_walk([3, 10, 20]))


def test_a_column_of_other_labels_needs_an_order():
    column, order = ["mid", "low", "top", "low"], ["top", "mid", "low"]
    for unordered in (column, pd.Categorical(column), ["03/01/2020", "01/02/2020", "03/01/2020"]):
        with pytest.raises(pk.InputError, match="ordered list, or an ordered categorical"):
            pk.random_walk(unordered)
    for ordered in (pd.Categorical(column, order, True), pl.Series(column, dtype=pl.Enum(order))):
        assert pk.random_walk(ordered).levels == tuple(order)


@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_fractions_match_their_levels_up_to_rounding(kind):
    penalties = PENALTIES | {"step": pk.random_walk(np.arange(1, 13) * 0.1)}
    fit = pk.gam(PHYLO, TRENDS.assign(step=(TRENDS["step"] / 10).astype(kind)), penalties=penalties)
    assert_allclose(fit.predict(), pk.gam(PHYLO, TRENDS, penalties=PENALTIES).predict(), atol=1e-5)
    with pytest.raises(pk.InputError, match=r"Only in the column 'step': '0\.30001'"):
        fit.predict({"time": 3, "step": 0.30001, "species": "t1"})
    assert pk.random_walk([0.1, 0.3, 3 * 0.1]).levels == (0.1, 0.3)


def test_whole_numbers_match_exactly():
    data, walk = TRENDS.assign(step=TRENDS["step"] * 10**9), np.arange(1, 13) * 10**9 + 1
    with pytest.raises(pk.InputError, match="do not match"):
        pk.gam(PHYLO, data, penalties=PENALTIES | {"step": pk.random_walk(walk)})


def test_the_tips_of_a_tree_need_no_basis():
    named = pk.gam('y ~ s(time) + te(time, species, bs=["cr", "mrf"])', TRENDS, tree=TREE)
    assert_allclose(
        pk.gam("y ~ s(time) + te(time, species)", TRENDS, tree=TREE).criterion, named.criterion
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_reference_df_is_the_rank_beside_the_unpenalised_terms(seed):
    data, penalties = trends(12, 50, seed)
    formula = 'y ~ s(time) + te(time, species, bs=["cr", "mrf"], k=[6, "full"])'
    for penalty in (penalties["species"], penalties["species"].precision()):
        fit = pk.gam(formula, data, penalties={"species": penalty}, like_r=True)
        # Eleven species are observed, and the intercept and the slope in time are absorbed.
        assert fit.smooths["ref_df"].iloc[1] == 11 * 6 - 2


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_mean_for_each_level_has_the_null_model_of_an_intercept(family):
    data = DATA.assign(y=DATA["y"] + 100)
    cells, usual = (pk.gam(f"y ~ h {x} + s(x)", data, family) for x in ("- 1", ""))
    assert cells.deviance_explained == pytest.approx(usual.deviance_explained, rel=1e-5)
    assert pk.gam("y ~ z - 1 + s(x)", data).null_deviance == pytest.approx((data["y"] ** 2).sum())


def test_cyclic_and_second_order_walks():
    ring = pk.neighbour_graph([(i, (i + 1) % 5) for i in range(5)])
    assert_allclose(pk.random_walk(range(5), cyclic=True), ring)
    assert_allclose(pk.random_walk(range(5), cyclic=True, order=2), ring.values @ ring.values)
    assert pk.random_walk([0, 1, 3], period=7).matrix.loc[0, 3] == -1 / 4
    times = np.array([0, 1, 3, 4, 9.0])
    bends = pk.random_walk(times, order=2).values
    assert_allclose(bends @ np.vander(times, 2), 0, atol=1e-12)
    assert np.linalg.matrix_rank(bends) == 3


def test_every_form_of_a_graph_gives_the_fit_of_its_walk():
    data, pairs = TRENDS.assign(step=TRENDS["step"] - 1), [(i, i + 1) for i in range(11)]
    lists = {i: [j for j in (i - 1, i + 1) if 0 <= j < 12] for i in range(12)}
    forms = [pk.random_walk(range(12)), pk.random_walk(range(12)).matrix, lists]
    forms += [pk.neighbour_graph(pairs[::-1]), pk.neighbour_graph(pd.DataFrame(pairs).assign(w=3))]
    first, *others = (
        pk.gam('y ~ s(step, bs="mrf")', data, penalties={"step": x}).predict(se=True) for x in forms
    )
    for other in others:
        assert_allclose(other, first, atol=1e-7)


def test_dates_and_numbered_species_are_matched_by_label():
    numbers = {tip: 10 - i for i, tip in enumerate(TREE.tips)}
    days = pd.Timestamp("2021-03-01") + pd.to_timedelta(TRENDS["step"], "D")
    data = TRENDS.assign(species=TRENDS["species"].map(numbers), step=days)
    penalties = {
        "species": TREE.rename(lambda tip: str(numbers[tip])),
        "step": pk.random_walk(days),
    }
    ours = pk.gam(PHYLO, data, penalties=penalties).predict(se=True)
    assert_allclose(ours, pk.gam(PHYLO, TRENDS, penalties=PENALTIES).predict(se=True), atol=1e-7)


def test_a_dendrogram_joins_species_by_gowers_distance():
    traits = pd.DataFrame(
        {"mass": [0, 200, 1000, 1000], "diet": ["seed", "seed", "fish", None]}, list("abcd")
    )
    tree = pk.trait_dendrogram(traits[::-1])
    shared = tree.covariance()
    assert shared.loc["a", "b"] == pytest.approx(1 - 0.1 / np.mean([1, 0.9, 1, 0.8]))
    assert (shared.loc["a", "c"], shared.loc["c", "d"]) == (0, pytest.approx(0.999))
    data = pk.simulate_trends(tree, 15, unobserved=["d"])
    fit = pk.gam('y ~ te(time, species, k=[5, "full"])', data, tree=tree)
    assert fit.score(data[data["species"] == "d"], truth="truth").rmse < 0.4


def changed(matrix, row, column, value):
    matrix = matrix.copy()
    matrix.iloc[row, column] = value
    return matrix


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (PRECISION.to_numpy(), "penalty of 'species' is unlabelled"),
        (pd.DataFrame(PRECISION.to_numpy()), "penalty of 'species' is unlabelled"),
        (changed(PRECISION, 0, 1, 5), "penalty of 'species' is not symmetric.*'t1' and 't2'"),
        (changed(PRECISION, 0, 0, -1), "penalty of 'species' is indefinite"),
        (changed(PRECISION, 0, 0, np.nan), "penalty of 'species'"),
        (pd.DataFrame(TREE.covariance().to_numpy(), TREE.tips, TREE.tips), "pk.Covariance"),
        (TREE.drop(["t5"]), "the tree do not match. Only in the column 'species': 't5'"),
        (TREE.drop(["t3"]), "Only in the column 'species': 't3'"),
        (TREE.rename({"t1": "T 1"}), "Near misses: 't1' ~ 'T 1'"),
        (TREE.with_lengths(0), "zero distance"),
        ({"t1": ["t2"], "t2": []}, "'t1' lists 't2', but not the other way"),
        (
            pk.neighbour_graph([("t1", "t2"), ("t4", "t5"), ("t5", "t6"), ("t3", "t9")]),
            "does not tie 't3', 't9'",
        ),
        ("tree.nwk", "read_tree"),
    ],
)
def test_bad_penalties_are_named(penalty, message):
    with pytest.raises(pk.InputError, match=message):
        pk.gam(PHYLO, TRENDS, penalties=PENALTIES | {"species": penalty})


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("s(w)", {}, r"s\(w\) has k=10, but w has only 4 distinct values; set k=4"),
        ('te(x, w, bs="ps", k=6)', {}, "w has only 4 distinct values"),
        ('s(w, bs="mrf", k=9)', {"penalties": {"w": pk.random_walk(range(5))}}, "only 5 levels"),
        ("s(x, k=2)", {}, "at least k=3"),
        ("s(x, k=n)", {}, "cannot see Python's variables"),
        ("s(x, 5)", {}, "name options, as in k=10"),
        ("s(x, K=5)", {}, "did you mean 'k'"),
        ('s(x, bs="ds")', {}, "bs must be one of"),
        ('s(x, z, bs="cr")', {}, r"write te\(x, z\)"),
        ("te(x, z, k=[3, 4, 5])", {}, "k needs one value or 2"),
        ("s(h)", {}, "'h' is not numeric"),
        ('s(x, bs="re")', {}, "needs a grouping factor"),
        ('s(h, bs="mrf")', {}, "needs a penalty"),
        ("s(x)", {"penalties": {"h": TREE}}, "penalties has 'h', which no smooth"),
        ("s(x)", {"tree": TREE}, "there is none"),
        ("s(x)", {"penalties": TREE}, "must be a dict"),
        ('s(x, bs="cc")', {"knots": {"x": [0.2, 1]}}, "beyond the ends"),
        ("s(x)", {"knots": {"x": [0, 1]}}, "knots has 'x'"),
        ("s(x) + s(x, k=5)", {}, "more than once"),
        ("s(x):h", {}, "use by="),
        ('s(C(x), bs="re")', {}, "a level for each row"),
        ("s(y)", {}, "both the response and a predictor"),
        ("s(x, I(2 * x))", {}, "collinear"),
        ("s(log(w - 1))", {}, r"log\(w - 1\)"),
        ("s(x, sp=[1, 2])", {}, "needs 1 values of sp"),
        ("te(x, z, eta, k=100)", {}, "1,000,000 coefficients for 120 rows"),
        ("s(x)", {"method": "GCV"}, "method must be"),
    ],
)
def test_bad_formulas_and_options_are_named(terms, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.gam(f"y ~ {terms}", DATA, **options)


def test_other_models_point_to_gam():
    with pytest.raises(pk.InputError, match="needs an additive model: gam"):
        pk.glm("y ~ s(x)", DATA)


def test_levels_that_nothing_knows_cannot_be_predicted():
    with pytest.raises(pk.InputError, match="Only in the column 'step': '13'"):
        pk.gam(PHYLO, TRENDS, penalties=PENALTIES).predict(
            {"time": 13, "step": 13, "species": "t1"}
        )
    with pytest.raises(pk.InputError, match="Only in 'h': 'd'"):
        pk.gam("y ~ s(x, by=h)", DATA).predict({"x": 0.5, "h": "d"})


def test_aliased_columns_warn_and_what_they_leave_open_is_nan():
    with pytest.warns(pk.DataWarning, match="Earlier columns determine 'twice'"):
        fit = pk.gam("y ~ z + twice + s(x)", DATA.assign(twice=2 * DATA["z"] + 1))
    assert_allclose(fit.fitted, pk.gam("y ~ z + s(x)", DATA).fitted)
    with pytest.warns(pk.DataWarning, match="do not determine"):
        new = fit.predict({"x": [0.5, 0.5], "z": [1, 1], "twice": [3, 0]})
    assert new.isna().tolist() == [False, True]


def test_a_group_of_zeros_is_reported():
    data = DATA.assign(count=DATA["count"] * (DATA["h"] != "b"))
    with pytest.warns(pk.ConvergenceWarning, match="separates"):
        assert not pk.gam("count ~ h + s(x)", data, "poisson").converged


def test_a_fit_through_every_row_is_reported():
    data, penalties = trends(7, 10, seed=1)
    with pytest.warns(pk.DataWarning, match="pass through every row"):
        pk.gam('y ~ te(step, species, bs="mrf", k="full")', data, penalties=penalties)
