"""python -m benches [--alone] [--write] [SUBJECT, METHOD or PATTERN ...]"""

import argparse
import sys
import warnings
from contextlib import closing
from fnmatch import fnmatch

import phenokit as pk

from benches import page
from benches.measure import faults, measure
from benches.subjects import methods_by_subject
from benches.timing import RSession


def main() -> int:
    parser = argparse.ArgumentParser(description="Time methods beside their peers.")
    parser.add_argument("names", nargs="*", default=["*"], help="subjects, methods or patterns")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--write", action="store_true", help="put the results on the page")
    parser.add_argument("--patience", type=float, default=0, help="seconds before R is stopped")
    given = parser.parse_args()
    chosen = [
        method
        for subject, methods in methods_by_subject().items()
        for method in methods
        if subject in given.names or any(fnmatch(method.name, name) for name in given.names)
    ]
    if not chosen:
        parser.error("no benchmark has such a name; docs/benchmarks.md lists them")
    warnings.simplefilter("ignore")
    passed = True
    with closing(RSession()) as r, pk.options(progress=False):
        for method in chosen:
            patience = given.patience or (float("inf") if method.name in page.HEADLINES else 0)
            try:
                measurements = measure(method, None if given.alone else r, patience)
            except FileNotFoundError as error:
                print(f"{method.name} needs {error.filename}")
                continue
            result = page.as_result(method, measurements, faults(method, measurements))
            print(page.row(result), *result["faults"], sep="\n  ", flush=True)
            passed &= not result["faults"]
            if given.write:
                page.store(result)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
