"""The lines that join landmarks in a figure."""

from typing import Any

import numpy as np

from phenokit.data import Indices


def drawn_links(x: Any) -> Indices | None:
    """The links that `x` carries, and the stretches of curve beside its sliders."""
    links, sliders = getattr(x, "links", None), getattr(x, "sliders", None)
    parts = [] if links is None else [links]
    if sliders is not None:
        parts += [sliders[:, :2], sliders[:, 1:]]
    return np.unique(np.sort(np.concatenate(parts)), axis=0) if parts else None
