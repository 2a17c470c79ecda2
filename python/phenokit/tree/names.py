"""Where data keep the names of their species."""

from collections.abc import Sequence
from typing import Any

from phenokit.data import Dataset, as_dataset, columns_of, id_column, is_frame


def species_column(data: Dataset, tips: Sequence[str]) -> str | None:
    """The column that names the tips, unless the rows' ids do so at least as well."""
    arrays = ((name, data.array(name)) for name in data)
    columns = {name: x for name, x in arrays if x.ndim == 1 and x.dtype.kind in "OU"}
    if not columns or set(tips) == set(data.own_ids or ()):
        return None
    return id_column(columns, tips, "tips", "index the rows by one of them", ids=data.own_ids or ())


def indexed_by_species(x: Any, tips: Sequence[str]) -> Any:
    """A frame of traits with its column of species as the index; anything else as it is."""
    if not is_frame(x) or all(getattr(dtype, "kind", "") == "f" for dtype in x.dtypes):
        return x
    if (column := species_column(as_dataset(x), tips)) is None:
        return x
    import pandas as pd

    columns = columns_of(x)
    return pd.DataFrame(columns, pd.Index(list(columns.pop(column)), name="id"))
