"""Keeps the latest result of each benchmark, and writes the page and the README's table."""

import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benches.measure import Measurement
from benches.method import Method
from benches.subjects import methods_by_subject, title

Result = dict[str, Any]
RESULTS = Path(__file__).with_name("results.jsonl")
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
README = Path(__file__).parents[1] / "README.md"
HEADLINES = {
    "anova-typical": "Procrustes ANOVA, 500 specimens × 300 variables",
    "gpa-2000": "Procrustes alignment, 2,000 specimens × 100 landmarks",
    "pgls": "Phylogenetic regression, 1,000 species × 150 variables",
    "lmm-crossed": "Crossed mixed model, 100,000 rows",
    "glmm-poisson": "Poisson mixed model, 50,000 rows",
    "gam-species-60": "Phylogenetic additive model, 60 species × 50 times",
    "multida-fit": "Feature selection, 500 rows × 20,000 features",
    "bayesian-gblup": "Bayesian GBLUP, 599 lines × 4 traits",
    "network-tabu": "Network by tabu search, 2,000 rows × 50 traits",
}
LONG_WAIT_SECONDS = 1
INTRODUCTION = """# Benchmarks

How long does a call take, and how does that compare with the package that you use now? Each
time runs from data in memory to the finished result, with 999 permutations in a test. The
figures are for {machines}."""
METHOD = """## Method

`make bench` runs everything and writes this page; `python -m benches NAME` runs one row or
subject. A peer that is not installed is left out. The answers are checked against the peers'
wherever both estimate the same thing.

- A time is the median of repeated calls. It varies by about a quarter between runs, and up to
  twofold for calls of a few milliseconds. Commands include starting Python or R.
- A row with `n` is timed at a usual size and at ten times that, and shows the fastest peer. In
  the other rows, `n` counts specimens, species or records, and `p` variables or landmarks.
- Memory is what the first call adds to the process at its peak, at the larger size.
- The target is twice the fastest peer's speed for calls over 20 ms, or parity where both make
  one call of BLAS. Some rows have higher targets, in `benches/subjects`.
- `>` marks a peer that was stopped early. Some slow peers do a part of the permutations, and
  are scaled.
- `†` marks a peer's processor time on one thread, recorded in another run on a like machine,
  for an input of the same size. phenokit then has one thread too.
- Samplers marked so are timed for 1,000 effective draws of their worst parameter.
- "NumPy" beside an ANOVA is the classical test with one BLAS product for a batch of
  permutations.

`python -m benches.threads` measures the gain from more cores."""


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return f"{os.cpu_count()} cores of {platform.processor()}"
    text = info.read_text("utf-8")
    name = text.partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    return f"{os.cpu_count()} cores of {name or platform.machine()}{vectors}"


def as_result(method: Method, measurements: list[Measurement], faults: list[str]) -> Result:
    found = {"name": method.name, "about": method.about, "at": list(map(asdict, measurements))}
    text = json.dumps(found | {"faults": faults, "machine": _machine()})
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.3g}"))


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def _time(at: Result) -> str:
    seconds = at["seconds"]
    return f"{_rounded(seconds)} s" if seconds >= 0.1 else f"{_rounded(1000 * seconds)} ms"


def _ratios(at: Result) -> str:
    ranked = sorted(at["ratios"].items(), key=lambda pair: pair[1]["value"])
    return ", ".join(
        f"{'>' * ratio['bound']}{_rounded(ratio['value'])}× {name}{'†' * ratio['recorded']}"
        for name, ratio in (ranked[:1] if at["n"] else ranked)
    )


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(columns: Sequence[str], lines: Iterable[str]) -> str:
    return "\n".join([_line(columns), _line(["---"] * len(columns)), *lines])


def _input(result: Result, sizes: list[Result]) -> str:
    values = " and ".join(f"{at['n']:,}" for at in sizes)
    return f"{result['about']}; n = {values}" if sizes[0]["n"] else result["about"]


def row(result: Result) -> str:
    sizes, megabytes = result["at"], result["at"][-1]["megabytes"] or 0
    memory = f"{_rounded(megabytes)} MB" if megabytes >= 10 else ""
    times, ratios = "; ".join(map(_time, sizes)), "; ".join(filter(None, map(_ratios, sizes)))
    return _line([f"`{result['name']}`", _input(result, sizes), times, ratios, memory])


def headlines(results: dict[str, Result]) -> str:
    jobs = [(job, results[name]["at"][0]) for name, job in HEADLINES.items() if name in results]
    lines = (_line([job, _time(at), _ratios(at)]) for job, at in jobs)
    return _table(("Job", "phenokit", "Faster by"), lines)


def _summary(results: dict[str, Result]) -> list[str]:
    compared = [x for x in results.values() if any(at["ratios"] for at in x["at"])]
    short = [x for x in results.values() if x["faults"]]
    machines = " and ".join(dict.fromkeys(x["machine"] for x in results.values()))
    waits = sorted(results.values(), key=lambda x: -x["at"][-1]["seconds"])
    waits = [x for x in waits if x["at"][-1]["seconds"] > LONG_WAIT_SECONDS]
    return [
        INTRODUCTION.format(machines=machines),
        headlines(results),
        f"Of the {len(results)} benchmarks, {len(compared)} have a peer. {len(short)} "
        f"[fall short](#shortfalls) of a target, and {len(waits)} take "
        "[over a second](#longest-waits) at their largest size.",
        METHOD,
        "## Shortfalls",
        "\n".join(f"- `{x['name']}`: {'; '.join(x['faults'])}." for x in short) or "None.",
        "## Longest waits",
        ", ".join(f"`{x['name']}` {_time(x['at'][-1])}" for x in waits) + ".",
    ]


def stored() -> dict[str, Result]:
    lines = RESULTS.read_text("utf-8").splitlines()
    return {result["name"]: result for result in map(json.loads, lines)}


def text(results: dict[str, Result]) -> str:
    parts = _summary(results)
    for subject, methods in methods_by_subject().items():
        if rows := [row(results[method.name]) for method in methods if method.name in results]:
            columns = ("Benchmark", "Input", "Time", "Faster by", "Memory")
            parts += [f"## {title(subject)}", _table(columns, rows)]
    return "\n\n".join(parts) + "\n"


def store(result: Result) -> None:
    """Results of benchmarks that no longer exist are dropped."""
    known = stored() | {result["name"]: result}
    names = (method.name for methods in methods_by_subject().values() for method in methods)
    results = {name: known[name] for name in names if name in known}
    lines = (json.dumps(x, ensure_ascii=False) + "\n" for x in results.values())
    RESULTS.write_text("".join(lines), "utf-8")
    PAGE.write_text(text(results), "utf-8")
    readme = re.sub(r"\| Job \|(.+\n)+", headlines(results) + "\n", README.read_text("utf-8"))
    README.write_text(readme, "utf-8")
