"""A correlation in time or space on some rows: their arrangement, and its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Indices,
    as_factor,
    as_floats,
    id_text,
    id_texts,
    is_date,
    match_ids,
)
from phenokit.errors import InputError
from phenokit.structure.conditioning import (
    Sets,
    joined,
    nearest_earlier,
    on_grid,
    previous,
    spread_order,
)
from phenokit.structure.correlation import Correlation

EARTH_RADIUS = 6371.0088
MOST_EXACT, NEIGHBOURS, JITTER = (2500, 1000), (20, 10), (1e-10, 1e-7)
"""Each for residuals, and then for latent effects, whose solver needs the inverse itself."""
MOST_SITES = 15_000
"""Of a latent field, whose factor fills in faster than its sites grow."""
EVEN_GAPS = 4
"""Times count as evenly spaced if the usual gap is at most so many steps."""
WANDERING, FEW_BLOCKS, FEW_POINTS = 0.8, 4, 250
"""A correlation from end to end that few series cannot determine; and so few points can give
the likelihood several peaks."""
STRONGEST = 6.0
"""atanh of the largest correlation at one step."""


def nugget_share(parameter: Any) -> Any:
    """The nugget's share of the variance, from the core's parameter."""
    return 1 - 1 / (1 + 1e-3 * np.expm1(parameter))


class Parameter(NamedTuple):
    starts: list[float]
    bounds: tuple[float, float]


Scale = Literal["numbers", "dates"] | tuple[str, ...]
"""What a column holds. Ordered categories count from the first of these labels."""


def scale_of(name: str, data: Dataset) -> Scale:
    values = data.array(name)
    if not hasattr(values, "categories"):
        is_text = values.dtype.kind in "OUT" and is_date(str(values.flat[0]))
        return "dates" if values.dtype.kind == "M" or is_text else "numbers"
    if values.categories.dtype.kind in "iuf":
        return "numbers"
    if not values.ordered:
        raise InputError(f"{name!r} has categories in no order; give numbers or dates")
    return tuple(id_texts(values.categories))


def _axis(name: str, data: Dataset, scale: Scale) -> Floats:
    if data.array(name).ndim > 1:
        raise InputError(f"{name!r} must be one column; list the coordinates one by one")
    if isinstance(scale, tuple):
        given = as_factor(data.array(name), repr(name)).complete(repr(name), data.ids)
        remedy = "Give the fit a categorical that has the later times too."
        ranks = match_ids(given.labels, scale, (repr(name), "the fitted categories"), remedy=remedy)
        return ranks[given.codes].astype(float)
    if scale != scale_of(name, data):
        raise InputError(f"{name!r} held {scale} in the fit, and must do so here too")
    values = data.quantity(name)
    values = as_floats(
        np.asarray(values, float) if hasattr(values, "categories") else values, repr(name)
    )
    if not np.isfinite(values).all():
        raise InputError(f"{name!r} is missing or infinite in some rows; drop those")
    return values


def coordinates_of(given: Correlation, data: Dataset, scales: Sequence[Scale] = ()) -> Floats:
    """One row for each of the data's, in the units in which distances are measured. New data take
    the `scales` of the fitted ones."""
    scales = scales or [scale_of(name, data) for name in given.axes]
    points = np.column_stack([_axis(x, data, y) for x, y in zip(given.axes, scales, strict=True)])
    if not given.geographic:
        return points
    if np.abs(points[:, 1]).max() > 90 or np.abs(points).max() > 360:
        raise InputError(f"{given!r} needs longitude and then latitude, in degrees")
    east, north = np.radians(points.T)
    sphere = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    return EARTH_RADIUS * np.column_stack(sphere)


def crossed(names: tuple[str, ...], data: Dataset) -> Factor:
    factors = [as_factor(data.array(x), repr(x)).complete(repr(x), data.ids) for x in names]
    return reduce(lambda a, b: a.cross(b, ":"), factors) if names else Factor.single(len(data))


def _sorted(blocks: Indices, points: Floats) -> Indices:
    """By block, and then along each axis in turn. Most data are so already."""
    rising = (np.diff(blocks) > 0) | (np.diff(blocks) == 0) & (np.diff(points[:, 0]) > 0)
    return np.arange(len(blocks)) if rising.all() else np.lexsort([*points.T[::-1], blocks])


def _refuse_repeats(given: Correlation, data: Dataset, rows: Indices, latent: bool) -> None:
    """`rows` are each at the same point as another."""
    where = ", ".join(f"{x} {id_text(data.array(x)[rows[0]])}" for x in given.columns)
    count = f" ({len(rows)} repeats in all)" * (len(rows) > 1)
    if latent and given.kind == "matern":
        raise InputError(f"two levels lie at {where}{count}; give them one name")
    if given.kind == "matern":
        raise InputError(
            f"two rows lie at {where}{count}, and without a nugget they could not differ; add "
            "nugget=True"
        )
    shared = replace(given, kind="matern", nugget=not latent)
    raise InputError(
        f"the time is repeated at {where}{count}, but a series has one value at each. Name the "
        f"column that tells the series apart in within=; or, for replicates, use {shared!r}"
    )


def _step(name: str, times: Floats, blocks: Indices) -> tuple[float, bool, float]:
    """The unit of an axis, whether all gaps are multiples of it, and the least gap in that unit."""
    order = _sorted(blocks, times[:, None])
    gaps = np.diff(times[order])[np.diff(blocks[order]) == 0]
    if not len(gaps := gaps[gaps > 0]):
        raise InputError(
            f"no series has two values of {name!r}, so their correlation cannot be estimated"
        )
    least, usual = float(gaps.min()), float(np.median(gaps))
    steps = np.rint(gaps / least)
    even = float(gaps.sum() / steps.sum())
    if usual <= EVEN_GAPS * least and np.abs(gaps / even - steps).max() < 1e-6:
        return even, True, 1.0
    return usual, False, least / usual


@dataclass(frozen=True, eq=False)
class Points:
    """The core reads this. Points are in the order of their conditioning, block after block."""

    given: Correlation
    latent: bool
    scales: list[Scale]
    coordinates: Floats
    """From each block's `origins`, in `units`."""
    order: Indices
    """The row of each point."""
    ends: Indices
    blocks: Factor
    """Of the rows."""
    origins: Floats
    units: Floats
    whole: list[bool]
    """For each axis of an autoregression, whether its gaps are whole steps."""
    by: Factor
    """Of the blocks: which set of parameters each has."""
    each: list[Parameter]
    """One such set."""
    method: Literal["series", "exact", "sparse", "nearest"] = "exact"
    sets: Sets | None = None

    @classmethod
    def of(cls, given: Correlation, data: Dataset, *, latent: bool = False) -> Points:
        """A `latent` process has no nugget of its own."""
        given = replace(given, nugget=given.nugget and not latent)
        raw, blocks = coordinates_of(given, data), crossed(given.blocks, data)
        order = _sorted(blocks.codes, raw)
        raw, codes, ends = raw[order], blocks.codes[order], np.cumsum(blocks.counts)
        repeats = order[1:][(np.diff(codes) == 0) & ~np.diff(raw, axis=0).any(axis=1)]
        if len(repeats) and not (given.kind == "matern" and given.nugget):
            _refuse_repeats(given, data, repeats, latent)
        firsts = ends - blocks.counts
        origins = np.minimum.reduceat(raw, firsts)
        raw -= origins[codes]
        scaled = _autoregressive if given.kind == "ar1" else _isotropic
        units, whole, each = scaled(given, raw, codes)
        each += [Parameter([6.0], (0.0, 16.0))] * given.nugget
        each = [x._replace(starts=x.starts[:1]) if latent else x for x in each]
        by = crossed((given.by,) if given.by else (), data)[order[firsts]]
        if len(alone := np.flatnonzero(np.bincount(by.codes, blocks.counts - 1) == 0)):
            raise InputError(
                f"{given.by} {by.labels[alone[0]]!r} has no two rows of one series or field, so "
                "its correlation cannot be estimated; drop it, or use within= in place of by="
            )
        points = _snapped(raw / units, whole)
        parts = order, ends, blocks, origins, units, whole, by, each
        return cls(
            given, latent, [scale_of(x, data) for x in given.axes], points, *parts
        )._conditioned()

    def _conditioned(self) -> Points:
        given, points, sizes = self.given, self.coordinates, self.blocks.counts
        if given.kind == "ar1" and len(given.axes) == 1:
            if self.latent:
                return replace(self, method="sparse", sets=previous(self.ends))
            return replace(self, method="series")
        if self.latent and sizes.max() > MOST_SITES:
            raise InputError(
                f"a latent field has {sizes.max():,} sites, and the limit is {MOST_SITES:,}; "
                f"in gam, smooth them with s({', '.join(given.axes)})"
            )
        spans = list(pairwise([0, *self.ends.tolist()]))
        if given.kind == "ar1" and not given.nugget:
            grids = [x for a, b in spans if (x := on_grid(points[a:b]))]
            if len(grids) == len(spans):
                sets = joined(grids)
                if self.latent or np.sum(np.diff(sets[0]) ** 3.0) < np.sum(sizes**3.0):
                    return replace(self, method="sparse", sets=sets)
        most = MOST_EXACT[self.latent]
        if given.neighbours is None and sizes.max() <= most and np.sum(sizes**2.0) <= 4 * most**2:
            return self
        count = given.neighbours or NEIGHBOURS[self.latent]
        moves = [
            a
            + (np.argsort(self.order[a:b]) if given.order == "given" else spread_order(points[a:b]))
            for a, b in spans
        ]
        points, order = (x[np.concatenate(moves)] for x in (points, self.order))
        sets = joined([nearest_earlier(points[a:b], count) for a, b in spans])
        return replace(self, coordinates=points, order=order, method="nearest", sets=sets)

    @property
    def smoothness(self) -> float | None:
        return None if self.given.kind == "ar1" else float(self.given.smoothness)

    @property
    def nugget(self) -> bool:
        return bool(self.given.nugget)

    @property
    def jitter(self) -> float:
        """What is added to each variance, so that a smooth field's matrix can be factorised."""
        return JITTER[self.latent and self.given.kind == "matern"]

    @property
    def sections(self) -> Indices:
        return self.by.codes

    @property
    def parameters(self) -> list[Parameter]:
        return self.each * len(self.by.levels)

    @cached_property
    def core(self) -> _core.Structure:
        return _core.Structure(replace(self))

    def product(self, kind: str, parameters: Floats, x: Floats) -> Floats:
        """Columns that are made independent (`"whiten"`), made correlated (`"colour"`), or
        multiplied by the `"correlation"`."""
        return _core.correlation_product(self.core, parameters.tolist(), kind, x)[0]

    def placed(self, data: Dataset, blocks: Indices) -> Floats:
        """The `coordinates` of new rows, which are in these blocks."""
        points = coordinates_of(self.given, data, self.scales)
        return _snapped((points - self.origins[blocks]) / self.units, self.whole)

    def notes(self, parameters: Floats) -> list[str]:
        """Where a process hardly changes over the data, its variance is that of an unseen mean."""
        notes, spans = [], np.ptp(self.coordinates, axis=0)
        for section, own in enumerate(parameters.reshape(-1, len(self.each))):
            far = [np.exp(-np.exp(-own[0]))]
            if self.given.kind == "ar1":
                far = [self._at_one_step(i, own[i]).clip(0) ** x for i, x in enumerate(spans)]
            few = np.count_nonzero(self.sections == section) < FEW_BLOCKS
            # With many blocks, a correlation near 1 beside a nugget is just a random intercept.
            is_alone = not self.nugget or nugget_share(own[-1]) < 0.01
            if (min(far) > WANDERING) if few else (min(far) > 0.999 and is_alone):
                notes = [
                    f"The correlation along {', '.join(self.given.axes)} hardly falls over the "
                    "data, as in a random walk. Its variance, the intercept, marginal means and "
                    "shares of variance are then undetermined; slopes and predictions are not"
                ]
        return notes

    @property
    def names(self) -> list[str]:
        """The names of the parameters."""
        given = self.given
        own = [f"correlation({x})" for x in given.axes] if given.kind == "ar1" else ["range"]
        own += ["nugget"] * self.nugget
        return [x + f"[{level}]" * bool(given.by) for level in self.by.labels for x in own]

    def reported(self, parameter: int, value: Any) -> Any:
        """A parameter as users read it, which rises with the core's: the correlation at one unit of
        the data, the range in their units, or the nugget's share of the variance."""
        own = parameter % len(self.each)
        if self.nugget and own == len(self.each) - 1:
            return nugget_share(value)
        if self.given.kind == "matern":
            return np.exp(value) * self.units[0]
        step = self._at_one_step(own, value)
        return np.sign(step) * np.abs(step) ** (1 / self.units[own])

    def reported_limits(self, parameter: int, limits: Floats) -> Floats:
        """Those at a bound of the search lie at the end of the parameter's range."""
        low, high = self.parameters[parameter].bounds
        ends = np.where(
            limits <= low + 1e-6, -np.inf, np.where(limits >= high - 1e-6, np.inf, limits)
        )
        found = self.reported(parameter, ends)
        return np.asarray(found.clip(0, 1) if self.names[parameter][:6] == "nugget" else found)

    def describe(self, parameters: Floats) -> str:
        given = self.given
        text = " × ".join(f"AR(1) along {x}" for x in given.axes)
        if given.kind == "matern":
            text = f"Matérn field over {', '.join(given.axes)}, of smoothness {given.smoothness:g}"
        text += f", within {':'.join(given.blocks)}" * bool(given.blocks)
        text += ", without a nugget" * (not (self.nugget or self.latent))
        if self.method == "nearest":
            count = given.neighbours or NEIGHBOURS[self.latent]
            text += f", approximated from {count} nearest neighbours"
        return f"{text}; " + ", ".join(map(self._describe, range(len(parameters)), parameters))

    def _describe(self, parameter: int, value: float) -> str:
        reported, own = self.reported(parameter, value), parameter % len(self.each)
        text, is_nugget = f"{self.names[parameter]} {reported:.4g}", own == len(self.units)
        if self.given.kind == "ar1" and not is_nugget and abs(self.units[own] - 1) > 1e-6:
            text += (
                f" ({self._at_one_step(own, value):.4g} at the usual gap of {self.units[own]:.4g})"
            )
        return text

    def _at_one_step(self, axis: int, value: Any) -> Any:
        return np.tanh(value) if self.whole[axis] else np.exp(-np.exp(-value))

    def count_lags(self) -> int:
        """How many distinct separations the pairs of points have, or else enough."""
        if self.blocks.counts.max() > 4:
            return len(self.order)
        block, x = self.blocks.codes[self.order], self.coordinates
        pairs = [np.abs(x[k:] - x[:-k])[block[k:] == block[:-k]] for k in (1, 2, 3)]
        return len(np.unique(np.vstack(pairs).round(9), axis=0))


def _snapped(points: Floats, whole: list[bool]) -> Floats:
    nearest = np.rint(points)
    return np.where((np.abs(points - nearest) < 1e-3) & np.array(whole or False), nearest, points)


Scaled = tuple[Floats, list[bool], list[Parameter]]


def _autoregressive(given: Correlation, points: Floats, blocks: Indices) -> Scaled:
    units, whole, each = [], [], []
    for name, times in zip(given.axes, points.T, strict=True):
        unit, even, least = _step(name, times, blocks)
        units.append(unit)
        whole.append(even)
        if even:
            # With a nugget the gradient vanishes at a correlation of zero, so try both signs.
            starts = [0.7, -0.7, 1.8][: 1 + given.nugget * (1 + (len(times) <= FEW_POINTS))]
            each.append(Parameter(starts, (-STRONGEST, STRONGEST)))
        else:
            shortest, longest = max(least / 20, 1e-5), 1000 * times.max() / unit
            each.append(Parameter([0.3, -1.5, 2.0], (np.log(shortest), np.log(longest))))
    return np.array(units), whole, each


def _isotropic(given: Correlation, points: Floats, blocks: Indices) -> Scaled:
    if not (extent := float(points.max())) > 0:
        raise InputError(
            f"no two rows of a field differ in {', '.join(given.axes)}, so its range cannot be "
            "estimated"
        )
    dimensions = 2 if given.geographic else points.shape[1]
    near, far = -np.log(np.bincount(blocks).max()) / dimensions - 0.3, np.log(0.3)
    starts = [(near + far) / 2, near, far] + [near - 1] * (len(points) <= FEW_POINTS)
    return np.array([extent]), [], [Parameter(starts, (near - 9, np.log(30)))]
