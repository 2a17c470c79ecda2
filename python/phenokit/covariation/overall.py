"""Measures of integration that need no modules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from phenokit import _core, linalg
from phenokit.covariation.geometry import scale_free_kernel
from phenokit.covariation.sample import Sample
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import TransformSpec

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.tree import Tree


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EigenvalueVariance(Result):
    """How far variation is concentrated in few dimensions.

    Attributes
    ----------
    statistic : float
        Vrel, from 0 for equal eigenvalues to 1 for a single one.
    expected : float
        Its mean for independent variables of equal variance.
    z : float
        artanh(2 Vrel − 1), less the same for `expected`. It is an effect size, not a test.
    se : float
        The conventional standard error of `z`, 1/√(n − 3).
    eigenvalues : ndarray
        Those that are not zero.

    References
    ----------
    Conaway, M. A. and Adams, D. C. (2022). An effect size for comparing the strength of
    morphological integration across studies. Evolution 76, 2244–2259.
    """

    statistic: float
    expected: float
    z: float
    se: float
    eigenvalues: Floats
    _description: str

    _name: ClassVar[str] = "Vrel"

    @property
    def table(self) -> pd.DataFrame:
        """One row: `statistic expected z se`."""
        import pandas as pd

        names = ("statistic", "expected", "z", "se")
        return pd.DataFrame({name: getattr(self, name) for name in names}, [self._name])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each eigenvalue's share of the variance, beside an equal share."""
        from phenokit.covariation.plot import eigenvalue_shares

        return eigenvalue_shares(self, ax)

    def _heading(self) -> str:
        count = len(self.eigenvalues)
        return f"Relative eigenvalue variance of {self._description}, in {count} dimensions"

    def _summary(self) -> pd.DataFrame:
        return self.table


def eigenvalue_variance(
    x: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = "brownian",
    unaligned: Unaligned = "refuse",
) -> EigenvalueVariance:
    """Measure integration by the relative variance of the eigenvalues, Vrel.

    Parameters
    ----------
    x : Alignment, frame or array_like
        Superimposed landmarks, or traits in the same units.
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Give a test's `transform` to describe what it tested.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    x = superimposed(x, unaligned)
    sample = Sample.of(x, tree, transform)
    n, columns = sample.values.shape
    if columns < 2 or n < 4:
        raise InputError(f"x needs at least 4 specimens and 2 variables; got {n} and {columns}")
    rank = sample.space.rank(sample.deviations)
    eigenvalues = _core.principal_axes(sample.values, rank)[2][:rank] / (n - 1)
    # A single eigenvalue is perfect integration, with the others zero.
    shares = np.append(eigenvalues / eigenvalues.sum(), [0] * (len(eigenvalues) == 1))
    q = len(shares)
    # The two parts of the whole are summed apart, so that neither is lost to cancellation.
    uneven = q * np.sum((shares - 1 / q) ** 2) / (q - 1)
    even = 2 * q * np.sum(shares[:-1] * np.cumsum(shares[::-1])[-2::-1]) / (q - 1)
    expected = (q + 2) / (q * (n - 1) + 2)
    with np.errstate(divide="ignore"):
        z = (np.log(uneven) - np.log(even) - np.log(expected / (1 - expected))) / 2
    return EigenvalueVariance(
        statistic=float(uneven),
        expected=expected,
        z=float(z),
        se=(n - 3) ** -0.5,
        eigenvalues=eigenvalues,
        _description=sample.describe(),
        settings=sample.settings,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlobalIntegration(Result):
    """How the variance of bending falls from large scales to small ones (Bookstein 2015).

    Attributes
    ----------
    slope, intercept : float
        Of log variance on log bending energy. Independent noise at each landmark has slope 0.
    self_similar : float
        The slope of variation that is alike at all scales, −1 in 2D. Integration is steeper.
    warps : DataFrame
        One row a partial warp: `bending_energy variance`.

    References
    ----------
    Bookstein, F. L. (2015). Integration, disintegration, and self-similarity: characterizing the
    scales of shape variation in landmark data. Evolutionary Biology 42, 395–426.
    """

    slope: float
    intercept: float
    self_similar: float
    warps: pd.DataFrame
    _description: str

    @property
    def statistic(self) -> float:
        """The slope."""
        return self.slope

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the partial warps, their regression, and the self-similar slope."""
        from phenokit.covariation.plot import bending_spectrum

        return bending_spectrum(self, ax)

    def _heading(self) -> str:
        return (
            f"Global integration of {self._description}\n"
            f"Slope {self.slope:.4g}, against {self.self_similar:.4g} for self-similar variation"
        )


def global_integration(
    x: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = "brownian",
    unaligned: Unaligned = "refuse",
) -> GlobalIntegration:
    """Regress the variance of the partial warps on their bending energy, on log scales.

    Parameters
    ----------
    x : Alignment or array_like
        Superimposed landmarks.
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Give a test's `transform` to describe what it tested.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    x = superimposed(x, unaligned)
    import pandas as pd

    sample = Sample.of(x, tree, transform)
    count = sample.units - sample.width - 1
    if not sample.superimposed or count < 2:
        raise InputError(
            "global integration needs superimposed landmarks, at least 5 in 2D or 6 in 3D"
        )
    energies, warps = _core.symmetric_eigen(_core.bending_energy_matrix(sample.space.center))
    energies, warps = energies[:count][::-1], warps[:, :count][:, ::-1]
    fields = sample.values.reshape(len(sample), sample.units, -1).mT.reshape(-1, sample.units)
    variances = np.sum(_core.matmul(fields, warps) ** 2, axis=0) / (len(sample) - 1)
    if variances.sum() < 1e-20 * np.sum(fields**2) or np.ptp(energies) < 1e-8 * energies[-1]:
        raise InputError("the shapes do not bend at different scales, so there is no slope")
    # In two dimensions, the bending energy is the inverse of the scale-free kernel.
    scale_free = 1 / energies
    if sample.width == 3:
        bent = _core.matmul(scale_free_kernel(sample.space.center), warps)
        scale_free = np.einsum("ij,ij->j", warps, bent)
    logs = np.log(np.column_stack([variances, scale_free]))
    (slope, self_similar), (intercept, _) = linalg.lstsq(np.vander(np.log(energies), 2), logs)
    index = pd.RangeIndex(1, count + 1, name="warp")
    return GlobalIntegration(
        slope=float(slope),
        intercept=float(intercept),
        self_similar=float(self_similar),
        warps=pd.DataFrame({"bending_energy": energies, "variance": variances}, index),
        _description=sample.describe(),
        settings=sample.settings,
    )
