"""The distribution of a new response, or of an uncertain mean, and its scores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from phenokit.data import Floats, Indices, as_floats, canonical_order, is_pandas, match_ids
from phenokit.errors import InputError
from phenokit.family import MEAN, Responses, Rows, apply_link
from phenokit.model.estimates import Linear
from phenokit.model.points import NewData
from phenokit.model.prediction import FamilyPredictor
from phenokit.resample import check_confidence
from phenokit.runtime import with_progress

DRAWS = 2000
NODES = np.linspace(-8, 8, 129)
BLOCK = 500
SIDE_NODES = 11
"""Of Gauss-Hermite quadrature over the random part of the zeros' or dispersion's predictor."""


class Predictive(NamedTuple):
    fit: Floats
    lower: Floats
    upper: Floats
    crps: Floats
    log_score: Floats
    sd: Floats


def _paired(given: dict[str, Any]) -> list[Floats]:
    """As arrays, with any series in the order of the first."""
    series = {name: x for name, x in given.items() if is_pandas(x) and x.ndim == 1}
    for name, x in series.items():
        lead, first = next(iter(series.items()))
        if not x.index.equals(first.index):
            remedy = "Give them one index, or pass plain arrays in one order."
            given[name] = x.iloc[match_ids(first.index, x.index, (lead, name), remedy=remedy)]
    arrays = [as_floats(x, name) for name, x in given.items()]
    shapes = [x.shape for x in arrays]
    with suppress(ValueError):
        # A column against a vector would score every pair.
        if np.broadcast_shapes(*shapes) in shapes:
            return arrays
    raise InputError(f"observed, mean and sd need one shape, or single values; got {shapes}")


def crps(observed: Any, mean: Any, sd: Any) -> Floats:
    """The continuous ranked probability score of normal predictions, one for each value.

    Parameters
    ----------
    observed, mean, sd : array_like or float
        Series are matched by their index, and scored in the order of the first.

    Examples
    --------
    >>> crps([0.0, 3.0], 0, [1, 0]).round(4).tolist()
    [0.2337, 3.0]
    """
    from scipy.special import erf

    y, centre, spread = _paired({"observed": observed, "mean": mean, "sd": sd})
    if (spread < 0).any():
        raise InputError("sd must not be negative")
    error = np.abs(y - centre)
    with np.errstate(all="ignore"):
        # Without any spread, the score is the error.
        z = np.fmin(error / spread * 0.5**0.5, 25)
        return np.asarray(error * erf(z) + spread * (np.exp(-z * z) * 2**0.5 - 1) * np.pi**-0.5)


def _sample_crps(y: Floats, ordered: Floats) -> Floats:
    """From sorted draws, one a row."""
    n = len(ordered)
    return np.abs(ordered - y).mean(axis=0) - (2 * np.arange(n) - n + 1) @ ordered / (n * (n - 1))


def _normal(y: Floats, linear: Linear, confidence: float) -> Predictive:
    z = (y - linear.estimate) / linear.se
    log_score = z * z / 2 + np.log(linear.se * (2 * np.pi) ** 0.5)
    scores = crps(y, linear.estimate, linear.se), log_score
    return Predictive(linear.estimate, *linear.limits(confidence), *scores, linear.se)


def _strata(linear: Linear, rows: Indices) -> Floats:
    """Evenly spaced quantiles of some rows' predictors, one a row."""
    from scipy.special import ndtri

    return (
        linear.estimate[rows] + linear.se[rows] * ndtri((np.arange(DRAWS) + 0.5) / DRAWS)[:, None]
    )


def _blocks(order: Indices) -> Iterator[Indices]:
    return with_progress([order[start : start + BLOCK] for start in range(0, len(order), BLOCK)])


def _repeated(given: Rows, rows: Indices, predictors: Floats) -> Rows:
    each = given.take(np.tile(rows, len(predictors)))
    return each.with_predictor(MEAN, predictors.ravel()).within_range()


def _drawn(given: Rows, linear: Linear, sides: dict[int, Floats], rows: Indices) -> Rows:
    """Some rows at `DRAWS` values of their predictors, which a lattice spreads evenly."""
    from scipy.special import ndtri

    each = _repeated(given, rows, _strata(linear, rows))
    for slot, spread in sides.items():
        normal = ndtri((np.arange(DRAWS) + 0.5) * (slot + 1) ** 0.5 % 1)[:, None]
        each = each.with_predictor(slot, each.predictors[slot] + (normal * spread[rows]).ravel())
    return each


def _averaged_log_scores(
    given: Rows, linear: Linear, sides: dict[int, Floats], rows: Indices
) -> Floats:
    from scipy.special import logsumexp, roots_hermitenorm

    (nodes, weights), terms = roots_hermitenorm(SIDE_NODES), []
    for chosen in map(list, product(range(SIDE_NODES), repeat=len(sides))):
        moved = given
        for (slot, spread), node in zip(sides.items(), nodes[chosen], strict=True):
            moved = moved.with_predictor(slot, given.predictors[slot] + node * spread)
        share = np.log(weights[chosen] / weights.sum()).sum()
        terms.append(share - _log_scores(moved, linear, rows))
    return -logsumexp(terms, axis=0)


def _log_scores(given: Rows, linear: Linear, rows: Indices) -> Floats:
    """By quadrature, on nodes that resolve both the predictor's spread and the likelihood's."""
    from scipy.special import logsumexp

    centre, spread, own = linear.estimate[rows], np.maximum(linear.se[rows], 1e-9), given.take(rows)
    with np.errstate(all="ignore"):
        peak = apply_link(own.family.link, own.responses.y)
        peak = np.where(np.isfinite(peak) & (not own.family.categories), peak, centre)
        width = np.fmin(own.with_predictor(MEAN, peak).working_weight() ** -0.5, spread)
        nodes = np.sort(
            np.vstack([centre + spread * NODES[:, None], peak + width * NODES[:, None]]), axis=0
        )
        prior = np.log(np.gradient(nodes, axis=0)) - ((nodes - centre) / spread) ** 2 / 2
    density = _repeated(given, rows, nodes).log_density().reshape(nodes.shape)
    return logsumexp(prior, axis=0) - logsumexp(prior + np.nan_to_num(density, nan=-np.inf), axis=0)


def of_responses(
    predictor: FamilyPredictor,
    points: NewData,
    responses: Responses,
    confidence: float,
    seed: int,
    scored: bool = True,
) -> Predictive:
    """For new responses. Unless they are `scored`, only the limits and the SD are found."""
    family, y = predictor.estimation.model.family, responses.y
    if family.quasi:
        raise InputError(
            'a quasi-likelihood predicts no distribution; use family="nbinom1" or "beta_binomial"'
        )
    check_confidence(confidence)
    linear = predictor.linear(points)
    linear = replace(linear, se=np.sqrt(linear.se**2 + predictor.left_out(points)))
    given = predictor.distributions(points, linear.estimate, new=True)
    given = replace(given, responses=Responses(y, responses.size))
    sides = predictor.side_spreads(points, new=True)
    if family.is_normal and not sides:
        noise = given.with_predictor(MEAN, 0.0).variance
        noise = noise * predictor.kriging(points).nuggets if predictor.kriges else noise
        return _normal(y, replace(linear, se=np.sqrt(linear.se**2 + noise)), confidence)
    out, tails = np.full((6, len(y)), np.nan), [(1 - confidence) / 2, (1 + confidence) / 2]
    order = canonical_order(points.data.ids, len(y))
    ends = np.quantile(np.arange(DRAWS), tails, method="inverted_cdf").astype(np.int64)
    for number, rows in enumerate(_blocks(order[np.isfinite(linear.estimate[order])])):
        each = _drawn(given, linear, sides, rows)
        draws = np.sort(
            each.simulate(1, (seed + number * 2**32) % 2**64).reshape(DRAWS, -1), axis=0
        )
        out[1:3, rows], out[5, rows] = draws[ends], draws.std(axis=0)
        if scored:
            out[0, rows] = each.mean.reshape(DRAWS, -1).mean(axis=0)
            out[3, rows] = _sample_crps(y[rows], draws)
            out[4, rows] = _averaged_log_scores(given, linear, sides, rows)
    return Predictive(*out)


def of_means(
    predictor: FamilyPredictor, points: NewData, truth: Floats, confidence: float
) -> Predictive:
    """The same for the expected response, as a simulation knows it."""
    linear = predictor.linear(points)
    given = predictor.distributions(points, linear.estimate)
    if given.family.is_normal:
        return _normal(truth, linear, confidence)
    scores, log_score = np.full((2, len(truth)), np.nan)
    sides = predictor.side_spreads(points, new=False)
    for rows in _blocks(np.arange(len(truth))):
        means = _drawn(given, linear, sides, rows).mean.reshape(DRAWS, -1)
        scores[rows] = _sample_crps(truth[rows], np.sort(means, axis=0))
    if predictor.is_inverse_link:
        at = apply_link(predictor.link, truth)
        slopes = given.with_predictor(MEAN, at).mean_slopes()[MEAN]
        with np.errstate(all="ignore"):
            log_score = _normal(at, linear, confidence).log_score + np.log(np.abs(slopes))
    mean = predictor.response(points, confidence)
    return Predictive(mean["fit"], mean["lower"], mean["upper"], scores, log_score, mean["se"])
