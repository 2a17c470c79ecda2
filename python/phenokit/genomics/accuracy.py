"""The accuracy of genomic prediction, by cross-validation over lines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Indices, as_factor
from phenokit.errors import InputError
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records, repeated_traits
from phenokit.model import Scores
from phenokit.resample import given_folds, level_folds
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.genomics.result import GenomicModel

MIN_HELD_OUT = 3
DECOMPOSITION_COST = 8.0
"""In multiplications, for each cube of the number of lines."""


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Result):
    """Predictions for lines whose records were all withheld.

    Attributes
    ----------
    table : DataFrame
        One row a trait. `predictive_ability` is the folds' mean correlation of predictions with
        records, less their fixed effects, and `se` its standard error among the folds. `accuracy`
        divides it by the root of the genetic share of these records' variance within the folds, to
        estimate the correlation with the true breeding values; it is at most 1. `slope`, of records
        on predictions, is 1 if their spread is right.
    by_fold : DataFrame
        The correlation for each fold and trait.
    predicted, observed : DataFrame
        One row a record: its line's prediction, and the record less the full fit's fixed effects.

    References
    ----------
    Legarra, A., Robert-Granié, C., Manfredi, E. and Elsen, J.-M. (2008). Performance of genomic
    selection in mice. Genetics 180, 611-618.
    """

    table: pd.DataFrame
    by_fold: pd.DataFrame
    predicted: pd.DataFrame
    observed: pd.DataFrame
    _score: Callable[[], Scores] | None = None

    @cached_property
    def scores(self) -> Scores:
        """For `gblup` of one trait: the same folds, scored as those of any regression are."""
        if self._score is None:
            raise AttributeError("scores are for gblup of one trait; see .table")
        return self._score()

    @property
    def crps(self) -> float:
        return self.scores.crps

    @property
    def log_score(self) -> float:
        return self.scores.log_score

    @property
    def coverage(self) -> float:
        return self.scores.coverage

    @property
    def rmse(self) -> float:
        return self.scores.rmse

    @property
    def accuracy(self) -> Any:
        """The table's `accuracy`; a float for one trait."""
        column = self.table["accuracy"]
        return float(column.iloc[0]) if len(column) == 1 else column

    def plot(self, ax: Axes | None = None) -> Axes:
        """The records against their predictions."""
        from phenokit.genomics.plot import plot_cross_validation

        abilities = self.table["predictive_ability"]
        return plot_cross_validation(self.predicted, self.observed, abilities, ax)

    def _heading(self) -> str:
        return f"Cross-validation of {len(self.observed)} records in {len(self.by_fold)} folds"

    def _summary(self) -> pd.DataFrame:
        return self.table


def _folds(records: Records, folds: Any, seed: int) -> Factor:
    names = records.labels or range(len(records.kinship))
    lines = Factor(records.lines, tuple(names))[:]
    if isinstance(folds, Number):
        return level_folds(lines, folds, seed, MIN_HELD_OUT)
    found = as_factor(records.data.variable(folds, "folds"), "folds")[records.rows]
    return given_folds(found, lines, MIN_HELD_OUT, "lines")


def _products(predicted: Floats, observed: Floats) -> Floats:
    """For each trait, the centred sums of squares of both, and their sum of products."""
    seen = ~np.isnan(observed)
    counts = seen.sum(axis=0)
    x, y = (np.where(seen, own, 0) for own in (predicted, observed))
    x, y = (seen * (own - own.sum(axis=0) / np.maximum(counts, 1)) for own in (x, y))
    return np.array([x * x, y * y, x * y]).sum(axis=1) * (counts >= MIN_HELD_OUT)


def without(fit: GenomicModel, held: Any) -> tuple[Problem, Indices]:
    """The problem that the other records leave, and the lines of the `held` ones in it."""
    records, rest = fit._records, fit._records.take(~held)
    gaps, withheld = int(np.isnan(rest.values).sum()), records.values[held].size
    anew = DECOMPOSITION_COST * len(np.unique(rest.lines)) ** 3
    if not records.permanent and fit._gap_cost(gaps + withheld) < anew + fit._gap_cost(gaps):
        # Marking the fold's records as missing cells reuses the fit's eigendecomposition.
        masked = np.where(held[:, None], np.nan, records.values)
        return fit._problem.with_values(masked), records.lines[held]
    recorded, lines = np.unique(records.lines, return_inverse=True)
    # A level that occurs only in this fold has no effect to estimate from the others.
    design = rest.design[:, _core.span(rest.design.T)[1]]
    permanent = records.permanent and bool(repeated_traits(rest.lines, rest.values).any())
    given = (lines[~held], design, rest.values, rest.traits, permanent, rest.terms)
    return Problem(records.kinship.among(recorded), *given), lines[held]


def cross_validate(
    fit: GenomicModel, folds: Any, seed: int, score: Callable[[Factor], Scores] | None = None
) -> CrossValidation:
    import pandas as pd

    records, lines = fit._records, len(fit._records.kinship)
    groups = _folds(records, folds, seed)
    observed = records.values - records.design @ fit._means[records.fixed]
    predicted, products, fitted = np.empty_like(observed), [], []
    for code, label in enumerate(groups.labels):
        held = groups.codes == code
        try:
            predicted[held] = fit._withholding(held)
        except InputError as error:
            raise InputError(f"without fold {label}, {error}") from None
        products.append(_products(predicted[held], observed[held]))
        fitted.append(_products(fit._means[records.lines[held]], observed[held])[2])
    spreads, totals, shared = np.moveaxis(np.array(products), 1, 0)
    traits = pd.Index(records.traits, name="trait")
    with np.errstate(divide="ignore", invalid="ignore"):
        by_fold = pd.DataFrame(
            shared / np.sqrt(spreads * totals), pd.Index(groups.levels, name="fold"), traits
        )
        # A BLUP's covariance with the records estimates the genetic variance that these lines
        # have, within the folds. After selection, that can far exceed what the kinship implies.
        genetic = np.sum(fitted, axis=0) * (np.diag(fit._matrix("genetic_covariance")) > 0)
        share = np.where(genetic > 0, genetic / totals.sum(axis=0), np.nan)
        table = {
            "predictive_ability": by_fold.mean(),
            "se": by_fold.sem(),
            "accuracy": (by_fold.mean() / np.sqrt(share)).clip(-1, 1),
            "slope": shared.sum(axis=0) / spreads.sum(axis=0),
        }
    order = np.argsort(records.rows)
    names = [(records.labels or range(lines))[line] for line in records.lines[order]]
    index = pd.Index(names, name="id", tupleize_cols=False)
    return CrossValidation(
        pd.DataFrame(table, traits),
        by_fold,
        pd.DataFrame(predicted[order], index, traits),
        pd.DataFrame(observed[order], index, traits),
        score and partial(score, groups),
        settings={"folds": len(groups.levels), "seed": seed},
    )
