"""GBLUP on the engine: sparse pedigrees, several kernels, maternal effects and environments."""

import json
import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import GENETIC, RESIDUAL, dense
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from phenokit.genomics import kinship as kinships
from reference import shared
from trials import trial


@pytest.fixture
def sparse(monkeypatch):
    """Small pedigrees too go through their inverse."""
    monkeypatch.setattr(kinships, "DENSE_LINES", 0)


def herd(seed=0, size=45):
    """Three traits of three generations, with one to three records each and missing cells."""
    rng, count = np.random.default_rng(seed), 4 * size
    ids, before = np.array([f"A{i}" for i in range(count)]), np.arange(count) // size * size - size
    sire, dam = before + rng.integers(5, size=count), before + rng.integers(5, 20, size=count)
    parents = {k: np.where(before < 0, None, ids[x]) for k, x in (("sire", sire), ("dam", dam))}
    pedigree = pk.Pedigree({"id": ids, **parents})
    root = np.linalg.cholesky(pedigree.relationship())
    own = root @ rng.multivariate_normal(np.zeros(3), GENETIC, count, method="cholesky")
    own += rng.normal(0, 0.6, own.shape) + (root @ rng.normal(0, 0.7, own.shape))[dam]
    rows = np.arange(size, count).repeat(rng.integers(1, 4, count - size))
    x, pen = rng.normal(size=len(rows)), rng.integers(12, size=len(rows))
    values = own[rows] + rng.multivariate_normal(
        np.zeros(3), RESIDUAL, len(rows), method="cholesky"
    )
    values += x[:, None] + rng.normal(0, 0.5, (12, 3))[pen]
    values[:, 1:][rng.random((len(rows), 2)) < 0.2] = np.nan
    data = pd.DataFrame(values * [1, 1000, 0.01], columns=list("abc"))
    return data.assign(id=ids[rows], dam=ids[dam[rows]], x=x, pen=pen), pedigree


@pytest.mark.parametrize("formula", ["a ~ x + (1 | pen)", "a + b + c ~ x + (1 | pen)"])
def test_a_sparse_pedigree_gives_what_its_matrix_does(formula, sparse):
    data, pedigree = herd()
    data.loc[data["pen"] == 0, "c"] = np.nan

    fit, expected = (pk.gblup(formula, data, x) for x in (pedigree, pedigree.relationship()))

    # Limits and the errors of breeding values rest on other approximations.
    errors = expected.parameters["se"]
    assert fit.converged
    assert_allclose(fit.loglik, expected.loglik, atol=1e-5)
    differences = (fit.parameters - expected.parameters).div(errors, axis=0).abs()
    assert (differences[["estimate", "se"]] < 2e-3).all(axis=None)
    assert (differences[["lower", "upper"]].median() < 0.2).all()
    for name in ("breeding_values", "reliability"):
        assert_allclose(getattr(fit, name), getattr(expected, name), 2e-3, 1e-3)
    assert_allclose(fit.coef, expected.coef, 1e-3)
    assert_allclose(fit.predict(data[:30]), expected.predict(data[:30]), 5e-3)
    assert_allclose((fit.breeding_value_se / expected.breeding_value_se).mean(), 1, atol=0.2)


def test_traits_with_maternal_permanent_and_dominance_effects_follow_the_definition(
    sparse, tmp_path
):
    data, pedigree = herd(1)
    related = pedigree.relationship()
    squared = (
        related**2 / np.diag(related**2)[related.index.get_indexer(data["id"].unique())].mean()
    )
    data["litter"] = np.where(data["pen"] % 2, "odd", "even")
    data.loc[data["litter"] == "odd", "c"] = np.nan

    kernels = {"additive": pedigree, "epistatic": squared, "permanent": None}
    fit = pk.gblup("a + c ~ x + litter + (1 | dam)", data, kernels, cov={"dam": pedigree})

    lines, dams = (related.index.get_indexer(data[x]) for x in ("id", "dam"))
    maternal = related.to_numpy()[np.ix_(dams, dams)] / np.diag(related)[np.unique(dams)].mean()
    parts = [fit.covariance(x).to_numpy() for x in fit.variances.columns[:5]]
    further = [(parts[3], squared.to_numpy()[np.ix_(lines, lines)]), (parts[4], maternal)]
    design = np.column_stack([np.ones(len(data)), data["x"], data["litter"] == "odd"])
    given = data[["a", "c"]].to_numpy(), design, related.to_numpy(), lines
    loglik, values, errors, fixed, _ = dense(*given, *parts[:3], further)
    assert list(fit.variances.columns[:5]) == [
        "genetic",
        "residual",
        "permanent",
        "epistatic",
        "dam",
    ]
    assert all(np.linalg.eigvalsh(x)[0] > -1e-12 for x in parts)
    assert_allclose(fit.loglik, loglik, atol=1e-3)
    assert_allclose(fit.breeding_values, values, 1e-3, 1e-4)
    prior = np.outer(np.diag(related), np.diag(parts[0]))
    assert_allclose(fit.reliability, 1 - errors**2 / prior, atol=1e-4)
    assert_allclose(fit.coef["estimate"].dropna(), fixed, 1e-3)
    for part in range(5):
        for factor in (0.95, 1.05):
            moved = [x * (factor if i == part else 1) for i, x in enumerate(parts)]
            others = [(x, among) for x, (_, among) in zip(moved[3:], further, strict=True)]
            assert dense(*given, *moved[:3], others)[0] < loglik + 1e-6

    fit.save(tmp_path / "fit.pk")
    even = data[data["litter"] == "even"]
    for copy in (pk.load(tmp_path / "fit.pk"), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(copy.predict(even), fit.predict(even))
        assert_frame_equal(copy.parameters, fit.parameters)
    assert fit.variable("a").variances.columns.equals(fit.variances.columns)


def test_the_engine_serves_all_that_a_fit_can_be_asked(sparse):
    data, pedigree = herd(2)
    fit = pk.gblup("a + b ~ x + (x | pen)", data, pedigree)

    draws, errors = fit._genetic_draws(), fit.parameters["se"]
    assert (np.linalg.eigvalsh(draws) > 0).all()
    assert_allclose(draws[:, 1, 0].std(), errors["genetic_covariance[a,b]"], 0.15)
    assert fit.decorrelated().shape == (data["id"].nunique(), 2)
    assert (fit.cross_validate(3).table["predictive_ability"] > 0.1).all()
    assert (fit.ranking("a")["se"] > 0).all()


def test_lines_in_environments_are_the_mixed_model_with_the_kinship(tmp_path):
    data, kinship, truth = trial(related=True, lines=50)
    data, formula = data[data["line"] != "L000"], "y ~ env + fa(0 + env | line, 2)"
    cells = truth.stack().rename_axis(["line", "env"]).reset_index(name="truth")

    fit = pk.gblup(formula, data, kinship, id="line", permanent=False)
    mixed = pk.lmm(formula, data, cov={"line": kinship})

    shares = data["env"].value_counts(normalize=True).sort_index().to_numpy()
    assert_allclose(fit.loglik, mixed.loglik)
    assert_allclose(fit.predict(cells, se=True), mixed.predict(cells, se=True), 1e-5)
    assert_allclose(fit.breeding_values, mixed.random_effects["line"] @ shares, 1e-5)
    assert_allclose(fit.variances["genetic"], np.diag(mixed.covariances["line"]) @ shares, 1e-5)
    assert_allclose(fit.factor_loadings["line"], mixed.factor_loadings["line"], 1e-4, 1e-6)
    other = pk.gblup(formula, data.assign(y=data["y"] * 1e8), kinship / 1e4, id="line")
    rows = (x.parameters.loc["genetic_share[y]"] for x in (other, pk.gblup(formula, data, kinship)))
    assert_allclose(*rows, 1e-3)
    assert 0 < fit.reliability["L000"] < fit.reliability.drop("L000").min()
    assert fit.cross_validate(3).table["predictive_ability"].item() > 0.2
    assert len(fit.cross_validate(2, by="line", within="env").table) == 7
    fit.save(tmp_path / "fit.pk")
    assert_allclose(pk.load(tmp_path / "fit.pk").predict(cells), fit.predict(cells))


@pytest.mark.parametrize("spatial", [False, True])
def test_each_environment_has_its_own_residuals(spatial, tmp_path):
    data, kinship, _ = trial(related=True, environments=3, lines=30)
    data["y"] += (data["env"] == "E2") * np.random.default_rng(0).normal(0, 2, len(data))
    data["plot"] = data.sample(frac=1, random_state=0).groupby("env").cumcount().astype(float)
    data.loc[0, "plot"] = np.nan if spatial else data.loc[0, "plot"]
    formula = "y ~ env + (1 | line) + diag(0 + env | line)"
    noise = {"dispersion": "~ env", "residual": pk.ar1("plot", "env") if spatial else None}

    with pytest.warns(pk.DataWarning) if spatial else nullcontext():
        fit = pk.gblup(formula, data, kinship, id="line", permanent=False, **noise)
    mixed = pk.lmm(formula, data.dropna(), cov={"line": kinship}, **noise)

    assert_allclose(fit.loglik, mixed.loglik)
    assert_allclose(fit.dispersion_coef, mixed.dispersion_coef, 1e-3)
    assert_allclose(fit.variances["residual"], mixed.sigma**2, 1e-4)
    row = fit.parameters.loc["residual_covariance[y,y]"]
    assert_allclose(row[["lower", "upper"]], mixed.variance_intervals().loc["sigma"][1:] ** 2, 0.05)
    assert (fit.breeding_value_se > 0).all()
    fit.save(tmp_path / "fit.pk")
    assert_allclose(pk.load(tmp_path / "fit.pk").predict(), fit.predict())
    with pytest.raises(pk.InputError, match="for one trait"):
        pk.gblup("y + x ~ env", data, kinship, id="line", **noise)


def test_several_traits_in_environments_with_several_kernels():
    data, kinship, _ = trial(related=True, environments=3, lines=30)
    data["z"] = data["y"] + trial(7, environments=3, empty=0)[0]["y"][: len(data)]
    formula = "~ env + (1 | line) + diag(0 + env | line)"

    fit = pk.gblup(f"y + z {formula}", data, {"additive": kinship, "own": None}, id="line")

    assert fit.converged
    assert fit.loglik > fit.variable("y").loglik + fit.variable("z").loglik
    assert list(fit.variances.columns[:3]) == ["genetic", "residual", "own"]
    assert (fit.predict(data).corrwith(data[["y", "z"]]) > 0.85).all()


@pytest.mark.parametrize(
    "name", ["two_kernels", "three_kernels", "two_traits", "two_traits_permanent"]
)
@pytest.mark.parametrize("engine", [False, True])
def test_matches_sommer(name, engine, monkeypatch):
    given = json.loads(shared("reference", "extensions", "structures_kernels.json").read_text())
    lines, case = given["data"]["lines"], given["cases"][f"sommer_{name}"]
    counts = np.array([list(map(int, x)) for x in lines["markers"]])
    a, d = ((x - x.mean(0)) @ (x - x.mean(0)).T for x in (counts, counts == 1))
    a, d, aa = (
        pd.DataFrame(x / np.diag(x).mean() + 1e-4 * np.eye(len(x)), lines["ids"], lines["ids"])
        for x in (a, d, a * a)
    )
    monkeypatch.setattr("phenokit.genomics.problem.MAX_ENTRIES", -1 if engine else 10**8)

    if "kernels" in name:
        kernels = {"a": a, "d": d} | ({"aa": aa} if "three" in name else {})
        fit = pk.gblup("y ~ 1", lines["table"], kernels, permanent=False)
        assert_allclose(fit.breeding_values, case["additive_blup"], atol=1e-3)
    else:
        fit = pk.gblup("y1 + y2 ~ 1", given["data"]["repeated"], a, permanent="permanent" in name)

    found = fit.parameters.filter(like="covariance", axis=0)
    found = pd.concat(
        [found.filter(regex="^(?!residual)", axis=0), found.filter(like="residual", axis=0)]
    )
    assert_allclose(fit.loglik, case["dense"]["loglik"], atol=1e-5)
    assert_allclose(found["estimate"], case["dense"]["theta"], 1e-3)
    assert_allclose(found["se"], case["dense"]["se"], 1e-3)


@pytest.mark.parametrize("name", ["animal", "animal_pe", "animal_pe_dam"])
def test_matches_gremlin(name, sparse):
    given = json.loads(shared("reference", "extensions", "structures_kernels.json").read_text())
    data, case = given["data"]["pedigree"], given["cases"][f"gremlin_{name}"]["dense"]

    formula, pedigree = "y ~ x" + " + (1 | dam)" * ("dam" in name), pk.Pedigree(data["pedigree"])
    fit = pk.gblup(formula, data["table"], pedigree, permanent="pe" in name)

    found = fit.parameters.filter(like="covariance", axis=0)
    found = found.iloc[[0, *range(2, len(found)), 1]]
    assert_allclose(fit.loglik, case["loglik"], atol=1e-5)
    assert_allclose(found[["estimate", "se"]].T, [case["theta"], case["se"]], 1e-3)


def test_what_cannot_be_fitted_is_refused():
    data, kinship, _ = trial()
    data, one = data.assign(z=data["x"] ** 2, copy=data["block"]), np.eye(len(kinship))
    for formula, given, options, message in [
        (
            "y ~ 1",
            {"a": kinship, "b": kinship + one},
            {},
            "genetic, .* permanent and .* of b cannot",
        ),
        ("y ~ x", {"a": kinship, "x": kinship**2}, {}, "rename that kernel"),
        ("y ~ 1", {"own": None, "a": kinship}, {}, "first kernel"),
        ("y ~ 1", {"a": kinship, "b": one}, {}, "no labels to match"),
        ("y ~ 1", {"a": kinship, "own": None}, {"permanent": False}, "drop permanent="),
        ("y ~ 1", kinship, {"cov": {"line": kinship}}, "belongs to a random term"),
        ("y + z ~ (0 + env || block) + (1 | copy)", kinship, {}, "cannot be told apart"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.gblup(formula, data, given, id="line", **options)
    with pytest.raises(pk.InputError, match="pass id='line'"):
        pk.gblup("y ~ diag(0 + env | line)", data.set_index(data["line"].rename("id")), kinship)
    with pytest.raises(pk.InputError, match="use gblup"):
        pk.bayesian_gblup("y ~ diag(0 + env | line)", data, kinship, id="line")
