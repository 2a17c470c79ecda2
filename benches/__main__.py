"""python -m benches [--no-r] [NAME or PATTERN ...]"""

import argparse
import importlib
import pkgutil
import sys
from fnmatch import fnmatch

import benches
from benches.harness import run


def main() -> int:
    parser = argparse.ArgumentParser(description="Time workloads beside their peers.")
    parser.add_argument("names", nargs="*", default=["*"], help="workloads, or patterns")
    parser.add_argument("--no-r", action="store_true", help="leave out the peers in R")
    arguments = parser.parse_args()
    modules = [m.name for m in pkgutil.iter_modules(benches.__path__) if m.name != "__main__"]
    subjects = [importlib.import_module(f"benches.{name}") for name in modules]
    workloads = [w for subject in subjects for w in getattr(subject, "WORKLOADS", ())]
    chosen = [w for w in workloads if any(fnmatch(w.name, name) for name in arguments.names)]
    if not chosen:
        parser.error(f"choose from {', '.join(w.name for w in workloads)}")
    results = [run(workload, with_r=not arguments.no_r) for workload in chosen]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
