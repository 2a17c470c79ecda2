"""Bad input is named or marked, and never gives a small P."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from genomes import polygenic, siblings
from numpy.testing import assert_allclose

COUNTS, MAP = siblings(np.random.default_rng(0), 90, 120)
KINSHIP = pk.genomic_relationship(COUNTS)
DATA = pd.DataFrame(
    polygenic(np.random.default_rng(1), COUNTS, [0.3, 0.3]), COUNTS.index, ["y", "z"]
)
DATA["line"] = np.arange(90) % 2


@pytest.mark.parametrize("test", ["robust", "score", "wald"])
@pytest.mark.parametrize("kinship", [None, KINSHIP], ids=["unrelated", "related"])
def test_markers_that_cannot_be_tested_are_marked(kinship, test):
    almost = 2.0 * DATA["line"].mask(DATA.index == "a4", 1)
    odd = {"fixed": 2.0, "dosage": 0.1, "blank": np.nan, "line": 2.0 * DATA["line"]}
    odd |= {"rounded": 0.3 + 0.7 * DATA["line"], "almost": almost, "gaps": COUNTS["m0"][:40]}
    data = DATA.assign(y=DATA["y"] + 50 * DATA["line"] + 30 * (DATA.index == "a4"))
    given = "y + z ~ line", data, COUNTS.assign(**odd), kinship
    found = pk.genome_scan(*given, statistic=test, max_missing=0.5, exact=True)
    table = found.table.loc[list(odd)]
    expected = [*["constant"] * 3, *["determined"] * 2, "exact", "filtered"]
    assert table["status"].tolist() == expected
    assert table[["statistic", "p", "explained"]].drop("almost").isna().all(axis=None)
    assert (table["p"]["almost"] > 1e-3) == (test == "robust")
    assert "3 constant, 2 determined by the covariates, 1 too rare" in repr(found)
    with pytest.raises(pk.InputError, match="'line' is determined"):
        found.effect("line")


def test_a_scan_in_which_nothing_is_tested_still_prints_and_plots():
    found = pk.genome_scan("y ~ 1", DATA, COUNTS * 0, map=MAP, kinship=False, permutations=19)
    assert "0 markers" in repr(found)
    assert found.peaks().empty
    assert found.plot().figure is not found.plot_qq().figure


def test_rows_with_gaps_are_dropped_aloud():
    data = DATA.assign(z=DATA["z"].mask(DATA.index == "a3"))
    counts = COUNTS.assign(m5=COUNTS["m5"].mask(DATA.index == "a8"))
    with pytest.warns(pk.DataWarning, match="a3"):
        found = pk.genome_scan("y + z ~ 1", data, counts, KINSHIP, given=["m5"])
    assert (found.n, found.dropped) == (88, ("a3", "a8"))


def test_awkward_relationships_and_traits():
    plain = pk.genome_scan("y + z ~ 1", DATA, COUNTS).table["p"]
    for kinship in (np.eye(90), np.eye(90) + 3):
        assert_allclose(pk.genome_scan("y + z ~ 1", DATA, COUNTS, kinship).table["p"], plain)
    data = DATA.assign(total=DATA["y"] + DATA["z"], same=4.0)
    found = pk.genome_scan("y + z + total + same ~ 1", data, COUNTS)
    assert found.dimensions == 2
    assert_allclose(found.table["p"], plain, rtol=1e-3)
    assert found.effect()["total"] == pytest.approx(found.effect()[["y", "z"]].sum(), rel=1e-5)


def test_repeated_names_and_many_scaffolds():
    places = MAP.assign(snp=".", chr=[f"s{i // 2}" for i in range(120)])
    found = pk.genome_scan("y ~ 1", DATA, COUNTS.to_numpy(), map=places, ids=COUNTS.index)
    assert found.table.index[3] == ".#3"
    assert found.table["chromosome"].cat.categories[:3].tolist() == ["s0", "s1", "s2"]
    assert found.effect(".#3").item() == pytest.approx(found.table["effect"].iloc[3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": DATA.rename({"a3": "A3"})}, "(?s)A3.*missing from markers"),
        ({"kinship": KINSHIP.iloc[1:, 1:]}, "(?s)a0.*missing from kinship"),
        ({"data": DATA.reset_index(drop=True)}, "no ids to match with the lines of markers"),
        ({"data": pd.concat([DATA, DATA[:1]]).reset_index()}, "'a0' have several rows"),
        ({"markers": COUNTS.to_numpy(), "kinship": KINSHIP.iloc[::-1, ::-1]}, "with ids="),
        ({"kinship": KINSHIP.to_numpy(), "markers": COUNTS[::-1]}, "rows of kinship could follow"),
        ({"markers": COUNTS.to_numpy().T}, "90 rows, but markers has 120"),
        ({"markers": COUNTS.assign(m7=COUNTS["m7"].mask(DATA.index == "a2", -9))}, "m7.*a2.*-9"),
        ({"markers": COUNTS.assign(m7=np.inf), "only": ["m2", "m7"]}, "m7.*inf"),
        ({"markers": COUNTS.iloc[:, :0]}, "no markers"),
        ({"kinship": KINSHIP - 0.3 * np.eye(90)}, "indefinite"),
        ({"map": MAP, "markers": COUNTS.drop("a4").reindex(COUNTS.index)}, "'a4' have no marker"),
        ({"map": MAP[1:]}, "m0"),
        ({"map": MAP.drop(columns="snp")}, "does not name its markers"),
        ({"map": MAP.drop(columns="pos")}, "no column 'position'"),
        ({"map": MAP.assign(pos=MAP["pos"].mask(MAP.index == 4))}, "no place for 'm4'"),
        ({"map": MAP.assign(chr=1)}, "kinship=False"),
        ({"given": "m777"}, "did you mean 'm77'"),
        ({"given": "m1", "markers": COUNTS.assign(m1=1.0)}, "do not vary"),
        ({"formula": "line ~ factor(line)"}, "nothing to scan"),
        ({"data": DATA[:5]}, "only 5 individuals"),
        ({"components": 80}, "components"),
        ({"permutations": 5}, "19 permutations"),
        ({"permutations": 99, "statistic": "wald"}, "refit"),
        ({"permutations": pk.Permutations(99, blocks="line"), "kinship": KINSHIP}, "their kinship"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(pk.InputError, match=message):
        pk.genome_scan(**{"formula": "y ~ 1", "data": DATA, "markers": COUNTS} | changes)
