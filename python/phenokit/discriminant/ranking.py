"""What multiDA found of each feature."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenokit.data import Floats, Indices
from phenokit.discriminant.partitions import Groups, members_of
from phenokit.result import Result


@dataclass(frozen=True, eq=False)
class Evidence:
    """One row for each feature that varies, and one column a class, in the classes' own order."""

    labels: list[str]
    counts: Floats
    columns: Indices
    """The features' positions in the data."""
    center: Floats
    scale: Floats
    means: Floats
    """In standard deviations from the centre."""
    squares: Floats
    groups: Groups
    weights: Floats
    null_weights: Floats

    @property
    def significant(self) -> Indices:
        return np.flatnonzero(self.groups.any(axis=1))

    def f_ratios(self, rows: Indices) -> Floats:
        """Each feature's F in a one-way ANOVA on all classes."""
        n, k = self.counts.sum(), len(self.counts)
        between = (self.means[rows] ** 2 * self.counts).sum(axis=1) / (k - 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return between * (n - k) / self.squares[rows].sum(axis=1)

    def ranked(self, by: str = "weight", significant: bool = True) -> Indices:
        """The significant features from the best down, then the others from the least null."""
        rows = self.significant if significant else np.arange(len(self.columns))
        null = ~self.groups[rows].any(axis=1)
        # Weights that differ by rounding alone are ties, whatever the features' units.
        weights = np.where(null, 1, -1) * self.weights[rows].round(12)
        ratios = -self.f_ratios(rows).astype(np.float32)
        return rows[np.lexsort((ratios, weights, null) if by == "weight" else (ratios, null))]

    def blocks(self, row: int) -> list[tuple[float, list[int]]]:
        """The mean and the classes of each group in the heaviest partition, from the lowest up."""
        means, counts = self.means[row].tolist(), self.counts.tolist()
        return sorted(
            (sum(means[k] * counts[k] for k in group) / sum(counts[k] for k in group), group)
            for group in members_of(self.groups[row])
        )

    def in_words(self, row: int) -> str:
        return " < ".join(
            " = ".join(self.labels[k] for k in group) for _, group in self.blocks(row)
        )

    def table(self, rows: Indices, names: tuple[object, ...]) -> pd.DataFrame:
        split, null = self.groups[rows].max(axis=1) > 0, " = ".join(self.labels)
        columns = {
            "rank": np.arange(1, len(rows) + 1),
            "weight": self.weights[rows],
            "null_weight": self.null_weights[rows],
            "f": self.f_ratios(rows),
            "groups": (self.groups[rows] == np.arange(len(self.counts))).sum(axis=1),
            "grouping": [
                self.in_words(i) if own else null for i, own in zip(rows, split, strict=True)
            ],
        }
        index = pd.Index([names[column] for column in self.columns[rows].tolist()], name="feature")
        return pd.DataFrame(columns, index)


@dataclass(frozen=True, eq=False, repr=False)
class FeatureRanking(Result):
    """The features that tell the classes apart, from the best down.

    Attributes
    ----------
    table : pandas.DataFrame
        One row a feature: its `rank`; the `weight` of its heaviest partition; the `null_weight`
        of no difference at all; `f`, the ratio of a one-way ANOVA; the number of `groups`; and the
        `grouping` in words, from the lowest mean to the highest.
    n_specimens, n_features, n_constant, n_significant : int
    classes : tuple of str

    References
    ----------
    Romanes, S. E., Ormerod, J. T. and Yang, J. Y. H. (2018). Diagonal discriminant analysis with
    feature selection for high dimensional data. arXiv:1807.01422.
    """

    table: pd.DataFrame
    n_specimens: int
    n_features: int
    n_constant: int
    n_significant: int
    classes: tuple[str, ...]

    def _heading(self) -> str:
        settings = self.settings
        search = f"{settings['partitions']} partitions".replace("one_vs_rest", "one-versus-rest")
        if settings["partitions"] == "ordinal":
            search += f" of {', '.join(self.classes)}"
        constant = f" ({self.n_constant:,} constant)" if self.n_constant else ""
        shown = "; the first ten follow" if len(self.table) > 10 else ""
        variances = {"auto": "Moderated class", True: "Equal", False: "Unequal"}
        return (
            f"multiDA: {self.n_specimens:,} specimens, {self.n_features:,} features{constant}, "
            f"{len(self.classes)} classes\n"
            f"{variances[settings['equal_variance']]} variances, {search}, "
            f"penalty {settings['penalty']:.4g}\n"
            f"{self.n_significant:,} significant feature{'s' * (self.n_significant != 1)}{shown}"
        )

    def _summary(self) -> pd.DataFrame | None:
        top = self.table.head(10)
        top = top.assign(weight=top["weight"].map("{:.7f}".format))
        return top[["rank", "weight", "f", "grouping"]] if len(top) else None
