"""Disparity: how widely groups scatter about a model's fitted values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.resample import (
    Permutations,
    check_confidence,
    describe_permutations,
    pairwise_table,
    resampled,
)
from phenokit.rrpp.pairwise import Pairwise
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution, sum_of_squares
from phenokit.rrpp.strata import unit_blocks
from phenokit.runtime import check_pairs
from phenokit.tree.individuals import Individuals
from phenokit.whiten import IDENTITY

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A row with less than this share of its variance left over is fitted exactly.
FITTED_EXACTLY = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Disparity(Pairwise):
    """Groups' variances, with the tests of `Pairwise`.

    Residuals shrink with leverage, so a small group looks less variable than it is. The table's
    `statistic` is the plain difference; `upper`, `z` and `p` test the `corrected` one.

    Attributes
    ----------
    variance : Series
        Each group's mean squared residual length or, if partial, its part of the whole.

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
        from phenokit.plot.rrpp import plot_disparity

        return plot_disparity(self._squares, self._codes, self.variance, self._drawn_letters, ax)

    def _heading(self) -> str:
        variances = "; ".join(f"{group} {value:.5g}" for group, value in self.variance.items())
        return f"{super()._heading()}\nVariances: {variances}"

    def _summary(self) -> pd.DataFrame | None:
        return None if self.table.empty else self.table


def permuted_means(values: Floats, groups: Factor, schedule: _core.Schedule) -> Floats:
    """The groups' means of one variable, in every draw."""
    count = len(groups.levels)
    indicators = np.eye(count)[groups.codes]
    grouping = groups.codes[None].astype(np.uint32)
    solution = Solution.of(indicators, values[:, None], IDENTITY, grouping, intercept=False)
    combinations = solution.combinations(np.eye(count))
    return resampled(_core.refit, solution, np.zeros((0, count)), combinations, "values", schedule)


def _corrected_squares(problem: Problem, groups: Factor) -> tuple[Floats, Floats]:
    """Squared residual lengths that are alike in expectation, whatever their leverage; and by what
    factor each group's mean of them is less steady than that of independent ones."""
    solution = problem.solution
    if not problem.whitening.keeps_cells:
        # Only the symmetric root leaves each whitened row with its own specimen.
        whiten = problem.whitening.symmetric
        if isinstance(problem.whitening, Individuals):
            # Its variance within a species merely follows the sample size.
            whiten = IDENTITY.symmetric
        solution = Solution.of(
            whiten(problem.design.matrix()), whiten(problem.residuals()), intercept=False
        )
    left = 1 - solution.leverage
    if (exact := left < FITTED_EXACTLY).any():
        names = groups[exact].labels
        raise InputError(
            f"the model fits a specimen of {listing(names)} exactly, as it does a group of one, so "
            "it has no variance to compare; drop it, or simplify the model"
        )
    # The squares of two residuals correlate as the square of the residuals' own correlation.
    scaled, shared = solution.basis / np.sqrt(left), np.empty(len(groups.levels))
    for code in range(len(shared)):
        own = scaled[:, groups.codes == code]
        products = _core.matmul(own, own.T) if len(own) < own.shape[1] else _core.matmul(own.T, own)
        shared[code] = sum_of_squares(products) - np.sum((1 / left[groups.codes == code] - 1) ** 2)
    squares = np.einsum("ij,ij->i", solution.residuals, solution.residuals)
    return squares / left * left.mean(), np.sqrt(1 + shared / groups.counts)


def _permuted_variances(
    problem: Problem, groups: Factor, squares: Floats, permutations: Permutations
) -> Floats:
    corrected, unsteadiness = _corrected_squares(problem, groups)
    subjects = problem.subject_factor
    if subjects is not None and subjects.determines(groups):
        blocks = unit_blocks(problem, subjects, "the subjects", permutations)
        of_subjects = replace(permutations, blocks=blocks).schedule(len(subjects.levels))
        means = subjects.means(corrected[:, None])[:, 0]
        return permuted_means(means, groups[subjects.first_rows], of_subjects)
    schedule = problem.schedule(permutations, within=subjects)
    if permutations.like_r and problem.whitening is IDENTITY:
        return permuted_means(squares, groups, schedule)
    variances = permuted_means(corrected, groups, schedule)
    # Permuting parts the residuals of a small group, which the fit had tied together.
    variances[1:] += (variances[1:] - corrected.mean()) * (unsteadiness - 1)
    return variances


def disparity(
    problem: Problem,
    heading: str,
    groups: Factor | None,
    partial: bool,
    permutations: Permutations,
    confidence: float,
) -> Disparity:
    import pandas as pd

    check_confidence(confidence)
    groups = groups or Factor.single(problem.n)
    check_pairs(len(groups.levels), permutations.n)
    residuals, count = problem.residuals(), len(groups.levels)
    squares = np.einsum("ij,ij->i", residuals, residuals)
    weights = groups.counts / (problem.n - 1) if partial else np.ones(count)
    variances = groups.means(squares[:, None])[:, 0] * weights
    first, second = np.triu_indices(count, 1)
    values = np.zeros((permutations.n + 1, 0))
    if count > 1:
        permuted = _permuted_variances(problem, groups, squares, permutations) * weights
        values = np.abs(permuted[:, first] - permuted[:, second])
    table = pairwise_table(values, groups.labels, confidence).rename(
        columns={"statistic": "corrected"}
    )
    table.insert(0, "statistic", np.abs(variances[first] - variances[second]))
    settings = {"formula": problem.design.formula.text, "statistic": "variance", "partial": partial}
    settings |= {"confidence": confidence, **permutations.settings}
    label = f"Difference in {'partial ' * bool(partial)}variance"
    method = f"\n{label}; {describe_permutations(settings)} of the squared residual lengths"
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
