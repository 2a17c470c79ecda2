"""A likelihood in the coefficients of a family's predictors, and its maximum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.family import (
    DISPERSION,
    MEAN,
    SHAPE,
    SLOTS,
    ZERO,
    Family,
    OrdinalRows,
    Responses,
    Rows,
)
from phenokit.formula import Columns
from phenokit.model.estimates import NullVector
from phenokit.model.ordinal import marginal_thresholds, threshold_columns

Mask = NDArray[np.bool_]


FAR = 7.0
"""No log dispersion or logit levels off nearer to zero than this."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The core's `Fit`. The covariance is `root @ root.T` plus `diagonal`."""

    coefficients: Floats
    loglik: float
    """NaN if no start lay within the family's range."""
    diagonal: Floats
    root: Floats
    null: list[NullVector]
    predictors: list[Floats]
    """With any random effects."""
    iterations: int
    converged: bool
    modes: Floats
    sensitivity: Floats
    """How the random effects' `modes` move with each column of `root`."""
    weights: Floats
    """Beside random terms or smooths, each row's observed information on the mean's predictor.
    Where other predictors have random effects too, that on each further pair of them follows."""
    edge: list[int]
    """The rows whose mean is at the edge of its range."""
    lambdas: Floats
    hessian: Floats
    """For smooths alone, that of the criterion in each log λ and the family's parameters."""
    following: Floats
    """How the coefficients move with each of those."""
    bounded: list[bool]
    cross: list[Floats]
    """For smooths by least squares, the cross-products."""

    @classmethod
    def of(cls, fit: _core.ModelFit) -> Solution:
        return cls(*(getattr(fit, x.name) for x in fields(cls)))

    @classmethod
    def impossible(cls, start: Floats) -> Solution:
        nothing: dict[str, Any] = {x.name: np.zeros(0) for x in fields(cls)}
        failed: dict[str, Any] = {
            "coefficients": start,
            "loglik": np.nan,
            "iterations": 0,
            "null": [],
            "edge": [],
        }
        return replace(cls(**nothing | failed), converged=False)


@dataclass(frozen=True, eq=False)
class Penalties:
    """The penalties and constraints on the mean's coefficients; see the core's."""

    diagonal: Floats
    ridge: Floats
    branch: Floats
    parents: Indices
    stiffness: Floats
    is_level: Mask
    constraints: Floats


def intercept(rows: int, offset: Floats | None = None) -> Columns:
    return Columns(rows, 1, [(0, np.ones(rows))], [], np.zeros(1) if offset is None else offset)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Coefficients are numbered through the five predictors' columns in turn."""

    family: Family
    rows: int
    responses: Responses
    columns: tuple[Columns, ...]
    penalties: Penalties | None = field(default=None, kw_only=True)
    restricted: bool = field(default=False, kw_only=True)
    scale_power: float = field(default=0.0, kw_only=True)
    """The penalties are divided by the dispersion parameter to this power."""
    nodes: int = field(default=1, kw_only=True)
    """Of adaptive quadrature over each random effect. One is Laplace's approximation."""

    @property
    def effects(self) -> _core.RandomEffects | None:
        return None

    @property
    def extended_quasi(self) -> bool:
        """Smoothness is chosen by the extended quasi-likelihood, which has a scale."""
        return self.family.quasi and self.penalties is not None

    @staticmethod
    def of(family: Family, responses: Responses, columns: dict[int, Columns]) -> Likelihood:
        """With the predictors that are not given held at zero."""
        rows = len(responses.y)
        every = tuple(columns.get(slot) or Columns.constant(rows) for slot in range(SLOTS))
        return Likelihood(family, rows, responses, every)

    @cached_property
    def spans(self) -> list[range]:
        ends = accumulate((columns.width for columns in self.columns), initial=0)
        return [range(*pair) for pair in pairwise(ends)]

    @property
    def width(self) -> int:
        return self.spans[-1].stop

    @property
    def other_names(self) -> list[str]:
        """The names of any parameters that follow the coefficients."""
        return []

    def with_columns(self, slot: int, columns: Columns) -> Likelihood:
        return replace(self, columns=(*self.columns[:slot], columns, *self.columns[slot + 1 :]))

    def at(self, solution: Solution) -> Rows:
        parts = self.family, self.rows, self.responses, tuple(solution.predictors)
        if categories := self.family.categories:
            own = solution.coefficients[self.spans[SHAPE].start : self.spans[SHAPE + 1].stop]
            return OrdinalRows(*parts, categories.thresholds(own))
        return Rows(*parts)

    def with_responses(self, responses: Responses) -> Likelihood:
        changed = replace(self, responses=responses)
        if categories := self.family.categories:
            for slot, columns in threshold_columns(categories, responses.y).items():
                changed = changed.with_columns(slot, columns)
        return changed

    def solve(
        self,
        start: Floats,
        free: Mask,
        *,
        lambdas: Sequence[tuple[float, bool]] = (),
        restart: bool = False,
        expected: bool = False,
        covariance: bool = True,
        unit: float = 1.0,
    ) -> Solution:
        """One search by the core, which chooses the solver. The options are its `Start`."""
        flags = {"restart": restart, "expected": expected, "covariance": covariance}
        fit = _core.fit_model(self, start, free, lambdas=list(lambdas), unit=unit, **flags)
        return Solution.of(fit)

    def local_maximum(
        self, start: Floats, free: Mask, *, restart: bool = False, expected: bool = False
    ) -> Solution:
        """The maximum near `start`, in the `free` coefficients.

        `restart` takes the mean's start from the responses instead. `expected` bases the
        covariance on the mean's expected information.
        """
        # Weights, and a quasi-likelihood's response, have arbitrary units. Small ones would make
        # every step look negligible.
        given, quasi = self.responses, self.family.quasi
        unit = np.mean(given.weight * given.size * given.y) if quasi else given.weight.max()
        if not 0 < unit < 1 or (self.penalties and not quasi):
            return self.solve(start, free, restart=restart, expected=expected)
        scaled = replace(self, responses=replace(given, weight=given.weight / unit))
        found = scaled.solve(start, free, restart=restart, expected=expected)
        found = found if quasi else replace(found, loglik=float(found.loglik * unit))
        return replace(found, diagonal=found.diagonal / unit, root=found.root / unit**0.5)

    def maximise(self, held: dict[int, float] | None = None, *, expected: bool = False) -> Solution:
        """The maximum, from starts that depend on the data alone, with some coefficients held."""
        held = held or {}
        start, free = np.zeros(self.width), np.ones(self.width, bool)
        start[list(held)], free[list(held)] = list(held.values()), False
        if self.width == self.columns[MEAN].width and self.family.zeros == "plain":
            return self.local_maximum(start, free, restart=True, expected=expected)
        # Zeros can come from a low mean or from inflation, and each can give a peak.
        stories = {"inflated": (False, True), "hurdle": (True,)}.get(self.family.zeros, (False,))
        if not self.family.discrete and self.family.traits.support != "non-negative":
            stories = stories[-1:]
        starts = (np.where(free, self._start(start, free, apart), start) for apart in stories)
        found = [self.local_maximum(values, free, expected=expected) for values in starts]
        return max(found, key=lambda solution: np.nan_to_num(solution.loglik, nan=-np.inf))

    def _start(self, given: Floats, free: Mask, zeros_apart: bool) -> Floats:
        """A simpler family's fit of the mean, with the other parameters from its moments."""
        if self.family.categories:
            return self.constant_start()
        mean, rough = self.spans[MEAN], self._rough(zeros_apart)
        solution = rough.local_maximum(given[mean], free[mean], restart=True)
        return np.append(solution.coefficients, self._others(rough.at(solution), zeros_apart))

    def _rough(self, zeros_apart: bool) -> Likelihood:
        """A model of the mean alone, in a simpler family."""
        simpler = Family(_simpler(self.family), self.family.link)
        responses = self._without_zeros(zeros_apart)
        columns = {MEAN: self.columns[MEAN], DISPERSION: unit_dispersion(simpler, responses)}
        return Likelihood.of(simpler, responses, columns)

    def constant_start(self) -> Floats:
        """Zeros for the mean, and the other parameters from the moments about a constant."""
        if categories := self.family.categories:
            first, *_ = thresholds = marginal_thresholds(self.family, self.responses)
            mean = _reaching(self.columns[MEAN], -first)
            return np.append(mean, thresholds[categories.estimated] - first)
        apart = self.family.zeros == "hurdle"
        responses = self._without_zeros(apart)
        centre = np.average(responses.y, weights=responses.used) if apart else responses.y.mean()
        rows = Rows.of(Family(_simpler(self.family), "identity"), centre, responses=responses)
        return np.append(np.zeros(self.columns[MEAN].width), self._others(rows, apart))

    def _without_zeros(self, apart: bool) -> Responses:
        given = self.responses
        return replace(given, weight=given.weight * (given.y != 0)) if apart else given

    def _others(self, rough: Rows, zeros_apart: bool) -> Floats:
        """The coefficients of all predictors but the mean, from a simpler family's rows."""
        y = self.responses.y
        levels = {ZERO: -1.5, SHAPE: 0.0, SHAPE + 1: 2.0}
        if zeros_apart:
            levels[ZERO] = np.log(((y == 0).sum() + 0.5) / ((y != 0).sum() + 0.5))
        if self.family.name == "ordered_beta":
            levels[SHAPE] = -2.0
        if self.columns[DISPERSION].width:
            level = moment_dispersion(self.family, rough.with_predictor(DISPERSION, 0.0))
            levels[DISPERSION] = (
                level ** (1 / self.family.traits.power)
                if self.family.linear_dispersion
                else np.log(level)
            )
        others = [_reaching(self.columns[slot], levels.get(slot, 0.0)) for slot in range(1, SLOTS)]
        return np.concatenate(others)


def unit_dispersion(family: Family, responses: Responses) -> Columns:
    """A dispersion at which to fit the mean, so that tolerances do not depend on the units."""
    y, traits = responses.y, family.traits
    if not traits.scaled or family.quasi:
        return Columns.constant(len(y))
    variance = responses.size.mean() * ((y.var() or 1.0) if family.name == "gaussian" else 1.0)
    return Columns.constant(len(y), traits.power * np.log(variance))


def _simpler(family: Family) -> str:
    if family.traits.support in ("count", "non-negative"):
        return "poisson"
    return family.name if family.traits.support in ("real", "positive") else "binomial"


def moment_dispersion(family: Family, rows: Rows) -> float:
    """A moment estimate of the family's dispersion parameter, from the simpler family's fit."""
    total = rows.total(np.ones(rows.count))
    squares = rows.deviance() if family.name == "lognormal" else rows.pearson() ** 2
    ratio = max(rows.total(squares) / total, 1e-300)
    match family.name:
        case "quasipoisson" | "quasibinomial":
            return ratio
        case "gaussian" | "lognormal":
            return ratio**0.5
        case "gamma":
            return 1 / ratio
        case "negative_binomial":
            return rows.total(rows.mean) / total / max(ratio - 1, 0.1)
        case "nbinom1":
            return max(ratio - 1, 0.1)
        case "com_poisson":
            # As φ passes the mean, the distribution nears the geometric, on a plateau.
            return float(np.clip(ratio, 0.1, max(2, rows.total(rows.mean) / total / 4)))
        case "beta_binomial":
            return 1 / np.clip((ratio - 1) / max(rows.responses.size.mean() - 1, 1), 0.01, 0.8) - 1
        case "tweedie":
            return ratio * rows.responses.size.mean() / (rows.total(rows.mean) / total) ** 0.5
    return max(1 / ratio - 1, 0.2)


def _reaching(columns: Columns, level: float) -> Floats:
    """The coefficients that bring a predictor nearest to a constant."""
    if columns.width == 0:
        return np.zeros(0)
    if columns.dense and len(columns.offset) == 1 and ((first := columns.dense[0])[1] == 1).all():
        return np.where(np.arange(columns.width) == first[0], level - columns.offset, 0.0)
    target = Responses(np.full(columns.rows, level))
    return (
        Likelihood.of(Family("gaussian", "identity"), target, {MEAN: columns})
        .maximise()
        .coefficients
    )
