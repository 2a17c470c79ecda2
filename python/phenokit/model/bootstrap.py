"""The parametric bootstrap: refits to responses that are simulated from a fit."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from phenokit.data import Floats, Indices, canonical_order
from phenokit.errors import ConvergenceWarning, InputError, check_seed, warn, whole_number
from phenokit.family import Responses, generator
from phenokit.model.estimation import Estimation
from phenokit.model.likelihood import Likelihood, Mask, Solution
from phenokit.model.simulation import drawn_responses
from phenokit.resample import p_values
from phenokit.runtime import Job, distribute

MAX_REPLICATES = 1_000_000
TOLERATED_FAILURES = 0.02


@dataclass(frozen=True, eq=False)
class Refit:
    """A model, and where the search for its `free` parameters starts."""

    likelihood: Likelihood
    start: Floats
    free: Mask

    @classmethod
    def of(cls, likelihood: Likelihood, start: Floats, held: Sequence[int] | Indices = ()) -> Refit:
        return cls(likelihood, start, ~np.isin(np.arange(len(start)), held))

    def to(self, responses: Responses) -> Solution:
        categories = self.likelihood.family.categories
        if categories and len(np.unique(responses.y[responses.used])) < len(categories.scores):
            return Solution.impossible(self.start)
        return self.likelihood.with_responses(responses).local_maximum(self.start, self.free)


def _replicates(
    source: Estimation, refits: Sequence[Refit], seed: int, start: int, stop: int
) -> Floats:
    """For each replicate: every refit's log-likelihood, and then the last one's parameters."""
    order = canonical_order(source.model.frame.data.ids, source.likelihood.rows)
    rows, y = np.empty((stop - start, len(refits) + len(refits[-1].start))), np.empty(len(order))
    with closing(Job()) as job:
        for done, row in enumerate(rows):
            job.update(done, len(rows))
            own = int(generator(seed, f"replicate {start + done}").integers(2**63))
            y[order] = drawn_responses(source, order, 1, own, False)[0]
            found = [refit.to(replace(source.likelihood.responses, y=y)) for refit in refits]
            row[:] = [*(x.loglik for x in found), *found[-1].coefficients]
    return rows


@dataclass(frozen=True)
class Bootstrap:
    replicates: int
    seed: int

    @classmethod
    def of(cls, replicates: int, seed: int, name: str = "bootstrap") -> Bootstrap:
        return cls(whole_number(name, replicates, 19, MAX_REPLICATES), check_seed(seed))

    @property
    def description(self) -> str:
        return f"a parametric bootstrap of {self.replicates} replicates (seed {self.seed})"

    def run(self, source: Estimation, refits: Sequence[Refit]) -> tuple[Floats, Floats]:
        """The log-likelihoods, and the last refit's parameters, of the replicates that fitted."""
        if not np.isin(source.likelihood.responses.weight, (0, 1)).all():
            raise InputError(
                "a bootstrap cannot simulate rows whose weights are frequencies; repeat each row"
            )
        rows = distribute(_replicates, self.replicates, source, refits, self.seed)
        fitted = np.isfinite(rows).all(axis=1)
        if fitted.sum() < self.replicates / 2:
            raise InputError(
                "most replicates of the bootstrap cannot be fitted; simplify the model"
            )
        if (failed := int((~fitted).sum())) > TOLERATED_FAILURES * self.replicates:
            warn(f"{failed} replicates could not be fitted, and are left out", ConvergenceWarning)
        return rows[fitted, : len(refits)], rows[fitted, len(refits) :]

    def p(self, null: Estimation, smaller: Refit, larger: Refit, ratio: float) -> float:
        """Of a likelihood ratio, among those of responses that are simulated from `null`."""
        logliks = self.run(null, [smaller, larger])[0]
        ratios = np.append(ratio, 2 * (logliks[:, 1] - logliks[:, 0]))
        # On a boundary, many ratios are zero but for the searches' tolerance.
        return float(p_values(np.where(ratios > 1e-6, ratios, 0))[0])

    def cutoffs(self, fit: Estimation, positions: Sequence[int], confidence: float) -> Floats:
        """For each parameter, the quantile of the likelihood ratio at its true value."""
        likelihood, values = fit.likelihood, fit.solution.coefficients
        refits = [Refit.of(likelihood, values, held) for held in (*([i] for i in positions), [])]
        logliks = self.run(fit, refits)[0]
        return np.quantile(2 * (logliks[:, -1:] - logliks[:, :-1]), confidence, 0, method="weibull")
