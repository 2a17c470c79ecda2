"""What all fitted factor models share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Ids
from phenokit.errors import InputError, SingularMatrixError, check_choice
from phenokit.latent.columns import read_columns
from phenokit.latent.traits import Traits, is_regular
from phenokit.result import Result, Saveable, Stored

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

SCORES = ("regression", "bartlett", "tenberge")


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores rows from a model for `(traits - centre) / unit`, whose mean is zero.

    `covariance` is that of the traits, and `implied` the model's own version of it.
    """

    centre: Floats
    unit: Floats
    loadings: Floats
    factor_covariance: Floats
    covariance: Floats
    implied: Floats

    def __call__(self, table: Traits, method: str) -> Floats:
        check_choice("the kind of scores", method, SCORES)
        origin, centred = np.zeros(len(self.unit)), table.values - self.centre
        if method == "bartlett":
            sample = _core.TraitSample(centred / self.unit)
            return sample.bartlett_scores(origin, self.implied, self.loadings)
        try:
            weights = self._weights(method)
        except SingularMatrixError:
            raise InputError(
                "the model's covariance of the traits is singular, so there are no scores; "
                "check any fixed values against the traits' scale"
            ) from None
        if table.has_gaps:
            sample = _core.TraitSample(centred / self.unit)
            centred = sample.residuals(origin, self.covariance) * self.unit
        return _core.matmul(centred, weights / self.unit[:, None])

    def _weights(self, method: str) -> Floats:
        if method == "regression":
            structure = self.loadings @ self.factor_covariance
            return linalg.solve(self.covariance, structure)
        sd = np.sqrt(np.diag(self.factor_covariance))
        root = _power(self.factor_covariance / np.outer(sd, sd), 0.5)
        pattern = self.loadings * sd @ root
        weights = linalg.solve(self.covariance, pattern)
        return weights @ _power(pattern.T @ weights, -0.5) @ root * sd


def _power(matrix: Floats, exponent: float) -> Floats:
    if not is_regular(matrix):
        raise InputError("ten Berge's scores need factors that are distinct; use regression scores")
    values, vectors = _core.symmetric_eigen(matrix)
    return vectors * values**exponent @ vectors.T


@dataclass(frozen=True, eq=False)
class Solution:
    """A fit's numbers. They get their labels when asked for, which costs more than a small fit."""

    traits: tuple[str, ...]
    factors: tuple[str, ...]
    loadings: Floats
    standardized: Floats
    uniquenesses: Floats
    correlation: Floats
    scores: Floats
    index: pd.Index


def labelled(values: Floats, rows: Any, columns: Any) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(values, rows, columns, copy=True)


@dataclass(frozen=True, eq=False, repr=False)
class FactorFit(Saveable, Result):
    """A fitted factor model.

    Attributes
    ----------
    dropped : tuple
        The rows that were left out for their missing values.
    converged : bool
    """

    _solution: Solution
    dropped: Ids
    converged: bool
    _data: str

    @property
    def loadings(self) -> pd.DataFrame:
        """One row a trait and one column a factor."""
        own = self._solution
        return labelled(own.loadings, own.traits, own.factors)

    @property
    def standardized_loadings(self) -> pd.DataFrame:
        """The loadings for traits and factors of unit variance."""
        own = self._solution
        return labelled(own.standardized, own.traits, own.factors)

    @property
    def factor_correlation(self) -> pd.DataFrame:
        own = self._solution
        return labelled(own.correlation, own.factors, own.factors)

    @property
    def scores(self) -> pd.DataFrame:
        """One row an individual, indexed as the data were."""
        own = self._solution
        return labelled(own.scores, own.index, own.factors)

    @property
    def uniquenesses(self) -> pd.Series[float]:
        """The share of each trait's variance that the factors leave."""
        import pandas as pd

        own = self._solution
        return pd.Series(own.uniquenesses, own.traits, name="uniqueness", copy=True)

    @property
    def n_observations(self) -> int:
        """The number of rows used."""
        return len(self._solution.scores)

    @property
    def communalities(self) -> pd.Series[float]:
        """The share of each trait's variance that the factors explain."""
        return (1 - self.uniquenesses).rename("communality")

    def _predict(self, new: Any, score: Callable[[Traits], Floats]) -> pd.DataFrame:
        """One row of scores for each row of `new`: NaN where it has none of the traits."""
        own = self._solution
        table = Traits(*read_columns(new, own.traits, self.settings["id"], is_new=True))
        scores = np.full((table.n, len(own.factors)), np.nan)
        if (kept := table.seen.any(axis=1)).any():
            scores[kept] = score(table.without(~kept))
        return labelled(scores, table.index, own.factors)

    def _stored(self) -> Stored:
        from phenokit.latent.stored import restore_factors, store_factors

        return store_factors(self), restore_factors

    def _residual_correlations(self) -> list[tuple[str, str, float]]:
        return []

    def _default_cutoff(self) -> float:
        return 0.0

    def plot(
        self, ax: Axes | None = None, *, kind: str = "loadings", cutoff: float | None = None
    ) -> Axes:
        """Draw the standardised solution.

        Parameters
        ----------
        ax : matplotlib axes, optional
        kind : {"loadings", "path"}
            A heat map, or a path diagram.
        cutoff : float, optional
            Smaller loadings get no number and no arrow, and factors that correlate less no arc.
            By default 0.3 in an exploratory model, and 0 in a confirmatory one.
        """
        from phenokit.latent import plot as latent

        check_choice("kind", kind, ("loadings", "path"))
        cutoff = check_cutoff(self._default_cutoff() if cutoff is None else cutoff)
        if kind == "loadings":
            return latent.plot_loadings(self.standardized_loadings, cutoff, ax)
        residuals = self._residual_correlations()
        return latent.plot_paths(
            self.standardized_loadings, self.factor_correlation, residuals, cutoff, ax
        )


def check_cutoff(cutoff: Any) -> float:
    if not (isinstance(cutoff, int | float) and 0 <= cutoff <= 1):
        raise InputError(f"cutoff must be a number from 0 to 1; got {cutoff!r}")
    return float(cutoff)
