"""`glmm`: generalised linear models with random effects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Floats, Indices, canonical_order
from phenokit.errors import InputError
from phenokit.family import MEAN, Rows, as_family, generator
from phenokit.mixed.likelihood_tests import random_ratio_tests
from phenokit.model import (
    Conditional,
    MixedLikelihood,
    MixedPredictor,
    MixedSolution,
    Model,
    Options,
    Part,
    Random,
    RandomStructure,
    Scale,
    Table,
    by_grouping,
    by_level,
    centred_draw,
    correlations_of,
    critical_value,
    describe_terms,
    prediction_table,
    simulated_responses,
    specify,
    variance_table,
)
from phenokit.regression import GeneralizedLinearModel

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedMixedModel(GeneralizedLinearModel):
    """A fitted generalised linear mixed model, from `glmm`.

    Fitted values, residuals and the deviance include the random effects. Marginal means, contrasts
    and effect plots are those of a group whose random effects are zero.

    References
    ----------
    Kristensen, K., Nielsen, A., Berg, C. W., Skaug, H. and Bell, B. M. (2016). TMB: automatic
    differentiation and Laplace approximation. Journal of Statistical Software 70, 1–21.
    """

    @property
    def _likelihood(self) -> MixedLikelihood:
        assert isinstance(self._estimation.likelihood, MixedLikelihood)
        return self._estimation.likelihood

    @property
    def _structure(self) -> RandomStructure:
        return self._likelihood.structure

    @cached_property
    def _conditional(self) -> Conditional:
        assert isinstance(self._estimation.solution, MixedSolution)
        return Conditional(self._structure, self._estimation.solution)

    @property
    def _covariances(self) -> list[Floats]:
        return self._structure.covariances(self._conditional.theta)

    @property
    def singular(self) -> bool:
        """Whether an estimate is on the boundary: a variance of 0, or a correlation of ±1."""
        return bool(self._structure.is_singular(self._conditional.theta / self._likelihood.unit))

    @property
    def variances(self) -> pd.DataFrame:
        """`variance` and `sd` of each random effect, on the scale of the link."""
        return variance_table(self._structure, self._covariances, None)

    @property
    def covariances(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping's effects."""
        return by_grouping(self._structure, self._covariances)

    @property
    def correlations(self) -> dict[str, pd.DataFrame]:
        return by_grouping(self._structure, list(map(correlations_of, self._covariances)))

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, each level's conditional modes, one column an effect."""
        structure, modes = self._structure, self._conditional.solution.modes[None]
        return by_level(
            structure, [structure.by_level(g, modes)[0] for g in structure.chosen(True)]
        )

    @property
    def random_effects_sd(self) -> dict[str, pd.DataFrame]:
        """The conditional SD of each of `random_effects`."""
        conditional = self._conditional
        blocks = conditional.weighted.conditional_covariances(conditional.theta)
        return by_level(self._structure, [np.sqrt(np.einsum("lii->li", x).clip(0)) for x in blocks])

    def variance_intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """`estimate lower upper method` for the SD of each random effect.

        An effect that is correlated with others gets Wald limits on the log scale. The others get
        profile limits.
        """
        import pandas as pd

        profiler, critical = self._profiler, float(critical_value(np.inf, confidence))
        each, start, rows = profiler.estimates.each(), self._likelihood.fixed.width, {}
        positive = replace(
            profiler,
            excess=lambda held: np.inf if min(held.values()) < 0 else profiler.excess(held),
        )
        for g, factor in zip(
            self._structure, self._structure.factors(self._conditional.theta), strict=True
        ):
            (down, across), raw = g.free, g.transform @ factor
            for i, size in enumerate(np.repeat(g.sizes, g.sizes)):
                sd, name = float(np.linalg.norm(raw[i])), f"sd({g.effects[i]} | {g.name})"
                if size == 1:
                    position = start + down.index(i)
                    zero = profiler.excess({position: 0.0}) < critical**2
                    lower = 0 if zero else positive.limit(each, position, -1, critical)
                    limits = np.array([lower, positive.limit(each, position, 1, critical)])
                    rows[name] = [sd, *limits * abs(g.transform[i, i]), "profile"]
                    continue
                slopes = g.transform[i, down] * raw[i, across] / (sd**2 or np.nan)
                se = np.linalg.norm(slopes @ profiler.estimates.root[start : start + len(down)])
                with np.errstate(over="ignore"):
                    rows[name] = [sd, *sd * np.exp(critical * se * np.array([-1, 1])), "wald"]
            start += len(down)
        columns = ["estimate", "lower", "upper", "method"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("term")

    def random_tests(self) -> Table:
        """Likelihood-ratio tests of leaving out each random term: `df loglik statistic p`.

        P allows for a variance of zero being on the boundary. An intercept is not tested while a
        slope is correlated with it.
        """
        full = self._likelihood

        def refitted(fewer: RandomStructure) -> float:
            simpler = replace(full, structure=fewer) if fewer.groupings else full.fixed
            return simpler.maximise().loglik

        table = random_ratio_tests(self._structure, self.loglik, refitted)
        return Table(table, self._title("Likelihood-ratio tests of the random effects"), type(self))

    def _with_random(self, random: Random) -> MixedPredictor:
        parts = vars(self._predictor)
        return MixedPredictor(
            **parts, conditional=self._conditional, used=self._structure.chosen(random)
        )

    @cached_property
    def _leverage(self) -> Floats:
        predictor = self._with_random(True)
        return np.minimum(
            self._conditional.weights * predictor.linear(predictor.new_data(None)).se ** 2, 1
        )

    def predict(
        self,
        new: Any = None,
        se: bool = False,
        *,
        random: Random = True,
        scale: Scale = "response",
        part: Part = "mean",
        confidence: float = 0.95,
        offset: Any = None,
    ) -> pd.DataFrame | pd.Series:
        """As for `glm`, with the effects of all groupings, of none, or of those named in `random`.

        An unseen level gets effects of zero, and adds their whole variance to `se`.
        """
        predictor = self._with_random(random) if self._structure.chosen(random) else self._predictor
        return prediction_table(predictor, new, se, scale, part, confidence, offset)

    def simulate(self, n: int = 1, *, seed: int = 0, conditional: bool = False) -> pd.DataFrame:
        """As for `glm`. Each has new random effects, unless `conditional` keeps the modes."""
        return simulated_responses(
            self._estimation.model, self._draws if conditional else self._new_draws, n, seed
        )

    def _new_draws(self, order: Indices, n: int, seed: int) -> Floats:
        fixed = self._predictor.location(self._predictor.new_data(None))
        random = self._structure.draw(self._conditional.theta, n, generator(seed, "effects"))
        rows = self._estimation.rows.take(np.tile(order, n))
        drawn = rows.with_predictor(MEAN, (fixed + random.T)[:, order].ravel()).simulate(1, seed)
        return drawn.reshape(n, -1)

    def _diagnosed(self, seed: int) -> tuple[Rows, float]:
        # Residuals about the modes are too small, and those about the population's mean are
        # correlated. About one draw of the effects given the data, they are neither.
        order = canonical_order(self.ids, self._likelihood.rows)
        conditional, rows = self._conditional, self._estimation.rows
        drawn = conditional.draw(order, generator(seed, "effects"))
        predictor = centred_draw(drawn, rows.predictors[MEAN], np.sqrt(conditional.weights))
        return rows.with_predictor(MEAN, predictor), 0

    def plot_random_effects(
        self, group: str | None = None, effect: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw one effect of each level of a grouping in order, with 95% intervals."""
        from phenokit.model import plot_caterpillar

        name = self._structure.groupings[self._structure.find(group)].name
        return plot_caterpillar(self.random_effects[name], self.random_effects_sd[name], effect, ax)

    def _heading(self) -> str:
        lines = [self._title("Generalised linear mixed model"), self._measures()]
        lines += describe_terms(self._structure, self._covariances)
        return "\n".join(
            lines + ["The fit is singular: a variance is 0, or a correlation is ±1"] * self.singular
        )


def _check_identifiable(model: Model, structure: RandomStructure) -> None:
    family, responses = model.family, model.likelihood.responses
    binary = family.traits.support == "trials" and responses.size.max() == 1
    for grouping in structure:
        if len(grouping.factor.levels) == structure.rows and (
            binary or family.name in ("gaussian", "lognormal")
        ):
            raise InputError(
                f"{grouping.name!r} has one row a level, so its variance cannot be told from the "
                f"{family.title} family's own; remove {grouping.term}"
            )


def glmm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    dispersion: str | None = None,
    dispersion_link: Literal["log", "identity"] = "log",
    zero_inflation: str | bool | None = None,
    hurdle: str | bool | None = None,
    weights: Any = None,
    offset: Any = None,
) -> GeneralizedMixedModel:
    """Fit a generalised linear mixed model, by maximising the Laplace approximation.

    Parameters
    ----------
    formula : str
        With random effects as in `lmm`, such as `"count ~ habitat + (1 | site)"`.
    data, family, link, dispersion, dispersion_link, zero_inflation, hurdle, weights, offset
        As in `glm`. The family must have a likelihood, and the formulas of the dispersion and the
        zeros take fixed terms only.

    Examples
    --------
    >>> data = {"eggs": [1, 2, 1, 5, 7, 6, 14, 11, 16], "nest": list("aaabbbccc")}
    >>> glmm("eggs ~ (1 | nest)", data, "poisson").variances["sd"].round(1).tolist()
    [0.9]
    """
    if as_family(family).quasi:
        raise InputError(
            "random effects need a likelihood, which a quasi-likelihood is not; "
            'use family="nbinom1" for counts or "beta_binomial" for proportions'
        )
    options = Options(link, dispersion, dispersion_link, zero_inflation, hurdle)
    model = specify(formula, data, family, options, weights, offset, random=True)
    structure = RandomStructure.of(model.frame)
    _check_identifiable(model, structure)
    model = replace(model, likelihood=MixedLikelihood.around(model.likelihood, structure))
    return GeneralizedMixedModel._of(model, options)
