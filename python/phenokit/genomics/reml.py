"""GBLUP with variance components by REML."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, InputError, warn
from phenokit.genomics.parameters import PARTS, lower_triangles, parameters, places
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records
from phenokit.genomics.result import GenomicModel
from phenokit.genomics.uncertainty import over_covariances, over_heritability
from phenokit.model import critical_value
from phenokit.resample import check_confidence

if TYPE_CHECKING:
    import pandas as pd

MAX_GAP_ENTRIES = 200_000_000
NEGLIGIBLE = 1e-7
"""A variance below this share of a trait's is zero."""


@dataclass(frozen=True, eq=False, repr=False)
class Gblup(GenomicModel):
    """Breeding values at the REML estimates of the variance components.

    Standard errors come from the average information. Those of the breeding values take the
    variance components as known, whereas the limits in `ranking` allow for their uncertainty.

    Attributes
    ----------
    loglik : float
        The restricted log-likelihood, which compares fits with the same fixed effects only.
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
        (*_, means, variances), _, _ = _maximise(problem)
        return problem.predictions(means, variances)[0]

    def _gap_cost(self, cells: int) -> float:
        size = self._records.values.size
        return np.inf if cells * size > MAX_GAP_ENTRIES else 16.0 * size * cells * (cells + 300)

    @cached_property
    def _interval_errors(self) -> Floats:
        """The root mean squared error of each prediction, over all plausible covariances."""
        lines, traits = np.arange(len(self._records.kinship.matrix)), len(self.traits)
        problem = Problem.of(self._records, self._basis, lines)
        if traits == 1:
            moments = over_heritability(problem)
        else:
            kinds = [f"{part}_covariance" for part in PARTS]
            upper = np.array([self._matrix(k) + 2 * self._matrix(k, "se") for k in kinds])
            moments = over_covariances(
                problem, (upper / problem.covariance_units).diagonal(0, 1, 2)
            )
        means, errors = problem.predictions(*moments)
        return np.hypot(errors, means - self._means)

    def decorrelated(self, *, root: str = "symmetric") -> pd.DataFrame:
        """As for any fit, but refused if the traits' predictions are collinear."""
        genetic = self._matrix("genetic_covariance")
        spreads = np.sqrt(np.diag(genetic + self._matrix("residual_covariance")))
        shares = genetic / np.outer(spreads, spreads)
        if self.at_boundary and linalg.eigvalsh(shares)[0] < NEGLIGIBLE:
            raise InputError(
                "the estimate of the genetic covariance is singular, so some traits' breeding "
                "values follow exactly from the others'; use bayesian_gblup, or fewer traits"
            )
        return super().decorrelated(root=root)

    def _heading(self) -> str:
        boundary = (
            "A covariance matrix is singular, as when a variance is 0; standard errors can be far "
            "too small there, so use bayesian_gblup for those"
        )
        return self._describe(
            "GBLUP by REML",
            f"Restricted log-likelihood {self.loglik:.3f}"
            + "; NOT CONVERGED" * (not self.converged),
            boundary * self.at_boundary,
        )


def _errors(entries: Floats, information: Floats, traits: int) -> Floats:
    """The delta method's standard errors, with derivatives by complex steps."""
    known = np.isfinite(entries)
    spectrum, axes = _core.symmetric_eigen(information[np.ix_(known, known)])
    steps = np.nan_to_num(entries) + 1e-30j * np.eye(len(entries))[known]
    along = parameters(steps, traits).imag.T @ axes / 1e-30
    flat = spectrum <= 1e-12 * spectrum[0]
    errors = np.sqrt(along[:, ~flat] ** 2 @ (1 / spectrum[~flat]))
    return np.where(np.abs(along[:, flat]).sum(axis=1) > 1e-6, np.nan, errors)


def _limits(traits: int, values: Floats, margins: Floats) -> Floats:
    """Wald limits, within what each parameter can be."""
    is_variance = lower_triangles(np.array([np.eye(traits, dtype=bool)] * 2))
    least, most = np.full(len(values), -1.0), np.ones(len(values))
    least[: len(is_variance)], most[: len(is_variance)] = np.where(is_variance, 0, -np.inf), np.inf
    least[places(traits)["heritability"]] = 0
    return np.clip([values - margins, values + margins], least, most)


def _maximise(problem: Problem) -> tuple[list[Floats], float, bool]:
    *_, converged = found = _core.gblup_reml(problem)
    if not converged:
        warn(
            "REML did not converge; fit fewer traits at once, or use bayesian_gblup",
            ConvergenceWarning,
        )
    return found


def _fit(records: Records, confidence: float) -> Gblup:
    seen, traits = ~np.isnan(records.values), len(records.traits)
    if (gaps := int((~seen).sum())) * seen.size > MAX_GAP_ENTRIES:
        raise InputError(
            f"{gaps:,} missing cells among {seen.size:,} are too many for REML; use "
            "bayesian_gblup, or fit fewer traits at once"
        )
    problem = Problem.of(records)
    (genetic, residual, information, *targets), loglik, converged = _maximise(problem)
    covariances = np.array([genetic, residual])
    at_boundary = bool(linalg.eigvalsh(covariances).min() < NEGLIGIBLE)
    # At a variance of zero its correlations mean nothing, and neither does the residual covariance
    # of two traits that no record has together.
    varies = np.diagonal(covariances, axis1=1, axis2=2) > NEGLIGIBLE
    covariances *= varies[:, None] & varies[:, :, None]
    covariances[1, ~(seen.T @ seen)] = np.nan
    units = lower_triangles(problem.covariance_units)
    values = parameters(lower_triangles(covariances) * units, traits)
    # Derivatives are in the core's units, except that heritability needs the kinship's.
    scale = np.repeat([1 / problem.basis.unit, 1], len(units) // 2)
    errors = _errors(
        lower_triangles(covariances) * scale, information / scale / scale[:, None], traits
    )
    errors[: len(units)] *= units / scale
    errors[np.isnan(values)] = np.nan
    lower, upper = _limits(traits, values, critical_value(np.inf, confidence) * errors)
    return Gblup(
        np.column_stack([values, errors, lower, upper]),
        converged,
        records,
        problem.basis,
        *problem.predictions(*targets),
        loglik + problem.loglik_offset,
        at_boundary,
        settings={"formula": records.formula, "confidence": confidence},
    )


def gblup(
    formula: str, data: Any, kinship: Any, *, id: str | None = None, confidence: float = 0.95
) -> Gblup:
    """Predict breeding values from records and relationships, with variances by REML.

    Parameters
    ----------
    formula : str
        The traits and the fixed effects, as in `"height + yield ~ trial"`. Any cell of a trait may
        be missing.
    data : frame, dict or Dataset
        One row a record. A line may have several, or none.
    kinship : frame or array
        From `genomic_relationship` or `pedigree_relationship`. It may be singular. Its labels are
        matched to the records' ids, and every one of its lines gets a prediction.
    id : str, optional
        The column that names each record's line. By default, the index or the column `id`.
    confidence : float
        The level of the intervals.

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
    return _fit(Records.read(formula, data, kinship, id), confidence)
