"""A fitted generalised linear model, and the questions that it answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    check_seed,
    warn,
)
from phenokit.family import DISPERSION, MEAN, SHAPE, ZERO, Rows, invert_link
from phenokit.formula import as_type, contains, describe_dropped
from phenokit.model import (
    PREFIXES,
    RATIOS,
    Diagnosis,
    Effects,
    Estimation,
    FamilyPredictor,
    FamilySummary,
    Model,
    Options,
    Part,
    Profiler,
    Profiles,
    Scale,
    Table,
    comparisons,
    deviance_table,
    diagnose,
    prediction_table,
    simulated_responses,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedLinearModel(Effects, Profiles, FamilySummary):
    """A fitted generalised linear model, from `glm`.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models. Chapman and Hall.
    """

    _estimation: Estimation

    @classmethod
    def _of(cls, model: Model, options: Options) -> Self:
        settings = {"formula": model.frame.design.formula.text, "family": model.family.name}
        fit = cls(
            Estimation.of(model),
            settings=settings | options._asdict() | {"link": model.family.link},
        )
        if fit.notes:
            warn(". ".join(fit.notes), DataWarning if fit.converged else ConvergenceWarning)
        return fit

    @property
    def converged(self) -> bool:
        """Whether a finite maximum was reached for the coefficients of the mean."""
        return self._estimation.converged

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine. Their coefficients are NaN."""
        estimates = self._estimation.estimates
        return tuple(estimates.names[position] for position in estimates.aliased)

    @property
    def n_parameters(self) -> int:
        """All that were estimated, the dispersion included."""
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
        """That of the intercept and the offset alone, at the same dispersion."""
        estimation = self._estimation
        values, likelihood = estimation.solution.coefficients.copy(), estimation.likelihood
        values[likelihood.spans[MEAN]] = 0
        free = np.arange(len(values)) < estimation.model.frame.design.intercept
        null = likelihood.climb(values, free, restart=True)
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
    def coef(self) -> pd.DataFrame:
        """`estimate se statistic p` for the mean, on the scale of the link."""
        return self._estimation.part(MEAN).table()

    @property
    def dispersion_coef(self) -> pd.DataFrame:
        """The same for the dispersion, on the scale of `dispersion_link`."""
        return self._estimation.part(DISPERSION).table()

    @property
    def zero_coef(self) -> pd.DataFrame:
        """The same for the probability of an extra zero, or of the hurdle's zero, as a logit."""
        return self._estimation.part(ZERO).table()

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients of every formula."""
        import pandas as pd

        estimation = self._estimation
        given = [slot for slot in PREFIXES if slot in estimation.model.designs]
        return pd.concat(
            estimation.part(x).table().rename(index=PREFIXES[x].__add__) for x in given
        )

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the coefficients of the mean."""
        import pandas as pd

        part = self._estimation.part(MEAN)
        return pd.DataFrame(part.covariance, part.index(), part.index())

    @property
    def parameters(self) -> pd.DataFrame:
        """`estimate` and `se` of the family's constant parameters, such as theta."""
        import pandas as pd

        estimation, found = self._estimation, {}
        family, spans = estimation.model.family, estimation.likelihood.spans
        side = estimation.model.designs.get(DISPERSION)
        if family.traits.dispersion and not (
            side and (side.terms or side.formula.offsets or family.linear_dispersion)
        ):
            if estimation.model.scaled and not side:
                found[family.traits.dispersion] = (estimation.scale**family.traits.power, np.nan)
            else:
                each = estimation.part(DISPERSION).each()
                found[family.traits.dispersion] = (
                    value := np.exp(each.estimate[0]),
                    value * each.se[0],
                )
        for slot, name in enumerate(family.traits.shapes, SHAPE):
            if spans[slot]:
                each = estimation.part(slot).each()
                (share,), (slope,) = invert_link(
                    "logit" if name == "power" else "identity", each.estimate
                )
                found[name] = (share + (name == "power"), slope * each.se[0])
        return pd.DataFrame(list(found.values()), list(found), ["estimate", "se"], dtype=float)

    @property
    def theta(self) -> float:
        """The negative binomial's θ, which is infinite for counts that are not overdispersed."""
        estimates = self.parameters["estimate"]
        if "theta" not in estimates:
            raise AttributeError("only a negative binomial with a constant dispersion has a theta")
        return float(estimates["theta"])

    @property
    def _leverage(self) -> Floats:
        return self._estimation.leverage

    @property
    def leverage(self) -> pd.Series:
        return self._by_row(self._leverage, "leverage")

    @property
    def cooks_distance(self) -> pd.Series:
        estimation = self._estimation
        leverage = np.where(self._leverage < 1 - 1e-10, self._leverage, np.nan)
        squares = (estimation.pearson_residuals / (1 - leverage)) ** 2 * leverage
        return self._by_row(
            squares / ((estimation.scale * estimation.rank) or np.nan), "cooks_distance"
        )

    @cached_property
    def _predictor(self) -> FamilyPredictor:
        return FamilyPredictor.of(self._estimation)

    @property
    def _main_terms(self) -> tuple[str, ...]:
        return self._estimation.model.frame.design.columns

    @property
    def _profiler(self) -> Profiler:
        estimation = self._estimation
        model, values = estimation.model, estimation.solution.coefficients
        # A GLM in the narrow sense is profiled at its estimate of θ.
        theta = {i: values[i] for i in estimation.likelihood.spans[DISPERSION] if model.classical}
        exact_t = model.scaled and model.family.name in ("gaussian", "lognormal")
        excess, df = estimation.profile(), self.df_residual if exact_t else np.inf
        return Profiler(estimation.estimates, lambda held: excess(theta | held), self.loglik, df)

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

    def predict(
        self,
        new: Any = None,
        se: bool = False,
        *,
        scale: Scale = "response",
        part: Part = "mean",
        confidence: float = 0.95,
        offset: Any = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict new rows, or else the fitted ones.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            A row that lacks a predictor gives NaN.
        se : bool
            Give the frame `fit se lower upper`, with a confidence interval for the mean.
        scale : {"response", "link"}
        part : {"mean", "conditional", "zero", "dispersion"}
            The expected response; the inverse link alone, before zeros are added or removed; the
            probability from the model of the zeros; or the dispersion parameter.
        confidence : float
        offset : array, optional
            Needed if the fit's `offset=` was an array.
        """
        return prediction_table(self._predictor, new, se, scale, part, confidence, offset)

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
        number, estimation = as_type(type), self._estimation
        if number == 3 and any(len(term) > 1 for term in estimation.model.frame.design.terms):
            model = estimation.model.with_sum_coding()
            estimation = replace(estimation, model=model, solution=model.likelihood.maximise())
        tests = comparisons(estimation.model.frame.design.terms, number)
        table = deviance_table(estimation, tests, estimation.scale)
        return Table(
            table,
            self._title(f"Analysis of deviance, type {number}"),
            self.__class__,
            settings={"type": number},
        )

    def drop1(self) -> Table:
        """Test each term that no other contains. F is scaled by the residual deviance, as in R."""
        estimation, terms = self._estimation, self._estimation.model.frame.design.terms
        tests = [
            test for test in comparisons(terms, 3) if sum(contains(x, test[0]) for x in terms) == 1
        ]
        table = deviance_table(estimation, tests, estimation.deviance / max(self.df_residual, 1))
        return Table(table, self._title("Single terms dropped"), type(self))

    def simulate(self, n: int = 1, *, seed: int = 0) -> pd.DataFrame:
        """New responses for the fitted rows, one simulation a column.

        A response given as `cbind(successes, failures)` comes back as the successes.
        """
        return simulated_responses(self._estimation.model, self._draws, n, seed)

    def _draws(self, order: Indices, n: int, seed: int) -> Floats:
        return self._estimation.rows.take(order).simulate(n, seed)

    def diagnose(self, *, simulations: int | None = None, seed: int = 0) -> Diagnosis:
        """Check the model by its quantile residuals, and say what to try if it fails.

        Parameters
        ----------
        simulations : int, optional
            Data sets drawn for the tests of dispersion and zeros: 999, or 299 above 50,000 rows.
        seed : int
            For those, and for spreading each count over its range of quantiles.
        """
        estimation, seed = self._estimation, check_seed(seed)
        rows, df = self._diagnosed(seed)
        return diagnose(
            rows,
            estimation.model.frame,
            self._leverage,
            df,
            self._title("Diagnosis"),
            scale=estimation.scale,
            simulations=simulations,
            seed=seed,
        )

    def _diagnosed(self, seed: int) -> tuple[Rows, float]:
        """The rows' distributions, and the degrees of freedom that fitting them has used."""
        estimation = self._estimation
        rows = estimation.rows
        if estimation.model.scaled and rows.family.name in ("gaussian", "lognormal"):
            rows = rows.with_predictor(DISPERSION, np.log(max(estimation.scale, 1e-300)) / 2)
        return rows, estimation.rank

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the fit over the data. The options are those of `plot_effect`."""
        return self.plot_effect(ax=ax, **options)

    def _title(self, analysis: str) -> str:
        """The heading of a result: the model, and all that its reader must know of the data."""
        model = self._estimation.model
        family = model.family
        lines = [
            f"{analysis}: {self.formula}",
            f"{self.n_observations} rows; {family.title}, {family.link} link",
        ]
        if side := model.designs.get(DISPERSION):
            name = family.traits.dispersion
            linear = {0.5: f"{name}²", -1: f"1/{name}"}.get(family.traits.power, name)
            lines[-1] += (
                f"; {linear if family.linear_dispersion else f'log({name})'} "
                f"{side.formula.text.strip()}"
            )
        if side := model.designs.get(ZERO):
            lines[-1] += f"; logit(zero) {side.formula.text.strip()}"
        if self.dropped:
            lines.append(describe_dropped(self.dropped))
        return "\n".join([*lines, *self.notes])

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
