"""All the random terms of a model, and their design on any rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Floats, Indices
from phenokit.errors import InputError, unknown, warn
from phenokit.family import MEAN
from phenokit.formula import (
    Formula,
    ModelFrame,
    RandomTerm,
)
from phenokit.model.grouping import (
    Grouping,
    check_distinct,
    grouping_factor,
    latent_groupings,
    overlap,
    read_grouping,
)
from phenokit.model.kriging import krige
from phenokit.model.points import NewData
from phenokit.model.residual import RESIDUAL, Residual
from phenokit.structure import (
    CorrelatedLevels,
    Correlation,
    Points,
    Structure,
    kernels_of,
    known_by_name,
)
from phenokit.tree import Transform, TransformSpec, Tree, as_pair, as_transform

SINGULAR = 1e-4

Random = bool | str | Sequence[str]


def chosen_groupings(random: Random, names: Sequence[str]) -> list[int]:
    """The positions of all groupings, of none, or of those that `random` names."""
    if isinstance(random, bool | np.bool_):
        return list(range(len(names))) if random else []
    if not isinstance(random, str | list | tuple):
        raise InputError(f"random must be True, False or names of groupings; got {random!r}")
    given = [random] if isinstance(random, str) else random
    for name in (x for x in given if x not in names):
        raise unknown("grouping", name, names)
    return [i for i, name in enumerate(names) if name in given]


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

    def _matrix(self, effects: int) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.weights, self.effects, self.starts), (len(self.starts) - 1, effects))

    def apply(self, vectors: Floats) -> Floats:
        """One row a combination, from one row a vector of effects."""
        return np.asarray(self._matrix(vectors.shape[1]) @ vectors.T)

    def less(self, weights: Any, others: Combinations, effects: int) -> Combinations:
        """Each less a sparse weighted sum of `others`."""
        left = (self._matrix(effects) - weights @ others._matrix(effects)).tocsr()
        return Combinations(left.indptr.astype(np.int64), left.indices.astype(np.int64), left.data)

    def gather(self, columns: Floats) -> Floats:
        """The transpose's product: one row an effect, up to the last that is used."""
        return np.asarray(self._matrix(self.effects.max() + 1).T @ columns)


@dataclass(frozen=True, eq=False)
class RandomStructure:
    """The groupings of a model, in the formula's order. Functions of `theta` also take a stack."""

    rows: int
    groupings: tuple[Grouping, ...]
    residual: Residual | None = None

    @classmethod
    def of(
        cls,
        frame: ModelFrame,
        cov: Any = None,
        transform: TransformSpec = None,
        sides: Mapping[int, Formula] | None = None,
        residual: Residual | Correlation | None = None,
    ) -> RandomStructure:
        """`cov` maps groupings to their covariances. `transform` is the trees'. `sides`
        has the formulas of the predictors other than the mean. A `Correlation` is made latent."""
        formulas = {MEAN: frame.design.formula, **(sides or {})}
        terms: dict[tuple[int, frozenset[str]], list[RandomTerm]] = {}
        for slot, formula in formulas.items():
            for term in formula.random:
                terms.setdefault((slot, frozenset(map(str, term.by))), []).append(term)
        if not terms and cov is not None and residual:
            raise InputError("cov= belongs to a random term, such as (1 | species)")
        if not (terms or residual):
            raise InputError(
                f"{formulas[MEAN].text!r} has no random effect; add one such as (1 | group), "
                "or use lm or glm"
            )
        known = known_by_name(cov, list(dict.fromkeys(own[0].group for own in terms.values())))
        kernels = {name: kernels_of(x, name) for name, x in known.items()}
        trees = (isinstance(x, Tree) for own in kernels.values() for x in own.values())
        if as_transform(transform) and not any(trees):
            raise InputError("transform= changes a tree; pass tree= too")
        groupings = [
            replace(read_grouping(x, frame.data, given, transform, slot), kernel=kernel)
            for (slot, _), x in terms.items()
            for kernel, given in kernels.get(x[0].group, {None: None}).items()
        ]
        latent = None
        if isinstance(residual, Correlation):
            latent, residual = (
                residual,
                Residual.of(residual, frame.data) if residual.kind == "ar1" else None,
            )
        if residual:
            residual.check_separable([g.factor for g in groupings if not g.known])
        if latent:
            groupings, residual = groupings + latent_groupings(latent, frame.data), None
        for i, grouping in enumerate(groupings):
            for earlier in groupings[:i]:
                check_distinct(earlier, grouping)
        return cls(len(frame.data), tuple(groupings), residual)

    def __getstate__(self) -> dict[str, Any]:
        return {"rows": self.rows, "groupings": self.groupings, "residual": self.residual}

    def __iter__(self) -> Iterator[Grouping]:
        return iter(self.groupings)

    @cached_property
    def core(self) -> _core.RandomEffects:
        return _core.RandomEffects(
            self.rows, list(self.groupings), self.residual and self.residual.core
        )

    @cached_property
    def _parameters(self) -> list[list[float]]:
        """The starts of each grouping's structure, and then the residuals'."""
        own = [g.known.core.start if g.known else [] for g in self]
        return [*own, self.residual.start if self.residual else []]

    @property
    def has_parameters(self) -> bool:
        """Whether any grouping's structure has."""
        return any(self._parameters[:-1])

    @property
    def correlated(self) -> list[tuple[str, Points, range]]:
        """Each correlation in time or space: its name, and where its parameters lie in `theta`."""
        firsts = np.cumsum([self.entries, *map(len, self._parameters)]).tolist()
        sources = [(g.name, g.known and g.known.source) for g in self]
        sources.append((RESIDUAL, self.residual and self.residual.points))
        return [
            (name, points, range(first, first + len(points.parameters)))
            for (name, points), first in zip(sources, firsts, strict=False)
            if isinstance(points, Points)
        ]

    def correlation_notes(self, theta: Floats) -> list[str]:
        return [
            note for _, points, places in self.correlated for note in points.notes(theta[places])
        ]

    def with_residual(self, residual: Residual | None) -> RandomStructure:
        return self if residual is self.residual else replace(self, residual=residual)

    @property
    def diagonal(self) -> Any:
        """Whether each of `theta` is on Λ's diagonal. The structures' parameters come last."""
        entries = [i == j for g in self for i, j in zip(*g.free, strict=True)]
        return np.array(entries + [False] * sum(map(len, self._parameters)), bool)

    @property
    def entries(self) -> int:
        """How many of `theta` are entries of Λ."""
        return sum(len(g.free[0]) for g in self)

    @property
    def start(self) -> Floats:
        """The `theta` at which each effect varies as much as the residuals."""
        return np.concatenate([[], *(g.start for g in self), *self._parameters], dtype=float)

    @property
    def slots(self) -> list[int]:
        """The predictors that have random effects, after the mean's in any case."""
        return sorted({MEAN, *(g.slot for g in self)})

    def within(self, slot: int, used: Sequence[int] | None = None) -> list[int]:
        """The positions of one predictor's groupings, among all or those `used`."""
        used = range(len(self.groupings)) if used is None else used
        return [g for g in used if self.groupings[g].slot == slot]

    def units(self, unit: float) -> Floats:
        """The scale of each of `theta`, given that of an effect on the mean."""
        entries = [unit if g.slot == MEAN else 1.0 for g in self for _ in g.free[0]]
        return np.append(entries, np.ones(len(self.start) - len(entries)))

    def scaled(self, theta: Floats, factor: float) -> Floats:
        """A copy with every SD multiplied by `factor`."""
        return np.append(factor * theta[: self.entries], theta[self.entries :])

    def _with_known(self, known: Sequence[Structure | None]) -> RandomStructure:
        pairs = zip(self, known, strict=True)
        return replace(self, groupings=tuple(replace(g, known=own) for g, own in pairs))

    def at(self, theta: Floats) -> RandomStructure:
        """With the structures' parameters at their estimates, for reporting and drawing."""
        if len(theta) == self.entries:
            return self
        parts = np.split(theta[self.entries :], np.cumsum([len(x) for x in self._parameters])[:-1])
        known = [g.known and g.known.at(x) for g, x in zip(self, parts[:-1], strict=True)]
        moved = self._with_known(known).with_residual(self.residual and self.residual.at(parts[-1]))
        if "core" in vars(self):
            vars(moved)["core"] = self.core
        return moved

    def fixed(self) -> RandomStructure:
        """With the groupings' parameters held, so that `theta` lacks them."""
        if not self.has_parameters:
            return self
        return self._with_known([g.known and g.known.fixed() for g in self])

    def beside_noise(self, noise: bool) -> RandomStructure:
        """With Pagel's λ held at 1 where another variance is already each tip's own."""
        known = [g.known for g in self]
        for i, (g, own) in enumerate(zip(self, known, strict=True)):
            if not (own and own.core.start and own.transform and own.transform.model == "lambda"):
                continue
            twins = [x.name for x in self if x.known is None and overlap(x, g)]
            if twins or (noise and g.slot == MEAN and len(g.factor.levels) == self.rows):
                rival = f"the variance of {twins[0]}" if twins else "the residual variance"
                warn(
                    f"λ of {g.name} cannot be told from {rival}, which already allows for each "
                    "tip's own variation; the tree is taken as Brownian, with the same likelihood"
                )
                assert isinstance(own.source, Tree)
                known[i] = Structure.of_tree(own.source, own.observed, Transform("lambda", 1.0))
        return self._with_known(known) if any(self._parameters) else self

    @property
    def transform(self) -> Any:
        """That of the tree, as a result shows it; with several trees, a dict by grouping."""
        trees = {
            g.name: as_pair(g.known.transform)
            for g in self
            if g.known and isinstance(g.known.source, Tree)
        }
        return trees if len(trees) > 1 else next(iter(trees.values()), None)

    def find(self, name: str | None) -> int:
        """The position of the grouping of that name; by default, of the first."""
        if not (names := [grouping.name for grouping in self]):
            raise InputError("the model has no random term such as (1 | group)")
        if name is not None and name not in names:
            raise unknown("grouping", name, names)
        return 0 if name is None else names.index(name)

    def chosen(self, random: Random) -> list[int]:
        """A factor's name stands for its groupings in all the formulas."""
        names = [g.name for g in self] + [g.term.group for g in self]
        return sorted({i % len(self.groupings) for i in chosen_groupings(random, names)})

    def new_data(
        self, new: Any, fixed: Sequence[str], used: Sequence[int], kriges: bool = False
    ) -> NewData:
        """The rows that have the `fixed` columns, those of some groupings, and those by which the
        residuals are kriged."""
        names = [*fixed, *(x for g in used for x in self.groupings[g].columns)]
        if kriges and self.residual and self.residual.points:
            names += self.residual.points.given.columns
        try:
            return NewData.of(new, names)
        except InputError as error:
            # Raise a fault in the fixed columns first, because random=False would not mend it.
            NewData.of(new, fixed)
            raise InputError(
                f"{error}. To predict without random effects, pass random=False"
            ) from None

    def conditional_covariances(self, theta: Floats, weights: Floats) -> list[Floats]:
        """Of the user's effects given the data, as (label, effect, effect) for each grouping."""
        blocks = self.core.conditional_variances(theta.tolist(), weights)[0]
        own = (
            flat.reshape(-1, g.width, g.width)[: len(g.labels), len(g.loads) :, len(g.loads) :]
            for g, flat in zip(self, blocks, strict=True)
        )
        return [g.transform @ x @ g.transform.T for g, x in zip(self, own, strict=True)]

    def weighted(self, roots: Floats, slot: int = MEAN) -> RandomStructure:
        """As the terms of a Gaussian model of one predictor: with each row multiplied by the root
        of its weight, and by zero in the groupings of the other predictors."""
        each = (replace(g, values=g.values * (roots[:, None] * (g.slot == slot))) for g in self)
        return replace(self, groupings=tuple(replace(g, slot=MEAN) for g in each))

    def is_singular(self, theta: Floats) -> Any:
        """Each common factor makes up for one specific variance of zero."""
        is_zero, first = (np.abs(theta) < SINGULAR) & self.diagonal, 0
        for g in self:
            rows = np.array(g.free[0])
            own = first + np.flatnonzero((g.loaded.start <= rows) & (rows < g.loaded.stop))
            is_zero[..., own] &= is_zero[..., own].sum(axis=-1, keepdims=True) > len(g.loads)
            first += len(rows)
        return is_zero.any(axis=-1)

    def factors(self, theta: Floats) -> list[Floats]:
        """Each grouping's block of Λ, for the core's effects."""
        blocks, used = [], 0
        for grouping in self:
            rows, columns = grouping.free
            block = np.zeros((*theta.shape[:-1], len(grouping.effects), grouping.width))
            block[..., rows, columns] = theta[..., used : used + len(rows)]
            blocks.append(block)
            used += len(rows)
        return blocks

    def theta(self, factors: Sequence[Floats]) -> Floats:
        """The `theta` with the same covariances as some factors, of any number of columns."""
        parts = []
        for grouping, factor in zip(self, factors, strict=True):
            common = np.arange(len(grouping.effects), grouping.width)
            for run in grouping.runs:
                lower = lower_factor(np.delete(factor[run], common, axis=1))
                parts.append(lower.T[np.triu_indices(len(lower))])
            parts += [factor[slice(*x), j] for x, j in zip(grouping.loads, common, strict=True)]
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
        own = self.groupings[grouping]
        effects = np.arange(len(own.loads), own.width)
        return self.core.starts()[grouping] + nodes[:, None] * own.width + effects

    def by_level(self, grouping: int, vectors: Floats) -> Floats:
        """The user's effects, as (vector, label, effect), from one row a vector of the core's."""
        own = self.groupings[grouping]
        return vectors[:, self.numbers(grouping, np.arange(len(own.labels)))] @ own.transform.T

    def on(
        self, data: Dataset | None, theta: Floats, used: Sequence[int], slopes: Floats | None = None
    ) -> tuple[Combinations, Floats]:
        """The random design of some groupings on new rows or else the fitted ones, and the variance
        that unseen levels add to each row, relative to the residual variance. `slopes` has a row
        for each predictor, by which its groupings are multiplied."""
        rows, factors = self.rows if data is None else len(data), self.factors(theta)
        entries = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        unseen = np.zeros(rows)
        for g in used:
            own = self.groupings[g]
            nodes, values = (
                (own.codes, own.values) if data is None else (own.locate(data), own.values_of(data))
            )
            values = values if slopes is None else values * slopes[own.slot, :, None]
            seen = np.flatnonzero(nodes >= 0)
            which = np.repeat(seen, values.shape[1])
            entries.append((which, self.numbers(g, nodes[seen]).ravel(), values[seen].ravel()))
            new, left = np.flatnonzero(nodes < 0), np.ones(1)
            if data is not None and len(new) and isinstance(own.known, CorrelatedLevels):
                kriged, left, _ = krige(own.known.source, own.known.parameters, data[new])
                row, node, weight = new[(kriged := kriged.tocoo()).row], kriged.col, kriged.data
                numbers, which = (
                    self.numbers(g, node.astype(np.int64)),
                    np.repeat(row, values.shape[1]),
                )
                entries.append((which, numbers.ravel(), (values[row] * weight[:, None]).ravel()))
            unseen[new] += left * np.square(values[new] @ factors[g]).sum(axis=1)
        which, effects, weights = map(np.concatenate, zip(*entries, strict=True))
        return Combinations.of(which, effects, weights, rows), unseen

    def left_out(
        self, data: Dataset, theta: Floats, used: Sequence[int], slot: int = MEAN
    ) -> Floats:
        """The variance that the groupings not `used` add to each row, relative to the residual."""
        total = np.zeros(len(data))
        for g, (own, factor) in enumerate(zip(self, self.factors(theta), strict=True)):
            if g in used or own.slot != slot:
                continue
            # If new data lack a slope's covariate, use its average variance contribution.
            variances = np.full(len(data), np.square(factor).sum())
            slopes = [name for x in own.designs for name in x.formula.predictor_columns]
            with suppress(InputError):
                given = NewData.of(data, slopes)
                variances[given.complete] = np.square(own.values_of(given.data) @ factor).sum(
                    axis=1
                )
            total += variances
        return total

    def draw(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        """New vectors of effects, one a row. A tree's ancestors, which no row has, get zeros."""
        vectors = np.zeros((count, sum(g.nodes * g.width for g in self)))
        for position, (g, factor) in enumerate(zip(self, self.factors(theta), strict=True)):
            own = np.zeros((count, g.nodes, len(factor)))
            for loadings in factor.T:
                draws = (
                    g.known.draw(rng, count) if g.known else rng.standard_normal((g.nodes, count))
                )
                own[:, : len(draws)] += draws.T[:, :, None] * loadings
            vectors[:, self.numbers(position, np.arange(g.nodes))] = own
        return vectors

    def draw_unseen(
        self, data: Dataset, theta: Floats, count: int, rng: np.random.Generator
    ) -> Floats:
        """What new effects of the unseen levels add to each row, one draw a column."""
        total = np.zeros((len(data), count))
        for g, factor in zip(self, self.factors(theta), strict=True):
            if len(new := np.flatnonzero(g.locate(data) < 0)):
                levels = grouping_factor(g.term, data)[new]
                values = g.values_of(data)[new]
                if isinstance(g.known, CorrelatedLevels):
                    left = krige(g.known.source, g.known.parameters, data[new]).variances
                    values = values * np.sqrt(left)[:, None]
                for loadings in (values @ factor).T:
                    draws = rng.standard_normal((len(levels.levels), count))
                    total[new] += loadings[:, None] * draws[levels.codes]
        return total


def lower_factor(factor: Floats) -> Floats:
    """The lower triangular L, with no negative diagonal, for which LLᵀ = `factor` `factor`ᵀ."""
    size = factor.shape[-2]
    padded = np.concatenate([factor, np.zeros((*factor.shape[:-1], size))], axis=-1)
    lower = linalg.qr(padded.mT)[1].mT
    signs = np.where(np.diagonal(lower, axis1=-2, axis2=-1) < 0, -1, 1)
    return np.asarray(lower * signs[..., None, :] + 0.0)
