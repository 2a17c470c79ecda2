import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.cli import main

ARC = np.column_stack([np.cos(np.arange(7) / 2), np.sin(np.arange(7) / 2)])
FISH = pk.Landmarks(
    ARC + np.random.default_rng(1).normal(0, 0.02, (5, 7, 2)), list("abcde"), curves=[range(2, 7)]
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pk.write_landmarks(FISH, "fish.tps")

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", ["gpa", "anova -n 0 -f shape~size"])
def test_a_mirrored_specimen_needs_a_choice(run, command):
    pk.write_landmarks(pk.flip_mirrored(FISH, ["c"]), "mixed.tps")
    status, _, error = run(f"{command} mixed.tps")
    assert status == 1
    assert "'c'" in error
    assert "--mirrored flip" in error
    assert run(f"{command} mixed.tps --mirrored flip")[0] == 0
    assert run(f"{command} mixed.tps --mirrored keep")[0] == 0


def test_convert(run):
    assert run("convert fish.tps fish.nts") == (0, "", "")
    assert_array_equal(pk.read_landmarks("fish.nts").coords, FISH.coords)
    assert "POINTS=9" in run("convert fish.tps -o - --to tps --resample 9")[1]


@pytest.mark.parametrize(
    "line",
    ["fish.tps other.tps", "fish.tps fish.tps other.tps", "*.tps -o other.tps", "fish.tps a.doc"],
)
def test_convert_spares_its_inputs(run, tmp_path, line):
    (tmp_path / "other.tps").write_text("LM=1\n1 2")
    status, _, error = run(f"convert {line}")
    assert (status > 0, error.count("\n")) == (True, 1)
    assert (tmp_path / "other.tps").read_text("utf-8") == "LM=1\n1 2"


def test_gpa_writes_shapes_and_sizes(run, tmp_path):
    assert run("gpa fish.tps")[1].startswith("id,centroid_size,x1,y1,")
    (tmp_path / "sliders.csv").write_text("3,4,5\n4,5,6\n5,6,7")
    expected = pk.gpa(FISH.with_sliders())
    for option in ("--slide-curves", "--sliders sliders.csv --figure a.png"):
        assert run(f"gpa fish.tps {option} -o aligned.csv") == (0, "", "")
        found = pk.read_landmarks("aligned.csv")
        assert_allclose(found.coords, expected.coords)
        assert_allclose(found.size, expected.size)
    assert (tmp_path / "a.png").stat().st_size > 5000
