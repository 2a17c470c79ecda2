"""The data of an analysis of covariation, and their division into modules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, Ids, Indices, as_factor, canonical_order, in_order_of
from phenokit.errors import InputError, listing
from phenokit.ordination import Space, centered, observe, share_a_frame
from phenokit.shape import Alignment, Origin, Weighting
from phenokit.structure import TipCovariance, fit_transform, one_row_a_tip
from phenokit.tree import (
    Transform,
    Tree,
    check_has_tree,
    check_tree,
    describe_transform,
    indexed_by_species,
    tree_settings,
)

LEAST_SPECIMENS = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """Specimens as centred rows that are independent: with a tree, after its symmetric root.

    A unit is a landmark, or else a single variable.
    """

    ids: Ids | None
    space: Space
    # From the centre of `space`, in the data's own units; `values` are those that are analysed.
    deviations: Floats
    values: Floats
    labels: tuple[str, ...] | None = None
    # Whether the rows are shapes in one frame, and which of their landmarks slid.
    superimposed: bool = False
    sliders: Indices | None = None
    surfaces: Indices | None = None
    weighting: Weighting | None = None
    origin: Origin | None = None
    # Whether the landmarks are known to keep a frame that is not their own.
    is_selection: bool = False
    # Whether any sliding is known to have minimised Procrustes distance.
    slid_by_distance: bool = False
    tree: Tree | None = None
    transform: Transform | None = None
    # With a tree, the whitened column of ones.
    intercept: Floats | None = None

    @classmethod
    def of(cls, x: Any, tree: Tree | None = None, transform: Any = None) -> Sample:
        """The user's data. A transform that has no value is estimated from all their variables."""
        check_has_tree(transform, tree)
        sample = cls.unwhitened(x, tree)
        if tree is None:
            return sample
        tips = one_row_a_tip(tree, sample.ids)
        return sample.on_tree(tree, fit_transform(transform, tree, tips, sample.deviations))

    @classmethod
    def unwhitened(cls, x: Any, tree: Tree | None = None, name: str = "x") -> Sample:
        """The user's data as they are. A tree only tells which column names the species."""
        x = x if tree is None else indexed_by_species(x, check_tree(tree).tips)
        data = observe(x, name)
        if len(data) < LEAST_SPECIMENS:
            raise InputError(f"{name} needs at least {LEAST_SPECIMENS} specimens; got {len(data)}")
        # Sums run in the order of the ids, since a fitted null magnifies any change of rounding.
        order = canonical_order(data.ids, len(data))
        center, deviations = centered(replace(data, values=data.values[order]), name)
        space = Space.of(x, data, center)
        superimposed = space.has_landmarks and (
            isinstance(x, Alignment) or share_a_frame(space.center, deviations)
        )
        labels = getattr(x, "labels", None) if space.center.ndim == 2 else data.names
        sliders, surfaces = (
            getattr(x, kind, None) if superimposed else None for kind in ("sliders", "surfaces")
        )
        deviations = deviations[np.argsort(order)]
        sample = cls(
            data.ids, space, deviations, deviations, labels, superimposed, sliders, surfaces
        )
        weighting, origin = (getattr(x, kind, None) for kind in ("_weighting", "_origin"))
        by_distance = origin is not None and not origin.by_bending_energy
        return replace(sample, weighting=weighting, origin=origin, slid_by_distance=by_distance)

    def on_tree(self, tree: Tree | None, transform: Transform | None) -> Sample:
        """A sample that is not whitened yet, as residuals from the root."""
        if tree is None:
            return self
        order = canonical_order(self.ids, len(self))
        covariance = TipCovariance.of(tree, one_row_a_tip(tree, self.ids)[order], transform)
        both = covariance.symmetric(np.column_stack([self.deviations[order], np.ones(len(self))]))
        values, intercept = both[:, :-1], both[:, -1]
        shift = intercept @ values / (intercept @ intercept)
        values = values - np.outer(intercept, shift)
        values -= values.mean(axis=0)
        back = np.argsort(order)
        return replace(
            self,
            space=replace(self.space, center=self.space.at(shift)),
            deviations=self.deviations - shift,
            values=values[back],
            intercept=intercept[back],
            tree=tree,
            transform=transform,
        )

    @property
    def slid_by_bending_energy(self) -> bool:
        """Whether some of these landmarks did, and are still known as they were digitised."""
        origin = self.origin
        if origin is None or not origin.by_bending_energy:
            return False
        return any(points is not None for points in origin.semilandmarks)

    def for_module_tests(self) -> Sample:
        """This sample or, if it slid by bending energy, its digitised landmarks slid by distance.

        Bending energy spreads each local movement over the whole shape, which hides modules.
        Sliding the slid coordinates again would keep enough of that to make the tests liberal.
        """
        if self.origin is None or not self.slid_by_bending_energy:
            return self
        sliders, surfaces = self.origin.semilandmarks
        coords = self.origin.slid_by_distance(self.space.center)
        order = canonical_order(self.ids, len(self))
        center = coords[order].mean(axis=0)
        deviations = (coords - center).reshape(len(self), -1)
        space = replace(self.space, center=center)
        sample = Sample(
            self.ids, space, deviations, deviations, self.labels, True, sliders, surfaces
        )
        sample = replace(sample, weighting=self.weighting, is_selection=True, slid_by_distance=True)
        return sample.on_tree(self.tree, self.transform)

    @property
    def settings(self) -> dict[str, Any]:
        return tree_settings(self.tree, self.transform)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def units(self) -> int:
        return len(self.space.center)

    @property
    def width(self) -> int:
        """The columns of one unit."""
        return self.space.center.size // self.units

    @property
    def unit(self) -> str:
        return "landmark" if self.space.center.ndim == 2 else "variable"

    @property
    def covariance(self) -> Floats:
        scaled = self.values / np.sqrt(len(self) - 1)
        return _core.matmul(scaled.T, scaled)

    def describe_rows(self) -> str:
        if self.tree is None:
            return f"{len(self)} specimens"
        return f"{len(self)} species on a tree ({describe_transform(self.transform)})"

    def describe(self) -> str:
        return f"{self.describe_rows()} and {self.units} {self.unit}s"

    def columns(self, units: Indices) -> Indices:
        """The columns of these units."""
        return (units[:, np.newaxis] * self.width + np.arange(self.width)).ravel()

    def part(self, units: Indices) -> Sample:
        """Some of the units, as data of their own."""
        columns = self.columns(units)
        names = tuple(np.array(self.space.columns)[columns].tolist())
        space = Space(self.space.center[units], names)
        own = self._mapped(lambda rows: rows.take(columns, axis=1))
        part = Sample(self.ids, space, own.deviations, own.values)
        return replace(part, tree=self.tree, transform=self.transform, intercept=self.intercept)

    def rows(self, rows: Indices) -> Sample:
        """The specimens in another order."""
        deviations = self.deviations[rows]
        return replace(
            self,
            ids=None if self.ids is None else tuple(self.ids[row] for row in rows),
            deviations=deviations,
            values=deviations if self.values is self.deviations else self.values[rows],
            intercept=None if self.intercept is None else self.intercept[rows],
            origin=None if self.origin is None else self.origin.after(rows),
        )

    def turned(self, angle: float) -> Sample:
        """All shapes turned clockwise in their first two dimensions."""
        turn = partial(turned, width=self.width, angle=angle)
        return replace(
            self._mapped(turn), space=Space(turn(self.space.center), links=self.space.links)
        )

    def _mapped(self, change: Callable[[Floats], Floats]) -> Sample:
        deviations = change(self.deviations)
        values = deviations if self.values is self.deviations else change(self.values)
        return replace(self, deviations=deviations, values=values)

    def without(self, directions: Floats | None) -> Sample:
        """The sample with nothing left along these orthonormal rows."""
        if directions is None:
            return self
        return self._mapped(lambda rows: rows - linalg.product(rows, directions.T, directions))

    def contrasts(self) -> Floats:
        """n − 1 independent rows with the same cross-products, each close to one specimen's."""
        order = canonical_order(self.ids, len(self))
        rows = self.values[order]
        if self.intercept is None:
            return _reflected(rows, np.ones(len(self)))[1:]
        # Centring twice has shrunk one direction, which must be a row of its own.
        rows = _reflected(np.column_stack([rows, self.intercept[order]]), np.ones(len(self)))[1:]
        even = np.linalg.norm(rows[:, -1]) < 1e-8 * np.linalg.norm(self.intercept)
        return rows[:, :-1] if even else _reflected(rows[:, :-1], rows[:, -1])


def turned(rows: Floats, width: int, angle: float) -> Floats:
    """Rows of coordinates in `width` dimensions, turned clockwise in the first two."""
    turn = np.eye(width)
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return _core.matmul(rows.reshape(-1, width), turn).reshape(rows.shape)


def _reflected(rows: Floats, direction: Floats) -> Floats:
    """Apply, in place, Householder's reflection that takes `direction` to the first row."""
    mirror = direction / np.linalg.norm(direction)
    mirror[0] += np.copysign(1, mirror[0])
    rows -= np.outer(mirror / abs(mirror[0]), np.einsum("i,ij->j", mirror, rows))
    return rows


def of_order_one(values: Floats) -> Floats:
    """Rescaled, so that fourth powers neither overflow nor vanish."""
    return np.ascontiguousarray(values / (max(values.max(), -values.min()) or 1))


def as_modules(modules: Any, sample: Sample, least_columns: int = 1) -> Factor:
    """The module of each unit. Labels that carry the units' names are matched by them."""
    unit, count = sample.unit, sample.units
    if not hasattr(modules, "__len__") or isinstance(modules, str):
        raise InputError(f"modules must be one label for each of the {count} {unit}s")
    if len(modules) != count:
        raise InputError(
            f"modules must be one label for each of the {count} {unit}s; got {len(modules)}"
        )
    if isinstance(modules, list | tuple):
        modules = np.fromiter(modules, object, count)  # A label may itself be a tuple.
    names = sample.labels
    keys = modules.keys() if hasattr(modules, "keys") else ()
    if all(isinstance(key, int | np.integer) for key in keys) and set(keys) == set(range(count)):
        names = tuple(map(str, range(count)))
    factor = as_factor(in_order_of(names, count, modules, "modules"), "modules")
    if (factor.codes < 0).any():
        missing = np.flatnonzero(factor.codes < 0).tolist()
        raise InputError(f"{unit}s {listing(missing)} have no module; label them or drop them")
    if len(factor.levels) < 2:
        raise InputError(f"there must be at least 2 modules; got only {listing(factor.levels)}")
    varies = sample.values.any(axis=0).reshape(count, -1).sum(axis=1)
    small = np.flatnonzero(np.bincount(factor.codes, varies) < least_columns)
    if small.size:
        raise InputError(
            f"modules {listing([factor.levels[i] for i in small])} need at least "
            f"{least_columns} variable{'s that vary' if least_columns > 1 else ' that varies'}; "
            "merge or drop them"
        )
    return factor
