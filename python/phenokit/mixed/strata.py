"""Which units replicate a term, and its test among them.

A grouping's levels are reduced to their scores, ZᵀPY, whose covariance is K = ZᵀPZ. Whitened by the
symmetric root of K, they are a small linear model whose rows can be exchanged. Its F uses the
variation among those units alone, so the test holds even where Λ is wrong for some variables.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError
from phenokit.mixed.parts import Part, as_fixed, is_nested, parts_of
from phenokit.mixed.problem import Problem
from phenokit.model import Combinations
from phenokit.resample import Permutations, resampled

# More levels than this are merged into bins of like ones, which costs almost no power.
UNITS = 400
MAX_UNITS = 6000
NULL_EIGENVALUE = 1e-9


@dataclass(frozen=True, eq=False)
class Sums:
    """A term's and its error's sums of squares in each draw, the observed one first."""

    term: Floats
    error: Floats
    df: int
    df_error: int

    def __add__(self, other: Sums) -> Sums:
        return replace(self, term=self.term + other.term, error=self.error + other.error)

    @property
    def f(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.term.clip(0) / self.df) / (self.error.clip(0) / self.df_error)


def information_shares(
    problem: Problem, theta: Floats, parts: Sequence[Part], reduced: Floats, term: Floats
) -> Floats:
    """The share of the information on a term that lies among the levels of each part, and then
    the share that lies within all of them."""
    basis, structure = _core.matmul(reduced, problem.solution.basis), problem.weighted
    x = _core.matmul(term, problem.solution.basis)

    def information(at: Floats) -> Floats:
        return _core.matmul(x, problem.core.residuals(basis, at.tolist(), x.T))

    total = information(theta)
    sets = [*([part] for part in parts), parts]
    left = [
        np.trace(linalg.solve(total, information(as_fixed(structure, own, theta)))) for own in sets
    ]
    return np.append(1 - np.array(left[:-1]) / len(term), left[-1] / len(term))


class Units:
    """The levels of a part's grouping, or bins of them, with a schedule that exchanges them.

    `like` holds, for each level, what should be alike within a bin, the most important first.
    """

    def __init__(
        self, problem: Problem, part: Part, like: Floats, columns: int, permutations: Permutations
    ) -> None:
        self.problem, self.part = problem, part
        grouping = problem.weighted.groupings[part.grouping]
        factor, blocks = grouping.factor, problem.linear.blocks(permutations)
        if blocks is not None and not factor.determines(blocks):
            raise InputError(
                f"blocks must hold whole levels of {grouping.name}, which are permuted"
            )
        levels, most = len(factor.levels), max(UNITS, 3 * columns)
        block = np.zeros(levels, np.int64) if blocks is None else blocks.codes[factor.first_rows]
        self.bins = np.arange(levels)
        if levels > most:
            keys = np.round(like / np.abs(like).max(axis=0).clip(1e-300), 8)
            rank = np.argsort(np.lexsort([*keys.T[::-1], block]))
            self.bins = np.unique(block * most + rank * most // levels, return_inverse=True)[1]
        self.count = int(self.bins.max()) + 1
        if blocks is not None:
            blocks = Factor(block[np.unique(self.bins, return_index=True)[1]], blocks.levels)
        self.schedule = replace(permutations, blocks=blocks).schedule(self.count)
        self.rows = self.count * len(part.columns)
        # Units within the levels of a coarser grouping are compared within them. Bins need not be.
        self.outer = [
            other
            for other in parts_of(problem.weighted)
            if other.source == part.source
            and self.count == levels
            and is_nested(problem.weighted, part, other)
        ]

    def combinations(self, others: Sequence[Part]) -> Combinations:
        """The units' columns of Z, followed by those of each level of other parts."""
        structure, entries, count = self.problem.weighted, [], 0
        for part in (self.part, *others):
            own, width = structure.groupings[part.grouping], len(part.columns)
            units = self.bins if part is self.part else np.arange(len(own.positions))
            which = count + units[:, None] * width + np.arange(width)
            effects = structure.numbers(part.grouping, own.positions)
            weights = own.inverse_transform[:, part.columns].T
            weights = weights / np.linalg.norm(weights, axis=1, keepdims=True)
            entries.append(
                [
                    x.ravel()
                    for x in np.broadcast_arrays(which[..., None], effects[:, None], weights)
                ]
            )
            count = int(which.max()) + 1
        which, effects, weights = map(np.concatenate, zip(*entries, strict=True))
        return Combinations.of(which, effects, weights, count)

    def test(
        self, theta: Floats, nuisance: Floats, tested: Floats | Part, later: Floats, y: Floats
    ) -> Sums | None:
        """The test of some columns, or of a coarser part, after the `nuisance` basis. The `later`
        columns leave the error too. None if the units cannot test it."""
        core, rows, at = self.problem.core, self.rows, theta.tolist()
        structure, outer, last = self.problem.weighted, self.outer, []
        if isinstance(tested, Part):
            outer, last = [x for x in outer if is_nested(structure, tested, x)], [tested]
        combinations = self.combinations([*outer, *last])
        information = core.information(nuisance, at, combinations)
        values, vectors = _core.symmetric_eigen(information[:rows, :rows])
        informed = values > NULL_EIGENVALUE * values[0]
        null, vectors = vectors[:, ~informed].T, vectors[:, informed]
        root = _core.matmul(vectors / np.sqrt(values[informed]), vectors.T)

        def whitened(x: Floats) -> Floats:
            scores = combinations.apply(core.gather(core.residuals(nuisance, at, x)))
            return _core.matmul(root, scores[:rows])

        levels = _core.matmul(root, information[:rows, rows:]).T
        count = sum(len(structure.groupings[x.grouping].positions) * len(x.columns) for x in outer)
        term = levels[count:] if isinstance(tested, Part) else whitened(tested.T).T
        size = np.linalg.norm(term, axis=1).max()
        before = np.vstack([null * size, levels[:count]])
        basis, kept = _independent(np.vstack([before, term, whitened(later.T).T]), 1e-7 * size)
        ranks = [
            *np.searchsorted(kept, [len(before), len(before) + len(term)]).tolist(),
            len(basis),
        ]
        if ranks[1] == ranks[0] or ranks[2] == rows:
            return None
        # No permutation changes the mean of the units, so a test of that mean needs signs.
        means = basis[ranks[0] : ranks[1]].reshape(ranks[1] - ranks[0], self.count, -1).sum(axis=1)
        flip = bool(np.square(means).sum() > 0.1 * self.count)
        smoothers: list[tuple[Floats, list[float]]] = [
            (np.eye(rank, len(basis)), []) for rank in ranks
        ]
        sums = resampled(
            _core.RandomEffects(rows, [], None).permuted,
            basis,
            whitened(y),
            None,
            smoothers,
            self.schedule,
            flip,
        )
        return Sums(
            sums[:, 3] - sums[:, 1], sums[:, 0] - sums[:, 5], ranks[1] - ranks[0], rows - ranks[2]
        )


def _independent(vectors: Floats, negligible: float) -> tuple[Floats, Indices]:
    """An orthonormal basis, without the vectors that add no more than rounding to earlier ones."""
    candidates = np.arange(len(vectors))
    while True:
        basis, kept = _core.span(vectors[candidates])
        candidates = candidates[kept]
        real = np.abs((basis * vectors[candidates]).sum(axis=1)) > negligible
        if real.all():
            return basis, candidates
        candidates = np.delete(candidates, real.argmin())


def level_slopes(problem: Problem, part: Part, columns: Floats) -> Floats:
    """In each level, the slope of each of some columns on the part's first effect."""
    grouping = problem.weighted.groupings[part.grouping]
    z = grouping.values @ grouping.inverse_transform[:, part.columns[:1]]
    return grouping.factor.means(z * columns) / grouping.factor.means(z * z).clip(1e-300)
