"""Confirmatory factor analysis by maximum likelihood."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, InputError, check_choice, listing, warn
from phenokit.latent.adjustment import Correction, difference_scale
from phenokit.latent.estimation import Maximum, maximise
from phenokit.latent.identification import check_identified, undetermined
from phenokit.latent.indices import chi_square_indices, describe_fit, standardised_residuals
from phenokit.latent.model import FACTOR, INTERCEPT, RESIDUAL, Model, read_model
from phenokit.latent.result import SCORES, Scorer, labelled
from phenokit.latent.solution import ConfirmatoryFit, solution_of
from phenokit.latent.traits import Traits, as_correlation, is_regular, read_traits
from phenokit.resample import check_confidence
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ConfirmatoryFactors(ConfirmatoryFit):
    """The result of `cfa`.

    Attributes
    ----------
    loadings, standardized_loadings, uniquenesses, factor_correlation, scores, dropped, converged
        As in every factor model.
    parameters : DataFrame
        One row a term: `lhs op rhs estimate se statistic p lower upper standardized
        standardized_se`.
    factor_covariance, residual_covariance, intercepts
        The estimates as matrices, in the traits' units.
    loglik, aic, bic : float
    fit_indices : Series
        `chisq`, `df`, `p`, `cfi`, `tli`, `rmsea` with its 90% interval, `srmr`, `aic` and `bic`.
        The chi-square is corrected for few rows (`bartlett_factor`) and for heavy tails
        (`kurtosis_factor`), unless `like_r` was set.
    residuals : DataFrame
        Observed less implied covariances, divided by the observed standard deviations.
    heywood : tuple of str
        The traits and factors whose variance would be negative.
    admissible : bool
        False if the estimates hold such a variance, or impossible correlations, or if the data do
        not determine them.

    References
    ----------
    Jöreskog, K. G. (1969). A general approach to confirmatory maximum likelihood factor analysis.
    Psychometrika 34, 183-202.

    Satorra, A. and Bentler, P. M. (1994). Corrections to test statistics and standard errors in
    covariance structure analysis. In Latent Variables Analysis, 399-419. Sage.
    """

    _measures: dict[str, float]
    _residuals: Floats
    heywood: tuple[str, ...]
    _faults: tuple[str, ...]
    _scorer: Scorer
    _correction: Correction | None

    @cached_property
    def _indices(self) -> dict[str, float]:
        return self._correction.applied(self._measures) if self._correction else self._measures

    @property
    def fit_indices(self) -> pd.Series[float]:
        import pandas as pd

        return pd.Series(self._indices)

    @property
    def residuals(self) -> pd.DataFrame:
        return labelled(self._residuals, self._model.traits, self._model.traits)

    @property
    def admissible(self) -> bool:
        return not self._faults

    @property
    def loglik(self) -> float:
        return float(self._measures["loglik"])

    @property
    def aic(self) -> float:
        return float(self._measures["aic"])

    @property
    def bic(self) -> float:
        return float(self._measures["bic"])

    @property
    def n_parameters(self) -> int:
        return int(self._measures["n_parameters"])

    @property
    def formula(self) -> str:
        """Each factor's traits, in lavaan's notation."""
        loadings = self.parameters.query("op == '=~'").groupby("lhs", sort=False)["rhs"]
        return "; ".join(f"{factor} =~ {' + '.join(traits)}" for factor, traits in loadings)

    def predict(self, new: Any, *, scores: str | None = None) -> pd.DataFrame:
        """The factor scores of any rows, of the fit's own kind unless `scores` names another."""
        kind = scores or self.settings["scores"]
        return self._predict(new, lambda table: self._scorer(table, kind))

    def _heading(self) -> str:
        title = "Confirmatory factor analysis by maximum likelihood"
        lines = [title + ("" if self.converged else "; NOT CONVERGED"), self._data]
        lines.append(describe_fit(self._indices))
        return "\n".join(lines + [f"IMPROPER SOLUTION: {fault}" for fault in self._faults])

    def _summary(self) -> pd.DataFrame:
        return self.parameters[["estimate", "se", "p", "standardized"]]


def check_same_traits(fits: Collection[Any]) -> None:
    """Refuse to compare a factor model with any fit but another of the same cells."""
    own = [fit for fit in fits if isinstance(fit, ConfirmatoryFactors)]
    traits = {frozenset(fit.loadings.index) for fit in own}
    ceilings = np.array([fit._measures["saturated_loglik"] for fit in own])
    is_same = np.allclose(ceilings, ceilings[:1], rtol=1e-8, equal_nan=True)
    if own and not (len(own) == len(fits) and len(traits) == 1 and is_same):
        raise InputError(
            "a factor model compares only with others of the same traits and rows; keep a trait "
            "without its loading by writing 0*trait"
        )


def ratio_scales(fits: Collection[Any]) -> list[float]:
    """What divides each fit's likelihood ratio against the one before: 1, but for factor models."""
    if not all(isinstance(fit, ConfirmatoryFactors) for fit in fits):
        return [1.0] * len(fits)
    return [1.0, *(difference_scale(a._indices, b._indices) for a, b in pairwise(fits))]


def _standard_errors(
    model: Model, table: Traits, found: Maximum, offset: Floats
) -> tuple[Floats, Floats, Any]:
    """Those of the entries and of the standardised ones, and the entries that have none."""
    at, is_varied = model.parameters(found.entries), np.ones(model.n_parameters, bool)
    is_varied[model.parameter[found.held]] = False
    varied, sample = is_varied.nonzero()[0], table.sample
    point = (at.tolist(), offset.tolist(), varied.tolist())
    if errors := sample.standard_errors(model.layout, *point, table.has_gaps):
        se, relative = np.where(found.held, np.nan, errors)
        return se, relative, np.zeros(len(se), bool)
    information = sample.information(model.layout, at, table.has_gaps)[np.ix_(varied, varied)]
    flat = np.isin(model.parameter, varied[undetermined(information)])
    return np.where(model.free, np.nan, 0.0), np.full(len(flat), np.nan), flat


def _faults(model: Model, found: Maximum, flat: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names with a Heywood case, and all that makes the solution improper."""
    negative = found.held | (model.is_variance & (found.entries < 0))
    heywood = tuple(model.terms[i][0] for i in negative.nonzero()[0])
    faults = []
    if heywood:
        outcome = "would be negative, and is held at 0" if found.held.any() else "is negative"
        faults.append(f"the variance of {listing(heywood)} {outcome} (a Heywood case)")
    for part, kind in ((RESIDUAL, "residuals"), (FACTOR, "factors")):
        if model.is_variance[model.part == part].all():
            continue
        matrix = model.matrices(found.entries)[part]
        np.fill_diagonal(matrix, np.maximum(np.diag(matrix), 1e-12))
        correlation = as_correlation(matrix)
        if not is_regular(correlation, -1e-8):
            weights = abs(linalg.eigh(correlation)[1][:, 0])
            names = np.array(model.factors if part == FACTOR else model.traits)[weights > 0.2]
            faults.append(
                f"the {kind} of {listing(names.tolist())} have impossible correlations (their "
                "matrix is not positive definite)"
            )
    if flat.any():
        faults.append(
            f"the data do not determine {model.where(flat)}, so there are no standard errors"
        )
    return heywood, tuple(faults)


def _fit_indices(
    model: Model, table: Traits, found: Maximum, implied: Floats
) -> tuple[dict[str, float], Floats]:
    """The indices, and the standardised residual covariances."""
    mean, covariance, saturated = table.saturated
    n, p, counts = table.n, len(mean), table.counts
    # Traits that are never seen together have no covariance to fit.
    pairs = np.triu(table.overlap > 0)
    df = int(pairs.sum()) + p * table.has_gaps - model.n_parameters
    independent = counts.sum() * (1 + np.log(2 * np.pi))
    chisq = float(np.maximum(found.deviance - saturated, 0))
    indices = chi_square_indices(chisq, df, independent - saturated, int(pairs.sum()) - p, n)
    residuals = standardised_residuals(covariance, implied)
    residuals[(table.overlap == 0) | np.isnan(saturated)] = np.nan
    misses = residuals[pairs]
    if table.has_gaps:
        shifts = (mean - found.entries[model.part == INTERCEPT]) / np.sqrt(np.diag(covariance))
        misses = np.append(misses, shifts)
    jacobian, size = float(counts @ np.log(table.units[1])), model.n_parameters
    loglik = -found.deviance / 2 - jacobian
    indices |= {"srmr": np.sqrt(np.mean(misses**2)), "loglik": loglik}
    indices |= {"saturated_loglik": -saturated / 2 - jacobian, "n_parameters": size}
    return indices | {"aic": 2 * (size - loglik), "bic": size * np.log(n) - 2 * loglik}, residuals


@one_job
def cfa(
    model: Any,
    data: Any,
    *,
    id: str | None = None,
    identify: str = "marker",
    orthogonal: bool = False,
    missing: str = "fiml",
    scores: str = "regression",
    bounded: bool = True,
    confidence: float = 0.95,
    like_r: bool = False,
) -> ConfirmatoryFactors:
    """Fit and test a model of which traits measure which factors.

    Parameters
    ----------
    model : dict or str
        Each factor's traits, as `{"size": ["length", "width", "mass"]}`, or lavaan's text, as
        `"size =~ length + width + mass"`. A dict from traits to numbers, or None, fixes loadings.
    data : frame, dict or Dataset
        One row an individual. Columns outside the model are ignored.
    id : str, optional
        The column whose values index the scores. They may repeat. By default, the index, the column
        `id`, or else the one column whose text tells all rows apart.
    identify : {"marker", "variance"}
        Fix each factor's first loading at 1, or its variance.
    orthogonal : bool
        Whether the factors are uncorrelated, where the model does not say otherwise.
    missing : {"fiml", "listwise"}
        Use every observed cell, or the complete rows alone.
    scores : {"regression", "bartlett", "tenberge"}
    bounded : bool
        Whether variances are kept at or above zero. Either way, one that would be negative is
        named in a warning and in `.heywood`.
    confidence : float
        The level of the parameters' Wald intervals.
    like_r : bool
        Give lavaan's chi-square and the indices that follow from it. That is the plain likelihood
        ratio, which rejects true models too often in few rows or with heavy tails.

    Notes
    -----
    **Syntax.** Statements end at a new line or `;`, and comments start with `#` or `!`. Backticks
    allow any name.

    - `f =~ a + b + c`: f loads on these traits. The first, its marker, is fixed at 1, and gives the
      factor and its scores their units and direction.
    - `f =~ NA*a + 1*b + 0.5*c`: a is freed, and the others are fixed. As a dict, this is
      `{"f": {"a": None, "b": 1, "c": 0.5}}`.
    - `f =~ a + k*b + k*c`: terms with the same label are equal.
    - `f =~ a + start(-1)*b + c`: a starting value.
    - `a ~~ b`, `a ~~ 0.2*a`, `f ~~ 0*g`: a residual covariance, a fixed residual variance, and
      uncorrelated factors.

    A factor's only trait has no residual unless the model gives it one. A model that is not
    identified is refused before fitting, and the error names the parameters at fault. The limits
    are 200,000 characters, 10,000 terms, 100 factors, 2,000 traits and 3,000 parameters.

    **Estimation.** Complete data use the expected information. With missing cells, the fit is by
    full information maximum likelihood, with intercepts and the observed information. That is valid
    if whether a cell is missing depends only on observed cells. Standard errors assume normal
    traits, and those of standardised estimates come from the delta method. A variance that is held
    at 0 has no standard error.

    **The test of fit.** The likelihood ratio is divided by Satorra and Bentler's factor for
    kurtosis. It is then scaled and shifted, as in Bartlett's correction, to the mean and variance
    of a χ². P, CFI, TLI and RMSEA follow from that. `compare_models(...).nested` corrects the ratio
    of two fits likewise, as in Satorra and Bentler's scaled difference, unless either has
    `like_r=True`.

    **Differences from R.** lavaan makes one start, and can end at a worse local optimum. We make
    one for each cluster of a factor's traits.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = np.repeat(rng.normal(size=(300, 2)), 3, axis=1) + rng.normal(size=(300, 6))
    >>> fit = cfa("f =~ a + b + c; g =~ x + y + z", dict(zip("abcxyz", values.T)))
    >>> int(fit.fit_indices["df"])
    8
    """
    from scipy.special import ndtr, ndtri

    check_choice("missing", missing, ("fiml", "listwise"))
    check_choice("scores", scores, SCORES)
    check_choice("like_r", like_r, (True, False))
    check_confidence(confidence)
    written = read_model(model, identify, orthogonal)
    table = read_traits(data, written.traits, missing, id)
    centre, sd = table.units
    is_intercept = written.part == INTERCEPT
    if not table.has_gaps:
        written = written.refixed(written.free & ~is_intercept, written.value * ~is_intercept)
    if not written.free.any():
        raise InputError("the model fixes every parameter, which leaves nothing to fit")
    standard, units, _ = written.in_standard_units(sd)
    _, covariance, saturated = table.saturated
    if np.isnan(saturated):
        if not table.has_gaps:
            table.moments(missing)
        warn(f"{table.n} rows with these gaps are too few to test the fit; drop emptier traits")
    check_identified(standard, table)
    correlation = (
        np.nan_to_num(table.pairwise) if np.isnan(saturated) else as_correlation(covariance)
    )
    found = maximise(standard, table.sample, correlation, bounded)

    offset = np.where(is_intercept, (centre / sd)[written.row % len(sd)], 0.0)
    se, standardized_se, flat = _standard_errors(standard, table, found, offset)
    heywood, faults = _faults(standard, found, flat)
    if not found.converged:
        warn(
            "the factor model did not converge; simplify it, or check its traits",
            ConvergenceWarning,
        )
    if faults:
        warn(
            f"improper solution: {'; '.join(faults)}. The model may not suit these traits: drop "
            "near copies, merge factors or add residual covariances, or use bayesian_cfa"
        )
    estimate = np.where(
        written.free | is_intercept, (found.entries + offset) * units, written.value
    )
    se, standardized = se * units, standard.standardized(found.entries + offset)
    statistic, reach = estimate / np.where(se > 0, se, np.nan), ndtri((1 + confidence) / 2) * se
    columns = {
        "estimate": estimate,
        "se": se,
        "statistic": statistic,
        "p": 2 * ndtr(-abs(statistic)),
    }
    columns |= {"lower": estimate - reach, "upper": estimate + reach}
    columns |= {"standardized": standardized, "standardized_se": standardized_se}
    implied = standard.covariance(found.entries)
    indices, residuals = _fit_indices(standard, table, found, implied)
    loadings, _, factor, intercepts = written.matrices(estimate)
    scorer = Scorer(intercepts, sd, loadings / sd[:, None], factor, implied, implied)
    settings: dict[str, Any] = {"identify": identify, "orthogonal": orthogonal}
    settings |= {"missing": missing, "id": id}
    settings |= {"scores": scores, "bounded": bounded, "confidence": confidence, "like_r": like_r}
    is_corrected = not like_r and indices["df"] > 0 and not np.isnan(saturated)
    return ConfirmatoryFactors(
        _solution=solution_of(written, columns, scorer(table, scores), table.index),
        dropped=table.dropped,
        converged=found.converged,
        heywood=heywood,
        _model=written,
        _columns=columns,
        _measures=indices,
        _residuals=residuals,
        _faults=faults,
        _data=table.describe(),
        _scorer=scorer,
        _correction=Correction(standard, found.entries, table.standard) if is_corrected else None,
        settings=settings,
    )
