"""How many factors there are: parallel analysis."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids, canonical_order
from phenokit.errors import InputError, check_choice, check_seed, whole_number
from phenokit.latent.exploratory import METHODS
from phenokit.latent.traits import is_regular, read_traits
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.runtime import distribute

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_SIMULATIONS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class ParallelAnalysis(Result):
    """The result of `parallel_analysis`.

    Attributes
    ----------
    n_factors, n_components : int
        How many leading eigenvalues exceed their thresholds.
    factors, components : DataFrame
        For each rank, the `eigenvalue`, and the `null_mean` and `threshold` of independent traits.
        Components come from the correlation matrix, and factors from the same with the
        communalities of one factor on its diagonal.
    dropped : tuple
        The rows that were left out for their missing values.

    References
    ----------
    Horn, J. L. (1965). A rationale and test for the number of factors in factor analysis.
    Psychometrika 30, 179-185.
    """

    n_factors: int
    n_components: int
    factors: pd.DataFrame
    components: pd.DataFrame
    dropped: Ids
    _data: str

    @property
    def table(self) -> pd.DataFrame:
        """Both kinds of eigenvalue, side by side."""
        return self.factors.add_prefix("factor_").join(self.components.add_prefix("component_"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the leading eigenvalues against their thresholds."""
        from phenokit.latent.plot import plot_screes

        kinds = {
            "Components": (self.components, self.n_components),
            "Factors": (self.factors, self.n_factors),
        }
        return plot_screes(kinds, self.settings["confidence"], ax)

    def _heading(self) -> str:
        return (
            f"Parallel analysis: factors {self.n_factors}, components {self.n_components}\n"
            f"{self._data}\n"
            f"{self.settings['simulations']} simulations (seed {self.settings['seed']})"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table.head(max(self.n_factors, self.n_components) + 3).round(3)


def _compared(observed: Floats, null: Floats, confidence: float) -> tuple[int, pd.DataFrame]:
    import pandas as pd

    # At these plotting positions, new null data exceed the threshold at just the stated rate.
    threshold = np.quantile(null, confidence, axis=0, method="weibull")
    columns = {"eigenvalue": observed, "null_mean": null.mean(axis=0), "threshold": threshold}
    count = int(np.logical_and.accumulate(observed > threshold).sum())
    return count, pd.DataFrame(columns, pd.RangeIndex(1, len(observed) + 1, name="rank"))


def parallel_analysis(
    data: Any,
    simulations: int = 100,
    *,
    traits: Iterable[str] | None = None,
    method: str = "minres",
    confidence: float = 0.95,
    missing: str = "pairwise",
    seed: int = 0,
) -> ParallelAnalysis:
    """Count the eigenvalues that are greater than those of independent traits.

    For factor analysis, use the result's `n_factors`. Its `n_components` is often too low when
    factors correlate strongly.

    Parameters
    ----------
    data, traits
        As in `efa`.
    simulations : int
        The number of normal data sets, of the data's own size and with the same missing cells.
    method : {"minres", "ml"}
        The fit of the one factor whose communalities give the factors' eigenvalues.
    confidence : float
        The quantile of simulated eigenvalues that an observed one must exceed. Counting stops at
        the first that does not.
    missing : {"pairwise", "listwise"}
    seed : int

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = np.repeat(rng.normal(size=(300, 2)), 4, axis=1) + rng.normal(size=(300, 8))
    >>> parallel_analysis(values).n_factors
    2
    """
    check_choice("method", method, METHODS)
    check_choice("missing", missing, ("pairwise", "listwise"))
    check_confidence(confidence)
    simulations = whole_number("simulations", simulations, 1, MAX_SIMULATIONS)
    seed = check_seed(seed)
    table = read_traits(data, traits, missing)
    if (p := len(table.names)) < 3:
        raise InputError(f"parallel analysis needs at least 3 traits; got {p}")
    table.refuse_unpaired()
    table.refuse_dependence(table.pairwise)
    if method == "ml" and not is_regular(table.pairwise):
        raise InputError("the correlation matrix is singular or indefinite; use method='minres'")
    observed = _core.scree(table.pairwise, method == "ml")
    seen = table.seen
    if table.has_gaps:
        # Only the gaps matter. Sorting them keeps the order of rows and columns out of the result.
        seen = seen[:, canonical_order(table.names, p)]
        seen = seen[np.lexsort(np.packbits(seen, axis=1).T)]
    gaps = np.where(seen, 0.0, np.nan)
    null = distribute(_core.null_screes, simulations, gaps, method == "ml", seed)
    n_components, components = _compared(observed[:p], null[:, :p], confidence)
    n_factors, factors = _compared(observed[p:], null[:, p:], confidence)
    settings = {"simulations": simulations, "method": method, "confidence": confidence}
    return ParallelAnalysis(
        n_factors,
        n_components,
        factors,
        components,
        table.dropped,
        table.describe(),
        settings=settings | {"missing": missing, "seed": seed},
    )
