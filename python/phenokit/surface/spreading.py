"""Even points over a template."""

from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, whole_number
from phenokit.geometry import Mesh, as_mesh
from phenokit.linalg import svd
from phenokit.shape import Landmarks
from phenokit.surface.inputs import on_mesh, prepare
from phenokit.surface.placing import place_quietly

MOST_POINTS, PROBES = 100_000, 200
# The most that points may lie from their partners' reflections, as a share of the radius.
ASYMMETRY = 0.08
_FLIP = np.array([-1.0, 1, 1])


def _spread(mesh: Mesh, n: int, fixed: Floats, outer: bool, half: Any = None) -> Floats:
    return _core.spread_points((mesh.vertices, mesh.faces), n, fixed, outer, half)


def _partners(mesh: Mesh, points: Floats, fixed: Floats, pairs: Any) -> Floats:
    """Where points fall when the mesh's mirror image is fitted to the mesh."""
    swapped = fixed.copy()
    swapped[pairs] = fixed[pairs[:, ::-1]]
    mirror = Mesh(mesh.vertices * _FLIP, mesh.faces[:, ::-1])
    known = swapped[None] if len(fixed) else None
    placed = place_quietly([mesh], mirror, np.vstack([fixed, points]) * _FLIP, known, "ignore")
    if placed.failed:
        raise _no_plane(len(fixed) > 0)
    return placed._attempts[0, len(fixed) :]


def _no_plane(has_pairs: bool) -> InputError:
    remedy = "check the landmarks' pairs" if has_pairs else "give landmarks with their pairs"
    return InputError(f"the mesh has no single plane of symmetry; {remedy}, or use symmetric=False")


def _symmetric(mesh: Mesh, n: int, fixed: Floats, pairs: Any, outer: bool) -> Floats:
    """Points on one side, and then their partners."""
    probes = _spread(mesh, PROBES, fixed, outer)
    images = _partners(mesh, probes, fixed, pairs)
    origin, crossings = (probes + images).mean(axis=0) / 2, probes - images
    normal = svd(crossings.T @ crossings)[0][:, 0]
    reflected = probes - 2 * np.outer((probes - origin) @ normal, normal)
    if np.square(reflected - images).sum(axis=1).mean() > ASYMMETRY**2 * probes.var(axis=0).sum():
        raise _no_plane(len(fixed) > 0)
    # The first of each pair lies on the side of the first landmarks, as `symmetry` expects.
    side = (fixed[pairs[:, 0]] - origin).sum(axis=0) @ normal if len(pairs) else normal.sum()
    normal = -normal if side < 0 else normal
    half = _spread(mesh, n // 2, fixed, outer, (tuple(origin), tuple(normal)))
    return np.vstack([half, _partners(mesh, half, fixed, pairs)])


def spread_points(
    mesh: Any, n: int, landmarks: Any = None, *, symmetric: bool = False, outer: bool = True
) -> Landmarks:
    """Spread points evenly over a template, as surface semilandmarks for `place_landmarks`.

    Parameters
    ----------
    mesh : Mesh
        For a patch, give only that part of the template.
    n : int
        The number of new points.
    landmarks : Landmarks or array_like of shape (n_landmarks, 3), optional
        The template's own. They come first in the result, and the new points keep clear of them.
    symmetric : bool
        Whether the points come in left and right pairs. Each one's partner is found by fitting
        the mesh's mirror image, so the mesh need not be exactly symmetric. Any `landmarks` must
        have `pairs`; those without a partner are on the midline.
    outer : bool
        Whether to keep off surfaces that cannot be seen from outside, such as a braincase's inside.

    Returns
    -------
    Landmarks
        Of one specimen, with the new points in `surfaces` and, if symmetric, in `pairs`.
    """
    mesh, n = as_mesh(mesh, "mesh"), whole_number("n", n, 1, MOST_POINTS)
    check_choice("symmetric", symmetric, [False, True])
    check_choice("outer", outer, [True, False])
    given, fixed = None, np.empty((0, 3))
    if landmarks is not None:
        given = prepare(mesh, landmarks).landmarks
        fixed = on_mesh(given.coords[0], given.frame, mesh)
    new, pairs = np.arange(n) + len(fixed), None if given is None else given.pairs
    if not symmetric:
        # Unpaired points would pass for the midline.
        points, pairs = _spread(mesh, n, fixed, outer), None
    elif n % 2:
        raise InputError(f"symmetric points come in pairs, so n must be even; got {n}")
    elif given is not None and pairs is None:
        raise InputError(
            "symmetric points need to know which landmarks are left and right; name them with "
            "landmarks.replace(pairs=[(left, right), ...])"
        )
    else:
        pairs = np.empty((0, 2), np.int64) if pairs is None else pairs
        points = _symmetric(mesh, n, fixed, pairs, outer)
        pairs = np.vstack([pairs, new.reshape(2, -1).T])
    coords = np.vstack([fixed, points])[None]
    if given is None:
        return Landmarks(coords, surfaces=new, pairs=pairs, frame=mesh.frame)
    taken = set(given.labels or ())
    names = [name for i in range(n + len(fixed)) if (name := f"surface{i + 1}") not in taken]
    return given.replace(
        coords=coords,
        labels=given.labels and [*given.labels, *names[:n]],
        surfaces=new if given.surfaces is None else np.r_[given.surfaces, new],
        pairs=pairs,
        size=None,
        frame=mesh.frame or given.frame,
    )
