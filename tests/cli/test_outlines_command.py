"""phenokit outlines"""

import json
import shlex

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import main
from PIL import Image


def egg(width):
    y, x = np.mgrid[-1:1:80j, -1:1:80j]
    return ((x / 0.8) ** 2 + (y / (width * (1 + 0.3 * x))) ** 2 < 1).astype(np.uint8)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "masks").mkdir()
    for name, width in {"a": 0.3, "b": 0.4, "c": 0.5}.items():
        Image.fromarray(255 * egg(width)).save(f"masks/{name}.png")

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return run


def test_a_folder_gives_pythons_coefficients_a_figure_and_a_fit_for_new_masks(run, tmp_path):
    outputs = "-o table.csv --figure all.png --save fit.phenokit"
    assert run(f"outlines masks --harmonics 6 --scale 0.1 {outputs}") == (0, "", "")
    expected = pk.elliptic_fourier(pk.read_outlines("masks", scale=0.1), 6)
    table = pd.read_csv("table.csv", index_col="id")
    assert (list(table.index), list(table)[:3]) == (["a", "b", "c"], ["size", "a1", "b1"])
    assert_allclose(table, np.c_[expected.size, expected.to_frame()], atol=1e-12)
    assert (tmp_path / "all.png").read_bytes().startswith(b"\x89PNG")

    assert run("predict fit.phenokit masks/b.png --scale 0.1 -o new.csv")[0] == 0
    assert_allclose(pd.read_csv("new.csv", index_col="id"), table.loc[["b"]], atol=1e-6)


def test_text_guides_the_number_of_harmonics_and_json_holds_the_table(run):
    assert "worst_error" in run("outlines masks")[1]
    found = json.loads(run("outlines masks --normalize none --format json")[1])
    assert (found["settings"]["normalization"], len(found["table"])) == ("none", 3)


def test_errors_name_the_option_that_settles_them_and_no_mask_is_overwritten(run):
    Image.fromarray(np.hstack([egg(0.3), 2 * egg(0.5)])).save("two.png")
    assert "--label" in run("outlines two.png")[2]
    assert "of 1 outline" in run("outlines two.png --label 2")[1]
    assert "of 2 outlines" in run("outlines two.png --objects all")[1]
    assert "overwritten" in run("outlines masks --figure masks/a.png")[2]
