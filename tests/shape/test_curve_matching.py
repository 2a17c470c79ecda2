"""Curves that start elsewhere, run backwards, miss their landmarks or are missing."""

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from silhouettes import blob, distances, turned

LOBES = [(3, 0.12, 0), (2, 0.1, 0.8), (4, 0.08, 1)]
LOOP = pk.sliders_along(range(48), closed=True)


def rings(n=16, points=48, k=2, lobes=LOBES, stretch=2.0):
    rng = np.random.default_rng(0)
    noise = [[(j, rng.normal(0, 0.01), rng.uniform(0, 7)) for j in range(1, 6)] for _ in range(n)]
    flat = np.array([blob(points, stretch, [*lobes, *own]) for own in noise])
    return flat if k == 2 else np.dstack([flat, 0.3 * flat[..., 0] * flat[..., 1]])


def scrambled(coords, *paths, free=True, seed=1):
    rng, coords = np.random.default_rng(seed), coords.copy()
    for own in coords:
        for path in paths or [np.arange(len(own))]:
            own[path] = np.roll(own[path], free * rng.integers(99), axis=0)[:: rng.choice([1, -1])]
        own[:, :2] = turned(own[:, :2], rng.uniform(0, 7))
    return coords


def apart(aligned):
    """The distances among specimens, which no common start or direction changes."""
    return np.linalg.norm(aligned.coords[:, None] - aligned.coords, axis=(2, 3))


@pytest.mark.parametrize(("k", "points", "stretch"), [(2, 48, 2), (3, 48, 2), (2, 150, 1)])
def test_loops_are_matched_whatever_their_start_and_direction(k, points, stretch):
    coords = rings(8, points, k, stretch=stretch)
    loop = pk.sliders_along(range(points), closed=True)
    expected, found = pk.gpa(coords, loop), pk.gpa(scrambled(coords), loop)
    assert_array_equal(expected.coords, pk.gpa(coords, loop, starts="keep").coords)
    assert_allclose(apart(found), apart(expected), atol=2e-3)
    assert found.table["renumbered"].sum() >= 6
    assert_array_equal(pk.gpa(scrambled(coords)[::-1], loop).coords[::-1], found.coords)


def test_starts_between_the_points_are_matched_by_sliding():
    fine = rings(points=480)
    same, any_start = (
        pk.Landmarks(x, curves=[range(480)], closed=True).resample_curves(48).with_sliders()
        for x in (fine, scrambled(fine))
    )
    variances = [pk.gpa(x).coords.var(axis=0).sum() for x in (same, any_start)]
    assert variances[1] == pytest.approx(variances[0], rel=0.15)


def test_two_loops_beside_landmarks_and_a_loop_from_a_landmark():
    outer, inner = np.arange(3, 33), np.arange(33, 53)
    fixed = np.random.default_rng(2).normal([[0, 3], [4, 0], [-3, -2]], 0.02, (8, 3, 2))
    coords = np.hstack([fixed, rings(8, 30), 0.2 * rings(8, 20) + [0.6, 0]])
    both = np.vstack([pk.sliders_along(x, closed=True) for x in (outer, inner)])
    found = pk.gpa(scrambled(coords, outer, inner), both)
    assert_allclose(apart(found), apart(pk.gpa(coords, both)), atol=1e-6)
    anchored = pk.sliders_along([*outer, outer[0]])
    found = pk.gpa(scrambled(coords, outer[1:], free=False), anchored)
    assert_allclose(apart(found), apart(pk.gpa(coords, anchored)), atol=1e-6)


def test_a_shared_start_is_kept_where_the_shape_cannot_show_it():
    ellipses = rings(40, lobes=[]) + np.random.default_rng(3).normal(0, 0.01, (40, 48, 2))
    assert "renumbered" not in pk.gpa(ellipses, LOOP).table
    coords = rings()
    coords[5] = np.roll(coords[5], 17, axis=0)
    assert np.flatnonzero(pk.gpa(coords, LOOP).table["renumbered"]).tolist() == [5]
    assert "renumbered" not in pk.gpa(coords, LOOP, starts="keep").table


def test_a_mirror_image_is_not_mistaken_for_a_loop_that_runs_backwards():
    coords = rings()
    expected = pk.gpa(coords, LOOP)
    coords[3] = np.roll(coords[3] * [-1, 1], 9, axis=0)
    with pytest.raises(pk.InputError, match="1 of 16 specimens look mirrored"):
        pk.gpa(coords, LOOP)
    assert_allclose(apart(pk.gpa(coords, LOOP, mirrored="flip")), apart(expected), atol=1e-6)


def test_left_and_right_sides_are_refused_but_a_bend_either_way_is_not():
    sides = rings()
    sides[::2, :, 0] *= -1
    with pytest.raises(pk.InputError, match="8 of 16 specimens look mirrored"):
        pk.gpa(sides, LOOP)
    bent = np.array([blob(48, 2, [(1, 0.3, 0), (3, 0.1, 0)])] * 30)
    bent[..., 1] += np.random.default_rng(5).normal(0, 0.05, (30, 1)) * bent[..., 0] ** 2
    assert_allclose(apart(pk.gpa(scrambled(bent), LOOP)), apart(pk.gpa(bent, LOOP)), atol=5e-3)


def test_new_loops_are_matched_after_loading(tmp_path):
    aligned = pk.gpa(scrambled(rings()), LOOP)
    aligned.save(tmp_path / "fit.zip")
    new = pk.load(tmp_path / "fit.zip").transform(scrambled(rings(), seed=9))
    assert_allclose(new.coords, aligned.coords, atol=1e-5)


def test_closed_curves_are_matched_without_sliding_and_for_averages(tmp_path):
    same, any_start = (
        pk.Landmarks(x, curves=[range(48)], closed=True) for x in (rings(), scrambled(rings()))
    )
    aligned = pk.gpa(any_start)
    assert_allclose(apart(aligned), apart(pk.gpa(same)), atol=1e-9)
    aligned.save(tmp_path / "fit.zip")
    assert_allclose(pk.load(tmp_path / "fit.zip").transform(rings()), aligned, atol=1e-9)
    means = [pk.gpa(x.average(np.arange(16) // 4)) for x in (same, any_start)]
    assert_allclose(*map(apart, means), atol=1e-9)
    assert any_start.nearest_mean() == same.nearest_mean()


def test_gaps_in_loops_that_start_anywhere_are_estimated():
    truth = scrambled(rings())
    coords = truth.copy()
    coords[2, 10:16] = coords[7, 0] = np.nan
    filled = pk.estimate_missing(pk.Landmarks(coords, curves=[range(48)], closed=True))
    assert_allclose(filled.coords, truth, atol=0.08)
    assert_array_equal(filled.coords[~np.isnan(coords)], coords[~np.isnan(coords)])


def skulls(k=3, n=30, fixed=12, points=9):
    """Two landmarks at the ends of a curve, other landmarks, that curve, and a second."""
    rng, step = np.random.default_rng(4), np.linspace(0, 1, points + 2)
    arch = np.c_[3 * step, np.sin(np.pi * step**1.3), 0.3 * step**2][:, :k]
    mean = np.vstack([arch[[0, -1]], rng.uniform(-8, 8, (fixed, k)), arch[1:-1], 4 - arch[1:-1]])
    coords = mean @ (np.eye(k) + rng.normal(0, 0.1, (n, k, k)))
    first = np.arange(2 + fixed, 2 + fixed + points)
    return coords + rng.normal(0, 0.02, coords.shape), first, first + points


@pytest.mark.parametrize(("k", "fixed", "points"), [(3, 12, 9), (2, 12, 4), (2, 1, 60)])
@pytest.mark.parametrize("told", ["curves", "curves with landmarks", "sliders", "both"])
def test_reversed_curves_are_found_however_they_are_declared(k, fixed, points, told):
    coords, first, second = skulls(k, 30, fixed, points)
    curves = [first if told in ("curves", "both") else [0, *first, 1], second]

    def declared(coords):
        own = pk.Landmarks(coords, curves=curves)
        own = own.with_sliders() if told in ("sliders", "both") else own
        return own.replace(curves=()) if told == "sliders" else own

    assert "reversed" not in pk.outliers(declared(coords)).causes
    for row, path in [(3, first), (8, second), (9, first), (9, second)]:
        coords[row, path] = coords[row, path[::-1]]
    found = pk.outliers(declared(coords))
    assert [row for row, x in enumerate(found.causes) if x == "reversed"] == [3, 8, 9]
    assert found.landmarks[8] == (second[0], second[-1])
    assert f"from {second[0]} to {second[-1]} reversed" in found.plot(specimen=8).get_title()


def test_many_reversed_curves_and_a_mirror_image_are_told_apart():
    coords, first, second = skulls()
    coords[:13, first], coords[20] = coords[:13, first[::-1]], coords[20] * [-1, 1, 1]
    causes = pk.outliers(pk.Landmarks(coords, curves=[first, second])).causes
    assert (causes[:13], causes[20], causes.count("reversed")) == (
        ("reversed",) * 13,
        "mirrored",
        13,
    )


def test_outliers_sees_loops_as_gpa_does():
    coords = np.array([np.roll(x, 5 * row, axis=0) for row, x in enumerate(rings())])
    coords[4] = coords[4, ::-1]
    found = pk.outliers(pk.Landmarks(coords, sliders=LOOP))
    assert found.distance.max() < 0.05
    assert [row for row, x in enumerate(found.causes) if x == "reversed"] == [4]


def digitised(curves, names=("chin", "ear", "eye"), ends=([0, 0], [4, 0], [2, 3])):
    """One specimen for each tracing of the jaw."""
    labels = [[*names, *(f"jaw.{i}" for i in range(len(x)))] for x in curves]
    return pk.concatenate(
        pk.Landmarks([[*ends, *x]], [f"s{i}"], labels=own, curves={"jaw": own[3:]})
        for i, (x, own) in enumerate(zip(curves, labels, strict=True))
    )


def arc(start, stop, points):
    x = np.linspace(start, stop, points)
    return np.c_[x, -np.sin(np.pi * x / 4)]


def test_anchored_curves_are_turned_cut_and_extended():
    raw = digitised([arc(0, 4, 200), arc(4, 0, 150), arc(-1, 5.5, 300), arc(3.8, 0.1, 90)])
    ready = raw.anchor_curves({"jaw": ("chin", "ear")}).resample_curves(12).with_sliders()
    assert ready.coords.shape == (4, 13, 2)
    assert np.ptp(ready.coords, axis=0).max() < 2e-3
    assert (ready.sliders[0, 0], ready.sliders[-1, 2], ready.labels[:2]) == (0, 1, ("chin", "ear"))
    backwards = raw.anchor_curves([(1, 0)]).resample_curves(12).with_sliders()
    assert_allclose(backwards.coords[:, 3:], ready.coords[:, :2:-1], atol=1e-12)


def test_a_curve_keeps_its_end_where_the_landmark_is_missing():
    raw = digitised([arc(3.9, 0, 9)], ends=[[0, 0], [np.nan] * 2, [2, 3]])
    assert_allclose(raw.anchor_curves([(0, 1)]).polylines()[0][0], arc(0, 3.9, 9), atol=1e-15)


def test_a_loop_starts_at_its_anchor():
    ring = blob(200)
    raw = digitised([np.roll(ring, 31, axis=0), ring], ends=[ring[50] + 1e-4, [0, 0], [1, 0]])
    ready = raw.anchor_curves({"jaw": "chin"}).resample_curves(20).with_sliders()
    assert_allclose(*ready.coords, atol=1e-12)
    assert ready.sliders[0, 0] == ready.sliders[-1, 2] == 0


def test_a_curve_may_list_its_own_anchors():
    points = np.vstack([arc(0, 4, 7), [[2, 3]]])
    raw = pk.Landmarks([points], labels=[*"abcdefgh"], curves={"jaw": [*"abcdefg"]})
    ready = raw.anchor_curves({"jaw": ("a", "g")}).resample_curves(4).with_sliders()
    assert ready.labels == ("a", "g", "h", "jaw.2", "jaw.3")


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        ({"jaw": ("chin", "eye")}, "'s0', curve 'jaw' does not pass by 'chin', 'eye'"),
        ({"jaw": ("chin", "ears")}, "ears"),
        ({"jaws": (0, 1)}, "jaws"),
        ([(0, 1, 2)], "two landmarks"),
        ("chin", "anchors must name"),
    ],
)
def test_wrong_anchors_are_refused(anchors, message):
    with pytest.raises(pk.InputError, match=message):
        digitised([arc(0, 4, 20), arc(0, 4, 30)]).anchor_curves(anchors)


@pytest.mark.parametrize("form", ["landmarks", "nan", "empty", "none", "left out", "unmarked"])
def test_a_missing_curve_slides_on_its_estimate_and_the_rest_on_their_outlines(form):
    coords, first, second = skulls(3, 8, 6, 20)
    truth, coords[2, first] = coords[2, first], np.nan
    raw = pk.Landmarks(coords, list("abcdefgh"), curves=[first, second])
    complete = pk.estimate_missing(raw.resample_curves(8).with_sliders())
    lines = raw.polylines()
    lines[2][:1] = {"empty": [np.empty((0, 3))], "none": [None], "left out": []}.get(
        form, lines[2][:1]
    )
    given = complete.replace(coords=complete.coords + 0) if form == "unmarked" else complete
    aligned = pk.gpa(given, outlines=raw[::-1] if form == "landmarks" else lines)
    assert aligned.converged
    assert distances(aligned.slid_coords[2, 16:], coords[2, second]).max() < 1e-9
    assert distances(aligned.slid_coords[2, 8:16], truth).max() < 0.2
