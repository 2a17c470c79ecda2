"""Tests of single rows of coefficients against a value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_floats, is_pandas, match_ids, split_ids
from phenokit.errors import InputError, check_choice, unknown
from phenokit.resample import Permutations, effect_sizes, p_values, resampled
from phenokit.rrpp.anova import TermTests, untested_terms
from phenokit.rrpp.draws import permuted_f
from phenokit.rrpp.hypotheses import TermTest, term_tests
from phenokit.rrpp.manova import in_components, multivariate_draws
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import sum_of_squares
from phenokit.rrpp.strata import Stratum, describe_strata, stratum_of
from phenokit.rrpp.studentised import anchored, contrast_squares, describe_test, randomised
from phenokit.runtime import with_progress


def _against(problem: Problem, stratum: Stratum, columns: list[int], value: Floats) -> Stratum:
    """Taking the value's effect from the response leaves tests of those columns against zero."""
    solution = stratum.solution
    for column in np.setdiff1d(columns, stratum.columns[solution.kept]):
        raise InputError(f"{problem.design.columns[column]} is aliased, so it has no coefficients")
    shift = solution.columns[np.isin(stratum.columns, columns)].sum(axis=0)[:, None] * value
    return replace(stratum, solution=replace(solution, effects=solution.effects - shift))


def _model(stratum: Stratum, column: int) -> tuple[Indices, Indices]:
    """All other columns, and this one."""
    return np.setdiff1d(stratum.columns[stratum.solution.kept], column), np.array([column])


def _variance(stratum: Stratum, column: int) -> float:
    """The sampling variance of a coefficient, for errors of variance 1."""
    return sum_of_squares(stratum.solution.combinations(1.0 * (stratum.columns == column)[None]))


def _distances(stratum: Stratum, columns: list[int], classical: bool) -> tuple[Floats, list[str]]:
    """The length of each row of coefficients in each draw, and how it was drawn.

    Each is rescaled to the observed spread, which makes the test that of a ratio like F.
    """
    solution, models = stratum.solution, [_model(stratum, column) for column in columns]
    tests = [stratum.hypothesis(*model) for model in models]
    variances = [_variance(stratum, column) for column in columns]
    if classical:
        f = permuted_f(solution, tests, stratum.schedule)[1]
        return np.sqrt(f.clip(0) * variances * solution.rss / solution.df_residual), [""] * len(
            tests
        )
    observed = [solution.squares(_core.matmul(test.term, solution.effects)) for test in tests]
    inner = stratum.within_blocks()
    tests = tests if inner.solution is solution else [inner.hypothesis(*x) for x in models]
    squares = np.full((stratum.permutations.n + 1, len(tests)), np.nan)
    methods = np.full(len(tests), "", object)
    if chosen := [i for i, test in enumerate(tests) if test.df]:
        squares[:, chosen], methods[chosen] = randomised(
            inner, [tests[i] for i in chosen], contrast_squares
        )
    return np.sqrt(anchored(squares.clip(0), np.maximum(observed, 0)) * variances), methods.tolist()


def _mahalanobis(
    problem: Problem, stratum: Stratum, columns: list[int], classical: bool
) -> tuple[Floats, list[str]]:
    solution = in_components(problem, stratum.solution, classical=classical)
    reduced, distances, methods = replace(stratum, solution=solution), [], []
    for column in with_progress(columns):
        model = _model(stratum, column)
        trace, method = multivariate_draws(reduced, model, "hotelling-lawley", classical)
        distances.append(np.sqrt(trace * _variance(stratum, column) * solution.df_residual))
        methods.append(method)
    return np.column_stack(distances), methods


def _like_r(stratum: Stratum, column: int) -> Floats:
    """RRPP's draws: lengths of the row, refitted without its own orthogonalised column."""
    solution = stratum.solution.parts()[0]
    null = np.eye(solution.rank)[solution.kept != column]
    combination = solution.combinations(np.eye(len(solution.columns))[[column]])
    return resampled(_core.refit, solution, null, combination, "lengths", stratum.schedule)


def _draws(
    problem: Problem,
    test: TermTest,
    columns: list[int],
    value: Floats,
    permutations: Permutations,
    mahalanobis: bool,
    classical: bool,
) -> tuple[Floats, list[str]]:
    """The distances from `value` of coefficients that are tested in one stratum."""
    found = stratum_of(problem, test, permutations)
    if found is None:
        plain = replace(test, error=None, among_blocks=False)
        observed, methods = _draws(
            problem, plain, columns, value, Permutations(0), mahalanobis, True
        )
        return np.vstack([observed, np.full((permutations.n, len(columns)), np.nan)]), methods
    stratum = _against(problem, found, columns, value)
    if mahalanobis:
        return _mahalanobis(problem, stratum, columns, classical)
    if permutations.like_r and not test.among_units:
        once = replace(stratum, permutations=replace(stratum.permutations, n=0))
        observed, methods = _distances(once, columns, True)
        return np.vstack([observed, _like_r(found, columns[0])[1:]]), methods
    return _distances(stratum, columns, classical)


def _are_tested_within(problem: Problem, permutations: Permutations) -> bool:
    """Whether no coefficient that is tested among the rows needs the absorbed subjects' columns."""
    if not problem.absorbs_subjects or problem.absorbed is None:
        return True
    varying = problem.design.positions(problem.within_subjects(problem.design), intercept=False)
    own = np.intersect1d(varying, problem.absorbed.kept)
    return not permutations.like_r and np.array_equal(own, problem.absorbed.inner.kept)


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
    classical: bool,
) -> TermTests:
    import pandas as pd

    check_choice("statistic", statistic, ("distance", "mahalanobis"))
    problem, mahalanobis = problem.whitened_for(permutations), statistic == "mahalanobis"
    design, variables = problem.design, problem.fit.residuals.shape[1]
    value = _by_variable(value, problem.frame.response.columns)
    if len(value) not in (1, variables) or not np.isfinite(value).all():
        raise InputError(f"value must be one finite number, or {variables}: one for each variable")
    problem = problem if mahalanobis or value.any() else problem.signed.narrowed()[0]
    value = value if value.any() else value[:1]
    if not _are_tested_within(problem, permutations):
        problem = problem.unabsorbed
    owners = {
        design.columns[column]: (test, int(column))
        for test in term_tests(problem, 1, permutations)
        for column in design.positions([test.term], intercept=False)
    }
    if names is None:
        kept = set(problem.fit.kept.tolist())
        names = [
            k for k, (test, i) in owners.items() if i in kept and test.term != problem.subjects
        ]
    names = [names] if isinstance(names, str) else list(names)
    runs: dict[object, list[int]] = {}
    for i, name in enumerate(names):
        if name not in owners:
            raise unknown(
                "coefficient to test (an intercept cannot be permuted) named", name, owners
            )
        test = owners[name][0]
        # The default test of distances shares its draws' products, and Mahalanobis's its axes.
        alike = test.term if test.among_units else str(test.within_subjects)
        runs.setdefault(i if (value.any() if mahalanobis else classical) else alike, []).append(i)
    null, methods = np.empty((permutations.n + 1, len(names))), np.full(len(names), "", object)
    for chosen in with_progress([*runs.values()]):
        test, own = owners[names[chosen[0]]][0], [owners[names[i]][1] for i in chosen]
        draws = _draws(problem, test, own, value, permutations, mahalanobis, classical)
        null[:, chosen], methods[chosen] = draws
    tests = [owners[name][0] for name in names]
    untested = untested_terms(tests, [1] * len(tests), null[-1])
    columns = {
        "statistic": null[0],
        "upper": np.quantile(null, 0.95, axis=0) if permutations.n else np.nan,
        "z": effect_sizes(null).z,
        "p": p_values(null),
    }
    settings = {"formula": design.formula.text, "statistic": statistic, "value": value.tolist()}
    settings |= {"equal_variance": classical, **permutations.settings}
    label = "Mahalanobis distance" if mahalanobis else "Distance"
    target = f"{value[0]:g}" if len(value) == 1 else "the given values"
    method = describe_test(settings, zip(names, methods, strict=True))
    if any(test.among_units for test in tests):
        method += "\nA coefficient that is tested among units is that of their means"
    description = "\n".join(
        [heading, f"{label} from {target}", method, *describe_strata(tests, untested)]
    )
    table = pd.DataFrame(columns, pd.Index(names, name="coefficient"))
    return TermTests(table, null, label, description, settings=settings)
