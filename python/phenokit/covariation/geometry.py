"""What superimposition and sliding do to small variations around the mean shape."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from phenokit import _core, linalg
from phenokit.covariation.sample import Sample
from phenokit.data import Floats, Indices
from phenokit.errors import InputError

SURFACE_NEIGHBOURS = 12
# The weight of Procrustes distance beside bending energy B, in units of 1 / tr B⁺: next to none in
# geomorph's sliding, and that of `gpa`.
STIFFENINGS = (1e-6, 0.5)
# Points with less than this share of the variance along their tangents have slid by distance.
ALONG_TANGENTS = 0.01


def orthonormal_rows(rows: Floats) -> Floats:
    """A basis of the space that the rows span."""
    return _core.principal_axes(rows)[1].T


def rigid_movements(shape: Floats) -> Floats:
    """Orthonormal rows for the translations, the scaling and the small rotations of a shape."""
    centred = shape - shape.mean(axis=0)
    centred = centred / (np.linalg.norm(centred) or 1)
    movements = [np.broadcast_to(axis, shape.shape) for axis in np.eye(shape.shape[1])] + [centred]
    for a, b in combinations(range(shape.shape[1]), 2):
        turn = np.zeros_like(shape)
        turn[:, a], turn[:, b] = -centred[:, b], centred[:, a]
        movements.append(turn)
    return orthonormal_rows(np.reshape(movements, (len(movements), -1)))


def distances(shape: Floats) -> Floats:
    """Between each two landmarks, as shares of the greatest."""
    apart = np.zeros((len(shape), len(shape)))
    for axis in shape.T:
        apart += np.subtract.outer(axis, axis) ** 2
    return np.sqrt(apart / apart.max(), out=apart)


def scale_free_kernel(shape: Floats) -> Floats:
    """r² log r: apart from uniform changes, the covariance of self-similar bending."""
    apart = distances(shape)
    kernel = np.log(apart, out=np.zeros_like(apart), where=apart > 0)
    kernel *= np.square(apart, out=apart)
    return kernel


def _completed(tangents: Floats) -> Floats:
    """Orthonormal rows, of which the first span the rows of `tangents`."""
    return linalg.qr(tangents.mT, complete=True)[0].mT


def _surface_frames(near: Floats) -> Floats:
    """Two tangents and the normal at the origin, of a quadratic through each set of points."""
    axes = linalg.svd(near - near.mean(axis=1, keepdims=True))[2].mT
    spacing = np.linalg.norm(near, axis=2, keepdims=True).mean(axis=1, keepdims=True)
    u, v, height = np.moveaxis(near @ axes.mT / spacing, 2, 0)
    weights = (1 + u**2 + v**2 + height**2)[..., np.newaxis] ** -0.5
    terms = weights * np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=2)
    slopes = (linalg.pinv(terms, 1e-2) @ (weights * height[..., np.newaxis]))[:, 1:3]
    return _completed(axes[:, :2] + slopes * axes[:, 2:])


def _frames(sample: Sample) -> tuple[Floats, Indices]:
    """Orthonormal rows for each landmark, led by its directions of sliding, and their number."""
    shape = sample.space.center
    frames = np.tile(np.eye(sample.width), (sample.units, 1, 1))
    sliding = np.zeros(sample.units, np.int64)
    if sample.surfaces is not None and len(sample.surfaces):
        near = shape[np.array(_core.neighbourhoods(shape, SURFACE_NEIGHBOURS)[0])[sample.surfaces]]
        frames[sample.surfaces] = _surface_frames(near - near[:, :1])
        sliding[sample.surfaces] = sample.width - 1
    if sample.sliders is not None and len(sample.sliders):
        before, slider, after = sample.sliders.T
        frames[slider] = _completed((shape[after] - shape[before])[:, np.newaxis])
        sliding[slider] = 1
    return frames, sliding


def by_landmark(blocks: Floats, rows: Floats) -> Floats:
    """Rows of coordinates, with each landmark multiplied by its own square matrix."""
    shapes = rows.reshape(len(rows), *blocks.shape[:2])
    out = np.empty(shapes.shape)
    np.matmul(shapes.swapaxes(0, 1), blocks.mT, out=out.swapaxes(0, 1))
    return out.reshape(rows.shape)


@dataclass(frozen=True, eq=False)
class Registration:
    """Superimposition and sliding, to first order.

    A deviation loses its parts along the directions of sliding, and what is left, x, becomes
    `x − movementsᵀ readings x`.

    Attributes
    ----------
    rigid : ndarray
        One row for each movement of the whole that it removes.
    frames, slides : ndarray
        Orthonormal rows for each landmark, and whether it slides along each.
    """

    rigid: Floats
    frames: Floats
    slides: NDArray[np.bool_]
    movements: Floats
    readings: Floats

    @classmethod
    def of(cls, sample: Sample) -> Registration:
        """The registration that the specimens went through, as far as they show it."""
        if not sample.superimposed:
            raise InputError(
                "this null model needs superimposed landmarks in 2 or 3 dimensions; align them "
                "with gpa, or for traits use null='permutation'"
            )
        frames, sliding = _frames(sample)
        rigid = rigid_movements(sample.space.center)
        if len(rigid) + sliding.sum() >= rigid.shape[1]:
            raise InputError("superimposition leaves these landmarks no freedom; use more of them")
        plain = cls(rigid, frames, np.arange(sample.width) < sliding[:, None], rigid, rigid)
        seen = _core.principal_axes(by_landmark(plain.fixed, rigid))
        removed = seen[1].T[seen[2] > 1e-12]
        best = plain = replace(plain, movements=removed, readings=removed)
        # Removal runs along known movements until some constraints hold; the data tell which did.
        values = sample.values if sample.weighting is None else sample.without(rigid).values
        if others := _oblique(sample, plain, values):
            best = min([plain, *others], key=lambda own: own.share_removed(values))
        if sample.weighting is None:
            return best
        readings = sample.weighting.readings(rigid)
        readings = readings - linalg.product(readings, best.movements.T, best.readings)
        return replace(
            best,
            movements=np.vstack([best.movements, rigid]),
            readings=np.vstack([best.readings, readings]),
        )

    @property
    def fixed(self) -> Floats:
        """For each landmark, the projection onto the directions in which it cannot slide."""
        return self.frames.mT @ (self.frames * ~self.slides[..., np.newaxis])

    @property
    def dimensions(self) -> int:
        """How many dimensions of shape are left."""
        removed = np.sum(by_landmark(self.fixed, self.movements) * self.readings)
        return round(np.sum(~self.slides) - removed)

    def in_fixed_directions(self, rows: Floats) -> Floats:
        """One column for each direction in which a landmark cannot slide."""
        if not self.slides.any():
            return rows
        return by_landmark(self.frames, rows).compress(~self.slides.ravel(), axis=1)

    def applied(self, rows: Floats) -> Floats:
        """Rows of deviations, registered."""
        rows = by_landmark(self.fixed, rows) if self.slides.any() else rows
        removed = linalg.product(rows, self.readings.T, self.movements)
        return np.subtract(rows, removed, out=removed)

    def share_removed(self, rows: Floats) -> float:
        """The share of the sum of squares that registering again would take from these rows."""
        return float((np.linalg.norm(rows - self.applied(rows)) / np.linalg.norm(rows)) ** 2)

    def total_variance(self, roots: Floats) -> float:
        """That of independent landmarks afterwards, given a root of each one's covariance."""
        moved, read = (by_landmark(roots.mT, rows) for rows in (self.movements, self.readings))
        overlaps = _core.matmul(self.movements, self.movements.T) * _core.matmul(read, read.T)
        return float(np.sum(roots**2) - 2 * np.sum(moved * read) + np.sum(overlaps))


def _oblique(sample: Sample, plain: Registration, values: Floats) -> list[Registration]:
    """The other ways in which the sample could have been registered: on a baseline, or by sliding
    with bending energy."""
    landmarks, axes = np.nonzero(plain.slides)
    count = len(plain.rigid) + len(landmarks)
    spread = np.maximum(sample.values.max(axis=0), -sample.values.min(axis=0))
    still = np.flatnonzero(spread < 1e-9 * spread.max())
    bent = (
        len(landmarks) > 0
        and sample.units > sample.width + 1
        and not sample.slid_by_distance
        and plain.share_removed(values) > ALONG_TANGENTS
    )
    if len(still) != count and not bent:
        return []
    directions = plain.frames[landmarks, axes]
    by_landmark = np.zeros((count, sample.units, sample.width))
    by_landmark[len(plain.rigid) + np.arange(len(landmarks)), landmarks] = directions
    removed = by_landmark.reshape(count, -1)
    removed[: len(plain.rigid)] = plain.rigid

    def until(constraints: Floats) -> Registration:
        """Removal that goes on until deviations are orthogonal to these rows."""
        moved = constraints.reshape(count, sample.units, sample.width)
        along = sum(moved[:, landmarks, a] * directions[:, a] for a in range(sample.width))
        effects = np.hstack([_core.matmul(constraints, plain.rigid.T), along])
        if len(plain.movements) == len(plain.rigid):
            readings = linalg.solve(effects, constraints)
        else:
            # On a flat patch, some rigid movements are slides.
            readings = _core.matmul(linalg.pinv(effects, 1e-12), constraints)
        return replace(plain, movements=removed, readings=readings)

    found = []
    if len(still) == count and linalg.rank(removed[:, still]) == count:
        found.append(until(1.0 * (still[:, np.newaxis] == np.arange(len(spread)))))
    if bent:
        energy = _core.bending_energy_matrix(sample.space.center)
        energy *= np.sum(1 / _core.symmetric_eigenvalues(energy)[: -sample.width - 1])
        for weight in STIFFENINGS:
            rows = energy[landmarks, :, np.newaxis] * directions[:, np.newaxis]
            rows = rows.reshape(len(landmarks), -1) + weight * removed[len(plain.rigid) :]
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            found.append(until(np.concatenate([plain.rigid, rows])))
    return found


def separate_movements(sample: Sample, codes: Indices) -> Floats:
    """Orthonormal rows for the rigid movements and the scaling of each module on its own."""
    if not sample.superimposed or np.bincount(codes).min() < 3:
        raise InputError("separate=True needs superimposed landmarks, at least 3 in each module")
    movements = []
    for module in range(codes.max() + 1):
        units = np.flatnonzero(codes == module)
        own = rigid_movements(sample.space.center[units])
        movements.append(np.zeros((len(own), sample.space.center.size)))
        movements[-1][:, sample.columns(units)] = own
    return np.concatenate(movements)
