"""Predictions of a linear model, with bootstrap intervals."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats, as_dataset
from phenokit.errors import InputError
from phenokit.formula import Response
from phenokit.resample import Permutations, check_confidence, resampled
from phenokit.result import Result
from phenokit.rrpp.levels import Rows
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.runtime import with_progress
from phenokit.structure import IDENTITY

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Rows are bootstrapped in groups of at most this many values, all with the same draws.
VALUES_AT_ONCE = 5_000_000
# So many variables of a few hundred specimens stay in cache from draw to draw.
MOST_VARIABLES = 192


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Result):
    """Expected responses with bootstrap intervals, for each variable alone.

    Attributes
    ----------
    fit, se, lower, upper : ndarray of shape (rows, landmarks, dimensions), or DataFrame
        Shapes if the response was a shape.
    table : DataFrame
        The same four as columns, with one row for each new row and variable.

    References
    ----------
    Collyer, M. L., Sekora, D. J. and Adams, D. C. (2015). A method for analysis of phenotypic
    change for phenotypes described by high-dimensional data. Heredity 115, 357–365.
    """

    _values: Floats
    _covariances: Floats
    _axes: Floats
    _response: Response
    _index: pd.Index
    _names: tuple[str, ...]
    _description: str

    @property
    def fit(self) -> Any:
        return self._response.in_own_form(self._values[0], self._index)

    @property
    def se(self) -> Any:
        return self._response.in_own_form(self._values[1], self._index)

    @property
    def lower(self) -> Any:
        return self._response.in_own_form(self._values[2], self._index)

    @property
    def upper(self) -> Any:
        return self._response.in_own_form(self._values[3], self._index)

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        index = pd.MultiIndex.from_product(
            [self._index, self._response.columns], names=["row", "variable"]
        )
        return pd.DataFrame(
            self._values.reshape(4, -1).T, index, ["fit", "se", "lower", "upper"], copy=True
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the predictions on their first two principal axes, with confidence ellipses."""
        from phenokit.rrpp.plot import plot_intervals, plot_regions

        if self._axes.shape[1] == 1:
            return plot_intervals(self._values[..., 0], self._names, self._response.columns[0], ax)
        scores = (self._values[0] - self._values[0].mean(axis=0)) @ self._axes
        return plot_regions(scores, self._covariances, self.settings["confidence"], self._names, ax)

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        return self.table


def new_data(new: Any) -> Dataset:
    if isinstance(new, Mapping):
        rows = max((len(values) for values in new.values() if np.ndim(values)), default=1)
        new = {name: values if np.ndim(values) else [values] * rows for name, values in new.items()}
    return as_dataset(new)


def _plane(fit: Floats, residuals: Floats) -> Floats:
    """The predictions' first two principal axes, filled up with those of the residuals."""
    axes = _core.principal_axes(fit - fit.mean(axis=0))[1][:, :2].T
    if len(axes) < 2:
        axes = np.vstack(
            [axes, _core.principal_axes(residuals)[1][:, :2].T, np.eye(2, fit.shape[1])]
        )
    return _core.span(axes)[0][:2].T


def _bootstrap(
    problem: Problem, residuals: Floats, count: int, schedule: _core.Schedule
) -> Callable[[Rows], Floats]:
    """What gives the errors of some of `count` predictions, by row, variable and draw."""
    variables = residuals.shape[1]

    def errors(combinations: Floats, vectors: Floats, groupings: Any) -> Floats:
        none, every = np.zeros((len(vectors), variables)), np.eye(len(vectors))
        solution = Solution(vectors, np.arange(len(vectors)), every, none, residuals, groupings)
        draws = resampled(_core.refit, solution, every, combinations, "values", schedule)
        return np.ascontiguousarray(draws.T).reshape(len(combinations), variables, -1)

    if (levels := problem.levels) is not None:
        return lambda rows: errors(*levels.spanning(rows))
    own = problem.solution
    if count <= own.rank or own.effects.size * schedule.count > 4 * VALUES_AT_ONCE:
        return lambda rows: errors(own.combinations(rows.values), own.basis, own.groupings)
    # Many rows share the draws of the few effects.
    effects = errors(np.eye(own.rank), own.basis, own.groupings).reshape(own.rank, -1)
    return lambda rows: _core.matmul(own.combinations(rows.values), effects).reshape(
        -1, variables, schedule.count
    )


def _quantile(ordered: Floats, share: float) -> Floats:
    """As `numpy.quantile`, along a last axis that is sorted."""
    below, beyond = divmod(share * (ordered.shape[-1] - 1), 1)
    low, high = ordered[..., int(below)], ordered[..., min(int(below) + 1, ordered.shape[-1] - 1)]
    return low + beyond * (high - low)


def predict(
    problem: Problem, heading: str, new: Any, confidence: float | None, permutations: Permutations
) -> Any:
    import pandas as pd

    problem, design = problem.whitened_for(permutations), problem.design
    response = problem.frame.response
    data = problem.frame.data if new is None else new_data(new)
    if len(data) == 0:
        raise InputError("there are no new rows to predict")
    index = problem.frame.index() if new is None else pd.Index(data.ids or range(len(data)))
    if confidence is not None and problem.whitening is not IDENTITY and problem.absorbed:
        problem = problem.unabsorbed
    rows = problem.rows(None if new is None else design.variables_of(data), len(data))
    offset = np.broadcast_to(design.offset(data), len(data))[:, None]
    fit = problem.estimates(rows, index, "the prediction for row") + offset
    if confidence is None:
        return response.in_own_form(fit, index)

    check_confidence(confidence)
    if permutations.n < 2:
        raise InputError("intervals need bootstrap draws; raise permutations")
    if problem.subjects is not None:
        heading += "\nThe intervals hold for these very subjects"
    residuals = problem.fit.residuals
    if not permutations.like_r:
        # Residuals are smaller than the errors that they stand for, and need not average 0.
        inflation = np.sqrt(problem.n / problem.fit.df_residual)
        residuals = (residuals - residuals.mean(axis=0)) * inflation
    schedule, axes = problem.schedule(permutations, bootstrap=True), _plane(fit, residuals)
    values, covariances = np.empty((4, *fit.shape)), np.empty((len(fit), *2 * axes.shape[1:]))
    values[0], tails = fit, [(1 - confidence) / 2, (1 + confidence) / 2]
    held = min(len(fit), problem.fit.rank) * schedule.count
    width = min(max(VALUES_AT_ONCE // held, 8), MOST_VARIABLES, fit.shape[1])
    step = max(1, VALUES_AT_ONCE // (max(width, 2) * schedule.count))
    bands = [slice(first, first + step) for first in range(0, len(fit), step)]
    strips = [slice(first, first + width) for first in range(0, fit.shape[1], width)]
    # The last strip is of the plane in which the confidence ellipses are drawn.
    for strip, band in with_progress([*product([*strips, None], bands)]):
        if band is bands[0]:
            own = _core.matmul(residuals, axes) if strip is None else residuals[:, strip].copy()
            bootstrapped = _bootstrap(problem, own, len(fit), schedule)
        draws = bootstrapped(rows[band])
        draws[..., 0] = 0
        draws -= (mean := draws.mean(axis=2))[..., None]
        if strip is None:
            covariances[band] = np.einsum("rad,rbd->rab", draws, draws) / schedule.count
            continue
        values[1, band, strip] = np.sqrt(np.einsum("rvd,rvd->rv", draws, draws) / schedule.count)
        draws.sort()
        values[2:, band, strip] = fit[band, strip] + mean + [_quantile(draws, x) for x in tails]
    settings = {"formula": design.formula.text, "confidence": confidence, **permutations.settings}
    method = f"{100 * confidence:g}% intervals from {permutations.n} bootstraps of the residuals"
    names = _row_names(data, design.formula.predictor_columns)
    description = f"{heading}\n{method}"
    return Prediction(
        values, covariances, axes, response, index, names, description, settings=settings
    )


def _row_names(data: Dataset, columns: list[str]) -> tuple[str, ...]:
    """Each row's id, or else its values in the columns that vary."""
    if data.ids is not None:
        return tuple(map(str, data.ids))
    varying = [x for name in columns if (x := data.array(name)).ndim == 1 and len(set(x)) > 1]
    texts = [[f"{v:.4g}" if isinstance(v, float) else str(v) for v in values] for values in varying]
    return tuple(map(", ".join, zip(*texts, strict=True))) or tuple(map(str, range(len(data))))
