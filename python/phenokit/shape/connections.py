"""What ties landmarks to each other: curves, sliders, surfaces, links, polygons and pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phenokit.data import Indices, as_indices
from phenokit.errors import InputError, listing

# The number of landmarks in a row; None for a flat list.
WIDTHS = {"sliders": 3, "surfaces": None, "links": 2, "polygons": 3, "pairs": 2}
CONNECTIONS = ("curves", *WIDTHS)


def check_sliders(sliders: Indices, base: int = 0) -> None:
    """Refuse a point that slides twice or beside itself, naming it as counted from `base`."""
    points, counts = np.unique(sliders[:, 1], return_counts=True)
    if (counts > 1).any():
        twice = listing((points[counts > 1] + base).tolist())
        raise InputError(f"sliders: landmark {twice} slides twice; keep one row for each")
    stuck = sliders[:, 0] == sliders[:, 2]
    if stuck.any():
        raise InputError(
            f"sliders: landmark {listing((sliders[stuck, 1] + base).tolist())} has the same "
            "neighbour before and after it; give it two different ones"
        )


def checked(connections: Mapping[str, Any], n: int) -> dict[str, Any]:
    """Each kind of connection as positions among `n` landmarks."""
    result: dict[str, Any] = {
        name: None if connections[name] is None else as_indices(connections[name], name, width, n)
        for name, width in WIDTHS.items()
    }
    if result["sliders"] is not None:
        check_sliders(result["sliders"])
    result["curves"] = tuple(as_indices(one, "curves", None, n) for one in connections["curves"])
    return result


def _bridged(sliders: Indices, kept: Any) -> Indices:
    """The kept sliders, each reaching past dropped neighbours to the next points on its curve."""
    neighbours = {slider: (before, after) for before, slider, after in sliders.tolist()}

    def reach(start: int, point: int) -> int:
        for _ in neighbours:
            if kept[point] or start not in neighbours.get(point, ()):
                break
            start, point = point, sum(neighbours[point]) - start
        return point

    rows = [
        (reach(slider, before), slider, reach(slider, after))
        for slider, (before, after) in neighbours.items()
        if kept[slider]
    ]
    return np.array([row for row in rows if row[0] != row[2]], dtype=np.int64).reshape(-1, 3)


def renumbered(connections: Mapping[str, Any], chosen: Indices, n: int) -> dict[str, Any]:
    """The connections among the `chosen` of `n` landmarks, in their new positions."""
    if len(set(chosen.tolist())) < len(chosen):
        raise InputError("a landmark is chosen twice; choose each once")
    position = np.full(n, -1)
    position[chosen] = np.arange(len(chosen))

    def move(old: Indices) -> Indices:
        new = position[old]
        return new[(new >= 0).all(axis=tuple(range(1, new.ndim)))]

    result: dict[str, Any] = {}
    for name, old in connections.items():
        if name == "curves":
            result[name] = tuple(map(move, old))
        elif old is not None:
            new = move(_bridged(old, position >= 0) if name == "sliders" else old)
            result[name] = new if len(new) else None
        else:
            result[name] = None
    return result
