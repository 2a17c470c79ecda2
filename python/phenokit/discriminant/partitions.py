"""The sets of partitions that multiDA searches. A partition gives each class's group."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phenokit.data import id_text
from phenokit.discriminant.inputs import Classes, by_class
from phenokit.errors import InputError, listing, unknown

Groups = NDArray[np.uint16]

LIMITS = {"exhaustive": 16, "ordinal": 100}
# Up to this many classes (equal, unequal variances), enumeration beats the recursion.
_LISTED_UP_TO = {"exhaustive": (7, 4), "ordinal": (10, 6)}
_SHOWN_UP_TO = {"exhaustive": 10, "ordinal": 17}
_SPELLINGS = {"exhaustive": "exhaustive", "ordinal": "ordinal"} | dict.fromkeys(
    ("onevsrest", "oneversusrest", "onevsall", "ovr"), "one_vs_rest"
)


@dataclass(frozen=True, eq=False)
class PartitionSet:
    """The candidates, over the classes in their own order."""

    kind: str
    classes: int
    given: Groups | None = None

    def is_cheaper_listed(self, equal_variance: bool) -> bool:
        most = _LISTED_UP_TO.get(self.kind)
        return most is None or self.classes <= most[not equal_variance]

    def listed(self) -> Groups:
        """One partition a row, with the null first."""
        if self.given is not None:
            return self.given
        if self.classes > _SHOWN_UP_TO[self.kind]:
            raise InputError(
                f"{self.kind} partitions can be listed for up to {_SHOWN_UP_TO[self.kind]} "
                "classes; the summary has the heaviest one of each feature"
            )
        if self.kind == "ordinal":
            cuts = [(0, *row) for row in product((0, 1), repeat=self.classes - 1)]
            return np.cumsum(cuts, axis=1, dtype=np.uint16)
        rows: list[tuple[int, ...]] = [(0,)]
        for _ in range(self.classes - 1):
            rows = [(*row, group) for row in rows for group in range(max(row) + 2)]
        return np.array(rows, np.uint16)


def _distinct(partitions: Iterable[Iterable[Any]], classes: int) -> Groups:
    """With the null first, groups numbered as they appear, and each partition once."""
    rows = {(0,) * classes: None}
    for partition in partitions:
        numbers: dict[Any, int] = {}
        rows[tuple(numbers.setdefault(group, len(numbers)) for group in partition)] = None
    return np.array(list(rows), np.uint16)


def _read_partition(partition: Any, classes: Classes, name: str) -> list[Any]:
    """Each class's group, in the classes' own order."""
    if not pd.api.types.is_list_like(partition) or isinstance(partition, set | frozenset):
        raise InputError(
            f"{name} must give each class's group, as in [1, 1, 2], or list the groups, as in "
            f"[['a', 'b'], ['c']]; got {partition!r}"
        )
    named = isinstance(partition, Mapping | pd.Series)
    if not named and any(map(pd.api.types.is_list_like, partition)):
        groups = [group if pd.api.types.is_list_like(group) else [group] for group in partition]
        members = [(id_text(label), g) for g, group in enumerate(groups) for label in group]
        partition = dict(members)
        if len(partition) < len(members):
            raise InputError(f"{name} puts a class in two groups; name each class once")
    ordered = by_class(partition, classes, name)
    return [ordered[position] for position in classes.order]


def as_partition_set(partitions: Any, classes: Classes) -> PartitionSet:
    """The set that `partitions` names or lists."""
    k = len(classes.levels)
    if not isinstance(partitions, str):
        if isinstance(partitions, pd.DataFrame):
            partitions = partitions.to_dict("records")
        if not pd.api.types.is_list_like(partitions) or isinstance(partitions, Mapping):
            raise InputError(f"partitions must be a name or a list; got {partitions!r}")
        rows = (_read_partition(x, classes, f"partition {i}") for i, x in enumerate(partitions))
        given = _distinct(rows, k)
        if len(given) == 1:
            raise InputError(f"partitions has none that splits {listing(classes.labels)}")
        return PartitionSet("given", k, given)
    kind = _SPELLINGS.get(re.sub(r"[\s_.-]", "", partitions.casefold()))
    if kind is None:
        raise unknown("set of partitions", partitions, dict.fromkeys(_SPELLINGS.values()))
    if kind == "one_vs_rest":
        return PartitionSet(kind, k, _distinct(np.eye(k, dtype=int).tolist(), k))
    if k > LIMITS[kind]:
        others = '"one_vs_rest" (one versus rest)' + ', "ordinal"' * (k <= LIMITS["ordinal"])
        raise InputError(
            f"{kind} search takes up to {LIMITS[kind]} classes, and y has {k}; set partitions= "
            f"to {others} or a list of your own"
        )
    return PartitionSet(kind, k)


def members_of(groups: Groups) -> list[list[int]]:
    """The classes of each group, in order of appearance."""
    members: dict[int, list[int]] = {}
    for position, group in enumerate(groups.tolist()):
        members.setdefault(group, []).append(position)
    return list(members.values())
