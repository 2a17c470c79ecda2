"""Disparity: how widely groups scatter about a model's fitted values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError, listing
from phenokit.resample import Permutations, check_confidence, describe_permutations, pairwise_table
from phenokit.rrpp.pairwise import Pairwise
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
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
    """

    _squares: Floats
    _codes: Indices

    @property
    def variance(self) -> pd.Series:
        return self.estimates["variance"]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each specimen's squared distance, each group's variance, and the letters."""
        from phenokit.plot.rrpp import plot_disparity

        return plot_disparity(self._squares, self._codes, self.variance, self.letters, ax)

    def _heading(self) -> str:
        variances = "; ".join(f"{group} {value:.5g}" for group, value in self.variance.items())
        return f"{super()._heading()}\nVariances: {variances}"

    def _summary(self) -> pd.DataFrame | None:
        return None if self.table.empty else self.table


def permuted_means(
    values: Floats, groups: Factor, weights: Floats, measure: str, schedule: _core.Schedule
) -> Floats:
    """A measure of the groups' means of one variable, each times its weight, in every draw."""
    indicators = np.eye(len(weights))[groups.codes]
    grouping = groups.codes[None].astype(np.uint32)
    solution = Solution.of(indicators, values[:, None], IDENTITY, grouping, intercept=False)
    combinations = solution.combinations(np.diag(weights))
    return _core.refit(solution, np.zeros((0, len(weights))), combinations, measure, schedule)


def _corrected_squares(problem: Problem, groups: Factor) -> Floats:
    """Squared residual lengths that are alike in expectation, whatever their leverage."""
    solution = problem.solution
    if not problem.whitening.keeps_cells:
        # Only the symmetric root leaves each whitened row with its own specimen.
        whiten = problem.whitening.symmetric
        solution = Solution.of(
            whiten(problem.design.matrix()), whiten(problem.residuals()), intercept=False
        )
    left = 1 - solution.leverage
    if (exact := left < FITTED_EXACTLY).any():
        names = [groups.labels[code] for code in np.unique(groups.codes[exact])]
        raise InputError(
            f"the model fits a specimen of {listing(names)} exactly, as it does a group of one, so "
            "it has no variance to compare; drop it, or simplify the model"
        )
    return np.einsum("ij,ij->i", solution.residuals, solution.residuals) / left * left.mean()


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
    groups = groups or Factor(np.zeros(problem.n, np.int64), ("all",))
    residuals, count = problem.residuals(), len(groups.levels)
    squares = np.einsum("ij,ij->i", residuals, residuals)
    weights = groups.counts / (problem.n - 1) if partial else np.ones(count)
    variances = groups.means(squares[:, None])[:, 0] * weights
    values = np.zeros((permutations.n + 1, 0))
    if count > 1:
        tested = _corrected_squares(problem, groups)
        tested = squares if permutations.like_r and problem.whitening is IDENTITY else tested
        subjects = problem.subject_factor
        if subjects is not None and subjects.determines(groups):
            of_subjects = replace(permutations, blocks=None).schedule(len(subjects.levels))
            means, of_groups = subjects.means(tested[:, None])[:, 0], groups[subjects.first_rows]
            values = permuted_means(means, of_groups, weights, "distance", of_subjects)
        else:
            schedule = problem.schedule(permutations, within=subjects)
            values = permuted_means(tested, groups, weights, "distance", schedule)
    table = pairwise_table(values, groups.labels, confidence).rename(
        columns={"statistic": "corrected"}
    )
    first, second = np.triu_indices(count, 1)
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
