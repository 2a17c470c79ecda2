"""The file that keeps the finished rows of runs. `options` describes its format."""

import json
import os
import shutil
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit._core import __version__
from phenokit.errors import CheckpointError, InputError, warn
from phenokit.runtime.archive import DAMAGE, MANIFEST, MAX_MANIFEST_BYTES, new_archive, read_array
from phenokit.runtime.parcel import Task
from phenokit.runtime.paths import LockedError, despite_locks

FORMAT = "phenokit-checkpoint"
FORMAT_VERSION = 1
# The most of a run's time that goes into rewriting the file.
WRITING_SHARE = 0.05
# How long a run waits for a locked file, before it goes on and writes later.
PATIENCE_SECONDS = 0.1
# How closely this release must repeat the rows of another.
AGREEMENT = 1e-6
REMEDY = "give another path, or delete the file to start afresh"


def _repeats(task: Task, rows: NDArray[Any]) -> bool:
    """Whether the task gives these rows, to within rounding. The first and last stand for all."""
    count = len(rows)
    # Whole numbers, such as a network's edges, can agree by chance, so all are recomputed.
    whole = not np.nan_to_num(np.modf(rows[-1:])[0]).any()
    for start, stop in [(0, 1), (1 if whole else max(1, count - 1), count)]:
        if start < stop <= count:
            again, kept = np.asarray(task(start, stop)), rows[start:stop]
            # Some of a chain's many draws lie near zero, and a sum of squares may be only rounding.
            sizes = np.abs(np.nan_to_num(kept, posinf=0, neginf=0))
            floor = AGREEMENT * np.quantile(sizes, 0.1, method="lower") + 1e-20 * sizes.max()
            if again.shape != kept.shape or not np.allclose(again, kept, AGREEMENT, floor, True):
                return False
    return True


class Checkpoint:
    """The runs of one `with` block, each known by the fingerprint of all that it depends on.

    A new run may join the file only once the block has met every run in it. Otherwise the block
    does something else than the one that wrote the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise CheckpointError(
                f"cannot write {path}: its folder does not exist, or is read-only"
            )
        if path.exists() and not path.is_file():
            raise CheckpointError(f"checkpoint must name a file, which {path} is not")
        self._first_writer = __version__
        self._counts = self._read_manifest() if path.exists() and path.stat().st_size else {}
        self._unmet = set(self._counts)
        self._renamed: dict[str, str] = {}
        self._unsaved: dict[str, NDArray[Any]] = {}
        self._next_write = 0.0
        self._lock = threading.RLock()

    def resume(self, run: str, count: int, task: Task) -> tuple[str, NDArray[Any] | None]:
        """The run's name in the file, and those of its leading rows that are known already."""
        with self._lock:
            ours = self._first_writer == __version__
            if run in self._unmet and not (ours or _repeats(task, self._rows(run))):
                raise CheckpointError(
                    f"the checkpoint {self.path} is from phenokit {self._first_writer}, whose "
                    f"numbers for this run differ from those of {__version__}; {REMEDY}"
                )
            run = self._renamed.get(run, run)
            if run not in self._counts and not ours:
                # Another release may prepare a run otherwise, and so give it another fingerprint.
                alike = (x for x, n in self._counts.items() if x in self._unmet and n == count)
                known = next((x for x in alike if _repeats(task, self._rows(x))), run)
                run = self._renamed.setdefault(run, known)
            if run in self._counts:
                self._unmet.discard(run)
                return run, self._rows(run)
            if self._unmet:
                other = "" if ours else f", or phenokit {self._first_writer} computed otherwise"
                raise CheckpointError(
                    f"the checkpoint {self.path} is from other data or settings (or from "
                    f"another kind of processor, which rounds differently){other}; {REMEDY}"
                )
            return run, None

    def _rows(self, run: str) -> NDArray[Any]:
        if run in self._unsaved:
            return self._unsaved[run]
        with self._archive() as archive:
            rows = read_array(archive, f"{run}.npy")
            if len(rows) > self._counts[run]:
                raise ValueError("more than the run's rows")
            return rows

    def record(self, run: str, count: int, rows: NDArray[Any]) -> None:
        """Keep a run's leading rows, which must not change until it has all `count`."""
        with self._lock:
            self._counts[run], self._unsaved[run] = count, rows
            try:
                if time.monotonic() >= self._next_write:
                    with suppress(LockedError):
                        self._flush(PATIENCE_SECONDS)
            finally:
                if len(rows) == count and run in self._unsaved:
                    self._unsaved[run] = rows.copy()

    def close(self) -> None:
        try:
            self._flush()
        except LockedError as error:
            warn(f"the checkpoint lacks the latest draws, but the results are complete: {error}")

    def _flush(self, patience: float | None = None) -> None:
        with self._lock:
            if not self._unsaved:
                return
            started = time.monotonic()
            try:
                self._write(patience)
            finally:
                self._next_write = started + (time.monotonic() - started) / WRITING_SHARE
            self._unsaved.clear()

    def _write(self, patience: float | None) -> None:
        with new_archive(self.path, patience) as new:
            if saved := [run for run in self._counts if run not in self._unsaved]:
                with self._archive(patience) as old:
                    for name in (f"{run}.npy" for run in saved):
                        with old.open(name) as source, new.open(name, "w", force_zip64=True) as to:
                            shutil.copyfileobj(source, to)
            for run, rows in self._unsaved.items():
                with new.open(f"{run}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, rows, allow_pickle=False)
            versions = {"format": FORMAT, "version": FORMAT_VERSION, "phenokit": self._first_writer}
            new.writestr(MANIFEST, json.dumps(versions | {"runs": self._counts}, indent=2))

    def _read_manifest(self) -> dict[str, int]:
        with self._archive() as archive, archive.open(MANIFEST) as member:
            manifest = json.loads(member.read(MAX_MANIFEST_BYTES))
            if manifest["format"] != FORMAT:
                raise ValueError("another format")
            if manifest["version"] != FORMAT_VERSION:
                raise CheckpointError(
                    f"the checkpoint {self.path} has format version {manifest['version']}, and "
                    f"this phenokit reads version {FORMAT_VERSION}; {REMEDY}"
                )
            self._first_writer = str(manifest["phenokit"])
            return dict(manifest["runs"])

    @contextmanager
    def _archive(self, patience: float | None = None) -> Iterator[zipfile.ZipFile]:
        try:
            archive = despite_locks(lambda: zipfile.ZipFile(self.path), patience)
        except PermissionError as error:
            raise LockedError(
                f"the checkpoint {self.path} cannot be read: {error.strerror}; if another program "
                "has it open, close it there"
            ) from None
        except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
            raise self._unreadable() from None
        try:
            with archive:
                yield archive
        except InputError:
            raise
        except DAMAGE:
            raise self._unreadable() from None

    def _unreadable(self) -> InputError:
        return CheckpointError(
            f"{self.path} is not a checkpoint, or it is damaged or cannot be read; it was left as "
            "it is. Give another path"
        )
