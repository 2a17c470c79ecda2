import io
import json
import runpy
from pathlib import Path

import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import main

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "main_job.py"))
FORMULA = "shape ~ log(size) * species"
JOB = ["anova", "skulls.tps", "--data", "specimens.csv", "--formula", FORMULA]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    EXAMPLE["write_example_files"](tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return exit.value.code, *capsys.readouterr()

    return run


def expected(**options):
    data = pk.gpa(pk.read_landmarks("skulls.tps")).join(pk.read_table("specimens.csv"))
    return pk.lm(FORMULA, data).anova(**options)


def test_the_example_prints_its_table_and_saves_its_figure(tmp_path, capsys):
    EXAMPLE["main"](tmp_path)
    assert "log(size):species" in capsys.readouterr().out
    assert (tmp_path / "morphospace.png").read_bytes().startswith(b"\x89PNG")


def test_text_csv_and_json_hold_the_table_of_the_library(run):
    assert run(*JOB) == (0, f"{expected()}\n", "")
    table = expected(type=2, permutations=pk.Permutations(99, seed=4, like_r=True)).table
    options = [*JOB, "--type", "2", "-n", "99", "--seed", "4", "--like-r"]
    assert_allclose(
        pd.read_csv(io.StringIO(run(*options, "--format", "csv")[1]), index_col=0), table
    )
    run(*options, "-o", "out.json")
    report = json.loads(Path("out.json").read_text("utf-8"))
    assert_allclose(pd.DataFrame(report["table"]).set_index("term"), table)
    assert report["settings"]["seed"] == 4


def test_a_figure_is_saved_on_request(run):
    assert run(*JOB, "--figure", "figure.svg")[0] == 0
    assert "PC1" in Path("figure.svg").read_text("utf-8")


def test_a_table_alone_is_enough_and_warnings_are_lines(run):
    Path("traits.csv").write_text("mass,sex\n1,F\n2,F\n,F\n5,M\n7,M\n")
    status, out, err = run("anova", "--data", "traits.csv", "--formula", "mass ~ sex")
    assert (status, err) == (0, "warning: 1 row dropped for missing values: 2\n")
    assert "4 specimens" in out


def test_help(run):
    assert "--formula" in run("anova", "--help")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*JOB[:-1], "shape ~ speces"], "did you mean 'species'"),
        (["anova", "absent.tps", *JOB[2:]], "absent.tps"),
        (JOB[:-2], "--formula"),
        ([*JOB, "-o", "specimens.csv"], "would be overwritten"),
        ([*JOB, "--figure", "figure.doc"], "cannot tell the format"),
        ([*JOB, "-n", "-5"], "permutations"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status > 0, out, err.count("\n")) == (True, "", 1)
    assert message in err


def test_a_dash_prints_and_options_take_their_usual_spellings(run):
    usual = run(*JOB, "--type", "II", "--format", "CSV", "-o", "-")
    assert usual == run(*JOB, "--type", "2", "--format", "csv")
    assert not Path("-").exists()
