"""Commands. Each beside the R script that does its job, from starting the process to its end."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method
from benches.subjects.shape import shells
from benches.timing import Inputs

GEOMORPH = "library(geomorph); A <- readland.tps('shells.tps', specID = 'ID');"
ALIGN = f"{GEOMORPH} g <- gpagen(A, print.progress = FALSE);"


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def files(n: int, rows: int = 1) -> Inputs:
    """A table of `n` rows, and the shells of every `rows`-th."""
    rng, folder = np.random.default_rng(1), Path(_folder().name)
    ids, x, group = [f"s{i}" for i in range(n)], rng.uniform(size=n), np.arange(n) % 3
    pk.write_landmarks(
        pk.Landmarks(shells(n // rows, 20)["coords"], ids[::rows]), folder / "shells.tps"
    )
    columns = {"id": ids, "group": np.array(list("abc"))[group], "x": x}
    columns |= {"y": np.sin(6 * x) + rng.normal(size=n), "count": rng.poisson(np.exp(1 + x))}
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    return {}


def features(n: int) -> Inputs:
    group = np.arange(n) % 3
    values = np.random.default_rng(1).normal(size=(n, 1000)) + np.eye(3, 1000)[group]
    table = pd.DataFrame(values.round(4)).add_prefix("gene").assign(group=group)
    table.to_csv(Path(_folder().name, "genes.csv"), index=False)
    return {}


def _run(command: list[str], inputs: Inputs) -> int:
    # As after an installation, Python's source is compiled only once.
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{_folder().name}/compiled"}
    how = {"cwd": _folder().name, "env": os.environ | compiled, "capture_output": True}
    return subprocess.run(command, check=True, **how).returncode


def command(
    line: str, about: str, sizes: tuple[int, int], inputs: Callable[[int], Inputs], **scripts: str
) -> Method:
    ours = partial(_run, [sys.executable, "-m", "phenokit.cli", *line.split()])
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    peers = {
        name: partial(_run, [rscript, "-e", code]) for name, code in scripts.items() if rscript
    }
    return Method(f"phenokit {line.split()[0]}", about, sizes, inputs, ours, peers, tolerance=None)


SHELLS = ("n × 20 × 3", (30, 200), files)
TABLE = ("n rows, one predictor", (200, 20_000), partial(files, rows=100))
STUDY = "shells.tps --data table.csv --formula shape~log(size)+group"
METHODS = [
    command(
        f"anova {STUDY}",
        *SHELLS,
        geomorph=f"{ALIGN} group <- factor(read.csv('table.csv')$group);"
        "d <- geomorph.data.frame(g, group = group);"
        "anova(procD.lm(coords ~ log(Csize) + group, data = d, print.progress = FALSE))",
    ),
    command(
        "gpa shells.tps -o aligned.csv",
        *SHELLS,
        geomorph=f"{ALIGN} write.csv(cbind(g$Csize, two.d.array(g$coords)), 'aligned.csv')",
    ),
    command(
        "convert shells.tps shells.csv",
        *SHELLS,
        geomorph=f"{GEOMORPH} write.csv(two.d.array(A), 'shells.csv')",
    ),
    command(f"report {STUDY}", *SHELLS),
    command(
        "glm table.csv -f count~x --family poisson --no-diagnose",
        *TABLE,
        R="summary(glm(count ~ x, poisson, read.csv('table.csv')))",
    ),
    command(
        "gam table.csv -f y~s(x) --no-diagnose",
        *TABLE,
        mgcv="summary(mgcv::bam(y ~ s(x), data = read.csv('table.csv'), discrete = TRUE))",
    ),
    command(
        "classify genes.csv --class group --method multida",
        "n × 1,000",
        (30, 200),
        features,
        multiDA="d <- read.csv('genes.csv'); multiDA::multiDA(as.matrix(d[-1001]), factor(d$group),"
        "penalty = 'EBIC', equal.var = TRUE, set.options = 'exhaustive')",
    ),
]
