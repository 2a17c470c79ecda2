"""A relationship matrix at the door, and values freed of the dependence that it implies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Floats,
    Ids,
    Indices,
    as_floats,
    as_observations,
    canonical_order,
    match_ids,
)
from phenokit.data.frames import index_ids, is_pandas
from phenokit.data.ids import check_unique
from phenokit.data.square import check_symmetric, split_square
from phenokit.errors import InputError, check_choice, listing

if TYPE_CHECKING:
    import pandas as pd

PRECISION = 1e-6
"""The relative rounding that any matrix may have, as if it were held in single precision."""


def _rounding(matrix: Floats) -> float:
    """How far the rounding of its entries can move an eigenvalue."""
    for decimals in (3, 4, 5):
        if np.abs(matrix - matrix.round(decimals)).max() < 1e-12:
            return np.sqrt(len(matrix)) * 10.0**-decimals
    return 0.0


def _has_factor(matrix: Floats, added: float) -> bool:
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] += added
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True


def _check_semidefinite(matrix: Floats, labels: Sequence[Any]) -> None:
    if not (np.diag(matrix) > 0).any():
        raise InputError("kinship has no positive diagonal; pass relationships, not distances")
    allowed = PRECISION * np.sqrt(len(matrix)) * np.abs(matrix).max()
    if _has_factor(matrix, allowed) or _has_factor(matrix, allowed + _rounding(matrix)):
        return
    values, vectors = _core.kinship_eigen(matrix)
    weights = np.abs(vectors[:, -1])
    worst = [labels[i] for i in np.argsort(-weights)[:5] if weights[i] > weights.max() / 3]
    raise InputError(
        f"kinship is indefinite: its least eigenvalue is {values[-1]:.3g}, too negative to be "
        f"rounding, and the lines {listing(worst)} weigh most in it; check their entries, or "
        "compute it with genomic_relationship"
    )


@dataclass(frozen=True, eq=False)
class Kinship:
    """A positive semidefinite matrix, with its lines in an order set by their ids alone."""

    matrix: Floats
    ids: Ids | None
    shown: Indices
    """The position here of each of the user's rows."""

    @classmethod
    def of(cls, kinship: Any) -> Kinship:
        if is_pandas(kinship) and kinship.ndim == 2 and kinship.index.equals(kinship.columns):
            matrix, ids = as_floats(kinship.to_numpy(), "kinship"), index_ids(kinship)
        else:
            matrix, ids = split_square(kinship, "kinship")
        if len(matrix) < 2:
            raise InputError(f"kinship must have at least 2 lines; got {len(matrix)}")
        check_unique(ids or (), "kinship")
        check_symmetric(matrix, ids, "kinship")
        order = canonical_order(ids, len(matrix))
        matrix = matrix.take(order, axis=0).take(order, axis=1)
        matrix = (matrix + matrix.T) / 2
        ids = None if ids is None else tuple(ids[i] for i in order)
        _check_semidefinite(matrix, ids or range(len(matrix)))
        return cls(matrix, ids, np.argsort(order))

    def lines_of(self, ids: Ids | None, rows: int, name: str) -> Indices:
        """The line of each row: by id if both sides have ids, and else by position."""
        if ids is not None and self.ids is not None:
            remedy = "Correct the ids, or drop the lines that are missing from kinship."
            remedy += " If another column names the lines, give it as id=." * (name == "data")
            return match_ids(ids, self.ids, (name, "kinship"), remedy=remedy)
        if rows != len(self.matrix):
            raise InputError(
                f"{name} has {rows} rows, but kinship has {len(self.matrix)}; "
                "label both by id, so that they can be matched"
            )
        check_unique(ids or (), f"{name}, whose kinship has no labels")
        return self.shown


def independent_rows(values: Floats, matrix: Floats, root: str) -> tuple[Floats, Indices]:
    """`values` times an inverse root of their relationship matrix, and which rows are left."""
    from scipy.linalg import qr, solve_triangular

    check_choice("root", root, ("symmetric", "cholesky"))
    spectrum, vectors = _core.kinship_eigen(matrix)
    kept = spectrum > max(PRECISION * spectrum.mean(), -2 * spectrum[-1])
    rows, rank = np.arange(len(matrix)), int(kept.sum())
    if root == "cholesky":
        if rank < len(rows):
            raise InputError(
                f"the relationships of these {len(rows)} lines have rank {rank}, so they have no "
                'Cholesky factor; use root="symmetric"'
            )
        return solve_triangular(np.linalg.cholesky(matrix), values, lower=True), rows
    # Centring the markers loses just the mean, which a network estimates in any case.
    if rank < len(rows) - 1:
        rows = np.sort(qr(vectors[:, kept].T, mode="r", pivoting=True)[1][:rank])
        spectrum, vectors = _core.kinship_eigen(matrix[np.ix_(rows, rows)])
        kept = spectrum > 0
    along = _core.matmul(vectors[:, kept].T, values[rows]) / np.sqrt(spectrum[kept, None])
    return _core.matmul(vectors[:, kept], along), rows


def decorrelate(values: Any, kinship: Any, *, root: str = "symmetric") -> pd.DataFrame:
    """Remove the dependence among relatives from their breeding values, for `learn_network`.

    The rows are multiplied by an inverse root of their relationship matrix. If it lacks more than
    one dimension, as with clones or few markers, the lines that the others determine are left out.

    Parameters
    ----------
    values : frame or array
        One row a line, and one column a trait.
    kinship : frame or array
        It may have more lines.
    root : {"symmetric", "cholesky"}
        With the Cholesky factor, the result depends on the order of the rows.
    """
    import pandas as pd

    given, known = as_observations(values, "values"), Kinship.of(kinship)
    check_unique(given.ids or (), "values")
    lines = known.lines_of(given.ids, len(given), "values")
    order = np.arange(len(lines)) if root == "cholesky" else np.argsort(lines)
    matrix = known.matrix[np.ix_(lines[order], lines[order])]
    adjusted, rows = independent_rows(given.matrix[order], matrix, root)
    frame = pd.DataFrame(adjusted, order[rows], list(given.columns)).sort_index()
    if given.ids is not None:
        frame.index = pd.Index([given.ids[row] for row in frame.index], name="id")
    return frame
