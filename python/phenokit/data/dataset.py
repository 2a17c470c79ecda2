"""Named variables that share their rows."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data.arrays import Indices
from phenokit.data.frames import (
    as_native,
    by_row_numbers,
    columns_of,
    has_row_numbers,
    id_column,
    index_ids,
    is_frame,
)
from phenokit.data.ids import Ids, as_ids, check_unique, match_ids
from phenokit.data.quantities import as_quantity
from phenokit.data.selection import positions
from phenokit.data.square import recognise_distances
from phenokit.data.variables import in_order_of, split_ids
from phenokit.errors import InputError, listing, unknown
from phenokit.result import read_only
from phenokit.runtime import printable

if TYPE_CHECKING:
    import pandas as pd


class Dataset:
    """Variables with one row a specimen. A variable may be a column, a matrix or coordinates.

    Parameters
    ----------
    variables : mapping
        Arrays, series, frames or alignments, by name. Those that carry ids are matched by them.
    ids : sequence, optional
        One id a row. By default, those of the first variable that has any.
    withheld : mapping, optional
        Variables that must not be used, each with the reason that the error will give.

    Notes
    -----
    Select rows by a mask, positions, a slice or a list of ids. `data[name]` is a variable. Arrays
    may have any layout and real type, categories keep their order, and long integers their digits.

    These rules for ids hold throughout phenokit. A pandas frame or series has its index as ids,
    unless that only counts the rows. Then, as for a polars or Arrow frame or a dict, they are a
    column `id` that tells all rows apart. A covariance or distance matrix has the labels of its
    frame. A plain array or list has none, and is taken in the order of the rows.

    Text equals only the same text, so `01` is not `1`. The number 1 matches the text `1`, and also
    `01` if no other id could be meant. Likewise 1.1 matches `1.10`, but is refused where both `1.1`
    and `1.10` occur.

    A column taken from a frame leaves the frame's `id` column behind, and beside landmarks counts
    as a plain array. In a model's data, and as the groups of an analysis of a pandas frame, it
    follows the frame's row numbers, so sorting either one does no harm.

    A model drops each row that lacks a value it uses, from `cov`, `weights` and any blocks too.
    Infinite values are an error.

    Examples
    --------
    >>> data = Dataset({"mass": [3.0, 4.0, 9.0]}, ids=["a", "b", "c"])
    >>> data[data["mass"] > 3.5].ids
    ('b', 'c')
    """

    def __init__(
        self,
        variables: Mapping[str, Any],
        ids: Iterable[Any] | None = None,
        *,
        withheld: Mapping[str, str] | None = None,
    ) -> None:
        variables = {
            k: recognise_distances(as_native(value), repr(k)) for k, value in variables.items()
        }
        split = {str(name): split_ids(value, repr(name)) for name, value in variables.items()}
        named = (split[str(k)][1] for k, x in variables.items() if not has_row_numbers(x))
        ids = next((own for own in named if own is not None), None) if ids is None else ids
        if own_rows := ids is None:
            ids = next((index_ids(x) for x in variables.values() if has_row_numbers(x)), None)
        self._ids = None if ids is None else as_ids(ids)
        first = next((np.shape(values) for values, _ in split.values()), ())
        self._n = len(self._ids) if self._ids is not None else first[0] if first else 0
        self._withheld = {k: why for k, why in (withheld or {}).items() if k not in split}
        numbered = [x.index for x in variables.values() if has_row_numbers(x) and len(x) == self._n]
        self._row_numbers: pd.Index | None = numbered[0] if numbered and own_rows else None
        self._variables: dict[str, Any] = {}
        self._column_names: dict[str, tuple[str, ...]] = {}
        for name, value in zip(split, variables.values(), strict=True):
            plain, own_ids = split[name]
            source = plain if own_ids is None and not has_row_numbers(value) else value
            self._variables[name] = read_only(self._in_row_order(source, repr(name)))
            if is_frame(value):
                labels = tuple(str(label) for label in value.columns)
                if len(labels) > plain.shape[1]:
                    labels = tuple(label for label in labels if label.casefold() != "id")
                self._column_names[name] = labels

    @property
    def ids(self) -> Ids | None:
        """The id of each row, if the rows have any."""
        return self._ids

    @property
    def own_ids(self) -> Ids | None:
        """The ids, unless they are only the row numbers that pandas keeps after a sort."""
        numbered = self._row_numbers is not None and self._ids == as_ids(self._row_numbers)
        return None if numbered else self._ids

    def keys(self) -> list[str]:
        """The names of the variables."""
        return list(self._variables)

    def __len__(self) -> int:
        return self._n

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __contains__(self, name: object) -> bool:
        return name in self._variables or name in self._withheld

    def array(self, name: str) -> Any:
        """A variable's bare values: an array, or a pandas categorical."""
        if name in self._withheld:
            raise InputError(self._withheld[name])
        if name not in self._variables:
            raise unknown("column", name, self._variables)
        return self._variables[name]

    def quantity(self, name: str) -> Any:
        """As `array`, but with dates as days since 1970 and percentages as shares."""
        return as_quantity(self.array(name), repr(name))

    def column_names(self, name: str) -> tuple[str, ...] | None:
        """The labels of a matrix variable that was given as a frame."""
        return self._column_names.get(name)

    def variable(self, name_or_values: Any, role: str) -> Any:
        """The variable of that name, or the given values in the order of these rows."""
        if isinstance(name_or_values, str):
            return self.array(name_or_values)
        return self._in_row_order(name_or_values, role)

    def shares_row_numbers(self, values: Any) -> bool:
        """Whether `values` and these rows both come from pandas, numbered by its default index."""
        return self._row_numbers is not None and has_row_numbers(values)

    def _in_row_order(self, values: Any, name: str) -> Any:
        if (followed := by_row_numbers(self._row_numbers, values)) is not None:
            return split_ids(followed, name)[0]
        return in_order_of(self._ids, self._n, values, name)

    def __getitem__(self, key: Any) -> Any:
        """A variable by name, a column being a series indexed by id; or else a choice of rows.

        Rows are chosen by positions, a slice, a list of ids or a boolean mask.
        """
        if not isinstance(key, str):
            return self._take(positions(key, self._n, self._ids, "specimen"))
        values = self.array(key)
        if values.ndim > 1:
            return np.asanyarray(values)
        import pandas as pd

        return pd.Series(values, index=self._index(), name=key, copy=True)

    def _index(self) -> pd.Index | None:
        import pandas as pd

        return None if self._ids is None else pd.Index(self._ids, name="id", tupleize_cols=False)

    def _take(self, rows: Indices) -> Dataset:
        data = copy(self)
        data._n = len(rows)
        data._variables = {name: read_only(x[rows]) for name, x in self._variables.items()}
        data._ids = None if self._ids is None else tuple(map(self._ids.__getitem__, rows.tolist()))
        data._row_numbers = None if self._row_numbers is None else self._row_numbers[rows]
        return data

    def with_ids(self, ids: Iterable[Any]) -> Dataset:
        """The same rows under other ids."""
        data = copy(self)
        data._ids = as_ids(ids)
        if len(data._ids) != self._n:
            raise InputError(f"there are {self._n} rows, but {len(data._ids)} ids")
        return data

    def snapshot(self, sparing: Container[str]) -> Dataset:
        """The same data, with its own copy of each one-column variable other than those spared."""
        data = copy(self)
        data._variables = {
            name: read_only(values.copy()) if values.ndim == 1 and name not in sparing else values
            for name, values in self._variables.items()
        }
        return data

    def assign(self, **variables: Any) -> Dataset:
        """A copy with more variables, or with some replaced."""
        given = Dataset(self._variables | variables, self._ids, withheld=self._withheld)
        kept = {name: x for name, x in self._column_names.items() if name not in variables}
        given._column_names, given._row_numbers = kept | given._column_names, self._row_numbers
        return given

    def join(self, table: Any, on: str | None = None) -> Dataset:
        """Add a table's columns, matching its rows to these by id.

        The specimens keep their order, and each needs exactly one row. Other rows are ignored.

        Parameters
        ----------
        table : pandas, polars or Arrow frame, dict or Dataset
        on : str, optional
            The table's column of ids. By default its index, or its column called `id`.
        """
        table = as_native(table)
        other = as_dataset(table) if on is None or not is_frame(table) else _by_index(table)
        if self._ids is None:
            raise InputError("the specimens have no ids to join on; give them ids first")
        on, keys = join_keys(table, other, on)
        rows = match_ids(self._ids, keys, ("the specimens", "the table"))
        if np.bincount(rows).max(initial=0) > 1:
            check_unique(self._ids, "the specimens")
        return self.join_rows(other, rows, on)

    def join_rows(self, other: Dataset, rows: Any, on: str | None) -> Dataset:
        """Add the variables of `other`, whose column `on` matched `rows` to these specimens."""
        clashes = [name for name in other if name in self._variables and name != on]
        if clashes:
            raise InputError(
                f"the table's columns {listing(clashes)} would replace variables of the same "
                "name; rename or drop them in the table"
            )
        joined = copy(self)
        added = {name: read_only(values[rows]) for name, values in other._variables.items()}
        joined._variables = added | self._variables
        joined._withheld = {name: why for name, why in self._withheld.items() if name not in added}
        joined._column_names = self._column_names | other._column_names
        return joined

    def to_frame(self) -> pd.DataFrame:
        """The one-column variables, indexed by id."""
        import pandas as pd

        columns = {name: values for name, values in self._variables.items() if values.ndim == 1}
        return pd.DataFrame(columns, index=self._index())

    def __repr__(self) -> str:
        described = [
            name if values.ndim == 1 else f"{name} ({' × '.join(map(str, values.shape[1:]))})"
            for name, values in self._variables.items()
        ]
        return printable(f"Dataset of {self._n} specimens: {', '.join(described)}")


def join_keys(table: Any, other: Dataset, on: str | None) -> tuple[str | None, Ids]:
    """The name and the values of the table's ids."""
    indexed = other.ids is not None and not has_row_numbers(table)
    if on is None and other.ids is not None and indexed:
        return id_column(other._variables), other.ids
    wanted = on or "id"
    names = [wanted] if wanted in other else [n for n in other if n.casefold() == wanted.casefold()]
    if len(names) == 1:
        return names[0], as_ids(other.array(names[0]))
    index_name = str(getattr(getattr(table, "index", None), "name", None) or "id")
    if other.ids is not None and indexed and wanted.casefold() == index_name.casefold():
        return None, other.ids
    raise InputError(f"{unknown('column', wanted, other.keys())} (on= names the table's ids)")


def _by_index(frame: Any) -> Dataset:
    """A frame's columns, which need no matching to each other, under the ids of its index."""
    data = Dataset({}, index_ids(frame))
    data._n, data._row_numbers = len(frame), frame.index if has_row_numbers(frame) else None
    data._variables = {name: read_only(values) for name, values in columns_of(frame).items()}
    return data


def as_dataset(data: Any) -> Dataset:
    """Accept a Dataset, an alignment, a pandas, polars or Arrow frame, or a dict of arrays.

    Rows get ids from a pandas index, or else from a column called `id` that tells them apart.
    """
    if isinstance(data, Dataset):
        return data
    if hasattr(data, "to_dataset"):
        return data.to_dataset()
    if is_frame(data := as_native(data)):
        dataset = _by_index(data)
        if dataset.own_ids is None and (key := id_column(dataset._variables)) is not None:
            return dataset.with_ids(dataset.array(key))
        return dataset
    if not isinstance(data, Mapping):
        raise InputError(
            "data must be a pandas, polars or Arrow frame, a dict of arrays, a Dataset or an "
            f"Alignment; got {type(data).__name__}"
        )
    named_id = {str(name): data[name] for name in data if str(name).casefold() == "id"}
    columns = {name: split_ids(values, name)[0] for name, values in named_id.items()}
    key = id_column(columns)
    if key is None or index_ids(named_id[key]) is not None:
        return Dataset(data)
    return Dataset(data, columns[key])
