"""Covariances that landmarks would have without any modules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.covariation.geometry import (
    Registration,
    orthonormal_rows,
    scale_free_kernel,
)
from phenokit.covariation.landmark_model import LandmarkModel, as_table
from phenokit.covariation.sample import Sample
from phenokit.data import Floats, Indices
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
# The plot and the heading use the pairs among at most so many landmarks.
MOST_LANDMARKS = 400
# The intervals in a table of a kernel, which are even in the square root of distance.
INTERVALS = 512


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
    _model: LandmarkModel

    @property
    def observed(self) -> pd.DataFrame:
        """The sample covariance, Σ."""
        return self._labelled(self._sample.covariance)

    @property
    def expected(self) -> pd.DataFrame:
        """The model's covariance after superimposition; for the geometric null, cP."""
        return self._labelled(self._model.among(np.arange(self._model.shape.size)))

    @property
    def residual(self) -> pd.DataFrame:
        """E, the observed covariance minus the expected. It has negative eigenvalues too."""
        return self.observed - self.expected

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the observed and expected covariances of landmarks against their distance.

        Of more than 400 landmarks, it shows that many, evenly spaced in their order.
        """
        from phenokit.covariation.plot import decay

        return decay(self, ax)

    def _labelled(self, matrix: Floats) -> pd.DataFrame:
        import pandas as pd

        names = list(self._sample.space.columns)
        return pd.DataFrame(matrix, names, names, copy=False)

    def _compared(self) -> tuple[Indices, Floats, Floats]:
        """All landmarks or an even sample of them, and their observed and expected covariances."""
        sample, model = self._sample, self._model
        shown = np.unique(np.linspace(0, sample.units - 1, MOST_LANDMARKS).round().astype(np.int64))
        return shown, sample.part(shown).covariance, model.among(sample.columns(shown))

    def _heading(self) -> str:
        shown, observed, expected = self._compared()
        left = np.sum((observed - expected) ** 2) / np.sum(observed**2)
        about = "about " * (len(shown) < self._sample.units)
        return (
            f"{self.model.replace('_', '-').capitalize()} null for {self._sample.describe()}\n"
            f"It leaves {about}{left:.1%} of the sum of squared variances and covariances"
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
    nearest = np.array(_core.neighbourhoods(shape, 2)[0])[:, 1]
    spacing = float(np.quantile(np.linalg.norm(shape - shape[nearest], axis=1), 0.25))
    shortest = float(np.clip(spacing, SHORTEST_RANGE / 10, SHORTEST_RANGE))
    count = 1 + int(np.ceil(np.log(LONGEST_RANGE / shortest) / np.log(RANGE_STEP)))
    ranges = np.geomspace(shortest, LONGEST_RANGE, count)[:, np.newaxis]
    apart = (np.arange(-1, INTERVALS + 3) / INTERVALS) ** 2
    # Left alone, the far tails would be subnormal numbers, which are slow.
    exponents = (apart / ranges) ** 2
    bells = np.where(exponents < 36, np.exp(-np.minimum(exponents, 36)), 0)
    hats = (1 - 2 * exponents[-HATS:] / shape.shape[1]) * bells[-HATS:]
    return np.concatenate([bells, hats])


def _self_similar_kernels(shape: Floats) -> Floats:
    """Uniform changes, and bending whose strain is the same at every scale (Bookstein 2015)."""
    affine = orthonormal_rows(np.vstack([np.ones(len(shape)), (shape / np.ptp(shape)).T]))
    kernels = [_core.matmul(affine.T, affine)]
    if len(affine) < len(shape):
        bending = scale_free_kernel(shape)
        for side in (bending, bending.T):
            side -= linalg.product(side, affine.T, affine)
        kernels.append(bending)
    return as_table(np.array([kernel / kernel.diagonal().mean() for kernel in kernels]))


def fit_model(given: Sample, model: str, *, for_tests: bool = True) -> NullCovariance:
    """Fit one of the models by name."""
    sample = given.for_module_tests() if for_tests else given
    registration = Registration.of(sample)
    known: dict[str, Any] = {"model": model, "_registration": registration}
    known |= {"_given": given, "_sample": sample}
    center, fixed = sample.space.center, registration.fixed
    shape = center / np.ptp(center)
    shape /= _core.neighbourhoods(shape, 1)[1]
    registered = (fixed, registration.movements, registration.readings)
    if model == "geometric":
        roots = fixed if sample.weighting is None else fixed @ sample.weighting.roots
        variance = np.sum(sample.values**2) / (len(sample) - 1)
        scale = float(variance / registration.total_variance(roots))
        noise = LandmarkModel(shape, True, np.ones(5), scale**0.5, 0 * roots, roots, *registered)
        return GeometricNull(**known, scale=scale, _model=noise, settings=given.settings)
    radial = model == "spatial"
    scaled, converged, spread, decay, *blocks = _core.fit_spatial(
        registration.in_fixed_directions(sample.contrasts()),
        np.sum(~registration.slides, axis=1).tolist(),
        registration.frames[~registration.slides],
        registration.in_fixed_directions(registration.rigid),
        (shape, radial),
        _decay_kernels(shape) if radial else _self_similar_kernels(shape),
    )
    if not converged:
        warn(f"the fit of the {model} null did not converge", ConvergenceWarning)
    return NullCovariance(
        **known,
        converged=converged,
        _model=LandmarkModel(shape, radial, decay, spread, blocks[0], blocks[1], *registered),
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

    Notes
    -----
    P projects away the translations, scaling and rotations of the mean shape, and the tangents of
    any points that slid. Isotropic noise of variance c has the covariance cP afterwards, and c is
    set to match the total variance. Sliding by bending energy and Bookstein registration are
    oblique projections Q, and then P is QQᵀ. After `weighted_gpa`, every null takes Q from the
    weighted fit, and P is QDQᵀ, where D holds each landmark's own covariance.

    Tests with `null="geometric"` measure E. They hold it in memory, and each draw takes time as the
    square of the number of landmarks.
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

    Notes
    -----
    **The model.** The decay R is a non-negative mixture of Gaussian kernels of distance on the mean
    shape, and of their negative Laplacians. Each landmark has a symmetric matrix T. Before
    superimposition, landmarks j and l have the covariance Rⱼₗ I (the additive form) or Rⱼₗ Tⱼ Tₗ
    (the scaled form), and each has its own noise in proportion to Tⱼ². The self-similar model has
    uniform change and bending that is alike at every scale (Bookstein 2015) in place of R.

    **The fit.** Both forms are fitted by restricted maximum likelihood, and the likelier is kept.
    With more than 144 coordinates that do not slide, the likelihood is a composite one: a sum over
    groups of neighbouring landmarks and over random groups, in which every landmark takes part.
    The matrices T are then shrunk towards each other by empirical Bayes, and the scaled form has a
    small penalty on its variance. Without those, errors of the fit make `integration` liberal.
    Above 48 landmarks, R is applied through its leading eigenvectors and each landmark's nearest
    neighbours (Vecchia's approximation), so time and memory grow about as the landmarks do.

    **The draws.** The model splits each specimen into independent innovations. A draw flips their
    signs at random, by landmark for `modularity` and by module for `integration`, and puts the
    specimen together again. Variances therefore stay close to those observed.

    Real sliding is not quite linear. The data therefore go through the same linear map as the
    draws, and all values are then rescaled, in order, so that the first is the statistic of the
    data as given. A selection of landmarks is tested as if it had been superimposed on its own.

    After sliding by bending energy, the statistic, axes and figures of a test remain those of the
    alignment as given. The covariances here, and the statistics of the geometric null and of the
    search in `k_modules`, belong to the landmarks slid by Procrustes distance.

    This null, its draws and the search of `k_modules` rest on this project's simulations, and not
    on a published method.
    """
    x = superimposed(x, unaligned)
    return fit_model(Sample.of(x, tree, transform), "self_similar" if self_similar else "spatial")
