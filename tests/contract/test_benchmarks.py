import inspect
from collections import Counter
from dataclasses import replace

import phenokit as pk
import pytest

from benches import page
from benches.measure import Measurement, Ratio, faults
from benches.subjects import methods_by_subject

METHODS = [method for methods in methods_by_subject().values() for method in methods]


def test_every_public_function_is_timed():
    timed = {method.name.partition(".")[0] for method in METHODS}
    functions = {name for name in pk.__all__ if inspect.isfunction(getattr(pk, name))}
    assert functions - timed == {"options", "plot_difference", "plot_shapes"}


def test_each_benchmark_has_a_name_of_its_own():
    counts = Counter(method.name for method in METHODS)
    assert [name for name, count in counts.items() if count > 1] == []
    assert set(page.HEADLINES) <= set(counts)


def test_the_page_is_what_the_stored_results_give():
    assert page.PAGE.read_text("utf-8") == page.text(page.stored())
    assert page.headlines(page.stored()) in page.README.read_text("utf-8")


@pytest.mark.parametrize(
    ("seconds", "ratio", "agrees", "expected"),
    [
        (1, 2.1, True, []),
        (1, 1.9, True, ["1.9× R at n = 100, for a target of 2×"]),
        (1, 2.1, False, ["another answer than R's at n = 100"]),
        (3, 2.1, True, ["30 times as long at ten times the size"]),
    ],
)
def test_shortfalls_are_named(seconds, ratio, agrees, expected):
    tenfold = Measurement(100, seconds, None, {"R": Ratio(ratio, 2, False, False, agrees)})
    method = replace(METHODS[0], order=1)
    assert faults(method, [Measurement(10, 0.1, None, {}), tenfold]) == expected
