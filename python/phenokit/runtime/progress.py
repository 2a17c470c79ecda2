"""The progress bar."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from phenokit.runtime.settings import current

QUIET_SECONDS = 1.0

P = ParamSpec("P")
T = TypeVar("T")


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Display(threading.local):
    """A thread's open jobs share one line: the count of the outermost that has one to show, or
    else the time that has passed."""

    def __init__(self) -> None:
        # In the order of opening. Weak, because a failure in the core can leave a job open.
        self.jobs: WeakKeyDictionary[Job, None] = WeakKeyDictionary()
        self._bar: Any = None
        self._counted: float | None = None

    def draw(self) -> None:
        due = [job for job in self.jobs if job.is_due()]
        if not due:
            return
        counting = next((job for job in due if job.total > 1), None)
        if self._bar is None or self._counted != (counting and counting.started):
            # The text bar also draws in a notebook, and needs no widgets there.
            from tqdm import tqdm

            self.clear()
            style: dict[str, Any] = {"bar_format": "{desc}", "desc": "working"}
            if counting:
                large = counting.total >= 1000
                style = {"total": counting.total, "initial": counting.done, "unit_scale": large}
            self._bar = tqdm(leave=False, miniters=0, smoothing=0, **style)
            self._counted = counting.started if counting else None
        if counting:
            self._bar.total = counting.total
        else:
            self._bar.desc = f"working: {time.monotonic() - due[0].started:.0f} s"
        self._bar.update(counting.done - self._bar.n if counting else 0)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


_display = _Display()


class Job:
    """One call into the core, which reads `threads` and reports to `update` as it goes."""

    def __init__(self) -> None:
        settings = current()
        self.threads = settings.threads
        self.started, self.done, self.total = time.monotonic(), 0, 0
        self._wanted = settings.progress
        self._watcher = settings.watcher
        # A series of calls, each too short to report, must be stoppable too, and be seen to run.
        if self._watcher is not None:
            self._watcher(0, 0)
        if self._wanted or (self._wanted is None and _someone_is_watching()):
            _display.draw()
            _display.jobs[self] = None

    def update(self, done: int, total: int) -> None:
        if self._watcher is not None:
            self._watcher(done, total)
        self.done, self.total = done, total
        if self in _display.jobs:
            _display.draw()

    def close(self) -> None:
        if self in _display.jobs:
            del _display.jobs[self]
            if not any(job.is_due() for job in _display.jobs):
                _display.clear()

    def is_due(self) -> bool:
        return (self._wanted and self.total > 0) or time.monotonic() - self.started > QUIET_SECONDS


def with_progress(steps: Sequence[T]) -> Iterator[T]:
    """The steps of a loop, under one bar. Each alone may be too short to show its own."""
    with closing(Job()) as job:
        for done, step in enumerate(steps):
            job.update(done, len(steps))
            yield step


def one_job(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that can be long, although each of its calls into the core is short."""

    @wraps(function)
    def watched(*args: P.args, **kwargs: P.kwargs) -> T:
        with closing(Job()):
            return function(*args, **kwargs)

    return watched
