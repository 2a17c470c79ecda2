import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_models import hat, inverse_root, random_covariance, simulated, slow_f
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist, squareform

FORMULA = "y ~ x * a + b"
DRAWS = pk.Permutations(19, seed=3)


def blocks_of(data, coding):
    """Each term's columns, built without the formula machinery."""

    def coded(labels):
        indicators = (labels[:, None] == np.unique(labels)).astype(float)
        return indicators[:, 1:] - indicators[:, :1] * (coding == "sum")

    x, a = data["x"][:, None], coded(data["a"])
    return {"x": x, "a": a, "b": coded(data["b"]), "x:a": x * a}


def check_against_refitting(data, type, whiten=None, raw=False, **errors):
    n, blocks = len(data["x"]), blocks_of(data, "sum" if type == 3 else "treatment")
    whiten = np.eye(n) if whiten is None else whiten
    result = pk.lm(FORMULA, data, **errors).anova(
        type, DRAWS, randomize="raw" if raw else "residuals", equal_variance=True
    )

    def design(terms):
        return whiten @ np.hstack([np.ones((n, 1)), *(blocks[term] for term in terms)])

    for position, term in enumerate(blocks):
        reduced = {
            1: list(blocks)[:position],
            2: [other for other in blocks if term not in (other, *other.split(":"))],
            3: [other for other in blocks if other != term],
        }[type]
        models = design(reduced), design([*reduced, term]), design(blocks)
        ss, f = slow_f(whiten @ data["y"], *models, DRAWS.draws(n), design([]) if raw else None)
        assert_allclose(result.null_ss[term], ss, rtol=1e-8, atol=1e-10)
        assert_allclose(result.null[term], f, rtol=1e-8, atol=1e-10)
        assert result.table.loc[term, "p"] == np.mean(f >= f[0] * (1 - 1e-10))


@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize(
    ("n", "p", "levels"),
    [(30, 1, 3), (30, 45, 2), (25, 400, 3), (300, 3, 2), (150, 70, 25), (400, 40, 12)],
    ids=["one variable", "several panels", "wide", "tall", "many groups", "sparse"],
)
def test_every_route_equals_refitting(n, p, levels, type):
    check_against_refitting(simulated(n, p, levels), type)


@given(
    st.integers(0, 10**6), st.integers(18, 60), st.integers(1, 80), st.integers(1, 3), st.booleans()
)
def test_random_designs_equal_refitting(seed, n, p, type, raw):
    check_against_refitting(simulated(n, p, seed=seed), type, raw=raw)


@pytest.mark.parametrize("p", [3, 90])
def test_cov_and_weights_equal_refitting_whitened_data(p):
    data, cov, weights = simulated(30, p), random_covariance(30), np.linspace(0.2, 4, 30)
    check_against_refitting(data, 2, inverse_root(cov), cov=cov)
    check_against_refitting(data, 3, np.diag(weights**0.5), weights=weights)


def test_many_covariates_on_many_rows_equal_refitting():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(700, 9)), rng.normal(size=(700, 12))
    data = {"y": y, **{f"x{i}": x[:, i] for i in range(9)}}
    design = np.column_stack([np.ones(700), x])
    f = slow_f(y, design[:, :4], design[:, :5], design, DRAWS.draws(700))[1]
    assert_allclose(
        pk.lm("y ~ .", data).anova(1, DRAWS, equal_variance=True).null["x3"], f, rtol=1e-9
    )


def test_large_covariances_give_the_same_table(monkeypatch):
    data, cov = simulated(), random_covariance(40)
    expected = pk.lm(FORMULA, data, cov=cov).anova().table
    monkeypatch.setattr("phenokit.structure.whitening.LARGEST_SYMMETRIC_ROOT", 10)
    assert_allclose(pk.lm(FORMULA, data, cov=cov).anova().table.iloc[:, :5], expected.iloc[:, :5])


def test_coefficients_fitted_values_and_leverage():
    data, cov = simulated(), random_covariance(40)
    fit, precision = pk.lm(FORMULA, data, cov=cov), np.linalg.inv(cov)
    x = fit.design_matrix.to_numpy()
    coef = np.linalg.solve(x.T @ precision @ x, x.T @ precision @ data["y"])
    assert_allclose(fit.coef, coef, atol=1e-10)
    assert_allclose(fit.fitted, x @ coef, atol=1e-10)
    assert_allclose(fit.residuals, data["y"] - x @ coef, atol=1e-10)
    assert_allclose(fit.leverage, np.diag(hat(inverse_root(cov) @ x)), atol=1e-10)


def test_a_model_without_an_intercept_measures_from_zero():
    data = simulated()
    table = pk.lm("y ~ 0 + a", data).anova().table
    assert table["df"].tolist() == [3, 37, 40]
    assert_allclose(table.loc["Total", "ss"], np.sum(data["y"] ** 2))


def test_the_intercept_alone_has_a_table_without_tests():
    assert pk.lm("y ~ 1", simulated()).anova().table["df"].tolist() == [39, 39]


def test_type_three_ignores_the_baseline():
    data = simulated(41)
    renamed = data | {"a": np.char.replace(data["a"], "g00", "z")}
    tables = [pk.lm("y ~ a * b", x).anova(3).table for x in (data, renamed)]
    assert_allclose(*tables, rtol=1e-7)


def test_log_effect_size_is_the_standardised_log_f():
    result = pk.lm(FORMULA, simulated()).anova(effect="log")
    logs = np.log(result.null)
    assert_allclose(result.table["z"][:4], (logs.iloc[0] - logs.mean()) / logs.std(ddof=0))


@pytest.mark.parametrize("gap", [1, 1e6])
def test_ties_count_in_full(gap):
    data = {
        "y": np.array([0.1, 0.2, 0.4, 0.7, 0.8, 1.1]) + gap * np.repeat([0, 1], 3),
        "g": list("aaabbb"),
    }
    draws = pk.Permutations(2000)
    same_split = np.isin(draws.draws(6)[:, :3].sum(axis=1), [3, 12]).mean()
    assert pk.lm("y ~ g", data).anova(1, draws).table.loc["g", "p"] == same_split


def test_blocks_keep_rows_in_their_block():
    data = simulated()
    draws, male = pk.Permutations(50, blocks=data["b"]), data["b"] == "M"
    result = pk.lm("y ~ x", data).anova(1, draws, equal_variance=True)
    design, rows = np.column_stack([np.ones(40), data["x"]]), draws.draws(40)
    assert (male[rows] == male).all()
    assert_allclose(result.null["x"], slow_f(data["y"], design[:, :1], design, design, rows)[1])


@pytest.mark.parametrize("errors", ["none", "cov", "weights"])
def test_the_order_of_rows_with_ids_changes_nothing(errors):
    data, ids = simulated(), [f"s{i}" for i in range(40)]
    frame = pd.DataFrame(
        {"id": ids, "u": data["y"][:, 0], "v": data["y"][:, 1], **{k: data[k] for k in "xab"}}
    )
    extra = {
        "none": {},
        "cov": {"cov": pd.DataFrame(random_covariance(40), ids, ids)},
        "weights": {"weights": pd.Series(np.linspace(1, 3, 40), ids)},
    }[errors]
    draws, shuffled = pk.Permutations(199, blocks="b"), frame.sample(frac=1, random_state=1)
    forms = [frame, shuffled, shuffled.set_index("id"), pl.DataFrame(shuffled.to_dict("list"))]
    tables = [pk.lm("u + v ~ x + a", form, **extra).anova(2, draws).table for form in forms]
    for table in tables[1:]:
        assert_frame_equal(table, tables[0], rtol=1e-7)


def test_any_layout_and_type_of_array_gives_the_same_bits():
    data = simulated()
    y = np.round(data["y"] * 100)
    forms = [
        np.asfortranarray(y),
        np.repeat(y, 2, axis=1)[:, ::2],
        y.astype(np.float32),
        y.astype(int),
        y.tolist(),
    ]
    expected = pk.lm(FORMULA, data | {"y": y}).anova().table
    for form in forms:
        assert_frame_equal(
            pk.lm(FORMULA, data | {"y": form}).anova().table, expected, check_exact=True
        )


@pytest.mark.parametrize("type", [1, 3])
@pytest.mark.parametrize("errors", [{}, {"cov": random_covariance(40)}])
def test_a_huge_mean_costs_no_accuracy(type, errors):
    data = simulated()
    stored = data["y"] + 1e8
    far, near = (
        pk.lm(FORMULA, data | {"y": y}, **errors).anova(type) for y in (stored, stored - 1e8)
    )
    assert_allclose(far.null, near.null, rtol=1e-11)


@pytest.mark.parametrize(("n", "p"), [(500, 60), (210, 900)])
def test_any_thread_count_gives_the_same_bits(n, p):
    data, nulls = simulated(n, p, 8), []
    for threads in (1, 2, 5):
        with pk.options(threads=threads):
            nulls.append(pk.lm(FORMULA, data).anova(2, 99).null)
    assert_array_equal(nulls[0], nulls[1])
    assert_array_equal(nulls[0], nulls[2])
    assert_array_equal(nulls[0], pk.lm(FORMULA, data).anova(2, 150).null[:100])


def test_euclidean_distances_give_the_table_of_the_points():
    data, ids = simulated(), np.array([f"s{i}" for i in range(40)])
    distances = pd.DataFrame(squareform(pdist(data["y"])), ids, ids)
    shuffled = distances.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1)
    points, matrix = (pk.Dataset(data | {"y": y}, ids) for y in (data["y"], shuffled))
    for rows in (slice(None), slice(5, None)):
        assert_allclose(
            pk.lm(FORMULA, matrix[rows]).anova().table,
            pk.lm(FORMULA, points[rows]).anova().table,
            rtol=1e-7,
        )


def test_other_distances_get_the_least_constant_that_makes_them_euclidean():
    data, centre = simulated(), np.eye(40) - 1 / 40
    d = squareform(pdist(data["y"], "cityblock"))
    squares, plain = (-centre @ x @ centre / 2 for x in (d**2, d))
    companion = np.block([[0 * d, 2 * squares], [-np.eye(40), -4 * plain]])
    constant = np.linalg.eigvals(companion).real.max()
    total = pk.lm("y ~ a", data | {"y": d}, correction="cailliez").anova().table.loc["Total", "ss"]
    assert_allclose(total, np.sum((squareform(d) + constant) ** 2) / 40, rtol=1e-9)


def test_rows_with_missing_values_leave_every_input():
    data, cov = simulated(), random_covariance(40)
    holes = data | {
        "x": np.where(np.arange(40) == 3, np.nan, data["x"]),
        "a": [None, *data["a"][1:]],
    }
    kept = np.setdiff1d(np.arange(40), [0, 3])
    with pytest.warns(pk.DataWarning, match="2 rows dropped"):
        fit = pk.lm(FORMULA, holes, cov=cov)
    clean = pk.lm(FORMULA, {k: v[kept] for k, v in data.items()}, cov=cov[np.ix_(kept, kept)])
    ours, theirs = (
        f.anova(1, pk.Permutations(blocks=b)) for f, b in [(fit, data["b"]), (clean, "b")]
    )
    assert_frame_equal(ours.table, theirs.table)
    assert fit.dropped == (0, 3)
    assert "dropped for missing values: 0, 3" in str(ours)


def test_empty_cells_and_aliased_columns_are_reported():
    data = pk.Dataset(simulated(60))
    data = data[~((data["a"] == "g02") & (data["b"] == "M"))]
    with pytest.warns(pk.DataWarning, match="Empty cells in a:b: 'g02:M'"):
        fit = pk.lm("y ~ a * b + x + I(2 * x)", data)
    assert fit.aliased == ("I(2 * x)", "ag02:bM")
    assert fit.coef.loc["ag02:bM"].isna().all()
    with pytest.warns(pk.DataWarning, match="'I.2 . x.' cannot be tested"):
        assert fit.anova().table["df"].tolist()[:5] == [2, 1, 1, 0, 1]


def families(sizes=(4,) * 12, seed=0):
    rng, family = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    y = rng.normal(size=(len(sizes), 3))[family] * 2 + rng.normal(size=(len(family), 3))
    return {
        "y": y,
        "t": np.array(list("abc"))[family % 3],
        "f": np.array([f"f{i:02}" for i in family]),
    }


def test_a_named_error_term_tests_the_means_of_its_units():
    data = families()
    nested = pk.lm("y ~ t/f", data).anova(error={"t": "t:f"}).table.loc["t"]
    order = np.argsort(data["t"][::4], kind="stable")
    means = {"y": data["y"].reshape(12, 4, 3).mean(axis=1)[order], "t": data["t"][::4][order]}
    assert_allclose(
        nested[["f", "z", "p"]], pk.lm("y ~ t", means).anova().table.loc["t", ["f", "z", "p"]]
    )


def test_named_error_terms_hold_their_level_where_residuals_do_not():
    def rejections(**error):
        fits = (pk.lm("y ~ t/f", families((2, 4, 9) * 4, seed)) for seed in range(100))
        return sum(fit.anova(1, 39, **error).table.loc["t", "p"] <= 0.05 for fit in fits)

    assert rejections(error={"t": "t:f"}) <= 10 < 50 < rejections()


def test_subjects_give_the_split_plot_table():
    data = families() | {"time": np.tile(list("1234"), 12)}
    result = pk.lm("y ~ t * time", data, subjects="f").anova()
    classical = pk.lm("y ~ t/f + t * time", data).anova(error={"t": "t:f"}).table
    terms = ["t", "time", "t:time"]
    assert_allclose(
        result.table.loc[terms, ["df", "ss", "f"]], classical.loc[terms, ["df", "ss", "f"]]
    )
    blocked = pk.lm("y ~ t/f + time + t:time", data).anova(1, pk.Permutations(blocks="f"))
    assert_allclose(result.null["t:time"], blocked.null["t:time"])


def test_results_are_immutable_picklable_and_print():
    data = simulated()
    fit = pk.lm("y ~ `<b>`", data | {"<b>": data["a"]})
    before = fit.residuals
    data["y"][:] = 0
    result = pickle.loads(pickle.dumps(fit)).anova()
    table = result.table
    table.iloc[0, 1] = -1
    assert_frame_equal(fit.residuals, before)
    assert pickle.loads(pickle.dumps(result)).table.iloc[0, 1] > 0
    assert (result.version, result.settings["permutations"]) == (pk.__version__, 999)
    assert "Residuals" in str(result)
    assert "<b>" not in result._repr_html_()
    with pytest.raises(AttributeError):
        result.table = None


@pytest.mark.parametrize("p", [1, 4])
def test_plots(p):
    fit = pk.lm(FORMULA, simulated(p=p))
    assert_allclose(fit.plot(kind="leverage").collections[0].get_offsets()[:, 0], fit.leverage)
    assert (
        len(fit.plot().collections[0].get_offsets())
        == len(fit.plot(kind="qq").collections[0].get_offsets())
        == 40
    )
    assert [x.get_text() for x in fit.anova().plot().get_yticklabels()] == ["x", "a", "b", "x:a"]
    assert len(fit.anova().plot(term="a").patches) == 1


def with_value(matrix, value):
    matrix = matrix.copy()
    matrix[7, 2] = value
    return matrix


DATA = simulated()


@pytest.mark.parametrize(
    ("formula", "changes", "options", "message"),
    [
        ("y ~ sise", {"size": DATA["x"]}, {}, "no column 'sise'; did you mean 'size'"),
        ("y ~ a", {"a": ["same"] * 40}, {}, "'a' has only one level"),
        ("y ~ C(x)", {}, {}, "no residual degrees of freedom"),
        ("y ~ x", {"y": with_value(DATA["y"], np.inf)}, {}, "specimen 7, column 2 is infinite"),
        ("y ~ x", {"y": with_value(np.ones((40, 3, 2)), np.nan)}, {}, "specimen 7, landmark 2"),
        ("y ~ log(x)", {}, {}, r"log\(x\): specimen \d+ is"),
        ("y ~ x", {"y": np.ones(40)}, {}, "constant"),
        ("a ~ x", {}, {}, "'a' must be a regular array of real numbers"),
        ("y ~ x", {"x": DATA["x"][:9]}, {}, "'x' has 9 rows, but there are 40"),
        (
            "y ~ x",
            {"x": ["n/a", *map(str, DATA["x"][1:])]},
            {},
            "looks numeric but holds text, such as 'n/a'",
        ),
        (
            "y ~ x",
            {"y": np.tril(squareform(pdist(DATA["y"])))},
            {},
            "distance matrix 'y' is not symmetric",
        ),
        ("y ~ x", {}, {"cov": np.ones((40, 40))}, "not positive definite: specimen 1"),
        ("y ~ x", {}, {"cov": with_value(np.eye(40), 0.5)}, "not symmetric"),
        ("y ~ x", {}, {"cov": np.eye(4)}, "cov has 4 rows"),
        ("y ~ x", {}, {"weights": np.arange(40)}, "positive and finite, but specimen 0"),
    ],
)
def test_bad_input_is_named(formula, changes, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lm(formula, DATA | changes, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": 4}, "type must be 1, 2 or 3"),
        ({"permutations": -1}, "permutations must be a whole number"),
        ({"permutations": 10**12}, "permutations must be a whole number"),
        ({"permutations": pk.Permutations(blocks="x")}, "every block has one row"),
        ({"error": {"a": "b"}}, "b cannot be the error term of a"),
        ({"error": {"a": "x:b"}}, "no term 'x:b'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lm(FORMULA, DATA).anova(**options)


@pytest.mark.parametrize("p", [8, 13, 37])
def test_tall_data_which_are_read_in_place_match_the_definition(p):
    data = simulated(100_000, p)
    fit = pk.lm("y ~ x + a", data)
    null, design, y = (
        fit.anova(permutations=2, equal_variance=True).null,
        fit.design_matrix.to_numpy(),
        data["y"],
    )
    basis = np.linalg.qr(design)[0].T
    for term, (first, last) in enumerate([(1, 2), (2, 4)]):
        fitted = basis[:first].T @ (basis[:first] @ y)
        for number, rows in enumerate(pk.Permutations(2).draws(len(y))):
            sample = fitted + (y - fitted)[rows]
            ss = np.sum((basis @ sample) ** 2, axis=1)
            error = (np.sum(sample**2) - ss.sum()) / fit.df_residual
            assert_allclose(np.asarray(null)[number, term], ss[first:last].mean() / error, 1e-8)


@pytest.mark.parametrize("weighted", [False, True])
def test_manova_of_cell_means_leaves_out_the_constant_direction_of_shapes(weighted):
    rng = np.random.default_rng(0)
    shapes = pk.gpa(rng.normal(rng.normal(size=(5, 2)), 0.05, (30, 5, 2))).coords
    data = {"y": shapes, "a": np.repeat(list("abc"), 10), "x": rng.normal(size=30)}
    weights = rng.uniform(1, 2, 30) if weighted else None
    usual, cells = (
        pk.lm(formula, data, weights=weights).manova(statistic="roy", permutations=DRAWS).table
        for formula in ("y ~ a + x", "y ~ 0 + a + x")
    )
    assert (cells["components"] == 6).all()
    assert cells["statistic"].max() < 10
    assert_allclose(cells.loc["x"], usual.loc["x"], rtol=1e-6)


def test_a_numbered_error_term_is_told_how_to_become_a_factor():
    y = np.random.default_rng(0).normal(size=24)
    data = {"y": y, "a": np.repeat(["p", "q"], 12), "family": np.arange(24) // 4}
    with pytest.raises(pk.InputError, match=r"family is a number, so write C\(family\)"):
        pk.lm("y ~ a / family", data).anova(error={"a": "a:family"})
    table = pk.lm("y ~ a / C(family)", data).anova(error={"a": "a:C(family)"}).table
    assert table["df"].tolist() == [1, 4, 18, 23]
