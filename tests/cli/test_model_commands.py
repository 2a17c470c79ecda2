"""Each subject's command gives the library's numbers, and its saved fit predicts."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import COMMANDS, main

LINES = [f"L{i}" for i in range(30)]
TRAITS = ["a", "b", "c", "d"]


class Study:
    def __init__(self):
        rng = np.random.default_rng(0)
        line = np.arange(180) // 6
        self.markers = pd.DataFrame(rng.binomial(2, 0.4, (30, 80)), LINES).add_prefix("m")
        self.G = pk.genomic_relationship(self.markers)
        genetic = (self.markers.to_numpy() @ rng.normal(0, 0.2, 80))[line]
        traits = rng.normal(genetic[:, None] + rng.normal(size=(180, 1)), 0.7, (180, 4))
        ids = pd.Index([f"p{i}" for i in range(180)], name="id")
        self.table = pd.DataFrame(traits, ids, TRAITS).assign(
            line=np.array(LINES)[line], year=np.arange(180) % 6, sex=rng.choice(["f", "m"], 180)
        )
        coords = rng.normal(size=(8, 2)) + rng.normal(0, 0.03, (180, 8, 2))
        coords[:, 0, 0] += 0.05 * genetic + 0.2 * (self.table["sex"] == "f")
        self.landmarks = pk.Landmarks(coords, list(ids))
        self.aligned = pk.gpa(self.landmarks)


@pytest.fixture(scope="module")
def study():
    return Study()


@pytest.fixture
def run(study, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    study.table.to_csv("plants.csv", sep=";", decimal=",")
    study.table[:5].to_csv("new.csv")
    study.markers.rename_axis("line").to_csv("markers.csv")
    study.G.to_csv("G.csv")
    pk.write_landmarks(study.landmarks, "leaves.tps")
    pk.write_landmarks(study.landmarks[:5], "new.tps")

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return err if status else out

    return run


def read(name):
    return pd.read_csv(name, index_col=0)


def test_the_help_lists_every_command(run):
    listed = re.findall(r"^  (\w+)  ", run("--help"), re.MULTILINE)
    assert listed == sorted(COMMANDS)
    assert "No such command" in run("output", 2)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--ml", {"reml": False}),
        ("--residual 'ar1(year, within=line)'", {"residual": pk.ar1("year", "line")}),
        ("--dispersion '~ sex'", {"dispersion": "~ sex"}),
        ("--kinship line=G.csv", None),
    ],
)
def test_lmm_equals_the_library_and_predicts_once_saved(run, study, options, arguments):
    formula = "a ~ sex + (1 | line)"
    fit = pk.lmm(formula, study.table, **arguments or {"cov": {"line": study.G}})
    found = json.loads(run(f"lmm plants.csv -f '{formula}' {options} --format json --save fit"))
    assert_allclose(found["result"]["loglik"], fit.loglik)
    assert found["result"].keys() == fit.to_dict().keys()
    run("predict fit new.csv --no-random --interval prediction -o out.csv")
    expected = fit.predict(study.table[:5], True, random=False, interval="prediction")
    assert_allclose(read("out.csv")[expected.columns], expected, 1e-5)


def test_lmm_tests_a_shape_and_predicts_its_coordinates(run, study):
    formula = "shape ~ sex + (1 | line)"
    run(
        f"lmm plants.csv --landmarks leaves.tps -f '{formula}' --anova 2 -n 99 -o out.csv "
        "--save fit --figure fit.png"
    )
    fit = pk.lmm(formula, study.aligned.join(study.table))
    assert_allclose(read("out.csv"), fit.anova(type=2, permutations=99).table, 1e-4)
    run("predict fit new.csv -o out.csv")
    expected = np.reshape(fit.predict(study.table[:5]), (5, 16))
    assert_allclose(read("out.csv").iloc[:, -16:], expected, atol=1e-7)


def test_the_advice_on_correlated_residuals_is_an_option_that_runs(run):
    walks = np.random.default_rng(1).normal(size=(6, 30)).cumsum(axis=1).ravel()
    site, year = np.divmod(np.arange(180), 30)
    pd.DataFrame({"y": walks, "site": site, "the year": year}).to_csv("walks.csv", index=False)
    line = "lmm walks.csv -f 'y ~ `the year` + (1 | site)'"
    advice = re.search(r"--residual '[^']*'", run(line))[0]
    assert "--residual" not in run(f"{line} {advice}")


@pytest.mark.parametrize("text", ["ar2(year)", "ar1(", "ar1(year, no=1)", "ar1(print(1))", "1"])
def test_a_residual_model_is_parsed_and_never_run(run, text):
    assert "write it as" in run(f"lmm plants.csv -f 'a ~ 1' --residual '{text}'", 2)


@pytest.mark.parametrize("source", ["--markers markers.csv", "--kinship G.csv"])
@pytest.mark.parametrize("formula", ["a ~ sex", "a + b ~ sex"])
def test_gblup_equals_the_library(run, study, source, formula):
    fit = pk.gblup(formula, study.table, study.G, id="line")
    run(
        f"gblup plants.csv {source} --line line -f '{formula}' -o out.csv --save fit "
        "--breeding-values values.csv"
    )
    assert_allclose(read("out.csv"), fit.parameters, atol=1e-4)
    values = read("values.csv").loc[LINES]
    assert_allclose(values.iloc[:, 0], pd.DataFrame(fit.breeding_values).iloc[:, 0], atol=1e-4)
    run("predict fit new.csv -o out.csv")
    predicted = read("out.csv")["a_predicted" if "b" in formula else "fit"]
    assert_allclose(predicted, pd.DataFrame(fit.predict(study.table[:5])).iloc[:, 0], atol=1e-4)


def test_gblup_reads_a_pedigree_and_takes_a_shape(run, study):
    parents = pd.DataFrame({"id": LINES, "sire": ["s1", "s2", "s3"] * 10, "dam": "0"})
    parents.to_csv("pedigree.csv", index=False)
    line = "gblup plants.csv --pedigree pedigree.csv --line line --no-permanent"
    found = json.loads(run(f"{line} -f 'a ~ 1' --format json --figure f.png"))["result"]
    fit = pk.gblup("a ~ 1", study.table, pk.Pedigree(parents), id="line", permanent=False)
    assert_allclose(found["heritability"], fit.heritability)
    run(f"{line} --landmarks leaves.tps -f 'shape ~ sex' --breeding-values u.csv --figure f.png")
    assert read("u.csv").shape == (33, 16)
    assert "only one of" in run(f"{line} -f 'a ~ 1' --kinship G.csv", 2)


def test_factors_are_counted_explored_tested_and_scored(run, study):
    traits = study.table[TRAITS]
    run("factors plants.csv --traits A,b,c,d -o out.csv --scores scores.csv --figure f.png")
    assert_allclose(read("out.csv")["F1"], pk.efa(traits, 1).loadings["F1"], 1e-5)
    assert list(read("scores.csv").index) == list(traits.index)
    Path("model.txt").write_text("size =~ a + b + c + d\n")
    fit = pk.cfa("size =~ a + b + c + d", traits)
    assert run("factors plants.csv --model model.txt --save fit") == f"{fit}\n"
    run("predict fit new.csv -o out.csv")
    assert_allclose(read("out.csv")["size"], fit.scores["size"][:5], 1e-5)


def test_a_network_lists_its_edges_and_predicts_nothing(run, study):
    line = "network plants.csv --drop line --drop year --drop sex --forbid a b"
    run(f"{line} --bootstrap 20 -o out.csv --save fit --figure f.svg")
    fit = pk.bootstrap_network(study.table[TRAITS], replicates=20, forbidden=[("a", "b")])
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), fit.edges, check_dtype=False)
    assert "predicts nothing" in run("predict fit new.csv", 1)


def test_new_specimens_are_aligned_and_scored_as_the_old_were(run, study):
    run("gpa leaves.tps -o aligned.csv --save alignment")
    run("pca leaves.tps -d plants.csv --color sex --figure f.png --scores scores.csv --save pca")
    assert_allclose(read("scores.csv"), pk.pca(study.aligned).scores, atol=1e-7)
    run("predict alignment new.tps -o new_aligned.tps")
    assert_allclose(
        pk.read_landmarks("new_aligned.tps").coords, study.aligned.coords[:5], atol=1e-6
    )
    for new in ("new_aligned.tps", "new.tps"):
        run(f"predict pca {new} -o out.csv")
        assert_allclose(read("out.csv"), read("scores.csv")[:5], atol=1e-6)


@pytest.mark.parametrize(
    ("line", "column", "expected"),
    [
        ("glm plants.csv -f 'a ~ b'", "fit", lambda d: pk.glm("a ~ b", d).fitted),
        ("gam plants.csv -f 'a ~ s(b)'", "fit", lambda d: pk.gam("a ~ s(b)", d).fitted),
        ("anova -d plants.csv -f 'a ~ b' -n 9", "a_predicted", lambda d: pk.glm("a ~ b", d).fitted),
        (
            "classify plants.csv --class sex --drop line --method multida",
            "p_f",
            lambda d: pk.MultiDA().fit(x := d[[*TRAITS, "year"]], d["sex"]).predict_proba(x)[:, 0],
        ),
    ],
)
def test_every_model_is_saved_for_predict(run, study, line, column, expected):
    run(f"{line} --save fit")
    run("predict fit new.csv -o out.csv")
    assert_allclose(read("out.csv")[column], np.asarray(expected(study.table))[:5], 1e-5)


def test_modularity_equals_the_library(run, study):
    found = run("modularity leaves.tps --modules a,a,a,a,b,b,b,b -n 19 --figure f.png")
    assert found == f"{pk.modularity(study.aligned, list('aaaabbbb'), permutations=19)}\n"


def test_no_output_replaces_an_input(run):
    for line in (
        "lmm plants.csv -f 'a ~ (1 | line)' --kinship line=G.csv --save G.csv",
        "gblup plants.csv -f 'a ~ 1' --markers markers.csv --breeding-values markers.csv",
        "factors plants.csv --scores out.csv -o out.csv",
        "predict G.csv new.csv -o new.csv",
    ):
        assert "would be overwritten" in run(line, 1)
