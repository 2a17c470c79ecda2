import html
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import main
from phenokit.shape.alignment import is_aligned

BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
NAMES = [
    "<script>document.title='hacked'</script>",
    '"><img src=x onerror="document.title=\'hacked\'">',
    "</table></code><!-- &amp; $x^$ 頭",
]
SPECIES = ["<b>alpina</b>", "$\\frac{$", "a & 'b'", "_c"]
FORMULA = "shape ~ log(size) + `<i>species</i>`"
JOB = ["report", "it's <u>.csv", "--data", "table.csv", "--formula", FORMULA, "-n", "99"]


def run(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(arguments)
    return exit.value.code


def specimens(n=32, dimensions=2, noise=0.1):
    rng = np.random.default_rng(0)
    coords = rng.normal(rng.normal(size=(9, dimensions)), noise, (n, 9, dimensions))
    coords[::4, 0] += 0.3
    return coords * rng.lognormal(3, 0.2, (n, 1, 1)) + rng.normal(50, 9, (n, 1, dimensions))


def write_study(name="skulls.tps", dimensions=2):
    ids = [f"s{i}" for i in range(32)]
    pk.write_landmarks(pk.Landmarks(specimens(32, dimensions), ids), name)
    columns = {"id": ids, "family": np.arange(32) % 21, "sex": ["F", "M"] * 16}
    columns["site"] = ["alone", *"ab" * 15, "a"]
    pd.DataFrame(columns).to_csv("table.csv", index=False)


def element(page, name, id):
    return ElementTree.fromstring(re.search(f'<{name} id="{id}".*?</{name}>', page, re.S)[0])


def cells(page, id):
    rows = element(page, "table", id).findall("tbody/tr")
    return {row[0].text: [cell.text for cell in row[1:]] for row in rows}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A study with markup in every name, three bad specimens, and a value and a point missing."""
    coords, ids = specimens(), [*NAMES, *(f"s{i}" for i in range(3, 32))]
    coords[:3, [1, 4]] = coords[:3, [4, 1]]
    coords[9, 2] = np.nan
    table = pd.DataFrame({"id": ids, "<i>species</i>": SPECIES * 8})
    table.iloc[20, 1] = None
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("report"))
        pk.write_landmarks(pk.Landmarks(coords, ids), JOB[1])
        table[::-1].to_csv("table.csv", index=False)
        options = ["--type", "2", "--seed", "5", "--exclude", "s7", "--estimate-missing"]
        assert run(*JOB, *options, "--title", "</title><h2>Skulls") == 0
    return folder


@pytest.fixture
def page(folder):
    return (folder / "report.html").read_text("utf-8")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_the_printed_code_gives_the_printed_numbers(folder, page, monkeypatch):
    monkeypatch.chdir(folder)
    exec(element(page, "code", "script").text, results := {})
    for id, name in (("anova-table", "anova"), ("pairs1-table", "pairs1")):
        shown, table = cells(page, id), results[name].table
        assert list(shown) == list(table.index)
        assert_allclose(np.array(list(shown.values()), float), table, rtol=5e-4)
    for name, (distance, *_) in cells(page, "outliers-table").items():
        assert_allclose(float(distance), results["outliers"].table["distance"][name], rtol=5e-4)
    assert f"PC1 holds {results['pca'].proportion.iloc[0]:.1%}" in page

    aligned = pk.gpa(pk.estimate_missing(pk.read_landmarks(JOB[1]).drop(["s7"])))
    fit = pk.lm(FORMULA, aligned.join(pk.read_table("table.csv")))
    assert results["anova"].table.equals(fit.anova(2, pk.Permutations(99, seed=5)).table)


def test_the_page_says_what_was_wrong_and_what_was_done(page):
    suspects = cells(page, "outliers-table")
    assert [suspects[name][1:] for name in NAMES] == [["yes", "swapped", "2, 5"]] * 3
    text = html.unescape(re.sub("<[^>]*>", "", page))
    for fact in (
        "Excluded on request: 's7'",
        "estimated in 's9'",
        "'s20'",
        "on 31 specimens",
        "left out 1 specimen",
        "type II sums of squares",
        "99 draws (seed 5)",
        "Rohlf, F. J.",
        "Collyer, M. L.",
    ):
        assert fact in text
    assert "Bookstein" not in text


PROBE = """<script>onload = () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: document.title,
    injected: all("b, i, u, script").length - 1,
    headings: all("h2").map((x) => x.innerText),
    names: all("th").map((x) => x.innerText),
    images: all("img").map((x) => x.src.startsWith("data:") && x.naturalWidth > 300),
    links: all("a").map((x) => !!document.querySelector(x.getAttribute("href"))),
    fetched: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
}</script>"""


@pytest.mark.skipif(BROWSER is None, reason="there is no browser")
def test_a_browser_shows_names_as_text_and_needs_nothing_else(page, tmp_path):
    # Without the page's policy, which would stop the probe and hide a failure to escape.
    bare, policies = re.subn('<meta http-equiv="Content-Security-Policy"[^>]*>', "", page)
    (alone := tmp_path / "alone.html").write_text(bare + PROBE, "utf-8")
    offline = ["--disable-background-networking", "--no-proxy-server"]
    offline.append("--host-resolver-rules=MAP * ~NOTFOUND")
    command = [BROWSER, "--headless", "--no-sandbox", "--disable-gpu", "--window-size=500,900"]
    command += [*offline, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", alone.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8").stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    assert policies == 1
    assert seen["title"] == "</title><h2>Skulls"
    assert (seen["injected"], seen["fetched"], seen["overflows"]) == (0, 0, False)
    assert set(seen["names"]) >= {*NAMES, *SPECIES, "<i>species</i>"}
    assert seen["images"] == [True] * 8
    assert seen["links"] == [True] * len(seen["headings"]) == [True] * 9


def test_a_report_in_three_dimensions_needs_no_table(here):
    write_study(dimensions=3)
    Path("links.csv").write_text("1,2\n2,9\n")
    assert run("report", "skulls.tps", "-f", "shape ~ log(size)", "--links", "links.csv") == 0
    assert "no groups to compare" in Path("report.html").read_text("utf-8")


def test_groups_that_cannot_be_compared_are_a_note_unless_asked_for(here, capsys):
    write_study()
    formula = "shape ~ C(family) + log(size) * site"
    job = ["report", "skulls.tps", "-d", "table.csv", "-f", formula, "-n", "0"]
    assert run(*job, "--groups", "site") == 1
    assert "do not determine" in capsys.readouterr().err
    assert run(*job, "-o", "table.csv") == 1
    assert not Path("report.html").exists()
    assert run(*job) == 0
    page = Path("report.html").read_text("utf-8")
    assert "Not compared: it has 21 levels" in page
    assert "Not compared: the data do not determine" in page
    assert "without tests" in page


@pytest.mark.parametrize("name", ["aligned.csv", "aligned.tps"])
def test_anova_does_not_align_an_aligned_file_again(here, name):
    write_study()
    assert run("gpa", "skulls.tps", "-o", name) == 0
    for source in ("skulls.tps", name):
        formula = "shape ~ log(size) + sex"
        assert run("anova", source, "-d", "table.csv", "-f", formula, "-o", f"{source}.csv") == 0
    raw, again = (pd.read_csv(f"{x}.csv", index_col=0) for x in ("skulls.tps", name))
    assert_allclose(again, raw, rtol=1e-6)


def test_aligned_coordinates_without_sizes_have_none(here, capsys):
    write_study()
    aligned = pk.gpa(pk.read_landmarks("skulls.tps"))
    pk.write_landmarks(pk.Landmarks(aligned.coords, aligned.ids), "bare.tps")
    assert run("anova", "bare.tps", "-f", "shape ~ log(size)") == 1
    assert "lost their size" in capsys.readouterr().err
    pd.DataFrame({"id": aligned.ids, "size": aligned.size}).to_csv("sizes.csv", index=False)
    assert run("anova", "bare.tps", "-d", "sizes.csv", "-f", "shape ~ log(size)") == 0


@pytest.mark.parametrize("dimensions", [2, 3])
def test_only_projected_procrustes_coordinates_count_as_aligned(dimensions):
    raw = specimens(dimensions=dimensions)
    coords = pk.gpa(raw).coords
    turned, grown = coords.copy(), coords * np.linspace(0.99, 1.01, 32)[:, None, None]
    turned[0, :, :2] = turned[0, :, :2] @ [[0.995, 0.1], [-0.1, 0.995]]
    for aligned in (coords, coords.round(5), coords[3:]):
        assert is_aligned(pk.Landmarks(aligned))
    for other in (raw, turned, grown, coords + 0.1, 2 * coords, pk.gpa(raw, project=False).coords):
        assert not is_aligned(pk.Landmarks(other))


def test_the_report_points_out_a_covariate_that_may_be_numbered_groups(here):
    write_study()
    table = pd.read_csv("table.csv").assign(clutch=np.arange(32) // 8, male=[0, 1] * 16)
    table.to_csv("table.csv", index=False)
    formula = "shape ~ log(size) + male + family + clutch"
    assert run("report", "skulls.tps", "-d", "table.csv", "-f", formula, "-n", "9") == 0
    page = Path("report.html").read_text("utf-8")
    assert re.findall(r"(\w+) has only (\d+) values", page) == [("clutch", "4")]
    assert "<code>C(clutch)</code>" in page


@pytest.mark.parametrize("option", ["--like-r", "--equal-variance", "--seed=1"])
def test_each_factor_is_compared_under_a_null_without_it(here, option):
    ids, sex = [f"s{i}" for i in range(32)], np.where(np.arange(32) % 4, "F", "M")
    pk.write_landmarks(pk.Landmarks(specimens(noise=0.02), ids), "heads.tps")
    table = pd.DataFrame({"id": ids, "the sex": sex, "the site": np.repeat(["east", "west"], 16)})
    table.to_csv("table.csv", index=False)
    formula = "shape ~ `the sex` + `the site`"
    assert not run("report", "heads.tps", "-d", "table.csv", "-f", formula, "-n", "99", option)
    page = Path("report.html").read_text("utf-8")
    script = element(page, "code", "script").text
    exec(script, results := {})
    assert results["pairs1"].table["p"].iloc[0] == 0.01
    assert results["aligned"].settings["like_r"] == (option == "--like-r")
    assert ("assumes equal dispersions" in page) == (option != "--seed=1")


def test_the_page_says_what_the_heading_says_and_that_specimens_were_reflected(here):
    write_study()
    landmarks = pk.read_landmarks("skulls.tps")
    pk.write_landmarks(pk.flip_mirrored(landmarks, [3]), "skulls.tps")
    tree = pk.simulate_tree(32, seed=1)
    pk.write_tree(tree.rename(dict(zip(tree.tips, landmarks.ids, strict=True))), "tree.nwk")
    job = ["report", "skulls.tps", "-d", "table.csv", "-f", "shape ~ sex", "-n", "9"]
    assert run(*job, "--tree", "tree.nwk", "--like-r", "--mirrored", "flip") == 0
    page = Path("report.html").read_text("utf-8")
    assert "published tables also need transform=" in page
    assert "after reflecting 1 specimen." in page
    signal = pk.phylo_signal(pk.gpa(landmarks), pk.read_tree("tree.nwk"), permutations=9)
    assert re.findall("<h2>(P.*?)</h2>", page) == ["Phylogeny", "PGLS", "Pairwise tests"]
    shown = re.search(r"signal-table.*?<td[^>]*>([\d.]+)", page)[1]
    assert_allclose(float(shown), signal.statistic, 5e-3)
