"""How work runs: threads and progress."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from phenokit.errors import whole_number

MAX_THREADS = 1024
QUIET_SECONDS = 1.0

_threads: ContextVar[int] = ContextVar("threads", default=0)
_progress: ContextVar[bool | None] = ContextVar("progress", default=None)


@contextmanager
def options(*, threads: int | None = None, progress: bool | None = None) -> Iterator[None]:
    """Set how work runs within a `with` block. No option changes a result.

    Parameters
    ----------
    threads : int, optional
        The number of threads. By default, one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, in a terminal
        or a notebook.
    """
    count = _threads.get() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    outer_threads = _threads.set(count)
    outer_progress = _progress.set(_progress.get() if progress is None else progress)
    try:
        yield
    finally:
        _progress.reset(outer_progress)
        _threads.reset(outer_threads)


def distribute(work: Callable[..., Any], count: int, *arguments: Any) -> Any:
    """The rows of `count` independent items, such as bootstraps or chains, as one array.

    `work(*arguments, start, stop)` gives one row for each item of that range, and a row depends
    only on the arguments and its number. `work` and the arguments must pickle.
    """
    return work(*arguments, 0, count)


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Job:
    """One call into the core, which reads `threads` and reports to `update` as it goes."""

    def __init__(self) -> None:
        self.threads = _threads.get()
        self._wanted = _progress.get()
        self._started = time.monotonic()
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        if self._bar is None and total and self._is_due():
            # The text bar also draws in a notebook, and needs no widgets there.
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=done, leave=False, unit_scale=True)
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
