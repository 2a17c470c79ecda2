"""A linear model under each of several trees, maps of regimes or imputations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from phenokit.errors import InputError, quietly, whole_number
from phenokit.resample import Pooled, check_confidence, pool
from phenokit.result import Result
from phenokit.rrpp.evolution import among_species, coefficient_tables
from phenokit.rrpp.fit import LinearModel
from phenokit.rrpp.pooled_tests import pooled_test
from phenokit.tree import MODELS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PRINTED_VARIABLES = 6


def _answer(
    fit: Callable[..., LinearModel],
    question: Callable[[LinearModel], Any],
    variant: Mapping[str, Any],
) -> Any:
    # The fit has warned once already.
    with quietly():
        fitted = fit(**variant)
    return question(fitted)


def _coefficients(confidence: float, fit: LinearModel) -> pd.DataFrame:
    process, model = among_species(fit._problem)
    return coefficient_tables(process, model, fit._problem.frame.response.columns, confidence)[0]


def _parameters(confidence: float, fit: LinearModel) -> pd.DataFrame:
    # One α of 0 would make the mean half-life infinite.
    return fit.evolution(confidence).table.drop("half-life", errors="ignore")


def _optima(confidence: float, fit: LinearModel) -> pd.DataFrame | None:
    return fit.evolution(confidence).optima


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PooledLinearModel(Result):
    """What `lm` gives for a sample of trees, several maps of regimes, or `missing="impute"`.

    Each question is put to the fit of every variant, and gives a `Pooled` table.

    Notes
    -----
    A wrong tree or an imputation lengthens a multivariate effect in every variant, so the mean P
    would be too small. The tests therefore use Rubin's rule for several degrees of freedom. Let b
    be the variance of a term's effect among the m variants, over its variance within them. The mean
    statistic, as a multiple of its null mean, is reduced by b and divided by 1 + b(m + 1)/(m − 1).
    P and Z compare that with each variant's draws.

    References
    ----------
    Nakagawa, S. and de Villemereuil, P. (2019). A general method for simultaneously accounting for
    phylogenetic and species sampling uncertainty via Rubin's rules in comparative analysis.
    Systematic Biology 68, 632–641.
    """

    _fit: Callable[..., LinearModel]
    _variants: tuple[Mapping[str, Any], ...]
    _first: LinearModel
    _noun: str

    def __len__(self) -> int:
        return len(self._variants)

    def variant(self, number: int) -> LinearModel:
        """The ordinary fit under one tree, map or imputation."""
        number = whole_number("number", number, 0, len(self) - 1)
        with quietly():
            return self._fit(**self._variants[number])

    def pool(self, question: Callable[[LinearModel], Any], *, confidence: float = 0.95) -> Pooled:
        """Pool any function of a fit that gives a number, a series, a frame or a result with a
        table. `confidence` is that of any limits in it. For tests, prefer the methods below."""
        return self._pooled(question, None, confidence)

    def _pooled(self, question: Any, title: str | None, confidence: float = 0.95) -> Pooled:
        check_confidence(confidence)
        heading = title and f"{title}: {self._first.formula}"
        analysis = partial(_answer, self._fit, question)
        return pool(analysis, self._variants, self._noun, confidence, heading)

    def coefficients(self, confidence: float = 0.95) -> Pooled:
        """`estimate se lower upper` for each column of the design and each variable."""
        return self._pooled(partial(_coefficients, confidence), "Coefficients", confidence)

    @cached_property
    def coef(self) -> pd.DataFrame:
        """The mean coefficients, laid out as a single fit's are."""
        table = self._pooled(_coef, None).each
        return table.groupby(level=1, sort=False).mean().rename_axis(None)

    def evolution(self, confidence: float = 0.95) -> Pooled:
        """The parameters of the model of evolution, as in `LinearModel.evolution`."""
        return self._pooled(partial(_parameters, confidence), "Model of evolution", confidence)

    def optima(self, confidence: float = 0.95) -> Pooled:
        """`estimate se lower upper` for each regime's optimum in each variable."""
        if self.settings["by_regime"] not in ("optima", "both"):
            raise InputError('this fit has no optima; give regimes= and transform="ou" to lm')
        return self._pooled(partial(_optima, confidence), "Optima", confidence)

    def _tested(self, name: str, args: Any, kwargs: Any) -> Pooled:
        answer, test = partial(_answer, self._fit), methodcaller(name, *args, **kwargs)
        return pooled_test(answer, self._variants, self._noun, self._first, name, test)

    def anova(self, *args: Any, **kwargs: Any) -> Pooled:
        """`LinearModel.anova`, with the same arguments."""
        return self._tested("anova", args, kwargs)

    def manova(self, *args: Any, **kwargs: Any) -> Pooled:
        """`LinearModel.manova`, with the same arguments."""
        return self._tested("manova", args, kwargs)

    def test_coefficients(self, *args: Any, **kwargs: Any) -> Pooled:
        """`LinearModel.test_coefficients`, with the same arguments."""
        return self._tested("test_coefficients", args, kwargs)

    def pairwise(self, *args: Any, **kwargs: Any) -> Pooled:
        """`LinearModel.pairwise`, with the same arguments."""
        return self._tested("pairwise", args, kwargs)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the transform's parameter and R² in each variant."""
        return self._pooled(_estimates, None).plot(ax)

    def _heading(self) -> str:
        count = f"{len(self)} {self._noun}{'s' * (len(self) > 1)}"
        return f"Mean of {count}, of which the first gave:\n{self._first._title('Linear model')}"

    def _summary(self) -> pd.DataFrame:
        return self.coef.iloc[:, :PRINTED_VARIABLES]


def _coef(fit: LinearModel) -> pd.DataFrame:
    return fit.coef


def _estimates(fit: LinearModel) -> pd.Series:
    import pandas as pd

    parameter = {MODELS[fit.transform[0]].name: fit.transform[1]} if fit.transform else {}
    return pd.Series(parameter | {"R²": fit.r2})
