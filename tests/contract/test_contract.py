"""What every public method promises."""

import dataclasses
import inspect
import json
import os
import pickle
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from matplotlib.axes import Axes
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.result.base import Result
from phenokit.result.export import public_attributes
from public_methods import CASES, PREFIXES_WITHOUT_RESULTS, WITHOUT_RESULTS, Study
from sklearn.base import BaseEstimator

every_case = pytest.mark.parametrize("name", CASES)


@cache
def plainly(name):
    with pk.options(threads=1):
        return CASES[name](Study())


def numbers(value, path="", ids=None):
    """Each public number of a result by its path, with the rows of specimens sorted by id."""
    known = Study().ids
    if isinstance(value, BaseEstimator):
        fitted = {name: x for name, x in vars(value).items() if re.fullmatch(r"[a-z]\w*_", name)}
        yield from numbers(fitted | {"summary": value.summary()}, path)
    elif isinstance(value, Result):
        own = getattr(value, "ids", getattr(value, "individuals", None))
        for name, item in public_attributes(value).items():
            yield from numbers(item, f"{path}.{name}", own)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from numbers(item, f"{path}[{name}]", ids)
    elif isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        if set(frame.index) <= set(known):
            frame = frame.sort_index()
        if set(frame.columns) <= set(known):
            frame = frame.sort_index(axis=1)
        yield path, frame.select_dtypes(["number", "bool"]).to_numpy(float)
    elif isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        by_specimen = ids is not None and np.shape(value)[:1] == (len(ids),)
        yield path, np.asarray(value)[np.argsort(ids) if by_specimen else ...]


def assert_same_numbers(actual, expected, tolerance):
    actual, expected = dict(numbers(actual)), dict(numbers(expected))
    assert expected
    assert actual.keys() == expected.keys()
    for path, values in expected.items():
        scale = np.abs(values[np.isfinite(values)]).max(initial=1e-6)
        assert_allclose(actual[path], values, tolerance, tolerance * scale, err_msg=path)


def test_every_public_function_has_a_case():
    functions = {name for name in pk.__all__ if inspect.isfunction(getattr(pk, name))}
    functions |= {"Covariance", "GenDA", "MultiDA", "Pedigree"}
    expected = {name for name in functions if not name.startswith(PREFIXES_WITHOUT_RESULTS)}
    assert {name.split(".")[0] for name in CASES} == expected - WITHOUT_RESULTS


@every_case
def test_the_class_of_a_result_is_exported(name):
    kind = type(plainly(name))
    assert getattr(pk, kind.__name__) is kind


@every_case
def test_pickling_keeps_everything(name):
    copy = pickle.loads(pickle.dumps(plainly(name)))
    assert_same_numbers(copy, plainly(name), 1e-12)
    assert repr(copy) == repr(plainly(name))


@every_case
def test_to_dict_is_strict_json(name):
    written = plainly(name).to_dict()
    text = json.dumps(written, allow_nan=False)
    assert json.loads(text) == written
    assert written["version"] == pk.__version__
    assert " at 0x" not in text


@every_case
def test_a_method_cites_its_source_and_then_the_software(name):
    *works, software = plainly(name).citation.splitlines()
    assert software.startswith(f"phenokit {pk.__version__}")
    assert works or isinstance(plainly(name), pk.Landmarks | pk.Tree)
    assert all((work[0].isalpha() and "(19" in work) or "(20" in work for work in works)


# scikit-learn's conventions govern the classifiers here.
@pytest.mark.parametrize("name", [name for name in CASES if name.islower()])
def test_results_cannot_be_changed(name):
    result = plainly(name)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.version = "other"
    before = result.to_dict()
    for value in public_attributes(result).values():
        if isinstance(value, np.ndarray):
            assert not value.flags.writeable
        elif isinstance(value, pd.DataFrame | pd.Series):
            value.index = range(7, 7 + len(value))
        elif isinstance(value, dict | list):
            value.clear()
    assert result.to_dict() == before


@every_case
def test_results_print_briefly(name):
    text = repr(plainly(name))
    assert 0 < len(text.splitlines()) < 100
    assert " at 0x" not in text
    assert "<div" in plainly(name)._repr_html_()


@every_case
def test_plots_draw_and_return_their_axes(name):
    result = plainly(name)
    if not hasattr(result, "plot"):
        assert type(result).__name__ == "Table"
        return
    ax = result.plot()
    assert isinstance(ax, Axes)
    assert ax.has_data()
    ax.figure.draw_without_rendering()


@every_case
def test_threads_change_no_bit_and_inputs_stay_as_they_were(name):
    study = Study()
    with pk.options(threads=3):
        assert CASES[name](study).to_dict() == plainly(name).to_dict()
    for value, copy in study.given:
        assert_array_equal(value, copy)
        assert not isinstance(value, np.ndarray) or value.flags.writeable


@every_case
def test_row_order_changes_nothing(name):
    assert_same_numbers(CASES[name](Study(shuffled=True)), plainly(name), 1e-5)


@every_case
@pytest.mark.parametrize(
    "variant", [{"layout": "F", "polars": True}, {"layout": "strided"}], ids=str
)
def test_layout_and_kind_of_frame_change_nothing(name, variant):
    assert_same_numbers(CASES[name](Study(**variant)), plainly(name), 1e-9)


def test_methods_can_run_in_several_python_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: case(Study()), CASES.values()))
    for name, result in zip(CASES, results, strict=True):
        assert result.to_dict() == plainly(name).to_dict(), name


@every_case
@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
def test_ctrl_c_stops_a_method_and_the_next_call_works(name):
    def run_until_interrupted():
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        while True:
            CASES[name](Study(draws=2_000_000))

    expected = plainly(name).to_dict()
    with pytest.raises(KeyboardInterrupt):
        run_until_interrupted()
    assert CASES[name](Study()).to_dict() == expected
