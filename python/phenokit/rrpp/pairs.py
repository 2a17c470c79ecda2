"""The draws of pairs of groups. By default each pair has a null hypothesis of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.resample import pair_index, resampled
from phenokit.rrpp.contrasts import Contrasts, Measure
from phenokit.rrpp.solution import OUTSIDE, Solution
from phenokit.rrpp.strata import Stratum, among_blocks, among_rows, blocks_refusal
from phenokit.rrpp.studentised import Pairs, anchored, contrast_squares, describe_test, randomised
from phenokit.structure import IDENTITY


@dataclass(frozen=True, eq=False)
class _PairDraws:
    """`values` has an axis for the draws, the pairs and the measure's parts. NaN is untested."""

    values: Floats
    methods: list[str]
    among_blocks: list[int]


def _carried(coordinates: Floats, source: Solution, target: Solution) -> Floats:
    """The projection of vectors on another solution of the same rows, in its coordinates."""
    if source is target:
        return coordinates
    return _core.matmul(coordinates, _core.matmul(source.basis, target.basis.T))


def _pairs_in(
    contrasts: Contrasts, stratum: Stratum, members: Indices, pattern: Floats
) -> tuple[Stratum, Pairs, Indices]:
    """The stratum within its blocks, the pairs that it can test, and their positions."""
    inner = stratum.within_blocks()
    solution, rows = inner.solution, contrasts.rows[:, stratum.columns]
    testable = np.arange(len(members))
    if solution is not contrasts.stratum.solution or inner.holds_blocks:
        plain = solution
        if inner.holds_blocks:
            unweighted = contrasts.problem.under(IDENTITY)
            plain = among_rows(unweighted, contrasts.permutations, True).within_blocks().solution
        differences = np.einsum("dm,pmc->pdc", pattern, rows[members]).reshape(-1, rows.shape[1])
        differences[np.abs(differences) < 1e-12 * np.abs(rows).max(axis=0)] = 0
        testable = testable[plain.estimable(differences).reshape(len(members), -1).all(axis=1)]
    tested = solution.combinations(rows)
    if contrasts.given_null is not None:
        null = _carried(contrasts.null_in(stratum), stratum.solution, solution)
        null = _core.span(null[np.linalg.norm(null, axis=1) > OUTSIDE])[0]
        tested = tested - _core.matmul(_core.matmul(tested, null.T), null)
    own = stratum is contrasts.stratum
    whole = contrasts.combinations if own else stratum.solution.combinations(rows)
    coordinates = _carried(whole, stratum.solution, solution)
    pairs = Pairs(
        coordinates, tested, contrasts.observed, members[testable], pattern, contrasts.of_slopes
    )
    return inner, pairs, testable


def _strata(
    contrasts: Contrasts, members: Indices, pattern: Floats
) -> Iterator[tuple[Stratum, Pairs, Indices]]:
    """The pairs that can be compared within the blocks, and then the others, among them."""
    yield (first := _pairs_in(contrasts, contrasts.stratum, members, pattern))
    others = np.setdiff1d(np.arange(len(members)), first[2])
    if not others.size:
        return
    problem, draws = contrasts.problem, contrasts.permutations
    subjects = problem.subject_factor if len(contrasts.stratum.rows) == problem.n else None
    if blocks := problem.blocks(draws, subjects):
        means = among_blocks(problem, contrasts.term, blocks, draws, groups=contrasts.groups)
        if means is not None:
            stratum, pairs, testable = _pairs_in(contrasts, means, members[others], pattern)
            yield stratum, pairs, others[testable]


def _centred_paths(stratum: Stratum, points: int) -> Stratum:
    """Where each row is a path, its place in morphospace is no part of any hypothesis."""

    def centred(values: Floats) -> Floats:
        paths = values.reshape(len(values), points, -1)
        return (paths - paths.mean(axis=1, keepdims=True)).reshape(values.shape)

    solution = stratum.solution
    effects, residuals = centred(solution.effects), centred(solution.residuals)
    return replace(stratum, solution=replace(solution, effects=effects, residuals=residuals))


def _with_own_nulls(contrasts: Contrasts, measure: Measure) -> _PairDraws:
    """The measure of each pair, in draws where that pair alone does not differ."""
    count = len(contrasts.rows) if isinstance(measure, str) else measure[0]
    each = np.arange(len(contrasts.rows)).reshape(count, -1)
    members = each[np.array(list(combinations(range(count), 2)))].reshape(-1, 2 * each.shape[1])
    steps = np.diff(np.eye(each.shape[1]), axis=0) if each.shape[1] > 1 else np.ones((1, 1))
    of_pair, parts = (measure, 1) if isinstance(measure, str) else ((2, measure[1]), 3)

    def statistic(
        solution: Solution, pairs: Pairs, variances: Floats, schedule: _core.Schedule
    ) -> Floats:
        if measure == "distance" and contrasts.given_null is None:
            differences = np.diff(pairs.tested[pairs.members], axis=1)
            squares = contrast_squares(solution, pairs, variances, schedule)[..., None]
            return np.sqrt(squares.clip(0)) * np.linalg.norm(differences, axis=2)
        real = solution.parts()[0]
        pairs = replace(pairs, observed=pairs.observed[:, : real.effects.shape[1]])
        values = resampled(_core.studentised_test, real, pairs, variances, of_pair, schedule)
        return values[..., :parts]

    values = np.full((contrasts.permutations.n + 1, len(members), parts), np.nan)
    methods, among = np.full(len(members), "", object), list[int]()
    strata = _strata(contrasts, members, np.hstack([steps, -steps]))
    for number, (stratum, pairs, positions) in enumerate(strata):
        if parts == 3 and each.shape[1] == 1:
            stratum = _centred_paths(stratum, int(measure[1]))
        if len(pairs):
            values[:, positions], methods[positions] = randomised(stratum, pairs, statistic, 1)
            among = positions.tolist() if number else []
    untested = np.isnan(values[0, :, 0])
    if untested.all() and contrasts.given_null is None:
        raise blocks_refusal("the groups")
    if untested.all():
        raise InputError(
            f"the null model (~ {contrasts.null_name}) holds every difference among the groups, so "
            "there is nothing to test; give a null without the groups' effects"
        )
    methods[untested] = ""
    observed = contrasts.measured(measure)[: len(members) * parts].reshape(parts, -1).T
    return _PairDraws(anchored(values, observed), methods.tolist(), among)


def pair_draws(
    contrasts: Contrasts, measure: Measure, names: Sequence[str], classical: bool
) -> tuple[Floats, dict[str, Any], str]:
    """Each draw's values for all pairs, one part of the measure after another.

    With them come the settings to record, and the lines of a heading that name the test.
    """
    shared = classical or contrasts.given_null is not None
    settings = {"formula": contrasts.problem.design.formula.text, "equal_variance": classical}
    settings |= {"null": contrasts.null_name if shared else None, **contrasts.permutations.settings}
    lines = [f"Null model ~ {contrasts.null_name}" if shared else "Each pair has its own null"]
    if (
        contrasts.problem.blocks(contrasts.permutations)
        and not contrasts.stratum.permutations.blocks
    ):
        lines.append("The groups are constant within blocks, and are compared among whole blocks")
    if classical:
        values = contrasts.permuted(measure)
        values = values if isinstance(measure, str) else values[:, : -len(names)]
        return values, settings, "\n".join([describe_test(settings), *lines])
    draws, pairs = _with_own_nulls(contrasts, measure), pair_index(names)
    if draws.among_blocks:
        among = listing(pairs[draws.among_blocks].tolist())
        lines.append(f"{among} share no subject or block, and are compared among their means")
    methods = list(zip(pairs, draws.methods, strict=True))
    if untested := [pair for pair, method in methods if not method]:
        lines.append(
            f"{listing(untested)} are not tested: the null or the blocks explain their difference"
        )
    values = draws.values.transpose(0, 2, 1).reshape(len(draws.values), -1)
    return values, settings, "\n".join([describe_test(settings, methods), *lines])
