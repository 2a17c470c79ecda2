"""The genetic covariance of shapes and of many traits."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import population
from numpy.testing import assert_allclose
from phenokit.genomics.moments import nearest_semidefinite

ANGLES = np.arange(20) * np.pi / 10
OVAL = np.column_stack([1.5 * np.cos(ANGLES), np.sin(ANGLES)])
BULGE = OVAL * np.cos(3 * ANGLES)[:, None]


@pytest.fixture(scope="module")
def lines():
    """15 lines of 4, whose 40 coordinates differ genetically by `BULGE` alone."""
    rng, line = np.random.default_rng(1), np.arange(60) // 4
    values = rng.normal(0, 0.05, 15)
    aligned = pk.gpa(OVAL + values[line, None, None] * BULGE + rng.normal(0, 0.02, (60, 20, 2)))
    return {"shape": aligned.coords, "line": line, "value": values[line], "sex": np.arange(60) % 2}


@pytest.fixture(scope="module")
def fit(lines):
    return pk.gblup("shape ~ 1", lines, id="line")


def test_balanced_lines_give_manovas_estimate_made_semidefinite(lines, fit):
    y = lines["shape"].reshape(15, 4, -1)
    means = y.mean(axis=1)
    within = np.einsum("lri,lrj->ij", *[y - means[:, None]] * 2) / 45
    unbiased = np.cov(means.T) - within / 4
    assert_allclose(fit.residual_covariance, within, atol=1e-12)
    assert_allclose(fit.genetic_covariance, nearest_semidefinite(unbiased), atol=1e-12)
    assert np.trace(fit.genetic_covariance) == pytest.approx(np.trace(unbiased))
    assert (
        np.linalg.eigvalsh(unbiased)[0]
        < -1e-7
        < -1e-15
        < np.linalg.eigvalsh(fit.genetic_covariance)[0]
    )


def test_the_nearest_matrix_of_the_same_trace():
    assert_allclose(
        nearest_semidefinite(np.diag([4.0, 1, 0.2, -2.2])), np.diag([3, 0, 0, 0]), atol=1e-12
    )
    assert_allclose(nearest_semidefinite(np.diag([1.0, -2])), 0, atol=1e-12)


def test_the_first_axis_and_the_breeding_values_find_the_truth(lines, fit):
    change = pk.gpa(np.array([OVAL, OVAL + 0.01 * BULGE, fit.mean])).coords
    axis = fit.axes["G1"].to_numpy()
    assert abs(np.corrcoef(axis, (change[1] - change[0]).ravel())[0, 1]) > 0.95
    assert abs(np.corrcoef(fit.breeding_values @ axis, lines["value"][::4])[0, 1]) > 0.98
    assert_allclose(
        fit.axes * fit.table["variance"] @ fit.axes.T, fit.genetic_covariance, atol=1e-12
    )


def test_one_varying_direction_has_the_variances_and_predictions_of_reml(monkeypatch):
    monkeypatch.setattr("phenokit.genomics.wide_fit.SETTLED", 1e-9)
    monkeypatch.setattr("phenokit.genomics.wide_fit.MAX_PASSES", 100)
    records, kinship, _ = population(80)
    rng, direction = np.random.default_rng(1), np.full(36, 1 / 6)
    data = pd.concat([records[:70], records[:50]]).rename_axis("line").reset_index()
    data["block"] = rng.integers(6, size=120)
    data["a"] += rng.normal(0, 0.5, 120) + rng.normal(size=6)[data["block"]]
    many = {**{k: x.to_numpy() for k, x in data.items()}, "y": np.outer(data["a"], direction)}
    wide = pk.gblup("y ~ x + (1 | block)", many, kinship, id="line")
    reml = pk.gblup("a ~ x + (1 | block)", data, kinship, id="line")
    assert_allclose(wide.variances, reml.variances[wide.variances.index].iloc[0], rtol=1e-4)
    assert_allclose(wide.breeding_values @ direction, reml.breeding_values, atol=1e-4)
    assert_allclose(wide.coef @ direction, reml.coef["estimate"], atol=1e-4)
    assert wide.genetic_share == pytest.approx(reml.genetic_share, rel=1e-4)


def test_a_pedigree_is_its_matrix():
    ids = np.arange(1, 61)
    pedigree = pk.Pedigree(
        {"id": ids, "sire": (ids > 10) * (ids % 5 + 1), "dam": (ids > 10) * (ids % 4 + 6)}
    )
    data = {"id": ids, "y": np.random.default_rng(1).normal(size=(60, 70))}
    ours, dense = (pk.gblup("y ~ 1", data, x) for x in (pedigree, pedigree.relationship()))
    assert_allclose(ours.parameters, dense.parameters)


def test_turning_the_variables_turns_the_matrix(lines):
    turn = np.linalg.qr(np.random.default_rng(2).normal(size=(40, 40)))[0]
    y, rows = lines["shape"].reshape(60, -1), np.delete(np.arange(60), [0, 1, 9])
    plain, turned = (
        pk.gblup("y ~ sex", {"y": x[rows], "sex": lines["sex"][rows], "id": lines["line"][rows]})
        for x in (y, 1e6 * y @ turn)
    )
    assert_allclose(
        turn.T @ plain.genetic_covariance.values @ turn,
        turned.genetic_covariance / 1e12,
        atol=1e-12,
    )


def test_the_response_is_the_matrix_times_the_gradient(fit):
    gradient = np.zeros((20, 2))
    gradient[3, 1] = 2
    assert_allclose(fit.response(gradient).ravel(), 2 * fit.genetic_covariance["y3"], atol=1e-15)
    assert_allclose(fit.response({"y3": 2}), fit.response(gradient))
    titles = [ax.get_title() for ax in np.ravel(fit.plot_response(gradient))]
    assert titles[0] == "Direction of selection"
    assert titles[1].startswith("Response, at")


def test_coordinates_in_columns_are_a_shape_in_any_order(lines, fit):
    table = pd.DataFrame(lines["shape"].reshape(60, -1), columns=fit.traits).iloc[:, ::-1]
    found = pk.gblup(f"{' + '.join(table)} ~ 1", table.assign(line=lines["line"]), id="line")
    assert_allclose(found.genetic_covariance, fit.genetic_covariance, atol=1e-14)
    assert found.mean.shape == (20, 2)


def test_a_few_aligned_landmarks_are_fitted_in_their_own_dimensions(lines):
    few = pk.gblup("shape ~ 1", lines | {"shape": pk.gpa(lines["shape"][:, ::4]).coords}, id="line")
    assert len(pk.evolvability(few).eigenvalues) == 6


def test_a_loaded_fit_answers_alike(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded = pk.load(tmp_path / "fit")
    assert loaded.to_dict() == fit.to_dict()
    assert pk.evolvability(loaded, BULGE).table.equals(pk.evolvability(fit, BULGE).table)


def test_unrelated_lines_of_a_few_traits_are_a_mixed_model(lines):
    data = {"y": lines["shape"][:, 0, 0], "line": lines["line"]}
    expected = pk.lmm("y ~ 1 + (1 | line)", data).variances["variance"]
    assert_allclose(pk.gblup("y ~ 1", data, id="line").variances.iloc[0, :2], expected, rtol=1e-5)


def test_refuses_what_it_cannot_fit(lines):
    gappy = lines["shape"].copy()
    gappy[3, 2] = np.nan
    shifted = lines["shape"] * 10 + np.random.default_rng(1).normal(0, 5, (60, 1, 2))
    for formula, data, message in [
        ("shape ~ 1", lines | {"shape": gappy}, "estimate_missing"),
        ("shape ~ 1", lines | {"shape": shifted}, "not superimposed"),
        ("shape ~ 1", lines | {"line": np.arange(60)}, "several records"),
        ("shape ~ C(line)", lines, "cannot tell apart"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.gblup(formula, data, id="line")
    with pytest.raises(pk.InputError, match="use gblup"):
        pk.bayesian_gblup("shape ~ 1", lines, np.eye(15), id="line")
