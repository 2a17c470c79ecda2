"""python -m benches [--no-r] [NAME or PATTERN ...]"""

import argparse
import sys
from fnmatch import fnmatch

from benches.harness import run, workloads


def main() -> int:
    parser = argparse.ArgumentParser(description="Time workloads beside their peers.")
    parser.add_argument("names", nargs="*", default=["*"], help="workloads, or patterns")
    parser.add_argument("--no-r", action="store_true", help="leave out the peers in R")
    arguments = parser.parse_args()
    known = workloads()
    chosen = [w for w in known if any(fnmatch(w.name, name) for name in arguments.names)]
    if not chosen:
        parser.error(f"choose from {', '.join(w.name for w in known)}")
    results = [run(workload, with_r=not arguments.no_r) for workload in chosen]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
