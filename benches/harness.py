"""Runs one workload beside its peers, each in a process of its own."""

import json
import multiprocessing
import os
import pkgutil
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Inputs = Mapping[str, Any]
SECONDS_OF_REPEATS = 1.0
MAX_REPEATS = 25


@dataclass(frozen=True)
class R:
    """R statements, of which the last gives the answer.

    Each input is a variable: numbers as an array of the same shape, text arrays as factors, a
    string as it is. `setup` is not timed. Where the peer does only part of the job, to save time,
    `scale` multiplies its seconds.
    """

    code: str
    setup: str = ""
    packages: tuple[str, ...] = ("RRPP",)
    scale: float = 1.0


@dataclass(frozen=True)
class Workload:
    """`inputs`, `ours` and the Python peers must be picklable: functions of a module, or partials.

    Each contender returns numbers, which must agree to `tolerance`. `targets` holds the least ratio
    of a peer's time to ours.
    """

    name: str
    inputs: Callable[[], Inputs]
    ours: Callable[[Inputs], Any]
    peers: Mapping[str, R | Callable[[Inputs], Any]] = field(default_factory=dict)
    targets: Mapping[str, float] = field(default_factory=dict)
    tolerance: float = 1e-7


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float | None
    """The process's peak, with its libraries and the input."""
    answer: np.ndarray


def workloads() -> list[Workload]:
    """Those of every module in this folder."""
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    modules = (import_module(f"benches.{m.name}") for m in found if m.name != "__main__")
    return [workload for module in modules for workload in getattr(module, "WORKLOADS", ())]


def _peak_megabytes() -> float | None:
    status = Path("/proc/self/status")
    if not status.exists():
        return None
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1000


def _time_here(function: Callable[[Inputs], Any], inputs: Callable[[], Inputs]) -> Timing:
    data = inputs()
    start = time.perf_counter()
    answer = np.ravel(np.asarray(function(data), float))
    seconds = [time.perf_counter() - start]
    megabytes = _peak_megabytes()
    # The first run pays for imports, so it counts only if it was long.
    if seconds[0] < 5:
        seconds = []
        while len(seconds) < MAX_REPEATS and sum(seconds) < SECONDS_OF_REPEATS:
            start = time.perf_counter()
            function(data)
            seconds.append(time.perf_counter() - start)
    return Timing(float(np.median(seconds)), megabytes, answer)


def time_python(function: Callable[[Inputs], Any], inputs: Callable[[], Inputs]) -> Timing:
    """The median time of repeated calls in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_time_here, function, inputs).result()


def time_r(peer: R, inputs: Inputs) -> Timing | None:
    """The same in R, or None if R or a package is not installed."""
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if rscript is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        job: dict[str, Any] = {"arrays": {}, "factors": {}, "texts": {}, **vars(peer)}
        for name, value in inputs.items():
            if isinstance(value, str):
                job["texts"][name] = value
            elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
                job["factors"][name] = value.tolist()
            elif isinstance(value, np.ndarray | int | float):
                np.asarray(value, float).ravel("F").tofile(Path(folder, name))
                job["arrays"][name] = np.shape(value) or [1]
        Path(folder, "job.json").write_text(json.dumps(job))
        script = Path(__file__).with_name("peer.R")
        subprocess.run([rscript, script, folder], check=True, stdout=subprocess.DEVNULL)
        report = Path(folder, "report.json")
        if not report.exists():
            return None
        result = json.loads(report.read_text())
    return Timing(result["seconds"] * peer.scale, result["megabytes"], np.ravel(result["answer"]))


def _line(name: str, timing: Timing, note: str = "") -> None:
    memory = "" if timing.megabytes is None else f"{timing.megabytes:7.0f} MB"
    print(f"  {name:<14}{timing.seconds:10.4f} s {memory}  {note}", flush=True)


def run(workload: Workload, *, with_r: bool = True) -> bool:
    """Print the times and ratios. True if the answers agree and every target is met."""
    inputs = workload.inputs()
    size = sum(getattr(value, "nbytes", 0) for value in inputs.values()) / 1e6
    print(f"{workload.name} (input {size:.1f} MB)", flush=True)
    ours = time_python(workload.ours, workload.inputs)
    _line("phenokit", ours)
    passed = True
    for name, peer in workload.peers.items():
        if isinstance(peer, R):
            theirs = time_r(peer, inputs) if with_r else None
        else:
            theirs = time_python(peer, workload.inputs)
        if theirs is None:
            print(f"  {name:<14}not run")
            continue
        ratio, target = theirs.seconds / ours.seconds, workload.targets.get(name, 0)
        note = f"{ratio:.1f}×"
        if target:
            note += f" (target {target:g}×{'' if ratio >= target else ', MISSED'})"
        agrees = theirs.answer.shape == ours.answer.shape and np.allclose(
            ours.answer, theirs.answer, rtol=workload.tolerance, atol=0
        )
        _line(name, theirs, note + ("" if agrees else "; THE ANSWERS DIFFER"))
        passed &= agrees and ratio >= target
    return passed
