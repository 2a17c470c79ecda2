"""Coordinates that remember which landmarks were estimated, on their way to an analysis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Estimated(np.ndarray[Any, Any]):
    """An array whose mask survives indexing, copying and pickling. Arithmetic drops it."""

    _estimates: NDArray[np.bool_] | None = None

    def __getitem__(self, key: Any) -> Any:
        return marked(
            np.asarray(self)[key], None if self._estimates is None else self._estimates[key]
        )

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return np.asarray(array)[()] if scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return marked, (np.asarray(self), self._estimates)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def copy(self, order: Any = "C") -> Any:
        return marked(np.asarray(self).copy(order), self._estimates)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        plain = np.asarray(self).view(*args, **kwargs)
        return plain if args or kwargs else marked(plain, self._estimates)


def marked(coords: Any, mask: NDArray[np.bool_] | None) -> Any:
    """`coords` with a mask of the estimates among them, if any, for each coordinate or landmark."""
    if mask is None or np.ndim(coords) != 3 or not mask.any():
        return coords
    result = np.asarray(coords).view(Estimated)
    result._estimates = np.broadcast_to(mask.reshape(*coords.shape[:2], -1), coords.shape)
    return result


def estimates_in(coords: Any) -> NDArray[np.bool_] | None:
    """For each specimen and landmark, whether it was estimated; None if none is known to be."""
    mask = coords._estimates if isinstance(coords, Estimated) else None
    return None if mask is None else np.asarray(mask.any(axis=2))


def marked_like(coords: Any, original: Any) -> Any:
    """The same landmarks as `original` in other places, with its marks."""
    return marked(coords, estimates_in(original))
