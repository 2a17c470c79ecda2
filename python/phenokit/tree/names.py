"""Where data keep the names of their species."""

from collections.abc import Sequence
from typing import Any

from phenokit.data import Dataset, as_dataset, as_ids, columns_of, id_texts, is_frame
from phenokit.errors import InputError, listing


def _spaced(labels: Sequence[Any]) -> set[str]:
    return {text.replace("_", " ") for text in id_texts(labels)}


def species_column(data: Dataset, tips: Sequence[str]) -> str | None:
    """The column that names the tips, unless the rows' ids do so at least as well."""
    arrays = ((name, data.array(name)) for name in data)
    columns = {name: x for name, x in arrays if x.ndim == 1 and x.dtype.kind in "OU"}
    if not columns or set(tips) == set(data.own_ids or ()):
        return None
    names = _spaced(tips)
    by_ids = len(names & _spaced(data.own_ids or ()))
    found = {name: len(names & _spaced(values)) for name, values in columns.items()}
    best = [name for name, count in found.items() if by_ids < count == max(found.values())]
    if len({as_ids(columns[name]) for name in best}) > 1:
        raise InputError(
            f"the columns {listing(best)} all name tips; index the rows by one of them"
        )
    return best[0] if best else None


def indexed_by_species(x: Any, tips: Sequence[str]) -> Any:
    """A frame of traits with its column of species as the index; anything else as it is."""
    if not is_frame(x) or all(getattr(dtype, "kind", "") == "f" for dtype in x.dtypes):
        return x
    if (column := species_column(as_dataset(x), tips)) is None:
        return x
    import pandas as pd

    columns = columns_of(x)
    return pd.DataFrame(columns, pd.Index(list(columns.pop(column)), name="id"))
