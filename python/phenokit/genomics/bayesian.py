"""GBLUP with the posterior of the covariance matrices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, as_floats, check_symmetric, match_ids, split_square
from phenokit.errors import InputError, check_choice, number_within
from phenokit.genomics.derived import vocabulary
from phenokit.genomics.parameters import PARTS, Parameters
from phenokit.genomics.problem import UNIFORM, InverseWishart, Problem
from phenokit.genomics.records import Records
from phenokit.genomics.result import GenomicModel
from phenokit.model import Sampled, Variances
from phenokit.posterior import Posterior, Sampling
from phenokit.resample import check_confidence

USUAL_SPREADS, USUAL_DIAGONALS = (0.16, 3.0), (0.3, 4.0)
"""Of the traits and the kinship. Within these, published analyses use the identity as the scale."""

Priors = list[InverseWishart] | None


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

    Barnard, J., McCulloch, R. and Meng, X.-L. (2000). Modeling covariance matrices in terms of
    standard deviations and correlations, with application to shrinkage. Statistica Sinica 10,
    1281-1311.
    """

    posterior: Posterior
    _priors: Priors
    _sampling: Sampling

    def _predict(self, problem: Problem) -> Floats:
        layout = replace(self._layout, permanent=problem.permanent)
        priors = self._priors and self._priors[: 2 + problem.permanent]
        return _sample(problem, layout, priors, self._sampling)[1]

    def _genetic_draws(self) -> Floats:
        return self._layout.genetic_covariances(self.posterior.draws)

    def _variance_model(self) -> Variances:
        draws = self.posterior.draws
        return Variances(vocabulary(self._records), lambda _: Sampled(np.concatenate(list(draws))))

    def _heading(self) -> str:
        note = (
            "The priors are inverse Wishart"
            + ", for standardised traits" * self.settings["standardize"]
        )
        return self._describe(
            "Bayesian GBLUP", self.posterior.describe(), note * bool(self._priors)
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
        raise InputError(f"{name} must be positive definite; reduce its correlations")
    return matrix


def _priors(records: Records, given: Any, standardize: bool | None) -> tuple[Priors, bool]:
    """The priors in the user's units, and whether they were meant for standardised traits."""
    check_choice("standardize", standardize, (None, True, False))
    if given is None and standardize is not False:
        return None, False
    given = {} if given is None else given
    parts, traits = PARTS[: 2 + records.permanent], records.traits
    keys = [f"{part}_{kind}" for part in parts for kind in ("scale", "df")]
    if not isinstance(given, Mapping):
        raise InputError(f"priors must be a dict with some of the keys {', '.join(keys)}")
    for key in given:
        check_choice("a key of priors", key, keys)
    spreads = np.ma.masked_invalid(records.values).std(axis=0, ddof=1).filled(1)
    diagonal = records.kinship.diagonal.mean()
    usual_kinship = USUAL_DIAGONALS[0] <= diagonal <= USUAL_DIAGONALS[1]
    if standardize is None:
        usual = USUAL_SPREADS[0] <= spreads.min() <= spreads.max() <= USUAL_SPREADS[1]
        standardize = not (usual and usual_kinship) and not any("scale" in key for key in given)
    units = np.ones((len(PARTS), len(traits), len(traits)))
    if standardize:
        units *= np.outer(spreads, spreads)
        units[0] /= 1 if usual_kinship else diagonal
    priors = []
    for part, unit in zip(parts, units, strict=False):
        df = number_within(f"{part}_df", given.get(f"{part}_df", len(traits)), len(traits) - 1)
        scale = _scale(given.get(f"{part}_scale", 1), traits, f"{part}_scale")
        priors.append(InverseWishart(df, scale * unit))
    return priors, bool(standardize)


def _sample(
    problem: Problem, layout: Parameters, priors: Priors, sampling: Sampling
) -> tuple[Posterior, Floats, Floats]:
    """The parameters' draws, and the targets' means and standard deviations."""
    entries, means, variances = problem.sample(priors or UNIFORM, sampling)
    posterior = Posterior(layout.values(entries), tuple(layout.names), settings=sampling.settings)
    posterior.warn_unless_converged()
    return posterior, means, np.sqrt(variances)


def bayesian_gblup(
    formula: str,
    data: Any,
    kinship: Any,
    *,
    id: str | None = None,
    permanent: bool | None = None,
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
    formula, data, kinship, id, permanent, confidence
        As in `gblup`. Missing cells are sampled, and fixed effects have a flat prior.
    priors : dict, optional
        By default they are free of units: each trait's shares of variance are uniform, and each
        correlation nearly so. A dict gives inverse-Wishart priors instead. `genetic_scale`,
        `residual_scale` and `permanent_scale` are each a matrix or a multiple of the identity, 1 by
        default; `genetic_df` and the like are by default the number of traits.
    standardize : bool, optional
        Whether those scales are for traits of variance 1; estimates are in the traits' units either
        way. By default they are for the traits as given, unless no scale is set and a standard
        deviation lies outside 0.16 to 3, or the kinship's mean diagonal outside 0.3 to 4. `False`
        implies inverse-Wishart priors.
    chains, draws, warmup, thin : int
        Each chain discards `warmup` sweeps, then keeps `draws`, one every `thin` sweeps.
    seed : int

    Warns
    -----
    ConvergenceWarning
        If the chains disagree, or are too short.

    Notes
    -----
    **The default priors** depend on neither the traits' units nor the kinship's scale.

    - The fixed effects, and the logarithm of each trait's variance, are flat.
    - Each trait's genetic, residual and permanent shares of that variance are uniform.
    - The correlation of two traits is uniform from −1 to 1. With more traits, the density that
      makes each correlation uniform is raised to the power 0.8. At a power of 1, strong
      correlations would pull each other to ±1; at 0, which is LKJ(1), many traits would pull them
      to 0.
    - A random term's SD is half-normal, times the trait's own SD and √(χ²ₜ/t) for t traits.
      `priors` does not change it.

    `priors={}` gives the inverse-Wishart priors of BGLR and MTM. Their identity scale suits
    variances near 1, and pulls a small heritability towards 0.5.

    **The sampler** moves the covariances by Hamiltonian Monte Carlo, with breeding values and fixed
    effects integrated out. With hundreds of lines the draws are nearly independent; a few dozen
    lines mix more slowly.

    The model may have one kinship, and random terms with independent levels and uncorrelated
    effects, such as `(x || block)`. Random levels × records may be 50 million. A `Pedigree` is
    turned into its matrix, which may have 40,000 lines.

    **Differences from R.** BGLR adds the number of traits to `df0`, so `genetic_df=8` matches its
    `df0 = 4` for four traits. MTM draws fixed effects with the wrong covariance; we integrate them
    out.
    """
    check_confidence(confidence)
    sampling = Sampling(chains, draws, warmup, thin, seed)
    records = Records.read(formula, data, kinship, id, permanent, sparse=False)
    chosen, is_standard = _priors(records, priors, standardize)
    records.check_can_sample()
    problem = Problem.of(records)
    if problem.has_too_many_levels:
        raise InputError(
            f"the random terms have {problem.levels:,} levels among {len(problem.lines):,} "
            "records, too many to sample; remove the largest, or use gblup for one trait at a time"
        )
    problem = problem.checked(records, for_reml=False)
    posterior, means, errors = _sample(problem, records.parameters, chosen, sampling)
    settings = {
        "formula": formula,
        "permanent": records.permanent,
        "priors": None if priors is None else dict(priors),
        "standardize": is_standard,
    }
    return BayesianGblup(
        posterior.summary(confidence)[["mean", "sd", "lower", "upper"]].to_numpy(),
        posterior.converged,
        records,
        problem,
        means,
        errors,
        posterior,
        chosen,
        sampling,
        settings=settings | sampling.settings | {"confidence": confidence},
    )
