"""What a smooth's basis leaves out beyond the data.

A penalty is the precision of a random process, of which a basis keeps the few patterns that the
fitted rows need. Past those rows the process takes new steps, which no coefficient stands for.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from phenokit import linalg
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field, Groups, Margin, Splines, level_counts
from phenokit.additive.matrix import row_products
from phenokit.additive.smooths import SmoothSpec, can_be_forest, penalty_factors
from phenokit.additive.terms import MarginSpec, Variables, factor, numbers
from phenokit.data import Floats, Indices, match_ids
from phenokit.tree import Tree

BREAKS = np.append(0, 1.5 ** np.arange(-14, 24))
"""Distances from the data, in units of their range, between which a curve takes one new step."""
GRID = 201
LEAST_DF = 2.5
"""A t on fewer degrees of freedom has limits that its variance overstates, or no variance."""


@dataclass(frozen=True, eq=False)
class Ends:
    """Past its ends a spline is a line, where its penalty would let the slope wander."""

    spec: MarginSpec
    margin: Margin
    low: float
    high: float

    @classmethod
    def of(cls, spec: MarginSpec, margin: Margin, fitted: Variables) -> Ends:
        x = numbers(fitted, spec.labels[0])
        if isinstance(basis := margin.basis, Splines):
            x = np.append(x, [basis.knots[basis.degree], basis.knots[-basis.degree - 1]])
        return cls(spec, margin, x.min(), x.max())

    @property
    def order(self) -> int:
        """The order of the derivative that follows a random walk."""
        if self.spec.basis == "gp":
            correlation, _, power = self.spec.orders
            return 1 if abs(correlation) < 3 and power < 2 else 2
        return 1 if self.spec.orders[-1:] == (1,) else 2

    @cached_property
    def values(self) -> Floats:
        """The margin's functions over its range."""
        return self.margin.values({self.spec.labels[0]: np.linspace(self.low, self.high, GRID)})

    def novel(self, variables: Variables) -> Indices:
        x = numbers(variables, self.spec.labels[0])
        return np.flatnonzero((x < self.low) | (x > self.high))

    def root(self, variables: Variables, rows: Indices) -> Floats:
        """Of the new steps' covariance among some novel rows, under a λ of one."""
        x, order = numbers(variables, self.spec.labels[0])[rows], self.order
        distances = np.array([self.low - x, x - self.high]).T / (self.high - self.low)
        powers = np.maximum(distances[:, :, None] - BREAKS, 0) ** order / order
        steps = (-np.diff(powers) / np.sqrt(np.diff(BREAKS))).reshape(len(x), -1)
        if order == 2:
            # The patterns that the basis lacks tilt each end. The j-th adds 4 / (πj)² to the slope.
            tilt = np.sqrt(4 / np.pi**2 / max(self.margin.size - 1, 1))
            steps = np.hstack([steps, tilt * np.maximum(distances, 0)])
        strengths = np.asarray(self.margin.penalty)
        unit = self.values[:, strengths > 0] / np.sqrt(strengths[strengths > 0])
        # The integral of the squared derivative that a penalty of one allows.
        rate = np.square(np.diff(unit, order, axis=0)).sum(axis=0).max()
        steps *= np.sqrt(rate * (GRID - 1) ** (2 * order - 1))
        if self.spec.basis == "gp":
            # A stationary process strays no further than its own variance.
            most = np.square(unit).sum(axis=1).mean()
            steps /= np.sqrt(1 + np.square(steps).sum(axis=1, keepdims=True) / most)
        return steps


@dataclass(frozen=True, eq=False)
class NewLevels:
    """At reduced rank, a field ties unobserved levels to the rest more than its penalty does."""

    margin: Margin
    field: Field
    observed: Any

    @property
    def values(self) -> Floats:
        return np.asarray(self.margin.transform)[self.observed]

    @cached_property
    def _root(self) -> Floats:
        """Of their covariance given the observed levels, less the part that the basis has."""
        penalty, new, strengths = self.field.precision(), ~self.observed, self.margin.penalty
        kept = np.asarray(strengths) > 0
        patterns = np.asarray(self.margin.transform)[:, kept]
        pulls = linalg.product(penalty, patterns)
        sizes = (patterns * pulls).sum(axis=0)
        whole = linalg.solve(penalty[np.ix_(new, new)], np.eye(new.sum()))
        held = linalg.product(whole, pulls[new] / np.sqrt(sizes))
        variances, axes = linalg.eigh((whole + whole.T) / 2 - linalg.product(held, held.T))
        rate = sizes[0] / np.asarray(strengths)[kept][0]
        return np.asarray(axes * np.sqrt(rate * np.maximum(variances, 0)))

    def novel(self, variables: Variables) -> Indices:
        codes, values = self.field.strip(variables)
        return np.flatnonzero(~self.observed[codes] & (values[:, 0] > 0))

    def root(self, variables: Variables, rows: Indices) -> Floats:
        return self._root[(np.cumsum(~self.observed) - 1)[self.field.strip(variables).starts[rows]]]


class Steps(NamedTuple):
    """A process on some `rows`. It is independent among their `levels`, and within a level its
    root is the row-wise product of `along`, whose rows have unit length, and `across`."""

    rows: Indices
    levels: Indices
    along: Floats
    across: Floats

    def root(self, count: int) -> Any:
        """As a sparse matrix with `count` rows."""
        from scipy.sparse import csr_array

        along, width = csr_array(self.along).tocoo(), self.across.shape[1]
        own, step = along.coords
        blocks = np.unique(self.levels[own] * along.shape[1] + step, return_inverse=True)[1]
        places = self.rows[own].repeat(width), (blocks[:, None] * width + np.arange(width)).ravel()
        values = (along.data[:, None] * self.across[own]).ravel()
        return csr_array((values, places), (count, (blocks.max(initial=0) + 1) * width))


@dataclass(frozen=True, eq=False)
class Beyond:
    """One smooth, outside the `fitted` rows."""

    spec: SmoothSpec
    fitted: Variables

    @cached_property
    def _margins(self) -> list[Margin]:
        return [x if can_be_forest(x) else x.diagonalised() for x in self.spec.margins]

    @cached_property
    def _observed(self) -> dict[int, Any]:
        """For each margin of levels, those that have rows."""
        each = enumerate(self.spec.margins)
        return {
            i: level_counts(margin, self.fitted) > 0
            for i, margin in each
            if isinstance(margin.basis, Field | Groups)
        }

    @cached_property
    def _extensions(self) -> dict[int, Ends | NewLevels]:
        term, found = self.spec.term, dict[int, Ends | NewLevels]()
        for i, (spec, margin) in enumerate(zip(term.margins, self._margins, strict=True)):
            if isinstance(field := margin.basis, Field):
                if margin.size < field.width - (term.kind == "ti"):
                    found[i] = NewLevels(margin, field, self._observed[i])
            elif not spec.discrete and len(spec.labels) == 1 and spec.basis not in ("cc", "cp"):
                found[i] = Ends.of(spec, margin, self.fitted)
        return {} if term.fixed else found

    def widening(self, variables: Variables) -> Floats | None:
        """What multiplies each row's error in this smooth, if any row's level is unobserved.

        A curve for each of G levels pools their variance along the curve, but at any one point that
        rests on G − 1 degrees of freedom. A new level gets the variance of the t that results.
        """
        factors: Any = 1.0
        for i, observed in self._observed.items() if len(self.spec.margins) > 1 else ():
            df = max(observed.sum() - 1, LEAST_DF)
            seen = observed[self.spec.margins[i].basis.strip(variables).starts]
            factors = np.maximum(factors, np.where(seen, 1, np.sqrt(df / (df - 2))))
        return factors if np.max(factors, initial=1) > 1 else None

    @cached_property
    def _spreads(self) -> dict[int, Floats]:
        """For margins whose levels step independently, each level's variance under a λ of one."""
        found = {}
        for i, (given, margin) in enumerate(zip(self.spec.margins, self._margins, strict=True)):
            if isinstance(given.basis, Groups):
                found[i] = np.ones(given.size)
            elif isinstance(tree := given.penalty, Tree):
                found[i] = tree.depths[tree.tip_nodes] / tree.height
            elif isinstance(given.basis, Field) and given.transform is None and not given.null:
                found[i] = (np.square(np.asarray(margin.transform)) / margin.penalty).sum(axis=1)
        return found

    def _across(self, number: int, variables: Variables, count: int, precisions: Floats) -> Any:
        """Each row's level; its functions of the other margins; and the precision of each of those,
        from the penalties along this margin and from the rest."""
        margins, levels, values, units = self._margins, np.zeros(count, np.int64), [], {}
        others = [i for i in range(len(margins)) if i != number]
        for i, basis in ((i, margins[i].basis) for i in others):
            if i not in self._spreads:
                values.append(margins[i].values(variables))
                continue
            codes, present = basis.strip(variables)
            units[i] = 1 / self._spreads[i][codes, None]
            codes = factor(variables, *basis.labels).codes if isinstance(basis, Groups) else codes
            levels = levels * (codes.max() + 1) + codes
            values.append(present)
        values += [numbers(variables, label)[:, None] for label in self.spec.term.multipliers]
        along, rest = np.zeros((2, 1))
        for total, own in zip(precisions, penalty_factors(self.spec.term, margins), strict=False):
            each: list[Any] = [
                own.get(i, np.ones(margins[i].size)) for i in others if i not in units
            ]
            total = (
                total
                * row_products([x[None] for x in each], 1)
                * prod(units[i] for i in units if i in own)
            )
            along = along + total * (own.get(number) is margins[number].penalty)
            rest = rest + total * (number not in own)
        return levels, row_products(values, count), along, rest

    def steps(self, part: Part, variables: Variables, precisions: Floats) -> list[Steps]:
        """Along each margin that has novel rows. `precisions` are the part's λ over the scale."""
        spec, found = self.spec, []
        for number, extension in self._extensions.items():
            rows = extension.novel(variables)
            if spec.by_levels and len(rows):
                by = factor(variables, str(spec.term.by))
                known = match_ids(by.labels, spec.by_levels, ("by", "the fit"), remedy="")
                rows = rows[known[by.codes[rows]] == part.copy + spec.baseline]
            if not len(rows):
                continue
            root = extension.root(variables, rows)
            variances = np.maximum(np.square(root).sum(axis=1, keepdims=True), 1e-200)
            own = {name: values[rows] for name, values in variables.items()}
            levels, across, along, rest = self._across(number, own, len(rows), precisions)
            # A tensor's other penalties shrink the added variation as they do the margin's basis.
            size = np.square(extension.values).sum(axis=1).mean()
            across = across / np.sqrt(along / variances + rest / size)
            found.append(Steps(rows, levels, root / np.sqrt(variances), across))
        return found
