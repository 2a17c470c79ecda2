"""Naming a file, and replacing it safely."""

import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from phenokit.errors import InputError

PathLike = str | os.PathLike[str]
T = TypeVar("T")

WINDOWS = sys.platform == "win32"
FORBIDDEN_CHARACTER = r'[\x00-\x1f/\\:*?"<>|]'
# To Windows these are devices, in any folder and with any extension.
DEVICE = r"(?i:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³]) *(?:\.|$)"
# How long to wait for a virus scanner, a sync client or a viewer to let go of a file.
LOCK_SECONDS = 5.0


class LockedError(InputError):
    """Another program kept a file open, which on Windows stops it from being replaced."""


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file; got {type(path).__name__}")
    if "\0" in str(path):
        raise InputError(f"a path cannot hold a NUL character; got {str(path)!r}")
    return Path(os.path.expanduser(path))


def real_path(path: PathLike) -> Path:
    """The absolute path, with its symbolic links followed."""
    return Path(os.path.realpath(as_path(path)))


def identity(path: PathLike) -> Hashable:
    """What every spelling of a file's path shares, whatever its links, letter case or mount."""
    path = real_path(path)
    with suppress(OSError):
        status = path.stat()
        if status.st_ino:  # Some network drives number no files.
            return status.st_dev, status.st_ino
    name = path.name.casefold() if WINDOWS or sys.platform == "darwin" else path.name
    return str(path) if path == path.parent else (identity(path.parent), name)


def is_stream(path: PathLike) -> bool:
    """Whether it is a pipe or a device, which must be written to and not replaced."""
    path = as_path(path)
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def is_protected(path: Path) -> bool:
    """Whether a file is read-only. The mark counts for root too, whom the system would let pass."""
    return os.path.isfile(path) and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)


def check_writable(path: PathLike) -> None:
    """Refuse a file or folder that must not or cannot be written."""
    name, target = as_path(path).name, real_path(path)
    reserved = re.search(f"^{DEVICE}|{FORBIDDEN_CHARACTER}", name) and str(path).upper() != "NUL"
    if WINDOWS and reserved:
        reason = "Windows reserves that name, or a character in it; choose another"
    elif is_stream(path):
        return
    elif not os.path.isdir(target.parent):
        reason = "its folder does not exist"
    elif is_protected(target):
        reason = "it is write-protected; choose another name, or make it writable"
    elif not os.access(target if os.path.isdir(target) else target.parent, os.W_OK | os.X_OK):
        reason = "its folder is read-only"
    else:
        return
    raise InputError(f"cannot write {os.fspath(path)}: {reason}")


def despite_locks(action: Callable[[], T], seconds: float | None = None) -> T:
    """Repeat an action for a while if it is denied, as it is on Windows while a file is in use."""
    deadline, pause = time.monotonic() + (LOCK_SECONDS if seconds is None else seconds), 0.005
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(pause := min(2 * pause, 0.2))


@contextmanager
def atomic_write(path: PathLike, patience: float | None = None) -> Iterator[Path]:
    """A temporary path to write to, which replaces `path` only if the block succeeds.

    It has the same extension, for writers that choose a format by it. A locked file is waited for,
    for `patience` seconds.
    """
    check_writable(path)
    target = real_path(path)
    temporary = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        if is_stream(path):
            yield as_path(path)
            return
        if os.path.isdir(target):
            raise InputError(f"cannot write {os.fspath(path)}: it is a folder")
        yield temporary
        if target.is_file():
            shutil.copymode(target, temporary)
        try:
            despite_locks(lambda: os.replace(temporary, target), patience)
        except PermissionError as error:
            raise LockedError(
                f"cannot replace {os.fspath(path)}: {error.strerror}; if another program has it "
                "open, close it there"
            ) from None
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            despite_locks(temporary.unlink, patience)
