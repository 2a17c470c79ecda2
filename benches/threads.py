"""python -m benches.threads [NAME ...] times workloads on 1, 2, 4, ... threads.

Each cell is the speed-up over one thread. The answers must be the same to the last bit.
"""

import os
import sys
import time

import numpy as np
import phenokit as pk

from benches.method import Method
from benches.subjects import methods_by_subject

NAMES = (
    *("anova-typical", "anova-tall", "anova-100000-permutations", "gpa-2000", "gpa-slide"),
    *(
        "pgls",
        "modularity-spatial",
        "lmm-separate-slopes",
        "glm-poisson",
        "gam-species-500",
        "gam-cubic",
    ),
    *("multida-fit", "network-bootstrap", "cfa-bayesian-tall", "gblup-2000", "relationship-large"),
)
REPEATS = 3


def seconds(workload: Method, counts: list[int]) -> list[float]:
    """The least of a few times, for each number of threads."""
    inputs, times = workload.inputs(0), []
    expected = workload.ours(inputs)
    for count in counts:
        with pk.options(threads=count, progress=False):
            repeats = []
            for _ in range(REPEATS):
                start = time.perf_counter()
                answer = workload.ours(inputs)
                repeats.append(time.perf_counter() - start)
        np.testing.assert_array_equal(answer, expected)
        times.append(min(repeats))
    return times


def main(names: list[str]) -> None:
    counts = [2**power for power in range((os.cpu_count() or 1).bit_length())]
    known = {x.name: x for methods in methods_by_subject().values() for x in methods}
    print("| Workload | 1 thread |", " | ".join(map(str, counts[1:])), "|")
    for name in names:
        first, *rest = seconds(known[name], counts)
        gains = " | ".join(f"{first / other:.1f}×" for other in rest)
        print(f"| {name} | {first:.2g} s | {gains} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(NAMES))
