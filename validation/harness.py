"""Error rates and power by simulation, as a section of the validation page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from typing import Any
from zlib import crc32

import numpy as np
import phenokit as pk

LEVEL = 0.05
SUSPECT = 0.07
NULL_SETS, CONFIRMING_SETS, POWER_SETS = 1000, 5000, 200
R_SETS = 300
PERMUTATIONS = 99

Trial = Callable[[np.random.Generator, bool, pk.Permutations], Mapping[str, float]]


@dataclass(frozen=True)
class Study:
    """One scenario. `trial(rng, effect, permutations)` simulates a data set, in which the null
    hypotheses are false if `effect`, and returns each test's P by name. It must be picklable.

    Set `valid=False` where the scenario breaks the tests' assumptions on purpose.
    """

    scenario: str
    trial: Trial
    valid: bool = True


@dataclass(frozen=True)
class Section:
    """A part of the page. `extra` returns any further Markdown, such as a table of coverage."""

    title: str
    introduction: str
    studies: Sequence[Study]
    extra: Callable[[], str] | None = None
    beside_r: bool = False
    """Whether the scenarios are run with `like_r` too, for two more columns."""
    needs: str | None = None
    """An environment variable that names outside data. Without it, the section is left as it is."""


def _one(function: Callable[[np.random.Generator], Any], key: int, number: int) -> Any:
    with pk.options(threads=1, progress=False):
        return function(np.random.default_rng([key, number]))


def replicate(function: Callable[[np.random.Generator], Any], name: str, sets: int) -> list[Any]:
    """The results of `function` on `sets` generators that are seeded by `name`, on all cores."""
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        return list(
            pool.map(partial(_one, function, crc32(name.encode())), range(sets), chunksize=25)
        )


def fresh_permutations(rng: np.random.Generator, n: int = PERMUTATIONS) -> pk.Permutations:
    return pk.Permutations(n, seed=int(rng.integers(2**31 - 1)))


def _trial(
    trial: Trial, effect: bool, like_r: bool, rng: np.random.Generator
) -> Mapping[str, float]:
    return trial(rng, effect, replace(fresh_permutations(rng), like_r=like_r))


def rejections(study: Study, effect: bool, sets: int, like_r: bool = False) -> dict[str, float]:
    """Each test's share of rejections."""
    results = replicate(
        partial(_trial, study.trial, effect, like_r), f"{study.scenario} {effect} {sets}", sets
    )
    return {test: float(np.mean([p[test] <= LEVEL for p in results])) for test in results[0]}


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def render(section: Section) -> tuple[str, list[str]]:
    """The section's Markdown, and the tests that exceed their level where they should not."""
    rows, faults = [], []
    for study in section.studies:
        rates, power = rejections(study, False, NULL_SETS), rejections(study, True, POWER_SETS)
        suspects = [test for test, rate in rates.items() if study.valid and rate > SUSPECT]
        confirmed = rejections(study, False, CONFIRMING_SETS) if suspects else {}
        runs = [(False, R_SETS), (True, POWER_SETS)] * section.beside_r
        of_r = [rejections(study, effect, sets, True) for effect, sets in runs]
        for test, rate in rates.items():
            shown = f"{rate:.1%}" + ("" if study.valid else " (assumptions broken)")
            if test in suspects:
                shown += f" ({confirmed[test]:.1%} of {CONFIRMING_SETS:,})"
                faults += [f"{test}, {study.scenario}"] * (confirmed[test] > SUSPECT)
            rows.append(
                [test, study.scenario, shown, f"{power[test]:.0%}" if test in power else ""]
            )
            for found, form in zip(of_r, (".1%", ".0%"), strict=False):
                rows[-1].append(format(found[test], form) if test in found else "")
            print(*rows[-1], sep=" | ", flush=True)
    order = list(dict.fromkeys(row[0] for row in rows))
    rows.sort(key=lambda row: order.index(row[0]))
    header = ["Test", "Scenario", "False positives", "Power"]
    header += ["R's false positives", "R's power"] * section.beside_r
    table = markdown_table(header, rows) if rows else ""
    parts = [
        f"## {section.title}",
        section.introduction.strip(),
        table,
        section.extra and section.extra(),
    ]
    return "\n\n".join(part for part in parts if part), faults
