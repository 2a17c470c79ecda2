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

    Notes
    -----
    **Executors.** A run is cut into pieces of about a second, or longer if preparing the data is
    slow. Every worker needs the same version of phenokit. Results are identical to a single
    machine's if all processors have the same instruction set, and otherwise agree to rounding. With
    `like_r=True` each worker reads through R's whole random stream, which limits the gain.

    - A Dask client sends the data to each worker once, and reruns the pieces of a worker that dies.
      The run waits while there is no worker, and uses those that join later. It queues only two
      pieces a worker, so `adapt()` would not grow the cluster. One worker a node saves memory.
    - A `ProcessPoolExecutor` gets the data through a private temporary file, and raises its own
      error if a worker dies. The script needs the usual `if __name__ == "__main__":`.
    - A `ThreadPoolExecutor` shares the data, and runs two pieces at once, each on all cores.
    - Any other executor's workers read that file if they can, and otherwise ask for the data. After
      Ctrl-C they finish the pieces that they have begun on other machines.

    **Checkpoints.** The file is replaced atomically as pieces finish, in at most 5% of the time,
    and stays when the block ends. A chain is kept once it is whole. If another program locks the
    file, the run goes on and writes later; it warns if the lock outlasts the block by five seconds.

    Each run is recognised by a fingerprint of its starting numbers, seed, blocks and count; the
    threads and the executor may differ. A new run is added after all those in the file. One that
    comes before them raises `InputError`, as may a calling machine that rounds differently. A run
    from another release resumes once its first and last draws (for a network, all replicates) have
    been recomputed and agree to six digits. Give each block, and each Python thread, its own file.
    A file that is refused or damaged is never changed.

    The file is an uncompressed ZIP, which `numpy.load` opens, without pickles or data. Its
    `manifest.json` has `format` (`"phenokit-checkpoint"`), `version` (1), `phenokit` (the release
    that began it) and `runs`: each run's hexadecimal SHA-256 fingerprint with its full number of
    rows. `FINGERPRINT.npy` has the run's finished rows, one a draw or chain, from 0 without gaps.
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
