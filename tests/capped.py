"""Running code in a process whose memory and processor time are capped."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")

PRELUDE = """
import os, resource, signal, sys, time, warnings
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import numpy as np, pandas as pd, phenokit as pk
from phenokit import _core
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)

def allow(seconds):
    '''The system kills the process if it computes for longer from here on.'''
    limit = int(time.process_time()) + 1 + seconds
    resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))

def leave(megabytes):
    '''Let the process take only this much more memory.'''
    with open("/proc/self/statm", "rb") as file:
        taken = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (min(taken + (megabytes << 20), 4 << 30), 4 << 30))

def labels(rows, levels):
    return [f"g{i % levels}" for i in range(rows)]

def raised(call, kind):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")
"""


def run_capped(code, folder=None):
    """The output of code that follows `PRELUDE`, which must end normally."""
    # Each thread reserves address space, which the cap counts.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "2"}
    run = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        cwd=folder,
        env=os.environ | threads,
        capture_output=True,
        encoding="utf-8",
    )
    ending = signal.Signals(-run.returncode).name if run.returncode < 0 else run.returncode
    assert run.returncode == 0, f"{ending} after {run.stdout[-300:]}: {run.stderr[-1500:]}"
    return run.stdout
