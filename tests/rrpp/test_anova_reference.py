import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from linear_models import LIKE_R, assert_table, dataset, flat, landmarks, like_r, snakes, table
from numpy.testing import assert_allclose
from reference import cases, morphometrics
from scipy.spatial.distance import pdist, squareform

TRAITS = "TailLength + HeadLength + Snout.eye + BodyWidth + Forelimb"


def check(fit, expected, permutations=LIKE_R, skip=(), **options):
    result = fit.anova(permutations=permutations, **options)
    assert_table(result.table, expected["anova"], skip)
    for term, ss, f in zip(
        result.null, *(expected[k].values() for k in ("random_SS", "random_F")), strict=True
    ):
        if term not in skip:
            assert_allclose(result.null_ss[term][1:6], ss, rtol=1e-8)
            assert_allclose(result.null[term][1:6], f, rtol=1e-8)
    for name, values in expected.get("coefficients", {}).items():
        assert_allclose(fit.coef.loc[name], values, rtol=1e-7, atol=1e-9)


def pupfish():
    return dataset("pupfish", Y=flat("pupfish"))


def larvae():
    return pk.gpa(landmarks("larval_tail")).join(table("larval"))


def test_the_published_snake_table():
    row = pk.lm("HS ~ SVL * Region", table("snakeHS")).anova(2, LIKE_R).table.loc["SVL"]
    assert (round(row.f, 4), round(row.z, 4), row.p) == (9.5450, 2.4896, 0.003)


def test_from_the_landmark_file():
    data = pk.gpa(landmarks("plethodon")).join(table("plethodon"))
    fit = pk.lm("shape ~ log(Csize) + species * site", data.assign(Csize=data["size"]))
    check(fit, cases("lm")["plethodon_type1"])


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("pupfish_type1", "Y ~ log(CS) + Sex * Pop", {}),
        ("pupfish_type2", "Y ~ log(CS) + Sex * Pop", {"type": 2}),
        ("pupfish_type3", "Y ~ log(CS) + C(Sex, treatment) * C(Pop, Treatment)", {"type": 3}),
        ("pupfish_type3_sum_coding", "Y ~ log(CS) + Sex * Pop", {"type": 3}),
        ("pupfish_raw_permutation", "Y ~ Sex * Pop", {"randomize": "raw"}),
    ],
)
def test_pupfish(case, formula, options):
    check(pk.lm(formula, pupfish()), cases("lm")[case], **options)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("ss", "SS"), ("ms", "MS"), ("r2", "Rsq"), ("cohen_f", "cohenf")]
)
def test_other_statistics(ours, theirs):
    result = pk.lm("Y ~ log(CS) + Sex * Pop", pupfish()).anova(1, LIKE_R, statistic=ours)
    assert_table(result.table, cases("lm")["pupfish_other_effect_types"][theirs])


def test_another_seed():
    fit = pk.lm("Y ~ SVL * Region + Sex", snakes())
    check(fit, cases("lm")["snake_multivariate_seed7"], like_r(499, seed=7), type=2)


def test_blocks():
    check(
        pk.lm("shape ~ treatment", larvae()), cases("lm")["larval_blocks"], like_r(blocks="family")
    )


def test_nested_error():
    fit, error = (
        pk.lm("shape ~ treatment/C(family)", larvae()),
        {"treatment": "treatment:C(family)"},
    )
    check(fit, cases("lm")["larval_nested_error"], skip=["treatment"], error=error)


def test_within_subjects():
    fit = pk.lm(
        "Y ~ subj + C(groups) * C(reps)", dataset("fishy", Y=flat("fishy")), subjects="subj"
    )
    result, expected = fit.anova(permutations=LIKE_R), cases("repeated")["within_subjects"]
    assert_table(result.table.drop("C(groups)"), expected["anova"])
    assert_allclose(result.null["C(reps)"][1:6], expected["random_F"]["reps"], rtol=1e-8)


def test_euclidean_distances():
    data = pupfish()
    fit = pk.lm("D ~ Sex * Pop", data.assign(D=squareform(pdist(data["Y"]))))
    check(fit, cases("lm")["distance_euclidean"])


def test_manhattan_distances():
    data, expected = snakes(), cases("lm")["distance_manhattan"]
    data = data.assign(D=squareform(pdist(data["Y"], "cityblock")))
    fit = pk.lm("D ~ SVL + Region", data, correction="cailliez")
    check(fit, expected)
    assert f"plus {expected['additive_constant']:.4g}" in str(fit)


@pytest.mark.parametrize(
    ("case", "formula", "type"),
    [
        ("gls", f"{TRAITS} ~ SVL + group", 1),
        ("gls_univariate_type2", "TailLength ~ SVL * group", 2),
    ],
)
def test_covariance(case, formula, type):
    cov = pd.read_csv(morphometrics("PlethMorph_cov.csv"), index_col=0)
    shuffled = cov.iloc[np.random.default_rng(0).permutation(len(cov))]
    check(pk.lm(formula, table("PlethMorph"), cov=shuffled), cases("lm")[case], type=type)


def test_weights():
    data = snakes()
    check(pk.lm("Y ~ SVL + Region", data, weights=1 / data["SVL"]), cases("lm")["weights"])
