import gzip

import numpy as np
import openpyxl
import pandas as pd
import phenokit as pk
import pytest
from pandas.testing import assert_frame_equal

CLEAN = "id,site,mass,n\n01,Mývatn,1.5,3\n1,Nan,,4\nNA,None,1234.25,5\n"
EXPECTED = pd.DataFrame(
    {"site": ["Mývatn", "Nan", "None"], "mass": [1.5, np.nan, 1234.25], "n": [3, 4, 5]},
    index=pd.Index(["01", "1", "NA"], name="id"),
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",,", ",NA,").replace(",", " "),
        CLEAN.replace("\n", ",,\n,,,,,\n"),
        CLEAN.replace("1234.25", '"1,234.25"'),
        CLEAN.replace("01", '="01"'),
        CLEAN.removeprefix("id"),
        CLEAN.removeprefix("id,"),
        f"Fish,,,\nCollected in May, 2024\n\n{CLEAN}\nMasses in g\n",
        f"# id is the tag, not the vial\n{CLEAN}",
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1234", "1.234"),
    ],
)
def test_ways_of_saving(save, text, encoding):
    assert_frame_equal(pk.read_table(save(text, encoding=encoding), id="ID"), EXPECTED)


def test_gzip_is_read_within_reason(save):
    assert_frame_equal(pk.read_table(save(gzip.compress(CLEAN.encode()), "a.gz"), 0), EXPECTED)
    with pytest.raises(pk.InputError, match="expands"):
        pk.read_table(save(gzip.compress(b"0" * 10**7) * 11, "b.gz"))


def test_ids_never_lose_their_text(save):
    for ids in (["1.10", "1.1"], ["1E5", "2E5"], ["12345678901234567890", "2"]):
        assert pk.read_table(save("\n".join(["id", *ids])))["id"].tolist() == ids
    assert pk.read_table(save("tag,n\n007,1\n7,2"))["tag"].tolist() == ["007", "7"]


def test_row_numbers_are_not_taken_for_ids(save):
    assert list(pk.read_table(save(",tag\n1,a\n2,b"))) == ["row", "tag"]


def test_na_among_codes_is_pointed_out(save):
    path = save("region,sex\nEU,F\nNA,NA\nAS,M")
    with pytest.warns(pk.DataWarning, match="'region' holds two-letter codes"):
        assert pk.read_table(path).iloc[1].isna().tolist() == [False, True]
    assert pk.read_table(path, missing="NA").iloc[1].isna().all()
    assert pk.read_table(path, missing=[]).iloc[1].tolist() == ["NA", "NA"]


def test_ambiguous_numbers_are_settled_by_the_file_or_the_caller(save):
    path = save("id\tmass\na\t1,234\nb\t12")
    with pytest.raises(pk.InputError, match=r"line 2, column 'mass': '1,234'.*decimal="):
        pk.read_table(path)
    assert pk.read_table(path, decimal=",")["mass"][0] == 1.234
    assert pk.read_table(path, decimal=".")["mass"][0] == 1234
    assert pk.read_table(save("a\tb\n1,234\t0,5"))["a"][0] == 1.234
    with pytest.raises(pk.InputError, match="decimal="):
        pk.read_table(save("a;b\n1.234;0,5"))


def test_a_typo_among_numbers_is_pointed_out(save):
    with pytest.warns(pk.DataWarning, match="line 3, column 'mass': '2.5g'"):
        pk.read_table(save("mass\n1.5\n2.5g\n3.5"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "empty"),
        ("id,a\n", "no rows"),
        ("id,a,b\nx,1,2\ny,1", "line 3: expected 3 cells"),
        ("id,a\nx,1\ny,1,5\nz,2", "line 3: expected 2 cells"),
        ("id,a,a\nx,1,2", "several columns"),
        ('id,a\nx,"1\ny,2\nz,3\n', "line 2.*never closed"),
        ("id,a\nx,1\n,2\ny,3", "line 3, column 'id' is empty"),
        ("idd,a\nx,1", "did you mean 'idd'"),
        (b"PK\x03\x04 cut short", "XLSX"),
    ],
)
def test_faults_are_located(save, text, message):
    with pytest.raises(pk.InputError, match=f"sample.txt.*{message}"):
        pk.read_table(save(text), id="id")


def test_a_misspelt_path_gets_a_suggestion(save):
    with pytest.raises(pk.InputError, match=r"did you mean 'sample\.txt'"):
        pk.read_table(save(CLEAN).with_name("sampel.txt"))


def test_workbook_with_notes_a_title_and_padded_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("fish")
    for row in (["Fish"], [], [None, "id", "mass"], [None, 7, 1.234], [None, "7", "2,5"]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    sheet["C5"] = 2.5
    book.save(tmp_path / "a.xlsx")
    assert pk.read_table(tmp_path / "a.xlsx", "id")["mass"].to_dict() == {"007": 1.234, "7": 2.5}
    with pytest.raises(pk.InputError, match="did you mean 'fish'"):
        pk.read_table(tmp_path / "a.xlsx", sheet="fsh")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
def test_written_text_stays_text(tmp_path, name):
    table = EXPECTED.assign(
        note=["=1+1", "-x", "'@y"], n=[-3, 4, 5], mass=[0.1 + 0.2, np.nan, 1e-300]
    )
    pk.write_table(table, tmp_path / name)
    assert_frame_equal(pk.read_table(tmp_path / name, "id"), table, check_exact=True)
    if name == "a.xlsx":
        assert openpyxl.load_workbook(tmp_path / name).active["E2"].data_type == "s"
    else:
        assert "'=1+1" in (tmp_path / name).read_text("utf-8")


@pytest.mark.parametrize("storage", ["python", "pyarrow"])
def test_a_slice_of_text_is_written_whatever_holds_it(tmp_path, storage):
    notes = pd.array(["left out", "é, too", None, "'=1", 'a "b"'], f"string[{storage}]")
    table = pd.DataFrame({"note": notes, "n": range(-2, 3)})
    pk.write_table(pd.concat([table[1:3], table[3:]], ignore_index=True), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8") == (
        'note,n\n"é, too",-1\n,0\n\'\'=1,1\n"a ""b""",2\n'
    )


def test_a_workbook_keeps_each_value_s_type_and_digits(tmp_path):
    values = [-2, 0.1 + 0.2, 1e300, True, "=1", " <&> ", "a\x01b", 2**62 + 1, -np.inf, None, False]
    pk.write_table(pd.DataFrame({"x": values}), tmp_path / "a.xlsx")
    found = [cell.value for cell in openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]]
    expected = ["x", *values[:6], "a b", str(2**62 + 1), "-inf", None, False]
    assert found == expected
    assert found[4] is True
    with pytest.raises(pk.InputError, match=r"32,767.*write CSV"):
        pk.write_table(pd.DataFrame({"sequence": ["A" * 40_000]}), tmp_path / "a.xlsx")


def test_units_and_totals_are_not_specimens(save):
    with pytest.warns(pk.DataWarning, match="line 5 holds the totals"):
        table = pk.read_table(save("id,mass\n,(g)\n1.0,2.5\n2.0,3\nTotal,5.5"), "id")
    assert table["mass"].to_dict() == {1: 2.5, 2: 3}


def test_spellings_of_one_value_are_united_or_pointed_out(save):
    table = pk.read_table(save("site,gene\nLa Côte,Aa\nLa\u00a0Co\u0302te,AA\nLa Côte,AA"))
    assert table["site"].nunique() == 1
    with pytest.warns(pk.DataWarning, match="line 4, column 'sex': 'f' and 'F'"):
        pk.read_table(save("sex\nF\nF\nf"))


def test_codes_for_missing_numbers(save):
    table = pk.read_table(save("a,b\n-999,x\n2,y\n3,-999"), missing=[-999])
    assert table.isna().sum().tolist() == [1, 1]


def test_a_first_row_of_small_negative_numbers_is_no_row_of_units(save):
    assert pk.read_table(save("a,b,c\n-2,,-3\n1,2,3\n4,5,6"))["a"].tolist() == [-2, 1, 4]


def test_quoted_decimal_commas_cast_doubt_on_points(save):
    path = save('length,count\n"2,25",1.234\n"0,5",2.500\n3,?')
    with pytest.raises(pk.InputError, match="decimal="):
        pk.read_table(path)
    assert pk.read_table(path, decimal=",")["count"].tolist()[:2] == [1234, 2500]


def test_a_column_without_values_is_missing_beside_decimal_commas(save):
    table = pk.read_table(save("a;b;c\n0,5;NA;\n1,5;NA;"))
    assert np.isnan(table[["b", "c"]].to_numpy()).all()


def test_ids_that_resemble_coordinates_are_ids(read):
    text = "id,x1,y1,x2,y2\ncross_x,0,0,1,0\ncross_y,0,0,1,1\nself_x,0,0,1,2"
    assert read(text).ids == ("cross_x", "cross_y", "self_x")


def test_a_reader_takes_only_a_path():
    for reader in (pk.read_table, pk.read_tree, pk.read_trees):
        with pytest.raises(pk.InputError, match="expected the path"):
            reader(7)
