"""Grouping variables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.data.arrays import Floats, Indices
from phenokit.data.ids import id_text
from phenokit.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's position among `levels`, or -1 where its value is missing."""

    codes: Indices
    levels: tuple[Any, ...]

    @classmethod
    def single(cls, rows: int) -> Factor:
        """One level for all rows."""
        return cls(np.zeros(rows, np.int64), ("all",))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Factor:
        """The chosen rows, with only the levels that they use."""
        codes = self.codes[rows]
        used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        renumbered = np.append(np.cumsum(used) - 1, -1)
        return Factor(renumbered[codes], tuple(self.levels[i] for i in np.flatnonzero(used)))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(x if isinstance(x, str) else id_text(x) for x in self.levels)

    @property
    def counts(self) -> Indices:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.levels))

    @cached_property
    def first_rows(self) -> Indices:
        """The first row of each level."""
        return np.unique(self.codes, return_index=True)[1]

    def determines(self, variable: Factor | Floats) -> bool:
        """Whether a variable is constant within each level."""
        values = variable.codes if isinstance(variable, Factor) else variable
        return bool((values == values[self.first_rows][self.codes]).all())

    def means(self, matrix: Floats) -> Floats:
        """The mean row of each level."""
        order, counts = np.argsort(self.codes, kind="stable"), self.counts
        return np.add.reduceat(matrix[order], np.cumsum(counts) - counts) / counts[:, None]

    def complete(self, name: str, ids: Sequence[Any] | None = None) -> Factor:
        """This factor, once it is known that no row lacks a level."""
        if (self.codes < 0).any():
            row = int(np.argmin(self.codes))
            who = row if ids is None else repr(ids[row])
            raise InputError(f"{name} is missing for specimen {who}; fill it in or drop the row")
        return self

    def check_spellings(self, name: str) -> None:
        """A stray space would split a level in two, and blank cells would make one."""
        spellings = Counter(map(str.strip, self.labels))
        if "" in spellings:
            raise InputError(
                f"{name!r} is blank in some rows; use None or NaN for a missing value, "
                f"or write C({name}) if blank is a level"
            )
        if len(spellings) < len(self.levels):
            alike = listing([level for level, count in spellings.items() if count > 1])
            raise InputError(
                f"{name!r} has {alike} in several forms, which differ in spaces or in being "
                f"numbers; make them alike, or write C({name}) to keep them apart"
            )

    def cross(self, other: Factor, joint: str = ".") -> Factor:
        """The combinations that occur, labelled `a.b`, with this factor varying slowest."""
        width = len(other.levels)
        present, codes = np.unique(self.codes * width + other.codes, return_inverse=True)
        first, second = self.labels, other.labels
        labels = (f"{first[i // width]}{joint}{second[i % width]}" for i in present.tolist())
        return Factor(codes, tuple(labels))


def as_factor(values: Any, name: str) -> Factor:
    """Levels in a categorical's own order, and otherwise sorted, text by code point."""
    import pandas as pd

    if isinstance(values, Factor):
        return values
    if hasattr(values, "categories"):
        return Factor(values.codes.astype(np.int64), tuple(values.categories.tolist()))[:]
    if values.ndim != 1:
        raise InputError(f"{name} must have one label a row; got shape {values.shape}")
    try:
        codes, found = pd.factorize(values)
    except TypeError as error:
        raise InputError(f"{name} must hold plain labels: {error}") from None
    levels = pd.Index(found).tolist() if found.dtype.kind in "mM" else found.tolist()
    try:
        order = sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:
        order = sorted(range(len(levels)), key=lambda level: str(levels[level]))
    rank = np.append(np.argsort(order), -1).astype(np.int64)
    return Factor(rank[codes], tuple(levels[level] for level in order))
