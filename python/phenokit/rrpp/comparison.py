"""Linear models of one response, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Dimensions, Factor, Floats, Indices, canonical_order
from phenokit.errors import InputError
from phenokit.formula import Term
from phenokit.resample import Permutations, effect_sizes
from phenokit.rrpp.absorbed import columns_of
from phenokit.rrpp.anova import f_p_values
from phenokit.rrpp.draws import tested_between
from phenokit.rrpp.likelihood import components, likelihood
from phenokit.rrpp.manova import absorbed_draws, multivariate_draws
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import sum_of_squares
from phenokit.rrpp.strata import Stratum
from phenokit.structure import TipCovariance

if TYPE_CHECKING:
    import pandas as pd


def rows_in(problem: Problem, other: Problem) -> Any:
    """For each row of `problem`, the same specimen's row in `other`."""
    if problem.ids is None or other.ids is None:
        return slice(None)
    return canonical_order(other.ids, other.n)[np.argsort(canonical_order(problem.ids, problem.n))]


def common_components(
    problems: Mapping[str, Problem], count: int | None, *, classical: bool = False
) -> Dimensions:
    """The dimensions in which every model has a likelihood, once they are known to share data."""
    (first_name, first), *others = problems.items()
    response = first.observed()
    rounding = 1e-9 * np.ptp(response, axis=0) + 1e-13 * np.abs(response).max()
    for name, problem in others:
        other = problem.observed()
        if (
            other.shape != response.shape
            or (np.abs(other[rows_in(first, problem)] - response) > rounding).any()
        ):
            raise InputError(
                f"{name!r} and {first_name!r} differ in their response or their rows "
                f"({problem.n} and {first.n}); fit all models to the same complete rows"
            )
    most = min(problem.fit.df_residual for problem in problems.values())
    return components(first, _core.center(response)[1], most, count, classical=classical)


def _against(
    problem: Problem, null: Floats, name: str, permutations: Permutations, within: Factor | None
) -> tuple[Stratum, tuple[Indices, Indices]]:
    """The whole model against a design within it: that design's columns, and then all others."""
    inner = within is not None and problem.absorbs_subjects
    whole = problem.absorbed.inner if inner and problem.absorbed else problem.solution
    columns = np.vstack([problem.coordinates(null, name, inner=inner), np.eye(whole.rank)])
    solution = replace(whole, columns=columns)
    stratum = Stratum.of_rows(problem, solution, permutations, within)
    return stratum, (stratum.columns[: null.shape[1]], stratum.columns[null.shape[1] :])


def likelihood_ratios(
    problem: Problem, common: Dimensions, permutations: Permutations, classical: bool
) -> Floats:
    """Twice the gain in log-likelihood over the mean alone, in each draw."""
    problem, ones = problem.whitened_for(permutations), np.ones((problem.n, 1))
    whole: tuple[list[Term], list[Term]] = ([], list(problem.design.terms))
    if found := absorbed_draws(problem, whole, common.projection, permutations, "wilks", classical):
        return problem.n * found[0]
    stratum, model = _against(problem, ones, "The model of the mean alone", permutations, None)
    if stratum.hypothesis(*model).df == 0:
        return np.zeros(permutations.n + 1)
    stratum = replace(stratum, solution=stratum.solution.in_variables(common.projection))
    return problem.n * multivariate_draws(stratum, model, "wilks", classical)[0]


def criteria(problem: Problem, common: Dimensions) -> dict[str, float]:
    fit, residuals = likelihood(problem, common), problem.fit.residuals
    narrow = residuals if residuals.shape[1] <= len(residuals) else residuals.T
    trace = sum_of_squares(_core.matmul(narrow.T, narrow)) / problem.n**2
    return {"parameters": fit.parameters, "loglik": fit.loglik, "aic": fit.aic, "cov_trace": trace}


def _with_offset_of(null: Problem, problem: Problem, name: str) -> Problem:
    """The same fit with the null model's offset, which its terms must be able to make up for."""
    theirs = np.broadcast_to(null.frame.offset, (null.n, 1))[rows_in(problem, null)]
    if not (difference := problem.frame.offset - theirs).any():
        return problem
    problem.coordinates(difference, f"The first model, {name!r},")
    response = problem.response() + difference
    return Problem.of(problem.frame, response, problem.whitening, problem.subjects)


def _under_one_estimate(problems: Mapping[str, Problem]) -> Mapping[str, Problem]:
    """The models under the covariance of the largest, if all have estimated one of a kind.

    Sums of squares can be compared under one whitening only. A smaller model's estimate would have
    absorbed some of the effect that is tested.
    """
    trees = {
        name: x.whitening for name, x in problems.items() if isinstance(x.whitening, TipCovariance)
    }
    processes = [x.process for x in trees.values()]
    kinds = {(x.model, x.estimates_transform, x.estimates_error, x.rates_differ) for x in processes}
    if len(trees) < len(problems) or len(kinds) > 1 or not processes[0].estimated:
        return problems
    best = trees[max(problems, key=lambda name: problems[name].fit.rank)].process

    def under(covariance: TipCovariance) -> TipCovariance:
        process = replace(
            covariance.process, transform=best.transform, rates=best.rates, error=best.error
        )
        return covariance.of_process(process, covariance.tips)

    return {name: x.under(under(trees[name])) for name, x in problems.items()}


def nested_tests(
    problems: Mapping[str, Problem], permutations: Permutations, classical: bool
) -> pd.DataFrame:
    """Each later model against the first, whose residuals are randomised."""
    import pandas as pd

    (null_name, null), *others = _under_one_estimate(problems).items()
    rows = [{"df_residual": null.fit.df_residual, "rss": null.signed.fit.rss}]
    for name, problem in others:
        order = rows_in(problem, null)
        problem = _with_offset_of(null, problem, null_name).whitened_for(permutations).signed
        problem = problem.for_test(classical)
        within, first = problem.subject_factor if null.subjects else None, repr(null_name)
        if within is not None and problem.absorbs_subjects and null.subjects == problem.subjects:
            design = columns_of(null.design, null.within_subjects(null.design))[order]
        else:
            null.design.check_size()
            problem = problem.unabsorbed if problem.absorbed else problem
            design = null.design.matrix()[order]
        stratum, model = _against(
            problem, design, f"The first model, {first},", permutations, within
        )
        solution, hypothesis = stratum.solution, stratum.hypothesis(*model)
        if (df := hypothesis.df) == 0:
            raise InputError(f"{name!r} adds nothing to the first model, {first}")
        ss = solution.squares(_core.matmul(hypothesis.term, solution.effects))
        if not np.isclose(ss + solution.rss, rows[0]["rss"], rtol=1e-6, atol=1e-20 * problem.total):
            raise InputError(
                f"{name!r} and {first} differ in their cov, weights or tree, or in its "
                "transform; an F test needs the same in both, so compare these by AIC"
            )
        if not stratum.within_blocks().hypothesis(*model).df:
            raise InputError(
                f"what {name!r} adds to {first} does not vary within the blocks or subjects; "
                "test it among them, with the larger model's anova"
            )
        draws = tested_between(stratum, [model], classical).f
        with np.errstate(divide="ignore", invalid="ignore"):
            f = np.divide(ss / df, solution.rss / solution.df_residual)
        rows.append(
            {"df_residual": solution.df_residual, "rss": solution.rss}
            | {"df": df, "ss": ss, "ms": ss / df, "r2": ss / problem.total, "f": f}
            | {"z": effect_sizes(draws).z[0], "p": f_p_values(draws)[0]}
        )
    return pd.DataFrame(rows, pd.Index(list(problems), name="model"))
