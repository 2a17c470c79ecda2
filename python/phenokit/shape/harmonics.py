"""Shapes that are elliptic Fourier coefficients: four columns, where landmarks have 2 or 3."""

import numpy as np

from phenokit import linalg
from phenokit.data import Floats


def is_fourier(shape: Floats) -> bool:
    return shape.ndim >= 2 and shape.shape[-1] == 4


def outline_points(coefficients: Floats, points: int) -> Floats:
    """(..., harmonics, a b c d) as (..., points, x y), at equal steps of the parameter."""
    *rows, count, _ = coefficients.shape
    angles = np.outer(np.arange(1, count + 1), np.arange(points) * (2 * np.pi / points))
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    by_axis = coefficients.reshape(-1, count, 2, 2).swapaxes(1, 2).reshape(-1, 2 * count)
    traced = linalg.product(by_axis, waves.reshape(2 * count, points))
    return np.ascontiguousarray(traced.reshape(*rows, 2, points).mT)


def outline_path(coefficients: Floats) -> Floats:
    """Enough points for a smooth line, which returns to its start."""
    points = outline_points(coefficients, max(200, 6 * coefficients.shape[-2]))
    return np.concatenate([points, points[..., :1, :]], axis=-2)


def drawn_points(shape: Floats) -> Floats:
    """Landmarks as they are, and coefficients as points on their outline."""
    return outline_path(shape) if is_fourier(shape) else shape


def around_origin(shape: Floats, center: Floats) -> Floats:
    """A shape moved with the mean shape `center` to the origin, where outlines lie already."""
    return shape if is_fourier(shape) else shape - center.mean(axis=0)
