"""Exploratory factor analysis."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import (
    ConvergenceWarning,
    InputError,
    check_choice,
    listing,
    warn,
    whole_number,
)
from phenokit.latent.columns import MAX_TRAITS
from phenokit.latent.indices import chi_square_indices, describe_fit
from phenokit.latent.result import SCORES, FactorFit, Scorer, Solution, check_cutoff, labelled
from phenokit.latent.traits import Traits, as_correlation, read_traits
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("minres", "ml")
ROTATIONS = ("oblimin", "promax", "varimax", "none")
LEAST_UNIQUENESS = 0.005
STARTS = 6
CUTOFF = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class ExploratoryFactors(FactorFit):
    """The result of `efa`. Its loadings are the pattern matrix, and are standardised.

    Attributes
    ----------
    loadings, uniquenesses, communalities, factor_correlation, scores, dropped, converged
        As in every factor model.
    variance : DataFrame
        For each factor, the sum of squared loadings `ss`, its `proportion` of all variance and
        the `cumulative` one. Correlated factors share what they explain together.
    fit_indices : Series
        `chisq` with Bartlett's correction, `df`, `p`, `cfi`, `tli`, `rmsea` with its 90% interval,
        `srmr` and `bic`.
    heywood : tuple of str
        The traits whose uniqueness is held at its bound of 0.005.

    References
    ----------
    Jöreskog, K. G. (1967). Some contributions to maximum likelihood factor analysis.
    Psychometrika 32, 443-482.

    Harman, H. H. and Jones, W. H. (1966). Factor analysis by minimizing residuals (minres).
    Psychometrika 31, 351-368.
    """

    heywood: tuple[str, ...]
    _indices: dict[str, float]
    _scorer: Scorer

    @property
    def fit_indices(self) -> pd.Series[float]:
        import pandas as pd

        return pd.Series(self._indices)

    @property
    def variance(self) -> pd.DataFrame:
        own = self._solution
        ss, p = _explained(own.loadings, own.correlation), len(own.traits)
        table = np.column_stack([ss, ss / p, ss.cumsum() / p])
        return labelled(table, own.factors, ["ss", "proportion", "cumulative"])

    @property
    def structure(self) -> pd.DataFrame:
        """The correlation of each trait with each factor."""
        return self.loadings @ self.factor_correlation

    def predict(self, new: Any, *, scores: str | None = None) -> pd.DataFrame:
        """The factor scores of any rows, of the fit's own kind unless `scores` names another."""
        kind = scores or self.settings["scores"]
        return self._predict(new, lambda table: self._scorer(table, kind))

    def to_cfa(
        self, cutoff: float = CUTOFF, *, cross_loadings: bool = True
    ) -> dict[str, list[str]]:
        """A model for `cfa` or `bayesian_cfa`, of the loadings at least `cutoff` in size.

        Each factor starts with its clearest positive trait, which will set its scale and sign.
        Traits that reach the cut-off nowhere are left out, and so, with a warning, are factors
        that keep fewer than two traits.

        Parameters
        ----------
        cutoff : float
        cross_loadings : bool
            If false, a trait joins only the factor that it loads on most.
        """
        loadings = self.loadings
        values = loadings.to_numpy()
        kept = abs(values) >= check_cutoff(cutoff)
        if not cross_loadings:
            kept &= np.arange(values.shape[1]) == abs(values).argmax(axis=1)[:, None]
        model = {}
        for k, name in enumerate(loadings.columns):
            own = np.flatnonzero(kept[:, k])
            own = own[np.argsort(-abs(values[own, k]), kind="stable")].tolist()
            if len(own) >= 2:
                marker = min(own, key=lambda j: (kept[j].sum() > 1, values[j, k] < 0))
                model[name] = [
                    loadings.index[j] for j in [marker, *(j for j in own if j != marker)]
                ]
        if not model:
            raise InputError(f"no factor has two loadings of {cutoff:g} or more; lower the cutoff")
        if lost := [name for name in loadings.columns if name not in model]:
            warn(f"the factors {listing(lost)} keep fewer than two traits, and are left out")
        return model

    def _default_cutoff(self) -> float:
        return CUTOFF

    def _heading(self) -> str:
        settings = self.settings
        lines = [
            f"Exploratory factor analysis by {settings['method']}, rotation {settings['rotation']}"
            + ("" if self.converged else "; NOT CONVERGED"),
            self._data,
            describe_fit(self._indices),
        ]
        if self.heywood:
            lines.append(f"Uniqueness held at its bound (Heywood case): {listing(self.heywood)}")
        return "\n".join(lines)

    def _summary(self) -> pd.DataFrame:
        return self.loadings.assign(uniqueness=self.uniquenesses).round(3) + 0.0


def _degrees_of_freedom(p: int, q: int) -> int:
    return ((p - q) ** 2 - p - q) // 2


def _rotated(loadings: Floats, rotation: str) -> tuple[Floats, Floats, bool]:
    """Rotated factors with positive sums, from the one that explains most."""
    correlation, converged = np.eye(loadings.shape[1]), True
    if rotation != "none" and loadings.shape[1] > 1:
        loadings, correlation, converged = _core.rotate_factors(loadings, rotation)
    signs = np.where(loadings.sum(axis=0) < 0, -1.0, 1.0)
    order = np.argsort(-_explained(loadings, correlation), kind="stable")
    if rotation == "none":
        order = np.sort(order)
    correlation = as_correlation(correlation) * np.outer(signs, signs) + 0.0
    return (loadings * signs)[:, order], correlation[np.ix_(order, order)], converged


def _explained(loadings: Floats, correlation: Floats) -> Floats:
    return np.diag(correlation @ loadings.T @ loadings)


def _fit_indices(
    table: Traits, moments: tuple[Floats, Floats], implied: Floats, q: int, missing: str
) -> dict[str, float]:
    (mean, covariance), p = moments, len(implied)
    correlation, sd = as_correlation(covariance), np.sqrt(np.diag(covariance))
    if table.has_gaps and missing == "fiml":
        # The observed-data likelihood accounts for the information lost to missing cells.
        models = (implied * np.outer(sd, sd), np.diag(sd**2))
        misfits = [table.sample.deviance(mean, it) - table.saturated[2] for it in models]
        n, (misfit, baseline) = float(table.n), np.array(misfits) / table.n
    else:
        n, baseline = 1 / np.mean(1 / table.overlap), -linalg.log_determinant(correlation)
        misfit = (
            linalg.log_determinant(implied)
            + baseline
            + np.trace(linalg.solve(implied, correlation))
            - p
        )
    size, df = n - 1 - (2 * p + 5) / 6, _degrees_of_freedom(p, q)
    chisq = max(size - 2 * q / 3, 0) * max(misfit, 0)
    indices = chi_square_indices(chisq, df, size * baseline, p * (p - 1) // 2, n - 1)
    misses = (correlation - implied) ** 2
    srmr = np.sqrt((misses.sum() + misses.trace()) / (p * (p + 1)))
    return indices | {"srmr": srmr, "bic": chisq - df * np.log(n)}


@one_job
def efa(
    data: Any,
    n_factors: int,
    method: str = "minres",
    rotation: str | None = "oblimin",
    *,
    traits: Iterable[str] | None = None,
    id: str | None = None,
    scores: str = "regression",
    missing: str = "fiml",
) -> ExploratoryFactors:
    """Find the few factors that account for the correlations among many traits.

    Parameters
    ----------
    data : frame, dict, Dataset or array
        One row an individual. Units do not matter. A correlation or covariance matrix is refused.
    n_factors : int
        `parallel_analysis` suggests a number.
    method : {"minres", "ml"}
        Least squared residual correlations, or maximum likelihood.
    rotation : {"oblimin", "promax", "varimax", "none"}
        The first two let the factors correlate. Oblimin is quartimin.
    traits : list of str, optional
        The columns to use. By default, all but the ids and any row numbers that R or pandas saved,
        such as `Unnamed: 0`. Any other column that seems to number the rows is refused.
    id : str, optional
        The column whose values index the scores. They may repeat. By default, the index, the column
        `id`, or else the one column whose text tells all rows apart.
    scores : {"regression", "bartlett", "tenberge"}
        The most accurate scores, unbiased ones, or ones that correlate as the factors do.
    missing : {"fiml", "pairwise", "listwise"}
        Correlations by maximum likelihood from all observed cells, from the rows that have each
        pair, or from the complete rows.

    Notes
    -----
    Rotation keeps the best of 12 starts, and extraction the best of 6 unless the first already
    fits. Each factor's loadings have a positive sum. An incomplete row is scored from its observed
    traits, and a row with none is dropped, or predicted as NaN.

    **Differences from R.** psych uses pairwise correlations, and gives incomplete rows no scores.
    Its varimax stops early; ours converges, and is the best of 12 starts. Promax is psych's, not
    `factanal`'s.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = np.repeat(rng.normal(size=(300, 2)), 3, axis=1) + rng.normal(size=(300, 6))
    >>> fit = efa(dict(zip("abcxyz", values.T)), 2)
    >>> sorted(sorted(traits) for traits in fit.to_cfa(0.3).values())
    [['a', 'b', 'c'], ['x', 'y', 'z']]
    """
    rotation = "none" if rotation is None else rotation
    check_choice("method", method, METHODS)
    check_choice("rotation", rotation, ROTATIONS)
    check_choice("scores", scores, SCORES)
    q = whole_number("n_factors", n_factors, 1, MAX_TRAITS)
    table = read_traits(data, traits, missing, id)
    p = len(table.names)
    if q >= p or _degrees_of_freedom(p, q) < 0:
        most = sum(_degrees_of_freedom(p, k) >= 0 for k in range(1, p))
        raise InputError(
            f"the model is not identified: {p} traits determine at most {most} factors, not {q}; "
            "lower n_factors, or add traits"
        )
    mean, covariance = table.moments(missing)
    correlation = as_correlation(covariance)
    for starts in (1, STARTS):
        unrotated, unique, extracted = _core.extract_factors(correlation, q, method == "ml", starts)
        implied = unrotated @ unrotated.T + np.diag(unique)
        indices = _fit_indices(table, (mean, covariance), implied, q, missing)
        bound = unique <= LEAST_UNIQUENESS * (1 + 1e-9)
        # Where only noise is left, no other start has anything to gain.
        if extracted and not bound.any() and indices["p"] > 0.01:
            break
    if (found := int(((unrotated**2).sum(axis=0) > 1e-8).sum())) < q:
        raise InputError(f"{found} factors account for all correlation; lower n_factors from {q}")
    loadings, between, rotated = _rotated(unrotated, rotation)
    if not (extracted and rotated):
        step = "rotation" if extracted else "extraction"
        warn(f"the {step} of factors did not converge; try fewer factors", ConvergenceWarning)
    if bound.any():
        warn(
            f"the uniqueness of {table.where(bound)} is held at {LEAST_UNIQUENESS}, short of a "
            "negative variance (a Heywood case); drop near copies of traits, or fit fewer factors"
        )

    factors = tuple(f"F{k + 1}" for k in range(q))
    centre, sd = table.units
    unit = sd * np.sqrt(np.diag(covariance) * table.n / (table.n - 1))
    scorer = Scorer(centre + sd * mean, unit, loadings, between, correlation, implied)
    parts = (loadings, loadings, unique, between, scorer(table, scores), table.index)
    return ExploratoryFactors(
        _solution=Solution(table.names, factors, *parts),
        dropped=table.dropped,
        converged=extracted and rotated,
        _indices=indices,
        heywood=tuple(name for name, held in zip(table.names, bound, strict=True) if held),
        _data=table.describe(),
        _scorer=scorer,
        settings={
            "n_factors": q,
            "id": id,
            "method": method,
            "rotation": rotation,
            "scores": scores,
            "missing": missing,
        },
    )
