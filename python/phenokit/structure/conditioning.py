"""The few earlier points on which each is conditioned, which make a correlation's inverse sparse.

Sets come as the core takes them: where each starts, and their members, with each point last in its
own set.
"""

from __future__ import annotations

from itertools import pairwise, product

import numpy as np

from phenokit.data import Floats, Indices

Sets = tuple[Indices, Indices]
EMPTIEST_GRID = 4
"""A grid with more cells than this many for each plot is no longer sparse."""
LARGEST_SET = 300


def _packed(earlier: Indices) -> Sets:
    """From one row a point, padded with -1."""
    whole = np.column_stack([earlier, np.arange(len(earlier))])
    return np.append(0, np.cumsum((whole >= 0).sum(axis=1))), whole[whole >= 0]


def joined(parts: list[Sets]) -> Sets:
    """Those of blocks that follow one another."""
    firsts = np.cumsum([0] + [len(starts) - 1 for starts, _ in parts])
    sizes = np.concatenate([np.diff(starts) for starts, _ in parts])
    members = [own + first for (_, own), first in zip(parts, firsts, strict=False)]
    return np.append(0, np.cumsum(sizes)), np.concatenate(members)


def previous(ends: Indices) -> Sets:
    """Series that end there, in which a point depends on the one before."""
    earlier = np.arange(ends[-1]) - 1
    earlier[ends[:-1]] = -1
    return _packed(earlier[:, None])


def spread_order(points: Floats) -> Indices:
    """An order that covers the area coarsely at first, and then ever more finely."""
    from scipy.spatial import KDTree

    # A k-d tree's leaves run through space, and reversing their numbers' bits halves every gap.
    numbers, reverse = np.arange(len(points)), np.zeros(len(points), np.int64)
    for bit in range(len(points).bit_length()):
        reverse = reverse << 1 | numbers >> bit & 1
    return np.asarray(KDTree(points, leafsize=1).indices[np.argsort(reverse)], np.int64)


def nearest_earlier(points: Floats, count: int) -> Sets:
    from scipy.spatial import KDTree

    found, first = np.full((len(points), count), -1), 1
    while first < len(points):
        # Most points of this tree are earlier than any that is looked up in it.
        last = min(max(first + first // 3, 2 * count), len(points))
        tree, pending, asked = KDTree(points[:last]), np.arange(first, last), 3 * count // 2 + 2
        while len(pending):
            near = tree.query(points[pending], np.arange(min(asked, last)) + 1)[1]
            is_earlier = near < pending[:, None]
            rank = np.cumsum(is_earlier, axis=1)
            rows, columns = np.nonzero(is_earlier & (rank <= count))
            found[pending[rows], rank[rows, columns] - 1] = near[rows, columns]
            pending, asked = pending[rank[:, -1] < np.minimum(count, pending)], 2 * asked
        first = last
    return _packed(found)


def on_grid(points: Floats) -> Sets | None:
    """Sets that are exact for AR(1) × AR(1), for points in raster order; None if they are large.

    A plot depends on the three earlier ones that touch it. Where one of those is missing, it
    depends instead on all the earlier plots around that gap.
    """
    from scipy.ndimage import label

    if points.shape[1] != 2:
        return None
    down, across = (np.unique(x, return_inverse=True)[1] + 1 for x in points.T)
    if int(down.max()) * int(across.max()) > EMPTIEST_GRID * len(points):
        return None
    grid = np.full((down.max() + 2, across.max() + 2), -1)
    grid[down, across] = np.arange(len(points))
    corners = [(down - 1, across - 1), (down - 1, across), (down, across - 1)]
    touching = np.column_stack([grid[x] for x in corners])
    gaps = np.pad(label(grid[1:-1, 1:-1] < 0, np.ones((3, 3)))[0], 1)
    if not gaps.any():
        return _packed(touching)
    beside = [gaps[down + i, across + j] for i, j in product((-1, 0, 1), repeat=2)]
    pairs = np.unique(np.column_stack(beside) * len(points) + np.arange(len(points))[:, None])
    gap, plot = np.divmod(pairs, len(points))
    borders = [plot[a:b] for a, b in pairwise(np.searchsorted(gap, np.arange(gaps.max() + 2)))]
    if max(map(len, borders[1:])) > LARGEST_SET:
        return None
    met = np.column_stack([gaps[x] for x in corners])
    sets = [row[row >= 0] for row in np.column_stack([touching, np.arange(len(points))])]
    for i in np.flatnonzero(met.any(axis=1)):
        around = np.concatenate([sets[i], *(borders[x] for x in met[i] if x)])
        sets[i] = np.unique(around[around <= i])
    return np.append(0, np.cumsum(list(map(len, sets)))), np.concatenate(sets)
