"""phenokit report --mesh"""

import re
import shlex

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from phenokit.cli import main
from phenokit.cli.report import sections
from scans import POINTS, Animal

JOB = "report all.tps --data table.csv --formula 'shape ~ site' -n 9"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ids, sites = [f"s{number}" for number in range(8)], ["tall", "flat"] * 4
    coords = np.array([Animal(number, 0.01, posed=False).at(POINTS) for number in range(8)])
    coords[::2, :, 2] *= 1.2
    coords[3] = Animal(3, 0.01).at(POINTS)
    pk.write_landmarks(pk.Landmarks(coords, ids), "all.tps")
    pd.DataFrame({"id": ids, "site": sites}).to_csv("table.csv", index=False)
    for name in ("s3.ply", "scan.ply"):
        pk.write_mesh(Animal(3, 0.01).mesh(800), name)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(f"{JOB} {line}"))
        return stop.value.code, capsys.readouterr().err

    return run


def test_the_mean_and_each_difference_are_drawn_on_the_mesh(run, tmp_path, monkeypatch):
    figures = {}
    monkeypatch.setattr(sections, "picture", lambda x, text: figures.update({text: x}) or text)
    assert run("--mesh s3.ply")[0] == 0
    assert "warping the surface of s3" in (tmp_path / "report.html").read_text("utf-8")
    assert any(text.startswith("The surface of s3") for text in figures)
    (figure,) = (x for text, x in figures.items() if "each site" in text)
    assert len(figure.axes) == 2 * 3 + 1
    # Seen from above, the taller group's surface moves outwards, which is red.
    FigureCanvasAgg(figure).draw()
    redness = np.asarray(figure.canvas.buffer_rgba())[::-1] @ [1.0, 0, -1, 0]
    centres = {ax.get_title(): ax.bbox.corners().mean(axis=0).astype(int) for ax in figure.axes}
    assert redness[*centres["tall"][::-1]] > 20
    assert redness[*centres["flat"][::-1]] < -20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mesh scan.ply", "'scan' is not among .* --mesh-of"),
        ("--mesh scan.ply --mesh-of s1", "not where its landmarks are"),
        ("--mesh-of s3", "give its file with --mesh"),
        ("--mesh s3.ply -o s3.ply", "would be overwritten"),
    ],
)
def test_a_mesh_is_matched_to_its_specimen_or_refused(run, options, message):
    code, told = run(options)
    assert code != 0
    assert re.search(message, told)
