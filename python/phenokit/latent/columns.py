"""The traits of a user's table as numbers, and the label of each row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import (
    Dataset,
    Floats,
    as_dataset,
    as_floats,
    as_ids,
    has_row_numbers,
    is_frame,
    is_leftover,
    is_pandas,
    refuse_correlations,
    refuse_numbering,
    refuse_stray_text,
)
from phenokit.errors import InputError, listing, unknown

if TYPE_CHECKING:
    import pandas as pd

MAX_TRAITS = 2000


def _has_names(data: Any) -> bool:
    return is_frame(data) or isinstance(data, Mapping | Dataset) or hasattr(data, "to_dataset")


def _naming_column(columns: dict[str, Any]) -> str | None:
    """The one column whose text tells all rows apart, such as `line`."""
    found = [
        name
        for name, values in columns.items()
        if all(isinstance(value, str) for value in values) and len(set(values)) == len(values)
    ]
    return found[0] if len(found) == 1 else None


def _columns(
    data: Any, wanted: list[str] | None, key: str | None
) -> tuple[dict[str, Any], pd.Index]:
    """The columns by name, and the label of each row: from the column `key`, if there is one."""
    import pandas as pd

    if not _has_names(data):
        values = as_floats(data, "data")
        if values.ndim != 2:
            raise InputError(f"data must be a table, one column a trait; got shape {values.shape}")
        data = pd.DataFrame(values)
    if is_pandas(data) and data.ndim == 2:
        names = list(map(str, data.columns.tolist()))
        if wanted is not None and set(wanted) < set(names) and key in (None, *names):
            used = {*wanted, key}
            # Any column of text may name the rows.
            kinds = zip(names, data.dtypes, strict=True)
            data = data.loc[
                :, [n in used or n.casefold() == "id" or x.kind == "O" for n, x in kinds]
            ]
            names = list(map(str, data.columns.tolist()))
        is_plain = len(set(names)) == len(names) and "id" not in map(str.casefold, names)
        if is_plain and key not in names and set(data.dtypes) == {np.dtype(np.float64)}:
            # Taking the frame apart by columns would cost more than the analysis.
            index = data.index if has_row_numbers(data) else data.index.to_flat_index().rename("id")
            return dict(zip(names, data.to_numpy().T, strict=True)), index
    dataset = as_dataset(data)
    columns: dict[str, Any] = {}
    for name in dataset:
        values = dataset.array(name)
        if values.ndim == 2:
            labels = dataset.column_names(name) or [f"{name}{j}" for j in range(values.shape[1])]
            columns |= dict(zip(labels, values.T, strict=True)) | {
                label: dataset.array(label) for label in labels if label in dataset
            }
        else:
            columns[name] = values
    if key not in columns:
        named = [name for name in columns if name.casefold() == "id"]
        key = None
        if dataset.own_ids is None:
            key = named[0] if named else _naming_column(columns)
    if key is not None:
        return columns, pd.Index(as_ids(columns[key]), name="id", tupleize_cols=False)
    if dataset.ids is None:
        return columns, pd.RangeIndex(len(dataset))
    title = None if dataset.own_ids is None else "id"
    return columns, pd.Index(dataset.ids, name=title, tupleize_cols=False)


def _numbers(values: Any) -> Floats | None:
    if values.ndim != 1 or hasattr(values, "categories") or values.dtype.kind not in "biufO":
        return None
    if values.dtype.kind == "O":
        import pandas as pd

        if any(isinstance(value, str) for value in values):
            return None
        values = np.where(pd.isna(values), np.nan, values)
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        return None


def read_columns(
    data: Any, names: Iterable[Any] | None, key: str | None, *, is_new: bool = False
) -> tuple[Floats, tuple[str, ...], pd.Index]:
    """Every row of the named columns, or of all but the ids. New rows may lack `key`."""
    wanted = None if names is None else list(map(str, [names] if type(names) is str else names))
    columns, index = _columns(data, wanted, key)
    is_index = is_pandas(data) and data.index.name == key
    if not (key is None or key in columns or is_index or is_new):
        raise InputError(f"{unknown('column', key, columns)} (id= names the rows' ids)")
    chosen = wanted
    if chosen is None:
        others = (name for name in columns if name.casefold() != "id" and name != key)
        chosen = [name for name in others if not is_leftover(name, columns[name])]
    if not 2 <= len(chosen) <= MAX_TRAITS:
        raise InputError(f"factor analysis takes 2 to {MAX_TRAITS:,} traits; got {len(chosen)}")
    if repeated := [name for name, count in Counter(chosen).items() if count > 1]:
        raise InputError(f"the traits {listing(repeated)} are named more than once")
    if absent := [name for name in chosen if name not in columns]:
        if not _has_names(data):
            raise InputError(
                f"data is an array without column names, so the traits {listing(absent)} "
                "cannot be found in it; pass a frame or a dict with those names"
            )
        more = f" (nor {listing(absent[1:])})" if absent[1:] else ""
        raise InputError(f"{unknown('trait', absent[0], columns)}{more}")
    numbers = {name: _numbers(columns[name]) for name in chosen}
    if text := [name for name, column in numbers.items() if column is None]:
        for name in text:
            refuse_stray_text(name, columns[name])
        remedy = "name the traits with traits=[...]" if wanted is None else "convert them"
        raise InputError(f"traits must be numeric columns, but {listing(text)} are not; {remedy}")
    values = np.array(list(numbers.values())).T
    if (infinite := np.isinf(values)).any():
        row, column = np.argwhere(infinite)[0]
        raise InputError(
            f"trait {chosen[column]!r} is infinite in row {listing(index[[row]])}; "
            "correct the value, or make it missing (NaN)"
        )
    if not is_new:
        is_square = is_frame(data) and data.shape[1] - data.shape[0] in (0, 1)
        refuse_correlations(values, chosen, index if is_square else ())
    if wanted is None:
        refuse_numbering(values, chosen)
    return values, tuple(chosen), index
