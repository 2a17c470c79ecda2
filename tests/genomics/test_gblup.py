import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from breeding import GENETIC, dense, population
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal


@pytest.fixture(scope="module")
def gappy():
    return population(80, 40, seed=1, gaps=0.15)[:2]


def by_definition(fit, data, kinship, genetic=None, residual=None):
    design = np.column_stack([np.ones(len(data)), data["x"], data["site"] == "south"])
    genetic = fit.genetic_covariance if genetic is None else genetic
    residual = fit.residual_covariance if residual is None else residual
    values, lines = data[list(fit.traits)].to_numpy(), kinship.index.get_indexer(data.index)
    return dense(values, design, kinship.to_numpy(), lines, np.array(genetic), np.array(residual))


@pytest.mark.parametrize("traits", ["a", "a + b + c"])
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_fit_matches_dense_algebra_and_is_a_maximum(traits, gaps):
    data, kinship, _ = population(70, 40, seed=2, gaps=gaps)
    # Ten lines have no row, and five have two.
    data = pd.concat([data[10:], data[10:15].assign(a=lambda d: d.a + 1, b=4.0, c=lambda d: -d.x)])
    fit = pk.gblup(f"{traits} ~ x + site", data, kinship, like_r=True)
    loglik, values, errors, fixed, fixed_errors = by_definition(fit, data, kinship)
    assert fit.converged
    assert_allclose(fit.loglik, loglik, rtol=1e-10)
    assert_allclose(pd.DataFrame(fit.breeding_values), values, atol=1e-8)
    assert_allclose(pd.DataFrame(fit.breeding_value_se), errors, atol=1e-8)
    assert_allclose(fit.coef[["estimate", "se"]].T, [fixed, fixed_errors], atol=1e-8)
    rng, size = np.random.default_rng(0), len(fit.traits)
    for _ in range(10):
        a, b = np.eye(size) + 1e-3 * rng.normal(size=(2, size, size))
        moved = a @ fit.genetic_covariance.values @ a.T, b @ fit.residual_covariance.values @ b.T
        assert by_definition(fit, data, kinship, *moved)[0] < fit.loglik


@pytest.mark.parametrize("terms", ["0", "1", "x + site"])
@pytest.mark.parametrize(("traits", "gaps"), [("a", 0), ("a + b", 0.1)])
@pytest.mark.parametrize("permanent", [False, True])
def test_lines_with_many_records_match_dense_algebra(terms, traits, gaps, permanent):
    data, kinship, truth = population(30, 40, seed=2)
    rng = np.random.default_rng(0)
    lines = rng.integers(4, 30, 130)
    data = data.iloc[lines].assign(x=rng.normal(size=130))
    values = truth.iloc[lines, :2] + rng.normal(size=(130, 2))
    values += permanent * rng.normal(size=(30, 2))[lines]
    data[["a", "b"]] = values.mask(rng.random((130, 2)) < gaps).to_numpy()
    fit = pk.gblup(f"{traits} ~ {terms}", data, kinship, permanent=permanent, like_r=True)
    design = np.column_stack([np.ones(130), data.x, data.site == "south"])
    given = (data[list(fit.traits)].to_numpy(), design[:, : len(fit.coef) // len(fit.traits)])
    covariances = [fit.genetic_covariance.to_numpy(), fit.residual_covariance.to_numpy()]
    covariances += [fit.permanent_covariance.to_numpy()] if permanent else []
    loglik, values, errors, *fixed = dense(*given, kinship.to_numpy(), lines, *covariances)
    assert_allclose(fit.loglik, loglik, rtol=1e-10)
    assert_allclose(pd.DataFrame(fit.breeding_values), values, atol=1e-8)
    assert_allclose(pd.DataFrame(fit.breeding_value_se), errors, atol=1e-8)
    assert_allclose(fit.coef[["estimate", "se"]].T, fixed, atol=1e-8)
    if permanent:
        return
    sampled = pk.bayesian_gblup(
        f"{traits} ~ {terms}", data, kinship, permanent=False, chains=1, warmup=100
    )
    assert_allclose(pd.DataFrame(sampled.breeding_values), values, atol=0.2)
    assert_allclose(sampled.coef.T, fixed, atol=0.06)


def test_estimates_and_their_errors_over_samples():
    fits = [pk.gblup("a + b ~ x + site", *population(150, 50, seed, 0.1)[:2]) for seed in range(60)]
    tables = np.array([fit.parameters[["estimate", "se"]] for fit in fits])
    assert_allclose(
        np.mean([fit.genetic_covariance for fit in fits], 0), GENETIC[:2, :2], atol=0.12
    )
    assert_allclose(tables[..., 1].mean(axis=0), tables[..., 0].std(axis=0), rtol=0.3)


def test_order_units_threads_and_containers_change_nothing(gappy):
    data, kinship = gappy
    formula, order = "a + b ~ x + site", np.random.default_rng(0).permutation(80)
    expected = pk.gblup(formula, data, kinship)
    plain = data.iloc[order].reset_index(names="variety")
    for table, matrix, options in [
        (data.iloc[order], kinship.iloc[::-1, order], {}),
        (plain, kinship, {}),
        (plain.sort_values("x"), kinship.reset_index(), {"id": "variety"}),
        (pl.DataFrame(plain.rename(columns={"variety": "ID"}).to_dict("list")), kinship, {}),
    ]:
        with pk.options(threads=1):
            fit = pk.gblup(formula, table, matrix, **options)
        assert_frame_equal(
            fit.breeding_values.loc[data.index], expected.breeding_values, check_exact=True
        )
    fit = pk.gblup(formula, data.to_dict("list"), kinship.to_numpy())
    assert "by position" not in repr(fit)
    assert_allclose(fit.breeding_values, expected.breeding_values)
    fit = pk.gblup(formula, data.assign(a=data.a * 1e-8, b=data.b * 1e6 + 1e9), kinship * 100)
    assert_allclose(fit.breeding_values / [1e-8, 1e6], expected.breeding_values, atol=1e-6)
    assert_allclose(fit.parameters[-2:], expected.parameters[-2:], atol=1e-6)
    fit = pk.gblup("y ~ x + site", {"y": data[["a", "b"]], **data[["x", "site"]]}, kinship)
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).parameters, expected.parameters)


def test_one_trait_and_dropped_rows(gappy):
    data, kinship = gappy
    with pytest.warns(pk.DataWarning, match="'L1'"):
        fit = pk.gblup("log(a) ~ x", data.assign(x=data.x.drop("L1")), kinship, like_r=True)
    assert isinstance(fit.heritability, float)
    assert (fit.n, fit.dropped) == (data.a.count() - 1, ("L1",))
    assert "more lines are predicted without records" in repr(fit)
    ranking = fit.ranking()
    assert ranking["estimate"].is_monotonic_decreasing
    assert ranking["records"].sum() == fit.n
    prior = np.diag(kinship) * fit.variances["genetic"].iloc[0]
    assert_allclose(fit.reliability, 1 - fit.breeding_value_se**2 / prior)
    assert pk.gblup("a ~ 0", data, kinship).coef.empty


def test_boundaries():
    data, kinship, _ = population(60, 300, seed=3)
    _, vectors = np.linalg.eigh(kinship)
    data = data.assign(none=vectors[:, 1:20].sum(axis=1), all=vectors[:, -20:].sum(axis=1))
    for trait, share in (("none", 0), ("all", 1)):
        fit = pk.gblup(f"{trait} ~ 1", data, kinship)
        assert (fit.heritability, fit.converged, fit.at_boundary) == (share, True, True)
        assert "singular" in repr(fit)
    with pytest.raises(pk.InputError, match="use bayesian_gblup"):
        pk.gblup("a + none ~ 1", data, kinship).decorrelated()


def test_traits_that_no_record_has_together():
    data, kinship, _ = population(200, 30, seed=4)
    fit = pk.gblup("a + b ~ x + site", data.assign(a=data.a[:100], b=data.b[100:]), kinship)
    assert fit.converged
    assert np.isnan(fit.residual_correlation.loc["a", "b"])
    estimate, error = fit.parameters.loc["genetic_correlation[a,b]", ["estimate", "se"]]
    assert abs(estimate - 0.56) < 2.5 * error < 0.8


def test_accuracy_allows_for_the_gain_of_selection():
    # Every allele that became commoner is favourable, so lines vary more than G implies.
    rng = np.random.default_rng(1)
    generation = rng.uniform(-1, 1, (400, 1))
    counts = 2 * rng.binomial(1, 0.5 + 0.15 * generation, (400, 200))
    truth = counts @ rng.normal(0.05, 0.05, 200)
    data = {"y": truth + rng.normal(0, 1.5, 400)}
    found = pk.gblup("y ~ 1", data, pk.genomic_relationship(counts)).cross_validate()
    assert_allclose(found.accuracy, np.corrcoef(found.predicted["y"], truth)[0, 1], atol=0.025)
    assert found.accuracy < 1


def test_marker_effects_are_those_of_ridge_regression():
    rng, ids = np.random.default_rng(2), [f"L{i}" for i in range(60)]
    counts = rng.binomial(2, rng.uniform(0.03, 0.6, 90), (60, 90)).astype(float)
    values = counts @ rng.normal(0, 0.3, (90, 2)) + rng.normal(size=(60, 2))
    data = pd.DataFrame(values, ids, ["a", "b"])[:50]
    counts[rng.random(counts.shape) < 0.02] = np.nan
    markers = pd.DataFrame(counts, ids).add_prefix("m")
    kinship = pk.genomic_relationship(markers, min_maf=0.1)
    fit = pk.gblup("a ~ 1", data, kinship)
    found, frequency = fit.marker_effects(markers[::-1], min_maf=0.1), markers.mean() / 2
    kept = np.minimum(frequency, 1 - frequency) >= 0.1
    centred = (markers - markers.mean()).fillna(0)
    w = centred.loc[data.index, kept].to_numpy()
    w = w - w.mean(axis=0)
    ratio = fit.variances.loc["a", "residual"] / fit.variances.loc["a", "genetic"]
    ridge = ratio * (2 * frequency * (1 - frequency))[kept].sum() * np.eye(kept.sum())
    assert_allclose(found[kept], np.linalg.solve(w.T @ w + ridge, w.T @ data["a"]), atol=1e-8)
    assert (~kept).any()
    assert (found[~kept] == 0).all()
    both = pk.gblup("a + b ~ 1", data, kinship)
    effects = both.marker_effects(markers, min_maf=0.1)
    assert_allclose(centred @ effects, both.breeding_values, atol=1e-8)
    with pytest.raises(pk.InputError, match="same min_maf"):
        fit.marker_effects(markers)


def test_cross_validation():
    data, kinship, truth = population(300, 40, seed=5)
    data["fold"] = np.arange(300) % 3
    fit = pk.gblup("a + b ~ x + site", data, kinship)
    found, held = fit.cross_validate("fold"), data["fold"] == 1
    alone = pk.gblup("a + b ~ x + site", data[~held], kinship).breeding_values[held]
    assert_allclose(found.predicted[held], alone, atol=1e-9)
    assert_allclose(found.by_fold.loc[1], alone.corrwith(found.observed[held]))
    assert_allclose(found.accuracy, found.predicted.corrwith(truth[["a", "b"]]), atol=0.08)
    assert_allclose(found.table["slope"], 1, atol=0.2)
    shuffled = pk.gblup("a + b ~ x + site", data[::-1], kinship)
    assert_frame_equal(shuffled.cross_validate(3).table, fit.cross_validate(3).table)
    assert np.isfinite(pk.gblup("a ~ site", data, kinship).cross_validate("site").accuracy)
    assert len(found.plot().collections) == 2
    twice = pd.concat([data, data[:1].assign(fold=2, a=1.0)])
    with pytest.raises(pk.InputError, match="'L0' are in several folds"):
        pk.gblup("a ~ 1", twice, kinship).cross_validate("fold")


@pytest.mark.parametrize(("traits", "copies"), [("a", 1), ("a + b", 1), ("a", 2)])
def test_small_folds_need_no_decomposition_of_their_own(traits, copies, monkeypatch):
    data, kinship, _ = population(240, 60, seed=5, gaps=0.01)
    data["fold"] = np.arange(240) % 20
    data = pd.concat([data, *[data[:50].assign(a=lambda d: d.a + d.x)] * (copies - 1)])
    data = data.dropna(subset=traits.split(" + "), how="all")
    formula, held = f"{traits} ~ x + site", data["fold"] == 3
    fit = pk.gblup(formula, data, kinship, permanent=False)
    alone = pk.gblup(formula, data[~held], kinship, permanent=False).breeding_values
    monkeypatch.delattr("phenokit._core.SpectralBasis")
    found = fit.cross_validate("fold").predicted[held.to_numpy()]
    assert_allclose(found, pd.DataFrame(alone).loc[found.index], atol=1e-5)


@pytest.mark.parametrize(("markers", "lines", "rows"), [(300, 50, 50), (300, 60, 60), (20, 60, 20)])
def test_decorrelation_of_regular_centred_and_singular_kinships(markers, lines, rows):
    data, kinship, truth = population(60, markers, seed=6)
    values, own = truth[:lines], kinship.iloc[:lines, :lines]
    found = pk.decorrelate(values, kinship)
    assert len(found) == rows
    rest = values.loc[found.index]
    inverse = np.linalg.pinv(own.loc[found.index, found.index], 1e-10)
    if rows < 60:
        rest = rest - inverse.sum(axis=0) @ rest.values / inverse.sum()
    assert_allclose(found.T @ found, rest.T.values @ inverse @ rest.values, rtol=1e-5)
    assert_allclose(pk.decorrelate(values + 100, kinship), found, atol=1e-8)
    assert_frame_equal(pk.decorrelate(values[::-1], kinship.iloc[::-1]), found[::-1])
    fit = pk.gblup("a ~ 1", (truth + 0.1 * data[["a"]])[:lines], kinship)
    expected = pk.decorrelate(fit.breeding_values[:lines].to_frame(), kinship)
    assert_frame_equal(fit.decorrelated(), expected)
    if lines == 50:
        lower = np.linalg.cholesky(own)
        assert_allclose(
            lower @ pk.decorrelate(values, kinship, root="cholesky"), values, atol=1e-10
        )
        shifted = pk.decorrelate(values + 100, kinship, root="cholesky")
        assert_allclose(lower @ shifted, rest, atol=1e-8)
    else:
        with pytest.raises(pk.InputError, match="no Cholesky factor"):
            pk.decorrelate(values, kinship, root="cholesky")


def test_a_rounded_singular_kinship_is_normal(gappy):
    data, kinship = gappy
    expected = pk.gblup("a ~ x", data, kinship).heritability
    for rounded in (kinship.round(3), kinship.round(6), kinship.astype(np.float32)):
        assert pk.gblup("a ~ x", data, rounded).heritability == pytest.approx(expected, abs=1e-3)


def test_a_negative_eigenvalue_is_found_wherever_it_bears_on_the_fit(gappy):
    data, kinship = gappy
    broken = kinship.copy()
    broken.loc["L3", "L7"] = broken.loc["L7", "L3"] = 3
    for table, matrix in [
        (data, kinship - 0.01),  # Along the mean, which the contrasts leave out.
        (data.drop("L3"), broken),
        (pd.concat([data, data.assign(a=data.b)]).drop("L3"), broken),
    ]:
        with pytest.raises(pk.InputError, match="indefinite"):
            pk.gblup("a ~ x", table, matrix)
    for root in ("symmetric", "cholesky"):
        with pytest.raises(pk.InputError, match="indefinite"):
            pk.decorrelate(data[["x"]], broken, root=root)


@pytest.mark.parametrize("records", [80, 60, 120])
def test_a_sound_kinship_is_not_factorised_again(gappy, records, monkeypatch):
    data, kinship = gappy
    monkeypatch.delattr("phenokit.structure.matrices.has_factor")
    data = data.iloc[np.arange(records) % 80].assign(x=np.cos(np.arange(records)))
    for matrix in (kinship, kinship.round(4)):
        assert pk.gblup("x ~ site", data, matrix).converged


@pytest.mark.parametrize("fit", [pk.gblup, pk.bayesian_gblup])
def test_bad_input_is_named(gappy, fit):
    data, kinship = gappy
    broken = kinship.copy()
    broken.loc["L3", "L7"] = broken.loc["L7", "L3"] = 3
    numbered = pd.DataFrame(kinship.values, range(1, 81), range(1, 81))
    for formula, table, matrix, message in [
        ("aa ~ 1", data, kinship, "did you mean 'a'"),
        ("a + k ~ 1", data.assign(k=0.1), kinship, "'k' is constant"),
        (
            "a + b + k ~ 1",
            data.assign(k=data.a - data.b),
            kinship,
            "singular: one of 'a', 'b', 'k'",
        ),
        ("a + k ~ 1", data.assign(k=np.nan), kinship, "'k' has 0 records"),
        ("log(a - 5) ~ 1", data, kinship, "log.*specimen 'L"),
        ("a ~ 1", data.rename({"L5": "l5"}), kinship, "Only in data: 'l5'.*'l5' ~ 'L5'"),
        ("a ~ 1", data, broken, "indefinite.*'L[37]', 'L[37]'"),
        ("a ~ 1", data, np.triu(kinship), "not symmetric"),
        ("a ~ 1", data, kinship.mask(broken == 3), "'L3'.*missing"),
        ("a ~ 1", data, np.eye(80), "cannot be told apart"),
        ("a ~ 1", data, 1 - np.eye(80), "not distances"),
        ("a ~ 1", data[1:], kinship.values, "79 rows, but kinship has 80"),
        (
            "a ~ 1",
            data.reset_index(drop=True).assign(entry=range(80, 0, -1)),
            numbered,
            "'entry'.*id=",
        ),
        ("a ~ 1", data.rename(str.lower).reset_index(names="line"), kinship, "'l0' ~ 'L0'"),
        ("~ x", data, kinship, "needs a response"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            fit(formula, table, matrix)


def test_figures(gappy):
    fit = pk.gblup("a + b + c ~ x", *gappy)
    written = [text.get_text().replace("−", "-") for text in fit.plot().texts[::2]]
    assert_allclose(
        np.array(written, float), fit.genetic_correlation.values[np.tril_indices(3, -1)], atol=0.005
    )
    assert_allclose(fit.plot(kind="heritability").lines[0].get_xdata(), fit.heritability)
    drawn = np.concatenate([line.get_ydata() for line in fit.plot(trait="b").lines[1:]])
    assert_allclose(np.sort(drawn), np.sort(fit.breeding_values["b"]))
    red, _, blue, _ = fit.plot().collections[0].to_rgba(0.8)
    assert blue > red
