"""What a mixed model of one response and one of many have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats, Ids
from phenokit.formula import describe_dropped
from phenokit.mixed.problem import Estimate, Problem
from phenokit.mixed.trajectories import SubjectTrajectories, subject_grid
from phenokit.model import (
    NewData,
    Random,
    by_grouping,
    correlation_table,
    correlations_of,
    describe_terms,
    lower_factor,
    mean_variances,
    r_squared,
    share_table,
    variance_table,
    warn_of_undetermined,
)
from phenokit.result import Result, Saveable, Stored
from phenokit.rrpp import design_faults

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(Saveable, Result):
    """What the mixed models of one response and of many share.

    References
    ----------
    Bates, D., Mächler, M., Bolker, B. and Walker, S. (2015). Fitting linear mixed-effects models
    using lme4. Journal of Statistical Software 67, 1–48.
    """

    _problem: Problem
    _estimate: Estimate

    def _stored(self) -> Stored:
        from phenokit.mixed.stored import restore_mixed_model, store_mixed_model

        return store_mixed_model(self), restore_mixed_model

    @property
    def formula(self) -> str:
        return self._problem.design.formula.text

    @property
    def reml(self) -> bool:
        return self._problem.reml

    @property
    def n_observations(self) -> int:
        return self._problem.n

    @property
    def ids(self) -> Ids | None:
        """The ids of the rows that were fitted."""
        return self._problem.frame.data.ids

    @property
    def dropped(self) -> Ids:
        """The ids, or else the positions, of rows left out for a missing value."""
        return self._problem.frame.dropped

    @property
    def converged(self) -> bool:
        return all(self._estimate.converged)

    @property
    def singular(self) -> bool:
        """Whether an estimate is on the boundary: a variance of 0, or a correlation of ±1."""
        return bool(self._problem.structure.is_singular(self._estimate.theta).any())

    @property
    def transform(self) -> Any:
        """The model of evolution on the tree and its parameter, such as `("lambda", 0.8)`; None
        for Brownian motion. With several trees, a dict by grouping."""
        return self._problem.structure.transform

    @property
    def _covariances(self) -> list[Floats]:
        estimate = self._estimate
        relative = self._problem.structure.covariances(estimate.theta)
        return [np.tensordot(estimate.set_variances, stack, 1) for stack in relative]

    @property
    def _residual_variance(self) -> float:
        return float(self._estimate.variances.sum() * self._problem.unit)

    @property
    def variances(self) -> pd.DataFrame:
        """`variance` and `sd` of each random effect and the residual, summed over the responses."""
        return variance_table(self._problem.structure, self._covariances, self._residual_variance)

    @property
    def covariances(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping's effects, summed over the responses."""
        return by_grouping(self._problem.structure, self._covariances)

    @property
    def correlations(self) -> dict[str, pd.DataFrame]:
        matrices = [correlations_of(matrix) for matrix in self._covariances]
        return by_grouping(self._problem.structure, matrices)

    @property
    def correlation_parameters(self) -> pd.DataFrame:
        """The `estimate` of each parameter of an `ar1` or a `matern`: the correlation at one unit
        of time, the range in the units of the coordinates, and the nugget's share of variance."""
        return correlation_table(self._problem.structure, self._estimate.theta[0])

    def _relative_cholesky(self) -> Floats:
        """One row for each set of variables."""
        structure, parts = self._problem.structure, [self._estimate.theta[:, :0]]
        for g, factor in zip(structure, structure.factors(self._estimate.theta), strict=True):
            raw = g.transform @ factor / np.sqrt(g.scale * self._problem.unit)
            raw[..., : len(g.effects)] = lower_factor(raw[..., : len(g.effects)])
            parts.append(raw[:, g.free[0], g.free[1]])
        return np.hstack(parts)

    def _parameter_names(self) -> list[str]:
        names = []
        for g in self._problem.structure:
            columns = [*g.effects, *(f"factor{j + 1}" for j in range(len(g.loads)))]
            pairs = zip(*g.free, strict=True)
            names += [f"{g.name}: {columns[i]}" + f", {columns[j]}" * (i != j) for i, j in pairs]
        return names

    @property
    def variance_explained(self) -> pd.DataFrame:
        """The `variance` and `share` of the fixed effects, each grouping and the residual.

        A random slope counts by what it adds to an average row.
        """
        problem, estimate = self._problem, self._estimate
        x = problem.solution.basis.T / problem.root_weights[:, None]
        x = x - x.mean(axis=0)
        spread = _core.matmul(x.T, x) / (problem.n - 1)
        first = int(problem.design.intercept)
        effects = estimate.fixed[:, first:]
        fixed = np.sum(_core.matmul(effects, spread[first:, first:]) * effects)
        random = estimate.set_variances @ mean_variances(problem.structure, estimate.theta)
        residual = estimate.variances.sum() * np.mean((problem.scales / problem.root_weights) ** 2)
        return share_table(
            [g.name for g in problem.structure], np.array([fixed, *random, residual])
        )

    @property
    def r2(self) -> pd.Series:
        """The `marginal` R², of the fixed effects, and the `conditional`, with the random ones."""
        return r_squared(self.variance_explained)

    def _used(self, random: Random) -> list[int]:
        return self._problem.structure.chosen(random)

    def _new_data(self, new: Any, used: Sequence[int], kriges: bool = False) -> NewData:
        frame = self._problem.frame
        if new is None:
            return NewData(frame.data, np.arange(self.n_observations), frame.index())
        return self._problem.structure.new_data(
            new, frame.design.formula.predictor_columns, used, kriges
        )

    def _values(self, data: Dataset, used: Sequence[int]) -> Floats:
        """The predictions for some rows, with the effects of some groupings."""
        problem, design = self._problem, self._problem.design
        own = data is problem.frame.data
        matrix = design.matrix() if own else design.matrix(design.variables_of(data), len(data))
        x = problem.solution.combinations(matrix)
        if problem.solution.rank < matrix.shape[1]:
            x[~problem.solution.estimable(matrix)] = np.nan
            warn_of_undetermined(x[:, 0])
        z = problem.structure.on(None if own else data, self._estimate.theta[0], used)[0]
        fixed = _core.matmul(x, self._estimate.fixed.T) + design.offset(data)[:, None]
        return fixed + z.apply(self._estimate.random)

    def _fitted(self) -> Floats:
        return self._values(self._problem.frame.data, self._used(True))

    def _residuals(self) -> Floats:
        return self._problem.linear.observed() - self._fitted()

    def _plot_residuals(self, kind: str, ax: Axes | None) -> Axes:
        from phenokit.plot import plot_residuals

        residuals = self._residuals() * (self._problem.root_weights / self._problem.scales)[:, None]
        names, leverage = self._problem.frame.index(), self._problem.leverage(self._estimate)
        return plot_residuals(residuals, self._fitted(), leverage, names, kind, ax)

    def trajectories(
        self,
        x: str,
        group: str | None = None,
        *,
        values: Any = None,
        at: Mapping[str, Any] | None = None,
    ) -> SubjectTrajectories:
        """Predict each subject along a predictor, from the fixed effects and its own random ones.

        Other numeric predictors are held at the subject's mean, and factors at its commonest level.

        Parameters
        ----------
        x : str
            A column of the formula.
        group : str, optional
            The grouping whose levels are the subjects; by default the first. Groupings that it is
            nested in contribute too.
        values : sequence, optional
            By default, 20 across the range of a number, or the levels of a factor.
        at : mapping, optional
            Values of other predictors, for all subjects alike.
        """
        problem, structure = self._problem, self._problem.structure
        subjects = structure.groupings[structure.find(group)]
        used = [g for g, other in enumerate(structure) if subjects.factor.determines(other.factor)]
        columns = problem.design.formula.predictor_columns + [
            name for g in used for name in structure.groupings[g].columns
        ]
        designs = [problem.design, *(design for g in structure for design in g.designs)]
        grid, points = subject_grid(
            problem.frame.data, columns, designs, subjects, x, values, at or {}
        )
        shape = (len(subjects.factor.levels), len(points), *problem.frame.response.shape)
        own, population = (self._values(grid, g).reshape(shape) for g in (used, []))
        names = (subjects.name, x, self.formula.partition("~")[0].strip())
        return SubjectTrajectories(
            own, population, subjects.factor.labels, points, names, problem.frame.response.columns
        )

    def _title(self, analysis: str) -> str:
        count = len(self._estimate.fixed)
        variables = "" if count == 1 else f", {count} variables"
        method = "REML" if self.reml else "maximum likelihood"
        lines = [
            f"{analysis}: {self.formula}",
            f"{self.n_observations} rows{variables}; {method}",
        ]
        if self.dropped:
            lines.append(describe_dropped(self.dropped))
        if not self.converged:
            lines.append("The fit did not converge")
        return "\n".join(lines + design_faults(self._problem.linear))

    def _describe_variances(self) -> list[str]:
        lines = describe_terms(self._problem.structure, self._covariances)
        lines.append(f"Residual SD {self._residual_variance**0.5:.4g}")
        lines += self._problem.structure.correlation_notes(self._estimate.theta[0])
        singular = self._problem.structure.is_singular(self._estimate.theta)
        if singular.any():
            which = (
                "The fit is"
                if len(singular) == 1
                else f"{singular.sum()} of the {len(singular)} fits are"
            )
            lines.append(f"{which} singular: a variance is 0, or a correlation is ±1")
        return lines
