"""Choosing specimens or landmarks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.data.arrays import Indices
from phenokit.data.frames import as_column
from phenokit.data.ids import as_ids, match_ids
from phenokit.data.variables import in_order_of
from phenokit.errors import InputError, listing


def positions(selection: Any, n: int, names: Sequence[Any] | None, kind: str) -> Indices:
    """The positions that a slice, a boolean mask, positions or names pick among `n` items.

    Integers are always positions, and text is always a name. `kind` names one item.

    >>> positions(["c", "a"], 3, ["a", "b", "c"], "specimen")
    array([2, 0])
    """
    if isinstance(selection, slice):
        try:
            return np.arange(n)[selection]
        except (TypeError, ValueError) as error:
            raise InputError(f"a slice of {kind}s takes positions; list any ids: {error}") from None
    if isinstance(selection, set | frozenset):
        return np.sort(positions(list(selection), n, names, kind))
    chosen = np.atleast_1d(as_column(selection))
    if chosen.ndim != 1:
        raise InputError(f"choose {kind}s with a flat list; got shape {chosen.shape}")
    if chosen.dtype.kind == "b":
        return np.flatnonzero(in_order_of(names, n, selection, f"the mask of {kind}s"))
    if chosen.size == 0 or chosen.dtype.kind in "iu":
        chosen = chosen.astype(np.int64)
        outside = chosen[(chosen < -n) | (chosen >= n)]
        if outside.size:
            raise InputError(
                f"there is no {kind} at position {listing(outside.tolist())}: "
                f"positions run from 0 to {n - 1}"
            )
        return chosen % max(n, 1)
    if names is None or chosen.dtype.kind == "f":
        raise InputError(f"choose {kind}s by whole-number position; got {listing(chosen.tolist())}")
    return match_ids(as_ids(chosen), names, ("the selection", f"the {kind}s"), remedy="")
