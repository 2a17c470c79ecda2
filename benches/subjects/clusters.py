"""Clusters and checkpoints. What each adds to anova-100000-permutations, starting up included."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import phenokit as pk

from benches.method import large
from benches.subjects import anova
from benches.timing import Inputs


def with_checkpoint(inputs: Inputs) -> Any:
    with tempfile.TemporaryDirectory() as folder, pk.options(checkpoint=Path(folder, "run.npz")):
        return anova.ours(inputs)


def on_processes(inputs: Inputs) -> Any:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool, pk.options(executor=pool):
        return anova.ours(inputs)


def on_dask(inputs: Inputs) -> Any:
    from distributed import Client

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **private) as client,
        pk.options(executor=client),
    ):
        return anova.ours(inputs)


LONG_RUN = partial(anova.specimens, 500, 300, 10, 99_999)
METHODS = [
    large("cluster-checkpoint", LONG_RUN, with_checkpoint),
    large("cluster-processes", LONG_RUN, on_processes),
    large("cluster-dask", LONG_RUN, on_dask),
]
