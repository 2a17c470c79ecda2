"""Tests of one response that rest on its distribution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats
from phenokit.formula import adjusted_for, term_label
from phenokit.mixed.parts import parts_of
from phenokit.mixed.problem import Problem
from phenokit.model import RESIDUAL, RandomStructure, Satterthwaite
from phenokit.rrpp import Hypothesis

if TYPE_CHECKING:
    import pandas as pd


def _hypotheses(problem: Problem, type: int) -> Iterator[tuple[str, Hypothesis]]:
    design, columns = problem.design, problem.columns(type)
    for term in design.terms:
        reduced = design.positions(adjusted_for(design.terms, term, type))
        added = design.positions([term], intercept=False)
        yield term_label(term), Hypothesis.of(columns, reduced, added)


def _table(rows: dict[str, Any], columns: list[str]) -> pd.DataFrame:
    import pandas as pd

    values = np.array(list(rows.values()), float).reshape(len(rows), len(columns))
    return pd.DataFrame(values, pd.Index(list(rows), name="term"), columns).astype({"df": int})


def f_tests(
    problem: Problem, type: int, coordinates: Floats, uncertainty: Satterthwaite, variance: float
) -> pd.DataFrame:
    from scipy.special import fdtrc

    rows = {}
    for label, hypothesis in _hypotheses(problem, type):
        df = hypothesis.df
        f, df_error = uncertainty.f_test(hypothesis.term, coordinates) if df else (np.nan, np.nan)
        mean_square = f * variance * problem.unit
        rows[label] = [df, df_error, mean_square * df, mean_square, f, fdtrc(df, df_error, f)]
    return _table(rows, ["df", "df_error", "ss", "ms", "f", "p"])


def fixed_ratio_tests(problem: Problem, type: int) -> pd.DataFrame:
    from scipy.special import chdtrc

    problem = problem.by(reml=False)

    deviances: dict[bytes, float] = {}

    def deviance(coordinates: Floats) -> float:
        # Tests share models, each of which is known by the projection on its columns.
        key = (np.round(coordinates.T @ coordinates, 12) + 0.0).tobytes()
        if key not in deviances:
            basis, residuals = problem.submodel(coordinates)
            deviances[key] = problem.deviance(problem.estimate(residuals, basis=basis))
        return deviances[key]

    rows = {}
    for label, test in _hypotheses(problem, type):
        gain = deviance(test.full[: test.reduced]) - deviance(test.full) if test.df else np.nan
        rows[label] = [test.df, np.maximum(gain, 0), chdtrc(test.df, np.maximum(gain, 0))]
    return _table(rows, ["df", "statistic", "p"])


def _boundary_p(statistic: float, df: int) -> float:
    """P when one of `df` parameters is a variance: χ² with df or df − 1, at even odds.

    With several variances this errs on the large side.
    """
    from scipy.special import chdtrc

    if statistic < 1e-7:
        return 1.0
    return float(chdtrc(df, statistic) + (chdtrc(df - 1, statistic) if df > 1 else 0)) / 2


def _without_each_part(structure: RandomStructure) -> Iterator[tuple[str, RandomStructure]]:
    """Each random term that can be tested, and the structure that lacks it."""
    for part in parts_of(structure):
        own = structure.groupings[part.grouping]
        if not (part.is_intercept and np.repeat(own.sizes, own.sizes)[part.columns[0]] > 1):
            kept = (g.without(part.columns) if g is own else g for g in structure)
            yield part.label, replace(structure, groupings=tuple(g for g in kept if g))
    if (residual := structure.residual) and residual.points:
        yield (
            f"{RESIDUAL} ({residual.points.given.kind})",
            structure.with_residual(residual.independent()),
        )


def random_ratio_tests(
    structure: RandomStructure,
    loglik: float,
    refitted: Callable[[RandomStructure], float],
    simulated_p: Callable[[RandomStructure, float], float] | None = None,
) -> pd.DataFrame:
    """`refitted` gives the greatest log-likelihood of the model with another structure."""
    from scipy.special import chdtrc

    rows = {}
    for label, fewer in _without_each_part(structure):
        reduced = refitted(fewer)
        df, gain = len(structure.start) - len(fewer.start), max(2 * (loglik - reduced), 0)
        # A correlation that may be negative is not on a boundary at zero.
        points = structure.residual and structure.residual.points
        signed = fewer.entries == structure.entries and points and all(points.whole or [False])
        p = (
            simulated_p(fewer, gain)
            if simulated_p
            else chdtrc(df, gain)
            if signed
            else _boundary_p(gain, df)
        )
        rows[label] = [df, reduced, gain, p]
    return _table(rows, ["df", "loglik", "statistic", "p"])
