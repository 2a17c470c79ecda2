"""Labels of specimens, for the methods that take coordinates rather than a formula."""

from collections.abc import Sequence
from typing import Any

from phenokit.data import Dataset, Factor, as_dataset, as_factor, in_order_of
from phenokit.errors import InputError


def labelled(x: Any, data: Any) -> tuple[Any, Dataset | None]:
    """The measurements, and the table in which column names are looked up.

    `x` may be the name of a variable of `data`, or a Dataset with `shape` or `coords`.
    """
    if isinstance(x, Dataset) and data is None:
        x, data = ("shape" if "shape" in x else "coords"), x
    table = None if data is None else as_dataset(data)
    if not isinstance(x, str):
        return x, table
    if table is None:
        raise InputError(f"there is no table to find {x!r} in; give data=")
    return table.array(x), table


def factor_of(
    labels: Any, role: str, x: Any, table: Dataset | None, ids: Sequence[Any] | None, n: int
) -> Factor:
    """One level for each of the `n` specimens, from labels or from a column's name."""
    if isinstance(labels, str):
        if table is None and not hasattr(x, "to_dataset"):
            raise InputError(f"there is no table to find {labels!r} in; give data=, or the labels")
        labels = (x.to_dataset() if table is None else table)[labels]
    return as_factor(in_order_of(ids, n, labels, role), role).complete(role, ids)
