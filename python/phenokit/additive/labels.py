"""Slips in the columns of a smooth that would quietly change its model."""

from __future__ import annotations

from typing import Any

import numpy as np

from phenokit.data import as_factor
from phenokit.errors import InputError, listing


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def check_numbers(label: str, values: Any, could_be_ids: bool) -> None:
    """Refuse a column of numbers that a few cells have turned into text.

    Where it `could_be_ids`, such as 101, 102 and 102b, most of its values must be fractions.
    """
    if getattr(getattr(values, "dtype", None), "kind", "") not in ("O", "U", "T"):
        return
    labels = as_factor(values, repr(label)).labels
    parsed = np.array([_number(x) for x in labels])
    odd = [x for x, number in zip(labels, parsed, strict=True) if not np.isfinite(number)]
    numbers = parsed[np.isfinite(parsed)]
    if odd and 2 * (np.count_nonzero(numbers % 1) if could_be_ids else len(numbers)) > len(labels):
        raise InputError(
            f"{label!r} is not numeric, because it holds text such as {listing(odd, 3)}; correct "
            "those cells, or leave them empty"
            + f", or write C({label}) for a factor"
            * could_be_ids
        )
