"""The options in force."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from phenokit.errors import InputError, whole_number
from phenokit.runtime.checkpoint import Checkpoint
from phenokit.runtime.paths import PathLike, identity, real_path

MAX_THREADS = 1024

Watcher = Callable[[int, int], None]


@dataclass(frozen=True)
class Settings:
    threads: int = 0
    """0 means one for each core."""
    progress: bool | None = None
    executor: Any = None
    checkpoint: Checkpoint | None = None
    watcher: Watcher | None = None
    """Within a piece of a run: hears of its steps done and announced, and raises to stop it."""


_DEFAULT = Settings()
_settings: ContextVar[tuple[Settings, int]] = ContextVar("settings", default=(_DEFAULT, 0))


def current() -> Settings:
    settings, process = _settings.get()
    if settings is _DEFAULT or process == os.getpid():
        return settings
    # After a fork, the executor and the checkpoint's file are still the parent's.
    return Settings(settings.threads, settings.progress)


@contextmanager
def using(settings: Settings) -> Iterator[None]:
    outer = _settings.set((settings, os.getpid()))
    try:
        yield
    finally:
        _settings.reset(outer)


def _checked_executor(executor: Any) -> Any:
    dask = sys.modules.get("distributed")
    if dask is not None and isinstance(executor, dask.Client):
        if executor.asynchronous:
            raise InputError("executor must be a Client made without asynchronous=True")
    elif not isinstance(executor, Executor):
        raise InputError(
            "executor must be a dask.distributed Client or a concurrent.futures executor, such as "
            f"Client(cluster) or ProcessPoolExecutor(); got {type(executor).__name__}"
        )
    return executor


@contextmanager
def options(
    *,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
    checkpoint: PathLike | None = None,
) -> Iterator[None]:
    """Set how work runs within a `with` block. No option changes a result.

    An option that is left out keeps its value from an enclosing block. A new Python thread starts
    with the defaults.

    Parameters
    ----------
    threads : int, optional
        The number of threads. By default, one for each core. With an executor of processes it is
        the number in each: by default one in a pool, and a Dask worker's own number.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, in a terminal
        or a notebook.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Spreads permutations, bootstraps and chains over its workers.
    checkpoint : path, optional
        A file that keeps the permutations, bootstraps and chains of the block as they finish.
        Running the block again resumes from it. A file from other data or settings is refused.
    """
    settings = current()
    if threads is not None:
        settings = replace(settings, threads=whole_number("threads", threads, 1, MAX_THREADS))
    if progress is not None:
        settings = replace(settings, progress=progress)
    if executor is not None:
        settings = replace(settings, executor=_checked_executor(executor))
    with ExitStack() as stack:
        if checkpoint is not None:
            path = real_path(checkpoint)
            if settings.checkpoint is None or identity(settings.checkpoint.path) != identity(path):
                opened = Checkpoint(path)
                stack.callback(opened.close)
                settings = replace(settings, checkpoint=opened)
        with using(settings):
            yield
