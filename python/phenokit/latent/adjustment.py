"""The null distribution of a test of fit, in few rows and for traits that are not normal.

Few rows: for normal traits the likelihood ratio has exact moments if each trait is regressed on
some of those before it. A factor model is given the moments of such a model with as many
parameters, which generalises Bartlett's correction.

Other distributions: to first order the ratio is |Σᵢ wᵢ|² / n, where wᵢ is row i's score in the
directions that the model lacks. So it grows with the mean of |wᵢ|² (Satorra and Bentler 1994).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.latent.indices import chi_square_indices
from phenokit.latent.model import FACTOR, INTERCEPT, LOADING, Model
from phenokit.latent.traits import Traits

ROWS_AT_ONCE = 2048


def _regressions(table: Traits) -> tuple[Floats, Floats]:
    """The rows and the coefficients of each trait's regression on those that are seen more often.

    A row that has only a share of those counts as the square of that share. This is exact if the
    gaps are monotone.
    """
    p = len(table.names)
    if not table.has_gaps:
        return np.full(p, float(table.n)), np.arange(1.0, p + 1)
    # Ties are broken by name, so that the order of the traits does not matter.
    order = np.lexsort((np.array(table.names), -table.counts))
    seen = table.seen[:, order]
    sizes = np.tril(table.overlap[np.ix_(order, order)] > 0).sum(axis=1).astype(float)
    shares = np.where(sizes > 1, (seen.cumsum(axis=1) - 1) / np.maximum(sizes - 1, 1), 1)
    return np.maximum((seen * shares**2).sum(axis=0), sizes + 1), sizes


def normal_moments(table: Traits, df: int) -> tuple[float, float]:
    """The mean and variance of the ratio against the saturated model, for normal traits."""
    from scipy.special import digamma, polygamma

    rows, sizes = _regressions(table)
    widths = np.arange(sizes.max() + 1)
    totals = np.minimum(sizes, widths[:, None]).sum(axis=1)
    kept = np.minimum(sizes, np.interp(sizes.sum() - df, totals, widths))
    small, large = (rows - kept) / 2, (rows - sizes) / 2
    mean = (rows * (digamma(small) - digamma(large))).sum()
    return float(mean), float((rows**2 * (polygamma(1, large) - polygamma(1, small))).sum())


def _score_products(model: Model, entries: Floats, pulls: Floats) -> Floats:
    """The covariance of the rows' scores in the parameters. A row x has the pull Σ⁻¹x.

    An entry moves Σ along uvᵀ + vuᵀ, so its score is uᵀΣ⁻¹x vᵀΣ⁻¹x less a constant.
    """
    loadings, _, factor, _ = model.matrices(entries)
    p, free = len(loadings), model.free & (model.part != INTERCEPT)
    along = linalg.product(pulls, loadings)
    ends = np.hstack([pulls, along, linalg.product(along, factor)])
    shift = p * (model.part == FACTOR)
    first = (model.row + shift)[free]
    second = (model.column + shift + (p + len(factor)) * (model.part == LOADING))[free]
    sums, products = np.zeros(len(first)), np.zeros((len(first), len(first)))
    for start in range(0, len(ends), ROWS_AT_ONCE):
        block = ends[start : start + ROWS_AT_ONCE]
        scores = block[:, first] * block[:, second]
        sums += scores.sum(axis=0)
        products += linalg.product(scores.T, scores)
    sizes = (model.value * np.where(model.is_variance, 0.5, 1))[free]
    shares = (model.parameter[free][:, None] == np.unique(model.parameter[free])) * sizes[:, None]
    return linalg.product(shares.T, products - np.outer(sums, sums) / len(ends), shares) / len(ends)


def kurtosis_factor(model: Model, entries: Floats, table: Traits) -> float:
    """The mean of |wᵢ|², over its expectation for normal traits with the same gaps."""
    n, p, implied = table.n, len(table.names), model.covariance(entries)
    rows = table.sample.residuals(entries[model.part == INTERCEPT], implied)
    root = linalg.inverse(linalg.cholesky(implied))
    white = linalg.product(rows, root.T)
    # Variances that are fixed far from the data's must not pass for heavy tails.
    white *= np.sqrt(table.counts.sum() / (white**2).sum())
    covariance = linalg.product(white.T, white) / n
    whole = (((white**2).sum(axis=1) ** 2).mean() - (covariance**2).sum()) / 2

    own = np.unique(model.parameter[model.free & (model.part != INTERCEPT)])
    at = model.parameters(entries)
    complete, observed = (
        sample.information(model.layout, at, False)[np.ix_(own, own)]
        for sample in (_core.TraitSample(np.zeros((1, p))), table.sample)
    )
    unit = 1 / np.sqrt(np.maximum(complete.diagonal(), 1e-300))
    values, vectors = linalg.eigh(complete * np.outer(unit, unit))
    basis = (unit[:, None] * vectors)[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
    inverse = linalg.product(basis, basis.T)
    fitted = (inverse * _score_products(model, entries, linalg.product(white, root))).sum()
    expected = (np.triu(table.overlap).sum() - (inverse * observed).sum()) / n
    return float((whole - fitted) / expected * n / (n - 1))


@dataclass(frozen=True, eq=False)
class Correction:
    """What is needed to correct a fit's test, in standard units. It is put off until then."""

    model: Model
    entries: Floats
    values: Floats

    def applied(self, indices: dict[str, float]) -> dict[str, float]:
        """With the ratio scaled and shifted to a chi-square's null mean and variance.

        The baseline's misfit and the RMSEA are put on the same scale, so that they estimate what
        they would in many rows.
        """
        import pandas as pd

        table = Traits(self.values, self.model.traits, pd.RangeIndex(len(self.values)))
        df, baseline_df = int(indices["df"]), int(indices["baseline_df"])
        factor = kurtosis_factor(self.model, self.entries, table)
        # Traits of two equally common values can have no variance in these directions.
        factor = max(factor, 1e-8)
        mean, variance = normal_moments(table, df)
        slope = np.sqrt(2 * df / variance) / factor
        chisq = max(df + slope * (indices["chisq"] - factor * mean), 0.0)
        excess = indices["baseline_chisq"] - factor * normal_moments(table, baseline_df)[0]
        baseline = max(baseline_df + slope * excess, 0.0)
        corrected = chi_square_indices(chisq, df, baseline, baseline_df, slope * table.n)
        return indices | corrected | {"kurtosis_factor": factor, "bartlett_factor": mean / df}


def difference_scale(small: dict[str, float], large: dict[str, float]) -> float:
    """What divides the ratio of two nested fits, given their indices (Satorra and Bentler 2001).

    It is 1 unless both are corrected. A saturated model needs no correction.
    """
    df, names = small["df"] - large["df"], ("kurtosis_factor", "bartlett_factor")
    if df <= 0 or names[0] not in small or (names[0] not in large and large["df"] > 0):
        return 1.0
    kurtosis, bartlett = (
        (small[x] * small["df"] - large.get(x, 0) * large["df"]) / df for x in names
    )
    # The two factors are taken at different estimates, so their difference can be negative.
    return bartlett * (kurtosis if kurtosis > 0 else large[names[0]])
