"""Slips in a table that would otherwise spoil a fit or its score unseen."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest


@pytest.fixture(params=[pk.MultiDA, pk.GenDA])
def model(request):
    return request.param()


@pytest.fixture
def trees():
    y = pd.Series(np.repeat(["elm", "oak"], 10), name="species")
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    return x.assign(a=x["a"] + 20 * (y == "oak")), y


@pytest.mark.parametrize(("label", "message"), [("oak ", "'oak', 'oak '"), (" ", "blank")])
def test_spaces_make_no_class(model, trees, label, message):
    x, y = trees
    with pytest.raises(pk.InputError, match=message):
        model.fit(x, y.mask(y.index == 12, label))


def test_letter_case_is_kept_with_a_warning(model, trees):
    x, y = trees
    with pytest.warns(pk.DataWarning, match="'Oak', 'oak' differ only in letter case"):
        assert len(model.fit(x, y.mask(y.index == 12, "Oak")).classes_) == 3


def test_the_classes_are_no_feature(model, trees):
    x, y = trees
    coded = (y == "oak").astype(int)
    with pytest.raises(pk.InputError, match="classes themselves, as 'species'"):
        model.fit(x.assign(species=coded), coded)
    assert model.fit(x.rename(columns={"b": "species"}), y).n_features_in_ == 2


@pytest.mark.parametrize(("name", "step"), [("specimen", 1), ("Unnamed: 0", 3)])
def test_row_numbers_are_noticed(model, trees, name, step):
    x, y = trees
    x.insert(0, name, 1 + step * np.arange(20))
    with pytest.raises(pk.InputError, match="seems to number the rows"):
        model.fit(x.sort_values("b"), y)


def test_stray_text_is_located(model, trees):
    x, y = trees
    x = x.astype(str).assign(a=x["a"], id=[f"t{i}" for i in range(20)])
    x.loc[7, "b"] = "n.d."
    with pytest.raises(pk.InputError, match=r"column 'b', specimen 't7' is 'n\.d\.'"):
        model.fit(x, y)


def test_score_recognises_the_classes(model, trees):
    x, y = trees
    assert model.fit(x, y).score(x, y + " ") == 1
    with pytest.warns(pk.DataWarning, match="'Oak', which the model was not fitted with"):
        assert model.score(x, y.replace("oak", "Oak")) == 0.5
    coded = (y == "oak").astype(int)
    model.fit(x, coded)
    assert [model.score(x, coded.astype(kind)) for kind in (str, bool, float)] == [1, 1, 1]
