"""Diagonal discriminant analysis in which each feature chooses how to group the classes."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from phenokit import _core
from phenokit.data import Floats
from phenokit.discriminant.classifier import Classifier
from phenokit.discriminant.inputs import Features, as_features, log_priors, training_classes
from phenokit.discriminant.noise import class_noise
from phenokit.discriminant.partitions import as_partition_set, members_of
from phenokit.discriminant.ranking import Evidence, FeatureRanking
from phenokit.errors import InputError, check_choice, unknown, whole_number
from phenokit.result import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PENALTY = 1e6
# The training values of this many leading features are kept, to be drawn.
KEPT_FEATURES = 100


def _cost(penalty: Any, n: int, p: int) -> float:
    if isinstance(penalty, str) and penalty.casefold() in ("ebic", "bic"):
        return float(np.log(n) + 2 * np.log(max(p, 1)) * (penalty.casefold() == "ebic"))
    number = isinstance(penalty, Real) and not isinstance(penalty, bool)
    if number and 0 <= float(penalty) <= MAX_PENALTY:
        return float(penalty)
    raise InputError(
        f'penalty must be "ebic", "bic" or a number from 0 to {MAX_PENALTY:,.0f}; got {penalty!r}'
    )


class MultiDA(SelectorMixin, Classifier):  # type: ignore[misc]
    """Classify by many independent Gaussian features, and find those that matter.

    Each feature weighs the ways of partitioning the classes into groups that share a distribution,
    by their penalised likelihood. It is significant if its heaviest partition has two groups or
    more. Predictions average over all partitions. The model is a scikit-learn classifier and
    feature selector, and `print` shows its `summary`.

    Parameters
    ----------
    penalty : "ebic", "bic" or float
        The deviance that each further parameter must gain: log n + 2 log p, log n, or this number,
        up to a million. BIC lets many noise features through when p is large.
    equal_variance : "auto" or bool
        By default groups differ in their means, and each class's mean is weighted by its variance,
        which is estimated with the help of all features. True assumes one variance for all classes,
        as multiDA does in R. With False, groups differ in their variances too.
    partitions : "exhaustive", "one_vs_rest", "ordinal" or list
        All partitions, of up to 16 classes; each class against the others; or runs of consecutive
        classes, of which there may be 100, in a categorical's order or else sorted. In a list, each
        partition is its groups (`[["a", "b"], ["c"]]`), a dict of each class's group, or the group
        of each of the sorted classes (`[1, 1, 2]`). The null is always added.
    priors : "equal", dict or sequence, optional
        The classes' probabilities before the features are seen. By default, their shares of rows.

    Attributes
    ----------
    classes_, priors_ : ndarray
    n_significant_ : int
    penalty_ : float
        The penalty as a number. Constant features do not count towards p.
    weights_ : ndarray of shape (features,)
        The weight of each feature's heaviest partition.
    groups_ : ndarray of shape (features, classes)
        That partition: the group of each of `classes_`, numbered from 0 as they appear.
    feature_importances_ : ndarray of shape (features,)
        The weight of all partitions but the null.

    Notes
    -----
    A partition puts the classes into G groups, each with one normal distribution. Its weight is
    proportional to exp(ℓ − cν/2), where ℓ is its log-likelihood, c the penalty, and ν its G − 1
    extra means, or twice that with `equal_variance=False`. No result depends on a feature's units.

    **Variances.** By default, each class's mean is weighted by its precision, so that a small,
    noisy class does not pass for a different one. A class's variance in a feature is the feature's
    pooled variance, times a ratio that is estimated from all features. Where that ratio varies
    among features, it is blended with the class's own variance, as in a moderated t test. This
    costs nothing when variances are equal. `equal_variance=False` lets many noise features through
    if the noise has heavy tails.

    **Many classes.** From eight classes, the partitions are not listed. A recursion over the
    subsets of classes sums their weights, inside a quadrature if the variances are equal. Each
    further class triples the time. `partition_weights` lists the partitions of up to 10 classes, or
    17 ordinal ones.

    **Tied values.** A group whose values are all the same would have an infinite likelihood. It is
    given the sum of squares that one value would add by lying one standard deviation of the feature
    away. A perfect marker of a small class is therefore significant, with finite weights. Unequal
    variances also gain 10⁻⁸ of the feature's variance.

    **Differences from R.** R's multiDA has the class prior π log π, which favours small classes;
    ours is log π. Its "BIC" is a penalty of 2 log n, which `penalty=2 * np.log(n)` gives. It
    removes features that are mostly one value, and we only constant ones. Its floor on variances is
    1e-8 in the data's units, and ours is 1e-8 of the feature's variance. With two classes, it lists
    the one-versus-rest split twice, which halves its weight.

    References
    ----------
    Romanes, S. E., Ormerod, J. T. and Yang, J. Y. H. (2018). Diagonal discriminant analysis with
    feature selection for high dimensional data. arXiv:1807.01422.

    Examples
    --------
    >>> X = pd.DataFrame({"length": [1, 2, 1, 2, 8, 9], "mass": [3, 5, 4, 4, 5, 3]})
    >>> MultiDA().fit(X, list("aabbcc")).table["grouping"].to_dict()
    {'length': 'a = b < c'}
    """

    def __init__(
        self,
        penalty: str | float = "ebic",
        equal_variance: bool | str = "auto",
        partitions: Any = "exhaustive",
        priors: Any = None,
    ) -> None:
        self.penalty = penalty
        self.equal_variance = equal_variance
        self.partitions = partitions
        self.priors = priors

    def fit(self, X: Any, y: Any) -> Self:
        """Weigh the partitions of every feature.

        Parameters
        ----------
        X : frame, array or Alignment
            One row a specimen, without missing values.
        y : array_like
            Each specimen's class. A series is matched to `X` by id.

        Notes
        -----
        `X` may also be a dict of columns. Its columns must be numbers or booleans, and one called
        `id` names the rows. An alignment's coordinates become the features `x0`, `y0`, `x1` and so
        on. Constant columns are left out. There may be 1,000 classes, and a class may have a single
        row.

        These slips are errors: text among a column's numbers, a blank class, `"oak"` beside
        `"oak "`, the column of classes left in `X`, and a first column that numbers the rows, as
        R's `write.csv` adds. Classes that differ only in case give a warning, and stay apart, as
        genotypes must.
        """
        check_choice("equal_variance", self.equal_variance, ("auto", True, False))
        if y is None:
            raise InputError("MultiDA requires y to be passed, but the target y is None")
        features = as_features(X)
        classes = training_classes(y, X, features)
        candidates = as_partition_set(self.partitions, classes)
        priors, equal = log_priors(self.priors, classes), bool(self.equal_variance)
        places = np.argsort(classes.order)
        center, scale, means, squares = _core.class_moments(
            features.values, places[classes.codes].tolist()
        )
        if np.isnan(scale).any():
            features.check_finite()
            label = features.columns.labels[np.argmax(np.isnan(scale))]
            raise InputError(f"column {label!r} spans too many orders of magnitude; check it")
        columns = np.flatnonzero(scale)
        if len(columns) < len(scale):
            center, scale, means, squares = (x[columns] for x in (center, scale, means, squares))
        counts = classes.counts[classes.order].astype(float)
        penalty = _cost(self.penalty, len(classes.codes), len(columns))
        listed = candidates.listed() if candidates.is_cheaper_listed(equal) else None
        noise = class_noise(squares, counts, penalty) if self.equal_variance == "auto" else None
        search = _core.PartitionSearch(
            listed, candidates.kind == "ordinal", counts.tolist(), penalty, equal, noise
        )
        groups, weights, nulls, centers, roots, constants = search.verdicts(means, squares)

        self._log_priors = priors
        self._remember(features, classes)
        labels = [classes.labels[k] for k in classes.order]
        self._evidence = Evidence(
            labels, counts, columns, center, scale, means, squares, groups, weights, nulls
        )
        self._candidates, self._equal, self._noise = candidates, equal, noise
        self._centers = self._widened(centers * scale + center, 0)[places]
        self._roots = self._widened(roots / scale, 0)[places]
        self._constants = constants[places]
        self.penalty_ = penalty
        self.n_significant_ = len(self._evidence.significant)
        self._kept = self._evidence.ranked()[:KEPT_FEATURES]
        self._kept_values = features.values[:, columns[self._kept]]
        return self

    def _stored(self) -> Stored:
        from phenokit.discriminant.stored import restore_multida, store_multida

        check_is_fitted(self)
        return store_multida(self), restore_multida

    def _widened(self, values: Any, fill: float) -> Any:
        """With entries along the last axis for the constant features too."""
        if values.shape[-1] == self.n_features_in_:
            return values
        wide = np.full((*values.shape[:-1], self.n_features_in_), fill, values.dtype)
        wide[..., self._evidence.columns] = values
        return wide

    def _log_densities(self, features: Features) -> Floats:
        distances = _core.class_distances(features.values, self._centers, self._roots)
        return self._constants - distances / 2

    @property
    def weights_(self) -> Floats:
        check_is_fitted(self)
        return self._widened(self._evidence.weights.copy(), 1)

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        return self._widened(1 - self._evidence.null_weights, 0)

    @property
    def groups_(self) -> NDArray[np.int64]:
        check_is_fitted(self)
        groups = self._evidence.groups[:, np.argsort(self._classes.order)]
        firsts = np.column_stack([(groups == own[:, None]).argmax(axis=1) for own in groups.T])
        numbers = np.cumsum(firsts == np.arange(groups.shape[1]), axis=1) - 1
        return self._widened(np.take_along_axis(numbers, firsts, axis=1).T, 0).T

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self._widened(self._evidence.groups.any(axis=1), False)

    def transform(self, X: Any) -> Floats:
        """The significant columns of `X`, in the order in which they were fitted."""
        features = self._features(X)
        features.check_finite()
        return features.values[:, self._get_support_mask()]

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the significant features; for shapes, `x0`, `y0`, `x1` and so on."""
        check_is_fitted(self)
        if input_features is None and len(self._columns.shape) > 1:
            input_features = self._columns.labels
        return super().get_feature_names_out(input_features)

    def summary(self, by: str = "weight", *, significant: bool = True) -> FeatureRanking:
        """The ranked features, each with its grouping of the classes in words.

        Parameters
        ----------
        by : {"weight", "f"}
            Rank by certainty about the partition, or by how far apart the classes lie.
        significant : bool
            Leave out the features that are not. Constant ones are always left out.
        """
        check_is_fitted(self)
        check_choice("by", by, ("weight", "f"))
        evidence = self._evidence
        return FeatureRanking(
            evidence.table(evidence.ranked(by, significant), self._columns.labels),
            len(self._classes.codes),
            self.n_features_in_,
            self.n_features_in_ - len(evidence.columns),
            self.n_significant_,
            tuple(evidence.labels),
            settings={
                "penalty": self.penalty_,
                "equal_variance": self._equal if self._noise is None else "auto",
                "partitions": self._candidates.kind,
                "by": by,
            },
        )

    @property
    def table(self) -> pd.DataFrame:
        """The table of `summary()`."""
        return self.summary().table

    def _rows_of(self, features: list[Any]) -> list[int]:
        """The rows of the evidence for features given by name, or by position if unnamed."""
        labels = self._columns.labels
        rows = {labels[column]: row for row, column in enumerate(self._evidence.columns.tolist())}
        for feature in (feature for feature in features if feature not in rows):
            if feature in labels:
                raise InputError(f"feature {feature!r} is constant, so it has no partitions")
            raise unknown("feature", feature, labels)
        return [rows[feature] for feature in features]

    def partition_weights(self, features: Any) -> pd.DataFrame:
        """The weight of every candidate: one row a partition, and one column a feature.

        Parameters
        ----------
        features : label or list
            Names, or positions if the columns had none.
        """
        check_is_fitted(self)
        features = list(features) if pd.api.types.is_list_like(features) else [features]
        evidence, listed, rows = self._evidence, self._candidates.listed(), self._rows_of(features)
        counts = evidence.counts.tolist()
        search = _core.PartitionSearch(
            listed, False, counts, self.penalty_, self._equal, self._noise
        )
        words = [
            " | ".join(", ".join(evidence.labels[k] for k in group) for group in members_of(groups))
            for groups in listed
        ]
        weights = search.weights(evidence.means[rows], evidence.squares[rows])
        return pd.DataFrame(weights.T, pd.Index(words, name="partition"), features)

    def plot(self, ax: Axes | None = None, *, rank: int = 1, feature: Any = None) -> Axes:
        """Draw one feature's fitted density in each group, over a strip for each class.

        A strip shows the class's mean and standard deviation, and for the 100 leading features its
        specimens too.

        Parameters
        ----------
        ax : matplotlib axes, optional
        rank : int
            The feature's rank by weight, from 1.
        feature : label, optional
            Its name instead, or its position if the columns had none.
        """
        from phenokit.discriminant.plot import plot_feature

        check_is_fitted(self)
        evidence = self._evidence
        if feature is not None:
            (row,) = self._rows_of([feature])
        elif not len(evidence.columns):
            raise InputError("every feature is constant, so there is nothing to draw")
        else:
            rank = whole_number("rank", rank, 1, len(evidence.columns))
            row = int(evidence.ranked(significant=rank <= self.n_significant_)[rank - 1])
        values = self._kept_values[:, self._kept == row].ravel()
        codes = self._classes.codes
        strips = [values[codes == k] if len(values) else values for k in self._classes.order]
        name = self._columns.labels[evidence.columns[row]]
        return plot_feature(ax, evidence, row, name, strips, self._equal)
