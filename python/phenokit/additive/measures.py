"""What a summary says of an additive model beside its estimates: the null deviance, and notes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit import linalg
from phenokit.errors import listing
from phenokit.family import (
    MEAN,
    SLOTS,
    apply_link,
)
from phenokit.formula import Columns, unexpected_aliases
from phenokit.model import (
    Likelihood,
    edge_notes,
    intercept,
    series_note,
)

if TYPE_CHECKING:
    from phenokit.additive.estimation import Estimation

LEAST_RESIDUAL_DF = 0.5


def _spans_constant(columns: Columns) -> bool:
    """Whether they hold an intercept in another form, as a mean for each level does."""
    from scipy.sparse import csr_array

    if not columns.width:
        return False
    matrix = csr_array(columns.matrix())
    cross = (matrix.T @ matrix).toarray()
    sizes = np.sqrt(np.where(cross.diagonal() > 0, cross.diagonal(), 1))
    values, axes = linalg.eigh(cross / sizes / sizes[:, None])
    kept = values > np.finfo(float).eps * len(values) * values[-1]
    nearest = axes[:, kept] @ (matrix.sum(axis=0) / sizes @ axes[:, kept] / values[kept]) / sizes
    return bool(np.abs(matrix @ nearest - 1).max() < 1e-7)


def null_deviance(estimation: Estimation) -> float:
    if not np.isfinite(estimation.deviance):
        return np.nan
    rows, offset = estimation.rows, estimation.likelihood.columns[MEAN].offset
    level = intercept(rows.count, offset)
    columns = {
        slot: Columns(rows.count, 0, [], [], rows.predictors[slot]) for slot in range(1, SLOTS)
    }
    if estimation.model.frame.design.intercept or _spans_constant(
        estimation.model.likelihood.columns[MEAN]
    ):
        null = Likelihood.of(estimation.family, rows.responses, columns | {MEAN: level})
        start = apply_link(estimation.family.link, rows.mean.mean()) - offset.mean()
        offset = null.local_maximum(start, np.ones(1, bool), restart=True).predictors[MEAN]
    return rows.total(rows.with_predictor(MEAN, offset).deviance())


def fit_notes(estimation: Estimation) -> list[str]:
    design, notes = estimation.model.frame.design, []
    lost = np.flatnonzero(np.isin(estimation.layout.parametric, estimation.aliased)).tolist()
    if aliased := [design.columns[i] for i in unexpected_aliases(design, lost)]:
        notes.append(f"Earlier columns determine {listing(aliased)}, whose coefficients are NaN")
    if separated := estimation.separated:
        notes.append(
            f"The model separates {len(separated)} rows ({listing(separated)}) "
            "perfectly, so some estimates are infinite and their errors mean nothing; merge "
            'levels, or make the factor random with s(factor, bs="re")'
        )
    elif estimation.is_series:
        notes.append(f"The estimate of theta is 0. {series_note()}")
    elif (
        estimation.layout.smooths
        and estimation.n <= estimation.layout.width + len(estimation.solution.modes)
        and estimation.df < LEAST_RESIDUAL_DF
    ):
        notes.append(
            "The smooths pass through every row, so the noise cannot be estimated and the "
            "errors are too small; lower k"
        )
    elif not estimation.solution.converged:
        notes.append(
            f"The smoothing parameters did not converge in {estimation.solution.iterations} "
            "iterations; lower k, or simplify the model"
        )
    if given := estimation.conditional:
        notes += given.structure.correlation_notes(given.theta)
    return notes + edge_notes(estimation.model, estimation.solution)
