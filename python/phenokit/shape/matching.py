"""Matching curves among specimens: where loops start, and which way curves run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, estimates_in, marked

# A curve's landmarks, and whether it may start at any of them.
Path = tuple[list[int], bool]
# Reversing a curve must gain this many times its usual squared distance from the mean's.
EVIDENT = 4


def _chains(sliders: Indices | None, count: int) -> list[Path]:
    if sliders is None or not len(sliders):
        return []
    return _core.slider_curves(sliders.tolist(), count)


def _closed(x: Any) -> Sequence[bool]:
    """Whether each curve is a loop, which an alignment no longer knows."""
    return getattr(x, "closed", [False] * len(x.curves))


def loops(x: Any, sliders: Indices | None) -> list[Path]:
    """The points of closed curves, unless pairs or other curves fix their numbers.

    A loop that slides from a fixed landmark can only run the other way.
    """
    chains = _chains(sliders, x.coords.shape[1])
    tied = {end for chain, free in chains if not free for end in (chain[0], chain[-1])}
    tied |= set() if x.pairs is None else set(x.pairs.ravel().tolist())
    found = [(chain[not free : -1], free) for chain, free in chains if chain[0] == chain[-1]]
    uses = Counter(j for own in (*(c for c, _ in chains), *map(list, x.curves)) for j in own)
    closed = (own.tolist() for own, loop in zip(x.curves, _closed(x), strict=True) if loop)
    found += [(own, True) for own in closed if all(uses[j] == 1 for j in own)]
    return [(path, free) for path, free in found if len(path) > 1 and tied.isdisjoint(path)]


def reordered(coords: Floats, order: Indices) -> Floats:
    """Each specimen's landmarks in an order of its own, with their marks as estimates."""
    estimated = estimates_in(coords)
    moved = np.take_along_axis(np.asarray(coords), order[..., None], axis=1)
    return marked(moved, None if estimated is None else np.take_along_axis(estimated, order, 1))


def with_matched_loops(x: Any, mirrored: str) -> Floats:
    """The coordinates of specimens, with their loops numbered alike."""
    if not (paths := loops(x, x.sliders)) or not np.isfinite(x.coords).all():
        return x.coords
    return reordered(x.coords, _core.match_curves(x.coords, paths, None, mirrored)[0])


def order_despite_gaps(coords: Floats, paths: Sequence[Path]) -> Indices:
    """The order that matches loops to those of the complete specimens, by what each one has."""
    coords, order = np.array(coords), np.indices(coords.shape[:2])[1]
    gaps = np.isnan(coords[..., 0])
    if not (complete := ~gaps.any(axis=1)).any():
        return order
    order[complete], *_, arbitrary = _core.match_curves(coords[complete], paths, None, "refuse")
    mean = _core.gpa(reordered(coords[complete], order[complete]), False, False, False, 100)[2]
    patterns, pattern_of = np.unique(gaps, axis=0, return_inverse=True)
    for number, lost in enumerate(patterns):
        rows = np.flatnonzero(pattern_of == number)
        own, kept, usable = coords[rows], ~lost, []
        for path, free in paths:
            if lost.any() and 2 * lost[path].sum() < len(path):
                # For the comparison, a gap is bridged by the point before it.
                known = np.flatnonzero(~lost[path])
                before = known[np.searchsorted(known, np.arange(len(path)), "right") - 1]
                own[:, path], kept[path] = own[:, np.take(path, before)], True
                usable.append((path, free))
        if usable and kept.sum() > 2:
            places, present = kept.cumsum() - 1, np.flatnonzero(kept)
            usable = [(places[path].tolist(), free) for path, free in usable]
            found = _core.match_curves(own[:, kept], usable, (mean[kept], arbitrary), "refuse")
            order[np.ix_(rows, present)] = present[found[0]]
    return order


def _separate(curves: Iterable[Sequence[int]]) -> list[Path]:
    """The curves, without the ends that they share, if nothing else of them is shared."""
    curves = list(dict.fromkeys(map(tuple, curves)))
    uses = Counter(point for curve in curves for point in curve)
    inner = (x[1:-1] if x and uses[x[0]] + uses[x[-1]] > 2 else x for x in curves)
    return [(list(x), False) for x in inner if len(x) > 1 and all(uses[j] == 1 for j in x)]


def reversed_curves(x: Any) -> tuple[Floats, dict[int, tuple[int, ...]]]:
    """The coordinates with their loops matched, as `gpa` would match them; and for each specimen
    with curves that run backwards, the first and last landmark of each."""
    coords, found = x.coords, dict[int, tuple[int, ...]]()
    closed = loops(x, x.sliders)
    taken = {point for path, _ in closed for point in path}
    # Run the other way, a closed curve keeps its first point.
    curves = [own.tolist()[loop:] for own, loop in zip(x.curves, _closed(x), strict=True)]
    declared = taken | {point for curve in curves for point in curve}
    chains = [chain for chain, _ in _chains(x.sliders, coords.shape[1])]
    curves += [chain for chain in chains if declared.isdisjoint(chain[1:-1])]
    curves = [curve for curve in curves if taken.isdisjoint(curve)]
    if closed:
        order, backwards, *_ = _core.match_curves(coords, closed, None, "refuse")
        coords = reordered(coords, order)
        found = _ends(backwards, closed)
    # The ends may have been digitised with their curve, or be landmarks that are right anyway.
    best, repaired = np.zeros(len(coords)), dict[int, tuple[int, ...]]()
    for paths in filter(None, (_separate(curves), _separate(curve[1:-1] for curve in curves))):
        _, backwards, gains, misfits, _ = _core.match_curves(coords, paths, None, "refuse")
        backwards &= gains > EVIDENT * np.median(misfits, axis=0)
        gain = np.sum(gains, axis=1, where=backwards)
        repaired |= _ends(backwards & (gain > best)[:, None], paths)
        best = np.maximum(best, gain)
    return coords, {row: found.get(row, ()) + repaired.get(row, ()) for row in found | repaired}


def _ends(backwards: Any, paths: Sequence[Path]) -> dict[int, tuple[int, ...]]:
    ends = np.array([(path[0], path[-1]) for path, _ in paths])
    rows = np.flatnonzero(backwards.any(axis=1)).tolist()
    return {row: tuple(ends[backwards[row]].ravel().tolist()) for row in rows}
