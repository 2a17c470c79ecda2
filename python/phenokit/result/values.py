"""Values of a saved fit as JSON, without loss. `docs/saved-format.md` lists the forms."""

from __future__ import annotations

import datetime
import math
import os
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phenokit.errors import InputError
from phenokit.result.record import UnknownEntryError
from phenokit.runtime import ARRAY_KINDS, check_memory

MAX_DEPTH = 40
TOO_DEEP = f"its entries are nested more than {MAX_DEPTH} deep"
_PLAIN = {type(None), bool, int, str}


class LimitError(ValueError):
    """A file is larger or deeper than the format allows."""


def _coded(array: NDArray[Any]) -> list[Any]:
    """Values, and each cell's position among them. Only texts are merged, since 1 == True."""
    cells, codes = array.ravel().astype(object), np.arange(array.size)
    if set(map(type, cells)) == {str}:
        places: dict[str, int] = {}
        codes = np.array([places.setdefault(x, len(places)) for x in cells])
        cells = np.array(list(places), object)
    return [cells.tolist(), codes.astype(np.min_scalar_type(len(cells))).reshape(array.shape)]


def _cells(values: Any) -> Any:
    """The values of a pandas index or series."""
    return values.array if isinstance(values.dtype, pd.CategoricalDtype) else values.to_numpy()


def _tagged(value: Any) -> tuple[str, Any] | None:
    """The tag and the content of a value for which JSON has no form."""
    match value:
        case float():
            return "number", repr(value)
        case _ if value is pd.NA or value is pd.NaT:
            return "missing", "time" if value is pd.NaT else "value"
        case datetime.datetime() | np.datetime64():
            return "datetime", pd.Timestamp(value).isoformat()
        case datetime.date():
            return "date", value.isoformat()
        case datetime.time():
            return "time", value.isoformat()
        case datetime.timedelta() | np.timedelta64():
            return "duration", str(pd.Timedelta(value))
        case pd.Period():
            return "period", [value.start_time, value.freqstr]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case Decimal():
            return "decimal", str(value)
        case UUID():
            return "uuid", str(value)
        case os.PathLike():
            return "path", Path(value).as_posix()
        case bytes():
            return "bytes", value.hex()
        case np.ndarray():
            return "text" if value.dtype.kind == "U" else "cells", _coded(value)
        case pd.Categorical():
            return "categorical", [_cells(value.categories), value.codes, bool(value.ordered)]
        case pd.Index():
            return "index", [value.names, _cells(value)]
        case pd.Series():
            return "series", [value.name, value.index, _cells(value)]
        case pd.DataFrame():
            return "frame", [value.index, value.columns, [_cells(x) for _, x in value.items()]]
        case Mapping():
            return "mapping", list(value.items())
    return None


def encode(value: Any, keep: Callable[[NDArray[Any]], str], place: str = "") -> Any:
    """`value` as strict JSON. `keep` takes each array of numbers, and returns its name."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
        value = float(value) if value.dtype.kind == "f" else value.item()
    if type(value) in _PLAIN or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # The text that an enumeration's member equals, not its name.
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        return {"$array": keep(value)}
    if isinstance(value, Mapping) and all(isinstance(x, str) and x[:1] != "$" for x in value):
        return {name: encode(x, keep, f"{place}/{name}") for name, x in value.items()}
    if tagged := _tagged(value):
        return {f"${tagged[0]}": encode(tagged[1], keep, place)}
    if isinstance(value, Collection):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [x if type(x) in _PLAIN else encode(x, keep, place) for x in items]
    raise InputError(
        f"the fit cannot be saved, as {place[1:]} holds a value of type {type(value).__name__}; "
        "convert such values to text or numbers, and fit again"
    )


def _objects(values: tuple[Any, ...], codes: NDArray[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))[codes]


def _texts(values: tuple[str, ...], codes: NDArray[Any]) -> NDArray[np.str_]:
    longest = max(map(len, values), default=0)
    check_memory("an array of texts", codes.size, longest / 2, remedy="shorten the longest")
    return _objects(values, codes).astype(str)


def _index(names: tuple[Any, ...], values: Any) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(list(values), names=names)
    return pd.Index(values, name=names[0], tupleize_cols=False)


def _frame(index: pd.Index, columns: pd.Index, cells: tuple[Any, ...]) -> pd.DataFrame:
    if not all(np.shape(x) == (len(index),) for x in cells):
        raise ValueError("the columns of a frame differ in length")
    return pd.DataFrame(dict(enumerate(cells)), index).set_axis(columns, axis=1)


# Only these are ever called on a file's content: on a text, or on the items of a list.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "$number": float,
    "$missing": {"time": pd.NaT, "value": pd.NA}.__getitem__,
    "$datetime": pd.Timestamp,
    "$date": datetime.date.fromisoformat,
    "$time": datetime.time.fromisoformat,
    "$duration": pd.Timedelta,
    "$decimal": Decimal,
    "$uuid": UUID,
    "$path": Path,
    "$bytes": bytes.fromhex,
}
_FROM_LIST: dict[str, Callable[..., Any]] = {
    "$period": pd.Period,
    "$interval": pd.Interval,
    "$cells": _objects,
    "$text": _texts,
    "$categorical": lambda levels, codes, ordered: pd.Categorical.from_codes(
        codes, _index((None,), levels), ordered
    ),
    "$index": _index,
    "$series": lambda name, index, values: pd.Series(values, index, name=name),
    "$frame": _frame,
    "$mapping": lambda *pairs: dict(pairs),
}


def decode(value: Any, array: Callable[[str], NDArray[Any]], depth: int = 1) -> Any:
    """The inverse of `encode`, except that every list comes back as a tuple."""
    if not isinstance(value, list | dict):
        return value
    if depth > MAX_DEPTH:
        raise LimitError(TOO_DEEP)
    if isinstance(value, list):
        return tuple(x if type(x) in _PLAIN else decode(x, array, depth + 1) for x in value)
    if not (tags := [name for name in value if name.startswith("$")]):
        return {name: decode(x, array, depth + 1) for name, x in value.items()}
    tag = tags[0]
    from_text = array if tag == "$array" else _FROM_TEXT.get(tag)
    if from_text is None and tag not in _FROM_LIST:
        raise UnknownEntryError(f"a value of the form {tag!r}")
    if len(value) > 1 or not isinstance(value[tag], str if from_text else list):
        raise ValueError(f"a value of the form {tag!r} is malformed")
    if from_text:
        return from_text(value[tag])
    return _FROM_LIST[tag](*decode(value[tag], array, depth + 1))
