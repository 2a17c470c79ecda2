"""A confirmatory model as a list of entries: the cells of its matrices that are not zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, listing
from phenokit.latent.syntax import Term, read_terms

LOADING, RESIDUAL, FACTOR, INTERCEPT = range(4)
MAX_FACTORS = 100
MAX_PARAMETERS = 3000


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
    def layout(self) -> tuple[int, int, list[tuple[Any, ...]]]:
        """The model as the core takes it."""
        columns = (self.part, self.row, self.column, self.parameter, self.value)
        entries = list(zip(*(column.tolist() for column in columns), strict=True))
        return len(self.traits), len(self.factors), entries

    @cached_property
    def terms(self) -> list[tuple[str, str, str]]:
        """Each entry in lavaan's notation."""

        def term(part: int, row: int, column: int, *_: Any) -> tuple[str, str, str]:
            names = self.factors if part == FACTOR else self.traits
            if part == LOADING:
                return self.factors[column], "=~", names[row]
            return (
                (names[row], "~1", "") if part == INTERCEPT else (names[row], "~~", names[column])
            )

        return [term(*entry) for entry in self.layout[2]]

    @property
    def names(self) -> list[str]:
        return ["".join(term) for term in self.terms]

    def where(self, mask: Any) -> str:
        """The names of the entries in a mask, for a message."""
        return listing([name for name, chosen in zip(self.names, mask, strict=True) if chosen], 12)

    def loadings_of(self, factor: int) -> Indices:
        """The entries that are this factor's loadings."""
        return self._loadings[factor]

    @cached_property
    def _loadings(self) -> list[Indices]:
        columns = np.where(self.part == LOADING, self.column, -1)
        return [np.flatnonzero(columns == k) for k in range(len(self.factors))]

    def markers_of(self, factor: int) -> Indices:
        """Those of them that are fixed."""
        loadings = self.loadings_of(factor)
        return loadings[self.parameter[loadings] < 0]

    def variances(self, part: int) -> Indices:
        """The entry of each trait's residual variance, or of each factor's variance."""
        return np.flatnonzero(self.is_variance & (self.part == part))

    def refixed(self, free: Any, value: Floats) -> Model:
        """The same with other entries free; those that were equal stay so."""
        keys = np.where(self.free, self.parameter, self.n_parameters + np.arange(len(free)))
        parameter = np.full(len(free), -1)
        parameter[free] = np.unique(keys[free], return_inverse=True)[1]
        return replace(self, parameter=parameter, value=value)

    def entries(self, parameters: Floats) -> Floats:
        """The value of every entry."""
        padded = np.concatenate([parameters, np.ones((*parameters.shape[:-1], 1))], axis=-1)
        return self.value * padded.take(self.parameter, -1)

    def parameters(self, entries: Floats) -> Floats:
        """The parameters that come nearest to these entries."""
        which, values = self.parameter[self.free], (entries / np.where(self.free, self.value, 1))
        return np.bincount(which, values[self.free]) / np.bincount(which)

    def matrices(self, entries: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """`Λ`, `Ψ`, `Φ` and `ν`."""
        p, q = len(self.traits), len(self.factors)
        out = [np.zeros((p, q)), np.zeros((p, p)), np.zeros((q, q))]
        for part, matrix in enumerate(out):
            own = self.part == part
            matrix[self.row[own], self.column[own]] = entries[own]
            if part != LOADING:
                matrix[self.column[own], self.row[own]] = entries[own]
        return out[LOADING], out[RESIDUAL], out[FACTOR], entries[self.part == INTERCEPT]

    def covariance(self, entries: Floats) -> Floats:
        loadings, residual, factor, _ = self.matrices(entries)
        return loadings @ factor @ loadings.T + residual

    def multipliers(self, traits: Floats, factors: Floats) -> Floats:
        """What each entry is multiplied by when the traits and the factors are by these."""
        p = len(self.traits)
        ones = np.ones((*factors.shape[:-1], 1))
        scales = np.concatenate([traits * ones, factors, 1 / factors, ones], axis=-1)
        second = np.choose(
            self.part, [self.column + p + len(self.factors), self.column, self.column + p, -1]
        )
        return scales.take(self.row + p * (self.part == FACTOR), -1) * scales.take(second, -1)

    def in_standard_units(self, sd: Floats) -> tuple[Model, Floats, Floats]:
        """The model for traits divided by `sd`, the unit of each entry, and that of each factor."""
        factors = np.ones(len(self.factors))
        for k, variance in enumerate(self.variances(FACTOR)):
            if len(markers := self.markers_of(k)):
                factors[k] = sd[self.row[markers[0]]] / abs(self.value[markers[0]])
            elif not self.free[variance]:
                factors[k] = np.sqrt(self.value[variance])
        units = self.multipliers(sd, factors)
        shared = np.append(self.parameters(units), 1.0)[self.parameter]
        return (
            replace(self, value=self.value * shared / units, start=self.start / units),
            units,
            factors,
        )

    @cached_property
    def _variance_terms(self) -> tuple[Indices, Indices, Indices, Indices]:
        """The three entries of each product in the traits' variances, and where each sum starts."""
        of_trait: list[list[tuple[int, int]]] = [[] for _ in self.traits]
        between = {}
        for i, (part, row, column, *_) in enumerate(self.layout[2]):
            if part == LOADING:
                of_trait[row].append((i, column))
            elif part == FACTOR:
                between[row, column] = between[column, row] = i
        products: list[tuple[int, int, int]] = []
        starts = []
        for loadings, residual in zip(of_trait, self.variances(RESIDUAL), strict=True):
            starts.append(len(products))
            products.append((residual, -1, -1))
            products += [
                (a, b, between[k, m]) for a, k in loadings for b, m in loadings if (k, m) in between
            ]
        first, second, third = np.array(products).T
        return first, second, third, np.array(starts)

    def standardized(self, entries: Floats) -> Floats:
        """The entries for traits and factors of unit variance; covariances become correlations."""
        first, second, third, starts = self._variance_terms
        padded = np.concatenate([entries, np.ones((*entries.shape[:-1], 1))], axis=-1)
        products = padded.take(first, -1) * padded.take(second, -1) * padded.take(third, -1)
        totals = np.add.reduceat(products, starts, axis=-1)
        residuals, factors = self.variances(RESIDUAL), self.variances(FACTOR)
        paired = (self.part == RESIDUAL) & (self.row != self.column)
        with np.errstate(divide="ignore", invalid="ignore"):
            out = entries * self.multipliers(
                1 / np.sqrt(totals), 1 / np.sqrt(entries[..., factors])
            )
            own = (
                entries[..., residuals[self.row[paired]]]
                * entries[..., residuals[self.column[paired]]]
            )
            out[..., paired] = entries[..., paired] / np.sqrt(own)
        out[..., factors] = 1.0
        return out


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
    blank = Term("", "", "")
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
        cells[RESIDUAL, j, j] = blank._replace(value=0.0) if j in alone else blank
    for k in factors.values():
        cells[FACTOR, k, k] = blank._replace(value=1.0) if identify == "variance" else blank
    if not orthogonal:
        cells |= {(FACTOR, *pair): blank for pair in combinations(factors.values(), 2)}
    for term in terms:
        if term.operator == "~~":
            part, names = (FACTOR, factors) if term.left in factors else (RESIDUAL, traits)
            row, column = sorted((names[term.left], names[term.right]))
            if part == FACTOR and row == column and not term.freed and term.value is None:
                term = term._replace(value=cells[part, row, column].value)
            cells[part, row, column] = term
    cells |= {(INTERCEPT, j, j): blank for j in traits.values()}
    return _numbered(tuple(traits), tuple(factors), cells)


def _numbered(
    traits: tuple[str, ...], factors: tuple[str, ...], cells: dict[tuple[int, int, int], Term]
) -> Model:
    """Give the free cells their parameters, one for all that share a label."""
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
    for cell, term in sorted(cells.items(), key=lambda item: item[0][0]):
        value = fixed.get(term.label or "", term.value)
        is_variance = cell[0] in (RESIDUAL, FACTOR) and cell[1] == cell[2]
        if is_variance and value is not None and (value < 0 or (value == 0 and cell[0] == FACTOR)):
            raise InputError(f"the variance of {term.left!r} cannot be fixed at {value:g}")
        if value != 0 or is_variance:
            number = numbers.setdefault(term.label or cell, len(numbers)) if value is None else -1
            start = np.nan if term.start is None else term.start
            entries.append((*cell, number, 1.0 if value is None else value, start))
    if len(numbers) > MAX_PARAMETERS:
        raise InputError(
            f"the model has {len(numbers):,} parameters; the limit is {MAX_PARAMETERS:,}"
        )
    part, row, column, parameter, values, starts = map(np.array, zip(*entries, strict=True))
    model = Model(traits, factors, part, row, column, parameter, values, starts)
    for k, (name, variance) in enumerate(zip(factors, model.variances(FACTOR), strict=True)):
        own = np.append(model.loadings_of(k), variance)
        if len(own) == 1:
            raise InputError(f"every loading of factor {name!r} is fixed at 0; drop the factor")
        if model.free[own].all() and not model.is_shared[own].any():
            raise InputError(
                f"the model is not identified: nothing sets the scale of factor {name!r}; fix one "
                f"of its loadings, or its variance with '{name} ~~ 1*{name}'"
            )
    return model
