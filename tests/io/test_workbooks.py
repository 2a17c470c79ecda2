"""XLSX, XLS and ODS workbooks, whose cells have types."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import phenokit as pk
import pytest
from pandas.testing import assert_frame_equal

DAY = datetime.datetime(2021, 3, 4)
EXPECTED = pd.DataFrame(
    {
        "id": ["a", "b", "c"],
        "site": ["north", "north", "south"],
        "mass": [1.234, np.nan, 0.1 + 0.2],
        "day": np.array([DAY] * 3, "M8[us]"),
    }
)


@pytest.fixture
def workbook(tmp_path):
    def workbook(rows, merged=(), formats=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        for cell, format in dict(formats).items():
            book.active[cell].number_format = format
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def respelt(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))
    return path


def test_xlsx(workbook):
    rows = [["Voles"], [*EXPECTED], ["a", "north", 1.234, DAY], ["b", None, "#DIV/0!", DAY]]
    path = workbook([*rows, ["c", "south", 0.25, DAY]], merged=["A1:D1", "B3:B4"])
    respelt(path, b">0.25<", b">0.30000000000000004<")
    assert_frame_equal(pk.read_table(path, decimal=","), EXPECTED, check_exact=True)


def test_xls(tmp_path):
    xlwt = pytest.importorskip("xlwt")
    book = xlwt.Workbook()
    book.add_sheet("notes").write(0, 0, "Voles")
    sheet = book.add_sheet("voles")
    for row, cells in enumerate(
        [[*EXPECTED], ["a", None, 1.234], ["b"], ["c", "south", 0.1 + 0.2]]
    ):
        for column, cell in enumerate(cells):
            if cell is not None:
                sheet.write(row, column, cell)
        if row:
            sheet.write(row, 3, DAY, xlwt.easyxf(num_format_str="DD/MM/YY"))
    sheet.write_merge(1, 2, 1, 1, "north")
    sheet.row(2).set_cell_error(2, "#DIV/0!")
    book.save(tmp_path / "book.xls")
    assert_frame_equal(
        pk.read_table(tmp_path / "book.xls", decimal=","), EXPECTED, check_exact=True
    )


def test_ods(tmp_path):
    def cell(kind, value, more=""):
        name = {"float": "value"}.get(kind, f"{kind}-value")
        return f'<table:table-cell office:value-type="{kind}" office:{name}="{value}" {more}/>'

    day, error = cell("date", "2021-03-04"), cell("string", "Err:502", 'calcext:value-type="error"')
    merged = cell("string", "north", 'table:number-rows-spanned="2"')
    rows = [
        [cell("string", name) for name in EXPECTED],
        [cell("string", "a"), merged, cell("float", 1.234), day],
        [cell("string", "b"), "<table:covered-table-cell/>", error, day],
        [cell("string", "c"), cell("string", "south"), cell("float", 0.1 + 0.2), day],
    ]
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    body = f'<table:table-row table:number-rows-repeated="3">{margin}</table:table-row>'
    body += "".join(f"<table:table-row>{margin}{''.join(row)}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "calcext")
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><table:table table:name="voles">{body}'
            "</table:table></office:document-content>",
        )
    assert_frame_equal(
        pk.read_table(tmp_path / "book.ods", decimal=","), EXPECTED, check_exact=True
    )


def test_stored_numbers_stand_beside_typed_ones(workbook):
    path = workbook([["id", "x", "y"], ["a", 1.234, 1.234], ["b", 2.345, "2,5"]])
    assert pk.read_table(path).iloc[:, 1:].to_numpy().tolist() == [[1.234, 1.234], [2.345, 2.5]]


def test_escapes_and_errors_are_no_text(workbook):
    path = workbook([["id", "site"], ["a1_x000D_", "#REF!"], ['"b"', "x_x000D_\ny"]])
    table = pk.read_table(path).fillna("")
    assert table.to_dict("list") == {"id": ["a1", '"b"'], "site": ["", "x\ny"]}


def test_formats_keep_codes_apart(workbook):
    rows = [["tag", "x", "share"], [7, 1.1, 0.12], [12, 1.1, 0.5]]
    table = pk.read_table(
        workbook(rows, formats={"A2": "000", "A3": "000", "B3": "0.00", "C2": "0%"})
    )
    expected = {"tag": ["007", "012"], "x": ["1.1", "1.10"], "share": [0.12, 0.5]}
    assert table.to_dict("list") == expected


def test_merged_headings_name_their_columns(workbook):
    rows = [["id", "left", None, "right"], [None, "x", "y", "x", "y"], ["a", 1, 2, 3, 4]]
    path = workbook([*rows, ["b", 5, None, 7, 8]], merged=["A1:A2", "B1:C1", "D1:E1", "B4:C4"])
    expected = {"left_x": [1, 5], "left_y": [2, 5], "right_x": [3, 7], "right_y": [4, 8]}
    assert pk.read_table(path, "id").to_dict("list") == expected


@pytest.mark.parametrize("result", [b"<v />", b"<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_that_was_never_calculated_is_refused(workbook, result):
    path = workbook([["id", "x", "twice"], ["a", 1, 2], ["b", 2, "=B3*2"], ["c", 3, 6]])
    respelt(path, b"<v />", result)
    with pytest.raises(pk.InputError, match="line 3, column 'twice': the formula was never"):
        pk.read_table(path)
    np.testing.assert_array_equal(
        pk.read_table(path, missing="#UNCALCULATED")["twice"], [2, np.nan, 6]
    )


def test_a_calculated_formula_gives_its_result(workbook):
    path = workbook([["id", "x", "twice"], ["a", 0, "=B2*2"], ["b", 2, "=B3*2"]])
    respelt(respelt(path, b"B2*2</f><v />", b"B2*2</f><v>0</v>"), b"<v />", b"<v>4</v>")
    assert pk.read_table(path)["twice"].tolist() == [0, 4]


@pytest.mark.parametrize("foot", [["Total", "=SUM(B2:B4)"], [None, 7.5], ["Mean", 2.5]])
def test_summaries_are_left_out(workbook, foot):
    with pytest.warns(pk.DataWarning, match="line 5 holds"):
        table = pk.read_table(workbook([["id", "x"], ["a", 1.5], ["b", 2], ["c", 4], foot]))
    assert table["x"].tolist() == [1.5, 2, 4]


def test_the_first_visible_table_is_read(tmp_path):
    book = openpyxl.Workbook()
    for number, name in enumerate(["hidden", "first", "second"]):
        sheet = book.create_sheet(name)
        sheet.append(["id", "x"])
        sheet.append(["a", number])
    book["hidden"].sheet_state = "hidden"
    book.save(path := tmp_path / "book.xlsx")
    with pytest.warns(pk.DataWarning, match="'first', 'second', the first was read"):
        assert pk.read_table(path)["x"][0] == 1
    assert [pk.read_table(path, sheet=sheet)["x"][0] for sheet in ("hidden", 3)] == [0, 2]
