"""Values freed of the dependence that a relationship matrix implies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Floats,
    Indices,
    as_observations,
    check_unique,
    has_row_numbers,
    is_frame,
)
from phenokit.errors import InputError, check_choice
from phenokit.genomics.kinship import Kinship
from phenokit.network import hand_on
from phenokit.structure import SINGLE_ROUNDING, has_factor

if TYPE_CHECKING:
    import pandas as pd

CHANCE_MEAN = 3.0
"""The standard errors within which a mean is taken for that of values whose expectation is 0."""

Eigen = tuple[Floats, Floats]


def _less_mean(whitened: Floats, ones: Floats) -> tuple[Floats, Floats]:
    """Whitened values less their generalised least-squares means, and those means' t statistics.

    `ones` is a column of ones, whitened alike.
    """
    unit = ones / np.linalg.norm(ones)
    along = unit @ whitened
    left = whitened - np.outer(unit, along)
    with np.errstate(divide="ignore", invalid="ignore"):
        return left, along / np.sqrt((left**2).sum(axis=0) / (len(left) - 1))


def _by_cholesky(values: Floats, matrix: Floats) -> Floats:
    both = np.column_stack([np.ones(len(values)), values])
    both = _core.solve_lower(_core.cholesky(matrix), both)
    centred, statistics = _less_mean(both[:, 1:], both[:, 0])
    return np.where(np.abs(statistics) > CHANCE_MEAN, centred, both[:, 1:])


def _by_symmetric_root(values: Floats, eigen: Eigen, kept: Any) -> Floats:
    spectrum, vectors = eigen
    weights = np.where(kept, spectrum, np.inf) ** -0.5
    both = np.column_stack([np.ones(len(values)), values - values.mean(axis=0)])
    both = _core.matmul(vectors.T, both)
    along, ones = both[:, 1:] * weights[:, None], both[:, 0] * kept
    # If the kinship's null space is the mean, the transformed intercept is rounding error.
    if ones @ ones > SINGLE_ROUNDING * len(values):
        along = _less_mean(along, ones * weights)[0]
    return _core.matmul(vectors, along)


def independent_rows(
    values: Floats, kinship: Kinship, lines: Indices, root: str, eigen: Eigen | None = None
) -> tuple[Floats, Indices]:
    """The rows of `values` that are left, times an inverse root of their `lines`' relationships.

    Also gives their positions, in order. `eigen` is for the lines in sorted order, if it is known.
    """
    check_choice("root", root, ("symmetric", "cholesky"))
    if root == "cholesky":
        matrix = kinship.among(lines)
        if has_factor(matrix, -SINGLE_ROUNDING * np.diag(matrix).mean()):
            return _by_cholesky(values, matrix), np.arange(len(lines))
    rows = np.argsort(lines)
    spectrum, vectors = eigen or _core.symmetric_eigen(kinship.among(lines[rows]))
    kinship.check_semidefinite(lambda added: spectrum.min() + added > 0)
    kept = spectrum > max(SINGLE_ROUNDING * spectrum.mean(), -2 * spectrum.min())
    rank = int(kept.sum())
    if root == "cholesky":
        raise InputError(
            f"the relationships of these {len(rows)} lines have rank {rank}, so they have no "
            'Cholesky factor; use root="symmetric"'
        )
    # Centring the markers loses just the mean, which a network estimates in any case.
    if rank < len(rows) - 1:
        rows = rows[np.sort(_core.pivot_columns(vectors[:, kept].T)[:rank])]
        spectrum, vectors = _core.symmetric_eigen(kinship.among(lines[rows]))
        kept = spectrum > 0
    order = np.argsort(rows)
    return _by_symmetric_root(values[rows], (spectrum, vectors), kept)[order], rows[order]


def decorrelate(values: Any, kinship: Any, *, root: str = "symmetric") -> pd.DataFrame:
    """Remove the dependence among relatives from their breeding values, for `learn_network`.

    A fit's `breeding_values` hand on the uncertainty of their covariance, as in `decorrelated()`.

    Each trait loses its generalised least-squares mean, and the rows are multiplied by an inverse
    root of their relationship matrix. If it lacks more than one dimension, as with clones or few
    markers, the lines that the others determine are left out.

    Parameters
    ----------
    values : frame or array
        One row a line, and one column a trait.
    kinship : frame or array
        It may have more lines.
    root : {"symmetric", "cholesky"}
        The Cholesky factor needs a kinship of full rank, and makes the result depend on the order
        of the rows. It removes only means that are over 3 standard errors from 0, so for breeding
        values it gives just L⁻¹U.

    Notes
    -----
    A mean that was left in would give a network false edges.

    **Differences from R.** R's `chol` can accept a singular matrix, and its result depends on the
    order of the lines. The symmetric root does not, and its rank is checked.
    """
    import pandas as pd

    given, known = as_observations(values, "values"), Kinship.of(kinship)
    check_unique(given.ids or (), "values")
    has_id = is_frame(values) and len(values.columns) > len(given.columns)
    if given.ids is not None and has_row_numbers(values) and not has_id:
        known.check_row_numbers(given.ids, "values")
    else:
        known = known.numbered_for(given.ids)
    known.refuse_lost_ids(values, given.ids, "values")
    lines = known.lines_of(given.ids, len(given), "values")
    adjusted, rows = independent_rows(given.matrix, known, lines, root)
    index = rows if given.ids is None else pd.Index([given.ids[row] for row in rows], name="id")
    independent = pd.DataFrame(adjusted, index, list(given.columns))
    return hand_on(values, given.matrix, independent)
