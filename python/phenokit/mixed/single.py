"""A fitted mixed model of one response."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from phenokit.data import Dataset, Floats
from phenokit.errors import InputError, check_choice
from phenokit.family import DISPERSION, MEAN
from phenokit.formula import TYPE_NAMES, as_type
from phenokit.mixed.anova import permutation_anova
from phenokit.mixed.estimation import Estimation
from phenokit.mixed.fit import MixedFit
from phenokit.mixed.kenward_roger import needs_correction
from phenokit.mixed.likelihood_tests import f_tests, fixed_ratio_tests, random_ratio_tests
from phenokit.mixed.problem import Problem, check_estimate
from phenokit.model import (
    Fitted,
    Profiled,
    Quantities,
    Quantity,
    RandomStructure,
    RandomTerms,
    Specification,
    Table,
    Variances,
    Vocabulary,
    add_dispersion,
    correlations_of,
    gaussian_profiled,
    mean_variances,
    term_components,
    term_vocabulary,
)
from phenokit.resample import Permutations, as_permutations, check_confidence
from phenokit.result import read_only
from phenokit.rrpp import Anova
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class MixedModel(MixedFit, RandomTerms, Fitted):
    """A linear mixed model of one response, from `lmm`."""

    @classmethod
    def _of(cls, problem: Problem, settings: dict[str, Any]) -> Self:
        problem, estimate = problem.fitted(settings["method"])
        check_estimate(problem, estimate)
        return cls(problem, estimate, settings=settings)

    @classmethod
    def _fit(cls, specification: Specification, data: Dataset) -> Self:
        problem = Problem.of(specification, data)
        if len(problem.frame.response.columns) > 1:
            raise InputError("the formula has many responses; fit this variable by itself")
        return cls._of(problem, problem.settings | {"method": "newton", "estimator": "pooled"})

    @cached_property
    def _estimation(self) -> Estimation:
        return Estimation(self._problem, self._estimate)

    @property
    def _theta(self) -> Floats:
        return self._estimate.theta[0]

    @property
    def table(self) -> pd.DataFrame:
        """The same as `coef`."""
        return self.coef

    @property
    def sigma(self) -> float:
        """The SD of a residual of weight one; with `dispersion=`, the rows' geometric mean."""
        return float(np.sqrt(self._residual_variance))

    @property
    def dispersion_coef(self) -> pd.DataFrame:
        """`coef` for the log of the residual SD, if the fit has `dispersion=`."""
        return self._estimation.part(DISPERSION).table()

    @property
    def relative_cholesky(self) -> pd.Series:
        """The lower Cholesky factor of each grouping's covariance over σ², by column."""
        import pandas as pd

        return pd.Series(self._relative_cholesky()[0], self._parameter_names())

    @property
    def loglik(self) -> float:
        """The log-likelihood; the restricted one if `reml`."""
        return -self._problem.deviance(self._estimate) / 2

    @property
    def trace(self) -> Floats:
        """The log-likelihood at the start and after each iteration."""
        deviances = np.array(self._estimate.traces[0])
        return np.asarray(self.loglik - (deviances - deviances[-1]) / 2)

    @property
    def n_parameters(self) -> int:
        return self._problem.solution.rank + len(self._theta) + 1

    def refit(self, *, reml: bool) -> MixedModel:
        """The same model, by restricted or by full maximum likelihood."""
        if reml == self.reml:
            return self
        return self._of(self._problem.by(reml=reml), {**self.settings, "reml": reml})

    def _marginal(self) -> tuple[float, float]:
        return self.n_parameters, self.refit(reml=False).loglik

    @cached_property
    def conditional_covariances(self) -> dict[str, Floats]:
        """For each grouping, the covariance of each level's effects given the data and the fixed
        effects, as an array (level, effect, effect)."""
        pairs = zip(self._problem.structure, self._conditional.covariances, strict=True)
        return {g.name: read_only(x) for g, x in pairs}

    @property
    def residuals(self) -> pd.Series:
        """The response less `fitted`."""
        return self._by_row(self._residuals()[:, 0], "residual")

    def _profiled(self, components: Callable[[Floats, Floats], Floats]) -> Profiled:
        """For some functions of stacks of the absolute `theta` and of the residual variance."""
        problem, solution = self._problem, self._problem.solution
        return gaussian_profiled(
            problem.structure,
            self._theta,
            self._estimation.variance**0.5,
            partial(problem.core.deviance, solution.basis, solution.residuals),
            lambda theta, sd: components(theta, sd**2 * problem.unit),
        )

    def _components(self) -> tuple[Vocabulary, Callable[[Floats, Floats], Floats]]:
        """Their names, and their function for `_profiled`."""
        structure, residual = self._problem.structure, self._problem.structure.residual
        words, weights = term_vocabulary(self._model.likelihood, structure), np.zeros((1, 0))
        if residual and residual.design:
            add_dispersion(words, residual.design, of_sd=True)
            weights = residual.coefficients(
                np.vstack([residual.spread, np.ones(self._problem.n)]).T
            ).T

        def components(theta: Floats, variance: Floats) -> Floats:
            logs = np.column_stack([theta, np.log(variance.clip(1e-300)) / 2])[:, -len(weights) :]
            return np.column_stack([term_components(structure, theta), variance, logs @ weights])

        return words, components

    def _variance_model(self) -> Variances:
        words, components = self._components()
        return Variances(words, lambda _: self._profiled(components))

    def _limits(self, quantities: list[Quantity], confidence: float) -> Floats:
        check_confidence(confidence)
        problem, critical = self._problem, NormalDist().inv_cdf((1 + confidence) / 2)
        arrays = problem.solution.basis, problem.solution.residuals
        return problem.core.limits(
            *arrays, problem.reml, self._theta.tolist(), quantities, critical
        ).reshape(-1, 2)

    @one_job
    def variance_intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """`estimate lower upper` for each SD and correlation, and each of
        `correlation_parameters`, by profiling the fit's likelihood."""
        import pandas as pd

        structure, covariances = self._problem.structure, self._covariances
        quantities = Quantities(structure, self._theta)
        effects = [(g, i) for g, own in enumerate(structure) for i in range(len(own.effects))]
        variances = [quantities.variance(*effect) for effect in effects] + [quantities.residual()]
        limits = np.sqrt(self._limits(variances, confidence).clip(0) * self._estimation.variance)
        limits[-1] *= np.sqrt(self._problem.unit)
        labels = [f"sd({effect} | {group})" for group, effect in self.variances.index[:-1]]
        table = np.column_stack([self.variances["sd"], limits])
        rows = dict(zip([*labels, "sigma"], table, strict=True))
        for g, i, j in quantities.correlated_pairs():
            # Where a variance may be zero, the correlation may be anything.
            free = min(limits[effects.index((g, k)), 0] for k in (i, j)) == 0
            ends = (
                [-1, 1] if free else self._limits([quantities.correlation(g, i, j)], confidence)[0]
            )
            own = structure.groupings[g]
            label = f"cor({own.effects[i]}, {own.effects[j]} | {own.name})"
            rows[label] = np.array([correlations_of(covariances[g])[i, j], *ends])
        for group, points, places in structure.correlated:
            wanted = map(quantities.parameter, places, (x.bounds for x in points.parameters))
            for i, ends in enumerate(self._limits(list(wanted), confidence)):
                estimate = points.reported(i, self._theta[places[i]])
                rows[f"{points.names[i]} | {group}"] = np.append(
                    estimate, points.reported_limits(i, ends)
                )
        return pd.DataFrame.from_dict(
            rows, "index", columns=["estimate", "lower", "upper"]
        ).rename_axis("term")

    def confint(self, confidence: float = 0.95, *, variances: bool = True) -> pd.DataFrame:
        """`lower` and `upper`: Satterthwaite's t intervals for the fixed effects and then, with
        `variances`, the rows of `variance_intervals`."""
        import pandas as pd

        fixed = self._estimation.part(MEAN).intervals(confidence)
        if not variances:
            return fixed
        return pd.concat([fixed, self.variance_intervals(confidence)[["lower", "upper"]]])

    def repeatability(self, confidence: float = 0.95) -> pd.DataFrame:
        """Each grouping's share of the variance that the fixed effects leave (the intraclass
        correlation, or with a kinship the heritability): `estimate`, and profile `lower upper`."""
        import pandas as pd

        structure = self._problem.structure
        random = mean_variances(structure, self._theta)
        quantities = Quantities(structure, self._theta)
        limits = self._limits([quantities.share(g) for g in self._used(True)], confidence)
        columns = {
            "estimate": random / (1 + random.sum()),
            "lower": limits[:, 0],
            "upper": limits[:, 1],
        }
        return pd.DataFrame(columns, pd.Index([g.name for g in structure], name="group"))

    @one_job
    def anova(
        self,
        type: Literal[1, 2, 3] = 1,
        permutations: int | Permutations | None = None,
        *,
        statistic: Literal["f", "lr"] = "f",
        ss: Literal["strata", "smoother"] | None = None,
    ) -> Table | Anova:
        """Test the fixed terms.

        Parameters
        ----------
        type : {1, 2, 3}
            What a term is adjusted for: the terms before it, all that do not contain it, or all
            others. Type 3 uses sum coding unless the formula names a coding.
        permutations : int or Permutations, optional
            Test by permutation instead, as for many responses.
        statistic : {"f", "lr"}
            F with Satterthwaite's denominator (`df df_error ss ms f p`), or the likelihood ratio
            of two fits by maximum likelihood (`df statistic p`), which is liberal with few levels.
        ss : {"strata", "smoother"}, optional
            For a test by permutation; see `MultivariateMixedModel.anova`.
        """
        check_choice("statistic", statistic, ("f", "lr"))
        number, title = as_type(type), self._title("ANOVA")
        if permutations is not None or ss is not None:
            if statistic != "f":
                raise InputError(
                    'a permutation test uses F; leave out permutations= or statistic="lr"'
                )
            draws = as_permutations(999 if permutations is None else permutations)
            return permutation_anova(
                self._problem, self._estimate, self.settings, title, number, draws, ss
            )
        if statistic == "f":
            own, fixed = self._estimation, self._estimate.fixed[0]
            table = f_tests(self._problem, number, fixed, own.uncertainty, own.variance)
            method = "F tests, with Satterthwaite's degrees of freedom"
            method = "F tests, by Kenward and Roger" if needs_correction(self._problem) else method
        else:
            table, method = (
                fixed_ratio_tests(self._problem, number),
                "likelihood-ratio tests, by maximum likelihood",
            )
        heading = f"{title}\nType {TYPE_NAMES[number]} {method}"
        return Table(
            table,
            heading,
            self.__class__,
            settings={"formula": self.formula, "type": number, "statistic": statistic},
        )

    @one_job
    def random_tests(self) -> Table:
        """Likelihood-ratio tests of leaving out each random term: `df loglik statistic p`.

        P allows for a variance of zero being on the boundary. An intercept is not tested while a
        slope is correlated with it.
        """

        def refitted(fewer: RandomStructure) -> float:
            simpler = replace(self._problem, structure=fewer, weighted=fewer)
            return -simpler.deviance(simpler.estimate()) / 2

        table = random_ratio_tests(self._problem.weighted, self.loglik, refitted)
        heading = self._title("Likelihood-ratio tests of the random effects")
        return Table(table, heading, type(self), settings=self.settings)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: Literal["residuals", "qq", "leverage", "caterpillar"] = "residuals",
        group: str | None = None,
        effect: str | None = None,
    ) -> Axes:
        """Draw the residuals against the fit or leverage, or as a normal QQ plot; or draw one
        `effect` of each level of a `group` in order, with 95% intervals (by default the first)."""
        check_choice("kind", kind, ("residuals", "qq", "leverage", "caterpillar"))
        if kind == "caterpillar":
            return self.plot_random_effects(group, effect, ax)
        return self._plot_residuals(kind, ax)

    def _heading(self) -> str:
        criteria = f"; log-likelihood {self.loglik:.6g}; AIC {self.aic:.6g}"
        first, second, *others = self._title("Linear mixed model").split("\n")
        return "\n".join([first, second + criteria, *others, *self._describe_variances()])

    def _summary(self) -> pd.DataFrame:
        return self.coef
