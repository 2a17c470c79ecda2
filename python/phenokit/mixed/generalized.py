"""`glmm`: generalised linear models with random effects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.mixed.likelihood_tests import random_ratio_tests
from phenokit.model import (
    MixedLikelihood,
    RandomStructure,
    RandomTerms,
    Specification,
    Table,
    critical_value,
    known_covariances,
)
from phenokit.regression import GeneralizedLinearModel
from phenokit.result import Stored
from phenokit.tree import TransformSpec, Tree

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedMixedModel(RandomTerms, GeneralizedLinearModel):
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
        return self._conditional.structure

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
            (down, across), raw = g.free, g.transform @ factor / g.scale**0.5
            for i, size in enumerate(np.repeat(g.sizes, g.sizes)):
                sd, name = float(np.linalg.norm(raw[i])), f"sd({g.effects[i]} | {g.name})"
                if size == 1:
                    position = start + down.index(i)
                    zero = profiler.excess({position: 0.0}) < critical**2
                    lower = 0 if zero else positive.limit(each, position, -1, critical)
                    limits = np.array([lower, positive.limit(each, position, 1, critical)])
                    rows[name] = [sd, *limits * abs(g.transform[i, i]) / g.scale**0.5, "profile"]
                    continue
                slopes = g.transform[i, down] * raw[i, across] / (sd**2 * g.scale**0.5 or np.nan)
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

    def _stored(self) -> Stored:
        from phenokit.mixed import stored

        return stored.store_generalized_mixed_model(self), stored.restore_generalized_mixed_model

    def _heading(self) -> str:
        lines = [self._title("Generalised linear mixed model"), self._measures()]
        return "\n".join(lines + self._describe_terms())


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
    cov: Any = None,
    tree: Tree | None = None,
    transform: TransformSpec = None,
) -> GeneralizedMixedModel:
    """Fit a generalised linear mixed model, by maximising the Laplace approximation.

    Parameters
    ----------
    formula : str
        With random effects as in `lmm`, such as `"count ~ habitat + (1 | site)"`.
    data, family, link, dispersion, dispersion_link, zero_inflation, hurdle, weights, offset
        As in `glm`. The family must have a likelihood, and the formulas of the dispersion and the
        zeros take fixed terms only.
    cov, tree, transform
        As in `lmm`: a kinship or a tree among a grouping's levels, and its model of evolution.

    Examples
    --------
    >>> data = {"eggs": [1, 2, 1, 5, 7, 6, 14, 11, 16], "nest": list("aaabbbccc")}
    >>> glmm("eggs ~ (1 | nest)", data, "poisson").variances["sd"].round(1).tolist()
    [0.9]
    """
    given = Specification(
        formula, family, link, dispersion, dispersion_link, zero_inflation, hurdle
    )
    given = replace(given, cov=known_covariances(cov, tree), transform=transform)
    return GeneralizedMixedModel._fit(*given.on(data, weights, offset))._announced()
