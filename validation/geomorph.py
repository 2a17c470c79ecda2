"""The rates at which geomorph rejects, on data sets that are simulated here."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from validation.harness import LEVEL, PERMUTATIONS

RSCRIPT = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
SETS = 200


def _literal(value: Any) -> str:
    if hasattr(value, "to_newick"):
        return f"ape::read.tree(text = '{value.to_newick()}')"
    array = np.asarray(value, float)
    numbers = f"c({', '.join(map(repr, array.ravel('F').tolist()))})"
    text = numbers if array.ndim == 1 else f"array({numbers}, c{array.shape})"
    if hasattr(value, "index") and not isinstance(value, list | tuple):
        text = f"`{'names' if array.ndim == 1 else 'rownames'}<-`({text}, c{tuple(value.index)})"
    return text


def rejections(sets: Sequence[Mapping[str, Any]], tests: Mapping[str, str]) -> dict[str, str]:
    """Each test's share of rejections, as text. A test is R code that gives a P from the arrays,
    frames and trees of one data set, and from `iter`."""
    if RSCRIPT is None:
        return dict.fromkeys(tests, "not run")
    calls = ", ".join(tests.values())
    lines = [
        "suppressMessages(library(geomorph))",
        f"iter <- {PERMUTATIONS}",
        f"run <- function() {{ capture.output(p <- c({calls})); cat(p, '\\n') }}",
    ]
    for data in sets:
        lines += [*(f"{name} <- {_literal(value)}" for name, value in data.items()), "run()"]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "tests.R"
        script.write_text("\n".join(lines), "utf-8")
        done = subprocess.run([RSCRIPT, script], capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(done.stderr)
    rates = np.mean(np.loadtxt(done.stdout.splitlines(), ndmin=2) <= LEVEL + 1e-12, axis=0)
    return {name: f"{rate:.1%}" for name, rate in zip(tests, rates, strict=True)}
