"""Cutting a run into pieces, and putting their rows together."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit.runtime.fingerprint import fingerprint
from phenokit.runtime.memory import check_memory
from phenokit.runtime.parcel import Task
from phenokit.runtime.progress import Job
from phenokit.runtime.settings import Settings, current
from phenokit.runtime.workers import Pool, Threads, Workers

PIECE_SECONDS = 1.0
# Every piece prepares its data anew. The quickest one bounds that cost, which should stay small.
PREPARING_SHARE = 0.1
MAX_GROWTH = 16
POLL_SECONDS = 0.05


def distribute(work: Callable[..., Any], count: int, *arguments: Any) -> Any:
    """The rows of `count` independent items, such as bootstraps or chains, as one array.

    `work(*arguments, start, stop)` gives one row for each item of that range, and a row depends
    only on the arguments and its number. `work` and the arguments must pickle. With an executor or
    a checkpoint, `work` is called on many ranges, possibly at once or in other processes: it must
    not change its arguments or warn, and its array must hold numbers, not objects.
    """
    settings = current()
    if count == 0 or (settings.executor is None and settings.checkpoint is None):
        return work(*arguments, 0, count)
    rows, record, task = _Rows(count), None, partial(work, *arguments)
    if settings.checkpoint is not None:
        run, known = settings.checkpoint.resume(fingerprint((work, count, arguments)), count, task)
        record = partial(settings.checkpoint.record, run, count)
        if known is not None:
            rows.add(range(len(known)), known)
    if rows.leading < count:
        workers = _workers(settings, task)
        with closing(workers), closing(Job()) as job:
            _complete(rows, workers, job, record)
    return rows.values


def _workers(settings: Settings, task: Task) -> Workers:
    executor = settings.executor
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        return Threads(executor, task, settings.threads)
    if isinstance(executor, Executor):
        return Pool(executor, task, settings.threads)
    from phenokit.runtime.cluster import Cluster

    return Cluster(executor, task, settings.threads)


class _Rows:
    """A run's rows, which arrive in any order. The first `leading` are all there."""

    values: NDArray[Any]

    def __init__(self, count: int) -> None:
        self.count, self.done, self.leading = count, 0, 0
        self._stops: dict[int, int] = {}

    def add(self, piece: range, rows: NDArray[Any]) -> None:
        if not self.done:
            width = math.prod(rows.shape[1:])
            what = f"{self.count:,} draws of {width:,} values each"
            check_memory(what, self.count, width, remedy="use fewer permutations or draws")
            self.values = np.empty((self.count, *rows.shape[1:]), rows.dtype)
        place = self.values[piece.start : piece.stop]
        if rows.shape != place.shape or rows.dtype != place.dtype:
            raise RuntimeError("the pieces of a run differ in shape or type; please report this")
        place[...] = rows
        self.done += len(piece)
        self._stops[piece.start] = piece.stop
        while self.leading in self._stops:
            self.leading = self._stops.pop(self.leading)


class _Pace:
    """How many items a piece has for each thread: one at first, then about a second's work."""

    def __init__(self) -> None:
        self.items = 1
        self._quickest = math.inf

    def learn(self, items: float, seconds: float) -> None:
        self._quickest = min(self._quickest, seconds)
        wanted = max(PIECE_SECONDS, self._quickest / PREPARING_SHARE)
        growth = min(MAX_GROWTH, wanted / max(seconds, 1e-9))
        self.items = max(self.items, int(items * growth))


def _complete(
    rows: _Rows, workers: Workers, job: Job, record: Callable[[NDArray[Any]], None] | None
) -> None:
    finished: SimpleQueue[Any] = SimpleQueue()
    pace, start, lacking = _Pace(), rows.leading, rows.count - rows.leading
    threads_of: dict[range, int] = {}

    def submit(piece: range) -> None:
        future = workers.submit(piece)
        workers.running[future] = piece
        future.add_done_callback(finished.put)

    while rows.done < rows.count:
        while start < rows.count and (threads := workers.vacancy()):
            half_a_share = math.ceil(lacking / (2 * workers.lanes))
            piece = range(start, min(rows.count, start + threads * min(pace.items, half_a_share)))
            submit(piece)
            start, threads_of[piece] = piece.stop, threads
        job.update(rows.done + workers.partly_done(), rows.count)
        try:
            future = finished.get(timeout=POLL_SECONDS)
        except Empty:
            continue
        piece, leading = workers.running.pop(future), rows.leading
        if (outcome := workers.collect(future)) is None:
            submit(piece)
            continue
        pace.learn(len(piece) / threads_of.pop(piece), outcome.seconds)
        rows.add(piece, np.asarray(outcome.rows))
        if record is not None and rows.leading > leading:
            record(rows.values[: rows.leading])
