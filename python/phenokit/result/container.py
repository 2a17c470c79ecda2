"""The file of a saved fit. `docs/saved-format.md` describes its format."""

import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from phenokit._core import __version__
from phenokit.errors import InputError, TooLargeError
from phenokit.result.record import Entries, Record, UnknownEntryError
from phenokit.result.values import TOO_DEEP, LimitError, decode, encode
from phenokit.runtime import (
    DAMAGE,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    PathLike,
    as_path,
    check_memory,
    despite_locks,
    is_stream,
    new_archive,
    read_array,
)

T = TypeVar("T")

FORMAT = "phenokit-fit"
FORMAT_VERSION = 1
CHECKSUMS = "SHA256SUMS"
MAX_MEMBERS = 100_000
# We compress nothing, but a user's archiver may. This keeps the work in step with the file's size.
MAX_EXPANSION = 100
REPACK = f"if a fit was unpacked into it, zip its contents, with {MANIFEST} at the top"


class _ForeignError(Exception):
    """The file is something other than a saved fit."""

    def __init__(self, what: str, remedy: str = "give a file that .save() wrote") -> None:
        super().__init__(f"it is not a saved fit, but {what}; {remedy}")


def write_fit(path: PathLike, entries: Entries, restore: Callable[[Record], Any]) -> None:
    """Write the entries of a fit, if `restore` takes them. The same entries give the same bytes."""
    names: dict[str, str] = {}
    arrays: dict[str, NDArray[Any]] = {}
    with new_archive(path) as archive:

        def add(name: str, content: Any) -> None:
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, content)

        def keep(array: NDArray[Any]) -> str:
            # The order in memory is kept, since it can decide how a product is rounded.
            little = np.asarray(array).astype(array.dtype.newbyteorder("<"), order="K", copy=False)
            np.lib.format.write_array(content := io.BytesIO(), little, (1, 0), allow_pickle=False)
            if (digest := hashlib.sha256(content.getbuffer()).hexdigest()) not in names:
                names[digest] = f"arrays/{len(names)}.npy"
                arrays[names[digest]] = np.asarray(array)
                add(names[digest], content.getbuffer())
            return names[digest]

        header = {"format": FORMAT, "version": FORMAT_VERSION, "phenokit": __version__}
        text = json.dumps(header | {"fit": encode(entries, keep)}, allow_nan=False).encode()
        add(MANIFEST, text)
        names[hashlib.sha256(text).hexdigest()] = MANIFEST
        add(CHECKSUMS, "".join(f"{digest}  {name}\n" for digest, name in names.items()))
        try:
            # A file that cannot be read must show now, and not once the data are gone.
            _check_sizes(archive)
            Record(decode(json.loads(text)["fit"], arrays.__getitem__), "fit").restored(restore)
        except ValueError as error:
            raise InputError(
                f"the fit cannot be saved, as it would not load: {error}. If its data were changed "
                "in place after the fit, fit it again, or change only copies"
            ) from error


def _check_sizes(archive: zipfile.ZipFile, file_size: float = math.inf) -> None:
    members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise LimitError(f"it has more than {MAX_MEMBERS:,} members")
    for member in members:
        if member.filename in (MANIFEST, CHECKSUMS) and member.file_size > MAX_MANIFEST_BYTES:
            raise LimitError(f"{member.filename} has more than {MAX_MANIFEST_BYTES:,} bytes")
    if sum(member.file_size for member in members) > MAX_EXPANSION * file_size:
        raise LimitError(f"it unpacks to more than {MAX_EXPANSION} times its size")


def _text(archive: zipfile.ZipFile, name: str) -> str:
    with archive.open(name) as member:
        return member.read(MAX_MANIFEST_BYTES).decode()


def _manifest(archive: zipfile.ZipFile, file_size: int) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        if any(name.endswith(f"/{CHECKSUMS}") for name in archive.namelist()):
            raise _ForeignError("a ZIP file of a folder", REPACK)
        raise _ForeignError(f"a ZIP file without {MANIFEST}")
    methods = {member.compress_type for member in archive.infolist()}
    if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed by another method than deflate")
    _check_sizes(archive, file_size)
    try:
        manifest = json.loads(_text(archive, MANIFEST))
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    found = manifest.get("format") if isinstance(manifest, dict) else None
    if found == "phenokit-checkpoint":
        raise _ForeignError("a checkpoint, which options(checkpoint=) resumes")
    if found != FORMAT:
        raise _ForeignError("a ZIP file of another format")
    return dict(manifest)


def _entries(archive: zipfile.ZipFile, manifest: dict[str, Any], file: str) -> Any:
    header = Record(manifest, MANIFEST)
    if (version := header.whole("version", 1)) > FORMAT_VERSION:
        raise UnknownEntryError(f"version {version} of the format")
    size = sum(member.file_size for member in archive.infolist())
    check_memory(f"the contents of {file}", size / 8, remedy="load it on a larger machine")
    if CHECKSUMS not in archive.namelist():
        raise ValueError(f"{CHECKSUMS} is missing")
    digests = {line[66:]: line[:64] for line in _text(archive, CHECKSUMS).splitlines()}

    def verified(name: str) -> str:
        with archive.open(name) as member:
            if hashlib.file_digest(member, "sha256").hexdigest() != digests.get(name):  # type: ignore[call-overload]
                raise ValueError(f"{name} was changed after it was saved")
        return name

    verified(MANIFEST)
    return decode(header.value("fit"), cache(lambda name: read_array(archive, verified(name))))


def _opened(path: PathLike) -> zipfile.ZipFile:
    if is_stream(path):
        raise _ForeignError("a pipe or a device")
    if os.path.isdir(as_path(path)):
        raise _ForeignError("a folder", REPACK)
    try:
        return despite_locks(partial(zipfile.ZipFile, as_path(path)))
    except zipfile.BadZipFile:
        with as_path(path).open("rb") as file:
            start = file.read(2)
    if start == b"PK":
        raise ValueError("it is cut short, or its table of contents is broken")
    if start[:1] == b"\x80":
        raise _ForeignError("a pickle, which could run code and is never read")
    raise _ForeignError("no ZIP file" if start else "empty")


def read_fit(path: PathLike, restore: Callable[[Record], T]) -> T:
    """What `restore` makes of a file's entries."""
    file, manifest = str(as_path(path)), dict[str, Any]()
    try:
        with _opened(path) as archive:
            manifest = _manifest(archive, os.path.getsize(file))
            record = Record(_entries(archive, manifest, file), "fit")
        return record.restored(restore)
    except TooLargeError:
        raise
    except _ForeignError as error:
        problem = str(error)
    except LimitError as error:
        problem = f"{error}, which is the limit of a saved fit; use the file as .save() wrote it"
    except UnknownEntryError as error:
        problem = (
            f"it has {error}, which phenokit {__version__} does not know. It was saved by "
            f"phenokit {manifest.get('phenokit')}; upgrade phenokit"
        )
    except (*DAMAGE, AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            problem = os.strerror(error.errno or 0).lower()
        else:
            problem = f"it is damaged ({error}); use another copy, or fit and save again"
            if (release := manifest.get("phenokit", __version__)) != __version__:
                problem += f"; or load it with phenokit {release}, which saved it"
    raise InputError(f"cannot load {file}: {problem}")
