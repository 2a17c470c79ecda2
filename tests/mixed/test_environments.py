"""Effects of lines in environments: diagonal, unstructured and factor-analytic."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import shared
from trials import trial

FA = "y ~ 0 + env + x + fa(0 + env | line, 2)"


def by_definition(fit, data, kinship, cells):
    """The restricted likelihood, and the predictions of some cells with their errors."""
    groups = {name: x.to_numpy() for name, x in fit.covariances.items()}

    def shared_by(a, b):
        env = [x["env"].str[1].astype(int).to_numpy() for x in (a, b)]
        among = groups["line"][-6:, -6:][np.ix_(*env)] + groups["line"][:-6, :-6].sum()
        return among * kinship.loc[a["line"], b["line"]].to_numpy()

    x, new = (np.column_stack([pd.get_dummies(d["env"]), d["x"]]) for d in (data, cells))
    v = shared_by(data, data) + fit.sigma**2 * np.diag(1 / data.get("w", np.ones(len(data))))
    if "block" in groups:
        v += groups["block"] * np.equal.outer(*[data["block"].to_numpy()] * 2)
    inverse, y, cross = np.linalg.inv(v), data["y"].to_numpy(), shared_by(cells, data)
    covariance = np.linalg.inv(x.T @ inverse @ x)
    left = inverse @ (y - x @ (fixed := covariance @ x.T @ inverse @ y))
    volumes = sum(np.linalg.slogdet(m)[1] for m in (inverse, covariance))
    loglik = -((len(y) - x.shape[1]) * np.log(2 * np.pi) - volumes + y @ left) / 2
    apart = new - cross @ inverse @ x
    errors = shared_by(cells, cells) - cross @ inverse @ cross.T + apart @ covariance @ apart.T
    return loglik, new @ fixed + cross @ left, np.sqrt(np.diag(errors))


@pytest.mark.parametrize(
    ("terms", "related", "weighted"),
    [
        ("fa(0 + env | line, 2)", False, True),
        ("fa(0 + env | line, 1) + (1 | block)", False, False),
        ("fa(0 + env | line, 2) + (1 | block)", True, False),
        ("us(0 + env | line)", False, False),
        ("(1 | line) + diag(0 + env | line)", True, True),
    ],
)
def test_fit_and_untested_cells_follow_the_definition(terms, related, weighted, tmp_path):
    data, kinship, truth = trial(related=related)
    data = data.assign(w=1 + data.index % 3) if weighted else data
    options = {"cov": {"line": kinship}} if related else {}
    options["like_r"] = True
    fit = pk.lmm(f"y ~ 0 + env + x + {terms}", data, weights="w" if weighted else None, **options)
    cells = truth.stack().rename_axis(["line", "env"]).reset_index(name="truth").assign(x=0.0)

    kinship = kinship if related else kinship * 0 + np.eye(len(kinship))
    loglik, means, errors = by_definition(fit, data, kinship, cells)
    found = fit.predict(cells, se=True, random="line")
    assert fit.converged
    assert_allclose(fit.loglik, loglik, atol=1e-7)
    assert_allclose(found["fit"], means, atol=1e-6)
    if "block" not in terms:
        assert_allclose(found["se"], errors, rtol=1e-5)
    fit.save(tmp_path / "fit.pk")
    assert_allclose(pk.load(tmp_path / "fit.pk").predict(cells, se=True, random="line"), found)


def test_both_solvers_and_all_models_reach_one_maximum():
    data = trial(1)[0]
    fit = pk.lmm(FA, data, reml=False)

    by_em, general = pk.lmm(FA, data, reml=False, method="em"), pk.glmm(FA, data, "gaussian")
    assert_allclose([by_em.loglik, general.loglik], fit.loglik, atol=2e-3)
    assert_allclose(
        pk.gam(FA, data).covariances["line"], pk.lmm(FA, data).covariances["line"], 1e-3
    )
    assert fit.n_parameters == 7 + 6 + 11 + 1


def test_loadings_and_scores_rebuild_the_covariance_and_the_effects():
    fit = pk.lmm(FA, trial(2, lines=150)[0])

    table, scores = fit.factor_loadings["line"], fit.factor_scores["line"]
    loadings = table[["factor1", "factor2"]]
    assert_allclose(loadings @ loadings.T + np.diag(table["specific"]), fit.covariances["line"])
    assert abs(loadings["factor1"] @ loadings["factor2"]) < 1e-10
    assert (loadings["factor1"] > 0).all()
    assert abs(np.corrcoef(loadings["factor2"], np.arange(6))[0, 1]) > 0.9
    common = (scores @ loadings.T).corrwith(fit.random_effects["line"])
    assert (common > 0.85).all()


@pytest.mark.parametrize("factors", [1, 2])
def test_matches_glmmtmb(factors):
    path = shared("reference", "extensions", "structures_correlation.json")
    given = json.loads(path.read_text())
    case = given["cases"][f"glmmTMB_fa{factors}"]

    formula = f"y ~ 0 + factor(env) + fa(0 + factor(env) | gen, {factors})"
    fit = pk.lmm(formula, given["data"]["trials"])

    assert_allclose(fit.loglik, case["loglik"], atol=1e-4)
    assert_allclose(fit.covariances["gen"], np.sum(case["covariance_corner"], axis=0), atol=1e-3)
    assert_allclose([*fit.coef["estimate"], fit.sigma**2], [*case["coef"], case["sigma2"]], 1e-3)
    # A specific variance of zero leaves the covariance regular.
    assert (fit.factor_loadings["gen"]["specific"].min() == 0) == (factors == 2)
    assert not fit.singular


def test_counts_recover_the_genetic_correlations():
    data, _, truth = trial(3, lines=80, environments=5)
    means = np.exp(1.5 + truth.stack()[pd.MultiIndex.from_frame(data[["line", "env"]])] / 2)
    data["count"] = np.random.default_rng(0).poisson(means)

    fit = pk.glmm("count ~ env + fa(0 + env | line, 2)", data, "poisson")
    additive = pk.gam("count ~ env + s(x, k=4) + fa(0 + env | line, 1)", data, "poisson")

    assert fit.converged
    assert np.abs(fit.correlations["line"].to_numpy() - truth.corr().to_numpy()).mean() < 0.1
    assert (additive.factor_loadings["line"]["factor1"] > 0.2).all()
    limits = pd.concat([fit.variance_intervals(), fit.repeatability()])
    assert ((limits["lower"] < limits["estimate"]) & (limits["estimate"] < limits["upper"])).all()


def test_balanced_interactions_get_hotellings_test():
    data = trial(6, lines=16, environments=4, empty=0)[0]
    data["allele"] = data["line"] < "L007"
    # Larger effects keep the estimate off the boundary.
    data["y"] += np.random.default_rng(0).normal(0, 2, 64).repeat(2)
    means = data.pivot_table("y", "line", "env").diff(axis=1).to_numpy()[:, 1:]
    groups = means[:7], means[7:]
    within = sum((x - x.mean(axis=0)).T @ (x - x.mean(axis=0)) for x in groups)
    between = groups[0].mean(axis=0) - groups[1].mean(axis=0)
    f = 7 * 9 / 16 * between @ np.linalg.solve(within, between) * 12 / 3

    table = pk.lmm("y ~ env * allele + us(0 + env | line)", data).anova().table

    assert_allclose(table.loc["env:allele", ["f", "df_error"]], [f, 12], 1e-3)


def test_errors_of_untested_cells_allow_for_the_estimated_covariance():
    data, _, truth = trial(lines=25)
    cells = truth.stack().rename_axis(["line", "env"]).reset_index(name="truth").assign(x=0.0)

    ours, theirs = (pk.lmm(FA, data, like_r=x).predict(cells, se=True) for x in (False, True))

    assert_allclose(ours["fit"], theirs["fit"])
    assert (ours["se"] > theirs["se"]).all()
    assert 1.03 < (ours["se"] / theirs["se"]).mean() < 1.3


def test_matches_asreml_on_the_lupins():
    path = shared("reference", "extensions", "structures_published.json")
    case = json.loads(path.read_text())["vsn_lupin3"]
    data, expected = pd.DataFrame(case["table"]), case["asreml"]
    data = data.assign(check=np.select([data["gen"] > 336, data["gen"] < 7], [0, data["gen"]], 7))
    data["test"] = np.where(data["check"] == 7, data["gen"], 0)
    data["row3"] = (data["site"] == "S3") * 1.0
    # At the third site, each column is a series by itself.
    data["strip"] = np.where(data["site"] == "S3", data["col"], 0)
    data["across"] = np.where(data["site"] == "S3", 0, data["col"])
    shared_terms = "site + site:factor(check) + diag(0 + site | col) + (0 + row3 | row)"
    field = pk.ar1(["across", "row"], within="strip", by="site")

    formula = f"`yield` ~ {shared_terms} + (1 | test)"
    fit = pk.lmm(formula, data, residual=field, dispersion="~ site")

    first = expected["first_model"]
    assert_allclose(
        fit.variances["variance"][:-1], [*first["column"], first["row_S3"], first["test"]], 5e-3
    )


def test_cells_are_left_out_within_environments():
    data = trial(4)[0]
    fits = [pk.lmm(x, data) for x in (FA, "y ~ 0 + env + x + diag(0 + env | line)")]

    borrowing, alone = (fit.cross_validate("line", within="env", folds=4) for fit in fits)

    assert borrowing.table["n"].to_dict() == data["env"].value_counts().to_dict() | {
        "all": len(data)
    }
    assert borrowing.rmse < 0.85 * alone.rmse
    with pytest.raises(pk.InputError, match="by='line', within='env'"):
        fits[0].cross_validate("env")


def test_simulations_give_each_term_its_own_variance():
    data = trial(5)[0]
    fit = pk.lmm("y ~ env + (1 | block) + fa(0 + env | line, 1)", data)

    draws = fit.simulate(4000).groupby(data["env"]).var().mean(axis=1)
    among_lines = np.diag(fit.covariances["line"]) + fit.covariances["block"].iloc[0, 0] / 2
    assert_allclose(draws, among_lines + fit.sigma**2, rtol=0.05)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("fa(env | line, 1)", "no intercept"),
        ("fa(0 + x | line, 1)", r"factor\(env\)"),
        ("fa(0 + env | line, 4)", "or use 3 factors"),
        ("fa(0 + env | line, 1.5)", "cannot read"),
        ("rr(0 + env | line, d=2)", r"write fa\("),
        ("fa(0 + env | line) + fa(0 + block | line)", "one term fa"),
    ],
)
def test_bad_terms_are_explained(term, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lmm(f"y ~ env + {term}", trial()[0])


def test_a_large_trial_is_judged_by_all_its_rows():
    data = trial(lines=2200, environments=3, replicates=1, empty=0)[0]
    formula = "y ~ env + diag(0 + env | line)"

    with pytest.raises(pk.InputError, match="cannot be told apart"):
        pk.lmm(formula, data)
    assert pk.lmm(
        formula, pd.concat([data, data[-90:].assign(y=data["y"][-90:] + data["x"][-90:])])
    ).converged


def inseparable():
    (data, kinship, _), once = trial(), trial(replicates=1)[0]
    one = np.eye(len(kinship))
    apart = data[data["env"] != np.where(data["line"] < "L020", "E0", "E1")]
    kernels = {"line": {"a": kinship, "b": kinship + one / 2, "own": None}}
    return [
        (once, "fa(0 + env | line, 1)", None, "'E0', 'E1', .* in line and the residual variance"),
        (once, "(0 + env | line)", None, "in line and the residual variance cannot be told"),
        (apart, "(0 + env | line)", None, "cannot determine the covariance of 'envE0' and 'envE1'"),
        (data, "(1 | line)", kernels, r"line \(a\), the variance of line \(b\) and .* \(own\)"),
        (data, "(0 + env || line) + (1 | line:env)", None, "in line and the variance of line:env"),
        (data, "(1 | line) + (0 + env | line)", None, r"\(Intercept\)|covariance of"),
        (
            once.drop_duplicates("line"),
            "(1 | line)",
            kinship * 0 + one + 1,
            "line and the residual",
        ),
    ]


@pytest.mark.parametrize("case", range(7))
def test_variances_that_cannot_be_separated_are_named(case):
    data, terms, cov, message = inseparable()[case]
    for model in (pk.lmm, lambda *given, cov: pk.glmm(*given, "gaussian", cov=cov)):
        with pytest.raises(pk.InputError, match=message.replace("'E", "'envE")):
            model(f"y ~ env + {terms}", data, cov=cov)


@pytest.mark.parametrize(
    "terms", ["fa(0 + env | line, 2) + (1 | block)", "(x | line) + diag(0 + env | line)"]
)
def test_the_dense_solver_s_derivatives_are_those_of_differences(terms):
    data, kinship, _ = trial(related=True, lines=30)
    fit = pk.lmm(f"y ~ 0 + env + x + {terms}", data, cov={"line": kinship})
    problem, theta = fit._problem, fit._theta + 0.1
    arrays = problem.solution.basis, problem.solution.residuals

    def at(theta):
        found = problem.estimate(start=theta, method="fixed")
        gradient = problem.core.deviance(*arrays, theta.tolist(), found.variances[0])[1][:-1]
        return (
            gradient,
            found.covariances[0] * found.variances[0],
            np.append(found.fixed, found.random),
        )

    steps = 1e-5 * np.eye(len(theta))
    above, below = (zip(*map(at, theta + side * steps), strict=True) for side in (1, -1))
    exact = (
        *problem.core.sensitivities(*arrays, True, [theta.tolist()])[0],
        problem.core.estimate_slopes(*arrays, True, theta.tolist()),
    )
    for found, *ends in zip(exact, above, below, strict=True):
        assert_allclose(found, np.subtract(*ends) / 2e-5, atol=1e-6 * np.abs(found).max())
