import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import SETS, SINGLES, block, fiducials, markups, shapes

NAN = [np.nan] * 3
TWO = [[[1, 2], [3, -4], [5, 6]], [[7, 8], [9, 10], [11, 12.5]]]
GAP = [[[1, 2, 3], NAN, [4, 5, 6]]]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", SETS)
def test_sets(read, name, ending):
    landmarks = read(SETS[name].replace("\n", ending))
    assert landmarks.ids == ("a", "b")
    assert_array_equal(landmarks.coords, TWO)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", SINGLES)
def test_a_missing_point_keeps_its_slot(read, name, ending):
    assert_array_equal(read(SINGLES[name].replace("\n", ending)).coords, GAP)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 6 0\n" + "1 " * 12, "n_dims=2 or n_dims=3"),
        ("1 2L 4 0 DIM=2\na b\n1 2 3 4 5", r"8 values but 5.*specimen 2 \(b\) has only 1"),
        ("1 1 4 0 DIM=2\n1 2\n3 x", "line 3: expected a number"),
        ("1 1 2000000000 0 DIM=2\n1 2", "2000000000 values but 2"),
        ("1 1000000000L 2 0 DIM=2\n1 2", "1000000000 labels"),
        ("[individuals]\n1\n[landmarks]\n1000000000\n[dimensions]\n2\n[rawpoints]\n1 2", "but 2"),
        ("[individuals]\n1\n[dimensions]\n2\n[rawpoints]\n1 2", r"\[landmarks\] is absent"),
        (SETS["morphologika"] + "[wireframe]\n1 4", "line 20.*from 1 to 3"),
        ("Version 1.0\n1000000000\nS0 1 2 3", "declares 1000000000 points but holds 1"),
        (SINGLES["ckpt"].replace(": 3", ": 1000000000") + "\n[Curves]", "declares 1000000000"),
        (SINGLES["amira"].replace("Markers 3", "Markers 1000000000"), "declares 3000000000"),
        ("# Avizo BINARY-LITTLE-ENDIAN 2.1\n", "binary"),
        ('<!DOCTYPE PickedPoints [<!ENTITY a "b">]><PickedPoints/>', "entities"),
        (SINGLES["pp"][:-5], "line 2.*XML"),
        ('{"markups": ' + "[" * 100_000, "JSON"),
        (markups(fiducials("a", [[1, 2]])), "control point 1: expected 3"),
        (markups({"controlPoints": [{"positionStatus": "done"}]}), "positionStatus must be"),
        (shapes(block("landmarks.pixel", ["a\t1\t2"]))[:-12], "never closes"),
        ("id,x1,y1,x2\na,1,2,3", "landmark 2 has the columns 'x2'"),
        ("id,x1,y1,x2,y2\na,1,2,3,4\nb,1,2,3,oops", "line 3, column 'y2'.*'oops'"),
        (SETS["long"] + "0,0,2,b", "line 8: landmark 2 of specimen 'b' is repeated from line 6"),
        ("a,b,x,y\n" + "1,1,0,0\n2,1,0,0\n" * 3, "id_column= and landmark_column="),
        ("a,1,2,3,4,5,6\nb,1,2,3,4,5,6", "n_dims"),
        ("id,mass\na,1", "no known landmark format"),
    ],
    ids=lambda value: value[:25],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(pk.InputError, match=message):
        read(text)


def test_morphologika_keeps_its_other_sections(read):
    more = "[labels]\nsex mass\n[labelvalues]\nF 1.5\nM 2\n[groups]\nA 1 B 1\n"
    landmarks = read(SETS["morphologika"] + more + "[wireframe]\n1 3\n[polygons]\n3 2 1")
    assert landmarks.table.loc["b"].to_dict() == {"sex": "M", "mass": 2.0, "group": "B"}
    assert (landmarks.links.tolist(), landmarks.polygons.tolist()) == ([[0, 2]], [[2, 1, 0]])


@pytest.mark.parametrize("dims", [2, 3])
def test_morphoj_takes_size_from_its_column_and_dimensions_from_the_centring(read, dims):
    shape = pk.gpa(np.random.default_rng(1).normal(size=(1, 6, dims))).coords[0]
    names = "\t".join(f"ProcCoord{i + 1}" for i in range(shape.size))
    values = "\t".join(map(str, shape.ravel()))
    landmarks = read(f"Id\tsite\tCentroid Size\t{names}\n007\t01\t42\t{values}\n")
    assert_allclose(landmarks.coords[0], shape)
    assert (landmarks.ids, landmarks.table["site"].iloc[0]) == (("007",), "01")
    assert pk.gpa(landmarks).size.tolist() == [42]
    assert "lost their size" in read(f"Id\t{names}\na\t{values}\n").size_problem


def test_specimens_across_are_told_by_their_shapes(read):
    rng = np.random.default_rng(2)
    coords = rng.normal(size=(9, 2)) + rng.normal(0, 0.05, (7, 9, 2))
    header = ",".join(f"{axis}.s{i}" for i in range(7) for axis in "XY")
    rows = [f"{j + 1}," + ",".join(map(str, coords[:, j].ravel())) for j in range(9)]
    with pytest.warns(pk.DataWarning, match="specimens across"):
        assert_array_equal(read("\n".join([f",{header}", *rows])).coords, coords)


def test_slicer_curves_follow_the_points(read):
    loop = fiducials("123", np.eye(3).tolist(), type="ClosedCurve", coordinateSystem="LPS")
    landmarks = read(markups(loop, fiducials("a", [[1, 2, 3]])), frame="LPS")
    assert_array_equal(landmarks.coords[0], [[-1, -2, 3], *np.eye(3)])
    assert (landmarks.curves[0].tolist(), landmarks.closed) == ([1, 2, 3], (True,))


class TestSeveralFiles:
    def test_a_folder_a_pattern_and_a_list_name_specimens_by_file(self, save, tmp_path):
        paths = [save(f"LM=1\n{i} 0\nID=0", f"set/s.{i}.tps") for i in (2, 10)]
        save(b"\xff\xd8", "set/s.2.jpg")
        save(b"\0", "set/._s.2.tps")
        for source in (tmp_path / "set", f"{tmp_path}/**/*.tps", paths):
            landmarks = pk.read_landmarks(source)
            assert (landmarks.ids, landmarks.coords[:, 0, 0].tolist()) == (("s.2", "s.10"), [2, 10])

    def test_other_text_is_skipped_but_a_damaged_file_is_not(self, save, tmp_path):
        save("LM=1\n1 0", "a.tps")
        save("id,mass\na,1", "notes.csv")
        with pytest.warns(pk.DataWarning, match="notes.csv"):
            assert pk.read_landmarks(tmp_path).ids == ("a",)
        save("LM=2\n1 0", "b.txt")
        with pytest.raises(pk.InputError, match=r"b\.txt"):
            pk.read_landmarks(tmp_path)

    def test_labels_are_compared(self, save):
        def both(first, second, **options):
            points = [[i, 0, 0] for i in range(3)]
            texts = [markups(fiducials(one, points[: len(one)])) for one in (first, second)]
            files = [save(text, f"{i}.mrk.json") for i, text in enumerate(texts)]
            return pk.read_landmarks(files, **options).coords[1, :, 0].tolist()

        assert both(["A-1", "A-2", "A-3"], ["B-1", "B-2", "B-7"]) == [0, 1, 2]
        assert both("abc", "cab", match="position") == [0, 1, 2]
        with pytest.warns(pk.DataWarning, match="matched by label"):
            assert both("abc", "cab") == [1, 2, 0]
        with pytest.warns(pk.DataWarning, match="matched by label"):
            assert_array_equal(both("abc", "ac"), [0, np.nan, 1])
        with pytest.warns(pk.DataWarning, match="'x' from 'b'"):
            assert both("abc", "axc") == [0, 1, 2]
        with pytest.raises(pk.InputError, match="cannot be matched"):
            both("abc", "bxa")

    def test_stereomorph_is_matched_by_name_and_never_mirrored(self, save):
        curve = block("jaw", ["0\t0", "2\t0"], named=False)
        scaled = shapes(
            block("landmarks.pixel", ["a\t1\t1", "b c\t2\t2"]),
            block("landmarks.scaled", ["a\t10\t-10", "b c\t20\t-20"]),
            f"<curves.scaled type=list>\n{curve}</curves.scaled>\n",
        )
        files = [
            save(scaled, "1.txt"),
            save(shapes(block("landmarks.pixel", ["b c\t2\t3"])), "2.txt"),
        ]
        with pytest.warns(pk.DataWarning, match="no SCALE|Resample"):
            coords = pk.read_landmarks(files).resample_curves(3).coords
        assert_array_equal(coords[0], [[10, -10], [20, -20], [0, 0], [1, 0], [2, 0]])
        assert_array_equal(coords[1], [NAN[:2], [2, -3], *[NAN[:2]] * 3])

    def test_files_of_one_marker_make_one_specimen(self, save, tmp_path):
        for i in (10, 2):
            save(f"# Avizo 3D ASCII\ndefine Markers 1\n@1\n{i} 0 0", f"turtle/Landmark_{i}")
        landmarks = pk.read_landmarks(tmp_path / "turtle")
        assert (landmarks.ids, landmarks.coords[0, :, 0].tolist()) == (("turtle",), [2, 10])

    def test_different_units_withhold_size(self, save):
        files = [save(SINGLES["ckpt"].replace("mm", unit), f"{unit}.ckpt") for unit in ("mm", "um")]
        with pytest.warns(pk.DataWarning, match="different units"):
            landmarks = pk.read_landmarks(files).in_units("um")
        assert (landmarks.size_problem, landmarks.coords[:, 0, 0].tolist()) == (None, [1000, 1])


@pytest.mark.parametrize(
    "text",
    [
        '" sliders\n1 2 3 0\n1 2 3\n2 3 4',
        "1,2,3\n2,3,4",
        "1 2 3\n2 3 4",
        "before\tslide\tafter\n1 2 3\n2 3 4",
        '"","slider","before","after"\n"1",2,1,3\n"2",3,2,4',
    ],
)
def test_sliders_count_from_one(save, text):
    assert pk.read_sliders(save(text)).tolist() == [[0, 1, 2], [1, 2, 3]]


def test_surfaces_links_and_faulty_indices(save):
    assert pk.read_sliders(save('"x"\n6\n7')).tolist() == [5, 6]
    assert pk.read_links(save("from,to\n1,2")).tolist() == [[0, 1]]
    for text, message in [("0,1,2", "from 1"), ("1,2,9", "1 to 5"), ("1,2,3\n4,2,5", "2 slides")]:
        with pytest.raises(pk.InputError, match=message):
            pk.read_sliders(save(text), n_landmarks=5)
