"""Naming a file, and replacing it safely."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from phenokit.errors import InputError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file; got {type(path).__name__}")
    return Path(os.path.expanduser(path))


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """A temporary path to write to, which replaces `path` only if the block succeeds.

    It has the same extension, for writers that choose a format by it.
    """
    target = as_path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.exists() and not target.is_file() and not target.is_dir():
            yield as_path(path)  # A pipe or a device must be written to, not replaced.
            return
        yield temporary
        if target.is_file():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        reason = "its folder does not exist" if not target.parent.is_dir() else error.strerror
        raise InputError(f"cannot write {os.fspath(path)}: {reason or error}") from None
    finally:
        if temporary.exists():
            temporary.unlink()
