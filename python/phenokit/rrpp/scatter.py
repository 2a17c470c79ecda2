"""Each specimen's squared residual length, made comparable with the others'."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Factor, Floats, canonical_order, estimates_in
from phenokit.errors import InputError, listing
from phenokit.formula import Name
from phenokit.rrpp.level_means import LevelMeans
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution, sum_of_squares
from phenokit.structure import IDENTITY, Individuals

# A row with less than this share of its variance left over is fitted exactly.
FITTED_EXACTLY = 1e-9
# So many members tell the shape of a group's covariance well enough.
MEMBERS_EXAMINED = 200
# With fewer complete specimens, the covariance among landmarks is taken to be diagonal.
FEWEST_COMPLETE = 5
ROUNDS, TOLERANCE = 500, 1e-5


@dataclass(frozen=True, eq=False)
class Scatter:
    """Squared residual lengths that are alike in expectation where the variances are."""

    squares: Floats
    unsteadiness: Floats
    """By what factor each group's mean of them has a larger SD than that of independent ones."""
    residuals: Floats
    basis: Floats
    levels: LevelMeans | None
    """An absorbed factor, whose means the model has beside `basis`."""
    calibration: Floats | None = None
    """After estimates, one column a group: each complete specimen's part in the error of its log
    variance."""

    def normal_variation(self, groups: Factor, ids: tuple[object, ...] | None) -> Floats:
        """2 tr Σ² / (tr Σ)² of each group: the squared CV of the squares, were the data normal.

        It comes from the inner products of different specimens, which are many more than squares.
        """
        order, found = canonical_order(ids, len(groups)), []
        for code in range(len(groups.levels)):
            rows = order[groups.codes[order] == code][:MEMBERS_EXAMINED]
            own, basis = self.residuals[rows], self.basis[:, rows].T
            own = own / (np.abs(own).max() or 1)
            covariance = np.eye(len(rows)) - _core.matmul(basis, basis.T)
            if self.levels is not None:
                codes, units = self.levels.codes[rows], np.sqrt(self.levels.leverage[rows])
                covariance -= (codes[:, None] == codes) * np.outer(units, units)
            scale = np.outer(left := np.diag(covariance), left)
            products = _core.matmul(own, own.T)
            # With ρ² the residuals' squared correlation, the two moments are
            # ρ² (tr Σ)² + (1 + ρ²) tr Σ² and (tr Σ)² + 2ρ² tr Σ².
            pairs, lengths = np.triu_indices(len(rows), 1), np.diag(products)
            tied, crossed, paired = (
                (x / scale)[pairs] for x in (covariance**2, products**2, np.outer(lengths, lengths))
            )
            whole = np.sum((1 + tied) * paired - 2 * tied * crossed)
            known = whole > FITTED_EXACTLY * paired.sum()
            found.append(2 * np.sum(crossed - tied * paired) / whole if known else 2)
        return np.clip(found, 2 / self.residuals.shape[1], 2)


def estimated_landmarks(problem: Problem) -> NDArray[np.bool_] | None:
    """Those of the response, if `estimate_missing` filled in any."""
    match problem.design.formula.responses:
        case (Name(name),) if problem.frame.response.is_shape:
            return estimates_in(problem.frame.data.array(name))
    return None


def _movements(mean: Floats, observed: NDArray[np.bool_]) -> Floats:
    """For each specimen, orthonormal shifts, turns and growth of the landmarks that it has."""
    axes = np.eye(mean.shape[1])
    fields = [*(np.broadcast_to(axis, mean.shape) for axis in axes), mean]
    fields += [mean @ (np.outer(a, b) - np.outer(b, a)) for a, b in combinations(axes, 2)]
    patterns, which = np.unique(observed, axis=0, return_inverse=True)
    bases = np.zeros((len(patterns), len(fields), mean.size))
    for basis, pattern in zip(bases, patterns, strict=True):
        found = _core.span((np.array(fields) * pattern[:, None]).reshape(len(fields), -1))[0]
        basis[: len(found)] = found
    return bases[which.ravel()]


def _without_estimates(
    solution: Solution, mean: Floats, estimated: NDArray[np.bool_], groups: Factor
) -> tuple[Floats, Floats, Floats | None]:
    """The residuals of the observed landmarks alone, the share of a complete specimen's variance
    that each row is expected to have, and the `calibration` of `Scatter`."""
    broken = estimated.any(axis=1)
    seen = np.repeat(~estimated[broken], mean.shape[1], axis=1).astype(float)
    movements, basis = _movements(mean, ~estimated[broken]), solution.basis

    def superimposed(rows: Floats) -> Floats:
        along = np.einsum("imj,ij->im", movements, rows)
        return np.asarray(rows * seen - np.einsum("imj,im->ij", movements, along))

    # Alternating projections fit the model and each specimen's pose to what was observed.
    residuals = solution.residuals.copy()
    for _ in range(ROUNDS):
        residuals[broken] = superimposed(residuals[broken])
        effects = _core.matmul(basis, residuals)
        if sum_of_squares(effects) <= TOLERANCE**2 * sum_of_squares(residuals):
            break
        residuals -= _core.matmul(basis.T, effects)

    # A landmark that fewer specimens have gives each of them more leverage.
    left = np.zeros(len(residuals))
    for observed, count in zip(*np.unique(~estimated.T, axis=0, return_counts=True), strict=True):
        left += count * observed * (1 - np.sum(_core.span(basis * observed)[0] ** 2, axis=0))
    left /= (~estimated).sum(axis=1)

    # The complete specimens show how much of the variance each set of landmarks holds.
    if enough := np.sum(~broken) >= FEWEST_COMPLETE:
        reference = residuals[~broken]
    else:
        weights = np.repeat(np.einsum("i,ij->j", left, ~estimated), mean.shape[1])
        reference = np.diag(np.sqrt(np.sum(residuals**2, axis=0) / np.maximum(weights, 1)))
        rigid = _movements(mean, np.ones((1, len(mean)), bool))[0]
        reference -= _core.matmul(_core.matmul(reference, rigid.T), rigid)
    along = _core.matmul(reference, movements.reshape(-1, mean.size).T)
    held = _core.matmul(reference**2, seen.T)
    held -= np.sum(along.reshape(*held.shape, -1) ** 2, axis=2)
    whole = np.sum(reference**2, axis=1, keepdims=True)
    if not whole.any():
        return residuals, left, None
    left[broken] *= held.sum(axis=0) / whole.sum()
    errors = held / np.maximum(held.sum(axis=0), FITTED_EXACTLY * whole.sum()) - whole / whole.sum()
    members = np.eye(len(groups.levels))[groups.codes[broken]] / groups.counts
    return residuals, left, _core.matmul(errors, members) if enough else None


def scatter(problem: Problem, groups: Factor, estimated: NDArray[np.bool_] | None) -> Scatter:
    """Correct the squares for leverage, and for the loss of any `estimated` landmarks."""
    absorbed = problem.absorbed if estimated is None else None
    if absorbed is not None:
        if not problem.whitening.keeps_cells:
            absorbed = replace(absorbed, response=problem.residuals(), whitening=IDENTITY)
        solution = absorbed.inner
    elif problem.whitening.keeps_cells:
        solution = problem.solution
    else:
        # Only the symmetric root leaves each whitened row with its own specimen.
        whiten = problem.whitening.symmetric
        if isinstance(problem.whitening, Individuals):
            # Its variance within a species merely follows the sample size.
            whiten = IDENTITY.symmetric
        solution = Solution.of(
            whiten(problem.design.matrix()), whiten(problem.residuals()), intercept=False
        )
    residuals, calibration, levels = solution.residuals, None, absorbed.means if absorbed else None
    expected = left = 1 - (absorbed or solution).leverage
    if estimated is not None:
        mean = problem.response().mean(axis=0).reshape(problem.frame.response.shape)
        residuals, expected, calibration = _without_estimates(solution, mean, estimated, groups)
    if (exact := np.minimum(left, expected) < FITTED_EXACTLY).any():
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
    if levels is not None:
        cells, units = levels.factor.cross(groups), np.sqrt(levels.leverage)
        sums = cells.means((np.vstack([units, solution.basis]) * units / left).T)
        sums *= cells.counts[:, None]
        added = sums[:, 0] ** 2 + 2 * np.sum(sums[:, 1:] ** 2, axis=1)
        shared += np.bincount(groups.codes[cells.first_rows], added)
    squares = problem.fit.row_squares(residuals) / expected * left.mean()
    unsteadiness = np.sqrt(1 + shared / groups.counts)
    return Scatter(squares, unsteadiness, residuals, solution.basis, levels, calibration)
