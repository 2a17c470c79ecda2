"""The specimens that best stand for a sample, found before any is digitised."""

from typing import Any

import numpy as np

from phenokit.data import Floats, canonical_order
from phenokit.errors import InputError, listing, quietly, warn, whole_number
from phenokit.linalg import product
from phenokit.runtime import check_memory
from phenokit.shape import gpa
from phenokit.surface.inputs import as_meshes
from phenokit.surface.placement import Placement
from phenokit.surface.placing import place_quietly
from phenokit.surface.spreading import spread_points

POINTS, TRIES = 300, 4
# A specimen is whole if it covers this share of the reference, and the reference this share of it.
WHOLE = 0.85


def medoids(distances: Floats, n: int) -> list[int]:
    """The rows that minimise the summed distance of all rows to their nearest one, by PAM."""

    def totals(others: list[int]) -> Floats:
        sums = np.minimum(distances, distances[others].min(axis=0, initial=np.inf)).sum(axis=1)
        sums[others] = np.inf
        return sums

    chosen: list[int] = []
    while len(chosen) < n:
        chosen.append(int(totals(chosen).argmin()))
    settled = False
    while not settled:
        settled = True
        for place, own in enumerate(chosen):
            sums = totals(chosen[:place] + chosen[place + 1 :])
            if sums.min() < (1 - 1e-12) * sums[own]:
                chosen[place], settled = int(sums.argmin()), False
    members = np.bincount(distances[chosen].argmin(axis=0), minlength=n)
    return [chosen[place] for place in np.argsort(-members, kind="stable")]


def _is_whole(placed: Placement) -> Any:
    quality = placed._quality
    return (quality["templates"] > 0) & (np.minimum(quality["covered"], quality["used"]) > WHOLE)


def _described(meshes: Any, order: Any) -> Placement | None:
    """Even points on all meshes, from a reference that most of them fit as a whole."""
    keys, attempts = list(meshes), []
    for row in order[np.unique(np.linspace(0, len(order) - 1, TRIES).astype(int))]:
        try:
            with quietly():
                reference = meshes[keys[row]]
            points = spread_points(reference, POINTS)
        except InputError:
            continue
        attempts.append(place_quietly(meshes, reference, points, None, "refuse"))
        if _is_whole(attempts[-1]).mean() > 0.5:
            break
    return max(attempts, key=lambda placed: _is_whole(placed).sum(), default=None)


def representatives(meshes: Any, n: int) -> list[Any]:
    """`choose_templates`, once any path has become meshes."""
    meshes = as_meshes(meshes)
    keys, n = list(meshes), whole_number("n", n, 1, len(meshes))
    what = f"the distances among {len(keys):,} meshes"
    check_memory(what, len(keys), 4 * len(keys), remedy="choose among fewer")
    order = canonical_order(keys, len(keys))
    placed = _described(meshes, order)
    whole = np.zeros(len(keys), bool) if placed is None else _is_whole(placed)
    if placed is None or whole.sum() < n:
        raise InputError(
            f"only {whole.sum()} of {len(keys)} meshes are whole and resemble each other; choose "
            "fewer templates, or choose within each group of similar specimens"
        )
    if not whole.all():
        others = [key for key, fits in zip(keys, whole, strict=True) if not fits]
        warn(
            f"{listing(others)} are broken, mirrored, unreadable or unlike the others, and were "
            "not considered; if they are sound, choose templates among them too"
        )
    rows = order[whole[order]]
    if len(rows) == 1:
        return [keys[rows[0]]]
    shapes = gpa(placed._attempts[rows]).coords.reshape(len(rows), -1)
    products = product(shapes, shapes.T)
    squares = np.diag(products)[:, None] + np.diag(products) - 2 * products
    return [keys[rows[i]] for i in medoids(np.sqrt(np.maximum(squares, 0)), n)]
