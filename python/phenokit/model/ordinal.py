"""An ordinal response: its categories, and the thresholds' columns, starts and errors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Dataset, Factor, Floats, as_factor, match_ids
from phenokit.errors import InputError
from phenokit.family import SHAPE, Categories, Family, OrdinalRows, Responses, apply_link
from phenokit.formula import Coded, Columns, Evaluator, Formula, Name, columns_used
from phenokit.model.estimates import Linear
from phenokit.model.predictor import through_link

MAX_CATEGORIES = 100


def _labelled(formula: Formula, data: Dataset) -> Factor | None:
    """The response, if it is labels and not numbers."""
    if len(formula.responses) != 1:
        raise InputError("an ordinal response is one column, with counts of rows as weights=")
    values = Evaluator(data, {})(node := formula.responses[0])
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufb":
        return None
    factor = values.factor if isinstance(values, Coded) else as_factor(values, repr(str(node)))
    if not getattr(values, "ordered", False):
        levels = ", ".join(f'"{label}"' for label in factor.labels[:10])
        raise InputError(
            f"the order of the categories of {node} is unknown; list them from lowest to highest, "
            f"as in ordered({next(columns_used(node))}, levels = c({levels})), or make the column "
            "an ordered categorical"
        )
    return factor


def ranked_outcomes(formula: Formula, data: Dataset) -> tuple[Formula, Dataset, tuple[str, ...]]:
    """With a response of labels as their ranks, and those labels."""
    if not formula.intercept:
        raise InputError('the thresholds of an ordinal model are its intercepts; remove "0 +"')
    if (factor := _labelled(formula, data)) is None:
        return formula, data, ()
    name = next(columns_used(formula.responses[0]))
    ranks = np.where(factor.codes < 0, np.nan, factor.codes + 1.0)
    return replace(formula, responses=(Name(name),)), data.assign(**{name: ranks}), factor.labels


def categories_of(responses: Responses, labels: tuple[str, ...], name: str) -> Categories:
    """Those that occur. `labels` are those of the ranks, if the response is not numbers."""
    scores = np.unique(responses.y[responses.used]).tolist()
    if len(scores) < 2:
        raise InputError(f"the response {name} has one category, so there is nothing to fit")
    if len(scores) > MAX_CATEGORIES:
        raise InputError(
            f"{name} has {len(scores):,} distinct values, and an ordinal response at most "
            f'{MAX_CATEGORIES}; group them, or use family="gaussian"'
        )
    own = (labels[int(x) - 1] if labels else f"{x:.12g}" for x in scores)
    return Categories(tuple(own), tuple(scores), bool(labels))


def new_scores(categories: Categories, given: Any, name: str) -> Floats:
    """The scores of new responses that are labels."""
    factor, remedy = as_factor(given, repr(name)), "Merge a rare category with its neighbour."
    found = match_ids(factor.labels, categories.labels, (repr(name), "the fit"), remedy=remedy)
    return np.array(categories.scores)[found][factor.codes]


def threshold_columns(categories: Categories, y: Floats) -> dict[int, Columns]:
    offsets = categories.predictors(y, np.zeros(len(categories.labels) - 1))
    columns = {slot: Columns(len(y), 0, [], [], offset) for slot, offset in offsets.items()}
    for slot, numbers in categories.neighbours(y).items():
        own = [j for j in categories.estimated if j % 2 == slot - SHAPE]
        dense = [(i, (numbers == j).astype(float)) for i, j in enumerate(own)]
        columns[slot] = replace(columns[slot], width=len(own), dense=dense)
    return columns


def marginal_thresholds(family: Family, responses: Responses) -> Floats:
    """The thresholds of a model without predictors."""
    assert family.categories
    weights = np.broadcast_to(responses.weight, len(responses.y))
    totals = np.cumsum(np.bincount(family.categories.ranks(responses.y), weights))
    return apply_link(family.link, totals[:-1] / totals[-1])


def weighted_probability(
    rows: OrdinalRows, weights: Floats, errors: tuple[Floats, Floats], root: Floats, df: Any
) -> Linear:
    """The logit of a sum of the categories' probabilities, with `weights` from 0 to 1.

    `errors` are the predictor's along each column of the thresholds' `root`, and
    its other variance.
    """
    share, rest = ((rows.probabilities * x).sum(axis=1) for x in (weights, 1 - weights))
    slopes = rows.densities * np.diff(weights)
    total = slopes.sum(axis=1)
    rooted = total[:, None] * errors[0] - linalg.product(slopes, root)
    se = np.sqrt(np.square(rooted).sum(axis=1) + total**2 * errors[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        return Linear(np.log(share / rest), se / (share * rest), df)


def mean_score(scores: Floats, logit: Linear, confidence: float) -> dict[str, Floats]:
    """`fit se lower upper`, from the logit of the mean's place between the extreme scores."""
    columns = through_link("logit", logit, confidence)
    return {name: np.ptp(scores) * x + scores[0] * (name != "se") for name, x in columns.items()}
