"""Forecasts and kriging: a correlated process at new points, from its values at the fitted ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Factor, Floats, Indices, as_floats
from phenokit.errors import InputError, listing
from phenokit.model.groups import group_positions
from phenokit.runtime import check_memory
from phenokit.structure import MOST_EXACT, Points, crossed, nugget_share

NEAREST = 60
"""In a field that is too large to use whole."""
NEGLIGIBLE, LONGEST_MEMORY = 1e-9, 1000
"""A series with a nugget is used back to where the weights are negligible, within a limit."""


class Kriging(NamedTuple):
    """Kriging for a process of variance one, with one row for each new point."""

    weights: Any
    """Sparse, with one column a fitted row."""
    variances: Floats
    """Of the process given those rows, without its nugget."""
    nuggets: Floats


def _positions(new: Factor, fitted: Factor) -> Indices:
    """The position of each new row's level among the fitted ones, or -1."""
    found = np.array(group_positions(new, fitted.labels), np.int64)
    return np.where(found < len(fitted.levels), found, -1)[new.codes]


def _memory(points: Points, parameters: Floats) -> int:
    """How many points of a series matter on either side."""
    if not points.nugget or parameters[1] < 1e-9:
        return 1
    lag = abs(np.tanh(parameters[0])) if points.whole[0] else np.exp(-np.exp(-parameters[0]) / 2)
    # The weights fall by the moving-average coefficient of the equivalent ARMA(1, 1).
    ratio = (1 + lag**2 + (1 - lag**2) * (1 / nugget_share(parameters[1]) - 1)) / max(2 * lag, 1e-9)
    return int(min(np.log(1 / NEGLIGIBLE) / np.arccosh(max(ratio, 1 + 1e-12)), LONGEST_MEMORY)) + 2


def _groups(
    points: Points, parameters: Floats, block: int, new: Floats
) -> Iterator[tuple[Indices, Indices]]:
    """Some of a block's new points, and the fitted points that serve them."""
    first, end = int(points.ends[block - 1]) if block else 0, int(points.ends[block])
    fitted = points.coordinates[first:end]
    if points.given.kind == "ar1" and len(points.given.axes) == 1:
        reach = _memory(points, parameters)
        length = max(reach, 8)
        runs = np.searchsorted(fitted[:, 0], new[:, 0]) // length
        order = np.argsort(runs, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(runs[order])) + 1):
            start = first + runs[own[0]] * length
            yield own, np.arange(max(start - reach, first), min(start + length + reach, end))
    elif len(fitted) <= MOST_EXACT[0]:
        yield np.arange(len(new)), np.arange(first, end)
    else:
        from scipy.spatial import KDTree

        near = KDTree(fitted).query(new, NEAREST)[1] + first
        yield from zip(np.arange(len(new))[:, None], near, strict=True)


def krige(points: Points, parameters: Floats, data: Dataset) -> Kriging:
    """A row of a series or a field that was not fitted is independent of all that were."""
    from scipy.sparse import csr_array

    given, each = points.given, parameters.reshape(-1, len(points.each))
    by = crossed((given.by,) if given.by else (), data)
    if ((sections := _positions(by, points.by)) < 0).any():
        unseen = listing(by[sections < 0].labels)
        raise InputError(f"the fit has no correlation for {given.by} {unseen}; pass random=False")
    nuggets = nugget_share(each[sections, -1] * points.nugget)
    blocks, variances = _positions(crossed(given.blocks, data), points.blocks), 1 - nuggets
    new, order = (
        points.placed(data, blocks),
        np.argsort(blocks, kind="stable"),
    )
    for axis in np.flatnonzero(points.whole):
        if ((new[:, axis] % 1 != 0) & (each[sections, axis] < 0) & (blocks >= 0)).any():
            raise InputError(
                f"the correlation along {given.axes[axis]} is negative, and has no meaning "
                f"between its steps of {points.units[axis]:.4g}; predict at those, or pass "
                "random=False"
            )
    groups = [
        (rows[own], near)
        for rows in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)
        if blocks[rows[0]] >= 0
        for own, near in _groups(points, each[sections[rows[0]]], blocks[rows[0]], new[rows])
    ]
    shape = len(data), len(points.order)
    if not groups:
        return Kriging(csr_array(shape), variances, nuggets)
    rows, members = (np.concatenate(x) for x in zip(*groups, strict=True))
    counts, sizes = (np.array([len(x[i]) for x in groups]) for i in (0, 1))
    check_memory("kriging", 6, int(counts @ sizes), remedy="predict fewer rows at a time")
    ends = np.cumsum(counts)
    layout = np.column_stack([sections[rows[ends - 1]], np.cumsum(sizes), ends]).tolist()
    weights, variances[rows] = _core.krige(
        points.core, parameters.tolist(), layout, members, new[rows]
    )
    columns = np.concatenate([np.tile(points.order[near], len(own)) for own, near in groups])
    used = np.abs(weights) > NEGLIGIBLE / 1000
    where = np.repeat(rows, np.repeat(sizes, counts))[used], columns[used]
    return Kriging(csr_array((weights[used], where), shape), variances, nuggets)


def precisions_of(data: Dataset, column: str | None, fitted: Floats) -> Floats:
    """The weights of new rows; where they have none, the geometric mean of the `fitted` ones."""
    usual = np.full(len(data), np.exp(np.log(fitted).mean()))
    given = as_floats(data.array(column), "weights") if column and column in data else usual
    return np.where(given > 0, given, usual)
