"""The covariances that weight a superimposition: at the door, and in the result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, as_floats, as_observations, match_ids, split_ids
from phenokit.errors import InputError, check_choice
from phenokit.shape.alignment import Alignment

STRUCTURES = ("variances", "directions", "landmarks", "separable", "full")
# The rows of a matrix that is factorised in every round.
MAX_ROWS = 4000
# What a singular covariance gains in every direction, as a share of its median variance.
RIDGE = 1e-6
# Asymmetry and negative variance up to this share of the largest entry are rounding in a file.
ROUNDING = 1e-6

Covariance = Floats | tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Weighting:
    """What the null models need to know of a weighted fit.

    Attributes
    ----------
    constraints : ndarray
        Rows in the order x0, y0, x1, y1, ..., to which the fit leaves all deviations orthogonal.
    blocks : ndarray of shape (landmarks, dimensions, dimensions)
        Each landmark's own covariance.
    """

    constraints: Floats
    blocks: Floats

    @classmethod
    def of(cls, readings: Floats, covariance: Covariance, p: int, k: int) -> "Weighting":
        """From the core's readings, which run axis by axis."""
        if isinstance(covariance, tuple):
            blocks = covariance[0].diagonal()[:, None, None] * covariance[1]
        elif covariance.ndim == 1:
            blocks = covariance[:, None, None] * np.eye(k)
        elif covariance.ndim == 2:
            blocks = covariance.reshape(p, k, p, k)[np.arange(p), :, np.arange(p)]
        else:
            blocks = covariance
        return cls(readings.reshape(-1, k, p).mT.reshape(-1, p * k), blocks)

    @property
    def variances(self) -> Floats:
        return np.einsum("jaa->j", self.blocks) / self.blocks.shape[1]

    def readings(self, rigid: Floats) -> Floats:
        """To first order, the fit takes x to `x − rigidᵀ readings x`, if `rigid` spans what it
        removes."""
        return linalg.solve(self.constraints @ rigid.T, self.constraints)

    @property
    def roots(self) -> Floats:
        """A root of each landmark's covariance, scaled to a mean variance of 1."""
        return linalg.cholesky(self.blocks / self.variances.mean())


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"this covariance would have {rows} rows, and the limit is {MAX_ROWS}; use "
            "covariance='variances' or 'directions'"
        )


def _by_name(values: Any, x: Alignment) -> Floats:
    """The numbers, in the order of the landmarks if they carry names."""
    plain, ids = split_ids(values, "covariance")
    array, p = as_floats(plain, "covariance"), x.coords.shape[1]
    if ids is None or len(ids) not in (p, x.coords[0].size):
        return array
    names = x.labels if len(ids) == p else as_observations(x, "x").columns
    if set(map(str, ids)) == set(map(str, range(len(ids)))) != set(names or ()):
        names = tuple(map(str, range(len(ids))))
    if names is None:
        return array
    sides, remedy = ("the landmarks", "covariance"), "Correct the names, or pass a plain array."
    array = array[match_ids(names, ids, sides, remedy=remedy)]
    columns = list(getattr(values, "columns", ()))
    if array.ndim == 2 and len(columns) == len(names):
        return array[:, match_ids(names, columns, sides, remedy=remedy)]
    return array


def _definite(matrices: Floats) -> Floats:
    """One covariance matrix or a stack of them, checked, and lifted if it is singular."""
    if not np.isfinite(matrices).all():
        raise InputError("covariance has missing or infinite values; give finite ones")
    variances = np.einsum("...ii->...i", matrices)
    if variances.min() < 0 or not variances.any():
        raise InputError("the variances in covariance must not be negative, nor all zero")
    largest = np.abs(matrices).max(axis=(-2, -1))
    if (np.abs(matrices - matrices.mT).max(axis=(-2, -1)) > ROUNDING * largest).any():
        raise InputError(
            "covariance must be symmetric; check that rows and columns are in one order"
        )
    typical = np.median(variances[variances > 0])
    matrices = (matrices + matrices.mT) / (2 * typical)
    least = linalg.eigvalsh(matrices)[..., 0]
    if (least < -ROUNDING * matrices.shape[-1] * largest / typical).any():
        raise InputError(
            "covariance has a negative eigenvalue, so it is no covariance matrix; correct it, or "
            "let it be estimated"
        )
    lift = np.maximum(RIDGE - least, 0)[..., None, None]
    return typical * (matrices + lift * np.eye(matrices.shape[-1]))


def as_covariance(covariance: Any, x: Alignment) -> str | Covariance:
    """The name of a structure, or a covariance in the form that the core takes."""
    _, p, k = x.coords.shape
    if isinstance(covariance, str):
        check_choice("covariance", covariance, STRUCTURES)
        _check_rows({"landmarks": p, "separable": p, "full": p * k}.get(covariance, 1))
        return covariance
    within = None
    if isinstance(covariance, tuple) and len(covariance) == 2 and np.ndim(covariance[1]) == 2:
        covariance, within = covariance[0], as_floats(covariance[1], "covariance")
        if within.shape != (k, k):
            raise InputError(
                f"the covariance among dimensions must be {k} × {k}; got {within.shape}"
            )
        within = _definite(within)
    array = _by_name(covariance, x)
    if array.shape == (p,):
        variances = _definite(array[:, None, None])
        return variances.ravel() if within is None else variances * within
    if array.shape == (p, p):
        _check_rows(p)
        return _definite(array), np.eye(k) if within is None else within
    if within is None and array.shape in ((p, k, k), (p * k, p * k)):
        _check_rows(array.shape[-1])
        return _definite(array)
    raise InputError(
        f"for {p} landmarks in {k} dimensions, covariance must have shape {(p,)}, {(p, p)}, "
        f"{(p, k, k)} or {(p * k, p * k)}, or be one of the first two in a pair with a {k} × {k} "
        f"matrix; got {array.shape}"
    )
