"""Landmark files as their formats define them: units, frames, labels and codes."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import SINGLES

POINTS = np.array([[1.0, 2, 3], [4, 5, 7], [0, 8, 1], [6, 1, 2]])
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS)
NAMES = ["nasion", "bregma", "lambda", "inion", "basion"]


def markup(points, kind="Fiducial", **more):
    controls = [{"label": f"p{i}", "position": point} for i, point in enumerate(points.tolist())]
    return {"type": kind, "coordinateSystem": "RAS", "controlPoints": controls, **more}


def markups(*parts):
    return json.dumps({"markups": parts})


def avizo(unit):
    units = f'Units {{\n Coordinates "{unit}"\n }}\n' if unit else ""
    return f"# Avizo 3D ASCII 2.0\ndefine Markers 4\nParameters {{\n{units}}}\n@1 # xyz\n{ROWS}"


def written(landmarks, folder):
    pk.write_landmarks(landmarks, folder / "out.mrk.json")
    return json.loads((folder / "out.mrk.json").read_text("utf-8"))["markups"][0]


def skulls(n=12):
    rng = np.random.default_rng(0)
    mean = np.array([[300, 400], [900, 1300], [1500, 1200], [1700, 500], [1000, 200]])
    return mean + rng.normal(0, 15, (n, 5, 2))


def wide(coords, **more):
    names = [f"{name}_{axis}" for name in NAMES for axis in "xy"]
    ids = pd.Index([f"s{i}" for i in range(len(coords))], name="id")
    return pd.DataFrame(coords.reshape(len(coords), -1), ids, names).assign(**more).to_csv()


class TestUnits:
    @pytest.mark.parametrize(
        "text",
        [
            markups(markup(POINTS)),
            markups(markup(POINTS / 10, coordinateUnits=["cm", "UCUM", "centimeter"])),
            "# Markups fiducial file version = 4.8\n"
            + "".join(
                f"{i},{x},{y},{z},0,0,0,1,1,1,0,p{i},,\n" for i, (x, y, z) in enumerate(POINTS)
            ),
            avizo("millimeters"),
        ],
        ids=["default", "coded", "fcsv", "avizo"],
    )
    def test_a_default_or_stated_unit_meets_another(self, save, text):
        files = [save(text, "a.txt"), save(markups(markup(POINTS * 1000, coordinateUnits="um")))]
        with pytest.warns(pk.DataWarning, match="different units"):
            landmarks = pk.read_landmarks(files)
        assert_allclose(landmarks.in_units("mm").coords, [POINTS, POINTS])

    def test_spellings_of_one_unit_are_one_unit(self, save):
        files = [save(avizo(x), f"{i}.am") for i, x in enumerate(["µm", "μm", "microns", "um"])]
        assert set(pk.read_landmarks(files).table["units"]) == {"um"}
        with pytest.warns(pk.DataWarning, match="'plain' state no unit"):
            pk.read_landmarks([*files, save(avizo(None), "plain.am")])

    def test_each_markup_has_its_own(self, read):
        curve = markup(POINTS * 1000, "Curve", coordinateUnits="um")
        landmarks = read(markups(curve, markup(POINTS))).in_units("mm")
        assert_allclose(landmarks.coords[0], np.vstack([POINTS, POINTS]))

    def test_a_header_states_them(self, read):
        header = "id,x1 (cm),y1 (cm),x2 (cm),y2 (cm)\na,1,2,3,4"
        assert read(header).in_units("mm").coords.ravel().tolist() == [10, 20, 30, 40]
        with pytest.raises(pk.InputError, match="'cm', 'mm'"):
            read(header.replace("x2 (cm)", "x2 (mm)"))

    @pytest.mark.parametrize(("unit", "stated"), [("cm", "mm"), ("in", "mm"), ("µm", "um")])
    def test_slicer_gets_a_unit_of_its_schema(self, read, tmp_path, unit, stated):
        landmarks = read(markups(markup(POINTS), markup(POINTS**2, specimenNumber=1)))
        for form in (landmarks.in_units(unit), pk.gpa(landmarks.in_units(unit))):
            assert written(form, tmp_path)["coordinateUnits"] == stated
            back = pk.read_landmarks(tmp_path / "out.mrk.json").in_units("mm")
            assert_allclose(pk.gpa(back).size, pk.gpa(landmarks).size)

    def test_a_format_without_units_says_that_it_loses_a_mixture(self, tmp_path):
        mixed = pk.Landmarks([POINTS, POINTS], table={"units": ["mm", "um"]})
        with pytest.warns(pk.DataWarning, match="will not record.*different units"):
            pk.write_landmarks(mixed, tmp_path / "a.tps")


class TestFrames:
    @pytest.mark.parametrize(
        ("head", "point"),
        [
            ("# Markups fiducial file version = 5.6\n", [-1, -2, 3]),
            ("# Markups fiducial file version = 4.11\n", [-1, -2, 3]),
            ("# Markups fiducial file version = 4.8\n", [1, 2, 3]),
            ("# Markups fiducial file version = 5.6\n# CoordinateSystem = RAS\n", [1, 2, 3]),
        ],
    )
    def test_fcsv_defaults_to_that_of_its_version(self, read, head, point):
        assert read(head + "1,1,2,3,0,0,0,1,1,1,0,nasion,,\n").coords.tolist() == [[point]]

    @pytest.mark.parametrize("frame", [None, "LPS", "RAS"])
    @pytest.mark.parametrize("name", ["pts", "pp", "amira", "ckpt"])
    def test_points_on_a_plain_mesh_reach_slicer_on_it(self, read, tmp_path, name, frame):
        landmarks = read(SINGLES[name], frame=frame)
        part = written(landmarks, tmp_path)
        first, *_ = part["controlPoints"]
        text = (tmp_path / "out.mrk.json").read_text("utf-8")
        assert (part["coordinateSystem"], text.count('"positionStatus": "undefined"')) == ("LPS", 1)
        assert first["position"] == ([-1, -2, 3] if frame == "RAS" else [1, 2, 3])
        back = pk.read_landmarks(tmp_path / "out.mrk.json", frame=frame)
        assert_array_equal(back.coords, landmarks.coords)
        assert back.frame == landmarks.frame == frame


class TestLabels:
    def test_a_hash_within_a_row_is_text(self, read):
        head = "# Fiducial List file a.fcsv\n# columns = label,x,y,z,sel,vis\n"
        landmarks = read(head + "P#1,1,2,3,1,1\n#2,4,5,6,1,1\n# a note\n3#,7,8,9,1,1\n")
        assert landmarks.labels == ("P#1", "#2", "3#")
        head = "# Markups fiducial file version = 4.8\n1#,1,2,3,0,0,0,1,1,1,0,#1,,\n"
        with pytest.warns(pk.DataWarning, match="line 3 is a comment"):
            assert read(head + "#2,1,2,3,0,0,0,1,1,1,0,b,,\n").labels == ("#1",)

    @pytest.mark.parametrize(
        ("body", "ids"),
        [
            ("a,b\n1 2 3 4 5 6 7 8", ("a", "b")),
            ("a, b,\n1,2,3,4\n5,6,7,8", ("a", "b")),
            ("a,1 b,2\n1 2 3 4 5 6 7 8", ("a,1", "b,2")),
            ("a, left\nb, left\n1,0 2,0 3,0 4,0 5,0 6,0 7,0 8,0", ("a, left", "b, left")),
        ],
    )
    def test_commas_in_nts(self, read, body, ids):
        landmarks = read(f"1 2L 4 0 DIM=2\n{body}\n")
        assert (landmarks.ids, landmarks.coords.ravel().tolist()) == (ids, [*range(1, 9)])

    def test_a_line_break_does_not_lose_a_landmark(self, tmp_path):
        labels = ["nasion", "left\norbit", "bregma", "inion"]
        pk.write_landmarks(pk.Landmarks([POINTS] * 2, [*"ab"], labels=labels), tmp_path / "a.csv")
        assert_array_equal(pk.read_landmarks(tmp_path / "a.csv").coords, [POINTS] * 2)

    def test_an_outline_stays_closed_beside_a_curve(self, read, tmp_path):
        text = "LM=1\n1.0 2.0\nCURVES=1\nPOINTS=1\n1.0 1.0\nOUTLINES=1\nPOINTS=1\n4.0 4.0\nID=a\n"
        landmarks = read(text)
        assert landmarks.closed == (False, True)
        pk.write_landmarks(landmarks, tmp_path / "a.tps")
        assert (tmp_path / "a.tps").read_text("utf-8") == text


class TestMorphoJ:
    def test_a_row_is_a_label_and_then_coordinates(self, tmp_path):
        table = {"sex": ["F"], "image": ["a.jpg"]}
        landmarks = pk.Landmarks([POINTS], ["a,1"], labels=[*"abcd"], table=table)
        with pytest.warns(pk.DataWarning) as caught:
            pk.write_landmarks(landmarks, tmp_path / "a.txt", "morphoj")
        assert "cannot hold 'sex'; save them" in str(caught[0].message)
        label, *values = (tmp_path / "a.txt").read_text("utf-8").splitlines()[1].split("\t")
        assert (label, list(map(float, values))) == ("a_1", POINTS.ravel().tolist())


class TestWhatIsNoLandmark:
    @pytest.mark.parametrize("name", ["a.csv", "a.tps", "a.nts", "long.tsv"])
    @pytest.mark.parametrize("code", [-999, -9999, 9999, -999.9, 999, -99, -9, -1, 0])
    def test_a_code_is_missing(self, tmp_path, name, code):
        coords, path = skulls(), tmp_path / name
        coords[2, 3] = coords[7, 0] = code
        pk.write_landmarks(coords, path, "long" if "long" in name else None)
        assert_array_equal(pk.read_landmarks(path, missing=False).coords, coords)
        with pytest.warns(pk.DataWarning, match="2 landmarks at .* were read as missing"):
            found = pk.read_landmarks(path).coords
        assert_array_equal(found, np.where(coords == code, np.nan, coords))

    def test_a_code_on_one_axis_or_in_one_specimen(self, read):
        coords = skulls()
        coords[2, 1, 1] = -999
        with pytest.warns(pk.DataWarning, match="read as missing"):
            assert np.isnan(read(wide(coords)).coords).sum() == 2
        with pytest.warns(pk.DataWarning, match="read as missing"):
            assert np.isnan(read(ROWS + "999 999 999\n").coords[0, 4]).all()

    @pytest.mark.parametrize("value", [999, 0, -1, -99])
    def test_a_measured_point_at_such_a_value_is_kept(self, read, value):
        coords = skulls()
        coords[3] += value - coords[3, 1]
        coords[3, 1] = value
        assert_allclose(read(wide(coords)).coords, coords)
        coords -= coords[:, 1:2]
        assert_allclose(read(wide(coords)).coords, coords)

    @pytest.mark.parametrize("place", ["utm", "UTM_33N", "site", "gps", "plot coords"])
    def test_a_place_is_known_by_its_name(self, read, place):
        landmarks = read(wide(skulls(), **{f"{place}_x": 500.0, f"{place}_y": 700.0}))
        assert landmarks.labels == tuple(NAMES)
        assert list(landmarks.table) == [f"{place}_x", f"{place}_y"]

    def test_or_by_its_values(self, read):
        x, y = np.random.default_rng(1).uniform(0, 3000, (2, 12))
        with pytest.warns(pk.DataWarning, match="'burrow' lie far"):
            far = read(wide(skulls(), burrow_x=5e5 + x, burrow_y=4e6 + y))
        assert far.labels == tuple(NAMES)
        text = wide(skulls(), burrow_x=x, burrow_y=y)
        with pytest.raises(pk.InputError, match=r"'burrow' do not move.*labels="):
            read(text)
        assert_allclose(read(text, labels=NAMES).coords, skulls())
        assert len(read(text, labels=[*NAMES, "burrow"]).labels) == 6


class TestTables:
    @pytest.mark.parametrize("prefix", ["X", ""])
    def test_an_array_from_r_with_numbered_axes(self, read, prefix):
        names = [f'"{prefix}{axis}.{name}"' for name in ("toad", "newt") for axis in (1, 2, 3)]
        rows = [f'"{i + 1}",' + ",".join(map(str, [*x, *2 * x])) for i, x in enumerate(POINTS)]
        landmarks = read("\n".join(['"",' + ",".join(names), *rows]))
        assert landmarks.ids == ("toad", "newt")
        assert_array_equal(landmarks.coords, [POINTS, 2 * POINTS])

    def test_a_pattern_in_a_folder_with_brackets(self, save, tmp_path):
        for name in "ab":
            save("LM=1\n0 3\n", f"wings [2021]/{name}.tps")
        for pattern in ("*.tps", "[ab].tps"):
            assert pk.read_landmarks(str(tmp_path / "wings [2021]" / pattern)).ids == ("a", "b")
