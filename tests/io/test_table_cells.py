"""What the cells of a table mean: numbers, codes, dates and percentages."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest


@pytest.fixture
def column(tmp_path):
    def column(cells, name="x", suffix="csv", **options):
        table = pd.DataFrame({"id": [f"s{i}" for i in range(len(cells))], name: cells})
        path = tmp_path / f"table.{suffix}"
        if suffix == "xlsx":
            table.to_excel(path, index=False)
        else:
            table.to_csv(path, index=False, sep={"csv": ",", "ssv": ";", "tsv": "\t"}[suffix])
        return pk.read_table(path, **options)[name]

    return column


@pytest.mark.parametrize("suffix", ["csv", "ssv", "tsv", "xlsx"])
@pytest.mark.parametrize(
    "cells",
    [
        [0.512, 1.498, "1,204", 0.9],
        ["0,512", "1,498", "1.204", "0,9"],
        [250.5, 310.25, "275,125", 290],
        [1.498, 2.125, "1,204", 3.375],
        [1, 2, "1,204", 3],
    ],
)
def test_a_differing_mark_never_multiplies_by_a_thousand(column, cells, suffix):
    if suffix == "ssv" and cells[0] == 1:
        assert column(cells, suffix=suffix)[2] == 1.204
        return
    with pytest.raises(pk.InputError, match=r"line \d, column 'x'.*decimal="):
        column(cells, suffix=suffix)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_caller_settles_a_differing_mark(column, suffix):
    cells = [0.512, 1.498, "1,204", 0.9]
    assert column(cells, suffix=suffix, decimal=",").tolist() == [0.512, 1.498, 1.204, 0.9]
    with pytest.raises(pk.InputError, match="line 4, column 'x': '1,204'"):
        column(cells, suffix=suffix, decimal=".")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "2,5", "3"], [1.5, 2.5, 3]),
        (["987.5", "1,204", "1,350.25"], [987.5, 1204, 1350.25]),
        (["987.5", "1,204", "850.25"], [987.5, 1204, 850.25]),
        (["987", "1,204", "1,350,000"], [987, 1204, 1350000]),
        (["987,5", "1.204,5", "−1 350,25"], [987.5, 1204.5, -1350.25]),
        (["1.5", "１２．５"], [1.5, 12.5]),
        (["12%", "7.5 %", "0", "NA"], [0.12, 0.075, 0, np.nan]),
        (["1.5", "#DIV/0!", "Inf", "?"], [1.5, np.nan, np.inf, np.nan]),
    ],
)
def test_numbers_that_have_one_reading_are_read(column, cells, values):
    np.testing.assert_array_equal(column(cells), values)


def test_points_among_large_whole_numbers_are_in_doubt(column):
    with pytest.raises(pk.InputError, match=r"line 3, column 'x': '1\.204'"):
        column(["987", "1.204", "650"], suffix="ssv")
    assert column(["987", "1.204", "650"], suffix="ssv", decimal=",").tolist() == [987, 1204, 650]


def test_percentages_among_bare_numbers_stay_text(column):
    with pytest.warns(pk.DataWarning, match="line 2, column 'x': '12%'"):
        assert column(["12%", "15", "18", "20"]).tolist() == ["12%", "15", "18", "20"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", [f"1.{i}" for i in range(1, 13)]),
        ("x", [f"2.{i}" for i in range(12)]),
        ("x", ["1.1", "1.10", "2.1", "2.10"]),
        ("x", ["3.5", "3.50"] * 3),
        ("x", ["1,1", "1,2", "1,10"]),
        ("plot", ["1.10", "1.11", "2.3"]),
    ],
)
def test_codes_stay_distinct(column, name, cells, suffix):
    assert column(cells, name, suffix).tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["1.1", "1.10", "2.05"],
        ["1.5", "1.50", "2.25"],
        ["0.1", "0.10", "0.5"],
        ["1.10", "1.20", "1.35"],
        ["-1.1", "1.1", "1.10"],
    ],
)
def test_measurements_with_needless_zeros_are_numbers(column, cells):
    assert column(cells).tolist() == list(map(float, cells))
    assert column(cells, text="x").tolist() == cells


def test_codes_group_and_join(save):
    values = np.random.default_rng(0).normal(size=48)
    text = "y,x\n" + "".join(f"{y:.3f},1.{i % 12 + 1}\n" for i, y in enumerate(values))
    table = pk.read_table(save(text))
    fit = pk.lm("y ~ C(x)", table)
    assert len(fit.coef) == 12
    with pytest.raises(pk.InputError, match=r"1\.1 may stand for any of '1\.1', '1\.10'"):
        fit.predict({"x": [1.1]})
    with pytest.raises(pk.InputError, match=r"write C\(x\)"):
        pk.lm("y ~ x", table)
    specimens = pk.Dataset({"y": [1, 2]}, ["1.10", "1.2"])
    joined = specimens.join(pk.read_table(save("x,sex\n1.2,F\n1.10,M\n")), on="x")
    assert joined["sex"].tolist() == ["M", "F"]


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["2021-03-04", "2021-12-25"], None),
        (["2021/3/4", "2021/12/25"], None),
        (["04/03/2021", "25/12/2021"], None),
        (["3/4/2021", "12/25/2021"], None),
        (["4.3.2021", "25.12.2021"], None),
        (["4 Mar 2021", "25-Dec-2021"], None),
        (["March 4, 2021", "Dec 25, 2021"], None),
        (["2021-03-04T01:00:00+01:00", "2021-12-25 00:00Z"], None),
        (["3/4/2021 12:00 AM", "12/25/2021 0:00"], None),
        (["04/03/21", "25/12/21"], "dmy"),
        (["21-03-04", "21-12-25"], "ymd"),
    ],
)
def test_dates_are_dates(column, cells, order):
    dates = column(["NA", *cells, "?"], dates=order)
    assert dates.tolist() == [
        pd.NaT,
        pd.Timestamp("2021-03-04"),
        pd.Timestamp("2021-12-25"),
        pd.NaT,
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2024", "03/04/2024"],
        ["04/03/21", "25/12/21"],
        ["2021-02-30", "2021-03-01"],
        ["2021-04-03", "25/03/2021"],
        ["1.2.10", "1.2.11"],
    ],
)
def test_dates_in_doubt_stay_text(column, cells):
    assert column(cells).tolist() == cells


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_written_dates_come_back(tmp_path, name):
    table = pd.DataFrame({"day": np.array(["2021-03-04", "NaT"], "M8[us]"), "n": [1, 2]})
    pk.write_table(table, tmp_path / name)
    pd.testing.assert_frame_equal(pk.read_table(tmp_path / name), table)
    assert b"00:00" not in (tmp_path / name).read_bytes()


@pytest.mark.parametrize(
    ("encoding", "site"), [("cp1250", "Łódź"), ("shift_jis", "東京"), ("utf-16-le", "Þórsmörk")]
)
def test_any_encoding_can_be_named(save, encoding, site):
    path = save(f"site,n\n{site},1\n", encoding=encoding)
    assert pk.read_table(path, encoding=encoding)["site"].tolist() == [site]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "encoding='cp1250'"),
        ({"encoding": "utf-8"}, "line 2 is not text in utf-8"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
        ({"header": 3}, "header must be"),
        ({"separator": "::"}, "separator must be"),
        ({"skip": -1}, "skip must be"),
        ({"dates": "ydm"}, "dates must be"),
    ],
)
def test_wrong_options_are_refused(save, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.read_table(save("site,n\nŤuk,1\n", encoding="cp1250"), **options)
