"""Agreement with geomorph."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import cases, morphometrics
from specimens import aligned_reference, assert_equal_up_to_sign, reference_coords

HALVES = np.repeat(["A", "B"], [5, 7])
TWO = np.where(np.isin(np.arange(1, 57), np.r_[1:4, 5:10, 19:39]), "head", "body")
THREE = np.where(np.isin(np.arange(1, 57), np.r_[6:10, 31:39]), "operculum", TWO)


def like_r(n=999):
    return pk.Permutations(n, like_r=True)


def table(name):
    return pd.read_csv(morphometrics(f"{name}.csv"), index_col="id")


def tree(name):
    return pk.read_tree(morphometrics(f"{name}.nwk"))


def lengths():
    columns = ["TailLength", "HeadLength", "Snout.eye", "BodyWidth", "Forelimb"]
    return np.log(table("PlethMorph")[columns])


def assert_test(result, expected, ties=0.0):
    assert_allclose(result.null[:6], [expected["observed"], *expected["random"]], rtol=1e-7)
    assert result.statistic == result.null[0]
    assert expected["P"] - 1e-9 <= result.p <= expected["P"] + ties + 1e-9
    assert result.z == pytest.approx(expected["Z"], abs=1e-3)


def assert_axes(result, expected):
    values = result.axes["singular_value"]
    whole = np.pad(values, (0, len(expected["singular_values"]) - len(values)))
    assert_allclose(whole, expected["singular_values"], atol=1e-7 * values.max())
    assert_equal_up_to_sign(result.x.loadings["PLS1"], expected["left1"])
    assert_equal_up_to_sign(result.y.loadings["PLS1"], expected["right1"])
    assert_equal_up_to_sign(result.x_scores["PLS1"], expected["x_scores1"])
    assert_equal_up_to_sign(result.y_scores["PLS1"], expected["y_scores1"])


def test_pls():
    food = pk.pls(
        aligned_reference("plethShapeFood"), table("plethShapeFood")[::-1], permutations=like_r()
    )
    head, tail = aligned_reference("larval_head"), aligned_reference("larval_tail")
    wide = pk.pls(head, tail, permutations=like_r(199))
    for result, name in ((food, "pls_shape_food"), (wide, "pls_wide")):
        assert_test(result, cases("covariation")[name])
        assert_axes(result, cases("covariation")[name])


def test_integration():
    aligned, expected = aligned_reference("plethodon"), cases("covariation")
    two = pk.integration(aligned, HALVES, permutations=like_r())
    three = pk.integration(aligned, np.repeat(list("ABC"), [5, 4, 3]), permutations=like_r())

    assert_test(two, expected["integration_two"])
    assert_axes(two.axes(), expected["integration_two"])
    assert_test(three, expected["integration_three"])
    pairs = pd.DataFrame(expected["integration_three"]["pairs"]).T[["observed", "Z", "P"]]
    assert_allclose(three.pairs[["statistic", "z", "p"]], pairs.astype(float), atol=1e-3)


@pytest.mark.parametrize(
    ("case", "name", "modules", "n", "rotate"),
    [
        ("cr_no_rotation", "plethodon", HALVES, 999, False),
        ("cr_rotation", "plethodon", HALVES, 999, True),
        ("cr_3d", "scallops", np.repeat(["A", "B"], [16, 30]), 199, True),
    ],
)
def test_covariance_ratio(case, name, modules, n, rotate):
    result = pk.modularity(aligned_reference(name), modules, rotate=rotate, permutations=like_r(n))
    assert_test(result, cases("covariation")[case], ties=0.0015)


def test_three_modules():
    expected = cases("covariation")["cr_three_modules"]
    result = pk.modularity(reference_coords("pupfish"), THREE, permutations=like_r(499))
    assert_test(result, expected)
    assert_allclose(sorted(result.pairs["statistic"]), sorted(expected["pairwise_CR"]), rtol=1e-8)


def test_interval():
    expected = cases("covariation")["cr_variables_interval"]
    result = pk.modularity(table("plethShapeFood"), np.repeat([0, 1], 8), permutations=like_r(499))
    assert_test(result, expected, ties=0.002)
    assert_allclose(result.bootstrap()[:6], expected["bootstrap"], rtol=1e-8)
    assert_allclose(result.interval(), expected["CI95"], rtol=1e-8)


def test_comparisons():
    aligned, site = aligned_reference("plethodon"), table("plethodon")["site"]
    sites = {
        name: pk.integration(aligned[site == name], HALVES, permutations=like_r())
        for name in ("Allo", "Symp")
    }
    hypotheses = {
        name: pk.modularity(
            reference_coords("pupfish"), own, rotate=False, permutations=like_r(499)
        )
        for name, own in (("two", TWO), ("three", THREE))
    }
    for results, name in ((sites, "compare_pls"), (hypotheses, "compare_cr")):
        expected, found = cases("covariation")[name], pk.compare_effects(results)
        assert found.effects["z"].to_dict() == pytest.approx(expected["Z"], abs=1e-3)
        assert found.table["z"].item() == pytest.approx(expected["pairwise_Z"], abs=1e-3)
        assert found.table["p"].item() == pytest.approx(expected["pairwise_P"], abs=1e-3)


def test_eigenvalue_variance():
    for result, expected in (
        (pk.eigenvalue_variance(aligned_reference("plethodon")), cases("covariation")["Vrel"]),
        (pk.eigenvalue_variance(lengths(), tree=tree("PlethMorph")), cases("phylo")["Vrel_traits"]),
    ):
        found = [result.statistic, result.z, result.se**2]
        assert_allclose(found, [expected[key] for key in ("Re.obs", "ZR", "ZR.var")], rtol=1e-7)


@pytest.mark.parametrize(("case", "name"), [("", "ratland"), ("_3d", "scallops")])
def test_global_integration(case, name):
    expected = cases("covariation")[f"global_integration{case}"]["slope"]
    assert pk.global_integration(aligned_reference(name)).slope == pytest.approx(expected, rel=1e-6)


def test_module_eigenanalysis():
    result = pk.module_eigenanalysis(reference_coords("pupfish"), THREE)
    assert_allclose(
        result.eigenvalues, pd.DataFrame(cases("covariation")["module_eigen"]), atol=1e-15
    )


def test_with_a_tree():
    expected, traits = cases("phylo"), lengths()
    aligned, halves = aligned_reference("plethspecies"), HALVES[:11]
    small = {"tree": tree("plethspecies"), "transform": "brownian", "permutations": like_r()}
    big = {"tree": tree("PlethMorph"), "transform": "brownian", "permutations": like_r()}

    shapes = pk.integration(aligned, halves, **small)
    blocks = pk.pls(traits.iloc[:, :2], traits.iloc[::-1, 2:], **big)

    assert_test(shapes, expected["pls_shape"])
    assert_axes(shapes.axes(), expected["pls_shape"])
    assert_test(blocks, expected["pls_traits"])
    assert_axes(blocks, expected["pls_traits"])
    assert_test(pk.modularity(aligned, halves, **small), expected["modularity_shape"], ties=0.002)
