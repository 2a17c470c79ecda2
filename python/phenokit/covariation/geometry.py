"""What superimposition and sliding do to small variations around the mean shape."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from phenokit import _core, linalg
from phenokit.covariation.sample import Sample
from phenokit.data import Floats, Indices
from phenokit.errors import InputError

# The models hold several matrices of this many rows and columns, and factorise them many times.
MAX_COORDINATES = 4000
SURFACE_NEIGHBOURS = 12
# The weight of Procrustes distance beside bending energy B, in units of 1 / tr B⁺: next to none in
# geomorph's sliding, and that of `gpa`.
STIFFENINGS = (1e-6, 0.5)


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
    apart = np.linalg.norm(shape[:, np.newaxis] - shape, axis=2)
    return apart / apart.max()


def scale_free_kernel(shape: Floats) -> Floats:
    """r² log r: uniform changes apart, the covariance of strain that is alike at all scales."""
    apart = distances(shape)
    return apart**2 * np.log(np.where(apart > 0, apart, 1))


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
        near = shape[np.argsort(distances(shape)[sample.surfaces])[:, :SURFACE_NEIGHBOURS]]
        frames[sample.surfaces] = _surface_frames(near - near[:, :1])
        sliding[sample.surfaces] = sample.width - 1
    if sample.sliders is not None and len(sample.sliders):
        before, slider, after = sample.sliders.T
        frames[slider] = _completed((shape[after] - shape[before])[:, np.newaxis])
        sliding[slider] = 1
    return frames, sliding


@dataclass(frozen=True, eq=False)
class Registration:
    """Superimposition, to first order: a deviation `x` becomes `projection @ x`.

    Attributes
    ----------
    rigid : ndarray
        One row for each movement of the whole that it removes.
    counts, directions : ndarray
        How many directions each landmark cannot slide in, and those directions, one a row.
    basis : ndarray
        The same rows, as movements of the whole shape.
    """

    projection: Floats
    rigid: Floats
    counts: Indices
    directions: Floats
    basis: Floats

    @classmethod
    def of(cls, sample: Sample) -> Registration:
        """The registration that the specimens went through, as far as they show it."""
        shape = sample.space.center
        if not sample.superimposed:
            raise InputError(
                "this null model needs superimposed landmarks in 2 or 3 dimensions; align them "
                "with gpa, or for traits use null='permutation'"
            )
        if shape.size > MAX_COORDINATES:
            raise InputError(
                f"this null model takes at most {MAX_COORDINATES} coordinates, and there are "
                f"{shape.size}; use fewer landmarks"
            )
        frames, sliding = _frames(sample)
        slides = (np.arange(sample.width) < sliding[:, np.newaxis]).ravel()
        whole = np.zeros((sample.units, sample.width, *shape.shape))
        whole[np.arange(sample.units), :, np.arange(sample.units)] = frames
        movements = whole.reshape(shape.size, shape.size)
        rigid, tangents = rigid_movements(shape), movements[slides]
        removed = np.concatenate([rigid, tangents])
        if len(removed) >= shape.size:
            raise InputError("superimposition leaves these landmarks no freedom; use more of them")
        # Removal runs along `removed` until some constraints hold; the data tell which did.
        candidates = [
            linalg.pinv(removed @ constraints.T, 1e-12).T @ constraints
            for constraints in _constraints(sample, rigid, tangents)
        ]
        values = sample.values if sample.weighting is None else sample.without(rigid).values
        amounts = min(candidates, key=lambda c: np.linalg.norm(values @ c.T @ removed))
        projection = np.eye(shape.size) - removed.T @ amounts
        if sample.weighting is not None:
            projection = _core.matmul(sample.weighting.projection(rigid), projection)
        directions = frames.reshape(-1, sample.width)[~slides]
        return cls(projection, rigid, sample.width - sliding, directions, movements[~slides])

    def of_covariance(self, covariance: Floats) -> Floats:
        """The covariance of all coordinates afterwards, given that along `basis` before."""
        effect = _core.matmul(self.projection, self.basis.T)
        return _core.matmul(_core.matmul(effect, covariance), effect.T)


def _constraints(sample: Sample, rigid: Floats, tangents: Floats) -> list[Floats]:
    """For each way of registering, the rows to which it leaves deviations orthogonal."""
    candidates = [np.concatenate([rigid, tangents])]
    spread = np.abs(sample.values).max(axis=0)
    fixed = np.flatnonzero(spread < 1e-9 * spread.max())
    if len(fixed) == len(candidates[0]):
        baseline = np.eye(len(spread))[fixed]
        if linalg.rank(candidates[0] @ baseline.T) == len(fixed):
            candidates.append(baseline)
    if len(tangents) and sample.units > sample.width + 1:
        energy = _core.bending_energy_matrix(sample.space.center)
        bent = (energy @ tangents.reshape(-1, sample.units, sample.width)).reshape(tangents.shape)
        bent *= np.sum(1 / _core.symmetric_eigen(energy)[0][: -sample.width - 1])
        for weight in STIFFENINGS:
            rows = bent + weight * tangents
            candidates.append(np.concatenate([rigid, rows / np.linalg.norm(rows, axis=1)[:, None]]))
    return candidates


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
