"""An additive model evaluated on new rows, or averaged over a grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.additive.estimation import Estimation
from phenokit.additive.fields import Penalty
from phenokit.additive.grid import TiedGrid
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field, Groups
from phenokit.additive.matrix import Matrix
from phenokit.additive.terms import Variables, factor, levels_of, smooth_variables
from phenokit.data import Dataset, Factor, Floats
from phenokit.errors import InputError, listing
from phenokit.family import MEAN
from phenokit.formula import Call, Columns, Design
from phenokit.model import Estimates, Grid, Linear, NewData, Points, Predictor, through_link

BLOCK_ENTRIES = 4_000_000
DENSE_DRAWS = 300
"""Up to this many coefficients, one dense product is quicker than a pass for each draw."""


@dataclass(frozen=True, eq=False)
class Evaluated:
    """The model's columns on some rows."""

    estimation: Estimation
    columns: Columns
    variables: Variables
    matrix: Matrix

    @classmethod
    def of(cls, estimation: Estimation, data: Dataset) -> Evaluated:
        design, layout = estimation.model.frame.design, estimation.layout
        columns = Columns.of(design, design.offset(data), design.variables_of(data), len(data))
        terms = [smooth.spec.term for smooth in layout.smooths]
        variables = smooth_variables(terms, data, design.learnt)
        return cls(estimation, columns, variables, layout.matrix(columns, variables))

    @classmethod
    def varying(cls, estimation: Estimation, given: Variables, rows: int) -> Evaluated:
        """With the other variables as in the first fitted row, for drawing one smooth."""
        first, fitted = np.zeros(rows, np.int64), estimation.model.likelihood.columns[MEAN]
        variables = {name: values[first] for name, values in estimation.variables.items()} | dict(
            given
        )
        dense = [(position, values[first]) for position, values in fitted.dense]
        coded = [(at, width, first, np.zeros(1)) for at, width, _, _ in fitted.coded]
        columns = Columns(rows, fitted.width, dense, coded, np.zeros(1))
        return cls(estimation, columns, variables, estimation.layout.matrix(columns, variables))

    def linear(self, unconditional: bool) -> Linear:
        """The linear predictor, which is NaN where the data do not determine it."""
        estimation = self.estimation
        estimate = self.matrix.times(estimation.solution.coefficients) + self.columns.offset
        se = np.sqrt(self.matrix.variances(estimation.posterior.covariance(unconditional)))
        for direction in estimation.undetermined:
            unknown = np.abs(self.matrix.times(direction)) > 1
            estimate[unknown] = se[unknown] = np.nan
        return Linear(estimate, se, estimation.df)

    def contribution(self, part: Part, unconditional: bool) -> Linear:
        estimation = self.estimation
        free, mixed, blocks = estimation.posterior.covariance(unconditional)
        own = np.zeros(estimation.layout.width)
        own[part.columns] = 1
        top, bottom, k = own[: len(free)], own[len(free) :], blocks.shape[1]
        channels = bottom.reshape(-1, k).max(axis=0) if k else bottom
        alone = (
            free * top * top[:, None],
            np.zeros(mixed.shape),
            blocks * channels * bottom[:, None],
        )
        estimate = self.matrix.times(estimation.solution.coefficients * own)
        return Linear(estimate, np.sqrt(self.matrix.variances(alone)), estimation.df)

    def contributions(self, unconditional: bool) -> dict[str, Linear]:
        estimation = self.estimation
        design = estimation.model.frame.design
        matrix: Any = self.columns.matrix() if design.terms else None
        found = {}
        for term in design.terms:
            span = design.span(term)
            own = replace(estimation.parametric.part(span), null=())
            found[":".join(term)] = own.apply(matrix[:, span.start : span.stop])
        return found | {
            x.name: self.contribution(x, unconditional) for x in estimation.layout.parts
        }

    def draws(self, n: int, seed: int, unconditional: bool) -> Floats:
        """Of the linear predictor, one a column."""
        from scipy.sparse import eye_array

        estimation, rows = self.estimation, self.matrix.rows
        posterior = estimation.posterior
        errors, fresh = posterior.errors(n, seed, unconditional), []
        # The unseen groups share one set of coefficients, but each needs draws of its own.
        for number, part in enumerate(estimation.layout.parts):
            groups = [x.basis for x in part.smooth.margins if isinstance(x.basis, Groups)]
            seen = [x.strip(self.variables).starts < len(x.levels) for x in groups]
            new = np.flatnonzero(~np.all(seen, axis=0))
            if not len(new):
                continue
            errors[:, part.unseen] = 0
            spreads = np.sqrt(posterior.variances(unconditional)[part.unseen])
            values = self.matrix.combined(eye_array(rows, format="csr")[new])[
                :, part.unseen
            ].toarray()
            own = factor(self.variables, *(label for x in groups for label in x.labels))[new]
            random = np.random.default_rng([seed, 2, number])
            noise = random.standard_normal((n, len(own.levels), len(spreads))) * spreads
            fresh.append((new, sum(noise[:, own.codes, i] * x for i, x in enumerate(values.T))))
        if 2 * (width := errors.shape[1]) < n and width <= DENSE_DRAWS:
            draws = _core.matmul(self.matrix.times(np.eye(width)).T, errors.T)
        else:
            draws = self.matrix.times(errors).T
        for new, values in fresh:
            draws[new] += np.transpose(values)
        draws += self.linear(False).estimate[:, None]
        return draws


@dataclass(frozen=True, eq=False)
class AllEstimates(Estimates):
    """All the coefficients, whose covariance is an operator."""

    estimation: Estimation = field(kw_only=True)

    def estimable(self, rows: Any) -> Any:
        return ~(np.abs(rows @ self.estimation.undetermined.T) > 1).any(axis=1)

    def variances(self, rows: Any) -> Floats:
        posterior, step = self.estimation.posterior, max(1, BLOCK_ENTRIES // rows.shape[1])
        blocks = (rows[start : start + step].toarray().T for start in range(0, rows.shape[0], step))
        forms = np.concatenate([(x * posterior.inverse.solve(x)).sum(axis=0) for x in blocks])
        return posterior.scale * np.maximum(forms, 0)


class SmoothGrid(TiedGrid):
    """A grid whose rows hold the smooths' columns as well."""

    def __init__(
        self, predictor: AdditivePredictor, by: Sequence[str], at: Mapping[str, Any] | None
    ) -> None:
        self.estimation, data = predictor.estimation, predictor.frame.data
        penalties = {
            smooth.spec.term.column(margin.basis.label): margin.basis.source
            for smooth in self.estimation.layout.smooths
            for margin in smooth.margins
            if isinstance(margin.basis, Field) and isinstance(margin.basis.source, Penalty)
        }
        rows = predictor.new_data(predictor.data).data
        super().__init__(data, predictor.designs, by, at, rows, penalties)

    def rows(self, design: Design) -> tuple[Any, Floats]:
        from scipy import sparse

        cells, count = self._cells(self.averaged), prod(self.shape)
        at, each = Evaluated.of(self.estimation, cells), len(cells) // count
        for margin in (x for smooth in self.estimation.layout.smooths for x in smooth.margins):
            if isinstance(groups := margin.basis, Groups) and len(groups.labels) == 1:
                own = factor(at.variables, *groups.labels)
                if unseen := set(own.labels) - set(groups.levels):
                    raise InputError(
                        f"the fit has not seen {listing(unseen)}; use predict for them"
                    )
        means = sparse.kron(sparse.eye_array(count), np.full((1, each), 1 / each), "csr")
        return at.matrix.combined(means), means @ np.broadcast_to(at.columns.offset, len(cells))


@dataclass(frozen=True, eq=False)
class AdditivePredictor(Predictor):
    estimation: Estimation = field(kw_only=True)
    unconditional: bool = field(default=False, kw_only=True)
    data: Dataset | None = field(default=None, kw_only=True)
    """All the rows, where some were not fitted."""

    @classmethod
    def of(cls, estimation: Estimation) -> AdditivePredictor:
        values, y = estimation.solution.coefficients, estimation.problem.responses.y
        estimates = AllEstimates((), values, np.zeros((0, 0)), estimation.df, estimation=estimation)
        return cls(
            estimation.model.frame, y, estimates, estimation.family.link, estimation=estimation
        )

    @property
    def designs(self) -> list[Design]:
        """The parametric design, and one that tells a grid which smoothed columns are factors."""
        design, estimation = self.frame.design, self.estimation
        terms = [smooth.spec.term for smooth in estimation.layout.smooths]
        numeric = {label for term in terms for label, discrete in term.roles if not discrete}
        nodes: dict[str, Any] = {}
        factors: dict[str, Factor | Floats] = {}
        for term in terms:
            for label in (
                x for x, discrete in term.roles if discrete and term.column(x) not in numeric
            ):
                nodes[label] = Call("C", (term.nodes[label],))
                factors[label] = estimation.variables[levels_of(label)]
        formula = replace(design.formula, variables=nodes, smooths=())
        return [design, replace(design, formula=formula, variables=factors)]

    def grid(self, by: Sequence[str], at: Mapping[str, Any] | None) -> Grid:
        return SmoothGrid(self, by, at)

    def linear(self, points: Points) -> Linear:
        if isinstance(points, NewData):
            return Evaluated.of(self.estimation, points.data).linear(self.unconditional)
        return super().linear(points)

    def response(self, points: Points, confidence: float) -> dict[str, Floats]:
        return self.expected(self.linear(points), confidence)

    def expected(self, linear: Linear, confidence: float) -> dict[str, Floats]:
        """`fit se lower upper` of the response's mean, which need not be the inverse link."""
        estimation = self.estimation
        if estimation.mean_is_linked:
            return through_link(self.link, linear, confidence)
        rows, *ends = (
            estimation.distributions(x, estimation.scale)
            for x in (linear.estimate, *linear.limits(confidence))
        )
        lower, upper = np.sort([end.mean for end in ends], axis=0)
        se = np.abs(rows.mean_slopes()[MEAN]) * linear.se
        return {"fit": rows.mean, "se": se, "lower": lower, "upper": upper}
