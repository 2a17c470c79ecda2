"""A design, a response and a whitening: what every question about a fit starts from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Factor, Floats, Ids, as_factor, gower_matrix
from phenokit.errors import InputError, listing
from phenokit.formula import (
    Design,
    DistanceResponse,
    ModelFrame,
    Response,
    Term,
    columns_used,
    term_label,
)
from phenokit.resample import Permutations
from phenokit.rrpp.absorbed import Absorbed
from phenokit.rrpp.explained import WIDE, narrowed
from phenokit.rrpp.levels import Levels, Rows
from phenokit.rrpp.solution import OUTSIDE, Solution, check_estimable
from phenokit.structure import IDENTITY, Whitening

# The term, and the column, that hold the weights of the regimes' optima.
REGIME = "regime"
# With more columns, the ANOVA of a large distance matrix is quicker from its axes.
MOST_FOR_PRODUCTS = 100


@dataclass(frozen=True, eq=False)
class Problem:
    frame: ModelFrame
    whitening: Whitening
    stored_response: Floats | None
    """Kept only where there is no solution yet, or a whitened one that does not give it back."""
    subjects: Term | None = None
    absorbed: Absorbed | None = None
    """What stands in for `solution`, where a factor has very many levels."""
    imaginary: int = 0
    """As in `Solution`. Only `signed` has any."""

    @classmethod
    def of(
        cls, frame: ModelFrame, response: Floats, whitening: Whitening, subjects: Term | None = None
    ) -> Problem:
        if isinstance(frame.response, DistanceResponse) and not response.size:
            if len(frame.design.positions(frame.design.terms)) <= MOST_FOR_PRODUCTS:
                return cls(frame, whitening, None, subjects)
            axes = frame.response
            plain = Response(axes.labels, axes.shape, axes.distances)
            frame, response = replace(frame, response=plain), axes.distances.real
        if absorbed := Absorbed.where_quicker(frame.design, response, whitening, subjects):
            return cls(frame, whitening, absorbed.response, subjects, absorbed)
        problem = cls(
            frame, whitening, None if whitening is IDENTITY else response.copy(), subjects
        )
        vars(problem)["solution"] = problem._solved(response)
        return problem

    def _solved(self, response: Floats) -> Solution:
        self.design.check_size()
        return self.solve(self.design.matrix(), response, self.whitening, self.design.groupings())

    def solve(
        self,
        matrix: Floats,
        values: Floats,
        whitening: Whitening,
        groupings: NDArray[np.uint32] | None = None,
    ) -> Solution:
        """A fit of values of this response, on a design that has an intercept if this one does."""
        intercept = self.design.intercept
        return Solution.of(
            matrix, values, whitening, groupings, intercept=intercept, imaginary=self.imaginary
        )

    @cached_property
    def solution(self) -> Solution:
        return self._solved(self.response())

    @property
    def fit(self) -> Absorbed | Solution:
        """What knows the rank, the leverage and the whitened residuals soonest."""
        return self.absorbed or self.solution

    @property
    def structure(self) -> Absorbed | Solution:
        """What knows the rank and the kept columns, without the axes of many distances."""
        return (self._in_products or self).fit

    @cached_property
    def unabsorbed(self) -> Problem:
        """The same, with a column for every level."""
        return replace(self, absorbed=None)

    def for_test(self, classical: bool) -> Problem:
        """Without weights, permuted residuals keep the absorbed levels' means at zero. With them,
        a classical test that works within the levels needs their columns."""
        weighted = self.absorbed is not None and self.absorbed.is_weighted
        return self.unabsorbed if classical and weighted else self

    @property
    def absorbs_subjects(self) -> bool:
        return self.absorbed is not None and self.absorbed.term == self.subjects

    @cached_property
    def levels(self) -> Levels | None:
        return None if self.absorbed is None else Levels(self.absorbed)

    @property
    def design(self) -> Design:
        return self.frame.design

    @property
    def ids(self) -> Ids | None:
        return self.frame.data.ids

    @property
    def n(self) -> int:
        return self.design.rows

    def coefficients(self) -> Floats:
        """One row for each column of the design, which is NaN if that is aliased."""
        kept = self.fit.kept
        own = self.solution.coefficients if self.levels is None else self.levels.coefficients[kept]
        values = np.full((len(self.design.positions(self.design.terms)), own.shape[1]), np.nan)
        values[kept] = own
        return values

    def rows(self, variables: Any = None, count: int | None = None) -> Rows:
        """As `Design.matrix`, without the columns of an absorbed factor."""
        design, levels = self.design, self.levels
        if levels is None:
            return Rows.whole(design.matrix(variables, count))
        if variables is None:
            return levels.rows
        wide = levels.fit.term
        blocks = [design.block(term, variables) for term in design.terms if term != wide]
        coded = design.coded(wide, variables)
        assert coded is not None
        ones = np.where(coded[0] < 0, -1, coded[0] + design.span(wide).start)
        return Rows(np.vstack([np.ones(len(ones)), *blocks]).T, levels.rows.positions, ones)

    def estimates(self, rows: Rows, names: Iterable[Any], what: str) -> Floats:
        """The fitted values of some rows, refusing by name any that are not estimable."""
        if self.levels is None:
            combinations = self.solution.checked_combinations(rows.values, names, what)
            return _core.matmul(combinations, self.solution.effects)
        check_estimable(self.levels.estimable(rows), names, what)
        return rows @ self.levels.coefficients

    def fitted(self) -> Floats:
        if self.absorbed is not None:
            return self.absorbed.fitted()
        return _core.matmul(self.design.matrix()[:, self.solution.kept], self.solution.coefficients)

    def residuals(self) -> Floats:
        """In the response's own units."""
        if self.whitening is IDENTITY:
            return self.fit.residuals
        return self.response() - self.fitted()

    def observed(self) -> Floats:
        """The response as it was given."""
        return self.response() + self.frame.offset

    def response(self) -> Floats:
        """The response less the formula's offset, which `fitted` leaves out too."""
        if self.stored_response is not None:
            return self.stored_response
        if isinstance(self.frame.response, DistanceResponse):
            return self.frame.response.distances.real
        return self.fitted() + self.solution.residuals

    @cached_property
    def total(self) -> float:
        """The sum of squares about the mean or, without an intercept, about zero."""
        if self.absorbed is not None:
            return self.absorbed.total
        return self.solution.rss + self.solution.squares(
            self.solution.effects[self.design.intercept :]
        )

    @cached_property
    def _with_imaginary(self) -> Problem | None:
        distances = self.frame.response.distances
        if self.imaginary or distances is None or not distances.imaginary.size:
            return None
        response = np.hstack([self.response(), distances.imaginary])
        count = distances.imaginary.shape[1]
        return Problem(self.frame, self.whitening, response, self.subjects, imaginary=count)

    @property
    def signed(self) -> Problem:
        """With the imaginary axes of distances too, so that sums of squares are Gower's."""
        return self._with_imaginary or self

    @cached_property
    def _in_products(self) -> Problem | None:
        if not isinstance(self.frame.response, DistanceResponse):
            return None
        if self.stored_response is not None:
            return None
        problem = Problem(self.frame, self.whitening, np.empty((self.n, 0)))
        products = gower_matrix(self.frame.response.values)
        vars(problem)["solution"] = problem.solution.with_products(products)
        return problem

    @property
    def for_squares(self) -> Problem:
        """As `signed`, for sums of squares alone. Those of many distances need no axes."""
        return self._in_products or self.signed

    @cached_property
    def _narrowed(self) -> tuple[Problem, Floats] | None:
        if self.imaginary or self.fit.residuals.shape[1] <= WIDE * (self.n + 1):
            return None
        mean, deviations = _core.center(self.response())
        rows, axes = narrowed(np.vstack([deviations, mean]))
        assert axes is not None
        return Problem.of(self.frame, rows[:-1] + rows[-1], self.whitening, self.subjects), axes

    def narrowed(self) -> tuple[Problem, Callable[[Floats], Floats]]:
        """For tests that no rotation changes, a wide response in the few axes that its rows span;
        and what takes rows back from those to the variables."""
        if self._narrowed is None:
            return self, np.asarray
        problem, axes = self._narrowed
        return problem, lambda rows: _core.matmul(rows, axes)

    def under(self, whitening: Whitening) -> Problem:
        """The same rows, with another covariance."""
        if self.imaginary:
            return replace(self, whitening=whitening)
        return Problem.of(self.frame, self.response(), whitening, self.subjects)

    @cached_property
    def _like_r(self) -> Problem | None:
        whitening = self.whitening.like_r()
        return None if whitening is self.whitening else self.under(whitening)

    def whitened_for(self, permutations: Permutations) -> Problem:
        """This problem with the root that `permutations` asks for."""
        return (self._like_r if permutations.like_r else None) or self

    def coordinates(self, matrix: Floats, name: str, *, inner: bool = False) -> Floats:
        """The columns of another design, which must lie within this one, in its coordinates.

        If `inner`, in those of the fit within the absorbed levels.
        """
        whitened = self.whitening.apply(matrix)
        if inner and self.absorbed is not None:
            whitened = self.absorbed.means.varying(whitened)
            basis = self.absorbed.inner.basis
        else:
            basis = self.solution.basis
        coordinates = _core.matmul(whitened.T, basis.T)
        outside = whitened.T - _core.matmul(coordinates, basis)
        if (np.linalg.norm(outside, axis=1) > OUTSIDE * np.linalg.norm(whitened, axis=0)).any():
            raise InputError(
                f"{name} is not nested in {self.design.formula.text!r}: it has an effect that "
                "this model lacks. Use only terms that both share"
            )
        # A column of ones gets exact zeros, or a large mean would leak into the tests.
        if self.design.intercept:
            coordinates[(matrix == 1).all(axis=0), 1:] = 0
        return coordinates

    def columns_of(self, coded: Design) -> Floats:
        """The coordinates of this design's columns, in its own coding or in another."""
        if coded is self.design:
            return self.solution.columns
        return self.coordinates(coded.matrix(), "Its sum-coded form")

    def factor(self, groups: Any, role: str, *, modelled: bool = False) -> Factor:
        """Groups, from a column's name, several names to cross, a term, or one label a row.

        Groups whose means are `modelled` cannot be a covariate, which is held at its mean.
        """
        if isinstance(groups, str) and ":" in groups and groups not in self.frame.data:
            groups = groups.split(":")
        if isinstance(groups, list | tuple) and self._are_names(groups):
            crossed = self.factor(groups[0], role, modelled=modelled)
            for name in groups[1:]:
                crossed = crossed.cross(self.factor(name, role, modelled=modelled))
            return crossed
        process = getattr(self.whitening, "process", None)
        if process and process.optima_differ and isinstance(groups, str) and groups == REGIME:
            raise InputError(
                f"{REGIME!r} holds the weights of the optima, not groups; compare optima with "
                "test_coefficients or evolution().optima, or give regimes.tip_states as groups"
            )
        if modelled and isinstance(groups, str) and self._is_covariate(groups):
            raise InputError(
                f"{groups!r} is a number in {self.design.formula.text!r}, so its values have no "
                f"means of their own; write C({groups}) in the formula to make them groups"
            )
        name = repr(groups) if isinstance(groups, str) else role
        return as_factor(self.frame.variable(groups, role), name).complete(name, self.ids)

    def _is_covariate(self, column: str) -> bool:
        nodes = self.design.formula.variables.items()
        made_of_it = {label for label, node in nodes if column in columns_used(node)}
        return bool(made_of_it) and made_of_it.isdisjoint(self.design.factors)

    def _are_names(self, items: list[Any] | tuple[Any, ...]) -> bool:
        texts = bool(items) and all(isinstance(item, str) for item in items)
        return texts and len(items) not in (self.n, self.frame.given)

    @property
    def subject_factor(self) -> Factor | None:
        return None if self.subjects is None else self.design.grouping(self.subjects)

    def schedule(
        self, permutations: Permutations, *, within: Factor | None = None, bootstrap: bool = False
    ) -> _core.Schedule:
        """Draws of the rows, within the user's blocks and also `within` those."""
        blocks = self.blocks(permutations, within)
        return replace(permutations, blocks=blocks).schedule(self.n, self.ids, bootstrap=bootstrap)

    def blocks(self, permutations: Permutations, within: Factor | None = None) -> Factor | None:
        blocks = permutations.blocks
        if blocks is None:
            return within
        own = blocks if isinstance(blocks, Factor) else self.factor(blocks, "blocks")
        return own if within is None else own.cross(within)

    def varies_within(self, term: Term, groups: Factor) -> bool:
        """Whether some group has rows that differ in a variable of the term."""
        return any(not groups.determines(self.design.variables[label]) for label in term)

    def within_subjects(self, design: Design) -> list[Term]:
        """The terms of a design on these rows that vary within the subjects."""
        subjects = self.subject_factor or Factor.single(self.n)
        varying = {label for label, x in design.variables.items() if not subjects.determines(x)}
        return [term for term in design.terms if varying.intersection(term)]

    def describe_terms(self, terms: list[Term]) -> str:
        """The right side of a formula."""
        text = " + ".join(map(term_label, terms))
        if odd := [x for x in self.design.formula.predictor_columns if not x.isidentifier()]:
            names = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
            text = re.sub(names, lambda name: f"`{name[0]}`", text)
        return text or ("1" if self.design.intercept else "0")

    def covariate(self, name: str) -> str:
        """The label of the formula's numeric variable that is `name`, or is made of that column."""
        variables = self.design.variables.items()
        numeric = [k for k, x in variables if not isinstance(x, Factor) and x.shape[1] == 1]
        nodes = self.design.formula.variables
        found = [k for k in numeric if k.replace(" ", "") == str(name).replace(" ", "")]
        found = found or [k for k in numeric if list(columns_used(nodes[k])) == [name]]
        if len(found) != 1:
            raise InputError(
                f"{name!r} must name one numeric variable of {self.design.formula.text!r}"
                + (f"; choose from {listing(numeric)}" if numeric else ", which has none")
            )
        return found[0]

    def curvature(self, covariate: str) -> list[str]:
        """The other numeric variables made of a covariate's own columns, such as its square."""
        nodes = self.design.formula.variables
        own = set(columns_used(nodes[covariate]))
        numeric = (k for k in nodes if k != covariate and k not in self.design.factors)
        return [label for label in numeric if set(columns_used(nodes[label])) == own]
