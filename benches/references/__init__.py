"""The peers' answers on simulated data, with which the tests compare ours.

The rows are the benchmarks at their smallest size, and the `CHECKS` in this folder. Those are never
timed, and stand in where a benchmark's answer cannot be compared.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benches.method import Method, Peer
from benches.subjects import methods_by_subject
from benches.timing import Inputs, R

FILE = Path(__file__).with_name("answers.json")
SUBJECTS = ("evolution", "genetics", "models", "shapes")
KEPT, DIGITS = 40, 11


def check(
    name: str,
    inputs: Callable[[int], Inputs],
    n: int,
    ours: Callable[[Inputs], Any],
    peer: Peer,
    tolerance: float = 1e-6,
    package: str = "",
) -> Method:
    """An R peer is named by its first package."""
    label = peer.packages[0] if isinstance(peer, R) else package
    return Method(name, "", (n,), inputs, ours, {label: peer}, tolerance)


@cache
def comparable() -> dict[str, Method]:
    checks = (import_module(f"{__name__}.{subject}").CHECKS for subject in SUBJECTS)
    rows = [
        method
        for methods in (*methods_by_subject().values(), *checks)
        for method in methods
        if method.sizes and method.peers and method.tolerance is not None
    ]
    named = {method.name: method for method in rows}
    assert len(named) == len(rows), "two rows have one name"
    return named


def fingerprint(inputs: Inputs) -> float:
    """A number that changes with the numbers in the inputs, and hardly with their rounding."""
    total = 0.0
    for value in inputs.values():
        if isinstance(value, pd.DataFrame):
            value = value.select_dtypes("number").to_numpy(float)
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
            total += np.nanmean(np.abs(value.ravel()) * (2 + np.cos(np.arange(value.size))))
    return float(f"{total:.{DIGITS}g}")


def abridged(answer: Any) -> dict[str, Any]:
    values = np.ravel(np.asarray(answer, float))
    kept = np.linspace(0, len(values) - 1, min(len(values), KEPT)).round().astype(int)
    return {"length": len(values), "entries": [float(f"{x:.{DIGITS}g}") for x in values[kept]]}
