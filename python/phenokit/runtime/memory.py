"""Refusing a request for which there is no memory, before anything is allocated."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

from phenokit import _core
from phenokit.errors import InputError, TooLargeError

MAX_PAIRS = 500_000


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process can fill: the machine's, or a container's or batch job's.

    Windows needs no limit, as it grants only the memory that it has.
    """
    limits = [sys.maxsize]
    if sys.platform != "win32":
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    groups = []
    with suppress(OSError):
        groups = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for _, controllers, group in (line.split(":", 2) for line in groups):
        if controllers in ("", "memory"):  # Control groups of version 2, and of version 1.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):
                    file = root / "sys/fs/cgroup" / controllers / folder / name
                    limits.append(int(file.read_bytes()))
    return min(limit for limit in limits if limit > 0)


_core.set_memory_limit(memory_limit())


def check_memory(what: str, *lengths: float, remedy: str) -> None:
    """Refuse unless there is room for as many doubles as the product of `lengths`.

    Where several arrays of one shape are held at once, their number is one of the lengths.
    """
    size = 8 * math.prod(map(float, lengths))
    if size > sys.maxsize or not _core.memory_available(int(size)):
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, which is not available; {remedy}"
        )


def check_pairs(groups: int, draws: int) -> None:
    """Refuse to compare every two of too many groups, in each of so many draws."""
    pairs = math.comb(groups, 2)
    what = f"{groups:,} groups, in {pairs:,} pairs,"
    if pairs > MAX_PAIRS:
        raise InputError(
            f"{what} are too many to compare; the limit is {MAX_PAIRS:,} pairs. Is the grouping "
            "an id, or a measurement? If not, compare fewer groups at a time"
        )
    # The statistics, and a sorted copy.
    check_memory(what, 2, pairs, draws + 1, remedy="use fewer groups or permutations")
