"""Comparisons, and R's logic of three values: true, false and unknown."""

from collections.abc import Callable
from typing import Any

import numpy as np

from phenokit.data import Factor, Floats, id_text

# Here 1 is true, 0 is false and NaN is unknown.
_Operator = Callable[[Floats, Floats], Floats]


def _comparison(compare: Callable[[Floats, Floats], Any]) -> _Operator:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


def _both(a: Floats, b: Floats) -> Floats:
    return np.where((a == 0) | (b == 0), 0, np.where(np.isnan(a) | np.isnan(b), np.nan, 1))


def negation(a: Floats) -> Floats:
    return np.where(np.isnan(a), np.nan, a == 0)


LOGIC: dict[str, _Operator] = {
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "&": _both,
    "|": lambda a, b: negation(_both(negation(a), negation(b))),
}


def as_logical(truth: Floats) -> Any:
    """Booleans; or, if some are unknown, objects with None for those."""
    unknown = np.isnan(truth)
    return np.where(unknown, None, (truth == 1).astype(object)) if unknown.any() else truth == 1


def text_codes(*sides: Factor) -> list[Floats]:
    """Numbers that are equal where the values are spelt alike, as R compares anything with text."""
    known: dict[str, int] = {}

    def code(level: Any) -> int:
        text = str(level).upper() if isinstance(level, bool | np.bool_) else level
        return known.setdefault(text if isinstance(text, str) else id_text(text), len(known))

    return [np.array([*map(code, side.levels), np.nan])[side.codes] for side in sides]
