"""GBLUP with variance components by REML."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import ConvergenceWarning, InputError, listing, warn
from phenokit.genomics.derived import engine_profiled, spectral_profiled, vocabulary
from phenokit.genomics.parameters import Parameters, Ratio, below, lower_triangles
from phenokit.genomics.problem import MAX_ENTRIES, UNIFORM, Problem
from phenokit.genomics.records import Records, repeated_traits
from phenokit.genomics.result import GenomicModel
from phenokit.genomics.solved import Solved
from phenokit.genomics.specification import AnimalModel
from phenokit.genomics.stacked import Stacked
from phenokit.model import Profiled, Variances, critical_value
from phenokit.posterior import Posterior, Sampling

if TYPE_CHECKING:
    import pandas as pd

    from phenokit.genomics.univariate import UnivariateGblup

NEGLIGIBLE = 1e-7
"""A variance below this share of a trait's is zero."""
CAUTIOUS = 3.0
"""The concentration of the shares of variance behind the errors of breeding values. Those errors
are greatest at middling shares, where a uniform prior would leave them too small."""
FOR_ERRORS = Sampling(chains=2, draws=100, warmup=60, thin=1, seed=0)
FOR_NETWORKS = Sampling(chains=4, draws=400, warmup=200, thin=1, seed=0)
MIN_EFFECTIVE_DRAWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Gblup(GenomicModel):
    """Breeding values at the REML estimates of the variance components.

    Standard errors come from the average information. Limits are Wald limits on a scale that
    stabilises the variance, so they are not symmetric.

    Attributes
    ----------
    at_boundary : bool
        Whether a covariance matrix is singular, as with a variance of 0 or a correlation of 1.

    Notes
    -----
    The correlations of a variance of 0 are NaN, as is the residual covariance of two traits that no
    record has together.

    `breeding_value_se` is each prediction's root mean squared error, averaged over the posterior of
    the variances. The priors are those of `bayesian_gblup`, except that the shares of variance are
    Dirichlet(3). That favours middling heritabilities, at which the errors are greatest. One trait
    with just two variances is integrated by quadrature. Other models use 200 draws with a fixed
    seed, which leave an error of a few percent.

    A model that `bayesian_gblup` does not take, or a pedigree of over 1,000, gets Prasad and Rao's
    correction instead, from up to 16 further predictions. The correction is left out once each
    genetic variance is known to 10%.

    References
    ----------
    VanRaden, P. M. (2008). Efficient methods to compute genomic predictions. Journal of Dairy
    Science 91, 4414-4423.

    Gilmour, A. R., Thompson, R. and Cullis, B. R. (1995). Average information REML: an efficient
    algorithm for variance parameter estimation in linear mixed models. Biometrics 51, 1440-1450.
    """

    _loglik: float
    at_boundary: bool
    _theta: Floats | None
    """The engine's parameters, unless the spectral solver fitted several traits."""

    @cached_property
    def _solved(self) -> Solved | None:
        """For a model that only the engine serves."""
        if self._records.needs_engine or (len(self.traits) > 1 and self._theta is not None):
            return Solved.of(Stacked.of(self._records), self._theta)
        return None

    def _withholding(self, held: Any) -> Floats:
        return self._by_engine(held) if self._solved else super()._withholding(held)

    def _by_engine(self, held: Any) -> Floats:
        records, model = self._records, AnimalModel(self._records)
        others = Solved.of(Stacked.of(records, np.flatnonzero(~held)))
        return others.random_part(model.data[records.rows[held]], [model.genetic])

    @property
    def loglik(self) -> float:
        """The restricted log-likelihood, with the constant of `lmm` and lme4.

        It compares only fits that have the same fixed effects.
        """
        return self._loglik

    def variable(self, name: str) -> UnivariateGblup:
        """The model of one trait by itself, which borrows nothing from the others.

        It has the tests, marginal means, simulations and checks of any regression.
        """
        from phenokit.genomics.gblup import fit_records

        records = self._records.of_trait(self._position(name))
        fit = fit_records(records, self.settings["confidence"], self.settings["like_r"])
        return cast("UnivariateGblup", fit)

    def _predict(self, problem: Problem) -> Floats:
        return maximise(problem).means

    @property
    def _entries(self) -> Floats:
        """The lower triangle of each part's covariance."""
        last = self._layout.places[f"{self._layout.parts[-1]}_covariance"]
        return self._parameters[: last.stop, 0]

    def _variance_model(self) -> Variances:
        def profiled(_: set[str]) -> Profiled:
            if self._solved:
                return engine_profiled(self._solved, self._entries)
            return spectral_profiled(self._problem, self._layout, self._entries)

        return Variances(vocabulary(self._records), profiled)

    def _gap_cost(self, cells: int) -> float:
        size = self._records.values.size
        return np.inf if cells * size > MAX_ENTRIES else 16.0 * size * cells * (cells + 300)

    @cached_property
    def _line_errors(self) -> Floats:
        errors, problem = super()._line_errors, self._problem
        if np.isnan(errors).all():
            # The banded solver, and the engine with several kernels, wait until these are used.
            if self._solved:
                return np.sqrt(self._solved.line_variances)
            return np.sqrt(problem.basis.reml(problem).variances[: len(errors)])
        return errors

    @cached_property
    def _interval_errors(self) -> Floats:
        """The root mean squared error of each prediction, over all plausible covariances."""
        problem, lines = self._problem, self._records.fixed.start
        if self.settings["like_r"]:
            return self._line_errors
        if self._solved:
            return self._solved.prediction_errors(self._line_errors)
        if problem.has_too_many_levels:
            warn(
                "the random terms have too many levels to allow for the uncertainty of the "
                "variances, so the errors of breeding values take those as known"
            )
            return self._line_errors
        is_simple = len(self.traits) == 1 and len(self._layout.parts) == 2
        found = (
            problem.basis.integrate(problem, CAUTIOUS)
            if is_simple
            else problem.sample(CAUTIOUS, FOR_ERRORS)
        )
        return np.sqrt(found.variances[:lines] + (found.means[:lines] - self._means[:lines]) ** 2)

    @cached_property
    def _posterior_entries(self) -> Floats:
        return self._problem.sample(UNIFORM, FOR_NETWORKS).entries

    def _genetic_draws(self) -> Floats:
        if self._solved:
            return self._solved.genetic_draws(FOR_NETWORKS.chains * FOR_NETWORKS.draws)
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
        """The table for `learn_network`, as described in `BayesianGblup.decorrelated`.

        It is refused if the estimate of Σu is singular, which makes the predictions collinear. The
        draws of Σu are made on first use. A fit with Prasad and Rao's errors draws them from the
        estimate's normal distribution, and reflects any negative eigenvalue.
        """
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
            "too small there"
            + ", so use bayesian_gblup for those"
            * (not self._records.needs_engine)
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


def maximise(problem: Problem) -> _core.GblupReml:
    found = problem.solver.reml(problem)
    if not found.converged:
        warn(
            "REML did not converge; fit fewer traits at once, or use bayesian_gblup",
            ConvergenceWarning,
        )
    return found


def _margins(records: Records, confidence: float) -> Floats:
    """Each parameter's limits, in standard errors on the scale that stabilises it.

    A variance among few levels is skewed even there, as the logarithm of a χ² is.
    """
    layout = records.parameters
    margins = np.tile(
        critical_value(np.inf, confidence) * np.array([-1, 1]), (len(layout.ratios), 1)
    )
    for own in records.further:
        from scipy.special import chdtri

        df, place = own.grouping.nodes - 1, layout.places[f"{own.name}_covariance"]
        variances = place.start + np.flatnonzero(np.equal(*below(len(layout.traits))))
        quantiles = chdtri(df, [(1 - confidence) / 2, (1 + confidence) / 2])
        margins[variances] = np.sqrt(df / 2) * np.log(df / quantiles)
    return margins


def _bent(
    records: Records, problem: Problem | Solved, covariances: Floats, margins: Floats
) -> Floats:
    """The limits on that scale, where each effect of a term is given a like share of it."""
    layout = records.parameters
    if isinstance(problem, Solved):
        limits, firsts = np.empty(margins.shape), np.array([x.traits[0] for x in layout.ratios])
        for trait, groups in enumerate(problem.strata()):
            own, strata = np.flatnonzero(firsts == trait), (groups, layout.diagonal)
            wanted = [layout.ratios[i] for i in own]
            limits[own] = _core.stabilised_limits(
                strata, covariances, wanted, margins[own].tolist()
            )
        return limits.T
    sizes = np.array([1] * (2 + records.permanent) + [len(x.effects) for x in records.further])
    ratios = layout.ratios
    if sizes.max() > 1:
        ratios = [
            Ratio(pair, *(np.repeat(x, sizes[: len(x)]).tolist() for x in weights))
            for pair, *weights in ratios
        ]
    split = np.repeat(covariances / sizes[:, None, None], sizes, axis=0)
    return _core.stabilised_limits(problem.solver.strata, split, ratios, margins.tolist()).T


def parameter_table(
    records: Records,
    problem: Problem | Solved,
    found: _core.GblupReml | Solved,
    confidence: float,
    like_r: bool,
) -> tuple[Floats, bool]:
    """`estimate se lower upper` of each parameter, and whether a covariance is singular."""
    layout, seen = records.parameters, ~np.isnan(records.values)
    diagonals = layout.diagonals[:, None, None]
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
    standard = np.concatenate([standard, np.ones(len(values) - len(entries))])
    limits = values + np.outer([-1, 1], critical_value(np.inf, confidence) * errors * standard)
    if not like_r:
        margins = _margins(records, confidence) * errors[:, None]
        bent = _bent(records, problem, np.nan_to_num(shares) / diagonals, margins)
        limits = np.where(np.isnan(bent), limits, bent * standard)
    limits = np.clip([np.minimum(limits[0], values), np.maximum(limits[1], values)], *layout.bounds)
    return np.column_stack([values, errors * standard, *limits]), at_boundary
