import io
from functools import partial

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from numpy.testing import assert_allclose

NAMES = list("abcde")
ANALYSES = [
    lambda data: list(pk.efa(data, 1).loadings.index),
    lambda data: list(pk.kmo(data).table.index),
    lambda data: list(pk.learn_network(data, restarts=0).parents),
]
pytestmark = pytest.mark.filterwarnings("error")


def traits():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(120, 1)) + rng.normal(size=(120, 5)), columns=NAMES)


@pytest.mark.parametrize("used", ANALYSES)
def test_saved_row_numbers_and_empty_margins_are_no_traits(used, tmp_path):
    table = traits().query("a > -1")
    text = table.to_csv().encode()
    assert used(pd.read_csv(io.BytesIO(text))) == NAMES
    assert used(pl.read_csv(text)) == NAMES
    assert used(pd.read_csv(io.StringIO(table.to_csv().replace("\n", ",\n")))) == NAMES
    assert used(table.reset_index()) == NAMES
    traits().assign(id=[f"L{i}" for i in range(120)]).to_csv(tmp_path / "traits.csv")
    assert used(pk.read_table(tmp_path / "traits.csv")) == NAMES


@pytest.mark.parametrize("used", ANALYSES)
def test_measurements_with_such_names_stay(used):
    table = traits().rename(columns={"d": "index", "e": "row"}).round({"row": 0})
    assert used(table) == list(table)


@pytest.mark.parametrize("used", ANALYSES)
def test_a_column_that_numbers_the_rows_is_named(used):
    with pytest.raises(pk.InputError, match="'line' number the rows"):
        used(traits().assign(line=np.random.default_rng(1).permutation(150)[:120]))
    assert used(traits().rank()) == NAMES
    assert used((traits() * 30).round()) == NAMES


def test_a_vanishing_p_is_not_printed_as_zero():
    table = pd.concat([traits()] * 20, ignore_index=True)
    assert "P < 1e-300" in str(pk.kmo(table))


@pytest.mark.parametrize(
    "analysis",
    [
        pk.parallel_analysis,
        pk.correlation_map,
        partial(pk.parallel_analysis, traits=list("dca")),
        partial(pk.cfa, "f =~ c + a + b"),
        partial(pk.bayesian_cfa, "f =~ c + a + b"),
        partial(pk.learn_network, algorithm="mmhc"),
    ],
)
def test_correlations_are_not_taken_for_rows(analysis):
    for matrix in (traits().corr(), traits().cov()):
        with pytest.raises(pk.InputError, match="not their correlations"):
            analysis(matrix)


@pytest.mark.parametrize("analysis", [*ANALYSES, partial(pk.cfa, "f =~ a + b + c")])
def test_a_word_among_numbers_is_named(analysis):
    table = traits().astype({"b": str})
    table.loc[7, "b"] = "n.d."
    with pytest.raises(pk.InputError, match=r"'b'.*'n\.d\.'.*position 7"):
        analysis(table)


def test_parallel_analysis_with_gaps_ignores_the_order_of_columns():
    table = traits().mask(np.random.default_rng(1).random((120, 5)) < 0.2)
    given, turned = (pk.parallel_analysis(x).table for x in (table, table.iloc[::-1, ::-1]))
    assert_allclose(given, turned, atol=1e-6)
