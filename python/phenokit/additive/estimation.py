"""From a model and its smooths to estimates, degrees of freedom and measures of fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.layout import Layout, Strengths
from phenokit.additive.matrix import Cross, Matrix, cross_trace
from phenokit.additive.posterior import Posterior
from phenokit.additive.terms import Variables
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.family import (
    DISPERSION,
    MEAN,
    SHAPE,
    SLOTS,
    Family,
    Responses,
    Rows,
    apply_link,
    invert_link,
)
from phenokit.formula import Columns
from phenokit.model import Estimates, Likelihood, Model, NullVector, intercept, moment_dispersion

NO_LIMIT = (-np.inf, np.inf)
LIMIT = (-20.0, 20.0)
POWERS = (-4.6, 4.6)
"""A Tweedie's power stays between 1.01 and 1.99."""
OBSERVED = ("nbinom1", "beta_binomial", "ordered_beta")
"""The families whose expected information has no closed form."""
LEAST_RESIDUAL_DF = 0.5
UNDETERMINED = 1e4
"""A variance of a row's predictor that only an infinite estimate gives."""


@dataclass(frozen=True, eq=False)
class Problem:
    """As the core reads it."""

    matrix: Matrix
    strengths: Strengths
    offset: Floats
    family: Family
    responses: Responses
    quasi: bool
    constants: list[float]
    parameters: list[tuple[int, tuple[float, float]]]
    scale_power: float
    lambdas: list[float]
    precedence: list[int]
    restricted: bool


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: Floats
    lambdas: Floats
    constants: list[float]
    predictor: Floats
    criterion: float
    hessian: Floats
    sensitivity: Floats
    bounded: list[bool]
    null: list[NullVector]
    cross: Cross | None
    weights: Floats
    iterations: int
    converged: bool


def _constants(model: Model) -> tuple[list[float], list[tuple[int, tuple[float, float]]]]:
    """The family's predictors at the start, and the bounds of those that are estimated."""
    family, likelihood = model.family, model.likelihood
    constants, parameters = [0.0] * SLOTS, []
    if family.traits.dispersion and (family.name, family.link) != ("gaussian", "identity"):
        responses, support = likelihood.responses, family.traits.support
        simpler = {"count": "poisson", "non-negative": "poisson", "real": "gaussian"}.get(support)
        rough = Family(
            simpler or (family.name if support == "positive" else "binomial"), "identity"
        )
        rows = Rows.of(rough, responses.y.mean(), responses=responses)
        ratio = rows.total(rows.pearson() ** 2) / rows.count if family.quasi else None
        constants[DISPERSION] = float(np.log(ratio or moment_dispersion(family, rows)))
        parameters.append((DISPERSION, NO_LIMIT if _scale_power(family) else LIMIT))
    for slot in range(SHAPE, SHAPE + len(family.traits.shapes)):
        constants[slot] = float(likelihood.columns[slot].offset[0])
        if likelihood.columns[slot].width:
            constants[slot] = 0.0 if family.name == "tweedie" else 4.0 * (slot - SHAPE) - 2
            parameters.append((slot, POWERS if family.name == "tweedie" else LIMIT))
    return constants, parameters


def _scale_power(family: Family) -> float:
    return 1 / family.traits.power if family.traits.scaled or family.name == "tweedie" else 0.0


def _spans_constant(columns: Columns) -> bool:
    """Whether they hold an intercept in another form, as a mean for each level does."""
    from scipy.sparse import csr_array

    if not columns.width:
        return False
    matrix = csr_array(columns.matrix())
    cross = (matrix.T @ matrix).toarray()
    sizes = np.sqrt(np.where(cross.diagonal() > 0, cross.diagonal(), 1))
    values, axes = linalg.eigh(cross / sizes / sizes[:, None])
    kept = values > np.finfo(float).eps * len(values) * values[-1]
    nearest = axes[:, kept] @ (matrix.sum(axis=0) / sizes @ axes[:, kept] / values[kept]) / sizes
    return bool(np.abs(matrix @ nearest - 1).max() < 1e-7)


def _divisors(layout: Layout, variables: Variables, given_only: bool) -> Floats:
    divisors, known = np.ones(len(layout.strengths.diagonal)), {}
    for part in layout.parts:
        spec = part.smooth.spec
        if part.penalties and (spec.term.given or not given_only):
            if spec not in known:
                known[spec] = spec.divisors(variables)
            divisors[part.penalties[: len(known[spec])]] = known[spec]
    return divisors


def _given_lambdas(layout: Layout, variables: Variables) -> list[float]:
    given = np.full(len(layout.strengths.diagonal), np.nan)
    for part in layout.parts:
        if values := part.smooth.spec.term.given:
            if len(values) != len(part.penalties):
                raise InputError(
                    f"{part.name} needs {len(part.penalties)} values of sp; got {len(values)}"
                )
            given[part.penalties] = values
    return (given / _divisors(layout, variables, True)).tolist()


@dataclass(frozen=True, eq=False)
class Estimation:
    model: Model
    layout: Layout
    variables: Variables
    problem: Problem
    solution: Solution

    @classmethod
    def of(
        cls, model: Model, layout: Layout, matrix: Matrix, variables: Variables, restricted: bool
    ) -> Estimation:
        family, likelihood = model.family, model.likelihood
        constants, parameters = _constants(model)
        if not layout.width:
            raise InputError("the formula has no term to estimate; add a smooth")
        problem = Problem(
            matrix,
            layout.strengths,
            likelihood.columns[MEAN].offset,
            family,
            likelihood.responses,
            family.quasi,
            constants,
            parameters,
            _scale_power(family),
            _given_lambdas(layout, variables),
            layout.flat,
            restricted,
        )
        return cls(model, layout, variables, problem, Solution(**_core.fit_additive(problem)))

    @property
    def family(self) -> Family:
        return self.model.family

    @cached_property
    def n(self) -> int:
        return int(np.count_nonzero(self.problem.responses.used))

    @property
    def aliased(self) -> list[int]:
        return [vector[-1][0] for vector in self.solution.null]

    def estimable(self, positions: Any) -> Indices:
        """Those of some coefficients that are not aliased."""
        own = np.asarray(positions, np.int64)
        return own[~np.isin(own, self.aliased)] if self.solution.null else own

    @cached_property
    def undetermined(self) -> Floats:
        """Directions in which the data say nothing, one a row. Their rounding is below 1."""
        directions = np.zeros((len(self.solution.null), self.layout.width))
        squares = self._unit_posterior.cross[0].diagonal() / self.weights.sum()
        for direction, vector in zip(directions, self.solution.null, strict=True):
            positions, values = map(np.array, zip(*vector, strict=True))
            direction[positions] = values / (
                1e-4 * np.sqrt(values**2 @ squares[positions]) or 1e-100
            )
        return directions

    @property
    def smoothing_parameters(self) -> Floats:
        return self.solution.lambdas * _divisors(self.layout, self.variables, False)

    def distributions(
        self, predictor: Floats, scale: float, responses: Responses | None = None
    ) -> Rows:
        """At the family's estimated constants, but at this scale if the family has one."""
        constants = list(self.solution.constants)
        if self.problem.scale_power:
            constants[DISPERSION] = np.log(max(scale, 1e-300)) / self.problem.scale_power
        return Rows.of(self.family, predictor, *constants[1:], responses=responses)

    @property
    def mean_is_linked(self) -> bool:
        """Whether the response's mean is the inverse of the link."""
        return self.family.zeros == "plain" and self.family.name not in (
            "lognormal",
            "ordered_beta",
        )

    def means(self, predictors: Floats) -> Floats:
        """The response's mean, for predictors of any shape."""
        if self.mean_is_linked and self.family.link == "identity":
            return predictors
        return self.distributions(predictors.ravel(), self.scale).mean.reshape(predictors.shape)

    @cached_property
    def _unit_rows(self) -> Rows:
        return self.distributions(self.solution.predictor, 1.0, self.problem.responses)

    @cached_property
    def rows(self) -> Rows:
        return self.distributions(self.solution.predictor, self.scale, self.problem.responses)

    @cached_property
    def weights(self) -> Floats:
        """The rows' expected information, at unit scale."""
        if self.solution.cross is not None or self.family.name in OBSERVED:
            return self.solution.weights
        if self.family.name != "beta":
            return self._unit_rows.working_weight()
        from scipy.special import polygamma

        mean, slope = invert_link(self.family.link, self.solution.predictor)
        total = np.exp(self.solution.constants[DISPERSION])
        information = polygamma(1, total * mean) + polygamma(1, total * (1 - mean))
        return self.problem.responses.weight * (total * slope) ** 2 * information

    @cached_property
    def _unit_posterior(self) -> Posterior:
        solution = self.solution
        cross = solution.cross or self.problem.matrix.cross(self.weights)
        estimated = ~np.array(solution.bounded, bool)
        return Posterior(
            self.layout.strengths,
            solution.lambdas,
            cross,
            self.aliased,
            1.0,
            solution.hessian,
            solution.sensitivity,
            estimated,
        )

    @cached_property
    def posterior(self) -> Posterior:
        return self._unit_posterior.rescaled(self.scale)

    @cached_property
    def freedoms(self) -> Floats:
        """For each smooth, the traces of F and 2F − F², where F shrinks unpenalised estimates."""
        ranks, lost, pairs = self._unit_posterior.traces
        left = np.column_stack([ranks - lost, ranks - pairs.sum(axis=1)])
        each = [
            left[x.penalties].sum(axis=0) + len(self.estimable(x.flat)) for x in self.layout.parts
        ]
        return np.maximum(np.reshape(each, (-1, 2)), 0)

    @property
    def _parametric_rank(self) -> int:
        return len(self.estimable(self.layout.parametric))

    @cached_property
    def edf(self) -> float:
        return self._parametric_rank + float(self.freedoms[:, 0].sum())

    @property
    def df_residual(self) -> float:
        return self.n - self.edf

    @property
    def df(self) -> float:
        """Of t statistics."""
        return self.df_residual if self.problem.scale_power else np.inf

    @cached_property
    def pearson_residuals(self) -> Floats:
        return self._unit_rows.pearson() * np.sqrt(self.problem.responses.weight)

    @cached_property
    def deviance(self) -> float:
        rows = self._unit_rows
        if self.solution.cross is not None:
            return float((self.weights * (rows.responses.y - self.solution.predictor) ** 2).sum())
        return rows.total(rows.deviance()) if self.family.zeros == "plain" else np.nan

    @cached_property
    def scale(self) -> float:
        """Pearson's estimate, with Fletcher's (2012) correction where the variance has a slope."""
        family, rows, left = self.family, self._unit_rows, max(self.df_residual, 1e-8)
        if not family.traits.scaled:
            return float(np.exp(self.solution.constants[DISPERSION] * self.problem.scale_power))
        if family.name in ("gaussian", "lognormal"):
            return self.deviance / left
        mean = np.clip(rows.mean, 1e-300, 1 - 1e-16 if family.name == "quasibinomial" else np.inf)
        slope = (
            1 / mean - 1 / (1 - mean)
            if family.name == "quasibinomial"
            else (2 - family.quasi) / mean
        )
        skew = (slope * (rows.responses.y - mean))[rows.responses.used].mean()
        return float(np.square(self.pearson_residuals).sum() / left / (1 + max(skew, -0.9)))

    @cached_property
    def null_deviance(self) -> float:
        if not np.isfinite(self.deviance):
            return np.nan
        rows, offset = self.rows, self.problem.offset
        level = intercept(rows.count, offset)
        columns = {
            slot: Columns.constant(rows.count, rows.predictors[slot][0]) for slot in range(1, SLOTS)
        }
        if self.model.frame.design.intercept or _spans_constant(
            self.model.likelihood.columns[MEAN]
        ):
            null = Likelihood.of(self.family, rows.responses, columns | {MEAN: level})
            start = apply_link(self.family.link, rows.mean.mean()) - offset.mean()
            offset = null.climb(start, np.ones(1, bool), restart=True).predictors[MEAN]
        return rows.total(rows.with_predictor(MEAN, offset).deviance())

    @cached_property
    def loglik(self) -> float:
        if self.family.quasi:
            return np.nan
        if not self.family.traits.scaled:
            return self.rows.loglik()
        responses = self.problem.responses
        return self.distributions(
            self.solution.predictor, self.deviance / self.n, responses
        ).loglik()

    @cached_property
    def n_parameters(self) -> float:
        posterior = self.posterior
        corrected = cross_trace(posterior.unconditional, posterior.cross) / max(self.scale, 1e-300)
        most = self._parametric_rank + float(self.freedoms[:, 1].sum())
        return min(max(corrected, self.edf), most) + max(
            len(self.problem.parameters), self.family.traits.scaled
        )

    @cached_property
    def leverage(self) -> Floats:
        return self.weights * self.problem.matrix.variances(self._unit_posterior.conditional)

    @cached_property
    def parametric(self) -> Estimates:
        layout, design = self.layout, self.model.frame.design
        own = layout.parametric
        values = self.solution.coefficients[own]
        covariance = self.posterior.conditional[0][np.ix_(own, own)]
        if design.intercept:
            centres = np.zeros(layout.width)
            centres[: len(layout.centres)] = layout.centres
            values[0] -= centres[own] @ values
            covariance[0] -= centres[own] @ covariance
            covariance[:, 0] -= covariance @ centres[own]
        values[np.isin(own, self.aliased)] = np.nan
        return Estimates.of(design.columns, values, covariance, self.df)

    @cached_property
    def separated(self) -> list[object]:
        """The rows whose fit is at the edge of the family's range."""
        used = self.problem.responses.used
        if self.family.traits.support in ("real", "positive") or self.weights[used].min() > 1e-4:
            return []
        variances = self.problem.matrix.variances(self._unit_posterior.conditional)
        edge = used & (variances > UNDETERMINED) & (self.weights < 1e-4)
        return self.model.frame.index()[edge].tolist()

    @property
    def notes(self) -> list[str]:
        names, notes = self.model.frame.design.columns, []
        lost = set(self.aliased)
        if aliased := [
            x for x, i in zip(names, self.layout.parametric.tolist(), strict=True) if i in lost
        ]:
            notes.append(
                f"Earlier columns determine {listing(aliased)}, whose coefficients are NaN"
            )
        if self.separated:
            notes.append(
                f"The model separates {len(self.separated)} rows ({listing(self.separated)}) "
                "perfectly, so some estimates are infinite and their errors mean nothing; merge "
                'levels, or make the factor random with s(factor, bs="re")'
            )
        elif self.problem.scale_power and self.df_residual < LEAST_RESIDUAL_DF:
            notes.append(
                "The smooths pass through every row, so the noise cannot be estimated and the "
                "errors are too small; lower k"
            )
        elif not self.solution.converged:
            notes.append(
                f"The smoothing parameters did not converge in {self.solution.iterations} "
                "iterations; lower k, or simplify the model"
            )
        return notes
