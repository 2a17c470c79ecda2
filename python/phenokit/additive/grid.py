"""Grids for marginal means, in which a column and its copies move together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.additive.fields import spelt_as
from phenokit.data import Dataset, Factor, as_factor, as_floats, id_text
from phenokit.errors import InputError, listing
from phenokit.formula import Design
from phenokit.model import Grid
from phenokit.structure import Penalty


def _distinct(values: Any, name: str) -> Factor:
    if values.dtype.kind not in "iuf":
        return as_factor(values, repr(name))
    levels, codes = np.unique(values, return_inverse=True)
    return Factor(codes, tuple(levels.tolist()))


def _is_copy(a: Factor, b: Factor) -> bool:
    """Whether one of two one-to-one columns is a copy of the other."""
    partners = (b.levels[i] for i in b.codes[a.first_rows])
    return all(x == y for x, y in zip(a.levels, partners, strict=True))


class TiedGrid(Grid):
    """Columns are tied if they are one variable under two names, as `time` and `step` are.

    That is a copy, a factor relabelled, or a number that only rises or only falls with the other.
    A species' trait is also one-to-one with the species, but has an effect of its own to show.
    Ties are learnt from `rows`, which include those that have no response.

    `groupings` are columns that only random effects use. One that is neither named, nor a named
    factor under other labels, is `idle`: it is not averaged over, and nothing moves with it.
    """

    def __init__(
        self,
        data: Dataset,
        designs: Sequence[Design],
        by: Sequence[str],
        at: Mapping[str, Any] | None,
        rows: Dataset,
        penalties: Mapping[str, Penalty],
        groupings: Collection[str],
    ) -> None:
        super().__init__(data, designs, by, at)
        self._penalties = penalties
        self._columns = {
            name: _distinct((rows.array if name in self.factors else rows.quantity)(name), name)
            for name in self.values
            if rows.array(name).ndim == 1
        }
        held = [self.column(name) for name in at or ()]
        self.named = {*self.by, *held}
        factors = self.named & self.factors.keys()
        self.named |= {x for x in self.factors if any(self._are_tied(x, y) for y in factors)}
        self.idle = set(groupings) - self.named
        groups: list[list[str]] = []
        for name in sorted(self._columns, key=lambda name: name not in self.factors):
            if name in self.idle:
                continue
            if group := next((x for x in groups if self._are_tied(x[0], name)), None):
                group.append(name)
            else:
                groups.append([name])
        for group in (x for x in groups if len(x) > 1):
            self._tie(group, data, held)

    @property
    def averaged(self) -> list[str]:
        return [name for name in super().averaged if name not in self.idle]

    @cached_property
    def nests(self) -> dict[str, list[str]]:
        found = {x: [y for y in own if y not in self.idle] for x, own in super().nests.items()}
        return {x: outers for x, outers in found.items() if outers and x not in self.idle}

    def _are_tied(self, first: str, second: str) -> bool:
        """If one is a number, it is the second."""
        a, b = self._columns[first], self._columns[second]
        if not len(a.levels) == len(b.levels) > 1:
            return False
        # Two measurements are usually one-to-one, but their ranks rule a tie out at once.
        measured = first not in self.factors and first not in self._penalties
        if measured and np.ptp(a.codes - b.codes) and np.ptp(a.codes + b.codes):
            return False
        if not a.determines(b):
            return False
        if second in self.factors or _is_copy(a, b):
            return True
        ranks = b.codes[a.first_rows]
        orders = [ranks]
        if first in self._penalties:
            known = self._penalties[first].levels
            places = {id_text(level): i for i, level in enumerate(known)}
            own = [places.get(id_text(level), -1) for level in spelt_as(a.levels, known)]
            orders.append(ranks[np.argsort(own)])
        return len(ranks) > 2 and any((np.abs(np.diff(order)) == 1).all() for order in orders)

    def _tie(self, group: list[str], data: Dataset, held: list[str]) -> None:
        """The group's first column is a factor, if any is."""
        first = self._columns[group[0]]
        stepped = group[0] in self.factors
        if stepped or not all(_is_copy(first, self._columns[name]) for name in group):
            self.steps |= {x: np.unique(data.quantity(x)) for x in group if x not in self.factors}
        given = [name for name in dict.fromkeys([*self.by, *held]) if name in group]
        if not (given or stepped):
            return
        leader = (given or group)[0]
        if leader in self.steps and leader not in held:
            self.values[leader] = as_floats(self.steps[leader], repr(leader))
        for name in (x for x in group if x != leader and x not in self.by):
            if name not in held:
                self.values[name] = self._following(leader, name)
            elif len(self.values[name]) != len(self.values[leader]):
                continue
            self.leaders[name] = leader

    def _following(self, leader: str, name: str) -> Any:
        """The values of a column that go with the leader's."""
        a, b, wanted = self._columns[leader], self._columns[name], self.values[leader].tolist()
        partners = (b.levels[i] for i in b.codes[a.first_rows])
        table = dict(zip(map(id_text, a.levels), partners, strict=True))
        keys = [id_text(level) for level in spelt_as(wanted, a.levels)]
        if _is_copy(a, b):
            known = self._penalties[name].levels if name in self._penalties else wanted
            table = {id_text(level): level for level in known} | table
            others = map(id_text, spelt_as(wanted, known))
            keys = [x if x in table else y for x, y in zip(keys, others, strict=True)]
        if unseen := [key for key in keys if key not in table]:
            raise InputError(
                f"{name!r} moves with {leader!r} in the data, but has no value for {leader} = "
                f"{listing(unseen)}; choose values that the data have, or give both with at="
            )
        values = np.array([table[key] for key in keys], object)
        return values if name in self.factors else as_floats(values, repr(name))
