"""Tests of single rows of coefficients against a value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, as_floats, match_ids
from phenokit.data.frames import is_pandas
from phenokit.data.variables import split_ids
from phenokit.errors import InputError, check_choice, unknown
from phenokit.resample import Permutations, describe_permutations, effect_sizes, p_values, resampled
from phenokit.rrpp.anova import TermTests, permuted_f
from phenokit.rrpp.hypotheses import Hypothesis, TermTest, term_tests
from phenokit.rrpp.manova import in_components, permuted_statistic
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.strata import stratum_of


def _distances(
    problem: Problem,
    test: TermTest,
    column: int,
    value: Floats,
    draws: Permutations,
    mahalanobis: bool,
) -> Floats:
    """The distance of one row of coefficients from `value` in each draw.

    Each is rescaled to the observed residual spread, which makes the test that of an F ratio.
    """
    stratum = stratum_of(problem, test, draws)
    solution, own = stratum.solution, np.flatnonzero(stratum.columns == column)
    if not np.isin(own, solution.kept).all():
        raise InputError(f"{problem.design.columns[column]} is aliased, so it has no coefficients")
    others = np.setdiff1d(solution.kept, own)
    hypothesis = Hypothesis.of(solution.columns, others, own)
    combination = solution.combinations(np.eye(len(stratum.columns))[own])
    # Taking the value's effect from the response leaves a test against zero.
    shifted = replace(solution, effects=solution.effects - solution.columns[own].T * value)
    variance = np.sum(combination**2)
    if mahalanobis:
        reduced = in_components(problem, shifted, classical=draws.like_r)
        trace = permuted_statistic(reduced, hypothesis, stratum.schedule, "hotelling-lawley")
        return np.sqrt(trace * variance * solution.df_residual)
    f = permuted_f(shifted, [hypothesis], stratum.schedule)[1][:, 0]
    return np.sqrt(f * variance * solution.rss / solution.df_residual)


def _like_r(problem: Problem, test: TermTest, column: int, draws: Permutations) -> Floats:
    """RRPP's draws: lengths of the row, refitted without its own orthogonalised column."""
    solution = problem.solution
    null = np.eye(solution.rank)[solution.kept != column]
    combination = solution.combinations(np.eye(len(solution.columns))[[column]])
    schedule = stratum_of(problem, test, draws).schedule
    return resampled(_core.refit, solution, null, combination, "lengths", schedule)[:, 0]


def _by_variable(value: Any, variables: tuple[str, ...]) -> Floats:
    if isinstance(value, Mapping) or (is_pandas(value) and value.ndim == 1):
        value, names = split_ids(value, "value")
        if names is not None:
            sides = ("the response's variables", "value")
            remedy = "Name each variable, or pass a plain array in their order."
            value = value[match_ids(variables, names, sides, allow_spare=False, remedy=remedy)]
    return as_floats(value, "value").ravel()


def coefficient_tests(
    problem: Problem,
    heading: str,
    names: str | Sequence[str] | None,
    value: Any,
    permutations: Permutations,
    statistic: str,
) -> TermTests:
    import pandas as pd

    check_choice("statistic", statistic, ("distance", "mahalanobis"))
    problem, mahalanobis = problem.whitened_for(permutations), statistic == "mahalanobis"
    design, variables = problem.design, problem.solution.effects.shape[1]
    value = _by_variable(value, problem.frame.response.columns)
    if len(value) not in (1, variables) or not np.isfinite(value).all():
        raise InputError(f"value must be one finite number, or {variables}: one for each variable")
    owners = {
        design.columns[column]: (test, int(column))
        for test in term_tests(problem, 1)
        for column in design.positions([test.term], intercept=False)
    }
    if names is None:
        kept = set(problem.solution.kept)
        names = [
            k for k, (test, i) in owners.items() if i in kept and test.term != problem.subjects
        ]
    names = [names] if isinstance(names, str) else list(names)
    null = np.empty((permutations.n + 1, len(names)))
    for position, name in enumerate(names):
        if name not in owners:
            raise unknown(
                "coefficient to test (an intercept cannot be permuted) named", name, owners
            )
        test, column = owners[name]
        as_r = permutations.like_r and test.error is None and not mahalanobis
        draws = replace(permutations, n=0) if as_r else permutations
        distance = _distances(problem, test, column, value, draws, mahalanobis)
        null[:, position] = _like_r(problem, test, column, permutations) if as_r else distance
        null[0, position] = distance[0]
    columns = {
        "statistic": null[0],
        "upper": np.quantile(null, 0.95, axis=0) if permutations.n else np.nan,
        "z": effect_sizes(null).z,
        "p": p_values(null),
    }
    settings = {"formula": design.formula.text, "statistic": statistic, "value": value.tolist()}
    settings |= permutations.settings
    label = "Mahalanobis distance" if mahalanobis else "Distance"
    target = f"{value[0]:g}" if len(value) == 1 else "the given values"
    description = f"{heading}\n{label} from {target}; {describe_permutations(settings)}"
    table = pd.DataFrame(columns, pd.Index(names, name="coefficient"))
    return TermTests(table, null, label, description, settings=settings)
