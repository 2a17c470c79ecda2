"""Superimpositions in which variable landmarks count for less."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, marked_like
from phenokit.errors import ConvergenceWarning, InputError, naming_specimens, warn, whole_number
from phenokit.result import read_only
from phenokit.shape.alignment import Alignment
from phenokit.shape.procrustes import ROUNDS, gpa
from phenokit.shape.weighting import Covariance, Weighting, as_covariance

RESISTANT_ROUNDS = 500


def _members(aligned: Alignment) -> dict[str, Any]:
    return {member.name: getattr(aligned, member.name) for member in fields(Alignment)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WeightedAlignment(Alignment):
    """An `Alignment` from `weighted_gpa` or `resistant_gpa`.

    A selection of its landmarks is a plain `Alignment`.

    References
    ----------
    Theobald, D. L. and Wuttke, D. S. (2006). Empirical Bayes hierarchical models for regularizing
    maximum likelihood estimation in the matrix Gaussian Procrustes problem. PNAS 103, 18521–18527.

    Siegel, A. F. and Benson, R. H. (1982). A robust comparison of biological shapes. Biometrics 38,
    341–350.
    """

    _weighting: Weighting
    _covariance: Covariance

    @property
    def covariance(self) -> Covariance:
        """The covariance before superimposition, in a form that `weighted_gpa` takes.

        An estimate is in the units of `coords`. After `resistant_gpa`, it holds the variances that
        `weighted_gpa` estimates.
        """
        if not isinstance(self._covariance, tuple):
            return self._covariance
        among, within = map(read_only, self._covariance)
        return among if np.array_equal(within, np.eye(len(within))) else (among, within)

    @property
    def variances(self) -> Floats:
        """Each landmark's variance in `covariance`, averaged over the dimensions."""
        return self._weighting.variances

    def _landmarks(self, kept: Indices) -> Alignment:
        chosen = super()._landmarks(kept)
        return self if chosen is self else Alignment(**_members(chosen))

    def _heading(self) -> str:
        first, *rest = super()._heading().splitlines()
        form = self.settings.get("covariance")
        how = {None: "Fitted by repeated medians", "given": "Weighted by a given covariance"}
        estimated = f"Weighted by an estimated covariance ({form})"
        return "\n".join([first, how.get(form, estimated), *rest])


@dataclass(frozen=True, eq=False)
class _Refit:
    """Takes specimens from the ordinary superimposition to this one."""

    ordinary: Callable[..., Alignment]
    fit: Callable[[Floats], Floats]
    details: dict[str, Any]

    def __call__(self, x: Any, **carriers: Any) -> WeightedAlignment:
        start = self.ordinary(x, **carriers)
        with naming_specimens(start.ids):
            return self.result(start, self.fit(start.coords))

    def result(self, start: Alignment, coords: Floats) -> WeightedAlignment:
        changes = {"coords": marked_like(coords, start.coords), "_align": self, **self.details}
        return WeightedAlignment(**_members(start) | changes)


def _weighted_fit(gauge: tuple[Floats, Floats, bool], coords: Floats) -> Floats:
    return _core.weighted_fit(coords, *gauge)


def _resistant_fit(reference: Floats, coords: Floats) -> Floats:
    return _core.resistant_fit(coords, reference)


def _ordinary(x: Any, principal_axes: bool, sliding: dict[str, Any]) -> Alignment:
    known = (
        "curves",
        "surfaces",
        "criterion",
        "outlines",
        "meshes",
        "tolerance",
        "mirrored",
        "starts",
    )
    if strange := [name for name in sliding if name not in known]:
        raise InputError(
            f"unknown argument {strange[0]!r}; those passed to gpa are {', '.join(known)}"
        )
    return gpa(x, **sliding, principal_axes=principal_axes, project=False)


def _weighted(start: Alignment, covariance: str | Covariance, rounds: int) -> tuple[Any, ...]:
    """The coordinates, the fit for new ones, the result's weights, and how the iteration ended."""
    coords, gauge, factors, *ending = _core.weighted_gpa(start.coords, covariance, rounds)
    found = factors[0] if len(factors) == 1 else (factors[0], factors[1])
    _, p, k = coords.shape
    weights = {"_covariance": found, "_weighting": Weighting.of(gauge[1], found, p, k)}
    return coords, partial(_weighted_fit, gauge), weights, *ending


def _finished(
    start: Alignment, outcome: tuple[Any, ...], name: str, **settings: Any
) -> WeightedAlignment:
    coords, fit, weights, iterations, converged = outcome
    if not converged:
        warn(
            f"{name} has not converged in {iterations} iterations; raise max_iterations",
            ConvergenceWarning,
        )
    inherited = {key: x for key, x in start.settings.items() if key not in ("project", "like_r")}
    assert start._align is not None
    refit = _Refit(start._align, fit, weights | {"settings": inherited | settings})
    return replace(
        refit.result(start, coords),
        converged=converged and start.converged,
        iterations=iterations if start.slid is None else start.iterations,
    )


def weighted_gpa(
    x: Any,
    covariance: Any = "variances",
    *,
    principal_axes: bool = True,
    max_iterations: int = ROUNDS,
    **sliding: Any,
) -> WeightedAlignment:
    """Superimpose by generalised least squares, so that variation stays where it arose.

    Ordinary `gpa` spreads the variation of one landmark over all the others. With the identity as
    `covariance`, this gives the same coordinates as `gpa`.

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, p landmarks, k dimensions)
    covariance : str, array_like or pair
        A name estimates it, and an array of that shape gives it, at any scale:

        - "variances", `(p,)`: one for each landmark.
        - "directions", `(p, k, k)`: a covariance for each landmark.
        - "landmarks", `(p, p)`: one among landmarks, the same in each dimension.
        - "separable", a pair of `(p, p)` and `(k, k)`: that, times one among dimensions.
        - "full", `(pk, pk)`, in the order x0, y0, x1, y1, ...

        Dimensions are those of the result; for the axes as digitised, pass `principal_axes=False`.
        A series, dict or frame is matched to the landmarks' labels. A matrix may have 4,000 rows.
        A singular one gains a millionth of its median variance in every direction.
    principal_axes : bool
        Orient the result as `gpa` does with this setting.
    max_iterations : int
    **sliding
        `curves`, `surfaces`, `criterion`, `outlines`, `meshes` and `tolerance`, as in `gpa`.
        Semilandmarks slide first, without weights.

    Returns
    -------
    WeightedAlignment
        An `Alignment`, with `.variances` and `.covariance`.

    Raises
    ------
    InputError
        As `gpa`; or if `covariance` has another shape, or is not a covariance.

    Notes
    -----
    **The fit.** Let W be the inverse covariance, and let the columns of N be the translations, the
    mean m and its small rotations. Each specimen y is moved, scaled and rotated until
    NᵀW(y − m) = 0. That is generalised least squares: exactly if W is the same in all directions,
    and otherwise to first order. The deviation is then shortened as by the projection of `gpa`.
    `size` is still centroid size.

    **The estimate** is phenokit's own, and is checked by simulation. The fit removes 4 dimensions
    in 2D and 7 in 3D, mostly from the landmarks with most weight, so weights taken from residuals
    alone would run away until one variance is zero. The estimate therefore maximises the restricted
    likelihood (REML), which allows for what was removed. It is shrunk towards a simpler covariance:
    "variances" towards their harmonic mean; "directions", "landmarks" and "separable" towards the
    variances; and "full" towards the directions. That target counts as 2 specimens plus 1% of the
    sample, with p/k more for a matrix among landmarks and pk more for "full".

    Shapes cannot show how they covary with position, size and orientation. So an estimated "full"
    covariance aligns exactly as "directions" does, and only a given one can do better. Differences
    between groups count as variation. The weights ignore the groups, so permutation tests keep
    their level.

    Examples
    --------
    >>> shapes = np.random.default_rng(0).normal([[0, 0], [1, 0], [1, 1], [0, 1], [2, 2]],
    ...                                          [[0.01]] * 4 + [[0.1]], (50, 5, 2))
    >>> int(weighted_gpa(shapes).variances.argmax())
    4
    """
    rounds = whole_number("max_iterations", max_iterations, 1, 10**6)
    start = _ordinary(x, principal_axes, sliding)
    form = covariance if isinstance(covariance, str) else "given"
    with naming_specimens(start.ids):
        outcome = _weighted(start, as_covariance(covariance, start), rounds)
    return _finished(start, outcome, "weighted_gpa", covariance=form, max_iterations=rounds)


def resistant_gpa(
    x: Any, *, principal_axes: bool = True, max_iterations: int = RESISTANT_ROUNDS, **sliding: Any
) -> WeightedAlignment:
    """Superimpose by repeated medians (Siegel and Benson 1982; Rohlf and Slice 1990).

    Each specimen is fitted by the majority of its landmarks, whichever they are. So this suits
    changes that strike different landmarks in different specimens.

    Parameters
    ----------
    x, principal_axes, max_iterations, **sliding
        As in `weighted_gpa`.

    Returns
    -------
    WeightedAlignment
        The median shape has unit size. The specimens are not projected.

    Notes
    -----
    The medians are of ratios of distances, and of the angles of pairs (2D) or the rotations of
    triangles (3D). A landmark has at most 100 partners in pairs and 20 in triangles, evenly spaced
    in the landmarks' order. The median shape has converged when it moves by less than 5% of its
    standard error. This fit is not linear, so the null models use the weights of `weighted_gpa`.
    """
    rounds = whole_number("max_iterations", max_iterations, 1, 10**6)
    start = _ordinary(x, principal_axes, sliding)
    with naming_specimens(start.ids):
        # Medians are not linear, so the null models take the weighted fit in their place.
        weights = _weighted(start, "variances", ROUNDS)[2]
        coords, reference, *ending = _core.resistant_gpa(start.coords, rounds)
    outcome = coords, partial(_resistant_fit, reference), weights, *ending
    return _finished(start, outcome, "resistant_gpa", max_iterations=rounds)
