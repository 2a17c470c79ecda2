"""What puts new outlines into the frame of an elliptic Fourier analysis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.data import Floats

METHODS = ("none", "ellipse", "mean")


@dataclass(frozen=True, eq=False)
class Normalization:
    """The harmonics that are kept, the method, and the mean outline that it compares with."""

    harmonics: int
    method: str
    reference: Floats | None
    classical: bool
    """Whether outlines are taken as given, and by their first ellipse however round it is."""
    curve: Any = None

    def is_like(self, other: Normalization) -> bool:
        same = self.harmonics == other.harmonics and self.method == other.method
        return same and np.array_equal(self.reference, other.reference)  # type: ignore[arg-type]

    def described(self, new: Any) -> Any:
        """New specimens as coefficients in this frame. Bare coefficients stay as they are."""
        from phenokit.outline.fourier import EllipticFourier, transformed
        from phenokit.shape import Landmarks

        first = new[0] if isinstance(new, list | tuple) and new else new
        if isinstance(first, EllipticFourier):  # A list of them is a fold of the fitted specimens.
            return transformed(self, new) if first is new else new
        if isinstance(new, Landmarks | dict) or np.shape(first)[-1:] == (2,):
            return transformed(self, new)
        return new
