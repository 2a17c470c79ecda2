"""Covariances that landmarks would have without any modules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.geometry import (
    Registration,
    distances,
    orthonormal_rows,
    scale_free_kernel,
)
from phenokit.covariation.sample import Sample
from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, warn
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import LAMBDA, TransformSpec

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.tree import Tree

# The ranges of the kernels, as shares of the greatest distance, and the step between them.
SHORTEST_RANGE, LONGEST_RANGE, RANGE_STEP = 0.05, 1.0, 1.3
HATS = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NullCovariance(Result):
    """A model's covariance of superimposed landmarks, beside the observed one.

    Rows and columns run x0, y0, x1, y1, ...

    Attributes
    ----------
    model : {"geometric", "spatial", "self_similar"}
    converged : bool

    References
    ----------
    Bookstein, F. L. (2015). Integration, disintegration, and self-similarity: characterizing the
    scales of shape variation in landmark data. Evolutionary Biology 42, 395–426.
    """

    model: str
    converged: bool = True
    _given: Sample
    # What the model was fitted to: the given sample, or its landmarks slid by distance.
    _sample: Sample
    _registration: Registration
    _expected: Floats

    @property
    def observed(self) -> pd.DataFrame:
        """The sample covariance, Σ."""
        return self._labelled(self._sample.covariance)

    @property
    def expected(self) -> pd.DataFrame:
        """The model's covariance after superimposition; for the geometric null, cP."""
        return self._labelled(self._expected)

    @property
    def residual(self) -> pd.DataFrame:
        """E, the observed less the expected. It is indefinite, so it is no covariance."""
        return self.observed - self.expected

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the observed and expected covariances of landmarks against their distance."""
        from phenokit.covariation.plot import decay

        return decay(self, ax)

    def _labelled(self, matrix: Floats) -> pd.DataFrame:
        import pandas as pd

        names = list(self._sample.space.columns)
        return pd.DataFrame(matrix, names, names, copy=True)

    def _heading(self) -> str:
        observed = self._sample.covariance
        left = np.sum((observed - self._expected) ** 2) / np.sum(observed**2)
        return (
            f"{self.model.replace('_', '-').capitalize()} null for {self._sample.describe()}\n"
            f"It leaves {left:.1%} of the sum of squared variances and covariances"
            + (self._sample is not self._given)
            * " of the landmarks slid by Procrustes distance"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GeometricNull(NullCovariance):
    """The covariance that superimposition gives to isotropic noise.

    Attributes
    ----------
    scale : float
        c, the variance of that noise: cP has the observed total variance.
    """

    scale: float

    @property
    def projection(self) -> pd.DataFrame:
        """P. After sliding by bending energy the projection Q is oblique, and P is QQᵀ."""
        return self.expected / self.scale

    def _heading(self) -> str:
        return f"{super()._heading()}, with scale c = {self.scale:.5g}"


def _decay_kernels(shape: Floats) -> Floats:
    """Gaussian kernels, whose mixtures approximate any decay that is valid in every dimension.

    The widest also give their negative Laplacians, the Mexican hats. Without those, a steep decay
    would lie on the edge of the family, and every error of the fit would lengthen its reach.
    """
    apart = distances(shape)
    spacing = float(np.quantile(np.sort(apart)[:, 1], 0.25))
    shortest = float(np.clip(spacing, SHORTEST_RANGE / 10, SHORTEST_RANGE))
    count = 1 + int(np.ceil(np.log(LONGEST_RANGE / shortest) / np.log(RANGE_STEP)))
    ranges = np.geomspace(shortest, LONGEST_RANGE, count)[:, np.newaxis, np.newaxis]
    # Left alone, the far tails would be subnormal numbers, which are slow.
    exponents = (apart / ranges) ** 2
    bells = np.where(exponents < 36, np.exp(-np.minimum(exponents, 36)), 0)
    hats = (1 - 2 * exponents[-HATS:] / shape.shape[1]) * bells[-HATS:]
    return np.concatenate([bells, hats])


def _self_similar_kernels(shape: Floats) -> Floats:
    """Uniform changes, and bending whose strain is the same at every scale (Bookstein 2015)."""
    affine = orthonormal_rows(np.vstack([np.ones(len(shape)), (shape / np.ptp(shape)).T]))
    uniform = affine.T @ affine
    rest = np.eye(len(shape)) - uniform
    kernels = [uniform]
    if len(affine) < len(shape):
        kernels.append(rest @ scale_free_kernel(shape) @ rest)
    return np.array([kernel / kernel.diagonal().mean() for kernel in kernels])


def fit_model(given: Sample, model: str, *, for_tests: bool = True) -> NullCovariance:
    """Fit one of the models by name."""
    sample = given.for_module_tests() if for_tests else given
    registration = Registration.of(sample)
    known: dict[str, Any] = {"model": model, "_registration": registration}
    known |= {"_given": given, "_sample": sample}
    if model == "geometric":
        if sample.weighting is None:
            pattern = _core.matmul(registration.projection, registration.projection.T)
        else:
            pattern = sample.weighting.of_noise(registration.projection)
        scale = float(np.sum(sample.values**2) / (len(sample) - 1) / np.trace(pattern))
        return GeometricNull(
            **known, scale=scale, _expected=scale * pattern, settings=given.settings
        )
    kernels = _decay_kernels if model == "spatial" else _self_similar_kernels
    fits = _core.fit_spatial(
        _core.matmul(sample.contrasts(), registration.basis.T),
        registration.counts.tolist(),
        registration.directions,
        registration.rigid @ registration.basis.T,
        kernels(sample.space.center),
    )
    # Both forms have the same parameters. Any bias towards the first makes integration liberal.
    scaled = fits[1][1] < fits[0][1]
    covariance, _, converged = fits[scaled]
    if not converged:
        warn(f"the fit of the {model} null did not converge", ConvergenceWarning)
    return NullCovariance(
        **known,
        converged=converged,
        _expected=registration.of_covariance(covariance),
        settings={"form": "scaled" if scaled else "additive"} | given.settings,
    )


def geometric_null(
    x: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    unaligned: Unaligned = "refuse",
) -> GeometricNull:
    """Estimate the covariance that superimposition alone induces, and what remains beside it.

    Parameters
    ----------
    x : Alignment or array_like
        Superimposed landmarks. The directions in which an alignment's points slid are removed too.
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from all variables.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    GeometricNull
        `.projection` is P, `.scale` is c, and `.residual` is E = Σ − cP.
    """
    x = superimposed(x, unaligned)
    fitted = fit_model(Sample.of(x, tree, transform), "geometric", for_tests=False)
    assert isinstance(fitted, GeometricNull)
    return fitted


def spatial_null(
    x: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    self_similar: bool = False,
    unaligned: Unaligned = "refuse",
) -> NullCovariance:
    """Fit the covariance that `modularity` and `integration` test against.

    It decays with the distance between landmarks, and each landmark has its own variance in each
    direction. After sliding by bending energy it is fitted, as those tests are run, to the
    digitised landmarks slid by Procrustes distance.

    Parameters
    ----------
    x : Alignment or array_like
        Superimposed landmarks.
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from all variables.
    self_similar : bool
        Fit self-similar bending and uniform change, instead of a free decay.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    x = superimposed(x, unaligned)
    return fit_model(Sample.of(x, tree, transform), "self_similar" if self_similar else "spatial")
