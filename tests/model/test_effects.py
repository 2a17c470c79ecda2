from itertools import product

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.model.tukey import range_p
from regression_cases import counts
from scipy import stats

DATA = counts().assign(year=np.arange(200) % 5 // 2 + 2001, size=lambda d: np.exp(d.z))


def test_marginal_means_average_a_full_grid_on_the_link_scale():
    fit = pk.glm("y ~ g * C(year) + x * g + log(size)", DATA, "poisson")
    grid = pd.DataFrame(product("abc", [2001, 2002, 2003]), columns=["g", "year"])
    grid = grid.assign(x=0.5, size=DATA["size"].mean())
    expected = np.exp(fit.predict(grid, scale="link").groupby(grid.g).mean())
    means = fit.marginal_means("g", at={"x": 0.5})
    assert_allclose(means.table["estimate"], expected)
    assert "Averaged over year" in str(means)
    assert_allclose(
        fit.marginal_means(["g", "C(year)"], at={"x": 0.5}).table, fit.predict(grid, se=True)
    )


def test_pairwise_contrasts_are_tukeys():
    table = pk.glm("y ~ g", DATA).contrasts("g", adjust="tukey").table
    peer = stats.tukey_hsd(*(rows for _, rows in DATA.groupby("g")["y"]))
    assert list(table.index) == ["a - b", "a - c", "b - c"]
    assert_allclose(
        table[["estimate", "p_adjusted"]].T,
        [x[np.triu_indices(3, 1)] for x in (peer.statistic, peer.pvalue)],
        1e-6,
    )


@pytest.mark.parametrize(("levels", "df"), [(3, 1), (5, 4.5), (40, 12), (300, 900), (8, np.inf)])
def test_the_studentised_range_matches_scipy(levels, df):
    ranges = np.array([0, 0.7, 3, 5.5, 7])
    assert_allclose(
        range_p(ranges, levels, df), stats.studentized_range.sf(ranges, levels, df), 1e-6
    )


def test_the_range_of_two_means_is_t_far_into_the_tail():
    t, df = np.array([1, 8, 30, 1e4, 12, np.nan]), np.array([2, 50, 1e5, 7, np.inf, 5])
    assert_allclose(range_p(t * 2**0.5, 2, df), 2 * stats.t.sf(t, df), 1e-7)


def test_a_legend_of_many_groups_lies_beside_the_data():
    ax = pk.glm("y ~ x + C(k)", DATA.assign(k=np.arange(200) % 10)).plot_effect("x", by="k")
    ax.figure.canvas.draw()
    assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)


def test_contrasts_with_a_reference_within_levels_and_by_weights():
    fit = pk.glm("y ~ g * C(year) + x", DATA, "poisson")
    table = fit.contrasts("g", by="year", reference="a").table.loc[2001]
    assert_allclose(table[fit.coef.columns], fit.coef.loc[["gb", "gc"]])
    assert_allclose(table["ratio"], np.exp(table["estimate"]))
    assert table["p_adjusted"].min() == pytest.approx(2 * table["p"].min())
    custom = fit.contrasts(
        "g", weights={"others": {"a": -1, "b": 0.5, "c": 0.5}}, at={"year": 2001}
    )
    assert custom.table.loc["others", "estimate"] == pytest.approx(table["estimate"].mean())
    slope = fit.contrasts("x", at={"x": [1, 0]}).table
    assert_allclose(slope[["estimate", "se"]], fit.coef.loc[["x"], ["estimate", "se"]])


def test_a_mean_over_an_empty_cell_is_not_estimated():
    with pytest.warns(pk.DataWarning, match="aliased"):
        fit = pk.glm("y ~ g * C(year)", DATA[(DATA.g != "b") | (DATA.year != 2002)], "poisson")
    with pytest.warns(pk.DataWarning, match="empty cell"):
        assert fit.marginal_means("g").table["estimate"].isna().tolist() == [False, True, False]


def test_the_effect_plot_draws_the_predictions_over_the_data():
    fit = pk.glm(
        "y ~ x + g", DATA.assign(y=DATA.y * (DATA.z > -1)), "poisson", zero_inflation="~ x"
    )
    ax = fit.plot_effect("x", by="g")
    x, y = ax.lines[1].get_data()
    assert_allclose(y, fit.predict({"x": x, "g": ["b"] * len(x)}))
    assert sum(len(points.get_offsets()) for points in ax.collections[1::2]) == 200
    assert [tick.get_text() for tick in fit.plot_effect("g").get_xticklabels()] == list("abc")


def test_figures_and_headings_say_what_they_show():
    rng, grades = np.random.default_rng(0), ["low", "fair", "high"]
    data = pd.DataFrame({"a": [*"pq"] * 30, "b": [*"uvw"] * 20, "y": rng.lognormal(size=60)})
    data["grade"] = pd.Categorical(rng.choice(grades, 60), grades, ordered=True)
    ax = pk.glm("grade ~ a + b", data, "ordinal").plot_effect("b", by="a", letters=True)
    assert [x.get_text() for x in ax.get_yticklabels()] == grades
    assert ax.get_xlabel() == "b (letters compare within a)"
    assert "as logarithms" in pk.glm("log(y) ~ a", data).marginal_means("a").heading


def test_unknown_names_are_refused():
    fit = pk.glm("y ~ x + g", DATA, "poisson")
    for call, message in [
        (lambda: fit.marginal_means("G"), "did you mean 'g'"),
        (lambda: fit.contrasts("g", reference="d"), "no level 'd'"),
        (lambda: fit.contrasts("x"), "with at="),
        (lambda: fit.predict({"x": [0], "g": ["d"]}), "has not seen"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            call()


def test_points_are_drawn_at_the_offset_of_the_curve():
    fit = pk.glm("y ~ x + offset(log(size))", DATA, "poisson")
    ax = fit.plot_effect("x", at={"size": 2})
    assert_allclose(ax.collections[-1].get_offsets()[:, 1], 2 * DATA.y / DATA["size"])
    assert ax.get_ylabel() == "y at size = 2"
    assert_allclose(fit.plot_effect("size").collections[-1].get_offsets()[:, 1], DATA.y)


def test_a_single_value_holds_for_all_new_rows():
    fit = pk.glm("y ~ x + g", DATA, "poisson")
    expected = fit.predict({"g": ["b", "b"], "x": [0, 1]})
    assert_allclose(fit.predict({"g": "b", "x": [0, 1]}), expected)


def test_contrasts_say_what_they_leave_out_and_cannot_do():
    fit = pk.glm("y ~ g", DATA, "poisson", hurdle="~ 1")
    assert "zeros is left out" in fit.contrasts("g").heading
    with pytest.raises(pk.InputError, match="for all pairs"):
        fit.contrasts("g", reference="a", adjust="tukey")
