"""Times one contender, in Python or in R."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Inputs = Mapping[str, Any]
MAX_REPEATS = 25
# The first run pays for imports, so it counts only if it took this long.
LONG_SECONDS = 5
# Compiled code in R ignores an interrupt.
GRACE_SECONDS = 3
# The BLAS threads of the contender before spin for a while.
SETTLING_SECONDS = 0.1
POLL_SECONDS = 0.02
RECORDS = Path(__file__).resolve().parents[2] / "shared" / "reference" / "extensions"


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
    alone: bool = False
    """It loads another version of a package, and so needs an R of its own."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float | None
    """What the first call added to the process at its peak."""
    answer: np.ndarray | None
    """None if the time was recorded, or the run was stopped."""

    def agrees_with(self, other: "Timing", tolerance: float) -> bool:
        if self.answer is None or other.answer is None:
            return True
        return self.answer.shape == other.answer.shape and np.allclose(
            self.answer, other.answer, rtol=tolerance, atol=0
        )


@dataclass(frozen=True)
class Recorded:
    """A peer's processor time on one thread, from the `shared` folder beside the repository."""

    workload: str
    peer: str
    call: str = ""

    def timing(self) -> Timing | None:
        if not RECORDS.exists():
            return None
        records = map(json.loads, (RECORDS / "timings.jsonl").read_text("utf-8").splitlines())
        found = next(x for x in records if all(v in x[k] for k, v in vars(self).items()))
        return Timing(found["cpu_seconds"], None, None)


def _peak_megabytes(reset: bool = False) -> float:
    """0 except on Linux."""
    status = Path("/proc/self/status")
    if not status.exists():
        return 0
    if reset:
        status.with_name("clear_refs").write_text("5")
    return int(status.read_text("utf-8").split("VmHWM:")[1].split()[0]) / 1000


def time_python(function: Callable[[Inputs], Any], inputs: Inputs, repeat_for: float = 1) -> Timing:
    """The median time of calls that are repeated for about `repeat_for` seconds."""
    time.sleep(SETTLING_SECONDS)
    before, start = _peak_megabytes(reset=True), time.perf_counter()
    answer = np.ravel(np.asarray(function(inputs), float))
    seconds = [time.perf_counter() - start]
    megabytes = _peak_megabytes() - before
    if seconds[0] < LONG_SECONDS:
        seconds = []
        while len(seconds) < MAX_REPEATS and sum(seconds) < repeat_for:
            start = time.perf_counter()
            function(inputs)
            seconds.append(time.perf_counter() - start)
    return Timing(float(np.median(seconds)), megabytes, answer)


def _write_job(folder: str, inputs: Inputs, **settings: Any) -> None:
    job: dict[str, Any] = {"arrays": {}, "factors": {}, "texts": {}, **settings}
    for name, value in inputs.items():
        if isinstance(value, str):
            job["texts"][name] = value
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            job["factors"][name] = value.tolist()
        elif isinstance(value, np.ndarray | int | float):
            np.asarray(value, float).ravel("F").tofile(Path(folder, name))
            job["arrays"][name] = np.shape(value) or [1]
    Path(folder, "job.json").write_text(json.dumps(job), "utf-8")


class RSession:
    """One R for many jobs, because loading its packages takes longer than most of them."""

    def __init__(self) -> None:
        self._rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
        self._process: subprocess.Popen[str] | None = None

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def time(
        self, peer: R, inputs: Inputs, repeat_for: float = 1, patience: float = float("inf")
    ) -> Timing | None:
        """As `time_python`, but stopped after `patience` seconds. None if R lacks a package."""
        if self._rscript is None:
            return None
        if self._process is None:
            command = [self._rscript, str(Path(__file__).with_name("peer.R"))]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, text=True)
        process = self._process
        with tempfile.TemporaryDirectory() as folder:
            _write_job(folder, inputs, **vars(peer), repeat_for=repeat_for)
            print(folder, file=process.stdin, flush=True)
            report = _await_report(process, Path(folder), patience)
        if report is None:
            self.close()
        elif "error" in report:
            raise RuntimeError(f"R stopped: {report['error']}")
        elif "absent" in report:
            return None
        elif "answer" in report:
            answer = np.ravel(np.array(report["answer"], float))
            return Timing(report["seconds"] * peer.scale, None, answer)
        return Timing(patience * peer.scale, None, None)


def _await_report(process: "subprocess.Popen[str]", folder: Path, patience: float) -> Any:
    """R's report, or None if it has run out of patience and does not answer an interrupt."""
    report, running, interrupted = folder / "report.json", 0.0, False
    while not report.exists():
        if process.poll() is not None:
            raise RuntimeError("R ended without a report; it needs the package jsonlite")
        time.sleep(POLL_SECONDS)
        running += POLL_SECONDS * (interrupted or (folder / "started").exists())
        if running > patience + GRACE_SECONDS:
            return None
        if running > patience and not interrupted:
            process.send_signal(signal.SIGINT)
            interrupted = True
    return json.loads(report.read_text("utf-8"))
