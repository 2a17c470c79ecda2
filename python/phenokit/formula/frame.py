"""The rows and the response that a model is fitted to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import compress
from operator import or_
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phenokit.data import (
    Correction,
    Dataset,
    Distances,
    Floats,
    Gower,
    Ids,
    Indices,
    check_finite,
    column_labels,
    gower,
    split_ids,
)
from phenokit.errors import InputError, listing, warn
from phenokit.formula.design import Design
from phenokit.formula.factors import Coded
from phenokit.formula.syntax import Name, Node
from phenokit.formula.terms import Formula
from phenokit.formula.transforms import Evaluator, columns_used, has_logic, learns

if TYPE_CHECKING:
    import pandas as pd

# The principal coordinates of more specimens than this take longer than an ANOVA.
MOST_FOR_AXES = 1000


@dataclass(frozen=True, eq=False)
class Response:
    """What the columns of the response are."""

    labels: tuple[str, ...] | None
    shape: tuple[int, ...]
    """Of one specimen's values; `(landmarks, dimensions)` for coordinates."""
    distances: Gower | None = None
    """For a distance matrix, its axes. The columns are the real ones."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.labels or column_labels(self.shape)

    @property
    def is_shape(self) -> bool:
        return len(self.shape) == 2

    def frame(self, values: Floats, index: Any) -> pd.DataFrame:
        """Rows of response variables, labelled."""
        import pandas as pd

        return pd.DataFrame(values, index, list(self.columns), copy=True)

    def in_own_form(self, values: Floats, index: Any) -> Any:
        """Rows as coordinates if the response was a shape, and else as a frame."""
        return values.reshape(-1, *self.shape) if self.is_shape else self.frame(values, index)


class DistanceResponse(Response):
    """A distance matrix, `values`, whose axes are found when they are first needed."""

    values: Floats
    correction: Correction | None

    def __init__(self, values: Floats, correction: Correction | None) -> None:
        vars(self).update(values=values, correction=correction)

    @cached_property
    def distances(self) -> Gower:
        return gower(self.values, self.correction)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.distances.real.shape[1:]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"PCo{axis + 1}" for axis in range(self.shape[0]))


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """A formula on the rows that have all its variables."""

    data: Dataset
    design: Design
    response: Response
    kept: Indices
    """The positions of `data`'s rows among the `given` rows of the user's data."""
    given: int
    dropped: Ids
    """The ids, or else the positions, of the other rows."""

    def index(self) -> pd.Index:
        """Labels for the rows: their ids, or their positions in the user's data."""
        import pandas as pd

        if self.data.ids is None:
            return pd.Index(self.kept)
        return pd.Index(self.data.ids, name="id", tupleize_cols=False)

    @property
    def offset(self) -> Floats:
        """The formula's offset, as a column that adds to every response variable."""
        return self.design.offset(self.data)[:, None]

    def less_offset(self, response: Floats) -> Floats:
        """What the terms of a model with an identity link are fitted to."""
        if not self.design.formula.offsets:
            return response
        if self.response.distances is not None:
            raise InputError("distances have no values to take an offset from; make it a term")
        return response - self.offset

    def variable(self, name_or_values: Any, role: str) -> Any:
        """A column, a variable of the formula, or values for the rows before or after dropping."""
        if isinstance(name_or_values, str):
            if name_or_values not in self.data and name_or_values in self.design.factors:
                return self.design.factors[name_or_values]
        elif self.data.shares_row_numbers(name_or_values):
            pass
        elif (
            self.dropped
            and hasattr(name_or_values, "__len__")
            and len(name_or_values) == self.given
        ):
            values, ids = split_ids(name_or_values, role)
            if ids is None or self.data.ids is None:
                return values[self.kept]
        return self.data.variable(name_or_values, role)


def dot_columns(data: Dataset) -> list[str]:
    """The columns that a dot in a formula can stand for."""
    return [name for name in data if name.casefold() != "id"]


def is_missing(values: Any) -> NDArray[np.bool_] | bool:
    if (
        isinstance(values, Distances)
        or values.ndim > 2
        or values.dtype.kind in "biu"
        or not values.size
    ):
        return False
    if values.dtype.kind == "f" and not np.isnan(values.min()):
        return False
    import pandas as pd

    missing = np.asarray(pd.isna(values))
    return np.asarray(missing.reshape(len(missing), -1).any(axis=1))


def incomplete_rows(nodes: Iterable[Node], data: Dataset) -> NDArray[np.bool_]:
    """The rows in which some of these expressions have no value."""
    missing, needed = np.zeros(len(data), bool), dict[str, None]()
    for node in nodes:
        if not has_logic(node):
            needed |= dict.fromkeys(columns_used(node))
            continue
        with np.errstate(all="ignore"):
            value = Evaluator(data, {})(node)
        if isinstance(value, Coded):
            missing |= value.factor.codes < 0
        elif np.ndim(value) and value.dtype.kind != "f":
            missing |= is_missing(value)
        elif np.ndim(value):  # Any other NaN among numbers is an error, not a gap.
            gaps = reduce(or_, (is_missing(data.array(name)) for name in columns_used(node)))
            missing |= gaps & is_missing(value)
    for name in needed:
        missing |= is_missing(data.array(name))
    return missing


def learnt_from(formula: Formula, data: Dataset) -> Formula:
    """The formula with its means, knots and levels taken from all the rows, as R takes them."""
    learnt = dict(formula.learnt)
    evaluate = Evaluator(data, learnt)
    with np.errstate(all="ignore"):
        for node in filter(learns, [*formula.responses, *formula.right_side]):
            evaluate(node)
    return formula.having(learnt)


def _response(
    formula: Formula, data: Dataset, correction: Correction | None, defer: bool
) -> tuple[Floats, Response]:
    if not formula.responses:
        raise InputError(f'the formula needs a response, as in "y {formula.text.strip()}"')
    match formula.responses:
        case (Name(name),) if isinstance(distances := data.array(name), Distances):
            found = DistanceResponse(distances.values, correction)
            if defer and correction is None and len(data) > MOST_FOR_AXES:
                return np.empty((len(data), 0)), found
            return found.distances.real, Response(found.labels, found.shape, found.distances)
    evaluate = Evaluator(data, dict(formula.learnt))
    with np.errstate(all="ignore"):
        blocks = {str(node): evaluate.numbers(node) for node in formula.responses}
    for label, block in blocks.items():
        if not 1 <= block.ndim <= 3 or block.size == 0:
            raise InputError(f"the response {label} must be a column, a matrix or coordinates")
        check_finite(block, label, data.ids)
    if len(blocks) == 1 and block.ndim > 1:
        return block.reshape(len(data), -1), Response(data.column_names(label), block.shape[1:])
    labels = [
        f"{label}[{column}]" if block.ndim > 1 else label
        for label, block in blocks.items()
        for column in data.column_names(label) or column_labels(block.shape[1:])
    ]
    matrix = np.hstack([block.reshape(len(data), -1) for block in blocks.values()])
    return matrix, Response(tuple(labels), matrix.shape[1:])


def model_frame(
    formula: Formula,
    data: Dataset,
    also: Iterable[Any] = (),
    *,
    sparse: bool = False,
    predicting: bool = False,
    correction: Correction | None = "cailliez",
    defer: bool = False,
) -> tuple[ModelFrame, Floats]:
    """The frame, and the response as a matrix.

    A row is dropped if it lacks a value in a column of the formula, or in one of `also`. Missing
    landmarks are an error instead, since they can be estimated. A model that is `predicting` the
    rows without a response does not warn of those. `correction` is for a matrix of distances.
    If asked to `defer` the axes of a large one, this gives a `DistanceResponse` and no columns.
    """
    missing, given = incomplete_rows([*formula.responses, *formula.right_side], data), len(data)
    for values in also:
        missing |= is_missing(values)
    kept, lost = np.flatnonzero(~missing), np.flatnonzero(missing).tolist()
    dropped = tuple(lost if data.ids is None else (data.ids[row] for row in lost))
    if len(kept) < 2:
        empty = [x for x in formula.columns if x in data and np.all(is_missing(data.array(x)))]
        raise InputError(
            f"{len(kept)} of the {given} rows have all of {listing(formula.columns)}; "
            + f"{listing(empty)} is missing throughout, and " * bool(empty)
            + "a model needs more complete rows"
        )
    if dropped:
        unusable = missing
        if predicting:
            gaps = (is_missing(data.array(name)) for name in formula.predictor_columns)
            unanswered = (
                is_missing(data.array(x)) for node in formula.responses for x in columns_used(node)
            )
            unusable = reduce(or_, gaps, missing & ~np.asarray(reduce(or_, unanswered, False)))
        if unusable[missing].any():
            warn(describe_dropped(tuple(compress(dropped, unusable[missing]))))
        formula, data = learnt_from(formula, data), data[kept]
    elif any(map(learns, formula.responses)):
        # New responses, which are scored, must be transformed as these were.
        formula = learnt_from(formula, data)
    matrix, response = _response(formula, data, correction, defer)
    design = Design.of(formula, data, sparse=sparse)
    return ModelFrame(data, design, response, kept, given, dropped), matrix


def describe_dropped(dropped: Ids) -> str:
    rows = "1 row" if len(dropped) == 1 else f"{len(dropped)} rows"
    return f"{rows} dropped for missing values: {listing(dropped)}"
