"""A layered layout of a DAG (Sugiyama, Tagawa and Toda 1981)."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np

from phenokit.data import Floats

SWEEPS = 12
BEND_WIDTH = 0.25
"""The room, in nodes' widths, that an edge takes in a layer that it passes."""

Arc = tuple[int, int]


def _depths(count: int, arcs: Sequence[Arc]) -> list[int]:
    parents = {node: [a for a, b in arcs if b == node] for node in range(count)}
    order, depths = list(TopologicalSorter(parents).static_order()), [0] * count
    for node in order:
        depths[node] = max((depths[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):
        children = [depths[b] for a, b in arcs if a == node]
        if len(children) > len(parents[node]):
            depths[node] = min(children) - 1
    return depths


def _spaced(wanted: Floats, widths: Floats) -> Floats:
    """The nearest positions that keep this order and do not overlap."""
    from scipy.optimize import isotonic_regression

    packed = np.cumsum(widths) - widths / 2
    return isotonic_regression(wanted - packed).x + packed


def _crossings(x: Floats, steps: Sequence[Sequence[Arc]]) -> int:
    ends = (x[np.array(own)].T for own in steps if own)
    return sum(int(np.count_nonzero((a[:, None] < a) & (b[:, None] > b))) for a, b in ends)


def layered(widths: Sequence[float], arcs: Sequence[Arc]) -> tuple[Floats, list[Floats]]:
    """Each node's (x, layer), and the points that each arc passes on its way between them."""
    depths, routes = _depths(len(widths), arcs), []
    for a, b in arcs:
        passed = range(depths[a] + 1, depths[b])
        routes.append([a, *range(len(depths), len(depths) + len(passed)), b])
        depths += passed
    room = np.array([*widths, *[BEND_WIDTH] * (len(depths) - len(widths))])
    layers = [np.flatnonzero(np.array(depths) == depth) for depth in range(max(depths) + 1)]
    steps: list[list[Arc]] = [[] for _ in layers]
    above: list[list[int]] = [[] for _ in depths]
    below: list[list[int]] = [[] for _ in depths]
    for a, b in (step for route in routes for step in pairwise(route)):
        steps[depths[a]].append((a, b))
        below[a].append(b)
        above[b].append(a)

    def settle(x: Floats, layer: np.ndarray, beside: list[list[int]], reorder: bool) -> None:
        near = [beside[node] or [node] for node in layer.tolist()]
        wanted = np.array([sum(map(x.item, own)) / len(own) for own in near])
        order = np.lexsort((x[layer], wanted)) if reorder else np.argsort(x[layer])
        x[layer[order]] = _spaced(wanted[order], room[layer[order]])

    layers = [layer for layer in layers if len(layer)]
    rng, candidates = np.random.default_rng(0), []
    for _ in range(max(1, min(8, 400 // len(depths)))):
        x = rng.permutation(len(depths)) / len(depths)
        for sweep in range(SWEEPS):
            for layer in layers[:: -1 if sweep % 2 else 1]:
                settle(x, layer, below if sweep % 2 else above, True)
            candidates.append((_crossings(x, steps), x.copy()))
    x = min(candidates, key=lambda candidate: candidate[0])[1]
    both = [up + down for up, down in zip(above, below, strict=True)]
    for layer in layers * SWEEPS:
        settle(x, layer, both, False)
    points = np.column_stack([x, depths])
    return points[: len(widths)], [points[route[1:-1]] for route in routes]
