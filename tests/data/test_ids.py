import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from phenokit.data import id_column


def test_the_column_of_ids_names_the_most_and_is_never_guessed():
    known, names = ["A_a", "B_b", "C_c"], ["C c", "A a", "B b"]
    columns = {"host": ["A_a", "A_a", "B_b"], "name": names, "copy": names, "n": [1, 2, 3]}
    assert id_column(columns, known, "tips", "") == "name"
    assert id_column(columns, known, "tips", "", ids=known) is None
    assert id_column({"diet": ["a-a", "x", "y"]}, known, "tips", "") is None
    assert id_column({"file": ["a-a.tps", "b-b.tps", "y"]}, known, "tips", "") == "file"
    copies = {"host": names, "parasite": names}
    for rivals, sole in ((columns | {"sister": known}, False), (columns, True), (copies, True)):
        with pytest.raises(pk.InputError, match="all name tips; choose"):
            id_column(rivals, known, "tips", "choose", sole=sole)


def test_a_covariance_is_not_matched_to_the_first_of_two_columns():
    names, rng = list("abcdefgh"), np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=8), "x": rng.normal(size=8), "mate": names[::-1]})
    cov = pd.DataFrame(np.diag(np.arange(1.0, 9)), names, names)
    with pytest.raises(pk.InputError, match=r"'mate'.*'name'.* all name the rows of cov"):
        pk.lm("y ~ x", data.assign(name=names), cov=cov)
