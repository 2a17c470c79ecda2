"""The sums of squares of RRPP's mixed model: differences in the length of the fitted values."""

from collections.abc import Sequence

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats
from phenokit.errors import InputError
from phenokit.formula import adjusted_for
from phenokit.mixed.parts import parts_of
from phenokit.mixed.problem import Problem
from phenokit.mixed.strata import Sums
from phenokit.model import lower_factor
from phenokit.resample import Permutations, resampled
from phenokit.rrpp import Hypothesis

Smoother = tuple[Floats, list[float]]


def smoother_sums(
    problem: Problem, theta: Floats, type: int, permutations: Permutations, df: Sequence[int]
) -> list[Sums]:
    """For each fixed term and then each part. `df` are theirs, and lastly the residuals'."""
    structure, design, basis = problem.weighted, problem.design, problem.solution.basis
    grouping, parts = structure.groupings[0], parts_of(structure)
    if len(structure.groupings) > 1 or grouping.loads or not parts[0].is_intercept:
        raise InputError(
            'ss="smoother" is defined for one grouping with an intercept, without fa(); '
            'use ss="strata"'
        )
    raw = lower_factor(grouping.transform @ structure.factors(theta)[0])

    def only(columns: Sequence[int]) -> list[float]:
        """The `theta` that has only some columns of Λ."""
        return list(structure.theta([grouping.inverse_transform @ raw[:, list(columns)]]))

    every = range(len(raw))
    intercept, complete = only(parts[0].columns), only(every)
    y, whole, columns = problem.centred(), np.eye(len(basis)), problem.columns(type)
    pairs: list[tuple[Smoother, Smoother, Factor | None]] = []
    for term in design.terms:
        reduced = design.positions(adjusted_for(design.terms, term, type))
        test = Hypothesis.of(columns, reduced, design.positions([term], intercept=False))
        pairs.append(
            ((test.full[: test.reduced], intercept), (test.full, intercept), grouping.factor)
        )
    for part in parts:
        others = only([i for i in every if i not in part.columns])
        pairs.append(
            ((whole, others), (whole, complete), None if part.is_intercept else grouping.factor)
        )
    found = []
    for (reduced_fit, full, within), own in zip(pairs, df, strict=False):
        residuals = problem.core.residuals(_core.matmul(reduced_fit[0], basis), reduced_fit[1], y)
        schedule = problem.linear.schedule(permutations, within=within)
        last = [] if full[1] == complete and len(full[0]) == len(whole) else [(whole, complete)]
        sums = resampled(
            problem.core.permuted,
            basis,
            residuals,
            y - residuals,
            [reduced_fit, full, *last],
            schedule,
            False,
        )
        lengths = sums[:, 1::2] - sums[:, 2::2]
        error = sums[:, 0] - 2 * sums[:, -2] + lengths[:, -1]
        found.append(Sums(lengths[:, 1] - lengths[:, 0], error, own, df[-1]))
    return found
