"""Analysis of deviance: likelihood-ratio tests of a model's terms."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, warn
from phenokit.family import Rows
from phenokit.formula import Term, adjusted_for, term_label
from phenokit.model.estimation import Estimation

if TYPE_CHECKING:
    import pandas as pd

Comparison = tuple[Term, frozenset[Term]]
"""A term, and the other terms of the two models that test it."""


def comparisons(terms: tuple[Term, ...], type: int) -> list[Comparison]:
    return [(term, frozenset(adjusted_for(terms, term, type))) for term in terms]


def deviance_table(estimation: Estimation, tests: list[Comparison], scale: float) -> pd.DataFrame:
    """χ² tests; or, where the dispersion is estimated from the residuals, F tests at `scale`."""
    import pandas as pd
    from scipy.special import chdtrc, fdtrc

    design = estimation.model.frame.design

    @cache
    def fit(terms: frozenset[Term]) -> tuple[int, float]:
        """The rank, and the deviance beyond the full model's."""
        left_out = design.positions([x for x in design.terms if x not in terms], intercept=False)
        if not len(left_out):
            return estimation.rank, 0.0
        solution = estimation.likelihood.maximise(dict.fromkeys(left_out.tolist(), 0.0))
        if not solution.converged:
            kept = " + ".join(term_label(x) for x in design.terms if x in terms) or "1"
            warn(
                f"the fit of ~ {kept} did not converge; its tests are unreliable",
                ConvergenceWarning,
            )
        return estimation.rank_of(solution, len(left_out)), estimation.excess(
            solution
        ) * estimation.scale

    pairs = np.array([(*fit(others), *fit(others | {term})) for term, others in tests]).reshape(
        -1, 4
    )
    df, deviance = pairs[:, 2] - pairs[:, 0], np.maximum(pairs[:, 1] - pairs[:, 3], 0)
    tested = np.where(df > 0, df, np.nan)
    columns = {"df": df.astype(np.int64), "deviance": deviance}
    if estimation.model.scaled:
        with np.errstate(divide="ignore", invalid="ignore"):
            f = deviance / tested / scale
        columns |= {"f": f, "p": fdtrc(tested, estimation.df_residual, f)}
    else:
        columns["p"] = chdtrc(tested, deviance)
    return pd.DataFrame(columns, pd.Index([term_label(term) for term, _ in tests], name="term"))


def residual_table(rows: Rows, pearson: Floats, index: pd.Index) -> pd.DataFrame:
    """Each row's `response`, `pearson` and `deviance` residual."""
    import pandas as pd

    squares = rows.deviance() * rows.responses.weight if rows.family.zeros == "plain" else np.nan
    columns = {"response": rows.responses.y - rows.mean, "pearson": pearson}
    return pd.DataFrame(columns | {"deviance": np.copysign(np.sqrt(squares), pearson)}, index)
