"""The records as independent contrasts, in units near one, as the core takes them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, check_not_singular
from phenokit.errors import InputError, listing
from phenokit.genomics.contrasts import Contrasts
from phenokit.genomics.records import Records

ALIASED = 1e-9


def aliased_columns(design: Floats) -> Indices:
    """The columns that those before them determine, on these rows."""
    lengths = np.linalg.norm(design, axis=0)
    basis, aliased = np.empty((len(design), 0)), []
    for position, column in enumerate((design / np.where(lengths > 0, lengths, 1)).T):
        for _ in range(2):
            column = column - basis @ (column @ basis)
        if (length := np.linalg.norm(column)) > ALIASED:
            basis = np.column_stack([basis, column / length])
        else:
            aliased.append(position)
    return np.array(aliased, np.int64)


def _least_squares(records: Records, trait: int) -> tuple[Floats, Floats, float]:
    """One trait's coefficients, its residuals with zero in the gaps, and `ln |X'X|`."""
    name, seen = records.traits[trait], ~np.isnan(records.values[:, trait])
    design, values = records.design[seen], records.values[seen, trait]
    if len(values) < design.shape[1] + 2:
        raise InputError(
            f"{name!r} has {len(values)} records, too few for {design.shape[1]} fixed effects and "
            "two variances; drop the trait, or simplify the formula"
        )
    basis, triangle = linalg.qr(design)
    if (np.abs(np.diag(triangle)) <= ALIASED * np.linalg.norm(design, axis=0)).any():
        raise InputError(
            f"the records of {name!r} do not determine the effect of "
            f"{listing([records.terms[i] for i in aliased_columns(design)])}; merge that level "
            "with another, or remove the term"
        )
    residuals, along = np.zeros(len(seen)), values @ basis
    residuals[seen] = values - basis @ along
    if np.abs(residuals).max() <= 1e-12 * np.abs(values).max():
        cause = (
            "constant"
            if np.ptp(values) <= 1e-12 * abs(values[0])
            else "fitted exactly by the formula"
        )
        raise InputError(f"the trait {name!r} is {cause}; drop it")
    return (
        linalg.solve(triangle, along[:, None])[:, 0],
        residuals,
        2 * np.log(np.abs(np.diag(triangle))).sum(),
    )


def _check_traits_differ(records: Records) -> None:
    complete = ~np.isnan(records.values).any(axis=1)
    values, design = records.values[complete], records.design[complete]
    if values.shape[1] > 1 and len(values) > values.shape[1] + design.shape[1]:
        span = _core.span(design.T)[0]
        residuals = values - span.T @ (span @ values)
        if (np.abs(residuals).max(axis=0) > 1e-12 * np.abs(values).max(axis=0)).all():
            check_not_singular(residuals.T @ residuals, records.traits)


@dataclass(frozen=True, eq=False)
class Problem:
    """The fields down to `direct` are those of the core's `Records` and `Targets`."""

    spectrum: Floats
    contrasts: Floats
    gap_weights: Floats
    gaps: list[list[int]]
    cross: Floats
    variances: list[Floats]
    direct: Floats
    units: Floats
    """Each trait's spread around the fixed effects."""
    basis: Contrasts
    least_squares: Floats
    loglik_offset: float

    @classmethod
    def of(
        cls, records: Records, basis: Contrasts | None = None, lines: Indices | None = None
    ) -> Problem:
        """The targets are `lines`, or all. `basis` is for the same rows, whatever their values."""
        seen, effects = ~np.isnan(records.values), records.design.shape[1]
        fits = [_least_squares(records, trait) for trait in range(seen.shape[1])]
        coefficients, residuals, volumes = (np.array(part) for part in zip(*fits, strict=True))
        _check_traits_differ(records)
        freedom = seen.sum(axis=0) - effects
        units = np.sqrt((residuals**2).sum(axis=1) / freedom)

        basis = basis or Contrasts.of(records)
        own = np.diag(records.kinship.matrix)[slice(None) if lines is None else lines] / basis.unit
        cross = basis.cross(np.arange(len(own)) if lines is None else lines)
        if lines is None:
            basis.check_semidefinite(cross)
        if np.ptp(spectrum := basis.spectrum) < 1e-6:
            raise InputError(
                "the fixed effects leave the records all equally related, so genetic and residual "
                "variance cannot be told apart; check kinship, and keep lines out of the formula"
            )
        gaps = np.flatnonzero(~seen.all(axis=1))
        gap_weights, along = basis.weights_of(gaps)
        solver = linalg.inverse(basis.triangle)
        volume = 2 * np.log(np.abs(np.diag(basis.triangle))).sum()
        return cls(
            spectrum,
            basis.apply(residuals.T / units)[0],
            np.ascontiguousarray(gap_weights),
            [np.flatnonzero(~row).tolist() for row in seen[gaps]],
            cross,
            [
                np.append(own, (linalg.product(solver, basis.corner) * solver).sum(axis=1)),
                np.append(0 * own, (solver**2).sum(axis=1)),
            ],
            solver @ along.T,
            units,
            basis,
            coefficients.T,
            float((volumes - volume).sum() / 2 - freedom @ np.log(units)),
        )

    @property
    def covariance_units(self) -> Floats:
        """What turns the core's genetic and residual covariances into the user's units."""
        return np.outer(self.units, self.units) / np.array([self.basis.unit, 1])[:, None, None]

    def predictions(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The targets' means and standard errors in the user's units."""
        means = means * self.units
        means[len(means) - len(self.least_squares) :] += self.least_squares
        return means, np.sqrt(np.maximum(variances, 0)) * self.units
