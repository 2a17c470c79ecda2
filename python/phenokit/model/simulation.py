"""New responses from a fitted model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats, Indices, canonical_order
from phenokit.errors import InputError, check_seed, whole_number
from phenokit.family import MEAN, generator
from phenokit.model.estimation import Estimated
from phenokit.runtime import check_memory

if TYPE_CHECKING:
    import pandas as pd

MAX_SIMULATIONS = 1_000_000_000


def drawn_responses(
    estimation: Estimated, order: Indices, n: int, seed: int, conditional: bool
) -> Floats:
    """One simulation a row, for the rows in that order."""
    rows, given = estimation.rows, estimation.conditional
    if given and given.structure.residual:
        noise = np.empty((rows.count, n))
        noise[order] = generator(seed, "residuals").standard_normal((n, rows.count)).T
        values = rows.mean + given.residual_product("colour", noise).T * np.sqrt(rows.variance)
        if not conditional:
            effects = given.structure.draw(given.theta, n, generator(seed, "effects"))
            values += given.fitted.apply(effects - given.modes).T
        return values[:, order]
    if conditional or given is None:
        return rows.take(order).simulate(n, seed)
    effects = given.structure.draw(given.theta, n, generator(seed, "effects"))
    shifts = {
        x: given.design(x).apply(effects - given.modes)[order].T for x in given.structure.slots
    }
    if rows.family.is_normal and len(shifts) == 1:
        return rows.take(order).simulate(n, seed) + shifts[MEAN]
    each = rows.take(np.tile(order, n))
    for slot, shift in shifts.items():
        each = each.with_predictor(slot, each.predictors[slot] + shift.ravel())
    return each.within_range().simulate(1, seed).reshape(n, -1)


def simulated_responses(
    estimation: Estimated, n: int, seed: int, conditional: bool
) -> pd.DataFrame:
    """One simulation a column."""
    import pandas as pd

    model = estimation.model
    frame = model.frame
    if model.family.quasi:
        raise InputError(
            "a quasi-likelihood has no distribution to draw from; "
            'use family="nbinom1" for counts or "beta_binomial" for proportions'
        )
    n = whole_number("n", n, 1, MAX_SIMULATIONS)
    # Responses are held twice, as drawn and in row order, and so are any random effects.
    copies = 4 if model.is_mixed else 2
    check_memory(f"{n:,} simulations", copies, n, model.likelihood.rows, remedy="lower n")
    order = canonical_order(frame.data.ids, model.likelihood.rows)
    values = drawn_responses(estimation, order, n, check_seed(seed), conditional)
    if frame.data.ids is not None:
        values = values.take(np.argsort(order), axis=1)
    if len(frame.response.columns) == 2:
        responses = model.likelihood.responses
        values = np.rint(values * (responses.size * responses.used))
    return pd.DataFrame(values.T, frame.index(), copy=False)
