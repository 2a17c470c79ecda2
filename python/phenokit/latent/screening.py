"""Before a factor analysis: the traits' correlations, and whether they suit one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Ids
from phenokit.latent.indices import describe_p
from phenokit.latent.traits import as_correlation, read_traits
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CorrelationMap(Result):
    """The result of `correlation_map`.

    Attributes
    ----------
    correlation, counts : DataFrame
        Each pair's correlation, and the number of rows that have both, in clustered order.
    dropped : tuple
        The rows that were left out for their missing values.

    References
    ----------
    Bar-Joseph, Z., Gifford, D. K. and Jaakkola, T. S. (2001). Fast optimal leaf ordering for
    hierarchical clustering. Bioinformatics 17, S22-S29.
    """

    correlation: pd.DataFrame
    counts: pd.DataFrame
    dropped: Ids
    _linkage: Any
    _data: str

    @property
    def order(self) -> list[str]:
        """The traits, with those that correlate next to each other."""
        return list(self.correlation.index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the correlations as a heat map, under their dendrogram."""
        from phenokit.latent.plot import plot_correlations

        return plot_correlations(self.correlation, self._linkage, ax)

    def _heading(self) -> str:
        return f"Correlations in clustered order\n{self._data}"

    def _summary(self) -> pd.DataFrame:
        return self.correlation.round(2) + 0.0


def correlation_map(
    data: Any, *, traits: Iterable[str] | None = None, missing: str = "pairwise"
) -> CorrelationMap:
    """Order the traits' correlation matrix so that its clusters show.

    Traits are joined by average linkage on one minus their absolute correlation, since a factor's
    traits may load with either sign.

    Parameters
    ----------
    data, traits, missing
        As in `efa`. The default for `missing` also suits more traits than rows.
    """
    import pandas as pd
    from scipy.cluster.hierarchy import leaves_list, linkage

    table = read_traits(data, traits, missing)
    by_likelihood = missing == "fiml" and table.has_gaps
    correlation = as_correlation(table.moments(missing)[1]) if by_likelihood else table.pairwise
    # Starting from the names' order keeps the columns' order out of ties.
    named = np.argsort(table.names)
    distances = 1 - np.minimum(abs(np.nan_to_num(correlation[np.ix_(named, named)])), 1)
    tree = linkage(
        distances[np.triu_indices(len(named), 1)], "average", optimal_ordering=len(named) <= 500
    )
    order = named[leaves_list(tree)]
    names, cells = [table.names[j] for j in order], np.ix_(order, order)
    return CorrelationMap(
        pd.DataFrame(correlation[cells], names, names),
        pd.DataFrame(table.overlap[cells].astype(np.int64), names, names),
        table.dropped,
        tree,
        table.describe(),
        settings={"missing": missing},
    )


@dataclass(frozen=True, eq=False, repr=False)
class SamplingAdequacy(Result):
    """The result of `kmo`.

    Attributes
    ----------
    overall : float
        The Kaiser-Meyer-Olkin measure. Below 0.5, the traits share too little for factors.
    table : DataFrame
        Each trait's own `kmo`, and its squared multiple correlation with the rest, `smc`.
    statistic, df, p
        Bartlett's test that all traits are independent.
    dropped : tuple
        The rows that were left out for their missing values.

    References
    ----------
    Kaiser, H. F. and Rice, J. (1974). Little Jiffy, Mark IV. Educational and Psychological
    Measurement 34, 111-117.
    """

    overall: float
    table: pd.DataFrame
    statistic: float
    df: int
    p: float
    dropped: Ids
    _data: str

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each trait's measure beside the overall one."""
        from phenokit.latent.plot import plot_adequacy

        return plot_adequacy(self.table["kmo"], self.overall, ax)

    def __float__(self) -> float:
        return self.overall

    def _heading(self) -> str:
        return (
            f"Kaiser-Meyer-Olkin measure {self.overall:.3f}\n{self._data}\nBartlett's test of "
            f"independence: chi-square {self.statistic:.1f} on {self.df} df, {describe_p(self.p)}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table


def kmo(
    data: Any, *, traits: Iterable[str] | None = None, missing: str = "fiml"
) -> SamplingAdequacy:
    """Measure how much of the traits' correlation is shared widely, as factors would make it.

    Parameters
    ----------
    data, traits, missing
        As in `efa`.
    """
    import pandas as pd
    from scipy.special import chdtrc

    table = read_traits(data, traits, missing)
    correlation = as_correlation(table.moments(missing)[1])
    precision, p = linalg.inverse(correlation), len(correlation)
    plain, partial = (
        ((r - np.eye(p)) ** 2).sum(axis=0) for r in (correlation, as_correlation(precision))
    )
    if table.has_gaps and missing == "fiml":
        n, ratio = (
            float(table.n),
            table.sample.deviance(np.zeros(p), np.eye(p)) - table.saturated[2],
        )
    else:
        n = 1 / np.mean(1 / table.overlap)
        ratio = -n * linalg.log_determinant(correlation)
    statistic, df = ratio / n * (n - 1 - (2 * p + 5) / 6), p * (p - 1) // 2
    with np.errstate(invalid="ignore"):
        columns = {"kmo": plain / (plain + partial), "smc": 1 - 1 / np.diag(precision)}
        overall = plain.sum() / (plain + partial).sum()
    return SamplingAdequacy(
        float(overall),
        pd.DataFrame(columns, table.names),
        float(statistic),
        df,
        float(chdtrc(df, statistic)),
        table.dropped,
        table.describe(),
        settings={"missing": missing},
    )
