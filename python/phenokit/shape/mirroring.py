"""Reflecting landmarks in each specimen's own plane of symmetry."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, as_indices, check_finite, estimates_in, marked, positions
from phenokit.errors import InputError, listing, warn
from phenokit.shape.inputs import as_specimens, in_form_of, named
from phenokit.shape.landmarks import Landmarks
from phenokit.shape.sizes import centroid_sizes

# The distance from the mirror image, as a share of size, beyond which pairs are probably wrong.
ASYMMETRIC = 0.2
# A plane is not fixed if it magnifies errors over so many times, to this share of the radius.
AMPLIFIED, TOLERATED = 3, 0.06
# Until residuals say otherwise, a coordinate errs by this share of the radius, on so many df.
USUAL_ERROR, USUAL_FREEDOM = 0.01, 3
# Squared residuals below this are those of constructed data, which have no errors to magnify.
EXACT = 1e-20
SUFFIX = "_mirrored"


def _uncertain(squares: Floats, freedom: Floats, amplification: Floats) -> Floats:
    """The error that each specimen's plane causes, as a share of its radius, if that is too much.

    A few midline points can lie in a plane by chance, so the other specimens' residuals count too.
    """
    if freedom.any() and squares.sum() < EXACT:
        return np.where(np.isinf(amplification), np.inf, 0)
    usual = (squares.sum() + USUAL_FREEDOM * USUAL_ERROR**2) / (freedom.sum() + USUAL_FREEDOM)
    own = (squares + USUAL_FREEDOM * usual) / (freedom + USUAL_FREEDOM)
    error = np.sqrt(np.maximum(usual, own)) * amplification
    return np.where((amplification > AMPLIFIED) & (error > TOLERATED), error, 0)


def reflected(x: Any, coords: Floats, pairs: Any, midline: Any, *, last: bool = True) -> Floats:
    """`coords` with the partners of missing landmarks reflected into their places.

    A specimen whose plane is uncertain is refused, or left as it is if this is not the `last` try.
    """
    count = coords.shape[1]
    if pairs is None:
        raise InputError("mirroring needs pairs, the rows of landmarks that mirror each other")
    pairs = as_indices(pairs, "pairs", 2, count)
    if midline is None:
        midline = np.setdiff1d(np.arange(count), pairs)
    midline = positions(midline, count, x.labels, "landmark")
    repeated = np.flatnonzero(np.bincount(np.append(pairs, midline)) > 1)
    if repeated.size:
        raise InputError(f"landmarks {listing(repeated.tolist())} are in pairs or midline twice")
    filled, planes = _core.estimate_by_mirroring(coords, pairs.tolist(), midline.tolist())
    asymmetry, *precision = np.array(planes).T
    errors = _uncertain(*precision)
    if (rows := np.flatnonzero(errors)).size:
        flat = coords.shape[2] == 2
        worst = f"err by {errors.max():.0%} of the radius" if errors.max() < 1 else "land anywhere"
        problem = (
            f"the midline of specimens {named(x, rows)} is too {'short' if flat else 'straight'}, "
            f"or has too few points, to fix the {'axis' if flat else 'plane'} of symmetry: "
            f"mirrored points could {worst}"
        )
        if last:
            spread = "at both ends" if flat else "both above and below, as on vault and palate"
            raise InputError(
                f"{problem}. Add midline landmarks {spread}, or one pair from both sides; or if "
                "other specimens are whole, use estimate_missing with method=['mirror', 'spline']"
            )
        warn(f"{problem}. They were left to the next method")
        filled[rows], asymmetry[rows] = coords[rows], 0
    if (lopsided := np.flatnonzero((asymmetry > ASYMMETRIC) & (precision[-1] > 0))).size:
        warn(
            f"specimens {named(x, lopsided)} are far from symmetric, so their estimates are poor; "
            "check that pairs count from 0, and name the midline if other landmarks lie off it"
        )
    return filled


def _midline(x: Landmarks, midline: Any) -> Indices:
    """The positions of landmarks, and of the points of curves that are named among them."""
    count = x.coords.shape[1]
    curves = dict(zip(x.curve_names or (), x.curves, strict=False))
    given = [midline] if isinstance(midline, str) else midline
    if not (isinstance(given, list | tuple) and any(isinstance(one, str) for one in given)):
        return np.unique(positions(given, count, x.labels, "landmark"))
    each = [
        curves[one] if one in curves else positions(one, count, x.labels, "landmark")
        for one in given
    ]
    return np.unique(np.concatenate(each))


def _with_images(rows: Indices | None, partner: Indices, first_new: int) -> Indices | None:
    """Links or polygons, and the mirror images of those that reach a new landmark."""
    if rows is None:
        return None
    images = partner[rows][:, ::-1]
    return np.vstack([rows, images[(images >= first_new).any(axis=1)]])


def _suffixed(names: Iterable[str] | None, chosen: Iterable[int]) -> list[str] | None:
    own = None if names is None else list(names)
    return None if own is None else [*own, *(own[i] + SUFFIX for i in chosen)]


def mirror_half(x: Any, midline: Any, *, pairs: Any = None) -> Landmarks:
    """Complete specimens that were digitised on one side, by reflection in their own midline.

    Every landmark that is neither on the midline nor paired gains a mirror image. These follow the
    others, with `_mirrored` after their labels. Curves, sliders, surface points and links are
    mirrored too, and `pairs` says which points belong together.

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, landmarks, 2 or 3)
    midline : selection of landmarks
        All that lie on the plane of symmetry, by position, by label, or by their curve's name.
    pairs : array_like of shape (n, 2), optional
        Landmarks that were digitised on both sides, which help to fix the plane. By default the
        landmarks' own.

    Returns
    -------
    Landmarks
        They remember that the new points are estimates. These have no asymmetry.

    Raises
    ------
    InputError
        If the midline is so straight that the mirrored points are expected to err by over 6% of
        the specimen's root-mean-square radius, judging by how far it is from a plane.

    Examples
    --------
    >>> mirror_half([[[0, 0], [0, 4], [1, 3]]], midline=[0, 1]).coords[0, 3].round(9)
    array([-1.,  3.])
    """
    x = as_specimens(x)
    x = in_form_of(x, x.coords)
    x = x if isinstance(x, Landmarks) else Landmarks(x)
    check_finite(np.where(np.isnan(x.coords), 0, x.coords), "x", x.ids)
    n, p, k = x.coords.shape
    pairs = x.pairs if pairs is None else pairs
    pairs, midline = as_indices(() if pairs is None else pairs, "pairs", 2, p), _midline(x, midline)
    single = np.setdiff1d(np.arange(p), np.append(pairs, midline))
    if not single.size and not np.isnan(x.coords[:, pairs]).any():
        raise InputError("every landmark is on the midline or paired, so there is none to mirror")
    pairs = np.vstack([pairs, np.column_stack([single, p + np.arange(len(single))])])
    half = np.hstack([x.coords, np.full((n, len(single), k), np.nan)])
    whole = reflected(x, half, pairs, midline)
    estimated = np.isnan(half[..., 0]) & ~np.isnan(whole[..., 0])
    if (earlier := estimates_in(x.coords)) is not None:
        estimated[:, :p] |= earlier
    widths = np.linalg.norm(whole[:, p:] - whole[:, single], axis=2)
    wide = widths > 2 * USUAL_ERROR * centroid_sizes(whole)[:, None] / np.sqrt(whole.shape[1])
    if central := single[~wide.any(axis=0) & np.isfinite(widths).any(axis=0)].tolist():
        names = [x.labels[j] for j in central] if x.labels else central
        warn(f"landmarks {listing(names)} lie on the plane, and were doubled; add them to midline")

    partner = np.arange(whole.shape[1])
    partner[pairs] = pairs[:, ::-1]
    copied = [i for i, curve in enumerate(x.curves) if (partner[curve] >= p).any()]
    sliders, surfaces = x.sliders, x.surfaces
    if sliders is not None:
        sliders = np.vstack([sliders, partner[sliders[partner[sliders[:, 1]] >= p]]])
    if surfaces is not None:
        surfaces = np.append(surfaces, partner[surfaces[partner[surfaces] >= p]])
    lost = "the sizes that came with these landmarks were those of half of each specimen"
    return x.replace(
        coords=marked(whole, estimated),
        labels=_suffixed(x.labels, single),
        curves=[*x.curves, *(partner[x.curves[i]] for i in copied)],
        curve_names=_suffixed(x.curve_names, copied),
        closed=[*x.closed, *(x.closed[i] for i in copied)],
        sliders=sliders,
        surfaces=surfaces,
        links=_with_images(x.links, partner, p),
        polygons=_with_images(x.polygons, partner, p),
        pairs=pairs,
        size=None,
        size_problem=x._size_problem if x.size is None else lost,
    )
