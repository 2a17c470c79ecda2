"""Penalties that tie the levels of a factor together: Gaussian Markov random fields."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Floats,
    Ids,
    as_column,
    as_dataset,
    as_factor,
    as_floats,
    as_ids,
    check_unique,
    id_text,
    id_texts,
    is_frame,
    match_ids,
)
from phenokit.errors import InputError, check_choice, listing
from phenokit.structure import Penalty, as_penalty
from phenokit.tree import Tree

MAX_LEVELS = 10_000
ROUNDING = 1e-6
"""A negative eigenvalue within this share of the largest comes from a file's few digits."""
LEAST_HEIGHT = 1e-3
SINGLE_ROUNDING, DOUBLE_ROUNDING = 3e-7, 1e-12
ISO_DATE = re.compile(r"\s*\d{4}-\d\d(-\d\d([T ].*)?)?\s*")


def _check_count(count: int, least: int, name: str) -> None:
    if not least <= count <= MAX_LEVELS:
        raise InputError(f"{name} needs from {least} to {MAX_LEVELS:,} levels; got {count:,}")


def _values_of(levels: Ids) -> Floats | None:
    """Numbers as they are and dates in days, be they held as text. Other labels have none."""
    import pandas as pd

    try:
        if all(isinstance(level, str) and ISO_DATE.fullmatch(level) for level in levels):
            dates = pd.to_datetime([level.strip() for level in levels], format="ISO8601", utc=True)
            levels = tuple(dates.tz_localize(None))
        if all(hasattr(level, "toordinal") for level in levels):
            return np.array(levels, "datetime64[s]").astype(float) / 86400
        return np.array(levels, float)
    except (TypeError, ValueError):
        return None


def _places(levels: Any) -> tuple[Ids, Floats]:
    """The distinct levels in order, and where each lies."""
    if isinstance(levels, str | set | frozenset) or not hasattr(levels, "__len__"):
        raise InputError("random_walk needs its levels in order, as in range(1, 51) or a column")
    if isinstance(levels, range):
        _check_count(len(levels), 2, "a random walk")
    values = as_column(list(levels) if isinstance(levels, range) else levels)
    factor = as_factor(values, "the levels")
    found = tuple(values.categories) if hasattr(values, "categories") else factor.levels
    _check_count(len(found), 2, "a random walk")
    if (places := _values_of(found)) is None:
        # A polars Enum has an order, though the categorical made from it does not say so.
        enumerated = hasattr(values, "categories") and type(levels).__module__.startswith("polars")
        if not (enumerated or getattr(values, "ordered", False)):
            if factor.counts.max(initial=0) > 1 or len(factor.levels) < len(found):
                raise InputError(
                    f"random_walk cannot tell the order of {listing(found)} from a column; give "
                    "each level once in an ordered list, or an ordered categorical. Dates are "
                    "read if they are written as 2020-01-31"
                )
            found = tuple(factor.levels[code] for code in factor.codes.tolist() if code >= 0)
        return found, np.arange(float(len(found)))
    order = np.argsort(places)
    if not (np.isfinite(places).all() and np.diff(places[order]).all()):
        raise InputError(f"a random walk needs finite, distinct levels; got {listing(found)}")
    if all(isinstance(level, float) for level in found):
        # 0.3 and 3 * 0.1 are one level.
        apart = np.diff(places[order]) > DOUBLE_ROUNDING * np.ptp(places)
        order = order[np.append(True, apart)]
    return tuple(found[i] for i in order), places[order]


def random_walk(
    levels: Any, *, order: int = 1, cyclic: bool = False, period: float | None = None
) -> Penalty:
    """A penalty on the changes from each level to the next.

    Parameters
    ----------
    levels : sequence
        Numbers or dates, at any spacing: a step's variance grows with its length. They may be held
        as text, with dates as 2020-01-31. Other labels are equally spaced, and come as a list
        without repeats or as an ordered categorical. Include the levels that are to be forecast.
    order : {1, 2}
        Penalise changes of level, or of slope.
    cyclic : bool
        Join the last level to the first.
    period : float, optional
        The length of the cycle, which uneven levels need. It implies `cyclic`.

    Examples
    --------
    >>> random_walk([0, 1, 3]).values.tolist()
    [[1.0, -1.0, 0.0], [-1.0, 1.5, -0.5], [0.0, -0.5, 0.5]]
    """
    check_choice("order", order, (1, 2))
    found, places = _places(levels)
    n, gaps, cyclic = len(found), np.diff(places), cyclic or period is not None
    _check_count(n, 3 if cyclic or order == 2 else 2, "this random walk")
    if period is not None:
        gaps = np.append(gaps, as_floats(period, "period") - np.ptp(places))
        if len(gaps) != n or not 0 < gaps[-1] < np.inf:
            raise InputError(f"period must exceed the levels' range, {np.ptp(places):g}")
    elif cyclic:
        if np.ptp(gaps) > 1e-6 * gaps.max():
            raise InputError("the levels are unevenly spaced, so give the cycle's period=")
        gaps = np.append(gaps, gaps[0])
    steps, lengths = np.array([-1 / gaps, 1 / gaps]), gaps
    if order == 2:
        before, after = (x[: n if cyclic else n - 2] for x in (gaps, np.roll(gaps, -1)))
        steps = np.array([1 / before, -1 / before - 1 / after, 1 / after])
        lengths = (before + after) / 2
    where = (np.arange(len(lengths)) + np.arange(order + 1)[:, None]) % n
    values = np.zeros((n, n))
    np.add.at(values, (where[:, None], where), steps[:, None] * steps * lengths)
    return Penalty._of(
        found, values, f"a{' cyclic' * cyclic} random walk{' of order 2' * (order == 2)}"
    )


def _edges(neighbours: Any) -> tuple[list[Any], list[tuple[Any, ...]]]:
    if hasattr(neighbours, "nodes") and hasattr(neighbours, "edges"):
        return list(neighbours.nodes), list(neighbours.edges(data="weight", default=1))
    if isinstance(neighbours, Mapping):
        lists = {a: [b] if np.isscalar(b) else list(b) for a, b in neighbours.items()}
        edges = [(a, b) for a, others in lists.items() for b in others]
        named = {(id_text(a), id_text(b)) for a, b in edges}
        for a, b in sorted(pair for pair in named if pair[::-1] not in named):
            raise InputError(
                f"the neighbours are not symmetric: {a!r} lists {b!r}, but not the other way "
                "round; list both, or give a list of pairs"
            )
        return list(lists), edges
    if is_frame(neighbours):
        data = as_dataset(neighbours)
        neighbours = zip(*(as_ids(data.array(name)) for name in data), strict=True)
    edges = list(neighbours) if isinstance(neighbours, Iterable) else [neighbours]
    if not all(isinstance(x, (tuple, list, np.ndarray)) and len(x) in (2, 3) for x in edges):
        raise InputError("give neighbours as a dict of lists, or as pairs with optional weights")
    return [], [tuple(edge) for edge in edges]


def neighbour_graph(neighbours: Any) -> Penalty:
    """A penalty on the differences between neighbours, such as regions that share a border.

    Parameters
    ----------
    neighbours : dict, list of pairs, frame or networkx graph
        A dict gives each level's neighbours. A third item or column weights a pair.

    Examples
    --------
    >>> neighbour_graph([("a", "b"), ("b", "c")]).values.tolist()
    [[1.0, -1.0, 0.0], [-1.0, 2.0, -1.0], [0.0, -1.0, 1.0]]
    """
    nodes, edges = _edges(neighbours)
    ends = [*nodes, *(end for edge in edges for end in edge[:2])]
    texts = id_texts(ends)
    levels = dict(zip(texts, ends, strict=True))
    _check_count(len(levels), 2, "a neighbour graph")
    position = {text: i for i, text in enumerate(levels)}
    pairs = np.array([position[text] for text in texts[len(nodes) :]], np.int64).reshape(-1, 2)
    given = as_floats([edge[2] if len(edge) > 2 else 1 for edge in edges], "the weights")
    (low, high), values = np.sort(pairs).T, np.zeros((len(levels), len(levels)))
    values[low, high] = -given
    for i in np.flatnonzero(~((given > 0) & (given < np.inf) & (values[low, high] == -given))):
        a, b = edges[i][:2]
        raise InputError(f"the pair {a!r}, {b!r} needs one positive weight; got {given[i]:g}")
    values[high, low] = -given
    np.fill_diagonal(values, 0)
    np.fill_diagonal(values, 0 - values.sum(axis=1))
    return Penalty._of(tuple(levels.values()), values, "a neighbour graph")


def _gower(traits: Any) -> tuple[Ids, Floats]:
    """Condensed distances: the mean over traits of a share of the range, or of a mismatch."""
    data = as_dataset(traits)
    names = [name for name in data if name.casefold() != "id"]
    if data.own_ids is None or not names:
        raise InputError("the traits need species as their ids, as in frame.set_index('species')")
    _check_count(len(data), 2, "a dendrogram")
    check_unique(data.own_ids, "the traits")
    order = np.argsort(id_texts(data.own_ids))
    columns, ranges = [], []
    for name in names:
        values = data.array(name)[order]
        if values.dtype.kind in "iuf":
            own = as_floats(values, repr(name)).reshape(len(data), -1)
            if np.isinf(own).any():
                raise InputError(f"{name!r} has an infinite value; correct it, or leave it empty")
            columns.append(own)
            ranges += (np.fmax.reduce(own) - np.fmin.reduce(own)).tolist()
        else:
            codes = as_factor(values, repr(name)).codes
            columns.append(np.where(codes < 0, np.nan, codes))
            ranges.append(0.0)
    distances = _core.gower_distances(np.column_stack(columns), ranges)
    if np.isnan(distances).any():
        raise InputError("some species have no measured trait in common; fill in or drop them")
    return tuple(data.own_ids[i] for i in order), distances


def trait_dendrogram(traits: Any, method: str = "average") -> Tree:
    """A tree that joins species by their functional traits, to use as a phylogeny is used.

    Species are clustered on Gower's distance, so traits may be numbers in any units or categories,
    and some may be missing. The tree has height 1, and identical species part at 0.001.

    Parameters
    ----------
    traits : frame
        One row a species, with the species as its ids.
    method : {"average", "complete", "single", "ward"}

    Examples
    --------
    >>> traits = {"id": ["a", "b", "c"], "mass": [1, 2, 9], "diet": ["seed", "seed", "fish"]}
    >>> sorted(trait_dendrogram(traits).tips)
    ['a', 'b', 'c']
    """
    from scipy.cluster.hierarchy import linkage

    check_choice("method", method, ("average", "complete", "single", "ward"))
    ids, distances = _gower(traits)
    if not distances.any():
        raise InputError("all species have the same traits, so they make no dendrogram")
    merges, n = linkage(distances, method), len(ids)
    heights = np.append(np.zeros(n), np.maximum(merges[:, 2] / merges[-1, 2], LEAST_HEIGHT))
    parents: list[int] = []
    lengths, labels, waiting = [], [], [(2 * n - 2, 0, np.nan)]
    while waiting:
        cluster, parent, above = waiting.pop()
        if cluster >= n:
            waiting += [
                (int(x), len(parents), heights[cluster]) for x in merges[cluster - n, 1::-1]
            ]
        parents.append(parent)
        lengths.append(above - heights[cluster])
        labels.append(ids[cluster] if cluster < n else "")
    return Tree(np.array(parents), np.array(lengths), tuple(labels))


def as_field(given: Any, variable: str) -> Tree | Penalty:
    """A user's penalty, checked."""
    name = f"the penalty of {variable!r}"
    if isinstance(given, Tree):
        given.check_rooted()
        given.check_lengths()
        return given
    if isinstance(given, Mapping) or hasattr(given, "edges"):
        return neighbour_graph(given)
    penalty = as_penalty(given, name)
    _check_count(len(penalty.levels), 2, name)
    return penalty


def spelt_as(levels: Sequence[Any], known: Sequence[Any]) -> Sequence[Any]:
    """With each number that is one of `known` but for its rounding replaced by that one."""
    if not all(isinstance(x, int | float) for side in (levels, known) for x in side):
        return levels
    ordered = sorted(known)
    places, wanted = np.array(ordered, float), np.array(levels, float)
    nearest = np.searchsorted((places[1:] + places[:-1]) / 2, wanted)
    gaps, found = np.diff(places, prepend=-np.inf, append=np.inf), places[nearest]
    limits = np.minimum(
        SINGLE_ROUNDING * np.abs(found) + DOUBLE_ROUNDING * np.ptp(places),
        np.minimum(gaps[1:], gaps[:-1])[nearest] / 100,
    )
    # Two whole numbers are labels, however near they are.
    same = (np.abs(wanted - found) <= limits) & ((wanted % 1 != 0) | (found % 1 != 0))
    return [ordered[i] if near else x for x, i, near in zip(levels, nearest, same, strict=True)]


def level_positions(levels: Ids, field: Tree | Penalty, variable: str) -> Any:
    """Where each of the data's levels lies among the field's."""
    tree = isinstance(field, Tree)
    known = field.tips if isinstance(field, Tree) else field.levels
    remedy = (
        "Add them to the tree, or match the spellings with `tree, data = tree.match(data)`."
        if tree
        else "Give the penalty every level that is to be fitted or predicted."
    )
    sides = (f"the column {variable!r}", "the tree" if tree else "its penalty")
    levels = tuple(spelt_as(levels, known))
    numeric = all(isinstance(x, int | float) for side in (levels, known) for x in side)
    if numeric and not tree and (lacking := sorted(set(levels) - set(known))):
        raise InputError(
            f"the levels of {sides[0]} and its penalty do not match. Only in {sides[0]}: "
            f"{listing(id_texts(lacking))}. The penalty runs from {min(known):.12g} to "
            f"{max(known):.12g}; fit with one that has every level to be predicted, such as a "
            "random_walk that includes the later times"
        )
    return match_ids(levels, known, sides, remedy=remedy)


def flat_directions(field: Penalty, variable: str) -> Floats:
    """The penalty's null space, one direction a column. An indefinite penalty is refused."""
    strengths, axes = _core.symmetric_eigen(field.values)
    if strengths[0] <= 0 or strengths[-1] < -ROUNDING * strengths[0]:
        raise InputError(
            f"the penalty of {variable!r} is indefinite or zero, not positive semidefinite: its "
            f"eigenvalues run from {strengths[-1]:.3g} to {strengths[0]:.3g}. Give a precision "
            "matrix, not distances; for an adjacency matrix, use neighbour_graph on its pairs"
        )
    flat = strengths <= max(1e-14 * strengths[0], -4 * strengths[-1])
    # A matrix whose rows sum to zero, but for its rounding, leaves the mean unpenalised.
    if (
        np.abs(field.values.sum(axis=1)).max() < 1e-9 * strengths[0]
        and strengths[-1] < 1e-4 * strengths[-2]
    ):
        flat[-1] = True
    return axes[:, flat]
