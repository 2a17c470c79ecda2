"""An additive model evaluated on new rows, or averaged over a grid."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from phenokit import _core
from phenokit.additive.estimation import Estimation
from phenokit.additive.grid import TiedGrid
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field, Groups
from phenokit.additive.matrix import Matrix
from phenokit.additive.terms import SmoothTerm, Variables, factor, levels_of, smooth_variables
from phenokit.data import Dataset, Factor, Floats, canonical_order
from phenokit.errors import InputError, listing, unknown
from phenokit.family import MEAN, generator
from phenokit.formula import Block, Call, Columns, Design, columns_used
from phenokit.model import (
    Estimates,
    FamilyPredictor,
    Grid,
    Linear,
    NewData,
    Points,
    Random,
    Separation,
    chosen_groupings,
)
from phenokit.structure import Penalty

BLOCK_ENTRIES = 4_000_000
DENSE_DRAWS = 300
"""Up to this many coefficients, one dense product is quicker than a pass for each draw."""


def _terms(parts: Sequence[Part], excluded: Collection[Part]) -> list[SmoothTerm]:
    smooths = dict.fromkeys(part.smooth for part in parts if part not in excluded)
    return [smooth.spec.term for smooth in smooths]


@dataclass(frozen=True, eq=False)
class Evaluated:
    """The model's columns on some rows."""

    estimation: Estimation
    columns: Columns
    variables: Variables
    matrix: Matrix

    @classmethod
    def of(
        cls, estimation: Estimation, data: Dataset, excluded: Collection[Part] = ()
    ) -> Evaluated:
        design, layout = estimation.model.frame.design, estimation.layout
        columns = Columns.of(design, design.offset(data), design.variables_of(data), len(data))
        variables = smooth_variables(_terms(layout.parts, excluded), data, design.learnt)
        return cls(estimation, columns, variables, layout.matrix(columns, variables, excluded))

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
        return cls(estimation, columns, variables, estimation.layout.matrix(columns, variables))

    def location(self) -> Floats:
        """The linear predictor, which is NaN where the data do not determine it."""
        estimate = self.matrix.times(self.estimation.coefficients) + self.columns.offset
        for direction in self.estimation.undetermined:
            estimate[np.abs(self.matrix.times(direction)) > 1] = np.nan
        return estimate

    def linear(self, unconditional: bool) -> Linear:
        estimate, covariance = self.location(), self.estimation.posterior.covariance(unconditional)
        se = np.where(np.isnan(estimate), np.nan, np.sqrt(self.matrix.variances(covariance)))
        return Linear(estimate, se, self.estimation.df)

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
        estimate = self.matrix.times(estimation.coefficients * own)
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

    def errors(self, shared: Floats, seed: int, unconditional: bool) -> Floats:
        """Draws of the linear predictor less its estimate, one for each column of `shared`."""
        from scipy.sparse import eye_array

        estimation, rows = self.estimation, self.matrix.rows
        posterior, n = estimation.posterior, shared.shape[1]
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
            values = self.matrix.columns.combined(eye_array(rows, format="csr")[new])[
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
        return np.concatenate([posterior.forms(x) for x in blocks])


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
        rows = predictor.new_data(self.estimation.model.data).data
        super().__init__(data, predictor.designs, by, at, rows, penalties)

    def rows(self, design: Design) -> tuple[Any, Floats]:
        if design is not self.estimation.model.frame.design:
            return super().rows(design)
        cells, means = self._cells(self.averaged)
        at = Evaluated.of(self.estimation, cells)
        for margin in (x for smooth in self.estimation.layout.smooths for x in smooth.margins):
            if isinstance(groups := margin.basis, Groups) and len(groups.labels) == 1:
                own = factor(at.variables, *groups.labels)
                if unseen := set(own.labels) - set(groups.levels):
                    raise InputError(
                        f"the fit has not seen {listing(unseen)}; use predict for them"
                    )
        offset = means @ np.broadcast_to(at.columns.offset, len(cells))
        return at.matrix.columns.combined(means), offset


@dataclass(frozen=True, eq=False)
class AdditivePredictor(FamilyPredictor):
    """With all smooths but those that are `excluded`."""

    estimation: Estimation = field(kw_only=True)
    unconditional: bool = field(default=False, kw_only=True)
    excluded: tuple[Part, ...] = field(default=(), kw_only=True)

    @classmethod
    def of(cls, estimation: Any) -> Self:
        values, y = estimation.coefficients, estimation.responses.y
        estimates = AllEstimates((), values, np.zeros((0, 0)), estimation.df, estimation=estimation)
        return cls(
            estimation.model.frame, y, estimates, estimation.family.link, estimation=estimation
        )

    def choosing(self, random: Random, exclude: Sequence[str], unconditional: bool) -> Self:
        parts, structure = self.estimation.layout.parts, self.estimation.model.structure
        own = [g.name for g in structure]
        groupings = [*own, *dict.fromkeys(x.grouping for x in parts if x.grouping)]
        names = {x: {x.name, x.smooth.spec.term.name, x.grouping} for x in parts}
        known = {
            name.replace(" ", ""): name
            for name in [*own, *(y for x in names.values() for y in x if y)]
        }
        for name in (x for x in exclude if str(x).replace(" ", "") not in known):
            raise unknown("smooth or grouping", name, [*(x.name for x in parts), *groupings])
        dropped = {known[name.replace(" ", "")] for name in exclude}
        dropped |= set(groupings) - {groupings[g] for g in chosen_groupings(random, groupings)}
        return replace(
            self,
            used=[g for g, name in enumerate(own) if name not in dropped],
            unconditional=bool(unconditional),
            excluded=tuple(part for part in parts if names[part] & dropped),
        )

    @property
    def columns(self) -> list[str]:
        terms = _terms(self.estimation.layout.parts, self.excluded)
        smoothed = [name for x in terms for node in x.nodes.values() for name in columns_used(node)]
        formulas = (replace(x.formula, smooths=()) for x in self.estimation.model.designs.values())
        return [*(name for formula in formulas for name in formula.predictor_columns), *smoothed]

    @property
    def designs(self) -> list[Design]:
        """The parametric design, one that tells a grid which smoothed columns are factors, and
        those of the dispersion and the zeros."""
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
        return [design, replace(design, formula=formula, variables=factors), *super().designs[1:]]

    def grid(self, by: Sequence[str], at: Mapping[str, Any] | None) -> Grid:
        return SmoothGrid(self, by, at)

    def _at(self, points: NewData) -> Evaluated:
        return Evaluated.of(self.estimation, points.data, self.excluded)

    def separation(self, slot: int = MEAN) -> Separation | None:
        return self.estimation.separation() if slot == MEAN else None

    def _matrix(self, points: Points) -> Any:
        if isinstance(points, NewData):
            return self._at(points).matrix.columns.combined(None)
        return super()._matrix(points)

    def _smooth_variances(self, rows: Any) -> Floats:
        from scipy.sparse import diags_array

        smooth = np.arange(rows.shape[1]) >= len(self.estimation.layout.parametric)
        return self.estimates.variances(rows @ diags_array(smooth.astype(float)))

    def _fixed_location(self, points: Points) -> Floats:
        if isinstance(points, NewData):
            return self._at(points).location()
        return self.estimates.at(*points.rows(self.frame.design))

    def _fixed_linear(self, points: Points) -> Linear:
        if isinstance(points, NewData):
            return self._at(points).linear(self.unconditional)
        return super()._fixed_linear(points)

    def _fixed_errors(self, points: Points) -> tuple[Floats, Floats]:
        posterior = self.estimation.posterior
        if isinstance(points, NewData):
            at = self._at(points)
            rooted = at.matrix.times(np.ascontiguousarray(posterior.moves.T)).T
            total = at.matrix.variances(posterior.covariance(self.unconditional))
        else:
            rows = points.rows(self.frame.design)[0]
            rooted, total = rows @ posterior.moves, self.estimates.variances(rows)
        rooted = rooted * (posterior.joint or self.unconditional)
        return rooted, np.maximum(total - np.square(rooted).sum(axis=1), 0)

    def left_out(self, points: NewData) -> Floats | float:
        """An excluded random smooth adds what it would for a group that the fit has not seen."""
        estimation, total, rows = self.estimation, super().left_out(points), len(points.data)
        for part in (x for x in self.excluded if x.grouping):
            term, others = part.smooth.spec.term, set(estimation.layout.parts) - {part}
            fitted, data = self.frame.data, points.data
            groups = [x.basis for x in part.smooth.margins if isinstance(x.basis, Groups)]
            labels = [label for basis in groups for label in basis.labels]
            needed = {name for node in term.nodes.values() for name in columns_used(node)}
            grouped = {name for label in labels for name in columns_used(term.nodes[label])}
            if lacking := [x for x in needed - grouped if x not in data]:
                raise InputError(f"the variance of {part.name} needs the column {lacking[0]!r}")
            data = data.assign(**{x: fitted.array(x)[np.zeros(rows, int)] for x in grouped})
            variables = dict(smooth_variables([term], data, self.frame.design.learnt))
            variables |= {levels_of(x): Factor(np.zeros(rows, np.int64), ("\0",)) for x in labels}
            columns = replace(Columns.constant(rows), width=len(estimation.layout.centres))
            at = Evaluated(
                estimation, columns, variables, estimation.layout.matrix(columns, variables, others)
            )
            total = total + at.contribution(part, self.unconditional).se ** 2
        return total

    def draws(self, points: NewData, n: int, seed: int) -> Floats:
        """Of the linear predictor from its posterior, one a column."""
        estimation, given = self.estimation, self.estimation.conditional
        count = estimation.posterior.moves.shape[1]
        shared = np.random.default_rng([seed, 1]).standard_normal((n, count)).T
        draws = self._at(points).errors(shared, seed, self.unconditional)
        if given:
            rng, order = (
                generator(seed, "effects"),
                canonical_order(self.frame.data.ids, len(self.y)),
            )
            effects = given.errors(n, order, rng) + _core.matmul(estimation.sensitivity, shared).T
            draws += self._random(points)[0].apply(effects)
            draws += given.structure.draw_unseen(points.data, given.theta, n, rng)
        draws += self.location(points)[:, None]
        return draws
