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
# How long to wait for finished rows before asking whether their worker still lives.
FETCH_SECONDS = 2.0
# A piece that outlives more workers than this is probably what kills them.
MAX_DEATHS = 3

_configuring = threading.Lock()


def _stop_if_cancelled(worker: Any, key: Any, done: int, total: int) -> None:
    state = worker.state.tasks.get(key)
    if state is None or state.state == "cancelled":
        raise CancelledError


def _hold(parcel: Parcel) -> Parcel:
    return parcel


def _compute_on_worker(run: str, start: int, stop: int, threads: int) -> Outcome | None:
    """None if the piece was moved to a worker that the data have not reached yet."""
    worker = distributed.get_worker()
    parcel: Any = worker.data.get(f"{run}-{worker.address}")
    if parcel is None:
        return None
    watcher = partial(_stop_if_cancelled, worker, worker.get_current_task())
    return compute(parcel.task, range(start, stop), threads or worker.state.nthreads, watcher)


class Cluster(Workers):
    """The data are one task, of whose result each worker holds a copy under a key of its own.

    Unlike scattered data, a task waits for workers that are still in a queue, and the scheduler
    can make it again if all that held it die. The copies have their own keys because the scheduler
    drops a replica whenever no task happens to be using it.
    """

    def __init__(self, client: Any, task: Task, threads: int) -> None:
        super().__init__()
        self._client, self._threads = client, threads
        packed, self._run = pack(task), f"phenokit-data-{uuid.uuid4().hex}"
        large_on_purpose = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
        with _configuring, dask.config.set(large_on_purpose):
            self._parcel = client.submit(Parcel, packed, key=f"{self._run}-source")
        self._copies: dict[str, Any] = {}
        self._places: dict[Any, str | None] = {}
        self._withdrawn: set[Any] = set()
        self._deaths: Counter[range] = Counter()
        self._census: dict[str, int] = {}
        self._next_census = 0.0

    @property
    def lanes(self) -> int:
        return sum(self._threads or own for own in self._census.values())

    def _take_census(self) -> None:
        self._census = self._client.nthreads()
        self._next_census = time.monotonic() + CENSUS_SECONDS
        for worker in self._census.keys() - self._copies.keys():
            key = f"{self._run}-{worker}"
            self._copies[worker] = self._client.submit(_hold, self._parcel, key=key, workers=worker)
        for future in (self._parcel, *(self._copies[worker] for worker in self._census)):
            if future.status in ("error", "cancelled"):
                future.result()
        # If no other worker was there to take them, the scheduler keeps these waiting for good.
        for future, place in self._places.items():
            if place is not None and place not in self._census and not future.done():
                self._withdrawn.add(future)
                self._deaths[piece := self.running[future]] += 1
                if self._deaths[piece] > MAX_DEATHS:
                    raise RuntimeError("the cluster's workers keep dying; give them more memory")
                future.cancel()

    def _least_busy(self) -> tuple[str | None, int]:
        """Of the workers that have the data, and how many pieces it has."""
        load = Counter(self._places.values())
        ready = (worker for worker in self._census if self._copies[worker].status == "finished")
        worker = min(ready, key=load.__getitem__, default=None)
        return worker, load[worker]

    def vacancy(self) -> int:
        if time.monotonic() >= self._next_census:
            self._take_census()
        worker, load = self._least_busy()
        if worker is None or load >= PIECES_A_WORKER:
            return 0
        return self._threads or self._census[worker]

    def submit(self, piece: range) -> Any:
        worker = self._least_busy()[0]
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        arguments = (self._run, piece.start, piece.stop, self._threads)
        key = f"phenokit-{uuid.uuid4().hex}"
        future = self._client.submit(_compute_on_worker, *arguments, key=key, **place)
        self._places[future] = worker
        return future

    def collect(self, future: Any) -> Outcome | None:
        place = self._places.pop(future)
        if future in self._withdrawn:
            return None
        if (outcome := self._fetch(future, place)) is None:
            self._take_census()
        return outcome

    def _fetch(self, future: Any, place: str | None) -> Outcome | None:
        """None if the piece's rows died with their worker: the scheduler may never redo it."""
        patience = FETCH_SECONDS
        while True:
            try:
                return future.result(timeout=patience)
            except TimeoutError:
                if future.status == "error":
                    raise
            if future.status != "finished" or (place and place not in self._client.nthreads()):
                future.cancel()
                return None
            patience *= 2

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel([*self.running, *self._copies.values(), self._parcel])
