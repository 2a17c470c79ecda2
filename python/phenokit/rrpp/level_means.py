"""The projection on a factor's means, which may be weighted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit.data import Factor, Floats
from phenokit.rrpp.explained import without_rounding


@dataclass(frozen=True, eq=False)
class LevelMeans:
    """Whitened rows are the rows times the `roots` of any weights."""

    factor: Factor
    roots: Floats | None = None

    @property
    def codes(self) -> NDArray[np.uint32]:
        return self.factor.codes.astype(np.uint32)

    @property
    def weighting(self) -> dict[str, Any]:
        """What the core needs beside the codes."""
        return {} if self.roots is None else {"roots": self.roots}

    @cached_property
    def ones(self) -> Floats:
        """The whitened intercept."""
        return np.ones(len(self.factor)) if self.roots is None else self.roots

    @property
    def constant(self) -> Floats:
        """The same as a row of length 1."""
        return np.asarray(self.ones[None] / np.linalg.norm(self.ones))

    @cached_property
    def totals(self) -> Floats:
        """For each row, the weight of its whole level."""
        return np.asarray(np.bincount(self.factor.codes, self.ones**2)[self.factor.codes], float)

    @property
    def leverage(self) -> Floats:
        return self.ones**2 / self.totals

    def of(self, values: Floats) -> Floats:
        """For each row, its level's mean of values that are not whitened."""
        factor = self.factor
        if self.roots is None:
            return factor.means(values)[factor.codes]
        shares = self.leverage * factor.counts[factor.codes]
        return factor.means(shares[:, None] * values)[factor.codes]

    def fitted(self, whitened: Floats) -> Floats:
        if self.roots is None:
            return self.of(whitened)
        return self.roots[:, None] * self.of(whitened / self.roots[:, None])

    def varying(self, whitened: Floats) -> Floats:
        """As `varying_within`."""
        return without_rounding(whitened - self.fitted(whitened), whitened)
