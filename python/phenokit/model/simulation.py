"""New responses from a fitted model."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats, Indices, canonical_order
from phenokit.errors import InputError, check_seed, whole_number
from phenokit.model.specification import Model
from phenokit.runtime import check_memory

if TYPE_CHECKING:
    import pandas as pd

MAX_SIMULATIONS = 1_000_000_000


def simulated_responses(
    model: Model, draw: Callable[[Indices, int, int], Floats], n: int, seed: int
) -> pd.DataFrame:
    """One simulation a column. `draw(order, n, seed)` gives them for the rows in that order."""
    import pandas as pd

    frame = model.frame
    if model.family.quasi:
        raise InputError(
            "a quasi-likelihood has no distribution to draw from; "
            'use family="nbinom1" for counts or "beta_binomial" for proportions'
        )
    n = whole_number("n", n, 1, MAX_SIMULATIONS)
    # As they are drawn, and in the order of the rows.
    check_memory(f"{n:,} simulations", 2, n, model.likelihood.rows, remedy="lower n")
    order = canonical_order(frame.data.ids, model.likelihood.rows)
    values = draw(order, n, check_seed(seed))
    if frame.data.ids is not None:
        values = values.take(np.argsort(order), axis=1)
    if len(frame.response.columns) == 2:
        responses = model.likelihood.responses
        values = np.rint(values * (responses.size * responses.used))
    return pd.DataFrame(values.T, frame.index(), copy=False)
