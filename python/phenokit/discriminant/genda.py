"""Discriminant analysis and ordination of mixed columns, by a latent-variable model."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from phenokit import _core
from phenokit.data import Floats, Indices, id_text
from phenokit.discriminant import variational
from phenokit.discriminant.classifier import Classifier
from phenokit.discriminant.encoding import Encoding
from phenokit.discriminant.inputs import Features, as_features, log_priors, training_classes
from phenokit.discriminant.solution import LatentSummary
from phenokit.discriminant.training import Report, Reported, Training, class_rows, rows_by_class
from phenokit.discriminant.variational import MAX_LATENT, Model
from phenokit.errors import (
    InputError,
    check_choice,
    listing,
    unknown,
    whole_number,
)
from phenokit.result import Stored
from phenokit.runtime import one_job

# The most entries in all rows' posterior covariances, if each row has its own.
MAX_ENTRIES = 250_000_000
MAX_CORRELATED = 5000
# A class with this many rows is also used alone to choose the number of latent variables.
LARGE_CLASS = 20


def _check_number(argument: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1e6:
        raise InputError(f"{argument} must be a number from 0 to 1,000,000; got {value!r}")


class GenDA(TransformerMixin, Classifier):  # type: ignore[misc]
    """Classify by correlated columns of mixed types or, without classes, ordinate them.

    Given a specimen's class and its standard normal latent variables u, its columns are
    independent. Each has a family of its own, with linear predictor mean[class] + loadings · u. The
    fit maximises a variational lower bound on the likelihood. Cells may be missing. The model is a
    scikit-learn classifier, and `print` shows its `summary`.

    Parameters
    ----------
    families : str, list or dict
        "gaussian", "lognormal", "poisson", "negative_binomial", "zero_inflated_poisson" or
        "bernoulli": one for all columns, one for each, or some by name. Those left as "auto" are
        chosen from the data, and take any finite value at prediction.
    n_latent : int or "auto"
        The number of latent variables, from 0 to 200, and at most the number of columns. By default
        it is chosen by cross-validation, or is 2 if there are no classes.
    common_covariance : bool
        Whether the classes share loadings and dispersions, as in LDA, or not, as in QDA.
    row_effects : bool
        Add a normal effect of each specimen to all its predictors, such as for sampling effort.
    standard_errors : bool
        Compute them for `coefficients`, for up to 5,000 parameters.
    shrinkage : float
        Multiplies the strength of the priors on means, loadings and dispersions, which follow each
        column's scale, in the fit that predicts. Zero maximises the bound alone.
    pooling : float
        With separate covariances, the other classes together count as this many rows in the
        covariance with which each is predicted. Zero fits every class alone.
    priors : "equal", dict or sequence, optional
        The classes' probabilities before the columns are seen. By default, their shares of rows.
    max_iter : int
        The most cycles, each of three sweeps over rows and columns.
    tol : float
        The fit has converged when a sweep moves no standardised parameter by more than this.
    tight_bound : bool, optional
        Whether a negative binomial takes the bound of Knowles and Minka (2011), or the looser one
        of gllvm, which biases r downwards. By default it does unless `shrinkage` is zero, which
        is gllvm's model.
    refit : bool
        Whether estimates and scores come from a second fit with weak priors, made when one is first
        asked for. If not, or if `shrinkage` is zero, they are those of the fit that predicts.

    Attributes
    ----------
    classes_, priors_ : ndarray
    families_ : pandas.Series
        Each column's family, or "constant" for one that is left out.
    n_latent_, n_iter_ : int
    converged_ : bool
    bound_ : float
        The predicting fit's lower bound on the training rows' log-likelihood, given their classes.
    means_ : pandas.DataFrame
        Features × classes, on the scale of the link: identity, log or logit.
    loadings_ : pandas.DataFrame
        Features × latent variables on that scale, with zeros above the diagonal. With separate
        covariances its columns, and those of the next, are grouped by class.
    dispersions_ : pandas.Series or DataFrame
        The standard deviation (of the logs, for a log-normal), the negative binomial's r, or the
        share of extra zeros.
    scores_ : pandas.DataFrame
        The training rows' posterior means of the latent variables.
    row_effects_ : pandas.Series
        Those of the row effects, if there are any.

    Notes
    -----
    `LatentSummary` describes the families, the choice of `n_latent`, the priors and the estimates.

    **Differences from R.** R's genDA maximises a second-order approximation, not a lower bound, and
    stops silently at 150 iterations. With a common covariance, its class effects land on the wrong
    columns. Its priors have a fixed scale; ours follow each column's, and cover dispersions too. It
    has two latent variables, and fits each class's covariance alone, as `pooling=0` does. Its row
    effects are parameters, which we integrate out. `shrinkage=0` gives gllvm's fit.

    References
    ----------
    Hui, F. K. C., Warton, D. I., Ormerod, J. T., Haapaniemi, V. and Taskinen, S. (2017).
    Variational approximations for generalized linear latent variable models. Journal of
    Computational and Graphical Statistics 26, 35-43.

    Knowles, D. A. and Minka, T. P. (2011). Non-conjugate variational message passing for
    multinomial and binary regression. Advances in Neural Information Processing Systems 24,
    1701-1709.

    Examples
    --------
    >>> X = pd.DataFrame({"spots": [0, 2, 1, 9, 7, 12], "winged": [0, 0, 1, 1, 1, 0]})
    >>> model = GenDA().fit(X, list("aaabbb"))
    >>> model.families_.to_dict()
    {'spots': 'poisson', 'winged': 'bernoulli'}
    >>> model.predict(pd.DataFrame({"winged": [1], "spots": [8]})).tolist()
    ['b']
    """

    def __init__(
        self,
        families: Any = "auto",
        n_latent: int | str = "auto",
        common_covariance: bool = True,
        *,
        row_effects: bool = False,
        standard_errors: bool = False,
        shrinkage: float = 1.0,
        pooling: float = 10.0,
        priors: Any = None,
        max_iter: int = 2000,
        tol: float = 1e-5,
        tight_bound: bool | None = None,
        refit: bool = True,
    ) -> None:
        self.families = families
        self.n_latent = n_latent
        self.common_covariance = common_covariance
        self.row_effects = row_effects
        self.standard_errors = standard_errors
        self.shrinkage = shrinkage
        self.pooling = pooling
        self.priors = priors
        self.max_iter = max_iter
        self.tol = tol
        self.tight_bound = tight_bound
        self.refit = refit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = False
        return tags

    @one_job
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : frame, array or Alignment
            One row a specimen, with NaN in missing cells. It is checked as in `MultiDA.fit`.
        y : array_like, optional
            Each specimen's class. A series is matched to `X` by id. Without it, the fit is an
            ordination.
        """
        for name in ("common_covariance", "row_effects", "standard_errors", "refit"):
            check_choice(name, getattr(self, name), (True, False))
        for name in ("shrinkage", "pooling", "tol"):
            _check_number(name, getattr(self, name))
        check_choice("tight_bound", self.tight_bound, (None, True, False))
        whole_number("max_iter", self.max_iter, 1, 10**9)
        features = as_features(X)
        classes = None if y is None else training_classes(y, X, features)
        priors = np.zeros(1) if classes is None else log_priors(self.priors, classes)
        codes = np.zeros(len(features.values), int) if classes is None else classes.codes
        encoding = Encoding.learn(features, self.families, codes)
        values, jacobians = encoding.encode(features)
        effects = 1 / encoding.link_scale
        row_effect = (effects / effects.max()).tolist() if self.row_effects else None
        tight = bool(self.shrinkage if self.tight_bound is None else self.tight_bound)
        model = Model(encoding.continuous, encoding.discrete, len(priors), 0, row_effect, tight)
        separate = classes is not None and not self.common_covariance
        model = replace(model, latent=self._size(model, features, values, codes, separate))
        if self.standard_errors:
            variational.check_size_for_errors(model)
        training = Training(
            encoding,
            model,
            values,
            codes,
            self.pooling if separate else None,
            self.shrinkage,
            self.tol,
            self.max_iter,
            bool(self.standard_errors),
            bool(self.refit and self.shrinkage),
            self.n_latent in (None, "auto"),
        )
        components = training.predictive

        self._log_priors, self._components, self._encoding = priors, components, encoding
        self._remember(features, classes)
        self._settings = self.get_params() | {"n_latent": model.latent}
        self._codes, self._ids = codes, features.ids
        self._source: Training | Reported = (
            training if training.refit else Reported(training.report, training.correlation_roots)
        )
        self._describe()
        self.bound_ = float(rows_by_class(components, values, codes)[:, 0].sum() + jacobians.sum())
        return self

    def _stored(self) -> Stored:
        from phenokit.discriminant.stored import restore_genda, store_genda

        check_is_fitted(self)
        return store_genda(self), restore_genda

    def _size(
        self, model: Model, features: Features, values: Floats, codes: Indices, separate: bool
    ) -> int:
        if self.n_latent is None or self.n_latent == "auto":
            if model.classes == 1:
                return min(2, values.shape[1] - 1)
            size, counts = variational.choose_size(model, values, codes), np.bincount(codes)
            if not separate:
                return size
            # Opposite correlations cancel when pooled, and a small class supports few factors.
            for code in np.flatnonzero(counts >= LARGE_CLASS):
                own = np.zeros(counts[code], int)
                size = max(size, variational.choose_size(model, values[codes == code], own))
            return min(size, int(counts.mean() + self.pooling) // 2)
        size = whole_number('n_latent, unless "auto",', self.n_latent, 0, MAX_LATENT)
        if size > (width := features.values.shape[1]):
            raise InputError(f"n_latent={size} exceeds the {width} feature(s) of X; lower it")
        if len(values) * size**2 > MAX_ENTRIES and (model.discrete or np.isnan(values).any()):
            most = int(np.sqrt(MAX_ENTRIES / len(values)))
            raise InputError(
                f"{len(values):,} rows with discrete or missing cells allow n_latent up to {most}"
            )
        return size

    @property
    def _separate(self) -> bool:
        return len(self._components) > 1

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._columns.labels, name="feature")

    def _describe(self) -> None:
        fits = [it.estimates for it in self._components]
        self.families_ = pd.Series(self._encoding.families, self._index, name="family")
        self.n_latent_, self.n_iter_ = fits[0].model.latent, max(fit.cycles for fit in fits)
        self.converged_ = all(fit.converged for fit in fits)

    @property
    def _report(self) -> Report:
        check_is_fitted(self)
        return self._source.report

    @property
    def _levels(self) -> Any:
        return getattr(self, "classes_", ["mean"])

    @property
    def _specimens(self) -> pd.Index | None:
        return None if self._ids is None else pd.Index(self._ids, name="id")

    @property
    def means_(self) -> pd.DataFrame:
        means = np.hstack([it.means for it in self._report.components])
        return pd.DataFrame(means, self._index, self._levels)

    @property
    def loadings_(self) -> pd.DataFrame:
        components = self._report.components
        names = components[0].latent_names
        columns = pd.MultiIndex.from_product([self._levels, names]) if self._separate else names
        return pd.DataFrame(np.hstack([it.loadings for it in components]), self._index, columns)

    @property
    def dispersions_(self) -> pd.DataFrame | pd.Series:
        dispersions = np.column_stack([it.dispersions for it in self._report.components])
        if self._separate:
            return pd.DataFrame(dispersions, self._index, self._levels)
        return pd.Series(dispersions[:, 0], self._index, name="dispersion")

    @property
    def scores_(self) -> pd.DataFrame:
        scores = self._report.scores
        return pd.DataFrame(scores, self._specimens, self._components[0].latent_names, copy=True)

    @property
    def row_effects_(self) -> pd.Series:
        check_is_fitted(self)
        if not self._settings["row_effects"]:
            raise AttributeError("row_effects_ needs a fit with row_effects=True")
        return pd.Series(self._report.row_effects, self._specimens, name="row_effect", copy=True)

    @property
    def converged(self) -> bool:
        """The same as `converged_`."""
        return self.converged_

    def _bounds(self, values: Floats) -> Floats:
        classes = range(len(self._log_priors))
        return np.column_stack([class_rows(self._components, values, code)[0] for code in classes])

    def _log_densities(self, features: Features) -> Floats:
        if not hasattr(self, "classes_"):
            raise InputError("this fit had no classes, so it predicts none; fit it with y")
        return self._bounds(self._encoding.encode(features)[0])

    def score_samples(self, X: Any) -> Floats:
        """A lower bound on each row's log density, over all classes."""
        features = self._features(X)
        values, jacobians = self._encoding.encode(features)
        return logsumexp(self._bounds(values) + self._log_priors, axis=1) + jacobians

    def transform(self, X: Any) -> Floats:
        """Each row's scores on the latent variables, within its most probable class."""
        features = self._features(X)
        codes = np.zeros(len(features.values), int)
        if hasattr(self, "classes_"):
            codes = self._log_posteriors(features).argmax(axis=1)
        rows = rows_by_class(self._report.components, self._encoding.encode(features)[0], codes)
        return rows[:, 1 : 1 + self.n_latent_]

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the latent variables."""
        check_is_fitted(self)
        return np.array(self._components[0].latent_names, object)

    def summary(self) -> LatentSummary:
        """Each column's family, dispersion and communality."""
        components = self._report.components
        columns = {
            "family": self._encoding.families,
            "chosen": self._encoding.named == "auto",
            "dispersion": np.median([it.dispersions for it in components], axis=0),
            "communality": np.median([it.communalities for it in components], axis=0),
        }
        kept = ("n_latent", "common_covariance", "row_effects", "shrinkage", "pooling", "refit")
        return LatentSummary(
            pd.DataFrame(columns, self._index),
            len(self._codes),
            tuple(self._labels),
            self.bound_,
            self.converged_ and all(it.estimates.converged for it in components),
            settings={name: self._settings[name] for name in kept},
        )

    @property
    def _labels(self) -> list[str]:
        return self._classes.labels if hasattr(self, "classes_") else []

    def coefficients(self, confidence: float = 0.95) -> pd.DataFrame:
        """Each feature's intercept, class effects, loadings and dispersion.

        The first class is the baseline; with separate covariances every class has its own rows
        instead. After `standard_errors=True`, `se`, `lower` and `upper` follow the `estimate`.

        Errors come from the curvature of the objective, and take the families and `n_latent` as
        given. Limits use Student's t, and those of r allow for its upward bias in few rows. Under
        gllvm's bound, the limits of r and of the loadings cover too seldom, so with `shrinkage=0`
        and negative binomial columns set `tight_bound=True`.
        """
        components = self._report.components
        if not self._separate:
            effects = [f"{self._classes.name}{label}" for label in self._labels[1:]]
            return components[0].coefficients(self._index, effects, confidence)
        tables = [it.coefficients(self._index, [], confidence) for it in components]
        return pd.concat(tables, keys=self.classes_.tolist(), names=["class"])

    def _place_of(self, group: Any) -> int:
        check_is_fitted(self)
        if group is None and self._separate:
            raise InputError(
                f"each class has its own; set group= to one of {listing(self._labels)}"
            )
        if group is not None and id_text(group) not in self._labels:
            raise unknown("class", group, self._labels)
        return self._labels.index(id_text(group)) if self._separate else 0

    def correlations(self, group: Any = None, features: Any = None) -> pd.DataFrame:
        """The correlations among the columns within a class, on the scales of their links.

        They are those that the loadings imply. If `n_latent` is automatic and the data contradict
        those, they come from a fit with more latent variables.

        Parameters
        ----------
        group : label, optional
            The class, if they have separate covariances.
        features : list, optional
            Up to 5,000 columns. By default, all that vary.
        """
        place = self._place_of(group)
        loadings = pd.DataFrame(self._source.correlation_roots[place], self._index)
        for feature in (
            x for x in ([] if features is None else features) if x not in loadings.index
        ):
            raise unknown("feature", feature, self._columns.labels)
        loadings = loadings.loc[
            self.families_ != "constant" if features is None else list(features)
        ]
        if len(loadings) > MAX_CORRELATED:
            raise InputError(f"choose up to {MAX_CORRELATED:,} columns with features=")
        matrix = _core.matmul(loadings.to_numpy(), loadings.to_numpy().T)
        np.fill_diagonal(matrix, 1)
        return pd.DataFrame(matrix, loadings.index, loadings.index)

    def plot(
        self,
        ax: Any = None,
        *,
        kind: str | None = None,
        group: Any = None,
        color: Any = None,
        arrows: int = 12,
        features: Any = None,
    ) -> Any:
        """Draw the ordination, the loadings or a map of correlations, and return the axes.

        Parameters
        ----------
        ax : matplotlib axes, optional
        kind : {"scores", "loadings", "correlations"}, optional
            By default the correlations if there are classes, and otherwise the scores, which are
            turned to their first two principal axes.
        group : label, optional
            The class, if they have separate covariances. Without it, every class's correlations are
            drawn, on an array of axes.
        color : array_like, optional
            A group or a number for each specimen of the scores. By default its class.
        arrows : int
            How many features to draw among the scores: the longest loadings in each direction.
        features : list, optional
            The columns whose correlations to draw.
        """
        from phenokit.discriminant import plot_latent as figures

        check_is_fitted(self)
        kind = kind or ("correlations" if self._labels else "scores")
        check_choice("kind", kind, ("scores", "loadings", "correlations"))
        if kind == "correlations":
            groups = self._labels if self._separate and group is None else [group]
            return figures.correlation_maps({x: self.correlations(x, features) for x in groups}, ax)
        component = self._report.components[self._place_of(group)]
        if self.n_latent_ == 0:
            raise InputError(f"without latent variables there are no {kind}; raise n_latent")
        loadings = pd.DataFrame(
            component.standardised_loadings, self._index, component.latent_names
        )
        loadings = loadings[self.families_ != "constant"]
        if kind == "loadings":
            return figures.loading_map(loadings, ax)
        shown = np.full(len(self._codes), True)
        if group is not None:
            shown = self._codes == self._labels.index(id_text(group))
        if color is None and self._labels and group is None:
            color = np.array(self._labels, object)[self._codes]
        arrows = whole_number("arrows", arrows, 0, 10**6)
        return figures.biplot(
            self.scores_.to_numpy(), self._ids, shown, loadings, color, arrows, ax
        )
