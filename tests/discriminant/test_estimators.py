"""What both classifiers promise."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from classification import grouped, labelled
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

MODELS = [
    pk.MultiDA(),
    pk.MultiDA(equal_variance=False),
    pk.GenDA(),
    pk.GenDA(common_covariance=False),
]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture
def specimens():
    x, y = grouped(3, 60, 6, seed=1, effect=4)
    ids = pd.Index([f"s{i}" for i in range(len(y))], name="id")
    return pd.DataFrame(x, ids, list("abcdef")), pd.Series(np.array(list("uvw"))[y], ids)


@parametrize_with_checks(MODELS)
def test_scikit_learn(estimator, check):
    check(estimator)


def test_columns_are_matched_by_name(model, specimens):
    x, y = specimens
    expected = model.fit(x, y).predict_proba(x)
    assert list(model.feature_names_in_) == list("abcdef")
    assert_array_equal(model.predict_proba(x.iloc[:, ::-1].assign(note="text")), expected)
    assert_array_equal(model.predict_proba(pl.DataFrame(x.iloc[:, ::-1].to_dict("list"))), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(x), expected)
    with pytest.warns(UserWarning, match="same order"):
        assert_array_equal(model.predict_proba(x.to_numpy()), expected)
    with pytest.raises(pk.InputError, match="lacks the columns 'c'"):
        model.predict(x.rename(columns={"c": "C"}))


def test_classes_are_matched_by_id(model, specimens):
    x, y = specimens
    expected = model.fit(x, y).predict_table(x)
    assert_array_equal(expected["predicted"], model.predict(x))
    shuffled = y.sample(frac=1, random_state=0)
    assert model.score(x, shuffled) == (expected["predicted"] == y).mean()
    for features in (x, x.reset_index(), x[::-1]):
        found = model.fit(features, shuffled).predict_table(x)
        pd.testing.assert_frame_equal(found, expected, atol=1e-6)
    plain, labels = x.reset_index(drop=True), y.reset_index(drop=True)
    found = model.fit(plain.sort_values("a"), labels).predict_table(x)
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_aligned_shapes(model):
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    coords = rng.normal(size=(6, 2)) + rng.normal(0, 0.02, (40, 6, 2))
    coords[:, 0, 0] += 0.3 * y
    aligned = pk.gpa(pk.Landmarks(coords, ids=[f"s{i}" for i in range(40)]))
    assert model.fit(aligned, pd.Series(y, aligned.ids)[::-1]).score(aligned, y) == 1
    assert_allclose(model.predict_proba(aligned.coords), model.predict_proba(aligned))
    assert "x0" in model.summary().table.index
    assert cross_val_score(model, aligned, y, cv=2).min() == 1


def test_grid_search(model, specimens):
    steps = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(steps, {f"{steps.steps[1][0]}__priors": [None, "equal"]}, cv=2)
    assert search.fit(*specimens).best_score_ > 0.8


def test_bad_data_are_located(model, specimens):
    x, y = specimens
    broken = x.copy()
    broken.loc["s3", "d"] = np.inf
    for act in (lambda: model.fit(broken, y), lambda: model.fit(x, y).predict(broken)):
        with pytest.raises(pk.InputError, match="column 'd', specimen 's3' is infinite"):
            act()
    with pytest.raises(pk.InputError, match="'sex'"):
        model.fit(x.assign(sex="f"), y)
    with pytest.raises(pk.InputError, match="specimen 's5'"):
        model.fit(x, y.mask(y.index == "s5"))
    with pytest.raises(pk.InputError, match="do not match"):
        model.fit(x, y.rename({"s1": "S1"}))


def test_constant_columns_and_a_class_of_one_row(model):
    x, y = labelled("scadi.csv")
    probabilities = model.fit(x, y).predict_proba(x)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert model.score(x, y) > 0.8
