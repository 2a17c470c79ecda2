"""The default test: studentised residuals, flipped in sign or permuted, as each hypothesis needs.

Flips keep every row's own covariance, but take its distribution to be symmetric, and cannot give a
small P from three rows. Permutations have neither limit, and borrow the other rows' covariance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import listing
from phenokit.resample import Permutations, describe_permutations, p_values, resampled
from phenokit.rrpp.absorbed import LARGE
from phenokit.rrpp.hypotheses import Hypothesis
from phenokit.rrpp.leverage import crowded_by_itself, has_high_leverage, row_variances
from phenokit.rrpp.solution import Solution, sum_of_squares
from phenokit.rrpp.strata import Stratum

# The limits below are in effective rows or variables, and were chosen by simulation.
FEW_VARIABLES = 4
"""With fewer, skew misleads the flips, unless the test is `LARGE`."""
FEW_ROWS = 5
"""With fewer, flips have little power."""
ONE_ROW = 2
"""With fewer, they have none."""
NOISY_ROWS, NOISY_SHARE = 12, 0.6
"""Flips are liberal where so few rows, and so small a share of them, hold a test's noise."""
LEAST_P = 0.01
"""Flips serve only if they can give a P so small, after adjustment for all pairs."""
FEW_BLOCKS = 10
"""With fewer, rows are flipped singly,"""
MOST_BLOCKS = 200
"""if the blocks are few enough for each to have a column."""
SMALL_BLOCK = 5
"""Flipping the rows of smaller blocks singly is too liberal to stand alone."""
MOST_RAISED = 3
"""The null model of a single contrast may raise a row's variance by no more than this factor. A
real effect would otherwise pass for the noise of the few rows that show it."""
MOST_SHRINKAGE = 10
"""Scaling divides what a draw leaves unexplained by no more than this. Without a limit, some draws
would explain more than everything, and not even a perfect fit could exceed them."""

FLIPPED, PERMUTED, BOTH = "flipped", "permuted", "both"


@dataclass(frozen=True, eq=False)
class Pairs:
    """Contrasts of groups: for each row of `members`, `pattern` times those groups' vectors."""

    coordinates: Floats
    """Each group's vector, in a solution's coordinates."""
    tested: Floats
    """The same, less what the null model holds."""
    observed: Floats
    members: Indices
    pattern: Floats
    of_slopes: bool

    def __len__(self) -> int:
        return len(self.members)


_Tests = TypeVar("_Tests", Pairs, list[Hypothesis])
Statistic = Callable[[Solution, _Tests, Floats, _core.Schedule], Floats]
"""From the rows' variances, some values for each draw (axis 0) and test (axis 1)."""


def is_classical(equal_variance: bool, permutations: Permutations) -> bool:
    return bool(equal_variance) or permutations.like_r


def _chosen(tests: _Tests, chosen: Indices, rank: int) -> _Tests:
    """Some of the tests, for a solution whose basis has grown to `rank`."""

    def padded(rows: Floats) -> Floats:
        return np.hstack([rows, np.zeros((len(rows), rank - rows.shape[1]))])

    if isinstance(tests, Pairs):
        coordinates, tested = padded(tests.coordinates), padded(tests.tested)
        return replace(tests, members=tests.members[chosen], coordinates=coordinates, tested=tested)
    return [replace(tests[i], full=padded(tests[i].full)) for i in chosen]


def _with_blocks(solution: Solution, blocks: Factor) -> Solution:
    """A solution within blocks, with the blocks' indicators added to its basis."""
    indicators = np.eye(len(blocks.levels))[:, blocks.codes] / np.sqrt(blocks.counts)[:, None]
    effects = np.zeros((len(indicators), solution.effects.shape[1]))
    basis = np.vstack([solution.basis, indicators])
    return replace(solution, basis=basis, effects=np.vstack([solution.effects, effects]))


def _effective_variables(solution: Solution) -> float:
    """tr(Σ)² / tr(Σ²) of the errors, less the bias that few rows give it."""
    residuals, df = solution.residuals, solution.df_residual
    if df < FEW_VARIABLES or solution.rss <= 0:
        return 1.0
    if solution.products is not None:
        signs = np.where(np.arange(residuals.shape[1])[::-1] < solution.imaginary, -1, 1)
        products = _core.matmul(residuals * signs, residuals.T) + solution.products
        concentration = sum_of_squares(products / solution.rss)
    elif residuals.shape[1] < FEW_VARIABLES:
        return 1.0
    else:
        narrow = residuals if residuals.shape[1] <= len(residuals) else residuals.T
        narrow = narrow / np.sqrt(sum_of_squares(residuals))
        concentration = sum_of_squares(_core.matmul(narrow.T, narrow))
    return (df + 1 - 2 * concentration) / max(df * concentration - 1, 1e-12)


def _effects(tests: _Tests) -> list[Floats]:
    """What each test is of, as rows in the solution's coordinates."""
    if isinstance(tests, Pairs):
        return list(tests.pattern @ tests.tested[tests.members])
    return [test.term for test in tests]


def _by_variances(
    solution: Solution, tests: _Tests, chosen: Indices
) -> Iterator[tuple[Indices, Floats]]:
    """The chosen tests in sets, each with the rows' variances that it uses."""
    usual, variances = np.ones(len(chosen), bool), row_variances(solution)
    if has_high_leverage(solution) and (not isinstance(tests, Pairs) or tests.of_slopes):
        own = _chosen(tests, chosen, solution.rank)
        effects = [_core.span(effect)[0] for effect in _effects(own)]
        usual = ~np.array([crowded_by_itself(solution, effect) for effect in effects])
        # Pairs of slopes without a group in common do not touch each other's rows, so share a run.
        runs = own.members.sum(axis=1) if isinstance(own, Pairs) else np.arange(len(own))
        for run in np.unique(runs[~usual]):
            some = np.flatnonzero(~usual & (runs == run))
            effect = _core.span(np.vstack([effects[i] for i in some]))[0]
            most = MOST_RAISED * variances if len(effects[some[0]]) == 1 else np.inf
            yield chosen[some], np.minimum(row_variances(solution, effect), most)
    if usual.any():
        yield chosen[usual], variances


def _have_few_patterns(solution: Solution, tests: _Tests, sizes: Floats, whole: Any) -> Any:
    """Whether so few signs count in a test that chance would often repeat the observed ones.

    Every row of some weight counts here, as the many of a large group do beside a small one.
    """
    family = len(tests) if isinstance(tests, Pairs) else 1
    needed = np.log2(2 * family / LEAST_P)
    few = sizes < needed
    if (doubtful := np.flatnonzero(few & ~whole)).size:
        effects = _effects(tests)
        for i in doubtful:
            lengths = np.linalg.norm(_core.matmul(effects[i], solution.basis), axis=0)
            few[i] = lengths.sum() ** 2 < needed * np.sum(lengths**2)
    return few


def _rest_on_noisy_rows(solution: Solution, tests: _Tests, sizes: Floats) -> Any:
    """Whether a few noisy rows, such as a small cell's, give most of a test's variance."""
    weighted = replace(solution, basis=solution.basis * np.sqrt(row_variances(solution)))
    return _core.effective_sizes(weighted, tests, None) < np.minimum(
        NOISY_ROWS, NOISY_SHARE * sizes
    )


def with_larger_p(first: Floats, second: Floats) -> Floats:
    """For each test, the draws that give the larger P."""
    return np.where((p_values(first) >= p_values(second)).reshape(first.shape[1:]), first, second)


def _allowing_for_tree(
    stratum: Stratum, tests: _Tests, statistic: Statistic[_Tests], degree: int, values: Floats
) -> Floats:
    """The draws, widened for a model of evolution that may be wrong and whose λ is an estimate."""
    tree, solution, draws = stratum.tree, stratum.solution, stratum.permutations
    if tree is None or draws.n == 0:
        return values
    if draws.blocks is None:
        rotated = tree.in_contrasts(solution)
        sizes = _core.effective_sizes(rotated, tests, None).round(6)
        if (chosen := np.flatnonzero(sizes >= FEW_ROWS)).size:
            schedule = draws.schedule(len(stratum.rows), flips="rows")
            own = _chosen(tests, chosen, rotated.rank)
            found = statistic(rotated, own, row_variances(rotated), schedule)
            values[:, chosen] = with_larger_p(values[:, chosen], found)
    factors = tree.inflation(solution, _effects(tests), _effective_variables(solution), draws.n)
    return values * factors.reshape(*factors.shape, *(1,) * (values.ndim - 2)) ** (degree / 2)


def randomised(
    stratum: Stratum,
    tests: _Tests,
    statistic: Statistic[_Tests],
    degree: int = 2,
    variances: Floats | None = None,
) -> tuple[Floats, list[str]]:
    """The statistic in every draw, and how each test's rows were drawn.

    Where a test has both flips and permutations, the draws that give the larger P are kept. The
    stratum's blocks must have been taken out, by `Stratum.within_blocks`. The statistic grows as
    the effect to the power `degree`. The rows' `variances` are estimated unless they are given.
    """
    solution, blocks = stratum.solution, stratum.permutations.blocks
    sizes = _core.effective_sizes(solution, tests, None)
    whole = cramped = np.zeros(len(tests), bool)
    if blocks is not None:
        of_blocks = _core.effective_sizes(solution, tests, blocks.codes.astype(np.uint32))
        whole = (of_blocks >= FEW_BLOCKS) | (len(blocks.levels) > MOST_BLOCKS)
        cramped = ~whole & (sizes < SMALL_BLOCK * of_blocks)
        sizes = np.where(whole, of_blocks, sizes)
    # A balanced design can lie exactly on a limit.
    sizes = sizes.round(6)
    small = sizes < LARGE
    few_variables = small.any() and _effective_variables(solution) < FEW_VARIABLES
    flipped = ~(sizes < (ONE_ROW if few_variables else FEW_ROWS))
    flipped &= ~_have_few_patterns(solution, tests, sizes, whole)
    permuted = ~flipped | (small & few_variables) | cramped
    if (
        (doubtful := small & ~permuted & ~whole).any()
        and stratum.tree is None
        and variances is None
    ):
        permuted |= doubtful & _rest_on_noisy_rows(solution, tests, sizes)

    singly = solution
    if blocks is not None and not stratum.holds_blocks and not whole.all():
        singly = _with_blocks(solution, blocks)
    runs: list[tuple[Any, Solution, str | None]] = [
        (flipped & whole, solution, "blocks"),
        (flipped & ~whole, singly, "rows"),
        (permuted, solution, None),
    ]
    values: Floats | None = None
    for mask, fit, flips in runs:
        if not (chosen := np.flatnonzero(mask)).size:
            continue
        # Equal variances keep permutations exact under skew, which is what they are there for.
        given = np.ones(len(fit.residuals)) if flips is None and few_variables else variances
        schedule = stratum.flips(flips) if flips else stratum.schedule
        for some, own in _by_variances(fit, tests, chosen) if given is None else [(chosen, given)]:
            found: Floats = statistic(fit, _chosen(tests, some, fit.rank), own, schedule)
            if values is None:
                values = np.full((len(found), len(tests), *found.shape[2:]), np.nan)
            if flips is None:
                found = with_larger_p(values[:, some], found)
            values[:, some] = found
    assert values is not None
    values = _allowing_for_tree(stratum, tests, statistic, degree, values)
    return values, np.where(permuted, np.where(flipped, BOTH, PERMUTED), FLIPPED).tolist()


def at_observed_scale(squares: Floats, scale: Floats, total: Any) -> Floats:
    """Each draw's sum of squares, which is a part of `total`, brought to the observed scale."""
    scaled = np.divide(squares * scale[0], scale, out=np.zeros_like(squares), where=~(scale <= 0))
    return np.minimum(scaled, total - (total - squares).clip(0) / MOST_SHRINKAGE)


def squares_in_products(
    solution: Solution, subspaces: list[Floats], schedule: _core.Schedule
) -> Floats:
    """In each draw, what a solution's `products` add to the sum of squares in each subspace."""
    assert solution.products is not None
    rows, bare = np.vstack(subspaces), replace(solution, products=None)
    if len(rows) < solution.rank:
        bare, rows = replace(bare, basis=_core.matmul(rows, bare.basis)), np.eye(len(rows))
    forms = resampled(_core.quadratic_forms, bare, solution.products, rows, schedule)
    return np.add.reduceat(forms, np.cumsum([0, *map(len, subspaces[:-1])]), axis=1)


def _difference(real: Floats, *imaginary: Floats) -> Floats:
    """The squares and scales of the real variables, less those of any imaginary ones."""
    for part in imaginary:
        with np.errstate(invalid="ignore"):
            real = np.where(np.isinf(real), real, real - part)
    return real


def _studentised(solution: Solution, found: Floats) -> Floats:
    return at_observed_scale(found[..., 0], found[..., 1], solution.rss + found[0, :, 0])


def _squares_and_scales(
    parts: list[Solution], tests: _Tests, variances: Floats, schedule: _core.Schedule
) -> Floats:
    return _difference(
        *(
            resampled(_core.studentised_test, x, tests, variances, "squares", schedule)
            for x in parts
        )
    )


def term_squares(
    solution: Solution, tests: list[Hypothesis], variances: Floats, schedule: _core.Schedule
) -> Floats:
    """The studentised sum of squares of each term."""
    parts = solution.parts()
    if solution.products is None:
        each = (resampled(_core.studentised_anova, x, tests, variances, schedule) for x in parts)
        return _studentised(solution, _difference(*each))
    # A scale sees only the rows' squared lengths, so one variable can stand for the products.
    diagonal, none = solution.products.diagonal()[:, None], np.zeros((solution.rank, 1))
    lengths = [
        replace(parts[0], effects=none, residuals=np.sqrt((sign * diagonal).clip(0)))
        for sign in ((1, -1) if diagonal.min() < 0 else (1,))
    ]
    found = _squares_and_scales(parts, tests, variances, schedule)
    found[..., 0] += squares_in_products(solution, [test.term for test in tests], schedule)
    scales = (resampled(_core.studentised_scales, x, tests, variances, schedule) for x in lengths)
    found[..., 1] += _difference(*scales)
    return _studentised(solution, found)


def contrast_squares(
    solution: Solution, tests: _Tests, variances: Floats, schedule: _core.Schedule
) -> Floats:
    """The same, by the route that is quicker for many small contrasts."""
    return _studentised(solution, _squares_and_scales(solution.parts(), tests, variances, schedule))


def anchored(values: Floats, observed: Any) -> Floats:
    """Draws in the units of the `observed` statistics, which take row 0.

    The two differ by rounding, or where a test is adjusted for blocks that the model lacks.
    """
    known = values[0] > 1e-8 * values.mean(axis=0)
    values = values * np.divide(observed, values[0], out=np.ones(values.shape[1:]), where=known)
    values[0] = observed
    return values


def describe_test(settings: Any, methods: Iterable[tuple[str, str]] = ()) -> str:
    """The line of a heading that names the test. `methods` says how each row was drawn."""
    if settings["equal_variance"]:
        return f"Classical RRPP, for equal dispersions: {describe_permutations(settings)}"
    phrases = {
        FLIPPED: "sign flips",
        PERMUTED: "permutations",
        BOTH: "the larger P of sign flips and permutations",
    }
    methods = list(methods)
    used = {how: [name for name, own in methods if own == how] for how in phrases}
    usual, *others = sorted(used, key=lambda how: -len(used[how]))
    exceptions = [f"; {phrases[how]} for {listing(used[how])}" for how in others if used[how]]
    draws = f"{phrases[usual]}, " * bool(used[usual]) + describe_permutations(settings, "draws")
    return f"Studentised test, for any dispersions: {draws}" + "".join(exceptions)
