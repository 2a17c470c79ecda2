"""How far the other terms of a model could stand in for each smooth."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.estimation import Estimation
from phenokit.additive.evaluated import Evaluated
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.runtime import check_memory

if TYPE_CHECKING:
    import pandas as pd

MAX_COEFFICIENTS = 2000
ROUNDING = 1e-9


def _basis(columns: Floats) -> Floats:
    """Orthonormal columns with the span of some that had unit length before they were centred."""
    if not columns.size:
        return columns
    axes, values, _ = linalg.svd(columns)
    return axes[:, values > ROUNDING]


def concurvity_table(estimation: Estimation) -> pd.DataFrame:
    import pandas as pd

    layout = estimation.layout
    if not layout.parts or layout.width > MAX_COEFFICIENTS:
        raise InputError(
            f"concurvity needs a smooth, and at most {MAX_COEFFICIENTS:,} coefficients; "
            "for other terms, see .vif()"
        )
    check_memory("concurvity", 3, estimation.n, layout.width, remedy="fit fewer rows")
    matrix = Evaluated.of(estimation, estimation.model.frame.data).matrix
    columns = matrix.times(np.eye(layout.width)).T[np.flatnonzero(estimation.responses.used)]
    lengths = np.linalg.norm(columns, axis=0)
    lengths[lengths == 0] = 1
    # Every term may share the intercept. The triangle has the same angles among its columns.
    triangle = linalg.qr((columns - columns.mean(axis=0)) / lengths)[1]
    constraints, spans = layout.penalties.constraints / lengths, []
    for own in (layout.parametric, *(part.columns for part in layout.parts)):
        fixed = _core.span(np.ascontiguousarray(constraints[:, own]))[0]
        spans.append(triangle[:, own] - linalg.product(triangle[:, own], fixed.T, fixed))
    rows = []
    for number, part in enumerate(layout.parts, 1):
        others = _basis(np.hstack(spans[:number] + spans[number + 1 :]))
        angles = linalg.product(others.T, _basis(spans[number]))
        curve = triangle[:, part.columns] @ (estimation.coefficients * lengths)[part.columns]
        size = curve @ curve
        worst = linalg.svd(angles)[1].max() ** 2 if angles.size else 0.0
        rows.append([np.square(curve @ others).sum() / size if size else np.nan, min(worst, 1.0)])
    names = pd.Index([part.name for part in layout.parts], name="smooth")
    return pd.DataFrame(rows, names, ["observed", "worst"])
