"""A fitted additive model, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.additive.checks import basis_table
from phenokit.additive.predictor import AdditivePredictor, Evaluated
from phenokit.additive.scoring import (
    Scores,
    Scoring,
    forward_folds,
    group_folds,
    predictive,
    scored_folds,
)
from phenokit.additive.sizes import new_sizes
from phenokit.additive.summary import AdditiveSummary
from phenokit.data import (
    Dataset,
    Floats,
    Indices,
    as_dataset,
    as_factor,
    canonical_order,
    match_ids,
)
from phenokit.errors import (
    ConvergenceWarning,
    InputError,
    check_choice,
    check_seed,
    warn,
    whole_number,
)
from phenokit.family import Responses
from phenokit.formula import Name
from phenokit.model import (
    GIVEN_OFFSET,
    MAX_SIMULATIONS,
    Diagnosis,
    Effects,
    NewData,
    Scale,
    Table,
    diagnose,
    simulated_responses,
    with_offset,
)
from phenokit.resample import Permutations, as_permutations, describe_permutations
from phenokit.runtime import check_memory, distribute

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveModel(Effects, AdditiveSummary):
    """A fitted generalised additive model, from `gam`.

    References
    ----------
    Wood, S. N. (2011). Fast stable restricted maximum likelihood and marginal likelihood estimation
    of semiparametric generalized linear models. Journal of the Royal Statistical Society B 73:
    3-36.

    Wood, S. N., Pya, N. and Säfken, B. (2016). Smoothing parameter and model selection for general
    smooth models. Journal of the American Statistical Association 111: 1548-1563.
    """

    @cached_property
    def _predictor(self) -> AdditivePredictor:
        return replace(AdditivePredictor.of(self._estimation), data=self._data)

    def _points(self, new: Any, offset: Any) -> NewData:
        new = with_offset(self._estimation.model.frame, new, offset)
        return self._predictor.new_data(self._data if new is None else new)

    def predict(
        self,
        new: Any = None,
        se: bool = False,
        *,
        scale: Scale = "response",
        interval: Literal["confidence", "prediction"] = "confidence",
        confidence: float = 0.95,
        unconditional: bool = False,
        offset: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame | pd.Series:
        """Predict new rows, or else all rows of the data, those without a response included.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            A row that lacks a predictor gives NaN. A group that a random effect or an `fs` smooth
            has not seen, and a level that only its penalty knows, have their full uncertainty.
        se : bool
            Give the frame `fit se lower upper`. `se` is that of the mean.
        scale : {"response", "link"}
        interval : {"confidence", "prediction"}
            For the mean, or for a new response. Its trials or precision come from the column of
            weights, or from the columns of `cbind`; without those, from the fit if all its rows
            have the same.
        confidence : float
        unconditional : bool
            Include the uncertainty of the smoothing parameters.
        offset : array, optional
            Needed if the fit's `offset=` was an array.
        seed : int
            For prediction intervals, which are simulated unless the model is Gaussian.
        """
        check_choice("interval", interval, ("confidence", "prediction"))
        points, limits = self._points(new, offset), se or interval == "prediction"
        predictor = replace(self._predictor, unconditional=bool(unconditional and limits))
        columns = predictor.evaluate(points, scale, confidence)
        if interval == "prediction":
            check_choice("the scale of a prediction interval", scale, ("response",))
            sizes = new_sizes(self._estimation, self._recipe.weights, points.data)
            responses = Responses(np.zeros(len(sizes)), np.where(sizes > 0, sizes, 1))
            order = canonical_order(points.data.ids, len(points.data))
            seed, linear = check_seed(seed), predictor.linear(points)
            found = predictive(self._estimation, linear, responses, confidence, seed, order, False)
            columns["lower"], columns["upper"] = np.where(sizes > 0, found[1:3], np.nan)
        table = points.frame(columns)
        return table if limits else table["fit"]

    def predict_terms(
        self, new: Any = None, se: bool = False, *, unconditional: bool = False
    ) -> pd.DataFrame:
        """Each term's contribution to the linear predictor, one a column.

        With the intercept and any offset, they add up to it. With `se`, the result has the two
        blocks of columns `["fit"]` and `["se"]`.
        """
        import pandas as pd

        points = self._points(new, 0.0 if new is not None and GIVEN_OFFSET in self._data else None)
        terms = Evaluated.of(self._estimation, points.data).contributions(
            bool(unconditional and se)
        )
        if not terms:
            raise InputError("the model has no terms")
        fit = points.frame({name: x.estimate for name, x in terms.items()})
        if not se:
            return fit
        errors, count = points.frame({name: x.se for name, x in terms.items()}), len(terms)
        codes = [[0] * count + [1] * count, [*range(count)] * 2]
        columns = pd.MultiIndex([["fit", "se"], list(terms)], codes, verify_integrity=False)
        return pd.DataFrame(np.hstack([fit.to_numpy(), errors.to_numpy()]), fit.index, columns)

    def sample(
        self,
        n: int = 1000,
        new: Any = None,
        *,
        scale: Scale = "response",
        unconditional: bool = False,
        offset: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Draws of the mean from its posterior, one a column, for the rows that `predict` gives.

        Each draw is a whole set of curves, so that any function of them, such as a change between
        two times, has its uncertainty too.
        """
        import pandas as pd

        check_choice("scale", scale, ("response", "link"))
        points, estimation = self._points(new, offset), self._estimation
        n = whole_number("n", n, 1, MAX_SIMULATIONS)
        values = len(points.index) + estimation.layout.width
        check_memory(f"{n:,} draws", 3, n, values, remedy="lower n, or draw at fewer rows")
        seed = check_seed(seed)
        draws = Evaluated.of(estimation, points.data).draws(n, seed, bool(unconditional))
        draws = estimation.means(draws) if scale == "response" else draws
        if len(draws) < len(points.index):
            known, draws = draws, np.full((len(points.index), n), np.nan)
            draws[points.complete] = known
        return pd.DataFrame(draws, points.index, copy=False)

    def simulate(self, n: int = 1, *, seed: int = 0) -> pd.DataFrame:
        """New responses for the fitted rows at the estimates, one simulation a column."""
        return simulated_responses(self._estimation.model, self._draws, n, seed)

    def _draws(self, order: Indices, n: int, seed: int) -> Floats:
        return self._estimation.rows.take(order).simulate(n, seed)

    def _numeric(self, data: Dataset) -> Dataset:
        """With a response of two labels as the numbers that the fit gave them."""
        match self._predictor.frame.design.formula.responses:
            case (Name(name),) if name in data and data.array(name).dtype.kind in "OUS":
                own, fitted = (as_factor(x.array(name), repr(name)) for x in (data, self._data))
                codes = match_ids(own.labels, fitted.labels, (repr(name), "the fit"), remedy="")
                numbers = np.array(
                    fitted.levels
                    if isinstance(fitted.levels[0], bool)
                    else range(len(fitted.levels)),
                    float,
                )
                if self._estimation.family.traits.support == "trials":
                    return data.assign(**{name: np.append(numbers[codes], np.nan)[own.codes]})
        return data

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
        points = self._points(new, offset)
        scoring = Scoring(
            self._recipe,
            truth,
            confidence,
            bool(unconditional),
            check_seed(seed),
        )
        data = self._numeric(points.data)
        rows = scoring.usable(self._estimation, data)
        groups = None
        if by is not None:
            own = as_factor(data.array(by), repr(by))[rows].complete(repr(by))
            groups = np.array(own.labels, object)[own.codes]
        index = points.index[points.complete[rows]]
        return scoring.result(
            scoring(self._estimation, data[rows]), index, groups, self._title("Scores")
        )

    def cross_validate(
        self,
        by: str | None = None,
        *,
        time: str | None = None,
        folds: int | None = None,
        horizon: int | None = None,
        truth: str | None = None,
        confidence: float = 0.95,
        unconditional: bool = False,
        seed: int = 0,
    ) -> Scores:
        """Refit without whole species, or without the later times, and score what was left out.

        Parameters
        ----------
        by : str, optional
            The column whose levels are left out: one at a time, or in 10 random folds if there
            are more than 20.
        time : str, optional
            Instead, the column whose later values are forecast from all earlier ones.
        folds : int, optional
            For `time`, 3 by default.
        horizon : int, optional
            The distinct times that each fold forecasts; by default a tenth of them.
        truth, confidence, unconditional, seed
            As in `score`.
        """
        if (by is None) == (time is None) or (by is not None and horizon is not None):
            raise InputError('give either by="species", or time="year" with any horizon')
        seed, data = check_seed(seed), self._numeric(self._data)
        scoring = Scoring(self._recipe, truth, confidence, bool(unconditional), seed)
        rows = self._estimation.model.frame.kept[self._estimation.problem.responses.used]
        if len(np.setdiff1d(rows, scoring.usable(self._estimation, data))):
            raise InputError(f"{truth!r} is missing in some of the fitted rows; fill it in")
        if by is not None:
            splits, groups = group_folds(data, rows, by, folds, seed)
        else:
            splits, groups = forward_folds(data, rows, str(time), horizon, folds)
        padded = distribute(scored_folds, len(splits), scoring, data, splits)
        if failed := int((padded[:, 0, -1] == 0).sum()):
            warn(
                f"the fits of {failed} of the {len(splits)} folds did not converge",
                ConvergenceWarning,
            )
        values = np.vstack(
            [x[: len(scored), :-1] for x, (_, scored) in zip(padded, splits, strict=True)]
        )
        index = self._points(None, None).index[np.concatenate([scored for _, scored in splits])]
        what = f"levels of {by}" if by is not None else f"later {time}"
        return scoring.result(
            values, index, groups, self._title(f"Cross-validation over {what}, {len(splits)} folds")
        )

    def check_basis(self, permutations: int | Permutations = 999) -> Table:
        """Whether each smooth's `k` is large enough.

        Returns
        -------
        Table
            Its `.table` has the `size` of each basis, its `edf`, the `k_index`, which is below 1
            where neighbouring residuals are alike, its permutation `p`, and `raise_k`: whether
            that is significant in a smooth that uses most of its basis.
        """
        draws, residuals = as_permutations(permutations), self.residuals
        own = residuals["deviance" if np.isfinite(self.deviance) else "pearson"].to_numpy()
        heading = f"{self._title('Basis sizes')}\n{describe_permutations(draws.settings)}"
        return Table(
            basis_table(self._estimation, own, draws), heading, type(self), settings=draws.settings
        )

    def diagnose(self, *, simulations: int | None = None, seed: int = 0) -> Diagnosis:
        """Check the model by its quantile residuals, as for `glm`, and check its basis sizes."""
        estimation, seed = self._estimation, check_seed(seed)
        frame = estimation.model.frame
        smoothed = {
            k: x[:, None] for k, x in estimation.variables.items() if isinstance(x, np.ndarray)
        }
        design = replace(frame.design, variables=smoothed | dict(frame.design.variables))
        found = diagnose(
            estimation.rows,
            replace(frame, design=design),
            estimation.leverage,
            self.edf,
            self._title("Diagnosis"),
            scale=self.scale,
            simulations=simulations,
            seed=seed,
        )
        verdict, sizes = found.verdict, self.check_basis(Permutations(199, seed=seed)).table
        if any(option in verdict for option in ("dispersion=", "zero_inflation=", "hurdle=")):
            verdict += " Models of the dispersion and of the zeros are fitted by glm, not gam."
        if small := sizes.index[sizes["raise_k"]].tolist():
            verdict += (
                f" Neighbouring residuals are alike along {', '.join(small)}: try doubling k."
            )
        return replace(found, verdict=verdict)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        term: str | int = 0,
        confidence: float = 0.95,
        unconditional: bool = False,
        residuals: bool = False,
    ) -> Axes:
        """Draw one smooth, on the scale of the link.

        Parameters
        ----------
        ax : Axes, optional
        term : str or int
            Its name or position in `smooths`.
        confidence : float
        unconditional : bool
            Include the uncertainty of the smoothing parameters.
        residuals : bool
            Add partial residuals to the curve of one variable.
        """
        from phenokit.additive.plot import plot_smooth

        return plot_smooth(self._estimation, term, ax, confidence, unconditional, residuals)

    def figure(self, **options: Any) -> Figure:
        """All the smooths, one a panel. The options are those of `plot`."""
        from phenokit.additive.plot import plot_smooths

        return plot_smooths(self, len(self._estimation.layout.parts), options)

    def plot_species(
        self,
        x: str | None = None,
        by: str | None = None,
        *,
        new: Any = None,
        species: Sequence[Any] | None = None,
        tree: Any = None,
        truth: str | None = None,
        confidence: float = 0.95,
        unconditional: bool = False,
    ) -> Figure:
        """A panel for each species, with its predicted trend and band, beside the tree.

        Parameters
        ----------
        x, by : str, optional
            The columns of the time and the species. By default, the first that are smoothed.
        new : frame, optional
            The rows to draw; by default the fit's data. Each species is predicted at every `x`.
        species : list, optional
            Up to 60 to draw; by default all, those that only the tree knows included.
        tree : Tree, optional
            By default the species' penalty, if that is a tree.
        truth : str, optional
            A column of true means, to draw as well.
        confidence, unconditional
            As in `predict`.
        """
        from phenokit.additive.plot_species import plot_species

        predictor = replace(self._predictor, unconditional=bool(unconditional))
        data = self._numeric(self._data if new is None else as_dataset(new))
        return plot_species(predictor, data, x, by, species, tree, truth, confidence)
