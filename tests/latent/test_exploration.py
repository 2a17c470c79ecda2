import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from factor_models import LOADINGS, MODEL, simulate
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import ortho_group


def implied(fit):
    loadings = fit.loadings.to_numpy()
    return loadings @ fit.factor_correlation.to_numpy() @ loadings.T + np.diag(fit.uniquenesses)


@pytest.mark.parametrize("method", ["ml", "minres"])
def test_extraction_reaches_the_minimum_of_its_definition(method):
    data = simulate()
    observed = data.corr().to_numpy()

    def misfit(model):
        if method == "minres":
            return np.sum(np.triu(observed - model, 1) ** 2)
        return np.linalg.slogdet(model)[1] + np.trace(np.linalg.solve(model, observed))

    def of(x):
        return misfit(x[8:].reshape(8, 2) @ x[8:].reshape(8, 2).T + np.diag(np.exp(x[:8])))

    slow = minimize(of, np.append(np.full(8, -0.7), LOADINGS), tol=1e-9).fun
    for rotation in ("none", "varimax", "promax", "oblimin"):
        assert misfit(implied(pk.efa(data, 2, method, rotation))) == pytest.approx(slow, abs=1e-8)


def test_no_other_rotation_is_simpler():
    data, rng = simulate(), np.random.default_rng(0)
    turns = ortho_group.rvs(2, 2000, random_state=rng)

    def varimax(loadings):
        return (loadings**2 / (loadings**2).sum(-1, keepdims=True)).var(-2).sum(-1)

    found = pk.efa(data, 2, rotation="varimax").loadings.to_numpy()
    assert varimax(found @ turns).max() <= varimax(found) + 1e-12
    axes = rng.normal(size=(20_000, 2, 2))
    others = found @ np.linalg.inv(axes / np.linalg.norm(axes, axis=2, keepdims=True))
    oblique = pk.efa(data, 2).loadings.to_numpy()
    assert (others.prod(-1) ** 2).sum(-1).min() >= (oblique.prod(-1) ** 2).sum()


def test_the_truth_is_found_when_cells_are_missing_at_random():
    data = simulate(20_000)
    data.loc[data["a"] > 0, ["b", "w"]] = np.nan
    fit = pk.efa(data, 2, "ml")
    assert_allclose(fit.loadings, LOADINGS, atol=0.03)
    assert fit.factor_correlation.iloc[0, 1] == pytest.approx(0.4, abs=0.03)
    assert fit.fit_indices["p"] > 0.01


def test_scores_follow_their_definitions():
    data = simulate()
    fit = pk.efa(data, 2, scores="tenberge")
    assert_allclose(fit.scores.cov(), fit.factor_correlation, atol=1e-10)
    standard, correlation = (data - data.mean()) / data.std(), data.corr()
    seen = ["a", "c", "x", "y"]
    partial = data[seen].reindex(columns=data.columns)
    weights = np.linalg.solve(correlation.loc[seen, seen], fit.structure.loc[seen])
    assert_allclose(fit.predict(partial, scores="regression"), standard[seen] @ weights)
    loadings = fit.loadings.loc[seen].to_numpy()
    weighted = loadings / fit.uniquenesses[seen].to_numpy()[:, None]
    weights = weighted @ np.linalg.inv(loadings.T @ weighted)
    assert_allclose(fit.predict(partial, scores="bartlett"), standard[seen] @ weights)


def test_order_units_container_and_threads_change_nothing():
    data = simulate(gaps=0.1)
    fit, counted = pk.efa(data, 2), pk.parallel_analysis(data)
    shuffled = data.sample(frac=1, random_state=0)
    rescaled = (shuffled.iloc[:, ::-1] * 1e-6 + 1).reset_index(names="id")
    other = pk.efa(pl.DataFrame(rescaled.to_dict("list")), 2)
    assert_allclose(other.loadings.loc[data.columns], fit.loadings, atol=1e-6)
    assert_allclose(other.scores.loc[data.index], fit.scores, atol=1e-5)
    assert_allclose(pk.parallel_analysis(shuffled).table, counted.table, atol=1e-9)
    with pk.options(threads=1):
        assert pk.efa(data, 2).scores.equals(fit.scores)
        assert pk.parallel_analysis(data).table.equals(counted.table)
    assert_allclose(pk.efa(data.to_numpy(), 2).loadings, fit.loadings)
    assert_allclose(pk.efa(data.astype("Float64"), 2).loadings, fit.loadings)
    assert pickle.loads(pickle.dumps(fit)).predict(data).equals(fit.scores)


def test_empty_rows_are_dropped_and_named():
    data = simulate(gaps=0.05)
    data.loc["line7"] = np.nan
    fit = pk.efa(data, 2)
    assert fit.dropped == ("line7",)
    assert "line7" in repr(fit)
    assert fit.scores.index.equals(data.index.drop("line7"))
    assert pk.efa(data, 2, missing="listwise").n_observations == len(data.dropna())


def test_a_cutoff_gives_a_confirmatory_model():
    loadings = LOADINGS.copy()
    loadings[3] = 0.5, 0.4
    data = simulate(3000, loadings=loadings)
    fit = pk.efa(data, 2)
    model = sorted(fit.to_cfa(0.3).values())
    assert [traits[0] for traits in model] == ["a", "w"]
    assert [set(traits) for traits in model] == [set("abcd"), set("dwxyz")]
    assert sorted(map(sorted, fit.to_cfa(0.3, cross_loadings=False).values())) == list(
        MODEL.values()
    )
    assert pk.cfa(fit.to_cfa(), data).fit_indices["p"] > 0.01
    with pytest.raises(pk.InputError, match="lower the cutoff"):
        fit.to_cfa(0.95)


def test_parallel_analysis_counts_factors_and_not_noise():
    assert pk.parallel_analysis(simulate()).n_factors == 2
    assert pk.parallel_analysis(simulate(gaps=0.3)).n_components == 2
    noise = pk.parallel_analysis(simulate(gaps=0.3, loadings=0 * LOADINGS))
    assert (noise.n_factors, noise.n_components) == (0, 0)


@pytest.mark.parametrize("shape", [(40, 6), (8, 20)])
def test_null_eigenvalues_are_those_of_normal_rows(shape):
    rng = np.random.default_rng(0)
    slow = [np.linalg.eigvalsh(np.corrcoef(rng.normal(size=shape).T))[::-1] for _ in range(2000)]
    found = pk.parallel_analysis(rng.normal(size=shape), 2000).components
    assert_allclose(found["null_mean"], np.mean(slow, axis=0), atol=0.05)


def test_kmo_follows_its_definition():
    data = simulate()[["a", "b", "w"]]
    r = data.corr().to_numpy()
    triples = [(0, 1, 2), (0, 2, 1), (1, 2, 0)]
    plain = sum(r[i, j] ** 2 for i, j, _ in triples)
    partial = sum(
        (r[i, j] - r[i, k] * r[j, k]) ** 2 / (1 - r[i, k] ** 2) / (1 - r[j, k] ** 2)
        for i, j, k in triples
    )
    assert pk.kmo(data).overall == pytest.approx(plain / (plain + partial))


def test_the_correlation_map_gathers_each_factors_traits():
    data = simulate(gaps=0.1)[list("awbxcydz")]
    found = pk.correlation_map(data)
    assert set(found.order[:4]) in [set(traits) for traits in MODEL.values()]
    assert_allclose(found.correlation, data[found.order].corr())
    assert pk.correlation_map(data.iloc[:, ::-1]).order == found.order
    assert [label.get_text() for label in found.plot().get_yticklabels()] == found.order


def test_figures_show_the_numbers():
    data = simulate().rename(columns={"a": "$a$"})
    fit = pk.efa(data, 2)
    assert len(fit.plot().texts) == 8
    ax = fit.plot(kind="path")
    assert {r"\$a\$", "F1", f"{fit.loadings.iloc[0].max():.2f}"} <= {t.get_text() for t in ax.texts}
    ax.figure.canvas.draw()
    assert "Factors: 2 kept" in pk.parallel_analysis(data).plot().get_legend_handles_labels()[1]


def test_a_heywood_case_is_named():
    correlation = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    values = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlation, 500)
    with pytest.warns(pk.DataWarning, match="'a'.*Heywood"):
        assert pk.efa(pd.DataFrame(values, columns=list("abc")), 1, "ml").heywood == ("a",)


@pytest.mark.parametrize("gaps", [0, 0.05])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(k=0.1), "'k' are constant"),
        (lambda d: d.assign(k=np.nan), "'k' have fewer than 3 values"),
        (lambda d: d.assign(k="x"), "'k' are not; name the traits"),
        (lambda d: d.assign(k=np.inf), "'k' is infinite in row 'line0'"),
        (lambda d: d.assign(k=d["a"] + 2 * d["x"]), "singular: 'a', 'x', 'k' are linearly"),
        (lambda d: d[:7], "8 traits need at least 9 rows"),
        (lambda d: d[["a", "b", "c", "d"]], "4 traits determine at most 1"),
        (lambda d: d.assign(a=d["a"][:100], b=d["b"][100:]), "'a' and 'b' have no correlation"),
    ],
)
def test_bad_data_are_named(change, message, gaps):
    data = change(simulate(gaps=gaps))
    if gaps and len(data) == 7:
        data = data.fillna(0)
    with pytest.raises(pk.InputError, match=message):
        pk.efa(data, 2)


def test_bad_settings_are_named():
    data = simulate()
    with pytest.raises(pk.InputError, match="rotation must be one of"):
        pk.efa(data, 2, rotation="quartimax")
    with pytest.raises(pk.InputError, match="no trait 'aa'; did you mean 'a'"):
        pk.kmo(data, traits=["aa", "b"])
    with pytest.raises(pk.InputError, match="pass the rows, not their correlations"):
        pk.efa(data.corr(), 2)
    with pytest.raises(pk.InputError, match="linearly dependent"):
        pk.parallel_analysis(data.assign(k=data["a"]))


def test_a_matrix_variable_gives_one_trait_a_column():
    data = simulate()
    fit = pk.efa(pk.Dataset({"t": data.to_numpy()}, data.index), 2)
    assert list(fit.loadings.index) == [f"t{j}" for j in range(8)]
    assert_allclose(fit.scores, pk.efa(data, 2).scores, atol=1e-6)
