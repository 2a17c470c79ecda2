"""`derive`, against profiles of the dense restricted likelihood."""

import numpy as np
import phenokit as pk
import pytest
from breeding import population
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.stats import chi2

CUTOFF = chi2.ppf(0.95, 1)
LIMITS = ["lower", "upper"]


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(1), np.arange(120)
    g, x = rows % 10, rng.normal(size=120)
    y = rng.normal(rng.normal(size=10)[g] * (1 + 0.6 * x))
    counts = rng.poisson(np.exp(1 + rng.normal(0, 0.5, 10)[g] + rng.normal(0, 0.4, 120)))
    return {"g": g, "h": rows // 30, "x": x, "y": y, "count": counts}


def restricted_deviance(y, x, v):
    solved = np.linalg.solve(v, np.column_stack([x, y]))
    sums = np.column_stack([x, y]).T @ solved
    left = sums[-1, -1] - sums[-1, :-1] @ np.linalg.solve(sums[:-1, :-1], sums[-1, :-1])
    return np.linalg.slogdet(v)[1] + np.linalg.slogdet(sums[:-1, :-1])[1] + left


def least(function, size):
    return minimize(function, np.full(size, 0.7)).fun


def test_limits_are_where_the_dense_profile_reaches_its_cutoff(data):
    found = pk.lmm("y ~ x + (1 | g) + (1 | h)", data).derive("var(g) / (g + h + Residual)")
    design = np.column_stack([np.ones(120), data["x"]])
    g, h = (np.equal.outer(data[name], data[name]) for name in "gh")

    def deviance(odds, sds):
        v = odds * (sds @ sds) * g + sds[0] ** 2 * h + sds[1] ** 2 * np.eye(120)
        return restricted_deviance(data["y"], design, v)

    shares = found.iloc[0][["estimate", *LIMITS]]
    best, *ends = (least(lambda sds, x=x: deviance(x / (1 - x), sds), 2) for x in shares)
    # The grouping with fewest levels has 3 degrees of freedom.
    assert_allclose(np.subtract(ends, best), CUTOFF * 3 / (3 - 1 / 3), atol=2e-3)


def test_a_genetic_correlation_against_the_dense_profile():
    records, kinship, _ = population(50)
    found = pk.gblup("a + b ~ 1", records, kinship).derive("cor(a, b | genetic)", 0.8).iloc[0]
    y, design = records[["a", "b"]].to_numpy().T.ravel(), np.kron(np.eye(2), np.ones((50, 1)))

    def deviance(correlation, x):
        genetic = np.outer(x[:2], x[:2]) * [[1, correlation], [correlation, 1]]
        root = np.array([[x[2], 0], [x[3], x[4]]])
        v = np.kron(genetic, kinship) + np.kron(root @ root.T, np.eye(50))
        return restricted_deviance(y, design, v)

    best, end = (least(lambda x, r=r: deviance(r, x), 5) for r in found[["estimate", "lower"]])
    assert end - best == pytest.approx(chi2.ppf(0.8, 1) * 49 / 47.5, abs=5e-3)


def test_a_balanced_design_has_its_exact_standard_error(data):
    fit = pk.lmm("y ~ 1 + (1 | g)", data)
    among, within = fit.variances["variance"]
    exact = np.sqrt(2 * (12 * among + within) ** 2 / 9 + 2 * within**2 / 110) / 12
    assert_allclose(fit.derive("g").iloc[0, :2], [among, exact], rtol=1e-5)


def test_limits_follow_transformations_to_zero_and_infinity(data):
    found = pk.lmm("y ~ x + (1 | g) + (1 | h)", data).derive(["h", "sd(h)", "log(h)", "h/g", "g/h"])
    variance, sd, log, ratio, inverse = found[LIMITS].to_numpy()
    assert variance[0] == 0
    with np.errstate(divide="ignore"):
        assert_allclose([sd**2, np.exp(log)], [variance] * 2, rtol=1e-3)
        assert_allclose(1 / inverse[::-1], ratio, rtol=1e-3)


def test_a_correlation_of_one_has_a_lower_limit_and_no_se(data):
    found = pk.lmm("y ~ x + (x | g)", data).derive({"r": "cor((Intercept), x | g)"}).loc["r"]
    assert_allclose(found[["estimate", "upper"]], 1)
    assert np.isnan(found["se"])
    assert 0.5 < found["lower"] < 0.95


def test_the_correlation_of_no_variance_may_be_anything():
    x, g = np.tile([-1.0, 0, 1, 2], 12), np.arange(48) // 4
    noise = np.outer(np.random.default_rng(2).normal(size=12), [1, -1, -1, 1]).ravel()
    fit = pk.lmm("y ~ x + (x | g)", {"y": noise, "x": x, "g": g})
    found = fit.derive("cor((Intercept), x | g)").iloc[0]
    assert_allclose(found, [np.nan, np.nan, -1, 1], atol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_and_weights_carry_through(data, unit):
    plain = pk.lmm("y ~ x + (1 | g)", data).derive(["g", "Residual"])
    scaled = data | {"y": unit * data["y"], "w": np.full(120, 4.0)}
    found = pk.lmm("y ~ x + (1 | g)", scaled, weights="w").derive(["g", "Residual / 4"])
    assert_allclose(found / unit**2, plain, rtol=1e-4)


def test_every_solver_profiles_the_same_likelihood(data):
    formula, wanted = "y ~ x + (1 | g)", ["g / (g + Residual)", "sigma"]
    expected = pk.lmm(formula, data).derive(wanted)
    for fit in pk.lmm(formula, data, reml=False), pk.glmm(formula, data), pk.gam(formula, data):
        assert_allclose(fit.derive(wanted).iloc[:, 1:], expected.iloc[:, 1:], rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "nbinom2"])
def test_a_generalised_fit_has_its_latent_residual(data, family):
    fit = pk.glmm("count ~ x + (1 | g)", data, family)
    found, known = fit.derive("g / (g + Residual)").iloc[0], fit.repeatability().iloc[0]
    assert found["estimate"] == pytest.approx(known["estimate"])
    assert_allclose(found[LIMITS], known[LIMITS], atol=0.02)


def test_gblup_by_either_solver_is_the_mixed_model():
    records, kinship, _ = population()
    records = records.assign(line=records.index, block=np.arange(120) % 6)
    for term, total in [("", "line + Residual"), (" + (1 | block)", "line + block + Residual")]:
        fit = pk.gblup(f"a ~ x{term}", records, kinship)
        mixed = pk.lmm(f"a ~ x + (1 | line){term}", records, cov={"line": kinship})
        assert_allclose(fit.derive("heritability"), mixed.derive(f"line / ({total})"), rtol=1e-3)
        named = fit.derive(list(fit.parameters.index))
        assert_allclose(named["estimate"], fit.parameters["estimate"], rtol=1e-6)


def test_several_traits_on_the_engine_have_the_spectral_solvers_limits(monkeypatch):
    records, kinship, _ = population(60)
    wanted = ["heritability[a]", "cor(a, b | genetic)", "cov(a, b | residual)"]
    expected = pk.gblup("a + b ~ 1", records, kinship).derive(wanted)
    monkeypatch.setattr("phenokit.genomics.problem.MAX_ENTRIES", -4)
    fit = pk.gblup("a + b ~ 1", records, kinship)
    assert fit._solved
    assert_allclose(fit.derive(wanted), expected, atol=2e-3)


@pytest.mark.parametrize("method", [pk.lmm, pk.glmm])
def test_one_factor_among_three_environments_is_no_constraint(method):
    rng, rows = np.random.default_rng(3), np.arange(240)
    line, env = rows // 6, rows % 3
    effects = rng.normal(size=(40, 1)) * [1, 0.9, -0.8] + rng.normal(0, 0.8, (40, 3))
    data = {"y": rng.normal(effects[line, env], 0.4), "line": line, "env": np.array([*"abc"])[env]}
    wanted = "cor(enva, envc | line)"
    found = method("y ~ env + fa(0 + env | line, 1)", data).derive(wanted, 0.5)
    expected = pk.lmm("y ~ env + (0 + env | line)", data).derive(wanted, 0.5)
    assert_allclose(found, expected, atol=2e-3)


def test_gblup_of_environments_names_each():
    records, kinship, _ = population(60)
    long = records.rename_axis("line").reset_index().melt("line", ["a", "b"], "env", "y")
    fit = pk.gblup("y ~ env + (0 + env | line)", long, kinship, id="line", permanent=False)
    found = fit.derive(["cor(enva, envb | line)", "heritability"])
    assert_allclose(
        found["estimate"], [fit.correlations["line"].iloc[0, 1], fit.heritability], 1e-5
    )
    assert (found["lower"] < found["estimate"]).all()


def test_a_trees_parameter():
    tree, rng = pk.simulate_tree(30, seed=1), np.random.default_rng(1)
    species, values = np.repeat(tree.tips, 3), tree.simulate(1, seed=2).iloc[:, 0]
    y = rng.normal(values[species] / values.std() + rng.normal(0, 0.6, 30).repeat(3), 0.5)
    fit = pk.lmm("y ~ 1 + (1 | s)", {"y": y, "s": species}, cov={"s": tree}, transform="lambda")
    found = fit.derive(["lambda", "s"])
    assert_allclose(found["estimate"], [fit.transform[1], fit.variances["variance"].iloc[0]])
    assert 0 <= found["lower"].iloc[0] < fit.transform[1] < found["upper"].iloc[0] <= 1


@pytest.fixture(scope="module")
def series():
    rng, (site, year) = np.random.default_rng(1), np.divmod(np.arange(100), 20)
    noise = lfilter([1], [1, -0.6], rng.normal(size=(5, 20))).ravel() * (1 + (site > 2))
    arm = np.where(site > 2, "B", "A")
    return {
        "y": noise,
        "site": site,
        "year": year,
        "arm": arm,
        "count": rng.poisson(np.exp(1 + noise / 3)),
    }


def test_the_parameters_of_correlated_and_unequal_residuals(series):
    options = {"residual": pk.ar1("year", within="site"), "dispersion": "~ arm"}
    wanted = ["correlation(year)", "dispersion(armB)", "sd(B | Residual) / sd(A | Residual)"]
    fit = pk.lmm("y ~ arm", series, **options)
    found = fit.derive(wanted)
    # The correction for 100 rows raises the cutoff by a ninth.
    plain = fit.variance_intervals(chi2.cdf(CUTOFF / 0.9, 1)).loc["correlation(year) | Residual"]
    assert_allclose(found.iloc[0].drop("se"), plain, atol=1e-4)
    assert_allclose(found.iloc[1, :2], fit.dispersion_coef.loc["armB"].iloc[:2], rtol=1e-3)
    assert_allclose(np.log(found.iloc[2].drop("se")), found.iloc[1].drop("se"), atol=5e-3)
    for method in (pk.glmm, pk.gam):
        other = method("y ~ arm", series, **options).derive(wanted[:2])
        assert_allclose(other[LIMITS], found[LIMITS][:2], atol=1e-3)


def test_a_latent_series_and_a_range_without_end(series):
    fit = pk.glmm("count ~ 1", series, "poisson", residual=pk.ar1("year", within="site"))
    estimate, _, lower, upper = fit.derive("correlation(year)").iloc[0]
    assert -1 < lower < estimate == fit.correlation_parameters["estimate"].item() < upper < 1
    walk = {"y": series["y"][:20].cumsum(), "x": series["year"][:20]}
    with pytest.warns(pk.DataWarning, match="random walk"):
        fit = pk.lmm("y ~ 1", walk, residual=pk.matern("x"))
    field = fit.derive("(range | Residual)").iloc[0]
    assert 0 < field["lower"] < field["upper"] == np.inf


@pytest.mark.filterwarnings("ignore::phenokit.ConvergenceWarning")
def test_a_bayesian_fit_summarises_its_draws():
    records, kinship, _ = population(60)
    fit = pk.bayesian_gblup("a + b ~ 1", records, kinship, chains=2, draws=50, warmup=50)
    found = fit.derive("cov(a, b | genetic) / sd(a | genetic) / sd(b | genetic)")
    assert_allclose(found.iloc[0], fit.parameters.loc["genetic_correlation[a,b]"])
    with pytest.raises(pk.InputError, match="no value in"):
        fit.derive("log(cor(a, b | residual) - 0.2)")


def test_loaded_fits_derive(data, tmp_path):
    records, kinship, _ = population(60)
    for fit, expression in [
        (pk.lmm("y ~ x + (1 | g)", data), "g / Residual"),
        (pk.glmm("count ~ x + (1 | g)", data, "poisson"), "g / Residual"),
        (pk.gam("y ~ s(x, k=5) + (1 | g)", data), "g"),
        (pk.gblup("a + b ~ 1", records, kinship), "heritability[a] - heritability[b]"),
    ]:
        fit.save(tmp_path / "fit")
        assert_allclose(pk.load(tmp_path / "fit").derive(expression), fit.derive(expression), 1e-4)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("var(gg)", r"did you mean 'var\(g\)'"),
        ("__import__('os')", "no estimate"),
        ("g.real", "no estimate"),
        ("g > 1", "no estimate"),
        ("g +", "cannot read the expression"),
        ("1 + 2", "names no estimate"),
        ([1], "must be text"),
        (None, "must be text"),
    ],
)
def test_refuses_what_it_cannot_read(data, expression, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lmm("y ~ x + (1 | g)", data).derive(expression)


def test_a_gam_needs_a_random_term(data):
    with pytest.raises(pk.InputError, match="no random term"):
        pk.gam("y ~ s(x)", data).derive("sigma")
