"""The least P of the genome in each rearrangement of the residuals."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.resample import Permutations, resampled
from phenokit.scan.null import Null
from phenokit.scan.sample import Sample

MOST_PATTERNS, LEAST_GROUP = 32, 4
"""One product gives so many orthogonal patterns of signs, over groups of so many contrasts."""


class Rearrangements:
    def __init__(self, sample: Sample, draws: Permutations) -> None:
        self.sample, self.draws, self.least = sample, draws, np.ones(draws.n)

    @cached_property
    def _flips(self) -> tuple[_core.Schedule, int]:
        """For relatives: the schedule, and how many patterns each of its draws gives."""
        draws, contrasts = self.draws, self.sample.contrasts
        if draws.blocks is not None or draws.like_r:
            raise InputError(
                "the permutations of relatives follow their kinship, and take neither blocks= nor "
                "like_r=; make the blocks a term of the formula"
            )
        patterns = min(1 << (contrasts // LEAST_GROUP).bit_length() - 1, MOST_PATTERNS)
        return replace(draws, n=-(-draws.n // patterns)).schedule(contrasts, flips="rows"), patterns

    @cached_property
    def _exchanges(self) -> tuple[_core.Schedule, int]:
        data, rows = self.sample.data, self.sample.rows
        blocks = self.draws.block_factor(len(data), data.ids, data)
        own = replace(self.draws, blocks=None if blocks is None else blocks[rows])
        return own.schedule(len(rows)), 1

    def add(self, null: Null, markers: Any, precisions: Any, powers: Floats) -> None:
        """Lower `least` by a block of markers."""
        schedule, patterns = self._flips if null.is_related else self._exchanges
        # Contrasts are normal whatever the individuals are, and so are sums of them.
        tail = (*null.tail[:2], None) if null.is_related else null.tail
        given = markers, null.exchanged, precisions, powers, tail, patterns
        found = resampled(_core.least_marker_p, schedule, *given)[1:].ravel()
        self.least = np.minimum(self.least, found[: self.draws.n])
