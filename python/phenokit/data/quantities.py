"""Dates, durations and percentages: quantities that are not stored as numbers."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.data.dates import as_days, is_date, is_time, read_dates
from phenokit.errors import InputError, listing

_PERCENT = re.compile(r"([-+]?(?:\d+(?:\.\d*|,\d\d?)?|\.\d+))\s?%|0")
_NUMBER = re.compile(r"[-+<>]?\s?\d[\d.,\s'’]*%?")
_GROUPED = re.compile(r"-?\d{1,3}([,.\s'’]\d{3})+([.,]\d+)?")
_WITH_UNIT = re.compile(
    r"-?\d+([.,]\d+)?\s?([kcmµμun]?[gmlL][23²³]?|°C?|ha|h|min|days?|yrs?|years?)"
)
# More levels than an experiment would give a dose or a temperature.
_MANY_LEVELS = 8


def _from_text(texts: list[str], name: str) -> Any:
    """Distinct texts as days or as shares; None unless all are dates, or all percentages."""
    texts = [text.strip() for text in texts]
    percentages = [match for text in texts if (match := _PERCENT.fullmatch(text))]
    if len(percentages) == len(texts) and texts != ["0"]:
        return np.array([float(f"{(x[1] or '0').replace(',', '.')}e-2") for x in percentages])
    if (dates := read_dates(texts)) is not None:
        return as_days(dates)
    if all(map(is_date, texts)):
        raise InputError(
            f"{name} holds dates such as {listing(texts, 2)}, which cannot be read in just one "
            "way; correct any that are impossible, read the table with dates='dmy' or "
            "dates='mdy', or put the column in C() for a factor"
        )
    return None


def _from_objects(found: Any, name: str) -> Any:
    import pandas as pd

    if all(isinstance(value, str) for value in found):
        return _from_text(found.tolist(), name)
    found = [x.to_timestamp() if isinstance(x, pd.Period) else x for x in found]
    if all(isinstance(value, datetime.date | np.datetime64) for value in found):
        return as_days(pd.to_datetime(found, utc=True).tz_localize(None).to_numpy())
    if all(isinstance(value, datetime.time) for value in found):
        found = [pd.Timedelta(value.replace(tzinfo=None).isoformat()) for value in found]
    if all(isinstance(value, datetime.timedelta | np.timedelta64) for value in found):
        return as_days(pd.to_timedelta(found).to_numpy())
    return None


def as_quantity(values: Any, name: str) -> Any:
    """Dates as days since 1970, times as days, and percentages as shares of 1.

    Anything else, and any categorical, is returned as it is.
    """
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "mMOUT":
        return values
    if values.dtype.kind in "mM":
        return as_days(values)
    first = values.flat[0] if values.size else ""
    if values.ndim > 1 or (isinstance(first, str) and not any(map(str.isdigit, first))):
        return values
    import pandas as pd

    try:
        codes, found = pd.factorize(values.astype(object, copy=False).reshape(-1))
    except TypeError:
        return values
    numbers = _from_objects(found, name) if len(found) else None
    return values if numbers is None else np.append(numbers, np.nan)[codes].reshape(values.shape)


def refuse_quantities(name: str, labels: Sequence[str]) -> None:
    """Refuse to make an undeclared factor of text that spells amounts or times."""

    def count(pattern: re.Pattern[str]) -> int:
        return sum(pattern.fullmatch(label) is not None for label in sample)

    # With two levels, a factor and a number give the same fit.
    sample = [label.strip() for label in labels[:: len(labels) // 200 + 1]]
    if (n := len(sample)) < 3 or 2 * sum(any(map(str.isdigit, label)) for label in sample) <= n:
        return
    percentages, numbers = sum(label.endswith("%") for label in sample), count(_NUMBER)
    if all(map(str.isdecimal, sample)) and any(x[0] == "0" and 1 < len(x) < 5 for x in sample):
        raise InputError(
            f"{name!r} holds numbers padded with zeros, such as {listing(labels, 3)}; write "
            f"C({name}) if they are codes, or I(+{name}) if they are amounts"
        )
    if 2 * sum(map(is_time, sample)) > n:
        odd = [label for label in labels if not is_date(label)]
        kind, labels = "dates or times", odd or labels
    elif percentages and (numbers == n or (4 * percentages > 3 * n and n > _MANY_LEVELS)):
        kind, labels = "percentages", [x for x in labels if not x.endswith("%")] or labels
    elif (numbers == n and count(_GROUPED)) or (4 * count(_WITH_UNIT) > 3 * n and n > _MANY_LEVELS):
        kind = "amounts"
    else:
        return
    raise InputError(
        f"{name!r} seems to hold {kind}, but has text such as {listing(labels, 3)}; "
        f"convert it to numbers or full dates, or write C({name}) for a factor"
    )
