"""How well a model's predictive distributions fit rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Dataset, Floats, Indices, as_factor, as_floats, match_ids
from phenokit.errors import ConvergenceWarning, DataWarning, InputError, listing
from phenokit.family import as_responses
from phenokit.formula import Evaluator, Name, is_missing
from phenokit.model.folds import Fold
from phenokit.model.ordinal import new_scores
from phenokit.model.prediction import FamilyPredictor
from phenokit.model.predictive import of_means, of_responses
from phenokit.model.specification import Model, Specification
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

COLUMNS = ("observed", "fit", "lower", "upper", "crps", "log_score", "covered")


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Result):
    """Scores of predictions, from `.score()` or `.cross_validate()`. Lower is better.

    Attributes
    ----------
    rows : DataFrame
        For each row: `observed`, `fit`, the interval `lower` to `upper`, `crps`, `log_score` (the
        negative log predictive density), `covered`, and its `group`, if there are any.
    table : DataFrame
        `n crps log_score coverage rmse` for each group, and then for all rows.

    Notes
    -----
    The continuous ranked probability score (CRPS) is in the units of the response, and equals the
    absolute error for a prediction without uncertainty. Scores are exact for a Gaussian with the
    identity link. Otherwise the log score comes from quadrature, and the CRPS and limits from 2,000
    draws a row.

    References
    ----------
    Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and
    estimation. Journal of the American Statistical Association 102: 359-378.
    """

    rows: pd.DataFrame
    _title: str

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        rows = self.rows
        values = rows[["crps", "log_score"]].assign(
            coverage=rows["covered"].astype(float), rmse=(rows["observed"] - rows["fit"]) ** 2
        )
        keys = [rows["group"].to_numpy()] if "group" in rows else []
        groups = [values.groupby(key, sort=False) for key in (*keys, np.full(len(rows), "all"))]
        table = pd.concat([pd.concat([x.size().rename("n"), x.mean()], axis=1) for x in groups])
        return table.assign(rmse=table["rmse"] ** 0.5).rename(index=str).rename_axis("group")

    @property
    def crps(self) -> float:
        """The mean continuous ranked probability score, in the units of the response."""
        return float(self.rows["crps"].mean())

    @property
    def log_score(self) -> float:
        return float(self.rows["log_score"].mean())

    @property
    def coverage(self) -> float:
        return float(self.rows["covered"].mean())

    @property
    def rmse(self) -> float:
        return float(((self.rows["observed"] - self.rows["fit"]) ** 2).mean() ** 0.5)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw what was observed against what was predicted, with the intervals."""
        from phenokit.model.plot_scores import plot_scores

        return plot_scores(self.rows, ax)

    def _heading(self) -> str:
        return self._title

    def _summary(self) -> pd.DataFrame:
        return self.table


def with_numeric_outcomes(model: Model, data: Dataset) -> Dataset:
    """With a binomial response of two labels as the numbers that the fit gave them."""
    match model.frame.design.formula.responses:
        case (Name(name),) if name in data and data.array(name).dtype.kind in "OUS":
            if model.family.categories:
                return data
            own, fitted = (as_factor(x.array(name), repr(name)) for x in (data, model.data))
            codes = match_ids(own.labels, fitted.labels, (repr(name), "the fit"), remedy="")
            logical = isinstance(fitted.levels[0], bool)
            numbers = np.array(fitted.levels if logical else range(len(fitted.levels)), float)
            if model.family.traits.support == "trials":
                return data.assign(**{name: np.append(numbers[codes], np.nan)[own.codes]})
    return data


@dataclass(frozen=True, eq=False)
class Scoring:
    """`truth` names a column of true means, to score in place of the response."""

    truth: str | None
    confidence: float
    unconditional: bool
    seed: int

    def usable(self, model: Model, data: Dataset) -> Indices:
        """The rows that have all that a score needs."""
        formula, weights = model.frame.design.formula, model.specification.weights
        names = [*formula.predictor_columns, self.truth] if self.truth else formula.columns
        names, missing = (
            [*names, *model.specification.correlated_columns],
            np.zeros(len(data), bool),
        )
        for name in names:
            missing |= is_missing(data.array(name))
        if weights and not self.truth:
            if weights not in data:
                raise InputError(
                    f"the fit has weights, so the new data need the column {weights!r}"
                )
            missing |= ~(as_floats(data.array(weights), "weights") > 0)
        if missing.all():
            raise InputError(f"no row has all of {listing(names)}, so there is nothing to score")
        return np.flatnonzero(~missing)

    def __call__(self, population: FamilyPredictor, data: Dataset) -> Floats:
        """One row of `COLUMNS` for each of some usable rows."""
        predictor = population.choosing(True, (), self.unconditional)
        model, points = predictor.estimation.model, predictor.new_data(data)
        if self.truth:
            y = as_floats(data.array(self.truth), repr(self.truth))
            found = of_means(predictor, points, y, self.confidence)
        else:
            formula, weights = model.frame.design.formula, model.specification.weights
            evaluate = Evaluator(data, dict(model.frame.design.learnt))
            values, categories = data.array(formula.columns[0]), model.family.categories
            if categories and categories.labelled:
                values = new_scores(categories, values, formula.columns[0])[:, None]
            else:
                values = np.column_stack([evaluate.numbers(node) for node in formula.responses])
            given = data.array(weights) if weights else None
            label = formula.text.partition("~")[0].strip()
            responses = as_responses(model.family, values, given, label, lambda: points.index)
            y = responses.y
            found = of_responses(predictor, points, responses, self.confidence, self.seed)
        if np.isnan(found.fit).any():
            raise InputError(
                "the fitted rows do not determine some predictions; simplify the model"
            )
        return np.column_stack([y, *found[:5], (found.lower <= y) & (y <= found.upper)])

    def result(self, values: Floats, index: Any, groups: Any, title: str) -> Scores:
        import pandas as pd

        rows = pd.DataFrame(values, index, list(COLUMNS)).astype({"covered": bool})
        target = f"the true means in {self.truth!r}" if self.truth else "new responses"
        settings = {
            name: getattr(self, name) for name in ("truth", "confidence", "unconditional", "seed")
        }
        return Scores(
            rows if groups is None else rows.assign(group=groups),
            f"{title}\nAgainst {target}; coverage of {100 * self.confidence:g}% intervals",
            settings=settings,
        )


def scored_folds(
    fit: Callable[[Specification, Dataset], Any],
    specification: Specification,
    scoring: Scoring,
    data: Dataset,
    folds: Sequence[Fold],
    start: int,
    stop: int,
) -> Floats:
    """For each fold of a range, its scores and then whether its fit converged, padded with NaN."""
    out = np.full((stop - start, max(len(scored) for _, scored in folds), len(COLUMNS) + 1), np.nan)
    for number, (own, (fitted, scored)) in enumerate(
        zip(out, folds[start:stop], strict=True), start
    ):
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                warnings.simplefilter("ignore", ConvergenceWarning)
                model = fit(specification, data[fitted])
            own[: len(scored), :-1] = scoring(model._predictor, data[scored])
        except InputError as error:
            raise InputError(f"in fold {number + 1} of the cross-validation, {error}") from None
        own[:, -1] = model.converged
    return out
