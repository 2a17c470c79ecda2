"""Getting at a file's content, and replacing it safely."""

import glob
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from phenokit.errors import InputError, nearest
from phenokit.runtime import PathLike as PathLike
from phenokit.runtime import as_path as as_path
from phenokit.runtime import atomic_write

# Deflate reaches 1,000 to 1; tables stay far below this.
MAX_EXPANSION = 200
MIN_EXPANDED_LIMIT = 100_000_000
_NAME_IT = "save it as UTF-8, or name its encoding, as in encoding='cp1250'"


@contextmanager
def naming_file(path: PathLike) -> Iterator[None]:
    """Put the file's name before any complaint about its content."""
    as_path(path)  # Anything else has no name to put there.
    try:
        yield
    except InputError as error:
        joint = ", " if str(error).startswith(("line ", "row ")) else ": "
        error.args = (f"{os.fspath(path)}{joint}{error}",)
        raise


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    def key(path: Path) -> tuple[str, Path]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).casefold()), path

    return sorted(paths, key=key)


def _pattern(path: Path) -> str:
    """A pattern in which the folders that exist stand for themselves, whatever their names hold."""
    folder = next((parent for parent in path.parents if os.path.isdir(parent)), Path())
    return str(Path(glob.escape(str(folder))) / path.relative_to(folder))


def find_files(
    source: PathLike, is_wanted: Callable[[str], object], kind: str
) -> tuple[list[Path], bool]:
    """A folder's files whose names are wanted, those of a pattern, or one file; and whether the
    last."""
    path = as_path(source)
    if os.path.isdir(path):
        found = [one for one in path.iterdir() if is_wanted(one.name)]
    elif not os.path.exists(path) and _pattern(path) != glob.escape(str(path)):
        found = [Path(name) for name in glob.glob(_pattern(path), recursive=True)]
    else:
        return [path], True
    files = [one for one in found if one.is_file() and not one.name.startswith((".", "~$"))]
    if not files:
        raise InputError(f"{path}: there are no {kind} here; check the path")
    return _in_natural_order(files), False


def check_expansion(packed: int, expanded: int) -> None:
    """Refuse compressed content that is out of all proportion to its file."""
    if expanded > max(MIN_EXPANDED_LIMIT, MAX_EXPANSION * packed):
        raise InputError(f"it expands more than {MAX_EXPANSION} times; unpack it to plain text")


def read_bytes(path: PathLike) -> bytes:
    """A file's content, unpacked if its name ends in `.gz`. Call it inside `naming_file`."""
    path = as_path(path)
    try:
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        content, packed = bytearray(), path.stat().st_size
        with gzip.open(path) as stream:
            while block := stream.read(1 << 20):
                content += block
                check_expansion(packed, len(content))
        return bytes(content)
    except FileNotFoundError:
        guess = nearest(path.name, os.listdir(path.parent) if path.parent.is_dir() else [])
        hint = f"did you mean {guess!r}?" if guess else "check the path"
        raise InputError(f"there is no such file; {hint}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _recognised(content: bytes, remedy: str) -> bytes:
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    # Columns of numbers look like noise to it, so no level of noise may rule an encoding out.
    found = from_bytes(content, cp_isolation=encodings, threshold=1e9, preemptive_behaviour=False)
    if not found:
        raise InputError(f"it is not text in UTF-8, UTF-16 or Windows-1252; {remedy}")
    match = min(found, key=lambda match: encodings.index(match.encoding))
    return content if match.encoding == "utf_8" else str(match).encode()


def _decoded(content: bytes, encoding: str) -> bytes:
    try:
        return content.decode(encoding).encode()
    except (LookupError, TypeError):
        raise InputError(
            f"there is no encoding {encoding!r}; give one such as encoding='cp1250'"
        ) from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"line {line} is not text in {encoding}; give another encoding=") from None


def as_utf8(content: bytes, encoding: str | None = None, remedy: str = _NAME_IT) -> bytes:
    """Text as UTF-8, with its line endings as they are.

    Without an `encoding`, it must be in UTF-8, UTF-16 or Windows-1252.
    """
    text = _recognised(content, remedy) if encoding is None else _decoded(content, encoding)
    if marks := re.match(rb"(?:\xef\xbb\xbf)++", text):  # Of byte order.
        text = text[marks.end() :]
    if not text or text.isspace():
        raise InputError("the file is empty; check that it was saved or copied in full")
    return text


def decode(content: bytes) -> str:
    """The text of a file's content."""
    return as_utf8(content, remedy="save it as UTF-8").decode()


def read_text(path: PathLike) -> str:
    """A file's text. Call it inside `naming_file`."""
    return decode(read_bytes(path))


def with_newlines(text: str) -> str:
    """The text with every line ending as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")
