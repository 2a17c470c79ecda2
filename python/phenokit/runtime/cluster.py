"""The workers of a Dask cluster."""

from __future__ import annotations

import threading
import time
import uuid
from collections import Counter
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import dask
import distributed

from phenokit.runtime.parcel import Parcel, Task, pack
from phenokit.runtime.workers import PIECES_A_WORKER, Outcome, Workers, compute

# How often to ask which workers have joined or left.
CENSUS_SECONDS = 0.5

_configuring = threading.Lock()


def _stop_if_cancelled(worker: Any, key: Any, done: int, total: int) -> None:
    state = worker.state.tasks.get(key)
    if state is None or state.state == "cancelled":
        raise CancelledError


def _compute_on_worker(parcel: Parcel, start: int, stop: int, threads: int) -> Outcome:
    worker = distributed.get_worker()
    watcher = partial(_stop_if_cancelled, worker, worker.get_current_task())
    return compute(parcel.task, range(start, stop), threads or worker.state.nthreads, watcher)


class Cluster(Workers):
    """The data are one task, on which every piece depends.

    Unlike scattered data, a task waits for workers that are still in a queue, and the scheduler
    can make it again if all that held it die.
    """

    def __init__(self, client: Any, task: Task, threads: int) -> None:
        super().__init__()
        self._client, self._threads = client, threads
        packed, key = pack(task), f"phenokit-data-{uuid.uuid4().hex}"
        large_on_purpose = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
        with _configuring, dask.config.set(large_on_purpose):
            self._parcel = client.submit(Parcel, packed, key=key)
        self._places: dict[Any, str | None] = {}
        self._census: dict[str | None, int] = {}
        self._next_census = 0.0
        self._free: str | None = None

    @property
    def lanes(self) -> int:
        return sum(self._threads or own for own in self._census.values())

    def vacancy(self) -> int:
        if time.monotonic() >= self._next_census:
            # With no worker yet, a waiting piece is what makes an adaptive cluster grow.
            self._census = self._client.nthreads() or {None: 1}
            self._next_census = time.monotonic() + CENSUS_SECONDS
        load = Counter(self._places.values())
        self._free = min(self._census, key=load.__getitem__)
        if load[self._free] >= PIECES_A_WORKER:
            return 0
        return self._threads or self._census[self._free]

    def submit(self, piece: range) -> Any:
        # Left alone, the scheduler would queue the pieces where the data already are.
        place = {"workers": [self._free], "allow_other_workers": True} if self._free else {}
        arguments = (self._parcel, piece.start, piece.stop, self._threads)
        key = f"phenokit-{uuid.uuid4().hex}"
        future = self._client.submit(_compute_on_worker, *arguments, key=key, **place)
        self._places[future] = self._free
        return future

    def collect(self, future: Any) -> Outcome | None:
        del self._places[future]
        return super().collect(future)

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel([*self.running, self._parcel])
