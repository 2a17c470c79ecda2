"""What computes the pieces of a run: threads of this process, or a pool of other processes."""

from __future__ import annotations

import io
import os
import tempfile
import time
from abc import ABC, abstractmethod
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from phenokit.runtime.parcel import Task, pack, unpack
from phenokit.runtime.settings import Settings, Watcher, using

# One piece runs while the next waits, so that no worker idles.
PIECES_A_WORKER = 2
# What is assumed of an executor that does not tell.
ASSUMED_WORKERS = 32


class Outcome(NamedTuple):
    rows: Any
    seconds: float


def compute(task: Task, piece: range, threads: int, watcher: Watcher | None) -> Outcome:
    started = time.monotonic()
    with using(Settings(threads, progress=False, watcher=watcher)):
        rows = task(piece.start, piece.stop)
    return Outcome(rows, time.monotonic() - started)


class Workers(ABC):
    """Holds the futures of one run's unfinished pieces, in `running`."""

    def __init__(self) -> None:
        self.running: dict[Any, range] = {}

    @property
    @abstractmethod
    def lanes(self) -> int:
        """How many items all workers compute at once."""

    @abstractmethod
    def vacancy(self) -> int:
        """How many items the next free worker computes at once; 0 if none is free."""

    @abstractmethod
    def submit(self, piece: range) -> Any:
        """A future of the piece, given to that worker."""

    def collect(self, future: Any) -> Outcome | None:
        """What a finished future gave, or None if its piece must be submitted again."""
        return future.result()

    def partly_done(self) -> int:
        """Items of the running pieces that are known to be finished."""
        return 0

    def close(self) -> None:
        for future in self.running:
            future.cancel()


def _size(executor: Executor) -> int:
    # The standard has no public way to ask. A wrong number would cost only time.
    return getattr(executor, "_max_workers", None) or ASSUMED_WORKERS


class Threads(Workers):
    """Python threads, which share the data."""

    def __init__(self, executor: ThreadPoolExecutor | None, task: Task, threads: int) -> None:
        super().__init__()
        self._task, self._threads, self._own = task, threads, executor is None
        self._executor = executor or ThreadPoolExecutor(1, "phenokit-run")
        self._done: dict[range, int] = {}
        self._closed = False

    @property
    def lanes(self) -> int:
        return self._threads or os.cpu_count() or 1

    def vacancy(self) -> int:
        # Each piece uses every core, so more pieces at once would only take more memory.
        return self.lanes if len(self.running) < PIECES_A_WORKER else 0

    def submit(self, piece: range) -> Any:
        watcher = partial(self._watch, piece)
        return self._executor.submit(compute, self._task, piece, self._threads, watcher)

    def _watch(self, piece: range, done: int, total: int) -> None:
        if self._closed:
            raise CancelledError
        if total:
            self._done[piece] = max(self._done.get(piece, 0), len(piece) * done // total)

    def partly_done(self) -> int:
        return sum(self._done.get(piece, 0) for piece in self.running.values())

    def close(self) -> None:
        self._closed = True
        super().close()
        if self._own:
            self._executor.shutdown(wait=False)


# In a worker of a pool: by a file's path, its unpacked task and what stops that.
_held: dict[str, tuple[Task, Watcher | None]] = {}


def _stop_without(path: str, done: int, total: int) -> None:
    if not os.path.exists(path):
        raise CancelledError


def _compute_in_pool(
    path: str, packed: bytes | None, piece: range, threads: int, submission: int
) -> Outcome | None:
    """None asks for the data. `submission` defeats an executor that remembers equal calls."""
    if (held := _held.get(path)) is None:
        shared = os.path.exists(path)
        if packed is None and not shared:
            return None
        for ended in [other for other in list(_held) if not os.path.exists(other)]:
            _held.pop(ended, None)
        with open(path, "rb") if packed is None else io.BytesIO(packed) as stream:
            held = _held[path] = unpack(stream), partial(_stop_without, path) if shared else None
    task, watcher = held
    return compute(task, piece, threads, watcher)


class Pool(Workers):
    """Any other executor. It cannot address one worker, so each fetches the data for itself.

    A worker reads them from a private temporary file, whose removal also stops its piece. One that
    cannot see the file, being on another machine, asks for them.
    """

    def __init__(self, executor: Executor, task: Task, threads: int) -> None:
        super().__init__()
        self._executor, self._threads = executor, threads or 1
        packed = pack(task)
        self._folder = tempfile.TemporaryDirectory(prefix="phenokit-", ignore_cleanup_errors=True)
        self._file = Path(self._folder.name, "task")
        self._file.write_bytes(packed)
        self._submissions = 0
        self._asked = False
        self._carrier: Any = None

    @property
    def lanes(self) -> int:
        return _size(self._executor) * self._threads

    def vacancy(self) -> int:
        return self._threads if len(self.running) < PIECES_A_WORKER * _size(self._executor) else 0

    def submit(self, piece: range) -> Any:
        self._submissions += 1
        carries, self._asked = self._asked and self._carrier is None, False
        packed = self._file.read_bytes() if carries else None
        future = self._executor.submit(
            _compute_in_pool, str(self._file), packed, piece, self._threads, self._submissions
        )
        if carries:
            self._carrier = future
        return future

    def collect(self, future: Any) -> Outcome | None:
        if future is self._carrier:
            self._carrier = None
        outcome = super().collect(future)
        self._asked = outcome is None
        return outcome

    def close(self) -> None:
        super().close()
        self._folder.cleanup()
