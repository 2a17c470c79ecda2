"""A fitted linear model, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from phenokit.data import Floats, Ids
from phenokit.errors import InputError, listing
from phenokit.formula import (
    Formula,
    as_type,
    describe_dropped,
    dot_columns,
    nested_terms,
    parse_formula,
)
from phenokit.resample import Effect, Permutations, as_permutations
from phenokit.result import Result, Saveable, Stored
from phenokit.rrpp.allometry import Allometry, allometry
from phenokit.rrpp.anova import Anova, TermTests, analyse_variance
from phenokit.rrpp.coefficients import coefficient_tests
from phenokit.rrpp.disparity import Disparity, disparity
from phenokit.rrpp.likelihood import Likelihood, likelihood
from phenokit.rrpp.manova import manova
from phenokit.rrpp.pairwise import Pairwise, pairwise
from phenokit.rrpp.prediction import Prediction, predict
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.studentised import is_classical
from phenokit.rrpp.trajectories import Trajectories, trajectories
from phenokit.tree import published_tables_note

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Saveable, Result):
    """A fitted linear model, from `lm`.

    References
    ----------
    Collyer, M. L., Sekora, D. J. and Adams, D. C. (2015). A method for analysis of phenotypic
    change for phenotypes described by high-dimensional data. Heredity 115, 357–365.

    Adams, D. C. and Collyer, M. L. (2018). Phylogenetic ANOVA: group-clade aggregation, biological
    challenges, and a refined permutation procedure. Evolution 72, 1204–1215.
    """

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
        return self._problem.fit.rank

    @property
    def df_residual(self) -> int:
        return self._problem.fit.df_residual

    @property
    def r2(self) -> float:
        """The share of the total sum of squares that the model explains."""
        return 1 - self._problem.signed.fit.rss / self._problem.signed.total

    @property
    def n_observations(self) -> int:
        return self._problem.n

    @property
    def loglik(self) -> float:
        """The Gaussian log-likelihood, in as many dimensions as the residuals have."""
        return self._likelihood.loglik

    @property
    def n_parameters(self) -> int:
        """The coefficients and the residual covariances in those dimensions."""
        return self._likelihood.parameters

    @property
    def aic(self) -> float:
        return self._likelihood.aic

    @cached_property
    def _likelihood(self) -> Likelihood:
        return likelihood(self._problem)

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine. Their coefficients are NaN."""
        kept = set(self._problem.fit.kept.tolist())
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
        equal_variance: bool = False,
    ) -> Anova:
        """Test each term by randomising the residuals of the model without it.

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
            With "raw", the response itself is permuted for every term, in the classical test.
        statistic : {"f", "ss", "ms", "r2", "cohen_f"}
            What P and Z are computed from. Any but "f" selects the classical test.
        effect : {"box-cox", "log"}
            The transform under which Z is standardised.
        equal_variance : bool
            Take all rows to be alike in dispersion, and use classical RRPP. `like_r` implies it.
            The default test is studentised, and holds its level when dispersions differ.
        """
        title, draws = self._titled("ANOVA", permutations)
        options = (error, randomize, statistic, effect, is_classical(equal_variance, draws))
        return analyse_variance(self._problem, title, self._type(type), draws, *options)

    def manova(
        self,
        type: Literal[1, 2, 3] | None = None,
        permutations: int | Permutations = 999,
        *,
        statistic: Literal["pillai", "wilks", "roy", "hotelling-lawley"] = "pillai",
        components: int | None = None,
        error: Mapping[str, str] | None = None,
        equal_variance: bool = False,
    ) -> TermTests:
        """Test each term, and the whole model, by a statistic that allows for correlations.

        Parameters
        ----------
        type, permutations, error, equal_variance
            As in `anova`.
        statistic : {"pillai", "wilks", "roy", "hotelling-lawley"}
        components : int, optional
            How many principal components of the response to use. By default all, if the residuals
            have that many degrees of freedom, and otherwise half as many as they have.

        Returns
        -------
        TermTests
            Its table has `df components statistic z p`.
        """
        title, draws = self._titled("MANOVA", permutations)
        options = (statistic, components, error, is_classical(equal_variance, draws))
        return manova(self._problem, title, self._type(type), draws, *options)

    def test_coefficients(
        self,
        names: str | Sequence[str] | None = None,
        value: Any = 0.0,
        permutations: int | Permutations = 999,
        *,
        statistic: Literal["distance", "mahalanobis"] = "distance",
        equal_variance: bool = False,
    ) -> TermTests:
        """Test whether rows of `coef` equal `value`, each with all other columns in the model.

        Parameters
        ----------
        names : str or list of str, optional
            By default all but the intercept.
        value : float or array
            One number, or one for each variable, by name if they have names. Log traits on log
            size test isometry with 1.
        permutations : int or Permutations
        statistic : {"distance", "mahalanobis"}
            How the distance from `value` is measured.
        equal_variance : bool
            As in `anova`.

        Returns
        -------
        TermTests
            Its table has `statistic upper z p`.
        """
        title, draws = self._titled("Coefficient tests", permutations)
        classical = is_classical(equal_variance, draws)
        return coefficient_tests(self._problem, title, names, value, draws, statistic, classical)

    @overload
    def predict(self, new: Any = None, *, confidence: None = None) -> Any: ...

    @overload
    def predict(
        self, new: Any = None, *, confidence: float, permutations: int | Permutations = 999
    ) -> Prediction: ...

    def predict(
        self,
        new: Any = None,
        *,
        confidence: float | None = None,
        permutations: int | Permutations = 999,
    ) -> Any:
        """The expected response for new rows, or for the fitted ones.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            It needs each column of the formula's right side. In a dict, a single value serves
            all rows.
        confidence : float, optional
            Such as 0.95, to add intervals from a bootstrap of the residuals.
        permutations : int or Permutations
            The bootstrap's draws.

        Returns
        -------
        ndarray of shape (rows, landmarks, dimensions), DataFrame or Prediction
            Shapes if the response was a shape, and else a frame; with `confidence`, a `Prediction`.
        """
        title, draws = self._titled("Prediction", permutations)
        return predict(self._problem, title, new, confidence, draws)

    def pairwise(
        self,
        groups: Any,
        null: LinearModel | str | None = None,
        permutations: int | Permutations = 999,
        *,
        statistic: Literal["distance", "angle", "length", "variance"] = "distance",
        slopes: str | None = None,
        error: str | None = None,
        confidence: float = 0.95,
        equal_variance: bool = False,
    ) -> Pairwise:
        """Compare every two groups' least-squares means, slopes or variances.

        Parameters
        ----------
        groups : str, list of str, or labels
            A column, several columns to cross, or one label a row.
        null : LinearModel or formula, optional
            A smaller model, to test whether the groups differ by more than it predicts. By default
            each pair's null is that those two are alike. The classical test shares one null: this
            model without the terms that tell the groups apart or, with `like_r`, without its last.
        permutations : int or Permutations
        statistic : {"distance", "angle", "length", "variance"}
            The distance between the two vectors, their angle in radians, the difference in their
            lengths, or the difference in the groups' residual variances.
        slopes : str, optional
            A covariate, to compare the groups' slopes on it instead of their means.
        error : str, optional
            A term whose units are permuted whole, as in `anova`.
        confidence : float
            For the `upper` limit and the letters.
        equal_variance : bool
            As in `anova`.
        """
        title, draws = self._titled("Pairwise tests", permutations)
        factor = self._problem.factor(groups, "groups", modelled=statistic != "variance")
        classical = is_classical(equal_variance, draws)
        if statistic == "variance":
            if any(argument is not None for argument in (null, slopes, error)):
                raise InputError("a test of variances takes no null, slopes or error")
            return disparity(self._problem, title, factor, False, draws, confidence, classical)
        options = (statistic, slopes, error, confidence, classical)
        return pairwise(self._problem, title, factor, self._null(null), draws, *options)

    def disparity(
        self,
        groups: Any = None,
        permutations: int | Permutations = 999,
        *,
        partial: bool = False,
        equal_variance: bool = False,
        confidence: float = 0.95,
    ) -> Disparity:
        """The Procrustes variance of the residuals, whole or by group, with pairwise tests.

        The formula sets the centre: `shape ~ 1` measures spread about the grand mean, and
        `shape ~ species` about each species' own.

        Parameters
        ----------
        groups, permutations, confidence
            As in `pairwise`.
        partial : bool
            Give each group's part of the whole sample's variance.
        equal_variance : bool
            Permute the plain difference, as is classical. That assumes covariances of one shape,
            and takes estimated landmarks for observed ones. `like_r` implies it.
        """
        factor = None if groups is None else self._problem.factor(groups, "groups")
        title, draws = self._titled("Disparity", permutations)
        classical = is_classical(equal_variance, draws)
        return disparity(self._problem, title, factor, partial, draws, confidence, classical)

    def trajectories(
        self,
        groups: Any,
        points: Any = None,
        null: LinearModel | str | None = None,
        permutations: int | Permutations = 999,
        *,
        confidence: float = 0.95,
        equal_variance: bool = False,
    ) -> Trajectories:
        """Compare the size, direction and shape of each group's path through morphospace.

        Parameters
        ----------
        groups, null, permutations, confidence, equal_variance
            As in `pairwise`.
        points : str, labels or int, optional
            The factor whose levels, in order, are the points of a path. Or, where each row of the
            response is itself a path, its number of points; coordinates of shape
            (rows, points, dimensions) need none.
        """
        title, draws = self._titled("Trajectories", permutations)
        options = (draws, confidence, is_classical(equal_variance, draws))
        return trajectories(self._problem, title, groups, points, self._null(null), *options)

    def allometry(
        self,
        size: str | None = None,
        groups: Any = None,
        permutations: int | Permutations = 999,
        *,
        equal_variance: bool = False,
    ) -> Allometry:
        """How the response changes with size, and whether the groups share one slope.

        Parameters
        ----------
        size : str, optional
            The formula's variable for size. By default its only covariate, or the one made of
            the column `size`.
        groups : str, list of str, or labels, optional
            By default, the combinations of the formula's factors.
        permutations, equal_variance
            As in `anova`.
        """
        title, draws = self._titled("Allometry", permutations)
        classical = is_classical(equal_variance, draws)
        return allometry(self._problem, title, size, groups, draws, classical)

    def _null(self, null: LinearModel | str | None) -> str | Formula | None:
        if not isinstance(null, LinearModel):
            return null
        if null._problem.n != self._problem.n or set(null.ids or ()) != set(self.ids or ()):
            raise InputError(
                f"the null model {null.formula!r} was fitted to other rows; use the same"
            )
        return parse_formula(null.formula, dot_columns(null._problem.frame.data))

    def plot(
        self, ax: Axes | None = None, *, kind: Literal["residuals", "leverage", "qq"] = "residuals"
    ) -> Axes:
        """Draw the residuals against the fit, against leverage, or as a normal QQ plot.

        For several variables, a residual is shown by its length, and the fit by its first
        principal component. The most extreme specimens are named.
        """
        from phenokit.rrpp.plot import plot_diagnostics

        return plot_diagnostics(self._problem, kind, ax)

    def _type(self, type: object) -> int:
        return as_type((2 if self._problem.subjects else 1) if type is None else type)

    def _titled(self, analysis: str, permutations: int | Permutations) -> tuple[str, Permutations]:
        """The heading of a test, and its draws."""
        draws = as_permutations(permutations)
        transform = getattr(self._problem.whitening, "transform", None)
        return self._title(analysis) + published_tables_note(transform, draws.like_r), draws

    def _title(self, analysis: str) -> str:
        """The heading of a result: the model, and all that its reader must know of the data."""
        problem = self._problem
        response = problem.frame.response
        count = prod(response.shape)
        variables = "1 variable" if count == 1 else f"{count} variables"
        if response.distances is not None:
            variables = response.distances.description
        lines = [
            f"{analysis}: {self.formula}",
            f"{problem.n} specimens, {variables}; {problem.whitening.method}",
        ]
        if problem.subjects:
            lines[-1] += f"; repeated measures on {problem.subjects[0]}"
        if self.dropped:
            lines.append(describe_dropped(self.dropped))
        return "\n".join(lines + design_faults(problem))

    def _stored(self) -> Stored:
        from phenokit.rrpp.stored import restore_linear_model, store_linear_model

        return store_linear_model(self), restore_linear_model

    def _heading(self) -> str:
        fit = f"R² {self.r2:.4g}; rank {self.rank}; {self.df_residual} residual degrees of freedom"
        return f"{self._title('Linear model')}\n{fit}"

    def _summary(self) -> pd.DataFrame:
        return self.coef.iloc[:, :6]


def design_faults(problem: Problem) -> list[str]:
    """Empty cells and aliased columns, other than those that nesting always gives."""
    design, subjects = problem.design, problem.subject_factor
    if problem.fit.rank == len(design.positions(design.terms)):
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
    aliased = np.setdiff1d(design.positions(crossed), problem.fit.kept)
    if aliased.size:
        names = listing([design.columns[column] for column in aliased])
        faults.append(f"Columns left out as aliased with earlier ones: {names}")
    return faults
