"""Both sides of each individual, in one Procrustes frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, Indices, as_indices, canonical_order
from phenokit.errors import InputError, listing, naming_specimens, warn
from phenokit.shape import (
    Alignment,
    Landmarks,
    at_coords,
    check_mirrored,
    flipped,
    gpa,
    refusal,
)

# Real directional asymmetry is far smaller than this Procrustes distance.
IMPLAUSIBLE_ASYMMETRY = 0.25


@dataclass(frozen=True, eq=False)
class Sides:
    """Aligned shapes, each of one side of one individual."""

    coords: Floats
    exact: Floats
    """The same without an earlier projection, which lends each some of the mean's asymmetry."""
    size: Floats | None
    individual: Factor
    side: Factor
    order: Indices
    """An order of the rows that does not depend on the one that they were given in."""
    dimensions: tuple[int, int] | None = None
    """For object symmetry, how many the symmetric and the asymmetric variation have."""
    note: str = ""


def _mirrored(coords: Floats) -> Floats:
    return coords * np.array([-1.0, 1.0, 1.0])[: coords.shape[2]]


def _check_balance(individual: Factor, side: Factor) -> None:
    counts = np.zeros((len(individual.levels), len(side.levels)), np.int64)
    np.add.at(counts, (individual.codes, side.codes), 1)

    def names(faulty: Any) -> str:
        return listing(individual[faulty.any(axis=1)[individual.codes]].labels)

    if len(counts) < 2:
        raise InputError("an analysis of symmetry needs at least two individuals")
    if not counts.all():
        raise InputError(f"individuals {names(counts == 0)} lack one side (unpaired); drop them")
    usual = np.bincount(counts.ravel()).argmax()
    if (counts != usual).any():
        raise InputError(
            f"the replicates are unequal: most sides have {usual}, but not those of individuals "
            f"{names(counts != usual)}; drop those individuals, or their extra replicates"
        )


def matching_sides(x: Any, individual: Factor, side: Factor, alignment: dict[str, Any]) -> Sides:
    """Separate left and right structures. A side that mirrors the other is reflected."""
    if len(side.levels) != 2:
        raise InputError(f"side must have two levels; got {listing(side.labels)}")
    _check_balance(individual, side)
    order, coords, note = canonical_order(x.ids, len(side)), x.coords, ""
    centred = np.nan_to_num(coords - coords.mean(axis=1, keepdims=True))
    handedness = linalg.determinant_sign(np.einsum("sla,lb->sab", centred, centred[order[0]]))
    if side.means(handedness[:, None]).prod() < 0:
        coords = np.where(side.codes[:, None, None] == 1, _mirrored(coords), coords)
        note = f"; side {side.labels[1]} was reflected"
    aligned = gpa(Landmarks(coords, x.ids, size=x.size), **alignment)
    return Sides(
        aligned.coords,
        aligned.coords,
        None if x.size_problem else aligned.size,
        individual,
        side,
        order,
        note=note,
    )


def _swapping(pairs: Any, count: int) -> Indices:
    """Each landmark's mirror image: its partner, or itself on the midline."""
    pairs = as_indices(pairs, "pairs", 2, count)
    points, uses = np.unique(pairs, return_counts=True)
    if not len(pairs) or (uses > 1).any():
        twice = (
            f"landmark {listing(points[uses > 1].tolist())} is in several"
            if len(pairs)
            else "got none"
        )
        raise InputError(f"pairs must give each paired landmark one partner; {twice}")
    swap = np.arange(count)
    swap[pairs] = pairs[:, ::-1]
    return swap


def _dimensions(swap: Indices, k: int, curves: Indices, surfaces: Indices) -> tuple[int, int]:
    """The free dimensions of symmetric and asymmetric shape, less those lost to sliding."""
    midline = swap == np.arange(len(swap))
    symmetric, asymmetric = np.where(midline, k - 1, k / 2), np.where(midline, 1, k / 2)
    for points, directions in ((curves[:, 1], 1), (surfaces, 2)):
        if one_sided := sorted(set(points.tolist()) - set(swap[points].tolist())):
            raise InputError(
                f"landmarks {listing(one_sided)} slide, but their mirror images do not"
            )
        symmetric[points] -= np.where(midline[points], 1, directions / 2)
        asymmetric[points] -= np.where(midline[points], directions - 1, directions / 2)
    lost = (2, 2) if k == 2 else (4, 3)
    return max(round(symmetric.sum()) - lost[0], 1), max(round(asymmetric.sum()) - lost[1], 1)


def object_sides(x: Any, individual: Factor, pairs: Any, alignment: dict[str, Any]) -> Sides:
    """A structure with a midline, and its mirror image with the pairs' labels swapped."""
    n, count, k = x.coords.shape
    swap = _swapping(pairs, count)
    dimensions = _dimensions(swap, k, alignment["curves"], alignment["surfaces"])
    both = Factor(np.tile(individual.codes, 2), individual.levels)
    side = Factor(np.repeat([0, 1], n), ("original", "mirrored"))
    _check_balance(both, side)
    ids = None if x.ids is None else [*x.ids, *(f"{name} (mirrored)" for name in x.ids)]

    def with_mirror_images(coords: Floats) -> Floats:
        doubled = np.concatenate([coords, _mirrored(coords[:, swap])])
        return gpa(Landmarks(doubled, ids), **alignment).coords

    # Among the mirror images, a mirrored specimen would be named twice.
    given = x.coords
    check_mirrored(alignment["mirrored"])
    with naming_specimens(x.ids):
        rows = [] if alignment["mirrored"] == "keep" else _core.mirrored_specimens(given)
    if rows and alignment["mirrored"] == "refuse":
        raise refusal(x.ids, rows, n, "the majority")
    given, alignment = flipped(given, rows), alignment | {"mirrored": "keep", "starts": "keep"}
    coords = exact = with_mirror_images(given)
    if not isinstance(x, Alignment) and not len(alignment["curves"]) + len(alignment["surfaces"]):
        # The field's tables come from shapes that were already projected to their tangent space.
        coords = with_mirror_images(gpa(at_coords(x, given), **alignment).coords)
    apart = np.linalg.norm(coords[:n].mean(axis=0) - coords[n:].mean(axis=0))
    if apart > IMPLAUSIBLE_ASYMMETRY:
        warn(
            f"the mean shape is {apart:.2f} from its mirror image, which is hardly symmetric; "
            "check that pairs lists every pair, and counts from 0"
        )
    order = canonical_order(x.ids, n)
    return Sides(coords, exact, None, both, side, np.concatenate([order, order + n]), dimensions)
