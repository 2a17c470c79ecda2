import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from classification import labelled, mixed_columns, references, table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, gammaln, logsumexp, softmax

ALL = ["gaussian", "poisson", "lognormal", "bernoulli", "negative_binomial", "zip"]


def log_density(family, y, eta, dispersion):
    mean = np.exp(eta)
    if family == "zero_inflated_poisson":
        return np.log(
            dispersion * (y == 0) + (1 - dispersion) * stats.poisson.pmf(y, mean) + 1e-300
        )
    return {
        "gaussian": lambda: stats.norm.logpdf(y, eta, dispersion),
        "lognormal": lambda: stats.lognorm.logpdf(y, dispersion, scale=mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: stats.nbinom.logpmf(
            y, dispersion, 1 / (1 + mean / dispersion)
        ),
        "bernoulli": lambda: stats.bernoulli.logpmf(y, expit(eta)),
    }[family]()


def by_quadrature(fit, x):
    """Each row's log density in each class, with one latent variable."""
    u = np.linspace(-7, 7, 281)
    total = stats.norm.logpdf(u) + np.log(u[1] - u[0])
    for name, family in fit.families_.items():
        eta = fit.means_.loc[name].to_numpy()[:, None] + fit.loadings_.loc[name, "LV1"] * u
        cells = log_density(family, x[name].to_numpy()[:, None, None], eta, fit.dispersions_[name])
        total = total + np.where(x[name].isna().to_numpy()[:, None, None], 0, cells)
    return logsumexp(total, axis=2)


def expectation(family, y, eta, v, r, tight):
    """The bound on a cell's expected log density."""
    if family in ("gaussian", "lognormal"):
        return log_density(family, y, eta, r) - v / (2 * r**2)
    if family == "bernoulli":
        return (y - 0.5) * eta - np.log(2 * np.cosh(np.sqrt(eta**2 + v) / 2))
    if family == "negative_binomial":
        constant = r * np.log(r) + gammaln(y + r) - gammaln(r) - gammaln(y + 1)

        def tilted(a):
            return a * a * v / 2 + np.log(r + np.exp(eta + (0.5 - a) * v))

        best = minimize_scalar(tilted, bounds=(0, 1)).fun if tight else tilted(1)
        return y * eta - (y + r) * best + constant
    poisson = y * eta - np.exp(eta + v / 2) - gammaln(y + 1)
    if family == "poisson":
        return poisson
    return np.logaddexp(np.log(r) if y == 0 else -np.inf, np.log1p(-r) + poisson)


def bound_by_definition(fit, row):
    """With two latent variables and no classes, by a general optimiser."""

    def loss(q):
        root = np.array([[np.exp(q[2]), 0], [q[4], np.exp(q[3])]])
        total = q[2] + q[3] + 1 - ((root**2).sum() + q[:2] @ q[:2]) / 2
        for name, y in row.dropna().items():
            loadings = fit.loadings_.loc[name].to_numpy()
            eta, v = fit.means_.loc[name, "mean"] + loadings @ q[:2], ((loadings @ root) ** 2).sum()
            family, dispersion = fit.families_[name], fit.dispersions_[name]
            total += expectation(family, y, eta, v, dispersion, fit.tight_bound is None)
        return -total

    return -minimize(loss, [0, 0, -1, -1, 0], method="SLSQP", tol=1e-11).fun


@pytest.mark.parametrize("tight", [None, False])
def test_the_bound_is_its_definition(tight):
    x, _, _ = mixed_columns(ALL, 150, 1, 2)
    x.iloc[0, [0, 1]] = np.nan
    fit = pk.GenDA(ALL, 2, tight_bound=tight, refit=False).fit(x)
    rows = x.iloc[[0, int(x["zip5"].argmin()), int(x["zip5"].argmax())]]
    assert_allclose(
        fit.score_samples(rows), [bound_by_definition(fit, x) for _, x in rows.iterrows()]
    )
    assert fit.bound_ == pytest.approx(fit.score_samples(x).sum())


@pytest.mark.parametrize("families", [*([name] * 5 for name in ALL), ALL])
def test_the_bound_lies_below_the_likelihood(families):
    x, y, _ = mixed_columns(families, 120)
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.1)
    fit = pk.GenDA(families, 1, refit=False).fit(x, y)
    exact = by_quadrature(fit, x)
    gaps = logsumexp(exact + np.log(fit.priors_), axis=1) - fit.score_samples(x)
    assert gaps.min() > -1e-9
    assert gaps.mean() < (1e-9 if set(families) <= {"gaussian", "lognormal"} else 0.25)
    assert fit.bound_ < exact[np.arange(120), y].sum() + 1e-7
    assert np.abs(fit.predict_proba(x) - softmax(exact, axis=1)).mean() < 0.02


def test_gaussian_columns_without_priors_are_factor_analysis():
    from sklearn.decomposition import FactorAnalysis

    x, _, _ = mixed_columns(["gaussian"] * 9, 200, 1, 2)
    fit = pk.GenDA("gaussian", 2, shrinkage=0, tol=1e-8).fit(x)
    peer = FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(x)
    assert fit.bound_ == pytest.approx(peer.loglike_[-1], abs=1e-5)
    covariance = peer.get_covariance()
    assert_allclose(
        fit.correlations(), covariance / np.outer(*[covariance.diagonal() ** 0.5] * 2), 0, 1e-4
    )
    assert fit.loadings_.iloc[0, 1] == 0 < fit.loadings_.iloc[1, 1]
    assert_allclose(fit.transform(x), fit.scores_)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zip", "bernoulli"])
def test_no_latent_variables_give_a_glm(family):
    x, y, _ = mixed_columns([family], 300, 3, loading=0.3)
    fit = pk.GenDA(family, 0, shrinkage=0, standard_errors=True, tol=1e-8).fit(x, y)
    options = (
        {"family": "poisson", "zero_inflation": "~ 1"} if family == "zip" else {"family": family}
    )
    peer = pk.glm("y ~ C(g)", {"y": x.iloc[:, 0], "g": y}, **options)
    assert fit.bound_ == pytest.approx(peer.loglik)
    assert_allclose(fit.coefficients().iloc[:3, :2], peer.coef[["estimate", "se"]][:3], 1e-3)


def test_many_latent_variables_with_missing_cells_give_the_normal_density():
    x, _, _ = mixed_columns(["gaussian"] * 30, 200, 1, 14)
    gaps = np.random.default_rng(0).random(x.shape) < 0.1
    fit = pk.GenDA("gaussian", 14, refit=False).fit(x.mask(gaps))
    loadings = fit.loadings_.to_numpy()[5:]
    covariance = loadings @ loadings.T + np.diag(fit.dispersions_[5:] ** 2)
    expected = stats.multivariate_normal(fit.means_["mean"][5:], covariance).logpdf(x.iloc[:, 5:])
    x.iloc[:, :5] = np.nan
    assert_allclose(fit.score_samples(x), expected)


def test_standard_errors_are_the_curvature_of_the_likelihood():
    x, y, _ = mixed_columns(["gaussian"] * 4, 150)
    x = (x * [1, 10, 100, 0.1]).mask(np.random.default_rng(0).random(x.shape) < 0.1)
    fit = pk.GenDA("gaussian", 1, shrinkage=0, standard_errors=True, tol=1e-9).fit(x, y)
    estimate, se = fit.coefficients()[["estimate", "se"]].to_numpy().T
    seen = x.notna().to_numpy()

    def loglik(shift):
        intercept, effect, loading, sd = (estimate + 0.01 * se * shift).reshape(4, 4).T
        residuals = np.nan_to_num(x.to_numpy() - intercept - np.outer(y, effect)) / sd
        precision = 1 + seen @ (loading / sd) ** 2
        squares = (residuals**2).sum(1) - (residuals @ (loading / sd)) ** 2 / precision
        return -(squares + np.log(precision) + 2 * seen @ np.log(sd)).sum() / 2

    def curvature(a, b):
        return (loglik(a - b) + loglik(b - a) - loglik(a + b) - loglik(-a - b)) / 4e-4

    steps = np.eye(16)
    assert max(abs(loglik(a) - loglik(-a)) for a in steps) < 1e-6
    information = [[curvature(a, b) for a in steps] for b in steps]
    assert_allclose(np.linalg.inv(information).diagonal(), 1, rtol=1e-3)


def test_the_truth_is_recovered_within_the_limits():
    x, y, (means, loadings, _) = mixed_columns(ALL * 2, 900, 3)
    fit = pk.GenDA(ALL * 2, 1, standard_errors=True).fit(x, y)
    found = fit.coefficients(0.999)
    truths = {"class2": means[2] - means[0], "LV1": loadings[:, 0] * np.sign(loadings[0, 0])}
    for term, truth in truths.items():
        limits = found.xs(term, level="term")
        assert ((limits["lower"] < truth) & (truth < limits["upper"])).all()
    ratios = fit.dispersions_.dropna() / ([0.5, 0.5, 3, 0.3] * 2)
    clumped = ratios.index.str.startswith("negative")
    assert_allclose(ratios[~clumped], 1, atol=0.15)
    assert_allclose(ratios[clumped], 1, atol=0.25)


def test_the_tight_bound_does_not_draw_r_down():
    x, y, _ = mixed_columns(["negative_binomial"] * 12, 600)
    fits = [pk.GenDA("negative_binomial", 1, tight_bound=it).fit(x, y) for it in (True, False)]
    tight, loose = (np.exp(np.log(fit.dispersions_).mean()) for fit in fits)
    assert loose < 0.95 * tight
    assert tight == pytest.approx(3, rel=0.08)
    assert fits[0].bound_ > fits[1].bound_


def test_a_row_is_solved_as_it_would_be_alone():
    x, y, _ = mixed_columns(ALL * 3, 60, latent=3)
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.15)
    fit = pk.GenDA(ALL * 3, 5).fit(x, y)
    alone = [fit.score_samples(x[i : i + 1])[0] for i in range(19)]
    assert_allclose(alone, fit.score_samples(x[:19]), rtol=1e-12)


def test_class_effects_land_on_their_columns():
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    fit = pk.GenDA(n_latent=2).fit(x := rng.normal(size=(150, 5)) + 4 * np.eye(3, 5)[y], y)
    assert_allclose(fit.means_.T, 4 * np.eye(3, 5), atol=0.5)
    assert fit.score(x, y) > 0.98


@pytest.mark.parametrize("pooling", [0, 10])
def test_separate_covariances_tell_apart_classes_with_one_mean(pooling):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    loadings = np.array([[1, 1, 1, 1], [1, -1, 1, -1]])[y]
    x = rng.normal(size=(600, 1)) * loadings + rng.normal(0, 0.3, (600, 4))
    fit = pk.GenDA(common_covariance=False, pooling=pooling).fit(x[:400], y[:400])
    assert fit.score(x[400:], y[400:]) > 0.8
    assert fit.correlations(0).iloc[0, 1] > 0.8
    assert fit.correlations(1).iloc[0, 1] < -0.8
    assert [ax.get_title() for ax in fit.plot()] == ["0", "1"]
    with pytest.raises(pk.InputError, match="group="):
        fit.correlations()


def test_without_pooling_each_class_is_fitted_alone():
    x, y, _ = mixed_columns(ALL, 400)
    settings = {
        "families": ALL,
        "n_latent": 1,
        "shrinkage": 0,
        "standard_errors": True,
        "tol": 1e-7,
    }
    both = pk.GenDA(common_covariance=False, pooling=0, **settings).fit(x, y)
    alone = pk.GenDA(**settings).fit(x[y == 1])
    pd.testing.assert_frame_equal(both.coefficients().loc[1], alone.coefficients(), rtol=2e-3)


def test_row_effects_absorb_sampling_effort():
    x, y, (_, _, effort) = mixed_columns(["poisson"] * 15, 150, row_sd=0.8)
    fit = pk.GenDA("poisson", 1, row_effects=True).fit(x, y)
    assert np.corrcoef(fit.row_effects_, effort)[0, 1] > 0.95
    assert fit.row_effects_.std() == pytest.approx(effort.std(), rel=0.1)
    assert fit.bound_ > pk.GenDA("poisson", 1).fit(x, y).bound_ + 100
    even, y, _ = mixed_columns(["poisson"] * 15, 150)
    assert fit.fit(even, y).row_effects_.std() < 0.05


@pytest.mark.parametrize("latent", [0, 1, 3])
def test_the_number_of_latent_variables_is_found(latent):
    x, y, _ = mixed_columns(["gaussian"] * 30, 150, 3, latent)
    assert pk.GenDA().fit(x, y).n_latent_ == latent


def test_families_are_chosen_and_shown():
    x, y, _ = mixed_columns(ALL, 1000, latent=0)
    rng = np.random.default_rng(0)
    x = x.assign(flat=2, sex=rng.integers(1, 3, 1000), rays=rng.integers(11, 14, 1000))
    fit = pk.GenDA({"sex": "auto"}).fit(x, y)
    expected = [*ALL[:5], "zero_inflated_poisson", "constant", "bernoulli", "gaussian"]
    assert fit.families_.tolist() == expected
    assert "zero_inflated_poisson" in str(fit)
    assert_array_equal(pk.GenDA(fit.families_.drop("sex")).fit(x, y).families_, expected)


@pytest.mark.parametrize("value", [-1e308, -3, 0, 1e-300, 0.5, 7.25, 1e308])
def test_a_chosen_family_takes_any_finite_value(value):
    x, y, _ = mixed_columns(ALL, 400, loading=0.2)
    fit = pk.GenDA(n_latent=1).fit(x, y)
    new = x[:7].mask(np.eye(7, 6, dtype=bool) | (np.arange(7) == 6)[:, None], value)
    assert_allclose(fit.predict_proba(new).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("column", "value"), [("poisson1", -1), ("zip5", 0.5), ("lognormal2", 0), ("bernoulli3", 2)]
)
def test_a_named_family_refuses_values_by_name(column, value):
    x, y, _ = mixed_columns(ALL, 40)
    fit, bad = pk.GenDA(ALL, 0).fit(x, y), x.copy()
    bad.loc[7, column] = value
    for act in (fit.predict, lambda data: pk.GenDA(ALL).fit(data, y)):
        with pytest.raises(pk.InputError, match=f"column '{column}', specimen 7 is {value}"):
            act(bad)


def test_units_order_and_threads_change_nothing():
    x, y, _ = mixed_columns(ALL * 2, 120, 2, 2)
    fit = pk.GenDA(tol=1e-8).fit(x, y)
    other = x.assign(gaussian0=x["gaussian0"] * 1e9 - 7e9, lognormal2=x["lognormal2"] * 1e-6)
    names = fit.families_
    found = pk.GenDA(names, tol=1e-8).fit(other.iloc[::-1, ::-1], y[::-1])
    assert_allclose(found.predict_proba(other), fit.predict_proba(x), atol=1e-4)
    with pk.options(threads=1):
        assert_array_equal(pk.GenDA(tol=1e-8).fit(x, y).predict_proba(x), fit.predict_proba(x))


def test_a_row_of_missing_cells_gets_the_priors():
    x, y, _ = mixed_columns(ALL, 61)
    x.loc[y == 1, "poisson1"] = x.loc[y == 0, "gaussian0"] = x.loc[3] = np.nan
    fit = pk.GenDA().fit(x.assign(empty=np.nan), y)
    assert_allclose(fit.predict_proba(x.assign(empty=1))[3], [31 / 61, 30 / 61])


def test_an_ordination_draws_itself_and_predicts_nothing():
    x, y, _ = mixed_columns(ALL, 60, latent=2)
    fit = pk.GenDA().fit(x)
    ax = fit.plot(color=y, arrows=4)
    assert len(ax.texts) == 4
    assert sum(len(points.get_offsets()) for points in ax.collections[1:3]) == 60
    assert fit.plot(kind="loadings").images[0].get_array().shape == (6, 2)
    assert_allclose(fit.plot(kind="correlations").images[0].get_array(), fit.correlations())
    with pytest.raises(pk.InputError, match="no classes"):
        fit.predict(x)


def test_stopping_early_warns():
    x, y, _ = mixed_columns(ALL, 60)
    with pytest.warns(pk.ConvergenceWarning, match="max_iter"):
        assert not pk.GenDA(n_latent=2, max_iter=1).fit(x, y).converged


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"families": "poison"}, "did you mean 'poisson'"),
        ({"families": "gamma"}, "no family 'gamma'"),
        ({"families": ["gaussian"]}, "1 entries"),
        ({"families": {"zip": "zip"}}, "did you mean 'zip5'"),
        ({"n_latent": 7}, "exceeds"),
        ({"n_latent": 1.5}, "n_latent"),
        ({"shrinkage": -1}, "shrinkage"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(pk.InputError, match=message):
        pk.GenDA(**settings).fit(*mixed_columns(ALL, 20)[:2])


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_matches_gllvm(family):
    expected = references("gllvm")[f"spider_{family}"]["results"]
    fit = pk.GenDA(family, 2, shrinkage=0, tol=1e-8).fit(table("spider_abund.csv"))
    assert fit.bound_ == pytest.approx(expected["va_log_likelihood"], abs=1e-3)
    assert_allclose(fit.means_["mean"], expected["intercepts"], atol=0.02)
    assert_allclose(fit.loadings_, expected["loadings"], atol=0.02)
    assert_allclose(fit.scores_, expected["score_means"], atol=0.01)
    if expected["phi"]:
        assert_allclose(1 / fit.dispersions_, expected["phi"], atol=0.01)


def test_the_defaults_beat_shrinkage_lda_on_urban():
    fit = pk.GenDA().fit(*labelled("urban_train.csv"))
    assert fit.converged
    assert 1 - fit.score(*labelled("urban_test.csv")) < 107 / 507


@pytest.mark.parametrize("common", [True, False])
def test_urban_converges_with_named_families(common):
    families = table("urban_families.csv").set_index("column")["family"]
    x, y = labelled("urban_train.csv")
    assert pk.GenDA(families, 2, common).fit(x, y).score(x, y) > 0.8
