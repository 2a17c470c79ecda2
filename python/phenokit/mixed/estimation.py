"""A Gaussian mixed model of one response, in the form that every regression's methods read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.family import DISPERSION, MEAN, Family, Responses, Rows
from phenokit.formula import Columns
from phenokit.mixed.problem import Estimate, Problem
from phenokit.model import (
    Conditional,
    Estimates,
    Likelihood,
    MixedLikelihood,
    Model,
    Satterthwaite,
    intercept,
)


@dataclass(frozen=True, eq=False)
class Estimation:
    problem: Problem
    estimate: Estimate
    scale: float = 1.0

    @property
    def variance(self) -> float:
        """Of a residual whose weight is the mean weight."""
        return float(self.estimate.variances[0])

    @property
    def edf(self) -> int:
        return self.problem.solution.rank

    @cached_property
    def model(self) -> Model:
        problem, frame = self.problem, self.problem.frame
        name, y = problem.specification.weights, problem.linear.observed()[:, 0].copy()
        responses = Responses(y, problem.unit * problem.root_weights**2) if name else Responses(y)
        mean = Columns.of(frame.design, frame.design.offset(frame.data))
        columns = {MEAN: mean, DISPERSION: intercept(problem.n)}
        fixed = Likelihood.of(Family("gaussian", "identity"), responses, columns)
        likelihood = MixedLikelihood(
            fixed.family, problem.n, responses, fixed.columns, problem.structure, self.variance**0.5
        )
        return Model(problem.specification, problem.data, frame, {MEAN: frame.design}, likelihood)

    @cached_property
    def conditional(self) -> Conditional:
        structure, weights = self.problem.structure, self.problem.root_weights**2 / self.variance
        theta = structure.scaled(self.estimate.theta[0], self.variance**0.5)
        return Conditional(structure, theta, self.estimate.random[0], weights)

    @cached_property
    def _root(self) -> Floats:
        """Of the covariance of the coordinates."""
        return linalg.cholesky(self.estimate.covariances[0] * self.variance)

    @cached_property
    def sensitivity(self) -> Floats:
        moves = linalg.product(self.problem.solution.basis.T, self._root)
        return -self.conditional.predicted(moves / self.variance**0.5).T

    @cached_property
    def rows(self) -> Rows:
        problem, given, likelihood = self.problem, self.conditional, self.model.likelihood
        fixed = self.estimate.fixed[0] @ problem.solution.basis / problem.root_weights
        mean = fixed + likelihood.columns[MEAN].offset + given.fitted.apply(given.modes[None])[:, 0]
        spread = np.log(self.variance * problem.unit) / 2
        return Rows.of(likelihood.family, mean, spread, responses=likelihood.responses)

    @property
    def unbiased(self) -> Rows:
        return self.rows

    @cached_property
    def leverage(self) -> Floats:
        return self.problem.leverage(self.estimate)

    @cached_property
    def uncertainty(self) -> Satterthwaite:
        problem, solution = self.problem, self.problem.solution
        [(hessian, slopes)] = problem.core.sensitivities(
            solution.basis, solution.residuals, problem.reml, self.estimate.theta.tolist()
        )
        covariance = self.estimate.covariances[0] * self.variance
        return Satterthwaite.of(covariance, hessian, slopes, problem.divisor)

    def _df(self, rows: Floats) -> Floats:
        return self.uncertainty.df(linalg.product(rows, self.problem.to_coefficients))

    def part(self, slot: int) -> Estimates:
        if slot != MEAN:
            return Estimates((), np.zeros(0), np.zeros((0, self.edf)))
        solution, turn, null = self.problem.solution, self.problem.to_coefficients, []
        for column in np.delete(np.arange(len(turn)), solution.kept).tolist():
            made_of = turn @ solution.columns[column]
            sizes = np.abs(made_of) * np.linalg.norm(solution.columns, axis=1)
            used = np.flatnonzero(sizes > 1e-9 * sizes.max()).tolist()
            null.append([*((i, -float(made_of[i])) for i in used), (column, 1.0)])
        values, root = turn @ self.estimate.fixed[0], linalg.product(turn, self._root)
        return Estimates(self.problem.design.columns, values, root, self._df, null=null)
