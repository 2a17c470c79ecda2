"""A confirmatory model as a list of entries: the cells of its matrices that are not zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations
from operator import itemgetter
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, listing
from phenokit.latent.syntax import Term, read_terms

LOADING, RESIDUAL, FACTOR, INTERCEPT = range(4)
MAX_FACTORS = 100
MAX_PARAMETERS = 3000
_OPERATORS = np.array(["=~", "~~", "~~", "~1"], object)
_BLANK = Term("", "", "")


@dataclass(frozen=True, eq=False)
class Model:
    """The covariance `ΛΦΛ' + Ψ` and the mean `ν`.

    An entry is `value` times its parameter, or is fixed at `value` if its parameter is -1.
    """

    traits: tuple[str, ...]
    factors: tuple[str, ...]
    part: Indices
    row: Indices
    column: Indices
    parameter: Indices
    value: Floats
    start: Floats

    @cached_property
    def free(self) -> Any:
        return self.parameter >= 0

    @cached_property
    def n_parameters(self) -> int:
        return int(self.parameter.max()) + 1

    @cached_property
    def is_variance(self) -> Any:
        return ((self.part == RESIDUAL) | (self.part == FACTOR)) & (self.row == self.column)

    @cached_property
    def is_shared(self) -> Any:
        """Whether an entry's parameter also serves another."""
        return self.free & (np.bincount(self.parameter + 1)[self.parameter + 1] > 1)

    @cached_property
    def layout(self) -> tuple[int, int, Indices, Floats]:
        """The model as the core takes it."""
        cells = np.array([self.part, self.row, self.column, self.parameter], np.int64)
        return len(self.traits), len(self.factors), cells, self.value

    @cached_property
    def terms(self) -> Any:
        """One row an entry: its left side, operator and right side in lavaan's notation."""
        names, (row, column) = np.array([*self.traits, *self.factors, ""], object), self._cells
        left, right = np.where(self.part == LOADING, (column, row), (row, column))
        return np.column_stack([names[left], _OPERATORS[self.part], names[right]])

    @property
    def names(self) -> list[str]:
        return list(map("".join, self.terms.tolist()))

    def where(self, mask: Any) -> str:
        """The names of the entries in a mask, for a message."""
        return listing([name for name, chosen in zip(self.names, mask, strict=True) if chosen], 12)

    def loadings_of(self, factor: int) -> Indices:
        """The entries that are this factor's loadings."""
        return self._loadings[factor]

    @cached_property
    def _loadings(self) -> list[Indices]:
        columns = np.where(self.part == LOADING, self.column, -1)
        return [(columns == k).nonzero()[0] for k in range(len(self.factors))]

    @cached_property
    def markers(self) -> dict[int, int]:
        """The entry of the first fixed loading of each factor that has one."""
        fixed = ((self.part == LOADING) & ~self.free).nonzero()[0][::-1]
        return dict(zip(self.column[fixed].tolist(), fixed.tolist(), strict=True))

    def variances(self, part: int) -> Indices:
        """The entry of each trait's residual variance, or of each factor's variance."""
        return (self.is_variance & (self.part == part)).nonzero()[0]

    def refixed(self, free: Any, value: Floats) -> Model:
        """The same with other entries free; those that were equal stay so."""
        keys = np.where(self.free, self.parameter, self.n_parameters + np.arange(len(free)))
        numbers = (np.bincount(keys, free) > 0).cumsum() - 1
        return replace(self, parameter=np.where(free, numbers[keys], -1), value=value)

    def entries(self, parameters: Floats) -> Floats:
        """The value of every entry."""
        return np.where(self.free, self.value * parameters[self.parameter], self.value)

    def parameters(self, entries: Floats) -> Floats:
        """The parameters that come nearest to these entries."""
        which, values = self.parameter[self.free], (entries / np.where(self.free, self.value, 1))
        return np.bincount(which, values[self.free]) / np.bincount(which)

    def matrices(self, entries: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """`Λ`, `Ψ`, `Φ` and `ν`."""
        p, q = len(self.traits), len(self.factors)
        # One square matrix holds all three parameter matrices, with traits before factors.
        square, (row, column) = np.zeros((p + q + 1, p + q + 1)), self._cells
        square[row, column] = square[column, row] = entries
        return square[:p, p:-1], square[:p, :p], square[p:-1, p:-1], square[-1, :p]

    @cached_property
    def _cells(self) -> tuple[Indices, Indices]:
        """Each entry's two ends among the traits, then the factors, then the constant."""
        p = len(self.traits)
        column = np.choose(self.part, [self.column + p, self.column, self.column + p, -1])
        return self.row + p * (self.part == FACTOR), column

    def covariance(self, entries: Floats) -> Floats:
        loadings, residual, factor, _ = self.matrices(entries)
        return loadings @ factor @ loadings.T + residual

    def multipliers(self, traits: Floats, factors: Floats) -> Floats:
        """What each entry is multiplied by when the traits and the factors are by these."""
        ones, (row, column) = np.ones((*factors.shape[:-1], 1)), self._cells
        scales = np.concatenate([traits * ones, factors, ones], axis=-1)
        first, second = scales.take(row, -1), scales.take(column, -1)
        return np.where(self.part == LOADING, first / second, first * second)

    def in_standard_units(self, sd: Floats) -> tuple[Model, Floats, Floats]:
        """The model for traits divided by `sd`, the unit of each entry, and that of each factor."""
        factors = np.ones(len(self.factors))
        for k, variance in enumerate(self.variances(FACTOR)):
            if (marker := self.markers.get(k)) is not None:
                factors[k] = sd[self.row[marker]] / abs(self.value[marker])
            elif not self.free[variance]:
                factors[k] = np.sqrt(self.value[variance])
        units = self.multipliers(sd, factors)
        shared = np.append(self.parameters(units), 1.0)[self.parameter]
        return (
            replace(self, value=self.value * shared / units, start=self.start / units),
            units,
            factors,
        )

    def standardized(self, entries: Floats) -> Floats:
        """The entries for traits and factors of unit variance; covariances become correlations."""
        rows = _core.standardized_entries(self.layout, np.atleast_2d(entries))
        return rows.reshape(entries.shape)


def _merged(terms: list[Term]) -> list[Term]:
    """One term a cell. As in lavaan, a repeat may add a modifier."""
    merged: dict[Any, Term] = {}
    for term in terms:
        names = (term.left, term.right)
        key = (term.operator, names if term.operator == "=~" else frozenset(names))
        if (old := merged.get(key)) is not None:
            added = {k: getattr(term, k) for k in ("value", "label", "start")}
            added = {k: value for k, value in added.items() if value is not None}
            if term.is_plain or any(getattr(old, k) not in (None, v) for k, v in added.items()):
                raise InputError(f"the model has {term.left} {term.operator} {term.right} twice")
            term = old._replace(freed=old.freed or term.freed, **added)
        if term.freed and term.value is not None:
            raise InputError(f"{term.left} {term.operator} {term.right} is both free and fixed")
        merged[key] = term
    return list(merged.values())


def _names(terms: list[Term]) -> tuple[dict[str, int], dict[str, int]]:
    """The positions of the traits and of the factors."""
    loadings = [term for term in terms if term.operator == "=~"]
    factors = {name: k for k, name in enumerate(dict.fromkeys(term.left for term in loadings))}
    if not 1 <= len(factors) <= MAX_FACTORS:
        raise InputError(
            f"a model has 1 to {MAX_FACTORS} factors, as in 'size =~ length + width + mass'; "
            f"this one has {len(factors)}"
        )
    if nested := [term.right for term in loadings if term.right in factors]:
        raise InputError(
            f"{nested[0]!r} is both a factor and an indicator; give the factor a name that no "
            "trait has. Factors of factors are not fitted"
        )
    names = [term.right for term in loadings]
    for term in terms:
        if term.operator == "~~" and (term.left in factors) != (term.right in factors):
            raise InputError(
                f"{term.left} ~~ {term.right} must join two traits or two of the factors "
                f"{listing(factors)}"
            )
        if term.operator == "~~" and term.left not in factors:
            names += [term.left, term.right]
    return {name: j for j, name in enumerate(dict.fromkeys(names))}, factors


def read_model(model: Any, identify: str, orthogonal: bool) -> Model:
    """A user's model with lavaan's defaults filled in."""
    check_choice("identify", identify, ("marker", "variance"))
    terms = _merged(read_terms(model))
    traits, factors = _names(terms)
    cells: dict[tuple[int, int, int], Term] = {}
    indicators: dict[int, list[int]] = {}
    for term in terms:
        if term.operator == "=~":
            j, k = traits[term.right], factors[term.left]
            is_marker = k not in indicators and identify == "marker" and not term.freed
            cells[LOADING, j, k] = (
                term._replace(value=1.0) if is_marker and term.value is None else term
            )
            indicators.setdefault(k, []).append(j)
    # The only indicator of a factor is that factor, unless the model gives it an error.
    uses = np.bincount([j for own in indicators.values() for j in own])
    alone = {own[0] for own in indicators.values() if len(own) == 1 and uses[own[0]] == 1}
    for j in traits.values():
        cells[RESIDUAL, j, j] = _BLANK._replace(value=0.0) if j in alone else _BLANK
    for k in factors.values():
        cells[FACTOR, k, k] = _BLANK._replace(value=1.0) if identify == "variance" else _BLANK
    if not orthogonal:
        cells |= {(FACTOR, *pair): _BLANK for pair in combinations(factors.values(), 2)}
    for term in terms:
        if term.operator == "~~":
            part, names = (FACTOR, factors) if term.left in factors else (RESIDUAL, traits)
            row, column = sorted((names[term.left], names[term.right]))
            if part == FACTOR and row == column and not term.freed and term.value is None:
                term = term._replace(value=cells[part, row, column].value)
            cells[part, row, column] = term
    return _numbered(tuple(traits), tuple(factors), cells)


def _numbered(
    traits: tuple[str, ...], factors: tuple[str, ...], cells: dict[tuple[int, int, int], Term]
) -> Model:
    """Give the free cells their parameters, one for all that share a label, and add intercepts."""
    fixed: dict[str, float] = {}
    for term in cells.values():
        if (
            term.label
            and term.value is not None
            and fixed.setdefault(term.label, term.value) != term.value
        ):
            raise InputError(f"the terms labelled {term.label!r} are fixed at different values")
    numbers: dict[Any, int] = {}
    entries = []
    for cell in sorted(cells, key=itemgetter(0)):
        if (term := cells[cell]) is _BLANK:
            entries.append((*cell, numbers.setdefault(cell, len(numbers)), 1.0, np.nan))
            continue
        value = fixed.get(term.label or "", term.value)
        is_variance = cell[0] in (RESIDUAL, FACTOR) and cell[1] == cell[2]
        if is_variance and value is not None and (value < 0 or (value == 0 and cell[0] == FACTOR)):
            raise InputError(f"the variance of {term.left!r} cannot be fixed at {value:g}")
        if value != 0 or is_variance:
            number = numbers.setdefault(term.label or cell, len(numbers)) if value is None else -1
            start = np.nan if term.start is None else term.start
            entries.append((*cell, number, 1.0 if value is None else value, start))
    if (count := len(numbers) + len(traits)) > MAX_PARAMETERS:
        raise InputError(f"the model has {count:,} parameters; the limit is {MAX_PARAMETERS:,}")
    entries += [(INTERCEPT, j, j, len(numbers) + j, 1.0, np.nan) for j in range(len(traits))]
    table = np.fromiter(chain.from_iterable(entries), float).reshape(-1, 6).T.copy()
    part, row, column, parameter = table[:4].astype(np.int64)
    model = Model(traits, factors, part, row, column, parameter, table[4], table[5])
    sets_scale = ~model.free | model.is_shared
    for k, (name, variance) in enumerate(zip(factors, model.variances(FACTOR), strict=True)):
        if not len(own := model.loadings_of(k)):
            raise InputError(f"every loading of factor {name!r} is fixed at 0; drop the factor")
        if not (k in model.markers or sets_scale[variance] or sets_scale[own].any()):
            raise InputError(
                f"the model is not identified: nothing sets the scale of factor {name!r}; fix one "
                f"of its loadings, or its variance with '{name} ~~ 1*{name}'"
            )
    return model
