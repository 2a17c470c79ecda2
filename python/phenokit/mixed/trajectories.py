"""Predicted paths of subjects along a predictor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Dataset, Factor, Floats, as_factor
from phenokit.errors import InputError, unknown
from phenokit.formula import Design, columns_used
from phenokit.model import Grouping
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

POINTS = 20


@dataclass(frozen=True, eq=False, repr=False)
class SubjectTrajectories(Result):
    """Each subject's predictions along a predictor.

    Attributes
    ----------
    values : ndarray
        By subject and point, and then by variable, or by landmark and dimension.
    population : ndarray
        The same without the subject's random effects.
    subjects : tuple of str
    points : ndarray
        The values of the predictor.

    References
    ----------
    Bates, D., Mächler, M., Bolker, B. and Walker, S. (2015). Fitting linear mixed-effects models
    using lme4. Journal of Statistical Software 67, 1–48.
    """

    values: Floats
    population: Floats
    subjects: tuple[str, ...]
    points: Any
    _names: tuple[str, str, str]
    """Of the grouping, the predictor and the response."""
    _columns: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """`values`, with one row for each subject and point."""
        import pandas as pd

        index = pd.MultiIndex.from_product([self.subjects, self.points], names=self._names[:2])
        return pd.DataFrame(
            self.values.reshape(len(index), -1), index, list(self._columns), copy=True
        )

    def plot(self, ax: Axes | None = None, *, color: Any = None) -> Axes:
        """Draw each subject's path: against the predictor or, for many variables, on the paths'
        first two principal components. `color` is a label for each subject, matched by name."""
        from phenokit.mixed.plot import plot_trajectories

        return plot_trajectories(self, *self._names, color, ax)

    def _heading(self) -> str:
        return "Predicted trajectories of each {} along {}".format(*self._names)

    def _summary(self) -> pd.DataFrame:
        return self.table.iloc[:, :6]


def _commonest(subjects: Factor, factor: Factor) -> Any:
    """A row of each subject that has its commonest level; of equally common ones, the first."""
    cells = subjects.codes * len(factor.levels) + factor.codes
    _, rows, counts = np.unique(cells, return_index=True, return_counts=True)
    rows = rows[np.lexsort([-counts, subjects.codes[rows]])]
    return rows[np.unique(subjects.codes[rows], return_index=True)[1]]


def subject_grid(
    data: Dataset,
    columns: Sequence[str],
    designs: Sequence[Design],
    subjects: Grouping,
    x: str,
    values: Any,
    at: Mapping[str, Any],
) -> tuple[Dataset, Any]:
    """Rows for every subject at every point, and the points."""
    grouping = {name for node in subjects.term.by for name in columns_used(node)}
    predictors = [name for name in dict.fromkeys(columns) if name not in grouping]
    for name in (x, *at):
        if name not in predictors:
            raise unknown("predictor", name, predictors)
    factors = {
        name
        for d in designs
        for label in d.factors
        for name in columns_used(d.formula.variables[label])
    }
    if values is None and x in factors:
        values = as_factor(data.array(x), repr(x)).levels
    elif values is None:
        values = np.linspace(data.quantity(x).min(), data.quantity(x).max(), POINTS)
    points, factor = np.array(values), subjects.factor
    if points.ndim != 1 or not len(points):
        raise InputError(f"values must list one or more values of {x!r}")
    each, grid = np.repeat(np.arange(len(factor.levels)), len(points)), {}
    for name in dict.fromkeys(columns):
        column = data.array(name) if name in factors | grouping else data.quantity(name)
        if name in factors or column.dtype.kind not in "iuf":
            grid[name] = column[_commonest(factor, as_factor(column, repr(name)))[each]]
        elif factor.determines(column):
            grid[name] = column[factor.first_rows[each]]
        else:
            means = factor.means(column.reshape(len(column), -1))
            grid[name] = means.reshape(-1, *column.shape[1:])[each]
    grid |= {name: np.repeat(value, len(each)) for name, value in at.items()}
    return Dataset(grid | {x: np.tile(points, len(factor.levels))}), points
