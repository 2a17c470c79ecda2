"""The variables of a covariance matrix, and values that are matched to them by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import (
    Floats,
    Indices,
    as_floats,
    check_finite,
    check_unique,
    has_row_numbers,
    id_text,
    is_frame,
    is_pandas,
    match_ids,
)
from phenokit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Variables:
    names: tuple[str, ...]
    shape: tuple[int, ...]
    """Of one record."""
    labelled: bool = True
    """If not, `names` are the positions."""

    @property
    def is_shape(self) -> bool:
        return len(self.shape) == 2 and self.shape[1] in (2, 3)

    @property
    def index(self) -> pd.Index:
        import pandas as pd

        return pd.Index(self.names, name="trait")

    def square(self, matrix: Floats) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(matrix, self.index, list(self.names), copy=True)

    def positions(self, names: Any, what: str) -> Indices:
        names = [id_text(x) for x in names]
        check_unique(names, what)
        remedy = "Label both alike, or pass a plain array in the traits' order."
        return match_ids(names, self.names, (what, "the traits"), remedy=remedy)

    def rows(self, given: Any, what: str, lacking: float) -> tuple[list[Any], Floats]:
        """One or more sets of values, with their labels. A trait that is not named is `lacking`."""
        size, names, labels = len(self.names), None, None
        if isinstance(given, Mapping):
            names, given = list(given), list(given.values())
        elif is_pandas(given) and given.ndim == 1:
            names = None if has_row_numbers(given) else list(given.index)
            labels = None if given.name is None else [given.name]
        elif is_frame(given):
            names, labels = list(given.columns), list(given.index) if is_pandas(given) else None
            names, given = None if names == list(range(size)) else names, given.to_numpy()
        values = as_floats(given, what)
        check_finite(values, what, None)
        if names is not None:
            own = values.reshape(-1, len(names))
            values = np.full((len(own), size), lacking)
            values[:, self.positions(names, what)] = own
        elif values.shape[-len(self.shape) :] != self.shape and values.shape[-1:] != (size,):
            raise InputError(
                f"each of {what} must have the shape {self.shape}, with several in rows; got "
                f"{values.shape}"
            )
        values = values.reshape(-1, size)
        return labels or list(range(len(values))), values

    def gradients(self, given: Any) -> tuple[list[Any], Floats]:
        labels, values = self.rows(given, "the gradients", 0.0)
        if not values.any(axis=1).all():
            raise InputError("a gradient is all zeros, so it has no direction")
        return labels, values
