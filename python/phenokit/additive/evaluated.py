"""An additive model's columns on some rows, with their estimates and errors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.additive.beyond import Steps
from phenokit.additive.estimation import Estimation
from phenokit.additive.layout import Part
from phenokit.additive.margins import Groups
from phenokit.additive.matrix import Cross, Matrix
from phenokit.additive.terms import SmoothTerm, Variables, factor, smooth_variables
from phenokit.data import Dataset, Floats
from phenokit.family import MEAN
from phenokit.formula import Block, Columns
from phenokit.model import Linear

DENSE_DRAWS = 300
"""Up to this many coefficients, one dense product is quicker than a pass for each draw."""


def terms_of(parts: Sequence[Part], excluded: Collection[Part]) -> list[SmoothTerm]:
    smooths = dict.fromkeys(part.smooth for part in parts if part not in excluded)
    return [smooth.spec.term for smooth in smooths]


@dataclass(frozen=True, eq=False)
class Evaluated:
    """The model's columns on some rows."""

    estimation: Estimation
    columns: Columns
    variables: Variables
    excluded: Collection[Part] = ()

    @classmethod
    def of(
        cls, estimation: Estimation, data: Dataset, excluded: Collection[Part] = ()
    ) -> Evaluated:
        design, layout = estimation.model.frame.design, estimation.layout
        columns = Columns.of(design, design.offset(data), design.variables_of(data), len(data))
        variables = smooth_variables(terms_of(layout.parts, excluded), data, design.learnt)
        return cls(estimation, columns, variables, excluded)

    @classmethod
    def varying(cls, estimation: Estimation, given: Variables, rows: int) -> Evaluated:
        """With the other variables as in the first fitted row, for drawing one smooth."""
        first, fitted = np.zeros(rows, np.int64), estimation.model.likelihood.columns[MEAN]
        variables = {name: values[first] for name, values in estimation.variables.items()} | dict(
            given
        )
        dense = [(position, values[first]) for position, values in fitted.dense]
        coded = [(at, Block.coded(block.width, first, np.zeros(1))) for at, block in fitted.blocks]
        columns = Columns(rows, fitted.width, dense, coded, np.zeros(1))
        return cls(estimation, columns, variables)

    @cached_property
    def matrix(self) -> Matrix:
        return self.estimation.layout.matrix(self.columns, self.variables, self.excluded)

    @property
    def _parts(self) -> list[Part]:
        return [part for part in self.estimation.layout.parts if part not in self.excluded]

    @cached_property
    def error_matrix(self) -> Matrix:
        """What carries the coefficients' errors to the rows. It is wider for unobserved levels."""
        estimation, used = self.estimation, {part.smooth for part in self._parts}
        each = (
            (x, own.widening(self.variables)) for x, own in estimation.beyond.items() if x in used
        )
        if factors := {smooth: values for smooth, values in each if values is not None}:
            return estimation.layout.matrix(self.columns, self.variables, self.excluded, factors)
        return self.matrix

    def _steps(self, parts: Sequence[Part]) -> list[Steps]:
        beyond, posterior = self.estimation.beyond, self.estimation.uncertainty
        precisions = posterior.lambdas / max(posterior.scale, 1e-200)
        return [
            steps
            for part in (x for x in parts if x.smooth in beyond)
            for steps in beyond[part.smooth].steps(part, self.variables, precisions[part.penalties])
        ]

    def step_roots(self) -> list[Any]:
        """Sparse roots of the covariance that the bases leave out."""
        return [steps.root(self.columns.rows) for steps in self._steps(self._parts)]

    def variances(self, covariance: Cross, parts: Sequence[Part] | None = None) -> Floats:
        """From a covariance of the coefficients, and from the new steps of all or some parts."""
        variances = self.error_matrix.variances(covariance)
        for steps in self._steps(self._parts if parts is None else parts):
            variances[steps.rows] += np.square(steps.across).sum(axis=1)
        return variances

    def location(self) -> Floats:
        """The linear predictor, which is NaN where the data do not determine it."""
        estimate = self.matrix.times(self.estimation.coefficients) + self.columns.offset
        for direction in self.estimation.undetermined:
            estimate[np.abs(self.matrix.times(direction)) > 1] = np.nan
        return estimate

    @property
    def df(self) -> Floats | float:
        few = self.estimation.few_groups
        return few.of_rows(self.matrix) if few else self.estimation.df

    def linear(self, unconditional: bool) -> Linear:
        estimate, covariance = (
            self.location(),
            self.estimation.uncertainty.covariance(unconditional),
        )
        se = np.where(np.isnan(estimate), np.nan, np.sqrt(self.variances(covariance)))
        return Linear(estimate, se, self.df)

    def contribution(self, part: Part, unconditional: bool) -> Linear:
        estimation = self.estimation
        free, mixed, blocks = estimation.uncertainty.covariance(unconditional)
        own = np.zeros(estimation.layout.width)
        own[part.columns] = 1
        top, bottom, k = own[: len(free)], own[len(free) :], blocks.shape[1]
        channels = bottom.reshape(-1, k).max(axis=0) if k else bottom
        alone = (
            free * top * top[:, None],
            np.zeros(mixed.shape),
            blocks * channels * bottom[:, None],
        )
        estimate = self.matrix.times(estimation.coefficients * own)
        return Linear(estimate, np.sqrt(self.variances(alone, [part])), estimation.df)

    def contributions(self, unconditional: bool) -> dict[str, Linear]:
        estimation = self.estimation
        design = estimation.model.frame.design
        matrix: Any = self.columns.matrix() if design.terms else None
        found = {}
        for term in design.terms:
            own = np.isin(np.arange(matrix.shape[1]), design.span(term))
            found[":".join(term)] = replace(estimation.parametric, null=()).apply(matrix * own)
        return found | {
            x.name: self.contribution(x, unconditional) for x in estimation.layout.parts
        }

    def errors(self, shared: Floats, seed: int, unconditional: bool) -> Floats:
        """Draws of the linear predictor less its estimate, one for each column of `shared`."""
        from scipy.sparse import eye_array

        estimation, matrix, rows = self.estimation, self.error_matrix, self.columns.rows
        posterior, n = estimation.uncertainty, shared.shape[1]
        errors, fresh = posterior.errors(shared, seed, unconditional), []
        # The unseen groups share one set of coefficients, but each needs draws of its own.
        for number, part in enumerate(estimation.layout.parts):
            groups = [x.basis for x in part.smooth.margins if isinstance(x.basis, Groups)]
            seen = [x.strip(self.variables).starts < len(x.levels) for x in groups]
            new = np.flatnonzero(~np.all(seen, axis=0))
            if not len(new):
                continue
            errors[:, part.unseen] = 0
            spreads = np.sqrt(posterior.variances(unconditional)[part.unseen])
            values = matrix.columns.combined(eye_array(rows, format="csr")[new])[
                :, part.unseen
            ].toarray()
            own = factor(self.variables, *(label for x in groups for label in x.labels))[new]
            random = np.random.default_rng([seed, 2, number])
            noise = random.standard_normal((n, len(own.levels), len(spreads))) * spreads
            fresh.append((new, sum(noise[:, own.codes, i] * x for i, x in enumerate(values.T))))
        if 2 * (width := errors.shape[1]) < n and width <= DENSE_DRAWS:
            draws = _core.matmul(matrix.times(np.eye(width)).T, errors.T)
        else:
            draws = matrix.times(errors).T
        for new, values in fresh:
            draws[new] += np.transpose(values)
        for number, root in enumerate(self.step_roots()):
            noise = np.random.default_rng([seed, 3, number]).standard_normal((n, root.shape[1]))
            # Often only the few rows beyond the data take new steps.
            own_rows = np.flatnonzero(np.diff(root.indptr))
            stepping = own_rows if 2 * len(own_rows) < rows else slice(None)
            draws[stepping] += root[stepping] @ noise.T
        return draws
