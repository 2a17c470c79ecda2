import numpy as np
import phenokit as pk
import pytest
from regression_cases import close, quietly, reference, table

KELP, TRIALS = "FRONDS ~ HLD_DIAM", "cbind(incidence, size - incidence) ~ period"
SALAMANDERS = "count ~ spp + mined"
CLASSICAL = {
    "wolves_poisson": ("pups ~ inbreeding.coefficient", "poisson", {}),
    "wolves_log_lm": ("log(pups) ~ inbreeding.coefficient", "gaussian", {}),
    "kelp_gaussian": (KELP, "gaussian", {}),
    "kelp_poisson": (KELP, "poisson", {}),
    "kelp_quasipoisson": (KELP, "quasipoisson", {}),
    "kelp_nb": (KELP, "negative_binomial", {}),
    "kelp_gamma_log": (KELP, "gamma", {}),
    "kelp_gaussian_log": (KELP, "gaussian", {"link": "log"}),
    "quine_poisson": ("Days ~ Eth * Sex + Age + Lrn", "poisson", {}),
    "quine_nb": ("Days ~ Eth + Sex + Age + Lrn", "negative_binomial", {}),
    "quine_aliased": ("Days ~ Age * Lrn", "poisson", {}),
    "quine_nested": ("Days ~ Sex / Age + Eth", "quasipoisson", {}),
    "cbpp_binomial": (TRIALS, "binomial", {}),
    "cbpp_quasibinomial": ("incidence / size ~ period", "quasibinomial", {"weights": "size"}),
    "sim_logit": ("y_bin ~ x1 + x2 + habitat", "binomial", {}),
    "sim_probit": ("y_bin ~ x1 + x2", "binomial", {"link": "probit"}),
    "sim_cloglog": ("y_bin ~ x1 + x2", "binomial", {"link": "cloglog"}),
    "insurance_offset": ("Claims ~ District + Group + Age + offset(log(Holders))", "poisson", {}),
    "sim_weights_poisson": ("y_pois ~ x1 + x2", "poisson", {"weights": "w"}),
    "sim_weights_gaussian": ("y ~ x1 + x2", "gaussian", {"weights": "w"}),
}
JOINT = {
    "kelp_nbinom2": (KELP, "negative_binomial", {"dispersion": "~ 1"}),
    "kelp_nbinom1": (KELP, "nbinom1", {}),
    "kelp_gamma_log_ml": (KELP, "gamma", {"dispersion": "~ 1"}),
    "kelp_dispformula": (KELP, "gaussian", {"link": "log", "dispersion": "~ HLD_DIAM"}),
    "quine_nbinom2_dispformula": ("Days ~ Eth + Age", "nbinom2", {"dispersion": "~ Eth"}),
    "cbpp_betabinomial": (TRIALS, "beta_binomial", {}),
    "sim_beta": ("y_beta ~ x1 + habitat", "beta", {}),
    "sim_beta_dispformula": ("y_beta ~ x1 + habitat", "beta", {"dispersion": "~ x2"}),
    "sim_tweedie": ("y_tweedie ~ x1 + habitat", "tweedie", {}),
    "salamanders_zip": (SALAMANDERS, "poisson", {"zero_inflation": "~ mined"}),
    "salamanders_zinb": (SALAMANDERS, "nbinom2", {"zero_inflation": "~ mined"}),
    "salamanders_hurdle_poisson": (SALAMANDERS, "poisson", {"hurdle": "~ mined"}),
    "salamanders_hurdle_nb": (
        SALAMANDERS,
        "truncated_nbinom2",
        {"zero_inflation": "~ spp + mined"},
    ),
}


def fitted(name):
    formula, family, options = (CLASSICAL | JOINT)[name]
    case = reference("glm")[name]
    fit = quietly(pk.glm, formula, table(case["data"]), family, like_r=True, **options)
    return fit, case["results"]


def check_predictions(fit, expected, tolerance):
    for scale in ("link", "response") if expected else ():
        predicted = fit.predict(expected["data"], se=True, scale=scale)
        close(predicted["fit"], expected[scale], 1e-5)
        close(predicted["se"], expected[f"{scale}_se"], tolerance)


@pytest.mark.parametrize("name", CLASSICAL)
def test_matches_glm_and_mass(name):
    fit, expected = fitted(name)
    coef = fit.coef.dropna()
    assert (list(coef.index), list(fit.aliased)) == (expected["coef"]["names"], expected["aliased"])
    for column in coef:
        # R had to stop early on the aliased model, so its weights are a step behind.
        close(coef[column], expected["coef"][column], 1e-5 if fit.aliased else 1e-6)
    close(fit.vcov.loc[coef.index, coef.index], expected["vcov"], 1e-6)
    for measure in ("dispersion", "deviance", "null_deviance", "df_residual"):
        close(getattr(fit, measure), expected[measure], 1e-6)
    if name == "kelp_gamma_log":  # R's is not the maximum.
        expected = expected | {
            x: reference("glm")[f"{name}_ml"]["results"][x] for x in ("loglik", "aic", "bic")
        }
    close([fit.loglik, fit.aic, fit.bic], [expected[x] for x in ("loglik", "aic", "bic")], 1e-7)
    residuals = fit.residuals.add_suffix("_residual").join(
        [fit.fitted, fit.leverage, fit.cooks_distance]
    )
    for column, values in expected["first_rows"].items():
        close(residuals[column][:10], values, 1e-6)
    if "theta" in expected:
        close(fit.parameters.loc["theta"], [expected["theta"], expected["theta_se"]], 1e-5)
    check_predictions(fit, expected.get("new_rows"), 1e-6)
    if "ci95" in expected:
        close(fit.confint(), expected["ci95"]["profile_exact"], 1e-6)
        close(fit.confint(method="wald"), expected["ci95"]["wald"], 1e-6)
    if "drop1" in expected and "theta" not in expected:
        for ours, theirs in (
            (fit.anova(), expected["anova_sequential"]),
            (fit.drop1(), expected["drop1"]),
        ):
            assert list(ours.table.index) == theirs["terms"][1:]
            close(ours.table["p"], (theirs.get("Pr(>Chi)") or theirs["Pr(>F)"])[1:], 1e-6)
            change = (
                theirs.get("F") or theirs.get("F value") or theirs.get("LRT") or theirs["Deviance"]
            )
            close(ours.table.get("f", ours.table["deviance"]), change[1:], 1e-6)


@pytest.mark.parametrize("name", JOINT)
def test_matches_glmmtmb(name):
    fit, expected = fitted(name)
    assert fit.converged
    for part, ours in (("coef", fit.coef), ("disp", fit.dispersion_coef), ("zi", fit.zero_coef)):
        theirs = expected.get(part, {"names": [], "estimate": [], "se_exact": []})
        assert list(ours.index) == theirs["names"]
        close(ours[["estimate", "se"]].T, [theirs["estimate"], theirs["se_exact"]], 1e-5)
    close([fit.loglik, fit.aic, fit.bic], [expected[x] for x in ("loglik", "aic", "bic")], 1e-7)
    close(fit.fitted[:10], expected["first_rows"]["fitted"], 1e-5)
    check_predictions(fit, expected.get("new_rows"), 5e-3)
    if "tweedie_power" in expected:
        close(fit.parameters.loc["power", "estimate"], expected["tweedie_power"], 1e-5)
    if "new_rows_sd" in expected:
        close(
            fit.predict(expected["new_rows"]["data"], part="dispersion"),
            expected["new_rows_sd"],
            1e-5,
        )


def test_theta_is_refitted_in_tests_and_in_joint_profiles():
    fit, expected = fitted("kelp_nb")
    assert fit.anova().table.loc["HLD_DIAM", "deviance"] == pytest.approx(42.3, abs=0.05)
    close(fitted("kelp_nbinom2")[0].confint(), expected["ci95"]["profile_exact_theta_free"], 1e-6)


def test_the_wolves_have_an_infinite_theta():
    poisson, _ = fitted("wolves_poisson")
    with pytest.warns(pk.DataWarning, match="theta is infinite.*not overdispersed.*poisson"):
        fit = pk.glm(
            poisson.formula, table("16e2InbreedingWolves.csv"), "negative_binomial", like_r=True
        )
    assert fit.theta == np.inf
    close(fit.coef, poisson.coef, 1e-7)
    close(fit.loglik, poisson.loglik, 1e-8)


@pytest.mark.parametrize(
    ("name", "flagged"),
    [
        ("wolves_poisson", False),
        ("kelp_poisson", True),
        ("kelp_nb", False),
        ("salamanders_poisson", True),
    ],
)
def test_diagnosis_matches_dharma(name, flagged):
    expected = reference("dharma")[name]["results"]
    fit = (
        fitted(name)[0]
        if name in CLASSICAL
        else pk.glm(SALAMANDERS, table("salamanders.csv"), "poisson")
    )
    diagnosis, exact = fit.diagnose(), expected["exact"]
    close(
        diagnosis.residuals[["cdf_below", "cdf_at"]].T, [exact["cdf_below"], exact["cdf_at"]], 1e-6
    )
    close(
        diagnosis.table["statistic"][["dispersion", "zeros"]],
        [exact["pearson_ratio"], exact["zeros"] / exact["expected_zeros"]],
        1e-6,
    )
    distances = expected["over_40_seeds"]["ks.statistic"]
    assert (
        0.7 * distances["min"]
        < diagnosis.table.loc["uniformity", "statistic"]
        < 1.3 * distances["max"]
    )
    assert ("overdispersed" in diagnosis.verdict, diagnosis.ok) == (flagged, not flagged)


def test_the_wolves_are_drawn_beside_the_fit_to_log_counts():
    (poisson, _), (logged, expected) = fitted("wolves_poisson"), fitted("wolves_log_lm")
    assert poisson.coef[["estimate", "se"]].round(3).to_numpy().tolist() == [
        [1.946, 0.22],
        [-2.656, 0.969],
    ]
    ax = logged.plot(poisson.plot(label="Poisson"), back_transform=True, points=False, label="Logs")
    starts = [line.get_ydata()[0] for line in ax.lines]
    close(np.log(starts), [1.945633, expected["coef"]["estimate"][0]], 1e-6)
    assert ax.get_ylabel() == "pups"
