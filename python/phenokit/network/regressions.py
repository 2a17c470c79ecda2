"""Each trait's regression on its parents."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.network.sample import Sample
from phenokit.network.settings import Marks


@dataclass(frozen=True, eq=False)
class Regressions:
    """Row j of `slopes` and `errors` belongs to trait j."""

    parents: list[Indices]
    slopes: Floats
    errors: Floats
    covariances: list[Floats]
    """Of each trait's slopes."""
    variances: Floats

    @classmethod
    def of(cls, sample: Sample, dag: Marks) -> Regressions:
        parents = [np.flatnonzero(own) for own in dag.T]
        slopes, errors, variances = np.zeros(dag.shape), np.zeros(dag.shape), np.zeros(len(dag))
        covariances = []
        for trait, own in enumerate(parents):
            slopes[trait, own], variances[trait], inverse = sample.regression(trait, own)
            covariances.append(variances[trait] * inverse)
            errors[trait, own] = np.sqrt(np.diag(covariances[-1]))
        return cls(parents, slopes, errors, covariances, variances)

    def effect_errors(self, targets: Indices, shifts: Floats, spreads: Floats) -> Floats:
        """The delta method's standard errors for the effects of setting `targets`."""
        cut = self.slopes * spreads / spreads[:, None]
        cut[targets] = 0
        total = np.linalg.inv(np.eye(len(cut)) - cut) * spreads[:, None] / spreads
        changes = total[:, targets] @ shifts
        fits = zip(self.parents, self.covariances, strict=True)
        own = np.array([changes[on] @ covariance @ changes[on] for on, covariance in fits])
        own[targets] = 0
        return np.sqrt(total**2 @ own)
