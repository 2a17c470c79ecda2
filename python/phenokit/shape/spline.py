"""The thin-plate spline: warps, bending energy and partial warps."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Ids, Indices, as_floats, check_finite
from phenokit.errors import InputError
from phenokit.geometry import MILLIMETRES, Mesh, as_mesh, check_placement
from phenokit.result import Result
from phenokit.runtime import one_job
from phenokit.shape.alignment import Alignment
from phenokit.shape.mirrored import Mirrored
from phenokit.shape.procrustes import gpa

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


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


def _points(given: Any, k: int) -> Floats:
    points = as_floats(getattr(given, "coords", given), "points")
    if points.shape[-1:] != (k,):
        raise InputError(f"points must have {k} coordinates each; got shape {points.shape}")
    return points


def warp_mesh(mesh: Mesh, reference: Floats, target: Floats) -> tuple[Floats, Indices]:
    """The carried vertices, and the faces, rewound if the spline turns the mesh inside out."""
    sample = mesh.vertices[:: len(mesh.vertices) // 100 + 1, np.newaxis]
    probes = sample + 1e-4 * np.ptp(reference, axis=0).max() * np.eye(4)[:, 1:]
    points = np.concatenate([probes.reshape(-1, 3), mesh.vertices])
    probes, vertices = np.split(_core.warp(points, reference, target), [4 * len(sample)])
    probes = probes.reshape(-1, 4, 3)
    x, y, z = (probes[:, 1:] - probes[:, :1]).swapaxes(0, 1)
    is_mirrored = np.sign(np.vecdot(np.cross(x, y), z)).sum() < 0
    return vertices, mesh.faces[:, ::-1] if is_mirrored else mesh.faces


def _units(shape: Any) -> str | None:
    stated = [*getattr(shape, "_fields", {}).get("units", ()), None][0]
    return stated if stated in MILLIMETRES and not isinstance(shape, Alignment) else None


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
        In the form of `points`, and the frame of `target`. A mesh still faces outwards if
        `target` is a mirror image.

    Raises
    ------
    InputError
        If a mesh is not where the landmarks of `reference` are, as when their frames or units
        differ. To carry one that is meant to be elsewhere, warp its `.vertices`.

    Examples
    --------
    >>> square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    >>> warp([[0.5, 0.25]], square, 2 * square).round(9)
    array([[1. , 0.5]])
    """
    frame, units = getattr(target, "frame", None), _units(target)
    reference, target = one_shape(reference, "reference"), one_shape(target, "target")
    if reference.shape != target.shape:
        raise InputError(
            f"reference and target must have the same landmarks; got shapes {reference.shape} "
            f"and {target.shape}"
        )
    if hasattr(points, "faces") and hasattr(points, "vertices"):
        mesh = as_mesh(points, "points")
        if reference.shape[1] != 3:
            raise InputError("a mesh needs 3D landmarks; in 2D, warp outlines")
        check_placement(
            mesh,
            reference,
            "give as reference the landmarks that were digitised on it, in the same frame (RAS or "
            "LPS) and units, or if it is meant to be elsewhere, warp mesh.vertices",
        )
        return Mesh(*warp_mesh(mesh, reference, target), frame, units)
    if isinstance(points, list | tuple) and points and np.ndim(points[0]) == 2:
        outlines = [_points(outline, reference.shape[1]) for outline in points]
        flat = [outline.reshape(-1, reference.shape[1]) for outline in outlines]
        ends = np.cumsum([len(outline) for outline in flat])
        moved = np.split(_core.warp(np.concatenate(flat), reference, target), ends[:-1])
        return [new.reshape(old.shape) for new, old in zip(moved, outlines, strict=True)]
    points = _points(points, k := reference.shape[1])
    return _core.warp(points.reshape(-1, k), reference, target).reshape(points.shape)


def bending_energy(reference: Any, target: Any) -> Any:
    """The energy of the thin-plate spline from `reference` to one shape, or to each of several.

    It is zero for an affine change. The kernel is r² log r in 2D and −r in 3D.

    Parameters
    ----------
    reference : array_like of shape (landmarks, dimensions)
    target : Alignment, or array_like of one shape or several

    Returns
    -------
    float or ndarray
    """
    reference = one_shape(reference, "reference")
    coords = as_floats(getattr(target, "coords", target), "target")
    if coords.ndim > 3 or coords.shape[-2:] != reference.shape:
        raise InputError(
            f"target must have the reference's landmarks, {reference.shape}; got {coords.shape}"
        )
    check_finite(coords.reshape(-1, *reference.shape), "target", getattr(target, "ids", None))
    rows = np.ascontiguousarray(coords.mT).reshape(-1, len(reference))
    rows = rows - rows.mean(axis=1, keepdims=True)
    energies = np.vecdot(rows, _core.matmul(rows, _core.bending_energy_matrix(reference)))
    return np.maximum(energies.reshape(*coords.shape[:-2], -1).sum(axis=-1), 0)


@dataclass(frozen=True, eq=False, repr=False)
class PartialWarps(Result):
    """Each specimen's difference from the mean, split by spatial scale.

    Attributes
    ----------
    scores : ndarray of shape (specimens, warps, dimensions)
        From the broadest warp to the most local.
    uniform : ndarray of shape (specimens, 2 or 5)
        The affine part, on orthonormal axes.
    principal_warps : ndarray of shape (landmarks, warps)
        The eigenvectors of the bending-energy matrix.
    energies : ndarray
        Their eigenvalues.
    reference : ndarray
    ids : tuple or None

    References
    ----------
    Bookstein, F. L. (1989). Principal warps: thin-plate splines and the decomposition of
    deformations. IEEE Transactions on Pattern Analysis and Machine Intelligence 11, 567–585.
    """

    scores: Floats
    uniform: Floats
    principal_warps: Floats
    energies: Floats
    reference: Floats
    ids: Ids | None

    @property
    def bending_energy(self) -> Floats:
        """That of the spline from the reference to each specimen."""
        return np.square(self.scores).sum(axis=2) @ self.energies

    @property
    def table(self) -> pd.DataFrame:
        """One row a warp: its energy, and the variance of its scores, summed over dimensions."""
        import pandas as pd

        variance = np.square(self.scores).sum(axis=(0, 2)) / max(len(self.scores) - 1, 1)
        return pd.DataFrame({"energy": self.energies, "variance": variance}).rename_axis("warp")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each warp's variance against its bending energy, on logarithmic axes."""
        from phenokit.plot import MAIN, axes

        ax, table = axes(ax), self.table
        ax.loglog(table["energy"], table["variance"], "o", color=MAIN)
        ax.set(xlabel="Bending energy (broad to local)", ylabel="Variance of the partial warp")
        return ax

    def _heading(self) -> str:
        return f"Partial warps of {len(self.scores)} specimens"

    def _summary(self) -> pd.DataFrame:
        return self.table


def _signed(columns: Floats) -> Floats:
    """Each column with its first sizeable entry positive, so that rounding cannot turn it."""
    first = np.argmax(np.abs(columns) > 0.5 * np.abs(columns).max(axis=0), axis=0)
    return columns * np.sign(columns[first, np.arange(columns.shape[1])])


def _uniform_axes(centred: Floats) -> Floats:
    """Orthonormal columns for the affine changes of a shape that neither turn nor scale it."""
    axes = np.eye(centred.shape[1])
    pairs = [np.outer(a, b) for a, b in combinations(axes, 2)]
    similar = [axes, *(pair - pair.T for pair in pairs)]
    strains = [*(pair + pair.T for pair in pairs), *map(np.diag, axes[1:])]
    changes = np.column_stack([(centred @ matrix).ravel() for matrix in similar + strains])
    basis, triangle = linalg.qr(changes)
    return (basis * np.sign(triangle.diagonal()))[:, len(similar) :]


@one_job
def partial_warps(x: Any, *, mirrored: Mirrored = "refuse") -> PartialWarps:
    """Split shape variation into a uniform part and increasingly local warps (Bookstein 1989).

    The scores and the uniform part together hold all the variation.

    Parameters
    ----------
    x : Alignment, Landmarks or array_like
        What is not yet an `Alignment` goes through `gpa`.
    mirrored : {"refuse", "flip", "keep"}
        As in `gpa`.
    """
    aligned = x if isinstance(x, Alignment) else gpa(x, mirrored=mirrored)
    reference = aligned.mean
    (p, k), centred = reference.shape, reference - reference.mean(axis=0)
    if p < k + 2 or linalg.rank(centred, rtol=1e-7) < k:
        raise InputError(
            f"partial warps need at least {k + 2} landmarks that spread in all {k} dimensions"
        )
    energies, warps = _core.symmetric_eigen(_core.bending_energy_matrix(reference))
    energies, warps = energies[p - k - 2 :: -1], _signed(warps[:, p - k - 2 :: -1])
    differences = aligned.coords - reference
    uniform = differences.reshape(len(aligned), -1) @ _uniform_axes(centred)
    return PartialWarps(warps.T @ differences, uniform, warps, energies, reference, aligned.ids)
