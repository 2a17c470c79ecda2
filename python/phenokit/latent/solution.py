"""A confirmatory model's estimates as tables, whichever way they were found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats
from phenokit.latent.model import Model
from phenokit.latent.result import FactorFit, solution_frames

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ConfirmatoryFit(FactorFit):
    """A fitted confirmatory model.

    Attributes
    ----------
    parameters : DataFrame
        One row a term, indexed as `size=~mass`, `mass~~mass` and `mass~1`.
    factor_covariance, residual_covariance : DataFrame
    intercepts : Series
    """

    parameters: pd.DataFrame
    factor_covariance: pd.DataFrame
    residual_covariance: pd.DataFrame
    intercepts: pd.Series[float]

    def _residual_correlations(self) -> list[tuple[str, str, float]]:
        rows = self.parameters
        rows = rows[(rows["op"] == "~~") & (rows["lhs"] != rows["rhs"])]
        rows = rows[rows["lhs"].isin(self.loadings.index)]
        return list(zip(rows["lhs"], rows["rhs"], rows["standardized"], strict=True))


def parameter_table(model: Model, columns: dict[str, Floats], shown: Any) -> pd.DataFrame:
    """One row for each entry that is `shown`."""
    import pandas as pd

    terms = dict(zip(("lhs", "op", "rhs"), np.array(model.terms, object).T, strict=True))
    index = pd.Index(np.array(model.names, object)[shown], name="parameter")
    kept = {name: values[shown] for name, values in (terms | columns).items()}
    return pd.DataFrame(kept, index, copy=False)


def solution_fields(model: Model, estimate: Floats, standardized: Floats) -> dict[str, Any]:
    """The fields of a `ConfirmatoryFit` that hold matrices."""
    import pandas as pd

    loadings, residual, factor, intercepts = model.matrices(estimate)
    relative, unique, correlation, _ = model.matrices(standardized)
    fields = solution_frames(
        model.traits, model.factors, loadings, relative, np.diag(unique), correlation
    )
    traits, factors = fields["loadings"].axes
    return fields | {
        "factor_covariance": pd.DataFrame(factor, factors, factors),
        "residual_covariance": pd.DataFrame(residual, traits, traits),
        "intercepts": pd.Series(intercepts, traits, name="intercept"),
    }
