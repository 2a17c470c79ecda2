"""The maximum of a confirmatory model's likelihood, for traits in standard units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.latent.model import FACTOR, LOADING, Model
from phenokit.latent.starts import candidates, entries_from, made_regular

RESTARTS = 3


@dataclass(frozen=True)
class Maximum:
    """`held` marks the entries that are variances at their bound of zero."""

    entries: Floats
    deviance: float
    converged: bool
    held: Any

    def beats(self, other: "Maximum") -> bool:
        margin = 1e-6 if self.converged == other.converged else -1e-3 if self.converged else 1e-3
        return self.deviance < other.deviance - margin


def _is_unconstrained(model: Model, factor: int) -> bool:
    """Whether nothing but one fixed loading or its fixed variance sets a factor's scale."""
    touches = (model.part == FACTOR) & ((model.row == factor) | (model.column == factor))
    touches |= (model.part == LOADING) & (model.column == factor)
    fixed = touches & ~model.free
    sets_scale = (model.part == LOADING) | model.is_variance
    return bool(fixed.sum() == 1 and sets_scale[fixed].all() and not model.is_shared[touches].any())


def maximise(
    model: Model, sample: _core.TraitSample, correlation: Floats, bounded: bool
) -> Maximum:
    """The best of the optima that each factor's clusters of traits lead to."""
    # A weak marker sends the other loadings towards infinity, and cannot change its sign. So the
    # search fixes the factor's variance instead, and the result is rescaled.
    loose = [k for k in range(len(model.factors)) if _is_unconstrained(model, k)]
    markers = {k: marker for k in loose for marker in model.markers_of(k)}
    free, value = model.free.copy(), model.value.copy()
    for k, marker in markers.items():
        swapped = [marker, model.variances(FACTOR)[k]]
        free[swapped], value[swapped] = (True, False), 1.0
    working = model.refixed(free, value)
    floors = np.full(working.n_parameters, -np.inf)
    floors[working.parameter[working.free & working.is_variance & bounded]] = 0.0

    def climb(entries: Floats) -> Maximum:
        found, deviance, converged = sample.fit(
            working.layout, made_regular(working, entries), floors
        )
        held = working.free & (found <= floors)[working.parameter]
        return Maximum(working.entries(found), deviance, converged, held)

    loadings, rivals = candidates(model, correlation)
    first = entries_from(working, loadings, correlation)
    if (has_start := model.free & np.isfinite(model.start)).any():
        given = np.where(has_start, model.start, entries_from(model, loadings, correlation))
        scales = np.ones(len(model.factors))
        scales[list(markers)] = (
            abs(given[model.variances(FACTOR)[list(markers)]]).clip(1e-4) ** -0.5
        )
        first, rivals = given * model.multipliers(np.ones(len(model.traits)), scales), []
    best = climb(first)
    for k, rival in rivals:
        trial = loadings.copy()
        trial[model.loadings_of(k)] = rival[model.loadings_of(k)]
        if (found := climb(entries_from(working, trial, correlation))).beats(best):
            best, loadings = found, trial
    rng = np.random.default_rng(0)
    for _ in range(RESTARTS):
        if has_start.any() or (best.converged and not best.held.any()):
            break
        shaken = loadings * rng.uniform(0.2, 1, len(loadings)) + rng.normal(0, 0.2, len(loadings))
        if (found := climb(entries_from(working, shaken, correlation))).beats(best):
            best = found

    scales = np.ones(len(model.factors))
    for k in loose:
        leading = best.entries[markers.get(k, model.loadings_of(k)[0])]
        size = max(abs(leading), 1e-12) / model.value[markers[k]] if k in markers else 1.0
        scales[k] = size if leading >= 0 else -size
    entries = best.entries * model.multipliers(np.ones(len(model.traits)), scales)
    return Maximum(
        np.where(model.free, entries, model.value), best.deviance, best.converged, best.held
    )
