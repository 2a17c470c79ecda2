"""Pedigrees, letter genotypes and PLINK files as breeders keep them."""

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose

COUNTS = np.random.default_rng(0).binomial(2, 0.5, (40, 12)).astype(float)
COUNTS[3, 4] = COUNTS[0, 0] = np.nan
IDS = [f"L{i}" for i in range(40)]


def family(code, **more):
    table = {"id": ["1", "2", "3"], "sire": [code, code, "1"], "dam": [code, code, "2"]}
    return pk.pedigree_relationship(table, **more)


CODES = "* 000 0.0 -9 -1 -998 -9.0 UNK unk. Unknown N/A #N/A ND -- ?? 9999 missing OP"


@pytest.mark.parametrize("code", [*CODES.split(), -9.0])
def test_a_code_for_unknown_parents_is_no_ancestor(code):
    assert family(code).to_numpy().tolist() == [[1, 0, 0.5], [0, 1, 0.5], [0.5, 0.5, 1]]


def test_codes_in_a_file(tmp_path):
    path = tmp_path / "pedigree.csv"
    path.write_text("id,sire,dam\n001,000,*\n002,000,-9\n003,001,UNK\n004,001,UNK\n")
    assert pk.pedigree_relationship(pk.read_table(path)).loc["004"].tolist() == [0.5, 0, 0.25, 1]


def test_what_may_be_a_line_or_a_code():
    with pytest.raises(pk.InputError, match=r"missing=\['ZZ'\]"):
        family("ZZ")
    assert family("ZZ", missing=["ZZ"]).shape == (3, 3)
    assert family("UNK", missing=[]).loc["1", "1"] == 1.5
    with pytest.warns(pk.DataWarning, match="if it was selfed"):
        selfed = pk.pedigree_relationship({"id": [1, 2], "sire": ["F1"] * 2, "dam": ["F1"] * 2})
    assert selfed.loc[1, 2] == 1
    with pytest.raises(pk.InputError, match="UNK is both"):
        pk.pedigree_relationship({"id": ["UNK", "a"], "sire": [0, "UNK"], "dam": [0, 0]})
    with pytest.raises(pk.InputError, match="with dam="):
        pk.pedigree_relationship({"id": ["a", "b"], "sire": [0, "a"], "born": [2001, 2001]})
    near = pk.pedigree_relationship({"id": [1000, 1001], "sire": [999, 999], "dam": [0, 0]})
    assert near.loc[1000, 1001] == 0.25


def letters(calls, absent):
    """Odd markers have other alleles."""
    spelt = np.array([*calls, absent], object)[np.nan_to_num(COUNTS, nan=3).astype(int)]
    other = np.frompyfunc(lambda x: x if x is absent else x.replace("T", "C"), 1, 1)
    spelt[:, ::2] = other(spelt[:, ::2])
    return spelt


@pytest.mark.parametrize(
    ("calls", "absent"),
    [
        (["AA", "AT", "TT"], "NN"),
        (["T/T", "T/G", "G/G"], "./."),
        (["A A", "A B", "B B"], "0 0"),
        (["aa", "ga", "gg"], "--"),
        (["AA", "AT", "TT"], "A-"),
        (["A|A", "T|A", "T|T"], None),
        (["AA", "AT", "TT"], "NA"),
    ],
)
def test_letter_pairs_give_the_relationships_of_their_counts(tmp_path, calls, absent):
    expected, spelt = pk.genomic_relationship(COUNTS, ids=IDS), letters(calls, absent)
    frame = pd.DataFrame(spelt, IDS).add_prefix("m")
    frame.to_csv(tmp_path / "calls.csv", index_label="id")
    for markers, ids in [
        (spelt, IDS),
        (spelt.tolist(), IDS),
        (frame, None),
        (frame.astype("category"), None),
        (frame.reset_index(drop=True), IDS),
        (frame.reset_index(names="line").assign(failed=np.nan), None),
        (pl.DataFrame({"id": IDS} | {f"m{i}": list(x) for i, x in enumerate(spelt.T)}), None),
        (pk.read_table(tmp_path / "calls.csv", missing=[]), None),
    ]:
        pd.testing.assert_frame_equal(pk.genomic_relationship(markers, ids=ids), expected)


def test_other_letters():
    four = letters(["AAAA", "AATT", "TTTT"], "NNNN")
    assert_allclose(pk.genomic_relationship(four, ploidy=4), 2 * pk.genomic_relationship(COUNTS))
    frame = pd.DataFrame(letters(["AA", "AT", "TT"], "NN"), IDS).add_prefix("m")
    for change, message in [
        ({"m1": ["AG", *frame.m1[1:]]}, "'m1' has the alleles 'A', 'G', 'T'"),
        ({"breed": "Angus"}, "'breed' has 'Angus'"),
        ({"m1": "AA."}, "'m1' has 'AA.'"),
        ({"age": 2}, "'age' has 2"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.genomic_relationship(frame.assign(**change))


def plink(folder, chromosomes, counts=COUNTS, **properties):
    path = folder / "herd.bed"
    properties = {"iid": IDS, "chromosome": list(map(str, chromosomes))} | properties
    to_bed(path, counts[:, : len(chromosomes)].copy(), properties)
    return path


@pytest.mark.parametrize(
    ("chromosomes", "counted"),
    [
        ("1 2 X Y MT XY", [0, 1, 5]),
        ("chr1 chrX chrM x 0 scaffold_7", [0, 4, 5]),
        ("1 18 23 24 25 26", [0, 1, 4]),
        ("1 22 23 24 26 29", range(6)),
        ("22 23 24 26 X", range(4)),
        ("1 28 Z W", [0, 1]),
    ],
)
def test_only_autosomes_count(tmp_path, chromosomes, counted):
    found = pk.genomic_relationship(plink(tmp_path, chromosomes.split()))
    assert_allclose(found, pk.genomic_relationship(COUNTS[:, list(counted)]))


@pytest.mark.parametrize("highest", [20, 23, 30])
@pytest.mark.parametrize("is_x", [True, False])
def test_the_males_show_whether_a_number_is_x(tmp_path, highest, is_x):
    counts = np.random.default_rng(1).binomial(2, 0.5, (40, 10 * highest)).astype(float)
    if is_x:
        counts[:20, -10:] = 2 * (counts[:20, -10:] > 1)
    chromosomes = np.repeat(np.arange(highest) + 1, 10)
    path = plink(tmp_path, chromosomes, counts, sex=[1] * 20 + [2] * 20)
    assert pk.genomic_relationship(path).attrs["markers"] == 10 * (highest - is_x)


def test_numbers_that_nothing_settles_need_the_autosomes(tmp_path):
    path = plink(tmp_path, [1, 22, 23, 26])
    with pytest.raises(pk.InputError, match="chromosomes=range"):
        pk.genomic_relationship(path)
    found = pk.genomic_relationship(path, chromosomes=range(1, 23))
    assert_allclose(found, pk.genomic_relationship(COUNTS[:, :2]))
    with pytest.raises(pk.InputError, match="no chromosome 'X'"):
        pk.genomic_relationship(path, chromosomes=[1, "X"])


def test_text_files_as_plink_reads_them(tmp_path):
    ids = ["Ada#1", '"Bea', "NA", "007", "1e5", "Bär", *IDS[6:]]
    path = plink(tmp_path, "11122", bp_position=[1, 2, 3, 4, -5])
    path.with_suffix(".fam").write_text("".join(f"#F  {x}\t0 0 0 -9\n" for x in ids), "utf-8")
    bim = path.with_suffix(".bim")
    bim.write_text(bim.read_text("utf-8").replace("\t", " ") + "\n", "utf-8")
    found = pk.genomic_relationship(path)
    assert list(found) == ids
    assert_allclose(found, pk.genomic_relationship(COUNTS[:, :4]))
