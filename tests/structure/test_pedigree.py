"""A pedigree through its sparse inverse, and several kernels, against dense algebra and peers."""

import json
import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import shared


def random_pedigree(seed, lines=60):
    """In shuffled rows, with overlapping generations, unknown parents and selfing."""
    rng = np.random.default_rng(seed)
    parents = [
        [f"a{rng.integers(i)}" if i > 5 and rng.random() < 0.9 else None for _ in range(2)]
        for i in range(lines)
    ]
    parents[-1] = [f"a{lines - 2}"] * 2
    table = pd.DataFrame(parents, columns=["sire", "dam"]).assign(
        id=[f"a{i}" for i in range(lines)]
    )
    return table.sample(frac=1, random_state=seed)


@pytest.mark.parametrize("seed", range(5))
def test_the_sparse_forms_are_those_of_the_tabular_matrix(seed):
    pedigree = pk.Pedigree(random_pedigree(seed))
    matrix = pedigree.relationship()
    assert_allclose(pedigree.inbreeding, np.diag(matrix) - 1, atol=1e-14)
    assert pedigree.inbreeding.max() >= 0.5
    assert_allclose(pedigree.inverse @ matrix.to_numpy(), np.eye(60), atol=1e-11)
    some = ["a40", "a3", "a59"]
    assert_allclose(pedigree.relationship(some), matrix.loc[some, some], atol=1e-14)
    assert_array_equal(pickle.loads(pickle.dumps(pedigree)).relationship(), matrix)


def test_a_loop_and_an_animal_without_a_row_are_named():
    with pytest.raises(pk.InputError, match=r"'a'.* own ancestors"):
        pk.Pedigree({"id": ["a", "b"], "sire": ["b", "a"], "dam": [None, None]})
    data = {"y": [1.0, 2, 4, 3], "id": ["a1", "a2", "a3", "stray"]}
    with pytest.raises(pk.InputError, match="stray"):
        pk.lmm("y ~ 1 + (1 | id)", data, cov=pk.Pedigree(random_pedigree(0)))


@pytest.fixture(scope="module")
def herd():
    table, rng = random_pedigree(7, 150), np.random.default_rng(1)
    pedigree, rows = pk.Pedigree(table), table.dropna().iloc[np.arange(240) % 100].copy()
    root = np.linalg.cholesky(pedigree.relationship())
    direct, maternal = (pd.Series(root @ rng.normal(size=150), pedigree.ids) for _ in range(2))
    rows["x"], rows["year"] = rng.normal(size=240), rng.integers(8, size=240)
    mean = direct[rows["id"]].to_numpy() + 0.7 * maternal[rows["dam"]].to_numpy() + rows["x"]
    mean += rng.normal(size=8)[rows["year"]] + rng.normal(0, 0.7, 100)[np.arange(240) % 100]
    rows["y"], rows["count"] = rng.normal(mean), rng.poisson(np.exp(1 + mean / 3))
    return pedigree, rows.reset_index(drop=True)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (pk.lmm, "y ~ x + (1 | id) + (1 | dam) + (1 | year)", {}),
        (pk.lmm, "y ~ x + (x | id) + (1 | dam)", {}),
        (pk.glmm, "count ~ x + (1 | id) + (1 | dam)", {"family": "poisson"}),
        (pk.gam, "y ~ s(x, k=4) + (1 | id) + (1 | dam)", {}),
    ],
)
def test_a_pedigree_fits_as_its_matrix_does(herd, model, formula, options, tmp_path):
    pedigree, rows = herd
    sparse, dense = (
        model(formula, rows, cov={"id": x, "dam": x}, **options)
        for x in (pedigree, pedigree.relationship())
    )
    new = rows[:5].assign(id=[f"a{i}" for i in range(5)])
    assert sparse.loglik == pytest.approx(dense.loglik, abs=1e-5)
    assert_allclose(sparse.variances, dense.variances, atol=2e-3)
    assert_allclose(sparse.coef, dense.coef, 5e-3, 1e-3)
    assert_allclose(sparse.predict(new, se=True), dense.predict(new, se=True), 5e-3, 2e-3)
    for name in ("random_effects", "random_effects_sd"):
        found = getattr(sparse, name)["id"]
        assert_allclose(found, getattr(dense, name)["id"].loc[found.index], atol=5e-3)
    assert "in a pedigree of 150" in repr(sparse)
    sparse.save(tmp_path / "fit.zip")
    assert_array_equal(pk.load(tmp_path / "fit.zip").predict(new), sparse.predict(new))


def test_simulated_relatives_have_the_pedigrees_covariance(herd):
    pedigree, rows = herd
    fit = pk.lmm("y ~ x + (1 | id)", rows, cov=pedigree)
    genetic, residual = fit.variances["variance"]
    expected = genetic * pedigree.relationship(rows["id"][:20]).to_numpy() + residual * np.eye(20)
    assert_allclose(np.cov(fit.simulate(8000)[:20]), expected, atol=0.07 * expected.max())


def test_gblup_takes_a_pedigree_and_agrees_with_named_kernels(herd, tmp_path):
    pedigree, rows = herd
    animal = pk.gblup("y ~ x", rows, pedigree)
    fit = pk.lmm("y ~ x + (1 | id)", rows, cov={"id": {"additive": pedigree, "permanent": None}})
    assert list(fit.random_effects) == ["id (additive)", "id (permanent)"]
    assert fit.loglik == pytest.approx(animal.loglik, abs=1e-5)
    expected = animal.variances.iloc[0][["genetic", "permanent", "residual"]]
    assert_allclose(fit.variances["variance"], expected, rtol=1e-3)
    fit.save(tmp_path / "fit.zip")
    assert_array_equal(pk.load(tmp_path / "fit.zip").predict(rows), fit.predict(rows))
    assert_allclose(fit.predict(rows, exclude="id"), fit.predict(rows, random=False))
    assert len(fit.random_tests().table) == 2


def test_kernels_that_cannot_be_told_apart_are_refused(herd):
    pedigree, rows = herd
    matrix = pedigree.relationship()
    unit = pd.DataFrame(np.eye(150), matrix.index, matrix.columns)
    for a, b in [(matrix, 3 * matrix), (pedigree, pedigree), (None, unit), (None, None)]:
        with pytest.raises(pk.InputError, match=r"'id \(a\)' and 'id \(b\)'"):
            pk.lmm("y ~ x + (1 | id)", rows, cov={"id": {"a": a, "b": b}})
    with pytest.raises(pk.InputError, match=r"pk\.Pedigree"):
        pk.lmm("y ~ x + (1 | id)", rows, cov={"id": {"id": [1, 2], "sire": [0, 1], "dam": [0, 0]}})


def reference():
    return json.loads(shared("reference", "extensions", "structures_kernels.json").read_text())


def test_inbreeding_and_the_inverse_are_those_of_mcmcglmm():
    given = reference()
    pedigree, case = pk.Pedigree(given["data"]["pedigree"]["pedigree"]), given["cases"]
    assert_allclose(pedigree.inbreeding, case["inverse_relationship"]["inbreeding"], atol=1e-12)
    assert_allclose(pedigree.inverse.diagonal(), case["inverse_relationship"]["diagonal"])


@pytest.mark.parametrize("name", ["animal", "animal_pe", "animal_pe_dam"])
def test_animal_models_are_those_of_gremlin(name):
    given = reference()
    data, expected = given["data"]["pedigree"], given["cases"][f"gremlin_{name}"]["dense"]
    kernels = {"additive": pk.Pedigree(data["pedigree"])} | ({"pe": None} if "pe" in name else {})
    formula = "y ~ x + (1 | id)" + " + (1 | dam)" * ("dam" in name)
    fit = pk.lmm(formula, data["table"], cov={"id": kernels})
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    assert_allclose(fit.variances["variance"], expected["theta"], rtol=1e-3)


def test_three_kernels_are_those_of_sommer():
    given = reference()
    data, case = given["data"]["lines"], given["cases"]["sommer_three_kernels"]
    markers = np.array([list(x) for x in data["markers"]], float)
    centred = [x - x.mean(axis=0) for x in (markers, markers == 1)]
    additive, dominance = (x @ x.T for x in centred)
    kernels = {
        name: pd.DataFrame(x / x.diagonal().mean() + 1e-4 * np.eye(len(x)), *[data["ids"]] * 2)
        for name, x in {"a": additive, "d": dominance, "aa": additive**2}.items()
    }
    fit = pk.lmm("y ~ 1 + (1 | id)", data["table"], cov={"id": kernels})
    assert fit.loglik == pytest.approx(case["dense"]["loglik"], abs=1e-5)
    assert_allclose(fit.variances["variance"], case["dense"]["theta"], rtol=1e-3)
    found = fit.random_effects["id (a)"].loc[data["ids"]].iloc[:, 0]
    assert_allclose(found, case["additive_blup"], atol=1e-3)
