"""Bayesian confirmatory factor analysis."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, NotPositiveDefiniteError, check_choice, warn
from phenokit.latent.chains import alignment, chain_starts
from phenokit.latent.identification import check_identified
from phenokit.latent.model import FACTOR, INTERCEPT, LOADING, Model, read_model
from phenokit.latent.priors import FactorPriors, as_priors, core_priors
from phenokit.latent.result import labelled
from phenokit.latent.solution import ConfirmatoryFit, solution_of
from phenokit.latent.traits import Traits, read_traits
from phenokit.posterior import Posterior, Sampling
from phenokit.resample import check_confidence

if TYPE_CHECKING:
    import pandas as pd

# The default priors are weak for standard deviations and means within these limits.
SUITABLE_SD = (0.5, 3.0)
SUITABLE_MEAN = 30.0
SCORING_DRAWS = 500


@dataclass(frozen=True, eq=False)
class PosteriorScorer:
    """Scores rows from draws of a model for `(traits - centre) / sd`."""

    model: Model
    draws: Floats
    centre: Floats
    sd: Floats
    factor_units: Floats

    def __call__(self, table: Traits) -> list[Floats]:
        """The scores' posterior means and standard deviations."""
        sample = _core.TraitSample((table.values - self.centre) / self.sd)
        moments = sample.posterior_scores(self.model.layout, self.draws)
        return [own * self.factor_units for own in moments]


@dataclass(frozen=True, eq=False, repr=False)
class BayesianFactors(ConfirmatoryFit):
    """The result of `bayesian_cfa`. Estimates are posterior means; each draw is standardised first.

    Attributes
    ----------
    loadings, standardized_loadings, uniquenesses, factor_correlation, scores, dropped, converged
        As in every factor model.
    parameters : DataFrame
        One row a term: `lhs op rhs estimate sd lower upper mcse ess_bulk ess_tail rhat
        standardized standardized_sd`.
    factor_covariance, residual_covariance, intercepts
        The estimates as matrices, in the traits' units.
    score_sd : DataFrame
        The posterior standard deviation of each score.
    posterior : Posterior
        The draws, named as `size=~mass`, `mass~~mass`, `mass~1`, `std:size=~mass` and
        `cor:size~~shape`.

    References
    ----------
    Lee, S.-Y. (2007). Structural Equation Modeling: A Bayesian Approach. Wiley.

    Liu, J. S. and Sabatti, C. (2000). Generalised Gibbs sampler and multigrid Monte Carlo for
    Bayesian computation. Biometrika 87, 353-369.
    """

    score_sd: pd.DataFrame
    posterior: Posterior
    _scorer: PosteriorScorer

    def predict(self, new: Any) -> pd.DataFrame:
        """The posterior mean scores of any rows."""
        return self._predict(new, lambda table: self._scorer(table)[0])

    def _heading(self) -> str:
        scale = "standardised traits" if self.settings["standardize"] else "the traits' own units"
        title = f"Bayesian confirmatory factor analysis, with priors for {scale}"
        return f"{title}\n{self._data}\n{self.posterior.describe()}"

    def _summary(self) -> pd.DataFrame:
        return self.parameters[["estimate", "sd", "lower", "upper", "standardized", "rhat"]]


def _sorted_by_value(table: Traits) -> Traits:
    """The rows in an order that depends on their values alone, so that the draws do too."""
    values = np.ascontiguousarray(np.where(table.seen, table.values + 0.0, np.nan))
    order = np.argsort(values.view(f"V{values.itemsize * len(table.names)}").ravel())
    return replace(table, values=values[order], index=table.index[order])


def _default_thin(table: Traits) -> int:
    """Factors of few traits mix slowly, but their sweeps are cheap."""
    p, incomplete = len(table.names), int((~table.seen.all(axis=1)).sum())
    return min(max(10_000 // (p * (p + incomplete)), 5), 20)


def _is_standardizing(standardize: bool | None, has_priors: bool, table: Traits) -> bool:
    check_choice("standardize", standardize, (None, True, False))
    centre, sd = table.units
    unsuited = (sd < SUITABLE_SD[0]) | (sd > SUITABLE_SD[1]) | (abs(centre) > SUITABLE_MEAN)
    if standardize is not None or not unsuited.any():
        return bool(standardize)
    if has_priors:
        raise InputError(
            f"the units of {table.where(unsuited)} are far from standard, so say what the priors "
            "are for: standardize=True for standardised traits, or False for the traits as they are"
        )
    return True


def _posterior(model: Model, draws: Floats, standardized: Floats, sampling: Sampling) -> Posterior:
    """The draws of every entry, then of the standardised loadings and the factors' correlations."""
    prefixes = {LOADING: "std:", FACTOR: "cor:"}
    derived = np.flatnonzero(np.isin(model.part, list(prefixes)) & ~model.is_variance)
    names = model.names
    names += [prefixes[model.part[i]] + names[i] for i in derived]
    values = np.hstack([draws, standardized[:, derived]]).reshape(
        sampling.chains, sampling.draws, -1
    )
    return Posterior(values, tuple(names), settings=sampling.settings)


def bayesian_cfa(
    model: Any,
    data: Any,
    *,
    id: str | None = None,
    priors: FactorPriors | dict[str, Any] | None = None,
    standardize: bool | None = None,
    identify: str = "marker",
    orthogonal: bool = False,
    missing: str = "fiml",
    start: Any = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    thin: int | None = None,
    seed: int = 0,
    confidence: float = 0.95,
) -> BayesianFactors:
    """Sample the posterior of a model of which traits measure which factors.

    Parameters
    ----------
    model, data, id, identify, orthogonal, missing
        As in `cfa`. Missing cells are sampled.
    priors : FactorPriors or dict, optional
        With priors of your own and traits in unusual units, `standardize` must be given too.
    standardize : bool, optional
        Whether the priors are for standardised traits. By default they are for the traits as
        given, unless a standard deviation lies outside 0.5 to 3 or a mean beyond ±30, where they
        would distort the result. Estimates are in the traits' units either way.
    start : dict, Series, DataFrame or "random", optional
        Standardised loadings, or just their signs, by trait. A factor that has any stays in the
        mode that they lead to. By default each chain tries the clusters among a factor's traits and
        both of its directions, and keeps the most probable. "random" scatters the chains, to
        show whether there are other modes.
    chains, draws, warmup, thin : int
        Each chain discards `warmup` sweeps, then keeps `draws`, one every `thin` sweeps: by
        default 5, or up to 20 in a model so small that sweeps cost little.
    seed : int
    confidence : float
        The probability within the parameters' intervals.

    Warns
    -----
    ConvergenceWarning
        If the chains disagree, or are too short.

    Notes
    -----
    Cross-loadings, fixed loadings, fixed variances and zero covariances work as in `cfa`. Equality
    constraints, and covariances fixed at other values, do not. Residuals or factors that covary
    must form sets in which every pair does.

    With `identify="variance"`, the factors' correlations have the prior that the inverse Wishart
    implies, and the loadings' prior is for factors of unit variance. Each draw is then aligned so
    that a factor's first loading is positive. Otherwise the marker sets the sign. If it is too weak
    for that, the draws are aligned likewise, with a warning.

    A factor whose traits form clusters can settle on any of them, and a weak marker lets it settle
    in reverse. By default each chain tries the clusters in a short pilot run, and may reverse the
    factor at any sweep. That search is not exhaustive. On the 47 public rice traits of Yu et al.
    (2019), starting from the published signs gives the published standardised loadings within 0.02.
    The default finds another mode for yield, in which panicle number opposes branch and seed
    number; at the posterior means, its deviance is lower by about 98.

    A chain depends only on the seed and its number. Threads, executors and the order of the rows do
    not change it.

    **Differences from R.** The default priors apply to standardised traits, whereas JAGS applies
    them in any units. A Gibbs chain there stays with a factor that has settled in reverse of its
    marker; ours reverses it, unless `start` chose that mode.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = np.repeat(rng.normal(size=(300, 2)), 3, axis=1) + rng.normal(size=(300, 6))
    >>> fit = bayesian_cfa({"f": list("abc"), "g": list("xyz")}, dict(zip("abcxyz", values.T)))
    >>> fit.converged, fit.scores.shape
    (True, (300, 2))
    """
    check_choice("missing", missing, ("fiml", "listwise"))
    check_confidence(confidence)
    chosen = as_priors(priors)
    written = read_model(model, identify, orthogonal)
    given = read_traits(data, written.traits, missing, id)
    table = _sorted_by_value(given)
    centre, sd = table.units
    sampling = Sampling(chains, draws, warmup, _default_thin(table) if thin is None else thin, seed)
    table.refuse_dependence_of_rows()
    standard, units, factor_units = written.in_standard_units(sd)
    standardize = _is_standardizing(standardize, priors is not None, table)
    scales = (centre, sd, factor_units)
    if standardize:
        sample_sd = sd * np.sqrt(table.counts / (table.counts - 1))
        scales = (
            0 * centre,
            sd / sample_sd,
            factor_units / written.in_standard_units(sample_sd)[2],
        )
    prior = core_priors(chosen, standard, *scales)
    check_identified(standard, table)
    starts = chain_starts(standard, np.nan_to_num(table.pairwise), start, sampling)
    arguments = (table.standard, standard.layout, prior, starts)
    try:
        sampled = sampling.run(_core.sample_factor_model, len(units), *arguments)[0]
    except NotPositiveDefiniteError:
        raise InputError(
            "a chain overflowed, because the priors or fixed values are far from the "
            "traits' scale; use standardize=True, or milder priors"
        ) from None

    entries = sampled.reshape(-1, len(units))
    offset = np.zeros(len(units))
    offset[written.part == INTERCEPT] = centre / sd
    standardized = standard.standardized(entries + offset)
    signs, unsettled = alignment(standard, standardized)
    flips = standard.multipliers(np.ones(len(sd)), signs) if (signs < 0).any() else np.ones(1)
    entries, standardized = entries * flips, standardized * flips
    for name, share in unsettled.items():
        warn(
            f"the fixed loading of factor {name!r} is too weak to set its sign: {share:.0%} of "
            "draws were reversed, and have been aligned with the rest; put a stronger trait first"
        )
    raw = np.where(written.free, (entries + offset) * units, written.value * flips)
    posterior = _posterior(written, raw, standardized, sampling)
    posterior.warn_unless_converged(
        "Chains can also settle on different clusters of a factor's traits: then split the factor, "
        "or choose one mode with start="
        if posterior.rhat.max() > 1.1
        else ""
    )
    summary = posterior.summary(confidence).iloc[: len(units)].rename(columns={"mean": "estimate"})
    columns = {str(name): column.to_numpy() for name, column in summary.items()}
    columns["standardized"] = standardized.mean(axis=0)
    columns["standardized_sd"] = standardized.std(axis=0, ddof=1)
    stride = max(1, min(8, len(entries) // SCORING_DRAWS))
    scorer = PosteriorScorer(standard, entries[::stride].copy(), centre, sd, factor_units)
    scores, score_sd = scorer(given)
    settings = {"identify": identify, "orthogonal": orthogonal, "missing": missing, "id": id}
    settings |= {"start": start}
    settings |= {"priors": asdict(chosen), "standardize": standardize, "confidence": confidence}
    return BayesianFactors(
        _solution=solution_of(written, columns, scores, given.index),
        _model=written,
        _columns=columns,
        score_sd=labelled(score_sd, given.index, written.factors),
        dropped=table.dropped,
        converged=posterior.converged,
        posterior=posterior,
        _data=table.describe(),
        _scorer=scorer,
        settings=settings | sampling.settings,
    )
