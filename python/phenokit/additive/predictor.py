"""An additive model evaluated on new rows, or averaged over a grid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from phenokit import _core
from phenokit.additive.estimation import Estimation
from phenokit.additive.evaluated import Evaluated, terms_of
from phenokit.additive.grid import TiedGrid
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field, Groups
from phenokit.additive.terms import factor, levels_of, smooth_variables
from phenokit.data import Factor, Floats, canonical_order
from phenokit.errors import InputError, listing, unknown
from phenokit.family import MEAN, generator
from phenokit.formula import Call, Columns, Design, columns_used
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


def _blocks(rows: Any) -> Iterator[Floats]:
    """Sparse rows as dense ones, a few at a time."""
    step = max(1, BLOCK_ENTRIES // rows.shape[1])
    return (rows[start : start + step].toarray() for start in range(0, rows.shape[0], step))


@dataclass(frozen=True, eq=False)
class AllEstimates(Estimates):
    """All the coefficients, whose covariance is an operator.

    Beyond the data a linear function has further columns: its weights on the coefficients' errors,
    and then on the independent steps that the bases leave out.
    """

    estimation: Estimation = field(kw_only=True)

    def estimable(self, rows: Any) -> Any:
        undetermined = self.estimation.undetermined
        return ~(np.abs(rows[:, : len(self.values)] @ undetermined.T) > 1).any(axis=1)

    def at(self, rows: Any, offset: Floats | float = 0.0) -> Floats:
        return super().at(rows[:, : len(self.values)], offset)

    def degrees_of_freedom(self, rows: Any) -> Floats | float:
        if not ((few := self.estimation.few_groups) and rows.shape[0]):
            return self.estimation.df
        return np.concatenate([few.of_functions(x) for x in _blocks(rows[:, : len(self.values)])])

    def error_rows(self, rows: Any) -> Any:
        width = len(self.values)
        return rows if rows.shape[1] == width else rows[:, width : 2 * width]

    def variances(self, rows: Any) -> Floats:
        own, steps = self.error_rows(rows), rows[:, 2 * len(self.values) :]
        forms = [self.estimation.uncertainty.forms(x.T) for x in _blocks(own)]
        return np.concatenate(forms) + (steps**2).sum(axis=1)


def _columns(part: Part) -> set[str]:
    return {name for node in part.smooth.spec.term.nodes.values() for name in columns_used(node)}


def _departures(estimation: Estimation) -> tuple[list[Part], set[str]]:
    """The random smooths that depart from the rest of the model, and the columns that only they
    use. Curves with no shared trend beside them are not among these: they carry that trend."""
    parts, designs = estimation.layout.parts, estimation.model.designs.values()
    shared = {name for x in designs for name in replace(x.formula, smooths=()).predictor_columns}
    shared = shared.union(*(_columns(x) for x in parts if not x.groups))
    found = [x for x in parts if x.groups and _columns(x) - set(x.groups) <= shared]
    shared = shared.union(*(_columns(x) for x in parts if x not in found))
    return found, {name for x in found for name in x.groups} - shared


class SmoothGrid(TiedGrid):
    """A grid whose rows hold the smooths' columns as well.

    Random effects are zero unless their groups are named. An average over the fitted groups would
    leave the sampling of groups out of its error.
    """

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
        departures, groupings = _departures(self.estimation)
        super().__init__(data, predictor.designs, by, at, rows, penalties, groupings)
        self._excluded = [x for x in departures if not self.named.issuperset(x.groups)]

    def rows(self, design: Design) -> tuple[Any, Floats]:
        from scipy import sparse

        if design is not self.estimation.model.frame.design:
            return super().rows(design)
        cells, means = self._cells(self.averaged)
        at = Evaluated.of(self.estimation, cells, self._excluded)
        parts = (x for x in self.estimation.layout.parts if x not in self._excluded)
        for margin in (x for part in parts for x in part.smooth.margins):
            if isinstance(groups := margin.basis, Groups) and len(groups.labels) == 1:
                own = factor(at.variables, *groups.labels)
                if unseen := set(own.labels) - set(groups.levels):
                    raise InputError(
                        f"the fit has not seen {listing(unseen)}; use predict for them"
                    )
        offset = means @ np.broadcast_to(at.columns.offset, len(cells))
        rows, roots = at.matrix.columns.combined(means), at.step_roots()
        if roots or at.error_matrix is not at.matrix:
            errors = at.error_matrix.columns.combined(means)
            rows = sparse.hstack([rows, errors, *(means @ root for root in roots)], "csr")
        return rows, offset


@dataclass(frozen=True, eq=False)
class AdditivePredictor(FamilyPredictor):
    """Predicts with all smooths but those that are `excluded`."""

    estimation: Estimation = field(kw_only=True)
    unconditional: bool = field(default=False, kw_only=True)
    excluded: tuple[Part, ...] = field(default=(), kw_only=True)

    @classmethod
    def of(cls, estimation: Any) -> Self:
        values, y = estimation.coefficients, estimation.responses.y
        estimates = AllEstimates((), values, np.zeros((0, 0)), estimation=estimation)
        return cls(
            estimation.model.frame, y, estimates, estimation.family.link, estimation=estimation
        )

    def _with_terms(self, random: Random, exclude: Sequence[str], unconditional: bool) -> Self:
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
        terms = terms_of(self.estimation.layout.parts, self.excluded)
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

    def _df(self, points: Points) -> Floats | float:
        return self._at(points).df if isinstance(points, NewData) else self._fixed_linear(points).df

    def _fixed_errors(self, points: Points) -> tuple[Floats, Floats]:
        posterior, estimates = self.estimation.uncertainty, self.estimates
        if isinstance(points, NewData):
            at = self._at(points)
            rooted = at.error_matrix.times(np.ascontiguousarray(posterior.moves.T)).T
            total = at.variances(posterior.covariance(self.unconditional))
        else:
            assert isinstance(estimates, AllEstimates)
            rows = points.rows(self.frame.design)[0]
            rooted, total = estimates.error_rows(rows) @ posterior.moves, estimates.variances(rows)
        rooted = rooted * (posterior.joint or self.unconditional)
        return rooted, np.maximum(total - np.square(rooted).sum(axis=1), 0)

    @property
    def _sensitivity(self) -> Floats:
        return self.estimation.effects_moves

    def left_out(self, points: NewData) -> Floats | float:
        """An excluded random smooth adds what it would for a group that the fit has not seen."""
        estimation, total, rows = self.estimation, super().left_out(points), len(points.data)
        for part in (x for x in self.excluded if x.grouping):
            term, others = part.smooth.spec.term, set(estimation.layout.parts) - {part}
            fitted, data = self.frame.data, points.data
            groups = [x.basis for x in part.smooth.margins if isinstance(x.basis, Groups)]
            labels = [label for basis in groups for label in basis.labels]
            grouped = {name for label in labels for name in columns_used(term.nodes[label])}
            if lacking := [x for x in _columns(part) - grouped if x not in data]:
                raise InputError(f"the variance of {part.name} needs the column {lacking[0]!r}")
            data = data.assign(**{x: fitted.array(x)[np.zeros(rows, int)] for x in grouped})
            variables = dict(smooth_variables([term], data, self.frame.design.learnt))
            variables |= {levels_of(x): Factor(np.zeros(rows, np.int64), ("\0",)) for x in labels}
            columns = replace(Columns.constant(rows), width=len(estimation.layout.centres))
            at = Evaluated(estimation, columns, variables, others)
            total = total + at.contribution(part, self.unconditional).se ** 2
        return total

    def draws(self, points: NewData, n: int, seed: int) -> Floats:
        """Draws of the linear predictor from its posterior, one a column."""
        estimation, given = self.estimation, self.estimation.conditional
        count = estimation.uncertainty.moves.shape[1]
        shared = np.random.default_rng([seed, 1]).standard_normal((n, count)).T
        draws = self._at(points).errors(shared, seed, self.unconditional)
        if given:
            rng, order = (
                generator(seed, "effects"),
                canonical_order(self.frame.data.ids, len(self.y)),
            )
            effects = given.errors(n, order, rng) + _core.matmul(self._sensitivity, shared).T
            draws += self._random(points)[0].apply(effects)
            draws += given.structure.draw_unseen(points.data, given.theta, n, rng)
        draws += self.location(points)[:, None]
        return draws
