"""Disparity: how widely groups scatter about a model's fitted values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError, listing, warn
from phenokit.resample import (
    Permutations,
    check_confidence,
    describe_permutations,
    pairwise_table,
    resampled,
)
from phenokit.rrpp.explained import ROUNDING
from phenokit.rrpp.pairwise import Pairwise
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.scatter import ROUNDS, Scatter, estimated_landmarks, scatter
from phenokit.rrpp.solution import Solution
from phenokit.rrpp.strata import unit_blocks
from phenokit.runtime import check_pairs
from phenokit.structure import IDENTITY

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# These three were chosen by simulation, to hold the level in groups of 3 to 40 at least cost in
# power. A covariance that looks steeper than the others' is likely to be steeper still, by up to
# DOUBT / df. Normal theory steadies a standard error only beyond FEW degrees of freedom. And a
# variance that came out low hides its standard error, by the power SKEW of its shortfall.
DOUBT, FEW, SKEW = 3, 3, 0.25
# The two residuals of a group of two are equally long, and so show no variation.
FEWEST = 3


@dataclass(frozen=True, eq=False, repr=False)
class Disparity(Pairwise):
    """Groups' variances, with the tests of `Pairwise`.

    Residuals shrink with leverage, so a small group looks less variable than it is. The table's
    `statistic` is the plain difference; `upper`, `z` and `p` test the `corrected` one, which by
    default also leaves out the landmarks that `estimate_missing` filled in.

    Attributes
    ----------
    variance : Series
        Each group's mean squared residual length or, if partial, its part of the whole.

    Notes
    -----
    The default test asks whether two groups have the same total variance; their covariances may
    differ in shape. The test is new in phenokit, and rests on its own simulations, which also chose
    its three constants.

    - Each specimen contributes its squared (whitened) residual length, divided by 1 − leverage.
    - The statistic is the log ratio of two groups' mean squares over its standard error, corrected
      for bias and skewness. The table rescales it to the `corrected` difference.
    - The standard error comes from the squares' coefficient of variation in each group. A few
      skewed squares understate that, so its square is taken to be at least 2 tr(Σ²) / tr(Σ)², as
      for normal data, times the whole sample's excess over that value.
    - The squares are divided by their own group's mean before they are permuted, so that a third
      group cannot hide a pair. Blocks and subjects may have variances of their own.
    - If landmarks were estimated, the model and each specimen's superimposition are refitted to the
      observed ones. A square is then divided by the share of variance that those landmarks hold in
      the complete specimens. With fewer than five complete specimens, the shares assume that
      landmarks vary independently. `variance` still includes the estimates. On a tree, estimates
      also reach their relatives' whitened residuals, which has not been simulated.

    The test is conservative in small groups and under heavy tails. A group of fewer than three
    specimens or subjects is not tested.

    References
    ----------
    Foote, M. (1993). Contributions of individual taxa to overall morphological disparity.
    Paleobiology 19, 403–419.
    """

    _squares: Floats
    _codes: Indices

    @property
    def variance(self) -> pd.Series:
        return self.estimates["variance"]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each specimen's squared distance, each group's variance, and the letters."""
        from phenokit.rrpp.plot import plot_disparity

        return plot_disparity(self._squares, self._codes, self.variance, self._drawn_letters, ax)

    def _heading(self) -> str:
        variances = "; ".join(f"{group} {value:.5g}" for group, value in self.variance.items())
        return f"{super()._heading()}\nVariances: {variances}"

    def _summary(self) -> pd.DataFrame | None:
        return None if self.table.empty else self.table


def permuted_means(values: Floats, groups: Factor, schedule: _core.Schedule) -> Floats:
    """The groups' means in every draw: of one variable, or of a matrix's, along a last axis."""
    count = len(groups.levels)
    indicators = np.eye(count)[groups.codes]
    grouping = groups.codes[None].astype(np.uint32)
    columns = values.reshape(len(values), -1)
    solution = Solution.of(indicators, columns, IDENTITY, grouping, intercept=False)
    combinations = solution.combinations(np.eye(count))
    means = resampled(_core.refit, solution, np.zeros((0, count)), combinations, "values", schedule)
    return means.reshape(len(means), count, *values.shape[1:])


def _units(
    problem: Problem, groups: Factor, squares: Floats, permutations: Permutations
) -> tuple[Floats, Factor, Factor | None, _core.Schedule]:
    """The squares that are exchanged, the rows' or whole subjects'; their groups, blocks, draws."""
    subjects = problem.subject_factor
    if subjects is None or not subjects.determines(groups):
        units, blocks = groups, problem.blocks(permutations, subjects)
        schedule = problem.schedule(permutations, within=subjects)
    else:
        squares, units = subjects.means(squares[:, None])[:, 0], groups[subjects.first_rows]
        blocks = unit_blocks(problem, subjects, "the subjects", permutations)
        schedule = replace(permutations, blocks=blocks).schedule(len(subjects.levels))
    if permutations.n and blocks is not None and blocks.determines(units):
        raise InputError(
            "no block holds two groups, so permuting within blocks cannot compare them; leave out "
            "blocks=, and name the blocks as subjects= if their rows are repeated measures"
        )
    return squares, units, blocks, schedule


def _classical(
    problem: Problem, groups: Factor, plain: Floats, permutations: Permutations
) -> Floats:
    """The groups' variances in each draw, were all specimens exchangeable."""
    found = scatter(problem, groups, None)
    squares, units, _, schedule = _units(problem, groups, found.squares, permutations)
    if units is not groups:
        return permuted_means(squares, units, schedule)
    if permutations.like_r and problem.whitening is IDENTITY:
        return permuted_means(plain, groups, schedule)
    variances = permuted_means(squares, groups, schedule)
    # Permuting parts the residuals of a small group, which the fit had tied together.
    variances[1:] += (variances[1:] - squares.mean()) * (found.unsteadiness - 1)
    return variances


def _check_comparable(units: Factor, means: Floats) -> None:
    if (few := units.counts < FEWEST).any():
        problem = (
            f"the groups {listing(np.array(units.labels)[few].tolist())} have fewer than {FEWEST} "
            "specimens or subjects, too few for the standard error of a variance"
        )
        remedy = "to assume that all groups scatter alike, pass equal_variance=True"
        if np.sum(~few) < 2:
            raise InputError(f"{problem}; {remedy}")
        warn(f"{problem}, so their pairs are not tested; {remedy}")
    if (still := means <= ROUNDING * means.max()).any():
        raise InputError(
            f"the groups {listing(np.array(units.labels)[still].tolist())} do not vary about the "
            "model, so their variances have no ratio; drop them, or use equal_variance=True"
        )


def _apart_from_blocks(
    squares: Floats, units: Factor, blocks: Factor | None
) -> tuple[Floats, Floats]:
    """The groups' variances, where each block multiplies them by a factor of its own; and each
    group's mean factor. They come from iterative proportional fitting."""
    plain, expected = units.means(squares[:, None])[:, 0], np.ones(len(units.levels))
    if blocks is None:
        return plain, expected
    for _ in range(ROUNDS):
        factors = blocks.means((squares * (expected / plain)[units.codes])[:, None])[blocks.codes]
        earlier, expected = expected, units.means(factors / factors.mean())[:, 0]
        if np.allclose(expected, earlier, rtol=1e-9, atol=0):
            break
    return plain / expected, expected


def _studentised(
    problem: Problem, groups: Factor, found: Scatter, permutations: Permutations
) -> Floats:
    """Each pair's log ratio of variances over its standard error, in each draw, scaled so that the
    observed one is the difference in variance."""
    squares, units, blocks, schedule = _units(problem, groups, found.squares, permutations)
    counts, df = units.counts, np.maximum(units.counts - 1, 1)
    plain = units.means(squares[:, None])[:, 0]
    if permutations.n:
        _check_comparable(units, plain)
    variances, expected = _apart_from_blocks(squares, units, blocks if plain.all() else None)
    first, second = np.triu_indices(len(counts), 1)
    gaps = np.abs(variances[first] - variances[second])
    if not permutations.n:
        return gaps[None]

    # Relative to its group's mean, a square holds no difference that could hide another pair's.
    relative = squares / variances[units.codes]
    moments = permuted_means(np.column_stack([relative, relative**2]), units, schedule)
    means = np.maximum(moments[..., 0], ROUNDING)
    variation = np.maximum(moments[..., 1] / means**2 - 1, 0) * counts / df
    means /= expected
    means[0] = variances

    # Few skewed squares understate their variation just when their mean is low. So it is taken to
    # be at least the normal one, times the excess over that in the whole sample.
    normal, ties = found.normal_variation(groups, problem.ids), found.unsteadiness**2
    if units is not groups:
        normal, ties = normal * ties * counts / groups.counts, np.ones(len(counts))
    pooled = np.average(normal, weights=df)
    excess = max(np.average(variation[0], weights=df) / pooled, 1)
    likeness = np.minimum(pooled / normal, 1)
    least = normal * excess * (1 + DOUBT * (1 - likeness) / df)
    variation[0] = np.maximum(variation[0], least) * ties
    steadied = np.maximum(1 - FEW / df, 0) * likeness * pooled / excess
    variation[1:] = np.maximum(variation[1:], steadied)

    errors, logs = np.maximum(variation, ROUNDING) / counts, np.log(means)
    a, b, ratio = errors[:, first], errors[:, second], logs[:, first] - logs[:, second]
    shortfall = SKEW * np.clip(ratio, -1, 1) / (a + b)
    error = a * np.exp(-shortfall * a) + b * np.exp(shortfall * b)
    if found.calibration is not None:
        error[0] += np.sum((found.calibration[:, first] - found.calibration[:, second]) ** 2, 0)
    # The logarithm of a mean is too low by half its variance.
    t = np.abs(ratio + (a - b) / 2) / np.sqrt(error)
    even = gaps <= ROUNDING * variances[first]
    t[0, even] = 0
    scale = np.where(t[0] > 0, gaps, variances[first]) / np.where(t[0] > 0, t[0], error[0] ** -0.5)
    t[1:, np.minimum(counts[first], counts[second]) < FEWEST] = np.nan
    return np.asarray(t * scale)


def disparity(
    problem: Problem,
    heading: str,
    groups: Factor | None,
    partial: bool,
    permutations: Permutations,
    confidence: float,
    classical: bool,
) -> Disparity:
    import pandas as pd

    check_confidence(confidence)
    groups = groups or Factor.single(problem.n)
    check_pairs(len(groups.levels), permutations.n)
    problem, count = problem.signed, len(groups.levels)
    squares = problem.fit.row_squares(problem.residuals())
    weights = groups.counts / (problem.n - 1) if partial else np.ones(count)
    variances = groups.means(squares[:, None])[:, 0] * weights
    first, second = np.triu_indices(count, 1)
    values = np.zeros((permutations.n + 1, 0))
    estimated = estimated_landmarks(problem)
    if count > 1 and classical:
        permuted = _classical(problem, groups, squares, permutations) * weights
        values = np.abs(permuted[:, first] - permuted[:, second])
    elif count > 1:
        values = _studentised(problem, groups, scatter(problem, groups, estimated), permutations)
    table = pairwise_table(values, groups.labels, confidence).rename(
        columns={"statistic": "corrected"}
    )
    table.insert(0, "statistic", np.abs(variances[first] - variances[second]))
    settings = {"formula": problem.design.formula.text, "statistic": "variance", "partial": partial}
    settings |= {"confidence": confidence, "equal_variance": classical, **permutations.settings}
    label = f"Difference in {'partial ' * bool(partial)}variance"
    test = "classical test" if classical else "studentised test of equal variances"
    method = f"\n{label}; {test}, {describe_permutations(settings)} of the squared residual lengths"
    if estimated is not None:
        fate = "count as observed" if classical else "are left out of the corrected difference"
        method += f"\n{estimated.sum()} estimated landmarks {fate}"
    return Disparity(
        table,
        groups.labels,
        pd.DataFrame({"variance": variances}, pd.Index(groups.labels, name="group")),
        values,
        problem.frame.response,
        label,
        heading + method * (count > 1),
        squares * weights[groups.codes],
        groups.codes,
        settings=settings,
    )
