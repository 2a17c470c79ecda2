"""Means, contrasts and predictions that involve an infinite coefficient.

They are infinite too, and a standard error says nothing about them. Their tests and limits come
from refitting with each one held at some value. The likelihood ratio against the maximum is then
about the probability of an outcome as extreme as the all-zero group's, and is read as a two-sided
mid-P. For a count of zero that gives the rule of three; χ² on one degree of freedom would put the
95% limit at 1.92, and cover as little as 85%.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import warn
from phenokit.family import Rows, generator
from phenokit.formula import Block, Columns, Strip
from phenokit.model.estimates import Estimates, Linear
from phenokit.model.likelihood import Likelihood, Mask
from phenokit.model.profiles import Profiler

FEWEST_PROFILES, MOST_PROFILES, WORK = 40, 400, 2_000_000
LARGE_DF = 1e12


@dataclass(frozen=True, eq=False)
class SeparatedLinear(Linear):
    """With the profile of each function that is infinite, where one was found."""

    profiles: dict[int, tuple[Profiler, float]]
    """By row: that of the part which is refitted, and the constant that completes it."""
    held_se: Floats
    """Of that constant, which random effects and smooths make uncertain."""

    @cached_property
    def _df(self) -> Floats:
        return np.broadcast_to(np.fmin(self.df, LARGE_DF), len(self.estimate))

    def tests(self) -> dict[str, Floats]:
        from scipy.special import stdtrit

        found = super().tests()
        for i, (profiler, constant) in self.profiles.items():
            df, ratio = self._df[i], profiler.excess({0: -constant})
            found["p"][i] = p = np.exp(-df / 2 * np.log1p(ratio / df))
            found["statistic"][i] = np.copysign(stdtrit(df, max(p, 1e-300) / 2), self.estimate[i])
        return found

    def within(self, critical: Floats) -> tuple[Floats, Floats]:
        from scipy.special import stdtr

        lower, upper = super().within(critical)
        lower[np.isinf(self.estimate)], upper[np.isinf(self.estimate)] = -np.inf, np.inf
        every = np.broadcast_to(critical, len(lower))
        for i, (profiler, constant) in self.profiles.items():
            df, side = self._df[i], -int(np.sign(self.estimate[i]))
            cutoff = df * np.expm1(-2 / df * np.log(2 * stdtr(df, -every[i])))
            limit = profiler.limit(profiler.estimates.each(), 0, side, cutoff**0.5) + constant
            (upper if side > 0 else lower)[i] = limit + side * every[i] * self.held_se[i]
        return lower, upper


def _distinct(rows: Any) -> tuple[Indices, Indices]:
    """The first of each distinct row of a sparse matrix, and which of those each row is."""
    keys = rows @ generator(0, "jitter").random(rows.shape[1])
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _pulls(rows: Rows, slot: int) -> Floats:
    """The way in which each row's predictor can run off at no cost; zero if either will do."""
    values = rows.predictors[slot]
    ends = (min(values.min(), 0) - 1, max(values.max(), 0) + 1)
    down, up = (rows.log_density() - rows.with_predictor(slot, x).log_density() for x in ends)
    return np.asarray((up < 0.01).astype(float) - (down < 0.01))


def _holding(columns: Columns, function: Floats) -> Callable[[float], Columns] | None:
    """The columns of the model in which a linear function has a given value.

    One coefficient is solved for, and its column is shared out among the others and the offset. A
    large factor stays coded, and so can give the function two coefficients at most.
    """
    touched = [
        (k, own)
        for k, (first, block) in enumerate(columns.blocks)
        if len(own := np.flatnonzero(function[first : first + block.width]))
    ]
    blocks = list(columns.blocks)
    if not touched:
        pivot, column = max(columns.dense, key=lambda x: abs(function[x[0]]))
    elif len(touched) == 1 and len(touched[0][1]) <= 2:
        (k, own), (first, block) = touched[0], blocks[touched[0][0]]
        pivot, codes, values = first + own[0], block.strips[0].starts, block.strips[0].values[:, 0]
        column, share = values * (codes == own[0]), function[first + own[-1]] / function[pivot]
        values = values - column - share * column * (len(own) == 2)
        merged = Strip(np.where(codes == own[0], own[-1], codes), values[:, None])
        blocks[k] = first, Block([merged], block.raw, None)
    else:
        return None
    shares = function / function[pivot]
    dense = [(i, x - shares[i] * column if shares[i] else x) for i, x in columns.dense]
    rest = replace(columns, dense=dense, blocks=blocks)
    return lambda value: replace(rest, offset=rest.offset + value / function[pivot] * column)


@dataclass(frozen=True, eq=False)
class Separation:
    """The directions in which one predictor's coefficients run off."""

    likelihood: Likelihood
    slot: int
    values: Floats
    """Where the search left the parametric coefficients, which come first."""
    directions: Any
    """Sparse, one a column. They change only the rows that are fitted perfectly."""
    pulls: Floats
    """Each of those rows along the directions, with the sign that fits it better."""
    deviance: Callable[[Likelihood], float]
    """Minus twice the greatest log-likelihood of a model, but for a constant."""

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        slot: int,
        rows: Rows,
        flat: Mask,
        values: Floats,
        aliased: list[int],
        deviance: Callable[[Likelihood], float],
    ) -> Separation | None:
        """From the fitted `rows`, of which those that are `flat` are fitted perfectly."""
        from scipy import sparse

        columns, count = likelihood.columns[slot], len(values)
        blocks = [(first, block) for first, block in columns.blocks if first < count]
        columns = replace(columns, width=count, blocks=blocks)
        informative = (rows.responses.used & ~flat).astype(float)
        null = _core.null_space(columns, informative, ~np.isin(np.arange(count), aliased))
        if not null:
            return None
        entries, *where = zip(*((x, i, k) for k, v in enumerate(null) for i, x in v), strict=True)
        directions = sparse.csr_array((entries, where), shape=(count, len(null)))
        signs = sparse.diags_array(_pulls(rows, slot)[flat])
        pulls = _along(signs @ columns.combined(None)[np.flatnonzero(flat)], directions)
        return cls(
            likelihood, slot, values, directions, pulls[_distinct(pulls)[0]].toarray(), deviance
        )

    def held(self) -> tuple[Likelihood, list[int]]:
        """The model with one coefficient of each direction in its offset, and those."""
        columns = self.likelihood.columns[self.slot]
        pivots = [int(np.flatnonzero(x)[-1]) for x in self.directions.T.toarray()]
        for pivot in pivots:
            holding = _holding(columns, np.eye(1, columns.width, pivot)[0])
            assert holding
            columns = holding(self.values[pivot])
        return self.likelihood.with_columns(self.slot, columns), pivots

    def _parametric(self, rows: Any) -> Any:
        from scipy.sparse import csr_array

        return csr_array(rows[:, : len(self.values)])

    def ends(self, rows: Any) -> Floats:
        """Where linear functions go: zero if they stay finite, NaN if it may be anywhere.

        One runs off with the rows if it is a sum of theirs with positive weights (Farkas's lemma).
        """
        from scipy.optimize import nnls

        along = _along(self._parametric(rows), self.directions)
        first, which = _distinct(along)
        found = np.zeros(len(first))
        for k, row in enumerate(along[first].toarray()):
            if row.any():
                row = row / np.abs(row).max()
                signs = [sign for sign in (1, -1) if nnls(self.pulls.T, sign * row)[1] < 1e-6]
                found[k] = signs[0] * np.inf if len(signs) == 1 else np.nan
        return found[which]

    @cached_property
    def _least(self) -> float:
        return self.deviance(self.likelihood)

    def _profiler(self, function: Floats, end: float) -> Profiler | None:
        columns = self.likelihood.columns[self.slot]
        holding = _holding(columns, np.pad(function, (0, columns.width - len(function))))
        if holding is None:
            return None

        @cache
        def excess(value: float) -> float:
            held = self.likelihood.with_columns(self.slot, holding(value))
            return float(np.maximum(self.deviance(held) - self._least, 0))

        centre = np.array([function @ self.values])
        estimates = Estimates(("",), centre, np.zeros((1, 1)), infinite={0: end})
        return Profiler(estimates, lambda held: excess(held[0]), np.nan)

    def mend(self, linear: Linear, rows: Any, held_se: Callable[[], Floats | float]) -> Linear:
        """The functions that are the `rows`, with those that run off made infinite."""
        ends = np.where(np.isnan(linear.estimate), 0, self.ends(rows))
        if not ends.any():
            return linear
        infinite, likelihood = np.flatnonzero(np.isinf(ends)), self.likelihood
        functions = self._parametric(rows)[infinite]
        first, which = _distinct(functions)
        work = likelihood.rows * (1 + len(likelihood.columns[self.slot].dense))
        work *= 20 if likelihood.effects or likelihood.penalties else 1
        found: list[Profiler | None] = [None] * len(first)
        if len(first) <= np.clip(WORK / work, FEWEST_PROFILES, MOST_PROFILES):
            found = [self._profiler(functions[[i]].toarray()[0], ends[infinite[i]]) for i in first]
        constants = linear.estimate[infinite] - functions @ self.values
        profiles = {
            int(i): (profiler, float(constant))
            for i, k, constant in zip(infinite, which, constants, strict=True)
            if (profiler := found[k])
        }
        if lacking := len(infinite) - len(profiles):
            warn(
                f"{lacking} of the estimates are infinite, and finding their tests and limits "
                f"would take too long. Ask for {FEWEST_PROFILES} or fewer at a time, with one "
                "level of any large factor"
            )
        estimate, se = np.where(ends == 0, [linear.estimate, linear.se], [ends, ends * np.nan])
        return SeparatedLinear(estimate, se, linear.df, profiles, held_se() + np.zeros(len(se)))


def _along(rows: Any, directions: Any) -> Any:
    """Their sparse product, without what is only rounding."""
    product = rows @ directions
    return product.multiply(abs(product) > 1e-6 * (abs(rows) @ abs(directions))).tocsr()
