"""What the covariance of the estimates says of each term: Wald tests, and variance inflation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.formula import Design, adjusted_for, term_label
from phenokit.model.estimates import Estimates

if TYPE_CHECKING:
    import pandas as pd


def wald_table(design: Design, estimates: Estimates, type: int) -> pd.DataFrame:
    """`df statistic p` of each term. The statistic is F if the estimates have finite degrees of
    freedom, and otherwise χ²."""
    import pandas as pd
    from scipy.special import chdtrc, fdtrc

    kept = np.delete(np.arange(len(estimates.values)), estimates.aliased)
    rows = {}
    if design.terms:
        # In these coordinates the estimates are independent, so a test is a sum of squares.
        lower = linalg.qr(estimates.root[kept].T)[1].T
        whitening = _core.solve_lower(lower, np.eye(len(kept)))
        basis, triangle = linalg.qr(design.matrix()[:, kept])
        tested = (design.with_sum_coding() if type == 3 else design).matrix()
        columns = linalg.product(
            whitening, linalg.solve(triangle, linalg.product(basis.T, tested))
        ).T
    for term in design.terms:
        reduced = design.positions(adjusted_for(design.terms, term, type))
        both = np.append(reduced, design.positions([term], intercept=False))
        axes, independent = _core.span(columns[both])
        functions = np.zeros((sum(i >= len(reduced) for i in independent), len(estimates.values)))
        functions[:, kept] = linalg.product(axes[len(axes) - len(functions) :], whitening)
        df, total = len(functions), np.square(functions @ estimates.values).sum()
        error = estimates.df(functions) if callable(estimates.df) else estimates.df
        if not df:
            rows[term_label(term)] = (0, np.nan, np.nan)
        elif np.isfinite(error := np.min(error)):
            rows[term_label(term)] = (df, total / df, fdtrc(df, error, total / df))
        else:
            rows[term_label(term)] = (df, total, chdtrc(df, total))
    values = np.array(list(rows.values()), float).reshape(-1, 3)
    return pd.DataFrame(values, pd.Index(list(rows), name="term"), ["df", "statistic", "p"])


def inflation_table(design: Design, covariance: Floats) -> pd.DataFrame:
    """`df vif se_ratio` of each term (Fox and Monette 1992). Coefficients that the data do not
    determine are left out."""
    import pandas as pd

    known = np.isfinite(np.diag(covariance)) & (np.diag(covariance) > 0)
    spans = [[i for i in design.span(term) if known[i]] for term in design.terms]
    every = [i for own in spans for i in own]

    def volume(columns: list[int]) -> float:
        own = covariance[np.ix_(columns, columns)]
        sd = np.sqrt(np.diag(own))
        return float(linalg.log_determinant(own / np.outer(sd, sd))) if columns else 0.0

    whole, df = volume(every), np.array([len(own) for own in spans], int)
    logs = [volume(own) + volume([i for i in every if i not in own]) - whole for own in spans]
    vif = np.where(df > 0, np.exp(logs), np.nan)
    columns = {"df": df, "vif": vif, "se_ratio": vif ** (0.5 / np.maximum(df, 1))}
    return pd.DataFrame(columns, pd.Index([*map(term_label, design.terms)], name="term"))
