"""Files from published studies, against what they are known to hold."""

import json
import warnings

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from reference import SHARED, shared

INDEX = SHARED / "data" / "files" / "expected.json"
CASES = json.loads(INDEX.read_text("utf-8"))["files"] if INDEX.exists() else []


def cases(wanted):
    chosen = [case for case in CASES if wanted(case) and case["format"] not in ("newick", "nexus")]
    return pytest.mark.parametrize("case", chosen, ids=[case["file"] for case in chosen])


def read(name, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        landmarks = pk.read_landmarks(shared("data", "files", name), **options)
    return landmarks, " ".join(str(warning.message) for warning in caught)


def size(points):
    points = points[~np.isnan(points[:, 0])]
    return np.linalg.norm(points - points.mean(axis=0)) if len(points) else 0.0


@cases(lambda case: "n_specimens" in case.get("expected", {}))
def test_landmarks(case):
    expected = case["expected"]
    landmarks, said = read(case["file"], **case.get("options", {}))
    fixed = landmarks if case["format"] == "pts" else landmarks.without_curves()
    shapes = [one.coords[0] for one in fixed.drop_empty()] if fixed.counts.any() else []
    counts = {str(n): int((fixed.counts == n).sum()) for n in set(fixed.counts.tolist())}
    curves, table = landmarks.polylines(), landmarks.table
    facts = {
        "n_specimens": lambda: len(landmarks),
        "n_landmarks": lambda: counts if len(counts) > 1 else fixed.counts[0],
        "n_dims": lambda: landmarks.n_dims,
        "first_id": lambda: landmarks.ids[0],
        "last_id": lambda: landmarks.ids[-1],
        "n_distinct_ids": lambda: len(set(landmarks.ids)),
        "n_missing": lambda: sum(np.isnan(shape[:, 0]).sum() for shape in shapes),
        "first_landmark": lambda: shapes[0][0].tolist(),
        "centroid_size_first": lambda: size(shapes[0]),
        "centroid_size_sum": lambda: sum(map(size, shapes)),
        "n_with_scale": lambda: np.isfinite(landmarks.scale).sum(),
        "first_image": lambda: table["image"].iloc[0],
        "last_image": lambda: table["image"].iloc[-1],
        "curve_points_first": lambda: list(map(len, curves[0])),
        "curve_points_same_in_all": lambda: not landmarks.ragged,
        "first_curve_point": lambda: curves[0][0][0].tolist(),
        "centroid_size_first_with_curves": lambda: size(landmarks[0].coords[0]),
        "stored_frame": lambda: table["stored_frame"].iloc[0],
        "first_landmark_as_stored": lambda: (
            landmarks.in_frame(expected["stored_frame"]).coords[0, 0].tolist()
        ),
    }
    for name, value in expected.items():
        if isinstance(value, str | bool | dict):
            assert facts[name]() == value, name
        elif value is not None:
            assert facts[name]() == pytest.approx(value, rel=1e-8), name
    assert bool(said) == ("warning" in case or "-1 -1" in case["quirks"][0])


@cases(lambda case: case["format"] in ("links", "sliders"))
def test_indices(case):
    expected = case["expected"]
    rows = pk.read_sliders(shared("data", "files", case["file"])) + 1
    assert (len(rows), rows.max()) == (expected["n_rows"], expected["max_index"])
    assert rows[[0, -1]].tolist() == [expected["first_row"], expected["last_row"]]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("fish_not_digitised.TPS", "no coordinates.*LM=0.*digitised"),
        ("fish_part_digitised.tps", r"480 of 492.*specimen 13 \(ID 12\)"),
        ("wrong_landmark_count.tps", r"1 \(ID 0\) has 10 landmarks.*2 \(ID 2\) has 12"),
        ("curve_count_mismatch.tps", r"line 130, specimen 2 \(ID 2\).*CURVES=4.*3 POINTS"),
        ("mosquito_fused_numbers.nts", "25400 values but 25320.*specimen 127 has only 120"),
        ("mosquito_b_labels.nts", "n_dims=2"),
        ("shark_teeth_ragged_curves.TPS", "Resample"),
    ],
)
def test_errors(name, facts):
    with pytest.raises(pk.InputError, match=facts):
        _ = read(name)[0].coords


def test_bees_without_scale_and_with_repeated_ids():
    _, said = read("bee_wings_some_scale.TPS")
    assert "120 of 445 specimens have no SCALE" in said
    assert "duplicate IDs: '0'" in said


@pytest.mark.parametrize(
    ("name", "shape"), [("lithics_long.csv", (1158, 9, 2)), ("mako_morphoj.txt", (40, 14, 2))]
)
def test_options_are_not_needed_where_the_content_settles_them(name, shape):
    assert read(name)[0].coords.shape == shape


def test_slicer_frames_agree():
    files = [shared("data", "files", name) for name in ("gorilla_ras.fcsv", "gorilla_lps.json")]
    both = pk.read_landmarks(files)
    assert both.ids == ("gorilla_ras", "gorilla_lps")
    assert_allclose(both.coords[0], both.coords[1], rtol=1e-6)
