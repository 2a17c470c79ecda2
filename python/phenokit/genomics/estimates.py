"""A covariance matrix from a fit, a table or a stack of draws, with what is known of its errors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import (
    SYMMETRY_TOLERANCE,
    Floats,
    as_floats,
    check_finite,
    id_text,
    is_frame,
    split_square,
)
from phenokit.errors import InputError, number_from
from phenokit.genomics.bayesian import BayesianGblup
from phenokit.genomics.moments import Contrasts, Moments
from phenokit.genomics.result import GenomicModel
from phenokit.genomics.variables import Variables
from phenokit.genomics.wide import WideGblup

NEGLIGIBLE = 1e-9
"""An eigenvalue below this share of the largest is zero."""
ROUNDING = 1e-3
"""A published matrix may have a negative eigenvalue of this size, as correlations."""
MIN_DRAWS = 40
MOST_ROWS = 20_000
"""With more, choosing principal components biases their variances by next to nothing."""


def rank(matrix: Floats) -> int:
    """Whatever the variables' units."""
    spreads = np.sqrt(np.diag(matrix).clip(1e-24 * np.diag(matrix).max() + 1e-300))
    values = linalg.eigvalsh(matrix / spreads / spreads[:, None])
    return int((values > NEGLIGIBLE * values[-1]).sum())


@dataclass(frozen=True, eq=False)
class Estimate:
    """`matrix`, and its draws or moments, are of the scores on the columns of any `basis`."""

    variables: Variables
    matrix: Floats
    draws: Floats | None = None
    """From the posterior."""
    moments: Moments | None = None
    basis: Floats | None = None
    dimensions: int = 0
    """Of the directions that selection can take, if they are more than the scores."""
    is_bayesian: bool = False
    contrasts: Contrasts | None = None
    """Behind the moments of a fit."""

    @classmethod
    def of(cls, given: Any, df: Any, name: str) -> Estimate:
        is_fit = isinstance(given, GenomicModel | WideGblup)
        if df is not None and (is_fit or (not is_frame(given) and np.ndim(given) == 3)):
            raise InputError(f"df is for a sample covariance; {name} carries its own uncertainty")
        if isinstance(given, WideGblup):
            own = given._matrices[0], None, given._contrasts.moments, given._basis
            return cls(given._variables, *own, given._dimensions, contrasts=given._contrasts)
        if isinstance(given, GenomicModel):
            variables = Variables(given.traits, (len(given.traits),))
            matrix, is_bayesian = (
                given._matrix("genetic_covariance"),
                isinstance(given, BayesianGblup),
            )
            return cls(variables, matrix, given._genetic_draws(), is_bayesian=is_bayesian)
        if hasattr(given, "_heading"):
            raise InputError(
                f"{name} must be a fit of gblup or bayesian_gblup, or a covariance matrix; got "
                f"{type(given).__name__}. For a grouping's, pass its frame from .covariances"
            )
        if not is_frame(given) and np.ndim(given) == 3:
            if len(draws := _checked(as_floats(given, name), name)) < MIN_DRAWS:
                raise InputError(
                    f"{name} is a stack of {len(draws)} matrices, too few for posterior draws, "
                    f"which need {MIN_DRAWS}; pass different matrices one by one"
                )
            return cls(_numbered(draws.shape[1]), draws.mean(axis=0), draws, is_bayesian=True)
        matrix, labels = split_square(given, name)
        matrix = _checked(matrix[None], name)[0]
        variables = (
            Variables(tuple(map(id_text, labels)), (len(matrix),))
            if labels
            else _numbered(len(matrix))
        )
        if df is None:
            return cls(variables, matrix)
        return cls(
            variables, matrix, moments=Moments.of_sample(matrix, number_from("df", df, 2, 1e12))
        )

    @property
    def is_uncertain(self) -> bool:
        return self.draws is not None or self.moments is not None

    @property
    def is_wide(self) -> bool:
        """Whether it is from `gblup` by moments."""
        return self.contrasts is not None

    def rows(self, rng: np.random.Generator) -> Contrasts | None:
        """In the variables: a fit's own, or some that could have given a sample covariance."""
        own = self.contrasts
        if own is None and self.moments and self.moments.df[0] <= MOST_ROWS:
            own = Contrasts.of_sample(self.moments.between, self.moments.df[0], rng)
        return own and replace(own, rows=self.in_variables(own.rows.T).T)

    def along(self, directions: Floats) -> Floats:
        """The scores' weights, from the variables'. Both have a column for each direction."""
        return directions if self.basis is None else linalg.product(self.basis.T, directions)

    def in_variables(self, scores: Floats) -> Floats:
        return scores if self.basis is None else linalg.product(self.basis, scores)

    def mapped(self, weights: Floats, basis: Floats | None) -> Estimate:
        """Of some combinations of the scores, one a column, which have this `basis`."""
        return replace(
            self,
            matrix=linalg.product(weights.T, self.matrix, weights),
            draws=None if self.draws is None else linalg.product(weights.T, self.draws, weights),
            moments=self.moments and self.moments.mapped(weights),
            basis=basis,
            contrasts=self.contrasts
            and replace(self.contrasts, rows=linalg.product(self.contrasts.rows, weights)),
        )

    def within(self, basis: Floats) -> Estimate:
        """Of the scores on some orthonormal directions alone, estimated afresh."""
        own = replace(self.mapped(self.along(basis), basis), dimensions=0)
        return replace(own, matrix=own.moments.estimate) if own.moments and self.is_wide else own

    def divided(self, units: Floats) -> Estimate:
        if self.basis is None:
            return self.mapped(np.diag(1 / units), None)
        basis, triangle = linalg.qr(self.basis / units[:, None])
        return self.mapped(triangle.T, basis)

    def ordered_as(self, other: Variables, name: str) -> Estimate:
        own = self.variables
        if len(own.names) != len(other.names):
            raise InputError(
                f"{name} has {len(own.names)} traits, and the first has {len(other.names)}; "
                "compare the same ones"
            )
        if not (own.labelled and other.labelled) or own.names == other.names:
            return self
        order = np.argsort(other.positions(own.names, f"the traits of {name}"))
        if self.basis is not None:
            return replace(self, variables=other, basis=self.basis[order])
        return replace(self.mapped(np.eye(len(order))[:, order], None), variables=other)


def _numbered(size: int) -> Variables:
    return Variables(tuple(map(str, range(size))), (size,), labelled=False)


def _checked(matrices: Floats, name: str) -> Floats:
    """A stack of covariances, less any negative eigenvalues that rounding explains."""
    check_finite(matrices, name, None)
    if matrices.shape[1] != matrices.shape[2] or not matrices.size:
        raise InputError(f"{name} must be square matrices, one after another; got {matrices.shape}")
    if np.abs(matrices - matrices.mT).max() > SYMMETRY_TOLERANCE * np.abs(matrices).max():
        raise InputError(f"{name} is not symmetric; fill in both triangles alike")
    variances = np.abs(np.diagonal(matrices, axis1=1, axis2=2))
    if not variances.any(axis=1).all():
        raise InputError(f"{name} has no variance; pass covariances, not distances")
    spreads = np.sqrt(np.maximum(variances, 1e-24 * variances.max()))
    units = spreads[:, None] * spreads[:, :, None]
    values, axes = linalg.eigh(matrices / units)
    if (least := values.min()) < -ROUNDING * matrices.shape[1] ** 0.5:
        raise InputError(
            f"{name} is not positive semidefinite: as correlations, its least eigenvalue is "
            f"{least:.3g}. Estimate all its entries together, as gblup does"
        )
    if least >= 0:
        return (matrices + matrices.mT) / 2
    return linalg.product(axes * values.clip(0)[:, None], axes.mT) * units
