"""Writing a folder with one file a specimen."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from phenokit.data import check_unique
from phenokit.errors import InputError, listing, warn
from phenokit.io.files import write_text
from phenokit.io.names import fitted
from phenokit.runtime import (
    DEVICE,
    FORBIDDEN_CHARACTER,
    PathLike,
    as_path,
    check_writable,
    despite_locks,
    identity,
    is_protected,
)

RECORD = ".phenokit.json"
"""Lists the files that were written, with their SHA-256, so that no others are ever removed."""
MAX_NAME_BYTES = 255
# Readers pass over hidden files, and over the lock files of Office.
_UNFIT = re.compile(rf"{FORBIDDEN_CHARACTER}|^\.|^~(?=\$)|^(?={DEVICE})")


def specimen_files(folder: Path, extension: str) -> list[Path]:
    """The files of that kind which would be read as the folder's specimens."""
    shown = (path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    return sorted(
        path for path in shown if path.name.lower().removesuffix(".gz").endswith(extension)
    )


def _file_names(ids: Iterable[str], extension: str) -> list[str]:
    """Names that are valid and distinct on every system, as a folder may be copied to another."""
    stems = fitted(ids, _UNFIT, "a folder")
    folded = [unicodedata.normalize("NFC", stem).casefold() for stem in stems]
    check_unique(folded, "the specimens, whose files they name")
    if long := [stem for stem in stems if len(f"{stem}{extension}".encode()) > MAX_NAME_BYTES]:
        raise InputError(f"the ids {listing(long, 2)} are too long to name files; shorten them")
    return [stem + extension for stem in stems]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _recorded(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / RECORD).read_bytes()))
    return {}


def _stale(folder: Path, paths: Sequence[Path], extension: str) -> list[Path]:
    """The specimens that an earlier write left and this one drops. Any others are refused."""
    present, written = specimen_files(folder, extension), set(map(identity, paths))
    others = [path for path in present if identity(path) not in written]
    # With no specimen in common, the caller may mean to add to the folder.
    recorded = _recorded(folder) if len(others) < len(present) else {}
    if kept := [
        path.name
        for path in others
        if path.name not in recorded
        or recorded[path.name] != _digest(path.read_bytes())
        or is_protected(path)
    ]:
        raise InputError(
            f"{folder} also holds {listing(kept, 4)}, which would be read with these specimens; "
            "move those files or write to another folder. To add a specimen, write it to a file "
            "of its own there"
        )
    return others


def write_folder(
    folder: PathLike, ids: Iterable[str], texts: Sequence[str], extension: str
) -> None:
    """Leave the folder with these specimens alone, and with all its files of other kinds."""
    folder = as_path(folder)
    paths = [folder / name for name in _file_names(ids, extension)]
    check_writable(folder)
    try:
        folder.mkdir(exist_ok=True)
        for path in paths:
            check_writable(path)
        stale = _stale(folder, paths, extension)
        for path, text in zip(paths, texts, strict=True):
            write_text(path, text)
        for path in stale:
            despite_locks(path.unlink)
    except OSError as error:
        raise InputError(f"cannot write the folder {folder}: {error.strerror}") from None
    digests = {path.name: _digest(text.encode()) for path, text in zip(paths, texts, strict=True)}
    write_text(folder / RECORD, json.dumps(digests, indent=2) + "\n")
    if stale:
        names = listing([path.name for path in stale])
        warn(f"{names} were removed from {folder}, as they are not among these specimens")
