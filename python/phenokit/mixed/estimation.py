"""A Gaussian mixed model of one response, in the form that every regression's methods read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.family import DISPERSION, MEAN, Family, Responses, Rows
from phenokit.formula import Columns
from phenokit.mixed.kenward_roger import KenwardRoger, added_errors, needs_correction
from phenokit.mixed.problem import Estimate, Problem
from phenokit.model import (
    Conditional,
    Estimates,
    Likelihood,
    MixedLikelihood,
    Model,
    RandomStructure,
    Satterthwaite,
    intercept,
)

STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Estimation:
    problem: Problem
    estimate: Estimate
    scale: float = 1.0

    @property
    def variance(self) -> float:
        """The variance of a residual whose weight is the mean weight."""
        return float(self.estimate.variances[0])

    @property
    def edf(self) -> int:
        return self.problem.solution.rank

    @cached_property
    def _structure(self) -> RandomStructure:
        """The model of the dispersion is not part of this, but of the rows' weights."""
        own = self.problem.structure
        return own.with_residual(own.residual and own.residual.correlated())

    @cached_property
    def model(self) -> Model:
        problem, frame = self.problem, self.problem.frame
        name, y = problem.specification.weights, problem.linear.observed()[:, 0].copy()
        responses = Responses(y, problem.unit * problem.root_weights**2) if name else Responses(y)
        mean = Columns.of(frame.design, frame.design.offset(frame.data))
        designs, columns = {MEAN: frame.design}, {MEAN: mean, DISPERSION: intercept(problem.n)}
        if (residual := problem.structure.residual) and (side := residual.design):
            designs[DISPERSION], columns[DISPERSION] = side, Columns.of(side, np.zeros(1))
        fixed = Likelihood.of(Family("gaussian", "identity"), responses, columns)
        likelihood = MixedLikelihood(
            fixed.family, problem.n, responses, fixed.columns, self._structure, self.variance**0.5
        )
        return Model(problem.specification, problem.data, frame, designs, likelihood)

    @cached_property
    def conditional(self) -> Conditional:
        structure, problem = self._structure, self.problem
        weights = (problem.root_weights / problem.scales) ** 2 / self.variance
        theta = structure.scaled(self.estimate.theta[0, : len(structure.start)], self.variance**0.5)
        return Conditional(structure, theta, self.estimate.random[0], weights)

    @cached_property
    def _root(self) -> Floats:
        """A square root of the covariance of the coordinates."""
        return linalg.cholesky(self.estimate.covariances[0] * self.variance)

    @cached_property
    def _added(self) -> tuple[Floats, Floats]:
        """Further columns of that root, and how the effects move with them."""
        if needs_correction(self.problem):
            return added_errors(self.problem, self.estimate.theta[0], self._derivatives[0])
        return np.zeros((self.edf, 0)), np.zeros((self.estimate.random.size, 0))

    @cached_property
    def sensitivity(self) -> Floats:
        moves = (
            linalg.product(self.problem.solution.basis.T, self._root) / self.problem.scales[:, None]
        )
        return np.hstack(
            [-self.conditional.predicted(moves / self.variance**0.5).T, self._added[1]]
        )

    @cached_property
    def rows(self) -> Rows:
        problem, given, likelihood = self.problem, self.conditional, self.model.likelihood
        fixed = self.estimate.fixed[0] @ problem.solution.basis / problem.root_weights
        mean = fixed + likelihood.columns[MEAN].offset + given.fitted.apply(given.modes[None])[:, 0]
        spread = np.log(self.variance * problem.unit) / 2
        if DISPERSION in self.model.designs:
            spread = spread + np.log(problem.scales)
        return Rows.of(likelihood.family, mean, spread, responses=likelihood.responses)

    @property
    def unbiased(self) -> Rows:
        return self.rows

    @cached_property
    def leverage(self) -> Floats:
        return self.problem.leverage(self.estimate)

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        """The deviance's Hessian in `theta`, and the slopes of the coordinates' covariance."""
        problem, solution = self.problem, self.problem.solution
        arrays = solution.basis, solution.residuals
        return problem.core.sensitivities(*arrays, problem.reml, self.estimate.theta.tolist())[0]

    @cached_property
    def uncertainty(self) -> Satterthwaite:
        covariance = self.estimate.covariances[0] * self.variance
        own = Satterthwaite.of(covariance, *self._derivatives, self.problem.divisor)
        if needs_correction(self.problem):
            return KenwardRoger(own.covariance, own.slopes, own.divisor, self._added[0])
        return own

    @cached_property
    def _dispersion(self) -> Estimates:
        """The coefficients of the log SD, whose level is the best one at each `theta`."""
        problem, theta, residual = (
            self.problem,
            self.estimate.theta[0],
            self.problem.structure.residual,
        )
        assert residual
        assert residual.design
        root = linalg.positive_root(2 * linalg.pinv(self._derivatives[0], 1e-10))
        levels = np.zeros(len(theta))
        for i in np.flatnonzero(root.any(axis=1)):
            moved = problem.estimate(
                start=theta + STEP * (np.arange(len(theta)) == i), method="fixed"
            )
            levels[i] = np.log(moved.variances[0] / self.variance) / (2 * STEP)
        changes = levels @ root + residual.spread.T @ root[len(theta) - len(residual.spread) :]
        level = np.full(problem.n, (2 * problem.divisor) ** -0.5)
        found = residual.coefficients(
            np.column_stack([self.rows.predictors[DISPERSION], level, changes])
        )
        null = [[(int(i), 1.0)] for i in np.flatnonzero(~found.any(axis=1))]
        return Estimates(residual.design.columns, found[:, 0], found[:, 1:], null=null)

    def _df(self, rows: Floats) -> Floats:
        return self.uncertainty.df(linalg.product(rows, self.problem.to_coefficients))

    def part(self, slot: int) -> Estimates:
        if slot == DISPERSION and slot in self.model.designs:
            return self._dispersion
        if slot != MEAN:
            return Estimates((), np.zeros(0), np.zeros((0, self.edf)))
        solution, turn, null = self.problem.solution, self.problem.to_coefficients, []
        for column in np.delete(np.arange(len(turn)), solution.kept).tolist():
            made_of = turn @ solution.columns[column]
            sizes = np.abs(made_of) * np.linalg.norm(solution.columns, axis=1)
            used = np.flatnonzero(sizes > 1e-9 * sizes.max()).tolist()
            null.append([*((i, -float(made_of[i])) for i in used), (column, 1.0)])
        values, root = turn @ self.estimate.fixed[0], np.hstack([self._root, self._added[0]])
        root = linalg.product(turn, root)
        return Estimates(self.problem.design.columns, values, root, self._df, null=null)
