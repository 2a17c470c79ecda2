"""A Gaussian model's residuals, where they are correlated or unequal.

Their covariance is σ² D R D, for a correlation R and a diagonal D whose log is linear in some
columns.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Factor, Floats
from phenokit.errors import InputError
from phenokit.formula import Design
from phenokit.model.kriging import Kriging, krige
from phenokit.structure import Correlation, Points, Whitening

RESIDUAL = "Residual"


@dataclass(frozen=True, eq=False)
class Residual:
    """Its parameters end `theta`: those of the correlation, and then those of log D."""

    points: Points | None
    spread: Floats
    """The columns of log D as rows, orthogonal and with a mean of 0 and a mean square of 1."""
    values: Floats
    """The parameters, at their start or their estimates."""
    design: Design | None = None
    """That of the log SD, from which `spread` was made."""

    @classmethod
    def of(
        cls, given: Correlation | None, data: Dataset, design: Design | None = None
    ) -> Residual | None:
        points, spread = Points.of(given, data) if given else None, np.zeros((0, len(data)))
        if design:
            matrix, text = design.matrix(), design.formula.text.strip()
            basis = _core.span(np.vstack([np.ones(len(data)), matrix.T]))[0]
            if design.formula.offsets or len(basis) > len(_core.span(matrix.T)[0]):
                raise InputError(
                    f"in lmm, dispersion needs an intercept or a mean for each level, and takes no "
                    f"offset; got {text!r}. Use weights= for known precisions, or else glmm"
                )
            spread = basis[1:] * np.sqrt(len(data))
        start = np.append(points.core.start if points else [], np.zeros(len(spread)))
        return cls(points, spread, start, design) if points or design else None

    @property
    def core(self) -> tuple[Any, Floats] | None:
        return (self.points and self.points.core, self.spread) if len(self.values) else None

    @cached_property
    def start(self) -> list[float]:
        return (self.points.core.start if self.points else []) + [0.0] * len(self.spread)

    @property
    def parameters(self) -> Floats:
        """The parameters of the correlation."""
        return self.values[: len(self.values) - len(self.spread)]

    @cached_property
    def scales(self) -> Floats:
        """D."""
        return np.exp(self.values[len(self.parameters) :] @ self.spread)

    def check_separable(self, groupings: list[Factor]) -> None:
        """Check that the correlation can be told from these factors' independent effects."""
        if not (points := self.points):
            return
        blocks = points.blocks
        same = (len(x.levels) == len(blocks.levels) and x.determines(blocks) for x in groupings)
        parts = ["the correlation"] + ["the nugget"] * points.nugget
        parts += [f"the variance among the levels of {':'.join(points.given.blocks)}"] * any(same)
        if (lags := points.count_lags()) < len(parts):
            raise InputError(
                f"rows that are correlated lie only {lags} distinct "
                f"{'distance' if lags == 1 else 'distances'} apart, which cannot separate "
                f"{' from '.join(parts)}; remove one"
            )

    @property
    def variance_directions(self) -> Floats:
        """How the rows' independent variances can move, one a column."""
        own = np.column_stack([np.ones(self.spread.shape[1]), self.spread.T])
        return own[:, :0] if self.points and not self.points.nugget else own

    def at(self, values: Floats) -> Residual:
        return replace(self, values=values)

    def correlated(self) -> Residual | None:
        """R alone, for rows that have D among their weights."""
        return Residual(self.points, self.spread[:0], self.parameters) if self.points else None

    def independent(self) -> Residual | None:
        """D alone."""
        own = self.values[len(self.parameters) :]
        return replace(self, points=None, values=own) if self.design else None

    def product(self, kind: str, x: Floats) -> Floats:
        """As `Points.product`, with R."""
        return self.points.product(kind, self.parameters, x) if self.points else x

    def kriged(self, data: Dataset) -> Kriging:
        assert self.points
        return krige(self.points, self.parameters, data)

    def times(self, x: Floats) -> Floats:
        """D R D x."""
        return self.scales[:, None] * self.product("correlation", self.scales[:, None] * x)

    def coefficients(self, log_sd: Floats) -> Floats:
        """Those of `design` that give some columns of log SDs, with zeros where it is aliased."""
        assert self.design
        matrix = self.design.matrix()
        basis, kept = _core.span(matrix.T)
        found = np.zeros((matrix.shape[1], log_sd.shape[1]))
        found[kept] = linalg.solve(
            linalg.product(basis, matrix[:, kept]), linalg.product(basis, log_sd)
        )
        return found

    def scales_of(self, data: Dataset) -> Floats:
        """D for new rows."""
        if not self.design:
            return np.ones(len(data))
        matrix = self.design.matrix(self.design.variables_of(data), len(data))
        return np.exp(matrix @ self.coefficients(np.log(self.scales)[:, None])[:, 0])

    def describe(self) -> list[str]:
        lines = [f"Residuals: {self.points.describe(self.parameters)}"] if self.points else []
        if self.design:
            low, high = self.scales.min(), self.scales.max()
            text = self.design.formula.text.strip()
            lines.append(f"Residual SDs {text}: {low:.3g} to {high:.3g} times their geometric mean")
        return lines


@dataclass(frozen=True, eq=False)
class ResidualWhitening(Whitening):
    """For residuals at their estimates, after the whitening by any `weights`."""

    residual: Residual
    weights: Whitening
    method = "generalised least squares"
    keeps_cells = False

    def apply(self, x: Floats) -> Floats:
        return self.residual.product(
            "whiten", self.weights.apply(x) / self.residual.scales[:, None]
        )

    @property
    def log_det(self) -> float:
        own, points = self.residual, self.residual.points
        if not points:
            return self.weights.log_det
        none = np.zeros((len(own.scales), 0))
        return (
            self.weights.log_det
            + _core.correlation_product(points.core, own.parameters.tolist(), "whiten", none)[1]
        )
