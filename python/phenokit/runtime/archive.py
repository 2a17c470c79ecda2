"""ZIP files of a JSON manifest and .npy arrays, as checkpoints and saved fits are."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit.runtime.paths import PathLike, atomic_write, is_stream

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 100_000_000
# Booleans, numbers, dates and durations.
ARRAY_KINDS = "biufcMm"
# What the readers of ZIP, JSON and .npy, and the code behind them, raise at a broken file.
DAMAGE = (
    ArithmeticError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def new_archive(path: PathLike, patience: float | None = None) -> Iterator[zipfile.ZipFile]:
    """An empty archive, which replaces `path` only once it is whole and on the disk."""
    with atomic_write(path, patience) as temporary, temporary.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            yield archive
        file.flush()
        if not is_stream(path):
            # Or a power cut could leave the new name on a file that is still empty.
            os.fsync(file.fileno())


def read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """A member's array. Nothing is allocated unless its header agrees with the member's size."""
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in ARRAY_KINDS:
            raise ValueError(f"{name} holds values of type {dtype}, not numbers")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} does not hold the {shape} values that it declares")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
