"""A Gaussian mixed model on its data, and the estimates of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats
from phenokit.errors import ConvergenceWarning, InputError, listing, warn
from phenokit.formula import Design, ModelFrame, Response, dot_columns, model_frame, parse_formula
from phenokit.model import (
    RandomStructure,
    Residual,
    ResidualWhitening,
    Specification,
    check_separable,
    mean_variances,
    side_formula,
)
from phenokit.rrpp import Problem as LeastSquares
from phenokit.rrpp import Solution
from phenokit.structure import IDENTITY, Weights

# Above this ratio of group variance to the sampling variance of a group mean, the residual variance
# is effectively zero. The core's upper bound is ten times higher.
NO_RESIDUALS = 1e11
VANISHING_SD = 1e-4


@dataclass(frozen=True, eq=False)
class Estimate:
    """Fits of sets of variables, each set with its own `theta`. Other arrays have a row a variable.

    With `axes`, the sets are of the variables' scores on those rows. `fixed` and `random` are
    always of the variables themselves.
    """

    theta: Floats
    ends: list[int]
    traces: list[list[float]]
    """Of each set's deviance, for one of its variables on average."""
    converged: list[bool]
    covariances: Floats
    """Of each set's fixed effects, relative to the residual variance."""
    variances: Floats
    fixed: Floats
    """In the coordinates of the least-squares basis."""
    random: Floats
    axes: Floats | None = None

    @classmethod
    def of(cls, found: _core.GaussianFits, ends: list[int]) -> Estimate:
        names = ("theta", "traces", "converged", "covariances", "variances", "fixed", "random")
        return cls(ends=ends, **{name: getattr(found, name) for name in names})

    @property
    def set_variances(self) -> Floats:
        """The sum of the residual variances in each set."""
        return np.add.reduceat(self.variances, self.ends[:-1])


@dataclass(frozen=True, eq=False)
class Problem:
    """Weights are scaled to a mean of one, and `unit` takes a residual variance back to theirs."""

    specification: Specification
    data: Dataset
    linear: LeastSquares
    """The model without its random effects."""
    structure: RandomStructure
    weighted: RandomStructure
    unit: float

    @classmethod
    def of(
        cls, specification: Specification, data: Dataset, learnt: Mapping[str, Any] | None = None
    ) -> Problem:
        """`learnt` is what the formula of a saved fit took from its data."""
        name = specification.weights
        formula = parse_formula(
            specification.formula,
            [x for x in dot_columns(data) if x != name],
            random=True,
            data=data,
        ).having(learnt or {})
        given = [] if name is None else [data.variable(name, "weights")]
        text = specification.dispersion
        side = side_formula("dispersion", text, formula, data, False) if text else None
        others = [*specification.correlated_columns, *(side.columns if side else ())]
        frame, response = model_frame(formula, data, [*given, *map(data.array, others)])
        design = Design.of(side, frame.data) if side else None
        residual = Residual.of(specification.residual, frame.data, design)
        known = specification.cov, specification.transform
        structure = RandomStructure.of(frame, *known, residual=residual)
        structure = weighted = structure.beside_noise(not given)
        unit, whitening = 1.0, IDENTITY
        if given:
            weights = Weights.checked(given[0][frame.kept], frame.data.ids).weights
            whitening = Weights(weights / (unit := float(weights.mean())))
            weighted = structure.weighted(np.sqrt(weights / unit))
        linear = LeastSquares.of(frame, frame.less_offset(response), whitening)
        problem = cls(specification, data, linear, structure, weighted, unit)
        problem.check_identifiable()
        return problem

    @property
    def reml(self) -> bool:
        return self.specification.restricted

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records."""
        given = self.specification
        own = {"dispersion": given.dispersion, "residual": given.residual and repr(given.residual)}
        return {"formula": given.formula, "reml": self.reml} | {k: x for k, x in own.items() if x}

    def by(self, *, reml: bool) -> Problem:
        return replace(self, specification=replace(self.specification, restricted=reml))

    def of_variable(self, column: int) -> Problem:
        """The same problem for just one of the responses."""
        linear, name = self.linear, self.frame.response.columns[column]
        frame = replace(linear.frame, response=Response((name,), (1,)))
        own = LeastSquares.of(frame, linear.response()[:, [column]], linear.whitening)
        return replace(self, linear=own)

    def at(self, theta: Floats) -> Problem:
        """A copy with the parameters of its structures at their estimates."""
        return replace(self, structure=self.structure.at(theta), weighted=self.weighted.at(theta))

    def fixed(self) -> Problem:
        """A copy with the parameters of the groupings' structures held fixed."""
        return replace(self, structure=self.structure.fixed(), weighted=self.weighted.fixed())

    def whitened(self) -> Problem:
        """With rows whose residuals are independent and alike, at the estimates."""
        if not (residual := self.structure.residual):
            return self
        points, whitening, groupings = (
            residual.points,
            ResidualWhitening(residual, self.linear.whitening),
            [],
        )
        for g in self.structure:
            if points and not points.blocks.determines(g.factor):
                raise InputError(
                    f"rows of different levels of {g.name} have correlated residuals, so neither "
                    f"they nor those levels can be permuted; make {g.name} a fixed term or part "
                    "of within=, or use the F tests of one response"
                )
            groupings.append(replace(g, values=whitening.apply(g.values)))
        weighted = RandomStructure(self.n, tuple(groupings))
        structure, linear = self.structure.with_residual(None), self.linear.under(whitening)
        return replace(self, linear=linear, structure=structure, weighted=weighted)

    def fitted(self, method: str = "newton") -> tuple[Problem, Estimate]:
        estimate = self.completed(self.estimate(method=method))
        return self.at(estimate.theta[0]), estimate

    @property
    def frame(self) -> ModelFrame:
        return self.linear.frame

    @property
    def design(self) -> Design:
        return self.linear.design

    @property
    def solution(self) -> Solution:
        return self.linear.solution

    @property
    def core(self) -> _core.RandomEffects:
        return self.weighted.core

    @property
    def n(self) -> int:
        return self.linear.n

    @property
    def divisor(self) -> int:
        """The divisor of the residual sum of squares."""
        return self.solution.df_residual if self.reml else self.n

    @property
    def root_weights(self) -> Floats:
        return self.linear.whitening.apply(np.ones((self.n, 1)))[:, 0]

    @property
    def scales(self) -> Floats:
        """What `dispersion=` multiplies each row's residual SD by."""
        return self.structure.residual.scales if self.structure.residual else np.ones(self.n)

    @cached_property
    def to_coefficients(self) -> Floats:
        """From coordinates to the design's coefficients, with zeros for those that are aliased."""
        return self.solution.combinations(np.eye(len(self.design.columns)))

    def centred(self) -> Floats:
        """The weighted response, less its mean if the model has an intercept."""
        solution, first = self.solution, int(self.design.intercept)
        return solution.residuals + _core.matmul(solution.basis[first:].T, solution.effects[first:])

    def columns(self, type: int) -> Floats:
        """The design's columns as rows of coordinates; with sum coding for tests of type 3."""
        if type == 3 and self.design.factors:
            return self.linear.coordinates(
                self.design.with_sum_coding().matrix(), "Its sum-coded form"
            )
        return self.solution.columns

    def submodel(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """The basis and the residuals of the fixed design with these orthonormal coordinates."""
        solution = self.solution
        beyond = solution.effects - coordinates.T @ (coordinates @ solution.effects)
        residuals = solution.residuals + _core.matmul(solution.basis.T, beyond)
        return _core.matmul(coordinates, solution.basis), residuals

    def estimate(
        self,
        residuals: Floats | None = None,
        ends: Sequence[int] | None = None,
        *,
        basis: Floats | None = None,
        start: Floats | None = None,
        method: str = "newton",
    ) -> Estimate:
        """Fit least-squares residuals, by default the model's own, as one set or as several.

        `fixed` is then what the random effects change in the least-squares coefficients.
        """
        residuals = self.solution.residuals if residuals is None else residuals
        ends = list(ends or (0, residuals.shape[1]))
        start = self.structure.start if start is None else start
        basis = self.solution.basis if basis is None else basis
        found = self.core.fit(basis, residuals, self.reml, ends, start.tolist(), method)
        return Estimate.of(found, ends)

    def completed(self, estimate: Estimate) -> Estimate:
        return replace(estimate, fixed=estimate.fixed + self.solution.effects.T)

    def deviance(self, estimate: Estimate) -> float:
        """Of one response: minus twice the log-likelihood, or the REML criterion."""
        solution = self.solution
        log_det = 2 * np.log(np.diag(solution.columns[solution.kept])).sum() if self.reml else 0
        return float(estimate.traces[0][-1] + log_det + self.linear.whitening.log_det)

    def leverage(self, estimate: Estimate) -> Floats:
        """The leverages for the set of variables that has most residual variance."""
        main = estimate.set_variances.argmax()
        theta, covariance = estimate.theta[main], estimate.covariances[main]
        core, basis = self.core, self.solution.basis
        apart = core.residuals(basis[:0], theta.tolist(), basis.T)
        left = self.structure.residual.times(apart) if self.structure.residual else apart
        fixed = (_core.matmul(left, covariance) * apart).sum(axis=1)
        return np.asarray(core.conditional_variances(theta.tolist())[1] + fixed)

    def check_identifiable(self) -> None:
        solution = self.solution
        if solution.df_residual == 0:
            raise InputError(
                f"the {solution.rank} fixed effects fit the {self.n} rows exactly; remove a term"
            )
        if not 1e-26 * self.linear.total < solution.rss < np.inf:
            raise InputError(
                "the response is constant, or the fixed effects fit it exactly, "
                "so no variance is left to divide"
            )
        for grouping in self.weighted:
            name, counts = grouping.name, grouping.factor.counts
            # With an effect for each environment, the residual variance needs replicated cells.
            by_cell = len(grouping.effects) > 1 and np.count_nonzero(grouping.values) <= self.n
            if grouping.known is None and counts.max() <= (1 if by_cell else max(grouping.sizes)):
                raise InputError(
                    f"each level of {name!r} has one row, so its variance cannot be told from the "
                    f"residual variance; remove {grouping.term}, or give its covariance in cov="
                    if counts.max() == 1
                    else f"no level of {name!r} has more rows than its {max(grouping.sizes)} "
                    "random effects, so they cannot be told from the residuals; remove a slope"
                )
            grouping.check_unsaturated(solution.basis)
        residual = self.structure.residual
        noise = residual.variance_directions if residual else np.ones((self.n, 1))
        check_separable(self.weighted.groupings, solution.basis, noise)


def check_estimate(problem: Problem, estimate: Estimate) -> None:
    ratios = mean_variances(problem.structure, estimate.theta)
    for grouping, ratio in zip(problem.structure, ratios.T, strict=True):
        exact = ratio * problem.n / grouping.nodes > NO_RESIDUALS
        if exact.any() and grouping.known is None:
            fault = f"the effects of {grouping.name!r} leave no residual variance"
            if len(exact) == 1:
                raise InputError(
                    f"{fault}: the response does not vary within its levels, beyond what the "
                    "model fits exactly. Use one row for each level, and lm"
                )
            warn(f"in {exact.sum()} of the fits, {fault}; see .structures")
    if (spread := problem.at(estimate.theta[0]).scales).min() < VANISHING_SD * spread.max():
        rows = problem.frame.index()[spread < VANISHING_SD * spread.max()].tolist()
        warn(
            f"dispersion= leaves next to no residual variance in the rows {listing(rows)}, which "
            "the other terms fit exactly; merge their group with another"
        )
    for note in problem.structure.correlation_notes(estimate.theta[0]):
        warn(note)
    if failed := estimate.converged.count(False):
        sets = len(estimate.converged)
        warn(
            ("the fit" if sets == 1 else f"{failed} of the {sets} fits")
            + " did not converge; the random effects may leave almost no residual variance, or "
            "be more than the data can determine",
            ConvergenceWarning,
        )
