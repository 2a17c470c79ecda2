"""A fitted linear model, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from phenokit.data import Floats, Ids
from phenokit.errors import listing
from phenokit.formula.frame import describe_dropped
from phenokit.resample import Effect, Permutations, as_permutations
from phenokit.result import Result
from phenokit.rrpp.anova import Anova, analyse_variance
from phenokit.rrpp.hypotheses import as_type
from phenokit.rrpp.problem import Problem

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Result):
    """A fitted linear model, from `lm`."""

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
        """The tree's transform and its parameter, fixed or estimated, if there is one."""
        transform = getattr(self._problem.whitening, "transform", None)
        return None if transform is None else (transform.model, transform.value)

    @property
    def rank(self) -> int:
        return self._problem.solution.rank

    @property
    def df_residual(self) -> int:
        return self._problem.solution.df_residual

    @property
    def r2(self) -> float:
        """The share of the total sum of squares that the model explains."""
        return 1 - self._problem.solution.rss / self._problem.total

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine. Their coefficients are NaN."""
        kept = set(self._problem.solution.kept.tolist())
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
        return self._by_row(self._problem.design.matrix(), self._problem.design.columns)

    @property
    def coef(self) -> pd.DataFrame:
        """One row a column of the design, and one column a response variable."""
        import pandas as pd

        solution, names = self._problem.solution, self._problem.design.columns
        values = np.full((len(names), solution.effects.shape[1]), np.nan)
        values[solution.kept] = solution.coefficients
        return pd.DataFrame(values, list(names), list(self._problem.frame.response.columns))

    @property
    def fitted(self) -> pd.DataFrame:
        return self._by_row(self._problem.fitted(), self._problem.frame.response.columns)

    @property
    def residuals(self) -> pd.DataFrame:
        """The response less the fitted values; under `cov=` or `weights=` too, not whitened."""
        return self._by_row(self._problem.residuals(), self._problem.frame.response.columns)

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of the hat matrix of the whitened design."""
        return self._by_row(self._problem.solution.leverage[:, None], ("leverage",))["leverage"]

    def _by_row(self, values: Floats, columns: tuple[str, ...]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, self._problem.frame.index(), list(columns), copy=True)

    def anova(
        self,
        type: Literal[1, 2, 3] | None = None,
        permutations: int | Permutations = 999,
        *,
        error: Mapping[str, str] | None = None,
        randomize: Literal["residuals", "raw"] = "residuals",
        statistic: Literal["f", "ss", "ms", "r2", "cohen_f"] = "f",
        effect: Effect = "box-cox",
    ) -> Anova:
        """Test each term by permuting the residuals of the model without it.

        Parameters
        ----------
        type : {1, 2, 3}
            What a term is adjusted for: the terms before it, all that do not contain it, or all
            others. Type 3 uses sum coding unless the formula names a coding. The default is 1,
            or 2 with `subjects=`.
        permutations : int or Permutations
        error : mapping, optional
            Error terms other than the residuals, as `{"treatment": "treatment:family"}`.
        randomize : {"residuals", "raw"}
            With "raw", the response itself is permuted for every term.
        statistic : {"f", "ss", "ms", "r2", "cohen_f"}
            What P and Z are computed from.
        effect : {"box-cox", "log"}
            The transform under which Z is standardised.
        """
        title, draws = self._title("ANOVA"), as_permutations(permutations)
        return analyse_variance(
            self._problem, title, self._type(type), draws, error, randomize, statistic, effect
        )

    def plot(
        self, ax: Axes | None = None, *, kind: Literal["residuals", "leverage", "qq"] = "residuals"
    ) -> Axes:
        """Draw the residuals against the fit, against leverage, or as a normal QQ plot.

        For several variables, a residual is shown by its length, and the fit by its first
        principal component. The most extreme specimens are named.
        """
        from phenokit.plot.diagnostics import plot_diagnostics

        return plot_diagnostics(self._problem, kind, ax)

    def _type(self, type: object) -> int:
        return as_type((2 if self._problem.subjects else 1) if type is None else type)

    def _title(self, analysis: str) -> str:
        """The heading of a result: the model, and all that its reader must know of the data."""
        problem = self._problem
        response = problem.frame.response
        count = problem.solution.effects.shape[1]
        variables = "1 variable" if count == 1 else f"{count} variables"
        if response.added_constant is not None:
            variables = "a distance matrix"
            if response.added_constant:
                variables += f", plus {response.added_constant:.4g} to make it Euclidean"
        lines = [
            f"{analysis}: {self.formula}",
            f"{problem.n} specimens, {variables}; {problem.whitening.method}",
        ]
        if problem.subjects:
            lines[-1] += f"; repeated measures on {problem.subjects[0]}"
        if self.dropped:
            lines.append(describe_dropped(self.dropped))
        return "\n".join(lines + design_faults(problem))

    def _heading(self) -> str:
        fit = f"R² {self.r2:.4g}; rank {self.rank}; {self.df_residual} residual degrees of freedom"
        return f"{self._title('Linear model')}\n{fit}"

    def _summary(self) -> pd.DataFrame:
        return self.coef.iloc[:, :6]


def design_faults(problem: Problem) -> list[str]:
    """Empty cells and aliased columns, other than those that nesting always gives."""
    design, subjects = problem.design, problem.subject_factor
    if problem.solution.rank == len(problem.solution.columns):
        return []
    faults = [
        f"Empty cells in {term}: {listing([':'.join(cell) for cell in cells])}"
        for term, cells in design.empty_cells().items()
    ]
    crossed = [
        term
        for term in design.terms
        if not design.is_nested(term) and (not subjects or problem.varies_within(term, subjects))
    ]
    aliased = np.setdiff1d(design.positions(crossed), problem.solution.kept)
    if aliased.size:
        names = listing([design.columns[column] for column in aliased])
        faults.append(f"Columns left out as aliased with earlier ones: {names}")
    return faults
