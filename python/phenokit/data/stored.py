"""Datasets, factors and principal coordinates in a saved fit.

- A variable has `values`, with the landmarks that were `estimated`; or it has `distances`. In a
  table it has a `name`, and a matrix has `columns`.
- A dataset has `ids`, `row_numbers` and `variables`.
- A factor has `levels` and `codes`.
- Principal axes have `real` and `imaginary` coordinates, and any `correction` with its `constant`.
"""

from collections.abc import Container
from typing import Any

import numpy as np

from phenokit.data.dataset import Dataset
from phenokit.data.distances import Gower
from phenokit.data.estimated import estimates_in, marked
from phenokit.data.factors import Factor
from phenokit.data.square import Distances
from phenokit.result import Entries, Record, Size, read_only


def store_variable(values: Any) -> Entries:
    """A column of any type, a matrix, distances, or coordinates with their estimated landmarks."""
    if isinstance(values, Distances):
        return {"distances": values.values}
    return {"values": values, "estimated": estimates_in(values)}


def restore_variable(record: Record, rows: Size) -> Any:
    import pandas as pd

    if "distances" in record:
        return Distances(record.floats("distances", rows, rows))
    values = record.value("values", np.ndarray | pd.Categorical, "be an array or a categorical")
    record.check_shape("values", values.shape[:1], (rows,))
    return marked(values, record.maybe(record.array, "estimated", "b", *values.shape[:2]))


def store_dataset(data: Dataset, names: Container[str]) -> Entries:
    """The ids, and the variables of these names alone."""
    variables = [
        {"name": name, "columns": data.column_names(name), **store_variable(data.array(name))}
        for name in data
        if name in names
    ]
    return {"ids": data.ids, "row_numbers": data._row_numbers, "variables": variables}


def restore_dataset(record: Record, rows: str = "rows") -> Dataset:
    """`rows` names the number of rows among the record's sizes."""
    import pandas as pd

    # The variables are in order already, and must not be matched or recognised a second time.
    data = Dataset({}, record.maybe(record.labels, "ids", rows))
    for variable in record.parts("variables"):
        name, values = variable.text("name"), restore_variable(variable, rows)
        data._variables[name] = read_only(values)
        if "columns" in variable:
            data._column_names[name] = variable.texts("columns", values.shape[1])
    data._n = record.sizes[rows]
    if "row_numbers" in record:
        data._row_numbers = numbers = record.value("row_numbers", pd.Index)
        record.check_shape("row_numbers", numbers.shape, (rows,))
    return data


def store_factor(factor: Factor) -> Entries:
    return {"levels": factor.levels, "codes": factor.codes}


def restore_factor(record: Record, rows: Size, count: Size = None) -> Factor:
    """A factor without missing values or empty levels, of which there are `count`."""
    levels = record.labels("levels", count)
    factor = Factor(record.indices("codes", rows, below=len(levels)), levels)
    record.require(factor.counts.all(), "codes", "use every level")
    return factor


def store_gower(axes: Gower) -> Entries:
    correction = {"correction": axes.correction, "constant": axes.constant}
    return {"real": axes.real, "imaginary": axes.imaginary, **correction}


def restore_gower(record: Record, rows: Size) -> Gower:
    correction: Any = None
    if "correction" in record:
        correction = record.kind(("cailliez", "lingoes"), "correction")
    real, imaginary = (record.floats(name, rows, None) for name in ("real", "imaginary"))
    return Gower(real, imaginary, correction, record.number("constant", 0))
