"""The quantities that are reported of the covariance matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from phenokit.data import Floats, Indices

PARTS = ("genetic", "residual", "permanent")


@cache
def below(size: int, offset: int = 0) -> tuple[Indices, Indices]:
    """The rows and columns of a lower triangle."""
    return np.tril_indices(size, offset)


def lower_triangles(matrices: Floats) -> Floats:
    rows, columns = below(matrices.shape[-1])
    return matrices[:, rows, columns].ravel()


class Ratio(NamedTuple):
    """N[a, b] / √(D[a, a] D[b, b]), where N and D are weighted sums of the covariance matrices."""

    traits: tuple[int, int]
    numerator: Sequence[float]
    denominator: Sequence[float]
    """Empty for a covariance itself."""


@dataclass(frozen=True)
class Parameters:
    """Covariances by pair, then each trait's shares of variance, then correlations."""

    traits: tuple[str, ...]
    permanent: bool
    further: tuple[str, ...]
    """The names of any further random terms."""
    diagonal: float
    """The kinship's mean diagonal, over the records."""

    @property
    def parts(self) -> tuple[str, ...]:
        return (*PARTS[: 2 + self.permanent], *self.further)

    @property
    def diagonals(self) -> Floats:
        """What each matrix is multiplied by in an average record."""
        return np.array([self.diagonal] + [1.0] * (len(self.parts) - 1))

    @cached_property
    def _kinds(self) -> dict[str, list[Ratio]]:
        size, units, total = len(self.traits), np.eye(len(self.parts)), self.diagonals
        alone = dict(zip(self.parts, units.tolist(), strict=True))
        pairs = [(a, b) for a in range(size) for b in range(a + 1)]
        shares = {
            "repeatability": (total * units[:3:2].sum(axis=0), total),
            "genetic_share": (total * units[0], total),
            "heritability": (units[0], units.sum(axis=0)),
        }
        kinds = {
            f"{part}_covariance": [Ratio(pair, own, []) for pair in pairs]
            for part, own in alone.items()
        }
        for kind in list(shares)[not self.permanent :]:
            above, under = (weights.tolist() for weights in shares[kind])
            kinds[kind] = [Ratio((a, a), above, under) for a in range(size)]
        return kinds | {
            f"{part}_correlation": [Ratio((a, b), own, own) for a, b in pairs if a != b]
            for part, own in alone.items()
        }

    @property
    def ratios(self) -> list[Ratio]:
        return [ratio for ratios in self._kinds.values() for ratio in ratios]

    @property
    def names(self) -> list[str]:
        def name(kind: str, a: int, b: int) -> str:
            is_share = a == b and not kind.endswith("covariance")
            return f"{kind}[{self.traits[b]}{f',{self.traits[a]}' * (not is_share)}]"

        return [name(kind, *x.traits) for kind, ratios in self._kinds.items() for x in ratios]

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each kind of parameter lies among them."""
        sizes = {kind: len(ratios) for kind, ratios in self._kinds.items()}
        ends = accumulate(sizes.values())
        return {kind: slice(end - sizes[kind], end) for kind, end in zip(sizes, ends, strict=True)}

    @property
    def bounds(self) -> Floats:
        """The least and the greatest value of each."""
        rows, columns = below(len(self.traits))
        bounds = np.tile([[0.0], [1.0]], len(self.ratios))
        for part in self.parts:
            bounds[0, self.places[f"{part}_correlation"]] = -1
            bounds[0, self.places[f"{part}_covariance"]] = np.where(rows == columns, 0, -np.inf)
            bounds[1, self.places[f"{part}_covariance"]] = np.inf
        return bounds

    def values(self, entries: Floats) -> Floats:
        """From the covariances' lower triangles, which lie along the last axis."""
        (rows, columns), shape = below(len(self.traits)), entries.shape[:-1]
        parts = entries.reshape(*shape, len(self.parts), -1)
        variances, apart = parts[..., rows == columns], rows != columns
        spreads = np.sqrt(variances)
        with np.errstate(divide="ignore", invalid="ignore"):
            correlations = parts[..., apart] / spreads[..., rows[apart]]
            correlations /= spreads[..., columns[apart]]
        genetic, others = variances[..., 0, :], variances[..., 1:, :].sum(axis=-2)
        total = genetic * self.diagonal + others
        shares = [genetic * self.diagonal / total, genetic / (genetic + others)]
        if self.permanent:
            shares.insert(0, (genetic * self.diagonal + variances[..., 2, :]) / total)
        return np.concatenate([entries, *shares, correlations.reshape(*shape, -1)], axis=-1)

    def genetic_covariances(self, entries: Floats) -> Floats:
        """One matrix for each draw of the lower triangles."""
        (rows, columns), size = below(len(self.traits)), len(self.traits)
        own = entries[..., : len(rows)].reshape(-1, len(rows))
        matrices = np.empty((len(own), size, size))
        matrices[:, rows, columns] = matrices[:, columns, rows] = own
        return matrices
