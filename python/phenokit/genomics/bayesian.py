"""GBLUP with inverse-Wishart priors on the covariance matrices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, as_floats, check_symmetric, match_ids, split_square
from phenokit.errors import InputError, check_choice, number_within, warn
from phenokit.genomics.parameters import PARTS, lower_triangles, parameter_names, parameters
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records
from phenokit.genomics.result import GenomicModel
from phenokit.genomics.uncertainty import sampled
from phenokit.posterior import Posterior, Sampling
from phenokit.resample import check_confidence

PRIOR_KEYS = [f"{part}_{kind}" for part in PARTS for kind in ("scale", "df")]
# Published analyses put the identity scale on factor scores with spreads down to 0.17.
USUAL_SPREADS = (0.16, 3.0)
USUAL_DIAGONALS = (0.3, 4.0)
MATERIAL_SHIFT, MATERIAL_SHARE_OF_SD = 0.05, 0.5

Priors = list[tuple[float, Floats]]
"""The degrees of freedom and the scale matrix of the genetic and of the residual prior."""


@dataclass(frozen=True, eq=False, repr=False)
class BayesianGblup(GenomicModel):
    """The posterior of the variance components and the breeding values.

    Estimates are posterior means, with heritabilities and correlations computed in each draw.
    Standard errors are posterior standard deviations, and the limits in `parameters` quantiles.

    Attributes
    ----------
    posterior : Posterior
        The draws of everything in `parameters`.

    References
    ----------
    Yu, H., Campbell, M. T., Zhang, Q., Walia, H. and Morota, G. (2019). Genomic Bayesian
    confirmatory factor analysis and Bayesian network to characterize a wide spectrum of rice
    phenotypes. G3 9, 1975-1986.
    """

    posterior: Posterior
    _priors: Priors
    _sampling: Sampling

    def _predict(self, problem: Problem) -> Floats:
        return _sample(problem, self.traits, self._priors, self._sampling)[1]

    def _prior_caution(self) -> str:
        """A note if standardised priors would move a heritability or a correlation materially.

        To first order, a posterior mean moves by its covariance with the change in the log prior.
        """
        given = self.settings["priors"]
        if self.settings["standardize"] or any(key.endswith("scale") for key in given):
            return ""
        traits, names = len(self.traits), self.posterior.names
        draws = self.posterior.draws.reshape(-1, len(names))
        rows, columns = np.tril_indices(traits)
        covariances = np.empty((len(draws), 2, traits, traits))
        triangles = draws[:, : 2 * len(rows)].reshape(len(draws), 2, -1)
        covariances[..., rows, columns] = covariances[..., columns, rows] = triangles
        standard = _priors(self._records, given, True)[0]
        change = np.array(
            [new[1] - old[1] for new, old in zip(standard, self._priors, strict=True)]
        )
        log_ratios = -(linalg.inverse(covariances) * change).sum(axis=(1, 2, 3)) / 2
        ratios = draws[:, 2 * len(rows) :]
        shifts = np.abs((log_ratios - log_ratios.mean()) @ ratios) / len(draws)
        shifts[shifts < MATERIAL_SHARE_OF_SD * ratios.std(axis=0)] = 0
        if not shifts.max() > MATERIAL_SHIFT:
            return ""
        return (
            "The default priors suit variances near 1, and in these units they move the estimates, "
            f"most of all {names[2 * len(rows) + int(shifts.argmax())]}; use standardize=True"
        )

    def _heading(self) -> str:
        note = "The priors are for standardised traits" * self.settings["standardize"]
        return self._describe(
            "Bayesian GBLUP", self.posterior.describe(), note, self._prior_caution()
        )


def _scale(value: Any, traits: tuple[str, ...], name: str) -> Floats:
    if np.ndim(value) == 0:
        return number_within(name, value, 0) * np.eye(len(traits))
    matrix, labels = split_square(value, name)
    if labels is not None:
        rows = match_ids(traits, labels, ("the traits", name), remedy="Label it by trait.")
        matrix = as_floats(matrix[np.ix_(rows, rows)], name)
    if len(matrix) != len(traits):
        raise InputError(f"{name} must have a row for each of the {len(traits)} traits")
    check_symmetric(matrix, traits, name)
    if linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(f"{name} must be positive definite; lessen its correlations")
    return matrix


def _priors(records: Records, given: Any, standardize: bool | None) -> tuple[Priors, bool]:
    """The priors in the user's units, and whether they were meant for standardised traits."""
    if not isinstance(given, Mapping):
        raise InputError(f"priors must be a dict with some of the keys {', '.join(PRIOR_KEYS)}")
    for key in given:
        check_choice("a key of priors", key, PRIOR_KEYS)
    check_choice("standardize", standardize, (None, True, False))
    traits = records.traits
    spreads = np.ma.masked_invalid(records.values).std(axis=0, ddof=1).filled(1)
    diagonal = np.diag(records.kinship.matrix).mean()
    usual_kinship = USUAL_DIAGONALS[0] <= diagonal <= USUAL_DIAGONALS[1]
    if standardize is None:
        usual = (
            usual_kinship and USUAL_SPREADS[0] <= spreads.min() <= spreads.max() <= USUAL_SPREADS[1]
        )
        standardize = not usual and not any(key.endswith("scale") for key in given)
    units = np.outer(spreads, spreads) if standardize else 1.0
    priors = []
    for part, unit in zip(
        PARTS, (diagonal if standardize and not usual_kinship else 1, 1), strict=True
    ):
        df = number_within(f"{part}_df", given.get(f"{part}_df", len(traits)), len(traits) - 1)
        scale = _scale(given.get(f"{part}_scale", 1), traits, f"{part}_scale")
        priors.append((df, scale * units / unit))
    return priors, bool(standardize)


def _sample(
    problem: Problem, traits: tuple[str, ...], priors: Priors, sampling: Sampling
) -> tuple[Posterior, Floats, Floats]:
    """The parameters' draws, and the targets' means and standard deviations."""
    units = problem.covariance_units
    scaled = [(df, scale / unit) for (df, scale), unit in zip(priors, units, strict=True)]
    draws, means, variances = sampled(problem, scaled, sampling)
    draws = parameters(draws * lower_triangles(units), len(traits))
    posterior = Posterior(draws, tuple(parameter_names(traits)), settings=sampling.settings)
    posterior.warn_unless_converged()
    return posterior, *problem.predictions(means, variances)


def bayesian_gblup(
    formula: str,
    data: Any,
    kinship: Any,
    *,
    id: str | None = None,
    priors: Mapping[str, Any] | None = None,
    standardize: bool | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 300,
    thin: int = 1,
    seed: int = 0,
    confidence: float = 0.95,
) -> BayesianGblup:
    """Sample the posterior of genetic and residual covariances, and of breeding values.

    Parameters
    ----------
    formula, data, kinship, id, confidence
        As in `gblup`. Missing cells are sampled, and fixed effects have a flat prior.
    priors : dict, optional
        Of the inverse-Wishart priors: `genetic_scale` and `residual_scale`, each a matrix or a
        multiple of the identity, 1 by default; `genetic_df` and `residual_df`, by default the
        number of traits.
    standardize : bool, optional
        Whether the priors are for traits of variance 1; estimates are in the traits' units either
        way. By default they are for the traits as given, unless no scale is set and a standard
        deviation lies outside 0.16 to 3, or the kinship's mean diagonal outside 0.3 to 4.
    chains, draws, warmup, thin : int
        Each chain discards `warmup` sweeps, then keeps `draws`, one every `thin` sweeps.
    seed : int

    Warns
    -----
    ConvergenceWarning
        If the chains disagree, or are too short.
    UserWarning
        If the traits' units make the default priors move the estimates, and `standardize` is unset.
    """
    check_confidence(confidence)
    sampling = Sampling(chains, draws, warmup, thin, seed)
    records = Records.read(formula, data, kinship, id)
    chosen, is_standard = _priors(records, {} if priors is None else priors, standardize)
    settings = {"formula": formula, "priors": dict(priors or {}), "standardize": is_standard}
    problem = Problem.of(records)
    posterior, means, errors = _sample(problem, records.traits, chosen, sampling)
    fit = BayesianGblup(
        posterior.summary(confidence)[["mean", "sd", "lower", "upper"]].to_numpy(),
        posterior.converged,
        records,
        problem.basis,
        means,
        errors,
        posterior,
        chosen,
        sampling,
        settings=settings | sampling.settings | {"confidence": confidence},
    )
    if standardize is None and (caution := fit._prior_caution()):
        warn(caution, UserWarning)
    return fit
