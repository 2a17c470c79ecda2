"""A fitted mixed model of one response."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Floats, canonical_order
from phenokit.errors import InputError, check_choice, whole_number
from phenokit.family import Family, Responses, Rows, generator
from phenokit.formula import TYPE_NAMES, as_type
from phenokit.mixed.anova import permutation_anova
from phenokit.mixed.fit import MixedFit
from phenokit.mixed.likelihood_tests import f_tests, fixed_ratio_tests, random_ratio_tests
from phenokit.mixed.satterthwaite import Satterthwaite, as_estimates
from phenokit.model import (
    Effects,
    Estimates,
    Linear,
    Predictor,
    Quantities,
    Quantity,
    Random,
    RandomStructure,
    Table,
    by_level,
    correlations_of,
    mean_variances,
)
from phenokit.resample import Permutations, as_permutations, check_confidence
from phenokit.result import read_only
from phenokit.rrpp import Anova
from phenokit.runtime import check_memory

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.model import Diagnosis

MAX_SIMULATIONS = 1_000_000_000


@dataclass(frozen=True, eq=False, repr=False)
class MixedModel(MixedFit, Effects):
    """A linear mixed model of one response, from `lmm`."""

    @property
    def _theta(self) -> Floats:
        return self._estimate.theta[0]

    @property
    def _variance(self) -> float:
        """Of a residual whose weight is the mean weight."""
        return float(self._estimate.variances[0])

    @cached_property
    def _uncertainty(self) -> Satterthwaite:
        problem, solution = self._problem, self._problem.solution
        [(hessian, slopes)] = problem.core.sensitivities(
            solution.basis, solution.residuals, problem.reml, [self._theta.tolist()]
        )
        covariance = self._estimate.covariances[0] * self._variance
        return Satterthwaite.of(covariance, hessian, slopes, problem.divisor)

    @cached_property
    def _estimates(self) -> Estimates:
        return as_estimates(self._problem, self._estimate.fixed[0], self._uncertainty)

    @property
    def _predictor(self) -> Predictor:
        return Predictor(
            self._problem.frame, self._problem.linear.observed()[:, 0], self._estimates
        )

    @property
    def coef(self) -> pd.DataFrame:
        """The fixed effects: `estimate se statistic p`, and Satterthwaite's `df`."""
        return self._estimates.table()

    @property
    def table(self) -> pd.DataFrame:
        """The same as `coef`."""
        return self.coef

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the fixed effects."""
        import pandas as pd

        names = list(self._problem.design.columns)
        return pd.DataFrame(self._estimates.covariance, names, names)

    @property
    def sigma(self) -> float:
        """The SD of a residual of weight one."""
        return float(np.sqrt(self._residual_variance))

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

    @property
    def aic(self) -> float:
        return 2 * (self.n_parameters - self.loglik)

    @property
    def bic(self) -> float:
        return float(self.n_parameters * np.log(self.n_observations) - 2 * self.loglik)

    def refit(self, *, reml: bool) -> MixedModel:
        """The same model, by restricted or by full maximum likelihood."""
        if reml == self.reml:
            return self
        problem = replace(self._problem, reml=reml)
        estimate = problem.completed(problem.estimate())
        return MixedModel(problem, estimate, settings={**self.settings, "reml": reml})

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, each level's predicted deviations (BLUPs), one column an effect."""
        structure = self._problem.structure
        return by_level(
            self._problem.structure,
            [structure.by_level(g, self._estimate.random)[0] for g in self._used(True)],
        )

    @cached_property
    def conditional_covariances(self) -> dict[str, Floats]:
        """For each grouping, the covariance of each level's effects given the data and the fixed
        effects, as an array (level, effect, effect)."""
        blocks = self._problem.weighted.conditional_covariances(self._theta)
        pairs = zip(self._problem.structure, blocks, strict=True)
        return {g.name: read_only(self._variance * x) for g, x in pairs}

    @property
    def random_effects_sd(self) -> dict[str, pd.DataFrame]:
        """The conditional SD of each of `random_effects`."""
        blocks = self.conditional_covariances.values()
        return by_level(
            self._problem.structure,
            [np.sqrt(np.diagonal(x, axis1=1, axis2=2).clip(0)) for x in blocks],
        )

    def _by_row(self, values: Floats, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values, self._problem.frame.index(), name=name)

    @property
    def fitted(self) -> pd.Series:
        """With the random effects."""
        return self._by_row(self._fitted()[:, 0], "fitted")

    @property
    def residuals(self) -> pd.Series:
        """The response less `fitted`."""
        return self._by_row(self._residuals()[:, 0], "residual")

    @property
    def leverage(self) -> pd.Series:
        """How much each fitted value follows its own response."""
        return self._by_row(self._leverage(), "leverage")

    def _limits(self, quantities: list[Quantity], confidence: float) -> Floats:
        check_confidence(confidence)
        problem, critical = self._problem, NormalDist().inv_cdf((1 + confidence) / 2)
        arrays = problem.solution.basis, problem.solution.residuals
        return problem.core.limits(
            *arrays, problem.reml, self._theta.tolist(), quantities, critical
        ).reshape(-1, 2)

    def variance_intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """`estimate lower upper` for each SD and correlation, by profiling the fit's likelihood."""
        import pandas as pd

        structure, covariances = self._problem.structure, self._covariances
        quantities = Quantities(structure, self._theta)
        effects = [(g, i) for g, own in enumerate(structure) for i in range(len(own.effects))]
        variances = [quantities.variance(*effect) for effect in effects] + [quantities.residual()]
        limits = np.sqrt(self._limits(variances, confidence).clip(0) * self._variance)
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
        return pd.DataFrame.from_dict(
            rows, "index", columns=["estimate", "lower", "upper"]
        ).rename_axis("term")

    def confint(self, confidence: float = 0.95, *, variances: bool = True) -> pd.DataFrame:
        """`lower` and `upper`: Satterthwaite's t intervals for the fixed effects and then, with
        `variances`, the rows of `variance_intervals`."""
        import pandas as pd

        fixed = self._estimates.intervals(confidence)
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
                raise InputError('permutations test F; leave them out, or leave out statistic="lr"')
            draws = as_permutations(999 if permutations is None else permutations)
            return permutation_anova(
                self._problem, self._estimate, self.settings, title, number, draws, ss
            )
        if statistic == "f":
            table = f_tests(
                self._problem, number, self._estimate.fixed[0], self._uncertainty, self._variance
            )
            method = "F tests, with Satterthwaite's degrees of freedom"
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

    def predict(
        self,
        new: Any = None,
        se: bool = False,
        *,
        random: Random = True,
        interval: Literal["confidence", "prediction"] = "confidence",
        confidence: float = 0.95,
    ) -> pd.DataFrame | pd.Series:
        """Predict new rows, or else the fitted ones.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            A row that lacks a predictor gives NaN. An unseen level of a grouping gets effects of
            zero, and adds their whole variance to `se`.
        se : bool
            Give the frame `fit se lower upper`, with the errors of fixed and random effects.
        random : bool, str or list of str
            The groupings whose effects to add. With False, the population's mean is predicted.
        interval : {"confidence", "prediction"}
            For the mean, or for a new response. The second always gives the frame, and its `se` is
            that of the response: it includes the variance of a residual of average weight, and
            of the groupings that `random` leaves out.
        confidence : float
        """
        check_choice("interval", interval, ("confidence", "prediction"))
        used = self._used(random)
        points = self._new_data(new, used)
        rows = self._rows(points.data, used)
        fit = self._values(rows)[:, 0]
        if not se and interval == "confidence":
            return points.frame({"fit": fit})["fit"]
        problem = self._problem
        variances = problem.core.prediction_variances(
            problem.solution.basis, self._theta.tolist(), rows.x, rows.z
        )
        variances = variances + rows.unseen
        if interval == "prediction":
            variances += 1 + problem.structure.left_out(points.data, self._theta, used)
        errors = np.sqrt(self._variance * variances)
        lower, upper = Linear(fit, errors, self._uncertainty.df(rows.x)).limits(confidence)
        return points.frame({"fit": fit, "se": errors, "lower": lower, "upper": upper})

    def simulate(self, n: int = 1, *, seed: int = 0, conditional: bool = False) -> pd.DataFrame:
        """New responses for the fitted rows, one simulation a column.

        Each has new random effects, unless `conditional`, which keeps the predicted ones.
        """
        import pandas as pd

        problem = self._problem
        n = whole_number("n", n, 1, MAX_SIMULATIONS)
        # The errors, the random effects, their sum and the result.
        check_memory(f"{n:,} simulations", 4, n, problem.n, remedy="lower n")
        errors, random = self._draws(n, seed)
        noise = errors if conditional else errors + random
        mean = self._values(self._rows(problem.frame.data, self._used(conditional)))
        return pd.DataFrame(mean + np.sqrt(self._variance) * noise, problem.frame.index())

    def _draws(self, n: int, seed: int) -> tuple[Floats, Floats]:
        """New residuals and random parts, in units of the residual SD."""
        problem = self._problem
        rng = generator(seed, "effects")
        errors = np.empty((problem.n, n))
        errors[canonical_order(self.ids, problem.n)] = rng.standard_normal(errors.shape)
        return errors / problem.root_weights[:, None], problem.structure.draw(self._theta, n, rng)

    def diagnose(self, *, seed: int = 0) -> Diagnosis:
        """Check the residuals for normality, outliers, curvature and unequal spread, as for `glm`.

        Residuals about the predicted effects are too small, and correlated. These are about one
        draw of the effects given the data, from `seed`, and are neither.
        """
        from phenokit.model import centred_draw, diagnose

        problem, sd = self._problem, np.sqrt(self._variance)
        roots, y = problem.root_weights, problem.linear.observed()[:, 0]
        errors, random = (sd * roots[:, None] * x for x in self._draws(1, seed))
        gap = problem.solution.residuals - errors - random
        errors += problem.core.residuals(problem.solution.basis, self._theta.tolist(), gap)
        mean = centred_draw(y - errors[:, 0] / roots, self._fitted()[:, 0], roots)
        rows = Rows.of(
            Family("gaussian", "identity"), mean, np.log(sd / roots), responses=Responses(y)
        )
        return diagnose(
            rows, problem.frame, self._leverage(), 0, self._title("Diagnosis"), seed=seed
        )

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
        from phenokit.model import plot_caterpillar

        check_choice("kind", kind, ("residuals", "qq", "leverage", "caterpillar"))
        if kind == "caterpillar":
            structure = self._problem.structure
            name = structure.groupings[structure.find(group)].name
            return plot_caterpillar(
                self.random_effects[name], self.random_effects_sd[name], effect, ax
            )
        return self._plot_residuals(kind, ax)

    def _heading(self) -> str:
        criteria = f"; log-likelihood {self.loglik:.6g}; AIC {self.aic:.6g}"
        first, second, *others = self._title("Linear mixed model").split("\n")
        return "\n".join([first, second + criteria, *others, *self._describe_variances()])

    def _summary(self) -> pd.DataFrame:
        return self.coef
