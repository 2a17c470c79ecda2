import copy
import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.data import as_factor
from phenokit.data.estimated import estimates_in
from phenokit.rrpp.explained import explained_after_flips
from phenokit.rrpp.scatter import scatter

ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
ELLIPSE = np.column_stack([np.cos(ANGLES), 0.6 * np.sin(ANGLES)])
GROUPS = np.repeat(["fossil", "living"], (15, 35))


def rejected(trial, sets):
    rng = np.random.default_rng(0)
    return np.mean([trial(rng, pk.Permutations(39, seed=i)) <= 0.05 for i in range(sets)])


def broken(rng):
    coords = ELLIPSE + rng.normal(0, 0.03, (50, 12, 2))
    for specimen in coords[:15]:
        specimen[rng.choice(12, 3, replace=False)] = np.nan
    return coords


def test_covariances_of_other_shapes_do_not_pass_for_other_sizes():
    def trial(rng, draws, **how):
        y = rng.normal(size=(50, 20))
        y[:15] *= np.sqrt([16.2, *[0.2] * 19])
        return pk.lm("y ~ g", {"y": y, "g": GROUPS}).disparity("g", draws, **how).table["p"].item()

    assert rejected(trial, 100) <= 0.1
    assert rejected(lambda *x: trial(*x, equal_variance=True), 60) > 0.15


def test_a_very_variable_group_does_not_hide_a_pair():
    y = np.random.default_rng(0).normal(size=(60, 20)) * np.repeat([1, 1.4, 30], 20)[:, None]
    result = pk.lm("y ~ g", {"y": y, "g": np.repeat(list("abc"), 20)}).disparity("g")
    assert result.table.loc["a:b", "p_adjusted"] < 0.01
    assert_allclose(result.table["corrected"], result.table["statistic"])
    assert "studentised" in repr(result)


def test_groups_of_two_are_not_tested():
    y, groups = np.random.default_rng(0).normal(size=(22, 5)), np.repeat(list("abc"), [10, 10, 2])
    with pytest.warns(pk.DataWarning, match="'c' have fewer than 3"):
        table = pk.lm("y ~ g", {"y": y, "g": groups}).disparity("g").table
    assert table["p"].notna().tolist() == table["p_adjusted"].notna().tolist() == [1, 0, 0]
    assert table["corrected"].notna().all()
    fit = pk.lm("y ~ g", {"y": y[:4], "g": list("aabb")})
    with pytest.raises(pk.InputError, match="equal_variance=True"):
        fit.disparity("g")
    assert fit.disparity("g", 0).table["corrected"].item() > 0


def test_blocks_that_scatter_more_are_not_blamed_on_the_group_that_fills_them():
    block = np.repeat([0, 1, 0, 1], [20, 5, 5, 20])
    y = np.random.default_rng(0).normal(size=(50, 30)) * (1 + block[:, None])
    fit = pk.lm("y ~ g", {"y": y, "g": np.repeat(["a", "b"], 25), "block": block})
    assert fit.disparity("g").table["p"].item() < 0.01
    assert fit.disparity("g", pk.Permutations(blocks="block")).table["p"].item() > 0.1


def test_normal_variation_is_that_of_the_covariance():
    variances, g = 1 / np.arange(1, 21), np.repeat(np.arange(200), 6)
    y = np.random.default_rng(0).normal(size=(1200, 20)) * np.sqrt(variances)
    fit, halves = pk.lm("y ~ C(g)", {"y": y, "g": g}), as_factor(g % 2, "halves")
    found = scatter(fit._problem, halves, None).normal_variation(halves, None)
    assert_allclose(found, 2 * np.sum(variances**2) / variances.sum() ** 2, rtol=0.15)


@pytest.mark.parametrize("complete", [True, False])
def test_the_test_of_disparity_does_not_see_the_estimates(complete):
    coords = broken(np.random.default_rng(0))
    if not complete:
        coords[np.arange(15, 50), np.arange(35) % 12] = np.nan
    filled = pk.estimate_missing(coords, "regression" if complete else "spline")
    spoilt = filled.copy()
    spoilt[np.isnan(coords)] += np.random.default_rng(1).normal(0, 0.1, np.isnan(coords).sum())
    first, second = (
        pk.lm("y ~ g", {"y": pk.gpa(x), "g": GROUPS}).disparity("g") for x in (filled, spoilt)
    )
    assert second.variance["fossil"] > 2 * first.variance["fossil"]
    # Estimates still take part in each specimen's centroid size.
    slack = 0.04 * first.variance["living"]
    assert_allclose(*(x.table["corrected"] for x in (first, second)), atol=slack)
    assert "estimated landmarks are left out" in repr(first)


def test_estimates_are_remembered_on_every_way_to_a_model():
    coords, ids = broken(np.random.default_rng(0)), [f"s{i}" for i in range(50)]
    missing = np.isnan(coords[..., 0])
    filled = pk.estimate_missing(pk.Landmarks(coords, ids))
    aligned = pk.gpa(pk.flip_mirrored(filled, [3]), mirrored="flip")
    data = aligned.join(pd.DataFrame({"id": ids, "g": GROUPS})).assign(x=np.arange(50))
    for values in [
        pk.gpa(pk.estimate_missing(coords)).coords,
        pk.weighted_gpa(filled).coords,
        pk.bookstein(filled, [0, 6]).coords,
        pickle.loads(pickle.dumps(aligned)).coords,
        copy.deepcopy(filled).coords,
        filled.average(ids)[ids].coords,
        data.array("shape"),
        data["shape"],
        pk.Dataset({"y": aligned.coords}).array("y"),
    ]:
        assert_array_equal(estimates_in(values), missing)
    assert_array_equal(estimates_in(data[::-2].array("shape")), missing[::-2])
    assert_array_equal(estimates_in(aligned[:20, [5, 1, 7]].coords), missing[:20, [5, 1, 7]])
    assert type(aligned.coords + 1) is type(aligned[20:].coords) is np.ndarray
    assert isinstance(aligned.coords.sum(), float)


def test_flips_are_those_of_the_rows_signs():
    rng, draws = np.random.default_rng(0), pk.Permutations(60)
    y, factor, vector = (
        rng.normal(size=(4, 3)),
        as_factor(np.arange(4) // 2, "f"),
        np.full((1, 4), 0.5),
    )
    found = np.column_stack(explained_after_flips(y, [factor, vector], draws, np.arange(4)))
    flipped = (1 - 2 * np.indices((2,) * 4).reshape(4, -1).T)[..., None] * y
    cells = np.sum(flipped.reshape(16, 2, 2, 3).sum(axis=2) ** 2, axis=(1, 2)) / 2
    possible = np.column_stack([cells, np.sum(flipped.sum(axis=1) ** 2, axis=1) / 4])
    assert_allclose(found[0], possible[0])
    matches = np.isclose(found[:, None], possible).all(axis=2)
    assert matches.any(axis=1).all()
    assert matches.any(axis=0).all()


@pytest.mark.parametrize("kind", ["matching", "object"])
def test_unequal_digitising_error_is_not_fluctuating_asymmetry(kind):
    who, side, _ = np.indices((15, 1 + (kind == "matching"), 2)).reshape(3, -1)
    pairs = [(j, 12 - j) for j in range(1, 6)]
    design = {"side": side} if kind == "matching" else {"pairs": pairs}

    def trial(rng, draws):
        error = rng.normal(0, 0.005, (len(who), 12, 2)) * rng.lognormal(0, 1, 15)[who, None, None]
        table = pk.symmetry(ELLIPSE + error, who, **design, permutations=draws).table
        return table.loc["individual:side", "p"]

    assert rejected(trial, 60) <= 0.12
