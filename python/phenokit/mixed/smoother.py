"""The sums of squares of RRPP's mixed model: differences in the length of the fitted values."""

from collections.abc import Sequence

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.mixed.parts import parts_of
from phenokit.mixed.problem import Problem
from phenokit.mixed.strata import Sums
from phenokit.mixed.structure import lower_factor
from phenokit.resample import Permutations
from phenokit.rrpp.hypotheses import Hypothesis, adjusted_for

Smoother = tuple[Floats, list[float]]


def smoother_sums(problem: Problem, theta: Floats, type: int, permutations: Permutations, df: Sequence[int]) -> list[Sums]:
    """For each fixed term and then each part. `df` are theirs, and lastly the residuals'."""
    structure, design, basis = problem.weighted, problem.design, problem.solution.basis
    grouping, parts = structure.groupings[0], parts_of(structure)
    if len(structure.groupings) > 1 or not parts[0].is_intercept:
        raise InputError('ss="smoother" is defined for one grouping with an intercept; use ss="strata"')
    raw = lower_factor(grouping.transform @ structure.factors(theta)[0])
    # Each part adds its own columns of Λ.
    ends = [0, *(part.columns[-1] + 1 for part in parts)]
    thetas = [structure.theta([grouping.inverse_transform @ raw[:, :end]]).tolist() for end in ends]
    y, whole, columns = problem.centred(), np.eye(len(basis)), problem.columns(type)
    pairs: list[tuple[Smoother, Smoother]] = []
    for term in design.terms:
        reduced = design.positions(adjusted_for(design.terms, term, type))
        test = Hypothesis.of(columns, reduced, design.positions([term], intercept=False))
        pairs.append(((test.full[: test.reduced], thetas[1]), (test.full, thetas[1])))
    pairs += [((whole, a), (whole, b)) for a, b in zip(thetas, thetas[1:], strict=False)]
    found = []
    for (reduced_fit, full), own in zip(pairs, df, strict=False):
        residuals = problem.core.residuals(_core.matmul(reduced_fit[0], basis), reduced_fit[1], y)
        within = None if reduced_fit[1] is thetas[0] else grouping.factor
        schedule = problem.linear.schedule(permutations, within=within)
        last = [] if full[1] is thetas[-1] and len(full[0]) == len(whole) else [(whole, thetas[-1])]
        sums = problem.core.permuted(basis, residuals, y - residuals, [reduced_fit, full, *last], schedule, False)
        lengths = sums[:, 1::2] - sums[:, 2::2]
        error = sums[:, 0] - 2 * sums[:, -2] + lengths[:, -1]
        found.append(Sums(lengths[:, 1] - lengths[:, 0], error, own, df[-1]))
    return found
