"""Coordinates that are codes for a missing landmark, and pairs of columns that are no landmark."""

from typing import Any

import numpy as np

from phenokit.data import Floats, Indices

# No measured point has one of these on every axis.
CERTAIN = (
    *(-999, -9999, -99999, -999999, -998, -9998, 9999, 99999, 999999),
    *(-999.9, -999.99, -999.999, -9999.9, -9999.99, -9999.999, 999.999, 9999.9, 9999.99, 9999.999),
)
# These could be real coordinates, so the point must also be out of place among the others.
DOUBTFUL = (999, 99, -99, -9, -1, 0)

SAMPLED = 40
# A point this many diameters away from all others of its specimen does not belong to it.
FAR = 5

_median: Any = np.ma.median


def _spaced(positions: Indices) -> Indices:
    return positions[:: len(positions) // SAMPLED + 1]


def _distances(a: Floats, b: Floats) -> Floats:
    """From each point of `a` to each of `b`, within any leading axes."""
    return np.sqrt(((a[..., :, None, :] - b[..., None, :, :]) ** 2).sum(axis=-1))


def _is_far(point: Floats, others: Floats) -> bool:
    diameter = _distances(others, others).max(initial=0)
    return len(others) > 2 and _distances(point[None], others).min() > FAR * diameter > 0


def _misfits(coords: Floats, usable: np.ndarray, row: int, landmark: int) -> bool | None:
    """Whether a point lies elsewhere in its specimen than in the others, if they can tell.

    Its place is its distances to the other landmarks, in units of their mean distance apart.
    """
    anchors = _spaced(np.flatnonzero(usable[row]))
    rows = _spaced(np.flatnonzero(usable[:, [landmark, *anchors]].all(axis=1)))
    if len(anchors) < 2 or len(rows) < 4:
        return None
    chosen = coords[[row, *rows]]
    others = chosen[:, anchors]
    places = _distances(chosen[:, [landmark]], others)[:, 0]
    places /= _distances(others, others).mean(axis=(1, 2))[:, None]
    own, *usual = np.abs(places - np.median(places[1:], axis=0)).mean(axis=1)
    return bool(own > max(4 * max(usual), 0.1))


def _is_code(coords: Floats, at_code: np.ndarray, usable: np.ndarray, code: float) -> bool | None:
    """Whether most points at a doubtful code are out of place, or None if nothing tells."""
    verdicts = []
    for row, landmark in np.argwhere(at_code)[:: at_code.sum() // SAMPLED + 1]:
        verdict = _misfits(coords, usable, row, landmark)
        others = coords[row, _spaced(np.flatnonzero(usable[row]))]
        # With one specimen, a point at the origin may be a real landmark.
        if verdict is None and code != 0 and _is_far(coords[row, landmark], others):
            verdict = True
        verdicts += [] if verdict is None else [verdict]
    return 2 * sum(verdicts) > len(verdicts) if verdicts else None


def _lone_extremes(coords: Floats) -> list[float]:
    """The certain codes that lie far beyond all else, even if only on one axis of a point."""
    low, high = np.fmin.reduce(coords, None), np.fmax.reduce(coords, None)
    found = []
    for code in (x for x in (low, high) if x in CERTAIN):
        others = coords[~np.isin(coords, CERTAIN) & ~np.isnan(coords)]
        if len(others) > 3 and np.abs(others - code).min() > min(np.ptp(others), abs(code) / 2):
            found.append(float(code))
    return found


@np.errstate(all="ignore")
def blank_codes(coords: Floats, remarks: list[str]) -> None:
    """Make NaN the points of (specimens, landmarks, dimensions) that are a usual code."""
    level = coords[..., 0] == coords[..., 1]
    level &= coords[..., 0] == coords[..., -1]
    values = np.where(level, coords[..., 0], np.nan)
    present = set(np.unique(values[level]).tolist())

    def blank(points: np.ndarray, code: float) -> None:
        coords[points] = np.nan
        spelt = " ".join([f"{code:.10g}"] * coords.shape[-1])
        remarks.append(
            f"{points.sum()} landmarks at {spelt} were read as missing; missing=False keeps them"
        )

    extremes = _lone_extremes(coords)
    for code in (x for x in CERTAIN if x in present or x in extremes):
        blank((coords == code).any(axis=-1) if code in extremes else values == code, code)
    for code in (x for x in DOUBTFUL if x in present):
        usable = ~np.isnan(coords).any(axis=-1) & ~np.isin(values, DOUBTFUL)
        verdict = _is_code(coords, values == code, usable, code)
        only_negative = code < -1 and usable.any() and (coords[usable] >= 0).all()
        if verdict or (verdict is None and only_negative):
            blank(values == code, code)
        elif verdict is None and code == 999:
            remarks.append("points at 999 were kept; give missing=999 if they are missing")


@np.errstate(all="ignore")
def strays(coords: Floats) -> tuple[Indices, Indices]:
    """The landmarks that lie far from their specimens, and others that do not move with them."""
    sample = coords[_spaced(np.arange(len(coords)))]
    anchors = _spaced(np.arange(coords.shape[1]))
    apart = np.ma.masked_invalid(_distances(sample, sample[:, anchors]))
    apart[:, anchors, np.arange(len(anchors))] = np.ma.masked
    typical = _median(apart, axis=0)
    reach = _median(typical, axis=1)
    near = (reach <= FAR * reach.min()).filled(False)[anchors]
    if near.sum() < 3:
        return np.arange(0), np.arange(0)
    diameter = typical[anchors[near]][:, near].max()
    far = (typical[:, near].min(axis=1) > 2 * FAR * diameter).filled(False)
    core = np.ix_(anchors[near], near)
    sizes = _median((apart / typical)[:, *core], axis=(1, 2)) * _median(typical[core])
    relative = apart[:, :, near] / sizes[:, None, None]
    wander = _median(np.ma.abs(relative - _median(relative, axis=0)), axis=(0, 2))
    loose = (wander > max(0.15, 8 * _median(wander))).filled(False) & (len(sample) >= 6)
    return np.flatnonzero(far), np.flatnonzero(loose & ~far)
