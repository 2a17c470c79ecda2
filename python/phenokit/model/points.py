"""Where a model is evaluated: on new data, or on a grid that averages over other predictors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import length_hint
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Indices,
    as_dataset,
    as_factor,
    as_floats,
    as_quantity,
    is_pandas,
)
from phenokit.errors import InputError, unknown
from phenokit.formula import Call, Columns, Design, Name, Node, columns_used, is_missing

if TYPE_CHECKING:
    import pandas as pd

MAX_CELLS = 2_000_000


class Points(Protocol):
    def rows(self, design: Design) -> tuple[Any, Floats]:
        """The design's matrix at these points, dense or sparse, and its offset."""


def _rows(design: Design, data: Dataset) -> tuple[Any, Floats]:
    columns = Columns.of(design, design.offset(data), design.variables_of(data), len(data))
    return columns.matrix(), columns.offset


@dataclass(frozen=True, eq=False)
class NewData:
    """The rows of some data that have all the predictors."""

    data: Dataset
    complete: Indices
    index: pd.Index

    @classmethod
    def of(cls, new: Any, columns: Sequence[str]) -> NewData:
        import pandas as pd

        if isinstance(new, Mapping) and any(map(np.isscalar, new.values())):
            count = max((length_hint(x) for x in new.values() if not np.isscalar(x)), default=1)
            new = {name: [x] * count if np.isscalar(x) else x for name, x in new.items()}
        data = as_dataset(new)
        missing = np.zeros(len(data), bool)
        for name in columns:
            missing |= is_missing(data.array(name))
        if missing.all():
            raise InputError("the new data have no row with all the predictors")
        index = pd.RangeIndex(len(data)) if data.ids is None else pd.Index(data.ids, name="id")
        complete = np.flatnonzero(~missing)
        return cls(
            data[complete] if missing.any() else data,
            complete,
            new.index if is_pandas(new) else index,
        )

    def rows(self, design: Design) -> tuple[Any, Floats]:
        return _rows(design, self.data)

    def predictor(self, design: Design, coefficients: Floats) -> Floats:
        """`rows` times some coefficients, with the offset, but without forming the matrix."""
        total = np.full(len(self.data), coefficients[0] if design.intercept else 0.0)
        total += design.offset(self.data)
        variables = design.variables_of(self.data)
        for term in design.terms:
            own = coefficients[design.span(term)]
            if (coded := design.coded(term, variables)) is not None:
                total += np.append(own, 0)[coded[0]] * coded[1]
            else:
                block = design.block(term, variables)
                total += own @ block if len(own) > 1 else own * block[0]
        return total

    def frame(self, columns: Mapping[str, Floats]) -> pd.DataFrame:
        """A table with one row for each given row; NaN where a predictor was missing."""
        import pandas as pd

        values = np.full((len(columns), len(self.index)), np.nan)
        rows = slice(None) if len(self.complete) == len(self.index) else self.complete
        for out, column in zip(values, columns.values(), strict=True):
            out[rows] = column
        return pd.DataFrame(values.T, self.index, list(columns), copy=False)


def _factor_column(node: Node) -> str | None:
    """The column that a factor stands for, as in `x` and `C(x)`."""
    while isinstance(node, Call) and node.arguments:
        node = node.arguments[0]
    return node.name if isinstance(node, Name) else None


class Grid:
    """Every combination of some columns' values.

    Other numeric columns are held at their means. Other factors are averaged over, each level
    alike, on the scale of the linear predictor. A column in `leaders` is not crossed with its
    leader, but has one value for each of the leader's. A number in `steps` can take only those.
    """

    def __init__(
        self,
        data: Dataset,
        designs: Sequence[Design],
        by: Sequence[str],
        at: Mapping[str, Any] | None = None,
    ) -> None:
        self.factors: dict[str, Factor] = {}
        self.leaders: dict[str, str] = {}
        self.steps: dict[str, Floats] = {}
        aliases = {}
        for design in designs:
            for label in design.factors:
                if (name := _factor_column(design.formula.variables[label])) is not None:
                    aliases[label] = name
        self.values: dict[str, Any] = {}
        for name in (name for design in designs for name in design.formula.predictor_columns):
            values = data.array(name) if name in aliases.values() else data.quantity(name)
            if name in aliases.values() or values.dtype.kind not in "iuf":
                self.factors[name] = as_factor(values, repr(name))
                self.values[name] = np.array(self.factors[name].levels, object)
            else:
                self.values[name] = np.nanmean(values, axis=0, keepdims=True)
        self._aliases = aliases
        self.by = [self.column(name) for name in by]
        if len(set(self.by)) < len(self.by):
            raise InputError(f"a column is named twice in {list(by)}")
        for given, values in (at or {}).items():
            name, values = self.column(given), np.atleast_1d(np.asarray(values, object))
            if not len(values):
                raise InputError(f"at= gives no value for {given!r}")
            if name not in self.factors:
                values = as_floats(as_quantity(values, repr(given)), repr(given))
            self.values[name] = values

    def column(self, name: str) -> str:
        """The predictor's column of that name, or behind a factor such as `C(x)`."""
        if (column := self._aliases.get(name, name)) not in self.values:
            raise unknown("predictor", name, self.values)
        return column

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.values[name]) for name in self.by)

    @cached_property
    def index(self) -> pd.Index:
        import pandas as pd

        if not self.by:
            return pd.Index(["overall"])
        index = pd.MultiIndex.from_product(
            [self.values[x].tolist() for x in self.by], names=self.by
        )
        return index if len(self.by) > 1 else index.get_level_values(0)

    @property
    def averaged(self) -> list[str]:
        taken = {*self.by, *self.leaders}
        return [name for name, x in self.values.items() if name not in taken and len(x) > 1]

    def _cells(self, others: Sequence[str]) -> Dataset:
        names = [*self.by, *others]
        shape = [len(self.values[name]) for name in names]
        if prod(shape) > MAX_CELLS:
            raise InputError(
                f"{', '.join(names)} have more than {MAX_CELLS:,} combinations; fix some with at="
            )
        positions = dict(
            zip(names, np.indices(shape).reshape(len(shape), prod(shape)), strict=True)
        )
        first = np.zeros(prod(shape), np.int64)
        cells = {
            name: x[positions.get(self.leaders.get(name, name), first)]
            for name, x in self.values.items()
        }
        for name in self.factors:
            cells[name] = (
                cells[name] if isinstance(cells[name][0], str) else np.array(cells[name].tolist())
            )
        return Dataset(cells or {"": first})

    def _averaged_in(self, nodes: Sequence[Node]) -> tuple[str, ...]:
        used = {self.leaders.get(name, name) for node in nodes for name in columns_used(node)}
        return tuple(name for name in self.averaged if name in used)

    def offset(self, design: Design) -> Floats:
        cells = self._cells(self._averaged_in(design.formula.offsets))
        offsets = np.broadcast_to(design.offset(cells), len(cells))
        return np.asarray(offsets.reshape(prod(self.shape), -1).mean(axis=1))

    def rows(self, design: Design) -> tuple[Any, Floats]:
        from scipy import sparse

        # Each term is averaged over its own factors only, so their numbers add and do not multiply.
        masks: dict[tuple[str, ...], Any] = {(): np.arange(len(design.columns)) < design.intercept}
        for term in design.terms:
            key = self._averaged_in([design.formula.variables[label] for label in term])
            masks.setdefault(key, np.zeros(len(design.columns), bool))[design.span(term)] = True
        count, total = prod(self.shape), 0
        for key, mask in masks.items():
            matrix = _rows(design, self._cells(key))[0]
            each = matrix.shape[0] // count
            means = sparse.kron(sparse.eye_array(count), np.full((1, each), 1 / each), "csr")
            total = total + means @ matrix @ sparse.diags_array(mask.astype(float))
        return total, self.offset(design)
