"""The random effects of a formula on some data, for linear and generalised mixed models.

The core sees each term's columns turned to be orthogonal with a mean square of one, so that no fit
depends on a slope's units or origin. `theta` and vectors of effects are in those coordinates.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Factor, Floats, Indices, as_factor
from phenokit.errors import InputError, unknown
from phenokit.formula import (
    INTERCEPT,
    Coded,
    Design,
    Evaluator,
    ModelFrame,
    RandomTerm,
    columns_used,
    term_label,
)
from phenokit.model.points import NewData
from phenokit.structure import Known, Precision, by_grouping, known_covariance

MAX_EFFECTS = 30
SINGULAR = 1e-4

Random = bool | str | Sequence[str]


@dataclass(frozen=True, eq=False)
class Combinations:
    """Sparse linear combinations of the core's effects; each begins at its entry of `starts`."""

    starts: Indices
    effects: Indices
    weights: Floats

    @classmethod
    def of(cls, which: Indices, effects: Indices, weights: Floats, count: int) -> Combinations:
        """From entries, each of which belongs to the combination `which`."""
        order = np.argsort(which, kind="stable")
        starts = np.searchsorted(which[order], np.arange(count + 1))
        return cls(starts, effects[order], weights[order])

    def apply(self, vectors: Floats) -> Floats:
        """One row a combination, from one row a vector of effects."""
        from scipy.sparse import csr_array

        shape = (len(self.starts) - 1, vectors.shape[1])
        return np.asarray(csr_array((self.weights, self.effects, self.starts), shape) @ vectors.T)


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
    known: Known | None
    positions: Indices
    """Of the factor's levels among `labels`."""

    @property
    def name(self) -> str:
        return self.term.group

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
    def label_nodes(self) -> Indices:
        return self.positions if self.known is None else self.known.nodes

    @property
    def nodes(self) -> int:
        return len(self.positions) if self.known is None else self.known.count

    @property
    def codes(self) -> Indices:
        """The node of each row."""
        return self.label_nodes[self.positions][self.factor.codes]

    @property
    def precision(self) -> Precision | None:
        return None if self.known is None else self.known.precision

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
        return [i for i, _ in pairs], [j for _, j in pairs]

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
        return replace(self, designs=(), transform=transform, values=raw @ transform, **changes)

    def values_of(self, data: Dataset) -> Floats:
        """`values` for new data, without weights."""
        blocks = [design.matrix(design.variables_of(data), len(data)) for design in self.designs]
        return np.hstack(blocks) @ self.transform

    def locate(self, data: Dataset) -> Indices:
        """The node of each new row, or -1 where its level is unseen."""
        factor, nodes = (
            _factor(self.term, data),
            dict(zip(self.labels, self.label_nodes, strict=True)),
        )
        found = [nodes.get(label, nodes.get(label.strip(), -1)) for label in factor.labels]
        return np.array(found, np.int64)[factor.codes]


def _runs(sizes: Sequence[int]) -> list[slice]:
    return [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]


def _standardising(raw: Floats, sizes: Sequence[int]) -> Floats:
    transform = np.zeros((raw.shape[1], raw.shape[1]))
    for run in _runs(sizes):
        basis = _core.span(raw[:, run].T)[0]
        upper = np.triu(_core.matmul(basis, raw[:, run]))
        transform[run, run] = linalg.inverse(upper) * np.sqrt(len(raw))
    return transform


def _factor(term: RandomTerm, data: Dataset, *, fitting: bool = False) -> Factor:
    factors = []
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
    if len(effects) > MAX_EFFECTS:
        raise InputError(
            f"{len(effects)} effects vary among the levels of {name}; the limit is {MAX_EFFECTS}. "
            f"For a factor of many levels, write (1 | {name}:factor)"
        )
    if repeated := [effect for i, effect in enumerate(effects) if effect in effects[:i]]:
        raise InputError(
            f"the random effect {repeated[0]} of {name} appears twice; "
            f"for a slope without another intercept, write (0 + x | {name})"
        )
    if effects == [INTERCEPT]:
        return
    independent = _core.span(raw.T)[1]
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


def _grouping(terms: list[RandomTerm], data: Dataset, cov: Any) -> Grouping:
    name, factor = terms[0].group, _factor(terms[0], data, fitting=True)
    if len(factor.levels) < 2:
        raise InputError(
            f"the grouping {name!r} has only one level, {factor.labels[0]!r}, in these rows, so "
            f"its variance cannot be estimated; remove {terms[0]}"
        )
    designs = tuple(Design.of(term.effects, data) for term in terms)
    effects: list[str] = []
    sources: list[str] = []
    sizes: list[int] = []
    for term, design in zip(terms, designs, strict=True):
        effects += design.columns
        sources += [INTERCEPT] * design.intercept
        sources += [term_label(x) for x in design.terms for _ in design.span(x)]
        sizes += [len(design.columns)] if term.correlated else [1] * len(design.columns)
    raw = np.hstack([design.matrix() for design in designs])
    _check_effects(name, effects, raw, factor, sizes)
    known, positions = None, np.arange(len(factor.levels))
    if cov is not None:
        known, positions = known_covariance(cov, factor.levels, name)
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
        positions,
    )


def _check_distinct(first: Grouping, second: Grouping) -> None:
    if (
        len(first.factor.levels) == len(second.factor.levels)
        and first.known is None
        and second.known is None
        and set(first.effects) & set(second.effects)
        and first.factor.determines(second.factor)
    ):
        raise InputError(
            f"the groupings {first.name!r} and {second.name!r} divide the rows in the same way, "
            "so their variances cannot be told apart; remove one"
        )


@dataclass(frozen=True, eq=False)
class RandomStructure:
    """The groupings of a model, in the formula's order. Functions of `theta` also take a stack."""

    rows: int
    groupings: tuple[Grouping, ...]

    @classmethod
    def of(cls, frame: ModelFrame, cov: Any = None) -> RandomStructure:
        """`cov` maps names of groupings to trees or labelled matrices."""
        formula = frame.design.formula
        if not formula.random:
            raise InputError(
                f"{formula.text!r} has no random effect; add one such as (1 | group), "
                "or use lm or glm"
            )
        terms: dict[frozenset[str], list[RandomTerm]] = {}
        for term in formula.random:
            terms.setdefault(frozenset(map(str, term.by)), []).append(term)
        known = by_grouping(cov, [own[0].group for own in terms.values()])
        groupings = [_grouping(x, frame.data, known.get(x[0].group)) for x in terms.values()]
        for i, grouping in enumerate(groupings):
            for earlier in groupings[:i]:
                _check_distinct(earlier, grouping)
        return cls(len(frame.data), tuple(groupings))

    def __getstate__(self) -> dict[str, Any]:
        return {"rows": self.rows, "groupings": self.groupings}

    def __iter__(self) -> Iterator[Grouping]:
        return iter(self.groupings)

    @cached_property
    def core(self) -> _core.RandomEffects:
        return _core.RandomEffects(self.rows, list(self.groupings))

    @property
    def start(self) -> Floats:
        """The `theta` at which each effect varies as much as the residuals."""
        return np.array([float(i == j) for g in self for i, j in zip(*g.free, strict=True)])

    def find(self, name: str | None) -> int:
        """The position of the grouping of that name; by default, of the first."""
        names = [grouping.name for grouping in self]
        if name is not None and name not in names:
            raise unknown("grouping", name, names)
        return 0 if name is None else names.index(name)

    def chosen(self, random: Random) -> list[int]:
        """The positions of all groupings, of none, or of those named."""
        if isinstance(random, bool | np.bool_):
            return list(range(len(self.groupings))) if random else []
        if not isinstance(random, str | list | tuple):
            raise InputError(f"random must be True, False or names of groupings; got {random!r}")
        return sorted({self.find(x) for x in ([random] if isinstance(random, str) else random)})

    def new_data(self, new: Any, fixed: Sequence[str], used: Sequence[int]) -> NewData:
        """The rows that have the `fixed` columns, and those of some groupings."""
        try:
            return NewData.of(new, [*fixed, *(x for g in used for x in self.groupings[g].columns)])
        except InputError as error:
            # A fault of the fixed columns has another remedy.
            NewData.of(new, fixed)
            raise InputError(
                f"{error}. To predict without random effects, pass random=False"
            ) from None

    def conditional_covariances(self, theta: Floats) -> list[Floats]:
        """Of the user's effects given the data, as (label, effect, effect) for each grouping."""
        blocks = self.core.conditional_variances(theta.tolist())[0]
        return [
            g.transform @ flat.reshape(-1, *g.transform.shape)[g.label_nodes] @ g.transform.T
            for g, flat in zip(self, blocks, strict=True)
        ]

    def weighted(self, roots: Floats) -> RandomStructure:
        """With each row multiplied by the root of its weight."""
        return replace(
            self, groupings=tuple(replace(g, values=g.values * roots[:, None]) for g in self)
        )

    def is_singular(self, theta: Floats) -> Any:
        return (np.abs(theta[..., self.start > 0]) < SINGULAR).any(axis=-1)

    def factors(self, theta: Floats) -> list[Floats]:
        """Each grouping's block of Λ, for the core's effects."""
        blocks, used = [], 0
        for grouping in self:
            rows, columns = grouping.free
            block = np.zeros((*theta.shape[:-1], *grouping.transform.shape))
            block[..., rows, columns] = theta[..., used : used + len(rows)]
            blocks.append(block)
            used += len(rows)
        return blocks

    def theta(self, factors: Sequence[Floats]) -> Floats:
        """The `theta` with the same covariances as some factors, of any number of columns."""
        parts = []
        for grouping, factor in zip(self, factors, strict=True):
            for run in grouping.runs:
                lower = lower_factor(factor[run])
                parts.append(lower.T[np.triu_indices(len(lower))])
        return np.concatenate([np.zeros(0), *parts])

    def covariances(self, theta: Floats) -> list[Floats]:
        """Of the user's effects in each grouping, relative to the residual variance."""
        raw = (
            g.transform @ x / np.sqrt(g.scale)
            for g, x in zip(self, self.factors(theta), strict=True)
        )
        return [factor @ factor.swapaxes(-1, -2) for factor in raw]

    def numbers(self, grouping: int, nodes: Indices) -> Indices:
        """Where the effects of some nodes lie in a vector of effects, one row a node."""
        width = len(self.groupings[grouping].effects)
        return self.core.starts()[grouping] + nodes[:, None] * width + np.arange(width)

    def by_level(self, grouping: int, vectors: Floats) -> Floats:
        """The user's effects, as (vector, label, effect), from one row a vector of the core's."""
        own = self.groupings[grouping]
        return vectors[:, self.numbers(grouping, own.label_nodes)] @ own.transform.T

    def on(
        self, data: Dataset | None, theta: Floats, used: Sequence[int]
    ) -> tuple[Combinations, Floats]:
        """The random design of some groupings on new rows or else the fitted ones, and the variance
        that unseen levels add to each row, relative to the residual variance."""
        rows, factors = self.rows if data is None else len(data), self.factors(theta)
        entries = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        unseen = np.zeros(rows)
        for g in used:
            own = self.groupings[g]
            nodes, values = (
                (own.codes, own.values) if data is None else (own.locate(data), own.values_of(data))
            )
            seen = np.flatnonzero(nodes >= 0)
            which = np.repeat(seen, values.shape[1])
            entries.append((which, self.numbers(g, nodes[seen]).ravel(), values[seen].ravel()))
            unseen[nodes < 0] += np.square(values[nodes < 0] @ factors[g]).sum(axis=1)
        which, effects, weights = map(np.concatenate, zip(*entries, strict=True))
        return Combinations.of(which, effects, weights, rows), unseen

    def left_out(self, data: Dataset, theta: Floats, used: Sequence[int]) -> Floats:
        """The variance that the groupings not `used` add to each row, relative to the residual."""
        total = np.zeros(len(data))
        for g, (own, factor) in enumerate(zip(self, self.factors(theta), strict=True)):
            if g in used:
                continue
            try:
                total += np.square(own.values_of(data) @ factor).sum(axis=1)
            except InputError:
                # Rows need not give the slopes of such a grouping, and then count as average ones.
                total += np.square(factor).sum()
        return total

    def draw(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        """The random part of each row, for `count` new sets of effects and a residual SD of one."""
        total = np.zeros((self.rows, count))
        for g, factor in zip(self, self.factors(theta), strict=True):
            for loadings in (g.values @ factor).T:
                draws = (
                    g.known.draw(rng, count) if g.known else rng.standard_normal((g.nodes, count))
                )
                total += loadings[:, None] * draws[g.positions[g.factor.codes]]
        return total


def lower_factor(factor: Floats) -> Floats:
    """The lower triangular L, with no negative diagonal, for which LLᵀ = `factor` `factor`ᵀ."""
    size = factor.shape[-2]
    padded = np.concatenate([factor, np.zeros((*factor.shape[:-1], size))], axis=-1)
    lower = linalg.qr(padded.mT)[1].mT
    signs = np.where(np.diagonal(lower, axis1=-2, axis2=-1) < 0, -1, 1)
    return np.asarray(lower * signs[..., None, :] + 0.0)
