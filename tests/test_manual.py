"""The code of the manual and of the examples runs."""

import operator
import re
import runpy
import subprocess
import sys
from pathlib import Path

import manual_data
import matplotlib.pyplot as plt
import phenokit as pk
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^```python\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```)?", re.M
)
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(p.read_text("utf-8"))
]


def reads_as(line, shown):
    """The same words, and the same numbers to about three digits."""
    words = (NUMBER.sub("#", text).split() for text in (line, shown))
    ours, theirs = (list(map(float, NUMBER.findall(text))) for text in (line, shown))
    return operator.eq(*words) and ours == pytest.approx(theirs, rel=5e-3, abs=1e-7)


def lines_not_printed(shown, printed):
    """The lines of a page's output that the code does not print, in their order."""
    rest = iter(printed.splitlines())
    lines = [line for line in shown.splitlines() if line.strip() not in ("", "...")]
    return [line for line in lines if not any(reads_as(x, line) for x in rest)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_a_pages_blocks_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    given = manual_data.prepare(page.stem) if page.stem in manual_data.PAGES else {}
    variables = dict(given)
    for block, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), variables)
        printed = capsys.readouterr().out
        assert not lines_not_printed(shown, printed), printed
        # A fragment starts from the same data as the last, unless it has read its own.
        variables |= {name: given[name] for name in ("landmarks",) if name in given}
    assert variables["pk"] is pk


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_an_example_runs_without_arguments(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.syspath_prepend(script.parent)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or plt.get_fignums() or any(tmp_path.iterdir())


def test_the_site_builds_with_a_figure_in_each_study(tmp_path):
    pytest.importorskip("myst_nb")
    build = [sys.executable, "-m", "sphinx", "--fail-on-warning", "--quiet"]
    subprocess.run([*build, ROOT / "docs", tmp_path / "html"], check=True)
    studies = list((tmp_path / "html" / "studies").glob("*.html"))
    assert len(studies) == len(list(ROOT.glob("docs/studies/*.md")))
    assert all("_images/" in study.read_text("utf-8") for study in studies)
    reference = (tmp_path / "html" / "api.html").read_text("utf-8")
    assert [name for name in pk.__all__ if f'id="phenokit.{name}"' not in reference] == []


def test_the_table_from_r_names_only_what_exists():
    rows = re.findall(
        r"^\|.*\|(.*)\|$", (ROOT / "docs" / "from-r.md").read_text("utf-8"), re.MULTILINE
    )
    names = {name for row in rows for name in re.findall(r"`(?:pk\.)?(\w+)[`(]", row)}
    assert len(names) > 30
    assert names - {"print", "s", "te", "ti"} <= set(pk.__all__)
