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
    comparable,
    id_text,
    is_pandas,
)
from phenokit.errors import InputError, unknown
from phenokit.formula import (
    Call,
    Columns,
    Design,
    Name,
    Node,
    columns_used,
    is_missing,
    outer_factors,
)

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
    A nested factor takes only the levels that it has within each level of the outer ones.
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
        self._aliases, self._designs = aliases, designs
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
        return (index if len(self.by) > 1 else index.get_level_values(0))[self.present]

    @property
    def averaged(self) -> list[str]:
        taken = {*self.by, *self.leaders}
        return [name for name, x in self.values.items() if name not in taken and len(x) > 1]

    @cached_property
    def nests(self) -> dict[str, list[str]]:
        """For each nested factor, the columns that it is nested in. Outer factors come first."""
        found: dict[str, list[str]] = {}
        columns = {x: self.leaders.get(name, name) for x, name in self._aliases.items()}
        for design in self._designs:
            for inner, labels in outer_factors(design).items():
                name = columns.get(inner, "")
                outers = {columns[x] for x in labels if x in columns} - {name}
                if name not in self.factors or not (outers := outers & set(self.factors)):
                    continue
                # A label that recurs under several outer levels does not say which is meant.
                unique = all(self.factors[name].determines(self.factors[x]) for x in outers)
                if unique or name not in self.by or not outers & set(self.averaged):
                    found[name] = sorted({*outers, *found.get(name, ())})
        return dict(sorted(found.items(), key=lambda item: len(item[1])))

    @cached_property
    def _nested(self) -> list[str]:
        """The factors that are averaged over within a nest, the outer ones first."""
        names = [*(x for outers in self.nests.values() for x in outers if x not in self.nests)]
        return [name for name in dict.fromkeys([*names, *self.nests]) if name in self.averaged]

    def _positions(self, names: Sequence[str]) -> dict[str, Indices]:
        """Each column's position among its values, in every combination."""
        shape = [len(self.values[name]) for name in names]
        if prod(shape) > MAX_CELLS:
            raise InputError(
                f"{', '.join(names)} have more than {MAX_CELLS:,} combinations; fix some with at="
            )
        return dict(zip(names, np.indices(shape).reshape(len(shape), prod(shape)), strict=True))

    def _occur(self, names: Sequence[str], positions: Mapping[str, Indices]) -> Any:
        """Whether the data have each combination of some factors, or else lack one of its levels,
        which the design will refuse."""
        wanted, seen, lacking = np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1, bool)
        for name in names:
            factor = self.factors[name]
            known = {label: code for code, label in enumerate(map(id_text, factor.levels))}
            labels = comparable(self.values[name].tolist(), factor.levels)
            codes = np.array([known.get(label, -1) for label in labels])[positions.get(name, 0)]
            wanted, seen = wanted * len(known) + codes, seen * len(known) + factor.codes
            lacking = lacking | (codes < 0)
        return np.isin(wanted, seen) | lacking

    @cached_property
    def _shares(self) -> Floats:
        """For each combination of `by`, the weight of each combination of `_nested`."""
        if not self.nests:
            return np.ones((prod(self.shape), 1))
        positions = self._positions([*self.by, *self._nested])
        shape = [prod(self.shape), *(len(self.values[name]) for name in self._nested)]
        occurs = np.ones(prod(shape), bool)
        for inner, outers in self.nests.items():
            # An empty cell of crossed outer factors stays, and leaves its means undetermined.
            empty = ~self._occur(outers, positions) & (inner in self._nested)
            occurs &= self._occur([*outers, inner], positions) | empty
        shares = occurs.reshape(shape).astype(float)
        for axis in range(1, len(shape)):
            levels = shares.any(axis=tuple(range(axis + 1, len(shape))), keepdims=True)
            shares /= np.maximum(levels.sum(axis=axis, keepdims=True), 1)
        if not shares.any():
            raise InputError(
                f"the levels in at= never occur together, because {self.describe_nests()}; "
                "give the inner factor alone"
            )
        return shares.reshape(shape[0], -1)

    def describe_nests(self) -> str:
        return ", and ".join(f"{x} is nested in {' and '.join(y)}" for x, y in self.nests.items())

    @cached_property
    def present(self) -> Any:
        """Whether each combination of `by` can occur. Only those are rows of the grid."""
        return self._shares.any(axis=1)

    def _cells(self, others: Sequence[str]) -> tuple[Dataset, Any]:
        """The rows of the grid crossed with some columns, and the sparse matrix that averages."""
        from scipy import sparse

        nested = self._nested if set(others) & set(self._nested) else []
        crossed = [name for name in others if name not in nested]
        positions = self._positions([*self.by, *nested, *crossed])
        each = prod(len(self.values[name]) for name in crossed)
        shares = self._shares if nested else self.present[:, None]
        weights = np.repeat(shares / each, each, axis=1)
        kept, first = np.flatnonzero(weights), np.zeros(weights.size, np.int64)
        starts = np.append(0, np.cumsum(np.count_nonzero(weights, axis=1)[self.present]))
        means = sparse.csr_array((weights.ravel()[kept], np.arange(len(kept)), starts))
        cells = {
            name: x[positions.get(self.leaders.get(name, name), first)[kept]]
            for name, x in self.values.items()
        }
        for name in self.factors:
            cells[name] = (
                cells[name] if isinstance(cells[name][0], str) else np.array(cells[name].tolist())
            )
        return Dataset(cells or {"": first}), means

    def _averaged_in(self, nodes: Sequence[Node]) -> tuple[str, ...]:
        used = {self.leaders.get(name, name) for node in nodes for name in columns_used(node)}
        return tuple(name for name in self.averaged if name in used)

    def offset(self, design: Design) -> Floats:
        cells, means = self._cells(self._averaged_in(design.formula.offsets))
        return np.asarray(means @ np.broadcast_to(design.offset(cells), len(cells)))

    def rows(self, design: Design) -> tuple[Any, Floats]:
        from scipy import sparse

        # Each term is averaged over its own factors only, so their numbers add and do not multiply.
        masks: dict[tuple[str, ...], Any] = {(): np.arange(len(design.columns)) < design.intercept}
        for term in design.terms:
            key = self._averaged_in([design.formula.variables[label] for label in term])
            masks.setdefault(key, np.zeros(len(design.columns), bool))[design.span(term)] = True
        total = 0
        for key, mask in masks.items():
            cells, means = self._cells(key)
            total = total + means @ _rows(design, cells)[0] @ sparse.diags_array(mask.astype(float))
        return total, self.offset(design)
