"""What a linear model has estimated, as its fit shows it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from phenokit.data import Floats, Ids
from phenokit.errors import listing
from phenokit.formula import DistanceResponse, describe_dropped, nested_terms
from phenokit.result import Result
from phenokit.rrpp.cross_validated import cross_validated
from phenokit.rrpp.likelihood import Likelihood, likelihood
from phenokit.rrpp.penalised import real_variables
from phenokit.rrpp.phylogenetic import process_faults
from phenokit.rrpp.problem import Problem
from phenokit.structure import TipCovariance

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class LinearEstimates(Result):
    """The members of `LinearModel` that need no resampling."""

    _problem: Problem

    @property
    def formula(self) -> str:
        return self._problem.design.formula.text

    @property
    def ids(self) -> Ids | None:
        """The ids of the rows that were fitted."""
        return self._problem.ids

    @property
    def dropped(self) -> Ids:
        """The ids, or else the positions, of rows left out for a missing value."""
        return self._problem.frame.dropped

    @property
    def transform(self) -> tuple[str, float] | None:
        """The tree's transform and its parameter; None under Brownian motion or without a tree."""
        transform = getattr(self._problem.whitening, "transform", None)
        return None if transform is None else (transform.model, transform.value)

    @property
    def rank(self) -> int:
        return self._problem.structure.rank

    @property
    def df_residual(self) -> int:
        return self._problem.structure.df_residual

    @property
    def r2(self) -> float:
        """The share of the total sum of squares that the model explains."""
        return 1 - self._problem.for_squares.fit.rss / self._problem.for_squares.total

    @property
    def n_observations(self) -> int:
        return self._problem.n

    @property
    def loglik(self) -> float:
        """The Gaussian log-likelihood, in as many dimensions as the residuals have. With more
        variables than they have degrees of freedom, the penalised one of `compare_models`."""
        return self._likelihood.loglik

    @property
    def n_parameters(self) -> int:
        """The coefficients, the residual covariances and any parameters of the tree."""
        return self._likelihood.parameters

    @property
    def aic(self) -> float:
        return self._likelihood.aic

    @cached_property
    def _likelihood(self) -> Likelihood:
        problem, freedom = self._problem, self.df_residual
        wide = 2 < freedom < problem.fit.residuals.shape[1]
        if wide and real_variables(problem, False)[1] > freedom:
            (row,), _, _ = cross_validated({self.formula: problem}, False)
            return Likelihood(float(row["loglik"]), round(row["parameters"]))
        return likelihood(problem)

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine. Their coefficients are NaN."""
        kept = set(self._problem.structure.kept.tolist())
        return tuple(name for i, name in enumerate(self._problem.design.columns) if i not in kept)

    @property
    def empty_cells(self) -> dict[str, list[tuple[str, ...]]]:
        """For each interaction of factors, the combinations of levels that have no rows."""
        return self._problem.design.empty_cells()

    @property
    def factors(self) -> pd.DataFrame:
        """Each fitted row's level of each factor of the formula."""
        import pandas as pd

        factors = self._problem.design.factors.items()
        levels = {
            name: pd.Categorical.from_codes(x.codes, pd.Index(x.labels)) for name, x in factors
        }
        return pd.DataFrame(levels, self._problem.frame.index())

    @property
    def design_matrix(self) -> pd.DataFrame:
        self._problem.design.check_size()
        return self._by_row(self._problem.design.matrix(), self._problem.design.columns)

    @property
    def coef(self) -> pd.DataFrame:
        """One row a column of the design, and one column a response variable."""
        import pandas as pd

        values, names = self._problem.coefficients(), self._problem.design.columns
        return pd.DataFrame(
            values, list(names), list(self._problem.frame.response.columns), copy=False
        )

    @property
    def fitted(self) -> pd.DataFrame:
        frame = self._problem.frame
        return self._by_row(self._problem.fitted() + frame.offset, frame.response.columns)

    @property
    def residuals(self) -> pd.DataFrame:
        """The response less the fitted values; under `cov=` or `weights=` too, not whitened."""
        return self._by_row(self._problem.residuals(), self._problem.frame.response.columns)

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of the hat matrix of the whitened design."""
        return self._by_row(self._problem.fit.leverage[:, None], ("leverage",))["leverage"]

    def _by_row(self, values: Floats, columns: tuple[str, ...]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, self._problem.frame.index(), list(columns), copy=True)

    def _title(self, analysis: str) -> str:
        """The heading of a result: the model, and all that its reader must know of the data."""
        problem = self._problem
        response = problem.frame.response
        if isinstance(response, DistanceResponse):
            variables = "a distance matrix"
        elif response.distances is not None:
            variables = response.distances.description
        else:
            variables = (
                "1 variable" if (count := prod(response.shape)) == 1 else f"{count} variables"
            )
        lines = [
            f"{analysis}: {self.formula}",
            f"{problem.n} specimens, {variables}; {problem.whitening.method}",
        ]
        if problem.subjects:
            lines[-1] += f"; repeated measures on {problem.subjects[0]}"
        if self.dropped:
            lines.append(describe_dropped(self.dropped))
        return "\n".join(lines + model_faults(problem))

    def _heading(self) -> str:
        fit = f"R² {self.r2:.4g}; rank {self.rank}; {self.df_residual} residual degrees of freedom"
        return f"{self._title('Linear model')}\n{fit}"

    def _summary(self) -> pd.DataFrame | None:
        if isinstance(self._problem.frame.response, DistanceResponse):
            return None
        return self.coef.iloc[:, :6]


def design_faults(problem: Problem) -> list[str]:
    """Empty cells and aliased columns, other than those that nesting always gives."""
    design, subjects = problem.design, problem.subject_factor
    if problem.structure.rank == len(design.positions(design.terms)):
        return []
    nested = nested_terms(design)
    faults = [
        f"Empty cells in {term}: {listing([':'.join(cell) for cell in cells])}"
        for term, cells in design.empty_cells().items()
        if design.term(term) not in nested
    ]
    crossed = [
        term
        for term in design.terms
        if not (design.is_nested(term) or term in nested)
        and (not subjects or problem.varies_within(term, subjects))
    ]
    aliased = np.setdiff1d(design.positions(crossed), problem.structure.kept)
    if aliased.size:
        names = listing([design.columns[column] for column in aliased])
        faults.append(f"Columns left out as aliased with earlier ones: {names}")
    return faults


def model_faults(problem: Problem) -> list[str]:
    """All that the data leave undetermined, in the design and in any model of evolution."""
    covariance = problem.whitening
    on_tree = process_faults(covariance.process) if isinstance(covariance, TipCovariance) else []
    return design_faults(problem) + on_tree
