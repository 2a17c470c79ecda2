"""The columns and row ids of a pandas, polars, Arrow or narwhals frame."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from phenokit.data.ids import Ids, as_ids
from phenokit.errors import InputError, listing


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series))


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "shape")


def index_ids(value: Any) -> Ids | None:
    """The index of a pandas object, unless it merely counts the rows from 0."""
    if not is_pandas(value := as_native(value)):
        return None
    index = value.index
    counts_rows = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    return None if counts_rows and index.name is None else as_ids(index)


def has_row_numbers(value: Any) -> bool:
    """Whether a pandas index is what sorting or filtering leaves of the default one."""
    value = as_native(value)
    return is_pandas(value) and value.index.name is None and value.index.dtype.kind == "i"


def by_row_numbers(index: Any, values: Any) -> Any:
    """The rows of `values` that have these row numbers, numbered afresh; None if it lacks any."""
    if index is None or not has_row_numbers(values):
        return None
    values = as_native(values)
    if values.index.equals(index):
        return values.reset_index(drop=True)
    if values.index.is_unique and index.isin(values.index).all():
        return values.loc[index].reset_index(drop=True)
    return None


def following_rows(x: Any, values: Any) -> Any:
    """`values` in the order of `x` if pandas numbers the rows of both; otherwise as they are."""
    followed = by_row_numbers(as_native(x).index if has_row_numbers(x) else None, values)
    return values if followed is None else followed


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def as_native(value: Any) -> Any:
    """What narwhals wraps, a lazy polars frame's result, and Arrow's data in pandas."""
    if _library(value) == "narwhals" and hasattr(value, "to_native"):
        value = value.to_native()
    if _library(value) == "polars" and hasattr(value, "collect"):
        return value.collect()
    if _library(value) == "pyarrow" and hasattr(value, "to_pandas"):
        import pandas as pd

        return value.to_pandas(types_mapper=pd.ArrowDtype)
    return value


def _with_gaps(integers: list[int | None]) -> Any:
    """Integers with missing values as floats, unless that would merge long ones, such as tags."""
    exact = all(x is None or abs(x) <= 2**53 for x in integers)
    return np.array(integers, np.float64 if exact else object)


def _from_pandas(series: Any) -> Any:
    if isinstance(dtype := series.dtype, np.dtype):
        return series.values
    if dtype.name == "category":
        return series.array
    if dtype.name.startswith("dictionary<"):  # Arrow's categorical.
        return series.array.__arrow_array__().to_pandas().array
    if dtype.kind in "iu" and series.hasnans:
        return _with_gaps(series.array.to_numpy(object, na_value=None).tolist())
    if (dtype.kind == "f" and series.hasnans) or dtype.name.startswith("decimal"):
        return series.to_numpy(np.float64, na_value=np.nan)
    return series.to_numpy()


def _from_polars(values: Any) -> Any:
    import narwhals as nw
    import pandas as pd

    series = nw.from_native(values, series_only=True)
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_list(), series.dtype.categories)
    if isinstance(series.dtype, nw.Categorical):
        return pd.Categorical(series.to_list())
    if series.dtype.is_integer() and series.null_count():
        return _with_gaps(series.to_list())
    return (series.cast(nw.Float64) if series.dtype.is_decimal() else series).to_numpy()


def as_column(values: Any) -> Any:
    """A NumPy array, or a pandas categorical where the values are declared to be levels."""
    if type(values) is np.ndarray:
        return values
    values = as_native(values)
    if _library(values) == "pandas" and getattr(values, "ndim", 0) == 1:
        import pandas as pd

        if not isinstance(values, pd.MultiIndex):
            return _from_pandas(values if is_pandas(values) else pd.Series(values, copy=False))
    if _library(values) == "polars" and not is_frame(values):
        return _from_polars(values)
    if hasattr(values, "categories"):
        return values
    if isinstance(values, list | tuple) and any(isinstance(value, str) for value in values):
        return np.array(values, dtype=object)  # NumPy alone would turn a NaN into the text "nan".
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(np.float64), np.nan)
    array = np.asarray(values)
    listed = isinstance(values, list | tuple) and array.dtype.kind == "f" and array.ndim == 1
    if listed and any(type(x) is int and abs(x) > 2**53 for x in values):
        return np.array(values, dtype=object)
    return array


def column_names(frame: Any) -> list[str]:
    names = list(
        map(str, as_ids(frame.column_names if _library(frame) == "pyarrow" else frame.columns))
    )
    if len(set(names)) < len(names):
        repeated = sorted(name for name, count in Counter(names).items() if count > 1)
        raise InputError(f"the table has several columns named {listing(repeated)}; rename them")
    return names


def columns_of(frame: Any) -> dict[str, Any]:
    """Each column of a frame, by name."""
    frame = as_native(frame)
    columns = (
        (x for _, x in frame.items()) if is_pandas(frame) else map(frame.__getitem__, frame.columns)
    )
    return dict(zip(column_names(frame), map(as_column, columns), strict=True))


def id_column(columns: Mapping[str, Any]) -> str | None:
    """The column called `id`, in any letter case, if it tells all rows apart."""
    for name, values in columns.items():
        if name.casefold() == "id" and values.ndim == 1 and len(set(values)) == len(values):
            return name
    return None
