"""What the two classifiers share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from phenokit._core import __version__
from phenokit.data import Floats
from phenokit.discriminant.inputs import Classes, Features, as_classes, as_features, by_row
from phenokit.errors import InputError, listing, naming_specimens, warn
from phenokit.result import Result, Saveable, citation_of, plain, public_attributes


class Classifier(Saveable, ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A generative classifier: a density for each class, and Bayes' rule."""

    _log_priors: Floats
    _classes: Classes

    @abstractmethod
    def _log_densities(self, features: Features) -> Floats:
        """The log density of each row in each class, up to a constant of the row."""

    @abstractmethod
    def summary(self) -> Result:
        """What the fit found."""

    @property
    def citation(self) -> str:
        """The works that describe the method, and then the software, one a line."""
        return citation_of(type(self), __version__)

    def to_dict(self) -> dict[str, Any]:
        """The parameters, the fitted attributes and the summary, as `Result.to_dict` gives them."""
        summary = self.summary()
        attributes = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        attributes |= public_attributes(self)
        known = {"type": type(self).__name__, "version": __version__, "summary": summary}
        return plain(known | attributes)

    def _remember(self, features: Features, classes: Classes | None) -> None:
        """Forget any earlier fit, and set the attributes that scikit-learn expects."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self._columns = features.columns
        self.n_features_in_ = features.values.shape[1]
        names = features.columns.names
        if names is not None and set(map(type, names)) == {str}:
            self.feature_names_in_ = np.array(names, object)
        if classes is not None:
            self._classes = classes
            self.classes_ = classes.levels
            self.priors_ = np.exp(self._log_priors)

    def _features(self, X: Any) -> Features:
        check_is_fitted(self)
        space = self._columns.space
        X = X if space is None else space.described(X)
        features = as_features(X, self._columns, type(self).__name__)
        if space is None:
            return features
        with naming_specimens(features.ids):
            return replace(features, values=space.superimposed(features.values, X))

    def _log_posteriors(self, features: Features) -> Floats:
        densities = self._log_densities(features)
        if not (finite := np.isfinite(densities).all(axis=1)).all():
            features.check_finite(allow_missing=self.__sklearn_tags__().input_tags.allow_nan)
            row = int(np.argmin(finite))
            place = features.place(row, int(np.nanargmax(np.abs(features.values[row]))))
            raise InputError(f"{place} is too far from the training data; check its units")
        return log_softmax(densities + self._log_priors, axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._log_posteriors(self._features(X))

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of each class, in the order of `classes_`.

        If both `X` and the training data have column names, columns are matched by name. Spare ones
        are ignored, and an absent one is an error. If the model was fitted to an alignment, new
        specimens are first superimposed on it, unless they are in its frame already, as those with
        gaps must be.

        The probabilities assume that the model is right. Heavy tails, and in `MultiDA` correlated
        features, push them too close to 0 and 1.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The `predicted` class and each class's probability, indexed by the ids of `X`."""
        features = self._features(X)
        logs = self._log_posteriors(features)
        names = [f"p_{label}" for label in self._classes.labels]
        index = None if features.ids is None else pd.Index(features.ids, name="id")
        table = pd.DataFrame(np.exp(logs), index, names)
        table.insert(0, "predicted", self.classes_[logs.argmax(axis=1)])
        return table

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows classified correctly. `y` and the weights are matched to `X` by id.

        A class that training lacked gives a warning, and its rows count as misclassified.
        """
        features = self._features(X)
        predicted = self._log_posteriors(features).argmax(axis=1)
        truth = as_classes(y, X, features, least=1)
        # Match labels by value, so that True is 1, and then by stripped text, so that "1" is 1.
        known = {label: code for code, label in enumerate(self._classes.labels)}
        known |= {level: code for code, level in enumerate(self.classes_.tolist())}
        forms = zip(truth.levels.tolist(), truth.labels, strict=True)
        codes = np.array([known.get(level, known.get(label, -1)) for level, label in forms])
        if (codes < 0).any():
            warn(
                f"y has the classes {listing(truth.levels[codes < 0].tolist())}, which the model "
                "was not fitted with; their rows count as misclassified"
            )
        if sample_weight is not None:
            sample_weight = by_row(sample_weight, X, features, "sample_weight")
        return float(np.average(codes[truth.codes] == predicted, weights=sample_weight))

    def __str__(self) -> str:
        return repr(self.summary()) if hasattr(self, "n_features_in_") else repr(self)
