"""A relationship matrix at the door, and the matching of rows to its lines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import (
    SYMMETRY_TOLERANCE,
    Floats,
    Ids,
    Indices,
    as_floats,
    canonical_order,
    check_symmetric,
    check_unique,
    id_text,
    index_ids,
    is_frame,
    is_pandas,
    match_ids,
    split_square,
)
from phenokit.errors import InputError, NotPositiveDefiniteError, listing

PRECISION = 1e-6
"""The relative rounding that any matrix may have, as if it were held in single precision."""


def _rounding(matrix: Floats) -> float:
    """How far the rounding of its entries can move an eigenvalue."""
    for decimals in (3, 4, 5):
        if all(np.abs(x - x.round(decimals)).max() < 1e-12 for x in (matrix[0], matrix)):
            return np.sqrt(len(matrix)) * 10.0**-decimals
    return 0.0


def has_factor(matrix: Floats, added: float) -> bool:
    """Whether a matrix is positive definite, with so much added to its diagonal."""
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] += added
    try:
        linalg.cholesky(shifted)
    except NotPositiveDefiniteError:
        return False
    return True


@dataclass(frozen=True, eq=False)
class Kinship:
    """A symmetric matrix, with its lines in an order set by their ids alone."""

    matrix: Floats
    ids: Ids | None
    shown: Indices
    """The position here of each of the user's rows."""
    is_frame: bool
    """A frame without ids still shows the labels 0, 1, 2 and so on."""

    @classmethod
    def of(cls, kinship: Any) -> Kinship:
        if is_pandas(kinship) and kinship.ndim == 2 and kinship.index.equals(kinship.columns):
            given, ids = kinship.to_numpy(), index_ids(kinship)
        else:
            given, ids = split_square(kinship, "kinship")
        # A frame is often stored by columns, which serve as well as the rows.
        stored = as_floats(given.T if given.flags.f_contiguous else given, "kinship")
        if len(stored) < 2:
            raise InputError(f"kinship must have at least 2 lines; got {len(stored)}")
        check_unique(ids or (), "kinship")
        order, matrix = canonical_order(ids, len(stored)), np.empty(stored.shape)
        asymmetry, largest = _core.select_lines(stored, order.tolist(), matrix)
        if not asymmetry <= SYMMETRY_TOLERANCE * largest < np.inf:
            check_symmetric(as_floats(given, "kinship"), ids, "kinship")
        if not (np.diag(matrix) > 0).any():
            raise InputError("kinship has no positive diagonal; pass relationships, not distances")
        ids = None if ids is None else tuple(ids[i] for i in order.tolist())
        return cls(matrix, ids, np.argsort(order), is_frame(kinship))

    def among(self, lines: Indices) -> Floats:
        """The relationships of these lines; not a copy if they are all the lines in order."""
        if np.array_equal(lines, np.arange(len(self.matrix))):
            return self.matrix
        chosen = np.empty((len(lines), len(lines)))
        _core.select_lines(self.matrix, lines.tolist(), chosen)
        return chosen

    def check_semidefinite(self, is_definite_with: Callable[[float], Any]) -> None:
        """Refuse an eigenvalue that is too negative to be rounding.

        `is_definite_with(x)` is a caller's quick proof that the entries that it uses are positive
        definite with `x` added to their diagonal. Only if that fails is the matrix factorised.
        """
        allowed = PRECISION * np.sqrt(len(self.matrix)) * np.diag(self.matrix).max()
        if is_definite_with(allowed):
            return
        allowed += _rounding(self.matrix)
        if is_definite_with(allowed) or has_factor(self.matrix, allowed):
            return
        values, vectors = _core.symmetric_eigen(self.matrix)
        weights, labels = np.abs(vectors[:, -1]), self.ids or range(len(values))
        worst = [labels[i] for i in np.argsort(-weights)[:5] if weights[i] > weights.max() / 3]
        raise InputError(
            f"kinship is indefinite: its least eigenvalue is {values[-1]:.3g}, too negative to be "
            f"rounding, and the lines {listing(worst)} weigh most in it; check their entries, or "
            "compute it with genomic_relationship"
        )

    def numbered_for(self, ids: Ids | None, *, insist: bool = False) -> Kinship:
        """With 0, 1, 2, ... as its ids, if it has none and `ids` are among those or must be."""
        if self.ids is not None or ids is None:
            return self
        numbers = tuple(range(len(self.matrix)))
        is_among = set(map(id_text, ids)) <= set(map(str, numbers))
        if insist and not is_among:
            raise InputError(
                f"id= names the lines {listing(ids, 3)}, but kinship only numbers its lines from 0 "
                f"to {numbers[-1]}; label it, as with genomic_relationship(markers, ids=...)"
            )
        return replace(self, ids=numbers) if insist or (is_among and self.is_frame) else self

    def check_row_numbers(self, numbers: Ids, name: str) -> None:
        """Refuse an unnamed index of integers that pandas may have left after a sort or filter."""
        if self.ids is None:
            return
        own, known = set(map(id_text, numbers)), set(map(id_text, self.ids))
        # Accept the index as ids if it names every line, if the lines are numbered from 0, or if
        # every value exceeds the possible row numbers.
        if own == known or (own <= known and "0" in known) or min(numbers) >= len(known):
            return
        raise InputError(
            f"the index of {name} ({listing(numbers, 3)}) has no name, and may only hold row "
            f"numbers, whereas the lines of kinship are {listing(self.ids, 3)}. Index {name} by "
            "line; for factor scores, give id= to the factor model. If these numbers are the "
            "lines, say so with .rename_axis('id')"
        )

    def refuse_lost_ids(self, table: Any, ids: Ids | None, name: str) -> None:
        """A frame that has lost its ids is seldom still in the order of a labelled kinship."""
        parts = table.values() if isinstance(table, Mapping) else [table]
        if ids is None and self.ids is not None and any(is_frame(x) or is_pandas(x) for x in parts):
            raise InputError(
                f"{name} has no ids to match with the lines of kinship "
                f"({listing([self.ids[line] for line in self.shown[:3]])}, ...). Index it by line; "
                "for factor scores, give id= to the factor model. If its rows are those lines in "
                "order, say so with .set_axis(kinship.index), or pass plain arrays"
            )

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
