"""A digest of a computation's inputs that is the same in every process."""

import hashlib
import io
import pickle
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

import numpy as np


class _Canonical(pickle.Pickler):
    """Pickles values alone: not the order of a set, an object's identity or what it has cached."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.fast = True

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is np.ndarray:
            if obj.dtype.kind in "OT":
                return obj.shape, obj.tolist()
            content = np.ascontiguousarray(obj).reshape(-1).view(np.uint8)
            return str(obj.dtype), obj.shape, hashlib.sha256(content.data).digest()
        if isinstance(obj, set | frozenset):
            return sorted(map(fingerprint, obj))
        if is_dataclass(obj) and not isinstance(obj, type) and hasattr(obj, "__dict__"):
            kind = type(obj)
            names = [n for n in vars(obj) if not isinstance(getattr(kind, n, 0), cached_property)]
            return kind, [(name, vars(obj)[name]) for name in sorted(names)]
        return None


def fingerprint(value: Any) -> str:
    """The SHA-256 of anything that pickles. A function counts by its name."""
    description = io.BytesIO()
    _Canonical(description).dump(value)
    return hashlib.sha256(description.getbuffer()).hexdigest()
