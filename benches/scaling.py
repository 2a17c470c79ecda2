"""python -m benches.scaling [PATTERN ...] times every public method at three sizes.

The calls are those of the contract suite, with 999 draws. The last column is the growth in time
for ten times the specimens: 10 is linear. The cases of `gam` and GBLUP take minutes.
"""

import sys
import time
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

SIZES = (48, 480, 4800)
SECONDS_OF_REPEATS = 0.2


def seconds(case: Callable[[Any], Any], study: Any) -> float:
    """The least of a few times. Inputs that cases share are made in the first call."""
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < SECONDS_OF_REPEATS and len(times) < 5):
        start = time.perf_counter()
        repr(case(study))
        times.append(time.perf_counter() - start)
    return min(times)


def main(patterns: list[str]) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from public_methods import CASES, Study

    warnings.simplefilter("ignore")
    studies = [Study(n, draws=999) for n in SIZES]
    print(f"{'':<28}{''.join(f'{n:>10}' for n in SIZES)}    growth")
    for name in CASES:
        if any(fnmatch(name, pattern) for pattern in patterns):
            times = [seconds(CASES[name], study) for study in studies]
            cells = "".join(f"{value:10.4f}" for value in times)
            print(f"{name:<28}{cells}{times[2] / times[1]:10.1f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
