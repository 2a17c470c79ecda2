"""Design matrices, coded as R codes them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice, product
from math import prod
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import (
    Dataset,
    Distances,
    Factor,
    Floats,
    Indices,
    as_factor,
    as_floats,
    as_quantity,
    check_finite,
    column_labels,
    comparable,
    refuse_quantities,
)
from phenokit.errors import InputError, listing, nearest, unknown
from phenokit.formula.codings import Coding
from phenokit.formula.factors import Coded
from phenokit.formula.size import check_coefficients
from phenokit.formula.terms import Formula, Term, contains, term_label
from phenokit.formula.transforms import Evaluator

MAX_COLUMNS = 20_000
MAX_ENTRIES = 1_000_000_000
MAX_EMPTY_CELLS = 1000
PARALLEL_COPY = 500_000
INTERCEPT = "(Intercept)"

_DECIMAL = re.compile(r"\s*[-+]?\d*[.,]\d+\s*")
_GAPS = ("", "na", "n/a", "nan", "null", "?", "-", ".")

Variables = Mapping[str, Factor | Floats]
"""Each variable of the formula by label: a factor, or a matrix with one row a specimen."""


def _check_factor(label: str, factor: Factor, declared: bool) -> None:
    if len(factor.levels) < 2:
        raise InputError(
            f"the factor {label!r} has only one level, {listing(factor.labels)}, in these rows; "
            "remove it from the formula"
        )
    if declared:
        return
    words = [level for level in factor.labels if not _DECIMAL.fullmatch(level)]
    odd = [word for word in words if not word.strip().lstrip("-").isdecimal()]
    gaps_only = all(word.strip().casefold() in _GAPS for word in odd)
    if 2 * len(words) < len(factor.levels) or (odd and gaps_only and len(odd) < len(words) - 1):
        raise InputError(
            f"{label!r} looks numeric but holds text, such as {listing(odd or factor.labels, 3)}; "
            f"convert it to numbers, or write C({label}) for a factor"
        )
    refuse_quantities(label, factor.labels)
    factor.check_spellings(label)


@dataclass(frozen=True, eq=False)
class Design:
    """A formula's terms on some data. The matrix is built on request, and not kept."""

    formula: Formula
    rows: int
    variables: Variables
    codings: Mapping[str, Coding]
    learnt: dict[str, Any]
    suffixes: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(cls, formula: Formula, data: Dataset, *, sparse: bool = False) -> Design:
        """The design on data without missing values.

        A `sparse` one is for use through `Columns`, which sets its own limits of size.
        """
        learnt = dict(formula.learnt)
        variables: dict[str, Factor | Floats] = {}
        codings, suffixes = {}, {}
        for label, value in _evaluate(formula, data, learnt):
            value = as_quantity(value, repr(label))
            if isinstance(value, Coded) or value.dtype.kind not in "iuf":
                declared = isinstance(value, Coded) or hasattr(value, "categories")
                variables[label] = factor = _as_factor(label, value).complete(repr(label), data.ids)
                _check_factor(label, factor, declared)
                default = Coding("poly" if getattr(value, "ordered", False) else "treatment")
                codings[label] = getattr(value, "coding", None) or default
            else:
                variables[label] = matrix = _as_matrix(label, value, data)
                numbers = tuple(str(column + 1) for column in range(matrix.shape[1]))
                named = data.column_names(label) or (
                    value.ndim == 3 and column_labels(value.shape[1:])
                )
                suffixes[label] = ("",) if matrix.shape[1] == 1 else named or numbers
        design = cls(formula, len(data), variables, codings, learnt, suffixes)
        check_coefficients(design.terms, design._width, variables, design.rows)
        if not sparse:
            design.check_size()
        return design

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.formula.terms

    @property
    def intercept(self) -> bool:
        return self.formula.intercept

    @property
    def factors(self) -> dict[str, Factor]:
        return {label: x for label, x in self.variables.items() if isinstance(x, Factor)}

    def term(self, label: str) -> Term:
        """The term of that label, whatever its spacing and the order of its variables."""
        wanted = sorted(str(label).replace(" ", "").replace("`", "").split(":"))
        for term in self.terms:
            if sorted(term_label(term).replace(" ", "").split(":")) == wanted:
                return term
        raise unknown("term", label, [term_label(term) for term in self.terms])

    @cached_property
    def _indicators(self) -> set[tuple[Term, str]]:
        """Where a factor needs a column for every level, because the term's margin is absent."""
        found: set[tuple[Term, str]] = set()
        lacks_constant, factors = not self.intercept, self.factors
        earlier: set[frozenset[str]] = {frozenset()}
        for position, term in enumerate(self.terms):
            for label in (label for label in term if label in factors):
                margin = tuple(other for other in term if other != label)
                covered = frozenset(margin) in earlier or any(
                    contains(t, margin) for t in self.terms[:position]
                )
                if lacks_constant or not covered:
                    found.add((term, label))
                lacks_constant = False
            earlier.add(frozenset(term))
        return found

    def _width(self, term: Term) -> int:
        return prod(
            len(x.levels) - ((term, label) not in self._indicators)
            if isinstance(x := self.variables[label], Factor)
            else x.shape[1]
            for label in term
        )

    def check_size(self) -> None:
        """Refuse a design whose matrix would be too large."""
        widths = {term: self._width(term) for term in self.terms}
        total = sum(widths.values())
        if total > MAX_COLUMNS or total * self.rows > MAX_ENTRIES:
            widest = max(widths, key=widths.__getitem__)
            raise InputError(
                f"the design would have {total:,} columns, {widths[widest]:,} of them for "
                f"{term_label(widest)}; the limits are {MAX_COLUMNS:,} columns and "
                f"{MAX_ENTRIES:,} entries. Is a factor there an id, or a number held as text?"
            )

    def _contrasts(self, term: Term, label: str) -> Floats:
        levels = self.factors[label].labels
        if (term, label) in self._indicators:
            return np.eye(len(levels))
        return self.codings[label].contrasts(levels)[0]

    def _suffixes(self, term: Term, label: str) -> Iterable[str]:
        if label in self.suffixes:
            return self.suffixes[label]
        levels = self.factors[label].labels
        return levels if (term, label) in self._indicators else self.codings[label].suffixes(levels)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The name of each column."""
        names = [INTERCEPT] if self.intercept else []
        for term in self.terms:
            parts = [
                [f"{label}{suffix}" for suffix in self._suffixes(term, label)] for label in term
            ]
            names += [":".join(reversed(name)) for name in product(*reversed(parts))]
        return tuple(names)

    @cached_property
    def _ranges(self) -> dict[Term, range]:
        ends = np.cumsum([self.intercept, *map(self._width, self.terms)]).tolist()
        return dict(zip(self.terms, map(range, ends, ends[1:]), strict=False))

    def positions(self, terms: Iterable[Term], *, intercept: bool = True) -> Indices:
        """The columns of some terms, after the intercept if the model has one."""
        constant = [0] if intercept and self.intercept else []
        return np.array(constant + [i for term in terms for i in self._ranges[term]], np.int64)

    def matrix(self, variables: Variables | None = None, rows: int | None = None) -> Floats:
        """The design matrix, of this design's own variables or of `rows` rows of others."""
        variables = self.variables if variables is None else variables
        rows = self.rows if rows is None else rows
        transposed = np.ones((self.intercept + sum(map(len, self._ranges.values())), rows))
        for term, columns in self._ranges.items():
            transposed[columns.start : columns.stop] = self.block(term, variables)
        return transposed.T

    def span(self, term: Term) -> range:
        """The positions of a term's columns."""
        return self._ranges[term]

    def block(self, term: Term, variables: Variables) -> Floats:
        """A term's columns, one a row."""
        parts = (
            self._contrasts(term, label).T[:, x.codes]
            if isinstance(x := variables[label], Factor)
            else x.T
            for label in term
        )
        return reduce(lambda block, part: (part[:, None] * block).reshape(-1, part.shape[1]), parts)

    def coded(self, term: Term, variables: Variables) -> tuple[Indices, Floats] | None:
        """For a term with at most one entry a row: its column or else -1, and its value."""
        codes, values, stride = np.zeros(1, np.int64), np.ones(1), 1
        for label in term:
            x = variables[label]
            if not isinstance(x, Factor):
                if x.shape[1] > 1:
                    return None
                values = values * x[:, 0]
                continue
            columns = np.arange(len(x.levels))
            if (term, label) not in self._indicators:
                if self.codings[label].name != "treatment":
                    return None
                reference = self.codings[label].reference(x.labels)
                columns = np.insert(columns[:-1], reference, -1)
            own = columns[x.codes]
            codes = np.where((own < 0) | (codes < 0), -1, codes + stride * own)
            stride *= int(columns.max()) + 1
        return (codes, values) if stride > 1 else None

    def offset(self, data: Dataset) -> Floats:
        """The sum of the formula's offsets on some data; a single zero if it has none."""
        total = np.zeros(1)
        for node in self.formula.offsets:
            with np.errstate(all="ignore"):
                values = Evaluator(data, self.learnt).numbers(node)
            if values.size not in (1, len(data)):
                raise InputError(f"offset({node}) must be one column")
            check_finite(values.reshape(-1), f"offset({node})", data.ids)
            total = total + values.reshape(-1)
        return total

    def variables_of(self, data: Dataset) -> dict[str, Factor | Floats]:
        """The variables on new data, with this design's levels and transforms."""
        variables: dict[str, Factor | Floats] = {}
        for label, value in _evaluate(self.formula, data, self.learnt):
            known = self.variables[label]
            if isinstance(known, Factor):
                new = _as_factor(label, value).complete(repr(label), data.ids)
                variables[label] = Factor(_known_levels(label, new, known)[new.codes], known.levels)
                continue
            variables[label] = matrix = _as_matrix(label, as_quantity(value, repr(label)), data)
            if matrix.shape[1] != known.shape[1]:
                raise InputError(f"{label!r} needs {known.shape[1]} columns; got {matrix.shape[1]}")
        return variables

    def with_sum_coding(self) -> Design:
        """The same model, with sum coding for each factor whose coding the formula leaves open."""
        codings = {k: c if c.named else Coding("sum") for k, c in self.codings.items()}
        return replace(self, codings=codings)

    def grouping(self, term: Term) -> Factor | None:
        """The combinations of a term's factors, if it has any."""
        crossed = None
        for x in (self.variables[label] for label in term):
            if isinstance(x, Factor):
                crossed = x if crossed is None else crossed.cross(x)
        return crossed

    def groupings(self) -> NDArray[np.uint32]:
        """The codes of each distinct grouping, one a row."""
        factors = self.factors
        distinct = dict.fromkeys(tuple(x for x in term if x in factors) for term in self.terms)
        codes = [factor.codes for term in distinct if (factor := self.grouping(term)) is not None]
        return np.array(codes, np.uint32).reshape(len(codes), self.rows)

    def is_nested(self, term: Term) -> bool:
        """Whether an interaction has a variable without a main effect, as `a/b` does."""
        return len(term) > 1 and any((label,) not in self._ranges for label in term)

    def empty_cells(self) -> dict[str, list[tuple[str, ...]]]:
        """The combinations of levels without rows, for each interaction of crossed factors."""
        empty, factors = {}, self.factors
        for term in self.terms:
            if len(term) > 1 and set(term) <= set(factors) and not self.is_nested(term):
                sizes = [len(factors[label].levels) for label in term]
                cells = np.ravel_multi_index([factors[label].codes for label in term], sizes)
                counts = np.bincount(cells, minlength=prod(sizes))
                names = zip(
                    product(*(factors[label].labels for label in term)), counts, strict=True
                )
                if not counts.all():
                    lacking = (name for name, count in names if not count)
                    empty[term_label(term)] = list(islice(lacking, MAX_EMPTY_CELLS))
        return empty


def _evaluate(formula: Formula, data: Dataset, learnt: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    evaluate = Evaluator(data, learnt)
    for label, node in formula.variables.items():
        with np.errstate(all="ignore"):
            value = evaluate(node)
        if isinstance(value, Distances):
            raise InputError(f"the distance matrix {label!r} can only be the response")
        if not isinstance(value, Coded):
            if np.ndim(value) == 0:
                raise InputError(f"{label} is a constant, not a variable; remove it")
            if value.dtype.kind == "c" and not hasattr(value, "categories"):
                raise InputError(
                    f"{label!r} is of type {value.dtype}; make it numeric, or write C({label})"
                )
            if value.dtype == object and all(map(_is_number, value.flat)):
                value = value.astype(np.float64)
        yield label, value


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool | complex)


def _as_factor(label: str, value: Any) -> Factor:
    return value.factor if isinstance(value, Coded) else as_factor(value, repr(label))


def _as_matrix(label: str, value: Any, data: Dataset) -> Floats:
    # A fit keeps a copy, so that later changes to the user's arrays cannot reach it.
    given = as_floats(value, repr(label)).reshape(len(data), -1)
    matrix = np.empty(given.shape)
    if given.size < PARALLEL_COPY or not _core.copy_finite(given, matrix):
        check_finite(given, label, data.ids)
        matrix[:] = given
    return matrix


def _known_levels(label: str, new: Factor, known: Factor) -> Indices:
    position = {level: code for code, level in enumerate(known.labels)}
    labels = (
        comparable(new.levels, known.levels) if isinstance(known.levels[0], str) else new.labels
    )
    labels = [own if isinstance(own, str) else x for own, x in zip(new.levels, labels, strict=True)]
    for level in labels:
        if level not in position:
            guess = nearest(level, position)
            raise InputError(
                f"{label!r} has the level {level!r}, which the fit has not seen; "
                + (f"did you mean {guess!r}?" if guess else f"its levels are {listing(position)}")
            )
    return np.array([position[level] for level in labels], np.int64)
