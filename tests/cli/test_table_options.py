"""Every reading option is on the command line, and errors there name it."""

import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from phenokit.cli import main, phenokit

SPELLINGS = {"missing": "--na", "format": "--from"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return exit.value.code, *capsys.readouterr()

    return run


def options_of(command):
    return {name for option in phenokit.get_command(None, command).params for name in option.opts}


@pytest.mark.parametrize(
    "command",
    [
        "anova",
        "report",
        "glm",
        "gam",
        "classify",
        "lmm",
        "gblup",
        "factors",
        "network",
        "pca",
        "predict",
        "scan",
    ],
)
def test_a_command_has_every_option_of_read_table(command):
    names = list(inspect.signature(pk.read_table).parameters)[1:]
    assert {SPELLINGS.get(name, f"--{name}") for name in names} <= options_of(command)


@pytest.mark.parametrize("command", ["anova", "report", "gpa", "convert", "lmm", "predict"])
def test_a_command_has_every_option_of_read_landmarks(command):
    names = list(inspect.signature(pk.read_landmarks).parameters)[1:]
    wanted = {SPELLINGS.get(name, f"--{name.replace('_', '-')}") for name in names}
    assert wanted - {"--na"} | {"--missing"} <= options_of(command)


@pytest.mark.parametrize("command", [["glm"], ["gam"], ["anova", "-n", "9", "-d"]])
@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b'y,x\n1,"1,234"\n2,"2,345"\n4,987\n3,"1,100"\n', "--decimal '.'"),
        (b"y,x\n1,01/02/2024\n2,03/02/2024\n4,04/02/2024\n3,09/02/2024\n", "--dates 'dmy'"),
        (b"id,y,x\na,1,2\nb,2,5\nc,4,4\nd,3,1\nTotal,99,99\n", "--summaries 'drop'"),
        (b'y,x,n\n1,2,"a\n2,5,b"\n4,4,c\n3,1,d\n', "--no-quotes"),
        ("y,x,n\n1,2,Ťuk\n2,5,b\n4,4,c\n3,1,d\n".encode("cp1250"), "--encoding 'cp1250'"),
    ],
)
def test_an_error_names_the_option_that_settles_it(run, command, content, remedy):
    Path("table.csv").write_bytes(content)
    words = [*command, "table.csv", "-f", "y ~ x"]
    status, _, error = run(*words)
    assert (status, remedy in error, re.search(r"\w=", error)) == (1, True, None)
    assert run(*words, *remedy.replace("'", "").split())[0] == 0


def test_a_warning_names_the_option_and_the_options_reach_the_table(run):
    with pd.ExcelWriter("book.xlsx") as book:
        for name, slope in (("a", 1), ("b", 2)):
            rows = pd.DataFrame([[slope * x + x % 2, x] for x in range(8)] + [[-9, 3]])
            rows.to_excel(book, sheet_name=name, index=False, header=False, startrow=2)
    words = ["glm", "book.xlsx", "-f", "y ~ x", "--header", "y,x", "--na", "-9", "--no-diagnose"]
    assert "choose one with --sheet" in run(*words)[2]
    run(*words, "--sheet", "b", "-o", "fit.csv")
    assert pk.read_table("fit.csv", 0)["estimate"]["x"] == pytest.approx(2 + 2 / 42)


def test_landmarks_and_table_each_have_their_options(run):
    ids = [f"1.{i}" for i in range(1, 13)]
    coords = np.random.default_rng(0).normal([[0, 0], [4, 0], [5, 2], [2, 3]], 0.1, (12, 4, 2))
    pk.write_landmarks(pk.Landmarks(coords, ids), "skulls.csv")
    Path("skulls.csv").write_bytes(Path("skulls.csv").read_text("utf-8").encode("utf-16-be"))
    rows = "".join(f"{name},{'FM'[i % 2]}\n" for i, name in enumerate(ids))
    Path("table.csv").write_text(f"fish,sex\n{rows}", "utf-8")
    words = ["anova", "skulls.csv", "-d", "table.csv", "-f", "shape ~ sex", "-n", "9"]
    assert "--landmark-encoding" in run(*words)[2]
    words += ["--landmark-encoding", "utf-16-be"]
    assert "--on names" in run(*words)[2]
    assert run(*words, "--on", "fish")[0] == 0
