"""The errors of the coefficients, averaged over the likely smoothing parameters.

A weak effect is often estimated as none, where its λ is infinite. No expansion about that point
sees that the effect could be there, so each ill-determined λ is integrated over its range.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from phenokit import linalg
from phenokit.additive.matrix import Cross
from phenokit.additive.posterior import MixedPosterior, Posterior
from phenokit.data import Floats

SHARP = 4.0
"""With this curvature in log λ, the coefficients are linear in it over its likely range."""
DIRECTIONS = 3
"""The path of the coefficients along one λ lies close to this many directions."""


@dataclass(frozen=True, eq=False)
class AveragedPosterior(Posterior):
    """At typical smoothing parameters, with `shifts` for how the estimates vary with them."""

    shifts: Floats = field(kw_only=True)

    @cached_property
    def moves(self) -> Floats:
        return np.hstack([linalg.product(self.sensitivity, self.parameter_root), self.shifts])

    @cached_property
    def unconditional(self) -> Cross:
        return self.usual

    def errors(self, noise: Floats, seed: int, unconditional: bool) -> Floats:
        return super().errors(noise, seed, False)


def _along(
    posterior: Posterior, nodes: list[tuple[float, float, float, Floats]]
) -> tuple[float, Floats] | None:
    """The factor that gives one λ its mean degrees of freedom, and a root of the shifts' variance.

    The prior is the root of the rate at which degrees of freedom are lost. That is flat in a small
    standard deviation, proper, and free of units.
    """
    if len(nodes) < 3:
        return None
    changes, criteria, volumes, shifts = map(np.array, zip(*nodes, strict=True))
    lost = np.abs(np.diff(volumes, 2))
    weights = np.exp(criteria.min() - criteria[1:-1]) * np.sqrt(lost)
    if not weights.sum() > 0:
        return None
    # Past the ends of its range the fit no longer changes, and the prior falls geometrically.
    weights[[0, -1]] /= -np.expm1((changes[0] - changes[1]) / 2)
    weights /= weights.sum()
    root = shifts[1:-1].T * np.sqrt(weights)
    axes = linalg.eigh(linalg.product(root.T, posterior.inverse.weighted(root)))[1]
    # The degrees of freedom that are left fall geometrically, so their log is interpolated.
    left = np.cumsum(lost[::-1])[::-1] - lost / 2 + max(volumes[-2] - volumes[-1], 1e-300)
    typical = np.interp(-np.log(weights @ left), -np.log(left), changes[1:-1])
    return np.exp(min(typical, 0)), linalg.product(root, axes[:, -DIRECTIONS:])


def averaged(posterior: Posterior, coefficients: Floats, free: list[int], df: float) -> Posterior:
    """Over the `free` smoothing parameters, one at a time. The scale rests on `df` error
    contrasts: the rows less the unpenalised coefficients."""
    mixed = isinstance(posterior, MixedPosterior)
    steps = {
        j: 1.0 if mixed or posterior.hessian[j, j] > SHARP / 4 else 1.5
        for j in free
        if mixed or posterior.hessian[j, j] < SHARP
    }
    dispersion = max(posterior.scale, 1e-300), df if 0 < df < np.inf else None
    walks = posterior.inverse.walks(coefficients, *dispersion, list(steps.items()))
    found = {j: x for j, walk in zip(steps, walks, strict=True) if (x := _along(posterior, walk))}
    lambdas = posterior.lambdas.copy()
    lambdas[list(found)] *= [factor for factor, _ in found.values()]
    shifts = np.hstack([np.zeros((len(coefficients), 0)), *(root for _, root in found.values())])
    if isinstance(posterior, MixedPosterior):
        added = replace(posterior, lambdas=lambdas).conditional[0] - posterior.conditional[0]
        variances, axes = linalg.eigh(added)
        wider = axes[:, variances > 0] * np.sqrt(variances[variances > 0])
        return replace(posterior, root=np.hstack([posterior.root, shifts, wider]))
    sensitivity = posterior.sensitivity.copy()
    sensitivity[:, list(found)] = 0
    own = {x.name: getattr(posterior, x.name) for x in fields(posterior)}
    own |= {"lambdas": lambdas, "sensitivity": sensitivity, "joint": True}
    return AveragedPosterior(**own, shifts=shifts)
