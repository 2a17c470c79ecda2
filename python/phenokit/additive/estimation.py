"""From a model and its smooths to estimates, degrees of freedom and measures of fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.additive.averaging import averaged
from phenokit.additive.beyond import Beyond
from phenokit.additive.few_groups import DegreesOfFreedom, ParametricDegrees
from phenokit.additive.layout import Layout, Part
from phenokit.additive.matrix import Matrix, cross_trace
from phenokit.additive.measures import fit_notes, null_deviance
from phenokit.additive.posterior import MixedPosterior, Posterior
from phenokit.additive.search import (
    given_lambdas,
    holding_infinite,
    is_least_squares,
    lacks_curvature,
    maximum,
    penalty_divisors,
    sparse_information,
    sparse_maximum,
    with_curvature,
    with_smooths,
)
from phenokit.additive.smooths import Smooth
from phenokit.additive.terms import Variables
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.family import (
    DISPERSION,
    MEAN,
    ZERO,
    Family,
    Responses,
    Rows,
    invert_link,
)
from phenokit.formula import INTERCEPT
from phenokit.model import (
    Conditional,
    Estimates,
    Likelihood,
    Mask,
    Model,
    Separation,
    Solution,
    at_likeliest_scale,
    flat_rows,
    leverage_weights,
    series_rows,
)

OBSERVED = ("nbinom1", "beta_binomial", "ordered_beta")
"""The families whose expected information has no closed form."""
UNDETERMINED = 1e4
"""A variance of a row's predictor that only an infinite estimate gives."""


@dataclass(frozen=True, eq=False)
class Estimation:
    """`likelihood` is the model's, with the smooths' columns and penalties."""

    model: Model
    layout: Layout
    variables: Variables
    likelihood: Likelihood
    solution: Solution

    @classmethod
    def of(cls, model: Model, layout: Layout, matrix: Matrix, variables: Variables) -> Estimation:
        if not (layout.width or model.is_mixed):
            raise InputError("the formula has no term to estimate; add a smooth")
        if model.family.quasi and DISPERSION in model.designs:
            raise InputError(
                "smoothing a model of the dispersion needs a likelihood, which a quasi-likelihood "
                'is not; use family="nbinom1" for counts or "beta_binomial" for proportions'
            )
        likelihood, lambdas = with_smooths(model, layout, matrix), given_lambdas(layout, variables)
        solution = sparse_maximum(model, layout, likelihood, variables)
        solution = solution or maximum(model, likelihood, lambdas)
        solution = holding_infinite(likelihood, solution, len(layout.parametric), lambdas)
        return cls(model, layout, variables, likelihood, solution)

    def without(self, part: Part) -> Estimation:
        """Fitted again, with the part's penalised columns at zero."""
        columns, kept = self.likelihood.columns[MEAN], np.ones(self.layout.width)
        kept[np.setdiff1d(part.columns, part.flat)] = 0
        blocks = [(at, block.masked(kept[at : at + block.width])) for at, block in columns.blocks]
        likelihood = self.likelihood.with_columns(MEAN, replace(columns, blocks=blocks))
        given = given_lambdas(self.layout, self.variables)
        for j in part.penalties:
            given[j] = float(self.solution.lambdas[j]), False
        solution = maximum(self.model, likelihood, given)
        return replace(self, likelihood=likelihood, solution=solution)

    @cached_property
    def curved(self) -> Solution:
        """The solution, with the criterion's curvature."""
        return with_curvature(self.likelihood, self.solution)

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def responses(self) -> Responses:
        return self.likelihood.responses

    @property
    def matrix(self) -> Matrix:
        return Matrix(self.likelihood.columns[MEAN], self.layout.penalties.diagonal.shape[1])

    @property
    def coefficients(self) -> Floats:
        """The coefficients of the mean."""
        return self.solution.coefficients[: self.layout.width]

    @cached_property
    def conditional(self) -> Conditional | None:
        return Conditional.of(self.likelihood, self.solution)

    @property
    def sensitivity(self) -> Floats:
        return self.solution.sensitivity

    @cached_property
    def n(self) -> int:
        return int(np.count_nonzero(self.responses.used))

    @property
    def aliased(self) -> list[int]:
        """Among the mean's coefficients."""
        return [i for *_, (i, _) in self.solution.null if i < self.layout.width]

    def estimable(self, positions: Any) -> Indices:
        """Those of some coefficients that are not aliased."""
        own = np.asarray(positions, np.int64)
        return own[~np.isin(own, self.aliased)] if self.solution.null else own

    @cached_property
    def undetermined(self) -> Floats:
        """Directions in which the data say nothing, one a row. Their rounding is below 1."""
        null = [vector for vector in self.solution.null if vector[-1][0] < self.layout.width]
        directions = np.zeros((len(null), self.layout.width))
        if not null:
            return directions
        cross = self.matrix.cross(self.weights) if self.conditional else self._unit_posterior.cross
        squares = cross[0].diagonal() / self.weights.sum()
        for direction, vector in zip(directions, null, strict=True):
            positions, values = map(np.array, zip(*vector, strict=True))
            direction[positions] = values / (
                1e-4 * np.sqrt(values**2 @ squares[positions]) or 1e-100
            )
        return directions

    @property
    def smoothing_parameters(self) -> Floats:
        return self.solution.lambdas * penalty_divisors(self.layout, self.variables, False)

    @property
    def _pearson(self) -> bool:
        """Whether the scale is estimated from the residuals, after the fit."""
        simple = list(self.model.designs) == [MEAN] and self.family.zeros == "plain"
        return self.family.traits.scaled and simple and not self.conditional

    def _at_scale(self, scale: float) -> Rows:
        rows, power = self.likelihood.at(self.solution), self.likelihood.scale_power
        return (
            rows.with_predictor(DISPERSION, np.log(max(scale, 1e-300)) / power) if power else rows
        )

    @cached_property
    def _unit_rows(self) -> Rows:
        return self._at_scale(1.0)

    @cached_property
    def rows(self) -> Rows:
        return self._at_scale(self.scale)

    @property
    def unbiased(self) -> Rows:
        return self.rows

    @property
    def _observed(self) -> bool:
        """Whether the expected information has no closed form, or is infinite."""
        return bool(
            self.family.name in OBSERVED or ZERO in self.model.designs or self.solution.edge
        )

    @cached_property
    def weights(self) -> Floats:
        """The rows' information at unit scale: the expected one, where that has a closed form."""
        if self.conditional:
            return self.conditional.weights * self.scale
        if self._observed:
            return self.solution.weights
        if is_least_squares(self.model):
            return np.broadcast_to(
                self.responses.size * self.responses.weight, self.likelihood.rows
            ).copy()
        rows = self._unit_rows
        if self.family.name != "beta":
            return rows.working_weight()
        from scipy.special import polygamma

        (mean, slope), total = (
            invert_link(self.family.link, rows.predictors[MEAN]),
            rows.dispersion(),
        )
        information = polygamma(1, total * mean) + polygamma(1, total * (1 - mean))
        return self.responses.weight * (total * slope) ** 2 * information

    @cached_property
    def _absorbed(self) -> tuple[Floats, Floats]:
        """The weighted columns, and what the random terms leave of them."""
        assert self.conditional
        # Rows that are fitted perfectly keep enough weight to outlast rounding.
        weights = np.maximum(self.weights, 1e-10 * self.weights.mean() * self.responses.used)
        weighted = self.matrix.times(np.eye(self.layout.width)).T * np.sqrt(weights)[:, None]
        return weighted, self.conditional.apart(weighted)

    @cached_property
    def _sparse(self) -> tuple[Floats, Floats] | None:
        """For large random intercepts, what spares the coefficients and the fit a dense inverse."""
        if self.conditional or ZERO in self.model.designs or not lacks_curvature(self.solution):
            return None
        given = self.solution.lambdas, self.weights
        return sparse_information(self.model, self.layout, self.variables, *given)

    def _cross(self, solution: Solution) -> Any:
        """XᵀWX. A group of zeros keeps a trace of weight, or rounding would make it singular."""
        if self._flat.any():
            least = 1e-12 * (weights := self.weights).max()
            if (lost := self._flat & (weights < least)).any():
                return self.matrix.cross(np.where(lost, least, weights))
        return solution.cross or self.matrix.cross(self.weights)

    @cached_property
    def _flat(self) -> Mask:
        return flat_rows(self.likelihood.at(self.solution))

    @cached_property
    def _unit_posterior(self) -> Posterior:
        solution, width = self.curved, self.layout.width
        if self.conditional:
            free, nothing = linalg.product(self._absorbed[0].T, self._absorbed[1]), np.zeros((0, 0))
            cross = ((free + free.T) / 2, np.zeros((0, width)), nothing)
            given = self.layout.penalties, solution.lambdas, cross, self.aliased, 1.0
            return MixedPosterior(*given, nothing, nothing, [], True, root=solution.root[:width])
        a, b, c = self._cross(solution)
        return Posterior(
            self.layout.penalties,
            solution.lambdas,
            (a, b, c),
            self.aliased,
            1.0,
            solution.hessian,
            solution.following[:width],
            ~np.array(solution.bounded, bool),
            self.family.zeros == "inflated",
        )

    @cached_property
    def posterior(self) -> Posterior:
        return self._unit_posterior.rescaled(self.scale)

    @cached_property
    def uncertainty(self) -> Posterior:
        """The distribution of the coefficients that predictions use."""
        free = [j for j, (_, x) in enumerate(given_lambdas(self.layout, self.variables)) if x]
        if self.model.specification.like_r or not free:
            return self.posterior
        left = self.n - len(self.estimable(self.layout.flat)) if self.df < np.inf else np.inf
        return averaged(self.posterior, self.coefficients, free, left)

    @cached_property
    def effects_moves(self) -> Floats:
        """How the effects of terms such as `(1 | g)` follow each of the uncertainty's `moves`."""
        given, shifts = self.conditional, self.uncertainty.moves[:, self.sensitivity.shape[1] :]
        if not (given and shifts.size):
            return self.sensitivity
        moved = self.matrix.times(np.ascontiguousarray(shifts.T)) * np.sqrt(given.weights)
        return np.hstack([self.sensitivity, -given.predicted(np.ascontiguousarray(moved.T)).T])

    @cached_property
    def beyond(self) -> dict[Smooth, Beyond]:
        if self.model.specification.like_r:
            return {}
        used = np.flatnonzero(np.broadcast_to(self.responses.used, self.likelihood.rows))
        fitted = {name: values[used] for name, values in self.variables.items()}
        return {smooth: Beyond(smooth.spec, fitted) for smooth in self.layout.smooths}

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
        if self.conditional or self._sparse:
            return float(self._hat.sum())
        return self._parametric_rank + float(self.freedoms[:, 0].sum())

    @property
    def df_residual(self) -> float:
        return self.n - self.edf

    @property
    def df(self) -> float:
        """The degrees of freedom of t statistics."""
        return self.df_residual if self.likelihood.scale_power else np.inf

    @cached_property
    def few_groups(self) -> DegreesOfFreedom | None:
        """What replaces `df` for each linear function, where few groups determine a variance."""
        return None if self.model.specification.like_r else DegreesOfFreedom.of(self)

    @cached_property
    def pearson_residuals(self) -> Floats:
        rows = self.rows if self.conditional else self._unit_rows
        return rows.pearson() * np.sqrt(self.responses.weight)

    @cached_property
    def deviance(self) -> float:
        rows = self._unit_rows
        if is_least_squares(self.model) and not self.conditional:
            return float((self.weights * (rows.responses.y - rows.predictors[MEAN]) ** 2).sum())
        return rows.total(rows.deviance()) if self.family.zeros == "plain" else np.nan

    @cached_property
    def scale(self) -> float:
        """Pearson's estimate, with Fletcher's (2012) correction where the variance has a slope."""
        if not self._pearson:
            return float(
                np.exp(self.solution.predictors[DISPERSION][0] * self.likelihood.scale_power)
            )
        family, rows, left = self.family, self._unit_rows, max(self.df_residual, 1e-8)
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
    def loglik(self) -> float:
        if self.family.quasi:
            return np.nan
        if self.conditional:
            return self.solution.loglik
        if not self._pearson:
            return self.rows.loglik()
        return at_likeliest_scale(self._unit_rows, self.deviance, self.n).loglik()

    @property
    def _other_parameters(self) -> int:
        """The number of parameters of the family and of the random terms."""
        aliased = len(self.solution.null) - len(self.aliased)
        return self.likelihood.width - self.layout.width - aliased

    @property
    def marginal_parameters(self) -> int:
        """The number of parameters over which the marginal likelihood is maximised."""
        estimated = sum(free for _, free in given_lambdas(self.layout, self.variables))
        return len(self.estimable(self.layout.flat)) + estimated + self._other_parameters

    @cached_property
    def n_parameters(self) -> float:
        if self.conditional:
            return self.marginal_parameters
        posterior = self.posterior
        corrected = cross_trace(posterior.unconditional, posterior.cross) / max(self.scale, 1e-300)
        if posterior.joint:
            corrected -= cross_trace(posterior.usual, posterior.cross) / self.scale - self.edf
        most = self._parametric_rank + float(self.freedoms[:, 1].sum())
        return min(max(corrected, self.edf), most) + self._other_parameters

    @cached_property
    def leverage(self) -> Floats:
        if not (self._observed or self.conditional) or self.family.is_normal:
            return self._hat
        weights = leverage_weights(self.rows, self.solution)
        weights *= self.scale if self.conditional is None else 1
        # A copy of the fit that uses these weights in place of the observed information.
        twin = replace(self)
        if self.conditional:
            vars(twin)["conditional"] = self.conditional.alone(MEAN, weights)
        else:
            vars(twin)["weights"] = weights
        return twin._hat

    @cached_property
    def _hat(self) -> Floats:
        """The diagonal of the hat matrix under `weights`."""
        if self._sparse:
            return self._sparse[1]
        covariance = self._unit_posterior.conditional
        if given := self.conditional:
            return given.hat(self._absorbed[1], covariance[0])
        return self.weights * self.matrix.variances(covariance)

    def part(self, slot: int) -> Estimates:
        """For the mean, the parametric terms alone. Their root is not the other parts'."""
        if slot == MEAN:
            return self.parametric
        if not (span := self.likelihood.spans[slot]) or (slot == DISPERSION and self._pearson):
            return Estimates((), np.zeros(0), np.zeros((0, 0)))
        solution = self.curved
        if self.conditional:
            root = solution.root[span]
        else:
            root = solution.following[span] @ self.posterior.parameter_root
        null = [[(i - span.start, x) for i, x in v] for v in solution.null if v[-1][0] in span]
        names = self.model.designs[slot].columns if slot in self.model.designs else (INTERCEPT,)
        return Estimates(
            names, solution.coefficients[span], root, diagonal=np.zeros(len(span)), null=null
        )

    @cached_property
    def parametric(self) -> Estimates:
        centres, design = self.layout.centres, self.model.frame.design
        own = self.layout.parametric
        whole = self.scale * self._sparse[0] if self._sparse else self.posterior.usual[0]
        values, covariance = self.coefficients[own], whole[np.ix_(own, own)]
        if design.intercept:
            values[0] -= centres @ values
            covariance[0] -= centres @ covariance
            covariance[:, 0] -= covariance @ centres
        values[np.isin(own, self.aliased)] = np.nan
        few, centres = self.few_groups, centres * design.intercept
        df = ParametricDegrees(few, centres, self.layout.width) if few else self.df
        return Estimates.of(design.columns, values, covariance, df)

    @cached_property
    def _at_edge(self) -> Mask:
        """Whether each row's fit is at the edge of the family's range."""
        if not (flat := self._flat).any():
            return flat
        variances = self.scale * self.matrix.variances(self._unit_posterior.conditional)
        return np.asarray(flat & (variances > UNDETERMINED))

    @cached_property
    def separated(self) -> list[object]:
        return self.model.frame.index()[self._at_edge].tolist() if self._at_edge.any() else []

    def separation(self) -> Separation | None:
        """If parametric coefficients are infinite. Refits keep the smoothing parameters."""
        if not self._at_edge.any():
            return None
        lambdas = [(x, False) for x in self.solution.lambdas.tolist()]

        def deviance(likelihood: Likelihood) -> float:
            try:
                return -2 * maximum(self.model, likelihood, lambdas).loglik
            except InputError:
                return np.nan

        fitted = self.rows, self._at_edge, self.coefficients[self.layout.parametric], self.aliased
        return Separation.of(replace(self.likelihood, restricted=False), MEAN, *fitted, deviance)

    @property
    def converged(self) -> bool:
        return self.solution.converged and not (self.separated or self.is_series)

    @property
    def is_series(self) -> bool:
        return bool(series_rows(self.likelihood.at(self.solution)).any())

    @cached_property
    def null_deviance(self) -> float:
        return null_deviance(self)

    @cached_property
    def notes(self) -> list[str]:
        return fit_notes(self)
