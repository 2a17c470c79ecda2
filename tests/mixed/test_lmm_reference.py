import json
import re

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import cases, morphometrics, shared

NAMES = [
    *(
        f"sleepstudy_{x}"
        for x in ("intercept", "intercept_ml", "slopes", "slopes_ml", "uncorrelated")
    ),
    *("penicillin_crossed", "penicillin_crossed_ml", "pastes_nested", "sim_weights"),
    *("dyestuff2_singular", "sim_singular_slope"),
]


def fit_case(name, **options):
    case = json.loads(shared("reference", "regression", "lmm.json").read_text("utf-8"))[name]
    formula = re.match(r"lmer\((.*\)), \w+,", case["call"])[1]
    data = pd.read_csv(shared("data", "regression", case["data"]))
    weights = "w" if "weights" in case["call"] else None
    return pk.lmm(
        formula, data, "REML = FALSE" not in case["call"], weights=weights, **options
    ), case["results"]


def close(ours, theirs, tolerance=1e-5):
    assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("method", ["newton", "em"])
@pytest.mark.parametrize("name", NAMES)
def test_matches_lme4(name, method):
    fit, expected = fit_case(name, method=method)

    assert fit.converged
    assert list(fit.coef.index) == list(np.atleast_1d(expected["coef"]["names"]))
    for column in ("estimate", "se", "statistic"):
        close(fit.coef[column], expected["coef"][column])
    close(fit.vcov, expected["vcov"])
    close(fit.sigma, expected["sigma"])
    close(fit.relative_cholesky[:: -1 if "nested" in name else 1], expected["relative_cholesky"])
    close([fit.loglik, fit.aic, fit.bic], [expected[x] for x in ("loglik", "aic", "bic")], 1e-9)
    close(fit.fitted[:10], expected["first_rows"]["fitted"])
    assert (fit.singular, fit.n_parameters) == (expected["singular"], expected["loglik_df"])
    for group, effects in expected["ranef"].items():
        group = ":".join(reversed(group.split(":")))
        levels = [":".join(reversed(level.split(":"))) for level in effects["levels"]]
        close(fit.random_effects[group].loc[levels], effects["mode"])
        if "cond_sd" in effects:
            close(fit.random_effects_sd[group].loc[levels], effects["cond_sd"])
    if new := expected.get("new_rows"):
        close(fit.predict(new["data"]), new["link"])
        close(fit.predict(new["data"], random=False), new["link_population"])


def test_likelihood_ratio_matches_lme4():
    simple, (slopes, expected) = (
        fit_case("sleepstudy_intercept_ml")[0],
        fit_case("sleepstudy_slopes_ml"),
    )
    expected = expected["lrt_against_intercept_ml"]

    close(
        slopes.random_tests().table.loc["Days:Subject", ["statistic", "df"]], [expected["chisq"], 2]
    )
    test = pk.compare_models(simple, slopes).nested.iloc[-1]
    assert_allclose(
        test[["statistic", "df", "p"]].astype(float),
        [expected[x] for x in ("chisq", "df", "p")],
        rtol=1e-6,
    )


def rrpp_fit(name):
    if name.startswith("lmm_univariate"):
        data = pd.read_csv(morphometrics("snakeHS.csv"))
        return pk.lmm("HS ~ SVL + (1 | Site)", data, name.endswith("reml"), estimator="surrogate")
    if name == "lmm_multivariate":
        table, coords = (
            pd.read_csv(morphometrics("fishy.csv")),
            pk.read_landmarks(morphometrics("fishy.tps")).coords,
        )
        data = {"Y": coords, "subj": table["subj"].to_numpy(), "reps": table["reps"].to_numpy(str)}
        return pk.lmm("Y ~ reps + (1 | subj)", data, estimator="surrogate")
    table = pd.read_csv(morphometrics("pupfish_ws.csv"))[::4]
    size, coords = (
        np.log(table["Csize"].to_numpy()),
        pk.read_landmarks(morphometrics("pupfish_ws.tps")).coords,
    )
    data = {
        "Y": coords[::4],
        "size": size - size.mean(),
        "Population": table["Population"].to_numpy(),
    }
    return pk.lmm("Y ~ size + (size | Population)", data, estimator="surrogate")


@pytest.mark.filterwarnings("ignore:RRPP's null")
@pytest.mark.parametrize(
    "name",
    ["lmm_univariate_reml", "lmm_univariate_ml", "lmm_multivariate", "lmm_multivariate_slopes"],
)
def test_the_surrogate_matches_rrpp(name):
    fit, expected = rrpp_fit(name), cases("dev")[name]
    anova = fit.anova(permutations=pk.Permutations(99 if "slopes" in name else 199, like_r=True))

    def near(ours, theirs):
        assert_allclose(
            np.ravel(ours), np.ravel(theirs), rtol=5e-4, atol=1e-4 * np.abs(theirs).max()
        )

    block = np.array(expected["Lambda_block"])
    near(fit.relative_cholesky, block.T[np.triu_indices(len(block))])
    near(
        fit.coef["estimate"] if "univariate" in name else fit.coef, list(expected["fixed"].values())
    )
    near(
        next(iter(fit.random_effects.values()))[:6],
        list(expected["random_effects_first6"].values()),
    )
    near(fit.fitted[:3], expected["fitted_first3"])
    assert list(anova.table.index) == list(expected["anova"])
    for term, row in expected["anova"].items():
        near(anova.table.loc[term, "ss"], row["SS"])
        assert anova.table.loc[term, "df"] == row["Df"]
        if row["P"] is not None:
            near(anova.table.loc[term, "f"], row["F"])
        # One site has a single snake, in whose place R draws rows of other sites.
        if row["P"] is not None and term != "SVL":
            near(anova.null[term][1:6], expected["random_F"][term])
            near(anova.null_ss[term][1:6], expected["random_SS"][term])
            assert anova.table.loc[term, "p"] == pytest.approx(row["P"])
            assert anova.table.loc[term, "z"] == pytest.approx(row["Z"], abs=0.01)
    columns = ["df", "ss", "f"]
    assert_allclose(fit.anova(permutations=9).table[columns], anova.table[columns])
