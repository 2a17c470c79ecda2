"""What a fitted additive model reports of itself."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from phenokit.additive.estimation import Estimation
from phenokit.additive.significance import is_tested_by_ratio, smooth_tests
from phenokit.model import FamilySummary, RandomTerms
from phenokit.tree import Tree

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveSummary(RandomTerms, FamilySummary):
    """The numbers of an `AdditiveModel`.

    References
    ----------
    Wood, S. N. (2017). Generalized Additive Models: An Introduction with R, 2nd edition. CRC.
    """

    _estimation: Estimation

    @property
    def iterations(self) -> int:
        """Newton's steps in the smoothing parameters."""
        return self._estimation.solution.iterations

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of all terms."""
        return self._estimation.edf

    @property
    def df_residual(self) -> float:
        return self._estimation.df_residual

    @property
    def n_parameters(self) -> float:
        """The edf, corrected for the uncertain smoothness, plus the family's parameters.

        Beside terms such as `(1 | g)`, it counts what the marginal likelihood is maximised in.
        """
        return self._estimation.n_parameters

    @property
    def criterion(self) -> float:
        """The negative log marginal likelihood, REML or ML, that the fit has minimised."""
        return -self._estimation.solution.loglik

    @property
    def scale(self) -> float:
        """The dispersion, such as a Gaussian's variance; 1 for a family that has no scale."""
        return self._estimation.scale

    @property
    def dispersion(self) -> float:
        """`scale`, under its name in `glm`."""
        return self.scale

    @property
    def deviance(self) -> float:
        return self._estimation.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the null model.

        That is the mean if the parametric terms span a constant, as in `y ~ habitat - 1`.
        """
        return self._estimation.null_deviance

    @property
    def deviance_explained(self) -> float:
        """The share of the null deviance that the model explains, as in mgcv's summary."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @property
    def r2_adjusted(self) -> float:
        """The adjusted R², as in mgcv's summary."""
        rows = self._estimation.rows
        given, used = rows.responses, rows.responses.used
        weights, y = np.broadcast_to(given.size * given.weight, rows.count)[used], given.y[used]
        left, whole = (
            np.var(np.sqrt(weights) * (y - x))
            for x in (rows.mean[used], weights @ y / weights.sum())
        )
        return (
            float(1 - left / whole * (len(y) - 1) / max(self.df_residual, 1e-8))
            if whole
            else np.nan
        )

    def confint(self, confidence: float = 0.95) -> pd.DataFrame:
        """Intervals for `coef`, `lower` and `upper`, from its standard errors."""
        return self._estimation.parametric.intervals(confidence)

    @cached_property
    def _smooths(self) -> pd.DataFrame:
        import pandas as pd

        estimation = self._estimation
        values = np.column_stack(
            [estimation.freedoms[:, 0], np.reshape(smooth_tests(estimation), (-1, 3))]
        )
        index = pd.Index([part.name for part in estimation.layout.parts], name="term")
        return pd.DataFrame(values, index, ["edf", "ref_df", "statistic", "p"])

    @property
    def smooths(self) -> pd.DataFrame:
        """The test of each smooth: `edf ref_df statistic p`.

        A smooth with one penalty or a fixed `sp`, and a `te` or `t2` with an unpenalised part, gets
        Wood's (2013) Wald test, as in mgcv. Its statistic is F if the scale is estimated, and
        otherwise χ², and `ref_df` is its rank. For a fully penalised smooth of over 1,000
        coefficients, P comes from matching two moments.

        A likelihood ratio tests `ti`, `sz`, a smooth that several penalties cover entirely (`fs`, a
        tensor on a tree or on `re`, any smooth under `select=True`), and any smooth beside an `ar1`
        or a `matern`. The statistic is twice the log ratio of the marginal likelihoods with and
        without the penalised part, plus the χ² of any unpenalised coefficients. `ref_df` counts
        those and the penalties. P comes from a binomial mixture of χ² distributions, in which each
        penalty counts half of the time. Each such test takes one more fit, when this table is first
        read.
        """
        return self._smooths

    @property
    def table(self) -> pd.DataFrame:
        """`coef` and `smooths` together, and the coefficients of any other formula."""
        import pandas as pd

        mean, *others = self._coefficients()
        parts = [part for part in (mean, self.smooths, *others) if len(part)] or [mean]
        return pd.concat(parts).reindex(
            columns=["estimate", "se", "edf", "ref_df", "statistic", "p"]
        )

    @cached_property
    def smoothing_parameters(self) -> pd.Series:
        """Each penalty's λ, on mgcv's scale except for `tp` and `fs`."""
        import pandas as pd

        parts = self._estimation.layout.parts
        names = [
            f"{x.name}{i + 1 if len(x.penalties) > 1 else ''}"
            for x in parts
            for i in range(len(x.penalties))
        ]
        return pd.Series(
            self._estimation.smoothing_parameters, pd.Index(names, name="penalty"), name="sp"
        )

    def _details(self, lines: list[str]) -> list[str]:
        lines[-1] += f"; {self.settings['method']}"
        penalties = [
            f"{name}, a tree of {len(x)} tips"
            if isinstance(x, Tree)
            else f"{name}, {x.description} over {len(x.levels)} levels"
            for name, x in self._model.specification.penalties.items()
        ]
        lines += [f"Penalties: {'; '.join(penalties)}"] * bool(penalties)
        terms = [x.spec.term for x in self._estimation.layout.smooths]
        lines += [
            f"{x.name} is grouped by {', '.join(x.margins[-1].labels)}" for x in terms if x.slopes
        ]
        return lines

    def _heading(self) -> str:
        measures = [f"{name} {value:.5g}" for name, value in self.parameters["estimate"].items()]
        measures.append(f"adjusted R² {self.r2_adjusted:.3f}")
        if np.isfinite(self.deviance):
            measures.append(f"deviance explained {self.deviance_explained:.1%}")
        measures.append(f"-{self.settings['method']} {self.criterion:.2f}")
        if not self._estimation.family.quasi:
            measures.append(f"AIC {self.aic:.2f}")
        lines = [self._title("Generalised additive model"), "; ".join(measures)]
        lines += self._describe_terms() if self._estimation.conditional else []
        return "\n".join(lines) + self._ratios_note

    @property
    def _ratios_note(self) -> str:
        estimation = self._estimation
        names = [x.name for x in estimation.layout.parts if is_tested_by_ratio(estimation, x)]
        return f"\nTested by likelihood ratio: {', '.join(names)}" * bool(names)

    def _summary(self) -> pd.DataFrame:
        return self.table
