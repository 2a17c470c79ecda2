"""GBLUP with variance components by REML."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, InputError, listing, warn
from phenokit.genomics.parameters import Parameters, lower_triangles
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records, repeated_traits
from phenokit.genomics.result import GenomicModel
from phenokit.model import critical_value
from phenokit.posterior import Posterior, Sampling
from phenokit.resample import check_confidence

if TYPE_CHECKING:
    import pandas as pd

MAX_GAP_ENTRIES = 200_000_000
NEGLIGIBLE = 1e-7
"""A variance below this share of a trait's is zero."""
FOR_ERRORS = Sampling(chains=2, draws=100, warmup=60, thin=1, seed=0)
FOR_NETWORKS = Sampling(chains=4, draws=400, warmup=200, thin=1, seed=0)
MIN_EFFECTIVE_DRAWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Gblup(GenomicModel):
    """Breeding values at the REML estimates of the variance components.

    Standard errors come from the average information, and limits are Wald's on the scale that
    stabilises them. Errors of breeding values also allow for the uncertainty of the variances.

    Attributes
    ----------
    loglik : float
        The restricted log-likelihood, with the constant of `lmm` and lme4. It compares fits with
        the same fixed effects only.
    at_boundary : bool
        Whether a covariance matrix is singular, as with a variance of 0 or a correlation of 1.

    References
    ----------
    VanRaden, P. M. (2008). Efficient methods to compute genomic predictions. Journal of Dairy
    Science 91, 4414-4423.

    Gilmour, A. R., Thompson, R. and Cullis, B. R. (1995). Average information REML: an efficient
    algorithm for variance parameter estimation in linear mixed models. Biometrics 51, 1440-1450.
    """

    loglik: float
    at_boundary: bool

    def _predict(self, problem: Problem) -> Floats:
        return _maximise(problem).means

    def _gap_cost(self, cells: int) -> float:
        size = self._records.values.size
        return np.inf if cells * size > MAX_GAP_ENTRIES else 16.0 * size * cells * (cells + 300)

    @cached_property
    def _interval_errors(self) -> Floats:
        """The root mean squared error of each prediction, over all plausible covariances."""
        problem = self._problem
        if self.settings["like_r"]:
            return self._errors
        is_simple = len(self.traits) == 1 and not problem.permanent
        found = problem.basis.integrate(problem) if is_simple else problem.sample(None, FOR_ERRORS)
        return np.sqrt(found.variances + (found.means - self._means) ** 2)

    @cached_property
    def _posterior_entries(self) -> Floats:
        return self._problem.sample(None, FOR_NETWORKS).entries

    def _genetic_draws(self) -> Floats:
        own = self._posterior_entries[..., self._layout.places["genetic_covariance"]]
        names = tuple(self._layout.names[: own.shape[-1]])
        if Posterior(own, names).ess_bulk.min() < MIN_EFFECTIVE_DRAWS:
            warn(
                "the uncertainty of the genetic covariance is known only roughly; use "
                "bayesian_gblup, and raise thin until it converges",
                ConvergenceWarning,
            )
        return self._layout.genetic_covariances(own)

    def decorrelated(self, *, root: str = "symmetric", like_r: bool = False) -> pd.DataFrame:
        """As for any fit, but refused if the traits' predictions are collinear."""
        genetic, *others = (self._matrix(f"{part}_covariance") for part in self._layout.parts)
        genetic = genetic * self._layout.diagonal
        spreads = np.sqrt(np.diag(genetic + sum(others)))
        if self.at_boundary and _is_singular(genetic / np.outer(spreads, spreads)):
            raise InputError(
                "the estimate of the genetic covariance is singular, so some traits' breeding "
                "values follow exactly from the others'; use bayesian_gblup, or fewer traits"
            )
        return super().decorrelated(root=root, like_r=like_r)

    def _heading(self) -> str:
        boundary = (
            "A covariance matrix is singular, as when a variance is 0; standard errors can be far "
            "too small there, so use bayesian_gblup for those"
        )
        records = self._records
        single = ~repeated_traits(records.lines, records.values) & records.permanent
        names = listing([records.traits[a] for a in np.flatnonzero(single)])
        return self._describe(
            "GBLUP by REML",
            f"Restricted log-likelihood {self.loglik:.3f}"
            + "; NOT CONVERGED" * (not self.converged),
            boundary * self.at_boundary,
            f"No line repeats {names}: only the sum of its permanent and residual variance is known"
            * bool(single.any()),
        )


def _is_singular(shares: Floats) -> bool:
    return bool(linalg.eigvalsh(shares)[0] < NEGLIGIBLE)


def _errors(layout: Parameters, entries: Floats, information: Floats) -> Floats:
    """The delta method's standard errors, with derivatives by complex steps."""
    known = np.isfinite(entries)
    spectrum, axes = linalg.eigh(information[np.ix_(known, known)])
    steps = np.nan_to_num(entries) + 1e-30j * np.eye(len(entries))[known]
    along = layout.values(steps).imag.T @ axes / 1e-30
    flat = spectrum <= 1e-12 * spectrum[-1]
    errors = np.sqrt(along[:, ~flat] ** 2 @ (1 / spectrum[~flat]))
    return np.where(np.abs(along[:, flat]).sum(axis=1) > 1e-6, np.nan, errors)


def _maximise(problem: Problem) -> _core.GblupReml:
    found = problem.basis.reml(problem)
    if not found.converged:
        warn(
            "REML did not converge; fit fewer traits at once, or use bayesian_gblup",
            ConvergenceWarning,
        )
    return found


def _check_size(records: Records) -> None:
    size, counts = records.values.size, np.bincount(records.lines)
    gaps = int(np.isnan(records.values).sum())
    if records.permanent:
        gaps += len(records.traits) * int(((counts > 0) & (counts < counts.max())).sum())
        size = min(size, len(records.traits) * (int(np.count_nonzero(counts)) + gaps))
    if gaps * size > MAX_GAP_ENTRIES:
        raise InputError(
            f"{gaps:,} missing cells{' and unequal replications' * records.permanent} among "
            f"{size:,} are too many for REML; use bayesian_gblup, or fit fewer traits at once"
        )


def _fit(records: Records, confidence: float, like_r: bool) -> Gblup:
    _check_size(records)
    problem, layout, seen = Problem.of(records), records.parameters, ~np.isnan(records.values)
    found = _maximise(problem)
    diagonals = np.array([layout.diagonal, 1, 1])[: len(layout.parts), None, None]
    spreads = np.sqrt(np.diag((found.covariances * diagonals).sum(axis=0)))
    units = np.outer(spreads, spreads) / diagonals
    shares = found.covariances / units
    at_boundary = any(map(_is_singular, shares))
    # At a variance of zero its correlations mean nothing, and neither does the residual covariance
    # of two traits that no record has together.
    varies = np.diagonal(shares, axis1=1, axis2=2) > NEGLIGIBLE
    shares *= varies[:, None] & varies[:, :, None]
    shares[1, ~(seen.T @ seen)] = np.nan
    entries, units = lower_triangles(shares), lower_triangles(units)
    values = layout.values(entries * units)
    # Derivatives are taken in units near one, except that heritability needs the kinship's.
    scale = np.repeat(1 / diagonals.ravel(), len(entries) // len(shares))
    standard = units / scale
    errors = _errors(layout, entries * scale, found.information * standard * standard[:, None])
    errors[np.isnan(values)] = np.nan
    margins = critical_value(np.inf, confidence) * errors
    standard = np.concatenate([standard, np.ones(len(values) - len(entries))])
    limits = values + np.outer([-1, 1], margins * standard)
    if not like_r:
        bent = problem.basis.limits(
            np.nan_to_num(shares) / diagonals, layout.ratios, margins.tolist()
        )
        limits = np.where(np.isnan(bent.T), limits, bent.T * standard)
    limits = np.clip([np.minimum(limits[0], values), np.maximum(limits[1], values)], *layout.bounds)
    return Gblup(
        np.column_stack([values, errors * standard, *limits]),
        found.converged,
        records,
        problem,
        found.means,
        np.sqrt(found.variances),
        found.loglik,
        at_boundary,
        settings={
            "formula": records.formula,
            "permanent": records.permanent,
            "confidence": confidence,
            "like_r": like_r,
        },
    )


def gblup(
    formula: str,
    data: Any,
    kinship: Any,
    *,
    id: str | None = None,
    permanent: bool | None = None,
    confidence: float = 0.95,
    like_r: bool = False,
) -> Gblup:
    """Predict breeding values from records and relationships, with variances by REML.

    Parameters
    ----------
    formula : str
        The traits and the fixed effects, as in `"height + yield ~ trial"`. Any cell of a trait may
        be missing, and so may a trait in a whole trial.
    data : frame, dict or Dataset
        One row a record. A line may have several, or none.
    kinship : frame or array
        From `genomic_relationship` or `pedigree_relationship`. It may be singular. Its labels are
        matched to the records' ids, and every one of its lines gets a prediction.
    id : str, optional
        The column that names each record's line. By default, the index or the column `id`.
    permanent : bool, optional
        Whether a line's records share an effect that its relatives do not: a permanent environment,
        or genes that the kinship misses. By default they do wherever a trait is repeated.
    confidence : float
        The level of the intervals.
    like_r : bool
        As rrBLUP: no permanent effect by default, and `breeding_value_se` takes the variances as
        known, which is far too optimistic for a few dozen lines. Limits are then symmetric.

    Examples
    --------
    >>> from phenokit import genomic_relationship
    >>> rng = np.random.default_rng(0)
    >>> markers = rng.binomial(2, 0.3, (300, 100))
    >>> height = markers @ rng.normal(0, 0.15, 100) + rng.normal(size=300)
    >>> fit = gblup("height ~ 1", {"height": height}, genomic_relationship(markers))
    >>> fit.converged, fit.breeding_values.shape
    (True, (300,))
    """
    check_confidence(confidence)
    permanent = False if like_r and permanent is None else permanent
    return _fit(Records.read(formula, data, kinship, id, permanent), confidence, like_r)
