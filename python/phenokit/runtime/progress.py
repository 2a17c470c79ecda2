"""The progress bar."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from phenokit.runtime.settings import current

QUIET_SECONDS = 1.0

T = TypeVar("T")


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Job:
    """One call into the core, which reads `threads` and reports to `update` as it goes."""

    def __init__(self) -> None:
        settings = current()
        self.threads = settings.threads
        self._wanted = settings.progress
        self._watcher = settings.watcher
        self._started = time.monotonic()
        self._bar: Any = None
        if self._watcher is not None:
            # A series of calls, each too short to report, must be stoppable too.
            self._watcher(0, 0)

    def update(self, done: int, total: int) -> None:
        if self._watcher is not None:
            self._watcher(done, total)
        if self._bar is None and total and self._is_due():
            # The text bar also draws in a notebook, and needs no widgets there.
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=done, leave=False, unit_scale=total >= 1000)
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _is_due(self) -> bool:
        if self._wanted is not None:
            return self._wanted
        return time.monotonic() - self._started > QUIET_SECONDS and _someone_is_watching()


def with_progress(steps: Sequence[T]) -> Iterator[T]:
    """The steps of a loop, under one bar. Each alone may be too short to show its own."""
    with closing(Job()) as job:
        for done, step in enumerate(steps):
            job.update(done, len(steps))
            yield step
