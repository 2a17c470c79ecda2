"""Testing the markers, a block at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.scan.null import FEW, GEMMAS_SHARE, Null, singles
from phenokit.scan.sample import Sample
from phenokit.scan.threshold import Rearrangements

STATUSES = ("exact", "approximate", "constant", "determined", "filtered")
EXACT, APPROXIMATE, CONSTANT, DETERMINED, FILTERED = range(len(STATUSES))
BLOCK_ENTRIES = 1 << 22
MOST_LOWERED = 0.3
"""How far relatives' products may lower a marker's variance."""
SHRUNK, USUAL = 0.8, 1.1
"""The variance of a marker's scores, relative to the usual for its sum of squares, up to which
it is not lowered at all, and from which it may be in full. The correction is linear, and overshoots
for a marker that the kinship shrinks, as it does one in a long haplotype."""
LEAST_RESIDUAL = 1e-6
"""A marker of whose variance the covariates leave less is determined by them."""
MOST_EFFECTS = 1 << 24
"""Where all the markers' effects would be more numbers, those with the larger P are not kept."""
OF_INTEREST = 0.01
"""A marker with a lesser P is always tested exactly, and its effect kept."""
SCREENED_CONTRASTS, SCREENED_MARKERS, PILOT = 500, 2000, 256
USUAL_ERROR, WORST_ERROR = 0.05, 0.2
"""Of a screened marker's variance, over the pilot markers."""
RARE = 0.05
"""The sum of a unit marker's fourth powers is about one over the number of its carriers."""


@dataclass(frozen=True, eq=False)
class Block:
    """One column a marker."""

    frequencies: Floats
    calls: Floats
    squares: Floats
    """About the fixed effects."""
    powers: Floats
    """As the core's `Tail` takes them."""
    status: Indices
    precisions: Any
    """Of the scores, but for the individuals' unequal variances."""
    statistics: Floats
    effects: Any
    information: Any
    markers: Any


class Scanner:
    """It fills one entry of each array for each marker that it tests."""

    def __init__(
        self,
        sample: Sample,
        count: int,
        options: tuple[int, float, float],
        test: str,
        rearranged: Rearrangements | None,
    ) -> None:
        """`count` markers will be tested. `options` are the ploidy, `min_maf` and `max_missing`."""
        self.sample, self.options, self.test, self.rearranged = sample, options, test, rearranged
        size, rank = len(sample.markers.names), sample.scores.shape[1]
        self.numbers = {
            name: np.full(size, np.nan)
            for name in ("frequency", "calls", "se", "explained", "statistic", "p")
        }
        self.status, self.slots = np.zeros(size, np.int8), np.full(size, -1)
        self.effects = np.zeros((0, rank), np.float32)
        """On the components, in the rows `slots`."""
        self._kept_below = max(MOST_EFFECTS / (count * rank), OF_INTEREST)
        self._done = 0
        self._total = float(np.sum(sample.scores**2))

    def _block(self, null: Null, markers: Indices, keep: bool) -> Block:
        source, (ploidy, min_maf, max_missing) = self.sample.markers, self.options
        summaries, scores, variances, kept = _core.project_markers(
            null.matrices, source.read(markers), ploidy, keep
        )
        means, calls, outside, centred, squares, spread = summaries[:6]
        if outside.any():
            raise source.out_of_range(markers, ploidy)
        frequencies, q = np.where(calls > 0, means / ploidy, np.nan), null.dimensions
        is_rare = np.minimum(frequencies, 1 - frequencies) + 1e-12 < min_maf
        faults = [
            centred <= 1e-12 * source.lines,
            is_rare | (1 - calls / source.lines > max_missing + 1e-12),
            squares <= LEAST_RESIDUAL * centred,
        ]
        status = np.select(faults, [CONSTANT, FILTERED, DETERMINED], EXACT)
        variances[:, status != EXACT] = 1
        precisions = 1 / variances[:q].clip(1e-20)
        if null.is_pooled:
            precisions /= np.einsum("ij,ij->j", precisions, variances[q : 2 * q]) / q
        precisions[:, status != EXACT] = 0
        sums = np.einsum("ij,ij,ij->j", scores[:q], scores[:q], precisions)
        leading, first = null.matrices.leading, q * (1 + null.is_pooled)
        information, powers = variances[first + leading :], np.pad(summaries[6:9], [(0, 2), (0, 0)])
        if len(null.matrices.pairs):
            whole, information = summaries[9] + information[0], information[1:]
            own = variances[first - q : first].sum(axis=0).clip(1e-20)
            relative = own / (null.usual_variance * squares).clip(1e-20)
            most = MOST_LOWERED * np.clip((relative - SHRUNK) / (USUAL - SHRUNK), 0, 1)
            spread = np.maximum(spread + whole / own - 1, (1 - most) * spread)
            # A family whose products are discounted counts as one carrier.
            shared = null.discount * summaries[10]
            powers[1:3] *= (1 + shared / powers[1].clip(1e-12)) ** np.array([[1], [2]])
        statistics = np.where(status == EXACT, sums / spread, np.nan)
        if leading:
            parts = linalg.product(null.exchanged[:, :leading].T ** 2, precisions)
            parts *= variances[first : first + leading]
            powers[3:] = np.sum(parts**2, axis=0), np.sum(parts**3, axis=0)
        found = precisions, statistics, scores[q:] / information, information, kept
        return Block(frequencies, calls, squares, powers, status, *found)

    def _screening(self, null: Null, markers: Indices) -> Null | None:
        """With few eigenvectors, if some of the markers show that those are enough."""
        df = self.sample.contrasts
        is_small = df < SCREENED_CONTRASTS or len(markers) < SCREENED_MARKERS
        if is_small or null.dimensions > FEW:
            return None
        pilot = self._block(null, markers[:: len(markers) // PILOT + 1], keep=True)
        usable = (pilot.status == EXACT) & (pilot.powers[1] < RARE)
        if usable.sum() < PILOT / 4:
            return None
        squares = pilot.markers[:, usable] ** 2 / pilot.squares[usable]
        weights = null.matrices.weights[:, :-1].astype(float)
        whole = linalg.product(weights, squares)
        for exact in (x for x in (16, 64, 256, 1024) if x < df / 3):
            others = whole - linalg.product(weights[:, :exact], squares[:exact])
            lengths = squares[exact:].sum(axis=0)
            rest = others.sum(axis=1) / lengths.sum()
            errors = np.abs(np.outer(rest, lengths) - others) / whole.clip(1e-30)
            if np.mean(errors**2, axis=1).max() < USUAL_ERROR**2 and errors.max() < WORST_ERROR:
                return null.screening(exact, rest)
        return None

    def _wald(self, null: Null, block: Block, chosen: Any) -> tuple[Floats, Floats, Floats]:
        """The statistics, P values and effects of some markers, with the variances fitted anew."""
        from scipy.special import chdtrc, fdtrc

        df = self.sample.contrasts
        if null.contrasts is None or null.transform is None:
            share = (block.statistics[chosen] / df).clip(0, 1 - 1e-7)
            statistics, effects = (df - 1) * share / (1 - share), block.effects[:, chosen].T
        else:
            rotated = block.markers[:, chosen].T.astype(float)
            found = _core.refit_markers(*null.contrasts, GEMMAS_SHARE, null.transform, rotated)
            statistics, effects = found[:, 0], found[:, 1:]
        q = null.dimensions
        p = fdtrc(1, df - 1, statistics) if q == 1 else chdtrc(q, statistics)
        return statistics, p.clip(np.finfo(float).tiny), effects

    def _test(self, null: Null, markers: Indices, is_screen: bool) -> Indices:
        """It gives the markers that need an exact test still."""
        is_wald = self.test == "wald" and not is_screen
        block = self._block(null, markers, keep=is_wald or self.rearranged is not None)
        statistics, is_tested = block.statistics.copy(), block.status == EXACT
        p = _core.marker_p_values(statistics, block.powers, null.tail)
        effects, errors = block.effects, null.error / np.sqrt(block.information[0])
        if null.transform is not None:
            effects = linalg.solve(null.transform, effects.astype(float))
            errors /= np.abs(null.transform).max()
        if is_wald and is_tested.any():
            statistics[is_tested], p[is_tested], own = self._wald(null, block, is_tested)
            effects[:, is_tested] = own.T
            errors = np.abs(effects[0]) / np.sqrt(statistics.clip(1e-300))
        if self.rearranged:
            self.rearranged.add(null, block.markers, block.precisions, block.powers)
        explained = np.einsum("ij,ij->j", effects, effects) * block.squares / self._total
        errors, explained = (np.where(is_tested, x, np.nan) for x in (errors, explained.clip(0, 1)))
        found = block.frequencies, block.calls, errors, explained, statistics, p
        for numbers, own in zip(self.numbers.values(), found, strict=True):
            numbers[markers] = own
        self.status[markers] = np.where(is_tested & is_screen, APPROXIMATE, block.status)
        is_rare = (block.powers[1] > RARE) & (len(null.matrices.rotation) < self.sample.contrasts)
        again = is_tested & is_screen & ((p < OF_INTEREST) | (is_rare & null.is_related))
        kept, start = (p <= self._kept_below) & ~again, len(self.effects)
        self.effects.resize((start + kept.sum(), len(effects)), refcheck=False)
        self.effects[start:] = singles(effects[:, kept].T)
        self.slots[markers[kept]] = np.arange(start, len(self.effects))
        return markers[again]

    def scan(self, null: Null, markers: Indices, exact: bool, report: Callable[[int], Any]) -> None:
        """`report` hears how many markers have been done in all."""
        size = np.clip(BLOCK_ENTRIES // len(self.sample.rows) // 512, 1, 32) * 512
        passes: list[tuple[Null, bool]] = [(null, False)]
        if not exact and not self.rearranged and null.is_related:
            screening = self._screening(null, markers)
            if screening is not None or self.test == "wald":
                passes.insert(0, (screening or null, True))
        for own, is_screen in passes:
            again = []
            for block in (markers[i : i + size] for i in range(0, len(markers), size)):
                again.append(self._test(own, block, is_screen))
                self._done += len(block) - len(again[-1])
                report(self._done)
            markers = np.concatenate([markers[:0], *again])
