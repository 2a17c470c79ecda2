"""A model at its maximum: estimates, their covariance, and the fits of models within it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.family import DISPERSION, MEAN, Family, Responses, Rows, invert_link
from phenokit.formula import Columns, unexpected_aliases
from phenokit.model.estimates import Estimates
from phenokit.model.few_groups import FewGroups
from phenokit.model.laplace import Conditional, MixedLikelihood
from phenokit.model.likelihood import Likelihood, Solution, intercept
from phenokit.model.limits import Limit, edge_notes, find_limits
from phenokit.model.separation import Separation
from phenokit.model.specification import Model

CANONICAL = {"gaussian": "identity", "lognormal": "log", "poisson": "log", "binomial": "logit"}
EXACT = 1e-18
"""A variance this far below the typical one is rounding."""
MAX_ALTERNATIONS = 100

FEW_RESIDUALS, ROWS_A_COLUMN, MOST_COLUMNS = 100, 10, 1000


class Estimated(Protocol):
    """What predictions, simulations and checks need of a fit, whichever solver made it."""

    @property
    def model(self) -> Model: ...

    @property
    def conditional(self) -> Conditional | None: ...

    @property
    def sensitivity(self) -> Floats:
        """How the random effects' modes move with each column of the coefficients' root."""

    @property
    def rows(self) -> Rows:
        """Each fitted row's distribution, with its random effects."""

    @property
    def unbiased(self) -> Rows:
        """The same, with a residual variance that allows for the coefficients that were fitted."""

    @property
    def scale(self) -> float:
        """What the variances at unit dispersion are multiplied by."""

    @property
    def edf(self) -> float:
        """The degrees of freedom that fitting the means has used."""

    @property
    def leverage(self) -> Floats: ...

    def part(self, slot: int) -> Estimates:
        """One predictor's coefficients. The roots of all parts have the same columns."""


def at_likeliest_scale(rows: Rows, deviance: float, n: int) -> Rows:
    """Rows of a Gaussian, log-normal or Gamma, at the maximum-likelihood dispersion."""
    if rows.family.name == "gamma" and deviance > 1e-10 * n:
        mean = replace(Columns.constant(rows.count), offset=rows.predictors[MEAN])
        columns = {MEAN: mean, DISPERSION: intercept(rows.count)}
        alone = Likelihood.of(rows.family, rows.responses, columns)
        return alone.at(alone.local_maximum(np.log([n / deviance]), np.ones(1, bool)))
    variance = max(deviance / n, np.finfo(float).tiny)
    return rows.with_predictor(DISPERSION, np.log(variance) * rows.family.traits.power)


def leverage_weights(rows: Rows, solution: Solution) -> Floats:
    """Those of reweighted least squares. The observed information would vanish for an outlier."""
    weights = rows.working_weight()
    if edge := solution.edge:
        # On the edge the variance is zero, so use the squared score, as the standard errors do.
        own = rows.take(np.array(edge))
        squares = own.score()[MEAN] ** 2 * own.responses.weight / own.responses.size
        weights[edge] = np.minimum(weights[edge], squares)
    return weights


@dataclass(frozen=True, eq=False)
class Estimation:
    model: Model
    solution: Solution
    limits: list[Limit]
    quasi_dispersion: Estimates | None = None
    """For a quasi-likelihood with a dispersion formula, whose φ are folded into the weights."""

    @classmethod
    def of(cls, model: Model) -> Estimation:
        family, dispersion = model.family, None
        expected = model.classical and CANONICAL.get(family.distribution) != family.link
        if family.quasi and DISPERSION in model.designs:
            model, dispersion = _weighted_by_dispersion(model)
        solution = model.likelihood.maximise(expected=expected)
        if not solution.converged and (exact := model.by_quadrature()):
            with suppress(InputError):
                if (found := exact.likelihood.maximise()).converged:
                    model, solution = exact, found
        if np.isnan(solution.loglik):
            raise InputError(
                f"no coefficients were found that keep the {family.title} family's parameters in "
                f"range under the {family.link} link; use the default links, or check the response "
                "and the offset for extreme values"
            )
        estimation = cls(model, solution, find_limits(model, solution), dispersion)
        if family.traits.dispersion and estimation.df_residual < 1:
            raise InputError(
                f"the {estimation.rank} coefficients fit the {estimation.n} rows exactly, which "
                "leaves nothing to estimate the dispersion from. Remove a term or add rows"
            )
        return estimation

    @property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood

    @cached_property
    def n(self) -> int:
        weight = self.likelihood.responses.weight
        return self.likelihood.rows if len(weight) == 1 else int(np.count_nonzero(weight))

    def rank_of(self, solution: Solution, held: int = 0) -> int:
        """The number of the mean's coefficients that were estimated."""
        span = self.likelihood.spans[MEAN]
        return len(span) - held - sum(vector[-1][0] in span for vector in solution.null)

    @property
    def rank(self) -> int:
        return self.rank_of(self.solution)

    @property
    def df_residual(self) -> int:
        return self.n - self.rank

    @property
    def n_parameters(self) -> int:
        return self.likelihood.width - len(self.solution.null) + self.model.scaled

    @property
    def converged(self) -> bool:
        return self._at_a_peak and all(limit.slot != MEAN for limit in self.limits)

    @cached_property
    def _at_a_peak(self) -> bool:
        """A direction without curvature, or a variance of zero, is no peak: the likelihood of a
        group that is fitted exactly grows without bound."""
        family, solution = self.model.family, self.solution
        if not solution.converged or not (self.limits or solution.root.any(axis=0).all()):
            return False
        if family.discrete or DISPERSION not in self.model.designs:
            return True
        factors = self.rows.dispersion() ** (1 / family.traits.power)
        return bool(self.limits or factors.min() > EXACT * np.median(factors))

    @cached_property
    def exact(self) -> bool:
        """Whether only rounding is left to estimate the dispersion from."""
        if not self.model.scaled:
            return False
        y, used = self.likelihood.responses.y, self.likelihood.responses.used
        return bool(np.abs(y - self._centres)[used].max() <= 1e-13 * np.abs(y).max())

    @cached_property
    def unit_rows(self) -> Rows:
        """At unit dispersion, where that is estimated after the fit."""
        rows = self.likelihood.at(self.solution)
        if not self.model.scaled:
            return rows
        return replace(
            rows.with_predictor(DISPERSION, 0.0),
            family=replace(rows.family, linear_dispersion=False),
        )

    @cached_property
    def pearson_residuals(self) -> Floats:
        if self.model.scaled and self.model.family.name == "gaussian":
            given = self.likelihood.responses
            return (given.y - self._centres) * np.sqrt(given.size * given.weight)
        rows = self.unit_rows
        if self.model.scaled and rows.family.name == "lognormal":
            return np.log(rows.responses.y / self._centres) * np.sqrt(
                rows.responses.size * rows.responses.weight
            )
        return rows.pearson() * np.sqrt(rows.responses.weight)

    @cached_property
    def _centres(self) -> Floats:
        """The means or, for the log-normal, the medians."""
        if self.model.scaled and self.model.family.link == "identity":
            return self.solution.predictors[MEAN]
        rows = self.unit_rows
        if rows.family.name == "lognormal":
            return invert_link(rows.family.link, rows.predictors[MEAN])[0]
        return rows.mean

    @cached_property
    def scale(self) -> float:
        """What the variances at unit dispersion are multiplied by."""
        if not self.model.scaled or self.quasi_dispersion:
            return 1.0
        return max(float(np.square(self.pearson_residuals).sum()) / self.df_residual, 1e-300)

    def deviance_of(self, solution: Solution) -> float:
        rows = self.likelihood.at(solution)
        return rows.total(rows.deviance())

    @cached_property
    def deviance(self) -> float:
        return self.deviance_of(self.solution)

    @cached_property
    def rows(self) -> Rows:
        """Each row's fitted distribution, at the maximum-likelihood dispersion."""
        rows = self.unit_rows
        if not self.model.scaled or rows.family.quasi:
            return rows
        return at_likeliest_scale(rows, self.deviance, self.n)

    @property
    def unbiased(self) -> Rows:
        if self.model.scaled and self.model.family.name in ("gaussian", "lognormal"):
            return self.rows.with_predictor(DISPERSION, np.log(max(self.scale, 1e-300)) / 2)
        return self.rows

    def design_matrix(self, slot: int) -> Floats:
        matrix = self.likelihood.columns[slot].matrix()
        return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()

    @cached_property
    def _mean_columns(self) -> Floats:
        return self.design_matrix(MEAN)

    @cached_property
    def few_rows(self) -> float | None:
        """How many rows inform the mean, if they are so few that the maximum-likelihood estimate of
        the dispersion, and with it the mean's errors, is too low."""
        model, responses = self.model, self.likelihood.responses
        width, estimated = len(self.likelihood.spans[MEAN]), self.likelihood.spans[DISPERSION]
        if model.specification.like_r or model.is_mixed or model.scaled:
            return None
        used = responses.used & ((responses.y > 0) | (model.family.zeros != "hurdle"))
        rows = max(float(used.sum()), float((responses.weight * used).sum()))
        is_few = rows < max(width + FEW_RESIDUALS, ROWS_A_COLUMN * width)
        return rows if estimated and is_few and 0 < width <= MOST_COLUMNS else None

    def few_groups_of(
        self, solution: Solution, held: Sequence[int] | Indices = (), slot: int = MEAN
    ) -> FewGroups | None:
        """For one predictor, in a fit without some columns; None for large-sample inference."""
        structure = self.model.structure
        correlated = slot == MEAN and structure.correlated
        grouped = (correlated or structure.within(slot)) and not self.model.specification.like_r
        if not (grouped or self.few_rows):
            return None
        span, lacking = self.likelihood.spans[slot], [*held, *(x[-1][0] for x in solution.null)]
        if not len(kept := np.setdiff1d(span, lacking).astype(np.int64) - span.start):
            return None
        if self.few_rows:
            return FewGroups.of_rows(self.few_rows, kept, len(span))
        columns = self._mean_columns if slot == MEAN else self.design_matrix(slot)
        if correlated:
            assert isinstance(self.likelihood, MixedLikelihood)
            free = ~np.isin(np.arange(self.likelihood.width), held)
            if solution is not self.solution:
                solution = self.likelihood.local_maximum_with_covariance(
                    solution.coefficients, free
                )
            return FewGroups.of_correlated(self.likelihood, solution, columns, kept)
        return FewGroups.of(self.likelihood, solution, columns, kept, slot=slot)

    @cached_property
    def few_groups(self) -> dict[int, FewGroups]:
        """For each predictor that has both fixed and random effects; or the mean of few rows."""
        each = {x: self.few_groups_of(self.solution, slot=x) for x in self.model.structure.slots}
        return {slot: few for slot, few in each.items() if few}

    def _counted_df(self, rows: Floats) -> Floats:
        """The degrees of freedom of linear functions of all the coefficients."""
        spans = self.likelihood.spans
        return np.min([few.df(rows[:, spans[x]]) for x, few in self.few_groups.items()], axis=0)

    def restriction(self, slot: int) -> Callable[[Floats], float]:
        """log |XᵀV⁻¹X| in one predictor's working model, as a function of `theta`. Added to the
        deviance, it gives that of the restricted likelihood."""
        assert self.conditional
        given, root = self.conditional.alone(slot), self.few_groups[slot].root
        rooted = linalg.product(self.design_matrix(slot), root) * np.sqrt(given.weights)[:, None]

        def log_determinant(theta: Floats) -> float:
            information = linalg.product(rooted.T, replace(given, theta=theta).apart(rooted))
            return float(np.log(linalg.eigh(information)[0].clip(1e-300)).sum())

        return log_determinant

    @cached_property
    def sensitivity(self) -> Floats:
        added = []
        for slot, few in self.few_groups.items():
            assert self.conditional
            given = self.conditional.alone(slot)
            moves = linalg.product(self.design_matrix(slot), few.lacking_root)
            added.append(-given.predicted(moves * np.sqrt(given.weights)[:, None]).T)
        return np.hstack([self.solution.sensitivity, *added])

    @property
    def edf(self) -> int:
        return self.rank

    @cached_property
    def conditional(self) -> Conditional | None:
        return Conditional.of(self.likelihood, self.solution)

    @cached_property
    def loglik(self) -> float:
        if self.model.family.quasi:
            return np.nan
        if self.exact:
            return np.inf
        return self.rows.loglik() if self.model.scaled else self.solution.loglik

    @cached_property
    def estimates(self) -> Estimates:
        """The estimates of all the coefficients."""
        solution, factor = self.solution, 1.0
        if self.model.scaled:
            factor = self.scale / np.exp(
                solution.predictors[DISPERSION][0] / self.model.family.traits.power
            )
        factors = np.full(len(solution.root), factor)
        if self.few_rows and (few := self.few_groups.get(MEAN)):
            factors[self.likelihood.spans[MEAN]] = 1 + few.bias[0, 0]
        root = solution.root * np.sqrt(factors)[:, None]
        df = self.df_residual if self.model.scaled else np.inf
        for few in self.few_groups.values():
            others = few.first, len(root) - few.first - len(few.root)
            root = np.hstack([root, np.pad(few.lacking_root, (others, (0, 0)))])
        return Estimates(
            self.model.names,
            solution.coefficients,
            root,
            self._counted_df if self.few_groups else df,
            solution.diagonal * factors,
            solution.null,
            {i: end for limit in self.limits for i, end in limit.coefficients.items()},
        )

    def part(self, slot: int) -> Estimates:
        """The estimates of one linear predictor, under its columns' own names."""
        if slot == DISPERSION and self.quasi_dispersion:
            return self.quasi_dispersion
        part = self.estimates.part(self.likelihood.spans[slot])
        if self.few_groups:
            part = replace(part, df=few.df if (few := self.few_groups.get(slot)) else np.inf)
        return replace(
            part, names=tuple(x if slot == MEAN else x.split(": ", 1)[-1] for x in part.names)
        )

    @cached_property
    def leverage(self) -> Floats:
        """The diagonal of the hat matrix of the mean's last reweighted least squares."""
        columns = self.likelihood.columns[MEAN]
        weights = leverage_weights(self.unit_rows, self.solution)
        if given := self.conditional:
            return given.leverage(self._mean_columns.T, weights)
        columns = replace(columns, offset=np.zeros(1))
        weighted = Responses(np.zeros(columns.rows), weight=weights)
        fit = Likelihood.of(Family("gaussian", "identity"), weighted, {MEAN: columns}).maximise()
        inverse = Estimates((), fit.coefficients, fit.root, diagonal=fit.diagonal)
        return weights * inverse.variances(columns.matrix())

    def excess(self, solution: Solution) -> float:
        """Twice the log-likelihood that another solution loses, over any estimated scale."""
        if self.model.scaled:
            return (self.deviance_of(solution) - self.deviance) / self.scale
        return 2 * (self.solution.loglik - solution.loglik)

    def separation(self, slot: int) -> Separation | None:
        """If any of one predictor's coefficients are infinite."""
        flat = next((limit.flat for limit in self.limits if limit.slot == slot), None)
        if flat is None:
            return None
        part = self.part(slot)

        def deviance(likelihood: Likelihood) -> float:
            solution = likelihood.maximise()
            return np.nan if np.isnan(solution.loglik) else self.excess(solution)

        fitted = self.rows, flat, part.values, part.aliased
        return Separation.of(self.likelihood, slot, *fitted, deviance)

    def profile(self) -> Callable[[dict[int, float]], float]:
        """The `excess` of the maximum with some coefficients held near their estimates."""
        estimates, aliased = self.estimates, self.estimates.aliased

        @cache
        def following(*positions: int) -> Floats | None:
            """To first order, the others follow their regression on those that are held."""
            held = list(positions)
            across = estimates.root @ estimates.root[held].T
            across[held] += np.diag(np.broadcast_to(estimates.diagonal, len(across))[held])
            return across @ linalg.pinv(across[held]) if np.isfinite(across).all() else None

        def excess(held: dict[int, float]) -> float:
            if not self.limits:
                start, free = estimates.values.copy(), np.ones(self.likelihood.width, bool)
                positions, values = list(held), list(held.values())
                if (slopes := following(*held)) is not None:
                    start += slopes @ (values - start[positions])
                start[positions], free[positions + aliased] = values, False
                if (solution := self.likelihood.local_maximum(start, free)).converged:
                    return self.excess(solution)
            return self.excess(self.likelihood.maximise(dict.fromkeys(aliased, 0.0) | held))

        return excess

    @cached_property
    def notes(self) -> list[str]:
        """The warnings that every result of this fit prints."""
        notes = [limit.message for limit in self.limits]
        if self.exact:
            notes.append(
                "The model fits every row exactly, so its standard errors and tests mean nothing"
            )
        if not self._at_a_peak and not notes:
            notes.append(
                f"The fit did not converge in {self.solution.iterations} steps"
                + (
                    "; a variance may have reached the edge of its range, which the default "
                    "dispersion_link avoids"
                    if self.model.family.linear_dispersion
                    else "; simplify the model, or look for a group that it fits exactly"
                )
            )
        notes += edge_notes(self.model, self.solution)
        notes += (
            given.structure.correlation_notes(given.theta) if (given := self.conditional) else []
        )
        aliased = set(self.estimates.aliased)
        for slot, design in self.model.designs.items() if aliased else ():
            span = self.likelihood.spans[slot]
            own = [i - span.start for i in aliased if i in span]
            aliased -= {span[i] for i in set(own) - set(unexpected_aliases(design, own))}
        if aliased:
            names = listing([self.estimates.names[i] for i in sorted(aliased)])
            notes.append(f"Columns left out as aliased with earlier ones: {names}")
        return notes


def _weighted_by_dispersion(model: Model) -> tuple[Model, Estimates]:
    """Alternate between the mean, and a Gaussian model of the spread of its Pearson residuals."""
    design, likelihood = model.designs[DISPERSION], model.likelihood
    columns, given = Columns.of(design, design.offset(model.frame.data)), likelihood.responses
    linear = model.family.linear_dispersion
    # φ is σ², so its log is twice the Gaussian's predictor.
    factor = 1 if linear else 2
    columns = replace(columns, offset=columns.offset / factor)
    gaussian, phi = (
        Family("gaussian", "identity", linear_dispersion=linear),
        np.ones(likelihood.rows),
    )
    for _ in range(MAX_ALTERNATIONS):
        weighted = replace(
            model,
            likelihood=replace(likelihood, responses=replace(given, weight=given.weight / phi)),
        )
        mean = Estimation(weighted, weighted.likelihood.maximise(), [])
        residuals = mean.pearson_residuals * np.sqrt(phi * mean.n / max(mean.df_residual, 1))
        spread = Likelihood.of(
            gaussian, Responses(residuals, weight=given.used.astype(float)), {DISPERSION: columns}
        )
        fit = spread.maximise()
        earlier, phi = phi, spread.at(fit).variance
        if not fit.converged:
            break
        if np.allclose(phi, earlier, rtol=1e-9, atol=0):
            values, root = factor * fit.coefficients, factor * fit.root
            return weighted, Estimates(
                design.columns, values, root, np.inf, factor**2 * fit.diagonal, fit.null
            )
    raise InputError("the model of the dispersion did not converge; simplify it")
