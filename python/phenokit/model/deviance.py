"""Analysis of deviance: likelihood-ratio tests of a model's terms."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import ConvergenceWarning, warn
from phenokit.family import MEAN, Rows
from phenokit.formula import Term, adjusted_for, term_label
from phenokit.model.bootstrap import Bootstrap, Refit
from phenokit.model.estimation import Estimation
from phenokit.model.few_groups import FewGroups
from phenokit.model.likelihood import Solution

if TYPE_CHECKING:
    import pandas as pd

Comparison = tuple[Term, frozenset[Term]]
"""A term, and the other terms of the two models that test it."""


def comparisons(terms: tuple[Term, ...], type: int) -> list[Comparison]:
    return [(term, frozenset(adjusted_for(terms, term, type))) for term in terms]


def deviance_table(
    estimation: Estimation,
    tests: list[Comparison],
    scale: float,
    bootstrap: Bootstrap | None = None,
) -> pd.DataFrame:
    """χ² tests; or F tests, where the dispersion is estimated from the residuals, as `scale`, or
    there are random effects."""
    import pandas as pd
    from scipy.special import chdtrc, fdtrc

    design, likelihood = estimation.model.frame.design, estimation.likelihood

    def left_out(terms: frozenset[Term]) -> Indices:
        return design.positions([x for x in design.terms if x not in terms], intercept=False)

    @cache
    def fit(terms: frozenset[Term]) -> Solution:
        if not len(held := left_out(terms)):
            return estimation.solution
        return likelihood.maximise(dict.fromkeys(held.tolist(), 0.0))

    needed = dict.fromkeys(x for term, others in tests for x in (others, others | {term}))
    failed = [x for x in needed if len(left_out(x)) and not fit(x).converged]
    if failed and not bootstrap and (exact := estimation.model.by_quadrature()):
        return deviance_table(Estimation.of(exact), tests, scale)
    for terms in failed:
        kept = " + ".join(term_label(x) for x in design.terms if x in terms) or "1"
        warn(f"the fit of ~ {kept} did not converge; its tests are unreliable", ConvergenceWarning)

    @cache
    def measures(terms: frozenset[Term]) -> tuple[int, float]:
        """The rank, and the deviance beyond the full model's."""
        excess = estimation.excess(fit(terms)) * estimation.scale
        return estimation.rank_of(fit(terms), len(left_out(terms))), excess

    @cache
    def few_groups(terms: frozenset[Term]) -> FewGroups | None:
        possible = np.isfinite(fit(terms).loglik)
        return estimation.few_groups_of(fit(terms), left_out(terms)) if possible else None

    def test(term: Term, others: frozenset[Term]) -> dict[str, float]:
        (fewer, worse), (rank, better) = measures(others), measures(both := others | {term})
        df, deviance = rank - fewer, float(np.maximum(worse - better, 0))
        row, tested, f, error = {"df": df, "deviance": deviance}, df or np.nan, np.nan, np.nan
        if bootstrap:
            null = replace(estimation, solution=fit(others), limits=[])
            start = null.solution.coefficients
            smaller, larger = (Refit.of(likelihood, start, left_out(x)) for x in (others, both))
            return row | {"p": bootstrap.p(null, smaller, larger, deviance) if df else np.nan}
        if estimation.model.scaled:
            with np.errstate(divide="ignore", invalid="ignore"):
                f = np.divide(deviance / tested, scale)
            return row | {"f": f, "p": fdtrc(tested, estimation.df_residual, f)}
        if MEAN not in estimation.few_groups:
            return row | {"p": chdtrc(tested, deviance)}
        if df and (few := few_groups(both)):
            f, error = few.ratio_test(design.positions([term], intercept=False), df, deviance)
        p = chdtrc(tested, deviance) if np.isinf(error) else fdtrc(tested, error, f)
        return row | {"df_error": error, "f": f, "p": p}

    index = pd.Index([term_label(term) for term, _ in tests], name="term")
    columns = None if tests else ["df", "deviance", *["f"] * estimation.model.scaled, "p"]
    return pd.DataFrame([test(*x) for x in tests], index, columns)


def residual_table(rows: Rows, pearson: Floats, index: pd.Index) -> pd.DataFrame:
    """Each row's `response`, `pearson` and `deviance` residual."""
    import pandas as pd

    squares = rows.deviance() * rows.responses.weight if rows.family.zeros == "plain" else np.nan
    columns = {"response": rows.responses.y - rows.mean, "pearson": pearson}
    return pd.DataFrame(columns | {"deviance": np.copysign(np.sqrt(squares), pearson)}, index)
