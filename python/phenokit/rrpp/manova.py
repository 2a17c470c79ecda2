"""Multivariate analysis of variance by randomised residuals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice
from phenokit.formula import TYPE_NAMES, coded_for, term_label
from phenokit.resample import Permutations, effect_sizes, p_values, resampled
from phenokit.rrpp.anova import TermTests, untested_terms, warn_of_untestable
from phenokit.rrpp.hypotheses import Hypothesis, hypotheses, term_tests
from phenokit.rrpp.likelihood import components
from phenokit.rrpp.penalised import Penalty, penalised_draws
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import OUTSIDE, Solution
from phenokit.rrpp.strata import (
    Stratum,
    among_rows,
    describe_partly_held,
    describe_strata,
    stratum_of,
)
from phenokit.rrpp.studentised import (
    anchored,
    at_observed_scale,
    describe_test,
    randomised,
    with_larger_p,
)
from phenokit.structure import IDENTITY

# In the order of the core's columns.
STATISTICS = {
    "pillai": "Pillai's trace",
    "wilks": "Wilks' lambda",
    "roy": "Roy's largest root",
    "hotelling-lawley": "Hotelling-Lawley trace",
}
# From one root's part of a statistic to the share of variance that it explains, and back.
_SHARES: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "pillai": (np.asarray, np.asarray),
    "wilks": (lambda x: -np.expm1(-x), lambda share: -np.log1p(-share)),
    "roy": (lambda x: x / (1 + x), lambda share: share / (1 - share)),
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


def _whitened(stratum: Stratum, hypothesis: Hypothesis) -> Stratum:
    """In variables whose null residuals are orthonormal, so that Pillai's trace is a plain SS."""
    solution, blocks = stratum.solution, stratum.permutations.blocks
    n, effects = len(solution.residuals), _core.matmul(hypothesis.term, solution.effects)
    # Blocks that the model lacks can leave too few degrees of freedom for all the components.
    most = solution.df_residual - (len(blocks.levels) if blocks and not stratum.holds_blocks else 0)
    count = effects.shape[1] if effects.shape[1] <= most else max(most // 2, 1)
    white = _core.span(np.vstack([solution.residuals, effects]).T[:count])[0].T
    effects, residuals = _core.matmul(hypothesis.term.T, white[n:]), white[:n].copy()
    return replace(stratum, solution=replace(solution, residuals=residuals, effects=effects))


def _studentised(
    statistic: str,
    solution: Solution,
    tests: list[Hypothesis],
    variances: Floats,
    schedule: _core.Schedule,
) -> Floats:
    """The statistic of each draw, with its mean root brought to the observed scale.

    A draw's residuals are whitened afresh, so its scale must be too, or each column of the null
    model would cost power. The scale is either the expected sum of squares, which is liberal
    beside many columns, or the draw's own dispersion, which is so in a group of four. The larger P
    of the two is kept.
    """
    (test,), variables = tests, solution.effects.shape[1]
    others = _core.span(np.vstack([test.term, np.eye(solution.rank)]))[0][test.df :]
    alone = Hypothesis(np.vstack([others, test.term]), len(others), len(others))
    squares = resampled(_core.studentised_test, solution, tests, variances, "squares", schedule)
    scales = squares[..., 1]
    if len(others):
        found = resampled(_core.studentised_manova, solution, alone, schedule)
        values, (plain, whitened) = found[:, list(STATISTICS).index(statistic)], found[:, -2:].T
        growth = np.divide(whitened, plain, out=np.ones(len(plain)), where=plain > 0).clip(1)
        scales = np.column_stack([scales[:, 0] * growth, whitened])
    else:
        values = permuted_statistic(solution, alone, schedule, statistic)
    roots = 1 if statistic == "roy" else min(test.df, variables)
    to_share, from_share = _SHARES.get(statistic, _SHARES["roy"])
    shares = np.minimum(to_share(values / roots), 1 - 1e-13)
    scaled = (at_observed_scale(shares, scale, 1.0)[:, None] for scale in scales.T)
    return roots * from_share(reduce(with_larger_p, scaled))


def multivariate_draws(
    stratum: Stratum, model: tuple[Indices, Indices], statistic: str, classical: bool
) -> tuple[Floats, str]:
    """`permuted_statistic` of some columns after others, by either test, and how it was drawn."""
    solution, hypothesis = stratum.solution, stratum.hypothesis(*model)
    if classical:
        return permuted_statistic(solution, hypothesis, stratum.schedule, statistic), ""
    once = Permutations(0).schedule(len(stratum.rows))
    observed = permuted_statistic(solution, hypothesis, once, statistic)
    inner = stratum.within_blocks()
    if not (hypothesis := inner.hypothesis(*model)).df:
        return np.append(observed, np.full(stratum.permutations.n, np.nan)), ""
    white = _whitened(inner, hypothesis)
    values, methods = randomised(white, [hypothesis], partial(_studentised, statistic))
    return anchored(values, observed)[:, 0], methods[0]


def manova(
    problem: Problem,
    heading: str,
    type: int,
    permutations: Permutations,
    statistic: str,
    count: int | None,
    penalised: bool | None,
    error: Mapping[str, str] | None,
    classical: bool,
) -> TermTests:
    import pandas as pd

    statistic = str(statistic).lower().replace("_", "-")
    check_choice("statistic", statistic, STATISTICS)
    process = getattr(problem.whitening, "process", None)
    if penalised is None:
        penalised = count is None and process is not None and process.penalised
    if penalised and count is not None:
        raise InputError("a penalised MANOVA uses all the variables; leave out components=")
    penalty = Penalty.of(problem, classical) if penalised else None
    problem = problem.whitened_for(permutations)
    tests, design = term_tests(problem, type, permutations, error), coded_for(problem.design, type)
    df = [hypothesis.df for hypothesis in hypotheses(problem, tests, type)]
    warn_of_untestable(tests, df)
    rows = among_rows(problem, permutations, False)
    runs = [
        (stratum_of(problem, test, permutations, design), test.positions(design)) for test in tests
    ]
    blocks = problem.blocks(permutations)
    movable = blocks is None or any(problem.varies_within(term, blocks) for term in design.terms)
    whole = (design.positions([]), design.positions(design.terms, intercept=False))
    runs.append((rows if movable else None, whole))

    reduced: Callable[[Solution], Solution] = (
        penalty.reduced
        if penalty
        else partial(in_components, problem, count=count, classical=classical)
    )
    drawn = partial(penalised_draws, penalty) if penalty else multivariate_draws
    of_rows = reduced(problem.solution)
    values, methods = np.full((permutations.n + 1, len(runs)), np.nan), [""] * len(runs)
    tested_df, used = [], []
    for i, (found, model) in enumerate(runs):
        stratum = found or replace(rows, permutations=Permutations(0))
        if stratum.solution.residuals is problem.solution.residuals:
            solution = replace(of_rows, columns=stratum.solution.columns)
        else:
            solution = reduced(stratum.solution)
        stratum = replace(stratum, solution=solution)
        used.append(penalty.variables if penalty else solution.effects.shape[1])
        tested_df.append(stratum.hypothesis(*model).df)
        if tested_df[-1]:
            own, methods[i] = drawn(stratum, model, statistic, classical)
            values[: len(own), i] = own
    untested = untested_terms(tests, df, values[-1])
    null = np.exp(-values) if statistic == "wilks" else values
    columns = {
        "df": tested_df,
        "components": used,
        "statistic": null[0],
        "z": effect_sizes(-null if statistic == "wilks" else null).z,
        "p": p_values(values),
    }
    labels = pd.Index([*(term_label(test.term) for test in tests), "Full model"], name="term")
    settings = {"type": type, "statistic": statistic, "components": count, "error": error}
    settings |= {"formula": design.formula.text, **permutations.settings}
    settings |= {"equal_variance": classical, "penalised": bool(penalised)}
    name, method = STATISTICS[statistic], describe_test(settings, zip(labels, methods, strict=True))
    kind = f"{name}, type {TYPE_NAMES[type]}" + ", with a penalised covariance" * bool(penalised)
    lines = [heading, kind, method, *describe_strata(tests, untested)]
    lines += describe_partly_held(problem, tests, permutations, design)
    table = pd.DataFrame(columns, labels)
    return TermTests(table, null, name, "\n".join(lines), settings=settings)
