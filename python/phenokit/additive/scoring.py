"""How well a model's predictive distributions fit rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.additive.estimation import Estimation
from phenokit.additive.predictor import AdditivePredictor, Evaluated
from phenokit.additive.recipe import Recipe
from phenokit.data import (
    Dataset,
    Floats,
    Indices,
    as_factor,
    as_floats,
    canonical_order,
    id_text,
    is_pandas,
    match_ids,
)
from phenokit.errors import DataWarning, InputError, listing, whole_number
from phenokit.family import MEAN, Responses, Rows, apply_link, as_responses
from phenokit.formula import Evaluator, is_missing
from phenokit.model import Linear, critical_value
from phenokit.resample import level_folds
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

COLUMNS = ("observed", "fit", "lower", "upper", "crps", "log_score", "covered")
DRAWS = 2000
NODES = np.linspace(-8, 8, 129)
BLOCK = 500
MOST_FOLDS, USUAL_FOLDS = 20, 10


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
        from phenokit.additive.plot import plot_scores

        return plot_scores(self.rows, ax)

    def _heading(self) -> str:
        return self._title

    def _summary(self) -> pd.DataFrame:
        return self.table


def _paired(given: dict[str, Any]) -> list[Floats]:
    """As arrays, with any series in the order of the first."""
    series = {name: x for name, x in given.items() if is_pandas(x) and x.ndim == 1}
    for name, x in series.items():
        lead, first = next(iter(series.items()))
        if not x.index.equals(first.index):
            remedy = "Give them one index, or pass plain arrays in one order."
            given[name] = x.iloc[match_ids(first.index, x.index, (lead, name), remedy=remedy)]
    arrays = [as_floats(x, name) for name, x in given.items()]
    shapes = [x.shape for x in arrays]
    with suppress(ValueError):
        # A column against a vector would score every pair.
        if np.broadcast_shapes(*shapes) in shapes:
            return arrays
    raise InputError(f"observed, mean and sd need one shape, or single values; got {shapes}")


def crps(observed: Any, mean: Any, sd: Any) -> Floats:
    """The continuous ranked probability score of normal predictions, one for each value.

    Parameters
    ----------
    observed, mean, sd : array_like or float
        Series are matched by their index, and scored in the order of the first.

    Examples
    --------
    >>> crps([0.0, 3.0], 0, [1, 0]).round(4).tolist()
    [0.2337, 3.0]
    """
    from scipy.special import erf

    y, centre, spread = _paired({"observed": observed, "mean": mean, "sd": sd})
    if (spread < 0).any():
        raise InputError("sd must not be negative")
    error = np.abs(y - centre)
    with np.errstate(all="ignore"):
        # Without any spread, the score is the error.
        z = np.fmin(error / spread * 0.5**0.5, 25)
        return np.asarray(error * erf(z) + spread * (np.exp(-z * z) * 2**0.5 - 1) * np.pi**-0.5)


def _sample_crps(y: Floats, ordered: Floats) -> Floats:
    """From sorted draws, one a row."""
    n = len(ordered)
    return np.abs(ordered - y).mean(axis=0) - (2 * np.arange(n) - n + 1) @ ordered / (n * (n - 1))


def _normal(y: Floats, linear: Linear, confidence: float) -> list[Floats]:
    z = (y - linear.estimate) / linear.se
    log_score = z * z / 2 + np.log(linear.se * (2 * np.pi) ** 0.5)
    return [
        linear.estimate,
        *linear.limits(confidence),
        crps(y, linear.estimate, linear.se),
        log_score,
    ]


def _strata(linear: Linear, rows: Indices) -> Floats:
    """Evenly spaced quantiles of some rows' predictors, one a row."""
    from scipy.special import ndtri

    return (
        linear.estimate[rows] + linear.se[rows] * ndtri((np.arange(DRAWS) + 0.5) / DRAWS)[:, None]
    )


def _blocks(order: Indices) -> list[Indices]:
    return [order[start : start + BLOCK] for start in range(0, len(order), BLOCK)]


def _repeated(given: Rows, rows: Indices, predictors: Floats) -> Rows:
    return given.take(np.tile(rows, len(predictors))).with_predictor(MEAN, predictors.ravel())


def _log_scores(estimation: Estimation, given: Rows, linear: Linear, rows: Indices) -> Floats:
    """By quadrature, on nodes that resolve both the predictor's spread and the likelihood's."""
    from scipy.special import logsumexp

    centre, spread, own = linear.estimate[rows], np.maximum(linear.se[rows], 1e-9), given.take(rows)
    with np.errstate(all="ignore"):
        peak = apply_link(estimation.family.link, own.responses.y)
        peak = np.where(np.isfinite(peak), peak, centre)
        width = np.minimum(own.with_predictor(MEAN, peak).working_weight() ** -0.5, spread)
        nodes = np.sort(
            np.vstack([centre + spread * NODES[:, None], peak + width * NODES[:, None]]), axis=0
        )
        prior = np.log(np.gradient(nodes, axis=0)) - ((nodes - centre) / spread) ** 2 / 2
    density = _repeated(given, rows, nodes).log_density().reshape(nodes.shape)
    return logsumexp(prior, axis=0) - logsumexp(prior + np.nan_to_num(density, nan=-np.inf), axis=0)


def predictive(
    estimation: Estimation,
    linear: Linear,
    responses: Responses,
    confidence: float,
    seed: int,
    order: Indices,
    scored: bool = True,
) -> list[Floats]:
    """For new responses: the mean, the limits, and if they are `scored` the CRPS and log score."""
    family, y = estimation.family, responses.y
    if family.quasi:
        raise InputError(
            'a quasi-likelihood predicts no distribution; use family="nbinom1" or "beta_binomial"'
        )
    if (family.name, family.link) == ("gaussian", "identity"):
        se = np.sqrt(linear.se**2 + estimation.scale / responses.size)
        return _normal(y, replace(linear, se=se), confidence)
    critical_value(np.inf, confidence)
    given = estimation.distributions(
        linear.estimate, estimation.scale, Responses(y, responses.size)
    )
    out, tails = np.full((5, len(y)), np.nan), [(1 - confidence) / 2, (1 + confidence) / 2]
    ends = np.quantile(np.arange(DRAWS), tails, method="inverted_cdf").astype(np.int64)
    for number, rows in enumerate(_blocks(order[np.isfinite(linear.estimate[order])])):
        each = _repeated(given, rows, _strata(linear, rows))
        draws = np.sort(
            each.simulate(1, (seed + number * 2**32) % 2**64).reshape(DRAWS, -1), axis=0
        )
        out[1:3, rows] = draws[ends]
        if scored:
            out[0, rows] = each.mean.reshape(DRAWS, -1).mean(axis=0)
            out[3, rows] = _sample_crps(y[rows], draws)
            out[4, rows] = _log_scores(estimation, given, linear, rows)
    return list(out)


def _of_mean(
    estimation: Estimation, linear: Linear, truth: Floats, confidence: float
) -> list[Floats]:
    """The same for the expected response, as a simulation knows it."""
    family = estimation.family
    if family.link == "identity" and family.name == "gaussian":
        return _normal(truth, linear, confidence)
    columns = AdditivePredictor.of(estimation).expected(linear, confidence)
    scores = np.empty(len(truth))
    for rows in _blocks(np.arange(len(truth))):
        means = estimation.means(_strata(linear, rows))
        scores[rows] = _sample_crps(truth[rows], np.sort(means, axis=0))
    log_score = np.full(len(truth), np.nan)
    if estimation.mean_is_linked:
        at = apply_link(family.link, truth)
        slopes = estimation.distributions(at, estimation.scale).mean_slopes()[MEAN]
        with np.errstate(all="ignore"):
            log_score = _normal(at, linear, confidence)[-1] + np.log(np.abs(slopes))
    return [columns["fit"], columns["lower"], columns["upper"], scores, log_score]


@dataclass(frozen=True, eq=False)
class Scoring:
    """`truth` names a column of true means, to score in place of the response."""

    recipe: Recipe
    truth: str | None
    confidence: float
    unconditional: bool
    seed: int

    def usable(self, estimation: Estimation, data: Dataset) -> Indices:
        """The rows that have all that a score needs."""
        formula, weights = estimation.model.frame.design.formula, self.recipe.weights
        names = [*formula.predictor_columns, self.truth] if self.truth else formula.columns
        missing = np.zeros(len(data), bool)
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

    def __call__(self, estimation: Estimation, data: Dataset) -> Floats:
        """One row of `COLUMNS` for each of some usable rows."""
        linear = Evaluated.of(estimation, data).linear(self.unconditional)
        if np.isnan(linear.estimate).any():
            raise InputError(
                "the fitted rows do not determine some predictions; simplify the model"
            )
        if self.truth:
            y = as_floats(data.array(self.truth), repr(self.truth))
            columns = _of_mean(estimation, linear, y, self.confidence)
        else:
            design, weights = estimation.model.frame.design, self.recipe.weights
            evaluate = Evaluator(data, {})
            values = np.column_stack([evaluate.numbers(node) for node in design.formula.responses])
            label, names = (
                design.formula.text.partition("~")[0].strip(),
                data.ids or range(len(data)),
            )
            responses = as_responses(
                estimation.family,
                values,
                data.array(weights) if weights else None,
                label,
                lambda: names,
            )
            y, order = responses.y, canonical_order(data.ids, len(data))
            columns = predictive(estimation, linear, responses, self.confidence, self.seed, order)
        return np.column_stack([y, *columns, (columns[1] <= y) & (y <= columns[2])])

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


Fold = tuple[Indices, Indices]
"""The rows to fit, and the rows to score."""


def group_folds(
    data: Dataset, rows: Indices, by: str, count: int | None, seed: int
) -> tuple[list[Fold], Any]:
    """Folds that each leave out whole levels; and the level of each row that they score."""
    groups = as_factor(data.array(by), repr(by))[rows].complete(repr(by))
    levels = len(groups.levels)
    if levels < 3:
        raise InputError(f"{by!r} has {levels} levels with a response; leaving some out needs 3")
    count = (levels if levels <= MOST_FOLDS else USUAL_FOLDS) if count is None else count
    fold = level_folds(groups, count, seed).codes
    order = np.argsort(groups.codes, kind="stable")
    scored = [order[fold[order] == i] for i in range(count)]
    labels = np.array(groups.labels, object)[groups.codes[np.concatenate(scored)]]
    return [(rows[fold != i], rows[own]) for i, own in enumerate(scored)], labels


def forward_folds(
    data: Dataset, rows: Indices, time: str, horizon: int | None, count: int | None
) -> tuple[list[Fold], Any]:
    """Folds that each predict the next times from all earlier ones; and each scored row's fold."""
    values = data.array(time)
    values = values if values.dtype.kind == "M" else data.quantity(time)
    if values.dtype.kind not in "iufM" and not getattr(values, "ordered", False):
        raise InputError(
            f"{time!r} must hold numbers, dates or ordered categories to say what is later"
        )
    times = as_factor(values, repr(time))[rows].complete(repr(time))
    total = len(times.levels)
    horizon = whole_number(
        "horizon", max(1, total // 10) if horizon is None else horizon, 1, max(1, total - 2)
    )
    most = max(1, (total - 2) // horizon)
    count = whole_number("folds", min(3, most) if count is None else count, 1, most)
    folds, labels = [], []
    for start in range(total - count * horizon, total, horizon):
        later = (times.codes >= start) & (times.codes < start + horizon)
        folds.append((rows[times.codes < start], rows[later]))
        labels += [f"after {id_text(times.levels[start - 1])}"] * int(later.sum())
    return folds, labels


def scored_folds(
    scoring: Scoring, data: Dataset, folds: Sequence[Fold], start: int, stop: int
) -> Floats:
    """For each fold of a range, its scores and then whether its fit converged, padded with NaN."""
    out = np.full((stop - start, max(len(scored) for _, scored in folds), len(COLUMNS) + 1), np.nan)
    for number, (own, (fitted, scored)) in enumerate(
        zip(out, folds[start:stop], strict=True), start
    ):
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                estimation = scoring.recipe.fit(data[fitted])
            own[: len(scored), :-1] = scoring(estimation, data[scored])
        except InputError as error:
            raise InputError(f"in fold {number + 1} of the cross-validation, {error}") from None
        own[:, -1] = estimation.solution.converged and not estimation.separated
    return out
