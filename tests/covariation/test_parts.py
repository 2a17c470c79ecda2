"""Parts of one alignment, and modules among landmarks that slid."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose

ANGLES = np.linspace(0, np.pi, 12)
ARCH = np.column_stack([3 * np.cos(ANGLES), np.sin(ANGLES), 0.4 * np.sin(2 * ANGLES)])
SLIDERS = np.arange(10)[:, None] + np.arange(3)
HALVES = np.arange(12) // 6
IDS = [f"s{i}" for i in range(40)]
FEW = {"permutations": 19}


def digitised(dimensions=2, factor=0.0, seed=0):
    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(40, 2))[:, HALVES, None] * rng.normal(size=(12, dimensions))
    noise = rng.normal(size=moves.shape) + factor * moves
    return pk.Landmarks(ARCH[:, :dimensions] + 0.02 * noise, IDS)


def by_axis(part):
    frame = part.to_frame()
    return frame[sorted(frame.columns)]


def morphoj(part):
    return part.to_frame().rename(columns=lambda name: f"{name[1:]}.{name[0].upper()}")


FORMS = {
    "selection": lambda part: part,
    "array": lambda part: part.coords,
    "float32": lambda part: part.coords.astype(np.float32),
    "flat": lambda part: part.coords.reshape(40, -1),
    "variable": lambda part: part["shape"],
    "frame": lambda part: part.to_frame(),
    "by axis": by_axis,
    "other names": morphoj,
    "landmarks": lambda part: pk.Landmarks(part.coords, part.ids),
    "as given": lambda part: pk.Alignment.as_given(pk.Landmarks(part.coords, part.ids)),
}


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_halves_in_any_form_get_the_test_of_integration(form, dimensions):
    aligned = pk.gpa(digitised(dimensions))
    x, y = FORMS[form](aligned[:, :6]), FORMS[form](aligned.drop(landmarks=range(6)))
    whole = aligned.coords if isinstance(x, np.ndarray) and form != "variable" else aligned

    result = pk.pls(x, y, **FEW)

    assert "Null: spatial" in repr(result)
    assert result.statistic == pytest.approx(pk.pls(x, y, null="permutation", **FEW).statistic)
    if form != "variable":
        assert_allclose(result.null, pk.integration(whole, HALVES, **FEW).null, rtol=1e-2)


@pytest.mark.parametrize("form", ["selection", "array", "frame"])
def test_parts_need_not_cover_the_shape(form):
    aligned = pk.gpa(digitised())
    x, y = FORMS[form](aligned[:, :3]), FORMS[form](aligned[:, [11, 9, 8]])
    assert pk.pls(x, y, **FEW).settings["null"] == "spatial"


def test_parts_keep_their_rows_sliders_and_tree():
    tree = pk.simulate_tree(40).rename(dict(zip(pk.simulate_tree(40).tips, IDS, strict=True)))
    aligned, given = pk.gpa(digitised(), SLIDERS), {"tree": tree, "transform": ("lambda", 0.3)}
    result = pk.pls(aligned[:, :6], aligned[::-1, 6:], **given, **FEW)
    assert_allclose(result.null, pk.integration(aligned, HALVES, **given, **FEW).null, rtol=1e-3)


def test_other_blocks_are_shuffled():
    points = digitised()
    aligned, other = pk.gpa(points), pk.gpa(digitised(seed=1))
    traits = np.random.default_rng(0).normal(0.2, 0.01, (40, 8))
    for x, y in [
        (pk.gpa(points[:, :6]), pk.gpa(points[:, 6:])),
        (pk.gpa(points[:, :6]).coords, pk.gpa(points[:, 6:]).coords),
        (aligned[:, :6], pk.gpa(points[:, 6:])),
        (aligned[:, :6], other[:, 6:]),
        (aligned[:, :6], traits),
        (traits[:, :4], traits[:, 4:]),
    ]:
        assert "not a valid" not in repr(result := pk.pls(x, y, **FEW))
        assert result.settings["null"] == "permutation"
    like_r = pk.pls(aligned[:, :6], aligned[:, 6:], permutations=pk.Permutations(9, like_r=True))
    assert "not a valid" in repr(like_r)


def test_parts_that_no_null_can_serve_are_refused():
    aligned = pk.gpa(digitised())
    residuals = pk.lm("shape ~ size", aligned).residuals
    for x, y, options, message in [
        (aligned[:, :7], aligned[:, 6:], {}, "share landmarks"),
        (aligned.coords, aligned.coords[:, 6:], {}, "share landmarks"),
        (residuals.iloc[:, :12], residuals.iloc[:, 12:], {}, "add the mean shape"),
        (aligned, pd.Series(aligned.size, IDS), {"null": "spatial"}, "two parts"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.pls(x, y, **options)
    shapes = residuals + aligned.mean.ravel()
    assert pk.pls(shapes.iloc[:, :12], shapes.iloc[:, 12:], **FEW).settings["null"] == "spatial"


@pytest.mark.parametrize(
    "select",
    [
        lambda x: x,
        lambda x: x[5:][::-1],
        lambda x: x[:, 1:11],
        lambda x: x.average(np.arange(40) // 2),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_modules_are_tested_as_if_the_landmarks_had_slid_by_distance(select):
    points = digitised(factor=0.5)
    bent, straight = (
        select(pk.gpa(points, SLIDERS, criterion=c)) for c in ("bending_energy", "procrustes")
    )
    modules = bent.mean[:, 0] > 0
    for test in (pk.modularity, pk.integration):
        found, expected = (test(x, modules, permutations=99) for x in (bent, straight))
        assert found.z == pytest.approx(expected.z, abs=0.3)
        assert found.statistic == pytest.approx(
            test(bent, modules, null="permutation", **FEW).statistic
        )
        assert "slid by Procrustes distance" in repr(found)
        assert "slid by Procrustes distance" not in repr(expected)


def test_every_route_to_a_test_finds_modules_after_sliding_by_bending_energy():
    points = digitised(factor=1.5)
    aligned = pk.gpa(points, SLIDERS)
    expected = pk.modularity(aligned, HALVES, permutations=99)
    assert expected.p <= 0.05
    reused = pk.modularity(aligned, HALVES, null=pk.spatial_null(aligned), permutations=99)
    assert_allclose(reused.null, expected.null)
    for other in (
        pk.gpa(aligned),
        aligned.transform(points),
        pk.weighted_gpa(points, curves=SLIDERS),
    ):
        assert pk.modularity(other, HALVES, permutations=99).p <= 0.05
    straight = pk.gpa(points, SLIDERS, criterion="procrustes")
    found, expected = (pk.k_modules(x, 2, **FEW) for x in (aligned, straight))
    assert found.statistic == pytest.approx(expected.statistic, rel=0.02)
