import numpy as np
import phenokit as pk
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.io.codes import CERTAIN, DOUBTFUL
from phenokit.runtime import atomic_write

TARGETS = [
    ("a.tps", None),
    ("a.nts", None),
    ("a.txt", "morphologika"),
    ("a.txt", "morphoj"),
    ("a.mrk.json", None),
    ("a.csv", None),
    ("a.tsv", "long"),
    ("a.xlsx", None),
]


@st.composite
def landmark_sets(draw, dims, alphabet):
    shape = draw(st.integers(1, 4)), draw(st.integers(2, 5)), draw(st.sampled_from(dims))
    numbers = st.floats(allow_infinity=False).filter(lambda x: x not in (*CERTAIN, *DOUBTFUL[:-1]))
    names = st.text(alphabet, min_size=1, max_size=5).map(str.strip).filter(bool)
    ids = draw(st.lists(names, min_size=shape[0], max_size=shape[0], unique=True))
    return pk.Landmarks(draw(arrays(float, shape, elements=numbers)), ids)


@pytest.mark.parametrize(("name", "format"), TARGETS)
@settings(phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_round_trip(tmp_path, name, format, data):
    unfit = {"a.nts": ', "', "morphoj": ',;"'}.get(format or name, "")
    alphabet = "".join(x for x in '01aNAé_.,;=-# "' if x not in unfit)
    written = data.draw(landmark_sets([3] if "json" in name else [2, 3], alphabet))
    pk.write_landmarks(written, tmp_path / name, format)
    found = pk.read_landmarks(tmp_path / name, n_dims=written.n_dims)
    assert found.ids == written.ids
    assert_array_equal(found.coords, written.coords)


@pytest.mark.parametrize(("name", "format"), TARGETS)
def test_aligned_specimens_never_come_back_with_size_one(tmp_path, name, format):
    rng = np.random.default_rng(1)
    aligned = pk.gpa(
        pk.Landmarks(rng.normal(size=(6, 3)) + rng.normal(0, 0.1, (4, 6, 3)), list("abcd"))
    )
    pk.write_landmarks(aligned, tmp_path / name, format)
    assert_allclose(pk.gpa(pk.read_landmarks(tmp_path / name)).size, aligned.size)


def test_tps_keeps_pixels_scales_images_and_ragged_curves(save, tmp_path):
    text = "".join(
        f"LM=1\n3.0 7.0\nOUTLINES=1\nPOINTS={n}\n"
        + "1.0 2.0\n" * n
        + f"IMAGE=a.jpg\nID={n}\nSCALE=0.1\n"
        for n in (1, 2)
    )
    with pytest.warns(pk.DataWarning, match="Resample"):
        pk.write_landmarks(pk.read_landmarks(save(text)), tmp_path / "b.tps")
    assert (tmp_path / "b.tps").read_text("utf-8") == text


@pytest.mark.parametrize(("name", "format"), [TARGETS[i] for i in (2, 5, 6, 7)])
def test_classifiers_come_back(tmp_path, name, format):
    table = {"site": ["01", "1"], "mass": [1.5, np.nan]}
    written = pk.Landmarks(np.arange(8).reshape(2, 2, 2), ["a", "b"], table=table)
    pk.write_landmarks(written, tmp_path / name, format)
    assert pk.read_landmarks(tmp_path / name).table.equals(written.table)


def test_slicer_folder_has_a_file_for_each_specimen(tmp_path):
    coords = np.arange(24).reshape(2, 4, 3)
    written = pk.Landmarks(coords, ["../a", "b"], curves=[[1, 2, 3]], closed=True)
    with pytest.warns(pk.DataWarning, match="underscores"):
        pk.write_landmarks(written, tmp_path / "set", "slicer")
    found = pk.read_landmarks(tmp_path / "set")
    assert (found.ids, found.closed) == (("_._a", "b"), (True,))
    assert_array_equal(found.coords, coords)


def test_a_failed_write_leaves_the_old_file(save, tmp_path):
    path = save("old")

    def fail():
        with atomic_write(path) as temporary:
            temporary.write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [one.read_text("utf-8") for one in tmp_path.iterdir()] == ["old"]
    with pytest.raises(pk.InputError, match="folder does not exist"):
        pk.write_landmarks(np.ones((1, 2, 2)), tmp_path / "no" / "a.tps")


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_ids_that_look_like_a_spreadsheet_s_quoting_come_back(tmp_path, name):
    ids = ('="', '="01"', "'=a")
    pk.write_landmarks(pk.Landmarks(np.arange(12).reshape(3, 2, 2), ids), tmp_path / name)
    assert pk.read_landmarks(tmp_path / name).ids == ids


def test_a_specimen_without_coordinates_is_not_written_as_a_comment(tmp_path):
    coords = np.arange(12.0).reshape(2, 3, 2)
    coords[0] = np.nan
    pk.write_landmarks(pk.Landmarks(coords, ["#b", "c"]), tmp_path / "a.csv")
    assert pk.read_landmarks(tmp_path / "a.csv").ids == ("#b", "c")
