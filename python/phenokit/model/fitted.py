"""The one base of fitted regressions: what each can be asked, with one meaning."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from phenokit.data import Dataset, Floats, Ids, as_factor, canonical_order
from phenokit.errors import ConvergenceWarning, InputError, check_choice, check_seed, warn
from phenokit.family import MEAN, Responses, generator
from phenokit.formula import ModelFrame
from phenokit.model.advice import Adviser
from phenokit.model.dependence import Names, dependences, own_directions
from phenokit.model.diagnosis import Diagnosis, centred_draw, diagnose
from phenokit.model.effects import Effects, as_names
from phenokit.model.estimation import Estimated
from phenokit.model.folds import Fold, forward_folds, group_folds, random_folds
from phenokit.model.points import NewData
from phenokit.model.prediction import FamilyPredictor, Part, prediction_columns, with_offset
from phenokit.model.predictive import of_responses
from phenokit.model.predictor import Scale
from phenokit.model.scoring import Scores, Scoring, scored_folds, with_numeric_outcomes
from phenokit.model.simulation import simulated_responses
from phenokit.model.sizes import new_sizes
from phenokit.model.specification import Model, Specification
from phenokit.model.terms import Random
from phenokit.model.wald import inflation_table
from phenokit.result import Result, Saveable
from phenokit.runtime import distribute, one_job

if TYPE_CHECKING:
    import pandas as pd


def _check_can_leave_out(model: Model, by: str, within: str | None) -> None:
    """A level that has effects of its own cannot be predicted from the others."""
    for grouping in model.structure:
        if within is None and any(by in design.factors for design in grouping.designs):
            raise InputError(
                f"each level of {by} has its own variance in {grouping.name}, which the others "
                f"cannot predict; to score each by its untested cells, use "
                f"by={grouping.term.group!r}, within={by!r}"
            )


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(Effects, Saveable, Result):
    """What the fits of `glm`, `lmm`, `glmm`, `gam` and `gblup` share.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models. Chapman and Hall.
    """

    _takes_family: ClassVar[bool] = False
    """Whether the function that made it has `family=`."""

    if TYPE_CHECKING:

        @property
        def _estimation(self) -> Estimated: ...

    @classmethod
    @abstractmethod
    def _fit(cls, specification: Specification, data: Dataset) -> Self:
        """Fit a specification to some rows."""

    @abstractmethod
    def _title(self, analysis: str) -> str:
        """The heading of a result: the model, and all that its reader must know of the data."""

    @property
    @abstractmethod
    def converged(self) -> bool:
        """Whether a finite maximum was reached."""

    @property
    @abstractmethod
    def loglik(self) -> float:
        """The log-likelihood, with all its constants and with any random effects integrated out."""

    @property
    @abstractmethod
    def n_parameters(self) -> float:
        """The number of parameters that `aic` and `bic` count."""

    @property
    def _model(self) -> Model:
        return self._estimation.model

    @cached_property
    def _predictor(self) -> FamilyPredictor:
        """Without the effects of terms such as `(1 | g)`."""
        return FamilyPredictor.of(self._estimation)

    def _marginal(self) -> tuple[float, float]:
        """The parameters, and the greatest likelihood with all random effects and smooths
        integrated out: the one convention on which any two regressions can be compared."""
        return self.n_parameters, self.loglik

    @property
    def formula(self) -> str:
        return self._model.frame.design.formula.text

    @property
    def family(self) -> str:
        return self._model.family.name

    @property
    def link(self) -> str:
        return self._model.family.link

    @property
    def ids(self) -> Ids | None:
        """The ids of the rows that were fitted."""
        return self._model.frame.data.ids

    @property
    def dropped(self) -> Ids:
        """The ids, or else the positions, of rows left out for a missing value."""
        return self._model.frame.dropped

    @property
    def n_observations(self) -> int:
        return int(np.count_nonzero(self._model.likelihood.responses.used))

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.n_observations)) * self.n_parameters - 2 * self.loglik

    @property
    def coef(self) -> pd.DataFrame:
        """`estimate se statistic p` of the mean's fixed terms, on the scale of the link; and `df`
        where each has its own."""
        return self._estimation.part(MEAN).table().iloc[self._hidden :]

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of `coef`."""
        import pandas as pd

        part, own = self._estimation.part(MEAN), slice(self._hidden, None)
        return pd.DataFrame(part.covariance, part.index(), part.index()).iloc[own, own]

    def vif(self) -> pd.DataFrame:
        """Each fixed term's `df`, and how many times the other terms inflate its variance.

        As in R's car, `vif` is Fox and Monette's generalised factor, from `vcov`. To compare terms
        of different df, use `se_ratio`, its root of order 2 df. Centre variables that interact.
        """
        return inflation_table(self._model.frame.design, self._estimation.part(MEAN).covariance)

    @property
    def _hidden(self) -> int:
        """How many leading coefficients are not shown: an ordinal model's intercept is among its
        thresholds."""
        return int(self.family == "ordinal")

    def _by_row(self, values: Floats, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values, self._model.frame.index(), name=name, copy=True)

    @property
    def response(self) -> pd.Series:
        """The response as it was fitted; for the binomial families, proportions."""
        return self._by_row(self._model.likelihood.responses.y, "response")

    @property
    def fitted(self) -> pd.Series:
        """The expected response of the fitted rows, with their random effects and zeros."""
        return self._by_row(self._estimation.rows.mean, "fitted")

    @property
    def leverage(self) -> pd.Series:
        """How much each fitted value follows its own response.

        It depends on the fitted means and variances only, so being an outlier does not change it.
        """
        return self._by_row(self._estimation.leverage, "leverage")

    def _points(self, predictor: FamilyPredictor, new: Any, offset: Any) -> NewData:
        new = with_offset(self._model.frame, new, offset)
        return predictor.new_data(self._model.data if new is None and self._model.smoothed else new)

    def predict(
        self,
        new: Any = None,
        se: bool = False,
        *,
        random: Random = True,
        exclude: str | Sequence[str] | None = None,
        scale: Scale = "response",
        part: Part = "mean",
        interval: Literal["confidence", "prediction"] = "confidence",
        confidence: float = 0.95,
        unconditional: bool = False,
        offset: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame | pd.Series:
        """Predict new rows, or else the fitted ones. `gam` adds those that lack only a response.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            A row that lacks a predictor gives NaN. A group that the fit has not seen gets effects
            of zero, and adds their whole variance to `se`.
        se : bool
            Give the frame `fit se lower upper`, with a confidence interval for the mean.
        random : bool, str or list of str
            The groupings whose effects to add, those of `re` and `fs` smooths included. With
            False, a group whose effects are zero is predicted. With `residual=`, new rows are
            also forecast or kriged from the fitted residuals, which go by the name "Residual".
        exclude : str or list of str, optional
            Smooths or groupings to leave out. `new` need not have their columns.
        scale : {"response", "link"}
        part : {"mean", "conditional", "zero", "dispersion", "probabilities"}
            The expected response; the inverse link alone, before zeros are added or removed; the
            probability from the model of the zeros; the dispersion parameter; or the probability of
            each category of an ordinal response.
        interval : {"confidence", "prediction"}
            With "prediction", give `fit lower upper se_mean se_response` for a new response. The
            limits include the variance of the groupings that are left out. The response's trials or
            precision come from the column of weights, or from the columns of `cbind`.
        confidence : float
        unconditional : bool
            For a `gam` with `like_r=True`, include the uncertainty of the smoothing parameters as
            mgcv does. Any other `gam` always includes it.
        offset : array, optional
            Needed if the fit's `offset=` was an array.
        seed : int
            For prediction intervals, which are simulated unless the model is Gaussian.

        Notes
        -----
        An unseen group gives a warning if it differs from a fitted one only in case, accents,
        separators, padding or one letter.

        For a prediction interval, `cbind(dead, n - dead)` needs only `n` in the new data. A row
        without trials or precision gets those of the fitted rows if these are all equal, and
        otherwise NaN limits.

        With `residual=`, `se` includes the errors of the coefficients and random effects, but takes
        the correlation's parameters as known. A prediction interval adds the nugget. A new series
        or field is independent of the fitted ones. `random=False` or `exclude="Residual"` gives the
        trend alone, and needs no times or coordinates.
        """
        check_choice("interval", interval, ("confidence", "prediction"))
        limits = bool(se) or interval == "prediction"
        predictor = self._predictor.choosing(random, as_names(exclude), unconditional and limits)
        predictor = predictor.on_rows(new=new is not None)
        points = self._points(predictor, new, offset)
        if part == "probabilities":
            check_choice("the scale of probabilities", scale, ("response",))
            check_choice("the interval of probabilities", interval, ("confidence",))
            return predictor.probabilities(points, limits, confidence)
        columns = prediction_columns(predictor, points, limits, scale, part, confidence)
        if interval == "confidence":
            return points.frame(columns) if se else points.frame({"fit": columns["fit"]})["fit"]
        check_choice("the scale of a prediction interval", scale, ("response",))
        check_choice("the part of a prediction interval", part, ("mean",))
        sizes = new_sizes(self._model, points.data)
        responses = Responses(np.zeros(len(sizes)), np.where(sizes > 0, sizes, 1))
        found = of_responses(predictor, points, responses, confidence, check_seed(seed), False)
        lower, upper, sd = np.where(sizes > 0, [found.lower, found.upper, found.sd], np.nan)
        errors = {"se_mean": columns["se"], "se_response": sd}
        return points.frame({"fit": columns["fit"], "lower": lower, "upper": upper} | errors)

    def simulate(self, n: int = 1, *, seed: int = 0, conditional: bool = False) -> pd.DataFrame:
        """New responses for the fitted rows at the estimates, one simulation a column.

        Each has new effects for terms such as `(1 | g)`, unless `conditional` keeps the predicted
        ones. Smooths stay as they were fitted. A response given as `cbind(successes, failures)`
        comes back as the successes.
        """
        return simulated_responses(self._estimation, n, seed, conditional)

    @property
    def _diagnosed(self) -> ModelFrame:
        """The frame whose numeric variables the residuals are checked against."""
        return self._model.frame

    @one_job
    def diagnose(
        self,
        *,
        along: Names = None,
        within: Names = None,
        simulations: int | None = None,
        seed: int = 0,
    ) -> Diagnosis:
        """Check the model by its quantile residuals, and say what to try if it fails.

        `Diagnosis` describes the tests. In a mixed model, residuals from the predicted random
        effects would be too small and correlated. They are therefore taken from one centred draw of
        the effects given the data, and depend on `seed`. Correlation that `residual=` models is
        removed first.

        Parameters
        ----------
        along : str or list of str, optional
            A column of times, or columns of coordinates, along which to look for correlation. By
            default, the model's own covariates within its groups, and any pair named like
            coordinates: x and y, east and north, lon and lat, or row and col.
        within : str or list of str, optional
            The columns that name each series or field.
        simulations : int, optional
            Data sets drawn for the tests of dispersion and zeros: 999, or 299 above 50,000 rows.
        seed : int
            For those, for the effects, and for spreading each count over its range of quantiles.
        """
        estimation, seed = self._estimation, check_seed(seed)
        rows, given = estimation.unbiased, estimation.conditional
        if given:
            order = canonical_order(self.ids, rows.count)
            rng = generator(seed, "effects")
            for slot in given.structure.slots:
                own = given if slot == MEAN else given.alone(slot)
                fitted = rows.predictors[slot]
                errors = own.fitted.apply(own.errors(1, order, rng))[:, 0]
                drawn = centred_draw(fitted + errors, fitted, np.sqrt(own.weights))
                rows = rows.with_predictor(slot, drawn).within_range()
            if given.structure.residual:
                sd = np.sqrt(rows.variance)
                left = given.residual_product(
                    "whiten", ((rows.responses.y - rows.mean) / sd)[:, None]
                )
                rows = replace(
                    rows, responses=replace(rows.responses, y=rows.mean + sd * left[:, 0])
                )
        model = self._model
        directions = own_directions(
            model.frame.data, model.frame.design, model.structure, model.specification.residual
        )
        return diagnose(
            rows,
            self._diagnosed,
            estimation.leverage,
            0 if given else estimation.edf,
            self._title("Diagnosis"),
            Adviser(self._model, self._diagnosed.design, self._takes_family),
            lambda used, x: dependences(model.frame.data[used], x, directions, along, within),
            along=along,
            scale=estimation.scale,
            simulations=simulations,
            seed=seed,
        )

    @one_job
    def score(
        self,
        new: Any,
        *,
        truth: str | None = None,
        by: str | None = None,
        confidence: float = 0.95,
        unconditional: bool = False,
        offset: Any = None,
        seed: int = 0,
    ) -> Scores:
        """The CRPS, log score and coverage of the predictions for new rows.

        Parameters
        ----------
        new : frame, dict or Dataset
            With the predictors, the response, and the weights if the fit has any. Rows that lack
            a value are left out.
        truth : str, optional
            A column of true means, as a simulation has. The distribution of the mean is then
            scored against it, with no noise added.
        by : str, optional
            Summarise within each level of this column.
        confidence, unconditional, offset, seed
            As in `predict`.
        """
        points = self._points(self._predictor.choosing(True, (), False), new, offset)
        scoring = Scoring(truth, confidence, bool(unconditional), check_seed(seed))
        data = with_numeric_outcomes(self._model, points.data)
        rows = scoring.usable(self._model, data)
        groups = None
        if by is not None:
            own = as_factor(data.array(by), repr(by))[rows].complete(repr(by))
            groups = np.array(own.labels, object)[own.codes]
        index = points.index[points.complete[rows]]
        return scoring.result(
            scoring(self._predictor, data[rows]), index, groups, self._title("Scores")
        )

    @one_job
    def cross_validate(
        self,
        by: str | None = None,
        *,
        within: str | None = None,
        time: str | None = None,
        folds: int | None = None,
        horizon: int | None = None,
        truth: str | None = None,
        confidence: float = 0.95,
        unconditional: bool = False,
        seed: int = 0,
    ) -> Scores:
        """Refit without some rows, whole groups or the later times, and score what was left out.

        Without `by` or `time`, the rows are dealt to the folds at random.

        Parameters
        ----------
        by : str, optional
            The column whose levels are left out: one at a time, or in 10 random folds if there
            are more than 20.
        within : str, optional
            Leave out a level of `by` in just one level of this column at a time, as a line in one
            environment; and score each of those levels.
        time : str, optional
            Instead, the column whose later values are forecast from all earlier ones.
        folds : int, optional
            10 by default, and 3 for `time`.
        horizon : int, optional
            The distinct times that each fold forecasts; by default a tenth of them.
        truth, confidence, unconditional, seed
            As in `score`.
        """
        if (by is not None and time is not None) or (time is None and horizon is not None):
            raise InputError('give either by="species", or time="year" with any horizon')
        if within is not None and by in (None, within):
            raise InputError('within= needs another column in by=, as in by="line", within="env"')
        model, seed = self._model, check_seed(seed)
        data = with_numeric_outcomes(model, model.data)
        scoring = Scoring(truth, confidence, bool(unconditional), seed)
        rows = model.frame.kept[model.likelihood.responses.used]
        if len(np.setdiff1d(rows, scoring.usable(model, data))):
            raise InputError(f"{truth!r} is missing in some of the fitted rows; fill it in")
        if by is not None:
            _check_can_leave_out(model, by, within)
            what = f"levels of {by}" + f" within {within}" * bool(within)
            splits, groups = group_folds(data, rows, by, folds, seed, within)
        elif time is not None:
            what, (splits, groups) = (
                f"later {time}",
                forward_folds(data, rows, time, horizon, folds),
            )
        else:
            what, splits, groups = "rows", random_folds(data, rows, folds, seed), None
        return self._scored(splits, scoring, what, groups)

    def _scored(
        self, splits: list[Fold], scoring: Scoring, what: str, groups: Any = None
    ) -> Scores:
        """The scores of the rows that each refit leaves out."""
        model = self._model
        data = with_numeric_outcomes(model, model.data)
        padded = distribute(
            scored_folds, len(splits), type(self)._fit, model.specification, scoring, data, splits
        )
        if failed := int((padded[:, 0, -1] == 0).sum()):
            warn(
                f"the fits of {failed} of the {len(splits)} folds did not converge",
                ConvergenceWarning,
            )
        values = np.vstack(
            [x[: len(scored), :-1] for x, (_, scored) in zip(padded, splits, strict=True)]
        )
        index = NewData.of(data, ()).index[np.concatenate([scored for _, scored in splits])]
        return scoring.result(
            values, index, groups, self._title(f"Cross-validation over {what}, {len(splits)} folds")
        )
