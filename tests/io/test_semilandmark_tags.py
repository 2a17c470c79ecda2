"""Points that a digitiser marks as semilandmarks."""

import json

import numpy as np
import phenokit as pk
import pytest

POINTS = np.random.default_rng(0).normal(size=(9, 3)).round(3)
TAGS = ["Fixed", "", "semicircular canal", "Semi", "semi ", "Semi-landmark"]


def markups(curve_points=0):
    controls = [
        {"description": x, "position": at} for x, at in zip(TAGS, POINTS.tolist(), strict=False)
    ]
    curve = {
        "type": "Curve",
        "controlPoints": [{"position": [j, 0, 9]} for j in range(curve_points)],
    }
    return json.dumps({"markups": [{"controlPoints": controls}, *[curve] * bool(curve_points)]})


def test_slicers_descriptions_are_read_and_written(tmp_path):
    rows = [
        f"{j},{x},{y},{z},0,0,0,1,1,1,0,F-{j},{TAGS[j]}," for j, (x, y, z) in enumerate(POINTS[:6])
    ]
    (tmp_path / "a.fcsv").write_text("\n".join(["# Markups fiducial file version = 4.11", *rows]))
    (tmp_path / "b.mrk.json").write_text(markups())
    for name in ("a.fcsv", "b.mrk.json"):
        found = pk.read_landmarks(tmp_path / name)
        pk.write_landmarks(found, tmp_path / "again.mrk.json")
        again = pk.read_landmarks(tmp_path / "again.mrk.json")
        assert found.surfaces.tolist() == again.surfaces.tolist() == [3, 4, 5]


@pytest.mark.filterwarnings("ignore:.*Resample")
def test_tags_outlast_curves_of_unequal_length(tmp_path):
    for name, count in zip("ab", (4, 7), strict=True):
        (tmp_path / f"{name}.mrk.json").write_text(markups(count))
    ready = pk.read_landmarks(tmp_path).resample_curves(5).with_sliders()
    assert (ready.surfaces.tolist(), ready.sliders[:, 1].tolist()) == ([3, 4, 5], [7, 8, 9])


@pytest.mark.parametrize("form", ["{}000-{:03}", "{}.1.{}"])
def test_landmark_editors_patches_are_surfaces_without_their_repeats(form, tmp_path):
    labels = [
        "S000",
        "P1",
        *(form.format(kind, j) for kind, n in ("C3", "P4") for j in range(int(n))),
    ]
    points = np.vstack([POINTS[:8], POINTS[0]])
    rows = [f"{label} {x} {y} {z}" for label, (x, y, z) in zip(labels, points, strict=True)]
    (tmp_path / "a.pts").write_text("\n".join(["Version 1.0", "9", *rows]))
    found = pk.read_landmarks(tmp_path / "a.pts")
    assert found.surfaces.tolist() == [5, 6, 7, 8]
    ready = found.with_sliders()
    assert (ready.surfaces.tolist(), ready.sliders.tolist()) == ([5, 6, 7], [[2, 3, 4]])
    assert found.resample_curves(5).surfaces.tolist() == [2, 3, 4, 5]
