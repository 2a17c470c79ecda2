"""The digitised landmarks behind a slid alignment, and what was selected from it since."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices
from phenokit.shape.connections import renumbered
from phenokit.shape.sliding import Sliding

ROUNDS, TOLERANCE = 10_000, 1e-9


@dataclass(frozen=True, eq=False)
class _Digitised:
    """All selections from an alignment share this, and so slide it once."""

    coords: Floats
    sliding: Sliding

    @cached_property
    def slid_by_distance(self) -> Floats:
        sliding = replace(
            self.sliding, criterion="procrustes", max_iterations=ROUNDS, tolerance=TOLERANCE
        )
        reference = _core.gpa(self.coords, False, True, False, ROUNDS)[2]
        slid = _core.slide(self.coords, reference, sliding.for_core, [], None)
        return _core.gpa(slid[0], False, True, False, ROUNDS)[0]


@dataclass(frozen=True, eq=False)
class Origin:
    """How to get an alignment's specimens and landmarks from those that were digitised."""

    digitised: _Digitised
    landmarks: Indices
    steps: tuple[Indices | Factor, ...] = ()
    """In turn, each choice of specimens or grouping by which they were averaged."""

    @classmethod
    def of(cls, coords: Floats, sliding: Sliding) -> Origin:
        return cls(_Digitised(coords.copy(), sliding), np.arange(coords.shape[1]))

    def after(self, step: Indices | Factor) -> Origin:
        return replace(self, steps=(*self.steps, step))

    def keeping(self, landmarks: Indices) -> Origin:
        return replace(self, landmarks=self.landmarks[landmarks])

    def joined(self, other: Origin) -> Origin | None:
        """The landmarks of both, if they were digitised together."""
        if not np.array_equal(self.digitised.coords, other.digitised.coords):
            return None
        return replace(self, landmarks=np.concatenate([self.landmarks, other.landmarks]))

    @property
    def by_bending_energy(self) -> bool:
        return self.digitised.sliding.criterion == "bending_energy"

    @property
    def semilandmarks(self) -> tuple[Indices | None, Indices | None]:
        """The sliders and the surface points among `landmarks`."""
        whole = self.digitised
        kept = renumbered(whole.sliding.connections, self.landmarks, whole.coords.shape[1])
        return kept["sliders"], kept["surfaces"]

    def slid_by_distance(self, mean: Floats) -> Floats:
        """The specimens had they slid by Procrustes distance, superimposed on `mean`."""
        coords = self.digitised.slid_by_distance[:, self.landmarks]
        rows = coords.reshape(len(coords), -1)
        for step in self.steps:
            rows = step.means(rows) if isinstance(step, Factor) else rows[step]
        centred = mean - mean.mean(axis=0)
        reference = centred / np.linalg.norm(centred)
        return _core.align_to(rows.reshape(-1, *mean.shape), reference, True)[0]
