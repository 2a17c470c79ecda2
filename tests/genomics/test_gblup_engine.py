"""`gblup` takes random terms, and agrees with `lmm` and between its solvers."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import dense, population
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from phenokit.genomics.result import GenomicModel
from phenokit.genomics.solved import Solved
from phenokit.genomics.stacked import Stacked

pytestmark = pytest.mark.filterwarnings("ignore::phenokit.ConvergenceWarning")


@pytest.fixture(scope="module")
def trial():
    """Forty of 44 lines at three sites, in twelve blocks; a tenth of the plots are lost."""
    (_, kinship, truth), rng = population(44, 80, seed=4), np.random.default_rng(1)
    lines, site = np.tile(np.arange(40), 3), np.repeat(np.arange(3), 40)
    block, x = 4 * site + rng.integers(4, size=120), rng.normal(size=120)
    values = truth.to_numpy()[lines, :2] + rng.normal(0, 0.7, (40, 2))[lines]
    values += rng.normal(size=(12, 2))[block] + rng.normal(0, 0.6, (12, 2))[block] * x[:, None]
    data = pd.DataFrame(values + rng.normal(size=(120, 2)) + site[:, None], columns=["a", "b"])
    names = kinship.index[lines]
    data = data.assign(line=names, own=names, x=x, site=np.array([*"enw"])[site], block=block)
    return data[rng.random(120) > 0.1].reset_index(drop=True), kinship


@pytest.mark.parametrize(
    ("terms", "permanent"),
    [("", False), ("", True), (" + (1 | block)", True), (" + (x | block)", False)],
)
def test_one_trait_is_the_model_of_lmm(trial, terms, permanent):
    data, kinship = trial
    formula = f"a ~ site + x{terms}"
    fit = pk.gblup(formula, data, kinship, id="line", permanent=permanent)
    mixed = pk.lmm(
        f"{formula} + (1 | line){' + (1 | own)' * permanent}", data, cov={"line": kinship}
    )
    assert (fit.formula, fit.n_parameters, fit.reml) == (formula, mixed.n_parameters, True)
    assert_allclose([fit.loglik, fit.aic], [mixed.loglik, mixed.aic], atol=1e-4)
    assert_allclose(fit.genetic_share, mixed.repeatability().loc["line", "estimate"], atol=0.005)
    assert_allclose(
        fit.breeding_values, mixed.random_effects["line"].loc[kinship.index].squeeze(), atol=1e-4
    )
    new = data[:6].assign(line=kinship.index[-6:], own=kinship.index[-6:])
    for ask in (
        lambda x: x.coef,
        lambda x: x.anova(2).table,
        lambda x: x.marginal_means("site").table,
        lambda x: x.contrasts("site").table,
        lambda x: x.predict(new, se=True),
        lambda x: x.predict(new[["site", "x"]], random=False, interval="prediction"),
        lambda x: x.simulate(2, conditional=True),
        lambda x: x.score(new).table,
        lambda x: x.cross_validate(by="block", folds=2).table,
    ):
        assert_frame_equal(ask(fit), ask(mixed), atol=2e-3, rtol=2e-3)
    assert pk.compare_models(fit, mixed).table["delta_aic"].max() < 1e-3
    assert fit.simulate(2).shape == (len(data), 2)
    assert "genetic" in fit.random_tests().table.index
    assert formula in repr(fit.diagnose())


@pytest.mark.parametrize("terms", ["1", "x + site + (1 | block)", "x + (x || block)"])
@pytest.mark.parametrize("permanent", [False, True])
def test_the_spectral_and_the_sparse_solver_agree(trial, terms, permanent):
    fit = pk.gblup(f"a ~ {terms}", *trial, id="line", permanent=permanent)
    spectral, sparse = fit._problem.basis.reml(fit._problem), Solved.of(Stacked.of(fit._records))
    assert_allclose(spectral.loglik, sparse.loglik, atol=1e-5)
    for name in ("covariances", "information", "means", "variances"):
        found = getattr(sparse, name)
        assert_allclose(getattr(spectral, name)[: len(found)], found, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("terms", ["(1 | line) + (1 | own)", "(1 | own) + (1 | line)"])
def test_lmm_rotates_balanced_permanent_effects_to_the_same_fit(trial, terms):
    data, kinship = trial
    data = data.groupby("line").filter(lambda x: len(x) == 3)
    data = data.assign(own=data.own.str[::-1])
    kinship = pk.genomic_relationship(
        np.random.default_rng(3).binomial(2, 0.5, (44, 9)), ids=kinship.index
    )
    fit = pk.gblup("a ~ site + x", data, kinship, id="line")
    mixed = pk.lmm(f"a ~ site + x + {terms}", data, cov={"line": kinship})
    assert_allclose(mixed.loglik, fit.loglik, atol=1e-8)
    assert_allclose(mixed.fitted, GenomicModel.predict(fit), atol=1e-4)
    assert_allclose(mixed.coef["se"], GenomicModel.coef.fget(fit)["se"], rtol=1e-4)


def test_several_traits_with_random_terms_match_dense_algebra(trial):
    data, kinship = trial
    data = data.assign(b=data.b.mask(data.index % 9 == 0))
    fit = pk.gblup(
        "a + b ~ site + (x || block)", data, kinship, id="line", like_r=True, permanent=True
    )
    lines, same = (
        kinship.index.get_indexer(data.line),
        data.block.values[:, None] == data.block.values,
    )
    design = np.column_stack([np.ones(len(data)), data.site == "n", data.site == "w"])
    among = [same, same * np.outer(data.x, data.x) / np.mean(data.x**2)]
    parts = [fit.covariance(name).to_numpy() for name in fit.variances.columns[:5]]

    def by_definition(parts):
        given = data[["a", "b"]].to_numpy(), design, kinship.to_numpy(), lines
        return dense(*given, *parts[:3], zip(parts[3:], among, strict=True))

    loglik, values, errors, *fixed = by_definition(parts)
    assert list(fit.variances)[3:5] == ["block", "x:block"]
    assert_allclose(fit.loglik, loglik)
    assert_allclose([fit.breeding_values, fit.breeding_value_se], [values, errors], atol=1e-7)
    assert_allclose(fit.coef.T, fixed, atol=1e-7)
    assert_allclose(fit.heritability, np.diag(parts[0] / sum(parts)))
    for changes in np.eye(2) + 1e-2 * np.random.default_rng(0).normal(size=(4, 5, 2, 2)):
        assert by_definition(changes @ parts @ changes.mT)[0] < fit.loglik

    records = [kinship.to_numpy()[np.ix_(lines, lines)], np.eye(len(data)), lines[:, None] == lines]
    v = [np.kron(*pair) for pair in zip(parts, records + among, strict=True)]
    y, mean = data[["a", "b"]].to_numpy().T.ravel(), np.kron(np.eye(2), design) @ fixed[0]
    seen = ~np.isnan(y)
    weights = np.linalg.solve(sum(v)[np.ix_(seen, seen)], (y - mean)[seen])
    for exclude, left in ((None, sum(v) - v[1]), (["permanent", "block"], v[0])):
        expected = (mean + left[:, seen] @ weights).reshape(2, -1).T
        assert_allclose(fit.predict(data, exclude=exclude), expected, atol=1e-6)


def test_the_sampler_matches_importance_sampling_with_a_random_term(trial):
    data, kinship = trial
    data, rng = data[data.site != "w"][::2], np.random.default_rng(0)
    fit = pk.bayesian_gblup("a ~ x + (1 | block)", data, kinship, id="line", permanent=False)
    y, design = data[["a"]].to_numpy(), np.column_stack([np.ones(len(data)), data.x])
    unit = np.linalg.lstsq(design, y)[1][0] / (len(data) - 2)
    lines, same = (
        kinship.index.get_indexer(data.line),
        data.block.values[:, None] == data.block.values,
    )
    total, share = unit * np.exp(rng.uniform(-2, 1, 3000)), rng.random(3000)
    genetic = total * share / np.diag(kinship)[lines].mean()
    draws = np.array(
        [genetic, total * (1 - share), unit * rng.normal(size=(2, 3000)).prod(0) ** 2]
    ).T
    found = [
        dense(y, design, kinship.to_numpy(), lines, u, e, None, [(b, same)])
        for u, e, b in draws[..., None, None]
    ]
    loglik, values = (np.array([own[k] for own in found]) for k in (0, 1))
    weights = np.exp(loglik - loglik.max())
    assert fit.converged
    assert_allclose(fit.variances.iloc[0, :3], np.average(draws, 0, weights), rtol=0.12)
    assert_allclose(fit.breeding_values, np.average(values, 0, weights)[:, 0], atol=0.06)


def test_an_intercept_for_each_line_is_the_permanent_effect(trial):
    expected = pk.gblup("a ~ site", *trial, id="line")
    for group in ("line", "own"):
        fit = pk.gblup(f"a ~ site + (1 | {group})", *trial, id="line")
        assert_frame_equal(fit.parameters, expected.parameters)
        assert_allclose(fit.predict(trial[0]), expected.predict(), atol=1e-6)


def test_new_rows_name_their_lines_as_the_records_did(trial):
    data, kinship = trial
    for formula in ("a ~ site", "a + b ~ site"):
        fit = pk.gblup(formula, data.drop(columns="own"), kinship, permanent=False)
        new = pd.DataFrame({"site": "e"}, kinship.index[::-1])
        gains = fit.predict(new) - fit.predict(new, random=False)
        assert_allclose(gains, fit.breeding_values[::-1], atol=1e-6)
        assert_allclose(fit.predict({"site": "e", "line": new.index}), fit.predict(new))
        with pytest.warns(pk.DataWarning, match="kinship lacks 'stranger'"):
            found = fit.predict({"site": "e", "line": ["stranger", None]})
        assert_allclose(found[:1], fit.predict(new[:1], random=False))
        assert found[1:].isna().all(axis=None)
        with pytest.raises(pk.InputError, match="add the column 'line', or pass random=False"):
            fit.predict({"site": ["e"] * len(kinship)})


def test_a_dot_and_rows_without_ids():
    data, kinship, _ = population(30)
    rows = {"a": data.a.mask(data.x > 1).to_numpy(), "genetic": data.x.to_numpy()}
    fit = pk.gblup("a ~ .", rows, kinship.to_numpy())
    assert list(fit.coef.index) == ["(Intercept)", "genetic"]
    assert_allclose(
        fit.predict(rows) - fit.predict(rows, random=False), fit.breeding_values, atol=1e-6
    )


@pytest.mark.parametrize(
    ("formula", "name", "alone"),
    [
        ("a + b ~ site + poly(x, 2) + (1 | block)", "b", "b ~ site + poly(x, 2) + (1 | block)"),
        ("`a 2` + b ~ site", "a 2", "`a 2` ~ site"),
        ("log(`a 2` + 20) + b ~ site", None, "log(`a 2` + 20) ~ site"),
        ("a + b ~ . - own - block - `a 2`", "b", "b ~ site + x"),
    ],
)
def test_one_of_several_traits_is_a_regression(trial, formula, name, alone, tmp_path):
    data, kinship = trial
    data = data.assign(b=data.b.mask(data.site == "e"), **{"a 2": data.a})
    pk.gblup(formula, data, kinship, id="line").save(tmp_path / "both.zip")
    both, expected = pk.load(tmp_path / "both.zip"), pk.gblup(alone, data, kinship, id="line")
    assert "Some fixed effects on b are NaN" in str(both)
    both.variable(name or both.traits[0]).save(tmp_path / "one.zip")
    one = pk.load(tmp_path / "one.zip")
    assert_allclose(one.parameters, expected.parameters, atol=1e-4)
    assert_allclose(one.contrasts("site").table, expected.contrasts("site").table, atol=1e-3)


def test_one_column_of_a_matrix_is_a_regression():
    data, kinship, _ = population(30)
    y, x, kinship = data[["a", "b"]].to_numpy(), data.x.to_numpy(), kinship.to_numpy()
    both = pk.gblup("y ~ .", {"y": y, "x": x}, kinship)
    expected = pk.gblup("y ~ x", {"y": y[:, 1], "x": x}, kinship)
    assert_allclose(both.variable(both.traits[1]).anova().table, expected.anova().table)
    with pytest.raises(pk.InputError, match="trait"):
        both.variable("x")


def test_a_trait_is_not_predicted_where_it_was_absent(trial):
    data, kinship = trial
    fit = pk.gblup("a + b ~ site", data.assign(b=data.b.mask(data.site == "e")), kinship, id="line")
    with pytest.warns(pk.DataWarning, match="do not determine"):
        found = fit.predict(data)
    assert_series_equal(found.b.isna(), data.site == "e", check_names=False)
    assert found.a.notna().all()


@pytest.mark.parametrize("terms", ["", " + (1 | block)"])
def test_cross_validation_of_lines_has_the_scores_too(trial, terms):
    data, kinship = trial
    data = data.assign(fold=kinship.index.get_indexer(data.line) % 3)
    fit = pk.gblup(f"a ~ site{terms}", data, kinship, id="line")
    checked = pickle.loads(pickle.dumps(fit.cross_validate("fold")))
    assert_allclose(checked.crps, fit.cross_validate(by="fold").crps)
    rest = pk.gblup(f"a ~ site{terms}", data[data.fold != 0], kinship, id="line")
    held = data.line[data.fold == 0]
    assert_allclose(
        checked.predicted.a[(data.fold == 0).values], rest.breeding_values[held], atol=1e-4
    )


def test_terms_that_cannot_be_fitted_are_refused(trial):
    data, kinship = trial
    data = data.assign(plot=range(len(data)), residual=data.block)
    for formula, options, message in [
        ("a + b ~ site + (1 | site)", {}, "make it fixed or random"),
        ("a + b ~ (1 | plot)", {}, "has one record"),
        ("a ~ (1 | line)", {"permanent": False}, "comes from kinship"),
        ("a ~ (x | own)", {"permanent": True}, "drop permanent="),
        ("a ~ (1 | residual)", {}, "rename that column"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.gblup(formula, data, kinship, id="line", **options)
    several = pk.gblup("a + b ~ 1", data, kinship, id="line")
    with pytest.raises(pk.InputError, match="several traits, has no AIC"):
        pk.compare_models(several, several)


@pytest.mark.parametrize("formula", ["a ~ scale(x)", "a ~ (x | block)", "a + b ~ x + (1 | block)"])
def test_a_loaded_fit_gives_the_same(trial, formula, tmp_path):
    data, kinship = trial
    data = data.assign(x=data.x.mask(data.index == 3), a=data.a.mask(data.index == 5))
    with pytest.warns(pk.DataWarning, match="1 row dropped"):
        fit = pk.gblup(formula, data, kinship, id="line")
    fit.save(tmp_path / "fit")
    loaded = pk.load(tmp_path / "fit")
    assert (repr(loaded), loaded.dropped) == (repr(fit), fit.dropped)
    assert loaded.predict(data).equals(fit.predict(data))
    assert loaded.ranking("a").equals(fit.ranking("a"))
