"""The value of a predictor at which the mean reaches a level, by inverting its confidence band."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

STEPS = 1001


def _crossings(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Where a finely sampled curve passes through zero, and its slopes there."""
    steps = np.flatnonzero(((y[:-1] < 0) & (y[1:] >= 0)) | ((y[:-1] >= 0) & (y[1:] < 0)))
    slopes = np.diff(y)[steps] / np.diff(x)[steps]
    return x[steps] - y[steps] / slopes, slopes


def inverted(name: str, x: Floats, means: pd.DataFrame, level: float) -> list[float]:
    """`estimate se lower upper` of x, from the `means` at each of its steps."""
    mean, lower, upper = (means[own].to_numpy() - level for own in ("estimate", "lower", "upper"))
    places, slopes = _crossings(x, mean)
    if not len(places):
        raise InputError(
            f"the mean stays between {means['estimate'].min():.4g} and "
            f"{means['estimate'].max():.4g} as {name} runs from {x[0]:.4g} to {x[-1]:.4g}, so "
            f"never reaches {level:g}; to search further, give at={{{name!r}: [lowest, highest]}}"
        )
    if len(places) > 1:
        raise InputError(
            f"the mean is {level:g} at {name} = {', '.join(f'{own:.4g}' for own in places)}; "
            f"choose one with at={{{name!r}: [lowest, highest]}}"
        )
    edges = np.concatenate([places, _crossings(x, lower)[0], _crossings(x, upper)[0]])
    outside = (lower > 0) | (upper < 0)
    return [
        places[0],
        float(np.interp(places[0], x, means["se"])) / abs(slopes[0]),
        edges.min() if outside[0] else -np.inf,
        edges.max() if outside[-1] else np.inf,
    ]
