"""phenokit place"""

import shlex

import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import main
from scans import POINTS, TEMPLATE, Animal


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    for name, number in (("a", 1), ("b", 3)):
        pk.write_mesh(Animal(number).mesh(800), f"scans/{name}.ply")
    left = Animal(1).mesh(800)
    pk.write_mesh(pk.Mesh(left.vertices * [-1, 1, 1], left.faces), "scans/left.ply")
    pk.write_mesh(TEMPLATE.mesh(800), "template.ply")
    pk.write_landmarks(pk.Landmarks(TEMPLATE.at(POINTS)[None], ["template"]), "template.tps")

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["place", *shlex.split(line)])
        return stop.value.code, *capsys.readouterr()

    return run


def test_a_folder_gives_landmarks_tables_and_a_sheet_and_failures_are_named(run, tmp_path):
    outputs = "-o all.csv --quality quality.csv --doubt doubt.csv --sheet check.pdf"
    code, _, told = run(f"scans -t template.ply template.tps --spread 10 {outputs}")
    assert (code, len(told.splitlines())) == (0, 1)
    assert told.startswith("failed: left: it is a mirror image")
    assert "--mirrored 'keep'" in told
    placed = pk.read_landmarks("all.csv")
    assert (placed.ids, placed.coords.shape) == (("a", "b"), (2, 50, 3))
    assert_allclose(placed.coords[1, :40], Animal(3).at(POINTS), atol=0.06)
    assert list(pd.read_csv("quality.csv")["missing"]) == [0, 0, 50]
    assert pd.read_csv("doubt.csv").shape == (3, 51)
    assert (tmp_path / "check.pdf").read_bytes().startswith(b"%PDF")


def test_markups_on_a_mesh_without_a_frame_need_the_option_that_the_error_names(run, tmp_path):
    for path in (tmp_path / "template.ply", tmp_path / "scans/b.ply"):
        path.write_bytes(path.read_bytes().replace(b"comment SPACE=RAS\n", b""))
    pk.write_landmarks(pk.Landmarks(TEMPLATE.at(POINTS)[None], frame="LPS"), "t.mrk.json")
    assert "--frame 'LPS'" in run("scans/b.ply -t template.ply t.mrk.json")[2]
    assert run("scans/b.ply -t template.ply t.mrk.json --frame LPS -o b.mrk.json")[0] == 0
    placed = pk.read_landmarks("b.mrk.json", frame="LPS")
    assert_allclose(placed.coords[0], Animal(3).at(POINTS), atol=0.06)


def test_templates_are_chosen(run):
    code, chosen, told = run("scans --choose 2")
    assert (code, sorted(chosen.split())) == (0, ["a", "b"])
    assert "'left'" in told


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("scans", "--template"),
        ("scans -t template.ply template.tps -o template.tps", "overwritten"),
        ("scans/left.ply -t template.ply template.tps", "no specimen got landmarks"),
    ],
)
def test_mistakes_are_refused(run, line, message):
    code, _, told = run(line)
    assert code
    assert message in told
