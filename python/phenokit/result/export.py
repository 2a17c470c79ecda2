"""Results as the dicts, lists, numbers and text that JSON can hold."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.errors import InputError


def public_attributes(value: Any) -> dict[str, Any]:
    """The fields and properties of an object, without those that do not apply to it."""
    names = [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    computed = inspect.getmembers(type(value), lambda x: isinstance(x, property | cached_property))
    attributes = {}
    for name in [*names, *dict(computed)]:
        if not name.startswith("_"):
            with suppress(InputError, AttributeError):
                attributes[name] = getattr(value, name)
    return attributes


def _number(value: float) -> float | str | None:
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return None if math.isnan(value) else value


def _key(key: Any) -> str:
    return ":".join(map(_key, key)) if isinstance(key, tuple) else str(key)


def plain(value: Any) -> Any:
    """A copy of `value` that `json.dumps(..., allow_nan=False)` accepts."""
    import pandas as pd

    match value:
        case np.generic() if value.dtype.kind in "biufU":
            return plain(float(value) if value.dtype.kind == "f" else value.item())
        case None | bool() | int() | str():
            return value
        case float():
            return _number(value)
        case np.ndarray():
            kind = value.dtype.kind
            if kind in "biuU" or (kind == "f" and np.isfinite(value).all()):
                return value.tolist()
            return plain(value.tolist())
        case pd.DataFrame():
            # As one array, whole numbers beside fractions would become fractions.
            cells = value.to_numpy(None if value.dtypes.nunique() == 1 else object)
            return plain({"index": value.index, "columns": value.columns, "data": cells})
        case pd.Series():
            return plain({"index": value.index, "name": value.name, "data": value.to_numpy()})
        case Mapping():
            return {_key(key): plain(item) for key, item in value.items()}
        case _ if value is pd.NA or value is pd.NaT:
            return None
        case _ if hasattr(value, "to_dict"):
            return plain(value.to_dict())
        case _ if dataclasses.is_dataclass(value):
            return plain(public_attributes(value))
        case tuple() if hasattr(value, "_asdict"):
            return plain(value._asdict())
        case Iterable():
            return [plain(item) for item in value]
    return str(value)
