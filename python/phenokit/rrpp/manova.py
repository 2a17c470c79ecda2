"""Multivariate analysis of variance by randomised residuals."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import check_choice
from phenokit.formula.terms import term_label
from phenokit.resample import Permutations, describe_permutations, effect_sizes, p_values, resampled
from phenokit.rrpp.anova import TermTests, describe_errors, warn_of_untestable
from phenokit.rrpp.hypotheses import TYPE_NAMES, Hypothesis, hypotheses, term_tests
from phenokit.rrpp.likelihood import components
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import OUTSIDE, Solution
from phenokit.rrpp.strata import among_rows, stratum_of
from phenokit.whiten import IDENTITY

# In the order of the core's columns.
STATISTICS = {
    "pillai": "Pillai's trace",
    "wilks": "Wilks' lambda",
    "roy": "Roy's largest root",
    "hotelling-lawley": "Hotelling-Lawley trace",
}


def permuted_statistic(
    solution: Solution, hypothesis: Hypothesis, schedule: _core.Schedule, statistic: str
) -> Floats:
    """One value a draw. For Wilks' lambda it is the negative logarithm."""
    return resampled(_core.manova, solution, hypothesis, schedule)[
        :, list(STATISTICS).index(statistic)
    ]


def _spans_constant(problem: Problem) -> bool:
    ones = problem.whitening.apply(np.ones((problem.n, 1)))
    basis = problem.solution.basis
    outside = ones - _core.matmul(basis.T, _core.matmul(basis, ones))
    return bool(np.linalg.norm(outside) <= OUTSIDE * np.linalg.norm(ones))


def in_components(
    problem: Problem, solution: Solution, count: int | None = None, *, classical: bool = False
) -> Solution:
    """A solution of the problem, in few enough dimensions for its covariance to be inverted.

    `classical` takes the leading components of traits in their own units, as RRPP does.
    """
    response, intercept = problem.response(), problem.design.intercept
    # Shapes do not vary along their mean, so with that as a component, `~ 0 + group` would leave a
    # singular covariance.
    centred = intercept or _spans_constant(problem)
    deviations, analysed = _core.center(response)[1] if centred else response, None
    plain = problem.whitening is IDENTITY and solution is problem.solution
    if not plain and (intercept or not centred):
        analysed = solution.null_residuals(int(intercept))
    most = solution.df_residual
    chosen = components(problem, deviations, most, count, analysed=analysed, classical=classical)
    return solution.in_variables(chosen.projection)


def manova(
    problem: Problem,
    heading: str,
    type: int,
    permutations: Permutations,
    statistic: str,
    count: int | None,
    error: Mapping[str, str] | None,
) -> TermTests:
    import pandas as pd

    statistic = str(statistic).lower().replace("_", "-")
    check_choice("statistic", statistic, STATISTICS)
    problem = problem.whitened_for(permutations)
    tests, constant = term_tests(problem, type, error), int(problem.design.intercept)
    of_terms = hypotheses(problem, tests, type)
    warn_of_untestable(tests, [hypothesis.df for hypothesis in of_terms])
    runs = []
    for test, among_all in zip(tests, of_terms, strict=True):
        stratum = stratum_of(problem, test, permutations)
        positions = test.positions(problem.design)
        runs.append((stratum, stratum.hypothesis(*positions) if test.error else among_all))
    whole = Hypothesis(np.eye(problem.solution.rank), constant, constant)
    runs.append((among_rows(problem, permutations, False), whole))

    reduced = partial(in_components, problem, count=count, classical=permutations.like_r)
    of_rows = reduced(problem.solution)
    values, used = np.full((permutations.n + 1, len(runs)), np.nan), []
    for column, (stratum, hypothesis) in enumerate(runs):
        own = stratum.solution is not problem.solution
        solution = reduced(stratum.solution) if own else of_rows
        used.append(solution.effects.shape[1])
        if hypothesis.df:
            values[:, column] = permuted_statistic(
                solution, hypothesis, stratum.schedule, statistic
            )
    null = np.exp(-values) if statistic == "wilks" else values
    columns = {
        "df": [hypothesis.df for _, hypothesis in runs],
        "components": used,
        "statistic": null[0],
        "z": effect_sizes(-null if statistic == "wilks" else null).z,
        "p": p_values(values),
    }
    labels = pd.Index([*(term_label(test.term) for test in tests), "Full model"], name="term")
    settings = {"type": type, "statistic": statistic, "components": count, "error": error}
    settings |= {"formula": problem.design.formula.text, **permutations.settings}
    name = STATISTICS[statistic]
    method = f"{name}, type {TYPE_NAMES[type]}; {describe_permutations(settings)} of the residuals"
    description = "\n".join([heading, method, *describe_errors(tests)])
    return TermTests(pd.DataFrame(columns, labels), null, name, description, settings=settings)
