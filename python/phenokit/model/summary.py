"""What generalised linear and additive models report alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phenokit.errors import ConvergenceWarning, DataWarning, warn
from phenokit.family import DISPERSION, MEAN, SHAPE, ZERO, OrdinalRows, invert_link
from phenokit.formula import describe_dropped
from phenokit.model.deviance import residual_table
from phenokit.model.estimates import Estimates
from phenokit.model.fitted import Fitted
from phenokit.model.grouping import PREFIXES
from phenokit.model.prediction import threshold_root
from phenokit.model.specification import THRESHOLD

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class FamilySummary(Fitted):
    """A fit with a family and a link, and any models of its dispersion and its zeros."""

    _estimation: Any
    _takes_family = True

    def _announced(self) -> Self:
        """After warning of its notes."""
        if self.notes:
            warn(". ".join(self.notes), DataWarning if self.converged else ConvergenceWarning)
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        """The fit's warnings: infinite estimates, aliased columns, or a failure to converge."""
        return tuple(self._estimation.notes)

    @property
    def converged(self) -> bool:
        """Whether a finite maximum was reached for the coefficients of the mean."""
        return bool(self._estimation.converged)

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all its constants and with any random effects integrated out.

        A quasi-likelihood has none, and gives NaN.
        """
        return self._estimation.loglik

    @property
    def residuals(self) -> pd.DataFrame:
        """`response`, `pearson` and `deviance` residuals. Quantile residuals are in `diagnose`."""
        estimation = self._estimation
        index = estimation.model.frame.index()
        return residual_table(estimation.rows, estimation.pearson_residuals, index)

    @property
    def dispersion_coef(self) -> pd.DataFrame:
        """`coef` for the dispersion, on the scale of `dispersion_link`."""
        return self._estimation.part(DISPERSION).table()

    @property
    def zero_coef(self) -> pd.DataFrame:
        """`coef` for the logit of the probability of an extra zero, or of a hurdle's zero."""
        return self._estimation.part(ZERO).table()

    @property
    def thresholds(self) -> pd.DataFrame:
        """`coef` for the τ of an ordinal model, in which P(Y ≤ k) = F(τₖ − xβ)."""
        if not isinstance(rows := self._estimation.rows, OrdinalRows):
            raise AttributeError("only an ordinal model has thresholds")
        assert rows.family.categories
        mean, names = self._estimation.part(MEAN), tuple(rows.family.categories.threshold_names)
        each, root = mean.each(), threshold_root(self._estimation) - mean.root[0]
        values, df = rows.thresholds - mean.values[0], np.ravel(each.df)[0]
        with np.errstate(invalid="ignore"):
            spacing = [self._estimation.part(x).each().estimate for x in (SHAPE, SHAPE + 1)]
            ends = rows.family.categories.thresholds(np.concatenate(spacing)) - each.estimate[0]
        infinite = {j: x for j, x in enumerate(ends) if not np.isfinite(x)}
        own = (lambda x: np.full(len(x), df)) if callable(mean.df) else df
        return Estimates(names, values, root, own, infinite=infinite).table()

    def _coefficients(self) -> list[pd.DataFrame]:
        """The coefficients of each formula."""
        given = [slot for slot in PREFIXES if slot in self._model.designs]
        mean, *others = (
            self._estimation.part(x).table().rename(PREFIXES[x].__add__) for x in given
        )
        if self._hidden:
            mean, others = mean.iloc[1:], [self.thresholds.rename(THRESHOLD.__add__)]
        tables = [mean, *others]
        counted = any("df" in x for x in tables)
        return [x.assign(df=np.inf) if counted and "df" not in x else x for x in tables]

    @property
    def parameters(self) -> pd.DataFrame:
        """`estimate` and `se` of the family's constant parameters, such as theta."""
        import pandas as pd

        estimation, found = self._estimation, {}
        family, spans = self._model.family, self._model.likelihood.spans
        side = estimation.model.designs.get(DISPERSION)
        if family.traits.dispersion and not (
            side and (side.terms or side.formula.offsets or family.linear_dispersion)
        ):
            if not estimation.part(DISPERSION).names:
                found[family.traits.dispersion] = (estimation.scale**family.traits.power, np.nan)
            else:
                each = estimation.part(DISPERSION).each()
                found[family.traits.dispersion] = (
                    value := np.exp(each.estimate[0]),
                    value * each.se[0] or np.nan,
                )
        for slot, name in enumerate(family.traits.shapes, SHAPE):
            if spans[slot]:
                each = estimation.part(slot).each()
                (share,), (slope,) = invert_link(
                    "logit" if name == "power" else "identity", each.estimate
                )
                found[name] = (share + (name == "power"), slope * each.se[0] or np.nan)
        return pd.DataFrame(list(found.values()), list(found), ["estimate", "se"], dtype=float)

    @property
    def theta(self) -> float:
        """The negative binomial's θ, huge or infinite for counts that are not overdispersed."""
        estimates = self.parameters["estimate"]
        if "theta" not in estimates:
            raise AttributeError("only a negative binomial with a constant dispersion has a theta")
        return float(estimates["theta"])

    def _details(self, lines: list[str]) -> list[str]:
        """The first lines of a heading, with whatever else describes the model."""
        return lines

    def _title(self, analysis: str) -> str:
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
        if family.categories:
            lines[-1] += f"; {' < '.join(family.categories.labels)}"
        lines = self._details(lines)
        if self.dropped:
            lines.append(describe_dropped(self.dropped))
        return "\n".join([*lines, *self.notes])
