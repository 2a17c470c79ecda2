"""Two blocks that were cut from one superimposition, which makes them covary."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.covariation.geometry import orthonormal_rows
from phenokit.covariation.sample import Sample
from phenokit.covariation.scores import EXACT
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.ordination import LARGEST_SIZE, Space, may_be_coordinates, share_a_frame
from phenokit.shape import Alignment

# A centroid is fixed when it has less than this share of the variance that it would have if the
# landmarks moved independently. Coordinates stored to four decimals stay well below it.
FIXED = 1e-3
# Superimposition fixes the centroid and the orientation, and projection the size, in 2D or 3D.
TIES = (3, 4, 6, 7)
# Fewer columns are one landmark at most, and could as well be any traits.
LEAST_COLUMNS = 4
AXIS_FIRST = re.compile(r"(?P<axis>[xyz])[ ._]?(?P<point>\d+)", re.IGNORECASE)
AXIS_LAST = re.compile(r"(?P<point>.+[ ._\d])(?P<axis>[xyz])", re.IGNORECASE)


def common_alignment(
    x: Any, y: Any, first: Sample, second: Sample, *, strict: bool
) -> tuple[Sample, int] | None:
    """The landmarks of both blocks as one sample, and how many are the first's, if the blocks are
    parts of one superimposition. Their rows must correspond, and not be whitened yet.

    Alignments know where they come from. Bare coordinates show it: a part's centroid moves, while
    that of a whole alignment does not. If `strict`, parts that no null can serve are refused.
    """
    together = _aligned_together(x, y)
    declared = all(_declares_landmarks(block) for block in (first, second))
    for width in (2, 3):
        a, b = _as_landmarks(first, width), _as_landmarks(second, width)
        if a is None or b is None:
            continue
        on_their_own = [_is_centred(block) for block in (a, b)]
        if all(on_their_own):
            continue
        if strict and declared and _repeats_a_landmark(a, b):
            raise InputError(
                "x and y share landmarks, so they covary by construction; leave those out of one"
            )
        if any(on_their_own):
            continue
        whole = _side_by_side(a, b)
        mean, complete = whole.space.center, _is_centred(whole)
        plausible = together is None and declared and np.linalg.norm(mean) <= LARGEST_SIZE
        if not (together or complete or plausible):
            continue
        if together or share_a_frame(mean, whole.deviations):
            return whole, a.units
        if strict and np.mean(mean**2) < np.mean(whole.deviations**2):
            raise InputError(
                "x and y look like residuals of two parts of one superimposition, which makes them "
                "covary; add the mean shape to both, so that the spatial null can allow for it, or "
                "give null='permutation' if they were superimposed apart"
            )
    if strict:
        _refuse_hidden_parts(first, second)
    return None


def _refuse_hidden_parts(first: Sample, second: Sample) -> None:
    """Refuse blocks that show signs of one superimposition, but not which landmarks they are."""
    blocks = (first, second)
    bare = [block for block in blocks if not _declares_landmarks(block)]
    if not bare or any(map(_is_whole, blocks)):
        return
    means = [(block.space.center.ravel(), block.deviations) for block in bare]
    both = np.concatenate([block.space.center.ravel() for block in blocks])
    if (
        both.min() < 0
        and may_be_coordinates(both)
        and all(mean.size >= LEAST_COLUMNS and share_a_frame(mean, rows) for mean, rows in means)
    ):
        raise InputError(
            "x and y look like Procrustes coordinates of two parts of one shape, which "
            "superimposition makes covary; give both the shape (specimens, landmarks, dimensions) "
            "for the spatial null, or give null='permutation' if they are not"
        )
    if (ties := _ties(first, second)) in TIES:
        raise InputError(
            f"x and y obey {ties} exact linear constraints, as do two parts of one "
            "superimposition, so they covary by construction; pass the parts themselves, or the "
            "frames of scores that pca gives, or give null='permutation' if they are not parts"
        )


def _is_whole(block: Sample) -> bool:
    readings = (_as_landmarks(block, width) for width in (2, 3))
    return any(own is not None and _is_centred(own) for own in readings)


def _ties(first: Sample, second: Sample) -> int:
    """How many dimensions the blocks share, where there are specimens enough to tell, and each
    has some of its own."""
    widths = [block.deviations.shape[1] for block in (first, second)]
    if min(widths) <= min(TIES) or sum(widths) >= len(first) - 1:
        return 0
    a, b = (orthonormal_rows(block.deviations.T) for block in (first, second))
    shared = int(np.sum(_core.principal_axes(_core.matmul(a, b.T))[2] > 1 - EXACT))
    return shared if shared < min(len(a), len(b)) else 0


def _aligned_together(x: Any, y: Any) -> bool | None:
    """What the centroid sizes of two alignments say, or None if there are none to ask."""
    if not all(isinstance(z, Alignment) and np.isfinite(z.size).all() for z in (x, y)):
        return None
    return np.allclose(np.sort(x.size), np.sort(y.size), rtol=1e-12, atol=0)


def _named_columns(names: tuple[str, ...] | None) -> Indices | None:
    """The column of each landmark and axis, if all have names such as `x3`, `3.X` or `eye_x`."""
    for pattern in (AXIS_FIRST, AXIS_LAST):
        matches = [match for name in names or () if (match := pattern.fullmatch(name))]
        if not names or len(matches) < len(names):
            continue
        points: dict[str, dict[str, int]] = {}
        for column, match in enumerate(matches):
            points.setdefault(match["point"], {})[match["axis"].lower()] = column
        for axes in ("xy", "xyz"):
            if all(set(own) == set(axes) for own in points.values()):
                return np.array([[own[axis] for axis in axes] for own in points.values()])
    return None


def _declares_landmarks(block: Sample) -> bool:
    return block.space.has_landmarks or _named_columns(block.space.names) is not None


def _as_landmarks(block: Sample, width: int) -> Sample | None:
    """The block as landmarks in `width` dimensions, if it can be read so."""
    center = block.space.center
    if center.ndim == 2:
        return block if block.width == width else None
    columns = _named_columns(block.space.names)
    if columns is None and center.size % width == 0:
        columns = np.arange(center.size).reshape(-1, width)
    if columns is None or columns.shape[1] != width:
        return None
    deviations = block.deviations.take(columns.ravel(), axis=1)
    return replace(block, space=Space(center[columns]), deviations=deviations, values=deviations)


def _by_landmark(block: Sample) -> Floats:
    return block.deviations.reshape(len(block), block.units, block.width)


def _is_centred(block: Sample) -> bool:
    """Whether all specimens have one centroid."""
    moves = _by_landmark(block)
    return bool(np.sum(moves.sum(axis=1) ** 2) < FIXED * np.sum(moves**2))


def _repeats_a_landmark(a: Sample, b: Sample) -> bool:
    """Whether some landmark that varies has the same coordinates in both."""
    own = [
        {
            track.tobytes()
            for track in _by_landmark(block).swapaxes(0, 1).astype("f4")
            if track.any()
        }
        for block in (a, b)
    ]
    return not own[0].isdisjoint(own[1])


def _side_by_side(a: Sample, b: Sample) -> Sample:
    deviations = np.hstack([a.deviations, b.deviations])
    space = Space(np.vstack([a.space.center, b.space.center]))
    whole = Sample(a.ids, space, deviations, deviations, superimposed=True, is_selection=True)
    origins = [block.origin for block in (a, b)]
    if (
        origins[0] is None
        or origins[1] is None
        or (origin := origins[0].joined(origins[1])) is None
    ):
        return whole
    if len(set(origin.landmarks.tolist())) < whole.units:
        return whole
    sliders, surfaces = origin.semilandmarks
    whole = replace(whole, slid_by_distance=not origin.by_bending_energy)
    return replace(whole, origin=origin, sliders=sliders, surfaces=surfaces)
