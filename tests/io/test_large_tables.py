"""Tables that are long or wide enough to be read in pieces, against slow and obvious readers."""

import csv
import io
import random

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from pandas.testing import assert_frame_equal


def as_csv(rows, ending="\n", **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows(rows)
    return text.getvalue().replace("\n", ending)


def notes(n):
    rng = random.Random(1)
    words = ["plain", 'a "quoted" word', "one, two", "two\nlines", "Mývatn", "long " * 12 + "text"]
    return [(f"s{rng.random()}", rng.choice(words), i) for i in range(n)]


@pytest.mark.parametrize("mark", ".,")
def test_every_decimal_is_the_nearest_number(save, mark):
    rng = random.Random(0)

    def decimal():
        digits = "".join(rng.choices("0123456789", k=rng.randint(1, 19)))
        at = rng.randint(0, len(digits))
        return f"{rng.choice(['', '-'])}{digits[:at]}.{digits[at:]}"

    wholes = [
        rng.randrange(-(10 ** rng.randint(0, 14)), 10 ** rng.randint(0, 15)) for _ in range(9999)
    ]
    cells = [decimal() for _ in wholes]
    text = as_csv([("a", "b"), *zip(cells, wholes, strict=True)], delimiter=";")
    table = pk.read_table(save(text.replace(".", mark)))
    assert table["a"].to_numpy().tobytes() == np.array([float(x) for x in cells]).tobytes()
    assert (table["b"].dtype, table["b"].tolist()) == (np.int64, wholes)


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
@pytest.mark.parametrize(
    "odd", ["007", "1.2.3", "1.234567.9", "1-2", "--1", "-.", "1:", "/1", "1é", "1" * 16]
)
def test_a_cell_that_is_nearly_a_number_stays_text(save, odd):
    cells = [*map(str, range(100)), odd, "5"]
    table = pk.read_table(save(as_csv([("tag", "a"), *(("word", cell) for cell in cells)])))
    assert table["a"].tolist() == cells


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quotations_may_span_the_pieces(save, ending, quoting):
    rows = notes(12_000)
    rows[5000] = ("vast", "a,b,c\n" * 90_000 + "end", 5000)
    text = as_csv([("id", "note", "n"), *rows], ending, quoting=quoting)
    for threads in (1, 3):
        with pk.options(threads=threads):
            assert list(pk.read_table(save(text)).itertuples(index=False)) == rows
    line = text.count(ending) + 1
    for last, problem in (("x,1", "expected 3 cells"), ('x,"y,1', "a quotation mark is never")):
        with pytest.raises(pk.InputError, match=f"line {line}: {problem}"):
            pk.read_table(save(text + last))


@pytest.mark.parametrize("strings", [False, True])
def test_text_comes_as_pandas_would_keep_it(save, strings):
    if strings and pd.__version__.startswith("2."):
        pytest.importorskip("pyarrow")
    text = "id,site,none\nb,Mývatn,N/A\na,,N/A\nc,N/A,N/A\nd,Mývatn,N/A"
    with pd.option_context("future.infer_string", strings):
        site, none = np.array([["Mývatn", None, None, "Mývatn"], [None] * 4], object)
        index = pd.Index(list("bacd"), name="id")
        expected = pd.DataFrame({"site": site, "none": none}, index)
        assert_frame_equal(pk.read_table(save(text), "id"), expected)


@pytest.mark.parametrize("pair", [("Lake  shore.", "lake shore"), ("Straße", "Strasse")])
def test_two_spellings_are_found_among_many_values(save, pair):
    sites = [f"site {i // 2}" for i in range(5000)] + [*pair, pair[1]]
    with pytest.warns(pk.DataWarning, match=f"line 5002.*{pair[0]!r} and {pair[1]!r}"):
        pk.read_table(save(as_csv([("site", "n"), *((site, 1) for site in sites)])))


@pytest.mark.parametrize("kinds", ["f", "i", "fit"])
def test_a_wide_table_keeps_its_order_and_types(tmp_path, kinds):
    rng = np.random.default_rng(0)
    makers = {
        "f": lambda: rng.normal(size=70),
        "i": lambda: rng.integers(-5, 5, 70),
        "t": lambda: rng.choice(["AA", "AG"], 70).astype(object),
    }
    columns = {f"c{j}": makers[rng.choice(list(kinds))]() for j in range(300)}
    table = pd.DataFrame(columns, pd.Index([f"s{i}" for i in range(70)], name="id"))
    pk.write_table(table, tmp_path / "a.csv")
    assert_frame_equal(pk.read_table(tmp_path / "a.csv", "id"), table, check_exact=True)
    assert_frame_equal(pk.read_table(tmp_path / "a.csv"), table.reset_index(), check_exact=True)


def test_columns_of_any_type_are_written(tmp_path):
    table = pd.DataFrame(
        {
            "-a": pd.array([1, None], "Int64"),
            "b": np.array([2**63, 1], np.uint64),
            "c": np.array([0.5, np.inf], np.float32),
            "d": pd.Categorical(["x\ry", None]),
            "e": [-1, "-1"],
            "f": [True, False],
        },
        pd.MultiIndex.from_tuples([("p", 1), ("q,r", 2)], names=["k", "k"]),
    )
    pk.write_table(table, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == (
        b"k,k,'-a,b,c,d,e,f\n"
        b'p,1,1,9223372036854775808,0.5,"x\ry",-1,True\n'
        b'"q,r",2,,1,inf,,\'-1,False\n'
    )
    pk.write_table(pd.DataFrame({"a": [np.nan, 1]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8") == 'a\n""\n1.0\n'
