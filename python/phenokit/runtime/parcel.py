"""A run's function and data, packed for other processes."""

import io
import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit._core import __version__
from phenokit.errors import InputError

Task = Callable[[int, int], Any]


def _laid_out(values: NDArray[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + values.itemsize, np.uint8)
    first = -sum(reach for reach in reaches if reach < 0)
    array = np.ndarray(shape, values.dtype, memory, first, strides)
    array[...] = values.reshape(shape)
    return array


class _KeepingStrides(pickle.Pickler):
    """The order of a sum, and so its rounding, can follow an array's layout in memory."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not np.ndarray or obj.dtype.kind not in "fiub" or obj.size <= 1:
            return NotImplemented
        if obj.flags.forc and 1 not in obj.shape:
            return NotImplemented
        return _laid_out, (obj.ravel(), obj.shape, obj.strides)


def pack(task: Task) -> bytes:
    stream = io.BytesIO()
    pickle.dump(__version__, stream)
    _KeepingStrides(stream, protocol=5).dump(task)
    return stream.getvalue()


class Parcel:
    """What a worker holds during a run. It unpacks once, and travels on in packed form."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def __reduce__(self) -> Any:
        return Parcel, (self._packed,)

    def __sizeof__(self) -> int:
        return len(self._packed)

    @cached_property
    def task(self) -> Task:
        return unpack(io.BytesIO(self._packed))


def unpack(stream: Any) -> Task:
    if (version := pickle.load(stream)) != __version__:
        raise InputError(
            f"a worker has phenokit {__version__}, and the run was started with {version}; "
            "install the same version everywhere"
        )
    return pickle.load(stream)
