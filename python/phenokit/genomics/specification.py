"""The model of one trait as the regression engine takes it, and its fit by the sparse solver."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats, Indices
from phenokit.errors import DataWarning
from phenokit.family import MEAN
from phenokit.genomics.records import DOT, Records
from phenokit.genomics.terms import Component
from phenokit.mixed import MixedModel
from phenokit.mixed import Problem as MixedProblem
from phenokit.model import SINGULAR, Combinations, RandomStructure, Specification

LEAST_RESIDUAL = 1e-9
"""The engine's variances are relative to the residual one, so that is at least this share."""


class SparseReml(NamedTuple):
    """As the spectral solver reports a fit."""

    covariances: Floats
    information: Floats
    loglik: float
    converged: bool
    means: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class AnimalModel:
    """The user's formula, with `(1 | genetic)` and any `(1 | permanent)` added."""

    records: Records

    def _unused(self, name: str) -> str:
        return self._unused(f"{name}_") if name in self.records.data else name

    @property
    def genetic(self) -> str:
        return self._unused("genetic")

    @property
    def added(self) -> list[str]:
        """The groupings that the formula gains."""
        is_added = self.records.permanent and not self.records.own_permanent
        return [self.genetic] + [self._unused("permanent")] * is_added

    def with_lines(self, data: Dataset, names: Any) -> Dataset:
        return data.assign(**dict.fromkeys(self.added, names))

    @property
    def data(self) -> Dataset:
        matching = self.records.matching
        return self.with_lines(self.records.data, matching.named(matching.lines))

    @cached_property
    def specification(self) -> Specification:
        import pandas as pd

        matching, text = self.records.matching, self.records.formula.text
        if DOT.search(text.partition("~")[2]):
            own = (
                [matching.column]
                if matching.column and matching.column in self.records.data
                else []
            )
            text += "".join(f" - `{name}`" for name in [*self.added, *own])
        text += "".join(f" + (1 | {name})" for name in self.added)
        names = pd.Index(matching.names, name="id")
        kinship = pd.DataFrame(matching.kinship.matrix, names, names, copy=False)
        return Specification(text, cov={self.genetic: kinship}, restricted=True)

    def problem(self, rows: Indices | None = None) -> MixedProblem:
        # Rows without a record are expected, and any others that are dropped have been named.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return MixedProblem.of(
                self.specification, self.data if rows is None else self.data[rows]
            )

    def fitted(self, rows: Indices | None = None, theta: Floats | None = None) -> MixedModel:
        """By REML, to all the data or to some rows; or else at `theta`."""
        problem = self.problem(rows)
        settings = {"formula": self.specification.formula, "reml": True, "method": "newton"}
        if theta is None:
            return MixedModel._of(problem, settings)
        estimate = problem.completed(problem.estimate(start=theta, method="fixed"))
        return MixedModel(problem, estimate, settings=settings)

    def theta(self, variances: Floats) -> Floats:
        """From the genetic, the residual and any permanent variance, where there is no other."""
        records = self.records
        scale = np.diag(records.kinship.matrix)[np.unique(records.lines)].mean()
        random = np.array([variances[0] * scale, *variances[2:]])
        theta = np.sqrt(random / max(variances[1], LEAST_RESIDUAL * random.sum()))
        return theta[::-1].copy() if records.own_permanent else theta

    def _components(self, structure: RandomStructure) -> list[tuple[int, slice]]:
        """The grouping and the effects of each variance but the residual one."""
        records = self.records
        own: list[Component] = [*filter(None, [records.own_permanent]), *records.further]
        places = [(name, slice(1)) for name in self.added] + [(x.grouping.name, x.run) for x in own]
        return [(structure.find(name), run) for name, run in places]

    def _nodes(self, structure: RandomStructure) -> Indices:
        """Where each line of the kinship lies in a vector of effects."""
        g = structure.find(self.genetic)
        position = {name: i for i, name in enumerate(structure.groupings[g].labels)}
        nodes = np.array([position[name] for name in self.records.matching.names])
        return structure.numbers(g, nodes)[:, 0]

    def breeding_values(self, fit: MixedModel) -> Floats:
        return fit._estimate.random[0, self._nodes(fit._problem.structure), None]

    def _information(self, fit: MixedModel) -> Floats:
        """The average information of the variances."""
        problem, estimate, structure = fit._problem, fit._estimate, fit._problem.structure
        theta, basis, variance = estimate.theta[0], problem.solution.basis, estimate.variances[0]
        if structure.is_singular(theta):
            # An effect over its variance has a limit at zero.
            theta = np.where(structure.diagonal, np.maximum(theta, SINGULAR), theta)
            estimate = problem.completed(problem.estimate(start=theta, method="fixed"))
        left = problem.linear.response()[:, 0] - estimate.fixed[0] @ basis
        working, factors = [], structure.factors(theta)
        for g, run in self._components(structure):
            own = structure.groupings[g]
            effects = estimate.random[0, structure.numbers(g, own.codes)]
            fitted = (own.values * effects)[:, run].sum(axis=1)
            working.append(fitted * own.scale / np.square(factors[g][run]).sum())
            left = left - fitted
        columns = np.column_stack([working[0], left, *working[1:]]) / variance
        apart = problem.core.residuals(basis, theta.tolist(), columns)
        return _core.matmul(columns.T, apart) / (2 * variance)

    def reml(self, fit: MixedModel) -> SparseReml:
        problem, structure = fit._problem, fit._problem.structure
        variance, factors = fit._estimate.variances[0], structure.factors(fit._theta)
        genetic, *others = (
            np.square(factors[g][run]).sum() / structure.groupings[g].scale
            for g, run in self._components(structure)
        )
        nodes, basis = self._nodes(structure), problem.solution.basis
        each = Combinations(np.arange(len(nodes) + 1), nodes, np.ones(len(nodes)))
        none, fixed = np.zeros((len(nodes), len(basis))), fit._estimation.part(MEAN)
        errors = problem.core.prediction_variances(basis, fit._theta.tolist(), none, each)
        return SparseReml(
            variance * np.array([genetic, 1, *others])[:, None, None],
            self._information(fit),
            fit.loglik,
            fit.converged,
            np.vstack([self.breeding_values(fit), fixed.values[:, None]]),
            np.append(variance * errors, np.diag(fixed.covariance))[:, None],
        )
