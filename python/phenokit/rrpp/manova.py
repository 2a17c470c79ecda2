"""Multivariate analysis of variance by randomised residuals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice
from phenokit.formula import TYPE_NAMES, Term, coded_for, term_label
from phenokit.resample import Permutations, effect_sizes, p_values, resampled
from phenokit.rrpp.absorbed import FEWEST_CELLS, Absorbed, Comparison
from phenokit.rrpp.anova import TermTests, untested_terms, warn_of_untestable
from phenokit.rrpp.hypotheses import Hypothesis, TermTest, term_tests
from phenokit.rrpp.later_terms import allowing_for_later_terms, with_levels_as_error
from phenokit.rrpp.likelihood import components
from phenokit.rrpp.penalised import Penalty, beside_levels, penalised_draws
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import OUTSIDE, Solution
from phenokit.rrpp.squares import squares_of
from phenokit.rrpp.strata import (
    Stratum,
    among_rows,
    describe_partly_held,
    describe_strata,
    stratum_of,
)
from phenokit.rrpp.studentised import (
    FLIPPED,
    anchored,
    at_observed_scale,
    describe_test,
    randomised,
    with_larger_p,
)
from phenokit.runtime import with_progress
from phenokit.structure import IDENTITY

# With fewer residual degrees of freedom for each variable, each flip needs its own scale.
ROWS_A_VARIABLE = 20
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


def _projection(
    problem: Problem, solution: Solution | None, count: int | None, classical: bool
) -> Floats:
    """On the components of a solution of the problem, or with None, on those of its own fit."""
    response, intercept = problem.response(), problem.design.intercept
    # Shapes do not vary along their mean, so with that as a component, `~ 0 + group` would leave a
    # singular covariance.
    centred = intercept or _spans_constant(problem)
    deviations, analysed = _core.center(response)[1] if centred else response, None
    if (solution is not None or problem.whitening is not IDENTITY) and (intercept or not centred):
        if solution is None and problem.absorbed is not None:
            analysed = problem.absorbed.deviations()
        else:
            analysed = (solution or problem.solution).null_residuals(int(intercept))
    most = (solution or problem.fit).df_residual
    chosen = components(problem, deviations, most, count, analysed=analysed, classical=classical)
    return chosen.projection


def in_components(
    problem: Problem, solution: Solution, count: int | None = None, *, classical: bool = False
) -> Solution:
    """A solution of the problem, in few enough dimensions for its covariance to be inverted.

    `classical` takes the leading components of traits in their own units, as RRPP does.
    """
    own = None if solution.absorbed else solution
    return solution.in_variables(_projection(problem, own, count, classical))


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
    scales = resampled(_core.studentised_scales, solution, tests, variances, schedule)
    if len(others):
        found = resampled(_core.studentised_manova, solution, alone, schedule)
        values, (plain, whitened) = found[:, list(STATISTICS).index(statistic)], found[:, -2:].T
        growth = np.divide(whitened, plain, out=np.ones(len(plain)), where=plain > 0).clip(1)
        scales = np.column_stack([scales[:, 0] * growth, whitened])
    else:
        values = permuted_statistic(solution, alone, schedule, statistic)
    return _rescaled(values, statistic, min(test.df, variables), scales)


def _rescaled(values: Floats, statistic: str, roots: int, scales: Floats) -> Floats:
    """A column of the draws at the observed scale, by the column of `scales` with the largest P."""
    roots = 1 if statistic == "roy" else roots
    to_share, from_share = _SHARES.get(statistic, _SHARES["roy"])
    shares = np.minimum(to_share(values / roots), 1 - 1e-13)
    scaled = (at_observed_scale(shares, scale, 1.0)[:, None] for scale in scales.T)
    return roots * from_share(reduce(with_larger_p, scaled))


def _is_large(fit: Absorbed, test: Comparison, variables: int, permutations: Permutations) -> bool:
    """Whether the default test's flips may share their mean scale."""
    rows = len(fit.factor.levels) >= FEWEST_CELLS and fit.df_residual >= ROWS_A_VARIABLE * variables
    return rows and test.is_large and permutations.blocks is None


def _explained_roots(
    test: Comparison, white: Floats, weights: Floats, schedule: _core.Schedule, statistic: str
) -> Floats:
    parts = test.with_constant()[0]
    arguments = white, parts.means.codes, parts.vectors, weights, schedule
    found = resampled(_core.explained_roots, *arguments, **parts.means.weighting)
    return found[:, list(STATISTICS).index(statistic)]


def _flipped(
    problem: Problem, test: Comparison, white: Floats, permutations: Permutations, statistic: str
) -> Floats:
    """The default test's draws, from whitened null residuals."""
    effect = test.with_constant()[1]
    schedule = permutations.schedule(problem.n, problem.ids, flips="rows")
    values = _explained_roots(test, white, np.stack([effect, effect]), schedule, statistic)
    scales = np.ones((len(values), 1))
    scales[1:] /= test.scale_ratio(white)
    return _rescaled(values, statistic, min(test.df, white.shape[1]), scales)[:, 0]


def absorbed_draws(
    problem: Problem,
    model: tuple[list[Term], list[Term]],
    projection: Floats,
    permutations: Permutations,
    statistic: str,
    classical: bool,
) -> tuple[Floats, str, int] | None:
    """As `multivariate_draws`, and the df, of some terms after others beside an absorbed factor.

    The default test's flips share their mean scale, so it is None unless the design is large.
    """
    fit, variables = problem.absorbed, projection.shape[1]
    if fit is None or not (test := fit.comparison(model[1], model[0], False)).df:
        return None
    if not classical and not _is_large(fit, test, variables, permutations):
        return None
    parts, effect, others = test.with_constant()
    scores = _core.matmul(fit.deviations(), projection)
    null = np.append(test.null, 0) if classical else others
    white = np.ascontiguousarray(_core.span((scores - parts.fitted(null, scores)).T)[0].T)
    if white.shape[1] < variables:
        return None
    if not classical:
        return _flipped(problem, test, white, permutations, statistic), FLIPPED, test.df
    weights, schedule = np.stack([effect, effect + others]), problem.schedule(permutations)
    return _explained_roots(test, white, weights, schedule, statistic), "", test.df


def _absorbed_penalised(
    problem: Problem,
    model: tuple[list[Term], list[Term]],
    penalty: Penalty,
    permutations: Permutations,
    statistic: str,
) -> tuple[Floats, str, int] | None:
    """The same for the default test of a penalised statistic, if no later term is absorbed."""
    fit = problem.absorbed
    if fit is None or fit.term not in (*model[0], *model[1]):
        return None
    test = fit.comparison(model[1], model[0], False)
    if not test.df or not _is_large(fit, test, penalty.variables, permutations):
        return None

    def draws(white: Floats) -> Floats:
        return _flipped(problem, test, white, permutations, statistic)

    return beside_levels(penalty, fit, test, statistic, draws), FLIPPED, test.df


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
    inner, hypothesis, variances = allowing_for_later_terms(inner, hypothesis)
    white, measure = _whitened(inner, hypothesis), partial(_studentised, statistic)
    values, methods = randomised(white, [hypothesis], measure, variances=variances)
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
    problem = problem.whitened_for(permutations).for_test(classical)
    if problem.absorbed is not None and (
        (penalty and classical) or not problem.absorbed.serves(type)
    ):
        problem = problem.unabsorbed
    tests, design = term_tests(problem, type, permutations, error), coded_for(problem.design, type)
    df = squares_of(problem, tests, type).df
    warn_of_untestable(tests, df)
    coded = problem
    if problem.absorbed is not None and type == 3:
        coded = replace(problem, absorbed=replace(problem.absorbed, design=design))
    projection = None if penalty else _projection(problem, None, count, classical)
    blocks = problem.blocks(permutations)
    movable = blocks is None or any(problem.varies_within(term, blocks) for term in design.terms)

    def tested(test: TermTest | None) -> tuple[Floats, str, int, int]:
        """The draws of a term or of the whole model, their kind, the df and the components."""
        terms = ([], list(design.terms)) if test is None else (test.reduced, [test.term])
        stratum, draws = None, permutations
        if test is not None and (test.among_units or test.within_subjects):
            stratum = stratum_of(problem, test, permutations, design)
            draws = Permutations(0)
        elif test is None and not movable:
            draws = Permutations(0)
        model = design.positions(terms[0]), design.positions(terms[1], intercept=False)
        if stratum is None and projection is not None:
            if test is not None and not df[tests.index(test)]:
                return np.empty(0), "", 0, projection.shape[1]
            absorbed = partial(absorbed_draws, coded, terms, projection, statistic=statistic)
            if (
                test is not None
                and not classical
                and blocks is None
                and (pooled := with_levels_as_error(problem, design, test, projection, draws))
                and (found := absorbed(Permutations(0), classical=True))
            ):
                values, method = multivariate_draws(pooled, model, statistic, False)
                values = anchored(values[:, None], found[0])[:, 0]
                return values, method, found[2], projection.shape[1]
            if found := absorbed(draws, classical=classical):
                return *found, projection.shape[1]
        if (
            stratum is None
            and penalty
            and (found := _absorbed_penalised(coded, terms, penalty, draws, statistic))
        ):
            return *found, penalty.variables
        stratum = stratum or among_rows(problem, draws, False, design)
        if penalty:
            solution = penalty.reduced(stratum.solution)
        elif stratum.of_units or projection is None:
            solution = in_components(problem, stratum.solution, count, classical=classical)
        else:
            solution = stratum.solution.in_variables(projection)
        stratum = replace(stratum, solution=solution)
        variables = penalty.variables if penalty else solution.effects.shape[1]
        if not (own_df := stratum.hypothesis(*model).df):
            return np.empty(0), "", 0, variables
        drawn = partial(penalised_draws, penalty) if penalty else multivariate_draws
        return *drawn(stratum, model, statistic, classical), own_df, variables

    each, methods, tested_df, used = zip(*map(tested, with_progress([*tests, None])), strict=True)
    values = np.full((permutations.n + 1, len(each)), np.nan)
    for i, own in enumerate(each):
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
