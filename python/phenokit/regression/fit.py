"""A fitted generalised linear model, and the questions that it answers."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from phenokit.data import Dataset
from phenokit.errors import (
    InputError,
)
from phenokit.family import DISPERSION, MEAN, SHAPE
from phenokit.formula import as_type, contains
from phenokit.model import (
    RATIOS,
    Bootstrap,
    Estimation,
    FamilySummary,
    Profiler,
    Profiles,
    RandomTerms,
    Specification,
    Table,
    comparisons,
    deviance_table,
    specify,
)
from phenokit.result import Stored
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedLinearModel(Profiles, FamilySummary):
    """A fitted generalised linear model, from `glm`.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models. Chapman and Hall.
    """

    _estimation: Estimation

    @classmethod
    def _fit(cls, specification: Specification, data: Dataset) -> Self:
        model = specify(specification, data, random=issubclass(cls, RandomTerms))
        return cls(Estimation.of(model), settings=model.settings)

    def _stored(self) -> Stored:
        from phenokit.regression.stored import restore_generalized_model, store_generalized_model

        return store_generalized_model(self), restore_generalized_model

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine. Their coefficients are NaN."""
        estimates = self._estimation.estimates
        return tuple(estimates.names[position] for position in estimates.aliased)

    @property
    def n_parameters(self) -> int:
        """The number of estimated parameters, the dispersion included."""
        return self._estimation.n_parameters

    @property
    def df_residual(self) -> int:
        return self._estimation.df_residual

    @property
    def deviance(self) -> float:
        """The residual deviance; NaN with a model of the zeros."""
        return (
            self._estimation.deviance if self._estimation.model.family.zeros == "plain" else np.nan
        )

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the intercept and the offset alone, at the same dispersion."""
        estimation = self._estimation
        values, likelihood = estimation.solution.coefficients.copy(), estimation.likelihood
        values[likelihood.spans[MEAN]] = 0
        free = np.arange(len(values)) < estimation.model.frame.design.intercept
        if self._hidden:
            free[likelihood.spans[SHAPE].start : likelihood.spans[SHAPE + 1].stop] = True
        null = likelihood.local_maximum(values, free, restart=True)
        return estimation.deviance_of(null) if np.isfinite(self.deviance) else np.nan

    @property
    def dispersion(self) -> float:
        """As in R: Pearson's estimate, or 1 for a Poisson, binomial or negative binomial.

        NaN for other models, whose dispersion is in `parameters` or `dispersion_coef`.
        """
        model = self._estimation.model
        defined = model.classical and DISPERSION not in model.designs
        return self._estimation.scale if defined or not model.family.traits.dispersion else np.nan

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients of every formula."""
        import pandas as pd

        return pd.concat(self._coefficients())

    @property
    def cooks_distance(self) -> pd.Series:
        estimation = self._estimation
        leverage = np.where(estimation.leverage < 1 - 1e-10, estimation.leverage, np.nan)
        squares = (estimation.pearson_residuals / (1 - leverage)) ** 2 * leverage
        return self._by_row(
            squares / ((estimation.scale * estimation.rank) or np.nan), "cooks_distance"
        )

    @property
    def _main_terms(self) -> range:
        return self._model.likelihood.spans[MEAN][self._hidden :]

    @property
    def _profiler(self) -> Profiler:
        estimation = self._estimation
        model, values = estimation.model, estimation.solution.coefficients
        # A GLM in the narrow sense is profiled at its estimate of θ.
        theta = {i: values[i] for i in estimation.likelihood.spans[DISPERSION] if model.classical}
        exact_t = model.scaled and model.family.name in ("gaussian", "lognormal")
        excess, df = estimation.profile(), self.df_residual if exact_t else np.inf
        return Profiler(
            estimation.estimates,
            lambda held: excess(theta | held),
            self.loglik,
            df,
            tuple(estimation.few_groups.values()),
        )

    def ratios(
        self, confidence: float = 0.95, *, method: Literal["profile", "wald"] = "profile"
    ) -> pd.DataFrame:
        """Rate ratios under a log link, or odds ratios under a logit: `ratio lower upper`."""
        if self.link not in RATIOS:
            raise InputError(f"coefficients are ratios under a log or logit link, not {self.link}")
        table = self.confint(confidence, method=method)
        table.insert(0, "ratio", self.coef["estimate"].to_numpy())
        with np.errstate(over="ignore"):
            return table.apply(np.exp)

    def anova(self, type: Literal[1, 2, 3] = 1) -> Table:
        """Analysis of deviance for the terms of the mean.

        Each test refits both models, with every other parameter, θ included.

        Parameters
        ----------
        type : {1, 2, 3}
            What a term is adjusted for: the terms before it, all that do not contain it, or all
            others. Type 3 uses sum coding unless the formula names a coding.

        Returns
        -------
        Table
            Its `.table` has `df deviance p`, and `f` where the dispersion is Pearson's estimate.
        """
        return self._anova(as_type(type), None)

    @one_job
    def _anova(self, number: int, bootstrap: Bootstrap | None) -> Table:
        estimation = self._estimation
        if number == 3 and any(len(term) > 1 for term in estimation.model.frame.design.terms):
            model = estimation.model.with_sum_coding()
            estimation = replace(estimation, model=model, solution=model.likelihood.maximise())
        tests = comparisons(estimation.model.frame.design.terms, number)
        table = deviance_table(estimation, tests, estimation.scale, bootstrap)
        heading, settings = self._title(f"Analysis of deviance, type {number}"), {"type": number}
        if bootstrap:
            heading += f"\nP from {bootstrap.description}"
            settings |= asdict(bootstrap)
        return Table(table, heading, type(self), settings=settings)

    @one_job
    def drop1(self) -> Table:
        """Test each term that no other contains. F is scaled by the residual deviance, as in R."""
        estimation, terms = self._estimation, self._estimation.model.frame.design.terms
        tests = [
            test for test in comparisons(terms, 3) if sum(contains(x, test[0]) for x in terms) == 1
        ]
        table = deviance_table(estimation, tests, estimation.deviance / max(self.df_residual, 1))
        return Table(table, self._title("Single terms dropped"), type(self))

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the fit over the data. The options are those of `plot_effect`."""
        return self.plot_effect(ax=ax, **options)

    def _measures(self) -> str:
        measures = [f"{name} {value:.5g}" for name, value in self.parameters["estimate"].items()]
        if self._estimation.model.classical:
            measures.append(
                f"deviance {self.deviance:.5g} on {self.df_residual} degrees of freedom"
            )
        if self._estimation.model.family.quasi:
            return "; ".join([*measures, "no likelihood or AIC"])
        return "; ".join([*measures, f"log-likelihood {self.loglik:.2f}", f"AIC {self.aic:.2f}"])

    def _heading(self) -> str:
        return f"{self._title('Generalised linear model')}\n{self._measures()}"

    def _summary(self) -> pd.DataFrame:
        return self.table
