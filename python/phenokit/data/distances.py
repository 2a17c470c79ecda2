"""Points that have given distances, from the eigenvectors of Gower's matrix −½ J D² J."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from phenokit import _core
from phenokit.data.arrays import Floats
from phenokit.data.rank import MARGIN, rounding_error
from phenokit.errors import InputError, check_choice

Correction = Literal["cailliez", "lingoes"]
CORRECTIONS = (None, "cailliez", "lingoes")
# An eigenvalue below this share of the largest is lost in the arithmetic.
NEGLIGIBLE = 1e-12
# The largest rounding error that is allowed for, as a share of a typical distance.
COARSEST = 1e-5


@dataclass(frozen=True, eq=False)
class Gower:
    """Gower's matrix as `real @ real.T - imaginary @ imaginary.T`.

    Each has one row a specimen, and centred, orthogonal columns from the longest to the shortest.
    Their sums of squares are the eigenvalues' sizes. Euclidean distances have no imaginary axes.
    """

    real: Floats
    imaginary: Floats
    correction: Correction | None = None
    constant: float = 0.0
    """Cailliez's is added to each distance; twice Lingoes's is added to each squared distance."""

    @property
    def eigenvalues(self) -> Floats:
        """Those that are not zero, in descending order."""
        positive, negative = (np.einsum("ij,ij->j", x, x) for x in (self.real, self.imaginary))
        return np.concatenate([positive, -negative[::-1]])

    @property
    def negative_share(self) -> float:
        """The negative eigenvalues' share in the sum of the sizes of all."""
        values = self.eigenvalues
        return float(np.abs(values[values < 0]).sum() / np.abs(values).sum()) if values.size else 0

    @property
    def description(self) -> str:
        if self.constant and self.correction == "lingoes":
            return f"a distance matrix, plus {2 * self.constant:.4g} in each square (Lingoes)"
        if self.constant:
            return f"a distance matrix, plus {self.constant:.4g} to make it Euclidean"
        negative = f" whose negative eigenvalues are {self.negative_share:.1%} of all"
        return "a distance matrix" + negative * bool(self.imaginary.size)


def _doubly_centred(squares: Floats) -> Floats:
    """−½ J squares J, in place."""
    means = squares.mean(axis=0)
    squares -= means
    squares -= (means - means.mean())[:, np.newaxis]
    squares *= -0.5
    return squares


def gower_matrix(distances: Floats) -> Floats:
    """The inner products of centred points that have these distances."""
    if not ((largest := distances.max()) == 0 or 1e-140 < largest < 1e140):
        raise InputError(f"the distances reach {largest:.1e}; change their units")
    return _doubly_centred(distances**2)


def _signed(axes: Floats) -> Floats:
    return np.ascontiguousarray(axes * _core.leading_signs(axes) if axes.size else axes)


def _blur(distances: Floats) -> float:
    """The largest eigenvalue that fine rounding of the distances could have made."""
    rows = np.arange(1, len(distances))
    typical = np.sqrt(np.mean(distances**2))
    sample = np.append(distances[rows, 0], distances[rows, rows - 1])[:, np.newaxis]
    error = min(rounding_error(sample)[0], COARSEST * typical)
    # Gower's entries err by d times this, and such a symmetric matrix has a norm of 2√n of them.
    return float(MARGIN * 2 * np.sqrt(len(distances)) * typical * error)


def gower(distances: Floats, correction: Correction | None = None) -> Gower:
    """The axes of a symmetric matrix of distances, as given or after an additive `correction`.

    Cailliez's adds a constant to the distances, and Lingoes's to their squares: the smallest that
    leaves no negative eigenvalue.
    """
    check_choice("correction", correction, CORRECTIONS)
    values, vectors = _core.symmetric_eigen(gower_matrix(distances))
    least, constant = NEGLIGIBLE * values[0], 0.0
    if values[-1] < -least:
        if values[-1] >= -(blur := _blur(distances)):
            least = blur
        elif correction == "cailliez":
            points, constant = _core.principal_coordinates(distances)
            return Gower(_signed(points), points[:, :0], correction, constant)
        elif correction == "lingoes":
            constant = float(-values[-1])
            squares = distances**2 + 2 * constant * (1 - np.eye(len(distances)))
            values, vectors = _core.symmetric_eigen(_doubly_centred(squares))
            least = NEGLIGIBLE * values[0]
    axes = vectors * np.sqrt(np.abs(values))
    real, imaginary = axes[:, values > least], axes[:, values < -least][:, ::-1]
    return Gower(_signed(real), _signed(imaginary), correction, constant)
