"""The trials or precisions of responses that are yet to be observed."""

import numpy as np

from phenokit.data import Dataset, Floats, as_floats
from phenokit.errors import InputError, listing, warn
from phenokit.formula import Evaluator, Formula, columns_used
from phenokit.model.specification import Model


def _trials(formula: Formula, data: Dataset) -> Floats:
    """Successes plus failures, where that does not depend on what the row lacks.

    So `cbind(dead, n - dead)` needs `n` alone.
    """
    given = {
        name: as_floats(data.array(name), repr(name))
        if name in data
        else np.full(len(data), np.nan)
        for node in formula.responses
        for name in columns_used(node)
    }
    totals = []
    for guess in (1.0, 2.0):
        filled = Dataset({name: np.where(np.isnan(x), guess, x) for name, x in given.items()})
        counts = [Evaluator(filled, {}).numbers(node) for node in formula.responses]
        totals.append(np.column_stack(counts).sum(axis=1))
    return np.where(np.isclose(totals[0], totals[1], rtol=1e-12), totals[0], np.nan)


def new_sizes(model: Model, data: Dataset) -> Floats:
    """Each row's own; or else the fitted rows', if they all have the same; or else NaN."""
    frame, fitted, weights = model.frame, model.likelihood.responses, model.specification.weights
    trials = model.family.traits.support == "trials"
    if len(fitted.size) == 1:
        return np.full(len(data), fitted.size[0])
    if len(frame.response.columns) > 1:
        sizes, source = _trials(frame.design.formula, data), listing(frame.response.columns)
    elif weights is not None and weights in data:
        sizes, source = as_floats(data.array(weights), repr(weights)), repr(weights)
    else:
        sizes, source = np.full(len(data), np.nan), "the column that weights= names"
    if np.ptp(usual := fitted.size[fitted.used]) == 0:
        sizes = np.where(np.isnan(sizes), usual[0], sizes)
    elif not trials and weights not in data:
        warn(
            "the new rows have no weights, so each is given the mean of the fitted ones; to give "
            "their own, name a column in weights= and put it in the new data"
        )
        sizes = np.full(len(data), usual.mean())
    if not (sizes > 0).any():
        raise InputError(
            f"a prediction interval needs each new row's trials or precision; put {source} in "
            "the new data, with positive values"
        )
    if ((sizes < 0) | np.isinf(sizes)).any():
        raise InputError(f"the trials or precisions from {source} must be finite and not negative")
    if trials and not model.family.quasi:
        if (np.abs(sizes - np.rint(sizes)) > 1e-6).any():
            raise InputError(f"the trials from {source} must be whole numbers")
        return np.rint(sizes)
    return sizes
