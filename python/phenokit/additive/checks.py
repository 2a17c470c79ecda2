"""Whether each smooth has enough basis functions (Wood 2017, section 5.9)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core
from phenokit.additive.estimation import Estimation
from phenokit.additive.layout import Part
from phenokit.additive.terms import TENSORS, factor, numbers
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.resample import Permutations, p_values, resampled

if TYPE_CHECKING:
    import pandas as pd

NEIGHBOURS = 3
LEVEL = 0.05
CROWDED = 0.6
"""The share of its coefficients that a smooth must use before more could help."""


def _pairs(estimation: Estimation, part: Part, order: Indices) -> Indices | None:
    """Pairs of positions in `order` that are neighbours, within the levels of its factors."""
    term, variables = part.smooth.spec.term, estimation.variables
    axes, groups, kept = [], np.zeros(len(order)), np.arange(len(order))
    for margin_spec, margin in zip(term.margins, part.smooth.spec.margins, strict=True):
        if not margin_spec.discrete:
            axes += [numbers(variables, label)[order] for label in margin_spec.labels]
            continue
        own = factor(variables, *margin_spec.labels)
        if margin.size < margin.basis.width - 1 and all(
            isinstance(x, int | float) for x in own.levels
        ):
            axes.append(np.array(own.levels, float)[own.codes[order]])
        else:
            groups = groups * len(own.levels) + own.codes[order]
    if term.by_factor:
        wanted_level = part.copy + part.smooth.spec.baseline
        kept = np.flatnonzero(factor(variables, str(term.by)).codes[order] == wanted_level)
    if not axes or len(kept) <= NEIGHBOURS:
        return None
    points, groups = np.column_stack(axes)[kept], groups[kept]
    if len(axes) == 1:
        along = np.lexsort([points[:, 0], groups])
        pairs = np.column_stack([along[:-1], along[1:]])
    else:
        from scipy.spatial import KDTree

        # Only a product of margins is indifferent to the units of each.
        spans = np.ptp(points, axis=0) if term.kind in TENSORS else np.ptp(points, axis=0).max()
        places = np.column_stack([points / np.where(spans > 0, spans, 1), 10 * groups])
        # Without the jitter, the same few rows would be the neighbours of all that tie.
        places += np.random.default_rng(0).normal(0, 1e-9, places.shape)
        nearest = KDTree(places).query(places, NEIGHBOURS + 1)[1][:, 1:]
        pairs = np.column_stack([np.repeat(np.arange(len(kept)), NEIGHBOURS), nearest.ravel()])
    pairs = pairs[groups[pairs[:, 0]] == groups[pairs[:, 1]]]
    return kept[pairs].ravel() if len(pairs) else None


def basis_table(estimation: Estimation, residuals: Floats, draws: Permutations) -> pd.DataFrame:
    import pandas as pd

    if draws.blocks is not None:
        raise InputError("the check of basis size permutes all rows; leave out blocks")
    used, parts = np.flatnonzero(estimation.responses.used), estimation.layout.parts
    # Ties in a covariate are broken at random, in a way that the order of the rows cannot change.
    keys = [np.asarray(getattr(x, "codes", x))[used] for x in estimation.variables.values()]
    order = used[np.lexsort([estimation.responses.y[used], *keys])]
    order = order[np.random.default_rng(0).permutation(len(order))]
    pairs = {
        i: x for i, part in enumerate(parts) if (x := _pairs(estimation, part, order)) is not None
    }
    index, p = np.full((2, len(parts)), np.nan)
    if pairs:
        values = resampled(
            _core.neighbour_differences,
            residuals[order],
            list(pairs.values()),
            draws.schedule(len(order)),
        )
        index[list(pairs)] = values[0] / max(2 * residuals[used].var(), 1e-300)
        p[list(pairs)] = p_values(-values)
    sizes, edf = np.array([part.size for part in parts]), estimation.freedoms[:, 0]
    columns = {
        "size": sizes,
        "edf": edf,
        "k_index": index,
        "p": p,
        "raise_k": (p <= LEVEL) & (edf > CROWDED * sizes),
    }
    return pd.DataFrame(columns, pd.Index([part.name for part in parts], name="smooth"))
