"""Where a factor model's chains start, and how their signs are brought into line."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, as_floats, is_pandas
from phenokit.errors import InputError, unknown
from phenokit.latent.model import LOADING, Model
from phenokit.latent.starts import candidates, entries_from
from phenokit.posterior import Sampling

# With more draws than this reversed, a 95% interval would straddle both signs.
STRAY_SHARE = 0.025

Start = tuple[list[float], list[tuple[int, list[float]]], list[bool]]


def _given_loadings(model: Model, start: Any) -> Floats:
    """The user's standardised loadings, one value an entry, and NaN where there is none."""
    given = np.where(model.part == LOADING, model.start, np.nan)
    if start is None:
        return given
    if not (isinstance(start, Mapping) or is_pandas(start)):
        raise InputError(
            "start must be 'random', a dict from traits to loadings or their signs, or a frame of "
            f"loadings; got {start!r}"
        )
    is_matrix = is_pandas(start) and start.ndim == 2
    for factor, column in start.items() if is_matrix else [(None, start)]:
        if is_matrix and str(factor) not in model.factors:
            raise InputError(f"start: {unknown('factor', factor, model.factors)}")
        values = {str(trait): value for trait, value in column.items()}
        if absent := [trait for trait in values if trait not in model.traits]:
            raise InputError(f"start: {unknown('trait in the model', absent[0], model.traits)}")
        numbers = as_floats([values.get(trait, np.nan) for trait in model.traits], "start")
        own = (
            model.loadings_of(model.factors.index(str(factor)))
            if is_matrix
            else model.part == LOADING
        )
        given[own] = numbers[model.row[own]]
    return given


def chain_starts(model: Model, correlation: Floats, start: Any, sampling: Sampling) -> list[Start]:
    """Each chain's entries, the rivals that it is to try, and the factors that may reverse."""
    is_random = isinstance(start, str) and start == "random"
    given = _given_loadings(model, None if is_random else start)
    chosen = set(model.column[np.isfinite(given)].tolist())
    best, rivals = candidates(model, correlation)
    for k in chosen:
        own = model.loadings_of(k)
        best[own] = np.clip(np.nan_to_num(given[own], nan=0.5), -0.7, 0.7)
    reversible = [k not in chosen for k in range(len(model.factors))]
    starts = []
    for chain in range(sampling.chains):
        rng = np.random.default_rng([sampling.seed, chain])
        shrink = rng.uniform(0.7, 1.0, len(best))
        first = (
            np.where(np.isfinite(given), best, rng.uniform(-0.9, 0.9, len(best)))
            if is_random
            else best
        )
        others = [] if is_random else [(k, rival) for k, rival in rivals if k not in chosen]
        tried = [(k, entries_from(model, rival * shrink).tolist()) for k, rival in others]
        starts.append((entries_from(model, first * shrink).tolist(), tried, reversible))
    return starts


def alignment(model: Model, standardized: Floats) -> tuple[Floats, dict[str, float]]:
    """The sign by which to multiply each factor in each draw, so that all point one way.

    Also returns the share of reversed draws for each factor whose fixed loading failed to hold it.
    """
    signs, unsettled = np.ones((len(standardized), len(model.factors))), {}
    for k, name in enumerate(model.factors):
        loadings = standardized[:, model.loadings_of(k)]
        along = loadings @ linalg.eigh(loadings.T @ loadings)[1][:, -1]
        sides = np.where(along < 0, -1.0, 1.0)
        if k not in model.markers:
            signs[:, k] = sides if sides @ loadings[:, 0] >= 0 else -sides
            continue
        sides = sides if sides.sum() >= 0 else -sides
        if (share := float(np.mean(sides < 0))) > STRAY_SHARE:
            signs[:, k], unsettled[name] = sides, share
    return signs, unsettled
