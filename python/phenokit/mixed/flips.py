"""A test of a term that varies within correlated series or fields, by flipping signs.

Whitened rows cannot be permuted within a series, since a trend is nearly constant among them. Each
unit's score under the null model gets a random sign instead, and each draw is divided by its own
variance (a standardised sign-flip score test). With whole series as the units, that holds whatever
the correlation within them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.mixed.parts import as_fixed, parts_of
from phenokit.mixed.problem import Problem
from phenokit.model import ResidualWhitening
from phenokit.resample import Permutations, resampled
from phenokit.rrpp import Hypothesis
from phenokit.structure import IDENTITY

FEWEST_SERIES = 7
"""Six have only 32 distinct patterns of signs."""
FEWEST_STRETCHES = 8


def flips_series(problem: Problem) -> bool:
    """Whether there are enough of them; if not, stretches of them are flipped."""
    own = problem.structure.residual
    return bool(own and own.points and len(own.points.ends) >= FEWEST_SERIES)


def _stretches(ends: Indices) -> Indices:
    """Where the units start, when few series are cut into about √n of them.

    Variables differ in their correlation, so one whitening leaves some. Within a stretch that does
    no harm.
    """
    sizes = np.diff(ends, prepend=0)
    counts = np.ceil(max(FEWEST_STRETCHES, np.sqrt(ends[-1])) * sizes / ends[-1]).astype(int)
    cuts = map(partial(np.linspace, endpoint=False, dtype=np.int64), ends - sizes, ends, counts)
    return np.unique(np.concatenate(list(cuts)))


def _squares(scores: Floats, schedule: _core.Schedule) -> Floats:
    """The squared length of the signed sum of the rows, in each draw."""
    count = len(scores)
    mean, core = np.full((1, count), count**-0.5), _core.RandomEffects(count, [], None)
    sums = resampled(core.permuted, mean, scores, None, [(np.eye(1), [])], schedule, True)
    return np.asarray(count * sums[:, 1])


def flipped_scores(problem: Problem, test: Hypothesis, permutations: Permutations) -> Floats:
    """The statistic in each draw, the observed one first. Random effects are taken as fixed."""
    null, residuals = problem.submodel(test.full[: test.reduced])
    if not (by_series := flips_series(problem)):
        # Estimated beside the term, the correlation would be least where the term looks largest.
        problem = problem.at(problem.estimate(residuals, basis=null).theta[0])
    own, whitened = problem.structure.residual, problem.whitened().weighted
    assert own
    assert own.points
    plain = replace(whitened, groupings=tuple(replace(g, known=None) for g in whitened))
    theta, whitening = as_fixed(plain, parts_of(plain)).tolist(), ResidualWhitening(own, IDENTITY)

    def within(columns: Floats) -> Floats:
        once = plain.core.residuals(null[:0], theta, columns)
        return plain.core.residuals(null[:0], theta, once)

    def basis_of(columns: Floats, whole: Floats) -> Floats:
        """Without directions of which only rounding is left."""
        values, axes = linalg.eigh(linalg.product(columns.T, columns))
        kept = values > 1e-12 * np.square(whole).sum()
        return linalg.product(columns, axes[:, kept] / np.sqrt(values[kept]))

    term = linalg.product(test.term, problem.solution.basis)
    x, tested, y = (whitening.apply(np.ascontiguousarray(a)) for a in (null.T, term.T, residuals))
    nuisance = basis_of(within(x), x) if x.size else x
    left, y = (
        a - linalg.product(nuisance, linalg.product(nuisance.T, a))
        for a in map(within, (tested, y))
    )
    tested, y = basis_of(left, tested), _core.principal_axes(y)[0] if y.shape[1] > len(y) else y
    if not by_series and plain.groupings:
        design = plain.on(None, plain.start, range(len(plain.groupings)))[0]
        z = design.apply(np.eye(design.effects.max() + 1))
        nuisance = np.hstack([nuisance, basis_of(z, z)])
    # The points' own order, unlike the rows', is the same however the data are sorted.
    order, ends = own.points.order, own.points.ends
    firsts = np.append(0, ends[:-1]) if by_series else _stretches(ends)
    if permutations.blocks is not None:
        raise InputError("with residual=, signs are flipped and no row moves; leave out blocks")
    schedule = permutations.schedule(len(firsts))

    def squares(columns: Floats) -> Floats:
        each = (np.add.reduceat((a[:, None] * columns)[order], firsts) for a in tested.T)
        return np.sum([_squares(scores, schedule) for scores in each], axis=0)

    variances = tested.shape[1] - (squares(nuisance) if nuisance.size else 0)
    return np.asarray(squares(y) / np.maximum(variances, 1e-9))
