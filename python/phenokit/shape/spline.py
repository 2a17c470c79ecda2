"""The thin-plate spline: warps, bending energy and partial warps."""

import dataclasses
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, as_floats
from phenokit.errors import InputError


def one_shape(shape: Any, name: str) -> Floats:
    """A single finite configuration, from an array or from a selection of one specimen."""
    coords = as_floats(getattr(shape, "coords", shape), name)
    if coords.ndim == 3 and len(coords) == 1:
        coords = coords[0]
    if coords.ndim != 2 or coords.shape[1] not in (2, 3):
        raise InputError(
            f"{name} must be one shape, (landmarks, 2 or 3), such as aligned.mean; "
            f"got shape {coords.shape}"
        )
    unusable = np.flatnonzero(~np.isfinite(coords).all(axis=1))
    if unusable.size:
        raise InputError(f"{name}: landmark {unusable[0]} is not finite; estimate or drop it")
    return coords


def warp(points: Any, reference: Any, target: Any) -> Any:
    """Carry points, outlines or a mesh along the thin-plate spline between two shapes.

    Parameters
    ----------
    points : array_like of shape (..., dimensions), list of such arrays, or Mesh
        In the frame of `reference`. A row of NaN, such as a break in an outline, stays NaN.
    reference, target : array_like of shape (landmarks, dimensions)
        Each landmark of the first is taken exactly to its place in the second.

    Returns
    -------
    ndarray, list or Mesh
        In the form of `points`, and the frame of `target`.

    Examples
    --------
    >>> square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    >>> warp([[0.5, 0.25]], square, 2 * square).round(9)
    array([[1. , 0.5]])
    """
    reference, target = one_shape(reference, "reference"), one_shape(target, "target")
    if reference.shape != target.shape:
        raise InputError(
            f"reference and target must have the same landmarks; got shapes {reference.shape} "
            f"and {target.shape}"
        )
    if hasattr(points, "vertices"):
        return dataclasses.replace(points, vertices=warp(points.vertices, reference, target))
    if isinstance(points, list | tuple) and points and np.ndim(points[0]) == 2:
        return [warp(outline, reference, target) for outline in points]
    points, k = as_floats(getattr(points, "coords", points), "points"), reference.shape[1]
    if points.shape[-1:] != (k,):
        raise InputError(f"points must have {k} coordinates each; got shape {points.shape}")
    return _core.warp(points.reshape(-1, k), reference, target).reshape(points.shape)
