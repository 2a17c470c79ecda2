"""phenokit scan"""

import shlex

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from genomes import ring, siblings, write_plink
from numpy.testing import assert_allclose
from phenokit.cli import main

COUNTS, MAP = siblings(np.random.default_rng(0), 90, 200)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    coords = ring(8) + rng.normal(0, 0.02, (90, 8, 2))
    coords[:, 2, 1] += 0.1 * COUNTS["m70"].to_numpy()
    pk.write_landmarks(pk.Landmarks(coords, COUNTS.index), "mice.tps")
    pd.DataFrame({"x": rng.normal(size=90), "y": coords[:, 2, 1]}, COUNTS.index).to_csv("mice.csv")
    write_plink(tmp_path / "mice", COUNTS[::-1], MAP)
    COUNTS.to_csv("counts.csv")
    MAP.assign(chr=1).to_csv("map.csv", index=False)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["scan", *shlex.split(line)])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_landmarks_and_plink_files_give_tables_and_figures(run, tmp_path):
    outputs = "-o all.csv --peaks peaks.csv --figure scan.png --effects effects.svg"
    assert run(f"mice.tps -d mice.csv -f 'shape ~ x' --markers mice.bed -n 39 {outputs}") == (0, "")
    data = pk.gpa(pk.read_landmarks("mice.tps")).join(pk.read_table("mice.csv"))
    expected = pk.genome_scan("shape ~ x", data, "mice.bed", permutations=39).table
    assert_allclose(pd.read_csv("all.csv")[["p", "p_adjusted"]], expected[["p", "p_adjusted"]])
    assert pd.read_csv("peaks.csv")["marker"][0] == "m70"
    assert "m70, one copy" in (tmp_path / "effects.svg").read_text()
    assert (tmp_path / "scan.png").stat().st_size > 10_000


def test_tables_and_remedies_in_the_commands_own_words(run):
    line = "-d mice.csv -f 'y ~ x' --markers counts.csv --map map.csv"
    status, text = run(line)
    assert (status, "pass --unrelated" in text) == (1, True)
    assert "m70" in run(f"{line} --unrelated")[1]
    assert "Given 'm70'" in run(f"{line} --unrelated --given m70")[1]
    assert '"chromosome": "1"' in run(f"{line} --unrelated --format json")[1]
    assert "overwritten" in run("mice.tps --markers mice.bed --peaks mice.bim")[1]
