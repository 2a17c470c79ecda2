"""The effects that vary among the levels of one factor.

The core sees each term's columns turned to be orthogonal with a mean square of one, so that no fit
depends on a slope's units or origin. `theta` and vectors of effects are in those coordinates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Factor, Floats, Indices, as_factor
from phenokit.errors import InputError
from phenokit.family import DISPERSION, MEAN, ZERO
from phenokit.formula import (
    INTERCEPT,
    Coded,
    Design,
    Evaluator,
    Name,
    RandomTerm,
    columns_used,
    parse_formula,
    term_label,
)
from phenokit.model.groups import group_positions
from phenokit.structure import CorrelatedLevels, Correlation, Structure, as_structure
from phenokit.tree import TransformSpec

MAX_CORRELATED, MAX_EFFECTS = 30, 50
PREFIXES = {MEAN: "", DISPERSION: "dispersion: ", ZERO: "zero: "}


@dataclass(frozen=True, eq=False)
class Grouping:
    """All the effects that vary among the levels of one factor."""

    term: RandomTerm
    factor: Factor
    designs: tuple[Design, ...]
    effects: tuple[str, ...]
    sources: tuple[str, ...]
    """The term of the formula that each effect comes from."""
    sizes: list[int]
    """Of the runs of effects that are correlated with each other."""
    transform: Floats
    """From the core's effects to the user's."""
    values: Floats
    """What multiplies each of the core's effects in each row."""
    known: Structure | None
    slot: int = MEAN
    """The family's predictor that the effects are added to."""
    kernel: str | None = None
    """The name of its covariance, where the factor has several."""
    loads: tuple[tuple[int, int], ...] = ()
    """For each common factor, the start and the stop of the effects that load on it. Those are runs
    of one, with their specific variances. The factors' columns of Λ follow the effects' own."""

    @classmethod
    def of_intercepts(cls, term: RandomTerm, factor: Factor) -> Grouping:
        """Independent ones, for a fit alone: it cannot give the values of new data."""
        ones = np.ones((len(factor), 1))
        return cls(term, factor, (), (INTERCEPT,), (INTERCEPT,), [1], ones[:1], ones, None)

    @property
    def name(self) -> str:
        if not self.term.by:
            return str(self.kernel)
        return PREFIXES[self.slot] + self.term.group + f" ({self.kernel})" * bool(self.kernel)

    @property
    def columns(self) -> list[str]:
        """The data's columns that the grouping and its effects are made from."""
        by = [name for node in self.term.by for name in columns_used(node)]
        return by + [name for design in self.designs for name in design.formula.predictor_columns]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The levels that get effects. A known covariance may add some that have no rows."""
        if self.known is None:
            return self.factor.labels
        labels = np.array(self.known.labels, object)
        labels[self.positions] = self.factor.labels
        return tuple(labels)

    @property
    def positions(self) -> Indices:
        """The positions of the factor's levels among `labels`."""
        return np.arange(len(self.factor.levels)) if self.known is None else self.known.observed

    @property
    def nodes(self) -> int:
        """The labels, and after them a tree's ancestors."""
        return len(self.factor.levels) if self.known is None else self.known.core.nodes

    @property
    def codes(self) -> Indices:
        """The node of each row."""
        return self.positions[self.factor.codes]

    @property
    def structure(self) -> _core.Structure | None:
        return None if self.known is None else self.known.core

    @property
    def scale(self) -> float:
        return 1.0 if self.known is None else self.known.scale

    @property
    def runs(self) -> list[slice]:
        return _runs(self.sizes)

    @property
    def free(self) -> tuple[list[int], list[int]]:
        """The row and the column in Λ of each parameter."""
        pairs = [
            (i, j) for x in self.runs for j in range(x.start, x.stop) for i in range(j, x.stop)
        ]
        pairs += [(i, j) for j, x in enumerate(self.loads, len(self.effects)) for i in range(*x)]
        return [i for i, _ in pairs], [j for _, j in pairs]

    @property
    def width(self) -> int:
        """The core's effects for each node: any common factors, and then the user's."""
        return len(self.loads) + len(self.effects)

    @property
    def loaded(self) -> slice:
        """The effects that share common factors."""
        return slice(*self.loads[0]) if self.loads else slice(0, 0)

    @property
    def start(self) -> Floats:
        """Its entries of Λ at which a search starts. Loadings of zero would stay so."""
        rows, columns = np.array(self.free)
        factors = columns - len(self.effects)
        return np.where(factors < 0, rows == columns, np.cos(rows * factors) / 2)

    def directions(self, factor: Floats) -> tuple[Floats, Floats]:
        """The covariance ΛΛᵀ can move along abᵀ + baᵀ, for each column of these two."""
        rows, columns = self.free
        units = np.eye(len(self.effects))
        return units[:, rows], np.hstack([units, factor[:, len(units) :]])[:, columns]

    def covariance_times(self, vector: Floats, directions: tuple[Floats, Floats]) -> Floats:
        """The change in the rows' covariance along each of `directions`, times a vector."""
        codes, values = self.codes, self.values
        sums: Any = np.column_stack([np.bincount(codes, x * vector, self.nodes) for x in values.T])
        if self.known:
            sums = self.known.times(sums)
        if len(self.effects) == 1:
            return 2 * values * sums[codes] * (directions[0] * directions[1])
        a, b = (linalg.product(values, x) for x in directions)
        a *= linalg.product(sums, directions[1])[codes]
        b *= linalg.product(sums, directions[0])[codes]
        return a + b

    @cached_property
    def inverse_transform(self) -> Floats:
        return linalg.inverse(self.transform)

    def without(self, columns: Sequence[int]) -> Grouping | None:
        """The grouping that lacks some effects, if it has others. It cannot `locate` new data."""
        kept = np.delete(np.arange(len(self.effects)), columns)
        if not kept.size:
            return None
        sizes = [int(((x.start <= kept) & (kept < x.stop)).sum()) for x in self.runs]
        sizes, effects = [size for size in sizes if size], tuple(self.effects[i] for i in kept)
        raw = self.values @ self.inverse_transform[:, kept]
        transform, sources = _standardising(raw, sizes), tuple(self.sources[i] for i in kept)
        changes: dict[str, Any] = {"effects": effects, "sources": sources, "sizes": sizes}
        shift = int((np.asarray(columns) < self.loaded.start).sum())
        changes["loads"] = tuple((a - shift, b - shift) for a, b in self.loads if a in kept)
        return replace(self, designs=(), transform=transform, values=raw @ transform, **changes)

    def check_unsaturated(self, basis: Floats) -> None:
        """Against the orthonormal rows that span the fixed effects of its predictor."""
        # Test one generic combination of the levels: it is in the fixed span only if all are.
        probe = np.cos(np.arange(len(self.factor.levels)) ** 2.0)[self.factor.codes]
        probes = self.values @ self.inverse_transform * probe[:, None]
        along, whole = (np.square(x).sum(axis=0) for x in (_core.matmul(basis, probes), probes))
        for i in np.flatnonzero(along > (1 - 1e-11) * whole):
            raise InputError(
                f"the fixed effects already give each level of {self.name!r} its own "
                f"{self.effects[i]}, so no variance is left for that random effect; make it fixed "
                "or random, not both"
            )

    def values_of(self, data: Dataset) -> Floats:
        """`values` for new data, without weights."""
        blocks = [design.matrix(design.variables_of(data), len(data)) for design in self.designs]
        return np.hstack(blocks) @ self.transform

    def locate(self, data: Dataset) -> Indices:
        """The node of each new row, or -1 where its level is unseen."""
        if not self.term.by:
            return np.full(len(data), -1)
        factor = grouping_factor(self.term, data)
        if isinstance(self.known, CorrelatedLevels):
            # A level that is not found is placed by its coordinates, so its spelling cannot matter.
            known = {label: i for i, label in enumerate(self.labels)}
            return np.array([known.get(label, -1) for label in factor.labels])[factor.codes]
        found = np.array(group_positions(factor, self.labels), np.int64)
        return np.where(found < len(self.labels), found, -1)[factor.codes]


def _runs(sizes: Sequence[int]) -> list[slice]:
    return [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]


def _standardising(raw: Floats, sizes: Sequence[int]) -> Floats:
    transform = np.zeros((raw.shape[1], raw.shape[1]))
    for run in _runs(sizes):
        basis = _core.span(raw[:, run].T)[0]
        upper = np.triu(_core.matmul(basis, raw[:, run]))
        transform[run, run] = linalg.inverse(upper) * np.sqrt(len(raw))
    return transform


def grouping_factor(term: RandomTerm, data: Dataset, *, fitting: bool = False) -> Factor:
    """Without any column, each row is a level."""
    factors = [] if term.by else [Factor(np.arange(len(data)), tuple(range(len(data))))]
    for node in term.by:
        value = Evaluator(data, {})(node)
        if np.isscalar(value):
            raise InputError(f"the grouping of {term} must be a column")
        factor = value.factor if isinstance(value, Coded) else as_factor(value, repr(str(node)))
        if fitting and not isinstance(value, Coded) and str in map(type, factor.levels):
            factor.check_spellings(str(node))
        factors.append(factor.complete(repr(str(node)), data.ids))
    return reduce(lambda crossed, factor: crossed.cross(factor, ":"), factors)


def _check_effects(
    name: str, effects: Sequence[str], raw: Floats, factor: Factor, sizes: list[int]
) -> None:
    if len(effects) > MAX_EFFECTS or max(sizes) > MAX_CORRELATED:
        raise InputError(
            f"{len(effects)} effects vary among the levels of {name}; the limit is "
            f"{MAX_CORRELATED}, or {MAX_EFFECTS} in fa() and diag(). For a factor of many levels, "
            f"write (1 | {name}:factor)"
        )
    if repeated := [effect for i, effect in enumerate(effects) if effect in effects[:i]]:
        raise InputError(
            f"the random effect {repeated[0]} of {name} appears twice; "
            f"for a slope without another intercept, write (0 + x | {name})"
        )
    if effects == [INTERCEPT]:
        return
    # Uncorrelated effects may overlap, as a line's own does with its effects in the environments.
    independent = [x.start + i for x in _runs(sizes) for i in _core.span(raw[:, x].T)[1]]
    run_sizes = np.repeat(sizes, sizes)
    for i, effect in enumerate(effects):
        if effect == INTERCEPT:
            continue
        if np.ptp(raw[:, i]) == 0:
            fault = "never varies"
        elif (INTERCEPT in effects or run_sizes[i] > 1) and factor.determines(raw[:, i]):
            fault = f"never varies within a level of {name}"
        elif i not in independent:
            fault = "is determined by the other random effects"
        else:
            continue
        raise InputError(
            f"{effect} {fault}, so its random slope in ({effect} | {name}) cannot be estimated; "
            "remove it from that term"
        )


def _loads(term: RandomTerm, design: Design, first: int) -> tuple[tuple[int, int], ...]:
    """Each factor leaves out one more effect than the last, which fixes their rotation."""
    count, matrix = len(design.columns), design.matrix()
    if design.intercept or len(design.terms) > 1 or count < 2 or (matrix != 0).sum(1).max() > 1:
        raise InputError(
            f"{term} needs the levels of one factor and no intercept, as in fa(0 + env | "
            f"{term.group}, {term.factors}); if those are numbers, write 0 + factor(env)"
        )
    if term.factors > (most := max(k for k in range(count) if (count - k) ** 2 >= count + k)):
        raise InputError(
            f"{term} has more parameters than the covariance of its {count} effects has entries; "
            f"write ({term.effects.text} | {term.group})" + f", or use {most} factors" * bool(most)
        )
    return tuple((first + j, first + count) for j in range(term.factors))


def read_grouping(
    terms: list[RandomTerm], data: Dataset, cov: Any, evolution: TransformSpec, slot: int = MEAN
) -> Grouping:
    name, factor = terms[0].group, grouping_factor(terms[0], data, fitting=True)
    if len(factor.levels) < 2:
        raise InputError(
            f"the grouping {name!r} has only one level, {factor.labels[0]!r}, in these rows, so "
            f"its variance cannot be estimated; remove {terms[0]}"
        )
    designs = tuple(Design.of(term.effects, data) for term in terms)
    effects: list[str] = []
    sources: list[str] = []
    sizes: list[int] = []
    loads: tuple[tuple[int, int], ...] = ()
    for term, design in zip(terms, designs, strict=True):
        if term.factors and loads:
            raise InputError(f"{name} may have one term fa(); remove {term}")
        loads = _loads(term, design, len(effects)) if term.factors else loads
        effects += design.columns
        sources += [INTERCEPT] * design.intercept
        sources += [term_label(x) for x in design.terms for _ in design.span(x)]
        sizes += [len(design.columns)] if term.correlated else [1] * len(design.columns)
    raw = np.hstack([design.matrix() for design in designs])
    _check_effects(name, effects, raw, factor, sizes)
    known: Structure | None = None
    if isinstance(cov, Correlation):
        known = CorrelatedLevels.of(cov, factor, name, data)
    elif cov is not None:
        known = as_structure(cov, factor.levels, name, evolution)
    transform = _standardising(raw, sizes)
    values = _core.matmul(raw, transform)
    return Grouping(
        terms[0],
        factor,
        designs,
        tuple(effects),
        tuple(sources),
        sizes,
        transform,
        values,
        known,
        slot,
        loads=loads,
    )


def latent_groupings(given: Correlation, data: Dataset) -> list[Grouping]:
    """`residual=` outside the Gaussian: an effect for each point, and any nugget for each row."""
    points = RandomTerm(parse_formula("~ 1"), tuple(map(Name, given.columns)), True)
    parts = [(points, given, given.kind), (replace(points, by=()), None, "nugget")]
    return [
        replace(read_grouping([term], data, cov, None), kernel=name)
        for term, cov, name in parts[: 1 + given.nugget]
    ]


def overlap(first: Grouping, second: Grouping) -> bool:
    """Whether they give an effect to the same sets of rows."""
    return (
        len(first.factor.levels) == len(second.factor.levels)
        and first.slot == second.slot
        and bool(set(first.effects) & set(second.effects))
        and first.factor.determines(second.factor)
    )


def _are_proportional(first: Grouping, second: Grouping) -> bool:
    """Whether two groupings of the same sets of rows relate those alike."""
    if first.known is None and second.known is None:
        return True
    rows = np.unique(first.factor.codes, return_index=True)[1]
    (a, nodes), (b, others) = ((g.known and g.known.source, g.codes[rows]) for g in (first, second))
    if not all(x is None or isinstance(x, np.ndarray) for x in (a, b)):
        return a is b and np.array_equal(nodes, others)

    def row(matrix: Any, own: Indices, level: int) -> Floats:
        return np.eye(1, len(own), level)[0] if matrix is None else matrix[own[level], own]

    pairs = ((row(a, nodes, level), row(b, others, level)) for level in range(len(rows)))
    return all(np.allclose(*pair, 0, 1e-9) for pair in pairs)


def check_distinct(first: Grouping, second: Grouping) -> None:
    if overlap(first, second) and _are_proportional(first, second):
        raise InputError(
            f"the groupings {first.name!r} and {second.name!r} divide the rows in the same way, "
            "with the same covariance, so their variances cannot be told apart; remove one"
        )
