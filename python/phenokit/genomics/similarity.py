"""Measures of how alike covariance matrices are, and their limits by inverting simulated tests.

Noise makes estimates less alike than the matrices are. So the estimation is simulated along a path
of true matrices, from all equal, through the estimates, and beyond. The limits of a measure are its
true values at the points where the observed one is just likely enough.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.genomics.estimates import NEGLIGIBLE, Estimate
from phenokit.genomics.moments import inverted, nearest_semidefinite, quantiles, wishart

PATH = np.array([0, 0.25, 0.5, 0.7, 0.85, 1, 1.2, 1.6, 2.4, 4])
"""0 is the pooled matrix, and 1 each one's own estimate."""
BLOCK_ENTRIES = 4_000_000

Measures = Callable[[Sequence[Floats]], Floats]
"""From a stack of each matrix to one row of measures for each place in the stacks."""


def power(matrices: Floats, exponent: float) -> Floats:
    """A zero eigenvalue stays zero."""
    values, axes = linalg.eigh(matrices)
    positive = values > NEGLIGIBLE**2 * values[..., -1:]
    powers = np.where(positive, values, 1) ** exponent * positive
    return linalg.product(axes * powers[..., None, :], axes.mT)


def _inner(first: Floats, second: Floats) -> Floats:
    return np.einsum("...ij,...ij->...", first, second)


def _ratio(above: Floats, below: Floats) -> Floats:
    """Matrices of zeros are like nothing."""
    return above / np.where(below > 0, below, np.inf)


def cosines(first: Floats, second: Floats, skewers: Floats) -> Floats:
    """Between the responses of two stacks to each gradient, one a column of `skewers`."""
    step, parts = max(1, BLOCK_ENTRIES // skewers.size), []
    for start in range(0, len(first), step):
        a, b = (
            linalg.product(x[start : start + step].reshape(-1, len(skewers)), skewers).reshape(
                -1, *skewers.shape
            )
            for x in (first, second)
        )
        ab, aa, bb = (np.einsum("mis,mis->ms", x, y) for x, y in ((a, b), (a, a), (b, b)))
        parts.append(_ratio(ab, np.sqrt(aa * bb)))
    return np.concatenate(parts)


def correlations(matrices: Floats) -> Floats:
    """Those below the diagonal, less their mean."""
    rows, columns = np.tril_indices(matrices.shape[-1], -1)
    spreads = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2).clip(0))
    own = _ratio(matrices[:, rows, columns], spreads[:, rows] * spreads[:, columns])
    return own - own.mean(axis=1, keepdims=True)


def similarities(
    stacks: Sequence[Floats], skewers: Floats, dimensions: int, of_traits: bool
) -> Floats:
    """For each pair: random skewers, Krzanowski's index, PCA similarity and perhaps the matrix
    correlation. Then the leading eigenvalues of the sum of all their projections."""
    spectra, axes = zip(*map(linalg.eigh, stacks), strict=True)
    projections = [linalg.product(x[..., -dimensions:], x[..., -dimensions:].mT) for x in axes]
    measures = []
    for i, j in combinations(range(len(stacks)), 2):
        measures += [
            cosines(stacks[i], stacks[j], skewers).mean(axis=1),
            _inner(projections[i], projections[j]) / dimensions,
            _ratio(_inner(stacks[i], stacks[j]), (spectra[i] * spectra[j]).sum(axis=1)),
        ]
        if of_traits:
            a, b = correlations(stacks[i]), correlations(stacks[j])
            measures.append(_ratio((a * b).sum(axis=1), np.sqrt((a * a).sum(1) * (b * b).sum(1))))
    shared = linalg.eigvalsh(np.sum(projections, axis=0))[:, ::-1][:, :dimensions]
    return np.column_stack([*measures, shared])


def log_ratios(stacks: Sequence[Floats]) -> Floats:
    """The Riemannian distance of a pair, and then the logarithms of the eigenvalues of the first
    relative to the second, from the greatest on. A singular matrix gives ±21."""
    total = stacks[0] + stacks[1]
    spreads = np.sqrt(np.diagonal(total, axis1=1, axis2=2).clip(1e-300))
    units = spreads[:, None] * spreads[:, :, None]
    lower = linalg.cholesky(total / units + 1e-12 * np.eye(total.shape[-1]))
    whitening = linalg.inverse(lower)
    shares = linalg.eigvalsh(linalg.product(whitening, stacks[0] / units, whitening.mT))[:, ::-1]
    shares = shares.clip(NEGLIGIBLE, 1 - NEGLIGIBLE)
    logs = np.log(shares / (1 - shares))
    return np.column_stack([np.linalg.norm(logs, axis=1), logs])


def _rounder(matrix: Floats, spread: float) -> Floats:
    """With its eigenvalues drawn together, by as much as errors of this `spread` have parted them.

    Wide gaps between them would make the axes look better known than they are.
    """
    values = linalg.eigvalsh(matrix).clip(0) / np.trace(matrix)
    exponents = np.linspace(0.3, 1, 15)
    squares = [np.sum(values ** (2 * x)) / np.sum(values**x) ** 2 for x in exponents]
    shrunk = power(matrix, float(np.interp(values @ values - spread, squares, exponents)))
    return shrunk * np.trace(matrix) / np.trace(shrunk)


@dataclass(frozen=True, eq=False)
class Simulator:
    """Repeats one estimation, with the same random numbers at any true matrix."""

    centre: Floats
    """The estimate whose errors those are: for draws, their mean."""
    errors: Floats
    """Estimates of the identity."""
    noise: Floats | None
    """With moments, the N that is added to the truth, and whose own estimates are taken off."""
    taken: Floats | None
    draws: Floats | None

    @classmethod
    def of(cls, own: Estimate, count: int, rng: np.random.Generator) -> Simulator:
        size = len(own.matrix)
        if own.draws is not None:
            chosen = own.draws[np.resize(rng.permutation(len(own.draws)), count)]
            whitening = power(centre := own.draws.mean(axis=0), -0.5)
            return cls(centre, linalg.product(whitening, chosen, whitening), None, None, chosen)
        assert own.moments
        errors, others = (wishart(df, size, count, rng) for df in own.moments.df)
        if not own.is_wide:
            return cls(own.moments.between, errors, None, None, None)
        root = power(own.moments.within, 0.5)
        return cls(own.matrix, errors, own.moments.within, linalg.product(root, others, root), None)

    def __call__(self, truth: Floats) -> Floats:
        root = power(truth if self.noise is None else truth + self.noise, 0.5)
        found = linalg.product(root, self.errors, root)
        return found if self.taken is None else nearest_semidefinite(found - self.taken)

    @cached_property
    def spread(self) -> float:
        """The mean squared error, as a share of the squared trace."""
        errors = self(self.centre) - self.centre
        return float(_inner(errors, errors).mean() / np.trace(self.centre) ** 2) + 1e-30


@dataclass(frozen=True, eq=False)
class Path:
    """If `proportional`, each matrix keeps its own total variance."""

    simulators: Sequence[Simulator]
    proportional: bool

    @cached_property
    def _sizes(self) -> list[float]:
        return [float(np.trace(x.centre)) if self.proportional else 1.0 for x in self.simulators]

    @cached_property
    def _pooled(self) -> Floats:
        """By precision."""
        weights = np.array([1 / x.spread for x in self.simulators])
        each = [x.centre / size for x, size in zip(self.simulators, self._sizes, strict=True)]
        return _rounder(np.average(each, axis=0, weights=weights), 1 / weights.sum())

    def at(self, place: float) -> list[Floats]:
        pooled, truths = self._pooled, []
        for simulator, size in zip(self.simulators, self._sizes, strict=True):
            own = _rounder(simulator.centre, simulator.spread * self.proportional) / size
            if place > 1:
                # Linear extrapolation could give a matrix that is not positive semidefinite.
                root, whitening = power(pooled, 0.5), power(pooled, -0.5)
                own = linalg.product(
                    root, power(linalg.product(whitening, own, whitening), place), root
                )
                own *= np.trace(simulator.centre) / size / np.trace(own) if self.proportional else 1
            truths.append(size * (own + max(1 - place, 0) * (pooled - own)))
        return truths

    def follow(self, measures: Measures) -> Followed:
        truths, simulated = [], []
        for place in PATH:
            matrices = self.at(place)
            pairs = zip(self.simulators, matrices, strict=True)
            found = measures([np.concatenate([x[None], repeat(x)]) for repeat, x in pairs])
            truths.append(found[0])
            simulated.append(found[1:])
        repeated = measures([x(x.centre) if x.draws is None else x.draws for x in self.simulators])
        observed = measures([x.centre[None] for x in self.simulators])[0]
        return Followed(observed, np.array(truths), np.array(simulated), repeated)


@dataclass(frozen=True, eq=False)
class Followed:
    """Some measures along a path, by place, draw and measure."""

    observed: Floats
    truths: Floats
    simulated: Floats
    repeated: Floats
    """At the estimates themselves: their simulated repeats, or their posterior draws."""

    def with_skewers(self, mean: float) -> Followed:
        """With the first measure's shortfall from 1 scaled to that which more skewers give."""
        factors = np.ones(self.truths.shape[1])
        factors[0] = (1 - mean + 1e-12) / (1 - self.observed[0] + 1e-12)
        return Followed(*(1 - (1 - x) * factors for x in vars(self).values()))

    def _places(self, k: int, sign: int, confidence: float) -> Floats:
        return inverted(PATH, sign * self.simulated[..., k], sign * self.observed[k], confidence)

    def _errors(self, k: int, place: float) -> Floats:
        """Of the estimate, between the nearest places that were simulated."""
        ordered = np.sort(self.simulated[..., k] - self.truths[:, k, None], axis=1)
        position = float(np.interp(place, PATH, np.arange(len(PATH))))
        below = min(int(position), len(PATH) - 2)
        return ordered[below] + (position - below) * (ordered[below + 1] - ordered[below])

    def _se(self, k: int, place: float) -> float:
        """From quantiles, since a singular estimate makes a ratio infinite."""
        return float(np.ptp(quantiles(self._errors(k, place), [0.1587, 0.8413])) / 2)

    def summary(self, k: int, sign: int, end: float, confidence: float) -> list[float]:
        """`se lower upper adjusted p`. Times `sign`, the measure rises along the path to `end`."""
        places, truths = self._places(k, sign, confidence), sign * self.truths[:, k]
        near, adjusted, far = np.interp(
            places, PATH, np.maximum.accumulate(truths), right=sign * end
        )
        # The bias may be less than on the path, as it is for a posterior's mean.
        far = max(far, quantiles(sign * self.repeated[:, k], (1 + confidence) / 2))
        null, observed = sign * self.simulated[0, :, k], sign * self.observed[k]
        p = (1 + np.sum(null >= observed - 1e-12)) / (1 + len(null))
        lower, upper = sorted([sign * float(min(near, observed)) + 0.0, sign * float(far) + 0.0])
        return [
            self._se(k, min(places[1], 1)),
            lower,
            upper,
            sign * min(adjusted, observed),
            p,
        ]

    def shifted(self, k: int, confidence: float) -> list[float]:
        """`se lower upper` of a measure that need not move along the path, from its errors at all
        the places that the first measure allows."""
        places, shares = (
            self._places(0, 1, confidence).clip(0, 1),
            [(1 + confidence) / 2, (1 - confidence) / 2],
        )
        ends = self.observed[k] - np.array([quantiles(self._errors(k, x), shares) for x in places])
        ends = np.vstack([ends, quantiles(self.repeated[:, k], shares[::-1])])
        return [self._se(k, places[1]), ends[:, 0].min(), ends[:, 1].max()]
