"""What generalised linear and additive models report alike."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, Ids
from phenokit.model.deviance import residual_table
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class FamilySummary(Result):
    """The model, the rows and the likelihood of a fit with a family and a link.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models. Chapman and Hall.
    """

    _estimation: Any

    @property
    def formula(self) -> str:
        return self._estimation.model.frame.design.formula.text

    @property
    def family(self) -> str:
        return self._estimation.model.family.name

    @property
    def link(self) -> str:
        return self._estimation.model.family.link

    @property
    def notes(self) -> tuple[str, ...]:
        """What was warned of: infinite estimates, aliased columns, a failure to converge."""
        return tuple(self._estimation.notes)

    @property
    def ids(self) -> Ids | None:
        """The ids of the rows that were fitted."""
        return self._estimation.model.frame.data.ids

    @property
    def dropped(self) -> Ids:
        """The ids, or else the positions, of rows left out for a missing value."""
        return self._estimation.model.frame.dropped

    @property
    def n_observations(self) -> int:
        return self._estimation.n

    @property
    @abstractmethod
    def n_parameters(self) -> float:
        """What `aic` and `bic` charge for."""

    @property
    def loglik(self) -> float:
        """At the estimates, with all its constants. A quasi-likelihood has none, and gives NaN."""
        return self._estimation.loglik

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.n_observations)) * self.n_parameters - 2 * self.loglik

    @property
    def response(self) -> pd.Series:
        """As it was fitted: for the binomial families, proportions."""
        return self._by_row(self._estimation.model.likelihood.responses.y, "response")

    @property
    def fitted(self) -> pd.Series:
        """The expected response of the fitted rows, zeros included."""
        return self._by_row(self._estimation.rows.mean, "fitted")

    @property
    def residuals(self) -> pd.DataFrame:
        """`response`, `pearson` and `deviance` residuals. Quantile residuals are in `diagnose`."""
        estimation = self._estimation
        index = estimation.model.frame.index()
        return residual_table(estimation.rows, estimation.pearson_residuals, index)

    def _by_row(self, values: Floats, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values, self._estimation.model.frame.index(), name=name, copy=True)
