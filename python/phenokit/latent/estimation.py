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


def _unconstrained(model: Model) -> list[int]:
    """The factors whose scale nothing sets but one fixed loading, or their fixed variance."""
    is_loading, is_factor = model.part == LOADING, model.part == FACTOR
    is_covariance = is_factor & ~model.is_variance
    constraints = ~model.free * (1 + is_covariance) + 2 * model.is_shared
    touched = np.append(model.column[is_loading | is_factor], model.row[is_covariance])
    weights = np.append(constraints[is_loading | is_factor], constraints[is_covariance])
    return (np.bincount(touched, weights) == 1).nonzero()[0].tolist()


def maximise(
    model: Model, sample: _core.TraitSample, correlation: Floats, bounded: bool
) -> Maximum:
    """The best of the optima that each factor's clusters of traits lead to."""
    # A weak marker sends the other loadings towards infinity, and cannot change its sign. So the
    # search fixes the factor's variance instead, and the result is rescaled.
    loose = _unconstrained(model)
    markers = {k: model.markers[k] for k in loose if k in model.markers}
    free, value = model.free.copy(), model.value.copy()
    swapped = [*markers.values(), *model.variances(FACTOR)[list(markers)]]
    free[swapped], value[swapped] = ~free[swapped], 1.0
    working = model.refixed(free, value)
    floors = np.full(working.n_parameters, -np.inf)
    floors[working.parameter[working.free & working.is_variance & bounded]] = 0.0

    def local_maximum(entries: Floats) -> Maximum:
        start = made_regular(working, entries).tolist()
        found, deviance, converged = sample.fit(working.layout, start, floors.tolist())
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
    best = local_maximum(first)
    for k, rival in rivals:
        trial = loadings.copy()
        trial[model.loadings_of(k)] = rival[model.loadings_of(k)]
        if (found := local_maximum(entries_from(working, trial, correlation))).beats(best):
            best, loadings = found, trial
    rng = None
    for _ in range(RESTARTS):
        if has_start.any() or (best.converged and not best.held.any()):
            break
        rng = rng or np.random.default_rng(0)
        shaken = loadings * rng.uniform(0.2, 1, len(loadings)) + rng.normal(0, 0.2, len(loadings))
        if (found := local_maximum(entries_from(working, shaken, correlation))).beats(best):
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
