"""Frames of every library keep their categories, their order and their long integers."""

import narwhals as nw
import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

RNG = np.random.default_rng(0)
TAGS = [2**60 + i for i in range(5)]
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=30),
        "dose": pd.Categorical([10, 2, 5] * 10),
        "stage": pd.Categorical(["egg", "larva", "adult"] * 10, ["egg", "larva", "adult"]),
        "tag": pd.array([*TAGS, None] * 5, "Int64"),
        "day": pd.date_range("2021-03-01", periods=30),
    }
)


def arrow(frame):
    return pytest.importorskip("pyarrow").Table.from_pandas(frame)


def polars(frame):
    columns = {
        "y": frame["y"].to_numpy(),
        "dose": pl.Series(list(map(str, frame["dose"])), dtype=pl.Enum(["2", "5", "10"])),
        "stage": pl.Series(frame["stage"].tolist(), dtype=pl.Enum(["egg", "larva", "adult"])),
        "tag": [*TAGS, None] * 5,
        "day": frame["day"].dt.date.tolist(),
    }
    return pl.DataFrame(columns)


FORMS = {
    "pandas": lambda frame: frame,
    "arrow": arrow,
    "arrow in pandas": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow columns": lambda frame: dict(zip(frame, arrow(frame).columns, strict=True)),
    "polars": polars,
    "lazy polars": lambda frame: polars(frame).lazy(),
    "narwhals of pandas": nw.from_native,
    "narwhals of polars": lambda frame: nw.from_native(polars(frame)),
    "narwhals of arrow": lambda frame: nw.from_native(arrow(frame)),
    "narwhals columns": lambda frame: {x.name: x for x in nw.from_native(frame).iter_columns()},
}


@pytest.mark.filterwarnings("ignore:5 rows dropped")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("term", "names"),
    [
        ("dose", ["dose5", "dose10"]),
        ("stage", ["stagelarva", "stageadult"]),
        ("C(tag)", [f"C(tag){tag}" for tag in TAGS[1:]]),
        ("day", ["day"]),
    ],
)
def test_every_frame_gives_the_same_model(form, term, names):
    found, expected = (
        pk.glm(f"y ~ {term}", x, "gaussian").coef for x in (FORMS[form](FRAME), FRAME)
    )
    assert list(found.index[1:]) == names
    assert_frame_equal(found, expected)


def test_an_ordered_dictionary_stays_ordered():
    frame = FRAME.assign(stage=FRAME["stage"].cat.as_ordered())
    assert_frame_equal(*(pk.glm("y ~ stage", x, "gaussian").coef for x in (arrow(frame), frame)))


def test_a_polars_categorical_is_a_declared_factor():
    frame = pl.DataFrame({"y": FRAME["y"].to_numpy(), "dose": ["0.5", "1.5", "2.5"] * 10})
    assert len(pk.lm("y ~ dose", frame.cast({"dose": pl.Categorical})).coef) == 3


def test_a_join_keeps_categories_dates_and_a_wrapped_index():
    table = FRAME.set_axis(pd.Index([f"s{i}" for i in range(30)], name="id"))
    data = pk.Dataset({"x": [1, 2]}, ["s2", "s0"]).join(nw.from_native(table))
    for name in ("stage", "day"):
        assert_series_equal(data[name], table.loc[["s2", "s0"], name])


@pytest.mark.parametrize("ids", [FRAME["tag"][:6], [*TAGS, np.nan], pl.Series([*TAGS, None])])
def test_long_integers_beside_a_gap_join_exactly(ids):
    data = pk.Dataset({"x": [0, 0]}, [str(TAGS[3]), str(TAGS[1])])
    assert data.join({"tag": ids, "n": np.arange(6)}, on="tag")["n"].tolist() == [3, 1]


def test_dates_join_with_their_text():
    table = {"day": np.array(["2021-03-01", "2021-03-02"], "M8[ns]"), "rain": [4, 7]}
    assert pk.Dataset({"x": [0]}, ["2021-03-02"]).join(table, on="day")["rain"].tolist() == [7]
